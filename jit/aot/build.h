/* One ahead-of-time build: a program that has been lowered for its target, and what is made of it. */
#pragma once

#include "jit/aot/aot.h"
#include "jit/cpu/machine.h"
#include "jit/program.h"
#include "support/file.h"

#include <tracejit/aot_call.h>

/* The start of a weights file. Numbers are little-endian. */
typedef struct WeightsHeader {
    char magic[8];
    uint64_t version;
    uint64_t size;   /* of the whole file, a multiple of TJ_AOT_WEIGHTS_ALIGNMENT */
    uint64_t digest; /* XXH64 of all that follows it */
} WeightsHeader;

typedef struct WeightsPiece {
    const void *bytes;
    size_t size;
} WeightsPiece;

typedef struct Weights {
    WeightsHeader header;
    VEC(WeightsPiece) pieces; /* what follows the header, padding included */
    /* By buffer id: where a constant, a prepared buffer or the first value of state is; zero for the rest. */
    size_t *offsets;
} Weights;

/* An object's workspace has a table of pointers and one of capacities, both by buffer id; the planned
 * buffers; for each thread its share of a kernel's tasks and its scratch; and then the buffers that grow. */
typedef struct Workspace {
    size_t overhead; /* the tables, the room for aligning, and a first guess for buffers that grow */
    size_t tables;
    bool is_fixed; /* the inputs' shapes do not change the plan, so the next two hold for every call */
    size_t planned, scratch;
    size_t *offsets; /* by buffer id; for typical shapes, unless the plan is fixed */
    bool grows;
} Workspace;

enum { SHARE_BYTES = CACHE_LINE };

typedef struct AotBuild {
    Env *env;
    Arena arena;
    const char *prefix;
    const Level *level;
    Graph *graph; /* as it was lowered */
    Program *program;
    bool *input_is_state, *output_is_state;
    int random_input; /* -1 if the graph draws nothing */
    Weights weights;
    Workspace workspace;
} AotBuild;

/* ---- weights.c. `fixed` says where the constant and prepared buffers are, by id; `state` is as in
 * AotOptions. The pieces point at both. */
bool weights_lay_out(AotBuild *build, void *const *fixed, Array *const *state);
bool weights_write(const Weights *weights, FileWriter *file);

/* ---- ports.c: the type of an input or output, with the names that the graph has for its sizes. */
Label aot_port_type(const AotBuild *build, bool is_output, int index);

/* ---- workspace.c */
bool workspace_lay_out(AotBuild *build);

/* ---- object.c and header.c: the contents of NAME.o and NAME.h. */
bool aot_object(AotBuild *build, Text *object);
bool aot_header(const AotBuild *build, Text *header);
