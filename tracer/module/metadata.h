/* A module's metadata as the properties of a Model. Errors go to the context's Env. */
#pragma once

#include "support/span.h"
#include "tracer/module/module.h"

/* Leaves an entry that the module has, since a file is read again for each of a function's graphs. */
bool module_import_metadata(tj_module *module, const char *key, Span value, bool is_hexadecimal);
/* Passes over a property that is no metadata. */
bool module_import_metadata_property(tj_module *module, Property property);
bool module_export_metadata(const tj_module *module, Model *model);
