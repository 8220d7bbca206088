/* The normalising layers. */
#include "ir/library/checks.h"
#include "ir/library/norms.h"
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
    norm->attrs.epsilon = OPTION_OR(&norm->options, epsilon, 1e-5);
    require(norm->layer.b, norm->attrs.epsilon >= 0, "epsilon must not be negative, but is %g",
            norm->attrs.epsilon);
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

/* An op scope of its own, so that an eager layer does not compute its statistics again for each write. */
static void write_statistic(tj_context *context, tj_tensor *running, tj_tensor *next) {
    OpScope scope;
    if (!op_scope_begin(&scope, context, NULL, "batch_norm")) return;
    tensor_write(context, running, tensor_value(context, next));
    op_scope_end(&scope, NULL);
}

/* One value has no unbiased variance. */
static bool has_enough_values(Builder *b, const Value *x) {
    Type others = *type_of(x);
    others.dims[1] = dim_const(1);
    Dim count = dim_product(builder_arena(b), type_dims(&others));
    return require(b, !dim_is(count, 1),
                   "training needs more than one value for each channel, but the input is %s",
                   dims_label(dims_of(x)).text) &&
           expect_size(b, count, RELATION_NOT_EQUAL, dim_const(1),
                       "training a batch norm needs more than one value for each channel");
}

static tj_tensor *train_batch_norm(Norm *norm, tj_tensor *mean, tj_tensor *variance, tj_tensor *batches) {
    tj_context *context = norm->layer.context;
    Builder *b = norm->layer.b;
    if (!has_enough_values(b, norm->input)) return NULL;
    Values operands =
        tracer_operands(context, OP_BATCH_NORM_TRAINING, NULL, VALUES(norm->input, norm->scale, norm->bias));
    BatchStatistics batch =
        build_batch_norm_training(b, operands.at[0], operands.at[1], operands.at[2], norm->attrs.epsilon);
    RunningStatistics running = {tensor_value(context, mean), tensor_value(context, variance)};
    Value *momentum = build_scalar(b, TJ_FLOAT64, OPTION_OR(&norm->options, momentum, 0.1));
    running = build_running_statistics(b, running, norm->input, batch, momentum);
    tj_tensor *results = tensors_from_values(context, VALUES(batch.result, running.mean, running.variance));
    write_statistic(context, mean, tj_item(results, 1));
    write_statistic(context, variance, tj_item(results, 2));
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
        return op_scope_end(&layer->scope, train_batch_norm(&norm, mean, variance, batches));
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
    if (!norm_begin(&norm, place, "instance_norm", "InstanceNorm", module, name, x, options)) return NULL;
    return over_channels(&norm, 3);
}

tj_tensor *tj_group_norm_at(const char *place, tj_module *module, const char *name, tj_tensor *x,
                            const tj_norm_options *options) {
    Norm norm;
    if (!norm_begin(&norm, place, "group_norm", "GroupNorm", module, name, x, options)) return NULL;
    layer_needs(&norm.layer, "groups", norm.options.groups);
    norm.attrs.groups = norm.options.groups;
    return over_channels(&norm, 2);
}

static tj_tensor *over_last_axes(Op op, const char *place, tj_module *module, const char *name, tj_tensor *x,
                                 const tj_norm_options *options) {
    Norm norm;
    const char *type = op == OP_LAYER_NORM ? "LayerNorm" : "RMSNorm";
    if (!norm_begin(&norm, place, op_name(op), type, module, name, x, options)) return NULL;
    int count = norm.options.axis_count ? norm.options.axis_count : 1;
    if (!layer_needs(&norm.layer, "axis_count", count) ||
        !layer_needs_rank(&norm.layer, norm.input, count, TJ_MAX_RANK))
        return layer_result(&norm.layer, NULL);
    int64_t shape[TJ_MAX_RANK] = {0};
    for (int i = 0; !norm.options.no_affine && i < count; i++)
        shape[i] = tracer_fix_dim(norm.layer.context, dim_of(norm.input, i - count));
    add_affine(&norm, (Ints){shape, count}, op == OP_LAYER_NORM);
    norm.attrs.axis = rank_of(norm.input) - count;
    return norm_result(&norm, op);
}

tj_tensor *tj_layer_norm_at(const char *place, tj_module *module, const char *name, tj_tensor *x,
                            const tj_norm_options *options) {
    return over_last_axes(OP_LAYER_NORM, place, module, name, x, options);
}

tj_tensor *tj_rms_norm_at(const char *place, tj_module *module, const char *name, tj_tensor *x,
                          const tj_norm_options *options) {
    return over_last_axes(OP_RMS_NORM, place, module, name, x, options);
}
