/* `tracejit compile` */
#include "cli/subject.h"

#include <stdio.h>
#include <string.h>

typedef struct Axes {
    tj_fixed_axis *items;
    int count;
} Axes;

static int place_in(Axes axes, const char *name) {
    for (int i = 0; i < axes.count; i++)
        if (strcmp(axes.items[i].name, name) == 0) return i;
    return -1;
}

/* The function's open axes, each with the extent that the subject's inputs give it. */
static Axes open_axes(const Subject *subject) {
    int inputs = tj_count(subject->inputs);
    Axes axes = {LASTING(tj_fixed_axis, inputs * TJ_MAX_RANK)};
    for (int i = 0; i < inputs; i++) {
        const tj_port *port = tj_function_input(subject->function, i);
        for (int axis = 0; port && axis < port->rank; axis++) {
            const char *name = port->axis_names[axis];
            if (name && place_in(axes, name) < 0)
                axes.items[axes.count++] = (tj_fixed_axis){name, tj_size(tj_item(subject->inputs, i), axis)};
        }
    }
    return axes;
}

static bool fail_to_open(const Subject *subject, const char *name, Axes axes) {
    const char *names = "";
    for (int i = 0; i < axes.count; i++)
        names = formatted("%s%s\"%s\"", names, i ? ", " : "", axes.items[i].name);
    return fail("--open: %s has no open axis \"%s\"; %s", subject->name, name,
                axes.count ? formatted("it has %s", names) : "it has none");
}

static bool choose_fixed_axes(const Subject *subject, Axes *fixed) {
    const Axes all = open_axes(subject);
    Words wanted = subject->options->open_axes;
    *fixed = open_axes(subject);
    for (int i = 0; i < wanted.count; i++) {
        if (place_in(all, wanted.items[i]) < 0) return fail_to_open(subject, wanted.items[i], all);
        int place = place_in(*fixed, wanted.items[i]);
        if (place >= 0) fixed->items[place] = fixed->items[--fixed->count];
    }
    return true;
}

static ExitStatus compile_subject(Subject *subject) {
    const Options *options = subject->options;
    Axes fixed;
    if (!choose_fixed_axes(subject, &fixed) ||
        !tj_compile_ahead(subject_compile(subject, subject->function, false), options->output_file,
                          .target = options->target, .prefix = options->prefix, .fixed = fixed.items,
                          .fixed_count = fixed.count))
        return EXIT_BAD_INPUT;
    for (int i = 0; i < fixed.count; i++)
        printf("%s is fixed at %lld\n", printable(fixed.items[i].name), (long long)fixed.items[i].extent);
    return EXIT_DONE;
}

static ExitStatus compile(const Options *options) {
    if (!options->output_file) return exit_status(fail("compile needs -o FILE.o"));
    return with_subject(options->operands.items[0], options, TO_DESCRIBE, compile_subject);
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
