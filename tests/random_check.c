/* Runs the graphs of random_graph.h on the interpreter and on another executable, and compares. */
#include "tests/random_graph.h"

#include "ir/bindings.h"
#include "ir/verify.h"
#include "runtime/interpreter/interpreter.h"
#include "serialize/tjir/tjir.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct Trial {
    Env *env;
    uint64_t seed;
    RandomGraph random;
    double
        *scales; /* by value id: how large the numbers are that went into it, so how large its error may be */
} Trial;

static bool note_scale(void *user, Env *env, const Value *value, Array *array) {
    (void)env;
    Trial *trial = user;
    const Node *node = value->node;
    double inherited = 1;
    for (int i = 0; trial->random.rounded[value->id] && i < node->input_count; i++) {
        double scale = trial->scales[node->inputs[i]->id];
        bool multiplies = i == 1 && (op_is(node->op, OP_CONTRACTION) || node->op == OP_LINEAR);
        inherited = multiplies ? inherited * scale : fmax(inherited, scale);
    }
    trial->scales[value->id] = fmax(inherited, array_difference(array, array).scale);
    return true;
}

static void fail_trial(const Trial *trial, const int64_t *sizes, const char *where, const char *what) {
    Env env = {0};
    Text text = {.env = &env};
    graph_print(&text, trial->random.graph);
    (void)fputs(text_string(&text), stderr);
    text_free(&text);
    fail_msg("seed %" PRIu64 ", n = %" PRId64 ", m = %" PRId64 ": %s: %s", trial->seed, sizes[0], sizes[1],
             where, what);
}

static void make_inputs(const Trial *trial, Arena *arena, const int64_t *sizes, Array **inputs) {
    const Graph *graph = trial->random.graph;
    TestRandom random = {trial->seed * 31 + (uint64_t)sizes[0]};
    Bindings bindings = {.arena = arena};
    assert_ok(trial->env, bindings_set(&bindings, "n", sizes[0]) && bindings_set(&bindings, "m", sizes[1]));
    bool specials = random_between(&random, 0, 1);
    for (int i = 0; i < graph->inputs.count; i++) {
        const Type *type = &graph->body->parameters.at[i]->type;
        int64_t shape[TJ_MAX_RANK];
        for (int axis = 0; axis < type->rank; axis++)
            assert_ok(trial->env, bindings_evaluate(&bindings, type->dims[axis], &shape[axis]));
        inputs[i] = awkward_array(trial->env, &random, type->dtype, (Ints){shape, type->rank}, specials);
    }
}

static int64_t zero_of_other_sign(const Array *expected, const Array *actual) {
    for (int64_t i = 0; dtype_is(expected->dtype, DTYPE_FLOAT) && i < expected->count; i++)
        if (array_double(expected, i) == 0 &&
            !signbit(array_double(expected, i)) != !signbit(array_double(actual, i)))
            return i;
    return -1;
}

static void compare_output(const Trial *trial, const int64_t *sizes, int index, const Array *expected,
                           const Array *actual) {
    const Graph *graph = trial->random.graph;
    int id = graph->body->results.at[index]->id;
    bool rounded = trial->random.rounded[id];
    Tolerance tolerance = {0, rounded ? tolerance_of(expected->dtype).relative * trial->scales[id] : 0};
    Difference difference = array_difference(expected, actual);
    if (difference_within(difference, tolerance)) {
        difference.worst = rounded ? -1 : zero_of_other_sign(expected, actual);
        if (difference.worst < 0) return;
    }
    fail_trial(trial, sizes, graph->outputs.at[index].name,
               difference_label(expected, actual, difference).text);
}

static void compare_at_sizes(Trial *trial, Executable *executable, const int64_t *sizes) {
    Env *env = trial->env;
    const Graph *graph = trial->random.graph;
    Arena arena = {.env = env};
    int count = graph->inputs.count + 2 * graph->outputs.count;
    Array **inputs = ARENA_NEW(&arena, Array *, count);
    trial->scales = ARENA_NEW(&arena, double, graph->value_count);
    assert_ok(env, inputs && trial->scales);
    Array **expected = inputs + graph->inputs.count, **actual = expected + graph->outputs.count;
    make_inputs(trial, &arena, sizes, inputs);
    if (!interpret_graph(env, graph, &(Call){inputs, expected}, &(Observer){note_scale, trial}))
        fail_trial(trial, sizes, "the interpreter", env->error.message);
    if (!executable->run(executable, env, &(Call){inputs, actual}))
        fail_trial(trial, sizes, "running", env->error.message);
    for (int i = 0; i < graph->outputs.count; i++)
        compare_output(trial, sizes, i, expected[i], actual[i]);
    for (int i = 0; i < count; i++)
        array_release(inputs[i]);
    arena_free(&arena);
}

SeedRange seeds_to_try(const RandomTrials *trials) {
    uint64_t first = trials->first_seed, count = (uint64_t)trials->count;
    char *range = getenv("TRACEJIT_SEEDS");
    if (range) {
        first = strtoull(range, &range, 10);
        count = *range == ':' ? strtoull(range + 1, NULL, 10) : 1;
    }
    if (first + count <= first) fail_msg("the range of seeds is empty: TRACEJIT_SEEDS is FIRST[:COUNT]");
    return (SeedRange){first, first + count};
}

void check_random_graphs(Env *env, const RandomTrials *trials) {
    static const int64_t sizes[][2] = {{3, 5}, {1, 2}, {0, 9}};
    SeedRange seeds = seeds_to_try(trials);
    for (uint64_t seed = seeds.first; seed < seeds.end; seed++) {
        Trial trial = {env, seed, random_graph(env, seed, trials->exact)};
        Graph *graph = trial.random.graph;
        Executable *executable = graph_verify(env, graph) ? trials->make(trials->user, env, graph) : NULL;
        if (!executable) {
            fail_trial(&trial, sizes[0], "preparing", env->error.message);
            return;
        }
        for (int i = 0; i < COUNT_OF(sizes); i++)
            compare_at_sizes(&trial, executable, sizes[i]);
        executable->destroy(executable);
        graph_free(graph);
    }
}
