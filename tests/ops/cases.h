/* The cases of cases.txt, with PyTorch's results, and a check of any back end against them. */
#pragma once

#include "runtime/executable.h"
#include "tests/arrays.h"

typedef VEC(Array *) ArrayVec;

typedef struct OpCase {
    const char *name; /* the op, the dtype and the line of cases.txt */
    tj_dtype dtype;
    bool main_dtype; /* float32, or the line's first dtype if it has no float32 */
    Graph *graph;    /* with symbols for its extents */
    ArrayVec inputs, results;
    /* A seed for each floating-point result, and a gradient for each such input. A case may have no
     * gradients. */
    ArrayVec seeds, gradients;
} OpCase;

static inline bool in_main_dtype(const OpCase *op_case) {
    return op_case->main_dtype;
}

/* Whether it has no op that only LAPACK computes. */
static inline bool runs_anywhere(const OpCase *op_case) {
    FOR_EACH_NODE (node, op_case->graph->body)
        if (op_is(node->op, OP_LAPACK) && !op_table[node->op].rules->decompose) return false;
    return true;
}

/* Everything in it belongs to it. */
typedef struct OpCases {
    Arena arena;
    VEC(OpCase) all;
} OpCases;

OpCases op_cases_load(Env *env);
void op_cases_free(OpCases *cases);

/* A copy of the case's graph, for the shapes of its inputs unless `symbolic`. With `gradients` it also takes
 * the seeds, and gives the gradients. */
Graph *op_case_graph(Env *env, const OpCase *op_case, bool symbolic, bool gradients);

typedef struct CaseRun {
    /* The graph is the callee's to change, and is freed after the executable. */
    Executable *(*compile)(void *user, Env *env, Graph *graph);
    void *user;
    /* NULL runs every case. */
    bool (*wants)(const OpCase *op_case);
    /* A symbolic graph is first called on other extents, so that a back end cannot keep the case's as
     * constants. */
    bool symbolic, gradients;
    /* A graph that launches no kernel is a failure. */
    bool compiles_all;
    /* How many cases share a graph, to spread the cost of compiling. Zero means one. */
    int batch;
} CaseRun;

/* Prints every case that does not give PyTorch's results, and then fails the test. */
void check_op_cases(Env *env, const CaseRun *run);
