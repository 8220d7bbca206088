/* Saving a function and loading it again: a stage of the check, and tj_roundtrip. */
#include "tracer/check/stages.h"

#include "ir/passes/passes.h"
#include "serialize/equal.h"
#include "serialize/format.h"
#include "tracer/check/trial.h"

#include <math.h>
#include <stdlib.h>
#include <tracejit/onnx.h>
#include <unistd.h>

#define CLAIM "the reimported model differs"

/* ONNX keeps only the weights that lead to results, and may keep one that is not a float as a plain constant.
 */
static bool weights_survive(Model *saved, const Model *loaded, Text *difference) {
    Graph *graph = saved->graphs.at[0];
    for (int i = graph->outputs.count - 1; i >= 0; i--)
        if (graph->outputs.at[i].kind != PORT_ARGUMENT) graph_remove_output(graph, i);
    if (!eliminate_dead_code(graph, NULL)) return false;
    graph_count_uses(graph);
    for (int i = 0; i < graph->inputs.count; i++) {
        const Weight *weight =
            graph->inputs.at[i].kind == PORT_ARGUMENT ? NULL : model_weight(saved, graph->inputs.at[i].name);
        if (!weight || !weight->data || !graph->body->parameters.at[i]->uses) continue;
        const Weight *twin = model_weight(loaded, weight->name);
        if (twin ? twin->data && array_identical(weight->data, twin->data)
                 : !dtype_is(weight->type.dtype, DTYPE_FLOAT))
            continue;
        text_format(difference, "the weight \"%s\" %s", weight->name, twin ? "has changed" : "is missing");
        return false;
    }
    return true;
}

static void compare_models(Check *check, tj_function *function, tj_function *loaded, bool same_ops) {
    Env *env = context_env(check->context);
    Model *saved = program_to_model(function_program(function)),
          *read = program_to_model(function_program(loaded));
    Text difference = {.env = env};
    if (saved && read &&
        !(same_ops ? models_equal(env, saved, read, SAME_LABELS, &difference)
                   : weights_survive(saved, read, &difference))) {
        check->report->reimported_error = INFINITY;
        check_mismatch(check, "reimport", CLAIM, NULL, "%s", text_string(&difference));
    }
    text_free(&difference);
    model_free(saved);
    model_free(read);
}

static bool note_fault(Check *check) {
    tj_error fault;
    if (!take_fault(check->context, &fault)) return false;
    check->report->reimported_error = INFINITY;
    check_mismatch(check, "reimport", CLAIM, NULL, "it fails: %s", fault.message);
    return false;
}

tj_function *check_saved(Check *check, tj_function *function, const char *path, tj_tensor *input) {
    bool same_ops = format_of_path(path) != FORMAT_ONNX;
    if (!(same_ops ? tj_save(function, path) : tj_export_onnx(function, path, .opset = check->options.opset)))
        return NULL;
    tj_function *loaded = scoped_function(tj_load(check->context, path));
    if (!same_ops) loaded = function_for_input(loaded, input);
    if (loaded)
        compare_models(check, function, loaded, same_ops);
    else
        note_fault(check);
    return check_goes_on(check)
               ? scoped_function(tj_compile(loaded, .device = check->options.device, .tf32 = TJ_TF32_NEVER))
               : NULL;
}

tj_function *check_saved_temporarily(Check *check, tj_function *function) {
    const char *folder = getenv("TMPDIR");
    char *path = arena_format(check->arena, "%s/tracejit-XXXXXX.tjm", folder && *folder ? folder : "/tmp");
    if (!path) return NULL;
    int descriptor = mkstemps(path, sizeof ".tjm" - 1);
    if (descriptor < 0) {
        env_fail(context_env(check->context), TJ_ERROR_IO,
                 "%s: cannot make a temporary file; TMPDIR says where", path);
        return NULL;
    }
    close(descriptor);
    tj_function *loaded = check_saved(check, function, path, NULL);
    unlink(path);
    return loaded;
}

static bool conclude(Check *check, const Graph *graph, const Verdict *verdict) {
    if (!check_note(check, &check->report->reimported_error, verdict))
        check_mismatch(check, "reimport", CLAIM, graph->body->results.at[verdict->output]->node,
                       "output \"%s\": %s", graph->outputs.at[verdict->output].name, verdict->how.text);
    return check_goes_on(check);
}

bool check_reloaded(Check *check, tj_function *loaded, tj_tensor *input, Array *const *expected) {
    Array **actual = observe_call(loaded, input);
    if (!actual) return note_fault(check);
    const Graph *graph = function_program(loaded)->graph;
    Verdict verdict = judge_bits(expected, actual, graph->outputs.count);
    return conclude(check, graph, &verdict);
}

/* ONNX has no state, so only the arguments among the outputs come back. */
static bool check_translated(Check *check, tj_function *function, tj_function *loaded, tj_tensor *input) {
    Specimen *specimen = specimen_of_call(function, input, false);
    if (!specimen_run(specimen, NULL)) return false;
    Array **given = observe_call(loaded, input),
          **actual = scoped_arrays(check->context, specimen->output_count);
    if (!actual) return note_fault(check);
    const PortVec *ports = &function_program(function)->graph->outputs,
                  *loaded_ports = &function_program(loaded)->graph->outputs;
    for (int i = 0, k = 0; i < ports->count; i++) {
        while (k < loaded_ports->count && loaded_ports->at[k].kind != PORT_ARGUMENT)
            k++;
        if (ports->at[i].kind == PORT_ARGUMENT && k == loaded_ports->count) {
            check_mismatch(check, "reimport", CLAIM, NULL, "the output \"%s\" is missing", ports->at[i].name);
            return false;
        }
        actual[i] = array_retain(ports->at[i].kind == PORT_ARGUMENT ? given[k++] : specimen->outputs[i]);
    }
    Verdict verdict = judge_outputs(specimen, actual, check->options.tolerance);
    return conclude(check, specimen->graph, &verdict);
}

const tj_check_report *tj_roundtrip_with(tj_function *function, const char *path, tj_tensor *example,
                                         const tj_check_options *options) {
    Check check;
    if (!check_begin(&check, function_context(function), options)) return NULL;
    Format format = path ? format_of_path(path) : FORMAT_UNKNOWN;
    if (format != FORMAT_TJM && format != FORMAT_TJIR && format != FORMAT_ONNX)
        env_fail(context_env(check.context), TJ_ERROR_ARGUMENT,
                 "%s: the name must end in .tjm, .tjir or .onnx", path ? path : "");
    tj_function *compiled = scoped_function(tj_compile(
        function_for_input(function, example), .device = check.options.device, .tf32 = TJ_TF32_NEVER));
    tj_function *loaded = compiled ? check_saved(&check, compiled, path, example) : NULL;
    for (int run = 0; loaded && run < check.options.runs && check_goes_on(&check); run++) {
        tj_scope scope = tj_scope_begin(check.context);
        tj_tensor *input = check_inputs(&check, compiled, example, run, true);
        Array **expected = observe_call(compiled, input);
        if (expected && format == FORMAT_ONNX) check_translated(&check, compiled, loaded, input);
        if (expected && format != FORMAT_ONNX) check_reloaded(&check, loaded, input, expected);
        check.report->runs += expected != NULL;
        if (!expected && run > 0) clear_refusal(check.context);
        tj_scope_end(scope, NULL);
    }
    return check_end(&check);
}
