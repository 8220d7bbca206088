/* Ops along axes: reductions, scans, sorting, and the matrix product. */
#include "tracer/autocast.h"
#include "tracer/ops/table.h"

#include <math.h>
#include <tracejit/ops.h>

typedef struct Reduction {
    Builder *b;
    Ints axes; /* rising */
    bool keep_dims, biased;
} Reduction;

static Value *reduce(const Reduction *r, Op op, Value *x, bool keep_dims) {
    return build_reduce(r->b, op, x, r->axes, keep_dims);
}

static Value *variance(const Reduction *r, Value *x) {
    Builder *b = r->b;
    Dim count = dim_const(1);
    for (int i = 0; i < r->axes.count; i++)
        count = dim_mul(builder_arena(b), count, dim_of(x, (int)r->axes.at[i]));
    if (!r->biased) count = dim_max(builder_arena(b), dim_offset(builder_arena(b), count, -1), dim_const(0));
    Value *centred = build_sub(b, x, reduce(r, OP_REDUCE_MEAN, x, true));
    Value *squares = reduce(r, OP_REDUCE_SUM, build_mul(b, centred, centred), r->keep_dims);
    return build_div(b, squares, build_cast(b, build_size(b, count), dtype_of(x)));
}

/* A square root whose gradient at zero is zero, as PyTorch's is for a norm or a deviation. */
static Value *root(Builder *b, Value *x) {
    Value *zero = build_with(b, OP_EQUAL, x, 0);
    Value *safe = build_unary(b, OP_SQRT, build_select(b, zero, build_like(b, x, 1), x));
    return build_select(b, zero, build_like(b, x, 0), safe);
}

static Value *deviation(const Reduction *r, Value *x) {
    return root(r->b, variance(r, x));
}

static Value *norm(const Reduction *r, Value *x) {
    return root(r->b, reduce(r, OP_REDUCE_SUM, build_mul(r->b, x, x), r->keep_dims));
}

static Value *log_sum_exp(const Reduction *r, Value *x) {
    Builder *b = r->b;
    Value *most = build_unary(b, OP_DETACH, reduce(r, OP_REDUCE_MAX, x, true));
    Value *infinite = build_with(b, OP_EQUAL, build_unary(b, OP_ABS, most), INFINITY);
    Value *shift = build_select(b, infinite, build_like(b, x, 0), most);
    Value *total = build_unary(
        b, OP_LOG, reduce(r, OP_REDUCE_SUM, build_unary(b, OP_EXP, build_sub(b, x, shift)), r->keep_dims));
    return build_add(b, total, build_reshape(b, shift, dims_of(total)));
}

typedef struct Reducer {
    const char *name;
    Domain domain;
    Op op;
    Value *(*compose)(const Reduction *r, Value *x); /* in place of `op` */
} Reducer;

static const Reducer reducers[] = {
    {"sum", DOMAIN_WIDE, OP_REDUCE_SUM},
    {"prod", DOMAIN_WIDE, OP_REDUCE_PROD},
    {"mean", DOMAIN_FLOAT, OP_REDUCE_MEAN},
    {"amax", DOMAIN_SAME, OP_REDUCE_MAX},
    {"amin", DOMAIN_SAME, OP_REDUCE_MIN},
    {"any", DOMAIN_BOOL, OP_REDUCE_MAX},
    {"all", DOMAIN_BOOL, OP_REDUCE_MIN},
    {"var", DOMAIN_FLOAT, .compose = variance},
    {"std", DOMAIN_FLOAT, .compose = deviation},
    {"norm", DOMAIN_FLOAT, .compose = norm},
    {"logsumexp", DOMAIN_FLOAT, .compose = log_sum_exp},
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
    Step step;
    Builder *b = step_begin(&step, tj_context_of(x), place, op);
    if (!b) return NULL;
    tj_reduce_options chosen;
    const Reducer *row = FIND_ROW(b, reducers, op);
    if (!row || !options_read(builder_env(b), &chosen, sizeof chosen, options)) return step_end(&step, NULL);
    int64_t room[TJ_MAX_RANK];
    Ints axes = rising_axes(b, list_ints(step.context, chosen.axes), tj_rank(x), room);
    Reduction r = {b, axes, chosen.keep_dims, chosen.biased};
    tj_dtype dtype = domain_dtype(row->domain, tensor_type(x)->dtype);
    Value *value = operand_value(step.context, TJ_OPERAND(x), dtype);
    Attrs attrs = {.axes = axes, .keep_dims = r.keep_dims};
    if (!row->compose)
        return step_result(&step,
                           axes.count ? tracer_op(step.context, row->op, VALUES(value), &attrs) : value);
    /* Squares and counts overflow half precision long before the results do. */
    Value *wide = row->compose(&r, build_cast(b, value, dtype_widened(dtype)));
    return step_result(&step, build_cast(b, wide, autocast_widened(step.context, dtype)));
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
};

tj_tensor *tj_along_at(const char *place, const char *op, tj_tensor *x, int axis) {
    Step step;
    Builder *b = step_begin(&step, tj_context_of(x), place, op);
    if (!b) return NULL;
    const Along *row = FIND_ROW(b, along_ops, op);
    Attrs attrs = {.axis = axis};
    if (!row || !normalize_axis(builder_env(b), &attrs.axis, tj_rank(x))) return step_end(&step, NULL);
    Value *value =
        operand_value(step.context, TJ_OPERAND(x), domain_dtype(row->domain, tensor_type(x)->dtype));
    return step_result(&step, row->op == OP_SLICE ? build_flip(b, value, axis)
                                                  : tracer_op(step.context, row->op, VALUES(value), &attrs));
}

static tj_tensor *sorted(const char *place, const char *op, tj_tensor *x, int axis,
                         const tj_operand *greatest) {
    Step step;
    Builder *b = step_begin(&step, tj_context_of(x), place, op);
    if (!b) return NULL;
    Attrs along = {.axis = axis};
    Value *value = tensor_value(step.context, x);
    normalize_axis(builder_env(b), &along.axis, rank_of(value));
    Value *order = tracer_op(step.context, OP_ARGSORT, VALUES(value),
                             &(Attrs){.axis = along.axis, .reverse = greatest != NULL});
    if (greatest) order = build_narrow(b, order, axis, dim_const(0), operand_dim(step.context, *greatest));
    return step_end(
        &step,
        tensors_from_values(step.context, VALUES(build(b, OP_GATHER, VALUES(value, order), &along), order)));
}

tj_tensor *tj_sort_at(const char *place, tj_tensor *x, int axis) {
    return sorted(place, "sort", x, axis, NULL);
}

tj_tensor *tj_topk_at(const char *place, tj_tensor *x, tj_operand count, int axis) {
    return sorted(place, "topk", x, axis, &count);
}

tj_tensor *tj_matmul_at(const char *place, tj_tensor *x, tj_tensor *y) {
    Step step;
    Builder *b = step_begin(&step, tj_context_of(x ? x : y), place, "matmul");
    if (!b) return NULL;
    Value *left = tensor_value(step.context, x), *right = tensor_value(step.context, y);
    bool row = rank_of(left) == 1, column = rank_of(right) == 1;
    if (row) left = build_unsqueeze(b, left, 0);
    if (column) right = build_unsqueeze(b, right, 1);
    Value *product = tracer_op(step.context, OP_MATMUL, VALUES(left, right), NULL);
    if (row) product = build_squeeze(b, product, -2);
    return step_result(&step, column ? build_squeeze(b, product, -1) : product);
}
