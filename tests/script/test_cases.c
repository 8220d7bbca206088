/* Runs the tables of scripts in cases/, whose format make_results.py describes: eagerly, and as a recorded
 * graph.
 *
 * An argument "cpu" runs the graphs compiled rather than interpreted. Any other is a folder of archives that
 * make_results.py has saved of the same scripts, which then run in their place. */
#include "support/file.h"
#include "support/vec.h"
#include "tests/testing.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <tracejit.h>
#include <unistd.h>

enum { SLIPS = 3 /* tried in each script */ };

static const char *archive_folder;
static tj_device device = TJ_REFERENCE;

typedef struct Case {
    const char *title, *source, *archive;
    VEC(char *) lines; /* of its calls */
} Case;

typedef struct Run {
    const Case *test;
    const char *way;
    tj_context *context;
    tj_script *script;
    tj_module *module;
    tj_function *function; /* NULL for the eager way */
    bool failed;
} Run;

static bool has_mark(const Case *test, const char *mark) {
    const char *marks = strchr(test->title, '[');
    return marks && strstr(marks, mark);
}

static void complain(Run *run, const char *format, ...) PRINTF_LIKE(2, 3);

static void complain(Run *run, const char *format, ...) {
    if (run->failed) return;
    run->failed = true;
    va_list arguments;
    va_start(arguments, format);
    print_error("%s (%s): ", run->test->title, run->way);
    vprint_error(format, arguments);
    print_error("\n");
    va_end(arguments);
}

/* ---- Tensors */

/* As `pattern` in make_results.py. */
static double pattern(tj_dtype dtype, int64_t index, int salt) {
    int64_t step = (index * 37 + salt * 11 + 5) % 53;
    bool real = dtype == TJ_FLOAT16 || dtype == TJ_FLOAT32 || dtype == TJ_FLOAT64;
    return real ? ((double)step - 26.5) / 16 : (double)(step % 3);
}

/* `values` is NULL for the pattern. */
static tj_tensor *make_tensor(tj_context *context, tj_dtype dtype, int rank, const int64_t *shape,
                              char *values, int salt) {
    double numbers[256];
    int64_t count = 1;
    for (int axis = 0; axis < rank; axis++)
        count *= shape[axis];
    assert_true(count <= COUNT_OF(numbers));
    for (int64_t i = 0; i < count; i++)
        numbers[i] = values ? strtod(values, &values) : pattern(dtype, i, salt);
    return tj_cast(tj_from_data(context, TJ_FLOAT64, tj_integers(shape, rank), numbers), dtype);
}

static tj_tensor *pattern_like(tj_tensor *like, int salt) {
    int64_t shape[TJ_MAX_RANK];
    for (int axis = 0; axis < tj_rank(like); axis++)
        shape[axis] = tj_size(like, axis);
    return make_tensor(tj_context_of(like), tj_dtype_of(like), tj_rank(like), shape, NULL, salt);
}

/* "f32[2,3]", perhaps with "= 1 2 ..." */
static tj_tensor *read_tensor(tj_context *context, char *text, int salt) {
    text += strspn(text, " ");
    char name[8] = {0};
    memcpy(name, text, strcspn(text, "[") % sizeof name);
    int64_t shape[TJ_MAX_RANK];
    int rank = 0;
    for (text = strchr(text, '['); *text != ']' && text[1] != ']';)
        shape[rank++] = strtoll(text + 1, &text, 10);
    text += strcspn(text, "=;");
    return make_tensor(context, tj_dtype_named(name), rank, shape, *text == '=' ? text + 1 : NULL, salt);
}

static tj_tensor *read_inputs(tj_context *context, char *line) {
    tj_tensor *inputs = tj_empty_tuple(context);
    for (char *text = line + strlen(">>"); text && strchr(text, '['); text = strchr(text + 1, ';'))
        inputs = tj_tuple(inputs, read_tensor(context, text + 1, tj_count(inputs)));
    return inputs;
}

static void compare(Run *run, int index, tj_tensor *actual, char *line) {
    tj_tensor *expected = read_tensor(run->context, line, 0);
    bool alike = tj_dtype_of(actual) == tj_dtype_of(expected) && tj_rank(actual) == tj_rank(expected);
    for (int axis = 0; alike && axis < tj_rank(actual); axis++)
        alike = tj_size(actual, axis) == tj_size(expected, axis);
    if (!alike) {
        complain(run, "result %d is %s with %d axes and %lld elements, not %.60s", index,
                 tj_dtype_name(tj_dtype_of(actual)), tj_rank(actual), (long long)tj_element_count(actual),
                 line);
        return;
    }
    const double *ours = tj_data(tj_cast(actual, TJ_FLOAT64)),
                 *theirs = tj_data(tj_cast(expected, TJ_FLOAT64));
    bool real = pattern(tj_dtype_of(actual), 0, 0) < 0;
    for (int64_t i = 0; i < tj_element_count(actual); i++) {
        bool same = ours[i] == theirs[i] || (isnan(ours[i]) && isnan(theirs[i]));
        if (!same && !(real && fabs(ours[i] - theirs[i]) <= 1e-5 * (1 + fabs(theirs[i]))))
            complain(run, "element %lld of result %d is %.7g, not %.7g", (long long)i, index, ours[i],
                     theirs[i]);
    }
}

/* ---- Running */

static void set_parameters(tj_module *module) {
    tj_tensor *parameters = module ? tj_parameters(module) : NULL;
    for (int i = 0; i < tj_count(parameters); i++) {
        tj_tensor *parameter = tj_item(parameters, i);
        int salt = 0;
        for (const char *c = tj_name(parameter); *c; c++)
            salt += *c;
        tj_assign(parameter, tj_div(pattern_like(parameter, salt), 2));
    }
}

static tj_tensor *with_gradients(Run *run, tj_tensor *inputs, tj_tensor *outputs) {
    tj_tensor *all = inputs;
    for (int i = 0; i < tj_count(outputs); i++) {
        tj_tensor *output = tj_item(outputs, i);
        if (pattern(tj_dtype_of(output), 0, 0) < 0)
            all = tj_tuple(all, i ? tj_full_like(output, 0) : pattern_like(output, 7));
    }
    tj_function *exact = run->test->archive ? tj_load(run->context, run->test->archive, .inputs = inputs)
                                            : tj_script_function(run->script, .inputs = inputs);
    set_parameters(tj_function_module(exact));
    return tj_call(tj_gradient(exact, .seeds = true, .skip_parameters = true), all);
}

/* Gives the index of the next call's line. */
static int check_call(Run *run, int first) {
    char *const *lines = run->test->lines.at + first + 1;
    int count = 0;
    while (first + 1 + count < run->test->lines.count && lines[count][0] != '>')
        count++;
    tj_tensor *inputs = read_inputs(run->context, lines[-1]);
    tj_tensor *outputs =
        run->function ? tj_call(run->function, inputs) : tj_script_apply(run->module, run->script, inputs);
    bool gradients = has_mark(run->test, "grad");
    if (gradients && run->function) outputs = with_gradients(run, inputs, outputs);

    const tj_error *error = tj_context_error(run->context);
    if (count && lines[0][0] == '!') {
        const char *last_line = error && strrchr(error->message, '\n') ? strrchr(error->message, '\n')
                                : error                                ? error->message
                                                                       : "no error";
        if (!strstr(last_line, lines[0] + strlen("!!! ")))
            complain(run, "expected \"%s\", but got: %s", lines[0], last_line);
    } else if (error) {
        complain(run, "%s", error->message);
    } else if (gradients && !run->function ? tj_count(outputs) >= count : tj_count(outputs) != count) {
        complain(run, "%d results, not %d", tj_count(outputs), count);
    } else {
        for (int i = 0; i < tj_count(outputs); i++)
            compare(run, i, tj_item(outputs, i), lines[i]);
    }
    tj_clear_error(run->context);
    return first + 1 + count;
}

static void check_graph(Run *run) {
    bool flat = has_mark(run->test, "flat"), branches = has_mark(run->test, "if"),
         loops = has_mark(run->test, "loop");
    if (run->failed || (!flat && !branches && !loops)) return;
    const char *graph = tj_function_listing(run->function, TJ_LISTING_GRAPH);
    bool has_if = strstr(graph, " if(") != NULL, has_loop = strstr(graph, " loop(") != NULL;
    if ((branches && !has_if) || (loops && !has_loop) || (flat && (has_if || has_loop)))
        complain(run, "the graph is\n%s", graph);
    /* A call that raises on a size is recorded again to find its message, but that gives no graph. */
    if (tj_function_statistic(run->function, TJ_STATISTIC_GRAPHS) != 1)
        complain(run, "more than one graph; the first is\n%s", graph);
}

static bool run_case(const Case *test, bool recorded, tj_allocator allocator) {
    tj_context *context = tj_context_new(.device = device, .allocator = allocator, .threads = 1);
    Run run = {test, recorded ? "recorded" : "eager", context};
    if (!test->archive) run.script = tj_script_new(context, test->source, .name = "case.py");
    tj_function *function = test->archive ? tj_load(context, test->archive) : tj_script_function(run.script);
    run.module = tj_function_module(function);
    run.function = recorded ? function : NULL;
    set_parameters(run.module);
    for (int line = 0; line < test->lines.count && !run.failed;)
        line = check_call(&run, line);
    if (recorded) check_graph(&run);
    tj_context_free(context);
    return !run.failed;
}

/* Cuts the text in place, and moves *text to the next case. */
static Case read_case(Arena *arena, char **text) {
    char *next = strstr(*text, "\n===");
    if (next) *next = 0;
    Case test = {.title = strsep(text, "\n") + strlen("=== ")};
    test.source = *text;
    char *calls = strstr(*text, "\n>>>");
    *calls++ = 0;
    for (char *line; (line = strsep(&calls, "\n"));)
        if (*line) assert_true(VEC_PUSH(arena, &test.lines, line));
    *text = next ? next + 1 : NULL;
    return test;
}

static char *read_table(Arena *arena, const char *name) {
    Blob *blob =
        blob_open(arena->env, arena_format(arena, "%s/script/cases/%s.cases", TEST_SOURCE_FOLDER, name));
    assert_ok(arena->env, blob);
    char *text = arena_substring(arena, (const char *)blob->bytes, blob->size);
    blob_release(blob);
    return text;
}

static void run_table(Env *env, const char *name, int least_cases) {
    Arena arena = {.env = env};
    int count = 0, failures = 0;
    for (char *text = read_table(&arena, name); text; count++) {
        Case test = read_case(&arena, &text);
        if (archive_folder) test.archive = arena_format(&arena, "%s/%s_%d.pt", archive_folder, name, count);
        if (test.archive && access(test.archive, R_OK) != 0) continue;
        bool eager_passes =
            test.archive || has_mark(&test, "recorded") || run_case(&test, false, env->allocator);
        failures += !eager_passes || !run_case(&test, true, env->allocator);
    }
    arena_free(&arena);
    assert_int_equal(failures, 0);
    assert_true(count >= least_cases);
}

static void the_language(void **state) {
    run_table(*state, "language", 50);
}

static void reductions(void **state) {
    run_table(*state, "reductions", 35);
}

static void containers(void **state) {
    run_table(*state, "containers", 25);
}

static void control_flow(void **state) {
    run_table(*state, "control", 50);
}

static void modules(void **state) {
    run_table(*state, "modules", 15);
}

static void ops(void **state) {
    run_table(*state, "ops", 35);
}

static void wrong_scripts(void **state) {
    run_table(*state, "wrong", 60);
}

/* The script, with one of its words in the place of another. */
static const char *with_a_slip(Arena *arena, TestRandom *random, const char *source) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
    const char *words[2];
    for (int i = 0; i < 2; i++) {
        do
            words[i] = source + random_between(random, 1, (int64_t)strlen(source) - 1);
        while (!strchr(letters, words[i][0]) || strchr(letters, words[i][-1]));
    }
    return arena_format(arena, "%.*s%.*s%s", (int)(words[0] - source), source, (int)strspn(words[1], letters),
                        words[1], words[0] + strspn(words[0], letters));
}

static void a_slip_gives_a_graph_or_an_error(void **state) {
    static const char *const names[] = {"language", "containers", "control", "modules", "ops"};
    Arena arena = {.env = *state};
    TestRandom random = {1};
    for (int i = 0; i < COUNT_OF(names); i++)
        for (char *text = read_table(&arena, names[i]); text;) {
            Case test = read_case(&arena, &text);
            /* A loop without end would spend all the steps that an evaluation has. */
            for (int round = 0; round < SLIPS && !strstr(test.source, "while"); round++) {
                tj_context *context = tj_context_new(.allocator = arena.env->allocator);
                tj_script *script = tj_script_new(context, with_a_slip(&arena, &random, test.source));
                tj_function *function =
                    tj_script_function(script, .inputs = read_inputs(context, test.lines.at[0]));
                const tj_error *error = tj_context_error(context);
                assert_int_equal(!function, error != NULL);
                if (error) assert_int_not_equal(error->status, TJ_ERROR_INTERNAL);
                tj_context_free(context);
            }
        }
    arena_free(&arena);
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "cpu") == 0)
            device = TJ_CPU;
        else
            archive_folder = argv[i];
    }
    const struct CMUnitTest tests[] = {ENV_TEST(the_language),  ENV_TEST(reductions),
                                       ENV_TEST(containers),    ENV_TEST(control_flow),
                                       ENV_TEST(modules),       ENV_TEST(ops),
                                       ENV_TEST(wrong_scripts), ENV_TEST(a_slip_gives_a_graph_or_an_error)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
