/* Common subexpressions and dead code. */
#include "tests/graphs.h"

static void commutative_operands_may_be_swapped(void **state) {
    assert_rewrites(*state, eliminate_common_subexpressions,
                    "graph g(%x: f32[n], %y: f32[n]) {"
                    "  %0 = add(%x, %y)"
                    "  %1 = add(%y, %x)"
                    "  %2 = exp(%0)"
                    "  %3 = exp(%1)"
                    "  return %2, %3 }",
                    "graph g(%x: f32[n], %y: f32[n]) {"
                    "  %0 = add(%x, %y)"
                    "  %2 = exp(%0)"
                    "  return %2, %2 }");
    assert_unchanged(*state, eliminate_common_subexpressions,
                     "graph g(%x: f32[n], %y: f32[n]) {"
                     "  %0 = sub(%x, %y)"
                     "  %1 = sub(%y, %x)"
                     "  %2 = max(%x, %y)"
                     "  %3 = max(%y, %x)"
                     "  return %0, %1, %2, %3 }");
}

static void constants_merge_by_their_bits(void **state) {
    assert_rewrites(*state, eliminate_common_subexpressions,
                    "graph g() {"
                    "  %0 = constant() {data = f32[] nan}"
                    "  %1 = constant() {data = f32[] nan}"
                    "  return %0, %1 }",
                    "graph g() {"
                    "  %0 = constant() {data = f32[] nan}"
                    "  return %0, %0 }");
    assert_unchanged(*state, eliminate_common_subexpressions,
                     "graph g() {"
                     "  %0 = constant() {data = f32[] 0}"
                     "  %1 = constant() {data = f32[] -0.0}"
                     "  %2 = constant() {data = i32[] 0}"
                     "  %3 = constant() {data = f32[1] [0]}"
                     "  return %0, %1, %2, %3 }");
}

static void a_block_reuses_outer_values_but_not_its_siblings(void **state) {
    assert_rewrites(*state, eliminate_common_subexpressions,
                    "graph g(%x: f32[n], %c: bool[]) {"
                    "  %0 = exp(%x)"
                    "  %y = if(%c) then { %1 = exp(%x) %2 = neg(%1) yield %2 }"
                    "  else { %3 = neg(%0) yield %3 }"
                    "  %4 = neg(%0)"
                    "  return %y, %4 }",
                    "graph g(%x: f32[n], %c: bool[]) {"
                    "  %0 = exp(%x)"
                    "  %y = if(%c) then { %2 = neg(%0) yield %2 }"
                    "  else { %3 = neg(%0) yield %3 }"
                    "  %4 = neg(%0)"
                    "  return %y, %4 }");
}

static void a_repeated_guard_goes(void **state) {
    assert_rewrites(*state, eliminate_common_subexpressions,
                    "graph g(%x: f32[n], %f: bool[]) {"
                    "  %c = equal(%f, %f)"
                    "  guard(%c) {message = \"m\"}"
                    "  guard(%c) {message = \"m\"}"
                    "  return %x }",
                    "graph g(%x: f32[n], %f: bool[]) {"
                    "  %c = equal(%f, %f)"
                    "  guard(%c) {message = \"m\"}"
                    "  return %x }");
    assert_rewrites_failing(*state, eliminate_common_subexpressions,
                            "graph g(%x: f32[n], %c: bool[]) {"
                            "  guard(%c) {message = \"seeded false\"}"
                            "  guard(%c) {message = \"seeded false\"}"
                            "  return %x }",
                            "graph g(%x: f32[n], %c: bool[]) {"
                            "  guard(%c) {message = \"seeded false\"}"
                            "  return %x }",
                            "seeded false");
}

static void dropouts_with_their_own_counters_stay_apart(void **state) {
    assert_unchanged(*state, eliminate_common_subexpressions,
                     "graph g(%x: f32[8], %key: u64[], %a: u64[], %b: u64[]) {"
                     "  %0 = dropout(%x, %key, %a) {alpha = 0.5}"
                     "  %1 = dropout(%x, %key, %b) {alpha = 0.5}"
                     "  return %0, %1 }");
}

static void unused_results_of_an_if_go(void **state) {
    assert_rewrites(*state, eliminate_dead_code,
                    "graph g(%x: f32[n], %c: bool[]) {"
                    "  %dead = exp(%x)"
                    "  %a, %b = if(%c) then { %0 = neg(%x) yield %0, %x } else { yield %dead, %x }"
                    "  return %b }",
                    "graph g(%x: f32[n], %c: bool[]) {"
                    "  %b = if(%c) then { yield %x } else { yield %x }"
                    "  return %b }");
}

static void a_check_keeps_the_blocks_around_it(void **state) {
    assert_rewrites(*state, eliminate_dead_code,
                    "graph g(%x: f32[n], %c: bool[]) {"
                    "  %a = if(%c) then { %0 = less(%x, %x) guard(%0) {message = \"m\"} yield %x }"
                    "  else { yield %x }"
                    "  return %x }",
                    "graph g(%x: f32[n], %c: bool[]) {"
                    "  if(%c) then { %0 = less(%x, %x) guard(%0) {message = \"m\"} yield }"
                    "  else { yield }"
                    "  return %x }");
}

static void a_carried_value_that_feeds_only_itself_goes(void **state) {
    assert_rewrites(*state, eliminate_dead_code,
                    "graph g(%x: f32[n], %c: bool[], %trips: i64[]) {"
                    "  %a, %b, %d, %s = loop(%trips, %c, %x, %x, %x)"
                    "  do (%i: i64[], %idle: f32[n], %step: f32[n], %sum: f32[n]) {"
                    "    %0 = exp(%idle) %1 = neg(%step) %2 = add(%sum, %step)"
                    "    yield %c, %0, %1, %2, %0 }"
                    "  return %d }",
                    "graph g(%x: f32[n], %c: bool[], %trips: i64[]) {"
                    "  %b, %d = loop(%trips, %c, %x, %x) do (%i: i64[], %step: f32[n], %sum: f32[n]) {"
                    "    %1 = neg(%step) %2 = add(%sum, %step)"
                    "    yield %c, %1, %2 }"
                    "  return %d }");
}

static void a_use_of_a_symbol_is_a_use(void **state) {
    assert_unchanged(*state, eliminate_dead_code,
                     "graph g(%x: f32[n], %c: bool[]) {"
                     "  %y: f32[k] = if(%c) then { %0 = concat(%x, %x) yield %0 } else { yield %x }"
                     "  %k = sizes() {values = [k]}"
                     "  return %k }");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(commutative_operands_may_be_swapped),
        ENV_TEST(constants_merge_by_their_bits),
        ENV_TEST(a_block_reuses_outer_values_but_not_its_siblings),
        ENV_TEST(a_repeated_guard_goes),
        ENV_TEST(dropouts_with_their_own_counters_stay_apart),
        ENV_TEST(unused_results_of_an_if_go),
        ENV_TEST(a_check_keeps_the_blocks_around_it),
        ENV_TEST(a_carried_value_that_feeds_only_itself_goes),
        ENV_TEST(a_use_of_a_symbol_is_a_use),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
