/* The rules are few, since the interpreter does their arithmetic: an op that moves or adds up its operands
 * does the same to their errors, and an elementwise op is tried at the ends of its operands' intervals. */
#include "check/trace/op_bounds.h"

#include "runtime/interpreter/cells.h"
#include "runtime/interpreter/interpreter.h"
#include "support/hash.h"

#include <float.h>
#include <math.h>

/* What a kernel may lose, in roundings of the dtype that it computes in. */
enum {
    ELEMENTWISE_ROUNDINGS = 32, /* of the result; the inline functions are within 7 units in the last place */
    SUM_ROUNDINGS = 128,        /* of the sum of the terms' magnitudes */
    PRODUCT_ROUNDINGS = 1024,   /* of the root of the sum of the terms' squares; Winograd needs the most */
    HALF_WEIGHT_ROUNDINGS = 3,  /* the same, in half precision, when a norm is folded into the weights */
};

/* The largest of many sums of random terms is about so many times the root of the sum of their squares. */
enum { SUM_SPREAD = 3 };

enum { PROBES = 6, PROBE_MARGIN = 4 };

typedef struct Rule {
    Arena arena;
    const RunOp *run;
    const Bound *bounds;
    int index; /* of the result */
    double tolerance;
} Rule;

double unit_roundoff(tj_dtype dtype) {
    return ldexp(1, -dtype_significant_bits(dtype));
}

bool op_sums_products(Op op) {
    return op_is(op, OP_CONTRACTION) || op == OP_LINEAR;
}

/* ---- Arrays of float64, which live as long as the rule. All are NULL after an error. */

static Array *zeros_like(Rule *rule, const Array *like) {
    return like ? arena_adopt(&rule->arena, array_zeros(rule->arena.env, TJ_FLOAT64, like->rank, like->shape))
                : NULL;
}

static Array *widened(Rule *rule, const Array *array) {
    Array *wide =
        array ? arena_adopt(&rule->arena, array_new(rule->arena.env, TJ_FLOAT64, array->rank, array->shape))
              : NULL;
    if (wide && array_is_float(array)) cells_load(wide->data, array->count, array->dtype, array->data, 0, 1);
    for (int64_t i = 0; wide && !array_is_float(array) && i < array->count; i++)
        ((double *)wide->data)[i] = array_double(array, i);
    return wide;
}

static Array *evaluated(Rule *rule, Op op, const Attrs *attrs, Array *const *operands, int count, int index) {
    Array *results[MAX_OP_RESULTS] = {0};
    if (!interpret_op(rule->arena.env, op, attrs, operands, count, results)) return NULL;
    for (int i = 0; i < MAX_OP_RESULTS; i++)
        results[i] = arena_adopt(&rule->arena, results[i]);
    return results[index];
}

/* The rule's own op, on other operands. */
static Array *applied(Rule *rule, Array *const *operands) {
    Attrs attrs = *rule->run->attrs;
    if (rule->run->op == OP_MATMUL) attrs.dtype = TJ_DTYPE_DEFAULT;
    Array *result = evaluated(rule, rule->run->op, &attrs, operands, rule->run->operand_count, rule->index);
    return result && result->dtype != TJ_FLOAT64 ? widened(rule, result) : result;
}

static Array *result_of(const Rule *rule) {
    return rule->run->results[rule->index];
}

/* In the shape of the result. NULL stands for zeros. */
static const double *spread(Rule *rule, Array *array) {
    const Array *result = result_of(rule);
    if (array && array->count != result->count) {
        Type type = type_of_array(result);
        array = evaluated(rule, OP_BROADCAST, &(Attrs){.shape = type_dims(&type)}, &array, 1, 0);
    }
    return array ? array->data : NULL;
}

static Array **operand_list(Rule *rule) {
    return arena_copy(&rule->arena, rule->run->operands, (size_t)rule->run->operand_count, sizeof(Array *));
}

static double finite_or_zero(double x) {
    return isfinite(x) ? x : 0;
}

static double larger(double a, double b) {
    return b > a ? b : a;
}

/* A tolerance holds for the whole graph, so it does not pile up from op to op as rounding does. */
static double combined(const Rule *rule, double a, double b) {
    return rule->tolerance > 0 ? larger(a, b) : a + b;
}

static void combine_into(const Rule *rule, Array *total, const double *more) {
    double *sizes = total ? total->data : NULL;
    for (int64_t i = 0; sizes && more && i < total->count; i++)
        sizes[i] = combined(rule, sizes[i], more[i]);
}

static void take_roots(Array *squares) {
    double *x = squares ? squares->data : NULL;
    for (int64_t i = 0; x && i < squares->count; i++)
        x[i] = sqrt(x[i]);
}

/* For each element, (share * x)^2 + error^2. `error` may be NULL. */
static Array *squares(Rule *rule, const Array *operand, double share, const Array *error) {
    Array *result = widened(rule, operand);
    double *x = result ? result->data : NULL;
    const double *e = error ? error->data : NULL;
    for (int64_t i = 0; x && i < result->count; i++)
        x[i] = finite_or_zero(share * x[i] * share * x[i]) + (e ? e[i] * e[i] : 0);
    return result;
}

/* ---- What the operands' errors do to the result */

static bool is_index(const RunOp *run, int operand) {
    return operand == 1 && (run->op == OP_TAKE || run->op == OP_GATHER || run->op == OP_SCATTER);
}

static Array *moved_errors(Rule *rule) {
    Array **operands = operand_list(rule);
    for (int i = 0; operands && i < rule->run->operand_count; i++)
        if (!is_index(rule->run, i))
            operands[i] = rule->bounds[i].size ? rule->bounds[i].size : zeros_like(rule, operands[i]);
    return widened(rule, applied(rule, operands));
}

static Array *added_errors(Rule *rule) {
    Array *total = zeros_like(rule, result_of(rule));
    for (int i = 0; i < rule->run->operand_count; i++)
        combine_into(rule, total, spread(rule, rule->bounds[i].size));
    return total;
}

static Array *shifted(Rule *rule, const Array *operand, const Array *error, double sign) {
    Array *result = widened(rule, operand);
    for (int64_t i = 0; result && error && i < result->count; i++)
        ((double *)result->data)[i] += sign * ((const double *)error->data)[i];
    return result;
}

static void note_distance(Array *most, const Array *centre, const Array *moved, double margin) {
    if (!most || !centre || !moved) return;
    double *sizes = most->data;
    const double *from = centre->data, *to = moved->data;
    for (int64_t i = 0; i < most->count; i++)
        sizes[i] = larger(sizes[i], margin * finite_or_zero(fabs(to[i] - from[i])));
}

/* For one or two operands. This also finds the jumps of comparisons, floors and casts to integers. */
static Array *errors_at_corners(Rule *rule) {
    const RunOp *run = rule->run;
    Array *centre[2] = {0}, *ends[2][2] = {{0}}, *most = zeros_like(rule, result_of(rule));
    int choices[2] = {1, 1};
    for (int i = 0; i < run->operand_count; i++) {
        ends[i][0] = centre[i] = widened(rule, run->operands[i]);
        if (!rule->bounds[i].size) continue;
        choices[i] = 2;
        ends[i][0] = shifted(rule, centre[i], rule->bounds[i].size, -1);
        ends[i][1] = shifted(rule, centre[i], rule->bounds[i].size, 1);
    }
    const Array *value = applied(rule, centre);
    for (int first = 0; first < choices[0]; first++)
        for (int second = 0; second < choices[1]; second++)
            note_distance(most, value, applied(rule, (Array *[]){ends[0][first], ends[1][second]}), 1);
    return most;
}

/* Two inexact numbers that are equal are one number, as a maximum and its source are. */
static Array *comparison_errors(Rule *rule) {
    Array *errors = errors_at_corners(rule);
    if (!rule->bounds[0].size || !rule->bounds[1].size) return errors;
    const Array *equal = evaluated(rule, OP_EQUAL, NULL, rule->run->operands, 2, 0);
    for (int64_t i = 0; equal && errors && i < errors->count; i++)
        if (array_int(equal, i)) ((double *)errors->data)[i] = 0;
    return errors;
}

static Array *selection_errors(Rule *rule) {
    Array *const *operands = rule->run->operands, *result = zeros_like(rule, result_of(rule));
    const double *truth = spread(rule, widened(rule, operands[0])),
                 *doubt = spread(rule, rule->bounds[0].size);
    const double *sides[2], *errors[2];
    for (int side = 0; side < 2; side++) {
        sides[side] = doubt ? spread(rule, widened(rule, operands[1 + side])) : NULL;
        errors[side] = spread(rule, rule->bounds[1 + side].size);
    }
    if (!result || env_failed(rule->arena.env)) return NULL;
    for (int64_t i = 0; truth && i < result->count; i++) {
        double if_true = errors[0] ? errors[0][i] : 0, if_false = errors[1] ? errors[1][i] : 0;
        double size = truth[i] != 0 ? if_true : if_false;
        if (doubt && doubt[i] > 0 && sides[0] && sides[1])
            size = larger(if_true, if_false) + fabs(sides[0][i] - sides[1][i]);
        ((double *)result->data)[i] = size;
    }
    return result;
}

static Array *scattered(Rule *rule, const Array *operand, const Array *error, uint64_t word) {
    Array *result =
        arena_adopt(&rule->arena, array_new(rule->arena.env, operand->dtype, operand->rank, operand->shape));
    for (int64_t i = 0; result && i < result->count; i++) {
        word = hash_combine(word, (uint64_t)i);
        double change = (double)(int64_t)word * 0x1p-63 * array_double(error, i);
        element_from_double(result->dtype, result->data, i, array_double(operand, i) + change);
    }
    return result;
}

/* An op whose inside is not known is tried at random points of its operands' intervals. It may refuse them.
 */
static Array *probed_errors(Rule *rule) {
    const RunOp *run = rule->run;
    Env *env = rule->arena.env;
    Array *most = zeros_like(rule, result_of(rule)), *value = widened(rule, result_of(rule));
    Array **operands = operand_list(rule);
    for (int probe = 0; operands && probe < PROBES && !env_failed(env); probe++) {
        for (int i = 0; i < run->operand_count; i++)
            if (rule->bounds[i].size && array_is_float(run->operands[i]))
                operands[i] = scattered(rule, run->operands[i], rule->bounds[i].size,
                                        hash_combine((uint64_t)probe, (uint64_t)i));
        note_distance(most, value, applied(rule, operands), PROBE_MARGIN);
        if (env->error.status != TJ_ERROR_MEMORY) env_clear(env);
    }
    return most;
}

static Array *elementwise_errors(Rule *rule) {
    const RunOp *run = rule->run;
    switch (run->op) {
    case OP_DETACH:
    case OP_NEG:
    case OP_ABS:
    case OP_ADD:
    case OP_SUB: return added_errors(rule);
    case OP_NOT:
    case OP_AND:
    case OP_OR:
    case OP_XOR: return run->operands[0]->dtype == TJ_BOOL ? added_errors(rule) : NULL;
    case OP_CAST: return array_is_float(result_of(rule)) ? added_errors(rule) : errors_at_corners(rule);
    case OP_SELECT: return selection_errors(rule);
    case OP_LESS:
    case OP_LESS_EQUAL: return comparison_errors(rule);
    /* Every equality of floats would be in doubt, and with it whatever it selects. */
    case OP_EQUAL:
    case OP_NOT_EQUAL:
    case OP_BITCAST: return NULL;
    case OP_MUL:
    case OP_MIN:
    case OP_MAX: return errors_at_corners(rule);
    default: break;
    }
    if (!array_is_float(run->operands[0])) return NULL;
    return run->operand_count <= 2 ? errors_at_corners(rule) : probed_errors(rule);
}

/* ---- Sums, whose own error goes by their terms */

static Array *sum_errors(Rule *rule) {
    const RunOp *run = rule->run;
    bool rounding = rule->tolerance == ROUNDING_ONLY, inexact = false;
    double share =
        rounding ? SUM_ROUNDINGS * unit_roundoff(dtype_widened(result_of(rule)->dtype)) : rule->tolerance;
    Array **terms = operand_list(rule), **errors = operand_list(rule);
    for (int i = 0; terms && errors && i < run->operand_count; i++) {
        const Array *error = rule->bounds[i].size;
        if (is_index(run, i) || !(terms[i] = widened(rule, terms[i]))) continue;
        double *x = terms[i]->data;
        for (int64_t k = 0; k < terms[i]->count; k++)
            x[k] =
                larger(share * finite_or_zero(fabs(x[k])), error && !rounding ? array_double(error, k) : 0);
        inexact |= error != NULL;
        if (rounding) errors[i] = squares(rule, terms[i], 0, error);
    }
    Array *total = applied(rule, terms), *inherited = rounding && inexact ? applied(rule, errors) : NULL;
    take_roots(inherited);
    combine_into(rule, total, inherited ? inherited->data : NULL);
    return total;
}

static bool enters_products(Bound bound) {
    return bound.size && bound.products != JUST_MATCHED && bound.products < MOST_PRODUCTS;
}

static const Array *error_into_product(const Rule *rule, int operand) {
    Bound bound = rule->bounds[operand];
    return rule->tolerance == ROUNDING_ONLY && enters_products(bound) ? bound.size : NULL;
}

static double product_share(const Rule *rule) {
    tj_dtype dtype = rule->run->operands[0]->dtype, wide = dtype_widened(dtype);
    if (rule->tolerance > 0) return SUM_SPREAD * rule->tolerance;
    return PRODUCT_ROUNDINGS * unit_roundoff(wide) +
           (dtype == wide ? 0 : HALF_WEIGHT_ROUNDINGS * unit_roundoff(dtype));
}

static Array *product_errors(Rule *rule) {
    Array *const *x = rule->run->operands;
    double share = product_share(rule);
    Array *bias =
        rule->run->operand_count > 2 ? squares(rule, x[2], share, error_into_product(rule, 2)) : NULL;
    Array *total = applied(rule, (Array *[]){squares(rule, x[0], share, error_into_product(rule, 0)),
                                             squares(rule, x[1], 1, NULL), bias});
    if (error_into_product(rule, 1)) {
        const Array *more = applied(rule, (Array *[]){squares(rule, x[0], 1, NULL),
                                                      squares(rule, x[1], 0, error_into_product(rule, 1)),
                                                      zeros_like(rule, bias)});
        combine_into(rule, total, more ? more->data : NULL);
    }
    take_roots(total);
    return total;
}

/* ---- Sums of integers add no error, but a code that may have rounded the other way moves them by a whole
 * term. Such codes are few, so each is counted in full. A tolerance allows nothing for them. */

static bool has_errors(const Array *errors) {
    for (int64_t i = 0; errors && i < errors->count; i++)
        if (array_double(errors, i) > 0) return true;
    return false;
}

/* For each element, the most that its magnitude can be. `error` may be NULL. */
static Array *magnitudes(Rule *rule, const Array *operand, const Array *error) {
    Array *result = widened(rule, operand);
    double *x = result ? result->data : NULL;
    for (int64_t i = 0; x && i < result->count; i++)
        x[i] = fabs(x[i]) + (error ? array_double(error, i) : 0);
    return result;
}

static Array *integer_product_errors(Rule *rule) {
    const RunOp *run = rule->run;
    Array *total = NULL;
    for (int doubted = 0; doubted < run->operand_count; doubted++) {
        const Array *error = error_into_product(rule, doubted);
        if (!has_errors(error)) continue;
        Array *operands[3] = {0};
        for (int i = 0; i < run->operand_count; i++) {
            bool is_cofactor = i < 2 && doubted < 2;
            operands[i] = i == doubted  ? widened(rule, error)
                          : is_cofactor ? magnitudes(rule, run->operands[i], error_into_product(rule, i))
                                        : zeros_like(rule, run->operands[i]);
        }
        const Array *more = applied(rule, operands);
        if (!total) total = zeros_like(rule, result_of(rule));
        combine_into(rule, total, more ? more->data : NULL);
    }
    return total;
}

/* ---- The kinds of op */

typedef enum Kind { MOVES, PICKS_EXTREME, ELEMENTWISE, SUMS, SUMS_PRODUCTS, OPAQUE } Kind;

static Kind kind_of(Op op, const Attrs *attrs) {
    if (op_sums_products(op)) return SUMS_PRODUCTS;
    if (op_is(op, OP_MOVEMENT)) return MOVES;
    if (op_is(op, OP_ELEMENTWISE)) return ELEMENTWISE;
    switch (op) {
    case OP_TAKE:
    case OP_GATHER: return MOVES;
    case OP_REDUCE_MAX:
    case OP_REDUCE_MIN:
    case OP_MAX_POOL: return PICKS_EXTREME;
    case OP_REDUCE_SUM:
    case OP_CUMSUM:
    case OP_FOLD: return SUMS;
    case OP_SCATTER:
        if (!attrs->mode) return MOVES;
        return attrs->mode == MODE_ADD ? SUMS : OPAQUE;
    default: return OPAQUE;
    }
}

bool op_is_bounded_by_parts(Op op) {
    return op_table[op].rules->decompose && op != OP_LINEAR && op != OP_MAX_POOL && op != OP_RECODE &&
           !op_is(op, OP_LAPACK);
}

static bool rounds(const RunOp *run) {
    static const Op exact[] = {OP_DETACH, OP_BITCAST, OP_NEG, OP_ABS, OP_FLOOR,  OP_CEIL,
                               OP_TRUNC,  OP_ROUND,   OP_MIN, OP_MAX, OP_SELECT, OP_RECODE};
    for (int i = 0; i < COUNT_OF(exact); i++)
        if (run->op == exact[i]) return false;
    if (run->op == OP_CAST)
        return dtype_significant_bits(run->attrs->dtype) < dtype_significant_bits(run->operands[0]->dtype) ||
               (run->attrs->dtype == TJ_FLOAT16 && run->operands[0]->dtype == TJ_BFLOAT16);
    return run->operand_count > 0;
}

/* Both sides round to the result's dtype, and may go opposite ways. */
static double own_share(const Rule *rule, Kind kind) {
    tj_dtype dtype = result_of(rule)->dtype;
    if (kind == MOVES || kind == PICKS_EXTREME || !array_is_float(result_of(rule)) || !rounds(rule->run))
        return 0;
    if (rule->tolerance > 0) return rule->tolerance;
    int roundings = kind == ELEMENTWISE ? ELEMENTWISE_ROUNDINGS : PRODUCT_ROUNDINGS;
    return roundings * unit_roundoff(dtype_widened(dtype)) + 2 * unit_roundoff(dtype);
}

/* Below this, a dtype's numbers are evenly spaced, and an error is no longer a share of the number. */
static double underflow_error(tj_dtype dtype) {
    if (dtype == TJ_FLOAT16) return 0x1p-24;
    return dtype == TJ_FLOAT64 ? DBL_MIN : FLT_MIN;
}

/* Adds the op's own error. A bound that is not finite would allow anything, so it allows nothing. */
static void finish(Rule *rule, Array *bound, double share) {
    const Array *result = widened(rule, result_of(rule));
    if (!result || !bound) return;
    const double *y = result->data;
    double *sizes = bound->data, largest = 0, least = share > 0 ? underflow_error(result_of(rule)->dtype) : 0;
    for (int64_t i = 0; i < bound->count; i++) {
        double magnitude = finite_or_zero(fabs(y[i]));
        sizes[i] = combined(rule, finite_or_zero(sizes[i]), share * magnitude);
        if (sizes[i] > 0 && rule->tolerance == ROUNDING_ONLY) sizes[i] += least;
        largest = larger(largest, magnitude);
    }
    if (rule->tolerance == ROUNDING_ONLY || !array_is_float(result_of(rule))) return;
    for (int64_t i = 0; i < bound->count; i++)
        if (sizes[i] > rule->tolerance * largest) sizes[i] = rule->tolerance * largest;
}

static Array *errors_of_kind(Rule *rule, Kind kind, bool inexact) {
    bool float_result = array_is_float(result_of(rule));
    if (kind == SUMS_PRODUCTS) return float_result ? product_errors(rule) : integer_product_errors(rule);
    if (kind == SUMS && float_result) return sum_errors(rule);
    if (!inexact) return NULL;
    if (kind == SUMS) return rule->tolerance == ROUNDING_ONLY ? moved_errors(rule) : NULL;
    if (kind == MOVES) return moved_errors(rule);
    if (kind == PICKS_EXTREME) return errors_at_corners(rule);
    if (rule->run->op == OP_RECODE) return NULL;
    return kind == ELEMENTWISE ? elementwise_errors(rule) : probed_errors(rule);
}

static int products_behind(const RunOp *run, const Bound *operands) {
    bool is_product = op_sums_products(run->op);
    int most = JUST_MATCHED;
    for (int i = 0; i < run->operand_count; i++) {
        bool counts = is_product ? enters_products(operands[i]) : operands[i].size != NULL;
        if (counts && operands[i].products > most) most = operands[i].products;
    }
    if (most == JUST_MATCHED && kind_of(run->op, run->attrs) != MOVES) most = 0;
    return most + is_product;
}

/* Of as_real, as_complex or detach. A complex number has the greater of its parts' bounds. */
static Bound complex_bound(Env *env, const Array *result, Bound operand) {
    const Array *from = operand.size;
    operand.size = from ? array_zeros(env, TJ_FLOAT64, result->rank, result->shape) : NULL;
    if (!operand.size) return (Bound){0};
    int joins = from->count > result->count, splits = from->count < result->count;
    double *sizes = operand.size->data;
    for (int64_t i = 0; i < result->count << joins; i++)
        sizes[i >> joins] = larger(sizes[i >> joins], array_double(from, i >> splits));
    return operand;
}

Bound op_bound(Env *env, const RunOp *run, const Bound *operands, int result, double tolerance) {
    if (run->op == OP_AS_REAL || (run->operand_count && dtype_is(run->results[result]->dtype, DTYPE_COMPLEX)))
        return complex_bound(env, run->results[result], operands[0]);
    if (run->results[result]->count == 0 || !dtype_is(run->results[result]->dtype, DTYPE_COMPUTABLE))
        return (Bound){0};
    Rule rule = {{.env = env}, .run = run, .bounds = operands, .index = result, .tolerance = tolerance};
    Kind kind = kind_of(run->op, run->attrs);
    bool inexact = false;
    int roundings = 0;
    for (int i = 0; i < run->operand_count; i++) {
        inexact |= operands[i].size != NULL;
        if (operands[i].size && operands[i].roundings > roundings) roundings = operands[i].roundings;
    }
    Array *size = errors_of_kind(&rule, kind, inexact);
    /* Every back end casts one number to the same other. */
    double share = run->op == OP_CAST && !inexact && tolerance == ROUNDING_ONLY ? 0 : own_share(&rule, kind);
    if (!size && share > 0) size = zeros_like(&rule, result_of(&rule));
    if (kind != MOVES) finish(&rule, size, share);
    Bound bound = {env_failed(env) ? NULL : array_retain(size), products_behind(run, operands),
                   roundings + (share > 0)};
    arena_free(&rule.arena);
    return bound;
}
