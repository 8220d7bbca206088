/* Opens a model of the zoo or a file. */
#include "cli/inputs/model.h"

#include "cli/compiling.h"
#include "cli/inputs/decoder.h"
#include "cli/inputs/inputs.h"
#include "cli/inputs/settings.h"
#include "cli/tensors.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void log_line(void *options, tj_log_level level, const char *message) {
    if (level == TJ_LOG_INFO && !((const Options *)options)->verbose) return;
    /* Any thread may be here, so nothing is allocated. */
    char line[1024];
    (void)snprintf(line, sizeof line, "%s", message);
    (void)fprintf(stderr, "tracejit: %s%s\n", level == TJ_LOG_INFO ? "" : "warning: ", make_printable(line));
}

bool is_on_cuda(const Options *options) {
    return options->device && strcmp(options->device, "cuda") == 0;
}

tj_context *context_open(const Options *options) {
    const char *name = options->device ? options->device : "cpu";
    tj_device device = is_on_cuda(options) ? TJ_CUDA : strcmp(name, "cpu") == 0 ? TJ_CPU : TJ_REFERENCE;
    const char *rounded = options->tf32 ? options->tf32 : "conv";
    tj_tf32 tf32 = strcmp(rounded, "never") == 0    ? TJ_TF32_NEVER
                   : strcmp(rounded, "always") == 0 ? TJ_TF32_ALWAYS
                                                    : TJ_TF32_CONVOLUTIONS;
    return tj_context_new(.device = device, .threads = (int)options->threads, .seed = (uint64_t)options->seed,
                          .log = log_line, .log_user = (void *)options, .gpu = (int)options->gpu,
                          .tf32 = tf32, .map_files = options->map_files,
                          .progress = compile_progress(options->verbose));
}

void warn_of_idle_gpu_options(const Options *options) {
    static const OptionId ids[] = {OPTION_gpu, OPTION_tf32, OPTION_architecture};
    for (int i = 0; i < COUNT_OF(ids); i++)
        if (options->given[ids[i]] && !is_on_cuda(options))
            report_warning("--%s does nothing without --device cuda", option_row(ids[i])->name);
}

ExitStatus context_close(tj_context *context, ExitStatus status) {
    const tj_error *error = tj_context_error(context);
    if (error) status = exit_status(fail("%s", error->message));
    tj_context_free(context);
    return status;
}

bool model_make_module(OpenModel *model) {
    const Options *options = model->options;
    if (options->method) return fail("--method is for files, and %s is a model of the zoo", model->name);
    /* Mixed precision and quantizing would leave a float64 model as it is. */
    bool narrows = options->amp || (options->quantize && model->zoo->dtype == TJ_FLOAT64);
    tj_dtype dtype = options->dtype ? dtype_typed_as(options->dtype)
                     : narrows      ? TJ_FLOAT32
                                    : model->zoo->dtype;
    if (options->dtype && !is_arithmetic_float(dtype))
        return fail("--dtype takes float64, float32, float16 or bfloat16, not \"%s\"", options->dtype);
    if (options->config && !read_settings(options->config, &model->settings)) return false;
    model->module = tj_module_new(model->context, .user = &model->settings, .dtype = dtype,
                                  .training = options->training);
    return model->module;
}

static bool any_was_read(const ZooSettings *settings) {
    for (int i = 0; i < settings->count; i++)
        if (settings->items[i].was_read) return true;
    return false;
}

bool model_finish_module(OpenModel *model) {
    const Options *options = model->options;
    if (options->config && !any_was_read(&model->settings))
        return fail("%s: has no setting that %s reads", options->config, model->name);
    return !options->weights || tj_load_weights(model->module, options->weights, .user = &model->settings,
                                                .rename = model->zoo ? model->zoo->rename : NULL);
}

static bool finish_with_prompt(OpenModel *model) {
    model->inputs = read_prompt(model);
    return model->inputs && model_finish_module(model);
}

/* The first trace is on the model's own example, which settles the weights' shapes. Inputs that do not fit it
 * are traced again, so that a model takes any size that its layers can, and they say what is wrong with any
 * other. */
static bool open_zoo_model(OpenModel *model, Purpose purpose) {
    const ZooModel *zoo = model->zoo;
    int64_t batch = model->options->batch_size ? model->options->batch_size : zoo->batch;
    if (!model_make_module(model)) return false;
    tj_tensor *example = zoo->example(model->module, batch);
    model->function = tj_trace(model->module, zoo->forward, example);
    if (purpose == TO_GENERATE) return model->function && finish_with_prompt(model);

    Given given;
    if (!model->function || !read_given(model, &given)) return false;
    model->inputs = complete_inputs(model, &given, example, purpose);
    if (model->inputs && !inputs_fit(model->function, model->inputs))
        model->function = tj_trace(model->module, zoo->forward, model->inputs);
    return model->inputs && model->function && model_finish_module(model);
}

static bool file_usage_is_sound(const OpenModel *model) {
    const Options *options = model->options;
    if (!strpbrk(model->name, "./") && access(model->name, F_OK) != 0)
        return fail("%s: there is no such file, and no such model in the zoo%s", model->name,
                    suggestion(model->name, "", zoo_names()));
    if (options->dtype || options->config)
        return fail("--%s is for models of the zoo, and %s is a file", options->dtype ? "dtype" : "config",
                    model->name);
    return true;
}

/* The file is opened only once, since it may be a pipe. */
bool model_load(OpenModel *model, tj_tensor *inputs) {
    if (!file_usage_is_sound(model)) return false;
    tj_function *earlier = model->function;
    model->function =
        earlier ? tj_reload(earlier, inputs)
                : tj_load(model->context, model->name, .inputs = inputs, .method = model->options->method);
    tj_function_free(earlier);
    model->module = tj_function_module(model->function);
    return model->function;
}

static bool has_graph(const OpenModel *model) {
    return model->function && tj_function_input_count(model->function) >= 0;
}

static bool has_open_input(const OpenModel *model) {
    for (int i = 0; i < tj_function_input_count(model->function); i++)
        if (has_open_axes(tj_function_input(model->function, i))) return true;
    return false;
}

Words zoo_names(void) {
    Words names = {NEW(const char *, ZOO_MODEL_COUNT), 0};
    for (const ZooModel *const *model = zoo_models; *model; model++)
        names.items[names.count++] = (*model)->name;
    return names;
}

/* A file is loaded twice only if it has to say what its inputs are before they can be read. */
static bool open_file(OpenModel *model, Purpose purpose) {
    const Options *options = model->options;
    if ((purpose != TO_CALL || given_needs_ports(model)) && !model_load(model, NULL)) return false;
    if (purpose == TO_GENERATE) return finish_with_prompt(model);

    Given given;
    if (!read_given(model, &given)) return false;
    bool fixes_axes =
        options->shapes.count > 0 && !options->general && has_graph(model) && has_open_input(model);
    if (given.count > 0 && (!has_graph(model) || fixes_axes) &&
        !model_load(model, tj_tuple_of(given.tensors, given.count)))
        return false;
    if (!has_graph(model))
        return fail("%s: does not say what its inputs are: give each with -i FILE or --shape 2x3",
                    model->name);
    if (options->training) tj_set_training(model->module, true);
    model->inputs = complete_inputs(model, &given, NULL, purpose);
    /* An ONNX model may have one name on axes that the inputs show to be unrelated. */
    if (model->inputs && axis_names_clash(model->inputs)) {
        if (!model_load(model, tj_tuple_of(given.tensors, given.count))) return false;
        model->inputs = complete_inputs(model, &given, NULL, purpose);
    }
    return model->inputs && model_finish_module(model);
}

tj_dtype quantized_dtype(const Options *options) {
    static const struct {
        const char *word;
        tj_dtype dtype;
    } choices[] = {{"fp16", TJ_FLOAT16}, {"bf16", TJ_BFLOAT16}, {"int8", TJ_INT8}, {"int4", TJ_INT4}};
    for (int i = 0; options->quantize && i < COUNT_OF(choices); i++)
        if (strcmp(options->quantize, choices[i].word) == 0) return choices[i].dtype;
    return TJ_DTYPE_DEFAULT;
}

/* The original is freed, so that only the narrow weights take memory. */
bool model_quantize(OpenModel *model) {
    const Options *options = model->options;
    if (!options->quantize) return true;
    tj_function *original = model->function;
    model->function = tj_quantize(original, quantized_dtype(options), .keep_names = options->keep_weights,
                                  .activations = options->quantize_activations);
    tj_function_free(original);
    if (model->zoo) tj_module_free(model->module);
    model->module = tj_function_module(model->function);
    return model->function;
}

/* A script whose first calls shape its state has another graph for those that follow. */
static bool settle(OpenModel *model) {
    for (int64_t i = 0; i < model->options->after_calls; i++) {
        tj_scope scope = tj_scope_begin(model->context);
        bool called = tj_call(model->function, model->inputs);
        tj_scope_end(scope, NULL);
        if (!called) return false;
    }
    return model->zoo || model_load(model, model->inputs);
}

ExitStatus with_model(const char *name, const Options *options, Purpose purpose,
                      ExitStatus (*action)(OpenModel *model)) {
    if (!amp_usage_is_sound(options)) return EXIT_BAD_INPUT;
    OpenModel model = {name, options, context_open(options), zoo_find(name)};
    bool opened = model.zoo ? open_zoo_model(&model, purpose) : open_file(&model, purpose);
    if (opened && purpose == TO_SETTLE) opened = settle(&model);
    /* A check makes the mixed function itself, since it needs this one to compare with. */
    if (opened && purpose != TO_CHECK)
        opened = model_quantize(&model) && (model.function = amp_function(options, model.function));
    return context_close(model.context, opened ? action(&model) : EXIT_BAD_INPUT);
}

tj_function *model_compile(const OpenModel *model, tj_function *function, bool profile) {
    return tj_compile(function, .exact = model->options->exact, .profile = profile,
                      .cuda_architecture = (int)model->options->architecture,
                      .general = model->options->general, .repeatable = true);
}
