/* Checkpoints: safetensors files of the module's weights and, under TRAINER_PREFIX, the trainer's state. */
#include "ir/complex.h"
#include "serialize/tensors/safetensors.h"
#include "support/span.h"
#include "tracer/module/tree.h"
#include "tracer/train/trainer.h"

#include <math.h>
#include <string.h>

static const char VERSION_KEY[] = "tracejit_checkpoint", VERSION[] = "2", OPTIMIZER_KEY[] = "optimizer";
static const char OPTIONS_KEY[] = "options", RANK_KEY[] = "rank", NOTE_PREFIX[] = "note:";
static const char STATE_PREFIX[] = TRAINER_PREFIX "state.", PROGRESS_NAME[] = TRAINER_PREFIX "progress";
static const char SHARED_COUNT_NAME[] = TRAINER_PREFIX "state.updates";

/* The elements of the uint64 tensor PROGRESS_NAME. */
enum { STEPS, RANDOM_KEY, RANDOM_COUNTER, STEPS_PER_UPDATE, PROGRESS_COUNT };

static bool add_progress(const tj_trainer *trainer, Model *model) {
    const uint64_t *random = trainer->context->random->array->data;
    uint64_t progress[] = {[STEPS] = (uint64_t)trainer->steps,
                           [RANDOM_KEY] = random[0] - trainer->key_offset,
                           [RANDOM_COUNTER] = random[1],
                           [STEPS_PER_UPDATE] = (uint64_t)trainer->options.accumulate};
    AUTO_RELEASE Array *array =
        array_from(model->arena.env, TJ_UINT64, 1, (int64_t[]){PROGRESS_COUNT}, progress);
    return array && model_add_weight(model, PROGRESS_NAME, PORT_BUFFER,
                                     &(Type){TJ_UINT64, 1, {dim_const(PROGRESS_COUNT)}}, array);
}

static bool add_state(const tj_trainer *trainer, Model *model) {
    Inventory inventory = module_inventory(trainer->state, &model->arena);
    for (int i = 0; i < inventory.weights.count; i++) {
        const char *name = arena_format(&model->arena, "%s%s", STATE_PREFIX, inventory.weights.at[i].name);
        if (!name || !model_add_tensor(model, name, inventory.weights.at[i].weight)) return false;
    }
    return context_ok(trainer->context);
}

static bool replace_data(Model *model, Weight *weight, Array *data) {
    if (data) weight->type = type_of_array(data);
    return data && weight_set_data(model, weight, data);
}

/* safetensors has no complex128, so such a weight is stored as its pairs. */
static bool split_wide_complex(Model *model) {
    for (int i = 0; i < model->weights.count; i++) {
        Weight *weight = model->weights.at[i];
        if (weight->type.dtype != TJ_COMPLEX128 || !weight->data) continue;
        AUTO_RELEASE Array *pairs = array_as_pairs(model->arena.env, weight->data);
        if (!replace_data(model, weight, pairs)) return false;
    }
    return true;
}

static bool join_wide_complex(tj_module *module, Model *model) {
    for (int i = 0; i < model->weights.count; i++) {
        Weight *weight = model->weights.at[i];
        const Array *pairs = weight->data;
        if (pairs->dtype != TJ_FLOAT64 || !pairs->rank || pairs->shape[pairs->rank - 1] != 2) continue;
        const tj_tensor *own = module_find_weight(module, weight->name);
        if (!own || own->type.dtype != TJ_COMPLEX128) continue;
        AUTO_RELEASE Array *joined =
            array_from(model->arena.env, TJ_COMPLEX128, pairs->rank - 1, pairs->shape, pairs->data);
        if (!replace_data(model, weight, joined)) return false;
    }
    return true;
}

/* Those that shape the updates, apart from the optimizer and `accumulate`, which loading insists on. */
static const char *options_text(Arena *arena, const tj_trainer *trainer) {
    const tj_trainer_options *options = &trainer->options;
    SCRATCH_TEXT(text, arena->env);
    text_format(&text,
                "momentum=%.9g nesterov=%d beta1=%.9g beta2=%.9g epsilon=%.9g weight_decay=%.9g "
                "clip_norm=%.9g world_size=%d",
                options->momentum, options->nesterov, options->beta1.real, options->beta2.real,
                options->epsilon, options->weight_decay, options->clip_norm, options->world_size);
    for (int i = 0; i < trainer->groups.count; i++) {
        const Group *group = &trainer->groups.at[i];
        text_format(&text, "; %s:", group->names);
        if (!isnan(group->rate_factor)) text_format(&text, " rate_factor=%.9g", group->rate_factor);
        if (!isnan(group->weight_decay)) text_format(&text, " weight_decay=%.9g", group->weight_decay);
    }
    return env_failed(arena->env) ? NULL : arena_string(arena, text_string(&text));
}

static const char *rank_text(Arena *arena, const tj_trainer_options *options) {
    return arena_format(arena, "%d of %d", options->rank, options->world_size);
}

static bool add_options_and_notes(const tj_trainer *trainer, Model *model) {
    const char *options = options_text(&model->arena, trainer);
    const char *rank = rank_text(&model->arena, &trainer->options);
    bool ok = options && rank && model_set_property(model, OPTIONS_KEY, options) &&
              model_set_property(model, RANK_KEY, rank);
    for (int i = 0; ok && i < trainer->notes.count; i++)
        ok = model_set_property(model, trainer->notes.at[i].key, trainer->notes.at[i].value);
    return ok;
}

bool tj_set_trainer_note(tj_trainer *trainer, const char *key, const char *value) {
    if (!trainer || !context_ok(trainer->context)) return false;
    Arena *arena = &trainer->arena;
    if (!key || !value) return env_fail(arena->env, TJ_ERROR_ARGUMENT, "a note needs a key and a value");
    Property note = {arena_format(arena, "%s%s", NOTE_PREFIX, key), arena_string(arena, value)};
    if (!note.key || !note.value) return false;
    for (int i = 0; i < trainer->notes.count; i++)
        if (strcmp(trainer->notes.at[i].key, note.key) == 0) return (trainer->notes.at[i].value = note.value);
    return VEC_PUSH(arena, &trainer->notes, note);
}

bool tj_save_checkpoint(tj_trainer *trainer, const char *path) {
    if (!trainer || !context_ok(trainer->context)) return false;
    Env *env = &trainer->context->env;
    AUTO_RELEASE Model *model = check_path(env, path) ? model_new(env) : NULL;
    return model && module_export_weights(trainer->module, model) && split_wide_complex(model) &&
           add_state(trainer, model) && add_progress(trainer, model) &&
           model_set_property(model, VERSION_KEY, VERSION) &&
           model_set_property(model, OPTIMIZER_KEY, optimizer_name(&trainer->options)) &&
           add_options_and_notes(trainer, model) && safetensors_write(env, model, path);
}

static bool read_progress(const tj_trainer *trainer, const Model *model,
                          uint64_t progress[static PROGRESS_COUNT]) {
    Env *env = &trainer->context->env;
    const char *version = model_property(model, VERSION_KEY),
               *optimizer = model_property(model, OPTIMIZER_KEY);
    const Weight *stored = model_weight(model, PROGRESS_NAME);
    if (!version) return env_fail(env, TJ_ERROR_FORMAT, "these are only weights, not a checkpoint");
    if (strcmp(version, "1") != 0 && strcmp(version, VERSION) != 0)
        return env_fail(env, TJ_ERROR_FORMAT,
                        "the checkpoint has version %s, but this release reads up to version %s", version,
                        VERSION);
    if (!optimizer || !stored || !array_has_shape(stored->data, TJ_UINT64, 1, (int64_t[]){PROGRESS_COUNT}))
        return env_fail(env, TJ_ERROR_FORMAT, "the checkpoint does not say how far training got");
    memcpy(progress, stored->data->data, PROGRESS_COUNT * sizeof *progress);
    if (progress[STEPS] > INT64_MAX / 2 || progress[STEPS_PER_UPDATE] == 0)
        return env_fail(env, TJ_ERROR_FORMAT, "the checkpoint's count of steps is damaged");
    if (strcmp(optimizer, optimizer_name(&trainer->options)) != 0)
        return env_fail(env, TJ_ERROR_ARGUMENT, "the checkpoint is of %s, but the trainer uses %s", optimizer,
                        optimizer_name(&trainer->options));
    uint64_t accumulate = (uint64_t)trainer->options.accumulate;
    bool between_updates = progress[STEPS] % progress[STEPS_PER_UPDATE] || progress[STEPS] % accumulate;
    return progress[STEPS_PER_UPDATE] == accumulate || !between_updates ||
           env_fail(env, TJ_ERROR_ARGUMENT,
                    "the checkpoint was made with another `accumulate`, and lies between two updates");
}

/* Between two updates, each rank has gathered gradients of its own. */
static bool check_rank(const tj_trainer *trainer, Model *model, const uint64_t *progress) {
    const char *saver = model_property(model, RANK_KEY),
               *loader = rank_text(&model->arena, &trainer->options);
    if (!loader) return false;
    return !saver || progress[STEPS] % progress[STEPS_PER_UPDATE] == 0 || strcmp(saver, loader) == 0 ||
           env_fail(model->arena.env, TJ_ERROR_ARGUMENT,
                    "the checkpoint lies between two updates, so only its own rank, %.40s, can go on from "
                    "it, and not %s",
                    saver, loader);
}

/* Version 1 has one count of Adam's updates for all parameters. */
static bool give_each_parameter_its_count(Model *model) {
    const Weight *count = model_weight(model, SHARED_COUNT_NAME);
    for (int i = 0, stored = model->weights.count; count && i < stored; i++) {
        const char *name = model->weights.at[i]->name, *ending = strrchr(name, '.');
        if (!ending || strcmp(ending, ".exp_avg") != 0 || !after_prefix(name, STATE_PREFIX)) continue;
        const char *own = arena_format(&model->arena, "%.*s.step", (int)(ending - name), name);
        if (!own || !model_add_weight(model, own, PORT_BUFFER, &count->type, count->data)) return false;
    }
    return true;
}

static const char *state_name(const Weight *weight) {
    return strcmp(weight->name, SHARED_COUNT_NAME) != 0 ? after_prefix(weight->name, STATE_PREFIX) : NULL;
}

/* Gives the trainer a buffer for each that the checkpoint has, since a later trace may need it. */
static bool make_room_for_state(tj_trainer *trainer, const Model *model) {
    Env *env = &trainer->context->env;
    for (int i = 0; i < model->weights.count && !env_failed(env); i++) {
        const Weight *stored = model->weights.at[i];
        const char *name = state_name(stored);
        if (!name) continue;
        tj_tensor *buffer = module_find_weight(trainer->state, name);
        if (!buffer && (buffer = module_add_weight(trainer->state, name, PORT_BUFFER, &stored->type, NULL)))
            buffer->weight.init = TJ_CONSTANT(0);
        if (buffer && !type_equal(&buffer->type, &stored->type))
            env_fail(env, TJ_ERROR_ARGUMENT, "the optimizer's \"%s\" is %s, but the checkpoint has %s", name,
                     type_label(&buffer->type).text, type_label(&stored->type).text);
    }
    return !env_failed(env);
}

/* Nothing here can fail. A buffer that the checkpoint lacks goes back to its zeros. */
static void restore_state(tj_trainer *trainer, const Model *model, const Inventory *buffers,
                          const uint64_t *progress) {
    for (int i = 0; i < buffers->weights.count; i++)
        array_release(tensor_exchange(buffers->weights.at[i].weight, NULL));
    for (int i = 0; i < model->weights.count; i++) {
        const char *name = state_name(model->weights.at[i]);
        if (name) weight_replace(module_find_weight(trainer->state, name), model->weights.at[i]->data);
    }
    memcpy(trainer->context->random->array->data, progress + RANDOM_KEY, 2 * sizeof *progress);
    trainer->steps = (int64_t)progress[STEPS];
    trainer->key_offset = 0;
    trainer->ranks_agree = false;
}

const char *tj_checkpoint_note(tj_context *context, const char *path, const char *key) {
    if (!context_ok(context) || !check_path(&context->env, path)) return NULL;
    AUTO_RELEASE Model *model = safetensors_read_metadata(&context->env, path, "a checkpoint");
    const char *name = model && key ? arena_format(&model->arena, "%s%s", NOTE_PREFIX, key) : NULL;
    const char *note = name ? model_property(model, name) : NULL;
    if (note) note = context_string(context, note);
    return note;
}

bool tj_load_checkpoint(tj_trainer *trainer, const char *path) {
    if (!trainer || !context_ok(trainer->context)) return false;
    Env *env = &trainer->context->env;
    AUTO_RELEASE Model *model = open_safetensors(trainer->context, path, "a checkpoint");
    if (!model) return false;
    const char *before = model_property(model, OPTIONS_KEY), *now = options_text(&model->arena, trainer);
    uint64_t progress[PROGRESS_COUNT];
    bool ok = now && read_progress(trainer, model, progress) && check_rank(trainer, model, progress) &&
              give_each_parameter_its_count(model) && join_wide_complex(trainer->module, model) &&
              make_room_for_state(trainer, model);
    Inventory buffers = module_inventory(trainer->state, &model->arena);
    ok = ok && !env_failed(env) &&
         module_set_weights(trainer->module, model, TJ_OPTIONS(tj_weights_options, .allow_missing = false));
    if (ok) restore_state(trainer, model, &buffers, progress);
    if (ok && before && strcmp(before, now) != 0)
        context_log(trainer->context, TJ_LOG_WARNING,
                    "the checkpoint was made with %.400s, but the trainer has %s", before, now);
    return ok || env_locate(env, "%s", path);
}
