/* The arithmetic of optimizers. */
#include "ir/library/optimizers.h"

#include "ir/ops/formula.h"

Value *build_plus_times(Builder *b, Value *x, Value *y, double factor) {
    return factor == 0 ? x : build_add(b, x, build_with(b, OP_MUL, y, factor));
}

Value *build_times_scalar(Builder *b, Value *x, Value *scalar) {
    return build_mul(b, x, build_cast(b, scalar, dtype_of(x)));
}

Value *build_descent(Builder *b, Value *weight, Value *direction, Value *rate) {
    return build_sub(b, weight, build_times_scalar(b, direction, rate));
}

Value *build_momentum(Builder *b, Value **velocity, Value *gradient, Value *push, double memory,
                      bool nesterov) {
    *velocity = build_add(b, build_with(b, OP_MUL, *velocity, memory), push);
    return nesterov ? build_plus_times(b, gradient, *velocity, memory) : *velocity;
}

void build_moments(Builder *b, Moments *moments, Value *gradient, double mean_memory, double square_memory) {
    moments->mean =
        build_plus_times(b, build_with(b, OP_MUL, moments->mean, mean_memory), gradient, 1 - mean_memory);
    /* The small factor comes first, since the square alone may overflow. */
    Value *share = build_mul(b, build_with(b, OP_MUL, gradient, 1 - square_memory), gradient);
    moments->square = build_add(b, build_with(b, OP_MUL, moments->square, square_memory), share);
}

Value *build_bias_correction(Builder *b, double memory, Value *count) {
    return build_from(b, OP_DIV, 1, build_from(b, OP_SUB, 1, build_from(b, OP_POW, memory, count)));
}

Value *build_over_root(Builder *b, Value *x, Value *square, Value *root_factor, double epsilon) {
    Value *root = build_unary(b, OP_SQRT, square);
    if (root_factor) root = build_times_scalar(b, root, root_factor);
    return build_div(b, x, build_with(b, OP_ADD, root, epsilon));
}
