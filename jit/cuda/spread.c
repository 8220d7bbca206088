/* The schedule of maps and reductions: how many threads share a point, and which of them are neighbours. */
#include "jit/cuda/schedule.h"
#include "support/integers.h"

enum {
    BLOCK_THREADS = 256,
    MOST_THREADS = 1024,
    THREADS_PER_PROCESSOR = 1024, /* enough to hide the latency of memory */
    LEAST_SHARED_LOOP = 16,
    STEPS_PER_LANE = 4,
    SECTOR_POINTS = 8, /* neighbouring points that make a read worth its sector */
};

Dim nest_volume(Kernel *k, const Nest *nest) {
    Dim volume = dim_const(1);
    for (int i = 0; i < nest->count; i++)
        volume = dim_mul(k->arena, volume, nest->at[i]->extent);
    return volume;
}

/* The longest loop that a point's lanes could share. Its nest is NULL if there is none. */
typedef struct SpreadLoop {
    const Nest *nest;
    double length;
    bool rounds; /* sharing some loop would reorder a floating-point sum */
} SpreadLoop;

static SpreadLoop find_shared_loop(Kernel *k, ExprVec live, const Spread *spread) {
    SpreadLoop loop = {spread->row.count ? &spread->row : NULL, typical_size(nest_volume(k, &spread->row))};
    for (int i = 0; i < live.count; i++) {
        const Expr *expr = live.at[i];
        if (expr->kind != EXPR_REDUCE || (expr->depends & ~nest_set(&spread->points))) continue;
        loop.rounds |= dtype_is(expr->dtype, DTYPE_FLOAT) && (expr->op == OP_ADD || expr->op == OP_MUL);
        double length = typical_size(nest_volume(k, expr->nest));
        if (length < loop.length) continue;
        loop.nest = expr->nest;
        loop.length = length;
    }
    return loop;
}

/* Whether the busiest read in the loop runs along the points, as a sum over the rows of a matrix does. */
static bool reads_along_points(Kernel *k, ExprVec live, const Spread *spread, const Nest *loop) {
    const Expr *busiest = NULL;
    for (int i = 0; i < live.count; i++)
        if (live.at[i]->kind == EXPR_LOAD && (live.at[i]->depends & nest_set(loop)) &&
            (!busiest || expr_executions(k, live.at[i]) > expr_executions(k, busiest)))
            busiest = live.at[i];
    return busiest && !is_contiguous_along(k, busiest->index, loop) &&
           is_contiguous_along(k, busiest->index, &spread->points);
}

static void choose_lanes(const CudaTarget *cuda, Kernel *k, ExprVec live, Schedule *schedule) {
    Spread *spread = &schedule->spread;
    SpreadLoop loop = find_shared_loop(k, live, spread);
    if (!loop.nest || loop.length < LEAST_SHARED_LOOP || spread->ordered.count ||
        (loop.rounds && cuda->target.lowering.exact))
        return;
    double points = typical_size(nest_volume(k, &spread->points));
    spread->lanes_adjacent = !reads_along_points(k, live, spread, loop.nest);
    int most = spread->lanes_adjacent ? MOST_THREADS : MOST_THREADS / SECTOR_POINTS;
    int steps = (int)max_int(STEPS_PER_LANE, vector_width(k, live, loop.nest));
    /* Adjacent lanes are wanted for their contiguous reads; any more only to fill the GPU. */
    while (spread->lanes < most && spread->lanes * steps < loop.length &&
           ((spread->lanes_adjacent && spread->lanes < WARP) ||
            points * spread->lanes < cuda->processors * THREADS_PER_PROCESSOR))
        spread->lanes *= 2;
    int least_threads = spread->lanes * (spread->lanes_adjacent ? 1 : SECTOR_POINTS);
    if (least_threads > schedule->threads) schedule->threads = least_threads;
    if (spread->lanes > (spread->lanes_adjacent ? WARP : 1))
        schedule->shared_bytes = schedule->threads * (int)sizeof(double);
}

/* Neighbouring points make a vector unless lanes or rows have the neighbouring elements. A thread that loops
 * takes a vector only where threads enough are left. */
static int choose_width(const CudaTarget *cuda, Kernel *k, ExprVec live, const Spread *spread) {
    if (spread->row.count || (spread->lanes > 1 && spread->lanes_adjacent)) return 1;
    int width = vector_width(k, live, &spread->points);
    bool loops = spread->ordered.count > 0;
    for (int i = 0; i < live.count; i++)
        loops |= live.at[i]->kind == EXPR_REDUCE;
    double threads = typical_size(nest_volume(k, &spread->points)) * spread->lanes;
    while (loops && width > 1 && threads / width < cuda->processors * BLOCK_THREADS)
        width /= 2;
    return width;
}

void schedule_spread(const CudaTarget *cuda, Kernel *k, Schedule *schedule) {
    bool is_sorted = schedule->kind == SCHEDULE_SORTED_SCATTER && !k->row;
    *schedule = (Schedule){SCHEDULE_SPREAD, .threads = BLOCK_THREADS,
                           .spread = {.lanes = 1, .lanes_adjacent = true, .width = 1}};
    Spread *spread = &schedule->spread;
    for (int i = 0; i < k->nest.count; i++) {
        Axis *axis = k->nest.at[i];
        Nest *nest = k->row & axis_bit(axis) ? &spread->row : &spread->points;
        if (axis->ordered && is_sorted) spread->sorted = axis;
        nest_append(k, axis->ordered && !is_sorted ? &spread->ordered : nest, axis);
    }
    if (!spread->sorted) {
        ExprVec live = kernel_live(k);
        choose_lanes(cuda, k, live, schedule);
        spread->width = choose_width(cuda, k, live, spread);
    }
    int64_t each = (int64_t)(schedule->threads / spread->lanes) * spread->width;
    schedule->blocks = dim_ceil_div(k->arena, nest_volume(k, &spread->points), dim_const(each));
}
