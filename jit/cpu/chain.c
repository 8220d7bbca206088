/* The bands of a chain of convolutions, and the stages that fill its rings. */
#include "jit/cpu/chain.h"

#include "support/integers.h"

enum { MOST_UNROLLED_CHANNELS = 3 };

static int64_t window_span(const ConvolutionAxis *a) {
    return (a->window - 1) * a->dilation + 1;
}

static void clip_band(Arena *arena, Band *band, Dims shape) {
    band->top = dim_max(arena, band->first, dim_const(0));
    band->lines =
        dim_max(arena, dim_sub(arena, dim_min(arena, band->end, shape.at[2]), band->top), dim_const(0));
    band->first_channel =
        dim_mul(arena, band->slab, dim_div(arena, shape.at[1], dim_const(band->chain.slabs)));
}

/* A rolling step numbers its tasks in pairs, as runtime/program/format.h says. */
static Band open_tasks(Kernel *k, const Chain *chain) {
    Arena *arena = k->arena;
    Dim extents[] = {chain->images, dim_const(chain->slabs), chain->bands, dim_const(chain->rolls ? 2 : 1)};
    Dim index[COUNT_OF(extents)];
    Axis *task = kernel_axis(k, AXIS_TASK, dim_product(arena, (Dims){extents, COUNT_OF(extents)}));
    index_unflatten(arena, task->counter, (Dims){extents, COUNT_OF(extents)}, index);
    return (Band){.chain = *chain,
                  .task = task,
                  .image = index[0],
                  .slab = index[1],
                  .continues = dim_min(arena, index[2], index[3]),
                  .first = dim_scale(arena, index[2], chain->band_lines)};
}

const Band *band_of(const Convolution *c, const Access *access) {
    Fused *fused = access->site.fused;
    Arena *arena = c->l->arena;
    Chain chain;
    if (fused->band || !chain_plan(c, fused, &chain)) return fused->band;
    Band band = open_tasks(fused->k, &chain);
    band.most_lines = chain.band_lines;
    band.end = dim_min(arena, dim_offset(arena, band.first, chain.band_lines), c->axes[0].outputs);
    clip_band(arena, &band, c->contraction->shape);
    fused->rolls = chain.rolls;
    return arena_copy(arena, &band, 1, sizeof band);
}

/* The lines of the input that `band` of the result needs and the ring lacks, over the task axis of `k`. */
static Band input_band(const Convolution *c, const Band *band, Kernel *k) {
    Arena *arena = k->arena;
    const ConvolutionAxis *a = &c->axes[0];
    Band input = open_tasks(k, &band->chain);
    Transform same_task = {.k = k};
    transform_define(&same_task, band->task, input.task->counter);
    Dim first = transform_index(&same_task, band->first), end = transform_index(&same_task, band->end);
    input.first = dim_add(arena, dim_offset(arena, dim_scale(arena, first, a->stride), -a->padding),
                          dim_scale(arena, input.continues, window_span(a) - a->stride));
    input.end = dim_offset(arena, dim_scale(arena, end, a->stride), window_span(a) - a->stride - a->padding);
    input.most_lines = (band->most_lines - 1) * a->stride + window_span(a);
    clip_band(arena, &input, c->contraction->left_shape);
    nest_append(k, &k->nest, input.task);
    return input;
}

/* The ring as the kernel of `band`, a band of the input, addresses it. A ring that wraps keeps each line in
 * one place from task to task; any other starts at the band's first line. */
static BandInput seen_from(const BandInput *input, const Band *band) {
    BandInput seen = *input;
    if (!input->wraps) seen.origin[0] = band->first;
    seen.origin[2] = band->first_channel;
    return seen;
}

static Dim ring_address(Arena *arena, const BandInput *input, Dim line, Dim pixel, Dim channel) {
    Dim slot = dim_sub(arena, line, input->origin[0]);
    if (input->wraps) slot = dim_mod(arena, slot, input->ring_shape[0]);
    return index_flatten(
        arena, DIMS(slot, dim_sub(arena, pixel, input->origin[1]), dim_sub(arena, channel, input->origin[2])),
        (Dims){input->ring_shape, 3});
}

/* A kernel that each task of `reader` runs before it, and after its earlier stages. */
static Fused *add_stage(Lowering *l, Fused *reader, const char *role) {
    Fused *stage = fused_new(l, reader->anchor, reader->block, role);
    if (!stage) return NULL;
    stage->kind = FUSED_FEEDER;
    stage->stage = reader->stage;
    return reader->stage = stage;
}

static void fill_ring(const Convolution *c, const Band *band, const BandInput *input, Fused *stage) {
    Kernel *k = stage->k;
    Arena *arena = k->arena;
    Band own = input_band(c, band, k);
    BandInput ring = seen_from(input, &own);
    Dim counters[4] = {{0}};
    counters[2] = nest_add_limited(k, &k->nest, dim_const(own.most_lines), own.lines);
    counters[3] = nest_add(k, &k->nest, AXIS_LOOP, c->contraction->left_shape.at[3]);
    /* A picture's channels are copied one by one, and are too few to be worth a loop. */
    bool are_few = !stage->producer && ring.ring_shape[2].constant <= MOST_UNROLLED_CHANNELS;
    counters[1] = nest_add(k, &k->nest, are_few ? AXIS_UNROLLED : AXIS_LOOP, ring.ring_shape[2]);
    Dim index[] = {own.image, dim_add(arena, own.first_channel, counters[1]),
                   dim_add(arena, own.top, counters[2]), counters[3]};
    own.counters = arena_copy(arena, counters, COUNT_OF(counters), sizeof *counters);
    stage->band = arena_copy(arena, &own, 1, sizeof own);
    stage->staged_index = arena_copy(arena, index, COUNT_OF(index), sizeof *index);
    Site site = {.fused = stage};
    for (int axis = 0; axis < COUNT_OF(index); axis++)
        site.open |= index_depends(k, index[axis]);
    kernel_store(k, ring.ring, ring_address(arena, &ring, index[2], index[3], index[1]),
                 lower_read(c->l, site, c->input, index), NULL);
}

/* What the slabs store is read by every core, so each line must first be taken back from them. The stage asks
 * for the lines, as it has the arithmetic to hide the wait. */
static void claim_results(const Convolution *c, const Access *access, Fused *stage) {
    Kernel *k = stage->k;
    const Kernel *owner = access->site.fused->k;
    if (!stage->staged_index || !dim_equal(c->channels, c->filters)) return;
    Transform result = {.k = k};
    for (int axis = 0; axis < 4; axis++) {
        const Axis *counted = counted_axis(owner, access->index[axis]);
        Dim stride = dim_const(axis < 2 ? 1 : c->axes[axis - 2].stride);
        if (counted) transform_define(&result, counted, dim_div(k->arena, stage->staged_index[axis], stride));
    }
    const Expr *store = owner->stores.at[0];
    if (dim_mentions_kind(store->index, SYMBOL_EXPR) ||
        (index_depends(owner, store->index) & ~result.defined))
        return;
    Expr *hint = expr_prefetch(k, store->buffer, transform_index(&result, store->index), NEAR_FOR_WRITING,
                               expr_bits(k, TJ_BOOL, 0));
    if (hint) VEC_PUSH(k->arena, &k->stores, hint);
}

/* 1 where `index` is positive, and otherwise 0. */
static Dim is_positive(Arena *arena, Dim index) {
    return dim_min(arena, dim_max(arena, index, dim_const(0)), dim_const(1));
}

/* Zeroes the two ends of each new line, and the whole of one that lies outside the image. */
static void clear_ring(const Convolution *c, const Band *band, const BandInput *input, Fused *stage) {
    Kernel *k = stage->k;
    Arena *arena = k->arena;
    Dims shape = c->contraction->left_shape;
    Band own = input_band(c, band, k);
    BandInput ring = seen_from(input, &own);
    Dim line =
        dim_add(arena, own.first,
                nest_add_limited(k, &k->nest, dim_const(own.most_lines), dim_sub(arena, own.end, own.first)));
    Dim inside = dim_min(arena, dim_offset(arena, line, 1), dim_sub(arena, shape.at[2], line));
    Dim skipped = dim_mul(arena, is_positive(arena, inside), shape.at[3]);
    Dim step = nest_add_limited(k, &k->nest, ring.ring_shape[1], dim_sub(arena, ring.ring_shape[1], skipped));
    Dim pixel = dim_add(arena, ring.origin[1], step);
    pixel = dim_add(arena, pixel, dim_mul(arena, is_positive(arena, dim_offset(arena, pixel, 1)), skipped));
    Cut cut =
        cut_axis(ring.ring_shape[2], 1, machine_lanes(machine_of(c->l->target), ring.ring->dtype), true);
    Dim vector = nest_add(k, &k->nest, AXIS_LOOP, cut_tiles(arena, cut));
    Dim channel =
        cut_place(arena, cut, vector, dim_const(0), nest_add(k, &k->nest, AXIS_VECTOR, dim_const(cut.lanes)));
    kernel_store(k, ring.ring,
                 ring_address(arena, &ring, line, pixel, dim_add(arena, own.first_channel, channel)),
                 expr_bits(k, ring.ring->dtype, 0), NULL);
    k->scheduled = true;
}

BandInput band_input(const Convolution *c, const Access *access, const Band *band) {
    Fused *fused = access->site.fused;
    Lowering *l = c->l;
    Arena *arena = l->arena;
    const Node *producer;
    if (!band || !chain_stages_input(c, fused, &band->chain, &producer))
        return (BandInput){
            operand_laid_out(l, fused, c->input, order_channels_last(c->spatial + 2), &c->halo)};
    const ConvolutionAxis *a = &c->axes[0];
    Dims shape = c->contraction->left_shape;
    Dim channels = dim_div(arena, shape.at[1], dim_const(band->chain.slabs));
    BandInput input = {.ring_shape = {dim_const((band->most_lines - 1) * a->stride + window_span(a)),
                                      dim_offset(arena, shape.at[3], c->halo.before[3] + c->halo.after[3]),
                                      channels},
                       .origin = {dim_const(-a->padding), dim_const(-c->halo.before[3]),
                                  dim_mul(arena, band->slab, channels)},
                       .wraps = band->chain.rolls && window_span(a) > a->stride};
    if (!input.wraps)
        input.origin[0] = dim_add(arena, input.origin[0], dim_scale(arena, band->first, a->stride));
    input.ring = lower_new_scratch(l, dtype_of(c->input), dim_product(arena, (Dims){input.ring_shape, 3}));
    Fused *stage = input.ring ? add_stage(l, fused, "copy") : NULL;
    if (!stage) return input;
    stage->producer = producer;
    fill_ring(c, band, &input, stage);
    if (producer && band->chain.slabs > 1) claim_results(c, access, stage);
    Fused *border = halo_has_width(&c->halo, 4) ? add_stage(l, fused, "clear") : NULL;
    if (border) clear_ring(c, band, &input, border);
    return input;
}

Expr *band_read(const Convolution *c, Fused *reader, const BandInput *input, const Dim *index) {
    if (!input->ring) return operand_read(c->l, reader, &input->operand, index, NULL);
    return expr_load(reader->k, input->ring, ring_address(c->l->arena, input, index[2], index[3], index[1]),
                     NULL);
}

bool band_begin_tiling(Lowering *l, const Access *access, const Band *band) {
    Kernel *k = access->site.fused->k;
    if (env_failed(l->env) || !begin_tiling(l, access)) return false;
    if (band) nest_append(k, &k->nest, band->task);
    return true;
}

void band_end_tiling(const Access *access, const Band *band, Dims index, Expr *guard) {
    if (!band || !band->counters) {
        end_tiling(access, index, guard);
        return;
    }
    Arena *arena = access->site.fused->k->arena;
    end_tiling(&(Access){access->site, band->counters},
               DIMS(dim_const(0), dim_sub(arena, index.at[1], band->first_channel),
                    dim_sub(arena, index.at[2], band->top), index.at[3]),
               guard);
}
