/* The one matrix product that matmul, every convolution and Winograd's middle step are made of:
 *
 *     result[batch, row, column] = sum over depth of left[batch, row, depth] * right[batch, depth, column]
 *
 * A caller says how to read the two factors. The product is cut into tiles that live in registers, and the
 * right factor is packed into panels, one for each tile of columns. */
#pragma once

#include "jit/cpu/tiles.h"
#include "jit/lower/operands.h"

#define MEMORY_BYTES_A_CYCLE 3.5

typedef struct GemmPlace {
    Dim batch[TJ_MAX_RANK], row, column, depth[TJ_MAX_RANK];
    /* For a tile inside a run: the row again, so that nobody has to divide it by a run of unknown length. */
    bool is_in_run;
    Dim run, in_run;
} GemmPlace;

/* Which way the right factor is contiguous where it lies. */
typedef enum Grain { GRAIN_NONE, GRAIN_COLUMNS, GRAIN_DEPTH } Grain;

/* Memory that the next task begins by reading. */
typedef struct GemmUpcoming {
    Buffer *buffer;
    Dim start;
    int64_t count;
} GemmUpcoming;

typedef struct Gemm Gemm;

struct Gemm {
    Lowering *l;
    tj_dtype dtype;
    Dims batch, depth;
    const Dim *task_batch; /* optional: the batch that the kernel's task, which it has already, stands for */
    /* With that, optional: the task goes along the first axis of the batch, and takes only these panels of
     * each. */
    Dim first_panel, task_panels;
    Dim rows, columns;
    Dim run; /* rows come in runs of this length, and a tile inside a run has simpler addresses */
    /* The left factor is contiguous along the last axis of depth. */
    Expr *(*left)(const Gemm *gemm, Fused *reader, const GemmPlace *place);
    Expr *(*right)(const Gemm *gemm, Site site, const GemmPlace *place);
    /* Optional: where an axis of depth stops short for some batches. */
    Dim (*depth_limit)(const Gemm *gemm, const GemmPlace *place, int axis);
    /* Optional, where the kernel has its task: that task needs only the first so many rows and columns; and
     * only so much of the last axis of depth, which is a whole number of gemm_depth_step. */
    const Dim *needed_rows, *needed_columns, *needed_depth;
    GemmUpcoming upcoming; /* optional, where the kernel has its task */
    int dot_terms; /* dots.h: unless zero, `dtype` is that of the panels' words, and `depth` counts those */
    bool has_half_panels; /* float16 holds every element of the right factor, and is what is packed */
    const Value *right_value;
    unsigned right_ignores; /* a bit for each batch axis along which the right factor is the same */
    Grain right_grain;
    /* Its last axis of depth lies outside the others, and outside all of the batch but the first. */
    bool right_is_filters;
    /* A row is its neighbour, one step of the depth on. Unrolled steps would keep those shared elements in
     * registers, and spill the sums. */
    bool rows_overlap;
    double left_row_bytes; /* that a row adds to the cache, if less than its depth suggests */
};

/* A schedule. */
typedef struct GemmTile {
    Cut rows, columns;
    int depth_lanes; /* more than one if vectors run along the depth, which suits few columns */
    int chains;      /* accumulators for each element, where a tile has too few to hide latency */
    int unrolled;    /* steps of the depth in one iteration of the loop */
    bool in_runs, packed;
    /* The right factor is packed in strips one vector wide, so tiles of every size can read the one packing.
     */
    bool in_strips;
    double cycles;
} GemmTile;

GemmTile gemm_choose_tile(const Gemm *gemm);

/* How far one iteration of the innermost loop moves along the depth. */
static inline int64_t gemm_depth_step(const GemmTile *tile) {
    return tile->chains * tile->depth_lanes * tile->unrolled;
}

/* `right_ignores` for a factor of two axes, and leading ones that broadcast to `batches` axes. */
unsigned gemm_ignored_batches(const Value *right, int batches);

/* Gives `owner` the feeder that packs the right factor, and returns the panels. */
Buffer *gemm_pack_right(const Gemm *gemm, const GemmTile *tile, Fused *owner);
/* Room for the packed right factor. */
Buffer *gemm_new_panels(const Gemm *gemm, const GemmTile *tile);
/* Gives a packing kernel its axes, but for the first `skipped` of the batch, and says where it stands.
 * Returns the place in the panels, whose batches lie `*batch_size` apart. */
Dim gemm_span_panels(const Gemm *gemm, const GemmTile *tile, Fused *packer, int skipped, GemmPlace *place,
                     Site *site, Dim *batch_size);

/* `term`, with a hint for this iteration's share of what is upcoming, if that is no more than a cache line.
 */
Expr *gemm_prefetch_upcoming(const Gemm *gemm, const GemmTile *tile, Kernel *k, const GemmPlace *place,
                             Dim tile_number, Dim tiles, Expr *term);

typedef struct GemmResult {
    GemmPlace place;
    Expr *sum;
    Expr *guard; /* where the column exists; NULL if it always does */
} GemmResult;

/* Fills the empty nest of `fused`, adding tasks unless it has them. `panels` may be NULL to pack here. */
GemmResult gemm_build(const Gemm *gemm, const GemmTile *tile, Fused *fused, Buffer *panels);
