/* The gradient of a convolution's weight as a Gemm whose depth is every pixel of every image. */
#include "jit/cpu/templates.h"

/* For each element: storing a vector lane by lane, and unfolding windows into panels. */
#define SCATTERING_CYCLES 4.0
#define UNFOLDING_CYCLES 1.5

typedef struct WeightGradient {
    Gemm gemm;
    const Contraction *c;
    Operand image, features;
    Dims taps;              /* the weight's axes from the input channel on */
    Dim depth[TJ_MAX_RANK]; /* the batch, then pixels */
    /* Taps are contiguous in the result, so as the columns they are stored a vector at a time; but then the
     * image's windows have to be unfolded. As the rows, they are read in place. */
    bool filters_are_rows;
} WeightGradient;

static ConvolutionPoint point_at(const WeightGradient *w, const GemmPlace *place) {
    Dim tap[TJ_MAX_RANK];
    index_unflatten(w->c->l->arena, w->filters_are_rows ? place->column : place->row, w->taps, tap);
    ConvolutionPoint at = {place->depth[0], place->batch[0], tap[0],
                           w->filters_are_rows ? place->row : place->column};
    for (int i = 0; i < w->c->spatial; i++) {
        at.pixel[i] = place->depth[i + 1];
        at.tap[i] = tap[i + 1];
    }
    return at;
}

static Expr *read_factor(const WeightGradient *w, const Operand *factor, Site site, const GemmPlace *place) {
    ConvolutionPoint at = point_at(w, place);
    Dim index[TJ_MAX_RANK];
    if (factor == &w->image)
        image_index(w->c, &at, index);
    else
        features_index(w->c, &at, index);
    return operand_read(w->c->l, site.fused, factor, index, site.when);
}

static Expr *read_left(const Gemm *gemm, Fused *reader, const GemmPlace *place) {
    const WeightGradient *w = (const WeightGradient *)gemm;
    return read_factor(w, w->filters_are_rows ? &w->features : &w->image, (Site){.fused = reader}, place);
}

static Expr *read_right(const Gemm *gemm, Site site, const GemmPlace *place) {
    const WeightGradient *w = (const WeightGradient *)gemm;
    return read_factor(w, w->filters_are_rows ? &w->image : &w->features, site, place);
}

static Dim window_size(const Contraction *c) {
    return dim_product(c->l->arena, (Dims){c->weight.at + 2, c->spatial});
}

static void describe(WeightGradient *w, const Contraction *c, bool filters_are_rows) {
    *w = (WeightGradient){.c = c,
                          .image = {c->left},
                          .features = {c->right},
                          .taps = {c->weight.at + 1, c->spatial + 1},
                          .depth = {c->features.at[0]},
                          .filters_are_rows = filters_are_rows};
    for (int i = 0; i < c->spatial; i++)
        w->depth[i + 1] = c->features.at[i + 2];
    Dim window = window_size(c), taps = dim_product(c->l->arena, w->taps),
        rows = filters_are_rows ? c->filters : taps;
    w->gemm = (Gemm){.l = c->l,
                     .dtype = dtype_of(c->left),
                     .batch = {&c->groups, 1},
                     .depth = {w->depth, c->spatial + 1},
                     .rows = rows,
                     .run = filters_are_rows || dim_is(window, 1) ? rows : window,
                     .columns = filters_are_rows ? taps : c->filters,
                     .rows_overlap = !filters_are_rows && !dim_is(window, 1),
                     .left = read_left,
                     .right = read_right,
                     .right_value = filters_are_rows ? c->left : c->right};
}

static Choice plan_orientation(const Contraction *c, bool filters_are_rows) {
    Arena *arena = c->l->arena;
    WeightGradient w;
    describe(&w, c, filters_are_rows);
    GemmTile tile = gemm_choose_tile(&w.gemm);
    double each_tap = SCATTERING_CYCLES * typical_size(c->filters);
    if (filters_are_rows)
        each_tap =
            dim_is(window_size(c), 1) ? 0 : UNFOLDING_CYCLES * typical_size(dim_product(arena, w.gemm.depth));
    return (Choice){.cycles = tile.cycles +
                              each_tap * typical_size(dim_product(arena, w.taps)) * typical_size(c->groups),
                    .tile = tile,
                    .transposed = filters_are_rows};
}

static bool plan_weight_gradient(const Contraction *c, Choice *choice) {
    if (c->node->op != OP_CONV_WEIGHT_GRADIENT) return false;
    bool is_depthwise = dim_is(c->filters, 1) && dim_is(c->channels, 1) && !dim_is(c->groups, 1);
    if (is_depthwise) return false;
    Choice by_filters = plan_orientation(c, true), by_taps = plan_orientation(c, false);
    *choice = by_filters.cycles < by_taps.cycles ? by_filters : by_taps;
    return true;
}

static Expr *build_weight_gradient(const Contraction *c, const Choice *choice, const Access *access) {
    Lowering *l = c->l;
    Fused *fused = access->site.fused;
    WeightGradient w;
    describe(&w, c, choice->transposed);
    Halo halo = padding_halo(c);
    Order planar = order_row_major(c->shape.count), own = lowered(l, c->left)->order;
    w.image = operand_laid_out(l, fused, c->left, w.filters_are_rows ? own : planar, &halo);
    if (w.filters_are_rows) w.features = operand_laid_out(l, fused, c->right, planar, NULL);
    if (env_failed(l->env) || !begin_tiling(l, access)) return NULL;
    GemmResult result = gemm_build(&w.gemm, &choice->tile, fused, NULL);
    ConvolutionPoint at = point_at(&w, &result.place);
    Dim index[TJ_MAX_RANK];
    weight_index(c, &at, index);
    end_tiling(access, (Dims){index, c->shape.count}, result.guard);
    return result.sum;
}

const Template weight_gradient_template = {"weight gradient", plan_weight_gradient, build_weight_gradient};
