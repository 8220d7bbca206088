/* The layers that are linear maps: dense, convolutional, and embeddings. */
#include "tracer/nn/layer.h"

#include "ir/library/embedding.h"
#include "tracer/core/objects.h"

#include <math.h>

/* The options that dense and convolutional layers share. */
typedef struct AffineOptions {
    int64_t out;
    bool no_bias;
    tj_init init, bias_init;
    tj_tensor *weight, *bias;
} AffineOptions;

#define AFFINE_OPTIONS(from) \
    ((AffineOptions){(from).out, (from).no_bias, (from).init, (from).bias_init, (from).weight, (from).bias})

/* PyTorch draws the weight and the bias within 1 / sqrt(fan_in): the product of the weight's extents after
 * the first. `shape` matters only if no weight is given. */
static void affine_weights(Layer *layer, AffineOptions options, Ints shape, Value **weight, Value **bias) {
    double fan_in = 1;
    for (int axis = 1; axis < shape.count; axis++)
        fan_in *= (double)shape.at[axis];
    tj_init standard = TJ_UNIFORM(fan_in > 0 ? 1 / sqrt(fan_in) : 0);
    *weight = options.weight ? tensor_value(layer->context, options.weight)
                             : layer_parameter(layer, "weight", shape, options.init, standard);
    *bias = options.bias ? tensor_value(layer->context, options.bias) : NULL;
    if (!options.weight && !options.bias && !options.no_bias)
        *bias = layer_parameter(layer, "bias", INTS(options.out), options.bias_init, standard);
}

tj_tensor *tj_linear_at(const char *place, tj_module *module, const char *name, tj_tensor *x,
                        const tj_linear_options *options) {
    tj_linear_options chosen;
    BEGIN_LAYER_OR_RETURN(layer, place, "linear", module, name, x, chosen, options);
    Value *input = tensor_value(layer.context, x), *weight, *bias;
    int64_t shape[2] = {chosen.out};
    if (!chosen.weight && layer_is(&layer, "Linear") && layer_needs(&layer, "out", chosen.out) &&
        layer_needs_rank(&layer, input, 1, TJ_MAX_RANK))
        shape[1] = layer_width(&layer, "weight", 1, dim_of(input, -1));
    affine_weights(&layer, AFFINE_OPTIONS(chosen), (Ints){shape, 2}, &weight, &bias);
    return layer_result(&layer, tracer_op(layer.context, OP_LINEAR, VALUES(input, weight, bias), NULL));
}

/* ---- Convolutions */

static void conv_weight_shape(Layer *layer, const Value *input, const tj_conv_options *options,
                              bool transposed, int64_t *shape) {
    int64_t groups = options->groups ? options->groups : 1;
    if (!layer_is(layer, transposed ? "ConvTranspose" : "Conv") || !layer_needs(layer, "out", options->out) ||
        !layer_needs(layer, "groups", groups))
        return;
    if (options->out % groups)
        build_fail(layer->b, "%lld channels do not divide into %lld groups", (long long)options->out,
                   (long long)groups);
    Ints kernel = per_axis(layer, "kernel", options->kernels, options->kernel, 0, rank_of(input) - 2);
    for (int i = 0; i < kernel.count && layer_needs(layer, "kernel", kernel.at[i]); i++)
        shape[2 + i] = kernel.at[i];
    Dim channels = dim_of(input, 1);
    shape[0] = transposed ? layer_width(layer, "weight", 0, channels) : options->out;
    shape[1] = transposed ? options->out / groups
                          : layer_width(layer, "weight", 1,
                                        dim_div(builder_arena(layer->b), channels, dim_const(groups)));
}

/* The extents that a convolution with the same options would turn into the input's. */
static Dims transposed_extents(Layer *layer, const Value *input, const Value *weight, const Attrs *attrs,
                               int64_t extra) {
    Arena *arena = builder_arena(layer->b);
    int count = rank_of(input) - 2;
    Dim *extents = ARENA_NEW(arena, Dim, (size_t)count);
    for (int i = 0; extents && i < count; i++) {
        int64_t stride = ints_or(attrs->strides, i, 1), dilation = ints_or(attrs->dilations, i, 1);
        if (extra < 0 || (extra >= stride && extra >= dilation))
            build_fail(layer->b, "`output_padding` must be less than the stride or the dilation");
        if (!builder_ok(layer->b)) break;
        Dim span = dim_scale(arena, dim_offset(arena, dim_of(input, 2 + i), -1), stride);
        Dim reach = dim_scale(arena, dim_offset(arena, dim_of(weight, 2 + i), -1), dilation);
        extents[i] =
            dim_offset(arena, dim_add(arena, span, reach), 1 + extra - 2 * ints_or(attrs->padding, i, 0));
    }
    return extents ? (Dims){extents, count} : (Dims){0};
}

static tj_tensor *convolution(const char *place, Op op, tj_module *module, const char *name, tj_tensor *x,
                              const tj_conv_options *given) {
    tj_conv_options options;
    BEGIN_LAYER_OR_RETURN(layer, place, op_name(op), module, name, x, options, given);
    Value *input = tensor_value(layer.context, x), *weight, *bias;
    if (!layer_needs_rank(&layer, input, 3, TJ_MAX_RANK)) return layer_result(&layer, NULL);
    int64_t shape[TJ_MAX_RANK] = {0};
    if (!options.weight) conv_weight_shape(&layer, input, &options, op == OP_CONV_TRANSPOSE, shape);
    affine_weights(&layer, AFFINE_OPTIONS(options), (Ints){shape, rank_of(input)}, &weight, &bias);
    int count = rank_of(input) - 2;
    Attrs attrs = {.groups = options.groups == 1 ? 0 : options.groups};
    attrs.strides = ints_unless_all(per_axis(&layer, "stride", options.strides, options.stride, 1, count), 1);
    attrs.dilations =
        ints_unless_all(per_axis(&layer, "dilation", options.dilations, options.dilation, 1, count), 1);
    attrs.padding =
        ints_unless_all(per_axis(&layer, "padding", options.paddings, options.padding, 0, count), 0);
    if (op == OP_CONV)
        attrs.padding = both_sides(&layer, attrs.padding);
    else
        attrs.shape = transposed_extents(&layer, input, weight, &attrs, options.output_padding);
    return layer_result(&layer, tracer_op(layer.context, op, VALUES(input, weight, bias), &attrs));
}

tj_tensor *tj_conv_at(const char *place, tj_module *module, const char *name, tj_tensor *x,
                      const tj_conv_options *options) {
    return convolution(place, OP_CONV, module, name, x, options);
}

tj_tensor *tj_conv_transpose_at(const char *place, tj_module *module, const char *name, tj_tensor *x,
                                const tj_conv_options *options) {
    return convolution(place, OP_CONV_TRANSPOSE, module, name, x, options);
}

/* ---- Embeddings */

tj_tensor *tj_embedding_at(const char *place, tj_module *module, const char *name, tj_tensor *indices,
                           const tj_embedding_options *options) {
    tj_embedding_options chosen;
    BEGIN_LAYER_OR_RETURN(layer, place, "embedding", module, name, indices, chosen, options);
    Builder *b = layer.b;
    bool padded = chosen.padding_index.kind != TJ_OPERAND_NONE;
    int64_t padding = chosen.padding_index.integer;
    if (padding < 0 && chosen.count > 0) padding += chosen.count;
    if (padded && (chosen.padding_index.kind != TJ_OPERAND_INTEGER || padding < 0 || padding >= chosen.count))
        build_fail(b, "`padding_index` must be an integer from `-count` up to `count - 1`");
    if (!layer_is(&layer, "Embedding") || !layer_needs(&layer, "count", chosen.count) ||
        !layer_needs(&layer, "width", chosen.width))
        return layer_result(&layer, NULL);
    tj_tensor *weight =
        tj_parameter_at(NULL, layer.module, "weight", TJ_LIST(chosen.count, chosen.width),
                        TJ_OPTIONS(tj_weight_options, .init = chosen.init.kind ? chosen.init : TJ_NORMAL(1)));
    if (weight && padded) {
        weight->weight.has_zero_row = true;
        weight->weight.zero_row = padding;
    }
    Value *places = index_value(layer.context, indices);
    Value *table = tracer_operand(layer.context, OP_TAKE, tensor_value(layer.context, weight));
    Embedding embedding = {table, padded ? build_int(b, TJ_INT64, padding) : NULL};
    return layer_result(&layer, build_embedding(b, embedding, places));
}
