/* Making complex tensors, and Fourier transforms. */
#include "ir/library/signal.h"

#include "ir/library/checks.h"
#include "ir/library/complex.h"
#include "script/aten/formulas.h"

static bool read_reals(Evaluation *eval, Builder *b, const Item *at, Parts *reals) {
    Value *first = as_value(eval, at[0]), *second = as_value(eval, at[1]);
    tj_dtype dtype = dtype_of(first);
    if (!require(b, dtype == dtype_of(second) && (dtype == TJ_FLOAT32 || dtype == TJ_FLOAT64),
                 "%s and %s must be both float32 or both float64", type_label(type_of(first)).text,
                 type_label(type_of(second)).text))
        return false;
    Values both = tracer_operands(eval->context, OP_ATAN2, NULL, VALUES(first, second));
    *reals = (Parts){build_cast(b, both.at[0], dtype), build_cast(b, both.at[1], dtype)};
    return true;
}

FORMULA(from_parts) {
    Parts parts;
    return read_reals(eval, b, at, &parts) ? build_complex(b, parts) : NULL;
}

FORMULA(from_polar) {
    Parts form;
    return read_reals(eval, b, at, &form) ? build_polar(b, form.real, form.imaginary) : NULL;
}

/* (x, axis, length, inverse, one-sided, scaling). The last is ATen's: none, by the root, or by the length. */
FORMULA(fourier) {
    Value *x = as_value(eval, at[0]);
    int axis = as_axis(eval, at[1]);
    Fourier transform = {as_dim(eval, at[2])};
    transform.inverse = as_bool(eval, at[3]);
    transform.one_sided = as_bool(eval, at[4]);
    int64_t scaling = as_int(eval, at[5]);
    if (!require(b, scaling >= 0 && scaling <= 2, "%lld is not a normalization", (long long)scaling))
        return NULL;
    transform.scaling = SCALE_NONE + scaling;
    Value *y =
        build_dft(b, holds_complex(x) ? build_as_pairs(b, x) : build_unsqueeze(b, x, -1), axis, &transform);
    return transform.inverse && transform.one_sided ? build_squeeze(b, y, -1) : build_as_complex(b, y);
}

const Formula signal_formulas[] = {
    {"_complex", from_parts, 2},
    {"_polar", from_polar, 2},
    {"_fourier", fourier, 6},
    {0},
};
