#include "ir/library/decoding.h"

#include "ir/library/checks.h"
#include "ir/library/shapes.h"
#include "ir/ops/formula.h"

enum { BATCH, HEADS, TIME, FEATURES, RANK };

Value *build_extended_cache(Builder *b, Value *old, Value *fresh, Value *starts, Dim length) {
    Arena *arena = builder_arena(b);
    Dim count = dim_of(fresh, TIME);
    Dims shape = dims_spliced(b, dims_of(fresh), TIME, DIMS(length));
    require_size(b, dim_const(1), RELATION_AT_MOST, count, "there must be a new key");
    Value *places = build_iota_along(b, length, TIME, RANK),
          *firsts = build_along_axis(b, starts, BATCH, RANK);
    Value *offsets = build_sub(b, places, firsts);
    Value *last = build_size(b, dim_sub(arena, count, dim_const(1)));
    Value *sources = build_binary(b, OP_MIN, build_with(b, OP_MAX, offsets, 0), last);
    Value *placed = build(b, OP_GATHER, VALUES(fresh, build_broadcast(b, sources, shape)),
                          &(Attrs){.axis = TIME, .no_wrap = true});
    placed = build_masked(b, build_binary(b, OP_EQUAL, offsets, sources), placed);
    if (!old) return placed;
    require_shape(b, "the cache", old, dims_spliced(b, shape, TIME, DIMS(dim_of(old, TIME))));
    return build_select(b, build_binary(b, OP_LESS, places, firsts), build_fitted(b, old, shape), placed);
}

Value *build_seen_keys(Builder *b, Value *places, Dim keys, int64_t window) {
    Value *ages =
        build_sub(b, build_unsqueeze(b, build_unsqueeze(b, places, HEADS), FEATURES), build_iota(b, keys));
    Value *seen = build_from(b, OP_LESS_EQUAL, 0, ages);
    if (window <= 0) return seen;
    return build_binary(b, OP_AND, seen, build_binary(b, OP_LESS, ages, build_int(b, TJ_INT64, window)));
}

void add_attention_sinks(Builder *b, Attention *attention, Value *sinks) {
    const Value *query = attention->query;
    Dim batch = dim_of(query, BATCH), heads = dim_of(query, HEADS), queries = dim_of(query, TIME);
    require_shape(b, "the list of sinks", sinks, DIMS(heads));
    Value *mask =
        build_broadcast(b, attention->mask, DIMS(batch, heads, queries, dim_of(attention->key, TIME)));
    Value *column = build_along_axis(b, build_cast(b, sinks, dtype_of(mask)), HEADS, RANK);
    column = build_broadcast(b, column, DIMS(batch, heads, queries, dim_const(1)));
    attention->mask = build_concat(b, VALUES(mask, column), FEATURES);
    attention->key = build_pad_axis(b, attention->key, TIME, dim_const(0), dim_const(1), NULL);
    attention->value = build_pad_axis(b, attention->value, TIME, dim_const(0), dim_const(1), NULL);
}
