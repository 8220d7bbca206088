/* The judge: tolerances, and what it allows past them on the evidence of rerun.h. */
#include "tracer/check/judge.h"

#include "ir/rewrite.h"
#include "tracer/check/rerun.h"

#include <math.h>

enum { NOISE_MARGIN = 4 };

Tolerance tolerance_for(const Array *expected, double relative) {
    Tolerance usual = tolerance_of(expected->dtype);
    if (relative <= 0 || usual.relative == 0) return usual;
    return (Tolerance){relative, usual.absolute * relative / usual.relative};
}

static void note_mismatch(Verdict *verdict, int output, const Array *expected, const Array *actual,
                          Difference difference) {
    if (!verdict->agrees) return;
    verdict->agrees = false;
    verdict->output = output;
    verdict->how = difference_label(expected, actual, difference);
}

/* Beside a tensor that is all but zero, such as the gradient of a bias before a norm, any error looks large.
 * So the scale counts as at least the one at which the absolute tolerance takes over. */
static double reported_error(Difference difference, Tolerance tolerance) {
    if (tolerance.absolute == 0) return difference.error;
    return difference.distance / fmax(difference.scale, tolerance.absolute / tolerance.relative);
}

/* bfloat16 or else float16, if an op of the block computes in it; otherwise `so_far`. */
static tj_dtype coarsest_dtype(const Block *block, tj_dtype so_far) {
    FOR_EACH_NODE (node, block) {
        for (int i = 0; i < node->block_count; i++)
            so_far = coarsest_dtype(node->blocks[i], so_far);
        tj_dtype dtype = node->result_count && op_is_inexact(node->op) ? dtype_of(node->results[0]) : so_far;
        if (dtype == TJ_BFLOAT16 || (dtype == TJ_FLOAT16 && !so_far)) so_far = dtype;
    }
    return so_far;
}

/* What a comparison goes by. */
typedef struct Standard {
    Array *const *expected;
    double tolerance;
    bool may_jostle;
    Array *const *pins;
    Array *const *unjostled; /* the specimen's outputs under those pins */
} Standard;

static Tolerance least_tolerance(const Specimen *specimen) {
    return tolerance_of(coarsest_dtype(specimen->graph->body, TJ_DTYPE_DEFAULT));
}

static Verdict judge(const Specimen *specimen, Standard standard, Array *const *actual) {
    Tolerance least = least_tolerance(specimen);
    Verdict verdict = {.agrees = true};
    Array **jostled = NULL;
    for (int i = 0; i < specimen->output_count; i++) {
        const Array *expected = standard.expected[i];
        Difference difference = array_difference(expected, actual[i]);
        Tolerance allowed = tolerance_for(expected, standard.tolerance);
        if (standard.tolerance <= 0 && allowed.relative > 0 && least.relative > allowed.relative)
            allowed = least;
        bool within = difference_within(difference, allowed);
        if (!within && standard.may_jostle && isfinite(difference.distance)) {
            jostled = specimen_rerun(specimen, (Rerun){standard.pins, least, .jostled = true});
            standard.may_jostle = false;
        }
        double noise = !within && jostled ? array_difference(standard.unjostled[i], jostled[i]).distance : 0;
        bool explained = !within && isfinite(noise) && difference.distance <= NOISE_MARGIN * noise;
        if (!within && !explained) note_mismatch(&verdict, i, expected, actual[i], difference);
        verdict.sensitive |= explained;
        /* Against a more precise reference the ratio does mean something, however large it is. */
        if (!explained || 2 * noise < difference.scale || expected != standard.unjostled[i])
            verdict.error = fmax(verdict.error, reported_error(difference, allowed));
        else if (verdict.swamped++ == 0)
            verdict.first_swamped = specimen->graph->outputs.at[i].name;
    }
    return verdict;
}

Verdict judge_outputs(const Specimen *specimen, Array *const *actual, double tolerance) {
    return judge_by_reference(specimen, specimen->outputs, actual, tolerance);
}

Verdict judge_by_reference(const Specimen *specimen, Array *const *reference, Array *const *actual,
                           double tolerance) {
    return judge(specimen, (Standard){reference, tolerance, tolerance <= 0, NULL, specimen->outputs}, actual);
}

/* The same graph, which also gives its values before jumps. A clone has them in the same order. */
static Specimen *exposing_jumps(const Specimen *specimen) {
    Graph *graph = graph_clone(context_env(specimen->context), specimen->graph);
    ValueVec values = graph ? values_before_jumps(&graph->arena, graph) : (ValueVec){0};
    for (int i = 0; i < values.count; i++)
        graph_add_output(graph, PORT_ARGUMENT, NULL, values.at[i]);
    return specimen_new(specimen->context, graph, specimen->inputs);
}

/* What the transformation makes of the values before jumps, by value id; NULL if there are none or it fails.
 */
static Array **ask_for_pins(const Specimen *specimen, Transformation transform, void *user) {
    Arena *arena = context_arena(specimen->context);
    ValueVec values = arena ? values_before_jumps(arena, specimen->graph) : (ValueVec){0};
    const Specimen *exposed = values.count ? exposing_jumps(specimen) : NULL;
    Array **outputs = exposed ? transform(user, exposed) : NULL;
    Array **pins = outputs ? ARENA_NEW(arena, Array *, specimen->graph->value_count) : NULL;
    for (int i = 0; pins && i < values.count; i++)
        pins[values.at[i]->id] = outputs[specimen->output_count + i];
    return pins;
}

Verdict judge_transformed(const Specimen *specimen, Array *const *actual, double tolerance,
                          Transformation transform, void *user) {
    Verdict verdict = judge(specimen, (Standard){specimen->outputs, tolerance}, actual);
    if (verdict.agrees || tolerance > 0) return verdict;
    Array **pins = ask_for_pins(specimen, transform, user);
    Array **expected = pins ? specimen_rerun(specimen, (Rerun){pins, least_tolerance(specimen)}) : NULL;
    if (!expected) return context_ok(specimen->context) ? judge_outputs(specimen, actual, 0) : verdict;
    verdict = judge(specimen, (Standard){expected, 0, true, pins, expected}, actual);
    verdict.sensitive = true;
    return verdict;
}

Verdict judge_bits(Array *const *expected, Array *const *actual, int count) {
    Verdict verdict = {.agrees = true};
    for (int i = 0; i < count && verdict.agrees; i++) {
        if (array_identical(expected[i], actual[i])) continue;
        Difference difference = array_difference(expected[i], actual[i]);
        verdict.error = difference.error;
        note_mismatch(&verdict, i, expected[i], actual[i], difference);
        if (difference.distance == 0) label_append(&verdict.how, ", but a zero or a NaN has other bits");
    }
    return verdict;
}
