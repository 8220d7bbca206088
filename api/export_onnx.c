/* The public way to the ONNX exporter. */
#include "api/graph/graph.h"
#include "serialize/onnx/export.h"
#include "tracer/function/function.h"
#include "tracer/module/tree.h"

#include <tracejit/onnx.h>

typedef struct UserPasses {
    tj_context *context;
    const tj_onnx_options *options;
} UserPasses;

static bool run_passes(void *user, Graph *graph) {
    const UserPasses *passes = user;
    return run_user_passes(passes->context, graph, passes->options->passes, passes->options->pass_count);
}

bool tj_export_onnx_with(tj_function *function, const char *path, const tj_onnx_options *options) {
    tj_context *context = function_context(function);
    if (!context_ok(context)) return false;
    Env *env = context_env(context);
    tj_onnx_options known;
    if (!check_path(env, path) || !options_read(env, &known, sizeof known, options)) return false;

    AUTO_RELEASE Model *model = bound_graph_to_model(function_bound_graph(function));
    Model *weights =
        model && known.weights ? open_safetensors(context, known.weights, "weights in safetensors") : NULL;
    ExportOptions export = {
        .opset = known.opset,
        .input_names = {known.input_names, known.input_name_count},
        .output_names = {known.output_names, known.output_name_count},
        .initializers_as_inputs = known.initializers_as_inputs,
        .external_data = known.external_data,
        .native_bfloat16 = known.native_bfloat16,
        .no_fusion = known.no_fusion,
        .no_guards = known.no_guards,
        .weights = weights,
        .edit = run_passes,
        .user = &(UserPasses){context, &known},
    };
    bool written = !env_failed(env) && onnx_export(env, model, &export, path);
    model_free(weights);
    return written;
}
