/* A context for each test, and functions and tensors made from text. */
#pragma once

#include "tests/testing.h"

#include <tracejit.h>

/* A test whose `*state` is a tj_context. It fails if it leaves an error or an allocation behind. */
#define CHECK_TEST(function) cmocka_unit_test_setup_teardown(function, check_test_setup, check_test_teardown)
int check_test_setup(void **state);
int check_test_teardown(void **state);

/* `text` is .tjir without its first line. Neither fails the test on an error. */
tj_function *function_of_text(tj_context *context, const char *text);
/* "f32[2] [1, nan]" */
tj_tensor *tensor_of_text(tj_context *context, const char *text);

#define assert_passed(context, report) check_passed(context, report, __FILE__, __LINE__)
void check_passed(tj_context *context, const tj_check_report *report, const char *file, int line);
