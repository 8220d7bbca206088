/* The routine that calls LAPACK: at sizes where that works in blocks, on hostile values, and where it cannot
 * run. tests/ops holds the results against PyTorch's. */
#include "jit/aot/aot.h"
#include "runtime/interpreter/interpreter.h"
#include "runtime/lapack/lapack.h"
#include "tests/jit/compiled.h"
#include "tests/serialize/exported.h"

#include <dlfcn.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The first result is large if a factorisation is wrong. */
static const char residuals[] =
    "graph(%x: f64[a, m, n]) {"
    "  %s, %u, %vt = svd(%x)  %row = reshape(%s) {shape = [a, 1, min(m, n)]}"
    "  %us = mul(%u, %row)  %again = matmul(%us, %vt)  %off = sub(%again, %x)"
    "  %xt = transpose(%x) {axes = [0, 2, 1]}  %gram = matmul(%xt, %x)"
    "  %w, %v = eigh(%gram)  %ws = reshape(%w) {shape = [a, 1, n]}"
    "  %image = matmul(%gram, %v)  %scaled = mul(%v, %ws)  %drift = sub(%image, %scaled)"
    "  %both = concat(%off, %drift) {axis = 1}"
    "  return %both }";

static const char everything[] =
    "graph(%x: f64[a, n, n]) {"
    "  %s, %u, %vt = svd(%x)  %w, %v = eigh(%x)  %lu, %p = lu(%x)  %qr, %tau = qr(%x)"
    "  %ld, %q = ldl(%x)  %y = ldl_solve(%ld, %q, %x)  %l = cholesky(%x)"
    "  %z = triangular_solve(%x, %x)"
    "  %all = concat(%u, %vt, %v, %lu, %qr, %y, %l, %z) {axis = 1}"
    "  return %all }";

static Array *seeded_matrices(Env *env, Ints shape) {
    return random_array(env, &(TestRandom){1}, TJ_FLOAT64, shape, -1, 1);
}

static void factors_multiply_back_at_every_shape(void **state) {
    Env *env = *state;
    static const int64_t shapes[][3] = {{3, 1, 1},  {2, 90, 70}, {1, 30, 140}, {1, 300, 3},
                                        {40, 2, 5}, {0, 3, 3},   {2, 0, 3}};
    Subject subject = subject_new(env, residuals, (SubjectOptions){.jit.threads = 3});
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        Array *off = subject_call(&subject, (Array *[]){seeded_matrices(env, (Ints){shapes[i], 3})});
        assert_ok(env, off);
        for (int64_t k = 0; k < off->count; k++)
            assert_true(fabs(array_double(off, k)) < 1e-11);
        array_release(off);
    }
    subject_free(&subject);
}

/* A matrix that is not finite must not hang LAPACK, or reach its neighbours. */
static void neither_threads_nor_neighbours_change_a_result(void **state) {
    Env *env = *state;
    enum { MATRICES = 9, N = 30, RESULTS = 8 * N * N };
    Subject alone = subject_new(env, everything, (SubjectOptions){.jit.threads = 1});
    Subject shared = subject_new(env, everything, (SubjectOptions){.jit.threads = 3});
    Array *hostile = seeded_matrices(env, INTS(MATRICES, N, N));
    static const double poisons[] = {NAN, INFINITY, -INFINITY};
    for (int i = 0; i < COUNT_OF(poisons); i++)
        ((double *)hostile->data)[i * N * N + N + 1] = poisons[i];
    Array *clean = subject_call(&alone, (Array *[]){seeded_matrices(env, INTS(MATRICES, N, N))});
    Array *mixed = subject_call(&shared, &hostile);
    assert_ok(env, clean && mixed);
    size_t skipped = sizeof(double) * RESULTS * COUNT_OF(poisons);
    assert_memory_equal((char *)clean->data + skipped, (char *)mixed->data + skipped,
                        array_bytes(clean) - skipped);
    for (int64_t i = 0; i < COUNT_OF(poisons); i++)
        assert_true(isnan(array_double(mixed, i * RESULTS)) && isfinite(array_double(clean, i * RESULTS)));
    array_release(clean);
    array_release(mixed);
    subject_free(&alone);
    subject_free(&shared);
}

static void a_steady_call_allocates_nothing(void **state) {
    Env *env = *state;
    const CountingAllocator *counts = env->allocator.user;
    Subject subject = subject_new(env, everything, (SubjectOptions){0});
    Array *x = seeded_matrices(env, INTS(2, 5, 5)), *y = NULL;
    long made = 0;
    for (int call = 0; call < 4; call++) {
        if (call == 2) made = counts->made;
        assert_ok(env, subject.executable->run(subject.executable, env, &(Call){&x, &y}));
    }
    assert_int_equal(counts->made, made);
    array_release(x);
    array_release(y);
    subject_free(&subject);
}

static void pivots_that_would_lead_lapack_astray_give_nan(void **state) {
    Env *env = *state;
    Array *operands[] = {ARRAY(env, TJ_FLOAT64, INTS(5, 1, 1), 2, 2, 2, 2, 2),
                         ARRAY(env, TJ_INT32, INTS(5, 1), 1, 0, 2, -1, INT32_MIN),
                         ARRAY(env, TJ_FLOAT64, INTS(5, 1, 1), 6, 6, 6, 6, 6)};
    Array *x;
    assert_ok(env, interpret_op(env, OP_LDL_SOLVE, NULL, operands, 3, &x));
    assert_elements(x, 0, 3, NAN, NAN, NAN, NAN);
    array_release(x);
    for (int i = 0; i < COUNT_OF(operands); i++)
        array_release(operands[i]);
}

static void a_missing_library_is_named(void **state) {
    Env *env = *state;
    Subject subject =
        subject_new(env, "graph(%x: f64[n, n]) { %y = cholesky(%x) return %y }", (SubjectOptions){0});
    Array *x = ARRAY(env, TJ_FLOAT64, INTS(1, 1), 9), *y;
    setenv("TRACEJIT_LAPACK", scratch_path("no-lapack").text, 1);
    assert_false(interpret_op(env, OP_CHOLESKY, NULL, &x, 1, &y));
    assert_error(env, TJ_ERROR_BACKEND, "cholesky needs LAPACK (Debian's libopenblas0-pthread");
    setenv("TRACEJIT_LAPACK", "libm.so.6", 1);
    assert_null(subject_call(&subject, (Array *[]){array_retain(x)}));
    assert_error(env, TJ_ERROR_BACKEND, "undefined symbol: dgetrf_");
    unsetenv("TRACEJIT_LAPACK");
    y = subject_call(&subject, &x);
    assert_ok(env, y);
    assert_elements(y, 0, 3);
    array_release(y);
    subject_free(&subject);
}

/* Both runs have one cache, in which each must find only its own program. */
static void lu_is_a_loop_without_lapack(void **state) {
    Env *env = *state;
    static const char text[] = "graph(%x: f64[2, 2]) { %lu, %p = lu(%x) return %lu }";
    Array *x = ARRAY(env, TJ_FLOAT64, INTS(2, 2), 1, 3, 2, 4), *results[2];
    for (int has_lapack = 1; has_lapack >= 0; has_lapack--) {
        if (!has_lapack) setenv("TRACEJIT_LAPACK", "none", 1);
        Subject subject =
            subject_new(env, text, (SubjectOptions){.jit.cache_folder = scratch_path("lu").text});
        Array *compiled = subject_call(&subject, (Array *[]){array_retain(x)});
        assert_ok(env, compiled && interpret_op(env, OP_LU, NULL, &x, 1, results));
        assert_elements(compiled, 0, 2, 4, 0.5, 1);
        assert_elements(results[0], 0, 2, 4, 0.5, 1);
        assert_elements(results[1], 0, 2, 2);
        array_release(compiled);
        array_release(results[0]);
        array_release(results[1]);
        subject_free(&subject);
    }
    assert_false(interpret_op(env, OP_SVD, NULL, &x, 1, results));
    assert_error(env, TJ_ERROR_BACKEND, "svd needs LAPACK");
    unsetenv("TRACEJIT_LAPACK");
    array_release(x);
}

static void openblas_is_kept_to_one_thread(void **state) {
    LapackFunction functions[LAPACK_FUNCTION_COUNT];
    assert_ok(*state, lapack_open(*state, "lu", functions));
    if (openblas_threading(functions[LAPACK_THREADING]) != OPENBLAS_PTHREADS ||
        getenv("OPENBLAS_NUM_THREADS"))
        skip();
    void *library = dlopen("liblapack.so.3", RTLD_LAZY),
         *address = dlsym(library, "openblas_get_num_threads");
    int (*threads)(void);
    memcpy((void *)&threads, (const void *)&address, sizeof address);
    assert_int_equal(threads(), 1);
    dlclose(library);
}

static void what_has_no_decomposition_is_refused_elsewhere(void **state) {
    Env *env = *state;
    Graph *graph = parsed_graph(env, "graph(%x: f64[3, 3]) { %s = svd(%x) {mode = \"values\"} return %s }");
    Jit *jit = jit_new(env, &(JitOptions){.threads = 1});
    assert_false(aot_compile(jit, env, graph, &(AotOptions){.prefix = "f"}, scratch_path("f.o").text));
    assert_error(env, TJ_ERROR_UNSUPPORTED, "svd needs LAPACK");
    assert_false(export_graph(env, graph, 18, scratch_path("f.onnx").text));
    assert_error(env, TJ_ERROR_UNSUPPORTED, "svd of float64 cannot be exported");
    jit_release(jit);
    graph_free(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(factors_multiply_back_at_every_shape),
        ENV_TEST(neither_threads_nor_neighbours_change_a_result),
        ENV_TEST(a_steady_call_allocates_nothing),
        ENV_TEST(pivots_that_would_lead_lapack_astray_give_nan),
        ENV_TEST(a_missing_library_is_named),
        ENV_TEST(lu_is_a_loop_without_lapack),
        ENV_TEST(openblas_is_kept_to_one_thread),
        ENV_TEST(what_has_no_decomposition_is_refused_elsewhere),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
