/* From a phase and the buffers back to a script's values. */
#include "script/attributes.h"

const ChangedAttribute *phase_attribute(const Phase *phase, int module, int place) {
    int key[] = {module, place};
    return phase ? map_get(&phase->by_place, key, sizeof key) : NULL;
}

Item attribute_original(const Attributes *attributes, int module, int place) {
    int key[] = {module, place};
    const Item *replaced = map_get(&attributes->originals, key, sizeof key);
    return replaced ? *replaced : attributes->eval->modules.at[module]->contents.items.at[place];
}

static Item read_buffer(Attributes *attributes, tj_tensor *buffer, const char *name, const Form *form) {
    Evaluation *eval = attributes->eval;
    tj_tensor *tensor = buffer;
    if (buffer && context_is_recording(eval->context)) {
        Type type = state_type(buffer);
        if (attributes->open_axes) attributes->open_axes(attributes->user, buffer, &type);
        tensor = recording_open_state(buffer, &type);
    }
    if (form->item.kind == ITEM_TENSOR) {
        note_state(eval, tensor, name);
        /* Outside a recording this is the weight, which may still have the strides that it began with. */
        apply_marks(eval, tensor_item(tensor), form->marks | (tensor_is_plain(tensor) ? 0 : MARK_STRIDED));
        return tensor_item(tensor);
    }
    note_number(eval, tensor);
    return number_from_tensor(eval, form->item.kind, tensor);
}

static Item realize(Attributes *attributes, tj_module *module, const Form *form) {
    Evaluation *eval = attributes->eval;
    DESCEND_OR_RETURN(eval_descend(eval), NO_ITEM);
    if (form->reference) return follow_reference(eval, form->reference);
    if (form->buffer)
        return read_buffer(attributes, tj_weight_at(NULL, module, form->buffer), form->buffer, form);
    if (!has_collection(form->item)) return form->item;
    Items parts = {0};
    for (int i = 0; i < form->count; i++)
        items_add(eval, &parts, realize(attributes, module, &form->parts[i]));
    Collection collection = {{parts, {form->keys, form->keys ? form->count : 0}},
                             .class_def = form->class_def};
    return collection_copy(eval, (Item){form->item.kind, .collection = &collection});
}

static void restore_attribute(Attributes *attributes, int module, int place) {
    Evaluation *eval = attributes->eval;
    Collection *object = eval->modules.at[module];
    Item *item = &object->contents.items.at[place];
    const ChangedAttribute *changed = phase_attribute(attributes->phase, module, place);
    /* The calls of some state object may have made it vary, though not those that led to this phase. */
    if (!changed && (item->kind != ITEM_TENSOR || !weight_varies(item->tensor))) return;
    int key[] = {module, place};
    map_put(&eval->arena, &attributes->originals, key, sizeof key, ARENA_KEEP(&eval->arena, *item));
    Form whole = {{ITEM_TENSOR}, object->contents.keys.at[place].text};
    const Layout *first = changed ? NULL : stored_layout(eval, item->tensor);
    if (first && layout_is_dense(&eval->arena, first, NULL).truth != TRUTH_ALWAYS)
        whole.marks = MARK_STRIDED | (is_stored_repeating(eval, item->tensor) ? MARK_REPEATING : 0);
    *item = realize(attributes, object->module, changed ? changed->form : &whole);
}

void attributes_restore(Attributes *attributes) {
    Evaluation *eval = attributes->eval;
    const Phase *phase = attributes->phase;
    if (phase && phase->script != eval->script)
        eval_refuse(eval, "another script keeps its attributes in this module; give each its own");
    for (int module = 0; module < eval->modules.count; module++)
        for (int place = 0; place < eval->modules.at[module]->contents.items.count && eval_ok(eval); place++)
            restore_attribute(attributes, module, place);
    for (int i = 0; phase && i < phase->marked.count && eval_ok(eval); i++) {
        MarkedAttribute marked = phase->marked.at[i];
        apply_marks(eval, eval->modules.at[marked.module]->contents.items.at[marked.place], marked.marks);
    }
}
