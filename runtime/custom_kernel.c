/* The one place where a custom op's kernel is called. */
#include "runtime/custom_kernel.h"

static bool is_empty(const tj_array *array) {
    for (int axis = 0; axis < array->rank; axis++)
        if (array->shape[axis] == 0) return true;
    return false;
}

bool run_custom_kernel(Env *env, const CustomCallee *callee, const tj_array *arrays, int input_count) {
    const tj_op_options *options = &callee->op->options;
    tj_kernel_call call = {options->user, callee->attributes,   &env->error,     arrays,
                           input_count,   arrays + input_count, options->outputs};
    bool all_empty = true;
    for (int i = 0; i < call.output_count; i++)
        all_empty &= is_empty(&call.outputs[i]);
    return all_empty || callback_succeeded(env, options->kernel(&call), "kernel") ||
           env_locate(env, "%s", callee->op->name);
}
