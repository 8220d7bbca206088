#include "jit/variants.h"

#include "ir/bindings.h"
#include "jit/compilation.h"
#include "jit/program_cache.h"
#include "jit/shared.h"

#include <limits.h>

enum {
    MOST_REQUIRED = 1024,
    MOST_OPTIONAL = 16,
    MOST_OPTIONAL_BYTES = 256 << 20,
    MOST_OPTIONAL_EVER = 256, /* since machine code stays loaded */
    EVICTED = INT_MIN / 2,
};

/* ---- The list, which calls walk while it changes */

static bool takes(const Variants *variants, const Variant *variant, Array *const *inputs) {
    for (int i = 0; i < variants->symbols.count; i++) {
        int64_t extent = symbol_extent(&variants->symbols.at[i], inputs);
        if (extent < variant->ranges[i].least || extent > variant->ranges[i].most) return false;
    }
    return true;
}

static bool hold(Variant *variant) {
    return !variant->is_optional || variant->calls++ >= 0;
}

void variant_release(Variant *variant) {
    if (variant->is_optional) variant->calls--;
}

Variant *variants_find(Variants *variants, Array *const *inputs) {
    for (Variant *variant = variants->narrowest; variant; variant = variant->next) {
        bool serves = variant->state == VARIANT_RUNNABLE || variant->state == VARIANT_TOO_COMPLEX;
        if (serves && takes(variants, variant, inputs) && hold(variant)) return variant;
    }
    return NULL;
}

static Coverage coverage_of(const Variants *variants, const Variant *variant) {
    Coverage coverage = {0};
    for (int i = 0; i < variants->symbols.count; i++)
        coverage_add(&coverage, variant->ranges[i]);
    return coverage;
}

void variants_insert(Variants *variants, Variant *variant) {
    _Atomic(Variant *) *link = &variants->narrowest;
    for (Variant *other = *link; other && other->coverage.breadth <= variant->coverage.breadth; other = *link)
        link = &other->next;
    variant->next = *link;
    *link = variant;
    if (variant->is_optional)
        variants->optional_made++;
    else
        variants->required_made++;
}

Variant *variant_draft(Variants *variants, Array *const *inputs, Fit fit) {
    Variant *draft =
        env_alloc(&variants->env, 1, sizeof *draft + (size_t)variants->symbols.count * sizeof(ExtentRange));
    if (!draft) return NULL;
    for (int i = 0; i < variants->symbols.count; i++)
        draft->ranges[i] = range_for(&variants->symbols.at[i], inputs, fit);
    draft->coverage = coverage_of(variants, draft);
    return draft;
}

void variant_free(Variants *variants, Variant *variant) {
    if (variant) runnable_free(&variant->runnable);
    env_free(&variants->env, variant);
}

/* ---- The bounds on optional variants */

static bool can_be_evicted(const Variant *variant) {
    return variant->is_optional && variant->state == VARIANT_RUNNABLE;
}

bool variants_have_room(Variants *variants) {
    size_t bytes = prepared_unmark(&variants->prepared);
    int count = 0;
    for (const Variant *variant = variants->narrowest; variant; variant = variant->next) {
        if (can_be_evicted(variant)) {
            count++;
            bytes += runnable_bytes(&variant->runnable);
        } else {
            bytes -= prepared_mark(&variants->prepared, &variant->runnable);
        }
    }
    return count < MOST_OPTIONAL && bytes < MOST_OPTIONAL_BYTES &&
           variants->optional_made < MOST_OPTIONAL_EVER;
}

static void collect_prepared(Variants *variants) {
    prepared_unmark(&variants->prepared);
    for (const Variant *variant = variants->narrowest; variant; variant = variant->next)
        prepared_mark(&variants->prepared, &variant->runnable);
    prepared_sweep(&variants->prepared, &variants->target->device);
}

bool variants_evict(Variants *variants, int64_t time) {
    if (variants->optional_made >= MOST_OPTIONAL_EVER) return false;
    _Atomic(Variant *) *oldest = NULL, *link = &variants->narrowest;
    for (Variant *variant = *link; variant; link = &variant->next, variant = *link) {
        if (!can_be_evicted(variant) || variant->last_used >= time) continue;
        time = variant->last_used;
        oldest = link;
    }
    Variant *victim = oldest ? *oldest : NULL;
    int no_calls = 0;
    if (!victim || !atomic_compare_exchange_strong(&victim->calls, &no_calls, EVICTED)) return false;
    /* It keeps its own link, for a call that has just got to it. */
    *oldest = victim->next;
    victim->evicted_before = variants->last_evicted;
    variants->last_evicted = victim;
    variants->stats.launches += runnable_launches(&victim->runnable);
    runnable_free(&victim->runnable);
    collect_prepared(variants);
    return true;
}

/* ---- A variant for a call that none takes */

/* Clears the error if it has this status. */
static bool forgive(Variants *variants, tj_status status) {
    if (variants->env.error.status != status) return false;
    env_clear(&variants->env);
    return true;
}

/* What stops a variant with dynamic extents may not hold for known ones. */
static bool compile_unless_too_complex(Variants *variants, Variant *draft) {
    if (variant_compile(variants, draft)) return true;
    if (draft->coverage.breadth == 0) return false;
    draft->state = VARIANT_TOO_COMPLEX;
    return forgive(variants, TJ_ERROR_LIMIT) || forgive(variants, TJ_ERROR_UNSUPPORTED);
}

typedef enum Effort {
    LOAD_OPTIONAL, /* from the disk cache, as a variant that may be evicted */
    LOAD,
    COMPILE,
} Effort;

static Variant *attempt(Variants *variants, Array *const *inputs, Fit fit, Effort effort) {
    Variant *draft = env_failed(&variants->env) ? NULL : variant_draft(variants, inputs, fit);
    if (!draft) return NULL;
    draft->is_optional = effort == LOAD_OPTIONAL;
    if (!(effort == COMPILE ? compile_unless_too_complex(variants, draft)
                            : variant_load_cached(variants, draft))) {
        variant_free(variants, draft);
        return NULL;
    }
    hold(draft);
    variants_insert(variants, draft);
    return draft;
}

/* Tuning is left out where it would tie the code to the cache's history. It also is where the cache can hold
 * only kernels, which a machine without LLVM finds by lowering them the same way. */
static Variant *add_general(Variants *variants, Array *const *inputs) {
    bool caches_only_kernels =
        variants->target->jit->cache.folder && !variants->is_cached && !variants->options.verify;
    if (variants->options.repeatable || caches_only_kernels)
        return attempt(variants, inputs, FIT_ANYTHING, COMPILE);
    Variant *variant = attempt(variants, inputs, FIT_TUNED, LOAD);
    if (!variant) variant = attempt(variants, inputs, FIT_ANYTHING, LOAD);
    return variant ? variant : attempt(variants, inputs, FIT_TUNED, COMPILE);
}

/* The calls that follow this one will have the typical extents. Compiled now, their variant does not need the
 * compiler's memory on top of the packed weights. Whatever stops it is for those calls to report. */
static void add_typical(Variants *variants, Array *const *inputs) {
    if (coverage_for(&variants->symbols, inputs, FIT_TYPICAL).hash ==
        coverage_for(&variants->symbols, inputs, FIT_EXACT).hash)
        return;
    Variant *draft = variant_draft(variants, inputs, FIT_TYPICAL);
    if (draft && variant_compile_unprepared(variants, draft))
        variants_insert(variants, draft);
    else
        variant_free(variants, draft);
    if (variants->env.error.status != TJ_ERROR_MEMORY) env_clear(&variants->env);
}

static Variant *add_first(Variants *variants, Array *const *inputs) {
    for (int i = 0; i < variants->symbols.count; i++)
        variants->symbols.at[i].first = symbol_extent(&variants->symbols.at[i], inputs);
    if (variants->options.general) return add_general(variants, inputs);
    add_typical(variants, inputs);
    Variant *exact = attempt(variants, inputs, FIT_EXACT, COMPILE);
    /* These extents break a guard. The general variant says so on each call, without compiling again. */
    if (!exact && variants->symbols.count && forgive(variants, TJ_ERROR_GUARD))
        return add_general(variants, inputs);
    return exact;
}

static Variant *add_later(Variants *variants, Array *const *inputs) {
    note_varying_symbols(&variants->symbols, inputs);
    /* State that grows is fed a first long piece, and then short ones of one shape. */
    if (has_growing_state(&variants->symbols) && variants->required_made == 1)
        return attempt(variants, inputs, FIT_EXACT, COMPILE);
    /* No better variant will follow this one, so it keeps what it can of the first's constants. */
    if (variants->options.repeatable) return attempt(variants, inputs, FIT_VARYING, COMPILE);
    Variant *variant = NULL;
    if (variants_have_room(variants)) {
        variant = attempt(variants, inputs, FIT_EXACT, LOAD_OPTIONAL);
        if (!variant) variant = attempt(variants, inputs, FIT_CLASS, LOAD_OPTIONAL);
    }
    return variant ? variant : add_general(variants, inputs);
}

/* Without a compiler, any variant will do that an earlier run has left in the cache. */
static Variant *add_without_compiler(Variants *variants, Array *const *inputs) {
    static const struct {
        Fit fit;
        Effort effort;
    } attempts[] = {{FIT_TUNED, LOAD}, {FIT_ANYTHING, COMPILE}, {FIT_EXACT, COMPILE}};
    tj_error cause = variants->env.error;
    for (int i = 0; i < COUNT_OF(attempts); i++) {
        env_clear(&variants->env);
        Variant *variant = attempt(variants, inputs, attempts[i].fit, attempts[i].effort);
        if (variant || variants->env.error.status == TJ_ERROR_MEMORY) return variant;
    }
    variants->env.error = cause;
    return NULL;
}

bool variants_check_inputs(Variants *variants, Array *const *inputs) {
    Arena scratch = {.env = &variants->env};
    bool fit = bindings_from_inputs(&(Bindings){.arena = &scratch}, variants->graph, inputs);
    arena_free(&scratch);
    return fit;
}

Variant *variants_add(Variants *variants, Array *const *inputs) {
    Variant *variant = variants_find(variants, inputs);
    if (variant || !variants_check_inputs(variants, inputs)) return variant;
    variant = variants->narrowest ? add_later(variants, inputs) : add_first(variants, inputs);
    if (!variant && variants->symbols.count && variants->env.error.status == TJ_ERROR_BACKEND)
        return add_without_compiler(variants, inputs);
    return variant;
}

/* ---- A narrower variant for a call that one cannot run */

/* Fixes the extents that may be to blame: for a broadcast those that are 1, and otherwise those that have
 * never varied. If they are fixed already, it fixes all. */
static Variant *draft_narrower(Variants *variants, const Variant *variant, Array *const *inputs) {
    Variant *draft = variant_draft(variants, inputs, FIT_ALL_FIXED);
    if (!draft) return NULL;
    for (int i = 0; i < variants->symbols.count; i++) {
        bool is_suspect = variant->state == VARIANT_RUNNABLE ? draft->ranges[i].least == 1
                                                             : !variants->symbols.at[i].varies;
        if (!is_suspect) draft->ranges[i] = variant->ranges[i];
    }
    draft->coverage = coverage_of(variants, draft);
    if (draft->coverage.breadth < variant->coverage.breadth) return draft;
    variant_free(variants, draft);
    return variant_draft(variants, inputs, FIT_ALL_FIXED);
}

static bool have_same_ranges(const Variants *variants, const Variant *a, const Variant *b) {
    for (int i = 0; i < variants->symbols.count; i++)
        if (a->ranges[i].least != b->ranges[i].least || a->ranges[i].most != b->ranges[i].most) return false;
    return true;
}

static Variant *find_same(Variants *variants, const Variant *draft) {
    for (Variant *variant = variants->narrowest; variant; variant = variant->next)
        if (variant->state != VARIANT_GIVEN_UP && have_same_ranges(variants, variant, draft) && hold(variant))
            return variant;
    return NULL;
}

static bool compile_narrower(Variants *variants, Variant *draft, bool for_broadcast) {
    if (variants->required_made >= MOST_REQUIRED)
        return env_fail(&variants->env, TJ_ERROR_LIMIT,
                        "the function needs code of its own for more than %d shapes", MOST_REQUIRED);
    if (compile_unless_too_complex(variants, draft)) return true;
    draft->state = VARIANT_REFUSED;
    return for_broadcast && (forgive(variants, TJ_ERROR_GUARD) || forgive(variants, TJ_ERROR_ARGUMENT));
}

Variant *variants_narrow(Variants *variants, const Variant *variant, Array *const *inputs) {
    if (variant->coverage.breadth == 0 || !variants_check_inputs(variants, inputs)) return NULL;
    note_varying_symbols(&variants->symbols, inputs);
    Variant *draft = draft_narrower(variants, variant, inputs);
    Variant *known = draft ? find_same(variants, draft) : NULL;
    if (known || !draft || !compile_narrower(variants, draft, variant->state == VARIANT_RUNNABLE)) {
        variant_free(variants, draft);
        return known;
    }
    variants_insert(variants, draft);
    return draft;
}

/* ---- The whole */

ExecutableStats variants_stats(Variants *variants) {
    ExecutableStats stats = variants->stats;
    stats.prepared_bytes = prepared_unmark(&variants->prepared);
    for (const Variant *variant = variants->narrowest; variant; variant = variant->next) {
        if (variant->state != VARIANT_RUNNABLE) continue;
        stats.variants++;
        stats.kernels += variant->runnable.program->kernels.count;
        stats.launches += runnable_launches(&variant->runnable);
    }
    return stats;
}

void variants_set_weights(Variants *variants, Array *const *inputs) {
    for (int i = 0; i < variants->graph->inputs.count; i++)
        variants->weights.arrays.at[variants->weights.constant_count + i] = inputs[i];
    for (Variant *variant = variants->narrowest; variant; variant = variant->next) {
        runnable_forget_preparation(&variant->runnable);
        variant->fully_prepared = false;
    }
    prepared_free(&variants->prepared, &variants->target->device);
}

bool variants_init(Variants *variants, const Target *target, size_t target_size, Graph *graph,
                   const CompileOptions *options) {
    Env *env = &variants->env;
    variants->options = *options;
    variants->graph = graph;
    graph_move_to(graph, env);
    variants->arena.env = variants->prepared.env = env;
    variants->target = arena_copy(&variants->arena, target, 1, target_size);
    if (!variants->target) return false;
    shared_retain(&target->jit->shared);
    variants->target->lowering.shares_packings = has_dynamic_inputs(graph);
    if (!input_symbols_collect(&variants->arena, graph, &variants->symbols) ||
        !weights_collect(&variants->arena, graph, &variants->weights))
        return false;
    /* To verify the passes, they have to run. */
    if (options->verify || !target->jit->cache.folder) return true;
    Text key = {.env = env};
    variants->is_cached = describe_compilation(&key, target, graph, &variants->weights);
    variants->digest = digest_bytes(key.bytes, key.length);
    text_free(&key);
    return !env_failed(env);
}

void variants_free(Variants *variants) {
    for (Variant *variant = variants->narrowest, *next; variant; variant = next) {
        next = variant->next;
        variant_free(variants, variant);
    }
    for (Variant *variant = variants->last_evicted, *next; variant; variant = next) {
        next = variant->evicted_before;
        variant_free(variants, variant);
    }
    Jit *jit = variants->target ? variants->target->jit : NULL;
    if (jit) {
        prepared_free(&variants->prepared, &variants->target->device);
        workspaces_free(&variants->workspaces, &variants->target->device, &variants->env);
    }
    weights_release(&variants->weights);
    graph_free(variants->graph);
    arena_free(&variants->arena);
    jit_release(jit);
}
