/* `tracejit export` */
#include "cli/subject.h"

static ExitStatus export_subject(Subject *subject) {
    return exit_status(tj_save(subject->function, subject->options->output_file));
}

static ExitStatus export_model(const Options *options) {
    if (!options->output_file)
        return exit_status(fail("export needs -o FILE.tjm, .tjir, .onnx or .safetensors"));
    return with_subject(options->operands.items[0], options, TO_DESCRIBE, export_subject);
}

const Command export_command = {
    .name = "export",
    .operands = "MODEL -o FILE",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "convert a model to another format",
    .details =
        "Writes the graph and the weights as .tjm, .tjir or .onnx, or the weights alone as .safetensors, "
        "going "
        "by the ending of FILE. Open axes stay open, unless --shape fixes those of a file. If writing fails, "
        "an older file of that name stays whole.",
    .examples = "export resnet18 --weights model.safetensors -o resnet18.tjm\n"
                "export traced.pt --shape x=1x3x224x224 -o model.onnx\n"
                "export model.onnx -o weights.safetensors",
    .options = OPTIONS(OPTION_output_file, INPUT_OPTIONS, MODEL_OPTIONS),
    .run = export_model,
};
