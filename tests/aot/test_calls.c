/* What a program sees of an object that tj_compile_ahead wrote: its checks, its state, its weights and
 * threads. */

#include "tests/cli/command.h"
#include "tests/tracer/fixture.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { MOST_PORTS = 4, MOST_WEIGHT_BYTES = 1 << 17 };

/* An object that has been linked into this process, and a call of it. */
typedef struct Loaded {
    void *library;
    const tj_aot_model *model;
    tj_aot_array inputs[MOST_PORTS], outputs[MOST_PORTS];
    tj_aot_call call;
    alignas(TJ_AOT_WEIGHTS_ALIGNMENT) unsigned char weights[MOST_WEIGHT_BYTES];
} Loaded;

#define OBJECT scratch_path("subject.o").text
#define FLOATS(...) ((float[]){__VA_ARGS__})
#define GIVEN(elements, ...) ((tj_aot_array){elements, sizeof(elements), {__VA_ARGS__}})
#define assert_fails(loaded, function, status, words)                         \
    do {                                                                      \
        assert_int_equal((loaded)->model->function(&(loaded)->call), status); \
        assert_contains((loaded)->call.message, words);                       \
    } while (0)

static size_t read_weights(const char *path, unsigned char *bytes) {
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    size_t size = fread(bytes, 1, MOST_WEIGHT_BYTES, file);
    assert_true(feof(file) && fclose(file) == 0);
    return size;
}

static void load(Loaded *loaded, Fixture *f, bool compiled) {
    if (!compiled) fail_msg("%s", tj_context_error(f->context)->message);
    shell_output("cc -shared -Wl,-z,defs,-z,text,--fatal-warnings -o subject.so subject.o -lm");
    *loaded = (Loaded){dlopen(scratch_path("subject.so").text, RTLD_NOW)};
    assert_non_null(loaded->library);
    const tj_aot_model *model = loaded->model = dlsym(loaded->library, "subject_model");
    assert_non_null(model);
    loaded->call = (tj_aot_call){sizeof loaded->call,
                                 loaded->weights,
                                 read_weights(scratch_path("subject.weights").text, loaded->weights),
                                 loaded->inputs,
                                 loaded->outputs,
                                 model->input_count,
                                 model->output_count};
    assert_int_equal(model->verify(&loaded->call), TJ_AOT_OK);
}

static void free_room(tj_aot_call *call) {
    free(call->workspace);
    for (int i = 0; i < call->output_count; i++)
        free(call->outputs[i].data);
}

static void unload(Loaded *loaded) {
    free_room(&loaded->call);
    assert_int_equal(dlclose(loaded->library), 0);
}

static void enlarge(void **data, size_t *size, size_t needed) {
    if (*size >= needed) return;
    free(*data);
    *data = malloc(*size = needed);
}

/* Gives the number of calls that it took, or zero after a failure. */
static int run_with_room(const tj_aot_model *model, tj_aot_call *call) {
    int calls = 1;
    for (tj_aot_status status; (status = model->run(call)) != TJ_AOT_OK; calls++) {
        if (status != TJ_AOT_ERROR_ROOM) return 0;
        enlarge(&call->workspace, &call->workspace_size, call->workspace_needed);
        for (int i = 0; i < call->output_count; i++)
            enlarge(&call->outputs[i].data, &call->outputs[i].size, call->outputs[i].needed);
    }
    return calls;
}

static int run(Loaded *loaded) {
    int calls = run_with_room(loaded->model, &loaded->call);
    assert_string_equal(loaded->call.message, "");
    return calls;
}

#define assert_output(loaded, index, elements)                                          \
    do {                                                                                \
        assert_int_equal((loaded)->outputs[index].needed, sizeof(elements));            \
        assert_memory_equal((loaded)->outputs[index].data, elements, sizeof(elements)); \
    } while (0)

static tj_function *from_text(Fixture *f, const char *text) {
    return tj_load_memory(f->context, text, strlen(text));
}

static tj_tensor *linear(tj_module *m, tj_tensor *x) {
    return tj_named(tj_linear(m, "fc", x, .out = 2), "y");
}

/* y = x W' + [bias, -0.5], with W = [[1, 2, 3], [-1, 0, 1]]. */
static tj_function *affine(Fixture *f, float bias) {
    tj_context *c = f->context;
    tj_module *m = tj_module_new(c);
    tj_set_weights(m, tj_tuple(tj_named(tj_reshape(vector(c, 1, 2, 3, -1, 0, 1), TJ_LIST(2, 3)), "fc.weight"),
                               tj_named(vector(c, bias, -0.5), "fc.bias")));
    return tj_trace(m, linear,
                    tj_named(tj_dynamic(tj_placeholder(c, TJ_FLOAT32, TJ_LIST(2, 3)), 0, "batch"), "x"));
}

static void an_open_batch_takes_any_extent(void **state) {
    Loaded loaded;
    load(&loaded, *state, tj_compile_ahead(affine(*state, 0.5F), OBJECT));
    const tj_aot_port *x = loaded.model->inputs[0], *y = loaded.model->outputs[0];
    assert_string_equal(x->name, "x");
    assert_string_equal(x->dtype, "float32");
    assert_string_equal(y->type, "f32[batch, 2]");
    assert_true(y->rank == 2 && y->shape[0] == -1 && y->shape[1] == 2 && y->element_size == 4 &&
                !y->is_state);
    assert_int_equal(loaded.model->weights_size, loaded.call.weights_size);

    loaded.inputs[0] = (tj_aot_array){.shape = {1000, 3}};
    assert_int_equal(loaded.model->plan(&loaded.call), TJ_AOT_OK);
    assert_true(loaded.outputs[0].shape[0] == 1000 && loaded.outputs[0].shape[1] == 2 &&
                loaded.outputs[0].needed == 8000);

    loaded.inputs[0] = GIVEN(FLOATS(1, 0, 2, 0, -1, 1), 2, 3);
    assert_int_equal(run(&loaded), 2);
    assert_output(&loaded, 0, FLOATS(7.5F, 0.5F, 1.5F, 0.5F));
    loaded.inputs[0].shape[0] = 1;
    assert_int_equal(run(&loaded), 1);
    assert_output(&loaded, 0, FLOATS(7.5F, 0.5F));
    loaded.inputs[0] = (tj_aot_array){.shape = {0, 3}};
    assert_int_equal(run(&loaded), 1);
    assert_int_equal(loaded.outputs[0].needed, 0);
    unload(&loaded);
}

static void wrong_calls_are_refused(void **state) {
    Loaded loaded, *l = &loaded;
    load(l, *state, tj_compile_ahead(affine(*state, 0.5F), OBJECT));
    float x[8] = {0};
    l->inputs[0] = GIVEN(x, 2, 3);
    run(l);
    const tj_aot_call good = l->call;
    const tj_aot_array y = l->outputs[0];
#define REFUSED(change, status, words)   \
    (change);                            \
    assert_fails(l, run, status, words); \
    l->call = good, l->inputs[0] = GIVEN(x, 2, 3), l->outputs[0] = y

    REFUSED(l->inputs[0].shape[1] = 4, TJ_AOT_ERROR_ARGUMENT,
            "input \"x\" must be f32[batch, 3], but its axis 1 is 4 and not 3");
    REFUSED(l->inputs[0].shape[0] = -1, TJ_AOT_ERROR_ARGUMENT, "its axis 0 is -1");
    REFUSED(l->inputs[0].shape[0] = 3, TJ_AOT_ERROR_ARGUMENT, "takes 36 bytes, but has 32");
    REFUSED(l->inputs[0].shape[0] = (int64_t)1 << 40, TJ_AOT_ERROR_LIMIT, "past the limit of 2^40");
    REFUSED(l->inputs[0].shape[0] = INT64_MAX, TJ_AOT_ERROR_LIMIT, "overflows 64 bits");
    REFUSED(l->inputs[0].data = NULL, TJ_AOT_ERROR_ARGUMENT, "takes 24 bytes, but has 0");
    REFUSED(l->inputs[0].data = (char *)x + 1, TJ_AOT_ERROR_ARGUMENT,
            "x: the data is not aligned to 4 bytes");
    REFUSED(l->outputs[0].data = x + 7, TJ_AOT_ERROR_ARGUMENT, "\"y\" overlaps an input");
    REFUSED(l->outputs[0].data = good.workspace, TJ_AOT_ERROR_ARGUMENT, "\"y\" overlaps the workspace");
    REFUSED(l->outputs[0].size = 15, TJ_AOT_ERROR_ROOM, "needs 16 bytes, but has 15");
    REFUSED(l->call.workspace_size--, TJ_AOT_ERROR_ROOM, "the workspace needs");
    REFUSED(l->call.workspace = NULL, TJ_AOT_ERROR_ROOM, "but has 0");
    REFUSED(l->call.input_count = 2, TJ_AOT_ERROR_ARGUMENT, "the number of inputs is 2, but must be 1");
    REFUSED(l->call.outputs = NULL, TJ_AOT_ERROR_ARGUMENT, "the outputs are NULL");
    REFUSED(l->call.threads = -1, TJ_AOT_ERROR_ARGUMENT, "must be from 0 to 1024");
    REFUSED(l->call.cancel = &(unsigned char){1}, TJ_AOT_ERROR_CANCELLED, "cancelled");
    assert_int_equal(l->model->run(NULL), TJ_AOT_ERROR_ARGUMENT);
    assert_int_equal(l->model->run(&(tj_aot_call){0}), TJ_AOT_ERROR_ARGUMENT);
    assert_int_equal(run(l), 1);
    unload(l);
}

static void wrong_weights_are_refused(void **state) {
    Fixture *f = *state;
    Loaded loaded, *l = &loaded;
    assert_true(tj_compile_ahead(affine(f, 0.25F), scratch_path("other.o").text));
    load(l, f, tj_compile_ahead(affine(f, 0.5F), OBJECT));
    const size_t size = l->call.weights_size;
    for (size_t i = 0; i < size; i++) {
        l->weights[i] ^= 1U << i % 8;
        assert_int_equal(l->model->verify(&l->call), TJ_AOT_ERROR_WEIGHTS);
        l->weights[i] ^= 1U << i % 8;
    }
    l->weights[size - 1] ^= 1;
    assert_fails(l, verify, TJ_AOT_ERROR_WEIGHTS, "the weights are damaged");
    l->weights[size - 1] ^= 1;
    for (l->call.weights_size = 0; l->call.weights_size <= size + 1; l->call.weights_size++)
        if (l->call.weights_size != size) assert_fails(l, run, TJ_AOT_ERROR_WEIGHTS, "the weights");
    l->call.weights_size = read_weights(scratch_path("other.weights").text, l->weights);
    assert_fails(l, run, TJ_AOT_ERROR_WEIGHTS, "belong to another object");
    l->call.weights = l->weights + 8;
    assert_fails(l, run, TJ_AOT_ERROR_ARGUMENT, "not aligned to 64 bytes");
    l->call.weights = NULL;
    assert_fails(l, verify, TJ_AOT_ERROR_WEIGHTS, "the weights are missing");
    unload(l);
}

static void failed_checks_name_their_cause_and_place(void **state) {
    static const char text[] =
        "graph f(%x: f32[n], %index: i64[2], %divisor: i64[]) {\n"
        "  guard_size() {values = [2, n], mode = \"<=\", message = \"100%s %n too short\"}\n"
        "  %y = take(%x, %index)\n"
        "  %z = div(%index, %divisor)\n"
        "  return %y, %z\n}";
    Loaded loaded, *l = &loaded;
    load(l, *state, tj_compile_ahead(from_text(*state, text), OBJECT));
    int64_t index[] = {2, 0}, divisor[] = {2};
    l->inputs[0] = GIVEN(FLOATS(5, 6, 7), 3), l->inputs[1] = GIVEN(index, 2),
    l->inputs[2] = GIVEN(divisor, 0);
    run(l);
    assert_output(l, 0, FLOATS(7, 5));
    assert_output(l, 1, ((int64_t[]){1, 0}));
    index[1] = 3;
    assert_fails(l, run, TJ_AOT_ERROR_ARGUMENT, "out of range");
    index[1] = divisor[0] = 0;
    assert_fails(l, run, TJ_AOT_ERROR_ARGUMENT, "an integer is divided by zero");
    l->inputs[0].shape[0] = 1;
    assert_fails(l, plan, TJ_AOT_ERROR_GUARD, "100%s %n too short (2 <= 1 does not hold)");
    unload(l);
}

static tj_tensor *positions(tj_module *m, tj_tensor *x) {
    (void)m;
    tj_assert(tj_ge(x, 0), "nothing is negative");
    return tj_nonzero(x);
}

static void sizes_found_while_running_ask_for_room(void **state) {
    enum { MANY = 40000 };
    Fixture *f = *state;
    Loaded loaded, *l = &loaded;
    load(l, f,
         tj_compile_ahead(tj_trace(f->module, positions, tj_dynamic(vector(f->context, 1, 0), 0, "n")),
                          OBJECT));
    l->inputs[0] = GIVEN(FLOATS(0, 3, 0, 0, 1), 5);
    assert_int_equal(l->model->plan(&l->call), TJ_AOT_OK);
    assert_true(l->outputs[0].shape[0] == -1 && l->outputs[0].shape[1] == 1 && l->outputs[0].needed == 0);
    run(l);
    assert_int_equal(l->outputs[0].shape[0], 2);
    assert_output(l, 0, ((int64_t[]){1, 4}));

    static float x[MANY];
    static int64_t odd[MANY / 2];
    for (int i = 0; i < MANY / 2; i++)
        x[odd[i] = 2 * i + 1] = 1;
    l->inputs[0] = GIVEN(x, MANY);
    assert_in_range(run(l), 4, 6); /* for the plan, for the buffers that grow, and for the output */
    assert_output(l, 0, odd);
    assert_int_equal(run(l), 1);
    x[7] = -1;
    assert_fails(l, run, TJ_AOT_ERROR_ARGUMENT, "nothing is negative");
    assert_contains(l->call.message, "tests/aot/test_calls.c:");
    unload(l);
}

static tj_tensor *running_total(tj_module *m, tj_tensor *x) {
    tj_tensor *total = tj_buffer(m, "total", TJ_LIST(2), .init = TJ_CONSTANT(10));
    tj_assign(total, tj_add(total, x));
    return tj_mul(total, 2);
}

static void the_caller_carries_the_state(void **state) {
    Fixture *f = *state;
    Loaded loaded, *l = &loaded;
    load(l, f, tj_compile_ahead(tj_trace(f->module, running_total, vector(f->context, 0, 0)), OBJECT));
    assert_true(l->model->inputs[1]->is_state && l->model->outputs[1]->is_state);
    assert_string_equal(l->model->inputs[1]->name, "total");
    assert_string_equal(l->model->outputs[1]->name, "total.next");
    l->inputs[0] = GIVEN(FLOATS(1, 2), 2);
    run(l);
    assert_output(l, 0, FLOATS(22, 24));
    float total[2];
    memcpy(total, l->outputs[1].data, sizeof total);
    l->inputs[1] = GIVEN(total, 2);
    run(l);
    assert_output(l, 0, FLOATS(24, 28));
    assert_output(l, 1, FLOATS(12, 14));

    /* The file is as docs/aot.md describes it, and as its first version was. */
    uint64_t expected[16] = {0, 1, sizeof expected};
    memcpy(&expected[0], "TJWEIGHT", 8);
    memcpy(&expected[8], FLOATS(10, 10), 8);
    expected[3] = XXH64(&expected[4], 12 * sizeof *expected, 0);
    assert_int_equal(l->call.weights_size, sizeof expected);
    assert_memory_equal(l->weights, expected, sizeof expected);
    l->call.weights_size = read_weights(TEST_SOURCE_FOLDER "/aot/data/version1.weights", l->weights);
    assert_int_equal(l->model->verify(&l->call), TJ_AOT_OK);
    unload(l);
}

static tj_tensor *remember(tj_module *m, tj_tensor *x) {
    tj_tensor *recent = tj_buffer(m, "recent", TJ_LIST(6), .init = TJ_CONSTANT(1));
    tj_tensor *total = tj_buffer(m, "total", TJ_LIST(2), .init = TJ_CONSTANT(0));
    tj_assign(tj_slice(recent, 0, 3, 5), x);
    tj_assign(total, tj_add(total, x));
    tj_assert(tj_gt(recent, 0), "all is positive");
    return tj_mul(recent, 2);
}

static void state_is_updated_in_place_unless_the_call_fails(void **state) {
    Fixture *f = *state;
    Loaded loaded, *l = &loaded;
    load(l, f, tj_compile_ahead(tj_trace(f->module, remember, vector(f->context, 1, 1)), OBJECT));
    float recent[] = {1, 2, 3, 4, 5, 6}, total[] = {10, 20};
    l->inputs[0] = GIVEN(FLOATS(7, 8), 2);
    l->inputs[1] = l->outputs[1] = GIVEN(recent, 6);
    l->inputs[2] = l->outputs[2] = GIVEN(total, 2);
    assert_int_equal(run(l), 2);
    assert_output(l, 0, FLOATS(2, 4, 6, 14, 16, 12));
    l->inputs[0] = GIVEN(FLOATS(9, -1), 2);
    assert_fails(l, run, TJ_AOT_ERROR_ARGUMENT, "all is positive");
    assert_output(l, 1, FLOATS(1, 2, 3, 7, 8, 6));
    assert_output(l, 2, FLOATS(17, 28));
    l->outputs[2].data = recent;
    assert_fails(l, run, TJ_AOT_ERROR_ARGUMENT, "overlaps an input");
    l->outputs[1].data = l->outputs[2].data = NULL;
    unload(l);
}

static tj_tensor *noise(tj_module *m, tj_tensor *x) {
    return tj_add(x, tj_rand(tj_module_context(m), TJ_FLOAT32, TJ_LIST(2)));
}

static void the_random_counter_must_be_given(void **state) {
    Fixture *f = *state;
    Loaded loaded, *l = &loaded;
    tj_tensor *x = vector(f->context, 0, 0);
    load(l, f, tj_compile_ahead(tj_trace(f->module, noise, x), OBJECT));
    l->inputs[0] = GIVEN(FLOATS(0, 0), 2);
    assert_fails(l, run, TJ_AOT_ERROR_ARGUMENT, "input \"random\" has no data");
    uint64_t counter[2] = {42, 0};
    l->inputs[1] = GIVEN(counter, 2);
    tj_seed(f->context, 42);
    for (int i = 0; i < 2; i++) {
        run(l);
        assert_memory_equal(l->outputs[0].data, tj_data(noise(f->module, x)), 2 * sizeof(float));
        memcpy(counter, l->outputs[1].data, sizeof counter);
    }
    unload(l);
}

static tj_tensor *two_convolutions(tj_module *m, tj_tensor *x) {
    x = tj_relu(tj_conv(m, "first", x, .out = 16, .kernel = 3, .padding = 1));
    return tj_conv(m, "second", x, .out = 16, .kernel = 3, .padding = 1);
}

/* The last to be called finds that the others have taken its work. */
static void backwards(void *count_of_calls, tj_aot_work work, void *job, int count) {
    ++*(int *)count_of_calls;
    while (count-- > 0)
        work(job, count);
}

typedef struct Client {
    pthread_t thread;
    const Loaded *first;
    int threads, parallel_calls;
    bool agrees;
} Client;

static void *call_again(void *user) {
    Client *client = user;
    const tj_aot_array *expected = &client->first->outputs[0];
    tj_aot_array output = {0};
    tj_aot_call call = client->first->call;
    call.outputs = &output, call.workspace = NULL, call.workspace_size = 0;
    call.threads = client->threads, call.parallel_for = backwards,
    call.parallel_user = &client->parallel_calls;
    client->agrees = true;
    for (int round = 0; round < 10; round++)
        client->agrees = client->agrees && run_with_room(client->first->model, &call) &&
                         memcmp(output.data, expected->data, expected->needed) == 0;
    free_room(&call);
    return NULL;
}

static void threads_share_an_object_and_change_no_bit(void **state) {
    Fixture *f = *state;
    tj_tensor *x = tj_rand(f->context, TJ_FLOAT32, TJ_LIST(2, 16, 24, 24));
    tj_function *function = tj_trace(f->module, two_convolutions, x);
    Loaded loaded;
    load(&loaded, f, tj_compile_ahead(function, OBJECT));
    loaded.inputs[0] =
        (tj_aot_array){(void *)tj_data(x), (size_t)tj_element_count(x) * sizeof(float), {2, 16, 24, 24}};
    run(&loaded);
    assert_close(f->context, tj_call(function, x),
                 tj_from_data(f->context, TJ_FLOAT32, TJ_LIST(2, 16, 24, 24), loaded.outputs[0].data));
    Client clients[4];
    for (int i = 0; i < COUNT_OF(clients); i++) {
        clients[i] = (Client){.first = &loaded, .threads = 1 + 3 * i * i};
        assert_int_equal(pthread_create(&clients[i].thread, NULL, call_again, &clients[i]), 0);
    }
    for (int i = 0; i < COUNT_OF(clients); i++) {
        assert_int_equal(pthread_join(clients[i].thread, NULL), 0);
        assert_true(clients[i].agrees);
        assert_int_equal(clients[i].parallel_calls > 0, i > 0);
    }
    unload(&loaded);
}

static void fixed_axes_and_live_weights(void **state) {
    Fixture *f = *state;
    Loaded loaded, *l = &loaded;
    load(l, f,
         tj_compile_ahead(tj_compile(affine(f, 0.5F), .live_weights = true), OBJECT,
                          .inputs = tj_zeros(f->context, TJ_FLOAT32, TJ_LIST(1, 3))));
    assert_string_equal(l->model->outputs[0]->type, "f32[1, 2]");
    assert_string_equal(l->model->inputs[2]->name, "fc.bias");
    l->inputs[0] = GIVEN(FLOATS(1, 0, 2), 1, 3), l->inputs[2] = GIVEN(FLOATS(100, 200), 2);
    run(l);
    assert_output(l, 0, FLOATS(107, 201));
    unload(l);
}

static void wrong_options_are_refused(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_function *function = affine(f, 0.5F);
    tj_tensor *x = tj_placeholder(c, TJ_FLOAT32, TJ_LIST(2, 3));
    assert_call_refused(c, tj_compile_ahead(function, OBJECT, .target = "mips"), TJ_ERROR_ARGUMENT,
                        "\"mips\" is none of");
    assert_call_refused(c, tj_compile_ahead(function, OBJECT, .prefix = "a-b"), TJ_ERROR_ARGUMENT,
                        "must be a C name");
    assert_call_refused(c, tj_compile_ahead(function, OBJECT, .prefix = "tj_aot"), TJ_ERROR_ARGUMENT,
                        "not with tj_");
    assert_call_refused(c, tj_compile_ahead(function, "model.so"), TJ_ERROR_ARGUMENT, "named like model.o");
    assert_call_refused(c, tj_compile_ahead(function, OBJECT, .inputs = tj_tuple(x, x)), TJ_ERROR_ARGUMENT,
                        "inputs is 2, but must be 1");
    assert_call_refused(c, tj_compile_ahead(function, OBJECT, .inputs = vector(c, 1)), TJ_ERROR_ARGUMENT,
                        "input \"x\": it is f32[1], but must be f32[batch, 3]");
    assert_call_refused(c, tj_compile_ahead(function, OBJECT, .inputs = tj_dynamic(x, 1, "n")),
                        TJ_ERROR_ARGUMENT, "axis 1 must be 3");
    assert_call_refused(
        c, tj_compile_ahead(function, OBJECT, .inputs = tj_placeholder(c, TJ_FLOAT32, TJ_LIST(2, 4))),
        TJ_ERROR_ARGUMENT, "axis 1 must be 3");
}

static bool same_type(const tj_shape_call *call) {
    call->outputs[0] = call->inputs[0];
    return true;
}

static bool never_called(const tj_kernel_call *call) {
    return tj_op_fail(call->error, "it was called");
}

static tj_tensor *custom(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_custom("my.op", x);
}

static void a_custom_op_is_refused_by_name(void **state) {
    Fixture *f = *state;
    tj_register_op(f->context, "my.op", .shape = same_type, .kernel = never_called);
    tj_function *function = tj_trace(f->module, custom, tj_placeholder(f->context, TJ_FLOAT32, TJ_LIST(2)));
    assert_call_refused(f->context, tj_compile_ahead(function, OBJECT), TJ_ERROR_UNSUPPORTED, "my.op");
}

static void cancel_at_once(void *flag, tj_aot_work work, void *job, int count) {
    *(unsigned char *)flag = 1;
    backwards(&(int){0}, work, job, count);
}

static void an_endless_loop_can_be_cancelled(void **state) {
    static const char text[] = "graph f(%x: f32[100000], %trips: i64[]) {\n"
                               "  %go = constant() {data = bool[] true}\n"
                               "  %last = loop(%trips, %go, %x) do (%trip: i64[], %y: f32[100000]) {\n"
                               "    %next = tanh(%y)\n"
                               "    yield %go, %next\n"
                               "  }\n"
                               "  return %last\n}";
    static float x[100000];
    int64_t trips[] = {INT64_MAX};
    unsigned char flag = 0;
    Loaded loaded, *l = &loaded;
    load(l, *state, tj_compile_ahead(from_text(*state, text), OBJECT));
    l->inputs[0] = GIVEN(x, COUNT_OF(x)), l->inputs[1] = GIVEN(trips, 0);
    l->call.threads = 2, l->call.parallel_for = cancel_at_once,
    l->call.cancel = l->call.parallel_user = &flag;
    assert_int_equal(run_with_room(l->model, &l->call), 0);
    assert_string_equal(l->call.message, "the call was cancelled");
    unload(l);
}

/* Under AddressSanitizer each piece of an arena is an allocation, and too many of them come after LLVM's
 * work. */
#ifdef __SANITIZE_ADDRESS__
enum { REFUSAL_STRIDE = 23 };
#else
enum { REFUSAL_STRIDE = 1 };
#endif

static void each_allocation_can_fail(void **state) {
    Fixture *f = *state;
    tj_function *function = affine(f, 0.5F);
    assert_true(tj_compile_ahead(function, OBJECT));
    shell_output("cat subject.{o,h,weights} >before");
    long live = f->counts.live, refused = 0;
    for (bool done = false; !done; refused += REFUSAL_STRIDE) {
        f->counts.refused_call = f->counts.made + refused + 1;
        done = tj_compile_ahead(function, OBJECT);
        if (!done) assert_call_refused(f->context, false, TJ_ERROR_MEMORY, "memory");
        assert_int_equal(f->counts.live, live);
    }
    assert_true(f->counts.made < f->counts.refused_call && refused > 10);
    f->counts.refused_call = 0;
    shell_output("cat subject.{o,h,weights} | cmp before && ! ls .tracejit-*");
}

static tj_tensor *squares_and_total(tj_module *m, tj_tensor *z) {
    tj_tensor *total = tj_buffer(m, "total", TJ_SCALAR, .dtype = TJ_COMPLEX64, .init = TJ_CONSTANT(10));
    tj_assign(total, tj_add(total, tj_sum(z)));
    return tj_mul(z, z);
}

/* C aligns a complex number as one of its parts. */
static void complex_ports_are_arrays_of_c(void **state) {
    Fixture *f = *state;
    tj_tensor *example = tj_dynamic(tj_zeros(f->context, TJ_COMPLEX64, TJ_LIST(3)), 0, "n");
    Loaded loaded;
    load(&loaded, f, tj_compile_ahead(tj_trace(f->module, squares_and_total, example), OBJECT));
    const tj_aot_port *z = loaded.model->inputs[0];
    assert_string_equal(z->dtype, "complex64");
    assert_string_equal(loaded.model->outputs[0]->type, "c64[n]");
    assert_true(z->rank == 1 && z->element_size == 8);
    alignas(8) float parts[] = {0, 3, 4, 0, -2};
    loaded.inputs[0] = (tj_aot_array){parts + 1, 3 * sizeof(float), {2}};
    assert_fails(&loaded, run, TJ_AOT_ERROR_ARGUMENT, "takes 16 bytes");
    loaded.inputs[0].size = 4 * sizeof(float);
    run(&loaded);
    assert_output(&loaded, 0, FLOATS(-7, 24, -4, -0.0F));
    assert_output(&loaded, 1, FLOATS(13, 2));
    unload(&loaded);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(an_open_batch_takes_any_extent),
        CONTEXT_TEST(wrong_calls_are_refused),
        CONTEXT_TEST(wrong_weights_are_refused),
        CONTEXT_TEST(failed_checks_name_their_cause_and_place),
        CONTEXT_TEST(sizes_found_while_running_ask_for_room),
        CONTEXT_TEST(the_caller_carries_the_state),
        CONTEXT_TEST(complex_ports_are_arrays_of_c),
        CONTEXT_TEST(state_is_updated_in_place_unless_the_call_fails),
        CONTEXT_TEST(the_random_counter_must_be_given),
        CONTEXT_TEST(threads_share_an_object_and_change_no_bit),
        CONTEXT_TEST(fixed_axes_and_live_weights),
        CONTEXT_TEST(wrong_options_are_refused),
        CONTEXT_TEST(a_custom_op_is_refused_by_name),
        CONTEXT_TEST(an_endless_loop_can_be_cancelled),
        CONTEXT_TEST(each_allocation_can_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
