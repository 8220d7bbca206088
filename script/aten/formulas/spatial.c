/* Resizing, sampling, pooling, padding and patches. */
#include "ir/library/checks.h"
#include "ir/library/padding.h"
#include "ir/library/patches.h"
#include "ir/library/pooling.h"
#include "ir/library/resize.h"
#include "ir/library/sampling.h"
#include "script/aten/formats.h"
#include "script/aten/formulas.h"

#include <inttypes.h>

/* The number of one of `count` choices. */
static int as_choice(Evaluation *eval, Builder *b, Item item, const char *role, int count) {
    int64_t choice = as_int(eval, item);
    return require(b, choice >= 0 && choice < count, "%" PRId64 " is not a %s", choice, role) ? (int)choice
                                                                                              : 0;
}

static bool is_stored_channels_last(Evaluation *eval, tj_tensor *x) {
    int rank = tensor_type(x)->rank;
    if (!x || (rank != 4 && rank != 5)) return false;
    Layout layout = tensor_layout(&eval->arena, x);
    const int *order = format_order(rank == 4 ? FORMAT_CHANNELS_LAST : FORMAT_CHANNELS_LAST_3D);
    return layout_is_dense(&eval->arena, &layout, order).truth == TRUTH_ALWAYS;
}

/* (x, mode, shape, scales, align_corners, antialias). A scale may be None. */
FORMULA(interpolate) {
    Interpolating interpolating = {as_choice(eval, b, at[1], "mode", INTERPOLATION_CUBIC + 1)};
    interpolating.shape = as_dims(eval, at[2]);
    Items scales = items_of(at[3]);
    for (int i = 0; i < scales.count && i < TJ_MAX_RANK; i++)
        if (scales.at[i].kind != ITEM_NONE) interpolating.scales[i] = as_real(eval, scales.at[i]);
    interpolating.align_corners = as_bool(eval, at[4]);
    interpolating.antialias = as_bool(eval, at[5]);
    interpolating.channels_last = is_stored_channels_last(eval, at[0].tensor);
    return build_interpolate(b, tracer_operand(eval->context, OP_RESIZE, as_value(eval, at[0])),
                             &interpolating);
}

/* (x, grid, mode, padding, align_corners) */
FORMULA(grid_sample) {
    GridSampling sampling = {as_choice(eval, b, at[2], "mode", GRID_CUBIC + 1)};
    sampling.padding = as_choice(eval, b, at[3], "padding mode", GRID_REFLECTION + 1);
    sampling.align_corners = as_bool(eval, at[4]);
    Value *x = as_value(eval, at[0]), *grid = as_value(eval, at[1]);
    Values operands = tracer_operands(eval->context, OP_GATHER, NULL, VALUES(x, grid));
    return build_grid_sample(b, operands.at[0], operands.at[1], &sampling);
}

/* (theta, size, align_corners) */
FORMULA(affine_grid) {
    Value *theta = as_value(eval, at[0]);
    Dims size = as_dims(eval, at[1]);
    return build_affine_grid(b, theta, size, as_bool(eval, at[2]));
}

/* From (window, strides, padding, dilations). */
static Attrs as_windows(Evaluation *eval, const Item *at) {
    Attrs attrs = {.window = as_ints(eval, at[0])};
    attrs.strides = as_ints(eval, at[1]);
    attrs.padding = as_ints(eval, at[2]);
    attrs.dilations = as_ints(eval, at[3]);
    return attrs;
}

/* (x, the four lists of the windows, ceil_mode) */
FORMULA(max_pool_with_indices) {
    Attrs attrs = as_windows(eval, at + 1);
    attrs.ceil_mode = as_bool(eval, at[5]);
    return build_max_pool_with_places(b, as_value(eval, at[0]), &attrs, &others[0]);
}

/* (x, the four lists of the windows, ceil_mode, divisor) */
FORMULA(sum_pool) {
    Attrs attrs = as_windows(eval, at + 1);
    attrs.ceil_mode = as_bool(eval, at[5]);
    int64_t divisor = as_int(eval, at[6]);
    return build_sum_pool(b, as_value(eval, at[0]), &attrs, divisor);
}

/* (x, shape) */
FORMULA(adaptive_max_pool) {
    Dims shape = as_dims(eval, at[1]);
    return build_adaptive_max_pool(b, as_value(eval, at[0]), shape, &others[0]);
}

/* (x, indices, shape) */
FORMULA(max_unpool) {
    Value *x = as_value(eval, at[0]), *places = as_value(eval, at[1]);
    return build_max_unpool(b, x, places, as_dims(eval, at[2]));
}

/* (x, the four lists of the windows) */
FORMULA(im2col) {
    Attrs attrs = as_windows(eval, at + 1);
    return build_im2col(b, as_value(eval, at[0]), &attrs);
}

/* (x, the four lists of the windows, shape) */
FORMULA(col2im) {
    Attrs attrs = as_windows(eval, at + 1);
    Dims image = as_dims(eval, at[5]);
    return build_col2im(b, as_value(eval, at[0]), image, &attrs);
}

/* (x, factor) */
FORMULA(pixel_shuffle) {
    Value *x = as_value(eval, at[0]);
    return build_pixel_shuffle(b, x, as_int(eval, at[1]), BLOCKS_WITHIN_CHANNELS);
}

FORMULA(pixel_unshuffle) {
    Value *x = as_value(eval, at[0]);
    return build_pixel_unshuffle(b, x, as_int(eval, at[1]), BLOCKS_WITHIN_CHANNELS);
}

/* (x, pairs, mode, fill). The fill is None or a tensor without axes. */
FORMULA(pad) {
    Value *x = as_value(eval, at[0]), *fill = as_value(eval, at[3]);
    Values operands = tracer_operands(eval->context, OP_PAD, NULL, VALUES(x, fill));
    Padding padding = {as_choice(eval, b, at[2], "mode", PAD_WRAP + 1), .fill = operands.at[1]};
    if (!padding_from_pairs(b, &padding, x, as_dims(eval, at[1]))) return NULL;
    return build_pad(b, operands.at[0], &padding);
}

const Formula spatial_formulas[] = {
    {"_interpolate", interpolate, 6},
    {"_grid_sample", grid_sample, 5},
    {"_affine_grid", affine_grid, 3},
    {"_max_pool_with_indices", max_pool_with_indices, 6, 1},
    {"_sum_pool", sum_pool, 7},
    {"_adaptive_max_pool", adaptive_max_pool, 2, 1},
    {"_max_unpool", max_unpool, 3},
    {"_im2col", im2col, 5},
    {"_col2im", col2im, 6},
    {"_pixel_shuffle", pixel_shuffle, 2},
    {"_pixel_unshuffle", pixel_unshuffle, 2},
    {"_pad", pad, 4},
    {0},
};
