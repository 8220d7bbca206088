/* Gives the operands of integer products the narrowest dtypes that a kernel multiplies. */
#include "ir/passes/integer_products.h"
#include "ir/passes/match.h"

enum {
    LEAST_DEPTH = 3,
    LEAST_GROUP_FILTERS = 17, /* more than the widest vector has lanes */
    WORD_BITS = 32,
};

static int left_depth_axis(const Node *node) {
    return node->op == OP_CONV ? 1 : rank_of(node->inputs[0]) - 1;
}

bool suits_integer_product(const Node *node) {
    if (node->op != OP_MATMUL && node->op != OP_LINEAR && node->op != OP_CONV) return false;
    const Value *right = node->inputs[1];
    Dim depth = dim_of(right, node->op == OP_MATMUL ? -2 : 1), filters = dim_of(right, 0);
    if (!dim_is_const(depth) || depth.constant < LEAST_DEPTH ||
        (node->op == OP_CONV && !type_is_static(&right->type)))
        return false;
    int64_t groups = node->op == OP_CONV ? node->attrs->groups : 1;
    return groups <= 1 || (depth.constant % 2 == 0 && filters.constant / groups >= LEAST_GROUP_FILTERS);
}

static int right_depth_axis(const Node *node) {
    return node->op == OP_CONV ? 1 : rank_of(node->inputs[1]) - 2;
}

/* Of `dtype`, with zeros after its depth up to a whole word of `left_dtype`. */
static Value *narrowed(Builder *b, Value *x, tj_dtype dtype, int depth_axis, tj_dtype left_dtype) {
    /* The product then reads a tensor that is narrow already where it lies. */
    const Node *widening = made_by(x, OP_CAST);
    x = widening && dtype_of(widening->inputs[0]) == dtype ? widening->inputs[0] : build_cast(b, x, dtype);
    int terms = WORD_BITS / dtype_bits(left_dtype);
    if (!x || dim_of(x, depth_axis).constant % terms == 0) return x;
    Dim before[TJ_MAX_RANK] = {0}, after[TJ_MAX_RANK] = {0};
    after[depth_axis] = dim_const(terms - dim_of(x, depth_axis).constant % terms);
    return build(b, OP_PAD, VALUES(x),
                 &(Attrs){.before = {before, rank_of(x)}, .after = {after, rank_of(x)}});
}

static Value *build_product(Builder *b, const Node *node, Value *left, Value *right, const Attrs *attrs) {
    return build(b, node->op,
                 VALUES(build_cast(b, left, TJ_INT32), build_cast(b, right, TJ_INT32), node_input(node, 2)),
                 attrs);
}

/* ---- Bytes */

tj_dtype byte_product_dtype(const PassOptions *options, const Value *right) {
    if (options->byte_products == BYTES_NONE) return TJ_DTYPE_DEFAULT;
    WholeRange range = whole_range(options, right);
    bool saturates =
        options->byte_products == BYTES_SATURATING && 2 * UINT8_MAX * range_magnitude(range) > INT16_MAX;
    if (saturates || !range_fits(range, TJ_INT8)) return TJ_DTYPE_DEFAULT;
    return options->byte_products == BYTES_SIGNED ? TJ_INT8 : TJ_UINT8;
}

/* The left operand as `codes - zero`. The codes fit a byte, and the zero point is the same along the depth.
 */
typedef struct Codes {
    Value *codes, *zero; /* the latter is NULL if there is none */
} Codes;

static bool is_same_along_depth(const Node *node, const Value *zero) {
    if (node->op == OP_CONV) return type_static_count(&zero->type) == 1;
    return rank_of(zero) == 0 || dim_is(dim_of(zero, -1), 1);
}

static bool spans_a_byte(WholeRange range) {
    return range.high - range.low <= UINT8_MAX;
}

static Codes find_codes(const PassOptions *options, Builder *b, const Node *node, tj_dtype dtype) {
    Value *left = node->inputs[0], *zero = NULL;
    if (range_fits(whole_range(options, left), dtype)) return (Codes){left};
    const Node *difference = made_by(left, OP_SUB);
    if (difference && type_equal(&difference->inputs[0]->type, &left->type) &&
        is_same_along_depth(node, difference->inputs[1]) &&
        spans_a_byte(whole_range(options, difference->inputs[0]))) {
        left = difference->inputs[0];
        zero = difference->inputs[1];
    }
    WholeRange range = whole_range(options, left);
    if (!spans_a_byte(range)) return (Codes){0};
    if (range_fits(range, dtype)) return (Codes){left, zero};
    Value *shift = build_like(b, left, (dtype == TJ_INT8 ? INT8_MIN : 0) - range.low);
    return (Codes){build_add(b, left, shift), zero ? build_add(b, zero, shift) : shift};
}

static bool has_padding(const Node *node) {
    for (int i = 0; i < node->attrs->padding.count; i++)
        if (node->attrs->padding.at[i]) return true;
    return false;
}

/* A convolution's border is zero, whose code is the zero point. */
static Value *with_border(Builder *b, const Node *node, Value *codes, Value *zero) {
    int rank = rank_of(node->inputs[0]), spatial = rank - FIRST_SPATIAL_AXIS;
    Dim before[TJ_MAX_RANK] = {0}, after[TJ_MAX_RANK] = {0};
    for (int i = 0; i < spatial; i++) {
        before[FIRST_SPATIAL_AXIS + i] = dim_const(node->attrs->padding.at[i]);
        after[FIRST_SPATIAL_AXIS + i] = dim_const(node->attrs->padding.at[spatial + i]);
    }
    Value *fill = build_cast(b, build_reshape(b, zero, (Dims){0}), dtype_of(codes));
    return build(b, OP_PAD, VALUES(codes, fill), &(Attrs){.before = {before, rank}, .after = {after, rank}});
}

/* The right operand summed over the depth, as it broadcasts to the result. */
static Value *sums_of_columns(Builder *b, const Node *node) {
    Value *right = node->inputs[1];
    if (node->op == OP_MATMUL) return build_reduce(b, OP_REDUCE_SUM, right, INTS(-2), true);
    int64_t axes[TJ_MAX_RANK];
    for (int axis = 1; axis < rank_of(right); axis++)
        axes[axis - 1] = axis;
    return build_squeeze(b, build_reduce(b, OP_REDUCE_SUM, right, (Ints){axes, rank_of(right) - 1}, true), 1);
}

/* sum((codes - zero) * w) = sum(codes * w) - zero * sum(w), also where int32 wraps. */
static Value *product_of_bytes(const PassOptions *options, Builder *b, const Node *node) {
    Value *right = node->inputs[1];
    tj_dtype dtype = byte_product_dtype(options, right);
    bool has_whole_words = node->attrs->groups <= 1 || dim_of(right, 1).constant % (WORD_BITS / 8) == 0;
    if (dtype == TJ_DTYPE_DEFAULT || !has_whole_words) return NULL;
    Codes x = find_codes(options, b, node, dtype);
    bool needs_border = x.zero && has_padding(node);
    if (!x.codes || (needs_border && !range_fits(whole_range(options, x.zero), dtype))) return NULL;
    Value *codes = narrowed(b, x.codes, dtype, left_depth_axis(node), dtype);
    Attrs attrs = *node->attrs;
    if (needs_border && codes) {
        codes = with_border(b, node, codes, x.zero);
        attrs.padding = (Ints){0};
    }
    Value *y =
        build_product(b, node, codes, narrowed(b, right, TJ_INT8, right_depth_axis(node), dtype), &attrs);
    return x.zero ? build_sub(b, y, build_mul(b, x.zero, sums_of_columns(b, node))) : y;
}

/* ---- Pairs of int16 */

static Value *product_of_pairs(const PassOptions *options, Builder *b, const Node *node) {
    Value *left = node->inputs[0], *right = node->inputs[1];
    WholeRange right_range = whole_range(options, right);
    if (!range_fits(whole_range(options, left), TJ_INT16) || !range_fits(right_range, TJ_INT16)) return NULL;
    left = narrowed(b, left, TJ_INT16, left_depth_axis(node), TJ_INT16);
    right = narrowed(b, right, range_fits(right_range, TJ_INT8) ? TJ_INT8 : TJ_INT16, right_depth_axis(node),
                     TJ_INT16);
    return build_product(b, node, left, right, node->attrs);
}

static void narrow_product(void *user, Builder *b, Node *node) {
    const PassOptions *options = user;
    if (!suits_integer_product(node) || node->op == OP_LINEAR || dtype_of(node->inputs[0]) != TJ_INT32 ||
        !dim_is_const(dim_of(node->inputs[0], left_depth_axis(node))))
        return;
    bool prefers_int16 = options->prefers_int16 && options->prefers_int16(node);
    Value *product = prefers_int16 ? NULL : product_of_bytes(options, b, node);
    if (!product) product = product_of_pairs(options, b, node);
    if (product) value_replace(node->results[0], product);
}

bool narrow_integer_products(Graph *graph, const PassOptions *options) {
    return graph_rewrite(graph, narrow_product, (void *)options);
}
