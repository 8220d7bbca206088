/* --amp and the options that go with it. */
#include "cli/inputs/amp.h"

#include <string.h>

tj_dtype amp_dtype(const Options *options) {
    return !options->amp ? TJ_FLOAT32 : strcmp(options->amp, "fp16") == 0 ? TJ_FLOAT16 : TJ_BFLOAT16;
}

tj_autocast_options amp_lists(const Options *options) {
    return *TJ_OPTIONS(tj_autocast_options, .low = options->amp_low, .full = options->amp_full);
}

bool amp_usage_is_sound(const Options *options) {
    if (!options->amp && (options->amp_low || options->amp_full || options->half_weights))
        return fail("--%s needs --amp", options->amp_low    ? "amp-low"
                                        : options->amp_full ? "amp-full"
                                                            : "half-weights");
    if (options->half_weights && options->quantize)
        return fail("--half-weights and --quantize exclude each other");
    if (options->quantize_activations && !options->quantize)
        return fail("--quantize-activations needs --quantize int4");
    return options->half_weights || options->quantize || !options->keep_weights ||
           fail("--keep-weights needs --half-weights or --quantize");
}

bool amp_convert_weights(const Options *options, tj_function *function) {
    return !options->half_weights ||
           tj_convert_weights(tj_function_module(function), amp_dtype(options),
                              .keep_names = options->keep_weights, .function = function);
}

tj_function *amp_function(const Options *options, tj_function *function) {
    if (!options->amp) return function;
    tj_autocast_options lists = amp_lists(options);
    return amp_convert_weights(options, function) ? tj_autocast_with(function, amp_dtype(options), &lists)
                                                  : NULL;
}
