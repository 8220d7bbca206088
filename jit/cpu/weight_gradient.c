/* The gradient of a convolution's weight as a Gemm whose depth is every pixel of every image. */
#include "jit/cpu/templates.h"

#include "support/integers.h"

typedef struct WeightGradient {
    Gemm gemm;
    const Node *node;
    Operand left;
    Dims taps;   /* the weight's axes from the input channel on */
    Dim filters; /* in a group */
    /* Without a window, input channels are contiguous in the result, and so serve as the columns. Otherwise
     * the filters do, so that the windows are read in place and not unfolded. */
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
    return operand_read(gemm->l, reader, &w->left, index, NULL);
}

static Expr *read_right(const Gemm *gemm, Site site, const GemmPlace *place) {
    const WeightGradient *w = (const WeightGradient *)gemm;
    Dim index[TJ_MAX_RANK];
    (w->filters_are_rows ? input_index : gradient_index)(w, place, index);
    return lower_read(gemm->l, site, gemm->right_value, index);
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
    w.filters_are_rows = true;
    for (int i = 0; i < spatial; i++) {
        depth[i + 1] = gradient.at[i + 2];
        halo.before[i + 2] = ints_or(attrs->padding, i, 0);
        halo.after[i + 2] = ints_or(attrs->padding, i + spatial, 0);
        w.filters_are_rows &= dim_is(weight.at[i + 2], 1) && !halo.before[i + 2] && !halo.after[i + 2];
    }
    Dim taps = dim_product(l->arena, w.taps), rows = w.filters_are_rows ? w.filters : taps;
    w.gemm = (Gemm){.l = l,
                    .dtype = dtype_of(node->inputs[0]),
                    .batch = {&groups, 1},
                    .depth = {depth, spatial + 1},
                    .rows = rows,
                    .run = w.filters_are_rows ? rows : dim_product(l->arena, (Dims){weight.at + 2, spatial}),
                    .columns = w.filters_are_rows ? taps : w.filters,
                    .left = read_left,
                    .right = read_right,
                    .right_value = node->inputs[!w.filters_are_rows]};
    GemmTile tile = gemm_choose_tile(&w.gemm);
    Fused *fused = access->site.fused;
    w.left =
        operand_laid_out(l, fused, node->inputs[w.filters_are_rows], order_row_major(weight.count), &halo);
    if (env_failed(l->env) || !begin_tiling(l, access)) return NULL;
    GemmResult result = gemm_build(&w.gemm, &tile, fused, NULL);
    Dim index[TJ_MAX_RANK];
    gradient_index(&w, &result.place, index);
    index[0] = index[1];
    index_unflatten(l->arena, w.filters_are_rows ? result.place.column : result.place.row, w.taps, index + 1);
    end_tiling(access, (Dims){index, weight.count}, result.guard);
    return result.sum;
}
