#include "ir/passes/pairwise.h"

enum {
    LONG_EXTENT = 8192,
    LEAST_GROWTH = 4,
    USUAL_LENGTH = 8,         /* in multiples of the features */
    MOST_GENERATING_OPS = 64, /* in a row, since whoever computes them again recurses */
};

static bool look_up_long(void *user, const char *name, Dim *value) {
    (void)user, (void)name;
    *value = dim_const(LONG_EXTENT);
    return true;
}

double long_size(Dim dim) {
    if (dim_is_const(dim)) return (double)dim.constant;
    int64_t size;
    return (double)(dim_evaluate(&(Env){0}, dim, look_up_long, NULL, &size) ? size : MAX_ELEMENTS);
}

double long_count(const Value *value) {
    double count = 1;
    for (int axis = 0; axis < rank_of(value); axis++)
        count *= long_size(dim_of(value, axis));
    return count;
}

bool is_pairwise_product(const Node *node, int64_t least) {
    if (node->op != OP_MATMUL) return false;
    Dim rows = dim_of(node->results[0], -2), columns = dim_of(node->results[0], -1);
    /* With one side fixed, it grows no faster than the other operand. */
    if (dim_is_const(rows) != dim_is_const(columns)) return false;
    double side = long_size(rows) < long_size(columns) ? long_size(rows) : long_size(columns);
    return side > 2 * LEAST_BLOCK_LINES && side >= LEAST_GROWTH * long_size(dim_of(node->inputs[0], -1)) &&
           long_count(node->results[0]) > (double)least;
}

bool is_worth_recomputing(const Node *product) {
    return long_size(dim_of(product->results[0], -1)) >
           USUAL_LENGTH * long_size(dim_of(product->inputs[0], -1));
}

typedef struct Search {
    bool *generated;
    int *depths;
    double least;
    bool only_cheap;
} Search;

static bool may_generate(const Search *search, Op op) {
    if (op == OP_TAKE || op_is(op, OP_COSTLY)) return !search->only_cheap;
    return op_is(op, OP_ELEMENTWISE) || op == OP_IOTA || op == OP_RESHAPE || op == OP_TRANSPOSE ||
           op == OP_BROADCAST || op == OP_SLICE;
}

static void search_node(Search *search, const Node *node) {
    if (!may_generate(search, node->op)) return;
    const Value *value = node->results[0];
    double count = long_count(value);
    if (count <= search->least) return;
    int depth = 0;
    for (int i = 0; i < node->input_count; i++) {
        const Value *input = node->inputs[i];
        if (!search->generated[input->id] && LEAST_GROWTH * long_count(input) > count) return;
        if (search->depths[input->id] > depth) depth = search->depths[input->id];
    }
    if (depth == MOST_GENERATING_OPS) return;
    search->generated[value->id] = true;
    search->depths[value->id] = depth + 1;
}

static void search_block(Search *search, const Block *block) {
    for (const Node *node = block->first; node; node = node->next) {
        for (int i = 0; i < node->block_count; i++)
            search_block(search, node->blocks[i]);
        search_node(search, node);
    }
}

bool *find_generated_values(Arena *arena, const Graph *graph, int64_t block_elements, bool only_cheap) {
    size_t count = (size_t)graph->value_count + 1;
    Search search = {ARENA_NEW(arena, bool, count), ARENA_NEW(arena, int, count), (double)block_elements,
                     only_cheap};
    if (!search.generated || !search.depths) return NULL;
    search_block(&search, graph->body);
    return search.generated;
}
