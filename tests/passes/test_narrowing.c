/* Computing only some lines of a value, as a decoder does for its last position. */
#include "ir/passes/narrowing.h"
#include "ir/rewrite.h"
#include "tests/graphs.h"

static void narrow_slice(void *user, Builder *b, Node *node) {
    (void)user;
    if (node->op == OP_SLICE)
        value_replace(node->results[0],
                      build_narrowed_early(b, node->inputs[0], 1, dim_const(2), dim_const(1)));
}

static bool narrow_early(Graph *graph, const PassOptions *options) {
    return graph_rewrite(graph, narrow_slice, NULL) && eliminate_dead_code(graph, options);
}

#define LAST_LINE "{starts = [0, 2, 0], shape = [2, 1, 4]}"

static void it_passes_through_blocks_of_a_line(void **state) {
    assert_rewrites(*state, narrow_early,
                    "graph g(%x: f32[2, 3, 4]) { %0 = reshape(%x) {shape = [2, 3, 2, 2]}"
                    " %1 = reduce_max(%0) {axes = [3], keep_dims = true}  %2 = sub(%0, %1)"
                    " %3 = reshape(%2) {shape = [2, 3, 4]}  %4 = slice(%3) " LAST_LINE " return %4 }",
                    "graph g(%x: f32[2, 3, 4]) { %0 = slice(%x) " LAST_LINE
                    " %1 = reshape(%0) {shape = [2, 1, 2, 2]}"
                    " %2 = reduce_max(%1) {axes = [3], keep_dims = true}  %3 = sub(%1, %2)"
                    " %4 = reshape(%3) {shape = [2, 1, 4]}  return %4 }");
}

static void it_stops_at_a_reshape_that_mixes_lines(void **state) {
    const char *graph = "graph g(%x: f32[1, 3, 8]) { %0 = exp(%x)  %1 = reshape(%0) {shape = [2, 3, 4]}"
                        " %2 = slice(%1) " LAST_LINE " return %2 }";
    assert_rewrites(*state, narrow_early, graph, graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {ENV_TEST(it_passes_through_blocks_of_a_line),
                                       ENV_TEST(it_stops_at_a_reshape_that_mixes_lines)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
