/* Unpacking and importing what the exporter wrote. */
#include "tests/serialize/exported.h"

#include "ir/rewrite.h"
#include "runtime/interpreter/interpreter.h"
#include "serialize/onnx/onnx.h"

#include <inttypes.h>
#include <string.h>

Exported open_exported(Env *env, const char *path) {
    Exported exported = {{.env = env}, blob_open(env, path)};
    assert_ok(env, exported.blob);
    Bytes bytes = {exported.blob->bytes, exported.blob->size};
    exported.model = onnx_unpack(&exported.arena, &onnx__model_proto__descriptor, bytes);
    assert_ok(env, exported.model);
    exported.graph = exported.model->graph;
    return exported;
}

void close_exported(Exported *exported) {
    arena_free(&exported->arena);
    blob_release(exported->blob);
}

int count_nodes(const Exported *exported, const char *op_type) {
    int count = 0;
    for (size_t i = 0; i < exported->graph->n_node; i++)
        count += strcmp(exported->graph->node[i]->op_type, op_type) == 0;
    return count;
}

const Onnx__NodeProto *first_node(const Exported *exported, const char *op_type) {
    for (size_t i = 0; i < exported->graph->n_node; i++)
        if (strcmp(exported->graph->node[i]->op_type, op_type) == 0) return exported->graph->node[i];
    fail_msg("there is no %s node", op_type);
    return NULL;
}

static void append_declared(Label *label, Onnx__ValueInfoProto *const *infos, size_t count,
                            const char *tensor) {
    for (size_t i = 0; i < count; i++) {
        if (strcmp(infos[i]->name, tensor) != 0) continue;
        const Onnx__TypeProto__Tensor *type = infos[i]->type->tensor_type;
        label_append(label, "%d[", type->elem_type);
        for (size_t axis = 0; axis < type->shape->n_dim; axis++) {
            const Onnx__TensorShapeProto__Dimension *dim = type->shape->dim[axis];
            label_append(label, "%s%s", axis ? ", " : "", onnx_string(dim->dim_param));
            if (dim->has_dim_value) label_append(label, "%" PRId64, dim->dim_value);
        }
        label_append(label, "]");
    }
}

Label declared_type(const Exported *exported, const char *tensor) {
    const Onnx__GraphProto *graph = exported->graph;
    Label label = {""};
    append_declared(&label, graph->input, graph->n_input, tensor);
    append_declared(&label, graph->value_info, graph->n_value_info, tensor);
    append_declared(&label, graph->output, graph->n_output, tensor);
    return label;
}

bool export_graph(Env *env, const Graph *graph, int opset, const char *path) {
    Model *model = model_new(env);
    bool done = model_add_graph(model, graph_clone(env, graph)) &&
                onnx_export(env, model, &(ExportOptions){.opset = opset}, path);
    model_free(model);
    return done;
}

Model *import_file(Env *env, const char *path) {
    Blob *blob = blob_open(env, path);
    SCRATCH_ARENA(scratch, env);
    ExternalFiles external = {&scratch, path};
    Model *model =
        blob ? onnx_import(env, blob, &external, &(ImportOptions){.evaluate = interpret_op}, NULL) : NULL;
    blob_release(blob);
    return model;
}

/* Large constants are exported as initializers, and so come back as weights. */
static void make_weights_constant(Model *model) {
    Graph *graph = model->graphs.at[0];
    for (int i = graph->inputs.count - 1; i >= 0; i--) {
        if (graph->inputs.at[i].kind == PORT_ARGUMENT) continue;
        Builder b = builder_at_end(graph, graph->body);
        b.before = graph->body->first;
        value_replace(graph->body->parameters.at[i],
                      build_constant(&b, model_weight(model, graph->inputs.at[i].name)->data));
        graph_apply_replacements(graph);
        graph_remove_input(graph, i);
    }
}

Executable *through_onnx(Env *env, const Graph *graph, int opset) {
    TestPath path = scratch_path("through.onnx");
    Model *model = export_graph(env, graph, opset, path.text) ? import_file(env, path.text) : NULL;
    if (model) make_weights_constant(model);
    Executable *executable = model ? interpreter_new(env, graph_clone(env, model->graphs.at[0])) : NULL;
    model_free(model);
    return executable;
}
