/* Writing in place. A write through a view becomes a new value of the view's base, and so on up to the root.
 */
#include "ir/complex.h"
#include "ir/library/bits.h"
#include "runtime/interpreter/interpreter.h"
#include "tracer/core/objects.h"
#include "tracer/core/strides.h"
#include "tracer/core/views.h"

static bool broadcast_stretches(const tj_tensor *view) {
    for (int axis = 0, added = view->type.rank - view->base->type.rank; axis < view->type.rank; axis++)
        if (!dim_equal(view->type.dims[axis],
                       axis < added ? dim_const(1) : view->base->type.dims[axis - added]))
            return true;
    return false;
}

/* What the view's base holds once the view holds `value`, for the views that an op can undo. */
static Value *written_base(tj_context *context, tj_tensor *view, Value *value) {
    Builder *b = tracer_builder(context);
    int64_t inverse[TJ_MAX_RANK];
    if (view->op == OP_CONJUGATE) return build_conjugate(b, value);
    switch (view->op) {
    case OP_AS_REAL: return build_as_complex(b, value);
    case OP_AS_COMPLEX: return build_as_pairs(b, value);
    case OP_SLICE:
        return build(b, OP_SLICE_UPDATE, VALUES(value_of_base(context, view->base), value),
                     &(Attrs){.starts = view->attrs.starts, .strides = view->attrs.strides});
    case OP_TRANSPOSE:
        for (int axis = 0; axis < view->type.rank; axis++)
            inverse[view->attrs.axes.at[axis]] = axis;
        return build_transpose(b, value, (Ints){inverse, view->type.rank});
    case OP_BROADCAST:
    case OP_RESHAPE: return build_reshape(b, value, type_dims(&view->base->type));
    case OP_BITCAST: return build_reinterpreted(b, value, view->base->type.dtype);
    default: return value;
    }
}

/* ---- Views that may show an element twice */

static bool hides_gradient(const tj_tensor *view) {
    return view->op == OP_DETACH || view->op == OP_BITCAST;
}

/* Whether the view shows other numbers than its base holds. */
static bool converts_elements(const tj_tensor *view) {
    return view->op == OP_AS_REAL || view->op == OP_AS_COMPLEX || view->op == OP_CONJUGATE;
}

/* The way from a view up to the root, or to the first view that hides gradients or converts elements. */
typedef struct Ascent {
    tj_tensor *highest_gather; /* the last view on it that no op undoes, or NULL */
    bool expands, has_free_strides;
} Ascent;

static Ascent survey_ascent(tj_tensor *view) {
    Ascent ascent = {0};
    for (; view->kind == TENSOR_VIEW && !hides_gradient(view) && !converts_elements(view);
         view = view->base) {
        bool expands = view->op == OP_BROADCAST && broadcast_stretches(view);
        if (expands || view->op == OP_UNFOLD || view->op == OP_TAKE || view->op == OP_GATHER)
            ascent.highest_gather = view;
        ascent.expands |= expands;
        ascent.has_free_strides |=
            view->op == OP_TAKE ||
            (view->op == OP_UNFOLD && ints_or(view->attrs.strides, 0, 1) < view->attrs.window.at[0]);
    }
    return ascent;
}

static bool may_repeat_elements(Arena *arena, const tj_tensor *view, Ascent ascent) {
    if (!ascent.expands && !ascent.has_free_strides) return false;
    Layout layout = tensor_layout(arena, view);
    if (ascent.has_free_strides || type_is_static(&view->type)) return layout_may_repeat(&layout);
    for (int axis = 0; axis < view->type.rank; axis++)
        if (dim_is(layout.strides[axis], 0) && !dim_is(view->type.dims[axis], 1)) return true;
    return layout.knowledge == LAYOUT_UNKNOWN;
}

/* For each element of the view, its row-major place in a tensor above it. */
static Value *places_in(Builder *b, const tj_tensor *above, const tj_tensor *view) {
    if (view != above) return build_view(b, view->op, &view->attrs, places_in(b, above, view->base));
    Dims shape = type_dims(&above->type);
    return build_reshape(b, build_iota(b, dim_product(builder_arena(b), shape)), shape);
}

static Value *scattered_into(tj_context *context, tj_tensor *above, const tj_tensor *view, Value *value) {
    Builder *b = tracer_builder(context);
    Value *old = build_flatten(b, value_of_base(context, above));
    Value *places = build_flatten(b, places_in(b, above, view));
    Value *all = build(b, OP_SCATTER, VALUES(old, places, build_flatten(b, value)), NULL);
    return build_reshape(b, all, type_dims(&above->type));
}

/* ---- The way up */

typedef struct Writing {
    tj_tensor *tensor;
    Value *value; /* what that is to hold */
    bool tracked; /* by gradients */
    bool uniform; /* all the written elements get one number, so it does not matter which is written last */
} Writing;

static void climb_gathers(tj_context *context, Writing *writing) {
    Builder *b = tracer_builder(context);
    Ascent ascent = survey_ascent(writing->tensor);
    if (!ascent.highest_gather) return;
    if (!writing->uniform && may_repeat_elements(builder_arena(b), writing->tensor, ascent))
        build_fail(b, "cannot write to %s view, whose elements share memory",
                   ascent.has_free_strides ? "an overlapping" : "an expanded");
    writing->value = scattered_into(context, ascent.highest_gather->base, writing->tensor, writing->value);
    writing->tensor = ascent.highest_gather->base;
    writing->uniform = false;
}

/* A detached view starts a history of its own, which is where the gradients of this write stay. */
static void climb_one(tj_context *context, Writing *writing) {
    tj_tensor *view = writing->tensor;
    if (writing->tracked && view->history && view->recording == context->recording)
        recording_assign(context->recording, view->history, writing->value);
    writing->tracked &= !hides_gradient(view);
    writing->uniform &= view->op == OP_IDENTITY || view->op == OP_DETACH;
    writing->value = written_base(context, view, writing->value);
    writing->tensor = view->base;
}

static bool can_have_gradient(const Recording *recording, const Value *value) {
    bool is_input = !value->node && value->block == recording->b.graph->body;
    return is_differentiable_value(value) && !made_by(value, OP_CONSTANT) && !made_by(value, OP_DETACH) &&
           !(is_input && recording->b.graph->inputs.at[value->index].kind == PORT_BUFFER);
}

static bool write_recorded_root(Recording *recording, const Writing *writing) {
    Builder *b = &recording->b;
    tj_tensor *inner = recording_capture(recording, writing->tensor);
    if (!inner) return false;
    if (inner->unwritable)
        return env_fail(builder_env(b), TJ_ERROR_UNSUPPORTED, "recorded code cannot write to %s",
                        inner->unwritable);
    Value *value = writing->value;
    if (!writing->tracked && can_have_gradient(recording, value)) value = build_unary(b, OP_DETACH, value);
    if (!writing->tracked && can_have_gradient(recording, inner->value))
        value = build_binary(b, OP_STRAIGHT_THROUGH, value, inner->value);
    return recording_assign(recording, inner, value);
}

/* Whether nobody but the root and the op's own graph would see a change. */
static bool is_seen_only_by(const Array *array, const Graph *graph) {
    int holders = 1;
    for (int i = 0; i < graph->arrays.count; i++)
        holders += graph->arrays.at[i] == array;
    return !array->owner && !array->read_only && atomic_load(&array->shared.references) == holders;
}

/* It costs the slice, and not the whole tensor, where nothing else holds the elements. */
static bool write_eager_slice(tj_context *context, tj_tensor *root, Node *update) {
    OpScope *scope = context->op_scope;
    Array *slice = NULL;
    node_remove(update);
    if (!op_scope_compute(scope, VALUES(update->inputs[1]), &slice)) return false;
    bool is_own = is_seen_only_by(root->array, scope->b->graph);
    Array *whole = is_own ? array_retain(root->array) : array_copy(&context->env, root->array);
    if (whole) {
        write_slice(whole, update->attrs, slice);
        array_release(tensor_exchange(root, whole));
    }
    array_release(slice);
    return whole != NULL;
}

static bool write_eager_root(tj_context *context, tj_tensor *root, Value *value) {
    Node *update = made_by(value, OP_SLICE_UPDATE);
    const Node *old = update ? made_by(update->inputs[0], OP_CONSTANT) : NULL;
    if (old && old->attrs->data == root->array && !context->op_scope->pending.count)
        return write_eager_slice(context, root, update);
    Array *array = NULL;
    if (!op_scope_compute(context->op_scope, VALUES(value), &array)) return false;
    /* Running on placeholders leaves the weights as they are. */
    if (array || !tensor_is_weight(root)) array_release(tensor_exchange(root, array));
    return true;
}

/* PyTorch lets a value have more axes than its target, if they lead and have extent 1. */
static Value *fitted(Builder *b, Value *value, const Type *type) {
    while (builder_ok(b) && rank_of(value) > type->rank && dim_is(dim_of(value, 0), 1))
        value = build_squeeze(b, value, 0);
    /* In this order the gradient is summed in the dtype of the value, which may be the wider. */
    return build_cast(b, build_broadcast(b, value, type_dims(type)), type->dtype);
}

static bool write_through_views(tj_context *context, tj_tensor *tensor, Value *value, bool tracked) {
    if (!tensor_check(context, tensor)) return false;
    Writing writing = {tensor, fitted(tracer_builder(context), value, &tensor->type), tracked,
                       rank_of(value) == 0};
    while (writing.value && writing.tensor->kind == TENSOR_VIEW) {
        climb_gathers(context, &writing);
        if (writing.value && writing.tensor->kind == TENSOR_VIEW) climb_one(context, &writing);
    }
    if (!writing.value) return env_fail(&context->env, TJ_ERROR_ARGUMENT, "the value to write is missing");
    return context->recording ? write_recorded_root(context->recording, &writing)
                              : write_eager_root(context, writing.tensor, writing.value);
}

bool tensor_write(tj_context *context, tj_tensor *tensor, Value *value) {
    return write_through_views(context, tensor, value,
                               !context->recording || !context->recording->hides_writes);
}

bool set_writes_untracked(tj_context *context, bool untracked) {
    if (!context->recording) return false;
    bool before = context->recording->hides_writes;
    context->recording->hides_writes = untracked;
    return before;
}

bool tensor_write_untracked(tj_context *context, tj_tensor *tensor, Value *value) {
    return write_through_views(context, tensor, value, false);
}
