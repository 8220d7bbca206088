/* The executables of linked.h. */
#include "tests/aot/linked.h"

#include "ir/rewrite.h"
#include "support/file.h"

#include <string.h>

const Toolchain host_toolchain = {NULL, "cc", ""};
const Toolchain aarch64_toolchain = {"aarch64", "aarch64-linux-gnu-gcc",
                                     "qemu-aarch64 -L /usr/aarch64-linux-gnu"};

const Toolchain dotprod_toolchain = {"aarch64-dotprod", "aarch64-linux-gnu-gcc",
                                     "qemu-aarch64 -cpu cortex-a76 -L /usr/aarch64-linux-gnu"};

typedef struct Linked {
    Executable executable;
    const Toolchain *toolchain;
    Graph *graph;
} Linked;

void need_toolchain(const Toolchain *toolchain) {
    const char *const commands[] = {toolchain->compiler, toolchain->emulator};
    for (int i = 0; i < COUNT_OF(commands); i++)
        if (commands[i][0] && shell("%s --version", commands[i]).status != 0) skip_for_want_of(commands[i]);
}

static void write_inputs(Env *env, Array *const *inputs, int count) {
    Text bytes = {.env = env};
    for (int i = 0; i < count; i++) {
        size_t size = array_bytes(inputs[i]);
        text_append(&bytes, inputs[i]->shape, sizeof inputs[i]->shape);
        text_append(&bytes, &size, sizeof size);
        text_append(&bytes, inputs[i]->data, size);
    }
    FileWriter file;
    assert_ok(env, file_begin(&file, env, scratch_path("inputs").text));
    file.disposable = true;
    file_write(&file, bytes.bytes, bytes.length);
    assert_ok(env, file_commit(&file));
    text_free(&bytes);
}

static void read_outputs(Env *env, const ValueVec *results, Array **outputs) {
    Blob *blob = blob_open(env, scratch_path("outputs").text);
    assert_ok(env, blob);
    const uint8_t *next = blob->bytes;
    for (int i = 0; i < results->count; i++) {
        struct {
            int64_t shape[TJ_MAX_RANK];
            size_t size;
        } head;
        memcpy(&head, next, sizeof head);
        outputs[i] = array_from(env, dtype_of(results->at[i]), rank_of(results->at[i]), head.shape,
                                next + sizeof head);
        assert_ok(env, outputs[i]);
        assert_int_equal(head.size, array_bytes(outputs[i]));
        next += sizeof head + head.size;
    }
    blob_release(blob);
}

static bool run_linked(Executable *executable, Env *env, const Call *call) {
    const Linked *linked = (const Linked *)executable;
    write_inputs(env, call->inputs, linked->graph->inputs.count);
    Outcome outcome = shell("%s ./subject subject.weights <inputs >outputs", linked->toolchain->emulator);
    if (outcome.status > TJ_ERROR_INTERNAL)
        fail_msg("the program ended with %d: %s", outcome.status, outcome.errors);
    if (outcome.status != 0) return env_fail(env, (tj_status)outcome.status, "%s", outcome.errors);
    read_outputs(env, &linked->graph->body->results, call->outputs);
    return true;
}

static void destroy_linked(Executable *executable) {
    Linked *linked = (Linked *)executable;
    Env *env = graph_env(linked->graph);
    graph_free(linked->graph);
    env_free(env, linked);
}

Executable *linked_new(Env *env, const Toolchain *toolchain, const Graph *graph) {
    Jit *jit = jit_new(env, &(JitOptions){0});
    AotOptions options = {toolchain->target, .verify = true};
    bool built = jit && aot_compile(jit, env, graph, &options, scratch_path("subject.o").text);
    jit_release(jit);
    if (!built) return NULL;
    shell_output("runner=runner-%s.o; [[ -e $runner ]] || %s -c -o $runner -I'%s/../include' "
                 "'%s/aot/runner/runner.c'\n"
                 "%s -o subject $runner subject.o -lm",
                 toolchain->compiler, toolchain->compiler, TEST_SOURCE_FOLDER, TEST_SOURCE_FOLDER,
                 toolchain->compiler);
    Linked *linked = ENV_NEW(env, Linked, 1);
    assert_ok(env, linked);
    *linked = (Linked){{.run = run_linked, .destroy = destroy_linked}, toolchain, graph_clone(env, graph)};
    return &linked->executable;
}
