/* TensorProto, in its three forms (raw bytes, external bytes, typed lists), and as a file of its own. */
#include "serialize/onnx/tensor.h"

#include "serialize/onnx/onnx.h"

#include <inttypes.h>
#include <string.h>

enum { MOST_REALIGNED_BYTES = 1 << 14 };

static bool is_packed(tj_dtype dtype) {
    return dtype_is(dtype, DTYPE_STORAGE) && dtype_bits(dtype) < 8;
}

static bool read_shape(Env *env, size_t rank, const int64_t *shape, int64_t *count) {
    if (rank > TJ_MAX_RANK)
        return env_fail(env, TJ_ERROR_LIMIT, "it has %zu axes, and at most %d are supported", rank,
                        TJ_MAX_RANK);
    return shape_count(env, (int)rank, shape, count);
}

static bool check_amount(Env *env, const Onnx__TensorProto *tensor, tj_dtype dtype, uint64_t found,
                         uint64_t needed, const char *unit) {
    return found == needed ||
           env_fail(env, TJ_ERROR_FORMAT, "it holds %" PRIu64 " %s, and %s%s needs %" PRIu64, found, unit,
                    dtype_short_name(dtype), shape_label((int)tensor->n_dims, tensor->dims).text, needed);
}

/* Copies, widening packed elements to a byte each and making every true the same. */
static Array *decode_bytes(Env *env, const Onnx__TensorProto *tensor, tj_dtype dtype, const uint8_t *raw) {
    Array *array = array_new(env, dtype, (int)tensor->n_dims, tensor->dims);
    if (!array || array->count == 0) return array;
    if (is_packed(dtype))
        onnx_unpack_bits(raw, array);
    else if (dtype == TJ_BOOL)
        for (int64_t i = 0; i < array->count; i++)
            ((uint8_t *)array->data)[i] = raw[i] != 0;
    else
        memcpy(array->data, raw, array_bytes(array));
    return array;
}

static Array *read_raw(TensorSource *source, const Onnx__TensorProto *tensor, tj_dtype dtype, int64_t count) {
    Env *env = source->arena->env;
    uint64_t size = onnx_raw_size(dtype, count);
    Blob *file = source->blob;
    Bytes raw;
    if (tensor->data_location != ONNX_DATA_EXTERNAL)
        raw = wire_borrowed(tensor->raw_data);
    else if (!tensor_source_locate(source, tensor, size, &file, &raw))
        return NULL;
    if (!check_amount(env, tensor, dtype, raw.size, size, "bytes")) return NULL;
    if (is_packed(dtype) || dtype == TJ_BOOL || count == 0) return decode_bytes(env, tensor, dtype, raw.at);
    if (!source->may_be_unaligned || !dtype_is(dtype, DTYPE_FLOAT) || size <= MOST_REALIGNED_BYTES)
        return array_in_blob(env, dtype, (int)tensor->n_dims, tensor->dims, file, raw.at);
    Array *array = array_wrap(env, dtype, (int)tensor->n_dims, tensor->dims, (void *)raw.at, &file->shared);
    if (array) array->read_only = true;
    return array;
}

typedef struct TypedList {
    const void *items;
    size_t count, item_size;
} TypedList;

static TypedList list_for(const Onnx__TensorProto *tensor, tj_dtype dtype) {
    switch (dtype) {
    case TJ_FLOAT32: return (TypedList){tensor->float_data, tensor->n_float_data, sizeof(float)};
    case TJ_FLOAT64: return (TypedList){tensor->double_data, tensor->n_double_data, sizeof(double)};
    case TJ_INT64: return (TypedList){tensor->int64_data, tensor->n_int64_data, sizeof(int64_t)};
    case TJ_UINT32:
    case TJ_UINT64: return (TypedList){tensor->uint64_data, tensor->n_uint64_data, sizeof(uint64_t)};
    default: return (TypedList){tensor->int32_data, tensor->n_int32_data, sizeof(int32_t)};
    }
}

/* An item of a list holds the bits of one element, or of one byte of packed elements, in its low bytes. */
static Array *read_list(Env *env, const Onnx__TensorProto *tensor, tj_dtype dtype, int64_t count) {
    TypedList list = list_for(tensor, dtype);
    size_t width = tj_dtype_size(dtype);
    if (!check_amount(env, tensor, dtype, list.count, onnx_raw_size(dtype, count) / width, "values"))
        return NULL;
    if (width == list.item_size) return decode_bytes(env, tensor, dtype, list.items);
    uint8_t *raw = env_alloc(env, list.count + 1, width);
    if (!raw) return NULL;
    for (size_t i = 0; i < list.count; i++)
        memcpy(raw + i * width, (const uint8_t *)list.items + i * list.item_size, width);
    Array *array = decode_bytes(env, tensor, dtype, raw);
    env_free(env, raw);
    return array;
}

Array *array_of_tensor(TensorSource *source, const Onnx__TensorProto *tensor) {
    Env *env = source->arena->env;
    tj_dtype dtype;
    int64_t count = 0;
    if (!onnx_dtype(env, tensor->data_type, &dtype) || !read_shape(env, tensor->n_dims, tensor->dims, &count))
        return NULL;
    if (tensor->has_raw_data || tensor->data_location == ONNX_DATA_EXTERNAL)
        return read_raw(source, tensor, dtype, count);
    return read_list(env, tensor, dtype, count);
}

/* Each value has either one index into the flat array, or one for each axis. */
static bool place_values(Env *env, const Array *values, const Array *indices, Array *dense) {
    bool flat = indices->rank == 1;
    if (values->rank != 1 || indices->dtype != TJ_INT64 || indices->rank < 1 ||
        indices->shape[0] != values->count ||
        !(flat || (indices->rank == 2 && indices->shape[1] == dense->rank)))
        return env_fail(env, TJ_ERROR_FORMAT, "sparse indices %s do not fit values %s",
                        array_label(indices).text, array_label(values).text);
    int axes = flat ? 1 : dense->rank;
    size_t width = tj_dtype_size(dense->dtype);
    for (int64_t i = 0; i < values->count; i++) {
        int64_t place = 0;
        for (int axis = 0; axis < axes; axis++) {
            int64_t index = array_int(indices, i * axes + axis),
                    extent = flat ? dense->count : dense->shape[axis];
            if (index < 0 || index >= extent)
                return env_fail(env, TJ_ERROR_FORMAT, "sparse index %" PRId64 " lies outside %s", index,
                                array_label(dense).text);
            place = place * extent + index;
        }
        memcpy((char *)dense->data + place * width, (const char *)values->data + i * width, width);
    }
    return true;
}

Array *array_of_sparse_tensor(TensorSource *source, const Onnx__SparseTensorProto *sparse) {
    Env *env = source->arena->env;
    int64_t count;
    if (!sparse->values || !sparse->indices) env_fail(env, TJ_ERROR_FORMAT, "it lacks its values or indices");
    if (env_failed(env) || !read_shape(env, sparse->n_dims, sparse->dims, &count)) return NULL;
    AUTO_RELEASE Array *values = array_of_tensor(source, sparse->values);
    AUTO_RELEASE Array *indices = values ? array_of_tensor(source, sparse->indices) : NULL;
    Array *dense = indices ? array_zeros(env, values->dtype, (int)sparse->n_dims, sparse->dims) : NULL;
    if (dense && !place_values(env, values, indices, dense)) {
        array_release(dense);
        dense = NULL;
    }
    return dense;
}

Array *onnx_tensor_read(Env *env, Blob *blob) {
    SCRATCH_ARENA(arena, env);
    TensorSource source = {.arena = &arena, .blob = blob};
    const Onnx__TensorProto *tensor =
        onnx_unpack(&arena, &onnx__tensor_proto__descriptor, (Bytes){blob->bytes, blob->size});
    return tensor ? array_of_tensor(&source, tensor) : NULL;
}

bool onnx_tensor_write(Env *env, const char *path, const char *name, const Array *array) {
    if (dtype_is(array->dtype, DTYPE_COMPLEX))
        return env_fail(env, TJ_ERROR_UNSUPPORTED, "%s: complex numbers are not supported in .pb; use .npy",
                        path);
    uint64_t size = onnx_raw_size(array->dtype, array->count);
    if (size > INT32_MAX)
        return env_fail(env, TJ_ERROR_LIMIT, "%s: %s is past the 2 GiB that a .pb file holds; use .npy", path,
                        array_label(array).text);
    Onnx__TensorProto tensor = onnx_tensor_head(name, array->dtype, array);

    SCRATCH_TEXT(head, env);
    wire_put_message(&head, &tensor);
    wire_put_header(&head, ONNX_RAW_DATA_FIELD, size);
    uint8_t *packed = is_packed(array->dtype) ? env_alloc(env, size + 1, 1) : NULL;
    if (packed) onnx_pack_bits(array, packed);
    FileWriter writer;
    if (!env_failed(env) && file_begin(&writer, env, path)) {
        file_write(&writer, head.bytes, head.length);
        file_write(&writer, packed ? packed : array->data, size);
        file_commit(&writer);
    }
    env_free(env, packed);
    return !env_failed(env);
}
