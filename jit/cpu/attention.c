/* Attention, a block of queries at a time. A task takes its block of one head through four kernels: scores,
 * their powers, the sums of those, and the product with the values. So the scores never leave the thread's
 * cache, and their memory grows with the number of keys, not with its square. */
#include "jit/cpu/templates.h"

#include "ir/control.h"
#include "ir/ops/softmax.h"

#include <float.h>
#include <math.h>

enum { QUERY, KEY, VALUE, MASK };
enum { LEAST_EXTENT = 8, LEAST_BLOCK_ROWS = 24, MOST_BLOCK_ROWS = 66, OPEN_BLOCK_ROWS = 24 };

/* Of the second-level cache, for a block's scores. */
#define SCORES_SHARE 0.15

typedef struct Attention Attention;

typedef struct Product {
    Gemm gemm;
    const Attention *attention;
    Choice choice;
    Buffer *panels;
    Dim depth;
} Product;

struct Attention {
    Lowering *l;
    const Node *node;
    Dims heads; /* every leading axis */
    Cut blocks;
    Dim keys, row_stride;
    Operand query;
    Buffer *scores, *powers, *scales;
    Dim head[TJ_MAX_RANK], block; /* the task of the kernel that is being built */
};

bool cpu_keeps(const LoweringTarget *target, const Node *node) {
    if (node->op != OP_ATTENTION || target->exact || dtype_of(node->results[0]) != TJ_FLOAT32) return false;
    const Value *query = node->inputs[QUERY], *key = node->inputs[KEY];
    Dim extents[] = {dim_of(query, -2), dim_of(query, -1), dim_of(key, -2), dim_of(node->results[0], -1)};
    /* Scratch is planned before the call. */
    for (int i = 0; i < COUNT_OF(extents); i++)
        if (typical_size(extents[i]) < LEAST_EXTENT || !dim_follows_from_inputs(extents[i], node->parent))
            return false;
    /* A gradient also reads the queries, and needs the whole of the weights, which are then made only once.
     */
    return query->uses == 1 || query == key;
}

static Dim query_row(const Attention *a, Dim in_block) {
    return cut_place(a->l->arena, a->blocks, a->block, in_block, dim_const(0));
}

static Dim score_address(const Attention *a, Dim row, Dim key) {
    return dim_add(a->l->arena, dim_mul(a->l->arena, row, a->row_stride), key);
}

static void operand_index(const Attention *a, int operand, const Dim *head, Dim row, Dim column, Dim *index) {
    attention_source(lowered_shape(a->l, a->node->inputs[operand]), (Dims){head, a->heads.count}, row, column,
                     index);
}

static Expr *read_query(const Gemm *gemm, Fused *reader, const GemmPlace *place) {
    const Attention *a = ((const Product *)gemm)->attention;
    Dim index[TJ_MAX_RANK];
    operand_index(a, QUERY, place->batch, query_row(a, place->row), place->depth[0], index);
    return operand_read(a->l, reader, &a->query, index, NULL);
}

static double key_scale(const Attention *a) {
    return attention_key_scale(TJ_FLOAT32, a->node->attrs->alpha);
}

static Expr *read_key(const Gemm *gemm, Site site, const GemmPlace *place) {
    const Attention *a = ((const Product *)gemm)->attention;
    Dim index[TJ_MAX_RANK];
    operand_index(a, KEY, place->batch, place->column, place->depth[0], index);
    return expr_with(site.fused->k, OP_MUL, lower_read(a->l, site, gemm->right_value, index), key_scale(a));
}

static Expr *read_power(const Gemm *gemm, Fused *reader, const GemmPlace *place) {
    const Attention *a = ((const Product *)gemm)->attention;
    return expr_load(reader->k, a->powers, score_address(a, place->row, place->depth[0]), NULL);
}

/* The values are summed before their weights are divided by the total, which may be as great as the number of
 * keys. So they are first divided by this power of two, lest the sum overflow where the result does not. */
static Expr *headroom(const Attention *a, Kernel *k) {
    enum { EXPONENT_BITS = 0x7f800000 };
    Dim above = dim_offset(k->arena, dim_scale(k->arena, a->keys, 2), 1);
    Expr *bits = expr_bitcast(k, expr_cast(k, expr_index(k, above), TJ_FLOAT32), TJ_INT32);
    return expr_bitcast(k, expr_binary(k, OP_AND, bits, expr_bits(k, TJ_INT32, EXPONENT_BITS)), TJ_FLOAT32);
}

static Expr *read_value(const Gemm *gemm, Site site, const GemmPlace *place) {
    const Attention *a = ((const Product *)gemm)->attention;
    Dim index[TJ_MAX_RANK];
    operand_index(a, VALUE, place->batch, place->depth[0], place->column, index);
    Kernel *k = site.fused->k;
    Expr *shrink = expr_binary(k, OP_DIV, expr_number(k, TJ_FLOAT32, 1), headroom(a, k));
    return expr_binary(k, OP_MUL, lower_read(a->l, site, gemm->right_value, index), shrink);
}

/* The product with the keys or with the values. Its cost is that of all blocks. */
static void plan_product(Product *product, const Attention *a, int operand) {
    const Value *right = a->node->inputs[operand];
    Dims shape = lowered_shape(a->l, right);
    Dim width = shape.at[shape.count - 1], rows = dim_const(a->blocks.copies);
    *product = (Product){.attention = a, .depth = operand == KEY ? width : a->keys};
    product->gemm = (Gemm){.l = a->l,
                           .dtype = TJ_FLOAT32,
                           .batch = a->heads,
                           .task_batch = a->head,
                           .depth = {&product->depth, 1},
                           .rows = rows,
                           .run = rows,
                           .columns = operand == KEY ? a->keys : width,
                           .left = operand == KEY ? read_query : read_power,
                           .right = operand == KEY ? read_key : read_value,
                           .right_value = right,
                           .right_ignores = gemm_ignored_batches(right, a->heads.count)};
    GemmTile tile = gemm_choose_tile(&product->gemm);
    product->choice = (Choice){tile.cycles * typical_size(cut_tiles(a->l->arena, a->blocks)), tile};
}

static void begin_task(Attention *a, Fused *fused) {
    Dim extents[TJ_MAX_RANK];
    for (int axis = 0; axis < a->heads.count; axis++)
        extents[axis] = a->heads.at[axis];
    extents[a->heads.count] = cut_tiles(a->l->arena, a->blocks);
    add_tasks(fused->k, &fused->k->nest, (Dims){extents, a->heads.count + 1}, a->head);
    a->block = a->head[a->heads.count];
}

static void build_scores(Attention *a, const Product *product, Fused *fused) {
    Kernel *k = fused->k;
    begin_task(a, fused);
    GemmResult result = gemm_build(&product->gemm, &product->choice.tile, fused, product->panels);
    Dim row = query_row(a, result.place.row), key = result.place.column, index[TJ_MAX_RANK];
    Expr *score = expr_with(k, OP_MUL, result.sum, a->node->attrs->alpha / key_scale(a));
    if (a->node->input_count > MASK) {
        operand_index(a, MASK, a->head, row, key, index);
        Site site = {.fused = fused, .when = result.guard, .reuse = REUSE_HOT_LOOP};
        score = expr_binary(k, OP_ADD, score, lower_read(a->l, site, a->node->inputs[MASK], index));
    }
    if (a->node->attrs->causal)
        score = expr_select(k, when_holds(k, dim_sub(k->arena, row, key)), score,
                            expr_number(k, TJ_FLOAT32, -INFINITY));
    kernel_store(k, a->scores, score_address(a, result.place.row, key), score, result.guard);
}

static Expr *reduce_row(const Attention *a, Kernel *k, Op op, Buffer *buffer, Dim row) {
    Nest keys = {0};
    Dim key = nest_add(k, &keys, AXIS_LOOP, a->keys);
    return expr_reduce(k, op, &keys, expr_load(k, buffer, score_address(a, row, key), NULL));
}

static void build_powers(Attention *a, Fused *fused) {
    Kernel *k = fused->k;
    begin_task(a, fused);
    Dim row = nest_add(k, &k->nest, AXIS_LOOP, dim_const(a->blocks.copies));
    Dim address = score_address(a, row, nest_add(k, &k->nest, AXIS_LOOP, a->keys));
    k->row = axis_bit(k->nest.at[k->nest.count - 1]);
    Expr *highest = reduce_row(a, k, OP_MAX, a->scores, row);
    if (a->node->attrs->mode == MODE_SAFE) highest = expr_with(k, OP_MAX, highest, -FLT_MAX);
    Expr *shifted = expr_binary(k, OP_SUB, expr_load(k, a->scores, address, NULL), highest);
    kernel_store(k, a->powers, address, expr_unary(k, OP_EXP, shifted), NULL);
}

static void build_scales(Attention *a, Fused *fused) {
    Kernel *k = fused->k;
    begin_task(a, fused);
    Dim row = nest_add(k, &k->nest, AXIS_LOOP, dim_const(a->blocks.copies));
    /* A row that sees no key has a total of zero, and an infinite scale would turn its zeros into NaN. Any
     * other has at least 1. */
    Expr *total = expr_with(k, OP_MAX, reduce_row(a, k, OP_ADD, a->powers, row), 0.5);
    kernel_store(k, a->scales, row, expr_binary(k, OP_DIV, headroom(a, k), total), NULL);
}

static void build_result(Attention *a, const Product *product, Fused *fused, const Storage *to) {
    Kernel *k = fused->k;
    begin_task(a, fused);
    GemmResult result = gemm_build(&product->gemm, &product->choice.tile, fused, product->panels);
    Dim *index = result.place.batch;
    index[a->heads.count] = query_row(a, result.place.row);
    index[a->heads.count + 1] = result.place.column;
    kernel_store(k, to->buffer, storage_address(k->arena, to, (Dims){index, a->heads.count + 2}),
                 expr_binary(k, OP_MUL, result.sum, expr_load(k, a->scales, result.place.row, NULL)),
                 result.guard);
}

static Cut cut_queries(const Lowering *l, Dim queries, Dim keys) {
    double fitting =
        SCORES_SHARE * (double)machine_of(l->target)->level2_bytes / (typical_size(keys) * sizeof(float));
    int most =
        dim_is_const(queries) ? (int)fmax(LEAST_BLOCK_ROWS, fmin(MOST_BLOCK_ROWS, fitting)) : OPEN_BLOCK_ROWS;
    return cut_axis(queries, most, 1, true);
}

static void plan_attention(Attention *a, Product *scores, Product *result) {
    Dims shape = lowered_shape(a->l, a->node->results[0]),
         key_shape = lowered_shape(a->l, a->node->inputs[KEY]);
    a->heads = (Dims){shape.at, shape.count - 2};
    a->keys = key_shape.at[key_shape.count - 2];
    a->blocks = cut_queries(a->l, shape.at[shape.count - 2], a->keys);
    a->row_stride = spread_stride(a->l->arena, a->keys);
    plan_product(scores, a, KEY);
    plan_product(result, a, VALUE);
}

static void build_attention(Attention *a, Product *scores, Product *result, const Storage *to) {
    Lowering *l = a->l;
    const Node *node = a->node;
    Fused *owner = fused_new(l, node, node->parent, "attention");
    if (!owner) return;
    a->query =
        operand_laid_out(l, owner, node->inputs[QUERY], order_row_major(rank_of(node->inputs[QUERY])), NULL);
    /* The keys and the values are packed once for all blocks. */
    scores->panels = gemm_pack_right(&scores->gemm, &scores->choice.tile, owner);
    result->panels = gemm_pack_right(&result->gemm, &result->choice.tile, owner);
    a->scores = lower_new_scratch(l, TJ_FLOAT32, dim_scale(l->arena, a->row_stride, a->blocks.copies));
    a->powers = lower_new_scratch(l, TJ_FLOAT32, dim_scale(l->arena, a->row_stride, a->blocks.copies));
    a->scales = lower_new_scratch(l, TJ_FLOAT32, dim_const(a->blocks.copies));
    owner->elements = dim_product(l->arena, lowered_shape(l, node->results[0]));
    Fused *stages[3];
    for (int i = 0; i < COUNT_OF(stages); i++) {
        stages[i] = add_feeder(l, owner, "attention");
        if (!stages[i]) return;
        stages[i]->shares_tasks = true;
        stages[i]->elements = owner->elements;
    }
    if (env_failed(l->env)) return;
    build_scores(a, scores, stages[0]);
    build_powers(a, stages[1]);
    build_scales(a, stages[2]);
    build_result(a, result, owner, to);
    note_choice(stages[0]->k, "scores of a block of queries", &scores->choice);
    note_choice(owner->k, "weighted values of a block", &result->choice);
    VEC_PUSH(l->arena, &owner->nodes, node);
    fused_place(l, owner);
}

void cpu_lower_kept(const LoweringTarget *target, Lowering *l, const Node *node, const Storage *to) {
    (void)target;
    Attention a = {l, node};
    Product scores, result;
    plan_attention(&a, &scores, &result);
    build_attention(&a, &scores, &result, to);
}
