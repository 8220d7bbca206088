#include "ir/library/embedding.h"

#include "ir/library/checks.h"
#include "ir/library/shapes.h"
#include "ir/ops/formula.h"

#include <math.h>

/* How often each of 0, 1, ... count - 1 occurs. */
static Value *occurrences(Builder *b, Value *indices, Dim count) {
    indices = build_flatten(b, indices);
    Scatter ones = {indices, build_full(b, TJ_INT64, dims_of(indices), 1), 0, COMBINE_ADD, .no_wrap = true};
    return build_scatter(b, build_full(b, TJ_INT64, DIMS(count), 0), ones);
}

static Value *looked_up(Builder *b, const Embedding *embedding, Value *indices) {
    Value *table = embedding->table;
    if (!require_rank(b, "the table", table, 2, 2)) return NULL;
    Value *rows = build(b, OP_TAKE, VALUES(table, indices), &(Attrs){.no_wrap = true});
    if (!embedding->by_frequency || !dtype_is(dtype_of(table), DTYPE_FLOAT)) return rows;
    /* Each lookup is scaled, since the sum over a frequent row could overflow half precision. */
    Value *counts = build_take(b, occurrences(b, indices, dim_of(table, 0)), indices, 0);
    Value *factors = build_from(b, OP_DIV, 1, build_cast(b, counts, dtype_widened(dtype_of(table))));
    return build_scaled_gradient(b, rows, build_unsqueeze(b, factors, -1));
}

Value *build_embedding(Builder *b, Embedding embedding, Value *indices) {
    Value *rows = looked_up(b, &embedding, indices);
    if (!embedding.padding) return rows;
    Value *is_padding = build_unsqueeze(b, build_binary(b, OP_EQUAL, indices, embedding.padding), -1);
    return build_select(b, is_padding, build_unary(b, OP_DETACH, rows), rows);
}

/* ---- Bags. One spare bag at the end takes what belongs to none. */

static void check_offsets(Builder *b, Value *offsets, Dim index_count) {
    Dim count = dim_of(offsets, 0);
    Value *before = build_narrow(b, build_pad_axis(b, offsets, 0, dim_const(1), dim_const(0), NULL), 0,
                                 dim_const(0), count);
    Value *most =
        build_masked(b, build_with(b, OP_NOT_EQUAL, build_iota(b, count), 0), build_size(b, index_count));
    Value *rises = build_binary(b, OP_LESS_EQUAL, before, offsets);
    require_true(b, build_binary(b, OP_AND, rises, build_binary(b, OP_LESS_EQUAL, offsets, most)),
                 "the offsets must start at 0, and rise to at most the number of indices");
}

/* The bag of each index, from the number of bags that have started by then. */
static Value *owners_of(Builder *b, const Embedding *embedding, const Bags *bags, Dim spare) {
    Dim count = dim_of(bags->indices, 0);
    check_offsets(b, bags->offsets, count);
    Value *starts = occurrences(b, bags->offsets, dim_offset(builder_arena(b), count, 1));
    Value *started = build_unary(b, OP_CUMSUM, build_narrow(b, starts, 0, dim_const(0), count));
    Value *owners = build_with(b, OP_MAX, build_with(b, OP_SUB, started, 1), 0);
    if (!embedding->padding) return owners;
    return build_select(b, build_binary(b, OP_EQUAL, bags->indices, embedding->padding), build_size(b, spare),
                        owners);
}

static Value *pooled(Builder *b, Value *x, Value *owners, Dim bags, Combination combination, Value *start) {
    start = build_broadcast(b, start, dims_spliced(b, dims_of(x), 0, DIMS(bags)));
    return build_scatter_slices(b, start, (Scatter){owners, x, 0, combination});
}

/* As in PyTorch, the first of a bag's greatest elements is chosen, and has the gradient to itself. A later
 * element takes over only if it is greater, so a NaN wins only in first position. */
static Value *greatest_of_bags(Builder *b, Value *rows, Value *owners, Dim bags) {
    Dim count = dim_of(rows, 0);
    Value *none = build_size(b, count), *turns = build_iota_along(b, count, 0, 2);
    Value *first = build_take(b, pooled(b, turns, owners, bags, COMBINE_MIN, none), owners, 0);
    Value *lowest = build_like(b, rows, -INFINITY);
    Value *for_nan =
        build_select(b, build_binary(b, OP_EQUAL, turns, first), build_like(b, rows, INFINITY), lowest);
    Value *keys = build_select(b, build_is_nan(b, rows), for_nan, rows);
    Value *peaks = build_take(b, pooled(b, keys, owners, bags, COMBINE_MAX, lowest), owners, 0);
    Value *candidates = build_select(b, build_binary(b, OP_EQUAL, keys, peaks), turns, none);
    Value *chosen = pooled(b, candidates, owners, bags, COMBINE_MIN, none);
    return build_binary(b, OP_GATHER, build_pad_axis(b, rows, 0, dim_const(0), dim_const(1), NULL), chosen);
}

static Value *sums_of_bags(Builder *b, Value *rows, Value *owners, Dim count, const Bags *bags) {
    Value *terms = build_widened(b, rows);
    if (bags->weights) terms = build_mul(b, terms, build_unsqueeze(b, build_widened(b, bags->weights), 1));
    Value *sums = pooled(b, terms, owners, count, COMBINE_ADD, build_like(b, terms, 0));
    if (bags->combination == COMBINE_MEAN) {
        Value *sizes = build_with(b, OP_MAX, occurrences(b, owners, count), 1);
        sums = build_div(b, sums, build_unsqueeze(b, build_cast(b, sizes, dtype_of(sums)), 1));
    }
    return build_cast(b, sums, dtype_of(rows));
}

static bool check_bags(Builder *b, const Embedding *embedding, const Bags *bags) {
    const Value *table = embedding->table;
    require(b, !embedding->by_frequency || bags->combination != COMBINE_MAX,
            "maxima cannot scale their gradient by frequency");
    require(b, dtype_is(dtype_of(table), DTYPE_FLOAT), "the table is %s, not floats",
            type_label(type_of(table)).text);
    require_rank(b, "the tensor of indices", bags->indices, 1, 1);
    require_rank(b, "the tensor of offsets", bags->offsets, 1, 1);
    require_size(b, dim_const(bags->last_is_end), RELATION_AT_MOST, dim_of(bags->offsets, 0),
                 "there must be an offset for the end");
    if (!bags->weights) return builder_ok(b);
    return require(b, bags->combination == COMBINE_ADD, "only sums take weights") &&
           require(b, dtype_of(bags->weights) == dtype_of(table),
                   "the weights must have the table's dtype") &&
           require_shape(b, "the tensor of weights", bags->weights, dims_of(bags->indices));
}

Value *build_embedding_bags(Builder *b, Embedding embedding, Bags bags) {
    if (!check_bags(b, &embedding, &bags)) return NULL;
    Arena *arena = builder_arena(b);
    Dim spare = dim_of(bags.offsets, 0), all = dim_offset(arena, spare, 1);
    Value *rows = looked_up(b, &embedding, bags.indices), *owners = owners_of(b, &embedding, &bags, spare);
    Value *results = bags.combination == COMBINE_MAX ? greatest_of_bags(b, rows, owners, all)
                                                     : sums_of_bags(b, rows, owners, all, &bags);
    return build_narrow(b, results, 0, dim_const(0), dim_offset(arena, spare, -bags.last_is_end));
}

Value *build_limited_rows(Builder *b, Value *rows, Value *norms, double limit) {
    /* PyTorch's margin, which leaves the new norm just under the limit. */
    const double margin = 1e-7;
    norms = build_widened(b, norms);
    Value *factors = build_from(b, OP_DIV, limit, build_with(b, OP_ADD, norms, margin));
    Value *scaled = build_cast(b, build_mul(b, build_widened(b, rows), factors), dtype_of(rows));
    return build_select(b, build_from(b, OP_LESS, limit, norms), scaled, rows);
}
