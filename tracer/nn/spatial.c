/* The layers that change an image's size without weights: pooling, interpolation, sampling and pixel shuffle.
 */
#include "ir/library/checks.h"
#include "ir/library/patches.h"
#include "ir/library/resize.h"
#include "ir/library/sampling.h"
#include "tracer/nn/layer.h"

static tj_tensor *pool(const char *place, Op op, tj_tensor *x, const tj_pool_options *given) {
    tj_pool_options options;
    BEGIN_LAYER_OR_RETURN(layer, place, op_name(op), NULL, NULL, x, options, given);
    Value *input = tensor_value(layer.context, x);
    if (!layer_needs_rank(&layer, input, 3, TJ_MAX_RANK)) return layer_result(&layer, NULL);
    int count = rank_of(input) - 2;
    Attrs attrs = {.window = per_axis(&layer, "kernel", options.kernels, options.kernel, 0, count),
                   .ceil_mode = options.ceil_mode};
    for (int i = 0; i < attrs.window.count; i++)
        layer_needs(&layer, "kernel", attrs.window.at[i]);
    bool strided = options.stride || options.strides.count;
    attrs.strides = ints_unless_all(
        strided ? per_axis(&layer, "stride", options.strides, options.stride, 1, count) : attrs.window, 1);
    attrs.dilations =
        ints_unless_all(per_axis(&layer, "dilation", options.dilations, options.dilation, 1, count), 1);
    attrs.padding =
        both_sides(&layer, per_axis(&layer, "padding", options.paddings, options.padding, 0, count));
    for (int i = 0; i < count && builder_ok(layer.b); i++)
        require(layer.b, 2 * ints_or(attrs.padding, i, 0) <= attrs.window.at[i],
                "the padding must be at most half the kernel");
    attrs.count_padding = op == OP_AVG_POOL && !options.exclude_padding;
    return layer_result(&layer, tracer_op(layer.context, op, VALUES(input), &attrs));
}

tj_tensor *tj_max_pool_at(const char *place, tj_tensor *x, const tj_pool_options *options) {
    return pool(place, OP_MAX_POOL, x, options);
}

tj_tensor *tj_avg_pool_at(const char *place, tj_tensor *x, const tj_pool_options *options) {
    return pool(place, OP_AVG_POOL, x, options);
}

tj_tensor *tj_adaptive_avg_pool_at(const char *place, tj_tensor *x, tj_list size) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x), place, "adaptive_avg_pool");
    Attrs attrs = {.shape = list_dims(scope.context, size)};
    return op_scope_result(&scope, tracer_op(scope.context, OP_ADAPTIVE_AVG_POOL,
                                             VALUES(tensor_value(scope.context, x)), &attrs));
}

tj_tensor *tj_interpolate_at(const char *place, tj_tensor *x, const tj_interpolate_options *options) {
    tj_interpolate_options chosen;
    BEGIN_LAYER_OR_RETURN(layer, place, "interpolate", NULL, NULL, x, chosen, options);
    Value *input = tensor_value(layer.context, x);
    if (!require(layer.b, (unsigned)chosen.mode <= TJ_CUBIC, "%d is not a mode", (int)chosen.mode) ||
        !require(layer.b, !chosen.size.count != !chosen.scale, "it takes either `size` or `scale`"))
        return layer_result(&layer, NULL);
    Interpolating interpolating = {(Interpolation)chosen.mode, list_dims(layer.context, chosen.size),
                                   .align_corners = chosen.align_corners, .antialias = chosen.antialias};
    Dim scaled[TJ_MAX_RANK];
    if (chosen.scale && layer_needs(&layer, "scale", chosen.scale) &&
        layer_needs_rank(&layer, input, 3, TJ_MAX_RANK)) {
        interpolating.shape = (Dims){scaled, rank_of(input) - 2};
        for (int i = 0; i < interpolating.shape.count; i++)
            scaled[i] = dim_scale(builder_arena(layer.b), dim_of(input, 2 + i), chosen.scale);
    }
    input = tracer_operand(layer.context, OP_RESIZE, input);
    return layer_result(&layer, build_interpolate(layer.b, input, &interpolating));
}

tj_tensor *tj_grid_sample_at(const char *place, tj_tensor *x, tj_tensor *grid,
                             const tj_grid_sample_options *options) {
    tj_grid_sample_options chosen;
    BEGIN_LAYER_OR_RETURN(layer, place, "grid_sample", NULL, NULL, x, chosen, options);
    if (!require(layer.b, (unsigned)chosen.mode <= TJ_GRID_CUBIC, "%d is not a mode", (int)chosen.mode) ||
        !require(layer.b, (unsigned)chosen.padding <= TJ_GRID_REFLECTION, "%d is not a kind of padding",
                 (int)chosen.padding) ||
        !tensor_check(layer.context, grid))
        return layer_result(&layer, NULL);
    GridSampling sampling = {(GridMode)chosen.mode, (GridPadding)chosen.padding, chosen.align_corners};
    Value *input = tensor_value(layer.context, x);
    Values operands =
        tracer_operands(layer.context, OP_GATHER, NULL, VALUES(input, tensor_value(layer.context, grid)));
    return layer_result(&layer, build_grid_sample(layer.b, operands.at[0], operands.at[1], &sampling));
}

tj_tensor *tj_affine_grid_at(const char *place, tj_tensor *theta, tj_list size,
                             const tj_affine_grid_options *options) {
    tj_affine_grid_options chosen;
    BEGIN_LAYER_OR_RETURN(layer, place, "affine_grid", NULL, NULL, theta, chosen, options);
    Value *matrices = tensor_value(layer.context, theta);
    return layer_result(
        &layer, build_affine_grid(layer.b, matrices, list_dims(layer.context, size), chosen.align_corners));
}

tj_tensor *tj_pixel_shuffle_at(const char *place, tj_tensor *x, int64_t factor) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x), place, "pixel_shuffle");
    return op_scope_result(
        &scope, build_pixel_shuffle(b, tensor_value(scope.context, x), factor, BLOCKS_WITHIN_CHANNELS));
}
