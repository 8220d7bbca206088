/* Pictures as a model's input. */
#pragma once

#include "cli/inputs/model.h"

/* Whether it is a regular file that starts as PNG or JPEG does. */
bool is_picture(const char *path);

/* Prepares it as the options say, and where they are silent as the model expects. `port` may be NULL. */
tj_tensor *read_picture(const OpenModel *model, const char *path, const tj_port *port);
