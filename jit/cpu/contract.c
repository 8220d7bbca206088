/* Hands each contraction to its template. */
#include "ir/compose.h"
#include "ir/rewrite.h"
#include "jit/cpu/templates.h"

/* The processor multiplies in float32, and an operand is read many times, so each is widened once. */
static void widen_contraction(void *user, Builder *b, Node *node) {
    (void)user;
    if (!op_is(node->op, OP_CONTRACTION)) return;
    tj_dtype dtype = dtype_of(node->results[0]), wide = dtype_widened(dtype);
    if (wide == dtype_of(node->inputs[0])) return;
    Value *inputs[3];
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = build_cast(b, node->inputs[i], wide);
    value_replace(node->results[0],
                  build_cast(b, build(b, node->op, (Values){inputs, node->input_count}, node->attrs), dtype));
}

bool cpu_adapt(const LoweringTarget *target, Graph *graph) {
    (void)target;
    return graph_rewrite(graph, widen_contraction, NULL);
}

Expr *cpu_contract(const LoweringTarget *target, Lowering *l, const Access *access, const Node *node) {
    (void)target;
    switch (node->op) {
    case OP_MATMUL: return matmul_template(l, access, node);
    case OP_CONV_WEIGHT_GRADIENT: return weight_gradient_template(l, access, node);
    default: return convolution_template(l, access, node);
    }
}
