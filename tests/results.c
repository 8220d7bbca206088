/* The helpers of results.h. */
#include "tests/results.h"

#include "support/file.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* ---- Reading */

static void parse_elements(Array *array, const char *text) {
    for (int64_t i = 0; i < array->count; i++) {
        char *end;
        double number = strtod(text, &end);
        if (end == text) fail_msg("%s has only %lld elements", array_label(array).text, (long long)i);
        /* A double cannot hold every int64. */
        char *end_of_digits;
        int64_t whole = strtoll(text, &end_of_digits, 10);
        if (end_of_digits == end && !dtype_is(array->dtype, DTYPE_FLOAT))
            element_from_int(array->dtype, array->data, i, whole);
        else
            element_from_double(array->dtype, array->data, i, number);
        text = end;
    }
    text += strspn(text, " ");
    if (!strchr(";\n", *text)) fail_msg("%s has too many elements: %.20s", array_label(array).text, text);
}

Array *parse_tensor(Env *env, const char *text, bool *listed) {
    text += strspn(text, " ");
    char name[8] = {0};
    size_t length = strcspn(text, "[");
    if (length >= sizeof name || !text[length]) fail_msg("not a tensor: %.40s", text);
    memcpy(name, text, length);
    int64_t shape[TJ_MAX_RANK];
    int rank = 0;
    const char *next = text + length;
    while (*next != ']' && next[1] != ']') {
        assert_true(rank < TJ_MAX_RANK);
        char *end;
        shape[rank++] = strtoll(next + 1, &end, 10);
        next = end;
    }
    Array *array = array_zeros(env, tj_dtype_named(name), rank, shape);
    assert_ok(env, array);
    next += strcspn(next, "=;\n");
    *listed = *next == '=';
    if (*listed) parse_elements(array, next + 1);
    return array;
}

Array *stored_array(Env *env, const StoredTensor *tensor) {
    bool listed;
    Array *array = parse_tensor(env, tensor->text, &listed);
    assert_true(listed);
    return array;
}

/* The variable is for a test program that has been moved to another machine. */
char *read_test_file(Arena *arena, const char *name) {
    const char *moved = getenv("TRACEJIT_TEST_SOURCE");
    Blob *blob =
        blob_open(arena->env, arena_format(arena, "%s/%s", moved ? moved : TEST_SOURCE_FOLDER, name));
    assert_ok(arena->env, blob);
    char *text = arena_substring(arena, (const char *)blob->bytes, blob->size);
    blob_release(blob);
    return text;
}

static StoredTensor split_name(char *line) {
    char *colon = strchr(line, ':');
    if (!colon) return (StoredTensor){"", line};
    *colon = 0;
    return (StoredTensor){line, colon + 1};
}

Records read_records(Arena *arena, const char *name) {
    Records records = {0};
    Record *record = NULL;
    char *text = read_test_file(arena, name);
    for (char *line; (line = strsep(&text, "\n"));) {
        if (strncmp(line, "=== ", 4) == 0) {
            record = ARENA_NEW(arena, Record, 1);
            assert_ok(arena->env, record && VEC_PUSH(arena, &records.all, record));
            record->title = line + 4;
            map_put_string(arena, &records.by_title, record->title, record);
        } else if (record && *line) {
            assert_ok(arena->env, VEC_PUSH(arena, &record->tensors, split_name(line)));
        }
    }
    return records;
}

/* ---- Comparing */

double rounding_allowance(tj_dtype dtype, bool gradient) {
    double error = dtype == TJ_FLOAT64   ? 1e-13
                   : dtype == TJ_FLOAT32 ? 3e-6
                   : dtype == TJ_FLOAT16 ? 0x1p-9
                                         : 0x1p-6;
    return gradient ? 4 * error : error;
}

static int64_t first_wrong_element(const Array *expected, const Array *actual, Difference difference,
                                   double allowed) {
    if (!dtype_is(expected->dtype, DTYPE_FLOAT) || isinf(difference.distance)) return difference.worst;
    for (int64_t i = 0; i < expected->count; i++) {
        double wanted = array_double(expected, i);
        if (fabs(array_double(actual, i) - wanted) > allowed * fmax(fabs(wanted), fmin(difference.scale, 1)))
            return i;
    }
    return -1;
}

bool result_agrees(const Array *expected, const Array *actual, double allowed, Label *complaint) {
    Difference difference = array_difference(expected, actual);
    if (difference.same_type) difference.worst = first_wrong_element(expected, actual, difference, allowed);
    if (difference.same_type && difference.worst < 0) return true;
    *complaint = difference_label(expected, actual, difference);
    return false;
}
