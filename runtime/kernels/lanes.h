/* Vectors of 16 bytes, which every processor of both architectures has. */
#pragma once

#include <stdint.h>

/* They may lie wherever their elements may. */
typedef float Floats __attribute__((vector_size(16), aligned(4), may_alias));
typedef double Doubles __attribute__((vector_size(16), aligned(8), may_alias));
typedef char Bytes __attribute__((vector_size(16), aligned(1), may_alias));
/* What a comparison gives: all bits of a lane, or none. */
typedef int32_t LaneMask __attribute__((vector_size(16)));

enum { FLOAT_LANES = 4, BYTE_LANES = 16 };

/* Like x86's instructions, the greater and the lesser are `b` if either is NaN. */
#ifdef __SSE2__

static inline unsigned lane_bits(LaneMask mask) {
    return (unsigned)__builtin_ia32_movmskps((Floats)mask);
}

static inline unsigned nonzero_byte_bits(Bytes bytes) {
    return (unsigned)__builtin_ia32_pmovmskb128((Bytes)(bytes == 0)) ^ 0xffffU;
}

#define GREATER_FLOATS(a, b) __builtin_ia32_maxps(a, b)
#define LESSER_FLOATS(a, b) __builtin_ia32_minps(a, b)
#define GREATER_DOUBLES(a, b) __builtin_ia32_maxpd(a, b)
#define LESSER_DOUBLES(a, b) __builtin_ia32_minpd(a, b)

#else

static inline unsigned lane_bits(LaneMask mask) {
    LaneMask bits = mask & (LaneMask){1, 2, 4, 8};
    return (unsigned)(bits[0] + bits[1] + bits[2] + bits[3]);
}

/* The product gathers the lowest bit of each byte in the highest byte. */
static inline unsigned nonzero_byte_bits(Bytes bytes) {
    typedef uint64_t Words __attribute__((vector_size(16)));
    Words ones = (Words)(bytes != 0) & 0x0101010101010101U;
    return (unsigned)(ones[0] * 0x0102040810204080U >> 56 | ones[1] * 0x0102040810204080U >> 56 << 8);
}

#define CHOOSE_LANES(Vector, mask, a, b) \
    ((Vector)(((LaneMask)(mask) & (LaneMask)(a)) | (~(LaneMask)(mask) & (LaneMask)(b))))
#define GREATER_FLOATS(a, b) CHOOSE_LANES(Floats, (a) > (b), a, b)
#define LESSER_FLOATS(a, b) CHOOSE_LANES(Floats, (a) < (b), a, b)
#define GREATER_DOUBLES(a, b) CHOOSE_LANES(Doubles, (a) > (b), a, b)
#define LESSER_DOUBLES(a, b) CHOOSE_LANES(Doubles, (a) < (b), a, b)

#endif

static inline Floats all_floats(float x) {
    return (Floats){x, x, x, x};
}
