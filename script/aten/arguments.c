#include "script/aten/arguments.h"

#include "ir/complex.h"
#include "script/eval/ops.h"
#include "serialize/torch/torch_types.h"
#include "support/integers.h"

#include <tracejit/ops.h>

static Declared *declaration_of(Evaluation *eval, tj_tensor *tensor) {
    return map_get_pointer(&eval->declared, tensor_root(tensor));
}

static tj_operand initial_values(tj_tensor *like, tj_init init) {
    tj_operand scale = tj_real_operand(init.scale);
    if (init.kind == TJ_INIT_CONSTANT) return scale;
    tj_tensor *unit =
        init.kind == TJ_INIT_NORMAL ? tj_randn_like(like) : tj_sub(tj_mul(tj_rand_like(like), 2), 1);
    return tj_tensor_operand(tj_mul(unit, scale));
}

tj_tensor *as_data(Evaluation *eval, Item item) {
    tj_tensor *tensor = as_tensor(eval, item);
    Declared *declared = eval->constructing ? declaration_of(eval, tensor) : NULL;
    if (!declared || !declared->init.kind) return tensor;
    tj_tensor *weight = tensor_root(tensor);
    tj_assign_at(NULL, weight, initial_values(weight, declared->init));
    declared->init.kind = TJ_INIT_DEFAULT;
    return tensor;
}

int as_axis(Evaluation *eval, Item item) {
    return (int)min_int(max_int(as_int(eval, item), INT32_MIN), INT32_MAX);
}

tj_dtype as_dtype(Evaluation *eval, Item item) {
    int64_t code = as_int(eval, item);
    if (!torch_dtype_of_code(code))
        eval_refuse(eval, "PyTorch's dtype number %lld is not supported", (long long)code);
    return torch_dtype_of_code(code);
}

Item dtype_item(Evaluation *eval, tj_dtype dtype) {
    if (torch_dtype_code(dtype) < 0)
        return eval_refuse(eval, "PyTorch has no dtype %s", tj_dtype_name(dtype));
    return (Item){ITEM_INT, .is_dtype = true, .dim = dim_const(torch_dtype_code(dtype))};
}

static tj_operand constant_operand(Item number) {
    return number.kind == ITEM_FLOAT ? tj_real_operand(number.real)
           : number.kind == ITEM_INT ? tj_integer_operand(number.dim.constant)
                                     : tj_bool_operand(number.truth);
}

static tj_tensor *complex_scalar(Evaluation *eval, Items parts) {
    tj_tensor *real = to_tensor(eval, parts.at[0]), *imaginary = to_tensor(eval, parts.at[1]);
    BEGIN_OP_OR_RETURN(scope, b, eval->context, NULL, "complex");
    Parts values = {tensor_value(eval->context, real)};
    values.imaginary = tensor_value(eval->context, imaginary);
    return op_scope_result(&scope, build_complex(b, values));
}

tj_operand plain_operand(Evaluation *eval, Item item) {
    if (is_complex_number(item)) return tj_tensor_operand(complex_scalar(eval, items_of(item)));
    if (item.kind == ITEM_NONE) return TJ_NONE;
    if (is_constant(item)) return constant_operand(item);
    return tj_tensor_operand(is_number(item) ? to_tensor(eval, item) : as_data(eval, item));
}

tj_dtype promoted_dtype(Items items) {
    Promotion promotion = {0};
    for (int i = 0; i < items.count; i++) {
        if (items.at[i].kind == ITEM_TENSOR)
            promotion_add_tensor(&promotion, tensor_type(items.at[i].tensor));
        if (is_complex_number(items.at[i])) promotion.numbers = TJ_COMPLEX64;
        if (is_number(items.at[i]))
            promotion_add_operand(&promotion, constant_operand((Item){items.at[i].kind}));
    }
    return promotion_result(&promotion);
}

void read_operands(Evaluation *eval, const Item *items, int count, tj_operand *operands) {
    for (int i = 0; i < count; i++) {
        operands[i] = plain_operand(eval, items[i]);
        if (items[i].kind != ITEM_TENSOR && operands[i].tensor)
            operands[i].tensor =
                tj_cast_at(NULL, operands[i].tensor, promoted_dtype((Items){(Item *)items, count}));
    }
}

tj_list as_list(Evaluation *eval, Item item) {
    Items items = sequence_elements(eval, item);
    tj_operand *operands = ARENA_NEW(&eval->arena, tj_operand, items.count);
    for (int i = 0; operands && i < items.count; i++)
        operands[i] = plain_operand(eval, items.at[i]);
    return tj_operands(operands, operands ? items.count : 0);
}

Ints as_ints(Evaluation *eval, Item item) {
    Items items = sequence_elements(eval, item);
    int64_t *ints = ARENA_NEW(&eval->arena, int64_t, items.count);
    for (int i = 0; ints && i < items.count; i++)
        ints[i] = as_int(eval, items.at[i]);
    return eval_ok(eval) ? (Ints){ints, items.count} : (Ints){0};
}

Dims as_dims(Evaluation *eval, Item item) {
    Items items = sequence_elements(eval, item);
    Dim *dims = ARENA_NEW(&eval->arena, Dim, items.count);
    for (int i = 0; dims && i < items.count; i++)
        dims[i] = as_dim(eval, items.at[i]);
    return eval_ok(eval) ? (Dims){dims, items.count} : (Dims){0};
}

Value *as_value(Evaluation *eval, Item item) {
    return item.kind == ITEM_NONE ? NULL : tensor_value(eval->context, as_data(eval, item));
}

Values as_values(Evaluation *eval, Item item) {
    Items items = sequence_elements(eval, item);
    Value **values = ARENA_NEW(&eval->arena, Value *, items.count);
    for (int i = 0; values && i < items.count; i++)
        values[i] = as_value(eval, items.at[i]);
    return eval_ok(eval) ? (Values){values, items.count} : NO_VALUES;
}

Value *as_value_of(Evaluation *eval, Item item, tj_dtype dtype) {
    return item.kind == ITEM_NONE ? NULL : operand_value(eval->context, plain_operand(eval, item), dtype);
}

WideValues as_wide_values(Evaluation *eval, Op like, const Item *items, int count, tj_dtype dtype) {
    tj_operand operands[MOST_WIDE_OPERANDS];
    for (int i = 0; i < count; i++)
        operands[i] = plain_operand(eval, items[i]);
    WideValues wide = {0};
    wide.dtype = wide_operands(eval->context, like, operands, count, dtype, wide.at);
    return wide;
}

/* The range is require_number_fits's. */
static void require_fits_integers(Evaluation *eval, Item number, tj_dtype dtype) {
    bool is_signed = dtype_is(dtype, DTYPE_SIGNED);
    int64_t highest = INT64_MAX >> max_int(63 - dtype_bits(dtype) + is_signed, 0);
    const char *message = arena_format(&eval->arena, "the value does not fit %s", tj_dtype_name(dtype));
    eval_require(eval, number_op(eval, "le", number, int_item(highest)), message);
    eval_require(eval, number_op(eval, "ge", number, int_item(-highest - is_signed)), message);
}

bool check_number_fits(Evaluation *eval, Item item, tj_dtype dtype) {
    if (is_complex_number(item) && !dtype_is(dtype, DTYPE_COMPLEX))
        eval_raise(eval, "RuntimeError: a complex number does not fit %s", tj_dtype_name(dtype));
    bool may_overflow = item.kind == ITEM_FLOAT || (item.kind == ITEM_INT && dtype_bits(dtype) < 64);
    if (is_number(item) && is_constant(item))
        require_number_fits(eval->context, constant_operand(item), dtype);
    else if (may_overflow && dtype_is(dtype, DTYPE_INTEGER))
        require_fits_integers(eval, item, dtype);
    return eval_ok(eval);
}
