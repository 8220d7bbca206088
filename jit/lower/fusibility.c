/* The rules of fusion. None lets real work be done twice, but to keep a table of all pairs out of memory. */
#include "jit/lower/fusibility.h"

#include <limits.h>

enum {
    MOST_FUSED_OPS = 160,       /* keeps recursion shallow, and compile time in proportion to the graph */
    MOST_REDUCTIONS = 4,        /* in one kernel */
    MOST_COPIES = 4,            /* places that compute one cheap value */
    MOST_RECOMPUTED = 4,        /* ops in a row that are computed in several places */
    MOST_INDEX_SIZE = 60,       /* atoms in an index; a long chain of views is cut by a copy */
    LEAST_PAIR_TABLE = 1 << 22, /* elements; a smaller one is cheap to store */
    LEAST_PAIR_GROWTH = 16,     /* how many times greater than its sources such a table is */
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
        if (dim_mentions_kind(access->index[axis], SYMBOL_EXPR)) return true;
    return access->site.reuse != REUSE_NONE;
}

/* Whether each index is the counter of an axis of the kernel's own, with the same extent. No two may share
 * one, since that reads only a diagonal. */
static bool reads_plainly(const Lowering *l, const Value *value, const Access *access) {
    const Kernel *k = access->site.fused->k;
    AxisSet unused = nest_set(&k->nest);
    for (int axis = 0; axis < value->type.rank; axis++) {
        Dim extent = lowered(l, value)->shape[axis];
        const Axis *counted = counted_axis(k, access->index[axis]);
        if (dim_is(extent, 1)) continue;
        if (!counted || !(unused & axis_bit(counted)) || !dim_equal(counted->extent, extent)) return false;
        unused &= ~axis_bit(counted);
    }
    return true;
}

AxisSet repeated_axes(const Value *value, const Access *access) {
    return nest_set(&access->site.fused->k->nest) & ~access_depends(access, value->type.rank);
}

/* Whether a template or an in-place update has settled the order of the kernel's loops. */
static bool has_fixed_loops(const Fused *fused) {
    return fused->has_contraction || fused->k->scheduled || fused->k->updated;
}

bool is_elementwise_kernel(const Fused *fused) {
    const ExprVec *stores = &fused->k->stores;
    return !has_fixed_loops(fused) && !fused->reductions && stores->count > 0 &&
           stores->count <= MOST_HOSTED_STORES && stores->at[0]->kind == EXPR_STORE;
}

/* A statistic of a row can be computed once in the kernel that goes on to use it all along that row. */
static Obstacle row_obstacle(const Lowering *l, const Value *value, const Access *access) {
    const Fused *fused = access->site.fused;
    AxisSet repeated = repeated_axes(value, access);
    if (has_fixed_loops(fused)) return OBSTACLE_NOT_ELEMENTWISE;
    /* A stage runs a task at a time, and no task has the whole of a row. */
    bool is_the_row = !fused->staged_index && reads_plainly(l, value, access) &&
                      (!fused->k->row || fused->k->row == repeated);
    return repeated && !is_the_row ? OBSTACLE_BROADCAST : OBSTACLE_NONE;
}

static Obstacle reduction_obstacle(const Lowering *l, const Value *value, const Access *access) {
    const Fused *fused = access->site.fused;
    bool is_split = lowered(l, value)->split.slabs != 0;
    if (is_split && repeated_axes(value, access)) return OBSTACLE_BROADCAST;
    if (is_split && is_feeder(fused)) return OBSTACLE_SPLIT_IN_FEEDER;
    if (fused->reductions >= MOST_REDUCTIONS) return OBSTACLE_MANY_REDUCTIONS;
    if (access_depends(access, value->type.rank) & ~nest_set(&fused->k->nest))
        return OBSTACLE_INSIDE_REDUCTION;
    if (access->site.when) return OBSTACLE_CONDITIONAL;
    if (revisits(access, value->type.rank)) return OBSTACLE_REVISITED;
    return row_obstacle(l, value, access);
}

/* An epilogue is an elementwise kernel that reads each of the value's elements exactly once. */
static Obstacle epilogue_obstacle(const Lowering *l, const Value *value, const Access *access) {
    if (!is_elementwise_kernel(access->site.fused)) return OBSTACLE_NOT_ELEMENTWISE;
    if (access->site.when) return OBSTACLE_CONDITIONAL;
    const Fused *fused = access->site.fused;
    if (fused->staged_index) {
        Dims read = {access->index, value->type.rank}, stored = {fused->staged_index, read.count};
        return value->node == fused->producer && dims_equal(read, stored) ? OBSTACLE_NONE
                                                                          : OBSTACLE_REINDEXED;
    }
    if (!reads_plainly(l, value, access)) return OBSTACLE_REINDEXED;
    return repeated_axes(value, access) ? OBSTACLE_BROADCAST : OBSTACLE_NONE;
}

static bool is_cheap(const Lowering *l, const Node *node) {
    /* One index makes a slice. */
    if (node->op == OP_TAKE && rank_of(node->inputs[1]) == 0) return true;
    int large_inputs = 0;
    for (int i = 0; i < node->input_count; i++)
        large_inputs += dims_equal(dims_of(node->inputs[i]), dims_of(node->results[0])) &&
                        !made_by(node->inputs[i], OP_BROADCAST);
    bool slow = op_is(node->op, OP_COSTLY) || node->op == OP_DIV || node->op == OP_SQRT;
    return node->op == OP_PAD || (op_is(node->op, OP_ELEMENTWISE) && !slow && large_inputs <= 1 &&
                                  !lowered(l, node->results[0])->after_contraction);
}

static double typical_count(const Lowering *l, const Value *value) {
    double count = 1;
    for (int axis = 0; axis < value->type.rank; axis++)
        count *= typical_size(lowered(l, value)->shape[axis]);
    return count;
}

static bool is_formula_of_small(const Lowering *l, const Value *value, double most, int *budget) {
    if (typical_count(l, value) <= most) return true;
    const Node *node = value->node;
    if (!node || --*budget < 0 || !(is_view(node) || op_is(node->op, OP_ELEMENTWISE))) return false;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && !is_formula_of_small(l, node->inputs[i], most, budget)) return false;
    return true;
}

/* Such as the differences of all pairs of points, which the gradient of their distances sums in two ways.
 * Stored, it would be far greater than all that goes in or comes out. */
static bool is_summed_pair_table(const Lowering *l, const Value *value) {
    double count = typical_count(l, value);
    if (count < LEAST_PAIR_TABLE) return false;
    for (const Access *access = lowered(l, value)->accesses; access; access = access->next)
        if (!access->site.fused->reductions) return false;
    return is_formula_of_small(l, value, count / LEAST_PAIR_GROWTH, &(int){MOST_FUSED_OPS});
}

static Obstacle elementwise_obstacle(const Lowering *l, const Node *node, const Access *access) {
    const Value *value = node->results[0];
    const Lowered *info = lowered(l, value);
    bool is_trifle = is_cheap(l, node) && access->site.recomputed < MOST_RECOMPUTED;
    if (info->access_count > MOST_COPIES ||
        (info->access_count > 1 && !is_trifle && !is_summed_pair_table(l, value)))
        return OBSTACLE_SEVERAL_READERS;
    if (revisits(access, value->type.rank)) return node->op == OP_PAD ? OBSTACLE_NONE : OBSTACLE_REVISITED;
    bool is_broadcast = (access->site.open & ~access_depends(access, value->type.rank)) != 0;
    /* A scalar is computed once, before all loops. */
    if (!is_broadcast || type_static_count(&value->type) == 1) return OBSTACLE_NONE;
    return info->after_reduction ? row_obstacle(l, value, access) : OBSTACLE_BROADCAST;
}

bool is_reduction(const Node *node) {
    return op_is(node->op, OP_REDUCTION) || node->op == OP_FOLD;
}

static Obstacle view_obstacle(const Value *value, const Access *access) {
    for (int axis = 0; axis < value->type.rank; axis++)
        if (access->index[axis].sum && access->index[axis].sum->size > MOST_INDEX_SIZE)
            return OBSTACLE_LONG_INDEX;
    return OBSTACLE_NONE;
}

/* What keeps any op that computes from joining the reader's kernel. */
static Obstacle reader_obstacle(const Node *node, const Site *site) {
    if (site->reuse == REUSE_HOT_LOOP) return OBSTACLE_HOT_LOOP;
    if (node->input_count == 0) return OBSTACLE_NONE;
    if (site->fused->block != node->parent) return OBSTACLE_OTHER_BLOCK;
    return site->fused->size >= MOST_FUSED_OPS ? OBSTACLE_KERNEL_FULL : OBSTACLE_NONE;
}

static Obstacle access_obstacle(const Lowering *l, const Node *node, const Access *access) {
    const Value *value = node->results[0];
    const Lowered *info = lowered(l, value);
    if (is_view(node)) return view_obstacle(value, access);
    Obstacle obstacle = reader_obstacle(node, &access->site);
    if (obstacle || node->input_count == 0) return obstacle;
    if (info->constant && !access->site.fused->constant) return OBSTACLE_CONSTANT;
    if (!op_is(node->op, OP_CONTRACTION) && !is_reduction(node)) return elementwise_obstacle(l, node, access);
    if (info->accesses->next) return OBSTACLE_SEVERAL_READERS;
    return is_reduction(node) ? reduction_obstacle(l, value, access) : epilogue_obstacle(l, value, access);
}

Obstacle find_obstacle(const Lowering *l, const Node *node) {
    const Lowered *info = lowered(l, node->results[0]);
    if (info->halo) return OBSTACLE_HALO;
    if (info->is_table) return OBSTACLE_TABLE;
    if (is_written_whole(node)) return OBSTACLE_WRITTEN_WHOLE;
    Obstacle obstacle = OBSTACLE_NONE;
    for (const Access *access = info->accesses; access && !obstacle; access = access->next)
        obstacle = access_obstacle(l, node, access);
    return obstacle;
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

static bool may_be_hosted(const Lowering *l, const Node *node) {
    return op_is(node->op, OP_ELEMENTWISE | OP_CONTRACTION) && !is_view(node) && !is_written_whole(node) &&
           !lowered(l, node->results[0])->constant;
}

static bool takes_another_store(const Fused *fused) {
    return fused->kind == FUSED_VALUE && fused->k->stores.count < MOST_HOSTED_STORES;
}

/* A loop along an axis of extent 1 that does not have that extent itself may make no iteration, and store
 * nothing.
 */
static bool may_skip_elements(const Lowering *l, const Value *value, const Access *access) {
    const Kernel *k = access->site.fused->k;
    AxisSet along_units = 0;
    for (int axis = 0; axis < value->type.rank; axis++)
        if (dim_is(lowered(l, value)->shape[axis], 1)) along_units |= index_depends(k, access->index[axis]);
    for (int i = 0; i < k->nest.count; i++)
        if ((along_units & axis_bit(k->nest.at[i])) && !dim_is(k->nest.at[i]->extent, 1)) return true;
    return false;
}

Access *find_host(const Lowering *l, const Node *node, const Delivery *at) {
    const Value *value = node->results[0];
    int position = 0;
    Access *access = first_reader(l, node, &position);
    if (!access || at->overwrites_state || !may_be_hosted(l, node)) return NULL;
    bool is_needed_sooner = at->anchor && lower_position(l, at->anchor) <= position;
    if (is_needed_sooner || !takes_another_store(access->site.fused)) return NULL;
    if (reader_obstacle(node, &access->site) || epilogue_obstacle(l, value, access)) return NULL;
    if (may_skip_elements(l, value, access)) return NULL;
    return stores_in_step(access, &at->to, value->type.rank) ? access : NULL;
}
