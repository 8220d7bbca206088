/* tj_call: running a function on tensors, or inlining it into a recording. */
#include "runtime/lend.h"
#include "tracer/function/overload.h"
#include "tracer/record/recording.h"

#include <tracejit/ops.h>

static bool lend(tj_context *context, tj_tensor *tensor, tj_array *lent) {
    Array *array = tensor_check(context, tensor) ? tensor_array(tensor) : NULL;
    if (!array) return false;
    *lent = array_lent(array);
    lent->owner = array_retain(array);
    return true;
}

static tj_tensor *fill_results(Results results) {
    for (int i = 0; i < results.count; i++) {
        tj_tensor *tensor = tj_item(results.tensors, i);
        tensor->array = results.arrays[i].owner;
        tensor->type = type_of_array(tensor->array);
    }
    return results.tensors;
}

/* An input may be a weight that the call updates, so each array is held until the call is over. Writes go to
 * `given`, of which autocast may have made `input`. */
static tj_tensor *call_now(tj_function *function, Arena *scratch, tj_tensor *input, tj_tensor *given) {
    tj_context *context = function->context;
    int count = tj_count(input), lent = 0;
    tj_array *inputs = ARENA_NEW(scratch, tj_array, (size_t)count);
    while (inputs && lent < count && lend(context, tj_item(input, lent), &inputs[lent]))
        lent++;
    if (inputs && lent < count) env_locate(&context->env, "input %d", lent);
    Results results = {.input = given, .written = ARENA_NEW(scratch, Array *, (size_t)count)};
    bool ok = context_ok(context) && function_run(function, scratch, inputs, count, &results);
    for (int i = 0; i < lent; i++)
        tj_array_release(&inputs[i]);
    if (!ok) return NULL;
    tj_tensor *outputs = fill_results(results);
    for (int i = 0; i < count; i++)
        if (results.written[i]) write_back(tj_item(given, i), results.written[i]);
    return outputs;
}

/* ---- Inlining */

/* Without data, and with -1 for each extent that is not known. */
static const tj_array *shapes_of(Arena *scratch, tj_tensor *input) {
    tj_array *shapes = ARENA_NEW(scratch, tj_array, (size_t)tj_count(input));
    for (int i = 0; shapes && i < tj_count(input); i++) {
        const Type *type = tensor_type(tj_item(input, i));
        shapes[i] = (tj_array){NULL, type->dtype, type->rank};
        type_shape(type, -1, shapes[i].shape);
    }
    return shapes;
}

/* The callee's inputs take plain symbols, where the caller may have expressions. */
static ImportArgument argument_for(tj_context *context, Arena *scratch, tj_tensor *tensor, int index) {
    Type type = tensor->type;
    for (int axis = 0; axis < type.rank; axis++) {
        if (dim_is_const(type.dims[axis]) || dim_symbol_name(type.dims[axis])) continue;
        const char *name = arena_format(scratch, "input_%d_%d", index, axis);
        if (name) type.dims[axis] = dim_symbol(scratch, name);
    }
    return (ImportArgument){NULL, ARENA_KEEP(scratch, type), value_as_array(tensor_value(context, tensor))};
}

static const Overload *overload_to_inline(tj_function *function, Arena *scratch, tj_tensor *input) {
    if (!function->asks_again) return function->first;
    const tj_array *shapes = shapes_of(scratch, input);
    for (const Overload *overload = function->first; shapes && overload; overload = overload->next)
        if (!overload->guards_values && !bound_graph_broken_mode(overload->bound) &&
            overload_accepts(overload, shapes, tj_count(input)))
            return overload;
    ImportArgument *arguments = ARENA_NEW(scratch, ImportArgument, (size_t)tj_count(input));
    for (int i = 0; arguments && i < tj_count(input); i++)
        arguments[i] = argument_for(function->context, scratch, tj_item(input, i), i);
    pthread_mutex_lock(&function->context->lock);
    const Overload *overload = function_ask(function, arguments, tj_count(input), false);
    pthread_mutex_unlock(&function->context->lock);
    return overload;
}

static tj_tensor *inline_body(tj_function *function, Arena *scratch, tj_tensor *input) {
    Source *source = function->source;
    if (source && source->apply) return source->apply(source, function->module, function->method, input);
    const Overload *overload = overload_to_inline(function, scratch, input);
    return overload ? recording_inline(function->context, overload->bound, input) : NULL;
}

/* What the callee writes to a copy that autocast has made is passed on to the tensor that was given. */
static tj_tensor *call_inline(tj_function *function, Arena *scratch, tj_tensor *input, tj_tensor *given) {
    tj_context *context = function->context;
    int count = tj_count(input);
    Value **copies = ARENA_NEW(scratch, Value *, (size_t)count);
    for (int i = 0; copies && i < count; i++)
        if (tj_dtype_of(tj_item(input, i)) != tj_dtype_of(tj_item(given, i)))
            copies[i] = tensor_value(context, tj_item(input, i));
    tj_tensor *output = inline_body(function, scratch, input);
    for (int i = 0; i < count && context_ok(context); i++)
        if (copies[i] && copies[i] != tensor_value(context, tj_item(input, i)))
            tj_assign_at(NULL, tj_item(given, i), TJ_OPERAND(tj_item(input, i)));
    return output;
}

tj_tensor *tj_call_at(const char *place, tj_function *function, tj_tensor *input) {
    tj_context *context = function ? function->context : tj_context_of(input);
    if (!context_ok(context)) return NULL;
    if (!function || !input)
        return tj_fail_at(place, context, TJ_ERROR_ARGUMENT, "the %s is NULL", input ? "function" : "input");
    if (!check_carries_nothing(function)) return context_locate(context, place);
    SCRATCH_ARENA(scratch, &context->env);
    tj_tensor *given = input;
    if (!(input = autocast_arguments(function, input))) return context_locate(context, place);
    /* A source that is evaluated here must not see the caller's scope. */
    bool suspends = autocast_is_on(context);
    if (suspends) tj_autocast_begin(context, TJ_FLOAT32);
    tj_tensor *output = context->recording ? call_inline(function, &scratch, input, given)
                                           : call_now(function, &scratch, input, given);
    if (suspends) tj_autocast_end(context);
    return context_ok(context) ? output : context_locate(context, place);
}
