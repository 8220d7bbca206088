/* Convolutions, pools and resizing. ONNX has no convolution of integers and ONNX Runtime none of float64, so
 * those become products of unfolded windows. */
#include "serialize/onnx/export/emitter.h"

#include "support/integers.h"

enum { SPATIAL = FIRST_SPATIAL_AXIS, MOST_NEAREST_RATIO = 16 };

static int64_t groups_of(const Node *node) {
    return max_int(node->attrs->groups, 1);
}

static Dims spatial_dims(const Value *x) {
    return (Dims){dims_of(x).at + SPATIAL, rank_of(x) - SPATIAL};
}

/* Has no axes if an extent is symbolic, and then returns false. */
static bool constant_window(const Value *weight, AxisList *window) {
    Dims dims = spatial_dims(weight);
    for (window->count = 0; dims_are_const(dims) && window->count < dims.count; window->count++)
        window->at[window->count] = dims.at[window->count].constant;
    return dims_are_const(dims);
}

static void with_steps(Emitter *emitter, const Attrs *attrs, Ints window, Ints padding) {
    with_ints(emitter, "kernel_shape", window);
    with_ints(emitter, "strides", attrs->strides);
    with_ints(emitter, "pads", padding);
    with_ints(emitter, "dilations", ints_unless_all(attrs->dilations, 1));
    if (attrs->groups > 1) with_int(emitter, "group", attrs->groups);
}

static Value *with_bias(Builder *b, const Node *node, Value *y) {
    if (node->input_count < 3) return y;
    return build_add(b, y, build_along_axis(b, build_cast(b, node->inputs[2], dtype_of(y)), 1, rank_of(y)));
}

/* ---- Convolution */

static void conv_attributes(Emitter *emitter, const Node *node) {
    AxisList window;
    constant_window(node->inputs[1], &window);
    with_steps(emitter, node->attrs, axes_of(&window), node->attrs->padding);
}

/* The windows of the node's input as [N, groups, channels of a group * taps, places]. */
static Value *window_columns(Builder *b, const Node *node, Ints window, Dims places) {
    Arena *arena = builder_arena(b);
    const Attrs *attrs = node->attrs;
    Value *x = node->inputs[0];
    Dim before[TJ_MAX_RANK] = {{0}}, after[TJ_MAX_RANK] = {{0}}, taps = dim_const(1),
        groups = dim_const(groups_of(node));
    for (int i = 0; i < window.count; i++) {
        before[SPATIAL + i] = dim_const(ints_or(attrs->padding, i, 0));
        after[SPATIAL + i] = dim_const(ints_or(attrs->padding, window.count + i, 0));
        taps = dim_scale(arena, taps, window.at[i]);
    }
    Attrs unfolding = {.window = window, .strides = attrs->strides, .dilations = attrs->dilations};
    Value *windows = build(b, OP_UNFOLD, VALUES(build_padded(b, x, before, after, NULL)), &unfolding);
    Dim count = dim_product(arena, places), rows = dim_mul(arena, dim_div(arena, dim_of(x, 1), groups), taps);
    windows =
        build_swap_axes(b, build_reshape(b, windows, DIMS(dim_of(x, 0), dim_of(x, 1), count, taps)), 2, 3);
    return build_reshape(b, windows, DIMS(dim_of(x, 0), groups, rows, count));
}

/* A weight [A, B, W...] as [groups, A / groups, B * taps]. */
static Value *weight_matrices(Builder *b, const Node *node) {
    Value *weight = node->inputs[1];
    Dim groups = dim_const(groups_of(node));
    Dim columns = dim_product(builder_arena(b), (Dims){dims_of(weight).at + 1, rank_of(weight) - 1});
    return build_reshape(b, weight,
                         DIMS(groups, dim_div(builder_arena(b), dim_of(weight, 0), groups), columns));
}

/* [N, C, ...] as [N, groups, C / groups, places]. */
static Value *grouped_planes(Builder *b, const Node *node, Value *x) {
    Arena *arena = builder_arena(b);
    Dim groups = dim_const(groups_of(node));
    return build_reshape(b, x,
                         DIMS(dim_of(x, 0), groups, dim_div(arena, dim_of(x, 1), groups),
                              dim_product(arena, spatial_dims(x))));
}

static Value *lower_conv(Builder *b, const Node *node) {
    AxisList window;
    if (!constant_window(node->inputs[1], &window)) return NULL;
    Value *columns = window_columns(b, node, axes_of(&window), spatial_dims(node->results[0]));
    Value *product = build_binary(b, OP_MATMUL, weight_matrices(b, node), columns);
    return with_bias(b, node, build_reshape(b, product, dims_of(node->results[0])));
}

static Value *lower_conv_weight_gradient(Builder *b, const Node *node) {
    Value *gradient = node->inputs[1];
    Value *rows =
        build_swap_axes(b, window_columns(b, node, node->attrs->window, spatial_dims(gradient)), 2, 3);
    Value *planes = build_widened(b, grouped_planes(b, node, gradient));
    Value *each = build_binary(b, OP_MATMUL, planes, build_widened(b, rows));
    return build_reshape(b, build_reduce(b, OP_REDUCE_SUM, each, INTS(0), false), dims_of(node->results[0]));
}

/* ---- Transposed convolution */

/* The extent that its windows cover on a spatial axis, before any is cut off. */
static Dim transposed_reach(Arena *arena, const Node *node, int i) {
    Dim last_start = dim_scale(arena, dim_offset(arena, dim_of(node->inputs[0], SPATIAL + i), -1),
                               ints_or(node->attrs->strides, i, 1));
    Dim last_tap = dim_scale(arena, dim_offset(arena, dim_of(node->inputs[1], SPATIAL + i), -1),
                             ints_or(node->attrs->dilations, i, 1));
    return dim_offset(arena, dim_add(arena, last_start, last_tap), 1);
}

/* Finds the `pads` and `output_padding` that give the result's shape, if constants can. */
static bool transposed_margins(Arena *arena, const Node *node, int64_t *pads, int64_t *extra) {
    const Attrs *attrs = node->attrs;
    for (int i = 0, count = attrs->shape.count; i < count; i++) {
        pads[i] = ints_or(attrs->padding, i, 0);
        Dim surplus =
            dim_sub(arena, dim_offset(arena, transposed_reach(arena, node, i), -pads[i]), attrs->shape.at[i]);
        if (!dim_is_const(surplus) || surplus.constant <= -ints_or(attrs->strides, i, 1)) return false;
        pads[count + i] = max_int(surplus.constant, 0);
        extra[i] = max_int(-surplus.constant, 0);
    }
    return true;
}

static bool conv_transpose_fits(const Target *target, const Node *node) {
    int64_t pads[2 * TJ_MAX_RANK], extra[TJ_MAX_RANK];
    return transposed_margins(builder_arena(target->b), node, pads, extra);
}

static void conv_transpose_attributes(Emitter *emitter, const Node *node) {
    int64_t pads[2 * TJ_MAX_RANK], extra[TJ_MAX_RANK];
    AxisList window;
    constant_window(node->inputs[1], &window);
    int count = node->attrs->shape.count;
    if (!transposed_margins(&emitter->arena, node, pads, extra)) return;
    with_steps(emitter, node->attrs, axes_of(&window), (Ints){pads, 2 * count});
    with_ints(emitter, "output_padding", (Ints){extra, count});
}

/* Each input element times each tap, then summed into place. */
static Value *transpose_by_folding(Builder *b, const Node *node, const Attrs *whole) {
    Arena *arena = builder_arena(b);
    Value *x = node->inputs[0], *weight = node->inputs[1];
    Value *matrices = build_swap_axes(b, weight_matrices(b, node), 1, 2);
    Value *parts = build_binary(b, OP_MATMUL, matrices, grouped_planes(b, node, x));
    int count = whole->shape.count;
    if (SPATIAL + 2 * count > TJ_MAX_RANK) return NULL;
    Type windows = {.rank = SPATIAL + 2 * count, .dims = {dim_of(x, 0), dim_of(node->results[0], 1)}};
    for (int i = 0; i < count; i++) {
        windows.dims[SPATIAL + i] = dim_of(x, SPATIAL + i);
        windows.dims[SPATIAL + count + i] = dim_of(weight, SPATIAL + i);
    }
    Dim taps = dim_product(arena, spatial_dims(weight));
    parts = build_reshape(b, parts, DIMS(windows.dims[0], windows.dims[1], taps, dim_of(parts, -1)));
    parts = build_reshape(b, build_swap_axes(b, parts, 2, 3), type_dims(&windows));
    return build(b, OP_FOLD, VALUES(parts),
                 &(Attrs){.shape = whole->shape, .strides = whole->strides, .dilations = whole->dilations});
}

/* Computes all that the windows reach, and then cuts or pads that. */
static Value *lower_conv_transpose(Builder *b, const Node *node) {
    Arena *arena = builder_arena(b);
    Attrs whole = *node->attrs;
    Dim reach[TJ_MAX_RANK], starts[TJ_MAX_RANK] = {{0}};
    Type uncut = *type_of(node->results[0]);
    for (int i = 0; i < whole.shape.count; i++) {
        reach[i] = transposed_reach(arena, node, i);
        starts[SPATIAL + i] = dim_const(ints_or(whole.padding, i, 0));
        uncut.dims[SPATIAL + i] = dim_add(arena, starts[SPATIAL + i], whole.shape.at[i]);
    }
    if (type_static_count(type_of(node->inputs[0])) == 0)
        return with_bias(b, node, build_zeros_like(b, node->results[0]));
    whole.shape.at = reach;
    whole.padding = (Ints){0};
    Value *y = SINGLE & DTYPE_BIT(uncut.dtype)
                   ? build(b, OP_CONV_TRANSPOSE, VALUES(node->inputs[0], node->inputs[1]), &whole)
                   : transpose_by_folding(b, node, &whole);
    if (!y) return NULL;
    Attrs cutting = {.starts = {starts, uncut.rank}, .shape = dims_of(node->results[0])};
    return with_bias(b, node, build(b, OP_SLICE, VALUES(build_fitted(b, y, type_dims(&uncut))), &cutting));
}

/* ---- Pools */

static bool pool_fits(const Target *target, const Node *node) {
    const Attrs *attrs = node->attrs;
    int count = attrs->window.count;
    /* Runtimes disagree on whether what ceil_mode adds counts as padding. */
    if (count > 3 || (attrs->ceil_mode && (target->opset < 10 || attrs->count_padding))) return false;
    for (int i = 0; i < count; i++) {
        int64_t window = attrs->window.at[i], dilation = ints_or(attrs->dilations, i, 1);
        int64_t before = ints_or(attrs->padding, i, 0), after = ints_or(attrs->padding, count + i, 0);
        if (before >= window || after >= window) return false;
        if (dilation > 1 && (target->opset < (node->op == OP_MAX_POOL ? 10 : 19) || before || after))
            return false;
        /* And on whether a last window that starts in the padding is dropped. */
        if (attrs->ceil_mode && after + ints_or(attrs->strides, i, 1) > (window - 1) * dilation + 1)
            return false;
    }
    return true;
}

static void pool_attributes(Emitter *emitter, const Node *node) {
    const Attrs *attrs = node->attrs;
    with_steps(emitter, attrs, attrs->window, attrs->padding);
    if (attrs->ceil_mode) with_int(emitter, "ceil_mode", 1);
    if (attrs->count_padding) with_int(emitter, "count_include_pad", 1);
}

static bool pools_globally(const Target *target, const Node *node) {
    (void)target;
    Dims shape = node->attrs->shape;
    for (int i = 0; i < shape.count; i++)
        if (!dim_is(shape.at[i], 1)) return false;
    return rank_of(node->inputs[0]) == SPATIAL + shape.count;
}

static Value *lower_adaptive_pool(Builder *b, const Node *node) {
    Value *x = node->inputs[0];
    Dims shape = node->attrs->shape;
    AxisList window;
    if (dims_equal(dims_of(x), dims_of(node->results[0]))) return x;
    if (rank_of(x) != SPATIAL + shape.count || shape.count > 3 || !constant_window(x, &window)) return NULL;
    for (int i = 0; i < shape.count; i++) {
        if (!dim_is_const(shape.at[i]) || window.at[i] % shape.at[i].constant != 0) return NULL;
        window.at[i] /= shape.at[i].constant;
    }
    return build(b, OP_AVG_POOL, VALUES(x),
                 &(Attrs){.window = axes_of(&window), .strides = axes_of(&window)});
}

/* ---- Resizing */

static bool interpolates(const Node *node) {
    return node->attrs->mode == MODE_LINEAR || node->attrs->mode == MODE_CUBIC;
}

static bool is_whole_multiple(Arena *arena, Dim large, Dim small) {
    for (int ratio = 1; ratio <= MOST_NEAREST_RATIO; ratio++)
        if (dim_equal(dim_scale(arena, small, ratio), large)) return true;
    return false;
}

/* Runtimes interpolate pictures and volumes only. They find the nearest element in floating point, which is
 * sure to be the same one only when enlarging by a whole factor. */
static bool resize_fits(const Target *target, const Node *node) {
    const Value *x = node->inputs[0];
    Dims shape = node->attrs->shape;
    if (rank_of(x) != SPATIAL + shape.count) return false;
    if (interpolates(node)) return shape.count == 2 || (shape.count == 3 && node->attrs->mode == MODE_LINEAR);
    for (int i = 0; i < shape.count; i++)
        if (!is_whole_multiple(builder_arena(target->b), shape.at[i], dim_of(x, SPATIAL + i))) return false;
    return true;
}

static void emit_resize(Emitter *emitter, const Node *node) {
    const char *x = tensor_of(emitter, node->inputs[0]),
               *sizes = dims_tensor(emitter, dims_of(node->results[0]));
    const char *nothing = NULL;
    if (emitter->opset < 13) {
        Array empty;
        array_borrow(&empty, emitter->arena.env, TJ_FLOAT32, 1, (int64_t[]){0}, &(float){0});
        nothing = constant_tensor(emitter, &empty);
    }
    conclude(emitter, "Resize", NAMES(x, nothing, nothing, sizes));
    with_string(emitter, "mode", interpolates(node) ? mode_spelling(node->attrs->mode) : "nearest");
    with_string(emitter, "coordinate_transformation_mode",
                !interpolates(node)          ? "asymmetric"
                : node->attrs->align_corners ? "align_corners"
                                             : "half_pixel");
    if (!interpolates(node)) with_string(emitter, "nearest_mode", "floor");
}

/* Columns: operator, first opset, dtypes, first opset with bfloat16. */
const Rule window_export_rules[] = {
    {OP_CONV, "Conv", 0, SINGLE, 22, .attributes = conv_attributes, .lower = lower_conv},
    {OP_CONV_TRANSPOSE, "ConvTranspose", 0, SINGLE, 22, .fits = conv_transpose_fits,
     .attributes = conv_transpose_attributes, .lower = lower_conv_transpose},
    {OP_CONV_WEIGHT_GRADIENT, .lower = lower_conv_weight_gradient},
    {OP_MAX_POOL, "MaxPool", 0, FLOATS, 22, .fits = pool_fits, .attributes = pool_attributes},
    {OP_AVG_POOL, "AveragePool", 0, SINGLE, 22, .fits = pool_fits, .attributes = pool_attributes},
    {OP_ADAPTIVE_AVG_POOL, "GlobalAveragePool", 0, SINGLE, 22, .fits = pools_globally,
     .lower = lower_adaptive_pool},
    {OP_RESIZE, "Resize", 11, SINGLE, 13, .fits = resize_fits, .emit = emit_resize},
    {OP_COUNT},
};
