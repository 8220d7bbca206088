/* The insides of modules, for the tracer and the public calls over it. */
#pragma once

#include "tracer/core/objects.h"
#include "tracer/module/module.h"

enum { MAX_MODULE_TYPES = 64, MAX_TREE_MODULES = 100000 };

/* How weights that were given before the module had any have fared. */
typedef enum Claim {
    CLAIM_SETTLED,
    CLAIM_WAITING,  /* given, and not yet asked for; after the first run, an extra one that was allowed */
    CLAIM_MISSING,  /* asked for, and not given */
    CLAIM_MISSHAPEN /* given with another shape */
} Claim;

/* One name of a weight. */
typedef struct Entry {
    const char *name;
    tj_tensor *weight; /* NULL once it is removed */
    bool alias;
    Claim claim;
    const char *given_type; /* of a misshapen one */
} Entry;

/* From when weights are given to a module without any, until the report on them. */
typedef struct EarlyWeights {
    bool given, allow_missing, allow_extra;
} EarlyWeights;

typedef struct Child {
    const char *name;
    tj_module *module;
} Child;

/* The modules that were made under one root live and die together. */
typedef struct Tree {
    Handle handle;
    Shared shared;
    tj_context *context;
    Arena arena;
    tj_module *root;
    int module_count;     /* below it */
    uint64_t key, serial; /* of the initial values */
    bool is_loaded;       /* see module_mark_loaded */
    bool awaits_import;   /* its file gives neither a graph nor weights until it has inputs */
    VEC(Entry *) entries;
} Tree;

struct tj_module {
    Tree *tree;
    const char *path;
    int depth;
    tj_module_options options; /* `training` is the mode now */
    VEC(const char *) types;
    VEC(Child) children;
    VEC(Entry *) entries;
    VEC(struct Metadatum *) metadata;
    Map children_by_name, entries_by_name, metadata_by_key;
    bool frozen; /* for the weights that it has yet to make */
    EarlyWeights early;
    _Atomic(const Phase *) phase;
    void *keeper; /* the shared object that holds its phases, once it may leave the first */
};

/* The module that holds the last part of a weight's path, which goes to *name. */
tj_module *module_holder(tj_module *module, const char *path, bool create, const char **name);
/* NULL if there is none. */
Entry *module_entry(const tj_module *module, const char *name);
/* Retains the weight. */
Entry *module_put_entry(tj_module *module, const char *name, tj_tensor *weight);
void entry_remove(Entry *entry);
/* "PATH.NAME", or just the name below a root. */
const char *path_join(Arena *arena, const char *path, const char *name);

/* Settles a weight that a layer has just asked for with what was given early, which may be NULL. */
bool entry_claim(tj_module *holder, Entry *entry, const tj_tensor *given);
/* After a module's first run: one error that names what was missing, extra or misshapen. */
bool module_report_claims(tj_module *module);
/* tj_set_weights from a model's weights. */
bool module_set_weights(tj_module *module, const Model *given, const tj_weights_options *options);
/* Fails if a file that the tree was loaded from has yet to give its weights. */
bool check_weights_are_imported(Env *env, const Inventory *inventory);
/* Adds every weight of the tree, with its aliases, and those that are held for its layers. */
bool module_export_weights(tj_module *module, Model *model);
/* Adds one tensor, drawing its first values if it has not yet. */
Weight *model_add_tensor(Model *model, const char *name, tj_tensor *weight);

/* What a checkpoint holds besides the module has names that start with this, and is no weight of the
 * module's. */
#define TRAINER_PREFIX "__trainer__."

/* A new reference to the same elements in `dtype`. */
Array *array_converted(Env *env, Array *array, tj_dtype dtype);
/* `wanted` is as for format_refuse. An error names the path. */
Model *open_safetensors(tj_context *context, const char *path, const char *wanted);
