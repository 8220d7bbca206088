/* Starting and ending a check, and writing its report. */
#include "check/trace/report.h"

#include "check/trace/trial.h"
#include "tracer/core/backends.h"
#include "tracer/core/objects.h"

#include <float.h>
#include <math.h>

enum { DEFAULT_RUNS = 3 };

bool check_begin(Check *check, tj_context *context, const tj_check_options *options) {
    if (!context_ok(context)) return false;
    Env *env = context_env(context);
    *check = (Check){context};
    tj_check_options *chosen = &check->options;
    if (!options_read(env, chosen, sizeof *chosen, options) || !check_device(env, chosen->device))
        return false;
    if (context_is_recording(context))
        return env_fail(env, TJ_ERROR_UNSUPPORTED, "a check cannot be recorded");
    if (chosen->runs < 0 || !(chosen->tolerance >= 0) || !(chosen->difference_step >= 0))
        return env_fail(env, TJ_ERROR_ARGUMENT, "a check's runs, tolerance and step must not be negative");
    if (chosen->pass_count < 0 || (chosen->pass_count > 0 && !chosen->passes))
        return env_fail(env, TJ_ERROR_ARGUMENT, "the list of %d passes is missing", chosen->pass_count);
    /* From here on zero means that no tolerance was given, so a written zero becomes the least one above it.
     */
    if (chosen->tolerance == 0 && option_is_written(chosen->written, "tolerance"))
        chosen->tolerance = DBL_MIN;
    if (!chosen->runs) chosen->runs = DEFAULT_RUNS;
    check->arena = context_arena(context);
    check->report = check->arena ? ARENA_NEW(check->arena, tj_check_report, 1) : NULL;
    if (!check->report) return false;
    *check->report = (tj_check_report){.passed = true,
                                       .traced_error = -1,
                                       .optimized_error = -1,
                                       .compiled_error = -1,
                                       .reimported_error = -1,
                                       .gradient_error = -1,
                                       .autocast_error = -1};
    check->scope = tj_scope_begin(context);
    return true;
}

const tj_check_report *check_end(Check *check) {
    tj_scope_end(check->scope, NULL);
    return context_ok(check->context) ? check->report : NULL;
}

bool check_goes_on(const Check *check) {
    return context_ok(check->context) && check->report->passed;
}

static const char *kept(Check *check, const char *string) {
    return string && *string ? arena_string(check->arena, string) : NULL;
}

static void report_inconclusive(Check *check, const Graph *graph, int output, const char *reason) {
    check_mismatch(check, "inconclusive", "the check proves nothing", graph->body->results.at[output]->node,
                   "output \"%s\" %s", graph->outputs.at[output].name, reason);
}

/* One gradient may well be zero but for rounding, as that of a bias before a norm is, and so may a running
 * mean. */
static void note_lost_outputs(Check *check, const Graph *graph, const bool *lost) {
    int count = 0, first = -1, arguments = 0, lost_gradients = 0, culprit = -1;
    for (int i = 0; i < graph->outputs.count; i++) {
        bool is_argument = check->ports->at[i].kind == PORT_ARGUMENT;
        arguments += is_argument;
        if (!lost[i]) continue;
        if (count++ == 0) first = i;
        lost_gradients += is_argument && arguments > check->results;
        if (is_argument && arguments <= check->results && culprit < 0) culprit = i;
    }
    if (count > check->report->swamped_outputs) {
        check->report->swamped_outputs = count;
        check->report->first_swamped = kept(check, graph->outputs.at[first].name);
    }
    if (culprit < 0 && lost_gradients > 0 && lost_gradients == arguments - check->results) culprit = first;
    if (culprit >= 0)
        report_inconclusive(check, graph, culprit,
                            "is lost in rounding, which leaves most of its elements without a correct digit");
}

bool check_note(Check *check, const TestCase *test, double *stage_error, const Verdict *verdict) {
    *stage_error = fmax(*stage_error, verdict->error);
    if (!verdict->agrees) return false;
    if (verdict->proved > check->report->proved_outputs) check->report->proved_outputs = verdict->proved;
    if (verdict->lost) note_lost_outputs(check, test->graph, verdict->lost);
    return true;
}

int output_without_numbers(const Check *check, Array *const *outputs) {
    for (int i = 0; i < check->ports->count; i++)
        if (check->ports->at[i].kind == PORT_ARGUMENT && array_lacks_numbers(outputs[i])) return i;
    return -1;
}

bool check_has_numbers(Check *check, const Graph *graph, Array *const *outputs) {
    int output = output_without_numbers(check, outputs);
    if (output >= 0) report_inconclusive(check, graph, output, "holds nothing but NaN or infinity");
    return check_goes_on(check);
}

void check_mismatch(Check *check, const char *stage, const char *claim, const Node *node, const char *format,
                    ...) {
    if (!check_goes_on(check)) return;
    tj_check_report *report = check->report;
    report->passed = false;
    report->stage = kept(check, stage);
    if (node) {
        report->op = node_op_name(node);
        report->place = kept(check, node->origin.place);
        report->module = kept(check, node->origin.module);
    }
    SCRATCH_TEXT(text, context_env(check->context));
    text_format(&text, "%s%s%s", check->setting.text, *check->setting.text ? ": " : "", claim);
    if (report->op) text_format(&text, " at %s", report->op);
    if (report->place) text_format(&text, " (%s)", report->place);
    if (report->module) text_format(&text, " in \"%s\"", report->module);
    text_put(&text, ": ");
    va_list arguments;
    va_start(arguments, format);
    text_vformat(&text, format, arguments);
    va_end(arguments);
    report->message = kept(check, text_string(&text));
}

bool take_fault(tj_context *context, tj_error *fault) {
    Env *env = context_env(context);
    tj_status status = env->error.status;
    if (status != TJ_ERROR_ARGUMENT && status != TJ_ERROR_FORMAT && status != TJ_ERROR_GUARD &&
        status != TJ_ERROR_INTERNAL)
        return false;
    *fault = env->error;
    env_clear(env);
    return true;
}

tj_function *compiled_for_check(const Check *check, tj_function *function) {
    return scoped_function(
        tj_compile(function, .device = check->options.device, .tf32 = TJ_TF32_NEVER, .repeatable = true));
}

tj_tensor *check_inputs(Check *check, tj_function *function, tj_tensor *example, int run,
                        bool other_extents) {
    const BoundGraph *bound = function_bound_graph(function);
    const tj_check_options *options = &check->options;
    if (!bound) return NULL;
    tj_tensor *input = example;
    if (run > 0)
        input = options->make_input
                    ? options->make_input(options->user, check->context, run)
                    : fresh_inputs(example, other_extents ? bound->graph : NULL, options->seed, run);
    if (!input)
        env_fail(context_env(check->context), TJ_ERROR_ARGUMENT, "there are no inputs for run %d", run);
    check->setting = (Label){{0}};
    if (bound->modes.count)
        label_append(&check->setting, "%s mode, ", bound->modes.at[0].training ? "training" : "eval");
    label_append(&check->setting, "run %d", run);
    for (int i = 0; i < tj_count(input); i++)
        label_append(&check->setting, "%s%s", i ? ", " : " on ",
                     type_label(tensor_type(tj_item(input, i))).text);
    return input;
}
