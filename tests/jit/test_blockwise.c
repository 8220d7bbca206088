/* Computing pairwise values a block at a time. */
#include "tests/blocked.h"
#include "tests/jit/compiled.h"

#include "ir/passes/autodiff.h"
#include "ir/passes/pairwise.h"
#include "ir/rewrite.h"
#include "runtime/interpreter/interpreter.h"
#include "serialize/tjir/tjir.h"

#include <math.h>

#define TOLERANCE 2e-5

/* Views and iotas take no memory. */
static double largest_value(const Block *block) {
    double largest = 0;
    for (const Node *node = block->first; node; node = node->next) {
        for (int i = 0; i < node->block_count; i++)
            largest = fmax(largest, largest_value(node->blocks[i]));
        for (int i = 0; i < node->result_count && !op_is(node->op, OP_MOVEMENT) && node->op != OP_IOTA; i++)
            largest = fmax(largest, long_count(node->results[i]));
    }
    return largest;
}

static int count_loops(const Block *block) {
    int count = 0;
    for (const Node *node = block->first; node; node = node->next)
        if (node->op == OP_LOOP) count += 1 + count_loops(node->blocks[0]);
    return count;
}

static Graph *blocked_copy(const Graph *graph, int64_t elements, bool exact) {
    Graph *copy = graph_clone(graph_env(graph), graph);
    cut_into_blocks(copy, elements, exact);
    return copy;
}

/* Both graphs are freed. */
static void assert_same_results(Graph *whole, Graph *blocked, int64_t size, double tolerance) {
    Env *env = graph_env(whole);
    Executable *interpreter = interpreter_new(env, blocked);
    assert_agrees(&(Subject){env, whole, .executable = interpreter}, size, tolerance);
    interpreter->destroy(interpreter);
    graph_free(whole);
}

static void every_spelling_and_its_gradient_is_cut(void **state) {
    /* Heads in two axes, with a mask for each, as Swin's shifted windows have. */
    static const char regrouped[] =
        "%r = reshape(%s) {shape = [1, 2, 1, 131, 131]}  %far = cast(%ahead) {dtype = f32}  %c = cos(%far)"
        " %m = add(%r, %c)  %back = reshape(%m) {shape = [1, 2, 131, 131]}  %w = softmax(%back) {axis = 3}";
    const char *const spellings[] = {masked_by_infinity, masked_by_lowest, biased_and_capped, dropped_out,
                                     regrouped};
    for (int i = 0; i < COUNT_OF(spellings); i++) {
        Graph *whole = spelled_graph(*state, (Spelling){"1", "131", spellings[i], 1});
        Graph *blocked = blocked_copy(whole, 1000, false);
        /* Forward and backward, by heads and then by three blocks of queries, of which the last overlaps. */
        assert_int_equal(count_loops(blocked->body), 4);
        assert_int_equal(largest_value(blocked->body), 44 * 131);
        assert_same_results(whole, blocked, 0, TOLERANCE);
    }
}

static void a_second_derivative_is_cut(void **state) {
    Graph *whole = spelled_graph(*state, (Spelling){"1", "130", biased_and_capped, 2});
    Graph *blocked = blocked_copy(whole, 1000, false);
    assert_true(largest_value(blocked->body) <= 64 * 130);
    assert_same_results(whole, blocked, 0, TOLERANCE);
}

static void a_softmax_down_the_columns_is_cut_by_keys(void **state) {
    Graph *whole = spelled_graph(*state, (Spelling){"1", "130", "%w = softmax(%s) {axis = 2}"});
    Graph *blocked = blocked_copy(whole, 1000, false);
    assert_true(largest_value(blocked->body) <= 64 * 130);
    assert_same_results(whole, blocked, 0, TOLERANCE);
}

static void exact_arithmetic_keeps_its_sums_whole(void **state) {
    Graph *whole = spelled_graph(*state, (Spelling){"1", "130", dropped_out, 1});
    cut_into_blocks(whole, 0, true);
    Graph *blocked = blocked_copy(whole, 1000, true);
    assert_int_equal(largest_value(blocked->body), 130 * 130);
    assert_same_results(whole, blocked, 0, 0);
}

static void what_gains_nothing_is_left_whole(void **state) {
    static const char *const graphs[] = {
        /* The weights are an output. */
        "graph g(%q: f32[300, 4], %k: f32[4, 300]) { %s = matmul(%q, %k)  %w = softmax(%s) {axis = 1}"
        " %y = matmul(%w, %q)  return %y, %w }",
        /* A hidden layer. */
        "graph g(%q: f32[300, 4], parameter %k: f32[4, 300]) { %s = matmul(%q, %k)  %w = relu(%s)"
        " %y = matmul(%w, %q)  return %y }",
        /* Few keys. */
        "graph g(%q: f32[n, 4], %k: f32[4, 300]) { %s = matmul(%q, %k)  %y = reduce_max(%s) {axes = [1]}"
        " return %y }",
        /* Each score needs all the others. */
        "graph g(%q: f32[300, 4], %k: f32[4, 300]) { %s = matmul(%q, %k)  %most = reduce_max(%s) {axes = [0, "
        "1]}"
        " %w = sub(%s, %most)  %y = matmul(%w, %q)  return %y }"};
    for (int i = 0; i < COUNT_OF(graphs); i++) {
        Graph *graph = parsed_graph(*state, graphs[i]);
        cut_into_blocks(graph, 1000, false);
        assert_int_equal(count_loops(graph->body), 0);
        graph_free(graph);
    }
}

static void a_gradient_keeps_the_scores_of_a_usual_length(void **state) {
    for (int derivatives = 0; derivatives < 2; derivatives++) {
        Graph *graph =
            parsed_graph(*state, "graph g(%q: f32[3, 256, 32], %k: f32[3, 256, 32]) {"
                                 " %o = attention(%q, %k, %k) {alpha = 1}  %y = mul(%o, %o)  return %y }");
        if (derivatives) assert_ok(*state, graph_differentiate(graph, NULL, false));
        cut_into_blocks(graph, 1000, false);
        assert_int_equal(count_loops(graph->body), derivatives ? 0 : 2);
        graph_free(graph);
    }
}

/* Its executable is that of the blocks, and its graph the whole one. */
static Subject compiled_with_loops(Env *env, Graph *whole, int loops) {
    Graph *blocked = blocked_copy(whole, 1000, false);
    assert_int_equal(count_loops(blocked->body), loops);
    Text text = {.env = env};
    graph_print(&text, blocked);
    graph_free(blocked);
    Subject subject = subject_new(env, text_string(&text), (SubjectOptions){0});
    text_free(&text);
    graph_free(subject.graph);
    subject.graph = whole;
    return subject;
}

static Subject compiled_in_blocks(Env *env, Spelling spelling, int cut_axes) {
    return compiled_with_loops(env, spelled_graph(env, spelling), 2 * cut_axes);
}

/* The matmul has the product stored, and so rounded. A block that computed it anew would fuse it with the
 * sum. */
static void a_block_finds_the_maximum_again(void **state) {
    Graph *whole =
        parsed_graph(*state, "graph g(%x: f32[200, 1], %y: f32[131], %b: f32[131], %w: f32[131, 1]) {"
                             " %a = mul(%x, %y)  %d = add(%a, %b)  %m = reduce_max(%d) {axes = [1]}"
                             " %p = matmul(%a, %w)  return %m, %p }");
    assert_ok(*state, graph_differentiate(whole, NULL, true));
    Subject subject = compiled_with_loops(*state, whole, 1);
    assert_agrees(&subject, 1, TOLERANCE);
    subject_free(&subject);
}

/* A loop that stores the scaled scores for the matmul rounds them. A second loop would fuse them with the
 * sum, and so miss the greatest score of some heads. */
static void scores_are_compared_with_their_own_maximum(void **state) {
    static const char *const comparisons[] = {"equal(%d, %top)", "less(%d, %top)", "less_equal(%top, %m)"};
    for (int i = 0; i < COUNT_OF(comparisons); i++) {
        Text text = {.env = *state};
        text_format(
            &text, "%s %%is = %s %s",
            "graph g(%q: f32[24, 131, 4], %k: f32[24, 4, 131], %b: f32[131], %v: f32[131, 2]) {"
            " %s = matmul(%q, %k)  %c = constant() {data = f32[] 0.3}  %a = mul(%s, %c)"
            " %p = matmul(%a, %v)  %d = add(%a, %b)  %m = reduce_max(%d) {axes = [2], keep_dims = true}"
            " %grid = reshape(%m) {shape = [3144]}  %heads = reshape(%grid) {shape = [24, 131, 1]}"
            " %top = reduce_max(%heads) {axes = [1], keep_dims = true}",
            comparisons[i],
            "%f = cast(%is) {dtype = f32}  %z = constant() {data = f32[] 0}  %e = mul(%s, %z)"
            " %g = add(%f, %e)  %n = reduce_sum(%g) {axes = [2]}  return %p, %n }");
        Graph *whole = parsed_graph(*state, text_string(&text));
        text_free(&text);
        /* The rows' maxima are small enough to keep, so their comparison needs no whole scores. */
        Subject subject = compiled_with_loops(*state, whole, i == 2 ? 4 : 0);
        assert_agrees(&subject, 1, TOLERANCE);
        subject_free(&subject);
    }
}

static void blocks_compile_for_every_length(void **state) {
    Subject subject = compiled_in_blocks(*state, (Spelling){"2", "n", masked_by_lowest, 1}, 1);
    static const int lengths[] = {67, 131, 20, 1, 0};
    for (int i = 0; i < COUNT_OF(lengths); i++)
        assert_agrees(&subject, lengths[i], TOLERANCE);
    subject_free(&subject);
}

static void nested_blocks_compile_for_every_batch(void **state) {
    Subject subject = compiled_in_blocks(*state, (Spelling){"n", "131", dropped_out, 1}, 3);
    assert_agrees(&subject, 2, TOLERANCE);
    subject_free(&subject);
}

static void each_refused_allocation_is_an_error_without_a_leak(void **state) {
    Graph *graph = spelled_graph(*state, (Spelling){"n", "131", biased_and_capped, 1});
    cut_into_blocks(graph, 0, false);
    /* A sanitizer's arenas allocate every object singly, so steps grow with the count. */
    for (long refused = 1, done = false; !done; refused += 1 + refused / 200) {
        CountingAllocator counts = {.refused_call = refused};
        Env env = {counting_allocator(&counts)};
        Graph *copy = graph_clone(&env, graph);
        done = copy && compute_blockwise(copy, &(PassOptions){.block_elements = 1000});
        graph_free(copy);
        assert_int_equal(counts.live, 0);
        assert_int_equal(done, counts.made < refused);
        if (!done) assert_error(&env, TJ_ERROR_MEMORY, "memory");
    }
    graph_free(graph);
}

static void the_compiler_cuts_a_long_gradient(void **state) {
    Env *env = *state;
    Graph *graph = parsed_graph(env, "graph g(%q: f32[8000, 8], %k: f32[8000, 8], %v: f32[8000, 8]) {"
                                     " %y = attention(%q, %k, %v) {alpha = 0.5, causal = true}  return %y }");
    assert_ok(env, graph_differentiate(graph, NULL, true));
    Subject subject = {env, graph, jit_new(env, &(JitOptions){.threads = 1})};
    assert_int_equal(count_in_listing(&subject, ": attention"), 1);
    assert_int_equal(count_in_listing(&subject, "[64000000]"), 0);
    assert_true(count_in_listing(&subject, "f32[1000000]") > 0);
    jit_release(subject.jit);
    graph_free(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(every_spelling_and_its_gradient_is_cut),
        ENV_TEST(a_second_derivative_is_cut),
        ENV_TEST(a_softmax_down_the_columns_is_cut_by_keys),
        ENV_TEST(exact_arithmetic_keeps_its_sums_whole),
        ENV_TEST(what_gains_nothing_is_left_whole),
        ENV_TEST(a_gradient_keeps_the_scores_of_a_usual_length),
        ENV_TEST(a_block_finds_the_maximum_again),
        ENV_TEST(scores_are_compared_with_their_own_maximum),
        ENV_TEST(blocks_compile_for_every_length),
        ENV_TEST(nested_blocks_compile_for_every_batch),
        ENV_TEST(each_refused_allocation_is_an_error_without_a_leak),
        ENV_TEST(the_compiler_cuts_a_long_gradient),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
