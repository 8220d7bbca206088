/* The direct convolution of the tiles and filters that Winograd's algorithm is unsafe for. */
#include "jit/cpu/winograd.h"

#include "support/integers.h"

enum { MOST_FILTER_VECTORS = 3, MOST_SUMS = 12 /* in registers */ };

/* One weight. The spare weights lie in the order of these members. */
typedef struct Tap {
    Dim panel, phases[MOST_SPATIAL_AXES], taps[MOST_SPATIAL_AXES], channel, copy, lane;
} Tap;

static Cut filter_cut(const Winograd *w) {
    int vectors = (int)min_int(MOST_FILTER_VECTORS, MOST_SUMS / w->axes[w->c->spatial - 1].outputs);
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

static Dim spare_address(const Winograd *w, const Tap *at) {
    const Convolution *c = w->c;
    Arena *arena = c->l->arena;
    Cut cut = filter_cut(w);
    Dim outer = at->panel;
    for (int i = 0; i < c->spatial; i++)
        outer = dim_add(arena, dim_scale(arena, outer, c->axes[i].phases), at->phases[i]);
    for (int i = 0; i < c->spatial; i++)
        outer = dim_add(arena, dim_scale(arena, outer, c->axes[i].taps), at->taps[i]);
    return index_flatten(arena, DIMS(outer, at->channel, at->copy, at->lane),
                         DIMS(dim_const(1), c->channels, dim_const(cut.copies), dim_const(cut.lanes)));
}

/* Most programs never need them, so they are packed when a call first does. */
Buffer *winograd_pack_spare_weights(const Winograd *w, Fused *owner) {
    const Convolution *c = w->c;
    Lowering *l = c->l;
    if (!lowered(l, c->weight)->constant) return NULL;
    Cut cut = filter_cut(w);
    Tap at = {cut_tiles(l->arena, cut)};
    Dim count = spare_address(w, &at);
    Buffer *spare = lower_new_buffer(l, TJ_FLOAT32, count);
    Fused *packer = add_packer(l, owner, c->weight, spare);
    if (!packer) return NULL;
    spare->on_demand = true;
    packer->elements = count;
    Kernel *k = packer->k;
    at.panel = nest_add(k, &k->nest, AXIS_LOOP, at.panel);
    for (int i = 0; i < c->spatial; i++)
        at.phases[i] = nest_add(k, &k->nest, AXIS_LOOP, dim_const(c->axes[i].phases));
    for (int i = 0; i < c->spatial; i++)
        at.taps[i] = nest_add(k, &k->nest, AXIS_LOOP, dim_const(c->axes[i].taps));
    at.channel = nest_add(k, &k->nest, AXIS_LOOP, c->channels);
    at.copy = nest_add(k, &k->nest, AXIS_LOOP, dim_const(cut.copies));
    at.lane = nest_add(k, &k->nest, AXIS_LOOP, dim_const(cut.lanes));
    Site site = {.fused = packer, .open = nest_set(&k->nest)};
    kernel_store(k, spare, spare_address(w, &at), read_weight(w, site, &at), NULL);
    return spare;
}

/* Set if any of the panel's filters is unsafe. */
static Expr *panel_flag(const Winograd *w, Kernel *k, Dim panel) {
    Cut cut = filter_cut(w);
    Nest nest = {0};
    Tap at = {panel, .copy = nest_add(k, &nest, AXIS_UNROLLED, dim_const(cut.copies))};
    at.lane = nest_add(k, &nest, AXIS_VECTOR, dim_const(cut.lanes));
    return expr_reduce(k, OP_MAX, &nest, expr_load(k, w->unsafe_filters, tap_filter(w, &at), NULL));
}

void winograd_repair(const Winograd *w, Fused *owner, Buffer *spare_weights) {
    const Convolution *c = w->c;
    Fused *fused = winograd_add_sharing_feeder(w, owner, "winograd repair");
    if (!fused || env_failed(c->l->env)) return;
    Kernel *k = fused->k;
    Cut cut = filter_cut(w);
    WinogradTile tile = winograd_span_tiles(w, k);
    Tap at = {nest_add(k, &k->nest, AXIS_LOOP, cut_tiles(k->arena, cut))};
    kernel_gate(k, winograd_is_unsafe(w, k, &tile, panel_flag(w, k, at.panel)), spare_weights);

    Nest nest = {0};
    Dim index[2 + MOST_SPATIAL_AXES] = {tile.image}, output = dim_const(0);
    for (int i = 0; i < c->spatial; i++) {
        int outputs = w->axes[i].outputs;
        Dim within =
            nest_add(k, &k->nest, i == c->spatial - 1 ? AXIS_UNROLLED : AXIS_LOOP, dim_const(outputs));
        output = dim_add(k->arena, dim_scale(k->arena, output, outputs), within);
        at.phases[i] = tile.place.batch[i + 1];
        at.taps[i] = nest_add(k, &nest, AXIS_LOOP, dim_const(c->axes[i].taps));
        index[i + 2] = convolution_place(c, i, at.phases[i], winograd_step(w, &tile, i, within), at.taps[i]);
    }
    at.copy = nest_add(k, &k->nest, AXIS_UNROLLED, dim_const(cut.copies));
    at.lane = nest_add(k, &k->nest, AXIS_VECTOR, dim_const(cut.lanes));
    index[1] = at.channel = nest_add(k, &nest, AXIS_LOOP, c->channels);
    Expr *weight = spare_weights ? expr_load(k, spare_weights, spare_address(w, &at), NULL)
                                 : read_weight(w, (Site){.fused = fused, .reuse = REUSE_HOT_LOOP}, &at);
    Expr *term = expr_binary(k, OP_MUL, operand_read(c->l, fused, &w->input, index, NULL), weight);
    /* A transposed convolution has no term outside its input, which shows if the weight is not finite. */
    for (int axis = 2; c->transposed && axis < c->spatial + 2; axis++)
        term = expr_select(k, when_within(k, index[axis], c->contraction->features.at[axis]), term,
                           expr_bits(k, TJ_FLOAT32, 0));
    Dim filter = tap_filter(w, &at);
    kernel_store(k, w->sums, winograd_sum_address(w, &tile, output, filter),
                 expr_reduce(k, OP_ADD, &nest, term),
                 winograd_is_unsafe(w, k, &tile, expr_load(k, w->unsafe_filters, filter, NULL)));
}
