/* One ahead-of-time build: a program for its target, and what is made of it. */
#pragma once

#include "jit/aot/aot.h"
#include "jit/cpu/machine.h"
#include "jit/lower/flatten.h"
#include "runtime/program/object.h"
#include "support/file.h"

typedef struct WeightsPiece {
    const void *bytes;
    size_t size;
} WeightsPiece;

typedef struct AotBuild {
    Env *env;
    Arena arena;
    const char *prefix;
    const Level *level;
    FlatProgram flat;
    bool *input_is_state, *output_is_state;
    ObjectFacts facts;
    VEC(WeightsPiece) pieces; /* of the weights file after its header, padding included */
    uint64_t *weight_offsets; /* as in Object */
} AotBuild;

/* ---- weights_file.c. `fixed` says where the constant and prepared buffers are; `state` is as in AotOptions.
 * The pieces point at both. */
bool weights_file_lay_out(AotBuild *build, void *const *fixed, Array *const *state);
bool weights_file_write(const AotBuild *build, FileWriter *file);

/* ---- object.c and header.c: the contents of NAME.o and NAME.h. */
bool aot_object(AotBuild *build, Text *object);
bool aot_header(AotBuild *build, Text *header);
