/* Where Winograd's algorithm steps aside. It mixes all the pixels of a tile, so each output carries the
 * rounding error of the tile's greatest value, also if that lies outside its window. A NaN would spread, an
 * outlier would drown its neighbours, and a window of zeros would give noise. Such a tile is found as the
 * call runs, and convolved directly; so is each filter whose results one may expect to be exact, or of one
 * sign. All other results keep their bits, so nothing depends on the rest of the batch or on earlier calls.
 */
#include "jit/cpu/winograd.h"

#include "support/integers.h"

/* By this much a tile's greatest magnitude may exceed that in any of its windows. */
#define MOST_CONTRAST 64.0
/* Up to these, neither the maps nor the products overflow. */
#define GREATEST_INPUT 0x1p70
#define GREATEST_WEIGHT 0x1p30
/* Weights that are all multiples of this were written by hand, and count or difference exactly. */
#define COARSE_STEP (1.0 / 32)

enum { MOST_FILTER_VECTORS = 3, MOST_SUMS = 12 /* in registers */ };

/* Magnitudes order as their bits do, with NaN as the greatest, and integers are quicker to compare. */
static Expr *magnitude_bits(Kernel *k, Expr *x) {
    return expr_binary(k, OP_AND, expr_bitcast(k, x, TJ_INT32), expr_bits(k, TJ_INT32, INT32_MAX));
}

static Expr *flag_unless(Kernel *k, Expr *safe) {
    return expr_cast(k, when_not(k, safe), TJ_INT32);
}

static Expr *is_set(Kernel *k, Expr *flag) {
    return expr_binary(k, OP_NOT_EQUAL, flag, expr_bits(k, TJ_INT32, 0));
}

/* ---- Filters */

/* Folds `of` over the weights of one filter. */
static Expr *fold_filter(const Winograd *w, Site site, Dim filter, Op op, Expr *(*of)(Kernel *, Expr *)) {
    const Convolution *c = w->c;
    Kernel *k = site.fused->k;
    Nest nest = {0};
    Dim channel = nest_add(k, &nest, AXIS_LOOP, c->channels);
    Dim index[4] = {c->transposed ? channel : filter, c->transposed ? filter : channel};
    for (int i = 0; i < 2; i++)
        index[i + 2] = nest_add(k, &nest, AXIS_LOOP, dim_const(c->axes[i].window));
    site.open |= nest_set(&nest);
    site.disjoint = true; /* it is not, but a scale on the weights is cheaper to repeat than to store */
    return expr_reduce(k, op, &nest, of(k, lower_read(c->l, site, c->weight, index)));
}

/* Zero in place of a coarse weight. */
static Expr *fine_weight(Kernel *k, Expr *weight) {
    Expr *steps = expr_with(k, OP_MUL, weight, 1 / COARSE_STEP);
    Expr *coarse = expr_binary(k, OP_EQUAL, steps, expr_unary(k, OP_ROUND, steps));
    return expr_select(k, coarse, expr_bits(k, TJ_FLOAT32, 0), weight);
}

/* As an int32, it is positive for a positive weight. */
static Expr *fine_positive(Kernel *k, Expr *weight) {
    return expr_bitcast(k, fine_weight(k, weight), TJ_INT32);
}

static Expr *fine_negative(Kernel *k, Expr *weight) {
    return fine_positive(k, expr_unary(k, OP_NEG, weight));
}

void winograd_find_unsafe_filters(Winograd *w, Fused *owner) {
    const Convolution *c = w->c;
    w->unsafe_filters = lower_new_buffer(c->l, TJ_INT32, c->filters);
    Fused *fused = add_packer(c->l, owner, c->weight, w->unsafe_filters);
    if (!fused) return;
    Kernel *k = fused->k;
    Dim filter;
    Site site = fused_span(fused, DIMS(c->filters), order_row_major(1), &filter);
    Expr *zero = expr_bits(k, TJ_INT32, 0), *peak = fold_filter(w, site, filter, OP_MAX, magnitude_bits);
    Expr *has_positive = expr_binary(k, OP_LESS, zero, fold_filter(w, site, filter, OP_MAX, fine_positive));
    Expr *has_negative = expr_binary(k, OP_LESS, zero, fold_filter(w, site, filter, OP_MAX, fine_negative));
    Expr *moderate = expr_with(k, OP_LESS_EQUAL, expr_bitcast(k, peak, TJ_FLOAT32), GREATEST_WEIGHT);
    Expr *ordinary = when_both(k, when_both(k, has_positive, has_negative), moderate);
    Expr *all_zero = expr_binary(k, OP_EQUAL, peak, zero);
    kernel_store(k, w->unsafe_filters, filter, flag_unless(k, expr_binary(k, OP_OR, ordinary, all_zero)),
                 NULL);
}

/* ---- Tiles */

static Dim tile_number(const Winograd *w, const WinogradTile *tile, Dim row, Dim rows) {
    return index_flatten(w->c->l->arena, DIMS(row, tile->place.batch[1], tile->place.batch[2]),
                         DIMS(rows, w->batch[1], w->batch[2]));
}

static Dim flag_address(const Winograd *w, const WinogradTile *tile) {
    return tile_number(w, tile, tile->place.row, w->gemm.rows);
}

/* The tiles that one task takes. */
static Dim task_rows(const Winograd *w) {
    return dim_const(max_int(w->block_tiles, 1));
}

static Dim peak_address(const Winograd *w, const WinogradTile *tile, Dim y, Dim x) {
    Dim size = dim_const(w->size), row = w->block_tiles ? tile->place.row : dim_const(0);
    Dim number = tile_number(w, tile, row, task_rows(w));
    return index_flatten(w->c->l->arena, DIMS(number, y, x), DIMS(dim_const(1), size, size));
}

/* A rectangle of steps: the same span down and across. */
typedef struct Span {
    int first, count;
} Span;

/* The steps that stand for a window. A stride may leave the last one partly outside it. And no step counts in
 * all of a tile's windows, since an outlier there could meet a weight of zero in some. */
static Span window_core(const Winograd *w) {
    int whole = (int)(w->c->axes[0].taps / w->offsets), count = (int)min_int(whole, w->outputs - 1);
    return (Span){(whole - count) / 2, count};
}

/* In the smallest tile a core is one corner of its window, and so lies in the padding all along the border.
 */
static bool core_is_corner(const Winograd *w) {
    return w->offsets == 1 && w->taps == 2 && window_core(w).count == 1;
}

/* For a step in the padding, where the core is a corner. It orders below every magnitude, and reads as NaN.
 */
enum { NO_MAGNITUDE = -1 };

static Expr *unless_padding(const Winograd *w, Kernel *k, const WinogradTile *tile, const Dim *within,
                            Expr *peak) {
    Expr *inside = NULL;
    for (int i = 0; i < 2; i++) {
        Dim step = dim_add(k->arena, tile->steps[i], within[i]);
        Dim place = convolution_place(w->c, i, tile->place.batch[i + 1], step, dim_const(0));
        inside = when_both(k, inside, when_within(k, place, w->c->contraction->features.at[i + 2]));
    }
    return inside ? expr_select(k, inside, peak, expr_bits(k, TJ_INT32, (uint32_t)NO_MAGNITUDE)) : peak;
}

/* The greatest magnitude at each step of the tile, over the channels and the offsets within the stride. */
static void measure_steps(const Winograd *w, Fused *fused, Buffer *peaks) {
    const Convolution *c = w->c;
    Kernel *k = fused->k;
    WinogradTile tile = winograd_span_tiles(w, k);
    Dim within[2], index[4] = {tile.grid[0]};
    within[0] = nest_add(k, &k->nest, AXIS_LOOP, dim_const(w->size));
    within[1] = nest_add(k, &k->nest, AXIS_UNROLLED, dim_const(w->size));
    Nest nest = {0};
    for (int i = 0; i < 2; i++)
        index[i + 2] =
            convolution_place(c, i, tile.place.batch[i + 1], dim_add(k->arena, tile.steps[i], within[i]),
                              nest_add(k, &nest, AXIS_LOOP, w->depth[i]));
    index[1] = winograd_add_channels(w, k, &nest, c->channels);
    Expr *magnitude = magnitude_bits(k, operand_read(c->l, fused, &w->input, index, NULL));
    Expr *peak = expr_reduce(k, OP_MAX, &nest, magnitude);
    if (core_is_corner(w)) peak = unless_padding(w, k, &tile, within, peak);
    kernel_store(k, peaks, peak_address(w, &tile, within[0], within[1]), peak, NULL);
}

/* Folds, over the tile's outputs, the greatest magnitude in a rectangle that moves with the output. */
static Expr *fold_windows(const Winograd *w, Kernel *k, const WinogradTile *tile, Buffer *peaks, Op op,
                          Span span) {
    Nest nest = {0};
    Dim x = nest_add(k, &nest, AXIS_VECTOR, dim_const(w->outputs));
    Expr *folded = NULL;
    for (int output = 0; output < w->outputs; output++) {
        Expr *window = NULL;
        for (int down = span.first; down < span.first + span.count; down++) {
            Expr *row = NULL;
            for (int across = span.first; across < span.first + span.count; across++) {
                Dim address =
                    peak_address(w, tile, dim_const(output + down), dim_offset(k->arena, x, across));
                Expr *peak = expr_load(k, peaks, address, NULL);
                row = row ? expr_binary(k, OP_MAX, row, peak) : peak;
            }
            window = window ? expr_binary(k, OP_MAX, window, row) : row;
        }
        /* Without its sign, padding is greater than any magnitude, and so is never the faintest. */
        if (span.count == 1) window = magnitude_bits(k, window);
        folded = folded ? expr_binary(k, op, folded, window) : window;
    }
    return expr_bitcast(k, expr_reduce(k, op, &nest, folded), TJ_FLOAT32);
}

static void compare_windows(const Winograd *w, Kernel *k, Buffer *peaks) {
    WinogradTile tile = winograd_span_tiles(w, k);
    Expr *greatest = fold_windows(w, k, &tile, peaks, OP_MAX, (Span){0, w->taps});
    Expr *faintest = fold_windows(w, k, &tile, peaks, OP_MIN, window_core(w));
    /* Padding tells nothing, so the opposite corners count too, and the whole windows, which may be all
     * padding. */
    if (core_is_corner(w)) {
        faintest = expr_binary(k, OP_MIN, faintest, fold_windows(w, k, &tile, peaks, OP_MIN, (Span){1, 1}));
        faintest = expr_binary(k, OP_MIN, faintest, fold_windows(w, k, &tile, peaks, OP_MIN, (Span){0, 2}));
    }
    Expr *even = expr_binary(k, OP_LESS_EQUAL, greatest, expr_with(k, OP_MUL, faintest, MOST_CONTRAST));
    Expr *safe = when_both(k, even, expr_with(k, OP_LESS_EQUAL, greatest, GREATEST_INPUT));
    kernel_store(k, w->unsafe_tiles, flag_address(w, &tile), flag_unless(k, safe), NULL);
}

static Fused *add_sharing_feeder(const Winograd *w, Fused *owner, const char *role) {
    Fused *feeder = add_feeder(w->c->l, owner, role);
    if (!feeder) return NULL;
    feeder->shares_tasks = true;
    feeder->elements = owner->elements;
    return feeder;
}

void winograd_find_unsafe_tiles(Winograd *w, Fused *owner) {
    Lowering *l = w->c->l;
    Buffer *peaks =
        lower_new_scratch(l, TJ_INT32, dim_mul(l->arena, task_rows(w), dim_product(l->arena, w->gemm.batch)));
    w->unsafe_tiles =
        winograd_new_buffer(w, TJ_INT32, dim_product(l->arena, DIMS(w->gemm.rows, w->batch[1], w->batch[2])));
    Fused *measurer = add_sharing_feeder(w, owner, "winograd magnitudes");
    Fused *comparer = add_sharing_feeder(w, owner, "winograd hazards");
    if (env_failed(l->env)) return;
    measure_steps(w, measurer, peaks);
    compare_windows(w, comparer->k, peaks);
}

Expr *winograd_is_repaired(const Winograd *w, Kernel *k, const WinogradTile *tile, Dim filter) {
    return is_set(k, expr_binary(k, OP_OR, expr_load(k, w->unsafe_tiles, flag_address(w, tile), NULL),
                                 expr_load(k, w->unsafe_filters, filter, NULL)));
}

/* ---- The direct convolution */

/* One weight, and its place among those of a panel of filters. */
typedef struct Tap {
    Dim panel, phases[2], taps[2], channel, copy, lane;
} Tap;

static Cut filter_cut(const Winograd *w) {
    int vectors = (int)min_int(MOST_FILTER_VECTORS, MOST_SUMS / w->outputs);
    return cut_axis(w->c->filters, vectors, machine_lanes(machine_of(w->c->l->target), TJ_FLOAT32), true);
}

static Dim tap_filter(const Winograd *w, const Tap *at) {
    return cut_place(w->c->l->arena, filter_cut(w), at->panel, at->copy, at->lane);
}

static Expr *read_weight(const Winograd *w, Site site, const Tap *at) {
    Dim index[TJ_MAX_RANK];
    convolution_weight(w->c, dim_const(0), at->channel, tap_filter(w, at), at->phases, at->taps, index);
    return lower_read(w->c->l, site, w->c->weight, index);
}

enum { SPARE_RANK = 8 };

static void spare_shape(const Winograd *w, Dim *shape) {
    Cut cut = filter_cut(w);
    Dim taps = dim_const(w->c->axes[0].taps), panels = cut_tiles(w->c->l->arena, cut);
    const Dim extents[SPARE_RANK] = {panels, w->batch[1],    w->batch[2],           taps,
                                     taps,   w->c->channels, dim_const(cut.copies), dim_const(cut.lanes)};
    for (int axis = 0; axis < SPARE_RANK; axis++)
        shape[axis] = extents[axis];
}

static Dim spare_address(const Winograd *w, const Tap *at) {
    Dim shape[SPARE_RANK];
    spare_shape(w, shape);
    Dims index = DIMS(at->panel, at->phases[0], at->phases[1], at->taps[0], at->taps[1], at->channel,
                      at->copy, at->lane);
    return index_flatten(w->c->l->arena, index, (Dims){shape, SPARE_RANK});
}

/* Most programs never need them, so they are packed when a call first does. */
Buffer *winograd_pack_spare_weights(const Winograd *w, Fused *owner) {
    Lowering *l = w->c->l;
    if (!lowered(l, w->c->weight)->constant) return NULL;
    Dim shape[SPARE_RANK], i[SPARE_RANK];
    spare_shape(w, shape);
    Buffer *spare = lower_new_buffer(l, TJ_FLOAT32, dim_product(l->arena, (Dims){shape, SPARE_RANK}));
    Fused *packer = add_packer(l, owner, w->c->weight, spare);
    if (!packer) return NULL;
    spare->on_demand = true;
    Site site = fused_span(packer, (Dims){shape, SPARE_RANK}, order_row_major(SPARE_RANK), i);
    Tap at = {i[0], {i[1], i[2]}, {i[3], i[4]}, i[5], i[6], i[7]};
    kernel_store(packer->k, spare, spare_address(w, &at), read_weight(w, site, &at), NULL);
    return spare;
}

static Expr *panel_needs_repair(const Winograd *w, Kernel *k, const WinogradTile *tile, Dim panel) {
    Cut cut = filter_cut(w);
    Nest nest = {0};
    Tap at = {panel, .copy = nest_add(k, &nest, AXIS_UNROLLED, dim_const(cut.copies))};
    at.lane = nest_add(k, &nest, AXIS_VECTOR, dim_const(cut.lanes));
    Expr *filters = expr_reduce(k, OP_MAX, &nest, expr_load(k, w->unsafe_filters, tap_filter(w, &at), NULL));
    return is_set(k,
                  expr_binary(k, OP_OR, filters, expr_load(k, w->unsafe_tiles, flag_address(w, tile), NULL)));
}

void winograd_repair(const Winograd *w, Fused *owner, Buffer *spare_weights) {
    const Convolution *c = w->c;
    Fused *fused = add_sharing_feeder(w, owner, "winograd repair");
    if (!fused || env_failed(c->l->env)) return;
    Kernel *k = fused->k;
    Cut cut = filter_cut(w);
    WinogradTile tile = winograd_span_tiles(w, k);
    Tap at = {nest_add(k, &k->nest, AXIS_LOOP, cut_tiles(k->arena, cut)),
              {tile.place.batch[1], tile.place.batch[2]}};
    kernel_gate(k, panel_needs_repair(w, k, &tile, at.panel), spare_weights);

    Dim within[2], outputs = dim_const(w->outputs);
    within[0] = nest_add(k, &k->nest, AXIS_LOOP, outputs);
    within[1] = nest_add(k, &k->nest, AXIS_UNROLLED, outputs);
    at.copy = nest_add(k, &k->nest, AXIS_UNROLLED, dim_const(cut.copies));
    at.lane = nest_add(k, &k->nest, AXIS_VECTOR, dim_const(cut.lanes));
    Nest nest = {0};
    Dim index[4] = {tile.grid[0]};
    for (int i = 0; i < 2; i++) {
        at.taps[i] = nest_add(k, &nest, AXIS_LOOP, dim_const(c->axes[i].taps));
        index[i + 2] =
            convolution_place(c, i, at.phases[i], dim_add(k->arena, tile.steps[i], within[i]), at.taps[i]);
    }
    index[1] = at.channel = nest_add(k, &nest, AXIS_LOOP, c->channels);
    Expr *weight = spare_weights ? expr_load(k, spare_weights, spare_address(w, &at), NULL)
                                 : read_weight(w, (Site){.fused = fused, .reuse = REUSE_HOT_LOOP}, &at);
    Expr *term = expr_binary(k, OP_MUL, operand_read(c->l, fused, &w->input, index, NULL), weight);
    /* A transposed convolution has no term outside its input, which shows if the weight is not finite. */
    for (int axis = 2; c->transposed && axis < 4; axis++)
        term = expr_select(k, when_within(k, index[axis], c->contraction->features.at[axis]), term,
                           expr_bits(k, TJ_FLOAT32, 0));
    Dim filter = tap_filter(w, &at),
        output = index_flatten(k->arena, (Dims){within, 2}, DIMS(outputs, outputs));
    kernel_store(k, w->sums, winograd_sum_address(w, &tile, output, filter),
                 expr_reduce(k, OP_ADD, &nest, term), winograd_is_repaired(w, k, &tile, filter));
}
