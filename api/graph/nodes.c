/* The public view of nodes and values: walking them, and changing them. */
#include "api/graph/graph.h"

#include "serialize/reading/reading.h"
#include "serialize/tjir/literals.h"
#include "serialize/tjir/tjir.h"

#include <string.h>

/* ---- Walking */

tj_node *tj_first_node(tj_graph *graph) {
    return graph_handle_ok(graph) ? (tj_node *)graph->graph->body->first : NULL;
}

tj_node *tj_next_node(tj_graph *graph, const tj_node *node) {
    Node *behind = node_behind(node);
    if (!graph_handle_ok(graph) || !behind) return NULL;
    if (behind->parent) return (tj_node *)node_next_within(behind, graph->graph->body);
    while (behind && !behind->parent)
        behind = map_get_pointer(&graph->successors, behind);
    return (tj_node *)behind;
}

static tj_value *item_or_null(Value *const *values, int count, int index) {
    return index >= 0 && index < count ? (tj_value *)values[index] : NULL;
}

tj_value *tj_graph_input(const tj_graph *graph, int index) {
    return graph ? item_or_null(graph->graph->body->parameters.at, graph->graph->inputs.count, index) : NULL;
}

tj_value *tj_graph_output(const tj_graph *graph, int index) {
    return graph ? item_or_null(graph->graph->body->results.at, graph->graph->outputs.count, index) : NULL;
}

const char *tj_node_op(const tj_node *node) {
    return node ? op_name(node_behind(node)->op) : "";
}

tj_value *tj_node_input(const tj_node *node, int index) {
    return node ? item_or_null(node_behind(node)->inputs, node_behind(node)->input_count, index) : NULL;
}

tj_value *tj_node_result(const tj_node *node, int index) {
    return node ? item_or_null(node_behind(node)->results, node_behind(node)->result_count, index) : NULL;
}

tj_node *tj_node_owner(const tj_node *node) {
    return node && node_behind(node)->parent ? (tj_node *)node_behind(node)->parent->owner : NULL;
}

const char *tj_node_place(const tj_node *node) {
    return node ? node_behind(node)->origin.place : NULL;
}

const char *tj_node_module(const tj_node *node) {
    return node ? node_behind(node)->origin.module : NULL;
}

/* Whether the node has been neither erased nor removed by a pass, which may have freed its data. */
static bool check_membership(tj_graph *graph, const Node *node) {
    while (node && node->parent && node->parent->owner)
        node = node->parent->owner;
    return (node && node->parent == graph->graph->body) ||
           env_fail(context_env(graph->context), TJ_ERROR_ARGUMENT, "the node is not part of this graph");
}

const char *tj_node_attributes(tj_graph *graph, const tj_node *node) {
    if (!graph_handle_ok(graph) || !check_membership(graph, node_behind(node))) return NULL;
    SCRATCH_TEXT(text, context_env(graph->context));
    attrs_print(&text, node_behind(node)->attrs, (TjirStyle){0});
    return context_string(graph->context, text_string(&text));
}

int tj_node_numbers(const tj_node *node, const char *attribute, double *numbers, int capacity) {
    const Node *behind = node_behind(node);
    AttrKey key = behind && attribute ? attr_named(attribute) : ATTR_KEY_COUNT;
    if (key == ATTR_KEY_COUNT || !(op_table[behind->op].attrs >> key & 1)) return -1;
    const void *field = attr_field(behind->attrs, key);
    const Ints *ints = field;
    const Dims *dims = field;
    AttrKind kind = attr_table[key].kind;
    int count = kind == ATTR_INTS ? ints->count : kind == ATTR_DIMS ? dims->count : 1;
    for (int i = 0; i < count; i++) {
        double number;
        switch (kind) {
        case ATTR_INT: number = (double)*(const int64_t *)field; break;
        case ATTR_BOOL: number = *(const bool *)field; break;
        case ATTR_REAL: number = *(const double *)field; break;
        case ATTR_INTS: number = (double)ints->at[i]; break;
        case ATTR_DIMS:
            if (!dim_is_const(dims->at[i])) return -1;
            number = (double)dims->at[i].constant;
            break;
        default: return -1;
        }
        if (numbers && i < capacity) numbers[i] = number;
    }
    return count;
}

tj_node *tj_value_node(const tj_value *value) {
    return value ? (tj_node *)value_behind(value)->node : NULL;
}

const char *tj_value_name(const tj_value *value) {
    return value ? value_behind(value)->name : NULL;
}

const char *tj_value_label(tj_graph *graph, const tj_value *value) {
    if (!graph_handle_ok(graph) || !value) return NULL;
    SCRATCH_ARENA(scratch, context_env(graph->context));
    const char **labels = graph_value_labels(&scratch, graph->graph);
    int id = value_behind(value)->id;
    if (labels && id < graph->graph->value_count && labels[id])
        return context_string(graph->context, labels[id]);
    return env_fail_null(scratch.env, TJ_ERROR_ARGUMENT, "the value is no part of the graph");
}

tj_dtype tj_value_dtype(const tj_value *value) {
    return value ? dtype_of(value_behind(value)) : TJ_DTYPE_DEFAULT;
}

int tj_value_rank(const tj_value *value) {
    return rank_of(value_behind(value));
}

int64_t tj_value_extent(const tj_value *value, int axis) {
    Dim extent = dim_of(value_behind(value), axis);
    return axis >= -tj_value_rank(value) && axis < tj_value_rank(value) && dim_is_const(extent)
               ? extent.constant
               : -1;
}

int tj_value_uses(tj_graph *graph, const tj_value *value) {
    if (!graph || !value || (value_behind(value)->node && !value_behind(value)->node->parent)) return 0;
    if (!graph->uses_counted) graph_count_uses(graph->graph);
    graph->uses_counted = true;
    return value_behind(value)->uses;
}

tj_tensor *tj_value_constant(tj_graph *graph, const tj_value *value) {
    const Node *node = made_by(value_behind(value), OP_CONSTANT);
    if (!graph_handle_ok(graph) || !node || !check_membership(graph, node)) return NULL;
    return tensor_from_array(graph->context, node->attrs->data);
}

/* ---- Changing */

static bool check_value(tj_graph *graph, const Value *value) {
    Env *env = context_env(graph->context);
    if (!value) return env_fail(env, TJ_ERROR_ARGUMENT, "a value is NULL");
    if (!value->node && value->block == graph->graph->body) return true;
    return check_membership(graph, value->node ? value->node : value->block->owner);
}

static bool start_inserting(tj_graph *graph, tj_node *before, Builder *b) {
    if (!graph_handle_ok(graph) || (before && !check_membership(graph, node_behind(before)))) return false;
    *b = before ? builder_before(graph->graph, node_behind(before))
                : builder_at_end(graph->graph, graph->graph->body);
    graph->uses_counted = false;
    return true;
}

static bool parse_attributes(const tj_graph *graph, Arena *scratch, const char *text, Attrs *attrs) {
    const char *braced = arena_format(scratch, "{%s}", text ? text : "");
    if (!braced) return false;
    LiteralParser parser = {scanner_over(scratch, braced, strlen(braced)), reading_budget(strlen(braced)),
                            context_custom_ops(graph->context)};
    if (attrs_parse(&parser, attrs) &&
        (scan_at_end(&parser.scanner) || scan_expected(&parser.scanner, "the end")))
        return true;
    return env_locate(scratch->env, "the attributes %.200s", braced);
}

tj_node *tj_insert(tj_graph *graph, tj_node *before, const char *op, tj_value *const *inputs, int input_count,
                   const char *attributes) {
    Builder b;
    if (!start_inserting(graph, before, &b)) return NULL;
    Op found = op ? op_named(op) : OP_COUNT;
    if (found == OP_COUNT || op_is(found, OP_HAS_BLOCKS))
        return (tj_node *)build_fail(&b, "there is no op \"%s\" that can be inserted", op ? op : "");
    if (input_count < 0 || (input_count > 0 && !inputs))
        return (tj_node *)build_fail(&b, "%s: the list of %d inputs is missing", op, input_count);
    SCRATCH_ARENA(scratch, builder_env(&b));
    Value **values = ARENA_NEW(&scratch, Value *, input_count);
    for (int i = 0; values && i < input_count; i++)
        check_value(graph, values[i] = value_behind(inputs[i]));
    Attrs attrs = {0};
    Node *node = builder_ok(&b) && parse_attributes(graph, &scratch, attributes, &attrs)
                     ? build_node(&b, found, (Values){values, input_count}, &attrs)
                     : NULL;
    array_release(attrs.data);
    return (tj_node *)node;
}

tj_value *tj_insert_constant(tj_graph *graph, tj_node *before, tj_tensor *tensor) {
    Builder b;
    return start_inserting(graph, before, &b) ? (tj_value *)build_constant(&b, tensor_array(tensor)) : NULL;
}

static bool check_same_type(tj_graph *graph, const Value *old, const Value *replacement) {
    if (!check_value(graph, old) || !check_value(graph, replacement)) return false;
    graph->uses_counted = false;
    return type_equal(&old->type, &replacement->type) ||
           env_fail(context_env(graph->context), TJ_ERROR_ARGUMENT, "%s cannot take the place of %s",
                    type_label(&replacement->type).text, type_label(&old->type).text);
}

static void replace_among(Value **values, int count, const Value *old, Value *replacement) {
    for (int i = 0; i < count; i++)
        if (values[i] == old) values[i] = replacement;
}

/* From `first` to the end of its block, which is all of the replacement's scope. */
static void replace_from(Block *block, Node *first, const Value *old, Value *replacement) {
    for (Node *node = first; node; node = node->next) {
        replace_among(node->inputs, node->input_count, old, replacement);
        for (int i = 0; i < node->block_count; i++)
            replace_from(node->blocks[i], node->blocks[i]->first, old, replacement);
    }
    replace_among(block->results.at, block->results.count, old, replacement);
}

bool tj_replace(tj_graph *graph, tj_value *value, tj_value *replacement) {
    Value *old = value_behind(value), *successor = value_behind(replacement);
    if (!graph_handle_ok(graph) || !check_same_type(graph, old, successor)) return false;
    const Node *maker = successor->node;
    Block *block = value_block(successor);
    replace_from(block, maker ? maker->next : block->first, old, successor);
    if (!successor->name) successor->name = old->name;
    return true;
}

bool tj_set_node_input(tj_graph *graph, tj_node *node, int index, tj_value *value) {
    if (!graph_handle_ok(graph) || !check_membership(graph, node_behind(node))) return false;
    if (!tj_node_input(node, index))
        return env_fail(context_env(graph->context), TJ_ERROR_ARGUMENT, "%s has no input %d",
                        tj_node_op(node), index);
    if (!check_value(graph, value_behind(value))) return false;
    node_behind(node)->inputs[index] = value_behind(value);
    graph->uses_counted = false;
    return true;
}

bool tj_erase(tj_graph *graph, tj_node *node) {
    Node *behind = node_behind(node);
    if (!graph_handle_ok(graph) || !check_membership(graph, behind)) return false;
    Env *env = context_env(graph->context);
    for (int i = 0; i < behind->result_count; i++) {
        if (tj_value_uses(graph, tj_node_result(node, i)) == 0) continue;
        env_fail(env, TJ_ERROR_ARGUMENT, "%s cannot be erased, since its result is still used",
                 op_name(behind->op));
        node_locate(env, behind);
        return false;
    }
    if (!map_put_pointer(&graph->graph->arena, &graph->successors, behind,
                         node_after_within(behind, graph->graph->body)))
        return false;
    node_remove(behind);
    graph->uses_counted = false;
    return true;
}
