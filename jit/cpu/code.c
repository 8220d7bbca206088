/* Machine code for a program's kernels. They are made in parallel, and a kernel's record is its key in the
 * cache. What is cached is the image that ORC linked, which runs at any page boundary, so a warm start never
 * loads LLVM. */
#include "jit/cpu/library.h"
#include "jit/cpu/linalg.h"
#include "jit/cpu/llvm/compile.h"
#include "jit/cpu/target.h"
#include "jit/shared.h"
#include "runtime/lapack/lapack.h"
#include "source_digests.h"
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

/* A kernel of the program. */
typedef struct Unit {
    Digest key;
    const Kernel *kernel; /* NULL if the program comes from the cache */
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
    Unit *units;
    int count;
    VEC(Unit *) missing;
} Batch;

void cpu_unload_code(LoadedCode *loaded) {
    for (int i = 0; loaded && i < loaded->mappings.count; i++)
        munmap(loaded->mappings.at[i].start, loaded->mappings.at[i].size);
}

static Digest routine_key(const char *name) {
    return digest_bytes(name, strlen(name));
}

static bool add_routine(Arena *arena, LoadedCode *loaded, const char *name, KernelFunction function) {
    Digest key = routine_key(name);
    void *code;
    memcpy((void *)&code, (const void *)&function, sizeof code);
    return map_put(arena, &loaded->by_key, &key, sizeof key, code);
}

/* Routines are a part of the library, so their code is there from the start. Their keys are of their names.
 */
static LoadedCode *new_loaded_code(Arena *arena) {
    static const struct {
        const char *name;
        KernelFunction function;
    } routines[] = {
#define ROUTINE(name) {#name, routine_##name},
#include "runtime/kernels/routines.def"
#undef ROUTINE
    };
    LoadedCode *loaded = ARENA_NEW(arena, LoadedCode, 1);
    for (int i = 0; loaded && i < COUNT_OF(routines); i++)
        if (!add_routine(arena, loaded, routines[i].name, routines[i].function)) return NULL;
    return loaded;
}

bool cpu_describe(const void *target, Kernel *kernel, Text *record) {
    const Machine *machine = machine_of(target);
    if (kernel->routine) {
        text_put(record, kernel->routine);
    } else {
        text_format(record, "%s %s %s%s\n", EMITTER_DIGEST, machine->triple, machine->cpu,
                    machine->extensions ? machine->extensions : "");
        kernel_encode(record, kernel);
    }
    if (env_failed(record->env)) return false;
    Digest key = digest_bytes(record->bytes, record->length);
    record->length = 0;
    text_append(record, &key, sizeof key);
    return true;
}

static void compile_units(void *user, int thread, int64_t begin, int64_t end) {
    (void)thread;
    Batch *batch = user;
    for (int64_t i = begin; i < end; i++) {
        Unit *unit = batch->missing.at[i];
        unit->image.bytes = llvm_compile(batch->loaded->llvm, &batch->cpu->machine, unit->kernel,
                                         &unit->arena, &unit->image.size);
        if (unit->image.bytes)
            cache_write(&batch->cpu->target.jit->cache, &unit->env, CACHED_KERNEL, unit->key,
                        unit->image.bytes, unit->image.size);
    }
}

static bool open_llvm(Batch *batch) {
    if (!batch->loaded->llvm) batch->loaded->llvm = llvm_open(&batch->cpu->target.jit->arena);
    return batch->loaded->llvm != NULL;
}

/* LAPACK's routine is loaded with the library that it calls, by the first program that launches it. */
static bool open_lapack_if_needed(Batch *batch) {
    Jit *jit = batch->cpu->target.jit;
    Digest key = routine_key(LAPACK_ROUTINE);
    if (map_get(&batch->loaded->by_key, &key, sizeof key)) return true;
    for (int i = 0; i < batch->count; i++)
        if (memcmp(&batch->units[i].key, &key, sizeof key) == 0)
            return lapack_open(batch->env, "linear algebra", jit->cpu_functions + library_size()) &&
                   add_routine(&jit->arena, batch->loaded, LAPACK_ROUTINE, routine_lapack);
    return true;
}

static bool find_images(Batch *batch) {
    Jit *jit = batch->cpu->target.jit;
    for (int i = 0; i < batch->count; i++) {
        Unit *unit = &batch->units[i];
        unit->code = map_get(&batch->loaded->by_key, &unit->key, sizeof unit->key);
        if (!unit->code) unit->image = cache_read(&jit->cache, &batch->arena, CACHED_KERNEL, unit->key);
        if (!unit->code && !unit->image.bytes && !VEC_PUSH(&batch->arena, &batch->missing, unit))
            return false;
    }
    if (batch->missing.count == 0 || env_failed(batch->env)) return !env_failed(batch->env);
    if (!batch->missing.at[0]->kernel) return false;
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
    for (int i = 0; i < batch->count; i++)
        total += pages_for(&batch->units[i]);
    if (total == 0) return true;
    if (!VEC_RESERVE(&jit->arena, &loaded->mappings, loaded->mappings.count + 1)) return false;
    char *start =
             mmap(NULL, total, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0),
         *next = start;
    if (start == MAP_FAILED)
        return env_fail(batch->env, TJ_ERROR_MEMORY, "out of memory: no room for %zu bytes of code", total);
    loaded->mappings.at[loaded->mappings.count++] = (Mapping){start, total};
    for (int i = 0; i < batch->count; i++) {
        Unit *unit = &batch->units[i];
        if (!unit->image.bytes) continue;
        const ImageHeader *header = memcpy(next, unit->image.bytes, unit->image.size);
        unit->code = next + header->entry;
        next += pages_for(unit);
    }
    if (mprotect(start, total, PROT_READ | PROT_EXEC) != 0)
        return env_fail(batch->env, TJ_ERROR_BACKEND,
                        "the system does not let this process run generated code");
    __builtin___clear_cache(start, start + total);
    for (int i = 0; i < batch->count; i++) {
        Unit *unit = &batch->units[i];
        if (!map_put(&jit->arena, &loaded->by_key, &unit->key, sizeof unit->key, (void *)unit->code))
            return false;
    }
    return true;
}

/* Locks the Jit. */
static bool open_batch(Batch *batch, const Target *target, Env *env, KernelBatch kernels) {
    Jit *jit = target->jit;
    *batch = (Batch){.cpu = (const CpuTarget *)target, .env = env, .arena = {.env = env}};
    batch->units = ARENA_NEW(&batch->arena, Unit, (size_t)kernels.count);
    for (; batch->units && batch->count < kernels.count; batch->count++) {
        Unit *unit = &batch->units[batch->count];
        memcpy(&unit->key, kernel_record(kernels, batch->count), sizeof unit->key);
        unit->kernel = kernels.kernels ? kernels.kernels[batch->count] : NULL;
        unit->env.allocator = env->allocator;
        unit->arena.env = &unit->env;
    }
    pthread_mutex_lock(&jit->lock);
    if (!jit->cpu_code) jit->cpu_code = new_loaded_code(&jit->arena);
    batch->loaded = jit->cpu_code;
    return batch->units && batch->loaded;
}

static bool close_batch(Batch *batch) {
    Jit *jit = batch->cpu->target.jit;
    env_pass_on(batch->env, &jit->env.error);
    env_clear(&jit->env);
    pthread_mutex_unlock(&jit->lock);
    for (int i = 0; i < batch->count; i++)
        arena_free(&batch->units[i].arena);
    arena_free(&batch->arena);
    return !env_failed(batch->env);
}

bool cpu_load(const Target *target, Env *env, KernelBatch kernels, const void **code,
              ExecutableStats *stats) {
    Batch batch;
    bool done = open_batch(&batch, target, env, kernels) && open_lapack_if_needed(&batch) &&
                find_images(&batch) && map_images(&batch);
    for (int i = 0; done && i < batch.count; i++)
        code[i] = batch.units[i].code;
    if (done) stats->kernels_compiled += batch.missing.count;
    return close_batch(&batch) && done;
}

/* Whoever holds the lock is compiling, and would only map the pages again. */
void cpu_drop_compiler_pages(const Target *target) {
    Jit *jit = target->jit;
    if (pthread_mutex_trylock(&jit->lock) != 0) return;
    if (jit->cpu_code && jit->cpu_code->llvm) llvm_drop_pages(jit->cpu_code->llvm);
    pthread_mutex_unlock(&jit->lock);
}

bool cpu_list(const Target *target, KernelBatch kernels, Listing listing, Text *text) {
    Batch batch;
    bool done = open_batch(&batch, target, text->env, kernels) && open_llvm(&batch);
    for (int i = 0; done && i < batch.count; i++)
        done = batch.units[i].kernel->routine ||
               llvm_list(batch.loaded->llvm, &batch.cpu->machine, batch.units[i].kernel, i,
                         listing == LIST_ASSEMBLY, text);
    return close_batch(&batch);
}
