/* Products of dequantized tensors. Where neither scale changes along the depth,
 *
 *     sum((x - x0) * s * (w - w0) * t) = sum((x - x0) * (w - w0)) * s * t
 *
 * and the sum on the right is one of integers, so it is exact. */
#include "ir/passes/integer_products.h"
#include "ir/passes/match.h"

#include <math.h>

/* Two such scales and any int32 have a product that is a normal float32. */
#define MODERATE_SCALE 0x1p40

typedef struct Recognizer {
    const PassOptions *options;
    Arena arena;
    Map products; /* the results of products of dequantized tensors */
} Recognizer;

/* steps * scale, both float32 and of one rank. The steps are whole numbers. */
typedef struct Dequantized {
    Value *steps, *scale;
} Dequantized;

static bool is_moderate(const PassOptions *options, const Value *scale) {
    while (made_by(scale, OP_RESHAPE) || made_by(scale, OP_TRANSPOSE))
        scale = scale->node->inputs[0];
    const Array *array = value_as_array(scale);
    if (!array || !pass_may_read(options, scale)) return false;
    for (int64_t i = 0; i < array->count; i++) {
        double size = fabs(array_double(array, i));
        if (!(size <= MODERATE_SCALE && size >= 1 / MODERATE_SCALE)) return false;
    }
    return true;
}

static Value *with_rank(Builder *b, Value *x, int rank) {
    while (x && rank_of(x) < rank)
        x = build_unsqueeze(b, x, 0);
    return x;
}

static bool is_one_number(const Value *value) {
    return type_static_count(&value->type) == 1;
}

static Dequantized find_dequantized(const PassOptions *options, Builder *b, Value *value, int views) {
    enum { MOST_VIEWS = 4 };
    const Node *node = value->node;
    if (!node || (node->op != OP_MUL && node->op != OP_TRANSPOSE && node->op != OP_RESHAPE))
        return (Dequantized){0};
    if (node->op == OP_MUL) {
        Value *steps = node->inputs[0];
        if (!range_fits(whole_range(options, steps), TJ_INT16) || value_as_array(steps) ||
            !type_equal(&steps->type, &value->type) || !node_always_fits(b, node))
            return (Dequantized){0};
        return (Dequantized){steps, with_rank(b, node->inputs[1], rank_of(value))};
    }
    Dequantized inner =
        views < MOST_VIEWS ? find_dequantized(options, b, node->inputs[0], views + 1) : (Dequantized){0};
    if (!inner.steps || !inner.scale || (node->op == OP_RESHAPE && !is_one_number(inner.scale)))
        return (Dequantized){0};
    Value *scale = node->op == OP_TRANSPOSE
                       ? build(b, OP_TRANSPOSE, VALUES(inner.scale), node->attrs)
                       : with_rank(b, build_reshape(b, inner.scale, (Dims){0}), rank_of(value));
    return (Dequantized){build(b, node->op, VALUES(inner.steps), node->attrs), scale};
}

/* The same arithmetic in int32, so that no float is converted while running. */
static Value *in_integers(Builder *b, Value *x) {
    const Node *node = x->node;
    if (node && node->op == OP_CAST && dtype_is(dtype_of(node->inputs[0]), DTYPE_INTEGER))
        return build_cast(b, node->inputs[0], TJ_INT32);
    if (!node || (node->op != OP_SUB && node->op != OP_RESHAPE && node->op != OP_TRANSPOSE))
        return build_cast(b, x, TJ_INT32);
    Value *first = in_integers(b, node->inputs[0]);
    Value *second = node->op == OP_SUB ? in_integers(b, node->inputs[1]) : NULL;
    return build(b, node->op, VALUES(first, second), node->attrs);
}

/* The right operand's scale as it broadcasts to the result; NULL if either scale changes along the depth. */
static Value *scale_of_columns(Builder *b, const Node *node, const Value *left_scale, Value *scale) {
    if (node->op == OP_CONV ? !is_one_number(left_scale) : !dim_is(dim_of(left_scale, -1), 1)) return NULL;
    if (node->op == OP_MATMUL) return dim_is(dim_of(scale, -2), 1) ? scale : NULL;
    for (int axis = 1; axis < rank_of(scale); axis++)
        if (!dim_is(dim_of(scale, axis), 1)) return NULL;
    return build_squeeze(b, scale, 1);
}

static double count_terms(const Node *node) {
    const Value *right = node->inputs[1];
    if (node->op == OP_MATMUL) return (double)dim_of(right, -2).constant;
    double terms = 1;
    for (int axis = 1; axis < rank_of(right); axis++)
        terms *= (double)dim_of(right, axis).constant;
    return terms;
}

static Value *build_rescaled_product(const PassOptions *options, Builder *b, const Node *node, Dequantized x,
                                     Dequantized w) {
    Value *w_scale = scale_of_columns(b, node, x.scale, w.scale);
    if (!w_scale) return NULL;
    double greatest_sum = count_terms(node) * range_magnitude(whole_range(options, x.steps)) *
                          range_magnitude(whole_range(options, w.steps));
    bool x_is_moderate = is_moderate(options, x.scale), w_is_moderate = is_moderate(options, w_scale);
    if (!(greatest_sum <= INT32_MAX) || (!x_is_moderate && !w_is_moderate)) return NULL;

    Value *left = in_integers(b, x.steps), *right = in_integers(b, w.steps);
    Value *y = build_cast(b, build(b, node->op, VALUES(left, right), node->attrs), TJ_FLOAT32);
    /* A moderate scale goes first, so that nothing overflows or vanishes on the way. */
    if (x_is_moderate && w_is_moderate)
        y = build_mul(b, y, build_mul(b, x.scale, w_scale));
    else if (x_is_moderate)
        y = build_mul(b, build_mul(b, y, x.scale), w_scale);
    else
        y = build_mul(b, build_mul(b, y, w_scale), x.scale);

    Value *bias = node_input(node, 2);
    for (int axis = FIRST_SPATIAL_AXIS; bias && node->op == OP_CONV && axis < rank_of(node->inputs[0]);
         axis++)
        bias = build_unsqueeze(b, bias, rank_of(bias));
    return bias ? build_add(b, y, bias) : y;
}

/* A division is the slowest step of requantizing, and a product rounds in its own way already. */
static void multiply_by_reciprocal(Recognizer *r, Builder *b, Node *division) {
    const Value *x = division->inputs[0];
    if (made_by(x, OP_RELU) || made_by(x, OP_CLAMP)) x = x->node->inputs[0];
    Value *scale = division->inputs[1];
    if (!map_get_pointer(&r->products, x) || !is_moderate(r->options, scale)) return;
    Value *steps = build_mul(b, division->inputs[0], build_div(b, build_like(b, scale, 1), scale));
    if (steps) value_replace(division->results[0], steps);
}

static void recognize_product(void *user, Builder *b, Node *node) {
    Recognizer *r = user;
    if (node->op == OP_DIV) multiply_by_reciprocal(r, b, node);
    bool multiplies = node->op == OP_MATMUL || node->op == OP_LINEAR || node->op == OP_CONV;
    if (!multiplies || dtype_of(node->inputs[0]) != TJ_FLOAT32) return;
    Dequantized x = find_dequantized(r->options, b, node->inputs[0], 0);
    Dequantized w = x.steps ? find_dequantized(r->options, b, node->inputs[1], 0) : (Dequantized){0};
    if (!w.steps || !builder_ok(b) || !node_always_fits(b, node)) return;
    Value *product = suits_integer_product(node) ? build_rescaled_product(r->options, b, node, x, w) : NULL;
    if (product)
        value_replace(node->results[0], product);
    else
        product = node->results[0];
    map_put_pointer(&r->arena, &r->products, product, product);
}

bool recognize_quantized_products(Graph *graph, const PassOptions *options) {
    if (options->exact) return true;
    Recognizer recognizer = {options, {.env = graph_env(graph)}};
    bool done = graph_rewrite(graph, recognize_product, &recognizer);
    arena_free(&recognizer.arena);
    return done;
}
