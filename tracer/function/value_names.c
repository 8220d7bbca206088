/* Finding values by name. */
#include "tracer/function/value_names.h"

#include "serialize/tjir/tjir.h"

#include <string.h>

/* "a.b" is the last value so far of the modules "a.b" and "a". */
static void name_for_modules(ValueNames *names, const char *path, Value *value) {
    for (size_t length = path ? strlen(path) : 0; length > 0; length--)
        if (path[length] == '.' || path[length] == '\0') {
            const char *name = arena_substring(names->arena, path, length);
            if (name) map_put_string(names->arena, &names->by_role, name, value);
        }
}

static void list_values(ValueNames *names, const Block *block) {
    FOR_EACH_NODE (node, block) {
        for (int i = 0; i < node->block_count; i++)
            list_values(names, node->blocks[i]);
        for (int i = 0; i < node->result_count; i++)
            VEC_PUSH(names->arena, &names->in_order, node->results[i]);
    }
}

/* A module's last value is the last that leaves it, other than for its own state: batch norm goes on to
 * update its statistics after it has its result. */
static void name_modules(ValueNames *names, const Graph *graph, const PortVec *outputs) {
    bool *leads_out = ARENA_NEW(names->arena, bool, graph->value_count);
    for (int i = 0; leads_out && i < graph->outputs.count; i++)
        leads_out[graph->body->results.at[i]->id] |= outputs->at[i].kind == PORT_ARGUMENT;
    for (int k = names->in_order.count - 1; leads_out && k >= 0; k--) {
        const Value *value = names->in_order.at[k];
        leads_out[value->id] |= value->node->parent != graph->body;
        for (int i = 0; leads_out[value->id] && i < value->node->input_count; i++)
            leads_out[value->node->inputs[i]->id] = true;
    }
    for (int k = 0; leads_out && k < names->in_order.count; k++) {
        Value *value = names->in_order.at[k];
        if (leads_out[value->id] && value->node->input_count)
            name_for_modules(names, value->node->origin.module, value);
    }
}

static void name_by_labels(ValueNames *names, ValueVec values) {
    for (int i = 0; i < values.count; i++)
        map_put_string(names->arena, &names->by_label, names->labels[values.at[i]->id], values.at[i]);
}

bool name_values(ValueNames *names, Arena *arena, const Graph *graph, const PortVec *outputs) {
    *names = (ValueNames){arena, graph_value_labels(arena, graph)};
    if (!names->labels) return false;
    list_values(names, graph->body);
    name_by_labels(names, graph->body->parameters);
    name_by_labels(names, names->in_order);
    name_modules(names, graph, outputs);
    for (int i = 0; i < graph->outputs.count; i++)
        map_put_string(arena, &names->by_role, graph->outputs.at[i].name, graph->body->results.at[i]);
    return !env_failed(arena->env);
}

Value *find_value(const ValueNames *names, const char *name) {
    bool is_marked = name[0] == '%';
    Value *labelled = map_get_string(&names->by_label, name + is_marked);
    Value *in_role = map_get_string(&names->by_role, name + is_marked);
    return (is_marked && labelled) || !in_role ? labelled : in_role;
}

Value *value_named(const ValueNames *names, const char *name) {
    if (!name) name = "";
    Value *value = find_value(names, name);
    if (!value)
        env_fail(names->arena->env, TJ_ERROR_ARGUMENT, "the graph has no output, value or module \"%s\"",
                 name);
    return value;
}
