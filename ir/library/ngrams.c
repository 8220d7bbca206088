/* The n-grams are sorted while the graph is built, and each window of a row is found among them by bisection.
 */
#include "ir/library/ngrams.h"

#include "ir/library/checks.h"
#include "ir/library/indexing.h"
#include "ir/loops.h"
#include "ir/ops/formula.h"

#include <stdlib.h>
#include <string.h>

typedef struct Gram {
    const int64_t *tokens;
    int length, number;
} Gram;

static int compare_grams(const void *first, const void *second) {
    const Gram *x = first, *y = second;
    for (int i = 0; i < x->length; i++)
        if (x->tokens[i] != y->tokens[i]) return x->tokens[i] < y->tokens[i] ? -1 : 1;
    return 0;
}

typedef struct Dictionary {
    Value *entries; /* [distinct n-grams, length], rising */
    Value *ranks;   /* the entry of each n-gram */
} Dictionary;

static Value *constant_of(Builder *b, const int64_t *numbers, Ints shape) {
    AUTO_RELEASE Array *array = array_from(builder_env(b), TJ_INT64, shape.count, shape.at, numbers);
    return build_constant(b, array);
}

static Dictionary make_dictionary(Builder *b, Ints grams, int length) {
    SCRATCH_ARENA(scratch, builder_env(b));
    int count = grams.count / length;
    Gram *sorted = ARENA_NEW(&scratch, Gram, (size_t)count);
    int64_t *entries = ARENA_NEW(&scratch, int64_t, (size_t)grams.count);
    int64_t *ranks = ARENA_NEW(&scratch, int64_t, (size_t)count), distinct = 0;
    if (!sorted || !entries || !ranks) return (Dictionary){0};
    for (int i = 0; i < count; i++)
        sorted[i] = (Gram){grams.at + (int64_t)i * length, length, i};
    qsort(sorted, (size_t)count, sizeof *sorted, compare_grams);
    for (int i = 0; i < count; i++) {
        if (i == 0 || compare_grams(&sorted[i - 1], &sorted[i]) != 0)
            memcpy(entries + length * distinct++, sorted[i].tokens, (size_t)length * sizeof *entries);
        ranks[sorted[i].number] = distinct - 1;
    }
    Dictionary dictionary = {constant_of(b, entries, INTS(distinct, length))};
    dictionary.ranks = constant_of(b, ranks, INTS(count));
    return dictionary;
}

typedef struct Windows {
    Value *tokens; /* [rows, windows, length] */
    Value *fit;    /* [windows]: it ends within the row */
} Windows;

/* One for each gap and each start. */
static Windows windows_of_rows(Builder *b, Value *tokens, int length, int64_t skips) {
    Arena *arena = builder_arena(b);
    Dim width = dim_of(tokens, 1), gaps = dim_const(1);
    if (length > 1) gaps = dim_min(arena, dim_const(min_int(skips, MAX_ELEMENTS - 1) + 1), width);
    Value *distances = build_with(b, OP_ADD, build_iota_along(b, gaps, 0, 3), 1);
    Value *within = build_mul(b, distances, build_iota(b, dim_const(length)));
    Value *places = build_reshape(b, build_add(b, build_iota_along(b, width, 1, 3), within),
                                  DIMS(dim_mul(arena, gaps, width), dim_const(length)));
    Value *inside = build_binary(b, OP_LESS, places, build_size(b, width));
    Windows windows = {build_take(b, tokens, build_masked(b, inside, places), 1)};
    windows.fit = build_index(b, inside, 1, dim_const(length - 1));
    return windows;
}

typedef struct Search {
    Value *entries, *windows;
} Search;

/* Along the last axis, or its extent if there is none. */
static Value *first_true(Builder *b, Value *mask) {
    Dim length = dim_of(mask, -1);
    Value *places = build_select(b, mask, build_iota(b, length), build_size(b, length));
    return build_reduce(b, OP_REDUCE_MIN, places, INTS(-1), false);
}

/* It carries the last entry that is known not to be above each window, and a step that halves. */
static void try_step(Builder *b, void *user, Value *iteration, Value *const *carried, Value **results) {
    (void)iteration;
    const Search *search = user;
    Value *last = build_size(b, dim_offset(builder_arena(b), dim_of(search->entries, 0), -1));
    Value *probes = build_binary(b, OP_MIN, build_add(b, carried[0], carried[1]), last);
    Value *entries = build_take(b, search->entries, probes, 0);
    Value *first_above = first_true(b, build_binary(b, OP_LESS, search->windows, entries));
    Value *first_below = first_true(b, build_binary(b, OP_LESS, entries, search->windows));
    results[0] = build_select(b, build_binary(b, OP_LESS, first_above, first_below), carried[0], probes);
    results[1] = build_with(b, OP_DIV, carried[1], 2);
}

/* [rows, windows]: the only entry that each may equal. */
static Value *nearest_entries(Builder *b, Search search) {
    int steps = 64 - __builtin_clzll((uint64_t)dim_of(search.entries, 0).constant);
    Value *first = build_full(b, TJ_INT64, DIMS(dim_of(search.windows, 0), dim_of(search.windows, 1)), 0);
    Value *step = build_int(b, TJ_INT64, (int64_t)1 << (steps - 1));
    Node *loop = build_repeat(b, dim_const(steps), VALUES(first, step), 2, try_step, &search);
    return loop ? loop->results[0] : NULL;
}

Value *build_ngram_counts(Builder *b, Value *tokens, Ints grams, int length, int64_t skips) {
    if (!require(b, skips >= 0, "the number of skipped tokens must not be negative")) return NULL;
    Dim rows = dim_of(tokens, 0);
    if (grams.count == 0) return build_full(b, TJ_FLOAT32, DIMS(rows, dim_const(0)), 0);
    Dictionary dictionary = make_dictionary(b, grams, length);
    Windows windows = windows_of_rows(b, tokens, length, skips);
    if (!builder_ok(b)) return NULL;
    Value *nearest = nearest_entries(b, (Search){dictionary.entries, windows.tokens});
    Value *equal = build_binary(b, OP_EQUAL, build_take(b, dictionary.entries, nearest, 0), windows.tokens);
    Value *found =
        build_binary(b, OP_AND, build_reduce(b, OP_REDUCE_MIN, equal, INTS(2), false), windows.fit);
    Value *none = build_full(b, TJ_INT64, DIMS(rows, dim_of(dictionary.entries, 0)), 0);
    Value *counts =
        build_scatter(b, none, (Scatter){nearest, build_cast(b, found, TJ_INT64), 1, COMBINE_ADD});
    return build_cast(b, build_take(b, counts, dictionary.ranks, 1), TJ_FLOAT32);
}
