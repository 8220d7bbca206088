/* Programs in the disk cache: what may share one, and that a warm start takes it. */
#include "ir/rewrite.h"
#include "jit/lower/lower.h"
#include "jit/weights.h"
#include "tests/jit/compiled.h"

#include <glob.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define LAYER(weight) \
    "graph g(%x: f32[n, 96], %w: f32[" weight ", 96]) {\n %y = linear(%x, %w)\n %z = tanh(%y)\n return %z }"

static glob_t programs_in(const char *folder) {
    char pattern[600];
    (void)snprintf(pattern, sizeof pattern, "%s/*.program", folder);
    glob_t found = {0};
    glob(pattern, 0, NULL, &found);
    return found;
}

/* A program that is made again replaces its file. */
static ino_t only_program_in(const char *folder) {
    glob_t found = programs_in(folder);
    assert_int_equal(found.gl_pathc, 1);
    struct stat status;
    assert_int_equal(stat(found.gl_pathv[0], &status), 0);
    globfree(&found);
    return status.st_ino;
}

/* Returns how many programs the folder then holds. */
static size_t run(Env *env, const char *folder, const char *graph, uint64_t seed, int64_t size) {
    Subject subject = subject_new(
        env, graph,
        (SubjectOptions){.frozen = true, .seed = seed, .unverified = true, .jit.cache_folder = folder});
    assert_agrees(&subject, size, 1e-5);
    subject_free(&subject);
    glob_t found = programs_in(folder);
    size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void other_weights_share_a_program(void **state) {
    TestPath folder = scratch_path("weights");
    run(*state, folder.text, LAYER("64"), 1, 3);
    ino_t first = only_program_in(folder.text);
    run(*state, folder.text, LAYER("64"), 2, 3);
    assert_int_equal(only_program_in(folder.text), first);
}

static void other_small_constants_and_extents_do_not(void **state) {
    TestPath folder = scratch_path("small");
    assert_int_equal(run(*state, folder.text, LAYER("8"), 1, 3), 1);
    assert_int_equal(run(*state, folder.text, LAYER("8"), 2, 3), 2);
    assert_int_equal(run(*state, folder.text, LAYER("8"), 2, 4), 3);
    assert_int_equal(run(*state, folder.text, LAYER("8"), 1, 3), 3);
}

static void a_damaged_program_or_lost_kernel_is_made_again(void **state) {
    TestPath folder = scratch_path("damaged");
    run(*state, folder.text, LAYER("64"), 1, 3);
    glob_t found = programs_in(folder.text);
    assert_int_equal(truncate(found.gl_pathv[0], 200), 0);
    globfree(&found);
    assert_int_equal(run(*state, folder.text, LAYER("64"), 1, 3), 1);

    assert_int_equal(glob(scratch_path("damaged/*.kernel").text, 0, NULL, &found), 0);
    assert_int_equal(unlink(found.gl_pathv[0]), 0);
    globfree(&found);
    assert_int_equal(run(*state, folder.text, LAYER("64"), 1, 3), 1);
}

/* Turns each input but the first into a constant of ones. Reading a large one crashes. */
static void freeze_unreadably(Graph *graph, void *pages) {
    Env *env = graph_env(graph);
    Builder b = builder_before(graph, graph->body->first);
    while (graph->inputs.count > 1) {
        Value *input = graph->body->parameters.at[1];
        int64_t shape[TJ_MAX_RANK];
        for (int axis = 0; axis < input->type.rank; axis++)
            shape[axis] = input->type.dims[axis].constant;
        Array *data = type_static_count(&input->type) > MOST_FOLDED_ELEMENTS
                          ? array_wrap(env, input->type.dtype, input->type.rank, shape, pages, NULL)
                          : random_array(env, &(TestRandom){1}, input->type.dtype,
                                         (Ints){shape, input->type.rank}, 1, 2);
        value_replace(input, build_constant(&b, data));
        array_release(data);
        graph_remove_input(graph, 1);
    }
    graph_apply_replacements(graph);
}

/* Else a program would depend on more than its key holds. */
static void lowering_reads_no_weight(void **state) {
    static const char *const graphs[] = {
        "graph g(%x: f16[1, 32, 8, 8], %w: f16[32, 32, 3, 3], %c: f16[32]) {\n %y = conv(%x, %w)\n"
        " %z = batch_norm(%y, %c, %c, %c, %c) {epsilon = 1e-5}\n return %z }",
        "graph g(%x: f32[2, 96], %a: f32[96, 96], %b: f32[96, 96]) {\n %t = transpose(%a) {axes = [1, 0]}\n"
        " %w = add(%t, %b)\n %y = matmul(%x, %w)\n %z = matmul(%y, %a)\n return %z }",
    };
    enum { BYTES = 1 << 16 };
    void *pages = mmap(NULL, BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    Jit *jit = jit_new(*state, &(JitOptions){0});
    for (size_t i = 0; i < COUNT_OF(graphs); i++) {
        Graph *graph = parsed_graph(*state, graphs[i]);
        freeze_unreadably(graph, pages);
        Text listing = {.env = *state};
        assert_ok(*state, jit_list(jit, graph, &(CompileOptions){0}, LIST_KERNELS, &listing));
        text_free(&listing);
        graph_free(graph);
    }
    jit_release(jit);
    munmap(pages, BYTES);
}

static void a_small_constant_on_the_memory_of_a_weight_is_no_weight(void **state) {
    Env *env = *state;
    enum { COUNT = MOST_FOLDED_ELEMENTS };
    Array *bytes = array_zeros(env, TJ_UINT8, 1, (int64_t[]){COUNT * sizeof(float)});
    Array *floats = array_wrap(env, TJ_FLOAT32, 1, (int64_t[]){COUNT}, bytes->data, NULL);
    Graph *graph = graph_new(env, "g");
    Builder b = builder_at_end(graph, graph->body);
    build_constant(&b, bytes);
    build_constant(&b, floats);
    Arena arena = {.env = env};
    Weights weights = {0};
    assert_ok(env, weights_collect(&arena, graph, &weights));
    assert_int_equal(weight_number(&weights, bytes), 0);
    assert_int_equal(weight_number(&weights, floats), NONE);
    weights_release(&weights);
    arena_free(&arena);
    graph_free(graph);
    array_release(floats);
    array_release(bytes);
}

typedef struct Heard {
    char stages[64];
    int count, done, total;
} Heard;

static void hear(void *user, tj_compile_stage stage, int done, int total) {
    Heard *heard = user;
    assert_in_range(done, heard->done, total);
    heard->stages[heard->count++] = " bke"[stage];
    heard->done = done;
    heard->total = total;
}

/* Twenty kernels are two batches on one thread. */
static void a_compile_reports_progress_and_a_cached_program_does_not(void **state) {
    Text text = {.env = *state};
    text_put(&text, "graph g(%x: f32[20]) {\n");
    for (int i = 1; i <= 20; i++)
        text_format(&text, "%%s%d = slice(%%x) {starts = [0], shape = [%d]}\n", i, i);
    text_put(&text, "%y = concat(%s1");
    for (int i = 2; i <= 20; i++)
        text_format(&text, ", %%s%d", i);
    text_put(&text, ")\n return %y }");
    TestPath folder = scratch_path("progress");
    for (int warm = 0; warm < 2; warm++) {
        Heard heard = {0};
        JitOptions jit = {1, folder.text, .progress = hear, .progress_user = &heard};
        Subject subject =
            subject_new(*state, text_string(&text), (SubjectOptions){.unverified = true, .jit = jit});
        assert_agrees(&subject, 1, 0);
        assert_string_equal(heard.stages, warm ? "" : "bkkke");
        assert_int_equal(heard.done, heard.total);
        subject_free(&subject);
    }
    text_free(&text);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(other_weights_share_a_program),
        ENV_TEST(other_small_constants_and_extents_do_not),
        ENV_TEST(a_damaged_program_or_lost_kernel_is_made_again),
        ENV_TEST(a_compile_reports_progress_and_a_cached_program_does_not),
        ENV_TEST(lowering_reads_no_weight),
        ENV_TEST(a_small_constant_on_the_memory_of_a_weight_is_no_weight),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
