/* The part of the script language that is written in script, which the build embeds from library/. A model
 * uses few of the ops, so each is parsed when it is first called. */
#include "script/eval/ops.h"
#include "support/span.h"

#include <script_library.h>
#include <string.h>

static const char ops_name[] = "the op table";

typedef struct Stretch {
    Place start;
    int end;
} Stretch;

typedef struct Operator {
    Unit *unit;
    VEC(Stretch) forms;
    Overloads overloads; /* those that have been parsed */
} Operator;

static SourceText *library_source(tj_script *script, const char *name, const Embedded *file) {
    Arena *arena = &script->source.arena;
    SourceText source = {name, embedded_bytes(arena, file), (int)file->size, .built_in = true};
    return source.text ? ARENA_KEEP(arena, source) : NULL;
}

const Unit *library_package(tj_script *script, const char *package) {
    static const struct {
        const char *name;
        const Embedded *file;
    } packages[] = {{"torch.nn.functional", &functional_script},
                    {"torch.nn", &nn_script},
                    {"torch.nn.init", &init_script}};
    for (int i = 0; i < COUNT_OF(packages); i++) {
        if (strcmp(package, packages[i].name) != 0) continue;
        Unit *unit = map_get_string(&script->units, package);
        if (unit) return unit;
        unit = parse_unit(&script->source.arena, library_source(script, packages[i].name, packages[i].file));
        return unit && map_put_string(&script->source.arena, &script->units, package, unit) ? unit : NULL;
    }
    return NULL;
}

bool library_is_ops(const Unit *unit) {
    return unit->source->name == ops_name;
}

/* Up to the next line that starts a definition. */
static Place next_definition(Place place) {
    const char *text = place.source->text;
    do {
        place.offset += (int)strcspn(text + place.offset, "\n") + 1;
        place.line++;
    } while (place.offset < place.source->length && strchr(" #\n", text[place.offset]));
    return place;
}

static bool add_form(Arena *arena, Map *operators, Unit *unit, const char *name, Stretch span) {
    size_t length = strcspn(name, "(");
    Operator *op = map_get(operators, name, length);
    if (!op) op = ARENA_KEEP(arena, (Operator){unit});
    return op && VEC_PUSH(arena, &op->forms, span) && map_put(arena, operators, name, length, op);
}

static bool index_ops(tj_script *script) {
    Arena *arena = &script->source.arena;
    const SourceText *source = library_source(script, ops_name, &ops_script);
    Unit *unit = source ? ARENA_KEEP(arena, (Unit){source}) : NULL;
    if (!unit) return false;
    Map operators = {0};
    for (Place place = {source, 0, 1}, next; place.offset < source->length; place = next) {
        next = next_definition(place);
        const char *line = source->text + place.offset;
        bool added = strncmp(line, "def ", 4) == 0
                         ? add_form(arena, &operators, unit, line + 4, (Stretch){place, next.offset})
                         : parse_lines(arena, unit, place, next.offset);
        if (!added) return false;
    }
    /* `alias = op` gives an op a second name. */
    for (int i = 0; i < unit->definitions.count; i++) {
        const Definition *alias = unit->definitions.at[i];
        const char *name = expr_last_name(alias->value);
        Operator *op = map_get(&operators, name, strlen(name));
        if (op && !map_put(arena, &operators, alias->name, strlen(alias->name), op)) return false;
    }
    script->operators = operators;
    return true;
}

const Overloads *library_op(tj_script *script, const char *name) {
    if (after_prefix(name, "special_")) name += strlen("special_");
    Operator *op =
        script->operators.count || index_ops(script) ? map_get(&script->operators, name, strlen(name)) : NULL;
    while (op && op->overloads.count < op->forms.count) {
        Stretch span = op->forms.at[op->overloads.count];
        if (!parse_lines(&script->source.arena, op->unit, span.start, span.end) ||
            !VEC_PUSH(&script->source.arena, &op->overloads,
                      op->unit->definitions.at[op->unit->definitions.count - 1]->function))
            return NULL;
    }
    return op ? &op->overloads : NULL;
}
