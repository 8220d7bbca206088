/* Mixed precision: which dtype each op runs in. The tracer applies these rules to each op as it is called,
 * and graph_autocast to a whole graph. Only float32, float16 and bfloat16 operands are ever cast. */
#pragma once

#include "ir/build.h"

typedef enum Precision {
    PRECISION_WIDEST, /* that of its operands, among which a scalar counts only if it must */
    PRECISION_LOW,
    PRECISION_FULL /* float32 */
} Precision;

typedef struct Autocast {
    tj_dtype dtype; /* float16 or bfloat16; any other switches the rules off */
    uint8_t precisions[OP_COUNT];
} Autocast;

Autocast autocast_defaults(tj_dtype dtype);
/* Moves ops to a precision. Their names, which may be NULL, stand between commas or spaces. */
bool autocast_move_ops(Env *env, Autocast *rules, const char *names, Precision precision);

static inline bool dtype_is_half(tj_dtype dtype) {
    return dtype == TJ_FLOAT16 || dtype == TJ_BFLOAT16;
}

static inline bool autocast_changes(tj_dtype dtype) {
    return dtype == TJ_FLOAT32 || dtype_is_half(dtype);
}

/* Whether rounding to a half-precision dtype keeps a number finite and, unless it is zero, far from zero. A
 * mask of float32's lowest value does not fit, and neither does an epsilon of 1e-12 in float16. */
bool number_fits(double number, tj_dtype dtype);
/* Whether an operand is a norm's scale, bias or statistic, or attention's mask, which stay float32. */
bool operand_stays_wide(Op op, int index);

/* The operands, cast as the op wants them, in the builder's arena. Optional ones may be NULL. */
Values autocast_operands(Builder *b, const Autocast *rules, Op op, const Attrs *attrs, Values operands);

/* Applies the rules to every node. Outputs, and the values that enter and leave blocks, keep their dtypes.
 * `input_dtypes`, if not NULL, gives each such input port a new dtype, as for converted weights. */
bool graph_autocast(Graph *graph, const Autocast *rules, const tj_dtype *input_dtypes);
