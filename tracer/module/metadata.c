/* The named bytes that travel with a module. */
#include "tracer/module/metadata.h"

#include "serialize/metadata.h"
#include "support/utf8.h"
#include "tracer/module/tree.h"

#include <string.h>
#include <tracejit/metadata.h>

typedef struct Metadatum {
    const char *key;
    Span value; /* terminated */
} Metadatum;

const char *tj_metadata_key(const tj_module *module, int index) {
    return module && index >= 0 && index < module->metadata.count ? module->metadata.at[index]->key : NULL;
}

const char *tj_metadata(const tj_module *module, const char *key, size_t *size) {
    const Metadatum *entry = module && key ? map_get_string(&module->metadata_by_key, key) : NULL;
    if (size) *size = entry ? entry->value.length : 0;
    return entry ? entry->value.at : NULL;
}

bool tj_set_metadata(tj_module *module, const char *key, const void *bytes, size_t size) {
    tj_context *context = tj_module_context(module);
    if (!context_ok(context)) return false;
    if (!key || (size && !bytes))
        return env_fail(&context->env, TJ_ERROR_ARGUMENT, "tj_set_metadata needs a key and its bytes");
    Arena *arena = &module->tree->arena;
    Span value = {arena_substring(arena, size ? bytes : "", size), size};
    Metadatum *entry = map_get_string(&module->metadata_by_key, key);
    if (entry && value.at) entry->value = value;
    if (entry || !value.at) return value.at;
    entry = ARENA_KEEP(arena, (Metadatum){arena_string(arena, key), value});
    return entry && entry->key && VEC_RESERVE(arena, &module->metadata, module->metadata.count + 1) &&
           map_put_string(arena, &module->metadata_by_key, key, entry) &&
           VEC_PUSH(arena, &module->metadata, entry);
}

bool module_import_metadata(tj_module *module, const char *key, Span value, bool is_hexadecimal) {
    if (tj_metadata(module, key, NULL)) return true;
    if (!is_hexadecimal) return tj_set_metadata(module, key, value.at, value.length);
    SCRATCH_ARENA(scratch, &module->tree->context->env);
    uint8_t *bytes = ARENA_NEW(&scratch, uint8_t, value.length / 2);
    for (size_t i = 0; bytes && i < value.length; i += 2) {
        uint64_t byte;
        if (i + 1 == value.length || !span_to_unsigned((Span){value.at + i, 2}, 16, &byte))
            return env_fail(scratch.env, TJ_ERROR_FORMAT, "the metadata \"%.200s\" is not hexadecimal", key);
        bytes[i / 2] = (uint8_t)byte;
    }
    return bytes && tj_set_metadata(module, key, bytes, value.length / 2);
}

bool module_import_metadata_property(tj_module *module, Property property) {
    const char *text_key = after_prefix(property.key, TEXT_METADATA_KEY);
    const char *key = text_key ? text_key : after_prefix(property.key, BINARY_METADATA_KEY);
    return !key ||
           module_import_metadata(module, key, (Span){property.value, strlen(property.value)}, !text_key);
}

bool module_export_metadata(const tj_module *module, Model *model) {
    for (int i = 0; i < module->metadata.count; i++) {
        const Metadatum *entry = module->metadata.at[i];
        bool is_text = strlen(entry->value.at) == entry->value.length && utf8_is_valid(entry->value.at);
        SCRATCH_TEXT(digits, model->arena.env);
        for (size_t at = 0; !is_text && at < entry->value.length; at++) {
            uint8_t byte = (uint8_t)entry->value.at[at];
            text_append(&digits, (char[]){"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]}, 2);
        }
        const char *key = arena_format(&model->arena, "%s%s",
                                       is_text ? TEXT_METADATA_KEY : BINARY_METADATA_KEY, entry->key);
        if (!key || !model_set_property(model, key, is_text ? entry->value.at : text_string(&digits)))
            return false;
    }
    return !env_failed(model->arena.env);
}
