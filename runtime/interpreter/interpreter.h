/* The reference interpreter: it runs one op at a time and accumulates in double. Compiled code is held
 * against it. */
#pragma once

#include "runtime/executable.h"

/* Runs one op without blocks, whose attributes hold no symbols, after checking it with its shape rule. Gives
 * new references, at most MAX_OP_RESULTS, which may share memory with the inputs. This is an Evaluator. */
bool interpret_op(Env *env, Op op, const Attrs *attrs, Array *const *inputs, int input_count,
                  Array **results);

/* Does a `slice_update` in place. Its attributes hold no symbols, and have passed its shape rule. */
void write_slice(const Array *target, const Attrs *attrs, const Array *slice);

/* A new graph that computes a composite op from simpler ones, for operands of these types. */
Graph *decomposition_graph(Env *env, Op op, const Attrs *attrs, Array *const *inputs, int input_count);

/* Sees each value as it is computed. It stops the run by recording an error and returning false. */
typedef struct Observer {
    bool (*see)(void *user, Env *env, const Value *value, Array *array);
    void *user;
    /* The rest may be NULL. An op without blocks has run, and its results are about to be seen. */
    bool (*see_op)(void *user, Env *env, const Node *node, const Attrs *concrete, Array *const *operands,
                   Array *const *results);
    /* A branch, or an iteration of a loop, has ended. `held` has the live values, by id. */
    bool (*see_block_end)(void *user, Env *env, const Block *block, Array *const *held);
    /* Nothing will read the value any more. */
    void (*forget)(void *user, const Value *value);
} Observer;

/* `observer` may be NULL. */
bool interpret_graph(Env *env, const Graph *graph, const Call *call, const Observer *observer);

/* Takes the graph over, also on failure. */
Executable *interpreter_new(Env *env, Graph *graph);
