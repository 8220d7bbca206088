#include "ir/library/norms.h"

#include "ir/library/checks.h"
#include "ir/library/reductions.h"
#include "ir/library/shapes.h"
#include "ir/ops/formula.h"

/* ---- Running statistics */

/* The statistics have the dtype of the scale, and a variance overflows half precision easily. */
BatchStatistics build_batch_norm_training(Builder *b, Value *x, Value *scale, Value *bias, double epsilon) {
    Node *node =
        build_node(b, OP_BATCH_NORM_TRAINING, VALUES(x, build_widened(b, scale), build_widened(b, bias)),
                   &(Attrs){.epsilon = epsilon});
    return node ? (BatchStatistics){node->results[0], node->results[1], node->results[2]}
                : (BatchStatistics){0};
}

Value *build_moving_average(Builder *b, Value *running, Value *current, Value *step) {
    tj_dtype wide = dtype_widened(dtype_of(running));
    current = build_reshape(b, build_cast(b, current, wide), dims_of(running));
    Value *kept =
        build_mul(b, build_widened(b, running), build_cast(b, build_from(b, OP_SUB, 1, step), wide));
    return build_cast(b, build_add(b, kept, build_mul(b, current, build_cast(b, step, wide))),
                      dtype_of(running));
}

static Value *updated_unless_empty(Builder *b, Value *running, Value *current, Value *momentum, Dim count) {
    if (!running) return NULL;
    Value *moved = build_moving_average(b, running, build_unary(b, OP_DETACH, current), momentum);
    Truth empty = dim_decide(builder_arena(b), count, RELATION_EQUAL, dim_const(0));
    if (empty == TRUTH_NEVER) return moved;
    return build_select(b, build_with(b, OP_EQUAL, build_size(b, count), 0), running, moved);
}

static Dim count_per_channel(Builder *b, const Value *x) {
    return dim_product(builder_arena(b), dims_spliced(b, dims_of(x), 1, (Dims){0}));
}

RunningStatistics build_running_statistics(Builder *b, RunningStatistics old, const Value *x,
                                           BatchStatistics batch, Value *momentum) {
    if (!builder_ok(b)) return (RunningStatistics){0};
    Dim count = count_per_channel(b, x);
    Value *n = build_size_as(b, count, dtype_of(batch.variance));
    Value *unbiased = build_mul(b, batch.variance, build_div(b, n, build_with(b, OP_SUB, n, 1)));
    Value *mean = updated_unless_empty(b, old.mean, batch.mean, momentum, count);
    return (RunningStatistics){mean, updated_unless_empty(b, old.variance, unbiased, momentum, count)};
}

RunningStatistics build_running_instance_statistics(Builder *b, RunningStatistics old, Value *x,
                                                    Value *momentum) {
    if (!require_rank(b, "the input", x, 3, TJ_MAX_RANK)) return (RunningStatistics){0};
    Dim count = count_per_channel(b, x);
    Value *wide = build_widened(b, x);
    AxisList all_but_channels = axis_range(0, rank_of(x), 1);
    Value *mean = build_exact_mean(b, wide, (ReducedAxes){axes_of(&all_but_channels)});
    Value *variances = build_variance(b, wide, (ReducedAxes){ints_counting(b, 2, rank_of(x))}, 1);
    Value *variance = build_reduce(b, OP_REDUCE_MEAN, variances, INTS(0), false);
    mean = updated_unless_empty(b, old.mean, mean, momentum, count);
    return (RunningStatistics){mean, updated_unless_empty(b, old.variance, variance, momentum, count)};
}

/* ---- Rescaling */

Value *build_weight_norm(Builder *b, Value *direction, Value *length, int axis) {
    int rank = rank_of(direction);
    if (axis != -1) axis = normalized_axis(b, axis, rank);
    AxisList others = axis_range(0, rank, axis);
    Value *wide = build_widened(b, direction);
    Value *norm = build_vector_norm(b, wide, (ReducedAxes){axes_of(&others), true}, 2);
    /* PyTorch's kernel for the first and the last axis takes one length for each slice, in whatever shape. */
    if (axis == 0 || (axis > 0 && axis == rank - 1)) length = build_reshape(b, length, dims_of(norm));
    Value *unit = build_div(b, wide, norm);
    /* An element by itself gives its sign, whose gradient would otherwise be what two terms fail to cancel.
     */
    if (!others.count) unit = build_unary(b, OP_DETACH, unit);
    return build_cast(b, build_mul(b, unit, build_cast(b, length, dtype_of(wide))), dtype_of(direction));
}

Value *build_unit_vectors(Builder *b, Value *x, int axis, double order) {
    Value *wide = build_widened(b, x);
    Value *norm = build_vector_norm(b, wide, (ReducedAxes){INTS(axis), true}, order);
    norm = build_select(b, build_with(b, OP_EQUAL, norm, 0), build_like(b, norm, 1), norm);
    return build_cast(b, build_div(b, wide, norm), dtype_of(x));
}

Value *build_standardized(Builder *b, Value *x, Ints axes, double epsilon) {
    ReducedAxes over = {axes, true};
    Value *wide = build_widened(b, x), *centered = build_sub(b, wide, build_exact_mean(b, wide, over));
    Value *divisor = build_with(b, OP_ADD, build_deviation(b, wide, over, 0), epsilon);
    return build_cast(b, build_div(b, centered, divisor), dtype_of(x));
}

Value *build_local_response_norm(Builder *b, Value *x, ResponseNorm norm) {
    if (!require_rank(b, "the input", x, 2, TJ_MAX_RANK - 1)) return NULL;
    Value *wide = build_widened(b, x);
    Value *squares = build_pad_axis(b, build_square(b, wide), 1, dim_const((norm.size - 1) / 2),
                                    dim_const(norm.size / 2), NULL);
    Value *windows =
        build(b, OP_UNFOLD, VALUES(build_move_axis(b, squares, 1, -1)), &(Attrs){.window = INTS(norm.size)});
    Value *sums = build_move_axis(b, build_reduce(b, OP_REDUCE_SUM, windows, INTS(-1), false), -1, 1);
    Value *base =
        build_with(b, OP_ADD, build_with(b, OP_MUL, sums, norm.alpha / (double)norm.size), norm.bias);
    return build_cast(b, build_div(b, wide, build_with(b, OP_POW, base, norm.beta)), dtype_of(x));
}

/* ---- Distances */

/* As in PyTorch, a norm that is raised to `least` still passes its gradient on. */
static Value *over_its_norm(Builder *b, Value *x, Ints axes, double least) {
    Value *norm = build_vector_norm(b, x, (ReducedAxes){axes, true}, 2);
    Value *raised = build_with(b, OP_ADD, build_sub(b, norm, build_unary(b, OP_DETACH, norm)), least);
    return build_div(b, x, build_select(b, build_with(b, OP_LESS, norm, least), raised, norm));
}

/* A tensor without axes counts as a vector of one element. */
static Value *at_least_vector(Builder *b, Value *x) {
    return rank_of(x) ? x : build_unsqueeze(b, x, 0);
}

Value *build_cosine_similarity(Builder *b, Value *x, Value *y, int axis, double epsilon) {
    tj_dtype dtype = dtype_of(x);
    if (!require(b, epsilon >= 0, "epsilon must not be negative, but is %g", epsilon)) return NULL;
    /* The norms count the elements that broadcasting repeats. */
    Dims shape = dims_of(at_least_vector(b, build_mul(b, x, y)));
    x = over_its_norm(b, build_broadcast(b, build_widened(b, x), shape), INTS(axis), epsilon);
    y = over_its_norm(b, build_broadcast(b, build_widened(b, y), shape), INTS(axis), epsilon);
    return build_cast(b, build_reduce(b, OP_REDUCE_SUM, build_mul(b, x, y), INTS(axis), false), dtype);
}

Value *build_pairwise_distance(Builder *b, Value *x, Value *y, double order, double epsilon, bool keep_dims) {
    Value *gap = build_with(b, OP_ADD, build_sub(b, build_widened(b, x), build_widened(b, y)), epsilon);
    ReducedAxes last = {rank_of(gap) ? INTS(-1) : (Ints){0}, keep_dims};
    return build_cast(b, build_vector_norm(b, gap, last, order), dtype_of(x));
}
