/* The layers that change an image's size without weights: pooling, interpolation and pixel shuffle. */
#include "tracer/nn/layer.h"

static tj_tensor *pool(const char *place, Op op, tj_tensor *x, const tj_pool_options *given) {
    Layer layer;
    tj_pool_options options;
    if (!layer_begin(&layer, place, op_name(op), NULL, NULL, x, &options, sizeof options, given)) return NULL;
    Value *input = tensor_value(layer.context, x);
    if (!layer_needs_rank(&layer, input, 3, TJ_MAX_RANK)) return layer_result(&layer, NULL);
    int count = rank_of(input) - 2;
    Attrs attrs = {.window = per_axis(&layer, "kernel", options.kernels, options.kernel, 0, count),
                   .ceil_mode = options.ceil_mode};
    for (int i = 0; i < attrs.window.count; i++)
        layer_needs(&layer, "kernel", attrs.window.at[i]);
    bool strided = options.stride || options.strides.count;
    attrs.strides = unless_all(
        strided ? per_axis(&layer, "stride", options.strides, options.stride, 1, count) : attrs.window, 1);
    attrs.dilations =
        unless_all(per_axis(&layer, "dilation", options.dilations, options.dilation, 1, count), 1);
    attrs.padding =
        both_sides(&layer, per_axis(&layer, "padding", options.paddings, options.padding, 0, count));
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
    Step step;
    if (!step_begin(&step, tj_context_of(x), place, "adaptive_avg_pool")) return NULL;
    Attrs attrs = {.shape = list_dims(step.context, size)};
    return step_result(
        &step, tracer_op(step.context, OP_ADAPTIVE_AVG_POOL, VALUES(tensor_value(step.context, x)), &attrs));
}

tj_tensor *tj_interpolate_at(const char *place, tj_tensor *x, const tj_interpolate_options *options) {
    static const char *const modes[] = {"nearest", "nearest_exact", "linear", "cubic"};
    Layer layer;
    tj_interpolate_options chosen;
    if (!layer_begin(&layer, place, "interpolate", NULL, NULL, x, &chosen, sizeof chosen, options))
        return NULL;
    Value *input = tensor_value(layer.context, x);
    if ((unsigned)chosen.mode > TJ_CUBIC) build_fail(layer.b, "%d is not a mode", (int)chosen.mode);
    if (!chosen.size.count == !chosen.scale) build_fail(layer.b, "it takes either `size` or `scale`");
    if (!builder_ok(layer.b)) return layer_result(&layer, NULL);
    Attrs attrs = {.shape = list_dims(layer.context, chosen.size),
                   .mode = modes[chosen.mode],
                   .align_corners = chosen.align_corners};
    Dim scaled[TJ_MAX_RANK];
    if (chosen.scale && layer_needs(&layer, "scale", chosen.scale) &&
        layer_needs_rank(&layer, input, 3, TJ_MAX_RANK)) {
        attrs.shape = (Dims){scaled, rank_of(input) - 2};
        for (int i = 0; i < attrs.shape.count; i++)
            scaled[i] = dim_scale(builder_arena(layer.b), dim_of(input, 2 + i), chosen.scale);
    }
    return layer_result(&layer, tracer_op(layer.context, OP_RESIZE, VALUES(input), &attrs));
}

tj_tensor *tj_pixel_shuffle_at(const char *place, tj_tensor *x, int64_t factor) {
    Step step;
    Builder *b = step_begin(&step, tj_context_of(x), place, "pixel_shuffle");
    if (!b) return NULL;
    Arena *arena = builder_arena(b);
    Value *value = tensor_value(step.context, x);
    Dim side = dim_const(factor < 1 ? 1 : factor), block = dim_mul(arena, side, side);
    Dim batch = dim_of(value, 0), channels = dim_div(arena, dim_of(value, 1), block),
        height = dim_of(value, 2), width = dim_of(value, 3);
    if (factor < 1 || rank_of(value) != 4 ||
        !tracer_decide(step.context, dim_mul(arena, channels, block), RELATION_EQUAL, dim_of(value, 1)))
        build_fail(b, "input %s is not [N, C * %lld * %lld, H, W]", dims_label(dims_of(value)).text,
                   (long long)factor, (long long)factor);
    value = build_transpose(b, build_reshape(b, value, DIMS(batch, channels, side, side, height, width)),
                            INTS(0, 1, 4, 2, 5, 3));
    return step_result(&step, build_reshape(b, value,
                                            DIMS(batch, channels, dim_mul(arena, height, side),
                                                 dim_mul(arena, width, side))));
}
