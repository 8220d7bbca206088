/* The checks that shape rules share. Each returns false after recording what is wrong. */
#pragma once

#include "ir/op.h"

/* The most that a window, stride, dilation or padding can be, so that their products cannot overflow. */
enum { MAX_WINDOW_STEP = 1 << 30 };

/* infer_require, without the cost of the message when the relation is proved. Evaluates its sides twice. */
#define REQUIRE(inference, left, RELATION, right, ...)                                   \
    (dim_decide((inference)->arena, left, RELATION_##RELATION, right) == TRUTH_ALWAYS || \
     infer_require(inference, left, RELATION_##RELATION, right, __VA_ARGS__))

/* "[batch, 3]", for a message. */
#define SHAPE_TEXT(type) (dims_label(type_dims(type)).text)

/* For a bound on an index that is data. That is checked only if the node runs, and never refused beforehand,
 * since x[iteration] of an empty x is right in a loop that makes no iterations. */
bool infer_require_when_run(Inference *inference, Dim low, Dim high, const char *message);

/* `role` names an input or an attribute in the message; `classes` are DtypeClass bits. */
bool infer_dtype_in(Inference *inference, const char *role, tj_dtype dtype, unsigned classes);
bool infer_dtype_is(Inference *inference, const char *role, const Type *type, tj_dtype dtype);
/* The inputs from `first` on have one dtype, which is in `classes`. */
bool infer_one_dtype(Inference *inference, int first, unsigned classes);
bool infer_scalar(Inference *inference, const char *role, const Type *type, tj_dtype dtype);
bool infer_rank(Inference *inference, const char *role, const Type *type, int least, int most);
bool infer_shape_is(Inference *inference, const char *role, const Type *type, Dims shape);
/* The input at `index` is a vector of this length, or is absent. */
bool infer_vector(Inference *inference, const char *role, int index, Dim length);

/* The `axis` attribute is an axis of the first input. */
bool infer_axis(Inference *inference);
/* The `axes` attribute lists axes of the first input in rising order. */
bool infer_rising_axes(Inference *inference);
/* `mode` is absent or among `modes`, which ends with MODE_NONE. */
bool infer_mode(Inference *inference, const Mode *modes);
#define MODES(...) ((const Mode[]){__VA_ARGS__, MODE_NONE})
bool infer_length(Inference *inference, const char *role, int length, int wanted);
/* At most TJ_MAX_RANK extents, none negative. */
bool infer_extents(Inference *inference, const char *role, Dims extents);

/* Broadcasts *shape with `dims`, leaving its dtype alone. */
bool infer_broadcast(Inference *inference, Type *shape, Dims dims);
bool infer_broadcasts_to(Inference *inference, const char *role, const Type *type, Dims shape);
/* Of two extents that are required to be equal, the one to keep. */
Dim simpler_extent(Dim a, Dim b);

/* Whole rules: operands of one dtype in `classes` broadcast together; and the first input less `axes`. */
bool infer_elementwise(Inference *inference, unsigned classes);
bool infer_float_elementwise(Inference *inference);
bool infer_number_elementwise(Inference *inference);
void infer_reduced(Inference *inference, Ints axes);

/* Checks `strides` and `dilations` for `count` axes, and that `padding` is absent or has `padding_count`. */
bool infer_window_steps(Inference *inference, int count, int padding_count);
/* Checks that `window` has `count` positive items. */
bool infer_window(Inference *inference, int count);
/* How many windows fit along spatial axis `axis` of `count`, by the strides, dilations, padding and
 * ceil_mode. Requires that one does. */
bool infer_window_count(Inference *inference, int axis, int count, Dim extent, Dim window, Dim *windows);
