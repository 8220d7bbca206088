/* Custom ops: each is a step of its own, between fused kernels, on dense row-major operands. */
#include "ir/custom.h"
#include "jit/lower/lowering.h"

/* Whether the value is dense in memory anyway. A weight may be, but it need not be aligned. */
static bool needs_no_copy(const Lowering *l, const Value *value) {
    if (value->node) return node_is_step(value->node);
    if (value->block->owner) return !lowered(l, value)->counter.sum;
    return l->graph->inputs.at[value->index].kind == PORT_ARGUMENT;
}

/* The kernel writes straight to where the value is wanted, if that is dense. */
static Storage place_result(Lowering *l, const Value *value) {
    const Delivery *destination = lower_take_destination(l, value);
    return destination ? destination->to : storage_new_row_major(l, value);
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
    Buffer **copies = ARENA_NEW(l->arena, Buffer *, (size_t)node->input_count);
    if (!copies || !map_put_pointer(l->arena, &l->controls, node, copies)) return;
    for (int i = 0; i < node->result_count; i++) {
        Storage storage = place_result(l, node->results[i]);
        lowered(l, node->results[i])->storage = arena_copy(l->arena, &storage, 1, sizeof storage);
    }
    for (int i = 0; i < node->input_count; i++)
        if (!needs_no_copy(l, node->inputs[i]))
            copies[i] = lower_deliver_dense(l, node->inputs[i], node, node->parent);
}

static StepArray describe_array(Lowering *l, const Value *value, Buffer *copy) {
    Storage storage = copy ? storage_row_major(l, copy, value) : *lowered(l, value)->storage;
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
