/* Matmul as a Gemm. Leading axes along which the right operand is the same count as more rows. */
#include "jit/cpu/dots.h"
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

static Matmul describe_matmul(const Contraction *c) {
    Dims shape = c->shape;
    int leading = shape.count - 2, batches = leading;
    unsigned ignored = gemm_ignored_batches(c->right, leading);
    while (batches > 0 && ignored >> (batches - 1) & 1)
        batches--;
    Matmul matmul = {.left = {c->left}, .row_shape = {shape.at + batches, leading + 1 - batches}};
    Dim rows = dim_product(c->l->arena, matmul.row_shape);
    matmul.gemm = (Gemm){.l = c->l,
                         .dtype = dtype_of(c->left),
                         .batch = {shape.at, batches},
                         .depth = {&c->left_shape.at[c->left_shape.count - 1], 1},
                         .rows = rows,
                         .run = rows,
                         .columns = shape.at[leading + 1],
                         .left = read_left,
                         .right = read_right,
                         .right_value = c->right,
                         .right_ignores = ignored};
    gemm_take_dots(&matmul.gemm, c);
    return matmul;
}

static bool plan_matmul(const Contraction *c, Choice *choice) {
    if (c->node->op != OP_MATMUL) return false;
    Matmul matmul = describe_matmul(c);
    matmul.gemm.right_grain = grain_of(c->l, c->right);
    choice->tile = gemm_choose_tile(&matmul.gemm);
    choice->cycles = choice->tile.cycles;
    return true;
}

static Expr *build_matmul(const Contraction *c, const Choice *choice, const Access *access) {
    Lowering *l = c->l;
    Fused *fused = access->site.fused;
    Matmul matmul = describe_matmul(c);
    /* A short depth touches few cache lines however it lies. */
    bool any_layout = choice->tile.depth_lanes == 1 && typical_size(matmul.gemm.depth.at[0]) <= 32;
    if (!any_layout)
        matmul.left = operand_laid_out(l, fused, c->left, order_row_major(rank_of(c->left)), NULL);
    if (env_failed(l->env) || !begin_tiling(l, access)) return NULL;
    GemmResult result = gemm_build(&matmul.gemm, &choice->tile, fused, NULL);
    Dim index[TJ_MAX_RANK];
    spread_place(&matmul, &result.place, index);
    index[c->shape.count - 1] = result.place.column;
    end_tiling(access, (Dims){index, c->shape.count}, result.guard);
    return result.sum;
}

const Template matmul_template = {"matmul", plan_matmul, build_matmul, .takes_dots = true};
