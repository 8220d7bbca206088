/* Loops, reductions and the function around them. */
#include "jit/cpu/llvm/emitter.h"

#include "support/integers.h"

#include <string.h>

enum {
    MOST_ACCUMULATORS = 128,
    POINTS_ABREAST = 4,

    SPARE_BYTES = 256 /* of zeros and of sink: the widest vector */
};

LLVMBuilderRef builder_here(Emitter *e) {
    e->llvm->PositionBuilderAtEnd(e->builder, e->scope->tail);
    return e->builder;
}

LLVMBasicBlockRef append_block(Emitter *e) {
    return e->llvm->AppendBasicBlockInContext(e->context, e->function, "");
}

Detour begin_detour(Emitter *e, LLVMValueRef rare) {
    enum { ODDS = 2000 };
    const Llvm *llvm = e->llvm;
    LLVMValueRef any = lanes_of(e, rare) ? call_like(e, "llvm.vector.reduce.or", &rare, 1) : rare;
    LLVMBasicBlockRef aside = append_block(e);
    Detour detour = {e->scope->tail, append_block(e)};
    LLVMValueRef branch = llvm->BuildCondBr(builder_here(e), any, aside, detour.done);
    /* With these weights, registers are spilled on the detour and not around it. */
    LLVMMetadataRef weights[] = {
        llvm->MDStringInContext2(e->context, "branch_weights", strlen("branch_weights")),
        llvm->ValueAsMetadata(constant_int(e, e->i32, 1)),
        llvm->ValueAsMetadata(constant_int(e, e->i32, ODDS))};
    llvm->SetMetadata(
        branch, llvm->GetMDKindIDInContext(e->context, "prof", strlen("prof")),
        llvm->MetadataAsValue(e->context, llvm->MDNodeInContext2(e->context, weights, COUNT_OF(weights))));
    e->scope->tail = aside;
    return detour;
}

LLVMValueRef end_detour(Emitter *e, Detour detour, LLVMValueRef usual, LLVMValueRef found) {
    LLVMBasicBlockRef from[] = {detour.start, e->scope->tail};
    e->llvm->BuildBr(builder_here(e), detour.done);
    e->scope->tail = detour.done;
    LLVMValueRef joined = e->llvm->BuildPhi(builder_here(e), e->llvm->TypeOf(usual), "");
    e->llvm->AddIncoming(joined, (LLVMValueRef[]){usual, found}, from, 2);
    return joined;
}

const Axis *vector_axis(const Emitter *e, AxisSet depends) {
    return depends & e->vectors ? e->k.axes.at[first_axis(depends & e->vectors)] : NULL;
}

static int lanes_for(const Emitter *e, AxisSet depends) {
    const Axis *vector = vector_axis(e, depends);
    return vector ? (int)vector->extent.constant : 0;
}

/* Numbers the points of a tile, the lowest axis changing slowest. */
static int64_t point_number(const Emitter *e, AxisSet axes) {
    int64_t number = 0;
    for (; axes; axes &= axes - 1)
        number = number * e->k.axes.at[first_axis(axes)]->extent.constant + e->coordinates[first_axis(axes)];
    return number;
}

static int64_t count_points(const Emitter *e, AxisSet axes) {
    int64_t count = 1;
    for (; axes; axes &= axes - 1)
        count *= e->k.axes.at[first_axis(axes)]->extent.constant;
    return count;
}

static void go_to_point(Emitter *e, AxisSet axes, int64_t number) {
    for (int64_t below = count_points(e, axes); axes; axes &= axes - 1) {
        below /= e->k.axes.at[first_axis(axes)]->extent.constant;
        e->coordinates[first_axis(axes)] = (int)(number / below);
        number %= below;
    }
}

typedef struct Key {
    Identity identity;
    const Scope *scope;
    int64_t point;
} Key;

/* After a failure nothing is remembered, and making everything anew could take for ever. So each caller gives
 * a value of the right type instead. */
LLVMValueRef emit_once(Emitter *e, Identity identity, AxisSet depends, bool by_lane, Maker make,
                       const void *what) {
    Scope *inner = e->scope;
    while (e->scope->outer && !(e->scope->axis & depends))
        e->scope = e->scope->outer;
    Key key = {identity, e->scope,
               point_number(e, depends & (by_lane ? e->unrolled | e->vectors : e->unrolled))};
    LLVMValueRef value = map_get(&e->emitted, &key, sizeof key);
    if (!value) {
        value = make(e, what);
        map_put(&e->arena, &e->emitted, &key, sizeof key, value);
    }
    e->scope = inner;
    return value;
}

void remember_point(Emitter *e, const Expr *expr, LLVMValueRef value) {
    Key key = {{expr, 0, 0}, e->scope, point_number(e, expr->depends & e->unrolled)};
    map_put(&e->arena, &e->emitted, &key, sizeof key, value);
}

/* The values that a loop carries from one iteration to the next. */
typedef struct Carried {
    LLVMValueRef at[MOST_ACCUMULATORS];
    int count;
} Carried;

typedef struct Loop {
    Scope *scope;
    LLVMBasicBlockRef head;
    LLVMValueRef begin, end, counter;
    bool may_be_empty;
    Carried initial, phis;
} Loop;

/* With `needed`, the loop is empty where that is false. */
static void open_loop(Emitter *e, const Axis *axis, const Expr *needed, Loop *loop, Carried *carried) {
    const Llvm *llvm = e->llvm;
    bool shared = axis->kind == AXIS_TASK;
    loop->begin = shared ? llvm->GetParam(e->function, PARAMETER_BEGIN) : constant_int(e, e->i64, 0);
    loop->end = shared ? llvm->GetParam(e->function, PARAMETER_END) : emit_index(e, axis->extent);
    if (needed) loop->end = emit_select(e, emit_expr(e, needed), loop->end, loop->begin);
    loop->may_be_empty = needed || (!shared && dim_interval(axis->extent).low < 1);
    loop->head = append_block(e);
    *loop->scope = (Scope){e->scope, axis_bit(axis), loop->head};
    e->scope = loop->scope;
    e->counters[axis->id] = loop->counter = llvm->BuildPhi(builder_here(e), e->i64, "");
    loop->initial = *carried;
    for (int i = 0; i < carried->count; i++)
        carried->at[i] = llvm->BuildPhi(builder_here(e), llvm->TypeOf(carried->at[i]), "");
    loop->phis = *carried;
}

static void close_loop(Emitter *e, Loop *loop, Carried *carried) {
    const Llvm *llvm = e->llvm;
    LLVMValueRef next = emit_binary(e, LLVMAdd, loop->counter, constant_int(e, e->i64, 1));
    LLVMValueRef again = compare_ints(e, LLVMIntNE, next, loop->end);
    LLVMBasicBlockRef exit = append_block(e), from[] = {e->scope->outer->tail, e->scope->tail};
    llvm->BuildCondBr(builder_here(e), again, loop->head, exit);
    e->scope = e->scope->outer;
    if (loop->may_be_empty) {
        LLVMValueRef any = compare_ints(e, LLVMIntSLT, loop->begin, loop->end);
        llvm->BuildCondBr(builder_here(e), any, loop->head, exit);
    } else {
        llvm->BuildBr(builder_here(e), loop->head);
    }
    e->scope->tail = exit;
    llvm->AddIncoming(loop->counter, (LLVMValueRef[]){loop->begin, next}, from, 2);
    for (int i = 0; i < carried->count; i++) {
        LLVMValueRef values[] = {loop->initial.at[i], carried->at[i]};
        llvm->AddIncoming(loop->phis.at[i], values, from, 2);
        if (!loop->may_be_empty) continue;
        carried->at[i] = llvm->BuildPhi(builder_here(e), llvm->TypeOf(values[0]), "");
        llvm->AddIncoming(carried->at[i], values, from, 2);
    }
}

typedef void (*Centre)(Emitter *e, const Expr *reduce, Carried *carried);

static void emit_nest(Emitter *e, const Nest *nest, int level, Centre centre, const Expr *reduce,
                      Carried *carried);

/* Whether there is another gate, and the loops that it depends on are all open. */
static bool reaches_gate(const Emitter *e, int level) {
    if (e->gates_passed == kernel_count_gates(&e->k)) return false;
    for (int i = level; i < e->k.nest.count; i++)
        if (e->k.stores.at[e->gates_passed]->depends & axis_bit(e->k.nest.at[i])) return false;
    return true;
}

/* As with a loop, the branch is only made at the end, so that code can still be added ahead of it. */
static void emit_gated(Emitter *e, int level, Centre centre, Carried *carried) {
    LLVMValueRef is_open = emit_expr(e, e->k.stores.at[e->gates_passed++]->operands[0]);
    LLVMBasicBlockRef head = append_block(e), done = append_block(e);
    Scope *inside = ARENA_NEW(&e->arena, Scope, 1);
    if (!inside) return;
    *inside = (Scope){e->scope, e->scope->axis, head};
    e->scope = inside;
    emit_nest(e, &e->k.nest, level, centre, NULL, carried);
    e->llvm->BuildBr(builder_here(e), done);
    e->scope = inside->outer;
    e->llvm->BuildCondBr(builder_here(e), is_open, head, done);
    e->scope->tail = done;
}

/* A reduction's unrolled axes are stepped through where they stand; all others that open no loop wait for the
 * centre. */
static void emit_nest(Emitter *e, const Nest *nest, int level, Centre centre, const Expr *reduce,
                      Carried *carried) {
    if (!reduce && reaches_gate(e, level)) {
        emit_gated(e, level, centre, carried);
        return;
    }
    if (level == nest->count) {
        centre(e, reduce, carried);
        return;
    }
    const Axis *axis = nest->at[level];
    if (axis->kind == AXIS_LOOP || axis->kind == AXIS_TASK) {
        Loop loop = {.scope = ARENA_NEW(&e->arena, Scope, 1)};
        if (!loop.scope) return;
        open_loop(e, axis, reduce && level == 0 && reduce->operand_count > 2 ? reduce->operands[2] : NULL,
                  &loop, carried);
        emit_nest(e, nest, level + 1, centre, reduce, carried);
        close_loop(e, &loop, carried);
        return;
    }
    for (int copy = 0; copy < (reduce && axis->kind == AXIS_UNROLLED ? axis->extent.constant : 1); copy++) {
        if (reduce) e->coordinates[axis->id] = copy;
        emit_nest(e, nest, level + 1, centre, reduce, carried);
    }
}

static AxisSet axes_of_kind(const Nest *nest, AxisKind kind) {
    AxisSet set = 0;
    for (int i = 0; i < nest->count; i++)
        if (nest->at[i]->kind == kind) set |= axis_bit(nest->at[i]);
    return set;
}

/* There is an accumulator for each point of these. */
static AxisSet accumulator_axes(const Emitter *e, const Expr *reduce) {
    return (reduce->depends & e->unrolled) | axes_of_kind(reduce->nest, AXIS_PARTIAL);
}

static LLVMValueRef emit_wide(Emitter *e, const Expr *expr, int lanes);

/* Whether the place in the tile alone may say that there is no term, and so no code. */
static bool is_decided_by_tile(const Emitter *e, const Expr *reduce, const Expr *term) {
    return term->kind == EXPR_OP && term->op == OP_SELECT && term->operands[2] == reduce->operands[1] &&
           !(term->operands[0]->depends & ~e->unrolled);
}

static LLVMValueRef accumulate(Emitter *e, const Expr *reduce, const Expr *term, LLVMValueRef sum) {
    int lanes = lanes_of(e, sum);
    if (term->kind == EXPR_PREFETCH) {
        emit_prefetch(e, term);
        return accumulate(e, reduce, term->operands[0], sum);
    }
    if (is_decided_by_tile(e, reduce, term)) {
        LLVMValueRef exists = emit_expr(e, term->operands[0]);
        if (e->llvm->IsConstant(exists))
            return e->llvm->IsNull(exists) ? sum : accumulate(e, reduce, term->operands[1], sum);
    }
    if (term->kind == EXPR_DOT && reduce->op == OP_ADD) return emit_dot(e, term, sum);
    if (!reduce->bits || reduce->op != OP_ADD || term->kind != EXPR_OP || term->op != OP_MUL)
        return emit_fold(e, reduce, sum, emit_wide(e, term, lanes));
    LLVMValueRef arguments[] = {emit_wide(e, term->operands[0], lanes), NULL, sum};
    arguments[1] = emit_wide(e, term->operands[1], lanes);
    return call_like(e, "llvm.fmuladd", arguments, 3);
}

/* Some points of a tile. */
typedef struct Group {
    AxisSet axes;
    int64_t first, end;
    bool *seen; /* by expression */
} Group;

static bool is_arithmetic(const Expr *expr) {
    return expr->kind == EXPR_OP || expr->kind == EXPR_FMA || expr->kind == EXPR_FALLBACK;
}

static void emit_abreast(Emitter *e, const Expr *expr, const Group *group) {
    if (!is_arithmetic(expr) || group->seen[expr->id]) return;
    group->seen[expr->id] = true;
    for (int i = 0; i < expr->operand_count; i++)
        emit_abreast(e, expr->operands[i], group);
    for (int64_t point = group->first; point < group->end; point++) {
        go_to_point(e, group->axes, point);
        emit_expr(e, expr);
    }
}

/* A processor looks only so far ahead, and one point's arithmetic can be a long chain. So at the start of
 * each group of points, that arithmetic is emitted for all of them a step at a time. */
static void interleave_from(Emitter *e, const Expr *expr, AxisSet axes, int64_t point) {
    int64_t count = count_points(e, axes);
    if (count == 1 || point % POINTS_ABREAST != 0) return;
    Group group = {axes, point, min_int(point + POINTS_ABREAST, count),
                   ARENA_NEW(&e->arena, bool, (size_t)e->k.exprs.count)};
    if (group.seen) emit_abreast(e, expr, &group);
}

static void accumulate_tile(Emitter *e, const Expr *reduce, Carried *sums) {
    const Expr *term = reduce->operands[0];
    bool interleaves =
        term->kind == EXPR_STORE || (is_arithmetic(term) && !is_decided_by_tile(e, reduce, term));
    for (int point = 0; point < sums->count; point++) {
        for (int i = 0; interleaves && i < term->operand_count; i++)
            interleave_from(e, term->operands[i], accumulator_axes(e, reduce), point);
        go_to_point(e, accumulator_axes(e, reduce), point);
        sums->at[point] = accumulate(e, reduce, reduce->operands[0], sums->at[point]);
    }
}

static LLVMValueRef combine_lanes(Emitter *e, const Expr *reduce, LLVMValueRef vector) {
    int lanes = lanes_of(e, vector);
    for (; lanes % 2 == 0; lanes /= 2) {
        LLVMValueRef halves[2];
        for (int i = 0; i < 2; i++)
            halves[i] = e->llvm->BuildShuffleVector(
                builder_here(e), vector, vector, constant_ramp(e, e->i32, i * lanes / 2, 1, lanes / 2), "");
        vector = emit_fold(e, reduce, halves[0], halves[1]);
    }
    LLVMValueRef result = lane_of(e, vector, 0);
    for (int lane = 1; lane < lanes; lane++)
        result = emit_fold(e, reduce, result, lane_of(e, vector, lane));
    return result;
}

/* Computes the reduction for every point of the enclosing tile in one set of loops, and remembers them all.
 */
static LLVMValueRef emit_reduce(Emitter *e, const Expr *reduce) {
    AxisSet tile = reduce->depends & e->unrolled, all = accumulator_axes(e, reduce);
    AxisSet own_vector = axes_of_kind(reduce->nest, AXIS_VECTOR);
    int64_t wanted = point_number(e, tile);
    LLVMValueRef start = emit_wide(e, reduce->operands[1], lanes_for(e, reduce->depends | own_vector));
    Carried sums = {.count = (int)count_points(e, all)}, totals = {0};
    if (sums.count > MOST_ACCUMULATORS) {
        env_fail(e->arena.env, TJ_ERROR_INTERNAL, "a tile has %d accumulators", sums.count);
        return emit_expr(e, reduce);
    }
    for (int i = 0; i < sums.count; i++)
        sums.at[i] = start;
    emit_nest(e, reduce->nest, 0, accumulate_tile, reduce, &sums);
    for (int point = 0; point < sums.count; point++) {
        go_to_point(e, all, point);
        if (reduce->op == OP_ADD) sums.at[point] = finish_dots(e, reduce->operands[0], sums.at[point]);
        LLVMValueRef *total = &totals.at[point_number(e, tile)];
        *total = *total ? emit_fold(e, reduce, *total, sums.at[point]) : sums.at[point];
    }
    for (int point = 0; point < count_points(e, tile); point++) {
        if (own_vector) totals.at[point] = combine_lanes(e, reduce, totals.at[point]);
        go_to_point(e, tile, point);
        remember_point(e, reduce, totals.at[point]);
    }
    go_to_point(e, tile, wanted);
    return totals.at[wanted];
}

static LLVMValueRef emit_check(Emitter *e, const Expr *check) {
    LLVMValueRef fine = all_lanes(e, emit_expr(e, check->operands[0]));
    LLVMBasicBlockRef failed = append_block(e), passed = append_block(e);
    e->llvm->BuildCondBr(builder_here(e), fine, passed, failed);
    e->scope->tail = failed;
    e->llvm->BuildRet(builder_here(e), constant_int(e, e->i32, (int64_t)check->bits + 1));
    e->scope->tail = passed;
    return emit_wide(e, check->operands[1], lanes_for(e, check->depends));
}

static LLVMValueRef emit_fallback(Emitter *e, const Expr *fallback, LLVMValueRef *x) {
    Expr call = *fallback;
    call.operand_count = 1;
    Detour detour = begin_detour(e, x[1]);
    return end_detour(e, detour, x[2], emit_select(e, x[1], emit_op(e, &call, x), x[2]));
}

static LLVMValueRef make_expr(Emitter *e, const void *what) {
    const Expr *expr = what;
    int lanes = lanes_for(e, expr->depends);
    switch (expr->kind) {
    case EXPR_CONSTANT: return constant_bits(e, expr->dtype, expr->bits, 0);
    case EXPR_INDEX:
    case EXPR_HOLDS: return emit_index_expr(e, expr);
    case EXPR_LOAD: return emit_load(e, expr);
    case EXPR_REDUCE: return emit_reduce(e, expr);
    case EXPR_DOT: return finish_dots(e, expr, emit_dot(e, expr, constant_bits(e, TJ_INT32, 0, lanes)));
    case EXPR_CHECK: return emit_check(e, expr);
    case EXPR_PREPARED: return emit_is_prepared(e, expr->buffer);
    case EXPR_CHOOSE: return emit_wide(e, expr->operands[index_here(e, expr->index).constant], lanes);
    case EXPR_STORE: emit_store(e, expr); return emit_wide(e, expr->operands[0], lanes);
    case EXPR_PREFETCH: emit_prefetch(e, expr); return emit_wide(e, expr->operands[0], lanes);
    default: break;
    }
    LLVMValueRef x[3];
    for (int i = 0; i < expr->operand_count; i++)
        x[i] = emit_wide(e, expr->operands[i], lanes);
    if (expr->kind == EXPR_FALLBACK) return emit_fallback(e, expr, x);
    return expr->kind == EXPR_FMA ? call_like(e, "llvm.fmuladd", x, 3) : emit_op(e, expr, x);
}

LLVMValueRef emit_expr(Emitter *e, const Expr *expr) {
    if (env_failed(e->arena.env))
        return e->llvm->GetPoison(value_type(e, expr->dtype, lanes_for(e, expr->depends)));
    return emit_once(e, (Identity){expr, 0, 0}, expr->depends, false, make_expr, expr);
}

typedef struct Widening {
    const Expr *expr;
    int lanes;
} Widening;

static LLVMValueRef make_splat(Emitter *e, const void *what) {
    const Widening *widening = what;
    return splat(e, emit_expr(e, widening->expr), widening->lanes);
}

static LLVMValueRef emit_wide(Emitter *e, const Expr *expr, int lanes) {
    if (lanes == 0 || (expr->depends & e->vectors)) return emit_expr(e, expr);
    return emit_once(e, (Identity){expr, 0, lanes}, expr->depends, false, make_splat,
                     &(Widening){expr, lanes});
}

static void store_tile(Emitter *e, const Expr *reduce, Carried *carried) {
    (void)reduce, (void)carried;
    AxisSet tile = axes_of_kind(&e->k.nest, AXIS_UNROLLED);
    int first = kernel_count_gates(&e->k);
    /* A check that always holds has become a constant. */
    const Expr *leader = first < e->k.stores.count ? e->k.stores.at[first] : NULL;
    for (int64_t point = 0; point < count_points(e, tile); point++) {
        if (leader && leader->operand_count) interleave_from(e, leader->operands[0], tile, point);
        go_to_point(e, tile, point);
        for (int i = first; i < e->k.stores.count; i++) {
            const Expr *store = e->k.stores.at[i];
            if (store->kind == EXPR_STORE)
                emit_store(e, store);
            else
                emit_expr(e, store);
        }
    }
}

static void open_function(Emitter *e, const char *name) {
    const Llvm *llvm = e->llvm;
    e->i32 = llvm->IntTypeInContext(e->context, 32);
    e->i64 = llvm->IntTypeInContext(e->context, 64);
    e->pointer = llvm->PointerTypeInContext(e->context, 0);
    LLVMTypeRef parameters[] = {e->pointer, e->pointer, e->i64, e->i64, e->pointer};
    e->function = llvm->AddFunction(e->module, name,
                                    llvm->FunctionType(e->i32, parameters, COUNT_OF(parameters), false));
    unsigned no_unwind = llvm->GetEnumAttributeKindForName("nounwind", strlen("nounwind"));
    llvm->AddAttributeAtIndex(e->function, (LLVMAttributeIndex)LLVMAttributeFunctionIndex,
                              llvm->CreateEnumAttribute(e->context, no_unwind, 0));
    if (e->machine->extensions)
        llvm->AddTargetDependentFunctionAttr(e->function, "target-features", e->machine->extensions);
    e->top.tail = append_block(e);
    e->scope = &e->top;

    LLVMTypeRef spare = value_type(e, TJ_INT64, SPARE_BYTES / sizeof(int64_t));
    e->sink = llvm->BuildAlloca(builder_here(e), spare, "sink");
    llvm->SetAlignment(e->sink, 16);
    e->zeros = llvm->AddGlobal(e->module, spare, "zeros");
    llvm->SetInitializer(e->zeros, llvm->ConstNull(spare));
    llvm->SetGlobalConstant(e->zeros, true);
    llvm->SetLinkage(e->zeros, LLVMPrivateLinkage);
    llvm->SetAlignment(e->zeros, 64);
}

LLVMValueRef emit_kernel(const Llvm *llvm, Env *env, const Machine *machine, LLVMContextRef context,
                         LLVMModuleRef module, const Kernel *kernel, const char *name) {
    Emitter e = {.llvm = llvm,
                 .machine = machine,
                 .arena = {.env = env},
                 .k = *kernel,
                 .context = context,
                 .module = module};
    e.k.arena = &e.arena;
    for (int id = 1; id < kernel->axes.count; id++) {
        AxisKind kind = kernel->axes.at[id]->kind;
        if (kind == AXIS_UNROLLED || kind == AXIS_PARTIAL) e.unrolled |= axis_bit(kernel->axes.at[id]);
        if (kind == AXIS_VECTOR) e.vectors |= axis_bit(kernel->axes.at[id]);
    }
    e.builder = llvm->CreateBuilderInContext(context);
    open_function(&e, name);
    emit_nest(&e, &kernel->nest, 0, store_tile, NULL, &(Carried){0});
    llvm->BuildRet(builder_here(&e), constant_int(&e, e.i32, 0));
    llvm->DisposeBuilder(e.builder);
    arena_free(&e.arena);
    return env_failed(env) ? NULL : e.function;
}
