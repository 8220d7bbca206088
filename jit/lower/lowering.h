/* The state of lowering, for its own files and for the targets' templates.
 *
 * Lowering walks each block backwards. A kernel that wants an element of a value asks for it with lower_read
 * and gets a pending expression. By the time the walk reaches the value's node, every such access is known,
 * so fusion is one decision: compute the value inside the kernels that ask, or store it and let them load. */
#pragma once

#include "jit/kernel/transform.h"
#include "jit/lower/lower.h"

/* Where a tensor's elements lie. */
typedef struct Storage {
    Buffer *buffer;
    Dim offset;
    Dim strides[TJ_MAX_RANK];
} Storage;

/* A tensor's axes in memory, outermost first. */
typedef struct Order {
    int axes[TJ_MAX_RANK];
} Order;

/* Zeros around a stored tensor, so that a convolution can read past its edges. */
typedef struct Halo {
    int64_t before[TJ_MAX_RANK], after[TJ_MAX_RANK];
} Halo;

enum { MOST_HOSTED_STORES = 4 /* in a kernel that stores values on the way to its own */ };

typedef struct UndoLog UndoLog;
typedef struct Fused Fused;
typedef VEC(Fused *) FusedVec;

typedef enum FusedKind {
    FUSED_VALUE,  /* stores values of the graph */
    FUSED_STATE,  /* stores new state and nothing else, so that it may work in place */
    FUSED_FEEDER, /* does a part of another kernel's work, into a buffer that is no value of the graph */
    FUSED_PACKER, /* a feeder that only rearranges an operand, so equal ones can be shared */
} FusedKind;

/* A kernel while it is being built. */
struct Fused {
    Kernel *k;
    FusedKind kind;
    const Node *anchor; /* it runs where this node stands, or, if NULL, at the end of `block` */
    const Block *block;
    FusedVec feeders;  /* run just before it */
    bool shares_tasks; /* only a feeder: it and the kernel after it are one step, with the same tasks */
    int period;        /* of such a feeder, as ProgramLaunch says */
    bool runs_last; /* of the kernels at its anchor: it updates what another may have to copy there first */
    Fused *saver;   /* appends what it is about to overwrite to `undo_log` */
    UndoLog *undo_log;
    bool constant; /* it reads constants only; set before anything is fused into it */
    /* What has been fused so far. A contraction enters only a kernel that has no other and no reduction, and
     * no reduction follows it. */
    bool has_contraction;
    int reductions, size;
    Dim elements;      /* it has nothing to do if this is zero */
    Transform *tiling; /* a template's definitions of the axes, applied once nothing is pending */
    VEC(const Node *) nodes;
    const char *role;  /* for kernels that compute no node: "pack", "copy", ... */
    Fused *multiplier; /* the feeder that does its contraction's arithmetic, if it does not itself */
    Step *step;        /* NULL until the backward walk is over */

    /* A stage runs before this kernel in each task, and puts the part of an operand that the task reads into
     * scratch. The feeders of all stages run before the step. */
    Fused *stage;
    bool rolls; /* as ProgramStep says */
    /* Of a stage: which element it stores, its target's account of the part, and the one contraction that may
     * enter it. */
    const Dim *staged_index;
    const struct Band *band;
    const Node *producer;
};

static inline bool is_feeder(const Fused *fused) {
    return fused->kind == FUSED_FEEDER || fused->kind == FUSED_PACKER;
}

/* How often a read comes back to an element, beyond what its index shows. Each allows less fusion than the
 * one before, so two reads that merge take the greater. */
typedef enum Reuse {
    REUSE_NONE,
    REUSE_WINDOWS,  /* through windows that overlap: of computing ops, only a pad is fused */
    REUSE_HOT_LOOP, /* in the inner loop of a contraction: only views are fused */
} Reuse;

/* The circumstances of a read. */
typedef struct Site {
    Fused *fused;
    Expr *when;   /* NULL if the read always happens */
    AxisSet open; /* the axes whose every step needs the element anew */
    Reuse reuse;
    bool disjoint;    /* no other read of this kernel's touches the same elements */
    bool regenerates; /* a generated value (ir/passes/pairwise.h) is computed here, whatever else reads it */
    int recomputed;   /* ops above this read that are computed in several places */
} Site;

typedef struct Access {
    Site site;
    const Dim *index;
    Expr *pending;
    struct Access *next;
} Access;

/* When a place stops holding a value: at an update, or at a loop or an `if` with updates inside. */
typedef struct Overwrite {
    const Node *node;
    /* Of an `if`: what each branch asks of the value at that place. One that asks nothing may write at once.
     */
    const struct Delivery *branches[2];
} Overwrite;

/* A wish that a value end up at a certain place. */
typedef struct Delivery {
    Storage to;
    const Node *anchor;
    const Block *block;
    bool early;                  /* the place is free, and the same, from the start of the block */
    bool overwrites_state;       /* so it wants a kernel to itself, which may then work in place */
    const Overwrite *until;      /* NULL if the place keeps the value */
    const Overwrite *stands_for; /* a copy is not made here, but where these branches ask for it */
    struct Delivery *next;
} Delivery;

/* A reduction that first reduces each of so many slabs of one axis; no slabs for one that does not. */
typedef struct Split {
    int axis;
    int64_t slabs;
} Split;

typedef enum Obstacle {
    OBSTACLE_NONE,
#define OBSTACLE(name, text) OBSTACLE_##name,
#include "jit/lower/obstacles.def"
#undef OBSTACLE
} Obstacle;

/* What lowering knows of one value. */
typedef struct Lowered {
    /* The forward walk finds these, and they do not change afterwards. The flags are independent. */
    Dim *shape; /* over slots */
    Order order;
    bool firm_order; /* it follows from a convolution or a transpose, not from habit */
    bool constant;   /* its shape is static, and all its node's operands are constant */
    bool after_contraction, after_reduction; /* an elementwise function of one */
    bool is_table; /* a view that is stored, so that each row which is looked up lies in one piece */
    Split split;
    Dim counter; /* of a loop's first parameter, which lives in a slot and not in memory */

    /* in_place.c plans these. */
    const Value *reuses; /* the operand whose memory it may take over, since nothing needs that afterwards */
    bool is_reused;
    bool is_resident;  /* a parameter that lies where its next value will, from the start of its block */
    bool writes_slice; /* an update that is stored, by writing only what changes */
    const Node *first_inner_update; /* of an update that writes back a slice which it has had updated */
    bool is_inner_update;
    VEC(const Node *) reading_steps; /* which may read its memory without an access */

    /* Readers add these. They are complete when the backward walk reaches the value's node. */
    Access *accesses;
    int access_count; /* disjoint accesses of one kernel count as one */
    Delivery *deliveries;
    Halo *halo;
    const Overwrite *overwritten_by; /* its readers should be over by then */
    const Storage *written_back_to;  /* of the slice that inner updates start from: it is there already */

    /* A value that is fused or unused has neither of these. Constants, parameters and the results of steps
     * may have storage without an obstacle. */
    Storage *storage;
    Obstacle obstacle;
    const Overwrite *stored_until;
} Lowered;

typedef struct Lowering {
    Env *env;
    Arena *arena;
    Graph *graph;
    const LoweringTarget *target;
    LoweredProgram *program;
    Lowered *values; /* by id */
    bool *generated; /* by id; a template may add what its kernel is to compute for itself */
    Map slots;       /* by symbol, to a Dim */
    Map placed;      /* by node, or by block for its end, to a FusedVec */
    Map controls;    /* by node, to what control.c or custom.c keeps */
    Map recomputed;  /* by value, to the Storage of a copy that a template has made for its own kernels */
    Map positions;   /* by node, to an int */
} Lowering;

static inline Lowered *lowered(const Lowering *l, const Value *value) {
    return &l->values[value->id];
}

static inline Dims lowered_shape(const Lowering *l, const Value *value) {
    return (Dims){lowered(l, value)->shape, value->type.rank};
}

/* Whether the node becomes steps of its own rather than a part of kernels. Its results are stored densely. */
static inline bool node_is_step(const Node *node) {
    return node->block_count || node->result_count == 0 || node->op == OP_CUSTOM ||
           op_is(node->op, OP_ALGORITHM);
}

/* ---- storage.c */
/* A graph's dimension, over slots. */
Dim lower_dim(Lowering *l, Dim dim);
Dim lower_dim_at(Lowering *l, Dims dims, int index);
/* A new slot, as a symbol. If `name` is not NULL, that symbol of the graph stands for it. */
Dim lower_new_slot(Lowering *l, const char *name, int input, int axis);
/* Planned, or dynamic if its size is not known early. */
Buffer *lower_new_buffer(Lowering *l, tj_dtype dtype, Dim count);
/* One for each thread. Its size is known early. */
Buffer *lower_new_scratch(Lowering *l, tj_dtype dtype, Dim count);
Order order_row_major(int rank);
Order order_channels_last(int rank);
bool order_equal(Order a, Order b, Dims shape);
/* `halo` may be NULL. */
Storage storage_dense(Arena *arena, Buffer *buffer, Dims shape, Order order, const Halo *halo);
Storage storage_new(Lowering *l, tj_dtype dtype, Dims shape, Order order, const Halo *halo);
/* The same two for a value in row-major order, with no halo. */
Storage storage_row_major(Lowering *l, Buffer *buffer, const Value *value);
Storage storage_new_row_major(Lowering *l, const Value *value);
bool storage_is_row_major(Lowering *l, const Storage *storage, const Value *value);
/* Whether the two put each of the value's elements at the same address. */
bool storage_equal(const Lowering *l, const Storage *a, const Storage *b, const Value *value);
/* Lists the value in the buffer that it is stored in. */
void storage_list_value(Lowering *l, const Storage *storage, const Value *value);
Dim storage_address(Arena *arena, const Storage *storage, Dims index);
Dim index_flatten(Arena *arena, Dims index, Dims shape);
void index_unflatten(Arena *arena, Dim flat, Dims shape, Dim *index);

/* ---- layout.c: fills in what a forward walk can know of each value. */
bool lower_analyze(Lowering *l);
/* Counts nodes in running order, each before those of its blocks. */
int lower_position(const Lowering *l, const Node *node);

/* ---- in_place.c: plans which updates take over their operand's memory. */
bool lower_plan_updates(Lowering *l);
/* The value that this is a reshape or a transpose of, through any number of those. */
const Value *beneath_rearrangements(const Value *value);
/* `x[i][j] = u` takes a slice, updates that, and writes it back. For the update that writes back, this gives
 * the first update of the slice; for others NULL. */
const Node *find_first_inner_update(const Node *update);
/* Whether it can have memory that the program may write. */
bool has_own_memory(const Lowering *l, const Value *value);

/* ---- fuse.c */
/* A kernel that is not placed yet, with no axes. NULL on failure. */
Fused *fused_new(Lowering *l, const Node *anchor, const Block *block, const char *role);
void fused_place(Lowering *l, Fused *fused);
void fused_place_at(Lowering *l, Fused *fused, const void *place);
/* Gives the kernel an axis for each extent, nested in `order`, and returns the site of its centre. */
Site fused_span(Fused *fused, Dims shape, Order order, Dim *index);
Expr *lower_read(Lowering *l, Site site, const Value *value, const Dim *index);
/* A kernel that stores each element of `value`, and the access that is to give it the element. */
bool lower_open_kernel(Lowering *l, const Value *value, const Delivery *at, const char *role, Access *access);
bool lower_block(Lowering *l, const Block *block);

/* ---- destinations.c */
void lower_deliver(Lowering *l, const Value *value, Delivery delivery);
/* Delivers to a new dense buffer. */
Buffer *lower_deliver_dense(Lowering *l, const Value *value, const Node *anchor, const Block *block);
/* Each of the next four uses up a value's deliveries, and turns the rest into copies. The first returns the
 * one that the value is to be computed straight into, if any. */
const Delivery *lower_take_destination(Lowering *l, const Value *value);
void lower_pass_deliveries_on(Lowering *l, const Node *view);
void lower_settle_resident(Lowering *l, const Value *parameter);
void lower_copy_deliveries(Lowering *l, const Value *value);
/* For an `if` whose branches have been lowered, and the value that its result at `result` reuses. */
void lower_join_deliveries(Lowering *l, const Node *node, const Value *value, const Storage *result);
/* Whether computing the node for this access would keep an operand from being updated in place. */
bool would_read_too_late(const Lowering *l, const Node *node, const Access *access);

/* ---- elements.c */
/* Moves elements and computes nothing, so it is fused into whatever reads it. */
bool is_view(const Node *node);
/* The place in a tensor of `shape` that broadcasts to `index`. */
void broadcast_source(Dims shape, Dims index, Dim *source);
/* The place in a view's operand of the view's element at `index`. */
void view_source(Lowering *l, const Node *node, const Dim *index, Dim *source);
/* The element that `access` reads, computed from the node's inputs. */
Expr *lower_element(Lowering *l, const Node *node, const Access *access);
/* A checked index along an axis of `extent`. Narrows site->when to where it is valid, and gives that test. */
Dim lower_checked_index(Site *site, const Node *node, Expr *index, Dim extent, Expr **valid);
Check index_check(Lowering *l, const Node *node, Dim extent);

/* What a reduction folds with. */
Op reduction_op(const Node *node);

/* ---- split.c */
Split choose_split(const Lowering *l, const Node *node);
/* `source` has the place along the input's axes that are kept. */
Expr *lower_split_reduction(Lowering *l, const Node *node, const Access *access, const Dim *source);

/* ---- whole.c: ops that write all of their result, and so are never fused into a reader. */
bool is_written_whole(const Node *node);
void lower_whole(Lowering *l, const Node *node, const Storage *to);

/* ---- updates.c: the same for a value that `writes_slice`. */
void lower_update(Lowering *l, const Node *node, const Storage *to);

/* ---- undo.c */
/* Gives the buffer a log. `steps` are the first of a call. */
void undo_begin(Lowering *l, Buffer *state, Steps *steps);
/* Gives a kernel that writes such a buffer its saver, which saves the element at `address` for each `index`.
 */
Site undo_open_saver(Lowering *l, Fused *writer, Dims shape, Dim *index);
void undo_save(Lowering *l, Fused *writer, Buffer *state, Dims shape, const Dim *index, Dim address);
void undo_saver_steps(Lowering *l, const Fused *writer, Steps *steps);

/* ---- control.c */
/* In the forward walk, before the node's blocks: gives slots to the symbols that it binds. */
void lower_bind_symbols(Lowering *l, const Node *node);
/* In the backward walk: the nodes that are steps. */
void lower_control(Lowering *l, const Node *node);
void lower_control_steps(Lowering *l, const Node *node, Steps *steps);

/* ---- custom.c: the same two parts for a custom op, and for an algorithm. */
void lower_custom(Lowering *l, const Node *node);
void lower_custom_steps(Lowering *l, const Node *node, Steps *steps);
void lower_algorithm(Lowering *l, const Node *node);
void lower_algorithm_steps(Lowering *l, const Node *node, Steps *steps);

/* ---- steps.c */
Step *lower_add_step(Lowering *l, Steps *steps, Step draft);
void lower_block_steps(Lowering *l, const Block *block, Steps *steps);
void lower_kernel_steps(Lowering *l, Fused *fused, Steps *steps);
/* The kernels that are placed at a node, at the end of a block, or by its list of parameters at its start. */
void lower_placed_steps(Lowering *l, const void *place, Steps *steps);

/* ---- finish.c: in-place updates, scheduling, the preparation, and the lifetimes of buffers. */
void lower_finish(Lowering *l);

/* ---- notes.c */
void lower_write_notes(Lowering *l, Notes notes);
