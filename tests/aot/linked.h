/* Executables that are programs: a graph is compiled ahead of time and linked with runner/runner.c, and each
 * call runs that program. */
#pragma once

#include "jit/aot/aot.h"
#include "tests/cli/command.h"

typedef struct Toolchain {
    const char *target;   /* NULL for the host's */
    const char *compiler; /* the start of a command line */
    const char *emulator; /* the same, or "" */
} Toolchain;

extern const Toolchain host_toolchain, aarch64_toolchain, dotprod_toolchain;

/* Skips the test if this machine cannot build or run the toolchain's programs. */
void need_toolchain(const Toolchain *toolchain);
/* One at a time, since each has the same files in the scratch folder. */
Executable *linked_new(Env *env, const Toolchain *toolchain, const Graph *graph);
