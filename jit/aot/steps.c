/* A program's steps as code: what jit/frame.c and jit/cpu/target.c do while they walk them. */
#include "jit/aot/driver.h"
#include "jit/cpu/target.h"
#include "support/hash.h"

#include <inttypes.h>
#include <math.h>

/* The whole of what check_fail would say. */
static Operand message_of(Driver *d, const Check *check) {
    Env wording = {0};
    check_fail(&wording, check, "");
    return driver_string(d, wording.error.message);
}

void driver_check_size(Driver *d, const Step *step) {
    static const char *const predicates[] = {
        [RELATION_EQUAL] = "eq", [RELATION_NOT_EQUAL] = "ne", [RELATION_AT_MOST] = "sle"};
    _Static_assert((int)TJ_AOT_ERROR_ARGUMENT == TJ_ERROR_ARGUMENT &&
                       (int)TJ_AOT_ERROR_GUARD == TJ_ERROR_GUARD,
                   "the status of a check is passed on as it is");
    Operand left = driver_size(d, step->size), right = driver_size(d, step->other);
    Operand holds = driver_value(d, "icmp %s i64 %s, %s", predicates[step->relation], left.text, right.text);
    Operand message = message_of(d, &step->check), relation = driver_string(d, relation_name(step->relation));
    text_format(&d->code,
                "  call void @check.size(ptr %%frame, i1 %s, i64 %d, ptr %s, i64 %s, ptr %s, i64 %s)\n",
                holds.text, step->check.status, message.text, left.text, relation.text, right.text);
}

static int kernel_number(Driver *d, Kernel *kernel) {
    Arena *arena = &d->build->arena;
    Text bytes = {.env = arena->env};
    kernel_encode(&bytes, kernel);
    Digest key = digest_bytes(bytes.bytes, bytes.length);
    text_free(&bytes);
    const int *known = map_get(&d->kernel_numbers, &key, sizeof key);
    if (known) return *known;
    int number = d->kernels.count;
    text_format(&d->data, "declare i32 @kernel.%d(ptr, ptr, i64, i64, ptr)\n", number);
    map_put(arena, &d->kernel_numbers, &key, sizeof key, arena_copy(arena, &number, 1, sizeof number));
    VEC_PUSH(arena, &d->kernels, kernel);
    return number;
}

static Operand list_checks(Driver *d, const Launch *launch) {
    int count = launch->kernel->checks.count;
    Operand *messages = ARENA_NEW(&d->build->arena, Operand, (size_t)count),
            table = driver_name(d, "@checks");
    for (int i = 0; messages && i < count; i++)
        messages[i] = message_of(d, &launch->checks[i]);
    text_format(&d->data, "%s = private constant [%d x %%Check] [", table.text, count);
    for (int i = 0; messages && i < count; i++)
        text_format(&d->data, "%s%%Check {i64 %d, ptr %s}", i ? ", " : "", launch->checks[i].status,
                    messages[i].text);
    text_put(&d->data, "]\n");
    return table;
}

static Operand list_arguments(Driver *d, const Launch *launch) {
    Operand arguments = driver_value(d, "alloca ptr, i64 %d, align 8", launch->buffers.count);
    for (int i = 0; i < launch->buffers.count; i++) {
        Operand address = driver_address(d, launch->buffers.at[i]);
        if (launch->buffers.at[i]->kind == BUFFER_SCRATCH)
            address =
                driver_value(d, "call ptr @for.thread(ptr %%frame, ptr %s, i64 %%thread)", address.text);
        Operand place = driver_value(d, "getelementptr ptr, ptr %s, i64 %d", arguments.text, i);
        text_format(&d->code, "  store ptr %s, ptr %s\n", address.text, place.text);
    }
    return arguments;
}

static void call_kernel(Driver *d, const Launch *launch, Operand arguments, const char *range) {
    int number = kernel_number(d, launch->kernel);
    Operand status = driver_value(d, "call i32 @kernel.%d(ptr %s, ptr %%sizes, %s, ptr @library)", number,
                                  arguments.text, range);
    if (launch->kernel->checks.count)
        text_format(&d->code, "  call void @note.check(ptr %%frame, ptr %s, i32 %s)\n",
                    list_checks(d, launch).text, status.text);
}

/* Does tasks [begin, end) of a step. Kernels that share scratch take turns on each task. */
static bool write_tasks_function(void *user, Step *step) {
    Driver *d = user;
    if (step->kind != STEP_KERNELS) return true;
    Operand *arguments = ARENA_NEW(&d->build->arena, Operand, (size_t)step->launches.count);
    if (!arguments) return false;
    text_format(&d->code,
                "define internal void @step.%d(ptr %%frame, i64 %%thread, i64 %%begin, i64 %%end) {\n"
                "entry:\n"
                "  %%sizes = call ptr @frame.sizes(ptr %%frame)\n",
                step->number);
    for (int i = 0; i < step->launches.count; i++)
        arguments[i] = list_arguments(d, &step->launches.at[i]);
    if (step->launches.count == 1) {
        call_kernel(d, &step->launches.at[0], arguments[0], "i64 %begin, i64 %end");
    } else {
        text_put(&d->code, "  br label %each\n"
                           "each:\n"
                           "  %task = phi i64 [%begin, %entry], [%next, %each]\n"
                           "  %next = add i64 %task, 1\n");
        for (int i = 0; i < step->launches.count; i++)
            call_kernel(d, &step->launches.at[i], arguments[i], "i64 %task, i64 %next");
        text_put(&d->code, "  %more = icmp slt i64 %next, %end\n"
                           "  br i1 %more, label %each, label %done\n"
                           "done:\n");
    }
    driver_end(d);
    return true;
}

static int64_t tasks_in(const Step *step, double cycles) {
    return (int64_t)fmin(cycles / step->task_cycles, (double)MAX_ELEMENTS);
}

static void write_kernels(Driver *d, const Step *step) {
    Operand elements = driver_size(d, step->size), tasks = driver_size(d, step->tasks);
    if (!dim_is_const(step->size) || !dim_is_const(step->tasks) || step->size.constant <= 0)
        tasks = driver_value(d, "call i64 @tasks.to.do(i64 %s, i64 %s)", elements.text, tasks.text);
    for (int i = 0; step->writes_dynamic && i < step->launches.count; i++) {
        const Launch *launch = &step->launches.at[i];
        for (int j = 0; j < launch->buffers.count; j++) {
            const Buffer *buffer = launch->buffers.at[j];
            if (!launch->writes[j] || buffer->kind != BUFFER_DYNAMIC) continue;
            text_format(&d->code, "  call void @grow(ptr %%frame, i64 %s, i64 %d, i64 %s, i64 %zu, i1 %d)\n",
                        tasks.text, buffer->id, driver_size(d, buffer->count).text,
                        tj_dtype_size(buffer->dtype), buffer->accumulates);
        }
    }
    text_format(
        &d->code,
        "  call void @run.tasks(ptr %%frame, ptr @step.%d, i64 %s, i64 %" PRId64 ", i64 %" PRId64 ")\n",
        step->number, tasks.text, tasks_in(step, CYCLES_WORTH_SHARING), tasks_in(step, CYCLES_A_GRAIN));
}

static void write_block(Driver *d, const Steps *steps);

static void set_size(Driver *d, int slot, Operand value) {
    text_format(&d->code, "  call void @set.size(ptr %%frame, i64 %d, i64 %s)\n", slot, value.text);
}

static Operand read_truth(Driver *d, const Buffer *buffer) {
    return driver_value(d, "call i1 @read.truth(ptr %%frame, ptr %s)", driver_address(d, buffer).text);
}

static void write_if(Driver *d, const Step *step) {
    int n = step->number;
    text_format(&d->code, "  br i1 %s, label %%then.%d, label %%else.%d\nthen.%d:\n",
                read_truth(d, step->from).text, n, n, n);
    write_block(d, &step->blocks[0]);
    text_format(&d->code, "  br label %%after.%d\nelse.%d:\n", n, n);
    write_block(d, &step->blocks[1]);
    text_format(&d->code, "  br label %%after.%d\nafter.%d:\n", n, n);
}

static void write_loop(Driver *d, const Step *step) {
    int n = step->number;
    Operand trips = driver_size(d, step->size);
    set_size(d, step->slot, driver_number(0));
    text_format(&d->code, "  br label %%test.%d\ntest.%d:\n", n, n);
    Operand again =
        driver_value(d, "call i1 @has.trips.left(ptr %%frame, i64 %d, i64 %s)", step->slot, trips.text);
    if (step->from) again = driver_value(d, "and i1 %s, %s", again.text, read_truth(d, step->from).text);
    text_format(&d->code, "  br i1 %s, label %%body.%d, label %%after.%d\nbody.%d:\n", again.text, n, n, n);
    write_block(d, &step->blocks[0]);
    text_format(&d->code, "  call void @count.trip(ptr %%frame, i64 %d)\n  br label %%test.%d\nafter.%d:\n",
                step->slot, n, n);
}

static void write_step(Driver *d, const Step *step) {
    driver_pause(d);
    switch (step->kind) {
    case STEP_KERNELS: write_kernels(d, step); return;
    case STEP_CHECK_SIZE: driver_check_size(d, step); return;
    case STEP_SET_SIZE: set_size(d, step->slot, driver_size(d, step->size)); return;
    case STEP_READ_SIZE:
        set_size(
            d, step->slot,
            driver_value(d, "call i64 @read.size(ptr %%frame, ptr %s)", driver_address(d, step->from).text));
        return;
    case STEP_SWAP:
        text_format(&d->code, "  call void @swap(ptr %%frame, i64 %d, i64 %d)\n", step->from->id,
                    step->from->twin->id);
        return;
    case STEP_IF: write_if(d, step); return;
    case STEP_LOOP: write_loop(d, step); return;
    case STEP_COPY:   /* only state is copied, and it has become outputs */
    case STEP_CUSTOM: /* lowering has refused it */
        env_fail(d->build->env, TJ_ERROR_INTERNAL, "step %d has no ahead-of-time form", step->number);
    }
}

static void write_block(Driver *d, const Steps *steps) {
    for (int i = 0; i < steps->count; i++)
        write_step(d, steps->at[i]);
}

void driver_write_steps(Driver *d) {
    const Program *program = d->build->program;
    steps_each(&program->steps, write_tasks_function, d);
    driver_begin(d, "steps");
    for (int i = 0; i < program->steps.count; i++)
        if (!step_checks_shapes(program, program->steps.at[i])) write_step(d, program->steps.at[i]);
    driver_end(d);
}
