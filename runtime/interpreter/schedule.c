/* Liveness for the interpreter. A use inside a block counts for the node that owns the block, since a loop
 * may come back to it. */
#include "runtime/interpreter/schedule.h"

typedef struct Life {
    const Value *value;
    int depth;           /* of the block that defines it */
    ScheduledNode *last; /* in that block; NULL if the value lasts until the block ends */
} Life;

typedef struct Scheduler {
    Arena *arena;
    Life *lives;
    ScheduledNode *enclosing[MAX_BLOCK_DEPTH + 1]; /* the current step at each depth */
} Scheduler;

static void note_use(Scheduler *scheduler, const Value *value) {
    Life *life = &scheduler->lives[value->id];
    life->last = scheduler->enclosing[life->depth];
}

static bool schedule_block(Scheduler *scheduler, const Block *block, int depth, ScheduledNode **link) {
    if (depth > MAX_BLOCK_DEPTH)
        return env_fail(scheduler->arena->env, TJ_ERROR_LIMIT, "blocks nest more than %d deep",
                        MAX_BLOCK_DEPTH);
    for (int i = 0; i < block->parameters.count; i++)
        scheduler->lives[block->parameters.at[i]->id] = (Life){block->parameters.at[i], depth};
    FOR_EACH_NODE (node, block) {
        ScheduledNode *step = ARENA_NEW(scheduler->arena, ScheduledNode, 1);
        if (!step) return false;
        *step = (ScheduledNode){.node = node, .symbolic = node_mentions_symbols(node)};
        *link = scheduler->enclosing[depth] = step;
        link = &step->next;
        for (int i = 0; i < node->input_count; i++) {
            note_use(scheduler, node->inputs[i]);
            step->symbolic |= !type_is_static(&node->inputs[i]->type);
        }
        for (int i = 0; i < node->block_count; i++)
            if (!schedule_block(scheduler, node->blocks[i], depth + 1, &step->blocks[i])) return false;
        for (int i = 0; i < node->result_count; i++)
            scheduler->lives[node->results[i]->id] = (Life){node->results[i], depth, step};
    }
    scheduler->enclosing[depth] = NULL;
    for (int i = 0; i < block->results.count; i++)
        note_use(scheduler, block->results.at[i]);
    return true;
}

bool schedule_graph(Arena *arena, const Graph *graph, ScheduledNode **first) {
    Scheduler scheduler = {arena, ARENA_NEW(arena, Life, graph->value_count)};
    *first = NULL;
    if (!scheduler.lives || !schedule_block(&scheduler, graph->body, 0, first)) return false;
    for (int id = 0; id < graph->value_count; id++) {
        ScheduledNode *last = scheduler.lives[id].last;
        if (last && !VEC_PUSH(arena, &last->dying, scheduler.lives[id].value)) return false;
    }
    return true;
}
