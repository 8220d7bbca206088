/* Tensors that are made from a few numbers: fills, ranges and random draws. */
#include "ir/library/checks.h"
#include "ir/library/draws.h"
#include "ir/library/ranges.h"
#include "ir/library/tokens.h"
#include "script/aten/formulas.h"
#include "tracer/core/autocast.h"

/* (number, dtype): a scalar to fill with. Under autocast, one that half precision cannot hold stays float32.
 */
FORMULA(fill_value) {
    tj_dtype dtype = as_dtype(eval, at[1]);
    if (dtype_is_half(dtype) && is_constant(at[0]) && !number_fits(real_of(at[0]), dtype))
        dtype = autocast_widened(eval->context, dtype);
    return check_number_fits(eval, at[0], dtype) ? as_value_of(eval, at[0], dtype) : NULL;
}

/* (start, step, count, dtype). PyTorch steps in int64 for integers, also where it was given floats. */
FORMULA(arange) {
    tj_dtype dtype = as_dtype(eval, at[3]);
    WideValues x =
        as_wide_values(eval, OP_ADD, at, 2, dtype_is(dtype, DTYPE_INTEGER) ? TJ_INT64 : TJ_FLOAT64);
    return build_range(b, x.at[0], x.at[1], as_dim(eval, at[2]), dtype);
}

/* (start, end, count, dtype) */
FORMULA(linspace) {
    tj_dtype dtype = as_dtype(eval, at[3]);
    if (!check_number_fits(eval, at[0], dtype) || !check_number_fits(eval, at[1], dtype)) return NULL;
    WideValues ends = as_wide_values(eval, OP_ADD, at, 2, TJ_FLOAT64);
    return build_linspace(b, ends.at[0], ends.at[1], as_dim(eval, at[2]), dtype);
}

/* ---- Random numbers. Each takes (shape, dtype), and then the distribution's parameters. */

FORMULA(uniform) {
    tj_dtype dtype = as_dtype(eval, at[1]);
    if (!check_number_fits(eval, at[2], dtype) || !check_number_fits(eval, at[3], dtype)) return NULL;
    Dims shape = as_dims(eval, at[0]);
    WideValues ends = as_wide_values(eval, OP_ADD, at + 2, 2, dtype);
    return build_uniform(b, tracer_draw(eval->context), dtype, shape, ends.at[0], ends.at[1]);
}

FORMULA(normal) {
    tj_dtype dtype = as_dtype(eval, at[1]);
    Dims shape = as_dims(eval, at[0]);
    WideValues moments = as_wide_values(eval, OP_ADD, at + 2, 2, dtype);
    return build_normal(b, tracer_draw(eval->context), dtype, shape, moments.at[0], moments.at[1]);
}

FORMULA(randint) {
    tj_dtype dtype = as_dtype(eval, at[1]);
    Item last = is_constant(at[3]) && int_of(at[3]) > INT64_MIN ? int_item(int_of(at[3]) - 1) : NONE_ITEM;
    if (!check_number_fits(eval, at[2], dtype) || !check_number_fits(eval, last, dtype)) return NULL;
    Dims shape = as_dims(eval, at[0]);
    WideValues ends = as_wide_values(eval, OP_ADD, at + 2, 2, TJ_INT64);
    return build_cast(b, build_random_integers(b, tracer_draw(eval->context), shape, ends.at[0], ends.at[1]),
                      dtype);
}

FORMULA(bernoulli) {
    Dims shape = as_dims(eval, at[0]);
    Value *chances = as_value_of(eval, at[2], promoted_dtype(ITEMS(at[2], float_item(0))));
    require_probability(b, chances, "a probability must be between 0 and 1");
    return build_cast(b, build_bernoulli(b, tracer_draw(eval->context), shape, chances),
                      as_dtype(eval, at[1]));
}

/* (logits [N, C], count) */
FORMULA(categorical) {
    return build_categorical(b, tracer_draw(eval->context), as_value(eval, at[0]), as_dim(eval, at[1]),
                             TJ_INT64);
}

/* (logits, temperature, top_k, top_p) */
FORMULA(sample) {
    if (!is_constant(at[1]) || !is_constant(at[2]) || !is_constant(at[3]))
        return build_fail(b, "the temperature, top_k and top_p must be known before the run");
    TokenChoice choice = {real_of(at[1]), int_of(at[2]), real_of(at[3])};
    Draw draw = token_choice_draws(choice) ? tracer_draw(eval->context) : (Draw){0};
    return build_token_choice(b, draw, as_value(eval, at[0]), choice);
}

const Formula source_formulas[] = {
    {"_fill_value", fill_value, 2}, {"_arange", arange, 4},
    {"_linspace", linspace, 4},     {"_uniform", uniform, 4},
    {"_normal", normal, 4},         {"_randint", randint, 4},
    {"_bernoulli", bernoulli, 3},   {"_categorical", categorical, 2},
    {"_sample", sample, 4},         {0},
};
