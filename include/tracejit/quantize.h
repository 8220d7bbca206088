/* Storing the weights of products and embeddings in 16, 8 or 4 bits.
 *
 *     tj_function *small = tj_quantize(model, TJ_INT8);
 *     tj_function_free(model);
 *
 * Activations keep their dtypes, unless `.activations` is set. context.h says who owns the results and
 * which thread may call these. */
#ifndef TRACEJIT_QUANTIZE_H
#define TRACEJIT_QUANTIZE_H

#include <tracejit/autocast.h>

TJ_BEGIN_DECLARATIONS

/** tj_quantize(function, dtype): a new function, for the caller to free, that takes and gives the same. It
 * has a module of its own, so `function` and its weights stay as they are, and may be freed. The dtype is
 * TJ_FLOAT16, TJ_BFLOAT16, TJ_INT8 or TJ_INT4, and the options say what to leave out. Small weights stay too,
 * and so do those that the dtype cannot hold. Under TJ_INT4, an embedding's table takes int8, as does any
 * weight of its shape. */
#define tj_quantize(function, ...) tj_quantize_with(function, TJ_LAST_(tj_convert_options, __VA_ARGS__))
tj_function *tj_quantize_with(tj_function *function, tj_dtype dtype, const tj_convert_options *options);

/** An error is the norm of the change in a floating-point output over that output's norm, for the output
 * where that is greatest. */
typedef struct tj_weight_error {
    const char *name;
    tj_dtype dtype; /**< that it is stored in */
    double error;   /**< if this weight alone is rounded */
} tj_weight_error;

/** Later releases may add fields at the end. */
typedef struct tj_quantization_report {
    double error; /**< if all are rounded, and any activations */
    int weight_count;
    const tj_weight_error *weights; /**< those that are rounded, the greatest error first */
} tj_quantization_report;

/** tj_check_quantization(function, input, dtype): what tj_quantize would do to the outputs for this input. It
 * runs the model on the CPU once for each weight, and changes no state. The report belongs to the current
 * scope. */
#define tj_check_quantization(function, input, ...) \
    tj_check_quantization_with(function, input, TJ_LAST_(tj_convert_options, __VA_ARGS__))
const tj_quantization_report *tj_check_quantization_with(tj_function *function, tj_tensor *input,
                                                         tj_dtype dtype, const tj_convert_options *options);

TJ_END_DECLARATIONS

#endif
