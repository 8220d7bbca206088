/* torchvision's pooling of regions, and its deformable convolution. */
#include "ir/library/checks.h"
#include "ir/library/sampling.h"
#include "script/aten/formulas.h"

typedef struct Regions {
    Value *x, *boxes, *images;
    RegionPooling pooling;
} Regions;

/* From (x, regions [R, 5], scale, rows of bins, columns of bins). */
static bool read_regions(Evaluation *eval, Builder *b, const Item *at, Regions *regions) {
    Value *x = as_value(eval, at[0]), *rows = as_value(eval, at[1]);
    if (!require_rank(b, "the regions", rows, 2, 2) ||
        !require_shape(b, "the regions", rows, DIMS(dim_of(rows, 0), dim_const(5))))
        return false;
    *regions = (Regions){x, build_unary(b, OP_DETACH, build_narrow(b, rows, 1, dim_const(1), dim_const(4))),
                         build_cast(b, build_index(b, rows, 1, dim_const(0)), TJ_INT64)};
    regions->pooling.scale = as_real(eval, at[2]);
    regions->pooling.bins[0] = as_int(eval, at[3]);
    regions->pooling.bins[1] = as_int(eval, at[4]);
    return builder_ok(b);
}

/* (the five of read_regions, samples, aligned) */
FORMULA(roi_align) {
    Regions regions;
    if (!read_regions(eval, b, at, &regions)) return NULL;
    regions.pooling.samples = as_int(eval, at[5]);
    regions.pooling.half_pixel = as_bool(eval, at[6]);
    return build_roi_align(b, regions.x, regions.boxes, regions.images, &regions.pooling);
}

FORMULA(roi_pool) {
    Regions regions;
    if (!read_regions(eval, b, at, &regions)) return NULL;
    Value *places,
        *y = build_max_roi_pool(b, regions.x, regions.boxes, regions.images, &regions.pooling, &places);
    others[0] = build_cast(b, places, TJ_INT32);
    return y;
}

/* (x, weight, offsets, mask or None, bias, strides, padding, dilations, groups, offset groups) */
FORMULA(deform_conv) {
    Value *x = as_value(eval, at[0]), *weight = as_value(eval, at[1]), *bias = as_value(eval, at[4]);
    Deforming deforming = {as_value(eval, at[2])};
    deforming.mask = as_value(eval, at[3]);
    Attrs attrs = {.strides = as_ints(eval, at[5])};
    attrs.padding = as_ints(eval, at[6]);
    attrs.dilations = as_ints(eval, at[7]);
    attrs.groups = as_int(eval, at[8]);
    deforming.offset_groups = as_int(eval, at[9]);
    if (!require(b, attrs.groups > 0 && deforming.offset_groups > 0,
                 "the numbers of groups must be positive"))
        return NULL;
    return build_deform_conv(b, x, weight, bias, &attrs, &deforming);
}

const Formula vision_formulas[] = {
    {"_roi_align", roi_align, 7},
    {"_roi_pool", roi_pool, 5, 1},
    {"_deform_conv", deform_conv, 10},
    {0},
};
