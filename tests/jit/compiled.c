/* The helpers of compiled.h. */
#include "tests/jit/compiled.h"

#include "ir/rewrite.h"
#include "jit/cpu/target.h"
#include "runtime/interpreter/interpreter.h"
#include "tests/cli/command.h"

#include <string.h>

enum { MOST_PORTS = 8 };

static bool every_symbol(void *size, const char *name, Dim *value) {
    (void)name;
    *value = dim_const(*(const int64_t *)size);
    return true;
}

static Array *seeded(Env *env, TestRandom *random, const Type *type, int64_t size) {
    int64_t shape[TJ_MAX_RANK];
    for (int axis = 0; axis < type->rank; axis++)
        assert_ok(env, dim_evaluate(env, type->dims[axis], every_symbol, &size, &shape[axis]));
    return random_array(env, random, type->dtype, (Ints){shape, type->rank}, -1, 1);
}

static void freeze(Graph *graph, uint64_t seed) {
    TestRandom random = {seed + 7};
    Builder b = builder_before(graph, graph->body->first);
    while (graph->inputs.count > 1) {
        Value *input = graph->body->parameters.at[1];
        Array *data = seeded(graph_env(graph), &random, &input->type, 0);
        value_replace(input, build_constant(&b, data));
        array_release(data);
        graph_remove_input(graph, 1);
    }
    graph_apply_replacements(graph);
}

Subject subject_new(Env *env, const char *text, SubjectOptions options) {
    options.compile.verify = !options.unverified;
    if (!options.jit.threads) options.jit.threads = 2;
    Subject subject = {env, parsed_graph(env, text), jit_new(env, &options.jit), options.compile};
    assert_ok(env, subject.jit);
    assert_true(subject.graph->inputs.count <= MOST_PORTS && subject.graph->outputs.count <= MOST_PORTS);
    if (options.frozen) freeze(subject.graph, options.seed);
    subject.executable = jit_compile(subject.jit, env, graph_clone(env, subject.graph), &subject.options);
    assert_ok(env, subject.executable);
    return subject;
}

void subject_free(Subject *subject) {
    subject->executable->destroy(subject->executable);
    jit_release(subject->jit);
    graph_free(subject->graph);
}

void assert_agrees(const Subject *subject, int64_t size, double tolerance) {
    Env *env = subject->env;
    const Graph *graph = subject->graph;
    TestRandom random = {(uint64_t)size};
    Array *inputs[MOST_PORTS] = {0}, *expected[MOST_PORTS] = {0}, *actual[MOST_PORTS] = {0};
    for (int i = 0; i < graph->inputs.count; i++)
        inputs[i] = seeded(env, &random, &graph->body->parameters.at[i]->type, size);
    assert_ok(env, interpret_graph(env, graph, &(Call){inputs, expected}, NULL));
    assert_ok(env, subject->executable->run(subject->executable, env, &(Call){inputs, actual}));
    for (int i = 0; i < graph->outputs.count; i++)
        assert_arrays_close(expected[i], actual[i], tolerance);
    for (int i = 0; i < MOST_PORTS; i++) {
        array_release(inputs[i]);
        array_release(expected[i]);
        array_release(actual[i]);
    }
}

Array *subject_call(const Subject *subject, Array **inputs) {
    Array *outputs[MOST_PORTS] = {0};
    subject->executable->run(subject->executable, subject->env, &(Call){inputs, outputs});
    for (int i = 0; i < subject->graph->inputs.count; i++)
        array_release(inputs[i]);
    for (int i = 1; i < MOST_PORTS; i++)
        array_release(outputs[i]);
    return outputs[0];
}

int count_in_listing(const Subject *subject, const char *words) {
    Text text = {.env = subject->env};
    assert_ok(subject->env, jit_list(subject->jit, subject->graph, &subject->options, LIST_KERNELS, &text));
    int count = 0;
    for (const char *at = strstr(text_string(&text), "# each call"); (at = strstr(at + 1, words));)
        count++;
    text_free(&text);
    return count;
}

void assert_assembly_has(Env *env, const Graph *graph, const char *level, const char *vnni,
                         const char *instruction) {
    Jit *jit = jit_new(env, &(JitOptions){.threads = 1});
    CpuTarget cpu;
    CompileOptions options = {0};
    assert_ok(env, cpu_target_init(&cpu, env, jit, &options));
    cpu.machine = machine_level(env, level)->machine;
    if (vnni) {
        cpu.machine.extensions = vnni;
        cpu.machine.byte_products = BYTES_UNSIGNED;
    }
    Text text = {.env = env};
    assert_ok(env, target_list(&cpu.target, graph, &options, LIST_ASSEMBLY, &text));
    assert_contains(text_string(&text), instruction);
    text_free(&text);
    jit_release(jit);
}
