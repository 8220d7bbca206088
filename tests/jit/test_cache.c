/* The kernel cache on disk: hits, damage, folders that cannot be written, sharing, and its size. */
#include "jit/cache.h"
#include "tests/jit/compiled.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define GRAPH "graph g(%x: f32[4, 30]) {\n %y = tanh(%x)\n %z = reduce_max(%x) {axes = [1]}\n return %y, %z }"

/* Returns how many kernels were not in the cache. */
static int run_with_cache(Env *env, const char *folder) {
    Subject subject = subject_new(env, GRAPH, (SubjectOptions){.jit.cache_folder = folder});
    assert_agrees(&subject, 1, 1e-6);
    int compiled = subject.executable->stats(subject.executable).kernels_compiled;
    subject_free(&subject);
    return compiled;
}

static glob_t entries_in(const char *folder) {
    char pattern[600];
    (void)snprintf(pattern, sizeof pattern, "%s/*", folder);
    glob_t found;
    assert_int_equal(glob(pattern, 0, NULL, &found), 0);
    return found;
}

static void damaged_entries_are_made_again(void **state) {
    TestPath folder = scratch_path("damaged/in/a/new/folder");
    assert_int_equal(run_with_cache(*state, folder.text), 2);
    assert_int_equal(run_with_cache(*state, folder.text), 0);
    glob_t entries = entries_in(folder.text);
    assert_int_equal(entries.gl_pathc, 2);

    FILE *file = fopen(entries.gl_pathv[0], "r+b");
    assert_int_equal(fseek(file, 150, SEEK_SET), 0);
    int byte = fgetc(file);
    assert_int_equal(fseek(file, 150, SEEK_SET), 0);
    assert_true(fputc(byte ^ 1, file) >= 0 && fclose(file) == 0);
    assert_int_equal(run_with_cache(*state, folder.text), 1);

    assert_int_equal(rename(entries.gl_pathv[0], entries.gl_pathv[1]), 0);
    assert_int_equal(run_with_cache(*state, folder.text), 2);
    assert_int_equal(truncate(entries.gl_pathv[0], 100), 0);
    assert_int_equal(chmod(entries.gl_pathv[1], 0666), 0);
    assert_int_equal(run_with_cache(*state, folder.text), 2);
    assert_int_equal(run_with_cache(*state, folder.text), 0);
    globfree(&entries);
}

/* In a child, which keeps the variable to itself. */
static void assert_explains_without_llvm(Env *env, const char *folder, const char *reason) {
    if (fork() == 0) {
        setenv("TRACEJIT_LLVM", scratch_path("no-llvm").text, 1);
        Subject subject = subject_new(env, GRAPH, (SubjectOptions){.jit.cache_folder = folder});
        subject_call(&subject, (Array *[]){array_zeros(env, TJ_FLOAT32, 2, (int64_t[]){4, 30})});
        const char *message = env->error.message;
        bool explains = strstr(message, "needs LLVM") && strstr(message, folder) && strstr(message, reason);
        if (!explains) (void)fprintf(stderr, "no \"%s\" in \"%s\"\n", reason, message);
        _exit(explains ? 42 : 1);
    }
    int status = 0;
    assert_true(wait(&status) > 0 && WIFEXITED(status) && WEXITSTATUS(status) == 42);
}

static void what_others_may_write_is_a_miss_with_a_reason(void **state) {
    TestPath folder = scratch_path("trust");
    assert_explains_without_llvm(*state, folder.text, "the folder does not exist");
    mode_t usual = umask(0);
    assert_int_equal(run_with_cache(*state, folder.text), 2);
    umask(usual);
    assert_int_equal(run_with_cache(*state, folder.text), 0);

    glob_t entries = entries_in(folder.text);
    assert_int_equal(chmod(entries.gl_pathv[0], 0664), 0);
    assert_explains_without_llvm(*state, folder.text, "other users may write to the entry");
    assert_int_equal(run_with_cache(*state, folder.text), 1);
    assert_int_equal(unlink(entries.gl_pathv[0]), 0);
    assert_explains_without_llvm(*state, folder.text, "no entry for this kernel");
    assert_int_equal(run_with_cache(*state, folder.text), 1);

    assert_int_equal(chmod(folder.text, 0775), 0);
    assert_explains_without_llvm(*state, folder.text, "other users may write to the folder");
    assert_int_equal(run_with_cache(*state, folder.text), 2);
    assert_int_equal(chmod(folder.text, 0755), 0);
    assert_int_equal(run_with_cache(*state, folder.text), 0);

    /* Only root can give a file away. */
    if (chown(entries.gl_pathv[0], geteuid() + 1, getegid()) == 0)
        assert_explains_without_llvm(*state, folder.text, "the entry belongs to another user");
    if (chown(folder.text, geteuid() + 1, getegid()) == 0)
        assert_explains_without_llvm(*state, folder.text, "the folder belongs to another user");
    globfree(&entries);
}

static void a_cache_that_cannot_be_written_is_no_error(void **state) {
    assert_ok(*state, file_replace(*state, scratch_path("file").text, "x", 1));
    for (int round = 0; round < 2; round++) {
        assert_int_equal(run_with_cache(*state, scratch_path("file/cache").text), 2);
        assert_int_equal(run_with_cache(*state, ""), 2);
    }
}

static void processes_share_a_folder(void **state) {
    TestPath folder = scratch_path("shared");
    for (int i = 0; i < 4; i++)
        if (fork() == 0) _exit(run_with_cache(*state, folder.text) <= 2 ? 42 : 1);
    for (int i = 0, status = 0; i < 4; i++)
        assert_true(wait(&status) > 0 && WIFEXITED(status) && WEXITSTATUS(status) == 42);
    assert_int_equal(run_with_cache(*state, folder.text), 0);
}

static void the_folder_stays_within_its_size(void **state) {
    TestPath folder = scratch_path("bounded");
    DiskCache cache = {folder.text, 100000};
    static char bytes[10000];
    TestRandom random = {1};
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (char)random_word(&random);
    for (uint64_t i = 0; i < 30; i++)
        cache_write(&cache, *state, CACHED_KERNEL, (Digest){i, i}, bytes, sizeof bytes);
    assert_ok(*state, file_replace(*state, scratch_path("bounded/not-ours").text, bytes, sizeof bytes));
    for (uint64_t i = 0; i < 30; i++)
        cache_write(&cache, *state, CACHED_KERNEL, (Digest){i, random_word(&random)}, bytes, sizeof bytes);
    glob_t entries = entries_in(folder.text);
    assert_in_range(entries.gl_pathc, 4, 10);
    assert_int_equal(access(scratch_path("bounded/not-ours").text, F_OK), 0);
    globfree(&entries);
}

/* Here most writes do not measure the folder. An entry of this size fills a page of the disk. */
static void small_entries_overshoot_the_size_only_a_little(void **state) {
    TestPath folder = scratch_path("sampled");
    DiskCache cache = {folder.text, (int64_t)500 * 4096};
    static const char bytes[4000];
    TestRandom random = {2};
    for (uint64_t i = 0; i < 1000; i++)
        cache_write(&cache, *state, CACHED_KERNEL, (Digest){random_word(&random), random_word(&random)},
                    bytes, sizeof bytes);
    glob_t entries = entries_in(folder.text);
    assert_in_range(entries.gl_pathc, 300, 530);
    globfree(&entries);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(damaged_entries_are_made_again),
        ENV_TEST(what_others_may_write_is_a_miss_with_a_reason),
        ENV_TEST(a_cache_that_cannot_be_written_is_no_error),
        ENV_TEST(processes_share_a_folder),
        ENV_TEST(the_folder_stays_within_its_size),
        ENV_TEST(small_entries_overshoot_the_size_only_a_little),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
