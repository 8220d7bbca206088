/* The model that MODEL names, traced or loaded, with the inputs to call it on. */
#pragma once

#include "cli/inputs/amp.h"
#include "models/zoo.h"

/* What with_model reads, for the commands' lists of options. */
#define MODEL_OPTIONS                                                                         \
    OPTION_weights, OPTION_config, OPTION_dtype, OPTION_method, OPTION_training, OPTION_seed, \
        OPTION_map_files, OPTION_verbose, AMP_OPTIONS, OPTION_quantize, OPTION_quantize_activations
#define INPUT_OPTIONS                                                                                      \
    OPTION_inputs, OPTION_shapes, OPTION_batch_size, OPTION_grey, OPTION_resize, OPTION_crop, OPTION_mean, \
        OPTION_std
#define DEVICE_OPTIONS OPTION_device, OPTION_gpu, OPTION_tf32, OPTION_threads, OPTION_exact, OPTION_general

typedef struct OpenModel {
    const char *name;
    const Options *options;
    tj_context *context;
    const ZooModel *zoo; /* NULL for a file */
    ZooSettings settings;
    tj_module *module;
    tj_function *function;
    tj_tensor *inputs;          /* a tuple, in the function's order and under its names */
    tj_picture_options picture; /* how the last picture among those was prepared */
} OpenModel;

typedef enum Purpose {
    TO_CALL,     /* on these inputs, so a file's dynamic axes may be fixed to theirs */
    TO_CHECK,    /* on these inputs and on others */
    TO_GENERATE, /* the only input is the prompt */
    TO_SETTLE,   /* it is called on these inputs as --after-calls says, before the action */
    TO_DESCRIBE  /* it is not called: inputs that were not given are placeholders */
} Purpose;

/* Opens the model and hands it to `action`. An error that is left in the context is reported, and gives
 * EXIT_BAD_INPUT. */
ExitStatus with_model(const char *name, const Options *options, Purpose purpose,
                      ExitStatus (*action)(OpenModel *model));

/* Of --quantize. */
tj_dtype quantized_dtype(const Options *options);
/* Puts the model's quantized function in its place, if the options ask for one. with_model has done so,
 * except for a check. */
bool model_quantize(OpenModel *model);

/* The function, compiled as the options ask. */
tj_function *model_compile(const OpenModel *model, tj_function *function, bool profile);

Words zoo_names(void);

bool is_on_cuda(const Options *options);
/* Not an error, so that a script may give the same options for every device. */
void warn_of_idle_gpu_options(const Options *options);

/* A context with the options' device, threads and seed, whose warnings go to standard error. */
tj_context *context_open(const Options *options);
/* Frees it. Gives `status`, unless it holds an error, which is then reported. */
ExitStatus context_close(tj_context *context, ExitStatus status);

/* Loads a file, or loads it again, for these inputs, which may be NULL. */
bool model_load(OpenModel *model, tj_tensor *inputs);
/* Makes the module of a zoo model, with the options' dtype, mode and settings. */
bool model_make_module(OpenModel *model);
/* Once the module has been traced: checks that the settings were of use, and loads --weights. */
bool model_finish_module(OpenModel *model);
