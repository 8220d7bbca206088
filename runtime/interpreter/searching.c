/* Ops that find things: true elements, places among bounds, and the boxes that suppression keeps. */
#include "runtime/interpreter/kernels.h"

#include <string.h>

bool compute_true_indices(const Operation *operation) {
    const uint8_t *mask = operation->inputs[0]->data;
    Array *result = operation->results[0];
    int64_t *indices = memset(result->data, 0, array_bytes(result));
    for (int64_t i = 0, found = 0; i < operation->inputs[0]->count && found < result->count; i++)
        if (mask[i]) indices[found++] = i;
    return true;
}

bool compute_search_sorted(const Operation *operation) {
    const Array *bounds = operation->inputs[0], *x = operation->inputs[1];
    const Cell *wanted = cells_of(operation->scratch, x);
    if (!wanted) return false;
    Domain domain = domain_of(x->dtype);
    int64_t length = bounds->shape[bounds->rank - 1], *indices = operation->results[0]->data;
    int64_t a_row = bounds->rank == 1 ? x->count : x->shape[x->rank - 1];
    for (int64_t i = 0; i < x->count; i++) {
        int64_t start = 0, end = length;
        while (start < end) {
            int64_t middle = start + (end - start) / 2;
            Cell bound;
            cells_load(&bound, 1, bounds->dtype, bounds->data, i / a_row * length + middle, 1);
            bool stops = cell_at_most(domain, wanted[i], bound) &&
                         !(operation->attrs->mode && cell_at_most(domain, bound, wanted[i]));
            start = stops ? start : middle + 1;
            end = stops ? middle : end;
        }
        indices[i] = start;
    }
    return true;
}

/* One set of boxes. An overlap decides by a comparison, so each step of it is rounded as the dtype's would
 * be. */
typedef struct BoxSet {
    const Cell *corners; /* [4, count] */
    int64_t count;
    bool is_single;
} BoxSet;

static double rounded(const BoxSet *set, double x) {
    return set->is_single ? (float)x : x;
}

/* That of a box with itself is its area. */
static double shared_area(const BoxSet *set, int64_t a, int64_t b) {
    double area = 1;
    for (int64_t axis = 0; axis < 2; axis++) {
        const Cell *low = set->corners + axis * set->count, *high = low + 2 * set->count;
        double side = rounded(set, cell_combine(OP_MIN, DOMAIN_REAL, high[a], high[b]).real -
                                       cell_combine(OP_MAX, DOMAIN_REAL, low[a], low[b]).real);
        area *= side < 0 ? 0 : side;
    }
    return rounded(set, area);
}

bool compute_suppress(const Operation *operation) {
    const Array *boxes = operation->inputs[0];
    const Cell *corners = cells_of(operation->scratch, boxes);
    int64_t count = boxes->shape[2], most_boxes = array_int(operation->inputs[3], 0);
    int64_t *chosen = ARENA_NEW(operation->scratch, int64_t, count);
    double *areas = ARENA_NEW(operation->scratch, double, count),
           most = array_double(operation->inputs[2], 0);
    if (!corners || !chosen || !areas) return false;
    const uint8_t *candidates = operation->inputs[1]->data;
    uint8_t *kept = operation->results[0]->data;
    for (int64_t first = 0; first < operation->results[0]->count; first += count) {
        BoxSet set = {corners + 4 * first, count, boxes->dtype != TJ_FLOAT64};
        for (int64_t i = 0, taken = 0; i < count; i++) {
            bool is_kept = candidates[first + i] && taken < most_boxes;
            areas[i] = shared_area(&set, i, i);
            for (int64_t j = 0; j < taken && is_kept; j++) {
                double shared = shared_area(&set, i, chosen[j]);
                double either = rounded(&set, rounded(&set, areas[i] + areas[chosen[j]]) - shared);
                is_kept = !(rounded(&set, shared / either) > most);
            }
            kept[first + i] = is_kept;
            if (is_kept) chosen[taken++] = i;
        }
    }
    return true;
}
