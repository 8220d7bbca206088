#include "jit/variants.h"

#include "ir/bindings.h"
#include "ir/rewrite.h"
#include "jit/program_cache.h"
#include "jit/shared.h"

#include <string.h>

enum {
    MOST_VARIANTS = 1024,
    MOST_GUESSED_SYMBOLS = 6, /* with more, only the variant that fixes none is looked for in the cache */
};

/* ---- Finding */

static bool has_extent(Array *const *inputs, const FixedExtent *fixed) {
    const Array *input = inputs[fixed->input];
    return input && fixed->axis < input->rank && input->shape[fixed->axis] == fixed->extent;
}

static bool takes(const Variant *variant, Array *const *inputs) {
    for (int i = 0; i < variant->fixed.count; i++)
        if (!has_extent(inputs, &variant->fixed.at[i])) return false;
    return true;
}

/* Each variant of the chain takes all that the earlier ones take, so the earliest that fits is the best. */
Variant *variants_find(Variants *variants, Array *const *inputs) {
    Variant *best = NULL;
    for (Variant *variant = variants->widest; variant && takes(variant, inputs); variant = variant->earlier)
        best = variant;
    return best;
}

Variant *variant_find_narrower(Variant *variant, Array *const *inputs) {
    Variant *narrower = variant->narrower;
    while (narrower && !takes(narrower, inputs))
        narrower = narrower->earlier;
    return narrower;
}

/* ---- Choosing extents */

static bool look_up_fixed(void *user, const char *name, Dim *value) {
    const Variant *variant = user;
    for (int i = 0; i < variant->fixed.count; i++)
        if (strcmp(variant->fixed.at[i].symbol, name) == 0) {
            *value = dim_const(variant->fixed.at[i].extent);
            return true;
        }
    return false;
}

static void fix_unchanged(Variants *variants, Variant *draft, const Variant *other, Array *const *inputs) {
    for (int i = 0; i < other->fixed.count; i++)
        if (has_extent(inputs, &other->fixed.at[i]))
            VEC_PUSH(&variants->arena, &draft->fixed, other->fixed.at[i]);
}

/* Fixes each further symbol, or with `only_ones` each that stands for 1. Returns whether there was any. */
static bool fix_symbols(Variants *variants, Variant *draft, Array *const *inputs, bool only_ones) {
    int before = draft->fixed.count;
    for (int i = 0; i < variants->graph->inputs.count; i++)
        for (int axis = 0; axis < inputs[i]->rank; axis++) {
            const char *symbol = dim_symbol_name(dim_of(variants->graph->body->parameters.at[i], axis));
            int64_t extent = inputs[i]->shape[axis];
            Dim known;
            if (symbol && (extent == 1 || !only_ones) && !look_up_fixed(draft, symbol, &known))
                VEC_PUSH(&variants->arena, &draft->fixed, (FixedExtent){symbol, i, axis, extent});
        }
    return draft->fixed.count > before;
}

/* ---- Compiling */

static Graph *graph_for(Variants *variants, Variant *draft) {
    if (!draft->fixed.count) return graph_clone(&variants->env, variants->graph);
    /* Constants that are folded before any shape is known are then the same arrays in every variant. */
    if (!variants->optimized)
        variants->optimized =
            lower_optimize_graph(variants->graph, &variants->target->lowering, variants->options.verify);
    return variants->optimized ? graph_specialize(&variants->env, variants->graph, look_up_fixed, draft)
                               : NULL;
}

static Digest program_key(const Variants *variants, const Variant *draft) {
    Digest key = variants->digest;
    for (int i = 0; i < draft->fixed.count; i++) {
        const FixedExtent *fixed = &draft->fixed.at[i];
        uint64_t words[] = {key.low, key.high, (uint64_t)fixed->input, (uint64_t)fixed->axis,
                            (uint64_t)fixed->extent};
        key = digest_bytes(words, sizeof words);
    }
    return key;
}

static bool load_code(Variants *variants, Runnable *runnable, Kernel *const *kernels) {
    KernelBatch batch = {runnable->program, kernels, runnable->program->kernels.count};
    runnable->code = ARENA_NEW(&runnable->arena, const void *, (size_t)batch.count);
    return runnable->code &&
           variants->target->load(variants->target, &variants->env, batch, runnable->code, &variants->stats);
}

static bool load_cached(Variants *variants, Variant *draft) {
    Runnable *runnable = &draft->runnable;
    if (!variants->is_cached) return false;
    runnable->program =
        program_cache_read(&variants->target->jit->cache, &runnable->arena, program_key(variants, draft));
    return runnable->program && load_code(variants, runnable, NULL);
}

static bool lower_and_load(Variants *variants, Variant *draft) {
    Runnable *runnable = &draft->runnable;
    Arena scratch = {.env = &variants->env};
    Graph *graph = graph_for(variants, draft);
    FlatProgram flat = {0};
    bool done = graph && target_lower(variants->target, graph, &variants->weights, variants->options.verify,
                                      &runnable->arena, &scratch, &flat);
    runnable->program = flat.program;
    runnable->callees = flat.callees;
    done = done && load_code(variants, runnable, flat.kernels);
    graph_free(graph);
    arena_free(&scratch);
    if (done && variants->is_cached)
        program_cache_write(&variants->target->jit->cache, &variants->env, program_key(variants, draft),
                            flat.program);
    return done;
}

static bool compile(Variants *variants, Variant *draft) {
    Runnable *runnable = &draft->runnable;
    Env *env = &variants->env;
    *runnable = (Runnable){{.env = env}, &variants->target->device, .weights = variants->weights.arrays.at};
    bool done = load_cached(variants, draft) || (!env_failed(env) && lower_and_load(variants, draft));
    if (done && variants->options.profile)
        runnable->times = ARENA_NEW(&runnable->arena, StepTime, (size_t)runnable->program->steps.count);
    if (done && !env_failed(env) && prepare_runnable(&variants->prepared, runnable, PREPARE_ESSENTIALS))
        return true;
    runnable_free(runnable);
    return false;
}

/* Clears the error if it has this status. */
static bool forgive(Variants *variants, tj_status status) {
    if (variants->env.error.status != status) return false;
    env_clear(&variants->env);
    return true;
}

static bool compile_subset(Variants *variants, Variant *draft, const Variant *wanted, unsigned kept) {
    draft->fixed.count = 0;
    for (int i = 0; kept >> i; i++)
        if (kept >> i & 1) VEC_PUSH(&variants->arena, &draft->fixed, wanted->fixed.at[i]);
    return compile(variants, draft);
}

/* Without a compiler, the cache may still hold the kernels of a wider variant: those of a run that met these
 * shapes after others. The narrowest are tried first. */
static bool load_wider(Variants *variants, Variant *draft) {
    const Variant wanted = {.fixed = {draft->fixed.at, draft->fixed.count}};
    tj_error cause = variants->env.error;
    int symbols = wanted.fixed.count;
    if (symbols > MOST_GUESSED_SYMBOLS) symbols = 1;
    memset(&draft->fixed, 0, sizeof draft->fixed);
    for (int size = symbols - 1; size >= 0; size--)
        for (unsigned kept = 0; kept < 1U << symbols; kept++) {
            if (__builtin_popcount(kept) != size || variants->env.error.status == TJ_ERROR_MEMORY) continue;
            env_clear(&variants->env);
            if (compile_subset(variants, draft, &wanted, kept)) return true;
        }
    if (variants->env.error.status != TJ_ERROR_MEMORY) variants->env.error = cause;
    return false;
}

static Variant *keep(Variants *variants, Variant *variant, _Atomic(Variant *) *list) {
    variant->earlier = *list;
    variant->made_before = variants->newest;
    variants->newest = variant;
    variants->count++;
    return *list = variant;
}

bool variants_check_inputs(Variants *variants, Array *const *inputs) {
    Arena scratch = {.env = &variants->env};
    bool fit = bindings_from_inputs(&(Bindings){.arena = &scratch}, variants->graph, inputs);
    arena_free(&scratch);
    return fit;
}

static bool leaves_symbols(Variants *variants, const Variant *variant, Array *const *inputs) {
    for (int i = 0; i < variants->graph->inputs.count; i++)
        for (int axis = 0; axis < inputs[i]->rank; axis++) {
            const char *symbol = dim_symbol_name(dim_of(variants->graph->body->parameters.at[i], axis));
            Dim known;
            if (symbol && !look_up_fixed((void *)variant, symbol, &known)) return true;
        }
    return false;
}

/* A limit that a variant with dynamic extents meets may not hold for known ones. */
static bool forgive_complexity(Variants *variants, Variant *draft, Array *const *inputs) {
    if (!leaves_symbols(variants, draft, inputs) || !forgive(variants, TJ_ERROR_LIMIT)) return false;
    draft->state = VARIANT_TOO_COMPLEX;
    return true;
}

Variant *variants_add(Variants *variants, Array *const *inputs) {
    Variant *draft = variants_find(variants, inputs);
    if (draft || !variants_check_inputs(variants, inputs)) return draft;
    draft = ARENA_NEW(&variants->arena, Variant, 1);
    if (!draft) return NULL;
    if (variants->widest)
        fix_unchanged(variants, draft, variants->widest, inputs);
    else
        fix_symbols(variants, draft, inputs, false);
    bool usable = compile(variants, draft);
    /* These extents break a guard. The widest variant says so on each call, without compiling again. */
    if (!usable && draft->fixed.count && forgive(variants, TJ_ERROR_GUARD)) {
        draft->fixed.count = 0;
        usable = compile(variants, draft);
    }
    if (!usable) usable = forgive_complexity(variants, draft, inputs);
    if (!usable && variants->env.error.status == TJ_ERROR_BACKEND) usable = load_wider(variants, draft);
    return usable ? keep(variants, draft, &variants->widest) : NULL;
}

Variant *variant_add_narrower(Variants *variants, Variant *variant, Array *const *inputs) {
    Variant *draft = variant_find_narrower(variant, inputs);
    if (draft || !variants_check_inputs(variants, inputs) || !leaves_symbols(variants, variant, inputs))
        return draft;
    if (variants->count >= MOST_VARIANTS) {
        env_fail(&variants->env, TJ_ERROR_LIMIT, "the function needs code of its own for more than %d shapes",
                 MOST_VARIANTS);
        return NULL;
    }
    draft = ARENA_NEW(&variants->arena, Variant, 1);
    if (!draft) return NULL;
    fix_unchanged(variants, draft, variant, inputs);
    bool for_broadcast = variant->state == VARIANT_RUNNABLE;
    if (!for_broadcast || !fix_symbols(variants, draft, inputs, true))
        fix_symbols(variants, draft, inputs, false);
    if (!compile(variants, draft) && !forgive_complexity(variants, draft, inputs)) {
        bool misfits =
            for_broadcast && (forgive(variants, TJ_ERROR_GUARD) || forgive(variants, TJ_ERROR_ARGUMENT));
        if (!misfits) return NULL;
        draft->state = VARIANT_REFUSED;
    }
    return keep(variants, draft, &variant->narrower);
}

bool variant_prepare_fully(Variants *variants, Variant *variant) {
    if (!variant->fully_prepared)
        variant->fully_prepared = prepare_runnable(&variants->prepared, &variant->runnable, PREPARE_ALL);
    return variant->fully_prepared;
}

bool variants_init(Variants *variants, const Target *target, size_t target_size, Graph *graph,
                   const CompileOptions *options) {
    Env *env = &variants->env;
    variants->options = *options;
    variants->graph = graph;
    graph_move_to(graph, env);
    variants->arena.env = variants->prepared.arena.env = env;
    variants->target = arena_copy(&variants->arena, target, 1, target_size);
    if (!variants->target) return false;
    shared_retain(&target->jit->shared);
    if (!weights_collect(&variants->arena, variants->graph, &variants->weights)) return false;
    /* To verify the passes, they have to run. */
    if (options->verify || !target->jit->cache.folder) return true;
    Text key = {.env = env};
    variants->is_cached = describe_compilation(&key, target, variants->graph, &variants->weights);
    variants->digest = digest_bytes(key.bytes, key.length);
    text_free(&key);
    return !env_failed(env);
}

void variants_free(Variants *variants) {
    Jit *jit = variants->target ? variants->target->jit : NULL;
    for (Variant *variant = variants->newest; variant; variant = variant->made_before)
        runnable_free(&variant->runnable);
    if (jit) prepared_free(&variants->prepared, &variants->target->device);
    weights_release(&variants->weights);
    graph_free(variants->graph);
    arena_free(&variants->arena);
    jit_release(jit);
}
