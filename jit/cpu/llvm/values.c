/* Types, constants and single instructions, alike for scalars and vectors. */
#include "jit/cpu/llvm/emitter.h"

#include <string.h>

static LLVMTypeRef widened(Emitter *e, LLVMTypeRef type, int lanes) {
    return lanes ? e->llvm->VectorType(type, (unsigned)lanes) : type;
}

static LLVMTypeRef bits_type(Emitter *e, tj_dtype dtype) {
    return e->llvm->IntTypeInContext(e->context, dtype == TJ_BOOL ? 1 : 8 * (unsigned)tj_dtype_size(dtype));
}

LLVMTypeRef value_type(Emitter *e, tj_dtype dtype, int lanes) {
    if (dtype == TJ_FLOAT32) return widened(e, e->llvm->FloatTypeInContext(e->context), lanes);
    if (dtype == TJ_FLOAT64) return widened(e, e->llvm->DoubleTypeInContext(e->context), lanes);
    return widened(e, bits_type(e, dtype), lanes);
}

int lanes_of(Emitter *e, LLVMValueRef value) {
    LLVMTypeRef type = e->llvm->TypeOf(value);
    return e->llvm->GetTypeKind(type) == LLVMVectorTypeKind ? (int)e->llvm->GetVectorSize(type) : 0;
}

LLVMValueRef constant_int(Emitter *e, LLVMTypeRef type, int64_t number) {
    return e->llvm->ConstInt(type, (unsigned long long)number, number < 0);
}

LLVMValueRef constant_bits(Emitter *e, tj_dtype dtype, uint64_t bits, int lanes) {
    return splat(e,
                 emit_conversion(e, LLVMBitCast, e->llvm->ConstInt(bits_type(e, dtype), bits, false),
                                 value_type(e, dtype, 0)),
                 lanes);
}

LLVMValueRef constant_ramp(Emitter *e, LLVMTypeRef type, int64_t start, int64_t step, int lanes) {
    LLVMValueRef elements[MOST_LANES];
    for (int i = 0; i < lanes; i++)
        elements[i] = constant_int(e, type, start + i * step);
    return e->llvm->ConstVector(elements, (unsigned)lanes);
}

LLVMValueRef splat(Emitter *e, LLVMValueRef value, int lanes) {
    if (lanes == 0 || lanes_of(e, value)) return value;
    /* A mask has lanes as wide as its data, and is cheaper widened before it is copied than after. */
    if (e->llvm->TypeOf(value) == bits_type(e, TJ_BOOL)) {
        LLVMValueRef wide = splat(e, emit_conversion(e, LLVMSExt, value, e->i32), lanes);
        return compare_ints(e, LLVMIntSLT, wide, e->llvm->ConstNull(e->llvm->TypeOf(wide)));
    }
    LLVMValueRef nothing = e->llvm->GetPoison(widened(e, e->llvm->TypeOf(value), lanes));
    LLVMValueRef first = with_lane(e, nothing, 0, value);
    return e->llvm->BuildShuffleVector(builder_here(e), first, nothing, constant_ramp(e, e->i32, 0, 0, lanes),
                                       "");
}

LLVMValueRef lane_of(Emitter *e, LLVMValueRef value, int lane) {
    return lanes_of(e, value)
               ? e->llvm->BuildExtractElement(builder_here(e), value, constant_int(e, e->i32, lane), "")
               : value;
}

LLVMValueRef with_lane(Emitter *e, LLVMValueRef vector, int lane, LLVMValueRef element) {
    return lanes_of(e, vector) ? e->llvm->BuildInsertElement(builder_here(e), vector, element,
                                                             constant_int(e, e->i32, lane), "")
                               : element;
}

LLVMValueRef emit_binary(Emitter *e, LLVMOpcode opcode, LLVMValueRef x, LLVMValueRef y) {
    return e->llvm->BuildBinOp(builder_here(e), opcode, x, y, "");
}

LLVMValueRef emit_conversion(Emitter *e, LLVMOpcode opcode, LLVMValueRef x, LLVMTypeRef type) {
    return e->llvm->BuildCast(builder_here(e), opcode, x, type, "");
}

LLVMValueRef emit_select(Emitter *e, LLVMValueRef condition, LLVMValueRef x, LLVMValueRef y) {
    return e->llvm->BuildSelect(builder_here(e), condition, x, y, "");
}

LLVMValueRef compare_ints(Emitter *e, LLVMIntPredicate predicate, LLVMValueRef x, LLVMValueRef y) {
    return e->llvm->BuildICmp(builder_here(e), predicate, x, y, "");
}

void transpose_rows(Emitter *e, LLVMValueRef *rows, int side) {
    for (int block = 1; block < side; block *= 2) {
        LLVMValueRef picks[2][MOST_LANES];
        for (int lane = 0; lane < side; lane++) {
            picks[0][lane] = constant_int(e, e->i32, lane & block ? side + (lane ^ block) : lane);
            picks[1][lane] = constant_int(e, e->i32, lane & block ? side + lane : lane | block);
        }
        for (int row = 0; row < side; row++) {
            LLVMValueRef upper = rows[row], lower = rows[row | block];
            for (int i = 0; i < 2 && !(row & block); i++)
                rows[row + i * block] = e->llvm->BuildShuffleVector(
                    builder_here(e), upper, lower, e->llvm->ConstVector(picks[i], (unsigned)side), "");
        }
    }
}

LLVMValueRef all_lanes(Emitter *e, LLVMValueRef mask) {
    return lanes_of(e, mask) ? call_like(e, "llvm.vector.reduce.and", &mask, 1) : mask;
}

LLVMValueRef call_intrinsic(Emitter *e, const char *name, LLVMTypeRef *types, int type_count,
                            LLVMValueRef *arguments, int count) {
    const Llvm *llvm = e->llvm;
    LLVMValueRef function = llvm->GetIntrinsicDeclaration(
        e->module, llvm->LookupIntrinsicID(name, strlen(name)), types, (size_t)type_count);
    return llvm->BuildCall2(builder_here(e), llvm->GlobalGetValueType(function), function, arguments,
                            (unsigned)count, "");
}

LLVMValueRef call_like(Emitter *e, const char *name, LLVMValueRef *arguments, int count) {
    LLVMTypeRef type = e->llvm->TypeOf(arguments[0]);
    return call_intrinsic(e, name, &type, 1, arguments, count);
}

/* No alignment is promised: weights are read where a file has them. */
LLVMValueRef load_from(Emitter *e, LLVMTypeRef type, LLVMValueRef pointer) {
    LLVMValueRef value = e->llvm->BuildLoad2(builder_here(e), type, pointer, "");
    e->llvm->SetAlignment(value, 1);
    return value;
}

LLVMValueRef element_pointer(Emitter *e, LLVMTypeRef type, LLVMValueRef base, LLVMValueRef offset) {
    return e->llvm->BuildGEP2(builder_here(e), type, base, &offset, 1, "");
}
