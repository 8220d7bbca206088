/* The order in which a graph's nodes are translated. ONNX asks for a topological one, but converters append
 * nodes where it suits them, and ONNX Runtime sorts. Nodes that are in order keep it, and so their random
 * draws. */
#include "serialize/onnx/import/importer.h"

typedef VEC(const char *) Names;

/* ---- What a node reads */

static void add_reads(Importer *importer, Arena *scratch, const Onnx__NodeProto *node, int depth,
                      Names *reads);

static void note_name(Arena *scratch, Map *names, const char *name) {
    map_put_string(scratch, names, onnx_string(name), names);
}

static Map names_defined_in(Arena *scratch, const Onnx__GraphProto *graph) {
    Map names = {0};
    for (size_t i = 0; i < graph->n_input; i++)
        note_name(scratch, &names, graph->input[i]->name);
    for (size_t i = 0; i < graph->n_initializer; i++)
        note_name(scratch, &names, graph->initializer[i]->name);
    for (size_t i = 0; i < graph->n_sparse_initializer; i++)
        if (graph->sparse_initializer[i]->values)
            note_name(scratch, &names, graph->sparse_initializer[i]->values->name);
    for (size_t i = 0; i < graph->n_node; i++)
        for (size_t j = 0; j < graph->node[i]->n_output; j++)
            note_name(scratch, &names, graph->node[i]->output[j]);
    return names;
}

/* The names that a subgraph takes from around it, each once. NULL on failure. */
static const Names *captures_of(Importer *importer, const Onnx__GraphProto *graph, int depth) {
    Names *captures = map_get_pointer(&importer->captures, graph);
    if (captures) return captures;
    captures = ARENA_NEW(&importer->arena, Names, 1);
    if (!captures || !map_put_pointer(&importer->arena, &importer->captures, graph, captures)) return NULL;
    SCRATCH_ARENA(scratch, importer->env);
    Map known = names_defined_in(&scratch, graph);
    Names reads = {0};
    for (size_t i = 0; i < graph->n_node; i++)
        add_reads(importer, &scratch, graph->node[i], depth, &reads);
    for (size_t i = 0; i < graph->n_output; i++)
        VEC_PUSH(&scratch, &reads, onnx_string(graph->output[i]->name));
    for (int i = 0; i < reads.count; i++) {
        if (map_get_string(&known, reads.at[i])) continue;
        note_name(&scratch, &known, reads.at[i]);
        VEC_PUSH(&importer->arena, captures, reads.at[i]);
    }
    return captures;
}

/* Subgraphs that nest too deep are left out, since translating them fails. */
static void add_reads(Importer *importer, Arena *scratch, const Onnx__NodeProto *node, int depth,
                      Names *reads) {
    for (size_t i = 0; i < node->n_input; i++)
        if (*node->input[i]) VEC_PUSH(scratch, reads, node->input[i]);
    for (size_t i = 0; i < node->n_attribute && depth < MAX_SCOPE_DEPTH; i++) {
        const Onnx__GraphProto *graph = node->attribute[i]->g;
        const Names *captures = graph ? captures_of(importer, graph, depth + 1) : NULL;
        for (int j = 0; captures && j < captures->count; j++)
            VEC_PUSH(scratch, reads, captures->at[j]);
    }
}

/* ---- A depth-first search, with a stack of its own since a chain of nodes may be long */

typedef struct Vertex {
    enum { UNSEEN, WAITING, PLACED } state;
    Names reads;
    int next_read;
    struct Vertex *reader; /* the one below it on the stack */
} Vertex;

typedef struct Sorter {
    Importer *importer;
    Arena scratch;
    const Scope *scope;
    Onnx__NodeProto *const *nodes;
    Vertex *vertices;
    Map producers; /* name -> Vertex */
    size_t *order, placed;
} Sorter;

/* NULL for a name from outside the nodes. A subgraph may read an outer name, and define one like it
 * afterwards. */
static Vertex *producer_of(const Sorter *sorter, const Vertex *reader, const char *name) {
    Vertex *producer = map_get_string(&sorter->producers, name);
    return producer && producer >= reader && scope_find(sorter->scope, name) ? NULL : producer;
}

static Vertex *push_vertex(Sorter *sorter, Vertex *vertex, Vertex *reader) {
    *vertex = (Vertex){WAITING, .reader = reader};
    add_reads(sorter->importer, &sorter->scratch, sorter->nodes[vertex - sorter->vertices],
              sorter->scope->depth, &vertex->reads);
    return vertex;
}

static void place_after_producers(Sorter *sorter, Vertex *root) {
    Env *env = sorter->importer->env;
    for (Vertex *top = push_vertex(sorter, root, NULL); top && !env_failed(env);) {
        size_t index = (size_t)(top - sorter->vertices);
        if (top->next_read == top->reads.count) {
            sorter->order[sorter->placed++] = index;
            top->state = PLACED;
            top = top->reader;
            continue;
        }
        const char *name = top->reads.at[top->next_read++];
        Vertex *producer = producer_of(sorter, top, name);
        if (!producer || producer->state == PLACED) continue;
        if (producer->state == WAITING) {
            const char *place = node_place(&sorter->scratch, sorter->nodes[index], index);
            env_fail(env, TJ_ERROR_FORMAT,
                     "%s: the graph has a cycle: \"%.200s\" is computed from this node's own result",
                     onnx_string(place), name);
            return;
        }
        top = push_vertex(sorter, producer, top);
    }
}

const size_t *node_order(Importer *importer, const Scope *scope, Onnx__NodeProto *const *nodes,
                         size_t count) {
    const size_t *known = map_get_pointer(&importer->node_orders, nodes);
    if (known || count == 0) return known;
    Sorter sorter = {importer, {.env = importer->env}, scope, nodes};
    sorter.vertices = ARENA_NEW(&sorter.scratch, Vertex, count);
    sorter.order = ARENA_NEW(&importer->arena, size_t, count);
    /* Backwards, so that of two nodes that define one name the first is its producer. */
    for (size_t i = count; i-- > 0 && !env_failed(importer->env);)
        for (size_t j = 0; j < nodes[i]->n_output; j++)
            map_put_string(&sorter.scratch, &sorter.producers, nodes[i]->output[j], &sorter.vertices[i]);
    for (size_t i = 0; i < count && !env_failed(importer->env); i++)
        if (sorter.vertices[i].state == UNSEEN) place_after_producers(&sorter, &sorter.vertices[i]);
    arena_free(&sorter.scratch);
    if (env_failed(importer->env)) return NULL;
    return map_put_pointer(&importer->arena, &importer->node_orders, nodes, sorter.order) ? sorter.order
                                                                                          : NULL;
}
