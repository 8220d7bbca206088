/* The attributes of sliding windows, which convolutions and pools share. */
#include "serialize/onnx/import/operators/shared.h"

enum { MAX_WINDOW_ITEM = 1 << 30 };

void read_window_list(Site *s, const char *name, int count, int64_t least, int64_t *items) {
    Ints given = attribute_ints(s, name);
    if (given.count) require_length(s->b, name, given.count, count);
    for (int i = 0; i < count && site_ok(s); i++) {
        items[i] = ints_or(given, i, least);
        site_require(s, items[i] >= least && items[i] <= MAX_WINDOW_ITEM,
                     "%s holds %" PRId64 ", and must lie between %" PRId64 " and 2^30", name, items[i],
                     least);
    }
}

bool read_window(Site *s, Dims size, Window *window) {
    *window = (Window){.count = size.count};
    if (!site_require(s, size.count >= 1 && size.count <= MAX_SPATIAL_AXES, "the window has %d axes",
                      size.count))
        return false;
    for (int i = 0; i < size.count; i++) {
        window->size[i] = known_extent(s, size.at[i], "the size of the window");
        site_require(s, window->size[i] >= 1 && window->size[i] <= MAX_WINDOW_ITEM, "the window cannot be %s",
                     dims_label(size).text);
    }
    Ints declared = attribute_ints(s, "kernel_shape");
    site_require(s, !declared.count || ints_equal(declared, (Ints){window->size, size.count}),
                 "kernel_shape is not the weight's %s", dims_label(size).text);
    read_window_list(s, "strides", size.count, 1, window->strides);
    read_window_list(s, "dilations", size.count, 1, window->dilations);
    if (*attribute_string(s, "auto_pad", ""))
        window->auto_pad =
            attribute_choice(s, "auto_pad", CHOICES("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"));
    if (window->auto_pad == PAD_EXPLICIT) read_window_list(s, "pads", 2 * size.count, 0, window->padding);
    return site_ok(s);
}

int64_t window_span(const Window *window, int axis) {
    return (window->size[axis] - 1) * window->dilations[axis] + 1;
}

Dim leading_half(Site *s, const Window *window, Dim total) {
    return dim_div(s->arena, dim_offset(s->arena, total, window->auto_pad != PAD_SAME_UPPER), dim_const(2));
}

void window_padding(Site *s, const Window *window, int axis, Dim extent, Dim *before, Dim *after) {
    Arena *arena = s->arena;
    *before = dim_const(window->padding[axis]);
    *after = dim_const(window->padding[window->count + axis]);
    if (window->auto_pad < PAD_SAME_UPPER) return;
    int64_t stride = window->strides[axis];
    Dim last_start =
        dim_scale(arena, dim_offset(arena, dim_ceil_div(arena, extent, dim_const(stride)), -1), stride);
    Dim total =
        dim_max(arena, dim_sub(arena, dim_offset(arena, last_start, window_span(window, axis)), extent),
                dim_const(0));
    *before = leading_half(s, window, total);
    *after = dim_sub(arena, total, *before);
}

Attrs window_attrs(const Window *window) {
    return (Attrs){.strides = ints_unless_all((Ints){window->strides, window->count}, 1),
                   .dilations = ints_unless_all((Ints){window->dilations, window->count}, 1),
                   .padding = ints_unless_all((Ints){window->padding, 2 * window->count}, 0)};
}
