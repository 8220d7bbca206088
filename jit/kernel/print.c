/* Kernels as text for people, and as bytes for the key of the kernel cache. */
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

static int argument_number(const Kernel *k, const Buffer *buffer) {
    int place = 0;
    while (place < k->buffers.count && k->buffers.at[place] != buffer)
        place++;
    return place;
}

static void print_place(Text *text, const Kernel *k, const Expr *expr) {
    text_format(text, " b%d[", argument_number(k, expr->buffer));
    dim_print(text, expr->index);
    text_put(text, expr->buffer == k->updated ? "] in place" : "]");
}

static void print_expr(Text *text, const Kernel *k, const Expr *expr) {
    static const char *const kinds[] = {
        [EXPR_CONSTANT] = "constant", [EXPR_INDEX] = "index", [EXPR_HOLDS] = "0 <=",
        [EXPR_LOAD] = "load",         [EXPR_FMA] = "fma",     [EXPR_REDUCE] = "reduce",
        [EXPR_CHOOSE] = "choose",     [EXPR_CHECK] = "check", [EXPR_PREFETCH] = "prefetch",
        [EXPR_STORE] = "store",       [EXPR_GATE] = "gate",   [EXPR_PREPARED] = "prepared",
        [EXPR_PENDING] = "pending"};
    text_format(text, "    g%d: %s = %s", expr->id, dtype_short_name(expr->dtype),
                expr->kind == EXPR_OP ? op_name(expr->op) : kinds[expr->kind]);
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

static void encode_word(Text *bytes, int64_t word) {
    text_append(bytes, &word, sizeof word);
}

static void encode_dim(Text *bytes, Dim dim) {
    encode_word(bytes, dim.constant);
    encode_word(bytes, dim.sum ? dim.sum->term_count : 0);
    for (int i = 0; dim.sum && i < dim.sum->term_count; i++) {
        const DimTerm *term = &dim.sum->terms[i];
        text_append(bytes, (int64_t[]){term->coefficient, term->atom_count}, 2 * sizeof(int64_t));
        for (int j = 0; j < term->atom_count; j++) {
            const Atom *atom = term->atoms[j];
            encode_word(bytes, (int64_t)atom->number << 16 | (int)atom->symbol << 8 | (int)atom->kind);
            encode_dim(bytes, atom->left);
            if (!atom->name) encode_dim(bytes, atom->right);
        }
    }
}

static void encode_nest(Text *bytes, const Nest *nest) {
    encode_word(bytes, nest->count);
    for (int i = 0; i < nest->count; i++) {
        encode_word(bytes, nest->at[i]->id << 8 | (int)nest->at[i]->kind << 1 | nest->at[i]->ordered);
        encode_dim(bytes, nest->at[i]->extent);
    }
}

void kernel_encode(Text *bytes, Kernel *k) {
    ExprVec live = kernel_live(k);
    encode_nest(bytes, &k->nest);
    encode_word(bytes, k->updated ? argument_number(k, k->updated) : -1);
    for (int i = 0; i < live.count; i++) {
        const Expr *expr = live.at[i];
        int64_t header[] = {(int64_t)expr->id << 32 | (int)expr->kind << 24 | (int)expr->op << 16 |
                                (int)expr->dtype << 8 | expr->operand_count,
                            (int64_t)expr->bits + (expr->buffer ? argument_number(k, expr->buffer) << 8 : 0)};
        text_append(bytes, header, sizeof header);
        for (int j = 0; j < expr->operand_count; j++)
            encode_word(bytes, expr->operands[j]->id);
        if (expr->kind != EXPR_OP && expr->kind != EXPR_FMA) encode_dim(bytes, expr->index);
        if (expr->nest) encode_nest(bytes, expr->nest);
    }
}
