/* The sum of a few products of narrow integers, by the processor's instruction for that if it has one. */
#include "jit/cpu/llvm/emitter.h"

#include <string.h>

static int count_terms(const Expr *dot) {
    return dot->operand_count - 1;
}

static tj_dtype left_dtype(const Expr *dot) {
    return dot->operands[1]->dtype;
}

/* The parts of the word, each as wide as a left operand. */
static LLVMValueRef make_parts(Emitter *e, const void *what) {
    const Expr *dot = what, *word = dot->operands[0];
    LLVMValueRef value = emit_expr(e, word);
    int count = count_terms(dot) * (lanes_of(e, value) ? lanes_of(e, value) : 1);
    LLVMTypeRef parts = value_type(e, left_dtype(dot), count);
    if (word->dtype == TJ_INT32) return emit_conversion(e, LLVMBitCast, value, parts);
    return emit_conversion(e, LLVMSExt, emit_conversion(e, LLVMBitCast, value, value_type(e, TJ_INT8, count)),
                           parts);
}

static bool has_neighbours(Emitter *e, const Expr *dot) {
    const Expr *first = dot->operands[1];
    for (int i = 0; i < count_terms(dot); i++) {
        const Expr *x = dot->operands[i + 1];
        if (x->kind != EXPR_LOAD || x->operand_count || x->buffer != first->buffer ||
            !dim_is(dim_sub(&e->arena, x->index, first->index), i))
            return false;
    }
    return true;
}

/* The left operands, side by side in each lane. */
static LLVMValueRef make_left(Emitter *e, const void *what) {
    const Expr *dot = what;
    int lanes = (int)vector_axis(e, dot->depends)->extent.constant, terms = count_terms(dot);
    LLVMValueRef word = e->llvm->GetPoison(value_type(e, left_dtype(dot), terms));
    if (has_neighbours(e, dot)) {
        Expr all = *dot->operands[1];
        all.dtype = TJ_INT32;
        word = emit_load(e, &all);
    } else {
        for (int i = 0; i < terms; i++)
            word = with_lane(e, word, i, emit_expr(e, dot->operands[i + 1]));
        word = emit_conversion(e, LLVMBitCast, word, e->i32);
    }
    return emit_conversion(e, LLVMBitCast, splat(e, word, lanes),
                           value_type(e, left_dtype(dot), terms * lanes));
}

/* For vectors of 4, 8 and 16 lanes. */
typedef const char *const X86Instruction[3];

static X86Instruction add_pairs = {"llvm.x86.sse2.pmadd.wd", "llvm.x86.avx2.pmadd.wd",
                                   "llvm.x86.avx512.pmaddw.d.512"},
                      add_byte_pairs = {"llvm.x86.ssse3.pmadd.ub.sw.128", "llvm.x86.avx2.pmadd.ub.sw",
                                        "llvm.x86.avx512.pmaddubs.w.512"},
                      add_bytes = {"llvm.x86.avx512.vpdpbusd.128", "llvm.x86.avx512.vpdpbusd.256",
                                   "llvm.x86.avx512.vpdpbusd.512"};

/* Versions of LLVM declare these with lanes of different widths. */
static LLVMValueRef call_x86(Emitter *e, X86Instruction instruction, int lanes, LLVMValueRef *arguments,
                             int count) {
    const Llvm *llvm = e->llvm;
    const char *name = instruction[lanes / 8];
    LLVMValueRef declared =
        llvm->GetIntrinsicDeclaration(e->module, llvm->LookupIntrinsicID(name, strlen(name)), NULL, 0);
    for (int i = 0; i < count; i++)
        arguments[i] = emit_conversion(e, LLVMBitCast, arguments[i],
                                       llvm->TypeOf(llvm->GetParam(declared, (unsigned)i)));
    return call_intrinsic(e, name, NULL, 0, arguments, count);
}

/* A kernel that prepares weights runs on the host, whatever machine it was lowered for. */
static bool has_instruction(const Machine *machine, const Expr *dot, int lanes) {
    if (lanes > machine->dot_lanes || (lanes != 4 && lanes != 8 && lanes != 16)) return false;
    if (machine->byte_products == BYTES_SIGNED) return left_dtype(dot) == TJ_INT8;
    return left_dtype(dot) == TJ_INT16 ||
           ((left_dtype(dot) == TJ_UINT8 || dot->bits) && machine->byte_products != BYTES_NONE);
}

/* Without VNNI, a sum of dots of nibbles is carried as two int16 in each lane, and widened once. */
static LLVMValueRef add_halves(Emitter *e, LLVMValueRef sum, LLVMValueRef halves) {
    LLVMValueRef added =
        emit_binary(e, LLVMAdd, emit_conversion(e, LLVMBitCast, sum, e->llvm->TypeOf(halves)), halves);
    return emit_conversion(e, LLVMBitCast, added, e->llvm->TypeOf(sum));
}

LLVMValueRef finish_dots(Emitter *e, const Expr *term, LLVMValueRef sum) {
    while (term->kind == EXPR_PREFETCH)
        term = term->operands[0];
    int lanes = lanes_of(e, sum);
    if (term->kind != EXPR_DOT || !term->bits || e->machine->byte_products != BYTES_SATURATING ||
        !has_instruction(e->machine, term, lanes))
        return sum;
    return call_x86(e, add_pairs, lanes, (LLVMValueRef[]){sum, constant_bits(e, TJ_INT16, 1, 2 * lanes)}, 2);
}

static LLVMValueRef by_instruction(Emitter *e, const Expr *dot, int lanes, LLVMValueRef right,
                                   LLVMValueRef sum) {
    AxisSet depends = 0;
    for (int i = 1; i < dot->operand_count; i++)
        depends |= dot->operands[i]->depends;
    LLVMValueRef x[] = {sum, emit_once(e, (Identity){dot, 3, 0}, depends, false, make_left, dot), right};
    if (e->machine->byte_products == BYTES_SIGNED) {
        LLVMTypeRef types[] = {e->llvm->TypeOf(sum), e->llvm->TypeOf(right)};
        return call_intrinsic(e, "llvm.aarch64.neon.sdot", types, COUNT_OF(types), x, 3);
    }
    /* The unsigned factor goes first. */
    if (dot->bits) x[2] = x[1], x[1] = right;
    if (left_dtype(dot) != TJ_INT16) {
        if (e->machine->byte_products == BYTES_UNSIGNED) return call_x86(e, add_bytes, lanes, x, 3);
        x[1] = call_x86(e, add_byte_pairs, lanes, x + 1, 2);
        if (dot->bits) return add_halves(e, sum, x[1]);
        x[2] = constant_bits(e, TJ_INT16, 1, 2 * lanes);
    }
    /* LLVM joins the two where the processor has VNNI. */
    return emit_binary(e, LLVMAdd, sum, call_x86(e, add_pairs, lanes, x + 1, 2));
}

static LLVMValueRef term_by_term(Emitter *e, const Expr *dot, int lanes, LLVMValueRef right,
                                 LLVMValueRef sum) {
    LLVMTypeRef wide = value_type(e, TJ_INT32, lanes);
    for (int i = 0; i < count_terms(dot); i++) {
        LLVMValueRef x = emit_conversion(e, left_dtype(dot) == TJ_UINT8 ? LLVMZExt : LLVMSExt,
                                         splat(e, emit_expr(e, dot->operands[i + 1]), lanes), wide);
        LLVMValueRef part =
            lanes ? e->llvm->BuildShuffleVector(builder_here(e), right, right,
                                                constant_ramp(e, e->i32, i, count_terms(dot), lanes), "")
                  : lane_of(e, right, i);
        LLVMValueRef product = emit_binary(e, LLVMMul, x, emit_conversion(e, LLVMSExt, part, wide));
        sum = emit_binary(e, LLVMAdd, sum, splat(e, product, lanes_of(e, sum)));
    }
    return sum;
}

LLVMValueRef emit_dot(Emitter *e, const Expr *dot, LLVMValueRef sum) {
    const Expr *word = dot->operands[0];
    const Axis *vector = vector_axis(e, word->depends);
    int lanes = vector ? (int)vector->extent.constant : 0;
    LLVMValueRef right =
        emit_once(e, (Identity){word, 2, count_terms(dot)}, word->depends, false, make_parts, dot);
    return has_instruction(e->machine, dot, lanes) ? by_instruction(e, dot, lanes, right, sum)
                                                   : term_by_term(e, dot, lanes, right, sum);
}
