/* The checks that shape rules share. */
#include "ir/ops/infer.h"

#include <inttypes.h>

static const char *classes_text(unsigned classes) {
    switch (classes) {
    case DTYPE_FLOAT: return "a floating-point dtype";
    case DTYPE_COMPLEX: return "a complex dtype";
    case DTYPE_INTEGER: return "an integer dtype";
    case DTYPE_INTEGER | DTYPE_BOOL: return "an integer dtype or bool";
    case DTYPE_NUMBER: return "a floating-point or integer dtype";
    case DTYPE_COMPUTABLE: return "a floating-point or integer dtype, or bool";
    default: return "another dtype";
    }
}

bool infer_require_when_run(Inference *inference, Dim low, Dim high, const char *message) {
    return !inference->on_requirement ||
           dim_decide(inference->arena, low, RELATION_AT_MOST, high) == TRUTH_ALWAYS ||
           inference->on_requirement(inference->user, low, RELATION_AT_MOST, high, message);
}

bool infer_dtype_in(Inference *inference, const char *role, tj_dtype dtype, unsigned classes) {
    if (dtype_is(dtype, classes)) return true;
    if (!dtype_is(dtype, DTYPE_ANY)) return infer_fail(inference, "%s has no valid dtype", role);
    return infer_fail(inference, "%s is %s, but must have %s", role, tj_dtype_name(dtype),
                      classes_text(classes));
}

bool infer_dtype_is(Inference *inference, const char *role, const Type *type, tj_dtype dtype) {
    return type->dtype == dtype || infer_fail(inference, "%s is %s, but must be %s", role,
                                              type_label(type).text, tj_dtype_name(dtype));
}

bool infer_one_dtype(Inference *inference, int first, unsigned classes) {
    tj_dtype dtype = inference->inputs[first]->dtype;
    for (int i = first + 1; i < inference->input_count; i++)
        if (inference->inputs[i]->dtype != dtype)
            return infer_fail(inference, "operands %s and %s differ in dtype",
                              type_label(inference->inputs[first]).text,
                              type_label(inference->inputs[i]).text);
    return infer_dtype_in(inference, "the input", dtype, classes);
}

bool infer_scalar(Inference *inference, const char *role, const Type *type, tj_dtype dtype) {
    return (type->dtype == dtype && type->rank == 0) ||
           infer_fail(inference, "%s is %s, but must be a scalar of %s", role, type_label(type).text,
                      tj_dtype_name(dtype));
}

bool infer_rank(Inference *inference, const char *role, const Type *type, int least, int most) {
    if (type->rank >= least && type->rank <= most) return true;
    bool too_few = type->rank < least;
    const char *bound = least == most ? "" : too_few ? "at least " : "at most ";
    return infer_fail(inference, "%s %s must have %s%d axes", role, SHAPE_TEXT(type), bound,
                      too_few ? least : most);
}

bool infer_shape_is(Inference *inference, const char *role, const Type *type, Dims shape) {
    if (type->rank != shape.count)
        return infer_fail(inference, "%s is %s, but must be %s", role, SHAPE_TEXT(type),
                          dims_label(shape).text);
    for (int axis = 0; axis < shape.count; axis++)
        if (!REQUIRE(inference, type->dims[axis], EQUAL, shape.at[axis], "%s is %s, but must be %s", role,
                     SHAPE_TEXT(type), dims_label(shape).text))
            return false;
    return true;
}

bool infer_vector(Inference *inference, const char *role, int index, Dim length) {
    return index >= inference->input_count ||
           infer_shape_is(inference, role, inference->inputs[index], DIMS(length));
}

static bool check_axis(Inference *inference, int64_t axis) {
    const Type *x = inference->inputs[0];
    return (axis >= 0 && axis < x->rank) ||
           infer_fail(inference, "axis %" PRId64 " is out of range for %s", axis, SHAPE_TEXT(x));
}

bool infer_axis(Inference *inference) {
    return check_axis(inference, inference->attrs->axis);
}

bool infer_rising_axes(Inference *inference) {
    Ints axes = inference->attrs->axes;
    for (int i = 0; i < axes.count; i++) {
        if (!check_axis(inference, axes.at[i])) return false;
        if (i > 0 && axes.at[i] <= axes.at[i - 1])
            return infer_fail(inference, "axes must rise without repeats, but %" PRId64 " follows %" PRId64,
                              axes.at[i], axes.at[i - 1]);
    }
    return true;
}

bool infer_mode(Inference *inference, const Mode *modes) {
    if (!inference->attrs->mode) return true;
    for (int i = 0; modes[i]; i++)
        if (inference->attrs->mode == modes[i]) return true;
    Label known = {0};
    for (int i = 0; modes[i]; i++)
        label_append(&known, "%s\"%s\"", i ? ", " : "", mode_spelling(modes[i]));
    return infer_fail(inference, "mode \"%s\" is not among %s", mode_spelling(inference->attrs->mode),
                      known.text);
}

bool infer_length(Inference *inference, const char *role, int length, int wanted) {
    return length == wanted || infer_fail(inference, "%s has %d items, but needs %d", role, length, wanted);
}

bool infer_extents(Inference *inference, const char *role, Dims extents) {
    if (extents.count > TJ_MAX_RANK)
        return infer_fail(inference, "%s has %d axes, past the limit of %d", role, extents.count,
                          TJ_MAX_RANK);
    for (int axis = 0; axis < extents.count; axis++)
        if (!REQUIRE(inference, dim_const(0), AT_MOST, extents.at[axis], "%s %s must not be negative", role,
                     dims_label(extents).text))
            return false;
    return true;
}

Dim simpler_extent(Dim a, Dim b) {
    if (dim_is_const(a)) return a;
    return dim_is_const(b) || b.sum->size < a.sum->size ? b : a;
}

bool infer_broadcast(Inference *inference, Type *shape, Dims dims) {
    Type result = {.dtype = shape->dtype, .rank = shape->rank > dims.count ? shape->rank : dims.count};
    for (int back = 1; back <= result.rank; back++) {
        Dim left = back <= shape->rank ? shape->dims[shape->rank - back] : dim_const(1);
        Dim right = back <= dims.count ? dims.at[dims.count - back] : dim_const(1);
        Dim *extent = &result.dims[result.rank - back];
        if (dim_is(left, 1) || dim_is(right, 1))
            *extent = dim_is(left, 1) ? right : left;
        else if (REQUIRE(inference, left, EQUAL, right, "shapes %s and %s do not broadcast",
                         SHAPE_TEXT(shape), dims_label(dims).text))
            *extent = simpler_extent(left, right);
        else
            return false;
    }
    *shape = result;
    return true;
}

bool infer_broadcasts_to(Inference *inference, const char *role, const Type *type, Dims shape) {
    int added = shape.count - type->rank;
    if (added < 0)
        return infer_fail(inference, "%s %s does not broadcast to %s", role, SHAPE_TEXT(type),
                          dims_label(shape).text);
    for (int axis = 0; axis < type->rank; axis++)
        if (!dim_is(type->dims[axis], 1) &&
            !REQUIRE(inference, type->dims[axis], EQUAL, shape.at[added + axis],
                     "%s %s does not broadcast to %s", role, SHAPE_TEXT(type), dims_label(shape).text))
            return false;
    return true;
}

bool infer_elementwise(Inference *inference, unsigned classes) {
    if (!infer_one_dtype(inference, 0, classes)) return false;
    inference->results[0] = *inference->inputs[0];
    for (int i = 1; i < inference->input_count; i++)
        if (!infer_broadcast(inference, &inference->results[0], type_dims(inference->inputs[i])))
            return false;
    return true;
}

bool infer_float_elementwise(Inference *inference) {
    return infer_elementwise(inference, DTYPE_FLOAT);
}

bool infer_number_elementwise(Inference *inference) {
    return infer_elementwise(inference, DTYPE_NUMBER);
}

void infer_reduced(Inference *inference, Ints axes) {
    const Type *x = inference->inputs[0];
    Type result = {.dtype = x->dtype};
    for (int axis = 0; axis < x->rank; axis++) {
        if (!ints_contain(axes, axis))
            result.dims[result.rank++] = x->dims[axis];
        else if (inference->attrs->keep_dims)
            result.dims[result.rank++] = dim_const(1);
    }
    inference->results[0] = result;
}

static bool check_steps(Inference *inference, const char *role, Ints steps, int count, int least) {
    if (steps.count && !infer_length(inference, role, steps.count, count)) return false;
    for (int i = 0; i < steps.count; i++)
        if (steps.at[i] < least || steps.at[i] > MAX_WINDOW_STEP)
            return infer_fail(inference, "%s must be from %d to %d, not %" PRId64, role, least,
                              MAX_WINDOW_STEP, steps.at[i]);
    return true;
}

bool infer_window_steps(Inference *inference, int count, int padding_count) {
    const Attrs *attrs = inference->attrs;
    return check_steps(inference, "strides", attrs->strides, count, 1) &&
           check_steps(inference, "dilations", attrs->dilations, count, 1) &&
           check_steps(inference, "padding", attrs->padding, padding_count, 0);
}

bool infer_window(Inference *inference, int count) {
    Ints window = inference->attrs->window;
    return infer_length(inference, "window", window.count, count) &&
           check_steps(inference, "window", window, count, 1);
}

bool infer_window_count(Inference *inference, int axis, int count, Dim extent, Dim window, Dim *windows) {
    Arena *arena = inference->arena;
    const Attrs *attrs = inference->attrs;
    int64_t stride = ints_or(attrs->strides, axis, 1), dilation = ints_or(attrs->dilations, axis, 1);
    int64_t before = ints_or(attrs->padding, axis, 0), after = ints_or(attrs->padding, count + axis, 0);
    int64_t overhang = attrs->ceil_mode ? stride - 1 : 0;
    Dim span = dim_offset(arena, dim_scale(arena, dim_offset(arena, window, -1), dilation), 1);
    Dim room = dim_offset(arena, extent, before + after + overhang);
    if (!REQUIRE(inference, dim_const(1), AT_MOST, window, "the window is empty on spatial axis %d", axis) ||
        !REQUIRE(inference, span, AT_MOST, room,
                 "a window that spans %s does not fit in extent %s with padding %" PRId64
                 ", on spatial axis %d",
                 dim_label(span).text, dim_label(extent).text, before + after, axis))
        return false;
    *windows = dim_offset(arena, dim_div(arena, dim_sub(arena, room, span), dim_const(stride)), 1);

    /* With ceil_mode, no window starts past the data. */
    bool may_start_past =
        dim_decide(arena, span, RELATION_AT_MOST, dim_const(after + overhang)) != TRUTH_NEVER;
    if (!attrs->ceil_mode || !may_start_past) return true;
    Dim data_end = dim_offset(arena, extent, before);
    *windows = dim_min(arena, *windows, dim_ceil_div(arena, data_end, dim_const(stride)));
    return REQUIRE(inference, dim_const(1), AT_MOST, data_end, "spatial axis %d is empty", axis);
}
