/* The generator of random_graph.h: it keeps a pool of values, and each step applies a family of ops to one.
 */
#include "tests/random_graph.h"

#include "ir/complex.h"
#include "ir/compose.h"

#include <math.h>
#include <string.h>

enum { MOST_RANK = 4, MOST_ELEMENTS = 3000, MOST_DEPTH = 2, MOST_VALUES = 4096, SYMBOL_GUESS = 5 };

typedef struct Generator {
    Builder b;
    TestRandom random;
    bool exact;
    bool *rounded;
    ValueVec pool; /* the values in scope */
    int depth;
} Generator;

#define ONE_OF(g, ...) ((const int64_t[]){__VA_ARGS__}[below(g, COUNT_OF(((const int64_t[]){__VA_ARGS__})))])

static int below(Generator *g, int64_t count) {
    return (int)random_between(&g->random, 0, count - 1);
}

static bool one_in(Generator *g, int count) {
    return below(g, count) == 0;
}

static bool is_float(const Value *value) {
    return dtype_is(dtype_of(value), DTYPE_FLOAT);
}

static bool is_exact(const Generator *g, const Value *value) {
    return !g->rounded[value->id];
}

static Value *mark_rounded(Generator *g, Value *value) {
    if (value && is_float(value)) g->rounded[value->id] = true;
    return value;
}

Array *awkward_array(Env *env, TestRandom *random, tj_dtype dtype, Ints shape, bool specials) {
    static const double special_reals[] = {NAN, INFINITY, -INFINITY, -0.0, 0};
    Array *array = random_array(env, random, dtype, shape, dtype_is(dtype, DTYPE_SIGNED) ? -9 : 0,
                                dtype == TJ_BOOL ? 1 : 9);
    for (int64_t i = 0; i < array->count && dtype != TJ_BOOL; i++) {
        bool special = specials && random_between(random, 0, 11) == 0;
        uint64_t top = (uint64_t)1 << (dtype_bits(dtype) - 1);
        if (dtype_is(dtype, DTYPE_FLOAT))
            element_from_double(dtype, array->data, i,
                                special
                                    ? special_reals[random_between(random, 0, COUNT_OF(special_reals) - 1)]
                                    : (double)random_between(random, -12, 12) / 4);
        else if (special)
            element_from_int(dtype, array->data, i, (int64_t)(top - random_word(random) % 2));
    }
    return array;
}

static tj_dtype any_dtype(Generator *g) {
    if (one_in(g, 2)) return TJ_FLOAT32;
    return (tj_dtype)random_between(&g->random, TJ_FLOAT32, TJ_BOOL);
}

static Dim any_extent(Generator *g) {
    if (one_in(g, 5)) return dim_symbol(builder_arena(&g->b), one_in(g, 2) ? "n" : "m");
    return dim_const(one_in(g, 30) ? 0 : ONE_OF(g, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 17, 33));
}

static int64_t guessed_count(Dims dims) {
    int64_t count = 1;
    for (int i = 0; i < dims.count; i++)
        count *= dim_is_const(dims.at[i]) ? dims.at[i].constant : SYMBOL_GUESS;
    return count;
}

static Value *new_input(Generator *g, const Type *type) {
    Graph *graph = g->b.graph;
    return graph_add_input(graph, PORT_ARGUMENT, arena_format(&graph->arena, "x%d", graph->inputs.count),
                           type);
}

static Value *owned_constant(Generator *g, Array *array) {
    Value *value = build_constant(&g->b, array);
    array_release(array);
    return value;
}

/* Extents that are not constant become 1. */
static Ints constant_shape(Dims dims, int64_t *shape) {
    for (int i = 0; i < dims.count; i++)
        shape[i] = dim_is_const(dims.at[i]) ? dims.at[i].constant : 1;
    return (Ints){shape, dims.count};
}

static Value *finite_constant(Generator *g, tj_dtype dtype, Dims dims) {
    int64_t shape[TJ_MAX_RANK];
    return owned_constant(
        g, awkward_array(builder_env(&g->b), &g->random, dtype, constant_shape(dims, shape), false));
}

static Value *constant_between(Generator *g, tj_dtype dtype, Dims dims, double low, double high) {
    int64_t shape[TJ_MAX_RANK];
    return owned_constant(
        g, random_array(builder_env(&g->b), &g->random, dtype, constant_shape(dims, shape), low, high));
}

static Value *any_input(Generator *g, int rank) {
    Type type = {any_dtype(g), rank};
    do
        for (int axis = 0; axis < rank; axis++)
            type.dims[axis] = any_extent(g);
    while (guessed_count(type_dims(&type)) > MOST_ELEMENTS / 4);
    return new_input(g, &type);
}

/* Recent values are likelier, which makes chains. */
static Value *pick(Generator *g) {
    return g->pool.at[one_in(g, 2) ? g->pool.count - 1 : below(g, g->pool.count)];
}

static bool is_input_extent(Dim dim) {
    const char *name = dim_symbol_name(dim);
    return dim_is_const(dim) || (name && (!strcmp(name, "n") || !strcmp(name, "m")));
}

/* An exact value of `dtype` that broadcasts to x: from the pool, a number that rules look for, or a new one.
 */
static Value *partner(Generator *g, const Value *x, tj_dtype dtype) {
    Value *other = pick(g);
    if (dtype_of(other) == dtype && is_exact(g, other) && dims_equal(dims_of(other), dims_of(x)) &&
        one_in(g, 2))
        return other;
    static const double numbers[] = {0, -0.0, 1, -1, 2, 0.5, 3, 4};
    if (one_in(g, 3)) {
        Value *number = build_scalar(&g->b, dtype, numbers[below(g, COUNT_OF(numbers))]);
        return one_in(g, 3) ? build_broadcast(&g->b, number, dims_of(x)) : number;
    }
    Type type = {dtype, one_in(g, 2) ? rank_of(x) : below(g, rank_of(x) + 1)};
    for (int axis = 0; axis < type.rank; axis++) {
        Dim dim = dim_of(x, axis - type.rank);
        type.dims[axis] = is_input_extent(dim) && !one_in(g, 4) ? dim : dim_const(1);
    }
    return one_in(g, 3) ? finite_constant(g, dtype, type_dims(&type)) : new_input(g, &type);
}

/* ---- Steps. Each returns a new value made from x, or NULL if x does not suit it. */

static Value *unary_step(Generator *g, Value *x) {
    Builder *b = &g->b;
    if (dtype_of(x) == TJ_BOOL) return build_unary(b, OP_NOT, x);
    if (!is_float(x)) return build_unary(b, ONE_OF(g, OP_NEG, OP_ABS, OP_NOT, OP_SIGN, OP_RELU), x);
    if (one_in(g, 3)) return build_unary(b, ONE_OF(g, OP_NEG, OP_ABS, OP_RELU, OP_DETACH), x);
    if (!is_exact(g, x) || one_in(g, 4))
        return mark_rounded(g,
                            build_unary(b, ONE_OF(g, OP_TANH, OP_SIGMOID, OP_ERF, OP_ATAN, OP_SOFTPLUS), x));
    if (one_in(g, 3))
        return build_unary(b, ONE_OF(g, OP_FLOOR, OP_CEIL, OP_TRUNC, OP_ROUND, OP_SQRT, OP_SIGN), x);
    Op op = one_in(g, 4) ? ONE_OF(g, OP_RSQRT, OP_SILU, OP_GELU, OP_HARD_SWISH, OP_LOG2, OP_LOG10, OP_ERFC)
                         : random_between(&g->random, OP_EXP, OP_ATANH);
    return mark_rounded(g, build_unary(b, op, x));
}

static Value *either_order(Generator *g, Op op, Value *x, Value *y) {
    return one_in(g, 3) ? build_binary(&g->b, op, y, x) : build_binary(&g->b, op, x, y);
}

static Value *integer_binary_step(Generator *g, Value *x, Value *y) {
    if (dtype_of(x) == TJ_BOOL) return either_order(g, ONE_OF(g, OP_AND, OP_OR, OP_XOR), x, y);
    if (one_in(g, 4)) {
        Value *divisor = build_like(&g->b, x, (double)ONE_OF(g, 1, -1, 2, -3, 7));
        if (dtype_of(x) == TJ_UINT64) divisor = constant_between(g, TJ_UINT64, dims_of(y), 1, 9);
        return build_binary(&g->b, ONE_OF(g, OP_DIV, OP_REM, OP_FLOOR_DIV, OP_MOD), x, divisor);
    }
    return either_order(g,
                        ONE_OF(g, OP_ADD, OP_SUB, OP_MUL, OP_POW, OP_MIN, OP_MAX, OP_AND, OP_OR, OP_XOR,
                               OP_SHIFT_LEFT, OP_SHIFT_RIGHT),
                        x, y);
}

static Value *binary_step(Generator *g, Value *x) {
    Value *y = one_in(g, 8) ? x : partner(g, x, dtype_of(x));
    if (!is_float(x)) return integer_binary_step(g, x, y);
    if (!is_exact(g, x) || one_in(g, 2))
        return either_order(g, ONE_OF(g, OP_ADD, OP_ADD, OP_SUB, OP_MIN, OP_MAX), x, y);
    if (one_in(g, 4)) return mark_rounded(g, either_order(g, ONE_OF(g, OP_POW, OP_POW, OP_ATAN2), x, y));
    if (one_in(g, 6)) return either_order(g, OP_REM, x, y);
    Value *product = either_order(g, ONE_OF(g, OP_MUL, OP_MUL, OP_DIV), x, y);
    return g->exact ? product : mark_rounded(g, product);
}

static Value *compare_step(Generator *g, Value *x) {
    if (!is_exact(g, x)) return NULL;
    return either_order(g, random_between(&g->random, OP_EQUAL, OP_LESS_EQUAL), x,
                        partner(g, x, dtype_of(x)));
}

static Value *select_step(Generator *g, Value *x) {
    Value *condition = partner(g, x, TJ_BOOL), *other = partner(g, x, dtype_of(x));
    if (one_in(g, 3)) condition = build_unary(&g->b, OP_NOT, condition);
    return build_select(&g->b, condition, x, other);
}

static Value *cast_step(Generator *g, Value *x) {
    if (!is_exact(g, x)) return NULL;
    if (dtype_of(x) == TJ_INT32 && one_in(g, 2))
        return build(&g->b, OP_BITCAST, VALUES(x), &(Attrs){.dtype = TJ_UINT32});
    if (dtype_of(x) == TJ_UINT64 && one_in(g, 2)) {
        Value *key = partner(g, x, TJ_UINT64);
        return build(&g->b, OP_PHILOX, VALUES(key, partner(g, x, TJ_UINT64), x), NULL);
    }
    if (one_in(g, 2)) x = build_cast(&g->b, x, random_between(&g->random, TJ_FLOAT32, TJ_BOOL));
    if (dtype_of(x) == TJ_FLOAT64 && rank_of(x) == 1) {
        Value *z = build_complex(&g->b, (Parts){build_like(&g->b, x, 1), x});
        x = build_index(&g->b, build_unary(&g->b, OP_AS_REAL, z), 1, dim_const(1));
    }
    return build_cast(&g->b, x, any_dtype(g));
}

static Value *size_step(Generator *g, Value *x) {
    if (rank_of(x) == 0 || dtype_of(x) == TJ_BOOL) return NULL;
    int axis = below(g, rank_of(x));
    Value *numbers = one_in(g, 2) ? build_size(&g->b, dim_of(x, axis))
                                  : build_iota_along(&g->b, dim_of(x, axis), axis, rank_of(x));
    return build_add(&g->b, x, build_cast(&g->b, numbers, dtype_of(x)));
}

static Value *reshape_step(Generator *g, Value *x) {
    Arena *arena = builder_arena(&g->b);
    Type type = x->type;
    int axis = below(g, type.rank + 1);
    if (axis + 1 < type.rank && one_in(g, 2)) {
        type.dims[axis] = dim_mul(arena, type.dims[axis], type.dims[axis + 1]);
        for (type.rank--; ++axis < type.rank;)
            type.dims[axis] = type.dims[axis + 1];
        return build_reshape(&g->b, x, type_dims(&type));
    }
    if (type.rank >= 2 && one_in(g, 2)) {
        type.dims[0] = dim_of(x, -1);
        type.dims[type.rank - 1] = dim_of(x, 0);
        return build_reshape(&g->b, x, type_dims(&type));
    }
    x = build_unsqueeze(&g->b, x, axis);
    type = *type_of(x);
    type.dims[axis] = dim_const(ONE_OF(g, 1, 1, 2, 3, 0));
    return build_broadcast(&g->b, x, type_dims(&type));
}

static Value *transpose_step(Generator *g, Value *x) {
    if (rank_of(x) < 2) return NULL;
    int from = below(g, rank_of(x));
    return build_move_axis(&g->b, x, from, below(g, rank_of(x)));
}

static Value *slice_step(Generator *g, Value *x) {
    if (rank_of(x) == 0) return NULL;
    int axis = below(g, rank_of(x)), stride = 1 + below(g, 3);
    Arena *arena = builder_arena(&g->b);
    if (one_in(g, 4)) return build_flip(&g->b, x, axis);
    Dim extent = dim_of(x, axis), start = dim_div(arena, extent, dim_const(2 + below(g, 6)));
    Dim count = dim_ceil_div(arena, dim_sub(arena, extent, start), dim_const(stride));
    Value *part = build_slice_axis(&g->b, x, axis, start, count, stride);
    if (!made_by(part, OP_SLICE) || part == x || !one_in(g, 3)) return part;
    Attrs attrs = {.starts = part->node->attrs->starts, .strides = part->node->attrs->strides};
    Value *update = build_broadcast(&g->b, partner(g, part, dtype_of(x)), dims_of(part));
    return build(&g->b, OP_SLICE_UPDATE, VALUES(x, update), &attrs);
}

static Value *concat_step(Generator *g, Value *x) {
    if (rank_of(x) == 0) return NULL;
    int axis = below(g, rank_of(x));
    Value *other = build_broadcast(&g->b, partner(g, x, dtype_of(x)), dims_of(x));
    if (one_in(g, 4)) other = build_narrow(&g->b, other, axis, dim_const(0), dim_const(0));
    Value *joined = build_concat(&g->b, one_in(g, 2) ? VALUES(other, x) : VALUES(x, other, x), axis);
    return one_in(g, 4) ? build_narrow(&g->b, joined, axis, dim_of(other, axis), dim_of(x, axis)) : joined;
}

static Value *padded(Generator *g, Value *x, int first_axis, Mode mode, Value *fill) {
    Dim before[TJ_MAX_RANK] = {{0}}, after[TJ_MAX_RANK] = {{0}};
    for (int axis = first_axis; axis < rank_of(x); axis++) {
        if (mode && (!dim_is_const(dim_of(x, axis)) || dim_is(dim_of(x, axis), 0))) continue;
        before[axis] = dim_const(ONE_OF(g, 0, 0, 1, 3));
        after[axis] = dim_const(ONE_OF(g, 0, 0, 1, 2));
    }
    return build(&g->b, OP_PAD, VALUES(x, fill),
                 &(Attrs){.before = {before, rank_of(x)}, .after = {after, rank_of(x)}, .mode = mode});
}

static Value *pad_step(Generator *g, Value *x) {
    static const Mode modes[] = {MODE_NONE, MODE_NONE, MODE_EDGE, MODE_REFLECT, MODE_WRAP};
    Mode mode = modes[below(g, COUNT_OF(modes))];
    Value *fill = !mode && one_in(g, 2) ? build_like(&g->b, x, (double)ONE_OF(g, 0, 1)) : NULL;
    return rank_of(x) ? padded(g, x, below(g, rank_of(x)), mode, fill) : NULL;
}

static Value *unfold_step(Generator *g, Value *x) {
    Dim extent = dim_of(x, -1);
    if (rank_of(x) == 0 || !dim_is_const(extent) || extent.constant < 5) return NULL;
    Attrs attrs = {.strides = INTS(1 + below(g, 2)), .dilations = INTS(1 + below(g, 2)), .window = INTS(3)};
    Value *windows = build(&g->b, OP_UNFOLD, VALUES(x), &attrs);
    if (dtype_of(x) == TJ_BOOL || one_in(g, 2)) return windows;
    return mark_rounded(
        g, build(&g->b, OP_FOLD, VALUES(windows),
                 &(Attrs){.shape = DIMS(extent), .strides = attrs.strides, .dilations = attrs.dilations}));
}

static Value *index_step(Generator *g, Value *x) {
    static const Mode modes[] = {MODE_NONE, MODE_MIN, MODE_MAX, MODE_ADD};
    int axis = rank_of(x) ? below(g, rank_of(x)) : 0;
    Dim extent = dim_of(x, axis);
    if (rank_of(x) == 0 || !dim_is_const(extent) || extent.constant == 0) return NULL;
    double low = (double)-extent.constant, high = (double)extent.constant - 1;
    if (one_in(g, 2)) {
        Dims shape = {(const Dim[]){dim_const(1 + below(g, 3)), dim_const(2)}, below(g, 3)};
        return build_take(&g->b, x, constant_between(g, TJ_INT64, shape, low, high), axis);
    }
    Type type = x->type;
    type.dims[axis] = dim_const(1 + below(g, 4));
    Value *indices =
        build_broadcast(&g->b, constant_between(g, TJ_INT64, type_dims(&type), low, high), type_dims(&type));
    if (one_in(g, 2)) return build(&g->b, OP_GATHER, VALUES(x, indices), &(Attrs){.axis = axis});
    int mode = below(g, dtype_of(x) == TJ_BOOL ? 3 : 4);
    Value *updates = build_broadcast(&g->b, partner(g, indices, dtype_of(x)), dims_of(indices));
    Value *scattered =
        build(&g->b, OP_SCATTER, VALUES(x, indices, updates), &(Attrs){.axis = axis, .mode = modes[mode]});
    return mode == 3 ? mark_rounded(g, scattered) : scattered;
}

/* Even a maximum counts as rounded, since the order decides between 0.0 and -0.0. */
static Value *reduce_step(Generator *g, Value *x) {
    int64_t axes[TJ_MAX_RANK];
    int count = 0;
    for (int axis = 0; axis < rank_of(x); axis++)
        if (one_in(g, 2)) axes[count++] = axis;
    Op op = ONE_OF(g, OP_REDUCE_MAX, OP_REDUCE_MIN);
    if (dtype_of(x) != TJ_BOOL && !one_in(g, 3))
        op = one_in(g, 2) ? OP_REDUCE_SUM : is_float(x) ? OP_REDUCE_MEAN : OP_REDUCE_PROD;
    Attrs attrs = {.axes = {axes, count}, .keep_dims = one_in(g, 2)};
    return mark_rounded(g, build(&g->b, op, VALUES(x), &attrs));
}

static Value *along_axis_step(Generator *g, Value *x) {
    if (rank_of(x) == 0 || dtype_of(x) == TJ_BOOL) return NULL;
    Attrs attrs = {.axis = below(g, rank_of(x))};
    Dim extent = dim_of(x, (int)attrs.axis);
    if (!is_exact(g, x) || one_in(g, 4)) return mark_rounded(g, build(&g->b, OP_CUMSUM, VALUES(x), &attrs));
    if (is_float(x) && !one_in(g, 3)) {
        Op op = ONE_OF(g, OP_SOFTMAX, OP_LOG_SOFTMAX, OP_LAYER_NORM, OP_RMS_NORM);
        if (op == OP_LAYER_NORM || op == OP_RMS_NORM) attrs.epsilon = 0.5;
        return mark_rounded(g, build(&g->b, op, VALUES(x), &attrs));
    }
    if (!dim_is_const(extent) || extent.constant == 0) return NULL;
    attrs.reverse = one_in(g, 2);
    return build(&g->b, ONE_OF(g, OP_ARGMAX, OP_ARGMIN, OP_ARGSORT), VALUES(x), &attrs);
}

static Value *maybe_batch_norm(Generator *g, Value *x) {
    if (!x || !is_float(x) || rank_of(x) < 2 || !dim_is_const(dim_of(x, 1)) || one_in(g, 2)) return x;
    Value *inputs[5] = {x};
    for (int i = 1; i < 5; i++)
        inputs[i] = constant_between(g, dtype_of(x), DIMS(dim_of(x, 1)), i == 4 ? 1 : -1, 2);
    return build(&g->b, OP_BATCH_NORM, (Values){inputs, 5}, &(Attrs){.epsilon = 1e-5});
}

static Value *matmul_step(Generator *g, Value *x) {
    if (rank_of(x) < 2 || dtype_of(x) == TJ_BOOL) return NULL;
    Dim depth = dim_of(x, -1), width = dim_const(ONE_OF(g, 1, 3, 8, 19));
    if (is_exact(g, x) && (!dim_is_const(depth) || one_in(g, 4)))
        return mark_rounded(g, build_matmul(&g->b, x, build_swap_axes(&g->b, x, -1, -2)));
    if (!dim_is_const(depth)) return NULL;
    if (one_in(g, 2))
        return mark_rounded(g, build_matmul(&g->b, x, finite_constant(g, dtype_of(x), DIMS(depth, width))));
    Value *weight = finite_constant(g, dtype_of(x), DIMS(width, depth));
    Value *bias = one_in(g, 2) ? finite_constant(g, dtype_of(x), DIMS(width)) : NULL;
    return maybe_batch_norm(g, mark_rounded(g, build(&g->b, OP_LINEAR, VALUES(x, weight, bias), NULL)));
}

/* x if it can be an image, and otherwise a new input that can. Windows of 3, dilated by 2, fit it. */
static Value *image_from(Generator *g, Value *x) {
    bool suits = rank_of(x) >= 3 && dtype_of(x) != TJ_BOOL;
    for (int axis = 1; suits && axis < rank_of(x); axis++)
        suits = dim_is_const(dim_of(x, axis)) && dim_of(x, axis).constant >= (axis == 1 ? 1 : 5);
    if (suits) return x;
    Type type = {one_in(g, 4) ? ONE_OF(g, TJ_FLOAT64, TJ_FLOAT16, TJ_INT32) : TJ_FLOAT32, 3 + below(g, 2)};
    type.dims[0] = one_in(g, 2) ? dim_symbol(builder_arena(&g->b), "n") : dim_const(1 + below(g, 2));
    type.dims[1] = dim_const(ONE_OF(g, 1, 2, 3, 4, 6, 16));
    for (int axis = 2; axis < type.rank; axis++)
        type.dims[axis] = dim_const(5 + below(g, 4));
    return new_input(g, &type);
}

typedef struct WindowLists {
    int64_t window[2], strides[2], dilations[2], padding[4];
} WindowLists;

static Attrs window_attrs(Generator *g, WindowLists *lists, int spatial) {
    for (int i = 0; i < spatial; i++) {
        lists->window[i] = 1 + below(g, 3);
        lists->strides[i] = ONE_OF(g, 1, 1, 2, 3);
        lists->dilations[i] = ONE_OF(g, 1, 1, 1, 2);
        lists->padding[i] = below(g, lists->window[i] / 2 + 1);
        lists->padding[spatial + i] = below(g, lists->window[i] / 2 + 1);
    }
    return (Attrs){.window = {lists->window, spatial},
                   .strides = {lists->strides, spatial},
                   .dilations = {lists->dilations, spatial},
                   .padding = {lists->padding, 2 * spatial}};
}

static Value *conv_step(Generator *g, Value *x) {
    x = image_from(g, x);
    if (one_in(g, 4)) x = padded(g, x, 2, MODE_NONE, NULL);
    WindowLists lists;
    int spatial = rank_of(x) - 2;
    Attrs attrs = window_attrs(g, &lists, spatial), with_window = attrs;
    attrs.window = (Ints){0};
    int64_t channels = dim_of(x, 1).constant, groups = one_in(g, 2)                   ? 1
                                                       : channels % 2 || one_in(g, 2) ? channels
                                                                                      : 2;
    int64_t filters = groups == 1 ? ONE_OF(g, 1, 3, 8, 17) : 1 + below(g, 2);
    attrs.groups = with_window.groups = groups;
    Dim weight_shape[4] = {dim_const(groups * filters), dim_const(channels / groups)}, extents[2];
    for (int i = 0; i < spatial; i++) {
        weight_shape[2 + i] = dim_const(lists.window[i]);
        extents[i] = dim_const(dim_of(x, 2 + i).constant * lists.strides[i] + below(g, 3) - 1);
    }
    bool transposed = one_in(g, 3);
    if (transposed) {
        weight_shape[0] = dim_const(channels);
        weight_shape[1] = dim_const(filters);
        attrs.shape = (Dims){extents, spatial};
        attrs.padding.count = spatial;
    }
    Value *weight = finite_constant(g, dtype_of(x), (Dims){weight_shape, rank_of(x)});
    Value *bias = one_in(g, 2) ? finite_constant(g, dtype_of(x), DIMS(dim_const(groups * filters))) : NULL;
    Value *y = mark_rounded(
        g, build(&g->b, transposed ? OP_CONV_TRANSPOSE : OP_CONV, VALUES(x, weight, bias), &attrs));
    if (transposed || !one_in(g, 5)) return maybe_batch_norm(g, y);
    Value *gradient = build_broadcast(&g->b, finite_constant(g, dtype_of(x), dims_of(y)), dims_of(y));
    return mark_rounded(g, build(&g->b, OP_CONV_WEIGHT_GRADIENT, VALUES(x, gradient), &with_window));
}

static Value *pool_step(Generator *g, Value *x) {
    x = image_from(g, x);
    if (one_in(g, 4)) x = padded(g, x, 2, MODE_NONE, NULL);
    WindowLists lists;
    Attrs attrs = window_attrs(g, &lists, rank_of(x) - 2);
    attrs.ceil_mode = one_in(g, 2);
    bool averages = is_float(x) && one_in(g, 2);
    attrs.count_padding = averages && one_in(g, 2);
    return mark_rounded(g, build(&g->b, averages ? OP_AVG_POOL : OP_MAX_POOL, VALUES(x), &attrs));
}

/* ---- Control flow */

static Value *any_step(Generator *g, Value *x);

static Value *any_condition(Generator *g, Value *x) {
    if (one_in(g, 3)) return build_scalar(&g->b, TJ_BOOL, below(g, 2));
    if (rank_of(x) && one_in(g, 3)) return build_with(&g->b, OP_LESS, build_size(&g->b, dim_of(x, 0)), 3);
    return new_input(g, &(Type){.dtype = TJ_BOOL});
}

/* An exact value of x's dtype and rank, and perhaps of its shape, made by some steps in the builder's block.
 */
static Value *block_value(Generator *g, const Builder *inner, Value *x, bool same_shape) {
    Builder outer = g->b;
    int pool_count = g->pool.count;
    g->b = *inner;
    g->depth++;
    VEC_PUSH(builder_arena(inner), &g->pool, x);
    for (int tries = below(g, 10); tries > 0; tries--) {
        Value *next = any_step(g, x);
        if (next && is_exact(g, next) && dtype_of(next) == dtype_of(x) && rank_of(next) == rank_of(x) &&
            (!same_shape || dims_equal(dims_of(next), dims_of(x))))
            x = next;
    }
    g->depth--;
    g->pool.count = pool_count;
    g->b = outer;
    return x;
}

static Value *if_step(Generator *g, Value *x) {
    if (g->depth == MOST_DEPTH || !is_exact(g, x)) return NULL;
    Value *condition = any_condition(g, x);
    Builder branches[] = {builder_nested(&g->b), builder_nested(&g->b)};
    for (int i = 0; i < 4; i++)
        block_add_result(g->b.graph, branches[i % 2].block, block_value(g, &branches[i % 2], x, false));
    Node *node = build_if(&g->b, condition, branches[0].block, branches[1].block);
    return node ? node->results[below(g, 2)] : NULL;
}

/* It carries a value that keeps its shape and one that grows, and stacks a third. */
static Value *loop_step(Generator *g, Value *x) {
    if (g->depth == MOST_DEPTH || !is_exact(g, x) || rank_of(x) == 0) return NULL;
    Graph *graph = g->b.graph;
    Value *trips = build_size(&g->b, is_input_extent(dim_of(x, 0)) && one_in(g, 4)
                                         ? dim_min(&graph->arena, dim_of(x, 0), dim_const(3))
                                         : dim_const(below(g, 4)));
    Value *go = any_condition(g, x);
    Builder body = builder_nested(&g->b);
    Type growing = x->type;
    growing.dims[0] = graph_fresh_symbol(graph, "length");
    Value *trip = block_add_parameter(graph, body.block, &trips->type);
    Value *steady = block_add_parameter(graph, body.block, &x->type);
    Value *grown = block_add_parameter(graph, body.block, &growing);
    Value *next = block_value(g, &body, steady, true);
    block_add_result(graph, body.block,
                     one_in(g, 2) ? build_scalar(&body, TJ_BOOL, 1) : build_with(&body, OP_LESS, trip, 1));
    block_add_result(graph, body.block, next);
    block_add_result(graph, body.block, build_concat(&body, VALUES(grown, next), 0));
    block_add_result(graph, body.block, block_value(g, &body, next, true));
    Node *node = build_loop(&g->b, trips, go, VALUES(x, x), body.block);
    return node ? node->results[below(g, 3)] : NULL;
}

/* An extent that depends on data, behind a guard that holds. */
static Value *bound_size_step(Generator *g, Value *x) {
    if (rank_of(x) == 0) return NULL;
    Value *wanted =
        one_in(g, 3) ? build_scalar(&g->b, TJ_FLOAT32, 2) : new_input(g, &(Type){.dtype = TJ_UINT8});
    wanted = build_cast(&g->b, wanted, TJ_INT64);
    Value *natural = build_binary(&g->b, OP_LESS_EQUAL, build_like(&g->b, wanted, 0), wanted);
    build_node(&g->b, OP_GUARD, VALUES(natural), &(Attrs){.message = "negative"});
    Dim count = build_bind_size(&g->b, wanted);
    build_guard_size(&g->b, count, RELATION_AT_MOST, dim_const(255), "too large");
    return build_narrow(&g->b, x, 0, dim_const(0), dim_min(builder_arena(&g->b), count, dim_of(x, 0)));
}

/* ---- The graph */

/* Whatever is made from a rounded value is rounded. */
static void spread_rounding(Generator *g, const Node *after) {
    for (const Node *node = after ? after->next : g->b.block->first; node; node = node->next)
        for (int i = 0; i < node->input_count; i++)
            if (node->result_count && !is_exact(g, node->inputs[i])) mark_rounded(g, node->results[0]);
}

static Value *any_step(Generator *g, Value *x) {
    static Value *(*const steps[])(Generator *, Value *) = {
        unary_step,  unary_step,      unary_step,   binary_step,    binary_step,    binary_step,
        binary_step, binary_step,     compare_step, select_step,    cast_step,      cast_step,
        size_step,   reshape_step,    reshape_step, transpose_step, transpose_step, slice_step,
        slice_step,  concat_step,     pad_step,     unfold_step,    index_step,     reduce_step,
        reduce_step, along_axis_step, matmul_step,  conv_step,      pool_step,      if_step,
        loop_step,   bound_size_step};
    if (g->b.graph->value_count > MOST_VALUES / 2) return NULL;
    const Node *last = g->b.block->last;
    Value *value = steps[below(g, COUNT_OF(steps))](g, x);
    assert_ok(builder_env(&g->b), g->b.graph->value_count <= MOST_VALUES);
    spread_rounding(g, last);
    return value && rank_of(value) <= MOST_RANK && guessed_count(dims_of(value)) <= MOST_ELEMENTS ? value
                                                                                                  : NULL;
}

RandomGraph random_graph(Env *env, uint64_t seed, bool exact) {
    Graph *graph = graph_new(env, "random");
    assert_ok(env, graph);
    Generator g = {
        builder_at_end(graph, graph->body), {seed}, exact, ARENA_NEW(&graph->arena, bool, MOST_VALUES)};
    for (int i = below(&g, 2); i >= 0; i--) {
        Value *input = any_input(&g, below(&g, MOST_RANK + 1));
        VEC_PUSH(&graph->arena, &g.pool, input);
    }
    int inputs = g.pool.count;
    for (int wanted = inputs + 3 + below(&g, 10), tries = 0; g.pool.count < wanted && tries < 100; tries++) {
        Value *value = any_step(&g, pick(&g));
        if (value) VEC_PUSH(&graph->arena, &g.pool, value);
    }
    graph_count_uses(graph);
    for (int i = inputs; i < g.pool.count; i++)
        if (i == g.pool.count - 1 || !one_in(&g, g.pool.at[i]->uses ? 1 : 8) || one_in(&g, 6))
            graph_add_output(graph, PORT_ARGUMENT, arena_format(&graph->arena, "y%d", i), g.pool.at[i]);
    assert_ok(env, true);
    return (RandomGraph){graph, g.rounded};
}
