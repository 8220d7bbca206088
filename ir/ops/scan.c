/* Scans: running sums, products and extremes along an axis. */
#include "ir/loops.h"
#include "ir/ops/formula.h"
#include "ir/ops/infer.h"

#include <math.h>

static bool infer_number_scan(Inference *inference) {
    return infer_number_elementwise(inference) && infer_axis(inference);
}

static bool infer_float_scan(Inference *inference) {
    return infer_float_elementwise(inference) && infer_axis(inference);
}

/* ---- Decompositions: a loop that takes a slice of each operand on each iteration. */

static Value *as_carried(Builder *b, Value *x) {
    return dtype_is(dtype_of(x), DTYPE_FLOAT) ? build_cast(b, x, TJ_FLOAT64) : x;
}

static Value *sliced_operand(Builder *b, const Node *node, int index) {
    return build_move_axis(b, as_carried(b, node->inputs[index]), node->attrs->axis, 0);
}

static Value *full_slice(Builder *b, const Value *slices, tj_dtype dtype, double number) {
    return slices ? build_full(b, dtype, (Dims){dims_of(slices).at + 1, rank_of(slices) - 1}, number) : NULL;
}

typedef struct ScanOperands {
    Op op;
    Value *slices[2];
} ScanOperands;

/* The loop's one stacked value is the result. */
static bool give_scanned(Builder *b, const Node *node, ScanOperands operands, Values initial, LoopStep step,
                         Value **results) {
    int axis = (int)node->attrs->axis;
    Node *loop = build_repeat(b, dim_of(node->inputs[0], axis), initial, initial.count + 1, step, &operands);
    return loop &&
           give_results(b, node, VALUES(build_move_axis(b, loop->results[initial.count], 0, axis)), results);
}

static void combine_next(Builder *b, void *user, Value *iteration, Value *const *so_far, Value **results) {
    const ScanOperands *operands = user;
    results[0] = build_binary(b, operands->op, so_far[0], build_take(b, operands->slices[0], iteration, 0));
    results[1] = results[0];
}

static bool decompose_combining(Builder *b, const Node *node, Op op, double identity, Value **results) {
    Value *slices = sliced_operand(b, node, 0);
    return give_scanned(b, node, (ScanOperands){op, {slices}},
                        VALUES(full_slice(b, slices, dtype_of(slices), identity)), combine_next, results);
}

/* ---- Gradients */

/* x moved by one along the axis, toward its end or else its start, with `fill` in the gap. */
static Value *shifted(Builder *b, Value *x, int axis, bool toward_end, double fill) {
    Dim before[TJ_MAX_RANK] = {{0}}, after[TJ_MAX_RANK] = {{0}};
    before[axis] = dim_const(toward_end);
    after[axis] = dim_const(!toward_end);
    return build_narrow(b, build_padded(b, x, before, after, build_like(b, x, fill)), axis, after[axis],
                        dim_of(x, axis));
}

/* r[i] = g[i] + factors[i + 1] * r[i + 1], where g is the gradient of the result: all that comes back to step
 * i of a recurrence with these factors. */
static Value *carried_back(const Backward *backward, Value *factors) {
    Builder *b = backward->b;
    int axis = (int)backward->node->attrs->axis;
    Value *next = build_flip(b, shifted(b, factors, axis, false, 0), axis);
    Value *g = build_flip(b, as_carried(b, backward->result_gradients[0]), axis);
    return build_flip(b, build(b, OP_LINEAR_SCAN, VALUES(next, g), &(Attrs){.axis = axis}), axis);
}

/* The node's result before it was rounded. */
static Value *carried_result(const Backward *backward) {
    Builder *b = backward->b;
    const Node *node = backward->node;
    if (dtype_of(node->results[0]) == TJ_FLOAT64) return node->results[0];
    Value *second = node->input_count > 1 ? as_carried(b, node->inputs[1]) : NULL;
    return build(b, node->op,
                 (Values){(Value *[]){as_carried(b, node->inputs[0]), second}, node->input_count},
                 node->attrs);
}

/* ---- The ops */

static bool cumsum_gradient(Backward *backward) {
    Builder *b = backward->b;
    const Attrs *attrs = backward->node->attrs;
    Value *from_end =
        build(b, OP_CUMSUM, VALUES(build_flip(b, backward->result_gradients[0], attrs->axis)), attrs);
    return give_gradients(backward, VALUES(build_flip(b, from_end, attrs->axis)));
}

const OpRules cumsum_rules = {infer_number_scan, NULL, cumsum_gradient};

static bool decompose_cumprod(Builder *b, const Node *node, Value **results) {
    return decompose_combining(b, node, OP_MUL, 1, results);
}

/* It divides by nothing, and so is exact at zeros. */
static bool cumprod_gradient(Backward *backward) {
    Builder *b = backward->b;
    Value *earlier = shifted(b, carried_result(backward), (int)backward->node->attrs->axis, true, 1);
    Value *later = carried_back(backward, as_carried(b, backward->node->inputs[0]));
    return give_gradients(backward, VALUES(build_mul(b, earlier, later)));
}

const OpRules cumprod_rules = {infer_number_scan, decompose_cumprod, cumprod_gradient};

static bool decompose_logcumsumexp(Builder *b, const Node *node, Value **results) {
    return decompose_combining(b, node, OP_LOGADDEXP, -INFINITY, results);
}

/* exp(part - whole) where the part is at most the whole, and one where both are the same infinity. */
static Value *share_of(Builder *b, Value *part, Value *whole) {
    Value *is_all = build_binary(b, OP_AND, build_binary(b, OP_EQUAL, part, whole),
                                 build_with(b, OP_EQUAL, build_unary(b, OP_ABS, whole), INFINITY));
    return build_unary(b, OP_EXP, build_select(b, is_all, build_like(b, part, 0), build_sub(b, part, whole)));
}

/* No exponent is positive, so nothing overflows. */
static bool logcumsumexp_gradient(Backward *backward) {
    Builder *b = backward->b;
    Value *x = as_carried(b, backward->node->inputs[0]), *y = carried_result(backward);
    Value *decay = share_of(b, shifted(b, y, (int)backward->node->attrs->axis, true, -INFINITY), y);
    return give_gradients(backward, VALUES(build_mul(b, share_of(b, x, y), carried_back(backward, decay))));
}

const OpRules logcumsumexp_rules = {infer_float_scan, decompose_logcumsumexp, logcumsumexp_gradient};

static bool infer_linear_scan(Inference *inference) {
    inference->results[0] = *inference->inputs[1];
    return infer_one_dtype(inference, 0, DTYPE_FLOAT) && infer_axis(inference) &&
           infer_shape_is(inference, "the tensor of factors", inference->inputs[0],
                          type_dims(inference->inputs[1]));
}

static void recur(Builder *b, void *user, Value *iteration, Value *const *h, Value **results) {
    const ScanOperands *operands = user;
    Value *factor = build_masked(b, build_with(b, OP_NOT_EQUAL, iteration, 0),
                                 build_take(b, operands->slices[0], iteration, 0));
    results[0] = build_add(b, build_mul(b, factor, h[0]), build_take(b, operands->slices[1], iteration, 0));
    results[1] = results[0];
}

static bool decompose_linear_scan(Builder *b, const Node *node, Value **results) {
    Value *factors = sliced_operand(b, node, 0), *addends = sliced_operand(b, node, 1);
    return give_scanned(b, node, (ScanOperands){.slices = {factors, addends}},
                        VALUES(full_slice(b, addends, TJ_FLOAT64, 0)), recur, results);
}

static bool linear_scan_gradient(Backward *backward) {
    Builder *b = backward->b;
    Value *later = carried_back(backward, as_carried(b, backward->node->inputs[0]));
    Value *earlier = shifted(b, carried_result(backward), (int)backward->node->attrs->axis, true, 0);
    return give_gradients(backward, VALUES(build_mul(b, earlier, later), later));
}

const OpRules linear_scan_rules = {infer_linear_scan, decompose_linear_scan, linear_scan_gradient};

static bool infer_running_extreme(Inference *inference) {
    inference->results[0] = type_make(TJ_INT64, type_dims(inference->inputs[0]));
    return infer_one_dtype(inference, 0, DTYPE_COMPUTABLE) && infer_axis(inference);
}

static void compare_next(Builder *b, void *user, Value *iteration, Value *const *best, Value **results) {
    const ScanOperands *operands = user;
    Value *x = build_take(b, operands->slices[0], iteration, 0);
    Value *wins = operands->op == OP_CUMARGMAX ? build_binary(b, OP_LESS_EQUAL, best[0], x)
                                               : build_binary(b, OP_LESS_EQUAL, x, best[0]);
    wins = build_binary(b, OP_OR, wins, build_with(b, OP_EQUAL, iteration, 0));
    if (dtype_is(dtype_of(x), DTYPE_FLOAT)) wins = build_binary(b, OP_OR, wins, build_is_nan(b, x));
    results[0] = build_select(b, wins, x, best[0]);
    results[1] = build_select(b, wins, iteration, best[1]);
    results[2] = results[1];
}

static bool decompose_running_extreme(Builder *b, const Node *node, Value **results) {
    Value *slices = build_move_axis(b, build_widened(b, node->inputs[0]), node->attrs->axis, 0);
    Value *extremes = full_slice(b, slices, dtype_of(slices), 0),
          *indices = full_slice(b, slices, TJ_INT64, 0);
    return give_scanned(b, node, (ScanOperands){node->op, {slices}}, VALUES(extremes, indices), compare_next,
                        results);
}

const OpRules cumargmax_rules = {infer_running_extreme, decompose_running_extreme};
const OpRules cumargmin_rules = {infer_running_extreme, decompose_running_extreme};
