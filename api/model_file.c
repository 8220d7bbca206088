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
    Blob *blob;
    Format format;
    ExternalFiles external; /* without a path, for memory */
} File;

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
    bool fits = declared->dtype == given->dtype && declared->rank == given->rank &&
                bindings_take(fixed, declared, given);
    for (int axis = 0; fits && axis < declared->rank; axis++) {
        Dim extent = declared->dims[axis];
        if (dim_symbol_name(extent)) bindings_lookup(fixed, dim_symbol_name(extent), &extent);
        fits =
            !dim_is_const(extent) || !dim_is_const(given->dims[axis]) || dim_equal(extent, given->dims[axis]);
    }
    return fits || env_fail(fixed->arena->env, TJ_ERROR_ARGUMENT, "input \"%s\" is %s, which %s does not fit",
                            name, type_label(declared).text, type_label(given).text);
}

/* A new reference. */
static BoundGraph *with_shapes(BoundGraph *bound, const ImportOptions *options) {
    const Graph *graph = bound->graph;
    SCRATCH_ARENA(scratch, graph_env(graph));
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
    if (env_failed(scratch.env)) return NULL;
    if (!fixed.values.count) return bound_graph_retain(bound);
    return bound_graph_new(bound->module, graph_specialize(scratch.env, graph, bindings_lookup, &fixed),
                           bound);
}

/* ---- Loading */

static Model *read_model(File *file, Request *request) {
    Env *env = file->source.arena.env;
    switch (file->format) {
    case FORMAT_TJM: return tjm_read(env, file->blob, request->options.custom_ops);
    case FORMAT_TJIR: return tjir_read(env, file->blob, request->options.custom_ops);
    default:
        return onnx_import(env, file->blob, file->external.model_path ? &file->external : NULL,
                           &request->options, &request->report);
    }
}

static BoundGraph *read_bound_graph(Source *source, Request *request) {
    File *file = (File *)source;
    Model *model = read_model(file, request);
    AUTO_RELEASE BoundGraph *bound = bound_graph_from_model(request->module, model, request->method);
    model_free(model);
    if (!bound) return NULL;
    if (request->module->tree->awaits_import) {
        request->module->tree->awaits_import = false;
        if (!module_report_claims(request->module)) return NULL;
    }
    return file->format == FORMAT_ONNX ? bound_graph_retain(bound) : with_shapes(bound, &request->options);
}

tj_function *function_from_file(tj_context *context, Blob *blob, const char *path,
                                const tj_load_options *options) {
    AUTO_RELEASE File *file = arena_object_new(&context->env, sizeof *file);
    if (!file) return NULL;
    Arena *arena = &file->source.arena;
    file->source.make = read_bound_graph;
    file->blob = arena_retain(arena, blob);
    file->format = format_of(blob);
    file->external = (ExternalFiles){arena, arena_string(arena, path)};
    tj_module *module = module_new(context, NULL);
    tj_function *function = function_from_source(module, &file->source, options->method, options->inputs);
    if (function && !function->first) module->tree->awaits_import = true;
    module_release(module);
    return function;
}
