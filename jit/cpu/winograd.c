/* Convolution with fewer multiplications, along one, two or three axes. The picture is cut into tiles; each
 * tile and each filter is mapped to a grid of points; for each point there is one matrix product over
 * channels; and the grids of sums are mapped back, where the epilogue takes them. Where this would change
 * more than rounding, as winograd_hazards.c finds, winograd_repair.c convolves directly. */
#include "jit/cpu/winograd.h"

#include "support/integers.h"

typedef enum MapKind { MAP_INPUT, MAP_WEIGHT, MAP_OUTPUT } MapKind;

static void map_grid(const Winograd *w, Kernel *k, MapKind kind, Grid *grid) {
    for (int axis = 0; axis < grid->rank; axis++) {
        ToomCook maps = toom_cook(w->axes[axis].outputs, w->axes[axis].taps);
        const LinearMap *of_kind[] = {&maps.input, &maps.weight, &maps.output};
        map_axis(k, of_kind[kind], axis, grid);
    }
}

Grid winograd_grid(const Winograd *w) {
    Grid grid = {w->c->spatial};
    for (int axis = 0; axis < grid.rank; axis++)
        grid.extents[axis] = w->axes[axis].points;
    return grid;
}

static int count_lanes(const Winograd *w) {
    return machine_lanes(machine_of(w->c->l->target), TJ_FLOAT32);
}

static int64_t run_length(const Winograd *w) {
    return winograd_run(w->c, w->axes[w->c->spatial - 1].offsets);
}

/* The lanes past the end of a run. */
static int64_t overhang(const Winograd *w) {
    return winograd_reads_past_run(w->c, run_length(w)) ? count_lanes(w) - run_length(w) : 0;
}

/* ---- Addresses. The rows of one point and phase lie together. */

static Dim point_stride(const Winograd *w, Dim width) {
    Arena *arena = w->c->l->arena;
    return spread_stride(arena, dim_scale(arena, dim_mul(arena, w->rows, width), w->phases));
}

static Dim point_address(const Winograd *w, const GemmPlace *place, Dim width, Dim within) {
    Arena *arena = w->c->l->arena;
    int spatial = w->c->spatial;
    Dim phase = index_flatten(arena, (Dims){place->batch + 1, spatial}, (Dims){w->batch + 1, spatial});
    Dim rest =
        index_flatten(arena, DIMS(phase, place->row, within), DIMS(dim_const(w->phases), w->rows, width));
    return dim_add(arena, dim_mul(arena, place->batch[0], point_stride(w, width)), rest);
}

Dim winograd_sum_address(const Winograd *w, const WinogradTile *tile, Dim point, Dim filter) {
    GemmPlace place = tile->place;
    place.batch[0] = point;
    return point_address(w, &place, w->c->filters, filter);
}

/* Lanes past a run are stored too. The next run overwrites them, and the last has room for them. */
static Dim input_width(const Winograd *w) {
    Arena *arena = w->c->l->arena;
    return dim_offset(arena, dim_product(arena, w->gemm.depth), overhang(w));
}

static Dim input_address(const Winograd *w, const GemmPlace *place) {
    return point_address(
        w, place, input_width(w),
        index_flatten(w->c->l->arena, (Dims){place->depth, w->gemm.depth.count}, w->gemm.depth));
}

Buffer *winograd_new_buffer(const Winograd *w, tj_dtype dtype, Dim count) {
    return w->block_tiles ? lower_new_scratch(w->c->l, dtype, count)
                          : lower_new_buffer(w->c->l, dtype, count);
}

static Buffer *new_points(const Winograd *w, Dim width) {
    return winograd_new_buffer(w, TJ_FLOAT32, dim_scale(w->c->l->arena, point_stride(w, width), w->points));
}

/* ---- Loops */

Dim winograd_add_task(const Winograd *w, Kernel *k) {
    k->scheduled = true;
    return nest_add(k, &k->nest, AXIS_TASK,
                    dim_ceil_div(k->arena, w->tiles, dim_const(max_int(1, w->block_tiles))));
}

/* Makes a block the kernel's task. Gives its first tile, and its rows as a multiple of `unit`. */
static Dim add_block_task(const Winograd *w, Kernel *k, int64_t unit, Dim *rows) {
    Arena *arena = k->arena;
    Dim first = dim_scale(arena, winograd_add_task(w, k), w->block_tiles);
    *rows = w->rows;
    if (w->block_tiles % unit == 0 && !dim_is(dim_mod(arena, w->tiles, w->rows), 0)) {
        Dim left = dim_ceil_div(arena, dim_sub(arena, w->tiles, first), dim_const(unit));
        *rows = dim_scale(arena, dim_min(arena, dim_const(w->block_tiles / unit), left), unit);
    }
    return first;
}

/* The last span is moved back to end with the picture. Only in a picture that is shorter than a span, which
 * must be one of unknown size, does it hang over. */
static Dim span_start(Kernel *k, Dim unmoved, int64_t span, Dim steps) {
    Arena *arena = k->arena;
    if (dim_is(dim_mod(arena, steps, dim_const(span)), 0)) return unmoved;
    Dim start = dim_min(arena, unmoved, dim_offset(arena, steps, -span));
    if (dim_is_const(steps)) return start;
    /* As a symbol, it keeps the addresses short that multiply it by a stride of unknown size. */
    return index_from_expr(k, expr_with(k, OP_MAX, expr_index(k, start), 0), steps);
}

/* A block's rows go on to a multiple of `unit`, repeating the last tile. */
static WinogradTile span_rows(const Winograd *w, Kernel *k, int64_t unit) {
    Arena *arena = k->arena;
    const Convolution *c = w->c;
    WinogradTile at = {0};
    GemmPlace *place = &at.place;
    Dim tile, grid[1 + MOST_SPATIAL_AXES];
    if (w->block_tiles) {
        Dim rows, first = add_block_task(w, k, unit, &rows);
        place->row = nest_add_limited(k, &k->nest, w->rows, rows);
        tile = dim_min(arena, dim_add(arena, first, place->row), dim_offset(arena, w->tiles, -1));
        if (!dim_is_const(w->tiles))
            tile = index_from_expr(k, expr_with(k, OP_MAX, expr_index(k, tile), 0), w->tiles);
    } else {
        tile = place->row = winograd_add_task(w, k);
    }
    index_unflatten(arena, tile, (Dims){w->tile_grid, c->spatial + 1}, grid);
    at.image = grid[0];
    for (int i = 0; i < c->spatial; i++) {
        Dim gap = dim_const(w->axes[i].gap);
        int64_t span = gap.constant * w->axes[i].outputs;
        place->batch[i + 1] = nest_add(k, &k->nest, AXIS_LOOP, w->batch[i + 1]);
        at.own[i] = dim_scale(arena, dim_div(arena, grid[i + 1], gap), span);
        at.first[i] = dim_add(arena, span_start(k, at.own[i], span, c->axes[i].steps),
                              dim_mod(arena, grid[i + 1], gap));
    }
    return at;
}

WinogradTile winograd_span_tiles(const Winograd *w, Kernel *k) {
    return span_rows(w, k, 1);
}

Dim winograd_step(const Winograd *w, const WinogradTile *tile, int axis, Dim output) {
    Arena *arena = w->c->l->arena;
    return dim_add(arena, tile->first[axis], dim_scale(arena, output, w->axes[axis].gap));
}

Dim winograd_add_vectors(const Winograd *w, Kernel *k, Nest *nest, Dim extent) {
    Cut cut = cut_axis(extent, 1, count_lanes(w), true);
    Dim tile = nest_add(k, nest, AXIS_LOOP, cut_tiles(k->arena, cut));
    return cut_place(k->arena, cut, tile, dim_const(0), nest_add(k, nest, AXIS_VECTOR, dim_const(cut.lanes)));
}

WinogradDepth winograd_span_depth(const Winograd *w, Kernel *k, Nest *nest) {
    const Convolution *c = w->c;
    WinogradDepth at = {0};
    int last = c->spatial - 1;
    Dim run = dim_const(run_length(w));
    bool runs_over_offsets = overhang(w) || !dim_equal(run, c->channels);
    for (int i = 0; i < c->spatial - runs_over_offsets; i++)
        at.offsets[i] = nest_add(k, nest, AXIS_LOOP, w->depth[i]);
    Dim element = at.channel = winograd_add_vectors(w, k, nest, dim_offset(k->arena, run, overhang(w)));
    if (runs_over_offsets) {
        at.offsets[last] = dim_div(k->arena, element, c->channels);
        at.channel = dim_mod(k->arena, element, c->channels);
    }
    if (overhang(w)) at.exists = when_within(k, element, run);
    return at;
}

Expr *winograd_read(const Winograd *w, Fused *reader, const WinogradTile *tile, const Dim *position,
                    const WinogradDepth *depth) {
    const Convolution *c = w->c;
    Arena *arena = c->l->arena;
    Dim index[2 + MOST_SPATIAL_AXES] = {tile->image, depth->channel};
    for (int i = 0; i < c->spatial; i++) {
        Dim tap = dim_add(arena, dim_scale(arena, position[i], w->axes[i].offsets), depth->offsets[i]);
        index[i + 2] = convolution_place(c, i, tile->place.batch[i + 1], tile->first[i], tap);
    }
    return operand_read(c->l, reader, &w->input, index, NULL);
}

Fused *winograd_add_sharing_feeder(const Winograd *w, Fused *owner, const char *role) {
    Fused *feeder = add_feeder(w->c->l, owner, role);
    if (!feeder) return NULL;
    feeder->shares_tasks = true;
    feeder->elements = owner->elements;
    return feeder;
}

/* ---- The kernels */

static Buffer *map_weights(const Winograd *w, Fused *owner) {
    const Convolution *c = w->c;
    Arena *arena = c->l->arena;
    Buffer *panels = gemm_new_panels(&w->gemm, &w->tile);
    Fused *packer = add_packer(c->l, owner, c->weight, panels);
    if (!packer) return NULL;
    Kernel *k = packer->k;
    GemmPlace place;
    Site site;
    Dim batch_size, address = gemm_span_panels(&w->gemm, &w->tile, packer, 1, &place, &site, &batch_size);
    Grid grid = {c->spatial};
    for (int axis = 0; axis < grid.rank; axis++)
        grid.extents[axis] = w->axes[axis].taps;
    site.disjoint = true;
    for (int i = 0; i < grid_count(&grid); i++) {
        Dim taps[MOST_SPATIAL_AXES], index[TJ_MAX_RANK];
        site.when = NULL;
        for (int axis = 0; axis < grid.rank; axis++) {
            taps[axis] =
                dim_offset(arena, place.depth[axis], grid_coordinate(&grid, i, axis) * w->axes[axis].offsets);
            site.when = when_both(k, site.when, when_within(k, taps[axis], dim_const(c->axes[axis].taps)));
        }
        convolution_weight(c, dim_const(0), place.depth[c->spatial], place.column, place.batch + 1, taps,
                           index);
        grid.at[i] =
            expr_select(k, site.when, lower_read(c->l, site, c->weight, index), expr_bits(k, TJ_FLOAT32, 0));
    }
    map_grid(w, k, MAP_WEIGHT, &grid);
    for (int i = 0; i < w->points; i++)
        kernel_store(k, panels, dim_add(arena, address, dim_scale(arena, batch_size, i * w->phases)),
                     grid.at[i], NULL);
    return panels;
}

static void map_inputs(const Winograd *w, Fused *fused) {
    Kernel *k = fused->k;
    WinogradTile tile = span_rows(w, k, w->tile.rows.copies);
    WinogradDepth depth = winograd_span_depth(w, k, &k->nest);
    Grid grid = winograd_grid(w);
    for (int i = 0; i < w->points; i++) {
        Dim position[MOST_SPATIAL_AXES];
        for (int axis = 0; axis < grid.rank; axis++)
            position[axis] = dim_const(grid_coordinate(&grid, i, axis));
        grid.at[i] = winograd_read(w, fused, &tile, position, &depth);
    }
    map_grid(w, k, MAP_INPUT, &grid);
    GemmPlace place = tile.place;
    for (int axis = 0; axis < grid.rank; axis++)
        place.depth[axis] = depth.offsets[axis];
    place.depth[grid.rank] = depth.channel;
    for (int i = 0; i < w->points; i++) {
        place.batch[0] = dim_const(i);
        kernel_store(k, w->inputs, input_address(w, &place), grid.at[i], NULL);
    }
}

static Expr *read_point(const Gemm *gemm, Fused *reader, const GemmPlace *place) {
    const Winograd *w = (const Winograd *)gemm;
    return expr_load(reader->k, w->inputs, input_address(w, place), NULL);
}

static void multiply_points(const Winograd *w, Buffer *panels, Fused *fused) {
    Winograd products = *w;
    Gemm *gemm = &products.gemm;
    GemmTile tile = w->tile;
    gemm->left = read_point;
    if (w->block_tiles) {
        add_block_task(w, fused->k, tile.rows.copies, &gemm->rows);
        tile.rows.extent = gemm->run = gemm->rows;
    }
    GemmResult result = gemm_build(gemm, &tile, fused, panels);
    kernel_store(fused->k, w->sums, point_address(w, &result.place, w->c->filters, result.place.column),
                 result.sum, NULL);
}

static Expr *map_outputs(const Winograd *w, const Access *access) {
    const Convolution *c = w->c;
    Kernel *k = access->site.fused->k;
    Arena *arena = k->arena;
    WinogradTile tile = winograd_span_tiles(w, k);
    Dim filter = winograd_add_vectors(w, k, &k->nest, c->filters), output = dim_const(0);
    Dim index[2 + MOST_SPATIAL_AXES] = {tile.image, filter};
    Expr *owned = NULL, *exists = NULL;
    for (int i = 0; i < c->spatial; i++) {
        Dim within = nest_add(k, &k->nest, AXIS_UNROLLED, dim_const(w->axes[i].outputs));
        Dim step = winograd_step(w, &tile, i, within), steps = c->axes[i].steps;
        /* A tile that was moved back rounds differently from the one it overlaps, so it must not race with
         * it. */
        owned = when_both(k, owned, when_holds(k, dim_sub(arena, step, tile.own[i])));
        if (!dim_is_const(steps) && w->axes[i].outputs > 1)
            exists = when_both(k, exists, when_within(k, step, steps));
        index[i + 2] = convolution_output(c, i, tile.place.batch[i + 1], step);
        output = dim_add(arena, dim_scale(arena, output, w->axes[i].outputs), within);
    }
    Grid grid = winograd_grid(w);
    for (int i = 0; i < w->points; i++)
        grid.at[i] = expr_load(k, w->sums, winograd_sum_address(w, &tile, dim_const(i), filter), NULL);
    map_grid(w, k, MAP_OUTPUT, &grid);
    end_tiling(access, (Dims){index, c->spatial + 2}, exists);
    access->site.fused->tiling->guard = when_both(k, exists, owned);
    return expr_select(k, winograd_is_unsafe(w, k, &tile, expr_load(k, w->unsafe_filters, filter, NULL)),
                       expr_load(k, w->sums, winograd_sum_address(w, &tile, output, filter), NULL),
                       expr_choose(k, output, grid.at, grid_count(&grid)));
}

/* The maps read past the padding: for taps that fill up the offsets, lanes that fill up a vector, and outputs
 * that fill up a span. */
static Halo needed_halo(const Winograd *w) {
    const Convolution *c = w->c;
    Halo halo = c->halo;
    for (int i = 0; i < c->spatial; i++) {
        const ConvolutionAxis *a = &c->axes[i];
        const WinogradAxis *axis = &w->axes[i];
        int64_t hanging = axis->gap * axis->outputs - max_int(1, dim_interval(a->steps).low);
        halo.after[i + 2] +=
            (axis->taps * axis->offsets - a->taps) * a->dilation + max_int(0, hanging) * a->stride;
    }
    halo.after[c->spatial + 1] += ceil_div(overhang(w), c->channels.constant);
    return halo;
}

static Expr *build_winograd(const Contraction *contraction, const Choice *choice, const Access *access) {
    Lowering *l = contraction->l;
    Fused *owner = access->site.fused;
    Convolution c;
    if (!convolution_describe(&c, contraction)) return NULL;
    Winograd w;
    winograd_describe(&w, &c, choice);
    Halo halo = needed_halo(&w);
    w.input = operand_laid_out(l, owner, c.input, order_channels_last(c.spatial + 2), &halo);
    Buffer *panels = map_weights(&w, owner);
    winograd_find_unsafe_filters(&w, owner);
    Buffer *spare_weights = winograd_pack_spare_weights(&w, owner);
    winograd_find_unsafe_tiles(&w, owner);
    w.inputs = new_points(&w, input_width(&w));
    w.sums = new_points(&w, c.filters);
    Fused *mapper = winograd_add_sharing_feeder(&w, owner, "winograd inputs");
    Fused *multiplier = winograd_add_sharing_feeder(&w, owner, "winograd products");
    winograd_repair(&w, owner, spare_weights);
    if (env_failed(l->env) || !begin_tiling(l, access)) return NULL;
    mapper->shares_tasks = multiplier->shares_tasks = w.block_tiles != 0;
    owner->multiplier = multiplier;
    map_inputs(&w, mapper);
    multiply_points(&w, panels, multiplier);
    return map_outputs(&w, access);
}

/* The estimates are rough, and the direct form rounds better and needs less memory. */
const Template winograd_template = {"Winograd", winograd_plan, build_winograd, .margin = 0.1};
