/* The schedule of maps and reductions: how many threads share a point, and which of them are neighbours. */
#include "jit/cuda/schedule.h"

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

bool is_contiguous_along(Kernel *k, Dim address, const Nest *nest) {
    return nest->count && index_is_contiguous(k, address, nest->at[nest->count - 1]);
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

static void choose_lanes(const CudaTarget *cuda, Kernel *k, Schedule *schedule) {
    Spread *spread = &schedule->spread;
    ExprVec live = kernel_live(k);
    SpreadLoop loop = find_shared_loop(k, live, spread);
    if (!loop.nest || loop.length < LEAST_SHARED_LOOP || spread->ordered.count ||
        (loop.rounds && cuda->target.lowering.exact))
        return;
    double points = typical_size(nest_volume(k, &spread->points));
    spread->lanes_adjacent = !reads_along_points(k, live, spread, loop.nest);
    int most = spread->lanes_adjacent ? MOST_THREADS : MOST_THREADS / SECTOR_POINTS;
    /* Adjacent lanes are wanted for their contiguous reads; any more only to fill the GPU. */
    while (spread->lanes < most && spread->lanes * STEPS_PER_LANE < loop.length &&
           ((spread->lanes_adjacent && spread->lanes < WARP) ||
            points * spread->lanes < cuda->processors * THREADS_PER_PROCESSOR))
        spread->lanes *= 2;
    int least_threads = spread->lanes * (spread->lanes_adjacent ? 1 : SECTOR_POINTS);
    if (least_threads > schedule->threads) schedule->threads = least_threads;
    if (spread->lanes > (spread->lanes_adjacent ? WARP : 1))
        schedule->shared_bytes = schedule->threads * (int)sizeof(double);
}

void schedule_spread(const CudaTarget *cuda, Kernel *k, Schedule *schedule) {
    *schedule =
        (Schedule){SCHEDULE_SPREAD, .threads = BLOCK_THREADS, .spread = {.lanes = 1, .lanes_adjacent = true}};
    Spread *spread = &schedule->spread;
    for (int i = 0; i < k->nest.count; i++) {
        Axis *axis = k->nest.at[i];
        nest_append(k,
                    axis->ordered             ? &spread->ordered
                    : k->row & axis_bit(axis) ? &spread->row
                                              : &spread->points,
                    axis);
    }
    choose_lanes(cuda, k, schedule);
    schedule->blocks =
        dim_ceil_div(k->arena, nest_volume(k, &spread->points), dim_const(schedule->threads / spread->lanes));
}
