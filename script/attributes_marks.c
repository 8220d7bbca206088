/* A call leaves each attribute a dense copy of its own, where PyTorch has the tensor itself, with its strides
 * and whatever shares its memory. The phase marks those, and a later write that would show it is refused. */
#include "script/attributes.h"

typedef struct Holding {
    int count;     /* of the places in attributes that have a tensor of this root */
    bool is_moved; /* one of them is in an attribute that the call has changed */
    bool was_shared;
} Holding;

typedef VEC(tj_tensor *) Roots;

/* Without `sharing`, as the collections are now. What shows a parameter is no copy, and is left out. */
static void list_roots(Evaluation *eval, const Sharing *sharing, Item item, Roots *roots) {
    DESCEND_OR_RETURN(eval_descend(eval), );
    if (item.kind == ITEM_TENSOR && !(sharing && shows_parameter(sharing->parameters, item.tensor)))
        VEC_PUSH(&eval->arena, roots, tensor_root(item.tensor));
    if (!has_collection(item) || is_module_item(item)) return;
    Items parts = sharing ? journal_contents(sharing->journal, item.collection).items : items_of(item);
    for (int i = 0; i < parts.count && eval_spend(eval, 1); i++)
        list_roots(eval, sharing, parts.at[i], roots);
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
    list_roots(eval, sharing, after, &roots);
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
    list_roots(sharing->eval, sharing, after, &roots);
    for (int i = 0; i < roots.count; i++) {
        const Holding *holding = map_get_pointer(&sharing->holdings, roots.at[i]);
        if (holding && is_shared(holding)) return true;
    }
    return false;
}

static bool is_row_major_layout(Evaluation *eval, const Layout *layout) {
    return layout_is_dense(&eval->arena, layout, NULL).truth == TRUTH_ALWAYS;
}

static bool has_strides_of(Evaluation *eval, const Layout *layout, const Layout *first) {
    if (!first || is_row_major_layout(eval, first)) return is_row_major_layout(eval, layout);
    return layout->knowledge == LAYOUT_EXACT && first->knowledge == LAYOUT_EXACT &&
           dims_equal((Dims){layout->strides, layout->type.rank}, (Dims){first->strides, first->type.rank});
}

unsigned layout_marks(Evaluation *eval, tj_tensor *tensor, const Layout *first) {
    Layout layout = tensor_layout(&eval->arena, tensor);
    if (view_may_repeat(&eval->arena, tensor) || is_stored_repeating(eval, tensor_root(tensor)))
        return MARK_STRIDED | MARK_REPEATING;
    return has_strides_of(eval, &layout, first) ? 0 : MARK_STRIDED;
}

void apply_marks(Evaluation *eval, Item item, unsigned marks) {
    Roots roots = {0};
    list_roots(eval, NULL, item, &roots);
    for (int i = 0; i < roots.count; i++) {
        if (marks & MARK_SHARED) note_shared(eval, roots.at[i]);
        if (marks & MARK_REPEATING) note_repeating(eval, roots.at[i]);
        if (marks & MARK_STRIDED) tensor_forget_layout(roots.at[i]);
    }
}
