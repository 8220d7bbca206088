/* Lines, scopes and index arithmetic. */
#include "jit/cuda/writer.h"

#include <inttypes.h>
#include <math.h>

/* Half of the range is left for counters that step past their end. */
#define NARROW_LIMIT 0x1p30

static void start_line(Writer *w, const char *format, va_list arguments) PRINTF_LIKE(2, 0);

static void start_line(Writer *w, const char *format, va_list arguments) {
    text_format(w->text, "%*s", 4 * w->depth, "");
    text_vformat(w->text, format, arguments);
}

void write_line(Writer *w, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    start_line(w, format, arguments);
    va_end(arguments);
    text_put(w->text, "\n");
}

Scope write_open(Writer *w, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    start_line(w, format, arguments);
    va_end(arguments);
    text_put(w->text, " {\n");
    w->depth++;
    return (Scope){w->bound, w->together, w->vector, w->width};
}

void write_close(Writer *w, Scope scope, const char *after_brace) {
    for (int id = 0; id < w->expr_count; id++)
        if (w->written_at[id] == w->depth) w->written_at[id] = 0;
    w->depth--;
    w->bound = scope.bound;
    w->together = scope.together;
    w->vector = scope.vector;
    w->width = scope.width;
    write_line(w, "}%s", after_brace);
}

const char *phrase(Writer *w, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *text = arena_vformat(w->k->arena, format, arguments);
    va_end(arguments);
    return text ? text : "";
}

static double magnitude(Interval interval) {
    return fmax(1, fmax(fabs((double)interval.low), fabs((double)interval.high)));
}

bool is_narrow(Dim index) {
    double total = fabs((double)index.constant);
    for (int i = 0; index.sum && i < index.sum->term_count; i++) {
        const DimTerm *term = &index.sum->terms[i];
        double product = fabs((double)term->coefficient);
        for (int j = 0; j < term->atom_count; j++)
            product *= magnitude(term->atoms[j]->interval);
        total += product;
    }
    return total < NARROW_LIMIT;
}

const char *counter_type(Dim extent) {
    return is_narrow(extent) ? "i32" : "i64";
}

static const char *symbol_phrase(Writer *w, const Atom *atom) {
    Kernel *k = w->k;
    if (atom->symbol == SYMBOL_EXPR) return write_value(w, k->exprs.at[atom->number]);
    if (atom->symbol == SYMBOL_AXIS && w->vector && atom->number == w->vector->id)
        return phrase(w, "(%s + e)", atom->name);
    if (atom->symbol != SYMBOL_SLOT) return atom->name;
    /* The schedule may have a size that no expression has. */
    int place = kernel_slot_place(k, atom->number);
    if (place == k->slots.count) VEC_PUSH(k->arena, &k->slots, atom->number);
    return phrase(w, "s%d", place);
}

static const char *atom_phrase(Writer *w, const Atom *atom) {
    if (atom->name) return symbol_phrase(w, atom);
    const char *left = index_phrase(w, atom->left), *right = index_phrase(w, atom->right);
    int bits = is_narrow(atom->left) && is_narrow(atom->right) ? 32 : 64;
    if (atom->kind == ATOM_MIN || atom->kind == ATOM_MAX)
        return phrase(w, "%s<i%d>(%s, %s)", atom->kind == ATOM_MIN ? "minimum" : "maximum", bits, left,
                      right);
    if (dim_interval(atom->right).low < 1) right = phrase(w, "maximum<i%d>(%s, 1)", bits, right);
    if (dim_interval(atom->left).low < 0)
        return phrase(w, "%s<i%d>(%s, %s)", atom->kind == ATOM_DIV ? "floor_div" : "floor_mod", bits, left,
                      right);
    return phrase(w, "i%d(u%d(%s) %c u%d(%s))", bits, bits, left, atom->kind == ATOM_DIV ? '/' : '%', bits,
                  right);
}

const char *index_phrase(Writer *w, Dim index) {
    const char *sum = "";
    for (int i = 0; index.sum && i < index.sum->term_count; i++) {
        const DimTerm *term = &index.sum->terms[i];
        const char *product = atom_phrase(w, term->atoms[0]);
        if (!is_narrow(index) && product[0] != 's') product = phrase(w, "i64(%s)", product);
        for (int j = 1; j < term->atom_count; j++)
            product = phrase(w, "%s * %s", product, atom_phrase(w, term->atoms[j]));
        if (term->coefficient != 1) product = phrase(w, "%s * %" PRId64, product, term->coefficient);
        sum = phrase(w, "%s%s%s", sum, i ? " + " : "", product);
    }
    if (index.sum && index.constant == 0) return sum;
    if (index.constant == INT64_MIN) return phrase(w, "%s%si64(1ull << 63)", sum, index.sum ? " + " : "");
    if (!index.sum) return phrase(w, "%" PRId64, index.constant);
    return phrase(w, "%s %c %" PRId64, sum, index.constant < 0 ? '-' : '+', imaxabs(index.constant));
}

void write_counters(Writer *w, const Nest *nest, const char *flat) {
    const char *type = is_narrow(nest_volume(w->k, nest)) ? "u32" : "u64",
               *rest = phrase(w, "%s(%s)", type, flat);
    for (int i = nest->count - 1; i >= 0; i--) {
        const Axis *axis = nest->at[i];
        const char *extent = index_phrase(w, axis->extent);
        if (!dim_is_const(axis->extent)) extent = phrase(w, "%s(%s)", type, extent);
        write_line(w, "const %s i%d = %s%s%s;", counter_type(axis->extent), axis->id, rest, i ? " % " : "",
                   i ? extent : "");
        rest = phrase(w, "%s / %s", rest, extent);
        w->bound |= axis_bit(axis);
    }
}

void begin_vector(Writer *w, const Nest *nest, int width) {
    if (width == 1) return;
    w->vector = nest->at[nest->count - 1];
    w->width = width;
}

Scope open_blocks(Writer *w, Dim blocks) {
    return write_open(w, "for (%s block = blockIdx.x; block < %s; block += gridDim.x)", counter_type(blocks),
                      index_phrase(w, blocks));
}
