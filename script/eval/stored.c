/* The tensors that outlast a call: inputs, weights, constants, and those that a module keeps in lists. Each
 * is a root of its own here, also where PyTorch has several in one storage, so a write that another would see
 * is refused.
 */
#include "script/eval/control.h"

typedef struct Stored {
    tj_tensor *tensor;
    const char *name; /* NULL if nothing keeps what is written to it */
    const char *role;
    int name_count;
    bool is_constant;
    struct Storage *storage; /* NULL if it shares none */
    Layout layout;
    bool is_written, is_shared, is_repeating;
    Array *first_elements;
} Stored;

typedef struct Storage {
    VEC(Stored *) views;
} Storage;

static Stored *add_stored(Evaluation *eval, tj_tensor *tensor, const char *role, const char *name) {
    Stored *stored = ARENA_KEEP(&eval->arena, (Stored){tensor, arena_string(&eval->arena, name), role, 1});
    return tensor && stored && VEC_PUSH(&eval->arena, &eval->stored, stored) ? stored : NULL;
}

void note_input(Evaluation *eval, tj_tensor *tensor, const char *name) {
    add_stored(eval, tensor, "input", name);
}

void note_stored(Evaluation *eval, tj_tensor *tensor, const char *name, const void *storage,
                 const Layout *layout) {
    Arena *arena = &eval->arena;
    Stored *stored = map_get_pointer(&eval->stored_of, tensor);
    if (stored) {
        stored->name_count += name != NULL;
        return;
    }
    if (!(stored = add_stored(eval, tensor, "attribute", name))) return;
    stored->layout = *layout;
    stored->storage = map_get_pointer(&eval->storages, storage);
    if (!stored->storage) stored->storage = ARENA_NEW(arena, Storage, 1);
    if (stored->storage && VEC_PUSH(arena, &stored->storage->views, stored) &&
        map_put_pointer(arena, &eval->storages, storage, stored->storage))
        map_put_pointer(arena, &eval->stored_of, tensor, stored);
}

void note_first_elements(Evaluation *eval, tj_tensor *tensor, Array *elements) {
    Stored *stored = map_get_pointer(&eval->stored_of, tensor);
    if (stored) stored->first_elements = arena_retain(&eval->arena, elements);
}

Array *first_elements(const Evaluation *eval, const tj_tensor *tensor) {
    const Stored *stored = map_get_pointer(&eval->stored_of, tensor);
    return stored ? stored->first_elements : NULL;
}

void note_state(Evaluation *eval, tj_tensor *tensor, const char *name) {
    Layout layout = dense_layout(&eval->arena, tensor_type(tensor), NULL);
    Stored *stored = map_get_pointer(&eval->stored_of, tensor);
    if (stored)
        stored->layout = layout;
    else if (tensor)
        note_stored(eval, tensor, name, tensor, &layout);
}

void note_shared(Evaluation *eval, tj_tensor *tensor) {
    Stored *stored = map_get_pointer(&eval->stored_of, tensor);
    if (stored) stored->is_shared = true;
}

void note_repeating(Evaluation *eval, tj_tensor *tensor) {
    Stored *stored = map_get_pointer(&eval->stored_of, tensor);
    if (stored) stored->is_repeating = true;
}

/* One with symbolic extents is a buffer that varies, which is dense. */
bool is_stored_repeating(const Evaluation *eval, const tj_tensor *tensor) {
    const Stored *stored = map_get_pointer(&eval->stored_of, tensor);
    return stored && (stored->is_repeating ||
                      (type_is_static(&stored->layout.type) && layout_may_repeat(&stored->layout)));
}

const Layout *stored_layout(const Evaluation *eval, const tj_tensor *tensor) {
    const Stored *stored = map_get_pointer(&eval->stored_of, tensor);
    return stored ? &stored->layout : NULL;
}

bool is_stored(const Evaluation *eval, const tj_tensor *tensor) {
    for (int i = 0; i < eval->stored.count; i++)
        if (eval->stored.at[i]->tensor == tensor) return true;
    return map_get_pointer(&eval->declared, tensor);
}

bool is_stored_shared(const Evaluation *eval, const tj_tensor *tensor) {
    const Stored *stored = map_get_pointer(&eval->stored_of, tensor);
    return stored && stored->is_shared;
}

bool is_stored_written(const Evaluation *eval, const tj_tensor *tensor) {
    const Stored *stored = map_get_pointer(&eval->stored_of, tensor);
    return stored && stored->is_written;
}

void note_constant(Evaluation *eval, tj_tensor *tensor) {
    Stored *stored = add_stored(eval, tensor, "constant", NULL);
    if (!stored) return;
    stored->is_constant = true;
    map_put_pointer(&eval->arena, &eval->stored_of, tensor, stored);
}

bool is_archive_constant(const Evaluation *eval, const tj_tensor *tensor) {
    const Stored *stored = map_get_pointer(&eval->stored_of, tensor);
    return stored && stored->is_constant;
}

static bool shares_elements(Evaluation *eval, const Stored *a, const Stored *b) {
    return a->layout.knowledge == LAYOUT_UNKNOWN || b->layout.knowledge == LAYOUT_UNKNOWN ||
           layouts_overlap(eval->context, &a->layout, &b->layout) != OVERLAP_NONE;
}

void check_stored_write(Evaluation *eval, tj_tensor *target) {
    Stored *stored = map_get_pointer(&eval->stored_of, tensor_root(target));
    if (!stored || stored->is_written) return;
    if (!stored->name) {
        eval_refuse(eval,
                    "the call changes a tensor that outlasts it, but only a module's attributes can keep "
                    "state between calls; make it a buffer, or clone it");
        return;
    }
    if (stored->is_shared || (stored->first_elements && stored->name_count > 1))
        eval_refuse(eval,
                    "'%s' cannot be written to, since an attribute holds the same tensor elsewhere; clone it",
                    stored->name);
    if (is_stored_repeating(eval, stored->tensor))
        eval_refuse(eval, "'%s' cannot be written to, since its elements share memory", stored->name);
    for (int i = 0; i < stored->storage->views.count && eval_spend(eval, 1); i++) {
        const Stored *other = stored->storage->views.at[i];
        if (other != stored && shares_elements(eval, stored, other))
            eval_refuse(eval,
                        "'%s' cannot be written to, since it shares memory with '%s', which is another view",
                        stored->name, other->name ? other->name : "a tensor in a list");
    }
    stored->is_written = eval_ok(eval);
    eval->has_written_stored = true;
}

/* After the call the attribute has a copy, where PyTorch has the tensor itself. Only a write would show it.
 */
void check_stored_assignment(Evaluation *eval, tj_tensor *old, tj_tensor *next, const char *name) {
    Stored *stored = map_get_pointer(&eval->stored_of, old);
    if (!stored) stored = ARENA_KEEP(&eval->arena, (Stored){.name = name});
    if (!stored) return;
    if (stored->name_count > 1 && !stored->first_elements)
        eval_refuse(eval, "assigning to '%s' would untie it from another attribute, which is not supported",
                    name);
    const Stored *other = map_get_pointer(&eval->assigned_to, tensor_root(next));
    if (!other) other = map_get_pointer(&eval->stored_of, tensor_root(next));
    if (other && other != stored && other->name && (stored->is_written || other->is_written))
        eval_refuse(
            eval,
            "'%s' would share memory with '%s' after the call, and one is written to in place; clone it",
            name, other->name);
    map_put_pointer(&eval->arena, &eval->assigned_to, tensor_root(next), stored);
}

void check_stored_unchanged(Evaluation *eval) {
    for (int i = 0; eval->stale.count && i < eval->stored.count; i++) {
        const Stored *stored = eval->stored.at[i];
        Item item = tensor_item(stored->tensor);
        if (is_stale(eval, item))
            check_unchanged(
                eval, item,
                stored->name ? arena_format(&eval->arena, "the %s '%s'", stored->role, stored->name) : NULL);
    }
}
