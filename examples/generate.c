/* Continues a prompt twice: the prompt is read once, and each copy of its state draws tokens of its own.
 *
 *     tracejit export llama --config config.json --weights model.safetensors -o model.tjm
 *     generate model.tjm 504 3575 282 4649 314
 */
#include <stdio.h>
#include <stdlib.h>
#include <tracejit.h>

enum { MOST_PROMPT = 1024, COUNT = 16 };

static bool print_token(void *user, int64_t step, const int64_t *tokens) {
    (void)user;
    return printf("%lld%s", (long long)tokens[0], step + 1 < COUNT ? " " : "\n") > 0;
}

int main(int argc, char **argv) {
    int64_t ids[MOST_PROMPT], tokens[COUNT], length = argc - 2;
    if (length < 2 || length > MOST_PROMPT) {
        (void)fputs("usage: generate MODEL TOKEN TOKEN...\n", stderr);
        return 2;
    }
    for (int i = 0; i < length; i++)
        ids[i] = strtoll(argv[i + 2], NULL, 10);
    tj_array start = {ids, TJ_INT64, 2, {1, length - 1}}, last = {&ids[length - 1], TJ_INT64, 2, {1, 1}};

    tj_context *context = tj_context_new();
    tj_function *decoder = tj_decoder(tj_load(context, argv[1]), .temperature = 0.8, .top_p = 0.9);
    tj_error error = {0};
    tj_state *prompted = tj_state_new(decoder, .error = &error);
    if (prompted) tj_generate(prompted, &start, tokens, 1, .error = &error);
    for (uint64_t seed = 1; seed <= 2 && !error.status; seed++) {
        tj_state *branch = tj_state_copy(prompted, &error);
        tj_state_seed(branch, seed);
        if (branch) tj_generate(branch, &last, tokens, COUNT, .error = &error, .on_token = print_token);
        tj_state_free(branch);
    }
    tj_state_free(prompted);

    if (tj_context_error(context)) error = *tj_context_error(context);
    if (error.status) (void)fprintf(stderr, "%s\n", error.message);
    tj_context_free(context);
    return error.status ? 1 : 0;
}
