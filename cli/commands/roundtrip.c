/* `tracejit roundtrip` */
#include "cli/files.h"
#include "cli/inputs/model.h"
#include "cli/output/verdict.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void report_success(const OpenModel *model, const tj_check_report *report) {
    const char *name = printable(model->name), *via = model->options->via;
    if (strcmp(via, "onnx") == 0)
        printf("%s through .onnx: identical weights, and outputs within %.1e\n", name,
               report->reimported_error);
    else
        printf("%s through .%s: identical graph, weights and outputs\n", name, via);
}

/* The format may put files of its own beside the model's. */
static void remove_folder(const char *folder) {
    Words files = {0};
    list_files(folder, &files);
    for (int i = 0; i < files.count; i++)
        (void)remove(formatted("%s/%s", folder, files.items[i]));
    (void)remove(folder);
}

static ExitStatus roundtrip_model(OpenModel *model) {
    const Options *options = model->options;
    if (!model_quantize(model)) return EXIT_BAD_INPUT;
    const char *parent = getenv("TMPDIR");
    char *folder = formatted("%s/tracejit-XXXXXX", parent && *parent ? parent : "/tmp");
    if (!mkdtemp(folder)) return exit_status(fail("%s: cannot make the folder: %s", folder, strerror(errno)));
    const tj_check_report *report =
        tj_roundtrip(amp_function(options, model->function), formatted("%s/model.%s", folder, options->via),
                     model->inputs, .seed = (uint64_t)options->seed, .opset = (int)options->opset);
    remove_folder(folder);

    if (report && options->json) {
        JsonValue *json = json_new();
        verdict_to_json(model->name, report, json);
        json_add_text(json, "via", options->via);
        json_print_if(true, json);
    } else if (report && report->passed) {
        report_success(model, report);
    }
    return verdict_status(model->name, report);
}

static ExitStatus roundtrip(const Options *options) {
    if (options->given[OPTION_opset] && strcmp(options->via, "onnx") != 0)
        return exit_status(fail("--opset needs --via onnx"));
    return with_model(options->operands.items[0], options, TO_CHECK, roundtrip_model);
}

const Command roundtrip_command = {
    .name = "roundtrip",
    .operands = "MODEL",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "export a model, import it, and compare",
    .details =
        "Saves the model in a temporary folder and loads it again. Through .tjm and .tjir, the graph, the "
        "weights and the outputs must be identical, bit for bit. ONNX has other ops, so there the weights "
        "must be identical and the outputs close. Updates of state count as outputs, over three calls. "
        "Otherwise the status is 1.",
    .examples = "roundtrip resnet18 --via onnx\n"
                "roundtrip model.onnx --via tjir",
    .options = OPTIONS(OPTION_via, OPTION_opset, INPUT_OPTIONS, MODEL_OPTIONS, OPTION_device, OPTION_gpu,
                       OPTION_threads, OPTION_json),
    .run = roundtrip,
};
