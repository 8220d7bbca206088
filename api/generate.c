/* tj_generate: the loop that feeds a decoder its own tokens. */
#include "support/integers.h"
#include "tracer/function/overload.h"

#include <tracejit/generate.h>

enum { TOKEN, LOGITS, OUTPUT_COUNT };

static bool is_decoder(const tj_function *function) {
    const tj_port *token = tj_function_output(function, TOKEN);
    return tj_function_input_count(function) == 1 && tj_function_output_count(function) == OUTPUT_COUNT &&
           token->dtype == TJ_INT64 && token->rank == 2 && token->shape[1] == 1;
}

static bool check_arguments(Env *env, const tj_state *state, const tj_array *prompt, const int64_t *tokens,
                            int64_t count) {
    int64_t total;
    if (!is_decoder(tj_state_function(state)))
        return env_fail(env, TJ_ERROR_ARGUMENT,
                        "tj_generate needs a state object of a function from tj_decoder");
    if (!prompt || prompt->dtype != TJ_INT64 || prompt->rank != 2 || prompt->shape[0] < 1 ||
        prompt->shape[1] < 1)
        return env_fail(env, TJ_ERROR_ARGUMENT, "the prompt must be int64 [batch, length], and not empty");
    return (tokens && count >= 1 && checked_mul(prompt->shape[0], count, &total)) ||
           env_fail(env, TJ_ERROR_ARGUMENT,
                    "tj_generate needs a positive count of tokens, and room for them");
}

/* `latest` has room for two steps' tokens, since an output may not overlap the input. */
static void feed(Env *env, tj_state *state, tj_array input, int64_t *tokens, int64_t count, int64_t *latest,
                 const tj_generate_options *options) {
    int64_t batch = input.shape[0];
    tj_array outputs[OUTPUT_COUNT] = {{0}};
    for (int64_t step = 0; step < count; step++) {
        int64_t *chosen = latest + step % 2 * batch;
        outputs[TOKEN] = (tj_array){chosen, TJ_INT64, 2, {batch, 1}};
        if (tj_state_run(state, &input, 1, outputs, OUTPUT_COUNT, .error = &env->error,
                         .cancel = options->cancel))
            break;
        for (int64_t i = 0; i < batch; i++)
            tokens[i * count + step] = chosen[i];
        if (options->on_token && !options->on_token(options->user, step, chosen)) break;
        input = outputs[TOKEN];
    }
    tj_array_release(&outputs[LOGITS]);
}

tj_status tj_generate_with(tj_state *state, const tj_array *prompt, int64_t *tokens, int64_t count,
                           const tj_generate_options *options) {
    Env env = {.allocator = state ? tj_state_function(state)->context->options.allocator : (tj_allocator){0}};
    tj_generate_options chosen = {0};
    if (options_read(&env, &chosen, sizeof chosen, options) &&
        check_arguments(&env, state, prompt, tokens, count)) {
        int64_t *latest = env_alloc(&env, (size_t)prompt->shape[0], 2 * sizeof *latest);
        if (latest) feed(&env, state, *prompt, tokens, count, latest, &chosen);
        env_free(&env, latest);
    }
    if (env_failed(&env) && chosen.error) *chosen.error = env.error;
    return env.error.status;
}
