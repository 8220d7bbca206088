/* Runs the tables of scripts in cases/, whose format tests/record/script_cases.py describes: eagerly, and as
 * a recorded graph.
 *
 * An argument "cpu" runs the graphs compiled rather than interpreted. Any other is a folder of archives that
 * `python tests/record --archives` has saved of the same scripts, which then run in their place. */
#include "tests/results.h"
#include "tracer/core/tracer.h"

#include <glob.h>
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

/* As `pattern` in script_cases.py. */
static void fill_pattern(Array *array, int salt) {
    for (int64_t i = 0; i < array->count; i++) {
        int64_t step = (i * 37 + salt * 11 + 5) % 53;
        double number = dtype_is(array->dtype, DTYPE_FLOAT) ? ((double)step - 26.5) / 16 : (double)(step % 3);
        element_from_double(array->dtype, array->data, i, number);
    }
}

/* Releases the array. */
static tj_tensor *as_tensor(tj_context *context, Array *array) {
    tj_tensor *x = tj_from_data(context, array->dtype, tj_integers(array->shape, array->rank), array->data);
    array_release(array);
    return x;
}

static tj_tensor *pattern_like(tj_tensor *like, int salt) {
    int64_t shape[TJ_MAX_RANK];
    for (int axis = 0; axis < tj_rank(like); axis++)
        shape[axis] = tj_size(like, axis);
    Env env = {0};
    Array *array = array_new(&env, tj_dtype_of(like), tj_rank(like), shape);
    assert_ok(&env, array);
    fill_pattern(array, salt);
    return as_tensor(tj_context_of(like), array);
}

static tj_tensor *read_tensor(tj_context *context, const char *text, int salt) {
    bool listed;
    Array *array = parse_tensor(&(Env){0}, text, &listed);
    if (!listed) fill_pattern(array, salt);
    return as_tensor(context, array);
}

static tj_tensor *read_inputs(tj_context *context, char *line) {
    tj_tensor *inputs = tj_empty_tuple(context);
    for (char *text = line + strlen(">>"); text && strchr(text, '['); text = strchr(text + 1, ';'))
        inputs = tj_tuple(inputs, read_tensor(context, text + 1, tj_count(inputs)));
    return inputs;
}

/* These results are PyTorch's in their own dtype, so both sides have rounded, and half precision must match.
 */
static void compare(Run *run, int index, tj_tensor *actual, const char *line) {
    const Array *expected = tensor_array(read_tensor(run->context, line, 0)), *got = tensor_array(actual);
    assert_ok(context_env(run->context), expected && got);
    Label complaint;
    if (!result_agrees(expected, got, 1e-5, &complaint))
        complain(run, "result %d: %s", index, complaint.text);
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
        if (dtype_is(tj_dtype_of(output), DTYPE_FLOAT))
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
    return read_test_file(arena, arena_format(arena, "script/cases/%s.cases", name));
}

/* Returns the number of failures, and adds to *count. */
static int run_table(Arena *arena, const char *name, int *count) {
    int failures = 0, number = 0;
    for (char *text = read_table(arena, name); text; number++) {
        Case test = read_case(arena, &text);
        if (archive_folder) test.archive = arena_format(arena, "%s/%s_%d.pt", archive_folder, name, number);
        if (test.archive && access(test.archive, R_OK) != 0) continue;
        tj_allocator allocator = arena->env->allocator;
        bool eager_passes = test.archive || has_mark(&test, "recorded") || run_case(&test, false, allocator);
        failures += !eager_passes || !run_case(&test, true, allocator);
    }
    *count += number;
    return failures;
}

static void every_table_gives_its_results(void **state) {
    Arena arena = {.env = *state};
    glob_t tables;
    assert_int_equal(glob(TEST_SOURCE_FOLDER "/script/cases/*.cases", 0, NULL, &tables), 0);
    int count = 0, failures = 0;
    for (size_t i = 0; i < tables.gl_pathc; i++) {
        const char *name = strrchr(tables.gl_pathv[i], '/') + 1;
        failures += run_table(&arena, arena_substring(&arena, name, strcspn(name, ".")), &count);
    }
    globfree(&tables);
    arena_free(&arena);
    assert_int_equal(failures, 0);
    assert_true(count >= 235);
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
    static const char *const names[] = {"language", "containers", "control", "modules", "ops", "state"};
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
    const struct CMUnitTest tests[] = {ENV_TEST(every_table_gives_its_results),
                                       ENV_TEST(a_slip_gives_a_graph_or_an_error)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
