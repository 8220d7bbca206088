/* Branches and loops. */
#include "serialize/onnx/export/emitter.h"

#include "ir/control.h"

/* A node passes a verdict out if it has guards, and also where ONNX needs a result and it has none. */
static bool passes_verdict(const Emitter *emitter, const Node *node) {
    bool must_carry = node->op == OP_LOOP && node->input_count == LOOP_FIXED_INPUTS && emitter->opset < 11;
    return node->result_count == 0 || must_carry || node_has_guards(node);
}

static void put_block_output(Emitter *emitter, const char *tensor, const Type *type) {
    put_output(emitter, claim_tensor_name(emitter, "/yield"), tensor, type);
}

static void put_verdict_output(Emitter *emitter) {
    const char *verdict = emitter->scope->verdict;
    put_block_output(emitter, verdict ? verdict : dim_scalar(emitter, dim_const(0)), &verdict_type);
}

/* `verdict_place` is where the verdict goes among the results, or -1. */
static void put_block_outputs(Emitter *emitter, const Block *block, int verdict_place) {
    for (int i = 0; i <= block->results.count; i++) {
        if (i == verdict_place) put_verdict_output(emitter);
        if (i < block->results.count)
            put_block_output(emitter, tensor_of(emitter, block->results.at[i]),
                             type_of(block->results.at[i]));
    }
}

/* After no iterations, a runtime cannot know the dynamic extents of what would have been stacked. */
static bool needs_its_shape(const Node *node, int result) {
    Dims dims = dims_of(node->results[result]);
    bool stacked = node->op == OP_LOOP && result >= node->input_count - LOOP_FIXED_INPUTS;
    return stacked && dim_interval(dims.at[0]).low < 1 &&
           !dims_are_const((Dims){dims.at + 1, dims.count - 1});
}

static void give_its_shape(Emitter *emitter, const char *stack, const Value *result) {
    Type shape = *type_of(result);
    const char *iterations = dim_symbol_name(shape.dims[0]);
    if (iterations) bind_symbol(emitter, iterations, stack, type_of(result), 0);
    bool allows_zero = emitter->opset >= FIRST_OPSET_WITH_ALLOWZERO;
    if (!allows_zero)
        shape.dims[0] = dim_const(dim_is(dim_product(&emitter->arena, type_dims(&shape)), 0) ? 0 : -1);
    const char *extents = dims_tensor(emitter, type_dims(&shape));
    put_node(emitter, "Reshape", NAMES(stack, extents), NAMES(declare_result(emitter, result)));
    if (allows_zero) with_int(emitter, "allowzero", 1);
}

static void put_control_node(Emitter *emitter, const Node *node, Names inputs,
                             Onnx__GraphProto *const *graphs, int verdict_place) {
    NameVec outputs = {0};
    const char *verdict = verdict_place >= 0 ? new_tensor(emitter, "guards", &verdict_type) : NULL;
    for (int i = 0; i <= node->result_count; i++) {
        if (i == verdict_place) VEC_PUSH(&emitter->arena, &outputs, verdict);
        if (i == node->result_count) break;
        const Value *result = node->results[i];
        VEC_PUSH(&emitter->arena, &outputs,
                 needs_its_shape(node, i) ? new_tensor(emitter, "stack", type_of(result))
                                          : declare_result(emitter, result));
    }
    put_node(emitter, export_rule(node->op)->name, inputs, (Names){outputs.at, outputs.count});
    for (int i = 0; i < node->block_count; i++)
        add_attribute(emitter,
                      node->op == OP_LOOP ? "body"
                      : i == 0            ? "then_branch"
                                          : "else_branch",
                      ATTRIBUTE(GRAPH, .g = graphs[i]));
    for (int i = 0; i < node->result_count && !env_failed(emitter->arena.env); i++)
        if (needs_its_shape(node, i))
            give_its_shape(emitter, outputs.at[i + (verdict != NULL)], node->results[i]);
    if (node_has_guards(node)) add_verdict(emitter, verdict);
}

static Onnx__GraphProto *branch_graph(Emitter *emitter, const Block *block, const char *name,
                                      int verdict_place) {
    Scope scope = {.outer = emitter->scope};
    emitter->scope = &scope;
    emit_nodes(emitter, block);
    put_block_outputs(emitter, block, verdict_place);
    return close_scope(emitter, name);
}

static void emit_if(Emitter *emitter, const Node *node) {
    int verdict_place = passes_verdict(emitter, node) ? node->result_count : -1;
    const char *condition = tensor_of(emitter, node->inputs[0]);
    Onnx__GraphProto *graphs[2];
    for (int i = 0; i < COUNT_OF(graphs); i++)
        graphs[i] = branch_graph(emitter, node->blocks[i], i == 0 ? "then" : "else", verdict_place);
    put_control_node(emitter, node, NAMES(condition), graphs, verdict_place);
}

static bool if_fits(const Target *target, const Node *node) {
    for (int i = 0; target->opset < 11 && i < node->result_count; i++)
        if (!type_equal(type_of(node->blocks[0]->results.at[i]), type_of(node->blocks[1]->results.at[i])))
            return false;
    return true;
}

static Value *refuse_if(const Target *target, const Node *node) {
    (void)node;
    return needs_opset(target, "an if whose branches give different shapes", 11);
}

/* ONNX's body also takes the condition, after the iteration. The verdict is the last carried value. */
static Onnx__GraphProto *loop_graph(Emitter *emitter, const Block *body, bool with_verdict) {
    Scope scope = {.outer = emitter->scope};
    emitter->scope = &scope;
    for (int i = 0; i < body->parameters.count; i++) {
        const Value *parameter = body->parameters.at[i];
        describe(emitter, &scope.inputs, define_tensor(emitter, parameter), type_of(parameter));
        if (i == 0)
            describe(emitter, &scope.inputs, claim_tensor_name(emitter, "/go"), &(Type){.dtype = TJ_BOOL});
    }
    if (with_verdict) {
        scope.verdict = claim_tensor_name(emitter, "/guards");
        describe(emitter, &scope.inputs, scope.verdict, &verdict_type);
    }
    emit_nodes(emitter, body);
    put_block_outputs(emitter, body, with_verdict ? body->parameters.count : -1);
    return close_scope(emitter, "body");
}

static void emit_loop(Emitter *emitter, const Node *node) {
    bool with_verdict = passes_verdict(emitter, node);
    NameVec inputs = {0};
    for (int i = 0; i < node->input_count; i++)
        VEC_PUSH(&emitter->arena, &inputs, tensor_of(emitter, node->inputs[i]));
    if (with_verdict) VEC_PUSH(&emitter->arena, &inputs, dim_scalar(emitter, dim_const(0)));
    Onnx__GraphProto *body = loop_graph(emitter, node->blocks[0], with_verdict);
    put_control_node(emitter, node, (Names){inputs.at, inputs.count}, &body,
                     with_verdict ? node->input_count - LOOP_FIXED_INPUTS : -1);
}

const Rule control_export_rules[] = {
    {OP_IF, "If", .fits = if_fits, .emit = emit_if, .lower_for_opset = refuse_if},
    {OP_LOOP, "Loop", .emit = emit_loop},
    {OP_COUNT},
};
