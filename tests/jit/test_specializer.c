/* Code for the shapes that come often: when it is made, what it shares, and how it makes room. A call counts
 * as at least a millisecond, so a slow machine only ever specializes sooner than these tests allow for. */
#include "ir/rewrite.h"
#include "jit/recent_shapes.h"
#include "tests/jit/compiled.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ENOUGH_CALLS = 200, MOST_VARIANTS = 18 /* the first, the general one, and 16 more */ };

static const char network[] =
    "graph g(%x: f32[n, 64], %w: f32[100, 64], %v: f32[100, 3]) {\n %p = linear(%x, %w)\n"
    "%s = tanh(%p)\n %y = matmul(%s, %v)\n return %y }";
/* Each fixed length has a table of its own, computed from constants alone. */
static const char with_table[] =
    "graph g(%x: f32[n], %w: f32[8192]) {\n %s = slice(%w) {starts = [0], shape = [n]}\n"
    "%e = exp(%s)\n %y = mul(%x, %e)\n return %y }";

static ExecutableStats stats_of(const Subject *subject) {
    return subject->executable->stats(subject->executable);
}

static void call_often(const Subject *subject, int64_t size) {
    for (int call = 0; call < ENOUGH_CALLS; call++)
        assert_agrees(subject, size, 1e-5);
}

static void recurrences_are_counted_over_the_last_calls(void **state) {
    (void)state;
    RecentShapes recent = {0};
    for (int i = 0; i < RECENT_CALLS; i++)
        recent_shapes_add(&recent, 1, 100);
    const uint64_t shapes[] = {2, 3, 3, 9, 2, 2};
    for (int i = 0; i < COUNT_OF(shapes); i++)
        recent_shapes_add(&recent, shapes[i], shapes[i] == 9 ? 300 : 200);
    Recurrence two = recurrence_of(&recent, 2), size_class = recurrence_of(&recent, 200);
    assert_true(two.calls == 3 && two.in_a_row == 2 && two.first_time == 65 && two.last_time == 70);
    assert_true(size_class.calls == 5 && size_class.changes == 2);
    assert_int_equal(recurrence_of(&recent, 1).calls, RECENT_CALLS - 6);
    assert_int_equal(recurrence_of(&recent, 1).in_a_row, 0);
    assert_int_equal(recurrence_of(&recent, 7).calls, 0);
}

typedef struct Tuning {
    Arena arena;
    int64_t typical;
} Tuning;

static bool tuned_symbol(void *user, const char *name, Dim *value) {
    Tuning *tuning = user;
    *value = dim_with_typical(&tuning->arena, dim_symbol(&tuning->arena, name), tuning->typical);
    return true;
}

static bool tuned_listing_has(const Subject *subject, int64_t typical, bool cuda, const char *words) {
    Tuning tuning = {{.env = subject->env}, typical};
    Graph *graph = graph_specialize(subject->env, subject->graph, tuned_symbol, &tuning);
    Text text = {.env = subject->env};
    CompileOptions options = {.vectors = cuda ? NULL : "avx2", .cuda = cuda};
    assert_ok(subject->env,
              graph && jit_list(subject->jit, graph, &options, cuda ? LIST_CUDA : LIST_KERNELS, &text));
    bool found = strstr(text_string(&text), words) != NULL;
    text_free(&text);
    graph_free(graph);
    arena_free(&tuning.arena);
    return found;
}

static void tiles_fit_the_typical_value_of_a_dynamic_extent(void **state) {
    Subject subject = subject_new(
        *state, "graph g(%x: f32[n, 512], %w: f32[512, 512]) {\n %y = matmul(%x, %w)\n return %y }",
        (SubjectOptions){.frozen = true});
    assert_true(tuned_listing_has(&subject, 1, false, "tile 1x"));
    assert_true(tuned_listing_has(&subject, 600, false, "tile 6x"));
    assert_false(tuned_listing_has(&subject, 2, true, "finish_tile<"));
    assert_true(tuned_listing_has(&subject, 100000, true, "finish_tile<128, 128,"));
    subject_free(&subject);
}

/* Each width leaves its last strip, or its last tile of strips, hanging over the end. */
static void every_tile_reads_strips_of_any_width(void **state) {
    static const char *const graphs[] = {
        "graph g(%x: f32[n, 40], %w: f32[40, 77]) {\n %y = matmul(%x, %w)\n return %y }",
        "graph g(%x: f32[n, 256], %w: f32[5, 256]) {\n %y = linear(%x, %w)\n return %y }",
        "graph g(%x: f32[3, n, 7], %w: f32[3, 7, 13]) {\n %y = matmul(%x, %w)\n return %y }",
        "graph g(%x: f32[1, 6, n], %w: f32[42, 3, 1]) {\n %y = conv(%x, %w) {groups = 2}\n return %y }"};
    for (int i = 0; i < COUNT_OF(graphs); i++) {
        Subject subject = subject_new(*state, graphs[i], (SubjectOptions){.frozen = true});
        assert_agrees(&subject, 1, 1e-5);
        size_t packed = stats_of(&subject).prepared_bytes;
        assert_agrees(&subject, 29, 1e-5);
        call_often(&subject, 2);
        assert_int_equal(stats_of(&subject).variants, 3);
        assert_int_equal(stats_of(&subject).prepared_bytes, packed);
        subject_free(&subject);
    }
}

static void hot_shapes_get_code_of_their_own_on_the_same_packed_weights(void **state) {
    Subject subject = subject_new(*state, network, (SubjectOptions){.frozen = true});
    assert_agrees(&subject, 1, 1e-5);
    size_t packed = stats_of(&subject).prepared_bytes;
    assert_true(packed >= sizeof(float) * 100 * 64);
    const int64_t sizes[] = {2, 11, 50};
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        call_often(&subject, sizes[i]);
        assert_int_equal(stats_of(&subject).variants, 3 + i);
        assert_int_equal(stats_of(&subject).prepared_bytes, packed);
    }
    subject_free(&subject);
}

static void a_settled_shape_allocates_nothing(void **state) {
    Env *env = *state;
    const CountingAllocator *counts = env->allocator.user;
    Subject subject = subject_new(env, network, (SubjectOptions){.frozen = true});
    assert_agrees(&subject, 1, 1e-5);
    call_often(&subject, 2);
    Array *x = array_zeros(env, TJ_FLOAT32, 2, (int64_t[]){2, 64}),
          *y = array_zeros(env, TJ_FLOAT32, 2, (int64_t[]){2, 3});
    long made = counts->made;
    for (int call = 0; call < ENOUGH_CALLS; call++)
        assert_ok(env, subject.executable->run(subject.executable, env, &(Call){&x, &y}));
    assert_int_equal(counts->made, made);
    array_release(x);
    array_release(y);
    subject_free(&subject);
}

static void shapes_that_keep_changing_get_code_for_their_size_class(void **state) {
    Subject subject = subject_new(*state, with_table, (SubjectOptions){.frozen = true});
    for (int size = 128; size < 512; size++)
        assert_agrees(&subject, size, 1e-5);
    assert_int_equal(stats_of(&subject).variants, 3);
    subject_free(&subject);
}

static void a_repeatable_function_keeps_its_code(void **state) {
    Subject subject =
        subject_new(*state, with_table, (SubjectOptions){.frozen = true, .compile.repeatable = true});
    assert_agrees(&subject, 1, 1e-5);
    call_often(&subject, 2);
    assert_int_equal(stats_of(&subject).variants, 2);
    subject_free(&subject);
}

static void one_general_variant_serves_whichever_extent_changes(void **state) {
    Subject subject =
        subject_new(*state, "graph g(%x: f32[b, n]) {\n %y = neg(%x)\n return %y }", (SubjectOptions){0});
    const int64_t shapes[][2] = {{2, 3}, {2, 5}, {4, 5}, {1, 1}, {0, 7}};
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        Array *y =
            subject_call(&subject, (Array *[]){counting_array(*state, TJ_FLOAT32, (Ints){shapes[i], 2}, 1)});
        assert_ok(*state, y);
        assert_true(y->count == 0 || array_double(y, y->count - 1) == -(double)y->count);
        array_release(y);
    }
    assert_int_equal(stats_of(&subject).variants, 2);
    subject_free(&subject);
}

static void cold_variants_make_room_and_give_back_their_memory(void **state) {
    Subject subject = subject_new(*state, with_table, (SubjectOptions){.frozen = true});
    assert_agrees(&subject, 1, 1e-5);
    size_t when_full = 0;
    for (int size = 1000; size > 980; size--) {
        call_often(&subject, size);
        ExecutableStats stats = stats_of(&subject);
        assert_int_equal(stats.variants, min_int(3 + 1000 - size, MOST_VARIANTS));
        if (!when_full && stats.variants == MOST_VARIANTS) when_full = stats.prepared_bytes;
    }
    assert_in_range(stats_of(&subject).prepared_bytes, 16 * 980 * sizeof(float), when_full - 1);
    assert_int_equal(stats_of(&subject).launches, 1 + 20 * ENOUGH_CALLS);
    subject_free(&subject);
}

typedef struct Caller {
    Subject subject;
    Env env;
    int64_t first_size;
} Caller;

static void *go_through_sizes(void *user) {
    Caller *caller = user;
    for (int step = 0; step < 12; step++)
        call_often(&caller->subject, caller->first_size + step);
    return NULL;
}

static void variants_come_and_go_while_threads_call(void **state) {
    Subject subject = subject_new(*state, with_table, (SubjectOptions){.frozen = true});
    assert_agrees(&subject, 1, 1e-5);
    for (int size = 2; size < MOST_VARIANTS; size++)
        call_often(&subject, size);
    Caller callers[3];
    pthread_t threads[COUNT_OF(callers)];
    for (int i = 0; i < COUNT_OF(callers); i++) {
        callers[i] = (Caller){subject, .first_size = 2 + 8 * i};
        callers[i].subject.env = &callers[i].env;
        assert_int_equal(pthread_create(&threads[i], NULL, go_through_sizes, &callers[i]), 0);
    }
    for (int i = 0; i < COUNT_OF(callers); i++)
        pthread_join(threads[i], NULL);
    assert_in_range(stats_of(&subject).variants, MOST_VARIANTS - 1, MOST_VARIANTS);
    subject_free(&subject);
}

/* The test's Env finds what is left behind. */
static void a_compile_may_be_left_half_done_or_run_out_of_memory(void **state) {
    Env *env = *state;
    CountingAllocator *counts = env->allocator.user;
    Array *x = array_zeros(env, TJ_FLOAT32, 2, (int64_t[]){2, 64}), *y = NULL;
    for (int refused = 0; refused < 40; refused += 3) {
        /* With no cache, the kernels outlast the first slice. */
        Subject subject = subject_new(
            env, network,
            (SubjectOptions){.frozen = true, .compile.general = true, .jit = {1, refused ? NULL : ""}});
        assert_ok(env, subject.executable->run(subject.executable, env, &(Call){&x, &y}));
        long made = counts->made;
        counts->refused_call = refused ? made + refused : 0;
        for (int call = 0; call < ENOUGH_CALLS && counts->made == made; call++)
            assert_ok(env, subject.executable->run(subject.executable, env, &(Call){&x, &y}));
        assert_true(counts->made > made);
        counts->refused_call = 0;
        if (refused) call_often(&subject, 2);
        if (refused) assert_int_equal(stats_of(&subject).variants, 2);
        subject_free(&subject);
    }
    array_release(x);
    array_release(y);
}

static Subject cached_network(Env *env, const char *folder, bool general) {
    return subject_new(
        env, network,
        (SubjectOptions){
            .frozen = true, .unverified = true, .jit.cache_folder = folder, .compile.general = general});
}

static void a_warm_cache_has_a_hot_shapes_code_for_its_first_call(void **state) {
    TestPath folder = scratch_path("hot-shape");
    Subject cold = cached_network(*state, folder.text, false),
            warm = cached_network(*state, folder.text, false);
    assert_agrees(&cold, 1, 1e-5);
    call_often(&cold, 9);
    assert_agrees(&warm, 1, 1e-5);
    call_often(&warm, 9);
    assert_int_equal(stats_of(&cold).variants, 3);
    assert_int_equal(stats_of(&warm).variants, 2);
    assert_int_equal(stats_of(&warm).kernels_compiled, 0);
    subject_free(&cold);
    subject_free(&warm);
}

static void the_general_variant_fills_a_cache_for_a_machine_without_llvm(void **state) {
    TestPath folder = scratch_path("general");
    Subject filler = cached_network(*state, folder.text, true);
    assert_agrees(&filler, 5, 1e-5);
    subject_free(&filler);
    pid_t child = fork();
    if (child == 0) {
        setenv("TRACEJIT_LLVM", scratch_path("no-llvm").text, 1);
        Subject subject = cached_network(*state, folder.text, false);
        assert_agrees(&subject, 70, 1e-5);
        call_often(&subject, 1);
        _exit(stats_of(&subject).variants == 1 ? 42 : 1);
    }
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status) && WEXITSTATUS(status) == 42);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(recurrences_are_counted_over_the_last_calls),
        ENV_TEST(tiles_fit_the_typical_value_of_a_dynamic_extent),
        ENV_TEST(every_tile_reads_strips_of_any_width),
        ENV_TEST(hot_shapes_get_code_of_their_own_on_the_same_packed_weights),
        ENV_TEST(a_settled_shape_allocates_nothing),
        ENV_TEST(shapes_that_keep_changing_get_code_for_their_size_class),
        ENV_TEST(a_repeatable_function_keeps_its_code),
        ENV_TEST(one_general_variant_serves_whichever_extent_changes),
        ENV_TEST(cold_variants_make_room_and_give_back_their_memory),
        ENV_TEST(variants_come_and_go_while_threads_call),
        ENV_TEST(a_compile_may_be_left_half_done_or_run_out_of_memory),
        ENV_TEST(a_warm_cache_has_a_hot_shapes_code_for_its_first_call),
        ENV_TEST(the_general_variant_fills_a_cache_for_a_machine_without_llvm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
