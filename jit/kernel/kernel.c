/* Kernels, their axes, and what an index depends on. */
#include "jit/kernel/kernel.h"

enum { TYPICAL_SYMBOL = 64 };

Kernel *kernel_new(Arena *arena) {
    Kernel *k = ARENA_NEW(arena, Kernel, 1);
    if (!k) return NULL;
    k->arena = arena;
    /* Axis 0 is in no nest. It is what kernel_axis gives when it fails. */
    Axis *spare = ARENA_NEW(arena, Axis, 1);
    return spare && VEC_PUSH(arena, &k->axes, spare) ? k : NULL;
}

Axis *kernel_axis(Kernel *k, AxisKind kind, Dim extent) {
    if (k->axes.count == MAX_KERNEL_AXES)
        env_fail(k->arena->env, TJ_ERROR_LIMIT, "a kernel has more than %d axes", MAX_KERNEL_AXES);
    Axis *axis = env_failed(k->arena->env) ? NULL : ARENA_NEW(k->arena, Axis, 1);
    if (!axis || !VEC_PUSH(k->arena, &k->axes, axis)) return k->axes.at[0];
    *axis = (Axis){.id = k->axes.count - 1, .kind = kind, .extent = extent};
    if (!dim_is(extent, 1)) axis->counter = dim_numbered(k->arena, SYMBOL_AXIS, axis->id, &extent);
    return axis;
}

void nest_append(Kernel *k, Nest *nest, Axis *axis) {
    if (nest->count < MAX_NEST)
        nest->at[nest->count++] = axis;
    else
        env_fail(k->arena->env, TJ_ERROR_LIMIT, "a kernel nests more than %d loops", MAX_NEST);
}

Dim nest_add(Kernel *k, Nest *nest, AxisKind kind, Dim extent) {
    if (dim_is(extent, 1) && kind != AXIS_TASK) return dim_const(0);
    Axis *axis = kernel_axis(k, kind, extent);
    nest_append(k, nest, axis);
    return axis->counter;
}

Dim nest_add_limited(Kernel *k, Nest *nest, Dim extent, Dim limit) {
    if (!index_depends(k, limit)) return nest_add(k, nest, AXIS_LOOP, limit);
    Axis *axis = kernel_axis(k, AXIS_LOOP, extent);
    axis->extent = limit;
    nest_append(k, nest, axis);
    return axis->counter;
}

double nest_most_steps(const Nest *nest) {
    double steps = 1;
    for (int i = 0; i < nest->count; i++)
        steps *= (double)dim_interval(nest->at[i]->extent).high;
    return steps;
}

AxisSet nest_set(const Nest *nest) {
    AxisSet set = 0;
    for (int i = 0; i < nest->count; i++)
        set |= axis_bit(nest->at[i]);
    return set;
}

static AxisSet atom_depends(const Kernel *k, const Atom *atom) {
    if (!atom->name) return index_depends(k, atom->left) | index_depends(k, atom->right);
    if (atom->symbol == SYMBOL_AXIS) return (AxisSet)1 << atom->number;
    return atom->symbol == SYMBOL_EXPR ? k->exprs.at[atom->number]->depends : 0;
}

Axis *counted_axis(const Kernel *k, Dim index) {
    int number = dim_number(index, SYMBOL_AXIS);
    return number < 0 ? NULL : k->axes.at[number];
}

AxisSet index_depends(const Kernel *k, Dim index) {
    AxisSet set = 0;
    for (int i = 0; index.sum && i < index.sum->term_count; i++)
        for (int j = 0; j < index.sum->terms[i].atom_count; j++)
            set |= atom_depends(k, index.sum->terms[i].atoms[j]);
    return set;
}

bool index_stride(Kernel *k, Dim index, const Axis *axis, Dim *stride) {
    *stride = dim_const(0);
    for (int i = 0; index.sum && i < index.sum->term_count; i++) {
        const DimTerm *term = &index.sum->terms[i];
        int mentions = 0;
        for (int j = 0; j < term->atom_count; j++) {
            const Atom *atom = term->atoms[j];
            if (!(atom_depends(k, atom) & axis_bit(axis))) continue;
            if (atom->symbol != SYMBOL_AXIS || mentions++) return false;
        }
        if (!mentions) continue;
        Dim factor = dim_const(term->coefficient);
        for (int j = 0; j < term->atom_count; j++)
            if (!(atom_depends(k, term->atoms[j]) & axis_bit(axis)))
                factor = dim_mul(k->arena, factor, dim_of_atom(k->arena, term->atoms[j]));
        *stride = dim_add(k->arena, *stride, factor);
    }
    return true;
}

bool index_is_contiguous(Kernel *k, Dim index, const Axis *axis) {
    Dim stride;
    return index_stride(k, index, axis, &stride) && dim_is(stride, 1);
}

Dim index_from_expr(Kernel *k, Expr *expr, Dim extent) {
    if (!expr) return dim_const(0);
    if (expr->kind == EXPR_CONSTANT && (int64_t)expr->bits >= 0 && (int64_t)expr->bits < MAX_ELEMENTS)
        return dim_const((int64_t)expr->bits);
    return expr->kind == EXPR_INDEX ? expr->index : dim_numbered(k->arena, SYMBOL_EXPR, expr->id, &extent);
}

static double typical_atom(const Atom *atom) {
    if (atom->bounded) return 0;
    if (atom->name) return atom->typical ? (double)atom->typical : TYPICAL_SYMBOL;
    double left = typical_size(atom->left), right = typical_size(atom->right);
    switch (atom->kind) {
    case ATOM_DIV: return left / right;
    case ATOM_MAX: return left > right ? left : right;
    default: return left < right ? left : right;
    }
}

double typical_size(Dim dim) {
    double size = (double)dim.constant;
    for (int i = 0; dim.sum && i < dim.sum->term_count; i++) {
        double product = (double)dim.sum->terms[i].coefficient;
        for (int j = 0; j < dim.sum->terms[i].atom_count; j++)
            product *= typical_atom(dim.sum->terms[i].atoms[j]);
        size += product;
    }
    return size < 1 ? 1 : size;
}

double expr_executions(const Kernel *k, const Expr *expr) {
    double count = 1;
    for (AxisSet axes = expr->depends; axes; axes &= axes - 1)
        count *= typical_size(k->axes.at[first_axis(axes)]->extent);
    return count;
}

typedef struct Walk {
    Kernel *k;
    bool *seen;
    ExprVec order;
} Walk;

static void visit(Walk *walk, Expr *expr);

static bool visit_numbered(void *user, int number) {
    Walk *walk = user;
    visit(walk, walk->k->exprs.at[number]);
    return true;
}

static void visit_extents(Walk *walk, const Nest *nest) {
    for (int i = 0; i < nest->count; i++)
        if (nest->at[i]->extent.sum) dim_each_number(nest->at[i]->extent, SYMBOL_EXPR, visit_numbered, walk);
}

static void visit(Walk *walk, Expr *expr) {
    if (walk->seen[expr->id]) return;
    walk->seen[expr->id] = true;
    if (expr->nest) visit_extents(walk, expr->nest);
    if (expr->index.sum) dim_each_number(expr->index, SYMBOL_EXPR, visit_numbered, walk);
    for (int i = 0; i < expr->operand_count; i++)
        visit(walk, expr->operands[i]);
    VEC_PUSH(walk->k->arena, &walk->order, expr);
}

ExprVec kernel_live(Kernel *k) {
    Walk walk = {k, ARENA_NEW(k->arena, bool, (size_t)k->exprs.count)};
    VEC_RESERVE(k->arena, &walk.order, k->exprs.count / 2);
    if (!env_failed(k->arena->env)) visit_extents(&walk, &k->nest);
    for (int i = 0; !env_failed(k->arena->env) && i < k->stores.count; i++)
        visit(&walk, k->stores.at[i]);
    return walk.order;
}

int kernel_buffer_place(const Kernel *k, const struct Buffer *buffer) {
    int place = 0;
    while (place < k->buffers.count && k->buffers.at[place] != buffer)
        place++;
    return place;
}

int kernel_slot_place(const Kernel *k, int slot) {
    int place = 0;
    while (place < k->slots.count && k->slots.at[place] != slot)
        place++;
    return place;
}

void kernel_list_buffers(Kernel *k) {
    ExprVec live = kernel_live(k);
    k->buffers.count = 0;
    for (int i = 0; i < live.count; i++) {
        struct Buffer *buffer = live.at[i]->buffer;
        if (buffer && kernel_buffer_place(k, buffer) == k->buffers.count)
            VEC_PUSH(k->arena, &k->buffers, buffer);
    }
}

bool *kernel_list_writes(Kernel *k) {
    bool *writes = ARENA_NEW(k->arena, bool, (size_t)k->buffers.count);
    ExprVec live = kernel_live(k);
    for (int i = 0; !env_failed(k->arena->env) && i < live.count; i++)
        if (live.at[i]->kind == EXPR_STORE) writes[kernel_buffer_place(k, live.at[i]->buffer)] = true;
    return writes;
}

static bool list_slot(void *user, int slot) {
    Kernel *k = user;
    return kernel_slot_place(k, slot) < k->slots.count || VEC_PUSH(k->arena, &k->slots, slot);
}

static void list_slots_of_nest(Kernel *k, const Nest *nest) {
    for (int i = 0; nest && i < nest->count; i++)
        dim_each_number(nest->at[i]->extent, SYMBOL_SLOT, list_slot, k);
}

void kernel_list_slots(Kernel *k) {
    ExprVec live = kernel_live(k);
    list_slots_of_nest(k, &k->nest);
    for (int i = 0; i < live.count; i++) {
        list_slots_of_nest(k, live.at[i]->nest);
        dim_each_number(live.at[i]->index, SYMBOL_SLOT, list_slot, k);
    }
}
