/* Running a program's preparation: the packing of weights, and whatever else depends on constants alone. */
#pragma once

#include "runtime/program/runnable.h"
#include "support/map.h"

/* What the programs of one executable have prepared. A buffer is known by the kernel that made it and what
 * that kernel read, so a program for other shapes finds the weights already packed. */
typedef struct Prepared {
    Arena arena;
    Map by_recipe;
    VEC(void *) blocks;
} Prepared;

typedef enum Preparation { PREPARE_ESSENTIALS, PREPARE_ALL /* the on-demand buffers too */ } Preparation;

/* Gives the runnable a new table of fixed buffers. It may be running meanwhile. */
bool prepare_runnable(Prepared *prepared, Runnable *runnable, Preparation extent);
void prepared_free(Prepared *prepared, const Device *device);
