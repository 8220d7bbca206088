/* The CPU as a target. */
#pragma once

#include "jit/cpu/machine.h"
#include "jit/target.h"

typedef struct CpuTarget {
    Target target;
    Machine machine;
} CpuTarget;

/* With no Jit, the target can lower but not compile. */
bool cpu_target_init(CpuTarget *cpu, Env *env, Jit *jit, const CompileOptions *options);

static inline const Machine *machine_of(const LoweringTarget *target) {
    return &((const CpuTarget *)target)->machine;
}

/* ---- code.c: machine code for kernels, from memory, the disk cache or LLVM. */
bool cpu_describe(const void *target, Kernel *kernel, Text *record);
bool cpu_load(const Target *target, Env *env, KernelBatch kernels, const void **code, ExecutableStats *stats);
void cpu_drop_compiler_pages(const Target *target);
bool cpu_list(const Target *target, KernelBatch kernels, Listing listing, Text *text);
struct LoadedCode;
void cpu_unload_code(struct LoadedCode *loaded);

/* ---- algorithms.c */
extern const AlgorithmLauncher cpu_algorithms[OP_COUNT];

/* ---- schedule.c */
void cpu_schedule(const LoweringTarget *target, Kernel *k, Step *step);

/* ---- math.c: spells out what the machine has no instruction for, and fuses multiplies into adds. */
void cpu_expand_math(const LoweringTarget *target, Kernel *k);

/* ---- attention.c: the one composite op that stays whole. */
bool cpu_keeps(const LoweringTarget *target, const Node *node);
void cpu_lower_kept(const LoweringTarget *target, struct Lowering *l, const Node *node,
                    const struct Storage *to);

/* ---- softmax.c: the same two parts for a softmax of wide rows. */
bool cpu_keeps_softmax(const LoweringTarget *target, const Node *node);
void cpu_lower_softmax(struct Lowering *l, const Node *node, const struct Storage *to);

/* ---- gates.c */
bool cpu_fuse_gates(const LoweringTarget *target, struct Lowering *l, const Node *node);

/* ---- integer_winograd.c: whether it has the form for that, and the channels for vectors of any width. */
bool cpu_suits_integer_winograd(const Node *product);

/* ---- contract.c */
bool cpu_adapt(const LoweringTarget *target, Graph *graph);
Expr *cpu_contract(const LoweringTarget *target, struct Lowering *l, const struct Access *access,
                   const Node *node);
