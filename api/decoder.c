/* tj_decoder: one step of generation, around a graph with Hugging Face's ports. The step makes the mask and
 * the positions itself, so its only input is the tokens, and its shapes do not change from one token to the
 * next. */
#include "ir/passes/narrowing.h"
#include "ir/passes/passes.h"
#include "ir/rewrite.h"
#include "tracer/function/overload.h"
#include "tracer/ops/sample.h"

#include <string.h>

static const char PAST[] = "past_key_values.", PRESENT[] = "present.";

typedef struct Step {
    const Graph *model;
    Arena *scratch;
    Builder b;
    Value *ids;
    Dim batch, length, past;
    VEC(tj_carried) pairs;
} Step;

static bool is_cache(Port port) {
    return port.kind == PORT_ARGUMENT && strncmp(port.name, PAST, strlen(PAST)) == 0;
}

/* ---- Inputs */

static Dim own_symbol_unless_fixed(Step *step, Dim extent, const char *name) {
    return dim_is_const(extent) ? extent : dim_symbol(builder_arena(&step->b), name);
}

static bool add_ids(Step *step) {
    int port = ports_find(&step->model->inputs, true, "input_ids");
    const Value *given = port < 0 ? NULL : step->model->body->parameters.at[port];
    if (rank_of(given) != 2 || !dtype_is(dtype_of(given), DTYPE_INTEGER))
        return build_fail(&step->b,
                          "a decoder must have an input \"input_ids\" of integers, [batch, length]");
    step->batch = own_symbol_unless_fixed(step, dim_of(given, 0), "batch");
    /* After the prompt, tokens come one at a time. */
    step->length = dim_with_typical(builder_arena(&step->b),
                                    own_symbol_unless_fixed(step, dim_of(given, 1), "length"), 1);
    step->past = dim_symbol(builder_arena(&step->b), "past");
    Type type = type_make(TJ_INT64, DIMS(step->batch, step->length));
    step->ids = graph_add_input(step->b.graph, PORT_ARGUMENT, "input_ids", &type);
    return build_guard_size(&step->b, dim_const(1), RELATION_AT_MOST, step->length, "there must be a token");
}

/* A dynamic first axis is the batch, and one more may be the length. Returns whether it has that. */
static bool add_cache(Step *step, int port, Value **cache) {
    const char *name = step->model->inputs.at[port].name;
    Type type = *type_of(step->model->body->parameters.at[port]);
    int lengths = 0;
    for (int axis = 0; axis < type.rank; axis++) {
        if (dim_is_const(type.dims[axis])) continue;
        type.dims[axis] = axis == 0 ? step->batch : step->past;
        lengths += axis > 0;
    }
    if (lengths > 1)
        build_fail(&step->b, "input \"%s\" may have only two dynamic axes, the batch and the length", name);
    *cache = graph_add_input(step->b.graph, PORT_ARGUMENT, name, &type);
    const char *present = arena_format(step->scratch, "%s%s", PRESENT, name + strlen(PAST));
    VEC_PUSH(step->scratch, &step->pairs, (tj_carried){present, name});
    return lengths > 0;
}

static Value *build_argument(Step *step, const char *name, const Value *port) {
    Builder *b = &step->b;
    tj_dtype dtype = dtype_of(port);
    if (strcmp(name, "input_ids") == 0) return build_cast(b, step->ids, dtype);
    if (strcmp(name, "use_cache_branch") == 0) return build_full(b, dtype, dims_of(port), 1);
    if (strcmp(name, "attention_mask") == 0)
        return build_full(b, dtype, DIMS(step->batch, dim_add(builder_arena(b), step->past, step->length)),
                          1);
    Value *places =
        build_cast(b, build_add(b, build_iota(b, step->length), build_size(b, step->past)), dtype);
    if (strcmp(name, "cache_position") == 0) return places;
    if (strcmp(name, "position_ids") == 0) return build_broadcast(b, places, dims_of(step->ids));
    return build_fail(b, "the input \"%s\" is not one that a decoder is given", name);
}

/* A value for each input of the model. */
static Values build_inputs(Step *step) {
    const Graph *model = step->model;
    Value **inputs = ARENA_NEW(step->scratch, Value *, (size_t)model->inputs.count);
    if (!inputs || !add_ids(step)) return NO_VALUES;
    bool has_length = false;
    for (int i = 0; i < model->inputs.count; i++) {
        Port port = model->inputs.at[i];
        if (is_cache(port)) has_length |= add_cache(step, i, &inputs[i]);
        if (port.kind != PORT_ARGUMENT)
            inputs[i] =
                graph_add_input(step->b.graph, port.kind, port.name, type_of(model->body->parameters.at[i]));
    }
    if (!has_length) build_fail(&step->b, "a decoder must have inputs \"%s*\" with a dynamic length", PAST);
    for (int i = 0; i < model->inputs.count && builder_ok(&step->b); i++)
        if (!inputs[i])
            inputs[i] = build_argument(step, model->inputs.at[i].name, model->body->parameters.at[i]);
    return (Values){inputs, model->inputs.count};
}

/* ---- Outputs */

static bool is_wanted(const Step *step, Port port) {
    for (int i = 0; i < step->pairs.count; i++)
        if (strcmp(port.name, step->pairs.at[i].output) == 0) return true;
    return port.kind != PORT_ARGUMENT;
}

/* The outputs `token` and `logits` get their places here, and their values later. */
static bool build_model(Step *step) {
    const Graph *model = step->model;
    Graph *graph = step->b.graph;
    int logits = ports_find(&model->outputs, true, "logits");
    Value **outputs = ARENA_NEW(step->scratch, Value *, (size_t)model->outputs.count);
    Values inputs = build_inputs(step);
    if (logits < 0 || rank_of(model->body->results.at[logits]) != 3)
        return build_fail(&step->b, "a decoder must have an output \"logits\", [batch, length, vocabulary]");
    if (!builder_ok(&step->b) || !build_inlined(&step->b, model, inputs, outputs)) return false;
    graph_add_output(graph, PORT_ARGUMENT, "token", step->ids);
    graph_add_output(graph, PORT_ARGUMENT, "logits", outputs[logits]);
    for (int i = 0; i < model->outputs.count; i++)
        if (is_wanted(step, model->outputs.at[i]))
            graph_add_output(graph, model->outputs.at[i].kind, model->outputs.at[i].name, outputs[i]);
    return builder_ok(&step->b);
}

/* The place among the outputs of the random state, which the model may have already. */
static int random_output(Graph *graph) {
    for (int i = 0; i < graph->outputs.count; i++)
        if (graph->outputs.at[i].kind == PORT_RANDOM) return i;
    const char *name = "random";
    while (name && ports_find(&graph->inputs, false, name) >= 0)
        name = arena_format(&graph->arena, "%s_", name);
    Value *state =
        name ? graph_add_input(graph, PORT_RANDOM, name, &(Type){TJ_UINT64, 1, {dim_const(2)}}) : NULL;
    return state && graph_add_output(graph, PORT_RANDOM, name, state) ? graph->outputs.count - 1 : -1;
}

static Draw take_draw(Builder *b) {
    int output = random_output(b->graph);
    if (output < 0) return (Draw){0};
    Value **state = &b->graph->body->results.at[output];
    Draw draw = {build_index(b, *state, 0, dim_const(0)), build_index(b, *state, 0, dim_const(1))};
    Value *next = build_add(b, *state, build_cast(b, build_iota(b, dim_const(2)), TJ_UINT64));
    if (next) *state = next;
    return draw;
}

static bool choose_token(Step *step, TokenChoice choice) {
    enum { TOKEN, LOGITS };
    Builder *b = &step->b;
    ValueVec *results = &b->graph->body->results;
    /* What stands between the last product and the output, or reads its operands in vain, has to go first. */
    PassOptions options = {.exact = true};
    if (!simplify(b->graph, &options) || !eliminate_dead_code(b->graph, &options)) return false;
    graph_count_uses(b->graph);
    Value *all = results->at[LOGITS];
    Dim last = dim_offset(builder_arena(b), dim_of(all, 1), -1);
    Value *logits = build_squeeze(b, build_narrowed_early(b, all, 1, last, dim_const(1)), 1);
    Draw draw = token_choice_draws(choice) ? take_draw(b) : (Draw){0};
    Value *token = build_unsqueeze(b, build_token_choice(b, draw, logits, choice), 1);
    if (!builder_ok(b)) return false;
    results->at[TOKEN] = token;
    results->at[LOGITS] = logits;
    return true;
}

tj_function *tj_decoder_with(tj_function *function, const tj_sample_options *options) {
    const BoundGraph *bound = function_bound_graph(function);
    if (!bound) return NULL;
    Env *env = &function->context->env;
    TokenChoice choice = token_choice_from(env, options, 0);
    Graph *graph = env_failed(env) ? NULL : graph_new(env, bound->graph->name);
    SCRATCH_ARENA(scratch, env);
    Step step = {bound->graph, &scratch};
    if (graph) step.b = builder_at_end(graph, graph->body);
    tj_function *decoder = NULL;
    if (graph && build_model(&step) && choose_token(&step, choice))
        decoder = function_carrying(function, graph, step.pairs.at, step.pairs.count);
    else
        graph_free(graph);
    return decoder ? decoder : context_locate(function->context, "tj_decoder");
}
