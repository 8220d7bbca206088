/* Constant folding, and the folding of batch norms. */
#include "tests/graphs.h"

#include "runtime/interpreter/interpreter.h"

static void chains_of_constants_fold(void **state) {
    assert_rewrites(*state, fold_constants,
                    "graph g() {"
                    "  %0 = constant() {data = f32[2] [1, -0.0]}"
                    "  %1 = constant() {data = f32[] 1}"
                    "  %2 = div(%1, %0)"
                    "  %3 = neg(%2)"
                    "  return %3 }",
                    "graph g() {"
                    "  %3 = constant() {data = f32[2] [-1, inf]}"
                    "  return %3 }");
}

static void a_broadcast_is_never_expanded(void **state) {
    assert_unchanged(*state, fold_constants,
                     "graph g() {"
                     "  %0 = constant() {data = f32[] 1}"
                     "  %1 = broadcast(%0) {shape = [4]}"
                     "  return %1 }");
    assert_rewrites(*state, graph_optimize,
                    "graph g() {"
                    "  %0 = constant() {data = f32[] 1}"
                    "  %1 = broadcast(%0) {shape = [500, 500]}"
                    "  %2 = neg(%1)"
                    "  return %2 }",
                    "graph g() {"
                    "  %0 = constant() {data = f32[] -1}"
                    "  %1 = broadcast(%0) {shape = [500, 500]}"
                    "  return %1 }");
}

static void what_would_fail_is_left_to_fail(void **state) {
    assert_unchanged_failing(*state, fold_constants,
                             "graph g() {"
                             "  %0 = constant() {data = i32[] 0}"
                             "  %1 = div(%0, %0)"
                             "  return %1 }",
                             "division by zero");
    assert_unchanged_failing(*state, fold_constants,
                             "graph g() {"
                             "  %0 = constant() {data = bool[] false}"
                             "  guard(%0) {message = \"never holds\"}"
                             "  return %0 }",
                             "never holds");
}

static void a_division_of_sizes_still_fails_on_zero(void **state) {
    assert_rewrites(
        *state, fold_constants,
        "graph g(%x: f32[n, m]) {"
        "  %0 = sizes() {values = [n]}"
        "  %1 = sizes() {values = [m, m + 1], keep_dims = true}"
        "  %2 = div(%0, %1)"
        "  return %2 }",
        "graph g(%x: f32[n, m]) {"
        "  guard_size() {values = [m, 0], mode = \"!=\", message = \"an integer is divided by zero\"}"
        "  %2 = sizes() {values = [n / m, n / (m + 1)], keep_dims = true}"
        "  return %2 }");
}

static void checks_that_always_hold_go(void **state) {
    assert_rewrites(*state, fold_constants,
                    "graph g(%x: f32[n]) {"
                    "  %0 = constant() {data = bool[2] [true, true]}"
                    "  guard(%0) {message = \"m\"}"
                    "  guard_size() {values = [n, n + 1], mode = \"<=\", message = \"m\"}"
                    "  return %x }",
                    "graph g(%x: f32[n]) {"
                    "  return %x }");
}

static void a_decided_branch_is_inlined(void **state) {
    assert_rewrites(*state, fold_constants,
                    "graph g(%x: f32[n]) {"
                    "  %c = constant() {data = bool[] false}"
                    "  %y = if(%c) then { yield %x } else { %0 = exp(%x) yield %0 }"
                    "  return %y }",
                    "graph g(%x: f32[n]) {"
                    "  %0 = exp(%x)"
                    "  return %0 }");
}

static void sizes_that_become_known_replace_their_symbols(void **state) {
    assert_rewrites(*state, fold_constants,
                    "graph g(%x: f32[3]) {"
                    "  %c = constant() {data = bool[] true}"
                    "  %y: f32[k] = if(%c) then { %0 = concat(%x, %x) yield %0 } else { yield %x }"
                    "  %z = reshape(%y) {shape = [1, k]}"
                    "  return %z }",
                    "graph g(%x: f32[3]) {"
                    "  %0 = concat(%x, %x)"
                    "  %z = reshape(%0) {shape = [1, 6]}"
                    "  return %z }");
    assert_rewrites(*state, fold_constants,
                    "graph g(%x: f32[3]) {"
                    "  %0 = constant() {data = f32[] 2.5}"
                    "  %1 = cast(%0) {dtype = i64}"
                    "  bind_size(%1) {name = \"k\"}"
                    "  %y = slice(%x) {starts = [0], shape = [k]}"
                    "  return %y }",
                    "graph g(%x: f32[3]) {"
                    "  %y = slice(%x) {starts = [0], shape = [2]}"
                    "  return %y }");
}

static void a_loop_that_never_runs_goes(void **state) {
    assert_rewrites(*state, fold_constants,
                    "graph g(%x: f32[n], %c: bool[]) {"
                    "  %0 = constant() {data = i64[] 0}"
                    "  %y = loop(%0, %c, %x) do (%i: i64[], %v: f32[n]) { %1 = exp(%v) yield %c, %1 }"
                    "  return %y }",
                    "graph g(%x: f32[n], %c: bool[]) {"
                    "  return %x }");
}

static void the_limit_on_elements_holds(void **state) {
    const char *text = "graph g() { %0 = constant() {data = f32[3] [1, 2, 3]} %1 = neg(%0) return %1 }";
    Graph *graph = parsed_graph(*state, text);
    assert_ok(*state, graph_optimize(graph, &(PassOptions){interpret_op, .most_folded_elements = 2}));
    assert_graph_is(graph, text);
    graph_free(graph);
}

/* With these statistics the norm is [2 * y - 1, 3 * y + 1, y, -y]. */
#define NORM_OF_Y                                                                                           \
    "  %scale = constant() {data = f32[4] [4, 3, 1, -1]} %bias = constant() {data = f32[4] [1, 1, 0, 0]}"   \
    "  %mean = constant() {data = f32[4] [1, 0, 0, 0]} %variance = constant() {data = f32[4] [4, 1, 1, 1]}" \
    "  %z = batch_norm(%y, %scale, %bias, %mean, %variance)"

static void a_norm_scales_the_filters_of_a_conv(void **state) {
    assert_rewrites(
        *state, graph_optimize,
        "graph g(%x: f32[n, 1, 3]) {"
        "  %w = constant() {data = f32[4, 1, 1] [1, 2, 3, 4]} %b = constant() {data = f32[4] [1, 1, 1, 1]}"
        "  %y = conv(%x, %w, %b)" NORM_OF_Y " return %z }",
        "graph g(%x: f32[n, 1, 3]) {"
        "  %w = constant() {data = f32[4, 1, 1] [2, 6, 3, -4]} %b = constant() {data = f32[4] [1, 4, 1, -1]}"
        "  %y = conv(%x, %w, %b) return %y }");
}

static void a_norm_scales_the_right_channels_of_a_grouped_transposed_conv(void **state) {
    assert_rewrites(*state, graph_optimize,
                    "graph g(%x: f32[n, 4, 3]) {"
                    "  %w = constant() {data = f32[4, 2, 1] [1, 2, 3, 4, 5, 6, 7, 8]}"
                    "  %y = conv_transpose(%x, %w) {groups = 2, shape = [3]}" NORM_OF_Y " return %z }",
                    "graph g(%x: f32[n, 4, 3]) {"
                    "  %b = constant() {data = f32[4] [-1, 1, 0, 0]}"
                    "  %w = constant() {data = f32[4, 2, 1] [2, 6, 6, 12, 5, -6, 7, -8]}"
                    "  %y = conv_transpose(%x, %w, %b) {groups = 2, shape = [3]} return %y }");
}

#define LINEAR_OF_X "%w = constant() {data = f32[4, 1] [1, 2, 3, 4]} %y = linear(%x, %w)"

static void a_norm_folds_only_where_that_is_right_and_saves_work(void **state) {
    const char *foldable = "graph g(%x: f32[n, 1]) {" LINEAR_OF_X NORM_OF_Y " return %z }";
    assert_rewrites(*state, graph_optimize, foldable,
                    "graph g(%x: f32[n, 1]) { %b = constant() {data = f32[4] [-1, 1, 0, 0]}"
                    "  %w = constant() {data = f32[4, 1] [2, 6, 3, -4]} %y = linear(%x, %w, %b) return %y }");
    assert_unchanged(*state, fold_batch_norms,
                     "graph g(%x: f32[n, 4, 1]) {" LINEAR_OF_X NORM_OF_Y " return %z }");
    assert_unchanged(*state, fold_batch_norms,
                     "graph g(%x: f32[n, 1]) {" LINEAR_OF_X NORM_OF_Y " return %z, %y }");
    assert_unchanged(*state, fold_batch_norms,
                     "graph g(%x: f32[n, 1], %w: f32[4, 1]) { %y = linear(%x, %w)" NORM_OF_Y " return %z }");
    assert_unchanged(
        *state, fold_batch_norms,
        "graph g(%x: f32[n, 1]) {" LINEAR_OF_X " %v = constant() {data = f32[4] [1, 1, 0, 1]}"
        "  %one = constant() {data = f32[4] [1, 1, 1, 1]} %z = batch_norm(%y, %one, %one, %one, %v)"
        "  return %z }");
    Graph *graph = parsed_graph(*state, foldable);
    assert_ok(*state, graph_optimize(graph, &(PassOptions){interpret_op, .exact = true}));
    assert_graph_is(graph, foldable);
    graph_free(graph);
}

static void a_norm_stays_where_its_scale_would_leave_the_range(void **state) {
    assert_unchanged(*state, fold_batch_norms,
                     "graph g(%x: f16[n, 1]) { %w = constant() {data = f16[1, 1] [512]} %y = linear(%x, %w)"
                     "  %one = constant() {data = f32[1] [1]} %zero = constant() {data = f32[1] [0]}"
                     "  %z = batch_norm(%y, %one, %zero, %zero, %zero) {epsilon = 0.00001} return %z }");
    assert_unchanged(*state, fold_batch_norms,
                     "graph g(%x: f16[n, 1]) { %w = constant() {data = f16[1, 1] [0.001]} %y = linear(%x, %w)"
                     "  %one = constant() {data = f32[1] [1]} %v = constant() {data = f32[1] [1e8]}"
                     "  %z = batch_norm(%y, %one, %one, %one, %v) return %z }");
    assert_unchanged(*state, fold_batch_norms,
                     "graph g(%x: f32[n, 1]) { %w = constant() {data = f32[1, 1] [1e30]} %y = linear(%x, %w)"
                     "  %one = constant() {data = f32[1] [1]} %scale = constant() {data = f32[1] [1e10]}"
                     "  %z = batch_norm(%y, %scale, %one, %one, %one) return %z }");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(chains_of_constants_fold),
        ENV_TEST(a_broadcast_is_never_expanded),
        ENV_TEST(what_would_fail_is_left_to_fail),
        ENV_TEST(a_division_of_sizes_still_fails_on_zero),
        ENV_TEST(checks_that_always_hold_go),
        ENV_TEST(a_decided_branch_is_inlined),
        ENV_TEST(sizes_that_become_known_replace_their_symbols),
        ENV_TEST(a_loop_that_never_runs_goes),
        ENV_TEST(the_limit_on_elements_holds),
        ENV_TEST(a_norm_stays_where_its_scale_would_leave_the_range),
        ENV_TEST(a_norm_scales_the_filters_of_a_conv),
        ENV_TEST(a_norm_scales_the_right_channels_of_a_grouped_transposed_conv),
        ENV_TEST(a_norm_folds_only_where_that_is_right_and_saves_work),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
