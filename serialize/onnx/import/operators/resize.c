/* Resize and Upsample. */
#include "ir/library/resize.h"

#include "serialize/onnx/import/operators/shared.h"

/* Gives the transform of every axis. */
static Transform read_modes(Site *s, Resizing *resizing) {
    enum { NEAREST, LINEAR, CUBIC };
    int mode = attribute_choice(s, "mode", CHOICES("nearest", "linear", "cubic", "bilinear"));
    resizing->nearest = mode == NEAREST;
    resizing->filter.cubic = mode == CUBIC;
    resizing->filter.cubic_a = attribute_real(s, "cubic_coeff_a", USUAL_CUBIC_A);
    resizing->filter.antialias = attribute_int(s, "antialias", 0);
    resizing->filter.exclude_outside = attribute_int(s, "exclude_outside", 0);
    resizing->outside = attribute_real(s, "extrapolation_value", 0);
    if (s->opset < 11) {
        /* These opsets do not say how to round, so this is ONNX Runtime's way. */
        resizing->rounding = ROUNDING_CEIL_IF_SHRINKING;
        return TRANSFORM_ASYMMETRIC;
    }
    resizing->rounding = attribute_choice(
        s, "nearest_mode", CHOICES("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"));
    return attribute_choice(s, "coordinate_transformation_mode",
                            CHOICES("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                    "align_corners", "asymmetric", "tf_half_pixel_for_nn",
                                    "tf_crop_and_resize"));
}

/* An empty tensor stands for an absent one. */
static Value *filled_operand(Site *s, int index) {
    Value *x = optional_operand(s, index);
    return type_static_count(type_of(x)) == 0 ? NULL : x;
}

/* floor(extent * scale) in float32, as ONNX's shape inference has it. */
static Dim scaled_extent(Site *s, Dim extent, double scale) {
    enum { DENOMINATOR = 256 };
    Builder *b = s->b;
    if (scale * DENOMINATOR == floor(scale * DENOMINATOR))
        return dim_div(s->arena, dim_scale(s->arena, extent, (int64_t)(scale * DENOMINATOR)),
                       dim_const(DENOMINATOR));
    return extent_in(
        s, build_cast(b, build_with(b, OP_MUL, build_size_as(b, extent, TJ_FLOAT32), scale), TJ_INT64),
        "the resized extent");
}

static void set_scale(Site *s, Stretch *stretch, double scale) {
    if (!site_require(s, scale > 0 && scale <= 1 << 30,
                      "a scale is %g, and must be positive and at most 2^30", scale))
        return;
    stretch->to = scaled_extent(s, stretch->from, scale);
    stretch->scale = scale;
}

static void read_scales(Site *s, Resizing *resizing, Ints axes) {
    if (s->opset < 7) {
        if (!require_attribute(s, "height_scale") || !require_attribute(s, "width_scale") ||
            !require_length(s->b, "the shape", rank_of(operand(s, 0)), 4))
            return;
        set_scale(s, &resizing->axes[2], attribute_real(s, "height_scale", 1));
        set_scale(s, &resizing->axes[3], attribute_real(s, "width_scale", 1));
        return;
    }
    const Array *scales = s->opset < 9 ? attribute_array(s, "scales")
                                       : known_array(s, operand(s, s->opset < 11 ? 1 : 2), "the scales");
    if (!site_require(s, scales && scales->count == axes.count, "there must be %d scales", axes.count))
        return;
    for (int i = 0; i < axes.count; i++)
        set_scale(s, &resizing->axes[axes.at[i]], array_double(scales, i));
}

static void keep_aspect_ratio(Site *s, Resizing *resizing, Ints axes, bool not_larger) {
    double scale = not_larger ? INFINITY : 0, extents[TJ_MAX_RANK];
    for (int i = 0; i < axes.count; i++) {
        const Stretch *stretch = &resizing->axes[axes.at[i]];
        extents[i] = (double)known_extent(s, stretch->from, "the extent to resize");
        double own = (double)known_extent(s, stretch->to, "the size") / extents[i];
        scale = not_larger ? fmin(scale, own) : fmax(scale, own);
    }
    for (int i = 0; i < axes.count && site_require(s, scale > 0 && scale * extents[i] < MAX_ELEMENTS,
                                                   "the aspect ratio cannot be kept");
         i++) {
        resizing->axes[axes.at[i]].to = dim_const((int64_t)floor(scale * extents[i] + 0.5));
        resizing->axes[axes.at[i]].scale = scale;
    }
}

static void read_sizes(Site *s, Resizing *resizing, Ints axes, Value *given) {
    enum { STRETCH, NOT_LARGER };
    Dims sizes = extents_in(s, given, "the sizes");
    if (!require_length(s->b, "the list of sizes", sizes.count, axes.count)) return;
    for (int i = 0; i < axes.count; i++) {
        Stretch *stretch = &resizing->axes[axes.at[i]];
        /* Sizes that are computed when running list the batch and the channels too, which hardly ever change.
         */
        bool stays =
            axes.at[i] < 2 && rank_of(operand(s, 0)) > 2 && assume_equal(s, sizes.at[i], stretch->from, true);
        if (!stays) stretch->to = sizes.at[i];
    }
    int policy =
        attribute_choice(s, "keep_aspect_ratio_policy", CHOICES("stretch", "not_larger", "not_smaller"));
    if (policy != STRETCH) keep_aspect_ratio(s, resizing, axes, policy == NOT_LARGER);
}

static void read_region(Site *s, Resizing *resizing, Ints axes) {
    const Array *region = known_array(s, operand(s, 1), "the region");
    if (!site_require(s, region && region->count == 2 * axes.count, "the region must have %d items",
                      2 * axes.count))
        return;
    for (int i = 0; i < axes.count; i++) {
        resizing->axes[axes.at[i]].start = array_double(region, i);
        resizing->axes[axes.at[i]].end = array_double(region, axes.count + i);
    }
}

Value *translate_resize(Site *s) {
    Value *x = operand(s, 0);
    Resizing resizing = {0};
    Transform transform = read_modes(s, &resizing);
    for (int axis = 0; axis < rank_of(x); axis++)
        resizing.axes[axis] = (Stretch){transform, dim_of(x, axis), dim_of(x, axis), .end = 1};
    Ints axes = axes_or_all(s, attribute_ints(s, "axes"), rank_of(x));
    Value *sizes = filled_operand(s, 3);
    if (sizes)
        read_sizes(s, &resizing, axes, sizes);
    else
        read_scales(s, &resizing, axes);
    if (transform == TRANSFORM_CROP) read_region(s, &resizing, axes);
    Value *y = build_resize(s->b, x, &resizing);
    return dtype_of(y) == dtype_of(x) ? y : build_round_into(s->b, y, dtype_of(x));
}
