/* The files that the command handles itself: text, and folders. */
#pragma once

#include "cli/words.h"

/* The file's text in UTF-8, with "\n" for every kind of line end. It may be UTF-8, UTF-16 with a byte order
 * mark, or Windows-1252, and at most 64 MiB. NULL after saying why not. */
char *read_text_file(const char *path);

/* Writes beside `path` and renames, so that a failure leaves the old file whole. A link is followed. */
bool write_text_file(const char *path, const char *text);

const char *path_in(const char *folder, const char *name);

/* Like `mkdir -p`. */
bool make_folders(const char *path);
/* The names of the regular files in a folder, sorted. */
bool list_files(const char *folder, Words *names);
/* The same for its folders, leaving out hidden ones. */
bool list_folders(const char *folder, Words *names);
