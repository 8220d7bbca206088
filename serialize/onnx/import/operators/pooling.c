/* Pooling over sliding windows and over whole images. */
#include "ir/library/pooling.h"

#include "ir/library/reductions.h"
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
    if (s->variant != COUNTS_OVERHANG || !attrs.count_padding || !attrs.ceil_mode)
        return build(s->b, OP_AVG_POOL, VALUES(x), &attrs);
    int64_t size;
    attrs.count_padding = false;
    if (!shape_count(builder_env(s->b), window.count, window.size, &size)) return NULL;
    return build_sum_pool(s->b, x, &attrs, size);
}

Value *translate_max_pool(Site *s) {
    Value *x = operand(s, 0);
    Window window;
    if (!read_pool_window(s, x, &window)) return NULL;
    Attrs attrs = pool_attrs(s, x, &window);
    if (!wants_output(s, 1)) return build(s->b, OP_MAX_POOL, VALUES(x), &attrs);
    Value *places = NULL, *maxima = build_max_pool_with_places(s->b, x, &attrs, &places);
    set_output(s, 1, build_places_in_tensor(s->b, x, places, attribute_int(s, "storage_order", 0)));
    return maxima;
}

static double read_order(Site *s) {
    double p = attribute_real(s, "p", 2);
    site_require(s, p > 0, "attribute \"p\" must be positive");
    return p;
}

Value *translate_lp_pool(Site *s) {
    Value *x = operand(s, 0);
    Window window;
    if (!read_pool_window(s, x, &window)) return NULL;
    Attrs attrs = pool_attrs(s, x, &window);
    return build_lp_pool(s->b, x, &attrs, read_order(s));
}

Value *translate_global_lp_pool(Site *s) {
    Value *x = operand(s, 0);
    return build_vector_norm(s->b, x, (ReducedAxes){ints_counting(s->b, 2, rank_of(x)), true}, read_order(s));
}

Value *translate_global_pool(Site *s) {
    Value *x = operand(s, 0);
    return build_reduce(s->b, (Op)s->variant, x, ints_counting(s->b, 2, rank_of(x)), true);
}

/* The indices refer to the shape that the window implies. A given shape only adds or cuts a margin. */
Value *translate_max_unpool(Site *s) {
    Builder *b = s->b;
    Value *x = operand(s, 0), *indices = operand(s, 1);
    Window window;
    if (!read_pool_window(s, x, &window)) return NULL;
    Type implied = *type_of(x);
    for (int i = 0; i < window.count; i++) {
        int64_t added =
            window.size[i] - window.strides[i] - window.padding[i] - window.padding[window.count + i];
        implied.dims[2 + i] =
            dim_offset(s->arena, dim_scale(s->arena, dim_of(x, 2 + i), window.strides[i]), added);
    }
    Value *y = build_max_unpool(b, x, indices, type_dims(&implied));
    if (!has_operand(s, 2)) return y;
    Dims shape = extents_in(s, operand(s, 2), "the output's shape");
    return require_length(b, "the output's shape", shape.count, implied.rank) ? build_fitted(b, y, shape)
                                                                              : NULL;
}
