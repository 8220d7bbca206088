/* Pooling over sliding windows and over whole images. */
#include "serialize/onnx/import/operators/shared.h"

static bool read_pool_window(Site *s, const Value *x, Window *window) {
    return require_attribute(s, "kernel_shape") &&
           read_window(s, dims_of_ints(s->b, attribute_ints(s, "kernel_shape")), window) &&
           require_rank(s->b, "the input", x, window->count + 2, window->count + 2);
}

/* Settles auto_pad, which also decides the number of windows whatever ceil_mode says. */
static Attrs pool_attrs(Site *s, const Value *x, Window *window) {
    for (int i = 0; i < window->count; i++) {
        Dim before, after;
        window_padding(s, window, i, dim_of(x, 2 + i), &before, &after);
        window->padding[i] = known_extent(s, before, "the padding");
        window->padding[window->count + i] = known_extent(s, after, "the padding");
    }
    Attrs attrs = window_attrs(window);
    attrs.window = (Ints){window->size, window->count};
    attrs.ceil_mode = window->auto_pad == PAD_EXPLICIT && attribute_int(s, "ceil_mode", 0);
    return attrs;
}

Value *translate_average_pool(Site *s) {
    Value *x = operand(s, 0);
    Window window;
    if (!read_pool_window(s, x, &window)) return NULL;
    Attrs attrs = pool_attrs(s, x, &window);
    attrs.count_padding = attribute_int(s, "count_include_pad", 0);
    return build(s->b, OP_AVG_POOL, VALUES(x), &attrs);
}

/* The windows behind `pooled`, each as one last axis, with `fill` outside x. */
static Value *windows_of(Site *s, Value *x, const Window *window, const Value *pooled, double fill) {
    Arena *arena = s->arena;
    for (int i = 0; i < window->count; i++) {
        Dim last_start = dim_scale(arena, dim_offset(arena, dim_of(pooled, 2 + i), -1), window->strides[i]);
        Dim missing =
            dim_sub(arena, dim_offset(arena, last_start, window_span(window, i) - window->padding[i]),
                    dim_of(x, 2 + i));
        x = build_pad_axis(s->b, x, 2 + i, dim_const(window->padding[i]),
                           dim_max(arena, missing, dim_const(0)), build_like(s->b, x, fill));
    }
    Attrs attrs = window_attrs(window);
    attrs.padding = (Ints){0};
    attrs.window = (Ints){window->size, window->count};
    Dims shape =
        dims_joined(s->b, dims_of(pooled), DIMS(dim_product(arena, dims_of_ints(s->b, attrs.window))));
    return build_reshape(s->b, build(s->b, OP_UNFOLD, VALUES(x), &attrs), shape);
}

/* Each element's place in the flat tensor, when the spatial axes are stored in reverse. */
static Value *column_major_places(Site *s, const Value *x) {
    Type reversed = *type_of(x);
    int64_t order[TJ_MAX_RANK];
    for (int axis = 0; axis < reversed.rank; axis++) {
        order[axis] = axis < 2 ? axis : reversed.rank + 1 - axis;
        reversed.dims[axis] = dim_of(x, (int)order[axis]);
    }
    Value *places =
        build_reshape(s->b, build_iota(s->b, dim_product(s->arena, dims_of(x))), type_dims(&reversed));
    return build_flatten(s->b, build_transpose(s->b, places, (Ints){order, reversed.rank}));
}

static Value *places_of_maxima(Site *s, Value *x, const Window *window, Value *pooled) {
    Builder *b = s->b;
    Value *places = build_reshape(b, build_iota(b, dim_product(s->arena, dims_of(x))), dims_of(x));
    places = windows_of(s, places, window, pooled, MAX_ELEMENTS);
    Value *values = windows_of(s, x, window, pooled, 0);
    Value *wins = build_is_extreme(b, values, build_unsqueeze(b, pooled, -1));
    Value *first =
        build_reduce(b, OP_REDUCE_MIN, build_select(b, wins, places, build_like(b, places, MAX_ELEMENTS)),
                     INTS(-1), false);
    return attribute_int(s, "storage_order", 0) ? build_take(b, column_major_places(s, x), first, 0) : first;
}

Value *translate_max_pool(Site *s) {
    Value *x = operand(s, 0);
    Window window;
    if (!read_pool_window(s, x, &window)) return NULL;
    Attrs attrs = pool_attrs(s, x, &window);
    Value *pooled = build(s->b, OP_MAX_POOL, VALUES(x), &attrs);
    if (wants_output(s, 1)) set_output(s, 1, places_of_maxima(s, x, &window, pooled));
    return pooled;
}

static Value *lp_norm_over(Site *s, Value *x, Ints axes, bool keep_dims) {
    Builder *b = s->b;
    double p = attribute_real(s, "p", 2);
    Value *powers = build_with(b, OP_POW, build_unary(b, OP_ABS, build_widened(b, x)), p);
    site_require(s, p > 0, "attribute \"p\" must be positive");
    return build_cast(b,
                      build_with(b, OP_POW, build_reduce(b, OP_REDUCE_SUM, powers, axes, keep_dims), 1 / p),
                      dtype_of(x));
}

Value *translate_lp_pool(Site *s) {
    Value *x = operand(s, 0);
    Window window;
    if (!read_pool_window(s, x, &window)) return NULL;
    Attrs attrs = pool_attrs(s, x, &window);
    /* Only the shape of this is used. */
    Value *pooled = build(s->b, OP_MAX_POOL, VALUES(x), &attrs);
    return lp_norm_over(s, windows_of(s, x, &window, pooled, 0), INTS(-1), false);
}

Value *translate_global_lp_pool(Site *s) {
    Value *x = operand(s, 0);
    return lp_norm_over(s, x, ints_counting(s->b, 2, rank_of(x)), true);
}

Value *translate_global_pool(Site *s) {
    Value *x = operand(s, 0);
    return build_reduce(s->b, (Op)s->variant, x, ints_counting(s->b, 2, rank_of(x)), true);
}

/* The indices refer to the shape that the window implies. A given shape only adds or cuts a margin. */
Value *translate_max_unpool(Site *s) {
    Builder *b = s->b;
    Value *x = operand(s, 0), *indices = build_flatten(b, operand(s, 1));
    Window window;
    if (!read_pool_window(s, x, &window)) return NULL;
    Type implied = *type_of(x);
    for (int i = 0; i < window.count; i++) {
        int64_t added =
            window.size[i] - window.strides[i] - window.padding[i] - window.padding[window.count + i];
        implied.dims[2 + i] =
            dim_offset(s->arena, dim_scale(s->arena, dim_of(x, 2 + i), window.strides[i]), added);
    }
    Value *zeros = build_flatten(b, build_full(b, implied.dtype, type_dims(&implied), 0));
    Value *y = build_reshape(b, build(b, OP_SCATTER, VALUES(zeros, indices, build_flatten(b, x)), NULL),
                             type_dims(&implied));
    if (!has_operand(s, 2)) return y;
    Dims shape = extents_in(s, operand(s, 2), "the output's shape");
    return require_length(b, "the output's shape", shape.count, implied.rank) ? build_fitted(b, y, shape)
                                                                              : NULL;
}
