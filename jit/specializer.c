#include "jit/specializer.h"

#include "jit/shared.h"
#include "support/clock.h"
#include "support/integers.h"

enum {
    MILLISECOND = 1000000,
    /* A compile is begun only once broader variants have served for this long, with every call counted as at
     * least a millisecond. So a program that makes few calls compiles no more than it must. */
    PATIENCE = 100 * MILLISECOND,
    HOT_CALLS = 6,               /* among the recent ones */
    HOT_RUN = 250 * MILLISECOND, /* of slow calls, two or more in a row */
    HOT_CHANGES = 4,
    COLD_CALLS = 16, /* after so many on other shapes, a compile gives way to another */
    CALLS_A_SLICE = 4,
    SHORTEST_SLICE = 10 * MILLISECOND,
    LONG_SLICE = 500 * MILLISECOND,
};

void specializer_note_use(const Specializer *specializer, Variant *variant) {
    if (!variant->is_optional) return;
    int64_t now = specializer->recent.clock;
    if (variant->last_used != now) variant->last_used = now;
}

/* ---- What is hot */

typedef struct Candidate {
    Fit fit;
    Recurrence recurrence;
} Candidate;

static bool was_tried(const Variants *variants, Coverage coverage) {
    for (const Variant *variant = variants->narrowest; variant; variant = variant->next)
        if (variant->coverage.hash == coverage.hash) return true;
    return false;
}

static bool find_candidate(const Specializer *specializer, const Variants *variants, const ServedCall *served,
                           Candidate *candidate) {
    if (specializer->served_nanoseconds < PATIENCE) return false;
    Coverage shape = coverage_for(&variants->symbols, served->call->inputs, FIT_EXACT);
    Recurrence seen = recurrence_of(&specializer->recent, shape.hash);
    if (seen.calls >= HOT_CALLS || (seen.in_a_row > 1 && seen.in_a_row * served->nanoseconds >= HOT_RUN)) {
        *candidate = (Candidate){FIT_EXACT, seen};
        return !was_tried(variants, shape);
    }
    /* A shape that recurs may yet get hot itself. */
    Coverage size_class = coverage_for(&variants->symbols, served->call->inputs, FIT_CLASS);
    if (seen.calls > 1 || size_class.breadth >= served->breadth) return false;
    *candidate = (Candidate){FIT_CLASS, recurrence_of(&specializer->recent, size_class.hash)};
    return candidate->recurrence.changes >= HOT_CHANGES && !was_tried(variants, size_class);
}

bool specializer_note_call(Specializer *specializer, Variants *variants, const ServedCall *served) {
    const InputSymbols *symbols = &variants->symbols;
    Array *const *inputs = served->call->inputs;
    note_varying_symbols(symbols, inputs);
    int64_t now = recent_shapes_add(&specializer->recent, coverage_for(symbols, inputs, FIT_EXACT).hash,
                                    coverage_for(symbols, inputs, FIT_CLASS).hash);
    if (specializer->served_nanoseconds < PATIENCE)
        specializer->served_nanoseconds += max_int(served->nanoseconds, MILLISECOND);
    int64_t next_slice = specializer->next_slice;
    return next_slice ? now >= next_slice : find_candidate(specializer, variants, served, &(Candidate){0});
}

/* ---- Compiling it */

/* A variant is cold if it has had no call in the time that the candidate took to get hot. */
static bool make_room(Variants *variants, const Candidate *candidate) {
    while (!variants_have_room(variants))
        if (!variants_evict(variants, candidate->recurrence.first_time)) return false;
    return true;
}

static void begin(Specializer *specializer, Variants *variants, const Call *call,
                  const Candidate *candidate) {
    specializer->served_nanoseconds = 0;
    Variant *draft =
        make_room(variants, candidate) ? variant_draft(variants, call->inputs, candidate->fit) : NULL;
    if (!draft) return;
    draft->is_optional = true;
    specializer->compilation = compilation_begin(variants, draft);
}

/* Gives the variant, which is not in the list yet. */
static Variant *end(Specializer *specializer) {
    Variant *variant = specializer->compilation.variant;
    if (!compilation_end(&specializer->compilation)) variant->state = VARIANT_GIVEN_UP;
    specializer->compilation = (Compilation){0};
    specializer->next_slice = 0;
    return variant;
}

void specializer_stop(Specializer *specializer) {
    Variants *variants = specializer->compilation.variants;
    if (variants) variant_free(variants, end(specializer));
}

static bool is_still_wanted(const Specializer *specializer) {
    const Variant *draft = specializer->compilation.variant;
    return draft && recurrence_of(&specializer->recent, draft->coverage.hash).last_time + COLD_CALLS >
                        specializer->recent.clock;
}

/* Compiling takes about as much of the time as the calls do, but makes a slow call at most twice as slow. */
static int64_t slice_nanoseconds(const ServedCall *served) {
    int64_t share = min_int(CALLS_A_SLICE * served->nanoseconds, LONG_SLICE);
    return max_int(max_int(share, SHORTEST_SLICE), served->nanoseconds);
}

static bool is_cancelled(const Call *call) {
    return call->cancel && *call->cancel;
}

/* A stage is not interrupted, so kernels are compiled one for each thread at a time. */
static void compile_slice(Specializer *specializer, Variants *variants, const ServedCall *served) {
    int64_t deadline = clock_nanoseconds() + slice_nanoseconds(served);
    Compilation *compilation = &specializer->compilation;
    while (compilation_advance(compilation, pool_size(variants->target->jit->pool)) &&
           compilation->stage != STAGE_DONE) {
        if (clock_nanoseconds() < deadline && !is_cancelled(served->call)) continue;
        specializer->next_slice = specializer->recent.clock + CALLS_A_SLICE;
        return;
    }
    Variant *variant = end(specializer);
    specializer_note_use(specializer, variant);
    /* Memory may be there at the next attempt. Any other failure would only come again. */
    if (variants->env.error.status == TJ_ERROR_MEMORY)
        variant_free(variants, variant);
    else
        variants_insert(variants, variant);
}

/* Another function's compile would keep a slice waiting until its end. */
static bool is_busy(Jit *jit) {
    if (pthread_mutex_trylock(&jit->lock) != 0) return true;
    pthread_mutex_unlock(&jit->lock);
    return false;
}

void specializer_work(Specializer *specializer, Variants *variants, const ServedCall *served) {
    if (is_cancelled(served->call) || is_busy(variants->target->jit)) return;
    Candidate candidate;
    if (!is_still_wanted(specializer) && find_candidate(specializer, variants, served, &candidate)) {
        specializer_stop(specializer);
        begin(specializer, variants, served->call, &candidate);
    }
    if (specializer->compilation.variant) compile_slice(specializer, variants, served);
    env_clear(&variants->env);
}
