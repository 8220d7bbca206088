/* Resizing and adaptive pooling. Both go an axis at a time, and make each element a weighted sum of a run of
 * its neighbours along that axis. */
#include "runtime/interpreter/kernels.h"
#include "support/integers.h"

#include <math.h>

/* Places outside the axis stand for its ends. */
typedef struct Stencil {
    int64_t first, count;
    bool even; /* an average, of any length, in place of `weights` */
    double weights[4];
    bool stays; /* every weight is for the first place */
} Stencil;

/* Keys' cubic with PyTorch's coefficient, at a distance of at most 2. */
static double cubic_weight(double distance) {
    const double a = -0.75;
    if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    return ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a;
}

static Stencil interpolating_stencil(const Attrs *attrs, double place, double from, double to) {
    double source = (place + 0.5) * from / to - 0.5;
    if (attrs->align_corners) source = to > 1 ? place * (from - 1) / (to - 1) : 0;
    bool cubic = attrs->mode == MODE_CUBIC;
    if (!cubic && source < 0) source = 0;
    int64_t below = (int64_t)floor(source);
    double t = source - floor(source);
    if (!cubic) return (Stencil){below, 2, false, {1 - t, t}, from == to};
    return (Stencil){below - 1,
                     4,
                     false,
                     {cubic_weight(t + 1), cubic_weight(t), cubic_weight(1 - t), cubic_weight(2 - t)}};
}

static Stencil stencil_for(const Operation *operation, int64_t place, int64_t from, int64_t to) {
    if (operation->op == OP_ADAPTIVE_AVG_POOL) {
        int64_t first = place * from / to;
        return (Stencil){first, ceil_div((place + 1) * from, to) - first, true};
    }
    if (operation->attrs->mode == MODE_NEAREST) return (Stencil){place * from / to, 1, true};
    if (operation->attrs->mode == MODE_NEAREST_EXACT)
        return (Stencil){(2 * place + 1) * from / (2 * to), 1, true};
    return interpolating_stencil(operation->attrs, (double)place, (double)from, (double)to);
}

/* A run of one is moved as it is, so the nearest modes serve every dtype. */
static Cell apply_stencil(const Stencil *stencil, const Cell *line, AxisSplit split) {
    if (stencil->count == 1) return line[stencil->first * split.inner];
    double sum = 0;
    for (int64_t k = 0; k < stencil->count; k++) {
        int64_t place = max_int(0, min_int(stencil->first + (stencil->stays ? 0 : k), split.extent - 1));
        sum += line[place * split.inner].real * (stencil->even ? 1 : stencil->weights[k]);
    }
    return (Cell){.real = stencil->even ? sum / (double)stencil->count : sum};
}

static Cell *resample_axis(const Operation *operation, const Cell *cells, AxisSplit split, int64_t extent) {
    Env *env = operation->scratch->env;
    int64_t count, product;
    if (!shape_count(env, 3, (int64_t[]){split.outer, extent, split.inner}, &count)) return NULL;
    if (!checked_mul(2 * extent, split.extent, &product)) {
        env_fail(env, TJ_ERROR_LIMIT, "%s: the extents are too large", op_name(operation->op));
        return NULL;
    }
    Cell *resampled = ARENA_NEW(operation->scratch, Cell, count);
    for (int64_t place = 0; resampled && place < extent; place++) {
        Stencil stencil = stencil_for(operation, place, split.extent, extent);
        for (int64_t outer = 0; outer < split.outer; outer++)
            for (int64_t inner = 0; inner < split.inner; inner++)
                resampled[(outer * extent + place) * split.inner + inner] =
                    apply_stencil(&stencil, cells + outer * split.extent * split.inner + inner, split);
    }
    return resampled;
}

bool compute_resample(const Operation *operation) {
    const Array *x = operation->inputs[0];
    Array *result = operation->results[0];
    const Cell *cells = cells_of(operation->scratch, x);
    for (int axis = x->rank - operation->attrs->shape.count; cells && axis < x->rank; axis++) {
        AxisSplit split = split_at_axis(x, axis);
        split.outer = extents_product(result, 0, axis);
        cells = resample_axis(operation, cells, split, result->shape[axis]);
    }
    return cells && cells_into(result, cells);
}
