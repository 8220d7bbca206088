/* The helpers of arrays.h. */
#include "tests/arrays.h"

static Array *empty_array(Env *env, tj_dtype dtype, Ints shape) {
    Array *array = array_new(env, dtype, shape.count, shape.at);
    assert_ok(env, array);
    return array;
}

Array *literal_array(Env *env, tj_dtype dtype, Ints shape, const double *numbers, int count) {
    Array *array = empty_array(env, dtype, shape);
    assert_int_equal(array->count, count);
    for (int i = 0; i < count; i++)
        element_from_double(dtype, array->data, i, numbers[i]);
    return array;
}

Array *counting_array(Env *env, tj_dtype dtype, Ints shape, double first) {
    Array *array = empty_array(env, dtype, shape);
    for (int64_t i = 0; i < array->count; i++)
        element_from_double(dtype, array->data, i, first + (double)i);
    return array;
}

Array *random_array(Env *env, TestRandom *random, tj_dtype dtype, Ints shape, double low, double high) {
    Array *array = empty_array(env, dtype, shape);
    for (int64_t i = 0; i < array->count; i++) {
        if (dtype_is(dtype, DTYPE_FLOAT))
            element_from_double(dtype, array->data, i, random_real(random, low, high));
        else
            element_from_int(dtype, array->data, i, random_between(random, (int64_t)low, (int64_t)high));
    }
    return array;
}

static void check_present(const Array *array, const char *file, int line) {
    if (array) return;
    print_error("the array is NULL\n");
    _fail(file, line);
}

void check_arrays(const Array *expected, const Array *actual, Tolerance tolerance, const char *file,
                  int line) {
    check_present(expected, file, line);
    check_present(actual, file, line);
    Difference difference = array_difference(expected, actual);
    if (difference_within(difference, tolerance)) return;
    print_error("%s\n", difference_label(expected, actual, difference).text);
    _fail(file, line);
}

void check_identical(const Array *expected, const Array *actual, const char *file, int line) {
    check_arrays(expected, actual, (Tolerance){0, 0}, file, line);
    if (array_identical(expected, actual)) return;
    print_error("the values are equal, but a zero or a NaN has other bits\n");
    _fail(file, line);
}

void check_elements(const Array *actual, double relative, const double *numbers, int count, const char *file,
                    int line) {
    check_present(actual, file, line);
    Env env = {0};
    Array *expected = literal_array(&env, actual->dtype, (Ints){actual->shape, actual->rank}, numbers, count);
    check_arrays(expected, actual, (Tolerance){relative, 0}, file, line);
    array_release(expected);
}
