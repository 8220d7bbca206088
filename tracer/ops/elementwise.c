/* Elementwise ops. */
#include "tracer/ops/elementwise.h"

#include "ir/complex.h"
#include "ir/library/activations.h"
#include "ir/library/arithmetic.h"
#include "ir/library/complex.h"
#include "ir/ops/formula.h"
#include "tracer/core/autocast.h"
#include "tracer/ops/table.h"

#include <math.h>
#include <tracejit/ops.h>

/* ---- One operand */

static Value *square(Builder *b, Value *x) {
    return build_square(b, dtype_of(x) == TJ_BOOL ? build_cast(b, x, TJ_INT64) : x);
}

static Value *reciprocal(Builder *b, Value *x) {
    return build_from(b, OP_DIV, 1, x);
}

/* Each part is scaled by itself, since a complex product would make NaN of an infinite one. */
static Value *power_of_two(Builder *b, Value *x) {
    if (!holds_complex(x)) return build_from(b, OP_POW, 2, x);
    Parts z = build_parts(b, x);
    z.real = build_with(b, OP_MUL, z.real, M_LN2);
    z.imaginary = build_with(b, OP_MUL, z.imaginary, M_LN2);
    return build_unary(b, OP_EXP, build_complex(b, z));
}

typedef struct Unary {
    const char *name;
    Domain domain;
    Op op;
    Value *(*formula)(Builder *b, Value *x); /* in place of `op`, which then only picks autocast's list */
    bool keeps_integers;                     /* as they are */
    const Attrs *attrs;
} Unary;

static const Unary unary_ops[] = {
    {"neg", DOMAIN_SAME, OP_NEG},
    {"abs", DOMAIN_SAME, OP_ABS},
    {"sign", DOMAIN_SAME, OP_SIGN, build_signum},
    {"floor", DOMAIN_SAME, OP_FLOOR, .keeps_integers = true},
    {"ceil", DOMAIN_SAME, OP_CEIL, .keeps_integers = true},
    {"trunc", DOMAIN_SAME, OP_TRUNC, .keeps_integers = true},
    {"round", DOMAIN_SAME, OP_ROUND, .keeps_integers = true},
    {"frac", DOMAIN_SAME, OP_SUB, build_frac},
    {"square", DOMAIN_SAME, OP_MUL, square},
    {"sqrt", DOMAIN_FLOAT, OP_SQRT},
    {"rsqrt", DOMAIN_FLOAT, OP_RSQRT},
    {"reciprocal", DOMAIN_FLOAT, OP_DIV, reciprocal},
    {"exp", DOMAIN_FLOAT, OP_EXP},
    {"exp2", DOMAIN_FLOAT, OP_POW, power_of_two},
    {"expm1", DOMAIN_FLOAT, OP_EXPM1},
    {"log", DOMAIN_FLOAT, OP_LOG},
    {"log2", DOMAIN_FLOAT, OP_LOG2},
    {"log10", DOMAIN_FLOAT, OP_LOG10},
    {"log1p", DOMAIN_FLOAT, OP_LOG1P},
    {"logit", DOMAIN_FLOAT, OP_LOGIT},
    {"erf", DOMAIN_FLOAT, OP_ERF},
    {"erfc", DOMAIN_FLOAT, OP_ERFC},
    {"sin", DOMAIN_FLOAT, OP_SIN},
    {"cos", DOMAIN_FLOAT, OP_COS},
    {"tan", DOMAIN_FLOAT, OP_TAN},
    {"asin", DOMAIN_FLOAT, OP_ASIN},
    {"acos", DOMAIN_FLOAT, OP_ACOS},
    {"atan", DOMAIN_FLOAT, OP_ATAN},
    {"sinh", DOMAIN_FLOAT, OP_SINH},
    {"cosh", DOMAIN_FLOAT, OP_COSH},
    {"tanh", DOMAIN_FLOAT, OP_TANH},
    {"asinh", DOMAIN_FLOAT, OP_ASINH},
    {"acosh", DOMAIN_FLOAT, OP_ACOSH},
    {"atanh", DOMAIN_FLOAT, OP_ATANH},
    {"angle", DOMAIN_FLOAT, OP_ATAN2, build_angle},
    {"sgn", DOMAIN_SAME, OP_SIGN, build_direction},
    {"isnan", DOMAIN_FLOAT, OP_NOT_EQUAL, build_is_nan},
    {"isinf", DOMAIN_FLOAT, OP_EQUAL, build_is_infinite},
    {"isfinite", DOMAIN_FLOAT, OP_LESS, build_is_finite},
    {"logical_not", DOMAIN_BOOL, OP_NOT},
    {"bitwise_not", DOMAIN_SAME, OP_NOT},
    {"relu", DOMAIN_SAME, OP_RELU},
    {"relu6", DOMAIN_SAME, OP_CLAMP, build_relu6},
    {"sigmoid", DOMAIN_FLOAT, OP_SIGMOID},
    {"log_sigmoid", DOMAIN_FLOAT, OP_SOFTPLUS, build_log_sigmoid},
    {"hardsigmoid", DOMAIN_FLOAT, OP_HARD_SIGMOID, .attrs = &(const Attrs){.alpha = 1.0 / 6, .beta = 0.5}},
    {"hardswish", DOMAIN_FLOAT, OP_HARD_SWISH},
    {"silu", DOMAIN_FLOAT, OP_SILU},
    {"mish", DOMAIN_FLOAT, OP_MISH},
    {"selu", DOMAIN_FLOAT, OP_ELU, build_selu},
    {"softplus", DOMAIN_FLOAT, OP_SOFTPLUS},
    {"softsign", DOMAIN_FLOAT, OP_DIV, build_softsign},
    {"tanhshrink", DOMAIN_FLOAT, OP_TANH, build_tanhshrink},
    {"gelu", DOMAIN_FLOAT, OP_GELU},
    {"gelu_tanh", DOMAIN_FLOAT, OP_GELU, .attrs = &(const Attrs){.mode = MODE_TANH}},
};

static Value *unary_value(tj_context *context, const Unary *row, tj_tensor *x) {
    if (!row) return NULL;
    Value *value = operand_value(context, TJ_OPERAND(x), domain_dtype(row->domain, tensor_type(x)->dtype));
    if (row->keeps_integers && dtype_is(dtype_of(value), DTYPE_INTEGER)) return value;
    if (!row->formula) return tracer_op(context, row->op, VALUES(value), row->attrs);
    return row->formula(tracer_builder(context), tracer_operand(context, row->op, value));
}

tj_tensor *tj_unary_at(const char *place, const char *op, tj_tensor *x) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x), place, op);
    return op_scope_result(&scope, unary_value(scope.context, FIND_ROW(b, unary_ops, op), x));
}

static tj_tensor *with_alpha(const char *place, Op op, tj_tensor *x, double alpha) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x), place, op_name(op));
    Unary row = {op_name(op), DOMAIN_FLOAT, op, .attrs = &(Attrs){.alpha = alpha}};
    return op_scope_result(&scope, unary_value(scope.context, &row, x));
}

tj_tensor *tj_leaky_relu_at(const char *place, tj_tensor *x, double slope) {
    return with_alpha(place, OP_LEAKY_RELU, x, slope);
}

tj_tensor *tj_elu_at(const char *place, tj_tensor *x, double alpha) {
    return with_alpha(place, OP_ELU, x, alpha);
}

tj_tensor *tj_cast_at(const char *place, tj_tensor *x, tj_dtype dtype) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x), place, "cast");
    return op_scope_result(&scope, operand_value(scope.context, TJ_OPERAND(x), dtype));
}

/* ---- Several operands */

typedef struct Binary {
    const char *name;
    Domain domain;
    Op op;
    bool swapped;
    Op on_bools;                                       /* if the op itself does not take them */
    Value *(*formula)(Builder *b, Value *x, Value *y); /* as in Unary */
} Binary;

static const Binary binary_ops[] = {
    {"add", DOMAIN_SAME, OP_ADD, .on_bools = OP_OR},
    {"sub", DOMAIN_SAME, OP_SUB},
    {"mul", DOMAIN_SAME, OP_MUL, .on_bools = OP_AND},
    {"div", DOMAIN_FLOAT, OP_DIV},
    {"floor_divide", DOMAIN_SAME, OP_FLOOR_DIV},
    {"trunc_divide", DOMAIN_SAME, OP_DIV, .formula = build_trunc_divide},
    {"remainder", DOMAIN_SAME, OP_MOD},
    {"fmod", DOMAIN_SAME, OP_REM},
    {"pow", DOMAIN_SAME, OP_POW},
    {"atan2", DOMAIN_FLOAT, OP_ATAN2},
    {"hypot", DOMAIN_FLOAT, OP_HYPOT},
    {"logaddexp", DOMAIN_FLOAT, OP_LOGADDEXP},
    {"minimum", DOMAIN_SAME, OP_MIN, .on_bools = OP_AND},
    {"maximum", DOMAIN_SAME, OP_MAX, .on_bools = OP_OR},
    {"eq", DOMAIN_SAME, OP_EQUAL},
    {"ne", DOMAIN_SAME, OP_NOT_EQUAL},
    {"lt", DOMAIN_SAME, OP_LESS},
    {"le", DOMAIN_SAME, OP_LESS_EQUAL},
    {"gt", DOMAIN_SAME, OP_LESS, .swapped = true},
    {"ge", DOMAIN_SAME, OP_LESS_EQUAL, .swapped = true},
    {"logical_and", DOMAIN_BOOL, OP_AND},
    {"logical_or", DOMAIN_BOOL, OP_OR},
    {"logical_xor", DOMAIN_BOOL, OP_XOR},
    {"bitwise_and", DOMAIN_SAME, OP_AND},
    {"bitwise_or", DOMAIN_SAME, OP_OR},
    {"bitwise_xor", DOMAIN_SAME, OP_XOR},
    {"bitwise_left_shift", DOMAIN_SAME, OP_SHIFT_LEFT},
    {"bitwise_right_shift", DOMAIN_SAME, OP_SHIFT_RIGHT},
};

static tj_dtype promoted(const tj_operand *operands, int count) {
    Promotion promotion = {0};
    for (int i = 0; i < count; i++)
        promotion_add_operand(&promotion, operands[i]);
    return promotion_result(&promotion);
}

/* Whether the operand is a number, or a tensor without axes, that half precision may not hold. A factor such
 * as 1e-8 or 65536 is lost there, though the product may not be. */
static bool needs_width(tj_context *context, tj_dtype dtype, tj_operand operand) {
    if (!dtype_is_half(dtype)) return false;
    double number = operand.kind == TJ_OPERAND_REAL ? operand.real : (double)operand.integer;
    if (operand.kind == TJ_OPERAND_TENSOR) {
        const Type *type = tensor_type(operand.tensor);
        if (type->rank > 0 || type->dtype == dtype) return false;
        if (!value_as_number(tensor_value(context, operand.tensor), &number)) return true;
    }
    uint16_t rounded;
    element_from_double(dtype, &rounded, 0, number);
    return element_to_double(dtype, &rounded, 0) != number;
}

/* Arithmetic wraps such an integer. A bound or an exponent is refused. */
static bool overflows(tj_dtype dtype, tj_operand operand) {
    if (operand.kind != TJ_OPERAND_INTEGER || !dtype_is(dtype, DTYPE_INTEGER)) return false;
    int64_t wrapped;
    element_from_int(dtype, &wrapped, 0, operand.integer);
    return element_to_int(dtype, &wrapped, 0) != operand.integer;
}

/* PyTorch lets a negative number wrap into an unsigned dtype, as far down as the dtype reaches up. */
static bool is_out_of_range(double number, tj_dtype dtype) {
    if (dtype_is(dtype, DTYPE_FLOAT)) {
        double element;
        element_from_double(dtype, &element, 0, number);
        return isfinite(number) && isinf(element_to_double(dtype, &element, 0));
    }
    if (!dtype_is(dtype, DTYPE_INTEGER)) return false;
    bool is_signed = dtype_is(dtype, DTYPE_SIGNED);
    double end = ldexp(1, dtype_bits(dtype) - is_signed);
    return !(number < end && number >= (is_signed ? -end : 1 - end));
}

bool require_number_fits(tj_context *context, tj_operand operand, tj_dtype dtype) {
    bool is_real = operand.kind == TJ_OPERAND_REAL;
    bool may_overflow = is_real || (operand.kind == TJ_OPERAND_INTEGER && dtype != TJ_INT64);
    double number = is_real ? operand.real : (double)operand.integer;
    if (may_overflow && is_out_of_range(number, dtype))
        env_fail(context_env(context), TJ_ERROR_ARGUMENT, "the value %.10g does not fit %s", number,
                 tj_dtype_name(dtype));
    return context_ok(context);
}

static bool compares(Op op) {
    return op == OP_EQUAL || op == OP_NOT_EQUAL || op == OP_LESS || op == OP_LESS_EQUAL;
}

/* Comparisons, minima and maxima round a number to the tensor's dtype, so that x == 0.1 can hold. */
static tj_dtype working_dtype(tj_context *context, Op op, const tj_operand operands[2], tj_dtype dtype) {
    if (compares(op) || op == OP_MIN || op == OP_MAX || autocast_is_on(context)) return dtype;
    bool widens = needs_width(context, dtype, operands[0]) || needs_width(context, dtype, operands[1]);
    return widens ? dtype_widened(dtype) : dtype;
}

/* As in PyTorch, these exponents are not pow's when they are numbers. That shows at -0.0 and -inf. */
static Value *power_by_number(Builder *b, Value *x, tj_operand exponent) {
    if (exponent.kind == TJ_OPERAND_INTEGER && exponent.integer < 0 && dtype_is(dtype_of(x), DTYPE_INTEGER))
        return build_fail(b, "integers cannot be raised to the negative power %lld",
                          (long long)exponent.integer);
    if (overflows(dtype_of(x), exponent))
        return build_fail(b, "the exponent %lld does not fit %s", (long long)exponent.integer,
                          tj_dtype_name(dtype_of(x)));
    if (exponent.kind == TJ_OPERAND_BOOL && dtype_of(x) == TJ_BOOL)
        return exponent.integer ? x : build_full(b, TJ_BOOL, dims_of(x), 1);
    if (exponent.kind != TJ_OPERAND_REAL || (exponent.real != 0.5 && exponent.real != -0.5)) return NULL;
    return build_unary(b, exponent.real > 0 ? OP_SQRT : OP_RSQRT, x);
}

static Value *apply_binary(Builder *b, const Binary *row, Value *x, Value *y, tj_operand second) {
    if (row->formula) return row->formula(b, x, y);
    Value *power = row->op == OP_POW ? power_by_number(b, x, second) : NULL;
    if (power) return power;
    Op op = dtype_of(x) == TJ_BOOL && row->on_bools ? row->on_bools : row->op;
    return row->swapped ? build_binary(b, op, y, x) : build_binary(b, op, x, y);
}

/* In C a number keeps its value in a comparison. Scripts wrap it, as PyTorch does. */
static tj_dtype promoted_in_c(Op op, const tj_operand operands[2]) {
    tj_dtype dtype = promoted(operands, 2);
    return compares(op) && (overflows(dtype, operands[0]) || overflows(dtype, operands[1])) ? TJ_INT64
                                                                                            : dtype;
}

static Value *binary_value(tj_context *context, const Binary *row, const tj_operand operands[2],
                           tj_dtype dtype) {
    if (!row) return NULL;
    Builder *b = tracer_builder(context);
    dtype = domain_dtype(row->domain, dtype ? dtype : promoted_in_c(row->op, operands));
    tj_dtype working = working_dtype(context, row->op, operands, dtype);
    Value *first = promoted_value(context, operands[0], working);
    Values both = VALUES(first, promoted_value(context, operands[1], working));
    both = tracer_operands(context, row->op, NULL, both);
    Value *result = apply_binary(b, row, both.at[0], both.at[1], operands[1]);
    return working == dtype ? result : build_cast(b, result, dtype);
}

tj_tensor *binary_promoted_to(const char *place, const char *op, const tj_operand operands[2],
                              tj_dtype dtype) {
    BEGIN_OP_OR_RETURN(scope, b, operands_context(operands, 2), place, op);
    return op_scope_result(&scope, binary_value(scope.context, FIND_ROW(b, binary_ops, op), operands, dtype));
}

tj_tensor *tj_binary_at(const char *place, const char *op, tj_operand x, tj_operand y) {
    return binary_promoted_to(place, op, (const tj_operand[]){x, y}, TJ_DTYPE_DEFAULT);
}

tj_dtype wide_operands(tj_context *context, Op like, const tj_operand *operands, int count, tj_dtype dtype,
                       Value **values) {
    for (int i = 0; i < count; i++)
        values[i] = operands[i].kind ? operand_value(context, operands[i], dtype_widened(dtype)) : NULL;
    Values ready = tracer_operands(context, like, NULL, (Values){values, count});
    for (int i = 0; i < count; i++)
        values[i] = build_widened(tracer_builder(context), ready.at[i]);
    return autocast_in_force(context).precisions[like] == PRECISION_FULL ? autocast_widened(context, dtype)
                                                                         : dtype;
}

tj_tensor *tj_where_at(const char *place, tj_tensor *condition, tj_operand x, tj_operand y) {
    const tj_operand operands[] = {x, y, TJ_OPERAND(condition)};
    tj_context *context = operands_context(operands, 3);
    BEGIN_OP_OR_RETURN(scope, b, context, place, "where");
    tj_dtype dtype = promoted(operands, 2);
    Value *mask = tensor_value(context, condition), *if_true = promoted_value(context, x, dtype);
    return op_scope_result(&scope, tracer_op(context, OP_SELECT,
                                             VALUES(mask, if_true, promoted_value(context, y, dtype)), NULL));
}

static Value *bound_value(tj_context *context, tj_operand bound, tj_dtype dtype) {
    if (overflows(dtype, bound))
        return build_fail(tracer_builder(context), "the bound %lld does not fit %s", (long long)bound.integer,
                          tj_dtype_name(dtype));
    return bound.kind == TJ_OPERAND_NONE ? NULL : promoted_value(context, bound, dtype);
}

tj_tensor *tj_clamp_at(const char *place, tj_tensor *x, tj_operand low, tj_operand high) {
    const tj_operand operands[] = {TJ_OPERAND(x), low, high};
    tj_context *context = operands_context(operands, 3);
    BEGIN_OP_OR_RETURN(scope, b, context, place, "clamp");
    tj_dtype dtype = promoted(operands, 3);
    Value *value = operand_value(context, operands[0], dtype), *least = bound_value(context, low, dtype);
    Values all = VALUES(value, least, bound_value(context, high, dtype));
    all = tracer_operands(context, OP_CLAMP, NULL, all);
    return op_scope_result(&scope, build_clamp(b, all.at[0], all.at[1], all.at[2]));
}

/* ---- Copying, writing and checking */

tj_tensor *tj_clone_at(const char *place, tj_tensor *x) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x), place, "clone");
    return op_scope_result(&scope, tensor_value(scope.context, x));
}

Value *value_to_write(tj_context *context, tj_operand operand, tj_dtype dtype) {
    if (operand.kind == TJ_OPERAND_TENSOR) return tensor_value(context, operand.tensor);
    return require_number_fits(context, operand, dtype) ? operand_value(context, operand, dtype) : NULL;
}

tj_tensor *tj_assign_at(const char *place, tj_tensor *target, tj_operand value) {
    tj_context *context = operands_context((tj_operand[]){TJ_OPERAND(target), value}, 2);
    BEGIN_OP_OR_RETURN(scope, b, context, place, "assign");
    tensor_write(context, target, value_to_write(context, value, tensor_type(target)->dtype));
    return op_scope_end(&scope, target);
}

bool tj_assert_at(const char *place, tj_tensor *condition, const char *message) {
    OpScope scope;
    Builder *b = op_scope_begin(&scope, tj_context_of(condition), place, "assert");
    if (!b) return false;
    Value *holds = operand_value(scope.context, TJ_OPERAND(condition), TJ_BOOL);
    build_node(b, OP_GUARD, VALUES(holds),
               &(Attrs){.message = message ? message : "it does not hold", .mode = MODE_ASSERT});
    return op_scope_end(&scope, tensors_from_values(scope.context, NO_VALUES)) != NULL;
}
