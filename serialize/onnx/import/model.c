/* An import from start to end: the file's messages in, a verified Model out. */
#include "serialize/onnx/import/importer.h"

#include "serialize/onnx/onnx.h"
#include "serialize/reading/reading.h"

static const ImportOptions no_options;

static bool add_output(Importer *importer, const Scope *scope, const Onnx__ValueInfoProto *declared,
                       Map *names) {
    Site site = {importer, &importer->builder, &importer->arena};
    const char *name = onnx_string(declared->name);
    const Item *item = scope_item(importer, scope, name);
    Value *value = item ? item_tensor(&site, item) : NULL;
    const Onnx__TypeProto__Tensor *type = declared->type ? declared->type->tensor_type : NULL;
    tj_dtype dtype = dtype_of(value);
    if (value && type && type->elem_type && onnx_dtype(importer->env, type->elem_type, &dtype))
        site_require(&site, dtype == dtype_of(value), "it is declared as %s, and computed as %s",
                     tj_dtype_name(dtype), tj_dtype_name(dtype_of(value)));
    if (env_failed(importer->env)) return env_locate(importer->env, "output \"%.200s\"", name);
    const Initializer *state = map_get_string(&importer->updated, name);
    if (state) return add_state_output(importer, state, value);
    /* A model may list one value twice, and ports have names of their own. */
    if (map_get_string(names, name))
        name = arena_format(&importer->arena, "%s.%d", name, importer->graph->outputs.count);
    return name && map_put_string(&importer->arena, names, name, value) &&
           graph_add_output(importer->graph, PORT_ARGUMENT, name, value);
}

static bool advance_random_state(Importer *importer) {
    Builder *b = &importer->builder;
    Value *state = importer->random_state;
    if (!state) return true;
    Value *step =
        build_cast(b, build_sizes(b, DIMS(dim_const(0), dim_const(importer->random_draws))), TJ_UINT64);
    Value *next = build_add(b, state, step);
    return next && graph_add_output(importer->graph, PORT_RANDOM,
                                    importer->graph->inputs.at[state->index].name, next);
}

/* Before anything that could ask for examples, which would put these errors off until a call. */
static bool check_outputs(Importer *importer) {
    const Onnx__GraphProto *graph = importer->proto->graph;
    for (size_t i = 0; i < graph->n_output; i++) {
        const Onnx__TypeProto *type = graph->output[i]->type;
        if (type && (type->has_sequence_type || type->has_optional_type))
            return env_fail(importer->env, TJ_ERROR_UNSUPPORTED,
                            "output \"%.200s\": sequences and optionals are not supported as outputs",
                            onnx_string(graph->output[i]->name));
    }
    return graph->n_output > 0 || env_fail(importer->env, TJ_ERROR_FORMAT, "the model has no outputs");
}

static bool translate_model(Importer *importer, Model *model) {
    const Onnx__GraphProto *graph = importer->proto->graph;
    Scope scope = {.opsets = function_opsets(importer, NULL)};
    if (!index_callees(importer) || !check_operators(importer) || !check_outputs(importer) ||
        !add_arguments(importer, &scope) || !scope_add_initializers(importer, &scope, graph) ||
        !add_state_inputs(importer, &scope) || !translate_nodes(importer, &scope, graph->node, graph->n_node))
        return false;
    Map output_names = {0};
    for (size_t i = 0; i < graph->n_output; i++)
        if (!add_output(importer, &scope, graph->output[i], &output_names)) return false;
    return advance_random_state(importer) && finish_weights(importer, model) &&
           eliminate_dead_code(importer->graph, &(PassOptions){0}) && model_verify(importer->env, model);
}

static bool begin_graph(Importer *importer, Model *model, const Blob *blob) {
    importer->proto =
        onnx_unpack(&importer->arena, &onnx__model_proto__descriptor, (Bytes){blob->bytes, blob->size});
    if (!importer->proto) return false;
    if (!importer->proto->graph) return env_fail(importer->env, TJ_ERROR_FORMAT, "the model has no graph");
    importer->graph = graph_new(importer->env, "forward");
    if (!importer->graph || !model_add_graph(model, importer->graph)) return false;
    importer->builder = builder_at_end(importer->graph, importer->graph->body);
    return true;
}

Model *onnx_import(Env *env, Blob *blob, ExternalFiles *external, const ImportOptions *options,
                   ImportReport *report) {
    Importer importer = {.env = env, .arena = {.env = env}, .options = options ? options : &no_options};
    importer.tensors = (TensorSource){&importer.arena, blob, external, .may_be_unaligned = true};
    /* With twice the usual allowance, since a small file may unroll a long loop. */
    importer.budget = READING_ALLOWANCE + reading_budget(blob->size);
    importer.example_sizes.arena = &importer.arena;
    Model *model = model_new(env);
    bool done = model && begin_graph(&importer, model, blob) && translate_model(&importer, model);
    if (report) *report = importer.report;
    arena_free(&importer.arena);
    return shared_keep_if(done, model);
}
