/* Direct convolution on channels-last tensors, as a Gemm whose rows are pixels. The input has a border of
 * zeros, so no tap is ever tested. */
#include "jit/cpu/convolution.h"

#include "jit/cpu/templates.h"
#include "support/integers.h"

#include <math.h>

enum { WIDEST_HALO = 1 << 12 };

double cycles_with_weights(double cycles, double weight_bytes) {
    double fetching = weight_bytes / MEMORY_BYTES_A_CYCLE;
    /* Prefetching hides most of the shorter of the two. */
    return fmax(cycles, fetching) + 0.25 * fmin(cycles, fetching);
}

/* The first tap of the weight that belongs to a phase. */
static Dim first_tap(const Convolution *c, int axis, Dim phase) {
    const ConvolutionAxis *a = &c->axes[axis];
    return dim_mod(c->l->arena, dim_offset(c->l->arena, phase, a->padding), dim_const(a->phases));
}

Dim convolution_taps(const Convolution *c, int axis, Dim phase) {
    const ConvolutionAxis *a = &c->axes[axis];
    Arena *arena = c->l->arena;
    if (a->window % a->phases == 0) return dim_const(a->taps);
    return dim_ceil_div(arena, dim_sub(arena, dim_const(a->window), first_tap(c, axis, phase)),
                        dim_const(a->phases));
}

/* A transposed convolution meets its weight backwards. */
static Dim taps_from_end(const Convolution *c, int axis, Dim phase, Dim tap) {
    return dim_offset(c->l->arena, dim_sub(c->l->arena, convolution_taps(c, axis, phase), tap), -1);
}

Dim convolution_place(const Convolution *c, int axis, Dim phase, Dim step, Dim tap) {
    const ConvolutionAxis *a = &c->axes[axis];
    Arena *arena = c->l->arena;
    if (!c->transposed)
        return dim_offset(
            arena, dim_add(arena, dim_scale(arena, step, a->stride), dim_scale(arena, tap, a->dilation)),
            -a->padding);
    Dim last =
        dim_add(arena, step, dim_div(arena, dim_offset(arena, phase, a->padding), dim_const(a->phases)));
    return dim_sub(arena, last, dim_scale(arena, taps_from_end(c, axis, phase, tap), a->dilation));
}

void convolution_weight(const Convolution *c, Dim group, Dim channel, Dim filter, const Dim *phases,
                        const Dim *taps, Dim *index) {
    Arena *arena = c->l->arena;
    index[0] = c->transposed ? dim_add(arena, dim_mul(arena, group, c->channels), channel)
                             : dim_add(arena, dim_mul(arena, group, c->filters), filter);
    index[1] = c->transposed ? filter : channel;
    for (int i = 0; i < c->spatial; i++)
        index[i + 2] =
            !c->transposed
                ? taps[i]
                : dim_add(arena, first_tap(c, i, phases[i]),
                          dim_scale(arena, taps_from_end(c, i, phases[i], taps[i]), c->axes[i].phases));
}

/* Returns false for what the form cannot say, or only with a border of unknown width. */
static bool describe_transposed_axis(Convolution *c, int axis, Dim inputs) {
    Arena *arena = c->l->arena;
    ConvolutionAxis *a = &c->axes[axis];
    /* With one input the stride means nothing, and as many phases as taps waste none on the border. */
    a->phases = dim_is(inputs, 1) && a->dilation == 1 && dim_is_const(a->outputs)
                    ? min_int(a->window, a->outputs.constant)
                    : a->stride;
    if (dim_is(inputs, 1) && a->phases < a->window && a->stride == 1) a->phases = 1;
    Dim phases = dim_const(a->phases);
    a->stride = 1;
    a->taps = ceil_div(a->window, a->phases);
    a->steps = dim_ceil_div(arena, a->outputs, phases);
    Dim furthest = dim_add(arena, a->steps, dim_const((a->padding + a->phases - 1) / a->phases));
    c->halo.before[axis + 2] = max_int(0, (a->taps - 1) * a->dilation - a->padding / a->phases);
    c->halo.after[axis + 2] = max_int(0, dim_interval(dim_sub(arena, furthest, inputs)).high);
    bool every_phase_exists = dim_is(dim_mod(arena, a->outputs, phases), 0) ||
                              dim_decide(arena, phases, RELATION_AT_MOST, a->outputs) == TRUTH_ALWAYS;
    return every_phase_exists && (a->phases == 1 || a->dilation == 1);
}

static bool describe(Convolution *c, const Node *node) {
    Lowering *l = c->l;
    const Attrs *attrs = node->attrs;
    Dims input = lowered_shape(l, c->input), weight = lowered_shape(l, c->weight),
         output = lowered_shape(l, node->results[0]);
    c->transposed = node->op == OP_CONV_TRANSPOSE;
    c->spatial = input.count - 2;
    c->images = input.at[0];
    c->groups = dim_const(max_int(attrs->groups, 1));
    c->channels = dim_div(l->arena, input.at[1], c->groups);
    c->filters = dim_div(l->arena, output.at[1], c->groups);
    if (c->spatial > MOST_SPATIAL_AXES || !type_is_static(&c->weight->type)) return false;
    for (int i = 0; i < c->spatial; i++) {
        int64_t window = weight.at[i + 2].constant;
        c->axes[i] = (ConvolutionAxis){output.at[i + 2],
                                       output.at[i + 2],
                                       window,
                                       window,
                                       1,
                                       ints_or(attrs->strides, i, 1),
                                       ints_or(attrs->dilations, i, 1),
                                       ints_or(attrs->padding, i, 0)};
        c->halo.before[i + 2] = c->axes[i].padding;
        if (!c->transposed) c->halo.after[i + 2] = ints_or(attrs->padding, i + c->spatial, 0);
        if (c->transposed && !describe_transposed_axis(c, i, input.at[i + 2])) return false;
        if (c->halo.before[i + 2] > WIDEST_HALO || c->halo.after[i + 2] > WIDEST_HALO) return false;
    }
    return true;
}

Dim convolution_existing_step(const Convolution *c, int axis, Dim phase, Dim step) {
    Arena *arena = c->l->arena;
    const ConvolutionAxis *a = &c->axes[axis];
    if (dim_is(dim_mod(arena, a->outputs, dim_const(a->phases)), 0)) return step;
    return dim_min(
        arena, step,
        dim_div(arena, dim_sub(arena, dim_offset(arena, a->outputs, -1), phase), dim_const(a->phases)));
}

Dim convolution_output(const Convolution *c, int axis, Dim phase, Dim step) {
    return dim_add(c->l->arena, dim_scale(c->l->arena, step, c->axes[axis].phases), phase);
}

typedef struct Direct {
    Gemm gemm;
    const Convolution *c;
    Operand input;
    Dim batch[1 + MOST_SPATIAL_AXES];  /* the group, then phases */
    Dim pixels[1 + MOST_SPATIAL_AXES]; /* the image, then steps */
    Dim depth[MOST_SPATIAL_AXES + 1];  /* taps, then the channel */
} Direct;

static void find_pixel(const Direct *direct, const GemmPlace *place, Dim *pixel) {
    const Convolution *c = direct->c;
    index_unflatten(c->l->arena, place->row, (Dims){direct->pixels, c->spatial + 1}, pixel);
    for (int i = 0; i < c->spatial; i++)
        pixel[i + 1] = convolution_existing_step(c, i, place->batch[i + 1], pixel[i + 1]);
}

static Expr *read_input(const Gemm *gemm, Fused *reader, const GemmPlace *place) {
    const Direct *direct = (const Direct *)gemm;
    const Convolution *c = direct->c;
    Dim pixel[TJ_MAX_RANK], index[TJ_MAX_RANK];
    find_pixel(direct, place, pixel);
    index[0] = pixel[0];
    index[1] =
        dim_add(c->l->arena, dim_mul(c->l->arena, place->batch[0], c->channels), place->depth[c->spatial]);
    for (int i = 0; i < c->spatial; i++)
        index[i + 2] = convolution_place(c, i, place->batch[i + 1], pixel[i + 1], place->depth[i]);
    return operand_read(c->l, reader, &direct->input, index, NULL);
}

static Expr *read_weight(const Gemm *gemm, Site site, const GemmPlace *place) {
    const Convolution *c = ((const Direct *)gemm)->c;
    Dim index[TJ_MAX_RANK];
    convolution_weight(c, place->batch[0], place->depth[c->spatial], place->column, place->batch + 1,
                       place->depth, index);
    return lower_read(c->l, site, c->weight, index);
}

static Dim limit_taps(const Gemm *gemm, const GemmPlace *place, int axis) {
    const Convolution *c = ((const Direct *)gemm)->c;
    return axis < c->spatial ? convolution_taps(c, axis, place->batch[axis + 1]) : c->channels;
}

static void describe_gemm(Direct *direct, const Convolution *c) {
    Arena *arena = c->l->arena;
    *direct = (Direct){.c = c, .batch = {c->groups}, .pixels = {c->images}};
    bool uneven = false, pointwise = true;
    double fresh_pixels = 1;
    for (int i = 0; i < c->spatial; i++) {
        const ConvolutionAxis *a = &c->axes[i];
        direct->batch[i + 1] = dim_const(a->phases);
        direct->pixels[i + 1] = a->steps;
        direct->depth[i] = dim_const(a->taps);
        uneven |= a->window % a->phases != 0;
        pointwise &= a->window == 1;
        fresh_pixels *= (double)min_int(a->stride, a->taps);
    }
    direct->depth[c->spatial] = c->channels;
    Gemm *gemm = &direct->gemm;
    *gemm = (Gemm){.l = c->l,
                   .dtype = dtype_of(c->input),
                   .batch = {direct->batch, c->spatial + 1},
                   .depth = {direct->depth, c->spatial + 1},
                   .rows = dim_product(arena, (Dims){direct->pixels, c->spatial + 1}),
                   .run = direct->pixels[c->spatial],
                   .columns = c->filters,
                   .left = read_input,
                   .right = read_weight,
                   .depth_limit = uneven ? limit_taps : NULL,
                   .right_value = c->weight,
                   .right_is_filters = true,
                   .left_row_bytes =
                       fresh_pixels * typical_size(c->channels) * (double)tj_dtype_size(dtype_of(c->input))};
    if (pointwise) gemm->right_grain = c->transposed ? GRAIN_COLUMNS : GRAIN_DEPTH;
}

static Expr *build_direct(Direct *direct, const GemmTile *tile) {
    const Convolution *c = direct->c;
    Lowering *l = c->l;
    Fused *fused = c->access->site.fused;
    direct->input = operand_laid_out(l, fused, c->input, order_channels_last(c->spatial + 2), &c->halo);
    if (env_failed(l->env) || !begin_tiling(l, c->access)) return NULL;
    GemmResult result = gemm_build(&direct->gemm, tile, fused, NULL);
    Dim pixel[TJ_MAX_RANK], index[TJ_MAX_RANK];
    find_pixel(direct, &result.place, pixel);
    index[0] = pixel[0];
    index[1] = dim_add(l->arena, dim_mul(l->arena, result.place.batch[0], c->filters), result.place.column);
    for (int i = 0; i < c->spatial; i++)
        index[i + 2] = convolution_output(c, i, result.place.batch[i + 1], pixel[i + 1]);
    end_tiling(c->access, (Dims){index, c->spatial + 2}, result.guard);
    return result.sum;
}

Expr *convolution_template(Lowering *l, const Access *access, const Node *node) {
    Convolution c = {.l = l, .access = access, .input = node->inputs[0], .weight = node->inputs[1]};
    if (!describe(&c, node)) return NULL;
    Expr *sum = narrow_groups_template(&c);
    if (sum || env_failed(l->env)) return sum;
    Direct direct;
    describe_gemm(&direct, &c);
    GemmTile tile = gemm_choose_tile(&direct.gemm);
    double weight_bytes =
        (double)type_static_count(&c.weight->type) * (double)tj_dtype_size(direct.gemm.dtype);
    sum = winograd_template(&c, cycles_with_weights(tile.cycles, weight_bytes));
    return sum ? sum : build_direct(&direct, &tile);
}
