/* Kernels as text for people. */
#include "jit/kernel/buffer.h"
#include "jit/kernel/kernel.h"

#include <inttypes.h>

static void print_nest(Text *text, const Nest *nest) {
    static const char *const kinds[] = {[AXIS_LOOP] = "loop",
                                        [AXIS_TASK] = "task",
                                        [AXIS_UNROLLED] = "unroll",
                                        [AXIS_PARTIAL] = "partial",
                                        [AXIS_VECTOR] = "vector"};
    for (int i = 0; i < nest->count; i++) {
        const Axis *axis = nest->at[i];
        text_format(text, "%s%s%s i%d < ", i ? ", " : "", axis->ordered ? "ordered " : "", kinds[axis->kind],
                    axis->id);
        dim_print(text, axis->extent);
    }
}

static void print_place(Text *text, const Kernel *k, const Expr *expr) {
    text_format(text, " b%d[", kernel_buffer_place(k, expr->buffer));
    dim_print(text, expr->index);
    text_put(text, expr->buffer == k->updated ? "] in place" : "]");
}

static void print_expr(Text *text, const Kernel *k, const Expr *expr) {
    static const char *const kinds[] = {
        [EXPR_CONSTANT] = "constant", [EXPR_INDEX] = "index",     [EXPR_HOLDS] = "0 <=",
        [EXPR_LOAD] = "load",         [EXPR_FMA] = "fma",         [EXPR_REDUCE] = "reduce",
        [EXPR_CHOOSE] = "choose",     [EXPR_CHECK] = "check",     [EXPR_PREFETCH] = "prefetch",
        [EXPR_STORE] = "store",       [EXPR_GATE] = "gate",       [EXPR_PREPARED] = "prepared",
        [EXPR_FALLBACK] = "fallback", [EXPR_PENDING] = "pending", [EXPR_DOT] = "dot"};
    text_format(text, "    g%d: %s = %s", expr->id, dtype_short_name(expr->dtype),
                expr->kind == EXPR_OP ? op_name(expr->op) : kinds[expr->kind]);
    if (expr->kind == EXPR_FALLBACK) text_format(text, " %s", op_name(expr->op));
    if (expr->kind == EXPR_CONSTANT || expr->bits) text_format(text, " 0x%" PRIx64, expr->bits);
    if (expr->buffer) {
        print_place(text, k, expr);
    } else if (expr->index.sum) {
        text_put(text, " ");
        dim_print(text, expr->index);
    }
    if (expr->nest) {
        text_format(text, " %s over (", op_name(expr->op));
        print_nest(text, expr->nest);
        text_put(text, ")");
    }
    for (int i = 0; i < expr->operand_count; i++)
        text_format(text, "%s g%d", i ? "," : "", expr->operands[i]->id);
    text_put(text, "\n");
}

void kernel_print(Text *text, Kernel *k) {
    ExprVec live = kernel_live(k);
    if (k->note) text_format(text, "  # %s\n", k->note);
    text_put(text, "  for (");
    print_nest(text, &k->nest);
    text_put(text, ")\n");
    for (int i = 0; i < live.count; i++)
        print_expr(text, k, live.at[i]);
}
