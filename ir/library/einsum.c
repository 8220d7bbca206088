/* Einsum, as one batched matrix product for each pair of operands. */
#include "ir/library/checks.h"
#include "ir/library/products.h"
#include "ir/library/shapes.h"
#include "ir/ops/formula.h"

#include <math.h>
#include <string.h>

/* Labels are numbered so that those of the ellipsis come first, and then the letters in their own order. */
enum { FIRST_LETTER = TJ_MAX_RANK, LETTERS = 26, LABEL_END = FIRST_LETTER + 2 * LETTERS };
typedef uint64_t LabelSet;

typedef struct Term {
    Value *value;
    int count;
    int labels[LABEL_END];
} Term;

typedef struct Einsum {
    Builder *b;
    EinsumOptions options;
    Term *terms;
    int term_count;
} Einsum;

static LabelSet only(int label) {
    return (LabelSet)1 << label;
}

static LabelSet set_of(const Term *term) {
    LabelSet set = 0;
    for (int i = 0; i < term->count; i++)
        set |= only(term->labels[i]);
    return set;
}

/* The first axis with this label, or -1. */
static int axis_of(const Term *term, int label) {
    for (int i = 0; i < term->count; i++)
        if (term->labels[i] == label) return i;
    return -1;
}

static Dim extent_of(const Term *term, int label) {
    return dim_of(term->value, axis_of(term, label));
}

/* Appends the labels of `from` that are in `set`. */
static void append_some(Term *term, const Term *from, LabelSet set) {
    for (int i = 0; i < from->count; i++)
        if (set & only(from->labels[i])) term->labels[term->count++] = from->labels[i];
}

/* ---- The equation */

static int label_of_letter(char letter) {
    if (letter >= 'A' && letter <= 'Z') return FIRST_LETTER + letter - 'A';
    return letter >= 'a' && letter <= 'z' ? FIRST_LETTER + LETTERS + letter - 'a' : -1;
}

static Label label_text(int label) {
    Label text = {0};
    int letter = label - FIRST_LETTER;
    if (letter < 0)
        label_append(&text, "an axis of \"...\"");
    else
        label_append(&text, "label '%c'", letter < LETTERS ? 'A' + letter : 'a' + letter - LETTERS);
    return text;
}

static size_t count_letters(const char *text, size_t length) {
    size_t letters = 0;
    for (size_t i = 0; i < length; i++)
        letters += label_of_letter(text[i]) >= 0;
    return letters;
}

static void parse_term(Builder *b, const char *text, size_t length, int ellipsis_axes, Term *term) {
    bool seen_ellipsis = false;
    require(b, count_letters(text, length) <= TJ_MAX_RANK, "a term has over %d labels", TJ_MAX_RANK);
    for (size_t i = 0; i < length && builder_ok(b); i++) {
        if (!seen_ellipsis && strncmp(text + i, "...", 3) == 0) {
            for (int axis = ellipsis_axes; axis > 0; axis--)
                term->labels[term->count++] = FIRST_LETTER - axis;
            seen_ellipsis = true;
            i += 2;
        } else if (label_of_letter(text[i]) >= 0) {
            term->labels[term->count++] = label_of_letter(text[i]);
        } else {
            require(b, text[i] == ' ', "the equation cannot be read at \"%.20s\"", text + i);
        }
    }
}

/* Returns what follows the operands' terms. */
static const char *parse_operands(const Einsum *e, const char *text) {
    for (int i = 0; i < e->term_count && builder_ok(e->b); i++) {
        if (i > 0 && !require(e->b, *text++ == ',', "the equation has fewer terms than the %d operands",
                              e->term_count))
            return "";
        Term *term = &e->terms[i];
        size_t length = strcspn(text, ",-"), letters = count_letters(text, length);
        int rank = rank_of(term->value);
        parse_term(e->b, text, length, letters < (size_t)rank ? rank - (int)letters : 0, term);
        require(e->b, term->count == rank, "term %d of the equation does not fit %s", i,
                type_label(type_of(term->value)).text);
        text += length;
    }
    require(e->b, *text != ',', "the equation has more terms than the %d operands", e->term_count);
    return text;
}

/* Without an arrow, the result has the ellipsis and the letters that stand only once. */
static Term parse_result(const Einsum *e, const char *text) {
    Term result = {0};
    LabelSet used = 0, repeated = 0;
    for (int i = 0; i < e->term_count; i++)
        for (int axis = 0; axis < e->terms[i].count; axis++) {
            repeated |= used & only(e->terms[i].labels[axis]);
            used |= only(e->terms[i].labels[axis]);
        }
    LabelSet ellipsis = used & (only(FIRST_LETTER) - 1);
    if (!*text) {
        for (int label = 0; label < LABEL_END; label++)
            if ((ellipsis | (used & ~repeated)) & only(label)) result.labels[result.count++] = label;
    } else if (require(e->b, strncmp(text, "->", 2) == 0, "the equation cannot be read at \"%.20s\"", text)) {
        parse_term(e->b, text + 2, strlen(text + 2), __builtin_popcountll(ellipsis), &result);
    }
    require(e->b, result.count <= TJ_MAX_RANK, "the result would have over %d axes", TJ_MAX_RANK);
    for (int axis = 0; axis < result.count; axis++) {
        int label = result.labels[axis];
        require(e->b, (used & only(label)) != 0, "%s of the result is in no operand", label_text(label).text);
        require(e->b, axis_of(&result, label) == axis, "%s is repeated in the result",
                label_text(label).text);
    }
    return result;
}

/* ---- Steps on terms */

static void require_one_extent(Builder *b, int label, Dim first, Dim second) {
    const char *message = arena_format(builder_arena(b), "%s must have one extent", label_text(label).text);
    if (message) expect_size(b, first, RELATION_EQUAL, second, message);
}

static void drop_axis(Term *term, int axis) {
    term->count--;
    memmove(&term->labels[axis], &term->labels[axis + 1], (size_t)(term->count - axis) * sizeof(int));
}

static void take_diagonals(Builder *b, Term *term) {
    for (int axis = term->count - 1; axis > 0 && builder_ok(b); axis--) {
        int first = axis_of(term, term->labels[axis]);
        if (first == axis) continue;
        Dim extent = dim_of(term->value, first);
        require_one_extent(b, term->labels[axis], extent, dim_of(term->value, axis));
        Value *square =
            build_merge_axes(b, build_move_axis(b, term->value, axis, first + 1), first, first + 2);
        Value *step = build_size(b, dim_offset(builder_arena(b), extent, 1));
        term->value = build_take(b, square, build_mul(b, build_iota(b, extent), step), first);
        drop_axis(term, axis);
    }
}

/* The sum is left widened. */
static void sum_all_but(const Einsum *e, Term *term, LabelSet kept) {
    int64_t axes[LABEL_END];
    int count = 0;
    for (int axis = term->count - 1; axis >= 0; axis--) {
        if (kept & only(term->labels[axis])) continue;
        axes[count++] = axis;
        drop_axis(term, axis);
    }
    if (!count) return;
    tj_dtype dtype = dtype_of(term->value);
    bool as_int64 = e->options.int64_sums && dtype_is(dtype, DTYPE_INTEGER | DTYPE_BOOL);
    Value *wide = build_cast(e->b, term->value, as_int64 ? TJ_INT64 : dtype_widened(dtype));
    term->value = build_reduce(e->b, OP_REDUCE_SUM, wide, (Ints){axes, count}, false);
}

static Value *arranged(Builder *b, const Term *term, const Term *order) {
    int64_t axes[LABEL_END];
    for (int i = 0; i < order->count; i++)
        axes[i] = axis_of(term, order->labels[i]);
    return build_transpose(b, term->value, (Ints){axes, order->count});
}

static bool stretches(const Einsum *e, Dim extent, Dim other) {
    if (dim_is(other, 1) || dim_equal(extent, other)) return false;
    if (dim_is_const(extent)) return dim_is(extent, 1);
    return e->options.stretches && e->options.stretches(e->options.user, extent, other);
}

/* An axis that is stretched to meet the other term's is no axis of this one. */
static void drop_stretched(const Einsum *e, Term *term, const Term *other) {
    for (int axis = term->count - 1; axis >= 0 && builder_ok(e->b); axis--) {
        int label = term->labels[axis];
        if (axis_of(other, label) < 0 || !stretches(e, extent_of(term, label), extent_of(other, label)))
            continue;
        term->value = build_squeeze(e->b, term->value, axis);
        drop_axis(term, axis);
    }
}

/* [batch..., first, second], where `first` and `second` are the axes of two more sets, each merged. */
static Value *as_matrices(Builder *b, const Term *term, const Term *batch, const Term *first,
                          const Term *second) {
    Term order = *batch;
    append_some(&order, first, ~(LabelSet)0);
    append_some(&order, second, ~(LabelSet)0);
    Value *x = build_merge_axes(b, arranged(b, term, &order), batch->count + first->count, order.count);
    return build_merge_axes(b, x, batch->count, batch->count + first->count);
}

static Dims extents_of(Builder *b, const Term *term, const Term *part) {
    Dims dims = {0};
    for (int i = 0; i < part->count; i++)
        dims = dims_joined(b, dims, DIMS(extent_of(term, part->labels[i])));
    return dims;
}

/* Only the last product is rounded to half precision. */
static Value *multiply(Builder *b, Value *x, Value *y, bool sums, bool is_last) {
    tj_dtype dtype = dtype_promote(dtype_of(x), dtype_of(y));
    if (!sums && !is_last) dtype = dtype_widened(dtype);
    x = build_cast(b, x, dtype);
    y = build_cast(b, y, dtype);
    if (!sums) return build_binary(b, dtype == TJ_BOOL ? OP_AND : OP_MUL, x, y);
    return is_last ? build_binary(b, OP_MATMUL, x, y) : build_wide_matmul(b, x, y);
}

/* `needed` are the labels that later terms or the result have. */
static Term contract(const Einsum *e, Term left, Term right, LabelSet needed, bool is_last) {
    Builder *b = e->b;
    drop_stretched(e, &left, &right);
    drop_stretched(e, &right, &left);
    sum_all_but(e, &left, needed | set_of(&right));
    sum_all_but(e, &right, needed | set_of(&left));
    LabelSet common = set_of(&left) & set_of(&right);
    for (int i = 0; i < left.count; i++)
        if (common & only(left.labels[i]))
            require_one_extent(b, left.labels[i], dim_of(left.value, i), extent_of(&right, left.labels[i]));
    if (!builder_ok(b)) return (Term){0};

    Term batch = {0}, rows = {0}, summed = {0}, columns = {0};
    append_some(&batch, &left, common & needed);
    append_some(&summed, &left, common & ~needed);
    append_some(&rows, &left, ~common);
    append_some(&columns, &right, ~common);
    Value *x = as_matrices(b, &left, &batch, &rows, &summed);
    Value *product =
        multiply(b, x, as_matrices(b, &right, &batch, &summed, &columns), summed.count > 0, is_last);

    Dims shape = dims_joined(b, dims_between(dims_of(product), 0, batch.count), extents_of(b, &left, &rows));
    Term result = batch;
    append_some(&result, &left, ~common);
    append_some(&result, &right, ~common);
    result.value = build_reshape(b, product, dims_joined(b, shape, extents_of(b, &right, &columns)));
    return result;
}

/* ---- The order of the products */

/* The first of the two terms becomes their product, and the second is gone. */
typedef struct Pair {
    int first, second;
} Pair;

typedef struct Path {
    Pair *pairs;
    LabelSet *needed; /* after each product */
    double cost;
} Path;

static double product_cost(const double *extents, LabelSet labels) {
    double cost = 1;
    for (int label = 0; label < LABEL_END; label++)
        if (labels & only(label)) cost *= extents[label];
    return cost;
}

/* Among the terms that share a label; `best` if none is cheaper than that. */
static Pair cheapest_pair(const double *extents, const LabelSet *sets, int count, Pair best) {
    double least = product_cost(extents, sets[best.first] | sets[best.second]);
    for (int i = 0; i < count; i++)
        for (int j = i + 1; j < count; j++) {
            double cost = sets[i] & sets[j] ? product_cost(extents, sets[i] | sets[j]) : least;
            if (cost >= least) continue;
            least = cost;
            best = (Pair){i, j};
        }
    return best;
}

/* From left to right, or with `greedy` always the cheapest product first. */
static Path plan_path(const Einsum *e, const double *extents, LabelSet result, bool greedy) {
    Arena *arena = builder_arena(e->b);
    int count = e->term_count;
    Path path = {ARENA_NEW(arena, Pair, count), ARENA_NEW(arena, LabelSet, count)};
    LabelSet *sets = ARENA_NEW(arena, LabelSet, count);
    bool *gone = ARENA_NEW(arena, bool, count);
    if (!builder_ok(e->b)) return (Path){0};
    for (int i = 0; i < count; i++)
        sets[i] = set_of(&e->terms[i]);
    for (int step = 0, next = 1; step < count - 1; step++) {
        while (gone[next])
            next++;
        Pair pair = greedy ? cheapest_pair(extents, sets, count, (Pair){0, next}) : (Pair){0, next};
        LabelSet both = sets[pair.first] | sets[pair.second], needed = result;
        sets[pair.first] = sets[pair.second] = 0;
        for (int i = 0; i < count; i++)
            needed |= sets[i];
        sets[pair.first] = both & needed;
        gone[pair.second] = true;
        path.pairs[step] = pair;
        path.needed[step] = needed;
        path.cost += product_cost(extents, both);
    }
    return path;
}

/* The written order stands, and with it PyTorch's rounding, unless another is much less work. */
static Path choose_path(const Einsum *e, LabelSet result) {
    enum { MOST_REORDERED_TERMS = 32, DYNAMIC_EXTENT = 64 };
    double extents[LABEL_END] = {0};
    for (const Term *term = e->terms; term < e->terms + e->term_count; term++)
        for (int axis = 0; axis < term->count; axis++) {
            Dim extent = dim_of(term->value, axis);
            double size = dim_is_const(extent) ? (double)extent.constant : DYNAMIC_EXTENT;
            extents[term->labels[axis]] = fmax(extents[term->labels[axis]], size);
        }
    Path written = plan_path(e, extents, result, false);
    if (e->term_count <= 2 || e->term_count > MOST_REORDERED_TERMS) return written;
    Path greedy = plan_path(e, extents, result, true);
    return 2 * greedy.cost < written.cost ? greedy : written;
}

Value *build_einsum(Builder *b, const char *equation, Values operands, EinsumOptions options) {
    int count = operands.count;
    Einsum e = {b, options, ARENA_NEW(builder_arena(b), Term, count), count};
    if (!require(b, equation != NULL, "the equation is NULL") ||
        !require(b, count > 0, "there are no operands"))
        return NULL;
    tj_dtype dtype = dtype_of(operands.at[0]);
    for (int i = 0; i < count; i++) {
        e.terms[i].value = operands.at[i];
        require(b, dtype_of(operands.at[i]) == dtype, "operand %d is %s, but the first is %s", i,
                tj_dtype_name(dtype_of(operands.at[i])), tj_dtype_name(dtype));
    }
    require(b, dtype_is(dtype, DTYPE_COMPUTABLE | DTYPE_COMPLEX), "the operands cannot be %s",
            tj_dtype_name(dtype));
    const char *rest = parse_operands(&e, equation);
    Term result = parse_result(&e, rest);
    if (!builder_ok(b)) return NULL;

    for (int i = 0; i < count; i++)
        take_diagonals(b, &e.terms[i]);
    Path path = choose_path(&e, set_of(&result));
    for (int step = 0; step < count - 1 && builder_ok(b); step++) {
        Pair pair = path.pairs[step];
        e.terms[pair.first] =
            contract(&e, e.terms[pair.first], e.terms[pair.second], path.needed[step], step == count - 2);
    }
    Term product = e.terms[0];
    sum_all_but(&e, &product, set_of(&result));
    if (dtype_widened(dtype) != dtype) product.value = build_cast(b, product.value, dtype);
    return arranged(b, &product, &result);
}
