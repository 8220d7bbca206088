/* A matmul or a convolution whose weight stays narrow in memory. A task takes one panel. It is widened in
 * registers, and each block's sum is scaled once. Where many rows would repeat the decoding, a stage instead
 * widens it into the thread's scratch, and a Gemm multiplies by that. A convolution's rows are its pixels,
 * and it always has that stage, which also puts the channels inside the taps. Where the graph has
 * quantized the activations too, 4-bit codes are not widened: each block is a sum of products of bytes. */
#include "ir/compose.h"
#include "jit/cpu/block_activations.h"
#include "jit/cpu/convolution.h"
#include "jit/cpu/dots.h"
#include "jit/cpu/narrow_weight.h"
#include "support/integers.h"

#include <math.h>

enum {
    MOST_TILE_ROWS = 6,
    BLOCK_ROWS = 256, /* in a task: enough to pay for its widening */
    UNROLLED_STEPS = 4,
};

/* A multiply-add takes four, and eight sums only just hide that. */
#define LEAST_STEP_CYCLES 4.6
/* For each vector. */
#define STAGE_CYCLES 2.5
#define LOAD_CYCLES 0.1
/* Speed comes before memory where Winograd's algorithm takes less than this share of the cycles. */
#define WINOGRAD_SHARE 0.75
/* Below it, no block of products with a weight's factors overflows before it is scaled. */
#define HUGE_ACTIVATION 0x1p88

typedef struct NarrowProduct {
    Gemm gemm; /* of one task */
    const Contraction *c;
    NarrowWeight weight;
    Operand left;
    BlockActivations activations; /* instead, if the weight is for dots */
    GemmTile tile;
    bool is_staged;
    Dim row_shape[TJ_MAX_RANK], rows;
    Dim depth[MOST_SPATIAL_AXES + 1]; /* any taps, then the channels */
    Dim tasks[2], task[2];            /* blocks of rows, and panels */
    Buffer *widened;
} NarrowProduct;

/* What widening a vector in registers adds to the arithmetic that it serves. */
static double decoding_cycles(const NarrowWeight *weight) {
    return weight->bits == 16 ? 0.05 : 0.3;
}

/* Keeps the tile if it takes the fewest cycles so far for one step along the depth of a panel. */
static void consider_tile(NarrowProduct *p, int most_rows, int copies, bool is_staged) {
    Lowering *l = p->c->l;
    Cut rows = cut_axis(p->gemm.rows, most_rows, 1, true);
    int sums = rows.copies * copies, vectors = p->weight.columns.copies;
    if (vectors % copies || (rows.copies > 1 && sums + copies >= machine_of(l->target)->vector_registers))
        return;
    double step = fmax(sums / 2.0, LEAST_STEP_CYCLES) + LOAD_CYCLES * (rows.copies + copies) +
                  (is_staged ? 0 : decoding_cycles(&p->weight) * copies);
    double tiles = ceil(fmax(1, typical_size(p->gemm.rows)) / rows.copies) * vectors / copies;
    double cycles = tiles * step + (is_staged ? STAGE_CYCLES * vectors : 0);
    if (cycles >= p->tile.cycles) return;
    int unrolled = p->depth[p->c->spatial].constant % UNROLLED_STEPS ? 1 : UNROLLED_STEPS;
    p->is_staged = is_staged;
    p->tile = (GemmTile){.rows = rows,
                         .columns = {p->gemm.columns, copies, p->weight.columns.lanes},
                         .depth_lanes = 1,
                         .chains = 1,
                         .unrolled = is_staged ? unrolled : NARROW_GROUP,
                         .cycles = cycles};
}

/* Beside its sums and the weights, it has a mask, the activations and a product in registers. */
static void consider_tile_of_dots(NarrowProduct *p, int most_rows, int copies) {
    enum { OTHER_REGISTERS = 3, UNPACKING = 1, LOOP = 4 /* as costly as so many sums */ };
    Cut rows = cut_axis(p->gemm.rows, most_rows, 1, true);
    int sums = rows.copies * copies, vectors = p->weight.columns.copies;
    if (vectors % copies ||
        (rows.copies > 1 && sums + copies + OTHER_REGISTERS > machine_of(p->c->l->target)->vector_registers))
        return;
    double tiles = ceil(fmax(1, typical_size(p->gemm.rows)) / rows.copies) * vectors / copies;
    double cycles = tiles * (sums + UNPACKING * copies + LOOP);
    if (cycles < p->tile.cycles)
        p->tile = (GemmTile){
            rows, {p->gemm.columns, copies, p->weight.columns.lanes}, 1, 1, NARROW_GROUP, .cycles = cycles};
}

static void choose_tile_of_dots(NarrowProduct *p) {
    p->tile.cycles = INFINITY;
    for (int rows = 1; rows <= MOST_TILE_ROWS; rows++)
        for (int copies = 1; copies <= p->weight.columns.copies; copies++)
            consider_tile_of_dots(p, rows, copies);
}

/* Widening in registers sums by blocks, and takes whole groups. */
static void choose_tile(NarrowProduct *p) {
    bool needs_stage = p->c->l->target->exact || p->weight.depth % NARROW_GROUP || p->weight.is_filters;
    p->tile.cycles = INFINITY;
    for (int is_staged = needs_stage; is_staged <= 1; is_staged++)
        for (int rows = 1; rows <= MOST_TILE_ROWS; rows++)
            for (int copies = 1; copies <= p->weight.columns.copies; copies++)
                consider_tile(p, rows, copies, is_staged);
}

static int column_axis(const NarrowProduct *p) {
    return p->weight.is_filters ? 1 : p->c->shape.count - 1;
}

/* Gives the result's index, but for its column. The last block of rows is moved back, as a tile is. */
static void spread_row(const NarrowProduct *p, Dim row, Dim *index) {
    Arena *arena = p->c->l->arena;
    if (!dim_is(p->tasks[0], 1))
        row = dim_add(
            arena, row,
            dim_min(arena, dim_mul(arena, p->task[0], p->gemm.rows), dim_sub(arena, p->rows, p->gemm.rows)));
    index_unflatten(arena, row, (Dims){p->row_shape, p->c->shape.count}, index);
}

static void left_index(const NarrowProduct *p, const GemmPlace *place, Dim *source) {
    const Contraction *c = p->c;
    int leading = c->shape.count - 2;
    Dim index[TJ_MAX_RANK];
    spread_row(p, place->row, index);
    if (p->weight.is_filters) {
        ConvolutionPoint at = {.batch = index[0], .channel = place->depth[c->spatial]};
        for (int i = 0; i < c->spatial; i++) {
            at.pixel[i] = index[FIRST_SPATIAL_AXIS + i];
            at.tap[i] = place->depth[i];
        }
        image_index(c, &at, source);
    } else {
        matmul_source(c->left_shape, (Dims){index, leading}, index[leading], place->depth[0], source);
    }
}

static Expr *read_left(const Gemm *gemm, Fused *reader, const GemmPlace *place) {
    const NarrowProduct *p = (const NarrowProduct *)gemm;
    Dim source[TJ_MAX_RANK];
    left_index(p, place, source);
    return operand_read(gemm->l, reader, &p->left, source, NULL);
}

/* Each tile of columns lies in one piece. */
static Dim widened_address(const NarrowProduct *p, Dim depth, Dim column) {
    Arena *arena = p->c->l->arena;
    Dim width = dim_const((int64_t)p->tile.columns.copies * p->tile.columns.lanes);
    Dim piece = spread_stride(arena, dim_scale(arena, width, round_up(p->weight.depth, NARROW_GROUP)));
    return dim_add(arena, dim_mul(arena, dim_div(arena, column, width), piece),
                   dim_add(arena, dim_mul(arena, depth, width), dim_mod(arena, column, width)));
}

static Expr *read_widened(const Gemm *gemm, Site site, const GemmPlace *place) {
    const NarrowProduct *p = (const NarrowProduct *)gemm;
    Dim depth = index_flatten(gemm->l->arena, (Dims){place->depth, gemm->depth.count}, gemm->depth);
    return expr_load(site.fused->k, p->widened, widened_address(p, depth, place->column), NULL);
}

static bool is_plain_convolution(const Contraction *c) {
    Convolution convolution;
    return c->node->op == OP_CONV && convolution_describe(&convolution, c) && dim_is(c->groups, 1) &&
           !keeps_half_weight(&convolution);
}

static bool takes_dots(NarrowProduct *p) {
    Lowering *l = p->c->l;
    const Machine *machine = machine_of(l->target);
    return p->weight.bits == 4 && !p->weight.is_filters && !l->target->exact &&
           machine->byte_products != BYTES_NONE && p->weight.columns.lanes <= machine->dot_lanes &&
           block_activations_find(l, p->c->left, min_int(p->weight.block, MOST_NIBBLE_DOTS * DOT_OF_BYTES),
                                  &p->activations);
}

static bool describe(NarrowProduct *p, const Contraction *c) {
    Arena *arena = c->l->arena;
    *p = (NarrowProduct){.c = c};
    if ((c->node->op != OP_MATMUL && !is_plain_convolution(c)) || lowered(c->l, c->left)->constant ||
        !narrow_weight_find(c->l, c->node, &p->weight))
        return false;
    for (int axis = 0; axis < c->shape.count; axis++)
        p->row_shape[axis] = axis == column_axis(p) ? dim_const(1) : c->shape.at[axis];
    p->rows = dim_product(arena, (Dims){p->row_shape, c->shape.count});
    for (int i = 0; i < c->spatial; i++)
        p->depth[i] = c->weight.at[FIRST_SPATIAL_AXIS + i];
    p->depth[c->spatial] = p->weight.is_filters ? c->channels : dim_const(p->weight.depth);
    p->tasks[0] = dim_const((int64_t)fmax(1, ceil(fmin(typical_size(p->rows), MAX_ELEMENTS) / BLOCK_ROWS)));
    p->tasks[1] = cut_tiles(arena, p->weight.columns);
    Dim block_rows = dim_ceil_div(arena, p->rows, p->tasks[0]);
    p->gemm = (Gemm){.l = c->l,
                     .dtype = TJ_FLOAT32,
                     .depth = {p->depth, c->spatial + 1},
                     .rows = block_rows,
                     .run = block_rows,
                     .columns = dim_const((int64_t)p->weight.columns.copies * p->weight.columns.lanes),
                     .left = read_left,
                     .right = read_widened,
                     .right_value = c->right};
    p->weight.is_for_dots = takes_dots(p);
    if (p->weight.is_for_dots)
        choose_tile_of_dots(p);
    else
        choose_tile(p);
    return true;
}

static bool plan_narrow_product(const Contraction *c, Choice *choice) {
    NarrowProduct p;
    if (!describe(&p, c)) return false;
    /* That keeps half precision narrow too, and reads less of it. */
    if (p.weight.half && one_row_template.plan(c, &(Choice){0})) return false;
    double bytes = (double)type_static_count(type_of(c->right)) * p.weight.bits / 8;
    choice->tile = p.tile;
    choice->cycles = fmax(contraction_flops(c) / 4 / p.weight.columns.lanes, bytes / MEMORY_BYTES_A_CYCLE);
    Choice winograd = {0};
    return !winograd_template.plan(c, &winograd) || winograd.cycles >= WINOGRAD_SHARE * choice->cycles;
}

/* The axis is there even for a single task, since a Gemm would otherwise add its own. */
static void open_tasks(const NarrowProduct *p, Kernel *k, Dim *task) {
    Dims tasks = {p->tasks, COUNT_OF(p->tasks)};
    Axis *axis = kernel_axis(k, AXIS_TASK, dim_product(k->arena, tasks));
    nest_append(k, &k->nest, axis);
    index_unflatten(k->arena, axis->counter, tasks, task);
    k->scheduled = true;
}

static Dim span_columns(Kernel *k, Cut cut, Dim tile) {
    Dim copy = nest_add(k, &k->nest, AXIS_UNROLLED, dim_const(cut.copies));
    return cut_place(k->arena, cut, tile, copy, nest_add(k, &k->nest, AXIS_VECTOR, dim_const(cut.lanes)));
}

/* In any row of the task. */
static Expr *has_huge_activation(const NarrowProduct *p, Fused *fused) {
    Kernel *k = fused->k;
    Nest all = {0};
    GemmPlace place = {.row = nest_add(k, &all, AXIS_LOOP, p->gemm.rows)};
    Cut cut = {p->depth[0], 1, NARROW_GROUP};
    Dim group = nest_add(k, &all, AXIS_LOOP, cut_tiles(k->arena, cut));
    place.depth[0] =
        cut_place(k->arena, cut, group, dim_const(0), nest_add(k, &all, AXIS_VECTOR, dim_const(cut.lanes)));
    Expr *size = expr_unary(k, OP_ABS, read_left(&p->gemm, fused, &place));
    Expr *is_huge = expr_binary(k, OP_LESS, expr_number(k, TJ_FLOAT32, HUGE_ACTIVATION), size);
    return expr_with(k, OP_NOT_EQUAL, expr_reduce(k, OP_OR, &all, expr_cast(k, is_huge, TJ_INT32)), 0);
}

/* `sum`, unless it may have overflowed. Then each code is scaled before it is multiplied. */
static Expr *unless_huge(const NarrowProduct *p, Fused *fused, GemmPlace place, NarrowPlace at, Expr *sum) {
    Kernel *k = fused->k;
    Nest all = {0};
    place.depth[0] = narrow_span_depth(&p->weight, k, &all, &all, &at);
    Expr *right = narrow_element(&p->weight, k, &at);
    Expr *term = expr_binary(k, OP_MUL, read_left(&p->gemm, fused, &place), right);
    Expr *is_huge = has_huge_activation(p, fused);
    return expr_select(k, is_huge, expr_needed_when(k, expr_reduce(k, OP_ADD, &all, term), is_huge), sum);
}

/* The tile of a product that has no stage. */
typedef struct OpenTile {
    GemmResult result;
    NarrowPlace at;
    Dim number, count; /* among the task's */
} OpenTile;

static OpenTile open_tile(const NarrowProduct *p, Kernel *k) {
    const GemmTile *tile = &p->tile;
    Dims tiles = DIMS(cut_tiles(k->arena, tile->rows), cut_tiles(k->arena, tile->columns));
    Dim row_tile = nest_add(k, &k->nest, AXIS_LOOP, tiles.at[0]);
    Dim column_tile = nest_add(k, &k->nest, AXIS_LOOP, tiles.at[1]);
    Dim row_copy = nest_add(k, &k->nest, AXIS_UNROLLED, dim_const(tile->rows.copies));
    OpenTile open = {.at = {p->task[1], span_columns(k, tile->columns, column_tile)},
                     .number = index_flatten(k->arena, DIMS(row_tile, column_tile), tiles),
                     .count = dim_product(k->arena, tiles)};
    open.result.place.row = cut_place(k->arena, tile->rows, row_tile, row_copy, dim_const(0));
    open.result.place.column = open.at.column;
    return open;
}

static GemmResult multiply_in_registers(const NarrowProduct *p, Fused *fused) {
    Kernel *k = fused->k;
    OpenTile tile = open_tile(p, k);
    GemmResult result = tile.result;
    Nest blocks = {0}, within = {0};
    result.place.depth[0] = narrow_span_depth(&p->weight, k, &blocks, &within, &tile.at);
    Expr *left = read_left(&p->gemm, fused, &result.place);
    Expr *term = expr_binary(k, OP_MUL, left, narrow_factor(&p->weight, k, &tile.at));
    term = gemm_prefetch_upcoming(&p->gemm, &p->tile, k, &result.place, tile.number, tile.count, term);
    result.sum = expr_reduce(
        k, OP_ADD, &blocks, narrow_scale_sum(&p->weight, k, &tile.at, expr_reduce(k, OP_ADD, &within, term)));
    if (p->weight.scales) result.sum = unless_huge(p, fused, result.place, tile.at, result.sum);
    return result;
}

/* Over one of the activations' blocks, from `place` on. */
static Expr *sum_of_dots(const NarrowProduct *p, Fused *fused, GemmPlace place, NarrowPlace at) {
    Kernel *k = fused->k;
    Nest within = {0};
    Dim group = nest_add(k, &within, AXIS_LOOP, dim_const(p->activations.block / NARROW_GROUP));
    at.group = dim_add(k->arena, at.group, group);
    at.step = dim_scale(k->arena, nest_add(k, &within, AXIS_UNROLLED, dim_const(NARROW_GROUP / DOT_OF_BYTES)),
                        DOT_OF_BYTES);
    Dim first = dim_add(k->arena, place.depth[0],
                        dim_add(k->arena, dim_scale(k->arena, group, NARROW_GROUP), at.step));
    Expr *operands[DOT_OF_BYTES + 1] = {narrow_nibbles(&p->weight, k, &at)};
    for (int i = 0; i < DOT_OF_BYTES; i++) {
        Dim source[TJ_MAX_RANK];
        place.depth[0] = dim_offset(k->arena, first, i);
        left_index(p, &place, source);
        operands[i + 1] = block_activations_code(&p->activations, fused, source);
    }
    return expr_reduce(k, OP_ADD, &within, expr_nibble_dot(k, operands));
}

/* The sum over a block of x * s * (w - zero) * t is (sum(x * w) - zero * sum(x)) * s * t. */
static GemmResult multiply_by_dots(const NarrowProduct *p, Fused *fused) {
    Kernel *k = fused->k;
    const BlockActivations *activations = &p->activations;
    OpenTile tile = open_tile(p, k);
    GemmResult result = tile.result;
    Nest blocks = {0};
    Dim block = nest_add(k, &blocks, AXIS_LOOP, dim_const(p->weight.depth / activations->block));
    Dim in_weights_block = dim_const(p->weight.block / activations->block), source[TJ_MAX_RANK];
    tile.at.block = dim_div(k->arena, block, in_weights_block);
    tile.at.group =
        dim_scale(k->arena, dim_mod(k->arena, block, in_weights_block), activations->block / NARROW_GROUP);
    result.place.depth[0] = dim_scale(k->arena, block, activations->block);
    left_index(p, &result.place, source);
    Expr *excess = expr_binary(k, OP_MUL, narrow_nibbles_zero(&p->weight, k, &tile.at),
                               block_activations_read(activations, k, &activations->sums, source));
    Expr *steps = expr_binary(k, OP_SUB,
                              expr_cast(k, sum_of_dots(p, fused, result.place, tile.at), TJ_FLOAT32), excess);
    Expr *scale = narrow_scaled(&p->weight, k, &tile.at,
                                block_activations_read(activations, k, &activations->scales, source));
    result.sum = expr_reduce(k, OP_ADD, &blocks, expr_binary(k, OP_MUL, steps, scale));
    return result;
}

/* A step past the end of the depth repeats the last. */
static Dim with_channels_inside(const NarrowProduct *p, Dim depth) {
    Arena *arena = p->c->l->arena;
    Dim channels = p->depth[p->c->spatial], taps = dim_const(p->weight.depth / channels.constant);
    if (dim_is(taps, 1)) return depth;
    if (p->weight.depth % NARROW_GROUP) depth = dim_min(arena, depth, dim_const(p->weight.depth - 1));
    return dim_add(arena, dim_mul(arena, dim_mod(arena, depth, taps), channels), dim_div(arena, depth, taps));
}

static void add_widening_stage(NarrowProduct *p, Fused *owner) {
    Lowering *l = p->c->l;
    p->widened = lower_new_scratch(l, TJ_FLOAT32, widened_address(p, dim_const(0), p->gemm.columns));
    Fused *stage = owner->stage = fused_new(l, owner->anchor, owner->block, "widen");
    if (!stage) return;
    stage->kind = FUSED_FEEDER;
    Kernel *k = stage->k;
    Dim task[COUNT_OF(p->task)];
    open_tasks(p, k, task);
    NarrowPlace at = {task[1]};
    Dim depth = with_channels_inside(p, narrow_span_depth(&p->weight, k, &k->nest, &k->nest, &at));
    at.column = span_columns(k, (Cut){p->gemm.columns, p->weight.columns.copies, p->weight.columns.lanes},
                             dim_const(0));
    kernel_store(k, p->widened, widened_address(p, depth, at.column), narrow_element(&p->weight, k, &at),
                 NULL);
}

static GemmResult multiply_from_scratch(NarrowProduct *p, Fused *fused) {
    add_widening_stage(p, fused);
    return gemm_build(&p->gemm, &p->tile, fused, NULL);
}

static void prepare_left(NarrowProduct *p, Fused *owner) {
    const Contraction *c = p->c;
    int rank = rank_of(c->left);
    Halo halo = padding_halo(c);
    if (p->weight.is_for_dots)
        block_activations_prepare(&p->activations, owner);
    else
        p->left =
            operand_laid_out(c->l, owner, c->left,
                             p->weight.is_filters ? order_channels_last(rank) : order_row_major(rank), &halo);
}

static Expr *build_narrow_product(const Contraction *c, const Choice *choice, const Access *access) {
    (void)choice;
    Lowering *l = c->l;
    Fused *fused = access->site.fused;
    NarrowProduct p;
    if (!describe(&p, c)) return NULL;
    prepare_left(&p, fused);
    if (!narrow_weight_pack(&p.weight, fused) || !begin_tiling(l, access)) return NULL;
    open_tasks(&p, fused->k, p.task);
    p.gemm.upcoming = narrow_panel(&p.weight, dim_offset(l->arena, p.task[1], 1));
    GemmResult result = p.weight.is_for_dots ? multiply_by_dots(&p, fused)
                        : p.is_staged        ? multiply_from_scratch(&p, fused)
                                             : multiply_in_registers(&p, fused);
    Dim index[TJ_MAX_RANK];
    spread_row(&p, result.place.row, index);
    index[column_axis(&p)] =
        cut_place(l->arena, p.weight.columns, p.task[1], dim_const(0), result.place.column);
    end_tiling(access, (Dims){index, c->shape.count}, NULL);
    return result.sum;
}

const Template narrow_product_template = {"narrow product", plan_narrow_product, build_narrow_product,
                                          .preempts = true};
