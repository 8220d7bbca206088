/* lengths MODEL: calls a text encoder on 100 sequence lengths, and prints the kernels compiled and the memory
 * taken so far as rows of a table. Its inputs must all be int64 [batch, length]. */
#include <stdio.h>
#include <sys/resource.h>
#include <tracejit.h>

enum { MOST_INPUTS = 8, SHORTEST = 8, LENGTHS = 100 };

static bool call_on_length(tj_function *encoder, int length, tj_error *error) {
    int64_t ones[SHORTEST + LENGTHS];
    for (int i = 0; i < length; i++)
        ones[i] = 1;
    tj_array inputs[MOST_INPUTS], output = {0};
    int count = 0;
    for (; count < tj_function_input_count(encoder) && count < MOST_INPUTS; count++)
        inputs[count] = (tj_array){ones, TJ_INT64, 2, {1, length}};
    bool done = tj_run(encoder, inputs, count, &output, 1, .error = error) == TJ_OK;
    tj_array_release(&output);
    return done;
}

int main(int count, char **arguments) {
    if (count != 2) {
        (void)fprintf(stderr, "usage: lengths MODEL\n");
        return 2;
    }
    tj_context *context = tj_context_new();
    tj_function *encoder = tj_load(context, arguments[1]);
    tj_error error = encoder ? (tj_error){0} : *tj_context_error(context);
    for (int done = 1; encoder && done <= LENGTHS && call_on_length(encoder, SHORTEST + done - 1, &error);
         done++) {
        struct rusage usage;
        if ((done == 1 || done == 2 || done % 50 == 0) && getrusage(RUSAGE_SELF, &usage) == 0)
            printf("| %d | %lld | %ld MB |\n", done,
                   (long long)tj_function_statistic(encoder, TJ_STATISTIC_KERNELS_COMPILED),
                   usage.ru_maxrss / 1024);
    }
    if (error.status != TJ_OK) (void)fprintf(stderr, "%s\n", error.message);
    tj_context_free(context);
    return error.status == TJ_OK ? 0 : 2;
}
