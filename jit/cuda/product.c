/* The schedule of tiled products. Matmuls and the three convolutions all arrive as a sum of left * right, and
 * the kernel's axes sort themselves: rows if only the left factor depends on them, columns if only the right
 * does, and otherwise batch. */
#include "jit/cuda/schedule.h"
#include "support/integers.h"

#include <math.h>

enum { TILE_PADDING = 8, LARGE_TILE = 128 * 128 };

typedef struct TileShape {
    int rows, columns;
} TileShape;

static TileShape choose_tile(const CudaTarget *cuda, tj_dtype dtype, double batch, double rows,
                             double columns) {
    static const TileShape shapes[] = {{128, 128}, {128, 64}, {64, 128}, {64, 64},
                                       {64, 32},   {32, 64},  {32, 32}};
    bool roomy = cuda->architecture >= FIRST_TENSOR_ARCHITECTURE && dtype != TJ_FLOAT64;
    TileShape best = shapes[0];
    double least = INFINITY;
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        TileShape shape = shapes[i];
        if (!roomy && (shape.rows > 64 || shape.columns > 64)) continue;
        /* A slice costs its products and its copies, and a processor takes its tiles one after another. */
        double tiles = batch * ceil(rows / shape.rows) * ceil(columns / shape.columns);
        double cost = ceil(tiles / cuda->processors) *
                      (shape.rows * shape.columns + 48.0 * (shape.rows + shape.columns));
        if (cost >= least) continue;
        least = cost;
        best = shape;
    }
    return best;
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

Expr *before_cast(Expr *expr) {
    return expr->kind == EXPR_OP && expr->op == OP_CAST ? expr->operands[0] : expr;
}

/* Whether each `run` steps along the nest are one aligned piece of memory, wholly present or wholly absent.
 */
static bool comes_in_runs(Kernel *k, const Expr *load, const Nest *nest, int run) {
    const Axis *axis = nest->at[nest->count - 1];
    Dim length = dim_const(run), start = dim_sub(k->arena, load->index, axis->counter);
    return is_contiguous_along(k, load->index, nest) &&
           !(load->operand_count && (load->operands[0]->depends & axis_bit(axis))) &&
           dim_is(dim_mod(k->arena, axis->extent, length), 0) && dim_is(dim_mod(k->arena, start, length), 0);
}

void choose_fetch(Kernel *k, Factor *factor, const Nest *depth) {
    const Expr *load = factor->element;
    factor->along_depth = true;
    factor->run = 1;
    if (load->kind != EXPR_LOAD) return;
    factor->along_depth =
        is_contiguous_along(k, load->index, depth) || !is_contiguous_along(k, load->index, &factor->lines);
    int run = VECTOR_BYTES / (int)tj_dtype_size(load->dtype);
    if (comes_in_runs(k, load, factor->along_depth ? depth : &factor->lines, run)) factor->run = run;
}

/* As Slice::size in tiles.cuh. */
static int slice_bytes(const Factor *factor) {
    int size = (int)tj_dtype_size(factor->element->dtype);
    return factor->along_depth ? factor->tile_lines * (SLICE_BYTES + VECTOR_BYTES)
                               : SLICE_BYTES / size * (factor->tile_lines + TILE_PADDING) * size;
}

/* The ring of slices, whose room the finished sums then take. */
int product_shared_bytes(const Factor *rows, const Factor *columns, int stages) {
    int sum_size = (int)tj_dtype_size(dtype_widened(rows->element->dtype));
    return (int)max_int(stages * (slice_bytes(rows) + slice_bytes(columns)),
                        rows->tile_lines * (columns->tile_lines + TILE_PADDING) * sum_size);
}

static bool sort_axes(Kernel *k, Product *product) {
    Expr *terms = product->sum->operands[0];
    if (terms->kind != EXPR_OP || terms->op != OP_MUL) return false;
    Factor left = {before_cast(terms->operands[0])}, right = {before_cast(terms->operands[1])};
    for (int i = 0; i < k->nest.count; i++) {
        Axis *axis = k->nest.at[i];
        bool in_left = left.element->depends & axis_bit(axis),
             in_right = right.element->depends & axis_bit(axis);
        nest_append(k, in_left == in_right ? &product->batch : in_left ? &left.lines : &right.lines, axis);
    }
    if (!left.lines.count || !right.lines.count || left.element->dtype != right.element->dtype) return false;
    /* Threads finish a tile along its columns, so those should be what is contiguous in the result. */
    bool swap = is_contiguous_along(k, k->stores.at[0]->index, &left.lines);
    product->rows = swap ? right : left;
    product->columns = swap ? left : right;
    return true;
}

bool schedule_product(const CudaTarget *cuda, Kernel *k, Schedule *schedule) {
    Product *product = &schedule->product;
    if (!(product->sum = only_reduction(k)) || !sort_axes(k, product)) return false;
    Arena *arena = k->arena;
    tj_dtype dtype = product->rows.element->dtype;
    Dim batch = nest_volume(k, &product->batch);
    Dim rows = nest_volume(k, &product->rows.lines), columns = nest_volume(k, &product->columns.lines);
    TileShape tile = choose_tile(cuda, dtype, typical_size(batch), typical_size(rows), typical_size(columns));
    product->rows.tile_lines = tile.rows;
    product->columns.tile_lines = tile.columns;
    choose_fetch(k, &product->rows, product->sum->nest);
    choose_fetch(k, &product->columns, product->sum->nest);
    schedule->stages = cuda->architecture >= FIRST_TENSOR_ARCHITECTURE ? 3 : 2;
    schedule->threads = tile.rows * tile.columns >= LARGE_TILE ? 256 : 128;
    schedule->shared_bytes = product_shared_bytes(&product->rows, &product->columns, schedule->stages);
    schedule->blocks = dim_mul(arena, batch,
                               dim_mul(arena, dim_ceil_div(arena, rows, dim_const(tile.rows)),
                                       dim_ceil_div(arena, columns, dim_const(tile.columns))));
    return true;
}
