/* Operators that read images between their pixels, at places that a tensor gives. */
#include "ir/library/sampling.h"

#include "serialize/onnx/import/operators/shared.h"

Value *translate_grid_sample(Site *s) {
    static const GridMode modes[] = {GRID_LINEAR, GRID_LINEAR, GRID_NEAREST, GRID_CUBIC, GRID_CUBIC};
    Value *x = operand(s, 0), *grid = operand(s, 1);
    GridSampling sampling = {
        modes[attribute_choice(s, "mode", CHOICES("linear", "bilinear", "nearest", "cubic", "bicubic"))]};
    sampling.padding = attribute_choice(s, "padding_mode", CHOICES("zeros", "border", "reflection"));
    sampling.align_corners = attribute_int(s, "align_corners", 0);
    /* ONNX lets the two differ in dtype, and the input be integers. */
    tj_dtype common = holds_floats(x) ? dtype_promote(dtype_of(x), dtype_of(grid)) : TJ_FLOAT64;
    Value *floats = build_cast(s->b, x, common);
    return build_cast(s->b, build_grid_sample(s->b, floats, build_cast(s->b, grid, common), &sampling),
                      dtype_of(x));
}

Value *translate_affine_grid(Site *s) {
    Value *theta = operand(s, 0);
    Dims size = extents_in(s, operand(s, 1), "the size");
    return build_affine_grid(s->b, theta, size, attribute_int(s, "align_corners", 0));
}

Value *translate_deform_conv(Site *s) {
    Value *x = operand(s, 0), *weight = operand(s, 1);
    Deforming deforming = {operand(s, 2)};
    Value *bias = optional_operand(s, 3);
    deforming.mask = optional_operand(s, 4);
    deforming.offset_groups = optional_count(s, "offset_group");
    Window window;
    if (!read_kernel(s, x, weight, &window)) return NULL;
    Attrs attrs = window_attrs(&window);
    attrs.groups = optional_count(s, "group");
    return build_deform_conv(s->b, x, weight, bias, &attrs, &deforming);
}

Value *translate_roi_align(Site *s) {
    Value *x = operand(s, 0), *regions = operand(s, 1), *images = operand(s, 2);
    RegionPooling pooling = {.scale = attribute_real(s, "spatial_scale", 1)};
    pooling.bins[0] = optional_count(s, "output_height");
    pooling.bins[1] = optional_count(s, "output_width");
    pooling.samples = attribute_int(s, "sampling_ratio", 0);
    pooling.takes_max = attribute_choice(s, "mode", CHOICES("avg", "max"));
    pooling.half_pixel = s->opset >= 16 && !attribute_choice(s, "coordinate_transformation_mode",
                                                             CHOICES("half_pixel", "output_half_pixel"));
    return build_roi_align(s->b, x, regions, images, &pooling);
}

/* The first column of a region is the number of its image. */
Value *translate_max_roi_pool(Site *s) {
    Builder *b = s->b;
    Value *x = operand(s, 0), *regions = operand(s, 1);
    Ints bins = attribute_ints(s, "pooled_shape");
    if (!require_rank(b, "the regions", regions, 2, 2) || !require_length(b, "pooled_shape", bins.count, 2) ||
        !require_size(b, dim_of(regions, 1), RELATION_EQUAL, dim_const(5), "a region must have five items"))
        return NULL;
    RegionPooling pooling = {{bins.at[0], bins.at[1]}, attribute_real(s, "spatial_scale", 1)};
    Value *places, *images = build_cast(b, build_index(b, regions, 1, dim_const(0)), TJ_INT64);
    return build_max_roi_pool(b, x, build_narrow(b, regions, 1, dim_const(1), dim_const(4)), images, &pooling,
                              &places);
}
