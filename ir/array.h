/* An array is concrete data: dense, row-major and reference counted. Once an array has a second holder,
 * nobody writes to it unless every holder expects that, as with a weight that a training step updates. */
#pragma once

#include "ir/dim_kinds.h"
#include "ir/dtype.h"
#include "support/env.h"
#include "support/shared.h"
#include "support/text.h"

#include <tracejit/context.h>

typedef struct Array {
    Shared shared;
    tj_dtype dtype;
    int rank;
    int64_t shape[TJ_MAX_RANK];
    int64_t count;
    void *data;     /* aligned to the element's size at least, except as array_is_aligned says */
    Shared *owner;  /* what keeps `data` alive; NULL if the array or the caller does */
    bool read_only; /* `data` lies in a file's blob */
    _Atomic(uint8_t)
        byte_range;   /* of a read-only array, as array_has_small_bytes has found it; zero at first */
    tj_device device; /* whose address `data` is, which only its executables can use; zero for the host */
    tj_allocator allocator;
} Array;

/* The elements in a shape; fails on a negative extent, or past the limits of rank and size. */
bool shape_count(Env *env, int rank, const int64_t *shape, int64_t *count);
Label shape_label(int rank, const int64_t *shape);

/* A complex tensor leaves one axis for its parts. */
bool check_room_for_parts(Env *env, tj_dtype dtype, int rank);

/* The data of a new array is not zeroed. */
Array *array_new(Env *env, tj_dtype dtype, int rank, const int64_t *shape);
Array *array_zeros(Env *env, tj_dtype dtype, int rank, const int64_t *shape);
Array *array_from(Env *env, tj_dtype dtype, int rank, const int64_t *shape, const void *data);
Array *array_copy(Env *env, const Array *array);
/* Copies elements that lie `strides` elements apart, and makes every true bool 1. The caller has checked the
 * range. */
Array *array_gather(Env *env, tj_dtype dtype, int rank, const int64_t *shape, const void *first,
                    const int64_t *strides);
/* Whether such elements are row-major and without gaps. */
bool strides_are_dense(int rank, const int64_t *shape, const int64_t *strides);
/* Points at `data` and retains `owner`, which may be NULL. */
Array *array_wrap(Env *env, tj_dtype dtype, int rank, const int64_t *shape, void *data, Shared *owner);
/* Points into a blob's bytes, or copies them if they are not aligned. The caller has checked the range. */
struct Blob;
Array *array_in_blob(Env *env, tj_dtype dtype, int rank, const int64_t *shape, struct Blob *blob,
                     const void *data);
/* Fills in an array in the caller's storage, allocating nothing. It must not be retained or released. */
bool array_borrow(Array *array, Env *env, tj_dtype dtype, int rank, const int64_t *shape, void *data);

/* Both accept NULL. */
Array *array_retain(Array *array);
void array_release(Array *array);

/* ONNX does not align its weights, and copying them would take longer than the rest of loading. So a large,
 * read-only float array may be unaligned. Kernels and the functions of dtype.h can read one; a typed pointer
 * cannot, so code that hands `data` out copies it first. */
static inline bool array_is_aligned(const Array *array) {
    return (uintptr_t)array->data % tj_dtype_size(dtype_of_parts(array->dtype)) == 0;
}

static inline bool array_is_float(const Array *array) {
    return dtype_is(array->dtype, DTYPE_FLOAT);
}

size_t array_bytes(const Array *array);
bool array_has_shape(const Array *array, tj_dtype dtype, int rank, const int64_t *shape);
/* The same dtype, shape and bits. */
bool array_identical(const Array *a, const Array *b);
/* "f32[2, 3]" */
Label array_label(const Array *array);

static inline double array_double(const Array *array, int64_t index) {
    return element_to_double(array->dtype, array->data, index);
}

static inline int64_t array_int(const Array *array, int64_t index) {
    return element_to_int(array->dtype, array->data, index);
}
