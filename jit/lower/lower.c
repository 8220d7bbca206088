/* The stages of lowering, in order, and the graph's ports as buffers. */
#include "ir/caches.h"
#include "jit/lower/lowering.h"

/* The port that gives the length of a cache has no elements, also in a variant that fixes its shape. */
bool is_live_weight(const Graph *graph, int input) {
    const Port *port = &graph->inputs.at[input];
    return (port->kind == PORT_PARAMETER || port->kind == PORT_BUFFER) &&
           type_static_count(&graph->body->parameters.at[input]->type) > 0 &&
           ports_find(&graph->outputs, false, port->name) < 0;
}

static void bind_input_symbols(Lowering *l) {
    const ValueVec *inputs = &l->graph->body->parameters;
    for (int i = 0; i < inputs->count; i++)
        for (int axis = 0; axis < inputs->at[i]->type.rank; axis++) {
            const char *name = dim_symbol_name(inputs->at[i]->type.dims[axis]);
            if (name && !map_get_string(&l->slots, name)) lower_new_slot(l, name, i, axis);
        }
}

static LoweredPort describe_port(Lowering *l, const Port *port, const Value *value, Buffer *buffer) {
    return (LoweredPort){port->name, value, type_make(value->type.dtype, lowered_shape(l, value)), buffer,
                         NONE};
}

/* Where kernels find the input from now on. NULL on failure. */
static Buffer *store_input(Lowering *l, const Value *value, BufferKind kind) {
    Storage storage = storage_new_row_major(l, value);
    if (!storage.buffer) return NULL;
    storage.buffer->kind = kind;
    storage.buffer->port = value->index;
    lowered(l, value)->storage = arena_copy(l->arena, &storage, 1, sizeof storage);
    return storage.buffer;
}

static void add_input(Lowering *l, int index) {
    const Value *value = l->graph->body->parameters.at[index];
    Buffer *buffer = store_input(l, value, BUFFER_INPUT);
    if (!buffer) return;
    VEC_PUSH(l->arena, &l->program->inputs, describe_port(l, &l->graph->inputs.at[index], value, buffer));
    /* Kernels read a packed live weight as a constant buffer, so its port is left unused. */
    if (lowered(l, value)->constant) store_input(l, value, BUFFER_CONSTANT);
}

static bool shape_is_known_early(const Lowering *l, Dims shape) {
    for (int axis = 0; axis < shape.count; axis++)
        if (!program_knows_early(l->program, shape.at[axis])) return false;
    return true;
}

/* The call works on the array for the new state, which starts as a copy of the old unless it is the same. */
static void keep_state_in_place(Lowering *l, const Value *old, const Storage *storage) {
    Buffer *buffer = storage->buffer;
    Steps *steps = &l->program->steps;
    lower_add_step(l, steps,
                   (Step){.kind = STEP_COPY,
                          .from = lowered(l, old)->storage->buffer,
                          .to = buffer,
                          .size = buffer->count});
    lowered(l, old)->storage = arena_copy(l->arena, storage, 1, sizeof *storage);
    if (!port_is_cache(l->graph, &l->graph->inputs.at[old->index])) undo_begin(l, buffer, steps);
}

static void add_output(Lowering *l, int index, Steps *final_copies) {
    const Block *body = l->graph->body;
    const Port *port = &l->graph->outputs.at[index];
    const Value *value = body->results.at[index];
    Storage storage = storage_new_row_major(l, value);
    Buffer *buffer = storage.buffer;
    if (!buffer) return;
    buffer->kind = shape_is_known_early(l, lowered_shape(l, value)) ? BUFFER_OUTPUT : BUFFER_DYNAMIC;
    buffer->port = index;
    VEC_PUSH(l->arena, &l->program->outputs, describe_port(l, port, value, buffer));
    bool is_state = port->kind != PORT_ARGUMENT;
    const Value *old =
        is_state ? body->parameters.at[ports_find(&l->graph->inputs, false, port->name)] : NULL;
    if (old && !env_failed(l->env)) l->program->outputs.at[index].old_state = old->index;
    bool is_written_aside = is_state && !lowered(l, old)->is_resident;
    if (is_state && !is_written_aside) keep_state_in_place(l, old, &storage);
    if (is_written_aside) {
        storage = storage_new_row_major(l, value);
        lower_add_step(
            l, final_copies,
            (Step){.kind = STEP_COPY, .from = storage.buffer, .to = buffer, .size = buffer->count});
    }
    lower_deliver(
        l, value,
        (Delivery){.to = storage, .block = body, .early = true, .overwrites_state = is_written_aside});
}

static void lower_body(Lowering *l) {
    const Graph *graph = l->graph;
    LoweredProgram *program = l->program;
    Steps final_copies = {0};
    bind_input_symbols(l);
    for (int i = 0; i < graph->inputs.count; i++)
        lowered(l, graph->body->parameters.at[i])->constant =
            l->target->packs_live_weights && is_live_weight(graph, i);
    if (!lower_analyze(l) || !lower_plan_updates(l)) return;
    for (int i = 0; i < graph->inputs.count; i++)
        add_input(l, i);
    for (int i = 0; i < graph->outputs.count && !env_failed(l->env); i++)
        add_output(l, i, &final_copies);
    if (env_failed(l->env) || !lower_block(l, graph->body)) return;
    lower_block_steps(l, graph->body, &program->steps);
    lower_placed_steps(l, graph->body, &program->steps);
    for (int i = 0; i < final_copies.count; i++)
        VEC_PUSH(program->arena, &program->steps, final_copies.at[i]);
    if (!env_failed(l->env)) lower_finish(l);
}

const int64_t *lower_memory_orders(Graph *graph, Arena *scratch) {
    Lowering l = {.env = scratch->env, .arena = scratch, .graph = graph, .target = &(LoweringTarget){0}};
    l.values = ARENA_NEW(scratch, Lowered, (size_t)graph->value_count);
    l.program = ARENA_NEW(scratch, LoweredProgram, 1);
    int64_t *orders = ARENA_NEW(scratch, int64_t, (size_t)graph->value_count *TJ_MAX_RANK);
    if (env_failed(l.env)) return NULL;
    l.program->arena = scratch;
    bind_input_symbols(&l);
    if (!lower_analyze(&l)) return NULL;
    for (size_t id = 0; id < (size_t)graph->value_count; id++)
        for (int axis = 0; axis < TJ_MAX_RANK; axis++)
            orders[id * TJ_MAX_RANK + (size_t)axis] = l.values[id].order.axes[axis];
    return orders;
}

LoweredProgram *lower_graph(Graph *graph, const LoweringTarget *target, Arena *scratch, Notes notes) {
    Env *env = scratch->env;
    Lowering l = {.env = env, .arena = scratch, .graph = graph, .target = target};
    l.values = ARENA_NEW(scratch, Lowered, (size_t)graph->value_count);
    l.program = l.values ? ARENA_NEW(scratch, LoweredProgram, 1) : NULL;
    if (!l.program) return NULL;
    l.program->arena = scratch;
    lower_body(&l);
    if (notes != NOTES_NONE && !env_failed(env)) lower_write_notes(&l, notes);
    return env_failed(env) ? NULL : l.program;
}
