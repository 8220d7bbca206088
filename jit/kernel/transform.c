/* Substitution through a kernel's expressions, and the merging of loops. */
#include "jit/kernel/transform.h"

enum { FEW_OPERANDS = 4 };

void transform_define(Transform *t, const Axis *axis, Dim index) {
    t->defined |= axis_bit(axis);
    t->definitions[axis->id] = index;
}

static bool keeps_axis(void *user, int number) {
    const Transform *t = user;
    return !(t->defined >> number & 1);
}

static bool look_up(void *user, const Atom *symbol, Dim *value) {
    Transform *t = user;
    int number = symbol->number;
    if (symbol->symbol == SYMBOL_EXPR)
        *value = index_from_expr(t->k, transform_expr(t, t->k->exprs.at[number]), dim_const(MAX_ELEMENTS));
    else if (symbol->symbol == SYMBOL_AXIS)
        *value = keeps_axis(t, number) ? t->k->axes.at[number]->counter : t->definitions[number];
    return symbol->symbol != SYMBOL_SLOT;
}

Dim transform_index(Transform *t, Dim index) {
    if (!index.sum) return index;
    bool changes =
        !dim_each_number(index, SYMBOL_AXIS, keeps_axis, t) || dim_mentions_kind(index, SYMBOL_EXPR);
    return changes ? dim_recombine(t->k->arena, dim_replace(t->k->arena, index, look_up, t)) : index;
}

/* The caller has left room for one more operand. */
static void apply_guard(Transform *t, const Expr *old, Expr *draft, Expr **operands) {
    bool reached = (old->depends & t->guarded) != 0;
    if (old->kind == EXPR_CHECK && reached)
        operands[0] = expr_binary(t->k, OP_OR, operands[0], when_not(t->k, t->guard));
    if (old->kind != EXPR_STORE && !(old->kind == EXPR_LOAD && reached)) return;
    int place = old->kind == EXPR_STORE;
    operands[place] = when_both(t->k, place < old->operand_count ? operands[place] : NULL, t->guard);
    draft->operand_count = place + 1;
}

Expr *transform_expr(Transform *t, Expr *expr) {
    Kernel *k = t->k;
    if (!expr || env_failed(k->arena->env)) return NULL;
    while (expr->kind == EXPR_PENDING && expr->resolved)
        expr = expr->resolved;
    if (expr->kind == EXPR_PENDING)
        env_fail(k->arena->env, TJ_ERROR_INTERNAL, "a kernel reads a value that was never lowered");
    if (!t->rebuilt) t->rebuilt = ARENA_NEW(k->arena, Expr *, (size_t)k->exprs.count);
    if (env_failed(k->arena->env)) return NULL;
    if (t->rebuilt[expr->id]) return t->rebuilt[expr->id];

    Expr *few[FEW_OPERANDS], **operands = few;
    if (expr->operand_count >= FEW_OPERANDS)
        operands = ARENA_NEW(k->arena, Expr *, (size_t)expr->operand_count);
    if (!operands) return NULL;
    for (int i = 0; i < expr->operand_count; i++)
        operands[i] = transform_expr(t, expr->operands[i]);
    Expr draft = *expr;
    draft.operands = operands;
    draft.index = transform_index(t, expr->index);
    if (t->guard) apply_guard(t, expr, &draft, operands);
    bool same = draft.index.sum == expr->index.sum && draft.operand_count == expr->operand_count;
    for (int i = 0; same && i < expr->operand_count; i++)
        same = operands[i] == expr->operands[i];
    Expr *result = same ? expr : expr_make(k, draft);
    if (result && t->replace) result = t->replace(t->user, k, result);
    return t->rebuilt[expr->id] = result;
}

void transform_kernel(Transform *t) {
    Kernel *k = t->k;
    for (int i = 0; i < k->stores.count; i++)
        k->stores.at[i] = transform_expr(t, k->stores.at[i]);
    if (env_failed(k->arena->env)) k->stores.count = 0;
}

static bool can_merge(Kernel *k, ExprVec live, const Axis *outer, const Axis *inner) {
    AxisSet both = axis_bit(outer) | axis_bit(inner);
    if (outer->kind != AXIS_LOOP || inner->kind != AXIS_LOOP || outer->ordered || inner->ordered ||
        ((k->row & both) != 0 && (k->row & both) != both) || index_depends(k, outer->extent) ||
        index_depends(k, inner->extent))
        return false;
    for (int i = 0; i < live.count; i++) {
        Dim index = live.at[i]->index, outer_stride, inner_stride;
        if (!(index_depends(k, index) & both)) continue;
        if (!index_stride(k, index, outer, &outer_stride) || !index_stride(k, index, inner, &inner_stride) ||
            !dim_equal(outer_stride, dim_mul(k->arena, inner_stride, inner->extent)))
            return false;
    }
    return true;
}

/* Of each run of axes that can be merged, the innermost takes the whole count and the others are zero. */
static Nest merge_nest(Transform *t, ExprVec live, const Nest *nest) {
    Kernel *k = t->k;
    Nest merged = {0};
    for (int first = 0, last; first < nest->count; first = last + 1) {
        Axis *axis = nest->at[first];
        Dim extent = axis->extent;
        for (last = first; last + 1 < nest->count && can_merge(k, live, nest->at[last], nest->at[last + 1]);
             last++) {
            transform_define(t, nest->at[last], dim_const(0));
            extent = dim_mul(k->arena, extent, nest->at[last + 1]->extent);
        }
        if (last > first) {
            bool in_row = (k->row & axis_bit(axis)) != 0;
            axis = kernel_axis(k, AXIS_LOOP, extent);
            transform_define(t, nest->at[last], axis->counter);
            if (in_row) k->row |= axis_bit(axis);
        }
        nest_append(k, &merged, axis);
    }
    return merged;
}

static Expr *swap_nest(void *user, Kernel *k, Expr *expr) {
    const Nest *nest = expr->nest ? map_get_pointer(user, expr->nest->at[0]) : NULL;
    if (!nest) return expr;
    return expr_needed_when(k, expr_reduce(k, expr->op, nest, expr->operands[0]),
                            expr->operand_count > 2 ? expr->operands[2] : NULL);
}

void kernel_merge_axes(Kernel *k) {
    Map new_nests = {0};
    Transform t = {.k = k, .replace = swap_nest, .user = &new_nests};
    ExprVec live = kernel_live(k);
    if (!k->scheduled) k->nest = merge_nest(&t, live, &k->nest);
    for (int i = 0; i < live.count; i++) {
        const Nest *old = live.at[i]->nest;
        if (!old || map_get_pointer(&new_nests, old->at[0])) continue;
        Nest merged = merge_nest(&t, live, old);
        map_put_pointer(k->arena, &new_nests, old->at[0], arena_copy(k->arena, &merged, 1, sizeof merged));
    }
    if (t.defined) transform_kernel(&t);
}
