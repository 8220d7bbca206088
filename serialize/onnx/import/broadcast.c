/* ONNX's broadcasting, which also stretches a dynamic extent that happens to be 1. */
#include "serialize/onnx/import/site.h"

static Value *with_unit_extent(Site *s, Value *x, int axis) {
    return build_reshape(s->b, x, dims_spliced(s->b, dims_of(x), rank_of(x) + axis, DIMS(dim_const(1))));
}

/* `axis` counts from the last. Extents that cannot be told apart are equal in nearly every model. */
static void align_axis(Site *s, Value **x, Value **y, int axis) {
    Dim left = dim_of(*x, axis), right = dim_of(*y, axis);
    if (dim_is(left, 1) || dim_is(right, 1) || assume_equal(s, left, right, true)) return;
    if (assume_equal(s, left, dim_const(1), false))
        *x = with_unit_extent(s, *x, axis);
    else if (assume_equal(s, right, dim_const(1), false))
        *y = with_unit_extent(s, *y, axis);
}

void align_operands(Site *s, Value **operands, int count, int skipped) {
    for (int i = 1; i < count; i++)
        for (int j = 0; j < i; j++)
            for (int back = skipped + 1; back <= min_int(rank_of(operands[i]), rank_of(operands[j])); back++)
                align_axis(s, &operands[j], &operands[i], -back);
}

Value *broadcast_binary(Site *s, Op op, Value *x, Value *y) {
    Value *operands[] = {x, y};
    align_operands(s, operands, 2, 0);
    return build_binary(s->b, op, operands[0], operands[1]);
}

Value *broadcast_matmul(Site *s, Value *x, Value *y) {
    Value *operands[] = {x, y};
    align_operands(s, operands, 2, 2);
    return build_matmul(s->b, operands[0], operands[1]);
}
