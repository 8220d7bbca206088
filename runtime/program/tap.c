/* Copying values out of a program's buffers. */
#include "runtime/program/tap.h"

#include <string.h>

/* A ProgramValue at the sizes of one call, in elements. */
typedef struct Layout {
    int rank;
    int64_t shape[TJ_MAX_RANK], strides[TJ_MAX_RANK], offset;
} Layout;

/* False for a value without elements, and for one whose sizes a later step has yet to set, so that it would
 * not lie within the `room` of its buffer. */
static bool find_layout(Stepper *s, const ProgramValue *value, int64_t room, Layout *layout) {
    layout->rank = value->shape.count;
    if (!stepper_evaluate(s, value->offset, &layout->offset) ||
        !stepper_evaluate_all(s, value->shape, layout->shape) ||
        !stepper_evaluate_all(s, value->strides, layout->strides) || layout->offset < 0)
        return false;
    int64_t last = layout->offset;
    for (int axis = 0; axis < layout->rank; axis++) {
        int64_t extent = layout->shape[axis], stride = layout->strides[axis], span;
        if (extent <= 0 || stride < 0 || !checked_mul(extent - 1, stride, &span) ||
            !checked_add(last, span, &last))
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

static void tap_buffer(const ValueTap *tap, Env *env, Stepper *s, int id) {
    const ProgramBuffer *buffer = program_buffer(s->program, id);
    size_t bytes = 0;
    if (!buffer->values.count || !stepper_buffer_bytes(s, id, &bytes) || bytes == 0) return;
    char *copy = s->host->read ? env_alloc(env, 1, bytes) : NULL;
    if (copy && !s->host->read(s, copy, s->pointers[id], bytes))
        env_fail(env, TJ_ERROR_INTERNAL, "a stored value cannot be read from the device");
    FOR_EACH_ITEM (ProgramValue, value, s->program, buffer->values) {
        Layout layout;
        if (env_failed(env) || !find_layout(s, value, (int64_t)bytes / buffer->element_size, &layout))
            continue;
        Array *array = array_new(env, (tj_dtype)buffer->dtype, layout.rank, layout.shape);
        if (!array) break;
        gather(array, copy ? copy : s->pointers[id], &layout);
        tap->take(tap->user, env, array);
        array_release(array);
    }
    env_free(env, copy);
}

bool tap_step(const ValueTap *tap, Env *env, Stepper *s, const ProgramStep *step) {
    FOR_EACH_ITEM (ProgramLaunch, launch, s->program, step->launches)
        FOR_EACH_ITEM (ProgramArgument, argument, s->program, launch->arguments)
            if (argument->is_written && !env_failed(env)) tap_buffer(tap, env, s, argument->buffer);
    return !env_failed(env);
}
