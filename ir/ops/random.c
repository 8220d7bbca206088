/* Random numbers, all drawn from Philox. */
#include "ir/ops/formula.h"
#include "ir/ops/infer.h"

#include <math.h>

static bool infer_philox(Inference *inference) {
    return infer_dtype_is(inference, "the key", inference->inputs[0], TJ_UINT64) &&
           infer_elementwise(inference, DTYPE_INTEGER);
}

const OpRules philox_rules = {infer_philox};

/* The key and the counter are the last two inputs. */
static bool infer_stream(Inference *inference) {
    const Type *const *stream = inference->inputs + inference->input_count - 2;
    return infer_scalar(inference, "the key", stream[0], TJ_UINT64) &&
           infer_scalar(inference, "the counter", stream[1], TJ_UINT64);
}

static bool infer_random(Inference *inference) {
    const Attrs *attrs = inference->attrs;
    if (!infer_stream(inference) || !infer_dtype_in(inference, "the result", attrs->dtype, DTYPE_FLOAT) ||
        !infer_extents(inference, "shape", attrs->shape))
        return false;
    inference->results[0] = type_make(attrs->dtype, attrs->shape);
    return true;
}

/* 64 random bits for each element of `shape`. */
static Value *draw_bits(Builder *b, const Node *node, Dims shape) {
    Value *const *stream = node->inputs + node->input_count - 2;
    Value *indices = build_reshape(b, build_iota(b, dim_product(builder_arena(b), shape)), shape);
    return build(b, OP_PHILOX, VALUES(stream[0], stream[1], build_cast(b, indices, TJ_UINT64)), NULL);
}

/* The top `count` bits as a fraction. Vector units convert signed words best. */
static Value *fraction_of(Builder *b, Value *bits, int count, tj_dtype dtype) {
    Value *top =
        build_cast(b, build_with(b, OP_SHIFT_RIGHT, bits, 64 - count), count < 32 ? TJ_INT32 : TJ_INT64);
    return build_with(b, OP_MUL, build_cast(b, top, dtype_widened(dtype)), ldexp(1, -count));
}

/* No more bits are taken than the dtype holds, so nothing rounds up to 1. */
static bool decompose_uniform(Builder *b, const Node *node, Value **results) {
    tj_dtype dtype = node->attrs->dtype;
    Value *bits = draw_bits(b, node, node->attrs->shape);
    return give_results(b, node, VALUES(fraction_of(b, bits, dtype_significant_bits(dtype), dtype)), results);
}

const OpRules random_uniform_rules = {infer_random, decompose_uniform};

/* Box and Muller's transform, with the radius from the high word and the angle from the low one. */
static bool decompose_normal(Builder *b, const Node *node, Value **results) {
    tj_dtype dtype = node->attrs->dtype;
    int count = dtype == TJ_FLOAT64 ? 32 : 24;
    Value *bits = draw_bits(b, node, node->attrs->shape);
    Value *logarithm = build_unary(b, OP_LOG, build_from(b, OP_SUB, 1, fraction_of(b, bits, count, dtype)));
    Value *radius = build_unary(b, OP_SQRT, build_with(b, OP_MUL, logarithm, -2));
    Value *turns = fraction_of(b, build_with(b, OP_SHIFT_LEFT, bits, 32), count, dtype);
    Value *cosine = build_unary(b, OP_COS, build_with(b, OP_MUL, turns, 2 * M_PI));
    return give_results(b, node, VALUES(build_mul(b, radius, cosine)), results);
}

const OpRules random_normal_rules = {infer_random, decompose_normal};

static bool infer_dropout(Inference *inference) {
    double probability = inference->attrs->alpha;
    if (!(probability >= 0 && probability <= 1))
        return infer_fail(inference, "the probability must be from 0 to 1, not %g", probability);
    inference->results[0] = *inference->inputs[0];
    return infer_dtype_in(inference, "the input", inference->inputs[0]->dtype, DTYPE_FLOAT) &&
           infer_stream(inference) && infer_rising_axes(inference);
}

/* The mask comes from comparing integers, so it is the same in every dtype. */
static bool decompose_dropout(Builder *b, const Node *node, Value **results) {
    double probability = node->attrs->alpha;
    Ints shared = node->attrs->axes;
    Value *x = build_widened(b, node->inputs[0]);
    Type mask = *type_of(x);
    for (int i = 0; i < shared.count; i++)
        mask.dims[shared.at[i]] = dim_const(1);
    Value *high_word = build_with(b, OP_SHIFT_RIGHT, draw_bits(b, node, type_dims(&mask)), 32);
    Value *kept = build_from(b, OP_LESS_EQUAL, ceil(ldexp(probability, 32)), high_word);
    Value *factor = build_masked(b, kept, build_like(b, x, probability < 1 ? 1 / (1 - probability) : 0));
    return give_results(b, node, VALUES(build_mul(b, x, factor)), results);
}

static bool dropout_gradient(Backward *backward) {
    const Node *node = backward->node;
    Values inputs = VALUES(backward->result_gradients[0], node->inputs[1], node->inputs[2]);
    return give_gradients(backward, VALUES(build(backward->b, OP_DROPOUT, inputs, node->attrs)));
}

const OpRules dropout_rules = {infer_dropout, decompose_dropout, dropout_gradient};
