/* `tracejit grad` */
#include "cli/files.h"
#include "cli/inputs/backward.h"
#include "cli/output/summary.h"

#include <string.h>

/* `results` are the outputs, the gradient of each float input, and then those of the parameters. */
static bool write_gradients(const OpenModel *model, tj_tensor *results, int next) {
    const char *folder = model->options->output_folder;
    for (int i = 0; i < tj_count(model->inputs); i++)
        if (has_gradient(tj_dtype_of(tj_item(model->inputs, i))) &&
            !tj_save_tensor(tj_item(results, next++), formatted("%s/input_%d.npy", folder, i)))
            return false;

    int count = tj_count(results) - next;
    tj_tensor **gradients = NEW(tj_tensor *, count);
    for (int i = 0; i < count; i++) {
        tj_tensor *gradient = tj_item(results, next + i);
        const char *name = tj_name(gradient);
        gradients[i] = tj_named(gradient, formatted("%.*s", (int)(strrchr(name, '.') - name), name));
    }
    return tj_save_tensor(count ? tj_tuple_of(gradients, count) : tj_empty_tuple(model->context),
                          formatted("%s/parameters.safetensors", folder));
}

static ExitStatus grad_model(OpenModel *model) {
    const Options *options = model->options;
    if (options->output_folder && !make_folders(options->output_folder)) return EXIT_BAD_INPUT;
    tj_tensor *inputs = backward_inputs(model);
    if (!inputs) return EXIT_BAD_INPUT;
    tj_tensor *results =
        tj_call(model_compile(model, tj_gradient(model->function, .seeds = true), false), inputs);
    int first = tj_function_output_count(model->function);
    if (!results || (options->output_folder && !write_gradients(model, results, first)))
        return EXIT_BAD_INPUT;

    JsonValue *json = options->json ? json_new() : NULL, *summaries = json_add_array(json, "gradients");
    bool ok = true;
    for (int i = first; ok && (json || !options->output_folder) && i < tj_count(results); i++)
        ok = summarize(tj_item(results, i), summaries);
    return exit_status(json_print_if(ok, json));
}

static ExitStatus grad(const Options *options) {
    return with_model(options->operands.items[0], options, TO_CALL, grad_model);
}

const Command grad_command = {
    .name = "grad",
    .operands = "MODEL",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "backpropagate to a model's inputs and parameters",
    .details =
        "Runs the model, and carries the gradients of its outputs back. With -o it writes DIR/input_N.npy "
        "for "
        "each floating-point input, where N counts all inputs, and DIR/parameters.safetensors under the "
        "model's own names; without, it prints a summary of each gradient.",
    .examples = "grad model.onnx -i x.npy -g dy.npy -o gradients\n"
                "grad mnist --training",
    .options = OPTIONS(INPUT_OPTIONS, OPTION_gradients, OPTION_output_folder, MODEL_OPTIONS, DEVICE_OPTIONS,
                       OPTION_json),
    .run = grad,
};
