/* Contractions as plain reductions. They serve whatever a target has no template for, and the thin cases,
 * such as a matrix by a vector, in which nothing is reused and so nothing is gained by tiling. */
#include "jit/lower/lowering.h"

#include "support/integers.h"

Expr *windows_covering(Kernel *k, Nest *nest, Window window, Dim place, Dim *which, Dim *tap) {
    Arena *arena = k->arena;
    Dim stride = dim_const(window.stride);
    if (window.dilation == 1) {
        /* Only every stride-th tap can land here. */
        Dim step = nest_add(k, nest, AXIS_LOOP, dim_ceil_div(arena, window.size, stride));
        *tap = dim_add(arena, dim_mod(arena, place, stride), dim_mul(arena, step, stride));
        *which = dim_sub(arena, dim_div(arena, place, stride), step);
        return when_both(k, when_within(k, *tap, window.size), when_within(k, *which, window.count));
    }
    *tap = nest_add(k, nest, AXIS_LOOP, window.size);
    Dim start = dim_sub(arena, place, dim_scale(arena, *tap, window.dilation));
    *which = dim_div(arena, start, stride);
    return when_both(k, when_holds(k, dim_scale(arena, dim_mod(arena, start, stride), -1)),
                     when_within(k, *which, window.count));
}

Dim window_place(Arena *arena, const Attrs *attrs, int axis, Dim which, Dim tap) {
    Dim start = dim_offset(arena, dim_scale(arena, which, ints_or(attrs->strides, axis, 1)),
                           -ints_or(attrs->padding, axis, 0));
    return dim_add(arena, start, dim_scale(arena, tap, ints_or(attrs->dilations, axis, 1)));
}

void matmul_source(Dims operand_shape, Dims batch, Dim row, Dim column, Dim *source) {
    int leading = operand_shape.count - 2;
    for (int axis = 0; axis < leading; axis++)
        source[axis] =
            dim_is(operand_shape.at[axis], 1) ? dim_const(0) : batch.at[axis + batch.count - leading];
    source[leading] = row;
    source[leading + 1] = column;
}

void attention_source(Dims operand_shape, Dims batch, Dim row, Dim column, Dim *source) {
    Dim place[TJ_MAX_RANK];
    for (int axis = 0; axis < batch.count; axis++)
        place[axis] = batch.at[axis];
    place[batch.count] = row;
    place[batch.count + 1] = column;
    broadcast_source(operand_shape, (Dims){place, batch.count + 2}, source);
}

static void matmul_term(Lowering *l, const Node *node, const Access *access, Term *term) {
    Dims left = lowered_shape(l, node->inputs[0]), batch = {access->index, rank_of(node->results[0]) - 2};
    Dim depth = nest_add(access->site.fused->k, &term->nest, AXIS_LOOP, left.at[left.count - 1]);
    matmul_source(left, batch, access->index[batch.count], depth, term->left);
    matmul_source(lowered_shape(l, node->inputs[1]), batch, depth, access->index[batch.count + 1],
                  term->right);
}

static Dim per_group(Lowering *l, const Node *node, Dim channels) {
    return dim_div(l->arena, channels, dim_const(max_int(node->attrs->groups, 1)));
}

/* Channel `within` of the group that `other` is in, where the groups have these sizes on the two sides. */
static Dim grouped_channel(Arena *arena, Dim other, Dim other_size, Dim within, Dim size) {
    return dim_add(arena, dim_mul(arena, dim_div(arena, other, other_size), size), within);
}

static void conv_term(Lowering *l, const Node *node, const Access *access, Term *term) {
    Kernel *k = access->site.fused->k;
    Dims x = lowered_shape(l, node->inputs[0]), weight = lowered_shape(l, node->inputs[1]);
    for (int axis = 2; axis < x.count; axis++) {
        term->right[axis] = nest_add(k, &term->nest, AXIS_LOOP, weight.at[axis]);
        term->left[axis] =
            window_place(l->arena, node->attrs, axis - 2, access->index[axis], term->right[axis]);
        term->inside = when_both(k, term->inside, when_within(k, term->left[axis], x.at[axis]));
    }
    term->right[0] = access->index[1];
    term->right[1] = nest_add(k, &term->nest, AXIS_LOOP, weight.at[1]);
    term->left[0] = access->index[0];
    term->left[1] = grouped_channel(l->arena, access->index[1], per_group(l, node, weight.at[0]),
                                    term->right[1], weight.at[1]);
}

static void conv_transpose_term(Lowering *l, const Node *node, const Access *access, Term *term) {
    Kernel *k = access->site.fused->k;
    const Attrs *attrs = node->attrs;
    Dims x = lowered_shape(l, node->inputs[0]), weight = lowered_shape(l, node->inputs[1]);
    for (int axis = 2; axis < x.count; axis++) {
        Window window = {x.at[axis], weight.at[axis], ints_or(attrs->strides, axis - 2, 1),
                         ints_or(attrs->dilations, axis - 2, 1)};
        Dim place = dim_offset(l->arena, access->index[axis], ints_or(attrs->padding, axis - 2, 0));
        term->inside =
            when_both(k, term->inside,
                      windows_covering(k, &term->nest, window, place, &term->left[axis], &term->right[axis]));
    }
    Dim channels = per_group(l, node, x.at[1]), channel = nest_add(k, &term->nest, AXIS_LOOP, channels);
    term->left[0] = access->index[0];
    term->left[1] = term->right[0] =
        grouped_channel(l->arena, access->index[1], weight.at[1], channel, channels);
    term->right[1] = dim_mod(l->arena, access->index[1], weight.at[1]);
    term->skipped_outside = true;
}

static void weight_gradient_term(Lowering *l, const Node *node, const Access *access, Term *term) {
    Kernel *k = access->site.fused->k;
    Dims x = lowered_shape(l, node->inputs[0]), gradient = lowered_shape(l, node->inputs[1]);
    term->left[0] = term->right[0] = nest_add(k, &term->nest, AXIS_LOOP, x.at[0]);
    for (int axis = 2; axis < x.count; axis++) {
        term->right[axis] = nest_add(k, &term->nest, AXIS_LOOP, gradient.at[axis]);
        term->left[axis] =
            window_place(l->arena, node->attrs, axis - 2, term->right[axis], access->index[axis]);
        term->inside = when_both(k, term->inside, when_within(k, term->left[axis], x.at[axis]));
    }
    term->right[1] = access->index[0];
    term->left[1] = grouped_channel(l->arena, access->index[0], per_group(l, node, gradient.at[1]),
                                    access->index[1], per_group(l, node, x.at[1]));
}

Term lower_contraction_term(Lowering *l, const Node *node, const Access *access) {
    Term term = {0};
    (node->op == OP_MATMUL           ? matmul_term
     : node->op == OP_CONV           ? conv_term
     : node->op == OP_CONV_TRANSPOSE ? conv_transpose_term
                                     : weight_gradient_term)(l, node, access, &term);
    return term;
}

Expr *lower_plain_contraction(Lowering *l, const Node *node, const Access *access) {
    if (env_failed(l->env)) return NULL;
    Kernel *k = access->site.fused->k;
    Term term = lower_contraction_term(l, node, access);
    tj_dtype dtype = dtype_of(node->inputs[0]), wide = dtype_widened(dtype);
    Site site = {.fused = access->site.fused, .when = term.inside, .reuse = REUSE_HOT_LOOP};
    Expr *left =
        expr_select(k, term.inside, lower_read(l, site, node->inputs[0], term.left), expr_bits(k, dtype, 0));
    if (!term.skipped_outside) site.when = NULL;
    Expr *right =
        expr_select(k, site.when, lower_read(l, site, node->inputs[1], term.right), expr_bits(k, dtype, 0));
    return expr_reduce(k, OP_ADD, &term.nest,
                       expr_binary(k, OP_MUL, expr_cast(k, left, wide), expr_cast(k, right, wide)));
}

Expr *lower_add_bias(Lowering *l, const Node *node, const Access *access, Expr *sum) {
    if (!sum || node->input_count < 3) return sum;
    Kernel *k = access->site.fused->k;
    return expr_binary(
        k, OP_ADD, sum,
        expr_cast(k, lower_read(l, access->site, node->inputs[2], access->index + 1), sum->dtype));
}
