/* What an exported file holds: its nodes, names, shapes, weights and guards. */
#include "tests/serialize/exported.h"

#include "ir/rewrite.h"
#include "tests/graphs.h"
#include "tests/serialize/samples.h"

#include <string.h>
#include <sys/stat.h>

static bool try_export(Env *env, const char *text, ExportOptions options) {
    Model *model = model_from_text(env, text);
    assert_ok(env, model);
    bool done = onnx_export(env, model, &options, scratch_path("model.onnx").text);
    model_free(model);
    return done;
}

static Exported export_text(Env *env, const char *text, ExportOptions options) {
    assert_ok(env, try_export(env, text, options));
    return open_exported(env, scratch_path("model.onnx").text);
}

static const char spelled_out_loss[] =
    "graph(%x: f32[20, 5, 10, 10], %target: i64[20, 10, 10], parameter %scale: f32[10], parameter %bias: "
    "f32[10]) {"
    "  %mean = reduce_mean(%x) {axes = [3], keep_dims = true}  %centred = sub(%x, %mean)"
    "  %squares = mul(%centred, %centred)  %variance = reduce_mean(%squares) {axes = [3], keep_dims = true}"
    "  %epsilon = constant() {data = f32[] 1e-5}  %sum = add(%variance, %epsilon)  %deviation = sqrt(%sum)"
    "  %unit = div(%centred, %deviation)  %scaled = mul(%unit, %scale)  %y = add(%scaled, %bias)"
    "  %logs = log_softmax(%y) {axis = 1}"
    "  %loss = nll_loss(%logs, %target) {mode = \"mean\", ignore_index = -100}"
    "  return %loss } parameter scale: f32[10] = 1 parameter bias: f32[10] = 0";

static void norms_and_losses_are_fused_where_the_opset_has_them(void **state) {
    static const struct {
        ExportOptions options;
        int norms, cross_entropies, nll_losses;
    } cases[] = {
        {{0}, 1, 1, 0}, {{.opset = 12}, 0, 1, 0}, {{.opset = 11}, 0, 0, 0}, {{.no_fusion = true}, 0, 0, 1}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Exported exported = export_text(*state, spelled_out_loss, cases[i].options);
        assert_int_equal(exported.model->opset_import[0]->version,
                         cases[i].options.opset ? cases[i].options.opset : 17);
        assert_int_equal(count_nodes(&exported, "LayerNormalization"), cases[i].norms);
        assert_int_equal(count_nodes(&exported, "SoftmaxCrossEntropyLoss"), cases[i].cross_entropies);
        assert_int_equal(count_nodes(&exported, "NegativeLogLikelihoodLoss"), cases[i].nll_losses);
        if (i == 0) assert_int_equal(exported.graph->n_node, 2);
        close_exported(&exported);
    }
}

static void what_only_a_gradient_needs_is_left_out(void **state) {
    Exported exported = export_text(*state,
                                    "graph(%x: f32[4], %i: i64[4]) { %y = neg(%x)"
                                    "  %carrier = scatter(%x, %i, %x) {mode = \"add\"}"
                                    "  %z = straight_through(%y, %carrier) return %z }",
                                    (ExportOptions){.opset = 11});
    assert_int_equal(exported.graph->n_node, 1);
    assert_int_equal(count_nodes(&exported, "Neg"), 1);
    close_exported(&exported);
}

static void every_tensor_has_its_type_declared_once(void **state) {
    Exported exported =
        export_text(*state,
                    "graph(%x: f16[batch, 1]) { %wide = broadcast(%x) {shape = [3, batch, 2 * batch]}"
                    "%y = silu(%wide) return %y }",
                    (ExportOptions){0});
    assert_string_equal(declared_type(&exported, "x").text, "10[batch, 1]");
    assert_string_equal(declared_type(&exported, first_node(&exported, "Expand")->output[0]).text,
                        "10[3, batch, 2 * batch]");
    for (size_t i = 0; i < exported.graph->n_node; i++) {
        Label type = declared_type(&exported, exported.graph->node[i]->output[0]);
        assert_ptr_equal(strchr(type.text, ']'), type.text + strlen(type.text) - 1);
    }
    close_exported(&exported);
}

static const char tied[] =
    "graph(%x: f32[n, 20], %0: f32[], parameter %a: f32[20, 20], parameter %b: f32[20, 20],"
    "      parameter %unused: f32[], buffer %calls: f32[]) {"
    "  %1 = linear(%x, %a) in \"first\"  %2 = linear(%1, %b)  %3 = add(%calls, %0)"
    "  return %2, %x as x, %2 as \"\\xff\", buffer %3 as calls }"
    "parameter a: f32[20, 20] alias b = 0.5 parameter unused: f32[] = 1 buffer calls: f32[] = 2";

static void assert_names(Onnx__ValueInfoProto *const *infos, size_t count, const char *expected) {
    Label names = {""};
    for (size_t i = 0; i < count; i++)
        label_append(&names, "%s%s", i ? " " : "", infos[i]->name);
    assert_string_equal(names.text, expected);
}

static void ports_keep_their_names_or_take_the_callers(void **state) {
    Env *env = *state;
    Exported exported = export_text(env, tied, (ExportOptions){0});
    assert_names(exported.graph->input, exported.graph->n_input, "x input_1 calls");
    assert_names(exported.graph->output, exported.graph->n_output, "output_0 x_1 %FF calls.next");
    assert_int_equal(exported.graph->n_initializer, 2);
    assert_string_equal(first_node(&exported, "Gemm")->name, "/first/linear");
    close_exported(&exported);

    ExportOptions options = {.input_names = {(const char *[]){NULL, "a"}, 2},
                             .output_names = {(const char *[]){"y"}, 1},
                             .initializers_as_inputs = true};
    exported = export_text(env, tied, options);
    assert_names(exported.graph->input, exported.graph->n_input, "x a a_1 calls");
    assert_names(exported.graph->output, exported.graph->n_output, "y x_2 %FF calls.next");
    close_exported(&exported);

    assert_false(try_export(env, tied, (ExportOptions){.output_names = {(const char *[]){"x"}, 1}}));
    assert_error(env, TJ_ERROR_ARGUMENT, "output 0 cannot be named \"x\"");
    assert_false(try_export(env, tied, (ExportOptions){.input_names = {(const char *[]){"p", "q", "r"}, 3}}));
    assert_error(env, TJ_ERROR_ARGUMENT, "3 names are given for 2 inputs");
}

static int64_t size_of_file(const char *name) {
    struct stat status;
    assert_int_equal(stat(scratch_path(name).text, &status), 0);
    return status.st_size;
}

static void assert_exported_weight(Env *env, const char *name, const char *expected_text) {
    Model *again = import_file(env, scratch_path("model.onnx").text);
    assert_ok(env, again);
    Array *expected = parsed_array(env, expected_text);
    assert_arrays_identical(expected, model_weight(again, name)->data);
    array_release(expected);
    model_free(again);
}

static void external_data_does_not_grow_when_saved_again(void **state) {
    Env *env = *state;
    for (int i = 0; i < 2; i++) {
        assert_ok(env, try_export(env, tied, (ExportOptions){.external_data = true}));
        assert_int_equal(size_of_file("model.onnx.data"), 20 * 20 * 4);
        assert_true(size_of_file("model.onnx") < 1000);
    }
    assert_exported_weight(env, "a", "f32[20, 20] 0.5");
}

static void weights_that_have_only_a_shape_come_from_a_store(void **state) {
    Env *env = *state;
    static const char text[] =
        "graph(%x: f16[1, 700], parameter %w: f16[500, 700]) { %y = linear(%x, %w) return %y }"
        "parameter w: f16[500, 700] alias other";
    Model *store = model_from_text(env, "parameter other: f32[500, 700] = 0.1");
    assert_ok(env, try_export(env, text, (ExportOptions){.weights = store}));
    assert_exported_weight(env, "w", "f16[500, 700] 0.1");
    model_free(store);

    store = model_from_text(env, "parameter w: f16[700, 500] = 0");
    assert_false(try_export(env, text, (ExportOptions){.weights = store}));
    assert_error(env, TJ_ERROR_ARGUMENT,
                 "\"w\" is f16[700, 500] in the file of weights, but must be f16[500, 700]");
    assert_false(try_export(env, text, (ExportOptions){0}));
    assert_error(env, TJ_ERROR_ARGUMENT, "weight \"w\" has only a shape");
    model_free(store);
}

static void bfloat16_is_computed_in_float32_unless_asked(void **state) {
    static const char text[] = "graph(%x: bf16[2, 2]) { %y = matmul(%x, %x) return %y }";
    for (int native = 0; native < 2; native++) {
        Exported exported = export_text(*state, text, (ExportOptions){.native_bfloat16 = native});
        assert_string_equal(declared_type(&exported, first_node(&exported, "MatMul")->output[0]).text,
                            native ? "16[2, 2]" : "1[2, 2]");
        assert_string_equal(declared_type(&exported, "output_0").text, "16[2, 2]");
        close_exported(&exported);
    }
}

static bool runs_on(Executable *executable, Env *env, const char *input_text) {
    Array *input = parsed_array(env, input_text), *output = NULL;
    bool ran = executable->run(executable, env, &(Call){&input, &output});
    if (ran) assert_arrays_identical(input, output);
    array_release(input);
    array_release(output);
    return ran;
}

static void guards_still_stop_a_wrong_call(void **state) {
    Env *env = *state;
    static const char text[] =
        "graph(%x: f32[n]) { guard_size() {values = [n, 3], mode = \"<=\", message = \"short\"}"
        "  %yes = constant() {data = bool[] true}  %trips = sizes() {values = [n]}"
        "  loop(%trips, %yes) do (%i: i64[]) { %item = take(%x, %i)  %zero = constant() {data = f32[] 0}"
        "    %positive = less(%zero, %item)  if(%positive) then {"
        "      %all = less_equal(%x, %item)  guard(%all) {message = \"the greatest\"} } else { }  yield %yes "
        "}"
        "  return %x }";
    Graph *graph = parsed_graph(env, text);
    for (int opset = OLDEST_EXPORT_OPSET; opset <= NEWEST_EXPORT_OPSET; opset += 7) {
        Executable *executable = through_onnx(env, graph, opset);
        assert_ok(env, executable && runs_on(executable, env, "f32[3] [-1, 2, 2]"));
        assert_false(runs_on(executable, env, "f32[4] 0"));
        assert_error(env, TJ_ERROR_ARGUMENT, "guard: short");
        assert_false(runs_on(executable, env, "f32[3] [-1, 1, 2]"));
        assert_error(env, TJ_ERROR_ARGUMENT, "guard: the greatest");
        executable->destroy(executable);
    }
    graph_free(graph);
    Exported exported = export_text(env, text, (ExportOptions){.no_guards = true});
    assert_int_equal(exported.graph->n_node, 1);
    close_exported(&exported);
}

static void draws_are_shared_only_where_they_were(void **state) {
    static const char text[] =
        "graph(%x: f32[n], %y: f32[n], random %state: u64[2]) {"
        "  %zero = constant() {data = i64[] 0}  %one = constant() {data = i64[] 1}  %step = constant() {data "
        "= u64[] 1}"
        "  %key = take(%state, %zero)  %first = take(%state, %one)  %second = add(%first, %step)"
        "  %a = dropout(%x, %key, %first) {alpha = 0.5}  %same_mask = dropout(%y, %key, %first) {alpha = 0.5}"
        "  %own_mask = dropout(%x, %key, %second) {alpha = 0.5}"
        "  return %a, %same_mask, %own_mask, random %state as state }";
    for (int opset = 11; opset <= 12; opset++) {
        Exported exported = export_text(*state, text, (ExportOptions){.opset = opset});
        assert_int_equal(count_nodes(&exported, opset == 12 ? "Dropout" : "RandomUniformLike"), 2);
        assert_int_equal(exported.graph->n_input, 2);
        assert_int_equal(exported.graph->n_output, 3);
        close_exported(&exported);
    }
}

static void what_cannot_be_exported_is_named_with_the_opsets_that_have_it(void **state) {
    Env *env = *state;
    static const struct {
        const char *text;
        int opset;
        const char *words;
    } cases[] = {
        {"graph(%x: i32[4]) { %y = pow(%x, %x) at \"m.c:3\" return %y }", 10,
         "m.c:3: pow of int32 cannot be exported in opset 10; opsets 12 to 23 have it"},
        {"graph(%x: i32[4]) { %y = xor(%x, %x) return %y }", 17,
         "xor of integers cannot be exported in opset 17; opsets 18 to 23"},
        {"graph(%x: f32[4]) { %y = mod(%x, %x) return %y }", 9,
         "mod: rem of float32 cannot be exported in opset 9"},
        {"graph(%x: bf16[4]) { return %x }", 12, "bfloat16 cannot be exported in opset 12; opsets 13 to 23"},
        {"graph(%x: u64[]) { %y = philox(%x, %x, %x) return %y }", 23,
         "philox of uint64 cannot be exported: no opset"},
        {"graph(%x: f32[]) { }", 17, "needs an output"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_false(try_export(env, cases[i].text, (ExportOptions){.opset = cases[i].opset}));
        assert_error(env, TJ_ERROR_UNSUPPORTED, cases[i].words);
    }
    assert_false(try_export(env, tied, (ExportOptions){.opset = 8}));
    assert_error(env, TJ_ERROR_ARGUMENT, "from 9 to 23, not 8");
}

static bool export_model(Env *env, const void *model) {
    return onnx_export(env, model, &(ExportOptions){.opset = 11, .external_data = true},
                       scratch_path("refused.onnx").text);
}

static void memory_may_run_out(void **state) {
    Model *models[] = {sample_model(*state), model_from_text(*state, spelled_out_loss),
                       model_from_text(*state, tied)};
    for (int i = 0; i < COUNT_OF(models); i++) {
        refuse_each_allocation(export_model, models[i]);
        model_free(models[i]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(norms_and_losses_are_fused_where_the_opset_has_them),
        ENV_TEST(what_only_a_gradient_needs_is_left_out),
        ENV_TEST(every_tensor_has_its_type_declared_once),
        ENV_TEST(ports_keep_their_names_or_take_the_callers),
        ENV_TEST(external_data_does_not_grow_when_saved_again),
        ENV_TEST(weights_that_have_only_a_shape_come_from_a_store),
        ENV_TEST(bfloat16_is_computed_in_float32_unless_asked),
        ENV_TEST(guards_still_stop_a_wrong_call),
        ENV_TEST(draws_are_shared_only_where_they_were),
        ENV_TEST(what_cannot_be_exported_is_named_with_the_opsets_that_have_it),
        ENV_TEST(memory_may_run_out),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
