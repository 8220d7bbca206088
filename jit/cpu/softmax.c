/* Softmax of wide rows. A task takes one row through two kernels, so its powers stay in the thread's cache
 * between their sum and their scaling, where the decomposition would write all rows out and read them back.
 */
#include "jit/cpu/elementary.h"
#include "jit/cpu/templates.h"

#include "ir/control.h"

#include <float.h>

enum { LEAST_WIDTH = 256, MOST_WIDTH = 1 << 20, LEAST_ROWS = 2, LEAST_ELEMENTS = 1 << 17 };

bool cpu_keeps_softmax(const Node *node) {
    const Value *x = node->inputs[0];
    if (dtype_of(x) != TJ_FLOAT32 || node->attrs->axis != rank_of(x) - 1) return false;
    double rows = 1, width = typical_size(dim_of(x, -1));
    for (int axis = 0; axis < rank_of(x) - 1; axis++)
        rows *= typical_size(dim_of(x, axis));
    /* Scratch is planned before the call. */
    return dim_follows_from_inputs(dim_of(x, -1), node->parent) && width >= LEAST_WIDTH &&
           width <= MOST_WIDTH && rows >= LEAST_ROWS && rows * width >= LEAST_ELEMENTS;
}

/* Makes each row a task, and fills in the index of its elements. Gives the last item of that. */
static Dim span_rows(Fused *fused, Dims shape, Dim *index) {
    Kernel *k = fused->k;
    int last = shape.count - 1;
    add_tasks(k, &k->nest, (Dims){shape.at, last}, index);
    index[last] = nest_add(k, &k->nest, AXIS_LOOP, shape.at[last]);
    k->row = index_depends(k, index[last]);
    fused->elements = dim_product(k->arena, shape);
    return index[last];
}

static Expr *read_input(Lowering *l, Fused *fused, const Node *node, const Dim *index) {
    Site site = {.fused = fused, .reuse = REUSE_HOT_LOOP};
    return lower_read(l, site, node->inputs[0], index);
}

static void build_powers(Lowering *l, const Node *node, Fused *fused, Buffer *powers) {
    Kernel *k = fused->k;
    Dims shape = lowered_shape(l, node->results[0]);
    Dim index[TJ_MAX_RANK], column = span_rows(fused, shape, index);
    Expr *x = read_input(l, fused, node, index);
    Nest row = {0};
    index[shape.count - 1] = nest_add(k, &row, AXIS_LOOP, shape.at[shape.count - 1]);
    Expr *highest = expr_reduce(k, OP_MAX, &row, read_input(l, fused, node, index));
    if (node->attrs->mode == MODE_SAFE) highest = expr_with(k, OP_MAX, highest, -FLT_MAX);
    kernel_store(k, powers, column, expand_decay(k, expr_binary(k, OP_SUB, x, highest)), NULL);
}

static void build_result(Lowering *l, const Node *node, Fused *fused, Buffer *powers, const Storage *to) {
    Kernel *k = fused->k;
    Dims shape = lowered_shape(l, node->results[0]);
    Dim index[TJ_MAX_RANK], column = span_rows(fused, shape, index);
    Nest row = {0};
    Expr *term = expr_load(k, powers, nest_add(k, &row, AXIS_LOOP, shape.at[shape.count - 1]), NULL);
    /* The bound touches only a safe row of minus infinities. Any other has a total of 1 or more, or NaN. */
    Expr *total = expr_with(k, OP_MAX, expr_reduce(k, OP_ADD, &row, term), FLT_MIN);
    Expr *y =
        expr_binary(k, OP_MUL, expr_load(k, powers, column, NULL), expr_binary(k, OP_DIV, real(k, 1), total));
    kernel_store(k, to->buffer, storage_address(k->arena, to, (Dims){index, shape.count}), y, NULL);
}

void cpu_lower_softmax(Lowering *l, const Node *node, const Storage *to) {
    Dims shape = lowered_shape(l, node->results[0]);
    Buffer *powers = lower_new_scratch(l, TJ_FLOAT32, shape.at[shape.count - 1]);
    Fused *owner = fused_new(l, node, node->parent, "softmax");
    Fused *first = owner ? add_feeder(l, owner, "softmax") : NULL;
    if (!first || !powers) return;
    first->shares_tasks = true;
    build_powers(l, node, first, powers);
    build_result(l, node, owner, powers, to);
    VEC_PUSH(l->arena, &owner->nodes, node);
    fused_place(l, owner);
}
