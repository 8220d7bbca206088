/* What every other header builds on: the version, errors, element types and the allocator.
 * The library owns the strings that these functions give, and any thread may call them. */
#ifndef TRACEJIT_BASE_H
#define TRACEJIT_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define TJ_BEGIN_DECLARATIONS extern "C" {
#define TJ_END_DECLARATIONS }
#else
#define TJ_BEGIN_DECLARATIONS
#define TJ_END_DECLARATIONS
#endif

#define TJ_VERSION_MAJOR 0
#define TJ_VERSION_MINOR 1
#define TJ_VERSION_PATCH 0

/** The most axes that a tensor can have. */
#define TJ_MAX_RANK 12

TJ_BEGIN_DECLARATIONS

/** The kind of an error. Later releases may add kinds. */
typedef enum tj_status {
    TJ_OK = 0,
    TJ_ERROR_ARGUMENT = 1,    /**< a wrong shape, dtype, name, index or option */
    TJ_ERROR_FORMAT = 2,      /**< a damaged or foreign file, or text that does not parse */
    TJ_ERROR_IO = 3,          /**< a file could not be read or written */
    TJ_ERROR_MEMORY = 4,      /**< the allocator or the device refused */
    TJ_ERROR_LIMIT = 5,       /**< past a stated limit of size or nesting */
    TJ_ERROR_UNSUPPORTED = 6, /**< valid, but not something that tracejit does */
    TJ_ERROR_GUARD = 7,       /**< a call broke an assumption that was recorded with the graph */
    TJ_ERROR_BACKEND = 8,     /**< LLVM, NVRTC or the driver is missing, or failed */
    TJ_ERROR_CANCELLED = 9,   /**< the caller stopped the call */
    TJ_ERROR_INTERNAL = 10    /**< a fault in tracejit */
} tj_status;

/** An error as a plain value. The message, always terminated, names the cause and the source location. */
typedef struct tj_error {
    tj_status status;
    char message[2044];
} tj_error;

/** Element types. Those from TJ_FLOAT8_E4M3FN to TJ_UINT2 are for storage: they take a byte an element, and
 *  can be moved and cast but not computed with. A complex element is two floats, the real part first. */
typedef enum tj_dtype {
    TJ_DTYPE_DEFAULT = 0, /**< in options: not given */
    TJ_FLOAT32 = 1,
    TJ_FLOAT64 = 2,
    TJ_FLOAT16 = 3,
    TJ_BFLOAT16 = 4,
    TJ_INT8 = 5,
    TJ_INT16 = 6,
    TJ_INT32 = 7,
    TJ_INT64 = 8,
    TJ_UINT8 = 9,
    TJ_UINT16 = 10,
    TJ_UINT32 = 11,
    TJ_UINT64 = 12,
    TJ_BOOL = 13,
    TJ_FLOAT8_E4M3FN = 14,
    TJ_FLOAT8_E4M3FNUZ = 15,
    TJ_FLOAT8_E5M2 = 16,
    TJ_FLOAT8_E5M2FNUZ = 17,
    TJ_FLOAT8_E8M0 = 18,
    TJ_FLOAT4_E2M1 = 19,
    TJ_INT4 = 20,
    TJ_UINT4 = 21,
    TJ_INT2 = 22,
    TJ_UINT2 = 23,
    TJ_COMPLEX64 = 24,
    TJ_COMPLEX128 = 25
} tj_dtype;

/** Where memory comes from. Both functions may be called from any thread. `allocate` returns NULL to
 *  refuse; `alignment` is a power of two. All zeros means the C library's allocator. */
typedef struct tj_allocator {
    void *(*allocate)(void *user, size_t size, size_t alignment);
    void (*release)(void *user, void *memory);
    void *user;
} tj_allocator;

/** The running library's version, such as "0.1.0". Static storage; thread-safe. */
const char *tj_version(void);

/** The name of `dtype`, such as "float32". Static storage; thread-safe. */
const char *tj_dtype_name(tj_dtype dtype);

/** The dtype with this name ("float32") or short name ("f32"), else TJ_DTYPE_DEFAULT. Thread-safe. */
tj_dtype tj_dtype_named(const char *name);

/** The bytes that one element takes in memory; 0 if `dtype` is not a dtype. Thread-safe. */
size_t tj_dtype_size(tj_dtype dtype);

TJ_END_DECLARATIONS

#endif
