/* Making and changing lists, dicts, objects and frames. */
#include "script/eval/control.h"

#include <string.h>

bool items_add(Evaluation *eval, Items *items, Item item) {
    return eval_spend(eval, 1) && VEC_PUSH(&eval->arena, items, item);
}

static bool items_unshare(Evaluation *eval, Items *items) {
    if (!eval_spend(eval, items->count / 8)) return false;
    items->capacity = items->count;
    items->at = items->count ? arena_copy(&eval->arena, items->at, items->count, sizeof(Item)) : NULL;
    return eval_ok(eval);
}

static bool contents_unshare(Evaluation *eval, Contents *contents) {
    Contents copy = *contents;
    if (!items_unshare(eval, &copy.items) || !items_unshare(eval, &copy.keys)) return false;
    *contents = copy;
    return true;
}

static Item adopt_copy(Evaluation *eval, ItemKind kind, Collection collection) {
    collection.born = eval->journal_count;
    Collection *kept =
        contents_unshare(eval, &collection.contents) ? ARENA_KEEP(&eval->arena, collection) : NULL;
    return kept ? (Item){kind, .collection = kept} : NO_ITEM;
}

Item collection_item(Evaluation *eval, ItemKind kind, Items items) {
    return adopt_copy(eval, kind, (Collection){{items}});
}

Item collection_copy(Evaluation *eval, Item original) {
    return adopt_copy(eval, original.kind, *original.collection);
}

Item dims_item(Evaluation *eval, Dims dims) {
    Item items[TJ_MAX_RANK];
    for (int i = 0; i < dims.count; i++)
        items[i] = dim_item(dim_copy(&eval->arena, dims.at[i]));
    return collection_item(eval, ITEM_LIST, (Items){items, dims.count});
}

Contents *collection_edit(Evaluation *eval, Collection *collection) {
    if (!eval_ok(eval)) return NULL;
    note_write(eval, (Item){ITEM_LIST, .collection = collection});
    Journal *journal = eval->journal;
    if (journal && !collection->born && !collection->module) eval_note_edit(eval, collection, -1);
    if (!journal || collection->born >= journal->number || map_get_pointer(&journal->noted, collection))
        return &collection->contents;
    bool noted = VEC_PUSH(&eval->arena, &journal->changes, (Change){collection, collection->contents}) &&
                 map_put_pointer(&eval->arena, &journal->noted, collection, collection);
    return noted && contents_unshare(eval, &collection->contents) ? &collection->contents : NULL;
}

int collection_find(Evaluation *eval, const Collection *collection, Item key) {
    if (key.kind == ITEM_INT) key = int_item(as_int(eval, key));
    if (key.kind != ITEM_STRING && key.kind != ITEM_TENSOR &&
        !is_constant(key.kind == ITEM_ENUM ? items_of(key).at[0] : key))
        eval_fail(eval, "a dict's key must be a str or a known number, not %s", item_type_name(key));
    Items keys = collection->contents.keys;
    int64_t compared_bytes = key.kind == ITEM_STRING ? keys.count * (int64_t)strlen(key.text) : 0;
    if (!eval_spend(eval, keys.count / 8 + compared_bytes / STRING_BYTES_PER_STEP)) return -1;
    for (int i = 0; i < keys.count; i++)
        if (items_identical(keys.at[i], key)) return i;
    return -1;
}

Item collection_get(Evaluation *eval, const Collection *collection, const char *name) {
    int index = collection_find(eval, collection, string_item(name));
    return index < 0 ? NO_ITEM : collection->contents.items.at[index];
}

bool collection_put(Evaluation *eval, Collection *collection, Item key, Item value) {
    if (key.kind == ITEM_INT) key = int_item(as_int(eval, key));
    int index = collection_find(eval, collection, key);
    Contents *contents = collection_edit(eval, collection);
    if (!contents) return false;
    if (index < 0)
        return VEC_RESERVE(&eval->arena, &contents->keys, contents->keys.count + 1) &&
               items_add(eval, &contents->items, value) && VEC_PUSH(&eval->arena, &contents->keys, key);
    if (collection->module) eval_note_edit(eval, collection, index);
    contents->items.at[index] = value;
    return true;
}

static void items_remove(Items *items, int index) {
    if (index < items->count)
        memmove(items->at + index, items->at + index + 1, (--items->count - index) * sizeof(Item));
}

bool collection_remove(Evaluation *eval, Collection *collection, int index) {
    Contents *contents = collection_edit(eval, collection);
    if (!contents || !eval_spend(eval, (contents->items.count - index) / 16)) return false;
    items_remove(&contents->items, index);
    items_remove(&contents->keys, index);
    return true;
}

Item frame_flag(const Evaluation *eval, HiddenSlot slot) {
    const Collection *slots = eval->frame.slots;
    return slots->contents.items.at[slots->function->locals.count + slot];
}

void frame_set_flag(Evaluation *eval, HiddenSlot slot, Item value) {
    frame_set(eval, eval->frame.slots->function->locals.count + (int)slot, value);
}

void frame_clear_flags(Evaluation *eval) {
    for (HiddenSlot slot = SLOT_SKIPPING; slot < HIDDEN_SLOT_COUNT; slot++)
        frame_set_flag(eval, slot, slot == SLOT_RESULT ? (Item){ITEM_UNDEFINED} : bool_item(false));
}

void frame_set(Evaluation *eval, int slot, Item value) {
    Contents *contents = collection_edit(eval, eval->frame.slots);
    if (contents) contents->items.at[slot] = value;
}
