/* tj_load: the file's content chooses its front end. */
#include "api/file_metadata.h"
#include "api/model_file.h"
#include "script/exported/exported.h"
#include "script/script.h"
#include "serialize/format.h"
#include "tracer/function/overload.h"
#include "tracer/module/module.h"

#include <string.h>

static tj_function *load_archive(tj_context *context, Blob *blob, const tj_load_options *options) {
    AUTO_RELEASE TorchArchive *archive = torch_archive_open(context_env(context), blob);
    if (!archive) return NULL;
    tj_function *function = archive->program ? exported_load(context, exported_program_read(archive), options)
                                             : script_load_archive(context, archive, options);
    if (function) load_extra_files(function->module, archive);
    return function_unless_failed(function);
}

static tj_function *load_onnx(tj_context *context, Blob *blob, const char *path,
                              const tj_load_options *options) {
    tj_function *function = function_from_file(context, blob, path, options);
    if (function) load_onnx_metadata(function->module, blob);
    return function_unless_failed(function);
}

static tj_function *load_by_format(tj_context *context, Blob *blob, const char *path,
                                   const tj_load_options *options) {
    switch (format_of(blob)) {
    case FORMAT_TJM:
    case FORMAT_TJIR: return function_from_file(context, blob, path, options);
    case FORMAT_ONNX: return load_onnx(context, blob, path, options);
    case FORMAT_TORCH: return load_archive(context, blob, options);
    case FORMAT_EXPORTED:
        return exported_load(context, exported_program_parse(context_env(context), blob), options);
    case FORMAT_SCRIPT: return script_load_text(context, blob, path, options);
    default:
        return format_refuse(context_env(context), blob, "a model (.tjm, .tjir, .onnx, .pt, .pt2 or .py)");
    }
}

/* Takes the blob over. `path` is NULL for memory. */
static tj_function *load_blob(tj_context *context, Blob *blob, const char *path,
                              const tj_load_options *given) {
    if (!blob) return NULL;
    Env *env = context_env(context);
    tj_load_options options;
    tj_function *function = options_read(env, &options, sizeof options, given)
                                ? load_by_format(context, blob, path, &options)
                                : NULL;
    blob_release(blob);
    module_mark_loaded(tj_function_module(function));
    if (path && !function && !strstr(env->error.message, path)) env_locate(env, "%s", path);
    return function;
}

tj_function *tj_load_with(tj_context *context, const char *path, const tj_load_options *options) {
    return context_ok(context) ? load_blob(context, context_open_file(context, path), path, options) : NULL;
}

tj_function *tj_load_memory_with(tj_context *context, const void *bytes, size_t size,
                                 const tj_load_options *options) {
    if (context_ok(context) && !bytes)
        env_fail(context_env(context), TJ_ERROR_ARGUMENT, "the model's bytes are NULL");
    return context_ok(context)
               ? load_blob(context, blob_copy(context_env(context), bytes, size), NULL, options)
               : NULL;
}
