/* The passes over graphs. Each changes its graph in place, keeps its ports and its meaning, and returns false
 * with an error in the graph's Env if it fails. */
#pragma once

#include "ir/graph.h"
#include "ir/passes/byte_products.h"

/* Computes one node without blocks from concrete inputs, giving new references. */
typedef bool (*Evaluator)(Env *env, Op op, const Attrs *attrs, Array *const *inputs, int input_count,
                          Array **results);

typedef struct PassOptions {
    Evaluator evaluate;
    /* No pass reads the elements of a larger constant, and folding makes none. Zero means no limit. A back
     * end computes with the larger ones faster, fused with the packing of weights, and what it has compiled
     * then holds for any values of theirs, but for what array_has_small_bytes tells. */
    int64_t most_folded_elements;
    /* Forbids the rewrites that change rounding, such as folding batch norm into a convolution. */
    bool exact;
    /* Runs the verifier after each pass. */
    bool verify;
    /* How much of a pairwise value (pairwise.h) is computed at a time. Zero for all of it. */
    int64_t block_elements;
    ByteProducts byte_products; /* of the processor that the graph is for */
    /* Optional. Whether the back end has a kernel for this integer product that needs int16, and beats bytes.
     */
    bool (*prefers_int16)(const Node *product);
    /* Optional. Whether the back end computes this matmul's pairwise operand again, and needs none of it
     * stored. */
    bool (*recomputes)(const Node *matmul);
} PassOptions;

static inline bool pass_may_read(const PassOptions *options, const Value *value) {
    return !options->most_folded_elements || type_static_count(&value->type) <= options->most_folded_elements;
}

typedef struct Pass {
    const char *name, *summary;
    bool (*run)(Graph *graph, const PassOptions *options);
} Pass;

typedef struct Passes {
    const Pass *at;
    int count;
} Passes;

/* Every pass of this folder, once. */
Passes passes_available(void);
/* What graph_optimize runs, in order. Composite ops stay whole. */
Passes passes_optimizing(void);
/* An error, the verifier's included, names the pass. */
bool pass_run(const Pass *pass, Graph *graph, const PassOptions *options);
bool graph_optimize(Graph *graph, const PassOptions *options);

bool eliminate_common_subexpressions(Graph *graph, const PassOptions *options);
bool eliminate_dead_code(Graph *graph, const PassOptions *options);
bool fold_constants(Graph *graph, const PassOptions *options);
bool simplify(Graph *graph, const PassOptions *options);
bool fold_batch_norms(Graph *graph, const PassOptions *options);
bool postpone_lookups(Graph *graph, const PassOptions *options);
bool widen_looked_up_rows(Graph *graph, const PassOptions *options);
bool group_heads(Graph *graph, const PassOptions *options);
bool compute_blockwise(Graph *graph, const PassOptions *options);

/* These put one composite op where it is spelled out, and leave the old nodes to dead code elimination. They
 * find more after constant folding and CSE. */
bool recognize_norms(Graph *graph, const PassOptions *options);
bool recognize_activations(Graph *graph, const PassOptions *options);
bool recognize_attention(Graph *graph, const PassOptions *options);
bool recognize_cross_entropy(Graph *graph, const PassOptions *options);

/* Replaces composite nodes by their decompositions, again and again, except those that `keep` wants whole.
 * `keep` may be NULL. */
bool graph_decompose(Graph *graph, bool (*keep)(void *user, const Node *node), void *user);
