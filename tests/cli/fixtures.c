/* The helpers of fixtures.h. */
#include "tests/cli/fixtures.h"

#include <math.h>

static void assert_no_error(tj_context *context) {
    if (tj_context_error(context)) fail_msg("%s", tj_context_error(context)->message);
}

void write_tensor(tj_tensor *x, const char *name) {
    assert_non_null(x);
    tj_save_tensor(x, scratch_path(name).text);
    assert_no_error(tj_context_of(x));
}

void write_floats(tj_context *context, const char *name, tj_list shape, const float *values) {
    write_tensor(tj_from_data(context, TJ_FLOAT32, shape, values), name);
}

tj_tensor *read_tensor(tj_context *context, const char *name) {
    tj_tensor *x = tj_load_tensor(context, scratch_path(name).text);
    assert_no_error(context);
    return x;
}

void assert_floats(tj_tensor *x, tj_list shape, const float *values) {
    assert_non_null(x);
    tj_tensor *expected = tj_from_data(tj_context_of(x), TJ_FLOAT32, shape, values);
    assert_int_equal(tj_dtype_of(x), TJ_FLOAT32);
    assert_int_equal(tj_rank(x), tj_rank(expected));
    for (int axis = 0; axis < tj_rank(x); axis++)
        assert_int_equal(tj_size(x, axis), tj_size(expected, axis));
    const float *got = tj_data(x);
    for (int64_t i = 0; i < tj_element_count(x); i++)
        if (!(fabsf(got[i] - values[i]) <= 1e-6F))
            fail_msg("element %d is %g, not %g", (int)i, got[i], values[i]);
}

static tj_tensor *affine(tj_module *m, tj_tensor *input) {
    tj_tensor *y = tj_mul(tj_linear(m, "fc", tj_item(input, 0), .out = 2), tj_item(input, 1));
    return tj_tuple(tj_named(y, "y"), tj_named(tj_sum(y), "total"));
}

int fixtures_setup(void **state) {
    tj_context *context = *state = tj_context_new();
    tj_tensor *x = tj_from_data(context, TJ_FLOAT32, TJ_LIST(2, 3), FLOATS(1, 0, 2, 0, -1, 1));
    tj_tensor *scale = tj_full(context, TJ_FLOAT32, TJ_SCALAR, 2);
    write_tensor(x, "x.npy");
    write_tensor(scale, "scale.npy");

    tj_module *module = tj_module_new(context);
    tj_function *function = tj_trace(
        module, affine, tj_tuple(tj_named(tj_dynamic(x, 0, "batch"), "x"), tj_named(scale, "scale")));
    tj_assign(tj_weight(module, "fc.weight"),
              tj_from_data(context, TJ_FLOAT32, TJ_LIST(2, 3), FLOATS(1, 2, 3, -1, 0, 1)));
    tj_assign(tj_weight(module, "fc.bias"),
              tj_from_data(context, TJ_FLOAT32, TJ_LIST(2), FLOATS(0.5F, -0.5F)));
    tj_save(function, scratch_path("affine.tjm").text);
    assert_no_error(context);
    return 0;
}

int fixtures_teardown(void **state) {
    tj_context_free(*state);
    return 0;
}
