/* Labelled pictures, and the batches that are drawn from them. */
#pragma once

#include <tracejit.h>

typedef struct Sample {
    const char *path;      /* NULL for one of an IDX file */
    const uint8_t *pixels; /* [channels, height, width]; NULL if it is read for each use */
    int64_t height, width, label;
} Sample;

typedef struct Samples {
    const char *source; /* of the labels, for messages */
    Sample *items;
    int64_t count;
    int64_t channels, height, width; /* in a batch; no sample is smaller */
    tj_picture_options reading;      /* gives a sample's pixels from its file */
} Samples;

typedef struct Dataset {
    Samples train, test;
} Dataset;

/* Fails unless every label is below `classes`. */
bool samples_check_labels(const Samples *samples, int64_t classes);

/* Fills `order` with a permutation that depends on the seed and the round alone. */
void shuffle(int64_t *order, int64_t count, uint64_t seed, int64_t round);

/* One pass over samples. All zeros takes the centre of each, in order. */
typedef struct Epoch {
    const int64_t *order;
    bool crops, flips; /* at random, by the seed, the epoch's number and the sample alone */
    uint64_t seed;
    int64_t number;
} Epoch;

/* The tuple (uint8 [count, channels, height, width], int64 [count]) of the epoch's samples from `first` on.
 * Past the last, it starts over. */
tj_tensor *samples_batch(tj_context *context, const Samples *samples, const Epoch *epoch, int64_t first,
                         int64_t count);
