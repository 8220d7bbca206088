#include "ir/library/patches.h"

#include "ir/library/checks.h"
#include "ir/library/padding.h"
#include "ir/library/shapes.h"
#include "ir/ops/infer.h"

#include <inttypes.h>

/* ---- Sliding windows */

static bool check_list(Builder *b, const char *role, Ints list, int count, int64_t least) {
    if (list.count) require_length(b, role, list.count, count);
    for (int i = 0; i < list.count; i++)
        require(b, list.at[i] >= least && list.at[i] <= MAX_WINDOW_STEP,
                "%s holds %" PRId64 ", and must lie between %" PRId64 " and 2^30", role, list.at[i], least);
    return builder_ok(b);
}

static bool check_windows(Builder *b, const Attrs *attrs) {
    int count = attrs->window.count;
    return require(b, count >= 1 && FIRST_SPATIAL_AXIS + 2 * count <= TJ_MAX_RANK, "the window has %d axes",
                   count) &&
           check_list(b, "the window", attrs->window, count, 1) &&
           check_list(b, "the stride", attrs->strides, count, 1) &&
           check_list(b, "the dilation", attrs->dilations, count, 1) &&
           check_list(b, "the padding", attrs->padding, 2 * count, 0);
}

/* `sign` is -1 to cut the padding off again. */
static Padding padding_of(Builder *b, const Attrs *attrs, int sign) {
    Padding padding = {PAD_CONSTANT};
    for (int i = 0, count = attrs->window.count; i < count; i++) {
        padding.before[FIRST_SPATIAL_AXIS + i] =
            pad_amount(b, dim_const(sign * ints_or(attrs->padding, i, 0)));
        padding.after[FIRST_SPATIAL_AXIS + i] =
            pad_amount(b, dim_const(sign * ints_or(attrs->padding, count + i, 0)));
    }
    return padding;
}

Value *build_im2col(Builder *b, Value *x, const Attrs *attrs) {
    int count = attrs->window.count, rank = FIRST_SPATIAL_AXIS + count;
    if (!check_windows(b, attrs) || !require_rank(b, "the input", x, rank, rank)) return NULL;
    Padding padding = padding_of(b, attrs, 1);
    Attrs unfolding = {.window = attrs->window, .strides = attrs->strides, .dilations = attrs->dilations};
    Value *windows = build(b, OP_UNFOLD, VALUES(build_pad(b, x, &padding)), &unfolding);
    windows = build_merge_axes(b, build_merge_axes(b, windows, rank, rank + count), FIRST_SPATIAL_AXIS, rank);
    return build_merge_axes(b, build_swap_axes(b, windows, 2, 3), 1, 3);
}

Value *build_col2im(Builder *b, Value *columns, Dims image, const Attrs *attrs) {
    Arena *arena = builder_arena(b);
    int count = attrs->window.count;
    if (!check_windows(b, attrs) || !require_rank(b, "the input", columns, 3, 3) ||
        !require_length(b, "the image's shape", image.count, count))
        return NULL;
    Dim padded[TJ_MAX_RANK], windows[TJ_MAX_RANK];
    for (int i = 0; i < count; i++) {
        int64_t stride = ints_or(attrs->strides, i, 1);
        int64_t span = (attrs->window.at[i] - 1) * ints_or(attrs->dilations, i, 1) + 1;
        padded[i] = dim_offset(arena, image.at[i],
                               ints_or(attrs->padding, i, 0) + ints_or(attrs->padding, count + i, 0));
        windows[i] = dim_div(arena, dim_offset(arena, padded[i], stride - span), dim_const(stride));
    }
    Dims window = dims_of_ints(b, attrs->window), places = {windows, count};
    Dim taps = dim_product(arena, window), channels = dim_div(arena, dim_of(columns, 1), taps);
    require(b,
            dim_decide(arena, dim_mul(arena, channels, taps), RELATION_EQUAL, dim_of(columns, 1)) !=
                    TRUTH_NEVER &&
                dim_decide(arena, dim_product(arena, places), RELATION_EQUAL, dim_of(columns, 2)) !=
                    TRUTH_NEVER,
            "the input %s does not hold %s windows of %s", dims_label(dims_of(columns)).text,
            dims_label(places).text, dims_label(window).text);
    Value *x = build_reshape(b, columns, DIMS(dim_of(columns, 0), channels, taps, dim_of(columns, 2)));
    x = build_reshape(b, build_swap_axes(b, x, 2, 3),
                      dims_joined(b, DIMS(dim_of(columns, 0), channels), dims_joined(b, places, window)));
    Attrs folding = {.shape = {padded, count}, .strides = attrs->strides, .dilations = attrs->dilations};
    Padding cutting = padding_of(b, attrs, -1);
    return build_pad(b, build(b, OP_FOLD, VALUES(x), &folding), &cutting);
}

/* ---- Blocks of pixels */

static bool check_blocks(Builder *b, const Value *x, int64_t side) {
    return require(b, side >= 1 && side <= MAX_WINDOW_STEP,
                   "the factor is %" PRId64 ", and must lie between 1 and 2^30", side) &&
           require_rank(b, "the input", x, 3, TJ_MAX_RANK);
}

/* An extent of x, counted from the last, over `divisor`. Where it is dynamic, the reshape checks it. */
static Dim divided_extent(Builder *b, const Value *x, int axis, int64_t divisor) {
    Arena *arena = builder_arena(b);
    Dim quotient = dim_div(arena, dim_of(x, axis), dim_const(divisor));
    require(b,
            dim_decide(arena, dim_scale(arena, quotient, divisor), RELATION_EQUAL, dim_of(x, axis)) !=
                TRUTH_NEVER,
            "axis %d of the input %s is not a multiple of %" PRId64, rank_of(x) + axis,
            dims_label(dims_of(x)).text, divisor);
    return quotient;
}

/* Reads each image of x as `parts`, transposes those, and gives the images as `shape`. */
static Value *rearranged(Builder *b, Value *x, Dims parts, Ints order, Dims shape) {
    Dims leading = dims_between(dims_of(x), 0, rank_of(x) - 3);
    Value *y = build_reshape(b, x, dims_joined(b, DIMS(dim_product(builder_arena(b), leading)), parts));
    return build_reshape(b, build_transpose(b, y, order), dims_joined(b, leading, shape));
}

Value *build_pixel_shuffle(Builder *b, Value *x, int64_t side, BlockOrder order) {
    if (!check_blocks(b, x, side)) return NULL;
    Arena *arena = builder_arena(b);
    Dim channels = divided_extent(b, x, -3, side * side), block = dim_const(side);
    Dim height = dim_of(x, -2), width = dim_of(x, -1);
    Dims shape = DIMS(channels, dim_scale(arena, height, side), dim_scale(arena, width, side));
    if (order == BLOCKS_WITHIN_CHANNELS)
        return rearranged(b, x, DIMS(channels, block, block, height, width), INTS(0, 1, 4, 2, 5, 3), shape);
    return rearranged(b, x, DIMS(block, block, channels, height, width), INTS(0, 3, 4, 1, 5, 2), shape);
}

Value *build_pixel_unshuffle(Builder *b, Value *x, int64_t side, BlockOrder order) {
    if (!check_blocks(b, x, side)) return NULL;
    Dim height = divided_extent(b, x, -2, side), width = divided_extent(b, x, -1, side),
        block = dim_const(side);
    Dims shape = DIMS(dim_scale(builder_arena(b), dim_of(x, -3), side * side), height, width);
    return rearranged(b, x, DIMS(dim_of(x, -3), height, block, width, block),
                      order == BLOCKS_WITHIN_CHANNELS ? INTS(0, 1, 3, 5, 2, 4) : INTS(0, 3, 5, 1, 2, 4),
                      shape);
}
