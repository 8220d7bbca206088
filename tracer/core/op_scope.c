/* Op scopes, and going between tensors and values, which in eager code computes its graph. */
#include "tracer/core/eager.h"
#include "tracer/core/objects.h"

#include <string.h>

Builder *op_scope_begin(OpScope *scope, tj_context *context, const char *place, const char *op) {
    if (!context_ok(context)) return NULL;
    if (!op) op = "NULL";
    *scope = (OpScope){.context = context, .place = place, .op = op, .outer = context->op_scope};
    Recording *recording = context->recording;
    if (recording) {
        scope->b = &recording->b;
        scope->outer_origin = recording->b.origin;
        if (place) recording->b.origin.place = recording_string(recording, place);
    } else {
        Graph *graph = graph_new(&context->env, op);
        if (!graph) return context_locate(context, place);
        scope->eager = builder_at_end(graph, graph->body);
        scope->b = &scope->eager;
    }
    context->op_scope = scope;
    return scope->b;
}

void op_scope_in_layer(OpScope *scope, const char *path) {
    if (!*path) return;
    scope->layer = path;
    Recording *recording = scope->context->recording;
    if (recording) recording->b.origin.module = recording_string(recording, path);
}

static void locate_error(const OpScope *scope) {
    Env *env = &scope->context->env;
    char *message = env->error.message;
    size_t length = strlen(scope->op);
    if (strncmp(message, scope->op, length) == 0 && strncmp(message + length, ": ", 2) == 0)
        memmove(message, message + length + 2, strlen(message + length + 2) + 1);
    if (scope->layer)
        env_locate(env, "%s \"%s\"", scope->op, scope->layer);
    else
        env_locate(env, "%s", scope->op);
    context_locate(scope->context, scope->place);
}

tj_tensor *op_scope_end(OpScope *scope, tj_tensor *result) {
    tj_context *context = scope->context;
    if (scope->eager.graph)
        graph_free(scope->eager.graph);
    else
        scope->b->origin = scope->outer_origin;
    context->op_scope = scope->outer;
    if (context_ok(context)) return result;
    if (!scope->outer) locate_error(scope);
    return NULL;
}

tj_tensor *op_scope_result(OpScope *scope, Value *value) {
    return op_scope_end(scope, tensor_from_value(scope->context, value));
}

Builder *tracer_builder(tj_context *context) {
    return context->recording ? &context->recording->b : context->op_scope->b;
}

/* ---- Reading */

static Value *root_value(tj_context *context, tj_tensor *root) {
    if (context->recording) {
        tj_tensor *inner = recording_capture(context->recording, root);
        return inner ? inner->value : NULL;
    }
    OpScope *scope = context->op_scope;
    if (root->kind == TENSOR_RECORDED)
        return build_fail(scope->b, "a tensor is used outside the trace that made it");
    if (root->array)
        return tensor_materialize(&context->env, root) ? build_constant(scope->b, root->array) : NULL;
    if (!VEC_PUSH(builder_arena(scope->b), &scope->pending, root)) return NULL;
    return graph_add_input(scope->b->graph, PORT_ARGUMENT, NULL, &root->type);
}

Value *value_of_base(tj_context *context, tj_tensor *base) {
    if (!tensor_check(context, base)) return NULL;
    return base->kind == TENSOR_VIEW ? view_value(context, base) : root_value(context, base);
}

Value *tensor_value(tj_context *context, tj_tensor *tensor) {
    bool is_complex = tensor && dtype_is(tensor->type.dtype, DTYPE_COMPLEX);
    return !is_complex || check_op_takes_complex(context) ? value_of_base(context, tensor) : NULL;
}

/* ---- Computing */

bool op_scope_compute(OpScope *scope, Values values, Array **results) {
    Env *env = &scope->context->env;
    Graph *graph = scope->b->graph;
    bool has_data = true;
    for (int i = 0; i < scope->pending.count; i++)
        has_data = has_data && tensor_is_available(scope->pending.at[i]);
    for (int i = 0; i < values.count; i++) {
        if (!graph_add_output(graph, PORT_ARGUMENT, NULL, values.at[i])) return false;
        if (!has_data && !type_is_static(&values.at[i]->type))
            return env_fail(env, TJ_ERROR_ARGUMENT,
                            "the result's shape depends on data, which a placeholder does not have");
    }
    Array **inputs = ARENA_NEW(&graph->arena, Array *, (size_t)scope->pending.count);
    for (int i = 0; inputs && has_data && i < scope->pending.count; i++)
        inputs[i] = tensor_materialize(env, scope->pending.at[i]);
    if (has_data && !env_failed(env)) eager_run(scope->context, env, graph, &(Call){inputs, results});
    while (graph->outputs.count)
        graph_remove_output(graph, graph->outputs.count - 1);
    return !env_failed(env);
}

static tj_tensor *recorded_tensor(Recording *recording, Value *value) {
    if (!value) build_fail(&recording->b, "a value is missing");
    tj_tensor *tensor = tensor_scoped(tensor_new(recording->context, TENSOR_RECORDED, type_of(value)));
    if (!tensor) return NULL;
    tensor->recording = recording;
    tensor->region = recording->region;
    tensor->value = value;
    return tensor;
}

tj_tensor *tensors_from_values(tj_context *context, Values values) {
    if (!context_ok(context)) return NULL;
    Arena *arena = builder_arena(tracer_builder(context));
    tj_tensor **tensors = ARENA_NEW(arena, tj_tensor *, (size_t)values.count);
    Array **arrays = ARENA_NEW(arena, Array *, (size_t)values.count);
    if (!tensors || !arrays || (!context->recording && !op_scope_compute(context->op_scope, values, arrays)))
        return NULL;
    for (int i = 0; i < values.count; i++) {
        if (context->recording)
            tensors[i] = recorded_tensor(context->recording, values.at[i]);
        else
            tensors[i] = arrays[i] ? tensor_from_array(context, arrays[i])
                                   : tensor_placeholder(context, &values.at[i]->type);
        array_release(arrays[i]);
    }
    return values.count == 1 ? tensors[0] : tensor_group(context, tensors, values.count);
}

tj_tensor *tensor_from_value(tj_context *context, Value *value) {
    return tensors_from_values(context, VALUES(value));
}

/* A view of data is computed eagerly, also while a recording is open. */
static Array *view_array(tj_tensor *view) {
    tj_context *context = view->context;
    tj_tensor *root = tensor_root(view);
    if (view->array && view->version == root->version) return view->array;
    if (!tensor_materialize(&context->env, root)) return NULL;
    Recording *recording = context->recording;
    context->recording = NULL;
    OpScope scope;
    Array *array = NULL;
    if (op_scope_begin(&scope, context, NULL, "view")) {
        op_scope_compute(&scope, VALUES(view_value(context, view)), &array);
        op_scope_end(&scope, NULL);
    }
    context->recording = recording;
    array_release(view->array);
    view->version = root->version;
    return view->array = array;
}

/* A weight that is only ever compiled in is never copied. The copy keeps the old array, which a call on
 * another thread may be reading. */
static Array *aligned_array(tj_tensor *tensor) {
    if (array_is_aligned(tensor->array)) return tensor->array;
    Array *copy = array_copy(&tensor->context->env, tensor->array);
    if (!copy) return NULL;
    copy->owner = &tensor->array->shared;
    return tensor->array = copy;
}

Array *tensor_array(tj_tensor *tensor) {
    if (!tensor || !tensor_check(tensor->context, tensor)) return NULL;
    while (tensor->kind == TENSOR_VIEW && (tensor->op == OP_IDENTITY || tensor->op == OP_DETACH))
        tensor = tensor->base;
    Array *array =
        tensor->kind == TENSOR_VIEW ? view_array(tensor) : tensor_materialize(&tensor->context->env, tensor);
    return array ? aligned_array(tensor) : NULL;
}
