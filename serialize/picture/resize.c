/* Antialiased resizing. Published models are evaluated on Pillow's results, so this does the same arithmetic:
 * the width and then the height, a filter that widens when shrinking, fixed-point weights, and bytes in
 * between. */
#include "serialize/picture/pixels.h"

#include "support/integers.h"

#include <math.h>

enum { FRACTION_BITS = 22 };

typedef struct Filter {
    double (*weight)(double distance);
    double radius;
} Filter;

static double triangle(double distance) {
    return distance < 1 ? 1 - distance : 0;
}

/* Keys' cubic. */
static double cubic(double distance) {
    const double a = -0.5;
    if (distance < 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    return distance < 2 ? (((distance - 5) * distance + 8) * distance - 4) * a : 0;
}

/* The source pixels that one result pixel is made of. */
typedef struct Window {
    int64_t first, count;
    int32_t *weights;
} Window;

static void place_window(Window *window, Filter filter, int64_t index, double scale, int64_t extent) {
    double stretch = fmax(scale, 1), shrink = 1 / stretch, centre = ((double)index + 0.5) * scale;
    window->first = max_int((int64_t)(centre - filter.radius * stretch + 0.5), 0);
    window->count = min_int((int64_t)(centre + filter.radius * stretch + 0.5), extent) - window->first;
    double total = 0;
    for (int64_t i = 0; i < window->count; i++)
        total += filter.weight(fabs(((double)(window->first + i) - centre + 0.5) * shrink));
    for (int64_t i = 0; i < window->count; i++) {
        double weight = filter.weight(fabs(((double)(window->first + i) - centre + 0.5) * shrink));
        window->weights[i] = (int32_t)lround(weight / total * (1 << FRACTION_BITS));
    }
}

static uint8_t blend(const Window *window, const uint8_t *source, int64_t stride) {
    int64_t sum = 1 << (FRACTION_BITS - 1);
    for (int64_t i = 0; i < window->count; i++)
        sum += (int64_t)source[(window->first + i) * stride] * window->weights[i];
    return (uint8_t)min_int(max_int(sum, 0) >> FRACTION_BITS, UINT8_MAX);
}

static Array *resize_axis(Env *env, Array *pixels, int axis, int64_t extent, Filter filter) {
    int64_t old_extent = pixels->shape[axis],
            shape[] = {pixels->shape[0], pixels->shape[1], pixels->shape[2]};
    if (extent == old_extent) return array_retain(pixels);
    shape[axis] = extent;

    int64_t outer = axis == 1 ? shape[0] : 1, inner = axis == 1 ? shape[2] : shape[1] * shape[2];
    double scale = (double)old_extent / (double)extent;
    Window window = {.weights = ENV_NEW(env, int32_t, (size_t)old_extent)};
    Array *resized = window.weights ? pixels_new(env, shape[0], shape[1], shape[2]) : NULL;
    for (int64_t index = 0; resized && index < extent; index++) {
        place_window(&window, filter, index, scale, old_extent);
        for (int64_t row = 0; row < outer; row++) {
            const uint8_t *source = (const uint8_t *)pixels->data + row * old_extent * inner;
            uint8_t *target = (uint8_t *)resized->data + (row * extent + index) * inner;
            for (int64_t i = 0; i < inner; i++)
                target[i] = blend(&window, source + i, inner);
        }
    }
    env_free(env, window.weights);
    return resized;
}

Array *pixels_resize(Env *env, Array *pixels, int64_t height, int64_t width, tj_filter filter) {
    Filter chosen = filter == TJ_FILTER_BICUBIC ? (Filter){cubic, 2} : (Filter){triangle, 1};
    AUTO_RELEASE Array *narrowed = resize_axis(env, pixels, 1, width, chosen);
    return narrowed ? resize_axis(env, narrowed, 0, height, chosen) : NULL;
}
