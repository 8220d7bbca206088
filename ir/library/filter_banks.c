/* The tables that go with a Fourier transform: windows, and the mel filter bank. */
#include "ir/library/signal.h"
#include "ir/ops/formula.h"

#include <math.h>

static Value *real_numbers(Builder *b, Dim count) {
    return build_cast(b, build_iota(b, count), TJ_FLOAT64);
}

/* a[0] - a[1] cos(t) + a[2] cos(2 t). A symmetric window of one element has no period, and is its peak. */
Value *build_cosine_window(Builder *b, CosineWindow kind, Dim size, bool periodic) {
    static const double coefficients[][3] = {[WINDOW_HANN] = {0.5, 0.5},
                                             [WINDOW_HAMMING] = {25.0 / 46, 21.0 / 46},
                                             [WINDOW_BLACKMAN] = {0.42, 0.5, 0.08}};
    const double *a = coefficients[kind];
    Value *period = build_size_as(b, dim_offset(builder_arena(b), size, periodic ? 0 : -1), TJ_FLOAT64);
    Value *angle = build_div(b, build_with(b, OP_MUL, real_numbers(b, size), 2 * M_PI), period);
    Value *window = build_with(b, OP_ADD, build_with(b, OP_MUL, build_unary(b, OP_COS, angle), -a[1]), a[0]);
    if (a[2] != 0)
        window = build_add(b, window,
                           build_with(b, OP_MUL, build_unary(b, OP_COS, build_add(b, angle, angle)), a[2]));
    return build_select(b, build_with(b, OP_EQUAL, period, 0), build_like(b, window, 1), window);
}

/* The frequency bin of each corner of the triangles. They are evenly spaced in log(1 + hertz / 700). */
static Value *mel_corners(Builder *b, const MelScale *scale) {
    enum { BREAK_HERTZ = 700 };
    Arena *arena = builder_arena(b);
    Dim count = dim_offset(arena, scale->filters, 2);
    Value *low = build_unary(b, OP_LOG1P, build_with(b, OP_DIV, scale->low, BREAK_HERTZ));
    Value *high = build_unary(b, OP_LOG1P, build_with(b, OP_DIV, scale->high, BREAK_HERTZ));
    Value *step = build_div(b, build_sub(b, high, low), build_size_as(b, count, TJ_FLOAT64));
    Value *mels = build_add(b, build_mul(b, real_numbers(b, count), step), low);
    Value *hertz = build_with(b, OP_MUL, build_unary(b, OP_EXPM1, mels), BREAK_HERTZ);
    Value *scaled = build_mul(b, hertz, build_size_as(b, dim_offset(arena, scale->length, 1), TJ_FLOAT64));
    return build_unary(b, OP_FLOOR, build_div(b, scaled, scale->sample_rate));
}

Value *build_mel_weights(Builder *b, const MelScale *scale) {
    Value *corners = mel_corners(b, scale), *edges[3];
    for (int i = 0; i < 3; i++)
        edges[i] = build_narrow(b, corners, 0, dim_const(i), scale->filters);
    Value *bins = build_unsqueeze(b, real_numbers(b, half_spectrum(b, scale->length)), 1), *peak = edges[1];
    Value *foot = build_select(b, build_binary(b, OP_LESS, bins, peak), edges[0], edges[2]);
    Value *climbed = build_sub(b, bins, foot);
    Value *slopes = build_unary(b, OP_RELU, build_div(b, climbed, build_sub(b, peak, foot)));
    slopes = build_masked(b, build_binary(b, OP_NOT_EQUAL, foot, peak), slopes);
    return build_select(b, build_binary(b, OP_EQUAL, bins, peak), build_like(b, slopes, 1), slopes);
}
