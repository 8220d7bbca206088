/* Reading ONNX models, and reading and writing ONNX tensors (.pb). */
#pragma once

#include "ir/model.h"
#include "serialize/import.h"
#include "serialize/onnx/external.h"

/* The weights point into `blob` and keep it alive. External data is refused if `external` is NULL.
 * Errors name the node but not the file. `report` may be NULL. */
Model *onnx_import(Env *env, Blob *blob, ExternalFiles *external, const ImportOptions *options,
                   ImportReport *report);

Array *onnx_tensor_read(Env *env, Blob *blob);
/* `name` may be NULL. */
bool onnx_tensor_write(Env *env, const char *path, const char *name, const Array *array);
