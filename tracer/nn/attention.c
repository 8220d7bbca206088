/* Dropout, and scaled dot-product attention. */
#include "tracer/nn/layer.h"

#include <math.h>

tj_tensor *tj_dropout_at(const char *place, tj_module *module, tj_tensor *x, double probability,
                         const tj_dropout_options *options) {
    Layer layer;
    tj_dropout_options chosen;
    if (!layer_begin(&layer, place, "dropout", module, NULL, x, &chosen, sizeof chosen, options)) return NULL;
    if (!module) build_fail(layer.b, "the module is NULL");
    if (!(probability >= 0 && probability <= 1))
        build_fail(layer.b, "the probability must be from 0 to 1, not %g", probability);
    Value *value = tensor_value(layer.context, x);
    int64_t spatial[TJ_MAX_RANK];
    Ints shared = {spatial, 0};
    for (int axis = 2; chosen.channels && axis < rank_of(value); axis++)
        spatial[shared.count++] = axis;
    if (probability > 0 && tj_is_training_at(place, module))
        value = layer_dropout(&layer, value, probability, shared);
    return layer_result(&layer, value);
}

static Value *hiding(Builder *b, Value *seen, tj_dtype dtype) {
    Value *zero = build_scalar(b, dtype, 0);
    return build_select(b, seen, zero, build_scalar(b, dtype, -INFINITY));
}

/* Dropout needs the probabilities, which the fused op does not give. */
static Value *attend_with_dropout(Layer *layer, Value *const inputs[4], const Attrs *attrs,
                                  double probability) {
    Builder *b = layer->b;
    Value *scores =
        tracer_op(layer->context, OP_MATMUL, VALUES(inputs[0], build_swap_axes(b, inputs[1], -1, -2)), NULL);
    tj_dtype dtype = dtype_widened(dtype_of(scores));
    scores = build_with(b, OP_MUL, build_cast(b, scores, dtype), attrs->alpha);
    if (inputs[3]) scores = build_add(b, scores, build_cast(b, inputs[3], dtype));
    if (attrs->causal) {
        Value *keys = build_iota_along(b, dim_of(scores, -1), 1, 2);
        scores = build_add(
            b, scores,
            hiding(b, build_binary(b, OP_LESS_EQUAL, keys, build_iota_along(b, dim_of(scores, -2), 0, 2)),
                   dtype));
    }
    Value *weights = build(b, OP_SOFTMAX, VALUES(scores), &(Attrs){.axis = rank_of(scores) - 1});
    weights = build_cast(b, layer_dropout(layer, weights, probability, (Ints){0}), dtype_of(inputs[2]));
    return tracer_op(layer->context, OP_MATMUL, VALUES(weights, inputs[2]), NULL);
}

tj_tensor *tj_attention_at(const char *place, tj_tensor *query, tj_tensor *key, tj_tensor *value,
                           const tj_attention_options *options) {
    Layer layer;
    tj_attention_options chosen;
    if (!layer_begin(&layer, place, "attention", NULL, NULL, query, &chosen, sizeof chosen, options))
        return NULL;
    tj_tensor *tensors[4] = {query, key, value, chosen.mask};
    Value *inputs[4] = {0};
    for (int i = 0; i < (chosen.mask ? 4 : 3); i++)
        inputs[i] = tensor_value(layer.context, tensors[i]);
    if (chosen.mask && dtype_of(inputs[3]) == TJ_BOOL)
        inputs[3] = hiding(layer.b, inputs[3], dtype_of(inputs[0]));
    Attrs attrs = {.alpha = chosen.scale, .causal = chosen.causal};
    if (chosen.scale == 0 && !option_is_written(chosen.written, "scale"))
        attrs.alpha = 1 / sqrt((double)tracer_fix_dim(layer.context, dim_of(inputs[0], -1)));
    if (chosen.dropout != 0)
        return layer_result(&layer, attend_with_dropout(&layer, inputs, &attrs, chosen.dropout));
    return layer_result(&layer, tracer_op(layer.context, OP_ATTENTION, (Values){inputs, 4}, &attrs));
}
