/* --amp and the options that go with it. */
#pragma once

#include "cli/command.h"

#include <tracejit.h>

#define AMP_OPTIONS OPTION_amp, OPTION_amp_low, OPTION_amp_full, OPTION_half_weights, OPTION_keep_weights

/* TJ_FLOAT32 without --amp. */
tj_dtype amp_dtype(const Options *options);
tj_autocast_options amp_lists(const Options *options);

/* Refuses the other options without --amp. */
bool amp_usage_is_sound(const Options *options);
/* Converts the function's weights if --half-weights asks for it. */
bool amp_convert_weights(const Options *options, tj_function *function);
/* The function as the options ask for it, which without --amp is the function itself. */
tj_function *amp_function(const Options *options, tj_function *function);
