/* The pieces that the CPU's schedules are made of. */
#pragma once

#include "jit/cpu/target.h"
#include "jit/kernel/transform.h"

/* Gives the kernel its task axis, which counts through all of `extents`, and the index along each. */
void add_tasks(Kernel *k, Nest *nest, Dims extents, Dim *index);

/* Adds the loop over one block of `size` steps of `extent`, of which the last may be short, and gives the
 * step. */
Dim add_block_loop(Kernel *k, Nest *nest, Dim block, int64_t size, Dim extent);

/* Room for `count` floats in an odd number of cache lines, so that rows that far apart spread over the
 * cache's sets. */
Dim spread_stride(Arena *arena, Dim count);

/* ---- prefetch.c */
void prefetch_next_tile(const Machine *machine, Kernel *k);
/* The same for a kernel that reads at indices which are data. */
void prefetch_lookups(const Machine *machine, Kernel *k);

/* How an axis is cut into tiles of `copies` unrolled groups of `lanes` elements. */
typedef struct Cut {
    Dim extent;
    int copies, lanes;
    bool masked; /* the last tile hangs over the end; otherwise it is moved back, and redoes some elements */
} Cut;

/* `most_copies` is a wish, which gives way to the extent. With `may_repeat` false, no element is done twice.
 */
Cut cut_axis(Dim extent, int most_copies, int lanes, bool may_repeat);
Dim cut_tiles(Arena *arena, Cut cut);
/* The place along the axis of one element of one tile. */
Dim cut_place(Arena *arena, Cut cut, Dim tile, Dim copy, Dim lane);
/* Adds the unrolled and vector axes of a tile to the nest, and defines `axis` by them. A masked cut guards
 * `t`. */
void cut_apply(Transform *t, Nest *nest, const Axis *axis, Cut cut, Dim tile);
