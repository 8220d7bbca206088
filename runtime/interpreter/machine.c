/* Running a graph: nodes in order, with control flow, symbols, and the caller's inputs and outputs. */
#include "runtime/interpreter/interpreter.h"

#include "ir/bindings.h"
#include "ir/rewrite.h"
#include "runtime/interpreter/schedule.h"

#include <inttypes.h>
#include <string.h>

typedef struct Machine {
    Env *env;
    const Call *call;
    const Observer *observer;
    Bindings bindings;
    Array **held; /* by value id: a reference, while the value is alive */
} Machine;

static bool run_steps(Machine *m, const ScheduledNode *step);

static void drop(Machine *m, const Value *value) {
    if (m->observer && m->observer->forget) m->observer->forget(m->observer->user, value);
    array_release(m->held[value->id]);
    m->held[value->id] = NULL;
}

/* Takes the reference over. `array` is NULL after a failure. */
static bool define(Machine *m, const Value *value, Array *array) {
    drop(m, value);
    m->held[value->id] = array;
    if (!array || env_failed(m->env)) return false;
    const ValueTap *tap = m->call->tap;
    if (tap && value->node && value->node->input_count && !tap->take(tap->user, m->env, array)) return false;
    return !m->observer || m->observer->see(m->observer->user, m->env, value, array);
}

/* For the values that bind symbols. A symbol that is bound already gets the value that it has. */
static bool define_binding(Machine *m, const Value *value, Array *array) {
    for (int axis = 0; array && axis < array->rank; axis++) {
        const char *name = dim_symbol_name(value->type.dims[axis]);
        if (name) bindings_set(&m->bindings, name, array->shape[axis]);
    }
    return define(m, value, array);
}

static bool check_requirement(void *user, Dim left, Relation relation, Dim right, const char *message) {
    Machine *m = user;
    int64_t a, b;
    if (!bindings_evaluate(&m->bindings, left, &a) || !bindings_evaluate(&m->bindings, right, &b))
        return false;
    return relation_holds(a, relation, b) ||
           env_fail(m->env, TJ_ERROR_ARGUMENT, "%s (%" PRId64 " %s %" PRId64 " does not hold)", message, a,
                    relation_name(relation), b);
}

/* The symbolic rule is stricter than the concrete one: an extent that happens to be 1 does not broadcast. */
static bool concrete_attrs(Machine *m, Arena *scratch, const Node *node, Attrs *attrs) {
    Inference inference = {.arena = scratch, .on_requirement = check_requirement, .user = m};
    return node_infer(node, &inference) &&
           attrs_substitute(scratch, node->attrs, bindings_lookup, &m->bindings, attrs);
}

static bool has_its_type(Machine *m, const Value *value, const Array *array) {
    for (int axis = 0; axis < array->rank; axis++) {
        int64_t extent;
        if (!bindings_evaluate(&m->bindings, value->type.dims[axis], &extent)) return false;
        if (extent != array->shape[axis])
            return env_fail(m->env, TJ_ERROR_INTERNAL, "%s: the result is %s, but its type is %s",
                            node_op_name(value->node), array_label(array).text,
                            type_label(&value->type).text);
    }
    return true;
}

static bool run_op(Machine *m, const ScheduledNode *step) {
    const Node *node = step->node;
    Arena scratch = {.env = m->env};
    Array **inputs = ARENA_NEW(&scratch, Array *, node->input_count), *results[MAX_OP_RESULTS] = {0};
    for (int i = 0; inputs && i < node->input_count; i++)
        inputs[i] = m->held[node->inputs[i]->id];
    Attrs attrs = *node->attrs;
    bool ok = inputs && (!step->symbolic || concrete_attrs(m, &scratch, node, &attrs)) &&
              interpret_op(m->env, node->op, &attrs, inputs, node->input_count, results);
    if (ok && node->op == OP_BIND_SIZE)
        bindings_set(&m->bindings, node->attrs->name, array_int(inputs[0], 0));
    if (ok && m->observer && m->observer->see_op)
        m->observer->see_op(m->observer->user, m->env, node, &attrs, inputs, results);
    arena_free(&scratch);
    for (int i = 0; ok && i < node->result_count; i++) {
        if (step->symbolic) has_its_type(m, node->results[i], results[i]);
        define(m, node->results[i], results[i]);
    }
    return !env_failed(m->env) || node_locate(m->env, node);
}

static Array *block_result(const Machine *m, const Block *block, int index) {
    return m->held[block->results.at[index]->id];
}

static void leave_block(Machine *m, const Block *block) {
    for (int i = 0; i < block->parameters.count; i++)
        drop(m, block->parameters.at[i]);
    for (int i = 0; i < block->results.count; i++) {
        const Value *result = block->results.at[i];
        if (result->node && result->node->parent == block) drop(m, result);
    }
}

static bool run_block(Machine *m, const ScheduledNode *step, int index) {
    const Observer *observer = m->observer;
    if (!run_steps(m, step->blocks[index])) return false;
    return !observer || !observer->see_block_end ||
           observer->see_block_end(observer->user, m->env, step->node->blocks[index], m->held);
}

static bool run_if(Machine *m, const ScheduledNode *step) {
    const Node *node = step->node;
    int taken = array_int(m->held[node->inputs[0]->id], 0) ? 0 : 1;
    const Block *block = node->blocks[taken];
    if (!run_block(m, step, taken)) return false;
    for (int i = 0; i < node->result_count; i++)
        if (!define_binding(m, node->results[i], array_retain(block_result(m, block, i)))) return false;
    leave_block(m, block);
    return true;
}

/* One of a loop's results, while it is being made. */
typedef struct LoopResult {
    Array *latest;
    Text stacked; /* the bytes of every iteration */
} LoopResult;

static bool record_iteration(Machine *m, const Node *node, LoopResult *results) {
    for (int i = 0; i < node->result_count; i++) {
        Array *array = block_result(m, node->blocks[0], 1 + i), *previous = results[i].latest;
        if (i >= node->input_count - 2) {
            if (previous && !array_has_shape(array, previous->dtype, previous->rank, previous->shape)) {
                env_fail(m->env, TJ_ERROR_ARGUMENT, "loop: a stacked value changes from %s to %s",
                         array_label(previous).text, array_label(array).text);
                return node_locate(m->env, node);
            }
            if (array->count) text_append(&results[i].stacked, array->data, array_bytes(array));
        }
        results[i].latest = array_retain(array);
        array_release(previous);
    }
    return !env_failed(m->env);
}

static Array *stack_iterations(Machine *m, const Type *type, const LoopResult *result, int64_t iterations) {
    int64_t shape[TJ_MAX_RANK] = {iterations};
    for (int axis = 1; axis < type->rank; axis++) {
        if (result->latest)
            shape[axis] = result->latest->shape[axis - 1];
        else if (bindings_cover(&m->bindings, type->dims[axis]))
            bindings_evaluate(&m->bindings, type->dims[axis], &shape[axis]);
    }
    return array_from(m->env, type->dtype, type->rank, shape, text_string(&result->stacked));
}

static bool is_cancelled(Machine *m) {
    if (!m->call->cancel || !atomic_load_explicit(m->call->cancel, memory_order_relaxed)) return false;
    env_fail(m->env, TJ_ERROR_CANCELLED, "the call was cancelled");
    return true;
}

static bool run_iterations(Machine *m, const ScheduledNode *step, LoopResult *results, int64_t *iterations) {
    const Node *node = step->node;
    const Block *body = node->blocks[0];
    int64_t most_iterations = array_int(m->held[node->inputs[0]->id], 0);
    for (bool go = array_int(m->held[node->inputs[1]->id], 0); go && *iterations < most_iterations;
         ++*iterations) {
        if (is_cancelled(m) ||
            !define(m, body->parameters.at[0], array_from(m->env, TJ_INT64, 0, NULL, iterations)))
            return false;
        for (int i = 1; i < body->parameters.count; i++)
            if (!define_binding(m, body->parameters.at[i], array_retain(results[i - 1].latest))) return false;
        if (!run_block(m, step, 0) || !record_iteration(m, node, results)) return false;
        go = array_int(block_result(m, body, 0), 0);
        leave_block(m, body);
    }
    return true;
}

static bool run_loop(Machine *m, const ScheduledNode *step) {
    const Node *node = step->node;
    int carried = node->input_count - 2;
    LoopResult *results = ENV_NEW(m->env, LoopResult, node->result_count);
    if (!results) return false;
    for (int i = 0; i < node->result_count; i++)
        results[i] =
            (LoopResult){i < carried ? array_retain(m->held[node->inputs[2 + i]->id]) : NULL, {m->env}};
    int64_t iterations = 0;
    bool ok = run_iterations(m, step, results, &iterations);
    for (int i = 0; i < node->result_count; i++) {
        const Value *value = node->results[i];
        ok = ok && define_binding(m, value,
                                  i < carried ? array_retain(results[i].latest)
                                              : stack_iterations(m, &value->type, &results[i], iterations));
        array_release(results[i].latest);
        text_free(&results[i].stacked);
    }
    env_free(m->env, results);
    return ok;
}

static bool run_steps(Machine *m, const ScheduledNode *step) {
    for (; step; step = step->next) {
        Op op = step->node->op;
        if (is_cancelled(m)) return false;
        if (!(op == OP_IF ? run_if(m, step) : op == OP_LOOP ? run_loop(m, step) : run_op(m, step)))
            return false;
        for (int i = 0; i < step->dying.count; i++)
            drop(m, step->dying.at[i]);
    }
    return true;
}

/* The caller's arrays may not be retained, so the machine holds views of them. */
static bool define_inputs(Machine *m, const Graph *graph, Array **views) {
    if (!bindings_from_inputs(&m->bindings, graph, m->call->inputs)) return false;
    for (int i = 0; i < graph->inputs.count; i++) {
        const Array *input = m->call->inputs[i];
        views[i] = array_wrap(m->env, input->dtype, input->rank, input->shape, input->data, NULL);
        if (!define(m, graph->body->parameters.at[i], array_retain(views[i]))) return false;
    }
    return true;
}

/* Every output is set apart before any is written, since a state output may be the array of an input. */
static bool deliver_outputs(Machine *m, const Graph *graph, Array **apart) {
    Array **outputs = m->call->outputs;
    for (int i = 0; i < graph->outputs.count; i++) {
        Array *result = block_result(m, graph->body, i);
        if (outputs[i] && !array_has_shape(outputs[i], result->dtype, result->rank, result->shape))
            return env_fail(m->env, TJ_ERROR_ARGUMENT, "output \"%s\" is %s, but the array for it is %s",
                            graph->outputs.at[i].name, array_label(result).text,
                            array_label(outputs[i]).text);
        bool alone = !result->owner && atomic_load(&result->shared.references) == 1;
        if (!(apart[i] = alone ? array_retain(result) : array_copy(m->env, result))) return false;
    }
    for (int i = 0; i < graph->outputs.count; i++) {
        if (!outputs[i])
            outputs[i] = array_retain(apart[i]);
        else if (apart[i]->count)
            memcpy(outputs[i]->data, apart[i]->data, array_bytes(apart[i]));
    }
    return true;
}

static bool run_graph(Env *env, const Graph *graph, const ScheduledNode *first, const Call *call,
                      const Observer *observer) {
    Arena arena = {.env = env};
    int count = graph->value_count + graph->inputs.count + graph->outputs.count;
    Machine m = {env, call, observer, {.arena = &arena}, ARENA_NEW(&arena, Array *, count)};
    if (!m.held) return false;
    Array **views = m.held + graph->value_count;
    bool ok = define_inputs(&m, graph, views) && run_steps(&m, first) &&
              deliver_outputs(&m, graph, views + graph->inputs.count);
    for (int i = 0; i < count; i++)
        array_release(m.held[i]);
    arena_free(&arena);
    return ok;
}

bool interpret_graph(Env *env, const Graph *graph, const Call *call, const Observer *observer) {
    Arena arena = {.env = env};
    ScheduledNode *first;
    bool ok = schedule_graph(&arena, graph, &first) && run_graph(env, graph, first, call, observer);
    arena_free(&arena);
    return ok;
}

typedef struct Interpreter {
    Executable executable;
    Env env; /* of the graph, which outlives the caller's */
    Graph *graph;
    ScheduledNode *first;
} Interpreter;

static bool run_interpreter(Executable *executable, Env *env, const Call *call) {
    const Interpreter *interpreter = (const Interpreter *)executable;
    return run_graph(env, interpreter->graph, interpreter->first, call, NULL);
}

static ExecutableStats interpreter_stats(Executable *executable) {
    return (ExecutableStats){.uncompiled_ops = graph_count_nodes(((Interpreter *)executable)->graph)};
}

static void destroy_interpreter(Executable *executable) {
    Interpreter *interpreter = (Interpreter *)executable;
    tj_allocator allocator = interpreter->env.allocator;
    graph_free(interpreter->graph);
    allocator_release(&allocator, interpreter);
}

Executable *interpreter_new(Env *env, Graph *graph) {
    Interpreter *interpreter = graph ? ENV_NEW(env, Interpreter, 1) : NULL;
    if (!interpreter) {
        graph_free(graph);
        return NULL;
    }
    interpreter->executable = (Executable){run_interpreter, interpreter_stats, destroy_interpreter};
    interpreter->env.allocator = env->allocator;
    interpreter->graph = graph;
    graph_move_to(graph, &interpreter->env);
    if (schedule_graph(&graph->arena, graph, &interpreter->first)) return &interpreter->executable;
    env_pass_on(env, &interpreter->env.error);
    destroy_interpreter(&interpreter->executable);
    return NULL;
}
