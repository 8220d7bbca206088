/* The operands of the public API: numbers, lists, type promotion and broadcasting. */
#include "tracer/core/objects.h"

enum { MAX_LIST_ITEMS = 1 << 20 };

static tj_dtype joined(tj_dtype a, tj_dtype b) {
    bool computable =
        dtype_is(a, DTYPE_COMPUTABLE | DTYPE_COMPLEX) && dtype_is(b, DTYPE_COMPUTABLE | DTYPE_COMPLEX);
    return computable ? dtype_promote(a, b) : !a || dtype_is(b, DTYPE_STORAGE) ? b : a;
}

void promotion_add_tensor(Promotion *promotion, const Type *type) {
    tj_dtype *group = type->rank ? &promotion->tensors : &promotion->scalars;
    *group = joined(*group, type->dtype);
}

void promotion_add_operand(Promotion *promotion, tj_operand operand) {
    switch (operand.kind) {
    case TJ_OPERAND_TENSOR: promotion_add_tensor(promotion, tensor_type(operand.tensor)); break;
    case TJ_OPERAND_BOOL: promotion->numbers = joined(promotion->numbers, TJ_BOOL); break;
    case TJ_OPERAND_INTEGER: promotion->numbers = joined(promotion->numbers, TJ_INT64); break;
    case TJ_OPERAND_REAL: promotion->numbers = joined(promotion->numbers, TJ_FLOAT32); break;
    case TJ_OPERAND_NONE: break;
    }
}

static int dtype_kind(tj_dtype dtype) {
    if (dtype_is(dtype, DTYPE_COMPLEX)) return 4;
    return !dtype ? 0 : dtype == TJ_BOOL ? 1 : dtype_is(dtype, DTYPE_INTEGER) ? 2 : 3;
}

static tj_dtype outranking(tj_dtype higher, tj_dtype lower) {
    if (dtype_is(higher, DTYPE_FLOAT) && dtype_is(lower, DTYPE_COMPLEX)) return dtype_with_parts(higher);
    return dtype_kind(lower) > dtype_kind(higher) ? lower : higher;
}

tj_dtype promotion_result(const Promotion *promotion) {
    return outranking(promotion->tensors, outranking(promotion->scalars, promotion->numbers));
}

tj_context *operands_context(const tj_operand *operands, int count) {
    for (int i = 0; i < count; i++)
        if (operands[i].kind == TJ_OPERAND_TENSOR && operands[i].tensor) return operands[i].tensor->context;
    return NULL;
}

Value *operand_value(tj_context *context, tj_operand operand, tj_dtype dtype) {
    Builder *b = tracer_builder(context);
    if (operand.kind == TJ_OPERAND_TENSOR) return build_cast(b, tensor_value(context, operand.tensor), dtype);
    if (!tj_dtype_size(dtype)) return build_fail(b, "%d is not a dtype", (int)dtype);
    tj_dtype made = dtype_is(dtype, DTYPE_STORAGE) ? TJ_FLOAT32 : dtype;
    if (operand.kind == TJ_OPERAND_REAL) return build_cast(b, build_scalar(b, made, operand.real), dtype);
    if (operand.kind == TJ_OPERAND_INTEGER || operand.kind == TJ_OPERAND_BOOL)
        return build_cast(b, build_int(b, made, operand.integer), dtype);
    return build_fail(b, "an operand is missing");
}

Value *index_value(tj_context *context, tj_tensor *indices) {
    Value *value = tensor_value(context, indices);
    if (!dtype_is(dtype_of(value), DTYPE_INTEGER))
        return build_fail(tracer_builder(context), "the indices are %s, not integers",
                          type_label(type_of(value)).text);
    return build_cast(tracer_builder(context), value, TJ_INT64);
}

Dim tracer_dim(tj_context *context, Value *scalar) {
    Builder *b = tracer_builder(context);
    Dim dim = dim_const(0);
    if (!dtype_is(dtype_of(scalar), DTYPE_INTEGER) || type_static_count(type_of(scalar)) != 1)
        build_fail(b, "a size or an index must be one integer, not %s", type_label(type_of(scalar)).text);
    if (!builder_ok(b) || value_as_dims(scalar, &dim, 1) == 1) return dim;
    if (!context->recording) {
        Array *array = tracer_fix_value(context, scalar);
        return dim_const(array ? array_int(array, 0) : 0);
    }
    /* A symbol is never negative, so it takes two. */
    scalar = build_cast(b, scalar, TJ_INT64);
    Dim above = build_bind_size(b, build_with(b, OP_MAX, scalar, 0));
    Dim below = build_bind_size(b, build_with(b, OP_MAX, build_unary(b, OP_NEG, scalar), 0));
    return dim_sub(builder_arena(b), above, below);
}

Dim operand_dim(tj_context *context, tj_operand operand) {
    if (operand.kind == TJ_OPERAND_INTEGER) return dim_const(operand.integer);
    if (operand.kind == TJ_OPERAND_TENSOR) return tracer_dim(context, tensor_value(context, operand.tensor));
    env_fail(&context->env, TJ_ERROR_ARGUMENT, "a size or an index must be an integer");
    return dim_const(0);
}

Dims list_dims(tj_context *context, tj_list list) {
    Builder *b = tracer_builder(context);
    if (list.count < 0 || list.count > MAX_LIST_ITEMS || (list.count && !list.operands && !list.integers))
        build_fail(b, "a list of %d items is not valid", list.count);
    Dim *dims = builder_ok(b) ? ARENA_NEW(builder_arena(b), Dim, (size_t)list.count) : NULL;
    for (int i = 0; dims && i < list.count; i++)
        dims[i] = list.operands ? operand_dim(context, list.operands[i]) : dim_const(list.integers[i]);
    return builder_ok(b) ? (Dims){dims, list.count} : (Dims){0};
}

Ints list_ints(tj_context *context, tj_list list) {
    Dims dims = list_dims(context, list);
    int64_t *ints = ARENA_NEW(builder_arena(tracer_builder(context)), int64_t, (size_t)dims.count);
    for (int i = 0; ints && i < dims.count; i++)
        ints[i] = tracer_fix_dim(context, dims.at[i]);
    return context_ok(context) ? (Ints){ints, dims.count} : (Ints){0};
}

/* Whether, in the example, this axis (counted from the last) has extent 1 and some other operand's has not.
 */
static bool stretches_in_example(Recording *recording, Values operands, Dim dim, int axis) {
    int64_t extent;
    if (dim_is_const(dim) || !recording_knows(recording, dim, &extent) || extent != 1) return false;
    for (int i = 0; i < operands.count; i++)
        if (recording_knows(recording, dim_of(operands.at[i], axis), &extent) && extent != 1) return true;
    return false;
}

/* The IR broadcasts only the constant 1. Where eager code would stretch a dynamic axis, it is guarded and
 * fixed. */
static Value *stretchable(tj_context *context, Values operands, Value *value) {
    Type type = *type_of(value);
    for (int axis = 0; axis < type.rank; axis++)
        if (stretches_in_example(context->recording, operands, type.dims[axis], axis - type.rank))
            type.dims[axis] = dim_const(tracer_fix_dim(context, type.dims[axis]));
    return value ? build_reshape(tracer_builder(context), value, type_dims(&type)) : NULL;
}

Values tracer_operands(tj_context *context, Op op, const Attrs *attrs, Values inputs) {
    if (autocast_is_on(context)) {
        Autocast rules = autocast_in_force(context);
        inputs = autocast_operands(tracer_builder(context), &rules, op, attrs, inputs);
    }
    if (!context->recording || !op_is(op, OP_ELEMENTWISE) || inputs.count < 2) return inputs;
    Value **stretched = ARENA_NEW(&context->recording->arena, Value *, inputs.count);
    if (!stretched) return inputs;
    for (int i = 0; i < inputs.count; i++)
        stretched[i] = stretchable(context, inputs, inputs.at[i]);
    return (Values){stretched, inputs.count};
}

Node *tracer_node(tj_context *context, Op op, Values inputs, const Attrs *attrs) {
    return build_node(tracer_builder(context), op, tracer_operands(context, op, attrs, inputs), attrs);
}

Value *tracer_op(tj_context *context, Op op, Values inputs, const Attrs *attrs) {
    return build(tracer_builder(context), op, tracer_operands(context, op, attrs, inputs), attrs);
}
