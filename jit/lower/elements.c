/* One element of each primitive op's result, as an expression over the elements of its inputs. */
#include "jit/lower/contraction.h"

bool is_view(const Node *node) {
    return node->op == OP_RESHAPE || node->op == OP_TRANSPOSE || node->op == OP_BROADCAST ||
           node->op == OP_SLICE || node->op == OP_UNFOLD || node->op == OP_DETACH;
}

void broadcast_source(Dims shape, Dims index, Dim *source) {
    for (int axis = 0; axis < shape.count; axis++)
        source[axis] = dim_is(shape.at[axis], 1) ? dim_const(0) : index.at[axis + index.count - shape.count];
}

/* Works through the smallest groups of axes that hold the same elements on both sides, so that an axis which
 * the reshape leaves alone keeps its index. */
static void reshape_source(Arena *arena, Dims from, Dims to, const Dim *index, Dim *source) {
    int from_start = 0, to_start = 0;
    for (int from_end = 1; from_end <= from.count; from_end++) {
        Dims group = {from.at + from_start, from_end - from_start};
        Dim count = dim_product(arena, group), matched = dim_const(1);
        int to_end = to_start;
        while (to_end < to.count && (from_end == from.count || !dim_equal(matched, count)))
            matched = dim_mul(arena, matched, to.at[to_end++]);
        if (from_end < from.count && !dim_equal(matched, count)) continue;
        Dim flat = index_flatten(arena, (Dims){index + to_start, to_end - to_start},
                                 (Dims){to.at + to_start, to_end - to_start});
        index_unflatten(arena, flat, group, source + from_start);
        from_start = from_end;
        to_start = to_end;
    }
}

void view_source(Lowering *l, const Node *node, const Dim *index, Dim *source) {
    Arena *arena = l->arena;
    const Attrs *attrs = node->attrs;
    Dims from = lowered_shape(l, node->inputs[0]), to = lowered_shape(l, node->results[0]);
    if (node->op == OP_RESHAPE) {
        reshape_source(arena, from, to, index, source);
    } else if (node->op == OP_TRANSPOSE) {
        for (int axis = 0; axis < to.count; axis++)
            source[attrs->axes.at[axis]] = index[axis];
    } else if (node->op == OP_SLICE) {
        for (int axis = 0; axis < to.count; axis++)
            source[axis] = dim_add(arena, lower_dim_at(l, attrs->starts, axis),
                                   dim_scale(arena, index[axis], ints_or(attrs->strides, axis, 1)));
    } else if (node->op == OP_UNFOLD) {
        int spatial = attrs->window.count;
        for (int axis = 0; axis < from.count; axis++) {
            int i = axis - (from.count - spatial);
            source[axis] =
                i < 0 ? index[axis]
                      : dim_add(arena, dim_scale(arena, index[axis], ints_or(attrs->strides, i, 1)),
                                dim_scale(arena, index[axis + spatial], ints_or(attrs->dilations, i, 1)));
        }
    } else {
        broadcast_source(from, (Dims){index, to.count}, source);
    }
}

static Expr *view_element(Lowering *l, const Node *node, const Access *access) {
    Dim source[TJ_MAX_RANK];
    view_source(l, node, access->index, source);
    Site site = access->site;
    for (int i = 0; i < node->attrs->window.count; i++)
        if (site.reuse == REUSE_NONE && ints_or(node->attrs->strides, i, 1) < node->attrs->window.at[i])
            site.reuse = REUSE_WINDOWS;
    return lower_read(l, site, node->inputs[0], source);
}

/* Keeps the two divisors that trap away from the machine's division. */
static Expr *divide_integers(const Node *node, Site site, Expr *x, Expr *y) {
    Kernel *k = site.fused->k;
    tj_dtype dtype = dtype_of(node->results[0]);
    Expr *one = expr_number(k, dtype, 1), *usable = expr_with(k, OP_NOT_EQUAL, y, 0);
    Expr *negates = dtype_is(dtype, DTYPE_SIGNED) ? expr_with(k, OP_EQUAL, y, -1) : expr_bits(k, TJ_BOOL, 0);
    Expr *result =
        expr_binary(k, node->op, x, expr_select(k, when_both(k, usable, when_not(k, negates)), y, one));
    if (node->op == OP_DIV) result = expr_select(k, negates, expr_unary(k, OP_NEG, x), result);
    return expr_check(k, site.when, usable, result,
                      (Check){TJ_ERROR_ARGUMENT, "an integer is divided by zero", node->origin});
}

static Expr *elementwise_element(Lowering *l, const Node *node, const Access *access) {
    Kernel *k = access->site.fused->k;
    const Value *result = node->results[0];
    tj_dtype dtype = result->type.dtype;
    Expr *x[3] = {0};
    for (int i = 0; i < node->input_count; i++) {
        Dim source[TJ_MAX_RANK];
        broadcast_source(lowered_shape(l, node->inputs[i]), (Dims){access->index, result->type.rank}, source);
        x[i] = lower_read(l, access->site, node->inputs[i], source);
        if (!x[i]) return NULL;
    }
    switch (node->op) {
    case OP_CAST: return expr_cast(k, x[0], dtype);
    case OP_BITCAST: return expr_bitcast(k, x[0], dtype);
    case OP_SELECT: return expr_select(k, x[0], x[1], x[2]);
    case OP_PHILOX:
        return expr_make(
            k, (Expr){.kind = EXPR_OP, .op = node->op, .dtype = dtype, .operands = x, .operand_count = 3});
    case OP_DIV:
    case OP_REM:
        if (dtype_is(dtype, DTYPE_INTEGER)) return divide_integers(node, access->site, x[0], x[1]);
        break;
    default: break;
    }
    for (int i = 0; i < node->input_count; i++)
        x[i] = expr_cast(k, x[i], dtype_widened(dtype_of(node->inputs[i])));
    return expr_cast(
        k, node->input_count == 1 ? expr_unary(k, node->op, x[0]) : expr_binary(k, node->op, x[0], x[1]),
        dtype);
}

static Dim reflect(Arena *arena, Dim place, Dim extent, Dim before, Dim after) {
    Dim last = dim_offset(arena, extent, -1);
    if (dim_is(last, 0)) return last;
    bool once = dim_decide(arena, dim_max(arena, before, after), RELATION_AT_MOST, last) == TRUTH_ALWAYS;
    Dim period = dim_scale(arena, last, 2);
    Dim forward = once ? dim_max(arena, place, dim_scale(arena, place, -1))
                       : dim_mod(arena, place, dim_max(arena, period, dim_const(1)));
    return dim_min(arena, forward, dim_sub(arena, period, forward));
}

static Expr *pad_element(Lowering *l, const Node *node, const Access *access) {
    Arena *arena = l->arena;
    Kernel *k = access->site.fused->k;
    Dims shape = lowered_shape(l, node->inputs[0]);
    Dim source[TJ_MAX_RANK];
    Expr *inside = NULL;
    for (int axis = 0; axis < shape.count; axis++) {
        Dim before = lower_dim_at(l, node->attrs->before, axis),
            after = lower_dim_at(l, node->attrs->after, axis);
        Dim place = source[axis] = dim_sub(arena, access->index[axis], before), extent = shape.at[axis];
        if (dim_is(before, 0) && dim_is(after, 0)) continue;
        if (!node->attrs->mode)
            inside = when_both(k, inside, when_within(k, place, extent));
        else if (node->attrs->mode == MODE_EDGE)
            source[axis] = dim_min(arena, dim_max(arena, place, dim_const(0)), dim_offset(arena, extent, -1));
        else
            source[axis] = node->attrs->mode == MODE_WRAP ? dim_mod(arena, place, extent)
                                                          : reflect(arena, place, extent, before, after);
    }
    Site site = access->site;
    site.when = when_both(k, site.when, inside);
    Expr *element = lower_read(l, site, node->inputs[0], source);
    if (!inside) return element;
    site = (Site){.fused = site.fused, .open = site.open};
    Expr *fill = node->input_count > 1 ? lower_read(l, site, node->inputs[1], source)
                                       : expr_bits(k, dtype_of(node->inputs[0]), 0);
    return expr_select(k, inside, element, fill);
}

static Expr *slice_update_element(Lowering *l, const Node *node, const Access *access) {
    Kernel *k = access->site.fused->k;
    Dims shape = lowered_shape(l, node->inputs[1]);
    Dim source[TJ_MAX_RANK];
    Expr *inside = NULL;
    for (int axis = 0; axis < shape.count; axis++) {
        Dim place = dim_sub(l->arena, access->index[axis], lower_dim_at(l, node->attrs->starts, axis));
        Dim stride = dim_const(ints_or(node->attrs->strides, axis, 1));
        source[axis] = dim_div(l->arena, place, stride);
        inside = when_both(k, inside, when_within(k, source[axis], shape.at[axis]));
        inside =
            when_both(k, inside, when_holds(k, dim_scale(l->arena, dim_mod(l->arena, place, stride), -1)));
    }
    Site site = access->site;
    site.when = when_both(k, site.when, inside);
    Expr *update = lower_read(l, site, node->inputs[1], source);
    return expr_select(k, inside, update, lower_read(l, access->site, node->inputs[0], access->index));
}

Check index_check(Lowering *l, const Node *node, Dim extent) {
    const char *message = dim_is_const(extent)
                              ? arena_format(l->arena, "%s: an index is out of range for an axis of %lld",
                                             op_name(node->op), (long long)extent.constant)
                              : arena_format(l->arena, "%s: an index is out of range", op_name(node->op));
    return (Check){TJ_ERROR_ARGUMENT, message, node->origin};
}

Dim lower_checked_index(Site *site, const Node *node, Expr *index, Dim extent, Expr **valid) {
    Kernel *k = site->fused->k;
    Expr *size = expr_index(k, extent);
    Expr *place = index;
    if (!node->attrs->no_wrap)
        place = expr_select(k, expr_with(k, OP_LESS, index, 0), expr_binary(k, OP_ADD, index, size), index);
    *valid = expr_binary(k, OP_LESS, expr_bitcast(k, place, TJ_UINT64), expr_bitcast(k, size, TJ_UINT64));
    site->when = when_both(k, site->when, *valid);
    return index_from_expr(k, expr_select(k, *valid, place, expr_bits(k, TJ_INT64, 0)), extent);
}

static Expr *gather_element(Lowering *l, const Node *node, const Access *access) {
    const Value *x = node->inputs[0], *indices = node->inputs[1];
    int axis = (int)node->attrs->axis, added = node->op == OP_TAKE ? indices->type.rank - 1 : 0;
    Expr *index =
             lower_read(l, access->site, indices, node->op == OP_TAKE ? access->index + axis : access->index),
         *valid;
    Dim source[TJ_MAX_RANK], extent = lowered(l, x)->shape[axis];
    Site site = access->site;
    for (int i = 0; i < x->type.rank; i++)
        source[i] = i == axis ? lower_checked_index(&site, node, index, extent, &valid)
                              : access->index[i < axis ? i : i + added];
    /* A bad index has become zero, and a guard has seen to it that there is such an element. */
    return expr_check(site.fused->k, access->site.when, valid, lower_read(l, access->site, x, source),
                      index_check(l, node, extent));
}

/* An exact target may not split a long sum into shorter ones, so it carries that in float64. */
static Expr *reduce_widely(const Lowering *l, Kernel *k, Op op, const Nest *nest, Expr *element) {
    if (!element) return NULL;
    bool drifts = l->target->exact && op == OP_ADD && dtype_is(element->dtype, DTYPE_FLOAT) &&
                  nest_most_steps(nest) > MOST_SERIAL_TERMS;
    Expr *term = expr_cast(k, element, drifts ? TJ_FLOAT64 : dtype_widened(element->dtype));
    return expr_cast(k, expr_reduce(k, op, nest, term), element->dtype);
}

Op reduction_op(const Node *node) {
    return node->op == OP_REDUCE_SUM    ? OP_ADD
           : node->op == OP_REDUCE_PROD ? OP_MUL
           : node->op == OP_REDUCE_MAX  ? OP_MAX
                                        : OP_MIN;
}

static Expr *reduce_element(Lowering *l, const Node *node, const Access *access) {
    Kernel *k = access->site.fused->k;
    const Value *x = node->inputs[0];
    Dim source[TJ_MAX_RANK];
    for (int axis = 0, kept = 0; axis < x->type.rank; axis++)
        if (node->attrs->keep_dims || !ints_contain(node->attrs->axes, axis))
            source[axis] = access->index[kept++];
    if (lowered(l, node->results[0])->split.slabs) return lower_split_reduction(l, node, access, source);
    Nest nest = {0};
    for (int i = 0; i < x->type.rank; i++) {
        int axis = lowered(l, x)->order.axes[i];
        if (ints_contain(node->attrs->axes, axis))
            source[axis] = nest_add(k, &nest, AXIS_LOOP, lowered(l, x)->shape[axis]);
    }
    Site site = access->site;
    site.open |= nest_set(&nest);
    return reduce_widely(l, k, reduction_op(node), &nest, lower_read(l, site, x, source));
}

static Expr *fold_element(Lowering *l, const Node *node, const Access *access) {
    Kernel *k = access->site.fused->k;
    Dims shape = lowered_shape(l, node->inputs[0]);
    int spatial = node->attrs->shape.count, leading = shape.count - 2 * spatial;
    Dim source[TJ_MAX_RANK];
    for (int axis = 0; axis < leading; axis++)
        source[axis] = access->index[axis];
    Nest nest = {0};
    Expr *covers = NULL;
    for (int i = 0, axis = leading; i < spatial; i++, axis++) {
        Window window = {shape.at[axis], shape.at[axis + spatial], ints_or(node->attrs->strides, i, 1),
                         ints_or(node->attrs->dilations, i, 1)};
        covers = when_both(
            k, covers,
            windows_covering(k, &nest, window, access->index[axis], &source[axis], &source[axis + spatial]));
    }
    Site site = access->site;
    site.open |= nest_set(&nest);
    site.when = when_both(k, site.when, covers);
    Expr *element = lower_read(l, site, node->inputs[0], source);
    return reduce_widely(l, k, OP_ADD, &nest,
                         expr_select(k, covers, element, expr_bits(k, dtype_of(node->inputs[0]), 0)));
}

static Expr *sizes_element(Lowering *l, const Node *node, const Access *access) {
    Kernel *k = access->site.fused->k;
    Dims values = node->attrs->values;
    Expr *element = expr_index(k, lower_dim_at(l, values, 0));
    for (int i = 1; i < values.count; i++)
        element = expr_select(k, when_holds(k, dim_offset(l->arena, access->index[0], -i)),
                              expr_index(k, lower_dim(l, values.at[i])), element);
    return element;
}

Expr *lower_element(Lowering *l, const Node *node, const Access *access) {
    if (is_view(node)) return view_element(l, node, access);
    if (op_is(node->op, OP_ELEMENTWISE)) return elementwise_element(l, node, access);
    if (op_is(node->op, OP_REDUCTION)) return reduce_element(l, node, access);
    if (op_is(node->op, OP_CONTRACTION)) return lower_contraction(l, node, access);
    switch (node->op) {
    case OP_SIZES: return sizes_element(l, node, access);
    case OP_IOTA: return expr_index(access->site.fused->k, access->index[0]);
    case OP_PAD: return pad_element(l, node, access);
    case OP_SLICE_UPDATE: return slice_update_element(l, node, access);
    case OP_TAKE:
    case OP_GATHER: return gather_element(l, node, access);
    case OP_FOLD: return fold_element(l, node, access);
    default: env_fail(l->env, TJ_ERROR_INTERNAL, "%s has no lowering", op_name(node->op)); return NULL;
    }
}
