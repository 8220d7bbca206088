/* The logarithm of the gamma function, its derivatives, and Hurwitz's zeta function. */
#include "ir/ops/fits.h"
#include "ir/ops/infer.h"

#include <inttypes.h>
#include <math.h>

/* A sum takes so many terms as they are, and the rest by Euler and Maclaurin's formula with so many
 * corrections. */
enum { FIRST_TERMS = 10, CORRECTIONS = 12 };
enum { MOST_MULTIPLIED_POWER = 32, MOST_DERIVATIVES = 1 << 20 };

static Value *logarithm(Builder *b, Value *x) {
    return build_unary(b, OP_LOG, x);
}

static Value *is_whole(Builder *b, Value *x) {
    return build_binary(b, OP_EQUAL, x, build_unary(b, OP_FLOOR, x));
}

/* Pi times the distance from the nearest integer, which is exact before the product. */
static Value *reduced_angle(Builder *b, Value *x) {
    return build_with(b, OP_MUL, build_sub(b, x, build_unary(b, OP_ROUND, x)), M_PI);
}

/* B(2j) / (2j)! for j from 1, by Euler's recurrence, whose terms have one sign. */
static void bernoulli_ratios(double ratios[CORRECTIONS + 1]) {
    ratios[1] = 1.0 / 12;
    for (int j = 2; j <= CORRECTIONS; j++) {
        double sum = 0;
        for (int i = 1; i < j; i++)
            sum += ratios[i] * ratios[j - i];
        ratios[j] = -sum / (2 * j + 1);
    }
}

/* What the sum of (a + k)^-s has beyond its integral, over a^-s. */
static Value *beyond_integral(Builder *b, Value *s, Value *inverse_a) {
    double ratios[CORRECTIONS + 1];
    bernoulli_ratios(ratios);
    Value *square = build_square(b, inverse_a), *sum = build_like(b, s, ratios[CORRECTIONS]);
    for (int j = CORRECTIONS - 1; j > 0; j--) {
        Value *odd = build_with(b, OP_ADD, s, 2 * j - 1),
              *rise = build_mul(b, odd, build_with(b, OP_ADD, s, 2 * j));
        sum = build_with(b, OP_ADD, build_mul(b, sum, build_mul(b, rise, square)), ratios[j]);
    }
    return build_with(b, OP_ADD, build_mul(b, sum, build_mul(b, s, inverse_a)), 0.5);
}

/* ---- zeta */

/* x^(more - s) */
static Value *inverse_power(Builder *b, Value *x, Value *s, int more) {
    double number;
    if (!value_as_number(s, &number) || number != floor(number) || number <= more ||
        number > MOST_MULTIPLIED_POWER)
        return build_binary(b, OP_POW, x, build_from(b, OP_SUB, more, s));
    Value *power = NULL, *square = build_from(b, OP_DIV, 1, x);
    for (int left = (int)number - more; left; left /= 2) {
        if (left % 2) power = power ? build_mul(b, power, square) : square;
        if (left > 1) square = build_square(b, square);
    }
    return power;
}

/* The corrections diverge only where the tail has long vanished beside the first terms. */
static Value *zeta_of_positive(Builder *b, Value *s, Value *q) {
    Value *a = build_with(b, OP_ADD, q, FIRST_TERMS), *inverse = build_from(b, OP_DIV, 1, a);
    Value *integral = build_from(b, OP_DIV, 1, build_with(b, OP_SUB, s, 1)),
          *scale = inverse_power(b, a, s, 1);
    Value *sum =
        build_mul(b, scale, build_add(b, integral, build_mul(b, inverse, beyond_integral(b, s, inverse))));
    sum = build_except(b, sum, build_with(b, OP_EQUAL, scale, 0), 0);
    for (int k = FIRST_TERMS - 1; k >= 0; k--)
        sum = build_add(b, sum, inverse_power(b, build_with(b, OP_ADD, q, k), s, 0));
    return sum;
}

/* Below zero, the terms of negative base are the difference of two more sums. */
static Value *zeta(Builder *b, Value *s, Value *q) {
    Value *is_low = build_with(b, OP_LESS_EQUAL, q, 0),
          *fraction = build_sub(b, q, build_unary(b, OP_FLOOR, q));
    Value *above = zeta_of_positive(b, s, build_select(b, is_low, fraction, q));
    Value *nearest = zeta_of_positive(b, s, build_sub(b, build_unary(b, OP_CEIL, q), q));
    Value *beyond = zeta_of_positive(b, s, build_from(b, OP_SUB, 1, q));
    Value *minus = build_like(b, s, -1),
          *sign = build_except(b, minus, is_whole(b, build_with(b, OP_MUL, s, 0.5)), 1);
    Value *low = build_add(b, above, build_mul(b, sign, nearest));
    low = build_sub(b, low, build_mul(b, sign, beyond));
    low = build_except(b, low, build_unary(b, OP_NOT, is_whole(b, s)), NAN);
    low = build_except(b, low, is_whole(b, q), INFINITY);
    Value *y = build_select(b, is_low, low, above);
    y = build_except(b, y, build_with(b, OP_LESS, s, 1), NAN);
    return build_except(b, y, build_with(b, OP_EQUAL, s, 1), INFINITY);
}

static bool decompose_zeta(Builder *b, const Node *node, Value **results) {
    Value *s = precise_input(b, node, 0);
    return give_results(b, node, VALUES(zeta(b, s, precise_input(b, node, 1))), results);
}

static bool zeta_gradient(Backward *backward) {
    Builder *b = backward->b;
    Value *s = precise_input(b, backward->node, 0), *q = precise_input(b, backward->node, 1);
    Value *next = build_binary(b, OP_ZETA, build_with(b, OP_ADD, s, 1), q);
    return check_parameter_is_fixed(backward) &&
           give_slope(backward, build_mul(b, build_unary(b, OP_NEG, s), next));
}

const OpRules zeta_rules = {infer_float_elementwise, decompose_zeta, zeta_gradient};

/* ---- polygamma */

static bool infer_polygamma(Inference *inference) {
    int64_t count = inference->attrs->count;
    if (count < 0 || count > MOST_DERIVATIVES)
        return infer_fail(inference, "the order must be from 0 to %d, not %" PRId64, MOST_DERIVATIVES, count);
    return infer_float_elementwise(inference);
}

static Value *digamma(Builder *b, Value *x) {
    Value *is_negative = build_with(b, OP_LESS, x, 0),
          *q = build_select(b, is_negative, build_from(b, OP_SUB, 1, x), x);
    Value *a = build_with(b, OP_ADD, q, FIRST_TERMS), *inverse = build_from(b, OP_DIV, 1, a);
    Value *sum = build_mul(b, inverse, beyond_integral(b, build_like(b, x, 1), inverse));
    for (int k = FIRST_TERMS - 1; k >= 0; k--)
        sum = build_add(b, sum, build_from(b, OP_DIV, 1, k ? build_with(b, OP_ADD, q, k) : q));
    Value *y = build_sub(b, logarithm(b, a), sum), *angle = reduced_angle(b, x);
    /* As a sine, the cosine is exactly zero halfway between the poles. */
    Value *cosine = build_unary(b, OP_SIN, build_from(b, OP_SUB, M_PI_2, build_unary(b, OP_ABS, angle)));
    Value *cotangent = build_div(b, cosine, build_unary(b, OP_SIN, angle));
    Value *reflected = build_sub(b, y, build_with(b, OP_MUL, cotangent, M_PI));
    return build_select(b, is_negative, build_except(b, reflected, is_whole(b, x), NAN), y);
}

static bool decompose_polygamma(Builder *b, const Node *node, Value **results) {
    Value *x = precise_input(b, node, 0);
    int64_t n = node->attrs->count;
    if (n == 0) return give_results(b, node, VALUES(digamma(b, x)), results);
    Value *sum = zeta(b, build_like(b, x, (double)n + 1), x);
    double factor = (n % 2 ? 1 : -1) * tgamma((double)n + 1);
    return give_results(b, node, VALUES(build_with(b, OP_MUL, sum, factor)), results);
}

static bool derivative_gradient(Backward *backward) {
    Builder *b = backward->b;
    const Node *node = backward->node;
    Attrs next = {.count = node->op == OP_LGAMMA ? 0 : node->attrs->count + 1};
    return give_slope(backward, build(b, OP_POLYGAMMA, VALUES(precise_input(b, node, 0)), &next));
}

const OpRules polygamma_rules = {infer_polygamma, decompose_polygamma, derivative_gradient};

/* ---- lgamma */

/* The zeros at 1 and 2 are factors, so it keeps its relative accuracy there. */
static Value *lgamma_of_positive(Builder *b, Value *x, Value *log_x) {
    Value *is_small = build_with(b, OP_LESS, x, 1), *less_one = build_with(b, OP_SUB, x, 1);
    Value *zeros = build_mul(b, less_one, build_select(b, is_small, x, build_with(b, OP_SUB, x, 2)));
    Value *near = build_fit(b, "lgamma", build_select(b, is_small, build_with(b, OP_ADD, x, 1), x));
    near = build_mul(b, zeros, near);
    near = build_select(b, is_small, build_sub(b, near, log_x), build_with(b, OP_ADD, near, 0));

    Value *inverse = build_from(b, OP_DIV, 1, x),
          *rest = build_mul(b, inverse, build_fit(b, "stirling", inverse));
    Value *less_half = build_with(b, OP_SUB, x, 0.5),
          *far = build_mul(b, less_half, build_with(b, OP_SUB, log_x, 1));
    far = build_add(b, far, build_with(b, OP_ADD, rest, (log(2 * M_PI) - 1) / 2));
    return build_select(b, build_with(b, OP_LESS, x, 3), near, far);
}

/* The reflection cancels around the zeros below zero, by more than float64 can spare. So there they are
 * factors, each in two parts. Those further out are too steep for many numbers to lie near them. */
static Value *with_negative_zeros(Builder *b, Value *x, Value *reflected) {
    static const double zeros[][2] = {{-2.4570247382208006, -3.7075610815513266e-17},
                                      {-2.7476826467274127, 9.055340329338315e-17},
                                      {-3.14358088834998, -2.1818179852331714e-16},
                                      {-3.955294284858598, -1.999428391746348e-17},
                                      {-4.039361839740537, 2.1143995503980602e-16}};
    Value *excess = build_unary(b, OP_NEG, build_unary(b, OP_EXP, build_fit(b, "lgamma_negative", x)));
    for (int i = 0; i < COUNT_OF(zeros); i++)
        excess =
            build_mul(b, excess, build_with(b, OP_SUB, build_with(b, OP_SUB, x, zeros[i][0]), zeros[i][1]));
    Value *is_inside =
        build_binary(b, OP_AND, build_from(b, OP_LESS, -4.125, x), build_with(b, OP_LESS, x, -2.25));
    Value *is_small = build_with(b, OP_LESS, build_unary(b, OP_ABS, reflected), 0.25);
    return build_select(b, build_binary(b, OP_AND, is_inside, is_small),
                        build_with(b, OP_MUL, build_unary(b, OP_LOG1P, excess), -0.5), reflected);
}

static bool decompose_lgamma(Builder *b, const Node *node, Value **results) {
    Value *x = precise_input(b, node, 0), *size = build_unary(b, OP_ABS, x), *log_size = logarithm(b, size);
    Value *y = lgamma_of_positive(b, size, log_size);
    Value *log_sine = logarithm(b, build_unary(b, OP_ABS, build_unary(b, OP_SIN, reduced_angle(b, x))));
    Value *reflected = build_from(b, OP_SUB, log(M_PI), log_sine);
    reflected = build_sub(b, reflected, build_add(b, y, log_size));
    if (dtype_of(node->results[0]) == TJ_FLOAT64) reflected = with_negative_zeros(b, x, reflected);
    reflected = build_except(b, reflected, is_whole(b, x), INFINITY);
    return give_results(b, node, VALUES(build_select(b, build_with(b, OP_LESS, x, 0), reflected, y)),
                        results);
}

const OpRules lgamma_rules = {infer_float_elementwise, decompose_lgamma, derivative_gradient};
