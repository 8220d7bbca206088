/* Chooses the template for each contraction. */
#include "jit/cpu/target.h"

bool cpu_adapt(const LoweringTarget *target, Graph *graph) {
    (void)target, (void)graph;
    return true;
}

Expr *cpu_contract(const LoweringTarget *target, struct Lowering *l, const struct Access *access,
                   const Node *node) {
    (void)target, (void)l, (void)access, (void)node;
    return NULL;
}
