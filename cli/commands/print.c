/* `tracejit print` */
#include "cli/inputs/model.h"

#include <stdio.h>
#include <string.h>

static tj_listing chosen_listing(const Options *options) {
    static const struct {
        const char *name;
        tj_listing listing;
    } codes[] = {{"llvm", TJ_LISTING_LLVM},
                 {"asm", TJ_LISTING_ASSEMBLY},
                 {"cuda", TJ_LISTING_CUDA},
                 {"ptx", TJ_LISTING_PTX}};
    for (int i = 0; options->emit && i < COUNT_OF(codes); i++)
        if (strcmp(options->emit, codes[i].name) == 0) return codes[i].listing;
    return options->kernels ? TJ_LISTING_KERNELS : TJ_LISTING_GRAPH;
}

static const char *describe(const OpenModel *model) {
    const Options *options = model->options;
    tj_function *function = model->function;
    if (options->passes) {
        tj_graph *graph = tj_graph_of(function, .constant_weights = true);
        tj_run_passes(graph, options->passes, .exact = options->exact);
        if (!options->summary && chosen_listing(options) == TJ_LISTING_GRAPH) return tj_graph_text(graph);
        function = tj_graph_function(graph);
    }
    if (options->summary) return tj_summary(function, model->inputs);
    return tj_function_listing(model_compile(model, function, false), chosen_listing(options));
}

static ExitStatus print_model(OpenModel *model) {
    const char *text = describe(model);
    if (text) (void)fputs(text, stdout);
    return exit_status(text);
}

static ExitStatus print(const Options *options) {
    if (options->summary && chosen_listing(options) != TJ_LISTING_GRAPH)
        return exit_status(fail("--summary goes with neither --kernels nor --emit"));
    tj_listing listing = chosen_listing(options);
    if (options->emit && (listing == TJ_LISTING_CUDA || listing == TJ_LISTING_PTX) != is_on_cuda(options))
        return exit_status(
            fail("--emit %s needs --device %s", options->emit, is_on_cuda(options) ? "cpu" : "cuda"));
    if (options->emit && options->kernels) report_warning("--kernels does nothing beside --emit");
    return with_model(options->operands.items[0], options, TO_DESCRIBE, print_model);
}

const Command print_command = {
    .name = "print",
    .operands = "MODEL",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "show a model's graph, its kernels or their code",
    .details = "Prints the graph as .tjir text, without the weights, or what the compiler makes of it.",
    .examples = "print mnist\n"
                "print resnet50 --summary\n"
                "print resnet18 --passes optimize,fusion\n"
                "print model.onnx --kernels\n"
                "print policy --emit asm\n"
                "print bert --device cuda --amp fp16 --emit ptx --sm 90",
    .options = OPTIONS(OPTION_passes, OPTION_summary, OPTION_kernels, OPTION_emit, OPTION_architecture,
                       INPUT_OPTIONS, MODEL_OPTIONS, DEVICE_OPTIONS),
    .run = print,
};
