/* A convolution as Winograd's algorithm sees it.
 *
 * Along each axis, the window is dealt out among some offsets: its tap `j * offsets + o` is tap j of offset
 * o. The offsets are summed like further channels, which leaves a short correlation of unit stride, between
 * outputs that lie `gap` apart. That one form serves a stride (its offsets are those within the stride), a
 * dilation (which is the gap), a window that is too long for one map, and an axis that is not mapped at all
 * (one tap and one output). The phases of a transposed convolution each have their own products. */
#pragma once

#include "jit/cpu/convolution.h"
#include "jit/cpu/toom_cook.h"

typedef struct WinogradAxis {
    int outputs, taps, points, offsets;
    /* So many tiles interleave, and cover `gap * outputs` steps together: a span. */
    int64_t gap;
} WinogradAxis;

typedef struct Winograd {
    Gemm gemm;
    const Convolution *c;
    WinogradAxis axes[MOST_SPATIAL_AXES];
    int points, phases;                          /* over all axes */
    Dim tile_grid[1 + MOST_SPATIAL_AXES], tiles; /* images, then tiles along each axis; and their product */
    Dim batch[1 + MOST_SPATIAL_AXES];            /* the point, then phases */
    Dim depth[MOST_SPATIAL_AXES + 1];            /* offsets, then the channel */
    /* If not zero, a task takes this many tiles through all three steps, in memory of its thread's own. */
    int64_t block_tiles;
    Dim rows; /* that the buffers have room for: those tiles, or all */
    GemmTile tile;
    Operand input;
    Buffer *inputs, *sums; /* at each point */
    /* int32, not zero where the result is convolved directly: for each row and phase, and each filter. */
    Buffer *unsafe_tiles, *unsafe_filters;
} Winograd;

/* ---- winograd_plan.c */

/* Fills in all that follows from the choice. */
void winograd_describe(Winograd *w, const Convolution *c, const Choice *choice);
bool winograd_plan(const Contraction *contraction, Choice *choice);
/* The elements that lie together and are loaded as vectors: the channels or, if those do not fill their
 * vectors, the channels of all the last axis's offsets. */
int64_t winograd_run(const Convolution *c, int last_offsets);
/* Whether a vector is loaded past the end of such a run. */
bool winograd_reads_past_run(const Convolution *c, int64_t run);

/* ---- winograd.c */

/* One tile in one phase, as the loops of a kernel stand at it. */
typedef struct WinogradTile {
    GemmPlace place; /* its row and its phases */
    Dim image;
    Dim first[MOST_SPATIAL_AXES]; /* the step of its first output */
    Dim own[MOST_SPATIAL_AXES];   /* the first step that is in no earlier span */
} WinogradTile;

/* Gives a kernel its task, which is a block or else a tile. */
Dim winograd_add_task(const Winograd *w, Kernel *k);
/* Adds loops over `extent` elements, a vector at a time, and gives the index. */
Dim winograd_add_vectors(const Winograd *w, Kernel *k, Nest *nest, Dim extent);
/* Gives a kernel its loops over tiles and phases. */
WinogradTile winograd_span_tiles(const Winograd *w, Kernel *k);
/* With the extents of a tile's points, and no values yet. */
Grid winograd_grid(const Winograd *w);
/* The step of one of a tile's outputs along an axis. */
Dim winograd_step(const Winograd *w, const WinogradTile *tile, int axis, Dim output);
/* Where `sums` has a filter's sum for one point of the tile. */
Dim winograd_sum_address(const Winograd *w, const WinogradTile *tile, Dim point, Dim filter);
/* Each thread's own, if a task takes its tiles through every step. */
Buffer *winograd_new_buffer(const Winograd *w, tj_dtype dtype, Dim count);
/* One that is in a step with the next. */
Fused *winograd_add_sharing_feeder(const Winograd *w, Fused *owner, const char *role);

/* A vector of a product's depth. */
typedef struct WinogradDepth {
    Dim offsets[MOST_SPATIAL_AXES], channel;
    Expr *exists; /* NULL if every lane does */
} WinogradDepth;

/* Adds the loops over the depth to `nest`. */
WinogradDepth winograd_span_depth(const Winograd *w, Kernel *k, Nest *nest);
/* The input that the maps take at `position` in the tile. */
Expr *winograd_read(const Winograd *w, Fused *reader, const WinogradTile *tile, const Dim *position,
                    const WinogradDepth *depth);

/* ---- winograd_hazards.c. The first two give `owner` feeders. */

void winograd_find_unsafe_filters(Winograd *w, Fused *owner);
/* Shares the tasks of the next feeder. */
void winograd_find_unsafe_tiles(Winograd *w, Fused *owner);
/* Whether the tile is unsafe, or `filter_flag`, which is from `unsafe_filters`, is set. */
Expr *winograd_is_unsafe(const Winograd *w, Kernel *k, const WinogradTile *tile, Expr *filter_flag);

/* ---- winograd_repair.c. Both give `owner` a feeder. */

/* NULL for weights that change between calls, which are read where they are. */
Buffer *winograd_pack_spare_weights(const Winograd *w, Fused *owner);
/* Once the products are in `sums`: where they are unsafe, puts output i of a tile in the place of point i. */
void winograd_repair(const Winograd *w, Fused *owner, Buffer *spare_weights);
