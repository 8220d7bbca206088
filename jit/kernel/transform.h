/* Rebuilding a kernel's expressions. Splitting, merging and tiling a loop are all one thing here: an axis is
 * defined as an index over new axes. */
#pragma once

#include "jit/kernel/kernel.h"

typedef struct Transform Transform;

/* Start with `Transform t = {.k = kernel}`. Pending expressions are resolved on the way. */
struct Transform {
    Kernel *k;
    AxisSet defined;
    Dim definitions[MAX_KERNEL_AXES];
    /* Where definitions can run past the end of their axes, this says where they do not. It is put on every
     * store, and on the loads and checks that depend on `guarded`. */
    Expr *guard;
    AxisSet guarded;
    /* If set, may replace each expression after its operands have been rebuilt. */
    Expr *(*replace)(void *user, Kernel *k, Expr *expr);
    void *user;
    Expr **rebuilt; /* by id, for the expressions that there were at the start */
};

void transform_define(Transform *t, const Axis *axis, Dim index);
Dim transform_index(Transform *t, Dim index);
Expr *transform_expr(Transform *t, Expr *expr);
/* Rebuilds the stores. The caller sees to the kernel's nest. */
void transform_kernel(Transform *t);

/* Joins neighbouring loops wherever every address runs straight through both, in the kernel's own nest if it
 * is not scheduled, and in those of its reductions. */
void kernel_merge_axes(Kernel *k);
