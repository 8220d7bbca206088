/* Compiled functions that write a part of a buffer or of an input: they work on its own memory, and nobody
 * else can tell. */
#include "tests/tracer/fixture.h"

static tj_tensor *into_buffer(tj_module *m, tj_tensor *x) {
    tj_tensor *kept = tj_buffer(m, "kept", TJ_LIST(6), .init = TJ_CONSTANT(1)),
              *head = tj_slice(kept, 0, 1, 3);
    tj_assign(head, tj_add(head, x));
    tj_assert(tj_lt(kept, 100), "all is small");
    return tj_add(head, x);
}

static const char into_input[] = "def f(kept, x):\n"
                                 "    kept[1:3] += x\n"
                                 "    assert (kept < 100).all(), 'all is small'\n"
                                 "    return kept[1:3] + x\n";

static void a_buffer_is_written_where_it_lies(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_function *function = tj_compile(tj_trace(f->module, into_buffer, vector(c, 0, 0)), .device = TJ_CPU);
    tj_tensor *kept = tj_buffer(f->module, "kept", TJ_LIST(6));
    tj_tensor *clone = tj_clone(kept);
    assert_tensor(c, tj_call(function, vector(c, 1, 2)), 3, 5);
    assert_tensor(c, clone, 1, 1, 1, 1, 1, 1);
    const void *memory = tj_data(kept);
    assert_tensor(c, tj_call(function, vector(c, 10, 20)), 22, 43);
    assert_ptr_equal(tj_data(kept), memory);
    assert_call_refused(c, tj_call(function, vector(c, 1, 99)), TJ_ERROR_ARGUMENT, "all is small");
    assert_tensor(c, kept, 1, 12, 23, 1, 1, 1);
}

static void an_input_may_be_a_part_of_that_buffer(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_function *function = tj_compile(tj_trace(f->module, into_buffer, vector(c, 0, 0)), .device = TJ_CPU);
    tj_tensor *kept = tj_buffer(f->module, "kept", TJ_LIST(6));
    tj_call(function, vector(c, 1, 2));
    float sums[2];
    tj_array input = {(float *)tj_data(kept) + 1, TJ_FLOAT32, 1, {2}}, output = {sums, TJ_FLOAT32, 1, {2}};
    assert_int_equal(tj_run(function, &input, 1, &output, 1), TJ_OK);
    assert_memory_equal(sums, ((float[]){6, 9}), sizeof sums);
    assert_tensor(c, kept, 1, 4, 6, 1, 1, 1);
}

static void an_input_is_written_where_it_lies(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_function *function = tj_compile(tj_script_function(tj_script_new(c, into_input)), .device = TJ_CPU);
    tj_tensor *given = vector(c, 1, 2, 3, 4, 5, 6), *clone = tj_clone(given);
    assert_tensor(c, tj_call(function, tj_tuple(given, vector(c, 1, 2))), 4, 7);
    assert_tensor(c, clone, 1, 2, 3, 4, 5, 6);
    tj_tensor *view = tj_slice(given, 0, 2, 4);
    const void *memory = tj_data(given);
    tj_call(function, tj_tuple(given, vector(c, 10, 20)));
    assert_ptr_equal(tj_data(given), memory);
    assert_call_refused(c, tj_call(function, tj_tuple(given, vector(c, 1, 99))), TJ_ERROR_ARGUMENT,
                        "all is small");
    assert_tensor(c, given, 1, 13, 25, 4, 5, 6);
    assert_tensor(c, view, 25, 4);

    float own[] = {1, 2, 3, 4, 5, 6}, added[] = {1, 2}, sums[2];
    tj_array inputs[] = {{own, TJ_FLOAT32, 1, {6}}, {added, TJ_FLOAT32, 1, {2}}},
             output = {sums, TJ_FLOAT32, 1, {2}};
    assert_int_equal(tj_run(function, inputs, 2, &output, 1), TJ_OK);
    added[1] = 99;
    assert_int_equal(tj_run(function, inputs, 2, &output, 1), TJ_ERROR_ARGUMENT);
    assert_memory_equal(own, ((float[]){1, 3, 5, 4, 5, 6}), sizeof own);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(a_buffer_is_written_where_it_lies),
        CONTEXT_TEST(an_input_may_be_a_part_of_that_buffer),
        CONTEXT_TEST(an_input_is_written_where_it_lies),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
