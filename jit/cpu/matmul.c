/* Matmul as a Gemm. Leading axes along which the right operand is the same count as more rows. */
#include "jit/cpu/templates.h"

typedef struct Matmul {
    Gemm gemm;
    Operand left;
    Dims row_shape; /* the result's axes from the last batch axis on, but for its columns */
} Matmul;

/* The result's index, without its column. */
static void spread_place(const Matmul *matmul, const GemmPlace *place, Dim *index) {
    int batches = matmul->gemm.batch.count;
    for (int axis = 0; axis < batches; axis++)
        index[axis] = place->batch[axis];
    index_unflatten(matmul->gemm.l->arena, place->row, matmul->row_shape, index + batches);
}

static Expr *read_left(const Gemm *gemm, Fused *reader, const GemmPlace *place) {
    const Matmul *matmul = (const Matmul *)gemm;
    int leading = gemm->batch.count + matmul->row_shape.count - 1;
    Dim index[TJ_MAX_RANK], source[TJ_MAX_RANK];
    spread_place(matmul, place, index);
    matmul_source(lowered_shape(gemm->l, matmul->left.value), (Dims){index, leading}, index[leading],
                  place->depth[0], source);
    return operand_read(gemm->l, reader, &matmul->left, source, NULL);
}

static Expr *read_right(const Gemm *gemm, Site site, const GemmPlace *place) {
    int leading = gemm->batch.count + ((const Matmul *)gemm)->row_shape.count - 1;
    Dim source[TJ_MAX_RANK];
    matmul_source(lowered_shape(gemm->l, gemm->right_value), (Dims){place->batch, leading}, place->depth[0],
                  place->column, source);
    return lower_read(gemm->l, site, gemm->right_value, source);
}

static Grain grain_of(Lowering *l, const Value *right) {
    int rank = right->type.rank;
    bool one_column = dim_is(dim_of(right, -1), 1);
    if (!one_column && is_contiguous_axis(l, right, rank - 1)) return GRAIN_COLUMNS;
    return is_contiguous_axis(l, right, rank - 2) ? GRAIN_DEPTH : GRAIN_NONE;
}

Expr *matmul_template(Lowering *l, const Access *access, const Node *node) {
    const Value *left = node->inputs[0], *right = node->inputs[1];
    Dims shape = lowered_shape(l, node->results[0]);
    int leading = shape.count - 2, batches = leading;
    unsigned ignored = gemm_ignored_batches(right, leading);
    while (batches > 0 && ignored >> (batches - 1) & 1)
        batches--;
    Matmul matmul = {.row_shape = {shape.at + batches, leading + 1 - batches}};
    Dim rows = dim_product(l->arena, matmul.row_shape);
    matmul.gemm = (Gemm){.l = l,
                         .dtype = dtype_of(left),
                         .batch = {shape.at, batches},
                         .depth = {&lowered(l, left)->shape[left->type.rank - 1], 1},
                         .rows = rows,
                         .run = rows,
                         .columns = shape.at[leading + 1],
                         .left = read_left,
                         .right = read_right,
                         .right_value = right,
                         .right_ignores = ignored,
                         .right_grain = grain_of(l, right)};
    GemmTile tile = gemm_choose_tile(&matmul.gemm);
    Fused *fused = access->site.fused;
    /* A short depth touches few cache lines however it lies. */
    bool any_layout = tile.depth_lanes == 1 && typical_size(matmul.gemm.depth.at[0]) <= 32;
    matmul.left = any_layout ? (Operand){left}
                             : operand_laid_out(l, fused, left, order_row_major(left->type.rank), NULL);
    if (env_failed(l->env) || !begin_tiling(l, access)) return NULL;
    GemmResult result = gemm_build(&matmul.gemm, &tile, fused, NULL);
    Dim index[TJ_MAX_RANK];
    spread_place(&matmul, &result.place, index);
    index[leading + 1] = result.place.column;
    end_tiling(access, (Dims){index, shape.count}, result.guard);
    return result.sum;
}
