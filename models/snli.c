/* Relates two sentences, each [words, batch], by reading both with one bidirectional LSTM. */
#include "models/zoo.h"

enum { VOCABULARY = 100 };

/* A linear layer that is handed matrices only: of more axes, the first two are joined and parted again. */
static tj_tensor *bottled_linear(tj_module *m, const char *name, tj_tensor *x, int64_t out) {
    if (tj_rank(x) <= 2) return tj_linear(m, name, x, .out = out);
    tj_tensor *y = tj_linear(m, name, tj_flatten(x, 0, 1), .out = out);
    return tj_reshape(y, TJ_LIST(tj_dim(x, 0), tj_dim(x, 1), out));
}

/* The last layer's final states, of both directions side by side. The word vectors are not trained. */
static tj_tensor *encode(tj_module *m, tj_tensor *words) {
    tj_tensor *x = tj_detach(tj_embedding(m, "embed", words, .count = VOCABULARY, .width = 100));
    x = tj_relu(bottled_linear(m, "projection", x, 300));
    tj_tensor *read =
        tj_lstm(m, "encoder.rnn", x, .hidden = 30, .layers = 2, .bidirectional = true, .dropout = 0.2);
    return tj_flatten(tj_transpose(tj_slice(tj_item(read, 1), 0, -2, TJ_NONE), 0, 1), 1, 2);
}

static tj_tensor *snli(tj_module *m, tj_tensor *sentences) {
    tj_tensor *premise = encode(m, tj_item(sentences, 0));
    tj_tensor *hypothesis = encode(m, tj_item(sentences, 1));
    tj_tensor *x = tj_cat(tj_tuple(premise, hypothesis), 1);
    for (int i = 0; i < 3; i++)
        x = tj_dropout(m, tj_relu(bottled_linear(tj_child(m, "out.%d", 3 * i), NULL, x, 120)), 0.2);
    return tj_named(bottled_linear(m, "out.9", x, 300), "scores");
}

static tj_tensor *sentence(tj_module *m, const char *name, int64_t words, int64_t batch) {
    return zoo_input(name, tj_randint(tj_module_context(m), 0, VOCABULARY, TJ_LIST(words, batch)), 1);
}

static tj_tensor *example(tj_module *m, int64_t batch) {
    tj_tensor *premise = sentence(m, "premise", 48, batch);
    return tj_tuple(premise, sentence(m, "hypothesis", 24, batch));
}

const ZooModel snli_model = {
    .name = "snli",
    .summary = "relates two sentences, with a two-layer bidirectional LSTM",
    .forward = snli,
    .example = example,
    .batch = 64,
};
