/* Folds an inference batch norm into the conv, transposed conv or linear layer before it.
 *
 * The norm is y * factor + shift for each channel. Those two are small and computed here. The scaling of the
 * weight is left as nodes, for constant folding or for a back end that does it while packing. */
#include "ir/passes/match.h"

#include <float.h>
#include <math.h>

enum { MOST_CONVERSIONS = 4 /* between a constant and its use as a weight */ };

static bool is_constant_weight(const Value *value) {
    for (int i = 0; i < MOST_CONVERSIONS && value->node && value->node->input_count == 1; i++) {
        if (!op_is(value->node->op, OP_MOVEMENT | OP_ELEMENTWISE)) return false;
        value = value->node->inputs[0];
    }
    return value_as_array(value) != NULL;
}

/* The layer whose only use is this norm, and whose outputs are the norm's channels. */
static const Node *layer_before(const PassOptions *options, const Node *norm) {
    const Value *x = norm->inputs[0];
    const Node *layer = x->node;
    if (!layer || x->uses != 1 || layer->parent != norm->parent) return NULL;
    if (layer->op != OP_CONV && layer->op != OP_CONV_TRANSPOSE &&
        !(layer->op == OP_LINEAR && rank_of(x) == 2))
        return NULL;
    for (int i = 1; i < layer->input_count; i++)
        if (!is_constant_weight(layer->inputs[i]) || !type_is_static(&layer->inputs[i]->type)) return NULL;
    for (int i = 1; i < norm->input_count; i++)
        if (!value_as_array(norm->inputs[i]) || !pass_may_read(options, norm->inputs[i])) return NULL;
    return layer;
}

/* False if one is not finite: a weight of zero times such a factor would spread NaN where the norm has none.
 */
static bool compute_factors(const Node *norm, Array *factors, Array *shifts) {
    const Array *scale = value_as_array(norm->inputs[1]), *bias = value_as_array(norm->inputs[2]);
    const Array *mean = value_as_array(norm->inputs[3]), *variance = value_as_array(norm->inputs[4]);
    for (int64_t c = 0; c < scale->count; c++) {
        double factor = array_double(scale, c) / sqrt(array_double(variance, c) + norm->attrs->epsilon);
        element_from_double(factors->dtype, factors->data, c, factor);
        element_from_double(shifts->dtype, shifts->data, c,
                            array_double(bias, c) - array_double(mean, c) * factor);
        if (!isfinite(array_double(factors, c)) || !isfinite(array_double(shifts, c))) return false;
    }
    return true;
}

typedef struct Sizes {
    double least, greatest;
} Sizes;

/* Of the elements that are not zero. */
static Sizes sizes_in(const Array *array) {
    Sizes sizes = {INFINITY, 0};
    for (int64_t i = 0; i < array->count; i++) {
        double size = fabs(array_double(array, i));
        if (size > 0) sizes = (Sizes){fmin(sizes.least, size), fmax(sizes.greatest, size)};
    }
    return sizes;
}

static Sizes normal_sizes(tj_dtype dtype) {
    if (dtype == TJ_FLOAT16) return (Sizes){0x1p-14, 65504};
    return dtype == TJ_FLOAT64 ? (Sizes){DBL_MIN, DBL_MAX} : (Sizes){FLT_MIN, 0x1.fep127};
}

/* A bound on the elements of a constant weight: infinite if more than casts and views lead to it, or if it is
 * too large to read. */
static double weight_bound(const PassOptions *options, const Value *weight) {
    while (!value_as_array(weight)) {
        if (weight->node->op != OP_CAST && !op_is(weight->node->op, OP_MOVEMENT)) return INFINITY;
        weight = weight->node->inputs[0];
    }
    return pass_may_read(options, weight) ? sizes_in(value_as_array(weight)).greatest : INFINITY;
}

/* Scaled weights can overflow, or lose their digits as subnormals, where the norm's result does neither. Only
 * float16 is narrow enough for an ordinary factor to do that. A norm that stays is fused into the layer's
 * kernel, at little cost. */
static bool stays_in_range(const PassOptions *options, const Node *layer, const Array *factors,
                           const Array *shifts) {
    enum { ORDINARY_FACTOR = 1 << 12, WEIGHT_SPREAD = 16 /* from the greatest to a typical one */ };
    tj_dtype dtype = dtype_of(layer->inputs[1]);
    Sizes factor = sizes_in(factors), normal = normal_sizes(dtype);
    if (dtype != TJ_FLOAT16 && factor.greatest <= ORDINARY_FACTOR && factor.least * ORDINARY_FACTOR >= 1)
        return true;
    double weight = weight_bound(options, layer->inputs[1]),
           bias = layer->input_count > 2 ? weight_bound(options, layer->inputs[2]) : 0;
    return weight * factor.greatest <= normal.greatest &&
           weight * factor.least >= normal.least * WEIGHT_SPREAD &&
           bias * factor.greatest + sizes_in(shifts).greatest <= normal.greatest;
}

/* Any weight can be seen as [groups, inputs, channels of a group, rest]. Only a transposed conv has its
 * inputs first. */
static Value *build_scaled_weight(Builder *b, const Node *layer, Value *weight, Value *factors) {
    bool transposed = layer->op == OP_CONV_TRANSPOSE;
    Dims shape = dims_of(weight), rest = {shape.at + 1 + transposed, shape.count - 1 - transposed};
    Dim one = dim_const(1),
        groups = transposed && layer->attrs->groups ? dim_const(layer->attrs->groups) : one;
    Dim inputs = transposed ? dim_div(builder_arena(b), shape.at[0], groups) : one,
        channels = shape.at[transposed];
    weight = build_reshape(b, weight, DIMS(groups, inputs, channels, dim_product(builder_arena(b), rest)));
    factors = build_reshape(b, factors, DIMS(groups, one, channels, one));
    return build_reshape(b, build_mul(b, weight, factors), shape);
}

static Value *build_folded_layer(Builder *b, const Node *layer, Value *factors, Value *shifts) {
    tj_dtype dtype = dtype_of(layer->inputs[1]), wide = dtype_widened(dtype);
    Value *weight = build_scaled_weight(b, layer, build_cast(b, layer->inputs[1], wide), factors);
    if (layer->input_count > 2)
        shifts = build_add(b, build_mul(b, build_cast(b, layer->inputs[2], wide), factors), shifts);
    weight = build_cast(b, weight, dtype);
    shifts = build_cast(b, shifts, dtype);
    return build(b, layer->op, VALUES(layer->inputs[0], weight, shifts), layer->attrs);
}

static void fold_batch_norm(void *user, Builder *b, Node *norm) {
    const PassOptions *options = user;
    const Node *layer = norm->op == OP_BATCH_NORM ? layer_before(options, norm) : NULL;
    if (!layer) return;
    const int64_t *channels = value_as_array(norm->inputs[1])->shape;
    tj_dtype wide = dtype_widened(dtype_of(norm->inputs[0]));
    AUTO_RELEASE Array *factors = array_new(builder_env(b), wide, 1, channels);
    AUTO_RELEASE Array *shifts = array_new(builder_env(b), wide, 1, channels);
    if (factors && shifts && compute_factors(norm, factors, shifts) &&
        stays_in_range(options, layer, factors, shifts)) {
        b->origin = layer->origin;
        Value *factor = build_constant(b, factors);
        replace_keeping_uses(norm->results[0],
                             build_folded_layer(b, layer, factor, build_constant(b, shifts)));
    }
}

bool fold_batch_norms(Graph *graph, const PassOptions *options) {
    return run_recognizer(graph, options, fold_batch_norm);
}
