/* bench_ahead [--threads N] FILE...: times each model compiled ahead of time against the JIT, and prints a
 * table. Dynamic axes are 1. The object is linked with `cc`, and gets its threads from OpenMP. */
#include <dlfcn.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <tracejit.h>
#include <unistd.h>

enum { MOST_PORTS = 16, ROUNDS = 7, HUGE_PAGE = 2 << 20 };

static const double SECONDS_A_ROUND = 0.15;

/* One model, ready to be called either way on the same arrays. */
typedef struct Rivals {
    tj_function *function;
    tj_array inputs[MOST_PORTS], outputs[MOST_PORTS];
    const tj_aot_model *model;
    tj_aot_array object_inputs[MOST_PORTS], object_outputs[MOST_PORTS];
    tj_aot_call call;
} Rivals;

static void require(bool holds, const char *message) {
    if (holds) return;
    (void)fprintf(stderr, "bench_ahead: %s\n", message);
    exit(2);
}

static void with_openmp(void *user, tj_aot_work work, void *job, int count) {
    (void)user;
#pragma omp parallel for num_threads(count)
    for (int i = 0; i < count; i++)
        work(job, i);
}

/* As the JIT has its weights and workspace. */
static void *in_huge_pages(size_t size) {
    size = (size / HUGE_PAGE + 1) * HUGE_PAGE;
    void *memory = aligned_alloc(HUGE_PAGE, size);
    require(memory, "out of memory");
    madvise(memory, size, MADV_HUGEPAGE);
    return memory;
}

/* Floats are from 0 to 1, and integers are 0 or 1. */
static tj_tensor *make_inputs(Rivals *r, tj_context *context) {
    tj_tensor *tensors[MOST_PORTS];
    for (int i = 0; i < r->call.input_count; i++) {
        const tj_port *port = tj_function_input(r->function, i);
        tj_array *input = &r->inputs[i];
        *input = (tj_array){.dtype = port->dtype, .rank = port->rank};
        for (int axis = 0; axis < port->rank; axis++)
            r->object_inputs[i].shape[axis] = input->shape[axis] =
                port->axis_names[axis] ? 1 : port->shape[axis];
        tj_list shape = tj_integers(input->shape, input->rank);
        bool is_float = strstr(tj_dtype_name(port->dtype), "float");
        tensors[i] = tj_cast(
            is_float ? tj_rand(context, TJ_FLOAT32, shape) : tj_randint(context, 0, 2, shape), port->dtype);
        r->object_inputs[i].data = input->data = (void *)tj_data(tensors[i]);
        r->object_inputs[i].size = (size_t)tj_element_count(tensors[i]) * tj_dtype_size(port->dtype);
    }
    return r->call.input_count > 0 ? tj_tuple_of(tensors, r->call.input_count) : NULL;
}

static void *link_object(Rivals *r) {
    require(system("cc -shared -o subject.so subject.o -lm") == 0, "cc could not link the object");
    void *library = dlopen("./subject.so", RTLD_NOW);
    require(library && (r->model = dlsym(library, "subject_model")), "the object could not be loaded");
    void *weights = in_huge_pages(r->model->weights_size);
    FILE *file = fopen("subject.weights", "rb");
    require(file, "the weights could not be read");
    r->call.weights = weights;
    r->call.weights_size = fread(weights, 1, r->model->weights_size, file);
    (void)fclose(file);
    static const char *const files[] = {"subject.o", "subject.h", "subject.weights", "subject.so"};
    for (size_t i = 0; i < sizeof files / sizeof *files; i++)
        unlink(files[i]);
    return library;
}

static void call_jit(Rivals *r) {
    tj_error error;
    require(tj_run(r->function, r->inputs, r->call.input_count, r->outputs, r->call.output_count,
                   .error = &error) == TJ_OK,
            error.message);
}

static void call_object(Rivals *r) {
    require(r->model->run(&r->call) == TJ_AOT_OK, r->call.message);
}

/* The JIT's first call allocates the outputs. Returns whether the object then gives the same bits. */
static bool warm_up(Rivals *r) {
    call_jit(r);
    require(r->model->verify(&r->call) == TJ_AOT_OK, r->call.message);
    while (r->model->run(&r->call) == TJ_AOT_ERROR_ROOM) {
        free(r->call.workspace);
        r->call.workspace = in_huge_pages(r->call.workspace_size = 2 * r->call.workspace_needed);
        for (tj_aot_array *output = r->object_outputs; output < r->object_outputs + r->call.output_count;
             output++) {
            if (output->size >= output->needed) continue;
            free(output->data);
            output->data = in_huge_pages(output->size = output->needed);
        }
    }
    call_object(r);
    bool same = true;
    for (int i = 0; i < r->call.output_count; i++)
        same =
            same && memcmp(r->outputs[i].data, r->object_outputs[i].data, r->object_outputs[i].needed) == 0;
    return same;
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static double milliseconds_a_call(Rivals *r, void (*call)(Rivals *r)) {
    usleep(50000); /* until the other's threads have stopped spinning */
    call(r);
    double start = now(), elapsed = 0;
    long calls = 0;
    for (; elapsed < SECONDS_A_ROUND; calls++) {
        call(r);
        elapsed = now() - start;
    }
    return 1000 * elapsed / (double)calls;
}

static void compare(const char *name, tj_context *context, tj_function *function, int threads) {
    Rivals r = {function};
    r.call = (tj_aot_call){sizeof r.call,
                           .inputs = r.object_inputs,
                           .outputs = r.object_outputs,
                           .input_count = tj_function_input_count(function),
                           .output_count = tj_function_output_count(function),
                           .threads = threads,
                           .parallel_for = with_openmp};
    require(r.call.input_count <= MOST_PORTS && r.call.output_count <= MOST_PORTS,
            "a model has too many ports");
    if (!tj_compile_ahead(function, "subject.o", .inputs = make_inputs(&r, context)))
        require(false, tj_context_error(context)->message);
    void *library = link_object(&r);
    bool same = warm_up(&r);
    double jit = INFINITY, ahead = INFINITY;
    for (int round = 0; round < ROUNDS; round++) {
        jit = fmin(jit, milliseconds_a_call(&r, call_jit));
        ahead = fmin(ahead, milliseconds_a_call(&r, call_object));
    }
    printf("| %s | %.4g | %.4g | %.2f | %s |\n", name, jit, ahead, jit / ahead, same ? "yes" : "no");
    for (int i = 0; i < r.call.output_count; i++) {
        tj_array_release(&r.outputs[i]);
        free(r.object_outputs[i].data);
    }
    free(r.call.workspace);
    free((void *)r.call.weights);
    dlclose(library);
}

int main(int count, char **arguments) {
    cpu_set_t allowed;
    int first = count > 2 && strcmp(arguments[1], "--threads") == 0 ? 3 : 1;
    int threads = first == 3                                            ? (int)strtol(arguments[2], NULL, 10)
                  : sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed)
                                                                        : 1;
    require(first < count && threads > 0, "usage: bench_ahead [--threads N] FILE...");
    char folder[] = "/tmp/tracejit-ahead-XXXXXX", *home = getcwd(NULL, 0);
    require(home && mkdtemp(folder), "there is no folder to work in");
    printf("| model | JIT, ms | ahead of time, ms | speed | same bits |\n|---|---|---|---|---|\n");
    for (int i = first; i < count; i++) {
        tj_context *context = tj_context_new(.threads = threads);
        tj_function *function = tj_load(context, arguments[i]);
        require(chdir(folder) == 0, "the folder to work in is gone");
        compare(arguments[i], context, function, threads);
        require(chdir(home) == 0, "the working folder is gone");
        tj_context_free(context);
    }
    free(home);
    return rmdir(folder) == 0 ? 0 : 2;
}
