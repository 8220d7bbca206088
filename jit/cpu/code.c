/* Machine code for a program's kernels. Equal kernels are made once, and different ones in parallel. What is
 * cached is the image that ORC linked, which runs at any page boundary, so a warm start never loads LLVM. */
#include "jit/cpu/target.h"
#include "jit/llvm/compile.h"
#include "jit/shared.h"
#include "support/integers.h"

#include <string.h>
#include <sys/mman.h>

typedef struct Mapping {
    void *start;
    size_t size;
} Mapping;

typedef struct LoadedCode {
    Llvm *llvm;
    Map by_key;
    VEC(Mapping) mappings;
} LoadedCode;

/* A distinct kernel of the program. */
typedef struct Unit {
    Digest key;
    const Kernel *kernel;
    const void *code;
    CachedBytes image;
    Env env; /* of the thread that compiles it */
    Arena arena;
} Unit;

typedef struct Batch {
    const CpuTarget *cpu;
    LoadedCode *loaded;
    Env *env;
    Arena arena;
    Map by_key;
    VEC(Unit *) units, missing;
} Batch;

void cpu_unload_code(LoadedCode *loaded) {
    for (int i = 0; loaded && i < loaded->mappings.count; i++)
        munmap(loaded->mappings.at[i].start, loaded->mappings.at[i].size);
}

static Unit *unit_for(Batch *batch, Kernel *k, Text *text) {
    const Machine *machine = &batch->cpu->machine;
    text->length = 0;
    text_format(text, "%s %s %s\n", EMITTER_DIGEST, machine->triple, machine->cpu);
    kernel_encode(text, k);
    if (env_failed(batch->env)) return NULL;
    Digest key = digest_bytes(text->bytes, text->length);
    Unit *unit = map_get(&batch->by_key, &key, sizeof key);
    if (unit) return unit;
    unit = ARENA_NEW(&batch->arena, Unit, 1);
    if (!unit || !VEC_PUSH(&batch->arena, &batch->units, unit)) return NULL;
    unit->key = key;
    unit->kernel = k;
    unit->env.allocator = batch->env->allocator;
    unit->arena.env = &unit->env;
    return map_put(&batch->arena, &batch->by_key, &key, sizeof key, unit) ? unit : NULL;
}

static void compile_units(void *user, int thread, int64_t begin, int64_t end) {
    (void)thread;
    Batch *batch = user;
    for (int64_t i = begin; i < end; i++) {
        Unit *unit = batch->missing.at[i];
        unit->image.bytes = llvm_compile(batch->loaded->llvm, &batch->cpu->machine, unit->kernel,
                                         &unit->arena, &unit->image.size);
        if (unit->image.bytes)
            cache_write(&batch->cpu->target.jit->cache, &unit->env, unit->key, unit->image.bytes,
                        unit->image.size);
    }
}

static bool open_llvm(Batch *batch) {
    if (!batch->loaded->llvm) batch->loaded->llvm = llvm_open(&batch->cpu->target.jit->arena);
    return batch->loaded->llvm != NULL;
}

static bool find_images(Batch *batch) {
    Jit *jit = batch->cpu->target.jit;
    for (int i = 0; i < batch->units.count; i++) {
        Unit *unit = batch->units.at[i];
        unit->code = map_get(&batch->loaded->by_key, &unit->key, sizeof unit->key);
        if (!unit->code) unit->image = cache_read(&jit->cache, &batch->arena, unit->key);
        if (!unit->code && !unit->image.bytes && !VEC_PUSH(&batch->arena, &batch->missing, unit))
            return false;
    }
    if (batch->missing.count == 0 || env_failed(batch->env)) return !env_failed(batch->env);
    if (!open_llvm(batch)) return cache_explain_miss(&jit->cache, &jit->env, batch->missing.at[0]->image);
    pool_run(jit->pool, compile_units, batch, batch->missing.count, 1);
    for (int i = 0; i < batch->missing.count; i++) {
        const Env *failed = &batch->missing.at[i]->env;
        if (env_failed(failed)) return env_pass_on(batch->env, &failed->error);
    }
    return true;
}

static size_t pages_for(const Unit *unit) {
    return (size_t)round_up((int64_t)unit->image.size, IMAGE_ALIGNMENT);
}

static bool map_images(Batch *batch) {
    Jit *jit = batch->cpu->target.jit;
    LoadedCode *loaded = batch->loaded;
    size_t total = 0;
    for (int i = 0; i < batch->units.count; i++)
        total += pages_for(batch->units.at[i]);
    if (total == 0) return true;
    if (!VEC_RESERVE(&jit->arena, &loaded->mappings, loaded->mappings.count + 1)) return false;
    char *start =
             mmap(NULL, total, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0),
         *next = start;
    if (start == MAP_FAILED)
        return env_fail(batch->env, TJ_ERROR_MEMORY, "out of memory: no room for %zu bytes of code", total);
    loaded->mappings.at[loaded->mappings.count++] = (Mapping){start, total};
    for (int i = 0; i < batch->units.count; i++) {
        Unit *unit = batch->units.at[i];
        if (!unit->image.bytes) continue;
        const ImageHeader *header = memcpy(next, unit->image.bytes, unit->image.size);
        unit->code = next + header->entry;
        next += pages_for(unit);
    }
    if (mprotect(start, total, PROT_READ | PROT_EXEC) != 0)
        return env_fail(batch->env, TJ_ERROR_BACKEND,
                        "the system does not let this process run generated code");
    __builtin___clear_cache(start, start + total);
    for (int i = 0; i < batch->units.count; i++) {
        Unit *unit = batch->units.at[i];
        if (!map_put(&jit->arena, &loaded->by_key, &unit->key, sizeof unit->key, (void *)unit->code))
            return false;
    }
    return true;
}

/* Locks the Jit, and gives each launch's unit. */
static Unit **open_batch(Batch *batch, const Target *target, Env *env, Launches launches) {
    Jit *jit = target->jit;
    *batch = (Batch){.cpu = (const CpuTarget *)target, .env = env, .arena = {.env = env}};
    Unit **units = ARENA_NEW(&batch->arena, Unit *, (size_t)launches.count);
    Text text = {.env = env};
    for (int i = 0; i < launches.count && !env_failed(env); i++)
        units[i] = unit_for(batch, launches.at[i]->kernel, &text);
    text_free(&text);
    pthread_mutex_lock(&jit->lock);
    if (!jit->cpu_code) jit->cpu_code = ARENA_NEW(&jit->arena, LoadedCode, 1);
    batch->loaded = jit->cpu_code;
    return env_failed(env) || !batch->loaded ? NULL : units;
}

static bool close_batch(Batch *batch) {
    Jit *jit = batch->cpu->target.jit;
    env_pass_on(batch->env, &jit->env.error);
    env_clear(&jit->env);
    pthread_mutex_unlock(&jit->lock);
    for (int i = 0; i < batch->units.count; i++)
        arena_free(&batch->units.at[i]->arena);
    arena_free(&batch->arena);
    return !env_failed(batch->env);
}

bool cpu_compile(const Target *target, Env *env, Launches launches, ExecutableStats *stats) {
    Batch batch;
    Unit **units = open_batch(&batch, target, env, launches);
    bool done = units && find_images(&batch) && map_images(&batch);
    for (int i = 0; done && i < launches.count; i++) {
        launches.at[i]->code = units[i]->code;
        launches.at[i]->kernel = NULL;
    }
    stats->kernels += batch.units.count;
    stats->kernels_compiled += batch.missing.count;
    return close_batch(&batch);
}

bool cpu_list(const Target *target, Launches launches, Listing listing, Text *text) {
    Batch batch;
    bool done = open_batch(&batch, target, text->env, launches) && open_llvm(&batch);
    for (int i = 0; done && i < batch.units.count; i++)
        done = llvm_list(batch.loaded->llvm, &batch.cpu->machine, batch.units.at[i]->kernel, i,
                         listing == LIST_ASSEMBLY, text);
    return close_batch(&batch);
}
