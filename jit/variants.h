/* The compiled variants of one graph. The first is for the exact shapes of the first call, since known
 * extents make the best code. When a call changes an extent, the next variant leaves that one dynamic, so the
 * chain of them is at most one longer than the graph has symbols.
 *
 * A dynamic extent does not broadcast, and its expressions can outgrow their limit. A call that meets either
 * goes on to a narrower variant, which fixes more extents, and so gets the answer that it would have had as
 * the first call.
 *
 * The `find` functions can be called at any time. The others take turns, and leave their errors in `env`. */
#pragma once

#include "jit/target.h"
#include "runtime/program/preparation.h"
#include "support/hash.h"

typedef struct FixedExtent {
    const char *symbol;
    int input, axis;
    int64_t extent;
} FixedExtent;

typedef enum VariantState {
    VARIANT_RUNNABLE,
    VARIANT_TOO_COMPLEX, /* only narrower variants can be compiled */
    VARIANT_REFUSED,     /* its extents do not fit the graph, as is worth remembering */
} VariantState;

typedef struct Variant {
    struct Variant *earlier; /* in the chain, or among the narrower ones of one variant */
    _Atomic(struct Variant *) narrower;
    struct Variant *made_before;
    VEC(FixedExtent) fixed;
    VariantState state;
    Runnable runnable;
    bool fully_prepared;
} Variant;

typedef struct Variants {
    Env env;
    Arena arena;
    CompileOptions options;
    Target *target;
    Graph *graph;
    bool optimized;
    Weights weights;
    bool is_cached; /* its programs are, under this digest and their extents */
    Digest digest;
    _Atomic(Variant *) widest; /* the end of the chain */
    Variant *newest;           /* of all, through `made_before` */
    int count;
    Prepared prepared;
    ExecutableStats stats;
} Variants;

/* For a zeroed Variants that has its allocator. It takes the graph over, also on failure. */
bool variants_init(Variants *variants, const Target *target, size_t target_size, Graph *graph,
                   const CompileOptions *options);

/* These give NULL if there is none yet. */
Variant *variants_find(Variants *variants, Array *const *inputs);
Variant *variant_find_narrower(Variant *variant, Array *const *inputs);

bool variants_check_inputs(Variants *variants, Array *const *inputs);
Variant *variants_add(Variants *variants, Array *const *inputs);
/* NULL without an error if the variant fixes every extent already. */
Variant *variant_add_narrower(Variants *variants, Variant *variant, Array *const *inputs);
bool variant_prepare_fully(Variants *variants, Variant *variant);
void variants_free(Variants *variants);
