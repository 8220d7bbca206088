/* Recognises layer, RMS and group norm where they are spelled out. RMS norm is x / sqrt(mean(x * x) +
 * epsilon), and layer norm is the RMS norm of x - mean(x). A scale and a bias that follow are then taken in
 * one by one.
 */
#include "ir/passes/match.h"

/* Whether `statistic` lines up with x as a reduction over the axes from `axis` on does when it keeps them.
 * One that drops them lines up with other axes, and so means something else, unless it is reshaped. */
static bool lines_up(const Value *statistic, const Value *x, int axis) {
    if (rank_of(statistic) > rank_of(x)) return false;
    for (int i = 0; i < rank_of(x); i++)
        if (!dim_equal(dim_of(statistic, i - rank_of(x)), i < axis ? dim_of(x, i) : dim_const(1)))
            return false;
    return true;
}

/* The operand of `reduction`, if that covers the axes from some *axis on, and `statistic` lines up with it.
 */
static Value *reduced_to_the_end(const Node *reduction, const Value *statistic, int *axis) {
    if (!reduction || reduction->attrs->axes.count == 0) return NULL;
    Value *x = reduction->inputs[0];
    *axis = (int)reduction->attrs->axes.at[0];
    return *axis + reduction->attrs->axes.count == rank_of(x) && lines_up(statistic, x, *axis) ? x : NULL;
}

static const Value *before_reshape(const Value *value) {
    return made_by(value, OP_RESHAPE) ? value->node->inputs[0] : value;
}

/* The value of which `mean` is the mean over the axes from *axis on, or NULL. */
static Value *averaged(Builder *b, const Value *mean, int *axis) {
    double factor = 1;
    const Value *sum = unscaled(b, mean, &factor);
    const Node *node = made_by(before_reshape(sum ? sum : mean), sum ? OP_REDUCE_SUM : OP_REDUCE_MEAN);
    Value *x = reduced_to_the_end(node, mean, axis);
    if (!x) return NULL;
    Dim count = dim_product(builder_arena(b), (Dims){x->type.dims + *axis, node->attrs->axes.count});
    return !sum || (dim_is_const(count) && number_is_near(factor * (double)count.constant, 1, dtype_of(x)))
               ? x
               : NULL;
}

static const Value *raised_to(const Value *value, double exponent) {
    const Node *power = made_by(value, OP_POW);
    return power && value_is_number(power->inputs[1], exponent) ? power->inputs[0] : NULL;
}

static const Value *under_root(const Value *value) {
    return made_by(value, OP_SQRT) ? value->node->inputs[0] : raised_to(value, 0.5);
}

static const Value *under_inverse_root(const Value *value) {
    if (made_by(value, OP_RSQRT)) return value->node->inputs[0];
    const Node *quotient = made_by(value, OP_DIV);
    if (quotient && value_is_number(quotient->inputs[0], 1)) return under_root(quotient->inputs[1]);
    return raised_to(value, -0.5);
}

static bool is_square_of(const Value *square, const Value *x) {
    const Node *product = made_by(square, OP_MUL);
    if (product) return product->inputs[0] == x && product->inputs[1] == x;
    return raised_to(square, 2) == x && type_equal(&square->type, &x->type);
}

/* The value y for which x is y - mean(y), over the axes from `axis` on, or NULL. */
static Value *uncentered(Builder *b, const Value *x, int axis) {
    const Node *centering = made_by(x, OP_SUB);
    int own_axis;
    bool centers =
        centering && averaged(b, centering->inputs[1], &own_axis) == centering->inputs[0] && own_axis == axis;
    return centers ? centering->inputs[0] : NULL;
}

/* Whether `statistic` is the biased variance of what x is the centered form of. */
static bool is_variance_of(Builder *b, const Value *statistic, const Value *x, int *axis) {
    const Node *variance = made_by(before_reshape(statistic), OP_REDUCE_VAR);
    const Value *source = reduced_to_the_end(variance, statistic, axis);
    return source && variance->attrs->alpha == 0 && source == uncentered(b, x, *axis);
}

/* Whether `radicand` is mean(x * x) + epsilon. */
static bool is_mean_square(Builder *b, const Value *radicand, const Value *x, Attrs *attrs) {
    Arithmetic sum = arithmetic_behind(radicand);
    for (int side = 0; sum.node && sum.node->op == OP_ADD && side < 2; side++) {
        int axis = 0;
        if (!value_as_number(sum.operands[side], &attrs->epsilon) || !(attrs->epsilon >= 0)) continue;
        const Value *statistic = sum.operands[1 - side];
        if (!is_variance_of(b, statistic, x, &axis) && !is_square_of(averaged(b, statistic, &axis), x))
            return false;
        attrs->axis = axis;
        return true;
    }
    return false;
}

static Value *build_norm(Builder *b, Value *x, const Attrs *attrs) {
    Value *source = uncentered(b, x, (int)attrs->axis);
    return source ? build(b, OP_LAYER_NORM, VALUES(source), attrs) : build(b, OP_RMS_NORM, VALUES(x), attrs);
}

/* Where something else uses the root, as a gradient does, the op would compute the statistics a second time.
 */
static Value *recognize_bare_norm(Builder *b, const Node *node, Value *x, const Value *other) {
    Attrs attrs = {0};
    const Value *radicand = node->op == OP_MUL ? under_inverse_root(other) : under_root(other);
    return other->uses <= 1 && is_mean_square(b, radicand, x, &attrs) ? build_norm(b, x, &attrs) : NULL;
}

/* `node` multiplies a norm that has no scale, or adds to one that has no bias. */
static Value *take_in_operand(Builder *b, const Node *node, const Value *normed, Value *operand) {
    const Node *norm = made_by(normed, OP_LAYER_NORM);
    if (!norm && node->op == OP_MUL) norm = made_by(normed, OP_RMS_NORM);
    if (!norm || normed->uses > 1 || norm->input_count != (node->op == OP_MUL ? 1 : 2) ||
        norm->parent != node->parent || rank_of(operand) > rank_of(normed) - norm->attrs->axis)
        return NULL;
    b->origin = norm->origin;
    Values inputs = node->op == OP_MUL ? VALUES(norm->inputs[0], operand)
                                       : VALUES(norm->inputs[0], norm->inputs[1], operand);
    return build(b, norm->op, inputs, norm->attrs);
}

static Value *repeated_for_channels(Builder *b, Value *vector, Dim channels) {
    if (!vector) return NULL;
    Dim groups = dim_of(vector, 0), each = dim_div(builder_arena(b), channels, groups);
    return build_flatten(b, build_broadcast(b, build_unsqueeze(b, vector, 1), DIMS(groups, each)));
}

/* Before ONNX had a group norm, it was spelled as an instance norm of [N, groups, all the rest]. */
static Value *recognize_group_norm(Builder *b, const Node *node) {
    const Node *norm = fitting_source(b, node->inputs[0], OP_GROUP_NORM);
    const Node *before = norm ? fitting_source(b, norm->inputs[0], OP_RESHAPE) : NULL;
    if (!before || node->inputs[0]->uses > 1 || norm->parent != node->parent) return NULL;
    Value *x = before->inputs[0], *merged = before->results[0];
    Dim groups = dim_of(merged, 1), channels = dim_of(x, 1);
    if (rank_of(x) < 3 || !type_equal(&x->type, &node->results[0]->type) ||
        !dim_equal(dim_of(x, 0), dim_of(merged, 0)) || !dim_is_const(groups) || !dim_is_const(channels) ||
        groups.constant == 0 || channels.constant % groups.constant ||
        (norm->attrs->groups && norm->attrs->groups != groups.constant))
        return NULL;
    b->origin = norm->origin;
    Value *scale = repeated_for_channels(b, node_input(norm, 1), channels);
    return build(b, OP_GROUP_NORM, VALUES(x, scale, repeated_for_channels(b, node_input(norm, 2), channels)),
                 &(Attrs){.groups = groups.constant, .epsilon = norm->attrs->epsilon});
}

static void recognize_norm(void *user, Builder *b, Node *node) {
    (void)user;
    if (node->op == OP_RESHAPE) replace_keeping_uses(node->results[0], recognize_group_norm(b, node));
    if (node->op != OP_MUL && node->op != OP_DIV && node->op != OP_ADD) return;
    Value *result = node->results[0], *norm = NULL;
    if (!holds_floats(result)) return;
    for (int side = 0; !norm && side < (node->op == OP_DIV ? 1 : 2); side++) {
        Value *x = node->inputs[side], *other = node->inputs[1 - side];
        if (!type_equal(&x->type, &result->type) || !node_always_fits(b, node)) continue;
        if (node->op != OP_ADD) norm = recognize_bare_norm(b, node, x, other);
        if (!norm && node->op != OP_DIV) norm = take_in_operand(b, node, x, other);
    }
    replace_keeping_uses(result, norm);
}

bool recognize_norms(Graph *graph, const PassOptions *options) {
    return run_recognizer(graph, options, recognize_norm);
}
