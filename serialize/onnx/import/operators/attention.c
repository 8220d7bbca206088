/* The operators of transformers: attention, its linear form, and rotary embeddings. Inside this file a tensor
 * is [batch, heads, time, features]. */
#include "serialize/onnx/import/site.h"

/* From [batch, time, heads * features]. */
static Value *split_heads(Site *s, Value *x, Dim heads) {
    return build_swap_axes(s->b, build_split_axis(s->b, x, 2, heads), 1, 2);
}

static Value *join_heads(Site *s, Value *x) {
    return build_merge_axes(s->b, build_swap_axes(s->b, x, 1, 2), 2, 4);
}

static Value *headed_operand(Site *s, int index, const char *heads) {
    Value *x = operand(s, index);
    if (!require_rank(s->b, index == 0 ? "the first input" : "a key or value", x, 3, 4)) return NULL;
    return rank_of(x) == 4 ? x : split_heads(s, x, dim_const(attribute_count(s, heads)));
}

/* Grouped queries: each head of x serves as many neighbouring heads of the query. */
static Value *heads_like(Site *s, Value *x, const Value *query) {
    if (dim_equal(dim_of(x, 1), dim_of(query, 1))) return x;
    return build_repeat_each(s->b, x, 1, dim_div(s->arena, dim_of(query, 1), dim_of(x, 1)));
}

static double scale_for(Site *s, const Value *query, bool given) {
    return given ? attribute_real(s, "scale", 1)
                 : 1 / sqrt((double)known_extent(s, dim_of(query, 3), "the size of a head"));
}

static Value *scaled_scores(Builder *b, Value *query, Value *key, double scale) {
    Value *keys = build_widened(b, build_swap_axes(b, key, 2, 3));
    return build_with(b, OP_MUL, build_matmul(b, build_widened(b, query), keys), scale);
}

/* ---- Attention */

enum { INPUT_MASK = 3, INPUT_PAST_KEY, INPUT_PAST_VALUE, INPUT_KEY_LENGTHS };
enum { SHOW_PRODUCT, SHOW_CAPPED, SHOW_BIASED, SHOW_SOFTMAX };

static Value *with_past(Site *s, Value *x, int past_index, int present_index) {
    if (has_operand(s, past_index)) x = build_concat(s->b, VALUES(operand(s, past_index), x), 2);
    set_output(s, present_index, x);
    return x;
}

/* `bias` may be NULL. */
static Value *restricted(Site *s, Value *bias, Value *allowed, tj_dtype dtype) {
    Value *operands[] = {allowed, bias ? bias : build_scalar(s->b, dtype, 0)};
    align_operands(s, operands, 2, 0);
    return build_select(s->b, operands[0], operands[1], build_scalar(s->b, dtype, -INFINITY));
}

static Value *mask_bias(Site *s, Dim keys, tj_dtype dtype) {
    Value *mask = frozen_operand(s, INPUT_MASK);
    if (!mask || !require_rank(s->b, "the mask", mask, 1, 4)) return NULL;
    mask = dtype_of(mask) == TJ_BOOL ? restricted(s, NULL, mask, dtype) : build_cast(s->b, mask, dtype);
    /* From opset 24, a short mask hides the keys past its end. */
    if (s->opset < 24 || assume_equal(s, dim_of(mask, -1), keys, true)) return mask;
    return build_pad_axis(s->b, mask, rank_of(mask) - 1, dim_const(0),
                          dim_sub(s->arena, keys, dim_of(mask, -1)), build_scalar(s->b, dtype, -INFINITY));
}

/* What is added to the scores, or NULL. */
static Value *attention_bias(Site *s, const Value *query, Dim keys, bool causal) {
    Builder *b = s->b;
    tj_dtype dtype = dtype_of(query);
    Value *bias = mask_bias(s, keys, dtype), *places = build_iota(b, keys);
    if (causal) {
        Value *last = build_iota_along(b, dim_of(query, 2), 0, 2);
        if (has_operand(s, INPUT_PAST_KEY))
            last = build_add(b, last, build_size(b, dim_of(operand(s, INPUT_PAST_KEY), 2)));
        bias = restricted(s, bias, build_binary(b, OP_LESS_EQUAL, places, last), dtype);
    }
    if (has_operand(s, INPUT_KEY_LENGTHS))
        bias = restricted(
            s, bias,
            build_binary(b, OP_LESS, places, build_along_axis(b, operand(s, INPUT_KEY_LENGTHS), 0, 4)),
            dtype);
    return bias;
}

/* For a cap on the scores, or a look at them, which the graph's `attention` does not offer. */
static Value *attend_by_steps(Site *s, Value *query, Value *key, Value *value, Value *bias, double scale) {
    Builder *b = s->b;
    double cap = attribute_real(s, "softcap", 0);
    int64_t shown = attribute_int(s, "qk_matmul_output_mode", SHOW_PRODUCT);
    if (!site_require(s, shown >= SHOW_PRODUCT && shown <= SHOW_SOFTMAX,
                      "qk_matmul_output_mode must lie between 0 and 3"))
        return NULL;
    Value *scores = scaled_scores(b, query, key, scale), *steps[SHOW_SOFTMAX + 1];
    steps[SHOW_PRODUCT] = scores;
    if (cap > 0)
        scores = build_with(b, OP_MUL, build_unary(b, OP_TANH, build_with(b, OP_DIV, scores, cap)), cap);
    steps[SHOW_CAPPED] = scores;
    steps[SHOW_BIASED] = bias ? broadcast_binary(s, OP_ADD, scores, build_widened(b, bias)) : scores;
    steps[SHOW_SOFTMAX] = build(b, OP_SOFTMAX, VALUES(steps[SHOW_BIASED]), &(Attrs){.axis = 3});
    set_output(s, 3, build_cast(b, steps[shown], dtype_of(query)));
    return build_cast(b, build_matmul(b, steps[SHOW_SOFTMAX], build_widened(b, value)), dtype_of(query));
}

Value *translate_attention(Site *s) {
    Builder *b = s->b;
    Value *query = headed_operand(s, 0, "q_num_heads");
    Value *key = heads_like(s, with_past(s, headed_operand(s, 1, "kv_num_heads"), INPUT_PAST_KEY, 1), query);
    Value *value =
        heads_like(s, with_past(s, headed_operand(s, 2, "kv_num_heads"), INPUT_PAST_VALUE, 2), query);
    value = build_cast(b, value, dtype_of(query));
    double scale = scale_for(s, query, find_attribute(s, "scale"));
    bool causal = attribute_int(s, "is_causal", 0),
         by_steps = wants_output(s, 3) || attribute_real(s, "softcap", 0) > 0;
    bool plainly_causal = causal && !by_steps && !has_operand(s, INPUT_PAST_KEY);
    Value *bias = attention_bias(s, query, dim_of(key, 2), causal && !plainly_causal);
    Value *y = by_steps ? attend_by_steps(s, query, key, value, bias, scale)
                        : build(b, OP_ATTENTION, VALUES(query, key, value, bias),
                                &(Attrs){.alpha = scale, .causal = plainly_causal});
    return rank_of(operand(s, 0)) == 3 ? join_heads(s, y) : y;
}

/* ---- FlexAttention: subgraphs may change the scores and the probabilities. */

static Value *modified_by(Site *s, const char *attribute, Value *x) {
    const Onnx__GraphProto *graph = find_attribute(s, attribute) ? attribute_graph(s, attribute) : NULL;
    if (!graph || !require_length(s->b, "a subgraph's list of outputs", (int)graph->n_output, 1)) return x;
    Item *input = item_new(s, (Item){.value = x});
    Item **outputs = translate_subgraph(s, graph, &input, 1);
    return outputs ? item_tensor(s, outputs[0]) : NULL;
}

Value *translate_flex_attention(Site *s) {
    Builder *b = s->b;
    Value *query = operand(s, 0);
    if (!require_rank(b, "the query", query, 4, 4)) return NULL;
    tj_dtype precision = attribute_dtype(s, "softmax_precision", dtype_widened(dtype_of(query)));
    Value *key = heads_like(s, operand(s, 1), query), *value = heads_like(s, operand(s, 2), query);
    Value *scores = scaled_scores(b, query, key, scale_for(s, query, find_attribute(s, "scale")));
    scores = modified_by(s, "score_mod", build_cast(b, scores, precision));
    Value *shares = modified_by(s, "prob_mod", build(b, OP_SOFTMAX, VALUES(scores), &(Attrs){.axis = 3}));
    return build_cast(b, build_matmul(b, shares, build_cast(b, value, precision)), dtype_of(value));
}

/* ---- LinearAttention: a recurrence on a [batch, heads, key features, value features] state. */

typedef struct Recurrence {
    Value *query, *key, *value, *decay, *rate; /* the last two may be NULL */
} Recurrence;

/* One step of x, as a row. */
static Value *row_at(Builder *b, Value *x, Value *trip) {
    return build_unsqueeze(b, build_take(b, x, trip, 2), 2);
}

static void update_memory(Builder *b, void *user, Value *trip, Value *const *carried, Value **results) {
    const Recurrence *inputs = user;
    Value *state = carried[0], *key = row_at(b, inputs->key, trip), *value = row_at(b, inputs->value, trip);
    if (inputs->decay)
        state = build_mul(b, state,
                          build_unary(b, OP_EXP, build_swap_axes(b, row_at(b, inputs->decay, trip), 2, 3)));
    if (inputs->rate) {
        Value *error = build_sub(b, value, build_matmul(b, key, state));
        value = build_mul(b, row_at(b, inputs->rate, trip), error);
    }
    results[0] = build_add(b, state, build_mul(b, build_swap_axes(b, key, 2, 3), value));
    Value *queries = build_split_axis(b, build_take(b, inputs->query, trip, 2), 1, dim_of(state, 1));
    results[1] = build_merge_axes(b, build_matmul(b, queries, results[0]), 1, 3);
}

static Value *rule_operand(Site *s, int index, const char *role, bool needed) {
    site_require(s, has_operand(s, index) == needed, "the update rule %s %s", needed ? "needs" : "takes no",
                 role);
    Value *x = optional_operand(s, index);
    return x && require_rank(s->b, role, x, 3, 3) ? build_widened(s->b, x) : NULL;
}

Value *translate_linear_attention(Site *s) {
    enum { GATED_DELTA, GATED, DELTA };
    Builder *b = s->b;
    int rule = attribute_choice(s, "update_rule", CHOICES("gated_delta", "gated", "delta", "linear"));
    Recurrence inputs = {.query = build_widened(b, headed_operand(s, 0, "q_num_heads"))};
    inputs.key = build_widened(b, headed_operand(s, 1, "kv_num_heads"));
    inputs.value = build_widened(b, headed_operand(s, 2, "kv_num_heads"));
    Dim heads = dim_of(inputs.key, 1);
    Value *past = optional_operand(s, 3),
          *decay = rule_operand(s, 4, "decay", rule == GATED_DELTA || rule == GATED);
    Value *rate = rule_operand(s, 5, "beta", rule == GATED_DELTA || rule == DELTA);
    inputs.decay = decay ? split_heads(s, decay, heads) : NULL;
    inputs.rate = rate ? split_heads(s, rate, dim_of(rate, 2)) : NULL;

    Dims shape = DIMS(dim_of(inputs.key, 0), heads, dim_of(inputs.key, 3), dim_of(inputs.value, 3));
    Value *state =
        past ? build_cast(b, past, dtype_of(inputs.key)) : build_full(b, dtype_of(inputs.key), shape, 0);
    Node *loop = build_repeat(b, dim_of(inputs.query, 2), VALUES(state), 2, update_memory, &inputs);
    if (!loop) return NULL;
    tj_dtype dtype = dtype_of(operand(s, 0));
    set_output(s, 1, build_cast(b, loop->results[0], past ? dtype_of(past) : dtype));
    Value *y = build_with(b, OP_MUL, loop->results[1],
                          scale_for(s, inputs.query, attribute_real(s, "scale", 0) != 0));
    return build_cast(b, build_merge_axes(b, build_swap_axes(b, y, 0, 1), 2, 4), dtype);
}

/* ---- RotaryEmbedding */

static Value *rotation_table(Site *s, int index, Dim pairs) {
    Value *table = frozen_operand(s, index);
    if (has_operand(s, 3)) table = build_take(s->b, table, operand(s, 3), 0);
    require_rank(s->b, "the table of angles, once indexed", table, 3, 3);
    return build_widened(s->b, build_unsqueeze(s->b, build_narrow(s->b, table, 2, dim_const(0), pairs), 1));
}

Value *translate_rotary_embedding(Site *s) {
    Builder *b = s->b;
    Value *x = headed_operand(s, 0, "num_heads");
    bool interleaved = attribute_int(s, "interleaved", 0);
    int64_t given = attribute_int(s, "rotary_embedding_dim", 0);
    Dim rotated = given ? dim_const(given) : dim_of(x, 3), pairs = dim_div(s->arena, rotated, dim_const(2));
    require_size(b, dim_scale(s->arena, pairs, 2), RELATION_EQUAL, rotated,
                 "the rotated features must be even in number");
    Value *cosine = rotation_table(s, 1, pairs), *sine = rotation_table(s, 2, pairs);
    Value *first = build_widened(b, build_slice_axis(b, x, 3, dim_const(0), pairs, 1 + interleaved));
    Value *second = build_widened(
        b, build_slice_axis(b, x, 3, interleaved ? dim_const(1) : pairs, pairs, 1 + interleaved));
    Value *real = build_mul(b, first, cosine), *imaginary = build_mul(b, first, sine);
    real = build_sub(b, real, build_mul(b, second, sine));
    imaginary = build_add(b, imaginary, build_mul(b, second, cosine));
    Value *y =
        build_cast(b, build_merge_axes(b, build_stack(b, VALUES(real, imaginary), interleaved ? 4 : 3), 3, 5),
                   dtype_of(x));
    Dim rest = dim_sub(s->arena, dim_of(x, 3), rotated);
    if (!dim_is(rest, 0)) y = build_concat(b, VALUES(y, build_narrow(b, x, 3, rotated, rest)), 3);
    return rank_of(operand(s, 0)) == 3 ? join_heads(s, y) : y;
}
