/* Comparing graphs node by node, pairing their values as it goes. */
#include "serialize/equal.h"

#include "serialize/reading/reading.h"

#include <string.h>

typedef struct Comparison {
    Arena *scratch;
    bool labels;
    Text *difference;
    Map counterparts; /* from the first graph's values to the second's */
    int node_number;  /* of the latest node, counting through blocks from zero */
    Label place;
} Comparison;

static bool differ(Comparison *comparison, const char *format, ...) PRINTF_LIKE(2, 3);

static bool differ(Comparison *comparison, const char *format, ...) {
    if (!comparison->difference) return false;
    text_format(comparison->difference, "%s: ", comparison->place.text);
    va_list arguments;
    va_start(arguments, format);
    text_vformat(comparison->difference, format, arguments);
    va_end(arguments);
    return false;
}

static void enter(Comparison *comparison, const char *what, int index, const char *name) {
    comparison->place = (Label){""};
    label_append(&comparison->place, "%s %d (%s)", what, index, name ? name : "unnamed");
}

static bool same_count(Comparison *comparison, const char *what, int a, int b) {
    return a == b || differ(comparison, "%d %s against %d", a, what, b);
}

static bool same_string(Comparison *comparison, const char *what, const char *a, const char *b) {
    if (a && b ? strcmp(a, b) == 0 : a == b) return true;
    return differ(comparison, "%s \"%s\" against \"%s\"", what, a ? a : "(none)", b ? b : "(none)");
}

static bool same_label(Comparison *comparison, const char *what, const char *a, const char *b) {
    return !comparison->labels || same_string(comparison, what, a, b);
}

static bool same_type(Comparison *comparison, const Type *a, const Type *b) {
    return type_equal(a, b) ||
           differ(comparison, "type %s against %s", type_label(a).text, type_label(b).text);
}

static bool same_kind(Comparison *comparison, PortKind a, PortKind b) {
    return same_string(comparison, "kind", port_kind_name(a), port_kind_name(b));
}

static bool pair_value(Comparison *comparison, const Value *a, Value *b) {
    return same_type(comparison, &a->type, &b->type) &&
           map_put_pointer(comparison->scratch, &comparison->counterparts, a, b);
}

static bool pair_values(Comparison *comparison, const char *what, Values a, Values b) {
    if (!same_count(comparison, what, a.count, b.count)) return false;
    for (int i = 0; i < a.count; i++)
        if (!pair_value(comparison, a.at[i], b.at[i]) ||
            !same_label(comparison, "value name", a.at[i]->name, b.at[i]->name))
            return false;
    return true;
}

static bool same_uses(Comparison *comparison, const char *what, Values a, Values b) {
    if (!same_count(comparison, what, a.count, b.count)) return false;
    for (int i = 0; i < a.count; i++)
        if (map_get_pointer(&comparison->counterparts, a.at[i]) != b.at[i])
            return differ(comparison, "the %s differ at place %d", what, i);
    return true;
}

static bool same_attrs(Comparison *comparison, const Attrs *a, const Attrs *b) {
    if (attrs_equal(a, b)) return true;
    /* The first attribute that differs is the one whose addition makes two growing copies differ. */
    Attrs a_so_far = no_attrs, b_so_far = no_attrs;
#define ATTR(name, KIND)     \
    a_so_far.name = a->name; \
    b_so_far.name = b->name; \
    if (!attrs_equal(&a_so_far, &b_so_far)) return differ(comparison, "attribute " #name " differs");
#include "ir/attrs.def"
#undef ATTR
    return false;
}

static bool same_nodes(Comparison *comparison, const Block *a, const Block *b);

static bool same_node(Comparison *comparison, const Node *a, const Node *b) {
    int number = comparison->node_number++;
    enter(comparison, "node", number, op_name(a->op));
    if (!same_string(comparison, "op", op_name(a->op), op_name(b->op)) ||
        !same_uses(comparison, "inputs", node_inputs(a), node_inputs(b)) ||
        !same_attrs(comparison, a->attrs, b->attrs) ||
        !same_label(comparison, "place", a->origin.place, b->origin.place) ||
        !same_label(comparison, "module", a->origin.module, b->origin.module) ||
        !same_count(comparison, "blocks", a->block_count, b->block_count))
        return false;
    for (int i = 0; i < a->block_count; i++) {
        const Block *left = a->blocks[i], *right = b->blocks[i];
        if (!pair_values(comparison, "block parameters", values_of(&left->parameters),
                         values_of(&right->parameters)) ||
            !same_nodes(comparison, left, right))
            return false;
        enter(comparison, "node", number, op_name(a->op));
        if (!same_uses(comparison, "block results", values_of(&left->results), values_of(&right->results)))
            return false;
    }
    return pair_values(comparison, "results", node_results(a), node_results(b));
}

static bool same_nodes(Comparison *comparison, const Block *a, const Block *b) {
    const Node *left = a->first, *right = b->first;
    for (; left && right; left = left->next, right = right->next)
        if (!same_node(comparison, left, right)) return false;
    if (!left && !right) return true;
    enter(comparison, "node", comparison->node_number, op_name((left ? left : right)->op));
    return differ(comparison, "only the %s graph has it", left ? "first" : "second");
}

static bool same_port(Comparison *comparison, const char *what, int index, Port a, Port b) {
    enter(comparison, what, index, a.name);
    return same_kind(comparison, a.kind, b.kind) &&
           (a.kind == PORT_ARGUMENT ? same_label : same_string)(comparison, "name", a.name, b.name);
}

static bool same_graph(Comparison *comparison, const Graph *a, const Graph *b) {
    comparison->node_number = 0;
    comparison->place = (Label){"the graph"};
    if (!same_label(comparison, "name", a->name, b->name) ||
        !same_count(comparison, "inputs", a->inputs.count, b->inputs.count) ||
        !same_count(comparison, "outputs", a->outputs.count, b->outputs.count))
        return false;
    for (int i = 0; i < a->inputs.count; i++)
        if (!same_port(comparison, "input", i, a->inputs.at[i], b->inputs.at[i]) ||
            !pair_value(comparison, a->body->parameters.at[i], b->body->parameters.at[i]))
            return false;
    if (!same_nodes(comparison, a->body, b->body)) return false;
    for (int i = 0; i < a->outputs.count; i++)
        if (!same_port(comparison, "output", i, a->outputs.at[i], b->outputs.at[i])) return false;
    comparison->place = (Label){"the graph"};
    return same_uses(comparison, "outputs", values_of(&a->body->results), values_of(&b->body->results));
}

static bool same_weight(Comparison *comparison, const Weight *a, const Weight *b) {
    if (!same_string(comparison, "name", a->name, b->name) || !same_kind(comparison, a->kind, b->kind) ||
        !same_type(comparison, &a->type, &b->type) ||
        !same_count(comparison, "aliases", a->aliases.count, b->aliases.count))
        return false;
    for (int i = 0; i < a->aliases.count; i++)
        if (!same_string(comparison, "alias", a->aliases.at[i], b->aliases.at[i])) return false;
    if (!a->data || !b->data) return a->data == b->data || differ(comparison, "only one has data");
    return array_identical(a->data, b->data) || differ(comparison, "the data differs");
}

static bool same_model(Comparison *comparison, const Model *a, const Model *b) {
    comparison->place = (Label){"the model"};
    if (!same_count(comparison, "graphs", a->graphs.count, b->graphs.count) ||
        !same_count(comparison, "weights", a->weights.count, b->weights.count) ||
        (comparison->labels &&
         !same_count(comparison, "properties", a->properties.count, b->properties.count)))
        return false;
    for (int i = 0; comparison->labels && i < a->properties.count; i++) {
        Property left = a->properties.at[i], right = b->properties.at[i];
        enter(comparison, "property", i, left.key);
        if (!same_string(comparison, "key", left.key, right.key) ||
            !same_string(comparison, "value", left.value, right.value))
            return false;
    }
    for (int i = 0; i < a->weights.count; i++) {
        enter(comparison, "weight", i, a->weights.at[i]->name);
        if (!same_weight(comparison, a->weights.at[i], b->weights.at[i])) return false;
    }
    for (int i = 0; i < a->graphs.count; i++) {
        if (same_graph(comparison, a->graphs.at[i], b->graphs.at[i])) continue;
        if (comparison->difference && a->graphs.count > 1)
            text_format(comparison->difference, ", in graph %d", i);
        return false;
    }
    return true;
}

bool graphs_equal(Env *env, const Graph *a, const Graph *b, Sameness sameness, Text *difference) {
    SCRATCH_ARENA(scratch, env);
    return same_graph(&(Comparison){&scratch, sameness == SAME_LABELS, difference}, a, b);
}

bool models_equal(Env *env, const Model *a, const Model *b, Sameness sameness, Text *difference) {
    SCRATCH_ARENA(scratch, env);
    return same_model(&(Comparison){&scratch, sameness == SAME_LABELS, difference}, a, b);
}
