/* Walking and printing lowered programs. */
#include "jit/lower/program.h"

bool steps_each(const Steps *steps, bool (*visit)(void *user, Step *step), void *user) {
    for (int i = 0; i < steps->count; i++) {
        Step *step = steps->at[i];
        if (!visit(user, step) || !steps_each(&step->blocks[0], visit, user) ||
            !steps_each(&step->blocks[1], visit, user))
            return false;
    }
    return true;
}

static bool is_input_slot(void *program, int number) {
    return ((const LoweredProgram *)program)->slots.at[number].input >= 0;
}

bool program_knows_early(const LoweredProgram *program, Dim size) {
    return dim_each_number(size, SYMBOL_SLOT, is_input_slot, (void *)program);
}

static void print_buffer(Text *text, const Buffer *buffer) {
    static const char *const kinds[] = {
        [BUFFER_INPUT] = "input",       [BUFFER_OUTPUT] = "output",     [BUFFER_CONSTANT] = "constant",
        [BUFFER_PREPARED] = "prepared", [BUFFER_PLANNED] = "temporary", [BUFFER_DYNAMIC] = "dynamic",
        [BUFFER_SCRATCH] = "scratch"};
    text_format(text, "%s%d: %s[%s]", kinds[buffer->kind], buffer->id, dtype_short_name(buffer->dtype),
                dim_label(buffer->count).text);
}

static void print_kernels(Text *text, const Step *step) {
    text_format(text, "kernel %d: %s", step->number, step->name);
    if (step->ops[0]) text_format(text, " {%s}", step->ops);
    if (step->module[0]) text_format(text, " in \"%s\"", step->module);
    text_put(text, "\n");
    for (int i = 0; i < step->launches.count; i++) {
        const Launch *launch = &step->launches.at[i];
        for (int j = 0; j < launch->buffers.count; j++) {
            text_format(text, "  b%d %s ", j, launch->writes[j] ? "writes" : "reads");
            print_buffer(text, launch->buffers.at[j]);
            if (launch->offsets[j]) text_format(text, " from %lld", (long long)launch->offsets[j]);
            text_put(text, "\n");
        }
        for (int j = 0; j < launch->code->slots.count; j++)
            if (launch->code->slots.at[j] != launch->kernel->slots.at[j])
                text_format(text, "  s%d stands for s%d\n", launch->code->slots.at[j],
                            launch->kernel->slots.at[j]);
        kernel_print(text, launch->code);
    }
}

static void print_call(Text *text, const Step *step) {
    text_format(text, "%s %d: %s", step->routine ? "routine" : "custom", step->number, step->name);
    if (step->routine) text_format(text, " {%s}", step->ops);
    for (int i = 0; i < step->arrays.count; i++) {
        text_put(text, i == 0 ? " reads " : i == step->input_count ? " writes " : ", ");
        print_buffer(text, step->arrays.at[i].buffer);
    }
}

static void print_steps(Text *text, const Steps *steps) {
    for (int i = 0; i < steps->count; i++) {
        const Step *step = steps->at[i];
        Label size = dim_label(step->size);
        switch (step->kind) {
        case STEP_KERNELS: print_kernels(text, step); continue;
        case STEP_CHECK_SIZE:
            text_format(text, "check %s %s %s", size.text, relation_name(step->relation),
                        dim_label(step->other).text);
            break;
        case STEP_SET_SIZE: text_format(text, "s%d = %s", step->slot, size.text); break;
        case STEP_READ_SIZE: text_format(text, "s%d = ", step->slot); break;
        case STEP_COPY: text_format(text, "output %d = ", step->to->port); break;
        case STEP_SWAP: text_put(text, "advance "); break;
        case STEP_ROUTINE:
        case STEP_CUSTOM: print_call(text, step); break;
        case STEP_IF: text_put(text, "if "); break;
        case STEP_LOOP:
            text_format(text, "for s%d < %s%s", step->slot, size.text, step->from ? " while " : "");
            break;
        }
        if (step->from) print_buffer(text, step->from);
        text_put(text, "\n");
        print_steps(text, &step->blocks[0]);
        if (step->kind == STEP_IF) text_put(text, "else\n");
        print_steps(text, &step->blocks[1]);
        if (step->kind == STEP_IF || step->kind == STEP_LOOP) text_put(text, "end\n");
    }
}

void program_print(Text *text, const LoweredProgram *program) {
    for (int i = 0; i < program->slots.count; i++)
        if (program->slots.at[i].name[0]) text_format(text, "s%d is %s\n", i, program->slots.at[i].name);
    if (program->preparation.count) text_put(text, "# once, before the first call\n");
    print_steps(text, &program->preparation);
    text_put(text, "# each call; every op is compiled\n");
    print_steps(text, &program->steps);
    if (program->undoing.count) text_put(text, "# after a failure\n");
    print_steps(text, &program->undoing);
}
