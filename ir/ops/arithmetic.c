/* Elementwise arithmetic of several operands. */
#include "ir/ops/formula.h"
#include "ir/ops/infer.h"

#include <math.h>

/* ---- add, sub, mul, div */

static bool sum_gradient(Backward *backward) {
    Value *g = backward->result_gradients[0];
    return give_gradients(backward, VALUES(g, g));
}

const OpRules add_rules = {infer_number_elementwise, NULL, sum_gradient};

static bool sub_gradient(Backward *backward) {
    Value *g = backward->result_gradients[0];
    return give_gradients(backward, VALUES(g, build_unary(backward->b, OP_NEG, g)));
}

const OpRules sub_rules = {infer_number_elementwise, NULL, sub_gradient};

static bool mul_gradient(Backward *backward) {
    Value *g = wide_gradient(backward);
    for (int i = 0; i < 2; i++)
        if (backward->wanted[i])
            backward->input_gradients[i] = build_mul(backward->b, g, wide_input(backward, 1 - i));
    return builder_ok(backward->b);
}

const OpRules mul_rules = {infer_number_elementwise, NULL, mul_gradient};

static bool div_gradient(Backward *backward) {
    Builder *b = backward->b;
    Value *g = wide_gradient(backward), *y = wide_input(backward, 1);
    /* g / y may overflow where the quotient is zero, so the quotient is divided first. */
    Value *for_divisor = build_unary(b, OP_NEG, build_mul(b, g, build_div(b, wide_result(backward), y)));
    return give_gradients(backward, VALUES(build_div(b, g, y), for_divisor));
}

const OpRules div_rules = {infer_number_elementwise, NULL, div_gradient};

/* ---- rem, mod, floor_div */

/* Both remainders are x - q * y for a whole q. */
static bool remainder_gradient(Backward *backward) {
    Builder *b = backward->b;
    Value *x = wide_input(backward, 0), *y = wide_input(backward, 1), *g = wide_gradient(backward);
    Value *q = backward->node->op == OP_MOD ? build_binary(b, OP_FLOOR_DIV, x, y)
                                            : build_unary(b, OP_TRUNC, build_div(b, x, y));
    return give_gradients(backward, VALUES(g, build_unary(b, OP_NEG, build_mul(b, g, q))));
}

const OpRules rem_rules = {infer_number_elementwise, NULL, remainder_gradient};

/* Where rounding toward zero, which left `rest`, went up. */
static Value *rounded_up(Builder *b, Value *rest, Value *divisor) {
    Value *signs_differ =
        build_binary(b, OP_XOR, build_with(b, OP_LESS, rest, 0), build_with(b, OP_LESS, divisor, 0));
    return build_binary(b, OP_AND, build_with(b, OP_NOT_EQUAL, rest, 0), signs_differ);
}

static bool decompose_mod(Builder *b, const Node *node, Value **results) {
    Value *x = build_widened(b, node->inputs[0]), *y = build_widened(b, node->inputs[1]);
    Value *rest = build_binary(b, OP_REM, x, y);
    return give_results(b, node, VALUES(build_select(b, rounded_up(b, rest, y), build_add(b, rest, y), rest)),
                        results);
}

const OpRules mod_rules = {infer_number_elementwise, decompose_mod, remainder_gradient};

static bool decompose_floor_div(Builder *b, const Node *node, Value **results) {
    Value *x = build_widened(b, node->inputs[0]), *y = build_widened(b, node->inputs[1]);
    Value *quotient = build_div(b, x, y), *rest = build_binary(b, OP_REM, x, y);
    Value *excess = build_cast(b, rounded_up(b, rest, y), dtype_of(x));
    if (!dtype_is(dtype_of(x), DTYPE_FLOAT))
        return give_results(b, node, VALUES(build_sub(b, quotient, excess)), results);

    /* floor(x / y) would be wrong where the division itself rounds up to a whole number. */
    Value *whole = build_sub(b, build_unary(b, OP_ROUND, build_div(b, build_sub(b, x, rest), y)), excess);
    Value *signed_zero = build_with(b, OP_MUL, quotient, 0);
    whole = build_select(b, build_with(b, OP_EQUAL, whole, 0), signed_zero, whole);
    return give_results(b, node, VALUES(build_select(b, build_with(b, OP_EQUAL, y, 0), quotient, whole)),
                        results);
}

static bool floor_div_gradient(Backward *backward) {
    return give_gradients(backward, NO_VALUES);
}

const OpRules floor_div_rules = {infer_number_elementwise, decompose_floor_div, floor_div_gradient};

/* ---- pow, atan2 */

/* x ** (y - 1), without a pow for the squares and cubes that norms and activations are written with. */
static Value *lower_power(Builder *b, Value *x, Value *y, const Value *exponent) {
    double number;
    if (!value_as_number(exponent, &number)) return build_binary(b, OP_POW, x, build_with(b, OP_SUB, y, 1));
    return number == 2 ? x : number == 3 ? build_square(b, x) : build_with(b, OP_POW, x, number - 1);
}

static bool pow_gradient(Backward *backward) {
    Builder *b = backward->b;
    Value *x = wide_input(backward, 0), *y = wide_input(backward, 1), *g = wide_gradient(backward);
    if (backward->wanted[0]) {
        Value *slope = build_mul(b, y, lower_power(b, x, y, backward->node->inputs[1]));
        backward->input_gradients[0] =
            build_masked(b, build_with(b, OP_NOT_EQUAL, y, 0), build_mul(b, g, slope));
    }
    if (backward->wanted[1]) {
        Value *slope = build_mul(b, wide_result(backward), build_unary(b, OP_LOG, x));
        Value *flat =
            build_binary(b, OP_AND, build_with(b, OP_EQUAL, x, 0), build_from(b, OP_LESS_EQUAL, 0, y));
        backward->input_gradients[1] = build_mul(b, g, build_select(b, flat, build_like(b, slope, 0), slope));
    }
    return builder_ok(b);
}

const OpRules pow_rules = {infer_number_elementwise, NULL, pow_gradient};

/* The square of the radius would leave the range long before the slopes do. */
static bool atan2_gradient(Backward *backward) {
    Builder *b = backward->b;
    Value *y = wide_input(backward, 0), *x = wide_input(backward, 1), *g = wide_gradient(backward);
    Value *radius = build_binary(b, OP_HYPOT, x, y);
    radius = build_select(b, build_with(b, OP_EQUAL, radius, 0), build_like(b, radius, 1), radius);
    Value *for_y = build_div(b, build_mul(b, g, build_div(b, x, radius)), radius);
    Value *for_x = build_div(b, build_mul(b, g, build_div(b, y, radius)), radius);
    return give_gradients(backward, VALUES(for_y, build_unary(b, OP_NEG, for_x)));
}

const OpRules atan2_rules = {infer_float_elementwise, NULL, atan2_gradient};

/* ---- hypot, logaddexp */

/* Operands near either end of the range are scaled by a power of two, which is exact. */
static bool decompose_hypot(Builder *b, const Node *node, Value **results) {
    Value *x = build_unary(b, OP_ABS, build_widened(b, node->inputs[0]));
    Value *y = build_unary(b, OP_ABS, build_widened(b, node->inputs[1]));
    bool is_double = dtype_of(x) == TJ_FLOAT64;
    double limit = is_double ? 0x1p500 : 0x1p50, shift = is_double ? 0x1p600 : 0x1p90;
    Value *larger = build_binary(b, OP_MAX, x, y);
    Value *scale = build_select(b, build_with(b, OP_LESS, larger, 1 / limit), build_like(b, x, shift),
                                build_like(b, x, 1));
    scale = build_select(b, build_from(b, OP_LESS, limit, larger), build_like(b, x, 1 / shift), scale);
    Value *squares =
        build_add(b, build_square(b, build_mul(b, x, scale)), build_square(b, build_mul(b, y, scale)));
    Value *radius = build_div(b, build_unary(b, OP_SQRT, squares), scale);
    /* An infinity wins even over NaN. */
    Value *infinite =
        build_binary(b, OP_OR, build_with(b, OP_EQUAL, x, INFINITY), build_with(b, OP_EQUAL, y, INFINITY));
    return give_results(b, node, VALUES(build_select(b, infinite, build_like(b, x, INFINITY), radius)),
                        results);
}

static bool hypot_gradient(Backward *backward) {
    Builder *b = backward->b;
    Value *radius = build_binary(b, OP_HYPOT, wide_input(backward, 0), wide_input(backward, 1));
    for (int i = 0; i < 2; i++)
        backward->input_gradients[i] =
            build_mul(b, wide_gradient(backward), build_div(b, wide_input(backward, i), radius));
    return builder_ok(b);
}

const OpRules hypot_rules = {infer_float_elementwise, decompose_hypot, hypot_gradient};

static bool decompose_logaddexp(Builder *b, const Node *node, Value **results) {
    Value *x = build_widened(b, node->inputs[0]), *y = build_widened(b, node->inputs[1]);
    /* Equal infinities have no difference. */
    Value *gap =
        build_masked(b, build_binary(b, OP_NOT_EQUAL, x, y), build_unary(b, OP_ABS, build_sub(b, x, y)));
    Value *tail = build_unary(b, OP_LOG1P, build_unary(b, OP_EXP, build_unary(b, OP_NEG, gap)));
    return give_results(b, node, VALUES(build_add(b, build_binary(b, OP_MAX, x, y), tail)), results);
}

static bool logaddexp_gradient(Backward *backward) {
    Builder *b = backward->b;
    for (int i = 0; i < 2; i++) {
        Value *lead = build_sub(b, wide_input(backward, i), wide_input(backward, 1 - i));
        backward->input_gradients[i] =
            build_mul(b, wide_gradient(backward), build_unary(b, OP_SIGMOID, lead));
    }
    return builder_ok(b);
}

const OpRules logaddexp_rules = {infer_float_elementwise, decompose_logaddexp, logaddexp_gradient};

/* ---- min, max, clamp, select */

static bool infer_extreme(Inference *inference) {
    return infer_elementwise(inference, DTYPE_COMPUTABLE);
}

/* A tie splits the gradient evenly. */
static bool extreme_gradient(Backward *backward) {
    Builder *b = backward->b;
    Value *const *inputs = backward->node->inputs, *g = backward->result_gradients[0];
    Value *share =
        build_select(b, build_binary(b, OP_EQUAL, inputs[0], inputs[1]), build_with(b, OP_MUL, g, 0.5), g);
    for (int i = 0; i < 2; i++) {
        int lesser = backward->node->op == OP_MAX ? i : 1 - i;
        Value *lost = build_binary(b, OP_LESS, inputs[lesser], inputs[1 - lesser]);
        backward->input_gradients[i] = build_select(b, lost, build_like(b, g, 0), share);
    }
    return builder_ok(b);
}

const OpRules min_rules = {infer_extreme, NULL, extreme_gradient};
const OpRules max_rules = {infer_extreme, NULL, extreme_gradient};

static bool decompose_clamp(Builder *b, const Node *node, Value **results) {
    Value *raised = build_binary(b, OP_MAX, node->inputs[0], node->inputs[1]);
    return give_results(b, node, VALUES(build_binary(b, OP_MIN, raised, node->inputs[2])), results);
}

/* The result tells as much as x, which then need not be kept. */
static bool open_clamp_gradient(Backward *backward) {
    Builder *b = backward->b;
    Value *y = backward->node->results[0], *low = backward->node->inputs[1],
          *high = backward->node->inputs[2];
    Value *g = backward->result_gradients[0], *zero = build_like(b, g, 0);
    Value *at_low = build_binary(b, OP_LESS_EQUAL, y, low),
          *at_high = build_binary(b, OP_LESS_EQUAL, high, y);
    Value *below_high = build_select(b, at_high, zero, g);
    return give_gradients(backward, VALUES(build_select(b, at_low, zero, below_high),
                                           build_masked(b, at_low, below_high), build_masked(b, at_high, g)));
}

static bool clamp_gradient(Backward *backward) {
    if (backward->node->attrs->mode) return open_clamp_gradient(backward);
    Builder *b = backward->b;
    Value *x = backward->node->inputs[0], *low = backward->node->inputs[1], *high = backward->node->inputs[2];
    Value *g = backward->result_gradients[0];
    Value *inside = build_binary(b, OP_AND, build_binary(b, OP_LESS_EQUAL, low, x),
                                 build_binary(b, OP_LESS_EQUAL, x, high));
    /* A constant infinity stands for an absent bound, which even an infinite `low` does not reach. */
    double top;
    bool has_high = !value_as_number(high, &top) || top != INFINITY;
    Value *below = build_binary(b, OP_LESS, x, low);
    if (has_high) below = build_binary(b, OP_AND, below, build_binary(b, OP_LESS, low, high));
    Value *above =
        build_binary(b, OP_OR, build_binary(b, OP_LESS, high, x), build_binary(b, OP_LESS, high, low));
    return give_gradients(
        backward, VALUES(build_masked(b, inside, g), build_masked(b, below, g), build_masked(b, above, g)));
}

static bool infer_clamp(Inference *inference) {
    return infer_number_elementwise(inference) && infer_mode(inference, MODES(MODE_OPEN));
}

const OpRules clamp_rules = {infer_clamp, decompose_clamp, clamp_gradient};

static bool infer_select(Inference *inference) {
    const Type *const *inputs = inference->inputs;
    Type *result = &inference->results[0];
    *result = *inputs[1];
    return infer_dtype_is(inference, "the condition", inputs[0], TJ_BOOL) &&
           infer_one_dtype(inference, 1, DTYPE_ANY) &&
           infer_broadcast(inference, result, type_dims(inputs[2])) &&
           infer_broadcast(inference, result, type_dims(inputs[0]));
}

static bool select_gradient(Backward *backward) {
    Builder *b = backward->b;
    Value *condition = backward->node->inputs[0], *g = backward->result_gradients[0],
          *zero = build_like(b, g, 0);
    return give_gradients(
        backward, VALUES(NULL, build_select(b, condition, g, zero), build_select(b, condition, zero, g)));
}

const OpRules select_rules = {infer_select, NULL, select_gradient};
