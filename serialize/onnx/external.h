/* The files that hold an ONNX model's external data. Each is read once, so a model that is imported again
 * finds the same data, whatever has become of the file. */
#pragma once

#include "support/file.h"
#include "support/map.h"

typedef struct ExternalFiles {
    Arena *arena; /* holds the files; arrays keep alive what they point into */
    const char *model_path;
    Map by_location, by_identity;
} ExternalFiles;
