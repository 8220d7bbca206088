/* Moving patches of an image into its channels, and back. */
#pragma once

#include "ir/compose.h"

/* x [N, C, I...] as [N, C * taps, windows]. `attrs` has the window, strides, dilations and padding, as for a
 * pool. */
Value *build_im2col(Builder *b, Value *x, const Attrs *attrs);
/* Its transpose, which sums overlapping windows into [N, C, image...]. */
Value *build_col2im(Builder *b, Value *columns, Dims image, const Attrs *attrs);

/* Which varies faster along the channels: the place in a block, as in PyTorch, or the channel. */
typedef enum BlockOrder { BLOCKS_WITHIN_CHANNELS, CHANNELS_WITHIN_BLOCKS } BlockOrder;

/* [..., C * side * side, H, W] as [..., C, H * side, W * side], and back. */
Value *build_pixel_shuffle(Builder *b, Value *x, int64_t side, BlockOrder order);
Value *build_pixel_unshuffle(Builder *b, Value *x, int64_t side, BlockOrder order);
