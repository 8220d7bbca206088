/* What every test includes: cmocka, an Env that counts allocations, seeded numbers, and checks of errors. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "support/env.h"

#include <stdatomic.h>

typedef struct CountingAllocator {
    atomic_long live, made;
    long refused_call; /* counting from one; zero refuses none */
} CountingAllocator;

tj_allocator counting_allocator(CountingAllocator *counts);

/* A test whose `*state` is an Env. It fails if it leaves an error or an allocation behind. */
#define ENV_TEST(function) cmocka_unit_test_setup_teardown(function, env_test_setup, env_test_teardown)
int env_test_setup(void **state);
int env_test_teardown(void **state);

/* Shows the Env's message if `result` is false or NULL. */
#define assert_ok(env, result) check_ok(env, (result) ? true : false, __FILE__, __LINE__)
/* The Env holds an error with this status whose message contains `words`. Clears it. */
#define assert_error(env, status, words) check_error(env, status, words, __FILE__, __LINE__)
void check_ok(Env *env, bool ok, const char *file, int line);
void check_error(Env *env, tj_status status, const char *words, const char *file, int line);

typedef struct TestRandom {
    uint64_t state;
} TestRandom;

uint64_t random_word(TestRandom *random);
/* In [low, high]. */
int64_t random_between(TestRandom *random, int64_t low, int64_t high);
/* In [low, high). */
double random_real(TestRandom *random, double low, double high);

typedef struct TestPath {
    char text[512];
} TestPath;

/* A path in a folder of this process's own, which is removed at exit. */
TestPath scratch_path(const char *name);
