/* Making views, and reading through them. */
#include "tracer/core/views.h"

#include "ir/complex.h"
#include "ir/library/bits.h"
#include "ir/library/shapes.h"
#include "support/integers.h"
#include "tracer/core/objects.h"
#include "tracer/core/strides.h"

#include <inttypes.h>

/* The place in a vector of each element of a strided view of it. */
static Value *strided_places(Builder *b, const Attrs *attrs) {
    Value *places = build_size(b, attrs->starts.at[0]);
    for (int axis = 0; axis < attrs->shape.count; axis++) {
        Value *counter = build_iota_along(b, attrs->shape.at[axis], axis, attrs->shape.count);
        places = build_add(b, places, build_mul(b, counter, build_int(b, TJ_INT64, attrs->strides.at[axis])));
    }
    return places;
}

static Value *diagonal_elements(Builder *b, Value *x) {
    int axis = rank_of(x) - 2;
    Dim rows = dim_of(x, axis), columns = dim_of(x, axis + 1);
    Value *counter = build_iota(b, dim_min(builder_arena(b), rows, columns));
    Value *places = build_mul(b, counter, build_size(b, dim_offset(builder_arena(b), columns, 1)));
    return build_take(b, build_merge_axes(b, x, axis, axis + 2), places, axis);
}

Value *build_view(Builder *b, Op op, const Attrs *attrs, Value *base) {
    if (op == OP_IDENTITY) return base;
    if (op == OP_CONJUGATE) return build_conjugate(b, base);
    switch (op) {
    case OP_AS_REAL: return build_as_pairs(b, base);
    case OP_AS_COMPLEX: return build_as_complex(b, base);
    case OP_RESHAPE: return build_reshape(b, base, attrs->shape);
    case OP_BITCAST: return build_reinterpreted(b, base, attrs->dtype);
    case OP_TAKE: return build_take(b, base, strided_places(b, attrs), 0);
    case OP_GATHER: return base ? diagonal_elements(b, base) : NULL;
    default: return build(b, op, VALUES(base), attrs);
    }
}

static void remember_read(tj_tensor *view, Value *base_value, Value *value) {
    if (!view->recording || view->recording != view->context->recording) return;
    view->base_value = base_value;
    view->value = value;
    view->block = view->recording->b.block;
}

/* Views that were made before their root was detached keep their history until the next write. */
static Value *base_value_for(tj_context *context, const tj_tensor *view) {
    Value *value = value_of_base(context, view->base);
    const tj_tensor *root = view->base;
    bool is_older = view->serial < root->severed_before && view->serial != root->severed_by;
    return value && value == root->severed && is_older ? value->node->inputs[0] : value;
}

Value *view_value(tj_context *context, tj_tensor *view) {
    Builder *b = tracer_builder(context);
    Value *base = base_value_for(context, view), *value = view->value;
    if (!base || view->op == OP_IDENTITY) return base;
    if (base != view->base_value || !block_encloses(view->block, b->block)) {
        value = build_view(b, view->op, &view->attrs, base);
        remember_read(view, base, value);
    }
    const tj_tensor *history = view->recording == context->recording ? view->history : NULL;
    if (!history || history->value == history->base_value) return value;
    return build_binary(b, OP_STRAIGHT_THROUGH, value, history->value);
}

static void start_history(tj_tensor *view, Value *value) {
    view->history = tensor_retain(tensor_from_value(view->context, value));
    if (view->history) view->history->base_value = value;
}

tj_tensor *tensor_view(tj_context *context, tj_tensor *base, Op op, const Attrs *attrs) {
    static const Attrs none;
    if (!attrs) attrs = &none;
    Value *base_value = tensor_value(context, base);
    if (!base_value) return NULL;
    if (op == OP_BROADCAST && dims_equal(attrs->shape, type_dims(&base->type)))
        return view_new(base, OP_IDENTITY, &base->type);
    Value *value = build_view(tracer_builder(context), op, attrs, base_value);
    tj_tensor *view = value ? view_new(base, op, &value->type) : NULL;
    if (!view) return NULL;
    Arena *arena = context->recording ? &context->recording->arena : &view->arena;
    if (!attrs_substitute(arena, attrs, NULL, NULL, &view->attrs)) return NULL;
    remember_read(view, base_value, value);
    if (op == OP_DETACH && context->recording && dtype_is(view->type.dtype, DTYPE_DIFFERENTIABLE))
        start_history(view, value);
    return view;
}

/* ---- Views that are made of others, and so state their strides */

/* Every (columns + 1)th element. A slice needs no indices, but its stride must be a constant. */
static tj_tensor *diagonal_view(tj_context *context, tj_tensor *x, Type type) {
    int last = type.rank - 1;
    Dim columns = x->type.dims[last + 1], starts[TJ_MAX_RANK] = {{0}};
    if (!dim_is_const(columns)) return tensor_view(context, x, OP_GATHER, NULL);
    int64_t steps[TJ_MAX_RANK];
    for (int axis = 0; axis <= last; axis++)
        steps[axis] = axis == last ? columns.constant + 1 : 1;
    Type joined = type;
    joined.dims[last] = dim_mul(builder_arena(tracer_builder(context)), x->type.dims[last], columns);
    tj_tensor *flat = tensor_view(context, x, OP_RESHAPE, &(Attrs){.shape = type_dims(&joined)});
    Attrs every = {.starts = {starts, last + 1}, .shape = type_dims(&type), .strides = {steps, last + 1}};
    return tensor_view(context, flat, OP_SLICE, &every);
}

tj_tensor *tensor_diagonal(tj_tensor *x) {
    tj_context *context = tj_context_of(x);
    if (!tensor_check(context, x)) return NULL;
    Arena *arena = builder_arena(tracer_builder(context));
    Layout layout = tensor_layout(arena, x);
    int last = --layout.type.rank - 1;
    layout.type.dims[last] = dim_min(arena, x->type.dims[last], x->type.dims[last + 1]);
    layout.strides[last] = dim_add(arena, layout.strides[last], layout.strides[last + 1]);
    tj_tensor *diagonal = diagonal_view(context, x, layout.type);
    tensor_set_layout(diagonal, &layout);
    return diagonal;
}

/* What x is a view of for gradients: its root, or the nearest detached view, which has a history of its own.
 */
static tj_tensor *gradient_base(tj_tensor *x) {
    while (x->base && x->op != OP_DETACH)
        x = x->base;
    return x;
}

/* That base as a vector, in the order of its memory, and where it starts in its storage. */
static tj_tensor *storage_of(tj_tensor *x, int64_t *start) {
    tj_context *context = x->context;
    Builder *b = tracer_builder(context);
    tj_tensor *root = gradient_base(x);
    Layout layout = tensor_layout(builder_arena(b), root);
    int rank = root->type.rank, order[TJ_MAX_RANK];
    int64_t strides[TJ_MAX_RANK], axes[TJ_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        int place = axis;
        for (strides[axis] = tracer_fix_dim(context, layout.strides[axis]);
             place && strides[order[place - 1]] < strides[axis]; place--)
            order[place] = order[place - 1];
        order[place] = axis;
    }
    if (layout_is_dense(builder_arena(b), &layout, order).truth != TRUTH_ALWAYS)
        return env_fail_null(
            &context->env, TJ_ERROR_UNSUPPORTED,
            "where PyTorch would keep the elements of this tensor is not known: clone it with a "
            "memory_format");
    for (int i = 0; i < rank; i++)
        axes[i] = order[i];
    *start = tracer_fix_dim(context, layout.offset);
    Dim count = dim_product(builder_arena(b), type_dims(&root->type));
    tj_tensor *ordered = tensor_view(context, root, OP_TRANSPOSE, &(Attrs){.axes = {axes, rank}});
    return tensor_view(context, ordered, OP_RESHAPE, &(Attrs){.shape = DIMS(count)});
}

/* PyTorch's gradient goes to x, and so only to the elements that x shows. After a write it goes to the root,
 * as it does here once the view is read again. */
static void confine_gradient(tj_tensor *view, const tj_tensor *x, int64_t start) {
    tj_context *context = view->context;
    Builder *b = tracer_builder(context);
    Layout shown = tensor_layout(builder_arena(b), x);
    int64_t strides[TJ_MAX_RANK];
    for (int axis = 0; axis < x->type.rank; axis++)
        strides[axis] = tracer_fix_dim(context, shown.strides[axis]);
    Attrs reach = {.starts = DIMS(dim_offset(builder_arena(b), shown.offset, -start)),
                   .shape = type_dims(&x->type),
                   .strides = {strides, x->type.rank}};
    Value *places = build_flatten(b, strided_places(b, &reach));
    Value *nowhere = build_full(b, TJ_BOOL, type_dims(&view->base->type), 0);
    Value *covered =
        build(b, OP_SCATTER, VALUES(nowhere, places, build_full(b, TJ_BOOL, dims_of(places), 1)), NULL);
    view->value = build_select(b, build_view(b, OP_TAKE, &view->attrs, covered), view->value,
                               build_unary(b, OP_DETACH, view->value));
}

static bool shows_all_of_base(tj_tensor *x) {
    const tj_tensor *base = gradient_base(x);
    while (x != base && x->op != OP_SLICE && x->op != OP_UNFOLD && x->op != OP_TAKE && x->op != OP_GATHER)
        x = x->base;
    return x == base;
}

tj_tensor *tensor_as_strided(tj_tensor *x, Ints shape, Ints strides, int64_t offset) {
    tj_context *context = tj_context_of(x);
    if (!tensor_check(context, x)) return NULL;
    Builder *b = tracer_builder(context);
    if (shape.count != strides.count || shape.count > TJ_MAX_RANK)
        build_fail(b, "%d strides do not fit %d axes", strides.count, shape.count);
    Layout layout = {LAYOUT_EXACT, {x->type.dtype, shape.count}, .offset = dim_const(offset)};
    int64_t start = 0, last = offset, reach;
    bool empty = false;
    for (int axis = 0; axis < shape.count && builder_ok(b); axis++) {
        if (shape.at[axis] < 0 || strides.at[axis] < 0) build_fail(b, "a size or a stride is negative");
        if (!checked_mul(max_int(shape.at[axis], 1) - 1, strides.at[axis], &reach) ||
            !checked_add(last, reach, &last))
            build_fail(b, "the strides are too large");
        layout.type.dims[axis] = dim_const(shape.at[axis]);
        layout.strides[axis] = dim_const(strides.at[axis]);
        empty |= !shape.at[axis];
    }
    if (offset < 0) build_fail(b, "the offset is negative");
    if (tensor_is_conjugated(x) ||
        dtype_is(x->type.dtype, DTYPE_COMPLEX) != dtype_is(gradient_base(x)->type.dtype, DTYPE_COMPLEX))
        env_fail(
            &context->env, TJ_ERROR_UNSUPPORTED,
            "the storage under a view of complex numbers or their parts is not supported: clone the view");
    tj_tensor *storage = builder_ok(b) ? storage_of(x, &start) : NULL;
    if (!storage) return NULL;
    bool inside = empty || (offset >= start && last - start < MAX_ELEMENTS &&
                            tracer_decide(context, dim_const(last - start + 1), RELATION_AT_MOST,
                                          storage->type.dims[0]));
    if (!inside && gradient_base(x)->base)
        env_fail(&context->env, TJ_ERROR_UNSUPPORTED,
                 "what lies beyond a detached view is not known: detach the result");
    else if (!inside)
        build_fail(b, "elements %" PRId64 " to %" PRId64 " are not all in a storage of %s", offset, last,
                   dim_label(storage->type.dims[0]).text);
    Attrs attrs = {
        .starts = DIMS(dim_const(offset - start)), .shape = type_dims(&layout.type), .strides = strides};
    tj_tensor *view = tensor_view(context, storage, OP_TAKE, &attrs);
    tensor_set_layout(view, &layout);
    if (view && context->recording && dtype_is(x->type.dtype, DTYPE_DIFFERENTIABLE) && !shows_all_of_base(x))
        confine_gradient(view, x, start);
    return view;
}

bool tensor_is_conjugated(const tj_tensor *x) {
    bool conjugated = false;
    while (x && x->base && !dtype_is(x->type.dtype, DTYPE_COMPLEX))
        x = x->base;
    for (; x && x->base && dtype_is(x->type.dtype, DTYPE_COMPLEX); x = x->base)
        conjugated ^= x->op == OP_CONJUGATE;
    return conjugated;
}

bool tensor_sever(tj_tensor *x) {
    Recording *recording = x->context->recording;
    uint64_t serial = x->serial;
    while (x->base && x->op == OP_IDENTITY)
        x = x->base;
    if (x->base) return false;
    tj_tensor *inner = recording ? recording_capture(recording, x) : NULL;
    if (!inner || inner->value == inner->severed) return true;
    Value *value = build_unary(&recording->b, OP_DETACH, inner->value);
    if (!recording_assign(recording, inner, value)) return true;
    inner->severed = value;
    inner->severed_by = serial;
    inner->severed_before = x->context->tensor_count;
    return true;
}

static tj_tensor *behind_handle(tj_tensor *x) {
    return x->is_handle ? x->base : x;
}

Value *tensor_mark(tj_tensor *x) {
    tj_context *context = x->context;
    Recording *recording = context->recording;
    x = behind_handle(x);
    if (!recording || x->recording != recording || (x->base && x->op == OP_IDENTITY)) return NULL;
    Value *value = tensor_value(context, x);
    tj_tensor *holder = x->history ? x->history : x;
    if (!value || holder->region != recording->region || holds_complex(value)) return NULL;
    return holder->value = build_binary(&recording->b, OP_STRAIGHT_THROUGH, value, value);
}

/* A view without a history of its own is made anew after a write to its base. */
bool tensor_keeps_mark(tj_tensor *x, const Value *mark) {
    x = behind_handle(x);
    return !x->base || x->history || tensor_value(x->context, x) == mark;
}

bool tensor_may_have_gradient(tj_tensor *x) {
    tj_context *context = x->context;
    if (!context->recording || !dtype_is(x->type.dtype, DTYPE_DIFFERENTIABLE)) return false;
    const Value *value = tensor_value(context, x);
    while (value && value->node && op_is(value->node->op, OP_MOVEMENT) && value->node->input_count == 1)
        value = value->node->inputs[0];
    return value && !made_by(value, OP_DETACH) && !made_by(value, OP_CONSTANT);
}

/* ---- Handles */

tj_tensor *tensor_snapshot(tj_tensor *x) {
    tj_context *context = tj_context_of(x);
    if (!tensor_check(context, x)) return NULL;
    if (context->recording) return tensor_from_value(context, tensor_value(context, x));
    return tj_has_data(x) ? tensor_from_array(context, tensor_array(x))
                          : tensor_placeholder(context, &x->type);
}

uint64_t tensor_serial(const tj_tensor *x) {
    return x ? x->serial : 0;
}

uint64_t context_next_serial(const tj_context *context) {
    return context->tensor_count;
}

static Region *current_region(const tj_context *context) {
    return context->recording ? context->recording->region : NULL;
}

tj_tensor *tensor_handle(tj_tensor *x) {
    tj_tensor *handle = x ? view_new(x, OP_IDENTITY, &x->type) : NULL;
    if (!handle) return NULL;
    handle->is_handle = true;
    handle->region = current_region(x->context);
    return handle;
}

bool tensor_retarget(tj_tensor *handle, tj_tensor *x) {
    const tj_context *context = handle->context;
    if (!handle->is_handle || handle->recording != context->recording ||
        handle->region != current_region(context))
        return false;
    tj_tensor *old = handle->base;
    handle->base = tensor_retain(x->is_handle ? x->base : x);
    handle->type = x->type;
    handle->view_depth = handle->base->view_depth + 1;
    tensor_release(old);
    return true;
}
