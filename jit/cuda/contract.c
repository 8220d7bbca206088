/* Lowering matmuls and convolutions to sums that product.c can tile. Three things differ from the plain
 * lowering: axes are split until each is a row, a column or a batch axis; a convolution's weight is packed
 * channels last; and where tiles are few, a kernel before this one sums parts of the depth. */
#include "jit/cuda/schedule.h"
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
    double batch, rows, columns, depth;
} Extents;

static double typical_product(Dims shape, int first) {
    double product = 1;
    for (int axis = first; axis < shape.count; axis++)
        product *= typical_size(shape.at[axis]);
    return product;
}

/* A transposed convolution is one small convolution for each remainder of a place by the stride. */
static int64_t phase_count(const Contraction *c, int axis) {
    return c->node->op == OP_CONV_TRANSPOSE && c->axes[axis].dilation == 1 ? c->axes[axis].stride : 1;
}

/* In one group, along the result's axis of channels or filters. */
static Dim result_width(const Contraction *c) {
    return c->node->op == OP_CONV_TRANSPOSE ? c->channels : c->filters;
}

static Extents measure(const Contraction *c) {
    Dims right = c->right_shape;
    Extents e;
    if (c->node->op == OP_MATMUL) {
        e.batch = typical_product(right, 0) / typical_product(right, right.count - 2);
        e.columns = typical_size(right.at[right.count - 1]);
    } else {
        e.batch = typical_size(c->groups);
        for (int axis = 0; axis < c->spatial; axis++)
            e.batch *= (double)phase_count(c, axis);
        e.columns = typical_size(result_width(c));
    }
    e.depth = typical_product(right, 0) / e.batch / e.columns;
    e.rows = typical_product(c->shape, 0) / e.batch / e.columns;
    return e;
}

static int64_t count_parts(const CudaTarget *cuda, Extents e) {
    double tiles = e.batch * ceil(e.rows / TYPICAL_TILE) * ceil(e.columns / TYPICAL_TILE);
    return cuda->target.lowering.exact
               ? 1
               : (int64_t)fmax(1, fmin(fmin(cuda->processors / tiles, e.depth / LEAST_PART), MOST_PARTS));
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

static Expr *read_factor(Lowering *l, Fused *fused, const Value *value, const Dim *index, Expr *when) {
    Expr *element =
        lower_read(l, (Site){.fused = fused, .when = when, .reuse = REUSE_HOT_LOOP}, value, index);
    return expr_select(fused->k, when, element, expr_bits(fused->k, dtype_of(value), 0));
}

/* The packing of a constant weight moves to the preparation by itself. */
static Expr *read_packed(Lowering *l, Fused *fused, const Value *weight, const Dim *index, Expr *when) {
    Dims shape = lowered_shape(l, weight);
    Order order = order_channels_last(shape.count);
    if (order_equal(order, order_row_major(shape.count), shape))
        return read_factor(l, fused, weight, index, when);
    Storage packed = storage_new(l, dtype_of(weight), shape, order, NULL);
    Fused *pack = add_packer(l, fused, weight, packed.buffer);
    if (!pack) return NULL;
    Dim place[TJ_MAX_RANK];
    Expr *element = lower_read(l, fused_span(pack, shape, order, place), weight, place);
    kernel_store(pack->k, packed.buffer, storage_address(l->arena, &packed, (Dims){place, shape.count}),
                 element, NULL);
    return expr_load(fused->k, packed.buffer, storage_address(l->arena, &packed, (Dims){index, shape.count}),
                     when);
}

/* Narrows the term to one of `parts` stretches of its depth. Returns the condition that it is not past the
 * end. */
static Expr *keep_part(Kernel *k, Term *term, int rank, Dim part, int64_t parts) {
    Arena *arena = k->arena;
    Nest whole = term->nest;
    Dim extents[MAX_NEST], places[MAX_NEST];
    for (int i = 0; i < whole.count; i++)
        extents[i] = whole.at[i]->extent;
    Dim *last = &extents[whole.count - 1],
        run = dim_const(dim_is_const(*last) ? gcd_int(last->constant, LONGEST_RUN) : 1);
    *last = dim_div(arena, *last, run);
    Dim runs = dim_product(arena, (Dims){extents, whole.count}),
        each = dim_ceil_div(arena, runs, dim_const(parts));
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
                       Dim part, int64_t parts) {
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
    Expr *exists = parts > 1 && term.nest.count ? keep_part(k, &term, rank, part, parts) : NULL,
         *right_exists = exists;
    for (int axis = 2; node->op == OP_CONV_TRANSPOSE && axis < rank; axis++)
        right_exists = when_both(k, right_exists, when_within(k, term.right[axis], c->weight.at[axis]));
    bool is_weight = node->op == OP_CONV || node->op == OP_CONV_TRANSPOSE;
    Expr *left = read_factor(l, fused, c->left, term.left, when_both(k, term.inside, exists));
    Expr *right = is_weight ? read_packed(l, fused, c->right, term.right, right_exists)
                            : read_factor(l, fused, c->right, term.right, right_exists);
    bool tf32 = dtype == TJ_FLOAT32 &&
                (cuda->tf32 == TF32_ALWAYS || (cuda->tf32 == TF32_CONVOLUTIONS && node->op != OP_MATMUL));
    Schedule schedule = {SCHEDULE_PRODUCT,
                         cuda->architecture >= FIRST_TENSOR_ARCHITECTURE && (tf32 || wide != dtype)};
    k->plan = arena_copy(l->arena, &schedule, 1, sizeof schedule);
    return expr_reduce(k, OP_ADD, &term.nest,
                       expr_binary(k, OP_MUL, expr_cast(k, left, wide), expr_cast(k, right, wide)));
}

/* The parts are added in a fixed order, so results are the same from run to run. */
static Expr *sum_in_parts(const CudaTarget *cuda, const Contraction *c, const Access *access, int64_t parts) {
    Lowering *l = c->l;
    Arena *arena = l->arena;
    const Value *result = c->node->results[0];
    Dims shape = c->shape;
    Dim count = dim_product(arena, shape), index[TJ_MAX_RANK];
    Buffer *buffer = lower_new_buffer(l, dtype_widened(dtype_of(result)), dim_scale(arena, count, parts));
    Fused *feeder = add_feeder(l, access->site.fused, "partial sums");
    if (!buffer || !feeder) return NULL;
    feeder->has_contraction = true;
    Storage sums = storage_dense(arena, buffer, shape, lowered(l, result)->order, NULL);
    Dim part = nest_add(feeder->k, &feeder->k->nest, AXIS_LOOP, dim_const(parts));
    fused_span(feeder, shape, lowered(l, result)->order, index);
    sums.offset = dim_mul(arena, part, count);
    kernel_store(feeder->k, buffer, storage_address(arena, &sums, (Dims){index, shape.count}),
                 sum_terms(cuda, c, feeder, index, part, parts), NULL);
    Kernel *k = access->site.fused->k;
    Nest nest = {0};
    sums.offset = dim_mul(arena, nest_add(k, &nest, AXIS_LOOP, dim_const(parts)), count);
    return expr_reduce(
        k, OP_ADD, &nest,
        expr_load(k, buffer, storage_address(arena, &sums, (Dims){access->index, shape.count}), NULL));
}

Expr *cuda_contract(const LoweringTarget *target, Lowering *l, const Access *access, const Node *node) {
    const CudaTarget *cuda = (const CudaTarget *)target;
    Contraction c = contraction_of(l, node);
    Extents e = measure(&c);
    /* A tile multiplies the weight by zeros where a transposed convolution has no term, which shows if it is
     * infinite. */
    if (!dtype_is(dtype_of(node->results[0]), DTYPE_FLOAT) ||
        fmin(fmin(e.rows, e.columns), e.depth) < LEAST_EXTENT ||
        (node->op != OP_MATMUL && rank_of(node->results[0]) > MOST_CONV_RANK) ||
        (target->exact && node->op == OP_CONV_TRANSPOSE))
        return NULL;
    int64_t parts = count_parts(cuda, e);
    return parts > 1 ? sum_in_parts(cuda, &c, access, parts)
                     : sum_terms(cuda, &c, access->site.fused, access->index, dim_const(0), 1);
}
