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
    fused_place_at(l, fused, fused->anchor ? (const void *)fused->anchor : fused->block);
}

void fused_place_at(Lowering *l, Fused *fused, const void *place) {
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

static void save_overwritten(Lowering *l, Fused *writer, const Value *value, const Storage *to) {
    Dim index[TJ_MAX_RANK];
    Dims shape = lowered_shape(l, value);
    if (undo_open_saver(l, writer, shape, index).fused)
        undo_save(l, writer, to->buffer, shape, index,
                  storage_address(l->arena, to, (Dims){index, shape.count}));
}

bool lower_open_kernel(Lowering *l, const Value *value, const Delivery *at, const char *role,
                       Access *access) {
    int rank = value->type.rank;
    Fused *fused = fused_new(l, at->anchor, at->block, role);
    Dim *index = ARENA_NEW(l->arena, Dim, (size_t)rank);
    if (!fused || !index) return false;
    *access = (Access){fused_span(fused, lowered_shape(l, value), order_of_storage(&at->to, rank), index),
                       index, expr_pending(fused->k, value->type.dtype)};
    store_element(l, value, &at->to, access);
    fused->kind = at->overwrites_state ? FUSED_STATE : FUSED_VALUE;
    if (at->to.buffer->undo_log) save_overwritten(l, fused, value, &at->to);
    fused_place(l, fused);
    return !env_failed(l->env);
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
    if (host && would_read_too_late(l, node, host)) host = NULL;
    info->stored_until = at.until;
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
    } else if (info->writes_slice) {
        lower_update(l, node, &at.to);
    } else if (is_written_whole(node)) {
        lower_whole(l, node, &at.to);
    } else if (lower_open_kernel(l, value, &at, "copy", &own)) {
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

static Obstacle obstacle_of(const Lowering *l, const Node *node) {
    const Lowered *info = lowered(l, node->results[0]);
    if (info->writes_slice) return OBSTACLE_UPDATE;
    for (const Access *access = info->accesses; access; access = access->next)
        if (would_read_too_late(l, node, access)) return OBSTACLE_OPERAND_OVERWRITTEN;
    return find_obstacle(l, node);
}

static void lower_node(Lowering *l, const Node *node) {
    const Value *value = node->results[0];
    Lowered *info = lowered(l, value);
    if (is_view(node)) lower_pass_deliveries_on(l, node);
    const Delivery *adopted = lower_take_destination(l, value);
    serve_own_copies(l, node);
    if (!adopted && !info->accesses) return;
    if (node->op == OP_CONSTANT) {
        lower_constant(l, value, node->attrs->data);
        return;
    }
    Obstacle obstacle = adopted ? OBSTACLE_DESTINATION : obstacle_of(l, node);
    if (obstacle == OBSTACLE_SEVERAL_READERS && l->target->fuse_gates &&
        l->target->fuse_gates(l->target, l, node))
        return;
    info->obstacle = obstacle;
    if (info->obstacle)
        store(l, node, adopted);
    else
        for (Access *access = info->accesses; access; access = access->next)
            compute(l, node, access, info->access_count > 1);
}

/* For values whose place is settled by others: parameters, and the results of steps. */
static void load_given(Lowering *l, Value *const *values, int count) {
    for (int i = 0; i < count && !env_failed(l->env); i++) {
        if (lowered(l, values[i])->is_resident)
            lower_settle_resident(l, values[i]);
        else
            lower_copy_deliveries(l, values[i]);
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
