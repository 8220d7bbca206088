/* Turns the pickled objects and constants of an archive into a script's values. */
#include "script/eval/ops.h"
#include "script/instance.h"

#include <string.h>

typedef struct Unpickler {
    Evaluation *eval;
    bool constants;
    Map items, tensors, storages;
} Unpickler;

static Item unpickle(Unpickler *unpickler, const Pickled *value);

static void note_storage(Unpickler *unpickler, tj_tensor *tensor, const PickledTensor *pickled) {
    Arena *arena = &unpickler->eval->arena;
    Layout layout = {LAYOUT_EXACT, *tensor_type(tensor), .offset = dim_const(pickled->offset)};
    for (int axis = 0; axis < pickled->rank; axis++)
        layout.strides[axis] = dim_const(pickled->strides[axis]);
    tensor_set_layout(tensor, &layout);
    void *storage = map_get_string(&unpickler->storages, pickled->storage);
    if (!storage) storage = (void *)pickled;
    map_put_string(arena, &unpickler->storages, pickled->storage, storage);
    map_put_pointer(arena, &unpickler->eval->archive_storages, tensor, storage);
}

/* One tensor for each array, so that tied weights stay tied. */
static Item unpickle_tensor(Unpickler *unpickler, const PickledTensor *pickled) {
    Evaluation *eval = unpickler->eval;
    Array *array = torch_archive_array(eval->script->archive, pickled, unpickler->constants);
    tj_tensor *tensor = map_get_pointer(&unpickler->tensors, array);
    if (array && !tensor && (tensor = tensor_from_array(eval->context, array))) {
        map_put_pointer(&eval->arena, &unpickler->tensors, array, tensor);
        note_storage(unpickler, tensor, pickled);
    }
    return tensor_item(tensor);
}

static Item unpickle_sequence(Unpickler *unpickler, ItemKind kind, const Pickled *value) {
    Items items = {0};
    for (int i = 0; i < value->items.count; i++)
        items_add(unpickler->eval, &items, unpickle(unpickler, value->items.at[i]));
    return collection_item(unpickler->eval, kind, items);
}

static Item fill_from_dict(Unpickler *unpickler, Item target, const Pickled *dict) {
    for (int i = 0; i + 1 < dict->items.count && eval_ok(unpickler->eval); i += 2) {
        Item key = unpickle(unpickler, dict->items.at[i]), value = unpickle(unpickler, dict->items.at[i + 1]);
        if (target.kind == ITEM_OBJECT) as_string(unpickler->eval, key);
        collection_put(unpickler->eval, target.collection, key, value);
    }
    return target;
}

/* The class lists them as `__parameters__ = ["weight", "bias"]`. */
static void declare_listed(Evaluation *eval, Item object, const char *list, PortKind kind) {
    const FieldDef *field = class_field(object.collection->class_def, list);
    for (int i = 0; field && field->value && i < field->value->items.count; i++) {
        const Expr *name = field->value->items.at[i];
        Item weight =
            name->kind == EXPR_STRING ? collection_get(eval, object.collection, name->text) : NO_ITEM;
        if (weight.kind == ITEM_TENSOR && !map_get_pointer(&eval->declared, weight.tensor))
            map_put_pointer(&eval->arena, &eval->declared, weight.tensor,
                            ARENA_KEEP(&eval->arena, (Declared){kind}));
    }
}

/* The packed weights of a quantized layer are a class of C++. The ops of quantized.script take its state, in
 * which the quantized tensor is a tuple. */
static bool is_packed_weights(const Pickled *value) {
    return value->state && value->state->kind == PICKLED_TUPLE &&
           (!strcmp(value->text, "__torch__.torch.classes.quantized.LinearPackedParamsBase") ||
            !strcmp(value->text, "__torch__.torch.classes.rnn.CellParamsBase"));
}

static Item unpickle_packed_weights(Unpickler *unpickler, const Pickled *state) {
    Items items = {0};
    for (int i = 0; i < state->items.count; i++) {
        const Pickled *part = state->items.at[i];
        bool is_quantized = part->kind == PICKLED_OBJECT && !strcmp(part->text, QUANTIZED_TENSOR);
        items_add(unpickler->eval, &items,
                  is_quantized ? unpickle_sequence(unpickler, ITEM_TUPLE, part) : unpickle(unpickler, part));
    }
    return collection_item(unpickler->eval, ITEM_TUPLE, items);
}

static Item unpickle_object(Unpickler *unpickler, const Pickled *value) {
    Evaluation *eval = unpickler->eval;
    if (!strcmp(value->text, "builtins.complex"))
        return call_op(eval, "complex",
                       (Arguments){items_of(unpickle_sequence(unpickler, ITEM_TUPLE, value))});
    if (is_packed_weights(value)) return unpickle_packed_weights(unpickler, value->state);
    Item class_item = strncmp(value->text, "__torch__.", 10) ? NO_ITEM : resolve_path(eval, value->text);
    const ClassDef *class_def = class_item.kind == ITEM_CLASS ? class_item.class_def : NULL;
    if (is_enum_class(class_def) || class_derives(eval, class_def, "NamedTuple"))
        return call_item(eval, class_item,
                         (Arguments){items_of(unpickle_sequence(unpickler, ITEM_TUPLE, value))});
    if (!class_def || !value->state)
        return text_item(ITEM_LOST,
                         arena_format(&eval->arena, "is a %s, which is not supported", value->text));
    Item object = object_new(eval, class_def);
    if (class_method(class_def, "__setstate__"))
        call_method(eval, object, "__setstate__", POSITIONAL(unpickle(unpickler, value->state)));
    else if (value->state->kind == PICKLED_DICT)
        fill_from_dict(unpickler, object, value->state);
    if (!eval_ok(eval)) return NO_ITEM;
    declare_listed(eval, object, "__parameters__", PORT_PARAMETER);
    declare_listed(eval, object, "__buffers__", PORT_BUFFER);
    return object;
}

static Item unpickle_new(Unpickler *unpickler, const Pickled *value) {
    switch (value->kind) {
    case PICKLED_NONE: return NONE_ITEM;
    case PICKLED_BOOL: return bool_item(value->integer);
    case PICKLED_INT: return int_item(value->integer);
    case PICKLED_FLOAT: return float_item(value->real);
    case PICKLED_STRING: return string_item(value->text);
    case PICKLED_TENSOR: return unpickle_tensor(unpickler, value->tensor);
    case PICKLED_TUPLE: return unpickle_sequence(unpickler, ITEM_TUPLE, value);
    case PICKLED_LIST: return unpickle_sequence(unpickler, ITEM_LIST, value);
    case PICKLED_DICT:
        return fill_from_dict(unpickler, collection_item(unpickler->eval, ITEM_DICT, (Items){0}), value);
    case PICKLED_OBJECT: return unpickle_object(unpickler, value);
    default: return text_item(ITEM_LOST, "is a class or a storage, which is not supported");
    }
}

static Item unpickle(Unpickler *unpickler, const Pickled *value) {
    Evaluation *eval = unpickler->eval;
    const Item *earlier = map_get_pointer(&unpickler->items, value);
    if (earlier) return *earlier;
    DESCEND_OR_RETURN(eval_descend(eval), NO_ITEM);
    Item item = unpickle_new(unpickler, value);
    if (has_collection(item))
        map_put_pointer(&eval->arena, &unpickler->items, value, ARENA_KEEP(&eval->arena, item));
    return eval_ok(eval) ? item : NO_ITEM;
}

Item archive_root(Evaluation *eval) {
    const TorchArchive *archive = eval->script->archive;
    Item constants = unpickle(&(Unpickler){eval, .constants = true}, archive->constants);
    eval->constants = items_of(constants);
    for (int i = 0; i < eval->constants.count; i++)
        if (eval->constants.at[i].kind == ITEM_TENSOR) note_constant(eval, eval->constants.at[i].tensor);
    Item root = unpickle(&(Unpickler){eval}, archive->data);
    if (root.kind == ITEM_OBJECT) return root;
    env_fail(eval_env(eval), TJ_ERROR_FORMAT, "data.pkl holds no module that the archive has code for");
    return NO_ITEM;
}

Item archive_constant(Evaluation *eval, long index) {
    if (index >= 0 && index < eval->constants.count) return eval->constants.at[index];
    return no_item(env_fail(eval_env(eval), TJ_ERROR_FORMAT, "the archive has no constant %ld", index));
}
