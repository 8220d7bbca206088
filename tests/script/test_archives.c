/* PyTorch's files: the archives that make_archives.py wrote, damaged copies of them, and pickles made by
 * hand. */
#include "serialize/torch/archive.h"
#include "tests/script/contexts.h"

#include <string.h>
#include <tracejit.h>

#define ARCHIVE(name) TEST_SOURCE_FOLDER "/script/archives/" name

static tj_tensor *rows(tj_context *context, int64_t count) {
    return tj_from_data(context, TJ_FLOAT32, TJ_LIST(count, 2), ((const float[]){1, 1, -1, 7}));
}

static void every_kind_of_archive_runs_with_an_open_batch(void **state) {
    static const char *const paths[] = {ARCHIVE("traced.pt"), ARCHIVE("scripted.pt"), ARCHIVE("frozen.pt"),
                                        ARCHIVE("old_cuda.pt")};
    for (int i = 0; i < COUNT_OF(paths); i++) {
        tj_context *context = new_context(state);
        tj_function *model = tj_load(context, paths[i]);
        assert_int_equal(tj_function_input_count(model), -1);
        assert_elements(elements(context, tj_call(model, rows(context, 1))), 0, 13, 27);
        assert_elements(elements(context, tj_call(model, rows(context, 2))), 0, 13, 27, 23, 45);
        assert_int_equal(tj_function_statistic(model, TJ_STATISTIC_GRAPHS), 1);
        assert_string_equal(tj_function_input(model, 0)->axis_names[0], "batch");
        assert_int_equal(tj_function_input(model, 0)->shape[1], 2);
        tj_context_free(context);
    }
}

static void weights_keep_their_names_and_methods_can_be_called(void **state) {
    tj_context *context = new_context(state);
    tj_function *model = tj_load(context, ARCHIVE("scripted.pt"));
    assert_elements(elements(context, tj_find(tj_parameters(tj_function_module(model)), "fc.bias")), 0, 10,
                    20);
    assert_true(tj_has_type(tj_child(tj_function_module(model), "fc"), "Linear"));
    assert_elements(elements(context, tj_call(tj_method(model, "limit"), rows(context, 2))), 0, 1, 1, 0, 5);
    assert_null(tj_method(model, "decode"));
    assert_error(context_env(context), TJ_ERROR_ARGUMENT, "Affine has no method 'decode'");
    assert_null(tj_call(model, tj_zeros(context, TJ_FLOAT32, TJ_LIST(1, 3))));
    assert_error(context_env(context), TJ_ERROR_ARGUMENT, "in Linear.forward, of \"fc\"");
    tj_context_free(context);
}

static void views_of_one_storage_are_read(void **state) {
    tj_context *context = new_context(state);
    tj_function *model = tj_load(context, ARCHIVE("views.pt"));
    tj_tensor *outputs = tj_call(model, tj_empty_tuple(context));
    assert_elements(elements(context, tj_item(outputs, 0)), 0, 0, 3, 1, 4, 2, 5);
    assert_elements(elements(context, tj_item(outputs, 1)), 0, 18, 20, 22);
    assert_elements(elements(context, tj_item(outputs, 2)), 0, 1, 6, 11);
    assert_elements(elements(context, tj_item(outputs, 3)), 0, 4, 4);
    assert_elements(elements(context, tj_item(outputs, 4)), 0, 1, 0);
    tj_module *module = tj_function_module(model);
    assert_ptr_equal(tj_weight(module, "tail"), tj_weight(module, "same_tail"));
    assert_int_equal(tj_count(tj_parameters(module)), 2);
    tj_context_free(context);
}

static void the_outputs_can_be_counted_before_the_first_call(void **state) {
    tj_context *context = new_context(state);
    tj_function *model = tj_load(context, ARCHIVE("traced.pt"));
    float y[2];
    tj_array input = {(float[]){1, 1}, TJ_FLOAT32, 2, {1, 2}}, output = {y, TJ_FLOAT32, 2, {1, 2}};
    tj_array misshapen = {(float[]){1, 1, 1}, TJ_FLOAT32, 2, {1, 3}};
    tj_error error;
    assert_int_equal(tj_run(model, &input, 1, &output, tj_function_output_count(model), .error = &error),
                     TJ_ERROR_ARGUMENT);
    assert_non_null(strstr(error.message, "tj_count_outputs"));
    assert_int_equal(tj_count_outputs(model, &misshapen, 1, &error), -1);
    assert_non_null(strstr(error.message, "[1, 3]"));
    assert_int_equal(tj_count_outputs(model, &input, 1, NULL), 1);
    assert_int_equal(tj_function_output(model, 0)->rank, 2);
    assert_int_equal(tj_run(model, &input, 1, &output, 1), TJ_OK);
    assert_true(y[0] == 13 && y[1] == 27);
    tj_context_free(context);
}

static void state_dicts_are_weights(void **state) {
    static const char *const paths[] = {ARCHIVE("state.pt"), ARCHIVE("checkpoint.pt"), ARCHIVE("legacy.pt")};
    for (int i = 0; i < COUNT_OF(paths); i++) {
        tj_context *context = new_context(state);
        tj_function *model = tj_load(context, ARCHIVE("traced.pt"));
        tj_load_weights(tj_function_module(model), paths[i]);
        assert_elements(elements(context, tj_call(model, rows(context, 1))), 0, 26, 54);
        tj_load_weights(tj_function_module(model), ARCHIVE("scripted.pt"));
        assert_elements(elements(context, tj_call(model, rows(context, 1))), 0, 13, 27);
        tj_context_free(context);
    }
}

static void other_files_are_named_with_advice(void **state) {
    static const char *const cases[][2] = {
        {ARCHIVE("state.pt"), "has weights but no program"},
        {ARCHIVE("legacy.pt"), "has weights but no program"},
        {ARCHIVE("pickled_model.pt"),
         "(torch.nn.modules.linear.Linear), which needs its Python code; convert it with torch.jit.trace"},
        {ARCHIVE("unsupported.pt"),
         "torch.to_sparse is not supported; nor are these, which the code may also "
         "reach: torch.to_mkldnn, torch.crow_indices"},
    };
    tj_context *context = new_context(state);
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_null(tj_load(context, cases[i][0], .inputs = rows(context, 1)));
        assert_error(context_env(context), TJ_ERROR_UNSUPPORTED, cases[i][1]);
    }
    assert_false(tj_load_weights(tj_module_new(context), ARCHIVE("pickled_model.pt")));
    assert_error(context_env(context), TJ_ERROR_UNSUPPORTED, "model.state_dict()");
    tj_context_free(context);
}

/* The old format has no checksums, so every change reaches the pickle reader. */
static void damaged_pickles_fail_cleanly(void **state) {
    Env *env = *state;
    Blob *whole = blob_open(env, ARCHIVE("legacy.pt"));
    TestRandom random = {1};
    int refused = 0;
    for (int round = 0; round < 4000; round++) {
        Blob *blob = blob_copy(env, whole->bytes, whole->size);
        ((uint8_t *)blob->bytes)[random_between(&random, 15, (int64_t)blob->size - 1)] =
            (uint8_t)random_word(&random);
        Model *model = torch_weights_read(env, blob);
        assert_int_equal(!model, env_failed(env));
        refused += !model;
        env_clear(env);
        model_free(model);
        blob_release(blob);
    }
    assert_true(refused > 1000);
    blob_release(whole);
}

#define PICKLE(text) (const uint8_t *)(text), sizeof(text) - 1, UINT64_MAX

static void a_pickle_calls_nothing_and_checks_its_operands(void **state) {
    Arena arena = {.env = *state};
    Pickle pickle;
    assert_true(pickle_read(&arena, PICKLE("\x80\2cshapes\nCircle\nJ\xfe\xff\xff\xff\x85R."), &pickle));
    assert_int_equal(pickle.root->kind, PICKLED_OBJECT);
    assert_string_equal(pickle.root->text, "shapes.Circle");
    assert_int_equal(pickle.root->items.at[0]->integer, -2);
    assert_false(pickle_read(&arena, PICKLE("\x80\2h\5."), &pickle));
    assert_error(*state, TJ_ERROR_FORMAT, "byte 2: a value is recalled that was never stored");
    assert_false(pickle_read(&arena, PICKLE("\x80\2X\xff\xff\xff\x7f."), &pickle));
    assert_error(*state, TJ_ERROR_FORMAT, "the pickle ends too soon");
    assert_false(pickle_read(&arena, PICKLE("\x80\2K\1K\2a."), &pickle));
    assert_error(*state, TJ_ERROR_FORMAT, "items are added to what cannot hold them");
    arena_free(&arena);
}

static void a_tensor_stays_inside_its_storage(void **state) {
    Blob *blob = blob_open(*state, ARCHIVE("state.pt"));
    TorchArchive *archive = torch_archive_open(*state, blob);
    PickledTensor tensor = *pickled_get(archive->data, "fc.weight")->tensor;
    tensor.offset = 1;
    assert_null(torch_archive_array(archive, &tensor, false));
    assert_error(*state, TJ_ERROR_FORMAT, "reaches past its storage of 4 elements");
    tensor.strides[0] = INT64_MAX;
    assert_null(torch_archive_array(archive, &tensor, false));
    assert_error(*state, TJ_ERROR_FORMAT, "reaches past its storage");
    tensor = (PickledTensor){tensor.storage, TJ_FLOAT32, 1, .shape = {(int64_t)1 << 39}};
    assert_null(torch_archive_array(archive, &tensor, false));
    assert_error(*state, TJ_ERROR_LIMIT, "an expanded tensor");
    shared_release((Shared *)archive);
    blob_release(blob);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(every_kind_of_archive_runs_with_an_open_batch),
        ENV_TEST(weights_keep_their_names_and_methods_can_be_called),
        ENV_TEST(views_of_one_storage_are_read),
        ENV_TEST(the_outputs_can_be_counted_before_the_first_call),
        ENV_TEST(state_dicts_are_weights),
        ENV_TEST(other_files_are_named_with_advice),
        ENV_TEST(damaged_pickles_fail_cleanly),
        ENV_TEST(a_pickle_calls_nothing_and_checks_its_operands),
        ENV_TEST(a_tensor_stays_inside_its_storage),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
