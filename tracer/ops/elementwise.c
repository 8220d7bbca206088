/* Elementwise ops. */
#include "tracer/autocast.h"
#include "tracer/ops/table.h"

#include <math.h>
#include <tracejit/ops.h>

/* ---- One operand */

static Value *apply(tj_context *context, Op op, Value *x) {
    return tracer_op(context, op, VALUES(x), NULL);
}

static Value *apply_with(tj_context *context, Op op, Value *x, double number) {
    return tracer_op(context, op, VALUES(x, build_like(tracer_builder(context), x, number)), NULL);
}

static Value *square(tj_context *context, Value *x) {
    return tracer_op(context, OP_MUL, VALUES(x, x), NULL);
}

static Value *reciprocal(tj_context *context, Value *x) {
    return tracer_op(context, OP_DIV, VALUES(build_like(tracer_builder(context), x, 1), x), NULL);
}

static Value *is_nan(tj_context *context, Value *x) {
    return tracer_op(context, OP_NOT_EQUAL, VALUES(x, x), NULL);
}

static Value *is_infinite(tj_context *context, Value *x) {
    return apply_with(context, OP_EQUAL, apply(context, OP_ABS, x), INFINITY);
}

static Value *is_finite(tj_context *context, Value *x) {
    return apply_with(context, OP_LESS, apply(context, OP_ABS, x), INFINITY);
}

/* Not a clamp, whose gradient is one at the bounds. */
static Value *relu6(tj_context *context, Value *x) {
    Builder *b = tracer_builder(context);
    Value *six = build_like(b, x, 6), *saturated = build_binary(b, OP_LESS_EQUAL, six, x);
    return tracer_op(context, OP_SELECT, VALUES(saturated, six, apply(context, OP_RELU, x)), NULL);
}

static Value *mish(tj_context *context, Value *x) {
    return tracer_op(context, OP_MUL, VALUES(x, apply(context, OP_TANH, apply(context, OP_SOFTPLUS, x))),
                     NULL);
}

typedef struct Unary {
    const char *name;
    Domain domain;
    Op op;
    Value *(*compose)(tj_context *context, Value *x); /* in place of `op` */
    bool keeps_integers;                              /* as they are */
    const Attrs *attrs;
} Unary;

static const Unary unary_ops[] = {
    {"neg", DOMAIN_SAME, OP_NEG},
    {"abs", DOMAIN_SAME, OP_ABS},
    {"sign", DOMAIN_SAME, OP_SIGN},
    {"floor", DOMAIN_SAME, OP_FLOOR, .keeps_integers = true},
    {"ceil", DOMAIN_SAME, OP_CEIL, .keeps_integers = true},
    {"trunc", DOMAIN_SAME, OP_TRUNC, .keeps_integers = true},
    {"round", DOMAIN_SAME, OP_ROUND, .keeps_integers = true},
    {"square", DOMAIN_SAME, .compose = square},
    {"sqrt", DOMAIN_FLOAT, OP_SQRT},
    {"rsqrt", DOMAIN_FLOAT, OP_RSQRT},
    {"reciprocal", DOMAIN_FLOAT, .compose = reciprocal},
    {"exp", DOMAIN_FLOAT, OP_EXP},
    {"expm1", DOMAIN_FLOAT, OP_EXPM1},
    {"log", DOMAIN_FLOAT, OP_LOG},
    {"log1p", DOMAIN_FLOAT, OP_LOG1P},
    {"erf", DOMAIN_FLOAT, OP_ERF},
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
    {"isnan", DOMAIN_FLOAT, .compose = is_nan},
    {"isinf", DOMAIN_FLOAT, .compose = is_infinite},
    {"isfinite", DOMAIN_FLOAT, .compose = is_finite},
    {"logical_not", DOMAIN_BOOL, OP_NOT},
    {"bitwise_not", DOMAIN_SAME, OP_NOT},
    {"relu", DOMAIN_SAME, OP_RELU},
    {"relu6", DOMAIN_SAME, .compose = relu6},
    {"sigmoid", DOMAIN_FLOAT, OP_SIGMOID},
    {"hardsigmoid", DOMAIN_FLOAT, OP_HARD_SIGMOID, .attrs = &(const Attrs){.alpha = 1.0 / 6, .beta = 0.5}},
    {"hardswish", DOMAIN_FLOAT, OP_HARD_SWISH},
    {"silu", DOMAIN_FLOAT, OP_SILU},
    {"mish", DOMAIN_FLOAT, .compose = mish},
    {"softplus", DOMAIN_FLOAT, OP_SOFTPLUS},
    {"gelu", DOMAIN_FLOAT, OP_GELU},
    {"gelu_tanh", DOMAIN_FLOAT, OP_GELU, .attrs = &(const Attrs){.mode = "tanh"}},
};

static Value *unary_value(tj_context *context, const Unary *row, tj_tensor *x) {
    if (!row) return NULL;
    Value *value = operand_value(context, TJ_OPERAND(x), domain_dtype(row->domain, tensor_type(x)->dtype));
    if (row->keeps_integers && dtype_is(dtype_of(value), DTYPE_INTEGER)) return value;
    return row->compose ? row->compose(context, value)
                        : tracer_op(context, row->op, VALUES(value), row->attrs);
}

tj_tensor *tj_unary_at(const char *place, const char *op, tj_tensor *x) {
    Step step;
    Builder *b = step_begin(&step, tj_context_of(x), place, op);
    return b ? step_result(&step, unary_value(step.context, FIND_ROW(b, unary_ops, op), x)) : NULL;
}

static tj_tensor *with_alpha(const char *place, Op op, tj_tensor *x, double alpha) {
    Step step;
    if (!step_begin(&step, tj_context_of(x), place, op_name(op))) return NULL;
    Unary row = {op_name(op), DOMAIN_FLOAT, op, .attrs = &(Attrs){.alpha = alpha}};
    return step_result(&step, unary_value(step.context, &row, x));
}

tj_tensor *tj_leaky_relu_at(const char *place, tj_tensor *x, double slope) {
    return with_alpha(place, OP_LEAKY_RELU, x, slope);
}

tj_tensor *tj_elu_at(const char *place, tj_tensor *x, double alpha) {
    return with_alpha(place, OP_ELU, x, alpha);
}

tj_tensor *tj_cast_at(const char *place, tj_tensor *x, tj_dtype dtype) {
    Step step;
    if (!step_begin(&step, tj_context_of(x), place, "cast")) return NULL;
    return step_result(&step, operand_value(step.context, TJ_OPERAND(x), dtype));
}

/* ---- Several operands */

typedef struct Binary {
    const char *name;
    Domain domain;
    Op op;
    bool swapped;
    Op on_bools; /* if the op itself does not take them */
} Binary;

static const Binary binary_ops[] = {
    {"add", DOMAIN_SAME, OP_ADD, .on_bools = OP_OR},
    {"sub", DOMAIN_SAME, OP_SUB},
    {"mul", DOMAIN_SAME, OP_MUL, .on_bools = OP_AND},
    {"div", DOMAIN_FLOAT, OP_DIV},
    {"floor_divide", DOMAIN_SAME, OP_FLOOR_DIV},
    {"remainder", DOMAIN_SAME, OP_MOD},
    {"fmod", DOMAIN_SAME, OP_REM},
    {"pow", DOMAIN_SAME, OP_POW},
    {"atan2", DOMAIN_FLOAT, OP_ATAN2},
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

/* A factor such as 1e-8 or 65536 is lost in half precision, though the product may not be. */
static bool loses_number(tj_dtype dtype, tj_operand operand) {
    if (operand.kind == TJ_OPERAND_TENSOR || dtype_widened(dtype) == dtype) return false;
    double number = operand.kind == TJ_OPERAND_REAL ? operand.real : (double)operand.integer;
    uint16_t rounded;
    element_from_double(dtype, &rounded, 0, number);
    return element_to_double(dtype, &rounded, 0) != number;
}

/* Arithmetic wraps such an integer, but a comparison or a bound must not. */
static bool overflows(tj_dtype dtype, tj_operand operand) {
    if (operand.kind != TJ_OPERAND_INTEGER || !dtype_is(dtype, DTYPE_INTEGER)) return false;
    int64_t wrapped;
    element_from_int(dtype, &wrapped, 0, operand.integer);
    return element_to_int(dtype, &wrapped, 0) != operand.integer;
}

static bool compares(Op op) {
    return op == OP_EQUAL || op == OP_NOT_EQUAL || op == OP_LESS || op == OP_LESS_EQUAL;
}

static Value *binary_value(tj_context *context, const Binary *row, const tj_operand operands[2]) {
    if (!row) return NULL;
    tj_dtype dtype = domain_dtype(row->domain, promoted(operands, 2));
    if (compares(row->op) && (overflows(dtype, operands[0]) || overflows(dtype, operands[1])))
        dtype = TJ_INT64;
    tj_dtype working = dtype;
    if ((row->op == OP_MUL || row->op == OP_DIV) && !autocast_is_on(context) &&
        (loses_number(dtype, operands[0]) || loses_number(dtype, operands[1])))
        working = dtype_widened(dtype);
    Value *first = promoted_value(context, operands[0], working),
          *second = promoted_value(context, operands[1], working);
    Op op = dtype == TJ_BOOL && row->on_bools ? row->on_bools : row->op;
    Value *result =
        tracer_op(context, op, row->swapped ? VALUES(second, first) : VALUES(first, second), NULL);
    return working == dtype ? result : build_cast(tracer_builder(context), result, dtype);
}

tj_tensor *tj_binary_at(const char *place, const char *op, tj_operand x, tj_operand y) {
    const tj_operand operands[] = {x, y};
    Step step;
    Builder *b = step_begin(&step, operands_context(operands, 2), place, op);
    return b ? step_result(&step, binary_value(step.context, FIND_ROW(b, binary_ops, op), operands)) : NULL;
}

tj_tensor *tj_where_at(const char *place, tj_tensor *condition, tj_operand x, tj_operand y) {
    const tj_operand operands[] = {x, y, TJ_OPERAND(condition)};
    Step step;
    tj_context *context = operands_context(operands, 3);
    if (!step_begin(&step, context, place, "where")) return NULL;
    tj_dtype dtype = promoted(operands, 2);
    Value *mask = tensor_value(context, condition), *if_true = promoted_value(context, x, dtype);
    return step_result(
        &step, tracer_op(context, OP_SELECT, VALUES(mask, if_true, promoted_value(context, y, dtype)), NULL));
}

/* The bound, or else one that nothing passes. */
static Value *bound_value(tj_context *context, tj_operand bound, tj_dtype dtype, bool upper) {
    Builder *b = tracer_builder(context);
    if (overflows(dtype, bound))
        return build_fail(b, "the bound %lld does not fit %s", (long long)bound.integer,
                          tj_dtype_name(dtype));
    if (bound.kind != TJ_OPERAND_NONE) return promoted_value(context, bound, dtype);
    if (!dtype_is(dtype, DTYPE_INTEGER)) return build_scalar(b, dtype, upper ? INFINITY : -INFINITY);
    if (dtype_is(dtype, DTYPE_UNSIGNED)) return build_int(b, dtype, upper ? -1 : 0);
    int64_t highest = INT64_MAX >> (64 - dtype_bits(dtype));
    return build_int(b, dtype, upper ? highest : -highest - 1);
}

tj_tensor *tj_clamp_at(const char *place, tj_tensor *x, tj_operand low, tj_operand high) {
    const tj_operand operands[] = {TJ_OPERAND(x), low, high};
    Step step;
    tj_context *context = operands_context(operands, 3);
    if (!step_begin(&step, context, place, "clamp")) return NULL;
    tj_dtype dtype = promoted(operands, 3);
    Value *value = operand_value(context, operands[0], dtype),
          *least = bound_value(context, low, dtype, false);
    return step_result(&step, tracer_op(context, OP_CLAMP,
                                        VALUES(value, least, bound_value(context, high, dtype, true)), NULL));
}

/* ---- Copying, writing and checking */

tj_tensor *tj_clone_at(const char *place, tj_tensor *x) {
    Step step;
    return step_begin(&step, tj_context_of(x), place, "clone")
               ? step_result(&step, tensor_value(step.context, x))
               : NULL;
}

tj_tensor *tj_assign_at(const char *place, tj_tensor *target, tj_operand value) {
    Step step;
    tj_context *context = operands_context((tj_operand[]){TJ_OPERAND(target), value}, 2);
    if (!step_begin(&step, context, place, "assign")) return NULL;
    tensor_write(context, target, operand_value(context, value, tensor_type(target)->dtype));
    return step_end(&step, target);
}

bool tj_assert_at(const char *place, tj_tensor *condition, const char *message) {
    Step step;
    Builder *b = step_begin(&step, tj_context_of(condition), place, "assert");
    if (!b) return false;
    Value *holds = operand_value(step.context, TJ_OPERAND(condition), TJ_BOOL);
    build_node(b, OP_GUARD, VALUES(holds),
               &(Attrs){.message = message ? message : "it does not hold", .mode = "assert"});
    return step_end(&step, tensors_from_values(step.context, NO_VALUES)) != NULL;
}
