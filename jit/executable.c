/* An executable: it finds the variant for a call's shapes and runs it, and only takes its lock when that
 * variant is missing or not ready, or when a better one is to be compiled. */
#include "jit/executable.h"

#include "jit/specializer.h"
#include "support/clock.h"

#include <pthread.h>

typedef struct Compiled {
    Executable executable;
    pthread_mutex_t lock; /* for all that changes `variants` */
    Variants variants;
    Specializer specializer;
} Compiled;

static void lock(Compiled *compiled) {
    pthread_mutex_lock(&compiled->lock);
}

/* Hands any error of the work under the lock to the caller. */
static void unlock(Compiled *compiled, Env *env) {
    env_pass_on(env, &compiled->variants.env.error);
    env_clear(&compiled->variants.env);
    pthread_mutex_unlock(&compiled->lock);
}

static bool prepare(Compiled *compiled, Variant *variant, Env *env, Preparation extent) {
    lock(compiled);
    bool prepared = variant_prepare(&compiled->variants, variant, extent);
    unlock(compiled, env);
    return prepared;
}

static CallOutcome call_variant(Compiled *compiled, Variant *variant, Env *env, const Call *call) {
    if (!variant->runnable.fixed && !prepare(compiled, variant, env, PREPARE_ESSENTIALS)) return CALL_FAILED;
    CallOutcome outcome = runnable_call(&variant->runnable, env, call);
    if (outcome != CALL_UNPREPARED) return outcome;
    return prepare(compiled, variant, env, PREPARE_ALL) ? runnable_call(&variant->runnable, env, call)
                                                        : CALL_FAILED;
}

static bool explain_misfit(Compiled *compiled, Env *env, Array *const *inputs) {
    lock(compiled);
    variants_check_inputs(&compiled->variants, inputs);
    unlock(compiled, env);
    return env_fail(env, TJ_ERROR_INTERNAL, "the inputs fit the graph but not its program");
}

/* Calls on other threads do not wait for the one that is compiling. */
static void specialize(Compiled *compiled, const ServedCall *served) {
    if (!specializer_note_call(&compiled->specializer, &compiled->variants, served) ||
        pthread_mutex_trylock(&compiled->lock) != 0)
        return;
    specializer_work(&compiled->specializer, &compiled->variants, served);
    pthread_mutex_unlock(&compiled->lock);
}

/* It releases the variant. */
static CallOutcome serve(Compiled *compiled, Variant *variant, Env *env, const Call *call) {
    bool may_improve = variant->coverage.breadth > 0 && !compiled->variants.options.repeatable;
    int64_t start = may_improve ? clock_nanoseconds() : 0;
    specializer_note_use(&compiled->specializer, variant);
    CallOutcome outcome = call_variant(compiled, variant, env, call);
    variant_release(variant);
    if (may_improve && outcome == CALL_DONE)
        specialize(compiled, &(ServedCall){call, variant->coverage.breadth, clock_nanoseconds() - start});
    return outcome;
}

/* A variant that fixes more of the inputs' extents. Where there can be none, the error in `env` stands. */
static Variant *narrow(Compiled *compiled, const Variant *variant, Env *env, Array *const *inputs) {
    lock(compiled);
    Variant *narrower = variants_narrow(&compiled->variants, variant, inputs);
    if (env_failed(&compiled->variants.env)) env_clear(env);
    unlock(compiled, env);
    if (!narrower || narrower->state == VARIANT_REFUSED) return NULL;
    env_clear(env);
    return narrower;
}

static bool run_compiled(Executable *executable, Env *env, const Call *call) {
    Compiled *compiled = (Compiled *)executable;
    Variant *variant = variants_find(&compiled->variants, call->inputs);
    if (!variant) {
        lock(compiled);
        variant = variants_add(&compiled->variants, call->inputs);
        unlock(compiled, env);
    }
    for (; variant; variant = narrow(compiled, variant, env, call->inputs)) {
        if (variant->state == VARIANT_TOO_COMPLEX) continue;
        CallOutcome outcome = serve(compiled, variant, env, call);
        if (outcome == CALL_MISFIT) return explain_misfit(compiled, env, call->inputs);
        if (outcome != CALL_MAY_BROADCAST) return outcome == CALL_DONE;
    }
    return false;
}

static ExecutableStats read_stats(Executable *executable) {
    Compiled *compiled = (Compiled *)executable;
    pthread_mutex_lock(&compiled->lock);
    ExecutableStats stats = variants_stats(&compiled->variants);
    pthread_mutex_unlock(&compiled->lock);
    return stats;
}

static void set_weights(Executable *executable, Array *const *inputs) {
    variants_set_weights(&((Compiled *)executable)->variants, inputs);
}

static void destroy_compiled(Executable *executable) {
    Compiled *compiled = (Compiled *)executable;
    specializer_stop(&compiled->specializer);
    variants_free(&compiled->variants);
    pthread_mutex_destroy(&compiled->lock);
    tj_allocator allocator = compiled->variants.env.allocator;
    allocator_release(&allocator, compiled);
}

Executable *executable_new(Env *env, const Target *target, size_t target_size, Graph *graph,
                           const CompileOptions *options) {
    Compiled *compiled = graph ? ENV_NEW(env, Compiled, 1) : NULL;
    if (!compiled) {
        graph_free(graph);
        return NULL;
    }
    compiled->executable = (Executable){run_compiled, read_stats, destroy_compiled};
    if (target->lowering.packs_live_weights) compiled->executable.set_weights = set_weights;
    pthread_mutex_init(&compiled->lock, NULL);
    compiled->variants.env.allocator = env->allocator;
    if (variants_init(&compiled->variants, target, target_size, graph, options)) return &compiled->executable;
    env_pass_on(env, &compiled->variants.env.error);
    destroy_compiled(&compiled->executable);
    return NULL;
}

static KernelProfile profile_step(Arena *arena, const Program *program, int number, const StepTime *time) {
    const ProgramStep *step = program_step(program, number);
    return (KernelProfile){arena_format(arena, "%s %d", program_string(program, step->name), number),
                           program_string(program, step->ops),
                           program_string(program, step->module),
                           time->calls,
                           (double)time->nanoseconds * 1e-9,
                           step->flops,
                           step->bytes};
}

int jit_profile(Executable *executable, Arena *arena, KernelProfile **kernels) {
    VEC(KernelProfile) found = {0};
    for (Variant *variant = ((Compiled *)executable)->variants.narrowest; variant; variant = variant->next) {
        const Runnable *runnable = &variant->runnable;
        for (int i = 0; runnable->times && i < runnable->program->steps.count; i++)
            if (runnable->times[i].calls)
                VEC_PUSH(arena, &found, profile_step(arena, runnable->program, i, &runnable->times[i]));
    }
    *kernels = found.at;
    return env_failed(arena->env) ? -1 : found.count;
}
