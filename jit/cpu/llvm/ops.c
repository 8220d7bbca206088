/* Elementwise ops as LLVM instructions. */
#include "jit/cpu/library.h"
#include "jit/cpu/llvm/emitter.h"

#include <math.h>

static LLVMValueRef compare_floats(Emitter *e, LLVMRealPredicate predicate, LLVMValueRef x, LLVMValueRef y) {
    return e->llvm->BuildFCmp(builder_here(e), predicate, x, y, "");
}

static LLVMValueRef resize_int(Emitter *e, LLVMValueRef x, tj_dtype from, tj_dtype to) {
    int from_bits = from == TJ_BOOL ? 1 : dtype_bits(from);
    LLVMOpcode opcode = from_bits == dtype_bits(to)    ? LLVMBitCast
                        : from_bits > dtype_bits(to)   ? LLVMTrunc
                        : dtype_is(from, DTYPE_SIGNED) ? LLVMSExt
                                                       : LLVMZExt;
    return emit_conversion(e, opcode, x, value_type(e, to, lanes_of(e, x)));
}

static LLVMValueRef truncate_saturating(Emitter *e, LLVMValueRef x, tj_dtype to) {
    LLVMTypeRef types[] = {value_type(e, TJ_INT64, lanes_of(e, x)), e->llvm->TypeOf(x)};
    return resize_int(
        e, call_intrinsic(e, to == TJ_UINT64 ? "llvm.fptoui.sat" : "llvm.fptosi.sat", types, 2, &x, 1),
        TJ_INT64, to);
}

/* Most processors convert whole vectors only to 32 bits, and most numbers fit those. */
static LLVMValueRef truncate_vector(Emitter *e, LLVMValueRef x, tj_dtype from, tj_dtype to) {
    int lanes = lanes_of(e, x);
    LLVMValueRef limit = emit_conversion(e, LLVMUIToFP, constant_bits(e, TJ_UINT32, UINT32_C(1) << 31, lanes),
                                         value_type(e, from, lanes));
    LLVMValueRef narrow =
        resize_int(e, emit_conversion(e, LLVMFPToSI, x, value_type(e, TJ_INT32, lanes)), TJ_INT32, to);
    Detour detour = begin_detour(e, compare_floats(e, LLVMRealUGE, call_like(e, "llvm.fabs", &x, 1), limit));
    return end_detour(e, detour, narrow, truncate_saturating(e, x, to));
}

static LLVMValueRef emit_cast(Emitter *e, LLVMValueRef x, tj_dtype from, tj_dtype to) {
    const Llvm *llvm = e->llvm;
    int lanes = lanes_of(e, x);
    LLVMTypeRef type = value_type(e, to, lanes), half = llvm->HalfTypeInContext(e->context);
    if (lanes) half = llvm->VectorType(half, (unsigned)lanes);
    if (from == TJ_FLOAT16)
        return emit_conversion(e, LLVMFPExt, emit_conversion(e, LLVMBitCast, x, half), type);
    if (to == TJ_FLOAT16)
        return emit_conversion(e, LLVMBitCast, emit_conversion(e, LLVMFPTrunc, x, half), type);
    bool from_float = dtype_is(from, DTYPE_FLOAT);
    LLVMValueRef zero = llvm->ConstNull(llvm->TypeOf(x));
    if (to == TJ_BOOL)
        return from_float ? compare_floats(e, LLVMRealUNE, x, zero) : compare_ints(e, LLVMIntNE, x, zero);
    if (dtype_is(to, DTYPE_FLOAT)) {
        if (from_float) return emit_conversion(e, to == TJ_FLOAT64 ? LLVMFPExt : LLVMFPTrunc, x, type);
        return emit_conversion(e, dtype_is(from, DTYPE_SIGNED) ? LLVMSIToFP : LLVMUIToFP, x, type);
    }
    if (!from_float) return resize_int(e, x, from, to);
    return lanes && to != TJ_UINT64 ? truncate_vector(e, x, from, to) : truncate_saturating(e, x, to);
}

static LLVMValueRef call_library(Emitter *e, const Expr *expr, LLVMValueRef *x) {
    const Llvm *llvm = e->llvm;
    tj_dtype dtype = expr->dtype, passed = dtype_is(dtype, DTYPE_FLOAT) ? TJ_FLOAT64 : TJ_INT64;
    int place = library_place(expr->op, dtype), lanes = lanes_of(e, x[0]);
    if (place < 0) {
        env_fail(e->arena.env, TJ_ERROR_INTERNAL, "no code for %s on %s", op_name(expr->op),
                 tj_dtype_name(dtype));
        return x[0];
    }
    LLVMValueRef table = llvm->GetParam(e->function, PARAMETER_LIBRARY);
    LLVMValueRef function =
        load_from(e, e->pointer, element_pointer(e, e->pointer, table, constant_int(e, e->i64, place)));
    LLVMTypeRef scalar = value_type(e, passed, 0), parameters[] = {scalar, scalar};
    LLVMTypeRef signature = llvm->FunctionType(scalar, parameters, (unsigned)expr->operand_count, false);
    LLVMValueRef result = llvm->GetPoison(value_type(e, dtype, lanes));
    for (int lane = 0; lane == 0 || lane < lanes; lane++) {
        LLVMValueRef arguments[2];
        for (int i = 0; i < expr->operand_count; i++) {
            arguments[i] = lane_of(e, x[i], lane);
            if (dtype != passed) arguments[i] = emit_cast(e, arguments[i], dtype, passed);
        }
        LLVMValueRef answer = llvm->BuildCall2(builder_here(e), signature, function, arguments,
                                               (unsigned)expr->operand_count, "");
        result = with_lane(e, result, lane, dtype == passed ? answer : emit_cast(e, answer, passed, dtype));
    }
    return result;
}

/* Written so that it is the machine's own minimum or maximum, which keeps a NaN in x. */
static LLVMValueRef float_extreme(Emitter *e, Op op, LLVMValueRef x, LLVMValueRef y) {
    return emit_select(e, compare_floats(e, op == OP_MAX ? LLVMRealOGT : LLVMRealOLT, y, x), y, x);
}

/* A NaN in y sets all bits, which is a NaN too. */
static LLVMValueRef keep_nan(Emitter *e, tj_dtype dtype, LLVMValueRef result, LLVMValueRef y) {
    LLVMTypeRef bits = value_type(e, dtype == TJ_FLOAT32 ? TJ_INT32 : TJ_INT64, lanes_of(e, y));
    LLVMValueRef nan = emit_conversion(e, LLVMSExt, compare_floats(e, LLVMRealUNO, y, y), bits);
    return emit_conversion(e, LLVMBitCast,
                           emit_binary(e, LLVMOr, emit_conversion(e, LLVMBitCast, result, bits), nan),
                           e->llvm->TypeOf(y));
}

LLVMValueRef emit_combine(Emitter *e, Op op, tj_dtype dtype, LLVMValueRef x, LLVMValueRef y) {
    bool is_float = dtype_is(dtype, DTYPE_FLOAT), is_signed = dtype_is(dtype, DTYPE_SIGNED);
    if (dtype == TJ_BOOL) return emit_binary(e, op == OP_MUL || op == OP_MIN ? LLVMAnd : LLVMOr, x, y);
    if (op == OP_OR) return emit_binary(e, LLVMOr, x, y);
    if (op == OP_ADD) return emit_binary(e, is_float ? LLVMFAdd : LLVMAdd, x, y);
    if (op == OP_MUL) return emit_binary(e, is_float ? LLVMFMul : LLVMMul, x, y);
    if (is_float) return keep_nan(e, dtype, float_extreme(e, op, x, y), y);
    const char *name =
        op == OP_MAX ? (is_signed ? "llvm.smax" : "llvm.umax") : (is_signed ? "llvm.smin" : "llvm.umin");
    return call_like(e, name, (LLVMValueRef[]){x, y}, 2);
}

LLVMValueRef emit_fold(Emitter *e, const Expr *reduce, LLVMValueRef x, LLVMValueRef y) {
    if (reduce->bits && reduce->op == OP_MAX) return float_extreme(e, OP_MAX, x, y);
    return emit_combine(e, reduce->op, reduce->dtype, x, y);
}

static LLVMValueRef emit_shift(Emitter *e, Op op, tj_dtype dtype, LLVMValueRef x, LLVMValueRef count) {
    int lanes = lanes_of(e, x);
    LLVMValueRef most = constant_bits(e, dtype, (uint64_t)dtype_bits(dtype) - 1, lanes);
    LLVMValueRef within = compare_ints(e, LLVMIntULE, count, most),
                 limited = emit_select(e, within, count, most);
    if (op == OP_SHIFT_RIGHT && dtype_is(dtype, DTYPE_SIGNED)) return emit_binary(e, LLVMAShr, x, limited);
    return emit_select(e, within, emit_binary(e, op == OP_SHIFT_LEFT ? LLVMShl : LLVMLShr, x, limited),
                       constant_bits(e, dtype, 0, lanes));
}

static LLVMValueRef emit_comparison(Emitter *e, Op op, tj_dtype dtype, LLVMValueRef *x) {
    static const struct {
        LLVMRealPredicate real;
        LLVMIntPredicate with_sign, without_sign;
    } predicates[] = {{LLVMRealOEQ, LLVMIntEQ, LLVMIntEQ},
                      {LLVMRealUNE, LLVMIntNE, LLVMIntNE},
                      {LLVMRealOLT, LLVMIntSLT, LLVMIntULT},
                      {LLVMRealOLE, LLVMIntSLE, LLVMIntULE}};
    int row = op == OP_EQUAL ? 0 : op == OP_NOT_EQUAL ? 1 : op == OP_LESS ? 2 : 3;
    if (dtype_is(dtype, DTYPE_FLOAT)) return compare_floats(e, predicates[row].real, x[0], x[1]);
    return compare_ints(
        e, dtype_is(dtype, DTYPE_SIGNED) ? predicates[row].with_sign : predicates[row].without_sign, x[0],
        x[1]);
}

static bool is_number(const Expr *expr) {
    return expr->kind == EXPR_CONSTANT && !isnan(element_to_double(expr->dtype, &expr->bits, 0));
}

static LLVMValueRef emit_float_op(Emitter *e, const Expr *expr, LLVMValueRef *x) {
    bool rounds = e->machine->rounds;
    switch (expr->op) {
    case OP_NEG: return e->llvm->BuildFNeg(builder_here(e), x[0], "");
    case OP_ABS: return call_like(e, "llvm.fabs", x, 1);
    case OP_SQRT: return call_like(e, "llvm.sqrt", x, 1);
    case OP_SUB: return emit_binary(e, LLVMFSub, x[0], x[1]);
    case OP_DIV: return emit_binary(e, LLVMFDiv, x[0], x[1]);
    case OP_FLOOR: return rounds ? call_like(e, "llvm.floor", x, 1) : call_library(e, expr, x);
    case OP_CEIL: return rounds ? call_like(e, "llvm.ceil", x, 1) : call_library(e, expr, x);
    case OP_TRUNC: return rounds ? call_like(e, "llvm.trunc", x, 1) : call_library(e, expr, x);
    case OP_ROUND: return rounds ? call_like(e, "llvm.roundeven", x, 1) : call_library(e, expr, x);
    default: return call_library(e, expr, x);
    }
}

static LLVMValueRef emit_integer_op(Emitter *e, const Expr *expr, LLVMValueRef *x) {
    tj_dtype dtype = expr->dtype;
    bool is_signed = dtype_is(dtype, DTYPE_SIGNED);
    LLVMValueRef zero = e->llvm->ConstNull(e->llvm->TypeOf(x[0]));
    switch (expr->op) {
    case OP_NEG: return emit_binary(e, LLVMSub, zero, x[0]);
    case OP_ABS:
        return is_signed ? emit_combine(e, OP_MAX, dtype, x[0], emit_binary(e, LLVMSub, zero, x[0])) : x[0];
    case OP_NOT:
        return emit_binary(e, LLVMXor, x[0],
                           constant_bits(e, dtype,
                                         dtype == TJ_BOOL ? 1 : UINT64_MAX >> (64 - dtype_bits(dtype)),
                                         lanes_of(e, x[0])));
    case OP_FLOOR:
    case OP_CEIL:
    case OP_TRUNC:
    case OP_ROUND: return x[0];
    case OP_SUB: return emit_binary(e, LLVMSub, x[0], x[1]);
    case OP_DIV: return emit_binary(e, is_signed ? LLVMSDiv : LLVMUDiv, x[0], x[1]);
    case OP_REM: return emit_binary(e, is_signed ? LLVMSRem : LLVMURem, x[0], x[1]);
    case OP_AND: return emit_binary(e, LLVMAnd, x[0], x[1]);
    case OP_OR: return emit_binary(e, LLVMOr, x[0], x[1]);
    case OP_XOR: return emit_binary(e, LLVMXor, x[0], x[1]);
    case OP_SHIFT_LEFT:
    case OP_SHIFT_RIGHT: return emit_shift(e, expr->op, dtype, x[0], x[1]);
    default: return call_library(e, expr, x);
    }
}

static bool is_limit(const Expr *expr, Op op) {
    return expr->kind == EXPR_OP && expr->op == op && expr->operands[1]->kind == EXPR_CONSTANT &&
           fabs(element_to_double(expr->dtype, &expr->operands[1]->bits, 0)) < INT32_MAX;
}

/* Whether it makes an integer of a float that is clamped within int32, as quantizing does. */
static bool casts_clamped(const Expr *cast) {
    const Expr *x = cast->operands[0];
    return dtype_is(x->dtype, DTYPE_FLOAT) && dtype_is(cast->dtype, DTYPE_INTEGER) &&
           cast->dtype != TJ_UINT64 && is_limit(x, OP_MIN) && is_limit(x->operands[0], OP_MAX);
}

static LLVMValueRef truncate_clamped(Emitter *e, LLVMValueRef x, tj_dtype to) {
    LLVMValueRef number =
        emit_select(e, compare_floats(e, LLVMRealORD, x, x), x, e->llvm->ConstNull(e->llvm->TypeOf(x)));
    return resize_int(e, emit_conversion(e, LLVMFPToSI, number, value_type(e, TJ_INT32, lanes_of(e, x))),
                      TJ_INT32, to);
}

LLVMValueRef emit_op(Emitter *e, const Expr *expr, LLVMValueRef *x) {
    tj_dtype from = expr->operands[0]->dtype;
    switch (expr->op) {
    case OP_CAST:
        return casts_clamped(expr) ? truncate_clamped(e, x[0], expr->dtype)
                                   : emit_cast(e, x[0], from, expr->dtype);
    case OP_BITCAST:
        return emit_conversion(e, LLVMBitCast, x[0], value_type(e, expr->dtype, lanes_of(e, x[0])));
    case OP_SELECT: return emit_select(e, x[0], x[1], x[2]);
    case OP_MIN:
    case OP_MAX:
        if (dtype_is(from, DTYPE_FLOAT) && is_number(expr->operands[1]))
            return float_extreme(e, expr->op, x[0], x[1]);
        return emit_combine(e, expr->op, from, x[0], x[1]);
    case OP_ADD:
    case OP_MUL: return emit_combine(e, expr->op, from, x[0], x[1]);
    case OP_EQUAL:
    case OP_NOT_EQUAL:
    case OP_LESS:
    case OP_LESS_EQUAL: return emit_comparison(e, expr->op, from, x);
    default: return dtype_is(from, DTYPE_FLOAT) ? emit_float_op(e, expr, x) : emit_integer_op(e, expr, x);
    }
}
