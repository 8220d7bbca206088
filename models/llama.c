/* A decoder with rotary positions, grouped heads and a gated feed-forward layer, under the weight names and
 * settings of Hugging Face's LlamaForCausalLM. Its ports are those of that model's exports, so tj_decoder
 * takes it.
 */
#include "models/zoo.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { MOST_HEAD_WIDTH = 4096, EXAMPLE_TOKENS = 5, EXAMPLE_PAST = 3 };

static int64_t width(tj_module *m) {
    return zoo_size(m, "hidden_size", 32, ZOO_MOST_WIDTH);
}

static int64_t vocabulary(tj_module *m) {
    return zoo_size(m, "vocab_size", 99, ZOO_MOST_WIDTH);
}

static int layer_count(tj_module *m) {
    return (int)zoo_size(m, "num_hidden_layers", 2, ZOO_MOST_LAYERS);
}

static int64_t query_heads(tj_module *m) {
    return zoo_size(m, "num_attention_heads", 4, ZOO_MOST_WIDTH);
}

/* A configuration that gives only the query's heads has no groups. */
static int64_t key_heads(tj_module *m) {
    return zoo_size(m, "num_key_value_heads", zoo_size(m, "num_attention_heads", 2, ZOO_MOST_WIDTH),
                    ZOO_MOST_WIDTH);
}

static int64_t head_width(tj_module *m) {
    return zoo_size(m, "head_dim", width(m) / query_heads(m), MOST_HEAD_WIDTH);
}

static bool is_set(tj_module *m, const char *key) {
    return strcmp(zoo_choice(m, key, "false", "true|false"), "true") == 0;
}

/* ---- Layers */

/* Matrices keep the dtype that they were published in, so that they stay in their file and are not held
 * twice. */
static tj_tensor *matrix(tj_module *m, int64_t rows, int64_t columns) {
    const char *dtypes = "float32|float16|bfloat16";
    const char *stored = zoo_choice(m, "dtype", zoo_choice(m, "torch_dtype", "float32", dtypes), dtypes);
    bool is_narrow = tj_module_dtype(m) == TJ_FLOAT32 && strcmp(stored, "float32") != 0;
    return tj_parameter(m, "weight", TJ_LIST(rows, columns),
                        .init = TJ_NORMAL(zoo_fraction(m, "initializer_range", 0.2)),
                        .dtype = is_narrow ? tj_dtype_named(stored) : tj_module_dtype(m));
}

static tj_tensor *dense(tj_module *parent, const char *name, tj_tensor *x, int64_t out, bool has_bias) {
    tj_module *m = tj_add_type(tj_child(parent, "%s", name), "Linear");
    tj_tensor *weight = tj_cast(matrix(m, out, tj_size(x, -1)), tj_module_dtype(m));
    return tj_linear(m, NULL, x, .weight = weight,
                     .bias = has_bias ? tj_parameter(m, "bias", TJ_LIST(out)) : NULL);
}

static tj_tensor *norm(tj_module *m, const char *name, tj_tensor *x) {
    /* The layer would take zero for its own default. */
    return tj_rms_norm(m, name, x, .epsilon = fmax(zoo_fraction(m, "rms_norm_eps", 1e-6), FLT_MIN));
}

static tj_tensor *feed_forward(tj_module *m, tj_tensor *x) {
    int64_t inner = zoo_size(m, "intermediate_size", 48, ZOO_MOST_WIDTH);
    bool has_bias = is_set(m, "mlp_bias");
    tj_tensor *gate = tj_silu(dense(m, "gate_proj", x, inner, has_bias));
    return dense(m, "down_proj", tj_mul(gate, dense(m, "up_proj", x, inner, has_bias)), width(m), has_bias);
}

/* ---- Rotary positions. Their settings are in `rope_parameters`, or in older files `rope_scaling`. */

static double rope_number(tj_module *m, const char *name, double usual) {
    char older[96], newer[96];
    (void)snprintf(older, sizeof older, "rope_scaling.%s", name);
    (void)snprintf(newer, sizeof newer, "rope_parameters.%s", name);
    return zoo_positive(m, newer, zoo_positive(m, older, usual));
}

static const char *rope_kind(tj_module *m) {
    const char *keys[] = {"rope_scaling.type", "rope_scaling.rope_type", "rope_parameters.rope_type"},
               *kind = "default";
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        kind = zoo_choice(m, keys[i], kind, "default|linear|llama3");
    return kind;
}

/* Llama 3 slows only the waves that are long against the context that it was first trained on. */
static double frequency(tj_module *m, int64_t pair) {
    double base = rope_number(m, "rope_theta", zoo_positive(m, "rope_theta", 10000));
    double plain = pow(base, -2.0 * (double)pair / (double)head_width(m));
    if (strcmp(rope_kind(m), "default") == 0) return plain;
    double slowed = plain / rope_number(m, "factor", 1);
    if (strcmp(rope_kind(m), "linear") == 0) return slowed;
    double turns = rope_number(m, "original_max_position_embeddings", 8192) * plain / (2 * M_PI);
    double low = rope_number(m, "low_freq_factor", 1), high = rope_number(m, "high_freq_factor", 4);
    return slowed + (plain - slowed) * fmin(fmax((turns - low) / (high - low), 0), 1);
}

/* What all layers know of the new tokens' places. */
typedef struct Places {
    tj_tensor *cosines, *sines; /* [length, head width / 2] */
    tj_tensor *seen;            /* [length, past + length] */
} Places;

static Places find_places(tj_module *m, tj_tensor *past, tj_tensor *length) {
    tj_context *context = tj_module_context(m);
    float frequencies[MOST_HEAD_WIDTH / 2];
    int64_t pairs = head_width(m) / 2;
    for (int64_t pair = 0; pair < pairs; pair++)
        frequencies[pair] = (float)frequency(m, pair);
    tj_tensor *own = tj_unsqueeze(tj_add(tj_arange(context, length), past), 1);
    tj_tensor *angles = tj_mul(own, tj_from_data(context, TJ_FLOAT32, TJ_LIST(pairs), frequencies));
    return (Places){tj_cast(tj_cos(angles), tj_module_dtype(m)), tj_cast(tj_sin(angles), tj_module_dtype(m)),
                    tj_le(tj_arange(context, tj_add(past, length)), own)};
}

static tj_tensor *rotate(tj_tensor *x, Places places) {
    tj_tensor *halves = tj_chunk(x, 2, -1), *real = tj_item(halves, 0), *imaginary = tj_item(halves, 1);
    return tj_cat(tj_tuple(tj_sub(tj_mul(real, places.cosines), tj_mul(imaginary, places.sines)),
                           tj_add(tj_mul(imaginary, places.cosines), tj_mul(real, places.sines))),
                  -1);
}

/* ---- Attention */

/* [batch, length, width] to [batch, heads, length, head width]. */
static tj_tensor *project_to_heads(tj_module *m, const char *name, tj_tensor *x, int64_t heads) {
    tj_tensor *y = dense(m, name, x, heads * head_width(m), is_set(m, "attention_bias"));
    return tj_transpose(tj_reshape(y, TJ_LIST(tj_dim(x, 0), tj_dim(x, 1), heads, head_width(m))), 1, 2);
}

/* `cache` is the layer's keys and values, or two NULLs, and gets the new ones. */
static tj_tensor *self_attention(tj_module *m, tj_tensor *x, Places places, tj_tensor *cache[2]) {
    int64_t groups = key_heads(m);
    tj_tensor *query = rotate(project_to_heads(m, "q_proj", x, query_heads(m)), places);
    tj_tensor *key = rotate(project_to_heads(m, "k_proj", x, groups), places);
    tj_tensor *value = project_to_heads(m, "v_proj", x, groups);
    cache[0] = cache[0] ? tj_cat(tj_tuple(cache[0], key), 2) : key;
    cache[1] = cache[1] ? tj_cat(tj_tuple(cache[1], value), 2) : value;
    /* The queries of a group get an axis of their own, along which its keys and values are broadcast. */
    query = tj_reshape(query,
                       TJ_LIST(tj_dim(x, 0), groups, query_heads(m) / groups, tj_dim(x, 1), head_width(m)));
    tj_tensor *y =
        tj_attention(query, tj_unsqueeze(cache[0], 2), tj_unsqueeze(cache[1], 2), .mask = places.seen);
    y = tj_flatten(tj_permute(y, TJ_LIST(0, 3, 1, 2, 4)), 2, 4);
    return dense(m, "o_proj", y, width(m), is_set(m, "attention_bias"));
}

/* ---- The whole */

/* Of item `index` among the keys and values of all layers. */
static tj_tensor *named_cache(tj_tensor *x, const char *stem, int index) {
    char name[64];
    (void)snprintf(name, sizeof name, "%s.%d.%s", stem, index / 2, index % 2 ? "value" : "key");
    return tj_named(x, name);
}

/* Settings that would make it another network are refused. */
static bool check_settings(tj_module *m) {
    tj_context *context = tj_module_context(m);
    zoo_choice(m, "model_type", "llama", "llama");
    zoo_choice(m, "hidden_act", "silu", "silu");
    zoo_choice(m, "rope_interleaved", "false", "false");
    if (query_heads(m) % key_heads(m) != 0)
        tj_fail(context, TJ_ERROR_ARGUMENT, "num_key_value_heads must divide num_attention_heads");
    if (head_width(m) % 2 != 0 || head_width(m) < 2 || head_width(m) > MOST_HEAD_WIDTH)
        tj_fail(context, TJ_ERROR_ARGUMENT, "the width of a head must be even, and from 2 to %d",
                MOST_HEAD_WIDTH);
    return !tj_context_error(context);
}

static tj_tensor *llama(tj_module *m, tj_tensor *input) {
    tj_context *context = tj_module_context(m);
    bool has_past = tj_count(input) > 1;
    if (!check_settings(m)) return NULL;
    if (has_past && tj_count(input) != 1 + 2 * layer_count(m))
        return tj_fail(context, TJ_ERROR_ARGUMENT,
                       "give the past keys and values of every layer, or of none");
    tj_tensor *ids = tj_item(input, 0), *presents = tj_empty_tuple(context);
    tj_tensor *past = has_past ? tj_dim(tj_item(input, 1), 2) : tj_zeros(context, TJ_INT64, TJ_SCALAR);
    Places places = find_places(m, past, tj_dim(ids, 1));

    tj_assert(tj_ge(ids, 0), "a token is negative");
    tj_tensor *embeddings =
        matrix(tj_add_type(tj_child(m, "model.embed_tokens"), "Embedding"), vocabulary(m), width(m));
    tj_tensor *x = tj_cast(tj_index_select(embeddings, 0, ids), tj_module_dtype(m));
    for (int i = 0; i < layer_count(m); i++) {
        tj_module *layer = tj_child(m, "model.layers.%d", i);
        tj_tensor *cache[2] = {0};
        for (int j = 0; has_past && j < 2; j++)
            cache[j] = tj_item(input, 1 + 2 * i + j);
        x = tj_add(x, self_attention(tj_child(layer, "self_attn"), norm(layer, "input_layernorm", x), places,
                                     cache));
        x = tj_add(x, feed_forward(tj_child(layer, "mlp"), norm(layer, "post_attention_layernorm", x)));
        for (int j = 0; j < 2; j++)
            presents = tj_tuple(presents, named_cache(cache[j], "present", 2 * i + j));
    }
    if (is_set(m, "tie_word_embeddings")) tj_tie(m, "lm_head.weight", embeddings);
    tj_tensor *logits = dense(m, "lm_head", norm(m, "model.norm", x), vocabulary(m), false);
    return tj_tuple(tj_named(logits, "logits"), presents);
}

static tj_tensor *example(tj_module *m, int64_t batch) {
    tj_context *context = tj_module_context(m);
    if (!check_settings(m)) return NULL;
    tj_tensor *ids = tj_randint(context, 0, vocabulary(m), TJ_LIST(batch, EXAMPLE_TOKENS));
    tj_tensor *inputs = zoo_input("input_ids", tj_dynamic(ids, 1, "length"), 0);
    for (int i = 0; i < 2 * layer_count(m); i++) {
        tj_tensor *past = zoo_normal(m, NULL, TJ_LIST(batch, key_heads(m), EXAMPLE_PAST, head_width(m)));
        inputs = tj_tuple(inputs, named_cache(tj_dynamic(past, 2, "past"), "past_key_values", i));
    }
    return inputs;
}

/* The first published checkpoints store the frequencies too. */
static const char *without_frequencies(void *settings, const char *name) {
    (void)settings;
    return strstr(name, "rotary_emb.inv_freq") ? NULL : name;
}

const ZooModel llama_model = {
    .name = "llama",
    .summary = "a transformer decoder with a cache, for --generate",
    .forward = llama,
    .example = example,
    .batch = 2,
    .least_inputs = 1,
    .rename = without_frequencies,
};
