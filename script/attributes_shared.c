/* Tensors that a call leaves in two attributes. Each is kept as a copy of its own, where PyTorch has one
 * memory, so the phase marks them and a later call that writes to one is refused. */
#include "script/attributes.h"

typedef struct Holding {
    int count;     /* of the places in attributes that have a tensor of this root */
    bool is_moved; /* one of them is in an attribute that the call has changed */
    bool was_shared;
} Holding;

typedef VEC(tj_tensor *) Roots;

/* Without a journal, as the collections are now. */
static void list_roots(Evaluation *eval, const Journal *journal, Item item, Roots *roots) {
    DESCEND_OR_RETURN(eval_descend(eval), );
    if (item.kind == ITEM_TENSOR) VEC_PUSH(&eval->arena, roots, tensor_root(item.tensor));
    if (!has_collection(item) || is_module_item(item)) return;
    Items parts = journal ? journal_contents(journal, item.collection).items : items_of(item);
    for (int i = 0; i < parts.count && eval_spend(eval, 1); i++)
        list_roots(eval, journal, parts.at[i], roots);
}

static bool is_shared(const Holding *holding) {
    return holding->was_shared || (holding->count > 1 && holding->is_moved);
}

static int shared_count(const Holding *holding) {
    return is_shared(holding) ? holding->count : 0;
}

void sharing_add(Sharing *sharing, Item after, bool is_changed) {
    Evaluation *eval = sharing->eval;
    Roots roots = {0};
    list_roots(eval, sharing->journal, after, &roots);
    for (int i = 0; i < roots.count; i++) {
        Holding *holding = map_get_pointer(&sharing->holdings, roots.at[i]);
        if (!holding) holding = ARENA_NEW(&eval->arena, Holding, 1);
        if (!holding || !map_put_pointer(&eval->arena, &sharing->holdings, roots.at[i], holding)) return;
        sharing->shared_count -= shared_count(holding);
        holding->count++;
        holding->is_moved |= is_changed;
        holding->was_shared = is_stored_shared(eval, roots.at[i]);
        sharing->shared_count += shared_count(holding);
    }
}

bool sharing_includes(const Sharing *sharing, Item after) {
    /* The last of those that an earlier call marked has its memory to itself again. */
    if (sharing->shared_count < 2) return false;
    Roots roots = {0};
    list_roots(sharing->eval, sharing->journal, after, &roots);
    for (int i = 0; i < roots.count; i++) {
        const Holding *holding = map_get_pointer(&sharing->holdings, roots.at[i]);
        if (holding && is_shared(holding)) return true;
    }
    return false;
}

void mark_shared(Evaluation *eval, Item item) {
    Roots roots = {0};
    list_roots(eval, NULL, item, &roots);
    for (int i = 0; i < roots.count; i++)
        note_shared(eval, roots.at[i]);
}
