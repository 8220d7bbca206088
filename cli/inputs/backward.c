/* Gives the backward pass its output gradients. */
#include "cli/inputs/backward.h"

#include "cli/tensors.h"

/* The type of each output. Only if the inputs' shapes do not tell is the model run to find out. */
static const tj_port *output_types(const OpenModel *model, tj_tensor *const *inputs) {
    int count = tj_function_output_count(model->function);
    tj_port *types = NEW(tj_port, count);
    tj_tensor *outputs = NULL;
    for (int i = 0; i < count; i++) {
        types[i] = *tj_function_output(model->function, i);
        bind_open_axes(&types[i], inputs, tj_count(model->inputs));
        if (!has_open_axes(&types[i])) continue;
        if (!outputs)
            outputs =
                tj_call(tj_compile(model->function, .exact = model->options->exact, .return_writes = true),
                        model->inputs);
        if (!outputs) return NULL;
        types[i] = port_of(tj_item(outputs, i));
    }
    return types;
}

static tj_tensor *read_gradient(tj_context *context, const char *path, const tj_port *output) {
    tj_tensor *gradient = read_tensor_file(context, path);
    if (!gradient || port_fits(output, gradient)) return gradient;
    fail("%s: is %s, but output \"%s\" is %s", path, type_text(gradient), output->name, port_text(output));
    return NULL;
}

tj_tensor *backward_inputs(const OpenModel *model) {
    int count = tj_count(model->inputs), output_count = tj_function_output_count(model->function), seeded = 0;
    tj_tensor **arguments = NEW(tj_tensor *, count + output_count);
    for (int i = 0; i < count; i++)
        arguments[i] = tj_item(model->inputs, i);
    const tj_port *outputs = output_types(model, arguments);
    if (!outputs) return NULL;

    Words files = model->options->gradients;
    for (const tj_port *output = outputs; output < outputs + output_count; output++) {
        if (!has_gradient(output->dtype)) continue;
        tj_tensor *seed = seeded < files.count ? read_gradient(model->context, files.items[seeded], output)
                                               : tj_ones(model->context, output->dtype,
                                                         tj_integers(output->shape, output->rank));
        if (!(arguments[count + seeded++] = seed)) return NULL;
    }
    if (seeded > 0 && seeded >= files.count) return tj_tuple_of(arguments, count + seeded);
    fail("%s: has %d floating-point outputs to take gradients, and -g gives %d", model->name, seeded,
         files.count);
    return NULL;
}
