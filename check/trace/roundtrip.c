/* Saving a function and loading it again: a stage of the check, and tj_roundtrip. */
#include "check/trace/stages.h"

#include "check/trace/trial.h"
#include "ir/complex.h"
#include "ir/passes/passes.h"
#include "ir/rewrite.h"
#include "serialize/equal.h"
#include "serialize/format.h"
#include "tracer/function/overload.h"

#include <math.h>
#include <stdlib.h>
#include <tracejit/onnx.h>
#include <tracejit/ops.h>
#include <unistd.h>

#define CLAIM "the reimported model differs"

/* Only a second call shows that the state which the first one left is used. */
enum { LEAST_CALLS = 2 };

/* ONNX keeps only the weights that lead to results or to state, and may keep one that is not a float as a
 * plain constant. */
static bool weights_survive(Model *saved, const Model *loaded, Text *difference) {
    Graph *graph = saved->graphs.at[0];
    if (!eliminate_dead_code(graph, NULL)) return false;
    graph_count_uses(graph);
    for (int i = 0; i < graph->inputs.count; i++) {
        const Weight *weight =
            graph->inputs.at[i].kind == PORT_ARGUMENT ? NULL : model_weight(saved, graph->inputs.at[i].name);
        if (!weight || !weight->data || !graph->body->parameters.at[i]->uses) continue;
        const Weight *twin = model_weight(loaded, weight->name);
        const Array reals = array_borrowed_as_pairs(weight->data);
        if (twin ? twin->data && array_identical(&reals, twin->data) : !array_is_float(&reals)) continue;
        text_format(difference, "the weight \"%s\" %s", weight->name, twin ? "has changed" : "is missing");
        return false;
    }
    return true;
}

static void compare_models(Check *check, tj_function *function, tj_function *loaded, bool same_ops) {
    Env *env = context_env(check->context);
    AUTO_RELEASE Model *saved = bound_graph_to_model(function_bound_graph(function));
    AUTO_RELEASE Model *read = bound_graph_to_model(function_bound_graph(loaded));
    SCRATCH_TEXT(difference, env);
    if (saved && read &&
        !(same_ops ? models_equal(env, saved, read, SAME_LABELS, &difference)
                   : weights_survive(saved, read, &difference))) {
        check->report->reimported_error = INFINITY;
        check_mismatch(check, "reimport", CLAIM, NULL, "%s", text_string(&difference));
    }
}

static bool note_fault(Check *check) {
    tj_error fault;
    if (!take_fault(check->context, &fault)) return false;
    check->report->reimported_error = INFINITY;
    check_mismatch(check, "reimport", CLAIM, NULL, "it fails: %s", fault.message);
    return false;
}

/* An ONNX file has pairs of reals for complex tensors. */
static tj_tensor *translated_input(tj_context *context, tj_tensor *input) {
    tj_tensor *items = input ? tj_empty_tuple(context) : NULL;
    for (int i = 0; items && i < tj_count(input); i++) {
        tj_tensor *item = tj_item(input, i);
        bool is_complex = dtype_is(tj_dtype_of(item), DTYPE_COMPLEX);
        items = tj_tuple(items, is_complex ? tj_named(tj_view_as_real(item), tj_name(item)) : item);
    }
    return items;
}

static TestCase *translated_case(const TestCase *test) {
    if (!test) return NULL;
    Env *env = context_env(test->context);
    Array **inputs = scoped_arrays(test->context, test->graph->inputs.count);
    Graph *graph = inputs ? graph_clone(env, test->graph) : NULL;
    if (!graph) return NULL;
    for (int i = 0; i < graph->inputs.count; i++)
        inputs[i] = array_as_pairs(env, test->inputs[i]);
    graph_complex_to_pairs(graph);
    return testcase_new(test->context, graph, inputs);
}

static tj_function *check_saved(Check *check, tj_function *function, const char *path, tj_tensor *input) {
    bool same_ops = format_of_path(path) != FORMAT_ONNX;
    if (!(same_ops ? tj_save(function, path) : tj_export_onnx(function, path, .opset = check->options.opset)))
        return NULL;
    tj_function *loaded = scoped_function(tj_load(check->context, path));
    if (!same_ops) loaded = function_for_input(loaded, translated_input(check->context, input));
    if (loaded)
        compare_models(check, function, loaded, same_ops);
    else
        note_fault(check);
    return check_goes_on(check) ? compiled_for_check(check, loaded) : NULL;
}

tj_function *check_saved_temporarily(Check *check, tj_function *function) {
    const BoundGraph *bound = function_bound_graph(function);
    if (!bound || !check_state_is_settled(&(Env){0}, bound)) return NULL;
    const char *folder = getenv("TMPDIR");
    char *path = arena_format(check->arena, "%s/tracejit-XXXXXX.tjm", folder && *folder ? folder : "/tmp");
    if (!path) return NULL;
    int descriptor = mkstemps(path, sizeof ".tjm" - 1);
    if (descriptor < 0)
        return env_fail_null(context_env(check->context), TJ_ERROR_IO,
                             "%s: cannot make a temporary file; TMPDIR says where", path);
    close(descriptor);
    tj_function *loaded = check_saved(check, function, path, NULL);
    unlink(path);
    return loaded;
}

static bool report_difference(Check *check, const Graph *graph, const Verdict *verdict) {
    check_mismatch(check, "reimport", CLAIM, graph->body->results.at[verdict->output]->node,
                   "output \"%s\": %s", graph->outputs.at[verdict->output].name, verdict->how.text);
    return false;
}

bool check_reloaded(Check *check, tj_function *loaded, tj_tensor *input, Array *const *expected) {
    Array **actual = observe_call(loaded, input);
    if (!actual) return note_fault(check);
    const Graph *graph = function_bound_graph(loaded)->graph;
    Verdict verdict = compare_bits(expected, actual, graph->outputs.count);
    check->report->reimported_error = fmax(check->report->reimported_error, verdict.error);
    return verdict.agrees || report_difference(check, graph, &verdict);
}

/* A draw is an operator in ONNX, and the runtime keeps the generator's state, so that has no twin. */
static bool check_translated(Check *check, tj_function *function, tj_function *loaded, tj_tensor *input) {
    TestCase *test = translated_case(testcase_of_call(function, input, false));
    if (!run_reference(test, check->options.tolerance)) return false;
    input = translated_input(check->context, input);
    Array **given = observe_call(loaded, input), **actual = scoped_arrays(check->context, test->output_count);
    if (!actual) return note_fault(check);
    const PortVec *ports = &function_bound_graph(function)->graph->outputs;
    for (int i = 0, argument = 0; i < ports->count; i++) {
        Port port = ports->at[i];
        const PortVec *twins = &function_bound_graph(loaded)->graph->outputs;
        int twin = port.kind == PORT_ARGUMENT ? ports_argument(twins, argument++)
                                              : ports_find(twins, false, port.name);
        if (twin < 0 && port.kind != PORT_RANDOM) {
            check->report->reimported_error = INFINITY;
            check_mismatch(check, "reimport", CLAIM, NULL, "the %s \"%s\" is missing",
                           port.kind == PORT_ARGUMENT ? "output" : "update of", port.name);
            return false;
        }
        actual[i] = array_retain(port.kind == PORT_RANDOM ? test->outputs[i] : given[twin]);
    }
    Candidate candidate = {actual, testcase_of_call(loaded, input, true), loaded->first->executable};
    if (!candidate.call) return false;
    Verdict verdict = compare_candidate(test, &candidate, check->options.tolerance);
    return check_note(check, test, &check->report->reimported_error, &verdict)
               ? check_goes_on(check)
               : report_difference(check, test->graph, &verdict);
}

static void check_call(Check *check, tj_function *original, tj_function *loaded, tj_tensor *example, int run,
                       bool same_ops) {
    tj_tensor *input = check_inputs(check, original, example, run, true);
    Array **expected = observe_call(original, input);
    if (!expected && run > 0 && clear_refusal(check->context)) {
        input = example;
        expected = observe_call(original, input);
    }
    if (!expected) return;
    check->report->runs++;
    if (!(same_ops ? check_reloaded(check, loaded, input, expected)
                   : check_translated(check, original, loaded, input)))
        return;
    const Graph *graph = function_bound_graph(original)->graph;
    if (run == 0) check_has_numbers(check, graph, expected);
    if (!check_goes_on(check) || !original->first->writes_state) return;
    /* The two share the random state, which is to advance once. */
    SavedState random = {{.env = context_env(check->context)}};
    state_save(&random, check->context->random);
    tj_call_at(NULL, loaded, same_ops ? input : translated_input(check->context, input));
    state_end(&random, true);
    tj_call_at(NULL, original, input);
}

const tj_check_report *tj_roundtrip_with(tj_function *function, const char *path, tj_tensor *example,
                                         const tj_check_options *options) {
    Check check;
    if (!check_begin(&check, function_context(function), options)) return NULL;
    Format format = path ? format_of_path(path) : FORMAT_UNKNOWN;
    if (format != FORMAT_TJM && format != FORMAT_TJIR && format != FORMAT_ONNX)
        env_fail(context_env(check.context), TJ_ERROR_ARGUMENT,
                 "%s: the name must end in .tjm, .tjir or .onnx", path ? path : "");
    tj_function *compiled = compiled_for_check(&check, function_for_input(function, example));
    tj_function *loaded = compiled ? check_saved(&check, compiled, path, example) : NULL;
    if (!loaded) return check_end(&check);
    check.ports = &function_bound_graph(compiled)->graph->outputs;
    check.results = ports_count(check.ports, PORT_ARGUMENT);
    SavedState saved = state_before_call(compiled);
    for (int run = 0; (run < LEAST_CALLS || run < check.options.runs) && check_goes_on(&check); run++) {
        tj_scope scope = tj_scope_begin(check.context);
        check_call(&check, compiled, loaded, example, run, format != FORMAT_ONNX);
        tj_scope_end(scope, NULL);
    }
    state_end(&saved, true);
    return check_end(&check);
}
