/* Functions from the files that hold whole graphs. */
#pragma once

#include "tracer/function/function.h"

/* A .tjm, .tjir or ONNX file. `path` is NULL for memory. */
tj_function *function_from_file(tj_context *context, Blob *blob, const char *path,
                                const tj_load_options *options);
