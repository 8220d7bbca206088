/* The schedule of tiled products. Matmuls and the three convolutions all arrive as a sum of left * right, and
 * the kernel's axes sort themselves: rows if only the left factor depends on them, columns if only the right
 * does, and otherwise batch. */
#include "jit/cuda/schedule.h"
#include "support/integers.h"

#include <math.h>

enum {
    THREADS = 128,
    LARGE_TILE = 128 * 128,
    SMALL_RING_BYTES = 48 << 10,
    LARGER_SHAPE = 64, /* times the typical one */
    BLOCKS_PER_PROCESSOR = 4,
};

/* ---- Factors */

Expr *before_cast(Expr *expr) {
    return expr->kind == EXPR_OP && expr->op == OP_CAST ? expr->operands[0] : expr;
}

int longest_run(Kernel *k, const Factor *factor, const Nest *along) {
    const Expr *load = factor->element;
    int run = load->kind == EXPR_LOAD ? VECTOR_BYTES / (int)tj_dtype_size(load->dtype) : 1;
    while (run > 1 && !comes_in_runs(k, load, along->at[along->count - 1], run))
        run /= 2;
    return run;
}

/* Of an element that is computed: the load from the largest buffer, or NULL. */
static const Expr *main_load(const Expr *expr) {
    const Expr *found = expr->kind == EXPR_LOAD ? expr : NULL;
    for (int i = 0; expr->kind == EXPR_OP && i < expr->operand_count; i++) {
        const Expr *load = main_load(expr->operands[i]);
        if (load && (!found || typical_size(load->buffer->count) > typical_size(found->buffer->count)))
            found = load;
    }
    return found;
}

/* A narrow weight is widened a vector at a time. Codes that share a byte have no stride. */
static void choose_widening(Kernel *k, const Nest *depth, const Expr *codes, Factor *factor) {
    Dim stride;
    factor->along_depth =
        !index_stride(k, codes->index, depth->at[depth->count - 1], &stride) || dim_is(stride, 1);
    const Nest *along = factor->along_depth ? depth : &factor->lines;
    factor->run = VECTOR_BYTES / (int)tj_dtype_size(factor->element->dtype);
    while (!dim_is(dim_mod(k->arena, along->at[along->count - 1]->extent, dim_const(factor->run)), 0))
        factor->run /= 2;
}

/* Where neither way is contiguous, a thread keeps to one line, whose arithmetic it then does once. */
static void choose_fetch(Kernel *k, const Product *product, Factor *factor) {
    const Expr *load = main_load(factor->element);
    const Nest *depth = product->sum->nest;
    factor->tile_depth = SLICE_BYTES / (int)tj_dtype_size(factor->element->dtype);
    if (load && load != factor->element) {
        choose_widening(k, depth, load, factor);
        return;
    }
    factor->along_depth = load && is_contiguous_along(k, load->index, depth);
    factor->run = longest_run(k, factor, factor->along_depth ? depth : &factor->lines);
    factor->is_rounded = load && load->buffer == product->rounded;
}

/* As Slice::size in slices.cuh. */
int slice_bytes(const Factor *factor) {
    int size = (int)tj_dtype_size(factor->element->dtype);
    return factor->along_depth ? factor->tile_lines * (factor->tile_depth * size + VECTOR_BYTES)
                               : factor->tile_depth * (factor->tile_lines + TILE_PADDING) * size;
}

int spilled_bytes(int rows, int columns, tj_dtype dtype) {
    return rows * (columns + TILE_PADDING) * (int)tj_dtype_size(dtype_widened(dtype));
}

static Expr *only_reduction(Kernel *k) {
    ExprVec live = kernel_live(k);
    Expr *found = NULL;
    for (int i = 0; i < live.count; i++) {
        if (live.at[i]->kind != EXPR_REDUCE) continue;
        if (found) return NULL;
        found = live.at[i];
    }
    return found;
}

static bool sort_axes(Kernel *k, Product *product) {
    Expr *terms = product->sum->operands[0];
    if (terms->kind == EXPR_OP && terms->op == OP_SELECT) {
        product->has_term = terms->operands[0];
        terms = terms->operands[1];
    }
    if (terms->kind != EXPR_OP || terms->op != OP_MUL) return false;
    Factor left = {before_cast(terms->operands[0])}, right = {before_cast(terms->operands[1])};
    /* Only two factors in one half precision are widened after shared memory. */
    if (left.element->dtype != right.element->dtype || dtype_widened(left.element->dtype) != terms->dtype) {
        left.element = terms->operands[0];
        right.element = terms->operands[1];
    }
    for (int i = 0; i < k->nest.count; i++) {
        Axis *axis = k->nest.at[i];
        bool in_left = left.element->depends & axis_bit(axis),
             in_right = right.element->depends & axis_bit(axis);
        nest_append(k, in_left == in_right ? &product->batch : in_left ? &left.lines : &right.lines, axis);
    }
    if (!left.lines.count || !right.lines.count) return false;
    /* Threads finish a tile along its columns, so those should be what is contiguous in the result. */
    bool swap = is_contiguous_along(k, k->stores.at[0]->index, &left.lines);
    product->rows = swap ? right : left;
    product->columns = swap ? left : right;
    return true;
}

/* ---- Tiles */

typedef struct Problem {
    Dim batch, rows, columns;
} Problem;

static double largest_size(Dim dim) {
    return fmin((double)dim_interval(dim).high, LARGER_SHAPE * typical_size(dim));
}

static double least_size(Dim dim) {
    return fmax((double)dim_interval(dim).low, 1);
}

static Tiling choose_tile(const CudaTarget *cuda, tj_dtype dtype, Problem p, double (*size_of)(Dim)) {
    static const Tiling shapes[] = {{128, 128}, {128, 64}, {64, 128}, {64, 64}, {64, 32}, {32, 64}, {32, 32}};
    bool roomy = cuda->architecture >= FIRST_TENSOR_ARCHITECTURE && dtype != TJ_FLOAT64;
    Tiling best = shapes[0];
    double least = INFINITY;
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        Tiling shape = shapes[i];
        if (!roomy && (shape.rows > 64 || shape.columns > 64)) continue;
        /* A slice costs its products and its copies, and a processor takes its tiles one after another. */
        double tiles =
            size_of(p.batch) * ceil(size_of(p.rows) / shape.rows) * ceil(size_of(p.columns) / shape.columns);
        double cost = ceil(tiles / cuda->processors) *
                      (shape.rows * shape.columns + 48.0 * (shape.rows + shape.columns));
        if (cost >= least) continue;
        least = cost;
        best = shape;
    }
    return best;
}

/* Unless the product has one that is as small. The ring's room later takes the finished sums. */
static void add_tiling(const CudaTarget *cuda, Kernel *k, Schedule *schedule, Problem p, Tiling tiling) {
    Product *product = &schedule->product;
    const Tiling *last = product->tiling_count ? &product->tilings[product->tiling_count - 1] : NULL;
    if (last && last->rows * last->columns <= tiling.rows * tiling.columns) return;
    Factor rows = product->rows, columns = product->columns;
    rows.tile_lines = tiling.rows;
    columns.tile_lines = tiling.columns;
    int stage = slice_bytes(&rows) + slice_bytes(&columns);
    /* A small tile has too few products to hide the latency of its copies, so it looks further ahead. */
    tiling.stages = 4 * stage <= SMALL_RING_BYTES ? 4 : 3;
    if (cuda->architecture < FIRST_TENSOR_ARCHITECTURE) tiling.stages = 2;
    tiling.blocks =
        dim_product(k->arena, DIMS(p.batch, dim_ceil_div(k->arena, p.rows, dim_const(tiling.rows)),
                                   dim_ceil_div(k->arena, p.columns, dim_const(tiling.columns))));
    int bytes = (int)max_int((int64_t)tiling.stages * stage,
                             spilled_bytes(tiling.rows, tiling.columns, rows.element->dtype));
    schedule->shared_bytes = (int)max_int(schedule->shared_bytes, bytes);
    product->tilings[product->tiling_count++] = tiling;
}

bool schedule_product(const CudaTarget *cuda, Kernel *k, Schedule *schedule) {
    static double (*const sizes[MOST_TILINGS])(Dim) = {largest_size, typical_size, least_size};
    Product *product = &schedule->product;
    product->sum = only_reduction(k);
    if (!product->sum || !sort_axes(k, product)) return false;
    choose_fetch(k, product, &product->rows);
    choose_fetch(k, product, &product->columns);
    Problem p = {nest_volume(k, &product->batch), nest_volume(k, &product->rows.lines),
                 nest_volume(k, &product->columns.lines)};
    for (int i = 0; i < MOST_TILINGS; i++)
        add_tiling(cuda, k, schedule, p, choose_tile(cuda, product->rows.element->dtype, p, sizes[i]));
    const Tiling *largest = &product->tilings[0], *smallest = &product->tilings[product->tiling_count - 1];
    bool is_large = largest->rows * largest->columns >= LARGE_TILE;
    schedule->threads = is_large && !schedule->tensor_cores ? 2 * THREADS : THREADS;
    product->enough_blocks = (int)ceil_div(3 * (int64_t)cuda->processors, 4);
    /* A smaller tile is taken only where the largest gives few blocks. */
    Dim filling = dim_const((int64_t)BLOCKS_PER_PROCESSOR * cuda->processors);
    schedule->blocks = largest == smallest
                           ? largest->blocks
                           : dim_max(k->arena, largest->blocks, dim_min(k->arena, smallest->blocks, filling));
    return true;
}
