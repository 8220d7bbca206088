/* Einsum, as one batched matrix product for each pair of operands, from left to right. */
#include "serialize/onnx/import/site.h"

/* Subscripts are numbered so that those of the ellipsis come first, and then the letters in their own order.
 */
enum { FIRST_LETTER = TJ_MAX_RANK, SUBSCRIPT_END = FIRST_LETTER + 52 };
typedef uint64_t SubscriptSet;

typedef struct Term {
    Value *value;
    int count;
    int subscripts[SUBSCRIPT_END];
} Term;

static SubscriptSet only(int subscript) {
    return (SubscriptSet)1 << subscript;
}

static SubscriptSet set_of(const Term *term) {
    SubscriptSet set = 0;
    for (int i = 0; i < term->count; i++)
        set |= only(term->subscripts[i]);
    return set;
}

/* The first axis with this subscript, or -1. */
static int axis_of(const Term *term, int subscript) {
    for (int i = 0; i < term->count; i++)
        if (term->subscripts[i] == subscript) return i;
    return -1;
}

/* Appends the subscripts of `from` that are in `set`. */
static void append_some(Term *term, const Term *from, SubscriptSet set) {
    for (int i = 0; i < from->count; i++)
        if (set & only(from->subscripts[i])) term->subscripts[term->count++] = from->subscripts[i];
}

/* ---- The equation */

static int letter_subscript(char letter) {
    if (letter >= 'A' && letter <= 'Z') return FIRST_LETTER + letter - 'A';
    return letter >= 'a' && letter <= 'z' ? FIRST_LETTER + 26 + letter - 'a' : -1;
}

static int count_letters(const char *text, size_t length) {
    int letters = 0;
    for (size_t i = 0; i < length; i++)
        letters += letter_subscript(text[i]) >= 0;
    return letters;
}

static void parse_term(Site *s, const char *text, size_t length, int ellipsis_axes, Term *term) {
    bool seen_ellipsis = false;
    if (!site_require(s, count_letters(text, length) <= TJ_MAX_RANK, "a term has over %d subscripts",
                      TJ_MAX_RANK))
        return;
    for (size_t i = 0; i < length && site_ok(s); i++) {
        if (!seen_ellipsis && strncmp(text + i, "...", 3) == 0) {
            for (int axis = ellipsis_axes; axis > 0; axis--)
                term->subscripts[term->count++] = FIRST_LETTER - axis;
            seen_ellipsis = true;
            i += 2;
        } else if (letter_subscript(text[i]) >= 0) {
            term->subscripts[term->count++] = letter_subscript(text[i]);
        } else {
            site_require(s, text[i] == ' ', "the equation cannot be read at \"%.20s\"", text + i);
        }
    }
}

/* Returns what follows the inputs. */
static const char *parse_inputs(Site *s, const char *text, Term *terms) {
    for (int i = 0; i < s->input_count && site_ok(s); i++) {
        if (i > 0 && !site_require(s, *text++ == ',', "the equation has fewer terms than there are inputs"))
            return "";
        size_t length = strcspn(text, ",-");
        terms[i].value = operand(s, i);
        parse_term(s, text, length, rank_of(terms[i].value) - count_letters(text, length), &terms[i]);
        site_require(s, terms[i].count == rank_of(terms[i].value), "term %d of the equation does not fit %s",
                     i, type_label(type_of(terms[i].value)).text);
        text += length;
    }
    return text;
}

/* Without an arrow, the result has the ellipsis and the letters that stand only once. */
static void parse_result(Site *s, const char *text, const Term *terms, Term *result) {
    int uses[SUBSCRIPT_END] = {0}, ellipsis_axes = 0;
    for (int i = 0; i < s->input_count; i++)
        for (int axis = 0; axis < terms[i].count; axis++)
            uses[terms[i].subscripts[axis]]++;
    for (int subscript = 0; subscript < SUBSCRIPT_END; subscript++) {
        ellipsis_axes += subscript < FIRST_LETTER && uses[subscript];
        if (!*text && (subscript < FIRST_LETTER ? uses[subscript] : uses[subscript] == 1))
            result->subscripts[result->count++] = subscript;
    }
    if (*text &&
        site_require(s, strncmp(text, "->", 2) == 0, "the equation cannot be read at \"%.20s\"", text))
        parse_term(s, text + 2, strlen(text + 2), ellipsis_axes, result);
    for (int axis = 0; axis < result->count; axis++)
        site_require(s, uses[result->subscripts[axis]] && axis_of(result, result->subscripts[axis]) == axis,
                     "a subscript of the result is repeated, or is in no input");
}

/* ---- Steps on terms */

static void drop_axis(Term *term, int axis) {
    term->count--;
    memmove(&term->subscripts[axis], &term->subscripts[axis + 1], (size_t)(term->count - axis) * sizeof(int));
}

static void take_diagonals(Site *s, Term *term) {
    for (int axis = term->count - 1; axis > 0 && site_ok(s); axis--) {
        int first = axis_of(term, term->subscripts[axis]);
        if (first == axis) continue;
        Dim extent = dim_of(term->value, first);
        require_size(s->b, extent, RELATION_EQUAL, dim_of(term->value, axis),
                     "a diagonal needs equal extents");
        Value *square =
            build_merge_axes(s->b, build_move_axis(s->b, term->value, axis, first + 1), first, first + 2);
        Value *places =
            build_mul(s->b, build_iota(s->b, extent), build_size(s->b, dim_offset(s->arena, extent, 1)));
        term->value = build_take(s->b, square, places, first);
        drop_axis(term, axis);
    }
}

static void sum_all_but(Site *s, Term *term, SubscriptSet kept) {
    for (int axis = term->count - 1; axis >= 0; axis--) {
        if (kept & only(term->subscripts[axis])) continue;
        term->value = build_reduce(s->b, OP_REDUCE_SUM, term->value, INTS(axis), false);
        drop_axis(term, axis);
    }
}

static Value *arranged(Site *s, const Term *term, const Term *order) {
    int64_t axes[SUBSCRIPT_END];
    for (int i = 0; i < order->count; i++)
        axes[i] = axis_of(term, order->subscripts[i]);
    return build_transpose(s->b, term->value, (Ints){axes, order->count});
}

/* An axis that is stretched to meet the other term's is no axis of this one. */
static void drop_stretched(Site *s, Term *term, const Term *other) {
    for (int axis = term->count - 1; axis >= 0; axis--) {
        int theirs = axis_of(other, term->subscripts[axis]);
        Dim extent = dim_of(term->value, axis);
        if (theirs < 0 || dim_is(dim_of(other->value, theirs), 1)) continue;
        if (!dim_is(extent, 1) && (assume_equal(s, extent, dim_of(other->value, theirs), true) ||
                                   !assume_equal(s, extent, dim_const(1), false)))
            continue;
        term->value = build_squeeze(s->b, term->value, axis);
        drop_axis(term, axis);
    }
}

/* [batch..., first, second], where `first` and `second` are the axes of two more sets, each merged. */
static Value *as_matrices(Site *s, const Term *term, const Term *batch, const Term *first,
                          const Term *second) {
    Term order = *batch;
    append_some(&order, first, ~(SubscriptSet)0);
    append_some(&order, second, ~(SubscriptSet)0);
    Value *x = build_merge_axes(s->b, arranged(s, term, &order), batch->count + first->count, order.count);
    return build_merge_axes(s->b, x, batch->count, batch->count + first->count);
}

static Dims extents_of(Site *s, const Term *term, const Term *part) {
    Dims dims = {0};
    for (int i = 0; i < part->count; i++)
        dims = dims_joined(s->b, dims, DIMS(dim_of(term->value, axis_of(term, part->subscripts[i]))));
    return dims;
}

/* `needed` are the subscripts that later terms or the result have. */
static Term contract(Site *s, Term left, Term right, SubscriptSet needed) {
    drop_stretched(s, &left, &right);
    drop_stretched(s, &right, &left);
    sum_all_but(s, &left, needed | set_of(&right));
    sum_all_but(s, &right, needed | set_of(&left));
    SubscriptSet common = set_of(&left) & set_of(&right);
    Term batch = {0}, rows = {0}, summed = {0}, columns = {0};
    append_some(&batch, &left, common & needed);
    append_some(&summed, &left, common & ~needed);
    append_some(&rows, &left, ~common);
    append_some(&columns, &right, ~common);
    for (int i = 0; i < summed.count; i++)
        require_size(s->b, dim_of(left.value, axis_of(&left, summed.subscripts[i])), RELATION_EQUAL,
                     dim_of(right.value, axis_of(&right, summed.subscripts[i])),
                     "a subscript must have one extent");

    Value *x = as_matrices(s, &left, &batch, &rows, &summed),
          *y = as_matrices(s, &right, &batch, &summed, &columns);
    Value *product = build_binary(s->b, summed.count ? OP_MATMUL : OP_MUL, x, y);
    Dims shape =
        dims_joined(s->b, dims_between(dims_of(product), 0, batch.count), extents_of(s, &left, &rows));
    Term result = batch;
    append_some(&result, &left, ~common);
    append_some(&result, &right, ~common);
    result.value = build_reshape(s->b, product, dims_joined(s->b, shape, extents_of(s, &right, &columns)));
    return result;
}

Value *translate_einsum(Site *s) {
    Term *terms = ARENA_NEW(s->arena, Term, s->input_count), result = {0};
    SubscriptSet *needed = ARENA_NEW(s->arena, SubscriptSet, s->input_count);
    if (!operand(s, 0) || !require_attribute(s, "equation")) return NULL;
    const char *rest = parse_inputs(s, attribute_string(s, "equation", ""), terms);
    if (site_ok(s)) parse_result(s, rest, terms, &result);
    if (!site_ok(s)) return NULL;

    SubscriptSet later = set_of(&result);
    for (int i = s->input_count - 1; i >= 0; i--) {
        take_diagonals(s, &terms[i]);
        needed[i] = later;
        later |= set_of(&terms[i]);
    }
    Term product = terms[0];
    for (int i = 1; i < s->input_count && site_ok(s); i++)
        product = contract(s, product, terms[i], needed[i]);
    sum_all_but(s, &product, set_of(&result));
    return arranged(s, &product, &result);
}
