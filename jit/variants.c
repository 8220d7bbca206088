#include "jit/variants.h"

#include "ir/bindings.h"
#include "ir/rewrite.h"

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

/* Takes the graph over, which may be NULL after an error. */
static bool compile(Variants *variants, Variant *draft, Graph *graph) {
    const Target *target = variants->target;
    Env *env = &variants->env;
    Arena scratch = {.env = env};
    Program *program = NULL;
    if (graph && lower_prepare_graph(graph, &target->lowering, variants->options.verify))
        program = lower_graph(graph, &target->lowering, &scratch, NOTES_NONE);
    bool done =
        program && target->compile(target, env, program_launches(&scratch, program), &variants->stats);
    graph_free(graph);
    arena_free(&scratch);
    Runnable *runnable = &draft->runnable;
    runnable->target = target;
    runnable->program = program;
    if (done && variants->options.profile)
        runnable->times = ARENA_NEW(&program->arena, StepTime, (size_t)program->step_count);
    if (done && !env_failed(env) && prepare_runnable(&variants->prepared, runnable, PREPARE_ESSENTIALS))
        return true;
    program_free(program);
    runnable->program = NULL;
    runnable->times = NULL;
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
    return compile(variants, draft, graph_for(variants, draft));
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
    Graph *graph = graph_for(variants, draft);
    /* These extents break a guard. The widest variant says so on each call, without compiling again. */
    if (forgive(variants, TJ_ERROR_GUARD)) {
        draft->fixed.count = 0;
        graph = graph_for(variants, draft);
    }
    bool usable = compile(variants, draft, graph) || forgive_complexity(variants, draft, inputs) ||
                  (variants->env.error.status == TJ_ERROR_BACKEND && load_wider(variants, draft));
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
    Graph *graph = graph_for(variants, draft);
    if (for_broadcast && (forgive(variants, TJ_ERROR_GUARD) || forgive(variants, TJ_ERROR_ARGUMENT)))
        draft->state = VARIANT_REFUSED;
    else if (!compile(variants, draft, graph) && !forgive_complexity(variants, draft, inputs))
        return NULL;
    return keep(variants, draft, &variant->narrower);
}

bool variant_prepare_fully(Variants *variants, Variant *variant) {
    if (!variant->fully_prepared)
        variant->fully_prepared = prepare_runnable(&variants->prepared, &variant->runnable, PREPARE_ALL);
    return variant->fully_prepared;
}

void variants_free(Variants *variants) {
    for (Variant *variant = variants->newest; variant; variant = variant->made_before) {
        runnable_free_frames(&variant->runnable);
        program_free(variant->runnable.program);
    }
    prepared_free(&variants->prepared, variants->target);
    graph_free(variants->graph);
    arena_free(&variants->arena);
}
