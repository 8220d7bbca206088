/* The steps of an export, and the main graph's ports. */
#include "serialize/onnx/export/emitter.h"

#include "ir/complex.h"
#include "ir/passes/passes.h"
#include "ir/rewrite.h"
#include "ir/verify.h"
#include "serialize/metadata.h"
#include "serialize/onnx/state.h"
#include "support/span.h"

/* ---- Preparing the graph */

static void remove_guard(void *user, Builder *b, Node *node) {
    (void)user, (void)b;
    if (node->op == OP_GUARD || node->op == OP_GUARD_SIZE) node_remove(node);
}

/* A carrier serves only gradients, and may be made of ops that the opset lacks. */
static void drop_carrier(void *user, Builder *b, Node *node) {
    (void)user;
    if (node->op != OP_STRAIGHT_THROUGH) return;
    value_replace(node->results[0], build_broadcast(b, node->inputs[0], dims_of(node->results[0])));
}

static bool run_built_in_passes(Graph *graph, const ExportOptions *options) {
    PassOptions exact = {.exact = true};
    if (options->no_guards && !graph_rewrite(graph, remove_guard, NULL)) return false;
    if (!graph_rewrite(graph, drop_carrier, NULL)) return false;
    if (!eliminate_dead_code(graph, &exact) || !eliminate_common_subexpressions(graph, &exact)) return false;
    PassOptions rounding = {0};
    return options->no_fusion ||
           (recognize_norms(graph, &rounding) && recognize_cross_entropy(graph, &rounding) &&
            eliminate_dead_code(graph, &exact));
}

static bool prepare_graph(Graph *graph, const ExportOptions *options) {
    Env *env = graph_env(graph);
    PassOptions exact = {.exact = true};
    /* ONNX has no operator on complex numbers. */
    if (!graph_complex_to_pairs(graph) || !run_built_in_passes(graph, options)) return false;
    if (options->edit && (!options->edit(options->user, graph) || !graph_verify(env, graph))) return false;
    /* With the random state gone, two draws look alike, so nothing may merge nodes any more. */
    return release_random_state(graph) && eliminate_dead_code(graph, &exact) &&
           fit_to_opset(graph, options->opset, options->native_bfloat16) &&
           eliminate_dead_code(graph, &exact);
}

/* ---- Ports */

static bool check_names(Env *env, Names names, const PortVec *ports, const char *what) {
    int count = ports_count(ports, PORT_ARGUMENT);
    if (names.count >= 0 && names.count <= count && (names.at || !names.count)) return true;
    return env_fail(env, TJ_ERROR_ARGUMENT, "%d names are given for %d %ss", names.count, count, what);
}

/* A name that the caller chose must stay as it is. Any other gives way to a number if it is taken. */
static const char *claim_port_name(Emitter *emitter, Port port, Names chosen, const char *what, int index) {
    const char *name = index < chosen.count ? chosen.at[index] : NULL;
    if (name && (!*name || tensor_name_is_taken(emitter, name)))
        env_fail(emitter->arena.env, TJ_ERROR_ARGUMENT, "%s %d cannot be named \"%s\": %s", what, index, name,
                 *name ? "that name is taken" : "ONNX needs a name");
    if (!name) name = *port.name ? port.name : arena_format(&emitter->arena, "%s_%d", what, index);
    return claim_tensor_name(emitter, name);
}

static const Array *streamed_data(Env *env, const Weight *weight, const Model *store) {
    const Weight *stored = store ? model_weight(store, weight->name) : NULL;
    for (int i = 0; store && !stored && i < weight->aliases.count; i++)
        stored = model_weight(store, weight->aliases.at[i]);
    if (!stored || !stored->data)
        return env_fail_null(env, TJ_ERROR_ARGUMENT, "weight \"%s\" has only a shape, and %s", weight->name,
                             store ? "the file of weights lacks it" : "no file of weights is given");
    const Type *wanted = &weight->type, *found = &stored->type;
    bool converts = wanted->dtype == found->dtype ||
                    (dtype_is(wanted->dtype, DTYPE_FLOAT) && dtype_is(found->dtype, DTYPE_FLOAT));
    if (converts && dims_equal(type_dims(wanted), type_dims(found))) return stored->data;
    return env_fail_null(env, TJ_ERROR_ARGUMENT, "weight \"%s\" is %s in the file of weights, but must be %s",
                         weight->name, type_label(found).text, type_label(wanted).text);
}

/* A weight is written once, whichever of its names the graph reads it by. */
static const char *put_weight(Emitter *emitter, const Weight *weight, bool as_input,
                              const ExportOptions *options) {
    const char *name = recall(emitter, &weight, sizeof weight);
    if (name) return name;
    const Array *data =
        weight->data ? weight->data : streamed_data(emitter->arena.env, weight, options->weights);
    if (data) data = arena_adopt(&emitter->arena, array_as_pairs(emitter->arena.env, (Array *)data));
    Type type = type_as_pairs(&weight->type);
    name = claim_tensor_name(emitter, weight->name);
    VEC_PUSH(&emitter->arena, &emitter->initializers, (Initializer){name, type.dtype, data});
    if (as_input) describe(emitter, &emitter->scope->inputs, name, &type);
    return remember(emitter, &weight, sizeof weight, name);
}

static void put_inputs(Emitter *emitter, const Model *model, const Graph *graph,
                       const ExportOptions *options) {
    Value *const *values = graph->body->parameters.at;
    for (int i = 0, argument = 0; i < graph->inputs.count; i++) {
        if (graph->inputs.at[i].kind != PORT_ARGUMENT) continue;
        emitter->tensors[values[i]->id] =
            claim_port_name(emitter, graph->inputs.at[i], options->input_names, "input", argument++);
        describe(emitter, &emitter->scope->inputs, define_tensor(emitter, values[i]), type_of(values[i]));
    }
    for (int i = 0; i < graph->inputs.count; i++) {
        Port port = graph->inputs.at[i];
        if (port.kind == PORT_ARGUMENT) continue;
        bool updated = ports_find(&graph->outputs, false, port.name) >= 0;
        if (!updated && values[i]->uses == 0) continue;
        const Weight *weight = model_weight(model, port.name);
        Type type = weight ? type_as_pairs(&weight->type) : (Type){0};
        if (type_equal(&type, type_of(values[i])))
            emitter->tensors[values[i]->id] =
                put_weight(emitter, weight, updated || options->initializers_as_inputs, options);
        else
            env_fail(emitter->arena.env, TJ_ERROR_ARGUMENT, "there is no weight \"%s\" of %s", port.name,
                     type_label(type_of(values[i])).text);
    }
}

/* Gives the outputs' names. The node that makes an output takes its name, so that no copy is needed. */
static const char **name_outputs(Emitter *emitter, const Graph *graph, const ExportOptions *options) {
    const char **names = ARENA_NEW(&emitter->arena, const char *, (size_t)graph->outputs.count);
    bool guarded = block_has_guards(graph->body);
    for (int i = 0, argument = 0; names && i < graph->outputs.count; i++) {
        Port port = graph->outputs.at[i];
        const Value *value = graph->body->results.at[i];
        names[i] = port.kind == PORT_ARGUMENT
                       ? claim_port_name(emitter, port, options->output_names, "output", argument++)
                       : claim_tensor_name(emitter, arena_format(&emitter->arena, "%s.next", port.name));
        if (!emitter->tensors[value->id] && !(guarded && i == 0)) emitter->tensors[value->id] = names[i];
    }
    return names;
}

typedef VEC(Onnx__StringStringEntryProto *) Metadata;

/* ONNX has no state, so the metadata says which output is the next value of which input. */
static void pair_state(Emitter *emitter, const Graph *graph, const char *const *outputs, Metadata *metadata) {
    for (int i = 0; outputs && i < graph->outputs.count; i++) {
        Port port = graph->outputs.at[i];
        int input = port.kind == PORT_ARGUMENT ? -1 : ports_find(&graph->inputs, false, port.name);
        const char *name = input < 0 ? NULL : emitter->tensors[graph->body->parameters.at[input]->id];
        if (!name) continue;
        VEC_PUSH(&emitter->arena, metadata,
                 WIRE_NEW(&emitter->arena, Onnx__StringStringEntryProto, onnx__string_string_entry_proto,
                          .key = arena_format(&emitter->arena, ONNX_STATE_KEY "%s", name),
                          .value = (char *)outputs[i]));
    }
}

static void add_metadata(Emitter *emitter, const Model *model, Metadata *metadata) {
    for (int i = 0; i < model->properties.count; i++) {
        Property property = model->properties.at[i];
        const char *binary = after_prefix(property.key, BINARY_METADATA_KEY);
        const char *key = binary ? arena_format(&emitter->arena, ONNX_BINARY_METADATA_KEY "%s", binary)
                                 : after_prefix(property.key, TEXT_METADATA_KEY);
        if (key && !binary &&
            (after_prefix(key, ONNX_STATE_KEY) || after_prefix(key, ONNX_BINARY_METADATA_KEY)))
            env_fail(emitter->arena.env, TJ_ERROR_ARGUMENT,
                     "the metadata \"%.200s\" has a key that tracejit keeps for itself", key);
        if (key)
            VEC_PUSH(&emitter->arena, metadata,
                     WIRE_NEW(&emitter->arena, Onnx__StringStringEntryProto, onnx__string_string_entry_proto,
                              .key = (char *)key, .value = (char *)property.value));
    }
}

static Onnx__GraphProto *main_graph(Emitter *emitter, const Model *model, Graph *graph,
                                    const ExportOptions *options, Metadata *metadata) {
    Scope scope = {0};
    emitter->tensors = ARENA_NEW(&emitter->arena, const char *, (size_t)graph->value_count);
    if (!emitter->tensors) return NULL;
    emitter->scope = &scope;
    graph_count_uses(graph);
    put_inputs(emitter, model, graph, options);
    const char **names = name_outputs(emitter, graph, options);
    pair_state(emitter, graph, names, metadata);
    add_metadata(emitter, model, metadata);
    emit_nodes(emitter, graph->body);
    for (int i = 0; names && i < graph->outputs.count; i++) {
        const Value *value = graph->body->results.at[i];
        const char *tensor = tensor_of(emitter, value);
        put_output(emitter, names[i],
                   i == 0 && scope.verdict ? after_guards(emitter, tensor, type_of(value)) : tensor,
                   type_of(value));
    }
    return close_scope(emitter, *graph->name ? graph->name : "forward");
}

/* ---- The model */

/* The oldest version of the format that has the opset, so that the oldest runtimes read it. */
static int64_t ir_version_for(int opset) {
    static const int first_opsets[] = {
        [4] = 9, [5] = 10, [6] = 11, [7] = 12, [8] = 15, [9] = 19, [10] = 21, [11] = 23};
    int version = COUNT_OF(first_opsets) - 1;
    while (first_opsets[version] > opset)
        version--;
    return version;
}

static bool write_model(Emitter *emitter, const Onnx__GraphProto *graph, Metadata metadata,
                        bool external_data, const char *path) {
    Onnx__OperatorSetIdProto *standard = import_opset(emitter, "");
    if (!standard) return false;
    standard->version = emitter->opset;
    Onnx__ModelProto *model =
        WIRE_NEW(&emitter->arena, Onnx__ModelProto, onnx__model_proto, .has_ir_version = true,
                 .ir_version = ir_version_for(emitter->opset), .producer_name = "tracejit",
                 .producer_version = (char *)tj_version(), WIRE_LIST(opset_import, emitter->opsets),
                 WIRE_LIST(metadata_props, metadata));
    return write_onnx_file(emitter, model, graph, external_data, path);
}

static bool check_request(Env *env, const Model *model, const ExportOptions *options) {
    if (options->opset < OLDEST_EXPORT_OPSET || options->opset > NEWEST_EXPORT_OPSET)
        return env_fail(env, TJ_ERROR_ARGUMENT, "the opset must be from %d to %d, not %d",
                        OLDEST_EXPORT_OPSET, NEWEST_EXPORT_OPSET, options->opset);
    if (model->graphs.count == 0) return env_fail(env, TJ_ERROR_ARGUMENT, "the model has no graph to export");
    const Graph *graph = model->graphs.at[0];
    return check_names(env, options->input_names, &graph->inputs, "input") &&
           check_names(env, options->output_names, &graph->outputs, "output") && model_verify(env, model);
}

bool onnx_export(Env *env, const Model *model, const ExportOptions *given, const char *path) {
    ExportOptions options = given ? *given : (ExportOptions){0};
    if (!options.opset) options.opset = DEFAULT_EXPORT_OPSET;
    AUTO_RELEASE Graph *graph =
        check_request(env, model, &options) ? graph_clone(env, model->graphs.at[0]) : NULL;
    Emitter emitter = {.arena = {.env = env}, .opset = options.opset};
    const Onnx__GraphProto *message = NULL;
    Metadata metadata = {0};
    /* Some readers take the first opset for the standard one. */
    if (graph && import_opset(&emitter, "") && prepare_graph(graph, &options)) {
        if (graph->outputs.count == 0)
            env_fail(env, TJ_ERROR_UNSUPPORTED, "an ONNX graph needs an output, and this has none");
        message = main_graph(&emitter, model, graph, &options, &metadata);
    }
    if (!env_failed(env)) write_model(&emitter, message, metadata, options.external_data, path);
    arena_free(&emitter.arena);
    return !env_failed(env);
}
