/* The kernel-by-kernel proof on random graphs: it covers what the compiler gives, and little else. */
#include "tests/check/functions.h"

#include "check/trace/proof.h"
#include "ir/bindings.h"
#include "ir/rewrite.h"
#include "jit/jit.h"
#include "tests/graphs.h"
#include "tests/random_graph.h"

#include <inttypes.h>
#include <math.h>

enum { GRAPHS = 40 };

static TestCase *random_test_case(tj_context *context, uint64_t seed) {
    Env *env = context_env(context);
    Graph *graph = random_graph(env, seed, false).graph;
    Array **inputs = scoped_arrays(context, graph->inputs.count);
    Bindings sizes = {.arena = context_arena(context)};
    TestRandom random = {seed};
    assert_ok(env, inputs && bindings_set(&sizes, "n", 3) && bindings_set(&sizes, "m", 5));
    for (int i = 0; i < graph->inputs.count; i++) {
        const Type *type = &graph->body->parameters.at[i]->type;
        int64_t shape[TJ_MAX_RANK];
        for (int axis = 0; axis < type->rank; axis++)
            assert_ok(env, bindings_evaluate(&sizes, type->dims[axis], &shape[axis]));
        inputs[i] = awkward_array(env, &random, type->dtype, (Ints){shape, type->rank}, seed % 2);
    }
    return testcase_new(context, graph, inputs);
}

/* Makes the first ordinary float32 of an output 1% larger. Returns whether there is one. */
static bool spoil(Array *output) {
    for (int64_t i = 0; output->dtype == TJ_FLOAT32 && i < output->count; i++) {
        float *element = (float *)output->data + i;
        if (!isnormal(*element * 1.01F)) continue;
        *element *= 1.01F;
        return true;
    }
    return false;
}

static void compiled_outputs_are_proved_and_spoiled_ones_are_not(void **state) {
    tj_context *context = *state;
    Env *env = context_env(context);
    Jit *jit = jit_new(env, &(JitOptions){.threads = 1});
    int spoiled = 0, caught = 0;
    for (uint64_t seed = 0; seed < GRAPHS; seed++) {
        tj_scope scope = tj_scope_begin(context);
        TestCase *test = random_test_case(context, seed);
        Executable *executable = jit_compile(jit, env, graph_clone(env, test->graph), &(CompileOptions){0});
        Array **outputs = scoped_arrays(context, test->output_count);
        assert_ok(env, executable && executable->run(executable, env, &(Call){test->inputs, outputs}));
        Candidate candidate = {outputs, test, executable};
        Proof proof;
        assert_ok(env, follow_candidate(test, &candidate, &proof));
        for (int i = 0; i < test->output_count; i++)
            if (!proof_covers(&proof, i, outputs[i]))
                fail_msg("seed %" PRIu64 ": output %d is not proved", seed, i);
        for (int i = 0; i < test->output_count; i++) {
            if (!spoil(outputs[i])) continue;
            assert_ok(env, follow_candidate(test, &candidate, &proof));
            spoiled++;
            caught += !proof_covers(&proof, i, outputs[i]);
        }
        executable->destroy(executable);
        tj_scope_end(scope, NULL);
    }
    jit_release(jit);
    /* The rest come from half precision or from a cancellation, where 1% is rounding. */
    assert_true(spoiled >= GRAPHS);
    assert_in_range(caught, spoiled * 9 / 10, spoiled);
}

/* The candidate stores the exponentials before they are rounded, and its sum is that of the rounded ones. */
static void a_stored_value_does_not_undo_a_later_rounding(void **state) {
    tj_context *context = *state;
    Env *env = context_env(context);
    Array *x = tensor_array(tensor_of_text(context, "f32[8] [2, 2, 2, 2, 2, 2, 2, 2]"));
    const char *rounded_sum =
        "graph g(%x: f32[8]) { %0 = exp(%x) %1 = cast(%0) {dtype = bf16} %2 = cast(%1) {dtype = f32}"
        "  %3 = mul(%2, %x) %4 = reduce_sum(%3) {axes = [0]} return %4 }";
    const char *stored = "graph g(%x: f32[8]) { %c = constant() {data = f32[] 1.0000002} %0 = mul(%x, %c)"
                         "  %1 = exp(%0) return %1 }";
    TestCase *test = testcase_new(context, parsed_graph(env, rounded_sum), &x);
    assert_ok(env, testcase_run(test, NULL));
    Proof proof;
    assert_ok(
        env,
        follow_candidate(
            test, &(Candidate){test->outputs, testcase_new(context, parsed_graph(env, stored), &x)}, &proof));
    assert_true(proof_covers(&proof, 0, test->outputs[0]));
}

/* Each root is a tie, so it may round either way, until the candidate shows which way it went. */
static void a_quantized_value_is_found_less_its_zero_point(void **state) {
    tj_context *context = *state;
    Env *env = context_env(context);
    Array *x = tensor_array(tensor_of_text(context, "f32[4] [2.25, 6.25, 12.25, 110.25]"));
    const char *summed = "graph g(%x: f32[4]) { %0 = sqrt(%x) %1 = round(%0) %q = cast(%1) {dtype = u8}"
                         " %2 = cast(%q) {dtype = f32} %3 = reduce_sum(%2) {axes = [0]} return %3 }";
    const char *centered =
        "graph g(%x: f32[4]) { %0 = sqrt(%x) %z = constant() {data = f32[] 7} %1 = round(%0)"
        " %2 = sub(%1, %z) %3 = cast(%2) {dtype = i16} return %3 }";
    TestCase *test = testcase_new(context, parsed_graph(env, summed), &x);
    assert_ok(env, testcase_run(test, NULL));
    Proof proof;
    assert_ok(env, follow_candidate(test, &(Candidate){test->outputs}, &proof));
    assert_true(proof.bounds[0] && array_double(proof.bounds[0], 0) >= 1);
    Candidate candidate = {test->outputs, testcase_new(context, parsed_graph(env, centered), &x)};
    assert_ok(env, follow_candidate(test, &candidate, &proof));
    assert_true(!proof.bounds[0] || array_double(proof.bounds[0], 0) < 1);
}

/* The first root lies on a tie, so its code may be one more. No other code is in doubt. */
static void a_code_in_doubt_moves_integer_sums_by_its_term(void **state) {
    tj_context *context = *state;
    Env *env = context_env(context);
    Array *x = tensor_array(tensor_of_text(context, "f32[2, 2] [6.25, 9, 16, 25]"));
    const char *text = "graph g(%x: f32[2, 2]) { %0 = sqrt(%x) %1 = round(%0) %q = cast(%1) {dtype = i32}"
                       " %w = constant() {data = i32[2, 1] [-7, 100]} %p = matmul(%q, %w)"
                       " %s = reduce_sum(%q) {axes = [1]} return %p, %s }";
    TestCase *test = testcase_new(context, parsed_graph(env, text), &x);
    static const char *const right[] = {"i32[2, 1] [279, 472]", "i32[2] [6, 9]"};
    static const char *const too_far[] = {"i32[2, 1] [278, 472]", "i32[2] [7, 9]"};
    static const char *const elsewhere[] = {"i32[2, 1] [286, 473]", "i32[2] [5, 10]"};
    const char *const *const results[] = {right, too_far, elsewhere};
    for (int k = 0; k < COUNT_OF(results); k++) {
        Array *outputs[] = {tensor_array(tensor_of_text(context, results[k][0])),
                            tensor_array(tensor_of_text(context, results[k][1]))};
        Proof proof;
        assert_ok(env, follow_candidate(test, &(Candidate){outputs}, &proof));
        for (int i = 0; i < COUNT_OF(outputs); i++)
            assert_int_equal(proof_covers(&proof, i, outputs[i]), results[k] == right);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {CHECK_TEST(a_stored_value_does_not_undo_a_later_rounding),
                                       CHECK_TEST(a_quantized_value_is_found_less_its_zero_point),
                                       CHECK_TEST(a_code_in_doubt_moves_integer_sums_by_its_term),
                                       CHECK_TEST(compiled_outputs_are_proved_and_spoiled_ones_are_not)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
