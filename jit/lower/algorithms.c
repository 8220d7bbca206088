/* What the targets' algorithms share: the forms of their operands, and the steps that launch routines. */
#include "jit/lower/algorithms.h"

#include "ir/compose.h"
#include "ir/rewrite.h"

/* ---- Operands. Routines take few dtypes, and sort only along the last axis. The casts and transposes that
 * this needs are fused into the kernels around them. */

/* In a dtype that has the same order. Only a sort gains enough from 32-bit integers to have them. */
static Value *in_comparable_dtype(Builder *b, Value *x, bool takes_int32) {
    tj_dtype dtype = dtype_of(x);
    if (dtype_is(dtype, DTYPE_FLOAT)) return build_cast(b, x, dtype_widened(dtype));
    if (takes_int32 && (dtype == TJ_INT32 || tj_dtype_size(dtype) < 4)) return build_cast(b, x, TJ_INT32);
    Value *wide = build_cast(b, x, TJ_INT64);
    return dtype == TJ_UINT64 ? build_binary(b, OP_XOR, wide, build_int(b, TJ_INT64, INT64_MIN)) : wide;
}

/* Half precision goes to float64, so that each result is rounded once. */
static Value *in_carried_dtype(Builder *b, Value *x) {
    if (!dtype_is(dtype_of(x), DTYPE_FLOAT)) return build_cast(b, x, TJ_INT64);
    return build_cast(b, x, dtype_of(x) == TJ_FLOAT32 ? TJ_FLOAT32 : TJ_FLOAT64);
}

static Value *fitted_operand(Builder *b, const Node *node, Value *x) {
    switch (node->op) {
    case OP_ARGSORT: return build_move_axis(b, in_comparable_dtype(b, x, true), node->attrs->axis, -1);
    case OP_CUMARGMAX:
    case OP_CUMARGMIN:
    case OP_SEARCH_SORTED: return in_comparable_dtype(b, x, false);
    case OP_CUMSUM:
    case OP_CUMPROD:
    case OP_LOGCUMSUMEXP:
    case OP_LINEAR_SCAN: return in_carried_dtype(b, x);
    case OP_SUPPRESS: return build_cast(b, x, dtype_widened(dtype_of(x)));
    default: return x;
    }
}

static void fit_operands(void *user, Builder *b, Node *node) {
    (void)user;
    if (!op_is(node->op, OP_ALGORITHM)) return;
    Value **inputs = ARENA_NEW(builder_arena(b), Value *, (size_t)node->input_count);
    bool fits = true;
    for (int i = 0; inputs && i < node->input_count; i++) {
        inputs[i] = fitted_operand(b, node, node->inputs[i]);
        fits &= inputs[i] == node->inputs[i];
    }
    if (fits) return;
    Attrs attrs = *node->attrs;
    if (node->op == OP_ARGSORT) attrs.axis = rank_of(node->inputs[0]) - 1;
    Value *result = build(b, node->op, (Values){inputs, node->input_count}, &attrs);
    result = build_cast(b, result, dtype_of(node->results[0]));
    if (attrs.axis != node->attrs->axis) result = build_move_axis(b, result, attrs.axis, node->attrs->axis);
    if (result) value_replace(node->results[0], result);
}

bool lower_fit_algorithms(Graph *graph) {
    return graph_rewrite(graph, fit_operands, NULL);
}

/* ---- Steps */

bool launch_is_idle(const RoutineLaunch *launch) {
    return dim_interval(launch->work).high <= 0 || dim_interval(launch->tasks).high <= 0;
}

void algorithm_launch(const Algorithm *a, const RoutineLaunch *launch) {
    Arena *arena = a->l->arena;
    const Node *node = a->node;
    Kernel *k = env_failed(a->l->env) || launch_is_idle(launch) ? NULL : kernel_new(arena);
    if (!k) return;
    k->routine = launch->routine;
    k->plan = launch->plan;
    Dims parameters = launch->parameters;
    Step step = {.kind = STEP_ROUTINE,
                 .routine = k,
                 .parameters = {arena_copy(arena, parameters.at, (size_t)parameters.count, sizeof(Dim)),
                                parameters.count},
                 .size = launch->work,
                 .tasks = launch->tasks,
                 .task_cycles = launch->task_cycles,
                 .input_count = launch->reads.count,
                 .name = op_name(node->op),
                 .ops = launch->routine,
                 .module = node->origin.module ? node->origin.module : ""};
    for (int i = 0; i < launch->reads.count + launch->writes.count; i++) {
        bool is_read = i < launch->reads.count;
        Buffer *buffer = is_read ? launch->reads.at[i] : launch->writes.at[i - launch->reads.count];
        VEC_PUSH(arena, &step.arrays, (StepArray){buffer});
        step.writes_dynamic |= !is_read && buffer->kind == BUFFER_DYNAMIC;
        if (is_read || buffer == a->results[0])
            step.bytes += typical_size(buffer->count) * (double)tj_dtype_size(buffer->dtype);
    }
    lower_add_step(a->l, a->steps, step);
}

void algorithm_limit(const Algorithm *a, Dim size, int64_t most, const char *message) {
    if (dim_interval(size).high <= most) return;
    lower_add_step(a->l, a->steps,
                   (Step){.kind = STEP_CHECK_SIZE,
                          .size = size,
                          .relation = RELATION_AT_MOST,
                          .other = dim_const(most),
                          .check = {TJ_ERROR_LIMIT, message, a->node->origin}});
}

/* ---- Sizes */

Lines lines_along(Lowering *l, const Value *value, int64_t axis) {
    Dims shape = lowered_shape(l, value);
    return (Lines){dim_product(l->arena, (Dims){shape.at, (int)axis}), shape.at[axis],
                   dim_product(l->arena, (Dims){shape.at + axis + 1, shape.count - (int)axis - 1}),
                   dim_product(l->arena, shape)};
}

SortedRows sorted_rows(const Algorithm *a) {
    const Node *node = a->node;
    SortedRows rows = {lines_along(a->l, node->inputs[0], node->attrs->axis),
                       lines_along(a->l, node->results[0], node->attrs->axis), dtype_of(node->inputs[0])};
    algorithm_limit(a, rows.x.length, UINT32_MAX, "argsort: the axis is too long");
    return rows;
}

Dim count_up_to(Arena *arena, Dim wanted, Dim most) {
    return dim_max(arena, dim_min(arena, wanted, most), dim_const(1));
}

Dim even_share(Arena *arena, int64_t whole, Dim among) {
    return dim_div(arena, dim_const(whole), dim_max(arena, among, dim_const(1)));
}

Dim pieces_of(Arena *arena, Dim elements, int64_t piece) {
    return dim_ceil_div(arena, elements, dim_const(piece));
}
