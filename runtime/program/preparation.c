/* Buffers that calls read go into one block, which can take huge pages. The rest live only while needed. */
#include "runtime/program/preparation.h"

#include "runtime/program/plan.h"
#include "support/file.h"
#include "support/hash.h"
#include "support/map.h"

#include <string.h>

typedef struct PreparedBlock {
    struct PreparedBlock *next;
    char *memory;
    size_t bytes;
    Arena arena;
    Map by_recipe;
    bool marked;
} PreparedBlock;

typedef struct Preparer {
    Prepared *prepared;
    const Runnable *runnable;
    const Program *program;
    Preparation extent;
    Arena scratch;
    void **fixed;    /* the new table */
    Digest *recipes; /* by buffer */
    bool *needed;    /* by buffer: it has to be computed */
    int64_t *sizes;  /* by slot: only the parameters of a routine are set */
    char *block;     /* what is left of it */
    Queue *queue;    /* if the device has memory of its own, to which constants are copied */
} Preparer;

static bool is_kept(const Preparer *p, int id) {
    const ProgramBuffer *buffer = program_buffer(p->program, id);
    return buffer->last_use >= p->program->first_call_step &&
           (!buffer->on_demand || p->extent == PREPARE_ALL);
}

static bool is_constant(const Preparer *p, int id) {
    return program_buffer(p->program, id)->kind == BUFFER_CONSTANT;
}

static size_t bytes_of(const Preparer *p, int id) {
    const ProgramBuffer *buffer = program_buffer(p->program, id);
    return (size_t)buffer->count.constant * (size_t)buffer->element_size;
}

static size_t room_for(const Preparer *p, int id) {
    return (size_t)round_up((int64_t)bytes_of(p, id), BUFFER_ALIGNMENT);
}

static void *constant_data(const Preparer *p, int id) {
    const ProgramBuffer *buffer = program_buffer(p->program, id);
    if (buffer->weight != NONE) return p->runnable->weights[buffer->weight]->data;
    return (void *)program_at(p->program, buffer->data);
}

/* A step of the preparation has one launch, which writes one buffer. A routine may also write work buffers,
 * which only the other launches for the same result read. */
static const ProgramLaunch *launch_of(const Preparer *p, int step) {
    return TABLE_ITEMS(p->program, ProgramLaunch, program_step(p->program, step)->launches);
}

static int written_by(const Preparer *p, int step) {
    const ProgramArgument *argument = TABLE_ITEMS(p->program, ProgramArgument, launch_of(p, step)->arguments);
    while (!argument->is_written)
        argument++;
    return argument->buffer;
}

static void recall(Preparer *p, int id, Digest recipe) {
    p->recipes[id] = recipe;
    p->fixed[id] = NULL;
    for (const PreparedBlock *block = p->prepared->blocks; block && !p->fixed[id]; block = block->next)
        p->fixed[id] = map_get(&block->by_recipe, &recipe, sizeof recipe);
}

static void find_constant(Preparer *p, int id) {
    int weight = program_buffer(p->program, id)->weight;
    recall(p, id,
           weight != NONE ? (Digest){(uint64_t)weight, 1}
                          : digest_bytes(constant_data(p, id), bytes_of(p, id)));
    if (!p->queue) p->fixed[id] = constant_data(p, id);
}

/* A buffer that several steps write is among the arguments of each, so its recipe takes them all in. */
static bool find_result(Preparer *p, int step) {
    const ProgramLaunch *launch = launch_of(p, step);
    Table parameters = program_step(p->program, step)->parameters;
    size_t count = 2 * (size_t)launch->arguments.count + (size_t)parameters.count + 1;
    Digest *parts = ARENA_NEW(&p->scratch, Digest, count), *next = parts;
    if (!parts) return false;
    FOR_EACH_ITEM (ProgramArgument, argument, p->program, launch->arguments) {
        *next++ = p->recipes[argument->buffer];
        *next++ = (Digest){(uint64_t)argument->offset, 0};
    }
    FOR_EACH_ITEM (Size, parameter, p->program, parameters)
        *next++ = (Digest){(uint64_t)parameter->constant, 0};
    *next = (Digest){(uintptr_t)p->runnable->code[launch->kernel],
                     (uint64_t)program_step(p->program, step)->other.constant};
    recall(p, written_by(p, step), digest_bytes(parts, count * sizeof *parts));
    return true;
}

/* Returns the bytes that the kept ones among the needed buffers take. */
static size_t mark_needed(Preparer *p) {
    size_t total = 0;
    for (int step = p->program->first_call_step - 1; step >= 0; step--) {
        int result = written_by(p, step);
        p->needed[result] = (p->needed[result] || is_kept(p, result)) && !p->fixed[result];
        if (!p->needed[result]) continue;
        if (is_kept(p, result) && program_buffer(p->program, result)->first_use == step)
            total += room_for(p, result);
        FOR_EACH_ITEM (ProgramArgument, argument, p->program, launch_of(p, step)->arguments)
            p->needed[argument->buffer] = true;
    }
    for (int id = 0; p->queue && id < p->program->buffers.count; id++) {
        if (!is_constant(p, id)) continue;
        p->needed[id] = (p->needed[id] || is_kept(p, id)) && !p->fixed[id];
        if (p->needed[id] && is_kept(p, id)) total += room_for(p, id);
    }
    return total;
}

static void let_go(Preparer *p, int id) {
    const Device *device = p->runnable->device;
    const ProgramBuffer *buffer = program_buffer(p->program, id);
    if (!p->needed[id] || !p->fixed[id]) return;
    /* Also where calls read it, as they do a few rows of an embedding whose transpose has been packed. */
    if (buffer->weight != NONE)
        blob_drop_pages(p->runnable->weights[buffer->weight]->owner, constant_data(p, id), bytes_of(p, id));
    if (is_kept(p, id)) return;
    if (buffer->kind == BUFFER_PREPARED || p->queue) device->release(device, p->scratch.env, p->fixed[id]);
    p->fixed[id] = NULL;
}

static bool find_room(Preparer *p, int id) {
    const Device *device = p->runnable->device;
    if (is_kept(p, id)) {
        p->fixed[id] = p->block;
        p->block += room_for(p, id);
    } else {
        p->fixed[id] = device->allocate(device, p->scratch.env, room_for(p, id));
    }
    return p->fixed[id] != NULL;
}

/* Does nothing for any buffer but a needed constant that is not on the device yet. */
static bool upload(Preparer *p, int id) {
    if (!p->queue || !is_constant(p, id) || !p->needed[id] || p->fixed[id]) return true;
    return find_room(p, id) &&
           p->runnable->device->queues->upload(p->queue, p->fixed[id], constant_data(p, id), bytes_of(p, id));
}

static bool run_preparing_step(Preparer *p, int number) {
    const Device *device = p->runnable->device;
    const ProgramStep *step = program_step(p->program, number);
    FOR_EACH_ITEM (ProgramArgument, argument, p->program, launch_of(p, number)->arguments) {
        int id = argument->buffer;
        bool is_new = argument->is_written && program_buffer(p->program, id)->first_use == number;
        if ((is_new && !find_room(p, id)) || !upload(p, id)) return false;
    }
    for (int i = 0; i < step->parameters.count; i++)
        p->sizes[step->slot + i] = TABLE_ITEMS(p->program, Size, step->parameters)[i].constant;
    const ProgramCheck *failed = NULL;
    Work work = {p->program, step, step->other.constant, p->runnable->code, p->fixed, .sizes = p->sizes};
    return device->run(device, p->queue, &work, &failed) && (!p->queue || device->queues->wait(p->queue));
}

/* ---- The order of the steps. A weight is in memory beside its packing while that is made, so the large ones
 * go first, when the block is still empty. Steps that share a buffer are a family, and keep their order. */

typedef struct Family {
    int parent; /* the buffer that stands for it, or one nearer to that */
    size_t weight_bytes;
} Family;

static bool joins_steps(const Preparer *p, int id) {
    return !is_constant(p, id) || program_buffer(p->program, id)->weight != NONE;
}

static int family_of(Family *families, int id) {
    while (families[id].parent != id) {
        families[id].parent = families[families[id].parent].parent;
        id = families[id].parent;
    }
    return id;
}

/* By buffer. */
static Family *find_families(Preparer *p) {
    Family *families = ARENA_NEW(&p->scratch, Family, (size_t)p->program->buffers.count);
    if (!families) return NULL;
    for (int id = 0; id < p->program->buffers.count; id++)
        families[id] = (Family){id, is_constant(p, id) ? bytes_of(p, id) : 0};
    for (int step = 0; step < p->program->first_call_step; step++)
        FOR_EACH_ITEM (ProgramArgument, argument, p->program, launch_of(p, step)->arguments) {
            int own = family_of(families, written_by(p, step)), other = family_of(families, argument->buffer);
            if (own == other || !joins_steps(p, argument->buffer)) continue;
            families[other].parent = own;
            families[own].weight_bytes += families[other].weight_bytes;
        }
    return families;
}

static bool run_and_let_go(Preparer *p, int step) {
    if (p->needed[written_by(p, step)] && !run_preparing_step(p, step)) return false;
    FOR_EACH_ITEM (ProgramArgument, argument, p->program, launch_of(p, step)->arguments) {
        int id = argument->buffer;
        if (!joins_steps(p, id)) continue;
        if (program_buffer(p->program, id)->last_use == step || (is_constant(p, id) && is_kept(p, id)))
            let_go(p, id);
    }
    return true;
}

static bool run_needed(Preparer *p) {
    enum { LARGE_BYTES = 16 << 20 };
    for (int id = 0; id < p->program->buffers.count; id++)
        if (is_kept(p, id) && !upload(p, id)) return false;
    Family *families = find_families(p);
    for (int large = 1; families && large >= 0; large--)
        for (int step = 0; step < p->program->first_call_step; step++) {
            bool is_large = families[family_of(families, written_by(p, step))].weight_bytes >= LARGE_BYTES;
            if (is_large == large && !run_and_let_go(p, step)) return false;
        }
    return families != NULL;
}

/* ---- Blocks */

static void free_block(const Device *device, PreparedBlock *block) {
    Env *env = block->arena.env;
    if (block->memory) device->release(device, env, block->memory);
    arena_free(&block->arena);
    env_free(env, block);
}

static bool fill_block(Preparer *p, PreparedBlock *block) {
    const Device *device = p->runnable->device;
    int buffers = p->program->buffers.count;
    block->bytes = mark_needed(p);
    p->block = block->memory = device->allocate(device, p->scratch.env, block->bytes);
    if (!block->memory) return false;
    bool done =
        p->queue ? device->queues->begin(p->queue, &(Call){0}) && device->queues->end(p->queue, run_needed(p))
                 : run_needed(p);
    for (int id = 0; id < buffers; id++)
        let_go(p, id);
    for (int id = 0; done && id < buffers; id++)
        if (p->needed[id] && p->fixed[id] && (p->queue || !is_constant(p, id)))
            done = map_put(&block->arena, &block->by_recipe, &p->recipes[id], sizeof(Digest), p->fixed[id]);
    return done;
}

static bool prepare(Preparer *p) {
    Prepared *prepared = p->prepared;
    for (int id = 0; id < p->program->buffers.count; id++)
        if (is_constant(p, id)) find_constant(p, id);
    for (int step = 0; step < p->program->first_call_step; step++)
        if (!find_result(p, step)) return false;
    if (p->program->first_call_step == 0 && !p->queue) return true;
    PreparedBlock *block = ENV_NEW(prepared->env, PreparedBlock, 1);
    if (!block) return false;
    *block = (PreparedBlock){prepared->blocks, .arena = {.env = prepared->env}};
    bool done = fill_block(p, block);
    if (done && block->by_recipe.count)
        prepared->blocks = block;
    else
        free_block(p->runnable->device, block);
    return done;
}

bool prepare_runnable(Prepared *prepared, Runnable *runnable, Preparation extent) {
    Env *env = prepared->env;
    const QueueHooks *queues = runnable->device->queues;
    size_t count = (size_t)runnable->program->buffers.count;
    Preparer p = {prepared, runnable, runnable->program, extent, {.env = env}};
    if (!runnable->tables[extent]) runnable->tables[extent] = ARENA_NEW(&runnable->arena, void *, count);
    p.fixed = runnable->tables[extent];
    if (p.fixed) memset((void *)p.fixed, 0, count * sizeof *p.fixed);
    p.recipes = ARENA_NEW(&p.scratch, Digest, count);
    p.needed = ARENA_NEW(&p.scratch, bool, count);
    p.sizes = ARENA_NEW(&p.scratch, int64_t, (size_t)p.program->slot_count);
    if (queues) p.queue = queues->open(runnable->device, env, p.program);
    bool done = !env_failed(env) && prepare(&p);
    if (p.queue) queues->close(p.queue);
    if (done) runnable->fixed = p.fixed;
    arena_free(&p.scratch);
    return done;
}

size_t prepared_unmark(Prepared *prepared) {
    size_t bytes = 0;
    for (PreparedBlock *block = prepared->blocks; block; block = block->next) {
        block->marked = false;
        bytes += block->bytes;
    }
    return bytes;
}

/* An empty buffer may lie at the very end. */
static bool reads_block(const Runnable *runnable, const PreparedBlock *block) {
    void *const *fixed = runnable->fixed;
    for (int id = 0; fixed && id < runnable->program->buffers.count; id++)
        if ((uintptr_t)fixed[id] - (uintptr_t)block->memory <= block->bytes) return true;
    return false;
}

size_t prepared_mark(Prepared *prepared, const Runnable *runnable) {
    size_t bytes = 0;
    for (PreparedBlock *block = prepared->blocks; block; block = block->next) {
        if (block->marked || !reads_block(runnable, block)) continue;
        block->marked = true;
        bytes += block->bytes;
    }
    return bytes;
}

void prepared_sweep(Prepared *prepared, const Device *device) {
    for (PreparedBlock **link = &prepared->blocks; *link;) {
        PreparedBlock *block = *link;
        if (block->marked) {
            link = &block->next;
        } else {
            *link = block->next;
            free_block(device, block);
        }
    }
}

void prepared_free(Prepared *prepared, const Device *device) {
    prepared_unmark(prepared);
    prepared_sweep(prepared, device);
}
