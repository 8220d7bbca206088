/* How a kernel's loops are spread over a GPU's threads. A kernel's `plan` is a Schedule. */
#pragma once

#include "ir/build.h"
#include "jit/cuda/target.h"

enum { WARP = 32, VECTOR_BYTES = 16, SLICE_BYTES = 64 /* of depth */, TILE_PADDING = 8 /* elements */ };
enum { MOST_TILINGS = 3, MOST_PAIRINGS = 2, WIDEST_PANEL = 128 };

/* A group of `lanes` threads works on each point of the `points` axes. Together they run through the `row`
 * axes, and through the reductions that depend on the point alone. Each runs through the `ordered` axes by
 * itself. */
typedef struct Spread {
    Nest points, row, ordered;
    int lanes;
    bool lanes_adjacent; /* otherwise neighbouring threads have neighbouring points */
    int width;           /* neighbouring points that a thread takes as one vector */
    /* Of a scatter whose indices are sorted. It is among the points, and the thread at the first update of
     * each element makes all of that element's. */
    Axis *sorted;
} Spread;

/* One side of a tiled product. */
typedef struct Factor {
    Expr *element;
    Nest lines;       /* the axes that tell its rows or columns apart */
    int tile_lines;   /* how many of them are in shared memory, */
    int tile_depth;   /* and how much of each */
    bool along_depth; /* its neighbours in memory are those along the depth */
    int run;          /* elements that are fetched together */
    bool is_rounded;  /* to TF32, when it was packed */
} Factor;

typedef struct Tiling {
    int rows, columns;
    int stages; /* slices that are in shared memory at once */
    Dim blocks;
} Tiling;

typedef struct Product {
    Expr *sum;
    Expr
        *has_term; /* where it is false the sum has no term, not even zero times a factor; NULL for nowhere */
    const struct Buffer *rounded;
    Nest batch;
    Factor rows, columns;
    /* Largest first. A launch takes the first that has `enough_blocks` for its sizes, or else the last. */
    Tiling tilings[MOST_TILINGS];
    int tiling_count, enough_blocks;
} Product;

/* A dot product of each row with each step. */
typedef struct Pairing {
    Expr *dot;
    Factor rows, steps;
} Pairing;

typedef enum Fold {
    FOLD_ROW,         /* the sum or the maximum of each row's scores */
    FOLD_PRODUCT,     /* the scores times the values */
    FOLD_SOFTMAX,     /* their softmax times the values */
    FOLD_SAFE_SOFTMAX /* in which a row whose keys are all masked gives zeros */
} Fold;

/* As attention.cuh describes it. */
typedef struct Attention {
    Fold fold;
    Expr *score, *total; /* `total` is the reduction over the steps */
    Expr *result;        /* what the fold gives */
    Nest batch, columns;
    Pairing pairings[MOST_PAIRINGS];
    int pairing_count;
    Factor values;  /* its lines are the steps, and its depth the columns */
    bool is_causal; /* no step counts that is past the counter of the rows' innermost axis */
} Attention;

typedef enum ScheduleKind {
    SCHEDULE_SPREAD,
    SCHEDULE_SORTED_SCATTER, /* as a plan only, which becomes a Spread */
    SCHEDULE_PRODUCT,
    SCHEDULE_ATTENTION
} ScheduleKind;

typedef struct Schedule {
    ScheduleKind kind;
    bool tensor_cores;
    int threads, shared_bytes;
    Dim blocks; /* to launch; any number of them does all the work */
    Spread spread;
    Product product;
    Attention attention;
} Schedule;

/* ---- vectors.c */
/* Whether the address steps by one along the nest's innermost axis. */
bool is_contiguous_along(Kernel *k, Dim address, const Nest *nest);
/* Whether each `run` steps of the axis take a load or a store through one aligned piece of memory, which is
 * wholly present or wholly absent. */
bool comes_in_runs(Kernel *k, const Expr *access, const Axis *axis, int run);
/* How many steps of the nest's innermost axis a thread should take as a vector; 1 if no access would gain. */
int vector_width(Kernel *k, ExprVec live, const Nest *nest);

/* ---- spread.c */
/* The number of points in a nest. */
Dim nest_volume(Kernel *k, const Nest *nest);
void schedule_spread(const CudaTarget *cuda, Kernel *k, Schedule *schedule);

/* ---- product.c */
/* The operand of a cast, or else the expression itself. */
Expr *before_cast(Expr *expr);
/* The longest run that the factor can be fetched in, along the nest's innermost axis. */
int longest_run(Kernel *k, const Factor *factor, const Nest *along);
int slice_bytes(const Factor *factor);
/* Of a tile's sums, on their way to the epilogue. */
int spilled_bytes(int rows, int columns, tj_dtype dtype);
/* False if the kernel's reduction is no product of a matrix by a matrix. */
bool schedule_product(const CudaTarget *cuda, Kernel *k, Schedule *schedule);

/* ---- panels.c */
/* False if broadcasting has left it no rows or columns to tile. */
bool schedule_attention(const CudaTarget *cuda, Kernel *k, Schedule *schedule);

/* ---- narrow_weight.c */
/* Whether the weight is widened from much smaller constants. If so, a read that `regenerates` does that
 * itself. */
bool keep_narrow(struct Lowering *l, const Value *weight);

/* ---- recompute.c */
/* Whether it is a matmul of attention's scores in half precision; and what cuda_contract gives for one. */
bool cuda_recomputes(const Node *matmul);
Expr *sum_recomputed_scores(struct Lowering *l, const struct Access *access, const Node *matmul);

/* ---- scatter.c */
/* A NodeRewriter for a CudaTarget. */
void sort_scatter(void *cuda, Builder *b, Node *node);

/* ---- The hooks of LoweringTarget, in adapt.c, algorithms.c, attention.c, contract.c and scatter.c. */
void cuda_plan_scatter(struct Lowering *l, const Node *node, Kernel *k, const Dim *index);
extern const AlgorithmLauncher cuda_algorithms[OP_COUNT];
bool cuda_keeps(const LoweringTarget *target, const Node *node);
void cuda_lower_kept(const LoweringTarget *target, struct Lowering *l, const Node *node,
                     const struct Storage *to);
bool cuda_adapt(const LoweringTarget *target, Graph *graph);
Expr *cuda_contract(const LoweringTarget *target, struct Lowering *l, const struct Access *access,
                    const Node *node);
