/* The insides of contexts, tensors and recordings, for the tracer and the public calls over it. */
#pragma once

#include "ir/bindings.h"
#include "ir/custom.h"
#include "tracer/core/autocast.h"
#include "tracer/core/mode_guard.h"
#include "tracer/core/phase.h"
#include "tracer/core/tracer.h"

#include <pthread.h>

/* ---- Contexts */

/* The first member of what the caller may free, and the context frees otherwise. */
typedef struct Handle {
    struct Handle *previous, *next;
    void (*destroy)(struct Handle *handle);
} Handle;

typedef struct Recording Recording;
typedef struct Region Region;

struct tj_context {
    Env env;
    Arena arena;
    tj_context_options options;

    CustomOps custom_ops;
    Handle handles;
    /* Scopes are marks in this stack. Those below the floor are outside the running callback, which cannot
     * end them. */
    VEC(Shared *) owned;
    int scope_floor;

    AutocastScopes autocast;
    OpScope *op_scope;
    const char *named_op; /* from context_name_op */
    Recording *recording;
    int callback_depth;
    uint64_t tensor_count;
    bool holds_early_weights; /* some module has been given weights before it had any */

    tj_tensor *random;     /* uint64[2]: the key and the next counter */
    uint64_t module_count; /* since the last seed, so that two modules start with different weights */

    /* Rises whenever any weight or mode changes, so one comparison tells a call that nothing has. */
    atomic_uint_fast64_t version;
    /* Held while a call compiles, traces or updates state. It is recursive. */
    pthread_mutex_t lock;
    /* While a graph is made for a state object's call: its Array for each buffer that it has its own of, and
     * its OwnPhase for each module. */
    Map callers_state;
    struct Jit *jit;
    struct EagerCache *eager_cache;
    bool eager_is_reference; /* a check is comparing eager code, which has to be interpreted */
};

void handle_add(tj_context *context, Handle *handle, void (*destroy)(Handle *));
/* Makes it the newest. */
void handle_renew(tj_context *context, Handle *handle);
void handle_free(Handle *handle);

void context_log(tj_context *context, tj_log_level level, const char *format, ...) PRINTF_LIKE(3, 4);

/* A scope that code inside it cannot end, and with which the autocast scopes that it began end. */
typedef struct Enclosure {
    tj_scope scope;
    int outer_floor, outer_autocast_floor;
} Enclosure;

Enclosure enclosure_begin(tj_context *context);
tj_tensor *enclosure_end(Enclosure enclosure, tj_tensor *keep);

/* Runs the user's code in an enclosure. Fails if it gives NULL without an error. */
tj_tensor *run_callback(const char *place, tj_module *module, tj_forward forward, tj_tensor *input);

/* ---- Tensors */

enum { MAX_VIEW_DEPTH = 256 };

/* A view with this op shows its base as it is. */
#define OP_IDENTITY OP_COUNT
/* A view with this op shows the conjugates of its complex base. */
#define OP_CONJUGATE ((Op)(OP_COUNT + 1))

typedef enum TensorKind {
    TENSOR_DATA,     /* an array, or only a type */
    TENSOR_RECORDED, /* a value of a recording */
    TENSOR_VIEW,
    TENSOR_TUPLE
} TensorKind;

typedef struct WeightInfo {
    PortKind kind; /* PORT_ARGUMENT for a tensor that is not a weight */
    bool frozen, optional;
    bool varies;              /* a script's attribute: never compiled in, and of whatever type it is given */
    uint64_t reshaped_before; /* a view with a lower serial number shows a type that it no longer has */
    tj_init init;             /* TJ_INIT_DEFAULT if it has no initial values */
    uint64_t key, counter;
    bool has_zero_row; /* an embedding's padding starts as zeros */
    int64_t zero_row;
} WeightInfo;

struct tj_tensor {
    Shared shared;
    tj_context *context;
    TensorKind kind;
    uint64_t serial;
    Type type;
    Arena arena; /* for the names and the attributes */
    const char *name, *axis_names[TJ_MAX_RANK];

    /* The elements; for a view, as they were at that `version` of its root. */
    Array *array;
    uint64_t version;
    Array *on_gpu;     /* a copy of a weight, or NULL */
    bool newer_on_gpu; /* so `array` is out of date, and only tensor_materialize gives the elements */
    WeightInfo weight;

    /* Where it was made, if while recording. A view's `value` is from its last read, in that block and of
     * that base. */
    Recording *recording;
    Region *region;
    Value *value, *base_value;
    Block *block;
    /* The `detach` by which tensor_sever last ended its history, the tensor that it was called on, and the
     * serial number that came next. */
    const Value *severed;
    uint64_t severed_by, severed_before;
    const char *unwritable; /* why a recorded tensor must not be written to */

    tj_tensor *base;
    Op op;
    Attrs attrs;
    int view_depth;
    bool is_handle;
    /* Of a detached view: what was last written through it, where its own gradient goes. Until then the
     * `value` of this is its `base_value`. */
    tj_tensor *history;

    /* For strides.h. Most tensors have neither. */
    const struct Layout *layout;
    bool order_is_unknown, may_have_gaps;

    int count;
    tj_tensor *items[];
};

/* With one reference, which is the caller's. */
tj_tensor *tensor_new(tj_context *context, TensorKind kind, const Type *type);
/* Hands that reference to the scope. Returns NULL if the context has failed. */
tj_tensor *tensor_scoped(tj_tensor *tensor);
tj_tensor *view_new(tj_tensor *base, Op op, const Type *type);
/* What a view shows of this value of its base. */
Value *build_view(Builder *b, Op op, const Attrs *attrs, Value *base);
Value *view_value(tj_context *context, tj_tensor *view);
/* tensor_value for the base of a view, which may be complex whatever the op takes. */
Value *value_of_base(tj_context *context, tj_tensor *base);
/* Fails unless the running op may read a complex tensor. */
bool check_op_takes_complex(tj_context *context);
/* Gives new references, or leaves them NULL if a tensor that the op read has only a shape. */
bool op_scope_compute(OpScope *scope, Values values, Array **results);

static inline bool tensor_is_weight(const tj_tensor *tensor) {
    return tensor->weight.kind != PORT_ARGUMENT;
}

/* Whether its one holder may write to it. */
static inline bool array_is_private(const Array *array) {
    return !array->owner && !array->read_only && atomic_load(&array->shared.references) == 1;
}

/* Replaces a data tensor's array, taking the reference over, and returns the old one. */
Array *tensor_exchange(tj_tensor *tensor, Array *array);
/* Notes that kernels have changed the copy on the GPU. */
void tensor_changed_on_gpu(tj_tensor *tensor);
/* Whether a data tensor has elements, or can draw them. */
bool tensor_is_available(const tj_tensor *tensor);
/* A data tensor's array, drawn now if it has not been. Fails if it has only a type. */
Array *tensor_materialize(Env *env, tj_tensor *tensor);

/* ---- Recordings: what an op needs of the one that is open. tracer/record/ opens and ends them. */

/* A tensor from outside the recording, and what stands for it inside. */
typedef struct Capture {
    tj_tensor *outer, *inner;
    Value *port; /* of a weight */
} Capture;

struct Recording {
    tj_context *context;
    Recording *outer;
    OpScope *outer_op_scope;
    Enclosure enclosure;
    uint64_t first_serial; /* of its tensors */
    tj_module *module;
    Arena arena; /* holds each tensor and module that is named here */
    Builder b;
    Region *region; /* NULL at the top */
    Map strings;    /* the origins' places and paths */

    VEC(Capture) captures;
    Map inner_of;
    VEC(tj_tensor *) sources; /* for each input port: its weight, or its example, or NULL */
    Bindings hints;
    VEC(ModeGuard) modes;
    VEC(PhaseGuard) phases;

    Value *random_key, *first_counter;
    tj_tensor *random_counter;

    bool inputs_writable;
    VEC(Capture) writable_inputs; /* without `outer` */
    bool hides_writes;            /* from gradients, as under no_grad */
    bool unrolls;                 /* tj_if and tj_while follow the example, as eager code does */
};

/* The recorded tensor that stands for a root. */
tj_tensor *recording_capture(Recording *recording, tj_tensor *root);
/* The same. If the root is a weight that is new to the recording, its port gets this type. */
tj_tensor *recording_capture_as(Recording *recording, tj_tensor *root, const Type *type);
/* From now on the weight holds `value`, which may have another type. */
bool recording_replace_capture(Recording *recording, tj_tensor *weight, Value *value);
/* Gives a recorded tensor a new value, which the current region can undo. */
bool recording_assign(Recording *recording, tj_tensor *tensor, Value *value);
bool recording_guard_mode(Recording *recording, tj_module *module, bool training, const char *place);
/* A copy that lives as long as the graph. */
const char *recording_string(Recording *recording, const char *string);
/* Inputs like the example's items, with their names and, unless `fixed`, their dynamic axes. */
tj_tensor *recording_inputs_like(tj_context *context, tj_tensor *example, bool fixed);

/* Whether the example inputs tell the dimension's value without anything being computed. Adds no guard. */
bool recording_knows(Recording *recording, Dim dim, int64_t *extent);
