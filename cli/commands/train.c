/* `tracejit train` */
#include "cli/clock.h"
#include "cli/files.h"
#include "cli/inputs/dataset.h"
#include "cli/inputs/model.h"
#include "cli/inputs/resume.h"
#include "cli/json.h"
#include "cli/progress.h"

#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { TEST_BATCH = 250 };

typedef struct Training {
    OpenModel model;
    int64_t channels;
    Dataset data;
    int64_t batch_size, epoch_steps, total_steps;
    int64_t *order;
    tj_trainer *trainer;
    tj_function *tester;
    const char *checkpoint; /* or NULL */
    bool has_checkpoint;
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

/* The mean loss of a batch, and how many of it are classified rightly. Pixels are prepared as `run` prepares
 * a picture's, so the weights can be used there. */
static tj_tensor *assess(tj_module *module, tj_tensor *batch) {
    const Training *training =
        (const Training *)((char *)tj_module_user(module) - offsetof(Training, model.settings));
    const tj_picture_options *picture = &training->model.zoo->picture;
    tj_tensor *grey = tj_div(tj_cast(tj_item(batch, 0), tj_module_dtype(module)), 255), *channels[3];
    for (int i = 0; i < training->channels; i++)
        channels[i] = picture->std[i] > 0 ? tj_div(tj_sub(grey, picture->mean[i]), picture->std[i]) : grey;
    tj_tensor *scores =
        training->model.zoo->forward(module, tj_cat(tj_tuple_of(channels, (int)training->channels), 1));
    tj_tensor *labels = tj_item(batch, 1);
    return tj_tuple(tj_cross_entropy(scores, labels), tj_sum(tj_eq(tj_argmax(scores, 1), labels)));
}

static tj_optimizer chosen_optimizer(const Options *options) {
    static const char *const names[] = {
        [TJ_SGD] = "sgd", [TJ_ADAM] = "adam", [TJ_ADAMW] = "adamw", [TJ_LAMB] = "lamb"};
    int optimizer = 0;
    while (strcmp(names[optimizer], options->optimizer) != 0)
        optimizer++;
    return (tj_optimizer)optimizer;
}

/* The model's own example settles its weights, so that they are the ones that the other commands load. */
static bool make_model(Training *training) {
    OpenModel *model = &training->model;
    if (!model_make_module(model)) return false;
    tj_function *traced = tj_trace(model->module, model->zoo->forward, model->zoo->example(model->module, 2));
    if (!traced || !model_finish_module(model) || !amp_convert_weights(model->options, traced)) return false;
    training->channels = tj_function_input(traced, 0)->shape[1];
    int64_t classes = tj_function_output(traced, 0)->shape[1];
    return samples_check_labels(&training->data.train, classes) &&
           samples_check_labels(&training->data.test, classes);
}

static bool make_trainer(Training *training) {
    const Options *options = training->model.options;
    tj_module *module = training->model.module;
    const Samples *samples = &training->data.train;
    training->batch_size =
        options->training_batch < samples->count ? options->training_batch : samples->count;
    training->epoch_steps = samples->count / training->batch_size;
    training->total_steps = training->epoch_steps * options->epochs;
    training->order = NEW(int64_t, (size_t)samples->count);

    tj_tensor *batch = samples_batch(training->model.context, samples, NULL, 0, training->batch_size);
    tj_autocast_options lists = amp_lists(options);
    tj_autocast_begin_with(training->model.context, amp_dtype(options), &lists);
    training->tester = tj_compile(tj_trace(module, assess,
                                           tj_tuple(tj_dynamic(tj_item(batch, 0), 0, "batch"),
                                                    tj_dynamic(tj_item(batch, 1), 0, "batch"))),
                                  .live_weights = true);
    tj_set_training(module, true);
    tj_optimizer optimizer = chosen_optimizer(options);
    training->trainer = tj_trainer_new(module, assess, batch, .optimizer = optimizer,
                                       .momentum = optimizer == TJ_SGD ? options->momentum : 0,
                                       .weight_decay = options->weight_decay, .clip_norm = options->clip_norm,
                                       .loss_scaling = options->loss_scale != 0 ? TJ_LOSS_SCALING_STATIC
                                                                                : TJ_LOSS_SCALING_DEFAULT,
                                       .loss_scale = options->loss_scale);
    tj_autocast_end(training->model.context);
    return note_training_options(training->trainer, options) &&
           (!options->resume || tj_load_checkpoint(training->trainer, options->resume));
}

static double learning_rate(const Training *training, int64_t step) {
    const Options *options = training->model.options;
    double rate = options->given[OPTION_learning_rate]  ? options->learning_rate
                  : chosen_optimizer(options) == TJ_SGD ? 0.02
                                                        : 0.003;
    if (strcmp(options->schedule, "constant") == 0) return rate;
    return rate * (1 + cos(M_PI * (double)step / (double)training->total_steps)) / 2;
}

static bool test(Training *training) {
    const Samples *samples = &training->data.test;
    tj_context *context = training->model.context;
    double loss = 0, right = 0;
    tj_set_training(training->model.module, false);
    tj_scope scope = tj_scope_begin(context);
    for (int64_t first = 0; first < samples->count; first += TEST_BATCH) {
        int64_t count = samples->count - first < TEST_BATCH ? samples->count - first : TEST_BATCH;
        tj_tensor *results = tj_call(training->tester, samples_batch(context, samples, NULL, first, count));
        loss += tj_number(tj_item(results, 0)) * (double)count;
        right += tj_number(tj_item(results, 1));
        tj_scope_end(scope, NULL);
    }
    tj_set_training(training->model.module, true);
    training->test_loss = loss / (double)samples->count;
    training->test_accuracy = right / (double)samples->count;
    return !tj_context_error(context);
}

/* Runs to the end of the present epoch, an interrupt, an error or a loss that is not finite. Gives the mean
 * loss. */
static double train_epoch(Training *training) {
    const Options *options = training->model.options;
    tj_context *context = training->model.context;
    int64_t step = tj_trainer_steps(training->trainer), epoch = step / training->epoch_steps;
    int64_t first = step % training->epoch_steps, done = first;
    samples_shuffle(&training->data.train, (uint64_t)options->seed, epoch, training->order);

    Progress progress = progress_begin(formatted("epoch %" PRId64 "/%" PRId64, epoch + 1, options->epochs),
                                       first, training->epoch_steps);
    tj_scope scope = tj_scope_begin(context);
    double total = 0;
    do {
        tj_tensor *batch = samples_batch(context, &training->data.train, training->order,
                                         done * training->batch_size, training->batch_size);
        total +=
            tj_number(tj_item(tj_train_step(training->trainer, batch, learning_rate(training, step++)), 0));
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
    const Options *options = training->model.options;
    if (tj_trainer_steps(training->trainer) >= training->total_steps) return exit_status(test(training));
    catch_interrupts();
    for (int64_t steps = 0; steps < training->total_steps;) {
        double started = now_seconds(), loss = train_epoch(training);
        if (!test(training)) return EXIT_BAD_INPUT;
        if (!isfinite(loss) || !isfinite(training->test_loss)) return diverged(training);

        steps = tj_trainer_steps(training->trainer);
        bool stops_early = is_interrupted && steps < training->total_steps;
        if (stops_early && !training->checkpoint)
            training->checkpoint = formatted("%s-checkpoint.safetensors", training->model.name);
        if (training->checkpoint &&
            !(training->has_checkpoint = tj_save_checkpoint(training->trainer, training->checkpoint)))
            return EXIT_BAD_INPUT;
        if (steps % training->epoch_steps == 0)
            (void)fprintf(stderr,
                          "epoch %" PRId64 "/%" PRId64
                          "  loss %.4f  test loss %.4f  test accuracy %.4f  %.1f s\n",
                          steps / training->epoch_steps, options->epochs, loss, training->test_loss,
                          training->test_accuracy, now_seconds() - started);
        if (stops_early) return EXIT_INTERRUPTED;
    }
    return EXIT_DONE;
}

static void report(const Training *training, double seconds) {
    int64_t steps = tj_trainer_steps(training->trainer);
    if (!training->model.options->json) {
        printf("test accuracy %.4f after %" PRId64 " steps, in %.1f s\n", training->test_accuracy, steps,
               seconds);
        return;
    }
    JsonValue *json = json_new();
    json_add_number(json, "test_accuracy", training->test_accuracy);
    json_add_number(json, "test_loss", training->test_loss);
    json_add_number(json, "steps", (double)steps);
    json_add_number(json, "seconds", seconds);
    json_print_if(true, json);
}

/* What can be refused is refused now, not after an epoch. */
static bool usage_is_sound(const Options *options, const ZooModel *model) {
    const char *name = options->operands.items[0], *output = options->checkpoint;
    if (!model || !model->is_classifier)
        return fail("%s: is not a classifier of the zoo, such as mnist or resnet18", name);
    if (!options->data) return fail("train needs --data DIR, a folder of IDX files");
    if (options->given[OPTION_momentum] && chosen_optimizer(options) != TJ_SGD)
        return fail("--momentum is for --optimizer sgd");
    if (!amp_usage_is_sound(options)) return false;
    if (options->weights && options->resume) return fail("--weights and --resume exclude each other");
    if (output && !ends_with(output, ".safetensors"))
        return fail(
            "%s: a checkpoint's name ends in .safetensors; `export --weights` makes other formats of it",
            output);
    if (output && access(dirname(formatted("%s", output)), W_OK) != 0)
        return fail("%s: cannot write: %s", output, strerror(errno));
    return true;
}

static ExitStatus train(const Options *given) {
    Options with_inherited = *given, *options = &with_inherited;
    if (!inherit_training_options(options)) return EXIT_BAD_INPUT;
    const char *name = options->operands.items[0];
    if (!usage_is_sound(options, zoo_find(name))) return EXIT_BAD_INPUT;
    double started = now_seconds();
    Training training = {.model = {name, options, context_open(options), zoo_find(name)},
                         .checkpoint = options->checkpoint ? options->checkpoint : options->resume,
                         .has_checkpoint = options->resume && !options->checkpoint};
    bool is_ready = dataset_read(training.model.context, options->data, &training.data) &&
                    make_model(&training) && make_trainer(&training);
    ExitStatus status = is_ready ? train_epochs(&training) : EXIT_BAD_INPUT;
    if (status == EXIT_DONE || status == EXIT_INTERRUPTED) report(&training, now_seconds() - started);
    if (status == EXIT_INTERRUPTED)
        fail("interrupted; the same command with --resume %s goes on", training.checkpoint);
    return context_close(training.model.context, status);
}

const Command train_command = {
    .name = "train",
    .operands = "MODEL --data DIR",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "train a classifier of the zoo",
    .details =
        "Trains on the IDX files in DIR, gzipped or not, which are named as MNIST's are, and tests after "
        "each "
        "epoch. Pictures that do not fill a last batch wait for a later shuffle.\n"
        "The checkpoint is written after each epoch, and when Ctrl-C or SIGTERM ends the run; without -o it "
        "is "
        "then MODEL-checkpoint.safetensors. With --resume it goes on, with the checkpoint's options unless "
        "others are given, as if nothing had "
        "happened, "
        "bit for bit, and other commands take the file as --weights. A loss that turns NaN or infinite ends "
        "the run with status 1, and leaves the last good checkpoint.",
    .examples = "train mnist --data /usr/share/datasets/fashion-mnist -o mnist.safetensors\n"
                "train mnist --data /usr/share/datasets/fashion-mnist --resume mnist.safetensors\n"
                "train resnet18 --data digits --optimizer sgd --learning-rate 0.05 --epochs 2",
    .options = OPTIONS(OPTION_data, OPTION_checkpoint, OPTION_resume, OPTION_epochs, OPTION_training_batch,
                       OPTION_optimizer, OPTION_learning_rate, OPTION_schedule, OPTION_momentum,
                       OPTION_weight_decay, OPTION_clip_norm, AMP_OPTIONS, OPTION_loss_scale, OPTION_weights,
                       OPTION_config, OPTION_dtype, OPTION_seed, OPTION_map_files, OPTION_verbose,
                       OPTION_device, OPTION_gpu, OPTION_tf32, OPTION_threads, OPTION_json),
    .run = train,
};
