/* The discrete Fourier transform, in n log n for any n. A short transform is a product with a matrix of roots
 * of unity, and a long one is a few such products, so it runs on a back end's matmul.
 *
 * Signals here are [signals, parts, samples], with the real part first. */
#include "ir/loops.h"
#include "ir/ops/formula.h"
#include "ir/ops/infer.h"
#include "support/integers.h"

#include <math.h>

enum { SIGNALS, PARTS, SAMPLES };
enum {
    LONGEST_DIRECT = 64, /* period that takes only one product */
    GREATEST_RADIX = 20, /* unless it is a prime */
    MOST_STAGES = 64,
};

typedef struct Dft {
    Dim period, frequencies;
    int sign; /* of the exponent */
} Dft;

static Value *transformed(Builder *b, Value *x, Dft dft);

/* ---- Roots of unity */

/* The real part of exp(sign * 2 pi i * steps / period) / i^lead: so the cosine for a lead of 0, and the sine
 * for 1. The angle is reduced in integers, which makes the zeros and the ones exact. */
static Value *root_part(Builder *b, Value *steps, Value *lead, Dft dft, tj_dtype dtype) {
    Value *quarter = build_size(b, dft.period), *half = build_with(b, OP_MUL, quarter, 2);
    Value *shift = build_mul(b, build_from(b, OP_SUB, 4, build_with(b, OP_MUL, lead, dft.sign)), quarter);
    Value *angle = build_binary(b, OP_REM, build_add(b, build_with(b, OP_MUL, steps, 4), shift),
                                build_with(b, OP_MUL, quarter, 4));
    angle = build_sub(b, build_unary(b, OP_ABS, build_sub(b, angle, half)), quarter);
    angle = build_div(b, build_cast(b, angle, TJ_FLOAT64), build_size_as(b, dft.period, TJ_FLOAT64));
    return build_cast(b, build_unary(b, OP_SIN, build_with(b, OP_MUL, angle, M_PI_2)), dtype);
}

/* `steps` [..., 1, n] gives [..., 2, n]. */
static Value *roots_at(Builder *b, Value *steps, Dft dft, tj_dtype dtype) {
    return root_part(b, steps, build_iota_along(b, dim_const(2), 0, 2), dft, dtype);
}

/* Both operands have their parts on the second last axis. x may be real. */
static Value *complex_product(Builder *b, Value *x, Value *y) {
    if (dim_is(dim_of(x, -2), 1)) return build_mul(b, x, y);
    Value *signs =
        build_with(b, OP_SUB, build_with(b, OP_MUL, build_iota_along(b, dim_const(2), 0, 2), 2), 1);
    Value *real = build_narrow(b, y, -2, dim_const(0), dim_const(1));
    Value *crossed =
        build_mul(b, build_narrow(b, y, -2, dim_const(1), dim_const(1)), build_cast(b, signs, dtype_of(y)));
    return build_add(b, build_mul(b, x, real), build_mul(b, build_flip(b, x, -2), crossed));
}

/* The real matrix [frequencies, 2, parts, samples] that gives the parts of each of the `frequencies`. */
static Value *dft_matrix(Builder *b, Value *frequencies, Dim parts, Dim samples, Dft dft, tj_dtype dtype) {
    Value *steps = build_mul(b, build_along_axis(b, frequencies, 0, 4), build_iota(b, samples));
    Value *lead = build_sub(b, build_iota_along(b, dim_const(2), 0, 3), build_iota_along(b, parts, 0, 2));
    return root_part(b, steps, lead, dft, dtype);
}

/* The same as [2 * frequencies, parts * samples], for all real parts and then all imaginary ones. */
static Value *planar_matrix(Builder *b, Dim parts, Dim samples, Dft dft, tj_dtype dtype) {
    Arena *arena = builder_arena(b);
    Value *matrix = dft_matrix(b, build_iota(b, dft.frequencies), parts, samples, dft, dtype);
    return build_reshape(b, build_swap_axes(b, matrix, 0, 1),
                         DIMS(dim_scale(arena, dft.frequencies, 2), dim_mul(arena, parts, samples)));
}

static Value *transformed_directly(Builder *b, Value *x, Dft dft) {
    Value *matrix = planar_matrix(b, dim_of(x, PARTS), dim_of(x, SAMPLES), dft, dtype_of(x));
    Value *rows = build_reshape(b, x, DIMS(dim_of(x, SIGNALS), dim_of(matrix, 1)));
    return build_reshape(b, build_binary(b, OP_MATMUL, rows, build_swap_axes(b, matrix, 0, 1)),
                         DIMS(dim_of(x, SIGNALS), dim_const(2), dft.frequencies));
}

/* Cut, or padded with zeros. */
static Value *with_samples(Builder *b, Value *x, Dim count) {
    return x ? build_fitted(b, x, DIMS(dim_of(x, SIGNALS), dim_of(x, PARTS), count)) : NULL;
}

/* ---- Cooley and Tukey, for a constant period. Each stage sums over the leading digit of a sample's number,
 * and so settles the next digit, from the least, of a frequency. */

/* Many short signals are interleaved in blocks, so that even the last stage has whole vectors. */
enum { BLOCK_SIGNALS = 16, LONGEST_INTERLEAVED = 4096 };

typedef struct Stages {
    Value *x;        /* [blocks, classes, parts, samples left * signals in a block] */
    Value *residues; /* of each class's frequencies, by the modulus */
    int64_t modulus;
    int count;
    int64_t radices[MOST_STAGES];
    int64_t
        digits[MOST_STAGES]; /* that are kept: a real signal needs only half of those of its first stage */
} Stages;

/* A factor that leads to few stages of like size, or else the least prime factor. */
static int64_t choose_radix(int64_t length) {
    int stages = 1;
    while (pow(GREATEST_RADIX, stages) < (double)length)
        stages++;
    int64_t best = 0;
    for (int64_t radix = 2; radix <= GREATEST_RADIX && pow((double)best, stages) < (double)length; radix++)
        if (length % radix == 0) best = radix;
    for (int64_t prime = GREATEST_RADIX + 1; !best && prime * prime <= length; prime++)
        if (length % prime == 0) best = prime;
    return best ? best : length;
}

/* Each class has a matrix of its own, with its twiddle factors in it, and the stage is one batched product.
 */
static Value *stage_by_matrices(Builder *b, Value *x, Value *next_residues, Dft dft) {
    Arena *arena = builder_arena(b);
    Dim parts = dim_of(x, 2), radix = dim_of(x, 3), depth = dim_mul(arena, parts, radix);
    Value *matrices = dft_matrix(b, next_residues, parts, radix, dft, dtype_of(x));
    matrices = build_reshape(b, matrices, DIMS(dim_of(x, 1), dim_scale(arena, dft.frequencies, 2), depth));
    return build_binary(b, OP_MATMUL, matrices,
                        build_reshape(b, x, DIMS(dim_of(x, 0), dim_of(x, 1), depth, dim_of(x, 4))));
}

/* The twiddle factors are a pass of their own, after which all classes share one transform. */
static Value *stage_by_twiddling(Builder *b, Value *residues, Value *x, Dft dft) {
    Dim blocks = dim_of(x, 0), classes = dim_of(x, 1), radix = dim_of(x, 3), columns = dim_of(x, 4);
    x = build_move_axis(b, x, 4, 2);
    if (!dim_equal(dft.period, radix)) {
        Value *steps = build_mul(b, build_along_axis(b, residues, 0, 4), build_iota(b, radix));
        x = complex_product(b, x, roots_at(b, steps, dft, dtype_of(x)));
    }
    Dim signals = dim_product(builder_arena(b), DIMS(blocks, classes, columns));
    x = transformed(b, build_reshape(b, x, DIMS(signals, dim_of(x, 3), radix)),
                    (Dft){radix, dft.frequencies, dft.sign});
    x = build_reshape(b, x, DIMS(blocks, classes, columns, dim_const(2), dft.frequencies));
    return build_swap_axes(b, x, 2, 4);
}

/* Whether the products would have whole vectors, and their matrices be small beside the signal. */
static bool suits_matrices(const Stages *stages, int64_t radix) {
    enum { LEAST_COLUMNS = 16, SMALL_TABLE = 1 << 18 };
    int64_t classes = dim_of(stages->x, 1).constant, columns = dim_of(stages->x, 3).constant / radix;
    return radix <= LONGEST_DIRECT && columns >= LEAST_COLUMNS &&
           (columns >= 2 * radix || 4 * classes * radix * radix <= SMALL_TABLE);
}

static void add_stage(Builder *b, Stages *stages, int64_t radix, int sign) {
    Dim blocks = dim_of(stages->x, 0), parts = dim_of(stages->x, 2);
    int64_t classes = dim_of(stages->x, 1).constant, columns = dim_of(stages->x, 3).constant / radix;
    int64_t digits = dim_is(parts, 1) ? radix / 2 + 1 : radix;
    Dft dft = {dim_const(stages->modulus * radix), dim_const(digits), sign};
    Value *steps = build_with(b, OP_MUL, build_iota(b, dft.frequencies), (double)stages->modulus);
    Value *residues = build_flatten(b, build_add(b, build_unsqueeze(b, stages->residues, 1), steps));
    Value *x = build_reshape(b, stages->x,
                             DIMS(blocks, dim_const(classes), parts, dim_const(radix), dim_const(columns)));
    x = suits_matrices(stages, radix) ? stage_by_matrices(b, x, residues, dft)
                                      : stage_by_twiddling(b, stages->residues, x, dft);
    stages->x =
        build_reshape(b, x, DIMS(blocks, dim_const(classes * digits), dim_const(2), dim_const(columns)));
    stages->residues = residues;
    stages->modulus *= radix;
    stages->radices[stages->count] = radix;
    stages->digits[stages->count++] = digits;
}

/* After the last stage each class is one frequency, in digit-reversed order. One that was not kept is the
 * conjugate of its mirror image. Gives [blocks, frequencies, 2, signals in a block]. */
static Value *in_natural_order(Builder *b, const Stages *stages, Dft dft) {
    Value *frequencies = build_iota(b, dft.frequencies);
    Value *first_digits = build_with(b, OP_REM, frequencies, (double)stages->radices[0]);
    Value *mirrored = build_from(b, OP_LESS_EQUAL, (double)stages->digits[0], first_digits);
    Value *rest =
        build_select(b, mirrored, build_sub(b, build_size(b, dft.period), frequencies), frequencies);
    Value *classes = build_like(b, rest, 0);
    for (int i = 0; i < stages->count; i++) {
        classes = build_add(b, build_with(b, OP_MUL, classes, (double)stages->digits[i]),
                            build_with(b, OP_REM, rest, (double)stages->radices[i]));
        rest = build_with(b, OP_DIV, rest, (double)stages->radices[i]);
    }
    Value *y = build(b, OP_TAKE, VALUES(stages->x, classes), &(Attrs){.axis = 1, .no_wrap = true});
    if (stages->digits[0] == stages->radices[0]) return y;
    Value *is_imaginary = build_cast(b, build_iota_along(b, dim_const(2), 0, 2), TJ_BOOL);
    Value *negated = build_binary(b, OP_AND, build_along_axis(b, mirrored, 0, 3), is_imaginary);
    return build_mul(b, y, build_select(b, negated, build_like(b, y, -1), build_like(b, y, 1)));
}

static Value *transformed_in_stages(Builder *b, Value *x, Dft dft) {
    Arena *arena = builder_arena(b);
    Dim signals = dim_of(x, SIGNALS), parts = dim_of(x, PARTS);
    int64_t length = dft.period.constant;
    bool are_many = !dim_is_const(signals) || signals.constant >= 2 * (int64_t)BLOCK_SIGNALS;
    Dim block = dim_const(are_many && length <= LONGEST_INTERLEAVED ? BLOCK_SIGNALS : 1);
    Dim blocks = dim_ceil_div(arena, signals, block), all = dim_mul(arena, blocks, block);
    x = build_reshape(b, build_fitted(b, x, DIMS(all, parts, dft.period)),
                      DIMS(blocks, block, parts, dft.period));
    x = build_reshape(b, build_move_axis(b, x, 1, 3),
                      DIMS(blocks, dim_const(1), parts, dim_scale(arena, block, length)));
    Stages stages = {x, build_iota(b, dim_const(1)), 1};
    while (stages.modulus < length && builder_ok(b)) {
        int64_t left = length / stages.modulus, radix = choose_radix(left);
        /* Once twiddling takes a pass, one serves for all the rest, which is many short transforms. */
        add_stage(b, &stages, stages.count && !suits_matrices(&stages, radix) ? left : radix, dft.sign);
    }
    x = build_swap_axes(b, in_natural_order(b, &stages, dft), 1, 3);
    x = build_reshape(b, x, DIMS(all, dim_const(2), dft.frequencies));
    return build_narrow(b, x, SIGNALS, dim_const(0), signals);
}

/* ---- Stockham, for a period that is only known when the graph runs: a loop of stages of radix 8, and a last
 * one with a radix of at most 32. Every stage leaves its results in order, so all have one shape. */

enum { RADIX_BITS = 3, LOOP_RADIX = 1 << RADIX_BITS, LEAST_LAST_RADIX = 4, MOST_ITERATIONS = 10 };

typedef struct Stockham {
    Dim iterations, last_radix;
    Dim span; /* LOOP_RADIX ^ (iterations - 1) */
} Stockham;

/* For a period of at least `least`, and at most a quarter more unless that is short. It is written with
 * minima and maxima, so that memory is planned before the call. */
static Stockham plan_stockham(Arena *arena, Dim least) {
    Stockham plan = {.iterations = dim_const(1), .span = dim_const(1)};
    for (int64_t i = 1, span = LOOP_RADIX; i < MOST_ITERATIONS; i++, span *= LOOP_RADIX) {
        Dim fits = dim_min(arena, dim_div(arena, least, dim_const(span * LOOP_RADIX * LEAST_LAST_RADIX)),
                           dim_const(1));
        plan.iterations = dim_add(arena, plan.iterations, fits);
        plan.span = dim_max(arena, plan.span, dim_scale(arena, fits, span));
    }
    plan.last_radix = dim_ceil_div(arena, least, dim_scale(arena, plan.span, LOOP_RADIX));
    return plan;
}

static Dim stockham_period(Arena *arena, const Stockham *plan) {
    return dim_scale(arena, dim_mul(arena, plan->last_radix, plan->span), LOOP_RADIX);
}

/* Transforms the samples that lie `distance` apart, by a matrix from planar_matrix. */
static Value *butterflies(Builder *b, Value *x, Value *matrix, Dim distance) {
    Value *columns = build_reshape(b, x, DIMS(dim_of(x, SIGNALS), dim_of(matrix, 1), distance));
    return build_reshape(b, build_binary(b, OP_MATMUL, matrix, columns), dims_of(x));
}

typedef struct LoopTables {
    Value *matrix, *roots;
    Dim distance;
} LoopTables;

static void stockham_stage(Builder *b, void *user, Value *iteration, Value *const *carried, Value **results) {
    const LoopTables *tables = user;
    Value *numbers = build_iota(b, dim_of(carried[0], SAMPLES));
    Value *settled_bits = build_with(b, OP_MUL, iteration, RADIX_BITS);
    Value *high = build_binary(b, OP_SHIFT_RIGHT, numbers, settled_bits);
    Value *low = build_sub(b, numbers, build_binary(b, OP_SHIFT_LEFT, high, settled_bits));
    Value *highest = build_with(b, OP_SHIFT_RIGHT, high, RADIX_BITS);
    Value *digits = build_sub(b, high, build_with(b, OP_SHIFT_LEFT, highest, RADIX_BITS));
    Value *starts = build_binary(b, OP_SHIFT_LEFT, highest, settled_bits);
    Value *sources =
        build_add(b, build_mul(b, digits, build_size(b, tables->distance)), build_add(b, starts, low));
    Value *sums =
        build_take(b, butterflies(b, carried[0], tables->matrix, tables->distance), sources, SAMPLES);
    results[0] = complex_product(b, sums, build_take(b, tables->roots, build_mul(b, digits, starts), 1));
}

/* Of a complex signal. */
static Value *transformed_in_loop(Builder *b, Value *x, const Stockham *plan, Dft dft) {
    Arena *arena = builder_arena(b);
    tj_dtype dtype = dtype_of(x);
    Dim two = dim_const(2), radix = dim_const(LOOP_RADIX), last = plan->last_radix;
    LoopTables tables = {planar_matrix(b, two, radix, (Dft){radix, radix, dft.sign}, dtype)};
    tables.roots = roots_at(b, build_iota(b, dft.period), dft, dtype);
    tables.distance = dim_mul(arena, last, plan->span);
    Node *loop =
        build_repeat(b, plan->iterations, VALUES(with_samples(b, x, dft.period)), 1, stockham_stage, &tables);
    if (!loop) return NULL;
    Value *matrix = planar_matrix(b, two, last, (Dft){last, last, dft.sign}, dtype);
    x = butterflies(b, loop->results[0], matrix, dim_scale(arena, plan->span, LOOP_RADIX));
    return build_narrow(b, x, SAMPLES, dim_const(0), dft.frequencies);
}

/* ---- Bluestein. Since 2jk = j^2 + k^2 - (k - j)^2, a transform is a convolution with a chirp, which may be
 * padded to any period that keeps its ends apart. */

/* exp(sign * pi i * k^2 / period) */
static Value *chirp(Builder *b, Value *k, Dim period, int sign, tj_dtype dtype) {
    Dft doubled = {.period = dim_scale(builder_arena(b), period, 2), .sign = sign};
    return roots_at(b, build_binary(b, OP_REM, build_square(b, k), build_size(b, doubled.period)), doubled,
                    dtype);
}

/* The next multiple of a power of two by at most 16. */
static int64_t smooth_period(int64_t least) {
    int64_t unit = 1;
    while (16 * unit < least)
        unit *= 2;
    return (least + unit - 1) / unit * unit;
}

/* `plan` is NULL for a constant period. */
static Value *transformed_by(Builder *b, Value *x, const Stockham *plan, Dft dft) {
    return plan ? transformed_in_loop(b, x, plan, dft) : transformed(b, x, dft);
}

static Value *transformed_by_chirps(Builder *b, Value *x, Dft dft) {
    Arena *arena = builder_arena(b);
    tj_dtype dtype = dtype_of(x);
    bool is_static = dim_is_const(dft.period);
    Dim samples = dim_of(x, SAMPLES), lags = dim_add(arena, samples, dft.frequencies);
    if (is_static && !dim_is_const(lags)) lags = dim_scale(arena, dft.period, 2);
    Stockham stockham = plan_stockham(arena, dim_max(arena, lags, dim_const(1)));
    const Stockham *plan = is_static ? NULL : &stockham;
    Dim padded = plan ? stockham_period(arena, plan) : dim_const(smooth_period(lags.constant));
    Dft forward = {padded, padded, -1}, back = {padded, dft.frequencies, 1};

    Value *numbers = build_iota_along(b, padded, SAMPLES, 3);
    Value *is_ahead = build_binary(b, OP_LESS, numbers, build_size(b, dft.frequencies));
    Value *distances = build_select(b, is_ahead, numbers, build_sub(b, build_size(b, padded), numbers));
    Value *filter = transformed_by(b, chirp(b, distances, dft.period, -dft.sign, dtype), plan, forward);
    filter = build_div(b, filter, build_size_as(b, padded, dtype));

    x = complex_product(b, x, chirp(b, build_iota(b, samples), dft.period, dft.sign, dtype));
    x = transformed_by(b, complex_product(b, transformed_by(b, x, plan, forward), filter), plan, back);
    return complex_product(b, x, chirp(b, build_iota(b, dft.frequencies), dft.period, dft.sign, dtype));
}

/* ---- The op */

static bool is_short(Dft dft) {
    return dim_interval(dft.period).high <= LONGEST_DIRECT;
}

static Value *transformed(Builder *b, Value *x, Dft dft) {
    if (!builder_ok(b)) return NULL;
    if (is_short(dft)) return transformed_directly(b, x, dft);
    bool has_factors = dim_is_const(dft.period) && choose_radix(dft.period.constant) < dft.period.constant;
    return has_factors ? transformed_in_stages(b, x, dft) : transformed_by_chirps(b, x, dft);
}

static Value *part_of(Builder *b, Value *x, int part) {
    return build_narrow(b, x, PARTS, dim_const(part), dim_const(1));
}

/* A frequency that is its own mirror image is exactly real, so its phase is zero or pi. */
static Value *spectrum_of_real(Builder *b, Value *x, Dft dft) {
    Value *doubled = build_with(b, OP_MUL, build_iota(b, dft.frequencies), 2);
    Value *is_paired = build_cast(b, build_binary(b, OP_REM, doubled, build_size(b, dft.period)), TJ_BOOL);
    Value *is_real = build_with(b, OP_EQUAL, build_iota_along(b, dim_const(2), 0, 2), 0);
    return build_masked(b, build_binary(b, OP_OR, is_paired, is_real), transformed(b, x, dft));
}

/* Only the even half of the real part and the odd half of the imaginary part reach the real part of a
 * transform. As in Hartley's transform, one real signal carries both, for half the work. */
static Value *real_part_of_spectrum(Builder *b, Value *x, Dft dft) {
    if (dim_is(dim_of(x, PARTS), 1) || is_short(dft)) return part_of(b, transformed(b, x, dft), 0);
    x = with_samples(b, build_with(b, OP_MUL, x, 0.5), dft.period);
    Value *period = build_size(b, dft.period);
    Value *mirrored = build_take(
        b, x, build_binary(b, OP_REM, build_sub(b, period, build_iota(b, dft.period)), period), SAMPLES);
    Value *even = build_add(b, part_of(b, x, 0), part_of(b, mirrored, 0));
    Value *odd = build_sub(b, part_of(b, x, 1), part_of(b, mirrored, 1));
    Value *y = transformed(b, build_sub(b, even, odd), dft);
    return build_add(b, part_of(b, y, 0), part_of(b, y, 1));
}

/* Pads a long axis of frames to whole blocks. No block then spans two sounds, which would cost each of its
 * signals a division to be found. */
static Value *in_whole_blocks(Builder *b, Value *x, Dft dft) {
    enum { LONG_AXIS = 4 * BLOCK_SIGNALS };
    int axis = rank_of(x) - 3;
    if (axis < 1 || is_short(dft) || dim_interval(dft.period).high > LONGEST_INTERLEAVED) return x;
    Dim frames = dim_of(x, axis);
    if (!dim_is_const(frames) || frames.constant < LONG_AXIS) return x;
    Type padded = type_with_extent(x, axis, dim_const(round_up(frames.constant, BLOCK_SIGNALS)));
    return build_fitted(b, x, type_dims(&padded));
}

static bool decompose_dft(Builder *b, const Node *node, Value **results) {
    const Attrs *attrs = node->attrs;
    Dft dft = {attrs->values.at[0], attrs->shape.at[0], attrs->reverse ? 1 : -1};
    Value *x = in_whole_blocks(b, node->inputs[0], dft);
    if (!x) return false;
    Type transform = *type_of(x);
    transform.dims[transform.rank - 2] = attrs->shape.at[0];
    transform.dims[transform.rank - 1] = attrs->shape.at[1];
    Dim signals = dim_product(builder_arena(b), (Dims){dims_of(x).at, rank_of(x) - 2});
    x = build_reshape(b, build_widened(b, x), DIMS(signals, dim_of(x, -2), dim_of(x, -1)));
    x = build_swap_axes(b, x, 1, 2);
    if (!x) return false;
    Value *y;
    if (dim_is(attrs->shape.at[1], 1))
        y = real_part_of_spectrum(b, x, dft);
    else if (dim_is(dim_of(x, PARTS), 1))
        y = spectrum_of_real(b, x, dft);
    else
        y = transformed(b, x, dft);
    y = build_reshape(b, build_swap_axes(b, y, 1, 2), type_dims(&transform));
    return give_results(b, node, VALUES(y), results);
}

static bool infer_parts(Inference *inference, const char *role, Dim parts) {
    return dim_is(parts, 1) || dim_is(parts, 2) ||
           infer_fail(inference, "%s has %s parts, and must have 1 or 2", role, dim_label(parts).text);
}

static bool infer_dft(Inference *inference) {
    const Type *x = inference->inputs[0];
    Dims shape = inference->attrs->shape, values = inference->attrs->values;
    if (!infer_one_dtype(inference, 0, DTYPE_FLOAT) || !infer_rank(inference, "input", x, 2, TJ_MAX_RANK) ||
        !infer_length(inference, "values", values.count, 1) ||
        !infer_length(inference, "shape", shape.count, 2) || !infer_extents(inference, "shape", shape) ||
        !infer_parts(inference, "the input", x->dims[x->rank - 1]) ||
        !infer_parts(inference, "the result", shape.at[1]))
        return false;
    Dim period = values.at[0], samples = x->dims[x->rank - 2];
    if (dim_is_const(period) && period.constant > MAX_ELEMENTS)
        return infer_fail(inference, "a period of %s is too long", dim_label(period).text);
    inference->results[0] = *x;
    inference->results[0].dims[x->rank - 2] = shape.at[0];
    inference->results[0].dims[x->rank - 1] = shape.at[1];
    return REQUIRE(inference, dim_const(1), AT_MOST, period, "the period is %s, and must be positive",
                   dim_label(period).text) &&
           REQUIRE(inference, samples, AT_MOST, period, "%s samples exceed the period of %s",
                   dim_label(samples).text, dim_label(period).text) &&
           REQUIRE(inference, shape.at[0], AT_MOST, period, "%s frequencies exceed the period of %s",
                   dim_label(shape.at[0]).text, dim_label(period).text);
}

/* The transpose of a transform is the one in the other direction. */
static bool dft_gradient(Backward *backward) {
    const Value *x = backward->node->inputs[0];
    Attrs attrs = *backward->node->attrs;
    attrs.shape = (Dims){dims_of(x).at + rank_of(x) - 2, 2};
    attrs.reverse = !attrs.reverse;
    return give_gradients(backward,
                          VALUES(build(backward->b, OP_DFT, VALUES(wide_gradient(backward)), &attrs)));
}

const OpRules dft_rules = {infer_dft, decompose_dft, dft_gradient};
