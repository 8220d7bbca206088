/* What names and attributes mean: globals, packages, and the members of objects and classes. */
#include "script/eval/control.h"
#include "script/eval/ops.h"

#include <string.h>

enum { MAX_BASE_CLASSES = 32 };

/* An archive's files may import a name from each other in a circle. */
static Item imported_item(Evaluation *eval, const char *path) {
    DESCEND_OR_RETURN(eval_descend(eval), NO_ITEM);
    return resolve_path(eval, path);
}

static Item definition_item(Evaluation *eval, const Unit *unit, const Definition *definition) {
    if (definition->function) return (Item){ITEM_FUNCTION, .function = definition->function};
    if (definition->class_def) return (Item){ITEM_CLASS, .class_def = definition->class_def};
    if (definition->import) return imported_item(eval, definition->import);
    Item *kept = map_get_pointer(&eval->globals, definition);
    if (kept) return *kept;
    Item value = evaluate_in_unit(eval, unit, definition->value);
    /* Only a text's constants have an identity, and those are all made before any branch. */
    if (unit == eval->script->text)
        map_put_pointer(&eval->arena, &eval->globals, definition, ARENA_KEEP(&eval->arena, value));
    return value;
}

Item lookup_global(Evaluation *eval, const Unit *unit, const char *name) {
    /* An archive qualifies all of its own names, and the library reaches its ops through `torch`. */
    const Definition *definition = unit_definition(unit, name);
    bool visible =
        definition && (unit == eval->script->text ||
                       (unit->source->built_in && !(definition->function && library_is_ops(unit))));
    if (visible) return definition_item(eval, unit, definition);
    const External *external = unit->source->built_in ? NULL : map_get_string(&eval->script->externals, name);
    if (external) return (Item){ITEM_EXTERNAL, .external = external};
    Item item = resolve_predefined(eval, unit, name);
    return item.kind ? item : eval_fail(eval, "'%s' is not defined", name);
}

static Item package_member(Evaluation *eval, const char *package, const char *name) {
    const Unit *unit = strncmp(package, "__torch__", 9) ? library_package(eval->script, package)
                                                        : script_archive_unit(eval->script, package);
    const Definition *definition = unit ? unit_definition(unit, name) : NULL;
    if (definition) return definition_item(eval, unit, definition);
    const char *path = eval_ok(eval) ? arena_format(&eval->arena, "%.1000s.%s", package, name) : NULL;
    return path ? resolve_constant(eval, path) : NO_ITEM;
}

Item resolve_path(Evaluation *eval, const char *path) {
    const char *dot = strrchr(path, '.');
    const char *package = dot ? arena_substring(&eval->arena, path, dot - path) : NULL;
    return package ? package_member(eval, package, dot + 1) : text_item(ITEM_PATH, path);
}

/* ---- Classes */

/* NULL if it has none that is written in script. */
static const ClassDef *class_base(Evaluation *eval, const ClassDef *class_def) {
    const char *name = expr_last_name(class_def->base);
    bool from_archive = class_def->unit != eval->script->text && !class_def->unit->source->built_in;
    if (!class_def->base || from_archive || !strcmp(name, "NamedTuple") || !strcmp(name, "object") ||
        is_enum_class(class_def))
        return NULL;
    Item base = evaluate_in_unit(eval, class_def->unit, class_def->base);
    if (base.kind == ITEM_CLASS) return base.class_def;
    eval_move_to(eval, class_def->base->place);
    eval_refuse(eval, "deriving from '%s' is outside the script subset", name);
    return NULL;
}

static const ClassDef *next_base(Evaluation *eval, const ClassDef *class_def, int *count) {
    if (++*count <= MAX_BASE_CLASSES) return class_base(eval, class_def);
    return env_fail_null(eval_env(eval), TJ_ERROR_LIMIT, "a class may have at most %d bases above it",
                         MAX_BASE_CLASSES);
}

bool class_derives(Evaluation *eval, const ClassDef *class_def, const char *name) {
    for (int count = 0; class_def; class_def = next_base(eval, class_def, &count))
        if (!strcmp(class_def->name, name) || !strcmp(expr_last_name(class_def->base), name)) return true;
    return false;
}

const FunctionDef *find_method(Evaluation *eval, const ClassDef *class_def, const char *name) {
    for (int count = 0; class_def; class_def = next_base(eval, class_def, &count))
        if (class_method(class_def, name)) return class_method(class_def, name);
    return NULL;
}

static Item bind_method(Evaluation *eval, Item callee, Item self) {
    return collection_item(eval, ITEM_METHOD, ITEMS(callee, self));
}

/* `self` is NO_ITEM for a member that is read from the class itself. */
static Item class_member(Evaluation *eval, const ClassDef *class_def, Item self, const char *name) {
    for (int count = 0; class_def; class_def = next_base(eval, class_def, &count)) {
        const FunctionDef *method = class_method(class_def, name);
        const FieldDef *field = method ? NULL : class_field(class_def, name);
        if (field && field->value) {
            Item value = evaluate_in_unit(eval, class_def->unit, field->value);
            return is_enum_class(class_def) ? enum_of_value(eval, class_def, value) : value;
        }
        if (!method) continue;
        Item function = {ITEM_FUNCTION, .function = method};
        if (method->is_static || !self.kind) return function;
        return method->is_property ? call_function(eval, method, POSITIONAL(self))
                                   : bind_method(eval, function, self);
    }
    return NO_ITEM;
}

/* ---- Attributes */

static Item object_attribute(Evaluation *eval, Item object, const char *name) {
    const Collection *collection = object.collection;
    if (collection->module && !strcmp(name, "training")) {
        eval_set_origin(eval);
        return bool_item(tj_is_training_at(eval->origin, collection->module));
    }
    Item value = collection_get(eval, collection, name);
    if (value.kind == ITEM_LOST) return eval_fail(eval, "the attribute '%s' %s", name, value.text);
    return value.kind ? value : class_member(eval, collection->class_def, object, name);
}

static Item tuple_attribute(Evaluation *eval, Item tuple, const char *name) {
    const ClassDef *class_def = tuple.collection->class_def;
    const FieldDef *field = class_def ? class_field(class_def, name) : NULL;
    if (field && field - class_def->fields.at < items_of(tuple).count)
        return items_of(tuple).at[field - class_def->fields.at];
    return class_member(eval, class_def, tuple, name);
}

static Item built_in_attribute(Evaluation *eval, Item owner, const char *name) {
    const char *getter = op_of_property(owner, name);
    if (getter) return call_op(eval, getter, POSITIONAL(owner));
    return op_exists(eval, name) ? bind_method(eval, string_item(name), owner) : NO_ITEM;
}

Item try_attribute(Evaluation *eval, Item owner, const char *name) {
    owner = as_present(eval, owner);
    if (!eval_ok(eval)) return NO_ITEM;
    Item found;
    switch (owner.kind) {
    case ITEM_PATH: return package_member(eval, owner.text, name);
    case ITEM_OBJECT: return object_attribute(eval, owner, name);
    case ITEM_CLASS:
        if (!strcmp(name, "__new__")) return text_item(ITEM_PATH, "builtins.__new__");
        return class_member(eval, owner.class_def, NO_ITEM, name);
    case ITEM_SUPER:
        found = class_member(eval, class_base(eval, items_of(owner).at[0].class_def), items_of(owner).at[1],
                             name);
        return found.kind || strcmp(name, "__init__") != 0 ? found : text_item(ITEM_PATH, "builtins.print");
    case ITEM_TUPLE:
        found = tuple_attribute(eval, owner, name);
        return found.kind ? found : built_in_attribute(eval, owner, name);
    case ITEM_ENUM:
        found = enum_attribute(eval, owner, name);
        return found.kind ? found : class_member(eval, owner.collection->class_def, owner, name);
    case ITEM_NONE: return NO_ITEM;
    default: return built_in_attribute(eval, owner, name);
    }
}

Item get_attribute(Evaluation *eval, Item owner, const char *name) {
    Item found = try_attribute(eval, owner, name);
    if (found.kind) return check_fresh(eval, found) ? found : NO_ITEM;
    if (owner.kind == ITEM_TENSOR) return refuse_op(eval, arena_format(&eval->arena, "Tensor.%s", name));
    return eval_fail(eval, "%s has no attribute '%s'",
                     owner.kind == ITEM_CLASS ? owner.class_def->name : item_type_name(owner), name);
}

bool set_attribute(Evaluation *eval, Item owner, const char *name, Item value) {
    owner = as_present(eval, owner);
    if (owner.kind != ITEM_OBJECT)
        return eval_fail(eval, "the attribute '%s' of %s cannot be set", name, item_type_name(owner)).kind;
    const FieldDef *field = class_field(owner.collection->class_def, name);
    if (field && field->type && field->type->left && !strcmp(expr_last_name(field->type->left), "Final") &&
        !eval->constructing)
        return eval_fail(eval, "the attribute '%s' is Final", name).kind;
    if (owner.collection->module && collection_find(eval, owner.collection, string_item(name)) < 0)
        return eval_fail(eval, "%s has no attribute '%s'; a module gets its attributes in __init__",
                         item_type_name(owner), name)
            .kind;
    return collection_put(eval, owner.collection, string_item(name), value);
}
