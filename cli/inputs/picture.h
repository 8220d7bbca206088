/* Pictures as a model's input. */
#pragma once

#include "cli/inputs/model.h"

/* Whether it is a regular file that starts as PNG or JPEG does. */
bool is_picture(const char *path);

/* How to prepare one: as the options say, and where they are silent as the model expects. `port` may be NULL.
 */
bool choose_picture_options(const OpenModel *model, const tj_port *port, tj_picture_options *picture);
