/* The one description of a contraction, from which the plain reduction and every target's templates take
 * their extents and indices.
 *
 * A convolution, its transpose and the gradient of its weight are sums over the same terms. Each term relates
 *
 *     image[batch, group * channels + channel, pixel * stride + tap * dilation - padding]
 *     weight[group * filters + filter, channel, tap]
 *     features[batch, group * filters + filter, pixel]
 *
 * and the three ops differ in which of these is the result: the features, the image or the weight. */
#pragma once

#include "jit/lower/lowering.h"

typedef struct WindowAxis {
    int64_t stride, dilation;
    int64_t before, after; /* the image's padding; a transposed convolution has a shape in place of `after` */
} WindowAxis;

typedef struct Contraction {
    Lowering *l;
    const Node *node;
    const Value *left, *right;
    Dims left_shape, right_shape, shape;

    /* The rest is for convolutions. */
    Dims image, weight, features;
    int spatial;
    WindowAxis axes[TJ_MAX_RANK];
    Dim groups, channels, filters; /* the last two in one group */
} Contraction;

Contraction contraction_of(Lowering *l, const Node *node);
/* By typical sizes. */
double contraction_flops(const Contraction *c);

/* One term of a convolution's sum. */
typedef struct ConvolutionPoint {
    Dim batch, group, channel, filter;
    Dim pixel[TJ_MAX_RANK], tap[TJ_MAX_RANK];
} ConvolutionPoint;

void image_index(const Contraction *c, const ConvolutionPoint *at, Dim *index);
void weight_index(const Contraction *c, const ConvolutionPoint *at, Dim *index);
void features_index(const Contraction *c, const ConvolutionPoint *at, Dim *index);
/* The image's index along one spatial axis. It may lie in the padding. */
Dim window_place(const Contraction *c, int axis, Dim pixel, Dim tap);
Halo padding_halo(const Contraction *c);

/* The index into a matmul's operand, from the result's leading indices and the operand's last two. */
void matmul_source(Dims operand_shape, Dims batch, Dim row, Dim column, Dim *source);
/* The same for an operand of attention, whose mask may broadcast along the last two axes too. */
void attention_source(Dims operand_shape, Dims batch, Dim row, Dim column, Dim *source);

/* `count` windows of `size` taps along one axis. */
typedef struct Window {
    Dim count, size;
    int64_t stride, dilation;
} Window;

/* Adds an axis to `nest` that runs over the windows which may touch `place`. Gives the window and its tap,
 * and returns the condition that there is such a one. */
Expr *windows_covering(Kernel *k, Nest *nest, Window window, Dim place, Dim *which, Dim *tap);

/* The two factors of one term of the sum. */
typedef struct Term {
    Nest nest;
    Dim left[TJ_MAX_RANK], right[TJ_MAX_RANK];
    Expr *inside;         /* the left factor is not padding */
    bool skipped_outside; /* then there is no term, where otherwise it is zero times the right factor */
} Term;

/* Makes the axes of the sum that gives the result's element at `index`. */
Term contraction_term(const Contraction *c, Kernel *k, const Dim *index);
/* The element that `access` reads, with its bias: by the target's template, or else as a plain reduction. */
Expr *lower_contraction(Lowering *l, const Node *node, const Access *access);
