/* The rules of fusion. None lets real work be done twice. */
#include "jit/lower/fusibility.h"

#include <limits.h>

enum {
    MOST_FUSED_OPS = 160, /* keeps recursion shallow, and compile time in proportion to the graph */
    MOST_REDUCTIONS = 4,  /* in one kernel */
    MOST_COPIES = 4,      /* places that compute one cheap value */
    MOST_RECOMPUTED = 4,  /* ops in a row that are computed in several places */
    MOST_INDEX_SIZE = 60, /* atoms in an index; a long chain of views is cut by a copy */
};

AxisSet access_depends(const Access *access, int rank) {
    AxisSet depends = 0;
    for (int axis = 0; axis < rank; axis++)
        depends |= index_depends(access->site.fused->k, access->index[axis]);
    return depends;
}

/* Whether the access may come back to elements, in ways that its axes do not show. */
static bool revisits(const Access *access, int rank) {
    for (int axis = 0; axis < rank; axis++)
        if (index_is_computed(access->index[axis])) return true;
    return access->site.overlapping;
}

/* Whether each index is the counter of an axis of the kernel's own, with the same extent. No two may share
 * one, since that reads only a diagonal. */
static bool reads_plainly(const Lowering *l, const Value *value, const Access *access) {
    const Kernel *k = access->site.fused->k;
    AxisSet unused = nest_set(&k->nest);
    for (int axis = 0; axis < value->type.rank; axis++) {
        Dim extent = lowered(l, value)->shape[axis];
        const char *name = dim_symbol_name(access->index[axis]);
        if (dim_is(extent, 1)) continue;
        if (!name || name[0] != 'i') return false;
        const Axis *counted = k->axes.at[symbol_number(name)];
        if (!(unused & axis_bit(counted)) || !dim_equal(counted->extent, extent)) return false;
        unused &= ~axis_bit(counted);
    }
    return true;
}

AxisSet repeated_axes(const Value *value, const Access *access) {
    return nest_set(&access->site.fused->k->nest) & ~access_depends(access, value->type.rank);
}

/* A statistic of a row can be computed once in the kernel that goes on to use it all along that row. */
static bool fits_row(const Lowering *l, const Value *value, const Access *access) {
    const Fused *fused = access->site.fused;
    AxisSet repeated = repeated_axes(value, access);
    if (fused->has_contraction || fused->k->scheduled || fused->k->updated) return false;
    return !repeated || (reads_plainly(l, value, access) && (!fused->k->row || fused->k->row == repeated));
}

static bool can_fuse_reduction(const Lowering *l, const Value *value, const Access *access) {
    const Fused *fused = access->site.fused;
    bool inside_reduction = (access_depends(access, value->type.rank) & ~nest_set(&fused->k->nest)) != 0;
    if (lowered(l, value)->split.slabs && (repeated_axes(value, access) || fused->feeds)) return false;
    return fused->reductions < MOST_REDUCTIONS && !inside_reduction && !access->site.when &&
           !revisits(access, value->type.rank) && fits_row(l, value, access);
}

/* Whether the kernel only maps elements so far, and this access reads each of the value's exactly once. */
static bool is_plain_map(const Lowering *l, const Value *value, const Access *access) {
    const Fused *fused = access->site.fused;
    return !fused->has_contraction && !fused->reductions && !fused->k->scheduled && !fused->k->updated &&
           fused->k->stores.count > 0 && fused->k->stores.count <= MOST_HOSTED_STORES &&
           fused->k->stores.at[0]->kind == EXPR_STORE && !access->site.when &&
           reads_plainly(l, value, access) && !repeated_axes(value, access);
}

static bool is_cheap(const Lowering *l, const Node *node) {
    int large_inputs = 0;
    for (int i = 0; i < node->input_count; i++)
        large_inputs += dims_equal(dims_of(node->inputs[i]), dims_of(node->results[0])) &&
                        !made_by(node->inputs[i], OP_BROADCAST);
    bool slow = op_is(node->op, OP_COSTLY) || node->op == OP_DIV || node->op == OP_SQRT;
    return node->op == OP_PAD || (op_is(node->op, OP_ELEMENTWISE) && !slow && large_inputs <= 1 &&
                                  !lowered(l, node->results[0])->after_contraction);
}

static bool can_fuse_map(const Lowering *l, const Node *node, const Access *access) {
    const Value *value = node->results[0];
    const Lowered *info = lowered(l, value);
    bool cheap = is_cheap(l, node) && access->site.recomputed < MOST_RECOMPUTED;
    if (info->access_count > 1 && (!cheap || info->access_count > MOST_COPIES)) return false;
    if (revisits(access, value->type.rank)) return node->op == OP_PAD;
    if (!(access->site.open & ~access_depends(access, value->type.rank))) return true;
    /* The value is broadcast. A scalar is computed once, before all loops. */
    return type_static_count(&value->type) == 1 || (info->after_reduction && fits_row(l, value, access));
}

bool is_reduction(const Node *node) {
    return op_is(node->op, OP_REDUCTION) || node->op == OP_FOLD;
}

static bool can_fuse_into(const Lowering *l, const Node *node, const Access *access) {
    const Value *value = node->results[0];
    const Fused *fused = access->site.fused;
    if (is_view(node)) {
        for (int axis = 0; axis < value->type.rank; axis++)
            if (access->index[axis].sum && access->index[axis].sum->size > MOST_INDEX_SIZE) return false;
        return true;
    }
    if (node->input_count == 0) return !access->site.from_memory;
    if (access->site.from_memory || fused->block != node->parent || fused->size >= MOST_FUSED_OPS ||
        (lowered(l, value)->constant && !fused->constant))
        return false;
    bool alone = !lowered(l, value)->accesses->next;
    if (op_is(node->op, OP_CONTRACTION)) return alone && is_plain_map(l, value, access);
    return is_reduction(node) ? alone && can_fuse_reduction(l, value, access) : can_fuse_map(l, node, access);
}

bool can_fuse(const Lowering *l, const Node *node) {
    const Lowered *info = lowered(l, node->results[0]);
    if (info->halo || is_written_whole(node)) return false;
    for (const Access *access = info->accesses; access; access = access->next)
        if (!can_fuse_into(l, node, access)) return false;
    return true;
}

/* Of a place in `block` or inside one of its nodes. The end of the block comes last. */
static int position_in(const Lowering *l, const Block *block, const Node *anchor, const Block *place) {
    if (!anchor && place == block) return INT_MAX;
    return lower_position(l, anchor ? anchor : place->owner);
}

static Access *first_reader(const Lowering *l, const Node *node, int *position) {
    Access *first = NULL;
    for (Access *access = lowered(l, node->results[0])->accesses; access; access = access->next) {
        const Fused *fused = access->site.fused;
        int own = position_in(l, node->parent, fused->anchor, fused->block);
        if (access == lowered(l, node->results[0])->accesses || own < *position) {
            first = access;
            *position = own;
        } else if (own == *position) {
            first = NULL;
        }
    }
    return first;
}

static bool stores_in_step(const Access *access, const Storage *to, int rank) {
    Kernel *k = access->site.fused->k;
    Dim address = storage_address(k->arena, to, (Dims){access->index, rank});
    return !k->nest.count || index_is_contiguous(k, address, k->nest.at[k->nest.count - 1]);
}

Access *find_host(const Lowering *l, const Node *node, const Delivery *at) {
    const Value *value = node->results[0];
    const Lowered *info = lowered(l, value);
    int position = 0;
    Access *access = first_reader(l, node, &position);
    if (!access || at->overwrites_state || info->constant ||
        !op_is(node->op, OP_ELEMENTWISE | OP_CONTRACTION) || is_view(node) || is_written_whole(node) ||
        (at->anchor && lower_position(l, at->anchor) <= position))
        return NULL;
    const Fused *host = access->site.fused;
    if (host->feeds || host->overwrites_state || host->k->stores.count >= MOST_HOSTED_STORES ||
        !is_plain_map(l, value, access) || access->site.from_memory || host->block != node->parent ||
        host->size >= MOST_FUSED_OPS)
        return NULL;
    return stores_in_step(access, &at->to, value->type.rank) ? access : NULL;
}
