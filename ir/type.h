/* The type of a value: a dtype, a rank, and a symbolic extent for each axis. */
#pragma once

#include "ir/array.h"
#include "ir/dim.h"

typedef struct Type {
    tj_dtype dtype;
    int rank;
    Dim dims[TJ_MAX_RANK];
} Type;

static inline Dims type_dims(const Type *type) {
    return (Dims){type->dims, type->rank};
}

/* `dims` has at most TJ_MAX_RANK items. */
Type type_make(tj_dtype dtype, Dims dims);
Type type_scalar(tj_dtype dtype);
Type type_of_shape(tj_dtype dtype, int rank, const int64_t *shape);
Type type_of_array(const Array *array);
/* Writes the extents, with `unknown` for each that is not a constant. */
void type_shape(const Type *type, int64_t unknown, int64_t *shape);
/* For a static type. The data is not zeroed. */
Array *array_of_type(Env *env, const Type *type);
/* Fails if a constant extent is negative, or the rank or the constant extents together are past their limit.
 */
bool check_type_extents(Env *env, const Type *type);
Type type_substitute(Arena *arena, const Type *type, SymbolLookup lookup, void *user);

bool type_equal(const Type *a, const Type *b);
bool type_is_static(const Type *type);
/* The number of elements if it is a constant, else -1. */
int64_t type_static_count(const Type *type);
/* "f32[batch, 3]" */
Label type_label(const Type *type);
