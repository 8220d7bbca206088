/* `tracejit compile` */
#include "cli/inputs/model.h"
#include "cli/tensors.h"

#include <string.h>

static bool is_among(Words words, const char *name) {
    for (int i = 0; i < words.count; i++)
        if (strcmp(words.items[i], name) == 0) return true;
    return false;
}

static Words open_axes(const tj_function *function) {
    Words names = {NEW(const char *, tj_function_input_count(function) * TJ_MAX_RANK)};
    for (int i = 0; i < tj_function_input_count(function); i++) {
        const tj_port *port = tj_function_input(function, i);
        for (int axis = 0; axis < port->rank; axis++)
            if (port->axis_names[axis] && !is_among(names, port->axis_names[axis]))
                names.items[names.count++] = port->axis_names[axis];
    }
    return names;
}

static bool can_open(const OpenModel *model, const char *name) {
    Words names = open_axes(model->function);
    const char *list = names.count ? "" : "none";
    for (int i = 0; i < names.count; i++)
        list = formatted("%s%s\"%s\"", list, i ? ", " : "", names.items[i]);
    return is_among(names, name) ||
           fail("--open: %s has no open axis \"%s\"; it has %s", model->name, name, list);
}

/* The input's shape, with only the axes open that --open names. */
static tj_tensor *example_for(const OpenModel *model, int index) {
    tj_port given = port_of(tj_item(model->inputs, index));
    const tj_port *port = tj_function_input(model->function, index);
    tj_tensor *x = tj_placeholder(model->context, given.dtype, tj_integers(given.shape, given.rank));
    for (int axis = 0; axis < port->rank; axis++)
        if (port->axis_names[axis] && is_among(model->options->open_axes, port->axis_names[axis]))
            x = tj_dynamic(x, axis, port->axis_names[axis]);
    return x;
}

static ExitStatus compile_model(OpenModel *model) {
    const Options *options = model->options;
    for (int i = 0; i < options->open_axes.count; i++)
        if (!can_open(model, options->open_axes.items[i])) return EXIT_BAD_INPUT;
    int count = tj_function_input_count(model->function);
    tj_tensor **examples = NEW(tj_tensor *, count);
    for (int i = 0; i < count; i++)
        examples[i] = example_for(model, i);
    return exit_status(tj_compile_ahead(model_compile(model, model->function, false), options->output_file,
                                        .target = options->target, .prefix = options->prefix,
                                        .inputs = count ? tj_tuple_of(examples, count) : NULL));
}

static ExitStatus compile(const Options *options) {
    if (!options->output_file) return exit_status(fail("compile needs -o FILE.o"));
    return with_model(options->operands.items[0], options, TO_DESCRIBE, compile_model);
}

const Command compile_command = {
    .name = "compile",
    .operands = "MODEL -o FILE.o",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "compile a model ahead of time, for a C program to link",
    .details =
        "Writes FILE.o, FILE.h and FILE.weights. A program that links the object needs only libc and libm. "
        "The header lists the inputs and outputs, and says how to call it. If writing fails, older files "
        "of those names stay whole.\n"
        "An open axis is fixed at the extent that the inputs have, since that makes faster code, unless "
        "--open names it.",
    .examples = "compile mnist --weights mnist.safetensors --batch-size 1 -o mnist.o\n"
                "compile resnet18 --open batch --target aarch64 -o resnet18.o\n"
                "compile traced.pt --shape Nx3x224x224 --open N --prefix classifier -o model.o",
    .options = OPTIONS(OPTION_output_file, OPTION_target, OPTION_prefix, OPTION_open_axes, OPTION_exact,
                       INPUT_OPTIONS, MODEL_OPTIONS),
    .run = compile,
};
