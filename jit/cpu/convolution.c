/* Direct convolution on channels-last tensors, as a Gemm whose rows are pixels. The input has a border of
 * zeros, so no tap is ever tested. */
#include "jit/cpu/chain.h"
#include "jit/cpu/dots.h"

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
    if (!c->transposed) return window_place(c->contraction, axis, step, tap);
    Dim last =
        dim_add(arena, step, dim_div(arena, dim_offset(arena, phase, a->padding), dim_const(a->phases)));
    return dim_sub(arena, last, dim_scale(arena, taps_from_end(c, axis, phase, tap), a->dilation));
}

void convolution_weight(const Convolution *c, Dim group, Dim channel, Dim filter, const Dim *phases,
                        const Dim *taps, Dim *index) {
    Arena *arena = c->l->arena;
    ConvolutionPoint at = {.group = group,
                           .channel = c->transposed ? filter : channel,
                           .filter = c->transposed ? channel : filter};
    for (int i = 0; i < c->spatial; i++)
        at.tap[i] =
            !c->transposed
                ? taps[i]
                : dim_add(arena, first_tap(c, i, phases[i]),
                          dim_scale(arena, taps_from_end(c, i, phases[i], taps[i]), c->axes[i].phases));
    weight_index(c->contraction, &at, index);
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

bool convolution_describe(Convolution *c, const Contraction *contraction) {
    Op op = contraction->node->op;
    bool transposed = op == OP_CONV_TRANSPOSE;
    if ((op != OP_CONV && !transposed) || contraction->spatial > MOST_SPATIAL_AXES ||
        !dims_are_const(contraction->weight))
        return false;
    *c = (Convolution){.l = contraction->l,
                       .contraction = contraction,
                       .input = contraction->left,
                       .weight = contraction->right,
                       .transposed = transposed,
                       .spatial = contraction->spatial,
                       .images = contraction->left_shape.at[0],
                       .groups = contraction->groups,
                       .channels =
                           dim_div(contraction->l->arena, contraction->left_shape.at[1], contraction->groups),
                       .filters = transposed ? contraction->channels : contraction->filters,
                       .halo = padding_halo(contraction)};
    for (int i = 0; i < c->spatial; i++) {
        const WindowAxis *a = &contraction->axes[i];
        Dim outputs = contraction->shape.at[i + 2];
        int64_t window = contraction->weight.at[i + 2].constant;
        c->axes[i] =
            (ConvolutionAxis){outputs, outputs, window, window, 1, a->stride, a->dilation, a->before};
        if (transposed && !describe_transposed_axis(c, i, contraction->features.at[i + 2])) return false;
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
    const Band *band;
    /* The phases of the last axis are columns, each with all the filters. A step then gives a whole run of
     * outputs, which starts as far before its place as the padding is past a multiple of the phases. */
    bool folds_phases;
    BandInput input;
    Dim batch[1 + MOST_SPATIAL_AXES]; /* the group or the slab, then phases */
    Dim task_batch[1 + MOST_SPATIAL_AXES];
    Dim pixels[1 + MOST_SPATIAL_AXES]; /* the image, then steps */
    Dim depth[MOST_SPATIAL_AXES + 1];  /* taps, then the channel */
} Direct;

static void find_pixel(const Direct *direct, const GemmPlace *place, Dim *pixel) {
    const Convolution *c = direct->c;
    pixel[c->spatial] = place->in_run;
    index_unflatten(c->l->arena, place->is_in_run ? place->run : place->row,
                    (Dims){direct->pixels, c->spatial + !place->is_in_run}, pixel);
    for (int i = 0; i < c->spatial - direct->folds_phases; i++)
        pixel[i + 1] = convolution_existing_step(c, i, place->batch[i + 1], pixel[i + 1]);
    if (!direct->band) return;
    pixel[0] = direct->band->image;
    pixel[1] = dim_add(c->l->arena, direct->band->top, pixel[1]);
}

/* What a column of the product stands for. */
typedef struct Column {
    Dim group, filter, phases[MOST_SPATIAL_AXES];
} Column;

static Column find_column(const Direct *direct, const GemmPlace *place) {
    const Convolution *c = direct->c;
    Arena *arena = c->l->arena;
    Column column = {place->batch[0], place->column};
    for (int i = 0; i < c->spatial; i++)
        column.phases[i] = place->batch[i + 1];
    if (direct->band) {
        column.group = dim_const(0);
        column.filter = dim_add(arena, dim_mul(arena, place->batch[0], direct->gemm.columns), place->column);
    } else if (direct->folds_phases) {
        const ConvolutionAxis *a = &c->axes[c->spatial - 1];
        column.filter = dim_mod(arena, place->column, c->filters);
        column.phases[c->spatial - 1] =
            dim_offset(arena, dim_div(arena, place->column, c->filters), -(a->padding % a->phases));
    }
    return column;
}

static Expr *read_input(const Gemm *gemm, Fused *reader, const GemmPlace *place) {
    const Direct *direct = (const Direct *)gemm;
    const Convolution *c = direct->c;
    Dim pixel[TJ_MAX_RANK], index[TJ_MAX_RANK];
    find_pixel(direct, place, pixel);
    index[0] = pixel[0];
    Dim group = direct->band ? dim_const(0) : place->batch[0];
    index[1] = dim_add(c->l->arena, dim_mul(c->l->arena, group, c->channels), place->depth[c->spatial]);
    for (int i = 0; i < c->spatial; i++)
        index[i + 2] = convolution_place(c, i, place->batch[i + 1], pixel[i + 1], place->depth[i]);
    return band_read(c, reader, &direct->input, index);
}

static Expr *read_weight(const Gemm *gemm, Site site, const GemmPlace *place) {
    const Convolution *c = ((const Direct *)gemm)->c;
    Dim index[TJ_MAX_RANK];
    Column column = find_column((const Direct *)gemm, place);
    convolution_weight(c, column.group, place->depth[c->spatial], column.filter, column.phases, place->depth,
                       index);
    return lower_read(c->l, site, c->weight, index);
}

static Dim limit_taps(const Gemm *gemm, const GemmPlace *place, int axis) {
    const Convolution *c = ((const Direct *)gemm)->c;
    return axis < c->spatial ? convolution_taps(c, axis, place->batch[axis + 1]) : c->channels;
}

/* Widening in one instruction hides behind the multiplications. */
bool keeps_half_weight(const Convolution *c) {
    enum { LEAST_ELEMENTS = 1 << 16 };
    const Node *cast = made_by(c->weight, OP_CAST);
    return cast && dtype_of(cast->inputs[0]) == TJ_FLOAT16 && dtype_of(c->weight) == TJ_FLOAT32 &&
           lowered(c->l, c->weight)->constant && type_static_count(type_of(c->weight)) >= LEAST_ELEMENTS &&
           machine_of(c->l->target)->converts_float16;
}

static void describe_gemm(Direct *direct, const Convolution *c, const Band *band) {
    Arena *arena = c->l->arena;
    *direct = (Direct){.c = c, .band = band, .batch = {c->groups}, .pixels = {c->images}};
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
    Dim columns = c->filters;
    if (band) {
        direct->batch[0] = dim_const(band->chain.slabs);
        direct->task_batch[0] = band->slab;
        direct->pixels[0] = dim_const(1);
        direct->pixels[1] = band->lines;
        columns = dim_div(arena, columns, direct->batch[0]);
    }
    Gemm *gemm = &direct->gemm;
    *gemm = (Gemm){.l = c->l,
                   .dtype = dtype_of(c->input),
                   .batch = {direct->batch, c->spatial + 1},
                   .depth = {direct->depth, c->spatial + 1},
                   .rows = dim_product(arena, (Dims){direct->pixels, c->spatial + 1}),
                   .run = direct->pixels[c->spatial],
                   .columns = columns,
                   .task_batch = band ? direct->task_batch : NULL,
                   .left = read_input,
                   .right = read_weight,
                   .depth_limit = uneven ? limit_taps : NULL,
                   .has_half_panels = keeps_half_weight(c),
                   .right_value = c->weight,
                   .right_is_filters = true,
                   .left_row_bytes =
                       fresh_pixels * typical_size(c->channels) * (double)tj_dtype_size(dtype_of(c->input))};
    if (pointwise) gemm->right_grain = c->transposed ? GRAIN_COLUMNS : GRAIN_DEPTH;
    gemm_take_dots(gemm, c->contraction);
}

/* With few filters, a vector would be nearly empty. Every phase has to have as many taps. */
static bool may_fold_phases(const Convolution *c) {
    const ConvolutionAxis *a = &c->axes[c->spatial - 1];
    return a->phases > 1 && a->window % a->phases == 0 && dim_is(c->groups, 1) &&
           c->filters.constant < convolution_lanes(c);
}

static void fold_phases(Direct *direct) {
    const Convolution *c = direct->c;
    Arena *arena = c->l->arena;
    const ConvolutionAxis *a = &c->axes[c->spatial - 1];
    direct->folds_phases = true;
    direct->batch[c->spatial] = dim_const(1);
    direct->gemm.run = direct->pixels[c->spatial] =
        dim_ceil_div(arena, dim_offset(arena, a->outputs, a->padding % a->phases), dim_const(a->phases));
    direct->gemm.rows = dim_product(arena, (Dims){direct->pixels, c->spatial + 1});
    direct->gemm.columns = dim_scale(arena, c->filters, a->phases);
}

static bool plan_direct(const Contraction *contraction, Choice *choice) {
    Convolution c;
    if (!convolution_describe(&c, contraction) || has_narrow_groups(&c)) return false;
    Direct direct;
    describe_gemm(&direct, &c, NULL);
    double weight_bytes =
        (double)type_static_count(&c.weight->type) * (double)tj_dtype_size(direct.gemm.dtype);
    choice->tile = gemm_choose_tile(&direct.gemm);
    if (may_fold_phases(&c)) {
        fold_phases(&direct);
        GemmTile folded = gemm_choose_tile(&direct.gemm);
        if (folded.cycles < choice->tile.cycles) choice->tile = folded;
    }
    choice->cycles = cycles_with_weights(choice->tile.cycles, weight_bytes);
    return true;
}

/* Slabs of whole strips lie as the strips of all filters do. So they are packed as those, and variants that
 * cut the filters differently share one packing. NULL if the slabs need their own. */
static Buffer *pack_shared_strips(const Direct *slabs, const GemmTile *tile, const GemmTile *whole_tile,
                                  Fused *owner) {
    int lanes = tile->columns.lanes;
    if (!tile->in_strips || !whole_tile->in_strips || lanes != whole_tile->columns.lanes ||
        slabs->gemm.columns.constant % lanes != 0)
        return NULL;
    Direct whole;
    describe_gemm(&whole, slabs->c, NULL);
    return gemm_pack_right(&whole.gemm, whole_tile, owner);
}

static Expr *build_direct(const Contraction *contraction, const Choice *choice, const Access *access) {
    Lowering *l = contraction->l;
    Fused *fused = access->site.fused;
    Convolution c;
    if (!convolution_describe(&c, contraction)) return NULL;
    Direct direct;
    const Band *band = band_of(&c, access);
    describe_gemm(&direct, &c, band);
    if (!dim_equal(choice->tile.columns.extent, c.filters)) fold_phases(&direct);
    GemmTile tile = band ? gemm_choose_tile(&direct.gemm) : choice->tile;
    if (band) note_choice(fused->k, "direct convolution of a band", &(Choice){choice->cycles, tile});
    Buffer *strips = band ? pack_shared_strips(&direct, &tile, &choice->tile, fused) : NULL;
    if (band && band->chain.slabs > 1) direct.gemm.task_panels = cut_tiles(l->arena, tile.columns);
    direct.input = band_input(&c, access, band);
    if (!band_begin_tiling(l, access, band)) return NULL;
    GemmResult result = gemm_build(&direct.gemm, &tile, fused, strips);
    Dim pixel[TJ_MAX_RANK], index[TJ_MAX_RANK];
    find_pixel(&direct, &result.place, pixel);
    index[0] = pixel[0];
    Column column = find_column(&direct, &result.place);
    index[1] = dim_add(l->arena, dim_mul(l->arena, column.group, c.filters), column.filter);
    for (int i = 0; i < c.spatial; i++)
        index[i + 2] = convolution_output(&c, i, column.phases[i], pixel[i + 1]);
    if (direct.folds_phases)
        result.guard = when_within(fused->k, index[c.spatial + 1], c.axes[c.spatial - 1].outputs);
    band_end_tiling(access, band, (Dims){index, c.spatial + 2}, result.guard);
    return with_repaired_borders(&c, access, &direct.input.operand, result.sum);
}

const Template direct_template = {"direct convolution", plan_direct, build_direct, .takes_dots = true};
