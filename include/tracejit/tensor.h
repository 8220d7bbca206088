/* Tensors: making them, grouping them, and reading them. context.h says who owns them and which thread may
 * use them.
 *
 * The same code runs eagerly or is recorded. Whatever it reads back while it is recorded becomes a guard: a
 * later call for which the answer differs fails with TJ_ERROR_GUARD and the line of the read, or is traced
 * again where that was asked for. A negative axis counts from the last. */
#ifndef TRACEJIT_TENSOR_H
#define TRACEJIT_TENSOR_H

#include <tracejit/context.h>

TJ_BEGIN_DECLARATIONS

/* ---- Making */

/** A copy of row-major `data`. */
#define tj_from_data(context, dtype, shape, data) tj_from_data_at(TJ_HERE, context, dtype, shape, data)
tj_tensor *tj_from_data_at(const char *place, tj_context *context, tj_dtype dtype, tj_list shape,
                           const void *data);

/** A dtype and a shape without data: enough to trace a model. Eager ops on it give more of the kind. */
#define tj_placeholder(context, dtype, shape) tj_placeholder_at(TJ_HERE, context, dtype, shape)
tj_tensor *tj_placeholder_at(const char *place, tj_context *context, tj_dtype dtype, tj_list shape);

/** Every element is `value`, a number or a scalar tensor. */
#define tj_full(context, dtype, shape, value) tj_full_at(TJ_HERE, context, dtype, shape, TJ_OPERAND(value))
#define tj_zeros(context, dtype, shape) tj_full(context, dtype, shape, 0)
#define tj_ones(context, dtype, shape) tj_full(context, dtype, shape, 1)
#define tj_full_like(x, value) tj_full_like_at(TJ_HERE, x, TJ_OPERAND(value))
tj_tensor *tj_full_at(const char *place, tj_context *context, tj_dtype dtype, tj_list shape,
                      tj_operand value);
tj_tensor *tj_full_like_at(const char *place, tj_tensor *x, tj_operand value);

/** int64 0, 1, ..., count - 1. */
#define tj_arange(context, count) tj_arange_at(TJ_HERE, context, TJ_OPERAND(count))
tj_tensor *tj_arange_at(const char *place, tj_context *context, tj_operand count);

typedef enum tj_distribution { TJ_DISTRIBUTION_UNIFORM = 1, TJ_DISTRIBUTION_NORMAL = 2 } tj_distribution;

/** Uniform in [0, 1), or standard normal. A recorded draw gives new numbers on each call. */
#define tj_rand(context, dtype, shape) tj_random_at(TJ_HERE, context, TJ_DISTRIBUTION_UNIFORM, dtype, shape)
#define tj_randn(context, dtype, shape) tj_random_at(TJ_HERE, context, TJ_DISTRIBUTION_NORMAL, dtype, shape)
#define tj_rand_like(x) tj_random_like_at(TJ_HERE, TJ_DISTRIBUTION_UNIFORM, x)
#define tj_randn_like(x) tj_random_like_at(TJ_HERE, TJ_DISTRIBUTION_NORMAL, x)
tj_tensor *tj_random_at(const char *place, tj_context *context, tj_distribution distribution, tj_dtype dtype,
                        tj_list shape);
tj_tensor *tj_random_like_at(const char *place, tj_distribution distribution, tj_tensor *x);

/** int64, uniform in [low, high). */
#define tj_randint(context, low, high, shape) tj_randint_at(TJ_HERE, context, low, high, shape)
tj_tensor *tj_randint_at(const char *place, tj_context *context, int64_t low, int64_t high, tj_list shape);

/* ---- Tuples. Several tensors travel as one handle: a model's inputs and outputs, a loop's state. Tuples do
 * not nest, they flatten; and a plain tensor counts as a tuple of one. */

#define tj_tuple(...) tj_tuple_of(TJ_ARRAY_(tj_tensor *, __VA_ARGS__), TJ_LENGTH_(tj_tensor *, __VA_ARGS__))
/** `count` is at least one. */
tj_tensor *tj_tuple_of(tj_tensor *const *items, int count);
tj_tensor *tj_empty_tuple(tj_context *context);

/** The number of items; 0 for NULL. */
int tj_count(const tj_tensor *tuple);

/** An item, which lasts as long as the tuple. A negative index counts from the last. */
#define tj_item(tuple, index) tj_item_at(TJ_HERE, tuple, index)
tj_tensor *tj_item_at(const char *place, tj_tensor *tuple, int index);

/** The first item with this name, or NULL, which is not an error. */
tj_tensor *tj_find(tj_tensor *tuple, const char *name);

/* ---- Names. Both give a view of `x`. */

/** As an example input, or as a result of traced code, it gives its name to the function's input or output.
 */
tj_tensor *tj_named(tj_tensor *x, const char *name);

/** As an example input, its `axis` may have any extent in later calls; other axes are fixed. Axes with the
 * same `name`, such as "batch", are equal. */
#define tj_dynamic(x, axis, name) tj_dynamic_at(TJ_HERE, x, axis, name)
tj_tensor *tj_dynamic_at(const char *place, tj_tensor *x, int axis, const char *name);

/** NULL if there is none. Both last as long as the tensor. */
const char *tj_name(const tj_tensor *x);
const char *tj_axis_name(const tj_tensor *x, int axis);

/* ---- Reading */

/** These four need no guard. */
tj_context *tj_context_of(const tj_tensor *x);
tj_dtype tj_dtype_of(const tj_tensor *x);
int tj_rank(const tj_tensor *x);
/** False for placeholders, for weights that have yet to be attached, and for values being recorded. */
bool tj_has_data(const tj_tensor *x);

/** An extent as an int64 scalar. It stays symbolic through arithmetic, shapes and slices, so prefer it to
 *  tj_size in a model. */
#define tj_dim(x, axis) tj_dim_at(TJ_HERE, x, axis)
tj_tensor *tj_dim_at(const char *place, tj_tensor *x, int axis);

/** An extent, or the number of elements, as a plain integer. Guarded unless it is fixed anyway. */
#define tj_size(x, axis) tj_size_at(TJ_HERE, x, axis)
#define tj_element_count(x) tj_element_count_at(TJ_HERE, x)
int64_t tj_size_at(const char *place, tj_tensor *x, int axis);
int64_t tj_element_count_at(const char *place, tj_tensor *x);

/** The only element of `x`, converted as tj_cast would. Guarded. */
#define tj_number(x) tj_number_at(TJ_HERE, x)
#define tj_integer(x) tj_integer_at(TJ_HERE, x)
double tj_number_at(const char *place, tj_tensor *x);
int64_t tj_integer_at(const char *place, tj_tensor *x);

/** The elements in row-major order, valid until the tensor is freed or written to. Guarded. */
#define tj_data(x) tj_data_at(TJ_HERE, x)
const void *tj_data_at(const char *place, tj_tensor *x);

TJ_END_DECLARATIONS

#endif
