/* Reading images between their pixels, for the formulas of sampling.h. */
#pragma once

#include "ir/compose.h"

enum { MOST_TAPS = 4, MOST_SAMPLED_AXES = 4 };

/* The pixels along one axis that make up each sample. Places are whole floats, and a pixel outside the axis
 * counts as zero. */
typedef struct Taps {
    int count;
    Value *places[MOST_TAPS], *weights[MOST_TAPS];
} Taps;

typedef struct Sampler {
    Value *pixels; /* widened, as [images * height * width..., channels] */
    Value *images; /* which image each sample reads; this and the taps broadcast together */
    Dims extents;
    Taps taps[MOST_SAMPLED_AXES];
    Op combine; /* of the weighted pixels */
} Sampler;

/* For x [images, channels, ...]. The caller fills in `images` and `taps`. */
bool sampler_begin(Builder *b, Sampler *sampler, Value *x);
/* The samples, with a last axis of channels. */
Value *build_samples(Builder *b, const Sampler *sampler);

Taps linear_taps(Builder *b, Value *place);
Taps cubic_taps(Builder *b, Value *place);
/* extent - 1, in the dtype of `like`. */
Value *build_last_place(Builder *b, const Value *like, Dim extent);
