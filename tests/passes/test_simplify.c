/* Algebraic simplification: what it rewrites, and what it must leave. */
#include "tests/graphs.h"

static void identities_go(void **state) {
    assert_rewrites(*state, simplify,
                    "graph g(%x: f32[n]) {"
                    "  %z = constant() {data = f32[] -0.0}"
                    "  %one = constant() {data = f32[] 1}"
                    "  %0 = add(%z, %x)"
                    "  %1 = mul(%0, %one)"
                    "  %2 = neg(%1)"
                    "  %3 = neg(%2)"
                    "  return %3 }",
                    "graph g(%x: f32[n]) {"
                    "  return %x }");
    assert_rewrites(*state, simplify,
                    "graph g(%x: i32[n]) {"
                    "  %z = constant() {data = i32[] 0}"
                    "  %0 = add(%x, %z)"
                    "  %1 = sub(%0, %x)"
                    "  return %1 }",
                    "graph g(%x: i32[n]) {"
                    "  %z = constant() {data = i32[] 0}"
                    "  %1 = broadcast(%z) {shape = [n]}"
                    "  return %1 }");
}

static void an_identity_still_gives_its_shape(void **state) {
    assert_rewrites(*state, simplify,
                    "graph g(%x: f32[]) {"
                    "  %one = constant() {data = f32[1, 1] [1]}"
                    "  %0 = mul(%x, %one)"
                    "  return %0 }",
                    "graph g(%x: f32[]) {"
                    "  %0 = broadcast(%x) {shape = [1, 1]}"
                    "  return %0 }");
}

static void what_ieee_forbids_stays(void **state) {
    assert_unchanged(*state, simplify,
                     "graph g(%x: f32[n], %y: f32[n]) {"
                     "  %z = constant() {data = f32[] 0}"
                     "  %three = constant() {data = f32[] 3}"
                     "  %half = constant() {data = f32[] 0.5}"
                     "  %0 = add(%x, %z)"
                     "  %1 = mul(%x, %z)"
                     "  %2 = sub(%x, %x)"
                     "  %3 = div(%x, %three)"
                     "  %4 = pow(%x, %half)"
                     "  %5 = less(%x, %y)"
                     "  %6 = not(%5)"
                     "  %7 = detach(%x)"
                     "  return %0, %1, %2, %3, %4, %6, %7 }");
}

static void cheaper_ops_take_over(void **state) {
    assert_rewrites(*state, simplify,
                    "graph g(%x: f32[n], %y: f32[n]) {"
                    "  %two = constant() {data = f32[] 2}"
                    "  %0 = pow(%x, %two)"
                    "  %1 = div(%0, %two)"
                    "  %2 = neg(%y)"
                    "  %3 = add(%2, %1)"
                    "  return %3 }",
                    "graph g(%x: f32[n], %y: f32[n]) {"
                    "  %0 = mul(%x, %x)"
                    "  %half = constant() {data = f32[] 0.5}"
                    "  %1 = mul(%0, %half)"
                    "  %3 = sub(%1, %y)"
                    "  return %3 }");
}

static void only_a_cast_that_loses_nothing_is_skipped(void **state) {
    assert_rewrites(*state, simplify,
                    "graph g(%x: f16[n]) {"
                    "  %0 = cast(%x) {dtype = f32}"
                    "  %1 = cast(%0) {dtype = f16}"
                    "  return %1 }",
                    "graph g(%x: f16[n]) {"
                    "  return %x }");
    assert_unchanged(*state, simplify,
                     "graph g(%x: f32[n]) {"
                     "  %0 = cast(%x) {dtype = i32}"
                     "  %1 = cast(%0) {dtype = bool}"
                     "  %2 = cast(%x) {dtype = f16}"
                     "  %3 = cast(%2) {dtype = f32}"
                     "  return %1, %3 }");
    assert_unchanged(*state, simplify,
                     "graph g(%x: i8[n]) {"
                     "  %0 = cast(%x) {dtype = u32}"
                     "  %1 = cast(%0) {dtype = i64}"
                     "  %2 = cast(%x) {dtype = f32}"
                     "  %3 = cast(%2) {dtype = u64}"
                     "  return %1, %3 }");
}

static void chains_of_movement_merge(void **state) {
    assert_rewrites(*state, simplify,
                    "graph g(%x: f32[2, 3, 4]) {"
                    "  %0 = transpose(%x) {axes = [1, 2, 0]}"
                    "  %1 = transpose(%0) {axes = [0, 2, 1]}"
                    "  %2 = reshape(%1) {shape = [24]}"
                    "  %3 = reshape(%2) {shape = [1, 24]}"
                    "  %4 = transpose(%3) {axes = [1, 0]}"
                    "  return %4 }",
                    "graph g(%x: f32[2, 3, 4]) {"
                    "  %1 = transpose(%x) {axes = [1, 0, 2]}"
                    "  %4 = reshape(%1) {shape = [24, 1]}"
                    "  return %4 }");
    assert_rewrites(*state, simplify,
                    "graph g(%x: f32[9]) {"
                    "  %0 = slice(%x) {starts = [8], shape = [5], strides = [-2]}"
                    "  %1 = slice(%0) {starts = [1], shape = [2], strides = [2]}"
                    "  return %1 }",
                    "graph g(%x: f32[9]) {"
                    "  %1 = slice(%x) {starts = [6], shape = [2], strides = [-4]}"
                    "  return %1 }");
    assert_rewrites(*state, simplify,
                    "graph g(%x: f32[n], %y: f32[m], %none: f32[0]) {"
                    "  %0 = concat(%x, %none, %y)"
                    "  %1 = concat(%0, %x)"
                    "  %2 = slice(%1) {starts = [n], shape = [m]}"
                    "  return %1, %2 }",
                    "graph g(%x: f32[n], %y: f32[m], %none: f32[0]) {"
                    "  %1 = concat(%x, %y, %x)"
                    "  return %1, %y }");
    assert_rewrites(*state, simplify,
                    "graph g(%x: f32[n, 3]) {"
                    "  %0 = constant() {data = i64[] -1}"
                    "  %1 = take(%x, %0) {axis = 1}"
                    "  return %1 }",
                    "graph g(%x: f32[n, 3]) {"
                    "  %0 = slice(%x) {starts = [0, 2], shape = [n, 1]}"
                    "  %1 = reshape(%0) {shape = [n]}"
                    "  return %1 }");
}

#define CACHE_HEAD                                                                       \
    "graph g(%x: f32[n, 3], %fresh: f32[m], %ones: i64[], %y: f32[n + m, 3]) {"          \
    "  %all = broadcast(%ones) {shape = [n, 3]}  %total = reduce_sum(%all) {axes = [0]}" \
    "  %0 = iota() {shape = [n + m]}  %places = reshape(%0) {shape = [n + m, 1]}"
#define CACHE_TAIL "  %old = less(%places, %count)  %z = select(%old, %padded, %y)  return %z, %total }"

static void a_select_of_a_prefix_is_a_concat(void **state) {
    assert_rewrites(
        *state, simplify,
        CACHE_HEAD "  %count = sizes() {values = [n]}"
                   "  %padded = pad(%x) {before = [0, 0], after = [m, 0]}" CACHE_TAIL,
        "graph g(%x: f32[n, 3], %fresh: f32[m], %ones: i64[], %y: f32[n + m, 3]) {"
        "  %n = sizes() {values = [n]}  %sum = mul(%ones, %n)  %total = broadcast(%sum) {shape = [3]}"
        "  %rest = slice(%y) {starts = [n, 0], shape = [m, 3]}  %z = concat(%x, %rest)"
        "  return %z, %total }");
    const char *others[] = {
        CACHE_HEAD "  %count = sizes() {values = [n + 1]}  %padded = pad(%x) {before = [0, 0], after = [m, "
                   "0]}" CACHE_TAIL,
        CACHE_HEAD
        "  %count = sizes() {values = [n]}  %padded = pad(%x) {before = [m, 0], after = [0, 0]}" CACHE_TAIL};
    for (int i = 0; i < COUNT_OF(others); i++) {
        Graph *graph = parsed_graph(*state, others[i]);
        assert_ok(*state, simplify(graph, &(PassOptions){0}));
        assert_non_null(made_by(graph->body->results.at[0], OP_SELECT));
        graph_free(graph);
    }
}

static void a_check_on_sizes_is_not_dropped(void **state) {
    assert_unchanged_failing(*state, simplify,
                             "graph g(%x: f32[n]) {"
                             "  %0 = reshape(%x) {shape = [6]}"
                             "  %1 = reshape(%0) {shape = [n]}"
                             "  return %1 }",
                             "reshape:");
    assert_unchanged_failing(*state, simplify,
                             "graph g(%x: f32[n]) {"
                             "  %one = constant() {data = f32[] 1}"
                             "  %0 = broadcast(%one) {shape = [6]}"
                             "  %1 = mul(%x, %0)"
                             "  return %1 }",
                             "mul:");
}

static void broadcasts_move_past_elementwise_ops(void **state) {
    assert_rewrites(*state, simplify,
                    "graph g(%x: f32[3, 1]) {"
                    "  %0 = broadcast(%x) {shape = [3, 8]}"
                    "  %1 = exp(%0)"
                    "  %2 = add(%1, %0)"
                    "  return %2 }",
                    "graph g(%x: f32[3, 1]) {"
                    "  %1 = exp(%x)"
                    "  %2 = add(%1, %x)"
                    "  %3 = broadcast(%2) {shape = [3, 8]}"
                    "  return %3 }");
    assert_rewrites(*state, simplify,
                    "graph g(%x: f32[], %carrier: f32[3]) {"
                    "  %0 = broadcast(%x) {shape = [3]}"
                    "  %1 = straight_through(%0, %carrier)"
                    "  return %1 }",
                    "graph g(%x: f32[], %carrier: f32[3]) {"
                    "  %1 = straight_through(%x, %carrier)"
                    "  return %1 }");
}

static void zero_padding_goes_into_a_conv_but_not_a_pool(void **state) {
    assert_rewrites(*state, simplify,
                    "graph g(%x: f32[1, 2, n], %w: f32[3, 2, 3]) {"
                    "  %z = constant() {data = f32[] 0}"
                    "  %0 = pad(%x, %z) {before = [0, 0, 1], after = [0, 0, 2]}"
                    "  %1 = conv(%0, %w) {padding = [1, 0]}"
                    "  return %1 }",
                    "graph g(%x: f32[1, 2, n], %w: f32[3, 2, 3]) {"
                    "  %1 = conv(%x, %w) {padding = [2, 2]}"
                    "  return %1 }");
    assert_unchanged(*state, simplify,
                     "graph g(%x: f32[2, 3, 4]) {"
                     "  %0 = pad(%x) {before = [0, 0, 1], after = [0, 0, 1]}"
                     "  %1 = max_pool(%0) {window = [2]}"
                     "  return %1 }");
    assert_unchanged(*state, simplify,
                     "graph g(%x: f32[2, 3, 4], %w: f32[3, 3, 3]) {"
                     "  %0 = pad(%x) {before = [0, 0, 1], after = [0, 0, 1], mode = \"edge\"}"
                     "  %1 = conv(%0, %w)"
                     "  return %1 }");
}

static void an_empty_reduction_is_not_a_reshape(void **state) {
    assert_unchanged(*state, simplify,
                     "graph g(%x: f32[0]) {"
                     "  %0 = reduce_sum(%x) {axes = [0], keep_dims = true}"
                     "  return %0 }");
    assert_rewrites(*state, simplify,
                    "graph g(%x: f32[n, 1]) {"
                    "  %0 = reduce_max(%x) {axes = [1]}"
                    "  return %0 }",
                    "graph g(%x: f32[n, 1]) {"
                    "  %0 = reshape(%x) {shape = [n]}"
                    "  return %0 }");
}

static void a_slice_looks_past_updates(void **state) {
    assert_rewrites(*state, simplify,
                    "graph g(%x: f32[n, 6], %a: f32[n, 2], %b: f32[n, 2]) {"
                    "  %0 = slice_update(%x, %a) {starts = [0, 0]}"
                    "  %1 = slice_update(%0, %b) {starts = [0, 2]}"
                    "  %first = slice(%1) {shape = [n, 2], starts = [0, 0]}"
                    "  %last = slice(%1) {shape = [n, 2], starts = [0, 4]}"
                    "  return %first, %last }",
                    "graph g(%x: f32[n, 6], %a: f32[n, 2], %b: f32[n, 2]) {"
                    "  %last = slice(%x) {shape = [n, 2], starts = [0, 4]}"
                    "  return %a, %last }");
    assert_unchanged(*state, simplify,
                     "graph g(%x: f32[8], %a: f32[3]) {"
                     "  %0 = slice_update(%x, %a) {starts = [1]}"
                     "  %both = slice(%0) {shape = [3], starts = [3]}"
                     "  %spaced = slice(%0) {strides = [2], shape = [3], starts = [1]}"
                     "  %backwards = slice(%0) {strides = [-1], shape = [3], starts = [4]}"
                     "  return %both, %spaced, %backwards }");
}

static void a_product_takes_its_batch_axes_as_they_are(void **state) {
    assert_rewrites(*state, simplify,
                    "graph g(%a: f32[n, 2, 3, 4], %b: f32[2, 1, 4, 5]) {"
                    "  %0 = reshape(%a) {shape = [2 * n, 3, 4]}"
                    "  %1 = broadcast(%b) {shape = [2, n, 4, 5]}"
                    "  %2 = reshape(%1) {shape = [2 * n, 4, 5]}"
                    "  %3 = matmul(%0, %2)"
                    "  %y = reshape(%3) {shape = [n, 2, 3, 5]}"
                    "  return %y }",
                    "graph g(%a: f32[n, 2, 3, 4], %b: f32[2, 1, 4, 5]) {"
                    "  %0 = broadcast(%b) {shape = [2, n, 4, 5]}"
                    "  %1 = reshape(%0) {shape = [n, 2, 4, 5]}"
                    "  %y = matmul(%a, %1)"
                    "  return %y }");
    assert_rewrites(*state, simplify,
                    "graph g(%x: f32[n, 3, 4], %w: f32[4, 5]) {"
                    "  %0 = broadcast(%w) {shape = [n, 4, 5]}  %y = matmul(%x, %0)  return %y }",
                    "graph g(%x: f32[n, 3, 4], %w: f32[4, 5]) { %y = matmul(%x, %w)  return %y }");
    assert_rewrites(*state, simplify,
                    "graph g(%x: f32[n, 3, 4], %w: f32[4, 5], %bias: f32[5]) {"
                    "  %0 = reshape(%x) {shape = [3 * n, 4]}"
                    "  %1 = matmul(%0, %w)"
                    "  %2 = broadcast(%bias) {shape = [3 * n, 5]}"
                    "  %3 = add(%1, %2)"
                    "  %y = reshape(%3) {shape = [n, 3, 5]}"
                    "  return %y }",
                    "graph g(%x: f32[n, 3, 4], %w: f32[4, 5], %bias: f32[5]) {"
                    "  %0 = matmul(%x, %w)  %y = add(%0, %bias)  return %y }");
    assert_unchanged(*state, simplify,
                     "graph g(%x: f32[2, 3, 4], %w: f32[4, 5]) {"
                     "  %0 = reshape(%x) {shape = [6, 4]}"
                     "  %shared = matmul(%0, %w)"
                     "  %y = reshape(%shared) {shape = [2, 3, 5]}"
                     "  return %y, %shared }");
    assert_unchanged(*state, simplify,
                     "graph g(%a: f32[3, 2, 3, 4], %b: f32[6, 4, 5], %row: f32[1, 5]) {"
                     "  %0 = reshape(%a) {shape = [6, 3, 4]}"
                     "  %1 = matmul(%0, %b)"
                     "  %mixed = reshape(%1) {shape = [3, 2, 5, 3]}"
                     "  %2 = broadcast(%row) {shape = [4, 5]}"
                     "  %repeated = matmul(%a, %2)"
                     "  return %mixed, %repeated }");
}

static void a_lookup_that_pads_is_a_pad(void **state) {
    assert_rewrites(*state, simplify,
                    "graph g(%x: f32[n, 3, 4]) {"
                    "  %rows = constant() {data = i64[6] [2, 1, 0, 1, 2, 1]}"
                    "  %columns = constant() {data = i64[5] [0, 1, 2, 3, 2]}"
                    "  %0 = take(%x, %rows) {axis = 1}"
                    "  %reflected = take(%0, %columns) {axis = 2}"
                    "  %zero = constant() {data = i64[] 0}"
                    "  %two = constant() {data = i64[] 2}"
                    "  %1 = iota() {shape = [6]}"
                    "  %2 = sub(%1, %two)"
                    "  %3 = clamp(%2, %zero, %two)"
                    "  %repeated = take(%x, %3) {axis = 1}"
                    "  return %reflected, %repeated }",
                    "graph g(%x: f32[n, 3, 4]) {"
                    "  %0 = pad(%x) {before = [0, 2, 0], after = [0, 1, 1], mode = \"reflect\"}"
                    "  %1 = pad(%x) {before = [0, 2, 0], after = [0, 1, 0], mode = \"edge\"}"
                    "  return %0, %1 }");
    assert_unchanged(*state, simplify,
                     "graph g(%x: f32[3]) {"
                     "  %0 = constant() {data = i64[5] [1, 0, 1, 2, 2]}"
                     "  %mixed = take(%x, %0)"
                     "  %1 = pad(%x) {before = [1], after = [0], mode = \"reflect\"}"
                     "  %twice = pad(%1) {before = [1], after = [0], mode = \"reflect\"}"
                     "  return %mixed, %twice }");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(identities_go),
        ENV_TEST(an_identity_still_gives_its_shape),
        ENV_TEST(what_ieee_forbids_stays),
        ENV_TEST(cheaper_ops_take_over),
        ENV_TEST(only_a_cast_that_loses_nothing_is_skipped),
        ENV_TEST(chains_of_movement_merge),
        ENV_TEST(a_slice_looks_past_updates),
        ENV_TEST(a_lookup_that_pads_is_a_pad),
        ENV_TEST(a_product_takes_its_batch_axes_as_they_are),
        ENV_TEST(a_select_of_a_prefix_is_a_concat),
        ENV_TEST(a_check_on_sizes_is_not_dropped),
        ENV_TEST(broadcasts_move_past_elementwise_ops),
        ENV_TEST(zero_padding_goes_into_a_conv_but_not_a_pool),
        ENV_TEST(an_empty_reduction_is_not_a_reshape),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
