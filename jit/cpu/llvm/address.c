/* Indices, loads and stores. An address is built up loop by loop from the outside, so the innermost loop adds
 * only what changes in it, and the copies of an unrolled axis differ by a constant. */
#include "jit/cpu/llvm/emitter.h"

/* Lanes are compared as 32-bit numbers once the distance to the boundary has been clamped to this. */
enum { FAR = 1 << 28 };

static bool look_up_coordinate(void *user, const Atom *atom, Dim *value) {
    const Emitter *e = user;
    if (atom->symbol != SYMBOL_AXIS || !((e->unrolled | e->vectors) >> atom->number & 1)) return false;
    *value = dim_const(e->coordinates[atom->number]);
    return true;
}

Dim index_here(Emitter *e, Dim index) {
    if (!(index_depends(&e->k, index) & (e->unrolled | e->vectors))) return index;
    return dim_replace(&e->arena, index, look_up_coordinate, e);
}

static LLVMValueRef emit_fixed(Emitter *e, Dim index);

static LLVMValueRef emit_symbol(Emitter *e, const Atom *atom) {
    int number = atom->number;
    if (atom->symbol == SYMBOL_AXIS) return e->counters[number];
    if (atom->symbol == SYMBOL_SLOT) {
        LLVMValueRef sizes = e->llvm->GetParam(e->function, PARAMETER_SIZES);
        LLVMValueRef place = constant_int(e, e->i64, kernel_slot_place(&e->k, number));
        return load_from(e, e->i64, element_pointer(e, e->i64, sizes, place));
    }
    const Expr *expr = e->k.exprs.at[number];
    const Axis *vector = vector_axis(e, expr->depends);
    int lane = vector ? e->coordinates[vector->id] : 0;
    return lane_of(e, emit_expr(e, expr), lane);
}

/* LLVM's strength reduction rebuilds addresses, and leaves in the innermost loop all that it can trace to a
 * division by a variable. It cannot see through a freeze. */
static LLVMValueRef divide_unsigned(Emitter *e, const Atom *atom, LLVMValueRef x, LLVMValueRef y) {
    LLVMValueRef result = emit_binary(e, atom->kind == ATOM_DIV ? LLVMUDiv : LLVMURem, x, y);
    return dim_is_const(atom->right) ? result : e->llvm->BuildFreeze(builder_here(e), result, "");
}

static LLVMValueRef emit_atom(Emitter *e, const Atom *atom) {
    if (atom->name) return emit_symbol(e, atom);
    LLVMValueRef x = emit_fixed(e, atom->left), y = emit_fixed(e, atom->right),
                 zero = constant_int(e, e->i64, 0);
    if (atom->kind == ATOM_MIN || atom->kind == ATOM_MAX)
        return emit_combine(e, atom->kind == ATOM_MIN ? OP_MIN : OP_MAX, TJ_INT64, x, y);
    /* This may be computed ahead of a loop that an extent of zero then skips. */
    if (dim_interval(atom->right).low < 1)
        y = emit_combine(e, OP_MAX, TJ_INT64, y, constant_int(e, e->i64, 1));
    if (dim_interval(atom->left).low >= 0) return divide_unsigned(e, atom, x, y);
    LLVMValueRef rest = emit_binary(e, LLVMSRem, x, y), negative = compare_ints(e, LLVMIntSLT, rest, zero);
    if (atom->kind == ATOM_MOD) return emit_binary(e, LLVMAdd, rest, emit_select(e, negative, y, zero));
    return emit_binary(e, LLVMAdd, emit_binary(e, LLVMSDiv, x, y),
                       emit_conversion(e, LLVMSExt, negative, e->i64));
}

/* The terms that do not change in the current loop. */
static Dim outer_part(Emitter *e, Dim index) {
    Dim outer = dim_const(0);
    for (int i = 0; e->scope->outer && i < index.sum->term_count; i++) {
        Dim term = dim_of_term(&e->arena, &index.sum->terms[i]);
        if (!(index_depends(&e->k, term) & e->scope->axis)) outer = dim_add(&e->arena, outer, term);
    }
    return outer;
}

static LLVMValueRef make_sum(Emitter *e, const void *what) {
    Dim index = *(const Dim *)what;
    if (index.constant)
        return emit_binary(e, LLVMAdd, emit_fixed(e, (Dim){0, index.sum}),
                           constant_int(e, e->i64, index.constant));
    const DimTerm *first = &index.sum->terms[0];
    if (index.sum->term_count > 1) {
        Dim part = outer_part(e, index);
        if (!part.sum) part = dim_of_term(&e->arena, first);
        LLVMValueRef x = emit_fixed(e, part), y = emit_fixed(e, dim_sub(&e->arena, index, part));
        return emit_binary(e, LLVMAdd, x, y);
    }
    if (first->coefficient == 1 && first->atom_count == 1) return emit_atom(e, first->atoms[0]);
    /* Sizes sort after counters, and their product can be made ahead of all loops. */
    LLVMValueRef x = emit_fixed(e, dim_of_atom(&e->arena, first->atoms[0]));
    LLVMValueRef y = emit_fixed(
        e, dim_of_term(&e->arena, &(DimTerm){first->coefficient, first->atom_count - 1, first->atoms + 1}));
    return emit_binary(e, LLVMMul, x, y);
}

static LLVMValueRef emit_fixed(Emitter *e, Dim index) {
    if (!index.sum || env_failed(e->arena.env)) return constant_int(e, e->i64, index.constant);
    return emit_once(e, (Identity){NULL, index.sum->hash, index.constant}, index_depends(&e->k, index), true,
                     make_sum, &index);
}

LLVMValueRef emit_index(Emitter *e, Dim index) {
    return emit_fixed(e, index_here(e, index));
}

static LLVMValueRef emit_index_at(Emitter *e, Dim index, const Axis *vector, int lane) {
    int before = e->coordinates[vector->id];
    e->coordinates[vector->id] = lane;
    LLVMValueRef value = emit_index(e, index);
    e->coordinates[vector->id] = before;
    return value;
}

static bool has_constant_stride(Emitter *e, Dim index, const Axis *vector, int64_t *stride) {
    Dim found;
    if (!index_stride(&e->k, index, vector, &found) || found.sum) return false;
    *stride = found.constant;
    return true;
}

LLVMValueRef emit_index_expr(Emitter *e, const Expr *expr) {
    const Axis *vector = vector_axis(e, expr->depends);
    int lanes = vector ? (int)vector->extent.constant : 0;
    int64_t stride;
    LLVMValueRef value = vector ? emit_index_at(e, expr->index, vector, 0) : emit_index(e, expr->index);
    if (vector && has_constant_stride(e, expr->index, vector, &stride) && stride > -FAR / lanes &&
        stride < FAR / lanes) {
        LLVMTypeRef type = expr->kind == EXPR_HOLDS ? e->i32 : e->i64;
        if (expr->kind == EXPR_HOLDS) {
            value = emit_combine(e, OP_MIN, TJ_INT64, value, constant_int(e, e->i64, FAR));
            value = emit_conversion(
                e, LLVMTrunc, emit_combine(e, OP_MAX, TJ_INT64, value, constant_int(e, e->i64, -FAR)), type);
        }
        value = emit_binary(e, LLVMAdd, splat(e, value, lanes), constant_ramp(e, type, 0, stride, lanes));
    } else if (vector) {
        value = splat(e, value, lanes);
        for (int lane = 1; lane < lanes; lane++)
            value = with_lane(e, value, lane, emit_index_at(e, expr->index, vector, lane));
    }
    return expr->kind == EXPR_HOLDS
               ? compare_ints(e, LLVMIntSGE, value, e->llvm->ConstNull(e->llvm->TypeOf(value)))
               : value;
}

static tj_dtype stored_dtype(tj_dtype dtype) {
    return dtype == TJ_BOOL ? TJ_UINT8 : dtype;
}

typedef struct Place {
    const Buffer *buffer;
    Dim index;
} Place;

static LLVMValueRef emit_pointer(Emitter *e, Place place);

static LLVMValueRef make_pointer(Emitter *e, const void *what) {
    const Place *place = what;
    if (dim_is(place->index, 0)) {
        int argument = kernel_buffer_place(&e->k, place->buffer);
        LLVMValueRef buffers = e->llvm->GetParam(e->function, PARAMETER_BUFFERS);
        return load_from(e, e->pointer,
                         element_pointer(e, e->pointer, buffers, constant_int(e, e->i64, argument)));
    }
    Dim start = place->index.constant ? (Dim){0, place->index.sum} : outer_part(e, place->index);
    LLVMValueRef base = emit_pointer(e, (Place){place->buffer, start});
    LLVMValueRef offset = emit_fixed(e, dim_sub(&e->arena, place->index, start));
    return element_pointer(e, value_type(e, stored_dtype(place->buffer->dtype), 0), base, offset);
}

static LLVMValueRef emit_pointer(Emitter *e, Place place) {
    if (env_failed(e->arena.env)) return e->sink;
    Identity identity = {place.buffer, place.index.sum ? place.index.sum->hash : 0, place.index.constant};
    return emit_once(e, identity, index_depends(&e->k, place.index), true, make_pointer, &place);
}

LLVMValueRef emit_is_prepared(Emitter *e, const Buffer *buffer) {
    LLVMValueRef start = emit_pointer(e, (Place){buffer, dim_const(0)});
    return compare_ints(e, LLVMIntNE, start, e->llvm->ConstNull(e->llvm->TypeOf(start)));
}

static LLVMValueRef pointer_to_lane(Emitter *e, const Expr *expr, const Axis *vector, int lane) {
    int id = vector ? vector->id : 0, before = e->coordinates[id];
    e->coordinates[id] = lane;
    LLVMValueRef pointer = emit_pointer(e, (Place){expr->buffer, index_here(e, expr->index)});
    e->coordinates[id] = before;
    if (expr->kind != EXPR_LOAD || !expr->bits) return pointer;
    return element_pointer(e, value_type(e, TJ_UINT8, 0), pointer,
                           constant_int(e, e->i64, (int64_t)expr->bits));
}

static bool is_contiguous(Emitter *e, const Expr *expr, const Axis *vector) {
    int64_t stride = 0;
    return !vector || (has_constant_stride(e, expr->index, vector, &stride) && stride == 1);
}

/* A load that is left out reads zeros instead, and such a store goes to a sink: neither needs a branch. */
static LLVMValueRef redirect(Emitter *e, LLVMValueRef when, LLVMValueRef pointer, LLVMValueRef elsewhere) {
    return when ? emit_select(e, when, pointer, elsewhere) : pointer;
}

/* An unrolled axis that is contiguous for a load or a store with no condition, and makes a square with its
 * vector. */
static const Axis *square_side(Emitter *e, const Expr *access, int lanes) {
    bool is_conditional = access->operand_count > (access->kind == EXPR_STORE);
    if (is_conditional || access->dtype == TJ_BOOL || (lanes & (lanes - 1))) return NULL;
    for (AxisSet axes = access->depends & e->unrolled; axes; axes &= axes - 1) {
        const Axis *axis = e->k.axes.at[first_axis(axes)];
        if (axis->extent.constant == lanes && is_contiguous(e, access, axis)) return axis;
    }
    return NULL;
}

/* Loads whole rows and transposes them, rather than gathering each column lane by lane. */
static LLVMValueRef load_square(Emitter *e, const Expr *load, const Axis *vector, const Axis *side) {
    int lanes = (int)vector->extent.constant, *column = &e->coordinates[side->id], wanted = *column;
    LLVMValueRef rows[MOST_LANES];
    *column = 0;
    for (int lane = 0; lane < lanes; lane++)
        rows[lane] = load_from(e, value_type(e, load->dtype, lanes), pointer_to_lane(e, load, vector, lane));
    transpose_rows(e, rows, lanes);
    for (; *column < lanes; ++*column)
        remember_point(e, load, rows[*column]);
    return rows[*column = wanted];
}

/* Before LLVM 22 the alignment is an argument. Since, it is an attribute, without which it is 1. */
static bool alignment_is_argument(const Emitter *e) {
    return e->llvm->version < 22;
}

static LLVMValueRef load_masked(Emitter *e, LLVMTypeRef type, LLVMValueRef pointer, LLVMValueRef mask) {
    LLVMValueRef arguments[4] = {pointer};
    int count = 1;
    if (alignment_is_argument(e)) arguments[count++] = constant_int(e, e->i32, 1);
    arguments[count++] = mask;
    arguments[count++] = e->llvm->ConstNull(type);
    return call_intrinsic(e, "llvm.masked.load", (LLVMTypeRef[]){type, e->pointer}, 2, arguments, count);
}

LLVMValueRef emit_load(Emitter *e, const Expr *load) {
    const Axis *vector = vector_axis(e, load->depends);
    int lanes = vector ? (int)vector->extent.constant : 0;
    tj_dtype dtype = stored_dtype(load->dtype);
    LLVMTypeRef type = value_type(e, dtype, lanes);
    LLVMValueRef when = load->operand_count ? emit_expr(e, load->operands[0]) : NULL, value;
    if (!is_contiguous(e, load, vector)) {
        const Axis *side = square_side(e, load, lanes);
        if (side) return load_square(e, load, vector, side);
        value = e->llvm->GetPoison(type);
        for (int lane = 0; lane < lanes; lane++) {
            LLVMValueRef pointer = pointer_to_lane(e, load, vector, lane);
            pointer = redirect(e, when ? lane_of(e, when, lane) : NULL, pointer, e->zeros);
            value = with_lane(e, value, lane, load_from(e, value_type(e, dtype, 0), pointer));
        }
    } else if (when && lanes_of(e, when)) {
        value = load_masked(e, type, pointer_to_lane(e, load, vector, 0), when);
    } else {
        value = load_from(e, type, redirect(e, when, pointer_to_lane(e, load, vector, 0), e->zeros));
    }
    return load->dtype == TJ_BOOL ? compare_ints(e, LLVMIntNE, value, e->llvm->ConstNull(type)) : value;
}

static void store_to(Emitter *e, LLVMValueRef value, LLVMValueRef pointer) {
    e->llvm->SetAlignment(e->llvm->BuildStore(builder_here(e), value, pointer), 1);
}

/* Masked stores are slow on some processors, and most masks are full. */
static void store_masked(Emitter *e, LLVMValueRef value, LLVMValueRef pointer, LLVMValueRef mask) {
    LLVMBasicBlockRef whole = append_block(e), part = append_block(e), done = append_block(e);
    LLVMValueRef full = all_lanes(e, mask);
    e->llvm->BuildCondBr(builder_here(e), full, whole, part);
    e->scope->tail = whole;
    store_to(e, value, pointer);
    e->llvm->BuildBr(builder_here(e), done);
    e->scope->tail = part;
    LLVMValueRef arguments[4] = {value, pointer};
    int count = 2;
    if (alignment_is_argument(e)) arguments[count++] = constant_int(e, e->i32, 1);
    arguments[count++] = mask;
    call_intrinsic(e, "llvm.masked.store", (LLVMTypeRef[]){e->llvm->TypeOf(value), e->pointer}, 2, arguments,
                   count);
    e->llvm->BuildBr(builder_here(e), done);
    e->scope->tail = done;
}

/* Once the last column is there, transposes the square and stores whole rows. */
static void store_square(Emitter *e, const Expr *store, const Axis *vector, const Axis *side) {
    int lanes = (int)vector->extent.constant, *column = &e->coordinates[side->id];
    if (*column < lanes - 1) return;
    LLVMValueRef rows[MOST_LANES];
    for (*column = 0; *column < lanes; ++*column)
        rows[*column] = splat(e, emit_expr(e, store->operands[0]), lanes);
    transpose_rows(e, rows, lanes);
    *column = 0;
    for (int lane = 0; lane < lanes; lane++)
        store_to(e, rows[lane], pointer_to_lane(e, store, vector, lane));
    *column = lanes - 1;
}

void emit_store(Emitter *e, const Expr *store) {
    const Axis *vector = vector_axis(e, store->depends);
    int lanes = vector ? (int)vector->extent.constant : 0;
    LLVMValueRef value = splat(e, emit_expr(e, store->operands[0]), lanes);
    LLVMValueRef when = store->operand_count > 1 ? emit_expr(e, store->operands[1]) : NULL;
    if (store->dtype == TJ_BOOL) value = emit_conversion(e, LLVMZExt, value, value_type(e, TJ_UINT8, lanes));
    bool contiguous = is_contiguous(e, store, vector);
    const Axis *side = contiguous || e->k.updated ? NULL : square_side(e, store, lanes);
    if (side) {
        store_square(e, store, vector, side);
    } else if (!contiguous) {
        for (int lane = 0; lane < lanes; lane++) {
            LLVMValueRef pointer = pointer_to_lane(e, store, vector, lane);
            store_to(e, lane_of(e, value, lane),
                     redirect(e, when ? lane_of(e, when, lane) : NULL, pointer, e->sink));
        }
    } else if (when && lanes_of(e, when)) {
        store_masked(e, value, pointer_to_lane(e, store, vector, 0), when);
    } else {
        store_to(e, value, redirect(e, when, pointer_to_lane(e, store, vector, 0), e->sink));
    }
}

static LLVMValueRef make_prefetch(Emitter *e, const void *what) {
    enum { DATA = 1 };
    uint64_t nearness = ((const Expr *)what)->bits;
    bool writes = nearness == NEAR_FOR_WRITING;
    LLVMValueRef arguments[] = {pointer_to_lane(e, what, NULL, 0), constant_int(e, e->i32, writes),
                                constant_int(e, e->i32, writes ? NEAR_LEVEL1 : (int64_t)nearness),
                                constant_int(e, e->i32, DATA)};
    return call_like(e, "llvm.prefetch", arguments, COUNT_OF(arguments));
}

void emit_prefetch(Emitter *e, const Expr *prefetch) {
    emit_once(e, (Identity){prefetch, 1, 0}, index_depends(&e->k, prefetch->index), false, make_prefetch,
              prefetch);
}
