/* Indexing, embeddings and selection. The script has made every index int64. */
#include "ir/library/checks.h"
#include "ir/library/embedding.h"
#include "ir/library/selection.h"
#include "ir/library/suppression.h"
#include "script/aten/formulas.h"

#include <string.h>

static Combination as_combination(Evaluation *eval, Builder *b, Item item) {
    static const char *const names[] = {[COMBINE_ADD] = "sum",
                                        [COMBINE_MUL] = "prod",
                                        [COMBINE_MAX] = "amax",
                                        [COMBINE_MIN] = "amin",
                                        [COMBINE_MEAN] = "mean"};
    if (item.kind == ITEM_NONE) return COMBINE_REPLACE;
    const char *name = as_string(eval, item);
    for (int i = COMBINE_ADD; i < COUNT_OF(names); i++)
        if (strcmp(name, names[i]) == 0) return (Combination)i;
    require(b, false, "the reduction must be sum, prod, mean, amax or amin, not \"%.60s\"", name);
    return COMBINE_REPLACE;
}

/* (x, axis, indices, updates, reduction or None, include_self, wraps) */
static Value *read_scatter(Evaluation *eval, Builder *b, const Item *at, Scatter *scatter) {
    Value *x = as_value(eval, at[0]), *indices = as_value(eval, at[2]), *updates = as_value(eval, at[3]);
    Values cast = tracer_operands(eval->context, OP_SCATTER, NULL, VALUES(x, updates));
    *scatter = (Scatter){indices,
                         cast.at[1],
                         as_axis(eval, at[1]),
                         as_combination(eval, b, at[4]),
                         .no_wrap = !as_bool(eval, at[6]),
                         .without_self = !as_bool(eval, at[5])};
    return cast.at[0];
}

FORMULA(scatter_elements) {
    Scatter scatter;
    Value *x = read_scatter(eval, b, at, &scatter);
    return build_scatter(b, x, scatter);
}

FORMULA(scatter_slices) {
    Scatter scatter;
    Value *x = read_scatter(eval, b, at, &scatter);
    return build_scatter_slices(b, x, scatter);
}

/* (an index tensor for each axis, the extents of those axes) */
FORMULA(flat_indices) {
    Values indices = tracer_operands(eval->context, OP_ADD, NULL, as_values(eval, at[0]));
    Dims extents = as_dims(eval, at[1]);
    return builder_ok(b) ? build_flat_indices(b, indices, extents) : NULL;
}

/* (indices, classes) */
FORMULA(one_hot) {
    Value *indices = as_value(eval, at[0]);
    return build_one_hot(b, indices, as_dim(eval, at[1]));
}

/* (x, diagonal, upper) */
FORMULA(triangle) {
    Value *x = as_value(eval, at[0]);
    return build_triangle(b, x, as_value_of(eval, at[1], TJ_INT64), as_bool(eval, at[2]));
}

/* (table, padding index or None, scale_grad_by_freq) */
static Embedding read_embedding(Evaluation *eval, const Item *at) {
    Value *table = as_value(eval, at[0]);
    return (Embedding){table, as_value_of(eval, at[1], TJ_INT64), as_bool(eval, at[2])};
}

/* (as read_embedding, indices) */
FORMULA(embedding) {
    Embedding table = read_embedding(eval, at);
    return build_embedding(b, table, as_value(eval, at[3]));
}

/* (as read_embedding, indices, offsets, include_last_offset, reduction, weights or None) */
FORMULA(embedding_bags) {
    Embedding table = read_embedding(eval, at);
    Bags bags = {.last_is_end = as_bool(eval, at[5]), .combination = as_combination(eval, b, at[6])};
    bags.indices = as_value(eval, at[3]);
    bags.offsets = as_value(eval, at[4]);
    bags.weights = as_value(eval, at[7]);
    return build_embedding_bags(b, table, bags);
}

/* (rows, their norms, the limit) */
FORMULA(limited_rows) {
    Value *rows = as_value(eval, at[0]);
    return build_limited_rows(b, rows, as_value(eval, at[1]), as_real(eval, at[2]));
}

FORMULA(nonzero) {
    return build_nonzero(b, as_value(eval, at[0]), 1);
}

/* (bounds, tensor or number, right) */
FORMULA(search_sorted) {
    tj_dtype dtype = promoted_dtype((Items){(Item *)at, 2});
    Value *bounds = as_value_of(eval, at[0], dtype);
    return build_search_sorted(b, bounds, as_value_of(eval, at[1], dtype), as_bool(eval, at[2]));
}

/* (elements, set), each a tensor or a number */
FORMULA(is_in) {
    tj_dtype dtype = promoted_dtype((Items){(Item *)at, 2});
    Value *elements = as_value_of(eval, at[0], dtype);
    return build_is_in(b, elements, as_value_of(eval, at[1], dtype));
}

/* (x, axis) gives the distinct slices, which of them each slice is, and their counts. */
FORMULA(distinct_slices) {
    Value *x = as_value(eval, at[0]);
    Unique unique = build_unique(b, x, as_axis(eval, at[1]), true);
    others[0] = unique.inverse;
    others[1] = unique.counts;
    return unique.values;
}

/* (boxes, scores, the most overlap) */
FORMULA(suppression) {
    Value *boxes = as_value(eval, at[0]);
    return build_nms(b, boxes, as_value(eval, at[1]), as_real(eval, at[2]));
}

const Formula indexing_formulas[] = {
    {"_scatter", scatter_elements, 7},
    {"_scatter_slices", scatter_slices, 7},
    {"_flat_indices", flat_indices, 2},
    {"_one_hot", one_hot, 2},
    {"_triangle", triangle, 3},
    {"_embedding", embedding, 4},
    {"_embedding_bags", embedding_bags, 8},
    {"_embedding_renorm", limited_rows, 3},
    {"_nonzero", nonzero, 1},
    {"_searchsorted", search_sorted, 3},
    {"_isin", is_in, 2},
    {"_distinct_slices", distinct_slices, 2, 2},
    {"_nms", suppression, 3},
    {0},
};
