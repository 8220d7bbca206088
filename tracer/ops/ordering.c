/* Ops that order elements, or pick them by their values. */
#include "ir/library/ordering.h"
#include "ir/library/checks.h"
#include "ir/library/selection.h"
#include "ir/library/suppression.h"
#include "tracer/core/objects.h"

#include <tracejit/ops.h>

static tj_tensor *end_with_sorted(OpScope *scope, Sorted sorted) {
    return op_scope_end(scope, tensors_from_values(scope->context, VALUES(sorted.values, sorted.indices)));
}

static tj_tensor *end_without_axis(OpScope *scope, Sorted one, int axis) {
    Builder *b = tracer_builder(scope->context);
    Value *values = build_squeeze(b, one.values, axis);
    return end_with_sorted(scope, (Sorted){values, build_squeeze(b, one.indices, axis)});
}

tj_tensor *tj_sort_at(const char *place, tj_tensor *x, int axis) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x), place, "sort");
    return end_with_sorted(&scope, build_sort(b, tensor_value(scope.context, x), axis, false));
}

tj_tensor *tj_topk_at(const char *place, tj_tensor *x, tj_operand count, int axis) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x), place, "topk");
    Value *value = tensor_value(scope.context, x);
    return end_with_sorted(&scope, build_top_k(b, value, axis, true, operand_dim(scope.context, count)));
}

tj_tensor *tj_kthvalue_at(const char *place, tj_tensor *x, tj_operand k, int axis) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x), place, "kthvalue");
    Value *value = tensor_value(scope.context, x);
    return end_without_axis(&scope, build_kth_value(b, value, axis, operand_dim(scope.context, k)), axis);
}

tj_tensor *tj_median_at(const char *place, tj_tensor *x, int axis) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x), place, "median");
    return end_without_axis(&scope, build_median(b, tensor_value(scope.context, x), axis, false), axis);
}

tj_tensor *tj_most_frequent_at(const char *place, tj_tensor *x, int axis) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x), place, "most_frequent");
    return end_without_axis(&scope, build_mode(b, tensor_value(scope.context, x), axis), axis);
}

tj_tensor *tj_running_extreme_at(const char *place, tj_tensor *x, int axis, bool greatest) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x), place, greatest ? "cummax" : "cummin");
    Op op = greatest ? OP_CUMARGMAX : OP_CUMARGMIN;
    return end_with_sorted(&scope, build_running_extreme(b, op, tensor_value(scope.context, x), axis));
}

tj_tensor *tj_nonzero_at(const char *place, tj_tensor *x) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x), place, "nonzero");
    return op_scope_result(&scope, build_nonzero(b, tensor_value(scope.context, x), 1));
}

tj_tensor *tj_masked_select_at(const char *place, tj_tensor *x, tj_tensor *mask) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x ? x : mask), place, "masked_select");
    Value *value = tensor_value(scope.context, x), *wanted = tensor_value(scope.context, mask);
    require(b, dtype_of(wanted) == TJ_BOOL, "the mask must be bool, not %s", tj_dtype_name(dtype_of(wanted)));
    Values operands = tracer_operands(scope.context, OP_SELECT, NULL, VALUES(wanted, value, value));
    if (!builder_ok(b)) return op_scope_end(&scope, NULL);
    Dims shape = dims_of(build(b, OP_SELECT, operands, NULL));
    Value *indices = build_true_places(b, build_flatten(b, build_broadcast(b, operands.at[0], shape)));
    return op_scope_result(
        &scope, build_take(b, build_flatten(b, build_broadcast(b, operands.at[1], shape)), indices, 0));
}

tj_tensor *tj_unique_at(const char *place, tj_tensor *x) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x), place, "unique");
    Value *value = tensor_value(scope.context, x);
    Unique unique = build_unique(b, build_flatten(b, value), 0, true);
    Value *inverse = build_reshape(b, unique.inverse, dims_of(value));
    return op_scope_end(&scope,
                        tensors_from_values(scope.context, VALUES(unique.values, inverse, unique.counts)));
}

tj_tensor *tj_searchsorted_at(const char *place, tj_tensor *bounds, tj_tensor *x, bool right) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x ? x : bounds), place, "searchsorted");
    Value *sorted = tensor_value(scope.context, bounds), *wanted = tensor_value(scope.context, x);
    if (!builder_ok(b)) return op_scope_end(&scope, NULL);
    Promotion promotion = {0};
    promotion_add_tensor(&promotion, type_of(sorted));
    promotion_add_tensor(&promotion, type_of(wanted));
    sorted = build_cast(b, sorted, promotion_result(&promotion));
    wanted = build_cast(b, wanted, promotion_result(&promotion));
    return op_scope_result(&scope, build_search_sorted(b, sorted, wanted, right));
}

tj_tensor *tj_nms_at(const char *place, tj_tensor *boxes, tj_tensor *scores, double most_overlap) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(boxes ? boxes : scores), place, "nms");
    Value *corners = tensor_value(scope.context, boxes);
    return op_scope_result(&scope, build_nms(b, corners, tensor_value(scope.context, scores), most_overlap));
}
