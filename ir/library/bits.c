#include "ir/library/bits.h"

#include "ir/library/shapes.h"

static tj_dtype unsigned_of_size(size_t size) {
    return size == 1 ? TJ_UINT8 : size == 2 ? TJ_UINT16 : size == 4 ? TJ_UINT32 : TJ_UINT64;
}

static Value *with_same_size(Builder *b, Value *x, tj_dtype dtype) {
    if (dtype_of(x) == TJ_BOOL) x = build_cast(b, x, TJ_UINT8);
    tj_dtype carrier = dtype == TJ_BOOL ? TJ_UINT8 : dtype;
    if (dtype_of(x) != carrier) x = build(b, OP_BITCAST, VALUES(x), &(Attrs){.dtype = carrier});
    return build_cast(b, x, dtype);
}

/* Where each of the narrow parts of a word starts, in bits. */
static Value *part_offsets(Builder *b, size_t narrow, size_t wide) {
    Value *parts = build_iota(b, dim_const((int64_t)(wide / narrow)));
    return build_cast(b, build_with(b, OP_MUL, parts, 8 * (double)narrow), unsigned_of_size(wide));
}

static Value *split_words(Builder *b, Value *words, size_t wide, size_t narrow) {
    int rank = rank_of(words);
    Value *parts =
        build_binary(b, OP_SHIFT_RIGHT, build_unsqueeze(b, words, -1), part_offsets(b, narrow, wide));
    return build_merge_axes(b, build_cast(b, parts, unsigned_of_size(narrow)), rank - 1, rank + 1);
}

static Value *join_words(Builder *b, Value *parts, size_t narrow, size_t wide) {
    Arena *arena = builder_arena(b);
    int last = rank_of(parts) - 1;
    Dim extent = dim_of(parts, last), count = dim_const((int64_t)(wide / narrow));
    if (!build_guard_size(b, dim_mod(arena, extent, count), RELATION_EQUAL, dim_const(0),
                          "the last axis must hold a whole number of the wider elements"))
        return NULL;
    parts = build_reshape(b, parts,
                          dims_spliced(b, dims_of(parts), last, DIMS(dim_div(arena, extent, count), count)));
    Value *placed = build_binary(b, OP_SHIFT_LEFT, build_cast(b, parts, unsigned_of_size(wide)),
                                 part_offsets(b, narrow, wide));
    return build_reduce(b, OP_REDUCE_SUM, placed, INTS(last + 1), false);
}

Value *build_reinterpreted(Builder *b, Value *x, tj_dtype dtype) {
    size_t from = tj_dtype_size(dtype_of(x)), to = tj_dtype_size(dtype);
    if (from == to) return with_same_size(b, x, dtype);
    if (!rank_of(x))
        return build_fail(b, "%s has no axis to hold elements of %s", type_label(type_of(x)).text,
                          tj_dtype_name(dtype));
    Value *bits = with_same_size(b, x, unsigned_of_size(from));
    return with_same_size(b, from > to ? split_words(b, bits, from, to) : join_words(b, bits, from, to),
                          dtype);
}
