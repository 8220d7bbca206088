/* Gives a module the metadata of a foreign file. It does not wait for the graph, which may need inputs. */
#pragma once

#include "serialize/torch/archive.h"

#include <tracejit/module.h>

bool load_onnx_metadata(tj_module *module, const Blob *blob);
bool load_extra_files(tj_module *module, const TorchArchive *archive);
