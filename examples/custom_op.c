/* An op of one's own: soft shrinkage, with a shape rule, a C kernel and a gradient. */
#include <math.h>
#include <stdio.h>
#include <tracejit.h>

/* The attributes, in the order of their declaration. */
enum { LAMBDA, ATTRIBUTE_COUNT };

static bool shrink_shape(const tj_shape_call *call) {
    if (call->inputs[0].dtype != TJ_FLOAT32) return tj_op_fail(call->error, "it takes float32");
    if (!(call->attributes[LAMBDA].real >= 0)) return tj_op_fail(call->error, "lambda must not be negative");
    call->outputs[0] = call->inputs[0];
    return true;
}

static bool shrink_kernel(const tj_kernel_call *call) {
    const float *x = call->inputs[0].data, lambda = (float)call->attributes[LAMBDA].real;
    float *y = call->outputs[0].data;
    int64_t count = 1;
    for (int axis = 0; axis < call->inputs[0].rank; axis++)
        count *= call->inputs[0].shape[axis];
    for (int64_t i = 0; i < count; i++)
        y[i] = fabsf(x[i]) <= lambda ? 0 : x[i] - copysignf(lambda, x[i]);
    return true;
}

static bool shrink_gradient(const tj_gradient_call *call) {
    call->input_gradients[0] = tj_where(tj_ne(call->outputs[0], 0), call->output_gradients[0], 0);
    return true;
}

static tj_tensor *denoise(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_custom("example.shrink", tj_mul(x, 2), tj_real_attribute("lambda", 1));
}

int main(void) {
    tj_context *context = tj_context_new();
    const tj_attribute defaults[ATTRIBUTE_COUNT] = {[LAMBDA] = tj_real_attribute("lambda", 0.5)};
    tj_register_op(context, "example.shrink", .shape = shrink_shape, .kernel = shrink_kernel,
                   .gradient = shrink_gradient, .attributes = defaults, .attribute_count = ATTRIBUTE_COUNT);

    const float samples[] = {-2, 0.25F, 3};
    tj_tensor *x = tj_from_data(context, TJ_FLOAT32, TJ_LIST(3), samples);
    tj_function *traced = tj_trace(tj_module_new(context), denoise, tj_dynamic(x, 0, "length"));
    const char *graph = tj_function_listing(traced, TJ_LISTING_GRAPH);
    tj_tensor *results = tj_call(tj_gradient(traced), x);
    const float *y = tj_data(tj_item(results, 0)), *slope = tj_data(tj_item(results, 1));

    const tj_error *error = tj_context_error(context);
    int status = error ? 1 : 0;
    if (error)
        (void)fprintf(stderr, "%s\n", error->message);
    else
        printf("%sy = (%g, %g, %g), dy/dx = (%g, %g, %g)\n", graph, y[0], y[1], y[2], slope[0], slope[1],
               slope[2]);
    tj_context_free(context);
    return status;
}
