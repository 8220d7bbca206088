/* Lowering matmuls and convolutions to sums that product.c can tile. Three things differ from the plain
 * lowering: axes are split until each is a row, a column or a batch axis; a weight is packed along the
 * depth; and where tiles are few, a kernel before this one sums parts of the depth. */
#include "jit/cuda/schedule.h"
#include "jit/lower/algorithms.h"
#include "jit/lower/contraction.h"
#include "jit/lower/operands.h"
#include "support/integers.h"

#include <math.h>

enum {
    LEAST_EXTENT = 8, /* of rows, columns and depth: below it, little is reused */
    MOST_CONV_RANK = 6,
    LEAST_PART = 256, /* of a split depth */
    MOST_PARTS = 64,
    LONGEST_RUN = 32, /* of the innermost axis, which a split depth leaves whole */
    TYPICAL_TILE = 64,
};

typedef struct Extents {
    Dim batch, rows, columns, depth;
} Extents;

/* A transposed convolution is one small convolution for each remainder of a place by the stride. */
static int64_t phase_count(const Contraction *c, int axis) {
    return c->node->op == OP_CONV_TRANSPOSE && c->axes[axis].dilation == 1 ? c->axes[axis].stride : 1;
}

/* In one group, along the result's axis of channels or filters. */
static Dim result_width(const Contraction *c) {
    return c->node->op == OP_CONV_TRANSPOSE ? c->channels : c->filters;
}

static Extents measure_matmul(const Contraction *c) {
    Arena *arena = c->l->arena;
    Dims right = c->right_shape, shape = c->shape;
    Extents e = {dim_const(1), shape.at[shape.count - 2], shape.at[shape.count - 1],
                 right.at[right.count - 2]};
    for (int axis = 0; axis < shape.count - 2; axis++) {
        int own = axis - shape.count + right.count;
        Dim *extent = own < 0 || dim_is(right.at[own], 1) ? &e.rows : &e.batch;
        *extent = dim_mul(arena, *extent, shape.at[axis]);
    }
    return e;
}

static Extents measure(const Contraction *c) {
    if (c->node->op == OP_MATMUL) return measure_matmul(c);
    Arena *arena = c->l->arena;
    bool is_of_weight = c->node->op == OP_CONV_WEIGHT_GRADIENT;
    Extents e = {c->groups, is_of_weight ? c->channels : c->shape.at[0], result_width(c),
                 c->node->op == OP_CONV_TRANSPOSE ? c->filters : c->channels};
    if (is_of_weight) e.depth = c->features.at[0];
    for (int axis = 0; axis < c->spatial; axis++) {
        Dim phases = dim_const(phase_count(c, axis));
        e.batch = dim_mul(arena, e.batch, phases);
        e.rows = dim_mul(arena, e.rows, dim_ceil_div(arena, c->shape.at[axis + 2], phases));
        e.depth = dim_mul(arena, e.depth, dim_ceil_div(arena, c->right_shape.at[axis + 2], phases));
    }
    return e;
}

/* As many as give each processor a tile. It is a size of the call, so it suits every shape. */
static Dim count_parts(const CudaTarget *cuda, Arena *arena, Extents e) {
    Dim tiles = dim_product(arena, DIMS(e.batch, pieces_of(arena, e.rows, TYPICAL_TILE),
                                        pieces_of(arena, e.columns, TYPICAL_TILE)));
    Dim most = dim_min(arena, dim_div(arena, e.depth, dim_const(LEAST_PART)), dim_const(MOST_PARTS));
    return count_up_to(arena, even_share(arena, cuda->processors, tiles), most);
}

/* Replaces one of the kernel's axes by two, of which the inner has this extent. Gives the old counter's new
 * form. */
static Dim split_axis(Fused *fused, Dim counter, Dim inner) {
    Kernel *k = fused->k;
    Arena *arena = k->arena;
    if (!counter.sum || dim_is(inner, 1)) return counter;
    Axis *old = counted_axis(k, counter);
    if (dim_equal(inner, old->extent)) return counter;
    if (!fused->tiling) fused->tiling = arena_copy(arena, &(Transform){.k = k}, 1, sizeof(Transform));
    if (!fused->tiling) return counter;
    Nest nest = {0};
    for (int i = 0; i < k->nest.count; i++) {
        if (k->nest.at[i] != old) {
            nest_append(k, &nest, k->nest.at[i]);
            continue;
        }
        counter =
            dim_mul(arena, nest_add(k, &nest, AXIS_LOOP, dim_ceil_div(arena, old->extent, inner)), inner);
        counter = dim_add(arena, counter, nest_add(k, &nest, AXIS_LOOP, inner));
    }
    k->nest = nest;
    transform_define(fused->tiling, old, counter);
    Expr *exists = when_within(k, counter, old->extent);
    fused->tiling->guard = when_both(k, fused->tiling->guard, exists);
    if (exists) fused->tiling->guarded |= axis_bit(old);
    return counter;
}

static void split_axes(const Contraction *c, Fused *fused, Dim *index) {
    if (c->node->op == OP_MATMUL) return;
    int grouped = c->node->op == OP_CONV_WEIGHT_GRADIENT ? 0 : 1;
    index[grouped] = split_axis(fused, index[grouped], result_width(c));
    for (int axis = 0; axis < c->spatial; axis++)
        index[axis + 2] = split_axis(fused, index[axis + 2], dim_const(phase_count(c, axis)));
}

static Expr *read_factor(Lowering *l, Fused *fused, const Value *value, const Dim *index, Expr *when,
                         bool is_narrow) {
    Site site = {.fused = fused, .when = when, .reuse = REUSE_HOT_LOOP, .regenerates = is_narrow};
    Expr *element = lower_read(l, site, value, index);
    return expr_select(fused->k, when, element, expr_bits(fused->k, dtype_of(value), 0));
}

/* To the nearest, with ties away from zero, as `cvt.rna` rounds. A NaN's bits could carry into its sign. */
static Expr *round_to_tf32(Kernel *k, Expr *x) {
    enum { DROPPED = 1 << 13 };
    Expr *bits = expr_with(k, OP_ADD, expr_bitcast(k, x, TJ_INT32), DROPPED >> 1);
    Expr *rounded = expr_bitcast(k, expr_with(k, OP_AND, bits, -DROPPED), TJ_FLOAT32);
    return expr_select(k, expr_binary(k, OP_EQUAL, x, x), rounded, expr_number(k, TJ_FLOAT32, NAN));
}

static bool has_narrow_weight(const Contraction *c) {
    return c->node->op == OP_MATMUL && keep_narrow(c->l, c->right);
}

/* With the depth innermost, which is how the tensor cores load it. */
static Order order_along_depth(const Contraction *c) {
    int rank = c->right_shape.count;
    if (c->node->op == OP_CONV) return order_channels_last(rank);
    Order order = order_row_major(rank);
    for (int i = c->node->op == OP_MATMUL ? rank - 2 : 0, depth = i; i < rank; i++)
        order.axes[i] = i == rank - 1 ? depth : i + 1;
    return order;
}

/* A convolution's weight is packed along the depth. So is a constant for TF32, which is rounded on the way
 * and not in the main loop. The packing of a constant moves to the preparation by itself. */
static Expr *read_right(const Contraction *c, Fused *fused, Schedule *schedule, const Dim *index,
                        Expr *when) {
    Lowering *l = c->l;
    const Value *weight = c->right;
    if (has_narrow_weight(c)) return read_factor(l, fused, weight, index, when, true);
    Dims shape = c->right_shape;
    Order order = order_along_depth(c);
    bool rounds = schedule->tensor_cores && dtype_of(weight) == TJ_FLOAT32;
    bool is_weight = c->node->op == OP_CONV || c->node->op == OP_CONV_TRANSPOSE;
    bool is_reordered = is_weight && !order_equal(order, order_row_major(shape.count), shape);
    if (!is_reordered && !(rounds && lowered(l, weight)->constant && c->node->op != OP_CONV_WEIGHT_GRADIENT))
        return read_factor(l, fused, weight, index, when, false);
    Storage packed = storage_new(l, dtype_of(weight), shape, order, NULL);
    Fused *pack = add_packer(l, fused, weight, packed.buffer);
    if (!pack) return NULL;
    Dim place[TJ_MAX_RANK];
    Expr *element = lower_read(l, fused_span(pack, shape, order, place), weight, place);
    if (rounds) {
        element = round_to_tf32(pack->k, element);
        schedule->product.rounded = packed.buffer;
    }
    kernel_store(pack->k, packed.buffer, storage_address(l->arena, &packed, (Dims){place, shape.count}),
                 element, NULL);
    return expr_load(fused->k, packed.buffer, storage_address(l->arena, &packed, (Dims){index, shape.count}),
                     when);
}

/* Narrows the term to one of `parts` stretches of its depth. Returns the condition that it is not past the
 * end. */
static Expr *keep_part(Kernel *k, Term *term, int rank, Dim part, Dim parts) {
    Arena *arena = k->arena;
    Nest whole = term->nest;
    Dim extents[MAX_NEST], places[MAX_NEST];
    for (int i = 0; i < whole.count; i++)
        extents[i] = whole.at[i]->extent;
    Dim *last = &extents[whole.count - 1],
        run = dim_const(dim_is_const(*last) ? gcd_int(last->constant, LONGEST_RUN) : 1);
    *last = dim_div(arena, *last, run);
    Dim runs = dim_product(arena, (Dims){extents, whole.count}), each = dim_ceil_div(arena, runs, parts);
    term->nest = (Nest){0};
    Dim flat = dim_add(arena, dim_mul(arena, part, each), nest_add(k, &term->nest, AXIS_LOOP, each));
    index_unflatten(arena, flat, (Dims){extents, whole.count}, places);
    places[whole.count - 1] = dim_add(arena, dim_mul(arena, places[whole.count - 1], run),
                                      nest_add(k, &term->nest, AXIS_LOOP, run));
    Transform t = {.k = k};
    for (int i = 0; i < whole.count; i++)
        transform_define(&t, whole.at[i], places[i]);
    for (int axis = 0; axis < rank; axis++) {
        term->left[axis] = transform_index(&t, term->left[axis]);
        term->right[axis] = transform_index(&t, term->right[axis]);
    }
    term->inside = transform_expr(&t, term->inside);
    return when_within(k, flat, runs);
}

/* Sums part `part` of `parts` in the kernel `fused`, whose counters for the result are `counters`. */
static Expr *sum_terms(const CudaTarget *cuda, const Contraction *c, Fused *fused, const Dim *counters,
                       Dim part, Dim parts) {
    Lowering *l = c->l;
    const Node *node = c->node;
    Kernel *k = fused->k;
    tj_dtype dtype = dtype_of(c->right), wide = dtype_widened(dtype);
    int rank = c->shape.count;
    Dim index[TJ_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        index[axis] = counters[axis];
    split_axes(c, fused, index);
    Term term = contraction_term(c, k, index);
    Expr *exists = !dim_is(parts, 1) && term.nest.count ? keep_part(k, &term, rank, part, parts) : NULL,
         *right_exists = exists;
    for (int axis = 2; node->op == OP_CONV_TRANSPOSE && axis < rank; axis++)
        right_exists = when_both(k, right_exists, when_within(k, term.right[axis], c->weight.at[axis]));
    bool tf32 = dtype == TJ_FLOAT32 &&
                (cuda->tf32 == TF32_ALWAYS || (cuda->tf32 == TF32_CONVOLUTIONS && node->op != OP_MATMUL));
    Schedule schedule = {SCHEDULE_PRODUCT,
                         cuda->architecture >= FIRST_TENSOR_ARCHITECTURE && (tf32 || wide != dtype)};
    Expr *left = read_factor(l, fused, c->left, term.left, when_both(k, term.inside, exists), false);
    Expr *right = read_right(c, fused, &schedule, term.right, right_exists);
    k->plan = arena_copy(l->arena, &schedule, 1, sizeof schedule);
    Expr *product = expr_binary(k, OP_MUL, expr_cast(k, left, wide), expr_cast(k, right, wide));
    if (term.skipped_outside) product = expr_select(k, term.inside, product, expr_bits(k, wide, 0));
    return expr_reduce(k, OP_ADD, &term.nest, product);
}

/* The parts are added in a fixed order, so results are the same from run to run. */
static Expr *sum_in_parts(const CudaTarget *cuda, const Contraction *c, const Access *access, Dim parts) {
    Lowering *l = c->l;
    Arena *arena = l->arena;
    const Value *result = c->node->results[0];
    Dims shape = c->shape;
    Dim count = dim_product(arena, shape), index[TJ_MAX_RANK];
    Buffer *buffer = lower_new_buffer(l, dtype_widened(dtype_of(result)), dim_mul(arena, count, parts));
    Fused *feeder = add_feeder(l, access->site.fused, "partial sums");
    if (!buffer || !feeder) return NULL;
    feeder->has_contraction = true;
    Storage sums = storage_dense(arena, buffer, shape, lowered(l, result)->order, NULL);
    Dim part = nest_add(feeder->k, &feeder->k->nest, AXIS_LOOP, parts);
    fused_span(feeder, shape, lowered(l, result)->order, index);
    sums.offset = dim_mul(arena, part, count);
    kernel_store(feeder->k, buffer, storage_address(arena, &sums, (Dims){index, shape.count}),
                 sum_terms(cuda, c, feeder, index, part, parts), NULL);
    Kernel *k = access->site.fused->k;
    Nest nest = {0};
    sums.offset = dim_mul(arena, nest_add(k, &nest, AXIS_LOOP, parts), count);
    return expr_reduce(
        k, OP_ADD, &nest,
        expr_load(k, buffer, storage_address(arena, &sums, (Dims){access->index, shape.count}), NULL));
}

Expr *cuda_contract(const LoweringTarget *target, Lowering *l, const Access *access, const Node *node) {
    const CudaTarget *cuda = (const CudaTarget *)target;
    if (target->recomputes && target->recomputes(node)) return sum_recomputed_scores(l, access, node);
    Contraction c = contraction_of(l, node);
    Extents e = measure(&c);
    double least = fmin(fmin(typical_size(e.rows), typical_size(e.columns)), typical_size(e.depth));
    if (!dtype_is(dtype_of(node->results[0]), DTYPE_FLOAT) ||
        (least < LEAST_EXTENT && !has_narrow_weight(&c)) ||
        (node->op != OP_MATMUL && rank_of(node->results[0]) > MOST_CONV_RANK))
        return NULL;
    /* One row is no tile, and its reduction has threads enough. */
    Dim parts = target->exact || dim_is(e.rows, 1) ? dim_const(1) : count_parts(cuda, l->arena, e);
    if (typical_size(parts) >= 2) return sum_in_parts(cuda, &c, access, parts);
    return sum_terms(cuda, &c, access->site.fused, access->index, dim_const(0), dim_const(1));
}
