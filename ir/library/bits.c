#include "ir/library/bits.h"

#include "ir/complex.h"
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

/* With a new last axis for the parts of each wider element. */
static Value *in_groups(Builder *b, Value *parts, size_t size) {
    Arena *arena = builder_arena(b);
    int last = rank_of(parts) - 1;
    Dim extent = dim_of(parts, last), count = dim_const((int64_t)size);
    if (!build_guard_size(b, dim_mod(arena, extent, count), RELATION_EQUAL, dim_const(0),
                          "the last axis must hold a whole number of the wider elements"))
        return NULL;
    return build_reshape(b, parts,
                         dims_spliced(b, dims_of(parts), last, DIMS(dim_div(arena, extent, count), count)));
}

static Value *join_words(Builder *b, Value *parts, size_t narrow, size_t wide) {
    int last = rank_of(parts) - 1;
    parts = in_groups(b, parts, wide / narrow);
    if (!parts) return NULL;
    Value *placed = build_binary(b, OP_SHIFT_LEFT, build_cast(b, parts, unsigned_of_size(wide)),
                                 part_offsets(b, narrow, wide));
    return build_reduce(b, OP_REDUCE_SUM, placed, INTS(last + 1), false);
}

/* The parts of complex numbers lie along the last axis, which x has. */
static Value *through_parts(Builder *b, Value *x, tj_dtype dtype) {
    int rank = rank_of(x);
    if (holds_complex(x)) x = build_merge_axes(b, build_as_pairs(b, x), rank - 1, rank + 1);
    x = x ? build_reinterpreted(b, x, dtype_of_parts(dtype)) : NULL;
    return x && dtype_is(dtype, DTYPE_COMPLEX) ? build_as_complex(b, in_groups(b, x, 2)) : x;
}

Value *build_reinterpreted(Builder *b, Value *x, tj_dtype dtype) {
    size_t from = tj_dtype_size(dtype_of(x)), to = tj_dtype_size(dtype);
    if (from != to && !rank_of(x))
        return build_fail(b, "%s has no axis to hold elements of %s", type_label(type_of(x)).text,
                          tj_dtype_name(dtype));
    if (holds_complex(x) || dtype_is(dtype, DTYPE_COMPLEX))
        return rank_of(x) ? through_parts(b, x, dtype)
                          : build_squeeze(b, through_parts(b, build_unsqueeze(b, x, 0), dtype), 0);
    if (from == to) return with_same_size(b, x, dtype);
    Value *bits = with_same_size(b, x, unsigned_of_size(from));
    return with_same_size(b, from > to ? split_words(b, bits, from, to) : join_words(b, bits, from, to),
                          dtype);
}
