/* Labelled grey pictures, from a folder of IDX files laid out like MNIST's. */
#pragma once

#include "cli/inputs/dataset.h"

/* Whether it has any file that is named like those. */
bool has_idx_files(const char *folder);
/* The data lasts as long as the context's present scope. */
bool dataset_from_idx(tj_context *context, const char *folder, Dataset *dataset);
