/* Convolution with fewer multiplications, along one, two or three axes. The picture is cut into tiles; each
 * tile and each filter is mapped to a grid of points; for each point there is one matrix product over
 * channels; and the grids of sums are mapped back, where the epilogue takes them. Where this would change
 * more than rounding, as winograd_hazards.c finds, winograd_repair.c convolves directly. */
#include "jit/cpu/winograd.h"

#include "jit/cpu/point_panels.h"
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

static int64_t run_length(const Winograd *w) {
    return winograd_run(w->c, w->axes[w->c->spatial - 1].offsets);
}

/* The lanes past the end of a run. */
static int64_t overhang(const Winograd *w) {
    return winograd_reads_past_run(w->c, run_length(w)) ? convolution_lanes(w->c) - run_length(w) : 0;
}

static int64_t panel_filters(const Winograd *w) {
    return w->tile.columns.copies * w->tile.columns.lanes;
}

static int64_t count_panels(const Winograd *w) {
    return ceil_div(w->c->filters.constant, panel_filters(w));
}

static int64_t count_parts(const Winograd *w) {
    return ceil_div(count_panels(w), w->part_panels);
}

static int64_t part_filters(const Winograd *w) {
    return min_int(w->part_panels * panel_filters(w), w->c->filters.constant);
}

/* ---- Scratch. The rows of one point lie together. */

static Dim point_stride(const Winograd *w, int64_t width) {
    return spread_stride(w->c->l->arena, dim_const(w->block_tiles * width));
}

static Dim point_address(const Winograd *w, int64_t width, Dim point, Dim row, Dim within) {
    Arena *arena = w->c->l->arena;
    return dim_add(arena, dim_mul(arena, point, point_stride(w, width)),
                   dim_add(arena, dim_scale(arena, row, width), within));
}

static Buffer *new_points(const Winograd *w, int64_t width) {
    return lower_new_scratch(w->c->l, TJ_FLOAT32,
                             dim_scale(w->c->l->arena, point_stride(w, width), w->points));
}

/* The last panel is moved back to end with the filters, and so may start before its part. */
static int64_t sums_before_part(const Winograd *w) {
    return count_parts(w) > 1 && w->c->filters.constant % panel_filters(w) ? panel_filters(w) : 0;
}

static int64_t sum_width(const Winograd *w) {
    return sums_before_part(w) + part_filters(w);
}

Dim winograd_sum_address(const Winograd *w, const WinogradTile *tile, Dim point, Dim filter) {
    Arena *arena = w->c->l->arena;
    Dim within = dim_sub(arena, filter, dim_scale(arena, tile->part, part_filters(w)));
    return point_address(w, sum_width(w), point, tile->row, dim_offset(arena, within, sums_before_part(w)));
}

/* Lanes past a run are stored too. The next run overwrites them, and the last has room for them. */
static int64_t input_width(const Winograd *w) {
    return dim_product(w->c->l->arena, w->gemm.depth).constant + overhang(w);
}

static Dim input_address(const Winograd *w, Dim point, Dim row, const Dim *depth) {
    return point_address(w, input_width(w), point, row,
                         index_flatten(w->c->l->arena, (Dims){depth, w->gemm.depth.count}, w->gemm.depth));
}

/* ---- Loops */

Dim winograd_add_task(const Winograd *w, Kernel *k, WinogradTile *at) {
    int count = w->gemm.batch.count;
    Dim extents[BATCH_PHASES + MOST_SPATIAL_AXES + 1], index[COUNT_OF(extents)];
    extents[0] = dim_ceil_div(k->arena, w->tiles, dim_const(w->block_tiles));
    for (int axis = BATCH_GROUP; axis < count; axis++)
        extents[axis] = w->batch[axis];
    extents[count] = dim_const(count_parts(w));
    add_tasks(k, &k->nest, (Dims){extents, count + 1}, index);
    for (int axis = BATCH_GROUP; axis < count; axis++)
        at->batch[axis] = index[axis];
    at->part = index[count];
    k->scheduled = true;
    return index[0];
}

/* The tiles of a block, rounded up to a multiple of `unit`. */
static Dim block_rows(const Winograd *w, Dim block, int64_t unit) {
    Arena *arena = w->c->l->arena;
    Dim most = dim_const(w->block_tiles);
    if (w->block_tiles % unit || dim_is(dim_mod(arena, w->tiles, most), 0)) return most;
    Dim left = dim_ceil_div(arena, dim_sub(arena, w->tiles, dim_mul(arena, block, most)), dim_const(unit));
    return dim_scale(arena, dim_min(arena, dim_const(w->block_tiles / unit), left), unit);
}

/* Of `total` things that are dealt out `each` to a part, those of one part. */
static Dim count_in_part(const Winograd *w, Dim part, int64_t each, int64_t total) {
    Arena *arena = w->c->l->arena;
    if (total % each == 0) return dim_const(each);
    return dim_min(arena, dim_const(each), dim_sub(arena, dim_const(total), dim_scale(arena, part, each)));
}

Cut winograd_filter_cut(const Winograd *w) {
    return cut_axis(w->c->filters, 1, convolution_lanes(w->c), true);
}

Dim winograd_part_vectors(const Winograd *w, const WinogradTile *tile, Dim *count) {
    Cut cut = winograd_filter_cut(w);
    int64_t each = ceil_div(part_filters(w), cut.lanes);
    *count = count_in_part(w, tile->part, each, ceil_div(cut.extent.constant, cut.lanes));
    return dim_scale(w->c->l->arena, tile->part, each);
}

/* The index, or zero if it is negative. A symbol keeps addresses short, where strides are polynomials. */
static Dim as_symbol(Kernel *k, Dim index, Dim extent) {
    return index_from_expr(k, expr_with(k, OP_MAX, expr_index(k, index), 0), extent);
}

/* The last span is moved back to end with the picture. Only in a picture that is shorter than a span, which
 * must be one of unknown size, does it hang over. */
static Dim span_start(Kernel *k, Dim unmoved, int64_t span, Dim steps) {
    Arena *arena = k->arena;
    if (dim_is(dim_mod(arena, steps, dim_const(span)), 0)) return unmoved;
    Dim start = dim_min(arena, unmoved, dim_offset(arena, steps, -span));
    return dim_is_const(steps) ? start : as_symbol(k, start, steps);
}

/* A block's rows go on to a multiple of `unit`, repeating the last tile. */
static WinogradTile span_rows(const Winograd *w, Kernel *k, int64_t unit) {
    Arena *arena = k->arena;
    const Convolution *c = w->c;
    WinogradTile at = {0};
    Dim block = winograd_add_task(w, k, &at), grid[1 + MOST_SPATIAL_AXES];
    at.row = nest_add_limited(k, &k->nest, dim_const(w->block_tiles), block_rows(w, block, unit));
    Dim tile = dim_min(arena, dim_add(arena, dim_scale(arena, block, w->block_tiles), at.row),
                       dim_offset(arena, w->tiles, -1));
    if (!dim_is_const(w->tiles)) tile = as_symbol(k, tile, w->tiles);
    index_unflatten(arena, tile, (Dims){w->tile_grid, c->spatial + 1}, grid);
    at.image = grid[0];
    for (int i = 0; i < c->spatial; i++) {
        Dim gap = dim_const(w->axes[i].gap);
        int64_t span = gap.constant * w->axes[i].outputs;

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
    Cut cut = cut_axis(extent, 1, convolution_lanes(w->c), true);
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
    Dim index[2 + MOST_SPATIAL_AXES] = {
        tile->image, dim_add(arena, dim_mul(arena, tile->batch[BATCH_GROUP], c->channels), depth->channel)};
    for (int i = 0; i < c->spatial; i++) {
        Dim tap = dim_add(arena, dim_scale(arena, position[i], w->axes[i].offsets), depth->offsets[i]);
        index[i + 2] = convolution_place(c, i, tile->batch[BATCH_PHASES + i], tile->first[i], tap);
    }
    return operand_read(c->l, reader, &w->input, index, NULL);
}

Fused *winograd_add_stage(const Winograd *w, Fused *owner, const char *role, bool for_all_parts) {
    Fused *feeder = add_feeder(w->c->l, owner, role);
    if (!feeder) return NULL;
    feeder->shares_tasks = true;
    feeder->period = for_all_parts ? (int)count_parts(w) : 0;
    feeder->elements = owner->elements;
    return feeder;
}

/* ---- The kernels */

static Buffer *map_weights(const Winograd *w, Fused *owner) {
    const Convolution *c = w->c;
    Arena *arena = c->l->arena;
    PointPanels panels;
    if (!point_panels_open(&panels, &w->gemm, &w->tile, owner)) return NULL;
    Kernel *k = panels.k;
    GemmPlace place = panels.place;
    Grid grid = {c->spatial};
    for (int axis = 0; axis < grid.rank; axis++)
        grid.extents[axis] = w->axes[axis].taps;
    for (int i = 0; i < grid_count(&grid); i++) {
        Dim taps[MOST_SPATIAL_AXES], index[TJ_MAX_RANK];
        Site site = panels.site;
        site.when = NULL;
        for (int axis = 0; axis < grid.rank; axis++) {
            taps[axis] =
                dim_offset(arena, place.depth[axis], grid_coordinate(&grid, i, axis) * w->axes[axis].offsets);
            site.when = when_both(k, site.when, when_within(k, taps[axis], dim_const(c->axes[axis].taps)));
        }
        convolution_weight(c, place.batch[BATCH_GROUP], place.depth[c->spatial], place.column,
                           place.batch + BATCH_PHASES, taps, index);
        grid.at[i] =
            expr_select(k, site.when, lower_read(c->l, site, c->weight, index), expr_bits(k, TJ_FLOAT32, 0));
    }
    map_grid(w, k, MAP_WEIGHT, &grid);
    for (int i = 0; i < w->points; i++)
        point_panels_store(&panels, i, grid.at[i]);
    return panels.buffer;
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
    Dim index[MOST_SPATIAL_AXES + 1];
    for (int axis = 0; axis < grid.rank; axis++)
        index[axis] = depth.offsets[axis];
    index[grid.rank] = depth.channel;
    for (int i = 0; i < w->points; i++)
        kernel_store(k, w->inputs, input_address(w, dim_const(i), tile.row, index), grid.at[i], NULL);
}

static Expr *read_point(const Gemm *gemm, Fused *reader, const GemmPlace *place) {
    const Winograd *w = (const Winograd *)gemm;
    return expr_load(reader->k, w->inputs,
                     input_address(w, place->batch[BATCH_POINT], place->row, place->depth), NULL);
}

static void multiply_points(const Winograd *w, Buffer *panels, Fused *fused) {
    Kernel *k = fused->k;
    Winograd of_task = *w;
    Gemm *gemm = &of_task.gemm;
    WinogradTile at = {0};
    Dim block = winograd_add_task(w, k, &at);
    at.batch[BATCH_POINT] = nest_add(k, &k->nest, AXIS_LOOP, w->batch[BATCH_POINT]);
    gemm->left = read_point;
    gemm->task_batch = at.batch;
    gemm->first_panel = dim_scale(k->arena, at.part, w->part_panels);
    gemm->task_panels = count_in_part(w, at.part, w->part_panels, count_panels(w));
    gemm->rows = gemm->run = of_task.tile.rows.extent = block_rows(w, block, w->tile.rows.copies);
    GemmResult result = gemm_build(gemm, &of_task.tile, fused, panels);
    at.row = result.place.row;
    kernel_store(k, w->sums, winograd_sum_address(w, &at, at.batch[BATCH_POINT], result.place.column),
                 result.sum, NULL);
}

static Expr *map_outputs(const Winograd *w, const Access *access) {
    const Convolution *c = w->c;
    Kernel *k = access->site.fused->k;
    Arena *arena = k->arena;
    WinogradTile tile = winograd_span_tiles(w, k);
    Cut cut = winograd_filter_cut(w);
    Dim vectors, vector = winograd_part_vectors(w, &tile, &vectors), output = dim_const(0);
    vector = dim_add(arena, vector, nest_add(k, &k->nest, AXIS_LOOP, vectors));
    Dim filter =
        cut_place(arena, cut, vector, dim_const(0), nest_add(k, &k->nest, AXIS_VECTOR, dim_const(cut.lanes)));
    Dim index[2 + MOST_SPATIAL_AXES] = {
        tile.image, dim_add(arena, dim_mul(arena, tile.batch[BATCH_GROUP], c->filters), filter)};
    Expr *owned = NULL, *exists = NULL;
    for (int i = 0; i < c->spatial; i++) {
        Dim within = nest_add(k, &k->nest, AXIS_UNROLLED, dim_const(w->axes[i].outputs));
        Dim step = winograd_step(w, &tile, i, within), steps = c->axes[i].steps;
        /* A tile that was moved back rounds differently from the one it overlaps, so it must not race with
         * it. */
        owned = when_both(k, owned, when_holds(k, dim_sub(arena, step, tile.own[i])));
        if (!dim_is_const(steps) && w->axes[i].outputs > 1)
            exists = when_both(k, exists, when_within(k, step, steps));
        index[i + 2] = convolution_output(c, i, tile.batch[BATCH_PHASES + i], step);
        output = dim_add(arena, dim_scale(arena, output, w->axes[i].outputs), within);
    }
    Grid grid = winograd_grid(w);
    for (int i = 0; i < w->points; i++)
        grid.at[i] = expr_load(k, w->sums, winograd_sum_address(w, &tile, dim_const(i), filter), NULL);
    map_grid(w, k, MAP_OUTPUT, &grid);
    end_tiling(access, (Dims){index, c->spatial + 2}, exists);
    access->site.fused->tiling->guard = when_both(k, exists, owned);
    return expr_select(k, winograd_is_unsafe(w, k, &tile, winograd_filter_flag(w, k, &tile, filter)),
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
    w.sums = new_points(&w, sum_width(&w));
    Fused *mapper = winograd_add_stage(&w, owner, "winograd inputs", true);
    Fused *multiplier = winograd_add_stage(&w, owner, "winograd products", false);
    winograd_repair(&w, owner, spare_weights);
    if (env_failed(l->env) || !begin_tiling(l, access)) return NULL;

    map_inputs(&w, mapper);
    multiply_points(&w, panels, multiplier);
    return map_outputs(&w, access);
}

/* The estimates are rough, and the direct form rounds better and needs less memory. */
const Template winograd_template = {"Winograd", winograd_plan, build_winograd, .margin = 0.1};
