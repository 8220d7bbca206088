/* Giving a shape that comes often code of its own, and a size class whose shapes keep changing code that is
 * tuned for it. Meanwhile a broader variant serves their calls, of which every fourth does a slice of the
 * compile once it has its results.
 *
 * No thread works in the background. So between calls nothing is running that a fork, an exit or the freeing
 * of the function could cut short, or that could call the program's allocator; and a slice is shared among
 * the same threads as a kernel, which may be the program's own. */
#pragma once

#include "jit/compilation.h"
#include "jit/recent_shapes.h"

typedef struct Specializer {
    RecentShapes recent;
    atomic_llong served_nanoseconds; /* by broader variants, since a compile was last begun or turned down */
    atomic_llong next_slice;         /* by the clock of `recent`; zero unless a compile is under way */
    Compilation compilation;
} Specializer;

/* A call that a variant with dynamic extents has served. */
typedef struct ServedCall {
    const Call *call;
    int breadth; /* of the variant */
    int64_t nanoseconds;
} ServedCall;

/* These two are thread-safe, allocate nothing and take no lock. The second returns whether there is work. */
void specializer_note_use(const Specializer *specializer, Variant *variant);
bool specializer_note_call(Specializer *specializer, Variants *variants, const ServedCall *served);

/* These take turns with all else that changes the variants. The work is only for speed, so it has no errors.
 */
void specializer_work(Specializer *specializer, Variants *variants, const ServedCall *served);
void specializer_stop(Specializer *specializer);
