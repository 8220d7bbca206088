/* The two classification losses. */
#include "serialize/onnx/import/site.h"

Value *translate_loss(Site *s) {
    static const char *const modes[] = {"mean", "sum", NULL};
    Builder *b = s->b;
    Op op = (Op)s->variant;
    Value *scores = operand(s, 0), *targets = build_cast(b, operand(s, 1), TJ_INT64),
          *weights = frozen_operand(s, 2);
    /* The graph's losses always ignore some target. Without the attribute, it is one that no model has. */
    Attrs attrs = {.mode = modes[attribute_choice(s, "reduction", CHOICES("mean", "sum", "none"))],
                   .ignore_index = attribute_int(s, "ignore_index", INT32_MIN)};
    if (op == OP_CROSS_ENTROPY && wants_output(s, 1)) {
        scores = build(b, OP_LOG_SOFTMAX, VALUES(scores), &(Attrs){.axis = 1});
        set_output(s, 1, scores);
        op = OP_NLL_LOSS;
    }
    return build(b, op, VALUES(scores, targets, weights), &attrs);
}
