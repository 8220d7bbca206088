/* `tracejit check` */
#include "cli/inputs/dumps.h"
#include "cli/inputs/model.h"
#include "cli/output/quantization.h"
#include "cli/output/verdict.h"

#include <string.h>

/* The table that the models' checks add to. */
static struct {
    int name_width;
    JsonValue *json_rows; /* NULL for text */
    bool has_row;         /* for the model in hand */
} table;

static void add_row(const char *name, const tj_check_report *report, const tj_quantization_report *rounding) {
    JsonValue *row = json_add_object(table.json_rows, NULL);
    if (row) {
        verdict_to_json(name, report, row);
        if (rounding) quantization_to_json(rounding, row);
    } else {
        print_verdict(name, table.name_width, report);
        if (rounding) print_quantization(rounding);
    }
    table.has_row = true;
}

static ExitStatus check_model(OpenModel *model) {
    const Options *options = model->options;
    tj_autocast_options lists = amp_lists(options);
    const tj_check_options *how = TJ_OPTIONS(
        tj_check_options, .runs = (int)options->runs, .seed = (uint64_t)options->seed,
        .gradients = options->check_gradients, .one_mode = options->training || options->eval_only,
        .tolerance = options->tolerance, .failure_folder = options->failure_folder,
        .autocast = options->amp ? amp_dtype(options) : TJ_DTYPE_DEFAULT, .autocast_lists = &lists);
    const tj_quantization_report *rounding =
        options->quantize ? tj_check_quantization(model->function, model->inputs, quantized_dtype(options),
                                                  .keep_names = options->keep_weights,
                                                  .activations = options->quantize_activations)
                          : NULL;
    if (!model_quantize(model)) return EXIT_BAD_INPUT;
    const tj_check_report *report;
    if (options->against) {
        tj_tensor *expected = read_dumps(model, options->against);
        report = expected ? tj_check_against_with(amp_function(options, model->function), model->inputs,
                                                  expected, how)
                          : NULL;
    } else if (model->zoo && !options->quantize) {
        report = tj_check_at(model->name, model->module, model->zoo->forward, model->inputs, how);
    } else {
        report = tj_check_function_with(model->function, model->inputs, how);
    }
    add_row(model->name, report, rounding);
    return verdict_status(model->name, report);
}

static bool usage_is_sound(const Options *options) {
    if (options->all == (options->operands.count > 0)) return fail("check needs either MODEL... or --all");
    if (options->training && options->eval_only) return fail("--training and --eval exclude each other");
    if (options->half_weights && !options->against)
        return fail(
            "check --amp compares with the float32 weights: export with --half-weights, and check that file");
    if (options->against && options->operands.count != 1) return fail("--against is for one MODEL");
    if (options->against && options->check_gradients) return fail("--against compares values, not gradients");
    return true;
}

static ExitStatus check(const Options *given) {
    Options options = *given;
    if (!usage_is_sound(&options)) return EXIT_BAD_INPUT;
    if (options.against && options.inputs.count == 0) options.inputs = dumped_inputs(options.against);
    Words names = options.all ? zoo_names() : options.operands;

    JsonValue *json = options.json ? json_new() : NULL;
    table.json_rows = json_add_array(json, "models");
    table.name_width = (int)strlen("model");
    for (int i = 0; i < names.count; i++)
        if ((int)strlen(names.items[i]) > table.name_width) table.name_width = (int)strlen(names.items[i]);
    if (!json) print_verdict_heading(table.name_width);

    ExitStatus worst = EXIT_DONE;
    for (int i = 0; i < names.count; i++) {
        table.has_row = false;
        ExitStatus status = with_model(names.items[i], &options, TO_CHECK, check_model);
        if (!table.has_row && names.count > 1) add_row(names.items[i], NULL, NULL);
        if (status > worst) worst = status;
    }
    json_add_bool(json, "passed", worst == EXIT_DONE);
    json_print_if(true, json);
    return worst;
}

const Command check_command = {
    .name = "check",
    .operands = "MODEL... | --all",
    .most_operands = INT_MAX,
    .summary = "prove that tracing, optimising, compiling and saving change nothing",
    .details =
        "Compares eager execution with the traced graph, and that graph with itself after each pass, "
        "compiled, "
        "and saved and loaded. It does so in training and in eval mode, on inputs and batch sizes that the "
        "trace has not seen. A file has no eager stage. Each model gets a row with the worst relative error "
        "of each stage.\n"
        "Each element is compared at its own scale. An error past the tolerance passes only if every kernel "
        "is proved to be "
        "within rounding, and outputs that prove nothing, such as all NaN, fail.\n"
        "On a mismatch the status is 1, and the message names the first pass and the first op that differ, "
        "the "
        "worst element and the source line.\n"
        "With --amp, it first compares the graph in mixed precision with the plain one, allowing 1e-2 for "
        "fp16 and 5e-2 for bf16, and names the first op that overflows. The later stages are then about the "
        "mixed graph.\n"
        "With --quantize, it first measures how far rounding the weights moves the outputs, and lists the "
        "weights that move them most. The later stages are then about the quantized graph.\n"
        "With --against, it compares the graph with the .npy and .pb files in DIR instead. Each is named for "
        "an output, a value or a module, or is output_N; input_N are the inputs, unless -i gives others.",
    .examples = "check --all\n"
                "check mnist vae --grad --dtype float64\n"
                "check model.onnx -i x.npy -o failure\n"
                "check resnet18 --weights model.safetensors --against dumped",
    .options = OPTIONS(OPTION_all, OPTION_check_gradients, OPTION_eval_only, OPTION_runs, OPTION_tolerance,
                       OPTION_against, OPTION_failure_folder, INPUT_OPTIONS, MODEL_OPTIONS, OPTION_device,
                       OPTION_gpu, OPTION_threads, OPTION_json),
    .run = check,
};
