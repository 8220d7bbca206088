/* Which weights are quantized, to what, and along which axis. The graph decides, so a file's weights need no
 * module types. */
#include "tracer/function/convert.h"
#include "tracer/function/overload.h"
#include "tracer/function/quantize.h"

enum { MOST_KEPT_ELEMENTS = 4096 /* a weight so small saves nothing */ };

typedef enum WeightUse { USE_NONE, USE_DEPTH_LAST, USE_DEPTH_FIRST, USE_TABLE } WeightUse;

static WeightUse use_of_operand(const Node *node, int input) {
    int rank = rank_of(node->inputs[input]);
    switch (node->op) {
    case OP_MATMUL: return rank != 2 ? USE_NONE : input == 1 ? USE_DEPTH_FIRST : USE_DEPTH_LAST;
    case OP_LINEAR:
    case OP_CONV:
    case OP_CONV_TRANSPOSE: return input == 1 ? USE_DEPTH_LAST : USE_NONE;
    case OP_LSTM: return input == 3 || input == 4 ? USE_DEPTH_LAST : USE_NONE;
    case OP_TAKE: return input == 0 && rank == 2 && node->attrs->axis == 0 ? USE_TABLE : USE_NONE;
    default: return USE_NONE;
    }
}

/* A table counts for most, since a row of it has to be found in one piece. Otherwise the first use decides.
 */
static void note_use(const Graph *graph, const Value *operand, WeightUse use, WeightUse *uses) {
    while (operand->node) {
        bool swaps =
            made_by(operand, OP_TRANSPOSE) && rank_of(operand) == 2 && operand->node->attrs->axes.at[0] == 1;
        if (!swaps && !made_by(operand, OP_CAST) && !made_by(operand, OP_SLICE) &&
            !made_by(operand, OP_DETACH))
            return;
        if (swaps) use = use == USE_DEPTH_FIRST ? USE_DEPTH_LAST : USE_DEPTH_FIRST;
        operand = operand->node->inputs[0];
    }
    if (operand->block == graph->body && (!uses[operand->index] || use == USE_TABLE))
        uses[operand->index] = use;
}

static void note_uses(const Graph *graph, const Block *block, WeightUse *uses) {
    FOR_EACH_NODE (node, block) {
        for (int i = 0; i < node->block_count; i++)
            note_uses(graph, node->blocks[i], uses);
        for (int i = 0; i < node->input_count; i++)
            if (use_of_operand(node, i)) note_use(graph, node->inputs[i], use_of_operand(node, i), uses);
    }
}

/* Its rows and its depth. */
static Type as_matrix(const Value *weight, WeightUse use) {
    Dim first = dim_of(weight, 0), others = dim_const(type_static_count(&weight->type) / first.constant);
    return use == USE_DEPTH_FIRST ? (Type){TJ_FLOAT32, 2, {others, first}}
                                  : (Type){TJ_FLOAT32, 2, {first, others}};
}

static bool is_large(const Value *weight) {
    return type_static_count(&weight->type) > MOST_KEPT_ELEMENTS;
}

/* The product that scores a vocabulary has the shape of its table, tied or not. The error of neither is
 * averaged away by later layers. */
static bool has_shape_of_table(const Graph *graph, const WeightUse *uses, const Type *matrix) {
    for (int i = 0; i < graph->inputs.count; i++)
        if (uses[i] == USE_TABLE && dims_equal(dims_of(graph->body->parameters.at[i]), type_dims(matrix)))
            return true;
    return false;
}

static bool is_written(const Graph *graph, int input) {
    return ports_find(&graph->outputs, false, graph->inputs.at[input].name) >= 0;
}

static bool may_be_rounded(const BoundGraph *bound, int input, tj_dtype dtype, const Map *kept) {
    const Value *weight = bound->graph->body->parameters.at[input];
    return bound->weights[input] && !map_get_pointer(kept, bound->weights[input]) && is_large(weight) &&
           autocast_changes(dtype_of(weight)) && dtype_bits(dtype_of(weight)) > dtype_bits(dtype) &&
           !is_written(bound->graph, input);
}

WeightFormat *choose_weight_formats(Arena *scratch, const BoundGraph *bound,
                                    const Quantization *quantization) {
    tj_dtype dtype = quantization->dtype;
    const Graph *graph = bound->graph;
    WeightUse *uses = ARENA_NEW(scratch, WeightUse, (size_t)graph->inputs.count);
    WeightFormat *formats = ARENA_NEW(scratch, WeightFormat, (size_t)graph->inputs.count);
    const ModeGuard *broken = bound_graph_broken_mode(bound);
    if (broken) mode_guard_fail(scratch->env, broken);
    if (env_failed(scratch->env)) return NULL;
    note_uses(graph, graph->body, uses);
    for (int i = 0; i < graph->inputs.count; i++) {
        if (bound->weights[i] && !check_weight_type(scratch->env, bound, i)) return NULL;
        if (!uses[i] || !may_be_rounded(bound, i, dtype, &quantization->kept)) continue;
        Type matrix = as_matrix(graph->body->parameters.at[i], uses[i]);
        /* The few taps of a depthwise filter are not worth a scale. */
        if (!dtype_is_half(dtype) && matrix.dims[1].constant < QUANTIZED_BLOCK / 2) continue;
        bool needs_bytes = dtype == TJ_INT4 && has_shape_of_table(graph, uses, &matrix);
        formats[i] = (WeightFormat){needs_bytes ? TJ_INT8 : dtype, uses[i] == USE_DEPTH_FIRST};
    }
    return formats;
}

/* One trace may only read what another writes. */
static bool keep_written_state(Arena *scratch, const tj_function *function, Map *kept) {
    for (const Overload *overload = function->first; overload; overload = overload->next) {
        const BoundGraph *bound = overload->bound;
        for (int i = 0; i < bound->graph->inputs.count; i++)
            if (bound->weights[i] && is_written(bound->graph, i))
                map_put_pointer(scratch, kept, bound->weights[i], bound->weights[i]);
    }
    return !env_failed(scratch->env);
}

bool read_quantization(Arena *scratch, tj_function *function, tj_dtype dtype, const tj_convert_options *given,
                       Quantization *quantization) {
    Env *env = scratch->env;
    tj_convert_options options;
    if (!dtype_is_half(dtype) && dtype != TJ_INT8 && dtype != TJ_INT4)
        return env_fail(env, TJ_ERROR_ARGUMENT,
                        "weights are quantized to float16, bfloat16, int8 or int4, not %s",
                        tj_dtype_name(dtype));
    if (function->context->recording)
        return env_fail(env, TJ_ERROR_UNSUPPORTED, "quantizing cannot be recorded");
    if (!check_carries_nothing(function) || !options_read(env, &options, sizeof options, given)) return false;
    if (options.activations && dtype != TJ_INT4)
        return env_fail(env, TJ_ERROR_ARGUMENT, "activations are quantized only with int4 weights, not %s",
                        tj_dtype_name(dtype));
    *quantization = (Quantization){dtype, options.activations};
    return find_excluded_weights(scratch, function->module, &options, &quantization->kept) &&
           keep_written_state(scratch, function, &quantization->kept);
}
