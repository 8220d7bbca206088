/* Copying values out of a program's buffers. */
#include "jit/tap.h"

#include "jit/memory.h"

#include <string.h>

/* A StoredValue at the sizes of one call, in elements. */
typedef struct Layout {
    int rank;
    int64_t shape[TJ_MAX_RANK], strides[TJ_MAX_RANK], offset;
} Layout;

static bool evaluate(Env *env, const Work *work, Dim dim, int64_t *value) {
    return dim_evaluate(env, dim, slot_lookup, (void *)work->sizes, value);
}

/* False for a value without elements, and for one whose sizes a later step has yet to set, so that it would
 * not lie within the `room` of its buffer. */
static bool find_layout(Env *env, const Work *work, const StoredValue *value, int64_t room, Layout *layout) {
    layout->rank = value->shape.count;
    if (!evaluate(env, work, value->offset, &layout->offset) || layout->offset < 0) return false;
    int64_t last = layout->offset;
    for (int axis = 0; axis < layout->rank; axis++) {
        int64_t *extent = &layout->shape[axis], *stride = &layout->strides[axis], span;
        if (!evaluate(env, work, value->shape.at[axis], extent) ||
            !evaluate(env, work, value->strides[axis], stride) || *extent <= 0 || *stride < 0)
            return false;
        if (__builtin_mul_overflow(*extent - 1, *stride, &span) || __builtin_add_overflow(last, span, &last))
            return false;
    }
    return last < room;
}

static void gather(Array *array, const char *memory, const Layout *layout) {
    size_t size = tj_dtype_size(array->dtype);
    int64_t index[TJ_MAX_RANK] = {0}, at = layout->offset;
    for (int64_t i = 0; i < array->count; i++) {
        memcpy((char *)array->data + (size_t)i * size, memory + (size_t)at * size, size);
        int axis = layout->rank - 1;
        for (; axis >= 0 && ++index[axis] == layout->shape[axis]; axis--) {
            at -= (layout->shape[axis] - 1) * layout->strides[axis];
            index[axis] = 0;
        }
        if (axis >= 0) at += layout->strides[axis];
    }
}

static void tap_buffer(const ValueTap *tap, Env *env, const DeviceHooks *device, const Work *work,
                       const Buffer *buffer) {
    size_t bytes = 0;
    if (!buffer_bytes(env, buffer, work->sizes, &bytes) || bytes == 0) return;
    const char *memory = work->pointers[buffer->id];
    char *copy = device ? env_alloc(env, 1, bytes) : NULL;
    if (copy && !device->read(work->queue, copy, memory, bytes))
        env_fail(env, TJ_ERROR_INTERNAL, "a stored value cannot be read from the device");
    int64_t room = (int64_t)(bytes / tj_dtype_size(buffer->dtype));
    for (const StoredValue *value = buffer->values; value && !env_failed(env); value = value->next) {
        Layout layout;
        if (!find_layout(env, work, value, room, &layout)) continue;
        Array *array = array_new(env, buffer->dtype, layout.rank, layout.shape);
        if (!array) break;
        gather(array, device ? copy : memory, &layout);
        tap->take(tap->user, env, array);
        array_release(array);
    }
    env_free(env, copy);
}

bool tap_step(const ValueTap *tap, Env *env, const DeviceHooks *device, const Work *work) {
    for (int i = 0; i < work->step->launches.count; i++) {
        const Launch *launch = &work->step->launches.at[i];
        for (int j = 0; j < launch->buffers.count && !env_failed(env); j++)
            if (launch->writes[j] && launch->buffers.at[j]->values)
                tap_buffer(tap, env, device, work, launch->buffers.at[j]);
    }
    return !env_failed(env);
}
