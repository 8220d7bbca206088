/* Concrete arrays. One that owns its data has it in the same allocation. */
#include "ir/array.h"

#include "support/file.h"
#include "support/integers.h"

#include <string.h>

enum { DATA_ALIGNMENT = 64 };

Label shape_label(int rank, const int64_t *shape) {
    Label label = {"["};
    for (int i = 0; i < rank; i++)
        label_append(&label, "%s%lld", i ? ", " : "", (long long)shape[i]);
    label_append(&label, "]");
    return label;
}

bool shape_count(Env *env, int rank, const int64_t *shape, int64_t *count) {
    if (rank < 0 || rank > TJ_MAX_RANK)
        return env_fail(env, TJ_ERROR_LIMIT, "rank %d is past the limit of %d", rank, TJ_MAX_RANK);
    /* Zero extents are left out of the limit, since strides are products of the others. */
    int64_t product = 1;
    bool empty = false;
    for (int i = 0; i < rank; i++) {
        if (shape[i] < 0)
            return env_fail(env, TJ_ERROR_ARGUMENT, "shape %s has a negative extent",
                            shape_label(rank, shape).text);
        empty = empty || shape[i] == 0;
        if (!checked_mul(product, max_int(shape[i], 1), &product) || product > MAX_ELEMENTS)
            return env_fail(env, TJ_ERROR_LIMIT, "shape %s is past the limit of 2^40 elements",
                            shape_label(rank, shape).text);
    }
    *count = empty ? 0 : product;
    return true;
}

bool check_room_for_parts(Env *env, tj_dtype dtype, int rank) {
    return rank != TJ_MAX_RANK || !dtype_is(dtype, DTYPE_COMPLEX) ||
           env_fail(env, TJ_ERROR_LIMIT, "a complex tensor has at most %d axes", TJ_MAX_RANK - 1);
}

bool array_borrow(Array *array, Env *env, tj_dtype dtype, int rank, const int64_t *shape, void *data) {
    if (!dtype_is(dtype, DTYPE_ANY)) return env_fail(env, TJ_ERROR_ARGUMENT, "%d is not a dtype", (int)dtype);
    int64_t count = 0;
    if (!shape_count(env, rank, shape, &count) || !check_room_for_parts(env, dtype, rank)) return false;
    /* Every call borrows its arrays, and clearing the whole struct would be a slow string instruction. */
    array->shared = (Shared){0};
    array->dtype = dtype;
    array->rank = rank;
    for (int i = 0; i < TJ_MAX_RANK; i++)
        array->shape[i] = i < rank ? shape[i] : 0;
    array->count = count;
    array->data = data;
    array->owner = NULL;
    array->read_only = false;
    atomic_init(&array->byte_range, 0);
    array->device = TJ_DEVICE_DEFAULT;
    array->allocator = (tj_allocator){0};
    return true;
}

static void destroy_array(Shared *shared) {
    Array *array = (Array *)shared;
    tj_allocator allocator = array->allocator;
    shared_release(array->owner);
    allocator_release(&allocator, array);
}

static Array *allocate_array(Env *env, tj_dtype dtype, int rank, const int64_t *shape, bool with_data) {
    Array draft;
    if (!array_borrow(&draft, env, dtype, rank, shape, NULL)) return NULL;
    size_t header = (size_t)round_up(sizeof draft, DATA_ALIGNMENT);
    Array *array = env_alloc_aligned(env, header + (with_data ? array_bytes(&draft) : 0), DATA_ALIGNMENT);
    if (!array) return NULL;
    *array = draft;
    shared_init(&array->shared, destroy_array);
    array->allocator = env->allocator;
    array->data = (char *)array + header;
    return array;
}

Array *array_new(Env *env, tj_dtype dtype, int rank, const int64_t *shape) {
    return allocate_array(env, dtype, rank, shape, true);
}

Array *array_zeros(Env *env, tj_dtype dtype, int rank, const int64_t *shape) {
    Array *array = array_new(env, dtype, rank, shape);
    if (array) memset(array->data, 0, array_bytes(array));
    return array;
}

Array *array_from(Env *env, tj_dtype dtype, int rank, const int64_t *shape, const void *data) {
    Array *array = array_new(env, dtype, rank, shape);
    if (array && array->count) memcpy(array->data, data, array_bytes(array));
    return array;
}

Array *array_copy(Env *env, const Array *array) {
    return array_from(env, array->dtype, array->rank, array->shape, array->data);
}

Array *array_gather(Env *env, tj_dtype dtype, int rank, const int64_t *shape, const void *first,
                    const int64_t *strides) {
    Array *array = array_new(env, dtype, rank, shape);
    int64_t size = (int64_t)tj_dtype_size(dtype), index[TJ_MAX_RANK] = {0}, offset = 0;
    for (int64_t i = 0; array && i < array->count; i++) {
        char *element =
            memcpy((char *)array->data + i * size, (const char *)first + offset * size, (size_t)size);
        if (dtype == TJ_BOOL) *element = *element != 0;
        int axis = rank - 1;
        for (; axis >= 0 && index[axis] == shape[axis] - 1; index[axis--] = 0)
            offset -= index[axis] * strides[axis];
        if (axis < 0) break;
        index[axis]++;
        offset += strides[axis];
    }
    return array;
}

bool strides_are_dense(int rank, const int64_t *shape, const int64_t *strides) {
    int64_t step = 1;
    for (int axis = rank - 1; axis >= 0; step *= shape[axis--])
        if (shape[axis] > 1 && strides[axis] != step) return false;
    return true;
}

Array *array_wrap(Env *env, tj_dtype dtype, int rank, const int64_t *shape, void *data, Shared *owner) {
    Array *array = allocate_array(env, dtype, rank, shape, false);
    if (!array) return NULL;
    if (data) array->data = data;
    array->owner = shared_retain(owner);
    return array;
}

Array *array_in_blob(Env *env, tj_dtype dtype, int rank, const int64_t *shape, Blob *blob, const void *data) {
    if (dtype_is(dtype, DTYPE_ANY) && (uintptr_t)data % tj_dtype_size(dtype) != 0)
        return array_from(env, dtype, rank, shape, data);
    Array *array = array_wrap(env, dtype, rank, shape, (void *)data, &blob->shared);
    if (array) array->read_only = true;
    return array;
}

Array *array_retain(Array *array) {
    return array ? (Array *)shared_retain(&array->shared) : NULL;
}

void array_release(Array *array) {
    if (array) shared_release(&array->shared);
}

size_t array_bytes(const Array *array) {
    return (size_t)array->count * tj_dtype_size(array->dtype);
}

bool array_has_shape(const Array *array, tj_dtype dtype, int rank, const int64_t *shape) {
    if (array->dtype != dtype || array->rank != rank) return false;
    for (int i = 0; i < rank; i++)
        if (array->shape[i] != shape[i]) return false;
    return true;
}

bool array_identical(const Array *a, const Array *b) {
    return array_has_shape(a, b->dtype, b->rank, b->shape) &&
           (a->count == 0 || a->data == b->data || memcmp(a->data, b->data, array_bytes(a)) == 0);
}

Label array_label(const Array *array) {
    Label label = {0};
    label_append(&label, "%s%s", dtype_short_name(array->dtype), shape_label(array->rank, array->shape).text);
    return label;
}
