/* The sum of two products of 16-bit integers. x86 has an instruction for it, which LLVM joins with the
 * addition where the processor has VNNI. Elsewhere it is two widening multiply-adds. */
#include "jit/cpu/llvm/emitter.h"

static LLVMValueRef make_halves(Emitter *e, const void *what) {
    const Expr *word = what;
    LLVMValueRef value = emit_expr(e, word);
    int count = 2 * (lanes_of(e, value) ? lanes_of(e, value) : 1);
    bool has_bytes = word->dtype == TJ_INT16;
    value = emit_conversion(e, LLVMBitCast, value, value_type(e, has_bytes ? TJ_INT8 : TJ_INT16, count));
    return has_bytes ? emit_conversion(e, LLVMSExt, value, value_type(e, TJ_INT16, count)) : value;
}

static bool are_neighbours(Emitter *e, const Expr *first, const Expr *second) {
    return first->kind == EXPR_LOAD && second->kind == EXPR_LOAD && first->buffer == second->buffer &&
           !first->operand_count && !second->operand_count &&
           dim_is(dim_sub(&e->arena, second->index, first->index), 1);
}

/* The two left operands, side by side in each lane. */
static LLVMValueRef make_left_pairs(Emitter *e, const void *what) {
    const Expr *dot = what;
    int lanes = (int)vector_axis(e, dot->depends)->extent.constant;
    LLVMValueRef pair = e->llvm->GetPoison(value_type(e, TJ_INT16, 2));
    if (are_neighbours(e, dot->operands[0], dot->operands[1])) {
        Expr both = *dot->operands[0];
        both.dtype = TJ_INT32;
        pair = emit_load(e, &both);
    } else {
        for (int i = 0; i < 2; i++)
            pair = with_lane(e, pair, i, emit_expr(e, dot->operands[i]));
        pair = emit_conversion(e, LLVMBitCast, pair, e->i32);
    }
    return emit_conversion(e, LLVMBitCast, splat(e, pair, lanes), value_type(e, TJ_INT16, 2 * lanes));
}

static const char *instruction_for(const Machine *machine, int lanes) {
    if (lanes > machine->dot_lanes) return NULL;
    switch (lanes) {
    case 4: return "llvm.x86.sse2.pmadd.wd";
    case 8: return "llvm.x86.avx2.pmadd.wd";
    case 16: return "llvm.x86.avx512.pmaddw.d.512";
    default: return NULL;
    }
}

static LLVMValueRef every_other(Emitter *e, LLVMValueRef halves, int first, int lanes) {
    if (!lanes) return lane_of(e, halves, first);
    return e->llvm->BuildShuffleVector(builder_here(e), halves, halves,
                                       constant_ramp(e, e->i32, first, 2, lanes), "");
}

LLVMValueRef emit_dot(Emitter *e, const Expr *dot, LLVMValueRef sum) {
    const Expr *word = dot->operands[2];
    const Axis *vector = vector_axis(e, word->depends);
    int lanes = vector ? (int)vector->extent.constant : 0;
    LLVMValueRef right = emit_once(e, (Identity){word, 2, 0}, word->depends, false, make_halves, word);
    const char *instruction = instruction_for(e->machine, lanes);
    if (instruction) {
        AxisSet depends = dot->operands[0]->depends | dot->operands[1]->depends;
        LLVMValueRef left = emit_once(e, (Identity){dot, 3, 0}, depends, false, make_left_pairs, dot);
        return emit_binary(e, LLVMAdd, sum,
                           call_intrinsic(e, instruction, NULL, 0, (LLVMValueRef[]){left, right}, 2));
    }
    LLVMTypeRef wide = value_type(e, TJ_INT32, lanes);
    for (int i = 0; i < 2; i++) {
        LLVMValueRef x = emit_conversion(e, LLVMSExt, splat(e, emit_expr(e, dot->operands[i]), lanes), wide);
        LLVMValueRef y = emit_conversion(e, LLVMSExt, every_other(e, right, i, lanes), wide);
        sum = emit_binary(e, LLVMAdd, sum, splat(e, emit_binary(e, LLVMMul, x, y), lanes_of(e, sum)));
    }
    return sum;
}
