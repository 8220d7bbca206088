/* Folds an inference batch norm into the conv, transposed conv or linear layer before it.
 *
 * The norm is y * factor + shift for each channel. Those two are small and computed here. The scaling of the
 * weight is left as nodes, for constant folding or for a back end that does it while packing. */
#include "ir/compose.h"
#include "ir/passes/passes.h"
#include "ir/rewrite.h"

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
static const Node *layer_before(const Node *norm) {
    const Value *x = norm->inputs[0];
    const Node *layer = x->node;
    if (!layer || x->uses != 1 || layer->parent != norm->parent) return NULL;
    if (layer->op != OP_CONV && layer->op != OP_CONV_TRANSPOSE &&
        !(layer->op == OP_LINEAR && rank_of(x) == 2))
        return NULL;
    for (int i = 1; i < layer->input_count; i++)
        if (!is_constant_weight(layer->inputs[i]) || !type_is_static(&layer->inputs[i]->type)) return NULL;
    for (int i = 1; i < norm->input_count; i++)
        if (!value_as_array(norm->inputs[i])) return NULL;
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

/* The weight of a transposed conv is [groups * inputs, outputs, ...], so channel c is row c % outputs of
 * group c / outputs. */
static Value *factors_along_weight(Builder *b, const Node *layer, Value *factors) {
    const Value *weight = layer->inputs[1];
    Dim shape[TJ_MAX_RANK];
    for (int axis = 0; axis < rank_of(weight); axis++)
        shape[axis] = axis <= (layer->op == OP_CONV_TRANSPOSE) ? dim_of(weight, axis) : dim_const(1);
    if (layer->op == OP_CONV_TRANSPOSE) {
        int64_t groups = layer->attrs->groups ? layer->attrs->groups : 1;
        factors = build_reshape(b, factors, DIMS(dim_const(groups), dim_const(1), shape[1]));
        factors = build_broadcast(b, factors,
                                  DIMS(dim_const(groups), dim_const(shape[0].constant / groups), shape[1]));
    }
    return build_reshape(b, factors, (Dims){shape, rank_of(weight)});
}

static Value *build_folded_layer(Builder *b, const Node *layer, Value *factors, Value *shifts) {
    tj_dtype dtype = dtype_of(layer->inputs[1]), wide = dtype_widened(dtype);
    Value *weight =
        build_mul(b, build_cast(b, layer->inputs[1], wide), factors_along_weight(b, layer, factors));
    if (layer->input_count > 2)
        shifts = build_add(b, build_mul(b, build_cast(b, layer->inputs[2], wide), factors), shifts);
    weight = build_cast(b, weight, dtype);
    shifts = build_cast(b, shifts, dtype);
    return build(b, layer->op, VALUES(layer->inputs[0], weight, shifts), layer->attrs);
}

static void fold_batch_norm(void *user, Builder *b, Node *norm) {
    (void)user;
    const Node *layer = norm->op == OP_BATCH_NORM ? layer_before(norm) : NULL;
    if (!layer) return;
    const int64_t *channels = value_as_array(norm->inputs[1])->shape;
    tj_dtype wide = dtype_widened(dtype_of(norm->inputs[0]));
    Array *factors = array_new(builder_env(b), wide, 1, channels),
          *shifts = array_new(builder_env(b), wide, 1, channels);
    if (factors && shifts && compute_factors(norm, factors, shifts)) {
        b->origin = layer->origin;
        Value *factor = build_constant(b, factors);
        value_replace(norm->results[0], build_folded_layer(b, layer, factor, build_constant(b, shifts)));
    }
    array_release(factors);
    array_release(shifts);
}

bool fold_batch_norms(Graph *graph, const PassOptions *options) {
    if (options->exact) return true;
    graph_count_uses(graph);
    return graph_rewrite(graph, fold_batch_norm, NULL);
}
