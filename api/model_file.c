/* Functions from the files that hold whole graphs: .tjm, .tjir and ONNX. */
#include "api/model_file.h"

#include "ir/rewrite.h"
#include "serialize/format.h"
#include "serialize/onnx/onnx.h"
#include "serialize/tjir/tjir.h"
#include "serialize/tjm/tjm.h"
#include "tracer/function/overload.h"
#include "tracer/module/tree.h"

#include <string.h>

/* A file that holds whole graphs. It is read again for each request, which the arrays' blob makes cheap. */
typedef struct File {
    Source source;
    Env *env;
    Blob *blob;
    Format format;
    ExternalFiles external;
    char path[]; /* empty for memory */
} File;

static void destroy_file(Shared *shared) {
    File *file = (File *)shared;
    blob_release(file->blob);
    external_files_close(&file->external);
    env_free(file->env, file);
}

/* ---- Fixing the dynamic shapes of our own formats */

static bool is_named_by(const ImportOptions *options, const char *name) {
    for (int i = 0; i < options->argument_count; i++)
        if (options->arguments[i].name && strcmp(options->arguments[i].name, name) == 0) return true;
    return false;
}

/* The input port that an argument is for: by name, or else the next after *last that no other names. */
static int port_of(const Graph *graph, const ImportOptions *options, const ImportArgument *argument,
                   int *last) {
    if (argument->name) return ports_find(&graph->inputs, true, argument->name);
    while (++*last < graph->inputs.count)
        if (graph->inputs.at[*last].kind == PORT_ARGUMENT &&
            !is_named_by(options, graph->inputs.at[*last].name))
            return *last;
    return -1;
}

static bool bind_shape(Bindings *fixed, const char *name, const Type *declared, const Type *given) {
    bool fits = declared->dtype == given->dtype && declared->rank == given->rank;
    for (int axis = 0; fits && axis < declared->rank; axis++) {
        Dim extent = declared->dims[axis];
        const char *symbol = dim_symbol_name(extent);
        if (!dim_is_const(given->dims[axis])) continue;
        if (symbol && !bindings_lookup(fixed, symbol, &extent))
            bindings_set(fixed, symbol, given->dims[axis].constant);
        else
            fits = !dim_is_const(extent) || dim_equal(extent, given->dims[axis]);
    }
    return fits || env_fail(fixed->arena->env, TJ_ERROR_ARGUMENT, "input \"%s\" is %s, which %s does not fit",
                            name, type_label(declared).text, type_label(given).text);
}

/* Takes the reference over. */
static BoundGraph *with_shapes(BoundGraph *bound, const ImportOptions *options) {
    if (!bound) return NULL;
    const Graph *graph = bound->graph;
    Arena scratch = {.env = graph_env(graph)};
    Bindings fixed = {.arena = &scratch};
    for (int i = 0, last = -1; i < options->argument_count; i++) {
        const ImportArgument *argument = &options->arguments[i];
        int port = port_of(graph, options, argument, &last);
        if (port < 0 && argument->name)
            env_fail(scratch.env, TJ_ERROR_ARGUMENT, "the model has no input \"%s\"", argument->name);
        else if (port < 0)
            env_fail(scratch.env, TJ_ERROR_ARGUMENT, "the model has no input %d", i);
        else if (argument->type)
            bind_shape(&fixed, graph->inputs.at[port].name, &graph->body->parameters.at[port]->type,
                       argument->type);
    }
    BoundGraph *result = NULL;
    if (!env_failed(scratch.env))
        result = fixed.values.count
                     ? bound_graph_new(bound->module,
                                       graph_specialize(scratch.env, graph, bindings_lookup, &fixed), bound)
                     : bound_graph_retain(bound);
    arena_free(&scratch);
    bound_graph_release(bound);
    return result;
}

/* ---- Loading */

static Model *read_model(File *file, Request *request) {
    switch (file->format) {
    case FORMAT_TJM: return tjm_read_with(file->env, file->blob, request->options.custom_ops);
    case FORMAT_TJIR: return tjir_read_with(file->env, file->blob, request->options.custom_ops);
    default:
        return onnx_import(file->env, file->blob, *file->path ? &file->external : NULL, &request->options,
                           &request->report);
    }
}

static BoundGraph *read_bound_graph(Source *source, Request *request) {
    File *file = (File *)source;
    Model *model = read_model(file, request);
    BoundGraph *bound = bound_graph_from_model(request->module, model, request->method);
    model_free(model);
    if (bound && request->module->tree->awaits_import) {
        request->module->tree->awaits_import = false;
        if (!module_report_claims(request->module)) {
            bound_graph_release(bound);
            return NULL;
        }
    }
    return file->format == FORMAT_ONNX ? bound : with_shapes(bound, &request->options);
}

tj_function *function_from_file(tj_context *context, Blob *blob, const char *path,
                                const tj_load_options *options) {
    size_t length = path ? strlen(path) : 0;
    File *file = env_alloc(&context->env, 1, sizeof *file + length + 1);
    if (!file) return NULL;
    shared_init(&file->source.shared, destroy_file);
    file->source.make = read_bound_graph;
    file->env = &context->env;
    file->blob = (Blob *)shared_retain(&blob->shared);
    file->format = format_of(blob);
    if (path) memcpy(file->path, path, length + 1);
    file->external = (ExternalFiles){{.env = file->env}, file->path};
    tj_module *module = module_new(context, NULL);
    tj_function *function = function_from_source(module, &file->source, options->method, options->inputs);
    if (function && !function->first) module->tree->awaits_import = true;
    module_release(module);
    shared_release(&file->source.shared);
    return function;
}
