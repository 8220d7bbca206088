/* The regularised incomplete gamma functions, P below x and Q above it. Each method finds the one that may be
 * tiny, and the other is one less that. */
#include "ir/loops.h"
#include "ir/ops/fits.h"
#include "ir/ops/infer.h"

#include <math.h>

/* Past LEAST_LARGE_SHAPE the iterations would grow with the root of a, so near the peak an expansion serves.
 */
enum { LEAST_LARGE_SHAPE = 100, UNIFORM_TERMS = 7, MOST_ITERATIONS = 200, SMALL_TERMS = 20 };

#define CONVERGED 0x1p-54

static Value *both(Builder *b, Value *x, Value *y) {
    return build_binary(b, OP_AND, x, y);
}

static Value *exponential(Builder *b, Value *x) {
    return build_unary(b, OP_EXP, x);
}

/* Where x lies in relation to the peak of the integrand. */
typedef struct Peak {
    Value *is_near;
    Value *eta;    /* signed; only where is_near */
    Value *height; /* (x / a)^a exp(a - x), which is exp(-a eta^2 / 2) */
} Peak;

static Peak peak_of(Builder *b, Value *a, Value *x) {
    Value *mu = build_div(b, build_sub(b, x, a), a), *curve = build_fit(b, "log1p", mu);
    Peak peak = {build_with(b, OP_LESS, build_unary(b, OP_ABS, mu), 0.5)};
    peak.eta = build_mul(b, mu, build_unary(b, OP_SQRT, build_with(b, OP_MUL, curve, 2)));
    Value *near = build_mul(b, build_square(b, mu), curve);
    Value *far = build_sub(b, mu, build_unary(b, OP_LOG, build_div(b, x, a)));
    Value *drop = build_select(b, peak.is_near, near, far);
    peak.height = exponential(b, build_unary(b, OP_NEG, build_mul(b, a, drop)));
    return peak;
}

/* lgamma(1 + a) for a up to 2, without rounding the sum. */
static Value *log_factorial(Builder *b, Value *a) {
    Value *zeros = build_mul(b, a, build_with(b, OP_SUB, a, 1));
    return build_mul(b, zeros, build_fit(b, "lgamma", build_with(b, OP_ADD, a, 1)));
}

/* x^a exp(-x) / gamma(1 + a). For a large a, the logarithms of those would cancel. `log_power` is that of
 * x^a / gamma(1 + a), for a up to 2. */
static Value *front_factor(Builder *b, Value *a, Value *x, Value *log_power, const Peak *peak) {
    Value *above_two = build_with(b, OP_SUB, a, 1);
    Value *middle = build_sub(b, build_mul(b, a, build_unary(b, OP_LOG, x)), log_factorial(b, above_two));
    middle = build_sub(b, middle, build_unary(b, OP_LOG, a));
    Value *small = build_select(b, build_with(b, OP_LESS, a, 2), log_power, middle);
    small = exponential(b, build_sub(b, small, x));
    Value *inverse = build_from(b, OP_DIV, 1, a),
          *rest = build_mul(b, inverse, build_fit(b, "stirling", inverse));
    Value *width = build_unary(b, OP_SQRT, build_with(b, OP_MUL, inverse, 1 / (2 * M_PI)));
    Value *large = build_div(b, build_mul(b, peak->height, width), exponential(b, rest));
    return build_select(b, build_with(b, OP_LESS, a, 3), small, large);
}

/* Temme's expansion: P where eta is negative, and otherwise Q. */
static Value *uniform_expansion(Builder *b, Value *a, const Peak *peak) {
    Value *inverse = build_from(b, OP_DIV, 1, a), *sum = NULL;
    for (int k = UNIFORM_TERMS - 1; k >= 0; k--) {
        Label name = {{0}};
        label_append(&name, "uniform%d", k);
        Value *term = build_fit(b, name.text, peak->eta);
        sum = sum ? build_add(b, term, build_mul(b, sum, inverse)) : term;
    }
    sum = build_mul(b, sum, build_unary(b, OP_SQRT, build_with(b, OP_MUL, inverse, 1 / (2 * M_PI))));
    Value *is_below = build_with(b, OP_LESS, peak->eta, 0);
    sum = build_select(b, is_below, build_unary(b, OP_NEG, sum), sum);
    Value *root = build_unary(b, OP_SQRT, build_with(b, OP_MUL, a, 0.5));
    Value *normal = build_unary(b, OP_ERFCX, build_mul(b, root, build_unary(b, OP_ABS, peak->eta)));
    return build_mul(b, peak->height, build_add(b, build_with(b, OP_MUL, normal, 0.5), sum));
}

/* Q for a and x up to about one, where P may be too near to one. */
static Value *upper_of_small(Builder *b, Value *a, Value *x, Value *log_power) {
    Value *sum = build_like(b, x, 0);
    for (int n = SMALL_TERMS; n > 0; n--) {
        sum = build_add(b, sum, build_from(b, OP_DIV, 1, build_with(b, OP_ADD, a, n)));
        sum = build_mul(b, sum, build_with(b, OP_MUL, x, -1.0 / n));
    }
    Value *rest = build_mul(b, build_mul(b, a, sum), exponential(b, log_power));
    return build_unary(b, OP_NEG, build_add(b, build_unary(b, OP_EXPM1, log_power), rest));
}

/* Sums P's power series where `uses_series`, and elsewhere Q's continued fraction as the series of its
 * differences, by Steed's method. The first is to be multiplied by the front factor, and the second by a too.
 */
static Value *iterated(Builder *b, Value *a, Value *x, Value *uses_series, Value *is_needed) {
    enum { SUM, TERM, RATIO, GOING, CARRIED };
    Value *offset = build_with(b, OP_ADD, build_sub(b, x, a), 1);
    Value *first = build_except(b, build_from(b, OP_DIV, 1, offset), uses_series, 1), *next[CARRIED] = {0},
          *go = NULL;
    if (!builder_ok(b)) return NULL;
    LoopBody body;
    if (body_begin(b, &body, (Type[]){*type_of(first), *type_of(first), *type_of(first), *type_of(is_needed)},
                   CARRIED)) {
        Value *n = build_with(b, OP_ADD, build_cast(b, body.iteration, TJ_FLOAT64), 1), **now = body.carried;
        Value *product = build_mul(b, build_mul(b, n, build_sub(b, n, a)), now[RATIO]);
        Value *divisor = build_add(b, offset, build_with(b, OP_MUL, n, 2));
        next[RATIO] = build_from(b, OP_DIV, 1, build_sub(b, divisor, product));
        Value *of_series = build_div(b, x, build_add(b, a, n));
        Value *factor = build_select(b, uses_series, of_series, build_mul(b, product, next[RATIO]));
        next[TERM] = build_masked(b, now[GOING], build_mul(b, now[TERM], factor));
        next[SUM] = build_add(b, now[SUM], next[TERM]);
        Value *least = build_with(b, OP_MUL, build_unary(b, OP_ABS, next[SUM]), CONVERGED);
        next[GOING] = build_binary(b, OP_LESS, least, build_unary(b, OP_ABS, next[TERM]));
        go = build_reduce_all(b, OP_REDUCE_MAX, next[GOING]);
    }
    body_end(b, &body, go, (Values){next, CARRIED});
    Value *most = build_int(b, TJ_INT64, MOST_ITERATIONS);
    Node *loop =
        build_loop(b, most, build_int(b, TJ_BOOL, true), VALUES(first, first, first, is_needed), body.block);
    return loop ? loop->results[SUM] : NULL;
}

/* Where a or x is zero, infinite or negative. */
static Value *with_limits(Builder *b, Value *y, Value *a, Value *x, bool upper) {
    Value *a_is_zero = build_with(b, OP_EQUAL, a, 0), *a_is_infinite = build_with(b, OP_EQUAL, a, INFINITY);
    Value *x_is_zero = build_with(b, OP_EQUAL, x, 0), *x_is_infinite = build_with(b, OP_EQUAL, x, INFINITY);
    Value *has_none = build_binary(b, OP_OR, x_is_zero, a_is_infinite);
    Value *has_all =
        build_binary(b, OP_OR, x_is_infinite, both(b, a_is_zero, build_from(b, OP_LESS_EQUAL, 0, x)));
    y = build_except(b, build_except(b, y, has_none, upper), has_all, !upper);
    Value *is_open =
        build_binary(b, OP_OR, both(b, a_is_zero, x_is_zero), both(b, a_is_infinite, x_is_infinite));
    Value *a_is_negative = build_with(b, OP_LESS, a, 0);
    is_open =
        build_binary(b, OP_OR, is_open, build_binary(b, OP_OR, a_is_negative, build_with(b, OP_LESS, x, 0)));
    return build_except(b, y, is_open, NAN);
}

static bool decompose_igamma(Builder *b, const Node *node, Value **results) {
    Dims shape = dims_of(node->results[0]);
    Value *a = build_broadcast(b, precise_input(b, node, 0), shape);
    Value *x = build_broadcast(b, precise_input(b, node, 1), shape);
    bool upper = node->attrs->reverse;
    Peak peak = peak_of(b, a, x);
    Value *log_power = build_mul(b, a, build_unary(b, OP_LOG, x));
    log_power = build_sub(b, log_power, log_factorial(b, a));

    Value *is_uniform = both(b, peak.is_near, build_from(b, OP_LESS, LEAST_LARGE_SHAPE, a));
    Value *is_small_x = build_with(b, OP_LESS, x, 1.25);
    Value *is_lower = build_binary(b, OP_OR, is_small_x, build_binary(b, OP_LESS, x, a));
    Value *front = front_factor(b, a, x, log_power, &peak);
    front = build_select(b, is_lower, front, build_mul(b, a, front));
    Value *found = build_mul(b, front, iterated(b, a, x, is_lower, build_unary(b, OP_NOT, is_uniform)));
    found = build_select(b, is_uniform, uniform_expansion(b, a, &peak), found);
    found = build_with(b, OP_MIN, found, 1);
    Value *other = build_from(b, OP_SUB, 1, found);
    Value *y = build_select(b, is_lower, upper ? other : found, upper ? found : other);
    if (upper) {
        Value *is_small = both(b, is_small_x, build_with(b, OP_LESS, a, 1));
        y = build_select(b, is_small, upper_of_small(b, a, x, log_power), y);
    }
    return give_results(b, node, VALUES(with_limits(b, y, a, x, upper)), results);
}

static bool igamma_gradient(Backward *backward) {
    Builder *b = backward->b;
    Value *a = precise_input(b, backward->node, 0), *x = precise_input(b, backward->node, 1);
    Value *less_one = build_with(b, OP_SUB, a, 1), *power = build_mul(b, less_one, build_unary(b, OP_LOG, x));
    Value *density = exponential(b, build_sub(b, power, build_add(b, x, build_unary(b, OP_LGAMMA, a))));
    return check_parameter_is_fixed(backward) &&
           give_slope(backward, backward->node->attrs->reverse ? build_unary(b, OP_NEG, density) : density);
}

const OpRules igamma_rules = {infer_float_elementwise, decompose_igamma, igamma_gradient};
