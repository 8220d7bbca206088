/* The options of `train` that decide what a run computes. A checkpoint keeps them as notes. */
#pragma once

#include "cli/inputs/dataset.h"
#include "cli/options.h"

#include <tracejit.h>

bool note_training_options(tj_trainer *trainer, const Options *options);
/* Keeps which pictures there are, and warns if the checkpoint of --resume had others. */
bool note_pictures(tj_context *context, tj_trainer *trainer, const Options *options, const Dataset *data);
/* Takes those that the command line leaves out from the checkpoint of --resume, and warns of any that it
 * changes. A file that cannot be read is left for the loading of the checkpoint to report. */
bool inherit_training_options(Options *options);
