/* A program while it is being made: a tree of steps that passes can change, with its kernels as loop IR. All
 * of it lives in lowering's arena. Its Dims are over the slots `s0`, `s1`, ... runtime/program/format.h says
 * what the fields mean. */
#pragma once

#include "jit/kernel/buffer.h"
#include "jit/kernel/kernel.h"

typedef struct Launch {
    Kernel *kernel; /* has its checks and its slots */
    Kernel *code;   /* the scheduled one that runs: this kernel, or an earlier one that is equal */
    BufferVec buffers;
    bool *writes;     /* for each buffer */
    int64_t *offsets; /* for each buffer: the element that the code takes for its first */
    int period;       /* as ProgramLaunch says */
} Launch;

/* Dense row-major elements, `offset` of them into a buffer. */
typedef struct StepArray {
    Buffer *buffer;
    Dim offset;
    Type type;
} StepArray;

enum { MOST_PARAMETERS = 16 /* of a routine */ };

typedef struct Step Step;
typedef VEC(Step *) Steps;

struct Step {
    StepKind kind;
    int number; /* in running order, through all blocks */
    VEC(Launch) launches;
    Dim tasks;          /* the extent of the kernels' task axis */
    Dim size, other;    /* kernels are skipped when `size` is zero */
    double task_cycles; /* an estimate, for deciding whether threads are worth waking */
    bool writes_dynamic, rolls;
    bool packs; /* it only rearranges an operand of a later step */
    Relation relation;
    Check check;
    int slot;
    Buffer *from, *to;
    Steps blocks[2];
    const struct CustomCallee *callee;
    Kernel *routine;
    Dims parameters;
    VEC(StepArray) arrays; /* `input_count` inputs, then the outputs; a routine takes whole buffers */
    int input_count;
    /* For listings and profiles. */
    const char *name, *ops, *module;
    double flops, bytes;
};

typedef struct Slot {
    const char *name;
    int input, axis; /* where a call finds it; input is NONE for a size that a step sets */
} Slot;

typedef struct LoweredPort {
    const char *name;
    const Value *value;
    Type type;
    Buffer *buffer;
    int old_state; /* of an output: as in ProgramPort */
} LoweredPort;

typedef struct LoweredProgram {
    Arena *arena;
    BufferVec buffers;
    VEC(Slot) slots;
    VEC(LoweredPort) inputs, outputs;
    Steps preparation, steps, undoing;
    int step_count, last_stop;
} LoweredProgram;

/* Calls `visit` for each step in running order, before those of its blocks, until it returns false. */
bool steps_each(const Steps *steps, bool (*visit)(void *user, Step *step), void *user);
/* Whether the size is settled by the shapes of the inputs. */
bool program_knows_early(const LoweredProgram *program, Dim size);
void program_print(Text *text, const LoweredProgram *program);
