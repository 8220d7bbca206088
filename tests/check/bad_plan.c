/* The CPU back end, with the lifetimes of its buffers cut short. */
#include "tests/check/bad_plan.h"

#include "jit/cpu/target.h"
#include "jit/executable.h"

typedef struct CarelessTarget {
    CpuTarget cpu;
    bool (*compile)(const Target *target, Env *env, Launches launches, ExecutableStats *stats);
    int lifetime; /* the most steps that a buffer keeps its room for */
} CarelessTarget;

static bool compile_carelessly(const Target *target, Env *env, Launches launches, ExecutableStats *stats) {
    const CarelessTarget *careless = (const CarelessTarget *)target;
    for (int i = 0; i < launches.count; i++)
        for (int k = 0; k < launches.at[i]->buffers.count; k++) {
            Buffer *buffer = launches.at[i]->buffers.at[k];
            if (buffer->last_use > buffer->first_use + careless->lifetime)
                buffer->last_use = buffer->first_use + careless->lifetime;
        }
    return careless->compile(target, env, launches, stats);
}

Executable *compile_with_bad_plan(Env *env, const Graph *graph, int lifetime) {
    Jit *jit = jit_new(env, &(JitOptions){.threads = 1});
    CompileOptions options = {0};
    CarelessTarget target = {.lifetime = lifetime};
    Executable *executable = NULL;
    if (jit && cpu_target_init(&target.cpu, env, jit, &options)) {
        target.compile = target.cpu.target.compile;
        target.cpu.target.compile = compile_carelessly;
        executable = executable_new(env, &target.cpu.target, sizeof target, graph, &options);
    }
    jit_release(jit);
    return executable;
}
