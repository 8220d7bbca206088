/* Two-dimensional convolution with fewer multiplications. The image is cut into tiles; each tile and each
 * filter is mapped to a square of points; for each point there is one matrix product over channels; and the
 * squares of sums are mapped back, where the epilogue takes them.
 *
 * A strided convolution is first seen as an unstrided one over more channels, one set for each offset within
 * the stride. The phases of a transposed convolution each have their own products. Where all this would
 * change more than rounding, winograd_repair.c convolves directly. */
#include "jit/cpu/winograd.h"

#include "jit/cpu/toom_cook.h"
#include "support/integers.h"

#include <math.h>

enum {
    LEAST_BLOCKS = 4,
    BLOCK_STEP = 6, /* the rows of the usual register tile */
    LEAST_BLOCK_TILES = 12,
    MOST_BLOCK_TILES = 48,
    MOST_WEIGHT_CACHES = 8, /* larger weights cost too much to read again for each block */
};

/* Of the second-level cache, for a block's points and sums. */
#define SCRATCH_SHARE 0.6
/* For each point of each vector of channels. */
#define MAPPING_CYCLES 3.5
/* For each point of each weight, if the weights change between calls. */
#define WEIGHT_MAPPING_CYCLES 0.6

static double count_phases(const Winograd *w) {
    return (double)(w->batch[1].constant * w->batch[2].constant);
}

/* Rows of one point and phase lie together. */
static Dim point_stride(const Winograd *w, Dim width) {
    Arena *arena = w->c->l->arena;
    return spread_stride(arena, dim_product(arena, DIMS(w->batch[1], w->batch[2], w->gemm.rows, width)));
}

static Dim point_address(const Winograd *w, const GemmPlace *place, Dim width, Dim within) {
    Arena *arena = w->c->l->arena;
    Dim rest = index_flatten(arena, DIMS(place->batch[1], place->batch[2], place->row, within),
                             DIMS(w->batch[1], w->batch[2], w->gemm.rows, width));
    return dim_add(arena, dim_mul(arena, place->batch[0], point_stride(w, width)), rest);
}

Dim winograd_sum_address(const Winograd *w, const WinogradTile *tile, Dim point, Dim filter) {
    GemmPlace place = tile->place;
    place.batch[0] = point;
    return point_address(w, &place, w->c->filters, filter);
}

static Dim input_address(const Winograd *w, const GemmPlace *place) {
    Arena *arena = w->c->l->arena;
    return point_address(w, place, dim_product(arena, w->gemm.depth),
                         index_flatten(arena, (Dims){place->depth, 3}, w->gemm.depth));
}

static Expr *read_point(const Gemm *gemm, Fused *reader, const GemmPlace *place) {
    const Winograd *w = (const Winograd *)gemm;
    return expr_load(reader->k, w->points, input_address(w, place), NULL);
}

static int64_t choose_block_tiles(const Winograd *w, double weight_bytes) {
    double cache = (double)machine_of(w->c->l->target)->level2_bytes;
    double channels = typical_size(dim_product(w->c->l->arena, w->gemm.depth)) + typical_size(w->c->filters);
    double tile_bytes = w->size * w->size * count_phases(w) * channels * sizeof(float);
    int64_t fitting = (int64_t)(SCRATCH_SHARE * cache / tile_bytes) / BLOCK_STEP * BLOCK_STEP;
    int64_t most = min_int(MOST_BLOCK_TILES, max_int(LEAST_BLOCK_TILES, fitting));
    if (weight_bytes > MOST_WEIGHT_CACHES * cache ||
        (dim_is_const(w->tiles) && w->tiles.constant < LEAST_BLOCKS * most))
        return 0;
    if (!dim_is_const(w->tiles)) return most;
    int64_t chosen = most;
    /* An even number of blocks, of whole register tiles, with the least left over. */
    for (int64_t size = most, best = INT64_MAX; size >= max_int(LEAST_BLOCK_TILES - 2, most / 2); size--) {
        int64_t work = round_up(ceil_div(w->tiles.constant, size), 2) * (size + 2);
        if ((size % BLOCK_STEP != 0 && size % (BLOCK_STEP - 1) != 0) || work >= best) continue;
        best = work;
        chosen = size;
    }
    return chosen;
}

/* Of the unstrided convolution, along one axis. */
static int64_t count_taps(const Convolution *c) {
    return ceil_div(c->axes[0].taps, c->axes[0].stride);
}

static void describe(Winograd *w, const Convolution *c, int outputs) {
    Lowering *l = c->l;
    int taps = (int)count_taps(c), size = outputs + taps - 1;
    int64_t offsets = c->axes[0].stride;
    *w = (Winograd){
        .c = c,
        .outputs = outputs,
        .taps = taps,
        .size = size,
        .offsets = offsets,
        .tile_grid = {c->images},
        .batch = {dim_const(size * size), dim_const(c->axes[0].phases), dim_const(c->axes[1].phases)},
        .depth = {dim_const(offsets), dim_const(offsets), c->channels}};
    for (int i = 0; i < 2; i++) {
        w->cuts[i] = (Cut){c->axes[i].steps, outputs, 1};
        w->tile_grid[i + 1] = cut_tiles(l->arena, w->cuts[i]);
    }
    w->tiles = dim_product(l->arena, (Dims){w->tile_grid, 3});
    w->gemm = (Gemm){.l = l,
                     .dtype = TJ_FLOAT32,
                     .batch = {w->batch, 3},
                     .depth = {w->depth, 3},
                     .columns = c->filters,
                     .left = read_point,
                     .right_value = c->weight,
                     .right_is_filters = true};
}

static void set_block_tiles(Winograd *w, int64_t block_tiles) {
    w->block_tiles = block_tiles;
    w->gemm.run = w->gemm.rows = block_tiles ? dim_const(block_tiles) : w->tiles;
}

static Choice plan_outputs(const Convolution *c, int outputs) {
    Lowering *l = c->l;
    Winograd w;
    describe(&w, c, outputs);
    double points = w.size * w.size * count_phases(&w),
           depth = typical_size(dim_product(l->arena, w.gemm.depth));
    double weights = points * depth * typical_size(c->filters);
    set_block_tiles(&w, choose_block_tiles(&w, weights * sizeof(float)));
    GemmTile tile = gemm_choose_tile(&w.gemm);
    double blocks = w.block_tiles ? ceil(typical_size(w.tiles) / (double)w.block_tiles) : 1;
    double vectors = typical_size(w.tiles) * points * (depth + typical_size(c->filters)) /
                     machine_lanes(machine_of(l->target), TJ_FLOAT32);
    double cycles = cycles_with_weights(blocks * tile.cycles, weights * sizeof(float)) +
                    vectors * MAPPING_CYCLES +
                    (lowered(l, c->weight)->constant ? 0 : weights * WEIGHT_MAPPING_CYCLES);
    return (Choice){cycles, tile, outputs, w.block_tiles};
}

/* The kernel's task: a block, or with none, the whole. */
static Dim add_block_task(const Winograd *w, Kernel *k) {
    return nest_add(k, &k->nest, AXIS_TASK, dim_ceil_div(k->arena, w->tiles, dim_const(w->block_tiles)));
}

WinogradTile winograd_span_tiles(const Winograd *w, Kernel *k) {
    Arena *arena = k->arena;
    WinogradTile at = {0};
    GemmPlace *place = &at.place;
    Dim tile;
    if (w->block_tiles) {
        Dim first = dim_scale(arena, add_block_task(w, k), w->block_tiles);
        place->row = nest_add(k, &k->nest, AXIS_LOOP, w->gemm.rows);
        tile = dim_min(arena, dim_add(arena, first, place->row), dim_offset(arena, w->tiles, -1));
    } else {
        tile = place->row = nest_add(k, &k->nest, AXIS_TASK, w->tiles);
    }
    index_unflatten(arena, tile, (Dims){w->tile_grid, 3}, at.grid);
    for (int i = 0; i < 2; i++) {
        place->batch[i + 1] = nest_add(k, &k->nest, AXIS_LOOP, w->batch[i + 1]);
        at.steps[i] = cut_place(arena, w->cuts[i], at.grid[i + 1], dim_const(0), dim_const(0));
    }
    k->scheduled = true;
    return at;
}

Dim winograd_add_channels(const Winograd *w, Kernel *k, Nest *nest, Dim extent) {
    Cut cut = cut_axis(extent, 1, machine_lanes(machine_of(w->c->l->target), TJ_FLOAT32), true);
    Dim tile = nest_add(k, nest, AXIS_LOOP, cut_tiles(k->arena, cut));
    return cut_place(k->arena, cut, tile, dim_const(0), nest_add(k, nest, AXIS_VECTOR, dim_const(cut.lanes)));
}

static Buffer *map_weights(const Winograd *w, const LinearMap *map, Fused *owner) {
    const Convolution *c = w->c;
    Arena *arena = c->l->arena;
    Buffer *panels = gemm_new_panels(&w->gemm, &w->tile);
    Fused *packer = add_packer(c->l, owner, c->weight, panels);
    if (!packer) return NULL;
    Kernel *k = packer->k;
    GemmPlace place;
    Site site;
    Dim batch_size, address = gemm_span_panels(&w->gemm, &w->tile, packer, 1, &place, &site, &batch_size);
    Expr *filter[MOST_POINTS * MOST_POINTS], *points[MOST_POINTS * MOST_POINTS];
    for (int i = 0; i < w->taps * w->taps; i++) {
        Dim taps[] = {dim_offset(arena, place.depth[0], i / w->taps * w->offsets),
                      dim_offset(arena, place.depth[1], i % w->taps * w->offsets)};
        Dim index[TJ_MAX_RANK];
        convolution_weight(c, dim_const(0), place.depth[2], place.column, place.batch + 1, taps, index);
        site.when = when_both(k, when_within(k, taps[0], dim_const(c->axes[0].taps)),
                              when_within(k, taps[1], dim_const(c->axes[1].taps)));
        site.disjoint = true;
        filter[i] =
            expr_select(k, site.when, lower_read(c->l, site, c->weight, index), expr_bits(k, TJ_FLOAT32, 0));
    }
    map_square(k, map, filter, points);
    for (int i = 0; i < w->size * w->size; i++)
        kernel_store(k, panels,
                     dim_add(arena, address, dim_scale(arena, batch_size, i * (int64_t)count_phases(w))),
                     points[i], NULL);
    return panels;
}

static void map_inputs(const Winograd *w, const LinearMap *map, Fused *fused) {
    const Convolution *c = w->c;
    Kernel *k = fused->k;
    WinogradTile tile = winograd_span_tiles(w, k);
    GemmPlace place = tile.place;
    Dim index[4] = {tile.grid[0]};
    for (int i = 0; i < 2; i++)
        place.depth[i] = nest_add(k, &k->nest, AXIS_LOOP, w->depth[i]);
    index[1] = place.depth[2] = winograd_add_channels(w, k, &k->nest, c->channels);
    Expr *square[MOST_POINTS * MOST_POINTS], *points[MOST_POINTS * MOST_POINTS];
    for (int i = 0; i < w->size * w->size; i++) {
        for (int axis = 0; axis < 2; axis++)
            index[axis + 2] = convolution_place(
                c, axis, place.batch[axis + 1],
                dim_offset(k->arena, tile.steps[axis], axis ? i % w->size : i / w->size), place.depth[axis]);
        square[i] = operand_read(c->l, fused, &w->input, index, NULL);
    }
    map_square(k, map, square, points);
    for (int i = 0; i < w->size * w->size; i++) {
        place.batch[0] = dim_const(i);
        kernel_store(k, w->points, input_address(w, &place), points[i], NULL);
    }
}

static void multiply_points(const Winograd *w, Buffer *panels, Fused *fused) {
    if (w->block_tiles) add_block_task(w, fused->k);
    GemmResult result = gemm_build(&w->gemm, &w->tile, fused, panels);
    kernel_store(fused->k, w->sums, point_address(w, &result.place, w->c->filters, result.place.column),
                 result.sum, NULL);
}

static Expr *map_outputs(const Winograd *w, const LinearMap *map, const Access *access) {
    const Convolution *c = w->c;
    Kernel *k = access->site.fused->k;
    Arena *arena = k->arena;
    WinogradTile tile = winograd_span_tiles(w, k);
    Dim within[2], index[4] = {tile.grid[0], winograd_add_channels(w, k, &k->nest, c->filters)};
    Expr *owned = NULL;
    for (int i = 0; i < 2; i++) {
        within[i] = nest_add(k, &k->nest, AXIS_UNROLLED, dim_const(w->outputs));
        /* A tile that was moved back rounds differently from the one it overlaps, so it must not race with
         * it. */
        Dim moved = dim_sub(arena, dim_scale(arena, tile.grid[i + 1], w->outputs), tile.steps[i]);
        owned = when_both(k, owned, when_holds(k, dim_sub(arena, within[i], moved)));
        index[i + 2] =
            dim_add(arena, dim_scale(arena, dim_add(arena, tile.steps[i], within[i]), c->axes[i].phases),
                    tile.place.batch[i + 1]);
    }
    Expr *sums[MOST_POINTS * MOST_POINTS], *outputs[MOST_POINTS * MOST_POINTS];
    for (int i = 0; i < w->size * w->size; i++)
        sums[i] = expr_load(k, w->sums, winograd_sum_address(w, &tile, dim_const(i), index[1]), NULL);
    map_square(k, map, sums, outputs);
    end_tiling(access, (Dims){index, 4}, NULL);
    access->site.fused->tiling->guard = owned;
    Dim output = dim_add(arena, dim_scale(arena, within[0], w->outputs), within[1]);
    return expr_select(k, winograd_is_repaired(w, k, &tile, index[1]),
                       expr_load(k, w->sums, winograd_sum_address(w, &tile, output, index[1]), NULL),
                       expr_choose(k, output, outputs, w->outputs * w->outputs));
}

Buffer *winograd_new_buffer(const Winograd *w, tj_dtype dtype, Dim count) {
    return w->block_tiles ? lower_new_scratch(w->c->l, dtype, count)
                          : lower_new_buffer(w->c->l, dtype, count);
}

static Buffer *new_points(const Winograd *w, Dim width) {
    return winograd_new_buffer(w, TJ_FLOAT32, dim_mul(w->c->l->arena, w->batch[0], point_stride(w, width)));
}

static Expr *build_kernels(Winograd *w, const Access *access) {
    const Convolution *c = w->c;
    Lowering *l = c->l;
    Fused *owner = access->site.fused;
    ToomCook maps = toom_cook(w->outputs, w->taps);
    Halo halo = c->halo;
    for (int i = 0; i < 2; i++)
        halo.after[i + 2] += w->taps * w->offsets - c->axes[i].taps;
    w->input = operand_laid_out(l, owner, c->input, order_channels_last(4), &halo);
    Buffer *panels = map_weights(w, &maps.weight, owner);
    winograd_find_unsafe_filters(w, owner);
    Buffer *spare_weights = winograd_pack_spare_weights(w, owner);
    winograd_find_unsafe_tiles(w, owner);
    w->points = new_points(w, dim_product(l->arena, w->gemm.depth));
    w->sums = new_points(w, c->filters);
    Fused *mapper = add_feeder(l, owner, "winograd inputs"),
          *multiplier = add_feeder(l, owner, "winograd products");
    winograd_repair(w, owner, spare_weights);
    if (env_failed(l->env) || !begin_tiling(l, access)) return NULL;
    mapper->shares_tasks = multiplier->shares_tasks = w->block_tiles != 0;
    mapper->elements = multiplier->elements = owner->elements;
    owner->multiplier = multiplier;
    map_inputs(w, &maps.input, mapper);
    multiply_points(w, panels, multiplier);
    return map_outputs(w, &maps.output, access);
}

static bool is_suitable(const Convolution *c) {
    if (c->l->target->exact || dtype_of(c->input) != TJ_FLOAT32 || c->spatial != 2 || !dim_is(c->groups, 1) ||
        !dim_is_const(c->channels) || !dim_is_const(c->filters))
        return false;
    for (int i = 0; i < 2; i++) {
        const ConvolutionAxis *a = &c->axes[i];
        if (a->dilation != 1 || a->taps != c->axes[0].taps || a->stride != c->axes[0].stride ||
            a->window % a->phases != 0 || !dim_is_const(a->outputs) || a->outputs.constant % a->phases != 0)
            return false;
    }
    return true;
}

static bool plan_winograd(const Contraction *contraction, Choice *best) {
    Convolution c;
    if (!convolution_describe(&c, contraction) || !is_suitable(&c) || count_taps(&c) < 2) return false;
    int64_t most = min_int(MOST_POINTS + 1 - count_taps(&c),
                           min_int(c.axes[0].steps.constant, c.axes[1].steps.constant));
    for (int outputs = 2; outputs <= most; outputs++) {
        Choice choice = plan_outputs(&c, outputs);
        if (outputs == 2 || choice.cycles < best->cycles) *best = choice;
    }
    return most >= 2;
}

static Expr *build_winograd(const Contraction *contraction, const Choice *choice, const Access *access) {
    Convolution c;
    if (!convolution_describe(&c, contraction)) return NULL;
    Winograd w;
    describe(&w, &c, choice->outputs);
    set_block_tiles(&w, choice->block_tiles);
    w.tile = choice->tile;
    return build_kernels(&w, access);
}

/* The estimates are rough, and the direct form rounds better and needs less memory. */
const Template winograd_template = {"Winograd", plan_winograd, build_winograd, .margin = 0.1};
