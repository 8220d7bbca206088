/* Ops along axes: reductions, scans and products. */
#include "tracer/ops/reduce.h"

#include "ir/library/products.h"
#include "ir/library/reductions.h"
#include "tracer/core/objects.h"
#include "tracer/ops/table.h"

#include <tracejit/ops.h>

typedef struct Reduction {
    Builder *b;
    Op op;
    ReducedAxes over;
    double correction;
} Reduction;

static Value *plain(const Reduction *r, Value *x) {
    return build_reduce(r->b, r->op, x, r->over.axes, r->over.keep_dims);
}

static Value *extreme(const Reduction *r, Value *x) {
    return require_elements(r->b, x, r->over.axes) ? plain(r, x) : NULL;
}

static Value *extreme_or_nan(const Reduction *r, Value *x) {
    return require_elements(r->b, x, r->over.axes) ? build_extreme_or_nan(r->b, r->op, x, r->over) : NULL;
}

static Value *variance(const Reduction *r, Value *x) {
    return build_variance(r->b, x, r->over, r->correction);
}

static Value *deviation(const Reduction *r, Value *x) {
    return build_deviation(r->b, x, r->over, r->correction);
}

static Value *norm(const Reduction *r, Value *x) {
    return build_vector_norm(r->b, x, r->over, 2);
}

static Value *log_sum_exp(const Reduction *r, Value *x) {
    return build_log_sum_exp(r->b, x, r->over);
}

typedef struct Reducer {
    const char *name;
    Domain domain;
    Op op; /* also what autocast takes it for */
    Value *(*build)(const Reduction *r, Value *x);
} Reducer;

static const Reducer reducers[] = {
    {"sum", DOMAIN_WIDE, OP_REDUCE_SUM, plain},
    {"prod", DOMAIN_WIDE, OP_REDUCE_PROD, plain},
    {"mean", DOMAIN_FLOAT, OP_REDUCE_MEAN, plain},
    {"amax", DOMAIN_SAME, OP_REDUCE_MAX, extreme},
    {"amin", DOMAIN_SAME, OP_REDUCE_MIN, extreme},
    {"max", DOMAIN_SAME, OP_REDUCE_MAX, extreme_or_nan},
    {"min", DOMAIN_SAME, OP_REDUCE_MIN, extreme_or_nan},
    {"any", DOMAIN_BOOL, OP_REDUCE_MAX, plain},
    {"all", DOMAIN_BOOL, OP_REDUCE_MIN, plain},
    {"var", DOMAIN_FLOAT, OP_REDUCE_VAR, variance},
    {"std", DOMAIN_FLOAT, OP_REDUCE_STD, deviation},
    {"norm", DOMAIN_FLOAT, OP_REDUCE_NORM, norm},
    {"logsumexp", DOMAIN_FLOAT, OP_REDUCE_SUM, log_sum_exp},
};

/* None means all. As in PyTorch, a scalar has an axis 0. */
static Ints rising_axes(Builder *b, Ints given, int rank, int64_t room[static TJ_MAX_RANK]) {
    bool chosen[TJ_MAX_RANK] = {0};
    for (int i = 0; i < given.count; i++) {
        int64_t axis = given.at[i];
        if (!normalize_axis(builder_env(b), &axis, rank ? rank : 1)) break;
        if (chosen[axis]) build_fail(b, "axis %d is given twice", (int)axis);
        chosen[axis] = true;
    }
    Ints axes = {room, 0};
    for (int axis = 0; axis < rank; axis++)
        if (chosen[axis] || !given.count) room[axes.count++] = axis;
    return axes;
}

tj_tensor *tj_reduce_at(const char *place, const char *op, tj_tensor *x, const tj_reduce_options *options) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x), place, op);
    tj_reduce_options chosen;
    const Reducer *row = FIND_ROW(b, reducers, op);
    if (!row || !options_read(builder_env(b), &chosen, sizeof chosen, options))
        return op_scope_end(&scope, NULL);
    int64_t room[TJ_MAX_RANK];
    Ints axes = rising_axes(b, list_ints(scope.context, chosen.axes), tj_rank(x), room);
    Reduction r = {b, row->op, {axes, chosen.keep_dims}, chosen.biased ? 0 : 1};
    Value *value =
        operand_value(scope.context, TJ_OPERAND(x), domain_dtype(row->domain, tensor_type(x)->dtype));
    return op_scope_result(&scope, row->build(&r, tracer_operand(scope.context, row->op, value)));
}

typedef struct Along {
    const char *name;
    Domain domain;
    Op op;
} Along;

static const Along along_ops[] = {
    {"softmax", DOMAIN_FLOAT, OP_SOFTMAX}, {"log_softmax", DOMAIN_FLOAT, OP_LOG_SOFTMAX},
    {"cumsum", DOMAIN_WIDE, OP_CUMSUM},    {"argmax", DOMAIN_SAME, OP_ARGMAX},
    {"argmin", DOMAIN_SAME, OP_ARGMIN},    {"flip", DOMAIN_SAME, OP_SLICE},
    {"cumprod", DOMAIN_WIDE, OP_CUMPROD},  {"logcumsumexp", DOMAIN_FLOAT, OP_LOGCUMSUMEXP},
};

tj_tensor *tj_along_at(const char *place, const char *op, tj_tensor *x, int axis) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x), place, op);
    const Along *row = FIND_ROW(b, along_ops, op);
    Attrs attrs = {.axis = axis};
    if (!row || !normalize_axis(builder_env(b), &attrs.axis, tj_rank(x))) return op_scope_end(&scope, NULL);
    Value *value =
        operand_value(scope.context, TJ_OPERAND(x), domain_dtype(row->domain, tensor_type(x)->dtype));
    return op_scope_result(&scope, row->op == OP_SLICE
                                       ? build_flip(b, value, axis)
                                       : tracer_op(scope.context, row->op, VALUES(value), &attrs));
}

tj_tensor *tj_matmul_at(const char *place, tj_tensor *x, tj_tensor *y) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x ? x : y), place, "matmul");
    Value *left = tensor_value(scope.context, x), *right = tensor_value(scope.context, y);
    Values operands = tracer_operands(scope.context, OP_MATMUL, NULL, VALUES(left, right));
    return op_scope_result(&scope, build_matmul(b, operands.at[0], operands.at[1]));
}

static bool stretches_in_example(void *user, Dim extent, Dim other) {
    tj_context *context = user;
    int64_t own, theirs;
    return context->recording && recording_knows(context->recording, extent, &own) && own == 1 &&
           recording_knows(context->recording, other, &theirs) && theirs != 1 &&
           tracer_fix_dim(context, extent) == 1;
}

Value *tracer_einsum(tj_context *context, const char *equation, Values operands) {
    Builder *b = tracer_builder(context);
    Value **promoted = ARENA_NEW(builder_arena(b), Value *, operands.count);
    if (!builder_ok(b)) return NULL;
    Promotion promotion = {0};
    for (int i = 0; i < operands.count; i++)
        promotion_add_tensor(&promotion, type_of(operands.at[i]));
    for (int i = 0; i < operands.count; i++)
        promoted[i] = build_cast(b, operands.at[i], promotion_result(&promotion));
    operands = tracer_operands(context, OP_MATMUL, NULL, (Values){promoted, operands.count});
    return build_einsum(b, equation, operands,
                        (EinsumOptions){stretches_in_example, context, .int64_sums = true});
}

tj_tensor *tj_einsum_at(const char *place, const char *equation, tj_tensor *operands) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(operands), place, "einsum");
    int count = tj_count(operands);
    Value **values = ARENA_NEW(builder_arena(b), Value *, count);
    for (int i = 0; values && i < count; i++)
        values[i] = tensor_value(scope.context, tj_item(operands, i));
    return op_scope_result(&scope, tracer_einsum(scope.context, equation, (Values){values, count}));
}
