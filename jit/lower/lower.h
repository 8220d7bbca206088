/* From a graph to a program of fused, target-neutral kernels. */
#pragma once

#include "ir/passes/passes.h"
#include "jit/lower/program.h"

/* Larger constants are weights: no pass reads them, and what is computed from them is left to kernels. */
enum { MOST_FOLDED_ELEMENTS = 4096 };

struct Lowering;
struct Access;
struct Storage;
struct Algorithm;

/* Adds the launches of an op with OP_ALGORITHM (algorithms.h). */
typedef void (*AlgorithmLauncher)(const struct Algorithm *algorithm);

/* What lowering asks of the device that it lowers for. */
typedef struct LoweringTarget {
    /* Optional. Rewrites contractions into the forms that `contract` likes. */
    bool (*adapt)(const struct LoweringTarget *target, Graph *graph);
    /* Gives the element of the contraction `node` that `access` reads. The access reads each element once, at
     * the counters of its kernel's own axes, so a template may tile those (operands.h). Returning NULL with
     * no error leaves the node to a plain reduction. */
    Expr *(*contract)(const struct LoweringTarget *target, struct Lowering *l, const struct Access *access,
                      const Node *node);
    /* Decides how a finished kernel's loops run, and fills in the step's `tasks` and `task_cycles`. */
    void (*schedule)(const struct LoweringTarget *target, Kernel *k, Step *step);
    bool exact;
    /* Optional. Whether the target has a kernel for this composite op, whose operands' uses are counted; and
     * the making of that kernel. */
    bool (*keeps)(const struct LoweringTarget *target, const Node *node);
    void (*lower_kept)(const struct LoweringTarget *target, struct Lowering *l, const Node *node,
                       const struct Storage *to);
    /* Optional. For a value with several readers, which would be stored: may serve them all instead, and says
     * whether it did. */
    bool (*fuse_gates)(const struct LoweringTarget *target, struct Lowering *l, const Node *node);
    /* Optional. May give a scatter's kernel a plan. `index` is that of the update which it makes. */
    void (*plan_scatter)(struct Lowering *l, const Node *node, Kernel *k, const Dim *index);
    /* By op. One that it has no launcher for is decomposed, so only cumsum must have one. */
    const AlgorithmLauncher *algorithms;
    /* NULL unless it has kernels for the products of ir/passes/integer_products.h. Tells those passes which.
     */
    void (*describe_integer_products)(const struct LoweringTarget *target, PassOptions *options);
    /* Its programs run in this process and on its memory, so they can call the kernels of custom ops, and
     * LAPACK. */
    bool calls_host;
    /* A reduction over this much may take two kernels, so that threads can share it. Zero for never. */
    int64_t least_split_bytes;
    int64_t block_elements; /* as in PassOptions, and so is the next */
    bool (*recomputes)(const Node *matmul);
    /* Kernels rely on their buffers' starting at multiples of this many bytes. Zero if they do not. */
    int argument_alignment;
    /* Memory that a call finds it needs while running costs its caller another call. */
    bool has_fixed_workspace;
    /* Programs for other shapes will use this one's packed weights, whose layout must suit them too. */
    bool shares_packings;
    /* Its programs treat live weights as they do constant ones, and are prepared again when those change. */
    bool packs_live_weights;
} LoweringTarget;

static inline bool lower_has_routine(const LoweringTarget *target, Op op) {
    return target->algorithms[op] && (target->calls_host || !op_is(op, OP_LAPACK));
}

/* Whether the input is a weight that the graph only reads. */
bool is_live_weight(const Graph *graph, int input);

PassOptions lower_pass_options(const LoweringTarget *target, bool verify);
/* The first part of lower_prepare_graph alone, which leaves composite ops whole. */
bool lower_optimize_graph(Graph *graph, const LoweringTarget *target, bool verify);
/* Optimises the graph, makes what its shapes require explicit, and leaves only primitive ops. */
bool lower_prepare_graph(Graph *graph, const LoweringTarget *target, bool verify);

/* TJ_MAX_RANK items for each value id: the order of its axes in memory, outermost first, were it stored. */
const int64_t *lower_memory_orders(Graph *graph, Arena *scratch);

/* A part of that, in algorithms.c: gives algorithms their operands in the forms that routines take. */
bool lower_fit_algorithms(Graph *graph);

typedef enum Notes { NOTES_NONE, NOTES_LAYOUT, NOTES_FUSION, NOTES_MEMORY } Notes;

/* The graph has been prepared, and is changed only by `notes`. The program lives in `scratch`, and needs the
 * graph. */
LoweredProgram *lower_graph(Graph *graph, const LoweringTarget *target, Arena *scratch, Notes notes);
