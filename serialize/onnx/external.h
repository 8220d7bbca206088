/* The files that hold an ONNX model's external data. Each is read once, so a model that is imported again
 * finds the same data, whatever has become of the file. */
#pragma once

#include "support/file.h"
#include "support/map.h"
#include "support/vec.h"

/* Start one with `ExternalFiles files = {{.env = env}, path}`. */
typedef struct ExternalFiles {
    Arena arena;
    const char *model_path;
    Map by_location, by_identity;
    VEC(Blob *) blobs;
} ExternalFiles;

/* Arrays keep alive what they point into. */
void external_files_close(ExternalFiles *files);
