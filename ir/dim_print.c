/* Symbolic integers as text. */
#include "ir/dim.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Labels are made while reporting errors, so printing must be able to do without allocating. */
typedef struct Output {
    Text *text;
    Label *label;
} Output;

static void put(Output out, const char *string) {
    if (out.text)
        text_put(out.text, string);
    else
        label_append(out.label, "%s", string);
}

static void put_magnitude(Output out, int64_t number) {
    char digits[24];
    (void)snprintf(digits, sizeof digits, "%" PRIu64, number < 0 ? 0 - (uint64_t)number : (uint64_t)number);
    put(out, digits);
}

static bool is_plain_name(const char *name) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
    return name[0] > '9' && name[strspn(name, letters)] == '\0' && strcmp(name, "min") != 0 &&
           strcmp(name, "max") != 0;
}

static void put_name(Output out, const char *name) {
    if (is_plain_name(name)) {
        put(out, name);
        return;
    }
    put(out, "\"");
    for (const unsigned char *c = (const unsigned char *)name; *c; c++) {
        char piece[8] = {(char)*c};
        if (*c == '"' || *c == '\\') (void)snprintf(piece, sizeof piece, "\\%c", *c);
        if (*c < ' ' || *c > '~') (void)snprintf(piece, sizeof piece, "\\x%02x", *c);
        put(out, piece);
    }
    put(out, "\"");
}

static void put_dim(Output out, Dim dim);

static void put_operand(Output out, Dim dim) {
    bool bare = dim_symbol_name(dim) || (dim_is_const(dim) && dim.constant >= 0);
    put(out, bare ? "" : "(");
    put_dim(out, dim);
    put(out, bare ? "" : ")");
}

static void put_atom(Output out, const Atom *atom, bool alone) {
    if (atom->kind == ATOM_SYMBOL) {
        put_name(out, atom->name);
    } else if (atom->kind == ATOM_MIN || atom->kind == ATOM_MAX) {
        put(out, atom->kind == ATOM_MIN ? "min(" : "max(");
        put_dim(out, atom->left);
        put(out, ", ");
        put_dim(out, atom->right);
        put(out, ")");
    } else {
        put(out, alone ? "" : "(");
        put_operand(out, atom->left);
        put(out, atom->kind == ATOM_DIV ? " / " : " % ");
        put_operand(out, atom->right);
        put(out, alone ? "" : ")");
    }
}

static void put_term(Output out, const DimTerm *term, bool first) {
    bool negative = term->coefficient < 0, unit = term->coefficient == 1 || term->coefficient == -1;
    put(out, first ? (negative ? "-" : "") : (negative ? " - " : " + "));
    if (!unit || term->atom_count == 0) put_magnitude(out, term->coefficient);
    for (int i = 0; i < term->atom_count; i++) {
        put(out, i > 0 || !unit ? " * " : "");
        put_atom(out, term->atoms[i], unit && term->atom_count == 1 && !(first && negative));
    }
}

static void put_dim(Output out, Dim dim) {
    for (int i = 0; dim.sum && i < dim.sum->term_count; i++)
        put_term(out, &dim.sum->terms[i], i == 0);
    if (dim.constant || !dim.sum) put_term(out, &(DimTerm){.coefficient = dim.constant}, !dim.sum);
}

void dim_print(Text *text, Dim dim) {
    put_dim((Output){.text = text}, dim);
}

char *dim_string(Arena *arena, Dim dim) {
    SCRATCH_TEXT(text, arena->env);
    dim_print(&text, dim);
    return env_failed(arena->env) ? NULL : arena_string(arena, text_string(&text));
}

Label dim_label(Dim dim) {
    Label label = {0};
    put_dim((Output){.label = &label}, dim);
    return label;
}

Label dims_label(Dims dims) {
    Label label = {"["};
    for (int i = 0; i < dims.count; i++)
        label_append(&label, "%s%s", i ? ", " : "", dim_label(dims.at[i]).text);
    label_append(&label, "]");
    return label;
}
