/* A program is a graph that is bound to a module: each state port to a weight, and each mode that the code
 * read to the value that it had. It does not change once it is made. Errors go to the context's Env. */
#pragma once

#include "tracer/core/mode_guard.h"
#include "tracer/module/module.h"

/* An argument that the code writes to, and the output that has its new value, as places among the ports. */
typedef struct InputWrite {
    int input, output;
} InputWrite;

typedef struct Program {
    Shared shared;
    tj_module *module;
    Graph *graph;        /* its Env is the context's */
    tj_tensor **weights; /* for each input port; NULL for arguments and the random state */
    VEC(ModeGuard) modes;
    VEC(InputWrite) writes;
} Program;

/* Takes the graph over, also on failure, and finds each state port's weight by name: among the ports of
 * `like`, which may be NULL, and then in the module. It has the mode guards and the writes of `like`. */
Program *program_new(tj_module *module, Graph *graph, const Program *like);
/* Both accept NULL. */
Program *program_retain(Program *program);
void program_release(Program *program);

/* The input port that an output is written to, else -1. */
int program_written_input(const Program *program, int output);

/* Adds the model's weights that the module lacks, and binds a copy of one of its graphs; NULL names the
 * first. */
Program *program_from_model(tj_module *module, const Model *model, const char *graph_name);
/* The graph with the whole module, for the caller to free. It shares the weights' arrays. Fails if a mode is
 * not the one that was traced. */
Model *program_to_model(const Program *program);

/* ---- For the tracer alone */

/* Takes the graph over, also on failure, and retains a weight or NULL for each of its input ports. */
Program *program_bind(tj_module *module, Graph *graph, tj_tensor *const *weights);
bool program_guard_mode(Program *program, ModeGuard guard);
/* By the names of the two ports. */
bool program_add_write(Program *program, const char *input, const char *output);
/* The place of an input port among the arguments. */
int argument_number(const Graph *graph, int input);
/* Names each weight's ports by its path in the module. */
bool name_state_ports(tj_module *module, Graph *graph, tj_tensor *const *weights);
/* The first guard that does not hold, or NULL. */
const ModeGuard *program_broken_mode(const Program *program);
bool mode_guard_fail(Env *env, const ModeGuard *guard);
/* Fails if the weight of an input port has been converted since the graph was made. */
bool check_weight_type(Env *env, const Program *program, int input);
