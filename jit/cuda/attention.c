/* Attention as one kernel. It is lowered to its plain formula, so any schedule gives the right result, and
 * the schedule here finds the formula's parts again after the kernel has been rebuilt. */
#include "jit/cuda/schedule.h"
#include "jit/lower/contraction.h"
#include "support/integers.h"

#include <float.h>
#include <math.h>

enum { QUERY, KEY, VALUE, MASK };
enum { LEAST_EXTENT = 8, WIDEST_VALUE = 128, THREADS = 128 };

bool cuda_keeps(const LoweringTarget *target, const Node *node) {
    if (node->op != OP_ATTENTION || target->exact ||
        ((const CudaTarget *)target)->architecture < FIRST_TENSOR_ARCHITECTURE)
        return false;
    const Value *query = node->inputs[QUERY], *result = node->results[0];
    Dim width = dim_of(result, -1),
        extents[] = {dim_of(query, -2), dim_of(query, -1), dim_of(node->inputs[KEY], -2), width};
    for (int i = 0; i < COUNT_OF(extents); i++)
        if (dim_interval(extents[i]).high < LEAST_EXTENT) return false;
    return dtype_widened(dtype_of(result)) == TJ_FLOAT32 && dim_is_const(width) &&
           width.constant <= WIDEST_VALUE &&
           dims_equal((Dims){query->type.dims, rank_of(query) - 1},
                      (Dims){result->type.dims, rank_of(result) - 1});
}

/* The operand's element at [batch..., row, column], as float32. */
static Expr *read_wide(Lowering *l, Site site, const Value *operand, Dims batch, Dim row, Dim column) {
    Dim source[TJ_MAX_RANK];
    attention_source(lowered_shape(l, operand), batch, row, column, source);
    return expr_cast(site.fused->k, lower_read(l, site, operand, source), TJ_FLOAT32);
}

void cuda_lower_kept(const LoweringTarget *target, Lowering *l, const Node *node, const Storage *to) {
    Fused *fused = fused_new(l, node, node->parent, "attention");
    if (!fused) return;
    Kernel *k = fused->k;
    Value *const *inputs = node->inputs;
    Dims shape = lowered_shape(l, node->results[0]), key_shape = lowered_shape(l, inputs[KEY]);
    Dim index[TJ_MAX_RANK];
    fused_span(fused, shape, order_row_major(shape.count), index);
    Dims batch = {index, shape.count - 2};
    Nest keys = {0}, depth = {0};
    Dim row = index[batch.count], key_count = key_shape.at[key_shape.count - 2];
    Dim key = nest_add(k, &keys, AXIS_LOOP, key_count);
    Dim along = nest_add(k, &depth, AXIS_LOOP, key_shape.at[key_shape.count - 1]);
    Site site = {.fused = fused, .reuse = REUSE_HOT_LOOP}, mask_site = site;
    mask_site.regenerates = true;
    Expr *query = read_wide(l, site, inputs[QUERY], batch, row, along);
    Expr *dot = expr_reduce(
        k, OP_ADD, &depth, expr_binary(k, OP_MUL, query, read_wide(l, site, inputs[KEY], batch, key, along)));
    Expr *score = expr_with(k, OP_MUL, dot, node->attrs->alpha);
    if (node->input_count > MASK)
        score = expr_binary(k, OP_ADD, score, read_wide(l, mask_site, inputs[MASK], batch, row, key));
    if (node->attrs->causal)
        score = expr_select(k, when_holds(k, dim_sub(l->arena, row, key)), score,
                            expr_number(k, TJ_FLOAT32, -INFINITY));
    bool safe = node->attrs->mode == MODE_SAFE;
    Expr *highest = expr_reduce(k, OP_MAX, &keys, score);
    if (safe) highest = expr_with(k, OP_MAX, highest, -FLT_MAX);
    Expr *weight = expr_unary(k, OP_EXP, expr_binary(k, OP_SUB, score, highest));
    Expr *value = read_wide(l, site, inputs[VALUE], batch, key, index[batch.count + 1]);
    Expr *weighted = expr_reduce(k, OP_ADD, &keys, expr_binary(k, OP_MUL, weight, value));
    Expr *total = expr_reduce(k, OP_ADD, &keys, weight);
    if (safe) total = expr_with(k, OP_MAX, total, FLT_MIN);
    /* Without keys the sums are empty, and 0 / 0 would be NaN. */
    if (!safe)
        total = expr_select(k, when_holds(k, dim_offset(l->arena, key_count, -1)), total,
                            expr_number(k, TJ_FLOAT32, 1));
    Expr *result = expr_binary(k, OP_DIV, weighted, total);
    tj_dtype dtype = dtype_of(node->results[0]);
    kernel_store(k, to->buffer, storage_address(l->arena, to, (Dims){index, shape.count}),
                 expr_cast(k, result, dtype), NULL);
    Schedule schedule = {SCHEDULE_ATTENTION,
                         dtype != TJ_FLOAT32 || ((const CudaTarget *)target)->tf32 == TF32_ALWAYS};
    schedule.attention.safe = safe;
    k->plan = arena_copy(l->arena, &schedule, 1, sizeof schedule);
    fused->has_contraction = true;
    VEC_PUSH(l->arena, &fused->nodes, node);
    fused_place(l, fused);
}

static bool find_parts(Kernel *k, Attention *a) {
    a->result = before_cast(k->stores.at[0]->operands[0]);
    a->weighted = a->result->operands[0];
    Expr *term = a->weighted->operands[0];
    a->score = term->operands[0]->operands[0]->operands[0];
    for (a->dot = a->score; a->dot->kind != EXPR_REDUCE;)
        a->dot = a->dot->operands[a->dot->op == OP_SELECT];
    a->query.element = before_cast(a->dot->operands[0]->operands[0]);
    a->key = (Factor){before_cast(a->dot->operands[0]->operands[1]), *a->weighted->nest};
    a->value.element = before_cast(term->operands[1]);
    AxisSet of_keys = a->key.element->depends | a->value.element->depends;
    for (int i = 0; i < k->nest.count; i++) {
        Axis *axis = k->nest.at[i];
        bool column = !(a->score->depends & axis_bit(axis)), row = !(of_keys & axis_bit(axis));
        nest_append(k, row ? &a->query.lines : column ? &a->value.lines : &a->batch, axis);
    }
    Dim width = nest_volume(k, &a->value.lines);
    tj_dtype dtype = a->value.element->dtype;
    return a->query.lines.count && a->value.lines.count && dim_is_const(width) &&
           width.constant <= WIDEST_VALUE && a->query.element->dtype == dtype &&
           a->key.element->dtype == dtype;
}

bool schedule_attention(const CudaTarget *cuda, Kernel *k, Schedule *schedule) {
    Attention *a = &schedule->attention;
    if (env_failed(k->arena->env) || !find_parts(k, a)) return false;
    Dim batch = nest_volume(k, &a->batch), rows = nest_volume(k, &a->query.lines);
    int64_t width = nest_volume(k, &a->value.lines).constant;
    a->query.tile_lines =
        typical_size(rows) > 32 && typical_size(batch) * typical_size(rows) / 64 >= cuda->processors ? 64
                                                                                                     : 32;
    a->key.tile_lines = KEY_TILE;
    a->value.tile_lines = width > 64 ? 128 : width > 32 ? 64 : 32;
    a->weights = (Factor){a->value.element, .tile_lines = a->query.tile_lines, .along_depth = true, .run = 1};
    choose_fetch(k, &a->query, a->dot->nest);
    choose_fetch(k, &a->key, a->dot->nest);
    choose_fetch(k, &a->value, &a->key.lines);
    schedule->threads = THREADS;
    schedule->stages = 3;
    a->start = (int)max_int(product_shared_bytes(&a->query, &a->key, schedule->stages),
                            product_shared_bytes(&a->weights, &a->value, schedule->stages));
    /* As RunningSoftmax in attention.cuh. */
    int floats = a->query.tile_lines * (KEY_TILE + a->value.tile_lines + 2) + THREADS;
    schedule->shared_bytes = a->start + floats * (int)sizeof(float);
    schedule->blocks = dim_mul(k->arena, batch, dim_ceil_div(k->arena, rows, dim_const(a->query.tile_lines)));
    return true;
}
