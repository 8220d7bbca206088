/* Folders of pictures, as people keep them. A file counts by its content, whatever its name ends in. */
#pragma once

#include "cli/inputs/dataset.h"
#include "cli/words.h"

bool is_folder(const char *path);

/* The paths, from `folder`, of all files in and below it that are not hidden, sorted. Links are followed.
 * What cannot be opened goes to `skipped` instead, after a warning. */
bool list_files_below(const char *folder, Words *paths, Words *skipped);

/* NULL, after a warning that names the file and the cause, if it cannot be read. Only a lack of memory stays
 * in the context. */
tj_tensor *load_or_skip_picture(tj_context *context, const char *path, const tj_picture_options *options);

typedef struct Classes {
    Words names; /* sorted */
    int64_t skipped_files;
} Classes;

/* Each subfolder is a class. Pictures are resized as `picture` says, and its crop is the samples' size. The
 * share `held_out` of each class goes to the test, as `seed` chooses. */
bool dataset_from_pictures(tj_context *context, const char *folder, const tj_picture_options *picture,
                           double held_out, uint64_t seed, Dataset *dataset, Classes *classes);
