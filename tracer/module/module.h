/* Modules as the rest of the library sees them. Errors go to the context's Env. */
#pragma once

#include "ir/model.h"
#include "tracer/core/tracer.h"

#include <tracejit/module.h>

enum { MAX_MODULE_DEPTH = 64 };

/* A module that the context does not list: the caller holds its only reference. */
tj_module *module_new(tj_context *context, const tj_module_options *options);
/* These accept NULL. The last keeps the module for as long as the arena, and gives NULL on failure. */
tj_module *module_retain(tj_module *module);
void module_release(tj_module *module);
tj_module *module_retain_in(Arena *arena, tj_module *module);

/* From the module that it was made under, such as "layer1.0"; "" for a root. */
const char *module_path(const tj_module *module);

/* These return NULL, which is not an error, if there is none. */
tj_module *module_find_child(tj_module *module, const char *path);
tj_tensor *module_find_weight(tj_module *module, const char *path);

/* Adds a parameter or a buffer, which the module owns. `data` is retained, and may be read-only, or NULL
 * while only the type is known. Fails if the name is taken. */
tj_tensor *module_add_weight(tj_module *module, const char *path, PortKind kind, const Type *type,
                             Array *data);
/* Takes `array`, of the weight's shape and of any dtype, as the weight's elements. */
bool weight_replace(tj_tensor *weight, Array *array);
/* Says that a file has given the module all its weights, so that none is held for layers to come. */
void module_mark_loaded(tj_module *module);

typedef struct NamedWeight {
    const char *name;
    tj_tensor *weight;
    tj_module *owner;
    bool alias; /* another item has the same weight, under its first name */
} NamedWeight;

typedef struct NamedModule {
    const char *name;
    tj_module *module;
} NamedModule;

/* Everything in a tree, by its path from the top, parents first. */
typedef struct Inventory {
    VEC(NamedModule) modules;
    VEC(NamedWeight) weights;
    VEC(NamedWeight) held; /* given before the first run, and not yet claimed by a layer */
} Inventory;

/* It is empty after an error. */
Inventory module_inventory(tj_module *module, Arena *arena);
