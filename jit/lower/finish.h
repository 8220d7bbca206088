/* What the last stages of lowering share. They work on steps and buffers, no longer on the graph. */
#pragma once

#include "jit/lower/lowering.h"

/* What the steps do to one buffer. */
typedef struct Usage {
    Step *writer;
    int writers, last_read;
    const Steps *prepared_in;
    int prepared_writers;
    Buffer *same_as; /* an earlier buffer that takes its place */
} Usage;

typedef struct Finisher {
    Lowering *l;
    Usage *usages;
    int last_fallible;
} Finisher;

/* ---- once.c */
/* Before scheduling: drops the steps that would pack what is packed already. */
void share_packings(Finisher *f);
/* After it: moves the steps that read only constants to the preparation. */
void move_constant_work(Finisher *f);

/* ---- long_sums.c: appends the steps that are to run before the kernel, whose slots are listed. */
void name_long_sums(Lowering *l, Kernel *k, Steps *steps);

/* ---- sharing.c: has the target schedule each distinct kernel, and gives each launch its arguments. */
bool schedule_kernels(const Finisher *f);

/* ---- lifetimes.c: numbers the steps for good, and finds the first and last that use each buffer. */
void find_lifetimes(Lowering *l);
