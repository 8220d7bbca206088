// What every kernel builds on: the dtypes, the ops that C++ lacks, and the joining of a reduction's lanes.
#ifndef TRACEJIT_SCALARS
#define TRACEJIT_SCALARS

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

#define INLINE __device__ __forceinline__

extern __shared__ __align__(16) u8 shared_memory[];

template <class To, class From> INLINE To bit_cast(From from) {
    union {
        From from;
        To to;
    } both = {from};
    return both.to;
}

#define UNROLLED _Pragma("unroll")

// Repeats a statement for each element `e` of a vector.
#define EACH(count) UNROLLED for (int e = 0; e < count; e++)

// Neighbours in memory, which one instruction loads or stores.
template <class T, int COUNT> struct alignas(sizeof(T) * COUNT < 16 ? sizeof(T) * COUNT : 16) Vector {
    T at[COUNT];
};

template <int COUNT, class T> INLINE Vector<T, COUNT> load_vector(const T *from) { return *(const Vector<T, COUNT> *)from; }
template <class T, int COUNT> INLINE void store_vector(T *to, Vector<T, COUNT> vector) { *(Vector<T, COUNT> *)to = vector; }

// The same in global memory. In a kernel with several tilings, the compiler would store that a word at a time.
template <class T, int COUNT> INLINE void store_result(T *to, Vector<T, COUNT> vector) {
    u64 address = __cvta_generic_to_global(to);
    if constexpr (sizeof vector == 16) {
        auto words = bit_cast<Vector<u32, 4>>(vector);
        asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};"
                     :
                     : "l"(address), "r"(words.at[0]), "r"(words.at[1]), "r"(words.at[2]), "r"(words.at[3])
                     : "memory");
    } else if constexpr (sizeof vector == 8) {
        auto words = bit_cast<Vector<u32, 2>>(vector);
        asm volatile("st.global.v2.b32 [%0], {%1, %2};" : : "l"(address), "r"(words.at[0]), "r"(words.at[1]) : "memory");
    } else {
        store_vector(to, vector);
    }
}

// Half-precision values are bits: all arithmetic on them is done in f32.
enum f16 : u16 {};
enum bf16 : u16 {};

INLINE f32 widen(f16 x) {
    u16 bits = x;
    f32 wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(bits));
    return wide;
}

INLINE f32 widen(bf16 x) { return bit_cast<f32>((u32)x << 16); }
INLINE f32 widen(f32 x) { return x; }
INLINE f64 widen(f64 x) { return x; }

INLINE f16 to_f16(f32 x) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return (f16)bits;
}

INLINE bf16 to_bf16(f32 x) {
#if __CUDA_ARCH__ >= 800
    u16 bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return (bf16)bits;
#else
    u32 bits = bit_cast<u32>(x);
    return (bf16)(x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
#endif
}

template <class T> INLINE i64 saturate_signed(T x) {
    return x != x ? 0 : x >= (T)0x1p63 ? (i64)(~0ull >> 1) : x <= (T)-0x1p63 ? (i64)(1ull << 63) : (i64)x;
}

template <class T> INLINE u64 saturate_unsigned(T x) { return !(x > 0) ? 0 : x >= (T)0x1p64 ? ~0ull : (u64)x; }

// NaN if either is, and the first if they are equal.
template <class T> INLINE T minimum(T x, T y) { return y < x || y != y ? y : x; }
template <class T> INLINE T maximum(T x, T y) { return y > x || y != y ? y : x; }

// The divisor is positive.
template <class T> INLINE T floor_div(T x, T y) { return x / y - (x % y < 0); }
template <class T> INLINE T floor_mod(T x, T y) { return x % y + (x % y < 0 ? y : 0); }

template <class T> INLINE T power(T base, T exponent) {
    if (exponent < (T)1 && exponent != 0 && base != 1 && base != (T)-1) return 0;
    u64 result = 1, square = (u64)base;
    for (u64 rest = (u64)exponent; rest; rest >>= 1, square *= square)
        if (rest & 1) result *= square;
    return (T)result;
}

template <class T> INLINE T shift_left(T x, T count) { return (u64)count < 8 * sizeof(T) ? (T)((u64)x << count) : 0; }

template <class T> INLINE T shift_right(T x, T count) {
    return (u64)count < 8 * sizeof(T) ? (T)(x >> count) : (T)(x >> (8 * sizeof(T) - 1) >> 1);
}

INLINE u64 philox(u64 key, u64 counter, u64 index) {
    u32 key_low = (u32)key, key_high = (u32)(key >> 32);
    u32 a = (u32)index, b = (u32)(index >> 32), c = (u32)counter, d = (u32)(counter >> 32);
#pragma unroll
    for (int pass = 0; pass < 10; pass++, key_low += 0x9e3779b9u, key_high += 0xbb67ae85u) {
        u64 left = (u64)0xd2511f53u * a, right = (u64)0xcd9e8d57u * c;
        a = (u32)(right >> 32) ^ b ^ key_low;
        b = (u32)right;
        c = (u32)(left >> 32) ^ d ^ key_high;
        d = (u32)left;
    }
    return (u64)b << 32 | a;
}

// The first failure of a call is kept: the step in the high half, and one more than the check in the low.
INLINE void fail(u64 *failure, i64 step, int check) { atomicCAS(failure, 0ull, (u64)step << 32 | (check + 1)); }

// The value in the thread whose number differs from this one's by the bits of `distance`.
template <class T> INLINE T exchange(T value, int distance) {
    if constexpr (sizeof(T) < 4)
        return (T)__shfl_xor_sync(~0u, (int)value, distance);
    else
        return __shfl_xor_sync(~0u, value, distance);
}

// Folds the values of LANES threads that lie STRIDE apart, and gives all of them the same result. Both numbers
// are powers of two. The whole block must call it, with a T of shared memory for each thread if it spans warps.
template <int LANES, int STRIDE, class T, class Fold> INLINE T across_lanes(T value, Fold fold) {
    constexpr int SPAN = LANES * STRIDE, APART = STRIDE > 32 ? STRIDE : 32;
#pragma unroll
    for (int distance = STRIDE; distance < SPAN && distance < 32; distance *= 2) {
        T other = exchange(value, distance);
        value = threadIdx.x & distance ? fold(other, value) : fold(value, other);
    }
    if constexpr (SPAN > 32) {
        T *cells = (T *)shared_memory;
        int first = threadIdx.x & ~(SPAN - APART);
        cells[threadIdx.x] = value;
        __syncthreads();
        value = cells[first];
#pragma unroll
        for (int i = APART; i < SPAN; i += APART) value = fold(value, cells[first + i]);
        __syncthreads();
    }
    return value;
}

#endif
