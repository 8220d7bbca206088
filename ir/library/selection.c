#include "ir/library/selection.h"

#include "ir/library/checks.h"
#include "ir/library/indexing.h"
#include "ir/library/shapes.h"
#include "ir/loops.h"
#include "ir/ops/formula.h"

enum {
    LARGEST_SCANNED_SET = 64, /* up to here, comparing with every member beats sorting them */
    MOST_SKIPS = 1024,        /* each gap adds nodes to the graph */
};

Value *build_nonzero(Builder *b, Value *x, int axis) {
    Value *flat = build_true_places(b, build_flatten(b, build_cast(b, x, TJ_BOOL))),
          *coordinates[TJ_MAX_RANK];
    if (rank_of(x) == 0)
        return build_narrow(b, build_unsqueeze(b, flat, axis), axis, dim_const(0), dim_const(0));
    build_unravel(b, flat, dims_of(x), coordinates);
    return build_stack(b, (Values){coordinates, rank_of(x)}, axis);
}

/* ---- Unique */

/* Stable sorts by each column, from the last to the first, order the rows as a dictionary does. */
static void sort_by_column(Builder *b, void *rows, Value *iteration, Value *const *order, Value **results) {
    Value *column = build_take(b, rows, build_sub(b, build_int(b, TJ_INT64, -1), iteration), 1);
    results[0] = build_take(b, order[0], build_unary(b, OP_ARGSORT, build_take(b, column, order[0], 0)), 0);
}

static Value *order_of_rows(Builder *b, Value *rows) {
    if (dim_is(dim_of(rows, 1), 1)) return build_unary(b, OP_ARGSORT, build_flatten(b, rows));
    Node *loop =
        build_repeat(b, dim_of(rows, 1), VALUES(build_iota(b, dim_of(rows, 0))), 1, sort_by_column, rows);
    return loop ? loop->results[0] : NULL;
}

/* Which of the sorted rows differ from the one before. */
static Value *run_starts(Builder *b, Value *sorted) {
    Value *indices = build_iota(b, dim_of(sorted, 0));
    Value *previous = build_take(b, sorted, build_with(b, OP_SUB, indices, 1), 0);
    Value *differs =
        build_reduce(b, OP_REDUCE_MAX, build_binary(b, OP_NOT_EQUAL, sorted, previous), INTS(1), false);
    return build_binary(b, OP_OR, differs, build_with(b, OP_EQUAL, indices, 0));
}

Unique build_unique(Builder *b, Value *x, int axis, bool sorted) {
    Value *rows = build_merge_axes(b, build_move_axis(b, x, axis, 0), 1, rank_of(x));
    Value *order = order_of_rows(b, rows), *starts = run_starts(b, build_take(b, rows, order, 0));
    Value *firsts = build_take(b, order, build_true_places(b, starts), 0);
    Value *runs = build_with(b, OP_SUB, build_unary(b, OP_CUMSUM, build_cast(b, starts, TJ_INT64)), 1);
    Value *inverse = build_scatter(b, runs, (Scatter){order, runs});
    if (!sorted) {
        Value *by_appearance = build_unary(b, OP_ARGSORT, firsts);
        firsts = build_take(b, firsts, by_appearance, 0);
        inverse = build_take(b, build_unary(b, OP_ARGSORT, by_appearance), inverse, 0);
    }
    Scatter ones = {inverse, build_full(b, TJ_INT64, dims_of(inverse), 1), 0, COMBINE_ADD};
    Value *counts = build_scatter(b, build_zeros_like(b, firsts), ones);
    return (Unique){build_take(b, x, firsts, axis), firsts, inverse, counts};
}

/* ---- Binary search. It probes the same bounds as PyTorch's, so the two agree even where a NaN spoils the
 * order. */

typedef enum Passing {
    PASS_UNLESS_AT_LEAST, /* the search passes a bound unless that is at least x */
    PASS_UNLESS_ABOVE,
    PASS_IF_BELOW, /* like the first, but it stops before a NaN */
} Passing;

typedef struct Search {
    Value *bounds; /* with a spare at the end of each row, which a finished search may read */
    Value *x;
    Passing passing;
} Search;

static Value *bounds_at(Builder *b, const Search *search, Value *indices) {
    if (rank_of(search->bounds) == 1) return build_take(b, search->bounds, indices, 0);
    return build(b, OP_GATHER, VALUES(search->bounds, indices), &(Attrs){.axis = rank_of(indices) - 1});
}

static Value *passes(Builder *b, const Search *search, Value *bound) {
    if (search->passing == PASS_IF_BELOW) return build_binary(b, OP_LESS, bound, search->x);
    Op stops = search->passing == PASS_UNLESS_ABOVE ? OP_LESS : OP_LESS_EQUAL;
    return build_unary(b, OP_NOT, build_binary(b, stops, search->x, bound));
}

static void halve_range(Builder *b, void *user, Value *iteration, Value *const *range, Value **results) {
    (void)iteration;
    const Search *search = user;
    Value *start = range[0], *end = range[1];
    Value *middle = build_with(b, OP_SHIFT_RIGHT, build_add(b, start, end), 1);
    Value *passed = passes(b, search, bounds_at(b, search, middle));
    Value *next = build_binary(b, OP_MIN, build_with(b, OP_ADD, middle, 1), end);
    results[0] = build_select(b, passed, next, start);
    results[1] = build_select(b, passed, end, middle);
}

/* The number of binary digits of `count`. */
static Dim halvings(Builder *b, Dim count) {
    if (dim_is_const(count))
        return dim_const(count.constant ? 64 - __builtin_clzll((uint64_t)count.constant) : 0);
    Value *shifted = build_binary(b, OP_SHIFT_RIGHT, build_size(b, count), build_iota(b, dim_const(63)));
    return build_bind_size(b, build_reduce_all(b, OP_REDUCE_SUM, build_with(b, OP_MIN, shifted, 1)));
}

static Search search_among(Builder *b, Value *bounds, Value *x, Passing passing) {
    return (Search){build_pad_axis(b, bounds, rank_of(bounds) - 1, dim_const(0), dim_const(1), NULL), x,
                    passing};
}

static Value *run_search(Builder *b, Search *search, Dim count) {
    Dims shape = dims_of(search->x);
    Value *range[] = {build_full(b, TJ_INT64, shape, 0), build_broadcast(b, build_size(b, count), shape)};
    Dim steps = halvings(b, count);
    if (dim_is_const(steps)) {
        for (int64_t step = 0; step < steps.constant; step++)
            halve_range(b, search, NULL, range, range);
        return range[0];
    }
    Node *loop = build_repeat(b, steps, (Values){range, 2}, 2, halve_range, search);
    return loop ? loop->results[0] : NULL;
}

Value *build_search_sorted(Builder *b, Value *bounds, Value *x, bool right) {
    int rank = rank_of(bounds);
    Dim count = dim_of(bounds, -1);
    if (!require_rank(b, "the tensor of bounds", bounds, 1, TJ_MAX_RANK)) return NULL;
    if (rank > 1 &&
        !require_shape(b, "the input", x, dims_spliced(b, dims_of(bounds), rank - 1, DIMS(dim_of(x, -1)))))
        return NULL;
    Search search = search_among(b, bounds, x, right ? PASS_UNLESS_ABOVE : PASS_UNLESS_AT_LEAST);
    return run_search(b, &search, count);
}

Value *build_is_in(Builder *b, Value *x, Value *set) {
    Value *members = build_flatten(b, set), *wanted = build_flatten(b, x), *found;
    Dim count = dim_of(members, 0);
    if (dim_is_const(count) && count.constant <= LARGEST_SCANNED_SET) {
        Value *equal = build_binary(b, OP_EQUAL, build_unsqueeze(b, wanted, 1), members);
        found = build_reduce(b, OP_REDUCE_MAX, equal, INTS(1), false);
    } else {
        Value *sorted = build_take(b, members, build_unary(b, OP_ARGSORT, members), 0);
        Search search = search_among(b, sorted, wanted, PASS_IF_BELOW);
        Value *indices = run_search(b, &search, count);
        Value *equal = build_binary(b, OP_EQUAL, bounds_at(b, &search, indices), wanted);
        found = build_binary(b, OP_AND, equal, build_binary(b, OP_LESS, indices, build_size(b, count)));
    }
    return build_reshape(b, found, dims_of(x));
}

/* ---- N-grams: every window of a row is compared with every n-gram. */

static Value *count_matches(Builder *b, Value *tokens, Value *grams, int64_t distance) {
    Arena *arena = builder_arena(b);
    Dim length = dim_of(grams, 1), reach = dim_scale(arena, dim_offset(arena, length, -1), distance);
    Dim starts = dim_max(arena, dim_sub(arena, dim_of(tokens, 1), reach), dim_const(0));
    Value *within = build_with(b, OP_MUL, build_iota(b, length), (double)distance);
    Value *windows = build_take(b, tokens, build_add(b, build_iota_along(b, starts, 0, 3), within), 1);
    Value *matches =
        build_reduce(b, OP_REDUCE_MIN, build_binary(b, OP_EQUAL, windows, grams), INTS(3), false);
    return build_reduce(b, OP_REDUCE_SUM, build_cast(b, matches, TJ_FLOAT32), INTS(1), false);
}

Value *build_ngram_counts(Builder *b, Value *tokens, Value *grams, int64_t skips) {
    if (!require(b, skips >= 0 && skips <= MOST_SKIPS,
                 "the number of skipped tokens must lie between 0 and %d", MOST_SKIPS))
        return NULL;
    Value *counts = count_matches(b, tokens, grams, 1);
    for (int64_t skip = 1; skip <= skips && !dim_is(dim_of(grams, 1), 1) && builder_ok(b); skip++)
        counts = build_add(b, counts, count_matches(b, tokens, grams, skip + 1));
    return counts;
}
