/* Fourier transforms, their windows, and the mel filter bank. A transform is a product with a matrix of roots
 * of unity. A long one is first split into two short ones, so the matrices stay small. */
#include "serialize/onnx/import/operators/shared.h"

enum { LONGEST_UNSPLIT = 512 };

/* `imaginary` is NULL for a real signal. */
typedef struct Complex {
    Value *real, *imaginary;
} Complex;

/* exp(sign * 2 pi i * row * column / period). The product is reduced as an integer, where it is exact. */
static Complex roots_of_unity(Site *s, Dim rows, Dim columns, Dim period, int sign, tj_dtype dtype) {
    Builder *b = s->b;
    Value *row = build_iota_along(b, rows, 0, 2), *product = build_mul(b, row, build_iota(b, columns));
    Value *turns = build_cast(b, build_binary(b, OP_REM, product, build_size(b, period)), TJ_FLOAT64);
    Value *angle =
        build_with(b, OP_MUL, build_div(b, turns, build_size_as(b, period, TJ_FLOAT64)), sign * 2 * M_PI);
    Complex roots = {build_cast(b, build_unary(b, OP_COS, angle), dtype)};
    roots.imaginary = build_cast(b, build_unary(b, OP_SIN, angle), dtype);
    return roots;
}

static Complex complex_product(Builder *b, Op multiply, Complex x, Complex y) {
    Complex product = {build_binary(b, multiply, x.real, y.real)};
    product.imaginary = build_binary(b, multiply, x.real, y.imaginary);
    if (!x.imaginary) return product;
    product.real = build_sub(b, product.real, build_binary(b, multiply, x.imaginary, y.imaginary));
    product.imaginary = build_add(b, product.imaginary, build_binary(b, multiply, x.imaginary, y.real));
    return product;
}

/* Reads x as [rows, first, second], and gives the transposes as `shape`. */
static Complex regrouped(Site *s, Complex x, Dim first, Dim second, Dims shape) {
    Value **parts[] = {&x.real, &x.imaginary};
    for (int i = 0; i < 2 && *parts[i]; i++) {
        Dim rows =
            dim_div(s->arena, dim_product(s->arena, dims_of(*parts[i])), dim_mul(s->arena, first, second));
        Value *swapped =
            build_swap_axes(s->b, build_reshape(s->b, *parts[i], DIMS(rows, first, second)), 1, 2);
        *parts[i] = shape.count ? build_reshape(s->b, swapped, shape) : swapped;
    }
    return x;
}

/* The greatest factor that is at most the square root. */
static int64_t balanced_factor(int64_t length) {
    int64_t factor = (int64_t)sqrt((double)length);
    while (factor > 1 && length % factor)
        factor--;
    return factor;
}

/* The first `kept` frequencies of the last axis, of two or more. */
static Complex fourier(Site *s, Complex x, Dim kept, int sign) {
    Builder *b = s->b;
    Dim length = dim_of(x.real, -1);
    tj_dtype dtype = dtype_of(x.real);
    int64_t factor =
        dim_is_const(length) && length.constant > LONGEST_UNSPLIT ? balanced_factor(length.constant) : 1;
    if (factor == 1)
        return complex_product(b, OP_MATMUL, x, roots_of_unity(s, length, kept, length, sign, dtype));

    /* Cooley and Tukey: transform the columns of a p by q matrix, turn each result, and transform the rows.
     */
    Dims shape = dims_of(x.real);
    Dim p = dim_const(factor), q = dim_const(length.constant / factor);
    x = fourier(s, regrouped(s, x, p, q, (Dims){0}), p, sign);
    x = complex_product(b, OP_MUL, x, roots_of_unity(s, q, p, length, sign, dtype));
    x = regrouped(s, fourier(s, regrouped(s, x, q, p, (Dims){0}), q, sign), p, q, shape);
    x.real = build_narrow(b, x.real, -1, dim_const(0), kept);
    x.imaginary = build_narrow(b, x.imaginary, -1, dim_const(0), kept);
    return x;
}

/* From a tensor whose axis `parts_axis` has the real part, and perhaps the imaginary one. */
static Complex complex_parts(Site *s, Value *x, int parts_axis) {
    int64_t parts = known_extent(s, dim_of(x, parts_axis), "the last extent");
    site_require(s, parts == 1 || parts == 2, "the last axis has %" PRId64 " elements, and must have 1 or 2",
                 parts);
    Complex number = {build_index(s->b, x, parts_axis, dim_const(0))};
    if (parts == 2) number.imaginary = build_index(s->b, x, parts_axis, dim_const(1));
    return number;
}

static Dim half_spectrum(Site *s, Dim length) {
    return dim_offset(s->arena, dim_div(s->arena, length, dim_const(2)), 1);
}

static Value *with_length(Site *s, Value *x, Dim length) {
    if (!site_ok(s)) return NULL;
    Type type = type_with_extent(x, rank_of(x) - 1, length);
    return build_fitted(s->b, x, type_dims(&type));
}

/* The real signal of a one-sided spectrum is the real part of its inverse, once every frequency that has a
 * mirror image counts twice. */
static Value *mirrored_twice(Site *s, Value *x, Dim length) {
    Builder *b = s->b;
    Value *doubled = build_with(b, OP_MUL, build_iota(b, length), 2);
    Value *paired = build_binary(b, OP_NOT_EQUAL, build_binary(b, OP_REM, doubled, build_size(b, length)),
                                 build_like(b, doubled, 0));
    x = with_length(s, with_length(s, x, half_spectrum(s, length)), length);
    return build_select(b, paired, build_add(b, x, x), x);
}

Value *translate_dft(Site *s) {
    Builder *b = s->b;
    Value *input = operand(s, 0);
    bool inverse = attribute_int(s, "inverse", 0), one_sided = attribute_int(s, "onesided", 0);
    int rank = rank_of(input);
    int axis = normalized_axis(b,
                               s->opset < 20       ? attribute_int(s, "axis", 1)
                               : has_operand(s, 2) ? known_int(s, operand(s, 2), "the axis")
                                                   : -2,
                               rank);
    if (!site_require(s, axis < rank - 1, "the last axis cannot be transformed")) return NULL;
    Dim length = dim_of(input, axis);
    if (inverse && one_sided) length = dim_scale(s->arena, dim_offset(s->arena, length, -1), 2);
    if (has_operand(s, 1)) length = extent_in(s, operand(s, 1), "the length");

    Value *x = build_unsqueeze(b, build_move_axis(b, build_widened(b, input), axis, -1), 0);
    x = inverse && one_sided ? mirrored_twice(s, x, length) : with_length(s, x, length);
    Complex y = fourier(s, complex_parts(s, x, rank - 1),
                        one_sided && !inverse ? half_spectrum(s, length) : length, inverse ? 1 : -1);
    x = build_stack(b, (Values){VALUES(y.real, y.imaginary).at, inverse && one_sided ? 1 : 2}, rank - 1);
    if (inverse) x = build_div(b, x, build_size_as(b, length, dtype_of(x)));
    return build_cast(b, build_move_axis(b, build_squeeze(b, x, 0), -1, axis), dtype_of(input));
}

Value *translate_stft(Site *s) {
    Builder *b = s->b;
    Value *signal = operand(s, 0), *window = frozen_operand(s, 2);
    if (rank_of(signal) == 2) signal = build_unsqueeze(b, signal, 2);
    if (!require_rank(b, "the signal", signal, 3, 3)) return NULL;
    int64_t step = known_int(s, operand(s, 1), "the frame step");
    int64_t length = has_operand(s, 3) ? known_int(s, operand(s, 3), "the frame length")
                                       : known_extent(s, window ? dim_of(window, 0) : dim_of(signal, 1),
                                                      "the frame length");
    Value *frames = build(b, OP_UNFOLD, VALUES(build_swap_axes(b, build_widened(b, signal), 1, 2)),
                          &(Attrs){.window = INTS(length), .strides = INTS(step)});
    if (window)
        frames = build_mul(b, frames, build_reshape(b, build_widened(b, window), DIMS(dim_const(length))));
    if (!site_ok(s)) return NULL;
    Dim kept = attribute_int(s, "onesided", 1) ? half_spectrum(s, dim_const(length)) : dim_const(length);
    Complex y = fourier(s, complex_parts(s, frames, 1), kept, -1);
    return build_cast(b, build_stack(b, VALUES(y.real, y.imaginary), 3), dtype_of(signal));
}

/* ---- Windows: a0 - a1 cos(t) + a2 cos(2 t) */

static Value *cosine_window(Site *s, double a0, double a1, double a2) {
    Builder *b = s->b;
    Dim size = extent_in(s, operand(s, 0), "the size");
    Value *period =
        build_size_as(b, dim_offset(s->arena, size, attribute_int(s, "periodic", 1) ? 0 : -1), TJ_FLOAT64);
    Value *angle =
        build_div(b, build_with(b, OP_MUL, build_cast(b, build_iota(b, size), TJ_FLOAT64), 2 * M_PI), period);
    Value *window = build_with(b, OP_ADD, build_with(b, OP_MUL, build_unary(b, OP_COS, angle), -a1), a0);
    if (a2 != 0)
        window = build_add(b, window,
                           build_with(b, OP_MUL, build_unary(b, OP_COS, build_add(b, angle, angle)), a2));
    return build_cast(b, window, attribute_dtype(s, "output_datatype", TJ_FLOAT32));
}

Value *translate_hann_window(Site *s) {
    return cosine_window(s, 0.5, 0.5, 0);
}

Value *translate_hamming_window(Site *s) {
    return cosine_window(s, 25.0 / 46, 21.0 / 46, 0);
}

Value *translate_blackman_window(Site *s) {
    return cosine_window(s, 0.42, 0.5, 0.08);
}

/* ---- MelWeightMatrix */

static Value *real_operand(Site *s, int index) {
    return build_as_scalar(s->b, build_cast(s->b, required_frozen_operand(s, index), TJ_FLOAT64));
}

/* The frequency bin of each corner of the triangles. They are evenly spaced in log(1 + hertz / 700). */
static Value *mel_corners(Site *s, Dim count) {
    enum { BREAK_HERTZ = 700 };
    Builder *b = s->b;
    Value *low = build_unary(b, OP_LOG1P, build_with(b, OP_DIV, real_operand(s, 3), BREAK_HERTZ));
    Value *high = build_unary(b, OP_LOG1P, build_with(b, OP_DIV, real_operand(s, 4), BREAK_HERTZ));
    Value *step = build_div(b, build_sub(b, high, low), build_size_as(b, count, TJ_FLOAT64));
    Value *mels = build_add(b, build_mul(b, build_cast(b, build_iota(b, count), TJ_FLOAT64), step), low);
    Value *hertz = build_with(b, OP_MUL, build_unary(b, OP_EXPM1, mels), BREAK_HERTZ);
    Value *scaled = build_mul(b, hertz, build_with(b, OP_ADD, real_operand(s, 1), 1));
    return build_unary(b, OP_FLOOR, build_div(b, scaled, real_operand(s, 2)));
}

static Value *triangle_side(Builder *b, Value *bins, Value *foot, Value *peak) {
    Value *climbed = build_sub(b, bins, foot);
    return build_div(b, climbed, build_sub(b, peak, foot));
}

Value *translate_mel_weight_matrix(Site *s) {
    Builder *b = s->b;
    Dim filters = extent_in(s, operand(s, 0), "the number of mel bins");
    Dim frequencies = half_spectrum(s, extent_in(s, operand(s, 1), "the length of the transform"));
    Value *corners = mel_corners(s, dim_offset(s->arena, filters, 2)), *edges[3];
    for (int i = 0; i < 3; i++)
        edges[i] = build_narrow(b, corners, 0, dim_const(i), filters);
    Value *bins = build_cast(b, build_iota_along(b, frequencies, 0, 2), TJ_FLOAT64), *peak = edges[1];
    Value *foot = build_select(b, build_binary(b, OP_LESS, bins, peak), edges[0], edges[2]);
    Value *slopes = build_unary(b, OP_RELU, triangle_side(b, bins, foot, peak));
    slopes = build_select(b, build_binary(b, OP_EQUAL, foot, peak), build_like(b, slopes, 0), slopes);
    Value *weights = build_select(b, build_binary(b, OP_EQUAL, bins, peak), build_like(b, slopes, 1), slopes);
    return build_cast(b, weights, attribute_dtype(s, "output_datatype", TJ_FLOAT32));
}
