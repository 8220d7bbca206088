/* Softmax of wide rows, a row to a task. The powers are summed as they are stored, and scaled in place while
 * they are still in the thread's cache, where the decomposition would write all rows out and read them back.
 */
#include "jit/cpu/elementary.h"
#include "jit/cpu/templates.h"

#include <float.h>
#include <math.h>

enum { LEAST_WIDTH = 512, LEAST_ROWS = 2, LEAST_ELEMENTS = 1 << 17, MOST_PASSED_NODES = 64 };

/* False also if that takes more than `*budget` nodes to tell. */
static bool follows_from_constants(const Value *value, int *budget) {
    const Node *node = value->node;
    if (!node || node_is_step(node) || --*budget < 0) return false;
    for (int i = 0; i < node->input_count; i++)
        if (!follows_from_constants(node->inputs[i], budget)) return false;
    return type_is_static(&value->type);
}

bool cpu_keeps_softmax(const LoweringTarget *target, const Node *node) {
    const Value *x = node->inputs[0];
    if (target->exact || dtype_of(x) != TJ_FLOAT32 || node->attrs->axis != rank_of(x) - 1) return false;
    double rows = 1, width = typical_size(dim_of(x, -1));
    for (int axis = 0; axis < rank_of(x) - 1; axis++)
        rows *= typical_size(dim_of(x, axis));
    /* Only a step of one kernel is moved ahead of the first call, with all that is made of its result. */
    return width >= LEAST_WIDTH && rows >= LEAST_ROWS && rows * width >= LEAST_ELEMENTS &&
           !follows_from_constants(x, &(int){MOST_PASSED_NODES});
}

typedef struct Softmax {
    Lowering *l;
    const Node *node;
    const Storage *to;
    Dims shape;
    int last;
    Buffer *scale; /* of the task's row */
} Softmax;

/* Makes each row a task, and fills in all of an index but its last item. */
static void span_rows(const Softmax *s, Fused *fused, Dim *index) {
    add_tasks(fused->k, &fused->k->nest, (Dims){s->shape.at, s->last}, index);
    fused->elements = dim_product(s->l->arena, s->shape);
}

static Dim result_address(const Softmax *s, const Dim *index) {
    return storage_address(s->l->arena, s->to, (Dims){index, s->shape.count});
}

/* The element at a new axis of `row`. */
static Expr *read_along(const Softmax *s, Fused *fused, Nest *row, Dim *index) {
    index[s->last] = nest_add(fused->k, row, AXIS_LOOP, s->shape.at[s->last]);
    return lower_read(s->l, (Site){.fused = fused, .reuse = REUSE_HOT_LOOP}, s->node->inputs[0], index);
}

static void build_powers(const Softmax *s, Fused *fused) {
    Kernel *k = fused->k;
    Dim index[TJ_MAX_RANK];
    span_rows(s, fused, index);
    Nest compared = {0}, summed = {0};
    Expr *highest = expr_reduce(k, OP_MAX, &compared, read_along(s, fused, &compared, index));
    if (s->node->attrs->mode == MODE_SAFE) highest = expr_with(k, OP_MAX, highest, -FLT_MAX);
    Expr *power = expand_decay(k, expr_binary(k, OP_SUB, read_along(s, fused, &summed, index), highest));
    Expr *total =
        expr_reduce(k, OP_ADD, &summed, expr_store(k, s->to->buffer, result_address(s, index), power, NULL));
    /* The bound touches only a safe row of minus infinities, and makes zeros of it. The difference is NaN for
     * a row whose greatest element is not finite. */
    total = expr_binary(k, OP_ADD, expr_with(k, OP_MAX, total, ldexp(0.5, DECAY_SHIFT)),
                        expr_binary(k, OP_SUB, highest, highest));
    kernel_store(k, s->scale, dim_const(0), expr_binary(k, OP_DIV, real(k, 1), total), NULL);
}

static void build_scaling(const Softmax *s, Fused *fused, Dim first, Dim count) {
    Kernel *k = fused->k;
    Dim index[TJ_MAX_RANK];
    span_rows(s, fused, index);
    index[s->last] = dim_add(k->arena, first, nest_add(k, &k->nest, AXIS_LOOP, count));
    k->updated = s->to->buffer;
    Expr *power = expr_load(k, s->to->buffer, result_address(s, index), NULL);
    kernel_store(k, s->to->buffer, result_address(s, index),
                 expr_binary(k, OP_MUL, power, expr_load(k, s->scale, dim_const(0), NULL)), NULL);
}

/* NULL on failure. */
static Fused *add_stage(Lowering *l, Fused *owner) {
    Fused *stage = add_feeder(l, owner, "softmax");
    if (stage) stage->shares_tasks = true;
    return stage;
}

/* No element may be scaled twice, so what is left after whole vectors has a kernel of its own, and only that
 * needs masks. */
void cpu_lower_softmax(Lowering *l, const Node *node, const Storage *to) {
    Dims shape = lowered_shape(l, node->results[0]);
    Softmax s = {l, node, to, shape, shape.count - 1, lower_new_scratch(l, TJ_FLOAT32, dim_const(1))};
    Dim width = shape.at[s.last], lanes = dim_const(machine_lanes(machine_of(l->target), TJ_FLOAT32));
    Dim whole = dim_mul(l->arena, dim_div(l->arena, width, lanes), lanes),
        rest = dim_mod(l->arena, width, lanes);
    Fused *owner = fused_new(l, node, node->parent, "softmax"), *powers = owner ? add_stage(l, owner) : NULL;
    if (!powers) return;
    build_powers(&s, powers);
    Fused *edge = dim_is(rest, 0) ? NULL : add_stage(l, owner);
    if (edge) build_scaling(&s, edge, whole, rest);
    build_scaling(&s, owner, dim_const(0), whole);
    VEC_PUSH(l->arena, &owner->nodes, node);
    fused_place(l, owner);
}
