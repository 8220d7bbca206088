/* The undo log of state that is updated in place. Before a kernel writes into such state, another appends the
 * addresses and the old elements to the log. A call that fails or is cancelled plays the log back, last entry
 * first. */
#include "jit/lower/lowering.h"

struct UndoLog {
    Buffer *state, *addresses, *elements;
    Dim length; /* of the entries that are complete */
    Dim room;   /* what the length is about to be */
    /* Zero until all of the state is in the log, after which nothing more need be saved. */
    Dim is_whole;
    Dim most;   /* entries that the savers so far can make, each running once */
    bool grows; /* one runs in a loop, or has a size that only the steps can tell */
};

static void set_slot(Lowering *l, Steps *steps, Dim slot, Dim size) {
    lower_add_step(l, steps,
                   (Step){.kind = STEP_SET_SIZE, .slot = dim_number(slot, SYMBOL_SLOT), .size = size});
}

static void add_restorer(Lowering *l, const UndoLog *log) {
    Fused *fused = fused_new(l, NULL, l->graph->body, "undo");
    if (!fused) return;
    Kernel *k = fused->k;
    Dim step = nest_add(k, &k->nest, AXIS_LOOP, log->length);
    Dim entry = dim_offset(l->arena, dim_sub(l->arena, log->length, step), -1);
    if (env_failed(l->env)) return;
    k->nest.at[0]->ordered = true;
    k->updated = log->state;
    fused->elements = log->length;
    kernel_store(k, log->state,
                 index_from_expr(k, expr_load(k, log->addresses, entry, NULL), log->state->count),
                 expr_load(k, log->elements, entry, NULL), NULL);
    lower_kernel_steps(l, fused, &l->program->undoing);
    if (fused->step) fused->step->slot = dim_number(log->length, SYMBOL_SLOT);
}

void undo_begin(Lowering *l, Buffer *state, Steps *steps) {
    UndoLog *log = state->undo_log = ARENA_NEW(l->arena, UndoLog, 1);
    if (!log) return;
    log->state = state;
    log->length = lower_new_slot(l, NULL, NONE, 0);
    log->room = lower_new_slot(l, NULL, NONE, 0);
    log->is_whole = lower_new_slot(l, NULL, NONE, 0);
    log->addresses = lower_new_buffer(l, TJ_INT64, log->room);
    log->elements = lower_new_buffer(l, state->dtype, log->room);
    if (env_failed(l->env)) return;
    log->addresses->accumulates = log->elements->accumulates = true;
    set_slot(l, steps, log->is_whole, dim_const(0));
    add_restorer(l, log);
}

static void append_entries(Lowering *l, Kernel *k, const UndoLog *log, Dim number, Dim address) {
    Dim entry = dim_add(l->arena, log->length, number);
    kernel_store(k, log->addresses, entry, expr_index(k, address), NULL);
    kernel_store(k, log->elements, entry, expr_load(k, log->state, address, NULL), NULL);
}

Site undo_open_saver(Lowering *l, Fused *writer, Dims shape, Dim *index) {
    writer->saver = fused_new(l, writer->anchor, writer->block, "save");
    if (!writer->saver) return (Site){0};
    writer->saver->kind = FUSED_STATE;
    return fused_span(writer->saver, shape, order_row_major(shape.count), index);
}

void undo_save(Lowering *l, Fused *writer, Buffer *state, Dims shape, const Dim *index, Dim address) {
    writer->undo_log = state->undo_log;
    append_entries(l, writer->saver->k, state->undo_log,
                   index_flatten(l->arena, (Dims){index, shape.count}, shape), address);
}

/* The saver runs if `whether` is 1, and not if it is 0. */
static void add_saver(Lowering *l, const UndoLog *log, Fused *saver, Dim whether, Steps *steps) {
    saver->elements = dim_mul(l->arena, saver->elements, whether);
    set_slot(l, steps, log->room, dim_add(l->arena, log->length, saver->elements));
    lower_kernel_steps(l, saver, steps);
}

static bool is_in_loop(const Block *block) {
    while (block->owner && block->owner->op != OP_LOOP)
        block = block->outer;
    return block->owner != NULL;
}

/* A loop can write without end. Once its log is as long as the state, the whole state is saved instead. */
static void bound_log(Lowering *l, const UndoLog *log, const Fused *writer, Steps *steps) {
    Arena *arena = l->arena;
    Fused *saver = fused_new(l, writer->anchor, writer->block, "save");
    if (!saver) return;
    Dim count = saver->elements = log->state->count,
        address = nest_add(saver->k, &saver->k->nest, AXIS_LOOP, count);
    append_entries(l, saver->k, log, address, address);
    Dim is_long = dim_min(arena, dim_div(arena, log->length, count), dim_const(1));
    add_saver(l, log, saver, dim_mul(arena, is_long, dim_sub(arena, dim_const(1), log->is_whole)), steps);
    set_slot(l, steps, log->is_whole, is_long);
    set_slot(l, steps, log->length, log->room);
}

/* A log whose greatest length the inputs' shapes settle has its place in the memory plan. */
static void make_room_for(Lowering *l, UndoLog *log, const Fused *writer) {
    if (!log->grows) log->most = dim_add(l->arena, log->most, writer->saver->elements);
    log->grows |= is_in_loop(writer->block) || !program_knows_early(l->program, log->most);
    log->addresses->kind = log->elements->kind = log->grows ? BUFFER_DYNAMIC : BUFFER_PLANNED;
    log->addresses->count = log->elements->count = log->grows ? log->room : log->most;
}

void undo_saver_steps(Lowering *l, const Fused *writer, Steps *steps) {
    UndoLog *log = writer->undo_log;
    make_room_for(l, log, writer);
    if (is_in_loop(writer->block)) bound_log(l, log, writer, steps);
    add_saver(l, log, writer->saver, dim_sub(l->arena, dim_const(1), log->is_whole), steps);
    set_slot(l, steps, log->length, log->room);
}
