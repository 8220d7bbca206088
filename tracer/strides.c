/* The strides that PyTorch would give a view. They decide nothing here but whether its `reshape` and
 * `contiguous` share memory or copy. */
#include "tracer/objects.h"

typedef struct Layout {
    Dims shape;
    Dim strides[TJ_MAX_RANK];
} Layout;

static Layout dense_layout(Arena *arena, Dims shape) {
    Layout layout = {shape};
    Dim step = dim_const(1);
    for (int axis = shape.count - 1; axis >= 0; axis--) {
        layout.strides[axis] = step;
        step = dim_mul(arena, step, shape.at[axis]);
    }
    return layout;
}

/* Axes that follow each other in memory form a run, and a view can only regroup the axes within runs. */
static bool regroup(Arena *arena, const Layout *from, Layout *to) {
    int next = to->shape.count - 1;
    for (int axis = from->shape.count - 1; axis >= 0;) {
        if (dim_is(from->shape.at[axis], 1)) {
            axis--;
            continue;
        }
        Dim step = from->strides[axis], length = dim_const(1), taken = dim_const(1);
        while (axis >= 0 && (dim_is(from->shape.at[axis], 1) ||
                             dim_equal(from->strides[axis], dim_mul(arena, step, length))))
            length = dim_mul(arena, length, from->shape.at[axis--]);
        /* The outermost run takes what is left, however its extent is spelled. */
        for (; next >= 0 && (axis < 0 || !dim_equal(taken, length)); next--) {
            to->strides[next] = dim_mul(arena, step, taken);
            taken = dim_mul(arena, taken, to->shape.at[next]);
        }
        if (axis >= 0 && !dim_equal(taken, length)) return false;
    }
    return true;
}

/* The recursion is at most MAX_VIEW_DEPTH deep. */
static Layout layout_of(Arena *arena, const tj_tensor *tensor) {
    Layout layout = dense_layout(arena, type_dims(&tensor->type));
    if (tensor->kind != TENSOR_VIEW) return layout;
    Layout base = layout_of(arena, tensor->base);
    if (tensor->op == OP_RESHAPE)
        return regroup(arena, &base, &layout) ? layout : dense_layout(arena, layout.shape);
    for (int axis = 0; axis < layout.shape.count; axis++) {
        int source = tensor->op == OP_TRANSPOSE ? (int)tensor->attrs.axes.at[axis]
                                                : axis - (layout.shape.count - base.shape.count);
        bool stretched = tensor->op == OP_BROADCAST && (source < 0 || dim_is(base.shape.at[source], 1));
        layout.strides[axis] =
            stretched ? dim_const(0)
                      : dim_scale(arena, base.strides[source], ints_or(tensor->attrs.strides, axis, 1));
    }
    return layout;
}

bool tensor_is_contiguous(const tj_tensor *tensor) {
    if (!tensor) return true;
    Arena scratch = {.env = &tensor->context->env};
    Layout layout = layout_of(&scratch, tensor), dense = dense_layout(&scratch, layout.shape);
    bool contiguous = true;
    for (int axis = 0; axis < layout.shape.count; axis++)
        contiguous &=
            dim_is(layout.shape.at[axis], 1) || dim_equal(layout.strides[axis], dense.strides[axis]);
    arena_free(&scratch);
    return contiguous;
}

bool tensor_can_be_viewed_as(const tj_tensor *tensor, Dims shape) {
    Arena scratch = {.env = &tensor->context->env};
    Layout layout = layout_of(&scratch, tensor);
    bool possible = regroup(&scratch, &layout, &(Layout){shape});
    arena_free(&scratch);
    return possible;
}
