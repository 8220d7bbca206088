/* Choosing a product's register tile, by the cycles that each candidate would take on a core that starts two
 * multiply-adds and two loads a cycle. */
#include "jit/cpu/dots.h"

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
    MOST_STREAMING_ROWS = 4, /* with so few, a large right factor takes longer to fetch than to use */
    LEAST_STREAMING_CACHES = 2,
    ENOUGH_STREAMS = 4,
    MANY_ROWS = 96,
};

#define LEVEL2_VECTOR_CYCLES 2.1
/* Loads hide behind the arithmetic, but not wholly when another thread shares the core. */
#define LOAD_CYCLES 0.2
/* A core's prefetchers run only so far ahead in each stream of addresses, so one stream gets this much less
 * than the core's share of the bandwidth; and the small pages of a mapped file cost some too. */
#define ONE_STREAM_LOSS 0.4
#define SMALL_PAGE_LOSS 0.15
/* A step of integers has more instructions, so those of its loop no longer hide among them. */
#define DOT_LOOP_CYCLES 1.0
#define PACKING_CYCLES 0.5
#define TILE_CYCLES 12.0
/* To finish one accumulator: the epilogue and the store, and for vectors along the depth, their sum. */
#define SUM_CYCLES 3.0
#define LANE_SUM_CYCLES 10.0

static double count_tiles(const Gemm *gemm, Cut cut) {
    return typical_size(cut_tiles(gemm->l->arena, cut));
}

static double right_bytes(const Gemm *gemm) {
    return typical_size(dim_product(gemm->l->arena, gemm->depth)) * typical_size(gemm->columns) *
           (double)tj_dtype_size(gemm->dtype);
}

static bool is_streamed(const Gemm *gemm) {
    return typical_size(gemm->rows) <= MOST_STREAMING_ROWS &&
           right_bytes(gemm) > LEAST_STREAMING_CACHES * (double)machine_of(gemm->l->target)->level2_bytes;
}

static int count_chains(const Gemm *gemm, const GemmTile *tile) {
    Dim innermost = gemm->depth.at[gemm->depth.count - 1];
    int sums = tile->rows.copies * tile->columns.copies, chains = 1;
    int spare = machine_of(gemm->l->target)->vector_registers - tile->columns.copies - 1;
    bool wants_streams = tile->packed && !tile->in_strips && tile->depth_lanes == 1 && is_streamed(gemm);
    while (!gemm->l->target->exact && !gemm->depth_limit &&
           (sums * chains <= LATENCY ||
            (wants_streams && chains < ENOUGH_STREAMS && 2 * sums * chains <= spare)) &&
           dim_is(dim_mod(gemm->l->arena, innermost, dim_const(2 * chains * tile->depth_lanes)), 0))
        chains *= 2;
    return chains;
}

/* Beyond the least that fetching the right factor takes. */
static double streaming_cycles(const Gemm *gemm, const GemmTile *tile) {
    if (!is_streamed(gemm)) return 0;
    int streams = tile->packed ? tile->chains : 1;
    if (tile->in_strips || tile->depth_lanes > 1) streams = tile->columns.copies;
    bool is_mapped = !tile->packed && lowered(gemm->l, gemm->right_value)->constant;
    return right_bytes(gemm) / MEMORY_BYTES_A_CYCLE *
           (ONE_STREAM_LOSS * (1 / fmin(streams, ENOUGH_STREAMS) - 1.0 / ENOUGH_STREAMS) +
            (is_mapped ? SMALL_PAGE_LOSS : 0));
}

/* For each sum in a step. Saturating products of bytes are widened by multiplying them with ones. */
static int count_multiplies(const Gemm *gemm) {
    return gemm->dot_terms == DOT_OF_BYTES && machine_of(gemm->l->target)->byte_products == BYTES_SATURATING
               ? 2
               : 1;
}

static double estimate(const Gemm *gemm, GemmTile *tile) {
    Arena *arena = gemm->l->arena;
    double depth = typical_size(dim_product(arena, gemm->depth)), steps = depth / tile->depth_lanes;
    int rows = tile->rows.copies, copies = tile->columns.copies, sums = rows * copies;
    Dim innermost = gemm->depth.at[gemm->depth.count - 1];
    tile->chains = count_chains(gemm, tile);
    /* LLVM adds the integer terms of unrolled steps to each other first, and runs out of registers. */
    bool unrolls = !gemm->dot_terms && !gemm->rows_overlap && tile->chains == 1 && tile->depth_lanes == 1 &&
                   depth >= LEAST_UNROLLED_DEPTH &&
                   dim_is(dim_mod(arena, innermost, dim_const(UNROLLED_STEPS)), 0);
    tile->unrolled = unrolls ? UNROLLED_STEPS : 1;

    double step =
        fmax(fmax(sums * count_multiplies(gemm), rows + copies + 1) / 2, (double)LATENCY / tile->chains);
    if (gemm->dot_terms) step += DOT_LOOP_CYCLES;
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
    return (tiles * (steps * step + around) + packing + streaming_cycles(gemm, tile)) *
           typical_size(dim_product(arena, gemm->batch));
}

static void consider(const Gemm *gemm, GemmTile candidate, GemmTile *best) {
    const Machine *machine = machine_of(gemm->l->target);
    int rows = candidate.rows.copies, copies = candidate.columns.copies;
    bool scattered = !candidate.in_runs && (!dim_equal(gemm->run, gemm->rows) || !dim_is_const(gemm->rows));
    /* An integer product has a register of its own until it is added, and so have those ones. */
    int spare = gemm->dot_terms ? count_multiplies(gemm) : 0;
    if (rows * copies + (rows > 1 ? copies : 0) + 1 + spare > machine->vector_registers ||
        (scattered && rows > MOST_SCATTERED_ROWS))
        return;
    Grain needed = candidate.depth_lanes > 1 ? GRAIN_DEPTH : GRAIN_COLUMNS;
    candidate.packed = candidate.in_strips || gemm->dot_terms || gemm->right_grain != needed ||
                       typical_size(gemm->rows) > FEW_ROWS ||
                       (lowered(gemm->l, gemm->right_value)->constant && needed == GRAIN_COLUMNS);
    candidate.cycles = estimate(gemm, &candidate);
    if (candidate.cycles < best->cycles) *best = candidate;
}

/* Of the tiles whose vectors run along the depth, or of those whose vectors do not. */
static GemmTile cheapest_tile(const Gemm *gemm, bool along_depth, bool in_strips) {
    int lanes = machine_lanes(machine_of(gemm->l->target), gemm->dtype);
    GemmTile best = {.cycles = INFINITY};
    for (int in_runs = 0; in_runs <= !dim_equal(gemm->run, gemm->rows); in_runs++) {
        int last_rows = 0;
        for (int most_rows = MOST_ROWS; most_rows >= 1; most_rows--) {
            GemmTile tile = {.rows = cut_axis(in_runs ? gemm->run : gemm->rows, most_rows, 1, true),
                             .depth_lanes = along_depth ? lanes : 1,
                             .in_runs = in_runs,
                             .in_strips = in_strips};
            if (tile.rows.copies == last_rows) continue;
            last_rows = tile.rows.copies;
            for (int copies = 1; copies <= MOST_COPIES && (copies == 1 || copies * last_rows < 32);
                 copies++) {
                tile.columns = cut_axis(gemm->columns, copies, along_depth ? 1 : lanes, true);
                if (tile.columns.copies == copies) consider(gemm, tile, &best);
            }
        }
    }
    return best;
}

static GemmTile cheapest_either_way(const Gemm *gemm, bool in_strips) {
    Dim lanes = dim_const(machine_lanes(machine_of(gemm->l->target), gemm->dtype));
    GemmTile across = cheapest_tile(gemm, false, in_strips);
    if (gemm->l->target->exact || gemm->dot_terms ||
        !dim_is(dim_mod(gemm->l->arena, gemm->depth.at[gemm->depth.count - 1], lanes), 0))
        return across;
    GemmTile along = cheapest_tile(gemm, true, in_strips);
    return along.cycles < across.cycles ? along : across;
}

static bool shares_right(const Gemm *gemm) {
    return gemm->l->target->shares_packings && lowered(gemm->l, gemm->right_value)->constant &&
           dim_is_const(gemm->columns) && dims_are_const(gemm->depth);
}

GemmTile gemm_choose_tile(const Gemm *gemm) {
    if (!shares_right(gemm)) return cheapest_either_way(gemm, false);
    /* The way that vectors run decides the layout of a strip, so the rows at hand have no say in it. */
    Gemm usual = *gemm;
    usual.rows = usual.run = dim_const(MANY_ROWS);
    return cheapest_tile(gemm, cheapest_either_way(&usual, true).depth_lanes > 1, true);
}
