/* What --generate needs: the prompt, and the model as a decoder. */
#pragma once

#include "cli/inputs/model.h"

#define GENERATE_OPTIONS OPTION_generate, OPTION_temperature, OPTION_top_k, OPTION_top_p

/* Refuses the options of sampling without --generate, and `others`, which ends with NO_OPTION, with it. */
bool generate_usage_is_sound(const Options *options, const OptionId *others);
/* The tokens of -i, as int64 [batch, length]. */
tj_tensor *read_prompt(OpenModel *model);

typedef struct Generator {
    tj_function *decoder;
    tj_state *state;
    tj_array prompt;
    int64_t count;
    int64_t *tokens; /* [batch, count] */
} Generator;

/* For a model whose `inputs` are the prompt. Close it also after a failure. */
bool generator_open(Generator *generator, const OpenModel *model, bool profile);
/* From the start of a conversation. `on_token` may be NULL. */
bool generator_run(Generator *generator, bool (*on_token)(void *user, int64_t step, const int64_t *tokens),
                   void *user);
void generator_close(Generator *generator);
