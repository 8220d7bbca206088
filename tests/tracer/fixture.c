/* The helpers of fixture.h. */
#include "tests/tracer/fixture.h"

#include "runtime/compare.h"
#include "tests/results.h"
#include "tracer/core/tracer.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

int fixture_setup(void **state) {
    Fixture *fixture = calloc(1, sizeof *fixture);
    if (!fixture) return -1;
    fixture->context = tj_context_new(.device = TJ_REFERENCE, .threads = 2,
                                      .allocator = counting_allocator(&fixture->counts));
    fixture->module = tj_module_new(fixture->context);
    *state = fixture;
    return fixture->module ? 0 : -1;
}

int fixture_teardown(void **state) {
    Fixture *fixture = *state;
    const tj_error *error = tj_context_error(fixture->context);
    if (error) print_error("left behind: %s\n", error->message);
    bool clean = !error;
    tj_context_free(fixture->context);
    if (fixture->counts.live) print_error("left behind: %ld allocations\n", fixture->counts.live);
    clean = clean && fixture->counts.live == 0;
    free(fixture);
    return clean ? 0 : -1;
}

void check_tensor(tj_context *context, tj_tensor *tensor, const double *expected, int count, const char *file,
                  int line) {
    const Array *array = tensor_array(tensor);
    check_ok(context_env(context), array != NULL, file, line);
    check_elements(array, 1e-6, expected, count, file, line);
}

void check_alike(tj_context *context, tj_tensor *expected, tj_tensor *actual, bool exactly, const char *what,
                 const char *file, int line) {
    check_ok(context_env(context), expected && actual, file, line);
    _assert_int_equal((uintmax_t)tj_count(expected), (uintmax_t)tj_count(actual), file, line);
    for (int i = 0; i < tj_count(expected); i++) {
        const Array *wanted = tensor_array(tj_item(expected, i)), *got = tensor_array(tj_item(actual, i));
        check_ok(context_env(context), wanted && got, file, line);
        Difference difference = array_difference(wanted, got);
        if (exactly ? array_identical(wanted, got)
                    : difference_within(difference, tolerance_of(wanted->dtype)))
            continue;
        print_error("%s item %d: %s\n", what, i, difference_label(wanted, got, difference).text);
        _fail(file, line);
    }
}

void check_within(double actual, double expected, double most, const char *file, int line) {
    if (fabs(actual - expected) <= most) return;
    print_error("%.9g is not within %g of %.9g\n", actual, most, expected);
    _fail(file, line);
}

void check_call_refused(tj_context *context, bool succeeded, tj_status status, const char *words,
                        const char *file, int line) {
    check_error(context_env(context), status, words, file, line);
    _assert_true(!succeeded, "the call gives NULL or false", file, line);
}

tj_tensor *load_expected(tj_context *context) {
    Env env = {0};
    Arena arena = {.env = &env};
    Records records = read_records(&arena, "tracer/results.txt");
    VEC(tj_tensor *) tensors = {0};
    for (int i = 0; i < records.all.count; i++) {
        const Record *record = records.all.at[i];
        for (int j = 0; j < record->tensors.count; j++) {
            const StoredTensor *stored = &record->tensors.at[j];
            Array *array = stored_array(&env, stored);
            tj_tensor *x =
                tj_from_data(context, array->dtype, tj_integers(array->shape, array->rank), array->data);
            array_release(array);
            assert_true(VEC_PUSH(&arena, &tensors,
                                 tj_named(x, arena_format(&arena, "%s/%s", record->title, stored->name))));
        }
    }
    tj_tensor *all = tj_tuple_of(tensors.at, tensors.count);
    arena_free(&arena);
    return all;
}

tj_tensor *expected_under(tj_tensor *all, const char *prefix) {
    tj_tensor *found = tj_empty_tuple(tj_context_of(all));
    for (int i = 0; i < tj_count(all); i++) {
        tj_tensor *item = tj_item(all, i);
        if (strncmp(tj_name(item), prefix, strlen(prefix)) != 0) continue;
        const char *rest = tj_name(item) + strlen(prefix);
        found = tj_tuple(found, *rest ? tj_named(item, rest) : tj_clone(item));
    }
    return found;
}
