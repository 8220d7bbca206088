/* The losses. */
#include "ir/library/losses.h"
#include "tracer/core/autocast.h"
#include "tracer/nn/layer.h"
#include "tracer/ops/elementwise.h"
#include "tracer/ops/table.h"

static Value *logistic_loss(Builder *b, Value *x, Value *target) {
    return build_logistic_loss(b, x, target, NULL);
}

typedef struct Loss {
    const char *name;
    Op op;
    Value *(*of_elements)(Builder *b, Value *x, Value *target); /* in place of `op` */
} Loss;

static const Loss losses[] = {
    {"cross_entropy", OP_CROSS_ENTROPY},
    {"nll_loss", OP_NLL_LOSS},
    {"binary_cross_entropy", .of_elements = build_binary_cross_entropy},
    {"binary_cross_entropy_with_logits", .of_elements = logistic_loss},
    {"mse_loss", .of_elements = build_squared_error},
    {"l1_loss", .of_elements = build_absolute_error},
};

static const LossReduction reductions[] = {
    [TJ_REDUCE_MEAN] = LOSS_MEAN, [TJ_REDUCE_SUM] = LOSS_SUM, [TJ_REDUCE_NONE] = LOSS_NONE};

static Value *class_loss(Layer *layer, Op op, tj_tensor *x, tj_tensor *target,
                         const tj_loss_options *options) {
    tj_operand ignored = options->ignore_index;
    if (ignored.kind != TJ_OPERAND_NONE && ignored.kind != TJ_OPERAND_INTEGER)
        return build_fail(layer->b, "`ignore_index` must be an integer");
    Value *scores = tensor_value(layer->context, x), *classes = index_value(layer->context, target);
    Value *weight = options->weight ? operand_value(layer->context, TJ_OPERAND(options->weight),
                                                    autocast_widened(layer->context, dtype_of(scores)))
                                    : NULL;
    Values floats = tracer_operands(layer->context, op, NULL, VALUES(scores, weight));
    ClassLoss loss = {floats.at[1], reductions[options->reduction], ignored.kind ? ignored.integer : -100};
    if (options->label_smoothing != 0)
        loss.smoothing =
            build_scalar(layer->b, dtype_widened(dtype_of(floats.at[0])), options->label_smoothing);
    return build_class_loss(layer->b, op, floats.at[0], classes, &loss);
}

static Value *element_loss(Layer *layer, const Loss *row, tj_tensor *x, tj_tensor *target,
                           const tj_loss_options *options) {
    tj_context *context = layer->context;
    Builder *b = layer->b;
    if (!tensor_check(context, target)) return NULL;
    Promotion promotion = {0};
    promotion_add_tensor(&promotion, tensor_type(x));
    promotion_add_tensor(&promotion, tensor_type(target));
    tj_operand operands[] = {TJ_OPERAND(x), TJ_OPERAND(target),
                             options->weight ? TJ_OPERAND(options->weight) : TJ_NONE};
    Value *wide[COUNT_OF(operands)];
    tj_dtype dtype = wide_operands(context, OP_BINARY_CROSS_ENTROPY, operands, COUNT_OF(operands),
                                   domain_dtype(DOMAIN_FLOAT, promotion_result(&promotion)), wide);
    Value *each = row->of_elements(b, wide[0], build_matching_target(b, wide[1], wide[0]));
    return build_reduced_loss(b, each, wide[2], reductions[options->reduction], dtype);
}

tj_tensor *tj_loss_at(const char *place, const char *op, tj_tensor *x, tj_tensor *target,
                      const tj_loss_options *options) {
    tj_loss_options chosen;
    BEGIN_LAYER_OR_RETURN(layer, place, op, NULL, NULL, x, chosen, options);
    const Loss *row = FIND_ROW(layer.b, losses, op);
    if ((unsigned)chosen.reduction > TJ_REDUCE_NONE)
        build_fail(layer.b, "%d is not a reduction", (int)chosen.reduction);
    if (!(chosen.label_smoothing >= 0 && chosen.label_smoothing <= 1))
        build_fail(layer.b, "`label_smoothing` must be from 0 to 1, not %g", chosen.label_smoothing);
    if (row && row->op != OP_CROSS_ENTROPY && chosen.label_smoothing != 0)
        build_fail(layer.b, "`label_smoothing` is for tj_cross_entropy");
    if (!builder_ok(layer.b)) return layer_result(&layer, NULL);
    return layer_result(&layer, row->of_elements ? element_loss(&layer, row, x, target, &chosen)
                                                 : class_loss(&layer, row->op, x, target, &chosen));
}
