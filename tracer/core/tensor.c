/* Tensors as objects: their lifetimes, tuples of them, and their names. */
#include "tracer/core/objects.h"

#include <string.h>

enum { MAX_TUPLE_ITEMS = 1 << 24 };

static void destroy_tensor(Shared *shared) {
    tj_tensor *tensor = (tj_tensor *)shared;
    for (int i = 0; i < tensor->count; i++)
        tensor_release(tensor->items[i]);
    tensor_release(tensor->base);
    tensor_release(tensor->history);
    array_release(tensor->array);
    array_release(tensor->on_gpu);
    arena_free(&tensor->arena);
    env_free(&tensor->context->env, tensor);
}

static tj_tensor *allocate(tj_context *context, TensorKind kind, const Type *type, size_t item_count) {
    if (!context_ok(context)) return NULL;
    tj_tensor *tensor = env_alloc(&context->env, 1, sizeof *tensor + item_count * sizeof *tensor->items);
    if (!tensor) return NULL;
    shared_init(&tensor->shared, destroy_tensor);
    tensor->context = context;
    tensor->kind = kind;
    tensor->serial = context->tensor_count++;
    tensor->type = *type;
    tensor->arena.env = &context->env;
    return tensor;
}

tj_tensor *tensor_new(tj_context *context, TensorKind kind, const Type *type) {
    return allocate(context, kind, type, 0);
}

tj_tensor *tensor_scoped(tj_tensor *tensor) {
    if (!tensor) return NULL;
    tj_context *context = tensor->context;
    return context_adopt(context, &tensor->shared) && context_ok(context) ? tensor : NULL;
}

tj_tensor *tensor_retain(tj_tensor *tensor) {
    return (tj_tensor *)shared_retain((Shared *)tensor);
}

void tensor_release(tj_tensor *tensor) {
    shared_release((Shared *)tensor);
}

tj_tensor *tensor_placeholder(tj_context *context, const Type *type) {
    return tensor_scoped(tensor_new(context, TENSOR_DATA, type));
}

tj_tensor *tensor_from_array(tj_context *context, Array *array) {
    if (!context_ok(context) || !array) return NULL;
    if (context->recording) return tensor_from_value(context, build_constant(tracer_builder(context), array));
    Type type = type_of_array(array);
    tj_tensor *tensor = tensor_placeholder(context, &type);
    if (tensor) tensor->array = array_retain(array);
    return tensor;
}

static void note_change(tj_tensor *tensor) {
    tensor->version++;
    if (tensor_is_weight(tensor)) atomic_fetch_add(&tensor->context->version, 1);
}

static void take_type_of(tj_tensor *weight, const Array *array) {
    Type type = type_of_array(array);
    if (type_equal(&type, &weight->type)) return;
    weight->type = type;
    weight->layout = NULL;
    weight->weight.reshaped_before = weight->context->tensor_count;
}

Array *tensor_exchange(tj_tensor *tensor, Array *array) {
    Array *old = tensor->array;
    if (array && tensor->weight.varies) take_type_of(tensor, array);
    tensor->array = array;
    array_release(tensor->on_gpu);
    tensor->on_gpu = NULL;
    tensor->newer_on_gpu = false;
    note_change(tensor);
    return old;
}

void tensor_changed_on_gpu(tj_tensor *tensor) {
    tensor->newer_on_gpu = true;
    note_change(tensor);
}

bool tensor_check(tj_context *context, const tj_tensor *tensor) {
    if (!context_ok(context)) return false;
    if (!tensor) return env_fail(&context->env, TJ_ERROR_ARGUMENT, "a tensor is NULL");
    if (tensor->context != context)
        return env_fail(&context->env, TJ_ERROR_ARGUMENT, "a tensor is from another context");
    if (tensor->kind == TENSOR_TUPLE)
        return env_fail(&context->env, TJ_ERROR_ARGUMENT, "expected a tensor, but got a tuple of %d",
                        tensor->count);
    return !tensor->base || tensor->serial >= tensor_root(tensor->base)->weight.reshaped_before ||
           env_fail(
               &context->env, TJ_ERROR_ARGUMENT,
               "the buffer that this tensor shows has changed its shape since; ask the module for it again");
}

const Type *tensor_type(const tj_tensor *tensor) {
    return tensor ? &tensor->type : type_of(NULL);
}

tj_tensor *tensor_root(tj_tensor *tensor) {
    while (tensor && tensor->base)
        tensor = tensor->base;
    return tensor;
}

tj_context *tj_context_of(const tj_tensor *x) {
    return x ? x->context : NULL;
}

tj_dtype tj_dtype_of(const tj_tensor *x) {
    return x && x->kind != TENSOR_TUPLE ? x->type.dtype : TJ_DTYPE_DEFAULT;
}

int tj_rank(const tj_tensor *x) {
    return tensor_type(x)->rank;
}

bool tj_has_data(const tj_tensor *x) {
    while (x && x->base)
        x = x->base;
    return x && x->kind == TENSOR_DATA && tensor_is_available(x);
}

/* ---- Tuples */

int tj_count(const tj_tensor *tuple) {
    return !tuple ? 0 : tuple->kind == TENSOR_TUPLE ? tuple->count : 1;
}

static tj_tensor *item_of(tj_tensor *tuple, int index) {
    return tuple->kind == TENSOR_TUPLE ? tuple->items[index] : tuple;
}

tj_tensor *tensor_group(tj_context *context, tj_tensor *const *items, int count) {
    if (!context_ok(context)) return NULL;
    int64_t total = 0;
    for (int i = 0; i < count; i++) {
        if (!items[i] || items[i]->context != context)
            return env_fail_null(&context->env, TJ_ERROR_ARGUMENT, "item %d of a tuple is %s", i,
                                 items[i] ? "from another context" : "NULL");
        total += tj_count(items[i]);
    }
    if (total > MAX_TUPLE_ITEMS)
        return env_fail_null(&context->env, TJ_ERROR_LIMIT, "a tuple has at most %d items", MAX_TUPLE_ITEMS);
    for (int i = 0; total == 1 && i < count; i++)
        if (tj_count(items[i])) return tensor_scoped(tensor_retain(items[i]));
    tj_tensor *tuple = allocate(context, TENSOR_TUPLE, type_of(NULL), (size_t)total);
    for (int i = 0; tuple && i < count; i++)
        for (int j = 0; j < tj_count(items[i]); j++)
            tuple->items[tuple->count++] = tensor_retain(item_of(items[i], j));
    return tensor_scoped(tuple);
}

tj_tensor *tj_tuple_of(tj_tensor *const *items, int count) {
    for (int i = 0; items && i < count; i++)
        if (items[i]) return tensor_group(items[i]->context, items, count);
    return NULL;
}

tj_tensor *tj_empty_tuple(tj_context *context) {
    return tensor_group(context, NULL, 0);
}

tj_tensor *tj_item_at(const char *place, tj_tensor *tuple, int index) {
    if (!tuple) return NULL;
    int count = tj_count(tuple);
    if (index < -count || index >= count)
        return tj_fail_at(place, tuple->context, TJ_ERROR_ARGUMENT, "there is no item %d in a tuple of %d",
                          index, count);
    return item_of(tuple, index < 0 ? index + count : index);
}

tj_tensor *tj_find(tj_tensor *tuple, const char *name) {
    for (int i = 0; name && i < tj_count(tuple); i++) {
        tj_tensor *item = item_of(tuple, i);
        if (item->name && strcmp(item->name, name) == 0) return item;
    }
    return NULL;
}

/* ---- Names */

tj_tensor *view_new(tj_tensor *base, Op op, const Type *type) {
    tj_context *context = base->context;
    if (base->is_handle) base = base->base;
    if (base->view_depth >= MAX_VIEW_DEPTH)
        env_fail(&context->env, TJ_ERROR_LIMIT, "views of views go more than %d deep: clone one",
                 MAX_VIEW_DEPTH);
    tj_tensor *view = tensor_scoped(tensor_new(context, TENSOR_VIEW, type));
    if (!view) return NULL;
    view->base = tensor_retain(base);
    view->op = op;
    view->view_depth = base->view_depth + 1;
    view->recording = context->recording;
    return view;
}

/* The names that it inherits live in its base. */
static tj_tensor *same_view(tj_tensor *x) {
    tj_tensor *view = x && tensor_check(x->context, x) ? view_new(x, OP_IDENTITY, &x->type) : NULL;
    if (!view) return NULL;
    view->name = x->name;
    memcpy(view->axis_names, x->axis_names, sizeof view->axis_names);
    return view;
}

tj_tensor *tj_named(tj_tensor *x, const char *name) {
    tj_tensor *view = same_view(x);
    if (!view) return NULL;
    view->name = name && *name ? arena_string(&view->arena, name) : NULL;
    return context_ok(view->context) ? view : NULL;
}

tj_tensor *tj_dynamic_at(const char *place, tj_tensor *x, int axis, const char *name) {
    if (!context_ok(tj_context_of(x))) return NULL;
    if (!name || !*name) return tj_fail_at(place, x->context, TJ_ERROR_ARGUMENT, "an open axis needs a name");
    int64_t index = axis;
    tj_tensor *view = same_view(x);
    if (view && normalize_axis(&x->context->env, &index, x->type.rank))
        view->axis_names[index] = arena_string(&view->arena, name);
    return context_ok(x->context) ? view : context_locate(x->context, place);
}

const char *tj_name(const tj_tensor *x) {
    return x ? x->name : NULL;
}

const char *tj_axis_name(const tj_tensor *x, int axis) {
    int rank = tj_rank(x);
    return axis < -rank || axis >= rank ? NULL : x->axis_names[axis < 0 ? axis + rank : axis];
}
