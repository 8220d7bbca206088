/* The schedule of attention and its gradient. They are lowered to their plain formulas, so any schedule gives
 * the right result, and this one finds the formula's parts again after the kernel has been rebuilt. */
#include "jit/cuda/schedule.h"
#include "support/integers.h"

enum { WARP_ROWS = 16, PANEL_STEP = 16 /* of depth */, NARROW_PANEL = 64, LONG_TILE = 64, SHORT_TILE = 32 };

static bool is_op(const Expr *expr, Op op) {
    return expr->kind == EXPR_OP && expr->op == op;
}

/* The result is sum(exp(score - highest) * value) / total. */
static void find_softmax(Kernel *k, Attention *a) {
    a->result = before_cast(k->stores.at[0]->operands[0]);
    a->total = a->result->operands[0];
    Expr *term = a->total->operands[0];
    a->score = term->operands[0]->operands[0]->operands[0];
    a->values.element = before_cast(term->operands[1]);
}

/* Each expression comes after those that it uses, so the last reduction is the one around the others. */
static bool find_total(ExprVec live, Attention *a) {
    for (int i = 0; i < live.count; i++)
        if (live.at[i]->kind == EXPR_REDUCE) a->result = a->total = live.at[i];
    if (!a->total) return false;
    a->score = a->total->operands[0];
    if (a->fold == FOLD_ROW) return true;
    if (!is_op(a->score, OP_MUL)) return false;
    a->values.element = before_cast(a->score->operands[1]);
    a->score = a->score->operands[0];
    return true;
}

static bool find_pairings(ExprVec live, Attention *a) {
    AxisSet steps = nest_set(a->total->nest);
    for (int i = 0; i < live.count; i++) {
        Expr *dot = live.at[i];
        if (dot->kind != EXPR_REDUCE || nest_set(dot->nest) == steps) continue;
        if (a->pairing_count == MOST_PAIRINGS || !is_op(dot->operands[0], OP_MUL)) return false;
        Expr *const *factors = dot->operands[0]->operands;
        int of_rows = factors[0]->depends & steps ? 1 : 0;
        if (factors[of_rows]->depends & steps) return false;
        a->pairings[a->pairing_count++] =
            (Pairing){dot, {before_cast(factors[of_rows])}, {before_cast(factors[1 - of_rows])}};
    }
    return a->pairing_count > 0;
}

static bool sort_axes(Kernel *k, Attention *a, Nest *rows) {
    AxisSet of_steps = a->values.element ? a->values.element->depends : 0;
    for (int i = 0; i < a->pairing_count; i++)
        of_steps |= a->pairings[i].steps.element->depends;
    for (int i = 0; i < k->nest.count; i++) {
        Axis *axis = k->nest.at[i];
        if (!(of_steps & axis_bit(axis)))
            nest_append(k, rows, axis);
        else
            nest_append(k, a->score->depends & axis_bit(axis) ? &a->batch : &a->columns, axis);
    }
    return rows->count && (a->fold == FOLD_ROW) == !a->columns.count;
}

static bool shape_panel(Kernel *k, Factor *factor, const Nest *lines, const Nest *depth, tj_dtype dtype) {
    Dim extent = nest_volume(k, depth);
    if (!dim_is_const(extent) || extent.constant > WIDEST_PANEL || factor->element->dtype != dtype)
        return false;
    factor->lines = *lines;
    factor->tile_depth = (int)ceil_div(extent.constant, PANEL_STEP) * PANEL_STEP;
    factor->along_depth = true;
    factor->run = longest_run(k, factor, depth);
    return true;
}

static bool shape_panels(Kernel *k, Attention *a, const Nest *rows) {
    tj_dtype dtype = a->pairings[0].rows.element->dtype;
    for (Pairing *p = a->pairings; p < a->pairings + a->pairing_count; p++)
        if (!shape_panel(k, &p->rows, rows, p->dot->nest, dtype) ||
            !shape_panel(k, &p->steps, a->total->nest, p->dot->nest, dtype))
            return false;
    return a->fold == FOLD_ROW || shape_panel(k, &a->values, a->total->nest, &a->columns, dtype);
}

static bool is_causal(Kernel *k, const Attention *a, const Nest *rows) {
    const Nest *steps = a->total->nest;
    if (a->fold < FOLD_SOFTMAX || !is_op(a->score, OP_SELECT) || steps->count != 1) return false;
    const Expr *seen = a->score->operands[0];
    return seen->kind == EXPR_HOLDS &&
           dim_equal(seen->index,
                     dim_sub(k->arena, rows->at[rows->count - 1]->counter, steps->at[0]->counter));
}

/* A warp reads every step's panel for itself, so twice the rows halve that. They fit its registers only with
 * one narrow pairing in half precision. */
static int choose_rows(const CudaTarget *cuda, double batch, double rows, bool is_light) {
    int tile = (is_light ? 8 : 4) * WARP_ROWS;
    while (tile > 2 * WARP_ROWS && (rows <= tile / 2.0 || batch * rows / tile < cuda->processors))
        tile /= 2;
    return tile;
}

bool schedule_attention(const CudaTarget *cuda, Kernel *k, Schedule *schedule) {
    Attention *a = &schedule->attention;
    ExprVec live = kernel_live(k);
    Nest rows = {0};
    if (env_failed(k->arena->env)) return false;
    if (a->fold >= FOLD_SOFTMAX)
        find_softmax(k, a);
    else if (!find_total(live, a))
        return false;
    if (!find_pairings(live, a) || !sort_axes(k, a, &rows) || !shape_panels(k, a, &rows)) return false;
    a->is_causal = is_causal(k, a, &rows);
    bool is_lean = a->pairing_count == 1 && tj_dtype_size(a->pairings[0].rows.element->dtype) == 2;
    bool is_narrow = a->pairings[0].rows.tile_depth <= NARROW_PANEL && a->values.tile_depth <= NARROW_PANEL;
    Dim batch = nest_volume(k, &a->batch), row_count = nest_volume(k, &rows);
    int tile_rows = choose_rows(cuda, typical_size(batch), typical_size(row_count),
                                is_lean && is_narrow && a->fold >= FOLD_SOFTMAX);
    a->values.tile_lines = is_lean && tile_rows <= 4 * WARP_ROWS ? LONG_TILE : SHORT_TILE;
    int bytes = a->fold == FOLD_ROW ? 0 : slice_bytes(&a->values);
    for (Pairing *p = a->pairings; p < a->pairings + a->pairing_count; p++) {
        p->rows.tile_lines = tile_rows;
        p->steps.tile_lines = a->values.tile_lines;
        bytes += slice_bytes(&p->rows) + slice_bytes(&p->steps);
    }
    schedule->threads = WARP * (int)min_int(tile_rows / WARP_ROWS, 4);
    schedule->shared_bytes = (int)max_int(bytes, spilled_bytes(tile_rows, a->values.tile_depth, TJ_FLOAT32));
    schedule->blocks = dim_mul(k->arena, batch, dim_ceil_div(k->arena, row_count, dim_const(tile_rows)));
    return true;
}
