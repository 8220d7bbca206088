/* Operators that read or write at places that a tensor gives. */
#include "serialize/onnx/import/operators/shared.h"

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

static Value *scatter_along(Site *s, Value *x, Value *indices, Value *updates, int axis) {
    static const char *const modes[] = {"none", "add", "mul", "max", "min", NULL};
    int choice = attribute_choice(s, "reduction", modes);
    const char *mode = choice ? modes[choice] : NULL;
    if (dtype_of(x) == TJ_BOOL && choice > 0 && choice < 3) mode = modes[choice + 2];
    return build(s->b, OP_SCATTER, VALUES(x, indices, updates), &(Attrs){.axis = axis, .mode = mode});
}

Value *translate_scatter_elements(Site *s) {
    Value *x = operand(s, 0), *indices = index_operand(s, 1);
    return scatter_along(s, x, indices, operand(s, 2), attribute_axis(s, "axis", 0, rank_of(x)));
}

/* The rows that the index tuples name, once the first `batch_axes + depth` axes of x are one. Gives the
 * depth. */
static Value *flat_rows(Site *s, const Value *x, Value *indices, int64_t batch_axes, int *depth) {
    Builder *b = s->b;
    int64_t tuple = known_extent(s, dim_of(indices, -1), "the length of an index");
    *depth = 0;
    if (!site_require(s, batch_axes >= 0 && batch_axes < rank_of(indices) && tuple <= rank_of(x) - batch_axes,
                      "indices %s do not fit %s", type_label(type_of(indices)).text,
                      type_label(type_of(x)).text))
        return NULL;
    *depth = (int)tuple;
    int rank = rank_of(indices) - 1;
    Value *rows = build_full(b, TJ_INT64, dims_between(dims_of(indices), 0, rank), 0);
    for (int axis = 0; axis < batch_axes + tuple; axis++) {
        Dim extent = dim_of(x, axis);
        /* Taking from an iota checks each index against its own axis, and counts a negative one from the end.
         */
        Value *place = axis < batch_axes
                           ? build_iota_along(b, extent, axis, rank)
                           : build_take(b, build_iota(b, extent),
                                        build_index(b, indices, -1, dim_const(axis - batch_axes)), 0);
        rows = build_add(b, build_mul(b, rows, build_size(b, extent)), place);
    }
    return rows;
}

Value *translate_gather_nd(Site *s) {
    Value *x = operand(s, 0);
    int64_t batch_axes = attribute_int(s, "batch_dims", 0);
    int depth;
    Value *rows = flat_rows(s, x, index_operand(s, 1), batch_axes, &depth);
    return rows ? build_take(s->b, build_merge_axes(s->b, x, 0, (int)batch_axes + depth), rows, 0) : NULL;
}

Value *translate_scatter_nd(Site *s) {
    Builder *b = s->b;
    Value *x = operand(s, 0);
    int depth;
    Value *rows = build_unsqueeze(b, build_flatten(b, flat_rows(s, x, index_operand(s, 1), 0, &depth)), 1);
    Value *table = build_merge_axes(b, build_merge_axes(b, x, depth, rank_of(x)), 0, depth);
    Value *updates = build_reshape(b, operand(s, 2), DIMS(dim_of(rows, 0), dim_of(table, 1)));
    return build_reshape(b, scatter_along(s, table, build_broadcast(b, rows, dims_of(updates)), updates, 0),
                         dims_of(x));
}

Value *translate_tensor_scatter(Site *s) {
    Builder *b = s->b;
    Value *cache = operand(s, 0), *update = operand(s, 1);
    int rank = rank_of(cache), axis = attribute_axis(s, "axis", -2, rank);
    Value *places = build_iota_along(b, dim_of(update, axis), axis, rank);
    if (has_operand(s, 2)) places = build_add(b, places, build_along_axis(b, index_operand(s, 2), 0, rank));
    if (attribute_choice(s, "mode", CHOICES("linear", "circular")))
        places = build_binary(b, OP_MOD, places, build_size(b, dim_of(cache, axis)));
    return scatter_along(s, cache, build_broadcast(b, places, dims_of(update)), update, axis);
}

/* An index out of range leaves its whole row off. */
Value *translate_one_hot(Site *s) {
    Builder *b = s->b;
    Value *indices = build_cast(b, operand(s, 0), TJ_INT64), *values = operand(s, 2);
    Dim depth = extent_in(s, build_cast(b, operand(s, 1), TJ_INT64), "the depth");
    int rank = rank_of(indices) + 1, axis = attribute_axis(s, "axis", -1, rank);
    if (s->opset >= 11)
        indices = build_select(b, build_with(b, OP_LESS, indices, 0),
                               build_add(b, indices, build_size(b, depth)), indices);
    indices = build_unsqueeze(b, indices, axis);
    Value *on = build_binary(b, OP_EQUAL, indices, build_iota_along(b, depth, axis, rank));
    values = build_reshape(b, values, DIMS(dim_const(2)));
    Value *off_value = build_index(b, values, 0, dim_const(0));
    return build_select(b, on, build_index(b, values, 0, dim_const(1)), off_value);
}

Value *reverse_prefixes(Site *s, Value *x, Value *lengths, int axis) {
    Builder *b = s->b;
    Value *places = build_iota_along(b, dim_of(x, axis), axis, rank_of(x));
    Value *mirrored = build_sub(b, build_with(b, OP_SUB, lengths, 1), places);
    places = build_select(b, build_binary(b, OP_LESS, places, lengths), mirrored, places);
    return build(b, OP_GATHER, VALUES(x, build_broadcast(b, places, dims_of(x))), &(Attrs){.axis = axis});
}

Value *translate_reverse_sequence(Site *s) {
    Value *x = operand(s, 0);
    int batch_axis = attribute_axis(s, "batch_axis", 1, rank_of(x)),
        time_axis = attribute_axis(s, "time_axis", 0, rank_of(x));
    site_require(s, batch_axis != time_axis, "batch_axis and time_axis are the same");
    return reverse_prefixes(s, x, build_along_axis(s->b, index_operand(s, 1), batch_axis, rank_of(x)),
                            time_axis);
}
