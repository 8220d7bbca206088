/* The names of a classifier's classes. */
#pragma once

#include "cli/words.h"

/* Reads one name a line, or JSON: an array of names, an object from index to name, or a Hugging Face
 * config.json with "id2label". */
bool read_labels(const char *path, Words *labels);
