/* `tracejit run` */
#include "cli/files.h"
#include "cli/inputs/decoder.h"
#include "cli/inputs/inputs.h"
#include "cli/inputs/labels.h"
#include "cli/inputs/picture_folder.h"
#include "cli/output/summary.h"
#include "cli/value_names.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static bool write_tensors(const Options *options, const char *stem, tj_tensor *tuple) {
    bool ok = true;
    for (int i = 0; ok && i < tj_count(tuple); i++)
        ok = tj_save_tensor(tj_item(tuple, i), formatted("%s/%s_%d.%s", options->output_folder, stem, i,
                                                         options->tensor_format));
    return ok;
}

/* Saves the inputs that the model has written to, or without -o adds them to what is shown. */
static bool report_written_inputs(const OpenModel *model, JsonValue *json) {
    const Options *options = model->options;
    JsonValue *summaries = NULL;
    for (int i = 0; i < tj_function_input_count(model->function); i++) {
        const tj_port *port = tj_function_input(model->function, i);
        if (!port->written) continue;
        tj_tensor *input = tj_named(tj_item(model->inputs, i), formatted("%s.next", port->name));
        if (!summaries) summaries = json_add_array(json, "written");
        if ((json || !options->output_folder) && !summarize(input, summaries)) return false;
        if (!options->output_folder) continue;
        const char *folder = formatted("%s/written", options->output_folder);
        if (!make_folders(folder) ||
            !tj_save_tensor(input, formatted("%s/input_%d.%s", folder, i, options->tensor_format)))
            return false;
    }
    return true;
}

/* Writes the values of --dump, or without -o adds them to what is shown. */
static bool dump_values(const OpenModel *model, JsonValue *json) {
    const Options *options = model->options;
    if (options->dumps.count == 0) return true;
    tj_tensor *values =
        tj_inspect(model->function, model->inputs, options->dumps.items, options->dumps.count);
    JsonValue *summaries = json_add_array(json, "values");
    bool ok = values != NULL;
    for (int i = 0; ok && i < tj_count(values); i++) {
        tj_tensor *value = tj_item(values, i);
        if (options->output_folder)
            ok = tj_save_tensor(value, formatted("%s/%s.%s", options->output_folder,
                                                 value_file_stem(tj_name(value)), options->tensor_format));
        if (json || !options->output_folder) ok = ok && summarize(value, summaries);
    }
    return ok;
}

static ExitStatus look_for_nan(const OpenModel *model) {
    const tj_check_report *report = tj_find_nan(model->function, model->inputs);
    if (!report || report->passed) return exit_status(report);
    fail("%s: %s", model->name, report->message);
    return EXIT_CHECK_FAILED;
}

static bool ranks_classes(const OpenModel *model) {
    const Options *options = model->options;
    bool classifies_input = model->zoo && model->zoo->is_classifier && options->inputs.count > 0;
    return options->labels || options->given[OPTION_top] ||
           (classifies_input && (options->json || !options->output_folder));
}

/* Calls `compiled` on the model's inputs, and writes or shows what the options ask for. */
static ExitStatus call_once(const OpenModel *model, tj_function *compiled, Words labels, bool summarizes,
                            JsonValue *json) {
    const Options *options = model->options;
    if (options->output_folder && !make_folders(options->output_folder)) return EXIT_BAD_INPUT;
    if (options->save_inputs && !write_tensors(options, "input", model->inputs)) return EXIT_BAD_INPUT;

    ExitStatus status = options->stop_at_nan ? look_for_nan(model) : EXIT_DONE;
    if (status != EXIT_DONE) return status;

    /* Before the call, which may change the state. */
    if (!dump_values(model, json)) return EXIT_BAD_INPUT;
    tj_tensor *outputs = tj_call(compiled, model->inputs);
    if (!outputs || (options->output_folder && !write_tensors(options, "output", outputs)))
        return EXIT_BAD_INPUT;

    bool ok = true;
    JsonValue *summaries = json_add_array(json, "outputs");
    for (int i = 0; ok && (json || summarizes) && i < tj_count(outputs); i++)
        ok = summarize(tj_item(outputs, i), summaries);
    ok = ok && report_written_inputs(model, json);
    if (ok && ranks_classes(model))
        ok = rank_classes(tj_item(outputs, 0), options->top, labels, options->labels,
                          json_add_array(json, "top"));
    return exit_status(ok);
}

static ExitStatus run_model(OpenModel *model) {
    const Options *options = model->options;
    Words labels = {0};
    if (options->labels && !read_labels(options->labels, &labels)) return EXIT_BAD_INPUT;
    JsonValue *json = options->json ? json_new() : NULL;
    ExitStatus status =
        call_once(model, model_compile(model, model->function, false), labels, !options->output_folder, json);
    json_print_if(status == EXIT_DONE, json);
    return status;
}

/* ---- A folder of pictures */

/* The model is opened on the first picture that can be read. */
typedef struct FolderRun {
    Options options;
    const char *folder;
    Words paths, skipped;
} FolderRun;

static ExitStatus call_on_picture(const OpenModel *model, tj_function *compiled, Words labels,
                                  const char *relative, JsonValue *pictures, JsonValue *skipped) {
    const char *path = path_in(((const FolderRun *)model->options)->folder, relative);
    tj_tensor *picture = load_or_skip_picture(model->context, path, &model->picture);
    if (!picture) {
        json_add_text(skipped, NULL, path);
        return exit_status(!tj_context_error(model->context));
    }
    Options options = *model->options;
    if (options.output_folder) options.output_folder = path_in(options.output_folder, relative);
    OpenModel one = *model;
    one.options = &options;
    one.inputs = tj_named(picture, tj_name(tj_item(model->inputs, 0)));
    JsonValue *json = json_add_object(pictures, NULL);
    json_add_text(json, "path", path);
    if (!json && (ranks_classes(model) || !options.output_folder)) printf("%s\n", printable(path));
    ExitStatus status =
        call_once(&one, compiled, labels, !options.output_folder && !ranks_classes(model), json);
    const tj_error *error = tj_context_error(model->context);
    if (error) fail("%s: %s", path, error->message);
    tj_clear_error(model->context);
    return status;
}

static ExitStatus run_model_on_folder(OpenModel *model) {
    const FolderRun *run = (const FolderRun *)model->options;
    Words labels = {0};
    if (run->options.labels && !read_labels(run->options.labels, &labels)) return EXIT_BAD_INPUT;
    tj_function *compiled = model_compile(model, model->function, false);
    JsonValue *json = run->options.json ? json_new() : NULL, *pictures = json_add_array(json, "pictures");
    JsonValue *skipped = json_add_array(json, "skipped");
    for (int i = 0; i < run->skipped.count; i++)
        json_add_text(skipped, NULL, path_in(run->folder, run->skipped.items[i]));
    ExitStatus status = EXIT_DONE;
    tj_scope scope = tj_scope_begin(model->context);
    for (int i = 0; status == EXIT_DONE && i < run->paths.count; i++) {
        status = call_on_picture(model, compiled, labels, run->paths.items[i], pictures, skipped);
        tj_scope_end(scope, NULL);
    }
    json_print_if(status == EXIT_DONE, json);
    return status;
}

static const char *first_readable_picture(const char *folder, Words paths) {
    tj_context *context = tj_context_new();
    const char *found = NULL;
    for (int i = 0; !found && i < paths.count; i++) {
        const char *path = path_in(folder, paths.items[i]);
        if (tj_load_picture(context, path, .dtype = TJ_UINT8)) found = path;
        tj_clear_error(context);
    }
    tj_context_free(context);
    return found;
}

static ExitStatus run_on_folder(const Options *options, const char *folder) {
    if (options->inputs.count > 1 || options->shapes.count > 0 || options->generate)
        return exit_status(fail("%s: a folder of pictures must be the only input, and is no prompt", folder));
    FolderRun run = {*options, folder};
    if (!list_files_below(folder, &run.paths, &run.skipped)) return EXIT_BAD_INPUT;
    const char *first = first_readable_picture(folder, run.paths), *given = options->inputs.items[0];
    if (!first) return exit_status(fail("%s: has no PNG or JPEG picture that can be read", folder));
    const char *input = formatted("%.*s%s", (int)(strlen(given) - strlen(folder)), given, first);
    run.options.inputs = (Words){&input, 1};
    return with_model(options->operands.items[0], &run.options, TO_CALL, run_model_on_folder);
}

/* ---- Generating */

/* A row for each sequence. */
static bool report_tokens(const OpenModel *model, const Generator *generator) {
    const Options *options = model->options;
    int64_t batch = generator->prompt.shape[0], count = generator->count;
    if (options->output_folder &&
        !tj_save_tensor(tj_from_data(model->context, TJ_INT64, TJ_LIST(batch, count), generator->tokens),
                        formatted("%s/tokens.%s", options->output_folder, options->tensor_format)))
        return false;
    JsonValue *json = options->json ? json_new() : NULL, *rows = json_add_array(json, "tokens");
    for (const int64_t *row = generator->tokens; row < generator->tokens + batch * count; row += count) {
        JsonValue *items = json_add_array(rows, NULL);
        for (int64_t i = 0; i < count; i++) {
            json_add_number(items, NULL, (double)row[i]);
            if (!json && !options->output_folder) printf("%" PRId64 "%s", row[i], i + 1 < count ? " " : "\n");
        }
    }
    return json_print_if(true, json);
}

static ExitStatus generate_tokens(OpenModel *model) {
    const char *folder = model->options->output_folder;
    if (folder && !make_folders(folder)) return EXIT_BAD_INPUT;
    Generator generator;
    bool ok = generator_open(&generator, model, false) && generator_run(&generator, NULL, NULL) &&
              report_tokens(model, &generator);
    generator_close(&generator);
    return exit_status(ok);
}

static ExitStatus run(const Options *options) {
    static const OptionId for_one_call[] = {OPTION_save_inputs, OPTION_labels,   OPTION_top, OPTION_dumps,
                                            OPTION_stop_at_nan, OPTION_training, NO_OPTION};
    if (!generate_usage_is_sound(options, for_one_call)) return EXIT_BAD_INPUT;
    if (!options->output_folder && (options->save_inputs || options->given[OPTION_tensor_format]))
        return exit_status(fail("--format and --save-inputs need -o DIR"));
    for (int i = 0; i < options->inputs.count; i++)
        if (is_folder(input_path(options->inputs.items[i])))
            return run_on_folder(options, input_path(options->inputs.items[i]));
    if (options->generate)
        return with_model(options->operands.items[0], options, TO_GENERATE, generate_tokens);
    return with_model(options->operands.items[0], options, TO_CALL, run_model);
}

const Command run_command = {
    .name = "run",
    .operands = "MODEL",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "compile a model and call it",
    .details =
        "Calls the model once, on the inputs of -i, or else on seeded ones. With -o it writes "
        "DIR/output_0.npy, output_1.npy and so on; without, it prints a summary of each output. An input "
        "that the model writes to goes to DIR/written/input_N.npy.\n"
        "A picture is scaled and cropped to the size that the model takes. The likeliest classes are shown "
        "for a classifier of the zoo, and for any model with --labels or --top.\n"
        "With -i FOLDER it is called on each picture in and below that, and -o gets a subfolder for each. A "
        "file that cannot be read is named and skipped.\n"
        "With --generate the model is a decoder and the input its prompt. The tokens go to DIR/tokens.npy, "
        "or are printed.",
    .examples =
        "run resnet18 --weights model.safetensors -i cat.jpg --labels classes.txt\n"
        "run model.onnx -i input_ids=ids.npy -i attention_mask=mask.npy -o out\n"
        "run model.onnx -i cat.jpg --resize 256 --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225 --top 3\n"
        "run pets.onnx -i photos --labels pets.labels.json --top 1\n"
        "run resnet18 --dump layer1 --dump fc -o values\n"
        "run decoder.onnx -i ids.npy --generate 64 --temperature 0.7 --top-p 0.9 -o out\n"
        "run traced.pt --shape 1x3x224x224",
    .options = OPTIONS(INPUT_OPTIONS, OPTION_output_folder, OPTION_tensor_format, OPTION_save_inputs,
                       OPTION_labels, OPTION_top, OPTION_dumps, OPTION_stop_at_nan, GENERATE_OPTIONS,
                       MODEL_OPTIONS, DEVICE_OPTIONS, OPTION_json),
    .run = run,
};
