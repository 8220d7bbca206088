/* Resize and Upsample. The forms that PyTorch has are the graph's `resize`. The others resample one axis at a
 * time through tables of places and weights, computed in float64, which fold to constants where the shapes
 * are. */
#include "serialize/onnx/import/operators/shared.h"

typedef enum Interpolation { NEAREST, LINEAR, CUBIC } Interpolation;
typedef enum Rounding { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL } Rounding;
typedef enum Transform {
    HALF_PIXEL,
    HALF_PIXEL_SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC,
    TF_HALF_PIXEL,
    CROP_AND_RESIZE
} Transform;

typedef struct Stretch {
    Dim from, to;
    double scale;      /* zero where it is to / from */
    double start, end; /* of the region, as fractions of the axis */
} Stretch;

typedef struct Resizing {
    Interpolation interpolation;
    Rounding rounding;
    Transform transform;
    bool antialias, exclude_outside;
    double cubic_a;
    int rank;
    Stretch axes[TJ_MAX_RANK];
} Resizing;

/* ---- Reading the node */

static void read_modes(Site *s, Resizing *resizing) {
    int mode = attribute_choice(s, "mode", CHOICES("nearest", "linear", "cubic", "bilinear"));
    resizing->interpolation = mode > CUBIC ? LINEAR : (Interpolation)mode;
    resizing->rounding = attribute_choice(
        s, "nearest_mode", CHOICES("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"));
    resizing->transform =
        attribute_choice(s, "coordinate_transformation_mode",
                         CHOICES("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                 "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"));
    resizing->antialias = attribute_int(s, "antialias", 0) && resizing->interpolation != NEAREST;
    resizing->exclude_outside = attribute_int(s, "exclude_outside", 0);
    resizing->cubic_a = attribute_real(s, "cubic_coeff_a", -0.75);
    if (s->opset >= 11) return;
    resizing->transform = ASYMMETRIC;
    resizing->rounding = FLOOR;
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
    bool exact =
        scale == floor(scale) || (dim_is_const(stretch->from) && dim_is_const(stretch->to) &&
                                  (double)stretch->from.constant * scale == (double)stretch->to.constant);
    stretch->scale = exact ? 0 : scale;
}

static void read_scales(Site *s, Resizing *resizing, Ints axes) {
    if (s->opset < 7) {
        if (!require_attribute(s, "height_scale") || !require_attribute(s, "width_scale") ||
            !require_length(s->b, "the shape", resizing->rank, 4))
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
            axes.at[i] < 2 && resizing->rank > 2 && assume_equal(s, sizes.at[i], stretch->from, true);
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

static bool read_resizing(Site *s, const Value *x, Resizing *resizing) {
    *resizing = (Resizing){.rank = rank_of(x)};
    read_modes(s, resizing);
    for (int axis = 0; axis < resizing->rank; axis++)
        resizing->axes[axis] = (Stretch){dim_of(x, axis), dim_of(x, axis), .end = 1};
    Ints axes = axes_or_all(s, attribute_ints(s, "axes"), resizing->rank);
    Value *sizes = filled_operand(s, 3);
    if (sizes)
        read_sizes(s, resizing, axes, sizes);
    else
        read_scales(s, resizing, axes);
    if (resizing->transform == CROP_AND_RESIZE) read_region(s, resizing, axes);
    return site_ok(s);
}

static bool is_unchanged(const Stretch *stretch) {
    return dim_equal(stretch->from, stretch->to) && (stretch->scale == 0 || stretch->scale == 1) &&
           stretch->start == 0 && stretch->end == 1;
}

/* ---- As the graph's op */

/* Which mode of `resize` does the same to this axis, or NULL. */
static const char *matching_mode(Site *s, const Resizing *resizing, const Stretch *stretch) {
    Transform transform = resizing->transform;
    if (stretch->scale != 0) return NULL;
    if (transform == HALF_PIXEL_SYMMETRIC ||
        (transform == PYTORCH_HALF_PIXEL &&
         dim_decide(s->arena, stretch->to, RELATION_NOT_EQUAL, dim_const(1)) == TRUTH_ALWAYS))
        transform = HALF_PIXEL;
    if (resizing->interpolation == NEAREST) {
        if (transform == ASYMMETRIC && resizing->rounding == FLOOR && s->opset >= 11) return "nearest";
        bool multiple = dim_is(dim_mod(s->arena, stretch->to, stretch->from), 0);
        if (transform == ASYMMETRIC) return resizing->rounding == FLOOR && multiple ? "nearest" : NULL;
        bool rounds_alike =
            resizing->rounding == PREFER_CEIL || (resizing->rounding == PREFER_FLOOR && multiple);
        return transform == HALF_PIXEL && rounds_alike ? "nearest_exact" : NULL;
    }
    if (resizing->antialias || resizing->exclude_outside ||
        (transform != HALF_PIXEL && transform != ALIGN_CORNERS))
        return NULL;
    return resizing->interpolation == LINEAR ? "linear" : resizing->cubic_a == -0.75 ? "cubic" : NULL;
}

static Value *resize_whole(Site *s, const Resizing *resizing, Value *x) {
    Dim shape[TJ_MAX_RANK];
    Attrs attrs = {.shape = {shape, 0}, .align_corners = resizing->transform == ALIGN_CORNERS};
    for (int axis = 0; axis < resizing->rank; axis++) {
        const Stretch *stretch = &resizing->axes[axis];
        if (attrs.shape.count == 0 && is_unchanged(stretch)) continue;
        if (axis < 2 || !(attrs.mode = matching_mode(s, resizing, stretch))) return NULL;
        shape[attrs.shape.count++] = stretch->to;
    }
    return attrs.shape.count ? build(s->b, OP_RESIZE, VALUES(x), &attrs) : x;
}

/* ---- One axis at a time. All of these values are float64. */

/* The scale is kept as a fraction, so that places that should be whole or halves come out so. */
typedef struct Lengths {
    Value *from, *to;
    Value *exact; /* `to` before it was rounded */
} Lengths;

static Value *unscaled(Builder *b, const Stretch *stretch, const Lengths *lengths, Value *places) {
    if (stretch->scale != 0) return build_with(b, OP_DIV, places, stretch->scale);
    return build_div(b, build_mul(b, places, lengths->from), lengths->to);
}

static Value *between_corners(Builder *b, const Stretch *stretch, const Lengths *lengths, Value *places,
                              double alone) {
    Value *gaps = build_with(b, OP_SUB, lengths->exact, 1), *last = build_with(b, OP_SUB, lengths->from, 1);
    Value *covered = build_with(b, OP_MUL, last, stretch->end - stretch->start);
    Value *spread = build_div(b, build_mul(b, places, covered), gaps);
    spread = build_select(b, build_with(b, OP_EQUAL, gaps, 0), build_with(b, OP_MUL, covered, alone), spread);
    return build_add(b, spread, build_with(b, OP_MUL, last, stretch->start));
}

/* Where in the input each element of the result lies. */
static Value *source_places(Site *s, Transform transform, const Stretch *stretch, const Lengths *lengths) {
    Builder *b = s->b;
    Value *places = build_cast(b, build_iota(b, stretch->to), TJ_FLOAT64);
    if (transform == ASYMMETRIC) return unscaled(b, stretch, lengths, places);
    if (transform == ALIGN_CORNERS || transform == CROP_AND_RESIZE)
        return between_corners(b, stretch, lengths, places, transform == CROP_AND_RESIZE ? 0.5 : 0);
    places = unscaled(b, stretch, lengths, build_with(b, OP_ADD, places, 0.5));
    if (transform == TF_HALF_PIXEL) return places;
    places = build_with(b, OP_SUB, places, 0.5);
    if (transform == PYTORCH_HALF_PIXEL)
        return build_select(b, build_with(b, OP_EQUAL, lengths->to, 1), build_like(b, places, 0), places);
    if (transform == HALF_PIXEL) return places;
    Value *lost = build_sub(b, lengths->from, unscaled(b, stretch, lengths, lengths->to));
    return build_add(b, places, build_with(b, OP_MUL, lost, 0.5));
}

static Value *clamped_to_axis(Builder *b, Value *places, const Lengths *lengths) {
    Value *last = build_with(b, OP_SUB, lengths->from, 1);
    return build(b, OP_CLAMP, VALUES(places, build_like(b, places, 0), last), NULL);
}

static Value *nearest_places(Site *s, Rounding rounding, Value *places, const Lengths *lengths) {
    static const double shifts[] = {[PREFER_FLOOR] = -0.5, [PREFER_CEIL] = 0.5, [FLOOR] = 0, [CEIL] = 0};
    Builder *b = s->b;
    Op op = rounding == PREFER_FLOOR || rounding == CEIL ? OP_CEIL : OP_FLOOR;
    Value *nearest = build_unary(b, op, build_with(b, OP_ADD, places, shifts[rounding]));
    /* Opset 10 does not say how to round. ONNX Runtime rounds up when it shrinks. */
    if (s->opset < 11)
        nearest = build_select(b, build_binary(b, OP_LESS, lengths->exact, lengths->from),
                               build_unary(b, OP_CEIL, places), nearest);
    return nearest;
}

Value *cubic_kernel(Site *s, Value *distance, double a) {
    Builder *b = s->b;
    Value *square = build_square(b, distance);
    Value *near = build_with(
        b, OP_ADD, build_mul(b, build_with(b, OP_SUB, build_with(b, OP_MUL, distance, a + 2), a + 3), square),
        1);
    Value *remaining = build_with(b, OP_MIN, build_with(b, OP_SUB, distance, 2), 0);
    Value *far = build_with(b, OP_MUL, build_with(b, OP_SUB, distance, 1), a);
    far = build_mul(b, far, build_square(b, remaining));
    return build_select(b, build_with(b, OP_LESS_EQUAL, distance, 1), near, far);
}

/* Gives the weights, and the places that they weigh, both [to, taps]. Antialiasing widens the kernel. */
static Value *tap_weights(Site *s, const Resizing *resizing, const Lengths *lengths, Value *places,
                          Value **taps) {
    Builder *b = s->b;
    int radius = resizing->interpolation == CUBIC ? 2 : 1;
    Value *width = build_like(b, places, 1);
    Dim reach = dim_const(radius);
    if (resizing->antialias) {
        width =
            build_with(b, OP_MAX, build_div(b, lengths->from, build_with(b, OP_MAX, lengths->exact, 1)), 1);
        reach = extent_in(
            s, build_cast(b, build_unary(b, OP_CEIL, build_with(b, OP_MUL, width, radius)), TJ_INT64),
            "the reach");
    }
    places = build_unsqueeze(b, places, 1);
    Value *offsets = build_sub(b, build_iota(b, dim_scale(s->arena, reach, 2)),
                               build_size(b, dim_offset(s->arena, reach, -1)));
    *taps = build_add(b, build_unary(b, OP_FLOOR, places), build_cast(b, offsets, TJ_FLOAT64));
    Value *distance = build_div(b, build_unary(b, OP_ABS, build_sub(b, *taps, places)), width);
    Value *weights = resizing->interpolation == CUBIC
                         ? cubic_kernel(s, distance, resizing->cubic_a)
                         : build_unary(b, OP_RELU, build_from(b, OP_SUB, 1, distance));
    if (resizing->exclude_outside)
        weights = build_select(b, build_binary(b, OP_EQUAL, *taps, clamped_to_axis(b, *taps, lengths)),
                               weights, build_like(b, weights, 0));
    if (!resizing->antialias && !resizing->exclude_outside) return weights;
    return build_div(b, weights, build_reduce(b, OP_REDUCE_SUM, weights, INTS(1), true));
}

static Value *resize_axis(Site *s, const Resizing *resizing, Value *x, int axis) {
    Builder *b = s->b;
    const Stretch *stretch = &resizing->axes[axis];
    Lengths lengths = {.from = build_size_as(b, stretch->from, TJ_FLOAT64)};
    lengths.to = build_size_as(b, stretch->to, TJ_FLOAT64);
    lengths.exact = stretch->scale == 0 ? lengths.to : build_with(b, OP_MUL, lengths.from, stretch->scale);
    Value *places = source_places(s, resizing->transform, stretch, &lengths), *taps, *weights = NULL;
    if (resizing->interpolation == NEAREST)
        taps = nearest_places(s, resizing->rounding, places, &lengths);
    else
        weights = build_cast(b, tap_weights(s, resizing, &lengths, places, &taps), dtype_of(x));
    x = build_take(b, x, build_cast(b, clamped_to_axis(b, taps, &lengths), TJ_INT64), axis);
    if (weights)
        x = build_reduce(b, OP_REDUCE_SUM,
                         build_mul(b, x, build_trailing_axes(b, weights, rank_of(x) - axis)), INTS(axis + 1),
                         false);
    if (resizing->transform != CROP_AND_RESIZE) return x;
    Value *inside = build_along_axis(
        b, build_binary(b, OP_EQUAL, places, clamped_to_axis(b, places, &lengths)), axis, resizing->rank);
    return build_select(b, inside, x, build_like(b, x, attribute_real(s, "extrapolation_value", 0)));
}

Value *translate_resize(Site *s) {
    Value *x = operand(s, 0);
    Resizing resizing;
    if (!read_resizing(s, x, &resizing)) return NULL;
    tj_dtype dtype = dtype_of(x);
    bool rounds = resizing.interpolation != NEAREST && dtype_is(dtype, DTYPE_INTEGER);
    Value *y = resize_whole(s, &resizing, rounds ? as_float(s, x) : x);
    if (!y) {
        y = resizing.interpolation == NEAREST ? x : as_float(s, x);
        for (int axis = 0; axis < resizing.rank; axis++)
            if (!is_unchanged(&resizing.axes[axis])) y = resize_axis(s, &resizing, y, axis);
    }
    return rounds ? round_into(s, y, dtype) : build_cast(s->b, y, dtype);
}
