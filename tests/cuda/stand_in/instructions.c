/* The instructions, with the fragment layouts of the PTX manual. In those a lane is known by its group, lane
 * / 4, and by its place in the group, lane % 4. */
#include "tests/cuda/stand_in/instructions.h"

#include "tests/cuda/stand_in/machine.h"

#include <float.h>
#include <math.h>
#include <string.h>

static uint32_t bits_of(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

static float float_of(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static int lane_number(void) {
    return thread_number() % WARP_LANES;
}

/* ---- Conversions */

static float from_f16(uint32_t bits) {
    uint32_t sign = (bits & 0x8000) << 16, rest = (bits & 0x7fff) << 13;
    return float_of(sign |
                    ((bits & 0x7c00) == 0x7c00 ? rest | 0x7f800000 : bits_of(float_of(rest) * 0x1p112F)));
}

static float from_bf16(uint32_t bits) {
    return float_of(bits << 16);
}

void cvt_f32_f16(float *wide, unsigned short bits) {
    *wide = from_f16(bits);
}

static uint32_t drop_bits_to_even(uint32_t bits, int count) {
    return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

void cvt_rn_f16_f32(unsigned short *bits, float x) {
    float size = fabsf(x);
    uint32_t rest = size >= 65520     ? 0x7c00
                    : size < 0x1p-14F ? (uint32_t)rintf(size * 0x1p24F)
                                      : drop_bits_to_even(bits_of(size) - (112U << 23), 13);
    *bits = isnan(x) ? 0x7fff : (bits_of(x) >> 16 & 0x8000) | rest;
}

void cvt_rn_bf16_f32(unsigned short *bits, float x) {
    *bits = isnan(x) ? 0x7fff : drop_bits_to_even(bits_of(x), 16);
}

static unsigned convert_pair(void (*convert)(unsigned short *, float), float high, float low) {
    unsigned short halves[2];
    convert(&halves[0], low);
    convert(&halves[1], high);
    return halves[0] | (unsigned)halves[1] << 16;
}

void cvt_rn_f16x2_f32(unsigned *bits, float high, float low) {
    *bits = convert_pair(cvt_rn_f16_f32, high, low);
}

void cvt_rn_bf16x2_f32(unsigned *bits, float high, float low) {
    *bits = convert_pair(cvt_rn_bf16_f32, high, low);
}

/* To the nearest, ties away from zero. As in its machine code for sm_90, a NaN keeps its bits, so one that
 * has only low ones is an infinity to the tensor cores. */
void cvt_rna_tf32_f32(unsigned *bits, float x) {
    *bits = (bits_of(x) + (isfinite(x) ? 0x1000 : 0)) & ~0x1fffU;
}

/* The manual allows an error of two units in the last place, so two bits are lost here. */
void ex2_approx_ftz_f32(float *power, float exponent) {
    float exact = exp2f(exponent);
    *power = exact < FLT_MIN ? 0 : isnan(exact) ? exact : float_of((bits_of(exact) + 1) & ~3U);
}

void mov_b64(unsigned long long *to, unsigned long long from) {
    *to = from;
}

/* ---- Vector stores, which must be aligned to their whole size. */

static void store_words(unsigned long long to, const unsigned *words, size_t size) {
    void *address = (void *)(uintptr_t)to;
    if (memory_owner(address, size) < 0) fault("st.global of %zu bytes out of bounds", size);
    check_access(address, size, size, ACCESS_WRITE);
    memcpy(address, words, size);
}

void st_global_v2_b32(unsigned long long to, unsigned a, unsigned b) {
    store_words(to, (const unsigned[]){a, b}, 2 * sizeof a);
}

void st_global_v4_b32(unsigned long long to, unsigned a, unsigned b, unsigned c, unsigned d) {
    store_words(to, (const unsigned[]){a, b, c, d}, 4 * sizeof a);
}

/* ---- Asynchronous copies, which land as late as they may. */

enum { MOST_COPIES = 256, COPY_BYTES = 16 };

typedef struct Copy {
    unsigned to, size, group;
    unsigned char bytes[COPY_BYTES];
} Copy;

typedef struct Copies {
    unsigned started, landed, groups;
    Copy ring[MOST_COPIES];
} Copies;

static Copies copies[MOST_THREADS];

void forget_copies(int thread) {
    copies[thread].landed = copies[thread].started;
}

void cp_async_ca_shared_global(unsigned to, unsigned long long from, unsigned size, unsigned source_size) {
    Copies *own = &copies[thread_number()];
    if ((size != 4 && size != 8 && size != COPY_BYTES) || source_size > size)
        fault("cp.async of %u bytes out of %u", source_size, size);
    if (own->started - own->landed == MOST_COPIES) fault("too many copies are under way");
    const void *source = (const void *)(uintptr_t)from;
    if (from % size) fault("cp.async of %u bytes from a misaligned address", size);
    if (source_size) check_access(source, source_size, size, ACCESS_READ);
    check_access(shared_memory + to, size, size, ACCESS_WRITE_SOON);
    Copy *copy = &own->ring[own->started++ % MOST_COPIES];
    *copy = (Copy){to, size, own->groups};
    memcpy(copy->bytes, source, source_size);
    stand_in.asynchronous_copies++;
}

void cp_async_cg_shared_global(unsigned to, unsigned long long from, unsigned size, unsigned source_size) {
    if (size != COPY_BYTES) fault("cp.async.cg of %u bytes", size);
    cp_async_ca_shared_global(to, from, size, source_size);
}

void cp_async_commit_group(void) {
    copies[thread_number()].groups++;
}

void cp_async_wait_group(int pending) {
    Copies *own = &copies[thread_number()];
    for (; own->landed != own->started; own->landed++) {
        const Copy *copy = &own->ring[own->landed % MOST_COPIES];
        if (own->groups - copy->group <= (unsigned)pending) break;
        check_access(shared_memory + copy->to, copy->size, copy->size, ACCESS_WRITE_LANDS);
        memcpy(shared_memory + copy->to, copy->bytes, copy->size);
    }
}

/* ---- Instructions of a whole warp */

unsigned long long shuffle_butterfly(unsigned mask, unsigned long long value, int distance) {
    unsigned long long *values = warp_table();
    if (mask != ~0U || distance < 0 || distance >= WARP_LANES)
        fault("a shuffle with mask %x over %d lanes", mask, distance);
    values[lane_number()] = value;
    meet_warp();
    return values[lane_number() ^ distance];
}

/* Lane 8 * m + r names row r of matrix m. Each lane gets two neighbours in the row of its group, or with
 * `transposed` in the column. */
static void load_matrices(unsigned *const registers[4], unsigned row, bool transposed) {
    uint16_t(*matrices)[8][8] = warp_table();
    int lane = lane_number(), group = lane / 4, pair = lane % 4 * 2;
    check_access(shared_memory + row, sizeof matrices[0][0], sizeof matrices[0][0], ACCESS_READ);
    memcpy(matrices[lane / 8][lane % 8], shared_memory + row, sizeof matrices[0][0]);
    meet_warp();
    for (int m = 0; m < 4; m++)
        *registers[m] = transposed ? matrices[m][pair][group] | (unsigned)matrices[m][pair + 1][group] << 16
                                   : matrices[m][group][pair] | (unsigned)matrices[m][group][pair + 1] << 16;
}

void ldmatrix_sync_aligned_m8n8_x4_shared_b16(unsigned *r0, unsigned *r1, unsigned *r2, unsigned *r3,
                                              unsigned row) {
    load_matrices((unsigned *const[]){r0, r1, r2, r3}, row, false);
}

void ldmatrix_sync_aligned_m8n8_x4_trans_shared_b16(unsigned *r0, unsigned *r1, unsigned *r2, unsigned *r3,
                                                    unsigned row) {
    load_matrices((unsigned *const[]){r0, r1, r2, r3}, row, true);
}

typedef struct Operands {
    float a[16][16], b[16][8];
} Operands;

_Static_assert(sizeof(Operands) <= WARP_TABLE_BYTES, "the operands of an mma fit a warp's table");

/* Accumulator i is at row group + 8 * (i / 2), column 2 * place + i % 2. */
static void multiply(const Operands *operands, int depth, float *const d[4], const float c[4]) {
    int group = lane_number() / 4, place = lane_number() % 4;
    stand_in.mma_instructions += lane_number() == 0;
    meet_warp();
    for (int i = 0; i < 4; i++) {
        float sum = c[i];
        for (int k = 0; k < depth; k++)
            sum += operands->a[group + 8 * (i / 2)][k] * operands->b[k][2 * place + i % 2];
        *d[i] = sum;
    }
}

void mma_sync_aligned_m16n8k8_row_col_f32_tf32_tf32_f32(MMA_OPERANDS) {
    Operands *operands = warp_table();
    int group = lane_number() / 4, place = lane_number() % 4;
    const unsigned a[] = {a0, a1, a2, a3}, b[] = {b0, b1};
    for (int i = 0; i < 4; i++)
        operands->a[group + 8 * (i % 2)][place + 4 * (i / 2)] = float_of(a[i] & ~0x1fffU);
    for (int i = 0; i < 2; i++)
        operands->b[place + 4 * i][group] = float_of(b[i] & ~0x1fffU);
    multiply(operands, 8, (float *const[]){d0, d1, d2, d3}, (const float[]){c0, c1, c2, c3});
}

/* Element i of a fragment is half i % 2 of register i / 2. */
static void multiply_halves(float (*widen)(uint32_t), MMA_OPERANDS) {
    Operands *operands = warp_table();
    int group = lane_number() / 4, place = lane_number() % 4;
    const unsigned a[] = {a0, a1, a2, a3}, b[] = {b0, b1};
    for (int i = 0; i < 8; i++)
        operands->a[group + 8 * (i / 2 % 2)][2 * place + i % 2 + 8 * (i / 4)] =
            widen(a[i / 2] >> 16 * (i % 2) & 0xffff);
    for (int i = 0; i < 4; i++)
        operands->b[2 * place + i % 2 + 8 * (i / 2)][group] = widen(b[i / 2] >> 16 * (i % 2) & 0xffff);
    multiply(operands, 16, (float *const[]){d0, d1, d2, d3}, (const float[]){c0, c1, c2, c3});
}

void mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32(MMA_OPERANDS) {
    multiply_halves(from_f16, d0, d1, d2, d3, a0, a1, a2, a3, b0, b1, c0, c1, c2, c3);
}

void mma_sync_aligned_m16n8k16_row_col_f32_bf16_bf16_f32(MMA_OPERANDS) {
    multiply_halves(from_bf16, d0, d1, d2, d3, a0, a1, a2, a3, b0, b1, c0, c1, c2, c3);
}
