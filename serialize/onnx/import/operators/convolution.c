/* Convolutions, and Col2Im, which sums windows as a transposed one does. */
#include "serialize/onnx/import/operators/shared.h"

static bool read_kernel(Site *s, const Value *x, const Value *weight, Window *window) {
    return require_rank(s->b, "the input", x, 3, TJ_MAX_RANK) &&
           require_rank(s->b, "the weight", weight, rank_of(x), rank_of(x)) &&
           read_window(s, dims_between(dims_of(weight), 2, rank_of(weight)), window);
}

static int64_t read_groups(Site *s) {
    int64_t groups = optional_count(s, "group");
    return groups > 1 ? groups : 0;
}

Value *convolve(Site *s, Value *x, Value *weight, Value *bias) {
    Window window;
    if (!read_kernel(s, x, weight, &window)) return NULL;
    for (int i = 0; i < window.count; i++) {
        Dim before, after;
        window_padding(s, &window, i, dim_of(x, 2 + i), &before, &after);
        if (dim_is_const(before) && dim_is_const(after)) {
            window.padding[i] = before.constant;
            window.padding[window.count + i] = after.constant;
        } else {
            x = build_pad_axis(s->b, x, 2 + i, before, after, NULL);
        }
    }
    Attrs attrs = window_attrs(&window);
    attrs.groups = read_groups(s);
    return build(s->b, OP_CONV, VALUES(x, weight, bias), &attrs);
}

Value *translate_conv(Site *s) {
    Value *x = operand(s, 0), *weight = operand(s, 1);
    return convolve(s, x, weight, optional_operand(s, 2));
}

Value *translate_conv_transpose(Site *s) {
    Arena *arena = s->arena;
    Value *x = operand(s, 0), *weight = operand(s, 1), *bias = optional_operand(s, 2);
    Window window;
    int64_t extra[MAX_SPATIAL_AXES];
    Dim shape[MAX_SPATIAL_AXES];
    if (!read_kernel(s, x, weight, &window)) return NULL;
    read_window_list(s, "output_padding", window.count, 0, extra);
    Ints wanted = attribute_ints(s, "output_shape");
    if (wanted.count == rank_of(x)) wanted = (Ints){wanted.at + 2, window.count};
    if (wanted.count) require_length(s->b, "output_shape", wanted.count, window.count);
    for (int i = 0; i < window.count && site_ok(s); i++) {
        Dim stretched = dim_scale(arena, dim_of(x, 2 + i), window.strides[i]);
        Dim full = dim_offset(arena, stretched, window_span(&window, i) - window.strides[i] + extra[i]);
        shape[i] = dim_offset(arena, full, -window.padding[i] - window.padding[window.count + i]);
        if (!wanted.count && window.auto_pad < PAD_SAME_UPPER) continue;
        shape[i] = wanted.count ? dim_const(wanted.at[i]) : stretched;
        Dim total = dim_max(arena, dim_sub(arena, full, shape[i]), dim_const(0));
        window.padding[i] = known_extent(s, leading_half(s, &window, total), "the padding");
    }
    if (!site_ok(s)) return NULL;
    /* The op takes only the padding in front, since the shape settles the rest. */
    memset(window.padding + window.count, 0, (size_t)window.count * sizeof *window.padding);
    Attrs attrs = window_attrs(&window);
    attrs.padding.count /= 2;
    attrs.shape = (Dims){shape, window.count};
    attrs.groups = read_groups(s);
    return build(s->b, OP_CONV_TRANSPOSE, VALUES(x, weight, bias), &attrs);
}

Value *translate_causal_conv(Site *s) {
    Builder *b = s->b;
    Value *x = operand(s, 0), *weight = operand(s, 1), *bias = optional_operand(s, 2),
          *past = optional_operand(s, 3);
    bool activates = attribute_choice(s, "activation", CHOICES("none", "silu", "swish"));
    if (!require_rank(b, "the input", x, 3, 3) || !require_rank(b, "the weight", weight, 3, 3)) return NULL;
    Dim kept = dim_offset(s->arena, dim_of(weight, 2), -1);
    Value *padded =
        past ? build_concat(b, VALUES(past, x), 2) : build_pad_axis(b, x, 2, kept, dim_const(0), NULL);
    if (past)
        require_size(b, dim_of(past, 2), RELATION_EQUAL, kept,
                     "the state must be one shorter than the kernel");
    set_output(s, 1, build_narrow(b, padded, 2, dim_of(x, 2), kept));
    Attrs attrs = {.groups = known_extent(s, dim_of(weight, 0), "the number of channels")};
    Value *y = build(b, OP_CONV, VALUES(padded, weight, bias), &attrs);
    return activates ? build_unary(b, OP_SILU, y) : y;
}

Value *translate_col2im(Site *s) {
    Arena *arena = s->arena;
    Value *columns = operand(s, 0);
    Dims image = extents_in(s, operand(s, 1), "the image's shape");
    Dims block = dims_of_ints(s->b, known_ints(s, operand(s, 2), "the block's shape"));
    Window window;
    Dim padded[MAX_SPATIAL_AXES], places[MAX_SPATIAL_AXES];
    if (!require_rank(s->b, "the input", columns, 3, 3) || !read_window(s, block, &window) ||
        !require_length(s->b, "the image's shape", image.count, window.count))
        return NULL;
    for (int i = 0; i < window.count; i++) {
        padded[i] = dim_offset(arena, image.at[i], window.padding[i] + window.padding[window.count + i]);
        Dim room = dim_offset(arena, padded[i], window.strides[i] - window_span(&window, i));
        places[i] = dim_div(arena, room, dim_const(window.strides[i]));
    }
    Dim channels = dim_div(arena, dim_of(columns, 1), dim_product(arena, block));
    Dims shape = dims_joined(s->b, DIMS(dim_of(columns, 0), channels),
                             dims_joined(s->b, (Dims){places, window.count}, block));
    Value *windows =
        build_reshape(s->b, build_swap_axes(s->b, build_split_axis(s->b, columns, 1, channels), 2, 3), shape);
    Attrs attrs = window_attrs(&window);
    attrs.padding = (Ints){0};
    attrs.shape = (Dims){padded, window.count};
    Value *y = build(s->b, OP_FOLD, VALUES(windows), &attrs);
    for (int i = 0; i < window.count; i++)
        y = build_narrow(s->b, y, 2 + i, dim_const(window.padding[i]), image.at[i]);
    return y;
}
