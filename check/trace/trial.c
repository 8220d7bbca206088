/* The surroundings of a run: fresh inputs, and saving and restoring state. */
#include "check/trace/trial.h"

#include "ir/bindings.h"
#include "ir/complex.h"
#include "runtime/philox.h"
#include "tracer/function/overload.h"
#include "tracer/module/tree.h"

#include <math.h>
#include <string.h>

/* ---- Inputs */

typedef struct Draws {
    uint64_t key, counter, index;
} Draws;

static double draw_unit(Draws *draws) {
    return (double)(philox(draws->key, draws->counter, draws->index++) >> 11) * 0x1p-53;
}

static void fill_between(Array *array, Draws *draws, double low, double high) {
    for (int64_t i = 0; i < array->count; i++) {
        double t = draw_unit(draws);
        element_from_double(array->dtype, array->data, i, low * (1 - t) + high * t);
    }
}

static void fill_like(Array *array, const Array *example, Draws *draws) {
    if (dtype_is(array->dtype, DTYPE_COMPLEX)) {
        Array pairs = array_borrowed_as_pairs(array), like = array_borrowed_as_pairs(example);
        fill_like(&pairs, &like, draws);
        return;
    }
    if (dtype_is(array->dtype, DTYPE_FLOAT)) {
        double low = INFINITY, high = -INFINITY;
        for (int64_t i = 0; i < example->count; i++) {
            double x = array_double(example, i);
            if (isfinite(x)) low = fmin(low, x), high = fmax(high, x);
        }
        /* One value gives no range, but its sign may matter. */
        if (low == high && low != 0) low /= 2;
        if (low == high || low == INFINITY) low = 0, high = 1;
        fill_between(array, draws, low, high);
        return;
    }
    size_t size = tj_dtype_size(array->dtype);
    for (int64_t i = 0; example->count && i < array->count; i++) {
        int64_t from = (int64_t)(draw_unit(draws) * (double)example->count);
        memcpy((char *)array->data + i * size, (const char *)example->data + from * size, size);
    }
}

/* One more in odd runs and half in even ones. */
static int64_t other_extent(int64_t extent, int run) {
    return run % 2 ? extent + (run + 1) / 2 : (extent + 1) / 2;
}

static tj_tensor *fresh_item(tj_tensor *item, const Type *type, Bindings *extents, Draws *draws) {
    tj_context *context = tj_context_of(item);
    const Array *example = tensor_array(item);
    if (!example) return NULL;
    int64_t shape[TJ_MAX_RANK];
    memcpy(shape, example->shape, sizeof shape);
    for (int axis = 0; type && axis < type->rank; axis++)
        if (!bindings_evaluate(extents, type->dims[axis], &shape[axis])) return NULL;
    AUTO_RELEASE Array *array = array_zeros(context_env(context), example->dtype, example->rank, shape);
    if (!array) return NULL;
    fill_like(array, example, draws);
    tj_tensor *fresh = tj_named(tensor_from_array(context, array), tj_name(item));
    for (int axis = 0; axis < example->rank; axis++)
        if (tj_axis_name(item, axis)) fresh = tj_dynamic(fresh, axis, tj_axis_name(item, axis));
    return fresh;
}

tj_tensor *fresh_inputs(tj_tensor *example, const Graph *graph, uint64_t seed, int run) {
    tj_context *context = tj_context_of(example);
    Bindings extents = {.arena = context_arena(context)};
    int count = tj_count(example);
    const Type **types = extents.arena ? ARENA_NEW(extents.arena, const Type *, count) : NULL;
    tj_tensor **items = types ? ARENA_NEW(extents.arena, tj_tensor *, count) : NULL;
    if (!items) return NULL;
    for (int i = 0; i < count; i++) {
        if (graph && graph_argument(graph, i)) types[i] = type_of(graph_argument(graph, i));
        for (int axis = 0; types[i] && axis < types[i]->rank; axis++) {
            const char *name = dim_symbol_name(types[i]->dims[axis]);
            if (name) bindings_set(&extents, name, other_extent(tj_size(tj_item(example, i), axis), run));
        }
    }
    Draws draws = {seed, (uint64_t)run};
    for (int i = 0; i < count; i++)
        items[i] = fresh_item(tj_item(example, i), types[i], &extents, &draws);
    return tensor_group(context, items, count);
}

tj_tensor *with_random_seeds(tj_function *function, tj_tensor *input, const TestCase *forward,
                             uint64_t seed) {
    const BoundGraph *bound = function_bound_graph(function);
    Draws draws = {seed, UINT64_MAX};
    for (int i = 0; bound && input && i < forward->output_count; i++) {
        const Array *output = forward->outputs[i];
        if (bound->graph->outputs.at[i].kind != PORT_ARGUMENT ||
            !dtype_is(output->dtype, DTYPE_DIFFERENTIABLE))
            continue;
        AUTO_RELEASE Array *array =
            array_new(context_env(function->context), output->dtype, output->rank, output->shape);
        if (!array) return NULL;
        Array numbers = array_borrowed_as_pairs(array);
        fill_between(&numbers, &draws, -1, 1);
        input = tj_tuple(input, tensor_from_array(function->context, array));
    }
    return input;
}

/* ---- State */

SavedState state_before_call(tj_function *function) {
    tj_context *context = function->context;
    SavedState saved = {{.env = context_env(context)}};
    Inventory inventory = module_inventory(function->module, &saved.arena);
    state_save(&saved, context->random);
    for (int i = 0; i < inventory.weights.count; i++)
        state_save(&saved, inventory.weights.at[i].weight);
    for (const Overload *overload = function->first; overload; overload = overload->next) {
        for (int i = 0; i < overload->output_slot_count; i++)
            if (overload->output_slots[i].state) state_save(&saved, overload->output_slots[i].state);
        for (int i = 0; i < overload->bound->phases.count; i++)
            state_save_phase(&saved, &overload->bound->phases.at[i].module->phase);
    }
    return saved;
}

/* Model code may write to its inputs. */
static tj_tensor *unshared_copy(tj_context *context, tj_tensor *input) {
    tj_tensor *copy = tj_empty_tuple(context);
    for (int i = 0; i < tj_count(input); i++) {
        tj_tensor *item = tj_item(input, i);
        copy = tj_tuple(copy, tj_named(tensor_from_array(context, tensor_array(item)), tj_name(item)));
    }
    return copy;
}

static void collect_outputs(const Overload *overload, tj_tensor *results, Array **outputs) {
    if (tj_count(results) < overload->output_count)
        env_fail(context_env(results->context), TJ_ERROR_ARGUMENT, "there are %d outputs, not %d",
                 tj_count(results), overload->output_count);
    for (int i = 0, argument = 0; i < overload->output_slot_count; i++) {
        tj_tensor *state = overload->output_slots[i].state;
        outputs[i] = array_retain(tensor_array(state ? state : tj_item(results, argument++)));
    }
}

Array **observe(tj_function *function, tj_tensor *input, Computation compute, void *user) {
    const BoundGraph *bound = function_bound_graph(function);
    Array **outputs = bound ? scoped_arrays(function->context, bound->graph->outputs.count) : NULL;
    if (!outputs) return NULL;
    SavedState saved = state_before_call(function);
    tj_context *context = function->context;
    bool was_reference = context->eager_is_reference;
    context->eager_is_reference = true;
    tj_tensor *results = context_ok(context) ? compute(user, unshared_copy(context, input)) : NULL;
    context->eager_is_reference = was_reference;
    if (results) collect_outputs(function->first, results, outputs);
    state_end(&saved, true);
    return context_ok(function->context) ? outputs : NULL;
}

static tj_tensor *call_function(void *function, tj_tensor *input) {
    return tj_call_at(NULL, function, input);
}

Array **observe_call(tj_function *function, tj_tensor *input) {
    return observe(function, input, call_function, function);
}

/* ---- Functions */

bool clear_refusal(tj_context *context) {
    tj_status status = context_env(context)->error.status;
    if (status != TJ_ERROR_GUARD && status != TJ_ERROR_ARGUMENT) return false;
    env_clear(context_env(context));
    return true;
}

typedef struct FunctionHolder {
    Shared shared;
    tj_function *function;
} FunctionHolder;

static void destroy_holder(Shared *shared) {
    tj_function *function = ((FunctionHolder *)shared)->function;
    Env *env = context_env(function->context);
    tj_function_free(function);
    env_free(env, shared);
}

tj_function *scoped_function(tj_function *function) {
    FunctionHolder *holder = function ? ENV_NEW(context_env(function->context), FunctionHolder, 1) : NULL;
    if (!holder) {
        tj_function_free(function);
        return NULL;
    }
    shared_init(&holder->shared, destroy_holder);
    holder->function = function;
    return context_adopt(function->context, &holder->shared) ? function : NULL;
}

/* Checks call it many times on one input, and compare what it would write there as they do any output. */
static tj_function *function_of_overload(const tj_function *function, const Overload *overload) {
    tj_function *single = scoped_function(function_from_bound_graph(overload->bound));
    if (!single || (!function->is_gradient && !overload->bound->writes.count)) return single;
    single->is_gradient = function->is_gradient;
    return scoped_function(tj_compile(single, .return_writes = true));
}

tj_function *function_for_input(tj_function *function, tj_tensor *input) {
    tj_context *context = function_context(function);
    if (!context_ok(context)) return NULL;
    if (function->overload_count == 1 && !function->asks_again)
        return function_of_overload(function, function->first);
    /* A call makes a graph for the input if none fits, and each graph's guards then tell which one does. */
    tj_function *all = scoped_function(tj_compile(function, .device = TJ_REFERENCE, .return_writes = true));
    if (!all) return NULL;
    SavedState saved = state_before_call(all);
    tj_call_at(NULL, all, input);
    state_end(&saved, true);
    for (const Overload *overload = all->first; overload && context_ok(context); overload = overload->next) {
        tj_function *single = function_of_overload(function, overload);
        if (!overload->next || testcase_run(testcase_of_call(single, input, false), NULL)) return single;
        clear_refusal(context);
    }
    return NULL;
}
