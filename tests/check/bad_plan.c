/* The CPU back end, with the lifetimes of its buffers cut short. */
#include "tests/check/bad_plan.h"

#include "ir/rewrite.h"
#include "jit/cpu/target.h"
#include "jit/executable.h"

typedef struct CarelessTarget {
    CpuTarget cpu;
    bool (*load)(const Target *target, Env *env, KernelBatch batch, const void **code,
                 ExecutableStats *stats);
    int lifetime; /* the most steps that a buffer keeps its room for */
} CarelessTarget;

static bool load_carelessly(const Target *target, Env *env, KernelBatch batch, const void **code,
                            ExecutableStats *stats) {
    const CarelessTarget *careless = (const CarelessTarget *)target;
    ProgramBuffer *buffers =
        (ProgramBuffer *)TABLE_ITEMS(batch.program, ProgramBuffer, batch.program->buffers);
    for (int i = 0; i < batch.program->buffers.count; i++)
        if (buffers[i].last_use > buffers[i].first_use + careless->lifetime)
            buffers[i].last_use = buffers[i].first_use + careless->lifetime;
    return careless->load(target, env, batch, code, stats);
}

Executable *compile_with_bad_plan(Env *env, const Graph *graph, int lifetime) {
    Jit *jit = jit_new(env, &(JitOptions){.threads = 1});
    CompileOptions options = {0};
    CarelessTarget target = {.lifetime = lifetime};
    Executable *executable = NULL;
    if (jit && cpu_target_init(&target.cpu, env, jit, &options)) {
        target.load = target.cpu.target.load;
        target.cpu.target.load = load_carelessly;
        target.cpu.target.identity = (Label){0}; /* keeps its programs out of the cache */
        executable =
            executable_new(env, &target.cpu.target, sizeof target, graph_clone(env, graph), &options);
    }
    jit_release(jit);
    return executable;
}
