/* A libFuzzer target for each reader, chosen with --reader=NAME. scripts/fuzz builds, seeds and runs them. A
 * model that loads goes on through the text format, the ONNX exporter, the optimiser and lowering to kernels.
 */
#include "serialize/equal.h"
#include "serialize/format.h"
#include "serialize/onnx/export.h"
#include "serialize/onnx/onnx.h"
#include "serialize/picture/picture.h"
#include "serialize/reading/reading.h"
#include "serialize/tensors/idx.h"
#include "serialize/tensors/npy.h"
#include "serialize/tensors/safetensors.h"
#include "serialize/tjir/tjir.h"
#include "serialize/torch/archive.h"
#include "tests/serialize/sealing.h"
#include "tracer/function/function.h"

#include <stdlib.h>
#include <string.h>
#include <tracejit.h>

/* A valid model may ask for any amount of memory, and being refused is not a fault. */
enum { LARGEST_ALLOCATION = 8 << 20 };

typedef struct Budget {
    size_t allocations, bytes;
} Budget;

/* Under ASan each piece of an arena is an allocation, so code that went on to the limits of an evaluation
 * would take many seconds. Other readers get no budget, which would hide a limit that they lack. */
static const Budget code_budget = {500000, 512 << 20}, no_budget = {SIZE_MAX, SIZE_MAX};

static void *allocate(void *user, size_t size, size_t alignment) {
    Budget *left = user;
    if (size > LARGEST_ALLOCATION || !left->allocations || size > left->bytes) return NULL;
    left->allocations--;
    left->bytes -= size;
    void *memory;
    return posix_memalign(&memory, alignment, size) == 0 ? memory : NULL;
}

static void release(void *user, void *memory) {
    (void)user;
    free(memory);
}

static void report(const char *fault, const char *detail) {
    (void)fprintf(stderr, "%s: %s\n", fault, detail);
    abort();
}

/* Any error will do, except one in which tracejit blames itself. */
static void forgive(Env *env) {
    if (env->error.status == TJ_ERROR_INTERNAL) report("an internal error", env->error.message);
    env_clear(env);
}

static void check_text_round_trip(Env *env, const Graph *graph) {
    Text text = {.env = env}, difference = {.env = env};
    graph_print(&text, graph);
    Graph *again = env_failed(env) ? NULL : graph_parse(env, text_string(&text));
    if (env->error.status == TJ_ERROR_FORMAT) report("printed text does not parse", env->error.message);
    if (again && !graphs_equal(env, graph, again, SAME_LABELS, &difference) && !env_failed(env))
        report("printed text gives another graph", text_string(&difference));
    graph_free(again);
    text_free(&text);
    text_free(&difference);
    forgive(env);
}

static void fuzz_function(tj_context *context, Blob *blob, tj_tensor *inputs) {
    Env *env = context_env(context);
    tj_function *function = tj_load_memory(context, blob->bytes, blob->size, .inputs = inputs);
    const BoundGraph *bound = function_bound_graph(function);
    if (!bound) return;
    check_text_round_trip(env, bound->graph);
    Model *model = bound_graph_to_model(bound);
    int opset = OLDEST_EXPORT_OPSET + (int)(blob->size % (NEWEST_EXPORT_OPSET - OLDEST_EXPORT_OPSET + 1));
    /* All but the writing, which would wait for the disk: no file can take the place of a folder. */
    if (model) onnx_export(env, model, &(ExportOptions){.opset = opset}, ".");
    model_free(model);
    forgive(env);
    tj_function_listing(function, TJ_LISTING_KERNELS);
}

static void fuzz_model(tj_context *context, Blob *blob) {
    fuzz_function(context, blob, NULL);
}

/* A script is evaluated only once it has inputs. */
static void fuzz_script(tj_context *context, Blob *blob) {
    tj_tensor *x = tj_dynamic(tj_placeholder(context, TJ_FLOAT32, TJ_LIST(2, 3)), 0, "batch");
    fuzz_function(context, blob, x);
    forgive(context_env(context));
    fuzz_function(context, blob, tj_tuple(x, x));
}

/* An archive as it is tries the zip reader. Only a bundle gets changed code and pickles past it. */
static void fuzz_torch_file(tj_context *context, Blob *blob) {
    Env *env = context_env(context);
    Blob *file = is_bundle(blob) ? zip_of_bundle(env, blob) : (Blob *)shared_retain(&blob->shared);
    if (!file) return;
    model_free(torch_weights_read(env, file));
    forgive(env);
    fuzz_script(context, file);
    blob_release(file);
}

/* The same for a .pt2, which states its own inputs. Its JSON alone is a model too. */
static void fuzz_exported(tj_context *context, Blob *blob) {
    Env *env = context_env(context);
    AUTO_RELEASE Blob *file =
        is_bundle(blob) ? zip_of_bundle(env, blob) : (Blob *)shared_retain(&blob->shared);
    if (!file) return;
    model_free(torch_weights_read(env, file));
    forgive(env);
    fuzz_model(context, file);
    forgive(env);
    fuzz_function(context, file, tj_zeros(context, TJ_FLOAT32, TJ_LIST(3, 2)));
}

static void fuzz_pickle(tj_context *context, Blob *blob) {
    Arena arena = {.env = context_env(context)};
    pickle_read(&arena, blob->bytes, blob->size, reading_budget(blob->size), &(Pickle){0});
    arena_free(&arena);
}

static void fuzz_tjm(tj_context *context, Blob *blob) {
    seal_tjm(blob);
    fuzz_model(context, blob);
}

static void fuzz_safetensors(tj_context *context, Blob *blob) {
    model_free(safetensors_read(context_env(context), blob));
}

static void fuzz_npy(tj_context *context, Blob *blob) {
    array_release(npy_read(context_env(context), blob));
}

static void fuzz_idx(tj_context *context, Blob *blob) {
    array_release(idx_read(context_env(context), blob));
}

static void fuzz_tensor_proto(tj_context *context, Blob *blob) {
    array_release(onnx_tensor_read(context_env(context), blob));
}

static void fuzz_picture(tj_context *context, Blob *blob) {
    tj_picture_options options = {.resize_height = 5, .resize_width = 9, .filter = TJ_FILTER_BICUBIC};
    array_release(picture_read(context_env(context), blob, &options));
}

typedef void (*Reader)(tj_context *context, Blob *blob);

static Reader chosen_reader;

int LLVMFuzzerInitialize(int *argument_count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerInitialize(int *argument_count, char ***arguments) {
    static const struct {
        const char *option;
        Reader reader;
    } readers[] = {
        {"--reader=tjm", fuzz_tjm},         {"--reader=tjir", fuzz_model},
        {"--reader=onnx", fuzz_model},      {"--reader=pt", fuzz_torch_file},
        {"--reader=pt2", fuzz_exported},    {"--reader=pickle", fuzz_pickle},
        {"--reader=script", fuzz_script},   {"--reader=safetensors", fuzz_safetensors},
        {"--reader=npy", fuzz_npy},         {"--reader=idx", fuzz_idx},
        {"--reader=pb", fuzz_tensor_proto}, {"--reader=picture", fuzz_picture},
    };
    for (int i = 1; i < *argument_count; i++)
        for (int j = 0; j < COUNT_OF(readers); j++)
            if (strcmp((*arguments)[i], readers[j].option) == 0) chosen_reader = readers[j].reader;
    if (!chosen_reader) report("usage", "choose a reader, as with --reader=tjm");
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    bool evaluates =
        chosen_reader == fuzz_script || chosen_reader == fuzz_torch_file || chosen_reader == fuzz_exported;
    Budget left = evaluates ? code_budget : no_budget;
    tj_context *context =
        tj_context_new(.threads = 1, .cache_folder = "", .allocator = {allocate, release, &left});
    Blob *blob = blob_copy(context_env(context), bytes, size);
    if (blob) chosen_reader(context, blob);
    forgive(context_env(context));
    blob_release(blob);
    tj_context_free(context);
    return 0;
}
