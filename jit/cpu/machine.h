/* What the CPU back end knows of a processor. */
#pragma once

#include "ir/passes/byte_products.h"
#include "runtime/program/object.h"
#include "support/env.h"

typedef struct Machine {
    const char *triple, *cpu; /* as LLVM names them */
    int vector_bytes, vector_registers;
    bool converts_float16, rounds; /* in one instruction */
    int64_t level2_bytes;
    int dot_lanes; /* of its widest instruction that sums products of narrow integers; zero if it has none */
    ByteProducts byte_products;
    const char *extensions; /* beyond those of `cpu`, as LLVM names them; or NULL */
} Machine;

/* A level of an architecture. */
typedef struct Level {
    const char *name, *vectors;
    Machine machine;
    ProcessorFeatures features; /* that it needs beyond its architecture's first level */
} Level;

/* The level with this name, or the host's for NULL. */
const Level *machine_level(Env *env, const char *name);
bool level_is_x86(const Level *level);
/* The first level of the same architecture. */
const char *level_base_cpu(const Level *level);
/* The host, with the vectors that CompileOptions.vectors names if that is not NULL. */
bool machine_for_host(Machine *machine, Env *env, const char *vectors);

static inline int machine_lanes(const Machine *machine, tj_dtype dtype) {
    return machine->vector_bytes / (tj_dtype_size(dtype) == 8 ? 8 : 4);
}
