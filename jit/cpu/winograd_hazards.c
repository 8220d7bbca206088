/* Where Winograd's algorithm steps aside. It mixes all the pixels of a tile, so each output carries the
 * rounding error of the tile's greatest value, also if that lies outside its window. A NaN would spread, an
 * outlier would drown its neighbours, and a window of zeros would give noise. Such a tile is found as the
 * call runs; so is each filter whose results one may expect to be exact, or of one sign. All other results
 * keep their bits, so nothing depends on the rest of the batch or on earlier calls. */
#include "jit/cpu/winograd.h"

/* By this much a tile's greatest magnitude may exceed that in any of its windows. */
#define MOST_CONTRAST 64.0
/* Up to these, neither the maps nor the products overflow. */
#define GREATEST_INPUT 0x1p70
#define GREATEST_WEIGHT 0x1p30
/* Weights that are all multiples of this were written by hand, and count or difference exactly. */
#define COARSE_STEP (1.0 / 32)

static Expr *int32_of(Kernel *k, int32_t number) {
    return expr_bits(k, TJ_INT32, (uint32_t)number);
}

static Expr *flag_unless(Kernel *k, Expr *safe) {
    return expr_cast(k, when_not(k, safe), TJ_INT32);
}

/* ---- Filters */

/* The kinds of weight that a filter has. A coarse one has no sign here, and zero is of no kind. */
enum { HAS_POSITIVE = 1, HAS_NEGATIVE = 2, HAS_COARSE = 4, HAS_HUGE = 8 };

static Expr *kind_of_weight(Kernel *k, Expr *weight) {
    Expr *steps = expr_with(k, OP_MUL, weight, 1 / COARSE_STEP);
    Expr *kind = expr_select(k, expr_with(k, OP_LESS, weight, 0), int32_of(k, HAS_NEGATIVE),
                             int32_of(k, HAS_POSITIVE));
    kind = expr_select(k, expr_binary(k, OP_EQUAL, steps, expr_unary(k, OP_ROUND, steps)),
                       int32_of(k, HAS_COARSE), kind);
    kind = expr_select(k, expr_with(k, OP_EQUAL, weight, 0), int32_of(k, 0), kind);
    return expr_select(k, expr_with(k, OP_LESS_EQUAL, expr_unary(k, OP_ABS, weight), GREATEST_WEIGHT), kind,
                       int32_of(k, HAS_HUGE));
}

void winograd_find_unsafe_filters(Winograd *w, Fused *owner) {
    const Convolution *c = w->c;
    Dims shape = DIMS(c->groups, c->filters);
    w->unsafe_filters = lower_new_buffer(c->l, TJ_INT32, dim_product(c->l->arena, shape));
    Fused *fused = add_packer(c->l, owner, c->weight, w->unsafe_filters);
    if (!fused) return;
    Kernel *k = fused->k;
    Dim at[2], index[TJ_MAX_RANK];
    Site site = fused_span(fused, shape, order_row_major(2), at);
    Nest nest = {0};
    Dim channel = nest_add(k, &nest, AXIS_LOOP, c->channels);
    ConvolutionPoint point = {.group = at[0],
                              .channel = c->transposed ? at[1] : channel,
                              .filter = c->transposed ? channel : at[1]};
    for (int i = 0; i < c->spatial; i++)
        point.tap[i] = nest_add(k, &nest, AXIS_LOOP, dim_const(c->axes[i].window));
    weight_index(c->contraction, &point, index);
    site.open |= nest_set(&nest);
    site.disjoint = true; /* it is not, but a scale on the weights is cheaper to repeat than to store */
    Expr *kinds = expr_reduce(k, OP_OR, &nest, kind_of_weight(k, lower_read(c->l, site, c->weight, index)));
    Expr *ordinary = expr_with(k, OP_EQUAL, expr_with(k, OP_OR, kinds, HAS_COARSE),
                               HAS_POSITIVE | HAS_NEGATIVE | HAS_COARSE);
    Expr *safe = expr_binary(k, OP_OR, ordinary, expr_with(k, OP_EQUAL, kinds, 0));
    kernel_store(k, w->unsafe_filters, index_flatten(k->arena, (Dims){at, 2}, shape), flag_unless(k, safe),
                 NULL);
}

Expr *winograd_filter_flag(const Winograd *w, Kernel *k, const WinogradTile *tile, Dim filter) {
    Dim first = dim_mul(k->arena, tile->batch[BATCH_GROUP], w->c->filters);
    return expr_load(k, w->unsafe_filters, dim_add(k->arena, first, filter), NULL);
}

/* ---- Tiles. Magnitudes order as their bits do, with NaN as the greatest, and integers are quicker to
 * compare. */

/* A block's tiles lie side by side, so that a vector compares several. */
static Dim peak_address(const Winograd *w, Dim row, Dim point) {
    return dim_add(w->c->l->arena, dim_scale(w->c->l->arena, point, w->block_tiles), row);
}

/* The greatest magnitude at each position of the tile, over the channels and the offsets. */
static void measure_positions(const Winograd *w, Fused *fused, Buffer *peaks) {
    Kernel *k = fused->k;
    WinogradTile tile = winograd_span_tiles(w, k);
    Dim position[MOST_SPATIAL_AXES], point = dim_const(0);
    for (int i = 0; i < w->c->spatial; i++) {
        AxisKind kind = i == w->c->spatial - 1 ? AXIS_UNROLLED : AXIS_LOOP;
        position[i] = nest_add(k, &k->nest, kind, dim_const(w->axes[i].points));
        point = dim_add(k->arena, dim_scale(k->arena, point, w->axes[i].points), position[i]);
    }
    Nest nest = {0};
    WinogradDepth depth = winograd_span_depth(w, k, &nest);
    Expr *bits = expr_bitcast(k, winograd_read(w, fused, &tile, position, &depth), TJ_INT32);
    Expr *mask = expr_select(k, depth.exists, int32_of(k, INT32_MAX), int32_of(k, 0));

    kernel_store(k, peaks, peak_address(w, tile.row, point),
                 expr_reduce(k, OP_MAX, &nest, expr_binary(k, OP_AND, bits, mask)), NULL);
}

/* Along one axis, leaves the peaks of `count` windows of `width` positions, each starting one further. */
static void slide_windows(Kernel *k, Grid *peaks, int axis, int count, int width) {
    Grid before = *peaks;
    int stride = grid_stride(peaks, axis);
    peaks->extents[axis] = count;
    for (int i = 0; i < grid_count(peaks); i++) {
        int first = grid_line(&before, peaks, i, axis) + grid_coordinate(peaks, i, axis) * stride;
        peaks->at[i] = before.at[first];
        for (int tap = 1; tap < width; tap++)
            peaks->at[i] = expr_binary(k, OP_MAX, peaks->at[i], before.at[first + tap * stride]);
    }
}

/* The positions that lie wholly in a window. Offsets that do not divide it leave one more partly outside. */
static int whole_taps(const Winograd *w, int axis) {
    return (int)(w->c->axes[axis].taps / w->axes[axis].offsets);
}

static Expr *faintest_window(const Winograd *w, Kernel *k, Grid peaks) {
    for (int axis = 0; axis < peaks.rank; axis++)
        slide_windows(k, &peaks, axis, w->axes[axis].outputs, whole_taps(w, axis));
    Expr *faintest = peaks.at[0];
    for (int i = 1; i < grid_count(&peaks); i++)
        faintest = expr_binary(k, OP_MIN, faintest, peaks.at[i]);
    return faintest;
}

/* The peaks of the tile's slices across `axis`; all of it is one slice for -1. */
static Grid slice_peaks(Kernel *k, Grid peaks, int axis) {
    for (int other = 0; other < peaks.rank; other++)
        if (other != axis) slide_windows(k, &peaks, other, 1, peaks.extents[other]);
    return peaks;
}

static Expr *second_greatest(Kernel *k, const Grid *peaks) {
    Expr *first = peaks->at[0], *second = int32_of(k, 0);
    for (int i = 1; i < grid_count(peaks); i++) {
        second = expr_binary(k, OP_MAX, second, expr_binary(k, OP_MIN, first, peaks->at[i]));
        first = expr_binary(k, OP_MAX, first, peaks->at[i]);
    }
    return second;
}

/* In a short block, this also judges the rows that nothing has measured and nothing will ask about. */
static void compare_windows(const Winograd *w, Kernel *k, Buffer *measured) {
    winograd_add_task(w, k, &(WinogradTile){0});
    Dim row = winograd_add_vectors(w, k, &k->nest, dim_const(w->block_tiles));
    Grid peaks = winograd_grid(w);
    for (int i = 0; i < w->points; i++)
        peaks.at[i] = expr_load(k, measured, peak_address(w, row, dim_const(i)), NULL);
    Expr *faintest = faintest_window(w, k, peaks);
    /* An outlier may lie in every window, and meet a weight of zero in some. It then shows in one slice
     * alone. */
    for (int axis = 0; axis < peaks.rank; axis++) {
        if (w->axes[axis].outputs == 1 || w->axes[axis].outputs > whole_taps(w, axis)) continue;
        Grid slices = slice_peaks(k, peaks, axis);
        faintest = expr_binary(k, OP_MIN, faintest, second_greatest(k, &slices));
    }
    Expr *greatest = expr_bitcast(k, slice_peaks(k, peaks, -1).at[0], TJ_FLOAT32);
    Expr *allowed = expr_with(k, OP_MUL, expr_bitcast(k, faintest, TJ_FLOAT32), MOST_CONTRAST);
    Expr *safe = when_both(k, expr_binary(k, OP_LESS_EQUAL, greatest, allowed),
                           expr_with(k, OP_LESS_EQUAL, greatest, GREATEST_INPUT));
    kernel_store(k, w->unsafe_tiles, row, flag_unless(k, safe), NULL);
}

void winograd_find_unsafe_tiles(Winograd *w, Fused *owner) {
    Lowering *l = w->c->l;

    Buffer *peaks = lower_new_scratch(l, TJ_INT32, dim_const(w->block_tiles * w->points));
    w->unsafe_tiles = lower_new_scratch(l, TJ_INT32, dim_const(w->block_tiles));
    Fused *measurer = winograd_add_stage(w, owner, "winograd magnitudes", true);
    Fused *comparer = winograd_add_stage(w, owner, "winograd hazards", true);
    if (env_failed(l->env)) return;
    measure_positions(w, measurer, peaks);
    compare_windows(w, comparer->k, peaks);
}

Expr *winograd_is_unsafe(const Winograd *w, Kernel *k, const WinogradTile *tile, Expr *filter_flag) {
    Expr *tile_flag = expr_load(k, w->unsafe_tiles, tile->row, NULL);
    return expr_with(k, OP_NOT_EQUAL, expr_binary(k, OP_OR, tile_flag, filter_flag), 0);
}
