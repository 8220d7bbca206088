/* The public options of sampling, as the formula takes them. */
#pragma once

#include "ir/library/tokens.h"

#include <tracejit/generate.h>

/* `usual_temperature` is for options that set nothing. */
TokenChoice token_choice_from(Env *env, const tj_sample_options *options, double usual_temperature);
