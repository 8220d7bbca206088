/* The two ops between complex numbers and pairs, and the other ops on complex operands, as formulas of their
 * parts. The gradient of such a formula is PyTorch's: that of the real part, plus i times the other's. */
#include "ir/complex.h"

#include "ir/ops/formula.h"
#include "ir/ops/infer.h"

#include <math.h>

/* ---- as_real and as_complex */

static bool infer_as_real(Inference *inference) {
    if (!infer_one_dtype(inference, 0, DTYPE_COMPLEX) ||
        !infer_rank(inference, "input", inference->inputs[0], 0, TJ_MAX_RANK - 1))
        return false;
    inference->results[0] = type_as_pairs(inference->inputs[0]);
    return true;
}

static bool as_real_gradient(Backward *backward) {
    return give_gradients(backward, VALUES(build_as_complex(backward->b, backward->result_gradients[0])));
}

const OpRules as_real_rules = {infer_as_real, NULL, as_real_gradient};

static bool infer_as_complex(Inference *inference) {
    const Type *pairs = inference->inputs[0];
    if ((pairs->dtype != TJ_FLOAT32 && pairs->dtype != TJ_FLOAT64) || !pairs->rank)
        return infer_fail(inference, "the parts are %s, but must be float32 or float64, along a last axis",
                          type_label(pairs).text);
    inference->results[0] = type_make(dtype_with_parts(pairs->dtype), (Dims){pairs->dims, pairs->rank - 1});
    return dim_is(pairs->dims[pairs->rank - 1], 2) ||
           infer_fail(inference, "the last axis of %s must have the constant extent 2", SHAPE_TEXT(pairs));
}

static bool as_complex_gradient(Backward *backward) {
    return give_gradients(backward, VALUES(build_as_pairs(backward->b, backward->result_gradients[0])));
}

const OpRules as_complex_rules = {infer_as_complex, NULL, as_complex_gradient};

Value *build_as_pairs(Builder *b, Value *z) {
    if (!holds_complex(z)) return z;
    return made_by(z, OP_AS_COMPLEX) ? z->node->inputs[0] : build_unary(b, OP_AS_REAL, z);
}

Value *build_as_complex(Builder *b, Value *pairs) {
    return made_by(pairs, OP_AS_REAL) ? pairs->node->inputs[0] : build_unary(b, OP_AS_COMPLEX, pairs);
}

/* ---- Parts. A chain of ops hands them on, so only its ends interleave them. */

/* The concat that build_complex made for z, else NULL. */
static const Node *joining_node(const Value *z) {
    const Node *join = made_by(z, OP_AS_COMPLEX) ? made_by(z->node->inputs[0], OP_CONCAT) : NULL;
    if (!join || join->input_count != 2 || join->attrs->axis != rank_of(z)) return NULL;
    for (int i = 0; i < 2; i++) {
        const Node *widening = made_by(join->inputs[i], OP_RESHAPE);
        if (!widening || !dims_equal(dims_of(widening->inputs[0]), dims_of(z)) ||
            !dim_is(dim_of(join->inputs[i], -1), 1))
            return NULL;
    }
    return join;
}

static const Array *as_number(const Value *z) {
    return rank_of(z) == 0 ? value_as_array(z) : NULL;
}

Parts build_parts(Builder *b, Value *z) {
    const Node *join = joining_node(z);
    if (join) return (Parts){join->inputs[0]->node->inputs[0], join->inputs[1]->node->inputs[0]};
    Value *parts[2], *pairs = as_number(z) ? NULL : build_as_pairs(b, z);
    tj_dtype dtype = dtype_of_parts(dtype_of(z));
    for (int i = 0; i < 2; i++)
        parts[i] = as_number(z) ? build_scalar(b, dtype, element_to_double(dtype, as_number(z)->data, i))
                                : build_index(b, pairs, -1, dim_const(i));
    return (Parts){parts[0], parts[1]};
}

Value *build_complex(Builder *b, Parts parts) {
    Type both = *type_of(parts.real);
    Inference inference = {.arena = builder_arena(b)};
    if (!builder_ok(b) || !infer_broadcast(&inference, &both, dims_of(parts.imaginary))) return NULL;
    Value *real = build_unsqueeze(b, build_broadcast(b, parts.real, type_dims(&both)), -1);
    Value *imaginary = build_unsqueeze(b, build_broadcast(b, parts.imaginary, type_dims(&both)), -1);
    return build_as_complex(b, build_concat(b, VALUES(real, imaginary), -1));
}

static Value *negated(Builder *b, Value *x) {
    return build_unary(b, OP_NEG, x);
}

Value *build_conjugate(Builder *b, Value *z) {
    Parts parts = build_parts(b, z);
    return build_complex(b, (Parts){parts.real, negated(b, parts.imaginary)});
}

/* ---- Functions of the parts */

static Value *both_are(Builder *b, Op comparison, Parts z, double number) {
    Value *first = build_with(b, comparison, z.real, number);
    return build_binary(b, OP_AND, first, build_with(b, comparison, z.imaginary, number));
}

static Parts real_number(Builder *b, Parts like, double number) {
    Value *real = build_like(b, like.real, number);
    return (Parts){real, build_like(b, like.real, 0)};
}

static Parts chosen(Builder *b, Value *condition, Parts if_true, Parts if_false) {
    Value *real = build_select(b, condition, if_true.real, if_false.real);
    return (Parts){real, build_select(b, condition, if_true.imaginary, if_false.imaginary)};
}

static Parts each(Builder *b, Op op, Parts z, Value *x) {
    Value *real = build_binary(b, op, z.real, x);
    return (Parts){real, build_binary(b, op, z.imaginary, x)};
}

static Parts magnitudes(Builder *b, Parts z) {
    Value *real = build_unary(b, OP_ABS, z.real);
    return (Parts){real, build_unary(b, OP_ABS, z.imaginary)};
}

static Value *is_infinite(Builder *b, Value *x) {
    return build_with(b, OP_EQUAL, build_unary(b, OP_ABS, x), INFINITY);
}

static Value *is_not_finite(Builder *b, Value *x) {
    return build_unary(b, OP_NOT, build_with(b, OP_LESS, build_unary(b, OP_ABS, x), INFINITY));
}

static Value *both(Builder *b, Value *x, Value *y) {
    return build_binary(b, OP_AND, x, y);
}

/* `x`, but for `number` where the condition holds. */
static Value *except(Builder *b, Value *x, Value *condition, double number) {
    return build_select(b, condition, build_like(b, x, number), x);
}

/* 1 or -1, also for a zero. */
static Value *side_of(Builder *b, Value *x) {
    Value *is_below = build_with(b, OP_LESS, build_add(b, x, build_from(b, OP_DIV, 1, x)), 0);
    return except(b, build_like(b, x, 1), is_below, -1);
}

/* The gradient at zero is zero. */
static Value *modulus(Builder *b, Parts z) {
    Value *is_zero = both_are(b, OP_EQUAL, z, 0);
    Value *real = build_select(b, is_zero, build_like(b, z.real, 1), z.real);
    return build_masked(b, build_unary(b, OP_NOT, is_zero), build_binary(b, OP_HYPOT, real, z.imaginary));
}

/* Of an op that is linear in each of two operands, and may add a third. */
static Parts bilinear(Builder *b, Op op, const Attrs *attrs, Parts x, Parts y, Parts added) {
    Value *reals = build(b, op, VALUES(x.real, y.real, added.real), attrs);
    Value *real = build_sub(b, reals, build(b, op, VALUES(x.imaginary, y.imaginary), attrs));
    Value *crossed = build(b, op, VALUES(x.real, y.imaginary, added.imaginary), attrs);
    return (Parts){real, build_add(b, crossed, build(b, op, VALUES(x.imaginary, y.real), attrs))};
}

static Parts product(Builder *b, Parts x, Parts y) {
    return bilinear(b, OP_MUL, NULL, x, y, (Parts){0});
}

/* The divisor is scaled to a greatest part of one, so that its square stays in range. */
static Parts quotient(Builder *b, Parts x, Parts y) {
    Parts sizes = magnitudes(b, y);
    Value *scale = build_unary(b, OP_DETACH, build_binary(b, OP_MAX, sizes.real, sizes.imaginary));
    Value *is_zero = build_with(b, OP_EQUAL, scale, 0);
    Value *is_extreme = build_binary(b, OP_OR, is_zero, build_with(b, OP_EQUAL, scale, INFINITY));
    Parts unit = chosen(b, is_extreme, real_number(b, y, 1), each(b, OP_DIV, y, scale));
    Value *square = build_square(b, unit.real);
    square = build_add(b, square, build_square(b, unit.imaginary));
    unit.imaginary = negated(b, unit.imaginary);
    return each(b, OP_DIV, chosen(b, is_zero, x, product(b, x, each(b, OP_DIV, unit, square))), scale);
}

static Parts reciprocal(Builder *b, Parts z) {
    return quotient(b, real_number(b, z, 1), z);
}

/* size * factor, where a zero in either wins over whatever is not finite in the other. A size is a true zero
 * only `at_limit`; elsewhere it has underflowed. */
static Value *times_wave(Builder *b, Value *size, Value *factor, Value *at_limit) {
    Value *is_flat = both(b, is_not_finite(b, size), build_with(b, OP_EQUAL, factor, 0));
    Value *is_point = both(b, at_limit, both(b, build_with(b, OP_EQUAL, size, 0), build_is_nan(b, factor)));
    size = build_select(b, is_flat, side_of(b, size), size);
    return build_mul(b, size, except(b, factor, is_point, 1));
}

/* width(x) cos(y) + i height(x) sin(y), with the special values of C's Annex G. Just past the range of the
 * exponential, a small wave brings a part back into it. So a large x is lowered, and made up for last. */
static Parts on_ellipse(Builder *b, Op width, Op height, Parts z) {
    const double step = 40, large = dtype_of(z.real) == TJ_FLOAT64 ? 700 : 80;
    Value *reach = height == OP_EXP ? z.real : build_unary(b, OP_ABS, z.real);
    Value *is_large = build_from(b, OP_LESS, large, reach);
    Value *lowered = build_sub(b, z.real, build_with(b, OP_MUL, side_of(b, z.real), step));
    Value *x = build_select(b, is_large, lowered, z.real);
    Value *at_limit = build_binary(b, OP_OR, is_infinite(b, x), build_with(b, OP_EQUAL, x, 0));
    Value *size = build_unary(b, width, x);
    Value *real = times_wave(b, size, build_unary(b, OP_COS, z.imaginary), at_limit);
    Value *is_boundless = both(b, build_with(b, OP_EQUAL, reach, INFINITY), is_not_finite(b, z.imaginary));
    real = except(b, real, is_boundless, INFINITY);
    if (height != width) size = build_unary(b, height, x);
    Parts y = {real, times_wave(b, size, build_unary(b, OP_SIN, z.imaginary), at_limit)};
    return each(b, OP_MUL, y, except(b, build_like(b, x, 1), is_large, exp(step)));
}

static Parts exponential(Builder *b, Parts z) {
    return on_ellipse(b, OP_EXP, OP_EXP, z);
}

static Parts exponential_less_one(Builder *b, Parts z) {
    Value *half = build_unary(b, OP_SIN, build_with(b, OP_MUL, z.imaginary, 0.5));
    Parts y = on_ellipse(b, OP_EXPM1, OP_EXP, z);
    return (Parts){build_sub(b, y.real, build_with(b, OP_MUL, build_square(b, half), 2)), y.imaginary};
}

/* `less_one` is z - 1, which keeps the digits that |z| loses near 1. */
static Parts logarithm_given(Builder *b, Parts z, Parts less_one) {
    Value *is_near = both_are(b, OP_LESS, magnitudes(b, less_one), 0.5);
    Parts w = chosen(b, is_near, less_one, real_number(b, z, 0));
    Value *growth = build_mul(b, w.real, build_with(b, OP_ADD, w.real, 2));
    growth = build_add(b, growth, build_square(b, w.imaginary));
    Value *near = build_with(b, OP_MUL, build_unary(b, OP_LOG1P, growth), 0.5);
    Value *real = build_select(b, is_near, near, build_unary(b, OP_LOG, modulus(b, z)));
    return (Parts){real, build_binary(b, OP_ATAN2, z.imaginary, z.real)};
}

static Parts shifted(Builder *b, Parts z, double number) {
    return (Parts){build_with(b, OP_ADD, z.real, number), z.imaginary};
}

static Parts logarithm(Builder *b, Parts z) {
    return logarithm_given(b, z, shifted(b, z, -1));
}

static Parts scaled(Builder *b, Parts z, double factor) {
    return each(b, OP_MUL, z, build_like(b, z.real, factor));
}

/* The greater part of the root is found by adding, and the other by dividing, so nothing cancels. The sign of
 * a zero picks the side of the cut. */
static Parts root(Builder *b, Parts z) {
    Value *is_left = build_with(b, OP_LESS, z.real, 0), *one = build_like(b, z.real, 1);
    /* Large parts are scaled down so that the sum fits, and small ones up so that they keep their bits. */
    Value *is_small = both_are(b, OP_LESS, magnitudes(b, z), 1), *two = build_like(b, one, 2);
    Value *factor = build_select(b, is_small, two, build_like(b, one, 0.5));
    Parts near = each(b, OP_MUL, z, build_with(b, OP_MUL, build_square(b, factor), 0.5));
    Value *sum = build_select(b, is_left, negated(b, near.real), near.real);
    Value *greater = build_div(b, build_unary(b, OP_SQRT, build_add(b, sum, modulus(b, near))), factor);
    Value *divisor = build_select(b, build_with(b, OP_EQUAL, greater, 0), one, greater);
    Value *lesser = build_div(b, z.imaginary, build_mul(b, divisor, two));
    Value *is_steep = is_infinite(b, z.imaginary);
    greater = except(b, greater, is_steep, INFINITY);
    lesser = build_select(b, is_steep, z.imaginary, lesser);
    Value *side = side_of(b, z.imaginary);
    return chosen(b, is_left, each(b, OP_MUL, (Parts){lesser, greater}, side), (Parts){greater, lesser});
}

static Parts whole_power(Builder *b, Parts z, int exponent) {
    if (exponent < 0) return reciprocal(b, whole_power(b, z, -exponent));
    return exponent == 1 ? z : product(b, whole_power(b, z, exponent - 1), z);
}

/* An infinite number as the signs of its infinite parts, and any other without its NaN. */
static Parts bearing(Builder *b, Parts z, Value **is_boundless) {
    Value *parts[] = {z.real, z.imaginary};
    *is_boundless = build_binary(b, OP_OR, is_infinite(b, z.real), is_infinite(b, z.imaginary));
    for (int i = 0; i < 2; i++) {
        Value *rest =
            except(b, parts[i], build_binary(b, OP_OR, *is_boundless, build_is_nan(b, parts[i])), 0);
        parts[i] = build_select(b, is_infinite(b, parts[i]), side_of(b, parts[i]), rest);
    }
    return (Parts){parts[0], parts[1]};
}

/* As in Annex G: where both parts would be NaN, an infinite factor still gives an infinite product. */
static Parts product_at_infinity(Builder *b, Parts x, Parts y) {
    Value *boundless[2];
    Parts first = bearing(b, x, &boundless[0]), second = bearing(b, y, &boundless[1]),
          plain = product(b, x, y);
    Value *is_lost = build_binary(b, OP_OR, boundless[0], boundless[1]);
    is_lost = both(b, is_lost, build_is_nan(b, plain.real));
    is_lost = both(b, is_lost, build_is_nan(b, plain.imaginary));
    Value *size = except(b, build_like(b, plain.real, 1), is_lost, INFINITY);
    return chosen(b, is_lost, each(b, OP_MUL, product(b, first, second), size), plain);
}

static Value *equals_real(Builder *b, Parts z, double number) {
    Value *first = build_with(b, OP_EQUAL, z.real, number);
    return both(b, first, build_with(b, OP_EQUAL, z.imaginary, 0));
}

/* The same exponents as in PyTorch are products, and the others exp(w log z). Where that exponent is not
 * finite no gradient flows, and z ** 0 and 1 ** w are 1, as among the reals. */
static Parts power(Builder *b, Parts z, Parts w) {
    double real, imaginary;
    if (value_as_number(w.real, &real) && value_as_number(w.imaginary, &imaginary) && imaginary == 0 &&
        !rank_of(w.real) && real != 0 && real >= -2 && real <= 3 && real == trunc(real))
        return whole_power(b, z, (int)real);
    Value *is_zero = equals_real(b, z, 0);
    Parts logarithms =
        logarithm(b, (Parts){build_select(b, is_zero, side_of(b, z.real), z.real), z.imaginary});
    Parts usual = product(b, w, logarithms);
    logarithms.real = except(b, logarithms.real, is_zero, -INFINITY);
    Parts limit = product_at_infinity(b, w, logarithms);
    Value *is_limit = is_not_finite(b, limit.real), *is_one = equals_real(b, z, 1);
    is_limit = build_binary(b, OP_OR, is_limit, is_not_finite(b, limit.imaginary));
    limit = chosen(b, build_binary(b, OP_OR, is_one, equals_real(b, w, 0)), real_number(b, z, 0), limit);
    limit.real = build_unary(b, OP_DETACH, limit.real);
    limit.imaginary = build_unary(b, OP_DETACH, limit.imaginary);
    return exponential(b, chosen(b, is_limit, limit, usual));
}

/* A function that maps both axes onto themselves gives a zero for a zero, whatever the other part is. */
static Value *zero_kept(Builder *b, Value *part, Value *result) {
    return build_select(b, both(b, build_is_nan(b, result), build_with(b, OP_EQUAL, part, 0)), part, result);
}

static Parts hyperbolic_tangent(Builder *b, Parts z) {
    const double saturated = 40; /* the real part is 1 from here on, and float32 still holds the squares */
    Value *low = build_like(b, z.real, -saturated);
    Value *x = build(b, OP_CLAMP, VALUES(z.real, low, build_like(b, z.real, saturated)), NULL);
    Value *is_settled = is_infinite(b, z.real);
    Value *y = except(b, z.imaginary, both(b, is_settled, is_not_finite(b, z.imaginary)), 0);
    Value *sinh = build_unary(b, OP_SINH, x), *cos = build_unary(b, OP_COS, y);
    Value *real = build_mul(b, sinh, build_unary(b, OP_COSH, x)), *divisor = build_square(b, sinh);
    divisor = build_add(b, divisor, build_square(b, cos));
    Value *beyond = build_unary(b, OP_ABS, build_sub(b, z.real, x));
    Value *imaginary = build_mul(b, cos, build_unary(b, OP_SIN, y));
    imaginary = build_mul(b, imaginary, build_unary(b, OP_EXP, build_with(b, OP_MUL, beyond, -2)));
    Parts ratio = each(b, OP_DIV, (Parts){real, imaginary}, divisor);
    real = zero_kept(b, z.real, ratio.real);
    return (Parts){real, zero_kept(b, z.imaginary, ratio.imaginary)};
}

/* With the parts swapped before and after, sinh is sin and tanh is tan. */
static Parts swapped(Parts z) {
    return (Parts){z.imaginary, z.real};
}

/* No parts for an op that has no such formula. */
static Parts function_of(Builder *b, Op op, const Attrs *attrs, const Parts *z) {
    switch (op) {
    case OP_MUL:
    case OP_MATMUL:
    case OP_LINEAR:
    case OP_CONV:
    case OP_CONV_TRANSPOSE: return bilinear(b, op, attrs, z[0], z[1], z[2]);
    case OP_DIV: return quotient(b, z[0], z[1]);
    case OP_POW: return power(b, z[0], z[1]);
    case OP_SQRT: return root(b, *z);
    case OP_RSQRT: return reciprocal(b, root(b, *z));
    case OP_EXP: return exponential(b, *z);
    case OP_EXPM1: return exponential_less_one(b, *z);
    case OP_LOG: return logarithm(b, *z);
    case OP_LOG1P: return logarithm_given(b, shifted(b, *z, 1), *z);
    case OP_LOG2: return scaled(b, logarithm(b, *z), M_LOG2E);
    case OP_LOG10: return scaled(b, logarithm(b, *z), M_LOG10E);
    case OP_SINH: return on_ellipse(b, OP_SINH, OP_COSH, *z);
    case OP_COSH: return on_ellipse(b, OP_COSH, OP_SINH, *z);
    case OP_TANH: return hyperbolic_tangent(b, *z);
    case OP_SIN: return swapped(on_ellipse(b, OP_SINH, OP_COSH, swapped(*z)));
    case OP_COS: return on_ellipse(b, OP_COSH, OP_SINH, (Parts){negated(b, z->imaginary), z->real});
    case OP_TAN: return swapped(hyperbolic_tangent(b, swapped(*z)));
    case OP_SIGMOID: return reciprocal(b, shifted(b, exponential(b, scaled(b, *z, -1)), 1));
    default: return (Parts){0};
    }
}

/* ---- Ops that treat the two parts alike */

typedef struct Request {
    Op op;
    Values inputs;
    Attrs attrs; /* with a real dtype */
} Request;

static Parts on_each_part(Builder *b, const Request *r) {
    int count = r->inputs.count;
    Value **operands = ARENA_NEW(builder_arena(b), Value *, 2 * (size_t)count);
    if (!operands) return (Parts){0};
    for (int i = 0; i < count; i++) {
        Value *x = r->inputs.at[i];
        Parts parts = holds_complex(x) ? build_parts(b, x) : (Parts){x, x};
        operands[i] = parts.real;
        operands[count + i] = parts.imaginary;
    }
    Value *real = build(b, r->op, (Values){operands, count}, &r->attrs);
    return (Parts){real, build(b, r->op, (Values){operands + count, count}, &r->attrs)};
}

static bool is_linear(const Request *r) {
    static const Op ops[] = {OP_STRAIGHT_THROUGH, OP_NEG,    OP_ADD,    OP_SUB,
                             OP_SELECT,           OP_TAKE,   OP_GATHER, OP_REDUCE_SUM,
                             OP_REDUCE_MEAN,      OP_CUMSUM, OP_FOLD};
    for (int i = 0; i < COUNT_OF(ops); i++)
        if (ops[i] == r->op) return true;
    return op_is(r->op, OP_MOVEMENT) ||
           (r->op == OP_SCATTER && (!r->attrs.mode || r->attrs.mode == MODE_ADD));
}

static Dims dims_and(Builder *b, Dims dims, int64_t last) {
    Dim *all = ARENA_NEW(builder_arena(b), Dim, (size_t)dims.count + 1);
    for (int i = 0; all && i <= dims.count; i++)
        all[i] = i < dims.count ? dims.at[i] : dim_const(last);
    return (Dims){all, all ? dims.count + 1 : 0};
}

static Ints ints_and(Builder *b, Ints ints, int64_t last) {
    int64_t *all = ARENA_NEW(builder_arena(b), int64_t, (size_t)ints.count + 1);
    for (int i = 0; all && i <= ints.count; i++)
        all[i] = i < ints.count ? ints.at[i] : last;
    return (Ints){all, all ? ints.count + 1 : 0};
}

/* Views and updates leave pairs together, so that writing a slice costs the slice. */
static bool keeps_pairs(const Request *r) {
    bool is_view = r->op == OP_RESHAPE || r->op == OP_TRANSPOSE || r->op == OP_SLICE;
    return r->op == OP_SLICE_UPDATE ||
           (is_view && !joining_node(r->inputs.at[0]) && rank_of(r->inputs.at[0]));
}

static Value *on_pairs(Builder *b, const Request *r) {
    Attrs attrs = r->attrs;
    if (r->op == OP_TRANSPOSE) attrs.axes = ints_and(b, attrs.axes, attrs.axes.count);
    if (r->op == OP_RESHAPE || r->op == OP_SLICE) attrs.shape = dims_and(b, attrs.shape, 2);
    if (r->op == OP_SLICE || r->op == OP_SLICE_UPDATE) attrs.starts = dims_and(b, attrs.starts, 0);
    if (attrs.strides.count) attrs.strides = ints_and(b, attrs.strides, 1);
    Value *pairs[2] = {0};
    for (int i = 0; i < r->inputs.count; i++)
        pairs[i] = build_as_pairs(b, r->inputs.at[i]);
    return build_as_complex(b, build(b, r->op, (Values){pairs, r->inputs.count}, &attrs));
}

/* A normal draw has a variance of one in all. */
static Value *drawn(Builder *b, const Request *r) {
    Attrs attrs = r->attrs;
    attrs.shape = dims_and(b, attrs.shape, 2);
    Value *pairs = build(b, r->op, r->inputs, &attrs);
    return build_as_complex(b, r->op == OP_RANDOM_NORMAL ? build_with(b, OP_MUL, pairs, M_SQRT1_2) : pairs);
}

static Value *converted(Builder *b, Value *x, tj_dtype dtype) {
    tj_dtype part = dtype_of_parts(dtype);
    Parts z = holds_complex(x) ? build_parts(b, x) : (Parts){x, build_scalar(b, part, 0)};
    Value *real = build_cast(b, z.real, part);
    if (dtype == TJ_BOOL) return build_binary(b, OP_OR, real, build_cast(b, z.imaginary, TJ_BOOL));
    return part == dtype ? real : build_complex(b, (Parts){real, build_cast(b, z.imaginary, part)});
}

/* ---- Any op */

/* Runs the op's shape rule as if the operands were real, so an error shows the shapes that the caller knows.
 */
static bool check_as_real(Builder *b, const Request *r) {
    Type *types = ARENA_NEW(builder_arena(b), Type, (size_t)r->inputs.count);
    const Type **pointers = ARENA_NEW(builder_arena(b), const Type *, (size_t)r->inputs.count);
    const Value *first = NULL;
    for (int i = 0; types && pointers && i < r->inputs.count; i++) {
        const Value *x = r->inputs.at[i];
        if (!x) return build_fail(b, "%s: input %d is missing", op_name(r->op), i);
        if (!first && (holds_floats(x) || holds_complex(x))) first = x;
        if (dtype_of(x) != dtype_of(first) && (holds_floats(x) || holds_complex(x)))
            return build_fail(b, "%s: operands %s and %s differ in dtype", op_name(r->op),
                              type_label(type_of(first)).text, type_label(type_of(x)).text);
        types[i] = type_make(dtype_of_parts(dtype_of(x)), dims_of(x));
        pointers[i] = &types[i];
    }
    return op_infer(&(Inference){builder_arena(b), r->op, pointers, r->inputs.count, &r->attrs});
}

/* NULL without an error for an op that gives no such value. */
static Value *real_result(Builder *b, const Request *r) {
    Parts each_part;
    switch (r->op) {
    case OP_ABS: return modulus(b, build_parts(b, r->inputs.at[0]));
    case OP_REDUCE_STD:
    case OP_REDUCE_NORM: return modulus(b, on_each_part(b, r));
    case OP_EQUAL:
    case OP_NOT_EQUAL:
    case OP_REDUCE_VAR:
        each_part = on_each_part(b, r);
        return build_binary(b,
                            r->op == OP_EQUAL       ? OP_AND
                            : r->op == OP_NOT_EQUAL ? OP_OR
                                                    : OP_ADD,
                            each_part.real, each_part.imaginary);
    default: return NULL;
    }
}

Value *build_on_complex(Builder *b, Op op, Values inputs, const Attrs *attrs) {
    Request r = {op, inputs, attrs ? *attrs : no_attrs};
    while (r.inputs.count > op_table[op].least_inputs && !inputs.at[r.inputs.count - 1])
        r.inputs.count--;
    r.attrs.dtype = dtype_of_parts(r.attrs.dtype);
    if (!builder_ok(b) || !check_as_real(b, &r)) return NULL;
    if (op == OP_CAST) return converted(b, inputs.at[0], attrs->dtype);
    if (op == OP_RANDOM_UNIFORM || op == OP_RANDOM_NORMAL) return drawn(b, &r);
    if (keeps_pairs(&r)) return on_pairs(b, &r);
    if (is_linear(&r)) return build_complex(b, on_each_part(b, &r));
    Value *real = real_result(b, &r);
    if (real) return real;
    Parts operands[3] = {0}, result = {0};
    for (int i = 0; i < r.inputs.count && i < COUNT_OF(operands) && holds_complex(inputs.at[i]); i++)
        operands[i] = build_parts(b, inputs.at[i]);
    if (operands[0].real) result = function_of(b, op, &r.attrs, operands);
    if (result.real) return build_complex(b, result);
    return env_fail_null(builder_env(b), TJ_ERROR_UNSUPPORTED, "%s: complex tensors are not supported",
                         op_shown_name(op, attrs));
}
