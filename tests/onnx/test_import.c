/* What an import makes of a model's inputs, weights and shape arithmetic, and how it refuses one. */
#include "tests/onnx/model_text.h"

#include "runtime/interpreter/interpreter.h"

static const char *output_type(const Model *model, Label *label) {
    *label = type_label(type_of(model->graphs.at[0]->body->results.at[0]));
    return label->text;
}

static void shape_arithmetic_folds_into_dimensions(void **state) {
    Model *model = import_text(
        *state, 17,
        "input x f32[batch,length,6] ; Shape x -> shape ; weight first i64[] 0 ; weight axes i64[1] 0 ;"
        " Gather shape,first -> count ; Unsqueeze count,axes -> counts ; weight rest i64[2] -1,3 ;"
        " Concat counts,rest -> wanted axis=0 ; Reshape x,wanted -> y ; output y ;",
        NULL, NULL);
    assert_ok(*state, model);
    assert_string_equal(output_type(model, &(Label){{0}}), "f32[batch, 2 * length, 3]");
    assert_int_equal(graph_count_nodes(model->graphs.at[0]), 1);
    model_free(model);
}

static void a_shape_that_is_an_input_needs_no_examples(void **state) {
    Env *env = *state;
    ImportReport report;
    Model *model = import_text(
        env, 17, "input x f32[2,3] ; input shape i64[2] ; Reshape x,shape -> y ; Shape y -> z ; output z ;",
        NULL, &report);
    assert_false(report.used_examples);
    Array *inferred = run_imported(env, model, ARRAYS("f32[2, 3] [1, 2, 3, 4, 5, 6]", "i64[2] [-1, 1]"), 0);
    Array *copied = run_imported(env, model, ARRAYS("f32[2, 3] [1, 2, 3, 4, 5, 6]", "i64[2] [0, -1]"), 0);
    assert_elements(inferred, 0, 6, 1);
    assert_elements(copied, 0, 2, 3);
    array_release(inferred);
    array_release(copied);
    model_free(model);
}

static void axes_that_are_an_input_are_taken_from_examples_and_guarded(void **state) {
    Env *env = *state;
    const char *text = "input x f32[2,2] ; input axes i64[1] ; ReduceSum x,axes -> y ; output y ;",
               *x = "f32[2, 2] [1, 2, 3, 4]";
    ImportReport report;
    assert_null(import_text(env, 13, text, NULL, &report));
    assert_true(report.needs_examples);
    assert_error(env, TJ_ERROR_ARGUMENT, "the value of input \"axes\"");
    Model *model = import_text(env, 13, text, ARRAYS(x, "i64[1] [1]"), &report);
    assert_true(report.used_examples);
    assert_null(run_imported(env, model, ARRAYS(x, "i64[1] [0]"), 0));
    assert_error(env, TJ_ERROR_GUARD, "axes");
    model_free(model);
}

static void an_open_extent_that_happens_to_be_one_broadcasts(void **state) {
    const char *text = "input x f32[n] ; input y f32[m] ; Sub x,y -> z ; output z ;";
    assert_computes(*state, 13, text, ARRAYS("f32[2] [5, 7]", "f32[2] [1, 2]"), ARRAYS("f32[2] [4, 5]"));
    assert_computes(*state, 13, text, ARRAYS("f32[2] [5, 7]", "f32[1] [1]"), ARRAYS("f32[2] [4, 6]"));
    assert_computes(*state, 13, text, ARRAYS("f32[1] [5]", "f32[2] [1, 2]"), ARRAYS("f32[2] [4, 3]"));
}

static void unknown_extents_are_unrelated_and_an_unknown_rank_comes_from_examples(void **state) {
    assert_computes(*state, 13,
                    "input x f32[?,?] ; input y f32 ; input z f32[n0] ; Shape x -> a ; Shape y -> b ; output "
                    "a ; output b ;",
                    ARRAYS("f32[1, 2] [0, 0]", "f32[1, 1, 3] [0, 0, 0]", "f32[0] []"),
                    ARRAYS("i64[2] [1, 2]", "i64[3] [1, 1, 3]"));
}

static Model *import_with(Env *env, const char *text, ImportArgument argument) {
    Blob *blob = onnx_from_text(env, 13, text);
    Model *model = onnx_import(env, blob, NULL, &(ImportOptions){&argument, 1, interpret_op}, NULL);
    blob_release(blob);
    return model;
}

static void a_given_type_fixes_a_named_extent_everywhere(void **state) {
    Env *env = *state;
    const char *text = "input x f32[batch,2] ; input y f32[batch] ; output y ;";
    Type fitting = type_make(TJ_FLOAT32, DIMS(dim_const(5), dim_const(2))),
         wide = type_make(TJ_FLOAT32, DIMS(dim_const(5), dim_const(3)));
    Model *model = import_with(env, text, (ImportArgument){"x", &fitting});
    assert_string_equal(output_type(model, &(Label){{0}}), "f32[5]");
    model_free(model);
    assert_null(import_with(env, text, (ImportArgument){NULL, &wide}));
    assert_error(env, TJ_ERROR_ARGUMENT, "input \"x\": it is given as f32[5, 3]");
    assert_null(import_with(env, text, (ImportArgument){"z", &fitting}));
    assert_error(env, TJ_ERROR_ARGUMENT, "no input \"z\"");
}

static void an_initializer_that_is_an_input_is_an_argument_only_when_named(void **state) {
    const char *text = "input w f32[1] ; input x f32[1] ; weight w f32[1] 10 ; Sub w,x -> y ; output y ;";
    assert_computes(*state, 13, text, ARRAYS("f32[1] [1]"), ARRAYS("f32[1] [9]"));
    Model *model = import_with(*state, text, (ImportArgument){"w"});
    Array *y = run_imported(*state, model, ARRAYS("f32[1] [3]", "f32[1] [1]"), 0);
    assert_elements(y, 0, 2);
    array_release(y);
    model_free(model);
}

static void weights_are_parameters_unless_they_are_statistics_or_structure(void **state) {
    Model *model = import_text(
        *state, 13,
        "input x f32[1,1,2] ; weight scale f32[1] 1 ; weight bias f32[1] 0 ; weight mean f32[1] 0 ;"
        " weight variance f32[1] 1 ; weight scales f32[3] 1,1,2 ; weight unused f32[1] 0 ;"
        " BatchNormalization x,scale,bias,mean,variance -> normal ; Resize normal,,scales -> y ; output y ;",
        NULL, NULL);
    assert_ok(*state, model);
    assert_int_equal(model->weights.count, 4);
    assert_int_equal(model_weight(model, "bias")->kind, PORT_PARAMETER);
    assert_int_equal(model_weight(model, "variance")->kind, PORT_BUFFER);
    assert_non_null(made_by(model->graphs.at[0]->body->results.at[0], OP_RESIZE));
    model_free(model);
}

static void every_unsupported_operator_is_listed_at_once(void **state) {
    assert_not_imported(
        *state, 13,
        "function local.F a -> b { StringSplit a -> b ; } ; input x f32[] ; vendor.Fused x -> a ; "
        "vendor.Fused a -> b ;"
        " If x -> c then_branch={ Gelu x -> d ; } else_branch={ local.F x -> e ; } ; output c ;",
        TJ_ERROR_UNSUPPORTED,
        "3 operators are not supported: vendor.Fused (opset 1, 2 nodes), Gelu (opset 13), StringSplit (opset "
        "13)");
    assert_not_imported(*state, 99, "input x f32[] ; output x ;", TJ_ERROR_UNSUPPORTED, "opset 99");
}

static void a_wrong_model_is_refused_with_its_cause_and_place(void **state) {
    static const struct {
        const char *nodes;
        tj_status status;
        const char *words;
    } cases[] = {
        {"Relu z -> y", TJ_ERROR_FORMAT, "node 0 (Relu): \"z\" is used, but nothing defines it"},
        {"Relu x -> y ; Relu x -> y", TJ_ERROR_FORMAT, "node 1 (Relu): \"y\" is defined twice"},
        {"Relu x,x -> y", TJ_ERROR_FORMAT, "it has 2 inputs"},
        {"Relu x -> y,z", TJ_ERROR_FORMAT, "no output 1"},
        {"Relu x -> y alpha=2.0", TJ_ERROR_UNSUPPORTED, "attribute \"alpha\" is not supported"},
        {"Add x, -> y", TJ_ERROR_FORMAT, "input 1 is missing"},
        {"Softmax x -> y axis='last'", TJ_ERROR_FORMAT, "attribute \"axis\" must be an integer"},
        {"Softmax x -> y axis=2", TJ_ERROR_ARGUMENT, "axis 2 is out of range"},
        {"MatMul x,x -> y", TJ_ERROR_ARGUMENT, "[2, 3]"},
        {"Cast x -> y to=8", TJ_ERROR_UNSUPPORTED, "strings"},
        {"Cast x -> y to=6", TJ_ERROR_FORMAT,
         "output \"y\": it is declared as float32, and computed as int32"},
        {"Einsum x -> y equation='ijk'", TJ_ERROR_ARGUMENT, "does not fit f32[2, 3]"},
        {"SequenceConstruct x -> y", TJ_ERROR_UNSUPPORTED, "a sequence"},
        {"weight s i64[2] -1,-1 ; Reshape x,s -> y", TJ_ERROR_FORMAT, "more than one -1"},
        {"weight s i64[2] 4e9,4e9 ; ConstantOfShape s -> y", TJ_ERROR_LIMIT, "node 0 (ConstantOfShape)"},
        {"weight s i64[2] 1,1 ; Split x,s -> y,z axis=1", TJ_ERROR_ARGUMENT, "must add up"},
        {"weight w f32[3] 1,2 ; Add x,w -> y", TJ_ERROR_FORMAT,
         "initializer \"w\": it holds 8 bytes, and f32[3] needs 12"},
        {"weight w f32[-3] 1 ; Add x,w -> y", TJ_ERROR_ARGUMENT, "initializer \"w\""},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Text text = {.env = *state};
        text_format(&text, "input x f32[2,3] ; %s ; output y f32 ;", cases[i].nodes);
        assert_not_imported(*state, 13, text_string(&text), cases[i].status, cases[i].words);
        text_free(&text);
    }
}

/* Two of most things: functions, branches, a loop, static values, weights. */
static const char *const varied_model =
    "function local.F a -> b { LeakyRelu a -> b alpha=@slope ; } ; input x f32[n,1,4] ; input c bool[] ; "
    "weight w f32[1,1,3] 1,2,3 ;"
    " weight scales f32[3] 1,1,1.5 ; Conv x,w -> a pads=[1,1] ; Resize a,,scales -> b mode='cubic' "
    "antialias=1 ; local.F b -> d slope=0.5 ;"
    " If c -> e then_branch={ Einsum d,d -> f equation='abc,abc->abc' ; output f ; } else_branch={ Softmax d "
    "-> g ; output g ; } ;"
    " Size x -> n ; Loop n,c,e -> y body={ input i i64[] ; input go bool[] ; input v ; Concat v,v -> u "
    "axis=0 ; output go ; output u ; } ;"
    " weight r f32[1,3,1] 1,2,3 ; weight q f32[1,3,4] 1,2,3,4,5,6,7,8,9,1,2,3 ; GRU x,q,r -> z ; output y ; "
    "output z ;";

static bool imports(Env *env, Blob *blob) {
    Model *model = onnx_import(env, blob, NULL, &(ImportOptions){.evaluate = interpret_op}, NULL);
    assert_true((model == NULL) == env_failed(env));
    bool imported = model != NULL;
    model_free(model);
    return imported;
}

static void a_cut_or_damaged_file_never_crashes(void **state) {
    Env *env = *state;
    Blob *whole = onnx_from_text(env, 18, varied_model);
    assert_ok(env, imports(env, whole));
    TestRandom random = {1};
    int refused = 0;
    for (size_t place = 0; place < whole->size; place++)
        for (int cut = 0; cut < 2; cut++) {
            Blob *damaged = blob_copy(env, whole->bytes, cut ? place : whole->size);
            if (!cut) ((uint8_t *)damaged->bytes)[place] ^= (uint8_t)(1 << random_between(&random, 0, 7));
            refused += !imports(env, damaged);
            assert_int_not_equal(env->error.status, TJ_ERROR_INTERNAL);
            env_clear(env);
            blob_release(damaged);
        }
    assert_true((size_t)refused > whole->size);
    blob_release(whole);
}

static void any_allocation_may_fail(void **state) {
    Blob *blob = onnx_from_text(*state, 18, varied_model);
    for (long call = 1;; call++) {
        CountingAllocator counts = {.refused_call = call};
        Env env = {.allocator = counting_allocator(&counts)};
        bool imported = imports(&env, blob);
        assert_int_equal(counts.live, 0);
        if (counts.made < call && imported) break;
        assert_int_equal(env.error.status, TJ_ERROR_MEMORY);
    }
    blob_release(blob);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(shape_arithmetic_folds_into_dimensions),
        ENV_TEST(a_shape_that_is_an_input_needs_no_examples),
        ENV_TEST(axes_that_are_an_input_are_taken_from_examples_and_guarded),
        ENV_TEST(an_open_extent_that_happens_to_be_one_broadcasts),
        ENV_TEST(unknown_extents_are_unrelated_and_an_unknown_rank_comes_from_examples),
        ENV_TEST(a_given_type_fixes_a_named_extent_everywhere),
        ENV_TEST(an_initializer_that_is_an_input_is_an_argument_only_when_named),
        ENV_TEST(weights_are_parameters_unless_they_are_statistics_or_structure),
        ENV_TEST(every_unsupported_operator_is_listed_at_once),
        ENV_TEST(a_wrong_model_is_refused_with_its_cause_and_place),
        ENV_TEST(a_cut_or_damaged_file_never_crashes),
        ENV_TEST(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
