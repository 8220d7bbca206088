/* The interpreter's kernels, against values worked out by hand from ops.def and values from PyTorch. */
#include "tests/graphs.h"

#include "runtime/interpreter/interpreter.h"

#include <string.h>

typedef struct Case {
    const char *op, *attrs, *inputs[7], *expected;
} Case;

static const Case by_hand[] = {
    {"add", "", {"i8[2, 1] [127, 1]", "i8[2] [1, -2]"}, "i8[2, 2] [-128, 125, 2, -1]"},
    {"add", "", {"f16[] 2048", "f16[2] [1, 3]"}, "f16[2] [2048, 2052]"},
    {"div", "", {"i8[3] [-128, 7, -7]", "i8[3] [-1, -2, 2]"}, "i8[3] [-128, -3, -3]"},
    {"div", "", {"i64[] -9223372036854775808", "i64[] -1"}, "i64[] -9223372036854775808"},
    {"rem", "", {"i32[3] [7, -7, 5]", "i32[3] [-2, 2, -1]"}, "i32[3] [1, -1, 0]"},
    {"floor_div", "", {"i32[3] [7, -7, -6]", "i32[3] [-2, 2, 2]"}, "i32[3] [-4, -4, -3]"},
    {"floor_div", "", {"f64[2] [1, -7]", "f64[2] [0.1, 2]"}, "f64[2] [9, -4]"},
    {"mod", "", {"i32[2] [7, -7]", "i32[2] [-2, 2]"}, "i32[2] [-1, 1]"},
    {"pow", "", {"i32[5] [2, -1, -1, 1, 3]", "i32[5] [-1, -3, -2, -5, 4]"}, "i32[5] [0, -1, 1, 1, 81]"},
    {"max", "", {"f32[4] [nan, 1, -0.0, 2]", "f32[4] [1, nan, 0, 3]"}, "f32[4] [nan, nan, -0.0, 3]"},
    {"min", "", {"u64[] 18446744073709551615", "u64[] 1"}, "u64[] 1"},
    {"shift_left", "", {"u8[3] [255, 1, 1]", "u8[3] [1, 8, 200]"}, "u8[3] [254, 0, 0]"},
    {"shift_right", "", {"i8[3] [-128, -1, 64]", "i8[3] [2, -1, 8]"}, "i8[3] [-32, -1, 0]"},
    {"round", "", {"f32[4] [0.5, 1.5, 2.5, -0.5]"}, "f32[4] [0, 2, 2, -0.0]"},
    {"not", "", {"bool[2] [true, false]"}, "bool[2] [false, true]"},
    {"less_equal", "", {"f32[2] [nan, 1]", "f32[] 1"}, "bool[2] [false, true]"},
    {"select", "", {"bool[2] [true, false]", "f32[] -0.0", "f32[2] [1, inf]"}, "f32[2] [-0.0, inf]"},
    {"cast", "dtype = i8", {"f32[5] [-1.9, 200, nan, inf, -inf]"}, "i8[5] [-1, -56, 0, -1, 0]"},
    {"cast", "dtype = bool", {"f32[3] [0.5, -0.0, nan]"}, "bool[3] [true, false, true]"},
    /* 2^60 + 2^36 + 1 is just past a tie, which rounding through a double would lose. */
    {"cast", "dtype = f32", {"i64[] 1152921573326323713"}, "f32[] 1152921642045800448"},
    {"cast", "dtype = f32", {"u64[] 18446744073709551615"}, "f32[] 18446744073709551616"},
    {"bitcast", "dtype = i32", {"f32[] 1"}, "i32[] 1065353216"},
    /* Philox4x32-10's known answer for a key and a counter of zero starts 6627e8d5 e169c58d. */
    {"philox", "", {"u64[] 0", "u64[] 0", "u64[] 0"}, "u64[] 16242730742183356629"},
    {"transpose", "axes = [1, 0]", {"i16[2, 3] [1, 2, 3, 4, 5, 6]"}, "i16[3, 2] [1, 4, 2, 5, 3, 6]"},
    {"slice", "starts = [4], shape = [3], strides = [-2]", {"u8[5] [0, 1, 2, 3, 4]"}, "u8[3] [4, 2, 0]"},
    {"slice_update",
     "starts = [1], strides = [2]",
     {"u8[4] [0, 0, 0, 0]", "u8[2] [5, 6]"},
     "u8[4] [0, 5, 0, 6]"},
    {"concat",
     "axis = 1",
     {"u8[2, 1] [1, 2]", "u8[2, 0] []", "u8[2, 2] [3, 4, 5, 6]"},
     "u8[2, 3] [1, 3, 4, 2, 5, 6]"},
    {"pad", "before = [1], after = [2]", {"u8[1] [1]", "u8[] 9"}, "u8[4] [9, 1, 9, 9]"},
    {"pad",
     "before = [4], after = [1], mode = \"reflect\"",
     {"u8[3] [1, 2, 3]"},
     "u8[8] [1, 2, 3, 2, 1, 2, 3, 2]"},
    {"pad",
     "before = [4], after = [1], mode = \"wrap\"",
     {"u8[3] [1, 2, 3]"},
     "u8[8] [3, 1, 2, 3, 1, 2, 3, 1]"},
    {"pad", "before = [2], after = [1], mode = \"edge\"", {"u8[2] [1, 2]"}, "u8[5] [1, 1, 1, 2, 2]"},
    {"unfold", "window = [2], dilations = [2]", {"u8[4] [1, 2, 3, 4]"}, "u8[2, 2] [1, 3, 2, 4]"},
    {"fold", "shape = [3]", {"f32[2, 2] [1, 2, 3, 4]"}, "f32[3] [1, 5, 4]"},
    {"take", "axis = 1", {"u8[2, 3] [1, 2, 3, 4, 5, 6]", "i64[2] [-1, 0]"}, "u8[2, 2] [3, 1, 6, 4]"},
    {"gather", "", {"u8[2, 3] [1, 2, 3, 4, 5, 6]", "i64[1, 2] [1, 0]"}, "u8[1, 2] [4, 2]"},
    {"scatter", "", {"u8[2] [1, 1]", "i64[2] [0, 0]", "u8[2] [5, 6]"}, "u8[2] [6, 1]"},
    {"scatter", "mode = \"mul\"", {"f32[2] [2, 1]", "i64[2] [0, -2]", "f32[2] [5, 6]"}, "f32[2] [60, 1]"},
    {"reduce_sum", "axes = [0]", {"f32[3] [16777216, 1, 1]"}, "f32[] 16777218"},
    {"reduce_sum", "axes = [0], keep_dims = true", {"f32[0] []"}, "f32[1] [0]"},
    {"reduce_sum", "", {"f32[1] [-0.0]"}, "f32[1] [-0.0]"},
    {"reduce_max", "axes = [1]", {"i8[2, 0] []"}, "i8[2] [-128, -128]"},
    {"reduce_min", "axes = [0]", {"bool[0] []"}, "bool[] true"},
    {"reduce_min", "axes = [0]", {"f32[2, 2] [nan, 2, 0, 1]"}, "f32[2] [nan, 1]"},
    {"reduce_prod", "axes = [0, 2]", {"i32[2, 2, 1] [2, 3, 4, 5]"}, "i32[2] [8, 15]"},
    {"cumsum", "", {"i32[3, 2] [1, 2, 3, 4, 5, 6]"}, "i32[3, 2] [1, 2, 4, 6, 9, 12]"},
    {"argmax", "reverse = true", {"f32[4] [3, 1, 3, 2]"}, "i64[] 2"},
    {"argmin", "", {"f32[4] [3, nan, 0, nan]"}, "i64[] 1"},
    {"argsort", "reverse = true", {"f32[5] [1, nan, 2, 1, 2]"}, "i64[5] [1, 2, 4, 0, 3]"},
    {"matmul", "", {"i8[2, 1, 2] [100, 1, 1, 2]", "i8[2, 1] [2, 3]"}, "i8[2, 1, 1] [-53, 8]"},
    {"matmul", "", {"f32[1, 0] []", "f32[0, 2] []"}, "f32[1, 2] [0, 0]"},
    {"avg_pool",
     "window = [3, 3], strides = [2, 2], padding = [1, 1, 1, 1], ceil_mode = true, count_padding = true",
     {"f32[1, 1, 4, 4] [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16]"},
     "f32[1, 1, 3, 3] [1.55555556, 3.33333333, 2, 6.33333333, 11, 6, 4.5, 7.5, 4]"},
};

/* Computed by torch.nn.functional in float64, and printed to twelve digits. */
static const Case from_pytorch[] = {
    {"leaky_relu", "alpha = 0.2", {"f64[4] [-3.5, -1, 0.5, 4]"}, "f64[4] [-0.7, -0.2, 0.5, 4]"},
    {"elu", "alpha = 2", {"f64[4] [-3.5, -1, 0.5, 4]"}, "f64[4] [-1.93960523316, -1.26424111766, 0.5, 4]"},
    {"sigmoid",
     "",
     {"f64[4] [-3.5, -1, 0.5, 4]"},
     "f64[4] [0.0293122307514, 0.26894142137, 0.622459331202, 0.982013790038]"},
    {"hard_swish", "", {"f64[4] [-3.5, -1, 0.5, 4]"}, "f64[4] [-0, -0.333333333333, 0.291666666667, 4]"},
    {"silu",
     "",
     {"f64[4] [-3.5, -1, 0.5, 4]"},
     "f64[4] [-0.10259280763, -0.26894142137, 0.311229665601, 3.92805516015]"},
    {"softplus",
     "",
     {"f64[4] [-3.5, -1, 0.5, 4]"},
     "f64[4] [0.0297504182726, 0.313261687518, 0.97407698418, 4.01814992792]"},
    {"gelu",
     "",
     {"f64[4] [-3.5, -1, 0.5, 4]"},
     "f64[4] [-0.000814201776624, -0.158655253931, 0.345731230637, 3.99987331503]"},
    {"gelu",
     "mode = \"tanh\"",
     {"f64[4] [-3.5, -1, 0.5, 4]"},
     "f64[4] [-0.000616197655374, -0.158808009392, 0.345714009825, 3.99992975405]"},
    {"softmax",
     "",
     {"f64[2, 3] [0, 0.5, -2, 0.5, 1.5, -1.5]"},
     "f64[2, 3] [0.377540668798, 0.26894142137, 0.377540668798, 0.622459331202, 0.73105857863, "
     "0.622459331202]"},
    {"log_softmax",
     "axis = 1",
     {"f64[2, 3] [0, 0.5, -2, 0.5, 1.5, -1.5]"},
     "f64[2, 3] [-1.02390905618, -0.52390905618, -3.02390905618, -1.34901221677, -0.349012216768, "
     "-3.34901221677]"},
    {"linear",
     "",
     {"f64[2, 3] [0, 0.5, -2, 0.5, 1.5, -1.5]", "f64[2, 3] [-1, 0.5, 2, -2, -1, -0.5]", "f64[2] [-1.5, 2]"},
     "f64[2, 2] [-5.25, 2.5, -4.25, 0.25]"},
    {"layer_norm",
     "axis = 1, epsilon = 0.1",
     {"f64[2, 3] [0, 0.5, -2, 0.5, 1.5, -1.5]", "f64[3] [0, -2, -0.5]", "f64[3] [1, -1, 1.5]"},
     "f64[2, 3] [1, -2.77704663328, 2.16639248748, 1, -3.0725110406, 2.14765970019]"},
    {"rms_norm",
     "axis = 1, epsilon = 0.1",
     {"f64[2, 3] [0, 0.5, -2, 0.5, 1.5, -1.5]", "f64[3] [0, -2, -0.5]"},
     "f64[2, 3] [0, -0.811997942941, 0.811997942941, 0, -2.31225747992, 0.578064369981]"},
    {"cross_entropy",
     "mode = \"mean\", ignore_index = -100",
     {"f64[2, 3] [0, 0.5, -2, 0.5, 1.5, -1.5]", "i64[2] [2, 0]", "f64[3] [2, 2, 3]"},
     "f64[] 2.35395032042"},
    {"nll_loss",
     "ignore_index = -100",
     {"f64[2, 3] [0, 0.5, -2, 0.5, 1.5, -1.5]", "i64[2] [2, -100]"},
     "f64[2] [2, 0]"},
    {"batch_norm",
     "epsilon = 0.1",
     {"f64[2, 2, 2] [1.5, 1, -2, 1.5, 2, 2, 0, 0.5]", "f64[2] [2, 4]", "f64[2] [1, 1.5]", "f64[2] [1, 2]",
      "f64[2] [1, 1]"},
     "f64[2, 2, 2] [1.95346258925, 1, -13.7554014279, -0.406925178491, 2.90692517849, 2.90692517849, "
     "-6.12770071396, -4.22077553547]"},
    {"batch_norm_training",
     "epsilon = 0.1",
     {"f64[2, 2, 2] [1.5, 1, -2, 1.5, 2, 2, 0, 0.5]", "f64[2] [2, 4]", "f64[2] [1, 1.5]"},
     "f64[2, 2, 2] [0.520536698515, -1.39731650743, -4.59109590102, 6.06832192576, 2.43838990446, "
     "2.43838990446, 1.5, 3.02277397525]"},
    {"group_norm",
     "groups = 1, epsilon = 0.1",
     {"f64[2, 2, 2] [1.5, 1, -2, 1.5, 2, 2, 0, 0.5]", "f64[2] [2, 4]", "f64[2] [1, 1.5]"},
     "f64[2, 2, 2] [2.34080304631, 1.67040152315, -5.20401523154, 4.18160609262, 2.84787287072, "
     "2.84787287072, -3.25167309614, -1.13981838674]"},
    {"group_norm",
     "epsilon = 0.1",
     {"f64[2, 2, 2] [1.5, 1, -2, 1.5, 2, 2, 0, 0.5]"},
     "f64[2, 2, 2] [0.620173672946, -0.620173672946, -0.984062724952, 0.984062724952, 0, 0, -0.620173672946, "
     "0.620173672946]"},
    {"attention",
     "alpha = 0.5",
     {"f64[1, 2, 2] [-1, 1, 0.5, 0.5]", "f64[1, 3, 2] [0.5, -2, 1, -2, 1, -1]",
      "f64[1, 3, 1] [0, -0.5, -0.5]", "f64[3] [0, 1, -2]"},
     "f64[1, 2, 1] [-0.348060059406, -0.383099140655]"},
    {"attention",
     "alpha = 0.5, causal = true",
     {"f64[1, 2, 2] [-1, 1, 0.5, 0.5]", "f64[1, 3, 2] [0.5, -2, 1, -2, 1, -1]",
      "f64[1, 3, 1] [0, -0.5, -0.5]"},
     "f64[1, 2, 1] [0, -0.265604686687]"},
    {"lstm",
     "reverse = true",
     {"f64[3, 1, 2] [1.5, 0.5, 2, -0.5, -0.5, 0]", "f64[1, 1] [1.5]", "f64[1, 1] [-0.5]",
      "f64[4, 2] [0.5, -0.5, -0.5, 1.5, 0.5, -1.5, 1.5, 0]", "f64[4, 1] [-1, -1, 2, 1.5]",
      "f64[4] [-0.5, -1, -0.5, 2]"},
     "f64[3, 1, 1] [0.280568858098, 0.523661337374, 0.0442128833299]"},
    {"adaptive_avg_pool",
     "shape = [3]",
     {"f64[1, 1, 5] [1.5, -0.5, -2, 2, -2]"},
     "f64[1, 1, 3] [0.5, -0.166666666667, 0]"},
    {"max_pool",
     "window = [2], strides = [2], dilations = [2], padding = [1, 1], ceil_mode = true",
     {"f64[1, 1, 5] [1.5, -0.5, -2, 2, -2]"},
     "f64[1, 1, 3] [-0.5, 2, 2]"},
    {"avg_pool",
     "window = [3], strides = [2], padding = [1, 1]",
     {"f64[1, 1, 5] [1.5, -0.5, -2, 2, -2]"},
     "f64[1, 1, 3] [0.5, -0.166666666667, 0]"},
    {"resize",
     "shape = [7], mode = \"nearest\"",
     {"f64[1, 1, 5] [1.5, -0.5, -2, 2, -2]"},
     "f64[1, 1, 7] [1.5, 1.5, -0.5, -2, -2, 2, -2]"},
    {"resize",
     "shape = [7], mode = \"nearest_exact\"",
     {"f64[1, 1, 5] [1.5, -0.5, -2, 2, -2]"},
     "f64[1, 1, 7] [1.5, -0.5, -0.5, -2, 2, 2, -2]"},
    {"resize",
     "shape = [7], mode = \"linear\"",
     {"f64[1, 1, 5] [1.5, -0.5, -2, 2, -2]"},
     "f64[1, 1, 7] [1.5, 0.357142857143, -0.928571428571, -2, 0.857142857143, 0.285714285714, -2]"},
    {"resize",
     "shape = [3, 2], mode = \"cubic\"",
     {"f64[1, 1, 2, 3] [-1.5, 1, 1.5, 0, 1.5, 1]"},
     "f64[1, 1, 3, 2] [-1.06476508247, 1.50139702691, -0.296875, 1.3203125, 0.471015082465, 1.13922797309]"},
    {"resize",
     "shape = [3, 2], mode = \"linear\", align_corners = true",
     {"f64[1, 1, 2, 3] [-1.5, 1, 1.5, 0, 1.5, 1]"},
     "f64[1, 1, 3, 2] [-1.5, 1.5, -0.75, 1.25, 0, 1]"},
    {"conv",
     "strides = [2], dilations = [2], groups = 2, padding = [1, 0]",
     {"f64[1, 2, 5] [0.5, 0, -1.5, 1, -2, -2, -2, -1, -1, 1.5]",
      "f64[4, 1, 2] [0.5, 0.5, 1, 1.5, 0, 1, -1.5, 0.5]", "f64[4] [1, 1.5, -1.5, 0]"},
     "f64[1, 4, 2] [1, 1.5, 1.5, 3, -3.5, -2.5, -1, 2.5]"},
    {"conv_weight_gradient",
     "window = [2], strides = [2], dilations = [2], groups = 2, padding = [1, 0]",
     {"f64[1, 2, 5] [0.5, 0, -1.5, 1, -2, -2, -2, -1, -1, 1.5]",
      "f64[1, 4, 2] [2, 1, -1.5, 2, 1, -1.5, 0.5, -0.5]"},
     "f64[4, 1, 2] [0, 1, 0, 2, 3, -0.5, 1, -0.5]"},
    {"conv_transpose",
     "shape = [4], strides = [2], dilations = [2], groups = 2, padding = [1]",
     {"f64[1, 4, 2] [2, 1, -1.5, 2, 1, -1.5, 0.5, -0.5]", "f64[4, 1, 2] [0.5, 0.5, 1, 1.5, 0, 1, -1.5, 0.5]",
      "f64[2] [0, 1.5]"},
     "f64[1, 2, 4] [0, 1.25, 0, 3.5, 1.5, 3.5, 1.5, -0.25]"},
};

/* The op's first result, or NULL with an error. */
static Array *run_case(Env *env, const Case *test) {
    Text text = {.env = env};
    text_put(&text, "graph g() {\n");
    for (int i = 0; test->inputs[i]; i++)
        text_format(&text, "%%x%d = constant() {data = %s}\n", i, test->inputs[i]);
    bool three = !strcmp(test->op, "lstm") || !strcmp(test->op, "batch_norm_training");
    text_format(&text, "%%y%s = %s(", three ? ", %second, %third" : "", test->op);
    for (int i = 0; test->inputs[i]; i++)
        text_format(&text, "%s%%x%d", i ? ", " : "", i);
    text_format(&text, ") {%s} at \"model.c:7\"\nreturn %%y }", test->attrs);
    Graph *graph = parsed_graph(env, text_string(&text));
    Array *result = NULL;
    interpret_graph(env, graph, &(Call){.outputs = &result}, NULL);
    graph_free(graph);
    text_free(&text);
    return result;
}

static void check_cases(Env *env, const Case *cases, int count, double tolerance) {
    for (const Case *test = cases; test < cases + count; test++) {
        Array *expected = parsed_array(env, test->expected), *actual = run_case(env, test);
        assert_ok(env, actual);
        Difference difference = array_difference(expected, actual);
        if (tolerance > 0 ? !difference_within(difference, (Tolerance){tolerance})
                          : !array_identical(expected, actual))
            fail_msg("%s {%s} of %s: %s", test->op, test->attrs, test->inputs[0],
                     difference_label(expected, actual, difference).text);
        array_release(expected);
        array_release(actual);
    }
}

static void ops_give_the_specified_bits(void **state) {
    check_cases(*state, by_hand, COUNT_OF(by_hand), 0);
}

static void layers_agree_with_pytorch(void **state) {
    check_cases(*state, from_pytorch, COUNT_OF(from_pytorch), 1e-10);
}

static void bad_data_is_an_error_with_a_place(void **state) {
    static const Case failing[] = {
        {"rem", "", {"i32[2] [1, 1]", "i32[2] [1, 0]"}, "model.c:7: rem: integer division by zero"},
        {"take",
         "",
         {"f32[2] [1, 2]", "i64[] -3"},
         "model.c:7: take: index -3 is out of range for axis 0 of extent 2"},
        {"scatter", "", {"f32[2] [1, 2]", "i64[1] [2]", "f32[1] [0]"}, "scatter: index 2 is out of range"},
        {"nll_loss", "", {"f32[1, 2] [1, 2]", "i64[1] [-1]"}, "target -1 is out of range for 2 classes"},
    };
    for (int i = 0; i < COUNT_OF(failing); i++) {
        assert_null(run_case(*state, &failing[i]));
        assert_error(*state, TJ_ERROR_ARGUMENT, failing[i].expected);
    }
}

static Array *apply(Env *env, Op op, const Attrs *attrs, Array *x, Array *y) {
    Array *result = NULL;
    assert_ok(env, interpret_op(env, op, attrs, (Array *[]){x, y}, 2, &result));
    return result;
}

static void release_all(Array *const *arrays) {
    for (; *arrays; arrays++)
        array_release(*arrays);
}

static void a_product_of_many_blocks_equals_the_plain_sums(void **state) {
    enum { ROWS = 7, DEPTH = 300, COLUMNS = 269 };
    TestRandom random = {1};
    Array *left = random_array(*state, &random, TJ_FLOAT64, INTS(ROWS, DEPTH), -1, 1);
    Array *right = random_array(*state, &random, TJ_FLOAT64, INTS(DEPTH, COLUMNS), -1, 1);
    Array *expected = array_zeros(*state, TJ_FLOAT64, 2, (int64_t[]){ROWS, COLUMNS}), *transposed = NULL;
    for (int i = 0; i < ROWS * COLUMNS; i++)
        for (int k = 0; k < DEPTH; k++)
            ((double *)expected->data)[i] +=
                array_double(left, i / COLUMNS * DEPTH + k) * array_double(right, k * COLUMNS + i % COLUMNS);
    assert_ok(*state,
              interpret_op(*state, OP_TRANSPOSE, &(Attrs){.axes = INTS(1, 0)}, &right, 1, &transposed));
    Array *product = apply(*state, OP_MATMUL, NULL, left, right);
    Array *linear = apply(*state, OP_LINEAR, NULL, left, transposed);
    assert_arrays_identical(expected, product);
    assert_arrays_identical(expected, linear);
    release_all((Array *[]){left, right, expected, transposed, product, linear, NULL});
}

static int64_t dot(const Array *a, const Array *b) {
    int64_t sum = 0;
    for (int64_t i = 0; i < a->count; i++)
        sum += array_int(a, i) * array_int(b, i);
    return sum;
}

/* <conv(x, w), g> = <x, conv_transpose(g, w)> = <w, conv_weight_gradient(x, g)>, and all equal the plain sum.
 */
static void convolutions_of_many_chunks_equal_the_plain_sum(void **state) {
    enum { CHANNELS = 4, SIDE = 40, FILTERS = 6, ROWS = 20, COLUMNS = 39 };
    TestRandom random = {2};
    Array *x = random_array(*state, &random, TJ_INT32, INTS(1, CHANNELS, SIDE, SIDE), -9, 9);
    Array *w = random_array(*state, &random, TJ_INT32, INTS(FILTERS, CHANNELS / 2, 3, 2), -9, 9);
    Array *g = random_array(*state, &random, TJ_INT32, INTS(1, FILTERS, ROWS, COLUMNS), -9, 9);
    int64_t expected = 0;
    for (int place = 0; place < g->count; place++) {
        for (int f = place / (ROWS * COLUMNS), tap = 0; tap < 12; tap++) {
            int row = place / COLUMNS % ROWS * 2 + tap / 2 % 3 - 1,
                column = place % COLUMNS + tap % 2 * 3 - 2;
            if (row < 0 || row >= SIDE || column < 0 || column >= SIDE) continue;
            expected += array_int(g, place) * array_int(w, f * 12 + tap) *
                        array_int(x, ((f / 3 * 2 + tap / 6) * SIDE + row) * SIDE + column);
        }
    }
    Attrs forward = {
        .strides = INTS(2, 1), .dilations = INTS(1, 3), .padding = INTS(1, 2, 0, 0), .groups = 2};
    Attrs for_weight = forward, for_input = forward;
    for_weight.window = INTS(3, 2);
    for_input.shape = DIMS(dim_const(SIDE), dim_const(SIDE));
    for_input.padding.count = 2;
    Array *y = apply(*state, OP_CONV, &forward, x, w),
          *dx = apply(*state, OP_CONV_TRANSPOSE, &for_input, g, w);
    Array *dw = apply(*state, OP_CONV_WEIGHT_GRADIENT, &for_weight, x, g);
    assert_int_equal(dot(y, g), expected);
    assert_int_equal(dot(dx, x), expected);
    assert_int_equal(dot(dw, w), expected);
    release_all((Array *[]){x, w, g, y, dx, dw, NULL});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(ops_give_the_specified_bits),
        ENV_TEST(layers_agree_with_pytorch),
        ENV_TEST(bad_data_is_an_error_with_a_place),
        ENV_TEST(a_product_of_many_blocks_equals_the_plain_sums),
        ENV_TEST(convolutions_of_many_chunks_equal_the_plain_sum),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
