/* Which loads and stores can move several neighbouring elements at once. Every buffer starts at a multiple of
 * VECTOR_BYTES, so an address that is a multiple of a vector's length is aligned. */
#include "jit/cuda/schedule.h"
#include "support/integers.h"

enum { WIDEST_VECTOR = 8 /* each element has its own registers for all that is computed from it */ };

static bool is_multiple(Kernel *k, Dim dim, int of) {
    return dim_is(dim_mod(k->arena, dim, dim_const(of)), 0);
}

bool is_contiguous_along(Kernel *k, Dim address, const Nest *nest) {
    return nest->count && index_is_contiguous(k, address, nest->at[nest->count - 1]);
}

bool comes_in_runs(Kernel *k, const Expr *access, const Axis *axis, int run) {
    int condition = access->kind == EXPR_STORE;
    if (access->operand_count > condition && (access->operands[condition]->depends & axis_bit(axis)))
        return false;
    return index_is_contiguous(k, access->index, axis) && is_multiple(k, axis->extent, run) &&
           is_multiple(k, dim_sub(k->arena, access->index, axis->counter), run);
}

/* The largest elements decide, so that each of a warp's accesses is to one stretch of memory. */
int vector_width(Kernel *k, ExprVec live, const Nest *nest) {
    const Axis *axis = nest->count ? nest->at[nest->count - 1] : NULL;
    if (!axis || axis->ordered) return 1;
    for (int width = WIDEST_VECTOR; width > 1; width /= 2) {
        int64_t largest = 0;
        for (int i = 0; i < live.count; i++) {
            const Expr *expr = live.at[i];
            if ((expr->kind == EXPR_LOAD || expr->kind == EXPR_STORE) && (expr->depends & axis_bit(axis)) &&
                comes_in_runs(k, expr, axis, width))
                largest = max_int(largest, (int64_t)tj_dtype_size(expr->dtype));
        }
        if (largest && largest * width <= VECTOR_BYTES) return width;
    }
    return 1;
}
