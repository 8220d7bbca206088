/* The state of the LLVM emitter, shared by its files.
 *
 * An expression is emitted on demand, into the outermost open loop that has every axis it depends on.
 * Unrolled axes open no loop: the emitter stands at one coordinate of each, and remembers values by those
 * coordinates. An expression that depends on a vector axis is an LLVM vector. */
#pragma once

#include "jit/cpu/llvm/api.h"
#include "jit/cpu/machine.h"
#include "jit/kernel/buffer.h"
#include "jit/kernel/kernel.h"

/* One loop's body, or the function's. A loop is only joined to the block before it when it is closed, so code
 * can still be added ahead of it while it is open. */
typedef struct Scope {
    struct Scope *outer;
    AxisSet axis;
    LLVMBasicBlockRef tail;
} Scope;

typedef struct Emitter {
    const Llvm *llvm;
    const Machine *machine;
    Arena arena;
    Kernel k; /* a copy that allocates from `arena`, since other threads share the kernel's own */
    LLVMContextRef context;
    LLVMModuleRef module;
    LLVMBuilderRef builder;
    LLVMValueRef function, zeros, sink;
    LLVMTypeRef i32, i64, pointer;
    Scope top, *scope;
    AxisSet unrolled, vectors;
    int coordinates[MAX_KERNEL_AXES];
    LLVMValueRef counters[MAX_KERNEL_AXES];
    Map emitted;
    int gates_passed;
} Emitter;

enum { MOST_LANES = 64 };
enum { PARAMETER_BUFFERS, PARAMETER_SIZES, PARAMETER_BEGIN, PARAMETER_END, PARAMETER_LIBRARY };

/* ---- emit.c */
/* NULL on failure. The function takes another name if this one is taken. */
LLVMValueRef emit_kernel(const Llvm *llvm, Env *env, const Machine *machine, LLVMContextRef context,
                         LLVMModuleRef module, const Kernel *kernel, const char *name);
LLVMValueRef emit_expr(Emitter *e, const Expr *expr);
/* The vector axis among `depends`, or NULL. */
const Axis *vector_axis(const Emitter *e, AxisSet depends);
/* The builder, at the end of the current scope. */
LLVMBuilderRef builder_here(Emitter *e);
LLVMBasicBlockRef append_block(Emitter *e);

/* Code between these two runs only if some lane of `rare` is true, and must not use emit_once. The result is
 * `found` if it ran, and otherwise `usual`. */
typedef struct Detour {
    LLVMBasicBlockRef start, done;
} Detour;
Detour begin_detour(Emitter *e, LLVMValueRef rare);
LLVMValueRef end_detour(Emitter *e, Detour detour, LLVMValueRef usual, LLVMValueRef found);

typedef struct Identity {
    const void *object;
    uint64_t hash;
    int64_t number;
} Identity;
typedef LLVMValueRef (*Maker)(Emitter *e, const void *what);

/* Gives the value known by `identity` at the present coordinates, making it in the scope for `depends` if
 * there is none yet. With `by_lane`, the coordinates of vector axes count too. */
LLVMValueRef emit_once(Emitter *e, Identity identity, AxisSet depends, bool by_lane, Maker make,
                       const void *what);

/* For makers that get several points of a tile at once: the expression's value at the present coordinates. */
void remember_point(Emitter *e, const Expr *expr, LLVMValueRef value);

/* ---- address.c. Indices are taken at the present coordinates, those of vector axes included. */
LLVMValueRef emit_index(Emitter *e, Dim index);
Dim index_here(Emitter *e, Dim index);
LLVMValueRef emit_index_expr(Emitter *e, const Expr *expr);
LLVMValueRef emit_is_prepared(Emitter *e, const Buffer *buffer);
LLVMValueRef emit_load(Emitter *e, const Expr *load);
void emit_store(Emitter *e, const Expr *store);
void emit_prefetch(Emitter *e, const Expr *prefetch);

/* ---- values.c. `lanes` is zero for a scalar. */
LLVMTypeRef value_type(Emitter *e, tj_dtype dtype, int lanes);
int lanes_of(Emitter *e, LLVMValueRef value);
LLVMValueRef constant_int(Emitter *e, LLVMTypeRef type, int64_t number);
LLVMValueRef constant_bits(Emitter *e, tj_dtype dtype, uint64_t bits, int lanes);
/* start, start + step, ... */
LLVMValueRef constant_ramp(Emitter *e, LLVMTypeRef type, int64_t start, int64_t step, int lanes);
LLVMValueRef splat(Emitter *e, LLVMValueRef value, int lanes);
LLVMValueRef lane_of(Emitter *e, LLVMValueRef value, int lane);
LLVMValueRef with_lane(Emitter *e, LLVMValueRef vector, int lane, LLVMValueRef element);
LLVMValueRef emit_binary(Emitter *e, LLVMOpcode opcode, LLVMValueRef x, LLVMValueRef y);
LLVMValueRef emit_conversion(Emitter *e, LLVMOpcode opcode, LLVMValueRef x, LLVMTypeRef type);
LLVMValueRef emit_select(Emitter *e, LLVMValueRef condition, LLVMValueRef x, LLVMValueRef y);
LLVMValueRef compare_ints(Emitter *e, LLVMIntPredicate predicate, LLVMValueRef x, LLVMValueRef y);
/* Of a square whose side is a power of two. */
void transpose_rows(Emitter *e, LLVMValueRef *rows, int side);
/* Whether every lane is true. */
LLVMValueRef all_lanes(Emitter *e, LLVMValueRef mask);
LLVMValueRef call_intrinsic(Emitter *e, const char *name, LLVMTypeRef *types, int type_count,
                            LLVMValueRef *arguments, int count);
/* An intrinsic that is overloaded on the type of its first argument alone. */
LLVMValueRef call_like(Emitter *e, const char *name, LLVMValueRef *arguments, int count);
LLVMValueRef load_from(Emitter *e, LLVMTypeRef type, LLVMValueRef pointer);
LLVMValueRef element_pointer(Emitter *e, LLVMTypeRef type, LLVMValueRef base, LLVMValueRef offset);

/* ---- dot.c: `sum` plus an EXPR_DOT. */
LLVMValueRef emit_dot(Emitter *e, const Expr *dot, LLVMValueRef sum);
/* What a sum of such terms from zero on stands for. A sum of any others is itself. */
LLVMValueRef finish_dots(Emitter *e, const Expr *term, LLVMValueRef sum);

/* ---- ops.c. The operands have one number of lanes. */
LLVMValueRef emit_op(Emitter *e, const Expr *expr, LLVMValueRef *x);
/* One step of a reduction. */
LLVMValueRef emit_fold(Emitter *e, const Expr *reduce, LLVMValueRef x, LLVMValueRef y);
LLVMValueRef emit_combine(Emitter *e, Op op, tj_dtype dtype, LLVMValueRef x, LLVMValueRef y);
