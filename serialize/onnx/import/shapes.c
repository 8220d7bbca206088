/* The small steps on lists and shapes that many operators share, and ONNX's broadcasting. */
#include "serialize/onnx/import/site.h"

static Dim *copy_dims(Dim *to, Dims dims) {
    for (int i = 0; i < dims.count; i++)
        *to++ = dims.at[i];
    return to;
}

Dims dims_joined(Site *s, Dims first, Dims second) {
    Dim *items = ARENA_NEW(s->arena, Dim, (size_t)first.count + second.count);
    if (!items) return (Dims){0};
    copy_dims(copy_dims(items, first), second);
    return (Dims){items, first.count + second.count};
}

Dims dims_spliced(Site *s, Dims dims, int axis, Dims others) {
    return dims_joined(s, dims_joined(s, dims_between(dims, 0, axis), others),
                       dims_between(dims, axis + 1, dims.count));
}

Dims dims_of_ints(Site *s, Ints ints) {
    Dim *items = ARENA_NEW(s->arena, Dim, ints.count);
    for (int i = 0; items && i < ints.count; i++)
        items[i] = dim_const(ints.at[i]);
    return (Dims){items, items ? ints.count : 0};
}

Dims dims_repeated(Site *s, Dim dim, int count) {
    Dim *items = count > 0 ? ARENA_NEW(s->arena, Dim, count) : NULL;
    for (int i = 0; items && i < count; i++)
        items[i] = dim;
    return (Dims){items, items ? count : 0};
}

Ints ints_counting(Site *s, int from, int to) {
    int64_t *items = to > from ? ARENA_NEW(s->arena, int64_t, to - from) : NULL;
    for (int i = from; items && i < to; i++)
        items[i - from] = i;
    return (Ints){items, items ? to - from : 0};
}

int normalized_axis(Site *s, int64_t axis, int rank) {
    return normalize_axis(builder_env(s->b), &axis, rank) ? (int)axis : 0;
}

Ints normalized_axes(Site *s, Ints axes, int rank) {
    int64_t *items = ARENA_NEW(s->arena, int64_t, axes.count);
    for (int i = 0; i < axes.count && site_ok(s); i++) {
        items[i] = normalized_axis(s, axes.at[i], rank);
        site_require(s, !ints_contain((Ints){items, i}, items[i]), "axis %" PRId64 " is listed twice",
                     items[i]);
    }
    return site_ok(s) ? (Ints){items, axes.count} : (Ints){0};
}

Value *as_scalar(Site *s, Value *x) {
    return build_reshape(s->b, x, (Dims){0});
}

Value *with_leading_axes(Site *s, Value *x, int rank) {
    return build_reshape(s->b, x,
                         dims_joined(s, dims_repeated(s, dim_const(1), rank - rank_of(x)), dims_of(x)));
}

Value *with_trailing_axes(Site *s, Value *x, int rank) {
    return build_reshape(s->b, x,
                         dims_joined(s, dims_of(x), dims_repeated(s, dim_const(1), rank - rank_of(x))));
}

Value *merge_axes(Site *s, Value *x, int from, int to) {
    Dims dims = dims_of(x);
    Dim merged = dim_product(s->arena, dims_between(dims, from, to));
    Dims front = dims_joined(s, dims_between(dims, 0, from), DIMS(merged));
    return build_reshape(s->b, x, dims_joined(s, front, dims_between(dims, to, dims.count)));
}

Value *split_axis(Site *s, Value *x, int axis, Dim parts) {
    Dim each = dim_div(s->arena, dim_of(x, axis), parts);
    return build_reshape(s->b, x, dims_spliced(s, dims_of(x), axis, DIMS(parts, each)));
}

Value *repeat_each(Site *s, Value *x, int axis, Dim times) {
    if (dim_is(times, 1)) return x;
    Dims repeated = dims_spliced(s, dims_of(x), axis, DIMS(dim_of(x, axis), times));
    return merge_axes(s, build_broadcast(s->b, build_unsqueeze(s->b, x, axis + 1), repeated), axis, axis + 2);
}

Value *pad_axis(Site *s, Value *x, int axis, Dim before, Dim after, Value *fill) {
    if (dim_is(before, 0) && dim_is(after, 0)) return x;
    Dims zeros = dims_repeated(s, dim_const(0), rank_of(x));
    return build(s->b, OP_PAD, VALUES(x, fill),
                 &(Attrs){.before = dims_spliced(s, zeros, axis, DIMS(before)),
                          .after = dims_spliced(s, zeros, axis, DIMS(after))});
}

Value *stack_values(Site *s, Values parts, int axis) {
    Value **raised = ARENA_NEW(s->arena, Value *, parts.count);
    if (!raised) return NULL;
    for (int i = 0; i < parts.count; i++)
        raised[i] = build_unsqueeze(s->b, parts.at[i], axis);
    return build_concat(s->b, (Values){raised, parts.count}, axis);
}

Value *clamp_between(Site *s, Value *x, double low, double high) {
    return build(s->b, OP_CLAMP, VALUES(x, build_like(s->b, x, low), build_like(s->b, x, high)), NULL);
}

static Value *with_unit_extent(Site *s, Value *x, int axis) {
    return build_reshape(s->b, x, dims_spliced(s, dims_of(x), rank_of(x) + axis, DIMS(dim_const(1))));
}

/* `axis` counts from the last. Extents that cannot be told apart are equal in nearly every model. */
static void align_axis(Site *s, Value **x, Value **y, int axis) {
    Dim left = dim_of(*x, axis), right = dim_of(*y, axis);
    if (dim_is(left, 1) || dim_is(right, 1) || assume_equal(s, left, right, true)) return;
    if (assume_equal(s, left, dim_const(1), false))
        *x = with_unit_extent(s, *x, axis);
    else if (assume_equal(s, right, dim_const(1), false))
        *y = with_unit_extent(s, *y, axis);
}

void align_operands(Site *s, Value **operands, int count, int skipped) {
    for (int i = 1; i < count; i++)
        for (int j = 0; j < i; j++)
            for (int back = skipped + 1; back <= min_int(rank_of(operands[i]), rank_of(operands[j])); back++)
                align_axis(s, &operands[j], &operands[i], -back);
}

Value *broadcast_binary(Site *s, Op op, Value *x, Value *y) {
    Value *operands[] = {x, y};
    align_operands(s, operands, 2, 0);
    return build_binary(s->b, op, operands[0], operands[1]);
}

Value *broadcast_matmul(Site *s, Value *x, Value *y) {
    Value *operands[] = {x, y};
    align_operands(s, operands, 2, 2);
    return build_matmul(s->b, operands[0], operands[1]);
}
