/* Remembering which weights and modules were frozen. */
#include "tracer/train/trained_set.h"

#include "tracer/module/tree.h"

#include <string.h>

typedef struct Seen {
    bool was_frozen;
    const tj_module *module; /* NULL for a weight */
} Seen;

static const Seen *nearest_module_above(const TrainedSet *set, const char *path) {
    for (size_t length = strlen(path); length-- > 0;) {
        const Seen *seen = length == 0 || path[length] == '.' ? map_get(&set->modules, path, length) : NULL;
        if (seen) return seen;
    }
    return NULL;
}

/* Something new takes its flag from the module above it, unless it has been given another. */
static bool counts_as_frozen(const TrainedSet *set, const char *path, bool is_frozen) {
    const Seen *above = nearest_module_above(set, path);
    return above && above->module->frozen == is_frozen ? above->was_frozen : is_frozen;
}

static void note_module(TrainedSet *set, NamedModule item) {
    if (map_get(&set->modules, item.name, strlen(item.name))) return;
    Seen seen = {counts_as_frozen(set, item.name, item.module->frozen), item.module};
    Seen *kept = ARENA_KEEP(set->arena, seen);
    if (kept) map_put(set->arena, &set->modules, item.name, strlen(item.name), kept);
}

static const Seen *note_weight(TrainedSet *set, tj_tensor *weight, bool is_frozen) {
    Seen *seen = map_get_pointer(&set->weights, weight);
    if (seen) return seen;
    if (!arena_retain(set->arena, weight)) return NULL;
    seen = ARENA_KEEP(set->arena, (Seen){is_frozen});
    return seen && map_put_pointer(set->arena, &set->weights, weight, seen) ? seen : NULL;
}

bool trained_set_extend(TrainedSet *set, tj_module *module) {
    SCRATCH_ARENA(scratch, set->arena->env);
    Inventory inventory = module_inventory(module, &scratch);
    for (int i = 0; i < inventory.modules.count; i++)
        note_module(set, inventory.modules.at[i]);
    for (int i = 0; i < inventory.weights.count; i++) {
        const NamedWeight *item = &inventory.weights.at[i];
        if (!item->alias)
            note_weight(set, item->weight, counts_as_frozen(set, item->name, item->weight->weight.frozen));
    }
    return !env_failed(scratch.env);
}

bool trained_set_has(TrainedSet *set, tj_tensor *weight) {
    if (weight->weight.kind != PORT_PARAMETER) return false;
    const Seen *seen = note_weight(set, weight, weight->weight.frozen);
    return seen && !seen->was_frozen;
}
