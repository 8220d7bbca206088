/* Ops that move elements into a new tensor: joining, tiling, padding and indexing. */
#include "ir/library/checks.h"
#include "ir/library/indexing.h"
#include "ir/library/padding.h"
#include "ir/library/shapes.h"
#include "tracer/core/autocast.h"
#include "tracer/core/tracer.h"

#include <math.h>
#include <tracejit/ops.h>

static tj_tensor *joined(const char *place, tj_tensor *parts, int axis, bool on_new_axis) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(parts), place, on_new_axis ? "stack" : "cat");
    int count = tj_count(parts);
    Promotion promotion = {0};
    for (int i = 0; i < count; i++)
        promotion_add_tensor(&promotion, tensor_type(tj_item(parts, i)));
    Value **values = ARENA_NEW(builder_arena(b), Value *, (size_t)count);
    for (int i = 0; values && i < count; i++) {
        values[i] = operand_value(scope.context, TJ_OPERAND(tj_item(parts, i)), promotion_result(&promotion));
        if (on_new_axis) values[i] = build_unsqueeze(b, values[i], axis);
    }
    return op_scope_result(&scope, values ? build_concat(b, (Values){values, count}, axis) : NULL);
}

tj_tensor *tj_cat_at(const char *place, tj_tensor *parts, int axis) {
    return joined(place, parts, axis, false);
}

tj_tensor *tj_stack_at(const char *place, tj_tensor *parts, int axis) {
    return joined(place, parts, axis, true);
}

tj_tensor *tj_repeat_at(const char *place, tj_tensor *x, tj_list counts) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x), place, "repeat");
    Value *value = tensor_value(scope.context, x);
    Dims dims = list_dims(scope.context, counts);
    if (dims.count < rank_of(value))
        build_fail(b, "%d counts are too few for %s", dims.count, type_label(type_of(value)).text);
    while (builder_ok(b) && rank_of(value) < dims.count)
        value = build_unsqueeze(b, value, 0);
    for (int axis = 0; builder_ok(b) && axis < dims.count; axis++)
        value = build_tile(b, value, axis, dims.at[axis]);
    return op_scope_result(&scope, value);
}

tj_tensor *tj_pad_at(const char *place, tj_tensor *x, tj_list amounts, const tj_pad_options *options) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x), place, "pad");
    tj_pad_options chosen;
    options_read(builder_env(b), &chosen, sizeof chosen, options);
    Value *value = tensor_value(scope.context, x);
    Padding padding = {(PadMode)chosen.mode};
    if (!require(b, (unsigned)chosen.mode <= TJ_PAD_CIRCULAR, "%d is not a mode", (int)chosen.mode) ||
        !require(b, chosen.mode == TJ_PAD_CONSTANT || chosen.value == 0,
                 "only TJ_PAD_CONSTANT takes a value") ||
        !padding_from_pairs(b, &padding, value, list_dims(scope.context, amounts)))
        return op_scope_end(&scope, NULL);
    if (chosen.value != 0 || signbit(chosen.value))
        padding.fill = build_scalar(b, autocast_widened(scope.context, dtype_of(value)), chosen.value);
    Values operands = tracer_operands(scope.context, OP_PAD, NULL, VALUES(value, padding.fill));
    padding.fill = operands.at[1];
    return op_scope_result(&scope, build_pad(b, operands.at[0], &padding));
}

tj_tensor *tj_triangle_at(const char *place, tj_tensor *x, int64_t diagonal, bool upper) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x), place, upper ? "triu" : "tril");
    Value *value = tensor_value(scope.context, x);
    return op_scope_result(&scope, build_triangle(b, value, build_int(b, TJ_INT64, diagonal), upper));
}

/* ---- Indexing */

static tj_tensor *indexed(const char *place, const char *name, Op op, tj_tensor *x, int axis,
                          tj_tensor *indices) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x ? x : indices), place, name);
    Value *value = tensor_value(scope.context, x);
    Attrs attrs = {.axis = axis};
    normalize_axis(builder_env(b), &attrs.axis, rank_of(value));
    return op_scope_result(
        &scope, tracer_op(scope.context, op, VALUES(value, index_value(scope.context, indices)), &attrs));
}

tj_tensor *tj_index_select_at(const char *place, tj_tensor *x, int axis, tj_tensor *indices) {
    return indexed(place, "index_select", OP_TAKE, x, axis, indices);
}

tj_tensor *tj_gather_at(const char *place, tj_tensor *x, int axis, tj_tensor *indices) {
    return indexed(place, "gather", OP_GATHER, x, axis, indices);
}

tj_tensor *tj_scatter_at(const char *place, tj_tensor *x, int axis, tj_tensor *indices, tj_operand values,
                         bool add) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x ? x : indices), place, "scatter");
    Value *value = tensor_value(scope.context, x), *places = index_value(scope.context, indices);
    Value *updates =
        build_broadcast(b, operand_value(scope.context, values, dtype_of(value)), dims_of(places));
    Scatter scatter = {places, updates, normalized_axis(b, axis, rank_of(value)),
                       add ? COMBINE_ADD : COMBINE_REPLACE};
    return op_scope_result(&scope, build_scatter(b, value, scatter));
}

tj_tensor *tj_one_hot_at(const char *place, tj_tensor *indices, int64_t classes) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(indices), place, "one_hot");
    return op_scope_result(&scope, build_one_hot(b, index_value(scope.context, indices), dim_const(classes)));
}
