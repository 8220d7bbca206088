/* The helpers of testing.h. */
#include "tests/testing.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void *count_allocate(void *user, size_t size, size_t alignment) {
    CountingAllocator *counts = user;
    void *memory = NULL;
    if (++counts->made == counts->refused_call || posix_memalign(&memory, alignment, size) != 0) return NULL;
    counts->live++;
    return memory;
}

static void count_release(void *user, void *memory) {
    ((CountingAllocator *)user)->live--;
    free(memory);
}

tj_allocator counting_allocator(CountingAllocator *counts) {
    return (tj_allocator){count_allocate, count_release, counts};
}

typedef struct TestEnv {
    Env env;
    CountingAllocator counts;
} TestEnv;

int env_test_setup(void **state) {
    TestEnv *test = calloc(1, sizeof *test);
    if (!test) return -1;
    test->env.allocator = counting_allocator(&test->counts);
    *state = test;
    return 0;
}

int env_test_teardown(void **state) {
    TestEnv *test = *state;
    bool clean = !env_failed(&test->env) && test->counts.live == 0;
    if (!clean) print_error("left behind: %ld allocations; %s\n", test->counts.live, test->env.error.message);
    free(test);
    return clean ? 0 : -1;
}

void check_ok(Env *env, bool ok, const char *file, int line) {
    if (ok && !env_failed(env)) return;
    print_error("%s\n", env_failed(env) ? env->error.message : "failed without an error");
    _fail(file, line);
}

void check_error(Env *env, tj_status status, const char *words, const char *file, int line) {
    if (env->error.status != status || !strstr(env->error.message, words)) {
        print_error("expected status %d with \"%s\", got %d: %s\n", status, words, env->error.status,
                    env->error.message);
        _fail(file, line);
    }
    env_clear(env);
}

uint64_t random_word(TestRandom *random) {
    uint64_t word = random->state += 0x9e3779b97f4a7c15U;
    word = (word ^ (word >> 30)) * 0xbf58476d1ce4e5b9U;
    word = (word ^ (word >> 27)) * 0x94d049bb133111ebU;
    return word ^ (word >> 31);
}

int64_t random_between(TestRandom *random, int64_t low, int64_t high) {
    return low + (int64_t)(random_word(random) % (uint64_t)(high - low + 1));
}

double random_real(TestRandom *random, double low, double high) {
    return low + (high - low) * (double)(random_word(random) >> 11) * 0x1p-53;
}

static char scratch_folder[256];
static pid_t scratch_owner;

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static void remove_scratch_folder(void) {
    if (getpid() == scratch_owner) nftw(scratch_folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

TestPath scratch_path(const char *name) {
    if (!scratch_owner) {
        const char *parent = getenv("TMPDIR");
        (void)snprintf(scratch_folder, sizeof scratch_folder, "%s/tracejit-XXXXXX", parent ? parent : "/tmp");
        assert_non_null(mkdtemp(scratch_folder));
        scratch_owner = getpid();
        assert_int_equal(atexit(remove_scratch_folder), 0);
    }
    TestPath path;
    (void)snprintf(path.text, sizeof path.text, "%s/%s", scratch_folder, name);
    return path;
}
