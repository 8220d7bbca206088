/* What all conversions of weights share. */
#pragma once

#include "tracer/module/module.h"

#include <tracejit/autocast.h>

/* Adds the weights that the options exclude to `kept`, a set of tensors. */
bool find_excluded_weights(Arena *scratch, tj_module *module, const tj_convert_options *options, Map *kept);
