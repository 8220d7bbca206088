/* Parameters and buffers: making them on first use, finding them, and tying them. */
#include "support/hash.h"
#include "tracer/module/tree.h"

#include <string.h>

Entry *module_entry(const tj_module *module, const char *name) {
    Entry *entry = module ? map_get_string(&module->entries_by_name, name) : NULL;
    return entry && entry->weight ? entry : NULL;
}

Entry *module_put_entry(tj_module *module, const char *name, tj_tensor *weight) {
    Arena *arena = &module->tree->arena;
    Entry *entry = weight ? ARENA_NEW(arena, Entry, 1) : NULL;
    if (!entry || !(entry->name = arena_string(arena, name)) ||
        !VEC_PUSH(arena, &module->tree->entries, entry) || !VEC_PUSH(arena, &module->entries, entry) ||
        !map_put_string(arena, &module->entries_by_name, name, entry))
        return NULL;
    entry->weight = tensor_retain(weight);
    return entry;
}

void entry_remove(Entry *entry) {
    tensor_release(entry->weight);
    entry->weight = NULL;
}

tj_tensor *module_find_weight(tj_module *module, const char *path) {
    tj_module *holder = module_holder(module, path, false, &path);
    const Entry *entry = module_entry(holder, path);
    return entry && entry->claim != CLAIM_WAITING ? entry->weight : NULL;
}

static Entry *add_entry(tj_module *holder, const char *name, PortKind kind, const Type *type) {
    tj_tensor *weight = tensor_new(holder->tree->context, TENSOR_DATA, type);
    if (weight) weight->weight = (WeightInfo){.kind = kind, .frozen = holder->frozen};
    Entry *entry = module_put_entry(holder, name, weight);
    tensor_release(weight);
    return entry;
}

/* A new entry takes the place of any weight that was given early under its name. */
static tj_tensor *settle(tj_module *holder, Entry *early, Entry *entry) {
    bool settled = entry && entry_claim(holder, entry, early ? early->weight : NULL);
    if (entry && early) entry_remove(early);
    return settled ? entry->weight : NULL;
}

tj_tensor *module_add_weight(tj_module *module, const char *path, PortKind kind, const Type *type,
                             Array *data) {
    tj_context *context = tj_module_context(module);
    if (!context_ok(context)) return NULL;
    const char *name;
    tj_module *holder = module_holder(module, path, true, &name);
    Entry *early = module_entry(holder, name);
    Type data_type = data ? type_of_array(data) : *type;
    if (early && early->claim != CLAIM_WAITING)
        env_fail(&context->env, TJ_ERROR_ARGUMENT, "there are two weights named \"%s\"", path);
    if (!type_is_static(type) || !type_equal(type, &data_type))
        env_fail(&context->env, TJ_ERROR_ARGUMENT, "weight \"%s\" cannot be %s", path, type_label(type).text);
    Entry *entry = context_ok(context) ? add_entry(holder, name, kind, type) : NULL;
    if (!entry) return NULL;
    entry->weight->array = array_retain(data);
    return early ? settle(holder, early, entry) : entry->weight;
}

static tj_tensor *existing_weight(tj_module *holder, const Entry *entry, const Type *type) {
    /* The dtype may differ: weights can be converted after they are made. */
    if (dims_equal(type_dims(type), type_dims(&entry->weight->type))) return entry->weight;
    return env_fail_null(&holder->tree->context->env, TJ_ERROR_ARGUMENT,
                         "\"%s\" is %s, but here it would be %s", entry->name,
                         dims_label(type_dims(&entry->weight->type)).text, dims_label(type_dims(type)).text);
}

static bool read_weight_type(tj_module *module, tj_list shape, const tj_weight_options *options, Type *type) {
    tj_context *context = module->tree->context;
    Ints extents = list_ints(context, shape);
    int64_t count;
    if (!context_ok(context) || !shape_count(&context->env, extents.count, extents.at, &count)) return false;
    *type = type_of_shape(options->dtype ? options->dtype : module->options.dtype, extents.count, extents.at);
    bool drawn = options->init.kind == TJ_INIT_UNIFORM || options->init.kind == TJ_INIT_NORMAL;
    if ((unsigned)options->init.kind > TJ_INIT_NORMAL ||
        !dtype_is(type->dtype, drawn ? DTYPE_FLOAT : DTYPE_COMPUTABLE | DTYPE_COMPLEX))
        return env_fail(&context->env, TJ_ERROR_ARGUMENT, "a weight of %s cannot start that way",
                        tj_dtype_name(type->dtype));
    return true;
}

static void plan_initial_values(tj_module *holder, Entry *entry, const tj_weight_options *options) {
    WeightInfo *info = &entry->weight->weight;
    info->optional = options->optional;
    if (holder->options.shape_only && !options->optional) return;
    info->init = options->init.kind ? options->init : TJ_CONSTANT(0);
    info->key = holder->tree->key;
    uint64_t path = hash_combine(hash_bytes(holder->path, strlen(holder->path)),
                                 hash_bytes(entry->name, strlen(entry->name)));
    /* The top bit keeps these apart from the counters of random ops. */
    info->counter = hash_combine(path, holder->tree->serial) | (uint64_t)1 << 63;
}

static tj_tensor *find_or_make(tj_module *module, const char *name, PortKind kind, tj_list shape,
                               const tj_weight_options *given) {
    Env *env = &module->tree->context->env;
    tj_weight_options options;
    Type type;
    if (!name || !*name) env_fail(env, TJ_ERROR_ARGUMENT, "a weight needs a name");
    if (!options_read(env, &options, sizeof options, given) ||
        !read_weight_type(module, shape, &options, &type))
        return NULL;
    tj_module *holder = module_holder(module, name, true, &name);
    Entry *early = module_entry(holder, name);
    if (early && early->claim != CLAIM_WAITING) return existing_weight(holder, early, &type);
    Entry *entry = holder ? add_entry(holder, name, kind, &type) : NULL;
    if (entry) plan_initial_values(holder, entry, &options);
    return settle(holder, early, entry);
}

static tj_tensor *weight_step(const char *place, tj_module *module, const char *name, PortKind kind,
                              tj_list shape, const tj_weight_options *options) {
    OpScope scope;
    if (!op_scope_begin(&scope, tj_module_context(module), place,
                        kind == PORT_PARAMETER ? "parameter" : "buffer"))
        return NULL;
    return op_scope_end(&scope, find_or_make(module, name, kind, shape, options));
}

tj_tensor *tj_parameter_at(const char *place, tj_module *module, const char *name, tj_list shape,
                           const tj_weight_options *options) {
    return weight_step(place, module, name, PORT_PARAMETER, shape, options);
}

tj_tensor *tj_buffer_at(const char *place, tj_module *module, const char *name, tj_list shape,
                        const tj_weight_options *options) {
    return weight_step(place, module, name, PORT_BUFFER, shape, options);
}

tj_tensor *tj_weight_at(const char *place, tj_module *module, const char *name) {
    tj_context *context = tj_module_context(module);
    if (!context_ok(context)) return NULL;
    tj_tensor *weight = name ? module_find_weight(module, name) : NULL;
    return weight ? weight
                  : tj_fail_at(place, context, TJ_ERROR_ARGUMENT, "the module has no weight \"%s\"",
                               name ? name : "");
}

/* A file may have a tied weight under either of its names. Returns false if it comes too late, because eager
 * code has computed with the weight's own first values. */
static bool claim_through_alias(tj_module *holder, const tj_tensor *weight, const tj_tensor *given) {
    Tree *tree = holder->tree;
    for (int i = 0; i < tree->entries.count; i++) {
        Entry *first = tree->entries.at[i];
        if (first->weight == weight && first->claim == CLAIM_MISSING)
            return !weight->array && entry_claim(holder, first, given);
    }
    return true;
}

tj_tensor *tj_tie_at(const char *place, tj_module *module, const char *name, tj_tensor *weight) {
    tj_context *context = tj_module_context(module);
    if (!context_ok(context)) return NULL;
    while (weight && weight->kind == TENSOR_VIEW && weight->op == OP_IDENTITY)
        weight = weight->base;
    if (!name || !*name || !weight || weight->context != context || !tensor_is_weight(weight))
        return tj_fail_at(place, context, TJ_ERROR_ARGUMENT,
                          "tj_tie needs a name, and a parameter or a buffer");
    const char *last;
    tj_module *holder = module_holder(module, name, true, &last);
    Entry *early = module_entry(holder, last);
    if (early && early->claim != CLAIM_WAITING)
        return early->weight == weight
                   ? weight
                   : tj_fail_at(place, context, TJ_ERROR_ARGUMENT, "\"%s\" is another weight already", name);
    Entry *entry = holder ? module_put_entry(holder, last, weight) : NULL;
    if (entry) entry->alias = true;
    if (entry && early && claim_through_alias(holder, weight, early->weight)) entry_remove(early);
    return context_ok(context) ? weight : context_locate(context, place);
}

/* Only its layer can tell whether a weight is a parameter or a buffer. Model code may list those that have
 * been made so far. */
static bool check_kinds_are_known(tj_context *context, const Inventory *inventory) {
    if (context->callback_depth || context->recording) return true;
    for (int i = 0; i < inventory->held.count; i++) {
        const NamedWeight *held = &inventory->held.at[i];
        if (inventory->weights.count == 0 || !held->owner->early.allow_extra)
            return env_fail(
                &context->env, TJ_ERROR_ARGUMENT,
                "\"%s\" is loaded, but is neither a parameter nor a buffer until its layer has run: "
                "run or trace the model first",
                held->name);
    }
    return check_weights_are_imported(&context->env, inventory);
}

static tj_tensor *weights_of_kind(tj_module *module, PortKind kind) {
    tj_context *context = tj_module_context(module);
    if (!context_ok(context)) return NULL;
    SCRATCH_ARENA(scratch, &context->env);
    Inventory inventory = module_inventory(module, &scratch);
    VEC(tj_tensor *) items = {0};
    if (!check_kinds_are_known(context, &inventory)) return NULL;
    for (int i = 0; i < inventory.weights.count; i++) {
        const NamedWeight *item = &inventory.weights.at[i];
        if (!item->alias && item->weight->weight.kind == kind)
            VEC_PUSH(&scratch, &items, tj_named(item->weight, item->name));
    }
    return tensor_group(context, items.at, items.count);
}

tj_tensor *tj_parameters(tj_module *module) {
    return weights_of_kind(module, PORT_PARAMETER);
}

tj_tensor *tj_buffers(tj_module *module) {
    return weights_of_kind(module, PORT_BUFFER);
}

bool tj_set_frozen(tj_module *module, const char *path, bool frozen) {
    tj_context *context = tj_module_context(module);
    if (!context_ok(context)) return false;
    tj_tensor *weight = path ? module_find_weight(module, path) : NULL;
    if (weight) {
        weight->weight.frozen = frozen;
        return true;
    }
    tj_module *below = module_find_child(module, path ? path : "");
    if (!below)
        return env_fail(&context->env, TJ_ERROR_ARGUMENT,
                        "the module has no weight or child \"%s\" to freeze", path);
    SCRATCH_ARENA(scratch, &context->env);
    Inventory inventory = module_inventory(below, &scratch);
    for (int i = 0; i < inventory.weights.count; i++)
        inventory.weights.at[i].weight->weight.frozen = frozen;
    for (int i = 0; i < inventory.modules.count; i++)
        inventory.modules.at[i].module->frozen = frozen;
    return context_ok(context);
}
