/* Elementwise ops, and formulas for those that an opset lacks. */
#include "serialize/onnx/export/emitter.h"

#include <math.h>

static bool is_bool(const Node *node) {
    return dtype_of(node->inputs[0]) == TJ_BOOL;
}

static Value *build_and(Builder *b, Value *x, Value *y) {
    return build_binary(b, OP_AND, x, y);
}

static Value *build_or(Builder *b, Value *x, Value *y) {
    return build_binary(b, OP_OR, x, y);
}

/* ---- Conversions */

static Value *lower_to_input(Builder *b, const Node *node) {
    (void)b;
    return node->inputs[0];
}

static void emit_cast(Emitter *emitter, const Node *node) {
    tj_dtype to = node->attrs->dtype;
    const char *x = tensor_of(emitter, node->inputs[0]);
    if (to == TJ_INT4 || to == TJ_UINT4) {
        /* Runtimes round a float on its way to four bits, and cut it on its way to 32. */
        x = cast_tensor(emitter, x, type_make(TJ_INT32, dims_of(node->inputs[0])));
    }
    conclude(emitter, "Cast", NAMES(x));
    with_int(emitter, "to", onnx_element_type(to));
    if (dtype_is(to, DTYPE_STORAGE) && dtype_bits(to) == 8)
        with_int(emitter, "saturate", node->attrs->mode != MODE_NONE);
}

static Value *lower_bitcast(Builder *b, const Node *node) {
    tj_dtype from = dtype_of(node->inputs[0]), to = node->attrs->dtype;
    bool keeps_bits = from == to || (dtype_is(from, DTYPE_INTEGER) && dtype_is(to, DTYPE_INTEGER));
    return keeps_bits ? build_cast(b, node->inputs[0], to) : NULL;
}

/* ---- Rounding and functions */

static Value *lower_trunc(Builder *b, const Node *node) {
    Value *x = node->inputs[0];
    if (!holds_floats(node->inputs[0])) return x;
    Value *up = build_unary(b, OP_CEIL, x), *down = build_unary(b, OP_FLOOR, x);
    return build_select(b, build_with(b, OP_LESS, x, 0), up, down);
}

static Value *lower_rounding(Builder *b, const Node *node) {
    if (!holds_floats(node->inputs[0])) return node->inputs[0];
    Value *x = build_widened(b, node->inputs[0]), *down = build_unary(b, OP_FLOOR, x);
    Value *fraction = build_sub(b, x, down), *half = build_with(b, OP_MUL, down, 0.5);
    Value *odd = build_binary(b, OP_LESS, build_unary(b, OP_FLOOR, half), half);
    Value *tied_odd = build_and(b, build_with(b, OP_EQUAL, fraction, 0.5), odd);
    Value *goes_up = build_or(b, build_from(b, OP_LESS, 0.5, fraction), tied_odd);
    return build_select(b, goes_up, build_unary(b, OP_CEIL, x), down);
}

/* Near zero, exp(x) - 1 cancels, and 2t / (1 - t) with t = tanh(x / 2) does not. */
static Value *lower_expm1(Builder *b, const Node *node) {
    Value *x = build_widened(b, node->inputs[0]);
    Value *t = build_unary(b, OP_TANH, build_with(b, OP_MUL, x, 0.5)), *doubled = build_add(b, t, t);
    Value *near = build_div(b, doubled, build_from(b, OP_SUB, 1, t));
    Value *far = build_with(b, OP_SUB, build_unary(b, OP_EXP, x), 1);
    return build_select(b, build_with(b, OP_LESS, build_unary(b, OP_ABS, x), 0.5), near, far);
}

/* Kahan's: the rounding of 1 + x cancels between the logarithm and the divisor. */
static Value *lower_log1p(Builder *b, const Node *node) {
    Value *x = build_widened(b, node->inputs[0]), *sum = build_with(b, OP_ADD, x, 1);
    Value *logarithm = build_unary(b, OP_LOG, sum);
    Value *scaled = build_mul(b, logarithm, build_div(b, x, build_with(b, OP_SUB, sum, 1)));
    Value *tiny = build_with(b, OP_EQUAL, sum, 1);
    return build_select(b, build_or(b, tiny, build_with(b, OP_EQUAL, x, INFINITY)), x, scaled);
}

/* A quotient of logarithms can miss the whole number that a power of the base must give. */
static Value *lower_log_to_base(Builder *b, const Node *node) {
    double base = node->op == OP_LOG2 ? 2 : 10;
    Value *x = build_widened(b, node->inputs[0]);
    Value *quotient = build_with(b, OP_DIV, build_unary(b, OP_LOG, x), log(base));
    Value *whole = build_unary(b, OP_FLOOR, build_with(b, OP_ADD, quotient, 0.5));
    return build_select(b, build_binary(b, OP_EQUAL, build_from(b, OP_POW, base, whole), x), whole, quotient);
}

/* Where 1 - erf(x) cancels, the even part of Laplace's continued fraction converges quickly. */
static Value *lower_erfc(Builder *b, const Node *node) {
    const double tail_start = 1.25, tail_end = 28;
    Value *x = build_widened(b, node->inputs[0]);
    Value *far = build_with(b, OP_MIN, build_with(b, OP_MAX, x, tail_start), tail_end);
    Value *square = build_square(b, far);
    int terms = dtype_of(x) == TJ_FLOAT64 ? 60 : 12;
    Value *divisor = build_with(b, OP_ADD, square, 2 * terms + 0.5);
    for (int n = terms; n > 0; n--) {
        Value *deeper = build_from(b, OP_DIV, n * (n - 0.5), divisor);
        divisor = build_sub(b, build_with(b, OP_ADD, square, 2 * n - 1.5), deeper);
    }
    Value *factor = build_div(b, build_with(b, OP_MUL, far, M_2_SQRTPI / 2), divisor);
    Value *tail = build_mul(b, factor, build_unary(b, OP_EXP, build_unary(b, OP_NEG, square)));
    Value *near = build_from(b, OP_SUB, 1, build_unary(b, OP_ERF, x));
    return build_select(b, build_from(b, OP_LESS, tail_start, x), tail, near);
}

/* True for -0.0 too. */
static Value *has_minus_sign(Builder *b, Value *x) {
    return build_with(b, OP_LESS, build_add(b, x, build_from(b, OP_DIV, 1, x)), 0);
}

/* ONNX cannot see the sign of a NaN. */
static Value *lower_sign_bit(Builder *b, const Node *node) {
    return has_minus_sign(b, build_widened(b, node->inputs[0]));
}

static Value *lower_atan2(Builder *b, const Node *node) {
    Value *y = build_widened(b, node->inputs[0]), *x = build_widened(b, node->inputs[1]);
    Value *rise = build_unary(b, OP_ABS, y), *run = build_unary(b, OP_ABS, x);
    /* Two zeros have slope 0, and two infinities slope 1. */
    Value *diagonal = build_cast(b, build_from(b, OP_LESS, 0, rise), dtype_of(x));
    Value *quotient = build_div(b, rise, run);
    Value *acute =
        build_unary(b, OP_ATAN, build_select(b, build_binary(b, OP_EQUAL, rise, run), diagonal, quotient));
    Value *obtuse = build_from(b, OP_SUB, M_PI, acute);
    Value *angle = build_select(b, has_minus_sign(b, x), obtuse, acute),
          *negated = build_unary(b, OP_NEG, angle);
    return build_select(b, has_minus_sign(b, y), negated, angle);
}

/* ---- Arithmetic */

static Value *lower_neg(Builder *b, const Node *node) {
    return build_from(b, OP_SUB, 0, node->inputs[0]);
}

static Value *lower_extreme(Builder *b, const Node *node) {
    Value *x = node->inputs[0], *y = node->inputs[1];
    return build_select(
        b, node->op == OP_MIN ? build_binary(b, OP_LESS, y, x) : build_binary(b, OP_LESS, x, y), y, x);
}

static void rem_attributes(Emitter *emitter, const Node *node) {
    (void)node;
    with_int(emitter, "fmod", 1);
}

/* Runtimes take the fmod of integers in floating point. */
static Value *lower_rem(Builder *b, const Node *node) {
    Value *x = node->inputs[0], *y = node->inputs[1];
    return holds_floats(node->inputs[0]) ? NULL : build_sub(b, x, build_mul(b, build_div(b, x, y), y));
}

/* ---- Comparisons */

static bool equal_fits(const Target *target, const Node *node) {
    return target->opset >= 11 || !holds_floats(node->inputs[0]);
}

static Value *lower_equal(Builder *b, const Node *node) {
    Value *x = node->inputs[0], *y = node->inputs[1];
    Value *below = build_binary(b, OP_LESS, x, y),
          *apart = build_or(b, below, build_binary(b, OP_LESS, y, x));
    apart = build_or(b, apart, build_is_nan(b, x));
    return build_unary(b, OP_NOT, build_or(b, apart, build_is_nan(b, y)));
}

static bool is_nan_test(const Target *target, const Node *node) {
    (void)target;
    return node->inputs[0] == node->inputs[1] && holds_floats(node->inputs[0]);
}

static void emit_is_nan(Emitter *emitter, const Node *node) {
    conclude(emitter, "IsNaN", NAMES(tensor_of(emitter, node->inputs[0])));
}

static Value *lower_not_equal(Builder *b, const Node *node) {
    return build_unary(b, OP_NOT, build_binary(b, OP_EQUAL, node->inputs[0], node->inputs[1]));
}

static Value *lower_less_equal(Builder *b, const Node *node) {
    Value *less = build_binary(b, OP_LESS, node->inputs[0], node->inputs[1]);
    return build_or(b, less, build_binary(b, OP_EQUAL, node->inputs[0], node->inputs[1]));
}

/* ---- Bits */

static void emit_logic(Emitter *emitter, const Node *node) {
    const char *name = export_rule(node->op)->name;
    if (!is_bool(node)) name = arena_format(&emitter->arena, "Bitwise%s", name);
    conclude(emitter, name, input_tensors(emitter, node));
}

static bool logic_fits(const Target *target, const Node *node) {
    return is_bool(node) || target->opset >= 18;
}

/* Such a mask, which unpacks quantized weights, is a remainder. */
static bool keeps_low_bits(const Node *node) {
    double mask;
    return node->op == OP_AND && dtype_of(node->inputs[0]) == TJ_UINT8 &&
           value_as_number(node->inputs[1], &mask) && mask < UINT8_MAX && ((int)mask & ((int)mask + 1)) == 0;
}

static Value *lower_logic(const Target *target, const Node *node) {
    Builder *b = target->b;
    Value *x = node->inputs[0];
    if (node->op == OP_NOT) return build_sub(b, build_int(b, dtype_of(x), -1), x);
    if (keeps_low_bits(node)) return build_binary(b, OP_REM, x, build_with(b, OP_ADD, node->inputs[1], 1));
    return needs_opset(target, arena_format(builder_arena(b), "%s of integers", op_name(node->op)), 18);
}

static Value *powers_of_two(Builder *b, tj_dtype dtype) {
    AUTO_RELEASE Array *table = array_new(builder_env(b), dtype, 1, (int64_t[]){dtype_bits(dtype)});
    for (int i = 0; table && i < table->count; i++)
        element_from_int(dtype, table->data, i, (int64_t)((uint64_t)1 << i));
    return build_constant(b, table);
}

/* BitShift takes no signed numbers and leaves large counts undefined, so a shift is a product or a quotient.
 */
static Value *lower_shift(Builder *b, const Node *node) {
    Value *x = node->inputs[0], *count = build_cast(b, node->inputs[1], TJ_INT64);
    Value *not_negative = build_from(b, OP_LESS, -1, count);
    Value *in_range = build_and(b, not_negative, build_with(b, OP_LESS, count, dtype_bits(dtype_of(x))));
    Value *powers = powers_of_two(b, dtype_of(x)),
          *power = build_take(b, powers, build_masked(b, in_range, count), 0);
    if (node->op == OP_SHIFT_LEFT) return build_masked(b, in_range, build_mul(b, x, power));
    if (dtype_is(dtype_of(x), DTYPE_UNSIGNED)) return build_masked(b, in_range, build_div(b, x, power));
    Value *negative = build_with(b, OP_LESS, x, 0);
    Value *size = build_select(b, negative, build_unary(b, OP_NOT, x), x);
    Value *shifted = build_masked(b, in_range, build_div(b, size, power));
    return build_select(b, negative, build_unary(b, OP_NOT, shifted), shifted);
}

/* ---- Activations */

static bool clamp_fits(const Target *target, const Node *node) {
    bool has_kernel = target->opset >= 12 || dtype_of(node->inputs[0]) != TJ_FLOAT64;
    return has_kernel && rank_of(node->inputs[1]) == 0 && rank_of(node->inputs[2]) == 0;
}

static void slope_attributes(Emitter *emitter, const Node *node) {
    with_float(emitter, "alpha", node->attrs->alpha);
    if (node->op == OP_HARD_SIGMOID) with_float(emitter, "beta", node->attrs->beta);
}

static void gelu_attributes(Emitter *emitter, const Node *node) {
    if (node->attrs->mode) with_string(emitter, "approximate", "tanh");
}

/* These two spellings are the ones that runtimes recognise and fuse. */
static Value *lower_gelu(Builder *b, const Node *node) {
    if (node->attrs->mode) return NULL;
    Value *x = build_widened(b, node->inputs[0]);
    Value *gate = build_with(b, OP_ADD, build_unary(b, OP_ERF, build_with(b, OP_DIV, x, M_SQRT2)), 1);
    return build_with(b, OP_MUL, build_mul(b, x, gate), 0.5);
}

static Value *lower_silu(Builder *b, const Node *node) {
    Value *x = build_widened(b, node->inputs[0]);
    /* ONNX Runtime would fuse float64 too, into an operator that it then has no kernel for. */
    if (dtype_of(x) == TJ_FLOAT64)
        return build_div(b, x, build_with(b, OP_ADD, build_unary(b, OP_EXP, build_unary(b, OP_NEG, x)), 1));
    return build_mul(b, x, build_unary(b, OP_SIGMOID, x));
}

enum { UINT64 = DTYPE_BIT(TJ_UINT64), BOOL = DTYPE_BIT(TJ_BOOL) };

/* Columns: operator, first opset, dtypes, first opset with bfloat16, first opset with integers. */
const Rule elementwise_export_rules[] = {
    {OP_DETACH, .lower = lower_to_input},
    {OP_CAST, "Cast", .emit = emit_cast},
    {OP_RECODE, "Cast", .emit = emit_cast},
    {OP_BITCAST, .lower = lower_bitcast},
    {OP_NEG, "Neg", 0, NUMBERS, 13, .lower = lower_neg},
    {OP_ABS, "Abs", 0, NUMBERS, 13, .lower = lower_to_input}, /* only uint64 is lowered */
    {OP_SIGN, "Sign", 0, WIDE_INTEGERS},
    {OP_FLOOR, "Floor", 0, FLOATS, 13, .lower = lower_rounding},
    {OP_CEIL, "Ceil", 0, FLOATS, 13, .lower = lower_rounding},
    {OP_ROUND, "Round", 11, FLOATS, 22, .lower = lower_rounding},
    {OP_TRUNC, .lower = lower_trunc},
    {OP_SQRT, "Sqrt", 0, FLOATS, 13},
    {OP_EXP, "Exp", 0, FLOATS, 13},
    {OP_EXPM1, .lower = lower_expm1},
    {OP_LOG, "Log", 0, FLOATS, 13},
    {OP_LOG1P, .lower = lower_log1p},
    {OP_LOG2, .lower = lower_log_to_base},
    {OP_LOG10, .lower = lower_log_to_base},
    {OP_ERFC, .lower = lower_erfc},
    {OP_ERF, "Erf", 0, FLOATS, 13},
    {OP_SIN, "Sin", 0, FLOATS, 22},
    {OP_COS, "Cos", 0, FLOATS, 22},
    {OP_TAN, "Tan", 0, FLOATS, 22},
    {OP_ASIN, "Asin", 0, FLOATS, 22},
    {OP_ACOS, "Acos", 0, FLOATS, 22},
    {OP_ATAN, "Atan", 0, FLOATS, 22},
    {OP_SINH, "Sinh", 0, FLOATS, 22},
    {OP_COSH, "Cosh", 0, FLOATS, 22},
    {OP_TANH, "Tanh", 0, FLOATS, 13},
    {OP_ASINH, "Asinh", 0, FLOATS, 22},
    {OP_ACOSH, "Acosh", 0, FLOATS, 22},
    {OP_ATANH, "Atanh", 0, FLOATS, 22},
    {OP_SIGN_BIT, .lower = lower_sign_bit},
    {OP_ATAN2, .lower = lower_atan2},

    {OP_ADD, "Add", 0, NUMBERS, 13, .flags = RULE_IGNORES_SIGN},
    {OP_SUB, "Sub", 0, NUMBERS, 13, .flags = RULE_IGNORES_SIGN},
    {OP_MUL, "Mul", 0, NUMBERS, 13, .flags = RULE_IGNORES_SIGN},
    {OP_DIV, "Div", 0, NUMBERS | UINT64, 13},
    {OP_REM, "Mod", 10, FLOATS, 13, .attributes = rem_attributes, .lower = lower_rem},
    {OP_MOD, "Mod", 10, WIDE_INTEGERS},
    {OP_POW, "Pow", 0, NUMBERS, 15, 12, .flags = RULE_IGNORES_SIGN},
    {OP_MIN, "Min", 0, NUMBERS, 13, 12, .lower = lower_extreme},
    {OP_MAX, "Max", 0, NUMBERS, 13, 12, .lower = lower_extreme},

    {OP_EQUAL, "Equal", 0, NUMBERS | BOOL, 13, .flags = RULE_IGNORES_SIGN, .fits = equal_fits,
     .lower = lower_equal},
    {OP_NOT_EQUAL, "IsNaN", 0, FLOATS, 13, .fits = is_nan_test, .emit = emit_is_nan,
     .lower = lower_not_equal},
    {OP_LESS, "Less", 0, NUMBERS, 13, .flags = RULE_ORDERS},
    {OP_LESS_EQUAL, "LessOrEqual", 12, NUMBERS, 16, .lower = lower_less_equal},
    {OP_SELECT, "Where", 0, NUMBERS, 16, .flags = RULE_IGNORES_SIGN, .other_inputs = 1},

    {OP_NOT, "Not", .fits = logic_fits, .emit = emit_logic, .lower_for_opset = lower_logic},
    {OP_AND, "And", .fits = logic_fits, .emit = emit_logic, .lower_for_opset = lower_logic},
    {OP_OR, "Or", .fits = logic_fits, .emit = emit_logic, .lower_for_opset = lower_logic},
    {OP_XOR, "Xor", .fits = logic_fits, .emit = emit_logic, .lower_for_opset = lower_logic},
    {OP_SHIFT_LEFT, .lower = lower_shift},
    {OP_SHIFT_RIGHT, .lower = lower_shift},

    {OP_CLAMP, "Clip", 11, NUMBERS, 13, 12, .fits = clamp_fits},
    {OP_RELU, "Relu", 0, FLOATS, 13},
    {OP_LEAKY_RELU, "LeakyRelu", 0, SINGLE, 16, .attributes = slope_attributes},
    {OP_ELU, "Elu", 0, SINGLE, 22, .attributes = slope_attributes},
    {OP_SIGMOID, "Sigmoid", 0, FLOATS, 13},
    {OP_HARD_SIGMOID, "HardSigmoid", 0, SINGLE, 22, .attributes = slope_attributes},
    {OP_HARD_SWISH, "HardSwish", 14, SINGLE, 22},
    {OP_SILU, .lower = lower_silu},
    {OP_SOFTPLUS, "Softplus", 0, SINGLE, 22},
    {OP_MISH, "Mish", 18, SINGLE, 22},
    {OP_GELU, "Gelu", 20, SINGLE, 20, .attributes = gelu_attributes, .lower = lower_gelu},
    {OP_COUNT},
};
