/* NumPy's .npy: one array behind a header that is a Python dict. */
#pragma once

#include "ir/array.h"
#include "support/file.h"

#define NPY_MAGIC "\x93NUMPY"

/* Reads every header version, either byte order, and C or Fortran order. The array may point into the blob.
 */
Array *npy_read(Env *env, Blob *blob);
/* NumPy has no bfloat16, so that is written as float32, which holds it exactly. */
bool npy_write(Env *env, const Array *array, const char *path);
