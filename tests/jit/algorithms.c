/* The helpers of algorithms.h. */
#include "tests/jit/algorithms.h"

#include "ir/rewrite.h"
#include "runtime/interpreter/interpreter.h"

#include <math.h>
#include <string.h>

enum { MOST_PORTS = 8 };

typedef enum Scene { SCATTERED, TIED, SPECIAL, RISING, FALLING, SPARSE, CLUSTERED, SCENE_COUNT } Scene;

static double float_in_scene(Scene scene, TestRandom *random, int64_t index) {
    static const double special[] = {NAN, -NAN, INFINITY, -INFINITY, 0.0, -0.0, 1e-42, -1e-42, 3e38, -3e38};
    uint64_t bits = random_word(random);
    double scattered = (double)(bits >> 40) / (1 << 22) - 2;
    switch (scene) {
    case TIED: return (double)(bits % 5) - 2;
    case SPECIAL: return bits % 8 ? scattered : special[bits / 8 % COUNT_OF(special)];
    case RISING: return (double)index / 64;
    case FALLING: return -(double)index / 64;
    case SPARSE: return bits % 200 ? -INFINITY : scattered;
    case CLUSTERED:
        return ((double)(bits % 4) - 1.5) * (1 + ldexp(scattered, -(int)(bits / 4 % 3 * 14 + 10)));
    default: return scattered;
    }
}

static int64_t integer_in_scene(Scene scene, TestRandom *random, int64_t index) {
    static const int64_t special[] = {INT64_MIN, INT64_MAX, INT32_MIN, INT32_MAX, -1, 0};
    uint64_t bits = random_word(random);
    switch (scene) {
    case TIED: return (int64_t)(bits % 5) - 2;
    case SPECIAL: return special[bits % COUNT_OF(special)];
    case RISING: return index;
    case FALLING: return -index * 4096;
    case SPARSE: return bits % 200 == 0;
    case CLUSTERED: return (int64_t)(bits & 0x8000010080000fffU);
    default: return (int64_t)bits;
    }
}

static bool look_up_extent(void *user, const char *name, Dim *value) {
    const Extents *e = user;
    *value = dim_const(*name == 'a' ? e->a : *name == 'n' ? e->n : *name == 'b' ? e->b : e->k);
    return true;
}

static Array *staged_input(Env *env, const Type *type, Extents extents, Scene scene, TestRandom *random) {
    int64_t shape[TJ_MAX_RANK];
    for (int axis = 0; axis < type->rank; axis++)
        assert_ok(env, dim_evaluate(env, type->dims[axis], look_up_extent, &extents, &shape[axis]));
    Array *array = array_new(env, type->dtype, type->rank, shape);
    assert_ok(env, array);
    for (int64_t i = 0; i < array->count; i++) {
        if (dtype_is(type->dtype, DTYPE_FLOAT))
            element_from_double(type->dtype, array->data, i, float_in_scene(scene, random, i));
        else
            element_from_int(type->dtype, array->data, i, integer_in_scene(scene, random, i));
    }
    return array;
}

static bool elements_agree(const Array *expected, const Array *actual, int64_t i, double tolerance) {
    if (!dtype_is(expected->dtype, DTYPE_FLOAT)) return array_int(expected, i) == array_int(actual, i);
    double x = array_double(expected, i), y = array_double(actual, i);
    if (!isfinite(x)) return x == y || (isnan(x) && isnan(y));
    return fabs(x - y) <= tolerance * fmax(fabs(x), 1);
}

static void run_scene(Env *env, Executable *executable, const Graph *graph, Extents e, Scene scene,
                      double tolerance) {
    TestRandom random = {(uint64_t)(e.n + scene)};
    Array *inputs[MOST_PORTS] = {0}, *expected[MOST_PORTS] = {0}, *actual[MOST_PORTS] = {0};
    for (int i = 0; i < graph->inputs.count; i++)
        inputs[i] = staged_input(env, &graph->body->parameters.at[i]->type, e, scene, &random);
    assert_ok(env, interpret_graph(env, graph, &(Call){inputs, expected}, NULL));
    assert_ok(env, executable->run(executable, env, &(Call){inputs, actual}));
    for (int output = 0; output < graph->outputs.count; output++) {
        const Array *x = expected[output], *y = actual[output];
        assert_true(array_has_shape(y, x->dtype, x->rank, x->shape));
        for (int64_t i = 0; i < x->count; i++)
            if (!elements_agree(x, y, i, tolerance))
                fail_msg("%s, k = %d, scene %d: element %d of result %d is %.17g and not %.17g",
                         array_label(inputs[0]).text, (int)e.k, scene, (int)i, output, array_double(y, i),
                         array_double(x, i));
    }
    for (int i = 0; i < MOST_PORTS; i++) {
        array_release(inputs[i]);
        array_release(expected[i]);
        array_release(actual[i]);
    }
}

void assert_algorithm_agrees(const AlgorithmTrial *trial, const char *text, double tolerance) {
    Env *env = trial->env;
    Graph *graph = parsed_graph(env, text);
    CompileOptions options = trial->options;
    options.verify = true;
    Executable *executable = jit_compile(trial->jit, env, graph_clone(env, graph), &options);
    assert_ok(env, executable);
    for (int i = 0; i < trial->count; i++)
        for (Scene scene = 0; scene < SCENE_COUNT; scene++)
            if (!trial->is_brief || (int)scene == i % SCENE_COUNT)
                run_scene(env, executable, graph, trial->extents[i], scene, tolerance);
    executable->destroy(executable);
    graph_free(graph);
}

/* Each `T` of the text stands for the dtype. */
static void assert_agrees_in(const AlgorithmTrial *trial, const char *dtype, const char *text,
                             double tolerance) {
    Text typed = {.env = trial->env};
    for (const char *at = text; *at; at++)
        text_append(&typed, *at == 'T' ? dtype : at, *at == 'T' ? strlen(dtype) : 1);
    assert_algorithm_agrees(trial, text_string(&typed), tolerance);
    text_free(&typed);
}

void assert_sorts_agree(const AlgorithmTrial *trial, const char *dtype) {
    assert_agrees_in(trial, dtype,
                     "graph(%x: T[a, n], %count: bool[k]) {"
                     "  %least = argsort(%x) {axis = 1, shape = [k]}"
                     "  %most = argsort(%x) {axis = 1, shape = [k], reverse = true}"
                     "  return %least, %most }",
                     0);
}

/* The floats are made tame, since a sum with huge terms, or a product that overflows, depends on its order.
 */
void assert_scans_agree(const AlgorithmTrial *trial, const char *dtype) {
    assert_agrees_in(trial, dtype,
                     "graph(%x: T[a, n, b]) {"
                     "  %most = cumargmax(%x) {axis = 1}  %least = cumargmin(%x) {axis = 1}"
                     "  return %most, %least }",
                     0);
    if (!strchr(dtype, 'f')) {
        assert_agrees_in(trial, dtype,
                         "graph(%x: T[a, n, b]) {"
                         "  %one = constant() {data = T[] 1}  %odd = or(%x, %one)"
                         "  %sums = cumsum(%x) {axis = 1}  %products = cumprod(%odd) {axis = 1}"
                         "  return %sums, %products }",
                         0);
        return;
    }
    assert_agrees_in(trial, dtype,
                     "graph(%x: T[a, n, b]) {"
                     "  %low = constant() {data = T[] -1}  %high = constant() {data = T[] 1}"
                     "  %tame = clamp(%x, %low, %high)  %logs = logcumsumexp(%x) {axis = 1}"
                     "  %sums = cumsum(%tame) {axis = 1}  %products = cumprod(%tame) {axis = 1}"
                     "  %states = linear_scan(%tame, %tame) {axis = 1}"
                     "  return %logs, %sums, %products, %states }",
                     strcmp(dtype, "f64") == 0 ? 1e-9 : 0x1p-23);
}

void assert_compactions_agree(const AlgorithmTrial *trial) {
    assert_algorithm_agrees(
        trial,
        "graph(%mask: bool[n], %count: bool[k]) {"
        "  %first = true_indices(%mask) {shape = [k]}  %all = true_indices(%mask) {shape = [n]}"
        "  return %first, %all }",
        0);
}

void assert_searches_agree(const AlgorithmTrial *trial, const char *dtype) {
    assert_agrees_in(
        trial, dtype,
        "graph(%rows: T[a, n], %x: T[a, b], %row: T[n]) {"
        "  %order = argsort(%rows) {axis = 1}  %bounds = gather(%rows, %order) {axis = 1}"
        "  %left = search_sorted(%bounds, %x)  %right = search_sorted(%bounds, %x) {mode = \"<=\"}"
        "  %unsorted = search_sorted(%row, %x)"
        "  return %left, %right, %unsorted }",
        0);
}

void assert_suppressions_agree(const AlgorithmTrial *trial, const char *dtype) {
    assert_agrees_in(trial, dtype,
                     "graph(%corners: T[a, 4, n], %candidates: bool[a, n], %count: bool[k]) {"
                     "  %sizes = constant() {data = T[4, 1] [0, 0, 1.5, 2]}  %boxes = add(%corners, %sizes)"
                     "  %most = sizes() {values = [k]}"
                     "  %half = constant() {data = T[] 0.5}  %zero = constant() {data = T[] 0}"
                     "  %negative = constant() {data = T[] -1}"
                     "  %many = suppress(%boxes, %candidates, %half, %most)"
                     "  %apart = suppress(%boxes, %candidates, %zero, %most)"
                     "  %few = suppress(%boxes, %candidates, %negative, %most)"
                     "  return %many, %apart, %few }",
                     0);
}
