/* Fusion: the backward walk that decides, for each value, whether its readers compute it or load it. */
#include "jit/lower/fusibility.h"
#include "jit/lower/operands.h"

#include "ir/build.h"

enum { MOST_COMPARED = 48 /* earlier accesses that a new one is compared with */ };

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
        if (site.reuse > old->site.reuse) old->site.reuse = site.reuse;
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
    Storage to = storage_new_row_major(l, value);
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

static void store_element(Lowering *l, const Value *value, const Storage *to, const Access *access) {
    kernel_store(access->site.fused->k, to->buffer,
                 storage_address(l->arena, to, (Dims){access->index, value->type.rank}), access->pending,
                 NULL);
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
    store_element(l, value, &at->to, access);
    fused->kind = at->overwrites_state ? FUSED_STATE : FUSED_VALUE;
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
    if (!storage_is_row_major(l, to, node->results[0])) return false;
    *from = storage_row_major(l, to->buffer, input);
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
    Delivery at = adopted ? *adopted
                          : (Delivery){.to = storage_new(l, value->type.dtype, lowered_shape(l, value),
                                                         info->order, info->halo)};
    info->storage = arena_copy(l->arena, &at.to, 1, sizeof at.to);
    if (env_failed(l->env)) return;
    if (!info->constant) storage_list_value(l, &at.to, value);
    Access *host = find_host(l, node, &at), own;
    at.anchor = node;
    at.block = node->parent;
    load_accesses(l, value);
    Fused *before = info->halo ? fused_new(l, node, node->parent, NULL) : NULL;
    if (before) {
        clear_halo(l, before, &at.to, lowered_shape(l, value), info->order, info->halo);
        for (int i = 0; i < before->feeders.count; i++)
            fused_place(l, before->feeders.at[i]);
    }
    if (host) {
        store_element(l, value, &at.to, host);
        compute(l, node, host, false);
    } else if (is_written_whole(node)) {
        lower_whole(l, node, &at.to);
    } else if (open_kernel(l, value, &at, "copy", &own)) {
        own.site.fused->constant = info->constant;
        compute(l, node, &own, false);
    }
}

static void lower_constant(Lowering *l, const Value *value, Array *data) {
    Lowered *info = lowered(l, value);
    if (data->count == 1) {
        for (Access *access = info->accesses; access; access = access->next)
            access->pending->resolved = expr_element(access->site.fused->k, data, 0);
        return;
    }
    Storage storage = storage_new_row_major(l, value);
    if (!storage.buffer) return;
    storage.buffer->kind = BUFFER_CONSTANT;
    storage.buffer->data = data;
    info->storage = arena_copy(l->arena, &storage, 1, sizeof storage);
    load_accesses(l, value);
}

/* A packer that has moved out of a loop runs before a view inside it could be stored. */
static bool is_hoisted(const Node *node, const Site *site) {
    return is_view(node) && is_feeder(site->fused) && site->fused->block != node->parent;
}

/* Serves the readers that compute the value themselves, even if it is stored for others. */
static void serve_own_copies(Lowering *l, const Node *node) {
    for (Access **link = &lowered(l, node->results[0])->accesses; *link;) {
        Access *access = *link;
        if (is_hoisted(node, &access->site) ||
            (access->site.regenerates && l->generated[node->results[0]->id])) {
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
    serve_own_copies(l, node);
    if (!adopted && !info->accesses) return;
    if (node->op == OP_CONSTANT) {
        lower_constant(l, value, node->attrs->data);
        return;
    }
    info->obstacle = adopted ? OBSTACLE_DESTINATION : find_obstacle(l, node);
    if (info->obstacle)
        store(l, node, adopted);
    else
        for (Access *access = info->accesses; access; access = access->next)
            compute(l, node, access, info->access_count > 1);
}

/* For values whose place is settled by others: parameters, and the results of steps. */
static void load_given(Lowering *l, Value *const *values, int count) {
    for (int i = 0; i < count && !env_failed(l->env); i++) {
        take_deliveries(l, NULL, values[i]);
        load_accesses(l, values[i]);
    }
}

bool lower_block(Lowering *l, const Block *block) {
    for (const Node *node = block->last; node; node = node->previous) {
        if (node_is_step(node)) {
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
