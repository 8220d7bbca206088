/* Shape rules refuse what is wrong, say why, and let through nothing that is unsafe to run. */
#include "tests/ops/cases.h"

#include "ir/build.h"
#include "ir/passes/autodiff.h"
#include "ir/passes/passes.h"
#include "ir/verify.h"
#include "runtime/interpreter/interpreter.h"
#include "serialize/tjir/tjir.h"

typedef struct Refusal {
    const char *inputs, *node, *message;
} Refusal;

#define ROW "%x: f32[2, 3]"
#define IMAGE "%x: f32[1, 4, 5, 5]"

static const Refusal refusals[] = {
    {"", "constant()", "data is missing"},
    {"", "sizes() {values = [1, 2]}", "values has 2 items, but needs 1"},
    {"", "iota() {shape = [-1]}", "must not be negative"},
    {"%x: i32[2]", "exp(%x)", "is int32, but must have a floating-point dtype"},
    {"%x: bool[2]", "add(%x, %x)", "is bool"},
    {ROW, "and(%x, %x)", "must have an integer dtype or bool"},
    {ROW ", %y: f16[3]", "mul(%x, %y)", "f32[2, 3] and f16[3] differ in dtype"},
    {ROW ", %y: f32[2]", "add(%x, %y)", "shapes [2, 3] and [2] do not broadcast"},
    {"%x: f32[n], %y: f32[n + 1]", "add(%x, %y)", "do not broadcast"},
    {ROW, "select(%x, %x, %x)", "the condition is f32[2, 3], but must be bool"},
    {ROW, "cast(%x)", "no valid dtype"},
    {ROW, "bitcast(%x) {dtype = f64}", "differ in size"},
    {ROW, "recode(%x) {dtype = f16}", "not between float32 and a storage dtype"},
    {ROW, "gelu(%x) {mode = \"fast\"}", "there is no mode \"fast\""},
    {ROW, "gelu(%x) {mode = \"safe\"}", "mode \"safe\" is not among \"tanh\""},
    {ROW ", %k: u64[]", "dropout(%x, %k, %k) {alpha = nan}", "the probability must be from 0 to 1"},
    {ROW, "reshape(%x) {shape = [4, 2]}", "[2, 3] has 6 elements, but shape [4, 2] has 8"},
    {ROW, "reshape(%x) {shape = [-2, -3]}", "must not be negative"},
    {ROW, "transpose(%x) {axes = [1, 1]}", "leave out axis 0"},
    {ROW, "broadcast(%x) {shape = [4, 3]}", "[2, 3] does not broadcast to [4, 3]"},
    {ROW, "slice(%x) {starts = [0, 1], shape = [2, 2], strides = [1, 2]}", "past the end of axis 1"},
    {ROW, "slice(%x) {starts = [0, 1], shape = [2, 3], strides = [1, -1]}", "before the start of axis 1"},
    {ROW, "slice(%x) {starts = [0, 0], shape = [1, 1], strides = [1, 0]}", "stride 0 on axis 1"},
    {ROW, "slice_update(%x, %x) {starts = [1, 2], strides = [-1, -1]}", "stride -1"},
    {ROW ", %y: f32[3, 3]", "concat(%x, %y) {axis = 1}", "[2, 3] and [3, 3] cannot be joined on axis 1"},
    {ROW, "pad(%x) {before = [0, -1], after = [0, 1]}", "must not be negative"},
    {"%x: f32[0]", "pad(%x) {before = [1], after = [0], mode = \"wrap\"}", "cannot pad the empty axis 0"},
    {"%x: f32[3]", "pad(%x) {before = [3], after = [0], mode = \"reflect\", no_wrap = true}",
     "3 is not shorter than 3"},
    {ROW, "unfold(%x) {window = [2], dilations = [3]}", "a window that spans 4 does not fit in extent 3"},
    {ROW, "fold(%x) {shape = [9]}", "does not hold the windows of [9]"},
    {ROW ", %i: i32[2]", "take(%x, %i)", "must be int64"},
    {ROW ", %i: i64[3, 1]", "gather(%x, %i) {axis = 1}", "larger than input [2, 3] on axis 0"},
    {ROW ", %i: i64[2, 2]", "scatter(%x, %i, %x)", "the update is [2, 3], but must be [2, 2]"},
    {ROW, "reduce_sum(%x) {axes = [1, 0]}", "axes must rise"},
    {ROW, "dft(%x) {values = [2], shape = [2, 2]}", "the input has 3 parts, and must have 1 or 2"},
    {"%x: f32[5, 2]", "dft(%x) {values = [4], shape = [4, 2]}", "5 samples exceed the period of 4"},
    {"%x: f32[5, 2]", "dft(%x) {values = [5], shape = [6, 2]}", "6 frequencies exceed the period of 5"},
    {"%x: f32[0, 2]", "dft(%x) {values = [0], shape = [0, 2]}", "the period is 0, and must be positive"},
    {ROW, "softmax(%x) {axis = -1}", "axis -1 is out of range for [2, 3]"},
    {"%x: f32[0]", "argmax(%x)", "must not be empty"},
    {ROW, "matmul(%x, %x)", "[2, 3] cannot be multiplied by [2, 3]"},
    {"%x: f32[5, 321], %w: f32[50, 320]", "linear(%x, %w)", "input [5, 321] does not match weight [50, 320]"},
    {IMAGE ", %w: f32[2, 3, 3, 3]", "conv(%x, %w)", "which takes 3 channels"},
    {IMAGE ", %w: f32[3, 2, 3, 3]", "conv(%x, %w) {groups = 2}", "does not divide into 2 groups"},
    {IMAGE ", %w: f32[2, 4, 3, 3]", "conv(%x, %w) {padding = [1, 1]}", "padding has 2 items, but needs 4"},
    {IMAGE ", %w: f32[2, 4, 3, 3]", "conv(%x, %w) {strides = [1, 0]}", "strides must be from 1"},
    {IMAGE ", %w: f32[2, 4, 0, 3]", "conv(%x, %w)", "the window is empty"},
    {IMAGE ", %w: f32[4, 1, 3, 3]", "conv_transpose(%x, %w)", "shape has 0 items, but needs 2"},
    {IMAGE, "conv_weight_gradient(%x, %x) {window = [2, 2]}", "but must be [1, 4, 4, 4]"},
    {IMAGE, "max_pool(%x) {window = [2]}", "window has 1 items, but needs 2"},
    {IMAGE, "resize(%x) {shape = [2], mode = \"nearest\", align_corners = true}", "align_corners needs"},
    {IMAGE, "group_norm(%x) {groups = 3}", "do not divide into 3 groups"},
    {IMAGE ", %s: f32[3]", "batch_norm(%x, %s, %s, %s, %s)", "the scale is [3], but must be [4]"},
    {ROW ", %s: f16[3]", "layer_norm(%x, %s) {axis = 1}", "the scale is f16[3], but must be float32"},
    {ROW ", %m: f32[3]", "attention(%x, %x, %x, %m)", "mask [3] does not broadcast to [2, 2]"},
    {ROW ", %s: f32[1, 2, 3]", "lstm(%s, %x, %x, %x, %x)",
     "the hidden weight is [2, 3], but must be [12, 3]"},
    {ROW ", %t: i64[3]", "nll_loss(%x, %t)", "the target is [3], but must be [2]"},
};

static void wrong_nodes_are_refused_with_the_reason(void **state) {
    Env *env = *state;
    for (int i = 0; i < COUNT_OF(refusals); i++) {
        Text text = {.env = env};
        text_format(&text, "graph f(%s) { %%result = %s return %%result }", refusals[i].inputs,
                    refusals[i].node);
        if (graph_parse(env, text_string(&text))) fail_msg("%s is accepted", refusals[i].node);
        assert_error(env, env->error.status, refusals[i].message);
        text_free(&text);
    }
}

static void broadcasting_keeps_the_simpler_extent(void **state) {
    Env *env = *state;
    Graph *graph = graph_parse(env, "graph f(%x: f32[m, n], %y: f32[3, n * m], %z: f32[m, 1, 1]) {"
                                    "  %sum = add(%y, %x) %product = mul(%sum, %z) return %product }");
    assert_ok(env, graph);
    assert_string_equal(type_label(type_of(graph->body->results.at[0])).text, "f32[m, 3, n]");
    graph_free(graph);
}

static void targets_outside_the_classes_are_errors(void **state) {
    Env *env = *state;
    Graph *graph = graph_parse(env, "graph f(%x: f32[1, 2], %t: i64[1]) {"
                                    "  %y = cross_entropy(%x, %t) {ignore_index = -100} return %y }");
    assert_ok(env, graph && graph_decompose(graph, NULL, NULL));
    for (int target = -1; target <= 2; target += 3) {
        Array *inputs[] = {ARRAY(env, TJ_FLOAT32, INTS(1, 2), 1, 2), ARRAY(env, TJ_INT64, INTS(1), target)},
              *loss = NULL;
        assert_false(interpret_graph(env, graph, &(Call){inputs, &loss}, NULL));
        assert_error(env, TJ_ERROR_ARGUMENT, "out of range");
        array_release(inputs[0]);
        array_release(inputs[1]);
    }
    graph_free(graph);
}

/* ---- Cases with an attribute or an extent changed */

static int64_t odd_number(TestRandom *random) {
    static const int64_t extremes[] = {INT64_MIN, -(1LL << 40), (1LL << 30) + 1, 1LL << 62, INT64_MAX};
    return random_word(random) % 6 ? random_between(random, -1, 5)
                                   : extremes[random_between(random, 0, COUNT_OF(extremes) - 1)];
}

static void change_attr(Arena *arena, TestRandom *random, Attrs *attrs, AttrKey key) {
    void *field = attr_field(attrs, key);
    AttrKind kind = attr_table[key].kind;
    if (kind == ATTR_INT) *(int64_t *)field = odd_number(random);
    if (kind == ATTR_BOOL) *(bool *)field = !*(bool *)field;
    if (kind == ATTR_DTYPE) *(tj_dtype *)field = (tj_dtype)random_between(random, 0, DTYPE_END - 1);
    if (kind == ATTR_MODE) *(Mode *)field = MODE_NONE;
    if (kind == ATTR_STRING) *(const char **)field = NULL;
    if (kind != ATTR_INTS && kind != ATTR_DIMS) return;

    int had = kind == ATTR_INTS ? ((Ints *)field)->count : ((Dims *)field)->count;
    int count = had && random_word(random) % 4 ? had : (int)random_between(random, 0, 4);
    int64_t *ints = ARENA_NEW(arena, int64_t, (size_t)count),
            changed = random_between(random, 0, count ? count - 1 : 0);
    Dim *dims = ARENA_NEW(arena, Dim, (size_t)count);
    for (int i = 0; i < count; i++) {
        ints[i] = i == changed        ? odd_number(random)
                  : i >= had          ? 1
                  : kind == ATTR_INTS ? ((Ints *)field)->at[i]
                                      : ((Dims *)field)->at[i].constant;
        dims[i] = dim_const(ints[i]);
    }
    if (kind == ATTR_INTS)
        *(Ints *)field = (Ints){ints, count};
    else
        *(Dims *)field = (Dims){dims, count};
}

static Array *with_changed_shape(Env *env, TestRandom *random, const Array *array) {
    int64_t shape[TJ_MAX_RANK];
    int rank = random_word(random) % 4 ? array->rank : (int)random_between(random, 0, 4);
    for (int axis = 0; axis < rank; axis++)
        shape[axis] = axis < array->rank ? array->shape[axis] : 1;
    if (rank) shape[random_between(random, 0, rank - 1)] = random_between(random, 0, 3);
    if (dtype_is(array->dtype, DTYPE_STORAGE)) return array_zeros(env, array->dtype, rank, shape);
    return random_array(env, random, array->dtype, (Ints){shape, rank}, 1, 2);
}

/* The node alone in a graph, or NULL if its shape rule refuses it or a result is too large to compute here.
 */
static Graph *graph_of_node(Env *env, Op op, const Attrs *attrs, Array *const *inputs, int count) {
    Graph *graph = graph_new(env, "changed");
    Builder b = builder_at_end(graph, graph->body);
    for (int i = 0; i < count; i++) {
        Type type = type_of_array(inputs[i]);
        graph_add_input(graph, PORT_ARGUMENT, NULL, &type);
    }
    Node *node = build_node(&b, op, (Values){graph->body->parameters.at, count}, attrs);
    for (int i = 0; node && i < node->result_count; i++)
        graph_add_output(graph, PORT_ARGUMENT, NULL, node->results[i]);
    if (node && type_static_count(type_of(node->results[0])) < 10000) return graph;
    assert_int_not_equal(env->error.status, TJ_ERROR_INTERNAL);
    env_clear(env);
    graph_free(graph);
    return NULL;
}

/* An index out of range, or the like, must fail both ways or neither. */
static void check_decomposed_like_whole(Env *env, const char *name, Graph *graph, Array *const *inputs) {
    Array *whole[2 * TJ_MAX_RANK] = {0}, *decomposed[2 * TJ_MAX_RANK] = {0};
    if (!graph_differentiate(graph, NULL, false) || !graph_verify(env, graph))
        fail_msg("%s: %s", name, env->error.message);
    bool ran = interpret_graph(env, graph, &(Call){inputs, whole}, NULL);
    env_clear(env);
    if (!graph_decompose(graph, NULL, NULL) || !graph_verify(env, graph))
        fail_msg("%s: %s", name, env->error.message);
    if (interpret_graph(env, graph, &(Call){inputs, decomposed}, NULL) != ran)
        fail_msg("%s: only one form runs: %s", name, env->error.message);
    env_clear(env);
    for (int i = 0; ran && i < graph->outputs.count; i++) {
        Difference difference = array_difference(whole[i], decomposed[i]);
        if (!difference_within(difference, tolerance_of(whole[i]->dtype)))
            fail_msg("%s: output %d: %s", name, i,
                     difference_label(whole[i], decomposed[i], difference).text);
        array_release(whole[i]);
        array_release(decomposed[i]);
    }
}

/* In float64, so that a sum which cancels to nothing cannot pass for a fault. */
static void widen_inputs(Env *env, OpCase *op_case) {
    for (int i = 0; i < op_case->inputs.count; i++) {
        Array *narrow = op_case->inputs.at[i];
        if (!dtype_is(narrow->dtype, DTYPE_FLOAT)) continue;
        assert_ok(env, interpret_op(env, OP_CAST, &(Attrs){.dtype = TJ_FLOAT64}, &narrow, 1,
                                    &op_case->inputs.at[i]));
        array_release(narrow);
    }
}

static bool try_changed_case(Arena *arena, TestRandom *random, const OpCase *op_case, const Node *node) {
    Env *env = arena->env;
    Attrs attrs = *node->attrs;
    Array **inputs = arena_copy(arena, op_case->inputs.at, (size_t)op_case->inputs.count, sizeof(Array *)),
          *changed = NULL;
    if (op_table[node->op].attrs && random_word(random) % 3) {
        AttrKey key;
        do
            key = (AttrKey)random_between(random, 0, ATTR_KEY_COUNT - 1);
        while (!(op_table[node->op].attrs >> key & 1));
        change_attr(arena, random, &attrs, key);
    } else {
        int input = (int)random_between(random, 0, node->input_count - 1);
        inputs[input] = changed = with_changed_shape(env, random, inputs[input]);
    }
    Graph *graph = graph_of_node(env, node->op, &attrs, inputs, node->input_count);
    if (graph) check_decomposed_like_whole(env, op_case->name, graph, inputs);
    graph_free(graph);
    array_release(changed);
    return graph != NULL;
}

static void what_is_accepted_can_be_decomposed_differentiated_and_run(void **state) {
    Env *env = *state;
    OpCases cases = op_cases_load(env);
    TestRandom random = {7};
    int tried = 0, accepted = 0;
    for (int i = 0; i < cases.all.count; i++) {
        OpCase *op_case = &cases.all.at[i];
        const Node *written = op_case->graph->body->first;
        if (!op_case->main_dtype || written->next || !written->input_count || written->block_count) continue;
        Graph *graph = op_case_graph(env, op_case, false, false);
        if (!written->attrs->dtype) widen_inputs(env, op_case);
        for (int round = 0; round < (op_is(written->op, OP_ELEMENTWISE) ? 2 : 24); round++, tried++)
            accepted += try_changed_case(&cases.arena, &random, op_case, graph->body->last);
        graph_free(graph);
    }
    op_cases_free(&cases);
    assert_in_range(accepted, tried / 5, tried - tried / 5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(wrong_nodes_are_refused_with_the_reason),
        ENV_TEST(broadcasting_keeps_the_simpler_extent),
        ENV_TEST(targets_outside_the_classes_are_errors),
        ENV_TEST(what_is_accepted_can_be_decomposed_differentiated_and_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
