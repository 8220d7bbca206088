/* The stages that transform a graph: passes, and compiling. After a mismatch they look for its cause: which
 * pass, and by shrinking the test case, which op. */
#include "check/trace/stages.h"

#include "api/graph/graph.h"
#include "check/trace/trial.h"
#include "ir/rewrite.h"
#include "tracer/function/overload.h"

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
static TestCase *after_passes(const Suspect *suspect, const TestCase *test) {
    tj_context *context = test->context;
    Passes own = passes_optimizing();
    TestCase *changed = testcase_new(context, graph_clone(context_env(context), test->graph), test->inputs);
    for (int i = suspect->first; changed && i < suspect->end; i++) {
        bool ran =
            i < own.count
                ? pass_run(&own.at[i], changed->graph, &(PassOptions){interpret_op, .verify = true})
                : run_user_passes(context, changed->graph, &suspect->check->options.passes[i - own.count], 1);
        if (!ran) return NULL;
    }
    return testcase_run(changed, NULL) ? changed : NULL;
}

static Candidate interpreted_candidate(const TestCase *changed) {
    return (Candidate){changed ? changed->outputs : NULL, changed};
}

/* The function's executable takes the inputs of `test`. */
static Candidate compiled_candidate(tj_function *function, tj_tensor *input, const TestCase *test) {
    Array **outputs = observe_call(function, input);
    return (Candidate){outputs, test, outputs ? function->first->executable : NULL};
}

static Candidate after_compiling(const Suspect *suspect, const TestCase *test) {
    tj_context *context = test->context;
    AUTO_RELEASE BoundGraph *bound =
        bound_graph_new(suspect->module, graph_clone(context_env(context), test->graph), NULL);
    tj_function *function = scoped_function(function_from_bound_graph(bound));
    tj_tensor *input = tj_empty_tuple(context);
    for (int i = 0; i < test->input_count; i++)
        input = tj_tuple(input, tensor_from_array(context, test->inputs[i]));
    return compiled_candidate(compiled_for_check(suspect->check, function), input, test);
}

/* What a suspect does to a test case. Failing where the interpreter does not is a mismatch too. */
typedef struct Finding {
    Verdict verdict;
    tj_error fault;
} Finding;

/* The candidate has no outputs if the suspect failed. */
static Finding find(const Check *check, TestCase *test, Candidate candidate) {
    Finding finding = {{.error = INFINITY}};
    if (candidate.outputs)
        finding.verdict = compare_candidate(test, &candidate, check->options.tolerance);
    else
        take_fault(test->context, &finding.fault);
    return finding;
}

static Finding examine(const Suspect *suspect, TestCase *test) {
    if (suspect->first == suspect->end) return find(suspect->check, test, after_compiling(suspect, test));
    return find(suspect->check, test, interpreted_candidate(after_passes(suspect, test)));
}

static bool shows_fault(void *suspect, TestCase *test) {
    tj_scope scope = tj_scope_begin(test->context);
    bool agrees = examine(suspect, test).verdict.agrees;
    tj_scope_end(scope, NULL);
    return !agrees && context_ok(test->context);
}

/* `finding` is about `test`, and stands if no smaller test case shows the fault. */
static void accuse(Suspect *suspect, TestCase *test, Finding finding, const char *stage, const char *claim) {
    Check *check = suspect->check;
    if (!context_ok(check->context)) return;
    TestCase *smallest = testcase_shrink(test, shows_fault, suspect);
    if (smallest != test) finding = examine(suspect, smallest);
    if (!context_ok(check->context)) return;
    const Graph *graph = smallest->graph;
    int output = finding.verdict.output;
    if (finding.fault.status)
        check_mismatch(check, stage, claim, graph->body->last, "it fails: %s", finding.fault.message);
    else
        check_mismatch(check, stage, claim, graph->body->results.at[output]->node, "%s",
                       finding.verdict.how.text);
    if (check->options.failure_folder) testcase_write(smallest, check->options.failure_folder);
}

/* Each pass is compared with the graph that it was given, so the error of one is not laid on the next. */
static void find_wrong_pass(Suspect *all, TestCase *test, Finding overall) {
    Check *check = all->check;
    TestCase *before = test;
    for (int i = 0; i < all->end && context_ok(check->context); i++) {
        Suspect one = {check, i, i + 1};
        TestCase *after = after_passes(&one, before);
        Finding finding = find(check, before, interpreted_candidate(after));
        if (finding.verdict.agrees) {
            before = after;
            continue;
        }
        Label claim = {{0}};
        label_append(&claim, "the graph after pass \"%s\" differs", pass_name(check, i));
        accuse(&one, before, finding, pass_name(check, i), claim.text);
        return;
    }
    accuse(all, test, overall, "optimize", "the graph after all passes differs");
}

bool check_passes(Check *check, TestCase *test, double *error) {
    Suspect all = {check, 0, passes_optimizing().count + check->options.pass_count};
    tj_scope scope = tj_scope_begin(check->context);
    Finding finding = examine(&all, test);
    if (!check_note(check, test, error, &finding.verdict)) find_wrong_pass(&all, test, finding);
    tj_scope_end(scope, NULL);
    return check_goes_on(check);
}

Array *const *check_compiled(Check *check, tj_function *function, tj_tensor *input, TestCase *test,
                             double *error) {
    Candidate candidate = compiled_candidate(function, input, test);
    Suspect compiler = {check, .module = tj_function_module(function)};
    Finding finding = find(check, test, candidate);
    if (!check_note(check, test, error, &finding.verdict))
        accuse(&compiler, test, finding, "compile", "compiled code differs");
    return check_goes_on(check) ? candidate.outputs : NULL;
}
