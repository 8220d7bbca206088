/* Slots, buffers, and the addresses of elements. */
#include "jit/lower/lowering.h"

static bool look_up_slot(void *user, const char *name, Dim *value) {
    Lowering *l = user;
    const Dim *slot = map_get_string(&l->slots, name);
    if (!slot) env_fail(l->env, TJ_ERROR_INTERNAL, "the size `%s` is not bound", name);
    *value = slot ? *slot : dim_const(0);
    return true;
}

Dim lower_dim(Lowering *l, Dim dim) {
    return dim_substitute(l->arena, dim, look_up_slot, l);
}

Dim lower_dim_at(Lowering *l, Dims dims, int index) {
    return dims.count ? lower_dim(l, dims.at[index]) : dim_const(0);
}

Dim lower_new_slot(Lowering *l, const char *name, int input, int axis) {
    LoweredProgram *program = l->program;
    Dim slot = dim_numbered(l->arena, SYMBOL_SLOT, program->slots.count, NULL);
    if (input >= 0)
        slot =
            dim_with_typical(l->arena, slot, dim_typical(dim_of(l->graph->body->parameters.at[input], axis)));
    Slot entry = {arena_string(program->arena, name ? name : ""), input, axis};
    if (!VEC_PUSH(program->arena, &program->slots, entry)) return dim_const(0);
    if (name) map_put_string(l->arena, &l->slots, name, arena_copy(l->arena, &slot, 1, sizeof slot));
    return slot;
}

Buffer *lower_new_buffer(Lowering *l, tj_dtype dtype, Dim count) {
    LoweredProgram *program = l->program;
    Buffer *buffer = ARENA_NEW(program->arena, Buffer, 1);
    if (!buffer || !VEC_PUSH(program->arena, &program->buffers, buffer)) return NULL;
    *buffer = (Buffer){.id = program->buffers.count - 1,
                       .kind = program_knows_early(program, count) ? BUFFER_PLANNED : BUFFER_DYNAMIC,
                       .dtype = dtype,
                       .count = count,
                       .first_use = -1};
    return buffer;
}

Buffer *lower_new_scratch(Lowering *l, tj_dtype dtype, Dim count) {
    Buffer *buffer = lower_new_buffer(l, dtype, count);
    if (buffer) buffer->kind = BUFFER_SCRATCH;
    return buffer;
}

Order order_row_major(int rank) {
    Order order = {0};
    for (int i = 0; i < rank; i++)
        order.axes[i] = i;
    return order;
}

Order order_channels_last(int rank) {
    Order order = {0};
    for (int i = 1; i < rank; i++)
        order.axes[i] = i == rank - 1 ? 1 : i + 1;
    return order;
}

bool order_equal(Order a, Order b, Dims shape) {
    for (int i = 0, j = 0;; i++, j++) {
        while (i < shape.count && dim_is(shape.at[a.axes[i]], 1))
            i++;
        while (j < shape.count && dim_is(shape.at[b.axes[j]], 1))
            j++;
        if (i == shape.count || j == shape.count) return true;
        if (a.axes[i] != b.axes[j]) return false;
    }
}

static Dim lay_out(Arena *arena, Storage *storage, Dims shape, Order order, const Halo *halo) {
    Dim count = dim_const(1);
    for (int i = shape.count - 1; i >= 0; i--) {
        int axis = order.axes[i];
        storage->strides[axis] = count;
        if (halo)
            storage->offset = dim_add(arena, storage->offset, dim_scale(arena, count, halo->before[axis]));
        count = dim_mul(arena, count,
                        dim_offset(arena, shape.at[axis], halo ? halo->before[axis] + halo->after[axis] : 0));
    }
    return count;
}

Storage storage_dense(Arena *arena, Buffer *buffer, Dims shape, Order order, const Halo *halo) {
    Storage storage = {.buffer = buffer};
    lay_out(arena, &storage, shape, order, halo);
    return storage;
}

Storage storage_new(Lowering *l, tj_dtype dtype, Dims shape, Order order, const Halo *halo) {
    Storage storage = {0};
    storage.buffer = lower_new_buffer(l, dtype, lay_out(l->arena, &storage, shape, order, halo));
    return storage;
}

Storage storage_row_major(Lowering *l, Buffer *buffer, const Value *value) {
    return storage_dense(l->arena, buffer, lowered_shape(l, value), order_row_major(value->type.rank), NULL);
}

Storage storage_new_row_major(Lowering *l, const Value *value) {
    return storage_new(l, value->type.dtype, lowered_shape(l, value), order_row_major(value->type.rank),
                       NULL);
}

bool storage_is_row_major(Lowering *l, const Storage *storage, const Value *value) {
    Storage dense = storage_row_major(l, storage->buffer, value);
    dense.offset = storage->offset;
    return storage_equal(l, &dense, storage, value);
}

bool storage_equal(const Lowering *l, const Storage *a, const Storage *b, const Value *value) {
    for (int axis = 0; axis < value->type.rank; axis++)
        if (!dim_is(lowered(l, value)->shape[axis], 1) && !dim_equal(a->strides[axis], b->strides[axis]))
            return false;
    return a->buffer == b->buffer && dim_equal(a->offset, b->offset);
}

/* The values of a chain of updates lie alike, so one entry serves them all. */
static bool is_listed_last(const Storage *storage, Dims shape) {
    const StoredValue *last = storage->buffer->values;
    return last && dims_equal(last->shape, shape) && dim_equal(last->offset, storage->offset) &&
           dims_equal((Dims){last->strides, shape.count}, (Dims){storage->strides, shape.count});
}

void storage_list_value(Lowering *l, const Storage *storage, const Value *value) {
    if (is_listed_last(storage, lowered_shape(l, value))) return;
    const Dim *strides = arena_copy(l->arena, storage->strides, (size_t)value->type.rank, sizeof(Dim));
    StoredValue stored = {lowered_shape(l, value), strides, storage->offset, storage->buffer->values};
    storage->buffer->values = arena_copy(l->arena, &stored, 1, sizeof stored);
}

Dim storage_address(Arena *arena, const Storage *storage, Dims index) {
    Dim address = storage->offset;
    for (int axis = 0; axis < index.count; axis++)
        address = dim_add(arena, address, dim_mul(arena, index.at[axis], storage->strides[axis]));
    return address;
}

Dim index_flatten(Arena *arena, Dims index, Dims shape) {
    Dim flat = dim_const(0);
    for (int axis = 0; axis < shape.count; axis++)
        flat = dim_add(arena, dim_mul(arena, flat, shape.at[axis]), index.at[axis]);
    return dim_recombine(arena, flat);
}

void index_unflatten(Arena *arena, Dim flat, Dims shape, Dim *index) {
    int first = 0;
    while (first < shape.count && dim_is(shape.at[first], 1))
        index[first++] = dim_const(0);
    for (int axis = shape.count - 1; axis > first; axis--) {
        index[axis] = dim_mod(arena, flat, shape.at[axis]);
        flat = dim_div(arena, flat, shape.at[axis]);
    }
    if (first < shape.count) index[first] = flat;
}
