/* Choosing a product's register tile, by the cycles that each candidate would take on a core that starts two
 * multiply-adds and two loads a cycle. */
#include "jit/cpu/gemm.h"

#include <math.h>

enum {
    LATENCY = 4,
    MOST_ROWS = 12,
    MOST_SCATTERED_ROWS = 6, /* each takes a general register */
    MOST_COPIES = 8,
    UNROLLED_STEPS = 4,
    LEAST_UNROLLED_DEPTH = 64,
    FEW_ROWS = 12, /* too few to pay for packing a factor on every call */
    LEVEL1_BYTES = 24 << 10,
};

#define LEVEL2_VECTOR_CYCLES 2.3
/* Loads hide behind the arithmetic, but not wholly when another thread shares the core. */
#define LOAD_CYCLES 0.2
#define PACKING_CYCLES 0.5
#define TILE_CYCLES 12.0
/* To finish one accumulator: the epilogue and the store, and for vectors along the depth, their sum. */
#define SUM_CYCLES 3.0
#define LANE_SUM_CYCLES 10.0

static double count_tiles(const Gemm *gemm, Cut cut) {
    return typical_size(cut_tiles(gemm->l->arena, cut));
}

static double estimate(const Gemm *gemm, GemmTile *tile) {
    Arena *arena = gemm->l->arena;
    double depth = typical_size(dim_product(arena, gemm->depth)), steps = depth / tile->depth_lanes;
    int rows = tile->rows.copies, copies = tile->columns.copies, sums = rows * copies;
    Dim innermost = gemm->depth.at[gemm->depth.count - 1];
    tile->chains = 1;
    while (!gemm->l->target->exact && !gemm->depth_limit && sums * tile->chains <= LATENCY &&
           dim_is(dim_mod(arena, innermost, dim_const(2 * tile->chains * tile->depth_lanes)), 0))
        tile->chains *= 2;
    bool unrolls = tile->chains == 1 && tile->depth_lanes == 1 && depth >= LEAST_UNROLLED_DEPTH &&
                   dim_is(dim_mod(arena, innermost, dim_const(UNROLLED_STEPS)), 0);
    tile->unrolled = unrolls ? UNROLLED_STEPS : 1;

    double step = fmax(fmax(sums, rows + copies + 1) / 2, (double)LATENCY / tile->chains);
    if (steps * copies * machine_of(gemm->l->target)->vector_bytes > LEVEL1_BYTES)
        step = fmax(step, copies * LEVEL2_VECTOR_CYCLES);
    step += LOAD_CYCLES * (rows + copies);
    bool scattered = !tile->in_runs && !dim_equal(gemm->run, gemm->rows);
    double around = TILE_CYCLES + sums * (tile->depth_lanes > 1 ? LANE_SUM_CYCLES : SUM_CYCLES) +
                    (scattered ? 6 * rows : 0);
    double tiles = count_tiles(gemm, tile->rows) * count_tiles(gemm, tile->columns);
    if (tile->in_runs) tiles *= typical_size(dim_div(arena, gemm->rows, gemm->run));
    bool packs_each_call = tile->packed && !lowered(gemm->l, gemm->right_value)->constant;
    double packing = packs_each_call ? PACKING_CYCLES * depth * typical_size(gemm->columns) : 0;
    return (tiles * (steps * step + around) + packing) * typical_size(dim_product(arena, gemm->batch));
}

static void consider(const Gemm *gemm, GemmTile candidate, GemmTile *best) {
    const Machine *machine = machine_of(gemm->l->target);
    int rows = candidate.rows.copies, copies = candidate.columns.copies;
    bool scattered = !candidate.in_runs && (!dim_equal(gemm->run, gemm->rows) || !dim_is_const(gemm->rows));
    if (rows * copies + (rows > 1 ? copies : 0) + 1 > machine->vector_registers ||
        (scattered && rows > MOST_SCATTERED_ROWS))
        return;
    Grain needed = candidate.depth_lanes > 1 ? GRAIN_DEPTH : GRAIN_COLUMNS;
    candidate.packed = gemm->right_grain != needed || typical_size(gemm->rows) > FEW_ROWS ||
                       (lowered(gemm->l, gemm->right_value)->constant && needed == GRAIN_COLUMNS);
    candidate.cycles = estimate(gemm, &candidate);
    if (candidate.cycles < best->cycles) *best = candidate;
}

GemmTile gemm_choose_tile(const Gemm *gemm) {
    Arena *arena = gemm->l->arena;
    int lanes = machine_lanes(machine_of(gemm->l->target), gemm->dtype);
    bool along_depth = !gemm->l->target->exact &&
                       dim_is(dim_mod(arena, gemm->depth.at[gemm->depth.count - 1], dim_const(lanes)), 0);
    GemmTile best = {.cycles = INFINITY};
    for (int in_runs = 0; in_runs <= !dim_equal(gemm->run, gemm->rows); in_runs++) {
        int last_rows = 0;
        for (int most_rows = MOST_ROWS; most_rows >= 1; most_rows--) {
            GemmTile tile = {.rows = cut_axis(in_runs ? gemm->run : gemm->rows, most_rows, 1, true),
                             .in_runs = in_runs};
            if (tile.rows.copies == last_rows) continue;
            last_rows = tile.rows.copies;
            for (int copies = 1; copies <= MOST_COPIES && (copies == 1 || copies * last_rows < 32); copies++)
                for (int form = 0; form <= along_depth; form++) {
                    tile.depth_lanes = form ? lanes : 1;
                    tile.columns = cut_axis(gemm->columns, copies, form ? 1 : lanes, true);
                    if (tile.columns.copies == copies) consider(gemm, tile, &best);
                }
        }
    }
    return best;
}
