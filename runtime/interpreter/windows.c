/* Ops over sliding windows: convolution, its two gradients, and pooling.
 *
 * All of them relate an image to a grid that has one place for each window. They go through the grid in
 * chunks, with a table of the image element under each tap of each window. A convolution gathers those
 * elements into a matrix of patches and multiplies it; its transpose multiplies and then scatters. */
#include "runtime/interpreter/kernels.h"
#include "runtime/interpreter/product.h"
#include "support/integers.h"

#include <string.h>

/* In the table, for taps that miss the image. Only ceil_mode puts taps past the padding. */
enum { IN_PADDING = -1, PAST_PADDING = -2 };

enum { MOST_CHUNK_PLACES = 512, MOST_PATCH_CELLS = 1 << 20 };

typedef struct Windows {
    const Attrs *attrs;
    int rank;                           /* the number of spatial axes */
    const int64_t *image, *grid, *taps; /* their extents */
    int64_t image_area, grid_area, tap_count;
    int64_t first, count, most; /* the chunk's places of the grid */
    int64_t *table;             /* [tap_count, count] */
} Windows;

/* `channels` is how many of them will be gathered at once. */
static bool windows_begin(Windows *w, const Operation *operation, const Array *image, const Array *grid,
                          const int64_t *taps, int64_t channels) {
    *w = (Windows){operation->attrs,
                   image->rank - 2,
                   image->shape + 2,
                   grid->shape + 2,
                   taps,
                   extents_product(image, 2, image->rank),
                   extents_product(grid, 2, grid->rank)};
    if (!shape_count(operation->scratch->env, w->rank, taps, &w->tap_count)) return false;
    int64_t fitting = MOST_PATCH_CELLS / max_int(channels * w->tap_count, 1);
    w->most = max_int(1, min_int(fitting, min_int(w->grid_area, MOST_CHUNK_PLACES)));
    w->table = ARENA_NEW(operation->scratch, int64_t, w->tap_count * w->most);
    return w->table != NULL;
}

static void unravel(int64_t index, int rank, const int64_t *extents, int64_t *place) {
    for (int axis = rank - 1; axis >= 0; index /= extents[axis--])
        place[axis] = index % extents[axis];
}

static void step_place(int rank, const int64_t *extents, int64_t *place) {
    for (int axis = rank - 1; axis >= 0 && ++place[axis] == extents[axis]; axis--)
        place[axis] = 0;
}

static int64_t element_under(const Windows *w, const int64_t *place, const int64_t *tap) {
    Ints padding = w->attrs->padding;
    int64_t element = 0;
    bool missed = false;
    for (int axis = 0; axis < w->rank; axis++) {
        int64_t at = place[axis] * ints_or(w->attrs->strides, axis, 1) +
                     tap[axis] * ints_or(w->attrs->dilations, axis, 1) - ints_or(padding, axis, 0);
        int64_t after = padding.count > w->rank ? padding.at[w->rank + axis] : 0;
        if (at >= w->image[axis] + after) return PAST_PADDING;
        missed |= at < 0 || at >= w->image[axis];
        if (!missed) element = element * w->image[axis] + at;
    }
    return missed ? IN_PADDING : element;
}

static bool windows_next(Windows *w) {
    w->first += w->count;
    w->count = min_int(w->most, w->grid_area - w->first);
    if (w->count == 0) return false;
    int64_t tap[TJ_MAX_RANK] = {0}, place[TJ_MAX_RANK];
    for (int64_t t = 0; t < w->tap_count; t++, step_place(w->rank, w->taps, tap)) {
        unravel(w->first, w->rank, w->grid, place);
        for (int64_t i = 0; i < w->count; i++, step_place(w->rank, w->grid, place))
            w->table[t * w->count + i] = element_under(w, place, tap);
    }
    return true;
}

/* The image is [N, groups * channels, ...], the grid [N, groups * filters, ...], and the weight
 * [groups * filters, channels, taps...]. A plane is one group of one sample. */
typedef struct Convolution {
    Windows windows;
    Multiplier multiplier;
    int64_t groups, planes, channels, filters, depth;
    Cell *patches; /* [depth = channels * taps, places of the chunk] */
} Convolution;

static bool convolution_begin(Convolution *conv, const Operation *operation, const Array *image,
                              const Array *grid, const Array *weight) {
    conv->multiplier = (Multiplier){.domain = domain_of(image->dtype), .arena = operation->scratch};
    conv->groups = max_int(operation->attrs->groups, 1);
    conv->planes = weight->count ? image->shape[0] * conv->groups : 0;
    conv->channels = weight->shape[1];
    conv->filters = weight->shape[0] / conv->groups;
    conv->depth = weight->count ? extents_product(weight, 1, weight->rank) : 0;
    if (!windows_begin(&conv->windows, operation, image, grid, weight->shape + 2,
                       conv->depth ? conv->channels : 0))
        return false;
    conv->patches = ARENA_NEW(operation->scratch, Cell, conv->depth * conv->windows.most);
    return conv->patches != NULL;
}

static Matrix gather_patches(const Convolution *conv, const Cell *image, int64_t plane) {
    const Windows *w = &conv->windows;
    int64_t entries = w->tap_count * w->count;
    for (int64_t c = 0; c < conv->channels; c++) {
        const Cell *from = image + (plane * conv->channels + c) * w->image_area;
        Cell *to = conv->patches + c * entries;
        for (int64_t i = 0; i < entries; i++)
            to[i].word = w->table[i] < 0 ? 0 : from[w->table[i]].word;
    }
    return matrix_of_cells(conv->multiplier.domain, conv->patches, w->count);
}

static void scatter_patches(const Convolution *conv, Cell *image, int64_t plane) {
    const Windows *w = &conv->windows;
    int64_t entries = w->tap_count * w->count;
    Domain domain = conv->multiplier.domain;
    for (int64_t c = 0; c < conv->channels; c++) {
        const Cell *from = conv->patches + c * entries;
        Cell *to = image + (plane * conv->channels + c) * w->image_area;
        for (int64_t i = 0; i < entries; i++)
            if (w->table[i] >= 0) to[w->table[i]] = cell_combine(OP_ADD, domain, to[w->table[i]], from[i]);
    }
}

static int64_t weight_start(const Convolution *conv, int64_t plane) {
    return plane % conv->groups * conv->filters * conv->depth;
}

static int64_t grid_start(const Convolution *conv, int64_t plane) {
    return plane * conv->filters * conv->windows.grid_area + conv->windows.first;
}

/* Sums for the whole result, which start from the bias. */
static Cell *biased_sums(const Operation *operation) {
    const Array *result = operation->results[0], *bias = operation_input(operation, 2);
    Cell *sums = ARENA_NEW(operation->scratch, Cell, result->count);
    AxisSplit split = split_at_axis(result, 1);
    for (int64_t i = 0; sums && bias && i < split.outer * split.extent; i++)
        cells_load(sums + i * split.inner, split.inner, bias->dtype, bias->data, i % split.extent, 0);
    return sums;
}

bool compute_conv(const Operation *operation) {
    const Array *x = operation->inputs[0], *weight = operation->inputs[1];
    Convolution conv;
    Cell *image = cells_of(operation->scratch, x), *sums = biased_sums(operation);
    if (!image || !sums || !convolution_begin(&conv, operation, x, operation->results[0], weight))
        return false;
    for (Windows *w = &conv.windows; conv.planes && windows_next(w);) {
        for (int64_t plane = 0; plane < conv.planes; plane++)
            if (!add_product(&conv.multiplier, sums + grid_start(&conv, plane), w->grid_area,
                             matrix_in(weight, weight_start(&conv, plane), conv.depth),
                             gather_patches(&conv, image, plane),
                             (ProductSize){conv.filters, conv.depth, w->count}))
                return false;
    }
    return cells_into(operation->results[0], sums);
}

bool compute_conv_transpose(const Operation *operation) {
    const Array *x = operation->inputs[0], *weight = operation->inputs[1];
    Convolution conv;
    Cell *sums = biased_sums(operation);
    if (!sums || !convolution_begin(&conv, operation, operation->results[0], x, weight)) return false;
    for (Windows *w = &conv.windows; conv.planes && windows_next(w);) {
        for (int64_t plane = 0; plane < conv.planes; plane++) {
            memset(conv.patches, 0, conv.depth * w->count * sizeof(Cell));
            if (!add_product(&conv.multiplier, conv.patches, w->count,
                             matrix_transposed(matrix_in(weight, weight_start(&conv, plane), conv.depth)),
                             matrix_in(x, grid_start(&conv, plane), w->grid_area),
                             (ProductSize){conv.depth, conv.filters, w->count}))
                return false;
            scatter_patches(&conv, sums, plane);
        }
    }
    return cells_into(operation->results[0], sums);
}

bool compute_conv_weight_gradient(const Operation *operation) {
    const Array *x = operation->inputs[0], *gradient = operation->inputs[1];
    Array *result = operation->results[0];
    Convolution conv;
    Cell *image = cells_of(operation->scratch, x), *sums = ARENA_NEW(operation->scratch, Cell, result->count);
    if (!image || !sums || !convolution_begin(&conv, operation, x, gradient, result)) return false;
    for (Windows *w = &conv.windows; conv.planes && windows_next(w);) {
        for (int64_t plane = 0; plane < conv.planes; plane++)
            if (!add_product(&conv.multiplier, sums + weight_start(&conv, plane), conv.depth,
                             matrix_in(gradient, grid_start(&conv, plane), w->grid_area),
                             matrix_transposed(gather_patches(&conv, image, plane)),
                             (ProductSize){conv.filters, w->count, conv.depth}))
                return false;
    }
    return cells_into(result, sums);
}

static Cell window_maximum(const Windows *w, const Cell *image, int64_t place, Domain domain, Cell lowest) {
    Cell highest = lowest;
    for (int64_t t = 0; t < w->tap_count; t++) {
        int64_t element = w->table[t * w->count + place];
        if (element >= 0) highest = cell_combine(OP_MAX, domain, highest, image[element]);
    }
    return highest;
}

static Cell window_average(const Windows *w, const Cell *image, int64_t place) {
    double sum = 0, terms = 0;
    for (int64_t t = 0; t < w->tap_count; t++) {
        int64_t element = w->table[t * w->count + place];
        if (element >= 0) sum += image[element].real;
        terms += element >= 0 || (element == IN_PADDING && w->attrs->count_padding);
    }
    return (Cell){.real = sum / terms};
}

bool compute_pool(const Operation *operation) {
    const Array *x = operation->inputs[0];
    Array *result = operation->results[0];
    Windows w;
    const Cell *images = cells_of(operation->scratch, x);
    if (!images || !windows_begin(&w, operation, x, result, operation->attrs->window.at, 1)) return false;
    Cell pooled[MOST_CHUNK_PLACES], lowest = cell_identity(OP_MAX, x->dtype);
    Domain domain = domain_of(x->dtype);
    while (windows_next(&w)) {
        for (int64_t plane = 0; plane < x->shape[0] * x->shape[1]; plane++) {
            const Cell *image = images + plane * w.image_area;
            for (int64_t i = 0; i < w.count; i++)
                pooled[i] = operation->op == OP_MAX_POOL ? window_maximum(&w, image, i, domain, lowest)
                                                         : window_average(&w, image, i);
            cells_store(pooled, w.count, result->dtype, result->data, plane * w.grid_area + w.first);
        }
    }
    return true;
}
