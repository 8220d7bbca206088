/* Comparing an array with the one that was expected. */
#pragma once

#include "ir/array.h"

typedef struct Difference {
    bool same_type;  /* dtype and shape; without it the distance and the error are infinite */
    int64_t worst;   /* the element that is farthest off; -1 if every one has the expected value */
    double distance; /* of that element. Infinite for a NaN, an infinity or an integer that is not matched. */
    double scale;    /* the largest finite magnitude that was expected */
    double error;    /* distance / scale */
} Difference;

/* By value: every NaN matches every other, and -0.0 matches 0.0. array_identical compares bits. */
Difference array_difference(const Array *expected, const Array *actual);

/* How far apart two arrays of one dtype are at an index; infinite where a NaN or an infinity is not matched.
 */
double element_distance(const Array *expected, const Array *actual, int64_t index);
double element_magnitude(const Array *array, int64_t index);

/* As array_difference, but each float has a scale of its own: its magnitude, or if that is more, its element
 * of the float64 `bounds` divided by the `tolerance` that they were worked out for. `bounds` may be NULL. The
 * worst element is the one with the greatest error, and `distance` and `scale` are that element's. */
Difference elementwise_difference(const Array *expected, const Array *actual, const Array *bounds,
                                  double tolerance);

/* Whether it has float elements and none is finite, so that agreeing with it proves nothing. */
bool array_lacks_numbers(const Array *array);

typedef struct Tolerance {
    double relative, absolute;
} Tolerance;

/* What rounding in `dtype` explains, over a network of some depth. Zero unless it is a float. */
Tolerance tolerance_of(tj_dtype dtype);
/* distance <= absolute + relative * scale */
bool difference_within(Difference difference, Tolerance tolerance);

/* "[1, 0]" */
Label element_place_label(const Array *array, int64_t index);
/* An element, with as many digits as tell it from its neighbours. */
Label element_label(const Array *array, int64_t index);
/* "element [1, 0] is 0.5, not 0.25 (relative error 0.12)", or the two types if they differ. */
Label difference_label(const Array *expected, const Array *actual, Difference difference);
