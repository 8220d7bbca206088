/* The module tree: children, types and modes. */
#include "tracer/module/tree.h"

#include <string.h>

static void destroy_tree(Shared *shared) {
    Tree *tree = (Tree *)((char *)shared - offsetof(Tree, shared));
    for (int i = 0; i < tree->entries.count; i++)
        tensor_release(tree->entries.at[i]->weight);
    arena_free(&tree->arena);
    env_free(&tree->context->env, tree);
}

tj_module *module_new(tj_context *context, const tj_module_options *options) {
    tj_module_options chosen;
    if (!context_ok(context) || !options_read(&context->env, &chosen, sizeof chosen, options)) return NULL;
    if (!chosen.dtype) chosen.dtype = TJ_FLOAT32;
    if (!dtype_is(chosen.dtype, DTYPE_FLOAT))
        env_fail(&context->env, TJ_ERROR_ARGUMENT, "a module's dtype is a float, not %s",
                 tj_dtype_name(chosen.dtype));
    Tree *tree = context_ok(context) ? ENV_NEW(&context->env, Tree, 1) : NULL;
    if (!tree) return NULL;
    shared_init(&tree->shared, destroy_tree);
    tree->context = context;
    tree->arena.env = &context->env;
    tree->key = *(const uint64_t *)context->random->array->data;
    tree->serial = context->module_count++;
    tree->root = ARENA_NEW(&tree->arena, tj_module, 1);
    if (!tree->root) {
        shared_release(&tree->shared);
        return NULL;
    }
    *tree->root = (tj_module){.tree = tree, .path = "", .options = chosen};
    return tree->root;
}

tj_module *module_retain(tj_module *module) {
    if (module) shared_retain(&module->tree->shared);
    return module;
}

void module_release(tj_module *module) {
    if (module) shared_release(&module->tree->shared);
}

tj_module *module_retain_in(Arena *arena, tj_module *module) {
    return module && arena_retain(arena, &module->tree->shared) ? module : NULL;
}

static void release_handle(Handle *handle) {
    shared_release(&((Tree *)handle)->shared);
}

tj_module *tj_module_new_with(tj_context *context, const tj_module_options *options) {
    tj_module *module = module_new(context, options);
    if (module) handle_add(context, &module->tree->handle, release_handle);
    return module;
}

void tj_module_free(tj_module *module) {
    if (module && module == module->tree->root) handle_free(&module->tree->handle);
}

tj_context *tj_module_context(const tj_module *module) {
    return module ? module->tree->context : NULL;
}

void *tj_module_user(const tj_module *module) {
    return module ? module->options.user : NULL;
}

tj_dtype tj_module_dtype(const tj_module *module) {
    return module ? module->options.dtype : TJ_DTYPE_DEFAULT;
}

void module_mark_loaded(tj_module *module) {
    if (module) module->tree->is_loaded = true;
}

const char *module_path(const tj_module *module) {
    return module->path;
}

tj_tensor *tj_apply_at(const char *place, tj_module *module, tj_forward forward, tj_tensor *input) {
    Recording *recording = module && *module->path ? module->tree->context->recording : NULL;
    const char *outer = recording ? recording->b.origin.module : NULL;
    if (recording) recording->b.origin.module = recording_string(recording, module->path);
    tj_tensor *output = run_callback(place, module, forward, input);
    if (recording) recording->b.origin.module = outer;
    if (!output) return NULL;
    tj_context *context = output->context;
    if (context->callback_depth || module_report_claims(module)) return output;
    return context_locate(context, place);
}

/* ---- Children */

const char *path_join(Arena *arena, const char *path, const char *name) {
    return arena_format(arena, "%s%s%s", path, *path ? "." : "", name);
}

static bool add_child(tj_module *parent, const char *name, size_t length, tj_module *child) {
    Arena *arena = &parent->tree->arena;
    Child item = {arena_substring(arena, name, length), child};
    if (!item.name || !VEC_RESERVE(arena, &parent->children, parent->children.count + 1) ||
        !map_put(arena, &parent->children_by_name, name, length, child))
        return false;
    return VEC_PUSH(arena, &parent->children, item);
}

static tj_module *direct_child(tj_module *parent, const char *name, size_t length, bool create) {
    tj_module *child = map_get(&parent->children_by_name, name, length);
    if (child || !create) return child;
    Arena *arena = &parent->tree->arena;
    if (parent->depth == MAX_MODULE_DEPTH)
        return env_fail_null(arena->env, TJ_ERROR_LIMIT, "modules nest more than %d deep", MAX_MODULE_DEPTH);
    if (parent->tree->module_count == MAX_TREE_MODULES)
        return env_fail_null(arena->env, TJ_ERROR_LIMIT, "a tree has more than %d modules", MAX_TREE_MODULES);
    parent->tree->module_count++;
    const char *last = arena_substring(arena, name, length);
    const char *path = last ? path_join(arena, parent->path, last) : NULL;
    if (!path || !(child = ARENA_NEW(arena, tj_module, 1))) return NULL;
    *child = (tj_module){.tree = parent->tree,
                         .path = path,
                         .depth = parent->depth + 1,
                         .options = parent->options,
                         .frozen = parent->frozen,
                         .early = parent->early};
    return add_child(parent, name, length, child) ? child : NULL;
}

/* A file's names may hold any number of dots. Past the limits on modules, the rest of a path is the weight's
 * own name. */
tj_module *module_holder(tj_module *module, const char *path, bool create, const char **name) {
    for (const char *dot; module && (dot = strchr(path, '.')); path = dot + 1) {
        size_t length = (size_t)(dot - path);
        bool full = module->depth == MAX_MODULE_DEPTH || module->tree->module_count == MAX_TREE_MODULES;
        if (full && !direct_child(module, path, length, false)) break;
        module = direct_child(module, path, length, create);
    }
    *name = path;
    return module;
}

static tj_module *descendant(tj_module *module, const char *path, bool create) {
    if (!*path) return module;
    tj_module *holder = module_holder(module, path, create, &path);
    return holder ? direct_child(holder, path, strlen(path), create) : NULL;
}

tj_module *module_find_child(tj_module *module, const char *path) {
    return module ? descendant(module, path, false) : NULL;
}

tj_module *tj_child(tj_module *module, const char *format, ...) {
    tj_context *context = tj_module_context(module);
    if (!context_ok(context)) return NULL;
    SCRATCH_TEXT(path, &context->env);
    va_list arguments;
    va_start(arguments, format);
    text_vformat(&path, format, arguments);
    va_end(arguments);
    return context_ok(context) ? descendant(module, text_string(&path), true) : NULL;
}

/* `prefix` is the module's path and a dot, or empty. */
static bool take_inventory(tj_module *module, const char *prefix, int depth, Arena *arena,
                           Inventory *inventory) {
    if (!prefix) return false;
    if (depth > 2 * MAX_MODULE_DEPTH)
        return env_fail(arena->env, TJ_ERROR_LIMIT, "attached modules nest more than %d deep",
                        2 * MAX_MODULE_DEPTH);
    VEC_PUSH(arena, &inventory->modules,
             (NamedModule){arena_substring(arena, prefix, strlen(prefix) - (depth > 0)), module});
    for (int i = 0; i < module->entries.count; i++) {
        const Entry *entry = module->entries.at[i];
        if (!entry->weight) continue;
        NamedWeight item = {arena_format(arena, "%s%s", prefix, entry->name), entry->weight, module,
                            entry->alias};
        if (entry->claim != CLAIM_WAITING)
            VEC_PUSH(arena, &inventory->weights, item);
        else if (module->early.given)
            VEC_PUSH(arena, &inventory->held, item);
    }
    for (int i = 0; i < module->children.count && !env_failed(arena->env); i++) {
        Child child = module->children.at[i];
        take_inventory(child.module, arena_format(arena, "%s%s.", prefix, child.name), depth + 1, arena,
                       inventory);
    }
    return !env_failed(arena->env);
}

/* Each weight gets one first name, also where its original is outside the tree, or is in it twice. */
static bool choose_first_names(Arena *arena, Inventory *inventory) {
    Map first = {0};
    for (int pass = 0; pass < 2; pass++)
        for (int i = 0; i < inventory->weights.count; i++) {
            NamedWeight *item = &inventory->weights.at[i];
            if (pass == 0 && item->alias) continue;
            if (!map_get_pointer(&first, item->weight) && !map_put_pointer(arena, &first, item->weight, item))
                return false;
            item->alias = map_get_pointer(&first, item->weight) != item;
        }
    return true;
}

Inventory module_inventory(tj_module *module, Arena *arena) {
    Inventory inventory = {0};
    bool whole = take_inventory(module, "", 0, arena, &inventory) && choose_first_names(arena, &inventory);
    return whole ? inventory : (Inventory){0};
}

/* A tree that reached itself would never be freed. */
static bool check_attachable(tj_module *module, tj_module *child) {
    Env *env = &module->tree->context->env;
    if (!child || child->tree->context != module->tree->context)
        return env_fail(env, TJ_ERROR_ARGUMENT, "the child is NULL or from another context");
    SCRATCH_ARENA(scratch, env);
    Inventory reached = module_inventory(child->tree->root, &scratch);
    for (int i = 0; i < reached.modules.count; i++)
        if (reached.modules.at[i].module->tree == module->tree)
            env_fail(env, TJ_ERROR_ARGUMENT, "the two modules are in one tree already");
    return !env_failed(env);
}

bool tj_attach(tj_module *module, const char *name, tj_module *child) {
    tj_context *context = tj_module_context(module);
    if (!context_ok(context)) return false;
    if (!name || !*name) return env_fail(&context->env, TJ_ERROR_ARGUMENT, "tj_attach: a child needs a name");
    const char *last;
    tj_module *holder = module_holder(module, name, true, &last), *taken = module_find_child(holder, last);
    if (child && taken == child) return true;
    if (taken) env_fail(&context->env, TJ_ERROR_ARGUMENT, "the name is taken");
    if (!context_ok(context) || !check_attachable(holder, child) ||
        !module_retain_in(&holder->tree->arena, child))
        return env_locate(&context->env, "tj_attach \"%s\"", name);
    return add_child(holder, last, strlen(last), child);
}

/* ---- Types and modes */

bool tj_has_type(const tj_module *module, const char *type) {
    for (int i = 0; module && type && i < module->types.count; i++)
        if (strcmp(module->types.at[i], type) == 0) return true;
    return false;
}

tj_module *tj_add_type(tj_module *module, const char *type) {
    tj_context *context = tj_module_context(module);
    if (!context_ok(context)) return NULL;
    if (tj_has_type(module, type)) return module;
    if (!type || !*type || strchr(type, ' '))
        env_fail(&context->env, TJ_ERROR_ARGUMENT, "a module's type is one word, not \"%s\"",
                 type ? type : "");
    else if (module->types.count == MAX_MODULE_TYPES)
        env_fail(&context->env, TJ_ERROR_LIMIT, "a module has at most %d types", MAX_MODULE_TYPES);
    const char *copy = context_ok(context) ? arena_string(&module->tree->arena, type) : NULL;
    return copy && VEC_PUSH(&module->tree->arena, &module->types, copy) ? module : NULL;
}

void tj_set_training(tj_module *module, bool training) {
    tj_context *context = tj_module_context(module);
    if (!context_ok(context)) return;
    if (context->recording) {
        env_fail(&context->env, TJ_ERROR_UNSUPPORTED,
                 "tj_set_training cannot be recorded: call it before the function");
        return;
    }
    SCRATCH_ARENA(scratch, &context->env);
    Inventory inventory = module_inventory(module, &scratch);
    for (int i = 0; i < inventory.modules.count; i++)
        inventory.modules.at[i].module->options.training = training;
    atomic_fetch_add(&context->version, 1);
}

bool tj_is_training_at(const char *place, tj_module *module) {
    tj_context *context = tj_module_context(module);
    if (!context_ok(context)) return false;
    if (context->recording) recording_guard_mode(context->recording, module, module->options.training, place);
    return module->options.training;
}
