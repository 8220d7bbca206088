/* Setting a module's weights by name, and reporting those that do not match. */
#include "runtime/interpreter/interpreter.h"
#include "support/span.h"
#include "tracer/module/tree.h"

Array *array_converted(Env *env, Array *array, tj_dtype dtype) {
    if (array->dtype == dtype) return array_retain(array);
    Array *results[MAX_OP_RESULTS] = {0};
    interpret_op(env, OP_CAST, &(Attrs){.dtype = dtype}, &array, 1, results);
    return results[0];
}

bool weight_replace(tj_tensor *weight, Array *array) {
    if (!array) return false;
    weight->type.dtype = array->dtype;
    array_release(tensor_exchange(weight, array_retain(array)));
    return true;
}

static bool can_take(const tj_tensor *weight, const Type *given) {
    bool floats = dtype_is(given->dtype, DTYPE_FLOAT) && dtype_is(weight->type.dtype, DTYPE_FLOAT);
    return (weight->weight.varies || dims_equal(type_dims(given), type_dims(&weight->type))) &&
           (floats || given->dtype == weight->type.dtype);
}

/* ---- One error for everything that does not match */

enum { MOST_NAMES_LISTED = 12 };

typedef struct Problems {
    Text text;
    int count;
} Problems;

typedef struct Mismatches {
    Env *env;
    Problems missing, extra, misshapen;
} Mismatches;

static Mismatches no_mismatches(Env *env) {
    return (Mismatches){env, {{env}}, {{env}}, {{env}}};
}

static void note(Problems *problems, const char *name) {
    if (problems->count++ < MOST_NAMES_LISTED)
        text_format(&problems->text, "%s%s", problems->count > 1 ? ", " : "", name);
}

static void note_misshapen(Mismatches *found, const char *name, const char *given, const tj_tensor *weight) {
    note(&found->misshapen, name);
    if (found->misshapen.count <= MOST_NAMES_LISTED)
        text_format(&found->misshapen.text, " (%s given for %s)", given, type_label(&weight->type).text);
}

static void describe(Text *message, const char *kind, Problems *problems) {
    if (problems->count)
        text_format(message, "%s%s: %s", message->length ? "; " : "", kind, text_string(&problems->text));
    if (problems->count > MOST_NAMES_LISTED)
        text_format(message, " and %d more", problems->count - MOST_NAMES_LISTED);
    text_free(&problems->text);
}

/* Frees them. Returns whether there were none. */
static bool report(Mismatches *found) {
    SCRATCH_TEXT(message, found->env);
    describe(&message, "misshapen", &found->misshapen);
    describe(&message, "missing", &found->missing);
    describe(&message, "extra", &found->extra);
    if (message.length)
        env_fail(found->env, TJ_ERROR_ARGUMENT, "the weights do not fit the module; %s",
                 text_string(&message));
    return !env_failed(found->env);
}

/* ---- Weights that are given before the module has any */

static void note_claim(Mismatches *found, const tj_module *holder, const Entry *entry, const char *name) {
    if (entry->claim == CLAIM_WAITING && !holder->early.allow_extra) note(&found->extra, name);
    if (entry->claim == CLAIM_MISSING && !holder->early.allow_missing) note(&found->missing, name);
    if (entry->claim == CLAIM_MISSHAPEN) note_misshapen(found, name, entry->given_type, entry->weight);
}

bool entry_claim(tj_module *holder, Entry *entry, const tj_tensor *given) {
    tj_context *context = holder->tree->context;
    tj_tensor *weight = entry->weight;
    entry->claim = CLAIM_SETTLED;
    if (given && can_take(weight, &given->type)) {
        Array *array = array_converted(&context->env, given->array, weight->type.dtype);
        if (array) array_release(tensor_exchange(weight, array));
    } else if (given && holder->early.given) {
        entry->given_type = arena_string(&holder->tree->arena, type_label(&given->type).text);
        if (entry->given_type) entry->claim = CLAIM_MISSHAPEN;
    } else if (holder->early.given && !weight->weight.optional) {
        entry->claim = CLAIM_MISSING;
    }
    if (context->callback_depth || context->recording) return context_ok(context);
    /* A layer that is called on its own has no end of a run to wait for. */
    Mismatches found = no_mismatches(&context->env);
    note_claim(&found, holder, entry, entry->name);
    return report(&found);
}

bool module_report_claims(tj_module *module) {
    tj_context *context = tj_module_context(module);
    if (!context_ok(context) || !context->holds_early_weights) return context_ok(context);
    SCRATCH_ARENA(scratch, &context->env);
    Mismatches found = no_mismatches(&context->env);
    Inventory inventory = module_inventory(module, &scratch);
    for (int i = 0; i < inventory.modules.count && context_ok(context); i++) {
        NamedModule item = inventory.modules.at[i];
        for (int j = 0; item.module->early.given && j < item.module->entries.count; j++) {
            Entry *entry = item.module->entries.at[j];
            const char *name = entry->weight ? path_join(&scratch, item.name, entry->name) : NULL;
            if (name) note_claim(&found, item.module, entry, name);
            /* It may be for a layer that this run did not reach, which would otherwise start from chance. */
            if (entry->claim == CLAIM_WAITING && item.module->early.allow_extra) continue;
            if (entry->claim == CLAIM_WAITING) entry_remove(entry);
            entry->claim = CLAIM_SETTLED;
        }
        item.module->early.given = false;
    }
    return report(&found);
}

typedef struct Given {
    const char *name;
    Array *array;
} Given;

typedef VEC(Given) GivenVec;

/* The extra weights of an earlier load are not for layers that are made after this one. */
static void forget_extras(const Inventory *inventory) {
    for (int i = 0; i < inventory->modules.count; i++) {
        const tj_module *module = inventory->modules.at[i].module;
        for (int j = 0; !module->early.given && j < module->entries.count; j++)
            if (module->entries.at[j]->claim == CLAIM_WAITING) entry_remove(module->entries.at[j]);
    }
}

static bool hold_for_layers(tj_module *module, const Inventory *inventory, GivenVec given,
                            const tj_weights_options *options) {
    tj_context *context = module->tree->context;
    context->holds_early_weights = true;
    forget_extras(inventory);
    for (int i = 0; i < inventory->modules.count; i++)
        inventory->modules.at[i].module->early =
            (EarlyWeights){true, options->allow_missing, options->allow_extra};
    for (int i = 0; i < given.count && context_ok(context); i++) {
        const char *name;
        tj_module *holder = module_holder(module, given.at[i].name, true, &name);
        Entry *earlier = module_entry(holder, name);
        if (earlier) entry_remove(earlier);
        Type type = type_of_array(given.at[i].array);
        tj_tensor *held = tensor_new(context, TENSOR_DATA, &type);
        if (held) held->array = array_retain(given.at[i].array);
        Entry *entry = held ? module_put_entry(holder, name, held) : NULL;
        if (entry) entry->claim = CLAIM_WAITING;
        tensor_release(held);
    }
    return context_ok(context);
}

/* ---- Weights for a module that has its own */

/* One that is still held for its layer counts too, or that layer would get the elements from before. */
static tj_tensor *weight_to_replace(tj_module *module, const char *path) {
    const tj_module *holder = module_holder(module, path, false, &path);
    const Entry *entry = module_entry(holder, path);
    return entry && (entry->claim != CLAIM_WAITING || holder->early.given) ? entry->weight : NULL;
}

/* Fills in the weight that each given array is for, or NULL. */
static bool match_by_name(tj_module *module, Arena *scratch, const Inventory *inventory, GivenVec given,
                          const tj_weights_options *options, tj_tensor **targets) {
    Mismatches found = no_mismatches(scratch->env);
    Map set = {0};
    for (int i = 0; i < given.count; i++) {
        Type type = type_of_array(given.at[i].array);
        targets[i] = weight_to_replace(module, given.at[i].name);
        if (!targets[i] && !options->allow_extra) note(&found.extra, given.at[i].name);
        if (!targets[i]) continue;
        if (!can_take(targets[i], &type))
            note_misshapen(&found, given.at[i].name, type_label(&type).text, targets[i]);
        map_put_pointer(scratch, &set, targets[i], targets[i]);
    }
    for (int i = 0; !options->allow_missing && i < inventory->weights.count; i++) {
        const NamedWeight *item = &inventory->weights.at[i];
        if (!item->alias && !item->weight->weight.optional && !map_get_pointer(&set, item->weight))
            note(&found.missing, item->name);
    }
    for (int i = 0; !options->allow_missing && i < inventory->held.count; i++) {
        const NamedWeight *item = &inventory->held.at[i];
        if (!item->owner->early.allow_extra && !map_get_pointer(&set, item->weight))
            note(&found.missing, item->name);
    }
    return report(&found);
}

static bool replace_all(tj_module *module, Arena *scratch, const Inventory *inventory, GivenVec given,
                        const tj_weights_options *options) {
    Env *env = scratch->env;
    tj_tensor **targets = ARENA_NEW(scratch, tj_tensor *, (size_t)given.count);
    Array **arrays = ARENA_NEW(scratch, Array *, (size_t)given.count);
    if (!targets || !arrays || !match_by_name(module, scratch, inventory, given, options, targets))
        return false;
    for (int i = 0; i < given.count && !env_failed(env); i++)
        if (targets[i]) arrays[i] = array_converted(env, given.at[i].array, targets[i]->type.dtype);
    for (int i = 0; i < given.count; i++)
        array_release(arrays[i] && !env_failed(env) ? tensor_exchange(targets[i], arrays[i]) : arrays[i]);
    if (!env_failed(env)) forget_extras(inventory);
    return !env_failed(env);
}

static void offer(Arena *scratch, GivenVec *given, const char *name, Array *array,
                  const tj_weights_options *options) {
    if (options->rename) name = options->rename(options->user, name);
    if (name && array) VEC_PUSH(scratch, given, (Given){arena_string(scratch, name), array});
}

static bool set_given(tj_module *module, Arena *scratch, GivenVec given, const tj_weights_options *options) {
    Inventory inventory = module_inventory(module, scratch);
    if (module->tree->context->recording)
        env_fail(scratch->env, TJ_ERROR_UNSUPPORTED, "weights cannot be set in recorded code: use tj_assign");
    if (env_failed(scratch->env)) return false;
    bool has_its_own = inventory.weights.count || (module->tree->is_loaded && !module->tree->awaits_import);
    return has_its_own ? replace_all(module, scratch, &inventory, given, options)
                       : hold_for_layers(module, &inventory, given, options);
}

bool module_set_weights(tj_module *module, const Model *model, const tj_weights_options *options) {
    SCRATCH_ARENA(scratch, &module->tree->context->env);
    GivenVec given = {0};
    for (int i = 0; i < model->weights.count; i++) {
        const Weight *weight = model->weights.at[i];
        if (after_prefix(weight->name, TRAINER_PREFIX)) continue;
        offer(&scratch, &given, weight->name, weight->data, options);
        for (int j = 0; j < weight->aliases.count; j++)
            offer(&scratch, &given, weight->aliases.at[j], weight->data, options);
    }
    return set_given(module, &scratch, given, options);
}

bool tj_set_weights_with(tj_module *module, tj_tensor *weights, const tj_weights_options *options) {
    tj_context *context = tj_module_context(module);
    tj_weights_options chosen;
    if (!context_ok(context) || !options_read(&context->env, &chosen, sizeof chosen, options)) return false;
    if (!weights) return tensor_check(context, weights);
    SCRATCH_ARENA(scratch, &context->env);
    GivenVec given = {0};
    for (int i = 0; i < tj_count(weights) && tensor_check(context, tj_item(weights, i)); i++) {
        tj_tensor *item = tj_item(weights, i);
        if (item->name)
            offer(&scratch, &given, item->name, tensor_array(item), &chosen);
        else
            env_fail(&context->env, TJ_ERROR_ARGUMENT, "weight %d has no name: see tj_named", i);
    }
    return set_given(module, &scratch, given, &chosen);
}
