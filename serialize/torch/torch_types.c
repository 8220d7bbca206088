/* The table of PyTorch's element types. */
#include "serialize/torch/torch_types.h"

#include "support/env.h"

#include <string.h>

static const struct {
    tj_dtype dtype;
    int code;
    const char *alias, *storage;
} types[] = {
    {TJ_UINT8, 0, "uint8", "ByteStorage"},
    {TJ_INT8, 1, "int8", "CharStorage"},
    {TJ_INT16, 2, "short", "ShortStorage"},
    {TJ_INT32, 3, "int", "IntStorage"},
    {TJ_INT64, 4, "long", "LongStorage"},
    {TJ_FLOAT16, 5, "half", "HalfStorage"},
    {TJ_FLOAT32, 6, "float", "FloatStorage"},
    {TJ_FLOAT64, 7, "double", "DoubleStorage"},
    {TJ_COMPLEX64, 9, "cfloat", "ComplexFloatStorage"},
    {TJ_COMPLEX128, 10, "cdouble", "ComplexDoubleStorage"},
    {TJ_BOOL, 11, "bool", "BoolStorage"},
    {TJ_BFLOAT16, 15, "bfloat16", "BFloat16Storage"},
    {TJ_FLOAT8_E5M2, 23, "float8_e5m2", "Float8_e5m2Storage"},
    {TJ_FLOAT8_E4M3FN, 24, "float8_e4m3fn", "Float8_e4m3fnStorage"},
    {TJ_UINT16, 27, "uint16", "UInt16Storage"},
    {TJ_UINT32, 28, "uint32", "UInt32Storage"},
    {TJ_UINT64, 29, "uint64", "UInt64Storage"},
};

tj_dtype torch_dtype_of_code(int64_t code) {
    for (int i = 0; i < COUNT_OF(types); i++)
        if (types[i].code == code) return types[i].dtype;
    return TJ_DTYPE_DEFAULT;
}

tj_dtype torch_dtype_named(const char *name) {
    for (int i = 0; i < COUNT_OF(types); i++)
        if (!strcmp(name, types[i].alias) || !strcmp(name, tj_dtype_name(types[i].dtype)))
            return types[i].dtype;
    return TJ_DTYPE_DEFAULT;
}

tj_dtype torch_dtype_of_storage(const char *name) {
    for (int i = 0; i < COUNT_OF(types); i++)
        if (!strcmp(name, types[i].storage)) return types[i].dtype;
    return TJ_DTYPE_DEFAULT;
}

int torch_dtype_code(tj_dtype dtype) {
    for (int i = 0; i < COUNT_OF(types); i++)
        if (types[i].dtype == dtype) return types[i].code;
    return -1;
}
