/* Operations on tensors, with PyTorch's names, broadcasting and type promotion. Each gives a tensor that the
 * current scope owns, or NULL after an error that names the op, the shapes and the caller's line. Threads,
 * and the ownership of arguments, are as context.h says. A negative axis counts from the last. */
#ifndef TRACEJIT_OPS_H
#define TRACEJIT_OPS_H

#include <tracejit/tensor.h>

TJ_BEGIN_DECLARATIONS

/* ---- Elementwise, one operand. Where only a float makes sense, integers become float32. */

#define tj_neg(x) tj_unary_at(TJ_HERE, "neg", x)
#define tj_abs(x) tj_unary_at(TJ_HERE, "abs", x)
#define tj_angle(x) tj_unary_at(TJ_HERE, "angle", x)
#define tj_sign(x) tj_unary_at(TJ_HERE, "sign", x)
#define tj_floor(x) tj_unary_at(TJ_HERE, "floor", x)
#define tj_ceil(x) tj_unary_at(TJ_HERE, "ceil", x)
#define tj_trunc(x) tj_unary_at(TJ_HERE, "trunc", x)
#define tj_round(x) tj_unary_at(TJ_HERE, "round", x)
#define tj_frac(x) tj_unary_at(TJ_HERE, "frac", x)
#define tj_square(x) tj_unary_at(TJ_HERE, "square", x)
#define tj_sqrt(x) tj_unary_at(TJ_HERE, "sqrt", x)
#define tj_rsqrt(x) tj_unary_at(TJ_HERE, "rsqrt", x)
#define tj_reciprocal(x) tj_unary_at(TJ_HERE, "reciprocal", x)
#define tj_exp(x) tj_unary_at(TJ_HERE, "exp", x)
#define tj_exp2(x) tj_unary_at(TJ_HERE, "exp2", x)
#define tj_expm1(x) tj_unary_at(TJ_HERE, "expm1", x)
#define tj_log(x) tj_unary_at(TJ_HERE, "log", x)
#define tj_log2(x) tj_unary_at(TJ_HERE, "log2", x)
#define tj_log10(x) tj_unary_at(TJ_HERE, "log10", x)
#define tj_log1p(x) tj_unary_at(TJ_HERE, "log1p", x)
#define tj_logit(x) tj_unary_at(TJ_HERE, "logit", x)
#define tj_erf(x) tj_unary_at(TJ_HERE, "erf", x)
#define tj_erfc(x) tj_unary_at(TJ_HERE, "erfc", x)
#define tj_sin(x) tj_unary_at(TJ_HERE, "sin", x)
#define tj_cos(x) tj_unary_at(TJ_HERE, "cos", x)
#define tj_tan(x) tj_unary_at(TJ_HERE, "tan", x)
#define tj_asin(x) tj_unary_at(TJ_HERE, "asin", x)
#define tj_acos(x) tj_unary_at(TJ_HERE, "acos", x)
#define tj_atan(x) tj_unary_at(TJ_HERE, "atan", x)
#define tj_sinh(x) tj_unary_at(TJ_HERE, "sinh", x)
#define tj_cosh(x) tj_unary_at(TJ_HERE, "cosh", x)
#define tj_tanh(x) tj_unary_at(TJ_HERE, "tanh", x)
#define tj_asinh(x) tj_unary_at(TJ_HERE, "asinh", x)
#define tj_acosh(x) tj_unary_at(TJ_HERE, "acosh", x)
#define tj_atanh(x) tj_unary_at(TJ_HERE, "atanh", x)
#define tj_isnan(x) tj_unary_at(TJ_HERE, "isnan", x)
#define tj_isinf(x) tj_unary_at(TJ_HERE, "isinf", x)
#define tj_isfinite(x) tj_unary_at(TJ_HERE, "isfinite", x)
#define tj_logical_not(x) tj_unary_at(TJ_HERE, "logical_not", x)
#define tj_bitwise_not(x) tj_unary_at(TJ_HERE, "bitwise_not", x)
#define tj_relu(x) tj_unary_at(TJ_HERE, "relu", x)
#define tj_relu6(x) tj_unary_at(TJ_HERE, "relu6", x)
#define tj_sigmoid(x) tj_unary_at(TJ_HERE, "sigmoid", x)
#define tj_log_sigmoid(x) tj_unary_at(TJ_HERE, "log_sigmoid", x)
#define tj_hardsigmoid(x) tj_unary_at(TJ_HERE, "hardsigmoid", x)
#define tj_hardswish(x) tj_unary_at(TJ_HERE, "hardswish", x)
#define tj_silu(x) tj_unary_at(TJ_HERE, "silu", x)
#define tj_mish(x) tj_unary_at(TJ_HERE, "mish", x)
#define tj_selu(x) tj_unary_at(TJ_HERE, "selu", x)
#define tj_softplus(x) tj_unary_at(TJ_HERE, "softplus", x)
#define tj_softsign(x) tj_unary_at(TJ_HERE, "softsign", x)
#define tj_tanhshrink(x) tj_unary_at(TJ_HERE, "tanhshrink", x)
#define tj_gelu(x) tj_unary_at(TJ_HERE, "gelu", x)
#define tj_gelu_tanh(x) tj_unary_at(TJ_HERE, "gelu_tanh", x)
/** `op` is the macro's name without "tj_". */
tj_tensor *tj_unary_at(const char *place, const char *op, tj_tensor *x);

/** x where it is positive; elsewhere slope * x, or alpha * (exp(x) - 1). */
#define tj_leaky_relu(x, slope) tj_leaky_relu_at(TJ_HERE, x, slope)
#define tj_elu(x, alpha) tj_elu_at(TJ_HERE, x, alpha)
tj_tensor *tj_leaky_relu_at(const char *place, tj_tensor *x, double slope);
tj_tensor *tj_elu_at(const char *place, tj_tensor *x, double alpha);

/** Floats become integers by rounding toward zero. The result shares nothing with `x`. */
#define tj_cast(x, dtype) tj_cast_at(TJ_HERE, x, dtype)
tj_tensor *tj_cast_at(const char *place, tj_tensor *x, tj_dtype dtype);

/* ---- Elementwise, several operands. Any of them may be a number, as long as one is a tensor. tj_div gives a
 * float; tj_floor_divide and tj_remainder are Python's // and %; tj_trunc_divide and tj_fmod are C's.
 * Arithmetic on half precision takes a number, or a tensor without axes, in float32. */

#define tj_add(x, y) TJ_BINARY_("add", x, y)
#define tj_sub(x, y) TJ_BINARY_("sub", x, y)
#define tj_mul(x, y) TJ_BINARY_("mul", x, y)
#define tj_div(x, y) TJ_BINARY_("div", x, y)
#define tj_floor_divide(x, y) TJ_BINARY_("floor_divide", x, y)
#define tj_trunc_divide(x, y) TJ_BINARY_("trunc_divide", x, y)
#define tj_remainder(x, y) TJ_BINARY_("remainder", x, y)
#define tj_fmod(x, y) TJ_BINARY_("fmod", x, y)
#define tj_pow(x, y) TJ_BINARY_("pow", x, y)
#define tj_atan2(x, y) TJ_BINARY_("atan2", x, y)
#define tj_hypot(x, y) TJ_BINARY_("hypot", x, y)
#define tj_logaddexp(x, y) TJ_BINARY_("logaddexp", x, y)
#define tj_minimum(x, y) TJ_BINARY_("minimum", x, y)
#define tj_maximum(x, y) TJ_BINARY_("maximum", x, y)
#define tj_eq(x, y) TJ_BINARY_("eq", x, y)
#define tj_ne(x, y) TJ_BINARY_("ne", x, y)
#define tj_lt(x, y) TJ_BINARY_("lt", x, y)
#define tj_le(x, y) TJ_BINARY_("le", x, y)
#define tj_gt(x, y) TJ_BINARY_("gt", x, y)
#define tj_ge(x, y) TJ_BINARY_("ge", x, y)
#define tj_logical_and(x, y) TJ_BINARY_("logical_and", x, y)
#define tj_logical_or(x, y) TJ_BINARY_("logical_or", x, y)
#define tj_logical_xor(x, y) TJ_BINARY_("logical_xor", x, y)
#define tj_bitwise_and(x, y) TJ_BINARY_("bitwise_and", x, y)
#define tj_bitwise_or(x, y) TJ_BINARY_("bitwise_or", x, y)
#define tj_bitwise_xor(x, y) TJ_BINARY_("bitwise_xor", x, y)
#define tj_bitwise_left_shift(x, y) TJ_BINARY_("bitwise_left_shift", x, y)
#define tj_bitwise_right_shift(x, y) TJ_BINARY_("bitwise_right_shift", x, y)
#define TJ_BINARY_(op, x, y) tj_binary_at(TJ_HERE, op, TJ_OPERAND(x), TJ_OPERAND(y))
/** `op` is the macro's name without "tj_". */
tj_tensor *tj_binary_at(const char *place, const char *op, tj_operand x, tj_operand y);

/** `condition` is bool. */
#define tj_where(condition, x, y) tj_where_at(TJ_HERE, condition, TJ_OPERAND(x), TJ_OPERAND(y))
tj_tensor *tj_where_at(const char *place, tj_tensor *condition, tj_operand x, tj_operand y);

/** Either bound may be TJ_NONE. */
#define tj_clamp(x, low, high) tj_clamp_at(TJ_HERE, x, TJ_OPERAND(low), TJ_OPERAND(high))
tj_tensor *tj_clamp_at(const char *place, tj_tensor *x, tj_operand low, tj_operand high);

/* ---- Along axes */

typedef struct tj_reduce_options {
    size_t struct_size;
    tj_list axes;   /**< all */
    bool keep_dims; /**< leaves them with extent 1 */
    bool biased;    /**< tj_var and tj_std divide by n, not n - 1 */
} tj_reduce_options;

/** Such as tj_sum(x), or tj_mean(x, .axes = TJ_LIST(2, 3)). Integers add and multiply in int64, and become
 *  float32 where only a float makes sense. tj_any and tj_all give bools. tj_norm is
 *  Euclidean. For tj_amax and tj_amin, an empty axis is an error. */
#define tj_sum(...) tj_reduce_at(TJ_HERE, "sum", TJ_LAST_(tj_reduce_options, __VA_ARGS__))
#define tj_prod(...) tj_reduce_at(TJ_HERE, "prod", TJ_LAST_(tj_reduce_options, __VA_ARGS__))
#define tj_mean(...) tj_reduce_at(TJ_HERE, "mean", TJ_LAST_(tj_reduce_options, __VA_ARGS__))
#define tj_amax(...) tj_reduce_at(TJ_HERE, "amax", TJ_LAST_(tj_reduce_options, __VA_ARGS__))
#define tj_amin(...) tj_reduce_at(TJ_HERE, "amin", TJ_LAST_(tj_reduce_options, __VA_ARGS__))
#define tj_any(...) tj_reduce_at(TJ_HERE, "any", TJ_LAST_(tj_reduce_options, __VA_ARGS__))
#define tj_all(...) tj_reduce_at(TJ_HERE, "all", TJ_LAST_(tj_reduce_options, __VA_ARGS__))
#define tj_var(...) tj_reduce_at(TJ_HERE, "var", TJ_LAST_(tj_reduce_options, __VA_ARGS__))
#define tj_std(...) tj_reduce_at(TJ_HERE, "std", TJ_LAST_(tj_reduce_options, __VA_ARGS__))
#define tj_norm(...) tj_reduce_at(TJ_HERE, "norm", TJ_LAST_(tj_reduce_options, __VA_ARGS__))
#define tj_logsumexp(...) tj_reduce_at(TJ_HERE, "logsumexp", TJ_LAST_(tj_reduce_options, __VA_ARGS__))
tj_tensor *tj_reduce_at(const char *place, const char *op, tj_tensor *x, const tj_reduce_options *options);

/** tj_argmax and tj_argmin give the int64 index of the first extreme value, and drop the axis. */
#define tj_softmax(x, axis) tj_along_at(TJ_HERE, "softmax", x, axis)
#define tj_log_softmax(x, axis) tj_along_at(TJ_HERE, "log_softmax", x, axis)
#define tj_cumsum(x, axis) tj_along_at(TJ_HERE, "cumsum", x, axis)
#define tj_cumprod(x, axis) tj_along_at(TJ_HERE, "cumprod", x, axis)
#define tj_logcumsumexp(x, axis) tj_along_at(TJ_HERE, "logcumsumexp", x, axis)
#define tj_argmax(x, axis) tj_along_at(TJ_HERE, "argmax", x, axis)
#define tj_argmin(x, axis) tj_along_at(TJ_HERE, "argmin", x, axis)
#define tj_flip(x, axis) tj_along_at(TJ_HERE, "flip", x, axis)
tj_tensor *tj_along_at(const char *place, const char *op, tj_tensor *x, int axis);

/** The tuple (values, int64 indices), in rising order, or for tj_topk the greatest `count` in falling order.
 *  Equal values keep their order, and NaN is the greatest. */
#define tj_sort(x, axis) tj_sort_at(TJ_HERE, x, axis)
#define tj_topk(x, count, axis) tj_topk_at(TJ_HERE, x, TJ_OPERAND(count), axis)
tj_tensor *tj_sort_at(const char *place, tj_tensor *x, int axis);
tj_tensor *tj_topk_at(const char *place, tj_tensor *x, tj_operand count, int axis);

/** The tuple (values, int64 indices), without the axis. `k` counts from 1, the smallest. A median is the
 * lower of two middle values, or the first NaN. tj_most_frequent is the mode: the smallest such value, and
 * its last index. */
#define tj_kthvalue(x, k, axis) tj_kthvalue_at(TJ_HERE, x, TJ_OPERAND(k), axis)
#define tj_median(x, axis) tj_median_at(TJ_HERE, x, axis)
#define tj_most_frequent(x, axis) tj_most_frequent_at(TJ_HERE, x, axis)
tj_tensor *tj_kthvalue_at(const char *place, tj_tensor *x, tj_operand k, int axis);
tj_tensor *tj_median_at(const char *place, tj_tensor *x, int axis);
tj_tensor *tj_most_frequent_at(const char *place, tj_tensor *x, int axis);

/** The tuple (values, int64 indices) of the last extreme value so far. NaN counts as extreme. */
#define tj_cummax(x, axis) tj_running_extreme_at(TJ_HERE, x, axis, true)
#define tj_cummin(x, axis) tj_running_extreme_at(TJ_HERE, x, axis, false)
tj_tensor *tj_running_extreme_at(const char *place, tj_tensor *x, int axis, bool greatest);

/** Either may be a vector; leading axes broadcast. */
#define tj_matmul(x, y) tj_matmul_at(TJ_HERE, x, y)
tj_tensor *tj_matmul_at(const char *place, tj_tensor *x, tj_tensor *y);

/** A sum of products, as in NumPy and PyTorch: tj_einsum("bij,bjk->bik", x, y). Labels are letters. One that
 *  repeats in a term takes a diagonal, "..." stands for any axes, and an extent of 1 broadcasts. Without
 * "->", the result has the labels that stand once, in ASCII order. The operands are promoted, and multiplied
 * from left to right; autocast treats them as a tj_matmul's. The function takes them as a tuple. */
#define tj_einsum(equation, ...) tj_einsum_at(TJ_HERE, equation, tj_tuple(__VA_ARGS__))
tj_tensor *tj_einsum_at(const char *place, const char *equation, tj_tensor *operands);

/* ---- Writing in place */

/** Writes `value`, broadcast and cast, into `target`, and so into every view of the same tensor. Returns
 *  `target`. Any op can work in place this way: tj_assign(x, tj_relu(x)). Recorded code may write to what it
 *  made and to a module's state, but not to its inputs or to other tensors from outside. An expanded view
 * takes only a number, or a tensor without axes. */
#define tj_assign(target, value) tj_assign_at(TJ_HERE, target, TJ_OPERAND(value))
tj_tensor *tj_assign_at(const char *place, tj_tensor *target, tj_operand value);

/** The same elements, in a tensor that writes do not connect to `x`. */
#define tj_clone(x) tj_clone_at(TJ_HERE, x)
tj_tensor *tj_clone_at(const char *place, tj_tensor *x);

/* ---- Views. A write to a view reaches the tensor that it shows, and the other way round. */

/** No gradient flows through it, and none sees a write through it. */
#define tj_detach(x) tj_detach_at(TJ_HERE, x)
tj_tensor *tj_detach_at(const char *place, tj_tensor *x);

/** Views of complex tensors: as reals with a last axis of 2, the real part first; the reverse; and the
 *  conjugates, which leaves reals as they are. */
#define tj_view_as_real(x) tj_complex_view_at(TJ_HERE, "view_as_real", x)
#define tj_view_as_complex(x) tj_complex_view_at(TJ_HERE, "view_as_complex", x)
#define tj_conj(x) tj_complex_view_at(TJ_HERE, "conj", x)
tj_tensor *tj_complex_view_at(const char *place, const char *op, tj_tensor *x);

/** One extent may be -1, for whatever is left. It is a view also where PyTorch would copy. */
#define tj_reshape(x, shape) tj_reshape_at(TJ_HERE, x, shape)
tj_tensor *tj_reshape_at(const char *place, tj_tensor *x, tj_list shape);

/** Joins the axes from `first` to `last`, both included. */
#define tj_flatten(x, first, last) tj_flatten_at(TJ_HERE, x, first, last)
tj_tensor *tj_flatten_at(const char *place, tj_tensor *x, int first, int last);

/** Removes an axis, which must have extent 1, or adds one. */
#define tj_squeeze(x, axis) tj_squeeze_at(TJ_HERE, x, axis)
#define tj_unsqueeze(x, axis) tj_unsqueeze_at(TJ_HERE, x, axis)
tj_tensor *tj_squeeze_at(const char *place, tj_tensor *x, int axis);
tj_tensor *tj_unsqueeze_at(const char *place, tj_tensor *x, int axis);

/** Axis i of the result is axes[i] of `x`; or two axes change places. */
#define tj_permute(x, axes) tj_permute_at(TJ_HERE, x, axes)
#define tj_transpose(x, first, second) tj_transpose_at(TJ_HERE, x, first, second)
tj_tensor *tj_permute_at(const char *place, tj_tensor *x, tj_list axes);
tj_tensor *tj_transpose_at(const char *place, tj_tensor *x, int first, int second);

/** Broadcasts to `shape`, in which -1 keeps an extent. It cannot be written to if anything stretches. */
#define tj_expand(x, shape) tj_expand_at(TJ_HERE, x, shape)
tj_tensor *tj_expand_at(const char *place, tj_tensor *x, tj_list shape);

typedef struct tj_slice_options {
    size_t struct_size;
    int64_t step; /**< positive; 1 */
} tj_slice_options;

/** tj_slice(x, axis, start, end) is Python's start:end. Each bound is a number, a scalar tensor or TJ_NONE.
 */
#define tj_slice(x, axis, start, ...) \
    tj_slice_at(TJ_HERE, x, axis, TJ_OPERAND(start), TJ_LAST_OPERAND_(tj_slice_options, __VA_ARGS__))
tj_tensor *tj_slice_at(const char *place, tj_tensor *x, int axis, tj_operand start, tj_operand end,
                       const tj_slice_options *options);

/** One index along `axis`, which disappears. */
#define tj_select(x, axis, index) tj_select_at(TJ_HERE, x, axis, TJ_OPERAND(index))
tj_tensor *tj_select_at(const char *place, tj_tensor *x, int axis, tj_operand index);

/** Tuples of views: at most `count` equal parts, the last perhaps shorter; parts of the given sizes; every
 * index along the axis. Where the number of parts depends on an extent, that is guarded. */
#define tj_chunk(x, count, axis) tj_chunk_at(TJ_HERE, x, count, axis)
#define tj_split(x, sizes, axis) tj_split_at(TJ_HERE, x, sizes, axis)
#define tj_unbind(x, axis) tj_unbind_at(TJ_HERE, x, axis)
tj_tensor *tj_chunk_at(const char *place, tj_tensor *x, int count, int axis);
tj_tensor *tj_split_at(const char *place, tj_tensor *x, tj_list sizes, int axis);
tj_tensor *tj_unbind_at(const char *place, tj_tensor *x, int axis);

/* ---- Rearranging, into a new tensor */

/** Joins a tuple along an axis that it has, or along a new one: tj_cat(tj_tuple(x, y), 1). */
#define tj_cat(parts, axis) tj_cat_at(TJ_HERE, parts, axis)
#define tj_stack(parts, axis) tj_stack_at(TJ_HERE, parts, axis)
tj_tensor *tj_cat_at(const char *place, tj_tensor *parts, int axis);
tj_tensor *tj_stack_at(const char *place, tj_tensor *parts, int axis);

/** Tiles each axis. With more counts than axes, new ones lead. */
#define tj_repeat(x, counts) tj_repeat_at(TJ_HERE, x, counts)
tj_tensor *tj_repeat_at(const char *place, tj_tensor *x, tj_list counts);

typedef enum tj_pad_mode {
    TJ_PAD_CONSTANT = 0,
    TJ_PAD_REFLECT = 1,
    TJ_PAD_REPLICATE = 2,
    TJ_PAD_CIRCULAR = 3
} tj_pad_mode;

typedef struct tj_pad_options {
    size_t struct_size;
    tj_pad_mode mode;
    double value; /**< of TJ_PAD_CONSTANT */
} tj_pad_options;

/** tj_pad(x, amounts): pairs of (before, after), starting from the last axis as in PyTorch. A negative amount
 * cuts. A reflection must be shorter than its axis, and a wrap no longer. */
#define tj_pad(x, ...) tj_pad_at(TJ_HERE, x, TJ_LAST_(tj_pad_options, __VA_ARGS__))
tj_tensor *tj_pad_at(const char *place, tj_tensor *x, tj_list amounts, const tj_pad_options *options);

/** Zeroes what lies above, or below, a diagonal of the last two axes. Diagonal 0 is the main one. */
#define tj_tril(x, diagonal) tj_triangle_at(TJ_HERE, x, diagonal, false)
#define tj_triu(x, diagonal) tj_triangle_at(TJ_HERE, x, diagonal, true)
tj_tensor *tj_triangle_at(const char *place, tj_tensor *x, int64_t diagonal, bool upper);

/* ---- Indexing by integer tensors. A negative index counts from the end; one out of range is an error. */

/** `axis` is replaced by the axes of `indices`. */
#define tj_index_select(x, axis, indices) tj_index_select_at(TJ_HERE, x, axis, indices)
tj_tensor *tj_index_select_at(const char *place, tj_tensor *x, int axis, tj_tensor *indices);

/** For axis 0: result[i][j] = x[indices[i][j]][j]. */
#define tj_gather(x, axis, indices) tj_gather_at(TJ_HERE, x, axis, indices)
tj_tensor *tj_gather_at(const char *place, tj_tensor *x, int axis, tj_tensor *indices);

/** `x` with `values`, broadcast to the shape of `indices`, put or added where tj_gather would read. */
#define tj_scatter(x, axis, indices, values) \
    tj_scatter_at(TJ_HERE, x, axis, indices, TJ_OPERAND(values), false)
#define tj_scatter_add(x, axis, indices, values) \
    tj_scatter_at(TJ_HERE, x, axis, indices, TJ_OPERAND(values), true)
tj_tensor *tj_scatter_at(const char *place, tj_tensor *x, int axis, tj_tensor *indices, tj_operand values,
                         bool add);

/** int64, with a new last axis. Here a negative index is an error. */
#define tj_one_hot(indices, classes) tj_one_hot_at(TJ_HERE, indices, classes)
tj_tensor *tj_one_hot_at(const char *place, tj_tensor *indices, int64_t classes);

/** The coordinates of the elements that are not zero, as int64 [count, rank]. */
#define tj_nonzero(x) tj_nonzero_at(TJ_HERE, x)
tj_tensor *tj_nonzero_at(const char *place, tj_tensor *x);

/** The elements where the bool `mask` is true, as a vector. The two broadcast. */
#define tj_masked_select(x, mask) tj_masked_select_at(TJ_HERE, x, mask)
tj_tensor *tj_masked_select_at(const char *place, tj_tensor *x, tj_tensor *mask);

/** The tuple (the distinct values in rising order, which of them each element is, how often each occurs).
 * Every NaN is distinct. */
#define tj_unique(x) tj_unique_at(TJ_HERE, x)
tj_tensor *tj_unique_at(const char *place, tj_tensor *x);

/** For each element, the int64 number of rising `bounds` that are below it, or with `right` not above it. The
 *  bounds are a vector, or have a row for each row of `x`. */
#define tj_searchsorted(bounds, x, right) tj_searchsorted_at(TJ_HERE, bounds, x, right)
tj_tensor *tj_searchsorted_at(const char *place, tj_tensor *bounds, tj_tensor *x, bool right);

/** Non-maximum suppression, as torchvision's. `boxes` is [count, 4], each a low corner and then a high one,
 * and `scores` is [count]. Gives the int64 indices of the boxes whose intersection over union with no better
 * chosen one is over `most_overlap`, the best first. */
#define tj_nms(boxes, scores, most_overlap) tj_nms_at(TJ_HERE, boxes, scores, most_overlap)
tj_tensor *tj_nms_at(const char *place, tj_tensor *boxes, tj_tensor *scores, double most_overlap);

/* ---- Checks */

/** Fails with `message` unless every element is true: now, or if recorded, whenever the function runs. */
#define tj_assert(condition, message) tj_assert_at(TJ_HERE, condition, message)
bool tj_assert_at(const char *place, tj_tensor *condition, const char *message);

TJ_END_DECLARATIONS

#endif
