/* The ops of custom_ops.h. */
#include "tests/tracer/custom_ops.h"

#include <math.h>
#include <string.h>

static int64_t count_of(const tj_array *array) {
    int64_t count = 1;
    for (int axis = 0; axis < array->rank; axis++)
        count *= array->shape[axis];
    return count;
}

bool same_float_type(const tj_shape_call *call) {
    call->outputs[0] = call->inputs[0];
    return call->inputs[0].dtype == TJ_FLOAT32 ||
           tj_op_fail(call->error, "it takes float32, not %s", tj_dtype_name(call->inputs[0].dtype));
}

bool cube_kernel(const tj_kernel_call *call) {
    const float *x = call->inputs[0].data;
    float *y = call->outputs[0].data;
    for (int64_t i = 0; i < count_of(call->inputs); i++)
        y[i] = (float)call->attributes[0].real * x[i] * x[i] * x[i];
    CubeLog *log = call->user;
    if (log) *log = (CubeLog){x, y, log->calls + 1};
    return true;
}

static bool cube_gradient(const tj_gradient_call *call) {
    tj_tensor *x = call->inputs[0];
    tj_tensor *tripled = tj_custom("test.cube", x, tj_real_attribute("scale", 3 * call->attributes[0].real));
    call->input_gradients[0] =
        tj_mul(call->output_gradients[0], tj_where(tj_eq(x, 0), 0, tj_div(tripled, x)));
    return true;
}

static bool weave_shape(const tj_shape_call *call) {
    const tj_type *a = &call->inputs[0], *b = &call->inputs[1];
    for (int i = 0; i < call->input_count; i++)
        if (call->inputs[i].dtype != TJ_FLOAT32 || call->inputs[i].rank != (i < 2))
            return tj_op_fail(call->error, "it takes two vectors and a scalar");
    call->outputs[0] = (tj_type){TJ_FLOAT32, 1, {tj_extent_mul(call, a->shape[0], tj_fixed_extent(2))}};
    call->outputs[1] = (tj_type){TJ_FLOAT32};
    return tj_require_equal(call, a->shape[0], b->shape[0], "the lengths differ");
}

static bool weave_kernel(const tj_kernel_call *call) {
    const float *a = call->inputs[0].data, *b = call->inputs[1].data;
    float *woven = call->outputs[0].data, *dot = call->outputs[1].data;
    *dot = call->input_count == 3 ? *(const float *)call->inputs[2].data : 0;
    for (int64_t i = 0; i < call->inputs[0].shape[0]; i++) {
        woven[2 * i] = a[i];
        woven[2 * i + 1] = b[i];
        *dot += a[i] * b[i];
    }
    return true;
}

static bool weave_gradient(const tj_gradient_call *call) {
    tj_tensor *pairs = tj_reshape(call->output_gradients[0], TJ_LIST(tj_dim(call->inputs[0], 0), 2));
    for (int i = 0; i < 2; i++)
        call->input_gradients[i] =
            tj_add(tj_select(pairs, 1, i), tj_mul(call->output_gradients[1], call->inputs[1 - i]));
    if (call->input_count == 3) call->input_gradients[2] = call->output_gradients[1];
    return true;
}

static bool root_kernel(const tj_kernel_call *call) {
    const float *x = call->inputs[0].data;
    for (int64_t i = 0; i < count_of(call->inputs); i++) {
        if (x[i] < 0) return tj_op_fail(call->error, "element %d is %g", (int)i, x[i]);
        ((float *)call->outputs[0].data)[i] = sqrtf(x[i]);
    }
    return true;
}

enum { COUNT, RATIO, WORD, SIZES, WEIGHTS, SPELL_ATTRIBUTES };

static bool spell_shape(const tj_shape_call *call) {
    const tj_attribute *at = call->attributes;
    int64_t length = 2 + (int64_t)strlen(at[WORD].text) + at[SIZES].count + at[WEIGHTS].count;
    call->outputs[0] = (tj_type){TJ_FLOAT64, 1, {tj_fixed_extent(length)}};
    return true;
}

static bool spell_kernel(const tj_kernel_call *call) {
    const tj_attribute *at = call->attributes;
    double *next = call->outputs[0].data;
    *next++ = (double)at[COUNT].integer;
    *next++ = at[RATIO].real;
    for (const char *letter = at[WORD].text; *letter; letter++)
        *next++ = *letter;
    for (int i = 0; i < at[SIZES].count; i++)
        *next++ = (double)at[SIZES].integers[i];
    for (int i = 0; i < at[WEIGHTS].count; i++)
        *next++ = at[WEIGHTS].reals[i];
    return true;
}

void register_test_ops(tj_context *context, CubeLog *log) {
    const tj_attribute scale = tj_real_attribute("scale", 1);
    const tj_attribute spelled[] = {
        tj_integer_attribute("count", 1), tj_real_attribute("ratio", 2), tj_text_attribute("word", "A"),
        tj_integers_attribute("sizes", (int64_t[]){3, 4}, 2), tj_reals_attribute("weights", NULL, 0)};
    tj_register_op(context, "test.cube", .shape = same_float_type, .kernel = cube_kernel,
                   .gradient = cube_gradient, .user = log, .attributes = &scale, .attribute_count = 1);
    tj_register_op(context, "test.weave", .shape = weave_shape, .kernel = weave_kernel,
                   .gradient = weave_gradient, .inputs = 2, .optional_inputs = 1, .outputs = 2,
                   .onnx_version = 3);
    tj_register_op(context, "test.root", .shape = same_float_type, .kernel = root_kernel);
    tj_register_op(context, "test.spell", .shape = spell_shape, .kernel = spell_kernel, .attributes = spelled,
                   .attribute_count = SPELL_ATTRIBUTES);
}
