/* The names of a graph's values as names of files. A name comes from the model, so it may hold anything. */
#pragma once

/* Every byte but letters, digits and "_.~-" becomes %XX. So does a first one that would hide the file, or
 * make it one of input_N and output_N. */
const char *value_file_stem(const char *name);
const char *value_name_of_stem(const char *stem);
