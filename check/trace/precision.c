/* The stage that compares a graph in mixed precision with the same graph in float32. */
#include "check/trace/stages.h"
#include "ir/passes/autocast.h"

#include <math.h>

typedef struct OverflowSearch {
    bool *not_finite; /* by value id */
    const Node *first;
    Label element;
} OverflowSearch;

static int64_t first_not_finite(const Array *array) {
    for (int64_t i = 0; dtype_is(array->dtype, DTYPE_FLOAT) && i < array->count; i++)
        if (!isfinite(array_double(array, i))) return i;
    return -1;
}

/* An op overflows if it makes a half-precision infinity or NaN of finite operands. A mask's infinities are
 * constants or inputs, so they do not count. */
static bool watch_for_overflow(void *user, Env *env, const Value *value, Array *array) {
    (void)env;
    OverflowSearch *search = user;
    const Node *node = value->node;
    int64_t place = search->first ? -1 : first_not_finite(array);
    search->not_finite[value->id] = place >= 0;
    if (place < 0 || !node || node->input_count == 0 || node->block_count || !dtype_is_half(array->dtype))
        return true;
    for (int i = 0; i < node->input_count; i++)
        if (search->not_finite[node->inputs[i]->id]) return true;
    search->first = node;
    label_append(&search->element, "element %s is %s", element_place_label(array, place).text,
                 element_label(array, place).text);
    return true;
}

double autocast_tolerance(const Check *check) {
    return check->options.tolerance > 0 ? check->options.tolerance
                                        : tolerance_of(check->options.autocast).relative;
}

/* An integer, such as the likeliest class, may flip on any rounding, so only floats are compared. */
bool check_precision(Check *check, TestCase *full, TestCase *mixed) {
    if (!run_reference(mixed, check->options.tolerance)) return false;
    Verdict verdict = compare_floats(full, mixed->outputs, autocast_tolerance(check));
    if (check_note(check, mixed, &check->report->autocast_error, &verdict)) return check_goes_on(check);

    Arena *arena = context_arena(check->context);
    OverflowSearch search = {arena ? ARENA_NEW(arena, bool, (size_t)mixed->graph->value_count) : NULL};
    if (!search.not_finite || !testcase_run(mixed, &(Observer){watch_for_overflow, &search})) return false;
    Label claim = {{0}};
    label_append(&claim, search.first ? "%s overflows" : "%s differs from float32",
                 tj_dtype_name(check->options.autocast));
    if (search.first)
        check_mismatch(check, "autocast", claim.text, search.first, "%s", search.element.text);
    else
        check_mismatch(check, "autocast", claim.text, mixed->graph->body->results.at[verdict.output]->node,
                       "output \"%s\": %s", mixed->graph->outputs.at[verdict.output].name, verdict.how.text);
    if (check->options.failure_folder && context_ok(check->context))
        testcase_write(mixed, check->options.failure_folder);
    return false;
}
