/* A program is a lowered graph: buffers, and steps that run kernels on them. Its Dims are over the slots
 * `s0`, `s1`, ... of a table of sizes, which a call fills from its inputs' shapes and from what it computes.
 */
#pragma once

#include "jit/kernel/kernel.h"

typedef enum BufferKind {
    BUFFER_INPUT,
    BUFFER_OUTPUT,
    BUFFER_CONSTANT,
    BUFFER_PREPARED, /* computed from constants before the first call: packed weights */
    BUFFER_PLANNED,  /* at an offset in the call's arena */
    BUFFER_DYNAMIC,  /* its size is only known while running; it grows when a step is about to write it */
    BUFFER_SCRATCH,  /* one for each thread, passing a task's data between the kernels of one step */
} BufferKind;

/* Where a value of the graph lies in a buffer. */
typedef struct StoredValue {
    Dims shape;
    const Dim *strides;
    Dim offset;
    const struct StoredValue *next;
} StoredValue;

typedef struct Buffer {
    int id;
    BufferKind kind;
    tj_dtype dtype;
    Dim count;
    int port;                /* of an input or output */
    Array *data;             /* of a constant; the program holds a reference */
    bool accumulates;        /* keeps its contents when it grows */
    bool on_demand;          /* if it is prepared, then only once a kernel has asked for it */
    struct Buffer *twin;     /* trades places with it after each trip of a loop */
    int first_use, last_use; /* in steps; first_use is -1 for a buffer that no step uses */
    /* Those that kernels compute into it, for a ValueTap. */
    const StoredValue *values;
} Buffer;

typedef VEC(Buffer *) BufferVec;

typedef struct Launch {
    Kernel *kernel; /* only until the program has been compiled */
    BufferVec buffers;
    bool *writes; /* for each buffer */
    const Check *checks;
    const void *code; /* the target's */
} Launch;

typedef enum StepKind {
    STEP_KERNELS,    /* each task runs through all the `launches` */
    STEP_CHECK_SIZE, /* fails with `check` unless `size` `relation` `other` */
    STEP_SET_SIZE,   /* sizes[slot] = size */
    STEP_READ_SIZE,  /* sizes[slot] = the int64 in `from` */
    STEP_COPY,       /* `size` elements, `from` to `to` */
    STEP_SWAP,       /* `from` and its twin */
    STEP_IF,         /* on the bool in `from` */
    STEP_LOOP,       /* sizes[slot] counts up to `size`, while the bool in `from`, if there is one, is true */
    STEP_CUSTOM,     /* the kernel of `callee`, on `arrays`; `check` has its origin */
} StepKind;

/* Dense row-major elements, `offset` of them into a buffer. */
typedef struct StepArray {
    Buffer *buffer;
    Dim offset;
    Type type;
} StepArray;

typedef struct Step Step;
typedef VEC(Step *) Steps;

struct Step {
    StepKind kind;
    int number; /* in running order, through all blocks */
    VEC(Launch) launches;
    Dim tasks;          /* the extent of the kernels' task axis */
    Dim size, other;    /* kernels are skipped when `size` is zero */
    double task_cycles; /* an estimate, for deciding whether threads are worth waking */
    bool writes_dynamic;
    bool packs; /* it only rearranges an operand of a later step */
    Relation relation;
    Check check;
    int slot;
    Buffer *from, *to;
    Steps blocks[2];
    const struct CustomCallee *callee;
    VEC(StepArray) arrays; /* `input_count` inputs, then the outputs */
    int input_count;
    /* For listings and profiles. */
    const char *name, *ops, *module;
    double flops, bytes;
};

typedef struct Slot {
    const char *name;
    int input, axis; /* where a call finds it; input is -1 for a size that a step sets */
} Slot;

typedef struct ProgramPort {
    const char *name;
    Type type;
    Buffer *buffer; /* for an output whose shape is found while running, a dynamic one */
} ProgramPort;

typedef struct Program {
    Arena arena;
    BufferVec buffers;
    VEC(Slot) slots;
    VEC(ProgramPort) inputs, outputs;
    Steps preparation, steps;
    int step_count;
    int last_stop; /* the last step before which no state has been overwritten */
} Program;

void program_free(Program *program);

/* Calls `visit` for each step in running order, before those of its blocks, until it returns false. */
bool steps_each(const Steps *steps, bool (*visit)(void *user, Step *step), void *user);
/* Records that the check has failed, with `detail` after its message. Always returns false. */
bool check_fail(Env *env, const Check *check, const char *detail);
/* Whether the size is settled by the shapes of the inputs. */
bool program_knows_early(const Program *program, Dim size);
/* Whether the step is a check that the shapes of the inputs settle. */
bool step_checks_shapes(const Program *program, const Step *step);
/* A SymbolLookup whose `user` is a table of sizes. */
bool slot_lookup(void *sizes, const char *name, Dim *value);

/* With `kernels`, which needs a program that is not compiled yet, their loop IR too. */
void program_print(Text *text, const Program *program, bool kernels);
