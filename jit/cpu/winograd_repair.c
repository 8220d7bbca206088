/* The direct convolution of the tiles and filters that Winograd's algorithm is unsafe for. */
#include "jit/cpu/winograd.h"

#include "support/integers.h"

enum { MOST_FILTER_VECTORS = 3, MOST_SUMS = 12 /* in registers */ };

/* One weight. The spare weights lie in the order of these members, which suits any tile. */
typedef struct Tap {
    Dim group, vector, phases[MOST_SPATIAL_AXES], taps[MOST_SPATIAL_AXES], channel, lane;
} Tap;

static Dim tap_filter(const Winograd *w, const Tap *at) {
    return cut_place(w->c->l->arena, winograd_filter_cut(w), at->vector, dim_const(0), at->lane);
}

static Expr *read_weight(const Winograd *w, Site site, const Tap *at) {
    Dim index[TJ_MAX_RANK];
    convolution_weight(w->c, at->group, at->channel, tap_filter(w, at), at->phases, at->taps, index);
    return lower_read(w->c->l, site, w->c->weight, index);
}

static Dim spare_address(const Winograd *w, const Tap *at) {
    const Convolution *c = w->c;
    Arena *arena = c->l->arena;
    Cut cut = winograd_filter_cut(w);
    Dim outer = dim_add(arena, dim_mul(arena, at->group, cut_tiles(arena, cut)), at->vector);
    for (int i = 0; i < c->spatial; i++)
        outer = dim_add(arena, dim_scale(arena, outer, c->axes[i].phases), at->phases[i]);
    for (int i = 0; i < c->spatial; i++)
        outer = dim_add(arena, dim_scale(arena, outer, c->axes[i].taps), at->taps[i]);
    return index_flatten(arena, DIMS(outer, at->channel, at->lane),
                         DIMS(dim_const(1), c->channels, dim_const(cut.lanes)));
}

/* Most programs never need them, so they are packed when a call first does. */
Buffer *winograd_pack_spare_weights(const Winograd *w, Fused *owner) {
    const Convolution *c = w->c;
    Lowering *l = c->l;
    if (!lowered(l, c->weight)->constant) return NULL;
    Cut cut = winograd_filter_cut(w);
    Dim count = spare_address(w, &(Tap){.group = c->groups});
    Buffer *spare = lower_new_buffer(l, TJ_FLOAT32, count);
    Fused *packer = add_packer(l, owner, c->weight, spare);
    if (!packer) return NULL;
    spare->on_demand = true;
    packer->elements = count;
    Kernel *k = packer->k;
    Tap at = {nest_add(k, &k->nest, AXIS_LOOP, c->groups)};
    at.vector = nest_add(k, &k->nest, AXIS_LOOP, cut_tiles(l->arena, cut));
    for (int i = 0; i < c->spatial; i++)
        at.phases[i] = nest_add(k, &k->nest, AXIS_LOOP, dim_const(c->axes[i].phases));
    for (int i = 0; i < c->spatial; i++)
        at.taps[i] = nest_add(k, &k->nest, AXIS_LOOP, dim_const(c->axes[i].taps));
    at.channel = nest_add(k, &k->nest, AXIS_LOOP, c->channels);
    at.lane = nest_add(k, &k->nest, AXIS_LOOP, dim_const(cut.lanes));
    Site site = {.fused = packer, .open = nest_set(&k->nest)};
    kernel_store(k, spare, spare_address(w, &at), read_weight(w, site, &at), NULL);
    return spare;
}

/* A few of a part's vectors of filters, which are summed together. */
typedef struct Bundle {
    Dim first, last; /* past the part's last vector, a bundle repeats that one */
    int size;
} Bundle;

static Bundle add_bundles(const Winograd *w, Kernel *k, const WinogradTile *tile) {
    Arena *arena = k->arena;
    Dim count, first = winograd_part_vectors(w, tile, &count);
    int most = (int)min_int(MOST_FILTER_VECTORS, MOST_SUMS / w->axes[w->c->spatial - 1].outputs);
    int size = cut_axis(dim_const(dim_interval(count).high), most, 1, true).copies;
    Dim bundle = nest_add(k, &k->nest, AXIS_LOOP, dim_ceil_div(arena, count, dim_const(size)));
    return (Bundle){dim_add(arena, first, dim_scale(arena, bundle, size)),
                    dim_offset(arena, dim_add(arena, first, count), -1), size};
}

static void span_bundle(const Winograd *w, Kernel *k, Nest *nest, Bundle bundle, Tap *at) {
    Dim copy = nest_add(k, nest, AXIS_UNROLLED, dim_const(bundle.size));
    at->vector = dim_min(k->arena, dim_add(k->arena, bundle.first, copy), bundle.last);
    at->lane = nest_add(k, nest, AXIS_VECTOR, dim_const(winograd_filter_cut(w).lanes));
}

/* Set if any of the bundle's filters is unsafe. */
static Expr *bundle_flag(const Winograd *w, Kernel *k, const WinogradTile *tile, Bundle bundle) {
    Nest nest = {0};
    Tap at = {0};
    span_bundle(w, k, &nest, bundle, &at);
    return expr_reduce(k, OP_MAX, &nest, winograd_filter_flag(w, k, tile, tap_filter(w, &at)));
}

void winograd_repair(const Winograd *w, Fused *owner, Buffer *spare_weights) {
    const Convolution *c = w->c;
    Fused *fused = winograd_add_stage(w, owner, "winograd repair", false);
    if (!fused || env_failed(c->l->env)) return;
    Kernel *k = fused->k;
    WinogradTile tile = winograd_span_tiles(w, k);
    Bundle bundle = add_bundles(w, k, &tile);
    kernel_gate(k, winograd_is_unsafe(w, k, &tile, bundle_flag(w, k, &tile, bundle)), spare_weights);

    Nest nest = {0};
    Tap at = {tile.batch[BATCH_GROUP]};
    Dim index[2 + MOST_SPATIAL_AXES] = {tile.image}, output = dim_const(0);
    for (int i = 0; i < c->spatial; i++) {
        int outputs = w->axes[i].outputs;
        Dim within =
            nest_add(k, &k->nest, i == c->spatial - 1 ? AXIS_UNROLLED : AXIS_LOOP, dim_const(outputs));
        output = dim_add(k->arena, dim_scale(k->arena, output, outputs), within);
        at.phases[i] = tile.batch[BATCH_PHASES + i];
        at.taps[i] = nest_add(k, &nest, AXIS_LOOP, dim_const(c->axes[i].taps));
        index[i + 2] = convolution_place(c, i, at.phases[i], winograd_step(w, &tile, i, within), at.taps[i]);
    }
    span_bundle(w, k, &k->nest, bundle, &at);
    at.channel = nest_add(k, &nest, AXIS_LOOP, c->channels);
    index[1] = dim_add(k->arena, dim_mul(k->arena, at.group, c->channels), at.channel);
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
                 winograd_is_unsafe(w, k, &tile, winograd_filter_flag(w, k, &tile, filter)));
}
