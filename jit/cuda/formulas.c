/* Each primitive op, and each constant, as CUDA C with the meaning that ops.def gives it. */
#include "jit/cuda/writer.h"

#include <inttypes.h>
#include <math.h>

const char *value_type_name(tj_dtype dtype) {
    return dtype_is(dtype, DTYPE_STORAGE) ? "u8" : dtype_short_name(dtype);
}

const char *element_type_name(tj_dtype dtype) {
    return dtype == TJ_BOOL ? "u8" : value_type_name(dtype);
}

/* Without a decimal point, which printf would take from the locale. */
static const char *real_phrase(Writer *w, double number, const char *suffix) {
    const char *sign = signbit(number) ? "-" : "";
    if (number == trunc(number) && fabs(number) < 1e6)
        return phrase(w, "(%s%d.0%s)", sign, (int)fabs(number), suffix);
    int exponent;
    uint64_t digits = (uint64_t)ldexp(frexp(fabs(number), &exponent), 53);
    int zeros = __builtin_ctzll(digits);
    return phrase(w, "(%s0x%" PRIx64 "p%d%s)", sign, digits >> zeros, exponent - 53 + zeros, suffix);
}

const char *constant_phrase(Writer *w, tj_dtype dtype, uint64_t bits) {
    if (dtype == TJ_BOOL) return bits ? "true" : "false";
    if (dtype != TJ_FLOAT32 && dtype != TJ_FLOAT64)
        return phrase(w, "%s(%" PRIu64 "u)", value_type_name(dtype), bits);
    double number = element_to_double(dtype, &bits, 0);
    if (isfinite(number)) return real_phrase(w, number, dtype == TJ_FLOAT32 ? "f" : "");
    return phrase(w, "bit_cast<%s>(0x%" PRIx64 "u)", value_type_name(dtype), bits);
}

/* In these, x, y and z after a dollar are the operands, T is their type, U is an unsigned type in which it
 * wraps, and f is the suffix of a float32 function. An op with no row is the math function of its name. */
static const char *const any_dtype[OP_COUNT] = {
    [OP_MIN] = "minimum($x, $y)", [OP_MAX] = "maximum($x, $y)", [OP_EQUAL] = "$x == $y",
    [OP_NOT_EQUAL] = "$x != $y",  [OP_LESS] = "$x < $y",        [OP_LESS_EQUAL] = "$x <= $y",
    [OP_SELECT] = "$x ? $y : $z", [OP_AND] = "$x & $y",         [OP_OR] = "$x | $y",
    [OP_XOR] = "$x ^ $y",         [OP_DIV] = "$x / $y",         [OP_PHILOX] = "philox($x, $y, $z)",
};

static const char *const reals[OP_COUNT] = {
    [OP_NEG] = "-$x",           [OP_ABS] = "fabs$f($x)",
    [OP_ROUND] = "rint$f($x)",  [OP_LOG10] = "$T(log10(f64($x)))", /* log10f may miss a power of ten */
    [OP_ADD] = "$x + $y",       [OP_SUB] = "$x - $y",
    [OP_MUL] = "$x * $y",       [OP_REM] = "fmod$f($x, $y)",
    [OP_POW] = "pow$f($x, $y)", [OP_ATAN2] = "atan2$f($x, $y)",
};

static const char *const integers[OP_COUNT] = {
    [OP_NEG] = "$T(0 - $U($x))",
    [OP_ABS] = "$x > 0 ? $x : $T(0 - $U($x))",
    [OP_NOT] = "$T(~$x)",
    [OP_FLOOR] = "$x",
    [OP_CEIL] = "$x",
    [OP_TRUNC] = "$x",
    [OP_ROUND] = "$x",
    [OP_ADD] = "$T($U($x) + $U($y))",
    [OP_SUB] = "$T($U($x) - $U($y))",
    [OP_MUL] = "$T($U($x) * $U($y))",
    [OP_REM] = "$x % $y",
    [OP_POW] = "power($x, $y)",
    [OP_SHIFT_LEFT] = "shift_left($x, $y)",
    [OP_SHIFT_RIGHT] = "shift_right($x, $y)",
};

static const char *cast_pattern(Writer *w, tj_dtype from, tj_dtype to) {
    if (dtype_widened(from) != from) return "widen($x)";
    if (dtype_widened(to) != to) return phrase(w, "to_%s($x)", value_type_name(to));
    if (to == TJ_BOOL) return "$x != 0";
    if (!dtype_is(from, DTYPE_FLOAT) || dtype_is(to, DTYPE_FLOAT))
        return phrase(w, "%s($x)", value_type_name(to));
    return to == TJ_UINT64 ? "saturate_unsigned($x)"
                           : phrase(w, "%s(saturate_signed($x))", value_type_name(to));
}

static const char *op_pattern(Writer *w, Op op, tj_dtype from, tj_dtype to) {
    if (op == OP_CAST) return cast_pattern(w, from, to);
    if (op == OP_BITCAST) return phrase(w, "bit_cast<%s>($x)", value_type_name(to));
    if (op == OP_NOT && from == TJ_BOOL) return "!$x";
    if (any_dtype[op]) return any_dtype[op];
    if (dtype_is(from, DTYPE_FLOAT)) return reals[op] ? reals[op] : phrase(w, "%s$f($x)", op_name(op));
    if (!integers[op])
        env_fail(w->text->env, TJ_ERROR_INTERNAL, "%s of %s has no CUDA formula", op_name(op),
                 tj_dtype_name(from));
    return integers[op] ? integers[op] : "";
}

const char *op_phrase(Writer *w, Op op, tj_dtype from, tj_dtype to, const char *const *operands) {
    Text text = {.env = w->text->env};
    for (const char *at = op_pattern(w, op, from, to); *at; at++) {
        if (*at != '$')
            text_append(&text, at, 1);
        else if (*++at == 'T')
            text_put(&text, value_type_name(from));
        else if (*at == 'U')
            text_put(&text, tj_dtype_size(from) == 8 ? "u64" : "u32");
        else
            text_put(&text, *at != 'f' ? operands[*at - 'x'] : from == TJ_FLOAT32 ? "f" : "");
    }
    const char *result = phrase(w, "%s", text_string(&text));
    text_free(&text);
    return result;
}
