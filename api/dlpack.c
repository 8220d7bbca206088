/* Tensors to and from DLPack. */
#include "tracer/core/objects.h"

#include <dlpack/dlpack.h>
#include <tracejit/dlpack.h>

enum { BOOL_CODE = 6 /* kDLBool, which older headers lack */ };

/* Zero bits if DLPack has no such type. */
static DLDataType dlpack_type(tj_dtype dtype) {
    if (!dtype_is(dtype, DTYPE_COMPUTABLE | DTYPE_COMPLEX)) return (DLDataType){0};
    int code = dtype == TJ_BOOL                 ? BOOL_CODE
               : dtype == TJ_BFLOAT16           ? kDLBfloat
               : dtype_is(dtype, DTYPE_FLOAT)   ? kDLFloat
               : dtype_is(dtype, DTYPE_COMPLEX) ? kDLComplex
               : dtype_is(dtype, DTYPE_SIGNED)  ? kDLInt
                                                : kDLUInt;
    return (DLDataType){(uint8_t)code, (uint8_t)(8 * tj_dtype_size(dtype)), 1};
}

static tj_dtype dtype_for(DLDataType type) {
    for (int dtype = TJ_FLOAT32; dtype < DTYPE_END; dtype++) {
        DLDataType ours = dlpack_type((tj_dtype)dtype);
        if (ours.bits && ours.code == type.code && ours.bits == type.bits && type.lanes == 1)
            return (tj_dtype)dtype;
    }
    return TJ_DTYPE_DEFAULT;
}

/* ---- In */

typedef struct Loan {
    Shared shared;
    tj_allocator allocator;
    DLManagedTensor *managed;
} Loan;

static void give_back(DLManagedTensor *managed) {
    if (managed && managed->deleter) managed->deleter(managed);
}

static void end_loan(Shared *shared) {
    Loan loan = *(Loan *)shared;
    give_back(loan.managed);
    allocator_release(&loan.allocator, shared);
}

static bool describe(Env *env, const DLTensor *given, Array *view) {
    tj_dtype dtype = dtype_for(given->dtype);
    if (given->device.device_type != kDLCPU && given->device.device_type != kDLCUDAHost)
        return env_fail(env, TJ_ERROR_UNSUPPORTED, "the tensor is on device type %d, not in host memory",
                        (int)given->device.device_type);
    if (!dtype)
        return env_fail(env, TJ_ERROR_UNSUPPORTED, "there is no dtype for code %d with %d bits and %d lanes",
                        given->dtype.code, given->dtype.bits, given->dtype.lanes);
    if (given->ndim > 0 && !given->shape) return env_fail(env, TJ_ERROR_ARGUMENT, "the shape is NULL");
    if (!array_borrow(view, env, dtype, given->ndim, given->shape,
                      given->data ? (char *)given->data + given->byte_offset : NULL))
        return false;
    for (int axis = 0; view->count && given->strides && axis < view->rank; axis++) {
        int64_t reach = view->shape[axis] > 1 ? MAX_ELEMENTS / (view->shape[axis] - 1) : INT64_MAX;
        if (given->strides[axis] > reach || given->strides[axis] < -reach)
            return env_fail(env, TJ_ERROR_LIMIT, "the strides reach past the limit of 2^40 elements");
    }
    return view->data || !view->count || env_fail(env, TJ_ERROR_ARGUMENT, "the data is NULL");
}

/* `strides` is NULL for row-major. */
static Array *borrowed_or_copied(Env *env, const Array *view, const int64_t *strides, Shared *loan) {
    int64_t dense[TJ_MAX_RANK];
    for (int axis = view->rank - 1; axis >= 0; axis--)
        dense[axis] = axis == view->rank - 1 ? 1 : dense[axis + 1] * view->shape[axis + 1];
    if (!strides) strides = dense;
    if (view->count && view->dtype != TJ_BOOL && strides_are_dense(view->rank, view->shape, strides) &&
        array_is_aligned(view))
        return array_wrap(env, view->dtype, view->rank, view->shape, view->data, loan);
    return array_gather(env, view->dtype, view->rank, view->shape, view->data, strides);
}

tj_tensor *tj_from_dlpack(tj_context *context, DLManagedTensor *managed) {
    if (context_ok(context) && !managed)
        env_fail(&context->env, TJ_ERROR_ARGUMENT, "tj_from_dlpack: the tensor is NULL");
    Loan *loan = context_ok(context) ? ENV_NEW(&context->env, Loan, 1) : NULL;
    if (!loan) {
        give_back(managed);
        return NULL;
    }
    Env *env = &context->env;
    *loan = (Loan){.allocator = env->allocator, .managed = managed};
    shared_init(&loan->shared, end_loan);
    Array view = {0};
    AUTO_RELEASE Array *array =
        describe(env, &managed->dl_tensor, &view)
            ? borrowed_or_copied(env, &view, managed->dl_tensor.strides, &loan->shared)
            : NULL;
    shared_release(&loan->shared);
    tj_tensor *tensor = tensor_from_array(context, array);
    return tensor ? tensor : context_locate(context, "tj_from_dlpack");
}

/* ---- Out */

static void delete_export(DLManagedTensor *managed) {
    Array *array = managed->manager_ctx;
    allocator_release(&array->allocator, managed);
    array_release(array);
}

DLManagedTensor *tj_to_dlpack(tj_tensor *x) {
    if (!context_ok(tj_context_of(x))) return NULL;
    Env *env = &x->context->env;
    Array *array = tensor_array(x);
    if (array && !dlpack_type(array->dtype).bits)
        env_fail(env, TJ_ERROR_UNSUPPORTED, "DLPack has no type for %s", tj_dtype_name(array->dtype));
    if (env_failed(env)) return context_locate(x->context, "tj_to_dlpack");
    /* The receiver may write to what it gets. */
    array = array_is_private(array) && !tensor_is_weight(tensor_root(x)) ? array_retain(array)
                                                                         : array_copy(env, array);
    DLManagedTensor *managed = array ? ENV_NEW(env, DLManagedTensor, 1) : NULL;
    if (!managed) {
        array_release(array);
        return NULL;
    }
    *managed =
        (DLManagedTensor){{array->data, {kDLCPU, 0}, array->rank, dlpack_type(array->dtype), array->shape},
                          array,
                          delete_export};
    return managed;
}
