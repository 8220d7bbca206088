/* Reading the arguments of an intrinsic: from a script's items to what the tracer and the op library take. */
#pragma once

#include "script/eval/evaluation.h"
#include "tracer/ops/elementwise.h"

/* A tensor whose elements are wanted, not just its type. A weight that was only planned gets them now. */
tj_tensor *as_data(Evaluation *eval, Item item);
int as_axis(Evaluation *eval, Item item);
tj_dtype as_dtype(Evaluation *eval, Item item);
Item dtype_item(Evaluation *eval, tj_dtype dtype);
Ints as_ints(Evaluation *eval, Item item);
Dims as_dims(Evaluation *eval, Item item);

/* ---- For the public API */

tj_operand plain_operand(Evaluation *eval, Item item);
tj_list as_list(Evaluation *eval, Item item);
/* What PyTorch promotes these tensors and numbers to. */
tj_dtype promoted_dtype(Items items);
/* A number that is held in a tensor must still rank as a number in promotion, so it is cast beforehand. */
void read_operands(Evaluation *eval, const Item *items, int count, tj_operand *operands);

/* ---- Inside an op scope. None gives NULL. */

Value *as_value(Evaluation *eval, Item item);
Values as_values(Evaluation *eval, Item item);
/* A tensor or a number, as a value of `dtype`. */
Value *as_value_of(Evaluation *eval, Item item, tj_dtype dtype);

typedef struct WideValues {
    Value *at[MOST_WIDE_OPERANDS];
    tj_dtype dtype; /* to round the result to */
} WideValues;

/* The tensors and numbers of an elementwise formula, as wide_operands gives them. */
WideValues as_wide_values(Evaluation *eval, Op like, const Item *items, int count, tj_dtype dtype);
/* Fails, as PyTorch does, if the item is a number that would overflow `dtype`. One that only the run knows
 * is checked then, if `dtype` is an integer. */
bool check_number_fits(Evaluation *eval, Item item, tj_dtype dtype);
