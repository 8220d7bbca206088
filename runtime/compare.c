/* The worst element between two arrays, and words for it. */
#include "runtime/compare.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static double real_distance(double expected, double actual) {
    if (expected == actual || (isnan(expected) && isnan(actual))) return 0;
    return isfinite(expected) && isfinite(actual) ? fabs(expected - actual) : INFINITY;
}

Difference array_difference(const Array *expected, const Array *actual) {
    if (!array_has_shape(actual, expected->dtype, expected->rank, expected->shape))
        return (Difference){.worst = -1, .distance = INFINITY, .error = INFINITY};
    Difference difference = {.same_type = true, .worst = -1};
    bool real = dtype_is(expected->dtype, DTYPE_FLOAT);
    size_t size = tj_dtype_size(expected->dtype);
    for (int64_t i = 0; i < expected->count; i++) {
        double distance = 0;
        if (real) {
            double wanted = array_double(expected, i);
            if (isfinite(wanted) && fabs(wanted) > difference.scale) difference.scale = fabs(wanted);
            distance = real_distance(wanted, array_double(actual, i));
        } else if (memcmp((char *)expected->data + i * size, (char *)actual->data + i * size, size) != 0) {
            distance = INFINITY;
        }
        if (distance > difference.distance) difference.distance = distance, difference.worst = i;
    }
    if (difference.worst >= 0)
        difference.error = difference.scale > 0 ? difference.distance / difference.scale : INFINITY;
    return difference;
}

Tolerance tolerance_of(tj_dtype dtype) {
    switch (dtype) {
    case TJ_FLOAT64: return (Tolerance){1e-9, 1e-12};
    case TJ_FLOAT32: return (Tolerance){1e-4, 1e-6};
    case TJ_FLOAT16: return (Tolerance){1e-2, 1e-4};
    case TJ_BFLOAT16: return (Tolerance){5e-2, 1e-3};
    default: return (Tolerance){0, 0};
    }
}

bool difference_within(Difference difference, Tolerance tolerance) {
    return isfinite(difference.distance) &&
           difference.distance <= tolerance.absolute + tolerance.relative * difference.scale;
}

Label element_place_label(const Array *array, int64_t index) {
    int64_t place[TJ_MAX_RANK];
    for (int axis = array->rank - 1; axis >= 0; index /= array->shape[axis--])
        place[axis] = index % array->shape[axis];
    return shape_label(array->rank, place);
}

Label element_label(const Array *array, int64_t index) {
    Label label = {{0}};
    if (dtype_is(array->dtype, DTYPE_FLOAT))
        label_append(&label, "%.*g", array->dtype == TJ_FLOAT64 ? 17 : 9, array_double(array, index));
    else if (dtype_is(array->dtype, DTYPE_STORAGE))
        label_append(&label, "0x%02x", ((const uint8_t *)array->data)[index]);
    else if (array->dtype == TJ_UINT64)
        label_append(&label, "%" PRIu64, (uint64_t)array_int(array, index));
    else
        label_append(&label, "%" PRId64, array_int(array, index));
    return label;
}

Label difference_label(const Array *expected, const Array *actual, Difference difference) {
    Label label = {{0}};
    if (!difference.same_type) {
        label_append(&label, "the type is %s, not %s", array_label(actual).text, array_label(expected).text);
    } else if (difference.worst < 0) {
        label_append(&label, "the values are equal");
    } else {
        label_append(&label, "element %s is %s, not %s", element_place_label(expected, difference.worst).text,
                     element_label(actual, difference.worst).text,
                     element_label(expected, difference.worst).text);
        if (isfinite(difference.error)) label_append(&label, " (relative error %.2g)", difference.error);
    }
    return label;
}
