/* The two classification losses. */
#include "ir/library/losses.h"
#include "serialize/onnx/import/site.h"

Value *translate_loss(Site *s) {
    static const LossReduction reductions[] = {LOSS_MEAN, LOSS_SUM, LOSS_NONE};
    Builder *b = s->b;
    Op op = (Op)s->variant;
    Value *scores = operand(s, 0), *targets = operand(s, 1);
    if (!require_rank(b, "the input", scores, 2, TJ_MAX_RANK)) return NULL;
    /* The graph's losses always ignore some target. Without the attribute, it is one that no model has. */
    ClassLoss loss = {frozen_operand(s, 2),
                      reductions[attribute_choice(s, "reduction", CHOICES("mean", "sum", "none"))],
                      attribute_int(s, "ignore_index", INT32_MIN)};
    if (op == OP_CROSS_ENTROPY && wants_output(s, 1)) {
        scores = build(b, OP_LOG_SOFTMAX, VALUES(scores), &(Attrs){.axis = 1});
        set_output(s, 1, scores);
        op = OP_NLL_LOSS;
    }
    return build_class_loss(b, op, scores, targets, &loss);
}
