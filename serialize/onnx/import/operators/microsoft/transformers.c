/* ONNX Runtime's attention operators. A tensor with heads is [batch, heads, time, features]. */
#include "ir/library/decoding.h"
#include "ir/ops/softmax.h"
#include "serialize/onnx/import/operators/shared.h"

enum { BATCH, HEADS, TIME, FEATURES, RANK };

static void refuse_if(Site *s, bool is_asked_for, const char *what) {
    if (is_asked_for) site_refuse(s, "%s is not supported", what);
}

static double read_scale(Site *s, const Value *query) {
    double given = attribute_real(s, "scale", 0);
    return given != 0 ? given
                      : attention_scale(known_extent(s, dim_of(query, FEATURES), "the size of a head"));
}

static Value *plus_bias(Site *s, Value *mask, Value *bias) {
    if (!bias || !require_rank(s->b, "attention_bias", bias, RANK, RANK)) return mask;
    bias = build_widened(s->b, bias);
    return mask ? broadcast_binary(s, OP_ADD, mask, bias) : bias;
}

/* ---- Attention, QAttention and MultiHeadAttention */

/* A vector has each sample's end, and then perhaps each one's start. */
static Value *between_bounds(Site *s, Value *bounds, Dim batch, Dim keys) {
    Builder *b = s->b;
    bounds = build_cast(b, bounds, TJ_INT64);
    Value *places = build_iota(b, keys), *ends = build_narrow(b, bounds, 0, dim_const(0), batch);
    Value *seen = build_binary(b, OP_LESS, places, build_along_axis(b, ends, BATCH, RANK));
    if (assume_equal(s, dim_of(bounds, 0), batch, true)) return seen;
    require_size(b, dim_of(bounds, 0), RELATION_EQUAL, dim_scale(s->arena, batch, 2),
                 "a mask that is a vector must have one or two items for each sample");
    Value *starts = build_along_axis(b, build_narrow(b, bounds, 0, batch, batch), BATCH, RANK);
    return build_binary(b, OP_AND, seen, build_binary(b, OP_LESS_EQUAL, starts, places));
}

/* A padded key is not hidden, but has a number added to its score. */
static Value *padding_bias(Site *s, Value *mask, const Attention *attention) {
    Builder *b = s->b;
    Dim batch = dim_of(attention->query, BATCH), keys = dim_of(attention->key, TIME);
    if (!mask || !require_rank(b, "the mask", mask, 1, 3)) return NULL;
    Value *seen;
    if (rank_of(mask) == 1) {
        seen = between_bounds(s, mask, batch, keys);
    } else {
        require_size(b, dim_of(mask, 0), RELATION_EQUAL, batch, "the mask must have a part for each sample");
        require_size(b, dim_of(mask, -1), RELATION_EQUAL, keys, "the mask must have an item for each key");
        seen = build_from(b, OP_LESS, 0, build_unsqueeze(b, mask, HEADS));
        if (rank_of(mask) == 2) seen = build_unsqueeze(b, seen, TIME);
    }
    tj_dtype dtype = dtype_widened(dtype_of(attention->query));
    Value *filter = build_scalar(b, dtype, attribute_real(s, "mask_filter_value", -10000));
    return build_select(b, seen, build_scalar(b, dtype, 0), filter);
}

/* The first `past` keys come before the first query. `mask` and `bias` may be NULL. */
static Value *attend(Site *s, Attention attention, Dim past, Value *mask, Value *bias) {
    Builder *b = s->b;
    match_heads(b, attention.query, &attention.key, &attention.value);
    attention.scale = read_scale(s, attention.query);
    attention.mask = plus_bias(s, padding_bias(s, mask, &attention), bias);
    if (attribute_int(s, "unidirectional", 0)) {
        Dim queries = dim_of(attention.query, TIME), keys = dim_of(attention.key, TIME);
        require_size(b, dim_add(s->arena, past, queries), RELATION_EQUAL, keys,
                     "unidirectional attention must have a new key for each query");
        attention.mask = build_hidden_unless(b, build_causal_pattern(b, queries, keys, past), attention.mask,
                                             dtype_of(attention.query));
    }
    return join_heads(s, build_attention(b, &attention, NULL));
}

/* Cuts [batch, time, features] into the query, the key and the value. */
static Attention packed_heads(Site *s, Value *packed, Dims widths, Dim heads, Dim shared_heads) {
    Value **parts = require_rank(s->b, "the input", packed, 3, 3) ? cut_pieces(s, packed, 2, widths) : NULL;
    if (!parts) return (Attention){0};
    Value *query = split_heads(s, parts[0], heads), *key = split_heads(s, parts[1], shared_heads);
    return (Attention){query, key, split_heads(s, parts[2], shared_heads)};
}

/* `past` and `present` stack the keys on the values. */
static Value *attend_to_itself(Site *s, Value *projected, int mask_index, int past_index, Value *bias) {
    Builder *b = s->b;
    refuse_if(s, attribute_int(s, "do_rotary", 0), "do_rotary");
    refuse_if(s, attribute_int(s, "past_present_share_buffer", 0), "past_present_share_buffer");
    Dim heads = dim_const(attribute_count(s, "num_heads"));
    Dims widths = dims_of_ints(b, attribute_ints(s, "qkv_hidden_sizes"));
    if (!widths.count) widths = dims_repeated(b, dim_div(s->arena, dim_of(projected, -1), dim_const(3)), 3);
    if (!require_length(b, "qkv_hidden_sizes", widths.count, 3)) return NULL;
    Attention attention = packed_heads(s, projected, widths, heads, heads);
    Value *past = optional_operand(s, past_index);
    if (past && require_rank(b, "past", past, RANK + 1, RANK + 1)) {
        require_size(b, dim_of(past, 0), RELATION_EQUAL, dim_const(2), "past must have keys and values");
        attention.key = build_concat(b, VALUES(build_index(b, past, 0, dim_const(0)), attention.key), TIME);
        attention.value =
            build_concat(b, VALUES(build_index(b, past, 0, dim_const(1)), attention.value), TIME);
    }
    if (wants_output(s, 1)) set_output(s, 1, build_stack(b, VALUES(attention.key, attention.value), 0));
    return attend(s, attention, past ? dim_of(past, 1 + TIME) : dim_const(0), frozen_operand(s, mask_index),
                  bias);
}

Value *translate_self_attention(Site *s) {
    enum { X, WEIGHT, BIAS, MASK, PAST, SCORE_BIAS };
    Value *x = operand(s, X), *weight = operand(s, WEIGHT);
    require_rank(s->b, "the weight", weight, 2, 2);
    Value *projected = build_matmul(s->b, x, weight);
    projected = build_add_present(s->b, projected, optional_operand(s, BIAS));
    return attend_to_itself(s, projected, MASK, PAST, optional_operand(s, SCORE_BIAS));
}

Value *translate_quantized_attention(Site *s) {
    enum { MASK = 5, PAST = 8 };
    IntegerProduct at = {.x = 0, .y = 1, .bias = 2, .x_scale = 3, .y_scale = 4, .x_zero = 6, .y_zero = 7};
    return attend_to_itself(s, scaled_integer_product(s, at), MASK, PAST, NULL);
}

/* Part `which` of [batch, time, heads, parts, features], as [batch, time, heads * features]. */
static Value *interleaved_part(Site *s, Value *x, int which) {
    return build_merge_axes(s->b, build_index(s->b, x, 3, dim_const(which)), 2, 4);
}

static Attention separate_heads(Site *s, Value *bias) {
    Builder *b = s->b;
    Value *parts[] = {operand(s, 0), optional_operand(s, 1), optional_operand(s, 2)};
    int packed = rank_of(parts[0]) == RANK + 1 ? 0 : rank_of(parts[1]) == RANK + 1 ? 1 : 3;
    if (packed < 3) {
        Value *all = parts[packed];
        require_size(b, dim_of(all, 3), RELATION_EQUAL, dim_const(3 - packed),
                     "a packed input must have all its parts");
        for (int i = packed; i < 3; i++)
            parts[i] = interleaved_part(s, all, i - packed);
    }
    if (!site_require(s, parts[1] && parts[2], "the key or the value is missing")) return (Attention){0};
    Dim heads = dim_const(attribute_count(s, "num_heads")), start = dim_const(0);
    /* A key and a value that already have heads have had their bias too. */
    for (int i = 0; i < 3 && require_rank(b, "an input", parts[i], 3, i ? RANK : 3); i++) {
        if (rank_of(parts[i]) == RANK) continue;
        Dim width = dim_of(parts[i], 2);
        if (bias) parts[i] = build_add(b, parts[i], build_narrow(b, bias, 0, start, width));
        start = dim_add(s->arena, start, width);
        parts[i] = split_heads(s, parts[i], heads);
    }
    return (Attention){parts[0], parts[1], parts[2]};
}

Value *translate_multi_head_attention(Site *s) {
    enum { BIAS = 3, MASK, SCORE_BIAS, PAST_KEY, PAST_VALUE, PAST_LENGTH, BEAM_INDICES };
    refuse_if(s, has_operand(s, PAST_LENGTH) || has_operand(s, BEAM_INDICES),
              "a cache that beam search shares");
    refuse_if(s, wants_output(s, 3), "the output qk");
    site_require(s, has_operand(s, PAST_KEY) == has_operand(s, PAST_VALUE),
                 "past_key and past_value must be given together");
    Attention attention = separate_heads(s, optional_operand(s, BIAS));
    attention.key = with_past(s, attention.key, PAST_KEY, 1);
    attention.value = with_past(s, attention.value, PAST_VALUE, 2);
    Dim past = has_operand(s, PAST_KEY) ? dim_of(operand(s, PAST_KEY), TIME) : dim_const(0);
    Value *mask = frozen_operand(s, MASK);
    return attend(s, attention, past, mask, optional_operand(s, SCORE_BIAS));
}

/* ---- Rotary embeddings */

/* `places` is [batch or 1, time]. The table of sines follows that of cosines among the inputs. */
static Value *rotated(Site *s, Value *x, Value *places, int cosine_index, bool interleaved) {
    Builder *b = s->b;
    Value *tables[2];
    for (int i = 0; i < 2; i++) {
        Value *table = required_frozen_operand(s, cosine_index + i);
        require_rank(b, "a table of angles", table, 2, 2);
        tables[i] =
            build_unsqueeze(b, build(b, OP_TAKE, VALUES(table, places), &(Attrs){.no_wrap = true}), HEADS);
    }
    return build_rotary_embedding(b, x, tables[0], tables[1], interleaved);
}

/* One number is the place of the first step. */
static Value *given_places(Site *s, int index, Dim time) {
    Builder *b = s->b;
    Value *places = build_cast(b, operand(s, index), TJ_INT64);
    if (rank_of(places) == 2) return places;
    return build_add(b, build_iota_along(b, time, 1, 2), build_as_scalar(b, places));
}

Value *translate_rotary_by_places(Site *s) {
    enum { X, PLACES, COSINES };
    refuse_if(s, attribute_int(s, "is_packed_batching", 0), "is_packed_batching");
    refuse_if(s, attribute_real(s, "scale", 1) != 1, "a scale other than 1");
    Value *x = operand(s, X);
    if (!require_rank(s->b, "the input", x, 3, RANK)) return NULL;
    Dim turned = dim_scale(s->arena, dim_of(required_frozen_operand(s, COSINES), -1), 2);
    int64_t declared = attribute_int(s, "rotary_embedding_dim", 0);
    if (declared)
        require_size(s->b, dim_const(declared), RELATION_EQUAL, turned,
                     "there must be an angle for each pair of features");
    Value *headed = x;
    if (rank_of(x) == 3)
        headed =
            split_heads(s, x,
                        declared ? dim_const(attribute_count(s, "num_heads"))
                                 : dim_div(s->arena, dim_of(x, 2), dim_max(s->arena, turned, dim_const(1))));
    Value *y = rotated(s, headed, given_places(s, PLACES, dim_of(headed, TIME)), COSINES,
                       attribute_int(s, "interleaved", 0));
    return rank_of(x) == 3 ? join_heads(s, y) : y;
}

/* ---- GroupQueryAttention */

enum {
    INPUT_PAST_KEY = 3,
    INPUT_PAST_VALUE,
    INPUT_LAST_PLACES,
    INPUT_TOTAL,
    INPUT_COSINES,
    INPUT_PLACES = INPUT_COSINES + 2,
    INPUT_SCORE_BIAS,
    INPUT_SINKS,
};

static Attention grouped_heads(Site *s) {
    Arena *arena = s->arena;
    Dim heads = dim_const(attribute_count(s, "num_heads")),
        shared = dim_const(attribute_count(s, "kv_num_heads"));
    Value *parts[] = {operand(s, 0), optional_operand(s, 1), optional_operand(s, 2)};
    if (!parts[1] && !parts[2]) {
        Dim size = dim_div(arena, dim_of(parts[0], -1), dim_add(arena, heads, dim_scale(arena, shared, 2)));
        Dim width = dim_mul(arena, shared, size);
        return packed_heads(s, parts[0], DIMS(dim_mul(arena, heads, size), width, width), heads, shared);
    }
    for (int i = 0; i < 3 && require_rank(s->b, "a query, key or value", operand(s, i), 3, 3); i++)
        parts[i] = split_heads(s, parts[i], i ? shared : heads);
    return (Attention){parts[0], parts[1], parts[2]};
}

/* Where each sample's new steps go. A first prompt is padded on the right, so all its samples start at 0. */
static Value *first_places(Site *s, const Value *query, Dim total) {
    Builder *b = s->b;
    Value *lasts = build_cast(b, build_flatten(b, operand(s, INPUT_LAST_PLACES)), TJ_INT64);
    require_shape(b, "seqlens_k", lasts, DIMS(dim_of(query, BATCH)));
    Value *count = build_size(b, dim_of(query, TIME)), *end = build_size(b, total);
    Value *before = build_sub(b, build_with(b, OP_ADD, lasts, 1), count),
          *starts = build_with(b, OP_MAX, before, 0);
    Value *has_room = build_binary(b, OP_OR, build_binary(b, OP_EQUAL, count, end),
                                   build_binary(b, OP_EQUAL, before, starts));
    Value *past = build_size(b, has_operand(s, INPUT_PAST_KEY) ? dim_of(operand(s, INPUT_PAST_KEY), TIME)
                                                               : dim_const(0));
    require_true(b, build_binary(b, OP_AND, has_room, build_binary(b, OP_LESS_EQUAL, starts, past)),
                 "seqlens_k must leave room for the new steps, and no gap after the past ones");
    require_true(b, build_binary(b, OP_LESS, lasts, end),
                 "seqlens_k must be less than total_sequence_length");
    return starts;
}

/* Of a first prompt's position_ids only the very first counts. */
static Value *rotation_places(Site *s, Dim time, Dim total) {
    Builder *b = s->b;
    Value *given = given_places(s, INPUT_PLACES, time),
          *first = build_index(b, build_flatten(b, given), 0, dim_const(0));
    Value *is_prompt = build_binary(b, OP_EQUAL, build_size(b, time), build_size(b, total));
    return build_select(b, is_prompt, build_add(b, first, build_iota(b, time)), given);
}

Value *translate_group_query_attention(Site *s) {
    Builder *b = s->b;
    attribute_choice(s, "k_quant_type", CHOICES("NONE"));
    attribute_choice(s, "v_quant_type", CHOICES("NONE"));
    refuse_if(s, attribute_int(s, "qk_output", 0), "qk_output");
    int64_t window = attribute_int(s, "local_window_size", -1);
    refuse_if(s, window == 0, "a local_window_size of 0");
    Attention attention = grouped_heads(s);
    Value *old_key = optional_operand(s, INPUT_PAST_KEY), *old_value = optional_operand(s, INPUT_PAST_VALUE);
    if (!site_require(s, !old_key == !old_value, "past_key and past_value must be given together"))
        return NULL;
    Dim time = dim_of(attention.query, TIME),
        total = extent_in(s, operand(s, INPUT_TOTAL), "total_sequence_length");
    Dim length = old_key ? dim_max(s->arena, dim_of(old_key, TIME), total) : total;
    Value *starts = first_places(s, attention.query, total);
    Value *places = build_add(b, build_unsqueeze(b, starts, 1), build_iota(b, time));
    if (attribute_int(s, "do_rotary", 0)) {
        Value *angles = has_operand(s, INPUT_PLACES) ? rotation_places(s, time, total) : places;
        bool interleaved = attribute_int(s, "rotary_interleaved", 0);
        attention.query = rotated(s, attention.query, angles, INPUT_COSINES, interleaved);
        attention.key = rotated(s, attention.key, angles, INPUT_COSINES, interleaved);
    }
    attention.key = build_extended_cache(b, old_key, attention.key, starts, length);
    attention.value = build_extended_cache(b, old_value, attention.value, starts, length);
    set_output(s, 1, attention.key);
    set_output(s, 2, attention.value);

    attention.key = build_narrow(b, attention.key, TIME, dim_const(0), total);
    attention.value = build_narrow(b, attention.value, TIME, dim_const(0), total);
    match_heads(b, attention.query, &attention.key, &attention.value);
    attention.scale = read_scale(s, attention.query);
    attention.cap = attribute_real(s, "softcap", 0);
    tj_dtype dtype = dtype_widened(dtype_of(attention.query));
    Value *seen = build_seen_keys(b, places, total, window);
    attention.mask =
        plus_bias(s, build_hidden_unless(b, seen, NULL, dtype), optional_operand(s, INPUT_SCORE_BIAS));
    if (has_operand(s, INPUT_SINKS))
        add_attention_sinks(b, &attention, operand(s, INPUT_SINKS));
    else if (attribute_int(s, "smooth_softmax", 0) == 1)
        add_attention_sinks(b, &attention, build_full(b, dtype, DIMS(dim_of(attention.query, HEADS)), 0));
    return join_heads(s, build_attention(b, &attention, NULL));
}
