/* How many kernels a graph becomes, and that they are right. */
#include "tests/jit/compiled.h"

#include <string.h>

static void check_kernels(Env *env, int kernels, const char *text) {
    Subject subject = subject_new(env, text, (SubjectOptions){.frozen = true});
    assert_int_equal(count_in_listing(&subject, "\nkernel "), kernels);
    assert_agrees(&subject, 3, 1e-5);
    assert_agrees(&subject, 37, 1e-5);
    subject_free(&subject);
}

static void maps_and_views_are_one_kernel(void **state) {
    check_kernels(*state, 1,
                  "graph g(%x: f32[n, 40, 35], %b: f32[40]) {\n %t = transpose(%x) {axes = [0, 2, 1]}\n %s = "
                  "add(%t, %b)\n"
                  "%a = silu(%s)\n %y = reshape(%a) {shape = [35 * n, 40]}\n return %y }");
}

static void a_transpose_goes_by_squares(void **state) {
    check_kernels(*state, 1,
                  "graph g(%x: f32[n, 67, 45]) {\n %y = transpose(%x) {axes = [0, 2, 1]}\n return %y }");
}

static void a_norm_is_one_kernel(void **state) {
    check_kernels(*state, 1,
                  "graph g(%x: f32[5, n], %s: f32[1]) {\n %y = layer_norm(%x, %s) {axis = 1, epsilon = "
                  "1e-5}\n return %y }");
}

static void an_epilogue_finishes_in_its_matmul(void **state) {
    check_kernels(
        *state, 1,
        "graph g(%x: f32[n, 24], %w: f32[24, 24], %b: f32[24]) {\n %p = linear(%x, %w, %b)\n %a = gelu(%p)\n"
        "%y = add(%a, %x)\n return %y }");
}

static void a_growing_concat_is_never_copied(void **state) {
    check_kernels(
        *state, 3,
        "graph g(%x: f32[n, 8]) {\n %a = exp(%x)\n %b = tanh(%x)\n %ab = concat(%a, %b) {axis = 1}\n"
        "%c = sqrt(%ab)\n %y = concat(%a, %b, %c) {axis = 1}\n return %y }");
}

static void a_value_is_stored_on_the_way(void **state) {
    check_kernels(*state, 1,
                  "graph g(%x: f32[n, 24], %w: f32[24, 20]) {\n %p = matmul(%x, %w)\n %a = tanh(%p)\n"
                  "%y = mul(%a, %a)\n return %y, %p, %a }");
}

/* The concat is read before the kernel that could store its first part on the way. */
static void a_value_is_stored_before_its_place_is_read(void **state) {
    check_kernels(*state, 4,
                  "graph g(%x: f32[n, 8]) {\n %a = exp(%x)\n %b = tanh(%x)\n %c = concat(%a, %b) {axis = 1}\n"
                  "%s = reduce_sum(%c) {axes = [1]}\n %y = sqrt(%a)\n return %s, %y }");
}

static void a_diagonal_is_not_the_whole_value(void **state) {
    check_kernels(
        *state, 3,
        "graph g(%x: f32[n, n, 8]) {\n %a = exp(%x)\n %r = reshape(%a) {shape = [n * n, 8]}\n"
        "%p = pad(%r) {before = [0, 0], after = [n, 0]}\n %s = reshape(%p) {shape = [n, n + 1, 8]}\n"
        "%d = slice(%s) {starts = [0, 0, 0], shape = [n, 1, 8]}\n %y = neg(%d)\n"
        "%z = reduce_sum(%a) {axes = [2]}\n return %y, %z }");
}

static void a_table_of_all_pairs_is_not_stored(void **state) {
    static const char text[] =
        "graph g(%x: f32[256, 1, 128], %y: f32[128, 128]) {\n %d = sub(%x, %y)\n %q = div(%d, %y)\n"
        "%a = reduce_max(%q) {axes = [0]}\n %b = reduce_max(%q) {axes = [1]}\n return %a, %b }";
    Subject subject = subject_new(*state, text, (SubjectOptions){.frozen = true});
    assert_int_equal(count_in_listing(&subject, "f32[4194304]"), 0);
    assert_agrees(&subject, 1, 1e-5);
    subject_free(&subject);
}

static void a_weight_is_packed_once_for_all_its_uses(void **state) {
    static const char text[] =
        "graph g(%x: f32[20, 24], %w: f32[24, 24]) {\n %a = linear(%x, %w)\n"
        "%b = linear(%a, %w)\n %c = matmul(%b, %w)\n %y = linear(%c, %w)\n return %y }";
    Subject subject = subject_new(*state, text, (SubjectOptions){0});
    assert_int_equal(count_in_listing(&subject, ": pack"), 2); /* as it is, and transposed */
    assert_agrees(&subject, 1, 1e-5);
    subject_free(&subject);
}

static void joined_weights_are_prepared_before_the_first_call(void **state) {
    check_kernels(
        *state, 1,
        "graph g(%x: f32[n, 90], %u: f32[60, 90], %v: f32[50, 90]) {\n %w = concat(%u, %v, %u) {axis = 0}\n"
        "%y = linear(%x, %w)\n return %y }");
}

static void a_long_chain_is_cut_into_kernels(void **state) {
    Text text = {.env = *state};
    text_put(&text, "graph g(%v0: f32[n]) {\n");
    for (int i = 0; i < 2000; i++)
        text_format(&text, "%%v%d = %s(%%v%d, %%v0)\n", i + 1, i % 2 ? "sub" : "max", i);
    text_put(&text, "return %v2000 }");
    Subject subject = subject_new(*state, text_string(&text), (SubjectOptions){0});
    assert_in_range(count_in_listing(&subject, "\nkernel "), 2, 20);
    assert_agrees(&subject, 11, 1e-5);
    subject_free(&subject);
    text_free(&text);
}

static int count_distinct_kernels(Env *env, Text *text, int64_t size) {
    Subject subject = subject_new(env, text_string(text), (SubjectOptions){0});
    assert_agrees(&subject, size, 1e-5);
    int kernels = subject.executable->stats(subject.executable).kernels;
    subject_free(&subject);
    text_free(text);
    return kernels;
}

static void the_steps_of_an_unrolled_loop_share_their_kernels(void **state) {
    enum { STEPS = 40 };
    Text text = {.env = *state};
    text_format(&text, "graph g(%%x: f32[%d, 5], %%h0: f32[1, 5], %%w: f32[5, 5]) {\n", STEPS);
    for (int t = 0; t < STEPS; t++)
        text_format(&text,
                    "%%x%d = slice(%%x) {starts = [%d, 0], shape = [1, 5]}\n %%p%d = matmul(%%h%d, %%w)\n"
                    "%%h%d = add(%%p%d, %%x%d)\n",
                    t, t, t, t, t + 1, t, t);
    text_put(&text, "%y = concat(%h0");
    for (int t = 1; t <= STEPS; t++)
        text_format(&text, ", %%h%d", t);
    text_put(&text, ") {axis = 0}\n return %y }");
    assert_in_range(count_distinct_kernels(*state, &text, 1), 1, 5);
}

/* Each part has a length of its own, and starts at the sum of those before it. */
static void parts_of_lengths_from_data_share_their_kernels(void **state) {
    enum { PARTS = 30 };
    Text text = {.env = *state};
    text_put(&text, "graph g(%x: f32[n, 3]) {\n %column = slice(%x) {starts = [0, 0], shape = [n, 1]}\n");
    for (int i = 0; i < PARTS; i++)
        text_format(
            &text,
            "%%v%d = slice(%%x) {starts = [%d, 1], shape = [1, 1]}\n %%m%d = less(%%column, %%v%d)\n"
            "%%c%d = cast(%%m%d) {dtype = i64}\n %%n%d = reduce_sum(%%c%d) {axes = [0, 1]}\n"
            "bind_size(%%n%d) {name = \"k%d\"}\n %%p%d = slice(%%x) {starts = [0, 0], shape = [k%d, 3]}\n",
            i, i, i, i, i, i, i, i, i, i, i, i);
    text_put(&text, "%all = concat(%p0");
    for (int i = 1; i < PARTS; i++)
        text_format(&text, ", %%p%d", i);
    text_put(&text, ") {axis = 0}\n %y = transpose(%all) {axes = [1, 0]}\n"
                    "%z = reduce_max(%all) {axes = [0]}\n return %y, %z }");
    assert_in_range(count_distinct_kernels(*state, &text, 33), 1, 14);
}

static void long_sums_keep_their_small_terms(void **state) {
    Subject subject =
        subject_new(*state,
                    "graph g(%x: f32[n, 16]) {\n %a = abs(%x)\n %all = reduce_sum(%a) {axes = [0, 1]}\n"
                    "%columns = reduce_sum(%a) {axes = [0]}\n return %all, %columns }",
                    (SubjectOptions){0});
    assert_agrees(&subject, 300001, 1e-6);
    assert_agrees(&subject, 200003, 1e-6);
    assert_agrees(&subject, 0, 0);
    subject_free(&subject);
}

static void a_norm_over_pixels_sums_slabs_first(void **state) {
    Subject subject = subject_new(
        *state,
        "graph g(%x: f32[2, 8, 53, 60], %w: f32[20, 8, 1, 1], %s: f32[20]) {\n %c = conv(%x, %w)\n"
        "%y = group_norm(%c, %s) {groups = 20, epsilon = 1e-5}\n %top = reduce_max(%c) {axes = [0, 1, 2, "
        "3]}\n"
        "return %y, %top }",
        (SubjectOptions){.frozen = true});
    assert_int_equal(count_in_listing(&subject, ": slabs"), 3);
    assert_agrees(&subject, 1, 1e-5);
    subject.options.exact = true;
    assert_int_equal(count_in_listing(&subject, ": slabs"), 0);
    subject_free(&subject);
}

/* The output has room for two elements, and the reshape's guard must run before forty are written. */
static void nothing_is_written_ahead_of_its_guard(void **state) {
    Subject subject = subject_new(
        *state,
        "graph g(%count: i64[]) {\n bind_size(%count) {name = \"m\"}\n %i = iota() {shape = [m]}\n"
        "%j = mul(%i, %i)\n %y = reshape(%j) {shape = [2]}\n return %y }",
        (SubjectOptions){0});
    int64_t count = 40, room[40] = {0};
    Array input, output;
    assert_ok(*state, array_borrow(&input, *state, TJ_INT64, 0, NULL, &count) &&
                          array_borrow(&output, *state, TJ_INT64, 1, (int64_t[]){2}, room));
    assert_false(subject.executable->run(subject.executable, *state,
                                         &(Call){(Array *[]){&input}, (Array *[]){&output}}));
    assert_error(*state, TJ_ERROR_GUARD, "does not hold");
    assert_int_equal(room[39], 0);
    subject_free(&subject);
}

static void each_pass_leaves_its_notes(void **state) {
    static const char *const notes[] = {"axes in memory: 0, 2, 3, 1", "kernel ", "arena offset "};
    for (int i = 0; i < jit_passes().count; i++) {
        Graph *graph =
            parsed_graph(*state, "graph g(%x: f32[n, 8, 5, 5], %w: f32[8, 8, 1, 1]) {\n %h = conv(%x, %w)\n"
                                 "%y = conv(%h, %w)\n return %y }");
        assert_ok(*state, pass_run(&jit_passes().at[i], graph, &(PassOptions){.verify = true}));
        assert_non_null(graph->body->first->note);
        assert_non_null(strstr(graph->body->first->note, notes[i]));
        graph_free(graph);
    }
}

/* The note on the graph's first node. */
static void check_reason(Env *env, const char *reason, const char *text) {
    Graph *graph = parsed_graph(env, text);
    assert_ok(env, pass_run(&jit_passes().at[1], graph, &(PassOptions){.verify = true}));
    const char *stored = strstr(graph->body->first->note, "stored: ");
    if (reason)
        assert_true(stored && strstr(stored, reason));
    else
        assert_null(stored);
    graph_free(graph);
}

static void a_stored_value_says_why(void **state) {
    check_reason(*state, NULL, "graph g(%x: f32[9, 8]) {\n %a = exp(%x)\n %y = tanh(%a)\n return %y }");
    check_reason(*state, "an output", "graph g(%x: f32[9, 8]) {\n %y = exp(%x)\n return %y }");
    check_reason(
        *state, "inner loop",
        "graph g(%x: f32[9, 8], %w: f32[8, 8]) {\n %a = exp(%x)\n %y = matmul(%a, %w)\n return %y }");
    check_reason(*state, "broadcast",
                 "graph g(%x: f32[8], %z: f32[9, 8]) {\n %a = exp(%x)\n %y = add(%a, %z)\n return %y }");
    check_reason(*state, "several readers",
                 "graph g(%x: f32[9, 8]) {\n %a = exp(%x)\n %y = tanh(%a)\n %z = sqrt(%a)\n return %y, %z }");
    check_reason(*state, "more than an elementwise",
                 "graph g(%x: f32[9, 8], %w: f32[8, 8]) {\n %p = matmul(%x, %w)\n"
                 "%y = reduce_max(%p) {axes = [1]}\n return %y }");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(maps_and_views_are_one_kernel),
        ENV_TEST(a_transpose_goes_by_squares),
        ENV_TEST(a_norm_is_one_kernel),
        ENV_TEST(an_epilogue_finishes_in_its_matmul),
        ENV_TEST(a_growing_concat_is_never_copied),
        ENV_TEST(a_weight_is_packed_once_for_all_its_uses),
        ENV_TEST(joined_weights_are_prepared_before_the_first_call),
        ENV_TEST(a_value_is_stored_on_the_way),
        ENV_TEST(a_value_is_stored_before_its_place_is_read),
        ENV_TEST(a_diagonal_is_not_the_whole_value),
        ENV_TEST(a_table_of_all_pairs_is_not_stored),
        ENV_TEST(a_long_chain_is_cut_into_kernels),
        ENV_TEST(the_steps_of_an_unrolled_loop_share_their_kernels),
        ENV_TEST(parts_of_lengths_from_data_share_their_kernels),
        ENV_TEST(long_sums_keep_their_small_terms),
        ENV_TEST(a_norm_over_pixels_sums_slabs_first),
        ENV_TEST(nothing_is_written_ahead_of_its_guard),
        ENV_TEST(each_pass_leaves_its_notes),
        ENV_TEST(a_stored_value_says_why),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
