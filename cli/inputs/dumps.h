/* A folder of tensors that another framework wrote, for `check --against`. */
#pragma once

#include "cli/inputs/model.h"

/* The paths of input_0, input_1, ... as far as they go. */
Words dumped_inputs(const char *folder);
/* A tuple of all the others, each under its file's name. output_N takes the name of that output. */
tj_tensor *read_dumps(const OpenModel *model, const char *folder);
