/* Hints for a tiled kernel. Its epilogue reads and writes a few scattered cache lines after a long sum, in a
 * pattern that the processor does not foresee; so each tile asks for the lines of the next. */
#include "jit/cpu/tiles.h"
#include "jit/lower/lowering.h"

static const Axis *innermost_loop(const Kernel *k) {
    for (int i = k->nest.count - 1; i >= 0; i--)
        if (k->nest.at[i]->kind == AXIS_LOOP || k->nest.at[i]->kind == AXIS_TASK) return k->nest.at[i];
    return NULL;
}

static bool is_worth_a_hint(const Machine *machine, Kernel *k, const Expr *access, const Axis *vector) {
    if (access->kind != EXPR_LOAD && access->kind != EXPR_STORE) return false;
    double bytes = typical_size(access->buffer->count) * (double)tj_dtype_size(access->dtype);
    return bytes > (double)machine->level2_bytes / 2 && access->buffer->kind != BUFFER_SCRATCH &&
           !(index_depends(k, access->index) & ~nest_set(&k->nest)) &&
           !dim_mentions_kind(access->index, SYMBOL_EXPR) && index_is_contiguous(k, access->index, vector);
}

void prefetch_epilogue(const Machine *machine, Kernel *k) {
    const Axis *loop = innermost_loop(k), *vector = k->nest.at[k->nest.count - 1];
    if (!loop || vector->kind != AXIS_VECTOR || k->stores.count > MOST_HOSTED_STORES) return;
    ExprVec live = kernel_live(k);
    Transform next = {.k = k};
    transform_define(&next, loop, dim_offset(k->arena, loop->counter, 1));
    transform_define(&next, vector, dim_const(0));
    for (int i = 0; i < live.count; i++) {
        const Expr *access = live.at[i];
        if (!is_worth_a_hint(machine, k, access, vector) ||
            !(index_depends(k, access->index) & axis_bit(loop)))
            continue;
        Expr *hint = expr_prefetch(k, access->buffer, transform_index(&next, access->index), NEAR_LEVEL1,
                                   expr_bits(k, TJ_BOOL, 0));
        if (hint) VEC_PUSH(k->arena, &k->stores, hint);
    }
}
