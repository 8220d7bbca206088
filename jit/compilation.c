#include "jit/compilation.h"

#include "ir/rewrite.h"
#include "jit/program_cache.h"
#include "jit/shared.h"
#include "support/integers.h"
#include "support/resident.h"

#include <limits.h>
#include <string.h>

/* Of weights and scratch together. Mapping the compiler again takes milliseconds, which only a small compile
 * would feel; and that has little memory to give back, and no weights that want the room. */
enum { LARGE_BYTES = 8 << 20 };

static bool is_large(const Variants *variants, size_t scratch_bytes) {
    return weights_bytes(&variants->weights) + scratch_bytes >= LARGE_BYTES;
}

/* Loading, lowering and packing each read constants, and nothing needs those pages afterwards. */
static void drop_weights(const Variants *variants) {
    if (is_large(variants, 0)) weights_drop_pages(&variants->weights);
}

/* A general variant is right however it was tuned, so which extents it was tuned for is no part of its name.
 */
static Digest program_key(const Compilation *c) {
    Digest key = c->variants->digest;
    for (int i = 0; i < c->variants->symbols.count; i++) {
        ExtentRange range = c->variant->ranges[i];
        uint64_t words[] = {key.low, key.high, (uint64_t)range.least, (uint64_t)range.most,
                            range.typical != 0};
        key = digest_bytes(words, sizeof words);
    }
    return key;
}

static bool load_kernels(Compilation *c, int first, int count) {
    Variants *variants = c->variants;
    Runnable *runnable = &c->variant->runnable;
    if (first == 0)
        runnable->code = ARENA_NEW(&runnable->arena, const void *, (size_t)runnable->program->kernels.count);
    KernelBatch batch = {runnable->program, c->kernels ? c->kernels + first : NULL, count, first};
    return runnable->code && variants->target->load(variants->target, &variants->env, batch,
                                                    runnable->code + first, &variants->stats);
}

static void look_up(Compilation *c) {
    Variants *variants = c->variants;
    Runnable *runnable = &c->variant->runnable;
    if (!variants->narrowest && is_large(variants, 0)) {
        weights_drop_pages(&variants->weights);
        /* Weights that were converted or quantized have left their originals' room there. */
        heap_drop_free_pages();
    }
    if (variants->is_cached)
        runnable->program =
            program_cache_read(&variants->target->jit->cache, &runnable->arena, program_key(c));
    bool found = runnable->program && load_kernels(c, 0, runnable->program->kernels.count);
    c->stage = found ? STAGE_PREPARE : STAGE_LOWER;
}

static bool look_up_symbol(void *compilation, const char *name, Dim *value) {
    Compilation *c = compilation;
    const InputSymbols *symbols = &c->variants->symbols;
    for (int i = 0; i < symbols->count; i++) {
        if (strcmp(symbols->at[i].name, name) != 0) continue;
        ExtentRange range = c->variant->ranges[i];
        *value = range_is_fixed(range)
                     ? dim_const(range.least)
                     : dim_with_typical(&c->scratch, dim_symbol(&c->scratch, name), range.typical);
        return true;
    }
    return false;
}

static Graph *specialized_graph(Compilation *c) {
    Variants *variants = c->variants;
    if (!variants->symbols.count) return graph_clone(&variants->env, variants->graph);
    /* Constants that are folded before any shape is known are then the same arrays in every variant. */
    if (!variants->optimized)
        variants->optimized =
            lower_optimize_graph(variants->graph, &variants->target->lowering, variants->options.verify);
    return variants->optimized ? graph_specialize(&variants->env, variants->graph, look_up_symbol, c) : NULL;
}

static void lower(Compilation *c) {
    Variants *variants = c->variants;
    Runnable *runnable = &c->variant->runnable;
    FlatProgram flat;
    c->graph = specialized_graph(c);
    if (!c->graph || !target_lower(variants->target, c->graph, &variants->weights, variants->options.verify,
                                   &runnable->arena, &c->scratch, &flat))
        return;
    runnable->program = flat.program;
    runnable->callees = flat.callees;
    c->kernels = flat.kernels;
    drop_weights(variants);
    c->stage = STAGE_LOAD_CODE;
}

static void free_scratch(Compilation *c) {
    const Target *target = c->variants->target;
    bool gives_back = c->graph && is_large(c->variants, c->scratch.total);
    graph_free(c->graph);
    c->graph = NULL;
    arena_free(&c->scratch);
    if (!gives_back) return;
    heap_drop_free_pages();
    if (target->drop_compiler_pages) target->drop_compiler_pages(target);
}

static void load_code(Compilation *c, int most_kernels) {
    Variants *variants = c->variants;
    const Program *program = c->variant->runnable.program;
    int count = (int)min_int(most_kernels, program->kernels.count - c->kernels_loaded);
    if (!load_kernels(c, c->kernels_loaded, count)) return;
    c->kernels_loaded += count;
    if (c->kernels_loaded < program->kernels.count) return;
    free_scratch(c);
    if (variants->is_cached)
        program_cache_write(&variants->target->jit->cache, &variants->env, program_key(c), program);
    c->stage = STAGE_PREPARE;
}

static void prepare(Compilation *c) {
    Variants *variants = c->variants;
    Runnable *runnable = &c->variant->runnable;
    if (variants->options.profile)
        runnable->times = ARENA_NEW(&runnable->arena, StepTime, (size_t)runnable->program->steps.count);
    if (env_failed(&variants->env)) return;
    if (c->leaves_unprepared || variant_prepare(variants, c->variant, PREPARE_ESSENTIALS))
        c->stage = STAGE_DONE;
}

Compilation compilation_begin(Variants *variants, Variant *draft) {
    const Device *device = &variants->target->device;
    draft->runnable = (Runnable){{.env = &variants->env},
                                 device,
                                 .weights = variants->weights.arrays.at,
                                 .workspaces = device->queues ? NULL : &variants->workspaces};
    return (Compilation){variants, draft, .scratch = {.env = &variants->env}};
}

bool compilation_advance(Compilation *c, int most_kernels) {
    CompilationStage stage = c->stage;
    int loaded = c->kernels_loaded;
    switch (stage) {
    case STAGE_LOOK_UP: look_up(c); break;
    case STAGE_LOWER: lower(c); break;
    case STAGE_LOAD_CODE: load_code(c, most_kernels); break;
    case STAGE_PREPARE: prepare(c); break;
    case STAGE_DONE: break;
    }
    return !env_failed(&c->variants->env) && (c->stage != stage || c->kernels_loaded != loaded);
}

bool compilation_end(Compilation *c) {
    free_scratch(c);
    if (c->stage != STAGE_DONE) runnable_free(&c->variant->runnable);
    return c->stage == STAGE_DONE;
}

/* Kernels are made in batches if somebody is to hear of each. Threads wait for each other at the end of one.
 */
static void compile_and_report(Compilation *c) {
    enum { KERNELS_A_THREAD = 16 };
    const Jit *jit = c->variants->target->jit;
    int batch = jit->progress ? KERNELS_A_THREAD * pool_size(jit->pool) : INT_MAX, total = 0;
    jit_report(jit, TJ_COMPILE_BEGUN, 0, 0);
    while (compilation_advance(c, batch) && c->stage != STAGE_DONE) {
        total = c->variant->runnable.program->kernels.count;
        jit_report(jit, TJ_COMPILE_KERNELS, c->kernels_loaded, total);
    }
    jit_report(jit, TJ_COMPILE_ENDED, c->kernels_loaded, total);
}

static void load_from_cache(Compilation *c) {
    while (c->stage != STAGE_LOWER && compilation_advance(c, INT_MAX)) {
    }
}

static bool load_or_compile(Compilation *c) {
    load_from_cache(c);
    if (c->stage == STAGE_LOWER && !env_failed(&c->variants->env)) compile_and_report(c);
    return compilation_end(c);
}

bool variant_compile(Variants *variants, Variant *draft) {
    Compilation c = compilation_begin(variants, draft);
    return load_or_compile(&c);
}

bool variant_compile_unprepared(Variants *variants, Variant *draft) {
    Compilation c = compilation_begin(variants, draft);
    c.leaves_unprepared = true;
    return load_or_compile(&c);
}

bool variant_load_cached(Variants *variants, Variant *draft) {
    Compilation c = compilation_begin(variants, draft);
    load_from_cache(&c);
    return compilation_end(&c);
}

bool variant_prepare(Variants *variants, Variant *variant, Preparation extent) {
    Runnable *runnable = &variant->runnable;
    if (variant->fully_prepared || (extent == PREPARE_ESSENTIALS && runnable->fixed)) return true;
    const struct PreparedBlock *newest = variants->prepared.blocks;
    if (!prepare_runnable(&variants->prepared, runnable, extent)) return false;
    if (variants->prepared.blocks != newest) drop_weights(variants);
    variant->fully_prepared = extent == PREPARE_ALL;
    return true;
}
