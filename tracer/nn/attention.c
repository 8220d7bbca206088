/* Dropout, and scaled dot-product attention. */
#include "tracer/nn/layer.h"

#include "ir/library/attention.h"

tj_tensor *tj_dropout_at(const char *place, tj_module *module, tj_tensor *x, double probability,
                         const tj_dropout_options *options) {
    tj_dropout_options chosen;
    BEGIN_LAYER_OR_RETURN(layer, place, "dropout", module, NULL, x, chosen, options);
    if (!module) build_fail(layer.b, "the module is NULL");
    if (!(probability >= 0 && probability <= 1))
        build_fail(layer.b, "the probability must be from 0 to 1, not %g", probability);
    Value *value = tensor_value(layer.context, x);
    int64_t spatial[TJ_MAX_RANK];
    Ints shared = {spatial, 0};
    for (int axis = 2; chosen.channels && axis < rank_of(value); axis++)
        spatial[shared.count++] = axis;
    if (probability > 0 && tj_is_training_at(place, module)) {
        Draw draw = tracer_draw(layer.context);
        value = tracer_op(layer.context, OP_DROPOUT, VALUES(value, draw.key, draw.counter),
                          &(Attrs){.alpha = probability, .axes = shared});
    }
    return layer_result(&layer, value);
}

tj_tensor *tj_attention_at(const char *place, tj_tensor *query, tj_tensor *key, tj_tensor *value,
                           const tj_attention_options *options) {
    tj_attention_options chosen;
    BEGIN_LAYER_OR_RETURN(layer, place, "attention", NULL, NULL, query, chosen, options);
    tj_tensor *tensors[4] = {query, key, value, chosen.mask};
    Value *inputs[4] = {0};
    for (int i = 0; i < (chosen.mask ? 4 : 3); i++)
        inputs[i] = tensor_value(layer.context, tensors[i]);
    Value *const *cast = tracer_operands(layer.context, OP_ATTENTION, NULL, (Values){inputs, 4}).at;
    Attention attention = {cast[0], cast[1], cast[2], cast[3], chosen.scale, chosen.causal};
    if (chosen.scale == 0 && !option_is_written(chosen.written, "scale"))
        attention.scale = attention_scale(tracer_fix_dim(layer.context, dim_of(inputs[0], -1)));
    if (chosen.dropout != 0) attention.dropout = (Dropout){chosen.dropout, tracer_draw(layer.context)};
    return layer_result(&layer, build_attention(layer.b, &attention, NULL));
}
