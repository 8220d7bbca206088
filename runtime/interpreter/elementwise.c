/* Elementwise ops, primitive and composite, as formulas over rows of cells. */
#include "runtime/interpreter/kernels.h"
#include "runtime/philox.h"
#include "support/reals.h"

#include <math.h>

/* A row of each operand. The result takes the place of the first. */
typedef struct Operands {
    Cell x[MAX_ROW], y[MAX_ROW], z[MAX_ROW];
    int64_t length;
} Operands;

/* A case of a switch over ops: `formula` of the operands x, y and z, read as `member`, goes to `result`. */
#define EACH(Number, member, result, formula)                                    \
    for (int64_t i = 0; i < row->length; i++) {                                  \
        Number x = row->x[i].member, y = row->y[i].member, z = row->z[i].member; \
        (void)x, (void)y, (void)z;                                               \
        row->x[i].result = (formula);                                            \
    }                                                                            \
    return true

#define REALS(formula) EACH(double, real, real, formula)
#define TEST_REALS(formula) EACH(double, real, word, formula)
#define SIGNED(formula) EACH(int64_t, integer, integer, formula)
#define WORDS(formula) EACH(uint64_t, word, word, formula)

static double real_min(double x, double y) {
    return y < x || isnan(y) ? y : x;
}

static double real_max(double x, double y) {
    return y > x || isnan(y) ? y : x;
}

static double real_clamp(double x, double low, double high) {
    return real_min(real_max(x, low), high);
}

static double softplus(double x) {
    return real_max(x, 0) + log1p(exp(-fabs(x)));
}

static double gelu_by_tanh(double x) {
    return 0.5 * x * (1 + tanh(M_2_SQRTPI * M_SQRT1_2 * (x + 0.044715 * x * x * x)));
}

static bool apply_to_reals(Op op, const Attrs *attrs, Operands *row) {
    double alpha = attrs->alpha, beta = attrs->beta;
    bool by_tanh = op == OP_GELU && attrs->mode;
    switch (op) {
    case OP_NEG: REALS(-x);
    case OP_ABS: REALS(fabs(x));
    case OP_FLOOR: REALS(floor(x));
    case OP_CEIL: REALS(ceil(x));
    case OP_TRUNC: REALS(trunc(x));
    case OP_ROUND: REALS(nearbyint(x));
    case OP_SQRT: REALS(sqrt(x));
    case OP_EXP: REALS(exp(x));
    case OP_EXPM1: REALS(expm1(x));
    case OP_LOG: REALS(log(x));
    case OP_LOG1P: REALS(log1p(x));
    case OP_ERF: REALS(erf(x));
    case OP_SIN: REALS(sin(x));
    case OP_COS: REALS(cos(x));
    case OP_TAN: REALS(tan(x));
    case OP_ASIN: REALS(asin(x));
    case OP_ACOS: REALS(acos(x));
    case OP_ATAN: REALS(atan(x));
    case OP_SINH: REALS(sinh(x));
    case OP_COSH: REALS(cosh(x));
    case OP_TANH: REALS(tanh(x));
    case OP_ASINH: REALS(asinh(x));
    case OP_ACOSH: REALS(acosh(x));
    case OP_ATANH: REALS(atanh(x));
    case OP_LOG2: REALS(log2(x));
    case OP_LOG10: REALS(log10(x));
    case OP_ERFC: REALS(erfc(x));
    case OP_ADD: REALS(x + y);
    case OP_SUB: REALS(x - y);
    case OP_MUL: REALS(x * y);
    case OP_DIV: REALS(x / y);
    case OP_REM: REALS(fmod(x, y));
    case OP_POW: REALS(pow(x, y));
    case OP_ATAN2: REALS(atan2(x, y));
    case OP_MIN: REALS(real_min(x, y));
    case OP_MAX: REALS(real_max(x, y));
    case OP_EQUAL: TEST_REALS(x == y);
    case OP_NOT_EQUAL: TEST_REALS(x != y);
    case OP_LESS: TEST_REALS(x < y);
    case OP_LESS_EQUAL: TEST_REALS(x <= y);
    case OP_SIGN: REALS(x > 0 ? 1 : x < 0 ? -1 : x);
    case OP_RSQRT: REALS(1 / sqrt(x));
    case OP_FLOOR_DIV: REALS(real_floor_div(x, y));
    case OP_MOD: REALS(real_mod(x, y));
    case OP_CLAMP: REALS(real_clamp(x, y, z));
    case OP_HYPOT: REALS(hypot(x, y));
    case OP_LOGADDEXP: REALS(x == y ? x + M_LN2 : real_max(x, y) + log1p(exp(-fabs(x - y))));
    case OP_RELU: REALS(x < 0 ? 0 : x);
    case OP_LEAKY_RELU: REALS(x > 0 ? x : alpha * x);
    case OP_ELU: REALS(x < 0 ? alpha * expm1(x) : x);
    case OP_SIGMOID: REALS(1 / (1 + exp(-x)));
    case OP_HARD_SIGMOID: REALS(real_clamp(alpha * x + beta, 0, 1));
    case OP_HARD_SWISH: REALS(x * real_clamp(x + 3, 0, 6) / 6);
    case OP_SILU: REALS(x / (1 + exp(-x)));
    case OP_SOFTPLUS: REALS(softplus(x));
    case OP_MISH: REALS(x * tanh(softplus(x)));
    case OP_GELU: REALS(by_tanh ? gelu_by_tanh(x) : 0.5 * x * erfc(-x * M_SQRT1_2));
    default: return false;
    }
}

static uint64_t word_power(uint64_t base, uint64_t exponent) {
    uint64_t power = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1) power *= base;
    return power;
}

static int64_t wrapping_negate(int64_t x) {
    return (int64_t)(0 - (uint64_t)x);
}

/* C leaves the lowest value divided by -1 undefined. */
static int64_t signed_div(int64_t x, int64_t y) {
    return y == -1 ? wrapping_negate(x) : x / y;
}

static int64_t signed_rem(int64_t x, int64_t y) {
    return y == -1 ? 0 : x % y;
}

static bool division_rounded_up(int64_t x, int64_t y) {
    return signed_rem(x, y) != 0 && (x < 0) != (y < 0);
}

/* The ops for which the sign matters. */
static bool apply_to_signed(Op op, Operands *row) {
    switch (op) {
    case OP_ABS: SIGNED(x < 0 ? wrapping_negate(x) : x);
    case OP_DIV: SIGNED(signed_div(x, y));
    case OP_REM: SIGNED(signed_rem(x, y));
    case OP_POW: SIGNED(y < 0 && x != 1 && x != -1 ? 0 : (int64_t)word_power(x, y));
    case OP_MIN: SIGNED(y < x ? y : x);
    case OP_MAX: SIGNED(y > x ? y : x);
    case OP_SHIFT_RIGHT: SIGNED(x >> (y < 0 || y > 63 ? 63 : y));
    case OP_LESS: SIGNED(x < y);
    case OP_LESS_EQUAL: SIGNED(x <= y);
    case OP_SIGN: SIGNED((x > 0) - (x < 0));
    case OP_FLOOR_DIV: SIGNED(signed_div(x, y) - division_rounded_up(x, y));
    case OP_MOD: SIGNED(signed_rem(x, y) + (division_rounded_up(x, y) ? y : 0));
    case OP_CLAMP: SIGNED(x > z || y > z ? z : x < y ? y : x);
    case OP_RELU: SIGNED(x < 0 ? 0 : x);
    default: return false;
    }
}

static bool apply_to_words(Op op, tj_dtype dtype, Operands *row) {
    switch (op) {
    case OP_ABS:
    case OP_FLOOR:
    case OP_CEIL:
    case OP_TRUNC:
    case OP_ROUND:
    case OP_RELU: return true;
    case OP_NEG: WORDS(0 - x);
    case OP_NOT: WORDS(dtype == TJ_BOOL ? x ^ 1 : ~x);
    case OP_ADD: WORDS(x + y);
    case OP_SUB: WORDS(x - y);
    case OP_MUL: WORDS(x * y);
    case OP_DIV:
    case OP_FLOOR_DIV: WORDS(x / y);
    case OP_REM:
    case OP_MOD: WORDS(x % y);
    case OP_POW: WORDS(word_power(x, y));
    case OP_MIN: WORDS(y < x ? y : x);
    case OP_MAX: WORDS(y > x ? y : x);
    case OP_AND: WORDS(x & y);
    case OP_OR: WORDS(x | y);
    case OP_XOR: WORDS(x ^ y);
    case OP_SHIFT_LEFT: WORDS(y > 63 ? 0 : x << y);
    case OP_SHIFT_RIGHT: WORDS(y > 63 ? 0 : x >> y);
    case OP_EQUAL: WORDS(x == y);
    case OP_NOT_EQUAL: WORDS(x != y);
    case OP_LESS: WORDS(x < y);
    case OP_LESS_EQUAL: WORDS(x <= y);
    case OP_SELECT: WORDS(x ? y : z);
    case OP_PHILOX: WORDS(philox(x, y, z));
    case OP_SIGN: WORDS(x != 0);
    case OP_CLAMP: WORDS(x > z || y > z ? z : x < y ? y : x);
    default: return false;
    }
}

/* The switches themselves are asked, on an empty row, so that no list of ops has to follow them. */
bool has_formula(Op op) {
    Operands nothing;
    nothing.length = 0;
    return apply_to_reals(op, &no_attrs, &nothing) || apply_to_words(op, TJ_INT64, &nothing);
}

static bool divides_by_zero(Op op, const Operands *row) {
    if (op != OP_DIV && op != OP_REM && op != OP_FLOOR_DIV && op != OP_MOD) return false;
    for (int64_t i = 0; i < row->length; i++)
        if (row->y[i].word == 0) return true;
    return false;
}

/* `select` is decided by its bool operand, so it moves the others' cells as words. */
static bool apply(const Operation *operation, Domain domain, Operands *row) {
    Env *env = operation->scratch->env;
    Op op = operation->op;
    tj_dtype dtype = operation->inputs[0]->dtype;
    if (domain == DOMAIN_REAL) {
        if (apply_to_reals(op, operation->attrs, row)) return true;
    } else {
        if (divides_by_zero(op, row))
            return env_fail(env, TJ_ERROR_ARGUMENT, "%s: integer division by zero", op_name(op));
        if ((domain == DOMAIN_SIGNED && apply_to_signed(op, row)) || apply_to_words(op, dtype, row))
            return true;
    }
    return env_fail(env, TJ_ERROR_UNSUPPORTED, "%s: not defined for %s", op_name(op), tj_dtype_name(dtype));
}

bool compute_elementwise(const Operation *operation) {
    Array *result = operation->results[0];
    Array *const *inputs = operation->inputs;
    Strides strides[3];
    for (int k = 0; k < operation->input_count; k++)
        strides[k] = strides_broadcast(inputs[k]->rank, inputs[k]->shape, result->rank);
    Rows rows = rows_over(result->rank, result->shape, strides, operation->input_count);
    Domain domain = domain_of(inputs[0]->dtype);
    Operands row = {0};
    Cell *const operands[] = {row.x, row.y, row.z};
    for (int64_t done = 0; rows_next(&rows); done += rows.length) {
        row.length = rows.length;
        for (int k = 0; k < operation->input_count; k++)
            cells_load(operands[k], rows.length, inputs[k]->dtype, inputs[k]->data, rows.first[k],
                       rows.step[k]);
        if (!apply(operation, domain, &row)) return false;
        cells_store(row.x, rows.length, result->dtype, result->data, done);
    }
    return true;
}

/* Rounding to a double and then to a narrower float can round twice. Keeping a trace of the bits that do not
 * fit, in the lowest bit that does, leaves the whole decision to the second rounding. */
static double integer_to_real(Cell cell, Domain domain, tj_dtype to) {
    bool negative = domain == DOMAIN_SIGNED && cell.integer < 0;
    uint64_t size = negative ? 0 - cell.word : cell.word;
    if (to != TJ_FLOAT64 && size >> 53 && size & 0x7ff) size = (size & ~(uint64_t)0x7ff) | 0x800;
    return negative ? -(double)size : (double)size;
}

bool compute_cast(const Operation *operation) {
    const Array *x = operation->inputs[0];
    Array *result = operation->results[0];
    Domain from = domain_of(x->dtype), to = domain_of(result->dtype);
    Cell row[MAX_ROW];
    for (int64_t first = 0; first < x->count; first += MAX_ROW) {
        int64_t length = x->count - first < MAX_ROW ? x->count - first : MAX_ROW;
        cells_load(row, length, x->dtype, x->data, first, 1);
        if (from == DOMAIN_REAL && to != DOMAIN_REAL) {
            for (int64_t i = 0; i < length; i++)
                element_from_double(result->dtype, result->data, first + i, row[i].real);
            continue;
        }
        if (from != DOMAIN_REAL && to == DOMAIN_REAL)
            for (int64_t i = 0; i < length; i++)
                row[i].real = integer_to_real(row[i], from, result->dtype);
        cells_store(row, length, result->dtype, result->data, first);
    }
    return true;
}
