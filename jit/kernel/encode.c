/* Kernels as bytes, by which equal ones are found. Buffers and sizes are named by their place among the
 * arguments, and expressions by their place among the live ones, so neither the rest of the program nor the
 * history of the kernel shows. */
#include "jit/kernel/buffer.h"
#include "jit/kernel/kernel.h"

typedef struct Encoder {
    Text *bytes;
    const Kernel *k;
    int *places; /* by expression id */
} Encoder;

static void encode_word(const Encoder *e, int64_t word) {
    text_append(e->bytes, &word, sizeof word);
}

static int symbol_place(const Encoder *e, const Atom *atom) {
    if (atom->name && atom->symbol == SYMBOL_SLOT) return kernel_slot_place(e->k, atom->number);
    return atom->name && atom->symbol == SYMBOL_EXPR ? e->places[atom->number] : atom->number;
}

static void encode_dim(const Encoder *e, Dim dim) {
    text_append(e->bytes, (int64_t[]){dim.constant, dim.sum ? dim.sum->term_count : 0}, 2 * sizeof(int64_t));
    for (int i = 0; dim.sum && i < dim.sum->term_count; i++) {
        const DimTerm *term = &dim.sum->terms[i];
        text_append(e->bytes, (int64_t[]){term->coefficient, term->atom_count}, 2 * sizeof(int64_t));
        for (int j = 0; j < term->atom_count; j++) {
            const Atom *atom = term->atoms[j];
            encode_word(e, (int64_t)symbol_place(e, atom) << 16 | (int)atom->symbol << 8 | (int)atom->kind);
            encode_dim(e, atom->left);
            if (!atom->name) encode_dim(e, atom->right);
        }
    }
}

static void encode_nest(const Encoder *e, const Nest *nest) {
    encode_word(e, nest->count);
    for (int i = 0; i < nest->count; i++) {
        encode_word(e, nest->at[i]->id << 8 | (int)nest->at[i]->kind << 1 | nest->at[i]->ordered);
        encode_dim(e, nest->at[i]->extent);
    }
}

static void encode_expr(const Encoder *e, const Expr *expr) {
    int64_t argument = expr->buffer ? kernel_buffer_place(e->k, expr->buffer) : 0;
    int64_t header[] = {argument << 48 | (int64_t)expr->kind << 40 | (int64_t)expr->op << 24 |
                            (int64_t)expr->dtype << 16 | expr->operand_count,
                        (int64_t)expr->bits};
    text_append(e->bytes, header, sizeof header);
    for (int i = 0; i < expr->operand_count; i++)
        encode_word(e, e->places[expr->operands[i]->id]);
    if (expr->kind != EXPR_OP && expr->kind != EXPR_FMA) encode_dim(e, expr->index);
    if (expr->nest) encode_nest(e, expr->nest);
}

void kernel_encode(Text *bytes, Kernel *k) {
    ExprVec live = kernel_live(k);
    Encoder e = {bytes, k, ARENA_NEW(k->arena, int, (size_t)k->exprs.count)};
    if (!e.places) return;
    for (int i = 0; i < live.count; i++)
        e.places[live.at[i]->id] = i + 1;
    encode_nest(&e, &k->nest);
    encode_word(&e, k->updated ? kernel_buffer_place(k, k->updated) : -1);
    encode_word(&e, k->stores.count);
    for (int i = 0; i < k->stores.count; i++)
        encode_word(&e, e.places[k->stores.at[i]->id]);
    for (int i = 0; i < live.count; i++)
        encode_expr(&e, live.at[i]);
}
