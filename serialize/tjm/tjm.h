/* .tjm, the native model file: a header, a protobuf manifest and aligned raw data, all under checksums.
 * As with every reader here, errors do not name the file that was read: the caller knows it. */
#pragma once

#include "ir/model.h"
#include "support/file.h"

/* The second has two 4-bit elements in a byte. A model without any is written as the first. */
enum { TJM_VERSION = 2 };

#define TJM_MAGIC "\x89TJM\r\n\x1a\n"

/* The model is verified. Its arrays point into the blob, and keep it alive. `custom_ops` may be NULL. */
Model *tjm_read(Env *env, Blob *blob, const struct CustomOps *custom_ops);

/* Equal models give equal bytes. */
bool tjm_write(Env *env, const Model *model, const char *path);
