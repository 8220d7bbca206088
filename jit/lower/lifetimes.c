/* How long each buffer lives, in steps, which is what the memory plan goes by. */
#include "ir/caches.h"
#include "jit/lower/finish.h"

#include "support/integers.h"

static void use_at(Buffer *buffer, int first, int last) {
    for (int side = 0; buffer && side < 2; side++, buffer = buffer->twin) {
        buffer->first_use = buffer->first_use < 0 ? first : (int)min_int(buffer->first_use, first);
        buffer->last_use = (int)max_int(buffer->last_use, last);
    }
}

typedef struct Span {
    int first, last;
} Span;

/* A buffer that holds something from before a loop, or for after it, lives through all of the loop. */
static void use_through_loop(Buffer *buffer, const Span *loop) {
    if (buffer && (buffer->first_use < loop->first || buffer->accumulates))
        use_at(buffer, loop->first, loop->last);
}

static bool extend_through_loop(void *loop, Step *step) {
    use_through_loop(step->from, loop);
    for (int i = 0; i < step->arrays.count; i++)
        use_through_loop(step->arrays.at[i].buffer, loop);
    for (int i = 0; i < step->launches.count; i++)
        for (int j = 0; j < step->launches.at[i].buffers.count; j++)
            use_through_loop(step->launches.at[i].buffers.at[j], loop);
    return true;
}

static void number_steps(LoweredProgram *program, const Steps *steps) {
    for (int i = 0; i < steps->count; i++) {
        Step *step = steps->at[i];
        int number = step->number = program->step_count++;
        use_at(step->from, number, number);
        use_at(step->to, number, number);
        for (int j = 0; j < step->arrays.count; j++)
            use_at(step->arrays.at[j].buffer, number, number);
        for (int j = 0; j < step->launches.count; j++)
            for (int m = 0; m < step->launches.at[j].buffers.count; m++)
                use_at(step->launches.at[j].buffers.at[m], number, number);
        for (int block = 0; block < 2; block++)
            number_steps(program, &step->blocks[block]);
        if (step->kind != STEP_LOOP) continue;
        Span loop = {number, program->step_count - 1};
        use_at(step->from, loop.first, loop.last);
        steps_each(&step->blocks[0], extend_through_loop, &loop);
    }
}

void find_lifetimes(Lowering *l) {
    LoweredProgram *program = l->program;
    program->step_count = 0;
    number_steps(program, &program->preparation);
    number_steps(program, &program->steps);
    program->last_stop = program->step_count;
    number_steps(program, &program->undoing);
    for (int i = 0; i < program->outputs.count; i++) {
        Buffer *buffer = program->outputs.at[i].buffer;
        const Port *port = &l->graph->outputs.at[i];
        if (port->kind != PORT_ARGUMENT && buffer->first_use >= 0 && !buffer->undo_log &&
            !port_is_cache(l->graph, port))
            program->last_stop = (int)min_int(program->last_stop, buffer->first_use);
    }
}
