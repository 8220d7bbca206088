/* The part of the script language that is written in script, which the build embeds from library/. */
#include "script/ops/ops.h"

#include <script_library.h>
#include <string.h>

static const char ops_package[] = "aten";

static const struct {
    const char *package;
    const unsigned char *text;
    size_t size;
} packages[] = {{ops_package, ops_script, sizeof ops_script},
                {"torch.nn.functional", functional_script, sizeof functional_script},
                {"torch.nn", nn_script, sizeof nn_script},
                {"torch.nn.init", init_script, sizeof init_script}};

const Unit *library_package(tj_script *script, const char *package) {
    for (int i = 0; i < COUNT_OF(packages); i++) {
        if (strcmp(package, packages[i].package) != 0) continue;
        Unit *unit = map_get_string(&script->units, package);
        if (unit) return unit;
        SourceText *source =
            source_text_new(&script->arena, package, (const char *)packages[i].text, packages[i].size);
        if (!source) return NULL;
        source->name = packages[i].package;
        source->built_in = true;
        unit = parse_unit(&script->arena, source);
        return unit && map_put_string(&script->arena, &script->units, package, unit) ? unit : NULL;
    }
    return NULL;
}

bool library_is_ops(const Unit *unit) {
    return unit->source->name == ops_package;
}

static bool index_ops(tj_script *script) {
    const Unit *unit = library_package(script, ops_package);
    Map operators = {0};
    for (int i = 0; unit && i < unit->definitions.count; i++) {
        const FunctionDef *function = unit->definitions.at[i]->function;
        if (!function) continue;
        Overloads *overloads = map_get_string(&operators, function->name);
        if (!overloads) overloads = ARENA_NEW(&script->arena, Overloads, 1);
        if (!overloads || !VEC_PUSH(&script->arena, overloads, function) ||
            !map_put_string(&script->arena, &operators, function->name, overloads))
            return false;
    }
    /* `alias = op` gives an op a second name. */
    for (int i = 0; unit && i < unit->definitions.count; i++) {
        const Definition *alias = unit->definitions.at[i];
        Overloads *overloads = map_get_string(&operators, expr_last_name(alias->value));
        if (overloads && !map_put_string(&script->arena, &operators, alias->name, overloads)) return false;
    }
    script->operators = operators;
    return unit;
}

const Overloads *library_op(tj_script *script, const char *name) {
    return script->operators.count || index_ops(script) ? map_get_string(&script->operators, name) : NULL;
}
