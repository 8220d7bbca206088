/* Operators that read or write at places that a tensor gives. */
#include "serialize/onnx/import/operators/shared.h"

#include "ir/library/indexing.h"

static Value *index_operand(Site *s, int index) {
    Value *indices = operand(s, index);
    site_require(s, dtype_is(dtype_of(indices), DTYPE_INTEGER), "input %d is %s, and must hold integers",
                 index, type_label(type_of(indices)).text);
    return build_cast(s->b, indices, TJ_INT64);
}

Value *translate_gather(Site *s) {
    Value *x = operand(s, 0), *indices = index_operand(s, 1);
    int axis = attribute_axis(s, "axis", 0, rank_of(x));
    const Array *index = rank_of(indices) == 0 ? value_as_array(indices) : NULL;
    if (!index) return build_take(s->b, x, indices, axis);
    /* One known place is a slice, which needs no check of its index when it runs. */
    int64_t place = array_int(index, 0);
    return build_index(s->b, x, axis,
                       place < 0 ? dim_offset(s->arena, dim_of(x, axis), place) : dim_const(place));
}

Value *translate_gather_elements(Site *s) {
    Value *x = operand(s, 0), *indices = index_operand(s, 1);
    return build(s->b, OP_GATHER, VALUES(x, indices),
                 &(Attrs){.axis = attribute_axis(s, "axis", 0, rank_of(x))});
}

static Combination read_reduction(Site *s) {
    static const Combination combinations[] = {COMBINE_REPLACE, COMBINE_ADD, COMBINE_MUL, COMBINE_MAX,
                                               COMBINE_MIN};
    return combinations[attribute_choice(s, "reduction", CHOICES("none", "add", "mul", "max", "min"))];
}

Value *translate_scatter_elements(Site *s) {
    Value *x = operand(s, 0), *indices = index_operand(s, 1), *updates = operand(s, 2);
    return build_scatter(
        s->b, x, (Scatter){indices, updates, attribute_axis(s, "axis", 0, rank_of(x)), read_reduction(s)});
}

/* The length of a tuple decides the rank of the result, so it has to be known. */
static Value *tuples_operand(Site *s) {
    Value *tuples = index_operand(s, 1);
    if (!require_rank(s->b, "the tensor of indices", tuples, 1, TJ_MAX_RANK)) return NULL;
    Dim length = dim_const(known_extent(s, dim_of(tuples, -1), "the length of an index"));
    return build_reshape(s->b, tuples,
                         dims_spliced(s->b, dims_of(tuples), rank_of(tuples) - 1, DIMS(length)));
}

Value *translate_gather_nd(Site *s) {
    Value *x = operand(s, 0);
    int batch_axes = (int)max_int(-1, min_int(attribute_int(s, "batch_dims", 0), TJ_MAX_RANK));
    return build_gather_tuples(s->b, x, tuples_operand(s), batch_axes);
}

Value *translate_scatter_nd(Site *s) {
    Value *x = operand(s, 0), *tuples = tuples_operand(s);
    return build_scatter_tuples(s->b, x, tuples, operand(s, 2), read_reduction(s));
}

Value *translate_tensor_scatter(Site *s) {
    Value *cache = operand(s, 0), *update = operand(s, 1),
          *starts = has_operand(s, 2) ? index_operand(s, 2) : NULL;
    return build_cache_update(s->b, cache, update, starts, attribute_axis(s, "axis", -2, rank_of(cache)),
                              attribute_choice(s, "mode", CHOICES("linear", "circular")));
}

/* An index out of range leaves its whole row off. */
Value *translate_one_hot(Site *s) {
    Builder *b = s->b;
    Value *indices = build_cast(b, operand(s, 0), TJ_INT64), *values = operand(s, 2);
    Dim depth = extent_in(s, build_cast(b, operand(s, 1), TJ_INT64), "the depth");
    int axis = attribute_axis(s, "axis", -1, rank_of(indices) + 1);
    if (s->opset >= 11)
        indices = build_select(b, build_with(b, OP_LESS, indices, 0),
                               build_add(b, indices, build_size(b, depth)), indices);
    Value *on = build_class_mask(b, indices, depth, axis);
    values = build_reshape(b, values, DIMS(dim_const(2)));
    Value *off_value = build_index(b, values, 0, dim_const(0));
    return build_select(b, on, build_index(b, values, 0, dim_const(1)), off_value);
}

Value *translate_reverse_sequence(Site *s) {
    Builder *b = s->b;
    Value *x = operand(s, 0);
    int batch_axis = attribute_axis(s, "batch_axis", 1, rank_of(x)),
        time_axis = attribute_axis(s, "time_axis", 0, rank_of(x));
    site_require(s, batch_axis != time_axis, "batch_axis and time_axis are the same");
    Value *lengths = build_checked_lengths(b, operand(s, 1), dim_of(x, batch_axis), dim_of(x, time_axis));
    return build_reverse_prefixes(b, x, build_along_axis(b, lengths, batch_axis, rank_of(x)), time_axis);
}
