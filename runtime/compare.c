/* The worst element between two arrays, and words for it. */
#include "runtime/compare.h"

#include "ir/complex.h"
#include "runtime/interpreter/cells.h"
#include "support/integers.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static double real_distance(double expected, double actual) {
    double distance = fabs(expected - actual);
    if (!isnan(distance)) return distance;
    return expected == actual || (isnan(expected) && isnan(actual)) ? 0 : INFINITY;
}

static void compare_reals(const Array *expected, const Array *actual, Difference *difference) {
    enum { ROW = 256 };
    Cell wanted[ROW], found[ROW];
    for (int64_t first = 0; first < expected->count; first += ROW) {
        int64_t length = min_int(ROW, expected->count - first);
        cells_load(wanted, length, expected->dtype, expected->data, first, 1);
        cells_load(found, length, actual->dtype, actual->data, first, 1);
        for (int64_t i = 0; i < length; i++) {
            double size = fabs(wanted[i].real), distance = real_distance(wanted[i].real, found[i].real);
            if (size > difference->scale && isfinite(size)) difference->scale = size;
            if (distance > difference->distance)
                difference->distance = distance, difference->worst = first + i;
        }
    }
}

static void compare_codes(const Array *expected, const Array *actual, Difference *difference) {
    size_t size = tj_dtype_size(expected->dtype);
    for (int64_t i = 0; i < expected->count && difference->worst < 0; i++)
        if (memcmp((const char *)expected->data + i * size, (const char *)actual->data + i * size, size) != 0)
            difference->distance = INFINITY, difference->worst = i;
}

Difference array_difference(const Array *expected, const Array *actual) {
    if (!array_has_shape(actual, expected->dtype, expected->rank, expected->shape))
        return (Difference){.worst = -1, .distance = INFINITY, .error = INFINITY};
    if (dtype_is(expected->dtype, DTYPE_COMPLEX)) {
        Array wanted = array_borrowed_as_pairs(expected), found = array_borrowed_as_pairs(actual);
        Difference of_parts = array_difference(&wanted, &found);
        if (of_parts.worst > 0) of_parts.worst /= 2;
        return of_parts;
    }
    Difference difference = {.same_type = true, .worst = -1};
    if (dtype_is(expected->dtype, DTYPE_FLOAT))
        compare_reals(expected, actual, &difference);
    else
        compare_codes(expected, actual, &difference);
    if (difference.worst >= 0)
        difference.error = difference.scale > 0 ? difference.distance / difference.scale : INFINITY;
    return difference;
}

double element_distance(const Array *expected, const Array *actual, int64_t index) {
    if (dtype_is(expected->dtype, DTYPE_COMPLEX)) {
        Array wanted = array_borrowed_as_pairs(expected), found = array_borrowed_as_pairs(actual);
        return fmax(element_distance(&wanted, &found, 2 * index),
                    element_distance(&wanted, &found, 2 * index + 1));
    }
    if (dtype_is(expected->dtype, DTYPE_FLOAT))
        return real_distance(array_double(expected, index), array_double(actual, index));
    size_t size = tj_dtype_size(expected->dtype), offset = (size_t)index * size;
    if (memcmp((const char *)expected->data + offset, (const char *)actual->data + offset, size) == 0)
        return 0;
    if (dtype_is(expected->dtype, DTYPE_STORAGE)) return INFINITY;
    /* Large integers that differ may be one double. */
    return fmax(1, fabs(array_double(expected, index) - array_double(actual, index)));
}

double element_magnitude(const Array *array, int64_t index) {
    double real = array_double(array, index);
    if (!dtype_is(array->dtype, DTYPE_COMPLEX)) return fabs(real);
    return hypot(real, element_to_double(dtype_of_parts(array->dtype), array->data, 2 * index + 1));
}

Difference elementwise_difference(const Array *expected, const Array *actual, const Array *bounds,
                                  double tolerance) {
    if (!dtype_is(expected->dtype, DTYPE_FLOAT | DTYPE_COMPLEX) ||
        !array_has_shape(actual, expected->dtype, expected->rank, expected->shape))
        return array_difference(expected, actual);
    Difference difference = {.same_type = true, .worst = -1};
    for (int64_t i = 0; i < expected->count; i++) {
        double distance = element_distance(expected, actual, i);
        if (distance == 0) continue;
        double scale = fmax(element_magnitude(expected, i), bounds ? array_double(bounds, i) / tolerance : 0);
        double error = isfinite(distance) && scale > 0 ? distance / scale : INFINITY;
        if (error > difference.error) difference = (Difference){true, i, distance, scale, error};
    }
    return difference;
}

bool array_lacks_numbers(const Array *array) {
    if (!dtype_is(array->dtype, DTYPE_FLOAT | DTYPE_COMPLEX) || array->count == 0) return false;
    for (int64_t i = 0; i < array->count; i++)
        if (isfinite(array_double(array, i))) return false;
    return true;
}

Tolerance tolerance_of(tj_dtype dtype) {
    switch (dtype_of_parts(dtype)) {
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
    else if (dtype_is(array->dtype, DTYPE_COMPLEX))
        label_append(&label, "%.9g%+.9gj", array_double(array, index),
                     element_to_double(dtype_of_parts(array->dtype), array->data, 2 * index + 1));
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
