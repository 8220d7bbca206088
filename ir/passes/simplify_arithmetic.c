/* Rules for elementwise ops. Several that hold in algebra are missing because they do not hold for floats:
 * x + 0.0 loses the sign of -0.0; x * 0, x - x and x / x lose NaN and infinity; not(x < y) is true for NaN.
 */
#include "ir/passes/simplify.h"

#include <math.h>

/* The other operand, if the right one is `number`, or the left one where the order does not matter. */
static Value *beside_number(const Node *node, double number) {
    if (value_is_number(node->inputs[1], number)) return node->inputs[0];
    return op_is(node->op, OP_COMMUTATIVE) && value_is_number(node->inputs[0], number) ? node->inputs[1]
                                                                                       : NULL;
}

static double right_identity(Op op, tj_dtype dtype) {
    switch (op) {
    case OP_ADD: return -0.0;
    case OP_MUL:
    case OP_DIV:
    case OP_POW: return 1;
    case OP_AND: return dtype == TJ_BOOL ? 1 : -1;
    default: return 0;
    }
}

/* x + -0.0, x - 0, x * 1, x & true, x << 0, ... -> x */
static Value *drop_identity(Builder *b, const Node *node) {
    (void)b;
    return beside_number(node, right_identity(node->op, dtype_of(node->inputs[0])));
}

/* x * 0, x & 0 -> 0 for integers and bools */
static Value *absorb_in_zero(Builder *b, const Node *node) {
    return !holds_floats(node->inputs[0]) && beside_number(node, 0) ? build_like(b, node->inputs[0], 0)
                                                                    : NULL;
}

/* x - x, x ^ x -> 0 for integers and bools */
static Value *cancel_with_itself(Builder *b, const Node *node) {
    Value *x = node->inputs[0];
    return x == node->inputs[1] && !holds_floats(x) ? build_like(b, x, 0) : NULL;
}

/* min(x, x), x & x, ... -> x */
static Value *merge_with_itself(Builder *b, const Node *node) {
    (void)b;
    return node->inputs[0] == node->inputs[1] ? node->inputs[0] : NULL;
}

/* x * -1, x / -1 -> -x */
static Value *negate_by_minus_one(Builder *b, const Node *node) {
    Value *x = beside_number(node, -1);
    return x ? build_unary(b, OP_NEG, x) : NULL;
}

/* x + -y -> x - y, and x - -y -> x + y */
static Value *absorb_negation(Builder *b, const Node *node) {
    const Node *right = made_by(node->inputs[1], OP_NEG), *left = made_by(node->inputs[0], OP_NEG);
    if (right)
        return build_binary(b, node->op == OP_ADD ? OP_SUB : OP_ADD, node->inputs[0], right->inputs[0]);
    return left && node->op == OP_ADD ? build_sub(b, node->inputs[1], left->inputs[0]) : NULL;
}

/* x / 2^k -> x * 2^-k, if that is a normal number in every dtype */
static Value *multiply_by_reciprocal(Builder *b, const Node *node) {
    enum { HALF_EXPONENT_RANGE = 14 };
    double divisor;
    int exponent;
    if (!holds_floats(node->inputs[0]) || !value_as_number(node->inputs[1], &divisor)) return NULL;
    if (fabs(frexp(divisor, &exponent)) != 0.5 || exponent > HALF_EXPONENT_RANGE ||
        exponent < -HALF_EXPONENT_RANGE)
        return NULL;
    return build_with(b, OP_MUL, node->inputs[0], 1 / divisor);
}

/* x ^ 2 -> x * x */
static Value *square_by_multiplying(Builder *b, const Node *node) {
    Value *x = beside_number(node, 2);
    return x ? build_mul(b, x, x) : NULL;
}

/* x ^ 3 -> x * x * x, except in half precision, where the middle would be rounded coarsely */
static Value *cube_by_multiplying(Builder *b, const Node *node) {
    Value *x = beside_number(node, 3);
    return x && dtype_widened(dtype_of(x)) == dtype_of(x) ? build_mul(b, build_mul(b, x, x), x) : NULL;
}

/* --x, not not x -> x */
static Value *undo_twice(Builder *b, const Node *node) {
    (void)b;
    const Node *inner = made_by(node->inputs[0], node->op);
    return inner ? inner->inputs[0] : NULL;
}

/* relu(relu(x)) -> relu(x), and the like */
static Value *do_once(Builder *b, const Node *node) {
    (void)b;
    return made_by(node->inputs[0], node->op) ? node->inputs[0] : NULL;
}

/* |-x| -> |x| */
static Value *drop_negation(Builder *b, const Node *node) {
    const Node *inner = made_by(node->inputs[0], OP_NEG);
    return inner && !dtype_is(dtype_of(node->inputs[0]), DTYPE_UNSIGNED)
               ? build_unary(b, OP_ABS, inner->inputs[0])
               : NULL;
}

/* not(x == y) -> x != y, and the reverse */
static Value *invert_equality(Builder *b, const Node *node) {
    const Node *test = node->inputs[0]->node;
    if (!test || (test->op != OP_EQUAL && test->op != OP_NOT_EQUAL)) return NULL;
    return build(b, test->op == OP_EQUAL ? OP_NOT_EQUAL : OP_EQUAL, node_inputs(test), NULL);
}

/* select(true, x, y), select(c, x, x) -> x, and select(not c, x, y) -> select(c, y, x) */
static Value *decide_select(Builder *b, const Node *node) {
    double condition;
    if (value_as_number(node->inputs[0], &condition)) return node->inputs[condition != 0 ? 1 : 2];
    if (node->inputs[1] == node->inputs[2]) return node->inputs[1];
    const Node *inverse = made_by(node->inputs[0], OP_NOT);
    return inverse ? build_select(b, inverse->inputs[0], node->inputs[2], node->inputs[1]) : NULL;
}

static bool holds_every_value(tj_dtype wide, tj_dtype narrow) {
    if (dtype_is(narrow, DTYPE_FLOAT))
        return dtype_is(wide, DTYPE_FLOAT) && dtype_bits(wide) > dtype_bits(narrow);
    if (dtype_is(narrow, DTYPE_SIGNED) && !dtype_is(wide, DTYPE_SIGNED | DTYPE_FLOAT)) return false;
    return dtype_significant_bits(wide) >= dtype_significant_bits(narrow);
}

/* cast(cast(x)) -> cast(x), if the middle dtype loses nothing */
static Value *skip_exact_cast(Builder *b, const Node *node) {
    Value *middle = node->inputs[0];
    tj_dtype to = node->attrs->dtype;
    if (dtype_of(middle) == to) return middle;
    const Node *inner = made_by(middle, OP_CAST);
    if (!inner || !holds_every_value(dtype_of(middle), dtype_of(inner->inputs[0]))) return NULL;
    /* A negative number reaches uint64 as 0 from a float, but wraps from an integer. */
    if (to == TJ_UINT64 && holds_floats(middle) && !holds_floats(inner->inputs[0])) return NULL;
    return build_cast(b, inner->inputs[0], to);
}

/* op(broadcast(x), y) -> op(x, y), so that the op runs on fewer elements and constants can be folded */
static Value *broadcast_last(Builder *b, const Node *node) {
    /* A broadcast to no elements may be all that keeps a zero from being divided by. */
    bool divides = node->op == OP_DIV || node->op == OP_REM || node->op == OP_FLOOR_DIV || node->op == OP_MOD;
    Value *inputs[3];
    bool changed = false;
    for (int i = 0; i < node->input_count; i++) {
        const Node *broadcast = fitting_source(b, node->inputs[i], OP_BROADCAST);
        inputs[i] = broadcast ? broadcast->inputs[0] : node->inputs[i];
        changed |= broadcast != NULL;
    }
    if (!changed || (divides && !holds_floats(inputs[0]))) return NULL;
    return build(b, node->op, (Values){inputs, node->input_count}, node->attrs);
}

/* dropout with probability 0 -> x */
static Value *drop_nothing(Builder *b, const Node *node) {
    (void)b;
    return node->attrs->alpha == 0 ? node->inputs[0] : NULL;
}

const Rule arithmetic_rules[] = {
    {OP_ADD, drop_identity},
    {OP_ADD, absorb_negation},
    {OP_SUB, drop_identity},
    {OP_SUB, cancel_with_itself},
    {OP_SUB, absorb_negation},
    {OP_MUL, drop_identity},
    {OP_MUL, absorb_in_zero},
    {OP_MUL, negate_by_minus_one},
    {OP_DIV, drop_identity},
    {OP_DIV, negate_by_minus_one},
    {OP_DIV, multiply_by_reciprocal},
    {OP_POW, drop_identity},
    {OP_POW, square_by_multiplying},
    {OP_POW, cube_by_multiplying, .changes_rounding = true},
    {OP_MIN, merge_with_itself},
    {OP_MAX, merge_with_itself},
    {OP_AND, drop_identity},
    {OP_AND, absorb_in_zero},
    {OP_AND, merge_with_itself},
    {OP_OR, drop_identity},
    {OP_OR, merge_with_itself},
    {OP_XOR, drop_identity},
    {OP_XOR, cancel_with_itself},
    {OP_SHIFT_LEFT, drop_identity},
    {OP_SHIFT_RIGHT, drop_identity},
    {OP_NEG, undo_twice},
    {OP_NOT, undo_twice},
    {OP_NOT, invert_equality},
    {OP_ABS, do_once},
    {OP_ABS, drop_negation},
    {OP_RELU, do_once},
    {OP_DETACH, do_once},
    {OP_SELECT, decide_select},
    {OP_CAST, skip_exact_cast},
    {OP_DROPOUT, drop_nothing},
    {OP_COUNT, broadcast_last, OP_ELEMENTWISE},
    {OP_COUNT, NULL},
};
