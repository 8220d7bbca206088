/* A model's metadata: named bytes that travel with it, such as its labels or its sample rate. They belong to
 * the module, as tj_function_module gives it. tj_load finds them in ONNX's `metadata_props` and in the extra
 * files of a .pt or a .pt2, and tj_save keeps them in .tjm, .tjir and .onnx. context.h says which thread may
 * use a module. */
#ifndef TRACEJIT_METADATA_H
#define TRACEJIT_METADATA_H

#include <tracejit/module.h>

TJ_BEGIN_DECLARATIONS

/** The key of entry `index`, from zero; NULL past the last. It lasts as long as the module. */
const char *tj_metadata_key(const tj_module *module, int index);

/** The entry's bytes with a zero after them, or NULL, which is no error, if there is none. Their number goes
 * to `size`, which may be NULL. They last as long as the module. */
const char *tj_metadata(const tj_module *module, const char *key, size_t *size);

/** Adds or replaces an entry. Both the key and the bytes are copied. */
bool tj_set_metadata(tj_module *module, const char *key, const void *bytes, size_t size);

TJ_END_DECLARATIONS

#endif
