/* IDX, the format of MNIST and its kin: a type code, extents and big-endian elements, often gzipped. */
#pragma once

#include "ir/array.h"
#include "support/file.h"

#define GZIP_MAGIC "\x1f\x8b"

/* Whether these four bytes start an IDX file that is not gzipped. */
bool idx_has_magic(const uint8_t *bytes);
Array *idx_read(Env *env, Blob *blob);
