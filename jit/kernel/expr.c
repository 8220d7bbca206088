/* Making expressions. Each is looked up before it is made, and the few folds here keep conditions small. */
#include "jit/kernel/buffer.h"
#include "jit/kernel/kernel.h"
#include "support/hash.h"

#include <math.h>
#include <string.h>

enum { FIRST_TABLE_SIZE = 32 };

#define OPERANDS(...) \
    .operands = (Expr *const[]){__VA_ARGS__}, .operand_count = COUNT_OF(((Expr *const[]){__VA_ARGS__}))

static AxisSet find_depends(const Kernel *k, const Expr *expr) {
    AxisSet depends = index_depends(k, expr->index);
    for (int i = 0; i < expr->operand_count; i++)
        depends |= expr->operands[i]->depends;
    if (expr->nest) {
        for (int i = 0; i < expr->nest->count; i++)
            depends |= index_depends(k, expr->nest->at[i]->extent);
        depends &= ~nest_set(expr->nest);
    }
    if (expr->kind == EXPR_LOAD && expr->buffer == k->updated)
        for (int i = 0; i < k->nest.count; i++)
            if (k->nest.at[i]->ordered) depends |= axis_bit(k->nest.at[i]);
    return depends;
}

static Expr *add_expr(Kernel *k, Expr draft) {
    draft.id = k->exprs.count;
    draft.depends = find_depends(k, &draft);
    draft.operands = arena_copy(k->arena, draft.operands, (size_t)draft.operand_count, sizeof(Expr *));
    if (draft.nest) draft.nest = arena_copy(k->arena, draft.nest, 1, sizeof *draft.nest);
    Expr *expr = arena_copy(k->arena, &draft, 1, sizeof draft);
    return !env_failed(k->arena->env) && VEC_PUSH(k->arena, &k->exprs, expr) ? expr : NULL;
}

static bool is_bool(const Expr *expr, bool truth) {
    return expr->kind == EXPR_CONSTANT && expr->dtype == TJ_BOOL && (expr->bits != 0) == truth;
}

static Expr *fold_op(Kernel *k, const Expr *draft) {
    Expr *const *x = draft->operands;
    if (draft->op == OP_SELECT && x[0]->kind == EXPR_CONSTANT) return x[0]->bits ? x[1] : x[2];
    /* A load that is left out is zero already. */
    if (draft->op == OP_SELECT && x[1]->kind == EXPR_LOAD && x[1]->operand_count &&
        x[1]->operands[0] == x[0] && x[2]->kind == EXPR_CONSTANT && x[2]->bits == 0)
        return x[1];
    if (draft->dtype != TJ_BOOL) return NULL;
    bool compares_integers =
        (draft->op == OP_EQUAL || draft->op == OP_NOT_EQUAL) && dtype_is(x[0]->dtype, DTYPE_INTEGER);
    if (compares_integers && x[0]->kind == EXPR_CONSTANT && x[1]->kind == EXPR_CONSTANT)
        return expr_bits(k, TJ_BOOL, (x[0]->bits == x[1]->bits) == (draft->op == OP_EQUAL));
    if (draft->op == OP_NOT && x[0]->kind == EXPR_CONSTANT) return expr_bits(k, TJ_BOOL, !x[0]->bits);
    if (draft->op != OP_AND && draft->op != OP_OR) return NULL;
    bool neutral = draft->op == OP_AND;
    if (x[0] == x[1] || is_bool(x[1], neutral) || is_bool(x[0], !neutral)) return x[0];
    return is_bool(x[0], neutral) || is_bool(x[1], !neutral) ? x[1] : NULL;
}

static Expr *fold(Kernel *k, const Expr *draft) {
    switch (draft->kind) {
    case EXPR_INDEX:
        return dim_is_const(draft->index) ? expr_bits(k, TJ_INT64, (uint64_t)draft->index.constant) : NULL;
    case EXPR_HOLDS: {
        Truth truth = dim_decide(k->arena, dim_const(0), RELATION_AT_MOST, draft->index);
        return truth == TRUTH_UNKNOWN ? NULL : expr_bits(k, TJ_BOOL, truth == TRUTH_ALWAYS);
    }
    case EXPR_LOAD: {
        bool never = draft->operand_count && is_bool(draft->operands[0], false);
        return never || dim_is(draft->buffer->count, 0) ? expr_bits(k, draft->dtype, 0) : NULL;
    }
    case EXPR_OP: return fold_op(k, draft);
    case EXPR_REDUCE:
        for (int i = 0; i < draft->nest->count; i++)
            if (dim_is(draft->nest->at[i]->extent, 0)) return draft->operands[1];
        return draft->nest->count == 0 ? draft->operands[0] : NULL;
    case EXPR_CHOOSE: return dim_is_const(draft->index) ? draft->operands[draft->index.constant] : NULL;
    case EXPR_CHECK: return is_bool(draft->operands[0], true) ? draft->operands[1] : NULL;
    default: return NULL;
    }
}

static uint64_t hash_draft(const Expr *draft) {
    uint64_t hash =
        hash_combine((uint64_t)draft->kind << 32 | (uint64_t)draft->op << 16 | draft->dtype, draft->bits);
    hash = hash_combine(hash, dim_hash(draft->index) + (draft->buffer ? (uint64_t)draft->buffer->id : 0));
    for (int i = 0; i < draft->operand_count; i++)
        hash = hash_combine(hash, (uint64_t)draft->operands[i]->id);
    return hash;
}

static bool is_same(const Expr *a, const Expr *b) {
    if (a->hash != b->hash || a->kind != b->kind || a->op != b->op || a->dtype != b->dtype ||
        a->bits != b->bits || a->buffer != b->buffer || a->operand_count != b->operand_count ||
        !dim_equal(a->index, b->index))
        return false;
    for (int i = 0; i < a->operand_count; i++)
        if (a->operands[i] != b->operands[i]) return false;
    return !a->nest || nest_set(a->nest) == nest_set(b->nest);
}

static bool make_room(Kernel *k) {
    if (k->exprs.count < k->known_size) return true;
    int size = k->known_size ? 4 * k->known_size : FIRST_TABLE_SIZE;
    Expr **known = ARENA_NEW(k->arena, Expr *, (size_t)size);
    if (!known) return false;
    for (int i = 0; i < k->exprs.count; i++) {
        Expr *expr = k->exprs.at[i], **bucket = &known[expr->hash & (uint64_t)(size - 1)];
        if (expr->kind == EXPR_PENDING) continue;
        expr->same_bucket = *bucket;
        *bucket = expr;
    }
    k->known = known;
    k->known_size = size;
    return true;
}

Expr *expr_make(Kernel *k, Expr draft) {
    if (env_failed(k->arena->env)) return NULL;
    int condition = draft.kind == EXPR_LOAD ? 0 : draft.kind == EXPR_STORE ? 1 : -1;
    if (condition >= 0 && draft.operand_count > condition &&
        (!draft.operands[condition] || is_bool(draft.operands[condition], true)))
        draft.operand_count = condition;
    Expr *folded = fold(k, &draft);
    if (folded) return folded;

    draft.hash = hash_draft(&draft);
    if (!make_room(k)) return NULL;
    Expr **bucket = &k->known[draft.hash & (uint64_t)(k->known_size - 1)];
    for (Expr *expr = *bucket; expr; expr = expr->same_bucket)
        if (is_same(expr, &draft)) return expr;
    draft.same_bucket = *bucket;
    Expr *expr = add_expr(k, draft);
    return expr ? *bucket = expr : NULL;
}

Expr *expr_pending(Kernel *k, tj_dtype dtype) {
    return add_expr(k, (Expr){.kind = EXPR_PENDING, .dtype = dtype});
}

Expr *expr_bits(Kernel *k, tj_dtype dtype, uint64_t bits) {
    size_t size = tj_dtype_size(dtype);
    if (size < sizeof bits) bits &= ((uint64_t)1 << 8 * size) - 1;
    return expr_make(k, (Expr){.kind = EXPR_CONSTANT, .dtype = dtype, .bits = bits});
}

Expr *expr_number(Kernel *k, tj_dtype dtype, double number) {
    union {
        uint64_t bits;
        double as_double;
        float as_float;
        uint32_t as_word;
        uint16_t as_half;
    } element = {0};
    element_from_double(dtype, &element, 0, number);
    return expr_bits(k, dtype, element.bits);
}

Expr *expr_element(Kernel *k, const Array *array, int64_t index) {
    uint64_t bits = 0;
    size_t size = tj_dtype_size(array->dtype);
    memcpy(&bits, (const char *)array->data + (size_t)index * size, size);
    return expr_bits(k, array->dtype, array->dtype == TJ_BOOL ? bits != 0 : bits);
}

Expr *expr_index(Kernel *k, Dim index) {
    return expr_make(k, (Expr){.kind = EXPR_INDEX, .dtype = TJ_INT64, .index = index});
}

Expr *expr_unary(Kernel *k, Op op, Expr *x) {
    return x ? expr_make(k, (Expr){.kind = EXPR_OP, .op = op, .dtype = x->dtype, OPERANDS(x)}) : NULL;
}

Expr *expr_binary(Kernel *k, Op op, Expr *x, Expr *y) {
    if (!x || !y) return NULL;
    bool compares = op == OP_EQUAL || op == OP_NOT_EQUAL || op == OP_LESS || op == OP_LESS_EQUAL;
    return expr_make(
        k, (Expr){.kind = EXPR_OP, .op = op, .dtype = compares ? TJ_BOOL : x->dtype, OPERANDS(x, y)});
}

Expr *expr_with(Kernel *k, Op op, Expr *x, double number) {
    return x ? expr_binary(k, op, x, expr_number(k, x->dtype, number)) : NULL;
}

Expr *expr_fma(Kernel *k, Expr *a, Expr *b, Expr *c) {
    return a && b && c ? expr_make(k, (Expr){.kind = EXPR_FMA, .dtype = a->dtype, OPERANDS(a, b, c)}) : NULL;
}

Expr *expr_dot(Kernel *k, Expr *const *operands, int count) {
    for (int i = 0; i < count; i++)
        if (!operands[i]) return NULL;
    return expr_make(
        k, (Expr){.kind = EXPR_DOT, .dtype = TJ_INT32, .operands = operands, .operand_count = count});
}

Expr *expr_nibble_dot(Kernel *k, Expr *const operands[5]) {
    const Expr *dot = expr_dot(k, operands, 5);
    if (!dot) return NULL;
    Expr draft = *dot;
    draft.bits = 1;
    return expr_make(k, draft);
}

Expr *expr_fallback(Kernel *k, Op op, Expr *x, Expr *rare, Expr *usual) {
    if (!x || !rare || !usual) return NULL;
    return expr_make(k, (Expr){.kind = EXPR_FALLBACK, .op = op, .dtype = x->dtype, OPERANDS(x, rare, usual)});
}

static Expr *convert(Kernel *k, Op op, Expr *x, tj_dtype dtype) {
    if (!x || x->dtype == dtype) return x;
    return expr_make(k, (Expr){.kind = EXPR_OP, .op = op, .dtype = dtype, OPERANDS(x)});
}

Expr *expr_cast(Kernel *k, Expr *x, tj_dtype dtype) {
    if (!x || x->dtype == dtype) return x;
    if (x->kind == EXPR_CONSTANT && dtype_is(x->dtype, DTYPE_FLOAT) && dtype_is(dtype, DTYPE_FLOAT))
        return expr_number(k, dtype, element_to_double(x->dtype, &x->bits, 0));
    bool half = dtype_widened(x->dtype) != x->dtype || dtype_widened(dtype) != dtype;
    return convert(k, OP_CAST, half ? convert(k, OP_CAST, x, TJ_FLOAT32) : x, dtype);
}

Expr *expr_bitcast(Kernel *k, Expr *x, tj_dtype dtype) {
    return convert(k, OP_BITCAST, x, dtype);
}

static Expr *identity_of(Kernel *k, Op op, tj_dtype dtype) {
    if (op == OP_ADD || op == OP_MUL || op == OP_OR) return expr_number(k, dtype, op == OP_MUL);
    if (dtype_is(dtype, DTYPE_FLOAT)) return expr_number(k, dtype, op == OP_MIN ? INFINITY : -INFINITY);
    if (dtype == TJ_BOOL) return expr_bits(k, dtype, op == OP_MIN);
    uint64_t lowest = dtype_is(dtype, DTYPE_SIGNED) ? (uint64_t)1 << (dtype_bits(dtype) - 1) : 0;
    return expr_bits(k, dtype, op == OP_MIN ? lowest - 1 : lowest);
}

Expr *expr_reduce(Kernel *k, Op op, const Nest *nest, Expr *body) {
    if (!body) return NULL;
    return expr_make(k, (Expr){.kind = EXPR_REDUCE,
                               .op = op,
                               .dtype = body->dtype,
                               .nest = nest,
                               OPERANDS(body, identity_of(k, op, body->dtype))});
}

Expr *expr_needed_when(Kernel *k, Expr *reduce, Expr *when) {
    if (!reduce || !when || reduce->kind != EXPR_REDUCE) return reduce;
    Expr draft = *reduce;
    draft.operands = (Expr *const[]){reduce->operands[0], reduce->operands[1], when};
    draft.operand_count = 3;
    return expr_make(k, draft);
}

Expr *expr_choose(Kernel *k, Dim index, Expr *const *choices, int count) {
    if (env_failed(k->arena->env)) return NULL;
    return expr_make(k, (Expr){.kind = EXPR_CHOOSE,
                               .dtype = choices[0]->dtype,
                               .index = index,
                               .operands = choices,
                               .operand_count = count});
}

Expr *expr_prefetch(Kernel *k, Buffer *buffer, Dim index, Nearness nearness, Expr *value) {
    if (!value) return NULL;
    return expr_make(k, (Expr){.kind = EXPR_PREFETCH,
                               .dtype = value->dtype,
                               .bits = nearness,
                               .buffer = buffer,
                               .index = dim_recombine(k->arena, index),
                               OPERANDS(value)});
}

Expr *when_holds(Kernel *k, Dim never_negative) {
    Expr *when = expr_make(k, (Expr){.kind = EXPR_HOLDS, .dtype = TJ_BOOL, .index = never_negative});
    return when && is_bool(when, true) ? NULL : when;
}

Expr *when_within(Kernel *k, Dim index, Dim extent) {
    return when_both(k, when_holds(k, index),
                     when_holds(k, dim_offset(k->arena, dim_sub(k->arena, extent, index), -1)));
}

Expr *when_both(Kernel *k, Expr *a, Expr *b) {
    return a && b ? expr_binary(k, OP_AND, a, b) : a ? a : b;
}

Expr *when_not(Kernel *k, Expr *when) {
    return when ? expr_unary(k, OP_NOT, when) : expr_bits(k, TJ_BOOL, 0);
}

Expr *expr_select(Kernel *k, Expr *when, Expr *if_true, Expr *if_false) {
    if (!when || !if_true || !if_false) return if_false ? if_true : NULL;
    return expr_make(
        k,
        (Expr){.kind = EXPR_OP, .op = OP_SELECT, .dtype = if_true->dtype, OPERANDS(when, if_true, if_false)});
}

Expr *expr_load(Kernel *k, Buffer *buffer, Dim index, Expr *when) {
    if (!buffer) return NULL;
    return expr_make(k, (Expr){.kind = EXPR_LOAD,
                               .dtype = buffer->dtype,
                               .buffer = buffer,
                               .index = dim_recombine(k->arena, index),
                               OPERANDS(when)});
}

Expr *expr_displaced_load(Kernel *k, Buffer *buffer, Dim index, int bytes) {
    Expr *load = expr_load(k, buffer, index, NULL);
    if (!load || load->kind != EXPR_LOAD) return load;
    Expr draft = *load;
    draft.bits = (uint64_t)bytes;
    return expr_make(k, draft);
}

Expr *expr_check(Kernel *k, Expr *when, Expr *fine, Expr *value, Check check) {
    if (when) fine = expr_binary(k, OP_OR, fine, when_not(k, when));
    if (!fine || !value || !VEC_PUSH(k->arena, &k->checks, check)) return NULL;
    return expr_make(k, (Expr){.kind = EXPR_CHECK,
                               .dtype = value->dtype,
                               .bits = (uint64_t)k->checks.count - 1,
                               OPERANDS(fine, value)});
}

void kernel_gate(Kernel *k, Expr *open, Buffer *on_demand) {
    if (on_demand) {
        Expr *prepared = expr_make(k, (Expr){.kind = EXPR_PREPARED, .dtype = TJ_BOOL, .buffer = on_demand});
        open = expr_check(k, open, prepared, open, (Check){.asks_for_preparation = true});
    }
    Expr *gate = expr_make(k, (Expr){.kind = EXPR_GATE, .dtype = TJ_BOOL, OPERANDS(open)});
    if (gate) VEC_PUSH(k->arena, &k->stores, gate);
}

int kernel_count_gates(const Kernel *k) {
    int count = 0;
    while (count < k->stores.count && k->stores.at[count]->kind == EXPR_GATE)
        count++;
    return count;
}

Expr *expr_store(Kernel *k, Buffer *buffer, Dim index, Expr *value, Expr *when) {
    if (!buffer || !value) return NULL;
    return expr_make(k, (Expr){.kind = EXPR_STORE,
                               .dtype = buffer->dtype,
                               .buffer = buffer,
                               .index = dim_recombine(k->arena, index),
                               OPERANDS(value, when)});
}

void kernel_store(Kernel *k, Buffer *buffer, Dim index, Expr *value, Expr *when) {
    Expr *store = expr_store(k, buffer, index, value, when);
    if (store) VEC_PUSH(k->arena, &k->stores, store);
}
