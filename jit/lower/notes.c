/* The decisions of lowering, written on the graph's nodes for people to read. */
#include "jit/lower/flatten.h"
#include "jit/lower/lowering.h"
#include "runtime/program/runnable.h"

typedef struct Annotator {
    Lowering *l;
    Notes notes;
    size_t *offsets; /* by buffer */
    size_t arena_bytes;
} Annotator;

static void set_note(Lowering *l, Node *node, Label note) {
    node->note = note.text[0] ? arena_string(&l->graph->arena, note.text) : NULL;
}

static Label layout_note(const Lowering *l, const Value *value) {
    const Lowered *info = lowered(l, value);
    Label note = {0};
    if (order_equal(info->order, order_row_major(value->type.rank), lowered_shape(l, value))) return note;
    for (int i = 0; i < value->type.rank; i++)
        label_append(&note, "%s%d", i ? ", " : "axes in memory: ", info->order.axes[i]);
    if (info->halo) label_append(&note, "; with a border of zeros");
    return note;
}

static Label memory_note(const Annotator *a, const Value *value) {
    const Storage *storage = lowered(a->l, value)->storage;
    const Buffer *buffer = storage ? storage->buffer : NULL;
    Label note = {0};
    if (!buffer || buffer->kind == BUFFER_CONSTANT) return note;
    if (buffer->kind == BUFFER_PLANNED)
        label_append(&note, "arena offset %zu of %zu, kernels %d to %d", a->offsets[buffer->id],
                     a->arena_bytes, buffer->first_use, buffer->last_use);
    else
        label_append(&note, "%s",
                     buffer->kind == BUFFER_OUTPUT     ? "in the caller's output"
                     : buffer->kind == BUFFER_PREPARED ? "computed once"
                                                       : "sized while running");
    return note;
}

static void note_kernel(Lowering *l, const Fused *fused) {
    for (int i = 0; i < fused->feeders.count; i++)
        note_kernel(l, fused->feeders.at[i]);
    if (fused->stage) note_kernel(l, fused->stage);
    for (int i = 0; fused->step && i < fused->nodes.count; i++) {
        Node *node = (Node *)fused->nodes.at[i];
        if (node->note)
            node->note = arena_format(&l->graph->arena, "%s, %d", node->note, fused->step->number);
        else
            node->note = arena_format(&l->graph->arena, "kernel %d", fused->step->number);
    }
}

static void note_kernels_at(const Annotator *a, const void *place) {
    const FusedVec *placed = a->notes == NOTES_FUSION ? map_get_pointer(&a->l->placed, place) : NULL;
    for (int i = 0; placed && i < placed->count; i++)
        note_kernel(a->l, placed->at[i]);
}

/* Kernels that stand after a node add to its note, so the reasons come in a walk of their own. */
static void note_obstacles(Lowering *l, const Block *block) {
    static const char *const reasons[] = {
#define OBSTACLE(name, text) [OBSTACLE_##name] = (text),
#include "jit/lower/obstacles.def"
#undef OBSTACLE
    };
    for (Node *node = block->first; node; node = node->next) {
        for (int i = 0; i < node->block_count; i++)
            note_obstacles(l, node->blocks[i]);
        Obstacle obstacle = node_is_step(node) ? OBSTACLE_NONE : lowered(l, node->results[0])->obstacle;
        if (obstacle)
            node->note = arena_format(&l->graph->arena, "%s%sstored: %s", node->note ? node->note : "",
                                      node->note ? "; " : "", reasons[obstacle]);
    }
}

static void annotate_block(const Annotator *a, const Block *block) {
    for (Node *node = block->first; node; node = node->next) {
        node->note = NULL;
        for (int i = 0; i < node->block_count; i++)
            annotate_block(a, node->blocks[i]);
        note_kernels_at(a, node);
        if (node->result_count == 1 && a->notes != NOTES_FUSION)
            set_note(a->l, node,
                     a->notes == NOTES_LAYOUT ? layout_note(a->l, node->results[0])
                                              : memory_note(a, node->results[0]));
    }
    note_kernels_at(a, block);
}

/* Offsets are shown as they are when every open size is one. */
static bool plan_for_notes(Annotator *a) {
    Arena *arena = a->l->arena;
    Weights weights = {0};
    FlatProgram flat;
    bool flattened = weights_collect(arena, a->l->graph, &weights) &&
                     flatten_program(arena, a->l->program, &(Flattening){&weights}, &flat);
    weights_release(&weights);
    MemoryPlan plan;
    if (!flattened || !plan_with_every_size(arena, flat.program, 1, &plan)) return false;
    a->arena_bytes = plan_arena_bytes(&plan, 1);
    a->offsets = ARENA_NEW(arena, size_t, (size_t)flat.program->buffers.count);
    for (int i = 0; a->offsets && i < flat.program->planned.count; i++)
        a->offsets[TABLE_ITEMS(flat.program, int32_t, flat.program->planned)[i]] = plan.offsets[i];
    return a->offsets != NULL;
}

void lower_write_notes(Lowering *l, Notes notes) {
    Annotator a = {l, notes};
    if (notes != NOTES_MEMORY || plan_for_notes(&a)) annotate_block(&a, l->graph->body);
    if (notes == NOTES_FUSION) note_obstacles(l, l->graph->body);
}
