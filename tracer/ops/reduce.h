/* What scripts share with the reductions and products of the C API. */
#pragma once

#include "tracer/core/tracer.h"

/* Inside an op scope: promotes the operands, casts them as a matmul's under autocast, and fixes a dynamic
 * extent where the example broadcasts it. */
Value *tracer_einsum(tj_context *context, const char *equation, Values operands);
