/* Generating tokens with a decoder and its cache. Tokenizers are the caller's. Ownership and threads are as
 * in state.h, and for tj_sample as in ops.h.
 *
 *     tj_function *decoder = tj_decoder(tj_load(context, "model.onnx"), .temperature = 0.7, .top_p = 0.9);
 *     tj_state *conversation = tj_state_new(decoder, .seed = 1);
 *     tj_generate(conversation, &prompt, tokens, 64, .error = &error);
 */
#ifndef TRACEJIT_GENERATE_H
#define TRACEJIT_GENERATE_H

#include <tracejit/state.h>

TJ_BEGIN_DECLARATIONS

/** They apply in this order. */
typedef struct tj_sample_options {
    size_t struct_size;
    double temperature;  /**< divides the logits; 1. Zero takes the likeliest class. */
    int64_t top_k;       /**< keeps so many of the likeliest classes; all */
    double top_p;        /**< keeps the fewest of the likeliest that have this much of the probability; 1 */
    const char *written; /**< set by the macro, so that a `temperature` of 0 means zero: see macros.h */
} tj_sample_options;

/** tj_sample(logits): an op that draws an int64 class for each line along the last axis, which disappears. Of
 * equal logits, the first counts as the likelier. A draw fails if a line has a NaN or no finite maximum. */
#define tj_sample(...) tj_sample_at(TJ_HERE, TJ_LAST_WRITTEN_(tj_sample_options, __VA_ARGS__))
tj_tensor *tj_sample_at(const char *place, tj_tensor *logits, const tj_sample_options *options);

/** tj_decoder(function): one step of generation, from a function with Hugging Face's ports. Those are
 * `input_ids`, `past_key_values.*` and perhaps `attention_mask`, `position_ids`, `cache_position` and
 * `use_cache_branch` in, and `logits` and `present.*` out.
 *
 * The step takes int64 `input_ids` [batch, length], and gives the next `token`, int64 [batch, 1], and its
 * `logits` [batch, vocabulary]. It carries its cache as tj_carry does, so it runs with a state object.
 * Without options the token is the likeliest; with any, it is drawn as by tj_sample. It is the caller's to
 * free. */
#define tj_decoder(...) tj_decoder_with(TJ_LAST_WRITTEN_(tj_sample_options, __VA_ARGS__))
tj_function *tj_decoder_with(tj_function *function, const tj_sample_options *options);

typedef struct tj_generate_options {
    size_t struct_size;
    tj_error *error;         /**< written if it fails */
    const tj_cancel *cancel; /**< makes it end with TJ_ERROR_CANCELLED */
    /** Is given each step's token for every sequence of the batch. It ends the generation by returning false.
     */
    bool (*on_token)(void *user, int64_t step, const int64_t *tokens);
    void *user;
} tj_generate_options;

/** tj_generate(state, prompt, tokens, count): feeds the state of a decoder the prompt, int64 [batch, length],
 * and then its own tokens, until it has written `count` for each sequence to `tokens`, which is [batch,
 * count]. The last token has not been fed, so a prompt that goes on from here starts with it. After a failure
 * the state is as it was after the last token that was written. Threads are as for tj_state_run. */
#define tj_generate(state, prompt, tokens, ...) \
    tj_generate_with(state, prompt, tokens, TJ_LAST_(tj_generate_options, __VA_ARGS__))
tj_status tj_generate_with(tj_state *state, const tj_array *prompt, int64_t *tokens, int64_t count,
                           const tj_generate_options *options);

TJ_END_DECLARATIONS

#endif
