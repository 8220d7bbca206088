/* Custom ops and algorithms: each is steps of its own, between fused kernels, on dense row-major operands. A
 * custom op's may start anywhere in a buffer, and an algorithm's start where their buffers do. */
#include "ir/custom.h"
#include "jit/lower/algorithms.h"

/* The value whose elements these are, in the same order. */
static const Value *before_reshapes(const Value *value) {
    while (made_by(value, OP_RESHAPE))
        value = value->node->inputs[0];
    return value;
}

/* Whether the value is dense in memory anyway. A weight may be, but it need not be aligned. */
static bool needs_no_copy(const Lowering *l, const Node *reader, const Value *value) {
    if (made_by(value, OP_CUSTOM)) return reader->op == OP_CUSTOM;
    if (value->node) return node_is_step(value->node);
    if (value->block->owner) return !lowered(l, value)->counter.sum;
    return l->graph->inputs.at[value->index].kind == PORT_ARGUMENT;
}

/* The kernel writes straight to where the value is wanted, if that is dense. */
static Storage place_result(Lowering *l, const Value *value) {
    const Delivery *destination = lower_take_destination(l, value);
    return destination ? destination->to : storage_new_row_major(l, value);
}

static void place_operands(Lowering *l, const Node *node) {
    Buffer **copies = ARENA_NEW(l->arena, Buffer *, (size_t)node->input_count);
    if (!copies || !map_put_pointer(l->arena, &l->controls, node, copies)) return;
    for (int i = 0; i < node->result_count; i++) {
        Storage storage = place_result(l, node->results[i]);
        lowered(l, node->results[i])->storage = arena_copy(l->arena, &storage, 1, sizeof storage);
    }
    for (int i = 0; i < node->input_count; i++)
        if (!needs_no_copy(l, node, before_reshapes(node->inputs[i])))
            copies[i] = lower_deliver_dense(l, node->inputs[i], node, node->parent);
}

void lower_custom(Lowering *l, const Node *node) {
    if (!l->target->calls_host) {
        env_fail(
            l->env, TJ_ERROR_UNSUPPORTED,
            "%s: a custom op's kernel is a C function of this process, which only TJ_CPU and TJ_REFERENCE "
            "can call",
            node_op_name(node));
        return;
    }
    place_operands(l, node);
}

static StepArray describe_array(Lowering *l, const Value *value, Buffer *copy) {
    Storage storage = copy ? storage_row_major(l, copy, value) : *lowered(l, before_reshapes(value))->storage;
    Type type = type_make(value->type.dtype, lowered_shape(l, value));
    return (StepArray){storage.buffer, storage.offset, type};
}

void lower_custom_steps(Lowering *l, const Node *node, Steps *steps) {
    Arena *arena = l->arena;
    Buffer *const *copies = map_get_pointer(&l->controls, node);
    lower_placed_steps(l, node, steps);
    Step step = {.kind = STEP_CUSTOM,
                 .callee = node->attrs->callee,
                 .input_count = node->input_count,
                 .check = {.origin = node->origin},
                 .name = node_op_name(node),
                 .ops = node_op_name(node),
                 .module = node->origin.module ? node->origin.module : ""};
    for (int i = 0; i < node->input_count + node->result_count; i++) {
        bool is_input = i < node->input_count;
        const Value *value = is_input ? node->inputs[i] : node->results[i - node->input_count];
        VEC_PUSH(arena, &step.arrays, describe_array(l, value, is_input ? copies[i] : NULL));
        step.bytes += typical_size(dim_product(l->arena, lowered_shape(l, value))) *
                      (double)tj_dtype_size(value->type.dtype);
    }
    lower_add_step(l, steps, step);
}

void lower_algorithm(Lowering *l, const Node *node) {
    if (!lower_has_routine(l->target, node->op)) {
        env_fail(l->env, TJ_ERROR_UNSUPPORTED, "%s needs LAPACK, which only TJ_CPU and TJ_REFERENCE can call",
                 node_op_name(node));
        return;
    }
    place_operands(l, node);
    for (int i = 0; i < node->result_count && !env_failed(l->env); i++)
        storage_list_value(l, lowered(l, node->results[i])->storage, node->results[i]);
}

void lower_algorithm_steps(Lowering *l, const Node *node, Steps *steps) {
    Buffer *const *copies = map_get_pointer(&l->controls, node), *results[MAX_OP_RESULTS];
    Buffer **inputs = ARENA_NEW(l->arena, Buffer *, (size_t)node->input_count);
    if (env_failed(l->env)) return;
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = describe_array(l, node->inputs[i], copies[i]).buffer;
    for (int i = 0; i < node->result_count; i++)
        results[i] = lowered(l, node->results[i])->storage->buffer;
    l->target->algorithms[node->op](&(Algorithm){l, node, inputs, results, steps});
}
