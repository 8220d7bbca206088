/* `tracejit print` */
#include "cli/subject.h"

#include <stdio.h>
#include <string.h>

static tj_listing chosen_listing(const Options *options) {
    if (options->emit) return strcmp(options->emit, "llvm") == 0 ? TJ_LISTING_LLVM : TJ_LISTING_ASSEMBLY;
    return options->kernels ? TJ_LISTING_KERNELS : TJ_LISTING_GRAPH;
}

static ExitStatus print_subject(Subject *subject) {
    const Options *options = subject->options;
    tj_function *function = subject_compile(subject, subject->function, false);
    const char *text = tj_function_listing(function, chosen_listing(options));
    if (text) (void)fputs(text, stdout);
    return exit_status(text);
}

static ExitStatus print(const Options *options) {
    return with_subject(options->operands.items[0], options, TO_DESCRIBE, print_subject);
}

const Command print_command = {
    .name = "print",
    .operands = "MODEL",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "show a model's graph, its kernels or their code",
    .details = "Prints the graph as .tjir text, without the weights, or what the compiler makes of it.",
    .examples = "print mnist\n"
                "print model.onnx --kernels\n"
                "print policy --emit asm",
    .options = OPTIONS(OPTION_kernels, OPTION_emit, INPUT_OPTIONS, MODEL_OPTIONS, DEVICE_OPTIONS),
    .run = print,
};
