/* PNG and JPEG files as tensors. */
#pragma once

#include "ir/array.h"
#include "support/file.h"

#include <tracejit/files.h>

enum { MAX_PICTURE_PIXELS = 1 << 26, MAX_PICTURE_SIDE = 1 << 16 /* both also after resizing */ };
enum { MAX_JPEG_SCANS = 100 };

/* `options` is a whole struct of this release. */
Array *picture_read(Env *env, Blob *blob, const tj_picture_options *options);
