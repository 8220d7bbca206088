/* Attention as one kernel: its plain formula, which panels.c schedules. */
#include "jit/cuda/schedule.h"
#include "jit/lower/contraction.h"
#include "jit/lower/operands.h"

#include <float.h>
#include <math.h>

enum { QUERY, KEY, VALUE, MASK };
enum { LEAST_EXTENT = 8 };

static bool fits_a_panel(Dim width) {
    return dim_is_const(width) && width.constant <= WIDEST_PANEL;
}

bool cuda_keeps(const LoweringTarget *target, const Node *node) {
    if (node->op != OP_ATTENTION || target->exact ||
        ((const CudaTarget *)target)->architecture < FIRST_TENSOR_ARCHITECTURE)
        return false;
    const Value *query = node->inputs[QUERY], *result = node->results[0];
    Dim width = dim_of(result, -1),
        extents[] = {dim_of(query, -2), dim_of(query, -1), dim_of(node->inputs[KEY], -2), width};
    for (int i = 0; i < COUNT_OF(extents); i++)
        if (dim_interval(extents[i]).high < LEAST_EXTENT) return false;
    return dtype_widened(dtype_of(result)) == TJ_FLOAT32 && fits_a_panel(width) &&
           fits_a_panel(dim_of(query, -1)) &&
           dims_equal((Dims){query->type.dims, rank_of(query) - 1},
                      (Dims){result->type.dims, rank_of(result) - 1});
}

/* The operand's element at [batch..., row, column], as float32. A panel is filled along its rows, so an
 * operand that lies otherwise is copied first. */
static Expr *read_panel(Lowering *l, Fused *fused, const Value *value, Dims batch, Dim row, Dim column) {
    Dim source[TJ_MAX_RANK];
    attention_source(lowered_shape(l, value), batch, row, column, source);
    Operand operand = operand_laid_out(l, fused, value, order_row_major(rank_of(value)), NULL);
    return expr_cast(fused->k, operand_read(l, fused, &operand, source, NULL), TJ_FLOAT32);
}

static Expr *read_mask(Lowering *l, Fused *fused, const Value *mask, Dims batch, Dim row, Dim key) {
    Dim source[TJ_MAX_RANK];
    attention_source(lowered_shape(l, mask), batch, row, key, source);
    Site site = {.fused = fused, .reuse = REUSE_HOT_LOOP, .regenerates = true};
    return expr_cast(fused->k, lower_read(l, site, mask, source), TJ_FLOAT32);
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
    Expr *query = read_panel(l, fused, inputs[QUERY], batch, row, along);
    Expr *dot =
        expr_reduce(k, OP_ADD, &depth,
                    expr_binary(k, OP_MUL, query, read_panel(l, fused, inputs[KEY], batch, key, along)));
    Expr *score = expr_with(k, OP_MUL, dot, node->attrs->alpha);
    if (node->input_count > MASK)
        score = expr_binary(k, OP_ADD, score, read_mask(l, fused, inputs[MASK], batch, row, key));
    if (node->attrs->causal)
        score = expr_select(k, when_holds(k, dim_sub(l->arena, row, key)), score,
                            expr_number(k, TJ_FLOAT32, -INFINITY));
    bool safe = node->attrs->mode == MODE_SAFE;
    Expr *highest = expr_reduce(k, OP_MAX, &keys, score);
    if (safe) highest = expr_with(k, OP_MAX, highest, -FLT_MAX);
    Expr *weight = expr_unary(k, OP_EXP, expr_binary(k, OP_SUB, score, highest));
    Expr *value = read_panel(l, fused, inputs[VALUE], batch, key, index[batch.count + 1]);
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
    schedule.attention.fold = safe ? FOLD_SAFE_SOFTMAX : FOLD_SOFTMAX;
    k->plan = arena_copy(l->arena, &schedule, 1, sizeof schedule);
    fused->has_contraction = true;
    VEC_PUSH(l->arena, &fused->nodes, node);
    fused_place(l, fused);
}
