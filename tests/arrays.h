/* Making and comparing arrays in tests. Each function fails the test rather than return NULL. */
#pragma once

#include "tests/testing.h"

#include "ir/attrs.h"
#include "runtime/compare.h"

#define SCALAR_SHAPE ((Ints){NULL, 0})

/* `ARRAY(env, TJ_FLOAT32, INTS(2, 2), 1, 2, 3, NAN)`: the numbers are converted as `cast` converts them. */
#define ARRAY(env, dtype, shape, ...) \
    literal_array(env, dtype, shape, (const double[]){__VA_ARGS__}, COUNT_OF(((const double[]){__VA_ARGS__})))
Array *literal_array(Env *env, tj_dtype dtype, Ints shape, const double *numbers, int count);
/* first, first + 1, ... */
Array *counting_array(Env *env, tj_dtype dtype, Ints shape, double first);
/* Floats in [low, high), and integers and bools in [low, high]. */
Array *random_array(Env *env, TestRandom *random, tj_dtype dtype, Ints shape, double low, double high);

/* Equal by value: NaN matches NaN, and -0.0 matches 0.0. */
#define assert_arrays_equal(expected, actual) \
    check_arrays(expected, actual, (Tolerance){0, 0}, __FILE__, __LINE__)
/* No element is off by more than `relative` times the largest expected magnitude. */
#define assert_arrays_close(expected, actual, relative) \
    check_arrays(expected, actual, (Tolerance){relative, 0}, __FILE__, __LINE__)
/* The same bits. */
#define assert_arrays_identical(expected, actual) check_identical(expected, actual, __FILE__, __LINE__)
/* `assert_elements(array, 1e-6, 1, 2, 3)`: as assert_arrays_close, whatever the dtype and shape. */
#define assert_elements(actual, relative, ...)                      \
    check_elements(actual, relative, (const double[]){__VA_ARGS__}, \
                   COUNT_OF(((const double[]){__VA_ARGS__})), __FILE__, __LINE__)

void check_arrays(const Array *expected, const Array *actual, Tolerance tolerance, const char *file,
                  int line);
void check_identical(const Array *expected, const Array *actual, const char *file, int line);
void check_elements(const Array *actual, double relative, const double *numbers, int count, const char *file,
                    int line);
