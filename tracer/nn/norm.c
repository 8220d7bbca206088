/* The normalising layers. */
#include "tracer/nn/layer.h"

typedef struct Norm {
    Layer layer;
    tj_norm_options options;
    Value *input, *scale, *bias;
    Attrs attrs;
} Norm;

static bool norm_begin(Norm *norm, const char *place, const char *op, const char *type, tj_module *module,
                       const char *name, tj_tensor *x, const tj_norm_options *given) {
    *norm = (Norm){0};
    if (!layer_begin(&norm->layer, place, op, module, name, x, &norm->options, sizeof norm->options, given))
        return false;
    layer_is(&norm->layer, "Norm");
    layer_is(&norm->layer, type);
    norm->input = tensor_value(norm->layer.context, x);
    norm->attrs.epsilon = norm->options.epsilon != 0 ? norm->options.epsilon : 1e-5;
    return true;
}

static void add_affine(Norm *norm, Ints shape, bool with_bias) {
    if (norm->options.no_affine) return;
    norm->scale = layer_parameter(&norm->layer, "weight", shape, TJ_CONSTANT(1), TJ_CONSTANT(1));
    if (with_bias) norm->bias = layer_parameter(&norm->layer, "bias", shape, TJ_CONSTANT(0), TJ_CONSTANT(0));
}

static tj_tensor *norm_result(Norm *norm, Op op) {
    Value *result =
        tracer_op(norm->layer.context, op, VALUES(norm->input, norm->scale, norm->bias), &norm->attrs);
    return layer_result(&norm->layer, result);
}

/* ---- Over the batch */

/* Each is a step of its own, so that an eager layer does not compute its statistics again for each write. */
static void blend_into(const Norm *norm, tj_tensor *running, tj_tensor *statistic) {
    tj_context *context = norm->layer.context;
    Step step;
    Builder *b = step_begin(&step, context, NULL, "batch_norm");
    if (!b) return;
    double momentum = norm->options.momentum != 0 ? norm->options.momentum : 0.1;
    Value *old = tensor_value(context, running), *kept = build_with(b, OP_MUL, old, 1 - momentum);
    Value *fresh = build_unary(b, OP_DETACH, operand_value(context, TJ_OPERAND(statistic), dtype_of(old)));
    tensor_write(context, running, build_add(b, kept, build_with(b, OP_MUL, fresh, momentum)));
    step_end(&step, NULL);
}

/* The running variance is the unbiased one. */
static Value *unbiased(Norm *norm, Value *variance) {
    Builder *b = norm->layer.b;
    Type others = *type_of(norm->input);
    others.dims[1] = dim_const(1);
    Dim count = dim_product(builder_arena(b), type_dims(&others));
    if (dim_is_const(count) && count.constant < 2)
        return build_fail(b, "training needs more than one value for each channel, but the input is %s",
                          dims_label(dims_of(norm->input)).text);
    build_guard_size(b, dim_const(2), RELATION_AT_MOST, count,
                     "training a batch norm needs more than one value for each channel");
    Value *n = build_cast(b, build_size(b, count), dtype_widened(dtype_of(variance)));
    return build_mul(b, variance,
                     build_cast(b, build_div(b, n, build_with(b, OP_SUB, n, 1)), dtype_of(variance)));
}

static tj_tensor *train_batch_norm(Norm *norm, tj_tensor *mean, tj_tensor *variance, tj_tensor *batches) {
    tj_context *context = norm->layer.context;
    Node *node = tracer_node(context, OP_BATCH_NORM_TRAINING, VALUES(norm->input, norm->scale, norm->bias),
                             &norm->attrs);
    if (!node) return NULL;
    tj_tensor *results = tensors_from_values(
        context, VALUES(node->results[0], node->results[1], unbiased(norm, node->results[2])));
    blend_into(norm, mean, tj_item(results, 1));
    blend_into(norm, variance, tj_item(results, 2));
    if (context_is_recording(context) || tj_has_data(tj_item(results, 0)))
        tj_assign_at(NULL, batches,
                     TJ_OPERAND(tj_binary_at(NULL, "add", TJ_OPERAND(batches), TJ_OPERAND(1))));
    return tj_item(results, 0);
}

tj_tensor *tj_batch_norm_at(const char *place, tj_module *module, const char *name, tj_tensor *x,
                            const tj_norm_options *options) {
    Norm norm;
    if (!norm_begin(&norm, place, "batch_norm", "BatchNorm", module, name, x, options)) return NULL;
    Layer *layer = &norm.layer;
    if (!layer_needs_rank(layer, norm.input, 2, TJ_MAX_RANK)) return layer_result(layer, NULL);
    int64_t channels = layer_width(layer, "running_mean", 0, dim_of(norm.input, 1));
    add_affine(&norm, INTS(channels), true);
    tj_tensor *mean = tj_buffer_at(NULL, layer->module, "running_mean", TJ_LIST(channels), NULL);
    tj_tensor *variance = tj_buffer_at(NULL, layer->module, "running_var", TJ_LIST(channels),
                                       TJ_OPTIONS(tj_weight_options, .init = TJ_CONSTANT(1)));
    tj_tensor *batches = tj_buffer_at(NULL, layer->module, "num_batches_tracked", TJ_SCALAR,
                                      TJ_OPTIONS(tj_weight_options, .dtype = TJ_INT64, .optional = true));
    if (norm.options.no_affine) {
        norm.scale = build_full(layer->b, tensor_type(mean)->dtype, type_dims(tensor_type(mean)), 1);
        norm.bias = build_zeros_like(layer->b, norm.scale);
    }
    if (tj_is_training_at(place, layer->module))
        return step_end(&layer->step, train_batch_norm(&norm, mean, variance, batches));
    Value *inputs[5] = {norm.input, norm.scale, norm.bias, tensor_value(layer->context, mean)};
    inputs[4] = tensor_value(layer->context, variance);
    return layer_result(layer, tracer_op(layer->context, OP_BATCH_NORM, (Values){inputs, 5}, &norm.attrs));
}

/* ---- Over each item of the batch */

static tj_tensor *over_channels(Norm *norm, int least_rank) {
    if (layer_needs_rank(&norm->layer, norm->input, least_rank, TJ_MAX_RANK) && !norm->options.no_affine)
        add_affine(norm, INTS(layer_width(&norm->layer, "weight", 0, dim_of(norm->input, 1))), true);
    return norm_result(norm, OP_GROUP_NORM);
}

tj_tensor *tj_instance_norm_at(const char *place, tj_module *module, const char *name, tj_tensor *x,
                               const tj_norm_options *options) {
    Norm norm;
    return norm_begin(&norm, place, "instance_norm", "InstanceNorm", module, name, x, options)
               ? over_channels(&norm, 3)
               : NULL;
}

tj_tensor *tj_group_norm_at(const char *place, tj_module *module, const char *name, tj_tensor *x,
                            const tj_norm_options *options) {
    Norm norm;
    if (!norm_begin(&norm, place, "group_norm", "GroupNorm", module, name, x, options)) return NULL;
    layer_needs(&norm.layer, "groups", norm.options.groups);
    norm.attrs.groups = norm.options.groups;
    return over_channels(&norm, 2);
}

static tj_tensor *over_last_axes(Norm *norm, Op op) {
    int count = norm->options.axis_count ? norm->options.axis_count : 1;
    if (!layer_needs(&norm->layer, "axis_count", count) ||
        !layer_needs_rank(&norm->layer, norm->input, count, TJ_MAX_RANK))
        return layer_result(&norm->layer, NULL);
    int64_t shape[TJ_MAX_RANK] = {0};
    for (int i = 0; !norm->options.no_affine && i < count; i++)
        shape[i] = tracer_fix_dim(norm->layer.context, dim_of(norm->input, i - count));
    add_affine(norm, (Ints){shape, count}, op == OP_LAYER_NORM);
    norm->attrs.axis = rank_of(norm->input) - count;
    return norm_result(norm, op);
}

tj_tensor *tj_layer_norm_at(const char *place, tj_module *module, const char *name, tj_tensor *x,
                            const tj_norm_options *options) {
    Norm norm;
    return norm_begin(&norm, place, "layer_norm", "LayerNorm", module, name, x, options)
               ? over_last_axes(&norm, OP_LAYER_NORM)
               : NULL;
}

tj_tensor *tj_rms_norm_at(const char *place, tj_module *module, const char *name, tj_tensor *x,
                          const tj_norm_options *options) {
    Norm norm;
    return norm_begin(&norm, place, "rms_norm", "RMSNorm", module, name, x, options)
               ? over_last_axes(&norm, OP_RMS_NORM)
               : NULL;
}
