/* A program is a graph that is bound to a module: each state port to a weight, and each mode that the code
 * read to the value that it had. It does not change once it is made. Errors go to the context's Env. */
#pragma once

#include "tracer/module/module.h"

typedef struct ModeGuard {
    tj_module *module;
    bool training;
    const char *place; /* or NULL */
} ModeGuard;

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
