/* Fourier transforms. A transform is a product with a matrix of roots of unity. A long one is first split
 * into two short ones, so the matrices stay small, and one of prime length becomes two that can be split. */
#include "ir/library/checks.h"
#include "ir/library/shapes.h"
#include "ir/library/signal.h"
#include "ir/ops/formula.h"

#include <math.h>

enum { LONGEST_UNSPLIT = 512 };

/* `imaginary` is NULL for a real signal. */
typedef struct Complex {
    Value *real, *imaginary;
} Complex;

/* exp(sign * 2 pi i * steps / period). The steps are reduced as integers, where that is exact. */
static Complex turned_by(Builder *b, Value *steps, Dim period, int sign, tj_dtype dtype) {
    Value *turns = build_cast(b, build_binary(b, OP_REM, steps, build_size(b, period)), TJ_FLOAT64);
    Value *angle =
        build_with(b, OP_MUL, build_div(b, turns, build_size_as(b, period, TJ_FLOAT64)), sign * 2 * M_PI);
    Complex roots = {build_cast(b, build_unary(b, OP_COS, angle), dtype)};
    roots.imaginary = build_cast(b, build_unary(b, OP_SIN, angle), dtype);
    return roots;
}

static Complex roots_of_unity(Builder *b, Dim rows, Dim columns, Dim period, int sign, tj_dtype dtype) {
    Value *row = build_iota_along(b, rows, 0, 2);
    return turned_by(b, build_mul(b, row, build_iota(b, columns)), period, sign, dtype);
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
static Complex regrouped(Builder *b, Complex x, Dim first, Dim second, Dims shape) {
    Value **parts[] = {&x.real, &x.imaginary};
    for (int i = 0; i < 2 && *parts[i]; i++) {
        Dim rows = dim_div(builder_arena(b), dim_product(builder_arena(b), dims_of(*parts[i])),
                           dim_mul(builder_arena(b), first, second));
        Value *swapped = build_swap_axes(b, build_reshape(b, *parts[i], DIMS(rows, first, second)), 1, 2);
        *parts[i] = shape.count ? build_reshape(b, swapped, shape) : swapped;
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

static Value *with_length(Builder *b, Value *x, Dim length) {
    if (!builder_ok(b)) return NULL;
    Type type = type_with_extent(x, rank_of(x) - 1, length);
    return build_fitted(b, x, type_dims(&type));
}

static Complex complex_with_length(Builder *b, Complex x, Dim length) {
    x.real = with_length(b, x.real, length);
    x.imaginary = with_length(b, x.imaginary, length);
    return x;
}

static Complex transformed(Builder *b, Complex x, Dim kept, int sign);

/* exp(sign * pi i * k^2 / length) */
static Complex chirp(Builder *b, Value *k, int64_t length, int sign, tj_dtype dtype) {
    return turned_by(b, build_square(b, k), dim_const(2 * length), sign, dtype);
}

/* The frequency zero is the plain sum of a part, and so exactly real for a real signal. `part` may be NULL.
 */
static Value *with_sum_first(Builder *b, Value *spectrum, Value *part) {
    Value *sum = part ? build_reduce(b, OP_REDUCE_SUM, part, INTS(-1), true) : build_like(b, spectrum, 0);
    return build_select(b, build_with(b, OP_EQUAL, build_iota(b, dim_of(spectrum, -1)), 0), sum, spectrum);
}

/* Bluestein: since 2jk = j^2 + k^2 - (k - j)^2, a transform is a convolution with a chirp. That may be padded
 * to any length that keeps its ends apart. */
static Complex transformed_by_chirps(Builder *b, Complex x, int64_t length, Dim kept, int sign) {
    enum { SIDE_MULTIPLE = 16 };
    tj_dtype dtype = dtype_of(x.real);
    int64_t side = SIDE_MULTIPLE * (int64_t)ceil(sqrt(2 * (double)length) / SIDE_MULTIPLE);
    Dim padded = dim_const(side * side);
    Value *indices = build_iota_along(b, padded, 1, 2);
    Value *lags = build_binary(b, OP_MIN, indices, build_sub(b, build_size(b, padded), indices));
    Complex filter = transformed(b, chirp(b, lags, length, -sign, dtype), padded, -1);
    filter.real = build_with(b, OP_DIV, filter.real, (double)padded.constant);
    filter.imaginary = build_with(b, OP_DIV, filter.imaginary, (double)padded.constant);

    Complex y =
        complex_product(b, OP_MUL, x, chirp(b, build_iota(b, dim_const(length)), length, sign, dtype));
    y = transformed(b, complex_with_length(b, y, padded), padded, -1);
    y = transformed(b, complex_product(b, OP_MUL, y, filter), kept, 1);
    y = complex_product(b, OP_MUL, y, chirp(b, build_iota(b, kept), length, sign, dtype));
    y.real = with_sum_first(b, y.real, x.real);
    y.imaginary = with_sum_first(b, y.imaginary, x.imaginary);
    return y;
}

/* The first `kept` frequencies of the last axis, of two or more. */
static Complex transformed(Builder *b, Complex x, Dim kept, int sign) {
    Dim length = dim_of(x.real, -1);
    tj_dtype dtype = dtype_of(x.real);
    if (!dim_is_const(length) || length.constant <= LONGEST_UNSPLIT)
        return complex_product(b, OP_MATMUL, x, roots_of_unity(b, length, kept, length, sign, dtype));
    int64_t factor = balanced_factor(length.constant);
    if (factor == 1) return transformed_by_chirps(b, x, length.constant, kept, sign);

    /* Cooley and Tukey: transform the columns of a p by q matrix, turn each result, and transform the rows.
     */
    Dims shape = dims_of(x.real);
    Dim p = dim_const(factor), q = dim_const(length.constant / factor);
    x = transformed(b, regrouped(b, x, p, q, (Dims){0}), p, sign);
    x = complex_product(b, OP_MUL, x, roots_of_unity(b, q, p, length, sign, dtype));
    x = regrouped(b, transformed(b, regrouped(b, x, q, p, (Dims){0}), q, sign), p, q, shape);
    return complex_with_length(b, x, kept);
}

static bool check_signal(Builder *b, const Value *x, Dim length) {
    return require(b, dtype_is(dtype_of(x), DTYPE_FLOAT), "the signal is %s, and must be floats",
                   type_label(type_of(x)).text) &&
           require(b, dim_is(dim_of(x, -1), 1) || dim_is(dim_of(x, -1), 2),
                   "the last axis has %s elements, and must have 1 or 2", dim_label(dim_of(x, -1)).text) &&
           require(b, dim_decide(builder_arena(b), dim_const(1), RELATION_AT_MOST, length) != TRUTH_NEVER,
                   "the length is %s, and must be positive", dim_label(length).text);
}

/* From a tensor whose axis `parts_axis` has the real part, and perhaps the imaginary one. */
static Complex complex_parts(Builder *b, Value *x, int parts_axis) {
    Complex number = {build_index(b, x, parts_axis, dim_const(0))};
    if (dim_is(dim_of(x, parts_axis), 2)) number.imaginary = build_index(b, x, parts_axis, dim_const(1));
    return number;
}

Dim half_spectrum(Builder *b, Dim length) {
    return dim_offset(builder_arena(b), dim_div(builder_arena(b), length, dim_const(2)), 1);
}

/* The real signal of a one-sided spectrum is the real part of its inverse, once every frequency that has a
 * mirror image counts twice. */
static Value *mirrored_twice(Builder *b, Value *x, Dim length) {
    Value *doubled = build_with(b, OP_MUL, build_iota(b, length), 2);
    Value *paired = build_binary(b, OP_NOT_EQUAL, build_binary(b, OP_REM, doubled, build_size(b, length)),
                                 build_like(b, doubled, 0));
    x = with_length(b, with_length(b, x, half_spectrum(b, length)), length);
    return build_select(b, paired, build_add(b, x, x), x);
}

Value *build_dft(Builder *b, Value *x, int axis, const Fourier *fourier) {
    int rank = rank_of(x);
    Dim length = fourier->length;
    if (!require(b, axis < rank - 1, "the last axis cannot be transformed") || !check_signal(b, x, length))
        return NULL;
    bool gives_real = fourier->inverse && fourier->one_sided;
    Dim kept = fourier->one_sided && !fourier->inverse ? half_spectrum(b, length) : length;
    Value *y = build_unsqueeze(b, build_move_axis(b, build_widened(b, x), axis, -1), 0);
    y = gives_real ? mirrored_twice(b, y, length) : with_length(b, y, length);
    Complex parts = transformed(b, complex_parts(b, y, rank - 1), kept, fourier->inverse ? 1 : -1);
    y = build_stack(b, gives_real ? VALUES(parts.real) : VALUES(parts.real, parts.imaginary), rank - 1);
    if (fourier->inverse) y = build_div(b, y, build_size_as(b, length, dtype_of(y)));
    return build_cast(b, build_move_axis(b, build_squeeze(b, y, 0), -1, axis), dtype_of(x));
}

Value *build_stft(Builder *b, Value *signal, Value *window, int64_t length, int64_t step, bool one_sided) {
    Dim frame = dim_const(length);
    if (!require_rank(b, "the signal", signal, 3, 3) || !check_signal(b, signal, frame)) return NULL;
    Value *frames = build(b, OP_UNFOLD, VALUES(build_swap_axes(b, build_widened(b, signal), 1, 2)),
                          &(Attrs){.window = INTS(length), .strides = INTS(step)});
    if (window) frames = build_mul(b, frames, build_reshape(b, build_widened(b, window), DIMS(frame)));
    if (!builder_ok(b)) return NULL;
    Complex y = transformed(b, complex_parts(b, frames, 1), one_sided ? half_spectrum(b, frame) : frame, -1);
    return build_cast(b, build_stack(b, VALUES(y.real, y.imaginary), 3), dtype_of(signal));
}
