/* An executable holds variants of one graph. The first is compiled for the exact shapes of the first call,
 * since known extents make the best code. When a call changes an extent, the next variant leaves that one
 * open, so a graph has at most one more variant than it has symbols. */
#include "jit/executable.h"

#include "ir/bindings.h"
#include "ir/rewrite.h"
#include "jit/preparation.h"
#include "jit/shared.h"

#include <pthread.h>
#include <string.h>

typedef struct FixedExtent {
    const char *symbol;
    int input, axis;
    int64_t extent;
} FixedExtent;

typedef struct Variant {
    struct Variant *earlier;
    VEC(FixedExtent) fixed;
    Runnable runnable;
    bool fully_prepared;
} Variant;

typedef struct Compiled {
    Executable executable;
    CompileOptions options;
    Target *target;
    _Atomic(Variant *) latest;
    pthread_mutex_t lock; /* guards what follows */
    Env env;
    Arena arena;
    Graph *graph;
    Prepared prepared;
    ExecutableStats stats;
} Compiled;

static bool has_extent(Array *const *inputs, const FixedExtent *fixed) {
    const Array *input = inputs[fixed->input];
    return input && fixed->axis < input->rank && input->shape[fixed->axis] == fixed->extent;
}

/* Each variant takes all that the earlier ones take, so the earliest that fits is the most specialised. */
static Variant *find_variant(Compiled *compiled, Array *const *inputs) {
    Variant *best = NULL;
    for (Variant *variant = compiled->latest; variant; variant = variant->earlier) {
        for (int i = 0; i < variant->fixed.count; i++)
            if (!has_extent(inputs, &variant->fixed.at[i])) return best;
        best = variant;
    }
    return best;
}

static bool look_up_fixed(void *user, const char *name, Dim *value) {
    const Variant *variant = user;
    for (int i = 0; i < variant->fixed.count; i++)
        if (strcmp(variant->fixed.at[i].symbol, name) == 0) {
            *value = dim_const(variant->fixed.at[i].extent);
            return true;
        }
    return false;
}

static void choose_fixed_extents(Compiled *compiled, Array *const *inputs, Variant *variant) {
    const Variant *earlier = variant->earlier;
    for (int i = 0; earlier && i < earlier->fixed.count; i++)
        if (has_extent(inputs, &earlier->fixed.at[i]))
            VEC_PUSH(&compiled->arena, &variant->fixed, earlier->fixed.at[i]);
    for (int i = 0; !earlier && i < compiled->graph->inputs.count; i++)
        for (int axis = 0; axis < inputs[i]->rank; axis++) {
            const char *symbol = dim_symbol_name(dim_of(compiled->graph->body->parameters.at[i], axis));
            Dim known;
            if (symbol && !look_up_fixed(variant, symbol, &known))
                VEC_PUSH(&compiled->arena, &variant->fixed,
                         (FixedExtent){symbol, i, axis, inputs[i]->shape[axis]});
        }
}

static bool check_inputs(Env *env, const Graph *graph, Array *const *inputs) {
    Arena scratch = {.env = env};
    bool fit = bindings_from_inputs(&(Bindings){.arena = &scratch}, graph, inputs);
    arena_free(&scratch);
    return fit;
}

static Graph *graph_for(Compiled *compiled, Variant *variant) {
    /* Constants that are folded before any shape is known are then the same arrays in every variant. */
    if (variant->fixed.count && !variant->earlier &&
        !lower_optimize_graph(compiled->graph, &compiled->target->lowering, compiled->options.verify))
        return NULL;
    if (variant->fixed.count) {
        Graph *graph = graph_specialize(&compiled->env, compiled->graph, look_up_fixed, variant);
        if (compiled->env.error.status != TJ_ERROR_GUARD) return graph;
        /* These extents break a guard. The open variant says so on each call, without compiling again. */
        env_clear(&compiled->env);
        variant->fixed.count = 0;
    }
    return graph_clone(&compiled->env, compiled->graph);
}

static bool compile_variant(Compiled *compiled, Variant *variant) {
    const Target *target = compiled->target;
    Runnable *runnable = &variant->runnable;
    Arena scratch = {.env = &compiled->env};
    Graph *graph = graph_for(compiled, variant);
    runnable->target = target;
    if (graph && lower_prepare_graph(graph, &target->lowering, compiled->options.verify))
        runnable->program = lower_graph(graph, &target->lowering, &scratch, NOTES_NONE);
    Program *program = runnable->program;
    bool done = program && target->compile(target, &compiled->env, program_launches(&scratch, program),
                                           &compiled->stats);
    graph_free(graph);
    arena_free(&scratch);
    if (done && compiled->options.profile)
        runnable->times = ARENA_NEW(&program->arena, StepTime, (size_t)program->step_count);
    if (done && !env_failed(&compiled->env) &&
        prepare_runnable(&compiled->prepared, runnable, PREPARE_ESSENTIALS))
        return true;
    program_free(program);
    return false;
}

static Variant *add_variant(Compiled *compiled, Array *const *inputs) {
    Variant *variant = find_variant(compiled, inputs);
    if (variant || !check_inputs(&compiled->env, compiled->graph, inputs)) return variant;
    Variant draft = {.earlier = compiled->latest};
    choose_fixed_extents(compiled, inputs, &draft);
    variant = env_failed(&compiled->env) ? NULL : arena_copy(&compiled->arena, &draft, 1, sizeof draft);
    if (!variant || !compile_variant(compiled, variant)) return NULL;
    return compiled->latest = variant;
}

/* Removes what kept a call from running, and gives the variant to try next. */
static Variant *make_ready(Compiled *compiled, Array *const *inputs, Variant *tried, CallOutcome outcome) {
    if (!tried) return add_variant(compiled, inputs);
    if (outcome == CALL_MISFIT) {
        if (check_inputs(&compiled->env, compiled->graph, inputs))
            env_fail(&compiled->env, TJ_ERROR_INTERNAL, "the inputs fit the graph but not its program");
        return NULL;
    }
    if (!tried->fully_prepared)
        tried->fully_prepared = prepare_runnable(&compiled->prepared, &tried->runnable, PREPARE_ALL);
    return tried->fully_prepared ? tried : NULL;
}

static bool run_compiled(Executable *executable, Env *env, const Call *call) {
    Compiled *compiled = (Compiled *)executable;
    Variant *variant = find_variant(compiled, call->inputs);
    do {
        CallOutcome outcome = variant ? runnable_call(&variant->runnable, env, call) : CALL_MISFIT;
        if (outcome == CALL_DONE || outcome == CALL_FAILED) return outcome == CALL_DONE;
        pthread_mutex_lock(&compiled->lock);
        variant = make_ready(compiled, call->inputs, variant, outcome);
        env_pass_on(env, &compiled->env.error);
        env_clear(&compiled->env);
        pthread_mutex_unlock(&compiled->lock);
    } while (variant);
    return false;
}

static ExecutableStats read_stats(Executable *executable) {
    Compiled *compiled = (Compiled *)executable;
    pthread_mutex_lock(&compiled->lock);
    ExecutableStats stats = compiled->stats;
    pthread_mutex_unlock(&compiled->lock);
    return stats;
}

static void destroy_compiled(Executable *executable) {
    Compiled *compiled = (Compiled *)executable;
    Jit *jit = compiled->target ? compiled->target->jit : NULL;
    for (Variant *variant = compiled->latest; variant; variant = variant->earlier) {
        runnable_free_frames(&variant->runnable);
        program_free(variant->runnable.program);
    }
    prepared_free(&compiled->prepared, compiled->target);
    graph_free(compiled->graph);
    arena_free(&compiled->arena);
    pthread_mutex_destroy(&compiled->lock);
    tj_allocator allocator = compiled->env.allocator;
    allocator_release(&allocator, compiled);
    jit_release(jit);
}

Executable *executable_new(Env *env, const Target *target, size_t target_size, const Graph *graph,
                           const CompileOptions *options) {
    Compiled *compiled = ENV_NEW(env, Compiled, 1);
    if (!compiled) return NULL;
    compiled->executable = (Executable){run_compiled, read_stats, destroy_compiled};
    compiled->options = *options;
    compiled->env.allocator = env->allocator;
    compiled->arena.env = compiled->prepared.arena.env = &compiled->env;
    pthread_mutex_init(&compiled->lock, NULL);
    compiled->target = arena_copy(&compiled->arena, target, 1, target_size);
    if (compiled->target) shared_retain(&target->jit->shared);
    compiled->graph = graph_clone(&compiled->env, graph);
    if (!env_failed(&compiled->env)) return &compiled->executable;
    env_pass_on(env, &compiled->env.error);
    destroy_compiled(&compiled->executable);
    return NULL;
}

bool target_list(const Target *target, const Graph *graph, const CompileOptions *options, Listing listing,
                 Text *text) {
    Arena scratch = {.env = text->env};
    Graph *copy = graph_clone(text->env, graph);
    Program *program = NULL;
    if (copy && lower_prepare_graph(copy, &target->lowering, options->verify))
        program = lower_graph(copy, &target->lowering, &scratch, NOTES_NONE);
    if (program && listing == LIST_KERNELS) program_print(text, program, true);
    if (program && listing != LIST_KERNELS)
        target->list(target, program_launches(&scratch, program), listing, text);
    program_free(program);
    graph_free(copy);
    arena_free(&scratch);
    return !env_failed(text->env);
}

typedef struct Profiler {
    Arena *arena;
    const StepTime *times;
    VEC(KernelProfile) kernels;
} Profiler;

static bool add_profile(void *user, Step *step) {
    Profiler *profiler = user;
    const StepTime *time = &profiler->times[step->number];
    if (time->calls == 0) return true;
    KernelProfile kernel = {arena_format(profiler->arena, "%s %d", step->name, step->number),
                            step->ops,
                            step->module,
                            time->calls,
                            (double)time->nanoseconds * 1e-9,
                            step->flops,
                            step->bytes};
    return kernel.name && VEC_PUSH(profiler->arena, &profiler->kernels, kernel);
}

int jit_profile(Executable *executable, Arena *arena, KernelProfile **kernels) {
    Profiler profiler = {arena};
    for (Variant *variant = ((Compiled *)executable)->latest; variant; variant = variant->earlier) {
        profiler.times = variant->runnable.times;
        if (profiler.times && !steps_each(&variant->runnable.program->steps, add_profile, &profiler))
            return -1;
    }
    *kernels = profiler.kernels.at;
    return profiler.kernels.count;
}
