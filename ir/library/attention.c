#include "ir/library/attention.h"

#include "ir/library/checks.h"
#include "ir/library/shapes.h"
#include "ir/loops.h"
#include "ir/ops/formula.h"
#include "ir/ops/softmax.h"

#include <math.h>

double attention_scale(int64_t features) {
    /* Without features every score is an empty sum, which an infinite scale would make NaN. */
    return features > 0 ? 1 / sqrt((double)features) : 1;
}

Value *build_hidden_unless(Builder *b, Value *seen, Value *bias, tj_dtype dtype) {
    if (!bias) bias = build_scalar(b, dtype, 0);
    return build_select(b, seen, bias, build_like(b, bias, -INFINITY));
}

Value *build_shared_heads(Builder *b, Value *x, Dim heads) {
    if (!require_rank(b, "a key or value with heads", x, 3, TJ_MAX_RANK)) return NULL;
    Dim own = dim_of(x, -3);
    if (dim_equal(own, heads)) return x;
    Arena *arena = builder_arena(b);
    Dim share = dim_div(arena, heads, dim_max(arena, own, dim_const(1)));
    require_size(b, dim_mul(arena, share, own), RELATION_EQUAL, heads,
                 "the heads of the query must be a multiple of those of the key and the value");
    return build_repeat_each(b, x, rank_of(x) - 3, share);
}

/* A float32 mask is never narrowed, since -1e9 would become an infinity, and hide what PyTorch does not. */
static Value *additive_mask(Builder *b, Value *mask, tj_dtype dtype) {
    if (!mask || dtype_of(mask) == dtype) return mask;
    if (dtype_of(mask) == TJ_BOOL) return build_hidden_unless(b, mask, NULL, dtype);
    require(b, dtype_of(mask) == TJ_FLOAT32,
            "the mask is %s, and must be bool, float32 or of the query's dtype",
            type_label(type_of(mask)).text);
    return build_cast(b, mask, dtype_widened(dtype));
}

static Mode softmax_mode(const Attention *attention) {
    return attention->blind_is_nan ? MODE_NONE : MODE_SAFE;
}

static Value *attend_by_steps(Builder *b, const Attention *attention, Value *mask, AttentionSteps *steps) {
    Value *query = attention->query, *value = attention->value;
    if (!require_rank(b, "the value", value, 2, TJ_MAX_RANK) ||
        !require(b, dtype_of(value) == dtype_of(query), "the value is %s, but the query is %s",
                 tj_dtype_name(dtype_of(value)), tj_dtype_name(dtype_of(query))))
        return NULL;
    Value *scores = build_attention_scores(b, query, attention->key, attention->scale);
    steps->scores = scores;
    if (attention->cap > 0) {
        Value *squashed = build_unary(b, OP_TANH, build_with(b, OP_DIV, scores, attention->cap));
        scores = build_with(b, OP_MUL, squashed, attention->cap);
    }
    steps->capped = scores;
    steps->masked = build_masked_scores(b, scores, mask, attention->causal);
    require_shape(b, "the sum of the scores and the mask", steps->masked, dims_of(scores));
    Value *weights = build(b, OP_SOFTMAX, VALUES(steps->masked),
                           &(Attrs){.axis = rank_of(scores) - 1, .mode = softmax_mode(attention)});
    steps->weights = build_dropped(b, weights, attention->dropout);
    /* In training the product keeps its half precision, for the hardware, as in PyTorch's fused kernels. */
    if (attention->dropout.draw.key)
        return build_matmul(b, build_cast(b, steps->weights, dtype_of(value)), value);
    return build_cast(b, build_matmul(b, steps->weights, build_widened(b, value)), dtype_of(query));
}

Value *build_attention(Builder *b, const Attention *attention, AttentionSteps *steps) {
    Value *mask = additive_mask(b, attention->mask, dtype_of(attention->query));
    if (steps || attention->cap > 0 || attention->dropout.draw.key)
        return attend_by_steps(b, attention, mask, steps ? steps : &(AttentionSteps){0});
    return build(
        b, OP_ATTENTION, VALUES(attention->query, attention->key, attention->value, mask),
        &(Attrs){.alpha = attention->scale, .causal = attention->causal, .mode = softmax_mode(attention)});
}

/* ---- Linear attention */

enum { BATCH, HEADS, TIME, FEATURES };

/* One step of x, as a row. */
static Value *row_at(Builder *b, Value *x, Value *iteration) {
    return build_unsqueeze(b, build_take(b, x, iteration, TIME), TIME);
}

static void update_memory(Builder *b, void *user, Value *iteration, Value *const *carried, Value **results) {
    const LinearAttention *inputs = user;
    Value *state = carried[0], *key = row_at(b, inputs->key, iteration),
          *value = row_at(b, inputs->value, iteration);
    if (inputs->decay) {
        Value *kept = build_unary(b, OP_EXP, build_swap_axes(b, row_at(b, inputs->decay, iteration), 2, 3));
        state = build_mul(b, state, kept);
    }
    if (inputs->rate) {
        Value *error = build_sub(b, value, build_matmul(b, key, state));
        value = build_mul(b, row_at(b, inputs->rate, iteration), error);
    }
    results[0] = build_add(b, state, build_mul(b, build_swap_axes(b, key, 2, 3), value));
    Value *queries =
        build_split_axis(b, build_take(b, inputs->query, iteration, TIME), HEADS, dim_of(state, HEADS));
    results[1] = build_merge_axes(b, build_matmul(b, queries, results[0]), 1, 3);
}

/* Widened, once it is known to have the query's batch and time. */
static Value *step_operand(Builder *b, const char *role, Value *x, const Value *query) {
    if (!x) return NULL;
    require_shape(b, role, x,
                  DIMS(dim_of(query, BATCH), dim_of(x, HEADS), dim_of(query, TIME), dim_of(x, FEATURES)));
    return build_widened(b, x);
}

Value *build_linear_attention(Builder *b, const LinearAttention *attention, Value **state) {
    Value *query = attention->query;
    LinearAttention wide = {.query = step_operand(b, "the query", query, query)};
    wide.key = step_operand(b, "the key", attention->key, query);
    wide.value = step_operand(b, "the value", attention->value, query);
    wide.decay = step_operand(b, "the decay", attention->decay, query);
    wide.rate = step_operand(b, "the rate", attention->rate, query);
    Dims shape = DIMS(dim_of(query, BATCH), dim_of(wide.key, HEADS), dim_of(wide.key, FEATURES),
                      dim_of(wide.value, FEATURES));
    if (*state && !require_shape(b, "the state", *state, shape)) return NULL;
    Value *first =
        *state ? build_cast(b, *state, dtype_of(wide.key)) : build_full(b, dtype_of(wide.key), shape, 0);
    Node *loop = build_repeat(b, dim_of(query, TIME), VALUES(first), 2, update_memory, &wide);
    if (!loop) return NULL;
    *state = loop->results[0];
    Value *y = build_with(b, OP_MUL, build_move_axis(b, loop->results[1], 0, TIME), attention->scale);
    return build_cast(b, y, dtype_of(query));
}

/* ---- Rotary embeddings */

Value *build_rotary_embedding(Builder *b, Value *x, Value *cosines, Value *sines, bool interleaved) {
    Arena *arena = builder_arena(b);
    int axis = rank_of(x) - 1;
    Dim pairs = dim_of(cosines, -1), rotated = dim_scale(arena, pairs, 2);
    if (!require_shape(b, "the table of sines", sines, dims_of(cosines)) ||
        !require_size(b, rotated, RELATION_AT_MOST, dim_of(x, axis),
                      "there must be two features for each angle"))
        return NULL;
    int64_t stride = interleaved ? 2 : 1;
    Value *first = build_widened(b, build_slice_axis(b, x, axis, dim_const(0), pairs, stride));
    Value *second =
        build_widened(b, build_slice_axis(b, x, axis, interleaved ? dim_const(1) : pairs, pairs, stride));
    cosines = build_broadcast(b, build_widened(b, cosines), dims_of(first));
    sines = build_broadcast(b, build_widened(b, sines), dims_of(first));
    Value *real = build_mul(b, first, cosines), *imaginary = build_mul(b, first, sines);
    real = build_sub(b, real, build_mul(b, second, sines));
    imaginary = build_add(b, imaginary, build_mul(b, second, cosines));
    Value *turned = build_stack(b, VALUES(real, imaginary), interleaved ? axis + 1 : axis);
    turned = build_cast(b, build_merge_axes(b, turned, axis, axis + 2), dtype_of(x));
    Dim rest = dim_sub(arena, dim_of(x, axis), rotated);
    return dim_is(rest, 0) ? turned
                           : build_concat(b, VALUES(turned, build_narrow(b, x, axis, rotated, rest)), axis);
}
