/* A table is written once all that its items refer to has been, so the block only ever grows at its end. */
#include "jit/lower/flatten.h"

#include "ir/custom.h"
#include "support/hash.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

typedef struct Flattener {
    const LoweredProgram *lowered;
    const Flattening *how;
    Arena *arena, *scratch;
    Text block, record;
    Map strings, sums, numbers_by_kernel, numbers_by_record;
    ProgramStep *steps;
    int parameter_slots;
    VEC(Table) records;
    VEC(Kernel *) kernels;
    VEC(const CustomCallee *) callees;
} Flattener;

/* ---- Appending */

static int32_t put_aligned(Flattener *f, const void *bytes, size_t size, int alignment) {
    static const char zeros[PROGRAM_ALIGNMENT];
    size_t start = (size_t)round_up((int64_t)f->block.length, alignment);
    if (start + size > INT32_MAX)
        return env_fail(f->block.env, TJ_ERROR_LIMIT, "a compiled program has over 2^31 bytes");
    text_append(&f->block, zeros, start - f->block.length);
    text_append(&f->block, bytes, size);
    return (int32_t)start;
}

static Table put_table(Flattener *f, const void *items, int count, size_t item_size) {
    if (!count || env_failed(f->block.env)) return (Table){0};
    return (Table){put_aligned(f, items, (size_t)count * item_size, alignof(int64_t)), count};
}

#define PUT_TABLE(f, items, count) put_table(f, items, count, sizeof *(items))

static String put_string(Flattener *f, const char *string) {
    if (!string) string = "";
    const String *known = map_get_string(&f->strings, string);
    if (known) return *known;
    String put = put_aligned(f, string, strlen(string) + 1, 1);
    map_put_string(f->scratch, &f->strings, string, arena_copy(f->scratch, &put, 1, sizeof put));
    return put;
}

/* ---- Sizes and checks */

static Size put_size(Flattener *f, Dim dim);

static Table put_factors(Flattener *f, const DimTerm *term) {
    SizeFactor *factors = ARENA_NEW(f->scratch, SizeFactor, (size_t)term->atom_count);
    for (int i = 0; factors && i < term->atom_count; i++) {
        const Atom *atom = term->atoms[i];
        factors[i].kind = atom->kind;
        if (atom->kind == ATOM_SYMBOL) {
            factors[i].slot = atom->number;
        } else {
            factors[i].left = put_size(f, atom->left);
            factors[i].right = put_size(f, atom->right);
        }
    }
    return PUT_TABLE(f, factors, term->atom_count);
}

typedef struct KnownSum {
    const DimSum *sum;
    Table terms;
} KnownSum;

static Size put_size(Flattener *f, Dim dim) {
    const DimSum *sum = dim.sum;
    if (!sum) return (Size){dim.constant};
    const KnownSum *known = map_get(&f->sums, &sum->hash, sizeof sum->hash);
    if (known && dim_equal((Dim){0, known->sum}, (Dim){0, sum})) return (Size){dim.constant, known->terms};
    SizeTerm *terms = ARENA_NEW(f->scratch, SizeTerm, (size_t)sum->term_count);
    for (int i = 0; terms && i < sum->term_count; i++)
        terms[i] = (SizeTerm){sum->terms[i].coefficient, put_factors(f, &sum->terms[i])};
    KnownSum put = {sum, PUT_TABLE(f, terms, sum->term_count)};
    map_put(f->scratch, &f->sums, &sum->hash, sizeof sum->hash, arena_copy(f->scratch, &put, 1, sizeof put));
    return (Size){dim.constant, put.terms};
}

static Table put_sizes(Flattener *f, Dims dims) {
    _Static_assert(TJ_MAX_RANK <= MOST_PARAMETERS, "there is room for a shape");
    Size sizes[MOST_PARAMETERS];
    for (int i = 0; i < dims.count; i++)
        sizes[i] = put_size(f, dims.at[i]);
    return PUT_TABLE(f, sizes, dims.count);
}

/* A check without a message gives only its source location. */
static ProgramCheck put_check(Flattener *f, const Check *check) {
    Env wording = {0};
    env_fail(&wording, TJ_ERROR_INTERNAL, "%s", check->message ? check->message : "");
    node_locate(&wording, &(Node){.origin = check->origin});
    char *message = wording.error.message;
    if (!check->message && message[0]) message[strlen(message) - strlen(": ")] = '\0';
    return (ProgramCheck){check->status, put_string(f, message), check->asks_for_preparation};
}

/* ---- Steps */

static int32_t buffer_number(const Buffer *buffer) {
    return buffer ? buffer->id : NONE;
}

static int32_t kernel_number(Flattener *f, Kernel *kernel) {
    const int *known = map_get_pointer(&f->numbers_by_kernel, kernel);
    if (known) return *known;
    f->record.length = 0;
    if (!f->how->describe || !f->how->describe(f->how->back_end, kernel, &f->record)) return NONE;
    Digest key = digest_bytes(f->record.bytes, f->record.length);
    int *number = map_get(&f->numbers_by_record, &key, sizeof key);
    if (!number) {
        number = arena_copy(f->scratch, &f->kernels.count, 1, sizeof *number);
        map_put(f->scratch, &f->numbers_by_record, &key, sizeof key, number);
        VEC_PUSH(f->scratch, &f->kernels, kernel);
        VEC_PUSH(f->scratch, &f->records, PUT_TABLE(f, f->record.bytes, (int)f->record.length));
    }
    return number && map_put_pointer(f->scratch, &f->numbers_by_kernel, kernel, number) ? *number : NONE;
}

static ProgramLaunch put_launch(Flattener *f, const Launch *launch) {
    const Kernel *k = launch->kernel;
    ProgramArgument *arguments = ARENA_NEW(f->scratch, ProgramArgument, (size_t)launch->buffers.count);
    for (int i = 0; arguments && i < launch->buffers.count; i++) {
        const Buffer *buffer = launch->buffers.at[i];
        arguments[i] =
            (ProgramArgument){launch->offsets[i] * (int64_t)tj_dtype_size(buffer->dtype), buffer->id,
                              launch->writes[i], (int16_t)(buffer->kind == BUFFER_SCRATCH)};
    }
    ProgramCheck *checks = ARENA_NEW(f->scratch, ProgramCheck, (size_t)k->checks.count);
    for (int i = 0; checks && i < k->checks.count; i++)
        checks[i] = put_check(f, &k->checks.at[i]);
    ProgramLaunch flat = {.kernel = kernel_number(f, launch->code), .period = launch->period};
    flat.slots = PUT_TABLE(f, k->slots.at, k->slots.count);
    flat.arguments = PUT_TABLE(f, arguments, launch->buffers.count);
    flat.checks = PUT_TABLE(f, checks, k->checks.count);
    return flat;
}

/* All routines take their parameters in the same slots, which come after the others. */
static Table put_routine(Flattener *f, const Step *step) {
    ProgramArgument *arguments = ARENA_NEW(f->scratch, ProgramArgument, (size_t)step->arrays.count);
    for (int i = 0; arguments && i < step->arrays.count; i++)
        arguments[i] = (ProgramArgument){.buffer = step->arrays.at[i].buffer->id,
                                         .is_written = (int16_t)(i >= step->input_count)};
    int32_t slots[MOST_PARAMETERS];
    for (int i = 0; i < step->parameters.count; i++)
        slots[i] = f->lowered->slots.count + i;
    f->parameter_slots = (int)max_int(f->parameter_slots, step->parameters.count);
    ProgramLaunch launch = {.kernel = kernel_number(f, step->routine)};
    launch.slots = PUT_TABLE(f, slots, step->parameters.count);
    launch.arguments = PUT_TABLE(f, arguments, step->arrays.count);
    return PUT_TABLE(f, &launch, 1);
}

static Table put_launches(Flattener *f, const Step *step) {
    if (step->routine) return put_routine(f, step);
    ProgramLaunch *launches = ARENA_NEW(f->scratch, ProgramLaunch, (size_t)step->launches.count);
    for (int i = 0; launches && i < step->launches.count; i++)
        launches[i] = put_launch(f, &step->launches.at[i]);
    return PUT_TABLE(f, launches, step->launches.count);
}

static Table put_arrays(Flattener *f, const Step *step) {
    ProgramArray *arrays = ARENA_NEW(f->scratch, ProgramArray, (size_t)step->arrays.count);
    for (int i = 0; arrays && i < step->arrays.count; i++) {
        const StepArray *array = &step->arrays.at[i];
        arrays[i] = (ProgramArray){put_size(f, array->offset), .buffer = array->buffer->id,
                                   .is_written = i >= step->input_count};
        arrays[i].shape = put_sizes(f, type_dims(&array->type));
    }
    return PUT_TABLE(f, arrays, step->arrays.count);
}

static bool checks_shapes(const LoweredProgram *lowered, const Step *step) {
    return step->kind == STEP_CHECK_SIZE && program_knows_early(lowered, step->size) &&
           program_knows_early(lowered, step->other);
}

/* Each field is written in a statement of its own, since C leaves the order of initializers open. Returns the
 * number of the step after them. */
static int put_steps(Flattener *f, const Steps *steps, int next, bool always_run) {
    for (int i = 0; i < steps->count && !env_failed(f->block.env); i++) {
        const Step *step = steps->at[i];
        ProgramStep *flat = &f->steps[next];
        *flat = (ProgramStep){.kind = step->kind,
                              .relation = step->relation,
                              .slot = step->routine ? f->lowered->slots.count : step->slot,
                              .from = buffer_number(step->from),
                              .to = buffer_number(step->to),
                              .callee = step->callee ? f->callees.count : NONE,
                              .writes_dynamic = step->writes_dynamic,
                              .rolls = step->rolls,
                              .is_early = (int16_t)(always_run && checks_shapes(f->lowered, step)),
                              .task_cycles = step->task_cycles,
                              .flops = step->flops,
                              .bytes = step->bytes};
        if (step->callee) VEC_PUSH(f->arena, &f->callees, callee_copy(f->arena, step->callee));
        flat->size = put_size(f, step->size);
        flat->other = put_size(f, step->kind == STEP_KERNELS || step->routine ? step->tasks : step->other);
        flat->launches = put_launches(f, step);
        flat->parameters = put_sizes(f, step->parameters);
        if (step->callee) flat->arrays = put_arrays(f, step);
        flat->check = put_check(f, &step->check);
        flat->name = put_string(f, step->name);
        flat->ops = put_string(f, step->ops);
        flat->module = put_string(f, step->module);
        flat->block_ends[0] = put_steps(f, &step->blocks[0], next + 1, false);
        next = flat->block_ends[1] = put_steps(f, &step->blocks[1], flat->block_ends[0], false);
    }
    return next;
}

static int count_final_copies(const Steps *steps) {
    int count = 0;
    while (count < steps->count && steps->at[steps->count - 1 - count]->kind == STEP_COPY)
        count++;
    return count;
}

/* ---- Buffers and ports */

static Table put_values(Flattener *f, const Buffer *buffer) {
    VEC(ProgramValue) values = {0};
    for (const StoredValue *value = buffer->values; value; value = value->next) {
        ProgramValue flat = {.offset = put_size(f, value->offset)};
        flat.shape = put_sizes(f, value->shape);
        flat.strides = put_sizes(f, (Dims){value->strides, value->shape.count});
        VEC_PUSH(f->scratch, &values, flat);
    }
    return PUT_TABLE(f, values.at, values.count);
}

static int weight_in(const Weights *weights, const Buffer *buffer) {
    if (buffer->kind != BUFFER_CONSTANT) return NONE;
    return buffer->data ? weight_number(weights, buffer->data) : weights->constant_count + buffer->port;
}

static Table put_buffers(Flattener *f) {
    const BufferVec *buffers = &f->lowered->buffers;
    ProgramBuffer *flat = ARENA_NEW(f->scratch, ProgramBuffer, (size_t)buffers->count);
    for (int id = 0; flat && id < buffers->count; id++) {
        const Buffer *buffer = buffers->at[id];
        flat[id] = (ProgramBuffer){.count = put_size(f, buffer->count),
                                   .kind = buffer->kind,
                                   .dtype = buffer->dtype,
                                   .element_size = (int32_t)tj_dtype_size(buffer->dtype),
                                   .twin = buffer_number(buffer->twin),
                                   .first_use = buffer->first_use,
                                   .last_use = buffer->last_use,
                                   .weight = weight_in(f->how->weights, buffer),
                                   .accumulates = buffer->accumulates,
                                   .on_demand = buffer->on_demand};
        flat[id].values = put_values(f, buffer);
    }
    return PUT_TABLE(f, flat, buffers->count);
}

/* The elements of the constants that are no weights. */
static void put_constants(Flattener *f, Table buffers) {
    for (int id = 0; id < buffers.count && !env_failed(f->block.env); id++) {
        const Array *data = f->lowered->buffers.at[id]->data;
        if (!data || weight_number(f->how->weights, data) != NONE) continue;
        int32_t offset = put_aligned(f, data->data, array_bytes(data), PROGRAM_ALIGNMENT);
        ((ProgramBuffer *)(f->block.bytes + buffers.offset))[id].data = offset;
    }
}

static int compare_births(const void *a, const void *b) {
    const Buffer *x = *(Buffer *const *)a, *y = *(Buffer *const *)b;
    return x->first_use != y->first_use ? x->first_use - y->first_use : x->id - y->id;
}

static void put_planned(Flattener *f, Program *program) {
    const BufferVec *buffers = &f->lowered->buffers;
    Buffer **planned = ARENA_NEW(f->scratch, Buffer *, (size_t)buffers->count);
    int32_t *ids = ARENA_NEW(f->scratch, int32_t, (size_t)buffers->count);
    int *deaths = ARENA_NEW(f->scratch, int, (size_t)f->lowered->step_count), count = 0;
    if (!planned || !ids || !deaths) return;
    for (int id = 0; id < buffers->count; id++) {
        Buffer *buffer = buffers->at[id];
        if (buffer->first_use != NONE && (buffer->kind == BUFFER_PLANNED || buffer->kind == BUFFER_SCRATCH))
            planned[count++] = buffer;
    }
    qsort((void *)planned, (size_t)count, sizeof *planned, compare_births);
    for (int i = 0, step = 0, live = 0; i < count; i++) {
        for (; step < planned[i]->first_use; step++)
            live -= deaths[step];
        deaths[planned[i]->last_use]++;
        program->most_live = (int32_t)max_int(program->most_live, ++live);
        ids[i] = planned[i]->id;
    }
    program->planned = PUT_TABLE(f, ids, count);
}

static const tj_dtype *dtypes_of(Arena *arena, const ValueVec *values) {
    tj_dtype *dtypes = ARENA_NEW(arena, tj_dtype, (size_t)values->count);
    for (int i = 0; dtypes && i < values->count; i++)
        dtypes[i] = dtype_of(values->at[i]);
    return dtypes;
}

PortDtypes port_dtypes(Arena *arena, const Graph *graph) {
    const tj_dtype *inputs = dtypes_of(arena, &graph->body->parameters);
    return (PortDtypes){inputs, dtypes_of(arena, &graph->body->results)};
}

static Type declared_type(Type lowered, const tj_dtype *dtypes, int port) {
    if (!dtypes || !dtype_is(dtypes[port], DTYPE_COMPLEX)) return lowered;
    return type_make(dtypes[port], (Dims){lowered.dims, lowered.rank - 1});
}

static Table put_ports(Flattener *f, const LoweredPort *ports, int count, const tj_dtype *dtypes) {
    ProgramPort *flat = ARENA_NEW(f->scratch, ProgramPort, (size_t)count);
    for (int i = 0; flat && i < count; i++) {
        Type declared = declared_type(ports[i].type, dtypes, i),
             shown = declared_type(ports[i].value->type, dtypes, i);
        const Type *type = &declared;
        flat[i].name = put_string(f, ports[i].name);
        flat[i].type = put_string(f, type_label(&shown).text);
        flat[i].dtype = type->dtype;
        flat[i].element_size = (int32_t)tj_dtype_size(type->dtype);
        flat[i].shape = put_sizes(f, type_dims(type));
        flat[i].buffer = ports[i].buffer->id;
        flat[i].old_state = ports[i].old_state;
        for (int axis = 0; axis < type->rank; axis++)
            if (!program_knows_early(f->lowered, type->dims[axis])) flat[i].late_axes |= 1U << axis;
    }
    return PUT_TABLE(f, flat, count);
}

static Table put_input_slots(Flattener *f) {
    VEC(ProgramSlot) slots = {0};
    for (int i = 0; i < f->lowered->slots.count && f->lowered->slots.at[i].input != NONE; i++)
        VEC_PUSH(f->scratch, &slots,
                 (ProgramSlot){f->lowered->slots.at[i].input, f->lowered->slots.at[i].axis});
    return PUT_TABLE(f, slots.at, slots.count);
}

/* ---- The whole */

Program *program_allocate(Arena *arena, size_t bytes) {
    char *room = arena_alloc(arena, bytes + PROGRAM_ALIGNMENT, 1);
    return room ? (Program *)(room + -(uintptr_t)room % PROGRAM_ALIGNMENT) : NULL;
}

static Program put_program(Flattener *f, FlatProgram *flat) {
    const LoweredProgram *lowered = f->lowered;
    Program program = {.slot_count = lowered->slots.count, .last_stop = lowered->last_stop};
    put_aligned(f, &program, sizeof program, 1);
    program.first_call_step = put_steps(f, &lowered->preparation, 0, true);
    flat->preparing_kernels = f->kernels.count;
    program.first_undo_step = put_steps(f, &lowered->steps, program.first_call_step, true);
    program.first_final_copy = program.first_undo_step - count_final_copies(&lowered->steps);
    put_steps(f, &lowered->undoing, program.first_undo_step, false);
    program.slot_count += f->parameter_slots;
    program.steps = PUT_TABLE(f, f->steps, lowered->step_count);
    program.kernels = PUT_TABLE(f, f->records.at, f->records.count);
    program.inputs = put_ports(f, lowered->inputs.at, lowered->inputs.count, f->how->ports.inputs);
    program.outputs = put_ports(f, lowered->outputs.at, lowered->outputs.count, f->how->ports.outputs);
    program.input_slots = put_input_slots(f);
    put_planned(f, &program);
    program.buffers = put_buffers(f);
    program.bytes_of_code = (int32_t)f->block.length;
    put_constants(f, program.buffers);
    program.bytes = (int32_t)f->block.length;
    return program;
}

bool flatten_program(Arena *arena, const LoweredProgram *lowered, const Flattening *how, FlatProgram *flat) {
    Env *env = arena->env;
    Flattener f = {lowered, how, arena, lowered->arena, {.env = env}, {.env = env}};
    f.steps = ARENA_NEW(f.scratch, ProgramStep, (size_t)lowered->step_count);
    if (!f.steps) return false;
    Program header = put_program(&f, flat);
    Program *program = env_failed(env) ? NULL : program_allocate(arena, f.block.length);
    if (program) {
        memcpy(program, f.block.bytes, f.block.length);
        *program = header;
    }
    flat->program = program;
    flat->kernels = f.kernels.at;
    flat->callees = f.callees.at;
    flat->callee_count = f.callees.count;
    text_free(&f.block);
    text_free(&f.record);
    return program != NULL;
}
