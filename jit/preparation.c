/* Buffers that calls read go into one block, which can take huge pages. The rest live only while needed. */
#include "jit/preparation.h"

#include "jit/memory.h"
#include "support/file.h"
#include "support/hash.h"
#include "support/integers.h"

enum { ALIGNMENT = 64 };

typedef struct Preparer {
    Prepared *prepared;
    const Runnable *runnable;
    Preparation extent;
    void **fixed; /* the new table */
    Env *env;
    Arena *scratch;
    Digest *recipes; /* by buffer id */
    bool *needed;    /* by buffer id: it has to be computed */
    int first_call_step;
    Queue *queue; /* if the target has memory of its own, to which constants are copied */
} Preparer;

static bool is_kept(const Preparer *p, const Buffer *buffer) {
    return buffer->last_use >= p->first_call_step && (!buffer->on_demand || p->extent == PREPARE_ALL);
}

static Buffer *written_by(const Step *step) {
    const Launch *launch = &step->launches.at[0];
    int place = 0;
    while (!launch->writes[place])
        place++;
    return launch->buffers.at[place];
}

static size_t room_for(const Buffer *buffer) {
    return (size_t)round_up(buffer->count.constant * (int64_t)tj_dtype_size(buffer->dtype), ALIGNMENT);
}

/* A buffer that several steps write is among the buffers of each, so its recipe takes them all in. */
static bool find_recipe(Preparer *p, const Step *step) {
    const Launch *launch = &step->launches.at[0];
    Digest *parts = ARENA_NEW(p->scratch, Digest, (size_t)launch->buffers.count + 1);
    if (!parts) return false;
    for (int i = 0; i < launch->buffers.count; i++)
        parts[i] = p->recipes[launch->buffers.at[i]->id];
    parts[launch->buffers.count] = (Digest){(uintptr_t)launch->code, (uint64_t)step->tasks.constant};
    Buffer *result = written_by(step);
    p->recipes[result->id] = digest_bytes(parts, ((size_t)launch->buffers.count + 1) * sizeof *parts);
    p->fixed[result->id] = map_get(&p->prepared->by_recipe, &p->recipes[result->id], sizeof(Digest));
    return true;
}

/* Returns the bytes that the kept ones among the needed buffers take. */
static size_t mark_needed(Preparer *p) {
    const Steps *steps = &p->runnable->program->preparation;
    size_t total = 0;
    for (int i = steps->count - 1; i >= 0; i--) {
        const Buffer *result = written_by(steps->at[i]);
        bool *needed = &p->needed[result->id];
        *needed = (*needed || is_kept(p, result)) && !p->fixed[result->id];
        if (!*needed) continue;
        if (is_kept(p, result) && result->first_use == steps->at[i]->number) total += room_for(result);
        const BufferVec *used = &steps->at[i]->launches.at[0].buffers;
        for (int j = 0; j < used->count; j++)
            p->needed[used->at[j]->id] = true;
    }
    const BufferVec *buffers = &p->runnable->program->buffers;
    for (int i = 0; p->queue && i < buffers->count; i++) {
        if (!buffers->at[i]->data) continue;
        p->needed[i] = (p->needed[i] || is_kept(p, buffers->at[i])) && !p->fixed[i];
        if (p->needed[i] && is_kept(p, buffers->at[i])) total += room_for(buffers->at[i]);
    }
    return total;
}

static void let_go(Preparer *p, const Buffer *buffer) {
    const Target *target = p->runnable->target;
    void **pointer = &p->fixed[buffer->id];
    if (is_kept(p, buffer) || !p->needed[buffer->id] || !*pointer) return;
    if (buffer->kind == BUFFER_PREPARED || p->queue) target->release(target, p->env, *pointer);
    if (buffer->kind == BUFFER_CONSTANT)
        blob_drop_pages(buffer->data->owner, buffer->data->data, array_bytes(buffer->data));
    *pointer = NULL;
}

static void *find_room(Preparer *p, const Buffer *buffer, char **block) {
    const Target *target = p->runnable->target;
    void **pointer = &p->fixed[buffer->id];
    if (!is_kept(p, buffer)) return *pointer = target->allocate(target, p->env, room_for(buffer));
    *pointer = *block;
    *block += room_for(buffer);
    return *pointer;
}

/* Of these buffers, the needed constants that are not on the device yet. */
static bool upload_constants(Preparer *p, const BufferVec *buffers, bool only_kept, char **block) {
    for (int i = 0; p->queue && i < buffers->count; i++) {
        const Buffer *buffer = buffers->at[i];
        if (!buffer->data || !p->needed[buffer->id] || p->fixed[buffer->id] ||
            (only_kept && !is_kept(p, buffer)))
            continue;
        void *room = find_room(p, buffer, block);
        if (!room || !p->runnable->target->device->upload(p->queue, room, buffer->data->data,
                                                          array_bytes(buffer->data)))
            return false;
    }
    return true;
}

static bool run_step(Preparer *p, const Step *step, char **block) {
    const Target *target = p->runnable->target;
    const Buffer *result = written_by(step);
    const Check *failed = NULL;
    Work work = {step, step->tasks.constant, p->fixed, .queue = p->queue};
    if (result->first_use == step->number && !find_room(p, result, block)) return false;
    return upload_constants(p, &step->launches.at[0].buffers, false, block) &&
           target->run(target, p->env, &work, &failed) && (!p->queue || target->device->wait(p->queue));
}

static bool run_needed(Preparer *p, char *block) {
    const Steps *steps = &p->runnable->program->preparation;
    if (!upload_constants(p, &p->runnable->program->buffers, true, &block)) return false;
    for (int i = 0; i < steps->count; i++) {
        const Step *step = steps->at[i];
        const BufferVec *used = &step->launches.at[0].buffers;
        if (p->needed[written_by(step)->id] && !run_step(p, step, &block)) return false;
        for (int j = 0; j < used->count; j++)
            if (used->at[j]->last_use == step->number) let_go(p, used->at[j]);
    }
    return true;
}

static bool prepare(Preparer *p) {
    Prepared *prepared = p->prepared;
    const Program *program = p->runnable->program;
    const Target *target = p->runnable->target;
    for (int i = 0; i < program->buffers.count; i++) {
        const Array *data = program->buffers.at[i]->data;
        if (!data) continue;
        p->recipes[i] = (Digest){(uintptr_t)data->data, array_bytes(data)};
        p->fixed[i] = p->queue ? map_get(&prepared->by_recipe, &p->recipes[i], sizeof(Digest)) : data->data;
    }
    for (int i = 0; i < program->preparation.count; i++)
        if (!find_recipe(p, program->preparation.at[i])) return false;
    if (program->preparation.count == 0 && !p->queue) return true;
    if (!VEC_RESERVE(&prepared->arena, &prepared->blocks, prepared->blocks.count + 1)) return false;
    char *block = target->allocate(target, p->env, mark_needed(p));
    if (!block) return false;
    prepared->blocks.at[prepared->blocks.count++] = block;
    bool done = p->queue ? target->device->begin(p->queue, &(Call){0}) &&
                               target->device->end(p->queue, run_needed(p, block))
                         : run_needed(p, block);
    for (int i = 0; i < program->buffers.count; i++)
        let_go(p, program->buffers.at[i]);
    for (int id = 0; done && id < program->buffers.count; id++) {
        if (p->fixed[id] && (p->queue || program->buffers.at[id]->kind == BUFFER_PREPARED))
            done = map_put(&prepared->arena, &prepared->by_recipe, &p->recipes[id], sizeof(Digest),
                           p->fixed[id]);
    }
    return done;
}

bool prepare_runnable(Prepared *prepared, Runnable *runnable, Preparation extent) {
    Program *program = runnable->program;
    Arena scratch = {.env = prepared->arena.env};
    size_t count = (size_t)program->buffers.count;
    Preparer p = {prepared,
                  runnable,
                  extent,
                  ARENA_NEW(&program->arena, void *, count),
                  scratch.env,
                  &scratch,
                  ARENA_NEW(&scratch, Digest, count),
                  ARENA_NEW(&scratch, bool, count),
                  program->preparation.count};
    const DeviceHooks *device = runnable->target->device;
    if (device) p.queue = device->open(runnable->target, p.env, program);
    bool done = !env_failed(p.env) && prepare(&p);
    if (p.queue) device->close(p.queue);
    /* A recipe names constants by their addresses, which a program that failed no longer holds. */
    if (!done) prepared->by_recipe = (Map){0};
    if (done) runnable->fixed = p.fixed;
    arena_free(&scratch);
    return done;
}

void prepared_free(Prepared *prepared, const Target *target) {
    for (int i = 0; i < prepared->blocks.count; i++)
        target->release(target, prepared->arena.env, prepared->blocks.at[i]);
    arena_free(&prepared->arena);
}
