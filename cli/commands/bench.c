/* `tracejit bench` */
#include "cli/clock.h"
#include "cli/inputs/backward.h"
#include "cli/inputs/decoder.h"
#include "cli/output/profile.h"
#include "cli/tensors.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LEAST_SAMPLES = 3, MOST_SAMPLES = 1 << 16 };

/* Reading the clock takes some 30 ns, which is lost in a sample this long. */
static const double shortest_sample_seconds = 50e-6;

/* Like all of a command's state it is the process's; it is set before the model is opened. */
static double opening_time;

/* A call on our own buffers, as a program that embeds the library makes it. */
typedef struct Caller {
    tj_function *function;
    tj_array *inputs, *outputs;
    int input_count, output_count;
    int64_t calls;
} Caller;

typedef struct Timing {
    double median, least, ninetieth; /* seconds a call */
    int64_t calls;
} Timing;

static Caller caller_new(tj_function *function, tj_tensor *inputs) {
    Caller caller = {function, .input_count = tj_count(inputs),
                     .output_count = tj_function_output_count(function)};
    caller.inputs = NEW(tj_array, caller.input_count);
    caller.outputs = NEW(tj_array, caller.output_count);
    for (int i = 0; i < caller.input_count; i++) {
        tj_tensor *x = tj_item(inputs, i);
        caller.inputs[i] = (tj_array){(void *)tj_data(x), tj_dtype_of(x), tj_rank(x)};
        for (int axis = 0; axis < tj_rank(x); axis++)
            caller.inputs[i].shape[axis] = tj_size(x, axis);
    }
    return caller;
}

static void caller_release(Caller *caller) {
    for (int i = 0; i < caller->output_count; i++)
        tj_array_release(&caller->outputs[i]);
}

/* Gives the mean seconds of `count` calls, or -1. The very first allocates the outputs that the others fill.
 */
static double time_calls(Caller *caller, int64_t count) {
    tj_error error;
    double start = now_seconds();
    for (int64_t i = 0; i < count; i++)
        if (tj_run(caller->function, caller->inputs, caller->input_count, caller->outputs,
                   caller->output_count, .error = &error) != TJ_OK) {
            fail("%s", error.message);
            return -1;
        }
    caller->calls += count;
    return (now_seconds() - start) / (double)count;
}

/* Warms up for a tenth of the time, and gives the number of calls that make one sample, or 0. */
static int64_t warm_up(Caller *caller, double seconds) {
    double end = now_seconds() + seconds / 10,
           wanted = fmax(shortest_sample_seconds, 2 * seconds / MOST_SAMPLES);
    for (int64_t count = 1;;) {
        double each = time_calls(caller, count);
        if (each < 0) return 0;
        if (each * (double)count < wanted)
            count *= 2;
        else if (now_seconds() >= end)
            return count;
    }
}

static int ascending(const void *left, const void *right) {
    double difference = *(const double *)left - *(const double *)right;
    return (difference > 0) - (difference < 0);
}

/* It sorts the samples. NaN if there are none. */
static double median_of(double *samples, int count) {
    qsort(samples, (size_t)count, sizeof *samples, ascending);
    return count ? (samples[(count - 1) / 2] + samples[count / 2]) / 2 : NAN;
}

static bool time_steady_calls(Caller *caller, double seconds, Timing *timing) {
    int64_t calls_a_sample = warm_up(caller, seconds);
    if (!calls_a_sample) return false;
    double *samples = NEW(double, MOST_SAMPLES), end = now_seconds() + seconds;
    int count = 0;
    while (count < LEAST_SAMPLES || (count < MOST_SAMPLES && now_seconds() < end))
        if ((samples[count++] = time_calls(caller, calls_a_sample)) < 0) return false;
    double median = median_of(samples, count);
    *timing = (Timing){median, samples[0], samples[count * 9 / 10], count * calls_a_sample};
    return true;
}

/* getrusage would also count what the process held before it became this program. NaN if unknown. */
static double peak_rss_megabytes(void) {
    FILE *status = fopen("/proc/self/status", "r");
    double kilobytes = NAN;
    for (char line[256]; status && fgets(line, sizeof line, status);)
        if (strncmp(line, "VmHWM:", 6) == 0) kilobytes = strtod(line + 6, NULL);
    if (status) (void)fclose(status);
    return kilobytes / 1024;
}

static void report(const OpenModel *model, const Caller *caller, Timing timing, double first_result,
                   JsonValue *json) {
    tj_function *function = caller->function;
    double launches = (double)tj_function_statistic(function, TJ_STATISTIC_LAUNCHES) / (double)caller->calls;
    int64_t kernels = tj_function_statistic(function, TJ_STATISTIC_KERNELS);
    int64_t compiled = tj_function_statistic(function, TJ_STATISTIC_KERNELS_COMPILED);
    int64_t uncompiled = tj_function_statistic(function, TJ_STATISTIC_UNCOMPILED_OPS);
    if (json) {
        json_add_text(json, "model", model->name);
        json_add_text(json, "device", model->options->device);
        json_add_number(json, "median_ms", 1e3 * timing.median);
        json_add_number(json, "min_ms", 1e3 * timing.least);
        json_add_number(json, "p90_ms", 1e3 * timing.ninetieth);
        json_add_number(json, "calls", (double)timing.calls);
        json_add_number(json, "first_result_ms", 1e3 * first_result);
        json_add_number(json, "peak_rss_mb", peak_rss_megabytes());
        json_add_number(json, "kernels", (double)kernels);
        json_add_number(json, "kernels_compiled", (double)compiled);
        json_add_number(json, "launches", launches);
        json_add_number(json, "uncompiled_ops", (double)uncompiled);
        return;
    }
    printf("%s on %s\n", printable(model->name), model->options->device);
    for (int i = 0; i < tj_count(model->inputs); i++) {
        tj_tensor *x = tj_item(model->inputs, i);
        printf("  %-14s%s %s\n", i ? "" : "inputs", printable(tj_name(x)), type_text(x));
    }
    printf("  a call        %.4g ms (median of %" PRId64 "; least %.4g, 90th percentile %.4g)\n",
           1e3 * timing.median, timing.calls, 1e3 * timing.least, 1e3 * timing.ninetieth);
    printf("  first result  %.1f ms\n  peak memory   %.0f MB\n", 1e3 * first_result, peak_rss_megabytes());
    printf("  kernels       %" PRId64 " (%" PRId64 " compiled now, the rest cached)\n", kernels, compiled);
    printf("  launches      %.0f a call\n", launches);
    if (uncompiled) printf("  uncompiled    %" PRId64 " ops\n", uncompiled);
}

static bool report_profile(const OpenModel *model, tj_function *function, int64_t calls, JsonValue *json) {
    const Options *options = model->options;
    Profile profile = {tj_function_profile(function), calls};
    if (tj_context_error(model->context)) return false;
    bool on_cpu = options->profile && strcmp(options->device, "cpu") == 0;
    Peaks peaks = on_cpu ? measure_peaks((int)options->threads) : (Peaks){0};
    if (on_cpu && json) {
        json_add_number(json, "peak_gflop_per_s", peaks.gflops_per_second);
        json_add_number(json, "peak_gb_per_s", peaks.gigabytes_per_second);
    }
    if (options->profile && json) profile_to_json(profile, json_add_array(json, "profile"));
    if (options->profile && !json) profile_print(profile, on_cpu ? &peaks : NULL);
    return !options->trace || profile_write_trace(profile, options->trace);
}

/* On a function of its own, so that reading the clock around each kernel does not touch the main figures. */
static bool profile_kernels(const OpenModel *model, tj_function *function, tj_tensor *inputs,
                            JsonValue *json) {
    const Options *options = model->options;
    if (!(function = model_compile(model, function, true))) return false;
    Caller caller = caller_new(function, inputs);
    Timing timing;
    bool ok = time_steady_calls(&caller, options->seconds, &timing);
    caller_release(&caller);
    return ok && report_profile(model, function, caller.calls, json);
}

static ExitStatus bench_model(OpenModel *model) {
    const Options *options = model->options;
    tj_tensor *inputs = options->time_gradients ? backward_inputs(model) : model->inputs;
    if (!inputs) return EXIT_BAD_INPUT;
    tj_function *source =
        options->time_gradients ? tj_gradient(model->function, .seeds = true) : model->function;
    /* Every call is to have the same inputs. */
    source = tj_compile(source, .return_writes = true);
    tj_function *function = model_compile(model, source, false);
    if (!function) return EXIT_BAD_INPUT;

    Caller caller = caller_new(function, inputs);
    bool ok = time_calls(&caller, 1) >= 0;
    double first_result = now_seconds() - opening_time;
    Timing timing;
    ok = ok && time_steady_calls(&caller, options->seconds, &timing);
    caller_release(&caller);
    if (!ok) return EXIT_BAD_INPUT;

    JsonValue *json = options->json ? json_new() : NULL;
    report(model, &caller, timing, first_result, json);
    tj_function_free(function);
    if (options->profile || options->trace) ok = profile_kernels(model, source, inputs, json);
    return exit_status(json_print_if(ok, json));
}

/* ---- Generation */

typedef struct Samples {
    double *seconds;
    int count;
} Samples;

typedef struct TokenClock {
    double last, first_token; /* times of day */
    Samples prompts, tokens;
} TokenClock;

static bool note_token(void *user, int64_t step, const int64_t *tokens) {
    (void)tokens;
    TokenClock *clock = user;
    Samples *samples = step == 0 ? &clock->prompts : &clock->tokens;
    double now = now_seconds();
    if (samples->count < MOST_SAMPLES) samples->seconds[samples->count++] = now - clock->last;
    if (clock->first_token == 0) clock->first_token = now;
    clock->last = now;
    return true;
}

/* The first round compiles, and counts only for the first result. */
static bool time_generation(Generator *generator, double seconds, TokenClock *clock) {
    *clock = (TokenClock){.prompts = {NEW(double, MOST_SAMPLES)}, .tokens = {NEW(double, MOST_SAMPLES)}};
    if (!generator_run(generator, note_token, clock)) return false;
    clock->prompts.count = clock->tokens.count = 0;
    double end = now_seconds() + seconds;
    do {
        clock->last = now_seconds();
        if (!generator_run(generator, note_token, clock)) return false;
    } while (clock->last < end && clock->prompts.count < MOST_SAMPLES);
    return true;
}

static void report_generation(const OpenModel *model, TokenClock *clock, JsonValue *json) {
    double prompt = median_of(clock->prompts.seconds, clock->prompts.count),
           token = median_of(clock->tokens.seconds, clock->tokens.count),
           first_result = clock->first_token - opening_time;
    json_add_text(json, "model", model->name);
    json_add_text(json, "device", model->options->device);
    json_add_number(json, "prompt_ms", 1e3 * prompt);
    json_add_number(json, "token_ms", 1e3 * token);
    json_add_number(json, "rounds", clock->prompts.count);
    json_add_number(json, "first_result_ms", 1e3 * first_result);
    json_add_number(json, "peak_rss_mb", peak_rss_megabytes());
    if (json) return;
    printf("%s on %s\n", printable(model->name), model->options->device);
    printf("  the prompt    %.4g ms (%s; median of %d)\n", 1e3 * prompt, type_text(model->inputs),
           clock->prompts.count);
    if (clock->tokens.count)
        printf("  a token       %.4g ms (median of %d)\n", 1e3 * token, clock->tokens.count);
    printf("  first result  %.1f ms\n  peak memory   %.0f MB\n", 1e3 * first_result, peak_rss_megabytes());
}

/* A call of the profile is one whole generation. */
static bool profile_generation(const OpenModel *model, JsonValue *json) {
    Generator generator;
    TokenClock clock;
    bool ok = generator_open(&generator, model, true) &&
              time_generation(&generator, model->options->seconds, &clock) &&
              report_profile(model, generator.decoder, clock.prompts.count + 1, json);
    generator_close(&generator);
    return ok;
}

static ExitStatus bench_generation(OpenModel *model) {
    const Options *options = model->options;
    Generator generator;
    TokenClock clock;
    bool ok =
        generator_open(&generator, model, false) && time_generation(&generator, options->seconds, &clock);
    generator_close(&generator);
    if (!ok) return EXIT_BAD_INPUT;
    JsonValue *json = options->json ? json_new() : NULL;
    report_generation(model, &clock, json);
    if (options->profile || options->trace) ok = profile_generation(model, json);
    return exit_status(json_print_if(ok, json));
}

static ExitStatus bench(const Options *options) {
    static const OptionId for_one_call[] = {OPTION_time_gradients, OPTION_training, NO_OPTION};
    if (!generate_usage_is_sound(options, for_one_call)) return EXIT_BAD_INPUT;
    if ((options->profile || options->trace) && strcmp(options->device, "reference") == 0)
        return exit_status(
            fail("--profile and --trace time kernels, and the reference interpreter has none"));
    opening_time = now_seconds();
    if (options->generate)
        return with_model(options->operands.items[0], options, TO_GENERATE, bench_generation);
    return with_model(options->operands.items[0], options, TO_CALL, bench_model);
}

const Command bench_command = {
    .name = "bench",
    .operands = "MODEL",
    .least_operands = 1,
    .most_operands = 1,
    .summary = "time a model",
    .details =
        "Times whole calls, from the caller's input buffers to the caller's output buffers, after warming "
        "up. "
        "Calls that are too short for the clock are timed in groups. The first result is timed from opening "
        "the model, so it includes compiling, or reading the kernel cache.\n"
        "With --generate it times whole generations: the prompt, up to the first token, and the median of "
        "the other tokens.",
    .examples = "bench resnet18 --threads 2\n"
                "bench model.onnx -i x.npy --profile --trace trace.json\n"
                "bench decoder.onnx -i ids.npy --generate 64\n"
                "bench bert --grad --batch-size 64 --json",
    .options = OPTIONS(OPTION_seconds, OPTION_time_gradients, OPTION_profile, OPTION_trace, GENERATE_OPTIONS,
                       INPUT_OPTIONS, MODEL_OPTIONS, DEVICE_OPTIONS, OPTION_json),
    .run = bench,
};
