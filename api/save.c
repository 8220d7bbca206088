/* tj_save: the file's name chooses its writer. */
#include "serialize/format.h"
#include "serialize/onnx/export.h"
#include "serialize/tjir/tjir.h"
#include "serialize/tjm/tjm.h"
#include "tracer/function/overload.h"

static bool write_model(Env *env, const Model *model, const char *path) {
    switch (format_of_path(path)) {
    case FORMAT_TJM: return tjm_write(env, model, path);
    case FORMAT_TJIR: return tjir_write(env, model, path);
    case FORMAT_ONNX: return onnx_export(env, model, NULL, path);
    default:
        return env_fail(env, TJ_ERROR_ARGUMENT, "%s: the name must end in .tjm, .tjir, .onnx or .safetensors",
                        path);
    }
}

bool tj_save(tj_function *function, const char *path) {
    tj_context *context = function_context(function);
    if (!context_ok(context) || !check_path(&context->env, path)) return false;
    if (format_of_path(path) == FORMAT_SAFETENSORS) return tj_save_weights(function->module, path);
    AUTO_RELEASE Model *model = bound_graph_to_model(function_bound_graph(function));
    return model && write_model(&context->env, model, path);
}
