/* Pinning and jostling values as the interpreter computes them. */
#include "tracer/check/rerun.h"

#include "runtime/interpreter/cells.h"
#include "support/hash.h"
#include "support/integers.h"

#include <math.h>
#include <string.h>

enum {
    JOSTLE_ROUNDINGS = 8, /* about what a long sum gathers */
    ROW = 256,
};

/* ---- Pins */

static bool jumps(const Node *node) {
    static const Op ops[] = {OP_EQUAL,  OP_NOT_EQUAL, OP_LESS,   OP_LESS_EQUAL, OP_SIGN, OP_FLOOR,
                             OP_CEIL,   OP_TRUNC,     OP_ROUND,  OP_REM,        OP_MOD,  OP_FLOOR_DIV,
                             OP_RECODE, OP_ARGMAX,    OP_ARGMIN, OP_ARGSORT};
    for (int i = 0; i < COUNT_OF(ops); i++)
        if (node->op == ops[i]) return true;
    return node->op == OP_CAST && !dtype_is(node->attrs->dtype, DTYPE_FLOAT);
}

/* The result of such a node may share its memory, or be far larger than its operand, so the operand is
 * pinned. */
static bool only_moves(const Node *node) {
    return node->op == OP_DETACH || node->op == OP_BITCAST ||
           (op_is(node->op, OP_MOVEMENT) && node->op != OP_CONCAT && node->op != OP_SLICE_UPDATE);
}

ValueVec values_before_jumps(Arena *arena, const Graph *graph) {
    ValueVec values = {0};
    bool *wanted = ARENA_NEW(arena, bool, graph->value_count);
    if (!wanted) return values;
    FOR_EACH_NODE_REVERSE (node, graph->body) {
        for (int i = 0; jumps(node) && i < node->input_count; i++)
            wanted[node->inputs[i]->id] = true;
        for (int i = 0; node->input_count && !node->block_count && i < node->result_count; i++) {
            Value *result = node->results[i];
            if (!wanted[result->id] || !dtype_is(dtype_of(result), DTYPE_FLOAT)) continue;
            if (only_moves(node))
                wanted[node->inputs[0]->id] = true;
            else
                VEC_PUSH(arena, &values, result);
        }
    }
    return values;
}

/* A pin that is too far off is left out, so the fault behind it shows in the outputs. */
static void pin(Array *array, const Array *pinned, Tolerance least) {
    Tolerance usual = tolerance_of(array->dtype);
    if (array->count &&
        difference_within(array_difference(array, pinned), usual.relative > least.relative ? usual : least))
        memcpy(array->data, pinned->data, array_bytes(array));
}

/* ---- Jostling */

double unit_roundoff(tj_dtype dtype) {
    return dtype == TJ_FLOAT64   ? 0x1p-53
           : dtype == TJ_FLOAT32 ? 0x1p-24
           : dtype == TJ_FLOAT16 ? 0x1p-11
                                 : 0x1p-8;
}

static bool is_sum_of_products(Op op) {
    return op_is(op, OP_CONTRACTION) || op == OP_LINEAR;
}

/* The interpreter gives the result of each of these in a new array, which can be jostled in place. */
bool op_is_inexact(Op op) {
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
    Cell row[ROW];
    double sum = 0;
    for (int64_t first = 0; first < array->count; first += ROW) {
        int64_t length = min_int(ROW, array->count - first);
        cells_load(row, length, array->dtype, array->data, first, 1);
        for (int64_t i = 0; i < length; i++)
            sum += isfinite(row[i].real) ? fabs(row[i].real) : 0;
    }
    return sum / (double)array->count;
}

/* The terms of a sum of products may cancel, so its error goes by its neighbours' size as well as its own. */
static void jostle(Array *array, const Value *value) {
    double in_sums = JOSTLE_ROUNDINGS * unit_roundoff(dtype_widened(array->dtype));
    double relative = in_sums + unit_roundoff(array->dtype);
    double absolute = is_sum_of_products(value->node->op) ? in_sums * typical_magnitude(array) : 0;
    uint64_t word = (uint64_t)value->id;
    Cell row[ROW];
    for (int64_t first = 0; first < array->count; first += ROW) {
        int64_t length = min_int(ROW, array->count - first);
        cells_load(row, length, array->dtype, array->data, first, 1);
        for (int64_t i = 0; i < length; i++) {
            word = hash_combine(word, (uint64_t)(first + i));
            double x = row[i].real, draw = (double)(int64_t)word * 0x1p-63;
            if (isfinite(x) && x != 0) row[i].real += draw * (relative * fabs(x) + absolute);
        }
        cells_store(row, length, array->dtype, array->data, first);
    }
}

/* ---- The run */

static bool adjust(void *user, Env *env, const Value *value, Array *array) {
    (void)env;
    const Rerun *rerun = user;
    if (rerun->jostled && value->node && op_is_inexact(value->node->op) &&
        dtype_is(array->dtype, DTYPE_FLOAT))
        jostle(array, value);
    if (rerun->pins && rerun->pins[value->id]) pin(array, rerun->pins[value->id], rerun->least);
    return true;
}

Array **specimen_rerun(const Specimen *specimen, Rerun rerun) {
    Env *env = context_env(specimen->context);
    Array **outputs = scoped_arrays(specimen->context, specimen->output_count);
    if (!outputs || interpret_graph(env, specimen->graph, &(Call){specimen->inputs, outputs},
                                    &(Observer){adjust, &rerun}))
        return outputs;
    if (env->error.status != TJ_ERROR_MEMORY) env_clear(env);
    return NULL;
}
