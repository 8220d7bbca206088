/* The insides of functions, for the tracer and the public calls over it. An overload is one bound graph of a
 * function, with its executable. */
#pragma once

#include "runtime/executable.h"
#include "support/frame_pool.h"
#include "tracer/core/objects.h"
#include "tracer/function/carry.h"

enum { MAX_OVERLOADS = 1024 };

/* Where a port of the executable gets its array, or leaves it. */
typedef struct PortBinding {
    tj_tensor *state; /* a weight or the random state; NULL for the next argument */
    Array *spare; /* a state output is written here, and changes places with the state if the call succeeds */
    bool on_gpu;  /* the executable works on the weight's copy there */
    bool is_written_in_part; /* so the call works on the array of the state or input itself, where it can */
    const tj_port *written;  /* the input that this output is written to, or NULL */
    const Carry *carry;      /* or NULL; otherwise the array is a state object's */
    bool is_length;          /* of that carry */
    const Type *varying;     /* of state that varies: what the graph takes, or gives; otherwise NULL */
    bool reshapes;           /* an output of state that need not have the type of the old */
} PortBinding;

static inline Array *slot_array(const PortBinding *slot) {
    return slot->on_gpu ? slot->state->on_gpu : slot->state->array;
}

/* What one running call needs. These are reused, so that a call allocates nothing. */
typedef struct CallArrays {
    PooledFrame pooled;
    Array **inputs, **outputs;
    Array *views; /* of the caller's inputs, then its outputs */
    Array *
        *written; /* for each input that is written to: where the call leaves that, until it has succeeded */
} CallArrays;

typedef struct Overload {
    _Atomic(struct Overload *) next;
    BoundGraph *bound;
    Arena arena;

    tj_port *inputs, *outputs;
    int input_count, output_count;
    PortBinding *input_slots, *output_slots;
    int input_slot_count, output_slot_count;
    bool writes_state, guards_values, has_varying_state;
    Carries carries; /* the function's */

    /* For each input port. */
    bool *frozen;            /* its weight is compiled in */
    bool *packed;            /* a live weight that the executable packs */
    uint64_t *seen_versions; /* of those two kinds, when the executable took them */

    /* These hold for as long as the context's version is the one that was checked. */
    atomic_uint_fast64_t checked_version;
    atomic_bool modes_hold;
    Executable *executable;
    /* For state objects that have their own value of a weight that `executable` packs. NULL until one does.
     */
    _Atomic(Executable *) unpacked;

    FramePool frames;
} Overload;

struct tj_function {
    Handle handle;
    tj_context *context;
    tj_module *module;
    Arena arena;
    tj_compile_options options;
    bool runs_eagerly;     /* it is made for one call, and so shares the code of eager ops */
    bool is_gradient;      /* its weights stay live, however it is compiled */
    bool updates_in_place; /* unless it guards values; the executable then writes only once it cannot fail */
    Carries carries;

    Source *source;
    const char *method;
    bool asks_again;
    const char *wants; /* why the source gave no graph at first */

    /* Calls walk the list without a lock; it only grows, at its end, under the context's lock. */
    _Atomic(Overload *) first;
    Overload *last;
    int overload_count;
    atomic_bool takes_turns;
    atomic_int calls_without_lock; /* counted only if it `asks_again` */
};

/* Without overloads. `source` may be NULL; `options` are of this release, or NULL. */
tj_function *function_new(tj_module *module, Source *source, const char *method,
                          const tj_compile_options *options);
/* Without overloads, and otherwise as `function`. */
tj_function *function_like(const tj_function *function, Source *source, const tj_compile_options *options);
/* Makes a new reference to a bound graph from another, as autocast and gradients do. */
typedef BoundGraph *(*Derive)(void *settings, BoundGraph *original);
/* The source of a function whose graphs are made from those of another. */
typedef struct Derivation {
    Source source;
    Source *original; /* NULL if the other has none */
    Derive derive;
    void *settings;
    int added_inputs; /* they follow the original's arguments */
} Derivation;
/* Copies the settings. */
Derivation *derivation_new(const tj_function *original, Derive derive, const void *settings, size_t size);
/* As function_like, with an overload for each of the original's. Takes the derivation over. */
tj_function *function_derived(const tj_function *original, Derivation *derivation,
                              const tj_compile_options *options);
/* Takes the reference over; NULL only fails. */
Overload *function_add_bound_graph(tj_function *function, BoundGraph *bound);
/* Asks the source for a bound graph for these arguments. NULL without an error if it `needs_examples` and
 * `may_wait`. */
Overload *function_ask(tj_function *function, const ImportArgument *arguments, int count, bool may_wait);
/* A function of one bound graph, whose reference it takes over. */
tj_function *function_of(BoundGraph *bound, const tj_compile_options *options);
/* Returns the function, or frees it if the context has failed. */
tj_function *function_unless_failed(tj_function *function);

static inline bool port_varies(const BoundGraph *bound, int input) {
    return bound->weights[input] && bound->weights[input]->weight.varies;
}

Overload *overload_new(tj_function *function, BoundGraph *bound);
void overload_free(Overload *overload);
/* Whether the argument could have this dtype and shape; an extent of -1 could be any. */
bool port_accepts(const tj_port *port, tj_dtype dtype, int rank, const int64_t *shape);
/* The same for all the arguments, whose axes of one name must have one extent. It reads no data. */
bool overload_accepts(const Overload *overload, const tj_array *inputs, int count);
/* Fails as a guard unless the frame's varying state is what the graph takes. Takes out of the frame any spare
 * array that may not fit the new state. */
bool fit_varying_state(Env *env, const Overload *overload, CallArrays *frame);
/* Whether calls write this output's new state over the old. */
bool overload_updates_in_place(const tj_function *function, const Overload *overload,
                               const PortBinding *slot);

/* ---- refresh.c */

/* A copy of the graph with the frozen weights as constants. */
Graph *overload_graph(const Overload *overload, Env *env);
/* Checks the modes and, if they hold, compiles for the weights as they are now. */
bool overload_refresh(tj_function *function, Overload *overload, Env *env);
/* An executable that reads every weight from the call's inputs, for a function with live weights. */
Executable *overload_unpacked(tj_function *function, Overload *overload, Env *env);

/* ---- run.c */

typedef struct Results {
    tj_array *arrays;   /* each for tj_array_release */
    tj_tensor *tensors; /* a tuple with the outputs' names, still without elements */
    int count;
    tj_tensor *input; /* the caller's tensors, which it sets beforehand */
    Array **written;  /* for each of those: a new reference to what it is to hold, or NULL */
} Results;

/* tj_run, with the outputs listed in `arena` and the error in the context. The tensors are made before the
 * call, so that nothing is left to fail once it has changed state. */
bool function_run(tj_function *function, Arena *arena, const tj_array *inputs, int input_count,
                  Results *results);

/* ---- input_writes.c */

/* The same, but what it would write to its inputs are further outputs. */
tj_function *function_returning_writes(const tj_function *function, const tj_compile_options *options);
/* Fails if one of the tensors cannot take what the overload writes to it. */
bool check_written_tensors(Arena *arena, const Overload *overload, tj_tensor *input);
/* Takes the reference over. */
void write_back(tj_tensor *tensor, Array *array);
