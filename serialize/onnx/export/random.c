/* Taking the random state out of a graph. In the IR, two ops with one key and counter draw the same numbers,
 * as a dropout and its gradient do; in ONNX every node draws its own. So such ops first come to share one
 * node. */
#include "serialize/onnx/export/rules.h"

#include "ir/passes/passes.h"
#include "ir/rewrite.h"

typedef struct Streams {
    Arena scratch;
    Map uses; /* from a key and a counter to how many ops draw from them */
    Value *zero;
} Streams;

static bool draws(const Node *node) {
    return node->op == OP_DROPOUT || node->op == OP_RANDOM_UNIFORM || node->op == OP_RANDOM_NORMAL;
}

static Value **stream_of(const Node *node) {
    return node->inputs + node->input_count - 2;
}

static int *uses_of(Streams *streams, const Node *node) {
    int *uses = map_get(&streams->uses, stream_of(node), 2 * sizeof(Value *));
    if (uses) return uses;
    uses = ARENA_NEW(&streams->scratch, int, 1);
    return map_put(&streams->scratch, &streams->uses, stream_of(node), 2 * sizeof(Value *), uses) ? uses
                                                                                                  : NULL;
}

static void count_use(void *user, Builder *b, Node *node) {
    (void)b;
    int *uses = draws(node) ? uses_of(user, node) : NULL;
    if (uses) ++*uses;
}

/* dropout(x) is x * dropout(ones), and the second factor is a common subexpression. */
static void factor_shared_mask(void *user, Builder *b, Node *node) {
    const int *uses = node->op == OP_DROPOUT ? uses_of(user, node) : NULL;
    if (!uses || *uses < 2) return;
    Value *x = node->inputs[0], *ones = build_full(b, TJ_FLOAT32, dims_of(x), 1);
    if (dtype_of(x) == TJ_FLOAT64) ones = build_cast(b, ones, TJ_FLOAT64);
    Value *mask = build(b, OP_DROPOUT, VALUES(ones, node->inputs[1], node->inputs[2]), node->attrs);
    Value *y = build_cast(b, build_mul(b, build_widened(b, x), mask), dtype_of(x));
    if (y) value_replace(node->results[0], y);
}

static void release_stream(void *user, Builder *b, Node *node) {
    Streams *streams = user;
    const int *uses = draws(node) ? uses_of(streams, node) : NULL;
    if (!uses) return;
    if (*uses > 1) not_in_onnx(b, "drawing the same random numbers in two different ways");
    stream_of(node)[0] = stream_of(node)[1] = streams->zero;
}

static bool count_uses(Graph *graph, Streams *streams) {
    streams->uses = (Map){0};
    return eliminate_common_subexpressions(graph, &(PassOptions){.exact = true}) &&
           graph_rewrite(graph, count_use, streams);
}

static void remove_random_ports(Builder *b) {
    Graph *graph = b->graph;
    for (int i = graph->outputs.count - 1; i >= 0; i--)
        if (graph->outputs.at[i].kind == PORT_RANDOM) graph_remove_output(graph, i);
    for (int i = graph->inputs.count - 1; i >= 0; i--) {
        Value *state = graph->body->parameters.at[i];
        Value *zeros = graph->inputs.at[i].kind == PORT_RANDOM ? build_zeros_like(b, state) : NULL;
        if (!zeros) continue;
        value_replace(state, zeros);
        graph_apply_replacements(graph);
        graph_remove_input(graph, i);
    }
}

bool release_random_state(Graph *graph) {
    Streams streams = {.scratch = {.env = graph_env(graph)}};
    if (count_uses(graph, &streams) && graph_rewrite(graph, factor_shared_mask, &streams) &&
        count_uses(graph, &streams)) {
        Builder b = builder_at_end(graph, graph->body);
        b.before = graph->body->first;
        streams.zero = build_int(&b, TJ_UINT64, 0);
        if (streams.zero && graph_rewrite(graph, release_stream, &streams)) remove_random_ports(&b);
    }
    arena_free(&streams.scratch);
    return !env_failed(graph_env(graph));
}
