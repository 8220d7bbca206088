/* The loops of a matrix product, and the packing of its right factor. */
#include "jit/cpu/gemm.h"

#include "jit/cpu/dots.h"
#include "support/integers.h"

#include <math.h>

enum {
    ENOUGH_TASKS = 24,
    LEAST_BLOCK_TILES = 8,    /* each block reads the right factor once more, which has to be worth it */
    MOST_SERIAL_STEPS = 8192, /* of a sum; a longer one drifts, and is taken in blocks */
    BLOCK_STEPS = 1024,
    STRIPS_PACKED_TOGETHER = 2, /* so that whole cache lines of the factor are read */
};

/* Shares of the second-level cache: up to which the right factor stays there whole, and the left one; and
 * that a block of the left one takes otherwise. */
#define RIGHT_FITS 0.3
#define LEFT_FITS 0.5
#define BLOCK_SHARE 0.4

/* Where a tile stands among the panels. */
typedef struct PanelPlace {
    Dim panel, copy, lane;
} PanelPlace;

static int64_t tile_width(const GemmTile *tile) {
    return tile->columns.copies * tile->columns.lanes;
}

static Dim panel_size(const Gemm *gemm, const GemmTile *tile) {
    return dim_scale(gemm->l->arena, dim_product(gemm->l->arena, gemm->depth), tile_width(tile));
}

static Cut strip_cut(const GemmTile *tile) {
    return (Cut){tile->columns.extent, 1, tile->columns.lanes};
}

/* A tile reads its strips side by side, so they must not meet in the cache's sets. */
static Dim strip_stride(const Gemm *gemm, const GemmTile *tile) {
    Arena *arena = gemm->l->arena;
    return spread_stride(arena, dim_scale(arena, dim_product(arena, gemm->depth), tile->columns.lanes));
}

static Dim strip_at(Arena *arena, const GemmTile *tile, PanelPlace at) {
    Cut strips = {cut_tiles(arena, strip_cut(tile)), tile->columns.copies, 1};
    return cut_place(arena, strips, at.panel, at.copy, dim_const(0));
}

static Dim batch_stride(const Gemm *gemm, const GemmTile *tile) {
    if (tile->in_strips)
        return dim_mul(gemm->l->arena, cut_tiles(gemm->l->arena, strip_cut(tile)), strip_stride(gemm, tile));
    return dim_mul(gemm->l->arena, cut_tiles(gemm->l->arena, tile->columns), panel_size(gemm, tile));
}

unsigned gemm_ignored_batches(const Value *right, int batches) {
    unsigned ignored = 0;
    for (int axis = 0; axis < batches; axis++)
        if (dim_is(dim_of(right, axis - batches - 2), 1)) ignored |= 1U << axis;
    return ignored;
}

static Dim right_extent(const Gemm *gemm, int axis) {
    return gemm->right_ignores >> axis & 1 ? dim_const(1) : gemm->batch.at[axis];
}

static Dim packed_count(const Gemm *gemm, const GemmTile *tile) {
    Dim count = batch_stride(gemm, tile);
    for (int axis = 0; axis < gemm->batch.count; axis++)
        count = dim_mul(gemm->l->arena, count, right_extent(gemm, axis));
    return count;
}

Buffer *gemm_new_panels(const Gemm *gemm, const GemmTile *tile) {
    return lower_new_buffer(gemm->l, gemm->has_half_panels ? TJ_FLOAT16 : gemm->dtype,
                            packed_count(gemm, tile));
}

/* A panel holds, for each step of the depth, the columns of a tile; or, with vectors along the depth, each
 * column whole. The steps of each chain lie apart from the others, and so are read as a stream of their own.
 */
static Dim panel_address(const Gemm *gemm, const GemmTile *tile, const GemmPlace *place, PanelPlace at) {
    Arena *arena = gemm->l->arena;
    Dim batch = dim_const(0),
        depth = index_flatten(arena, (Dims){place->depth, gemm->depth.count}, gemm->depth);
    for (int axis = 0; axis < gemm->batch.count; axis++)
        if (!(gemm->right_ignores >> axis & 1))
            batch = dim_add(arena, dim_mul(arena, batch, gemm->batch.at[axis]), place->batch[axis]);
    Dim column = dim_add(arena, dim_scale(arena, at.copy, tile->columns.lanes), at.lane);
    Dim start = dim_mul(arena, batch, batch_stride(gemm, tile)),
        panel = dim_mul(arena, at.panel, panel_size(gemm, tile));
    if (tile->in_strips) {
        Dim strip = dim_mul(arena, strip_at(arena, tile, at), strip_stride(gemm, tile));
        return dim_add(arena, dim_add(arena, start, strip),
                       dim_add(arena, dim_scale(arena, depth, tile->columns.lanes), at.lane));
    }
    if (tile->depth_lanes > 1)
        return dim_add(arena, dim_add(arena, start, panel),
                       dim_add(arena, dim_mul(arena, column, dim_product(arena, gemm->depth)), depth));
    Dim chains = dim_const(tile->chains);
    Dim chain =
        dim_mul(arena, dim_mod(arena, depth, chains), dim_div(arena, batch_stride(gemm, tile), chains));
    Dim within = dim_add(arena, dim_scale(arena, dim_div(arena, depth, chains), tile_width(tile)), column);
    return dim_add(arena, dim_add(arena, start, chain),
                   dim_add(arena, dim_div(arena, panel, chains), within));
}

static Expr *place_column(const Gemm *gemm, const GemmTile *tile, Kernel *k, PanelPlace at,
                          GemmPlace *place) {
    place->column = tile->in_strips ? cut_place(k->arena, strip_cut(tile), strip_at(k->arena, tile, at),
                                                dim_const(0), at.lane)
                                    : cut_place(k->arena, tile->columns, at.panel, at.copy, at.lane);
    return tile->columns.masked ? when_within(k, place->column, gemm->columns) : NULL;
}

Dim gemm_span_panels(const Gemm *gemm, const GemmTile *tile, Fused *packer, int skipped, GemmPlace *place,
                     Site *site, Dim *batch_size) {
    Kernel *k = packer->k;
    *place = (GemmPlace){0};
    /* A packing is known by the kernel that makes it, so that of strips is the same for every tile. */
    GemmTile packing = *tile;
    if (tile->in_strips)
        packing.columns = cut_axis(gemm->columns, STRIPS_PACKED_TOGETHER, tile->columns.lanes, true);
    tile = &packing;
    /* The loops follow the order in which the factor lies, so that it is read once. */
    int outer = gemm->right_is_filters ? 1 : gemm->batch.count, last = gemm->depth.count - 1;
    for (int axis = skipped; axis < outer; axis++)
        place->batch[axis] = nest_add(k, &k->nest, AXIS_LOOP, right_extent(gemm, axis));
    PanelPlace at = {nest_add(k, &k->nest, AXIS_LOOP, cut_tiles(k->arena, tile->columns))};
    if (tile->depth_lanes > 1) at.copy = nest_add(k, &k->nest, AXIS_LOOP, dim_const(tile->columns.copies));
    if (gemm->right_is_filters) place->depth[last] = nest_add(k, &k->nest, AXIS_LOOP, gemm->depth.at[last]);
    for (int axis = outer; axis < gemm->batch.count; axis++)
        place->batch[axis] = nest_add(k, &k->nest, AXIS_LOOP, right_extent(gemm, axis));
    for (int axis = 0; axis <= last - gemm->right_is_filters; axis++)
        place->depth[axis] = nest_add(k, &k->nest, AXIS_LOOP, gemm->depth.at[axis]);
    if (tile->depth_lanes == 1) at.copy = nest_add(k, &k->nest, AXIS_LOOP, dim_const(tile->columns.copies));
    at.lane = nest_add(k, &k->nest, AXIS_LOOP, dim_const(tile->columns.lanes));
    *site =
        (Site){.fused = packer, .when = place_column(gemm, tile, k, at, place), .open = nest_set(&k->nest)};
    packer->elements = packed_count(gemm, tile);
    *batch_size = batch_stride(gemm, tile);
    return panel_address(gemm, tile, place, at);
}

Buffer *gemm_pack_right(const Gemm *gemm, const GemmTile *tile, Fused *owner) {
    Buffer *panels = gemm_new_panels(gemm, tile);
    Fused *packer = add_packer(gemm->l, owner, gemm->right_value, panels);
    if (!packer) return NULL;
    Kernel *k = packer->k;
    GemmPlace place;
    Site site;
    Dim batch_size, address = gemm_span_panels(gemm, tile, packer, 0, &place, &site, &batch_size);
    for (int axis = 0; gemm->depth_limit && axis < gemm->depth.count; axis++)
        site.when =
            when_both(k, site.when, when_within(k, place.depth[axis], gemm->depth_limit(gemm, &place, axis)));
    Expr *element = gemm->dot_terms ? dots_word(gemm, site, &place) : gemm->right(gemm, site, &place);
    /* What lies past the last column is zero, since a stray subnormal there would slow every step. */
    element = expr_select(k, site.when, element, expr_bits(k, gemm->dtype, 0));
    kernel_store(k, panels, address, expr_cast(k, element, panels->dtype), NULL);
    return panels;
}

/* The order of the loops over tiles. */
typedef struct Blocking {
    Dim row_tiles, panels;
    bool panels_inside;  /* a tile of rows meets every panel, while the right factor stays in the cache */
    bool goes_by_runs;   /* the runs have a loop of their own, around that over a run's tiles */
    int64_t block_tiles; /* otherwise a panel meets this many tiles of rows; zero for all of them */
} Blocking;

static Blocking choose_blocking(const Gemm *gemm, const GemmTile *tile, bool has_tasks) {
    Arena *arena = gemm->l->arena;
    Blocking blocking = {cut_tiles(arena, tile->rows), cut_tiles(arena, tile->columns)};
    if (tile->in_runs)
        blocking.row_tiles = dim_mul(arena, blocking.row_tiles, dim_div(arena, gemm->rows, gemm->run));
    double cache = (double)machine_of(gemm->l->target)->level2_bytes,
           size = (double)tj_dtype_size(gemm->dtype);
    double depth_bytes = typical_size(dim_product(arena, gemm->depth)) * size,
           right_bytes = depth_bytes * typical_size(gemm->columns);
    double tile_bytes = tile->rows.copies * (gemm->left_row_bytes > 0 ? gemm->left_row_bytes : depth_bytes);
    double tiles = typical_size(blocking.row_tiles), batches = typical_size(dim_product(arena, gemm->batch));
    if (gemm->needed_rows)
        blocking.row_tiles = dim_ceil_div(arena, *gemm->needed_rows, dim_const(tile->rows.copies));
    if (gemm->needed_columns)
        blocking.panels = dim_ceil_div(arena, *gemm->needed_columns, dim_const(tile_width(tile)));
    blocking.goes_by_runs = has_tasks && tile->in_runs;
    if (has_tasks) return blocking;
    blocking.panels_inside =
        right_bytes <= cache * RIGHT_FITS && tiles >= LEAST_BLOCK_TILES && tiles * batches >= 16;
    double blocks =
        tiles * tile_bytes <= cache * LEFT_FITS ? 1 : ceil(tiles * tile_bytes / (cache * BLOCK_SHARE));
    blocks = fmin(blocks, ceil(tiles / LEAST_BLOCK_TILES));
    while (blocks * batches * typical_size(blocking.panels) < ENOUGH_TASKS && blocks * 4 <= tiles &&
           right_bytes <= cache)
        blocks++;
    if (blocks > 1)
        blocking.block_tiles = (int64_t)ceil(tiles / blocks);
    else if (!dim_is_const(blocking.row_tiles))
        blocking.block_tiles = (int64_t)fmax(LEAST_BLOCK_TILES, cache * LEFT_FITS / tile_bytes);
    return blocking;
}

/* Opens the loops, and gives the tile of rows, the panel, and that tile's number within its block. */
static void add_tile_loops(const Gemm *gemm, Blocking blocking, Kernel *k, GemmPlace *place, Dim *row_tile,
                           Dim *panel, Dim *in_block) {
    Arena *arena = k->arena;
    Dim extents[TJ_MAX_RANK + 2], index[TJ_MAX_RANK + 2];
    int count = gemm->batch.count;
    for (int axis = 0; axis < count; axis++)
        extents[axis] = gemm->task_batch ? dim_const(1) : gemm->batch.at[axis];
    Dim block_tiles = blocking.block_tiles ? dim_const(blocking.block_tiles) : blocking.row_tiles;
    extents[count] = blocking.panels_inside ? blocking.row_tiles
                     : blocking.block_tiles ? dim_ceil_div(arena, blocking.row_tiles, block_tiles)
                                            : dim_const(1);
    extents[count + 1] = dim_is(gemm->task_panels, 0) ? blocking.panels : gemm->task_panels;
    int outer = count + (blocking.panels_inside ? 1 : 2), shared = k->nest.count ? 0 : outer;
    if (shared) add_tasks(k, &k->nest, (Dims){extents, shared}, index);
    for (int axis = shared; axis < count + 2; axis++)
        index[axis] = nest_add(k, &k->nest, AXIS_LOOP, extents[axis]);
    for (int axis = 0; axis < count; axis++)
        place->batch[axis] = gemm->task_batch ? gemm->task_batch[axis] : index[axis];
    *panel = dim_add(arena, gemm->first_panel, index[count + 1]);
    *row_tile = index[count];
    *in_block = dim_const(0);
    if (blocking.panels_inside || blocking.goes_by_runs) return;
    Dim first = dim_mul(arena, index[count], block_tiles);
    *in_block = nest_add_limited(k, &k->nest, block_tiles,
                                 dim_min(arena, block_tiles, dim_sub(arena, blocking.row_tiles, first)));
    *row_tile = dim_add(arena, first, *in_block);
}

static Dim add_tile_rows(const GemmTile *tile, Kernel *k, Dim row_tile) {
    Dim copy = nest_add(k, &k->nest, AXIS_UNROLLED, dim_const(tile->rows.copies));
    return cut_place(k->arena, tile->rows, row_tile, copy, dim_const(0));
}

static void place_in_run(const Gemm *gemm, const GemmTile *tile, Kernel *k, Dim run, Dim run_tile,
                         GemmPlace *place) {
    place->is_in_run = true;
    place->run = run;
    place->in_run = add_tile_rows(tile, k, run_tile);
    place->row = dim_add(k->arena, dim_mul(k->arena, run, gemm->run), place->in_run);
}

static void place_row(const Gemm *gemm, const GemmTile *tile, Kernel *k, Dim row_tile, GemmPlace *place) {
    Dim run_tiles = cut_tiles(k->arena, tile->rows);
    if (tile->in_runs)
        place_in_run(gemm, tile, k, dim_div(k->arena, row_tile, run_tiles),
                     dim_mod(k->arena, row_tile, run_tiles), place);
    else
        place->row = add_tile_rows(tile, k, row_tile);
}

/* Returns the number of the tile among those of all runs. */
static Dim add_run_loops(const Gemm *gemm, const GemmTile *tile, Kernel *k, GemmPlace *place) {
    Dim runs = dim_div(k->arena, gemm->rows, gemm->run), run_tiles = cut_tiles(k->arena, tile->rows);
    Dim run = nest_add_limited(k, &k->nest, runs, runs),
        run_tile = nest_add(k, &k->nest, AXIS_LOOP, run_tiles);
    place_in_run(gemm, tile, k, run, run_tile, place);
    return dim_add(k->arena, dim_mul(k->arena, run, run_tiles), run_tile);
}

/* How far one iteration of its loop moves along an axis of depth. */
static int64_t depth_step(const Gemm *gemm, const GemmTile *tile, int axis) {
    return axis == gemm->depth.count - 1 ? gemm_depth_step(tile) : 1;
}

/* A long depth is summed in blocks. Each is `size` iterations along `axis`, with all of the axes inside it.
 */
typedef struct DepthBlock {
    int axis; /* -1 if there are no blocks */
    int64_t size;
} DepthBlock;

/* Chains do not count: how many there are is a matter of speed, and should not decide the accuracy. */
static bool sum_drifts(const Gemm *gemm, const GemmTile *tile) {
    Dim depth = dim_product(gemm->l->arena, gemm->depth);
    /* A stage of a template's task is short by design, unless its extents say otherwise. */
    double most = gemm->task_batch ? typical_size(depth) : (double)dim_interval(depth).high;
    return most / tile->depth_lanes > MOST_SERIAL_STEPS && dtype_is(gemm->dtype, DTYPE_FLOAT);
}

static DepthBlock choose_depth_block(const Gemm *gemm, const GemmTile *tile) {
    if (!sum_drifts(gemm, tile) || gemm->depth_limit || gemm->l->target->exact) return (DepthBlock){-1};
    double inside = tile->unrolled;
    int axis = gemm->depth.count - 1;
    for (; axis > 0; axis--) {
        double iterations =
            fmax(1, typical_size(gemm->depth.at[axis]) / (double)depth_step(gemm, tile, axis));
        if (inside * iterations > BLOCK_STEPS) break;
        inside *= iterations;
    }
    return (DepthBlock){axis, (int64_t)(BLOCK_STEPS / inside)};
}

/* Gives the loops within a block, and puts those over the blocks, if there are any, into `blocks`. */
static Nest add_depth_axes(const Gemm *gemm, const GemmTile *tile, Kernel *k, GemmPlace *place,
                           Nest *blocks) {
    Arena *arena = k->arena;
    Nest nest = {0};
    DepthBlock block = choose_depth_block(gemm, tile);
    int last = gemm->depth.count - 1;
    for (int axis = 0; axis <= last; axis++) {
        int64_t step = depth_step(gemm, tile, axis);
        Dim needed = gemm->needed_depth && axis == last ? *gemm->needed_depth : gemm->depth.at[axis];
        Dim extent = dim_div(arena, needed, dim_const(step)), iteration;
        if (axis == block.axis) {
            Dim which = nest_add(k, blocks, AXIS_LOOP, dim_ceil_div(arena, extent, dim_const(block.size)));
            iteration = add_block_loop(k, &nest, which, block.size, extent);
        } else {
            Dim limit = gemm->depth_limit && step == 1 ? gemm->depth_limit(gemm, place, axis) : extent;
            iteration = nest_add_limited(k, axis < block.axis ? blocks : &nest, extent, limit);
        }
        place->depth[axis] = dim_scale(arena, iteration, step);
    }
    /* A tile has chains or is unrolled, never both. */
    place->depth[last] =
        dim_add(arena, place->depth[last], nest_add(k, &nest, AXIS_UNROLLED, dim_const(tile->unrolled)));
    Dim chain =
        dim_scale(arena, nest_add(k, &nest, AXIS_PARTIAL, dim_const(tile->chains)), tile->depth_lanes);
    place->depth[last] =
        dim_add(arena, place->depth[last],
                dim_add(arena, chain, nest_add(k, &nest, AXIS_VECTOR, dim_const(tile->depth_lanes))));
    return nest;
}

/* Moves on to the panel that is multiplied next, which after a task's last is the first of the next task. */
static Dim next_panel(const Gemm *gemm, GemmPlace *place, Dim panel) {
    Arena *arena = gemm->l->arena;
    Dim next = dim_offset(arena, panel, 1);
    if (dim_is(gemm->task_panels, 0)) return next;
    Dim last = dim_offset(arena, dim_add(arena, gemm->first_panel, gemm->task_panels), -1);
    Dim carry = dim_max(arena, dim_sub(arena, next, last), dim_const(0)),
        batch = dim_add(arena, place->batch[0], carry);
    place->batch[0] = dim_mod(arena, batch, gemm->batch.at[0]);
    carry = dim_sub(arena, carry, dim_div(arena, batch, gemm->batch.at[0]));
    return dim_sub(arena, next, dim_mul(arena, carry, gemm->task_panels));
}

/* While the tiles of a block go through one panel, each fetches its share of the next from memory. */
static Expr *prefetch_next_panel(const Gemm *gemm, const GemmTile *tile, Blocking blocking, Kernel *k,
                                 Buffer *panels, GemmPlace place, Dim panel, Dim in_block, Expr *term) {
    Arena *arena = k->arena;
    int64_t size = (int64_t)tj_dtype_size(gemm->dtype);
    int64_t tiles = (int64_t)fmin(typical_size(blocking.row_tiles), MAX_ELEMENTS);
    if (blocking.block_tiles) tiles = min_int(tiles, blocking.block_tiles);
    int64_t share = ceil_div(tile_width(tile), tiles);
    if (!term || !panels || blocking.panels_inside || (gemm->task_batch && dim_is(gemm->task_panels, 0)) ||
        tile->depth_lanes > 1 || tile->chains > 1 || share * size > CACHE_LINE ||
        typical_size(panels->count) * (double)size < (double)machine_of(gemm->l->target)->level2_bytes / 2)
        return term;
    Dim step = dim_add(arena, dim_mul(arena, in_block, dim_product(arena, gemm->depth)),
                       index_flatten(arena, (Dims){place.depth, gemm->depth.count}, gemm->depth));
    /* One hint serves the unrolled steps that share a cache line. */
    Dim together = dim_const(share * size * tile->unrolled <= CACHE_LINE ? tile->unrolled : 1);
    step = dim_mul(arena, dim_div(arena, step, together), together);
    for (int axis = 0; axis < gemm->depth.count; axis++)
        place.depth[axis] = dim_const(0);
    PanelPlace ahead = {next_panel(gemm, &place, panel)};
    Dim next = panel_address(gemm, tile, &place, ahead);
    return expr_prefetch(k, panels, dim_add(arena, next, dim_scale(arena, step, share)), NEAR_LEVEL2, term);
}

Expr *gemm_prefetch_upcoming(const Gemm *gemm, const GemmTile *tile, Kernel *k, const GemmPlace *place,
                             Dim tile_number, Dim tiles, Expr *term) {
    Arena *arena = k->arena;
    const GemmUpcoming *upcoming = &gemm->upcoming;
    if (!upcoming->buffer) return term;
    Dim step = dim_const(gemm_depth_step(tile)),
        iterations = dim_div(arena, dim_product(arena, gemm->depth), step);
    double share = ceil((double)upcoming->count / fmax(1, typical_size(tiles) * typical_size(iterations)));
    if (share * (double)tj_dtype_size(upcoming->buffer->dtype) > CACHE_LINE) return term;
    Dim depth = index_flatten(arena, (Dims){place->depth, gemm->depth.count}, gemm->depth);
    Dim iteration = dim_add(arena, dim_mul(arena, tile_number, iterations), dim_div(arena, depth, step));
    return expr_prefetch(k, upcoming->buffer,
                         dim_add(arena, upcoming->start, dim_scale(arena, iteration, (int64_t)share)),
                         NEAR_LEVEL2, term);
}

GemmResult gemm_build(const Gemm *gemm, const GemmTile *tile, Fused *fused, Buffer *panels) {
    Kernel *k = fused->k;
    GemmResult result = {0};
    GemmPlace *place = &result.place;
    if (tile->packed && !panels) panels = gemm_pack_right(gemm, tile, fused);
    Blocking blocking = choose_blocking(gemm, tile, k->nest.count > 0);
    Dim row_tile, in_block;
    PanelPlace at;
    add_tile_loops(gemm, blocking, k, place, &row_tile, &at.panel, &in_block);
    if (blocking.goes_by_runs)
        in_block = add_run_loops(gemm, tile, k, place);
    else
        place_row(gemm, tile, k, row_tile, place);
    at.copy = nest_add(k, &k->nest, AXIS_UNROLLED, dim_const(tile->columns.copies));
    at.lane = nest_add(k, &k->nest, AXIS_VECTOR, dim_const(tile->columns.lanes));
    result.guard = place_column(gemm, tile, k, at, place);
    Nest blocks = {0}, depth = add_depth_axes(gemm, tile, k, place, &blocks);
    Expr *right =
        panels
            ? expr_cast(k, expr_load(k, panels, panel_address(gemm, tile, place, at), NULL), gemm->dtype)
            : gemm->right(gemm, (Site){.fused = fused, .when = result.guard, .reuse = REUSE_HOT_LOOP}, place);
    Expr *term = gemm->dot_terms ? dots_term(gemm, fused, place, right)
                                 : expr_binary(k, OP_MUL, gemm->left(gemm, fused, place), right);
    term = prefetch_next_panel(gemm, tile, blocking, k, panels, *place, at.panel, in_block, term);
    term = gemm_prefetch_upcoming(
        gemm, tile, k, place, dim_add(k->arena, dim_mul(k->arena, at.panel, blocking.row_tiles), in_block),
        dim_mul(k->arena, blocking.panels, blocking.row_tiles), term);
    /* An exact target may not take a long sum in blocks, so it carries that in float64. */
    tj_dtype dtype = gemm->dot_terms ? TJ_INT32 : gemm->dtype;
    tj_dtype carried = gemm->l->target->exact && sum_drifts(gemm, tile) ? TJ_FLOAT64 : dtype;
    result.sum = expr_cast(k, expr_reduce(k, OP_ADD, &depth, expr_cast(k, term, carried)), dtype);
    if (blocks.count) result.sum = expr_reduce(k, OP_ADD, &blocks, result.sum);
    k->scheduled = true;
    return result;
}
