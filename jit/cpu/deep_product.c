/* A matmul with a small result and a long depth, such as a covariance or the gradient of a narrow layer. Its
 * tiles would be too few to share, and each would read its factors from memory. So a task takes a slab of the
 * depth, which stays in the cache where it lies, and the epilogue's kernel sums the slabs' results. */
#include "jit/cpu/templates.h"

enum { SLAB = 512, LEAST_SLABS = 16, MOST_SIDE = 128 };

typedef struct DeepProduct {
    Gemm gemm;
    const Contraction *c;
    Dim depth, slabs, slab_depth, slab;
} DeepProduct;

static Dim place_in_depth(const Gemm *gemm, const GemmPlace *place) {
    return dim_add(gemm->l->arena, dim_scale(gemm->l->arena, place->batch[0], SLAB), place->depth[0]);
}

static Expr *read_factor(Site site, Lowering *l, const Value *factor, Dim row, Dim column) {
    Dim source[TJ_MAX_RANK] = {{0}};
    source[factor->type.rank - 2] = row;
    source[factor->type.rank - 1] = column;
    return lower_read(l, site, factor, source);
}

static Expr *read_left(const Gemm *gemm, Fused *reader, const GemmPlace *place) {
    return read_factor((Site){.fused = reader, .reuse = REUSE_HOT_LOOP}, gemm->l,
                       ((const DeepProduct *)gemm)->c->left, place->row, place_in_depth(gemm, place));
}

static Expr *read_right(const Gemm *gemm, Site site, const GemmPlace *place) {
    return read_factor(site, gemm->l, gemm->right_value, place_in_depth(gemm, place), place->column);
}

static Dim limit_last_slab(const Gemm *gemm, const GemmPlace *place, int axis) {
    (void)axis;
    Arena *arena = gemm->l->arena;
    Dim left = dim_sub(arena, ((const DeepProduct *)gemm)->depth, dim_scale(arena, place->batch[0], SLAB));
    return dim_min(arena, dim_const(SLAB), left);
}

static void describe(DeepProduct *p, const Contraction *c) {
    Dim rows = c->shape.at[c->shape.count - 2], depth = c->left_shape.at[c->left_shape.count - 1];
    *p = (DeepProduct){.c = c,
                       .depth = depth,
                       .slabs = dim_ceil_div(c->l->arena, depth, dim_const(SLAB)),
                       .slab_depth = dim_const(SLAB)};
    p->gemm = (Gemm){.l = c->l,
                     .dtype = dtype_of(c->left),
                     .batch = {&p->slabs, 1},
                     .task_batch = &p->slab,
                     .depth = {&p->slab_depth, 1},
                     .rows = rows,
                     .run = rows,
                     .columns = c->shape.at[c->shape.count - 1],
                     .left = read_left,
                     .right = read_right,
                     .depth_limit = limit_last_slab,
                     .right_value = c->right,
                     .right_grain = GRAIN_COLUMNS};
}

static bool is_suitable(const Contraction *c) {
    Lowering *l = c->l;
    int rank = c->shape.count;
    if (c->node->op != OP_MATMUL || l->target->exact || lowered(l, c->right)->constant ||
        lowered(l, c->left)->constant || !dims_are_const(c->shape))
        return false;
    int64_t rows = c->shape.at[rank - 2].constant, columns = c->shape.at[rank - 1].constant;
    return dim_is(dim_product(l->arena, (Dims){c->shape.at, rank - 2}), 1) && rows <= MOST_SIDE &&
           columns <= MOST_SIDE && columns >= machine_lanes(machine_of(l->target), dtype_of(c->left)) &&
           typical_size(c->left_shape.at[c->left_shape.count - 1]) >= LEAST_SLABS * SLAB &&
           is_contiguous_axis(l, c->right, c->right_shape.count - 1);
}

/* Vectors run along the columns, since nothing is packed; and the last slab may have any depth. */
static bool plan_deep_product(const Contraction *c, Choice *choice) {
    if (!is_suitable(c)) return false;
    DeepProduct p;
    describe(&p, c);
    /* A depth that no vector divides rules out the other tiles. */
    p.slab_depth = dim_const(SLAB - 1);
    choice->tile = gemm_choose_tile(&p.gemm);
    choice->tile.packed = false;
    choice->cycles = contraction_flops(c) / 4 / choice->tile.columns.lanes;
    return true;
}

static Expr *build_deep_product(const Contraction *c, const Choice *choice, const Access *access) {
    Lowering *l = c->l;
    Arena *arena = l->arena;
    Fused *owner = access->site.fused;
    DeepProduct p;
    describe(&p, c);
    Dims shape = DIMS(p.slabs, p.gemm.rows, p.gemm.columns);
    Buffer *partials = lower_new_buffer(l, p.gemm.dtype, dim_product(arena, shape));
    Fused *multiplier = owner->multiplier = add_feeder(l, owner, "products of slabs");
    if (env_failed(l->env)) return NULL;
    p.slab = nest_add(multiplier->k, &multiplier->k->nest, AXIS_TASK, p.slabs);
    GemmResult result = gemm_build(&p.gemm, &choice->tile, multiplier, NULL);
    kernel_store(multiplier->k, partials,
                 index_flatten(arena, DIMS(p.slab, result.place.row, result.place.column), shape), result.sum,
                 NULL);
    Nest slabs = {0};
    const Dim *index = access->index + c->shape.count - 2;
    Dim slab = nest_add(owner->k, &slabs, AXIS_LOOP, p.slabs);
    return expr_reduce(
        owner->k, OP_ADD, &slabs,
        expr_load(owner->k, partials, index_flatten(arena, DIMS(slab, index[0], index[1]), shape), NULL));
}

const Template deep_product_template = {"deep product", plan_deep_product, build_deep_product};
