/* The compiled variants of one graph, each for some ranges of the inputs' dynamic extents. A call runs the
 * narrowest that takes it.
 *
 * The first is for the exact shapes of the first call, since known extents make the best code. That call also
 * compiles for the typical extents of the inputs, if the graph gives any. The first call that these do not
 * take brings the general variant, which takes all. From then on no call has to wait for a compile, and
 * specializer.h adds variants for the shapes that come often.
 *
 * A dynamic extent does not broadcast, and its expressions can outgrow their limit. A call that meets either
 * goes on to a narrower variant, which fixes more extents, and so gets the answer that it would have had as
 * the first call.
 *
 * Functions that are not said to be thread-safe take turns, and leave their errors in `env`. */
#pragma once

#include "jit/extents.h"
#include "jit/target.h"
#include "runtime/program/preparation.h"
#include "support/hash.h"

typedef enum VariantState {
    VARIANT_RUNNABLE,
    VARIANT_TOO_COMPLEX, /* only narrower variants can be compiled */
    VARIANT_REFUSED,     /* its extents do not fit the graph, as is worth remembering */
    VARIANT_GIVEN_UP,    /* it was only for speed, and could not be made */
} VariantState;

/* Once it is in the list, a variant stays readable as long as the Variants: eviction frees only its runnable.
 */
typedef struct Variant {
    _Atomic(struct Variant *) next; /* which is at least as broad */
    struct Variant *evicted_before;
    VariantState state;
    Coverage coverage;
    bool is_optional;       /* it is there for speed, and may be evicted */
    atomic_int calls;       /* in flight, if it is optional; negative once it is evicted */
    atomic_llong last_used; /* by the specializer's clock */
    Runnable runnable;
    bool fully_prepared;
    ExtentRange ranges[]; /* by symbol */
} Variant;

typedef struct Variants {
    Env env;
    Arena arena;
    CompileOptions options;
    Target *target;
    Graph *graph;
    bool optimized;
    InputSymbols symbols;
    Weights weights;
    bool is_cached; /* its programs are, under this digest and their ranges */
    Digest digest;
    _Atomic(Variant *) narrowest; /* the head of the list */
    Variant *last_evicted;
    int required_made, optional_made; /* evicted ones too */
    Prepared prepared;
    FramePool workspaces;
    ExecutableStats stats;
} Variants;

/* For a zeroed Variants that has its allocator. It takes the graph over, also on failure. */
bool variants_init(Variants *variants, const Target *target, size_t target_size, Graph *graph,
                   const CompileOptions *options);
void variants_free(Variants *variants);
ExecutableStats variants_stats(Variants *variants);
/* Drops all that was prepared from the old ones. No call may be running. */
void variants_set_weights(Variants *variants, Array *const *inputs);
bool variants_check_inputs(Variants *variants, Array *const *inputs);

/* These three give a variant that is held, so that it cannot be evicted until it is released. The first is
 * thread-safe, and gives NULL if there is none yet. */
Variant *variants_find(Variants *variants, Array *const *inputs);
Variant *variants_add(Variants *variants, Array *const *inputs);
/* NULL without an error if the variant fixes every extent already. */
Variant *variants_narrow(Variants *variants, const Variant *variant, Array *const *inputs);
/* Thread-safe. */
void variant_release(Variant *variant);

/* ---- For the specializer */

/* A variant that is neither compiled nor in the list. */
Variant *variant_draft(Variants *variants, Array *const *inputs, Fit fit);
void variant_free(Variants *variants, Variant *variant);
void variants_insert(Variants *variants, Variant *variant);
/* Whether optional variants are within their bounds on number and memory, with room for one more. */
bool variants_have_room(Variants *variants);
/* Evicts the optional variant that was used longest ago, if that was before `time` and no call holds it. */
bool variants_evict(Variants *variants, int64_t time);
