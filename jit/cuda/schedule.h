/* How a kernel's loops are spread over a GPU's threads. A kernel's `plan` is a Schedule. */
#pragma once

#include "jit/cuda/target.h"

enum { WARP = 32, VECTOR_BYTES = 16, SLICE_BYTES = 64 /* of depth */, KEY_TILE = 64 };

/* A group of `lanes` threads works on each point of the `points` axes. Together they run through the `row`
 * axes, and through the reductions that depend on the point alone. Each runs through the `ordered` axes by
 * itself. */
typedef struct Spread {
    Nest points, row, ordered;
    int lanes;
    bool lanes_adjacent; /* otherwise neighbouring threads have neighbouring points */
} Spread;

/* One side of a tiled product. */
typedef struct Factor {
    Expr *element;
    Nest lines;       /* the kernel's axes that it alone depends on */
    int tile_lines;   /* how many of them a block takes */
    bool along_depth; /* its neighbours in memory are those along the reduction */
    int run;          /* elements that one aligned copy fetches; 1 if they are computed one by one */
} Factor;

typedef struct Product {
    Expr *sum;
    Nest batch;
    Factor rows, columns;
} Product;

/* For each tile of keys: queries by keys give `dot` and so `score`, and the scores' weights by values add to
 * `weighted`. */
typedef struct Attention {
    Expr *dot, *score, *weighted, *result;
    Nest batch;
    Factor query, key, weights, value;
    int start; /* of the softmax's part of shared memory */
    bool safe; /* a row whose keys are all masked gives zeros */
} Attention;

typedef enum ScheduleKind { SCHEDULE_SPREAD, SCHEDULE_PRODUCT, SCHEDULE_ATTENTION } ScheduleKind;

typedef struct Schedule {
    ScheduleKind kind;
    bool tensor_cores;
    int threads, shared_bytes;
    Dim blocks; /* of work; a launch may have fewer, which then take several each */
    int stages; /* slices that are in shared memory at once */
    Spread spread;
    Product product;
    Attention attention;
} Schedule;

/* ---- spread.c */
/* The number of points in a nest. */
Dim nest_volume(Kernel *k, const Nest *nest);
/* Whether the address steps by one along the nest's innermost axis. */
bool is_contiguous_along(Kernel *k, Dim address, const Nest *nest);
void schedule_spread(const CudaTarget *cuda, Kernel *k, Schedule *schedule);

/* ---- product.c */
/* The operand of a cast, or else the expression itself. */
Expr *before_cast(Expr *expr);
/* Fills in `along_depth` and `run`. */
void choose_fetch(Kernel *k, Factor *factor, const Nest *depth);
int product_shared_bytes(const Factor *rows, const Factor *columns, int stages);
/* False if the kernel's reduction is no product of a matrix by a matrix. */
bool schedule_product(const CudaTarget *cuda, Kernel *k, Schedule *schedule);

/* ---- attention.c */
/* False if broadcasting has left it no rows or columns to tile. */
bool schedule_attention(const CudaTarget *cuda, Kernel *k, Schedule *schedule);

/* ---- The hooks of LoweringTarget, in adapt.c, algorithms.c, attention.c and contract.c. */
extern const AlgorithmLauncher cuda_algorithms[OP_COUNT];
bool cuda_keeps(const LoweringTarget *target, const Node *node);
void cuda_lower_kept(const LoweringTarget *target, struct Lowering *l, const Node *node,
                     const struct Storage *to);
bool cuda_adapt(const LoweringTarget *target, Graph *graph);
Expr *cuda_contract(const LoweringTarget *target, struct Lowering *l, const struct Access *access,
                    const Node *node);
