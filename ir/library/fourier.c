/* Fourier transforms along any axis, and of short frames, in terms of the op `dft`. */
#include "ir/library/checks.h"
#include "ir/library/signal.h"
#include "ir/ops/formula.h"

static bool check_signal(Builder *b, const Value *x, Dim length) {
    return require(b, dtype_is(dtype_of(x), DTYPE_FLOAT), "the signal is %s, and must be floats",
                   type_label(type_of(x)).text) &&
           require(b, dim_is(dim_of(x, -1), 1) || dim_is(dim_of(x, -1), 2),
                   "the last axis has %s elements, and must have 1 or 2", dim_label(dim_of(x, -1)).text) &&
           require(b, dim_decide(builder_arena(b), dim_const(1), RELATION_AT_MOST, length) != TRUTH_NEVER,
                   "the length is %s, and must be positive", dim_label(length).text);
}

Dim half_spectrum(Builder *b, Dim length) {
    return dim_offset(builder_arena(b), dim_div(builder_arena(b), length, dim_const(2)), 1);
}

static Value *at_most_samples(Builder *b, Value *x, Dim count) {
    return build_narrow(b, x, -2, dim_const(0), dim_min(builder_arena(b), dim_of(x, -2), count));
}

/* The real signal of a one-sided spectrum is the real part of its inverse, once every frequency that has a
 * mirror image counts twice. The imaginary parts of the others are ignored. */
static Value *mirrored_twice(Builder *b, Value *x, Dim length) {
    x = at_most_samples(b, x, half_spectrum(b, length));
    Value *doubled = build_with(b, OP_MUL, build_iota_along(b, dim_of(x, -2), 0, 2), 2);
    Value *paired = build_cast(b, build_binary(b, OP_REM, doubled, build_size(b, length)), TJ_BOOL);
    Value *is_real = build_with(b, OP_EQUAL, build_iota(b, dim_of(x, -1)), 0);
    return build_select(b, paired, build_add(b, x, x), build_masked(b, is_real, x));
}

/* Along the second last axis of x, which is widened. */
static Value *transformed(Builder *b, Value *x, const Fourier *fourier) {
    Dim length = fourier->length;
    bool gives_real = fourier->inverse && fourier->one_sided;
    Dim kept = fourier->one_sided && !fourier->inverse ? half_spectrum(b, length) : length;
    x = gives_real ? mirrored_twice(b, x, length) : at_most_samples(b, x, length);
    Value *y = build(b, OP_DFT, VALUES(x),
                     &(Attrs){.values = DIMS(length),
                              .shape = DIMS(kept, dim_const(gives_real ? 1 : 2)),
                              .reverse = fourier->inverse});
    if (fourier->scaling == SCALE_NONE || (fourier->scaling == SCALE_INVERSE && !fourier->inverse)) return y;
    Value *divisor = build_size_as(b, length, dtype_of(y));
    return build_div(b, y, fourier->scaling == SCALE_BY_ROOT ? build_unary(b, OP_SQRT, divisor) : divisor);
}

Value *build_dft(Builder *b, Value *x, int axis, const Fourier *fourier) {
    if (!require(b, axis < rank_of(x) - 1, "the last axis cannot be transformed") ||
        !check_signal(b, x, fourier->length))
        return NULL;
    Value *y = transformed(b, build_move_axis(b, build_widened(b, x), axis, -2), fourier);
    return build_cast(b, build_move_axis(b, y, -2, axis), dtype_of(x));
}

Value *build_stft(Builder *b, Value *signal, Value *window, int64_t length, int64_t step, bool one_sided) {
    Dim frame = dim_const(length);
    if (!require_rank(b, "the signal", signal, 3, 3) || !check_signal(b, signal, frame)) return NULL;
    Value *frames = build(b, OP_UNFOLD, VALUES(build_swap_axes(b, build_widened(b, signal), 1, 2)),
                          &(Attrs){.window = INTS(length), .strides = INTS(step)});
    if (window) frames = build_mul(b, frames, build_reshape(b, build_widened(b, window), DIMS(frame)));
    Value *y = transformed(b, build_move_axis(b, frames, 1, -1), &(Fourier){frame, .one_sided = one_sided});
    return build_cast(b, y, dtype_of(signal));
}
