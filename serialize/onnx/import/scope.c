/* The walk over a model's nodes: names and their scopes, subgraphs, the bodies of loops, and functions, which
 * are inlined. */
#include "serialize/onnx/import/importer.h"

bool scope_define(Importer *importer, Scope *scope, const char *name, Item *item) {
    if (env_failed(importer->env)) return false;
    if (map_get_string(&scope->items, name))
        return env_fail(importer->env, TJ_ERROR_FORMAT, "\"%.200s\" is defined twice", name);
    return map_put_string(&importer->arena, &scope->items, name, item);
}

Item *scope_find(const Scope *scope, const char *name) {
    for (; scope; scope = scope->outer) {
        Item *item = map_get_string(&scope->items, name);
        if (item) return item;
    }
    return NULL;
}

Item *scope_item(Importer *importer, const Scope *scope, const char *name) {
    Item *item = scope_find(scope, name);
    if (!item) env_fail(importer->env, TJ_ERROR_FORMAT, "\"%.200s\" is used, but nothing defines it", name);
    return item;
}

/* A subgraph may be translated many times, and has its weights once. */
static void add_initializer(Importer *importer, Scope *scope, const void *message, Initializer initializer) {
    Arena *arena = &importer->arena;
    const Item *taken = map_get_string(&scope->items, initializer.name);
    if (taken && !taken->initializer) return;
    Item *item = map_get_pointer(&importer->initializers, message);
    if (!item && (item = ARENA_NEW(arena, Item, 1))) {
        item->initializer = ARENA_KEEP(arena, initializer);
        map_put_pointer(arena, &importer->initializers, message, item);
    }
    scope_define(importer, scope, initializer.name, item);
}

bool scope_add_initializers(Importer *importer, Scope *scope, const Onnx__GraphProto *graph) {
    for (size_t i = 0; i < graph->n_initializer; i++) {
        const Onnx__TensorProto *dense = graph->initializer[i];
        add_initializer(importer, scope, dense, (Initializer){onnx_string(dense->name), .dense = dense});
    }
    for (size_t i = 0; i < graph->n_sparse_initializer; i++) {
        const Onnx__SparseTensorProto *sparse = graph->sparse_initializer[i];
        const char *name = onnx_string(sparse->values ? sparse->values->name : NULL);
        add_initializer(importer, scope, sparse, (Initializer){name, .sparse = sparse});
    }
    return !env_failed(importer->env);
}

static bool check_depth(Site *s) {
    return s->scope->depth < MAX_SCOPE_DEPTH ||
           env_fail(s->importer->env, TJ_ERROR_LIMIT, "subgraphs and function calls nest over %d deep",
                    MAX_SCOPE_DEPTH);
}

/* An optional input that a function's caller leaves out. */
static const Item left_out = {.kind = ITEM_NOTHING};

static bool is_running(const Scope *scope, const Onnx__FunctionProto *function) {
    for (; scope->call; scope = scope->call->scope)
        if (scope->function == function) return true;
    return false;
}

static void inline_function(Site *s, const Onnx__FunctionProto *function) {
    Importer *importer = s->importer;
    Scope scope = {.opsets = function_opsets(importer, function),
                   .function = function,
                   .call = s,
                   .depth = s->scope->depth + 1};
    if (!site_require(s, !is_running(s->scope, function), "the function calls itself") || !check_depth(s) ||
        !site_require(
            s, (size_t)s->input_count <= function->n_input && (size_t)s->output_count <= function->n_output,
            "the function has %zu inputs and %zu outputs, and the node has %d and %d", function->n_input,
            function->n_output, s->input_count, s->output_count))
        return;
    for (size_t i = 0; i < function->n_input; i++)
        scope_define(importer, &scope, function->input[i],
                     has_operand(s, (int)i) ? s->inputs[i] : (Item *)&left_out);
    translate_nodes(importer, &scope, function->node, function->n_node);
    for (int i = 0; i < s->output_count && site_ok(s); i++)
        if (wants_output(s, i)) s->outputs[i] = scope_item(importer, &scope, function->output[i]);
}

static bool gather_inputs(Site *s) {
    s->inputs = ARENA_NEW(s->arena, Item *, s->input_count);
    s->outputs = ARENA_NEW(s->arena, Item *, s->output_count);
    for (int i = 0; i < s->input_count && site_ok(s); i++) {
        Item *item = *s->node->input[i] ? scope_item(s->importer, s->scope, s->node->input[i]) : NULL;
        s->inputs[i] = item == &left_out ? NULL : item;
    }
    return site_ok(s);
}

static void define_outputs(Site *s) {
    for (int i = 0; i < s->output_count; i++) {
        if (!wants_output(s, i)) continue;
        Item *item = s->outputs[i];
        if (!site_require(s, item, "the operator has no output %d here", i)) return;
        if (item->value && !item->value->name)
            value_set_name(s->importer->graph, item->value, s->node->output[i]);
        scope_define(s->importer, s->scope, s->node->output[i], item);
    }
}

static void translate_node(Site *s) {
    Importer *importer = s->importer;
    Callee callee = find_callee(importer, s->node, s->scope->opsets);
    if (!gather_inputs(s)) return;
    if (callee.custom) {
        translate_custom(s, callee.custom);
    } else if (callee.function) {
        inline_function(s, callee.function);
    } else if (!callee.row) {
        site_refuse(s, "the operator is not supported");
    } else if (check_attribute_names(s, callee.row) &&
               site_require(s, s->output_count > 0, "it has no output") &&
               site_require(s, s->input_count <= callee.row->most_inputs,
                            "it has %d inputs, and takes at most %d", s->input_count,
                            callee.row->most_inputs)) {
        s->opset = (int)callee.opset;
        s->variant = callee.row->variant;
        set_output(s, 0, callee.row->translate(s));
    }
    if (site_ok(s)) define_outputs(s);
}

const char *node_place(Arena *arena, const Onnx__NodeProto *node, size_t index) {
    const char *type = onnx_string(node->op_type);
    if (!*onnx_string(node->name)) return arena_format(arena, "node %zu (%.60s)", index, type);
    return arena_format(arena, "node %zu \"%.120s\" (%.60s)", index, node->name, type);
}

/* Subgraphs without nodes count too, or unrolling them would be unbounded. */
static bool charge_nodes(Importer *importer, size_t count) {
    importer->translated_nodes += count + 1;
    return importer->translated_nodes <= MAX_TRANSLATED_NODES ||
           env_fail(importer->env, TJ_ERROR_LIMIT,
                    "the model has over %d nodes once its functions are inlined", MAX_TRANSLATED_NODES);
}

bool translate_nodes(Importer *importer, Scope *scope, Onnx__NodeProto *const *nodes, size_t count) {
    Builder *b = &importer->builder;
    Origin outer = b->origin;
    const size_t *order = charge_nodes(importer, count) ? node_order(importer, scope, nodes, count) : NULL;
    for (size_t turn = 0; order && turn < count && builder_ok(b); turn++) {
        size_t i = order[turn];
        const char *place = node_place(builder_arena(b), nodes[i], i);
        if (!place) break;
        b->origin.place = place;
        translate_node(&(Site){importer, b, &importer->arena, scope, nodes[i],
                               .input_count = (int)nodes[i]->n_input,
                               .output_count = (int)nodes[i]->n_output});
        if (!builder_ok(b)) env_locate(importer->env, "%s", place);
    }
    b->origin = outer;
    return builder_ok(b);
}

Item **translate_subgraph(Site *s, const Onnx__GraphProto *graph, Item *const *inputs, int count) {
    Importer *importer = s->importer;
    if (!site_ok(s) || !check_depth(s) ||
        !site_require(s, graph->n_input >= (size_t)count, "its subgraph has %zu inputs, and must have %d",
                      graph->n_input, count))
        return NULL;
    Scope scope = *s->scope;
    scope.outer = s->scope;
    scope.items = (Map){0};
    scope.depth++;
    for (int i = 0; i < count; i++)
        scope_define(importer, &scope, onnx_string(graph->input[i]->name), inputs[i]);
    scope_add_initializers(importer, &scope, graph);
    translate_nodes(importer, &scope, graph->node, graph->n_node);
    Item **outputs = ARENA_NEW(s->arena, Item *, graph->n_output);
    for (size_t i = 0; i < graph->n_output && site_ok(s); i++)
        outputs[i] = scope_item(importer, &scope, onnx_string(graph->output[i]->name));
    return site_ok(s) ? outputs : NULL;
}
