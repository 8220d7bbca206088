/* Classifies digits with a model that was compiled ahead of time, so the program needs only libc and libm:
 *
 *     tracejit compile mnist --weights trained.safetensors --open batch -o digits.o
 *     cc -I. ahead_of_time.c digits.o -lm -o ahead_of_time        # with -fopenmp, it uses every core
 *     ./ahead_of_time digits.weights <pictures
 *
 * The pictures are 28 by 28 bytes each, as in an IDX file after its header. */
#include "digits.h"

#include <stdio.h>
#include <stdlib.h>

enum { SIDE = 28, PIXELS = SIDE * SIDE, MOST_PICTURES = 64 };

#ifdef _OPENMP
#include <omp.h>

static void with_openmp(void *user, tj_aot_work work, void *job, int count) {
    (void)user;
#pragma omp parallel for num_threads(count)
    for (int i = 0; i < count; i++)
        work(job, i);
}
#endif

/* It asks for more than the object's size, so that a file that is too long is noticed. */
static void *read_weights(const char *path, size_t *size) {
    enum { ALIGNMENT = TJ_AOT_WEIGHTS_ALIGNMENT };
    size_t room = ((size_t)DIGITS_WEIGHTS_SIZE / ALIGNMENT + 1) * ALIGNMENT;
    FILE *file = fopen(path, "rb");
    if (!file) return NULL;
    void *bytes = aligned_alloc(ALIGNMENT, room);
    if (bytes) *size = fread(bytes, 1, room, file);
    (void)fclose(file);
    return bytes;
}

static void print_classes(const tj_aot_array *scores) {
    for (int64_t picture = 0; picture < scores->shape[0]; picture++) {
        const float *row = (const float *)scores->data + picture * scores->shape[1];
        int best = 0;
        for (int digit = 1; digit < scores->shape[1]; digit++)
            if (row[digit] > row[best]) best = digit;
        printf("%d %.4f\n", best, (double)row[best]);
    }
}

/* The object asks for more room when it needs it, and what it has been given serves the calls after. */
static tj_aot_status run_with_room(tj_aot_call *call) {
    tj_aot_array *scores = &call->outputs[0];
    tj_aot_status status = digits_run(call);
    if (status != TJ_AOT_ERROR_ROOM) return status;
    free(call->workspace);
    free(scores->data);
    call->workspace = malloc(call->workspace_size = call->workspace_needed);
    scores->data = malloc(scores->size = scores->needed);
    return digits_run(call);
}

int main(int count, char **arguments) {
    static unsigned char bytes[MOST_PICTURES * PIXELS];
    static float pixels[MOST_PICTURES * PIXELS];
    tj_aot_array pictures = {pixels, sizeof pixels, {0, 1, SIDE, SIDE}}, scores = {0};
    tj_aot_call call = {sizeof call, .inputs = &pictures, .input_count = 1, .outputs = &scores,
                        .output_count = 1};
#ifdef _OPENMP
    call.parallel_for = with_openmp;
    call.threads = omp_get_max_threads();
#endif
    void *weights = count == 2 ? read_weights(arguments[1], &call.weights_size) : NULL;
    call.weights = weights;
    tj_aot_status status = digits_verify(&call);
    while (status == TJ_AOT_OK &&
           (pictures.shape[0] = (int64_t)fread(bytes, PIXELS, MOST_PICTURES, stdin)) > 0) {
        for (int i = 0; i < pictures.shape[0] * PIXELS; i++)
            pixels[i] = (float)bytes[i] / 255;
        status = run_with_room(&call);
        if (status == TJ_AOT_OK) print_classes(&scores);
    }
    if (status != TJ_AOT_OK) (void)fprintf(stderr, "%s\n", call.message);
    free(call.workspace);
    free(scores.data);
    free(weights);
    return status == TJ_AOT_OK ? 0 : 2;
}
