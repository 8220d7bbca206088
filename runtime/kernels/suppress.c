/* Non-maximum suppression. A box is compared only with those that have been kept, a group at a time, until
 * one overlaps it. The comparisons with the boxes of earlier stages are independent, so threads share them.
 */
#include "runtime/kernels/lanes.h"
#include "runtime/kernels/routines.h"

enum { BOXES, CANDIDATES, MOST_OVERLAP, MOST_BOXES, KEPT_FLAGS, KEPT_GROUPS, KEPT_COUNTS };

#define Real float
#define Reals Floats
#define GREATER GREATER_FLOATS
#define LESSER LESSER_FLOATS
#define PRECISION(name) single_##name
#include "runtime/kernels/suppress_boxes.h"

#define Real double
#define Reals Doubles
#define GREATER GREATER_DOUBLES
#define LESSER LESSER_DOUBLES
#define PRECISION(name) double_##name
#include "runtime/kernels/suppress_boxes.h"

DEFINE_ROUTINE(strike_boxes) {
    const Suppressing *s = (const Suppressing *)parameters;
    int64_t tasks_a_set = ceil_div(s->end - s->first, STRUCK_BOXES);
    for (int64_t task = begin; task < end; task++) {
        int64_t set = task / tasks_a_set, first = s->first + task % tasks_a_set * STRUCK_BOXES;
        if (s->dtype == TJ_FLOAT32)
            single_strike(s, buffers, set, first, min_int(first + STRUCK_BOXES, s->end));
        else
            double_strike(s, buffers, set, first, min_int(first + STRUCK_BOXES, s->end));
    }
    return 0;
}

DEFINE_ROUTINE(keep_boxes) {
    const Suppressing *s = (const Suppressing *)parameters;
    for (int64_t set = begin; set < end; set++) {
        if (s->dtype == TJ_FLOAT32)
            single_keep(s, buffers, set);
        else
            double_keep(s, buffers, set);
    }
    return 0;
}
