/* Mixed precision, in float16 or bfloat16.
 *
 *     tj_autocast_begin(context, TJ_FLOAT16);
 *     tj_tensor *y = tj_apply(module, forward, x);
 *     tj_autocast_end(context);
 *
 * Each op is on one of three lists. Those on `low`, the products, run in half precision, with sums in
 * float32. Those on `full` run in float32. The rest run in the widest dtype of their operands. float64 is
 * never cast. context.h says who owns the results and which thread may call these. */
#ifndef TRACEJIT_AUTOCAST_H
#define TRACEJIT_AUTOCAST_H

#include <tracejit/function.h>

TJ_BEGIN_DECLARATIONS

/** Ops to move to each list, named as in a printed graph, between commas or spaces: "softmax, gelu". */
typedef struct tj_autocast_options {
    size_t struct_size;
    const char *low, *full, *widest;
} tj_autocast_options;

/** tj_autocast_begin(context, dtype): until the matching tj_autocast_end, ops run eagerly, and are recorded,
 * in mixed precision. TJ_FLOAT32 switches it off again. Scopes nest, up to 64 deep, and an inner one starts
 * with the outer's lists. One that a model's code leaves open ends when that code returns.
 *
 * A function or a trainer that is made in a scope keeps it for its later traces. A function that is only
 * called in one runs as it was made, on inputs that are cast to its dtypes. */
#define tj_autocast_begin(context, ...) \
    tj_autocast_begin_with(context, TJ_LAST_(tj_autocast_options, __VA_ARGS__))
bool tj_autocast_begin_with(tj_context *context, tj_dtype dtype, const tj_autocast_options *options);

/** Ends the innermost scope, also after an error. It is an error if there is none. */
void tj_autocast_end(tj_context *context);

/** The innermost scope's dtype, or TJ_FLOAT32. */
tj_dtype tj_autocast_dtype(const tj_context *context);

/** tj_autocast(function, dtype): a new function, for the caller to free, with the same rules applied to the
 * graph, wherever that came from. It takes and gives the same dtypes, and uses the same weights, in the
 * dtypes that they have now. */
#define tj_autocast(function, ...) tj_autocast_with(function, TJ_LAST_(tj_autocast_options, __VA_ARGS__))
tj_function *tj_autocast_with(tj_function *function, tj_dtype dtype, const tj_autocast_options *options);

/** What to leave as it is, each with all that is below it. */
typedef struct tj_convert_options {
    size_t struct_size;
    tj_module *keep;
    tj_module *const *keep_list;
    int keep_count;
    /** Paths of modules or of weights, between commas or spaces: "fc, layer1.0.conv1.weight". */
    const char *keep_names;
    /** Module types, between commas or spaces. A type stands for those derived from it too: see tj_add_type.
     */
    const char *keep_types;
    /** A function of this module, whose graph shows which weights belong to norms. A loaded module may have
     * no types. */
    tj_function *function;
    /** Only for tj_quantize to TJ_INT4: what such a weight multiplies is rounded to int8, by blocks. */
    bool activations;
} tj_convert_options;

/** tj_convert_weights(module, dtype): stores the module's floating-point weights in float16 or bfloat16, or
 * in float32 again, for use under autocast. These stay float32: the weights of norm layers, and any that
 * would overflow. float64 stays too. Functions that were made before no longer fit the weights; tj_autocast
 * makes ones that do. A trainer that is made afterwards keeps float32 master copies. If the call fails,
 * nothing has changed. */
#define tj_convert_weights(module, ...) \
    tj_convert_weights_with(module, TJ_LAST_(tj_convert_options, __VA_ARGS__))
bool tj_convert_weights_with(tj_module *module, tj_dtype dtype, const tj_convert_options *options);

TJ_END_DECLARATIONS

#endif
