/* The loop IR. A kernel is a nest of axes with stores at its centre. What is stored is a DAG of scalar
 * expressions, in which a reduction brings axes of its own. Nothing says where an expression is computed: an
 * emitter puts it in the outermost loop that has all the axes it depends on.
 *
 * Addresses are Dims over the numbered symbols of ir/dim.h. Half-precision values are only loaded, stored,
 * selected and cast. */
#pragma once

#include "ir/graph.h"

enum { MAX_KERNEL_AXES = 128, MAX_NEST = 2 * TJ_MAX_RANK };

/* A float32 sum of more terms than this, one after another, drifts. */
enum { MOST_SERIAL_TERMS = 2048 };

/* Their halves then fit int16. */
enum { MOST_NIBBLE_DOTS = 8 };

__extension__ typedef unsigned __int128 AxisSet;

typedef enum AxisKind {
    AXIS_LOOP,
    AXIS_TASK,     /* the outermost loop of a scheduled kernel, which threads share out */
    AXIS_UNROLLED, /* among a kernel's own axes, the copies share the loops of their reductions */
    AXIS_PARTIAL,  /* of a reduction: unrolled, with an accumulator for each copy */
    AXIS_VECTOR,   /* no expression depends on two of these */
} AxisKind;

typedef struct Axis {
    int id;
    AxisKind kind;
    bool ordered; /* a step reads what earlier steps stored */
    /* May depend on outer axes; on the CPU also on a load from a fixed place in scratch, which no transform
     * changes. */
    Dim extent;
    Dim counter; /* zero if the extent is one */
} Axis;

/* Outermost first. */
typedef struct Nest {
    Axis *at[MAX_NEST];
    int count;
} Nest;

typedef enum ExprKind {
    EXPR_CONSTANT, /* `bits` */
    EXPR_INDEX,    /* `index`, as int64 */
    EXPR_HOLDS,    /* `index` >= 0 */
    /* buffer[index]; with an operand, only where that is true, and zero elsewhere. On the CPU, `bits` is a
     * signed number of bytes that is added to the address. */
    EXPR_LOAD,
    EXPR_OP,  /* a primitive elementwise `op`; integer divisors are never 0, nor -1 */
    EXPR_FMA, /* a * b + c, rounded once or twice */
    /* On the CPU, an int32. Operand 0 is a word with a signed part for each other operand, the lowest first,
     * and this is the sum of their products. The others depend on no vector axis: two int16, with a word of
     * int32 or int16, or four bytes that the machine multiplies by an int32's exactly. With `bits` set, the
     * parts are from 0 to 15 and the others four int8, and a reduction adds at most MOST_NIBBLE_DOTS of
     * these. */
    EXPR_DOT,
    /* `op` of operand 0 where operand 1 is true, which is rare, and operand 2 elsewhere. */
    EXPR_FALLBACK,
    /* Folds operand 0 over `nest` with `op` (add, mul, min, max, or on the CPU a bitwise or), from the
     * identity, which is operand 1. With `bits` set, a product may be added with one rounding, and a
     * maximum of floats may pass over a NaN. A third operand is a hint: a scalar that is false where the
     * result is not needed. */
    EXPR_REDUCE,
    EXPR_CHOOSE,   /* operands[index], where only unrolled axes decide `index` */
    EXPR_CHECK,    /* operand 1; the kernel fails with checks[bits] where operand 0 is false */
    EXPR_PREFETCH, /* the operand, with a hint that buffer[index] will be needed; `bits` is a Nearness */
    /* buffer[index] = operand 0; with a second operand, only where that is true. On the CPU it may also be
     * the term of a reduction, and gives operand 0. */
    EXPR_STORE,
    /* First among the stores: where its scalar operand is false, the loops inside are skipped. Unless the
     * kernel says otherwise, it is for work that is rarely needed. */
    EXPR_GATE,
    EXPR_PREPARED, /* whether `buffer`, which is prepared on demand, has been */
    EXPR_PENDING,  /* while lowering: stands for `resolved` */
} ExprKind;

/* The cache that a prefetch is to fill, as LLVM numbers them; or the first, with the line taken from other
 * cores. */
typedef enum Nearness { NEAR_LEVEL2 = 2, NEAR_LEVEL1 = 3, NEAR_FOR_WRITING } Nearness;

struct Buffer;

/* Equal expressions of one kernel are one object. */
typedef struct Expr {
    ExprKind kind;
    Op op;
    tj_dtype dtype;
    uint64_t bits;
    Dim index;
    struct Buffer *buffer;
    const Nest *nest;
    int operand_count;
    struct Expr *const *operands;
    struct Expr *resolved, *same_bucket;
    uint64_t hash;
    int id;
    AxisSet depends; /* complete once nothing is pending */
} Expr;

typedef struct Check {
    tj_status status;
    const char *message;
    Origin origin;
    bool asks_for_preparation; /* no error: the call starts again once on-demand buffers are prepared */
} Check;

typedef VEC(Expr *) ExprVec;

typedef struct Kernel {
    Arena *arena;
    Nest nest;
    ExprVec stores; /* or checks and prefetches, which are there for their own sake */
    VEC(Axis *) axes;
    ExprVec exprs;
    Expr **known; /* a hash table of them, chained through `same_bucket` */
    int known_size;
    VEC(Check) checks;
    /* Axes that some reduction does not depend on. They belong inside the others, or it is computed again. */
    AxisSet row;
    /* A buffer that it reads, and writes: no element may be computed twice, and no load moved out of a loop.
     */
    struct Buffer *updated;
    bool scheduled;
    const char *routine; /* the name of a kernel that is written by hand, and so has no stores */
    bool gates_are_often_open;
    const char *note;             /* for its listing: what its template chose */
    void *plan;                   /* whatever else its target has decided */
    VEC(struct Buffer *) buffers; /* the arguments, as of the last kernel_list_buffers */
    VEC(int) slots;               /* the sizes that it is given, in their order */
} Kernel;

/* After a failure, which the arena's Env records, the functions here accept and return NULL expressions; axes
 * are never NULL. */
Kernel *kernel_new(Arena *arena);
/* An axis that belongs to no nest yet. */
Axis *kernel_axis(Kernel *k, AxisKind kind, Dim extent);
/* Appends a new axis to the nest and returns its counter. One of extent one is left out. */
Dim nest_add(Kernel *k, Nest *nest, AxisKind kind, Dim extent);
/* The same for an axis that stops at `limit`, which depends on outer axes and is at most `extent`. */
Dim nest_add_limited(Kernel *k, Nest *nest, Dim extent, Dim limit);
void nest_append(Kernel *k, Nest *nest, Axis *axis);
AxisSet nest_set(const Nest *nest);
/* The most steps that its axes can take together, whatever the symbols are. */
double nest_most_steps(const Nest *nest);

static inline AxisSet axis_bit(const Axis *axis) {
    return (AxisSet)1 << axis->id;
}

/* The lowest id in a set that is not empty. */
static inline int first_axis(AxisSet set) {
    return (uint64_t)set ? __builtin_ctzll((uint64_t)set) : 64 + __builtin_ctzll((uint64_t)(set >> 64));
}

/* The axis whose counter `index` is, or NULL. */
Axis *counted_axis(const Kernel *k, Dim index);
AxisSet index_depends(const Kernel *k, Dim index);
/* Whether `index` is `stride` times the axis's counter plus what does not depend on that axis. */
bool index_stride(Kernel *k, Dim index, const Axis *axis, Dim *stride);
/* Whether that stride is one. */
bool index_is_contiguous(Kernel *k, Dim index, const Axis *axis);
/* An int64 expression as a symbol for addresses, which are only used where it is below `extent`. */
Dim index_from_expr(Kernel *k, Expr *expr, Dim extent);
/* A size for cost estimates: a symbol counts as its typical value, or else as a moderate one. */
double typical_size(Dim dim);

/* Finds or makes the expression that `draft` describes. */
Expr *expr_make(Kernel *k, Expr draft);
Expr *expr_bits(Kernel *k, tj_dtype dtype, uint64_t bits);
Expr *expr_number(Kernel *k, tj_dtype dtype, double number);
Expr *expr_element(Kernel *k, const Array *array, int64_t index);
Expr *expr_index(Kernel *k, Dim index);
Expr *expr_unary(Kernel *k, Op op, Expr *x);
Expr *expr_binary(Kernel *k, Op op, Expr *x, Expr *y);
/* x `op` number */
Expr *expr_with(Kernel *k, Op op, Expr *x, double number);
Expr *expr_fma(Kernel *k, Expr *a, Expr *b, Expr *c);
Expr *expr_dot(Kernel *k, Expr *const *operands, int count);
Expr *expr_nibble_dot(Kernel *k, Expr *const operands[5]);
Expr *expr_fallback(Kernel *k, Op op, Expr *x, Expr *rare, Expr *usual);
Expr *expr_cast(Kernel *k, Expr *x, tj_dtype dtype);
Expr *expr_bitcast(Kernel *k, Expr *x, tj_dtype dtype);
Expr *expr_reduce(Kernel *k, Op op, const Nest *nest, Expr *body);
/* The reduction, with that hint. */
Expr *expr_needed_when(Kernel *k, Expr *reduce, Expr *when);
Expr *expr_choose(Kernel *k, Dim index, Expr *const *choices, int count);
Expr *expr_prefetch(Kernel *k, struct Buffer *buffer, Dim index, Nearness nearness, Expr *value);
Expr *expr_pending(Kernel *k, tj_dtype dtype);

/* Conditions. NULL stands for one that always holds. */
Expr *when_holds(Kernel *k, Dim never_negative);
Expr *when_within(Kernel *k, Dim index, Dim extent);
Expr *when_both(Kernel *k, Expr *a, Expr *b);
Expr *when_not(Kernel *k, Expr *when);
Expr *expr_select(Kernel *k, Expr *when, Expr *if_true, Expr *if_false);
Expr *expr_store(Kernel *k, struct Buffer *buffer, Dim index, Expr *value, Expr *when);
Expr *expr_load(Kernel *k, struct Buffer *buffer, Dim index, Expr *when);
Expr *expr_displaced_load(Kernel *k, struct Buffer *buffer, Dim index, int bytes);
/* `value`, but the kernel fails if `fine` is false somewhere that `when` is true. */
Expr *expr_check(Kernel *k, Expr *when, Expr *fine, Expr *value, Check check);
/* Gates a kernel that has no stores yet, inside any earlier gate. Past the gate, it may read `on_demand`,
 * which may be NULL. */
void kernel_gate(Kernel *k, Expr *open, struct Buffer *on_demand);
int kernel_count_gates(const Kernel *k);
void kernel_store(Kernel *k, struct Buffer *buffer, Dim index, Expr *value, Expr *when);

/* The expressions that the stores need, each after those that it uses. Nothing may be pending. */
ExprVec kernel_live(Kernel *k);
void kernel_list_buffers(Kernel *k);
/* For each listed buffer: whether the kernel stores into it. */
bool *kernel_list_writes(Kernel *k);
/* Adds the slots that it mentions to its list. */
void kernel_list_slots(Kernel *k);
/* Places in those lists. One that is missing has the place after the last. */
int kernel_buffer_place(const Kernel *k, const struct Buffer *buffer);
int kernel_slot_place(const Kernel *k, int slot);
/* How often the expression is computed, by typical sizes, with a vector counted lane by lane. */
double expr_executions(const Kernel *k, const Expr *expr);

/* Appends bytes that say all that an emitter reads, so equal bytes mean equal code. Its arguments are listed.
 */
void kernel_encode(Text *bytes, Kernel *k);
/* Buffers are shown by their place among the arguments. */
void kernel_print(Text *text, Kernel *k);
