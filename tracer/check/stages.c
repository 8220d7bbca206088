/* The stages that transform a graph: passes, and compiling. After a mismatch they look for its cause: which
 * pass, and by shrinking the specimen, which op. */
#include "tracer/check/stages.h"

#include "ir/rewrite.h"
#include "tracer/check/trial.h"
#include "tracer/graph.h"

#include <math.h>

/* Passes [first, end) of the optimiser's followed by the user's; or with no passes, the compiler. */
typedef struct Suspect {
    Check *check;
    int first, end;
    tj_module *module;
} Suspect;

static const char *pass_name(const Check *check, int index) {
    Passes own = passes_optimizing();
    const char *name = index < own.count ? own.at[index].name : check->options.passes[index - own.count].name;
    return name ? name : "";
}

/* NULL after an error. */
static Specimen *after_passes(const Suspect *suspect, const Specimen *specimen) {
    tj_context *context = specimen->context;
    Passes own = passes_optimizing();
    Specimen *changed =
        specimen_new(context, graph_clone(context_env(context), specimen->graph), specimen->inputs);
    for (int i = suspect->first; changed && i < suspect->end; i++) {
        bool ran =
            i < own.count
                ? pass_run(&own.at[i], changed->graph, &(PassOptions){interpret_op, .verify = true})
                : run_user_passes(context, changed->graph, &suspect->check->options.passes[i - own.count], 1);
        if (!ran) return NULL;
    }
    return specimen_run(changed, NULL) ? changed : NULL;
}

static Array **after_compiling(const Suspect *suspect, const Specimen *specimen) {
    tj_context *context = specimen->context;
    Program *program = program_new(suspect->module, graph_clone(context_env(context), specimen->graph), NULL);
    tj_function *function = scoped_function(function_from_program(program));
    program_release(program);
    tj_tensor *input = tj_empty_tuple(context);
    for (int i = 0; i < specimen->input_count; i++)
        input = tj_tuple(input, tensor_from_array(context, specimen->inputs[i]));
    return observe_call(scoped_function(tj_compile(function, .device = suspect->check->options.device,
                                                   .tf32 = TJ_TF32_NEVER)),
                        input);
}

/* What a suspect does to a specimen. Failing where the interpreter does not is a mismatch too. */
typedef struct Finding {
    Verdict verdict;
    tj_error fault;
} Finding;

static Array **transformed(const Suspect *suspect, const Specimen *specimen) {
    if (suspect->first == suspect->end) return after_compiling(suspect, specimen);
    const Specimen *changed = after_passes(suspect, specimen);
    return changed ? changed->outputs : NULL;
}

static Array **transformed_if_possible(void *suspect, const Specimen *specimen) {
    Array **outputs = transformed(suspect, specimen);
    take_fault(specimen->context, &(tj_error){0});
    return outputs;
}

/* `outputs` are NULL if the suspect failed. */
static Finding find(Suspect *suspect, const Specimen *specimen, Array *const *outputs) {
    Finding finding = {{.error = INFINITY}};
    if (outputs)
        finding.verdict = judge_transformed(specimen, outputs, suspect->check->options.tolerance,
                                            transformed_if_possible, suspect);
    else
        take_fault(specimen->context, &finding.fault);
    return finding;
}

static Finding examine(Suspect *suspect, const Specimen *specimen) {
    return find(suspect, specimen, transformed(suspect, specimen));
}

static bool shows_fault(void *suspect, const Specimen *specimen) {
    tj_scope scope = tj_scope_begin(specimen->context);
    bool agrees = examine(suspect, specimen).verdict.agrees;
    tj_scope_end(scope, NULL);
    return !agrees && context_ok(specimen->context);
}

/* `finding` is about `specimen`, and stands if no smaller specimen shows the fault. */
static void accuse(Suspect *suspect, const Specimen *specimen, Finding finding, const char *stage,
                   const char *claim) {
    Check *check = suspect->check;
    if (!context_ok(check->context)) return;
    const Specimen *smallest = specimen_shrink(specimen, shows_fault, suspect);
    if (smallest != specimen) finding = examine(suspect, smallest);
    if (!context_ok(check->context)) return;
    const Graph *graph = smallest->graph;
    int output = finding.verdict.output;
    if (finding.fault.status)
        check_mismatch(check, stage, claim, graph->body->last, "it fails: %s", finding.fault.message);
    else
        check_mismatch(check, stage, claim, graph->body->results.at[output]->node, "%s",
                       finding.verdict.how.text);
    if (check->options.failure_folder) specimen_write(smallest, check->options.failure_folder);
}

/* Each pass is judged against the graph that it was given, so the error of one is not laid on the next. */
static void find_wrong_pass(Suspect *all, const Specimen *specimen, Finding overall) {
    Check *check = all->check;
    const Specimen *before = specimen;
    for (int i = 0; i < all->end && context_ok(check->context); i++) {
        Suspect one = {check, i, i + 1};
        const Specimen *after = after_passes(&one, before);
        Finding finding = find(&one, before, after ? after->outputs : NULL);
        if (finding.verdict.agrees) {
            before = after;
            continue;
        }
        Label claim = {{0}};
        label_append(&claim, "the graph after pass \"%s\" differs", pass_name(check, i));
        accuse(&one, before, finding, pass_name(check, i), claim.text);
        return;
    }
    accuse(all, specimen, overall, "optimize", "the graph after all passes differs");
}

bool check_passes(Check *check, const Specimen *specimen, double *error) {
    Suspect all = {check, 0, passes_optimizing().count + check->options.pass_count};
    tj_scope scope = tj_scope_begin(check->context);
    Finding finding = examine(&all, specimen);
    if (!check_note(check, error, &finding.verdict)) find_wrong_pass(&all, specimen, finding);
    tj_scope_end(scope, NULL);
    return check_goes_on(check);
}

Array **check_compiled(Check *check, tj_function *function, tj_tensor *input, const Specimen *specimen,
                       double *error) {
    Array **outputs = observe_call(function, input);
    Suspect compiler = {check, .module = tj_function_module(function)};
    Finding finding = find(&compiler, specimen, outputs);
    if (!check_note(check, error, &finding.verdict))
        accuse(&compiler, specimen, finding, "compile", "compiled code differs");
    return check_goes_on(check) ? outputs : NULL;
}
