/* Reading cases.txt, programs.txt and results.txt. tests/record/op_cases.py reads the first in the same way.
 */
#include "tests/ops/cases.h"

#include "serialize/tjir/tjir.h"
#include "tests/results.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { GRID = 64, FIRST_SEED_STREAM = 100 };

typedef VEC(char *) Words;

typedef struct Loader {
    Env *env;
    Arena *arena;
    const char *programs;
    Records expected;
} Loader;

typedef struct Line {
    int number;
    const char *ops, *dtypes, *inputs, *attrs;
} Line;

/* Empty pieces are kept, and spaces around a piece are dropped. */
static Words split(Arena *arena, const char *text, char separator) {
    Words words = {0};
    for (const char *start = text, *end; start; start = *end ? end + 1 : NULL) {
        end = strchrnul(start, separator);
        const char *first = start, *last = end;
        while (first < last && *first == ' ')
            first++;
        while (first < last && last[-1] == ' ')
            last--;
        assert_true(VEC_PUSH(arena, &words, arena_substring(arena, first, (size_t)(last - first))));
    }
    return *text ? words : (Words){0};
}

/* Puts the dtype's name for each T that stands alone. */
static const char *with_dtype(Arena *arena, const char *text, tj_dtype dtype) {
    Text result = {.env = arena->env};
    for (const char *c = text; *c; c++) {
        bool alone = *c == 'T' && (c == text || !isalnum(c[-1])) && !isalnum(c[1]);
        if (alone)
            text_put(&result, dtype_short_name(dtype));
        else
            text_append(&result, c, 1);
    }
    const char *kept = arena_string(arena, text_string(&result));
    text_free(&result);
    return kept;
}

/* ---- Inputs */

static void fill_seeded(Array *array, int stream, double low, double high) {
    TestRandom random = {(uint64_t)(stream * 1000 + array->count)};
    int grid = dtype_is(array->dtype, DTYPE_FLOAT) ? GRID : 1;
    for (int64_t i = 0; i < array->count; i++) {
        double number = low + (double)random_between(&random, 0, (int64_t)((high - low) * grid)) / grid;
        element_from_double(dtype_is(array->dtype, DTYPE_STORAGE) ? TJ_UINT8 : array->dtype, array->data, i,
                            number);
    }
}

static void fill_listed(Array *array, Words numbers) {
    assert_int_equal(numbers.count, array->count);
    tj_dtype dtype = dtype_is(array->dtype, DTYPE_STORAGE) ? TJ_UINT8 : array->dtype;
    for (int i = 0; i < numbers.count; i++) {
        if (dtype_is(dtype, DTYPE_FLOAT))
            element_from_double(dtype, array->data, i, strtod(numbers.at[i], NULL));
        else
            element_from_int(dtype, array->data, i, (int64_t)strtoull(numbers.at[i], NULL, 10));
    }
}

static Array *parse_input(Arena *arena, const char *text, int stream) {
    const char *open = strchr(text, '['), *close = strchr(text, ']');
    assert_true(open && close);
    tj_dtype dtype = tj_dtype_named(arena_substring(arena, text, (size_t)(open - text)));
    Words extents = split(arena, arena_substring(arena, open + 1, (size_t)(close - open - 1)), ',');
    int64_t shape[TJ_MAX_RANK];
    for (int axis = 0; axis < extents.count; axis++)
        shape[axis] = strtoll(extents.at[axis], NULL, 10);
    Array *array = array_new(arena->env, dtype, extents.count, shape);
    assert_ok(arena->env, array);

    Words numbers = split(arena, close[1] ? close + 2 : "", ',');
    double most = dtype_is(dtype, DTYPE_FLOAT) ? 2 : dtype == TJ_BOOL ? 1 : 9;
    if (close[1] == '=')
        fill_listed(array, numbers);
    else if (close[1] == '(')
        fill_seeded(array, stream, strtod(numbers.at[0], NULL), strtod(numbers.at[1], NULL));
    else
        fill_seeded(array, stream, dtype_short_name(dtype)[0] == 'u' || dtype == TJ_BOOL ? 0 : -most, most);
    return array;
}

/* ---- Graphs */

/* Every extent but 1 gets a symbol of its own, so that nothing is known of how they relate. */
static void put_input_type(Text *text, Arena *arena, Map *used, const Array *array, bool fixed) {
    text_format(text, "%s[", dtype_short_name(array->dtype));
    for (int axis = 0; axis < array->rank; axis++) {
        char *name =
            arena_format(arena, fixed || array->shape[axis] == 1 ? "%d" : "n%d", (int)array->shape[axis]);
        while (name[0] == 'n' && map_get_string(used, name))
            name = arena_format(arena, "%s_", name);
        map_put_string(arena, used, name, name);
        text_format(text, "%s%s", axis ? ", " : "", name);
    }
    text_put(text, "]");
}

static const char *name_list(Arena *arena, const char *stem, int count) {
    const char *list = "";
    for (int i = 0; i < count; i++)
        list = arena_format(arena, "%s%s%%%s%d", list, i ? ", " : "", stem, i);
    return list;
}

static const char *op_source(Arena *arena, const OpCase *op_case, const char *op, const Line *line,
                             int result_count) {
    Words inputs = split(arena, line->inputs, ' ');
    const char *results = name_list(arena, "y", result_count);
    Text text = {.env = arena->env};
    Map used = {0};
    text_put(&text, "graph forward(");
    for (int i = 0; i < inputs.count; i++) {
        text_format(&text, "%s%%x%d: ", i ? ", " : "", i);
        put_input_type(&text, arena, &used, op_case->inputs.at[i], inputs.at[i][0] == '!');
    }
    /* The inputs of a source only bind symbols. */
    int operands = op_table[op_named(op)].most_inputs ? inputs.count : 0;
    text_format(&text, ") { %s = %s(%s)", results, op, name_list(arena, "x", operands));
    if (*line->attrs) text_format(&text, " {%s}", line->attrs);
    const char *source = arena_format(arena, "%s return %s }", text_string(&text), results);
    text_free(&text);
    return source;
}

static const char *program_source(const Loader *loader, const char *name) {
    const char *start = strstr(loader->programs, arena_format(loader->arena, "graph %s(", name));
    const char *end = start ? strstr(start, "\n}") : NULL;
    assert_non_null(end);
    return arena_substring(loader->arena, start, (size_t)(end + 2 - start));
}

/* ---- Expected values */

/* Results are stored in float64 and int64, for every dtype of the case. */
static Array *read_expected(Env *env, const StoredTensor *stored, tj_dtype dtype) {
    Array *wide = stored_array(env, stored), *array = array_new(env, dtype, wide->rank, wide->shape);
    assert_ok(env, array);
    for (int64_t i = 0; i < array->count; i++) {
        if (dtype_is(dtype, DTYPE_FLOAT))
            element_from_double(dtype, array->data, i, array_double(wide, i));
        else
            element_from_int(dtype_is(dtype, DTYPE_STORAGE) ? TJ_UINT8 : dtype, array->data, i,
                             array_int(wide, i));
    }
    array_release(wide);
    return array;
}

/* The gradients follow the results, and have a name. */
static int result_count(const Record *record) {
    int count = 0;
    while (count < record->tensors.count && !*record->tensors.at[count].name)
        count++;
    return count;
}

static void add_expected(const Loader *loader, OpCase *op_case, const Record *record) {
    const StoredTensor *next = record->tensors.at, *end = next + record->tensors.count;
    const ValueVec *results = &op_case->graph->body->results;
    assert_int_equal(results->count, result_count(record));
    for (int i = 0; i < results->count; i++) {
        Array *result = read_expected(loader->env, next++, dtype_of(results->at[i]));
        VEC_PUSH(loader->arena, &op_case->results, result);
        if (!dtype_is(result->dtype, DTYPE_FLOAT)) continue;
        Array *seed = array_copy(loader->env, result);
        fill_seeded(seed, FIRST_SEED_STREAM + op_case->seeds.count, -2, 2);
        VEC_PUSH(loader->arena, &op_case->seeds, seed);
    }
    for (int i = 0; i < op_case->inputs.count && next < end; i++)
        if (dtype_is(op_case->inputs.at[i]->dtype, DTYPE_FLOAT))
            VEC_PUSH(loader->arena, &op_case->gradients,
                     read_expected(loader->env, next++, op_case->inputs.at[i]->dtype));
    assert_ptr_equal(next, end);
}

/* `dtype_word` is what the line says, which may be `float`. */
static OpCase load_case(const Loader *loader, const Line *line, const char *op, const char *dtype_word,
                        tj_dtype dtype) {
    Arena *arena = loader->arena;
    OpCase op_case = {
        arena_format(arena, "cases.txt:%d: %s in %s", line->number, op, dtype_short_name(dtype)), dtype};
    const Record *expected =
        map_get_string(&loader->expected.by_title,
                       arena_format(arena, "%s;%s;%s;%s", op, dtype_word, line->inputs, line->attrs));
    if (!expected) fail_msg("%s has no expected values: run `python tests/record ops`", op_case.name);

    Words inputs = split(arena, with_dtype(arena, line->inputs, dtype), ' ');
    for (int i = 0; i < inputs.count; i++)
        VEC_PUSH(arena, &op_case.inputs, parse_input(arena, inputs.at[i] + (inputs.at[i][0] == '!'), i));
    const char *source = op[0] == '@' ? program_source(loader, op + 1)
                                      : op_source(arena, &op_case, op, line, result_count(expected));
    op_case.graph = graph_parse(loader->env, with_dtype(arena, source, dtype));
    if (!op_case.graph) fail_msg("%s: %s", op_case.name, loader->env->error.message);
    add_expected(loader, &op_case, expected);
    return op_case;
}

static void load_line(const Loader *loader, const Line *line, OpCases *cases) {
    Arena *arena = loader->arena;
    Words ops = split(arena, line->ops, ' '), dtypes = split(arena, line->dtypes, ' ');
    bool has_float32 = strstr(line->dtypes, "float") || strstr(line->dtypes, "f32");
    for (int i = 0; i < ops.count; i++)
        for (int j = 0; j < dtypes.count; j++) {
            Words names =
                split(arena, strcmp(dtypes.at[j], "float") == 0 ? "f32 f64 f16 bf16" : dtypes.at[j], ' ');
            for (int k = 0; k < names.count; k++) {
                OpCase op_case =
                    load_case(loader, line, ops.at[i], dtypes.at[j], tj_dtype_named(names.at[k]));
                op_case.main_dtype = has_float32 ? op_case.dtype == TJ_FLOAT32 : j == 0;
                assert_true(VEC_PUSH(arena, &cases->all, op_case));
            }
        }
}

OpCases op_cases_load(Env *env) {
    OpCases cases = {{.env = env}};
    Arena *arena = &cases.arena;
    Loader loader = {env, arena, read_test_file(arena, "ops/programs.txt"),
                     read_records(arena, "ops/results.txt")};
    Words lines = split(arena, read_test_file(arena, "ops/cases.txt"), '\n');
    for (int i = 0; i < lines.count; i++) {
        if (!lines.at[i][0] || lines.at[i][0] == '#') continue;
        Words fields = split(arena, lines.at[i], ';');
        assert_int_equal(fields.count, 4);
        load_line(&loader, &(Line){i + 1, fields.at[0], fields.at[1], fields.at[2], fields.at[3]}, &cases);
    }
    return cases;
}

void op_cases_free(OpCases *cases) {
    for (int i = 0; i < cases->all.count; i++) {
        OpCase *op_case = &cases->all.at[i];
        const ArrayVec *lists[] = {&op_case->inputs, &op_case->results, &op_case->seeds, &op_case->gradients};
        for (int k = 0; k < COUNT_OF(lists); k++)
            for (int j = 0; j < lists[k]->count; j++)
                array_release(lists[k]->at[j]);
        graph_free(op_case->graph);
    }
    arena_free(&cases->arena);
}
