/* Calls of a compiled graph: variants, plans, state, errors, threads and forks. */
#include "ir/rewrite.h"
#include "tests/jit/compiled.h"

#include <math.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static const char network[] = "graph g(%x: f32[n, 64], %w: f32[96, 64]) {\n %p = linear(%x, %w)\n"
                              "%y = softmax(%p) {axis = 1}\n return %y }";

static void many_shapes_take_two_repeatable_variants(void **state) {
    Subject subject =
        subject_new(*state, network, (SubjectOptions){.frozen = true, .compile.repeatable = true});
    assert_agrees(&subject, 1, 1e-5);
    int for_one = subject.executable->stats(subject.executable).kernels;
    for (int size = 0; size < 150; size++)
        assert_agrees(&subject, size, 1e-5);
    ExecutableStats stats = subject.executable->stats(subject.executable);
    assert_in_range(stats.kernels, for_one + 1, 3 * for_one);
    subject_free(&subject);
}

static void elementwise_ops_are_one_launch_a_call(void **state) {
    Subject subject = subject_new(
        *state, "graph g(%x: f32[n]) {\n %a = exp(%x)\n %b = mul(%a, %x)\n %c = tanh(%b)\n return %c }",
        (SubjectOptions){0});
    for (int calls = 1; calls <= 3; calls++) {
        assert_agrees(&subject, 5 * calls, 1e-5);
        assert_int_equal(subject.executable->stats(subject.executable).launches, calls);
    }
    subject_free(&subject);
}

static bool keep_six_elements(void *kept, Env *env, Array *array) {
    (void)env;
    if (array->count == 6) *(Array **)kept = array_retain(array);
    return true;
}

/* The sums are stored, since the product reads each of them twice. */
static void a_tap_is_handed_what_a_kernel_stores(void **state) {
    Env *env = *state;
    Subject subject = subject_new(env,
                                  "graph g(%x: f32[2, 3, 2]) {\n %s = reduce_sum(%x) {axes = [2]}\n"
                                  "%t = transpose(%s) {axes = [1, 0]}\n %y = matmul(%s, %t)\n return %y }",
                                  (SubjectOptions){0});
    Array *x = counting_array(env, TJ_FLOAT32, INTS(2, 3, 2), 0), *y = NULL, *sums = NULL;
    Call call = {&x, &y, .tap = &(ValueTap){keep_six_elements, (void *)&sums}};
    assert_ok(env, subject.executable->run(subject.executable, env, &call));
    assert_non_null(sums);
    assert_elements(sums, 0, 1, 5, 9, 13, 17, 21);
    array_release(x);
    array_release(y);
    array_release(sums);
    subject_free(&subject);
}

static void a_steady_call_allocates_nothing(void **state) {
    Env *env = *state;
    const CountingAllocator *counts = env->allocator.user;
    Subject subject = subject_new(env, network, (SubjectOptions){.frozen = true});
    Array *inputs[3], *outputs[3] = {0};
    for (int i = 0; i < 3; i++)
        inputs[i] = array_zeros(env, TJ_FLOAT32, 2, (int64_t[]){50 + 100 * i, 64});
    long made = 0;
    for (int call = 0; call < 12; call++) {
        if (call == 3) made = counts->made;
        assert_ok(env, subject.executable->run(subject.executable, env,
                                               &(Call){&inputs[call % 3], &outputs[call % 3]}));
    }
    assert_int_equal(counts->made, made);
    for (int i = 0; i < 3; i++) {
        assert_true(fabs(array_double(outputs[i], 0) - 1.0 / 96) <= 1e-7);
        array_release(inputs[i]);
        array_release(outputs[i]);
    }
    subject_free(&subject);
}

/* The second update reads the first state's old value, after the first has been computed. */
static void state_is_updated_in_place(void **state) {
    Env *env = *state;
    Subject subject =
        subject_new(env,
                    "graph g(buffer %a: f32[11], buffer %b: f32[11], buffer %c: f32[11]) {\n %p = add(%a, "
                    "%b)\n %q = sub(%b, %a)\n"
                    "%r = add(%c, %c)\n return buffer %p as a, buffer %q as b, buffer %r as c }",
                    (SubjectOptions){0});
    Array *arrays[3];
    for (int i = 0; i < 3; i++)
        arrays[i] = counting_array(env, TJ_FLOAT32, INTS(11), 10 * i);
    assert_ok(env, subject.executable->run(subject.executable, env, &(Call){arrays, arrays}));
    assert_elements(arrays[0], 0, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
    assert_elements(arrays[1], 0, 10, 10, 10, 10, 10, 10, 10, 10, 10, 10, 10);
    assert_elements(arrays[2], 0, 40, 42, 44, 46, 48, 50, 52, 54, 56, 58, 60);
    assert_int_equal(count_in_listing(&subject, "\noutput "), 1);
    for (int i = 0; i < 3; i++)
        array_release(arrays[i]);
    subject_free(&subject);
}

/* One kernel makes %y and, on the way, both halves of the new state, whose rows lie over unread old ones. */
static void state_that_is_stored_on_the_way_spares_the_old(void **state) {
    Env *env = *state;
    Subject subject = subject_new(env,
                                  "graph g(buffer %s: f32[4, 16]) {\n %f = reshape(%s) {shape = [8, 8]}\n"
                                  "%h = slice(%f) {starts = [0, 0], shape = [4, 8]}\n %a = neg(%h)\n"
                                  "%b = add(%a, %a)\n %y = abs(%b)\n %c = concat(%a, %b) {axis = 1}\n"
                                  "return %y, buffer %c as s }",
                                  (SubjectOptions){0});
    Array *kept = counting_array(env, TJ_FLOAT32, INTS(4, 16), 0), *outputs[] = {NULL, kept};
    assert_ok(env, subject.executable->run(subject.executable, env, &(Call){&kept, outputs}));
    const float *y = outputs[0]->data, *updated = kept->data;
    for (int i = 0; i < 32; i++) {
        assert_int_equal((int)y[i], 2 * i);
        assert_int_equal((int)-updated[i / 8 * 16 + i % 8], i);
        assert_int_equal((int)-updated[i / 8 * 16 + i % 8 + 8], 2 * i);
    }
    array_release(outputs[0]);
    array_release(kept);
    subject_free(&subject);
}

static void bad_values_and_shapes_are_errors(void **state) {
    Env *env = *state;
    Subject subject = subject_new(
        env, "graph g(%x: i64[n], %i: i64[m]) {\n %t = take(%x, %i)\n %y = div(%t, %x)\n return %y }",
        (SubjectOptions){0});
#define CALL(x, i) subject_call(&subject, (Array *[]){parsed_array(env, x), parsed_array(env, i)})
    Array *quotient = CALL("i64[2] [-9223372036854775808, -1]", "i64[2] [-1, 0]");
    assert_elements(quotient, 0, 0, -0x1p63);
    array_release(quotient);
    assert_null(CALL("i64[2] [1, 2]", "i64[2] [0, 2]"));
    assert_error(env, TJ_ERROR_ARGUMENT, "an index is out of range");
    assert_null(CALL("i64[2] [1, 0]", "i64[2] [0, 1]"));
    assert_error(env, TJ_ERROR_ARGUMENT, "divided by zero");
    assert_null(CALL("f32[2] [1, 0]", "i64[2] [0, 1]"));
    assert_error(env, TJ_ERROR_ARGUMENT, "input \"x\" is f32[2], but must be i64[n]");
    assert_null(CALL("i64[3] [1, 2, 3]", "i64[2] [0, 1]"));
    assert_error(env, TJ_ERROR_GUARD, "does not hold");
    subject_free(&subject);
}

#define SIZED(shape) "%n = reshape(%i) bind_size(%n) {name = \"n\"} %y = broadcast(%n) {shape = [" shape "]}"

static void every_kind_of_bad_index_divisor_and_size_is_an_error(void **state) {
    static const struct {
        const char *nodes, *number;
        tj_status status;
        const char *words;
    } cases[] = {
        {"%y = take(%x, %i)", "-9223372036854775808", TJ_ERROR_ARGUMENT, "out of range"},
        {"%y = gather(%x, %i)", "4294967296", TJ_ERROR_ARGUMENT, "out of range"},
        {"%y = scatter(%x, %i, %i)", "2", TJ_ERROR_ARGUMENT, "out of range"},
        {"%y = scatter(%x, %i, %i) {mode = \"add\"}", "-3", TJ_ERROR_ARGUMENT, "out of range"},
        {"%y = rem(%x, %i)", "0", TJ_ERROR_ARGUMENT, "divided by zero"},
        {"%y = mod(%x, %i)", "0", TJ_ERROR_ARGUMENT, "divided by zero"},
        {"%y = floor_div(%x, %i)", "0", TJ_ERROR_ARGUMENT, "divided by zero"},
        {SIZED("n"), "-1", TJ_ERROR_ARGUMENT, "negative"},
        {SIZED("n"), "2000000000000", TJ_ERROR_LIMIT, "2^40"},
        {SIZED("n, n"), "4294967296", TJ_ERROR_LIMIT, ""},
        {SIZED("n * n * n"), "4294967296", TJ_ERROR_LIMIT, "overflows"},
    };
    Env *env = *state;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Text text = {.env = env};
        Label number = {0};
        text_format(&text, "graph g(%%x: i64[2], %%i: i64[1]) { %s return %%y }", cases[i].nodes);
        label_append(&number, "i64[1] [%s]", cases[i].number);
        Subject subject = subject_new(env, text_string(&text), (SubjectOptions){0});
        assert_null(CALL("i64[2] [1, 2]", number.text));
        assert_error(env, cases[i].status, cases[i].words);
        subject_free(&subject);
        text_free(&text);
    }
}

typedef struct Caller {
    Subject subject;
    Env env;
    int64_t size;
} Caller;

static void *call_repeatedly(void *user) {
    Caller *caller = user;
    for (int call = 0; call < 5; call++)
        assert_agrees(&caller->subject, caller->size + call % 2, 1e-5);
    return NULL;
}

static void threads_call_at_once_from_the_first_call_on(void **state) {
    Subject subject = subject_new(*state, network, (SubjectOptions){.frozen = true, .jit.threads = 3});
    Caller callers[8];
    pthread_t threads[COUNT_OF(callers)];
    for (int i = 0; i < COUNT_OF(callers); i++) {
        callers[i] = (Caller){subject, .size = 200 + 10 * i};
        callers[i].subject.env = &callers[i].env;
        assert_int_equal(pthread_create(&threads[i], NULL, call_repeatedly, &callers[i]), 0);
    }
    for (int i = 0; i < COUNT_OF(callers); i++)
        pthread_join(threads[i], NULL);
    subject_free(&subject);
}

static void a_forked_child_can_call_and_free(void **state) {
    Subject subject = subject_new(*state, network, (SubjectOptions){.frozen = true});
    assert_agrees(&subject, 300, 1e-5);
    pid_t child = fork();
    if (child == 0) {
        assert_agrees(&subject, 300, 1e-5);
        subject_free(&subject);
        _exit(42);
    }
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFEXITED(status) && WEXITSTATUS(status) == 42);
    subject_free(&subject);
}

static void every_allocation_may_fail(void **state) {
    Graph *graph = parsed_graph(
        *state,
        "graph g(%x: f32[n, 2, 4, 4], %w: f32[3, 2, 3, 3]) {\n"
        "%c = conv(%x, %w) {padding = [1, 1, 1, 1]}\n %y = reduce_max(%c) {axes = [2]}\n return %y }");
    Array *inputs[] = {array_zeros(*state, TJ_FLOAT32, 4, (int64_t[]){2, 2, 4, 4}),
                       array_zeros(*state, TJ_FLOAT32, 4, (int64_t[]){3, 2, 3, 3})};
    TestPath cache = scratch_path("cache");
    /* A sanitizer's arenas allocate every object singly, so steps grow with the count. */
    for (long refused = 1, made = 1; refused <= made; refused += 1 + refused / 200) {
        CountingAllocator counts = {.refused_call = refused};
        Env env = {counting_allocator(&counts)};
        Array *output = NULL;
        Jit *jit = jit_new(&env, &(JitOptions){1, cache.text});
        Executable *executable =
            jit ? jit_compile(jit, &env, graph_clone(&env, graph), &(CompileOptions){0}) : NULL;
        bool done = executable && executable->run(executable, &env, &(Call){inputs, &output});
        assert_int_equal(env.error.status, done ? TJ_OK : TJ_ERROR_MEMORY);
        array_release(output);
        if (executable) executable->destroy(executable);
        jit_release(jit);
        assert_int_equal(counts.live, 0);
        made = done ? counts.made : 2 * refused;
    }
    array_release(inputs[0]);
    array_release(inputs[1]);
    graph_free(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(many_shapes_take_two_repeatable_variants),
        ENV_TEST(elementwise_ops_are_one_launch_a_call),
        ENV_TEST(a_tap_is_handed_what_a_kernel_stores),
        ENV_TEST(a_steady_call_allocates_nothing),
        ENV_TEST(state_is_updated_in_place),
        ENV_TEST(state_that_is_stored_on_the_way_spares_the_old),
        ENV_TEST(bad_values_and_shapes_are_errors),
        ENV_TEST(every_kind_of_bad_index_divisor_and_size_is_an_error),
        ENV_TEST(threads_call_at_once_from_the_first_call_on),
        ENV_TEST(a_forked_child_can_call_and_free),
        ENV_TEST(every_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
