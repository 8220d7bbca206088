/* The reference interpreter: plain loops that accumulate in double. Everything else is judged against it. */
#pragma once

#include "runtime/executable.h"

/* Runs one op without blocks, whose attributes hold no symbols, after checking it with its shape rule. Gives
 * new references, at most MAX_OP_RESULTS, which may share memory with the inputs. This is an Evaluator. */
bool interpret_op(Env *env, Op op, const Attrs *attrs, Array *const *inputs, int input_count,
                  Array **results);

/* Sees each value as it is computed. It stops the run by recording an error and returning false. */
typedef struct Observer {
    bool (*see)(void *user, Env *env, const Value *value, Array *array);
    void *user;
} Observer;

/* `observer` may be NULL. */
bool interpret_graph(Env *env, const Graph *graph, const Call *call, const Observer *observer);

/* Keeps a copy of the graph. */
Executable *interpreter_new(Env *env, const Graph *graph);
