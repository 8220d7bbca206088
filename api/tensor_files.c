/* The public way to the readers and writers of tensors. */
#include "serialize/format.h"
#include "serialize/onnx/onnx.h"
#include "serialize/picture/picture.h"
#include "serialize/tensors/idx.h"
#include "serialize/tensors/npy.h"
#include "serialize/tensors/safetensors.h"
#include "tracer/module/tree.h"

#include <tracejit/files.h>

static tj_tensor *read_named_tensors(tj_context *context, Blob *blob) {
    Env *env = context_env(context);
    AUTO_RELEASE Model *model = safetensors_read(env, blob);
    if (!model) return NULL;
    int count = model->weights.count;
    tj_tensor **items = ARENA_NEW(&model->arena, tj_tensor *, (size_t)count);
    for (int i = 0; items && i < count; i++)
        items[i] =
            tj_named(tensor_from_array(context, model->weights.at[i]->data), model->weights.at[i]->name);
    return env_failed(env) ? NULL : tensor_group(context, items, count);
}

static tj_tensor *read_tensor(tj_context *context, Blob *blob, bool picture_only,
                              const tj_picture_options *picture) {
    Env *env = context_env(context);
    Format format = format_of(blob);
    if (picture_only && format != FORMAT_PICTURE) return format_refuse(env, blob, "a PNG or JPEG picture");
    AUTO_RELEASE Array *array = NULL;
    switch (format) {
    case FORMAT_PICTURE: array = picture_read(env, blob, picture); break;
    case FORMAT_NPY: array = npy_read(env, blob); break;
    case FORMAT_IDX: array = idx_read(env, blob); break;
    case FORMAT_TENSOR_PROTO: array = onnx_tensor_read(env, blob); break;
    case FORMAT_SAFETENSORS: return read_named_tensors(context, blob);
    default: format_refuse(env, blob, "a tensor (.npy, .pb, .safetensors, IDX, PNG or JPEG)");
    }
    return tensor_from_array(context, array);
}

static tj_tensor *load(tj_context *context, const char *path, bool picture_only,
                       const tj_picture_options *given) {
    Env *env = context_env(context);
    tj_picture_options picture;
    AUTO_RELEASE Blob *blob =
        options_read(env, &picture, sizeof picture, given) ? context_open_file(context, path) : NULL;
    if (!blob) return NULL;
    tj_tensor *tensor = read_tensor(context, blob, picture_only, &picture);
    return tensor ? tensor : context_locate(context, path);
}

tj_tensor *tj_load_picture_with(tj_context *context, const char *path, const tj_picture_options *options) {
    return context_ok(context) ? load(context, path, true, options) : NULL;
}

tj_tensor *tj_load_picture_memory_with(tj_context *context, const void *bytes, size_t size,
                                       const tj_picture_options *options) {
    if (!context_ok(context)) return NULL;
    Env *env = context_env(context);
    if (!bytes) return env_fail_null(env, TJ_ERROR_ARGUMENT, "the picture's bytes are NULL");
    tj_picture_options picture;
    AUTO_RELEASE Blob *blob =
        options_read(env, &picture, sizeof picture, options) ? blob_copy(env, bytes, size) : NULL;
    return blob ? read_tensor(context, blob, true, &picture) : NULL;
}

tj_tensor *tj_load_tensor_with(tj_context *context, const char *path, const tj_load_tensor_options *options) {
    tj_load_tensor_options known;
    if (!context_ok(context) || !options_read(context_env(context), &known, sizeof known, options))
        return NULL;
    return load(context, path, false, known.picture);
}

static bool write_named_tensors(Env *env, tj_tensor *tuple, const char *path) {
    AUTO_RELEASE Model *model = model_new(env);
    for (int i = 0; model && i < tj_count(tuple) && !env_failed(env); i++) {
        tj_tensor *item = tj_item_at(NULL, tuple, i);
        Array *array = tensor_array(item);
        if (array && tj_name(item))
            model_add_weight(model, tj_name(item), PORT_PARAMETER, tensor_type(item), array);
        else
            env_fail(env, TJ_ERROR_ARGUMENT, "tensor %d has no name; give it one with tj_named", i);
    }
    return env_failed(env) ? env_locate(env, "%s", path) : safetensors_write(env, model, path);
}

bool tj_save_tensor(tj_tensor *x, const char *path) {
    tj_context *context = tj_context_of(x);
    if (!context_ok(context)) return false;
    Env *env = context_env(context);
    if (!check_path(env, path)) return false;
    Format format = format_of_path(path);
    if (format == FORMAT_SAFETENSORS) return write_named_tensors(env, x, path);
    if (format != FORMAT_NPY && format != FORMAT_TENSOR_PROTO)
        return env_fail(env, TJ_ERROR_ARGUMENT, "%s: a tensor's file must end in .npy, .pb or .safetensors",
                        path);
    if (tj_count(x) != 1)
        return env_fail(env, TJ_ERROR_ARGUMENT, "%s: only .safetensors can hold %d tensors", path,
                        tj_count(x));
    tj_tensor *item = tj_item_at(NULL, x, 0);
    const Array *array = tensor_array(item);
    if (!array) return env_locate(env, "%s", path);
    return format == FORMAT_NPY ? npy_write(env, array, path)
                                : onnx_tensor_write(env, path, tj_name(item), array);
}
