/* Types of values. */
#include "ir/type.h"

#include "support/integers.h"

Type type_make(tj_dtype dtype, Dims dims) {
    Type type = {.dtype = dtype, .rank = (int)min_int(dims.count, TJ_MAX_RANK)};
    for (int i = 0; i < type.rank; i++)
        type.dims[i] = dims.at[i];
    return type;
}

Type type_scalar(tj_dtype dtype) {
    return (Type){.dtype = dtype};
}

Type type_of_shape(tj_dtype dtype, int rank, const int64_t *shape) {
    Type type = {.dtype = dtype, .rank = rank};
    for (int i = 0; i < rank; i++)
        type.dims[i] = dim_const(shape[i]);
    return type;
}

Type type_of_array(const Array *array) {
    return type_of_shape(array->dtype, array->rank, array->shape);
}

void type_shape(const Type *type, int64_t unknown, int64_t *shape) {
    for (int i = 0; i < type->rank && i < TJ_MAX_RANK; i++)
        shape[i] = dim_is_const(type->dims[i]) ? type->dims[i].constant : unknown;
}

Array *array_of_type(Env *env, const Type *type) {
    int64_t shape[TJ_MAX_RANK];
    type_shape(type, 0, shape);
    return array_new(env, type->dtype, type->rank, shape);
}

bool check_type_extents(Env *env, const Type *type) {
    if (!check_room_for_parts(env, type->dtype, type->rank)) return false;
    int64_t shape[TJ_MAX_RANK], count;
    type_shape(type, 1, shape);
    return shape_count(env, type->rank, shape, &count);
}

Type type_substitute(Arena *arena, const Type *type, SymbolLookup lookup, void *user) {
    Type result = *type;
    for (int i = 0; i < type->rank; i++)
        result.dims[i] = dim_substitute(arena, type->dims[i], lookup, user);
    return result;
}

bool type_equal(const Type *a, const Type *b) {
    return a->dtype == b->dtype && dims_equal(type_dims(a), type_dims(b));
}

bool type_is_static(const Type *type) {
    return dims_are_const(type_dims(type));
}

int64_t type_static_count(const Type *type) {
    if (!type_is_static(type)) return -1;
    int64_t count = 1;
    for (int i = 0; i < type->rank; i++)
        if (!checked_mul(count, type->dims[i].constant, &count)) return -1;
    return count;
}

Label type_label(const Type *type) {
    Label label = {0};
    label_append(&label, "%s%s", dtype_short_name(type->dtype), dims_label(type_dims(type)).text);
    return label;
}
