/* The gradient of a convolution's weight as a Gemm whose depth is every pixel of every image. */
#include "jit/cpu/templates.h"

#include "support/integers.h"

/* For each element: storing a vector lane by lane, and unfolding windows into panels. */
#define SCATTERING_CYCLES 4.0
#define UNFOLDING_CYCLES 1.5

typedef struct WeightGradient {
    Gemm gemm;
    const Node *node;
    Operand input, gradient;
    Dims taps;   /* the weight's axes from the input channel on */
    Dim filters; /* in a group */
    /* Taps are contiguous in the result, so as the columns they are stored a vector at a time; but then the
     * input's windows have to be unfolded. As the rows, they are read in place. */
    bool filters_are_rows;
} WeightGradient;

static void input_index(const WeightGradient *w, const GemmPlace *place, Dim *index) {
    Arena *arena = w->gemm.l->arena;
    Dim tap[TJ_MAX_RANK];
    index_unflatten(arena, w->filters_are_rows ? place->column : place->row, w->taps, tap);
    index[0] = place->depth[0];
    index[1] = dim_add(arena, dim_mul(arena, place->batch[0], w->taps.at[0]), tap[0]);
    for (int i = 1; i < w->taps.count; i++)
        index[i + 1] = window_place(arena, w->node->attrs, i - 1, place->depth[i], tap[i]);
}

static void gradient_index(const WeightGradient *w, const GemmPlace *place, Dim *index) {
    Arena *arena = w->gemm.l->arena;
    index[0] = place->depth[0];
    index[1] = dim_add(arena, dim_mul(arena, place->batch[0], w->filters),
                       w->filters_are_rows ? place->row : place->column);
    for (int i = 1; i < w->taps.count; i++)
        index[i + 1] = place->depth[i];
}

static Expr *read_left(const Gemm *gemm, Fused *reader, const GemmPlace *place) {
    const WeightGradient *w = (const WeightGradient *)gemm;
    Dim index[TJ_MAX_RANK];
    (w->filters_are_rows ? gradient_index : input_index)(w, place, index);
    return operand_read(gemm->l, reader, w->filters_are_rows ? &w->gradient : &w->input, index, NULL);
}

static Expr *read_right(const Gemm *gemm, Site site, const GemmPlace *place) {
    const WeightGradient *w = (const WeightGradient *)gemm;
    Dim index[TJ_MAX_RANK];
    (w->filters_are_rows ? input_index : gradient_index)(w, place, index);
    return operand_read(gemm->l, site.fused, w->filters_are_rows ? &w->input : &w->gradient, index,
                        site.when);
}

/* Returns the cycles that this way round would take. */
static double orient(WeightGradient *w, bool filters_are_rows, GemmTile *tile) {
    Gemm *gemm = &w->gemm;
    Arena *arena = gemm->l->arena;
    Dim window = dim_product(arena, (Dims){w->taps.at + 1, w->taps.count - 1}),
        taps = dim_mul(arena, w->taps.at[0], window);
    w->filters_are_rows = filters_are_rows;
    gemm->rows = filters_are_rows ? w->filters : taps;
    gemm->run = filters_are_rows || dim_is(window, 1) ? gemm->rows : window;
    gemm->columns = filters_are_rows ? taps : w->filters;
    gemm->right_value = w->node->inputs[!filters_are_rows];
    *tile = gemm_choose_tile(gemm);
    double each_tap = !filters_are_rows   ? SCATTERING_CYCLES * typical_size(w->filters)
                      : dim_is(window, 1) ? 0
                                          : UNFOLDING_CYCLES * typical_size(dim_product(arena, gemm->depth));
    return tile->cycles + each_tap * typical_size(taps) * typical_size(gemm->batch.at[0]);
}

Expr *weight_gradient_template(Lowering *l, const Access *access, const Node *node) {
    const Attrs *attrs = node->attrs;
    Dims weight = lowered_shape(l, node->results[0]), gradient = lowered_shape(l, node->inputs[1]);
    int spatial = weight.count - 2;
    Dim groups = dim_const(max_int(attrs->groups, 1)), depth[TJ_MAX_RANK] = {gradient.at[0]};
    WeightGradient w = {.node = node,
                        .taps = {weight.at + 1, spatial + 1},
                        .filters = dim_div(l->arena, weight.at[0], groups)};
    if (dim_is(w.filters, 1) && dim_is(weight.at[1], 1) && attrs->groups > 1) return NULL;
    Halo halo = {0};
    for (int i = 0; i < spatial; i++) {
        depth[i + 1] = gradient.at[i + 2];
        halo.before[i + 2] = ints_or(attrs->padding, i, 0);
        halo.after[i + 2] = ints_or(attrs->padding, i + spatial, 0);
    }
    w.gemm = (Gemm){.l = l,
                    .dtype = dtype_of(node->inputs[0]),
                    .batch = {&groups, 1},
                    .depth = {depth, spatial + 1},
                    .left = read_left,
                    .right = read_right};
    GemmTile tile;
    double with_filters_as_rows = orient(&w, true, &tile);
    if (orient(&w, false, &tile) > with_filters_as_rows) orient(&w, true, &tile);

    Fused *fused = access->site.fused;
    Order planar = order_row_major(weight.count), own = lowered(l, node->inputs[0])->order;
    w.input = operand_laid_out(l, fused, node->inputs[0], w.filters_are_rows ? own : planar, &halo);
    w.gradient = w.filters_are_rows ? operand_laid_out(l, fused, node->inputs[1], planar, NULL)
                                    : (Operand){node->inputs[1]};
    if (env_failed(l->env) || !begin_tiling(l, access)) return NULL;
    GemmResult result = gemm_build(&w.gemm, &tile, fused, NULL);
    Dim index[TJ_MAX_RANK];
    gradient_index(&w, &result.place, index);
    index[0] = index[1];
    index_unflatten(l->arena, w.filters_are_rows ? result.place.column : result.place.row, w.taps, index + 1);
    end_tiling(access, (Dims){index, weight.count}, result.guard);
    return result.sum;
}
