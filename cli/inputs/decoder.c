#include "cli/inputs/decoder.h"

#include "cli/inputs/inputs.h"
#include "cli/tensors.h"

#include <string.h>

bool generate_usage_is_sound(const Options *options, const OptionId *others) {
    static const OptionId sampling[] = {OPTION_temperature, OPTION_top_k, OPTION_top_p, NO_OPTION};
    for (const OptionId *id = options->generate ? others : sampling; *id; id++)
        if (options->given[*id])
            return fail("--%s %s --generate", option_row(*id)->name,
                        options->generate ? "does not go with" : "needs");
    return true;
}

tj_tensor *read_prompt(OpenModel *model) {
    const Options *options = model->options;
    Given given;
    if (options->inputs.count != 1 || options->shapes.count || options->batch_size) {
        fail("--generate takes one input, the prompt's tokens: give it with -i IDS.npy");
        return NULL;
    }
    if (!read_given(model, &given)) return NULL;
    tj_tensor *ids = given.tensors[0];
    if (tj_name(ids) && strcmp(tj_name(ids), "input_ids") != 0) {
        fail("%s: --generate takes only \"input_ids\", and makes \"%s\" itself", given.sources[0],
             tj_name(ids));
        return NULL;
    }
    if (!is_integer(tj_dtype_of(ids)) || tj_rank(ids) != 2 || tj_element_count(ids) == 0) {
        fail("%s: is %s, but a prompt is integers, [batch, length], and not empty", given.sources[0],
             type_text(ids));
        return NULL;
    }
    return tj_named(tj_cast(ids, TJ_INT64), "input_ids");
}

bool generator_open(Generator *generator, const OpenModel *model, bool profile) {
    const Options *options = model->options;
    tj_sample_options sampling = {sizeof sampling, options->temperature, options->top_k, options->top_p,
                                  options->given[OPTION_temperature] ? ".temperature" : NULL};
    tj_tensor *ids = model->inputs;
    *generator =
        (Generator){model_compile(model, tj_decoder_with(model->function, &sampling), profile),
                    .prompt = {(void *)tj_data(ids), TJ_INT64, 2, {tj_size(ids, 0), tj_size(ids, 1)}},
                    .count = options->generate};
    if (!generator->decoder) return false;
    generator->tokens = allocate((size_t)tj_size(ids, 0), (size_t)options->generate * sizeof(int64_t));
    tj_error error;
    generator->state = tj_state_new(generator->decoder, .error = &error, .seed = (uint64_t)options->seed,
                                    .capacity = tj_size(ids, 1) + options->generate);
    return generator->state || fail("%s", error.message);
}

bool generator_run(Generator *generator, bool (*on_token)(void *user, int64_t step, const int64_t *tokens),
                   void *user) {
    tj_error error;
    tj_state_reset(generator->state);
    return tj_generate(generator->state, &generator->prompt, generator->tokens, generator->count,
                       .error = &error, .on_token = on_token, .user = user) == TJ_OK ||
           fail("%s", error.message);
}

void generator_close(Generator *generator) {
    tj_state_free(generator->state);
    tj_function_free(generator->decoder);
}
