/* Parameter groups. They keep their names and not their weights, since a later trace may make more. */
#include "support/span.h"
#include "tracer/train/trainer.h"

#include <fnmatch.h>
#include <math.h>
#include <string.h>

static const char SEPARATORS[] = ", ";

/* A name from a file may hold brackets, so each is first taken as it is. */
static bool is_parameter_under(const NamedWeight *item, const char *pattern, const char *below) {
    const char *rest = after_prefix(item->name, pattern);
    return item->weight->weight.kind == PORT_PARAMETER &&
           ((rest && (!*rest || *rest == '.')) || fnmatch(pattern, item->name, 0) == 0 ||
            fnmatch(below, item->name, 0) == 0);
}

/* Gives the group's options to the parameters that one of its names matches, and returns whether any does. */
static bool apply_name(const tj_trainer *trainer, Arena *arena, const Inventory *inventory,
                       const Group *group, const char *name, Map *settings) {
    const char *below = arena_format(arena, "%s.*", name);
    bool matches = false;
    for (int i = 0; below && i < inventory->weights.count; i++) {
        const NamedWeight *item = &inventory->weights.at[i];
        if (!is_parameter_under(item, name, below)) continue;
        Group *own = map_get_pointer(settings, item->weight);
        if (!own) own = ARENA_KEEP(arena, (Group){NULL, 1, trainer->options.weight_decay});
        if (!own || !map_put_pointer(arena, settings, item->weight, own)) return false;
        if (!isnan(group->rate_factor)) own->rate_factor = group->rate_factor;
        if (!isnan(group->weight_decay)) own->weight_decay = group->weight_decay;
        matches = true;
    }
    return matches;
}

Map grouped_parameters(tj_trainer *trainer, Arena *arena) {
    Inventory inventory = module_inventory(trainer->module, arena);
    Map settings = {0};
    for (int i = 0; i < trainer->groups.count; i++)
        for (const char *rest = trainer->groups.at[i].names, *name;
             (name = next_word(arena, &rest, SEPARATORS));)
            apply_name(trainer, arena, &inventory, &trainer->groups.at[i], name, &settings);
    return settings;
}

static bool check_names(const tj_trainer *trainer, const Group *group) {
    SCRATCH_ARENA(scratch, &trainer->context->env);
    Inventory inventory = module_inventory(trainer->module, &scratch);
    Map settings = {0};
    if (!group->names || !group->names[strspn(group->names, SEPARATORS)])
        return env_fail(scratch.env, TJ_ERROR_ARGUMENT, "a parameter group needs names");
    for (const char *rest = group->names, *name; (name = next_word(&scratch, &rest, SEPARATORS));)
        if (!apply_name(trainer, &scratch, &inventory, group, name, &settings))
            return env_fail(scratch.env, TJ_ERROR_ARGUMENT, "no parameter of the module matches \"%.200s\"",
                            name);
    return !env_failed(scratch.env);
}

bool tj_add_parameter_group_with(tj_trainer *trainer, const char *names, const tj_group_options *options) {
    if (!trainer || !context_ok(trainer->context)) return false;
    Env *env = &trainer->context->env;
    if (trainer->context->recording)
        return env_fail(env, TJ_ERROR_UNSUPPORTED, "recorded code cannot add a parameter group");
    tj_group_options chosen;
    if (!options_read(env, &chosen, sizeof chosen, options)) return false;
    check_amount(env, "rate_factor", chosen.rate_factor);
    check_amount(env, "weight_decay", chosen.weight_decay);
    Group group = {arena_string(&trainer->arena, names), OPTION_OR(&chosen, rate_factor, NAN),
                   OPTION_OR(&chosen, weight_decay, NAN)};
    return check_names(trainer, &group) &&
           VEC_RESERVE(&trainer->arena, &trainer->groups, trainer->groups.count + 1) &&
           trainer_forget_traces(trainer) && VEC_PUSH(&trainer->arena, &trainer->groups, group);
}
