/* What tests of the public API share: a context that counts its allocations, and checks of tensors and
 * errors. */
#pragma once

#include "tests/testing.h"

#include <tracejit.h>

typedef struct Fixture {
    CountingAllocator counts;
    tj_context *context; /* on the reference device */
    tj_module *module;
} Fixture;

/* A test whose `*state` is a Fixture. It fails if it leaves an error behind, or the context an allocation. */
#define CONTEXT_TEST(function) cmocka_unit_test_setup_teardown(function, fixture_setup, fixture_teardown)
int fixture_setup(void **state);
int fixture_teardown(void **state);

/* A float32 vector. */
#define vector(context, ...) \
    tj_from_data(context, TJ_FLOAT32, TJ_LIST(COUNT_OF(((float[]){__VA_ARGS__}))), ((float[]){__VA_ARGS__}))

/* The elements in row-major order, to float32's rounding. */
#define assert_tensor(context, tensor, ...)                                                               \
    check_tensor(context, tensor, (double[]){__VA_ARGS__}, COUNT_OF(((double[]){__VA_ARGS__})), __FILE__, \
                 __LINE__)
/* Tensors or tuples of the same dtypes and shapes: to their dtype's rounding, or bit for bit. */
#define assert_close(context, expected, actual) \
    check_alike(context, expected, actual, false, "", __FILE__, __LINE__)
#define assert_identical(context, expected, actual) \
    check_alike(context, expected, actual, true, "", __FILE__, __LINE__)
/* cmocka's assert_float_equal passes every NaN and infinity. */
#define assert_within(actual, expected, most) check_within(actual, expected, most, __FILE__, __LINE__)
/* The call gives NULL or false, and an error with this status and these words, which is cleared. */
#define assert_call_refused(context, call, status, words) \
    check_call_refused(context, (call) ? true : false, status, words, __FILE__, __LINE__)

void check_tensor(tj_context *context, tj_tensor *tensor, const double *expected, int count, const char *file,
                  int line);
void check_alike(tj_context *context, tj_tensor *expected, tj_tensor *actual, bool exactly, const char *what,
                 const char *file, int line);
void check_within(double actual, double expected, double most, const char *file, int line);
void check_call_refused(tj_context *context, bool succeeded, tj_status status, const char *words,
                        const char *file, int line);

/* The tensors of results.txt, named TITLE/NAME; and those whose names start with `prefix`, without it. */
tj_tensor *load_expected(tj_context *context);
tj_tensor *expected_under(tj_tensor *all, const char *prefix);
