/* Drawing a weight's first values, which waits until something needs them. */
#include "runtime/philox.h"
#include "support/integers.h"
#include "tracer/core/backends.h"
#include "tracer/core/objects.h"

#include <math.h>

bool tensor_is_available(const tj_tensor *tensor) {
    return tensor->array || tensor->weight.init.kind != TJ_INIT_DEFAULT;
}

/* In (0, 1). */
static double unit_interval(uint64_t bits) {
    return ((double)(uint32_t)bits + 0.5) * 0x1p-32;
}

/* Each draw gives two elements: its halves, or for a normal distribution their Box-Muller transform. */
static void draw_pair(const WeightInfo *info, int64_t index, double pair[2]) {
    uint64_t bits = philox(info->key, info->counter, (uint64_t)index);
    double first = unit_interval(bits), second = unit_interval(bits >> 32), scale = info->init.scale;
    if (info->init.kind == TJ_INIT_UNIFORM) {
        pair[0] = scale * (2 * first - 1);
        pair[1] = scale * (2 * second - 1);
        return;
    }
    double radius = scale * sqrt(-2 * log(first)), angle = 2 * M_PI * second;
    pair[0] = radius * cos(angle);
    pair[1] = radius * sin(angle);
}

static void fill(Array *array, const WeightInfo *info) {
    double pair[2] = {info->init.scale, info->init.scale};
    for (int64_t i = 0; i < array->count; i++) {
        if (info->init.kind != TJ_INIT_CONSTANT && i % 2 == 0) draw_pair(info, i / 2, pair);
        element_from_double(array->dtype, array->data, i, pair[i % 2]);
    }
    int64_t row = array->rank ? array->count / max_int(array->shape[0], 1) : 0;
    for (int64_t i = 0; info->has_zero_row && i < row; i++)
        element_from_double(array->dtype, array->data, info->zero_row * row + i, 0);
}

Array *tensor_materialize(Env *env, tj_tensor *tensor) {
    if (tensor->array) return tensor->newer_on_gpu ? tensor_fetch_from_gpu(env, tensor) : tensor->array;
    if (!tensor_is_available(tensor)) {
        const char *what = tensor->kind == TENSOR_RECORDED ? "a value that is being recorded"
                           : tensor_is_weight(tensor)
                               ? "a weight that has not been loaded"
                               : "a placeholder, or made from one or from a weight that has not been loaded";
        return env_fail_null(env, TJ_ERROR_ARGUMENT, "%s has no data: it is %s",
                             type_label(&tensor->type).text, what);
    }
    Array *array = array_of_type(env, &tensor->type);
    if (array) fill(array, &tensor->weight);
    return tensor->array = array;
}
