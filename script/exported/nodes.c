/* Replays a graph: each node is a call of the op table, or of an op that takes graphs. */
#include "script/aten/arguments.h"
#include "script/eval/ops.h"
#include "script/exported/replay.h"
#include "support/span.h"
#include "tracer/core/views.h"

#include <string.h>

enum { MOST_TARGETS_LISTED = 60, MOST_REPLAYS = 64 /* of a node, on average */ };

/* ---- Targets */

/* The op's path as a script would write it, else NULL. Python's arithmetic on sizes is the ops named sym_*.
 */
static const char *path_of_target(Arena *arena, const char *target) {
    static const char *const arithmetic[] = {"_operator.", "math.", "builtins.", "torch.sym_", "torch._sym_"};
    for (int i = 0; i < COUNT_OF(arithmetic); i++)
        if (after_prefix(target, arithmetic[i]))
            return arena_format(arena, "torch.sym_%s", after_prefix(target, arithmetic[i]));
    return after_prefix(target, "torch.ops.") ? target : NULL;
}

static bool is_supported(Evaluation *eval, const char *target) {
    const char *path = path_of_target(&eval->arena, target);
    return find_higher_order_op(target) || vmap_step(target) || (path && path_names_op(eval, path));
}

static const char *short_target(const char *target) {
    return after_prefix(target, "torch.ops.") ? after_prefix(target, "torch.ops.") : target;
}

bool check_targets(Evaluation *eval, const ExportedProgram *program) {
    SCRATCH_TEXT(names, eval_env(eval));
    Map seen = {0};
    int count = 0;
    for (int g = 0; g < program->graphs.count; g++)
        for (int i = 0; i < program->graphs.at[g]->nodes.count && eval_ok(eval); i++) {
            const ExportedNode *node = &program->graphs.at[g]->nodes.at[i];
            if (map_get_pointer(&seen, node->target)) continue;
            map_put_pointer(&eval->arena, &seen, node->target, &seen);
            if (is_supported(eval, node->target) || count++ >= MOST_TARGETS_LISTED) continue;
            if (count == 1 && node->place) text_format(&names, "%.200s: ", node->place);
            text_format(&names,
                        count == 1   ? "%.200s is not supported"
                        : count == 2 ? "; nor are these: %.60s"
                                     : ", %.60s",
                        short_target(node->target));
        }
    if (count > MOST_TARGETS_LISTED) text_format(&names, " and %d more", count - MOST_TARGETS_LISTED);
    if (count) eval_refuse(eval, "%s", text_string(&names));
    return eval_ok(eval);
}

/* ---- Arguments and results */

static Item argument_item(const Scope *scope, const ExportedArgument *argument);

Items argument_items(const Scope *scope, ExportedArguments arguments) {
    Items items = {0};
    for (int i = 0; i < arguments.count; i++)
        items_add(&scope->replay->eval, &items, argument_item(scope, &arguments.at[i]));
    return items;
}

static Item argument_item(const Scope *scope, const ExportedArgument *argument) {
    Evaluation *eval = &scope->replay->eval;
    switch (argument->kind) {
    case ARGUMENT_VALUE: {
        Item value = scope->values[argument->value->index];
        if (value.kind == ITEM_LOST)
            return eval_refuse(eval, "\"%.200s\" %s", argument->value->name, value.text);
        return value.kind ? value : NONE_ITEM; /* a token */
    }
    case ARGUMENT_BOOL: return bool_item(argument->integer);
    case ARGUMENT_INT: return int_item(argument->integer);
    case ARGUMENT_FLOAT: return float_item(argument->real);
    case ARGUMENT_COMPLEX:
        return call_op(eval, "complex", (Arguments){argument_items(scope, argument->items)});
    case ARGUMENT_STRING: return string_item(argument->text);
    case ARGUMENT_DTYPE: return dtype_item(eval, argument->dtype);
    case ARGUMENT_LIST: return collection_item(eval, ITEM_LIST, argument_items(scope, argument->items));
    default: return NONE_ITEM;
    }
}

void define_values(const Scope *scope, ExportedArguments names, Items items, uint64_t first_serial) {
    Evaluation *eval = &scope->replay->eval;
    if (items.count != names.count)
        env_fail(eval_env(eval), TJ_ERROR_FORMAT, "there are %d values where the program records %d",
                 items.count, names.count);
    for (int i = 0; i < names.count && eval_ok(eval); i++) {
        const ExportedArgument *name = &names.at[i];
        if (name->kind == ARGUMENT_LIST)
            define_values(scope, name->items, sequence_elements(eval, items.at[i]), first_serial);
        /* What nothing reads may differ between devices, as the statistics that a norm saves do. */
        else if (name->kind == ARGUMENT_VALUE && name->value->is_read)
            scope->values[name->value->index] =
                scope->ignores_records && items.at[i].kind == ITEM_TENSOR
                    ? items.at[i]
                    : as_recorded(scope->replay, items.at[i], name->value, first_serial);
    }
}

/* ---- Nodes */

static Items call_table(const Scope *scope, const ExportedNode *node, Items given) {
    Evaluation *eval = &scope->replay->eval;
    if (scope->replay->autocasts) cast_as_recorded(scope->replay, node, given);
    Arguments arguments = {0};
    for (int i = 0; i < given.count; i++) {
        const char *keyword = node->inputs.at[i].keyword;
        if (keyword) items_add(eval, &arguments.keywords, string_item(keyword));
        items_add(eval, keyword ? &arguments.values : &arguments.positional, given.at[i]);
    }
    const char *path = path_of_target(&eval->arena, node->target);
    Item result = eval_ok(eval) ? call_path(eval, path, arguments) : NO_ITEM;
    if (node->outputs.count > 1) return is_sequence(result) ? items_of(result) : (Items){0};
    Items results = {0};
    if (node->outputs.count) items_add(eval, &results, result);
    return results;
}

static void set_origin(Evaluation *eval, const ExportedNode *node) {
    const char *line = node->place ? strrchr(node->place, ':') + 1 : "";
    int64_t number;
    eval->place.line =
        span_to_int((Span){line, strlen(line)}, &number) && number <= INT32_MAX ? (int)number : 0;
    Builder *b = tracer_builder(eval->context);
    b->origin =
        (Origin){arena_string(builder_arena(b), node->place), arena_string(builder_arena(b), node->layer)};
}

/* PyTorch works out what it records without running an op, and for these two that gives other shapes than its
 * kernels do. Whatever reads the result is still checked. */
static bool is_misrecorded(const ExportedNode *node) {
    return after_prefix(node->target, "torch.ops.aten.unique_consecutive.") ||
           after_prefix(node->target, "torch.ops.aten.multilabel_margin_loss.");
}

static void replay_node(const Scope *scope, const ExportedNode *node) {
    Evaluation *eval = &scope->replay->eval;
    uint64_t first_serial = context_next_serial(eval->context);
    Items given = argument_items(scope, node->inputs);
    if (eval_ok(eval)) check_storage_reads(scope->replay, node, given);
    if (!eval_ok(eval)) return;
    HigherOrderOp op = find_higher_order_op(node->target);
    Items results = op ? op(&(HigherOrderCall){scope->replay, node, given}) : call_table(scope, node, given);
    Scope results_scope = *scope;
    results_scope.ignores_records = is_misrecorded(node);
    define_values(&results_scope, node->outputs, results, first_serial);
}

void replay_nodes(const Scope *scope, int first, int end) {
    Replay *replay = scope->replay;
    Evaluation *eval = &replay->eval;
    DESCEND_OR_RETURN(eval_descend(eval), );
    replay->nodes_left -= end - first;
    if (replay->nodes_left < 0) {
        eval->exhausted = true;
        env_fail(eval_env(eval), TJ_ERROR_LIMIT,
                 "loops nest so deep that each node would be recorded over %d times", MOST_REPLAYS);
    }
    for (int i = first, last = i; i < end && eval_spend(eval, 1); i = ++last) {
        const ExportedNode *node = &scope->graph->nodes.at[i];
        set_origin(eval, node);
        if (vmap_step(node->target))
            last = replay_vmap_step(scope, i, end);
        else
            replay_node(scope, node);
        if (!eval_ok(eval))
            env_locate(eval_env(eval), "node %d (%.200s%s%.200s%s%.200s%s)", i, short_target(node->target),
                       node->place ? " at " : "", node->place ? node->place : "",
                       node->layer ? ", of \"" : "", node->layer ? node->layer : "", node->layer ? "\"" : "");
    }
}

/* A loop's graphs are replayed a few times each, so loops within each other would take exponential time. */
int64_t replay_allowance(const ExportedProgram *program) {
    int64_t nodes = 0;
    for (int i = 0; i < program->graphs.count; i++)
        nodes += program->graphs.at[i]->nodes.count;
    return nodes * MOST_REPLAYS;
}

Items replay_graph(Replay *replay, const ExportedGraph *graph, Items inputs) {
    Evaluation *eval = &replay->eval;
    Scope scope = {replay, graph, ARENA_NEW(&eval->arena, Item, graph->value_count)};
    Origin outer = tracer_builder(eval->context)->origin;
    define_values(&scope, graph->inputs, inputs, UINT64_MAX);
    replay_nodes(&scope, 0, graph->nodes.count);
    tracer_builder(eval->context)->origin = outer;
    return eval_ok(eval) ? argument_items(&scope, graph->outputs) : (Items){0};
}
