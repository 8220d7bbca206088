/* Custom ops, whose kernels are the embedding program's. */
#include "runtime/custom_kernel.h"
#include "runtime/interpreter/kernels.h"
#include "runtime/lend.h"

bool compute_custom(const Operation *operation) {
    const CustomCallee *callee = operation->attrs->callee;
    Env *env = operation->scratch->env;
    tj_array arrays[TJ_MAX_OP_INPUTS + TJ_MAX_OP_OUTPUTS];
    for (int i = 0; i < operation->input_count; i++) {
        const Array *input = operation->inputs[i];
        arrays[i] = array_lent(input);
        if (!array_is_aligned(input))
            arrays[i].data = arena_copy(operation->scratch, input->data, array_bytes(input), 1);
    }
    for (int i = 0; i < callee->op->options.outputs; i++)
        arrays[operation->input_count + i] = array_lent(operation->results[i]);
    return !env_failed(env) && run_custom_kernel(env, callee, arrays, operation->input_count);
}
