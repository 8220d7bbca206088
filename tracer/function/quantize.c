/* tj_quantize: a copy of a function whose graph widens narrow weights with ordinary ops. So it saves, exports
 * and compiles as any other does, and it is for a back end to keep the weights narrow. */
#include "tracer/function/quantize.h"

#include "ir/library/blocks.h"
#include "ir/library/quantization.h"
#include "ir/ops/formula.h"
#include "ir/passes/passes.h"
#include "ir/rewrite.h"
#include "tracer/function/overload.h"

#include <string.h>

/* ---- Formulas */

/* The last axis of both is the depth, so they may be rows that have been looked up. */
static Value *restored_rows(Builder *b, Value *codes, Value *scales, WeightFormat format, Dim depth) {
    if (!scales) return build_cast(b, codes, TJ_FLOAT32);
    int last = rank_of(codes) - 1;
    Value *bias = format.dtype == TJ_INT4 ? build_scalar(b, TJ_FLOAT32, INT4_BIAS) : NULL;
    if (bias) codes = build_narrow(b, build_unpacked_fields(b, codes, 4, false), last, dim_const(0), depth);
    scales = build_for_each_in_block(b, build_cast(b, scales, TJ_FLOAT32), last, dim_const(QUANTIZED_BLOCK),
                                     depth);
    return build_dequantize(b, codes, scales, bias, TJ_FLOAT32);
}

Value *build_restored(Builder *b, Value *codes, Value *scales, WeightFormat format, Dims shape) {
    Dim depth = format.is_transposed ? shape.at[0]
                                     : dim_product(builder_arena(b), (Dims){shape.at + 1, shape.count - 1});
    Value *rows = restored_rows(b, codes, scales, format, depth);
    return build_reshape(b, scales && format.is_transposed ? build_swap_axes(b, rows, 0, 1) : rows, shape);
}

/* By the same in float32, unless that is NULL. */
static void replace_result(Builder *b, const Node *node, Value *wide) {
    Value *result = wide ? build_cast(b, wide, dtype_of(node->results[0])) : NULL;
    if (!result) return;
    if (!result->name) result->name = node->results[0]->name;
    value_replace(node->results[0], result);
}

typedef struct PortFormats {
    const WeightFormat *at;
    int count;
} PortFormats;

/* The product is in float32, or the steps would be rounded to half precision again. */
static void round_left_operand(void *user, Builder *b, Node *node) {
    const PortFormats *formats = user;
    if (node->op != OP_MATMUL && node->op != OP_LINEAR) return;
    const Node *transpose = made_by(node->inputs[1], OP_TRANSPOSE);
    Value *left = node->inputs[0], *weight = transpose ? transpose->inputs[0] : node->inputs[1];
    Dim depth = dim_of(left, -1);
    if (weight->node || weight->block != b->graph->body || weight->index >= formats->count ||
        formats->at[weight->index].dtype != TJ_INT4 || !dim_is_const(depth) ||
        depth.constant % QUANTIZED_BLOCK || rank_of(left) == TJ_MAX_RANK)
        return;
    Value *right = build_widened(b, weight);
    if (transpose) right = build_transpose(b, right, transpose->attrs->axes);
    left = build_rounded_blocks(b, build_widened(b, left), dim_const(QUANTIZED_BLOCK));
    replace_result(b, node,
                   build(b, node->op, VALUES(left, right, build_widened(b, node_input(node, 2))), NULL));
}

bool round_activations(Graph *graph, const WeightFormat *formats, int ports) {
    return graph_rewrite(graph, round_left_operand, &(PortFormats){formats, ports});
}

/* ---- The new module's weights */

/* What stands for an original weight: its codes and scales, or a copy if the format has no dtype. */
typedef struct StandIn {
    WeightFormat format;
    const char *name, *scales;
} StandIn;

typedef struct Quantizer {
    Source source; /* for a function that makes more graphs when it is called */
    Source *inner;
    tj_module *from, *to;
    Quantization request;
    Map stand_ins;           /* by original weight, so that every graph reads what the first did */
    VEC(NamedWeight) stored; /* codes and scales */
    Map phase_guards;        /* by module: that of the first graph */
} Quantizer;

/* Out of a file, the elements take no memory once a back end has packed them. */
static Array *moved_to_disk(Env *env, Array *array) {
    Blob *blob = blob_on_disk(env, array->data, array_bytes(array));
    if (!blob) return array_retain(array);
    Array *moved = array_in_blob(env, array->dtype, array->rank, array->shape, blob, blob->bytes);
    blob_release(blob);
    return moved;
}

/* Files often hold a tied weight twice, once transposed. */
static const char *store(Quantizer *q, const Graph *graph, const char *name, const char *suffix,
                         Array *array) {
    for (int i = 0; i < q->stored.count; i++)
        if (q->stored.at[i].weight->array && array_identical(q->stored.at[i].weight->array, array))
            return q->stored.at[i].name;
    name = arena_format(&q->source.arena, "%s_%s", name, suffix);
    while (name && (module_find_weight(q->from, name) || module_find_weight(q->to, name) ||
                    ports_find(&graph->inputs, false, name) >= 0))
        name = arena_format(&q->source.arena, "%s_", name);
    Array *moved = name ? moved_to_disk(q->source.arena.env, array) : NULL;
    Type type = type_of_array(array);
    tj_tensor *weight = moved ? module_add_weight(q->to, name, PORT_BUFFER, &type, moved) : NULL;
    array_release(moved);
    return weight && VEC_PUSH(&q->source.arena, &q->stored, (NamedWeight){name, weight}) ? name : NULL;
}

/* Training or a call may write to either module's weight, unless it lies in a file. */
static void copy_weight(Quantizer *q, Port port, tj_tensor *weight, Array *array) {
    Array *own = array->read_only ? array_retain(array) : array_copy(q->source.arena.env, array);
    tj_tensor *copy = own ? module_add_weight(q->to, port.name, port.kind, &weight->type, own) : NULL;
    if (copy) copy->weight.frozen = weight->weight.frozen;
    array_release(own);
}

static const StandIn *new_stand_in(Quantizer *q, const Graph *graph, Port port, tj_tensor *weight,
                                   WeightFormat format) {
    Arena *arena = &q->source.arena;
    Array *array = tensor_materialize(arena->env, weight);
    if (!array) env_locate(arena->env, "\"%s\"", port.name);
    StandIn *stand_in = array ? ARENA_NEW(arena, StandIn, 1) : NULL;
    if (!stand_in) return NULL;
    RoundedWeight rounded = format.dtype ? round_weight(arena->env, array, format) : (RoundedWeight){0};
    if (rounded.codes) {
        *stand_in = (StandIn){format, store(q, graph, port.name, "quantized", rounded.codes)};
        if (rounded.scales) stand_in->scales = store(q, graph, port.name, "scales", rounded.scales);
    } else if (!env_failed(arena->env)) {
        stand_in->name = arena_string(arena, port.name);
        copy_weight(q, port, weight, array);
    }
    rounded_weight_release(rounded);
    return !env_failed(arena->env) && map_put_pointer(arena, &q->stand_ins, weight, stand_in) ? stand_in
                                                                                              : NULL;
}

/* Each graph numbers the weights of other modules in its own way, so its name for one may be taken. */
static const StandIn *stand_in_for(Quantizer *q, const Graph *graph, Port port, tj_tensor *weight,
                                   WeightFormat format) {
    Env *env = q->source.arena.env;
    const StandIn *known = map_get_pointer(&q->stand_ins, weight);
    if (known && known->format.dtype && ports_find(&graph->outputs, false, port.name) >= 0)
        return env_fail_null(env, TJ_ERROR_UNSUPPORTED,
                             "this trace writes to \"%s\", which has been quantized; keep that weight",
                             port.name);
    if (known ? !known->format.dtype && strcmp(known->name, port.name) != 0
              : module_find_weight(q->to, port.name) != NULL)
        return env_fail_null(env, TJ_ERROR_UNSUPPORTED,
                             "the function's traces differ in which weight \"%s\" is", port.name);
    return known ? known : new_stand_in(q, graph, port, weight, format);
}

static Value *stored_input(Quantizer *q, Graph *graph, const char *name) {
    int port = ports_find(&graph->inputs, false, name);
    return port >= 0 ? graph->body->parameters.at[port]
                     : graph_add_input(graph, PORT_BUFFER, name, &module_find_weight(q->to, name)->type);
}

/* ---- The new graph */

/* What takes the place of an input port. One that stays has no codes. */
typedef struct Replacement {
    WeightFormat format;
    Value *codes, *scales, *restored;
} Replacement;

typedef struct Rewriter {
    Replacement *replacements;
    int count;
} Rewriter;

static const Replacement *replacement_of(const Rewriter *r, const Builder *b, const Value *value) {
    bool is_port = !value->node && value->block == b->graph->body && value->index < r->count;
    return is_port && r->replacements[value->index].codes ? &r->replacements[value->index] : NULL;
}

/* Only the rows that are looked up are widened. */
static Value *narrow_lookup(const Rewriter *r, Builder *b, const Node *take) {
    const Replacement *table = replacement_of(r, b, take->inputs[0]);
    if (!table || take->attrs->axis != 0 || table->format.is_transposed || rank_of(take->inputs[0]) != 2 ||
        rank_of(take->results[0]) == TJ_MAX_RANK)
        return NULL;
    Value *codes = build(b, OP_TAKE, VALUES(table->codes, take->inputs[1]), take->attrs);
    Value *scales =
        table->scales ? build(b, OP_TAKE, VALUES(table->scales, take->inputs[1]), take->attrs) : NULL;
    return restored_rows(b, codes, scales, table->format, dim_of(take->inputs[0], 1));
}

/* A weight that was in half precision would otherwise be rounded to that again, and be packed so. */
static Value *wide_product(const Rewriter *r, Builder *b, const Node *node) {
    const Node *transpose = made_by(node->inputs[1], OP_TRANSPOSE);
    const Replacement *weight = replacement_of(r, b, transpose ? transpose->inputs[0] : node->inputs[1]);
    if (!weight || !dtype_is_half(dtype_of(node->inputs[1]))) return NULL;
    Value *right =
        transpose ? build_transpose(b, weight->restored, transpose->attrs->axes) : weight->restored;
    Value *left = build_widened(b, node->inputs[0]);
    return build(b, node->op, VALUES(left, right, build_widened(b, node_input(node, 2))), NULL);
}

static void read_narrow_weights(void *user, Builder *b, Node *node) {
    const Rewriter *r = user;
    Value *wide = NULL;
    if (node->op == OP_TAKE) wide = narrow_lookup(r, b, node);
    if (node->op == OP_MATMUL || node->op == OP_LINEAR) wide = wide_product(r, b, node);
    if (node->op == OP_CAST) {
        const Replacement *weight = replacement_of(r, b, node->inputs[0]);
        if (weight) wide = weight->restored;
    }
    replace_result(b, node, wide);
}

static Replacement replace_weight(Quantizer *q, Builder *b, int input, tj_tensor *weight,
                                  WeightFormat format) {
    Graph *graph = b->graph;
    const StandIn *stand_in = stand_in_for(q, graph, graph->inputs.at[input], weight, format);
    if (!stand_in || !stand_in->format.dtype) return (Replacement){0};
    Replacement r = {stand_in->format, stored_input(q, graph, stand_in->name)};
    if (stand_in->scales) r.scales = stored_input(q, graph, stand_in->scales);
    if (builder_ok(b))
        r.restored =
            build_restored(b, r.codes, r.scales, r.format, dims_of(graph->body->parameters.at[input]));
    return r;
}

static bool rewrite_graph(Quantizer *q, const BoundGraph *bound, Graph *graph) {
    SCRATCH_ARENA(scratch, q->source.arena.env);
    WeightFormat *formats = choose_weight_formats(&scratch, bound, &q->request);
    Rewriter r = {ARENA_NEW(&scratch, Replacement, (size_t)graph->inputs.count), graph->inputs.count};
    Builder b = {.graph = graph, .block = graph->body, .before = graph->body->first};
    for (int i = 0; i < r.count && builder_ok(&b); i++)
        if (bound->weights[i]) r.replacements[i] = replace_weight(q, &b, i, bound->weights[i], formats[i]);
    for (int i = 0; i < r.count && builder_ok(&b); i++)
        formats[i] = r.replacements[i].format;
    if (!builder_ok(&b) || (q->request.rounds_activations && !round_activations(graph, formats, r.count)) ||
        !graph_rewrite(graph, read_narrow_weights, &r))
        return false;
    for (int i = 0; i < r.count; i++) {
        Value *restored = r.replacements[i].restored, *port = graph->body->parameters.at[i];
        if (!restored) continue;
        b.before = restored->node->next;
        value_replace(port, build_cast(&b, restored, dtype_of(port)));
    }
    graph_apply_replacements(graph);
    for (int i = r.count - 1; i >= 0 && builder_ok(&b); i--)
        if (r.replacements[i].restored) graph_remove_input(graph, i);
    return builder_ok(&b) && eliminate_dead_code(graph, &(PassOptions){0});
}

/* The copy's module has no phases, so all its graphs must stay in one. */
static bool check_one_phase(Quantizer *q, const BoundGraph *bound) {
    Arena *arena = &q->source.arena;
    if (!check_state_is_settled(arena->env, bound)) return false;
    for (int i = 0; i < bound->phases.count; i++) {
        PhaseGuard guard = bound->phases.at[i];
        const PhaseGuard *first = map_get_pointer(&q->phase_guards, guard.module);
        if (first && first->next != guard.next)
            return env_fail(
                arena->env, TJ_ERROR_UNSUPPORTED,
                "a quantized copy cannot follow calls that change what the script's attributes hold");
        if (!first) map_put_pointer(arena, &q->phase_guards, guard.module, ARENA_KEEP(arena, guard));
    }
    return !env_failed(arena->env);
}

static BoundGraph *quantize_bound_graph(Quantizer *q, const BoundGraph *bound) {
    if (!check_one_phase(q, bound)) return NULL;
    Graph *graph = graph_clone(q->source.arena.env, bound->graph);
    if (!graph || !rewrite_graph(q, bound, graph)) {
        graph_free(graph);
        return NULL;
    }
    BoundGraph *quantized = bound_graph_new(q->to, graph, NULL);
    for (int i = 0; quantized && i < bound->writes.count; i++)
        bound_graph_add_write(quantized, bound->graph->inputs.at[bound->writes.at[i].input].name,
                              bound->graph->outputs.at[bound->writes.at[i].output].name);
    return quantized;
}

/* ---- The new function */

static BoundGraph *make_and_quantize(Source *source, Request *request) {
    Quantizer *q = (Quantizer *)source;
    Request plain_request = *request;
    plain_request.module = q->from;
    AUTO_RELEASE BoundGraph *plain = q->inner->make(q->inner, &plain_request);
    request->report = plain_request.report;
    return plain ? quantize_bound_graph(q, plain) : NULL;
}

static void destroy_quantizer(Shared *shared) {
    Quantizer *q = (Quantizer *)shared;
    module_release(q->from);
    module_release(q->to);
    arena_object_destroy(shared);
}

/* Only a function that may ask for another graph holds on to the original weights. */
static tj_function *quantized_function(Quantizer *q, const tj_function *function) {
    tj_function *result =
        function_new(q->to, function->asks_again ? &q->source : NULL, function->method, &function->options);
    if (!result) return NULL;
    result->asks_again = function->asks_again;
    if (function->wants) result->wants = arena_string(&result->arena, function->wants);
    for (const Overload *overload = function->first; overload && context_ok(function->context);
         overload = overload->next)
        function_add_bound_graph(result, quantize_bound_graph(q, overload->bound));
    module_mark_loaded(q->to);
    return function_unless_failed(result);
}

tj_function *tj_quantize_with(tj_function *function, tj_dtype dtype, const tj_convert_options *options) {
    tj_context *context = function_context(function);
    AUTO_RELEASE Quantizer *q = context_ok(context) && check_carries_nothing(function)
                                    ? arena_object_new(&context->env, sizeof *q)
                                    : NULL;
    if (!q) return NULL;
    q->source.arena.shared.destroy = destroy_quantizer;
    q->source.make = make_and_quantize;
    q->inner = arena_retain(&q->source.arena, function->source);
    tj_module *from = q->from = module_retain(function->module);
    if (read_quantization(&q->source.arena, function, dtype, options, &q->request))
        q->to = module_new(context, TJ_OPTIONS(tj_module_options, .user = tj_module_user(from),
                                               .dtype = tj_module_dtype(from)));
    tj_function *result = q->to ? quantized_function(q, function) : NULL;
    if (!result) env_locate(&context->env, "tj_quantize");
    return result;
}
