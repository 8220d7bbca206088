/* Comparing element by element: first within a tolerance, and past it by proof. */
#include "check/trace/verdict.h"

#include "check/trace/bounds.h"

#include <math.h>

/* Half precision gets no more room than float32: a tolerance that covered its drift would cover faults too.
 */
static double usual_tolerance(tj_dtype dtype) {
    return tolerance_of(dtype_widened(dtype)).relative;
}

static double widest_tolerance(const TestCase *test, double given) {
    if (given > 0) return given;
    double widest = usual_tolerance(TJ_FLOAT64);
    for (int i = 0; i < test->output_count; i++)
        widest = fmax(widest, usual_tolerance(dtype_of(test->graph->body->results.at[i])));
    return widest;
}

/* The outputs stay the arrays that they are, since the caller may be holding them. */
bool run_reference(TestCase *test, double tolerance) {
    if (!test) return false;
    double widest = widest_tolerance(test, tolerance);
    if (test->bounds_tolerance == widest) return true;
    for (int i = 0; i < test->output_count; i++) {
        array_release(test->bounds[i]);
        test->bounds[i] = NULL;
    }
    bool ran =
        interpret_with_bounds(context_env(test->context), test->graph, &(Call){test->inputs, test->outputs},
                              &(BoundedRun){widest}, test->bounds);
    test->bounds_tolerance = ran ? widest : 0;
    return ran;
}

static Difference output_difference(TestCase *test, int output, const Array *actual, double tolerance) {
    if (array_identical(test->outputs[output], actual)) return (Difference){.same_type = true, .worst = -1};
    if (!run_reference(test, tolerance)) return (Difference){.worst = -1, .error = INFINITY};
    return elementwise_difference(test->outputs[output], actual, test->bounds[output],
                                  test->bounds_tolerance);
}

static void note_mismatch(Verdict *verdict, int output, const Array *expected, const Array *actual,
                          Difference difference) {
    if (!verdict->agrees) return;
    verdict->agrees = false;
    verdict->output = output;
    verdict->how = difference_label(expected, actual, difference);
}

Verdict compare_floats(TestCase *test, Array *const *actual, double tolerance) {
    Verdict verdict = {.agrees = true};
    for (int i = 0; i < test->output_count; i++) {
        if (!dtype_is(test->outputs[i]->dtype, DTYPE_FLOAT | DTYPE_COMPLEX)) continue;
        Difference difference = output_difference(test, i, actual[i], tolerance);
        verdict.error = fmax(verdict.error, difference.error);
        if (difference.error > tolerance) note_mismatch(&verdict, i, test->outputs[i], actual[i], difference);
    }
    return verdict;
}

/* Whether rounding has moved most elements by a tenth of their size, or could have. `bound` may be NULL. */
static bool is_lost_in_rounding(const Array *expected, const Array *actual, const Array *bound) {
    if (!array_has_shape(actual, expected->dtype, expected->rank, expected->shape)) return true;
    int64_t lost = 0, counted = 0;
    for (int64_t i = 0; i < expected->count; i++) {
        double distance = element_distance(expected, actual, i), size = element_magnitude(expected, i);
        if (distance == 0 && (size == 0 || !isfinite(size))) continue;
        counted++;
        lost += !(10 * fmax(distance, bound ? array_double(bound, i) : 0) < size);
    }
    return 2 * lost > counted;
}

static void note_lost(Verdict *verdict, const TestCase *test, int output) {
    Arena *arena = verdict->lost ? NULL : context_arena(test->context);
    if (arena) verdict->lost = ARENA_NEW(arena, bool, test->output_count);
    if (verdict->lost) verdict->lost[output] = true;
}

Verdict compare_candidate(TestCase *test, const Candidate *candidate, double tolerance) {
    Verdict verdict = {.agrees = true};
    Proof proof = {0};
    bool tried = tolerance > 0, followed = false;
    for (int i = 0; i < test->output_count; i++) {
        const Array *expected = test->outputs[i], *actual = candidate->outputs[i];
        Difference difference = output_difference(test, i, actual, tolerance);
        bool within = difference.error <= (tolerance > 0 ? tolerance : usual_tolerance(expected->dtype));
        if (!within && !tried) {
            tried = true;
            followed = follow_candidate(test, candidate, &proof);
        }
        bool proved = !within && followed && proof_covers(&proof, i, actual);
        if (!within && !proved) note_mismatch(&verdict, i, expected, actual, difference);
        verdict.proved += proved;
        if (proved && !dtype_is(expected->dtype, DTYPE_FLOAT | DTYPE_COMPLEX)) continue;
        /* Behind a jump, an element may have been expected to be zero, which gives no scale of its own. */
        if (proved) difference = array_difference(expected, actual);
        if (proved && is_lost_in_rounding(expected, actual, proof.bounds[i]))
            note_lost(&verdict, test, i);
        else
            verdict.error = fmax(verdict.error, difference.error);
    }
    return verdict;
}

Verdict compare_bits(Array *const *expected, Array *const *actual, int count) {
    Verdict verdict = {.agrees = true};
    for (int i = 0; i < count && verdict.agrees; i++) {
        if (array_identical(expected[i], actual[i])) continue;
        Difference difference = elementwise_difference(expected[i], actual[i], NULL, 1);
        verdict.error = difference.error;
        note_mismatch(&verdict, i, expected[i], actual[i], difference);
        if (difference.distance == 0) label_append(&verdict.how, ", but a zero or a NaN has other bits");
    }
    return verdict;
}
