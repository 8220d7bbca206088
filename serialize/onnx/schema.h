/* What import and export both know of the format: its messages, enumerations and element types. */
#pragma once

#include "ir/array.h"
#include "serialize/onnx/onnx.pb-c.h"
#include "serialize/reading/wire.h"

typedef enum OnnxAttributeType {
    ONNX_ATTRIBUTE_FLOAT = 1,
    ONNX_ATTRIBUTE_INT = 2,
    ONNX_ATTRIBUTE_STRING = 3,
    ONNX_ATTRIBUTE_TENSOR = 4,
    ONNX_ATTRIBUTE_GRAPH = 5,
    ONNX_ATTRIBUTE_FLOATS = 6,
    ONNX_ATTRIBUTE_INTS = 7,
    ONNX_ATTRIBUTE_STRINGS = 8,
    ONNX_ATTRIBUTE_SPARSE_TENSOR = 11,
} OnnxAttributeType;

enum { ONNX_DATA_EXTERNAL = 1, ONNX_RAW_DATA_FIELD = 9 };

/* A string field that is absent reads as empty. */
static inline const char *onnx_string(const char *field) {
    return field ? field : "";
}

/* As wire_unpack, with every raw_data borrowed. */
void *onnx_unpack(Arena *arena, const ProtobufCMessageDescriptor *descriptor, Bytes bytes);

/* A TensorProto without its data. It points to `name`, which may be NULL, and to the array's shape. */
Onnx__TensorProto onnx_tensor_head(const char *name, tj_dtype dtype, const Array *array);
int32_t onnx_element_type(tj_dtype dtype);
/* Fails on strings, complex numbers and what is no element type. */
bool onnx_dtype(Env *env, int64_t element_type, tj_dtype *dtype);

/* The size of raw_data, in which elements of under eight bits share bytes, the first in the low bits. */
uint64_t onnx_raw_size(tj_dtype dtype, int64_t count);
/* Both are for those elements only. `raw` has onnx_raw_size bytes. */
void onnx_pack_bits(const Array *array, uint8_t *raw);
void onnx_unpack_bits(const uint8_t *raw, Array *array);
