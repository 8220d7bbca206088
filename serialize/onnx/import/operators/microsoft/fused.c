/* What ONNX Runtime's optimizers make of several operators. Half precision is widened across each. */
#include "ir/library/activations.h"
#include "serialize/onnx/import/operators/shared.h"

/* ---- Activations */

static Value *plus_operand(Site *s, Value *sum, int index) {
    return has_operand(s, index) ? broadcast_binary(s, OP_ADD, sum, build_widened(s->b, operand(s, index)))
                                 : sum;
}

Value *translate_biased_gelu(Site *s) {
    Value *x = operand(s, 0), *sum = plus_operand(s, build_widened(s->b, x), 1);
    return build_cast(s->b, build(s->b, OP_GELU, VALUES(sum), &(Attrs){.mode = (Mode)s->variant}),
                      dtype_of(x));
}

Value *translate_quick_gelu(Site *s) {
    return build_swish(s->b, operand(s, 0), attribute_real(s, "alpha", 1.702F));
}

/* `given` has the activation's parameters, with NaN for one that the node leaves out. */
static Value *activated(Site *s, Value *x, const double given[2]) {
    enum {
        NOTHING,
        RELU,
        TANH,
        SIGMOID,
        HARD_SWISH,
        SOFTSIGN,
        SOFTPLUS,
        LEAKY_RELU,
        ELU,
        THRESHOLDED_RELU,
        HARD_SIGMOID,
        SELU,
        CLIP
    };
    Builder *b = s->b;
    int chosen =
        attribute_choice(s, "activation",
                         CHOICES("", "Relu", "Tanh", "Sigmoid", "HardSwish", "Softsign", "Softplus",
                                 "LeakyRelu", "Elu", "ThresholdedRelu", "HardSigmoid", "Selu", "Clip"));
    site_require(s, (chosen < LEAKY_RELU || !isnan(given[0])) && (chosen < HARD_SIGMOID || !isnan(given[1])),
                 "a parameter of the activation is missing");
    switch (chosen) {
    case RELU: return build_unary(b, OP_RELU, x);
    case TANH: return build_unary(b, OP_TANH, x);
    case SIGMOID: return build_unary(b, OP_SIGMOID, x);
    case HARD_SWISH: return build_unary(b, OP_HARD_SWISH, x);
    case SOFTSIGN: return build_softsign(b, x);
    case SOFTPLUS: return build_unary(b, OP_SOFTPLUS, x);
    case LEAKY_RELU: return build(b, OP_LEAKY_RELU, VALUES(x), &(Attrs){.alpha = given[0]});
    case ELU: return build(b, OP_ELU, VALUES(x), &(Attrs){.alpha = given[0]});
    case THRESHOLDED_RELU: return build_masked(b, build_from(b, OP_LESS, given[0], build_widened(b, x)), x);
    case SELU: return build_elu(b, x, given[0], given[1], 1);
    case HARD_SIGMOID:
        return build(b, OP_HARD_SIGMOID, VALUES(x), &(Attrs){.alpha = given[0], .beta = given[1]});
    case CLIP: return build_clamp_between(b, x, given[0], given[1]);
    default: return x;
    }
}

/* ---- Products */

Value *translate_fused_conv(Site *s) {
    const Array *list = attribute_array(s, "activation_params");
    double given[2];
    for (int i = 0; i < 2; i++)
        given[i] = list && i < list->count ? array_double(list, i) : NAN;
    Value *y = translate_conv(s);
    if (has_operand(s, 3) && require_shape(s->b, "Z", operand(s, 3), dims_of(y)))
        y = build_add(s->b, y, operand(s, 3));
    return activated(s, y, given);
}

Value *translate_fused_gemm(Site *s) {
    double given[] = {attribute_real(s, "activation_alpha", NAN),
                      attribute_real(s, "activation_beta", attribute_real(s, "activation_gamma", NAN))};
    return activated(s, translate_gemm(s), given);
}

/* With a transposed batch, the rows come before the batch's axes. */
static Value *fused_factor(Site *s, int index, const char *transposed, const char *batch_transposed) {
    Value *x = operand(s, index);
    if (attribute_int(s, batch_transposed, 0) &&
        require_rank(s->b, "a factor with a transposed batch", x, 3, TJ_MAX_RANK))
        x = build_move_axis(s->b, x, 0, -2);
    return attribute_int(s, transposed, 0) && rank_of(x) > 1 ? build_swap_axes(s->b, x, -1, -2) : x;
}

Value *translate_fused_mat_mul(Site *s) {
    Builder *b = s->b;
    Value *x = fused_factor(s, 0, "transA", "transBatchA"), *y = fused_factor(s, 1, "transB", "transBatchB");
    double alpha = attribute_real(s, "alpha", 1);
    if (alpha == 1) return broadcast_matmul(s, x, y);
    Value *product = broadcast_matmul(s, build_widened(b, x), build_widened(b, y));
    return build_cast(b, build_with(b, OP_MUL, product, alpha), dtype_of(x));
}

/* ---- Norms */

/* `sum` is widened. `bias` may be NULL. */
static Value *normalized(Site *s, Op op, Value *sum, Value *scale, Value *bias) {
    Builder *b = s->b;
    if (!require_rank(b, "the input", sum, 2, 3)) return NULL;
    Attrs attrs = {.axis = rank_of(sum) - 1, .epsilon = attribute_real(s, "epsilon", 1e-12F)};
    Value *operands[] = {sum, build_widened(b, scale), build_widened(b, bias)};
    return build(b, op, (Values){operands, bias ? 3 : 2}, &attrs);
}

Value *translate_skip_norm(Site *s) {
    bool has_beta = s->variant == OP_LAYER_NORM;
    Value *x = operand(s, 0), *skip = build_widened(s->b, operand(s, 1));
    Value *sum = plus_operand(s, broadcast_binary(s, OP_ADD, build_widened(s->b, x), skip), has_beta ? 4 : 3);
    Value *y = normalized(s, (Op)s->variant, sum, operand(s, 2), has_beta ? optional_operand(s, 3) : NULL);
    if (wants_output(s, 3)) set_output(s, 3, build_cast(s->b, sum, dtype_of(x)));
    return build_cast(s->b, y, dtype_of(x));
}

static Value *embedded(Site *s, int table, Value *indices) {
    Value *rows = operand(s, table);
    require_rank(s->b, "a table of embeddings", rows, 2, 2);
    return build_widened(s->b, build(s->b, OP_TAKE, VALUES(rows, build_cast(s->b, indices, TJ_INT64)),
                                     &(Attrs){.no_wrap = true}));
}

Value *translate_embed_layer_norm(Site *s) {
    enum { WORDS, SEGMENTS, WORD_TABLE, POSITION_TABLE, SEGMENT_TABLE, SCALE, BIAS, MASK, POSITIONS };
    Builder *b = s->b;
    Value *words = operand(s, WORDS);
    tj_dtype dtype = dtype_of(operand(s, WORD_TABLE));
    if (!require_rank(b, "input_ids", words, 2, 2)) return NULL;
    Value *positions = has_operand(s, POSITIONS) ? operand(s, POSITIONS) : build_iota(b, dim_of(words, 1));
    Value *sum = embedded(s, WORD_TABLE, words);
    sum = broadcast_binary(s, OP_ADD, sum, embedded(s, POSITION_TABLE, positions));
    if (has_operand(s, SEGMENTS))
        sum = broadcast_binary(s, OP_ADD, sum, embedded(s, SEGMENT_TABLE, operand(s, SEGMENTS)));
    if (wants_output(s, 1)) {
        Value *mask = has_operand(s, MASK) ? operand(s, MASK) : build_zeros_like(b, words);
        Value *ones = build_cast(b, build_with(b, OP_EQUAL, mask, 1), TJ_INT32);
        set_output(s, 1, build_reduce(b, OP_REDUCE_SUM, ones, INTS(1), false));
    }
    if (wants_output(s, 2)) set_output(s, 2, build_cast(b, sum, dtype));
    Value *scale = operand(s, SCALE);
    return build_cast(b, normalized(s, OP_LAYER_NORM, sum, scale, operand(s, BIAS)), dtype);
}
