/* `tracejit view` */
#include "cli/inputs/model.h"

static ExitStatus view_model(OpenModel *model) {
    const Options *options = model->options;
    tj_function *function = model_compile(model, model->function, false);
    return exit_status(tj_view(function, options->output_file, .title = model->name, .input = model->inputs,
                               .profile = options->profile));
}

static ExitStatus view(const Options *options) {
    if (!options->output_file) return exit_status(fail("view needs -o FILE.html or -o FILE.dot"));
    return with_model(options->operands.items[0], options, options->profile ? TO_CALL : TO_DESCRIBE,
                      view_model);
}

const Command view_command = {
    .name = "view",
    .operands = "MODEL -o FILE",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "draw a model's graph",
    .details = "FILE.html is one page that needs no other file and no network. It has modules that fold, "
               "search, shapes, "
               "source lines, and the kernels that each op is fused into; with --profile, their times on the "
               "CPU too. "
               "FILE.dot is source for Graphviz.",
    .examples = "view resnet18 -o resnet18.html\n"
                "view model.onnx --profile -o model.html\n"
                "view mnist -o mnist.dot",
    .options = OPTIONS(OPTION_output_file, OPTION_profile, INPUT_OPTIONS, MODEL_OPTIONS, OPTION_threads),
    .run = view,
};
