/* Scales are bfloat16 because that has float32's range. Its few digits cost nothing, since the codes are
 * chosen for the scale as it is stored. */
#include "tracer/function/rounding.h"

#include "support/file.h"
#include "support/integers.h"

#include <math.h>
#include <string.h>

enum { TILE_ROWS = 64, LANES = 8, HALF_RUN = 1 << 12, RUNS_A_DROP = 256 };

/* Beyond this, a code times its scale could overflow the weight's own dtype, in which the graph goes on. */
static float largest_quantized(const Array *weight) {
    return weight->dtype == TJ_FLOAT16 ? 0x1p15F : 0x1p126F;
}

static void read_floats(const Array *array, int64_t start, int64_t count, float *numbers) {
    if (array->dtype == TJ_FLOAT32)
        memcpy(numbers, (const char *)array->data + (size_t)start * sizeof(float),
               (size_t)count * sizeof(float));
    for (int64_t i = 0; array->dtype != TJ_FLOAT32 && i < count; i++)
        numbers[i] = (float)array_double(array, start + i);
}

static void drop_pages_before(const Array *array, int64_t end) {
    blob_drop_pages(array->owner, array->data,
                    (size_t)min_int(end, array->count) * tj_dtype_size(array->dtype));
}

static bool round_to_halves(const Array *weight, Array *codes) {
    uint16_t (*narrowed)(double) = codes->dtype == TJ_FLOAT16 ? float16_from_double : bfloat16_from_double;
    uint16_t infinity = narrowed(INFINITY), *halves = codes->data;
    for (int64_t start = 0; start < weight->count; start += HALF_RUN) {
        float numbers[HALF_RUN];
        int64_t count = min_int(HALF_RUN, weight->count - start);
        read_floats(weight, start, count, numbers);
        for (int64_t i = 0; i < count; i++) {
            halves[start + i] = narrowed(numbers[i]);
            if ((halves[start + i] & INT16_MAX) == infinity && !isinf(numbers[i])) return false;
        }
        if (start / HALF_RUN % RUNS_A_DROP == 0) drop_pages_before(weight, start);
    }
    return true;
}

typedef struct RoundedBlock {
    uint16_t scale;
    float codes[QUANTIZED_BLOCK];
    double squared_error;
} RoundedBlock;

/* Codes run from -half to half - 1. Adding and subtracting ROUNDER rounds to a whole number, in a form that
 * compilers turn into vectors. */
static void round_with_scale(const float *restrict numbers, double wanted, float half,
                             RoundedBlock *restrict block) {
    static const float ROUNDER = 0x1.8p23F;
    block->scale = bfloat16_from_double(wanted);
    float scale = bfloat16_to_float(block->scale), divisor = scale == 0 ? 1 : scale, most = half - 1;
    float misses[QUANTIZED_BLOCK], sums[LANES] = {0};
    for (int i = 0; i < QUANTIZED_BLOCK; i++) {
        float steps = numbers[i] / divisor, code = (steps + ROUNDER) - ROUNDER;
        code = code < most ? code : most;
        block->codes[i] = code > -half ? code : -half;
        misses[i] = steps - block->codes[i];
    }
    for (int start = 0; start < QUANTIZED_BLOCK; start += LANES)
        for (int i = 0; i < LANES; i++)
            sums[i] += misses[start + i] * misses[start + i];
    block->squared_error = 0;
    for (int i = 0; i < LANES; i++)
        block->squared_error += (double)sums[i] * scale * scale;
}

/* The scale's sign sends the greatest magnitude to the negative codes, of which there is one more. With four
 * bits, a few scales are tried: one that clips it a little may suit the rest better. */
static bool round_block(const float *numbers, float largest, tj_dtype dtype, RoundedBlock *best) {
    static const double nibble_steps[] = {8, 7, 7.5, 8.5};
    float low = 0, high = 0;
    int are_in_range = 1;
    for (int i = 0; i < QUANTIZED_BLOCK; i++)
        are_in_range &= fabsf(numbers[i]) <= largest;
    if (!are_in_range) return false;
    for (int i = 0; i < QUANTIZED_BLOCK; i++) {
        low = numbers[i] < low ? numbers[i] : low;
        high = numbers[i] > high ? numbers[i] : high;
    }
    double span = high > -low ? -high : -low;
    if (dtype == TJ_INT8) round_with_scale(numbers, span / INT8_MAX, -INT8_MIN, best);
    for (int i = 0; dtype == TJ_INT4 && i < COUNT_OF(nibble_steps); i++) {
        RoundedBlock tried;
        round_with_scale(numbers, span / nibble_steps[i], INT4_BIAS, &tried);
        if (i == 0 || tried.squared_error < best->squared_error) *best = tried;
    }
    return true;
}

typedef struct Matrix {
    const Array *weight;
    WeightFormat format;
    int64_t rows, depth;
    RoundedWeight rounded;
} Matrix;

static void store_block(const Matrix *m, int64_t row, int64_t start, const RoundedBlock *block) {
    Array *codes = m->rounded.codes, *scales = m->rounded.scales;
    int64_t count = min_int(QUANTIZED_BLOCK, m->depth - start);
    ((uint16_t *)scales->data)[row * scales->shape[1] + start / QUANTIZED_BLOCK] = block->scale;
    if (m->format.dtype == TJ_INT8) {
        int8_t *bytes = (int8_t *)codes->data + row * m->depth + start;
        for (int64_t i = 0; i < count; i++)
            bytes[i] = (int8_t)block->codes[i];
        return;
    }
    uint8_t *pairs = (uint8_t *)codes->data + row * codes->shape[1] + start / 2;
    for (int64_t i = 0; i < count; i += 2)
        pairs[i / 2] =
            (uint8_t)(((int)block->codes[i] + INT4_BIAS) | ((int)block->codes[i + 1] + INT4_BIAS) << 4);
}

/* One block of each of several rows, so that a transposed weight is read in runs too. */
static bool round_tile(const Matrix *m, int64_t first_row, int64_t start) {
    float tile[TILE_ROWS][QUANTIZED_BLOCK] = {{0}}, line[TILE_ROWS];
    int64_t rows = min_int(TILE_ROWS, m->rows - first_row),
            count = min_int(QUANTIZED_BLOCK, m->depth - start);
    for (int64_t step = 0; m->format.is_transposed && step < count; step++) {
        read_floats(m->weight, (start + step) * m->rows + first_row, rows, line);
        for (int64_t row = 0; row < rows; row++)
            tile[row][step] = line[row];
    }
    for (int64_t row = 0; row < rows; row++) {
        RoundedBlock block;
        if (!m->format.is_transposed)
            read_floats(m->weight, (first_row + row) * m->depth + start, count, tile[row]);
        if (!round_block(tile[row], largest_quantized(m->weight), m->format.dtype, &block)) return false;
        store_block(m, first_row + row, start, &block);
    }
    return true;
}

/* The tiles go in the order in which the weight lies. */
static bool round_matrix(const Matrix *m) {
    bool is_transposed = m->format.is_transposed;
    int64_t height = m->weight->shape[0], width = m->weight->count / height;
    int64_t tile_height = is_transposed ? QUANTIZED_BLOCK : TILE_ROWS,
            tile_width = is_transposed ? TILE_ROWS : QUANTIZED_BLOCK;
    for (int64_t top = 0, dropped = 0; top < height; top += tile_height) {
        for (int64_t left = 0; left < width; left += tile_width)
            if (!(is_transposed ? round_tile(m, left, top) : round_tile(m, top, left))) return false;
        if (top * width - dropped < (int64_t)HALF_RUN * RUNS_A_DROP) continue;
        dropped = top * width;
        drop_pages_before(m->weight, dropped);
    }
    return true;
}

static RoundedWeight new_blocks(Env *env, const Matrix *m) {
    bool has_nibbles = m->format.dtype == TJ_INT4;
    int64_t codes[] = {m->rows, has_nibbles ? ceil_div(m->depth, 2) : m->depth},
            scales[] = {m->rows, ceil_div(m->depth, QUANTIZED_BLOCK)};
    return (RoundedWeight){array_new(env, has_nibbles ? TJ_UINT8 : TJ_INT8, 2, codes),
                           array_new(env, TJ_BFLOAT16, 2, scales)};
}

RoundedWeight round_weight(Env *env, const Array *weight, WeightFormat format) {
    int64_t height = weight->shape[0], width = weight->count / height;
    Matrix m = {weight, format, format.is_transposed ? width : height, format.is_transposed ? height : width};
    bool is_half = dtype_is(format.dtype, DTYPE_FLOAT);
    m.rounded = is_half ? (RoundedWeight){array_new(env, format.dtype, weight->rank, weight->shape)}
                        : new_blocks(env, &m);
    bool fits = !env_failed(env) && (is_half ? round_to_halves(weight, m.rounded.codes) : round_matrix(&m));
    drop_pages_before(weight, weight->count);
    if (fits) return m.rounded;
    rounded_weight_release(m.rounded);
    return (RoundedWeight){0};
}

void rounded_weight_release(RoundedWeight rounded) {
    array_release(rounded.codes);
    array_release(rounded.scales);
}
