/* Lookups and attention of the C API at their edges, and a loaded model whose dimension names say too much.
 */
#include "tests/onnx/model_text.h"
#include "tests/tracer/fixture.h"

static tj_tensor *index_vector(tj_context *c, int64_t index) {
    return tj_from_data(c, TJ_INT64, TJ_LIST(1), &index);
}

static void only_embeddings_and_classes_refuse_a_negative_index(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_tensor *last = index_vector(c, -1);
    assert_tensor(c, tj_index_select(vector(c, 1, 2, 3), 0, last), 3);
    assert_tensor(c, tj_gather(vector(c, 1, 2, 3), 0, last), 3);
    assert_call_refused(c, tj_embedding(f->module, "words", last, .count = 3, .width = 2), TJ_ERROR_ARGUMENT,
                        "index -1 is out of range");
    assert_call_refused(c, tj_one_hot(last, 3), TJ_ERROR_ARGUMENT, "index -1 is out of range");
}

static void the_padding_row_may_count_from_the_end(void **state) {
    Fixture *f = *state;
    tj_tensor *rows = tj_embedding(f->module, "words", tj_arange(f->context, 2), .count = 2, .width = 1,
                                   .padding_index = TJ_OPERAND(-1), .init = TJ_CONSTANT(5));
    assert_tensor(f->context, rows, 5, 0);
}

/* The keys are equal, so the second query gets the mean of the values, and the first sees none. */
static tj_tensor *half_blind(tj_tensor *values, double dropout) {
    tj_context *c = tj_context_of(values);
    tj_tensor *ones = tj_reshape(vector(c, 1, 1), TJ_LIST(2, 1));
    tj_tensor *seen = tj_gt(tj_reshape(vector(c, 0, 0, 1, 1), TJ_LIST(2, 2)), 0);
    tj_tensor *column = tj_reshape(values, TJ_LIST(2, 1));
    return tj_attention(column, ones, column, .mask = seen, .dropout = dropout);
}

static tj_tensor *fused_and_spelled_out(tj_module *m, tj_tensor *values) {
    (void)m;
    return tj_sum(tj_add(half_blind(values, 0), half_blind(values, 1e-12)));
}

static void a_query_that_sees_no_key_gives_zeros_and_no_gradient(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_tensor *values = vector(c, 2, 4);
    assert_tensor(c, half_blind(values, 0), 0, 3);
    assert_tensor(c, half_blind(values, 1e-12), 0, 3);
    tj_tensor *results = tj_call(tj_gradient(tj_trace(f->module, fused_and_spelled_out, values)), values);
    assert_tensor(c, tj_item(results, tj_count(results) - 1), 1, 1);
}

static tj_function *loaded;

static tj_tensor *call_loaded(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_call(loaded, x);
}

static void one_dimension_name_may_stand_for_several_extents(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    Blob *blob = onnx_from_text(
        &(Env){0}, 18, "input x f32[dynamic] ; input z f32[dynamic] ; Concat x,z -> y axis=0 ; output y ;");
    tj_function *called = tj_load_memory(c, blob->bytes, blob->size);
    loaded = tj_load_memory(c, blob->bytes, blob->size);
    blob_release(blob);
    tj_tensor *alike = tj_tuple(vector(c, 1), vector(c, 2)),
              *unlike = tj_tuple(vector(c, 1), vector(c, 2, 3));
    assert_tensor(c, tj_call(called, alike), 1, 2);
    assert_tensor(c, tj_call(called, unlike), 1, 2, 3);
    assert_tensor(c, tj_call(called, alike), 1, 2);
    assert_tensor(c, tj_call(tj_trace(f->module, call_loaded, unlike), unlike), 1, 2, 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(only_embeddings_and_classes_refuse_a_negative_index),
        CONTEXT_TEST(the_padding_row_may_count_from_the_end),
        CONTEXT_TEST(a_query_that_sees_no_key_gives_zeros_and_no_gradient),
        CONTEXT_TEST(one_dimension_name_may_stand_for_several_extents),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
