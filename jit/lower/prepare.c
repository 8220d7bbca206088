/* What happens to a graph before it is lowered. */
#include "ir/complex.h"
#include "ir/compose.h"
#include "ir/passes/integer_products.h"
#include "ir/rewrite.h"
#include "jit/lower/lower.h"
#include "jit/lower/newest.h"
#include "jit/lower/rotations.h"
#include "runtime/interpreter/interpreter.h"
#include "runtime/lapack/lapack.h"

PassOptions lower_pass_options(const LoweringTarget *target, bool verify) {
    PassOptions options = {interpret_op, MOST_FOLDED_ELEMENTS,   target->exact,
                           verify,       target->block_elements, .recomputes = target->recomputes};
    if (target->describe_integer_products) target->describe_integer_products(target, &options);
    return options;
}

bool lower_optimize_graph(Graph *graph, const LoweringTarget *target, bool verify) {
    static const Pass quantized = {"quantized", "", recognize_quantized_products};
    PassOptions options = lower_pass_options(target, verify);
    return (!target->describe_integer_products || pass_run(&quantized, graph, &options)) &&
           graph_optimize(graph, &options);
}

/* Even one that never holds is left to the run, which may not reach its block. */
static bool guard_requirement(void *b, Dim left, Relation relation, Dim right, const char *message) {
    return build_node(
        b, OP_GUARD_SIZE, NO_VALUES,
        &(Attrs){.values = DIMS(left, right), .mode = relation_mode(relation), .message = message});
}

/* Kernels check no shapes, so whatever a shape rule could not prove becomes a guard. */
static void guard_shapes(void *user, Builder *b, Node *node) {
    (void)user;
    if (node->block_count) return;
    node_infer(node, &(Inference){.arena = builder_arena(b), .on_requirement = guard_requirement, .user = b});
}

static bool add_guards(Graph *graph, const PassOptions *options) {
    (void)options;
    return graph_rewrite(graph, guard_shapes, NULL);
}

static bool target_keeps(void *user, const Node *node) {
    const LoweringTarget *target = user;
    if (op_is(node->op, OP_ALGORITHM))
        return lower_has_routine(target, node->op) && !lapack_leaves_to_loop(node->op);
    return target->keeps && target->keeps(target, node);
}

/* A scatter accumulates in its result, which in half precision would round after every update. */
static void widen_scatter(void *user, Builder *b, Node *node) {
    (void)user;
    if (node->op != OP_SCATTER || dtype_widened(dtype_of(node->inputs[0])) == dtype_of(node->inputs[0]))
        return;
    if (node->attrs->mode != MODE_ADD && node->attrs->mode != MODE_MUL) return;
    Value *x = build_cast(b, node->inputs[0], TJ_FLOAT32),
          *updates = build_cast(b, node->inputs[2], TJ_FLOAT32);
    Value *totals = build(b, OP_SCATTER, VALUES(x, node->inputs[1], updates), node->attrs);
    if (totals) value_replace(node->results[0], build_cast(b, totals, dtype_of(node->inputs[0])));
}

typedef struct ConcatChains {
    Arena arena;
    Map longest; /* by first part */
} ConcatChains;

/* An earlier concat, and its parts from before it was itself nested. */
typedef struct Chain {
    Node *node;
    Values parts;
} Chain;

static bool extends(const Node *node, const Chain *chain) {
    if (chain->node->parent != node->parent || chain->node->attrs->axis != node->attrs->axis ||
        chain->parts.count >= node->input_count)
        return false;
    for (int i = 0; i < chain->parts.count; i++)
        if (chain->parts.at[i] != node->inputs[i]) return false;
    return true;
}

/* Parts are computed in their places, so a concat that is the first part of the next shares its memory, and a
 * list that grows is never copied. */
static void nest_concat(void *user, Builder *b, Node *node) {
    ConcatChains *chains = user;
    if (node->op != OP_CONCAT) return;
    const Chain *earlier = map_get_pointer(&chains->longest, node->inputs[0]);
    Chain *chain = arena_copy(&chains->arena, &(Chain){node, node_inputs(node)}, 1, sizeof *chain);
    if (!chain || !map_put_pointer(&chains->arena, &chains->longest, node->inputs[0], chain) || !earlier ||
        !extends(node, earlier))
        return;
    int count = node->input_count - earlier->parts.count + 1;
    Value **parts =
        arena_copy(&chains->arena, node->inputs + earlier->parts.count - 1, (size_t)count, sizeof *parts);
    if (!parts) return;
    parts[0] = earlier->node->results[0];
    chain->node = build_node(b, OP_CONCAT, (Values){parts, count}, node->attrs);
    if (chain->node) value_replace(node->results[0], chain->node->results[0]);
}

static bool nest_concats(Graph *graph, const PassOptions *options) {
    (void)options;
    ConcatChains chains = {{.env = graph_env(graph)}};
    bool done = graph_rewrite(graph, nest_concat, &chains);
    arena_free(&chains.arena);
    return done;
}

bool lower_prepare_graph(Graph *graph, const LoweringTarget *target, bool verify) {
    static const Pass rotate = {"rotate", "", rotate_in_rows};
    static const Pass group = {"group", "", group_heads}, guard = {"guard", "", add_guards};
    static const Pass tidying[] = {{"fold", "", fold_constants}, {"simplify", "", simplify}};
    static const Pass narrow = {"narrow", "", narrow_integer_products};
    static const Pass after[] = {{"rows", "", widen_looked_up_rows},
                                 {"lookups", "", postpone_lookups},
                                 {"cse", "", eliminate_common_subexpressions},
                                 {"dce", "", eliminate_dead_code},
                                 {"blockwise", "", compute_blockwise},
                                 {"newest", "", read_newest_versions},
                                 {"nest", "", nest_concats}};
    PassOptions options = lower_pass_options(target, verify);
    bool done = graph_complex_to_pairs(graph) && pass_run(&rotate, graph, &options) &&
                lower_optimize_graph(graph, target, verify) && pass_run(&group, graph, &options) &&
                pass_run(&guard, graph, &options);
    if (done) graph_count_uses(graph);
    done = done && graph_decompose(graph, target_keeps, (void *)target) && lower_fit_algorithms(graph) &&
           graph_rewrite(graph, widen_scatter, NULL) && (!target->adapt || target->adapt(target, graph));
    for (int i = 0; done && i < COUNT_OF(tidying); i++)
        done = pass_run(&tidying[i], graph, &options);
    if (done && target->describe_integer_products) done = pass_run(&narrow, graph, &options);
    for (int i = 0; done && i < COUNT_OF(after); i++)
        done = pass_run(&after[i], graph, &options);
    return done;
}
