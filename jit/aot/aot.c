/* The stages of an ahead-of-time build. The graph is lowered as the JIT would lower it on the target. The
 * host then runs that program's preparation, so the weights are stored packed for the target's tiles. */
#include "ir/rewrite.h"
#include "jit/aot/build.h"
#include "jit/cpu/target.h"
#include "jit/shared.h"
#include "runtime/program/preparation.h"

#include <string.h>

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

enum { LONGEST_PREFIX = 100 };

static const char word_characters[] = LETTERS "0123456789_";

/* The types of aot_call.h start with tj_. */
static bool can_start_names(const char *prefix) {
    return strspn(prefix, LETTERS) > 0 && strcasecmp(prefix, "tj") != 0 && strncasecmp(prefix, "tj_", 3) != 0;
}

static const char *prefix_from_path(Arena *arena, const char *stem) {
    const char *slash = strrchr(stem, '/'), *name = slash ? slash + 1 : stem;
    char *prefix = arena_format(arena, "model_%.*s", LONGEST_PREFIX - (int)strlen("model_"), name);
    if (!prefix) return NULL;
    for (char *c = prefix; *c; c++)
        if (!strchr(word_characters, *c)) *c = '_';
    return can_start_names(prefix + strlen("model_")) ? prefix + strlen("model_") : prefix;
}

static bool choose_prefix(AotBuild *build, const char *prefix, const char *stem) {
    build->prefix = prefix ? prefix : prefix_from_path(&build->arena, stem);
    if (!prefix) return build->prefix != NULL;
    if (can_start_names(prefix) && !prefix[strspn(prefix, word_characters)] &&
        strlen(prefix) <= LONGEST_PREFIX)
        return true;
    return env_fail(
        build->env, TJ_ERROR_ARGUMENT,
        "the prefix \"%s\" must be a C name of at most %d characters that starts with a letter, and "
        "not with tj_",
        prefix, LONGEST_PREFIX);
}

/* An object keeps nothing between calls, so its caller carries the state. */
static bool make_state_explicit(AotBuild *build, const Graph *graph, LoweredProgram *lowered) {
    build->input_is_state = ARENA_NEW(&build->arena, bool, (size_t)graph->inputs.count);
    build->output_is_state = ARENA_NEW(&build->arena, bool, (size_t)graph->outputs.count);
    if (env_failed(build->env)) return false;
    build->facts.random_input = NONE;
    for (int i = 0; i < graph->inputs.count; i++) {
        if (graph->inputs.at[i].kind == PORT_RANDOM) build->facts.random_input = i;
        build->input_is_state[i] = graph->inputs.at[i].kind != PORT_ARGUMENT;
    }
    for (int i = 0; i < graph->outputs.count; i++) {
        LoweredPort *port = &lowered->outputs.at[i];
        build->output_is_state[i] = port->old_state != NONE;
        if (build->output_is_state[i]) port->name = arena_format(&build->arena, "%s.next", port->name);
    }
    return !env_failed(build->env);
}

static bool lower(AotBuild *build, const CpuTarget *host, Graph *graph, const Weights *weights,
                  const AotOptions *options) {
    CpuTarget target = *host;
    target.machine = build->level->machine;
    if (!options->target) target.machine.level2_bytes = host->machine.level2_bytes;
    target.target.lowering.calls_host = false;
    target.target.lowering.has_fixed_workspace = true;
    /* The records are the host's, since it is the host that runs the preparation. */
    Flattening flattening = {weights, cpu_describe, host, port_dtypes(&build->arena, graph)};
    if (!lower_prepare_graph(graph, &target.target.lowering, options->verify)) return false;
    LoweredProgram *lowered = lower_graph(graph, &target.target.lowering, &build->arena, NOTES_NONE);
    return lowered && make_state_explicit(build, graph, lowered) &&
           flatten_program(&build->arena, lowered, &flattening, &build->flat);
}

/* Packing skips the padding of a tile, and what the heap held there must not get into the file. */
static void *allocate_zeroed(const Device *device, Env *env, size_t size) {
    (void)device;
    void *memory = env_alloc_aligned(env, size, TJ_AOT_WEIGHTS_ALIGNMENT);
    return memory ? memset(memory, 0, size) : NULL;
}

static bool prepare(AotBuild *build, const Target *host, const Weights *weights, Prepared *prepared,
                    Runnable *runnable) {
    const FlatProgram *flat = &build->flat;
    runnable->program = flat->program;
    runnable->weights = weights->arrays.at;
    runnable->code = ARENA_NEW(&runnable->arena, const void *, (size_t)flat->preparing_kernels);
    KernelBatch kernels = {flat->program, flat->kernels, flat->preparing_kernels};
    return runnable->code && host->load(host, build->env, kernels, runnable->code, &(ExecutableStats){0}) &&
           prepare_runnable(prepared, runnable, PREPARE_ALL);
}

static bool begin_file(AotBuild *build, FileWriter *file, const char *stem, const char *ending) {
    const char *path = arena_format(&build->arena, "%s%s", stem, ending);
    return path && file_begin(file, build->env, path);
}

/* No file takes an old one's place until all three are on the disk. */
static bool write_files(AotBuild *build, const char *stem, const Text *object, const Text *header) {
    enum { OBJECT, HEADER, WEIGHTS, FILE_COUNT };
    static const char *const endings[] = {[OBJECT] = ".o", [HEADER] = ".h", [WEIGHTS] = ".weights"};
    FileWriter files[FILE_COUNT];
    int begun = 0;
    while (begun < FILE_COUNT && begin_file(build, &files[begun], stem, endings[begun]))
        begun++;
    if (begun == FILE_COUNT && file_write(&files[OBJECT], object->bytes, object->length) &&
        file_write(&files[HEADER], header->bytes, header->length))
        weights_file_write(build, &files[WEIGHTS]);
    for (int i = 0; i < begun; i++)
        file_sync(&files[i]);
    /* The object goes last, since that is the one whose age `make` looks at. */
    for (int i = begun - 1; i >= 0; i--)
        file_commit(&files[i]);
    return !env_failed(build->env);
}

static const char *stem_of(Arena *arena, const char *path) {
    size_t length = strlen(path);
    if (length > 2 && strcmp(path + length - 2, ".o") == 0 && path[length - 3] != '/')
        return arena_substring(arena, path, length - 2);
    env_fail(arena->env, TJ_ERROR_ARGUMENT, "%s: the object must be named like model.o", path);
    return NULL;
}

bool aot_compile(Jit *jit, Env *env, const Graph *graph, const AotOptions *options, const char *path) {
    AotBuild build = {.env = env, .arena = {.env = env}, .level = machine_level(env, options->target)};
    CpuTarget host;
    if (!build.level || !cpu_target_init(&host, env, jit, &(CompileOptions){.exact = options->exact}))
        return false;
    host.target.device.allocate = allocate_zeroed;
    build.facts.features = build.level->features;
    Prepared prepared = {env};
    Runnable runnable = {{.env = env}, &host.target.device};
    Weights weights = {0};
    Text object = {.env = env}, header = {.env = env};
    const char *stem = stem_of(&build.arena, path);
    Graph *copy = stem && choose_prefix(&build, options->prefix, stem) ? graph_clone(env, graph) : NULL;
    jit_report(jit, TJ_COMPILE_BEGUN, 0, 0);
    bool done = copy && weights_collect(&build.arena, copy, &weights) &&
                lower(&build, &host, copy, &weights, options) &&
                prepare(&build, &host.target, &weights, &prepared, &runnable) &&
                weights_file_lay_out(&build, runnable.fixed, options->state) && aot_object(&build, &object) &&
                aot_header(&build, &header) && write_files(&build, stem, &object, &header);
    jit_report(jit, TJ_COMPILE_ENDED, 0, 0);
    text_free(&object);
    text_free(&header);
    prepared_free(&prepared, runnable.device);
    runnable_free(&runnable);
    weights_release(&weights);
    graph_free(copy);
    arena_free(&build.arena);
    return done;
}
