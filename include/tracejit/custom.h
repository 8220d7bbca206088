/* Custom ops: a shape rule, a C kernel and a gradient, registered on a context under a name.
 *
 *     static bool same_type(const tj_shape_call *call) {
 *         call->outputs[0] = call->inputs[0];
 *         return call->inputs[0].dtype == TJ_FLOAT32 || tj_op_fail(call->error, "it takes float32");
 *     }
 *
 *     tj_register_op(context, "my.shrink", .shape = same_type, .kernel = shrink);
 *     tj_tensor *y = tj_custom("my.shrink", x);
 *
 * An op must be a pure function of its inputs and attributes: calls are merged, dropped if nothing needs
 * them, and made while compiling if the inputs are constants. Files hold only its name and attributes, so
 * register it before loading one.
 *
 * What a callback is given belongs to the library, and lasts until the callback returns. Other ownership is
 * as context.h says. Each function says which threads may call it. */
#ifndef TRACEJIT_CUSTOM_H
#define TRACEJIT_CUSTOM_H

#include <tracejit/function.h>

/** The most that a custom op can have. */
#define TJ_MAX_OP_INPUTS 32
#define TJ_MAX_OP_OUTPUTS 8
#define TJ_MAX_OP_ATTRIBUTES 32

TJ_BEGIN_DECLARATIONS

/* ---- Attributes */

typedef enum tj_attribute_kind {
    TJ_ATTRIBUTE_INTEGER = 1,
    TJ_ATTRIBUTE_REAL = 2,
    TJ_ATTRIBUTE_TEXT = 3,
    TJ_ATTRIBUTE_INTEGERS = 4,
    TJ_ATTRIBUTE_REALS = 5
} tj_attribute_kind;

/** A named value. Only the fields of its kind count. */
typedef struct tj_attribute {
    const char *name;
    tj_attribute_kind kind;
    int count; /**< of a list */
    int64_t integer;
    double real;
    const char *text;
    const int64_t *integers;
    const double *reals;
} tj_attribute;

/** An attribute of this kind. It borrows what it is given. Thread-safe. */
tj_attribute tj_integer_attribute(const char *name, int64_t value);
tj_attribute tj_real_attribute(const char *name, double value);
tj_attribute tj_text_attribute(const char *name, const char *value);
tj_attribute tj_integers_attribute(const char *name, const int64_t *values, int count);
tj_attribute tj_reals_attribute(const char *name, const double *values, int count);

/** For callbacks: writes the message as printf would, unless there is one, and returns false. The call that
 * led here then fails with TJ_ERROR_ARGUMENT, the op's name and its source line. Thread-safe for different
 * errors. */
bool tj_op_fail(tj_error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* ---- Shape rules */

/** An extent: `value` if `formula` is NULL, and otherwise one that follows from dynamic axes, such as
 * 2 * batch. Then `value` is -1. */
typedef struct tj_extent {
    int64_t value;
    const void *formula;
} tj_extent;

typedef struct tj_type {
    tj_dtype dtype;
    int rank;
    tj_extent shape[TJ_MAX_RANK];
} tj_type;

/** Later releases may add fields at the end, here and in the other two kinds of call. */
typedef struct tj_shape_call {
    void *user;
    const tj_attribute *attributes; /**< all of the op's, in the order of their declaration */
    tj_error *error;
    const tj_type *inputs;
    int input_count;
    tj_type *outputs; /**< to fill in */
    int output_count;
} tj_shape_call;

/** An extent that is known. Thread-safe. */
tj_extent tj_fixed_extent(int64_t value);

/** Arithmetic on extents, for the shape rule that was given `call`, on its thread. The results last until it
 * returns. Division rounds down, and requires a positive divisor. An overflow fails the call. */
tj_extent tj_extent_add(const tj_shape_call *call, tj_extent a, tj_extent b);
tj_extent tj_extent_sub(const tj_shape_call *call, tj_extent a, tj_extent b);
tj_extent tj_extent_mul(const tj_shape_call *call, tj_extent a, tj_extent b);
tj_extent tj_extent_div(const tj_shape_call *call, tj_extent a, tj_extent b);
tj_extent tj_extent_min(const tj_shape_call *call, tj_extent a, tj_extent b);
tj_extent tj_extent_max(const tj_shape_call *call, tj_extent a, tj_extent b);

/** What the kernel relies on: a == b, or a <= b. Fails with `message` now if it cannot hold, and otherwise
 * before any call of the kernel for which it does not. For the shape rule's own thread; nothing is kept. */
bool tj_require_equal(const tj_shape_call *call, tj_extent a, tj_extent b, const char *message);
bool tj_require_at_most(const tj_shape_call *call, tj_extent a, tj_extent b, const char *message);

/* ---- Kernels */

/** The arrays are dense, row-major, in host memory and aligned to their elements. They have passed the shape
 * rule. No output overlaps another array. */
typedef struct tj_kernel_call {
    void *user;
    const tj_attribute *attributes;
    tj_error *error;
    const tj_array *inputs; /**< only to be read */
    int input_count;
    const tj_array *outputs; /**< every element is to be written */
    int output_count;
} tj_kernel_call;

/* ---- Gradients */

/** The tensors are being recorded, so the rule is written with the ops of ops.h, custom ones included. */
typedef struct tj_gradient_call {
    void *user;
    const tj_attribute *attributes;
    tj_error *error;
    tj_tensor *const *inputs;
    int input_count;
    tj_tensor *const *outputs;
    int output_count;
    tj_tensor *const *output_gradients; /**< zeros where none flows back */
    tj_tensor **input_gradients;        /**< to fill in, each in its input's shape; one left NULL is zero */
} tj_gradient_call;

/* ---- Registering and calling */

/** Each callback returns false to fail. The shape rule and the kernel may run on any thread that calls a
 * function, on several at once, and must not use the context. The gradient runs on the context's thread. */
typedef struct tj_op_options {
    size_t struct_size;
    /** Checks the inputs' dtypes, ranks and extents, and the attributes, and gives the outputs' types. It
     * runs many times, with dynamic extents and with known ones. Required. */
    bool (*shape)(const tj_shape_call *call);
    /** Required. It is not called if all the outputs are empty. */
    bool (*kernel)(const tj_kernel_call *call);
    /** Without one, it is an error for a gradient to flow through the op. */
    bool (*gradient)(const tj_gradient_call *call);
    void *user;
    int inputs;                     /**< that every call has; 1 */
    int optional_inputs;            /**< that may follow those */
    int outputs;                    /**< 1 */
    const tj_attribute *attributes; /**< their names, kinds and defaults */
    int attribute_count;
    /** The kernel takes float16 and bfloat16. Otherwise autocast gives it float32. */
    bool takes_half;
    int onnx_version; /**< of its domain, in exported files; 1 */
} tj_op_options;

/** tj_register_op(context, name, .shape = rule, .kernel = kernel): adds an op for as long as the context
 * lasts. The name is a domain, a dot and a word, such as "com.example.Shrink"; that is ONNX's op Shrink of
 * the domain com.example. "my.shrink" is also TorchScript's torch.ops.my.shrink. It is an error if the name
 * is taken. All but `user` is copied. For the context's thread. */
#define tj_register_op(context, ...) tj_register_op_with(context, TJ_LAST_(tj_op_options, __VA_ARGS__))
bool tj_register_op_with(tj_context *context, const char *name, const tj_op_options *options);

/** tj_custom(name, input, attributes...): applies the op to a tensor or a tuple, and gives a tensor or a
 * tuple that the current scope owns. Attributes that are left out have their defaults. For the context's
 * thread. */
#define tj_custom(name, ...) TJ_CUSTOM_(name, __VA_ARGS__, tj_integer_attribute(NULL, 0))
#define TJ_CUSTOM_(name, input, ...)                                         \
    tj_custom_at(TJ_HERE, name, input, TJ_ARRAY_(tj_attribute, __VA_ARGS__), \
                 TJ_LENGTH_(tj_attribute, __VA_ARGS__) - 1)
tj_tensor *tj_custom_at(const char *place, const char *name, tj_tensor *input, const tj_attribute *attributes,
                        int attribute_count);

TJ_END_DECLARATIONS

#endif
