/* The values inside a call: giving them out by name, comparing them with another framework's, and finding a
 * NaN. */
#include <tracejit/debug.h>

#include "check/trace/bounds.h"
#include "check/trace/report.h"
#include "check/trace/trial.h"
#include "ir/complex.h"
#include "serialize/tensors/npy.h"
#include "tracer/function/value_names.h"

#include <math.h>
#include <string.h>
#include <tracejit/ops.h>

/* A call whose values can be asked for by name. */
typedef struct Probe {
    Arena *arena;
    TestCase *test;
    ValueNames names;
    bool *wanted;   /* by value id */
    Array **kept;   /* likewise */
    Array **bounds; /* likewise, when comparing, under `tolerance` */
    double tolerance;
} Probe;

static bool probe_begin(Probe *probe, tj_function *given, tj_tensor *input) {
    tj_function *function = function_for_input(given, input);
    *probe = (Probe){context_arena(function_context(function)), testcase_of_call(function, input, false)};
    if (!probe->test) return false;
    const Graph *graph = probe->test->graph;
    probe->wanted = ARENA_NEW(probe->arena, bool, graph->value_count);
    probe->kept = scoped_arrays(probe->test->context, graph->value_count);
    return probe->kept &&
           name_values(&probe->names, probe->arena, graph, &function_bound_graph(function)->graph->outputs);
}

static Value *want(Probe *probe, const char *name) {
    Value *value = value_named(&probe->names, name);
    if (value) probe->wanted[value->id] = true;
    return value;
}

static bool keep_if_wanted(void *user, Env *env, const Value *value, Array *array) {
    const Probe *probe = user;
    return !probe->wanted[value->id] || keep_value(probe->kept, env, value, array);
}

static bool probe_run(Probe *probe) {
    return context_ok(probe->test->context) && testcase_run(probe->test, &(Observer){keep_if_wanted, probe});
}

static Array *computed(const Probe *probe, const Value *value, const char *name) {
    if (!probe->kept[value->id])
        env_fail(probe->arena->env, TJ_ERROR_ARGUMENT, "\"%s\" is in a block that did not run", name);
    return probe->kept[value->id];
}

/* ---- tj_inspect */

typedef VEC(tj_tensor *) TensorVec;

/* A copy, since the array may be a view of an input. Its name leads back to the value: a label keeps its `%`
 * where an output or a module has the same name. */
static void give_out(const Probe *probe, TensorVec *tensors, const Value *value, const char *name) {
    if (find_value(&probe->names, name) != value) name = arena_format(probe->arena, "%%%s", name);
    if (!name) return;
    AUTO_RELEASE Array *copy =
        computed(probe, value, name) ? array_copy(probe->arena->env, probe->kept[value->id]) : NULL;
    tj_tensor *tensor = copy ? tj_named(tensor_from_array(probe->test->context, copy), name) : NULL;
    if (tensor) VEC_PUSH(probe->arena, tensors, tensor);
}

static bool means_all(const char *name) {
    return name && strcmp(name, "*") == 0;
}

static tj_tensor *inspect(Probe *probe, const char *const *names, int name_count) {
    for (int i = 0; i < name_count; i++) {
        if (!means_all(names[i])) want(probe, names[i]);
        for (int k = 0; means_all(names[i]) && k < probe->names.in_order.count; k++)
            probe->wanted[probe->names.in_order.at[k]->id] = true;
    }
    if (!probe_run(probe)) return NULL;
    TensorVec tensors = {0};
    for (int i = 0; i < name_count; i++) {
        if (!means_all(names[i]))
            give_out(probe, &tensors, want(probe, names[i]), names[i] + (names[i][0] == '%'));
        for (int k = 0; means_all(names[i]) && k < probe->names.in_order.count; k++) {
            const Value *value = probe->names.in_order.at[k];
            if (probe->kept[value->id] && value->node->op != OP_CONSTANT)
                give_out(probe, &tensors, value, probe->names.labels[value->id]);
        }
    }
    return tensor_group(probe->test->context, tensors.at, tensors.count);
}

tj_tensor *tj_inspect(tj_function *function, tj_tensor *input, const char *const *names, int name_count) {
    tj_context *context = function_context(function);
    if (!context_ok(context)) return NULL;
    if (name_count < 0 || (name_count > 0 && !names))
        return tj_fail_at(NULL, context, TJ_ERROR_ARGUMENT, "the list of %d names is missing", name_count);
    tj_scope scope = tj_scope_begin(context);
    Probe probe;
    return tj_scope_end(scope,
                        probe_begin(&probe, function, input) ? inspect(&probe, names, name_count) : NULL);
}

/* ---- tj_check_against */

/* Frameworks differ in the dtypes that they dump, and NumPy has no bfloat16. */
static Array *converted_like(tj_tensor *dump, const Array *ours) {
    static const DtypeClass kinds[] = {DTYPE_FLOAT, DTYPE_COMPLEX, DTYPE_INTEGER | DTYPE_BOOL};
    bool convertible = false;
    for (int i = 0; i < COUNT_OF(kinds); i++)
        convertible |= dtype_is(ours->dtype, kinds[i]) && dtype_is(tj_dtype_of(dump), kinds[i]);
    return tensor_array(convertible ? tj_cast(dump, ours->dtype) : dump);
}

/* All that came earlier agreed, so the fault lies between those values and this one. Within a block there is
 * no such part, and the whole graph is written. */
static void write_failure(const Probe *probe, const Value *value, const Array *theirs, const char *folder) {
    bool is_in_body = value->node && value->node->parent == probe->test->graph->body;
    const TestCase *part = is_in_body ? testcase_part(probe->test, value, probe->kept) : NULL;
    if (!context_ok(probe->test->context) || !testcase_write(part ? part : probe->test, folder)) return;
    const char *path = part ? arena_format(probe->arena, "%s/output_0.npy", folder) : NULL;
    if (path) npy_write(probe->arena->env, theirs, path);
}

static double dump_tolerance(const Check *check, const Value *value) {
    return check->options.tolerance > 0 ? check->options.tolerance : tolerance_of(dtype_of(value)).relative;
}

static bool keep_with_bound(void *user, Env *env, const Value *value, Array *array, Bound *bound) {
    const Probe *probe = user;
    return !probe->wanted[value->id] ||
           (keep_value(probe->kept, env, value, array) && keep_value(probe->bounds, env, value, bound->size));
}

static bool run_with_bounds(Probe *probe) {
    const TestCase *test = probe->test;
    probe->bounds = scoped_arrays(test->context, test->graph->value_count);
    return probe->bounds &&
           interpret_with_bounds(probe->arena->env, test->graph, &(Call){test->inputs, test->outputs},
                                 &(BoundedRun){probe->tolerance, probe->wanted, keep_with_bound, probe},
                                 test->bounds);
}

static void compare_dump(Check *check, const Probe *probe, const Value *value, tj_tensor *dump) {
    const Array *ours = computed(probe, value, tj_name(dump)),
                *theirs = ours ? converted_like(dump, ours) : NULL;
    if (!theirs) return;
    Difference difference = elementwise_difference(theirs, ours, probe->bounds[value->id], probe->tolerance);
    check->report->traced_error = fmax(check->report->traced_error, difference.error);
    if (difference.error <= dump_tolerance(check, value)) return;
    if (check->options.failure_folder && check_goes_on(check))
        write_failure(probe, value, theirs, check->options.failure_folder);
    Label claim = {{0}};
    label_append(&claim, "\"%s\" differs", tj_name(dump));
    check_mismatch(check, "against", claim.text, value->node, "%s",
                   difference_label(theirs, ours, difference).text);
}

static void compare_dumps(Check *check, Probe *probe, tj_tensor *expected) {
    int count = tj_count(expected);
    const Value **values = ARENA_NEW(probe->arena, const Value *, count);
    if (count == 0) env_fail(probe->arena->env, TJ_ERROR_ARGUMENT, "there are no tensors to compare with");
    if (!values) return;
    probe->tolerance = tolerance_of(TJ_FLOAT64).relative;
    for (int i = 0; i < count; i++) {
        values[i] = want(probe, tj_name(tj_item(expected, i)));
        if (!values[i]) return;
        probe->tolerance = fmax(probe->tolerance, dump_tolerance(check, values[i]));
    }
    if (!run_with_bounds(probe)) return;
    check->report->runs = 1;
    for (int i = 0; i < count; i++)
        if (!values[i]->node) compare_dump(check, probe, values[i], tj_item(expected, i));
    for (int k = 0; k < probe->names.in_order.count && check_goes_on(check); k++)
        for (int i = 0; probe->wanted[probe->names.in_order.at[k]->id] && i < count; i++)
            if (values[i] == probe->names.in_order.at[k])
                compare_dump(check, probe, values[i], tj_item(expected, i));
    bool has_numbers = false;
    for (int i = 0; i < count && check_goes_on(check); i++)
        has_numbers |= !array_lacks_numbers(probe->kept[values[i]->id]);
    if (!has_numbers)
        check_mismatch(check, "inconclusive", "the check proves nothing", NULL,
                       "the tensors hold nothing but NaN or infinity");
}

const tj_check_report *tj_check_against_with(tj_function *function, tj_tensor *input, tj_tensor *expected,
                                             const tj_check_options *options) {
    Check check;
    Probe probe;
    if (!check_begin(&check, function_context(function), options)) return NULL;
    if (probe_begin(&probe, function, input)) compare_dumps(&check, &probe, expected);
    return check_end(&check);
}

/* ---- tj_find_nan */

typedef struct NanSearch {
    const Value *value;
    Label element;
} NanSearch;

/* A constant NaN is there on purpose, such as the fill of a mask, and counts once it gets into a result. */
static bool stop_at_nan(void *user, Env *env, const Value *value, Array *array) {
    const Array reals = array_borrowed_as_pairs(array);
    if (!array_is_float(&reals) || made_by(value, OP_CONSTANT)) return true;
    for (int64_t i = 0; i < reals.count; i++) {
        if (!isnan(array_double(&reals, i))) continue;
        *(NanSearch *)user = (NanSearch){value, element_place_label(array, i / (reals.count / array->count))};
        return env_fail(env, TJ_ERROR_CANCELLED, "a NaN was found");
    }
    return true;
}

const tj_check_report *tj_find_nan(tj_function *function, tj_tensor *input) {
    Check check;
    Probe probe;
    NanSearch search = {0};
    if (!check_begin(&check, function_context(function), NULL)) return NULL;
    if (probe_begin(&probe, function, input)) testcase_run(probe.test, &(Observer){stop_at_nan, &search});
    check.report->runs = 1;
    if (search.value) {
        env_clear(context_env(check.context));
        check_mismatch(&check, "nan", "the first NaN appears", search.value->node, "element %s of %s%%%s",
                       search.element.text, search.value->node ? "" : "the input ",
                       probe.names.labels[search.value->id]);
    }
    return check_end(&check);
}
