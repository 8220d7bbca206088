/* Making tensors: from data, from a number, and from random numbers. */
#include "ir/library/draws.h"
#include "tracer/core/autocast.h"
#include "tracer/core/objects.h"
#include "tracer/ops/elementwise.h"

static bool check_dtype(Builder *b, tj_dtype dtype) {
    return dtype_is(dtype, DTYPE_ANY) || build_fail(b, "%d is not a dtype", (int)dtype);
}

/* Any other bits would break what the ops assume of bools and of the small storage dtypes. */
static void clean_elements(Array *array) {
    uint8_t *bytes = array->data;
    int bits = dtype_bits(array->dtype);
    for (int64_t i = 0; array->dtype == TJ_BOOL && i < array->count; i++)
        bytes[i] = bytes[i] != 0;
    for (int64_t i = 0; array->dtype != TJ_BOOL && bits < 8 && i < array->count; i++)
        bytes[i] &= (1 << bits) - 1;
}

tj_tensor *tj_from_data_at(const char *place, tj_context *context, tj_dtype dtype, tj_list shape,
                           const void *data) {
    BEGIN_OP_OR_RETURN(scope, b, context, place, "from_data");
    Ints extents = list_ints(context, shape);
    int64_t count = 0;
    if (builder_ok(b) && shape_count(&context->env, extents.count, extents.at, &count) && count && !data)
        build_fail(b, "the data is NULL");
    AUTO_RELEASE Array *array =
        builder_ok(b) ? array_from(&context->env, dtype, extents.count, extents.at, data) : NULL;
    if (array) clean_elements(array);
    tj_tensor *tensor = tensor_from_array(context, array);
    return op_scope_end(&scope, tensor);
}

tj_tensor *tj_placeholder_at(const char *place, tj_context *context, tj_dtype dtype, tj_list shape) {
    BEGIN_OP_OR_RETURN(scope, b, context, place, "placeholder");
    Ints extents = list_ints(context, shape);
    int64_t count;
    if (!check_dtype(b, dtype) || !check_room_for_parts(&context->env, dtype, extents.count) ||
        !shape_count(&context->env, extents.count, extents.at, &count))
        return op_scope_end(&scope, NULL);
    Type type = type_of_shape(dtype, extents.count, extents.at);
    return op_scope_end(&scope, tensor_placeholder(context, &type));
}

tj_tensor *tj_full_at(const char *place, tj_context *context, tj_dtype dtype, tj_list shape,
                      tj_operand value) {
    BEGIN_OP_OR_RETURN(scope, b, context, place, "full");
    Dims dims = list_dims(context, shape);
    require_number_fits(context, value, dtype);
    return op_scope_result(&scope, check_dtype(b, dtype)
                                       ? build_broadcast(b, operand_value(context, value, dtype), dims)
                                       : NULL);
}

tj_tensor *tj_full_like_at(const char *place, tj_tensor *x, tj_operand value) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x), place, "full_like");
    tensor_check(x->context, x);
    tj_dtype dtype = x->type.dtype;
    if (dtype_is_half(dtype) && !number_fits(value.real + (double)value.integer, dtype))
        dtype = autocast_widened(x->context, dtype);
    require_number_fits(x->context, value, dtype);
    return op_scope_result(&scope,
                           build_broadcast(b, operand_value(x->context, value, dtype), type_dims(&x->type)));
}

tj_tensor *tj_arange_at(const char *place, tj_context *context, tj_operand count) {
    BEGIN_OP_OR_RETURN(scope, b, context, place, "arange");
    return op_scope_result(&scope, build_iota(b, operand_dim(context, count)));
}

static Value *draw(tj_context *context, tj_distribution distribution, tj_dtype dtype, Dims shape) {
    if (distribution != TJ_DISTRIBUTION_UNIFORM && distribution != TJ_DISTRIBUTION_NORMAL)
        return build_fail(tracer_builder(context), "%d is not a distribution", (int)distribution);
    Draw stream = tracer_draw(context);
    Op op = distribution == TJ_DISTRIBUTION_UNIFORM ? OP_RANDOM_UNIFORM : OP_RANDOM_NORMAL;
    return tracer_op(context, op, VALUES(stream.key, stream.counter),
                     &(Attrs){.shape = shape, .dtype = dtype});
}

tj_tensor *tj_random_at(const char *place, tj_context *context, tj_distribution distribution, tj_dtype dtype,
                        tj_list shape) {
    BEGIN_OP_OR_RETURN(scope, b, context, place, "random");
    return op_scope_result(&scope, draw(context, distribution, dtype, list_dims(context, shape)));
}

tj_tensor *tj_random_like_at(const char *place, tj_distribution distribution, tj_tensor *x) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(x), place, "random");
    tensor_check(x->context, x);
    return op_scope_result(&scope, draw(x->context, distribution, x->type.dtype, type_dims(&x->type)));
}

tj_tensor *tj_randint_at(const char *place, tj_context *context, int64_t low, int64_t high, tj_list shape) {
    BEGIN_OP_OR_RETURN(scope, b, context, place, "randint");
    if (low >= high) build_fail(b, "the range from %lld to %lld is empty", (long long)low, (long long)high);
    Dims dims = list_dims(context, shape);
    Draw stream = tracer_draw(context);
    Value *first = build_int(b, TJ_INT64, low);
    return op_scope_result(&scope,
                           build_integers_from_bits(b, stream, dims, first, build_int(b, TJ_INT64, high)));
}
