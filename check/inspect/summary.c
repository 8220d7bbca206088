/* tj_summary: a graph in a few tables. */
#include <tracejit/debug.h>

#include "check/inspect/cost.h"
#include "support/utf8.h"
#include "tracer/function/function.h"

#include <stdlib.h>
#include <string.h>

typedef struct Tally {
    Op op;
    int nodes;
    double flops;
} Tally;

typedef struct Summary {
    Text text;
    Bindings extents;
    const Graph *graph;
    Tally tallies[OP_COUNT];
} Summary;

static void list_arguments(Summary *summary, const char *heading, const PortVec *ports,
                           const ValueVec *values) {
    int width = 0;
    for (int i = 0; i < ports->count; i++)
        if (ports->at[i].kind == PORT_ARGUMENT && strlen(ports->at[i].name) < 40 &&
            (int)strlen(ports->at[i].name) > width)
            width = (int)strlen(ports->at[i].name);
    text_format(&summary->text, "%s\n", heading);
    for (int i = 0; i < ports->count; i++)
        if (ports->at[i].kind == PORT_ARGUMENT)
            text_format(&summary->text, "  %-*s  %s\n", width,
                        printable_copy(summary->extents.arena, ports->at[i].name),
                        type_label(&values->at[i]->type).text);
}

typedef struct Store {
    int tensors;
    double elements, bytes;
} Store;

static void add_to_store(Summary *summary, Store *store, const Value *value) {
    double count = element_count(&summary->extents, value);
    *store = (Store){store->tensors + 1, store->elements + count,
                     store->bytes + count * (double)tj_dtype_size(dtype_of(value))};
}

static void tally_block(Summary *summary, const Block *block, Store *constants) {
    FOR_EACH_NODE_WITHIN (node, block) {
        if (node->op == OP_CONSTANT) {
            add_to_store(summary, constants, node->results[0]);
            continue;
        }
        Tally *tally = &summary->tallies[node->op];
        *tally = (Tally){node->op, tally->nodes + 1, tally->flops + node_flops(&summary->extents, node)};
    }
}

static void list_stores(Summary *summary, Store constants) {
    static const char *const names[] = {"parameters", "buffers", "constants"};
    Store stores[] = {{0}, {0}, constants};
    for (int i = 0; i < summary->graph->inputs.count; i++) {
        PortKind kind = summary->graph->inputs.at[i].kind;
        if (kind == PORT_PARAMETER || kind == PORT_BUFFER)
            add_to_store(summary, &stores[kind == PORT_BUFFER], summary->graph->body->parameters.at[i]);
    }
    text_format(&summary->text, "\n%-24s %8s %14s %10s\n", "weights", "tensors", "elements", "bytes");
    for (int i = 0; i < COUNT_OF(stores); i++)
        text_format(&summary->text, "  %-22s %8d %14.0f %10s\n", names[i], stores[i].tensors,
                    stores[i].elements, magnitude_label(stores[i].bytes).text);
}

static int costlier_first(const void *left, const void *right) {
    const Tally *a = left, *b = right;
    if (a->flops != b->flops) return a->flops < b->flops ? 1 : -1;
    return a->nodes != b->nodes ? b->nodes - a->nodes : (int)a->op - (int)b->op;
}

static void list_ops(Summary *summary) {
    bool has_blocks = summary->tallies[OP_IF].nodes || summary->tallies[OP_LOOP].nodes;
    qsort(summary->tallies, OP_COUNT, sizeof(Tally), costlier_first);
    Tally total = {0};
    for (int i = 0; i < OP_COUNT; i++)
        total.nodes += summary->tallies[i].nodes, total.flops += summary->tallies[i].flops;
    text_format(&summary->text, "\n%-24s %8s %14s %10s\n", "ops", "nodes", "FLOPs", "share");
    for (const Tally *tally = summary->tallies; tally < summary->tallies + OP_COUNT && tally->nodes; tally++)
        text_format(&summary->text, "  %-22s %8d %14s %9.1f%%\n", op_name(tally->op), tally->nodes,
                    magnitude_label(tally->flops).text,
                    total.flops > 0 ? 100 * tally->flops / total.flops : 0);
    text_format(&summary->text, "  %-22s %8d %14s\n", "all", total.nodes, magnitude_label(total.flops).text);
    if (has_blocks) text_put(&summary->text, "Each branch, and the body of each loop, counts once.\n");
}

static void list_extents(Summary *summary) {
    Map listed = {0};
    for (int i = 0; i < summary->graph->inputs.count; i++) {
        Dims dims = dims_of(summary->graph->body->parameters.at[i]);
        for (int axis = 0; axis < dims.count; axis++) {
            const char *name = dim_symbol_name(dims.at[axis]);
            if (!name || map_get_string(&listed, name)) continue;
            Dim value = dim_const(1);
            bindings_lookup(&summary->extents, name, &value);
            text_format(&summary->text, "%s %s = %s", listed.count ? "," : "Counted with",
                        dim_label(dims.at[axis]).text, dim_label(value).text);
            map_put_string(summary->extents.arena, &listed, name, summary);
        }
    }
    if (listed.count) text_put(&summary->text, ".\n");
}

const char *tj_summary(tj_function *function, tj_tensor *input) {
    const BoundGraph *bound = function_bound_graph(function);
    if (!bound) return NULL;
    const Graph *graph = bound->graph;
    SCRATCH_ARENA(scratch, graph_env(graph));
    Summary summary = {{.env = scratch.env}, {.arena = &scratch}, graph};
    Store constants = {0};
    bind_example(&summary.extents, graph, input);
    tally_block(&summary, graph->body, &constants);
    list_arguments(&summary, "inputs", &graph->inputs, &graph->body->parameters);
    list_arguments(&summary, "outputs", &graph->outputs, &graph->body->results);
    list_stores(&summary, constants);
    list_ops(&summary);
    list_extents(&summary);
    const char *text = context_string(function_context(function), text_string(&summary.text));
    text_free(&summary.text);
    return text;
}
