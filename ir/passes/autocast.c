/* The rules of mixed precision, and the pass that applies them. */
#include "ir/passes/autocast.h"

#include "ir/compose.h"
#include "ir/custom.h"
#include "ir/passes/passes.h"
#include "ir/rewrite.h"
#include "support/span.h"

#include <math.h>

/* As in PyTorch: products go low, and what sums many terms, or can leave the range of float16, stays float32.
 */
static const Op low_ops[] = {OP_MATMUL,    OP_LINEAR, OP_CONV, OP_CONV_TRANSPOSE, OP_CONV_WEIGHT_GRADIENT,
                             OP_ATTENTION, OP_LSTM};
static const Op full_ops[] = {
    OP_EXP,        OP_EXPM1,       OP_LOG,           OP_LOG1P,
    OP_POW,        OP_RSQRT,       OP_TAN,           OP_ASIN,
    OP_ACOS,       OP_SINH,        OP_COSH,          OP_SOFTPLUS,
    OP_REDUCE_SUM, OP_REDUCE_PROD, OP_CUMSUM,        OP_CUMPROD,
    OP_SOFTMAX,    OP_LOG_SOFTMAX, OP_LAYER_NORM,    OP_GROUP_NORM,
    OP_RMS_NORM,   OP_NLL_LOSS,    OP_CROSS_ENTROPY, OP_REDUCE_VAR,
    OP_REDUCE_STD, OP_REDUCE_NORM, OP_LOG2,          OP_LOG10,
    OP_DFT,        OP_LOGIT,       OP_LOGADDEXP,     OP_BINARY_CROSS_ENTROPY,
};

Autocast autocast_defaults(tj_dtype dtype) {
    Autocast rules = {dtype};
    for (int i = 0; i < COUNT_OF(low_ops); i++)
        rules.precisions[low_ops[i]] = PRECISION_LOW;
    for (int i = 0; i < COUNT_OF(full_ops); i++)
        rules.precisions[full_ops[i]] = PRECISION_FULL;
    return rules;
}

/* These mean one particular dtype, or pass values to blocks that were built for one. */
static bool has_fixed_dtypes(Op op) {
    return op == OP_CAST || op == OP_BITCAST || op == OP_RECODE || op == OP_AS_COMPLEX ||
           op_is(op, OP_HAS_BLOCKS);
}

bool autocast_move_ops(Env *env, Autocast *rules, const char *names, Precision precision) {
    SCRATCH_ARENA(scratch, env);
    for (const char *name; (name = next_word(&scratch, &names, ", "));) {
        Op op = op_named(name);
        if (op == OP_COUNT)
            env_fail(env, TJ_ERROR_ARGUMENT, "there is no op \"%s\"", name);
        else if (has_fixed_dtypes(op))
            env_fail(env, TJ_ERROR_ARGUMENT, "autocast cannot change the dtypes of %s", name);
        else
            rules->precisions[op] = (uint8_t)precision;
    }
    return !env_failed(env);
}

bool number_fits(double number, tj_dtype dtype) {
    uint16_t element;
    element_from_double(dtype, &element, 0, number);
    /* No number in the dtype's normal range is rounded by more than bfloat16's half unit. */
    return !isfinite(number) || fabs(element_to_double(dtype, &element, 0) - number) <= fabs(number) * 0x1p-8;
}

bool operand_stays_wide(Op op, int index) {
    switch (op) {
    case OP_BATCH_NORM:
    case OP_BATCH_NORM_TRAINING:
    case OP_GROUP_NORM:
    case OP_LAYER_NORM:
    case OP_RMS_NORM: return index > 0;
    case OP_ATTENTION: return index == 3;
    default: return false;
    }
}

static bool can_be_cast(const Value *value) {
    return value && autocast_changes(dtype_of(value));
}

/* PyTorch's promotion, except that a number which would not fit keeps the op in float32. */
static tj_dtype widest_dtype(Op op, Values operands) {
    tj_dtype of_tensors = TJ_DTYPE_DEFAULT, of_scalars = TJ_DTYPE_DEFAULT;
    for (int i = 0; i < operands.count; i++) {
        if (!can_be_cast(operands.at[i]) || operand_stays_wide(op, i)) continue;
        tj_dtype *widest = rank_of(operands.at[i]) ? &of_tensors : &of_scalars;
        *widest = *widest ? dtype_promote(*widest, dtype_of(operands.at[i])) : dtype_of(operands.at[i]);
    }
    double number;
    for (int i = 0; dtype_is_half(of_tensors) && i < operands.count; i++)
        if (can_be_cast(operands.at[i]) && rank_of(operands.at[i]) == 0 &&
            value_as_number(operands.at[i], &number) && !number_fits(number, of_tensors))
            return TJ_FLOAT32;
    return of_tensors ? of_tensors : of_scalars;
}

/* TJ_DTYPE_DEFAULT to leave the operands alone. */
static tj_dtype running_dtype(const Autocast *rules, Op op, const Attrs *attrs, Values operands) {
    if (has_fixed_dtypes(op)) return TJ_DTYPE_DEFAULT;
    for (int i = 0; i < operands.count; i++)
        if (operands.at[i] && dtype_of(operands.at[i]) == TJ_FLOAT64) return TJ_DTYPE_DEFAULT;
    if (op == OP_CUSTOM && !attrs->callee->op->options.takes_half) return TJ_FLOAT32;
    switch ((Precision)rules->precisions[op]) {
    case PRECISION_LOW: return rules->dtype;
    case PRECISION_FULL: return TJ_FLOAT32;
    case PRECISION_WIDEST: break;
    }
    return widest_dtype(op, operands);
}

static tj_dtype operand_dtype(Op op, int index, const Value *operand, tj_dtype running) {
    if (!running || !can_be_cast(operand)) return dtype_of(operand);
    return operand_stays_wide(op, index) && dtype_of(operand) != running ? TJ_FLOAT32 : running;
}

Values autocast_operands(Builder *b, const Autocast *rules, Op op, const Attrs *attrs, Values operands) {
    tj_dtype running =
        dtype_is_half(rules->dtype) ? running_dtype(rules, op, attrs, operands) : TJ_DTYPE_DEFAULT;
    Value **cast = running ? ARENA_NEW(builder_arena(b), Value *, (size_t)operands.count) : NULL;
    if (!cast) return operands;
    for (int i = 0; i < operands.count; i++)
        if (operands.at[i])
            cast[i] = build_cast(b, operands.at[i], operand_dtype(op, i, operands.at[i], running));
    return (Values){cast, operands.count};
}

/* ---- The pass. Each result is cast back to the dtype that it had, so the graph is valid at every step.
 * Later nodes look through those casts, and the ones that nothing needs are dead code at the end. */

typedef struct Caster {
    const Autocast *rules;
    Arena *scratch;
    Map sources; /* from such a cast to what it casts */
} Caster;

static void replace_through_cast(Caster *caster, Builder *b, Value *old, Value *source) {
    Value *restored = build_cast(b, source, dtype_of(old));
    if (!restored) return;
    if (restored != source) map_put_pointer(caster->scratch, &caster->sources, restored, source);
    source->name = old->name;
    value_replace(old, restored);
}

/* Right after the value is made, so that a weight is not cast on every iteration of a loop. */
static Value *cast_at_source(const Builder *b, Value *value, tj_dtype dtype) {
    Builder at = *b;
    at.block = value_block(value);
    at.before = value->node ? value->node->next : at.block->first;
    return build_cast(&at, value, dtype);
}

static void cast_node(void *user, Builder *b, Node *node) {
    Caster *caster = user;
    if (has_fixed_dtypes(node->op) || node->result_count == 0) return;
    Value **operands = ARENA_NEW(caster->scratch, Value *, (size_t)node->input_count);
    if (!operands) return;
    for (int i = 0; i < node->input_count; i++) {
        Value *source = map_get_pointer(&caster->sources, node->inputs[i]);
        operands[i] = source ? source : node->inputs[i];
    }
    tj_dtype running =
        running_dtype(caster->rules, node->op, node->attrs, (Values){operands, node->input_count});
    bool changed = false;
    for (int i = 0; i < node->input_count; i++) {
        operands[i] = cast_at_source(b, operands[i], operand_dtype(node->op, i, operands[i], running));
        changed |= operands[i] != node->inputs[i];
    }
    Node *cast = changed ? build_node(b, node->op, (Values){operands, node->input_count}, node->attrs) : NULL;
    for (int i = 0; cast && i < node->result_count; i++)
        replace_through_cast(caster, b, node->results[i], cast->results[i]);
}

static void change_input_dtype(Caster *caster, Graph *graph, int index, tj_dtype dtype) {
    Value *old = graph->body->parameters.at[index];
    Port port = graph->inputs.at[index];
    Type type = type_make(dtype, dims_of(old));
    Value *input = graph_add_input(graph, port.kind, port.name, &type);
    if (!input) return;
    graph_remove_input(graph, input->index);
    graph->body->parameters.at[input->index = index] = input;
    Builder b = {graph, graph->body, graph->body->first};
    replace_through_cast(caster, &b, old, input);

    int output = port.kind == PORT_ARGUMENT ? -1 : ports_find(&graph->outputs, false, port.name);
    b.before = NULL;
    Value *updated = output >= 0 ? build_cast(&b, graph->body->results.at[output], dtype) : NULL;
    if (updated) graph->body->results.at[output] = updated;
}

bool graph_autocast(Graph *graph, const Autocast *rules, const tj_dtype *input_dtypes) {
    Env *env = graph_env(graph);
    if (!dtype_is_half(rules->dtype))
        return env_fail(env, TJ_ERROR_ARGUMENT, "autocast needs float16 or bfloat16, not %s",
                        tj_dtype_name(rules->dtype));
    SCRATCH_ARENA(scratch, env);
    Caster caster = {rules, &scratch};
    for (int i = 0; input_dtypes && i < graph->inputs.count; i++) {
        tj_dtype dtype = dtype_of(graph->body->parameters.at[i]);
        if (input_dtypes[i] != dtype && autocast_changes(dtype) && autocast_changes(input_dtypes[i]))
            change_input_dtype(&caster, graph, i, input_dtypes[i]);
    }
    PassOptions options = {0};
    return graph_rewrite(graph, cast_node, &caster) && eliminate_common_subexpressions(graph, &options) &&
           eliminate_dead_code(graph, &options);
}
