/* A compiled program: buffers, and the steps that run kernels on them. It is one block of bytes without a
 * pointer in it, so the same bytes run in the JIT, come back from the disk cache, and stand in an
 * ahead-of-time object. Its sizes are expressions over *slots*, which a call fills from its inputs' shapes
 * and from what it computes. */
#pragma once

#include "ir/dim_kinds.h"

#include <stddef.h>

/* Padding would put stray bytes into files that must be the same each time. */
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"

enum { NONE = -1 /* in place of the number of a buffer, an input or a weight */ };
enum { PROGRAM_ALIGNMENT = 64 };

/* `count` items, `offset` bytes from the start of the program. */
typedef struct Table {
    int32_t offset, count;
} Table;

/* The offset of a terminated string. */
typedef int32_t String;

/* A Dim: a constant plus a sum of products. */
typedef struct Size {
    int64_t constant;
    Table terms; /* SizeTerm */
} Size;

typedef struct SizeTerm {
    int64_t coefficient;
    Table factors; /* SizeFactor */
} SizeTerm;

typedef struct SizeFactor {
    AtomKind kind;
    int32_t slot; /* of a symbol */
    Size left, right;
} SizeFactor;

typedef enum BufferKind {
    BUFFER_INPUT,
    BUFFER_OUTPUT,
    BUFFER_CONSTANT,
    BUFFER_PREPARED, /* computed from constants before the first call: packed weights */
    BUFFER_PLANNED,  /* at an offset in the call's arena */
    BUFFER_DYNAMIC,  /* its size is only known while running; it grows when a step is about to write it */
    BUFFER_SCRATCH,  /* one for each thread, passing a task's data between the kernels of one step */
} BufferKind;

/* Where a value of the graph lies in a buffer, in elements. */
typedef struct ProgramValue {
    Size offset;
    Table shape, strides; /* Size */
} ProgramValue;

typedef struct ProgramBuffer {
    Size count;
    BufferKind kind;
    int32_t dtype, element_size;
    int32_t twin;                /* trades places with it after each iteration of a loop */
    int32_t first_use, last_use; /* in steps; NONE for a buffer that no step uses */
    /* A constant is one of the graph's weights, which the program only names, or else lies at `data`. */
    int32_t weight, data;
    int32_t accumulates; /* it keeps its contents when it grows */
    int32_t on_demand;   /* it is prepared only once a kernel has asked for it */
    Table values;        /* ProgramValue: those that kernels compute into it */
} ProgramBuffer;

typedef struct ProgramCheck {
    int32_t status;
    String message;               /* with its source location */
    int32_t asks_for_preparation; /* no error: the call starts again once on-demand buffers are prepared */
} ProgramCheck;

typedef struct ProgramArgument {
    int64_t offset; /* in bytes: the kernel is given this place in the buffer */
    int32_t buffer;
    int16_t is_written, is_scratch;
} ProgramArgument;

typedef struct ProgramLaunch {
    int32_t kernel;
    /* If not zero, tasks come in runs of this length, for all of which the kernel leaves the same in scratch.
     */
    int32_t period;
    Table arguments; /* ProgramArgument */
    Table slots;     /* int32_t: the sizes that the kernel is given */
    Table checks;    /* ProgramCheck */
} ProgramLaunch;

/* Dense row-major elements, `offset` of them into a buffer. */
typedef struct ProgramArray {
    Size offset;
    Table shape; /* Size */
    int32_t buffer, is_written;
} ProgramArray;

/* stepper.c is the one place that gives these their meaning. */
typedef enum StepKind {
    STEP_KERNELS,    /* unless `size` is zero, each of `other` tasks runs through all the `launches` */
    STEP_ROUTINE,    /* the same for one launch, after the sizes from `slot` on are set to `parameters` */
    STEP_CHECK_SIZE, /* fails with `check` unless `size` `relation` `other` */
    STEP_SET_SIZE,   /* sizes[slot] = size */
    STEP_READ_SIZE,  /* sizes[slot] = the int64 in `from` */
    STEP_COPY,       /* `size` elements, `from` to `to`, unless those are one array */
    STEP_SWAP,       /* `from` and its twin */
    STEP_IF,         /* on the bool in `from` */
    STEP_LOOP,       /* sizes[slot] counts up to `size`, while the bool in `from`, if there is one, is true */
    STEP_CUSTOM,     /* the kernel of custom op `callee`, on `arrays`; `check` has its source location */
} StepKind;

/* The steps of its first block follow it, and then those of its second. */
typedef struct ProgramStep {
    Size size, other;
    StepKind kind;
    Relation relation;
    int32_t slot, from, to, callee;
    int32_t block_ends[2]; /* the second is the next step */
    Table launches;        /* ProgramLaunch */
    Table parameters;      /* Size */
    Table arrays;          /* ProgramArray: the inputs, then the outputs */
    ProgramCheck check;
    /* A task can use what the task before it left in scratch. The kernels know task t as 2 * t + 1 on a
     * thread that has just done task t - 1, and otherwise as 2 * t. */
    int8_t rolls;
    int8_t writes_dynamic;
    int16_t is_early;   /* it is a check that the inputs' shapes settle */
    double task_cycles; /* an estimate, for deciding whether threads are worth waking */
    /* For profiles. */
    double flops, bytes;
    String name, ops, module, unused;
} ProgramStep;

/* Where a call finds a size. */
typedef struct ProgramSlot {
    int32_t input, axis;
} ProgramSlot;

typedef struct ProgramPort {
    String name;
    String type;                 /* "f32[batch, 3]" */
    Table shape;                 /* Size */
    int32_t dtype, element_size; /* its buffer has the parts of a complex one */
    int32_t buffer;              /* for an output whose shape is found while running, a dynamic one */
    uint32_t late_axes;          /* a bit for each extent that only the steps can tell */
    int32_t old_state; /* of an output that is new state: the input whose array it may have; else NONE */
} ProgramPort;

typedef struct Program {
    int32_t bytes;         /* of all of it */
    int32_t bytes_of_code; /* of all but the constants' elements, which come last */
    Table buffers;         /* ProgramBuffer */
    Table inputs, outputs; /* ProgramPort */
    Table input_slots;     /* ProgramSlot: the first slots, which the inputs' shapes fill */
    int32_t slot_count;
    Table steps; /* ProgramStep, in running order */
    /* The steps before the first prepare buffers, once. Those from the second on copy new state over the old.
     */
    int32_t first_call_step, first_final_copy;
    /* The steps from here on run only after a failure. Each plays back the undo log of one state that is
     * updated in place, whose length is in its `slot`. */
    int32_t first_undo_step;
    int32_t last_stop; /* the last step before which no state without such a log has been overwritten */
    Table kernels;     /* Table of bytes: each distinct kernel, as its back end knows it */
    Table planned;     /* int32_t: the planned and scratch buffers, in the order of their birth */
    int32_t most_live; /* of those, at one time */
} Program;

#pragma GCC diagnostic pop

static inline const void *program_at(const Program *program, int32_t offset) {
    return (const char *)program + offset;
}

#define TABLE_ITEMS(program, Type, table) ((const Type *)program_at(program, (table).offset))

/* Visits each item of a table, as a pointer called `item`. */
#define FOR_EACH_ITEM(Type, item, program, table)                                                  \
    for (const Type *item = TABLE_ITEMS(program, Type, table), *item##_end = item + (table).count; \
         item < item##_end; item++)

static inline const char *program_string(const Program *program, String string) {
    return program_at(program, string);
}

static inline const ProgramBuffer *program_buffer(const Program *program, int buffer) {
    return &TABLE_ITEMS(program, ProgramBuffer, program->buffers)[buffer];
}

static inline const ProgramStep *program_step(const Program *program, int step) {
    return &TABLE_ITEMS(program, ProgramStep, program->steps)[step];
}

static inline int program_step_number(const Program *program, const ProgramStep *step) {
    return (int)(step - program_step(program, 0));
}

static inline const ProgramPort *program_input(const Program *program, int index) {
    return &TABLE_ITEMS(program, ProgramPort, program->inputs)[index];
}

static inline const ProgramPort *program_output(const Program *program, int index) {
    return &TABLE_ITEMS(program, ProgramPort, program->outputs)[index];
}
