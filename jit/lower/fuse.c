/* Fusion: the backward walk that decides, for each value, whether its readers compute it or load it. */
#include "jit/lower/operands.h"

#include "ir/build.h"

enum {
    MOST_FUSED_OPS = 160, /* keeps recursion shallow, and compile time in proportion to the graph */
    MOST_REDUCTIONS = 4,  /* in one kernel */
    MOST_COPIES = 4,      /* places that compute one cheap value */
    MOST_RECOMPUTED = 4,  /* ops in a row that are computed in several places */
    MOST_INDEX_SIZE = 60, /* atoms in an index; a long chain of views is cut by a copy */
    MOST_COMPARED = 48,   /* earlier accesses that a new one is compared with */
};

Fused *fused_new(Lowering *l, const Node *anchor, const Block *block, const char *role) {
    Fused *fused = ARENA_NEW(l->arena, Fused, 1);
    Kernel *k = kernel_new(l->arena);
    if (!fused || !k) return NULL;
    *fused = (Fused){.k = k, .anchor = anchor, .block = block, .role = role, .elements = dim_const(1)};
    return fused;
}

void fused_place(Lowering *l, Fused *fused) {
    const void *place = fused->anchor ? (const void *)fused->anchor : fused->block;
    FusedVec *placed = map_get_pointer(&l->placed, place);
    if (!placed) placed = ARENA_NEW(l->arena, FusedVec, 1);
    if (placed && map_put_pointer(l->arena, &l->placed, place, placed)) VEC_PUSH(l->arena, placed, fused);
}

Site fused_span(Fused *fused, Dims shape, Order order, Dim *index) {
    Kernel *k = fused->k;
    for (int i = 0; i < shape.count; i++)
        index[order.axes[i]] = nest_add(k, &k->nest, AXIS_LOOP, shape.at[order.axes[i]]);
    fused->elements = dim_product(k->arena, shape);
    return (Site){.fused = fused, .open = nest_set(&k->nest)};
}

Expr *lower_read(Lowering *l, Site site, const Value *value, const Dim *index) {
    if (env_failed(l->env)) return NULL;
    Lowered *info = lowered(l, value);
    int rank = value->type.rank, compared = 0;
    for (Access *old = info->accesses; old && compared++ < MOST_COMPARED; old = old->next) {
        if (old->site.fused != site.fused || old->site.when != site.when ||
            !dims_equal((Dims){old->index, rank}, (Dims){index, rank}))
            continue;
        old->site.open |= site.open;
        old->site.from_memory |= site.from_memory;
        old->site.overlapping |= site.overlapping;
        return old->pending;
    }
    Access access = {site, arena_copy(l->arena, index, (size_t)rank, sizeof *index),
                     expr_pending(site.fused->k, value->type.dtype), info->accesses};
    Access *kept = arena_copy(l->arena, &access, 1, sizeof access);
    if (env_failed(l->env)) return NULL;
    const Access *last = info->accesses;
    info->access_count += !(last && site.disjoint && last->site.disjoint && last->site.fused == site.fused);
    info->accesses = kept;
    return access.pending;
}

void lower_deliver(Lowering *l, const Value *value, Delivery delivery) {
    delivery.next = lowered(l, value)->deliveries;
    Delivery *kept = delivery.to.buffer ? arena_copy(l->arena, &delivery, 1, sizeof delivery) : NULL;
    if (kept) lowered(l, value)->deliveries = kept;
}

Buffer *lower_deliver_dense(Lowering *l, const Value *value, const Node *anchor, const Block *block) {
    Storage to =
        storage_new(l, value->type.dtype, lowered_shape(l, value), order_row_major(value->type.rank), NULL);
    lower_deliver(l, value, (Delivery){.to = to, .anchor = anchor, .block = block, .early = true});
    return to.buffer;
}

static Order order_of_storage(const Storage *storage, int rank) {
    Order order = {0};
    for (int axis = 0; axis < rank; axis++) {
        int outside = 0;
        for (int other = 0; other < rank; other++) {
            double theirs = typical_size(storage->strides[other]),
                   ours = typical_size(storage->strides[axis]);
            outside += theirs > ours || (theirs == ours && other < axis);
        }
        order.axes[outside] = axis;
    }
    return order;
}

/* A kernel that stores each element of `value`, and the access that gives it the element. */
static bool open_kernel(Lowering *l, const Value *value, const Delivery *at, const char *role,
                        Access *access) {
    int rank = value->type.rank;
    Fused *fused = fused_new(l, at->anchor, at->block, role);
    Dim *index = ARENA_NEW(l->arena, Dim, (size_t)rank);
    if (!fused || !index) return false;
    *access = (Access){fused_span(fused, lowered_shape(l, value), order_of_storage(&at->to, rank), index),
                       index, expr_pending(fused->k, value->type.dtype)};
    kernel_store(fused->k, at->to.buffer, storage_address(l->arena, &at->to, (Dims){index, rank}),
                 access->pending, NULL);
    fused_place(l, fused);
    return !env_failed(l->env);
}

static void copy_to(Lowering *l, const Value *value, const Delivery *delivery) {
    Access access;
    if (open_kernel(l, value, delivery, "copy", &access))
        access.pending->resolved = lower_read(l, access.site, value, access.index);
}

/* The same place as seen by the operand of a transpose or reshape, where strides can say it. */
static bool pull_back(Lowering *l, const Node *node, const Storage *to, Storage *from) {
    const Value *input = node->inputs[0];
    Dims shape = lowered_shape(l, node->results[0]);
    *from = *to;
    if (node->op == OP_TRANSPOSE)
        for (int i = 0; i < shape.count; i++)
            from->strides[node->attrs->axes.at[i]] = to->strides[i];
    if (node->op != OP_RESHAPE) return node->op == OP_TRANSPOSE;
    /* Otherwise a guard compares the sizes, and it would come after the operand had been written. */
    if (!dim_equal(dim_product(l->arena, shape), dim_product(l->arena, lowered_shape(l, input))))
        return false;
    Storage dense = storage_dense(l->arena, NULL, shape, order_row_major(shape.count), NULL);
    for (int i = 0; i < shape.count; i++)
        if (!dim_is(shape.at[i], 1) && !dim_equal(dense.strides[i], to->strides[i])) return false;
    *from =
        storage_dense(l->arena, to->buffer, lowered_shape(l, input), order_row_major(input->type.rank), NULL);
    from->offset = to->offset;
    return true;
}

static bool is_innermost_in_place(Lowering *l, const Value *value, const Storage *storage) {
    for (int i = value->type.rank - 1; i >= 0; i--) {
        int axis = lowered(l, value)->order.axes[i];
        if (!dim_is(lowered(l, value)->shape[axis], 1)) return dim_is(storage->strides[axis], 1);
    }
    return true;
}

/* Turns the value's deliveries into copies, but for one that it can be computed straight into. */
static const Delivery *take_deliveries(Lowering *l, const Node *node, const Value *value) {
    Lowered *info = lowered(l, value);
    const Delivery *adopted = NULL;
    for (const Delivery *delivery = info->deliveries; delivery; delivery = delivery->next) {
        bool direct = node && node->input_count && !info->constant && delivery->early &&
                      delivery->block == node->parent && delivery->to.buffer->kind != BUFFER_DYNAMIC;
        Delivery upstream = *delivery;
        if (direct && is_view(node) && pull_back(l, node, &delivery->to, &upstream.to))
            lower_deliver(l, node->inputs[0], upstream);
        else if (direct && !is_view(node) && !adopted && !info->halo &&
                 (!info->accesses || is_innermost_in_place(l, value, &delivery->to)))
            adopted = delivery;
        else
            copy_to(l, value, delivery);
    }
    return adopted;
}

static AxisSet access_depends(const Access *access, int rank) {
    AxisSet depends = 0;
    for (int axis = 0; axis < rank; axis++)
        depends |= index_depends(access->site.fused->k, access->index[axis]);
    return depends;
}

static bool is_not_computed(void *user, const char *name) {
    (void)user;
    return name[0] != 'g';
}

/* Whether the access may come back to elements, in ways that its axes do not show. */
static bool revisits(const Access *access, int rank) {
    for (int axis = 0; axis < rank; axis++)
        if (!dim_each_symbol(access->index[axis], is_not_computed, NULL)) return true;
    return access->site.overlapping;
}

/* Whether each index is the counter of an axis of the kernel's own, with the same extent. */
static bool reads_plainly(const Lowering *l, const Value *value, const Access *access) {
    const Kernel *k = access->site.fused->k;
    for (int axis = 0; axis < value->type.rank; axis++) {
        Dim extent = lowered(l, value)->shape[axis];
        const char *name = dim_symbol_name(access->index[axis]);
        if (dim_is(extent, 1)) continue;
        if (!name || name[0] != 'i') return false;
        const Axis *counted = k->axes.at[symbol_number(name)];
        if (!(nest_set(&k->nest) & axis_bit(counted)) || !dim_equal(counted->extent, extent)) return false;
    }
    return true;
}

/* The kernel's own axes along which the access reads one element again and again. */
static AxisSet repeated_axes(const Value *value, const Access *access) {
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
    return fused->reductions < MOST_REDUCTIONS && !inside_reduction && !access->site.when &&
           !revisits(access, value->type.rank) && fits_row(l, value, access);
}

static bool can_fuse_contraction(const Lowering *l, const Value *value, const Access *access) {
    const Fused *fused = access->site.fused;
    return !fused->has_contraction && !fused->reductions && !fused->k->scheduled && !fused->k->updated &&
           fused->k->stores.count == 1 && fused->k->stores.at[0]->kind == EXPR_STORE && !access->site.when &&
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

static bool is_reduction(const Node *node) {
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
    if (op_is(node->op, OP_CONTRACTION)) return alone && can_fuse_contraction(l, value, access);
    return is_reduction(node) ? alone && can_fuse_reduction(l, value, access) : can_fuse_map(l, node, access);
}

static bool can_fuse(const Lowering *l, const Node *node) {
    const Lowered *info = lowered(l, node->results[0]);
    if (info->halo || is_written_whole(node)) return false;
    for (const Access *access = info->accesses; access; access = access->next)
        if (!can_fuse_into(l, node, access)) return false;
    return true;
}

static void compute(Lowering *l, const Node *node, Access *access, bool recomputed) {
    Fused *fused = access->site.fused;
    if (!is_view(node)) {
        fused->size++;
        access->site.recomputed += recomputed;
        access->site.open = access_depends(access, rank_of(node->results[0]));
        if (node->input_count) VEC_PUSH(l->arena, &fused->nodes, node);
    }
    if (is_reduction(node)) {
        fused->reductions++;
        fused->k->row |= repeated_axes(node->results[0], access);
    }
    fused->has_contraction |= op_is(node->op, OP_CONTRACTION);
    access->pending->resolved = lower_element(l, node, access);
}

static void load_accesses(Lowering *l, const Value *value) {
    const Lowered *info = lowered(l, value);
    for (Access *access = info->accesses; access && !env_failed(l->env); access = access->next) {
        Kernel *k = access->site.fused->k;
        if (!info->storage) {
            access->pending->resolved = expr_index(k, info->counter);
            continue;
        }
        Dim address = storage_address(l->arena, info->storage, (Dims){access->index, value->type.rank});
        access->pending->resolved = expr_load(k, info->storage->buffer, address, access->site.when);
    }
}

static void store(Lowering *l, const Node *node, const Delivery *adopted) {
    const Value *value = node->results[0];
    Lowered *info = lowered(l, value);
    Delivery at = {.anchor = node, .block = node->parent};
    at.to = adopted ? adopted->to
                    : storage_new(l, value->type.dtype, lowered_shape(l, value), info->order, info->halo);
    info->storage = arena_copy(l->arena, &at.to, 1, sizeof at.to);
    if (env_failed(l->env)) return;
    load_accesses(l, value);
    Fused *before = info->halo ? fused_new(l, node, node->parent, NULL) : NULL;
    if (before) {
        clear_halo(l, before, &at.to, lowered_shape(l, value), info->order, info->halo);
        for (int i = 0; i < before->feeders.count; i++)
            fused_place(l, before->feeders.at[i]);
    }
    Access access;
    if (is_written_whole(node)) {
        lower_whole(l, node, &at.to);
    } else if (open_kernel(l, value, &at, "copy", &access)) {
        access.site.fused->constant = info->constant;
        compute(l, node, &access, false);
    }
}

static void lower_constant(Lowering *l, const Value *value, Array *data) {
    Lowered *info = lowered(l, value);
    if (data->count == 1) {
        for (Access *access = info->accesses; access; access = access->next)
            access->pending->resolved = expr_element(access->site.fused->k, data, 0);
        return;
    }
    Storage storage = storage_new(l, data->dtype, lowered_shape(l, value), order_row_major(data->rank), NULL);
    if (!storage.buffer) return;
    storage.buffer->kind = BUFFER_CONSTANT;
    storage.buffer->data = array_retain(data);
    info->storage = arena_copy(l->arena, &storage, 1, sizeof storage);
    load_accesses(l, value);
}

/* A packer that has moved out of a loop runs before a view inside it could be stored. */
static void serve_hoisted_packers(Lowering *l, const Node *node) {
    for (Access **link = &lowered(l, node->results[0])->accesses; *link;) {
        Access *access = *link;
        if (access->site.fused->feeds && access->site.fused->block != node->parent) {
            compute(l, node, access, false);
            *link = access->next;
        } else {
            link = &access->next;
        }
    }
}

static void lower_node(Lowering *l, const Node *node) {
    const Value *value = node->results[0];
    Lowered *info = lowered(l, value);
    const Delivery *adopted = take_deliveries(l, node, value);
    if (is_view(node)) serve_hoisted_packers(l, node);
    if (!adopted && !info->accesses) return;
    if (node->op == OP_CONSTANT)
        lower_constant(l, value, node->attrs->data);
    else if (adopted || !can_fuse(l, node))
        store(l, node, adopted);
    else
        for (Access *access = info->accesses; access; access = access->next)
            compute(l, node, access, info->access_count > 1);
}

/* For values whose place is settled by others: parameters, and the results of `if` and `loop`. */
static void load_given(Lowering *l, Value *const *values, int count) {
    for (int i = 0; i < count && !env_failed(l->env); i++) {
        take_deliveries(l, NULL, values[i]);
        load_accesses(l, values[i]);
    }
}

bool lower_block(Lowering *l, const Block *block) {
    for (const Node *node = block->last; node; node = node->previous) {
        if (node->block_count || node->result_count == 0) {
            lower_control(l, node);
            load_given(l, node->results, node->result_count);
        } else {
            lower_node(l, node);
        }
        if (env_failed(l->env)) return node_locate(l->env, node);
    }
    load_given(l, block->parameters.at, block->parameters.count);
    return !env_failed(l->env);
}
