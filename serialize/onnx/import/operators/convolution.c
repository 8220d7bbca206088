/* Convolutions, and Col2Im, which sums windows as a transposed one does. */
#include "ir/library/patches.h"
#include "serialize/onnx/import/operators/shared.h"

bool read_kernel(Site *s, const Value *x, const Value *weight, Window *window) {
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
    Value *columns = operand(s, 0);
    Dims image = extents_in(s, operand(s, 1), "the image's shape");
    Ints block = known_ints(s, operand(s, 2), "the block's shape");
    Window window;
    if (!read_window(s, dims_of_ints(s->b, block), &window)) return NULL;
    Attrs attrs = window_attrs(&window);
    attrs.window = block;
    return build_col2im(s->b, columns, image, &attrs);
}
