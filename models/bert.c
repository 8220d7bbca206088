/* BERT with its pretraining heads and losses, under the weight names and settings of Hugging Face's
 * BertForPreTraining. Where the settings say "BertModel", it is the encoder alone. */
#include "models/zoo.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* The inputs. Only the first is needed; with the last two there is a loss. */
enum { WORDS, MASK, SEGMENTS, MASKED_WORDS, IS_NOT_NEXT, INPUT_COUNT };

static int64_t width(tj_module *m) {
    return zoo_size(m, "hidden_size", 32, ZOO_MOST_WIDTH);
}

static int64_t vocabulary(tj_module *m) {
    return zoo_size(m, "vocab_size", 99, ZOO_MOST_WIDTH);
}

static int64_t segment_kinds(tj_module *m) {
    return zoo_size(m, "type_vocab_size", 2, ZOO_MOST_WIDTH);
}

static bool has_heads(tj_module *m) {
    const char *known = "BertForPreTraining|BertForMaskedLM|BertModel";
    return strcmp(zoo_choice(m, "architectures", "BertForPreTraining", known), "BertModel") != 0;
}

static tj_init small_weights(tj_module *m) {
    return TJ_NORMAL(zoo_fraction(m, "initializer_range", 0.02));
}

static tj_tensor *dense(tj_module *m, const char *name, tj_tensor *x, int64_t out) {
    return tj_linear(m, name, x, .out = out, .init = small_weights(m), .bias_init = TJ_CONSTANT(0));
}

static tj_tensor *lookup(tj_module *m, const char *name, tj_tensor *indices, int64_t count,
                         tj_operand padding) {
    return tj_embedding(m, name, indices, .count = count, .width = width(m), .padding_index = padding,
                        .init = small_weights(m));
}

static tj_tensor *norm(tj_module *m, tj_tensor *x) {
    /* The layer would take zero for its own default. */
    double epsilon = fmax(zoo_fraction(m, "layer_norm_eps", 1e-12), FLT_MIN);
    return tj_layer_norm(m, "LayerNorm", x, .epsilon = epsilon);
}

static tj_tensor *dropout(tj_module *m, tj_tensor *x) {
    return tj_dropout(m, x, zoo_fraction(m, "hidden_dropout_prob", 0.1));
}

static tj_tensor *embed(tj_module *m, tj_tensor *words, tj_tensor *segments) {
    tj_tensor *places = tj_arange(tj_module_context(m), tj_dim(words, 1));
    int64_t most_places = zoo_size(m, "max_position_embeddings", 512, ZOO_MOST_WIDTH);
    tj_tensor *x = lookup(m, "word_embeddings", words, vocabulary(m), TJ_OPERAND(0));
    x = tj_add(x, lookup(m, "token_type_embeddings", segments, segment_kinds(m), TJ_NONE));
    x = tj_add(x, lookup(m, "position_embeddings", places, most_places, TJ_NONE));
    return dropout(m, norm(m, x));
}

/* [batch, tokens, width] to [batch, heads, tokens, width / heads]. */
static tj_tensor *project_to_heads(tj_module *m, const char *name, tj_tensor *x) {
    int64_t heads = zoo_size(m, "num_attention_heads", 4, ZOO_MOST_WIDTH);
    if (width(m) % heads != 0)
        return tj_fail(tj_module_context(m), TJ_ERROR_ARGUMENT,
                       "num_attention_heads must divide hidden_size");
    x = tj_reshape(dense(m, name, x, width(m)), TJ_LIST(tj_dim(x, 0), tj_dim(x, 1), heads, width(m) / heads));
    return tj_transpose(x, 1, 2);
}

static tj_tensor *self_attention(tj_module *m, tj_tensor *x, tj_tensor *mask) {
    tj_tensor *query = project_to_heads(m, "query", x);
    tj_tensor *key = project_to_heads(m, "key", x);
    tj_tensor *value = project_to_heads(m, "value", x);
    double chance = tj_is_training(m) ? zoo_fraction(m, "attention_probs_dropout_prob", 0.1) : 0;
    return tj_flatten(tj_transpose(tj_attention(query, key, value, .mask = mask, .dropout = chance), 1, 2), 2,
                      3);
}

static tj_tensor *add_and_norm(tj_module *m, tj_tensor *y, tj_tensor *x) {
    return norm(m, tj_add(dropout(m, dense(m, "dense", y, width(m))), x));
}

static tj_tensor *encoder_layer(tj_module *m, tj_tensor *x, tj_tensor *mask) {
    tj_tensor *y = self_attention(tj_child(m, "attention.self"), x, mask);
    x = add_and_norm(tj_child(m, "attention.output"), y, x);
    y = tj_gelu(dense(m, "intermediate.dense", x, zoo_size(m, "intermediate_size", 37, ZOO_MOST_WIDTH)));
    return add_and_norm(tj_child(m, "output"), y, x);
}

/* Gives the state of each token, and one of the whole sequence. */
static tj_tensor *encoder(tj_module *m, tj_tensor *input) {
    tj_tensor *words = tj_item(input, WORDS), *mask = NULL;
    tj_tensor *segments = tj_count(input) > SEGMENTS ? tj_item(input, SEGMENTS) : tj_full_like(words, 0);
    if (tj_count(input) > MASK) mask = tj_unsqueeze(tj_unsqueeze(tj_ne(tj_item(input, MASK), 0), 1), 1);

    tj_tensor *x = embed(tj_child(m, "embeddings"), words, segments);
    for (int i = 0; i < zoo_size(m, "num_hidden_layers", 5, ZOO_MOST_LAYERS); i++)
        x = encoder_layer(tj_child(m, "encoder.layer.%d", i), x, mask);
    tj_tensor *pooled = tj_tanh(dense(m, "pooler.dense", tj_select(x, 1, 0), width(m)));
    return tj_tuple(tj_named(x, "last_hidden_state"), tj_named(pooled, "pooler_output"));
}

/* Scores each word of the vocabulary with that word's own embedding. */
static tj_tensor *predict_words(tj_module *m, tj_tensor *x, tj_tensor *embeddings) {
    tj_module *transform = tj_child(m, "transform"), *decoder = tj_child(m, "decoder");
    x = norm(transform, tj_gelu(dense(transform, "dense", x, width(m))));
    tj_tie(decoder, "weight", embeddings);
    tj_tie(decoder, "bias", tj_parameter(m, "bias", TJ_LIST(vocabulary(m))));
    return tj_linear(decoder, NULL, x, .out = vocabulary(m));
}

static tj_tensor *bert(tj_module *m, tj_tensor *input) {
    /* Settings that would make it another network are refused. */
    zoo_choice(m, "model_type", "bert", "bert");
    zoo_choice(m, "hidden_act", "gelu", "gelu");
    zoo_choice(m, "position_embedding_type", "absolute", "absolute");
    zoo_choice(m, "is_decoder", "false", "false");
    zoo_choice(m, "tie_word_embeddings", "true", "true");
    zoo_choice(m, "pad_token_id", "0", "0");
    if (!has_heads(m)) return encoder(m, input);

    tj_tensor *states = encoder(tj_child(m, "bert"), input);
    tj_tensor *embeddings = tj_weight(m, "bert.embeddings.word_embeddings.weight");
    tj_tensor *words = predict_words(tj_child(m, "cls.predictions"), tj_item(states, 0), embeddings);
    tj_tensor *next = dense(m, "cls.seq_relationship", tj_item(states, 1), 2);
    tj_tensor *results =
        tj_tuple(states, tj_named(words, "prediction_logits"), tj_named(next, "seq_relationship_logits"));
    if (tj_count(input) <= MASKED_WORDS) return results;

    if (tj_count(input) < INPUT_COUNT)
        return tj_fail(tj_module_context(m), TJ_ERROR_ARGUMENT,
                       "the loss needs next_sentence_label beside labels");
    tj_tensor *loss =
        tj_cross_entropy(tj_flatten(words, 0, 1), tj_flatten(tj_item(input, MASKED_WORDS), 0, 1));
    loss = tj_add(loss, tj_cross_entropy(next, tj_item(input, IS_NOT_NEXT)));
    return tj_tuple(results, tj_named(loss, "loss"));
}

static tj_tensor *tokens(const char *name, tj_tensor *example) {
    return zoo_input(name, tj_dynamic(example, 1, "tokens"), 0);
}

static tj_tensor *example(tj_module *m, int64_t batch) {
    tj_context *context = tj_module_context(m);
    tj_list shape = TJ_LIST(batch, 7);
    tj_tensor *lengths = tj_randint(context, 1, 8, TJ_LIST(batch, 1));
    tj_tensor *inputs[INPUT_COUNT];
    inputs[WORDS] = tokens("input_ids", tj_randint(context, 0, vocabulary(m), shape));
    inputs[MASK] = tokens("attention_mask", tj_cast(tj_lt(tj_arange(context, 7), lengths), TJ_INT64));
    inputs[SEGMENTS] = tokens("token_type_ids", tj_randint(context, 0, segment_kinds(m), shape));
    inputs[MASKED_WORDS] = tokens("labels", tj_randint(context, 0, vocabulary(m), shape));
    inputs[IS_NOT_NEXT] = zoo_input("next_sentence_label", tj_randint(context, 0, 2, TJ_LIST(batch)), 0);
    return tj_tuple_of(inputs, has_heads(m) ? INPUT_COUNT : MASKED_WORDS);
}

/* The first published checkpoints name a layer norm's weights as TensorFlow did, and some store a constant.
 */
static const char *modern_name(void *user, const char *name) {
    ZooSettings *settings = user;
    const char *last = strrchr(name, '.');
    if (!last || strlen(name) + 2 >= sizeof settings->renamed) return name;
    if (strcmp(last, ".position_ids") == 0) return NULL;
    last = strcmp(last, ".gamma") == 0 ? ".weight" : strcmp(last, ".beta") == 0 ? ".bias" : last;
    (void)snprintf(settings->renamed, sizeof settings->renamed, "%.*s%s", (int)(strrchr(name, '.') - name),
                   name, last);
    return settings->renamed;
}

const ZooModel bert_model = {
    .name = "bert",
    .summary = "a transformer encoder, with its pretraining heads and losses",
    .forward = bert,
    .example = example,
    .batch = 13,
    .least_inputs = 1,
    .rename = modern_name,
};
