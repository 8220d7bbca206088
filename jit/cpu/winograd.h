/* A convolution as Winograd's algorithm sees it.
 *
 * Along each axis, the window is dealt out among some offsets: its tap `j * offsets + o` is tap j of offset
 * o. The offsets are summed like further channels, which leaves a short correlation of unit stride, between
 * outputs that lie `gap` apart. That one form serves a stride (its offsets are those within the stride), a
 * dilation (which is the gap), a window that is too long for one map, and an axis that is not mapped at all
 * (one tap and one output). Each group, and each phase of a transposed convolution, has products of its own.
 *
 * A task takes a block of tiles through every stage in its thread's own scratch, for one group and phase, and
 * for one part of the filters. The parts of a block follow one another, and a thread maps their inputs only
 * once. So no point ever goes from one core to another, which would cost more than mapping it twice. */
#pragma once

#include "jit/cpu/convolution.h"
#include "jit/cpu/toom_cook.h"

typedef struct WinogradAxis {
    int outputs, taps, points, offsets;
    /* So many tiles interleave, and cover `gap * outputs` steps together: a span. */
    int64_t gap;
} WinogradAxis;

enum { BATCH_POINT, BATCH_GROUP, BATCH_PHASES };

typedef struct Winograd {
    Gemm gemm;
    const Convolution *c;
    WinogradAxis axes[MOST_SPATIAL_AXES];
    int points;                                  /* over all axes */
    Dim tile_grid[1 + MOST_SPATIAL_AXES], tiles; /* images, then tiles along each axis; and their product */
    Dim batch[BATCH_PHASES + MOST_SPATIAL_AXES];
    int64_t sets;                     /* groups times phases */
    Dim depth[MOST_SPATIAL_AXES + 1]; /* offsets, then the channel */
    int64_t block_tiles, part_panels;
    GemmTile tile;
    Operand input;
    Buffer *inputs, *sums; /* at each point */
    /* int32, not zero where the result is convolved directly: for each tile of the block, and each filter. */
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

/* One tile of a task, as the loops of a kernel stand at it. */
typedef struct WinogradTile {
    Dim batch[BATCH_PHASES + MOST_SPATIAL_AXES]; /* but for the point */
    Dim part, row, image;
    Dim first[MOST_SPATIAL_AXES]; /* the step of its first output */
    Dim own[MOST_SPATIAL_AXES];   /* the first step that is in no earlier span */
} WinogradTile;

/* Gives a kernel its task. Returns the number of the block, and fills in the batch and the part. */
Dim winograd_add_task(const Winograd *w, Kernel *k, WinogradTile *at);
/* The same, and a loop over the block's tiles. */
WinogradTile winograd_span_tiles(const Winograd *w, Kernel *k);
/* Adds loops over `extent` elements, a vector at a time, and gives the index. */
Dim winograd_add_vectors(const Winograd *w, Kernel *k, Nest *nest, Dim extent);
/* A group's filters, cut into vectors. */
Cut winograd_filter_cut(const Winograd *w);
/* Gives the first of those vectors in the tile's part, and their number. */
Dim winograd_part_vectors(const Winograd *w, const WinogradTile *tile, Dim *count);
/* With the extents of a tile's points, and no values yet. */
Grid winograd_grid(const Winograd *w);
/* The step of one of a tile's outputs along an axis. */
Dim winograd_step(const Winograd *w, const WinogradTile *tile, int axis, Dim output);
/* Where `sums` has a filter's sum for one point of the tile. */
Dim winograd_sum_address(const Winograd *w, const WinogradTile *tile, Dim point, Dim filter);
/* One of the kernels that a task runs before `owner`. One that is `for_all_parts` does the same for each. */
Fused *winograd_add_stage(const Winograd *w, Fused *owner, const char *role, bool for_all_parts);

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

void winograd_find_unsafe_tiles(Winograd *w, Fused *owner);
/* An int32 that is not zero if the filter, of the tile's group, is unsafe. */
Expr *winograd_filter_flag(const Winograd *w, Kernel *k, const WinogradTile *tile, Dim filter);
/* Whether such a flag is set, or the tile is unsafe. */
Expr *winograd_is_unsafe(const Winograd *w, Kernel *k, const WinogradTile *tile, Expr *filter_flag);

/* ---- winograd_repair.c. Both give `owner` a feeder. */

/* NULL for weights that change between calls, which are read where they are. */
Buffer *winograd_pack_spare_weights(const Winograd *w, Fused *owner);
/* Once the products are in `sums`: where they are unsafe, puts output i of a tile in the place of point i. */
void winograd_repair(const Winograd *w, Fused *owner, Buffer *spare_weights);
