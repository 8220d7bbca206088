/* A convolution as Winograd's algorithm sees it, for winograd.c and winograd_repair.c. */
#pragma once

#include "jit/cpu/convolution.h"

typedef struct Winograd {
    Gemm gemm;
    const Convolution *c;
    int outputs, taps, size; /* along one axis of a tile */
    int64_t offsets;         /* within the stride, along one axis */
    Cut cuts[2];
    Dim tile_grid[3], tiles; /* images, then tiles down and across; and their product */
    Dim batch[3], depth[3];  /* the point, then phases; offsets, then the channel */
    /* If not zero, a task takes this many tiles through all three steps, in memory of its thread's own. */
    int64_t block_tiles;
    GemmTile tile;
    Operand input;
    Buffer *points, *sums;
    /* int32, not zero where the result is convolved directly: for each row and phase, and each filter. */
    Buffer *unsafe_tiles, *unsafe_filters;
} Winograd;

/* One tile in one phase, as the loops of a kernel stand at it. */
typedef struct WinogradTile {
    GemmPlace place; /* its row and its phases */
    Dim grid[3];     /* its image, and its place down and across */
    Dim steps[2];    /* its first */
} WinogradTile;

/* Gives a kernel its loops over tiles and phases. */
WinogradTile winograd_span_tiles(const Winograd *w, Kernel *k);
/* Adds loops over `extent` channels or filters, a vector at a time, and gives the index. */
Dim winograd_add_channels(const Winograd *w, Kernel *k, Nest *nest, Dim extent);
/* Where `sums` has a filter's sum for one point of the tile. */
Dim winograd_sum_address(const Winograd *w, const WinogradTile *tile, Dim point, Dim filter);
/* Each thread's own, if a task takes its tiles through every step. */
Buffer *winograd_new_buffer(const Winograd *w, tj_dtype dtype, Dim count);

/* ---- winograd_repair.c. These give `owner` feeders, in this order. */

void winograd_find_unsafe_filters(Winograd *w, Fused *owner);
/* Shares the tasks of the next feeder. */
void winograd_find_unsafe_tiles(Winograd *w, Fused *owner);
/* NULL for weights that change between calls, which are read where they are. */
Buffer *winograd_pack_spare_weights(const Winograd *w, Fused *owner);
/* Once the products are in `sums`: where they are unsafe, puts output i of a tile in the place of point i. */
void winograd_repair(const Winograd *w, Fused *owner, Buffer *spare_weights);
/* Whether that has been done. */
Expr *winograd_is_repaired(const Winograd *w, Kernel *k, const WinogradTile *tile, Dim filter);
