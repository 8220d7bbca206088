/* The losses. */
#include "tracer/autocast.h"
#include "tracer/nn/layer.h"
#include "tracer/ops/table.h"

static Value *squared_error(Builder *b, Value *x, Value *target) {
    Value *difference = build_sub(b, x, target);
    return build_mul(b, difference, difference);
}

static Value *absolute_error(Builder *b, Value *x, Value *target) {
    return build_unary(b, OP_ABS, build_sub(b, x, target));
}

/* PyTorch holds each logarithm at -100 or above, and its gradient is (x - target) / max(x (1 - x), 1e-12),
 * which keeps a saturated sigmoid learning. The last term is zero, and has that gradient. */
static Value *binary_cross_entropy(Builder *b, Value *x, Value *target) {
    Value *p = build_unary(b, OP_DETACH, x), *q = build_sub(b, build_like(b, p, 1), p);
    Value *log_p = build_with(b, OP_MAX, build_unary(b, OP_LOG, p), -100);
    Value *log_q = build_with(b, OP_MAX, build_unary(b, OP_LOG1P, build_unary(b, OP_NEG, p)), -100);
    Value *wrong = build_mul(b, build_with(b, OP_SUB, target, 1), log_q);
    Value *loss = build_sub(b, wrong, build_mul(b, target, log_p));
    Value *spread = build_with(b, OP_MAX, build_mul(b, p, q), 1e-12);
    Value *slope = build_unary(b, OP_DETACH, build_div(b, build_sub(b, p, target), spread));
    return build_add(b, loss, build_mul(b, slope, build_sub(b, x, p)));
}

static Value *binary_cross_entropy_with_logits(Builder *b, Value *x, Value *target) {
    Value *missed = build_mul(b, build_sub(b, build_like(b, x, 1), target), x);
    return build_add(b, missed, build_unary(b, OP_SOFTPLUS, build_unary(b, OP_NEG, x)));
}

typedef struct Loss {
    const char *name;
    Op op;
    Value *(*of_elements)(Builder *b, Value *x, Value *target); /* in place of `op` */
} Loss;

static const Loss losses[] = {
    {"cross_entropy", OP_CROSS_ENTROPY},
    {"nll_loss", OP_NLL_LOSS},
    {"binary_cross_entropy", .of_elements = binary_cross_entropy},
    {"binary_cross_entropy_with_logits", .of_elements = binary_cross_entropy_with_logits},
    {"mse_loss", .of_elements = squared_error},
    {"l1_loss", .of_elements = absolute_error},
};

static Value *class_loss(Layer *layer, Op op, tj_tensor *x, tj_tensor *target,
                         const tj_loss_options *options) {
    static const char *const modes[] = {"mean", "sum", NULL};
    tj_operand ignored = options->ignore_index;
    if (ignored.kind != TJ_OPERAND_NONE && ignored.kind != TJ_OPERAND_INTEGER)
        return build_fail(layer->b, "`ignore_index` must be an integer");
    Value *scores = tensor_value(layer->context, x), *classes = index_value(layer->context, target);
    Value *weight = options->weight ? operand_value(layer->context, TJ_OPERAND(options->weight),
                                                    autocast_widened(layer->context, dtype_of(scores)))
                                    : NULL;
    Attrs attrs = {.mode = modes[options->reduction], .ignore_index = ignored.kind ? ignored.integer : -100};
    return tracer_op(layer->context, op, VALUES(scores, classes, weight), &attrs);
}

/* Broadcasting a target by mistake gives a plausible and wrong loss, so the shapes must agree. */
static Value *in_shape_of(Builder *b, Value *target, const Value *x) {
    const char *message = arena_format(builder_arena(b), "input %s and target %s differ in shape",
                                       dims_label(dims_of(x)).text, dims_label(dims_of(target)).text);
    return message && build_guard_shape(b, target, dims_of(x), message) ? build_reshape(b, target, dims_of(x))
                                                                        : NULL;
}

static Value *element_loss(Layer *layer, const Loss *row, tj_tensor *x, tj_tensor *target,
                           const tj_loss_options *options) {
    tj_context *context = layer->context;
    Builder *b = layer->b;
    if (!tensor_check(context, target)) return NULL;
    Promotion promotion = {0};
    promotion_add_tensor(&promotion, tensor_type(x));
    promotion_add_tensor(&promotion, tensor_type(target));
    tj_dtype dtype = domain_dtype(DOMAIN_FLOAT, promotion_result(&promotion)), working = dtype_widened(dtype);
    Value *value = operand_value(context, TJ_OPERAND(x), working);
    Value *loss = row->of_elements(
        b, value, in_shape_of(b, operand_value(context, TJ_OPERAND(target), working), value));
    if (options->weight)
        loss = build_mul(b, loss, operand_value(context, TJ_OPERAND(options->weight), working));
    if (options->reduction != TJ_REDUCE_NONE)
        loss =
            build_reduce_all(b, options->reduction == TJ_REDUCE_SUM ? OP_REDUCE_SUM : OP_REDUCE_MEAN, loss);
    return build_cast(b, loss, autocast_widened(context, dtype));
}

tj_tensor *tj_loss_at(const char *place, const char *op, tj_tensor *x, tj_tensor *target,
                      const tj_loss_options *options) {
    Layer layer;
    tj_loss_options chosen;
    if (!layer_begin(&layer, place, op, NULL, NULL, x, &chosen, sizeof chosen, options)) return NULL;
    const Loss *row = FIND_ROW(layer.b, losses, op);
    if ((unsigned)chosen.reduction > TJ_REDUCE_NONE)
        build_fail(layer.b, "%d is not a reduction", (int)chosen.reduction);
    if (!builder_ok(layer.b)) return layer_result(&layer, NULL);
    return layer_result(&layer, row->of_elements ? element_loss(&layer, row, x, target, &chosen)
                                                 : class_loss(&layer, row->op, x, target, &chosen));
}
