/* The PTX instructions that kernels use, by their names with underscores for dots. The arguments are the
 * operands in the instruction's order, with a pointer for each that it writes. Read as C and as C++. */
#pragma once

void cvt_f32_f16(float *wide, unsigned short bits);
void cvt_rn_f16_f32(unsigned short *bits, float x);
void cvt_rn_bf16_f32(unsigned short *bits, float x);
void cvt_rn_f16x2_f32(unsigned *bits, float high, float low);
void cvt_rn_bf16x2_f32(unsigned *bits, float high, float low);
void cvt_rna_tf32_f32(unsigned *bits, float x);
void ex2_approx_ftz_f32(float *power, float exponent);
void mov_b64(unsigned long long *to, unsigned long long from);

void st_global_v2_b32(unsigned long long to, unsigned a, unsigned b);
void st_global_v4_b32(unsigned long long to, unsigned a, unsigned b, unsigned c, unsigned d);

void cp_async_ca_shared_global(unsigned to, unsigned long long from, unsigned size, unsigned source_size);
void cp_async_cg_shared_global(unsigned to, unsigned long long from, unsigned size, unsigned source_size);
void cp_async_commit_group(void);
void cp_async_wait_group(int pending);

void ldmatrix_sync_aligned_m8n8_x4_shared_b16(unsigned *r0, unsigned *r1, unsigned *r2, unsigned *r3,
                                              unsigned row);
void ldmatrix_sync_aligned_m8n8_x4_trans_shared_b16(unsigned *r0, unsigned *r1, unsigned *r2, unsigned *r3,
                                                    unsigned row);

#define MMA_OPERANDS                                                                                \
    float *d0, float *d1, float *d2, float *d3, unsigned a0, unsigned a1, unsigned a2, unsigned a3, \
        unsigned b0, unsigned b1, float c0, float c1, float c2, float c3

void mma_sync_aligned_m16n8k8_row_col_f32_tf32_tf32_f32(MMA_OPERANDS);
void mma_sync_aligned_m16n8k16_row_col_f32_f16_f16_f32(MMA_OPERANDS);
void mma_sync_aligned_m16n8k16_row_col_f32_bf16_bf16_f32(MMA_OPERANDS);

/* shfl.sync.bfly, on a value of up to eight bytes. */
unsigned long long shuffle_butterfly(unsigned mask, unsigned long long value, int distance);
