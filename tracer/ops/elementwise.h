/* The promotion of elementwise operands, as scripts and the losses need it beyond the public API. */
#pragma once

#include "tracer/core/tracer.h"

enum { MOST_WIDE_OPERANDS = 4 };

/* Reads the operands of a formula whose result is promoted to `dtype`, and that autocast treats as the
 * elementwise op `like`. They come widened, so a number keeps its digits beside half precision, and an absent
 * one is NULL. Returns the dtype to round the result to. */
tj_dtype wide_operands(tj_context *context, Op like, const tj_operand *operands, int count, tj_dtype dtype,
                       Value **values);

/* Fails, as PyTorch does, if the operand is a number that would overflow `dtype`. */
bool require_number_fits(tj_context *context, tj_operand operand, tj_dtype dtype);
/* For a write into a tensor of `dtype`: a number that fits it, or a tensor as it is, which the write casts.
 */
Value *value_to_write(tj_context *context, tj_operand operand, tj_dtype dtype);

/* tj_binary_at, where the caller has promoted the operands: a script's number may be held in a tensor.
 * TJ_DTYPE_DEFAULT promotes them as C does. */
tj_tensor *binary_promoted_to(const char *place, const char *op, const tj_operand operands[2],
                              tj_dtype dtype);
