/* Custom ops in the C API: registering one, applying it, and recording its gradient. */
#include "ir/rewrite.h"
#include "tracer/core/objects.h"
#include "tracer/record/recording.h"

const CustomOps *context_custom_ops(const tj_context *context) {
    return &context->custom_ops;
}

/* ---- Gradients. The rule is recorded as a graph of its own, which is then inlined. */

/* The node's inputs, its results, and their gradients. */
static Values gradient_operands(Arena *arena, const Backward *backward) {
    const Node *node = backward->node;
    ValueVec operands = {0};
    for (int i = 0; i < node->input_count; i++)
        VEC_PUSH(arena, &operands, node->inputs[i]);
    for (int i = 0; i < node->result_count; i++)
        VEC_PUSH(arena, &operands, node->results[i]);
    for (int i = 0; i < node->result_count; i++) {
        Value *gradient = backward->result_gradients[i];
        VEC_PUSH(arena, &operands, gradient ? gradient : build_zeros_like(backward->b, node->results[i]));
    }
    return values_of(&operands);
}

/* Gives the gradients that are wanted and that the rule has, as a tuple, and says in `given` which they are.
 */
static tj_tensor *run_rule(tj_context *context, const Backward *backward, Values operands, bool *given) {
    const Node *node = backward->node;
    const CustomCallee *callee = node->attrs->callee;
    tj_tensor *tensors[TJ_MAX_OP_INPUTS + 2 * TJ_MAX_OP_OUTPUTS], *gradients[TJ_MAX_OP_INPUTS] = {0};
    for (int i = 0; i < operands.count; i++)
        tensors[i] = recording_input(context, NULL, type_of(operands.at[i]), NULL);
    tj_tensor *const *outputs = tensors + node->input_count;
    tj_gradient_call call = {callee->op->options.user,
                             callee->attributes,
                             &context->env.error,
                             tensors,
                             node->input_count,
                             outputs,
                             node->result_count,
                             outputs + node->result_count,
                             gradients};
    /* The rule sees the dtypes that the op ran in, and the caller's scope has no say. */
    tj_autocast_begin(context, TJ_FLOAT32);
    if (!context_ok(context) ||
        !callback_succeeded(&context->env, callee->op->options.gradient(&call), "rule"))
        return NULL;
    int count = 0;
    for (int i = 0; i < node->input_count; i++) {
        given[i] = gradients[i] && backward->wanted[i];
        if (given[i] && !tensor_check(context, gradients[i])) return NULL;
        if (given[i]) gradients[count++] = gradients[i];
    }
    return tensor_group(context, gradients, count);
}

static BoundGraph *record_rule(tj_context *context, const Backward *backward, Values operands, bool *given) {
    /* This module is not the user's, so it must not change the weights that the next one starts with. */
    uint64_t module_count = context->module_count;
    tj_module *module = module_new(context, NULL);
    context->module_count = module_count;
    BoundGraph *rule = recording_begin(module, "gradient")
                           ? recording_end(context, run_rule(context, backward, operands, given))
                           : NULL;
    module_release(module);
    return rule;
}

static bool check_gradient(Builder *b, int index, const Value *input, const Value *gradient) {
    const char *message =
        arena_format(builder_arena(b), "the rule gives %s for input %d, which is %s",
                     type_label(type_of(gradient)).text, index, type_label(type_of(input)).text);
    return message && build_guard_shape(b, gradient, dims_of(input), message);
}

static bool inline_rule(const Graph *rule, Backward *backward, Values operands, const bool *given) {
    Value *gradients[TJ_MAX_OP_INPUTS];
    if (rule->inputs.count != operands.count)
        return env_fail(builder_env(backward->b), TJ_ERROR_UNSUPPORTED,
                        "the rule uses weights or random numbers: make them inputs of the op");
    if (!build_inlined(backward->b, rule, operands, gradients)) return false;
    for (int i = 0, next = 0; i < backward->node->input_count; i++) {
        if (!given[i]) continue;
        backward->input_gradients[i] = gradients[next++];
        if (!check_gradient(backward->b, i, backward->node->inputs[i], backward->input_gradients[i]))
            return false;
    }
    return true;
}

/* Only the tracer differentiates graphs, so the builder's Env is the context's. */
static bool differentiate(tj_context *context, Backward *backward) {
    SCRATCH_ARENA(scratch, &context->env);
    bool given[TJ_MAX_OP_INPUTS] = {false};
    Values operands = gradient_operands(&scratch, backward);
    AUTO_RELEASE BoundGraph *rule = record_rule(context, backward, operands, given);
    return rule && inline_rule(rule->graph, backward, operands, given);
}

/* ---- Registering and applying */

bool tj_register_op_with(tj_context *context, const char *name, const tj_op_options *options) {
    if (!context_ok(context)) return false;
    CustomOp op = {name, .differentiate = differentiate, .context = context};
    return (options_read(&context->env, &op.options, sizeof op.options, options) &&
            custom_ops_add(&context->arena, &context->custom_ops, op)) ||
           env_locate(&context->env, "custom op \"%.100s\"", name ? name : "");
}

static const CustomCallee *callee_of(Arena *arena, const CustomOp *op, const tj_attribute *attributes,
                                     int count) {
    if (count < 0 || (count && !attributes))
        env_fail(arena->env, TJ_ERROR_ARGUMENT, "a list of %d attributes is not valid", count);
    CustomCallee *callee = env_failed(arena->env) ? NULL : callee_new(arena, op);
    for (int i = 0; callee && i < count; i++)
        if (!callee_set(arena->env, callee, attributes[i])) return NULL;
    return callee;
}

tj_tensor *tj_custom_at(const char *place, const char *name, tj_tensor *input, const tj_attribute *attributes,
                        int attribute_count) {
    tj_context *context = tj_context_of(input);
    if (!context_ok(context)) return NULL;
    const CustomOp *op = custom_ops_require(&context->env, &context->custom_ops, name);
    if (!op) return context_locate(context, place);
    BEGIN_OP_OR_RETURN(scope, b, context, place, op->name);
    Attrs attrs = {.callee = callee_of(builder_arena(b), op, attributes, attribute_count)};
    Value **values = ARENA_NEW(builder_arena(b), Value *, (size_t)tj_count(input));
    for (int i = 0; values && i < tj_count(input); i++)
        values[i] = tensor_value(context, tj_item(input, i));
    const Node *node = context_ok(context)
                           ? tracer_node(context, OP_CUSTOM, (Values){values, tj_count(input)}, &attrs)
                           : NULL;
    return op_scope_end(&scope, node ? tensors_from_values(context, node_results(node)) : NULL);
}
