/* Operators that rearrange or repeat all of a tensor. */
#include "ir/library/patches.h"
#include "serialize/onnx/import/site.h"

static Value *reshape_to(Site *s, Value *x, Dims wanted, bool zero_copies) {
    Dim *shape = ARENA_NEW(s->arena, Dim, wanted.count);
    int inferred = -1;
    for (int i = 0; i < wanted.count && site_ok(s); i++) {
        shape[i] = wanted.at[i];
        if (dim_is(shape[i], 0) && zero_copies) {
            site_require(s, i < rank_of(x), "shape %s copies an axis that %s lacks", dims_label(wanted).text,
                         type_label(type_of(x)).text);
            shape[i] = dim_of(x, i);
        } else if (dim_is(shape[i], -1)) {
            site_require(s, inferred < 0, "shape %s has more than one -1", dims_label(wanted).text);
            shape[inferred = i] = dim_const(1);
        } else {
            site_require(s, !dim_is_const(shape[i]) || shape[i].constant >= 0,
                         "shape %s has a negative extent", dims_label(wanted).text);
        }
    }
    if (!site_ok(s)) return NULL;
    Dims dims = {shape, wanted.count};
    if (inferred >= 0)
        shape[inferred] = dim_div(s->arena, dim_product(s->arena, dims_of(x)), dim_product(s->arena, dims));
    return build_reshape(s->b, x, dims);
}

/* The same rules as reshape_to, as ops, for a shape that is known only when running. */
static Value *resolve_shape(Site *s, Value *x, Value *shape, bool zero_copies) {
    Builder *b = s->b;
    int64_t rank = known_extent(s, dim_product(s->arena, dims_of(shape)), "the rank of the result");
    if (rank > TJ_MAX_RANK)
        return site_refuse(s, "rank %" PRId64 " is past the limit of %d", rank, TJ_MAX_RANK);
    shape = build_reshape(b, build_cast(b, shape, TJ_INT64), DIMS(dim_const(rank)));
    if (zero_copies) {
        Dims own = dims_joined(b, dims_of(x), dims_repeated(b, dim_const(-2), (int)rank));
        shape = build_select(b, build_with(b, OP_EQUAL, shape, 0),
                             build_sizes(b, dims_between(own, 0, (int)rank)), shape);
    }
    Value *open = build_with(b, OP_EQUAL, shape, -1);
    Value *others =
        build_reduce_all(b, OP_REDUCE_PROD, build_select(b, open, build_like(b, shape, 1), shape));
    Value *rest =
        build_div(b, build_size(b, dim_product(s->arena, dims_of(x))), build_with(b, OP_MAX, others, 1));
    return build_select(b, open, rest, shape);
}

Value *translate_reshape(Site *s) {
    Value *x = operand(s, 0);
    bool zero_copies = !attribute_int(s, "allowzero", 0);
    if (s->opset < 5) return reshape_to(s, x, dims_of_ints(s->b, attribute_ints(s, "shape")), zero_copies);
    Value *shape = operand(s, 1);
    Dims wanted;
    if (folded_dims(s, shape, &wanted)) return reshape_to(s, x, wanted, zero_copies);
    return build_reshape(s->b, x, extents_in(s, resolve_shape(s, x, shape, zero_copies), "the shape"));
}

Value *translate_flatten(Site *s) {
    Value *x = operand(s, 0);
    int rank = rank_of(x);
    int axis = attribute_int(s, "axis", 1) == rank ? rank : attribute_axis(s, "axis", 1, rank);
    Dim rows = dim_product(s->arena, dims_between(dims_of(x), 0, axis));
    return build_reshape(s->b, x, DIMS(rows, dim_product(s->arena, dims_between(dims_of(x), axis, rank))));
}

Value *translate_squeeze(Site *s) {
    Value *x = operand(s, 0);
    Ints axes = normalized_axes(s->b, ints_from(s, 1, "axes"), rank_of(x));
    Type result = {0};
    for (int axis = 0; axis < rank_of(x); axis++) {
        Dim extent = dim_of(x, axis);
        if (!(axes.count ? ints_contain(axes, axis) : assume_equal(s, extent, dim_const(1), false)))
            result.dims[result.rank++] = extent;
        else
            site_require(s, !dim_is_const(extent) || extent.constant == 1, "axis %d of %s cannot be squeezed",
                         axis, type_label(type_of(x)).text);
    }
    return build_reshape(s->b, x, type_dims(&result));
}

Value *translate_unsqueeze(Site *s) {
    Value *x = operand(s, 0);
    if (!has_operand(s, 1)) require_attribute(s, "axes");
    Ints axes = ints_from(s, 1, "axes");
    if (axes.count > TJ_MAX_RANK - rank_of(x))
        return site_refuse(s, "the result has over %d axes", TJ_MAX_RANK);
    Type result = {.rank = rank_of(x) + axes.count};
    axes = normalized_axes(s->b, axes, result.rank);
    for (int axis = 0, kept = 0; axis < result.rank; axis++)
        result.dims[axis] = ints_contain(axes, axis) ? dim_const(1) : dim_of(x, kept++);
    return build_reshape(s->b, x, type_dims(&result));
}

Value *translate_transpose(Site *s) {
    Value *x = operand(s, 0);
    int64_t reversed[TJ_MAX_RANK];
    for (int axis = 0; axis < rank_of(x); axis++)
        reversed[axis] = rank_of(x) - 1 - axis;
    Ints order = attribute_ints(s, "perm");
    return build_transpose(s->b, x, order.count ? order : (Ints){reversed, rank_of(x)});
}

/* Unlike `broadcast`, Expand stretches the shape as well as the tensor. */
Value *translate_expand(Site *s) {
    Value *x = operand(s, 0);
    Value *operands[] = {x, build_full(s->b, TJ_FLOAT32, extents_in(s, operand(s, 1), "the shape"), 0)};
    align_operands(s, operands, 2, 0);
    Type result = {.rank = (int)max_int(rank_of(operands[0]), rank_of(operands[1]))};
    for (int back = 1; back <= result.rank; back++) {
        Dim own = dim_of(operands[0], -back), wanted = dim_of(operands[1], -back);
        bool keeps_own = dim_is(wanted, 1) || (!dim_is(own, 1) && !dim_is_const(wanted));
        result.dims[result.rank - back] = keeps_own ? own : wanted;
    }
    return build_broadcast(s->b, operands[0], type_dims(&result));
}

Value *translate_tile(Site *s) {
    Value *x = operand(s, 0);
    Dims repeats = extents_in(s, operand(s, 1), "the repeats");
    if (!require_length(s->b, "the list of repeats", repeats.count, s->opset < 6 ? 1 : rank_of(x)))
        return NULL;
    if (s->opset < 6)
        return build_tile(s->b, x, normalized_axis(s->b, known_int(s, operand(s, 2), "the axis"), rank_of(x)),
                          repeats.at[0]);
    for (int axis = 0; axis < repeats.count; axis++)
        x = build_tile(s->b, x, axis, repeats.at[axis]);
    return x;
}

Value *translate_depth_to_space(Site *s) {
    Value *x = operand(s, 0);
    int64_t side = attribute_count(s, "blocksize");
    bool channels_first = attribute_choice(s, "mode", CHOICES("DCR", "CRD"));
    if (!require_rank(s->b, "the input", x, 4, 4)) return NULL;
    return build_pixel_shuffle(s->b, x, side,
                               channels_first ? BLOCKS_WITHIN_CHANNELS : CHANNELS_WITHIN_BLOCKS);
}

Value *translate_space_to_depth(Site *s) {
    Value *x = operand(s, 0);
    if (!require_rank(s->b, "the input", x, 4, 4)) return NULL;
    return build_pixel_unshuffle(s->b, x, attribute_count(s, "blocksize"), CHANNELS_WITHIN_BLOCKS);
}
