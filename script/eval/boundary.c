/* The caller's inputs and outputs are flat tuples of tensors. A script's are any values, which flatten in
 * order. */
#include "script/eval/control.h"

#include <string.h>
#include <tracejit/ops.h>

void flatten_item(Evaluation *eval, Item item, const char *name, Tensors *tensors) {
    item = as_present(eval, item);
    if (item.kind == ITEM_NONE) return;
    if (item.kind == ITEM_ENUM) item = enum_attribute(eval, item, "value");
    DESCEND_OR_RETURN(eval_descend(eval), );
    if (item.kind == ITEM_TENSOR || is_number(item)) {
        tj_tensor *tensor = to_tensor(eval, item);
        VEC_PUSH(&eval->arena, tensors, name ? tj_named(tensor, name) : tensor);
    } else if (is_sequence(item) || item.kind == ITEM_DICT) {
        Items keys = item.collection->contents.keys;
        Items parts = item.kind == ITEM_DICT ? items_of(item) : sequence_elements(eval, item);
        for (int i = 0; i < parts.count && eval_ok(eval); i++)
            flatten_item(eval, parts.at[i],
                         i < keys.count && keys.at[i].kind == ITEM_STRING ? keys.at[i].text : NULL, tensors);
    } else {
        eval_refuse(eval, "only tensors and numbers, and containers of them, can leave a script, not %s",
                    item_type_name(item));
    }
}

Item items_of_tuple(Evaluation *eval, tj_tensor *tuple) {
    if (!tuple || tj_count(tuple) == 1) return tensor_item(tj_item_at(NULL, tuple, 0));
    Items items = {0};
    for (int i = 0; i < tj_count(tuple); i++)
        items_add(eval, &items, tensor_item(tj_item_at(NULL, tuple, i)));
    return collection_item(eval, ITEM_TUPLE, items);
}

typedef struct Feeding {
    Evaluation *eval;
    const Feed *feed;
    const FunctionDef *function;
    int parameter;
    bool *taken;
} Feeding;

typedef VEC(const char *) Keys;

static const char *input_name(const Feed *feed, int index) {
    return feed->names ? feed->names[index] : NULL;
}

/* What follows "`name`." in an input's name: "" if it is `name` itself, and NULL if it is neither. */
static const char *part_of_name(const char *input, const char *name) {
    size_t length = strlen(name);
    if (!input || strncmp(input, name, length) != 0) return NULL;
    return !input[length] ? "" : input[length] == '.' ? input + length + 1 : NULL;
}

/* The input for `name`, or for a part of it; else the next without a name; else -1. */
static int find_input(const Feeding *feeding, const char *name) {
    int unnamed = -1;
    for (int i = feeding->feed->count - 1; i >= 0; i--) {
        if (feeding->taken[i]) continue;
        if (part_of_name(input_name(feeding->feed, i), name)) return i;
        if (!input_name(feeding->feed, i)) unnamed = i;
    }
    return unnamed;
}

static int count_unnamed_left(const Feeding *feeding) {
    int count = 0;
    for (int i = 0; i < feeding->feed->count; i++)
        count += !feeding->taken[i] && !input_name(feeding->feed, i);
    return count;
}

/* A list takes the inputs that the required parameters after it leave. */
static bool list_takes_more(const Feeding *feeding, const char *name) {
    int index = find_input(feeding, name), needed = 0;
    for (int i = feeding->parameter + 1; i < feeding->function->parameters.count; i++) {
        const ParameterDef *later = &feeding->function->parameters.at[i];
        int own = find_input(feeding, later->name);
        needed += !later->preset && (own < 0 || !input_name(feeding->feed, own));
    }
    return index >= 0 && (input_name(feeding->feed, index) || count_unnamed_left(feeding) > needed);
}

static void add_key(Arena *arena, Keys *keys, const char *key) {
    for (int i = 0; i < keys->count; i++)
        if (!strcmp(keys->at[i], key)) return;
    VEC_PUSH(arena, keys, arena_string(arena, key));
}

/* Those that the inputs' names give, or else those that the function looks up. */
static Keys dict_keys(const Feeding *feeding, const char *name) {
    tj_script *script = feeding->eval->script;
    const FunctionDef *function = feeding->function;
    const char *id = arena_format(&feeding->eval->arena, "%s %s", place_label(function->place).text, name);
    Keys *known = id ? map_get_string(&script->input_keys, id) : NULL, keys = {0};
    if (known) return *known;
    for (int i = 0; i < feeding->feed->count; i++) {
        const char *key = part_of_name(input_name(feeding->feed, i), name);
        if (key && *key) add_key(&script->source.arena, &keys, key);
    }
    int end = keys.count || !function->body.count ? 0 : function->body.at[function->body.count - 1]->end;
    for (int i = 0; i < function->unit->lookups.count; i++) {
        const Expr *lookup = function->unit->lookups.at[i];
        if (lookup->place.offset > function->place.offset && lookup->place.offset < end &&
            !strcmp(lookup->left->text, name))
            add_key(&script->source.arena, &keys, lookup->right->text);
    }
    if (!keys.count)
        eval_fail(feeding->eval, "the keys of '%s' are unknown; name its inputs %s.KEY", name, name);
    if (!eval_ok(feeding->eval)) return (Keys){0};
    map_put_string(&script->source.arena, &script->input_keys, id, ARENA_KEEP(&script->source.arena, keys));
    return keys;
}

static Item feed_value(Feeding *feeding, const Unit *unit, const Expr *type, const char *name);

static Item feed_part(Feeding *feeding, const Annotation *whole, int argument, const char *name, int index) {
    const Expr *type = argument < whole->arguments.count ? whole->arguments.at[argument] : NULL;
    return feed_value(feeding, whole->unit, type, arena_format(&feeding->eval->arena, "%s.%d", name, index));
}

static Item feed_named_tuple(Feeding *feeding, const ClassDef *class_def, const char *name) {
    Evaluation *eval = feeding->eval;
    Items fields = {0};
    for (int i = 0; i < class_def->fields.count; i++) {
        const FieldDef *field = &class_def->fields.at[i];
        items_add(eval, &fields,
                  feed_value(feeding, class_def->unit, field->type,
                             arena_format(&eval->arena, "%s.%s", name, field->name)));
    }
    return call_item(eval, (Item){ITEM_CLASS, .class_def = class_def}, (Arguments){fields});
}

static Item feed_dict(Feeding *feeding, const Annotation *annotation, const char *name) {
    Evaluation *eval = feeding->eval;
    Item dict = collection_item(eval, ITEM_DICT, (Items){0});
    Keys keys = dict_keys(feeding, name);
    const Expr *type = annotation->arguments.count == 2 ? annotation->arguments.at[1] : NULL;
    for (int i = 0; i < keys.count && eval_ok(eval); i++)
        collection_put(eval, dict.collection, string_item(keys.at[i]),
                       feed_value(feeding, annotation->unit, type,
                                  arena_format(&eval->arena, "%s.%s", name, keys.at[i])));
    return dict;
}

static Item feed_leaf(Feeding *feeding, const char *type, const char *name) {
    Evaluation *eval = feeding->eval;
    int index = find_input(feeding, name);
    if (index < 0) return eval_fail(eval, "%s needs an input for '%s'", feeding->function->name, name);
    feeding->taken[index] = true;
    tj_tensor *tensor = feeding->feed->take(feeding->feed->user, index, name);
    note_input(eval, tensor, name);
    ItemKind kind = !strcmp(type, "int")     ? ITEM_INT
                    : !strcmp(type, "float") ? ITEM_FLOAT
                    : !strcmp(type, "bool")  ? ITEM_BOOL
                                             : ITEM_TENSOR;
    if (kind == ITEM_INT && dtype_is(tj_dtype_of(tensor), DTYPE_FLOAT))
        return eval_fail(eval, "'%s' is an int, but its input is %s", name,
                         tj_dtype_name(tj_dtype_of(tensor)));
    if (kind == ITEM_TENSOR && strcmp(type, "str") == 0)
        return eval_refuse(eval, "'%s' is a str, which cannot be an input", name);
    if (kind == ITEM_TENSOR) return tensor_item(tensor);
    note_number(eval, tensor);
    return number_from_tensor(eval, kind, tensor);
}

static Item feed_value(Feeding *feeding, const Unit *unit, const Expr *type, const char *name) {
    Evaluation *eval = feeding->eval;
    DESCEND_OR_RETURN(eval_descend(eval), NO_ITEM);
    Annotation annotation = annotation_read(eval, unit, type);
    Items parts = {0};
    if (is_enum_class(annotation.class_def))
        return enum_of_value(eval, annotation.class_def, feed_leaf(feeding, "int", name));
    if (annotation.class_def) return feed_named_tuple(feeding, annotation.class_def, name);
    if (!strcmp(annotation.name, "Dict")) return feed_dict(feeding, &annotation, name);
    if (annotation.arguments.count &&
        (!strcmp(annotation.name, "Optional") || !strcmp(annotation.name, "Union")))
        return find_input(feeding, name) < 0
                   ? NONE_ITEM
                   : feed_value(feeding, annotation.unit, annotation.arguments.at[0], name);
    bool list = !strcmp(annotation.name, "List");
    if (!list && strcmp(annotation.name, "Tuple") != 0) return feed_leaf(feeding, annotation.name, name);
    for (int i = 0; eval_ok(eval) && (list ? list_takes_more(feeding, name) : i < annotation.arguments.count);
         i++)
        items_add(eval, &parts, feed_part(feeding, &annotation, list ? 0 : i, name, i));
    return collection_item(eval, list ? ITEM_LIST : ITEM_TUPLE, parts);
}

Arguments feed_arguments(Evaluation *eval, const FunctionDef *function, int first, const Feed *feed) {
    Feeding feeding = {eval, feed, function, first, ARENA_NEW(&eval->arena, bool, feed->count)};
    Arguments arguments = {0};
    eval_move_to(eval, function->place);
    eval->function = function;
    for (; feeding.parameter < function->parameters.count && eval_ok(eval); feeding.parameter++) {
        const ParameterDef *parameter = &function->parameters.at[feeding.parameter];
        if (parameter->variadic || (parameter->preset && find_input(&feeding, parameter->name) < 0)) continue;
        /* Without an annotation, a parameter has the type of its default. */
        const Expr *preset = parameter->type ? NULL : parameter->preset;
        const char *implied = !preset                      ? NULL
                              : preset->kind == EXPR_INT   ? "int"
                              : preset->kind == EXPR_FLOAT ? "float"
                              : preset->kind == EXPR_BOOL  ? "bool"
                                                           : NULL;
        items_add(eval, &arguments.values,
                  implied ? feed_leaf(&feeding, implied, parameter->name)
                          : feed_value(&feeding, function->unit, parameter->type, parameter->name));
        items_add(eval, &arguments.keywords, string_item(parameter->name));
    }
    for (int i = 0; i < feed->count && eval_ok(eval); i++) {
        if (feeding.taken[i]) continue;
        if (input_name(feed, i))
            eval_fail(eval, "%s has no input \"%s\"", function->name, input_name(feed, i));
        else
            eval_fail(eval, "%s does not take %d inputs", function->name, feed->count);
    }
    return arguments;
}
