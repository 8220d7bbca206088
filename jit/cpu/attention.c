/* Attention, a block of queries at a time. A task takes its block of one head through a few kernels: scores,
 * their powers with the sums of those, and the product with the values. So the scores never leave the
 * thread's cache, and their memory grows with the number of keys, not with its square. A block stops at the
 * last key that it sees. */
#include "jit/cpu/elementary.h"
#include "jit/cpu/hidden_keys.h"
#include "jit/cpu/templates.h"

#include "ir/control.h"
#include "ir/ops/softmax.h"
#include "ir/passes/pairwise.h"

#include <float.h>
#include <math.h>

enum { LEAST_EXTENT = 8, LEAST_BLOCK_ROWS = 24, MOST_BLOCK_ROWS = 66, OPEN_BLOCK_ROWS = 24 };
enum { SKIPPING_BLOCKS = 4 /* with fewer, a triangle of seen keys saves little */ };
enum { CHUNK_VECTORS = 4 /* enough to hide the latency of a power */ };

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
    Cut chunks; /* a row of scores is padded with minus infinity to whole ones, so that no access is masked */
    bool skips; /* the keys that are hidden from a whole block */
    Product with_keys, with_values;
    Operand query;
    Buffer *scores; /* and then, in their place, their powers */
    Buffer *scales;
    HiddenKeys hidden;
    Buffer *skipped; /* if it skips: how many keys the task does */
    /* The task of the kernel that is being built, its queries, and how many keys it takes through each stage.
     */
    Dim head[TJ_MAX_RANK], block, rows;
    Dim scored_keys, used_chunks, weighed_keys;
};

/* Whether a gradient stores all the scores of this node, which are then better made only once. */
static bool gradient_stores_scores(const LoweringTarget *target, const Node *node) {
    const Value *query = node->inputs[QUERY];
    for (const Node *later = query->uses > 1 ? node->next : NULL; later; later = later->next)
        if (later->op == OP_MATMUL && later->inputs[0] == query &&
            dim_equal(dim_of(later->results[0], -1), dim_of(node->inputs[KEY], -2)))
            return !is_pairwise_product(later, LEAST_BLOCKS * target->block_elements) ||
                   !is_worth_recomputing(later);
    return false;
}

bool cpu_keeps(const LoweringTarget *target, const Node *node) {
    if (node->op != OP_ATTENTION || target->exact || dtype_widened(dtype_of(node->results[0])) != TJ_FLOAT32)
        return false;
    const Value *query = node->inputs[QUERY], *key = node->inputs[KEY];
    Dim extents[] = {dim_of(query, -2), dim_of(query, -1), dim_of(key, -2), dim_of(node->results[0], -1)};
    /* Scratch is planned before the call. */
    for (int i = 0; i < COUNT_OF(extents); i++)
        if (dim_interval(extents[i]).high < LEAST_EXTENT ||
            !dim_follows_from_inputs(extents[i], node->parent))
            return false;
    return !gradient_stores_scores(target, node);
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

static double score_factor(const Attention *a) {
    return a->node->attrs->alpha / key_scale(a);
}

static Expr *read_key(const Gemm *gemm, Site site, const GemmPlace *place) {
    const Attention *a = ((const Product *)gemm)->attention;
    Dim index[TJ_MAX_RANK];
    operand_index(a, KEY, place->batch, place->column, place->depth[0], index);
    return expr_with(site.fused->k, OP_MUL, lower_read(a->l, site, gemm->right_value, index), key_scale(a));
}

static Expr *read_power(const Gemm *gemm, Fused *reader, const GemmPlace *place) {
    const Attention *a = ((const Product *)gemm)->attention;
    return expr_load(reader->k, a->scores, score_address(a, place->row, place->depth[0]), NULL);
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
                           .needed_rows = &a->rows,
                           .needed_columns = operand == KEY ? &a->scored_keys : NULL,
                           .needed_depth = operand == VALUE ? &a->weighed_keys : NULL,
                           .right_value = right,
                           .right_ignores = gemm_ignored_batches(right, a->heads.count)};
    GemmTile tile = gemm_choose_tile(&product->gemm);
    product->choice = (Choice){tile.cycles * typical_size(cut_tiles(a->l->arena, a->blocks)), tile};
}

static Dim chunk_keys(const Attention *a) {
    return dim_const(a->chunks.copies * a->chunks.lanes);
}

static void begin_task(Attention *a, Fused *fused) {
    Arena *arena = a->l->arena;
    Dim extents[TJ_MAX_RANK];
    for (int axis = 0; axis < a->heads.count; axis++)
        extents[axis] = a->heads.at[axis];
    extents[a->heads.count] = cut_tiles(arena, a->blocks);
    add_tasks(fused->k, &fused->k->nest, (Dims){extents, a->heads.count + 1}, a->head);
    a->block = a->head[a->heads.count];
    a->rows = dim_const(a->blocks.copies);
    if (!dim_is_const(a->blocks.extent))
        a->rows =
            dim_min(arena, a->rows, dim_sub(arena, a->blocks.extent, dim_mul(arena, a->block, a->rows)));
}

/* The same for a stage that goes through the keys. */
static void begin_keys(Attention *a, Fused *fused) {
    Arena *arena = a->l->arena;
    begin_task(a, fused);
    a->weighed_keys = a->keys;
    if (a->skips) {
        Dim step = dim_const(gemm_depth_step(&a->with_values.choice.tile));
        Expr *skipped = expr_load(fused->k, a->skipped, dim_const(0), NULL);
        Dim seen = dim_sub(arena, a->keys, index_from_expr(fused->k, skipped, dim_offset(arena, a->keys, 1)));
        a->weighed_keys = dim_min(arena, a->keys, dim_mul(arena, dim_ceil_div(arena, seen, step), step));
    }
    a->used_chunks = dim_ceil_div(arena, a->weighed_keys, chunk_keys(a));
    a->scored_keys = dim_min(arena, a->keys, dim_mul(arena, a->used_chunks, chunk_keys(a)));
}

/* Begins a kernel that goes through the block's rows, and gives the row. */
static Dim begin_rows(Attention *a, Fused *fused) {
    begin_keys(a, fused);
    return nest_add_limited(fused->k, &fused->k->nest, dim_const(a->blocks.copies), a->rows);
}

/* Adds the axes of `count` chunks to the nest, and gives the key. */
static Dim add_chunks(const Attention *a, Kernel *k, Nest *nest, Dim count, AxisKind kind_of_copies) {
    Dim chunk = nest_add(k, nest, AXIS_LOOP, count);
    Dim copy = nest_add(k, nest, kind_of_copies, dim_const(a->chunks.copies));
    return cut_place(k->arena, a->chunks, chunk, copy,
                     nest_add(k, nest, AXIS_VECTOR, dim_const(a->chunks.lanes)));
}

static void build_skipped(Attention *a, Fused *fused) {
    Kernel *k = fused->k;
    begin_task(a, fused);
    Expr *count = hidden_keys_count(&a->hidden, k, (Dims){a->head, a->heads.count},
                                    query_row(a, dim_const(0)), a->rows);
    kernel_store(k, a->skipped, dim_const(0), count, NULL);
    k->scheduled = true;
}

/* Fills the last chunk, of which the scores then take their part. */
static void build_padding(Attention *a, Fused *fused) {
    Kernel *k = fused->k;
    Dim row = begin_rows(a, fused), key = add_chunks(a, k, &k->nest, dim_const(1), AXIS_UNROLLED);
    Dim last_chunk = dim_sub(k->arena, a->keys, dim_mod(k->arena, a->keys, chunk_keys(a)));
    kernel_store(k, a->scores, score_address(a, row, dim_add(k->arena, last_chunk, key)),
                 expr_number(k, TJ_FLOAT32, -INFINITY), NULL);
    k->scheduled = true;
}

static void build_scores(Attention *a, Fused *fused) {
    Kernel *k = fused->k;
    const Product *product = &a->with_keys;
    begin_keys(a, fused);
    GemmResult result = gemm_build(&product->gemm, &product->choice.tile, fused, product->panels);
    Dim row = query_row(a, result.place.row), key = result.place.column, index[TJ_MAX_RANK];
    double factor = score_factor(a);
    Expr *score = factor == 1 ? result.sum : expr_with(k, OP_MUL, result.sum, factor);
    if (a->node->input_count > MASK) {
        operand_index(a, MASK, a->head, row, key, index);
        Site site = {.fused = fused, .when = result.guard, .reuse = REUSE_HOT_LOOP, .regenerates = true};
        score = expr_binary(k, OP_ADD, score, lower_read(a->l, site, a->node->inputs[MASK], index));
    }
    if (a->node->attrs->causal)
        score = expr_select(k, when_holds(k, dim_sub(k->arena, row, key)), score,
                            expr_number(k, TJ_FLOAT32, -INFINITY));
    kernel_store(k, a->scores, score_address(a, result.place.row, key), score, result.guard);
    note_choice(k, "scores of a block of queries", &product->choice);
}

static Expr *highest_score(const Attention *a, Kernel *k, Dim row) {
    Nest keys = {0};
    Dim key = add_chunks(a, k, &keys, a->used_chunks, AXIS_PARTIAL);
    Expr *highest = expr_reduce(k, OP_MAX, &keys, expr_load(k, a->scores, score_address(a, row, key), NULL));
    if (!highest) return NULL;
    /* It may pass over a NaN, which reaches the result through its own power. */
    Expr draft = *highest;
    draft.bits = 1;
    highest = expr_make(k, draft);
    return a->node->attrs->mode == MODE_SAFE ? expr_with(k, OP_MAX, highest, -FLT_MAX) : highest;
}

static void build_powers(Attention *a, Fused *fused) {
    Kernel *k = fused->k;
    k->updated = a->scores;
    Nest keys = {0};
    Dim row = begin_rows(a, fused),
        address = score_address(a, row, add_chunks(a, k, &keys, a->used_chunks, AXIS_PARTIAL));
    Expr *shifted = expr_binary(k, OP_SUB, expr_load(k, a->scores, address, NULL), highest_score(a, k, row));
    Expr *total =
        expr_reduce(k, OP_ADD, &keys, expr_store(k, a->scores, address, expand_weight(k, shifted), NULL));
    /* A row that sees no key has a total of zero, and an infinite scale would turn its zeros into NaN. Any
     * other has at least 1. */
    kernel_store(k, a->scales, row, expr_binary(k, OP_DIV, headroom(a, k), expr_with(k, OP_MAX, total, 0.5)),
                 NULL);
    k->scheduled = true;
}

static void build_result(Attention *a, Fused *fused, const Storage *to) {
    Kernel *k = fused->k;
    const Product *product = &a->with_values;
    begin_keys(a, fused);
    GemmResult result = gemm_build(&product->gemm, &product->choice.tile, fused, product->panels);
    Expr *y = expr_binary(k, OP_MUL, result.sum, expr_load(k, a->scales, result.place.row, NULL));
    Dim *index = result.place.batch;
    index[a->heads.count] = query_row(a, result.place.row);
    index[a->heads.count + 1] = result.place.column;
    /* The last tile of rows may hang over the queries, and has no weights there. */
    Expr *exists = when_both(k, result.guard, when_within(k, result.place.row, a->rows));
    kernel_store(k, to->buffer, storage_address(k->arena, to, (Dims){index, a->heads.count + 2}), y, exists);
    note_choice(k, "weighted values of a block", &product->choice);
}

static Cut cut_queries(const Attention *a, Dim queries) {
    double cache = (double)machine_of(a->l->target)->level2_bytes;
    double rows = fmin(MOST_BLOCK_ROWS, SCORES_SHARE * cache / (typical_size(a->keys) * sizeof(float)));
    if (a->skips && (a->node->attrs->causal || !dim_is(dim_of(a->node->inputs[MASK], -2), 1)))
        rows = fmin(rows, typical_size(queries) / SKIPPING_BLOCKS);
    return cut_axis(queries, dim_is_const(queries) ? (int)fmax(LEAST_BLOCK_ROWS, rows) : OPEN_BLOCK_ROWS, 1,
                    true);
}

static void plan_attention(Attention *a) {
    Arena *arena = a->l->arena;
    Dims shape = lowered_shape(a->l, a->node->results[0]),
         key_shape = lowered_shape(a->l, a->node->inputs[KEY]);
    a->heads = (Dims){shape.at, shape.count - 2};
    a->keys = key_shape.at[key_shape.count - 2];
    a->skips = attention_may_hide_keys(a->l, a->node);
    a->blocks = cut_queries(a, shape.at[shape.count - 2]);
    int lanes = machine_lanes(machine_of(a->l->target), TJ_FLOAT32);
    a->chunks = (Cut){a->keys, cut_axis(a->keys, CHUNK_VECTORS, lanes, true).copies, lanes, true};
    a->row_stride = spread_stride(arena, dim_add(arena, a->keys, chunk_keys(a)));
    plan_product(&a->with_keys, a, KEY);
    plan_product(&a->with_values, a, VALUE);
    /* Strips have gaps. */
    if (a->with_keys.choice.tile.in_strips || a->with_values.choice.tile.in_strips) a->skips = false;
}

static void add_stage(Attention *a, Fused *owner, void (*build_stage)(Attention *, Fused *)) {
    Fused *stage = add_feeder(a->l, owner, "attention");
    if (!stage || env_failed(a->l->env)) return;
    stage->shares_tasks = true;
    stage->elements = owner->elements;
    build_stage(a, stage);
}

static void find_hidden_keys(Attention *a, Fused *owner) {
    a->hidden =
        (HiddenKeys){a->l, a->node, &a->query, a->with_keys.panels, a->with_values.panels, score_factor(a)};
    hidden_keys_survey(&a->hidden, owner);
    a->skipped = lower_new_scratch(a->l, TJ_INT64, dim_const(1));
    add_stage(a, owner, build_skipped);
}

void cpu_lower_kept(const LoweringTarget *target, Lowering *l, const Node *node, const Storage *to) {
    (void)target;
    Attention a = {l, node};
    plan_attention(&a);
    Fused *owner = fused_new(l, node, node->parent, "attention");
    if (!owner) return;
    owner->elements = dim_product(l->arena, lowered_shape(l, node->results[0]));
    a.query =
        operand_laid_out(l, owner, node->inputs[QUERY], order_row_major(rank_of(node->inputs[QUERY])), NULL);
    /* The keys and the values are packed once for all blocks. */
    a.with_keys.panels = gemm_pack_right(&a.with_keys.gemm, &a.with_keys.choice.tile, owner);
    a.with_values.panels = gemm_pack_right(&a.with_values.gemm, &a.with_values.choice.tile, owner);
    if (a.skips) find_hidden_keys(&a, owner);
    a.scores = lower_new_scratch(l, TJ_FLOAT32, dim_scale(l->arena, a.row_stride, a.blocks.copies));
    a.scales = lower_new_scratch(l, TJ_FLOAT32, dim_const(a.blocks.copies));
    if (!dim_is(dim_mod(l->arena, a.keys, chunk_keys(&a)), 0)) add_stage(&a, owner, build_padding);
    add_stage(&a, owner, build_scores);
    add_stage(&a, owner, build_powers);
    if (env_failed(l->env)) return;
    build_result(&a, owner, to);
    VEC_PUSH(l->arena, &owner->nodes, node);
    fused_place(l, owner);
}
