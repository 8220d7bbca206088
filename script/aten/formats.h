/* The order in which PyTorch's CPU kernels lay out the axes of a result. */
#pragma once

#include "tracer/core/strides.h"

/* With PyTorch's numbers. */
typedef enum MemoryFormat {
    FORMAT_UNKNOWN_ORDER = -1,
    FORMAT_CONTIGUOUS,
    FORMAT_PRESERVE,
    FORMAT_CHANNELS_LAST,
    FORMAT_CHANNELS_LAST_3D,
} MemoryFormat;

/* The axes from the outermost, as strides.h takes them. */
const int *format_order(MemoryFormat format);
Layout formatted_layout(Arena *arena, const Type *type, MemoryFormat format);
/* What ops on images make of these strides. */
MemoryFormat suggested_format(const Layout *layout);
/* Of a copy that keeps the order of the axes. */
Layout preserved_layout(Arena *arena, const Layout *layout);
/* A number among the operands is a layout without axes. */
Layout elementwise_layout(Arena *arena, const Layout *operands, int count, const Type *result);
/* Whether it is known that no op would take another order than row-major from these strides. */
bool is_in_row_major_order(const Layout *layout);
