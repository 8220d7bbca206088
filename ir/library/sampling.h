/* Formulas that read images at places that a tensor gives. Images are [N, C, ...] and floats. */
#pragma once

#include "ir/compose.h"

/* ---- grid_sample.c. In a grid the image spans [-1, 1], and the last axis of the image comes first. */

/* Both are numbered as in PyTorch. */
typedef enum GridMode { GRID_LINEAR, GRID_NEAREST, GRID_CUBIC } GridMode;
typedef enum GridPadding { GRID_ZEROS, GRID_BORDER, GRID_REFLECTION } GridPadding;

typedef struct GridSampling {
    GridMode mode;
    GridPadding padding;
    bool align_corners;
} GridSampling;

/* x [N, C, I1..In] at grid [N, O1..On, n] gives [N, C, O1..On]. */
Value *build_grid_sample(Builder *b, Value *x, Value *grid, const GridSampling *sampling);
/* theta [N, n, n + 1] and the size [N, C, O1..On] give such a grid, for n of 2 or 3. */
Value *build_affine_grid(Builder *b, Value *theta, Dims size, bool align_corners);

/* ---- deform_conv.c */

typedef struct Deforming {
    Value *offsets; /* [N, offset groups * taps * n, O1..On] */
    Value *mask;    /* [N, offset groups * taps, O1..On], or NULL */
    int64_t offset_groups;
} Deforming;

/* `conv` with these attributes, whose taps are moved by the offsets. `bias` may be NULL. */
Value *build_deform_conv(Builder *b, Value *x, Value *weight, Value *bias, const Attrs *attrs,
                         const Deforming *deforming);

/* ---- regions.c. Regions are [R, 4] as (left, top, right, bottom), and `images` [R] says whose they are.
 * Both formulas give [R, C, bins[0], bins[1]]. */

typedef struct RegionPooling {
    int64_t bins[2];
    double scale; /* from the regions' coordinates to pixels */
    /* These are for build_roi_align. */
    int64_t samples; /* along each side of a bin; zero for one a pixel */
    bool half_pixel, takes_max;
} RegionPooling;

Value *build_roi_align(Builder *b, Value *x, Value *regions, Value *images, const RegionPooling *pooling);
/* `places` gets the first greatest pixel of each bin, as an int64 that counts through its image, or -1. */
Value *build_max_roi_pool(Builder *b, Value *x, Value *regions, Value *images, const RegionPooling *pooling,
                          Value **places);
