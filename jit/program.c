/* Walking, printing and freeing programs. */
#include "jit/target.h"

void program_free(Program *program) {
    if (!program) return;
    for (int i = 0; i < program->buffers.count; i++)
        array_release(program->buffers.at[i]->data);
    arena_free(&program->arena);
    env_free(program->arena.env, program);
}

bool steps_each(const Steps *steps, bool (*visit)(void *user, Step *step), void *user) {
    for (int i = 0; i < steps->count; i++) {
        Step *step = steps->at[i];
        if (!visit(user, step) || !steps_each(&step->blocks[0], visit, user) ||
            !steps_each(&step->blocks[1], visit, user))
            return false;
    }
    return true;
}

typedef struct LaunchList {
    Arena *arena;
    Launches launches;
} LaunchList;

static bool add_launches(void *user, Step *step) {
    LaunchList *list = user;
    for (int i = 0; i < step->launches.count; i++)
        if (!VEC_PUSH(list->arena, &list->launches, &step->launches.at[i])) return false;
    return true;
}

Launches program_launches(Arena *arena, const Program *program) {
    LaunchList list = {arena};
    if (steps_each(&program->preparation, add_launches, &list))
        steps_each(&program->steps, add_launches, &list);
    return list.launches;
}

bool check_fail(Env *env, const Check *check, const char *detail) {
    env_fail(env, check->status, "%s%s", check->message, detail);
    return node_locate(env, &(Node){.origin = check->origin});
}

static bool is_input_slot(void *program, const char *name) {
    return ((const Program *)program)->slots.at[symbol_number(name)].input >= 0;
}

bool program_knows_early(const Program *program, Dim size) {
    return dim_each_symbol(size, is_input_slot, (void *)program);
}

bool step_checks_shapes(const Program *program, const Step *step) {
    return step->kind == STEP_CHECK_SIZE && program_knows_early(program, step->size) &&
           program_knows_early(program, step->other);
}

bool slot_lookup(void *sizes, const char *name, Dim *value) {
    *value = dim_const(((const int64_t *)sizes)[symbol_number(name)]);
    return true;
}

static void print_buffer(Text *text, const Buffer *buffer) {
    static const char *const kinds[] = {
        [BUFFER_INPUT] = "input",       [BUFFER_OUTPUT] = "output",     [BUFFER_CONSTANT] = "constant",
        [BUFFER_PREPARED] = "prepared", [BUFFER_PLANNED] = "temporary", [BUFFER_DYNAMIC] = "dynamic",
        [BUFFER_SCRATCH] = "scratch"};
    text_format(text, "%s%d: %s[%s]", kinds[buffer->kind], buffer->id, dtype_short_name(buffer->dtype),
                dim_label(buffer->count).text);
}

static void print_kernels(Text *text, const Step *step, bool kernels) {
    text_format(text, "kernel %d: %s", step->number, step->name);
    if (step->ops[0]) text_format(text, " {%s}", step->ops);
    if (step->module[0]) text_format(text, " in \"%s\"", step->module);
    text_put(text, "\n");
    for (int i = 0; kernels && i < step->launches.count; i++) {
        const Launch *launch = &step->launches.at[i];
        for (int j = 0; j < launch->buffers.count; j++) {
            text_format(text, "  b%d %s ", j, launch->writes[j] ? "writes" : "reads");
            print_buffer(text, launch->buffers.at[j]);
            text_put(text, "\n");
        }
        kernel_print(text, launch->kernel);
    }
}

static void print_custom(Text *text, const Step *step) {
    text_format(text, "custom %d: %s", step->number, step->name);
    for (int i = 0; i < step->arrays.count; i++) {
        text_put(text, i == 0 ? " reads " : i == step->input_count ? " writes " : ", ");
        print_buffer(text, step->arrays.at[i].buffer);
    }
}

static void print_steps(Text *text, const Steps *steps, bool kernels) {
    for (int i = 0; i < steps->count; i++) {
        const Step *step = steps->at[i];
        Label size = dim_label(step->size);
        switch (step->kind) {
        case STEP_KERNELS: print_kernels(text, step, kernels); continue;
        case STEP_CHECK_SIZE:
            text_format(text, "check %s %s %s", size.text, relation_name(step->relation),
                        dim_label(step->other).text);
            break;
        case STEP_SET_SIZE: text_format(text, "s%d = %s", step->slot, size.text); break;
        case STEP_READ_SIZE: text_format(text, "s%d = ", step->slot); break;
        case STEP_COPY: text_format(text, "output %d = ", step->to->port); break;
        case STEP_SWAP: text_put(text, "advance "); break;
        case STEP_CUSTOM: print_custom(text, step); break;
        case STEP_IF: text_put(text, "if "); break;
        case STEP_LOOP:
            text_format(text, "for s%d < %s%s", step->slot, size.text, step->from ? " while " : "");
            break;
        }
        if (step->from) print_buffer(text, step->from);
        text_put(text, "\n");
        print_steps(text, &step->blocks[0], kernels);
        if (step->kind == STEP_IF) text_put(text, "else\n");
        print_steps(text, &step->blocks[1], kernels);
        if (step->kind == STEP_IF || step->kind == STEP_LOOP) text_put(text, "end\n");
    }
}

void program_print(Text *text, const Program *program, bool kernels) {
    for (int i = 0; i < program->slots.count; i++)
        if (program->slots.at[i].name[0]) text_format(text, "s%d is %s\n", i, program->slots.at[i].name);
    if (program->preparation.count) text_put(text, "# once, before the first call\n");
    print_steps(text, &program->preparation, kernels);
    text_put(text, "# each call; every op is compiled\n");
    print_steps(text, &program->steps, kernels);
}
