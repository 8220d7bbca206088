/* Winograd's algorithm for a 3 by 3 convolution of narrow integers, which is exact. The maps have whole
 * coefficients, so they give a multiple of the result. Mapped inputs and weights have to fit int16. The sums
 * may wrap: an odd factor is undone by its inverse modulo 2^32, and only the factor's powers of two cost
 * range.
 *
 * As for floats, a task takes a block of tiles and a part of the filters through every stage in its own
 * scratch.
 */
#include "ir/compose.h"
#include "ir/passes/integer_products.h"
#include "jit/cpu/convolution.h"
#include "jit/cpu/dots.h"
#include "jit/cpu/point_panels.h"
#include "support/integers.h"

#include <math.h>

enum {
    TAPS = 3,
    MOST_SIDE = 6, /* points along an axis */
    MOST_LANES = 16,
    LEAST_TILE_ROWS = 4,
    MOST_TILE_ROWS = 6,
    ROOMY_BLOCK_TILES = 16, /* allowed even where they overflow the cache */
    MOST_BLOCK_TILES = 56,
    MOST_PART_FILTERS = 128,
    ENOUGH_TASKS = 12,
};

#define INVERSE_OF_3 0xAAAAAAABU
/* Of the second-level cache, for a block's points and sums. */
#define SCRATCH_SHARE 0.6
/* For each point of each vector. */
#define MAPPING_CYCLES 2.5
/* In a product: for each vector of terms, each load, and each register tile. */
#define TERM_CYCLES 0.5
#define LOAD_CYCLES 0.2
#define TILE_CYCLES 24.0
/* For each byte that a block reads of weights that are too large for that cache, beyond what prefetching
 * hides. */
#define REREADING_CYCLES 0.025

/* ---- The maps along one axis */

static Expr *add(Kernel *k, Expr *x, Expr *y) {
    return expr_binary(k, OP_ADD, x, y);
}

static Expr *sub(Kernel *k, Expr *x, Expr *y) {
    return expr_binary(k, OP_SUB, x, y);
}

static Expr *times(Kernel *k, int factor, Expr *x) {
    return expr_with(k, OP_MUL, x, factor);
}

static void map_input_2(Kernel *k, Expr *const *x, Expr **y) {
    y[0] = sub(k, x[0], x[2]);
    y[1] = add(k, x[1], x[2]);
    y[2] = sub(k, x[2], x[1]);
    y[3] = sub(k, x[1], x[3]);
}

static void map_weight_2(Kernel *k, Expr *const *x, Expr **y) {
    Expr *ends = add(k, x[0], x[2]);
    y[0] = times(k, 2, x[0]);
    y[1] = add(k, ends, x[1]);
    y[2] = sub(k, ends, x[1]);
    y[3] = times(k, 2, x[2]);
}

static void map_output_2(Kernel *k, Expr *const *x, Expr **y) {
    y[0] = add(k, add(k, x[1], x[2]), x[0]);
    y[1] = sub(k, sub(k, x[1], x[2]), x[3]);
}

static void map_input_4(Kernel *k, Expr *const *x, Expr **y) {
    Expr *even_at_1 = sub(k, x[4], times(k, 4, x[2])), *even_at_2 = sub(k, x[4], x[2]);
    Expr *odd_at_1 = sub(k, x[3], times(k, 4, x[1]));
    Expr *odd_at_2 = times(k, 2, sub(k, x[3], x[1]));
    y[0] = add(k, times(k, 4, sub(k, x[0], x[2])), even_at_2);
    y[1] = add(k, even_at_1, odd_at_1);
    y[2] = sub(k, even_at_1, odd_at_1);
    y[3] = add(k, even_at_2, odd_at_2);
    y[4] = sub(k, even_at_2, odd_at_2);
    y[5] = sub(k, x[5], x[3]);
    y[5] = sub(k, y[5], times(k, 2, odd_at_2));
}

static void map_weight_4(Kernel *k, Expr *const *x, Expr **y) {
    Expr *even_at_1 = add(k, x[0], x[2]), *even_at_2 = add(k, x[0], times(k, 4, x[2]));
    y[0] = times(k, 6, x[0]);
    y[1] = times(k, -4, add(k, even_at_1, x[1]));
    y[2] = times(k, -4, sub(k, even_at_1, x[1]));
    y[3] = add(k, even_at_2, times(k, 2, x[1]));
    y[4] = sub(k, even_at_2, times(k, 2, x[1]));
    y[5] = times(k, 12, x[2]);
}

static void map_output_4(Kernel *k, Expr *const *x, Expr **y) {
    Expr *even_at_1 = add(k, x[1], x[2]), *odd_at_1 = sub(k, x[1], x[2]);
    Expr *even_at_2 = add(k, x[3], x[4]), *odd_at_2 = sub(k, x[3], x[4]);
    y[0] = add(k, add(k, x[0], even_at_1), even_at_2);
    y[1] = add(k, odd_at_1, times(k, 2, odd_at_2));
    y[2] = add(k, even_at_1, times(k, 4, even_at_2));
    y[3] = add(k, odd_at_1, times(k, 8, odd_at_2));
    y[3] = add(k, y[3], times(k, 2, x[5]));
}

typedef enum MapKind { MAP_INPUT, MAP_WEIGHT, MAP_OUTPUT, MAP_KIND_COUNT } MapKind;

typedef struct Form {
    int outputs, points;
    int input_gain, weight_gain; /* the most that a map multiplies a magnitude by */
    int twos, threes;            /* the factors of what the result is multiplied by */
    void (*maps[MAP_KIND_COUNT])(Kernel *k, Expr *const *x, Expr **y);
} Form;

static const Form forms[] = {{2, 4, 2, 3, 1, 0, {map_input_2, map_weight_2, map_output_2}},
                             {4, 6, 10, 12, 3, 1, {map_input_4, map_weight_4, map_output_4}}};

typedef struct Square {
    Expr *at[MOST_SIDE][MOST_SIDE];
} Square;

typedef struct Plan {
    Gemm gemm;
    const Convolution *c;
    const Form *forms[2];
    Dim points, tile_grid[3], tiles; /* the grid has images, then tiles along each axis */
    GemmTile tile;
    int64_t block_tiles, part_panels;
    Operand input;
    Buffer *inputs, *sums; /* at each point */
} Plan;

static Square map_square(const Plan *p, Kernel *k, MapKind kind, const Square *from) {
    int lines = kind == MAP_WEIGHT ? TAPS : p->forms[0]->points;
    int columns = kind == MAP_OUTPUT ? p->forms[1]->outputs : p->forms[1]->points;
    Square across = {0}, to = {0};
    for (int line = 0; line < lines; line++)
        p->forms[1]->maps[kind](k, from->at[line], across.at[line]);
    for (int column = 0; column < columns; column++) {
        Expr *before[MOST_SIDE], *after[MOST_SIDE] = {0};
        for (int line = 0; line < MOST_SIDE; line++)
            before[line] = across.at[line][column];
        p->forms[0]->maps[kind](k, before, after);
        for (int line = 0; line < MOST_SIDE; line++)
            to.at[line][column] = after[line];
    }
    return to;
}

/* ---- The plan */

static int count_lanes(const Convolution *c) {
    return machine_lanes(machine_of(c->l->target), TJ_INT32);
}

static void describe(Plan *p, const Convolution *c, const Choice *choice) {
    Arena *arena = c->l->arena;
    *p = (Plan){.c = c,
                .tile_grid = {c->images},
                .tile = choice->tile,
                .block_tiles = choice->block_tiles,
                .part_panels = choice->part_panels};
    for (int i = 0; i < 2; i++) {
        p->forms[i] = &forms[choice->forms[i].outputs != forms[0].outputs];
        p->tile_grid[i + 1] = dim_ceil_div(arena, c->axes[i].outputs, dim_const(p->forms[i]->outputs));
    }
    p->points = dim_const(p->forms[0]->points * p->forms[1]->points);
    p->tiles = dim_product(arena, (Dims){p->tile_grid, COUNT_OF(p->tile_grid)});
}

static bool has_suitable_window(const Node *node) {
    if (node->op != OP_CONV || rank_of(node->inputs[1]) != FIRST_SPATIAL_AXIS + 2 || node->attrs->groups > 1)
        return false;
    for (int i = 0; i < 2; i++)
        if (!dim_is(dim_of(node->inputs[1], FIRST_SPATIAL_AXIS + i), TAPS) ||
            ints_or(node->attrs->strides, i, 1) != 1 || ints_or(node->attrs->dilations, i, 1) != 1 ||
            !dim_is_const(dim_of(node->results[0], FIRST_SPATIAL_AXIS + i)))
            return false;
    return true;
}

bool cpu_suits_integer_winograd(const Node *product) {
    return has_suitable_window(product) && dim_of(product->inputs[1], 1).constant >= MOST_LANES;
}

static bool is_suitable(const Convolution *c) {
    return contraction_dot_terms(c->contraction) == DOT_OF_PAIRS &&
           has_suitable_window(c->contraction->node) && lowered(c->l, c->weight)->constant &&
           dim_is_const(c->channels) && dim_is_const(c->filters) && c->channels.constant >= count_lanes(c) &&
           c->filters.constant >= count_lanes(c);
}

/* For any operands that the graph allows. */
static bool is_exact(const Plan *p) {
    const Convolution *c = p->c;
    PassOptions options = lower_pass_options(c->l->target, false);
    double input = range_magnitude(whole_range(&options, c->input)),
           weight = range_magnitude(whole_range(&options, c->weight));
    double sum = input * weight * TAPS * TAPS * (double)c->channels.constant;
    for (int i = 0; i < 2; i++) {
        input *= p->forms[i]->input_gain;
        weight *= p->forms[i]->weight_gain;
        sum = ldexp(sum, p->forms[i]->twos);
    }
    return input <= INT16_MAX && weight <= INT16_MAX && sum <= INT32_MAX;
}

static int64_t panel_filters(const GemmTile *tile) {
    return tile->columns.copies * tile->columns.lanes;
}

static int64_t count_panels(const Plan *p) {
    return ceil_div(p->c->filters.constant, panel_filters(&p->tile));
}

static int64_t count_parts(const Plan *p) {
    return count_panels(p) / p->part_panels;
}

static int64_t part_filters(const Plan *p) {
    return p->c->filters.constant / count_parts(p);
}

/* Parts are equal, and of whole panels. */
static int64_t choose_part_panels(const Plan *p, double blocks) {
    int64_t panels = count_panels(p), width = panel_filters(&p->tile);
    if (p->c->filters.constant % width) return panels;
    int64_t each =
        min_int(MOST_PART_FILTERS / width, (int64_t)((double)panels / ceil(ENOUGH_TASKS / blocks)));
    while (each > 1 && panels % each)
        each--;
    return max_int(each, 1);
}

/* Two threads share the tasks. They wait for the slower, and both map a block that they have a part of. */
static double estimate(const Plan *p, double blocks) {
    const Convolution *c = p->c;
    double points = (double)p->points.constant, channels = (double)c->channels.constant,
           filters = (double)c->filters.constant, block = (double)p->block_tiles;
    double cache = (double)machine_of(c->l->target)->level2_bytes;
    double scratch =
        block * points * (channels * sizeof(int16_t) + (double)part_filters(p) * sizeof(int32_t));
    if (p->block_tiles > ROOMY_BLOCK_TILES && scratch > SCRATCH_SHARE * cache) return INFINITY;
    int rows = p->tile.rows.copies, copies = p->tile.columns.copies;
    double step = TERM_CYCLES * rows * copies + LOAD_CYCLES * (rows + copies);
    double product =
        blocks * block / rows * (double)count_panels(p) * points * (channels / 2 * step + TILE_CYCLES);
    double weight_bytes = points * channels * filters * sizeof(int16_t);
    if (weight_bytes > cache / 2) product += blocks * weight_bytes * REREADING_CYCLES;
    double tasks = blocks * (double)count_parts(p),
           mapped = count_parts(p) > 1 ? 2 * ceil(blocks / 2) : blocks;
    double mapping =
        MAPPING_CYCLES * block * points * (mapped * channels / 2 + blocks * filters) / count_lanes(c);
    return (cycles_with_weights(product, weight_bytes) + mapping) * 2 * ceil(tasks / 2) / tasks;
}

static void consider_blocks(const Convolution *c, Choice draft, Choice *best) {
    Plan p;
    describe(&p, c, &draft);
    if (c->axes[0].outputs.constant < p.forms[0]->outputs ||
        c->axes[1].outputs.constant < p.forms[1]->outputs || !is_exact(&p))
        return;
    for (int rows = LEAST_TILE_ROWS; rows <= MOST_TILE_ROWS; rows++)
        for (p.block_tiles = rows; p.block_tiles <= MOST_BLOCK_TILES; p.block_tiles += rows) {
            double blocks = ceil(fmax(1, typical_size(p.tiles)) / (double)p.block_tiles);
            p.tile.rows = (Cut){dim_const(p.block_tiles), rows, 1};
            p.part_panels = choose_part_panels(&p, blocks);
            draft.cycles = estimate(&p, blocks);
            draft.tile = p.tile;
            draft.block_tiles = p.block_tiles;
            draft.part_panels = p.part_panels;
            if (draft.cycles < best->cycles) *best = draft;
        }
}

static bool plan_integer_winograd(const Contraction *contraction, Choice *choice) {
    Convolution c;
    if (!convolution_describe(&c, contraction) || !is_suitable(&c)) return false;
    int copies = machine_of(c.l->target)->vector_registers / (MOST_TILE_ROWS + 2);
    Choice draft = {.tile = {.columns = cut_axis(c.filters, copies, count_lanes(&c), true),
                             .depth_lanes = 1,
                             .chains = 1,
                             .unrolled = 1,
                             .packed = true}};
    choice->cycles = INFINITY;
    for (int down = 0; down < COUNT_OF(forms); down++)
        for (int across = 0; across < COUNT_OF(forms); across++) {
            draft.forms[0] = (WinogradForm){forms[down].outputs, 1};
            draft.forms[1] = (WinogradForm){forms[across].outputs, 1};
            consider_blocks(&c, draft, choice);
        }
    return isfinite(choice->cycles);
}

/* ---- The kernels. In scratch, the rows of one point lie together. */

static Dim point_stride(const Plan *p, int64_t width, tj_dtype dtype) {
    int64_t in_word = (int64_t)(sizeof(float) / tj_dtype_size(dtype));
    return dim_scale(p->c->l->arena,
                     spread_stride(p->c->l->arena, dim_const(p->block_tiles * width / in_word)), in_word);
}

static Buffer *new_points(const Plan *p, int64_t width, tj_dtype dtype) {
    return lower_new_scratch(p->c->l, dtype,
                             dim_mul(p->c->l->arena, p->points, point_stride(p, width, dtype)));
}

static Dim point_address(const Plan *p, int64_t width, tj_dtype dtype, Dim point, Dim row, Dim within) {
    Arena *arena = p->c->l->arena;
    return dim_add(arena, dim_mul(arena, point, point_stride(p, width, dtype)),
                   dim_add(arena, dim_scale(arena, row, width), within));
}

static Dim input_address(const Plan *p, Dim point, Dim row, Dim channel) {
    return point_address(p, p->c->channels.constant, TJ_INT16, point, row, channel);
}

static Dim sum_address(const Plan *p, Dim point, Dim row, Dim filter_of_part) {
    return point_address(p, part_filters(p), TJ_INT32, point, row, filter_of_part);
}

typedef struct Task {
    Dim block, part;
} Task;

static Task add_task(const Plan *p, Kernel *k) {
    Dim index[2], blocks = dim_ceil_div(k->arena, p->tiles, dim_const(p->block_tiles));
    add_tasks(k, &k->nest, DIMS(blocks, dim_const(count_parts(p))), index);
    k->scheduled = true;
    return (Task){index[0], index[1]};
}

typedef struct Tile {
    Dim row, image, first[2];
} Tile;

/* Adds the loop over a block. The last block repeats the last tile, and a tile at an edge is moved back. */
static Tile add_tiles(const Plan *p, Kernel *k, Task task) {
    Arena *arena = k->arena;
    Tile at = {nest_add(k, &k->nest, AXIS_LOOP, dim_const(p->block_tiles))};
    Dim grid[COUNT_OF(p->tile_grid)],
        tile = dim_add(arena, dim_scale(arena, task.block, p->block_tiles), at.row);
    index_unflatten(arena, dim_min(arena, tile, dim_offset(arena, p->tiles, -1)),
                    (Dims){p->tile_grid, COUNT_OF(grid)}, grid);
    at.image = grid[0];
    for (int i = 0; i < 2; i++)
        at.first[i] = cut_place(arena, (Cut){p->c->axes[i].outputs, p->forms[i]->outputs, 1}, grid[i + 1],
                                dim_const(0), dim_const(0));
    return at;
}

static Dim add_vectors(Kernel *k, Dim extent, int lanes) {
    Cut cut = cut_axis(extent, 1, lanes, true);
    Dim tile = nest_add(k, &k->nest, AXIS_LOOP, cut_tiles(k->arena, cut));
    return cut_place(k->arena, cut, tile, dim_const(0),
                     nest_add(k, &k->nest, AXIS_VECTOR, dim_const(cut.lanes)));
}

static Buffer *map_weights(const Plan *p, Fused *owner) {
    const Convolution *c = p->c;
    Arena *arena = c->l->arena;
    PointPanels panels;
    if (!point_panels_open(&panels, &p->gemm, &p->tile, owner)) return NULL;
    Kernel *k = panels.k;
    Square mapped[2];
    for (int half = 0; half < 2; half++) {
        Square taps = {0};
        Dim channel = dim_offset(arena, dim_scale(arena, panels.place.depth[0], 2), half);
        for (int i = 0; i < TAPS * TAPS; i++) {
            Dim index[] = {panels.place.column, channel, dim_const(i / TAPS), dim_const(i % TAPS)};
            taps.at[i / TAPS][i % TAPS] =
                expr_cast(k, lower_read(c->l, panels.site, c->weight, index), TJ_INT32);
        }
        mapped[half] = map_square(p, k, MAP_WEIGHT, &taps);
    }
    for (int i = 0, side = p->forms[1]->points; i < p->points.constant; i++) {
        Expr *pair[] = {mapped[0].at[i / side][i % side], mapped[1].at[i / side][i % side]};
        point_panels_store(&panels, i, dots_join(k, pair, DOT_OF_PAIRS, TJ_INT32));
    }
    return panels.buffer;
}

static void map_inputs(const Plan *p, Fused *fused) {
    const Convolution *c = p->c;
    Kernel *k = fused->k;
    Tile tile = add_tiles(p, k, add_task(p, k));
    Dim channel = add_vectors(k, c->channels, 2 * count_lanes(c));
    int side = p->forms[1]->points;
    Square square = {0};
    for (int i = 0; i < p->points.constant; i++) {
        Dim index[] = {tile.image, channel,
                       window_place(c->contraction, 0, tile.first[0], dim_const(i / side)),
                       window_place(c->contraction, 1, tile.first[1], dim_const(i % side))};
        square.at[i / side][i % side] = operand_read(c->l, fused, &p->input, index, NULL);
    }
    square = map_square(p, k, MAP_INPUT, &square);
    for (int i = 0; i < p->points.constant; i++)
        kernel_store(k, p->inputs, input_address(p, dim_const(i), tile.row, channel),
                     square.at[i / side][i % side], NULL);
}

static Expr *read_point(const Gemm *gemm, Fused *reader, const GemmPlace *place) {
    const Plan *p = (const Plan *)gemm;
    return expr_load(reader->k, p->inputs, input_address(p, place->batch[0], place->row, place->depth[0]),
                     NULL);
}

static void multiply_points(const Plan *p, Buffer *panels, Fused *fused) {
    Kernel *k = fused->k;
    Task task = add_task(p, k);
    Dim point = nest_add(k, &k->nest, AXIS_LOOP, p->points);
    Plan of_task = *p;
    of_task.gemm.task_batch = &point;
    of_task.gemm.first_panel = dim_scale(k->arena, task.part, p->part_panels);
    of_task.gemm.task_panels = dim_const(p->part_panels);
    GemmResult result = gemm_build(&of_task.gemm, &p->tile, fused, panels);
    Dim filter = dim_sub(k->arena, result.place.column, dim_scale(k->arena, task.part, part_filters(p)));
    kernel_store(k, p->sums, sum_address(p, point, result.place.row, filter), result.sum, NULL);
}

static Expr *divide_exactly(const Plan *p, Kernel *k, Expr *multiple) {
    uint32_t inverse = 1;
    for (int i = 0; i < p->forms[0]->threes + p->forms[1]->threes; i++)
        inverse = (uint32_t)((uint64_t)inverse * INVERSE_OF_3);
    if (inverse != 1) multiple = expr_binary(k, OP_MUL, multiple, expr_bits(k, TJ_INT32, inverse));
    return expr_with(k, OP_SHIFT_RIGHT, multiple, p->forms[0]->twos + p->forms[1]->twos);
}

static Expr *map_outputs(const Plan *p, const Access *access) {
    Kernel *k = access->site.fused->k;
    Arena *arena = k->arena;
    Task task = add_task(p, k);
    Tile tile = add_tiles(p, k, task);
    Dim filter = add_vectors(k, dim_const(part_filters(p)), count_lanes(p->c)), output = dim_const(0);
    Dim index[4] = {tile.image, dim_add(arena, dim_scale(arena, task.part, part_filters(p)), filter)};
    for (int i = 0; i < 2; i++) {
        Dim within = nest_add(k, &k->nest, AXIS_UNROLLED, dim_const(p->forms[i]->outputs));
        index[i + 2] = dim_add(arena, tile.first[i], within);
        output = dim_add(arena, dim_scale(arena, output, p->forms[i]->outputs), within);
    }
    Square square = {0};
    for (int i = 0, side = p->forms[1]->points; i < p->points.constant; i++)
        square.at[i / side][i % side] =
            expr_load(k, p->sums, sum_address(p, dim_const(i), tile.row, filter), NULL);
    square = map_square(p, k, MAP_OUTPUT, &square);
    Expr *outputs[MOST_SIDE * MOST_SIDE] = {0};
    int side = p->forms[1]->outputs, count = p->forms[0]->outputs * side;
    for (int i = 0; i < count; i++)
        outputs[i] = square.at[i / side][i % side];
    end_tiling(access, (Dims){index, COUNT_OF(index)}, NULL);
    return divide_exactly(p, k, expr_choose(k, output, outputs, count));
}

static Fused *add_stage(const Plan *p, Fused *owner, const char *role, int64_t period) {
    Fused *feeder = add_feeder(p->c->l, owner, role);
    if (!feeder) return NULL;
    feeder->shares_tasks = true;
    feeder->period = (int)period;
    feeder->elements = owner->elements;
    return feeder;
}

static Expr *build_integer_winograd(const Contraction *contraction, const Choice *choice,
                                    const Access *access) {
    Lowering *l = contraction->l;
    Fused *owner = access->site.fused;
    Convolution c;
    if (!convolution_describe(&c, contraction)) return NULL;
    Plan p;
    describe(&p, &c, choice);
    Dim pairs = dim_const(c.channels.constant / 2);
    p.gemm = (Gemm){.l = l,
                    .dtype = TJ_INT32,
                    .dot_terms = DOT_OF_PAIRS,
                    .batch = {&p.points, 1},
                    .depth = {&pairs, 1},
                    .rows = dim_const(p.block_tiles),
                    .run = dim_const(p.block_tiles),
                    .columns = c.filters,
                    .left = read_point,
                    .right_value = c.weight,
                    .right_is_filters = true};
    p.input = operand_laid_out(l, owner, c.input, order_channels_last(4), &c.halo);
    Buffer *panels = map_weights(&p, owner);
    p.inputs = new_points(&p, c.channels.constant, TJ_INT16);
    p.sums = new_points(&p, part_filters(&p), TJ_INT32);
    Fused *mapper = add_stage(&p, owner, "winograd inputs", count_parts(&p));
    Fused *multiplier = add_stage(&p, owner, "winograd products", 0);
    if (env_failed(l->env) || !begin_tiling(l, access)) return NULL;
    map_inputs(&p, mapper);
    multiply_points(&p, panels, multiplier);
    return map_outputs(&p, access);
}

const Template integer_winograd_template = {"integer Winograd", plan_integer_winograd, build_integer_winograd,
                                            .margin = 0.1, .takes_dots = true};
