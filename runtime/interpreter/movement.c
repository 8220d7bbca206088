/* Ops that make or move elements without looking at them, and `fold`, which undoes such a move by summing. */
#include "runtime/interpreter/interpreter.h"
#include "runtime/interpreter/kernels.h"
#include "support/integers.h"

#include <string.h>

/* Elements of an array, reached by strides from one of them. */
typedef struct View {
    char *start;
    Strides strides;
} View;

static View whole(const Array *array) {
    return (View){array->data, strides_dense(array->rank, array->shape)};
}

#define COPY_ROW(size)                        \
    for (int64_t i = 0; i < rows.length; i++) \
    memcpy(target + i * rows.step[0] * (size), source + i * rows.step[1] * (size), size)

/* Copies as many elements as `like` has, in its shape. */
static bool copy_view(View to, View from, const Array *like) {
    int64_t size = tj_dtype_size(like->dtype);
    Rows rows = rows_over(like->rank, like->shape, (Strides[]){to.strides, from.strides}, 2);
    while (rows_next(&rows)) {
        char *target = to.start + rows.first[0] * size;
        const char *source = from.start + rows.first[1] * size;
        if (rows.step[0] == 1 && rows.step[1] == 1)
            memcpy(target, source, rows.length * size);
        else if (size == 4)
            COPY_ROW(4);
        else if (size == 8)
            COPY_ROW(8);
        else
            COPY_ROW(size);
    }
    return true;
}

/* A step along an extent of one is never taken, and may be so large that multiplying by it overflows. */
static int64_t scaled(int64_t stride, int64_t step, int64_t extent) {
    return extent > 1 ? stride * step : 0;
}

/* The part of `array` that has the shape of `part`, which is not empty. */
static View sliced(const Array *array, Dims starts, Ints steps, const Array *part) {
    View view = whole(array);
    for (int axis = 0; axis < array->rank; axis++) {
        int64_t stride = view.strides.of[axis], start = starts.count ? starts.at[axis].constant : 0;
        view.start += start * stride * (int64_t)tj_dtype_size(array->dtype);
        view.strides.of[axis] = scaled(stride, ints_or(steps, axis, 1), part->shape[axis]);
    }
    return view;
}

/* The strides that show `plain` as the sliding windows `unfolded`. */
static Strides window_strides(const Array *plain, const Array *unfolded, const Attrs *attrs) {
    Strides dense = strides_dense(plain->rank, plain->shape), strides = dense;
    int count = unfolded->rank - plain->rank;
    for (int k = 0; k < count; k++) {
        int axis = plain->rank - count + k, within = axis + count;
        strides.of[axis] = scaled(dense.of[axis], ints_or(attrs->strides, k, 1), unfolded->shape[axis]);
        strides.of[within] = scaled(dense.of[axis], ints_or(attrs->dilations, k, 1), unfolded->shape[within]);
    }
    return strides;
}

bool compute_sizes(const Operation *operation) {
    int64_t *sizes = operation->results[0]->data;
    for (int i = 0; i < operation->attrs->values.count; i++)
        sizes[i] = operation->attrs->values.at[i].constant;
    return true;
}

bool compute_iota(const Operation *operation) {
    int64_t *numbers = operation->results[0]->data;
    for (int64_t i = 0; i < operation->results[0]->count; i++)
        numbers[i] = i;
    return true;
}

bool compute_strided_view(const Operation *operation) {
    const Attrs *attrs = operation->attrs;
    const Array *x = operation->inputs[0], *result = operation->results[0];
    View view = whole(x);
    Strides dense = view.strides;
    switch (operation->op) {
    case OP_TRANSPOSE:
        for (int axis = 0; axis < x->rank; axis++)
            view.strides.of[axis] = dense.of[attrs->axes.at[axis]];
        break;
    case OP_BROADCAST: view.strides = strides_broadcast(x->rank, x->shape, result->rank); break;
    case OP_SLICE: view = sliced(x, attrs->starts, attrs->strides, result); break;
    default: view.strides = window_strides(x, result, attrs); break;
    }
    return copy_view(whole(result), view, result);
}

void write_slice(const Array *target, const Attrs *attrs, const Array *slice) {
    if (slice->count) copy_view(sliced(target, attrs->starts, attrs->strides, slice), whole(slice), slice);
}

bool compute_slice_update(const Operation *operation) {
    const Array *result = operation->results[0];
    memcpy(result->data, operation->inputs[0]->data, array_bytes(result));
    write_slice(result, operation->attrs, operation->inputs[1]);
    return true;
}

bool compute_concat(const Operation *operation) {
    const Array *result = operation->results[0];
    int64_t axis = operation->attrs->axis;
    View view = whole(result);
    for (int k = 0; k < operation->input_count; k++) {
        const Array *part = operation->inputs[k];
        copy_view(view, whole(part), part);
        view.start += part->shape[axis] * view.strides.of[axis] * (int64_t)tj_dtype_size(result->dtype);
    }
    return true;
}

static bool pad_with_fill(const Operation *operation) {
    const Array *x = operation->inputs[0], *fill = operation_input(operation, 1),
                *result = operation->results[0];
    if (fill)
        copy_view(whole(result), (View){fill->data}, result);
    else
        memset(result->data, 0, array_bytes(result));
    return x->count == 0 || copy_view(sliced(result, operation->attrs->before, (Ints){0}, x), whole(x), x);
}

static int64_t place_within(const Attrs *attrs, int64_t place, int64_t extent) {
    if (place >= 0 && place < extent) return place;
    if (attrs->mode == MODE_WRAP) return floor_mod(place, extent);
    if (attrs->mode == MODE_EDGE || extent == 1) return place < 0 ? 0 : extent - 1;
    int64_t period = 2 * (extent - 1), phase = floor_mod(place, period);
    return phase < extent ? phase : period - phase;
}

bool compute_pad(const Operation *operation) {
    const Attrs *attrs = operation->attrs;
    if (!attrs->mode) return pad_with_fill(operation);
    const Array *x = operation->inputs[0], *result = operation->results[0];
    Strides strides = strides_dense(x->rank, x->shape);
    size_t size = tj_dtype_size(x->dtype);
    for (int64_t i = 0; i < result->count; i++) {
        int64_t source = 0, rest = i;
        for (int axis = x->rank - 1; axis >= 0; rest /= result->shape[axis--]) {
            int64_t place = rest % result->shape[axis] - attrs->before.at[axis].constant;
            source += place_within(attrs, place, x->shape[axis]) * strides.of[axis];
        }
        memcpy((char *)result->data + i * size, (const char *)x->data + source * size, size);
    }
    return true;
}

bool compute_fold(const Operation *operation) {
    const Array *x = operation->inputs[0];
    Array *result = operation->results[0];
    Cell *sums = ARENA_NEW(operation->scratch, Cell, result->count), row[MAX_ROW];
    if (!sums) return false;
    Domain domain = domain_of(x->dtype);
    Strides strides = window_strides(result, x, operation->attrs);
    Rows rows = rows_over(x->rank, x->shape, &strides, 1);
    for (int64_t done = 0; rows_next(&rows); done += rows.length) {
        cells_load(row, rows.length, x->dtype, x->data, done, 1);
        for (int64_t i = 0; i < rows.length; i++) {
            Cell *sum = &sums[rows.first[0] + i * rows.step[0]];
            *sum = cell_combine(OP_ADD, domain, *sum, row[i]);
        }
    }
    return cells_into(result, sums);
}
