/* Finds and runs ONNX test cases, and compares their outputs. */
#include "cli/inputs/cases.h"

#include "cli/files.h"
#include "cli/tensors.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

enum { MOST_LEVELS = 4 };

static bool exists(const char *path) {
    return access(path, F_OK) == 0;
}

/* ---- Finding */

static void add_case(Cases *cases, Case test) {
    if (cases->count == cases->capacity) {
        Case *items = NEW(Case, cases->capacity = 2 * cases->capacity + 16);
        if (cases->count) memcpy(items, cases->items, (size_t)cases->count * sizeof *items);
        cases->items = items;
    }
    cases->items[cases->count++] = test;
}

static bool search(const char *folder, const char *name, const char *match, int level, Cases *cases) {
    if (exists(formatted("%s/model.onnx", folder))) {
        if (!match || strstr(name, match)) add_case(cases, (Case){folder, name});
        return true;
    }
    Words folders = {0};
    if (level < MOST_LEVELS && !list_folders(folder, &folders)) return false;
    for (int i = 0; i < folders.count; i++) {
        const char *inner = folders.items[i];
        if (!search(formatted("%s/%s", folder, inner), level ? formatted("%s/%s", name, inner) : inner, match,
                    level + 1, cases))
            return false;
    }
    return true;
}

bool find_cases(const char *folder, const char *match, Cases *cases) {
    *cases = (Cases){0};
    if (!search(folder, folder, match, 0, cases)) return false;
    return cases->count > 0 || fail("%s: has no folder with a model.onnx%s", folder,
                                    match ? formatted(" and \"%s\" in its name", match) : "");
}

/* ---- Comparing */

typedef struct Allowance {
    double relative, absolute;
} Allowance;

static Allowance allowance_for(tj_dtype dtype, double largest, double tolerance) {
    if (!is_arithmetic_float(dtype)) return (Allowance){0, 0};
    if (tolerance > 0) return (Allowance){0, tolerance * largest};
    if (dtype == TJ_FLOAT16) return (Allowance){4e-3, 1e-3};
    if (dtype == TJ_BFLOAT16) return (Allowance){2e-2, 1e-2};
    /* A sum that cancels keeps rounding noise in proportion to its largest terms. */
    return (Allowance){1e-3, 1e-6 * fmin(fmax(largest, 1), 1e4)};
}

static bool is_close(double actual, double expected, Allowance allowance) {
    if (!isfinite(expected)) return actual == expected || (isnan(actual) && isnan(expected));
    return fabs(actual - expected) <= allowance.absolute + allowance.relative * fabs(expected);
}

/* These two give NULL if nothing differs, or if the context has failed. */
static const char *integer_difference(tj_tensor *actual, tj_tensor *expected) {
    const int64_t *got = tj_data(tj_cast(actual, TJ_INT64)), *wanted = tj_data(tj_cast(expected, TJ_INT64));
    for (int64_t i = 0, count = tj_element_count(expected); got && wanted && i < count; i++)
        if (got[i] != wanted[i])
            return formatted("has %" PRId64 " at element %" PRId64 ", not %" PRId64, got[i], i, wanted[i]);
    return NULL;
}

static const char *real_difference(tj_tensor *actual, tj_tensor *expected, double tolerance) {
    const double *got = tj_data(tj_cast(actual, TJ_FLOAT64)),
                 *wanted = tj_data(tj_cast(expected, TJ_FLOAT64));
    int64_t count = got && wanted ? tj_element_count(expected) : 0;
    double largest = 0;
    for (int64_t i = 0; i < count; i++)
        if (isfinite(wanted[i])) largest = fmax(largest, fabs(wanted[i]));
    Allowance allowance = allowance_for(tj_dtype_of(expected), largest, tolerance);
    for (int64_t i = 0; i < count; i++)
        if (!is_close(got[i], wanted[i], allowance))
            return formatted("has %.9g at element %" PRId64 ", not %.9g", got[i], i, wanted[i]);
    return NULL;
}

static const char *difference(tj_tensor *actual, tj_tensor *expected, double tolerance) {
    tj_port port = port_of(expected);
    if (!port_fits(&port, actual)) return formatted("is %s, not %s", type_text(actual), type_text(expected));
    return is_integer(port.dtype) ? integer_difference(actual, expected)
                                  : real_difference(actual, expected, tolerance);
}

/* ---- Running */

static const char *tensor_path(const char *folder, const char *kind, int index) {
    return formatted("%s/%s_%d.pb", folder, kind, index);
}

static tj_tensor *load_numbered(tj_context *context, const char *folder, const char *kind) {
    int count = 0;
    while (exists(tensor_path(folder, kind, count)))
        count++;
    tj_tensor **tensors = NEW(tj_tensor *, count + 1);
    for (int i = 0; i < count; i++)
        tensors[i] = tj_load_tensor(context, tensor_path(folder, kind, i));
    return count ? tj_tuple_of(tensors, count) : tj_empty_tuple(context);
}

/* What is wrong with the outputs, else NULL. */
static const char *run_data_set(tj_context *context, tj_function *function, const char *folder,
                                double tolerance) {
    tj_tensor *outputs = tj_call_at(folder, function, load_numbered(context, folder, "input"));
    tj_tensor *expected = load_numbered(context, folder, "output");
    if (!outputs || !expected) return NULL;
    if (tj_count(outputs) != tj_count(expected))
        return formatted("there are %d outputs, not %d", tj_count(outputs), tj_count(expected));
    for (int i = 0; i < tj_count(expected); i++) {
        const char *fault = difference(tj_item(outputs, i), tj_item(expected, i), tolerance);
        if (fault) return formatted("output %d %s", i, fault);
    }
    return NULL;
}

CaseResult case_run(tj_context *context, const Case *test, const Options *options) {
    CaseResult result = {CASE_REFUSED, "it has no test_data_set_0"};
    tj_function *loaded = tj_load(context, formatted("%s/model.onnx", test->folder));
    tj_function *function =
        tj_compile(loaded, .exact = options->exact, .general = options->general, .repeatable = true);
    for (int set = 0; function && result.outcome != CASE_WRONG && !tj_context_error(context); set++) {
        const char *folder = formatted("%s/test_data_set_%d", test->folder, set);
        if (!exists(folder)) break;
        tj_scope scope = tj_scope_begin(context);
        const char *fault = run_data_set(context, function, folder, options->tolerance);
        result = fault ? (CaseResult){CASE_WRONG, formatted("test_data_set_%d: %s", set, fault)}
                       : (CaseResult){CASE_PASSED};
        tj_scope_end(scope, NULL);
    }
    if (tj_context_error(context))
        result = (CaseResult){CASE_REFUSED, formatted("%s", tj_context_error(context)->message)};
    tj_clear_error(context);
    tj_function_free(function);
    tj_function_free(loaded);
    return result;
}
