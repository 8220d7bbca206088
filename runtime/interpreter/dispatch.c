/* Running one op: its shape rule sizes the results, and a kernel or else its decomposition fills them. */
#include "runtime/interpreter/interpreter.h"

#include "ir/build.h"
#include "runtime/interpreter/kernels.h"
#include "runtime/lapack/lapack.h"

#include <inttypes.h>

typedef bool (*Kernel)(const Operation *operation);

/* A composite op with a kernel here is computed without its decomposition, which can then be tested against
 * it. */
static const Kernel kernels[OP_COUNT] = {
    [OP_SIZES] = compute_sizes,
    [OP_IOTA] = compute_iota,
    [OP_CAST] = compute_cast,
    [OP_TRANSPOSE] = compute_strided_view,
    [OP_BROADCAST] = compute_strided_view,
    [OP_SLICE] = compute_strided_view,
    [OP_UNFOLD] = compute_strided_view,
    [OP_SLICE_UPDATE] = compute_slice_update,
    [OP_CONCAT] = compute_concat,
    [OP_PAD] = compute_pad,
    [OP_FOLD] = compute_fold,
    [OP_TAKE] = compute_take,
    [OP_GATHER] = compute_gather,
    [OP_SCATTER] = compute_scatter,
    [OP_REDUCE_SUM] = compute_reduction,
    [OP_REDUCE_PROD] = compute_reduction,
    [OP_REDUCE_MAX] = compute_reduction,
    [OP_REDUCE_MIN] = compute_reduction,
    [OP_CUMSUM] = compute_scan,
    [OP_MATMUL] = compute_matmul,
    [OP_CONV] = compute_conv,
    [OP_CONV_TRANSPOSE] = compute_conv_transpose,
    [OP_CONV_WEIGHT_GRADIENT] = compute_conv_weight_gradient,
    [OP_REDUCE_MEAN] = compute_reduction,
    [OP_ARGMAX] = compute_extreme_place,
    [OP_ARGMIN] = compute_extreme_place,
    [OP_ARGSORT] = compute_argsort,
    [OP_CUMPROD] = compute_scan,
    [OP_LOGCUMSUMEXP] = compute_scan,
    [OP_LINEAR_SCAN] = compute_scan,
    [OP_CUMARGMAX] = compute_running_extreme,
    [OP_CUMARGMIN] = compute_running_extreme,
    [OP_TRUE_INDICES] = compute_true_indices,
    [OP_SEARCH_SORTED] = compute_search_sorted,
    [OP_SUPPRESS] = compute_suppress,
    [OP_SOFTMAX] = compute_softmax,
    [OP_LOG_SOFTMAX] = compute_softmax,
    [OP_LINEAR] = compute_linear,
    [OP_MAX_POOL] = compute_pool,
    [OP_AVG_POOL] = compute_pool,
    [OP_ADAPTIVE_AVG_POOL] = compute_resample,
    [OP_RESIZE] = compute_resample,
    [OP_BATCH_NORM] = compute_batch_norm,
    [OP_BATCH_NORM_TRAINING] = compute_batch_norm,
    [OP_GROUP_NORM] = compute_group_norm,
    [OP_LAYER_NORM] = compute_layer_norm,
    [OP_RMS_NORM] = compute_layer_norm,
    [OP_ATTENTION] = compute_attention,
    [OP_LSTM] = compute_lstm,
    [OP_NLL_LOSS] = compute_loss,
    [OP_CROSS_ENTROPY] = compute_loss,
    [OP_CUSTOM] = compute_custom,
};

static Kernel kernel_for(Op op) {
    if (op_is(op, OP_LAPACK)) return lapack_leaves_to_loop(op) ? NULL : compute_with_lapack;
    return has_formula(op) ? compute_elementwise : kernels[op];
}

static bool refuse_symbol(void *user, const char *name) {
    const Operation *operation = user;
    return env_fail(operation->scratch->env, TJ_ERROR_ARGUMENT, "%s: the size \"%s\" has no value",
                    op_name(operation->op), name);
}

static bool infer_results(Operation *operation, Inference *inference) {
    if (!node_each_symbol(&(Node){.op = operation->op, .attrs = operation->attrs}, refuse_symbol, operation))
        return false;
    Type *types = ARENA_NEW(operation->scratch, Type, operation->input_count);
    const Type **pointers = ARENA_NEW(operation->scratch, const Type *, operation->input_count);
    if (!types || !pointers) return false;
    for (int i = 0; i < operation->input_count; i++) {
        types[i] = type_of_array(operation->inputs[i]);
        pointers[i] = &types[i];
    }
    *inference =
        (Inference){operation->scratch, operation->op, pointers, operation->input_count, operation->attrs};
    return op_infer(inference);
}

/* The new array shares that one's memory. */
static Array *view_of_type(Env *env, const Type *type, Array *same_data) {
    int64_t shape[TJ_MAX_RANK];
    type_shape(type, 0, shape);
    Shared *owner = same_data->owner ? same_data->owner : &same_data->shared;
    Array *view = array_wrap(env, type->dtype, type->rank, shape, same_data->data, owner);
    if (view) view->read_only = same_data->read_only;
    return view;
}

Graph *decomposition_graph(Env *env, Op op, const Attrs *attrs, Array *const *inputs, int input_count) {
    Graph *graph = graph_new(env, op_name(op));
    if (!graph) return NULL;
    Value **operands = ARENA_NEW(&graph->arena, Value *, input_count);
    for (int i = 0; operands && i < input_count; i++) {
        Type type = type_of_array(inputs[i]);
        Label name = {{0}};
        label_append(&name, "input_%d", i);
        operands[i] = graph_add_input(graph, PORT_ARGUMENT, name.text, &type);
    }
    Builder b = builder_at_end(graph, graph->body);
    Node *node = operands ? build_node(&b, op, (Values){operands, input_count}, attrs) : NULL;
    Value *outputs[MAX_OP_RESULTS] = {0};
    if (node && op_table[op].rules->decompose(&b, node, outputs) && builder_ok(&b)) {
        node_remove(node);
        for (int i = 0; i < node->result_count; i++)
            graph_add_output(graph, PORT_ARGUMENT, arena_format(&graph->arena, "output_%d", i), outputs[i]);
    }
    if (builder_ok(&b)) return graph;
    graph_free(graph);
    return NULL;
}

static bool compute_by_decomposition(const Operation *operation, Array **results) {
    Env *env = operation->scratch->env;
    Graph *graph =
        decomposition_graph(env, operation->op, operation->attrs, operation->inputs, operation->input_count);
    bool ok = graph && interpret_graph(env, graph, &(Call){operation->inputs, results}, NULL);
    graph_free(graph);
    return ok;
}

static bool check_guard(Env *env, const Attrs *attrs, const Array *condition) {
    for (int64_t i = 0; i < condition->count; i++)
        if (!array_int(condition, i))
            return env_fail(env, attrs->mode == MODE_ASSERT ? TJ_ERROR_ARGUMENT : TJ_ERROR_GUARD, "%s",
                            attrs->message ? attrs->message : "a guard does not hold");
    return true;
}

static bool check_size_guard(Env *env, const Attrs *attrs) {
    Relation relation = mode_relation(attrs->mode);
    if (relation_holds(attrs->values.at[0].constant, relation, attrs->values.at[1].constant)) return true;
    return env_fail(env, TJ_ERROR_GUARD, "%s", attrs->message ? attrs->message : "a guard does not hold");
}

static bool check_bound_size(Env *env, const Array *size) {
    int64_t number = array_int(size, 0);
    return number >= 0 ||
           env_fail(env, TJ_ERROR_ARGUMENT, "bind_size: the size %" PRId64 " is negative", number);
}

static bool compute_results(const Operation *operation, const Inference *inference, Array **results) {
    Env *env = operation->scratch->env;
    switch (operation->op) {
    case OP_CONSTANT: results[0] = array_retain(operation->attrs->data); return true;
    case OP_GUARD: return check_guard(env, operation->attrs, operation->inputs[0]);
    case OP_GUARD_SIZE: return check_size_guard(env, operation->attrs);
    case OP_BIND_SIZE: return check_bound_size(env, operation->inputs[0]);
    case OP_DETACH:
    case OP_BITCAST:
    case OP_AS_REAL:
    case OP_AS_COMPLEX:
    case OP_RESHAPE: return (results[0] = view_of_type(env, &inference->results[0], operation->inputs[0]));
    default: break;
    }
    Kernel kernel = kernel_for(operation->op);
    if (!kernel && op_table[operation->op].rules->decompose)
        return compute_by_decomposition(operation, results);
    if (!kernel)
        return env_fail(env, TJ_ERROR_INTERNAL, "%s: the interpreter has no kernel", op_name(operation->op));
    bool all_empty = true;
    for (int i = 0; i < inference->result_count; i++) {
        if (!(results[i] = array_of_type(env, &inference->results[i]))) return false;
        all_empty &= results[i]->count == 0;
    }
    return all_empty || kernel(operation);
}

bool interpret_op(Env *env, Op op, const Attrs *attrs, Array *const *inputs, int input_count,
                  Array **results) {
    if (env_failed(env)) return false;
    Arena scratch = {.env = env};
    Array *made[MAX_OP_RESULTS] = {0};
    Operation operation = {&scratch, op, attrs ? attrs : &no_attrs, inputs, input_count, made};
    Inference inference;
    bool ok = infer_results(&operation, &inference) && compute_results(&operation, &inference, made);
    for (int i = 0; i < MAX_OP_RESULTS && made[i]; i++) {
        if (ok)
            results[i] = made[i];
        else
            array_release(made[i]);
    }
    arena_free(&scratch);
    return ok;
}
