/* eager THREADS: times eager ops on a picture once they are warm, and prints each one's name and its median
 * milliseconds. eager.py has the same ops in PyTorch. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <tracejit.h>

enum { WARM_CALLS = 10, TIMED_CALLS = 101 };

typedef struct Operands {
    tj_module *module;
    tj_tensor *picture, *mean, *deviation, *square;
} Operands;

static tj_tensor *resize(const Operands *o) {
    return tj_interpolate(o->picture, .size = TJ_LIST(224, 224), .mode = TJ_LINEAR);
}

static tj_tensor *normalise(const Operands *o) {
    return tj_div(tj_sub(o->picture, o->mean), o->deviation);
}

static tj_tensor *matmul(const Operands *o) {
    return tj_matmul(o->picture, o->square);
}

static tj_tensor *conv(const Operands *o) {
    return tj_conv(o->module, "conv", o->picture, .out = 16, .kernel = 3, .padding = 1);
}

static double now_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e3 + (double)time.tv_nsec * 1e-6;
}

static int compare_times(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static void time_op(const char *name, tj_tensor *(*op)(const Operands *), const Operands *operands) {
    double times[WARM_CALLS + TIMED_CALLS];
    for (int i = 0; i < WARM_CALLS + TIMED_CALLS; i++) {
        double start = now_ms();
        tj_scope scope = tj_scope_begin(tj_context_of(operands->picture));
        op(operands);
        tj_scope_end(scope, NULL);
        times[i] = now_ms() - start;
    }
    qsort(times + WARM_CALLS, TIMED_CALLS, sizeof *times, compare_times);
    printf("%s %.4f\n", name, times[WARM_CALLS + TIMED_CALLS / 2]);
}

int main(int count, char **arguments) {
    if (count != 2) {
        (void)fprintf(stderr, "usage: eager THREADS\n");
        return 2;
    }
    tj_context *c = tj_context_new(.threads = (int)strtol(arguments[1], NULL, 10));
    Operands operands = {tj_module_new(c)};
    operands.picture = tj_rand(c, TJ_FLOAT32, TJ_LIST(1, 3, 480, 640));
    operands.mean = tj_rand(c, TJ_FLOAT32, TJ_LIST(3, 1, 1));
    operands.deviation = tj_add(operands.mean, 1);
    operands.square = tj_rand(c, TJ_FLOAT32, TJ_LIST(640, 640));
    time_op("resize", resize, &operands);
    time_op("normalise", normalise, &operands);
    time_op("matmul", matmul, &operands);
    time_op("conv", conv, &operands);
    bool has_failed = tj_context_error(c) != NULL;
    if (has_failed) (void)fprintf(stderr, "%s\n", tj_context_error(c)->message);
    tj_context_free(c);
    return has_failed ? 2 : 0;
}
