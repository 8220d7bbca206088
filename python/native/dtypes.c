/* Dtypes as DLPack and the buffer protocol spell them. */
#include "native.h"

enum { BOOL_CODE = 6, E4M3FN_CODE = 10, E4M3FNUZ_CODE, E5M2_CODE, E5M2FNUZ_CODE, E8M0_CODE };

static const struct Spelling {
    tj_dtype dtype;
    uint8_t code;
    const char *format;
} spellings[] = {
    {TJ_FLOAT32, kDLFloat, "f"},
    {TJ_INT64, kDLInt, "l"},
    {TJ_BOOL, BOOL_CODE, "?"},
    {TJ_FLOAT64, kDLFloat, "d"},
    {TJ_FLOAT16, kDLFloat, "e"},
    {TJ_BFLOAT16, kDLBfloat},
    {TJ_INT8, kDLInt, "b"},
    {TJ_INT16, kDLInt, "h"},
    {TJ_INT32, kDLInt, "i"},
    {TJ_UINT8, kDLUInt, "B"},
    {TJ_UINT16, kDLUInt, "H"},
    {TJ_UINT32, kDLUInt, "I"},
    {TJ_UINT64, kDLUInt, "L"},
    {TJ_COMPLEX64, kDLComplex, "Zf"},
    {TJ_COMPLEX128, kDLComplex, "Zd"},
    {TJ_FLOAT8_E4M3FN, E4M3FN_CODE},
    {TJ_FLOAT8_E4M3FNUZ, E4M3FNUZ_CODE},
    {TJ_FLOAT8_E5M2, E5M2_CODE},
    {TJ_FLOAT8_E5M2FNUZ, E5M2FNUZ_CODE},
    {TJ_FLOAT8_E8M0, E8M0_CODE},
};

#define FOR_EACH_SPELLING(s) \
    for (const struct Spelling *s = spellings; s < spellings + sizeof spellings / sizeof *spellings; s++)

DLDataType dlpack_type_of(tj_dtype dtype) {
    FOR_EACH_SPELLING(s) {
        if (s->dtype == dtype) return (DLDataType){s->code, (uint8_t)(8 * tj_dtype_size(dtype)), 1};
    }
    return (DLDataType){0};
}

tj_dtype dtype_of_dlpack(DLDataType type) {
    FOR_EACH_SPELLING(s) {
        if (s->code == type.code && 8 * tj_dtype_size(s->dtype) == type.bits && type.lanes == 1)
            return s->dtype;
    }
    return TJ_DTYPE_DEFAULT;
}

const char *buffer_format_of(tj_dtype dtype) {
    FOR_EACH_SPELLING(s) {
        if (s->dtype == dtype) return s->format;
    }
    return NULL;
}

tj_dtype dtype_of_buffer(const char *format, Py_ssize_t item_size) {
    if (!format) format = "B";
    if (*format && strchr("@=<", *format)) format++;
    /* A letter gives the kind of an integer, but its size depends on the prefix. */
    if (format[0] && !format[1] && strchr("bhilqnBHILQN", *format) && item_size <= 8)
        return dtype_of_dlpack((DLDataType){*format >= 'a' ? kDLInt : kDLUInt, (uint8_t)(8 * item_size), 1});
    FOR_EACH_SPELLING(s) {
        if (s->format && !strcmp(s->format, format) && tj_dtype_size(s->dtype) == (size_t)item_size)
            return s->dtype;
    }
    return TJ_DTYPE_DEFAULT;
}

int parse_dtype(PyObject *name, void *dtype) {
    const char *text = PyUnicode_AsUTF8AndSize(name, NULL);
    if (!text) return 0;
    *(tj_dtype *)dtype = tj_dtype_named(text);
    return *(tj_dtype *)dtype || raise_status(TJ_ERROR_ARGUMENT, "there is no dtype \"%s\"", text);
}
