/* Constant folding: of ops, of checks that always hold, and of control flow that is decided.
 *
 * Whatever would fail is left in the graph, to fail when it runs, since it may be in a branch that never
 * does. */
#include "ir/bindings.h"
#include "ir/control.h"
#include "ir/fold_sizes.h"
#include "ir/passes/passes.h"
#include "ir/rewrite.h"

/* Sizes that become known can make more things constant, and those can make more sizes known. */
enum { MOST_ROUNDS = 8 };

typedef struct Folder {
    const PassOptions *options;
    Arena arena;
    bool learned_sizes; /* some symbol turns out to be known, so types have to be worked out again */
} Folder;

/* A result that is larger than the inputs is cheaper to compute than to store, and a broadcast costs nothing.
 */
static bool is_worth_folding(const PassOptions *options, const Node *node) {
    int64_t given = 0;
    for (int i = 0; i < node->input_count; i++) {
        if (!value_as_array(node->inputs[i]) || !pass_may_read(options, node->inputs[i])) return false;
        given += type_static_count(&node->inputs[i]->type);
    }
    if (node_mentions_symbols(node)) return false;
    for (int i = 0; i < node->result_count; i++) {
        int64_t count = type_static_count(&node->results[i]->type);
        if (!pass_may_read(options, node->results[i])) return false;
        if (count > given && (node->op == OP_BROADCAST || count > MAX_KNOWN_DIMS)) return false;
    }
    return true;
}

static void evaluate_node(Folder *folder, Builder *b, Node *node) {
    Array **inputs = ARENA_NEW(&folder->arena, Array *, node->input_count), *results[MAX_OP_RESULTS];
    if (!inputs) return;
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = value_as_array(node->inputs[i]);
    Env attempt = {.allocator = builder_env(b)->allocator};
    if (!folder->options->evaluate(&attempt, node->op, node->attrs, inputs, node->input_count, results)) {
        env_pass_on_memory(builder_env(b), &attempt.error);
        return;
    }
    for (int i = 0; i < node->result_count; i++) {
        value_replace(node->results[i], build_constant(b, results[i]));
        array_release(results[i]);
    }
    node_remove(node);
}

static bool replace_results(Node *node, Value *const *values) {
    for (int i = 0; i < node->result_count; i++)
        if (!type_equal(&node->results[i]->type, &values[i]->type)) return false;
    for (int i = 0; i < node->result_count; i++)
        value_replace(node->results[i], values[i]);
    return true;
}

static void fold_if(Folder *folder, Node *node) {
    double condition;
    if (!value_as_number(node->inputs[0], &condition)) return;
    Block *taken = node->blocks[condition == 0];
    if (!replace_results(node, taken->results.at)) {
        folder->learned_sizes = true;
        return;
    }
    FOR_EACH_NODE (inner, taken) {
        node_remove(inner);
        node_insert(node->parent, node, inner);
    }
    node_remove(node);
}

static void fold_loop(Node *node) {
    double iterations, go;
    bool never_runs = (value_as_number(node->inputs[0], &iterations) && iterations <= 0) ||
                      (value_as_number(node->inputs[1], &go) && go == 0);
    bool stacks = node->result_count > carried_count(node);
    if (never_runs && !stacks && replace_results(node, node->inputs + LOOP_FIXED_INPUTS)) node_remove(node);
}

static bool always_holds(Arena *arena, const Node *check) {
    double condition;
    if (check->op == OP_GUARD) return value_as_number(check->inputs[0], &condition) && condition != 0;
    const Dim *sides = check->attrs->values.at;
    return dim_decide(arena, sides[0], mode_relation(check->attrs->mode), sides[1]) == TRUTH_ALWAYS;
}

static void fold_node(void *user, Builder *b, Node *node) {
    Folder *folder = user;
    Dim known[MAX_KNOWN_DIMS];
    if (node->op == OP_IF) {
        fold_if(folder, node);
    } else if (node->op == OP_LOOP) {
        fold_loop(node);
    } else if (node->op == OP_BIND_SIZE) {
        folder->learned_sizes |=
            value_as_dims(node->inputs[0], known, 1) == 1 && !size_deserves_name(b, *known);
    } else if (op_is(node->op, OP_CAN_FAIL) && always_holds(&folder->arena, node)) {
        node_remove(node);
    } else if (node->op != OP_CONSTANT && folder->options->evaluate &&
               is_worth_folding(folder->options, node)) {
        evaluate_node(folder, b, node);
    } else if (node->result_count == 1 && value_as_dims(node->results[0], known, MAX_KNOWN_DIMS) < 0) {
        value_replace(node->results[0], fold_sizes(b, node, &node->results[0]->type));
    }
}

/* Knowing more sizes can prove that some node would fail, and such a node cannot be built. */
static bool can_be_rebuilt(const Graph *graph) {
    Env attempt = {.allocator = graph_env(graph)->allocator};
    graph_free(graph_specialize(&attempt, graph, bindings_lookup, &(Bindings){0}));
    env_pass_on_memory(graph_env(graph), &attempt.error);
    return !env_failed(&attempt);
}

/* The copier substitutes the sizes that are known, and inlines decided branches, as it goes. */
static bool rebuild_body(Graph *graph, Arena *scratch) {
    Block *body = graph->body;
    const Node *last = body->last;
    Copier copier = {.arena = scratch};
    Builder b = builder_at_end(graph, body);
    if (!copy_nodes(&copier, &b, body)) return false;
    for (Node *node = NULL; node != last; node_remove(node)) {
        node = body->first;
        for (int i = 0; i < node->result_count; i++)
            value_replace(node->results[i], copier_value(&copier, node->results[i]));
    }
    graph_apply_replacements(graph);
    return true;
}

bool fold_constants(Graph *graph, const PassOptions *options) {
    for (int round = 0; round < MOST_ROUNDS; round++) {
        Folder folder = {options, {.env = graph_env(graph)}};
        bool again = graph_rewrite(graph, fold_node, &folder) && folder.learned_sizes &&
                     can_be_rebuilt(graph) && rebuild_body(graph, &folder.arena);
        arena_free(&folder.arena);
        if (!again) break;
    }
    return !env_failed(graph_env(graph));
}
