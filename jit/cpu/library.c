#include "jit/cpu/library.h"

#include <math.h>

/* clang-format off */
#define FLOAT_FUNCTIONS(X) \
    X(FLOOR, floor) X(CEIL, ceil) X(TRUNC, trunc) X(ROUND, nearbyint) X(EXP, exp) X(EXPM1, expm1) \
    X(LOG, log) X(LOG1P, log1p) X(ERF, erf) X(SIN, sin) X(COS, cos) X(TAN, tan) \
    X(ASIN, asin) X(ACOS, acos) X(ATAN, atan) X(SINH, sinh) X(COSH, cosh) X(TANH, tanh) \
    X(ASINH, asinh) X(ACOSH, acosh) X(ATANH, atanh) X(REM, fmod) X(POW, pow) X(ATAN2, atan2) \
    X(LOG2, log2) X(LOG10, log10) X(ERFC, erfc)
/* clang-format on */

#define AS_FUNCTION(ID, function) (LibraryFunction) function,
const LibraryFunction kernel_library[] = {(LibraryFunction)signed_power, (LibraryFunction)unsigned_power,
                                          FLOAT_FUNCTIONS(AS_FUNCTION)};

int library_size(void) {
    return COUNT_OF(kernel_library);
}

LibraryFunction *library_with_room(Arena *arena, int more) {
    LibraryFunction *table = ARENA_NEW(arena, LibraryFunction, (size_t)(library_size() + more));
    for (int i = 0; table && i < library_size(); i++)
        table[i] = kernel_library[i];
    return table;
}

const char *library_name(int place) {
#define AS_NAME(ID, function) #function,
    static const char *const names[] = {"signed_power", "unsigned_power", FLOAT_FUNCTIONS(AS_NAME)};
    return names[place];
}

int library_place(Op op, tj_dtype dtype) {
#define AS_OP(ID, function) OP_##ID,
    static const Op ops[] = {FLOAT_FUNCTIONS(AS_OP)};
    if (!dtype_is(dtype, DTYPE_FLOAT))
        return op != OP_POW ? -1 : dtype_is(dtype, DTYPE_SIGNED) ? SIGNED_POWER : UNSIGNED_POWER;
    for (int i = 0; i < COUNT_OF(ops); i++)
        if (ops[i] == op) return FIRST_FLOAT_FUNCTION + i;
    return -1;
}
