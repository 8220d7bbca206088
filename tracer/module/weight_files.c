/* A module's weights to and from files, and the Models that stand for files. */
#include "serialize/format.h"
#include "serialize/tensors/safetensors.h"
#include "serialize/torch/archive.h"
#include "tracer/module/tree.h"

Model *open_safetensors(tj_context *context, const char *path, const char *wanted) {
    Env *env = &context->env;
    AUTO_RELEASE Blob *blob = context_open_file(context, path);
    if (!blob) return NULL;
    Model *model = format_of(blob) == FORMAT_SAFETENSORS || format_refuse(env, blob, wanted)
                       ? safetensors_read(env, blob)
                       : NULL;
    if (!model) env_locate(env, "%s", path);
    return model;
}

static Model *read_weights(Env *env, Blob *blob) {
    switch (format_of(blob)) {
    case FORMAT_SAFETENSORS: return safetensors_read(env, blob);
    case FORMAT_TORCH: return torch_weights_read(env, blob);
    default: return format_refuse(env, blob, "weights (.safetensors, or a torch.save state dict)");
    }
}

bool tj_load_weights_with(tj_module *module, const char *path, const tj_weights_options *options) {
    tj_context *context = tj_module_context(module);
    tj_weights_options chosen;
    if (!context_ok(context) || !options_read(&context->env, &chosen, sizeof chosen, options)) return false;
    AUTO_RELEASE Blob *blob = context_open_file(context, path);
    if (!blob) return false;
    AUTO_RELEASE Model *model = read_weights(&context->env, blob);
    bool ok = model && module_set_weights(module, model, &chosen);
    return ok || env_locate(&context->env, "%s", path);
}

Weight *model_add_tensor(Model *model, const char *name, tj_tensor *weight) {
    Env *env = model->arena.env;
    Array *data = tensor_is_available(weight) ? tensor_materialize(env, weight) : NULL;
    PortKind kind = tensor_is_weight(weight) ? weight->weight.kind : PORT_BUFFER;
    return env_failed(env) ? NULL : model_add_weight(model, name, kind, &weight->type, data);
}

bool check_weights_are_imported(Env *env, const Inventory *inventory) {
    for (int i = 0; i < inventory->modules.count; i++) {
        const tj_module *module = inventory->modules.at[i].module;
        if (module->tree->awaits_import && !module->early.given)
            return env_fail(
                env, TJ_ERROR_ARGUMENT,
                "the model has no weights until it has inputs: call it, or load it with `inputs`");
    }
    return true;
}

bool module_export_weights(tj_module *module, Model *model) {
    SCRATCH_ARENA(scratch, model->arena.env);
    Inventory inventory = module_inventory(module, &scratch);
    Map stored = {0};
    bool ok = !env_failed(scratch.env) && check_weights_are_imported(scratch.env, &inventory);
    for (int i = 0; ok && i < inventory.held.count; i++)
        ok = model_add_tensor(model, inventory.held.at[i].name, inventory.held.at[i].weight);
    for (int i = 0; ok && i < inventory.weights.count; i++) {
        const NamedWeight *item = &inventory.weights.at[i];
        if (item->alias) continue;
        Weight *weight = model_add_tensor(model, item->name, item->weight);
        ok = weight && map_put_pointer(&scratch, &stored, item->weight, weight);
    }
    for (int i = 0; ok && i < inventory.weights.count; i++) {
        const NamedWeight *item = &inventory.weights.at[i];
        if (item->alias) ok = model_add_alias(model, map_get_pointer(&stored, item->weight), item->name);
    }
    return ok;
}

bool tj_save_weights(tj_module *module, const char *path) {
    tj_context *context = tj_module_context(module);
    AUTO_RELEASE Model *model =
        context_ok(context) && check_path(&context->env, path) ? model_new(&context->env) : NULL;
    return model && module_export_weights(module, model) && safetensors_write(&context->env, model, path);
}
