/* tj_run and tj_state_run: finding the overload that fits a call, and taking turns where it writes state. */
#include "tracer/function/invocation.h"

#include <sched.h>

void tj_request_cancel(tj_cancel *cancel) {
    _Static_assert(sizeof(atomic_bool) == sizeof cancel->private_state, "a tj_cancel holds an atomic_bool");
    if (cancel) atomic_store((atomic_bool *)&cancel->private_state, true);
}

void tj_array_release(tj_array *array) {
    if (!array || !array->owner) return;
    array_release(array->owner);
    *array = (tj_array){0};
}

/* ---- One overload */

static bool check_counts(const Invocation *run, const Overload *overload) {
    const char *name = overload->bound->graph->name;
    if (run->input_count != overload->input_count)
        return env_fail(run->env, TJ_ERROR_ARGUMENT, "\"%s\" takes %d input%s, not %d", name,
                        overload->input_count, overload->input_count == 1 ? "" : "s", run->input_count);
    return run->output_count == overload->output_count ||
           env_fail(run->env, TJ_ERROR_ARGUMENT, "\"%s\" gives %d output%s, not %d", name,
                    overload->output_count, overload->output_count == 1 ? "" : "s", run->output_count);
}

static bool make_room(Invocation *run, const Overload *overload) {
    tj_context *context = run->function->context;
    int count = run->output_count = overload->output_count;
    run->outputs = ARENA_NEW(run->arena, tj_array, (size_t)count);
    tj_tensor **tensors = ARENA_NEW(run->arena, tj_tensor *, (size_t)count);
    for (int i = 0; i < count && context_ok(context); i++) {
        tensors[i] = tensor_placeholder(context, type_of(NULL));
        if (tensors[i]) tensors[i]->name = arena_string(&tensors[i]->arena, overload->outputs[i].name);
    }
    run->results->arrays = run->outputs;
    run->results->tensors = tensor_group(context, tensors, count);
    run->results->count = count;
    if (run->input_count == overload->input_count)
        check_written_tensors(run->arena, overload, run->results->input);
    return context_ok(context) || env_pass_on(run->env, &context->env.error);
}

/* A function that grows may get an overload that writes what its others read. From then on all its calls take
 * turns, and a writer first lets those finish that began without the lock. Returns whether this one may. */
static bool begin_without_lock(tj_function *function, bool writes) {
    if (writes) {
        function->takes_turns = true;
        while (function->calls_without_lock)
            sched_yield();
        return false;
    }
    if (function->takes_turns) return false;
    function->calls_without_lock++;
    if (!function->takes_turns) return true;
    function->calls_without_lock--;
    return false;
}

static bool run_overload(Invocation *run, Overload *overload) {
    tj_function *function = run->function;
    if (run->only_counts) run->output_count = overload->output_count;
    if ((run->results && !make_room(run, overload)) || !check_counts(run, overload)) return false;
    bool writes = writes_shared_state(run, overload);
    if (!writes && !function->asks_again) return invocation_execute(run, overload);
    bool locks = !begin_without_lock(function, writes);
    if (locks) pthread_mutex_lock(&function->context->lock);
    bool ok = invocation_execute(run, overload);
    if (locks)
        pthread_mutex_unlock(&function->context->lock);
    else
        function->calls_without_lock--;
    return ok;
}

/* ---- Choosing one */

/* After a failure: whether it was an assumption that failed. The caller's outputs may have been refused
 * before a guard on values had its turn, and then only a run without them tells. */
static bool broke_a_guard(const Invocation *run, Overload *overload) {
    if (run->env->error.status != TJ_ERROR_ARGUMENT || !overload->guards_values || run->results ||
        run->only_counts)
        return run->env->error.status == TJ_ERROR_GUARD;
    Env env = {.allocator = run->env->allocator};
    Invocation probe = *run;
    probe.env = &env;
    probe.outputs = NULL;
    probe.output_count = overload->output_count;
    return !run_overload(&probe, overload) && env.error.status == TJ_ERROR_GUARD;
}

static Overload *ask_with_inputs(const Invocation *run) {
    Env *env = &run->function->context->env;
    ImportArgument *arguments = ENV_NEW(env, ImportArgument, (size_t)run->input_count);
    for (int i = 0; arguments && i < run->input_count && !env_failed(env); i++) {
        Array view = {0};
        /* The first graph may have passed over an optional input, which only the names tell. */
        if (tj_function_input_count(run->function) == run->input_count)
            arguments[i].name = tj_function_input(run->function, i)->name;
        if (run->inputs[i].device == TJ_CUDA && is_for_gpu(run))
            env_fail(env, TJ_ERROR_UNSUPPORTED,
                     "input %d is on the GPU, but the function needs examples on the host to trace or import",
                     i);
        else if (borrow_callers_array(env, &run->inputs[i], false, &view))
            arguments[i].example = array_copy(env, &view);
        else
            env_locate(env, "input %d", i);
    }
    Overload *overload = function_ask(run->function, arguments, run->input_count, false);
    for (int i = 0; arguments && i < run->input_count; i++)
        array_release(arguments[i].example);
    env_free(env, arguments);
    return overload;
}

/* The overload that follows a link: one that another thread has just added, or else a new one, which sets
 * *made. The source works in the context, whose own error is put aside meanwhile. */
static Overload *grow(const Invocation *run, _Atomic(Overload *) *link, bool *made) {
    tj_context *context = run->function->context;
    pthread_mutex_lock(&context->lock);
    Overload *overload = atomic_load(link);
    if (!overload) {
        tj_error kept = context->env.error;
        env_clear(&context->env);
        SCRATCH_ARENA(scratch, &context->env);
        Map outer = context->callers_state;
        context->callers_state = run->state ? state_own_values(run->state, &scratch) : (Map){0};
        overload = ask_with_inputs(run);
        context->callers_state = outer;
        run->env->error = context->env.error;
        context->env.error = kept;
        *made = true;
    }
    pthread_mutex_unlock(&context->lock);
    return overload;
}

static bool run_function(Invocation *run) {
    tj_function *function = run->function;
    _Atomic(Overload *) *link = &function->first;
    if (!function->asks_again) return run_overload(run, atomic_load_explicit(link, memory_order_acquire));
    for (bool made = false;;) {
        Overload *overload = atomic_load_explicit(link, memory_order_acquire);
        if (!overload) overload = grow(run, link, &made);
        if (!overload) return false;
        if (made && run->only_counts) {
            run->output_count = overload->output_count;
            return true;
        }
        if (made) return run_overload(run, overload);
        if (overload_accepts(overload, run->inputs, run->input_count)) {
            if (run_overload(run, overload)) return true;
            if (!broke_a_guard(run, overload)) return false;
            env_clear(run->env);
        }
        link = &overload->next;
    }
}

/* The 2 KB of an error's message are left as they are until there is one. */
static void start_env(Env *env, const tj_function *function) {
    env->allocator = function ? function->context->options.allocator : (tj_allocator){0};
    env_clear(env);
}

static bool run_in_state(Invocation *run) {
    if (!run->state && run->function->carries.count)
        return env_fail(
            run->env, TJ_ERROR_ARGUMENT,
            "the function carries outputs to inputs, so it needs a state object: see tj_state_run");
    if (!run->state) return run_function(run);
    if (!state_enter(run->state, run->env)) return false;
    bool done = run_function(run);
    state_leave(run->state);
    return done;
}

static tj_status run_for_caller(tj_function *function, tj_state *state, const tj_array *inputs,
                                int input_count, tj_array *outputs, int output_count,
                                const tj_run_options *options) {
    Env env;
    start_env(&env, function);
    tj_run_options chosen;
    if (options && options->struct_size == sizeof chosen)
        chosen = *options;
    else
        options_read(&env, &chosen, sizeof chosen, options);
    if (output_count < 0)
        env_fail(&env, TJ_ERROR_ARGUMENT, "tj_run: the count of outputs is %d; tj_count_outputs tells it",
                 output_count);
    if (!function || input_count < 0 || (input_count && !inputs) || (output_count && !outputs))
        env_fail(&env, TJ_ERROR_ARGUMENT, "tj_run needs a function, and arrays for its inputs and outputs");
    tj_array none;
    Invocation run = {function,
                      &env,
                      inputs,
                      input_count,
                      outputs ? outputs : &none,
                      output_count,
                      chosen.cancel ? (const atomic_bool *)&chosen.cancel->private_state : NULL,
                      chosen.stream,
                      state};
    if (!env_failed(&env) && run_in_state(&run)) return TJ_OK;
    if (chosen.error) *chosen.error = env.error;
    return env.error.status;
}

tj_status tj_run_with(tj_function *function, const tj_array *inputs, int input_count, tj_array *outputs,
                      int output_count, const tj_run_options *options) {
    return run_for_caller(function, NULL, inputs, input_count, outputs, output_count, options);
}

tj_status tj_state_run_with(tj_state *state, const tj_array *inputs, int input_count, tj_array *outputs,
                            int output_count, const tj_run_options *options) {
    return run_for_caller(tj_state_function(state), state, inputs, input_count, outputs, output_count,
                          options);
}

int tj_count_outputs(tj_function *function, const tj_array *inputs, int input_count, tj_error *error) {
    if (function && !function->asks_again) return tj_function_output_count(function);
    Env env;
    start_env(&env, function);
    if (!function || input_count < 0 || (input_count && !inputs))
        env_fail(&env, TJ_ERROR_ARGUMENT, "tj_count_outputs needs a function, and arrays for its inputs");
    Invocation run = {function, &env, inputs, input_count, .only_counts = true};
    if (!env_failed(&env) && run_function(&run)) return run.output_count;
    if (error) *error = env.error;
    return -1;
}

/* ---- For tj_call, which does not know the number of outputs beforehand */

bool function_run(tj_function *function, Arena *arena, const tj_array *inputs, int input_count,
                  Results *results) {
    Env env;
    start_env(&env, function);
    Invocation run = {function, &env, inputs, input_count, .results = results, .arena = arena};
    if (run_function(&run)) return true;
    return env_pass_on(&function->context->env, &env.error);
}
