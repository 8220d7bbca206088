/* The judge. A fixed tolerance cannot serve every graph: a gradient jumps when one activation in millions
 * rounds to the other side of a ReLU, and a batch norm over few elements magnifies last bits. So where an
 * output is past its tolerance, the specimen is run again with every inexact result jostled as float
 * arithmetic would jostle it, and the output is wrong only if it is also much further off than that run is.
 */
#include "tracer/check/judge.h"

#include "runtime/philox.h"

#include <math.h>

enum {
    JOSTLE_ROUNDINGS = 8, /* about what a long sum, or a Winograd transform, gathers */
    NOISE_MARGIN = 4,
};

static double unit_roundoff(tj_dtype dtype) {
    return dtype == TJ_FLOAT64   ? 0x1p-53
           : dtype == TJ_FLOAT32 ? 0x1p-24
           : dtype == TJ_FLOAT16 ? 0x1p-11
                                 : 0x1p-8;
}

static bool is_sum_of_products(Op op) {
    return op_is(op, OP_CONTRACTION) || op == OP_LINEAR;
}

/* Of the ops whose results the interpreter stores in new arrays, those that back ends round differently. */
static bool is_inexact(Op op) {
    static const Op composites[] = {OP_REDUCE_SUM,  OP_REDUCE_MEAN, OP_SOFTMAX,
                                    OP_LOG_SOFTMAX, OP_SIGMOID,     OP_SILU,
                                    OP_GELU,        OP_BATCH_NORM,  OP_BATCH_NORM_TRAINING,
                                    OP_GROUP_NORM,  OP_LAYER_NORM,  OP_RMS_NORM,
                                    OP_ATTENTION,   OP_LSTM};
    for (int i = 0; i < COUNT_OF(composites); i++)
        if (op == composites[i]) return true;
    return is_sum_of_products(op) || op_is(op, OP_COSTLY);
}

static double typical_magnitude(const Array *array) {
    double sum = 0;
    for (int64_t i = 0; i < array->count; i++)
        if (isfinite(array_double(array, i))) sum += fabs(array_double(array, i));
    return sum / (double)array->count;
}

/* The terms of a sum of products may cancel, so its error goes by its neighbours' size as well as its own. */
static bool jostle(void *user, Env *env, const Value *value, Array *array) {
    (void)user, (void)env;
    if (!value->node || !is_inexact(value->node->op) || !dtype_is(array->dtype, DTYPE_FLOAT)) return true;
    double in_sums = JOSTLE_ROUNDINGS * unit_roundoff(dtype_widened(array->dtype));
    double nearby = is_sum_of_products(value->node->op) ? typical_magnitude(array) : 0;
    for (int64_t i = 0; i < array->count; i++) {
        double x = array_double(array, i), draw = (double)(int64_t)philox(0, value->id, i) * 0x1p-63;
        double reach = in_sums * (fabs(x) + nearby) + unit_roundoff(array->dtype) * fabs(x);
        if (isfinite(x) && x != 0) element_from_double(array->dtype, array->data, i, x + draw * reach);
    }
    return true;
}

/* NULL, without an error, if the jostled run fails, as it may on a guard. */
static Array **jostled_outputs(const Specimen *specimen) {
    Env *env = context_env(specimen->context);
    Array **outputs = scoped_arrays(specimen->context, specimen->output_count);
    if (!outputs ||
        interpret_graph(env, specimen->graph, &(Call){specimen->inputs, outputs}, &(Observer){jostle}))
        return outputs;
    if (env->error.status != TJ_ERROR_MEMORY) env_clear(env);
    return NULL;
}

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
        tj_dtype dtype = node->result_count && is_inexact(node->op) ? dtype_of(node->results[0]) : so_far;
        if (dtype == TJ_BFLOAT16 || (dtype == TJ_FLOAT16 && !so_far)) so_far = dtype;
    }
    return so_far;
}

Verdict judge_outputs(const Specimen *specimen, Array *const *actual, double tolerance) {
    return judge_by_reference(specimen, specimen->outputs, actual, tolerance);
}

Verdict judge_by_reference(const Specimen *specimen, Array *const *reference, Array *const *actual,
                           double tolerance) {
    tj_dtype coarsest = coarsest_dtype(specimen->graph->body, TJ_DTYPE_DEFAULT);
    Verdict verdict = {.agrees = true};
    Array **jostled = NULL;
    bool may_jostle = tolerance <= 0;
    for (int i = 0; i < specimen->output_count; i++) {
        const Array *expected = reference[i];
        Difference difference = array_difference(expected, actual[i]);
        Tolerance allowed = tolerance_for(expected, tolerance);
        if (tolerance <= 0 && allowed.relative > 0 && tolerance_of(coarsest).relative > allowed.relative)
            allowed = tolerance_of(coarsest);
        verdict.error = fmax(verdict.error, reported_error(difference, allowed));
        if (difference_within(difference, allowed)) continue;
        if (may_jostle && isfinite(difference.distance)) {
            jostled = jostled_outputs(specimen);
            may_jostle = false;
        }
        double noise = jostled ? array_difference(specimen->outputs[i], jostled[i]).distance : 0;
        if (isfinite(noise) && difference.distance <= NOISE_MARGIN * noise)
            verdict.sensitive = true;
        else
            note_mismatch(&verdict, i, expected, actual[i], difference);
    }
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
