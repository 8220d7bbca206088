/* The operators of transformers: attention, its linear form, and rotary embeddings. Inside this file a tensor
 * is [batch, heads, time, features]. */
#include "serialize/onnx/import/operators/shared.h"

#include "ir/library/attention.h"
#include "ir/library/indexing.h"
#include "ir/ops/softmax.h"

Value *split_heads(Site *s, Value *x, Dim heads) {
    return build_swap_axes(s->b, build_split_axis(s->b, x, 2, heads), 1, 2);
}

Value *join_heads(Site *s, Value *x) {
    return build_merge_axes(s->b, build_swap_axes(s->b, x, 1, 2), 2, 4);
}

static Value *headed_operand(Site *s, int index, const char *heads) {
    Value *x = operand(s, index);
    if (!require_rank(s->b, index == 0 ? "the first input" : "a key or value", x, 3, 4)) return NULL;
    return rank_of(x) == 4 ? x : split_heads(s, x, dim_const(attribute_count(s, heads)));
}

static double scale_for(Site *s, const Value *query, bool given) {
    return given ? attribute_real(s, "scale", 1)
                 : attention_scale(known_extent(s, dim_of(query, 3), "the size of a head"));
}

void match_heads(Builder *b, const Value *query, Value **key, Value **value) {
    Dim batch = dim_of(query, 0), heads = dim_of(*key, 1), time = dim_of(*key, 2);
    require_shape(b, "the key", *key, DIMS(batch, heads, time, dim_of(query, 3)));
    require_shape(b, "the value", *value, DIMS(batch, heads, time, dim_of(*value, 3)));
    *key = build_shared_heads(b, *key, dim_of(query, 1));
    *value = build_shared_heads(b, *value, dim_of(query, 1));
}

/* ---- Attention */

enum { INPUT_MASK = 3, INPUT_PAST_KEY, INPUT_PAST_VALUE, INPUT_KEY_LENGTHS };
enum { SHOW_PRODUCT, SHOW_CAPPED, SHOW_BIASED, SHOW_SOFTMAX };

Value *with_past(Site *s, Value *x, int past_index, int present_index) {
    if (has_operand(s, past_index)) x = build_concat(s->b, VALUES(operand(s, past_index), x), 2);
    set_output(s, present_index, x);
    return x;
}

/* `bias` may be NULL. */
static Value *restricted(Site *s, Value *bias, Value *allowed, tj_dtype dtype) {
    Value *operands[] = {allowed, bias};
    if (bias) align_operands(s, operands, 2, 0);
    return build_hidden_unless(s->b, operands[0], operands[1], dtype);
}

static Value *mask_bias(Site *s, Dim keys, tj_dtype dtype) {
    Value *mask = frozen_operand(s, INPUT_MASK);
    if (!mask || !require_rank(s->b, "the mask", mask, 1, 4)) return NULL;
    if (dtype_of(mask) == TJ_BOOL)
        mask = restricted(s, NULL, mask, dtype);
    else if (dtype_of(mask) != dtype)
        mask = build_cast(s->b, mask, dtype_widened(dtype));
    /* From opset 24, a short mask hides the keys past its end. */
    if (s->opset < 24 || assume_equal(s, dim_of(mask, -1), keys, true)) return mask;
    return build_pad_axis(s->b, mask, rank_of(mask) - 1, dim_const(0),
                          dim_sub(s->arena, keys, dim_of(mask, -1)), build_like(s->b, mask, -INFINITY));
}

/* Sets the mask and `causal`. The graph's op knows only a causal pattern that starts at the first key. */
static void read_visibility(Site *s, Attention *attention) {
    Builder *b = s->b;
    const Value *query = attention->query;
    tj_dtype dtype = dtype_of(query);
    Dim keys = dim_of(attention->key, 2);
    Value *bias = mask_bias(s, keys, dtype);
    attention->causal = attribute_int(s, "is_causal", 0);
    if (attention->causal && has_operand(s, INPUT_PAST_KEY)) {
        Dim past = dim_of(operand(s, INPUT_PAST_KEY), 2);
        bias = restricted(s, bias, build_causal_pattern(b, dim_of(query, 2), keys, past), dtype);
        attention->causal = false;
    }
    if (has_operand(s, INPUT_KEY_LENGTHS)) {
        Value *lengths = build_checked_lengths(b, operand(s, INPUT_KEY_LENGTHS), dim_of(query, 0), keys);
        Value *seen = build_binary(b, OP_LESS, build_iota(b, keys), build_along_axis(b, lengths, 0, 4));
        bias = restricted(s, bias, seen, dtype);
    }
    attention->mask = bias;
}

static Value *attend_and_show(Site *s, const Attention *attention) {
    int64_t shown = attribute_int(s, "qk_matmul_output_mode", SHOW_PRODUCT);
    if (!site_require(s, shown >= SHOW_PRODUCT && shown <= SHOW_SOFTMAX,
                      "qk_matmul_output_mode must lie between 0 and 3"))
        return NULL;
    AttentionSteps steps = {0};
    Value *y = build_attention(s->b, attention, &steps);
    Value *choices[] = {steps.scores, steps.capped, steps.masked, steps.weights};
    set_output(s, 3, build_cast(s->b, choices[shown], dtype_of(y)));
    return y;
}

Value *translate_attention(Site *s) {
    Builder *b = s->b;
    site_require(s, has_operand(s, INPUT_PAST_KEY) == has_operand(s, INPUT_PAST_VALUE),
                 "past_key and past_value must be given together");
    Attention attention = {.query = headed_operand(s, 0, "q_num_heads"),
                           .cap = attribute_real(s, "softcap", 0)};
    attention.key = with_past(s, headed_operand(s, 1, "kv_num_heads"), INPUT_PAST_KEY, 1);
    attention.value = with_past(s, headed_operand(s, 2, "kv_num_heads"), INPUT_PAST_VALUE, 2);
    match_heads(b, attention.query, &attention.key, &attention.value);
    attention.value = build_cast(b, attention.value, dtype_of(attention.query));
    attention.scale = scale_for(s, attention.query, find_attribute(s, "scale"));
    read_visibility(s, &attention);
    Value *y = wants_output(s, 3) ? attend_and_show(s, &attention) : build_attention(b, &attention, NULL);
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
    Value *key = operand(s, 1), *value = operand(s, 2);
    match_heads(b, query, &key, &value);
    Value *scores = build_attention_scores(b, query, key, scale_for(s, query, find_attribute(s, "scale")));
    scores = modified_by(s, "score_mod", build_cast(b, scores, precision));
    Value *shares = modified_by(s, "prob_mod",
                                build(b, OP_SOFTMAX, VALUES(scores), &(Attrs){.axis = 3, .mode = MODE_SAFE}));
    return build_cast(b, build_matmul(b, shares, build_cast(b, value, precision)), dtype_of(value));
}

/* ---- LinearAttention */

static Value *rule_operand(Site *s, int index, const char *role, bool needed) {
    site_require(s, has_operand(s, index) == needed, "the update rule %s %s", needed ? "needs" : "takes no",
                 role);
    Value *x = optional_operand(s, index);
    return x && require_rank(s->b, role, x, 3, 3) ? x : NULL;
}

Value *translate_linear_attention(Site *s) {
    enum { GATED_DELTA, GATED, DELTA };
    Builder *b = s->b;
    int rule = attribute_choice(s, "update_rule", CHOICES("gated_delta", "gated", "delta", "linear"));
    LinearAttention attention = {.query = headed_operand(s, 0, "q_num_heads")};
    attention.key = headed_operand(s, 1, "kv_num_heads");
    attention.value = headed_operand(s, 2, "kv_num_heads");
    Value *past = optional_operand(s, 3),
          *decay = rule_operand(s, 4, "decay", rule == GATED_DELTA || rule == GATED);
    Value *rate = rule_operand(s, 5, "beta", rule == GATED_DELTA || rule == DELTA);
    attention.decay = decay ? split_heads(s, decay, dim_of(attention.key, 1)) : NULL;
    attention.rate = rate ? split_heads(s, rate, dim_of(rate, 2)) : NULL;
    attention.scale = scale_for(s, attention.query, attribute_real(s, "scale", 0) != 0);
    Value *state = past, *y = build_linear_attention(b, &attention, &state);
    set_output(s, 1, build_cast(b, state, dtype_of(past ? past : attention.query)));
    return join_heads(s, y);
}

/* ---- RotaryEmbedding */

/* [batch or 1, 1, time, pairs]. A table may have an angle for every pair of a head, though fewer are turned.
 */
static Value *rotation_table(Site *s, int index, const Value *x, Dim pairs) {
    Builder *b = s->b;
    Value *table = frozen_operand(s, index);
    if (has_operand(s, 3))
        table = build(b, OP_TAKE, VALUES(table, build_cast(b, operand(s, 3), TJ_INT64)),
                      &(Attrs){.no_wrap = true});
    require_rank(b, "the table of angles, once indexed", table, 3, 3);
    require_size(b, dim_of(table, 1), RELATION_EQUAL, dim_of(x, 2), "there must be angles for each position");
    if (!dim_equal(dim_scale(s->arena, dim_of(table, 2), 2), dim_of(x, 3)))
        require_size(b, dim_of(table, 2), RELATION_EQUAL, pairs,
                     "there must be an angle for each pair of features");
    return build_unsqueeze(b, build_narrow(b, table, 2, dim_const(0), pairs), 1);
}

Value *translate_rotary_embedding(Site *s) {
    Value *x = headed_operand(s, 0, "num_heads");
    int64_t given = attribute_int(s, "rotary_embedding_dim", 0);
    Dim rotated = given ? dim_const(given) : dim_of(x, 3), pairs = dim_div(s->arena, rotated, dim_const(2));
    require_size(s->b, dim_scale(s->arena, pairs, 2), RELATION_EQUAL, rotated,
                 "the rotated features must be even in number");
    Value *cosines = rotation_table(s, 1, x, pairs), *sines = rotation_table(s, 2, x, pairs);
    Value *y = build_rotary_embedding(s->b, x, cosines, sines, attribute_int(s, "interleaved", 0));
    return rank_of(operand(s, 0)) == 3 ? join_heads(s, y) : y;
}
