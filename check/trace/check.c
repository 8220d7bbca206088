/* tj_check and tj_check_function: the runs of a check in each mode, and the stage that compares with eager
 * code. */
#include "check/trace/stages.h"

#include "check/trace/trial.h"
#include "tracer/function/overload.h"
#include "tracer/module/tree.h"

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
    TestCase *tests[] = {testcase_of_call(function, input, false),
                         testcase_of_call(traced_on(subject, input), input, false)};
    Array **values[2];
    for (int i = 0; i < 2; i++) {
        values[i] = tests[i] ? scoped_arrays(context, tests[i]->graph->value_count) : NULL;
        if (values[i] && testcase_run(tests[i], &(Observer){keep_value, values[i]})) continue;
        clear_refusal(context);
        return NULL;
    }
    return first_node_that_differs(tests[0]->graph->body, tests[1]->graph->body, values[0], values[1]);
}

static bool check_eager(const Subject *subject, tj_function *function, tj_tensor *input, TestCase *test,
                        Array *const *eager, bool gradients) {
    Check *check = subject->check;
    Verdict verdict = compare_candidate(test, &(Candidate){eager}, check->options.tolerance);
    if (check_note(check, test, gradients ? &check->report->gradient_error : &check->report->traced_error,
                   &verdict))
        return check_goes_on(check);
    const Node *node = gradients ? NULL : where_a_new_trace_parts(subject, function, input);
    const Graph *graph = test->graph;
    check_mismatch(check, gradients ? "gradient" : "trace", "eager execution differs",
                   node ? node : graph->body->results.at[verdict.output]->node, "output \"%s\": %s",
                   graph->outputs.at[verdict.output].name, verdict.how.text);
    if (check->options.failure_folder && context_ok(check->context))
        testcase_write(test, check->options.failure_folder);
    return false;
}

/* ---- Runs */

static void check_gradients(const Subject *subject, tj_tensor *arguments, const TestCase *forward) {
    Check *check = subject->check;
    tj_tensor *input = with_random_seeds(subject->function, arguments, forward, check->options.seed);
    if (tj_count(input) <= tj_count(arguments)) return;
    label_append(&check->setting, ", gradients");
    tj_function *gradient = scoped_function(tj_gradient(subject->function, .seeds = true));
    TestCase *test = testcase_of_call(gradient, input, true);
    if (!run_reference(test, check->options.tolerance)) return;
    check->ports = &function_bound_graph(gradient)->graph->outputs;
    if (!check_has_numbers(check, test->graph, test->outputs)) return;
    if (subject->forward) {
        Array **eager = observe(gradient, input, differentiate_eagerly, &(EagerGradient){subject, gradient});
        if (!eager || !check_eager(subject, gradient, input, test, eager, true)) return;
    }
    if (check_passes(check, test, &check->report->gradient_error))
        check_compiled(check, gradient, input, test, &check->report->gradient_error);
}

/* Compares the subject in mixed precision with itself in float32, and puts that in its place for the later
 * stages. Gives its test case, or NULL if the check does not go on. */
static TestCase *switch_to_autocast(Subject *subject, tj_tensor *input, TestCase *full) {
    Check *check = subject->check;
    subject->forward = NULL;
    subject->function = scoped_function(
        tj_autocast_with(subject->function, check->options.autocast, check->options.autocast_lists));
    TestCase *mixed = testcase_of_call(subject->function, input, true);
    if (!check_precision(check, full, mixed)) return NULL;
    if (check->report->runs == 1) subject->loaded = check_saved_temporarily(check, subject->function);
    return check_goes_on(check) ? mixed : NULL;
}

/* Leaves the refusal in the context if the model does not take the inputs, or if fresh ones give only NaN. */
static void check_run(Subject subject, tj_tensor *input, bool fresh, bool gradients) {
    Check *check = subject.check;
    tj_check_report *report = check->report;
    double tolerance = check->options.autocast ? autocast_tolerance(check) : check->options.tolerance;
    TestCase *test = testcase_of_call(subject.function, input, true);
    if (!run_reference(test, tolerance)) {
        if (!subject.forward || !clear_refusal(check->context)) return;
        subject.function = traced_on(&subject, input);
        subject.loaded = NULL;
        test = testcase_of_call(subject.function, input, true);
        if (!run_reference(test, tolerance)) return;
    }
    check->ports = &function_bound_graph(subject.function)->graph->outputs;
    check->results = ports_count(check->ports, PORT_ARGUMENT);
    if (fresh && output_without_numbers(check, test->outputs) >= 0) {
        env_fail(context_env(check->context), TJ_ERROR_ARGUMENT, "the inputs are outside the model's domain");
        return;
    }
    if (!check_has_numbers(check, test->graph, test->outputs)) return;
    if (subject.forward) {
        Array **eager = observe(subject.function, input, run_eagerly, &subject);
        tj_error fault;
        if (!eager && take_fault(check->context, &fault)) {
            report->traced_error = INFINITY;
            check_mismatch(check, "trace", "eager execution differs", NULL,
                           "it fails where the graph does not: %s", fault.message);
        }
        if (!eager || !check_eager(&subject, subject.function, input, test, eager, false)) return;
    }
    report->runs++;
    if (!check->options.no_differences && !check_differences(check, test)) return;
    if (check->options.autocast && !(test = switch_to_autocast(&subject, input, test))) return;
    if (!check_passes(check, test, &report->optimized_error)) return;
    Array *const *compiled = check_compiled(check, subject.function, input, test, &report->compiled_error);
    if (compiled && subject.loaded) check_reloaded(check, subject.loaded, input, compiled);
    if (gradients && check_goes_on(check)) check_gradients(&subject, input, test);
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
            if (input) check_run(subject, input, source > 0, wants_gradients && last);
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
    bool depends_on_mode = subject.function && function_bound_graph(subject.function)->modes.count > 0;
    check_runs(subject, example);
    tj_scope_end(scope, NULL);
    return depends_on_mode;
}

/* The modules of a tree need not be in one mode, so each gets its own back. */
static void check_other_mode(Subject subject, tj_tensor *example) {
    tj_context *context = subject.check->context;
    Arena *arena = context_arena(context);
    if (!arena) return;
    Inventory inventory = module_inventory(subject.module, arena);
    bool *modes = ARENA_NEW(arena, bool, inventory.modules.count);
    if (!context_ok(context)) return;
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
