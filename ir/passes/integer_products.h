/* Passes for a back end that multiplies narrow integers faster than it does floats. */
#pragma once

#include "ir/passes/passes.h"

/* ---- whole_range.c */
typedef struct WholeRange {
    double low, high; /* infinite if the elements are not known to be whole numbers */
} WholeRange;

/* Whether it is int8 from -64 to 64, which is what quantizers call a reduced range. This is all that a pass
 * learns from the elements of a large constant, so it is a part of a program's name. */
bool array_has_small_bytes(Array *array);
/* What dtypes, small constants, sums and views tell of the elements of `value`. */
WholeRange whole_range(const PassOptions *options, const Value *value);
/* Whether an integer dtype has all of it. */
bool range_fits(WholeRange range, tj_dtype dtype);
double range_magnitude(WholeRange range);

/* ---- recognize_quantized.c: turns a product of two dequantized tensors into one of integers, whose sums are
 * then scaled. It has to run before folding, which makes plain floats of small weights. */
bool recognize_quantized_products(Graph *graph, const PassOptions *options);

/* ---- narrow_integers.c: where the operands of an int32 matmul or conv fit bytes that the processor
 * multiplies, or else int16, makes each a cast from that and pads their depth to whole words. It has to run
 * after folding and simplifying, which undo such casts. */
bool narrow_integer_products(Graph *graph, const PassOptions *options);
/* The bytes that the processor multiplies by this right operand exactly; TJ_DTYPE_DEFAULT if there are none.
 */
tj_dtype byte_product_dtype(const PassOptions *options, const Value *right);

/* Whether a matmul, linear or conv has the depth, and the filters in each group, to gain by integers. */
bool suits_integer_product(const Node *node);
