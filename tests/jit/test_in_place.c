/* Updates in place: what they cost, and that neither a reader nor a failed call can tell. */
#include "ir/passes/autodiff.h"
#include "ir/rewrite.h"
#include "tests/jit/compiled.h"
#include "tests/random_updates.h"

#include <string.h>

/* The bytes that the kernels of one call read and write, with every symbol `size`. */
static double traffic_of(const Subject *subject, int64_t size) {
    assert_agrees(subject, size, 1e-5);
    Arena arena = {.env = subject->env};
    KernelProfile *kernels;
    double bytes = 0;
    for (int i = jit_profile(subject->executable, &arena, &kernels) - 1; i >= 0; i--)
        bytes += kernels[i].bytes * (double)kernels[i].calls;
    arena_free(&arena);
    return bytes;
}

static void differentiate(Subject *subject) {
    Env *env = subject->env;
    assert_ok(env, graph_differentiate(subject->graph, NULL, false));
    subject->executable->destroy(subject->executable);
    subject->executable = jit_compile(subject->jit, env, graph_clone(env, subject->graph), &subject->options);
    assert_ok(env, subject->executable);
}

static double traffic(Env *env, const char *text, int64_t size, bool of_gradient) {
    Subject subject = subject_new(env, text, (SubjectOptions){.compile.profile = true});
    if (of_gradient) differentiate(&subject);
    double bytes = traffic_of(&subject, size);
    subject_free(&subject);
    return bytes;
}

/* Four times the rows, and four times the writes, cost four times as much and not sixteen. */
static void assert_linear(Env *env, const char *text, bool of_gradient) {
    double small = traffic(env, text, 25, of_gradient), large = traffic(env, text, 100, of_gradient);
    assert_in_range((uint64_t)(100 * large / small), 300, 450);
}

#define LOOP_OVER_ROWS(body)                                                                                 \
    "graph g(%x: f32[n, 16]) {\n %count = sizes() {values = [n]}\n %go = constant() {data = bool[] true}\n"  \
    "%zero = constant() {data = f32[] 0}\n %zeros = broadcast(%zero) {shape = [n + 1, 16]}\n"                \
    "%y = loop(%count, %go, %zeros) do (%i: i64[], %out: f32[n + 1, 16]) {\n bind_size(%i) {name = \"t\"}\n" \
    "%row = slice(%x) {starts = [t, 0], shape = [1, 16]}\n" body "\n yield %go, %next }\n return %y }"

static const char writes_rows[] =
    LOOP_OVER_ROWS("%h = tanh(%row)\n %next = slice_update(%out, %h) {starts = [t, 0]}");
static const char reads_the_last_row[] = LOOP_OVER_ROWS(
    "%last = slice(%out) {starts = [t, 0], shape = [1, 16]}\n %s = add(%last, %row)\n %h = tanh(%s)\n"
    "%next = slice_update(%out, %h) {starts = [t + 1, 0]}");
static const char scatters_rows[] = LOOP_OVER_ROWS(
    "%places = broadcast(%i) {shape = [1, 16]}\n %h = tanh(%row)\n %next = scatter(%out, %places, %h)");

static void a_loop_pays_for_the_rows_that_it_writes(void **state) {
    assert_linear(*state, writes_rows, false);
    assert_linear(*state, reads_the_last_row, false);
    assert_linear(*state, scatters_rows, false);
}

static void so_does_its_gradient(void **state) {
    assert_linear(*state, writes_rows, true);
    assert_linear(*state, reads_the_last_row, true);
    assert_linear(*state, scatters_rows, true);
}

static void so_does_a_write_inside_a_branch(void **state) {
    assert_linear(
        *state,
        LOOP_OVER_ROWS("%top = reduce_max(%row) {axes = [0, 1]}\n %c = less(%zero, %top)\n"
                       "%next = if(%c) then { %u = slice_update(%out, %row) {starts = [t, 0]} yield %u }"
                       " else { yield %out }"),
        false);
}

static double traffic_of_unrolled_sums(Env *env, int rows, bool of_gradient) {
    Text text = {.env = env};
    text_format(&text, "graph g(%%x: f32[%d, 16]) {\n %%v0 = tanh(%%x)\n", rows);
    for (int t = 1; t < rows; t++)
        text_format(&text,
                    "%%a%d = slice(%%v%d) {starts = [%d, 0], shape = [1, 16]}\n"
                    "%%b%d = slice(%%v%d) {starts = [%d, 0], shape = [1, 16]}\n %%s%d = add(%%a%d, %%b%d)\n"
                    "%%v%d = slice_update(%%v%d, %%s%d) {starts = [%d, 0]}\n",
                    t, t - 1, t - 1, t, t - 1, t, t, t, t, t, t - 1, t, t);
    text_format(&text, "return %%v%d }", rows - 1);
    double bytes = traffic(env, text_string(&text), 1, of_gradient);
    text_free(&text);
    return bytes;
}

static void so_does_a_chain_of_unrolled_writes(void **state) {
    for (int of_gradient = 0; of_gradient < 2; of_gradient++) {
        double small = traffic_of_unrolled_sums(*state, 30, of_gradient);
        assert_in_range((uint64_t)(100 * traffic_of_unrolled_sums(*state, 120, of_gradient) / small), 300,
                        450);
    }
}

static void the_gradient_of_unrolled_writes_has_few_kernels(void **state) {
    enum { ROWS = 80 };
    Env *env = *state;
    Text text = {.env = env};
    text_format(&text, "graph g(%%v0: f32[%d, 64], %%h0: f32[1, 64]) {\n", ROWS);
    for (int t = 0; t < ROWS; t++)
        text_format(&text, "%%h%d = tanh(%%h%d)\n %%v%d = slice_update(%%v%d, %%h%d) {starts = [%d, 0]}\n",
                    t + 1, t, t + 1, t, t + 1, t);
    text_format(&text, "%%y = reduce_sum(%%v%d) {axes = [0, 1]}\n return %%y }", ROWS);
    Subject subject = subject_new(env, text_string(&text), (SubjectOptions){0});
    differentiate(&subject);
    assert_agrees(&subject, 1, 1e-5);
    assert_in_range(subject.executable->stats(subject.executable).kernels, 1, 30);
    subject_free(&subject);
    text_free(&text);
}

/* Keys and values share one buffer, and each is written through a view, and then read. */
static void a_cache_costs_what_is_written_and_read(void **state) {
    static const char text[] =
        "graph g(buffer %cache: f32[2, n, 16], %new: f32[1, 16]) {\n"
        "%k0 = slice(%cache) {starts = [0, 0, 0], shape = [1, n, 16]}\n %k1 = reshape(%k0) {shape = [n, "
        "16]}\n"
        "%k2 = slice_update(%k1, %new) {starts = [3, 0]}\n %k3 = reshape(%k2) {shape = [1, n, 16]}\n"
        "%c1 = slice_update(%cache, %k3) {starts = [0, 0, 0]}\n %negated = neg(%new)\n"
        "%v0 = slice(%c1) {starts = [1, 0, 0], shape = [1, n, 16]}\n %v1 = reshape(%v0) {shape = [n, 16]}\n"
        "%v2 = slice_update(%v1, %negated) {starts = [3, 0]}\n %v3 = reshape(%v2) {shape = [1, n, 16]}\n"
        "%c2 = slice_update(%c1, %v3) {starts = [1, 0, 0]}\n"
        "%keys = slice(%c2) {starts = [0, 0, 0], shape = [1, 4, 16]}\n"
        "%values = slice(%c2) {starts = [1, 0, 0], shape = [1, 4, 16]}\n %y = mul(%keys, %values)\n"
        "return %y, buffer %c2 as cache }";
    assert_int_equal((uint64_t)traffic(*state, text, 1000, false),
                     (uint64_t)traffic(*state, text, 20, false));
}

static const char ring[] =
    "graph g(buffer %ring: f32[8, 4], %places: i64[n, 1]) {\n %count = sizes() {values = [n]}\n"
    "%go = constant() {data = bool[] true}\n"
    "%last = loop(%count, %go, %ring) do (%i: i64[], %old: f32[8, 4]) {\n %one = reshape(%i) {shape = [1]}\n"
    "%place = take(%places, %one)\n %all = broadcast(%place) {shape = [1, 4]}\n"
    "%number = cast(%i) {dtype = f32}\n %row = broadcast(%number) {shape = [1, 4]}\n"
    "%next = scatter(%old, %all, %row) {mode = \"add\"}\n yield %go, %next }\n return buffer %last as ring }";

/* The bad index comes early, or after the log has outgrown the state. */
static void a_bad_index_takes_back_the_writes_before_it(void **state) {
    Env *env = *state;
    Subject subject = subject_new(env, ring, (SubjectOptions){0});
    assert_int_equal(count_in_listing(&subject, "after a failure"), 1);
    TestRandom random = {1};
    for (int bad = 3; bad < 100; bad += 45) {
        Array *before = counting_array(env, TJ_FLOAT32, INTS(8, 4), 0.5);
        Array *arrays[] = {array_copy(env, before),
                           random_array(env, &random, TJ_INT64, INTS(100, 1), -8, 7)};
        ((int64_t *)arrays[1]->data)[bad] = 8;
        assert_false(subject.executable->run(subject.executable, env, &(Call){arrays, arrays}));
        assert_non_null(strstr(env->error.message, "out of range"));
        env_clear(env);
        assert_arrays_identical(before, arrays[0]);
        array_release(before);
        array_release(arrays[0]);
        array_release(arrays[1]);
    }
    subject_free(&subject);
}

/* The log grows while the call runs, so memory can run out after some of the writes. */
static void every_allocation_may_fail_and_leave_the_state(void **state) {
    TestRandom random = {4};
    Array *before = counting_array(*state, TJ_FLOAT32, INTS(8, 4), 0.5);
    Array *arrays[] = {array_copy(*state, before),
                       random_array(*state, &random, TJ_INT64, INTS(20, 1), 0, 7)};
    Graph *graph = parsed_graph(*state, ring);
    TestPath cache = scratch_path("cache");
    bool done = false;
    /* A sanitizer's arenas allocate every object singly, so steps grow with the count. */
    for (long refused = 1; !done; refused += 1 + refused / 200) {
        CountingAllocator counts = {.refused_call = refused};
        Env env = {counting_allocator(&counts)};
        Jit *jit = jit_new(&env, &(JitOptions){1, cache.text});
        CompileOptions always_lowered = {.verify = true};
        Executable *executable =
            jit ? jit_compile(jit, &env, graph_clone(&env, graph), &always_lowered) : NULL;
        bool ran = executable && executable->run(executable, &env, &(Call){arrays, arrays});
        assert_int_equal(env.error.status, ran ? TJ_OK : TJ_ERROR_MEMORY);
        if (!ran) assert_arrays_identical(before, arrays[0]);
        memcpy(arrays[0]->data, before->data, array_bytes(before));
        if (executable) executable->destroy(executable);
        jit_release(jit);
        assert_int_equal(counts.live, 0);
        done = ran && counts.made < refused;
    }
    array_release(before);
    array_release(arrays[0]);
    array_release(arrays[1]);
    graph_free(graph);
}

typedef struct Canceller {
    atomic_bool cancel;
    int values_left;
} Canceller;

static bool count_down(void *user, Env *env, Array *array) {
    (void)env, (void)array;
    Canceller *canceller = user;
    if (--canceller->values_left == 0) canceller->cancel = true;
    return true;
}

/* The call that is cancelled before it starts must not play back the log of the one before. */
static void a_cancelled_call_changes_no_state(void **state) {
    Env *env = *state;
    Subject subject = subject_new(env, ring, (SubjectOptions){0});
    TestRandom random = {2};
    Array *arrays[] = {counting_array(env, TJ_FLOAT32, INTS(8, 4), 0.5),
                       random_array(env, &random, TJ_INT64, INTS(20, 1), 0, 7)};
    for (int writes = 0; writes < 20; writes += 6) {
        assert_ok(env, subject.executable->run(subject.executable, env, &(Call){arrays, arrays}));
        Array *before = array_copy(env, arrays[0]);
        Canceller canceller = {writes == 0, writes};
        Call call = {arrays, arrays, &canceller.cancel, .tap = &(ValueTap){count_down, &canceller}};
        assert_false(subject.executable->run(subject.executable, env, &call));
        assert_int_equal(env->error.status, TJ_ERROR_CANCELLED);
        env_clear(env);
        assert_arrays_identical(before, arrays[0]);
        array_release(before);
    }
    array_release(arrays[0]);
    array_release(arrays[1]);
    subject_free(&subject);
}

static Array *sum_into_rows(Env *env, int threads) {
    Subject subject = subject_new(env,
                                  "graph g(%x: f32[50, 96], %i: i64[4000, 1], %u: f32[4000, 96]) {\n"
                                  "%all = broadcast(%i) {shape = [4000, 96]}\n"
                                  "%y = scatter(%x, %all, %u) {mode = \"add\"}\n return %y }",
                                  (SubjectOptions){.jit.threads = threads});
    assert_int_equal(count_in_listing(&subject, "< 3, ordered loop"), 1);
    assert_agrees(&subject, 1, 1e-5);
    TestRandom random = {3};
    Array *inputs[3];
    inputs[0] = random_array(env, &random, TJ_FLOAT32, INTS(50, 96), -1, 1);
    inputs[1] = random_array(env, &random, TJ_INT64, INTS(4000, 1), -50, 49);
    inputs[2] = random_array(env, &random, TJ_FLOAT32, INTS(4000, 96), -1e3, 1e3);
    Array *sums = subject_call(&subject, inputs);
    subject_free(&subject);
    return sums;
}

static void threads_share_a_scatter_by_columns(void **state) {
    Array *alone = sum_into_rows(*state, 1), *shared = sum_into_rows(*state, 3);
    assert_arrays_identical(alone, shared);
    array_release(alone);
    array_release(shared);
}

static void the_last_strip_of_a_scatter_may_be_short(void **state) {
    Subject subject = subject_new(*state,
                                  "graph g(%x: f32[5, 3, n], %i: i64[40, 1, n], %u: f32[40, 3, n]) {\n"
                                  "%all = broadcast(%i) {shape = [40, 3, n]}\n %v = exp(%u)\n"
                                  "%y = scatter(%x, %all, %v) {mode = \"add\"}\n return %y }",
                                  (SubjectOptions){0});
    static const int64_t widths[] = {75, 67, 3, 0};
    for (int i = 0; i < COUNT_OF(widths); i++)
        assert_agrees(&subject, widths[i], 1e-5);
    subject_free(&subject);
}

/* y = x.clone(); y[1][2][3:5] = u. The copy must come before the innermost write, and so must a reader. */
static void a_write_through_three_views_is_kept(void **state) {
    static const char *const starts[] = {"%y = reshape(%x) {shape = [4, 5, 8]}", "%y = exp(%x)"};
    for (int i = 0; i < COUNT_OF(starts); i++) {
        SCRATCH_TEXT(text, *state);
        text_format(&text,
                    "graph g(%%x: f32[4, 5, 8], %%u: f32[2]) { %s\n"
                    "%%a = slice(%%y) {starts = [1, 0, 0], shape = [1, 5, 8]}\n"
                    "%%plane = reshape(%%a) {shape = [5, 8]}\n"
                    "%%b = slice(%%plane) {starts = [2, 0], shape = [1, 8]}\n"
                    "%%line = reshape(%%b) {shape = [8]}\n"
                    "%%line2 = slice_update(%%line, %%u) {starts = [3]}\n"
                    "%%old = reduce_sum(%%y) {axes = [0, 1]}\n"
                    "%%b2 = reshape(%%line2) {shape = [1, 8]}\n"
                    "%%plane2 = slice_update(%%plane, %%b2) {starts = [2, 0]}\n"
                    "%%a2 = reshape(%%plane2) {shape = [1, 5, 8]}\n"
                    "%%y2 = slice_update(%%y, %%a2) {starts = [1, 0, 0]}\n return %%y2, %%old }",
                    starts[i]);
        Subject subject = subject_new(*state, text_string(&text), (SubjectOptions){0});
        assert_agrees(&subject, 0, 1e-5);
        subject_free(&subject);
    }
}

static Executable *compile(void *jit, Env *env, const Graph *graph) {
    return jit_compile(jit, env, graph_clone(env, graph), &(CompileOptions){.verify = true});
}

static void random_updates_agree(void **state) {
    Jit *jit = jit_new(*state, &(JitOptions){.threads = 2});
    assert_ok(*state, jit);
    check_random_updates(*state, &(RandomTrials){1, 80, true, compile, jit});
    jit_release(jit);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(a_loop_pays_for_the_rows_that_it_writes),
        ENV_TEST(so_does_its_gradient),
        ENV_TEST(so_does_a_write_inside_a_branch),
        ENV_TEST(so_does_a_chain_of_unrolled_writes),
        ENV_TEST(the_gradient_of_unrolled_writes_has_few_kernels),
        ENV_TEST(a_cache_costs_what_is_written_and_read),
        ENV_TEST(a_bad_index_takes_back_the_writes_before_it),
        ENV_TEST(every_allocation_may_fail_and_leave_the_state),
        ENV_TEST(a_cancelled_call_changes_no_state),
        ENV_TEST(threads_share_a_scatter_by_columns),
        ENV_TEST(the_last_strip_of_a_scatter_may_be_short),
        ENV_TEST(a_write_through_three_views_is_kept),
        ENV_TEST(random_updates_agree),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
