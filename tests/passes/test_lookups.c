/* Moving work from looked-up rows to their table. */
#include "tests/graphs.h"

#define HEAD \
    "graph g(%table: f32[2, 3], %tokens: i64[2, 2], %w: f32[3, 5], %b: f32[1, 1, 5], %each: f32[2, 2, 5]) {"

static void layers_run_on_the_table(void **state) {
    assert_rewrites(*state, postpone_lookups,
                    HEAD
                    " %rows = take(%table, %tokens) %p = matmul(%rows, %w) %s = add(%p, %b) %a = tanh(%s)"
                    " %gated = mul(%s, %a) %y = add(%gated, %each) return %y }",
                    HEAD " %p = matmul(%table, %w) %flat = reshape(%b) {shape = [5]} %s = add(%p, %flat)"
                         " %a = tanh(%s) %gated = mul(%s, %a) %rows = take(%gated, %tokens)"
                         " %y = add(%rows, %each) return %y }");
}

static void a_large_table_is_left(void **state) {
    assert_unchanged(
        *state, postpone_lookups,
        "graph g(%table: f32[3, 3], %few: i64[5], %open: i64[n]) {"
        " %a = take(%table, %few) %x = exp(%a) %b = take(%table, %open) %y = exp(%b) return %x, %y }");
}

static void rows_that_are_never_looked_up_cannot_fail(void **state) {
    assert_unchanged_failing(*state, postpone_lookups,
                             "graph g(%table: i32[2, 3], %tokens: i64[8], %n: i32[]) {"
                             " %rows = take(%table, %tokens) %y = div(%n, %rows) return %y }",
                             "division by zero");
    /* The seeded tokens are 0 or 1. */
    assert_unchanged(*state, postpone_lookups,
                     "graph g(%tokens: i64[16], %n: i32[]) { %table = constant() {data = i32[3, 1] [1, 2, 0]}"
                     " %rows = take(%table, %tokens) %y = div(%n, %rows) return %y }");
}

static void different_lookups_stay_apart(void **state) {
    assert_unchanged(*state, postpone_lookups,
                     "graph g(%table: f32[2, 3], %other: f32[3, 3], %i: i64[8], %j: i64[8]) {"
                     " %a = take(%table, %i) %b = take(%table, %j) %c = take(%other, %i)"
                     " %x = add(%a, %b) %y = add(%a, %c) return %x, %y }");
}

#define NARROW_TABLE                                                       \
    "graph g(%tokens: i64[2, 2], %scales: f32[3, 1], %zeros: f32[1, 2]) {" \
    " %codes = constant() {data = i8[3, 2] [-128, 127, 0, 1, 2, 3]}"

static void only_looked_up_rows_are_widened(void **state) {
    assert_rewrites(*state, widen_looked_up_rows,
                    NARROW_TABLE " %wide = cast(%codes) {dtype = f32} %steps = sub(%wide, %zeros)"
                                 " %table = mul(%steps, %scales) %y = take(%table, %tokens) return %y }",
                    NARROW_TABLE " %rows = take(%codes, %tokens) %wide = cast(%rows) {dtype = f32}"
                                 " %z = reshape(%zeros) {shape = [2]} %steps = sub(%wide, %z)"
                                 " %s = take(%scales, %tokens) %y = mul(%steps, %s) return %y }");
    assert_unchanged(*state, widen_looked_up_rows,
                     NARROW_TABLE " %wide = cast(%codes) {dtype = f32} %table = exp(%wide)"
                                  " %y = take(%table, %tokens) return %y }");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(layers_run_on_the_table),
        ENV_TEST(a_large_table_is_left),
        ENV_TEST(rows_that_are_never_looked_up_cannot_fail),
        ENV_TEST(different_lookups_stay_apart),
        ENV_TEST(only_looked_up_rows_are_widened),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
