/* Custom ops for the tests, all on float32.
 *
 *     test.cube(x) {scale = 1}          scale * x^3, whose gradient is itself a custom op's result
 *     test.weave(a, b, [c])             of vectors: (a0, b0, a1, b1, ...), and their dot product plus the
 * scalar c test.root(x)                      the square root; fails on a negative element, and has no
 * gradient test.spell(x) {count, ratio, word, sizes, weights}     its attributes, in a row, as float64
 */
#pragma once

#include <tracejit.h>

/* Where the last call of test.cube's kernel found its arrays, and how many calls there have been. */
typedef struct CubeLog {
    const void *input, *output;
    int calls;
} CubeLog;

/* `log` may be NULL, and must be if several threads call. */
void register_test_ops(tj_context *context, CubeLog *log);

/* The rules of test.cube, for tests that register their own variants. */
bool same_float_type(const tj_shape_call *call);
bool cube_kernel(const tj_kernel_call *call);
