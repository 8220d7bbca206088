/* What makes an `if` or a `loop` well formed: shared by the builder and the verifier. */
#pragma once

#include "ir/graph.h"

enum { LOOP_FIXED_INPUTS = 2 /* most_iterations, go */ };

/* The values that a loop takes from one iteration to the next; none for any other node. */
static inline int carried_count(const Node *node) {
    return node->op == OP_LOOP ? node->input_count - LOOP_FIXED_INPUTS : 0;
}

/* These check everything but the node's results. */
bool check_if_operands(Env *env, const Value *condition, const Block *then_block, const Block *else_block);
bool check_loop_operands(Env *env, Values inputs, const Block *body);

/* Whether `dim` mentions a symbol that is out of scope around `block`. */
bool dim_is_local(Dim dim, const Block *block);
/* The same for any extent of the value. */
bool has_local_extent(const Value *value, const Block *block);
/* Whether `dim` mentions only symbols of the inputs of the graph that `block` is in. */
bool dim_follows_from_inputs(Dim dim, const Block *block);
/* Whether the loop makes all of its most_iterations, and that number as a dimension. */
bool loop_iteration_count(Arena *arena, Values inputs, const Block *body, Dim *iterations);
/* Makes a finished loop stack one more value of its body, and returns the new result. */
Value *loop_add_stacked(Graph *graph, Node *loop, Value *item);
