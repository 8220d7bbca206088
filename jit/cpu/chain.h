/* Convolutions that run as a chain, such as expand, depthwise and project. A task takes a band of lines
 * through all of them, and what lies between two is kept in the thread's own scratch. So the wide maps never
 * reach memory, nor another core.
 *
 * The last convolution owns the step. Each convolution may ask for its input from a stage: a kernel of the
 * same step, into which the fuser puts the earlier convolution and its epilogue as it would into any other.
 */
#pragma once

#include "jit/cpu/convolution.h"

/* How the last convolution's result is cut into tasks. */
typedef struct Chain {
    Dim images, bands;
    int64_t band_lines;
    int64_t slabs; /* equal shares of the channels */
    bool rolls;    /* windows overlap, so a task uses lines that the task before it left in scratch */
} Chain;

/* The part of one value that a task computes, over the task axis of that value's kernel. */
typedef struct Band {
    Chain chain;
    Axis *task;
    Dim image, slab;
    Dim continues;       /* 1 if the thread has just done the band above, and otherwise 0 */
    Dim first, end;      /* lines, which may lie outside the image */
    int64_t most_lines;  /* from the one to the other */
    Dim top, lines;      /* those inside the image */
    const Dim *counters; /* of a stage's own axes; NULL for the last convolution */
    Dim first_channel;
} Band;

/* ---- chain_plan.c */
/* Whether the convolution is to end a chain, and how that is cut. */
bool chain_plan(const Convolution *c, const Fused *fused, Chain *chain);
/* Whether a convolution of the chain takes its input from a stage. `producer` is the convolution that the
 * stage computes, or NULL. */
bool chain_stages_input(const Convolution *c, const Fused *fused, const Chain *chain, const Node **producer);

/* ---- chain.c. Each takes NULL for the band of a convolution that is in no chain. */
const Band *band_of(const Convolution *c, const Access *access);

/* A convolution's input, channels last and with its border: in memory, or in a ring of lines. */
typedef struct BandInput {
    Operand operand;
    Buffer *ring;
    Dim ring_shape[3]; /* lines, pixels, channels */
    Dim origin[3];     /* the place in the input of the ring's first element */
    bool wraps;
} BandInput;

BandInput band_input(const Convolution *c, const Access *access, const Band *band);
Expr *band_read(const Convolution *c, Fused *reader, const BandInput *input, const Dim *index);

/* As begin_tiling and end_tiling. With a band, the kernel begins with its task axis. */
bool band_begin_tiling(Lowering *l, const Access *access, const Band *band);
void band_end_tiling(const Access *access, const Band *band, Dims index, Expr *guard);
