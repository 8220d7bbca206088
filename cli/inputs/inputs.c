/* Reads the inputs that a command line gives, matches them to the model's, and generates the others. */
#include "cli/inputs/inputs.h"

#include "cli/inputs/picture.h"
#include "cli/tensors.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef struct Argument {
    const char *name; /* or NULL */
    const char *value;
} Argument;

/* NAME=VALUE. A file that exists is not taken apart, whatever its name holds. */
static Argument parse_argument(const char *text) {
    const char *equals = strchr(text, '=');
    if (!equals || access(text, F_OK) == 0) return (Argument){NULL, text};
    return (Argument){formatted("%.*s", (int)(equals - text), text), equals + 1};
}

const char *input_path(const char *argument) {
    return parse_argument(argument).value;
}

static int port_count(const tj_function *function) {
    int count = function ? tj_function_input_count(function) : 0;
    return count < 0 ? 0 : count;
}

static int port_named(const tj_function *function, const char *name) {
    for (int i = 0; i < port_count(function); i++)
        if (strcmp(tj_function_input(function, i)->name, name) == 0) return i;
    return -1;
}

/* The port of each argument, or -1. Those without a name take, in order, the ports that no other names. */
static int *match_ports(const tj_function *function, const char *const *names, int count) {
    int *ports = NEW(int, count), next = 0;
    bool *taken = NEW(bool, port_count(function));
    for (int i = 0; i < count; i++)
        if (names[i] && (ports[i] = port_named(function, names[i])) >= 0) taken[ports[i]] = true;
    for (int i = 0; i < count; i++) {
        if (names[i]) continue;
        while (next < port_count(function) && taken[next])
            next++;
        ports[i] = next < port_count(function) ? next++ : -1;
    }
    return ports;
}

/* "2x3", or as messages and Python print a shape: "[2, 3]", "(2, 3)" or "(2,)". */
static Words shape_extents(const char *text) {
    text = trimmed(text);
    if ((*text == '[' && ends_with(text, "]")) || (*text == '(' && ends_with(text, ")")))
        text = formatted("%.*s", (int)strlen(text) - 2, text + 1);
    if (!*text) return (Words){0};
    Words extents = strchr(text, ',') ? split(text, ',') : split_extents(text);
    extents.count -= ends_with(text, ",");
    return extents;
}

static bool names_axis(const char *extent) {
    return extent[0] >= 'A' && extent[0] <= 'Z' && !extent[1];
}

/* "2x3", "2x3:int64", "Nx3" with a dynamic axis, or ":int64" for a scalar. */
static tj_tensor *read_shape(const OpenModel *model, const char *text, const tj_port *port) {
    Words parts = split(text, ':'), extents = shape_extents(parts.items[0]);
    tj_dtype dtype = parts.count > 1 ? dtype_typed_as(parts.items[1]) : port ? port->dtype : TJ_FLOAT32;
    int rank = extents.count;
    int64_t shape[TJ_MAX_RANK];
    bool ok = dtype && parts.count <= 2 && rank <= TJ_MAX_RANK;
    for (int axis = 0; ok && axis < rank; axis++) {
        shape[axis] = 1;
        ok = names_axis(extents.items[axis]) ||
             (parse_integer(extents.items[axis], &shape[axis]) && shape[axis] >= 0);
    }
    const char *place = formatted("--shape %s", text);
    tj_tensor *x = ok ? tj_placeholder_at(place, model->context, dtype, tj_integers(shape, rank)) : NULL;
    for (int axis = 0; ok && axis < rank; axis++)
        if (names_axis(extents.items[axis])) x = tj_dynamic(x, axis, extents.items[axis]);
    if (ok) return x;
    fail("%s: expected up to %d extents and perhaps a dtype, as in NAME=1x3x224x224:float32", place,
         TJ_MAX_RANK);
    return NULL;
}

bool given_needs_ports(const OpenModel *model) {
    const Options *options = model->options;
    for (int i = 0; i < options->inputs.count; i++)
        if (is_picture(parse_argument(options->inputs.items[i]).value)) return true;
    return options->shapes.count > 0 || options->inputs.count == 0;
}

bool read_given(OpenModel *model, Given *given) {
    Words files = model->options->inputs, shapes = model->options->shapes;
    int count = files.count + shapes.count;
    *given = (Given){NEW(tj_tensor *, count), NEW(const char *, count), count};
    const char **names = NEW(const char *, count);
    for (int i = 0; i < count; i++) {
        Argument argument = parse_argument(i < files.count ? files.items[i] : shapes.items[i - files.count]);
        names[i] = argument.name;
        given->sources[i] = argument.value;
    }

    const int *ports = match_ports(model->function, names, count);
    bool any_picture = false;
    for (int i = 0; i < count; i++) {
        const tj_port *port = ports[i] < 0 ? NULL : tj_function_input(model->function, ports[i]);
        const char *source = given->sources[i];
        tj_tensor *x;
        if (i >= files.count) {
            x = read_shape(model, source, port);
            given->sources[i] = formatted("--shape %s", shapes.items[i - files.count]);
        } else if (is_picture(source)) {
            if (!choose_picture_options(model, port, &model->picture)) return false;
            x = tj_load_picture_with(model->context, source, &model->picture);
            any_picture = true;
        } else {
            x = read_tensor_file(model->context, source);
        }
        if (!x || !(given->tensors[i] = tj_named(x, names[i]))) return false;
    }
    const Options *options = model->options;
    if (!any_picture && (options->grey || options->resize || options->crop || options->mean || options->std))
        return fail("--grey, --resize, --crop, --mean and --std are for pictures, and no input is one");
    return true;
}

static const char *ports_text(const tj_function *function) {
    const char *text = port_count(function) ? "" : "no inputs";
    for (int i = 0; i < port_count(function) && i < 16; i++) {
        const tj_port *port = tj_function_input(function, i);
        text = formatted("%s%s\"%s\" %s", text, i ? ", " : "", port->name, port_text(port));
    }
    return port_count(function) > 16 ? formatted("%s, ...", text) : text;
}

/* Under the port's name, with its dynamic axes. */
static tj_tensor *as_port(tj_tensor *x, const tj_port *port) {
    for (int axis = 0; axis < port->rank && tj_rank(x) == port->rank; axis++)
        if (port->axis_names[axis]) x = tj_dynamic(x, axis, port->axis_names[axis]);
    return tj_named(x, port->name);
}

bool inputs_fit(const tj_function *function, tj_tensor *inputs) {
    bool fit = tj_count(inputs) == port_count(function);
    for (int i = 0; fit && i < tj_count(inputs); i++)
        fit = port_fits(tj_function_input(function, i), tj_item(inputs, i));
    return fit;
}

/* .npy has no bfloat16, so that is written as float32. It is taken back if nothing is lost. */
static tj_tensor *narrowed_for(const tj_port *port, tj_tensor *x) {
    if (port->dtype != TJ_BFLOAT16 || tj_dtype_of(x) != TJ_FLOAT32) return x;
    tj_tensor *narrow = tj_cast(x, TJ_BFLOAT16);
    const float *before = tj_data(x), *after = tj_data(tj_cast(narrow, TJ_FLOAT32));
    if (!before || !after) return x;
    for (int64_t i = 0; i < tj_element_count(x); i++)
        if (before[i] != after[i] && !isnan(before[i])) return x;
    return narrow;
}

static bool place_given(const OpenModel *model, const Given *given, tj_tensor **slots) {
    const char **names = NEW(const char *, given->count);
    for (int i = 0; i < given->count; i++)
        names[i] = tj_name(given->tensors[i]);
    const int *ports = match_ports(model->function, names, given->count);
    for (int i = 0; i < given->count; i++) {
        const char *source = given->sources[i];
        tj_tensor *x = given->tensors[i];
        if (ports[i] < 0)
            return fail("%s: %s %s; it takes %s", source, model->name,
                        names[i] ? formatted("has no input \"%s\"", names[i]) : "has no further input",
                        ports_text(model->function));
        const tj_port *port = tj_function_input(model->function, ports[i]);
        if (slots[ports[i]]) return fail("%s: input \"%s\" is given twice", source, port->name);
        x = narrowed_for(port, x);
        /* A zoo model is traced again for other extents. */
        if (model->zoo ? tj_dtype_of(x) != port->dtype || tj_rank(x) != port->rank : !port_fits(port, x))
            return fail("%s: is %s, but input \"%s\" of %s is %s", source, type_text(x), port->name,
                        model->name, port_text(port));
        slots[ports[i]] = as_port(x, port);
    }
    return true;
}

/* A placeholder for a port that nothing was given for. A dynamic axis follows the other inputs if it can. */
static tj_tensor *choose_shape(const OpenModel *model, int index, tj_tensor **slots, tj_tensor *example,
                               Purpose purpose) {
    const tj_port *port = tj_function_input(model->function, index);
    tj_port chosen = *port;
    bind_open_axes(&chosen, slots, port_count(model->function));
    bool is_guess = false, has_batch = false;
    for (int axis = 0; axis < port->rank; axis++) {
        if (chosen.shape[axis] >= 0) continue;
        bool is_batch = !has_batch && model->options->batch_size;
        chosen.shape[axis] = example ? tj_size(example, axis) : is_batch ? model->options->batch_size : 1;
        is_guess |= !example && !is_batch;
        has_batch = true;
    }
    if (is_guess && purpose != TO_DESCRIBE)
        (void)fprintf(stderr, "tracejit: input \"%s\" is %s; using %s, which --shape can change\n",
                      printable(port->name), port_text(port), port_text(&chosen));
    return as_port(tj_placeholder(model->context, port->dtype, tj_integers(chosen.shape, port->rank)), port);
}

/* Floats are from 0 to 1. Integers may be indices, so they are 0 or 1, or else drawn from the example's. */
static tj_tensor *generate(tj_context *context, const tj_port *type, tj_tensor *example) {
    tj_list shape = tj_integers(type->shape, type->rank);
    if (example && port_fits(type, example)) return example;
    if (is_complex(type->dtype)) return tj_rand(context, type->dtype, shape);
    if (!is_integer(type->dtype)) return tj_cast(tj_rand(context, TJ_FLOAT32, shape), type->dtype);
    if (!example) return tj_cast(tj_randint(context, 0, 2, shape), type->dtype);
    return tj_index_select(tj_reshape(example, TJ_LIST(-1)), 0,
                           tj_randint(context, 0, tj_element_count(example), shape));
}

/* How many of the ports are used. With -i, none may be left out but a zoo model's optional last ones. */
static int used_port_count(const OpenModel *model, tj_tensor *const *slots) {
    int count = port_count(model->function);
    if (model->options->inputs.count == 0) return count;
    while (model->zoo && model->zoo->least_inputs && count > model->zoo->least_inputs && !slots[count - 1])
        count--;
    for (int i = 0; i < count; i++)
        if (!slots[i]) {
            fail("%s: input \"%s\" is not given; it takes %s", model->name,
                 tj_function_input(model->function, i)->name, ports_text(model->function));
            return -1;
        }
    return count;
}

/* --batch-size must not be passed over in silence. */
static bool batch_size_was_used(const OpenModel *model, tj_tensor *const *slots, int count) {
    if (!model->options->batch_size) return true;
    for (int i = 0; i < count; i++)
        for (int axis = 0; axis < tj_rank(slots[i]); axis++)
            if ((axis == 0 || tj_axis_name(slots[i], axis)) &&
                tj_size(slots[i], axis) == model->options->batch_size)
                return true;
    return fail("--batch-size: no input of %s is generated with an open axis; it takes %s", model->name,
                ports_text(model->function));
}

tj_tensor *complete_inputs(const OpenModel *model, const Given *given, tj_tensor *example, Purpose purpose) {
    tj_tensor **slots = NEW(tj_tensor *, port_count(model->function));
    int count = place_given(model, given, slots) ? used_port_count(model, slots) : -1;
    for (int i = 0; i < count; i++) {
        tj_tensor *usual = example ? tj_item(example, i) : NULL;
        if (!slots[i]) slots[i] = choose_shape(model, i, slots, usual, purpose);
        if (!slots[i]) return NULL;
        if (tj_has_data(slots[i]) || purpose == TO_DESCRIBE) continue;
        if (purpose == TO_SETTLE) {
            fail("--after-calls: give input \"%s\" with -i, since the file keeps the state that it leaves",
                 printable(tj_function_input(model->function, i)->name));
            return NULL;
        }
        tj_port type = port_of(slots[i]);
        if (!(slots[i] = as_port(generate(model->context, &type, usual), &type))) return NULL;
    }
    if (count < 0 || !batch_size_was_used(model, slots, count)) return NULL;
    return count > 0 ? tj_tuple_of(slots, count) : tj_empty_tuple(model->context);
}
