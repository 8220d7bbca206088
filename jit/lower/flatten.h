/* From what lowering has built to the flat program that runs. */
#pragma once

#include "jit/lower/program.h"
#include "jit/weights.h"

/* As callers see them. Take them before lowering, which makes pairs of reals of the complex ones. */
typedef struct PortDtypes {
    const tj_dtype *inputs, *outputs;
} PortDtypes;

PortDtypes port_dtypes(Arena *arena, const Graph *graph);

typedef struct Flattening {
    const Weights *weights;
    /* Appends the bytes by which a back end knows a kernel. Kernels with equal records are one. Without this,
     * the program has no kernels. */
    bool (*describe)(const void *back_end, Kernel *kernel, Text *record);
    const void *back_end;
    PortDtypes ports;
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
