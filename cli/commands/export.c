/* `tracejit export` */
#include "cli/inputs/model.h"

#include <string.h>
#include <strings.h>

#define ONNX_OPTIONS                                                                         \
    OPTION_opset, OPTION_external_data, OPTION_initializers_as_inputs, OPTION_input_names,   \
        OPTION_output_names, OPTION_state_outputs, OPTION_native_bfloat16, OPTION_no_guards, \
        OPTION_no_fusion

static bool writes_onnx(const Options *options) {
    const char *ending = strrchr(options->output_file, '.');
    return ending && strcasecmp(ending, ".onnx") == 0;
}

static ExitStatus export_model(OpenModel *model) {
    const Options *options = model->options;
    if (!writes_onnx(options)) return exit_status(tj_save(model->function, options->output_file));
    return exit_status(tj_export_onnx(model->function, options->output_file, .opset = (int)options->opset,
                                      .input_names = (const char *const *)options->input_names.items,
                                      .input_name_count = options->input_names.count,
                                      .output_names = (const char *const *)options->output_names.items,
                                      .output_name_count = options->output_names.count,
                                      .initializers_as_inputs = options->initializers_as_inputs,
                                      .external_data = options->external_data,
                                      .native_bfloat16 = options->native_bfloat16,
                                      .no_guards = options->no_guards, .no_fusion = options->no_fusion));
}

static ExitStatus run_export(const Options *options) {
    if (!options->output_file)
        return exit_status(fail("export needs -o FILE.tjm, .tjir, .onnx or .safetensors"));
    static const OptionId onnx_options[] = {ONNX_OPTIONS};
    for (int i = 0; i < COUNT_OF(onnx_options); i++)
        if (options->given[onnx_options[i]] && !writes_onnx(options))
            return exit_status(fail("--%s is only for -o FILE.onnx", option_row(onnx_options[i])->name));
    return with_model(options->operands.items[0], options, options->after_calls ? TO_SETTLE : TO_DESCRIBE,
                      export_model);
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
                "export traced.pt --shape 1x3x224x224 -o model.onnx --opset 13\n"
                "export model.onnx -o weights.safetensors",
    .options = OPTIONS(OPTION_output_file, OPTION_after_calls, ONNX_OPTIONS, INPUT_OPTIONS, MODEL_OPTIONS),
    .run = run_export,
};
