/* The inputs and outputs of an object: how it describes them, checks their shapes and finds their data. */
#include "jit/aot/driver.h"

#include <inttypes.h>

static int port_count(const Program *program, bool is_output) {
    return is_output ? program->outputs.count : program->inputs.count;
}

Label aot_port_type(const AotBuild *build, bool is_output, int index) {
    const Block *body = build->graph->body;
    return type_label(&(is_output ? body->results : body->parameters).at[index]->type);
}

static void describe_port(Driver *d, bool is_output, int index) {
    const AotBuild *build = d->build;
    const ProgramPort *port =
        is_output ? &build->program->outputs.at[index] : &build->program->inputs.at[index];
    Operand name = driver_string(d, port->name), dtype = driver_string(d, tj_dtype_name(port->type.dtype)),
            type = driver_string(d, aot_port_type(build, is_output, index).text);
    text_format(
        &d->data,
        "@%s.%d = private constant %%Port {ptr %s, ptr %s, ptr %s, i64 %zu, i32 %d, i32 %d, [%d x i64] [",
        is_output ? "output" : "input", index, name.text, dtype.text, type.text,
        tj_dtype_size(port->type.dtype), port->type.rank,
        (is_output ? build->output_is_state : build->input_is_state)[index], TJ_AOT_MAX_RANK);
    for (int axis = 0; axis < TJ_AOT_MAX_RANK; axis++) {
        Dim extent = axis < port->type.rank ? port->type.dims[axis] : dim_const(0);
        text_format(&d->data, "%si64 %" PRId64, axis ? ", " : "",
                    dim_is_const(extent) ? extent.constant : -1);
    }
    text_put(&d->data, "]}\n");
}

static void describe_ports(Driver *d, bool is_output) {
    const char *side = is_output ? "output" : "input";
    int count = port_count(d->build->program, is_output);
    for (int i = 0; i < count; i++)
        describe_port(d, is_output, i);
    text_format(&d->data, "@%ss = private constant [%d x ptr] [", side, count);
    for (int i = 0; i < count; i++)
        text_format(&d->data, "%sptr @%s.%d", i ? ", " : "", side, i);
    text_put(&d->data, "]\n");
}

static void describe_model(Driver *d) {
    _Static_assert(TJ_AOT_MAX_RANK == TJ_MAX_RANK, "a port has room for any rank");
    const AotBuild *build = d->build;
    text_format(&d->data,
                "%%Port = type {ptr, ptr, ptr, i64, i32, i32, [%d x i64]}\n"
                "%%Model = type {i64, ptr, ptr, i64, ptr, ptr, i32, i32, ptr, ptr, ptr}\n",
                TJ_AOT_MAX_RANK);
    describe_ports(d, false);
    describe_ports(d, true);
    Operand name = driver_string(d, build->prefix), target = driver_string(d, build->level->name);
    text_format(&d->data,
                "@model = private constant %%Model {i64 %zu, ptr %s, ptr %s, i64 %" PRIu64 ", ptr @inputs, "
                "ptr @outputs, i32 %d, i32 %d, ptr @verify, ptr @plan, ptr @run}\n",
                sizeof(tj_aot_model), name.text, target.text, build->weights.header.size,
                build->program->inputs.count, build->program->outputs.count);
}

/* With `early`, an extent that only the steps can tell is -1. */
static void write_output_shape(Driver *d, int index, bool early) {
    const Program *program = d->build->program;
    const ProgramPort *port = &program->outputs.at[index];
    for (int axis = 0; axis < port->type.rank; axis++) {
        Dim extent = port->type.dims[axis];
        Operand value =
            early && !program_knows_early(program, extent) ? driver_number(-1) : driver_size(d, extent);
        text_format(&d->code, "  call void @set.extent(ptr %%frame, i64 %d, i64 %d, i64 %s)\n", index, axis,
                    value.text);
    }
    text_format(&d->code, "  call void @need.output(ptr %%frame, i64 %d, i1 %d)\n", index,
                !early || port->buffer->kind == BUFFER_OUTPUT);
}

static void write_measure(Driver *d) {
    const Program *program = d->build->program;
    driver_begin(d, "measure");
    for (int i = 0; i < program->slots.count; i++) {
        const Slot *slot = &program->slots.at[i];
        if (slot->input >= 0)
            text_format(&d->code, "  call void @bind.size(ptr %%frame, i64 %d, i64 %d, i64 %d)\n", i,
                        slot->input, slot->axis);
    }
    for (int i = 0; i < program->inputs.count; i++)
        for (int axis = 0; axis < program->inputs.at[i].type.rank; axis++)
            text_format(&d->code, "  call void @check.extent(ptr %%frame, i64 %d, i64 %d, i64 %s)\n", i, axis,
                        driver_size(d, program->inputs.at[i].type.dims[axis]).text);
    for (int i = 0; i < program->steps.count; i++)
        if (step_checks_shapes(program, program->steps.at[i])) driver_check_size(d, program->steps.at[i]);
    for (int i = 0; i < program->outputs.count; i++)
        write_output_shape(d, i, true);
    driver_end(d);
}

static void write_bind(Driver *d) {
    const Program *program = d->build->program;
    driver_begin(d, "bind");
    for (int i = 0; i < program->inputs.count; i++) {
        int id = program->inputs.at[i].buffer->id;
        text_format(&d->code, "  call void @bind.input(ptr %%frame, i64 %d, i64 %d, i64 %zu)\n", i, id,
                    d->build->weights.offsets[id]);
    }
    for (int i = 0; i < program->outputs.count; i++)
        if (program->outputs.at[i].buffer->kind == BUFFER_OUTPUT)
            text_format(&d->code, "  call void @bind.output(ptr %%frame, i64 %d, i64 %d)\n", i,
                        program->outputs.at[i].buffer->id);
    for (int i = 0; i < program->buffers.count; i++)
        if (program->buffers.at[i]->kind == BUFFER_DYNAMIC)
            text_format(&d->code, "  call void @start.empty(ptr %%frame, i64 %d)\n", i);
    driver_end(d);
}

/* All sizes are told before any output is found too small, so that one more call is enough. */
static void write_deliver(Driver *d) {
    const Program *program = d->build->program;
    driver_begin(d, "deliver");
    for (int i = 0; i < program->outputs.count; i++)
        if (program->outputs.at[i].buffer->kind == BUFFER_DYNAMIC) write_output_shape(d, i, false);
    for (int i = 0; i < program->outputs.count; i++)
        if (program->outputs.at[i].buffer->kind == BUFFER_DYNAMIC)
            text_format(&d->code, "  call void @deliver.output(ptr %%frame, i64 %d, i64 %d)\n", i,
                        program->outputs.at[i].buffer->id);
    driver_end(d);
}

void driver_write_ports(Driver *d) {
    describe_model(d);
    write_measure(d);
    write_bind(d);
    write_deliver(d);
}
