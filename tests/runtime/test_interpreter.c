/* Running graphs: control flow, symbols, guards, and the contract of a Call. */
#include "tests/graphs.h"

#include "ir/rewrite.h"
#include "runtime/interpreter/interpreter.h"
#include "serialize/tjir/tjir.h"

#include <math.h>

enum { MOST_PORTS = 4 };

typedef struct Run {
    Array *inputs[MOST_PORTS], *outputs[MOST_PORTS];
} Run;

static bool run_text(Env *env, const char *text, Run *run) {
    Graph *graph = graph_parse(env, text);
    Executable *executable = graph ? interpreter_new(env, graph_clone(env, graph)) : NULL;
    graph_free(graph);
    if (!executable) return false;
    bool ran = executable->run(executable, env, &(Call){run->inputs, run->outputs});
    executable->destroy(executable);
    return ran;
}

static void release_run(Run *run) {
    for (int i = 0; i < MOST_PORTS; i++) {
        array_release(run->inputs[i]);
        array_release(run->outputs[i]);
    }
}

static const char growing_loop[] =
    "graph g(%x: f32[n], %trips: i64[]) {"
    "  %go = constant() {data = bool[] true}"
    "  %grown, %sums = loop(%trips, %go, %x) do (%trip: i64[], %all: f32[length]) {"
    "    %longer = concat(%all, %x)"
    "    %sum = reduce_sum(%longer) {axes = [0]}"
    "    %scaled = mul(%x, %sum)"
    "    yield %go, %longer, %scaled"
    "  }"
    "  return %grown, %sums"
    "}";

static void a_loop_carries_grows_and_stacks(void **state) {
    Run run = {{ARRAY(*state, TJ_FLOAT32, INTS(2), 1, 2), ARRAY(*state, TJ_INT64, SCALAR_SHAPE, 2)}};
    assert_ok(*state, run_text(*state, growing_loop, &run));
    assert_elements(run.outputs[0], 0, 1, 2, 1, 2, 1, 2);
    assert_elements(run.outputs[1], 0, 6, 12, 9, 18);
    release_run(&run);
}

static void a_loop_without_trips_stacks_nothing(void **state) {
    Run run = {{ARRAY(*state, TJ_FLOAT32, INTS(2), 1, 2), ARRAY(*state, TJ_INT64, SCALAR_SHAPE, -1)}};
    assert_ok(*state, run_text(*state, growing_loop, &run));
    assert_elements(run.outputs[0], 0, 1, 2);
    assert_true(array_has_shape(run.outputs[1], TJ_FLOAT32, 2, (int64_t[]){0, 2}));
    release_run(&run);
}

static void only_the_chosen_branch_runs_and_binds_its_extent(void **state) {
    const char *text =
        "graph g(%x: i32[n], %c: bool[]) {"
        "  %y: i32[k] = if(%c) then { %0 = div(%x, %x) yield %0 } else { %1 = concat(%x, %x) yield %1 }"
        "  %k = sizes() {values = [k]}"
        "  return %k }";
    Run run = {{ARRAY(*state, TJ_INT32, INTS(3), 1, 0, 2), ARRAY(*state, TJ_BOOL, SCALAR_SHAPE, 0)}};
    assert_ok(*state, run_text(*state, text, &run));
    assert_elements(run.outputs[0], 0, 6);
    release_run(&run);
}

static void a_symbol_that_happens_to_be_one_does_not_broadcast(void **state) {
    Run run = {{ARRAY(*state, TJ_FLOAT32, INTS(1), 1), ARRAY(*state, TJ_FLOAT32, INTS(2), 1, 2)}};
    assert_false(run_text(
        *state, "graph g(%x: f32[n], %y: f32[m]) { %z = add(%x, %y) at \"a.c:3\" return %z }", &run));
    assert_error(*state, TJ_ERROR_ARGUMENT, "a.c:3: add");
    assert_null(run.outputs[0]);
    release_run(&run);
}

static void checks_fail_with_their_own_status(void **state) {
    Run run = {{ARRAY(*state, TJ_BOOL, INTS(2), 1, 0), ARRAY(*state, TJ_INT64, SCALAR_SHAPE, -1)}};
#define CHECKING(node) "graph g(%c: bool[n], %k: i64[]) { " node " at \"a.c:3\" return %k }"
    assert_false(run_text(*state, CHECKING("guard(%c) {message = \"assumed\"}"), &run));
    assert_error(*state, TJ_ERROR_GUARD, "a.c:3: assumed");
    assert_false(run_text(*state, CHECKING("guard(%c) {message = \"own\", mode = \"assert\"}"), &run));
    assert_error(*state, TJ_ERROR_ARGUMENT, "a.c:3: own");
    assert_false(
        run_text(*state, CHECKING("guard_size() {values = [n, 1], mode = \"<=\", message = \"big\"}"), &run));
    assert_error(*state, TJ_ERROR_GUARD, "a.c:3: big");
    assert_false(run_text(*state, CHECKING("bind_size(%k) {name = \"k\"}"), &run));
    assert_error(*state, TJ_ERROR_ARGUMENT, "the size -1 is negative");
    release_run(&run);
}

static void outputs_share_memory_with_nothing(void **state) {
    Run run = {{ARRAY(*state, TJ_FLOAT32, INTS(2), 1, 2)}};
    assert_ok(*state, run_text(*state,
                               "graph g(%x: f32[2]) { %r = reshape(%x) {shape = [1, 2]} %n = neg(%x)"
                               "  return %x, %r, %n, %n }",
                               &run));
    for (int i = 0; i < MOST_PORTS; i++) {
        assert_ptr_not_equal(run.outputs[i]->data, run.inputs[0]->data);
        for (int k = 0; k < i; k++)
            assert_ptr_not_equal(run.outputs[i]->data, run.outputs[k]->data);
    }
    release_run(&run);
}

static void states_can_be_swapped_in_place(void **state) {
    Run run = {{ARRAY(*state, TJ_FLOAT32, INTS(1), 1), ARRAY(*state, TJ_FLOAT32, INTS(1), 2)}};
    for (int i = 0; i < 2; i++)
        run.outputs[i] = array_retain(run.inputs[i]);
    assert_ok(*state, run_text(*state, "graph g(%a: f32[1], %b: f32[1]) { return %b, %a }", &run));
    assert_elements(run.inputs[0], 0, 2);
    assert_elements(run.inputs[1], 0, 1);
    assert_false(
        run_text(*state, "graph g(%a: f32[1], %b: f32[1]) { %c = concat(%a, %b) return %b, %c as c }", &run));
    assert_error(*state, TJ_ERROR_ARGUMENT, "output \"c\" is f32[2], but the array for it is f32[1]");
    assert_elements(run.inputs[0], 0, 2);
    release_run(&run);
}

typedef struct Watch {
    CountingAllocator counts;
    long first_live, most_live;
    int seen;
    atomic_bool cancel;
} Watch;

static bool watch_value(void *user, Env *env, const Value *value, Array *array) {
    (void)env, (void)value, (void)array;
    Watch *watch = user;
    if (watch->seen == 0) watch->first_live = watch->counts.live;
    if (watch->counts.live > watch->most_live) watch->most_live = watch->counts.live;
    if (++watch->seen == 1000) watch->cancel = true;
    return true;
}

static void values_are_freed_as_the_run_goes_and_it_can_be_cancelled(void **state) {
    Text text = {.env = *state};
    text_put(&text, "graph g(%x: f32[4]) { %go = constant() {data = bool[] true}"
                    "  %trips = constant() {data = i64[] 9223372036854775807}"
                    "  %y = loop(%trips, %go, %x) do (%trip: i64[], %v0: f32[4]) {");
    for (int i = 0; i < 100; i++)
        text_format(&text, " %%v%d = neg(%%v%d)", i + 1, i);
    text_put(&text, " yield %go, %v100 } return %y }");
    Graph *graph = parsed_graph(*state, text_string(&text));
    Watch watch = {0};
    Env env = {counting_allocator(&watch.counts)};
    Run run = {{counting_array(*state, TJ_FLOAT32, INTS(4), 0)}};
    assert_false(interpret_graph(&env, graph, &(Call){run.inputs, run.outputs, &watch.cancel},
                                 &(Observer){watch_value, &watch}));
    assert_error(&env, TJ_ERROR_CANCELLED, "cancelled");
    assert_in_range(watch.most_live - watch.first_live, 1, 20);
    assert_int_equal(watch.counts.live, 0);
    release_run(&run);
    graph_free(graph);
    text_free(&text);
}

static void each_refused_allocation_is_an_error_without_a_leak(void **state) {
    for (long refused = 1;; refused++) {
        CountingAllocator counts = {.refused_call = refused};
        Env env = {counting_allocator(&counts)};
        Run run = {{ARRAY(*state, TJ_FLOAT32, INTS(2), 1, 2), ARRAY(*state, TJ_INT64, SCALAR_SHAPE, 2)}};
        bool ran = run_text(&env, growing_loop, &run);
        release_run(&run);
        assert_int_equal(counts.live, 0);
        assert_int_equal(ran, counts.made < refused);
        if (ran) break;
        assert_error(&env, TJ_ERROR_MEMORY, "memory");
    }
}

static void a_difference_names_the_worst_element(void **state) {
    Run run = {{ARRAY(*state, TJ_FLOAT32, INTS(2, 2), NAN, INFINITY, 1, -4),
                ARRAY(*state, TJ_FLOAT32, INTS(2, 2), NAN, INFINITY, 2, -4.5),
                ARRAY(*state, TJ_FLOAT32, INTS(2, 2), NAN, -INFINITY, 1, -4),
                counting_array(*state, TJ_FLOAT32, INTS(4), 0)}};
    Difference near = array_difference(run.inputs[0], run.inputs[1]);
    assert_string_equal(difference_label(run.inputs[0], run.inputs[1], near).text,
                        "element [1, 0] is 2, not 1 (relative error 0.25)");
    assert_true(difference_within(near, (Tolerance){0.25}));
    assert_false(difference_within(near, (Tolerance){0.24}));
    assert_false(difference_within(array_difference(run.inputs[0], run.inputs[2]), (Tolerance){INFINITY}));
    assert_false(array_difference(run.inputs[0], run.inputs[3]).same_type);
    release_run(&run);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(a_loop_carries_grows_and_stacks),
        ENV_TEST(a_loop_without_trips_stacks_nothing),
        ENV_TEST(only_the_chosen_branch_runs_and_binds_its_extent),
        ENV_TEST(a_symbol_that_happens_to_be_one_does_not_broadcast),
        ENV_TEST(checks_fail_with_their_own_status),
        ENV_TEST(outputs_share_memory_with_nothing),
        ENV_TEST(states_can_be_swapped_in_place),
        ENV_TEST(values_are_freed_as_the_run_goes_and_it_can_be_cancelled),
        ENV_TEST(each_refused_allocation_is_an_error_without_a_leak),
        ENV_TEST(a_difference_names_the_worst_element),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
