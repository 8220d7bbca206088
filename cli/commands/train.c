/* `tracejit train` */
#include "cli/clock.h"
#include "cli/files.h"
#include "cli/inputs/classifier.h"
#include "cli/inputs/idx_folder.h"
#include "cli/inputs/resume.h"
#include "cli/json.h"
#include "cli/progress.h"
#include "cli/tensors.h"

#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { IDX_TEST_BATCH = 250 };
/* Unless --epochs says otherwise, a small folder gets more of them, so that it has enough updates. */
enum { LEAST_UPDATES = 200, MOST_EPOCHS = 40 };

typedef struct Training {
    Classifier classifier;
    const Options *options;
    tj_context *context;
    int64_t batch_size, test_batch_size, epochs;
    int64_t update_steps, epoch_steps, total_steps;
    int64_t *order;
    tj_trainer *trainer;
    tj_function *tester;
    const char *checkpoint; /* or NULL */
    bool has_checkpoint;
    const char *labels; /* the file for the names of the classes; NULL without a new head */
    double test_loss, test_accuracy;
} Training;

static volatile sig_atomic_t is_interrupted;

static void interrupt(int signal_number) {
    (void)signal_number;
    is_interrupted = 1;
}

/* The first signal ends the run after the step in hand; a second ends it at once. */
static void catch_interrupts(void) {
    struct sigaction action = {.sa_handler = interrupt, .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

static tj_tensor *training_loss(tj_module *module, tj_tensor *batch) {
    return tj_cross_entropy(classify_pixels(module, tj_item(batch, 0)), tj_item(batch, 1),
                            .label_smoothing = classifier_of(module)->model.options->label_smoothing);
}

/* The loss of each picture, and whether it is classified rightly. */
static tj_tensor *assess(tj_module *module, tj_tensor *batch) {
    tj_tensor *scores = classify_pixels(module, tj_item(batch, 0)), *labels = tj_item(batch, 1);
    return tj_tuple(tj_cast(tj_cross_entropy(scores, labels, .reduction = TJ_REDUCE_NONE), TJ_FLOAT64),
                    tj_eq(tj_argmax(scores, 1), labels));
}

static tj_optimizer chosen_optimizer(const Options *options) {
    static const char *const names[] = {
        [TJ_SGD] = "sgd", [TJ_ADAM] = "adam", [TJ_ADAMW] = "adamw", [TJ_LAMB] = "lamb"};
    int optimizer = 0;
    while (strcmp(names[optimizer], options->optimizer) != 0)
        optimizer++;
    return (tj_optimizer)optimizer;
}

static int64_t clamped(int64_t number, int64_t least, int64_t most) {
    return number < least ? least : number > most ? most : number;
}

/* A model with a fixed batch takes several steps for an update, to make up --batch-size. */
static void plan_steps(Training *training) {
    const Options *options = training->options;
    const Classifier *classifier = &training->classifier;
    int64_t count = classifier->data.train.count, wanted = clamped(options->training_batch, 1, count);
    training->batch_size = classifier->fixed_batch ? classifier->fixed_batch : wanted;
    training->test_batch_size =
        classifier->trunk ? training->batch_size : clamped(classifier->data.test.count, 1, IDX_TEST_BATCH);
    training->update_steps = clamped(wanted / training->batch_size, 1, wanted);
    int64_t updates = clamped(count / (training->update_steps * training->batch_size), 1, count);
    training->epochs = options->epochs;
    if (classifier->trunk && !options->given[OPTION_epochs])
        training->epochs = clamped(LEAST_UPDATES / updates, options->epochs, MOST_EPOCHS);
    training->epoch_steps = updates * training->update_steps;
    training->total_steps = training->epoch_steps * training->epochs;
    training->order = NEW(int64_t, (size_t)count);
}

static bool make_trainer(Training *training) {
    const Options *options = training->options;
    const Classifier *classifier = &training->classifier;
    tj_module *module = classifier->model.module;
    plan_steps(training);
    tj_autocast_options lists = amp_lists(options);
    tj_autocast_begin_with(training->context, amp_dtype(options), &lists);
    tj_tensor *batch =
        samples_batch(training->context, &classifier->data.test, &(Epoch){0}, 0, training->test_batch_size);
    training->tester = tj_compile(tj_trace(module, assess, batch), .live_weights = true);
    tj_set_training(module, true);
    tj_optimizer optimizer = chosen_optimizer(options);
    batch = samples_batch(training->context, &classifier->data.train, &(Epoch){0}, 0, training->batch_size);
    training->trainer = tj_trainer_new(
        module, training_loss, batch, .optimizer = optimizer,
        .momentum = optimizer == TJ_SGD ? options->momentum : 0, .weight_decay = options->weight_decay,
        .clip_norm = options->clip_norm, .accumulate = (int)training->update_steps,
        .loss_scaling = options->loss_scale != 0 ? TJ_LOSS_SCALING_STATIC : TJ_LOSS_SCALING_DEFAULT,
        .loss_scale = options->loss_scale);
    tj_autocast_end(training->context);
    if (classifier->trunk && tj_count(tj_parameters(tj_function_module(classifier->trunk))) > 0)
        tj_add_parameter_group(training->trainer, TRUNK, .rate_factor = options->trunk_rate);
    return note_training_options(training->trainer, options) &&
           (!classifier->trunk ||
            note_pictures(training->context, training->trainer, options, &classifier->data)) &&
           (!options->resume || tj_load_checkpoint(training->trainer, options->resume));
}

static double learning_rate(const Training *training, int64_t step) {
    static const double from_scratch[] = {
        [TJ_SGD] = 0.02, [TJ_ADAM] = 0.003, [TJ_ADAMW] = 0.003, [TJ_LAMB] = 0.003};
    static const double of_new_head[] = {
        [TJ_SGD] = 0.01, [TJ_ADAM] = 0.001, [TJ_ADAMW] = 0.001, [TJ_LAMB] = 0.02};
    const Options *options = training->options;
    const double *usual = training->classifier.trunk ? of_new_head : from_scratch;
    double rate =
        options->given[OPTION_learning_rate] ? options->learning_rate : usual[chosen_optimizer(options)];
    int64_t first = step - step % training->update_steps, end = first + training->update_steps;
    double warm_steps = options->warm_up * (double)training->total_steps;
    if ((double)end < warm_steps) rate *= (double)end / warm_steps;
    if (strcmp(options->schedule, "constant") == 0) return rate;
    return rate * (1 + cos(M_PI * (double)first / (double)training->total_steps)) / 2;
}

/* The last batch is filled up with pictures that do not count. */
static bool test(Training *training) {
    const Samples *samples = &training->classifier.data.test;
    tj_context *context = training->context;
    int64_t size = training->test_batch_size, right = 0;
    double loss = 0;
    tj_set_training(training->classifier.model.module, false);
    tj_scope scope = tj_scope_begin(context);
    for (int64_t first = 0; first < samples->count; first += size) {
        tj_tensor *results =
            tj_call(training->tester, samples_batch(context, samples, &(Epoch){0}, first, size));
        const double *losses = tj_data(tj_item(results, 0));
        const bool *is_right = tj_data(tj_item(results, 1));
        for (int64_t i = 0; losses && is_right && i < size && first + i < samples->count; i++) {
            loss += losses[i];
            right += is_right[i];
        }
        tj_scope_end(scope, NULL);
    }
    tj_set_training(training->classifier.model.module, true);
    training->test_loss = loss / (double)samples->count;
    training->test_accuracy = (double)right / (double)samples->count;
    return !tj_context_error(context);
}

static bool augments(const Training *training, const char *how) {
    const char *chosen = training->options->augment;
    return training->classifier.trunk && (strcmp(chosen, how) == 0 || strcmp(chosen, "both") == 0);
}

/* Runs to the end of the present epoch, an interrupt, an error or a loss that is not finite. Gives the mean
 * loss. */
static double train_epoch(Training *training) {
    const Samples *samples = &training->classifier.data.train;
    tj_context *context = training->context;
    int64_t step = tj_trainer_steps(training->trainer), first = step % training->epoch_steps, done = first;
    Epoch epoch = {training->order, augments(training, "crop"), augments(training, "flip"),
                   (uint64_t)training->options->seed, step / training->epoch_steps};
    shuffle(training->order, samples->count, epoch.seed, epoch.number);

    Progress progress =
        progress_begin(formatted("epoch %" PRId64 "/%" PRId64, epoch.number + 1, training->epochs), first,
                       training->epoch_steps);
    tj_scope scope = tj_scope_begin(context);
    double total = 0;
    do {
        tj_tensor *batch =
            samples_batch(context, samples, &epoch, done * training->batch_size, training->batch_size);
        total += tj_number(tj_train_step(training->trainer, batch, learning_rate(training, step++)));
        tj_scope_end(scope, NULL);
        done++;
        progress_show(&progress, done, "loss", total / (double)(done - first));
    } while (done < training->epoch_steps && !is_interrupted && isfinite(total) &&
             !tj_context_error(context));
    progress_end(&progress);
    return total / (double)(done - first);
}

static ExitStatus diverged(const Training *training) {
    fail("the loss is no longer finite at step %" PRId64 "; try a lower --learning-rate%s",
         tj_trainer_steps(training->trainer),
         training->has_checkpoint ? formatted(" (%s holds the last good checkpoint)", training->checkpoint)
                                  : "");
    return EXIT_CHECK_FAILED;
}

/* The test comes before each checkpoint, since a step's own loss says nothing of the weights that it leaves.
 */
static ExitStatus train_epochs(Training *training) {
    if (tj_trainer_steps(training->trainer) >= training->total_steps) return exit_status(test(training));
    catch_interrupts();
    for (int64_t steps = 0; steps < training->total_steps;) {
        double started = now_seconds(), loss = train_epoch(training);
        if (!test(training)) return EXIT_BAD_INPUT;
        if (!isfinite(loss) || !isfinite(training->test_loss)) return diverged(training);

        steps = tj_trainer_steps(training->trainer);
        bool stops_early = is_interrupted && steps < training->total_steps;
        if (stops_early && !training->checkpoint)
            training->checkpoint = formatted("%s-checkpoint.safetensors", training->classifier.model.name);
        if (training->checkpoint &&
            !(training->has_checkpoint = tj_save_checkpoint(training->trainer, training->checkpoint)))
            return EXIT_BAD_INPUT;
        if (steps % training->epoch_steps == 0)
            (void)fprintf(stderr,
                          "epoch %" PRId64 "/%" PRId64
                          "  loss %.4f  test loss %.4f  test accuracy %.4f  %.1f s\n",
                          steps / training->epoch_steps, training->epochs, loss, training->test_loss,
                          training->test_accuracy, now_seconds() - started);
        if (stops_early) return EXIT_INTERRUPTED;
    }
    return EXIT_DONE;
}

/* A checkpoint that the run has made for itself has then done its job. */
static ExitStatus write_model(Training *training) {
    const Options *options = training->options;
    if (!classifier_save(&training->classifier, options->trained, training->labels)) {
        report_warning("%s holds the trained weights; --resume with another -o writes them",
                       training->checkpoint);
        return EXIT_BAD_INPUT;
    }
    if (!options->resume) unlink(training->checkpoint);
    return EXIT_DONE;
}

static void add_pictures_to_report(const Training *training, JsonValue *json) {
    const Classifier *classifier = &training->classifier;
    json_add_text(json, "labels", training->labels);
    JsonValue *classes = json_add_array(json, "classes"), *held_out = json_add_array(json, "held_out");
    for (int i = 0; i < classifier->classes.names.count; i++)
        json_add_text(classes, NULL, classifier->classes.names.items[i]);
    for (int64_t i = 0; i < classifier->data.test.count; i++)
        json_add_text(held_out, NULL, classifier->data.test.items[i].path);
    json_add_number(json, "skipped", (double)classifier->classes.skipped_files);
}

static void report(const Training *training, double seconds, bool has_model) {
    int64_t steps = tj_trainer_steps(training->trainer);
    if (!training->options->json) {
        printf("test accuracy %.4f after %" PRId64 " steps, in %.1f s\n", training->test_accuracy, steps,
               seconds);
        if (has_model)
            printf("to use it: tracejit run %s -i PICTURE --labels %s%s\n",
                   shell_word(training->options->trained), shell_word(training->labels),
                   classifier_run_options(&training->classifier));
        return;
    }
    JsonValue *json = json_new();
    json_add_number(json, "test_accuracy", training->test_accuracy);
    json_add_number(json, "test_loss", training->test_loss);
    json_add_number(json, "steps", (double)steps);
    json_add_number(json, "seconds", seconds);
    if (training->labels) add_pictures_to_report(training, json);
    json_print_if(true, json);
}

/* ---- Usage. What can be refused is refused now, not after an epoch. */

#define PICTURE_OPTIONS                                                                              \
    OPTION_freeze, OPTION_trunk_rate, OPTION_features, OPTION_hold_out, OPTION_augment, OPTION_grey, \
        OPTION_resize, OPTION_crop, OPTION_mean, OPTION_std, OPTION_method

static bool idx_usage_is_sound(const Options *options) {
    static const OptionId for_pictures[] = {PICTURE_OPTIONS};
    for (int i = 0; i < COUNT_OF(for_pictures); i++)
        if (options->given[for_pictures[i]])
            return fail("--%s is for a folder of pictures, and %s has IDX files",
                        option_row(for_pictures[i])->name, options->data);
    if (options->weights && options->resume) return fail("--weights and --resume exclude each other");
    return !options->trained || ends_with(options->trained, ".safetensors") ||
           fail("%s: a checkpoint's name ends in .safetensors; `export --weights` makes other formats of it",
                options->trained);
}

static bool picture_usage_is_sound(const Options *options) {
    if (!is_folder(options->data))
        return fail("%s: %s", options->data,
                    access(options->data, F_OK) ? strerror(errno) : "is not a folder");
    const char *ending = options->trained ? strrchr(options->trained, '.') : NULL;
    if (!ending || (strcasecmp(ending, ".onnx") != 0 && strcasecmp(ending, ".tjm") != 0 &&
                    strcasecmp(ending, ".tjir") != 0))
        return fail("%s has no IDX files, and training on its pictures needs -o FILE.onnx, .tjm or .tjir",
                    options->data);
    if (options->freeze && options->given[OPTION_trunk_rate])
        return fail("--freeze and --trunk-rate exclude each other");
    return !options->half_weights ||
           fail("--half-weights is for IDX files; `export` can convert the trained model");
}

static bool usage_is_sound(const Options *options, const ZooModel *zoo, bool has_pictures) {
    const char *output = options->trained;
    if (zoo && !zoo->is_classifier)
        return fail("%s: is not a classifier of the zoo, such as mnist or resnet18", zoo->name);
    if (!zoo && !has_pictures)
        return fail("%s: has IDX files, which are for a classifier of the zoo, such as mnist; %s needs a "
                    "subfolder of "
                    "pictures for each class",
                    options->data, options->operands.items[0]);
    if (options->given[OPTION_momentum] && chosen_optimizer(options) != TJ_SGD)
        return fail("--momentum is for --optimizer sgd");
    if (!amp_usage_is_sound(options) ||
        !(has_pictures ? picture_usage_is_sound : idx_usage_is_sound)(options))
        return false;
    if (output && is_folder(output)) return fail("%s: cannot write: it is a folder", output);
    if (output && access(dirname(formatted("%s", output)), W_OK) != 0)
        return fail("%s: cannot write: %s", output, strerror(errno));
    return true;
}

/* Where batch norms have been folded away, the weights of a file have any scale, and LAMB's steps follow it.
 */
static void take_defaults_of_fine_tuning(Options *options) {
    if (!options->given[OPTION_optimizer]) options->optimizer = "lamb";
    if (!options->given[OPTION_epochs]) options->epochs = 5;
    if (!options->given[OPTION_training_batch]) options->training_batch = 32;
    if (!options->given[OPTION_warm_up]) options->warm_up = 0.1;
}

static void name_files(Training *training, bool has_pictures) {
    const Options *options = training->options;
    training->checkpoint = options->trained && !has_pictures ? options->trained : options->resume;
    training->has_checkpoint = options->resume && training->checkpoint == options->resume;
    if (!has_pictures) return;
    const char *stem =
        formatted("%.*s", (int)(strrchr(options->trained, '.') - options->trained), options->trained);
    training->labels = formatted("%s.labels.json", stem);
    if (!training->checkpoint) training->checkpoint = formatted("%s-checkpoint.safetensors", stem);
}

static void announce(const Classifier *classifier) {
    const tj_port *features = tj_function_output(classifier->trunk, 0);
    (void)fprintf(stderr,
                  "%d classes; %" PRId64 " pictures to learn from and %" PRId64
                  " to test on, at %dx%d; the new head reads \"%s\", %s\n",
                  classifier->classes.names.count, classifier->data.train.count, classifier->data.test.count,
                  classifier->picture.crop_width, classifier->picture.crop_height, printable(features->name),
                  printable(port_text(features)));
}

static ExitStatus train(const Options *given) {
    if (!given->data)
        return exit_status(fail("train needs --data DIR, a folder of pictures or of IDX files"));
    Options with_inherited = *given, *options = &with_inherited;
    const char *name = options->operands.items[0];
    bool has_pictures = !has_idx_files(options->data);
    if (has_pictures) take_defaults_of_fine_tuning(options);
    if (!inherit_training_options(options) || !usage_is_sound(options, zoo_find(name), has_pictures))
        return EXIT_BAD_INPUT;
    double started = now_seconds();
    tj_context *context = context_open(options);
    Training training = {{{name, options, context, zoo_find(name)}}, options, context};
    name_files(&training, has_pictures);
    bool is_ready = (has_pictures ? classifier_with_new_head : classifier_for_idx)(&training.classifier);
    if (is_ready && has_pictures) announce(&training.classifier);
    ExitStatus status = is_ready && make_trainer(&training) ? train_epochs(&training) : EXIT_BAD_INPUT;
    if (status == EXIT_DONE && has_pictures) status = write_model(&training);
    if (status == EXIT_DONE || status == EXIT_INTERRUPTED)
        report(&training, now_seconds() - started, has_pictures && status == EXIT_DONE);
    if (status == EXIT_INTERRUPTED)
        fail("interrupted; the same command with --resume %s goes on", training.checkpoint);
    return context_close(context, status);
}

const Command train_command = {
    .name = "train",
    .operands = "MODEL --data DIR",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "fine-tune a model on a folder of pictures, or train one of the zoo",
    .details = "If DIR has a subfolder of pictures for each class, MODEL gets a new last layer and is "
               "trained on them. It "
               "goes to -o FILE.onnx, .tjm or .tjir, and the names of the classes to FILE.labels.json. A "
               "file that cannot be "
               "read is named and skipped. The defaults are then lamb, batches of 32, a warm-up of 0.1, and "
               "5 epochs, or up "
               "to 40 for a small folder. Give the --mean and --std that the model was trained with.\n"
               "If DIR has IDX files, gzipped or not, a classifier of the zoo is trained as it is. Other "
               "commands take its "
               "checkpoint as --weights.\n"
               "Each epoch ends with a test and a checkpoint, which is also written when Ctrl-C or SIGTERM "
               "ends the run. "
               "With --resume it goes on bit for bit, with the checkpoint's options unless others are given. "
               "A loss that "
               "turns NaN or infinite ends the run with status 1, and leaves the last good checkpoint.",
    .examples =
        "train resnet18.onnx --data photos --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225 -o pets.onnx\n"
        "train traced.pt --data photos --resize 128 --freeze -o pets.tjm\n"
        "train mnist --data /usr/share/datasets/fashion-mnist -o mnist.safetensors\n"
        "train mnist --data /usr/share/datasets/fashion-mnist --resume mnist.safetensors\n"
        "train resnet18 --data digits --optimizer sgd --learning-rate 0.05 --epochs 2",
    .options = OPTIONS(OPTION_data, OPTION_trained, OPTION_resume, PICTURE_OPTIONS, OPTION_epochs,
                       OPTION_training_batch, OPTION_optimizer, OPTION_learning_rate, OPTION_schedule,
                       OPTION_warm_up, OPTION_label_smoothing, OPTION_momentum, OPTION_weight_decay,
                       OPTION_clip_norm, AMP_OPTIONS, OPTION_loss_scale, OPTION_weights, OPTION_config,
                       OPTION_dtype, OPTION_seed, OPTION_map_files, OPTION_verbose, OPTION_device, OPTION_gpu,
                       OPTION_tf32, OPTION_threads, OPTION_json),
    .run = train,
};
