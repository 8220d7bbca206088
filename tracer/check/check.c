/* tj_check and tj_check_function: the runs of a check in each mode, and the stage that compares with eager
 * code. */
#include "tracer/check/stages.h"

#include "tracer/check/trial.h"
#include "tracer/tree.h"
#include "tracer/variant.h"

#include <math.h>
#include <tracejit/train.h>

/* What is being checked, in one mode. */
typedef struct Subject {
    Check *check;
    const char *place;
    tj_module *module;
    tj_forward forward;    /* NULL for a function without code */
    tj_function *function; /* of one graph, compiled for the device */
    tj_function *loaded;   /* the same after saving and loading */
} Subject;

static tj_function *compiled_for_check(const Check *check, tj_function *function) {
    return scoped_function(tj_compile(function, .device = check->options.device, .tf32 = TJ_TF32_NEVER));
}

static tj_function *traced_on(const Subject *subject, tj_tensor *input) {
    return compiled_for_check(subject->check, scoped_function(tj_trace_at(subject->place, subject->module,
                                                                          subject->forward, input, NULL)));
}

/* ---- Eager code */

static tj_tensor *run_eagerly(void *user, tj_tensor *input) {
    const Subject *subject = user;
    return tj_apply_at(subject->place, subject->module, subject->forward, input);
}

typedef struct EagerGradient {
    const Subject *subject;
    tj_function *gradient;
} EagerGradient;

static tj_tensor *some_items(tj_tensor *tuple, int first, int end) {
    tj_tensor *items = tj_empty_tuple(tj_context_of(tuple));
    for (int i = first; i < end; i++)
        items = tj_tuple(items, tj_item(tuple, i));
    return items;
}

/* Eager code gives no gradient for a parameter that only another branch uses, where the graph gives zeros. */
static tj_tensor *differentiate_eagerly(void *user, tj_tensor *input) {
    const EagerGradient *job = user;
    const Subject *subject = job->subject;
    int arguments = tj_function_input_count(subject->function),
        forward_outputs = tj_function_output_count(subject->function);
    tj_tensor *results =
        tj_apply_gradient_at(subject->place, subject->module, subject->forward,
                             some_items(input, 0, arguments), some_items(input, arguments, tj_count(input)));
    if (!results || tj_count(results) == tj_function_output_count(job->gradient)) return results;
    tj_tensor *all = some_items(results, 0, forward_outputs);
    const tj_port *port;
    for (int i = forward_outputs; (port = tj_function_output(job->gradient, i)); i++) {
        tj_tensor *found = tj_find(results, port->name);
        all = tj_tuple(
            all, found ? found
                       : tj_zeros(tj_context_of(input), port->dtype, tj_integers(port->shape, port->rank)));
    }
    return all;
}

static const Node *first_node_that_differs(const Block *old, const Block *fresh, Array *const *old_values,
                                           Array *const *new_values) {
    const Node *a = old->first, *b = fresh->first;
    for (; a && b; a = a->next, b = b->next) {
        if (a->op != b->op || a->result_count != b->result_count) return a;
        for (int i = 0; i < a->result_count; i++)
            if (!array_identical(old_values[a->results[i]->id], new_values[b->results[i]->id])) return a;
    }
    return a;
}

/* Eager code leaves no record to compare with. But where the graph lacks something that the code depends on,
 * a trace on the new inputs has it, and parts from the graph there. */
static const Node *where_a_new_trace_parts(const Subject *subject, tj_function *function, tj_tensor *input) {
    tj_context *context = subject->check->context;
    Specimen *specimens[] = {specimen_of_call(function, input, false),
                             specimen_of_call(traced_on(subject, input), input, false)};
    Array **values[2];
    for (int i = 0; i < 2; i++) {
        values[i] = specimens[i] ? scoped_arrays(context, specimens[i]->graph->value_count) : NULL;
        if (values[i] && specimen_run(specimens[i], &(Observer){keep_value, values[i]})) continue;
        clear_refusal(context);
        return NULL;
    }
    return first_node_that_differs(specimens[0]->graph->body, specimens[1]->graph->body, values[0],
                                   values[1]);
}

/* The judge is told that the graph is right and eager code in doubt, since only a graph can be run again. */
static bool check_eager(const Subject *subject, tj_function *function, tj_tensor *input,
                        const Specimen *specimen, Array *const *eager, bool gradients) {
    Check *check = subject->check;
    Verdict verdict = judge_outputs(specimen, eager, check->options.tolerance);
    if (check_note(check, gradients ? &check->report->gradient_error : &check->report->traced_error,
                   &verdict))
        return check_goes_on(check);
    const Node *node = gradients ? NULL : where_a_new_trace_parts(subject, function, input);
    const Graph *graph = specimen->graph;
    check_mismatch(check, gradients ? "gradient" : "trace", "eager execution differs",
                   node ? node : graph->body->results.at[verdict.output]->node, "output \"%s\": %s",
                   graph->outputs.at[verdict.output].name, verdict.how.text);
    if (check->options.failure_folder && context_ok(check->context))
        specimen_write(specimen, check->options.failure_folder);
    return false;
}

/* ---- Runs */

static void check_gradients(const Subject *subject, tj_tensor *arguments, const Specimen *forward) {
    Check *check = subject->check;
    tj_tensor *input = with_random_seeds(subject->function, arguments, forward, check->options.seed);
    if (tj_count(input) <= tj_count(arguments)) return;
    label_append(&check->setting, ", gradients");
    tj_function *gradient = scoped_function(tj_gradient(subject->function, .seeds = true));
    Specimen *specimen = specimen_of_call(gradient, input, true);
    if (!specimen_run(specimen, NULL)) return;
    if (subject->forward) {
        Array **eager = observe(gradient, input, differentiate_eagerly, &(EagerGradient){subject, gradient});
        if (!eager || !check_eager(subject, gradient, input, specimen, eager, true)) return;
    }
    if (check_passes(check, specimen, &check->report->gradient_error))
        check_compiled(check, gradient, input, specimen, &check->report->gradient_error);
}

/* Compares the subject in mixed precision with itself in float32, and puts that in its place for the later
 * stages. Gives its specimen, or NULL if the check does not go on. */
static Specimen *switch_to_autocast(Subject *subject, tj_tensor *input, const Specimen *full) {
    Check *check = subject->check;
    subject->forward = NULL;
    subject->function = scoped_function(
        tj_autocast_with(subject->function, check->options.autocast, check->options.autocast_lists));
    Specimen *mixed = specimen_of_call(subject->function, input, true);
    if (!check_precision(check, full, mixed)) return NULL;
    if (check->report->runs == 1) subject->loaded = check_saved_temporarily(check, subject->function);
    return check_goes_on(check) ? mixed : NULL;
}

/* Leaves the refusal in the context if the model does not take the inputs. */
static void check_run(Subject subject, tj_tensor *input, bool gradients) {
    Check *check = subject.check;
    tj_check_report *report = check->report;
    Specimen *specimen = specimen_of_call(subject.function, input, true);
    if (!specimen_run(specimen, NULL)) {
        if (!subject.forward || !clear_refusal(check->context)) return;
        subject.function = traced_on(&subject, input);
        subject.loaded = NULL;
        if (!specimen_run(specimen = specimen_of_call(subject.function, input, true), NULL)) return;
    }
    if (subject.forward) {
        Array **eager = observe(subject.function, input, run_eagerly, &subject);
        tj_error fault;
        if (!eager && take_fault(check->context, &fault)) {
            report->traced_error = INFINITY;
            check_mismatch(check, "trace", "eager execution differs", NULL,
                           "it fails where the graph does not: %s", fault.message);
        }
        if (!eager || !check_eager(&subject, subject.function, input, specimen, eager, false)) return;
    }
    report->runs++;
    if (check->options.difference_step > 0 && !check_differences(check, specimen)) return;
    if (check->options.autocast && !(specimen = switch_to_autocast(&subject, input, specimen))) return;
    if (!check_passes(check, specimen, &report->optimized_error)) return;
    Array **compiled = check_compiled(check, subject.function, input, specimen, &report->compiled_error);
    if (compiled && subject.loaded) check_reloaded(check, subject.loaded, input, compiled);
    if (gradients && check_goes_on(check)) check_gradients(&subject, input, specimen);
}

/* Gradients cost several forward passes, so they are checked on one run: the last, whose inputs are small and
 * fresh. */
static void check_runs(Subject subject, tj_tensor *example) {
    Check *check = subject.check;
    subject.loaded = subject.function && !check->options.autocast
                         ? check_saved_temporarily(check, subject.function)
                         : NULL;
    bool wants_gradients = check->options.gradients;
    for (int run = 0; run < check->options.runs && check_goes_on(check); run++) {
        bool last = run == check->options.runs - 1;
        /* What the model refuses gives way to the example's extents, and at last to the example itself. */
        for (int attempt = 0; attempt < 3; attempt++) {
            tj_scope scope = tj_scope_begin(check->context);
            int runs_before = check->report->runs, source = attempt < 2 ? run : 0;
            tj_tensor *input = check_inputs(check, subject.function, example, source, attempt == 0);
            if (input) check_run(subject, input, wants_gradients && last);
            tj_scope_end(scope, NULL);
            if (!input || source == 0 || check->report->runs > runs_before || !clear_refusal(check->context))
                break;
        }
    }
}

/* ---- Modes */

/* Returns whether the code asked for the mode, so that the other one is worth checking. */
static bool check_mode(Subject subject, tj_tensor *example) {
    tj_scope scope = tj_scope_begin(subject.check->context);
    subject.function = traced_on(&subject, example);
    bool depends_on_mode = subject.function && function_program(subject.function)->modes.count > 0;
    check_runs(subject, example);
    tj_scope_end(scope, NULL);
    return depends_on_mode;
}

/* The modules of a tree need not be in one mode, so each gets its own back. */
static void check_other_mode(Subject subject, tj_tensor *example) {
    tj_context *context = subject.check->context;
    Arena *arena = context_arena(context);
    Inventory inventory;
    bool *modes = arena && module_inventory(subject.module, arena, &inventory)
                      ? ARENA_NEW(arena, bool, inventory.modules.count)
                      : NULL;
    if (!modes) return;
    for (int i = 0; i < inventory.modules.count; i++)
        modes[i] = inventory.modules.at[i].module->options.training;
    bool training = subject.module->options.training;
    tj_set_training(subject.module, !training);
    check_mode(subject, example);
    tj_error error = context->env.error;
    env_clear(&context->env);
    tj_set_training(subject.module, training);
    for (int i = 0; i < inventory.modules.count; i++)
        inventory.modules.at[i].module->options.training = modes[i];
    if (error.status) context->env.error = error;
}

const tj_check_report *tj_check_at(const char *place, tj_module *module, tj_forward forward,
                                   tj_tensor *example, const tj_check_options *options) {
    Check check;
    if (!check_begin(&check, tj_module_context(module), options)) return NULL;
    Subject subject = {&check, place, module, forward};
    if (check_mode(subject, example) && !check.options.one_mode && check_goes_on(&check))
        check_other_mode(subject, example);
    return check_end(&check);
}

const tj_check_report *tj_check_function_with(tj_function *function, tj_tensor *example,
                                              const tj_check_options *options) {
    Check check;
    if (!check_begin(&check, function_context(function), options)) return NULL;
    check_runs(
        (Subject){&check, .function = compiled_for_check(&check, function_for_input(function, example))},
        example);
    return check_end(&check);
}
