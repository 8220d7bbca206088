/* safetensors: named arrays behind a JSON header. In memory they are a Model without graphs, whose weights
 * are the arrays, as parameters, and whose properties are the file's metadata. */
#pragma once

#include "ir/model.h"
#include "support/file.h"

/* The arrays point into the blob, and keep it alive; none of their pages is touched, except those of bools.
 */
Model *safetensors_read(Env *env, Blob *blob);
/* Only the properties, for which it reads no more than the header. `wanted` is as for format_refuse. */
Model *safetensors_read_metadata(Env *env, const char *path, const char *wanted);
/* Writes the weights, which must all have data, and the properties. A tied weight is written once, under its
 * first name. */
bool safetensors_write(Env *env, const Model *model, const char *path);
