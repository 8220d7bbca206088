/* ONNX's element types, and how it packs the smallest of them. */
#include "serialize/onnx/schema.h"

#include <inttypes.h>
#include <string.h>

enum { ELEMENT_STRING = 8, ELEMENT_COMPLEX64 = 14, ELEMENT_COMPLEX128 = 15 };

static const int32_t element_types[DTYPE_END] = {
    [TJ_FLOAT32] = 1,
    [TJ_UINT8] = 2,
    [TJ_INT8] = 3,
    [TJ_UINT16] = 4,
    [TJ_INT16] = 5,
    [TJ_INT32] = 6,
    [TJ_INT64] = 7,
    [TJ_BOOL] = 9,
    [TJ_FLOAT16] = 10,
    [TJ_FLOAT64] = 11,
    [TJ_UINT32] = 12,
    [TJ_UINT64] = 13,
    [TJ_BFLOAT16] = 16,
    [TJ_FLOAT8_E4M3FN] = 17,
    [TJ_FLOAT8_E4M3FNUZ] = 18,
    [TJ_FLOAT8_E5M2] = 19,
    [TJ_FLOAT8_E5M2FNUZ] = 20,
    [TJ_UINT4] = 21,
    [TJ_INT4] = 22,
    [TJ_FLOAT4_E2M1] = 23,
    [TJ_FLOAT8_E8M0] = 24,
    [TJ_UINT2] = 25,
    [TJ_INT2] = 26,
};

void *onnx_unpack(Arena *arena, const ProtobufCMessageDescriptor *descriptor, Bytes bytes) {
    const ProtobufCFieldDescriptor *raw_data =
        protobuf_c_message_descriptor_get_field(&onnx__tensor_proto__descriptor, ONNX_RAW_DATA_FIELD);
    return wire_unpack(arena, descriptor, bytes, raw_data);
}

int32_t onnx_element_type(tj_dtype dtype) {
    return element_types[dtype];
}

Onnx__TensorProto onnx_tensor_head(const char *name, tj_dtype dtype, const Array *array) {
    return (Onnx__TensorProto){PROTOBUF_C_MESSAGE_INIT(&onnx__tensor_proto__descriptor),
                               .name = (char *)name,
                               .has_data_type = true,
                               .data_type = onnx_element_type(dtype),
                               .n_dims = (size_t)array->rank,
                               .dims = (int64_t *)array->shape};
}

bool onnx_dtype(Env *env, int64_t element_type, tj_dtype *dtype) {
    for (*dtype = TJ_FLOAT32; (int)*dtype < DTYPE_END; ++*dtype)
        if (element_type && element_types[*dtype] == element_type) return true;
    *dtype = TJ_FLOAT32;
    if (element_type == ELEMENT_STRING)
        return env_fail(env, TJ_ERROR_UNSUPPORTED, "strings are not supported");
    if (element_type == ELEMENT_COMPLEX64 || element_type == ELEMENT_COMPLEX128)
        return env_fail(env, TJ_ERROR_UNSUPPORTED, "complex numbers are not supported");
    if (element_type <= 0) return env_fail(env, TJ_ERROR_FORMAT, "it has no element type");
    return env_fail(env, TJ_ERROR_UNSUPPORTED, "element type %" PRId64 " is not known", element_type);
}

uint64_t onnx_raw_size(tj_dtype dtype, int64_t count) {
    if (dtype_is(dtype, DTYPE_STORAGE)) return ((uint64_t)count * dtype_bits(dtype) + 7) / 8;
    return (uint64_t)count * tj_dtype_size(dtype);
}

void onnx_pack_bits(const Array *array, uint8_t *raw) {
    const uint8_t *codes = array->data;
    int64_t bits = dtype_bits(array->dtype);
    memset(raw, 0, onnx_raw_size(array->dtype, array->count));
    for (int64_t i = 0; i < array->count; i++)
        raw[i * bits / 8] |= (uint8_t)((codes[i] & ((1 << bits) - 1)) << (i * bits % 8));
}

void onnx_unpack_bits(const uint8_t *raw, Array *array) {
    uint8_t *codes = array->data;
    int64_t bits = dtype_bits(array->dtype);
    for (int64_t i = 0; i < array->count; i++)
        codes[i] = (uint8_t)((raw[i * bits / 8] >> (i * bits % 8)) & ((1 << bits) - 1));
}
