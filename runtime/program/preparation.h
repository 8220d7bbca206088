/* Running a program's preparation: the packing of weights, and whatever else depends on constants alone. */
#pragma once

#include "runtime/program/runnable.h"

/* What the programs of one executable have prepared. A buffer is known by the kernel that made it and what
 * that kernel read, so a program for other shapes finds the weights already packed. */
typedef struct Prepared {
    Env *env;
    struct PreparedBlock *blocks; /* what each preparation has added */
} Prepared;

typedef enum Preparation { PREPARE_ESSENTIALS, PREPARE_ALL /* the on-demand buffers too */ } Preparation;

/* Gives the runnable a new table of fixed buffers. It may be running meanwhile, on a table of the other
 * extent. */
bool prepare_runnable(Prepared *prepared, Runnable *runnable, Preparation extent);
void prepared_free(Prepared *prepared, const Device *device);

/* Blocks are collected by mark and sweep. Returns the bytes of those that are unmarked now, which are all. */
size_t prepared_unmark(Prepared *prepared);
/* Marks the blocks that the runnable reads, and returns the bytes of those that were not marked yet. */
size_t prepared_mark(Prepared *prepared, const Runnable *runnable);
/* Frees the unmarked ones. */
void prepared_sweep(Prepared *prepared, const Device *device);
