/* Keeping a run's options in its checkpoint, and getting them back. */
#include "cli/inputs/resume.h"

#include "cli/report.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

static const OptionId kept[] = {OPTION_epochs,
                                OPTION_training_batch,
                                OPTION_optimizer,
                                OPTION_learning_rate,
                                OPTION_schedule,
                                OPTION_momentum,
                                OPTION_weight_decay,
                                OPTION_clip_norm,
                                OPTION_loss_scale,
                                OPTION_seed,
                                OPTION_dtype,
                                OPTION_amp,
                                OPTION_amp_low,
                                OPTION_amp_full,
                                OPTION_half_weights,
                                OPTION_keep_weights,
                                OPTION_config,
                                OPTION_warm_up,
                                OPTION_label_smoothing,
                                OPTION_freeze,
                                OPTION_trunk_rate,
                                OPTION_features,
                                OPTION_hold_out,
                                OPTION_augment,
                                OPTION_grey,
                                OPTION_resize,
                                OPTION_crop,
                                OPTION_mean,
                                OPTION_std};

bool note_training_options(tj_trainer *trainer, const Options *options) {
    for (int i = 0; i < COUNT_OF(kept); i++)
        if (!tj_set_trainer_note(trainer, option_row(kept[i])->name, option_text(options, kept[i])))
            return false;
    return true;
}

/* The sum of FNV-1a hashes, of the paths within the folder. It depends on no order, and so on no option. */
static uint64_t hash_of_paths(const Samples *samples, const char *folder) {
    uint64_t sum = 0;
    for (int64_t i = 0; i < samples->count; i++) {
        const char *c = samples->items[i].path + strlen(folder);
        uint64_t hash = 0xcbf29ce484222325U;
        for (c += *c == '/'; *c; c++)
            hash = (hash ^ (unsigned char)*c) * 0x100000001b3U;
        sum += hash;
    }
    return sum;
}

bool note_pictures(tj_context *context, tj_trainer *trainer, const Options *options, const Dataset *data) {
    const char *now = formatted("%016" PRIx64, hash_of_paths(&data->train, options->data) +
                                                   hash_of_paths(&data->test, options->data));
    const char *before = options->resume ? tj_checkpoint_note(context, options->resume, "pictures") : NULL;
    if (before && strcmp(before, now) != 0)
        report_warning("%s was trained on other files than %s has now, so the test may have pictures that it "
                       "has learnt",
                       options->resume, options->data);
    return tj_set_trainer_note(trainer, "pictures", now);
}

static bool inherit(Options *options, OptionId id, const char *before) {
    const char *now = option_text(options, id);
    if (!before || strcmp(before, now) == 0) return true;
    if (!options->given[id]) return !*before || option_set(options, id, formatted("%s", before));
    report_warning("%s was trained with %s--%s %s, and goes on with %s", options->resume,
                   *before ? "" : "no ", option_row(id)->name, *before ? printable(before) : "option", now);
    return true;
}

bool inherit_training_options(Options *options) {
    struct stat file;
    if (!options->resume || stat(options->resume, &file) != 0) return true;
    if (S_ISFIFO(file.st_mode))
        return fail("%s: is a pipe, but --resume reads a checkpoint twice: first for its options",
                    options->resume);
    tj_context *context = tj_context_new();
    bool fine = true;
    for (int i = 0; fine && i < COUNT_OF(kept); i++)
        fine = inherit(options, kept[i],
                       tj_checkpoint_note(context, options->resume, option_row(kept[i])->name));
    tj_context_free(context);
    return fine;
}
