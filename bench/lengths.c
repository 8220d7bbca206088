/* lengths MODEL THREADS SECONDS SHAPE...: calls one loaded model on each shape in turn, as a server would,
 * and prints a line of JSON for each. Every input gets the shape, such as 1x128, and is float32 or int64.
 * After its first call a shape has SECONDS to settle, and is then timed for half as long. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>
#include <tracejit.h>

enum { MOST_PORTS = 8, MOST_ELEMENTS = 1 << 28, LEAST_CALLS = 3, MOST_SAMPLES = 4096 };

typedef struct Calls {
    tj_function *model;
    tj_array inputs[MOST_PORTS], outputs[MOST_PORTS];
    int input_count, output_count;
    tj_error error;
    double slowest_ms;
} Calls;

static double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

/* Returns the number of elements, or zero if the text is no shape. */
static int64_t read_shape(const char *text, tj_array *array) {
    int64_t count = 1;
    for (char *end; array->rank < TJ_MAX_RANK; text = end + 1) {
        long extent = strtol(text, &end, 10);
        if (extent < 1 || extent > MOST_ELEMENTS / count) return 0;
        array->shape[array->rank++] = extent;
        count *= extent;
        if (*end != 'x') return *end ? 0 : count;
    }
    return 0;
}

/* shapes.py gives ONNX Runtime the same elements. */
static bool make_input(tj_array *input, tj_dtype dtype, const char *shape) {
    *input = (tj_array){.dtype = dtype == TJ_INT64 ? TJ_INT64 : TJ_FLOAT32};
    int64_t count = read_shape(shape, input);
    input->data = count ? malloc((size_t)count * sizeof(int64_t)) : NULL;
    for (int64_t i = 0; input->data && i < count; i++) {
        if (dtype == TJ_INT64)
            ((int64_t *)input->data)[i] = i % 3 != 2;
        else
            ((float *)input->data)[i] = (float)(i % 251) / 256;
    }
    return input->data != NULL;
}

/* A weighted sum of the elements, by which the answer can be checked. */
static double checksum(const tj_array *output) {
    int64_t count = output->dtype == TJ_FLOAT32;
    for (int axis = 0; axis < output->rank; axis++)
        count *= output->shape[axis];
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += ((const float *)output->data)[i] * (double)(i % 7 - 3);
    return sum;
}

static double time_call(Calls *calls) {
    double start = now_ms();
    tj_run(calls->model, calls->inputs, calls->input_count, calls->outputs, calls->output_count,
           .error = &calls->error);
    return now_ms() - start;
}

static int compare_times(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Of the last calls, if there are very many. */
static double median_ms(Calls *calls, double seconds) {
    double samples[MOST_SAMPLES], end = now_ms() + 1e3 * seconds;
    size_t count = 0;
    for (; count < LEAST_CALLS || now_ms() < end; count++) {
        double ms = samples[count % MOST_SAMPLES] = time_call(calls);
        if (ms > calls->slowest_ms) calls->slowest_ms = ms;
    }
    if (count > MOST_SAMPLES) count = MOST_SAMPLES;
    qsort(samples, count, sizeof *samples, compare_times);
    return samples[count / 2];
}

static bool report(Calls *calls, const char *shape, double seconds) {
    double first_ms = time_call(calls), steady_ms = first_ms;
    calls->slowest_ms = 0;
    if (seconds > 0 && calls->error.status == TJ_OK) {
        median_ms(calls, seconds);
        steady_ms = median_ms(calls, seconds / 2);
    }
    struct rusage usage;
    if (calls->error.status != TJ_OK || getrusage(RUSAGE_SELF, &usage) != 0) return false;
    printf("{\"shape\": \"%s\", \"first_ms\": %g, \"slowest_later_ms\": %g, \"steady_ms\": %g, "
           "\"kernels_compiled\": %lld, \"peak_mb\": %ld, \"checksum\": %.9g}\n",
           shape, first_ms, calls->slowest_ms, steady_ms,
           (long long)tj_function_statistic(calls->model, TJ_STATISTIC_KERNELS_COMPILED),
           usage.ru_maxrss / 1024, checksum(&calls->outputs[0]));
    return true;
}

static bool measure(tj_function *model, const char *shape, double seconds) {
    Calls calls = {model, .input_count = tj_function_input_count(model),
                   .output_count = tj_function_output_count(model)};
    bool ready = calls.input_count > 0 && calls.input_count <= MOST_PORTS && calls.output_count <= MOST_PORTS;
    for (int i = 0; ready && i < calls.input_count; i++)
        ready = make_input(&calls.inputs[i], tj_function_input(model, i)->dtype, shape);
    bool done = ready && report(&calls, shape, seconds);
    if (!done)
        (void)fprintf(stderr, "%s: %s\n", shape,
                      ready ? calls.error.message : "cannot make the model's inputs in this shape");
    for (int i = 0; i < MOST_PORTS; i++) {
        free(calls.inputs[i].data);
        tj_array_release(&calls.outputs[i]);
    }
    return done;
}

int main(int count, char **arguments) {
    if (count < 5) {
        (void)fprintf(stderr, "usage: lengths MODEL THREADS SECONDS SHAPE...\n");
        return 2;
    }
    tj_context *context = tj_context_new(.threads = (int)strtol(arguments[2], NULL, 10));
    tj_function *model = tj_load(context, arguments[1]);
    bool done = model != NULL;
    if (!done) (void)fprintf(stderr, "%s\n", tj_context_error(context)->message);
    for (int i = 4; done && i < count; i++)
        done = measure(model, arguments[i], strtod(arguments[3], NULL));
    tj_context_free(context);
    return done ? 0 : 2;
}
