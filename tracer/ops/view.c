/* Views: other shapes, orders and parts of a tensor, through which writes reach it. */
#include "support/integers.h"
#include "tracer/core/objects.h"
#include "tracer/ops/table.h"

#include <tracejit/ops.h>

/* Begins an op scope on a tensor, and counts its axis from the front. `added` is one for an axis of the
 * result. */
static Builder *begin_on_axis(OpScope *scope, const char *place, const char *op, tj_tensor *x, int *axis,
                              int added) {
    Builder *b = op_scope_begin(scope, tj_context_of(x), place, op);
    if (!b) return NULL;
    int64_t index = *axis;
    if (tensor_check(x->context, x) && normalize_axis(builder_env(b), &index, x->type.rank + added)) {
        *axis = (int)index;
        return b;
    }
    op_scope_end(scope, NULL);
    return NULL;
}

#define BEGIN_ON_AXIS_OR_RETURN(scope, b, ...)             \
    OpScope scope;                                         \
    Builder *const b = begin_on_axis(&scope, __VA_ARGS__); \
    if (!b) return NULL

static tj_tensor *reshaped(tj_tensor *x, Dims shape) {
    return x ? tensor_view(x->context, x, OP_RESHAPE, &(Attrs){.shape = shape}) : NULL;
}

tj_tensor *tj_detach_at(const char *place, tj_tensor *x) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x), place, "detach");
    return op_scope_end(&scope, tensor_view(x->context, x, OP_DETACH, NULL));
}

tj_tensor *tj_complex_view_at(const char *place, const char *op, tj_tensor *x) {
    static const struct ComplexView {
        const char *name;
        Op op;
    } views[] = {{"view_as_real", OP_AS_REAL}, {"view_as_complex", OP_AS_COMPLEX}, {"conj", OP_CONJUGATE}};
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x), place, op);
    const struct ComplexView *row = FIND_ROW(b, views, op);
    if (!row) return op_scope_end(&scope, NULL);
    bool is_complex = dtype_is(tj_dtype_of(x), DTYPE_COMPLEX);
    if (row->op == OP_AS_REAL && !is_complex)
        build_fail(b, "%s is not complex", type_label(tensor_type(x)).text);
    Op shown = row->op == OP_CONJUGATE && !is_complex ? OP_IDENTITY : row->op;
    return op_scope_end(&scope, tensor_view(x->context, x, shown, NULL));
}

/* ---- Shapes */

/* Factors that both shapes have cancel first: a quotient by a symbol, which may be zero, does not simplify.
 */
static Dim leftover_extent(Builder *b, const Type *type, Dims shape, int open) {
    Arena *arena = builder_arena(b);
    Type rest = *type;
    Dim divisor = dim_const(1);
    for (int i = 0; i < shape.count; i++) {
        if (i == open) continue;
        if (dim_is_const(shape.at[i]) && shape.at[i].constant <= 0) {
            build_fail(b, "the -1 in %s could be anything", dims_label(shape).text);
            return dim_const(0);
        }
        int axis = 0;
        while (axis < rest.rank && !dim_equal(rest.dims[axis], shape.at[i]))
            axis++;
        if (axis < rest.rank)
            rest.dims[axis] = dim_const(1);
        else
            divisor = dim_mul(arena, divisor, shape.at[i]);
    }
    Dim total = dim_product(arena, type_dims(&rest));
    if (dim_decide(arena, dim_mod(arena, total, divisor), RELATION_EQUAL, dim_const(0)) == TRUTH_NEVER)
        build_fail(b, "%s does not divide into %s", type_label(type).text, dims_label(shape).text);
    return dim_div(arena, total, divisor);
}

tj_tensor *tj_reshape_at(const char *place, tj_tensor *x, tj_list shape) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x), place, "reshape");
    Dims dims = list_dims(x->context, shape);
    for (int i = 0; i < dims.count; i++)
        if (dim_is(dims.at[i], -1)) ((Dim *)dims.at)[i] = leftover_extent(b, &x->type, dims, i);
    return op_scope_end(&scope, reshaped(x, dims));
}

/* The axes from `first` up to `end` give way to one of their product, or if `removed` to none. */
static tj_tensor *merged(tj_tensor *x, int first, int end, bool removed) {
    if (!x) return NULL;
    Dim shape[TJ_MAX_RANK + 1];
    int rank = 0;
    for (int axis = 0; axis < first; axis++)
        shape[rank++] = x->type.dims[axis];
    if (!removed)
        shape[rank++] =
            dim_product(builder_arena(tracer_builder(x->context)), (Dims){x->type.dims + first, end - first});
    for (int axis = end; axis < x->type.rank; axis++)
        shape[rank++] = x->type.dims[axis];
    Ints unit_axis = {&(int64_t){first}, removed || first == end};
    return tensor_view(x->context, x, OP_RESHAPE, &(Attrs){.shape = {shape, rank}, .axes = unit_axis});
}

tj_tensor *tj_flatten_at(const char *place, tj_tensor *x, int first, int last) {
    int added = tj_rank(x) == 0;
    BEGIN_ON_AXIS_OR_RETURN(scope, b, place, "flatten", x, &first, added);
    int64_t end = last;
    if (normalize_axis(builder_env(b), &end, x->type.rank + added) && end < first)
        build_fail(b, "axis %d comes after axis %d", first, (int)end);
    return op_scope_end(&scope, builder_ok(b) ? merged(x, first, (int)end + 1 - added, false) : NULL);
}

tj_tensor *tj_squeeze_at(const char *place, tj_tensor *x, int axis) {
    BEGIN_ON_AXIS_OR_RETURN(scope, b, place, "squeeze", x, &axis, 0);
    if (!tracer_decide(x->context, x->type.dims[axis], RELATION_EQUAL, dim_const(1)))
        build_fail(b, "axis %d of %s does not have extent 1", axis, type_label(&x->type).text);
    return op_scope_end(&scope, merged(x, axis, axis + 1, true));
}

tj_tensor *tj_unsqueeze_at(const char *place, tj_tensor *x, int axis) {
    BEGIN_ON_AXIS_OR_RETURN(scope, b, place, "unsqueeze", x, &axis, 1);
    return op_scope_end(&scope, merged(x, axis, axis, false));
}

tj_tensor *tj_permute_at(const char *place, tj_tensor *x, tj_list axes) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x), place, "permute");
    Ints order = list_ints(x->context, axes);
    for (int i = 0; i < order.count; i++)
        normalize_axis(builder_env(b), (int64_t *)&order.at[i], x->type.rank);
    return op_scope_end(&scope, tensor_view(x->context, x, OP_TRANSPOSE, &(Attrs){.axes = order}));
}

tj_tensor *tj_transpose_at(const char *place, tj_tensor *x, int first, int second) {
    BEGIN_ON_AXIS_OR_RETURN(scope, b, place, "transpose", x, &first, 0);
    int64_t other = second, order[TJ_MAX_RANK];
    normalize_axis(builder_env(b), &other, x->type.rank);
    for (int axis = 0; axis < x->type.rank; axis++)
        order[axis] = axis == first ? other : axis == other ? first : axis;
    return op_scope_end(&scope,
                        tensor_view(x->context, x, OP_TRANSPOSE, &(Attrs){.axes = {order, x->type.rank}}));
}

tj_tensor *tj_expand_at(const char *place, tj_tensor *x, tj_list shape) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x), place, "expand");
    Dims dims = list_dims(x->context, shape);
    Type source = x->type;
    for (int axis = 0, added = dims.count - source.rank; added >= 0 && axis < source.rank; axis++) {
        Dim *wanted = (Dim *)&dims.at[axis + added], *own = &source.dims[axis];
        if (dim_is(*wanted, -1)) *wanted = *own;
        /* A dynamic axis stretches only once it is known to be 1. */
        if (!dim_is_const(*own) && !tracer_decide(x->context, *own, RELATION_EQUAL, *wanted))
            *own = dim_const(tracer_fix_dim(x->context, *own));
    }
    tj_tensor *fixed = type_equal(&source, &x->type) ? x : reshaped(x, type_dims(&source));
    return op_scope_end(&scope, tensor_view(x->context, fixed, OP_BROADCAST, &(Attrs){.shape = dims}));
}

/* ---- Parts */

static tj_tensor *part(tj_tensor *x, int axis, Dim start, Dim count, int64_t stride) {
    Type type = x->type;
    Dim starts[TJ_MAX_RANK] = {{0}};
    int64_t strides[TJ_MAX_RANK];
    for (int i = 0; i < type.rank; i++)
        strides[i] = i == axis ? stride : 1;
    starts[axis] = start;
    type.dims[axis] = count;
    Attrs attrs = {.starts = {starts, type.rank},
                   .shape = type_dims(&type),
                   .strides = {strides, stride == 1 ? 0 : type.rank}};
    return tensor_view(x->context, x, OP_SLICE, &attrs);
}

static tj_tensor *selected(tj_tensor *x, int axis, Dim index) {
    return merged(part(x, axis, index, dim_const(1), 1), axis, axis + 1, true);
}

/* A negative index has the extent added, without a guard on its sign. */
static Dim from_the_front(Arena *arena, Dim index, Dim extent) {
    if (dim_is_const(index))
        index = dim_const(max_int(-MAX_ELEMENTS - 1, min_int(index.constant, MAX_ELEMENTS)));
    Dim negative = dim_min(arena, dim_max(arena, dim_scale(arena, index, -1), dim_const(0)), dim_const(1));
    return dim_add(arena, index, dim_mul(arena, negative, extent));
}

static Dim slice_bound(tj_context *context, tj_operand bound, Dim extent, Dim absent) {
    if (bound.kind == TJ_OPERAND_NONE) return absent;
    Arena *arena = builder_arena(tracer_builder(context));
    Dim index = operand_dim(context, bound);
    if (dim_is_const(index) && index.constant >= MAX_ELEMENTS) return extent;
    return dim_min(arena, dim_max(arena, from_the_front(arena, index, extent), dim_const(0)), extent);
}

tj_tensor *tj_slice_at(const char *place, tj_tensor *x, int axis, tj_operand start, tj_operand end,
                       const tj_slice_options *options) {
    BEGIN_ON_AXIS_OR_RETURN(scope, b, place, "slice", x, &axis, 0);
    tj_slice_options chosen;
    options_read(builder_env(b), &chosen, sizeof chosen, options);
    if (chosen.step < 0) build_fail(b, "the step must be positive: see tj_flip");
    int64_t stride = min_int(max_int(chosen.step, 1), MAX_ELEMENTS);
    Arena *arena = builder_arena(b);
    Dim extent = x->type.dims[axis], first = slice_bound(x->context, start, extent, dim_const(0));
    Dim span =
        dim_max(arena, dim_sub(arena, slice_bound(x->context, end, extent, extent), first), dim_const(0));
    return op_scope_end(&scope, part(x, axis, first, dim_ceil_div(arena, span, dim_const(stride)), stride));
}

tj_tensor *tj_select_at(const char *place, tj_tensor *x, int axis, tj_operand index) {
    BEGIN_ON_AXIS_OR_RETURN(scope, b, place, "select", x, &axis, 0);
    Dim given = operand_dim(x->context, index), extent = x->type.dims[axis];
    if (dim_is_const(given) && dim_is_const(extent) &&
        (given.constant >= extent.constant || given.constant < -extent.constant))
        build_fail(b, "index %s is out of range for axis %d of %s", dim_label(given).text, axis,
                   type_label(&x->type).text);
    return op_scope_end(&scope, selected(x, axis, from_the_front(builder_arena(b), given, extent)));
}

static tj_tensor **new_parts(Builder *b, int64_t count) {
    enum { MAX_PARTS = 1 << 20 };
    if (count > MAX_PARTS)
        env_fail(builder_env(b), TJ_ERROR_LIMIT, "there would be more than %d parts", MAX_PARTS);
    return builder_ok(b) ? ARENA_NEW(builder_arena(b), tj_tensor *, (size_t)count) : NULL;
}

tj_tensor *tj_chunk_at(const char *place, tj_tensor *x, int count, int axis) {
    BEGIN_ON_AXIS_OR_RETURN(scope, b, place, "chunk", x, &axis, 0);
    if (count < 1) return op_scope_result(&scope, build_fail(b, "the count must be positive, not %d", count));
    Arena *arena = builder_arena(b);
    Dim extent = x->type.dims[axis], size = dim_ceil_div(arena, extent, dim_const(count));
    if (!dim_equal(dim_scale(arena, size, count), extent))
        count = (int)tracer_fix_dim(x->context, dim_ceil_div(arena, extent, size));
    tj_tensor **parts = new_parts(b, count);
    for (int i = 0; parts && i < count; i++) {
        Dim start = dim_scale(arena, size, i);
        parts[i] = part(x, axis, start, i + 1 < count ? size : dim_sub(arena, extent, start), 1);
    }
    return op_scope_end(&scope, tensor_group(x->context, parts, count));
}

tj_tensor *tj_split_at(const char *place, tj_tensor *x, tj_list sizes, int axis) {
    BEGIN_ON_AXIS_OR_RETURN(scope, b, place, "split", x, &axis, 0);
    Dims dims = list_dims(x->context, sizes);
    Dim start = dim_const(0), total = dim_const(0);
    for (int i = 0; i < dims.count; i++)
        total = dim_add(builder_arena(b), total, dims.at[i]);
    if (!tracer_decide(x->context, total, RELATION_EQUAL, x->type.dims[axis]))
        build_fail(b, "the sizes %s do not add up to axis %d of %s", dims_label(dims).text, axis,
                   type_label(&x->type).text);
    tj_tensor **parts = new_parts(b, dims.count);
    for (int i = 0; parts && i < dims.count; i++) {
        parts[i] = part(x, axis, start, dims.at[i], 1);
        start = dim_add(builder_arena(b), start, dims.at[i]);
    }
    return op_scope_end(&scope, tensor_group(x->context, parts, dims.count));
}

tj_tensor *tj_unbind_at(const char *place, tj_tensor *x, int axis) {
    BEGIN_ON_AXIS_OR_RETURN(scope, b, place, "unbind", x, &axis, 0);
    int64_t count = tracer_fix_dim(x->context, x->type.dims[axis]);
    tj_tensor **parts = new_parts(b, count);
    for (int i = 0; parts && i < count; i++)
        parts[i] = selected(x, axis, dim_const(i));
    return op_scope_end(&scope, parts ? tensor_group(x->context, parts, (int)count) : NULL);
}
