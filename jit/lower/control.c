/* Control flow and guards: the nodes that become steps of the program rather than kernels. */
#include "ir/control.h"
#include "ir/build.h"
#include "jit/lower/lowering.h"

/* What the backward walk leaves for the making of steps. */
typedef struct Control {
    Buffer *condition, *number; /* NULL where known without running anything */
    Dim counter;
} Control;

static bool is_unbound(const Lowering *l, Dim dim) {
    return dim_symbol_name(dim) && !map_get_string(&l->slots, dim_symbol_name(dim));
}

static void bind_as(Lowering *l, Dim symbol, Dim value) {
    if (is_unbound(l, symbol))
        map_put_string(l->arena, &l->slots, dim_symbol_name(symbol),
                       arena_copy(l->arena, &value, 1, sizeof value));
}

static void bind_new_slots(Lowering *l, const Value *value) {
    for (int axis = 0; axis < value->type.rank; axis++)
        if (is_unbound(l, value->type.dims[axis]))
            lower_new_slot(l, dim_symbol_name(value->type.dims[axis]), -1, 0);
}

/* After the last iteration, the slots of the parameters hold the extents of the results, and the counter
 * holds the number of stacked values. */
static void bind_loop_symbols(Lowering *l, const Node *node, Control *control) {
    const Block *body = node->blocks[0];
    int carried = carried_count(node);
    control->counter = lowered(l, body->parameters.at[0])->counter = lower_new_slot(l, NULL, -1, 0);
    for (int i = 0; i < node->result_count; i++) {
        const Value *result = node->results[i];
        if (i < carried) bind_new_slots(l, body->parameters.at[i + 1]);
        for (int axis = 0; i < carried && axis < result->type.rank; axis++)
            bind_as(l, result->type.dims[axis], lower_dim(l, dim_of(body->parameters.at[i + 1], axis)));
        if (i >= carried) bind_as(l, result->type.dims[0], control->counter);
    }
}

void lower_bind_symbols(Lowering *l, const Node *node) {
    if (!node->block_count && node->op != OP_BIND_SIZE) return;
    Control *control = ARENA_NEW(l->arena, Control, 1);
    if (!control || !map_put_pointer(l->arena, &l->controls, node, control)) return;
    if (node->op == OP_LOOP) bind_loop_symbols(l, node, control);
    if (node->op == OP_BIND_SIZE) control->counter = lower_new_slot(l, node->attrs->name, -1, 0);
    for (int i = 0; node->op == OP_IF && i < node->result_count; i++)
        bind_new_slots(l, node->results[i]);
}

static bool known_as_size(Lowering *l, const Value *scalar, Dim *size) {
    *size = lowered(l, scalar)->counter;
    if (size->sum) return true;
    if (value_as_dims(scalar, size, 1) != 1) return false;
    *size = lower_dim(l, *size);
    return true;
}

static Buffer *deliver_unless_known(Lowering *l, const Node *node, const Value *scalar) {
    Dim size;
    return known_as_size(l, scalar, &size) ? NULL : lower_deliver_dense(l, scalar, node, node->parent);
}

static Buffer *buffer_for(Lowering *l, const Value *value) {
    return lower_new_buffer(l, value->type.dtype, dim_product(l->arena, lowered_shape(l, value)));
}

static void settle(Lowering *l, const Value *value, Buffer *buffer) {
    Storage storage = storage_row_major(l, buffer, value);
    lowered(l, value)->storage = arena_copy(l->arena, &storage, 1, sizeof storage);
}

static void deliver_at_end(Lowering *l, const Block *block, int result, Storage to, bool early) {
    lower_deliver(l, block->results.at[result], (Delivery){.to = to, .block = block, .early = early});
}

/* The place of a result that is updated in place: where it is wanted, if it can be. */
static void settle_at_destination(Lowering *l, const Value *result) {
    const Delivery *destination = lower_take_destination(l, result);
    settle(l, result, destination ? destination->to.buffer : buffer_for(l, result));
}

static void lower_if(Lowering *l, const Node *node, Control *control) {
    for (int i = 0; i < node->result_count; i++) {
        const Value *result = node->results[i];
        if (lowered(l, result)->reuses)
            settle_at_destination(l, result);
        else
            settle(l, result, buffer_for(l, result));
        if (env_failed(l->env)) return;
        for (int branch = 0; branch < 2; branch++)
            deliver_at_end(l, node->blocks[branch], i,
                           storage_row_major(l, lowered(l, result)->storage->buffer,
                                             node->blocks[branch]->results.at[i]),
                           true);
    }
    if (!lower_block(l, node->blocks[0]) || !lower_block(l, node->blocks[1])) return;
    for (int i = 0; i < node->result_count; i++) {
        const Lowered *result = lowered(l, node->results[i]);
        if (result->reuses) lower_join_deliveries(l, node, result->reuses, result->storage);
    }
    control->condition = lower_deliver_dense(l, node->inputs[0], node, node->parent);
}

/* One buffer holds the value from before the loop to after it. */
static void lower_carried_in_place(Lowering *l, const Node *node, int index) {
    const Block *body = node->blocks[0];
    settle_at_destination(l, node->results[index]);
    const Storage *home = lowered(l, node->results[index])->storage;
    const Overwrite *until = arena_copy(l->arena, &(Overwrite){node}, 1, sizeof *until);
    if (env_failed(l->env)) return;
    settle(l, body->parameters.at[index + 1], home->buffer);
    deliver_at_end(l, body, index + 1, *home, true);
    lower_deliver(l, node->inputs[index + LOOP_FIXED_INPUTS],
                  (Delivery){.to = *home,
                             .anchor = node,
                             .block = node->parent,
                             .early = lowered(l, node->results[index])->reuses != NULL,
                             .until = until});
}

/* Two buffers trade places after each iteration. */
static void lower_carried(Lowering *l, const Node *node, int index) {
    const Block *body = node->blocks[0];
    const Value *parameter = body->parameters.at[index + 1],
                *initial = node->inputs[index + LOOP_FIXED_INPUTS];
    Buffer *current = buffer_for(l, parameter), *next = buffer_for(l, body->results.at[index + 1]);
    if (!current || !next) return;
    current->twin = next;
    next->twin = current;
    next->kind = current->kind;
    settle(l, parameter, current);
    settle(l, node->results[index], current);
    deliver_at_end(l, body, index + 1, storage_row_major(l, next, body->results.at[index + 1]), true);
    lower_deliver(
        l, initial,
        (Delivery){.to = storage_row_major(l, current, initial), .anchor = node, .block = node->parent});
}

static void lower_stacked(Lowering *l, const Node *node, int index, Dim counter) {
    const Value *stack = node->results[index], *item = node->blocks[0]->results.at[index + 1];
    Dim each = dim_product(l->arena, lowered_shape(l, item)), iterations = lowered(l, stack)->shape[0];
    bool grows = dim_equal(iterations, counter);
    Buffer *buffer = lower_new_buffer(l, item->type.dtype,
                                      dim_mul(l->arena, dim_offset(l->arena, iterations, grows), each));
    if (!buffer) return;
    buffer->accumulates = true;
    settle(l, stack, buffer);
    Storage place = storage_row_major(l, buffer, item);
    place.offset = dim_mul(l->arena, counter, each);
    deliver_at_end(l, node->blocks[0], index + 1, place, true);
}

static bool is_true(const Value *value) {
    double number;
    return value_as_number(value, &number) && number != 0;
}

static void lower_loop(Lowering *l, const Node *node, Control *control) {
    const Block *body = node->blocks[0];
    for (int i = 0; i < node->result_count; i++) {
        if (i >= carried_count(node))
            lower_stacked(l, node, i, control->counter);
        else if (lowered(l, body->parameters.at[i + 1])->is_resident)
            lower_carried_in_place(l, node, i);
        else
            lower_carried(l, node, i);
    }
    if (!is_true(node->inputs[1]) || !is_true(body->results.at[0])) {
        Storage go = {.buffer = control->condition = lower_new_buffer(l, TJ_BOOL, dim_const(1))};
        lower_deliver(l, node->inputs[1], (Delivery){.to = go, .anchor = node, .block = node->parent});
        deliver_at_end(l, body, 0, go, true);
    }
    control->number = deliver_unless_known(l, node, node->inputs[0]);
    if (!env_failed(l->env)) lower_block(l, body);
}

static Check guard_check(const Node *node) {
    return (Check){node->attrs->mode == MODE_ASSERT ? TJ_ERROR_ARGUMENT : TJ_ERROR_GUARD,
                   node->attrs->message ? node->attrs->message : "a guard does not hold", node->origin};
}

static void lower_guard(Lowering *l, const Node *node) {
    const Value *condition = node->inputs[0];
    Fused *fused = fused_new(l, node, node->parent, "guard");
    if (!fused) return;
    Dim index[TJ_MAX_RANK];
    Expr *holds =
        lower_read(l, fused_span(fused, lowered_shape(l, condition), lowered(l, condition)->order, index),
                   condition, index);
    Expr *check = expr_check(fused->k, NULL, holds, holds, guard_check(node));
    if (check && VEC_PUSH(l->arena, &fused->k->stores, check)) fused_place(l, fused);
}

void lower_control(Lowering *l, const Node *node) {
    Control *control = map_get_pointer(&l->controls, node);
    if (node->op == OP_CUSTOM) lower_custom(l, node);
    if (op_is(node->op, OP_ALGORITHM)) lower_algorithm(l, node);
    if (node->op == OP_IF) lower_if(l, node, control);
    if (node->op == OP_LOOP) lower_loop(l, node, control);
    if (node->op == OP_GUARD) lower_guard(l, node);
    if (node->op == OP_BIND_SIZE) control->number = deliver_unless_known(l, node, node->inputs[0]);
}

static void set_size(Lowering *l, Steps *steps, Dim slot, Dim size) {
    if (dim_symbol_name(slot) && !dim_equal(slot, size))
        lower_add_step(l, steps,
                       (Step){.kind = STEP_SET_SIZE, .slot = dim_number(slot, SYMBOL_SLOT), .size = size});
}

static void set_extents(Lowering *l, Steps *steps, const Value *to, const Value *from) {
    for (int axis = 0; axis < to->type.rank; axis++)
        set_size(l, steps, lowered(l, to)->shape[axis], lowered(l, from)->shape[axis]);
}

static void read_size(Lowering *l, Steps *steps, const Value *scalar, Buffer *number, Dim slot) {
    Dim size;
    if (known_as_size(l, scalar, &size))
        set_size(l, steps, slot, size);
    else if (dim_symbol_name(slot))
        lower_add_step(l, steps,
                       (Step){.kind = STEP_READ_SIZE, .slot = dim_number(slot, SYMBOL_SLOT), .from = number});
}

static void if_steps(Lowering *l, const Node *node, const Control *control, Steps *steps) {
    lower_placed_steps(l, node, steps);
    Step *step = lower_add_step(l, steps, (Step){.kind = STEP_IF, .from = control->condition});
    for (int branch = 0; step && branch < 2; branch++) {
        const Block *block = node->blocks[branch];
        lower_block_steps(l, block, &step->blocks[branch]);
        for (int i = 0; i < node->result_count; i++)
            set_extents(l, &step->blocks[branch], node->results[i], block->results.at[i]);
        lower_placed_steps(l, block, &step->blocks[branch]);
    }
}

/* The new extents may be written in terms of each other's old values, so all are read before any is set. */
static void advance_extents(Lowering *l, const Block *body, Steps *steps) {
    VEC(Dim) moves = {0};
    for (int i = 1; i < body->parameters.count; i++)
        for (int axis = 0; axis < rank_of(body->parameters.at[i]); axis++) {
            Dim slot = lowered(l, body->parameters.at[i])->shape[axis],
                next = lowered(l, body->results.at[i])->shape[axis];
            if (dim_equal(slot, next)) continue;
            Dim held = lower_new_slot(l, NULL, -1, 0);
            set_size(l, steps, held, next);
            if (!VEC_PUSH(l->arena, &moves, slot) || !VEC_PUSH(l->arena, &moves, held)) return;
        }
    for (int i = 0; i < moves.count; i += 2)
        set_size(l, steps, moves.at[i], moves.at[i + 1]);
}

static void loop_steps(Lowering *l, const Node *node, const Control *control, Steps *steps) {
    const Block *body = node->blocks[0];
    for (int i = 1; i < body->parameters.count; i++)
        set_extents(l, steps, body->parameters.at[i], node->inputs[i + 1]);
    lower_placed_steps(l, node, steps);
    Dim most;
    if (!known_as_size(l, node->inputs[0], &most))
        read_size(l, steps, node->inputs[0], control->number, most = lower_new_slot(l, NULL, -1, 0));
    if (env_failed(l->env)) return;
    Step *step = lower_add_step(l, steps,
                                (Step){.kind = STEP_LOOP,
                                       .slot = dim_number(control->counter, SYMBOL_SLOT),
                                       .size = most,
                                       .from = control->condition});
    if (!step) return;
    lower_block_steps(l, body, &step->blocks[0]);
    lower_placed_steps(l, body, &step->blocks[0]);
    advance_extents(l, body, &step->blocks[0]);
    for (int i = 1; i < body->parameters.count; i++) {
        Buffer *buffer = lowered(l, body->parameters.at[i])->storage->buffer;
        if (!lowered(l, body->parameters.at[i])->is_resident)
            lower_add_step(l, &step->blocks[0], (Step){.kind = STEP_SWAP, .from = buffer});
    }
}

void lower_control_steps(Lowering *l, const Node *node, Steps *steps) {
    const Control *control = map_get_pointer(&l->controls, node);
    Step check = {.kind = STEP_CHECK_SIZE, .relation = RELATION_AT_MOST, .check = guard_check(node)};
    switch (node->op) {
    case OP_IF: if_steps(l, node, control, steps); break;
    case OP_LOOP: loop_steps(l, node, control, steps); break;
    case OP_CUSTOM: lower_custom_steps(l, node, steps); break;
    case OP_BIND_SIZE:
        lower_placed_steps(l, node, steps);
        read_size(l, steps, node->inputs[0], control->number, control->counter);
        check.other = control->counter;
        check.check = (Check){TJ_ERROR_ARGUMENT, "a size is negative", node->origin};
        lower_add_step(l, steps, check);
        break;
    case OP_GUARD_SIZE:
        check.relation = mode_relation(node->attrs->mode);
        check.size = lower_dim_at(l, node->attrs->values, 0);
        check.other = lower_dim_at(l, node->attrs->values, 1);
        lower_add_step(l, steps, check);
        break;
    default:
        lower_placed_steps(l, node, steps);
        if (op_is(node->op, OP_ALGORITHM)) lower_algorithm_steps(l, node, steps);
    }
}
