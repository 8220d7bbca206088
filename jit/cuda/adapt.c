/* Rewrites of a graph into the forms that the GPU's kernels want. */
#include "ir/ops/softmax.h"
#include "ir/rewrite.h"
#include "jit/cuda/schedule.h"

enum {
    RESULTS_PER_PROCESSOR = 8,
    LONG_ROW = 32768,   /* a block reads rows at full speed, and a softmax over one stays a single kernel */
    LONG_COLUMN = 4096, /* in any other direction a block takes several results, so there are fewer blocks */
    MOST_PARTS = 256,
    LEAST_PARTS = 4,
};

static bool wants_stages(const CudaTarget *cuda, const Value *x, Ints axes) {
    double results = 1, length = 1;
    for (int axis = 0; axis < rank_of(x); axis++)
        if (ints_contain(axes, axis))
            length *= typical_size(dim_of(x, axis));
        else
            results *= typical_size(dim_of(x, axis));
    bool row = axes.count == 1 && axes.at[0] == rank_of(x) - 1;
    return results < RESULTS_PER_PROCESSOR * cuda->processors && length >= (row ? LONG_ROW : LONG_COLUMN);
}

/* The axis becomes two, and the inner one is reduced. Gives `x` if the extent has no fitting divisor. */
static Value *reduce_parts(Builder *b, Op op, Value *x, int axis) {
    Dim extent = dim_of(x, axis), shape[TJ_MAX_RANK];
    int64_t parts = MOST_PARTS;
    while (parts >= LEAST_PARTS && !dim_is(dim_mod(builder_arena(b), extent, dim_const(parts)), 0))
        parts--;
    if (parts < LEAST_PARTS || rank_of(x) == TJ_MAX_RANK) return x;
    for (int i = 0; i < rank_of(x); i++)
        shape[i + (i > axis)] = dim_of(x, i);
    shape[axis] = dim_const(parts);
    shape[axis + 1] = dim_div(builder_arena(b), extent, shape[axis]);
    return build_reduce(b, op, build_reshape(b, x, (Dims){shape, rank_of(x) + 1}), INTS(axis + 1), false);
}

/* Keeps the axes. Each level of recursion has one axis fewer. */
static Value *reduce_in_stages(const CudaTarget *cuda, Builder *b, Op op, Value *x, Ints axes) {
    if (!wants_stages(cuda, x, axes)) return build_reduce(b, op, x, axes, true);
    Value *partial = axes.count == 1 ? reduce_parts(b, op, x, (int)axes.at[0])
                                     : reduce_in_stages(cuda, b, op, x, (Ints){axes.at + 1, axes.count - 1});
    return dim_is(dim_of(partial, (int)axes.at[0]), 1) ? partial
                                                       : build_reduce(b, op, partial, INTS(axes.at[0]), true);
}

/* A reduction with few results would keep few of a GPU's processors busy, so it is done in stages, of which
 * the first has many results. */
static void stage_reduction(void *user, Builder *b, Node *node) {
    const CudaTarget *cuda = user;
    if (!op_is(node->op, OP_REDUCTION) || !wants_stages(cuda, node->inputs[0], node->attrs->axes)) return;
    Value *x = node->inputs[0], *result = node->results[0];
    Value *wide =
        reduce_in_stages(cuda, b, node->op, build_cast(b, x, dtype_widened(dtype_of(x))), node->attrs->axes);
    value_replace(result, build_cast(b, build_reshape(b, wide, dims_of(result)), dtype_of(result)));
}

/* The attention kernel takes its operands straight from memory, so the keys get their share of the scale
 * first. */
static void scale_keys(void *user, Builder *b, Node *node) {
    (void)user;
    if (node->op != OP_ATTENTION) return;
    double early = attention_key_scale(dtype_of(node->inputs[1]), node->attrs->alpha);
    if (early == 1) return;
    Attrs attrs = *node->attrs;
    attrs.alpha /= early;
    Value *keys = build_with(b, OP_MUL, node->inputs[1], early);
    Values inputs = VALUES(node->inputs[0], keys, node->inputs[2], node_input(node, 3));
    value_replace(node->results[0], build(b, OP_ATTENTION, inputs, &attrs));
}

bool cuda_adapt(const LoweringTarget *target, Graph *graph) {
    if (!graph_rewrite(graph, sort_scatter, (void *)target)) return false;
    return target->exact ||
           (graph_rewrite(graph, stage_reduction, (void *)target) && graph_rewrite(graph, scale_keys, NULL));
}
