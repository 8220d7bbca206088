#include "ir/library/shapes.h"

#include "ir/library/checks.h"

#include <inttypes.h>

static Dim *copy_dims(Dim *to, Dims dims) {
    for (int i = 0; i < dims.count; i++)
        *to++ = dims.at[i];
    return to;
}

Dims dims_joined(Builder *b, Dims first, Dims second) {
    Dim *items = ARENA_NEW(builder_arena(b), Dim, (size_t)first.count + second.count);
    if (!items) return (Dims){0};
    copy_dims(copy_dims(items, first), second);
    return (Dims){items, first.count + second.count};
}

Dims dims_spliced(Builder *b, Dims dims, int axis, Dims others) {
    return dims_joined(b, dims_joined(b, dims_between(dims, 0, axis), others),
                       dims_between(dims, axis + 1, dims.count));
}

Dims dims_of_ints(Builder *b, Ints ints) {
    Dim *items = ARENA_NEW(builder_arena(b), Dim, ints.count);
    for (int i = 0; items && i < ints.count; i++)
        items[i] = dim_const(ints.at[i]);
    return (Dims){items, items ? ints.count : 0};
}

Dims dims_repeated(Builder *b, Dim dim, int count) {
    Dim *items = count > 0 ? ARENA_NEW(builder_arena(b), Dim, count) : NULL;
    for (int i = 0; items && i < count; i++)
        items[i] = dim;
    return (Dims){items, items ? count : 0};
}

Ints ints_counting(Builder *b, int from, int to) {
    int64_t *items = to > from ? ARENA_NEW(builder_arena(b), int64_t, to - from) : NULL;
    for (int i = from; items && i < to; i++)
        items[i - from] = i;
    return (Ints){items, items ? to - from : 0};
}

int normalized_axis(Builder *b, int64_t axis, int rank) {
    return normalize_axis(builder_env(b), &axis, rank) ? (int)axis : 0;
}

Ints normalized_axes(Builder *b, Ints axes, int rank) {
    int64_t *items = ARENA_NEW(builder_arena(b), int64_t, axes.count);
    for (int i = 0; i < axes.count && builder_ok(b); i++) {
        items[i] = normalized_axis(b, axes.at[i], rank);
        require(b, !ints_contain((Ints){items, i}, items[i]), "axis %" PRId64 " is listed twice", items[i]);
    }
    return builder_ok(b) ? (Ints){items, axes.count} : (Ints){0};
}

Value *build_as_scalar(Builder *b, Value *x) {
    return build_reshape(b, x, (Dims){0});
}

Value *build_leading_axes(Builder *b, Value *x, int rank) {
    return build_reshape(b, x, dims_joined(b, dims_repeated(b, dim_const(1), rank - rank_of(x)), dims_of(x)));
}

Value *build_trailing_axes(Builder *b, Value *x, int rank) {
    return build_reshape(b, x, dims_joined(b, dims_of(x), dims_repeated(b, dim_const(1), rank - rank_of(x))));
}

Value *build_merge_axes(Builder *b, Value *x, int from, int to) {
    Dims dims = dims_of(x);
    Dim merged = dim_product(builder_arena(b), dims_between(dims, from, to));
    Dims front = dims_joined(b, dims_between(dims, 0, from), DIMS(merged));
    return build_reshape(b, x, dims_joined(b, front, dims_between(dims, to, dims.count)));
}

Value *build_split_axis(Builder *b, Value *x, int axis, Dim parts) {
    Dim each = dim_div(builder_arena(b), dim_of(x, axis), parts);
    return build_reshape(b, x, dims_spliced(b, dims_of(x), axis, DIMS(parts, each)));
}

Value *build_repeat_each(Builder *b, Value *x, int axis, Dim times) {
    if (dim_is(times, 1)) return x;
    Dims repeated = dims_spliced(b, dims_of(x), axis, DIMS(dim_of(x, axis), times));
    return build_merge_axes(b, build_broadcast(b, build_unsqueeze(b, x, axis + 1), repeated), axis, axis + 2);
}

Value *build_pad_axis(Builder *b, Value *x, int axis, Dim before, Dim after, Value *fill) {
    if (dim_is(before, 0) && dim_is(after, 0)) return x;
    Dims zeros = dims_repeated(b, dim_const(0), rank_of(x));
    return build(b, OP_PAD, VALUES(x, fill),
                 &(Attrs){.before = dims_spliced(b, zeros, axis, DIMS(before)),
                          .after = dims_spliced(b, zeros, axis, DIMS(after))});
}

Value *build_stack(Builder *b, Values parts, int axis) {
    Value **raised = ARENA_NEW(builder_arena(b), Value *, parts.count);
    if (!raised) return NULL;
    for (int i = 0; i < parts.count; i++)
        raised[i] = build_unsqueeze(b, parts.at[i], axis);
    return build_concat(b, (Values){raised, parts.count}, axis);
}

Value *build_clamp_between(Builder *b, Value *x, double low, double high) {
    return build(b, OP_CLAMP, VALUES(x, build_like(b, x, low), build_like(b, x, high)), NULL);
}
