/* The indices of a contraction's terms, and its lowering as a plain reduction. That serves whatever a target
 * has no template for, and the thin cases, such as a matrix by a vector, in which nothing is reused and so
 * nothing is gained by tiling. */
#include "jit/lower/contraction.h"

#include "support/integers.h"

Contraction contraction_of(Lowering *l, const Node *node) {
    const Attrs *attrs = node->attrs;
    const Value *left = node->inputs[0], *right = node->inputs[1];
    Contraction c = {l,
                     node,
                     left,
                     right,
                     lowered_shape(l, left),
                     lowered_shape(l, right),
                     lowered_shape(l, node->results[0])};
    switch (node->op) {
    case OP_CONV: c.image = c.left_shape, c.weight = c.right_shape, c.features = c.shape; break;
    case OP_CONV_TRANSPOSE: c.image = c.shape, c.weight = c.right_shape, c.features = c.left_shape; break;
    case OP_CONV_WEIGHT_GRADIENT:
        c.image = c.left_shape, c.weight = c.shape, c.features = c.right_shape;
        break;
    default: return c;
    }
    c.spatial = c.shape.count - 2;
    c.groups = dim_const(max_int(attrs->groups, 1));
    c.channels = c.weight.at[1];
    c.filters = dim_div(l->arena, c.features.at[1], c.groups);
    for (int i = 0; i < c.spatial; i++)
        c.axes[i] = (WindowAxis){
            ints_or(attrs->strides, i, 1), ints_or(attrs->dilations, i, 1), ints_or(attrs->padding, i, 0),
            node->op == OP_CONV_TRANSPOSE ? 0 : ints_or(attrs->padding, i + c.spatial, 0)};
    return c;
}

double contraction_flops(const Contraction *c) {
    Arena *arena = c->l->arena;
    if (c->node->op == OP_MATMUL)
        return 2 * typical_size(dim_product(arena, c->shape)) *
               typical_size(c->right_shape.at[c->right_shape.count - 2]);
    Dims filter = {c->weight.at + 1, c->spatial + 1};
    return 2 * typical_size(dim_product(arena, c->features)) * typical_size(dim_product(arena, filter));
}

static Dim in_group(const Contraction *c, Dim group, Dim size, Dim within) {
    return dim_add(c->l->arena, dim_mul(c->l->arena, group, size), within);
}

Dim window_place(const Contraction *c, int axis, Dim pixel, Dim tap) {
    Arena *arena = c->l->arena;
    const WindowAxis *a = &c->axes[axis];
    return dim_offset(arena,
                      dim_add(arena, dim_scale(arena, pixel, a->stride), dim_scale(arena, tap, a->dilation)),
                      -a->before);
}

void image_index(const Contraction *c, const ConvolutionPoint *at, Dim *index) {
    index[0] = at->batch;
    index[1] = in_group(c, at->group, c->channels, at->channel);
    for (int i = 0; i < c->spatial; i++)
        index[i + 2] = window_place(c, i, at->pixel[i], at->tap[i]);
}

void weight_index(const Contraction *c, const ConvolutionPoint *at, Dim *index) {
    index[0] = in_group(c, at->group, c->filters, at->filter);
    index[1] = at->channel;
    for (int i = 0; i < c->spatial; i++)
        index[i + 2] = at->tap[i];
}

void features_index(const Contraction *c, const ConvolutionPoint *at, Dim *index) {
    index[0] = at->batch;
    index[1] = in_group(c, at->group, c->filters, at->filter);
    for (int i = 0; i < c->spatial; i++)
        index[i + 2] = at->pixel[i];
}

Halo padding_halo(const Contraction *c) {
    Halo halo = {0};
    for (int i = 0; i < c->spatial; i++) {
        halo.before[i + 2] = c->axes[i].before;
        halo.after[i + 2] = c->axes[i].after;
    }
    return halo;
}

Expr *windows_covering(Kernel *k, Nest *nest, Window window, Dim place, Dim *which, Dim *tap) {
    Arena *arena = k->arena;
    Dim stride = dim_const(window.stride);
    int64_t taps = window.dilation == 1 ? window.size.constant / window.stride : window.size.constant;
    if (dim_is_const(window.count) && dim_is_const(window.size) && window.count.constant < taps) {
        /* There are fewer windows than taps that could land here. */
        *which = nest_add(k, nest, AXIS_LOOP, window.count);
        Dim offset = dim_sub(arena, place, dim_mul(arena, *which, stride)),
            dilation = dim_const(window.dilation);
        *tap = dim_div(arena, offset, dilation);
        return when_both(k, when_holds(k, dim_scale(arena, dim_mod(arena, offset, dilation), -1)),
                         when_within(k, *tap, window.size));
    }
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

static void matmul_term(const Contraction *c, Kernel *k, const Dim *index, Term *term) {
    Dims batch = {index, c->shape.count - 2};
    Dim depth = nest_add(k, &term->nest, AXIS_LOOP, c->left_shape.at[c->left_shape.count - 1]);
    matmul_source(c->left_shape, batch, index[batch.count], depth, term->left);
    matmul_source(c->right_shape, batch, depth, index[batch.count + 1], term->right);
}

/* The filter is a difference and not a remainder, so that joining it to its group gives back `filter`. */
static ConvolutionPoint point_of_filter(const Contraction *c, Dim filter) {
    Arena *arena = c->l->arena;
    Dim group = dim_div(arena, filter, c->filters);
    return (ConvolutionPoint){.group = group,
                              .filter = dim_sub(arena, filter, dim_mul(arena, group, c->filters))};
}

static void skip_padding(const Contraction *c, Kernel *k, Term *term) {
    for (int axis = 2; axis < c->image.count; axis++)
        term->inside = when_both(k, term->inside, when_within(k, term->left[axis], c->image.at[axis]));
}

static void conv_term(const Contraction *c, Kernel *k, const Dim *index, Term *term) {
    ConvolutionPoint at = point_of_filter(c, index[1]);
    at.batch = index[0];
    for (int i = 0; i < c->spatial; i++) {
        at.pixel[i] = index[i + 2];
        at.tap[i] = nest_add(k, &term->nest, AXIS_LOOP, c->weight.at[i + 2]);
    }
    at.channel = nest_add(k, &term->nest, AXIS_LOOP, c->channels);
    image_index(c, &at, term->left);
    weight_index(c, &at, term->right);
    skip_padding(c, k, term);
}

static void conv_transpose_term(const Contraction *c, Kernel *k, const Dim *index, Term *term) {
    ConvolutionPoint at = {index[0], dim_div(k->arena, index[1], c->channels),
                           dim_mod(k->arena, index[1], c->channels)};
    for (int i = 0; i < c->spatial; i++) {
        Window window = {c->features.at[i + 2], c->weight.at[i + 2], c->axes[i].stride, c->axes[i].dilation};
        Dim place = dim_offset(k->arena, index[i + 2], c->axes[i].before);
        term->inside = when_both(k, term->inside,
                                 windows_covering(k, &term->nest, window, place, &at.pixel[i], &at.tap[i]));
    }
    at.filter = nest_add(k, &term->nest, AXIS_LOOP, c->filters);
    features_index(c, &at, term->left);
    weight_index(c, &at, term->right);
    term->skipped_outside = true;
}

static void weight_gradient_term(const Contraction *c, Kernel *k, const Dim *index, Term *term) {
    ConvolutionPoint at = point_of_filter(c, index[0]);
    at.channel = index[1];
    at.batch = nest_add(k, &term->nest, AXIS_LOOP, c->image.at[0]);
    for (int i = 0; i < c->spatial; i++) {
        at.pixel[i] = nest_add(k, &term->nest, AXIS_LOOP, c->features.at[i + 2]);
        at.tap[i] = index[i + 2];
    }
    image_index(c, &at, term->left);
    features_index(c, &at, term->right);
    skip_padding(c, k, term);
}

Term contraction_term(const Contraction *c, Kernel *k, const Dim *index) {
    Term term = {0};
    switch (c->node->op) {
    case OP_MATMUL: matmul_term(c, k, index, &term); break;
    case OP_CONV: conv_term(c, k, index, &term); break;
    case OP_CONV_TRANSPOSE: conv_transpose_term(c, k, index, &term); break;
    default: weight_gradient_term(c, k, index, &term);
    }
    return term;
}

/* In the widened dtype. */
static Expr *sum_plainly(const Contraction *c, const Access *access) {
    Kernel *k = access->site.fused->k;
    Term term = contraction_term(c, k, access->index);
    tj_dtype dtype = dtype_of(c->left), wide = dtype_widened(dtype);
    Site site = {.fused = access->site.fused, .when = term.inside, .reuse = REUSE_HOT_LOOP};
    Expr *left =
        expr_select(k, term.inside, lower_read(c->l, site, c->left, term.left), expr_bits(k, dtype, 0));
    if (!term.skipped_outside) site.when = NULL;
    Expr *right =
        expr_select(k, site.when, lower_read(c->l, site, c->right, term.right), expr_bits(k, dtype, 0));
    return expr_reduce(k, OP_ADD, &term.nest,
                       expr_binary(k, OP_MUL, expr_cast(k, left, wide), expr_cast(k, right, wide)));
}

Expr *lower_contraction(Lowering *l, const Node *node, const Access *access) {
    Kernel *k = access->site.fused->k;
    Contraction c = contraction_of(l, node);
    bool empty = dim_is(access->site.fused->elements, 0);
    for (int i = 0; i < node->input_count; i++)
        empty |= type_static_count(type_of(node->inputs[i])) == 0;
    Expr *sum = empty ? NULL : l->target->contract(l->target, l, access, node);
    if (!sum && !env_failed(l->env)) sum = sum_plainly(&c, access);
    if (sum && node->input_count > 2)
        sum = expr_binary(
            k, OP_ADD, sum,
            expr_cast(k, lower_read(l, access->site, node->inputs[2], access->index + 1), sum->dtype));
    return expr_cast(k, sum, dtype_of(node->results[0]));
}
