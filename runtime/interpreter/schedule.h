/* What the interpreter works out before it runs a graph: after which node each value can be freed. */
#pragma once

#include "ir/graph.h"

typedef struct ScheduledNode {
    const Node *node;
    struct ScheduledNode *next, *blocks[2];
    bool symbolic;            /* its attributes or the types around it mention a symbol */
    VEC(const Value *) dying; /* a block's results and unused parameters die with the block instead */
} ScheduledNode;

/* The first step of the graph's body, which is NULL if it has no nodes. */
bool schedule_graph(Arena *arena, const Graph *graph, ScheduledNode **first);
