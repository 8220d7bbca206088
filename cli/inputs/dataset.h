/* Labelled grey pictures, from a folder of IDX files laid out like MNIST's. */
#pragma once

#include <tracejit.h>

typedef struct Samples {
    const char *labels_path;
    const uint8_t *pixels;
    const int64_t *labels;
    int64_t count, height, width;
} Samples;

typedef struct Dataset {
    Samples train, test;
} Dataset;

/* The data lasts as long as the context's present scope. */
bool dataset_read(tj_context *context, const char *folder, Dataset *dataset);
/* Fails unless every label is below `classes`. */
bool samples_check_labels(const Samples *samples, int64_t classes);

/* Fills `order` with a permutation of the samples that depends on the seed and the epoch alone. */
void samples_shuffle(const Samples *samples, uint64_t seed, int64_t epoch, int64_t *order);

/* The tuple (uint8 [count, 1, height, width], int64 [count]) of the samples from `first` on, in `order` if
 * there is one. */
tj_tensor *samples_batch(tj_context *context, const Samples *samples, const int64_t *order, int64_t first,
                         int64_t count);
