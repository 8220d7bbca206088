/* A bound graph is a graph that is bound to a module: each state port to a weight, and each mode that the
 * code read to the value that it had. It does not change once it is made. Errors go to the context's Env. */
#pragma once

#include "tracer/core/mode_guard.h"
#include "tracer/core/phase.h"
#include "tracer/module/module.h"

/* An argument that the code writes to, and the output that has its new value, as places among the ports. */
typedef struct InputWrite {
    int input, output;
} InputWrite;

typedef struct BoundGraph {
    Shared shared;
    tj_module *module;
    Graph *graph;        /* its Env is the context's, and its arena holds all of this */
    tj_tensor **weights; /* for each input port; NULL for arguments and the random state */
    VEC(ModeGuard) modes;
    VEC(PhaseGuard) phases;
    VEC(InputWrite) writes;
} BoundGraph;

/* Takes the graph over, also on failure, and finds each state port's weight by name: among the ports of
 * `like`, which may be NULL, and then in the module. It has the guards and the writes of `like`. */
BoundGraph *bound_graph_new(tj_module *module, Graph *graph, const BoundGraph *like);
/* Both accept NULL. */
BoundGraph *bound_graph_retain(BoundGraph *bound);
void bound_graph_release(BoundGraph *bound);

/* The input port that an output is written to, else -1. */
int bound_graph_written_input(const BoundGraph *bound, int output);

/* Adds the model's weights that the module lacks, and binds a copy of one of its graphs; NULL names the
 * first. */
BoundGraph *bound_graph_from_model(tj_module *module, const Model *model, const char *graph_name);
/* The graph with the whole module, for the caller to free. It shares the weights' arrays. Fails if a mode is
 * not the one that was traced. */
Model *bound_graph_to_model(const BoundGraph *bound);

/* ---- For the tracer alone */

/* Takes the graph over, also on failure, and retains a weight or NULL for each of its input ports. */
BoundGraph *bound_graph_bind(tj_module *module, Graph *graph, tj_tensor *const *weights);
bool bound_graph_guard_mode(BoundGraph *bound, ModeGuard guard);
bool bound_graph_guard_phase(BoundGraph *bound, PhaseGuard guard);
bool phase_guard_fail(Env *env);
/* Whether the state of an input port may come, or may leave, in more than one type. */
bool bound_graph_reshapes(const BoundGraph *bound, int input);
/* Fails unless this one graph can serve call after call, from the module's state as it is now. */
bool check_state_is_settled(Env *env, const BoundGraph *bound);
/* By the names of the two ports. */
bool bound_graph_add_write(BoundGraph *bound, const char *input, const char *output);
/* The place of an input port among the arguments. */
int argument_number(const Graph *graph, int input);
/* Names each weight's ports by its path in the module. */
bool name_state_ports(tj_module *module, Graph *graph, tj_tensor *const *weights);
/* The first guard that does not hold, or NULL. */
const ModeGuard *bound_graph_broken_mode(const BoundGraph *bound);
bool mode_guard_fail(Env *env, const ModeGuard *guard);
/* Fails if the weight of an input port has been converted or reshaped since the graph was made. */
bool check_weight_type(Env *env, const BoundGraph *bound, int input);
