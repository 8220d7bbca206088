/* Products of complex numbers that stay interleaved, as those of a rotary embedding. */
#pragma once

#include "ir/passes/passes.h"

/* Where pairs (a, b) meet a smaller table (c, d) and become (ac - bd, ad + bc), the parts would be read and
 * written with a stride of two, which no vector does. This multiplies whole rows by (c, c), and subtracts the
 * rows with their neighbours swapped, times (d, -d). */
bool rotate_in_rows(Graph *graph, const PassOptions *options);
