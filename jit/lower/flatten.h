/* From what lowering has built to the flat program that runs. */
#pragma once

#include "jit/lower/program.h"
#include "jit/weights.h"

typedef struct Flattening {
    const Weights *weights;
    /* Appends the bytes by which a back end knows a kernel. Kernels with equal records are one. Without this,
     * the program has no kernels. */
    bool (*describe)(const void *back_end, Kernel *kernel, Text *record);
    const void *back_end;
    /* Of the ports as callers see them, or NULL. Lowering has made pairs of reals of the complex ones. */
    const tj_dtype *input_dtypes, *output_dtypes;
} Flattening;

typedef struct FlatProgram {
    const Program *program;
    const struct CustomCallee **callees;
    int callee_count;
    Kernel **kernels;      /* in step with the program's; they live as long as the lowered program */
    int preparing_kernels; /* the preparation uses none after this many */
} FlatProgram;

/* The program and its callees go into `arena`. */
bool flatten_program(Arena *arena, const LoweredProgram *lowered, const Flattening *how, FlatProgram *flat);
/* Room for a program of this size. */
Program *program_allocate(Arena *arena, size_t bytes);
