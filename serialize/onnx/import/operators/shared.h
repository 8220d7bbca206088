/* What one family of operators lends to another. */
#pragma once

#include "ir/library/quantization.h"
#include "serialize/onnx/import/site.h"

/* As attribute_count, where an absent attribute means one. */
static inline int64_t optional_count(Site *s, const char *name) {
    return find_attribute(s, name) ? attribute_count(s, name) : 1;
}

/* As frozen_operand, for an input that must be there. */
static inline Value *required_frozen_operand(Site *s, int index) {
    frozen_operand(s, index);
    return operand(s, index);
}

static inline Ints axes_or_all(Site *s, Ints axes, int rank) {
    return normalized_axes(s->b, axes.count ? axes : ints_counting(s->b, 0, rank), rank);
}

/* ---- casts.c */
/* The node's `saturate` and `round_mode`. */
Narrowing read_narrowing(Site *s);

/* ---- slicing.c */
/* Cuts x along the axis into pieces of these sizes, which must add up. NULL on failure. */
Value **cut_pieces(Site *s, Value *x, int axis, Dims sizes);

/* ---- window.c */
enum { MAX_SPATIAL_AXES = TJ_MAX_RANK - 2 };

/* A node's strides, dilations and padding, checked and with their defaults. */
typedef struct Window {
    int count;
    int64_t size[MAX_SPATIAL_AXES], strides[MAX_SPATIAL_AXES], dilations[MAX_SPATIAL_AXES];
    int64_t padding[2 * MAX_SPATIAL_AXES];
    enum { PAD_EXPLICIT, PAD_VALID, PAD_SAME_UPPER, PAD_SAME_LOWER } auto_pad;
} Window;

bool read_window(Site *s, Dims size, Window *window);
/* An attribute of `count` items. `least` is both their lower bound and their default. */
void read_window_list(Site *s, const char *name, int count, int64_t least, int64_t *items);
/* What goes in front of a `total` padding. The odd element goes to the end only under SAME_UPPER. */
Dim leading_half(Site *s, const Window *window, Dim total);
int64_t window_span(const Window *window, int axis);
/* The padding of spatial axis `axis`, which under auto_pad depends on its extent. */
void window_padding(Site *s, const Window *window, int axis, Dim extent, Dim *before, Dim *after);
/* strides, dilations and padding. They point into `window`. */
Attrs window_attrs(const Window *window);

/* ---- convolution.c */
/* Checks the ranks of a convolution's operands, and reads its window. */
bool read_kernel(Site *s, const Value *x, const Value *weight, Window *window);
/* The node's convolution, of these operands. */
Value *convolve(Site *s, Value *x, Value *weight, Value *bias);

/* ---- pooling.c */
/* A variant of AveragePool: count_include_pad also counts where ceil_mode takes a window past the padding. */
enum { COUNTS_OVERHANG = 1 };

/* ---- attention.c */
/* From [batch, time, heads * features] to [batch, heads, time, features], and back. */
Value *split_heads(Site *s, Value *x, Dim heads);
Value *join_heads(Site *s, Value *x);
/* Checks what the graph's op would broadcast, and gives the key and the value the heads of the query. */
void match_heads(Builder *b, const Value *query, Value **key, Value **value);
/* x after the input at `past_index`, if there is one. That is also the output at `present_index`. */
Value *with_past(Site *s, Value *x, int past_index, int present_index);

/* ---- microsoft/linear_quantized.c */
/* Where a node has each operand of a product of quantized tensors. */
typedef struct IntegerProduct {
    int x, y, x_scale, y_scale, x_zero, y_zero, bias;
} IntegerProduct;

/* In the dtype of the scales. */
Value *scaled_integer_product(Site *s, IntegerProduct at);
