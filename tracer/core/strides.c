/* The strides of views, and what they allow. */
#include "tracer/core/strides.h"

#include "tracer/core/objects.h"

#include <string.h>

/* Ends a computation that began without an error, and takes back one that only says that a Dim overflowed. */
static bool overflowed(Arena *arena) {
    if (arena->env->error.status != TJ_ERROR_LIMIT) return env_failed(arena->env);
    env_clear(arena->env);
    return true;
}

static Layout unknown_layout(const Type *type) {
    return (Layout){LAYOUT_UNKNOWN, *type};
}

static Layout packed(Arena *arena, const Type *type, const int *order) {
    Layout layout = {LAYOUT_EXACT, *type};
    Dim step = dim_const(1);
    for (int i = type->rank - 1; i >= 0; i--) {
        int axis = order ? order[i] : i;
        layout.strides[axis] = step;
        if (i && !dim_is(type->dims[axis], 0)) step = dim_mul(arena, step, type->dims[axis]);
    }
    return layout;
}

Layout dense_layout(Arena *arena, const Type *type, const int *order) {
    if (env_failed(arena->env)) return unknown_layout(type);
    Layout layout = packed(arena, type, order);
    return overflowed(arena) ? unknown_layout(type) : layout;
}

/* ---- Views */

/* Axes that follow each other in memory form a run, and a view can only regroup the axes within runs. Without
 * `trusts_strides` each axis is a run of its own. */
static bool regroup(Arena *arena, const Layout *from, bool trusts_strides, Layout *to) {
    const Dim *extents = from->type.dims, *wanted = to->type.dims;
    int next = to->type.rank - 1;
    for (int axis = 0; axis <= next; axis++)
        to->strides[axis] = dim_const(1);
    for (int axis = from->type.rank - 1; axis >= 0;) {
        Dim step = from->strides[axis], length = extents[axis--], taken = dim_const(1);
        while (axis >= 0 &&
               (dim_is(extents[axis], 1) ||
                (trusts_strides && dim_equal(from->strides[axis], dim_mul(arena, step, length)))))
            length = dim_mul(arena, length, extents[axis--]);
        /* The outermost run takes what is left, however its extent is spelled. */
        for (; next >= 0 && (axis < 0 || !dim_equal(taken, length) || dim_is(wanted[next], 1)); next--) {
            to->strides[next] = dim_mul(arena, step, taken);
            taken = dim_mul(arena, taken, wanted[next]);
        }
        if (axis >= 0 && !dim_equal(taken, length)) return false;
    }
    return true;
}

/* The stride of an axis of extent 1 that is put before `axis`. */
static Dim stride_around(Arena *arena, const Layout *layout, int axis) {
    return axis < layout->type.rank ? dim_mul(arena, layout->type.dims[axis], layout->strides[axis])
                                    : dim_const(1);
}

static void reshape_strides(Arena *arena, const Layout *base, Ints unit_axes, Layout *layout) {
    if (unit_axes.count && layout->type.rank > base->type.rank) {
        for (int axis = 0, source = 0; axis < layout->type.rank; axis++)
            layout->strides[axis] =
                ints_contain(unit_axes, axis) ? stride_around(arena, base, source) : base->strides[source++];
    } else if (unit_axes.count) {
        for (int source = 0, axis = 0; source < base->type.rank; source++)
            if (!ints_contain(unit_axes, source)) layout->strides[axis++] = base->strides[source];
    } else if (dims_have_zero(type_dims(&layout->type))) {
        *layout = packed(arena, &layout->type, NULL);
    } else if (!regroup(arena, base, true, layout)) {
        layout->knowledge = LAYOUT_UNKNOWN;
    }
}

static void broadcast_strides(Arena *arena, const Layout *base, Layout *layout) {
    for (int axis = layout->type.rank - 1; axis >= 0 && base->type.rank; axis--) {
        int source = axis - (layout->type.rank - base->type.rank);
        Dim own = source < 0 ? dim_const(1) : base->type.dims[source];
        if (dim_is(own, 1) && !dim_is(layout->type.dims[axis], 1)) continue;
        layout->strides[axis] = source < 0 ? stride_around(arena, layout, axis + 1) : base->strides[source];
    }
}

static void slice_strides(Arena *arena, const Layout *base, const Attrs *attrs, Layout *layout) {
    for (int axis = 0; axis < layout->type.rank; axis++) {
        layout->strides[axis] = dim_scale(arena, base->strides[axis], ints_or(attrs->strides, axis, 1));
        layout->offset =
            dim_add(arena, layout->offset, dim_mul(arena, base->strides[axis], attrs->starts.at[axis]));
    }
}

/* The last axis makes up for the change in the size of an element. */
static void bitcast_strides(Arena *arena, const Layout *base, Layout *layout) {
    int64_t from = (int64_t)tj_dtype_size(base->type.dtype), to = (int64_t)tj_dtype_size(layout->type.dtype);
    for (int axis = 0; axis < layout->type.rank; axis++)
        layout->strides[axis] =
            from != to && axis == layout->type.rank - 1
                ? dim_const(1)
                : dim_div(arena, dim_scale(arena, base->strides[axis], from), dim_const(to));
    layout->offset = dim_div(arena, dim_scale(arena, base->offset, from), dim_const(to));
}

/* Between complex numbers and their pairs, whose axis is the last and has a stride of one. */
static void pair_strides(Arena *arena, const Layout *base, Layout *layout) {
    bool splits = layout->type.rank > base->type.rank;
    Dim (*convert)(Arena *, Dim, Dim) = splits ? dim_mul : dim_div;
    for (int axis = 0; axis < layout->type.rank; axis++)
        layout->strides[axis] =
            axis < base->type.rank ? convert(arena, base->strides[axis], dim_const(2)) : dim_const(1);
    layout->offset = convert(arena, base->offset, dim_const(2));
}

static int count_wide_axes(const Type *type) {
    int count = 0;
    for (int axis = 0; axis < type->rank; axis++)
        count += !dim_is(type->dims[axis], 1);
    return count;
}

/* The recursion is at most MAX_VIEW_DEPTH deep. */
static Layout layout_of(Arena *arena, const tj_tensor *tensor) {
    if (tensor->layout && !tensor->may_have_gaps) return *tensor->layout;
    if (tensor->kind != TENSOR_VIEW) {
        Layout layout = packed(arena, &tensor->type, NULL);
        if (tensor->order_is_unknown) layout.knowledge = LAYOUT_ASSUMED;
        layout.order_is_moot = !tensor->may_have_gaps && count_wide_axes(&tensor->type) <= 1;
        return layout;
    }
    Layout base = layout_of(arena, tensor->base),
           layout = {base.knowledge, tensor->type, .offset = base.offset};
    layout.order_is_moot = base.order_is_moot;
    const Attrs *attrs = &tensor->attrs;
    int last = base.type.rank - 1;
    if (base.knowledge == LAYOUT_UNKNOWN) return layout;
    switch (tensor->op) {
    case OP_RESHAPE: reshape_strides(arena, &base, attrs->axes, &layout); break;
    case OP_BROADCAST: broadcast_strides(arena, &base, &layout); break;
    case OP_SLICE: slice_strides(arena, &base, attrs, &layout); break;
    case OP_AS_REAL:
    case OP_AS_COMPLEX: pair_strides(arena, &base, &layout); break;
    case OP_BITCAST: bitcast_strides(arena, &base, &layout); break;
    case OP_TRANSPOSE:
        for (int axis = 0; axis <= last; axis++)
            layout.strides[axis] = base.strides[attrs->axes.at[axis]];
        break;
    case OP_UNFOLD:
        memcpy(layout.strides, base.strides, sizeof base.strides);
        layout.strides[last] = dim_scale(arena, base.strides[last], ints_or(attrs->strides, 0, 1));
        layout.strides[last + 1] = base.strides[last];
        break;
    default: memcpy(layout.strides, base.strides, sizeof base.strides);
    }
    return layout;
}

Layout tensor_layout(Arena *arena, const tj_tensor *tensor) {
    if (!tensor || env_failed(arena->env)) return unknown_layout(tensor_type(tensor));
    Layout layout = layout_of(arena, tensor);
    return overflowed(arena) ? unknown_layout(&tensor->type) : layout;
}

bool tensor_is_plain(const tj_tensor *tensor) {
    for (; tensor && !tensor->layout; tensor = tensor->base) {
        if (tensor->kind != TENSOR_VIEW) return !tensor->order_is_unknown;
        if (tensor->op != OP_IDENTITY && tensor->op != OP_DETACH && tensor->op != OP_RESHAPE) return false;
    }
    return false;
}

static bool is_row_major(Arena *arena, const Layout *layout) {
    Layout plain = dense_layout(arena, &layout->type, NULL);
    return layout->knowledge == LAYOUT_EXACT && plain.knowledge == LAYOUT_EXACT &&
           dim_is(layout->offset, 0) &&
           dims_equal((Dims){layout->strides, layout->type.rank}, (Dims){plain.strides, layout->type.rank});
}

void tensor_set_layout(tj_tensor *tensor, const Layout *layout) {
    if (!tensor || tensor->layout) return;
    Arena *arena = tensor->recording ? &tensor->recording->arena : &tensor->arena;
    if (tensor->kind != TENSOR_VIEW && layout->knowledge != LAYOUT_EXACT) {
        tensor->order_is_unknown = tensor->type.rank > 1;
    } else if (tensor->kind == TENSOR_VIEW || !is_row_major(arena, layout)) {
        Layout kept = {layout->knowledge, tensor->type, .offset = dim_copy(arena, layout->offset),
                       .order_is_moot = layout->order_is_moot};
        for (int axis = 0; axis < kept.type.rank; axis++)
            kept.strides[axis] = dim_copy(arena, layout->strides[axis]);
        tensor->layout = ARENA_KEEP(arena, kept);
    }
}

void tensor_forget_layout(tj_tensor *tensor) {
    if (tensor) tensor->order_is_unknown = tensor->may_have_gaps = tensor->type.rank > 0;
}

void tensor_recall_layout(tj_tensor *tensor) {
    if (tensor) tensor->order_is_unknown = tensor->may_have_gaps = false;
}

/* ---- Verdicts */

bool has_inequality(Inequalities all, Inequality wanted) {
    for (int i = 0; i < all.count; i++)
        if (dim_equal(all.at[i].left, wanted.left) && dim_equal(all.at[i].right, wanted.right)) return true;
    return false;
}

/* Returns false if the two cannot differ. */
static bool add_inequality(Arena *arena, Inequalities *all, Dim left, Dim right) {
    Truth truth = dim_decide(arena, left, RELATION_NOT_EQUAL, right);
    return truth == TRUTH_UNKNOWN ? VEC_PUSH(arena, all, (Inequality){left, right}) : truth == TRUTH_ALWAYS;
}

static bool is_reliable(const Layout *layout) {
    return layout->knowledge == LAYOUT_EXACT ||
           (layout->knowledge == LAYOUT_ASSUMED && layout->order_is_moot);
}

static Verdict density_verdict(Arena *arena, const Layout *layout, const int *order) {
    Dim step = dim_const(1);
    for (int i = layout->type.rank - 1; i >= 0; i--) {
        int axis = order ? order[i] : i;
        Dim extent = layout->type.dims[axis];
        if (dim_is(extent, 1)) continue;
        if (!is_reliable(layout)) return (Verdict){TRUTH_UNKNOWN};
        if (!dim_equal(layout->strides[axis], step)) {
            Verdict verdict = {TRUTH_NEVER};
            bool possible = add_inequality(arena, &verdict.provided, extent, dim_const(1)) &&
                            add_inequality(arena, &verdict.provided, layout->strides[axis], step);
            return possible ? verdict : (Verdict){TRUTH_UNKNOWN};
        }
        step = dim_mul(arena, step, extent);
    }
    return (Verdict){TRUTH_ALWAYS};
}

Verdict layout_is_dense(Arena *arena, const Layout *layout, const int *order) {
    if (env_failed(arena->env)) return (Verdict){TRUTH_UNKNOWN};
    if (!order && dims_have_zero(type_dims(&layout->type))) return (Verdict){TRUTH_ALWAYS};
    Verdict verdict = density_verdict(arena, layout, order);
    return overflowed(arena) ? (Verdict){TRUTH_UNKNOWN} : verdict;
}

/* A gap between two neighbouring axes rules a view out, unless the new shape has a border in the same place,
 * which is after `inside` elements. */
static Verdict gap_verdict(Arena *arena, const Layout *layout, int outer, int inner, Dim inside, Dims shape) {
    const Dim *extents = layout->type.dims;
    Verdict verdict = {TRUTH_NEVER};
    bool possible = add_inequality(arena, &verdict.provided, extents[outer], dim_const(1)) &&
                    add_inequality(arena, &verdict.provided, extents[inner], dim_const(1)) &&
                    add_inequality(arena, &verdict.provided, layout->strides[outer],
                                   dim_mul(arena, layout->strides[inner], extents[inner]));
    Dim border = dim_const(1);
    for (int axis = shape.count - 1; possible && axis > 0; axis--) {
        border = dim_mul(arena, border, shape.at[axis]);
        possible = add_inequality(arena, &verdict.provided, inside, border);
    }
    return possible ? verdict : (Verdict){TRUTH_UNKNOWN};
}

static Verdict reshape_verdict(Arena *arena, const Layout *layout, Dims shape) {
    bool exact = is_reliable(layout);
    if (dims_have_zero(shape) || regroup(arena, layout, exact, &(Layout){.type = type_make(TJ_BOOL, shape)}))
        return (Verdict){TRUTH_ALWAYS};
    Verdict best = {TRUTH_UNKNOWN};
    Dim inside = dim_const(1);
    for (int outer = layout->type.rank - 1, inner = -1; exact && outer >= 0; outer--) {
        if (dim_is(layout->type.dims[outer], 1)) continue;
        Verdict gap = inner < 0 ? best : gap_verdict(arena, layout, outer, inner, inside, shape);
        if (gap.truth == TRUTH_NEVER &&
            (best.truth != TRUTH_NEVER || gap.provided.count < best.provided.count))
            best = gap;
        inside = dim_mul(arena, inside, layout->type.dims[outer]);
        inner = outer;
    }
    return best;
}

Verdict layout_can_reshape(Arena *arena, const Layout *layout, Dims shape) {
    if (env_failed(arena->env)) return (Verdict){TRUTH_UNKNOWN};
    Verdict verdict = reshape_verdict(arena, layout, shape);
    return overflowed(arena) ? (Verdict){TRUTH_UNKNOWN} : verdict;
}

static Truth truth_in_example(tj_context *context, Inequality inequality) {
    int64_t left, right;
    if (!context->recording || !recording_knows(context->recording, inequality.left, &left) ||
        !recording_knows(context->recording, inequality.right, &right))
        return TRUTH_UNKNOWN;
    return left != right ? TRUTH_ALWAYS : TRUTH_NEVER;
}

bool inequalities_hold(tj_context *context, Inequalities inequalities) {
    for (int i = 0; i < inequalities.count; i++)
        if (truth_in_example(context, inequalities.at[i]) != TRUTH_ALWAYS) return false;
    return true;
}

bool inequalities_assume(tj_context *context, Inequalities inequalities) {
    for (int i = 0; i < inequalities.count; i++) {
        Inequality each = inequalities.at[i];
        if (truth_in_example(context, each) == TRUTH_UNKNOWN ||
            !tracer_decide(context, each.left, RELATION_NOT_EQUAL, each.right))
            return false;
    }
    return true;
}
