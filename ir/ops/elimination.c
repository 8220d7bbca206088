/* The factorisations and solves that take a fixed number of steps. Where there is no LAPACK, each is a loop
 * that clears a column at a time. */
#include "ir/loops.h"
#include "ir/ops/matrices.h"

#include <math.h>

static Value *row_at(Builder *b, Value *x, Value *k) {
    return build_take(b, x, build_unsqueeze(b, k, 0), -2);
}

static Value *column_at(Builder *b, Value *x, Value *k) {
    return build_take(b, x, build_unsqueeze(b, k, 0), -1);
}

static Value *equal(Builder *b, Value *x, Value *y) {
    return build_binary(b, OP_EQUAL, x, y);
}

static Value *less(Builder *b, Value *x, Value *y) {
    return build_binary(b, OP_LESS, x, y);
}

static Value *one_if_zero(Builder *b, Value *x) {
    Value *is_zero = build_with(b, OP_EQUAL, x, 0);
    return build_select(b, is_zero, build_like(b, x, 1), x);
}

static Value *less_outer_product(Builder *b, Value *x, Value *column, Value *row) {
    return build_sub(b, x, build_mul(b, column, row));
}

static Value *lower_part(Builder *b, Value *x, bool with_diagonal) {
    Value *outside = build_row_is(b, with_diagonal ? OP_LESS : OP_LESS_EQUAL, x);
    return build_select(b, outside, build_like(b, x, 0), x);
}

static Value *upper_part(Builder *b, Value *x) {
    return build_masked(b, build_row_is(b, OP_LESS_EQUAL, x), x);
}

static Value *solved(Builder *b, Value *triangle, Value *sides, bool upper) {
    return build(b, OP_TRIANGULAR_SOLVE, VALUES(triangle, sides), &(Attrs){.reverse = upper});
}

/* sides triangle^-T */
static Value *solved_from_right(Builder *b, Value *triangle, Value *sides, bool upper) {
    return build_transposed(b, solved(b, triangle, build_transposed(b, sides), upper));
}

/* The loop carries the node's results. The first starts as `start`, and a second as zeros. */
static bool eliminate(Builder *b, const Node *node, Value *start, LoopStep step, Value **results) {
    Value *initial[2] = {start, node->result_count > 1 ? build_zeros_like(b, node->results[1]) : NULL};
    Values carried = {initial, node->result_count};
    if (dims_have_zero(dims_of(node->results[0]))) return give_results(b, node, carried, results);
    Dim steps = dim_min(builder_arena(b), dim_of(node->inputs[0], -2), dim_of(node->inputs[0], -1));
    Node *loop = build_repeat(b, steps, carried, carried.count, step, (void *)node);
    return loop && give_results(b, node, node_results(loop), results);
}

/* `vector` with its element k replaced by `item`, a matrix of one element. */
static Value *with_item(Builder *b, Value *vector, Value *k, Value *item) {
    Value *is_here = equal(b, build_column_numbers(b, vector), k);
    return build_select(b, is_here, build_cast(b, build_squeeze(b, item, -1), dtype_of(vector)), vector);
}

static bool infer_factors(Inference *inference, tj_dtype second) {
    if (!infer_matrices(inference, false)) return false;
    inference->results[0] = *inference->inputs[0];
    inference->results[1] = diagonal_type(inference, second);
    inference->result_count = 2;
    return true;
}

/* ---- triangular_solve */

static void substitute(Builder *b, void *user, Value *k, Value *const *carried, Value **results) {
    const Node *node = user;
    Value *x = carried[0], *rows = build_row_numbers(b, x);
    if (node->attrs->reverse)
        k = build_sub(b, build_size(b, dim_offset(builder_arena(b), dim_of(x, -2), -1)), k);
    Value *column = column_at(b, node->inputs[0], k), *pivot = row_at(b, column, k);
    Value *found = build_div(b, row_at(b, x, k), pivot);
    Value *is_open = node->attrs->reverse ? less(b, rows, k) : less(b, k, rows);
    Value *rest = build_select(b, is_open, less_outer_product(b, x, column, found), x);
    results[0] = build_select(b, equal(b, rows, k), found, rest);
}

static bool decompose_triangular_solve(Builder *b, const Node *node, Value **results) {
    return eliminate(b, node, node->inputs[1], substitute, results);
}

static bool triangular_solve_gradient(Backward *backward) {
    Builder *b = backward->b;
    const Node *node = backward->node;
    bool upper = node->attrs->reverse;
    Value *for_sides = solved(b, build_transposed(b, node->inputs[0]), backward->result_gradients[0], !upper);
    Value *whole = build_unary(b, OP_NEG, build_matmul(b, for_sides, build_transposed(b, node->results[0])));
    return give_gradients(backward,
                          VALUES(upper ? upper_part(b, whole) : lower_part(b, whole, true), for_sides));
}

const OpRules triangular_solve_rules = {infer_system, decompose_triangular_solve, triangular_solve_gradient};

/* ---- lu */

static bool infer_lu(Inference *inference) {
    return infer_factors(inference, TJ_INT32);
}

static void eliminate_column(Builder *b, void *user, Value *k, Value *const *carried, Value **results) {
    (void)user;
    Value *x = carried[0], *rows = build_row_numbers(b, x), *columns = build_column_numbers(b, x);
    Attrs along_rows = {.axis = rank_of(x) - 2};
    Value *sizes = build_unary(b, OP_ABS, column_at(b, x, k)), *is_done = less(b, rows, k);
    sizes = build_select(b, is_done, build_like(b, sizes, -1), sizes);
    Value *best = build(b, OP_ARGMAX, VALUES(sizes), &(Attrs){.axis = along_rows.axis, .keep_dims = true});
    Value *order = build_select(b, equal(b, rows, best), k, rows);
    order = build_select(b, equal(b, rows, k), best, order);
    x = build(b, OP_GATHER, VALUES(x, build_broadcast(b, order, dims_of(x))), &along_rows);

    Value *row = row_at(b, x, k), *pivot = one_if_zero(b, column_at(b, row, k));
    Value *factors = build_div(b, column_at(b, x, k), pivot), *rest = less_outer_product(b, x, factors, row);
    Value *lowered = build_select(b, less(b, k, columns), rest, x);
    lowered = build_select(b, equal(b, columns, k), factors, lowered);
    results[0] = build_select(b, less(b, k, rows), lowered, x);
    results[1] = with_item(b, carried[1], k, build_with(b, OP_ADD, best, 1));
}

static bool decompose_lu(Builder *b, const Node *node, Value **results) {
    return eliminate(b, node, node->inputs[0], eliminate_column, results);
}

/* A matrix as its leading square, and what lies below and right of that. One of those two is empty. */
typedef struct Blocks {
    Value *square, *below, *right;
} Blocks;

static Blocks blocks_of(Builder *b, Value *x, Dim k) {
    Arena *arena = builder_arena(b);
    Value *top = build_narrow(b, x, -2, dim_const(0), k), *left = build_narrow(b, x, -1, dim_const(0), k);
    Blocks blocks = {build_narrow(b, top, -1, dim_const(0), k)};
    blocks.below = build_narrow(b, left, -2, k, dim_sub(arena, dim_of(x, -2), k));
    blocks.right = build_narrow(b, top, -1, k, dim_sub(arena, dim_of(x, -1), k));
    return blocks;
}

/* With the rows in their new order, the square is L U, what is below is L2 U, and what is right is L U2. */
static bool lu_gradient(Backward *backward) {
    Builder *b = backward->b;
    const Node *node = backward->node;
    Value *x = node->inputs[0], *pivots = node->results[1];
    Dim k = dim_of(pivots, -1);
    Blocks factors = blocks_of(b, node->results[0], k), g = blocks_of(b, backward->result_gradients[0], k);
    Value *upper = upper_part(b, factors.square), *strict = lower_part(b, factors.square, false);
    Value *identity = build_cast(b, build_row_is(b, OP_EQUAL, strict), TJ_FLOAT64);
    Value *lower_t = build_transposed(b, build_add(b, strict, identity));

    Value *for_below = solved_from_right(b, upper, g.below, true),
          *for_right = solved(b, lower_t, g.right, true);
    Value *for_upper = build_sub(b, g.square, build_matmul(b, build_transposed(b, factors.below), for_below));
    Value *for_lower = build_sub(b, g.square, build_matmul(b, for_right, build_transposed(b, factors.right)));
    for_upper = upper_part(b, for_upper);
    for_upper = build_matmul(b, for_upper, build_transposed(b, upper));
    for_lower = build_matmul(b, lower_t, lower_part(b, for_lower, false));
    Value *inner = build_select(b, build_row_is(b, OP_LESS_EQUAL, upper), for_upper, for_lower);
    Value *for_square = solved_from_right(b, upper, solved(b, lower_t, inner, true), true);

    Value *top = build_concat(b, VALUES(for_square, for_right), -1);
    Type below = type_with_extent(x, rank_of(x) - 2, dim_of(for_below, -2));
    Value *ordered = build_concat(b, VALUES(top, build_fitted(b, for_below, type_dims(&below))), -2);
    Value *order = build_unsqueeze(b, build_pivot_order(b, pivots, dim_of(x, -2)), -1);
    order = build_broadcast(b, order, dims_of(x));
    Value *for_x = build(b, OP_SCATTER, VALUES(build_zeros_like(b, x), order, ordered),
                         &(Attrs){.axis = rank_of(x) - 2});
    return give_gradients(backward, VALUES(for_x));
}

const OpRules lu_rules = {infer_lu, decompose_lu, lu_gradient};

/* ---- cholesky */

static bool infer_cholesky(Inference *inference) {
    inference->results[0] = *inference->inputs[0];
    return infer_matrices(inference, true);
}

static void take_root(Builder *b, void *user, Value *k, Value *const *carried, Value **results) {
    (void)user;
    Value *x = carried[0], *columns = build_column_numbers(b, x), *column = column_at(b, x, k);
    Value *pivot = row_at(b, column, k), *is_positive = build_from(b, OP_LESS, 0, pivot);
    Value *root = build_unary(b, OP_SQRT, build_select(b, is_positive, pivot, build_like(b, x, NAN)));
    Value *factors = build_div(b, column, root);
    Value *rest = less_outer_product(b, x, factors, build_transposed(b, factors));
    rest = build_select(b, less(b, k, columns), rest, x);
    results[0] = build_select(b, equal(b, columns, k), factors, rest);
}

static bool decompose_cholesky(Builder *b, const Node *node, Value **results) {
    if (!eliminate(b, node, build_symmetric_part(b, node->inputs[0]), take_root, results)) return false;
    Value *x = results[0], *on_diagonal = build_masked(b, build_row_is(b, OP_EQUAL, x), x);
    Value *diagonal = build_reduce(b, OP_REDUCE_SUM, on_diagonal, INTS(-1), true);
    results[0] = lower_part(b, build_select(b, build_is_nan(b, diagonal), diagonal, x), true);
    return builder_ok(b);
}

/* L^-T S L^-1, where S is symmetric and has half the lower triangle of L' g. */
static bool cholesky_gradient(Backward *backward) {
    Builder *b = backward->b;
    Value *lower_t = build_transposed(b, backward->node->results[0]);
    Value *product = build_matmul(b, lower_t, lower_part(b, backward->result_gradients[0], true));
    Value *is_above = build_row_is(b, OP_LESS, product);
    Value *inner =
        build_with(b, OP_MUL, build_select(b, is_above, build_transposed(b, product), product), 0.5);
    return give_gradients(backward,
                          VALUES(solved_from_right(b, lower_t, solved(b, lower_t, inner, true), true)));
}

const OpRules cholesky_rules = {infer_cholesky, decompose_cholesky, cholesky_gradient};

/* ---- qr */

static bool infer_qr(Inference *inference) {
    return infer_factors(inference, TJ_FLOAT64);
}

/* A column that is already clear gets a scale of zero. Lengths are found in units of the largest element. */
static void reflect_column(Builder *b, void *user, Value *k, Value *const *carried, Value **results) {
    (void)user;
    Value *x = carried[0], *rows = build_row_numbers(b, x), *columns = build_column_numbers(b, x);
    Value *column = column_at(b, x, k), *head = row_at(b, column, k), *is_below = less(b, k, rows);
    Value *tail = build_masked(b, is_below, column), *one = build_like(b, x, 1);
    Value *largest = build_reduce(b, OP_REDUCE_MAX, build_unary(b, OP_ABS, tail), INTS(-2), true);
    Value *is_clear = build_with(b, OP_EQUAL, largest, 0);
    Value *unit = build_unary(b, OP_DETACH, one_if_zero(b, largest));
    Value *squares =
        build_reduce(b, OP_REDUCE_SUM, build_square(b, build_div(b, tail, unit)), INTS(-2), true);
    Value *length = build_mul(b, unit, build_unary(b, OP_SQRT, one_if_zero(b, squares)));
    length = build_binary(b, OP_HYPOT, head, length);
    Value *is_negative = build_with(b, OP_LESS, head, 0);
    Value *image = build_select(b, is_negative, length, build_unary(b, OP_NEG, length));
    Value *scale = build_div(b, build_sub(b, image, head), image);
    scale = build_select(b, is_clear, build_like(b, x, 0), scale);

    Value *below = build_div(b, tail, build_sub(b, head, image));
    Value *vector = build_select(b, equal(b, rows, k), one, below);
    Value *weights = build_reduce(b, OP_REDUCE_SUM, build_mul(b, vector, x), INTS(-2), true);
    Value *reflected = less_outer_product(b, x, vector, build_mul(b, scale, weights));
    reflected = build_select(b, less(b, k, columns), reflected, x);
    Value *stored = build_select(b, is_below, below, build_select(b, is_clear, head, image));
    reflected = build_select(b, equal(b, columns, k), stored, reflected);
    results[0] = build_select(b, less(b, rows, k), x, reflected);
    results[1] = with_item(b, carried[1], k, scale);
}

static bool decompose_qr(Builder *b, const Node *node, Value **results) {
    return eliminate(b, node, node->inputs[0], reflect_column, results);
}

const OpRules qr_rules = {infer_qr, decompose_qr};

/* ---- ldl and ldl_solve */

static bool infer_ldl(Inference *inference) {
    return infer_matrices(inference, true) && infer_factors(inference, TJ_INT32);
}

static bool infer_ldl_solve(Inference *inference) {
    const Type *x = inference->inputs[0], *pivots = inference->inputs[1];
    return infer_system(inference) && infer_dtype_is(inference, "the pivots", pivots, TJ_INT32) &&
           infer_shape_is(inference, "the tensor of pivots", pivots, (Dims){x->dims, x->rank - 1});
}

static bool refuse_gradient(Backward *backward) {
    return env_fail(builder_env(backward->b), TJ_ERROR_UNSUPPORTED, "it has none, as in PyTorch");
}

const OpRules ldl_rules = {infer_ldl, NULL, refuse_gradient};
const OpRules ldl_solve_rules = {infer_ldl_solve, NULL, refuse_gradient};
