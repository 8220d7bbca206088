/* Random draws and dropout, once random.c has taken the random state from them. */
#include "serialize/onnx/export/emitter.h"

#include <math.h>

static bool draw_fits(const Target *target, const Node *node) {
    (void)target;
    return dtype_widened(node->attrs->dtype) == node->attrs->dtype;
}

static void emit_draw(Emitter *emitter, const Node *node) {
    const Type *type = type_of(node->results[0]);
    const char *zero = scalar_tensor(emitter, type->dtype, 0);
    const char *like = compute(emitter, "Expand", NAMES(zero, dims_tensor(emitter, type_dims(type))), *type);
    conclude(emitter, export_rule(node->op)->name, NAMES(like));
}

/* A uniform draw is cut to the bits that a half has, so that none rounds up to 1. */
static Value *lower_half_draw(Builder *b, const Node *node) {
    Value *wide =
        build(b, node->op, node_inputs(node), &(Attrs){.shape = node->attrs->shape, .dtype = TJ_FLOAT32});
    if (node->op == OP_RANDOM_NORMAL) return wide;
    double levels = ldexp(1, node->attrs->dtype == TJ_FLOAT16 ? 11 : 8);
    return build_with(b, OP_DIV, build_unary(b, OP_FLOOR, build_with(b, OP_MUL, wide, levels)), levels);
}

static bool dropout_fits(const Target *target, const Node *node) {
    (void)target;
    return node->attrs->axes.count == 0 && (float)node->attrs->alpha < 1;
}

static void emit_dropout(Emitter *emitter, const Node *node) {
    const char *x = tensor_of(emitter, node->inputs[0]),
               *ratio = scalar_tensor(emitter, TJ_FLOAT32, node->attrs->alpha);
    conclude(emitter, "Dropout", NAMES(x, ratio, scalar_tensor(emitter, TJ_BOOL, 1)));
}

static Value *lower_dropout(Builder *b, const Node *node) {
    double probability = node->attrs->alpha;
    Value *x = build_widened(b, node->inputs[0]);
    Type mask = *type_of(x);
    for (int i = 0; i < node->attrs->axes.count; i++)
        mask.dims[node->attrs->axes.at[i]] = dim_const(1);
    Value *draws = build(b, OP_RANDOM_UNIFORM, VALUES(node->inputs[1], node->inputs[2]),
                         &(Attrs){.shape = type_dims(&mask), .dtype = TJ_FLOAT32});
    Value *kept = build_from(b, OP_LESS_EQUAL, probability, draws);
    return build_mul(b, x,
                     build_masked(b, kept, build_like(b, x, probability < 1 ? 1 / (1 - probability) : 0)));
}

enum { KEY_AND_COUNTER = 1 << 1 | 1 << 2 };

/* Columns: operator, first opset, dtypes, first opset with bfloat16. */
const Rule draw_export_rules[] = {
    {OP_RANDOM_UNIFORM, "RandomUniformLike", .fits = draw_fits, .emit = emit_draw, .lower = lower_half_draw},
    {OP_RANDOM_NORMAL, "RandomNormalLike", .fits = draw_fits, .emit = emit_draw, .lower = lower_half_draw},
    {OP_DROPOUT, "Dropout", 12, FLOATS, 13, .other_inputs = KEY_AND_COUNTER, .fits = dropout_fits,
     .emit = emit_dropout, .lower = lower_dropout},
    {OP_COUNT},
};
