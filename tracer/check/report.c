/* Starting and ending a check, and writing its report. */
#include "tracer/check/report.h"

#include "tracer/check/trial.h"
#include "tracer/compile.h"
#include "tracer/objects.h"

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

bool check_note(Check *check, double *stage_error, const Verdict *verdict) {
    *stage_error = fmax(*stage_error, verdict->error);
    check->report->sensitive |= verdict->sensitive && verdict->agrees;
    if (verdict->agrees && verdict->swamped > check->report->swamped_outputs) {
        check->report->swamped_outputs = verdict->swamped;
        check->report->first_swamped = kept(check, verdict->first_swamped);
    }
    return verdict->agrees;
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
    Text text = {.env = context_env(check->context)};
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
    text_free(&text);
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

tj_tensor *check_inputs(Check *check, tj_function *function, tj_tensor *example, int run,
                        bool other_extents) {
    const Program *program = function_program(function);
    const tj_check_options *options = &check->options;
    if (!program) return NULL;
    tj_tensor *input = example;
    if (run > 0)
        input = options->make_input
                    ? options->make_input(options->user, check->context, run)
                    : fresh_inputs(example, other_extents ? program->graph : NULL, options->seed, run);
    if (!input)
        env_fail(context_env(check->context), TJ_ERROR_ARGUMENT, "there are no inputs for run %d", run);
    check->setting = (Label){{0}};
    if (program->modes.count)
        label_append(&check->setting, "%s mode, ", program->modes.at[0].training ? "training" : "eval");
    label_append(&check->setting, "run %d", run);
    for (int i = 0; i < tj_count(input); i++)
        label_append(&check->setting, "%s%s", i ? ", " : " on ",
                     type_label(tensor_type(tj_item(input, i))).text);
    return input;
}
