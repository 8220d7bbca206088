// What CUDA C has built in, for the host's C++ compiler. It includes no system header, to compile quickly.
#define __device__
#define __global__
#define __shared__
#define __forceinline__ inline
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(threads)

extern "C" {
#include "instructions.h"

struct Coordinate {
    unsigned x;
};

extern Coordinate threadIdx, blockIdx, gridDim;
extern __align__(16) unsigned char shared_memory[];
void __syncthreads();

#define UNARY(name)      \
    double name(double); \
    float name##f(float)
#define BINARY(name)             \
    double name(double, double); \
    float name##f(float, float)

UNARY(fabs); UNARY(floor); UNARY(ceil); UNARY(trunc); UNARY(rint); UNARY(sqrt); UNARY(exp); UNARY(expm1);
UNARY(log); UNARY(log1p); UNARY(erf); UNARY(sin); UNARY(cos); UNARY(tan); UNARY(asin); UNARY(acos); UNARY(atan);
UNARY(sinh); UNARY(cosh); UNARY(tanh); UNARY(asinh); UNARY(acosh); UNARY(atanh); UNARY(log2); UNARY(log10); UNARY(erfc);
BINARY(fmax); BINARY(fmod); BINARY(pow); BINARY(atan2);
double frexp(double, int *), ldexp(double, int);
}

inline unsigned long __cvta_generic_to_shared(const void *pointer) {
    return (const unsigned char *)pointer - shared_memory;
}

inline unsigned long __cvta_generic_to_global(const void *pointer) {
    return (unsigned long)pointer;
}

// Threads take turns, so this is atomic.
inline void atomicCAS(unsigned long long *word, unsigned long long expected, unsigned long long value) {
    if (*word == expected) *word = value;
}

template <class T> T __shfl_xor_sync(unsigned mask, T value, int distance) {
    union {
        unsigned long long bits;
        T value;
    } both = {0};
    both.value = value;
    both.bits = shuffle_butterfly(mask, both.bits, distance);
    return both.value;
}
