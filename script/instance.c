/* Builds a script's objects, binds them to a module, and runs a method. */
#include "script/instance.h"

#include "script/eval/ops.h"

#include <string.h>
#include <tracejit/ops.h>

/* ---- Binding. Every tensor among the objects is replaced by a weight or a constant of the evaluation's
 * context. */

typedef struct Binder {
    Evaluation *eval;
    Map visited, constants;
    Map weights; /* the Declared of each bound weight */
    bool is_new; /* the module is to take the modes that an archive saved */
} Binder;

/* The source may belong to another context, whose error is then this one's. */
static Array *elements_of(Evaluation *eval, tj_tensor *tensor) {
    /* An archive's tensors are constants of the recording, if there is one. */
    tj_context *context = tj_context_of(tensor);
    if (context == eval->context && context_is_recording(context) &&
        value_as_array(tensor_value(context, tensor)))
        return value_as_array(tensor_value(context, tensor));
    Array *array = tensor_array(tensor);
    const tj_error *error = tj_context_error(context);
    env_pass_on(eval_env(eval), error);
    return array;
}

static tj_tensor *make_weight(Evaluation *eval, tj_module *owner, const char *name, tj_tensor *source,
                              const Declared *declared) {
    Type type = *tensor_type(source);
    tj_tensor *weight = module_find_weight(owner, name);
    if (weight_varies(weight)) return weight;
    if (declared->init.kind) {
        int64_t shape[TJ_MAX_RANK];
        type_shape(&type, 0, shape);
        return (declared->kind == PORT_PARAMETER ? tj_parameter_at : tj_buffer_at)(
            NULL, owner, name, tj_integers(shape, type.rank),
            TJ_OPTIONS(tj_weight_options, .init = declared->init));
    }
    if (weight) return weight;
    if (type.dtype == TJ_FLOAT32 && eval->script->text) {
        type.dtype = tj_module_dtype(owner);
        source = tj_cast_at(NULL, source, type.dtype);
    }
    return module_add_weight(owner, name, declared->kind, &type, elements_of(eval, source));
}

/* `owner` is NULL unless the tensor is a module's own attribute. Those are all weights, so that they keep
 * what is written to them. */
static tj_tensor *find_binding(Binder *binder, tj_tensor *source, tj_module *owner, const char *name) {
    Evaluation *eval = binder->eval;
    Declared *declared = map_get_pointer(&eval->declared, source);
    if (declared && declared->bound)
        return owner && !module_find_weight(owner, name) ? tj_tie_at(NULL, owner, name, declared->bound)
                                                         : declared->bound;
    if (owner) {
        if (!declared) declared = ARENA_KEEP(&eval->arena, (Declared){PORT_BUFFER});
        if (!declared || !(declared->bound = make_weight(eval, owner, name, source, declared))) return NULL;
        map_put_pointer(&eval->arena, &eval->declared, source, declared);
        map_put_pointer(&eval->arena, &binder->weights, declared->bound, declared);
        return declared->bound;
    }
    tj_tensor *constant = map_get_pointer(&binder->constants, source);
    if (!constant) constant = tensor_from_array(eval->context, elements_of(eval, source));
    map_put_pointer(&eval->arena, &binder->constants, source, constant);
    return constant;
}

static tj_tensor *bind_tensor(Binder *binder, tj_tensor *source, tj_module *owner, const char *name) {
    Evaluation *eval = binder->eval;
    check_fresh(eval, tensor_item(source));
    tj_tensor *bound = find_binding(binder, source, owner, name);
    if (!bound) return NULL;
    const void *storage = map_get_pointer(&eval->archive_storages, source);
    Layout layout = tensor_layout(&eval->arena, source);
    /* An earlier evaluation may have marked it. The phase says whether that still holds. */
    tensor_recall_layout(bound);
    if (!weight_varies(bound)) tensor_set_layout(bound, &layout);
    if (weight_varies(bound)) storage = bound;
    note_stored(eval, bound, name, storage ? storage : tensor_root(source), &layout);
    if (name && bound == map_get_pointer(&binder->constants, source))
        note_first_elements(eval, bound, elements_of(eval, source));
    return bound;
}

static bool is_module(Evaluation *eval, Item item) {
    return item.kind == ITEM_OBJECT && class_derives(eval, item.collection->class_def, "Module");
}

/* Layers are known to the tracer by PyTorch's names without the rank. */
static void describe_module(Binder *binder, Collection *object) {
    const char *name = object->class_def->name;
    size_t length = strlen(name);
    bool ranked = length > 2 && name[length - 1] == 'd' && strchr("123", name[length - 2]);
    const char *type = arena_substring(&binder->eval->arena, name, length - 2 * ranked);
    if (type && !tj_has_type(object->module, type)) tj_add_type(object->module, type);
    Item training = binder->is_new ? collection_get(binder->eval, object, "training") : NO_ITEM;
    if (training.kind == ITEM_BOOL) tj_set_training(object->module, training.truth);
}

/* A module that has a second name shows its weights under that too. */
static void tie_module(Evaluation *eval, tj_module *owner, const char *name, tj_module *shared) {
    if (module_find_child(owner, name)) return;
    Inventory inventory = module_inventory(shared, &eval->arena);
    for (int i = 0; i < inventory.weights.count && eval_spend(eval, 100); i++)
        tj_tie_at(NULL, tj_child(owner, "%s", name), inventory.weights.at[i].name,
                  inventory.weights.at[i].weight);
}

/* The tree and the weights come first, so that a weight that is also in some list keeps its own name. */
static void bind_module(Binder *binder, Collection *object, tj_module *module) {
    Evaluation *eval = binder->eval;
    if (!module) return;
    DESCEND_OR_RETURN(eval_descend(eval), );
    object->module = module;
    VEC_PUSH(&eval->arena, &eval->modules, object);
    describe_module(binder, object);
    for (int i = 0; i < object->contents.items.count && eval_ok(eval); i++) {
        Item *item = &object->contents.items.at[i];
        const char *name = object->contents.keys.at[i].text;
        if (item->kind == ITEM_TENSOR) item->tensor = bind_tensor(binder, item->tensor, module, name);
        if (!is_module(eval, *item)) continue;
        if (item->collection->module)
            tie_module(eval, module, name, item->collection->module);
        else
            bind_module(binder, item->collection, tj_child(module, "%s", name));
    }
}

/* `name` is that of the attribute or the weight which the item is, or is part of. */
static void bind_item(Binder *binder, Item *item, tj_module *owner, const char *name) {
    Evaluation *eval = binder->eval;
    if (item->kind == ITEM_TENSOR) item->tensor = bind_tensor(binder, item->tensor, owner, name);
    if (!has_collection(*item) || map_get_pointer(&binder->visited, item->collection)) return;
    DESCEND_OR_RETURN(eval_descend(eval), );
    map_put_pointer(&eval->arena, &binder->visited, item->collection, item);
    if (is_module(eval, *item) && !item->collection->module)
        eval_refuse(eval, "a %s is kept outside the tree of modules; use nn.ModuleList or nn.ModuleDict",
                    item_type_name(*item));
    const Contents *contents = &item->collection->contents;
    for (int i = 0; i < contents->items.count && eval_ok(eval); i++) {
        if (!item->collection->module)
            bind_item(binder, &contents->items.at[i], NULL, name);
        else if (contents->items.at[i].kind != ITEM_TENSOR)
            bind_item(binder, &contents->items.at[i], NULL, contents->keys.at[i].text);
    }
}

/* A text's variables that are not its entry: a module or a parameter goes under the root by its name. */
static void bind_globals(Binder *binder, bool trees) {
    Evaluation *eval = binder->eval;
    const Unit *text = eval->script->text;
    for (int i = 0; text && i < text->definitions.count && eval_ok(eval); i++) {
        const char *name = text->definitions.at[i]->name;
        Item *item = map_get_pointer(&eval->globals, text->definitions.at[i]);
        bool weight = item && item->kind == ITEM_TENSOR && map_get_pointer(&eval->declared, item->tensor);
        if (item && !trees) bind_item(binder, item, weight ? eval->root : NULL, weight ? name : NULL);
        if (item && trees && is_module(eval, *item) && !item->collection->module)
            bind_module(binder, item->collection, tj_child(eval->root, "%s", name));
    }
}

static void bind_all(Evaluation *eval, Item *entry, bool is_new) {
    Binder binder = {eval, .is_new = is_new};
    if (is_module(eval, *entry)) bind_module(&binder, entry->collection, eval->root);
    bind_globals(&binder, true);
    bind_item(&binder, entry, NULL, NULL);
    bind_globals(&binder, false);
    /* The sources may be freed, and other tensors may get their addresses. */
    eval->declared = binder.weights;
    eval->storages = eval->aliases = eval->stale = eval->handed_on = eval->requiring_gradient = (Map){0};
}

/* ---- Constructing a text's objects */

static const Definition *entry_of(Evaluation *eval) {
    const Unit *text = eval->script->text;
    const char *name = eval->script->entry;
    const Definition *entry = unit_definition(text, name ? name : "model");
    for (int i = text->definitions.count - 1; i >= 0 && !entry && !name; i--) {
        const Definition *definition = text->definitions.at[i];
        if (definition->function || class_derives(eval, definition->class_def, "Module")) entry = definition;
    }
    if (!entry) eval_fail(eval, "%s defines no %s", text->source->name, name ? name : "function or module");
    return entry;
}

static Item construct_entry(Evaluation *eval) {
    const Unit *text = eval->script->text;
    for (int i = 0; i < text->definitions.count; i++)
        if (text->definitions.at[i]->value) lookup_global(eval, text, text->definitions.at[i]->name);
    const Definition *definition = entry_of(eval);
    if (!eval_ok(eval)) return NO_ITEM;
    eval_move_to(eval, definition->place);
    Item entry = lookup_global(eval, text, definition->name);
    return entry.kind == ITEM_CLASS ? call_item(eval, entry, (Arguments){0}) : entry;
}

static void use_context(Evaluation *eval, tj_context *context, tj_module *module) {
    eval->context = context;
    eval->root = eval->module = module;
    eval->arena.env = eval->script->source.arena.env = context_env(context);
}

/* `__init__` computes real numbers, also while the caller is recording, so it gets a context of its own. */
static Item open_text(Evaluation *eval) {
    tj_context *context = eval->context;
    tj_module *module = eval->root;
    Env *env = eval_env(eval);
    tj_context *workshop = tj_context_new(.seed = eval->script->seed, .allocator = env->allocator);
    Item entry = NO_ITEM;
    if (workshop) {
        use_context(eval, workshop, NULL);
        eval->constructing = true;
        entry = construct_entry(eval);
        eval->constructing = false;
        use_context(eval, context, module);
    }
    const tj_error *error = tj_context_error(workshop);
    env_pass_on(env, error);
    bind_all(eval, &entry, false);
    tj_context_free(workshop);
    return entry;
}

static Item open_archive(Evaluation *eval, bool is_new) {
    Item root = archive_root(eval);
    if (!eval_ok(eval)) return NO_ITEM;
    const ClassDef *class_def = root.collection->class_def;
    if (class_field(class_def, "__forward_hooks__") || class_field(class_def, "__forward_pre_hooks__"))
        return eval_refuse(eval, "forward hooks on an archive's outermost module are not supported");
    bind_all(eval, &root, is_new);
    return root;
}

/* ---- Running */

static void find_function(Instance *instance, Item entry, const char *method) {
    Evaluation *eval = &instance->eval;
    if (entry.kind == ITEM_OBJECT) {
        const ClassDef *class_def = entry.collection->class_def;
        instance->self = eval->entry = entry;
        instance->function = find_method(eval, class_def, method ? method : "forward");
        /* An archive numbers the overloads of a method. */
        if (!instance->function && !method) instance->function = class_method(class_def, "forward__0");
        if (!instance->function)
            eval_fail(eval, "%s has no method '%s'", class_def->name, method ? method : "forward");
        return;
    }
    if (method && eval_ok(eval)) entry = lookup_global(eval, eval->script->text, method);
    if (entry.kind != ITEM_FUNCTION)
        eval_fail(eval, "a script's entry must be a function or a module, not %s", item_type_name(entry));
    instance->function = entry.function;
}

bool instance_open(Instance *instance, tj_script *script, tj_module *module, const char *method) {
    *instance = (Instance){.eval = {.script = script}};
    Evaluation *eval = &instance->eval;
    use_context(eval, script->context, module);
    if (!eval_ok(eval)) return false;
    eval->bytes_before = recording_bytes(script->context);
    instance->attributes = (Attributes){eval, module_phase(module)};
    find_function(instance, script->text ? open_text(eval) : open_archive(eval, false), method);
    return eval_ok(eval);
}

void instance_close(Instance *instance) {
    eval_explain(&instance->eval);
    arena_free(&instance->eval.arena);
}

void archive_prepare_module(tj_script *script, tj_module *module) {
    tj_scope scope = tj_scope_begin(script->context);
    Instance instance = {.eval = {.script = script}};
    use_context(&instance.eval, script->context, module);
    open_archive(&instance.eval, true);
    instance_close(&instance);
    tj_scope_end(scope, NULL);
}

tj_tensor *instance_run(Instance *instance, const Feed *feed) {
    Evaluation *eval = &instance->eval;
    if (!eval_ok(eval)) return NULL;
    bool has_self = instance->self.kind && !instance->function->is_static;
    attributes_restore(&instance->attributes);
    Journal journal;
    journal_open(eval, &journal);
    Arguments arguments = feed_arguments(eval, instance->function, has_self, feed);
    Item result = call_function(eval, instance->function,
                                has_self ? with_first_argument(eval, instance->self, arguments) : arguments);
    Tensors outputs = {0};
    if (eval_ok(eval)) eval->function = instance->function;
    flatten_item(eval, result, NULL, &outputs);
    check_stored_unchanged(eval);
    journal_close(eval, &journal);
    attributes_keep(&instance->attributes, &journal, outputs);
    return eval_ok(eval) ? tensor_group(eval->context, outputs.at, outputs.count) : NULL;
}
