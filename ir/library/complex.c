#include "ir/library/complex.h"

#include "ir/ops/formula.h"

#include <math.h>

Value *build_angle(Builder *b, Value *z) {
    if (holds_complex(z)) {
        Parts parts = build_parts(b, z);
        return build_binary(b, OP_ATAN2, parts.imaginary, parts.real);
    }
    Value *angle = build_masked(b, build_with(b, OP_LESS, z, 0), build_like(b, z, M_PI));
    return build_select(b, build_is_nan(b, z), build_unary(b, OP_DETACH, z), angle);
}

Value *build_direction(Builder *b, Value *z) {
    if (!holds_complex(z)) return build_signum(b, z);
    Value *modulus = build_unary(b, OP_ABS, z);
    Value *divisor =
        build_select(b, build_with(b, OP_EQUAL, modulus, 0), build_like(b, modulus, INFINITY), modulus);
    Parts parts = build_parts(b, z);
    Value *real = build_div(b, parts.real, divisor);
    return build_complex(b, (Parts){real, build_div(b, parts.imaginary, divisor)});
}

/* PyTorch's gradient for the modulus is that of its magnitude. */
Value *build_polar(Builder *b, Value *modulus, Value *angle) {
    modulus = build_binary(b, OP_STRAIGHT_THROUGH, modulus, build_unary(b, OP_ABS, modulus));
    Value *real = build_mul(b, modulus, build_unary(b, OP_COS, angle));
    return build_complex(b, (Parts){real, build_mul(b, modulus, build_unary(b, OP_SIN, angle))});
}
