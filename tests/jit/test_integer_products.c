/* Products of narrow integers equal the interpreter's bit for bit, and quantized products reach them. */
#include "ir/passes/integer_products.h"
#include "ir/rewrite.h"
#include "runtime/interpreter/interpreter.h"
#include "tests/aot/linked.h"
#include "tests/jit/compiled.h"

#include <math.h>
#include <stdio.h>

enum { MOST_INPUTS = 2 };

typedef struct Product {
    const char *x, *w; /* types */
    int x_zero, w_zero;
    const char *op, *attrs;
    const char *kernel; /* in the listing, with the vectors of AVX2 */
    int w_most;         /* the weight's greatest magnitude, if that is less than its dtype allows */
} Product;

#define PADDED "{padding = [1, 1, 1, 1]}"

static const Product products[] = {
    {"u8[13, 70]", "i8[70, 37]", 0, 0, "matmul", "", "matmul"},
    {"u8[67, 33]", "u8[33, 19]", 255, 0, "matmul", "", "matmul"},
    {"i8[1, 258]", "i8[258, 50]", 127, -128, "matmul", "", "matmul"},
    {"u8[2, 5, 10]", "i8[2, 10, 3]", 131, 5, "matmul", "", "matmul"},
    {"i16[7, 66]", "i16[66, 1]", 0, 0, "matmul", "", "matmul"},
    {"i16[7, 12]", "i16[12, 16]", 0, 0, "matmul", "", "matmul"},
    {"u8[2, 9, 7, 5]", "i8[21, 9, 3, 2]", 3, 0, "conv", "{padding = [1, 0, 2, 1], strides = [2, 1]}",
     "direct"},
    {"u8[1, 3, 9, 9]", "i8[8, 3, 3, 3]", 128, 0, "conv", "{strides = [2, 2]}", "direct"},
    {"i8[1, 20, 11]", "u8[36, 10, 3]", -7, 200, "conv", "{groups = 2, dilations = [2]}", "direct"},
    {"u8[1, 24, 15, 18]", "i8[19, 24, 3, 3]", 0, 0, "conv", PADDED, "integer Winograd"},
    {"u8[2, 34, 7, 6]", "u8[32, 34, 3, 3]", 255, 0, "conv", PADDED, "integer Winograd"},
    /* The most channels whose sums the largest tile can hold, and the next. */
    {"u8[1, 114, 12, 16]", "i8[16, 114, 3, 3]", 0, 0, "conv", PADDED, "Winograd, 4x4"},
    {"u8[1, 116, 12, 16]", "i8[16, 116, 3, 3]", 0, 0, "conv", PADDED, "integer Winograd"},
    /* Bytes, on every machine that multiplies them; a magnitude of 65 would saturate on some. */
    {"u8[13, 134]", "i8[134, 37]", 0, 0, "matmul", "", "matmul", 64},
    {"u8[13, 134]", "i8[134, 37]", 0, 0, "matmul", "", "matmul", 65},
    {"i8[1, 259]", "i8[259, 50]", -128, 0, "matmul", "", "matmul", 64},
    {"u8[2, 5, 9]", "i8[9, 3]", 131, 0, "matmul", "", "matmul", 64},
    {"u8[2, 3, 9, 7]", "i8[21, 3, 3, 2]", 3, 0, "conv", "{padding = [1, 0, 2, 1], strides = [2, 1]}",
     "direct", 64},
    {"i8[1, 24, 11]", "i8[36, 12, 3]", -7, 0, "conv", "{groups = 2, dilations = [2], padding = [3, 0]}",
     "direct", 64},
    /* No byte could stand for its border. */
    {"u8[1, 8, 5, 5]", "i8[16, 8, 2, 2]", 300, 0, "conv", PADDED, "direct", 64},
};

enum { FIRST_OF_BYTES = 13 };

static Graph *product_graph(Env *env, const Product *p) {
    char text[600];
    (void)snprintf(text, sizeof text,
                   "graph g(%%x: %s, %%w: %s) {\n"
                   "%%x0 = constant() {data = i32[] %d}  %%w0 = constant() {data = i32[] %d}\n"
                   "%%xi = cast(%%x) {dtype = i32}  %%wi = cast(%%w) {dtype = i32}\n"
                   "%%l = sub(%%xi, %%x0)  %%r = sub(%%wi, %%w0)  %%y = %s(%%l, %%r) %s\n return %%y }",
                   p->x, p->w, p->x_zero, p->w_zero, p->op, p->attrs);
    print_message("%s %s by %s\n", p->op, p->x, p->w);
    return parsed_graph(env, text);
}

typedef enum Filling { FILL_LOWEST, FILL_HIGHEST, FILL_EXTREMES, FILL_ANY, FILLING_COUNT } Filling;

static double draw(TestRandom *random, tj_dtype dtype, Filling filling) {
    int64_t values = INT64_C(1) << dtype_bits(dtype), low = dtype_is(dtype, DTYPE_SIGNED) ? -values / 2 : 0;
    if (filling == FILL_ANY) return (double)random_between(random, low, low + values - 1);
    bool is_high = filling == FILL_EXTREMES ? random_between(random, 0, 1) : filling == FILL_HIGHEST;
    return (double)(is_high ? low + values - 1 : low);
}

/* Each index of the first axis has the next filling, so that every pair of fillings meets. */
static Array *filled(Env *env, TestRandom *random, const Type *type, Filling first, bool by_columns) {
    Array *array = array_of_type(env, type);
    assert_ok(env, array);
    for (int64_t i = 0; i < array->count; i++) {
        int64_t line = by_columns ? i % array->shape[type->rank - 1] : i / (array->count / array->shape[0]);
        element_from_double(array->dtype, array->data, i,
                            draw(random, array->dtype, (Filling)((first + line) % FILLING_COUNT)));
    }
    return array;
}

/* Makes the right operand a weight. */
static void freeze_right(Graph *graph, TestRandom *random, bool by_columns, int most) {
    Value *right = graph->body->parameters.at[1];
    AUTO_RELEASE Array *data = filled(graph_env(graph), random, &right->type, FILL_LOWEST, by_columns);
    for (int64_t i = 0; most && i < data->count; i++)
        element_from_double(data->dtype, data->data, i, fmin(fmax(array_double(data, i), -most), most));
    Builder b = builder_before(graph, graph->body->first);
    value_replace(right, build_constant(&b, data));
    graph_remove_input(graph, 1);
    graph_apply_replacements(graph);
}

static void assert_exact(Env *env, const Graph *graph, Executable *executable, TestRandom *random) {
    assert_ok(env, executable);
    for (int round = 0; round < FILLING_COUNT; round++) {
        Array *inputs[MOST_INPUTS] = {0}, *expected = NULL, *actual = NULL;
        for (int i = 0; i < graph->inputs.count; i++)
            inputs[i] = filled(env, random, &graph->body->parameters.at[i]->type,
                               (Filling)((round + 1) % FILLING_COUNT), i > 0);
        assert_ok(env, interpret_graph(env, graph, &(Call){inputs, &expected}, NULL));
        assert_ok(env, executable->run(executable, env, &(Call){inputs, &actual}));
        assert_arrays_equal(expected, actual);
        for (int i = 0; i < graph->inputs.count; i++)
            array_release(inputs[i]);
        array_release(expected);
        array_release(actual);
    }
    executable->destroy(executable);
}

/* The matmuls of several batches keep a right operand that is an input. */
static Graph *prepared_graph(Env *env, const Product *p, TestRandom *random) {
    Graph *graph = product_graph(env, p);
    bool is_matmul = graph->body->last->op == OP_MATMUL;
    if (!is_matmul || rank_of(graph->body->parameters.at[1]) == 2)
        freeze_right(graph, random, is_matmul, p->w_most);
    return graph;
}

static void products_are_exact_with_all_vectors(void **state) {
    static const char *const widths[] = {"avx2", "sse2", "avx512", "neon"};
    Env *env = *state;
    TestRandom random = {1};
    Jit *jit = jit_new(env, &(JitOptions){.threads = 2});
    for (int i = 0; i < COUNT_OF(products); i++) {
        Graph *graph = prepared_graph(env, &products[i], &random);
        Subject listed = {env, graph, jit, {.vectors = widths[0]}};
        assert_int_equal(count_in_listing(&listed, " = dot "), 1);
        assert_true(count_in_listing(&listed, products[i].kernel) > 0);
        /* The other vectors take turns, and each kind of kernel has enough products for all. */
        for (int j = 0; j < 2; j++) {
            CompileOptions options = {.vectors = widths[j * (1 + i % (COUNT_OF(widths) - 1))],
                                      .verify = true};
            assert_exact(env, graph, jit_compile(jit, env, graph_clone(env, graph), &options), &random);
        }
        graph_free(graph);
    }
    jit_release(jit);
}

static void check_with_toolchain(Env *env, const Toolchain *toolchain, Ints chosen) {
    need_toolchain(toolchain);
    TestRandom random = {2};
    for (int i = 0; i < chosen.count; i++) {
        Graph *graph = prepared_graph(env, &products[chosen.at[i]], &random);
        assert_exact(env, graph, linked_new(env, toolchain, graph), &random);
        graph_free(graph);
    }
}

static void products_are_exact_on_aarch64(void **state) {
    check_with_toolchain(*state, &aarch64_toolchain, INTS(0, 6, 10));
}

static void products_are_exact_with_neons_dot_product(void **state) {
    check_with_toolchain(*state, &dotprod_toolchain, INTS(0, 3, 6, 9, FIRST_OF_BYTES + 5));
}

static void assert_selects(Env *env, const Product *p, const char *level, const char *vnni,
                           const char *instruction) {
    Graph *graph = prepared_graph(env, p, &(TestRandom){3});
    assert_assembly_has(env, graph, level, vnni, instruction);
    graph_free(graph);
}

static void each_machine_uses_its_best_instruction(void **state) {
    const Product *bytes = &products[0], *shorts = &products[5], *small_bytes = &products[FIRST_OF_BYTES];
    assert_selects(*state, bytes, "x86-64-v3", NULL, "vpmaddwd");
    assert_selects(*state, small_bytes, "x86-64-v2", NULL, "pmaddubsw");
    assert_selects(*state, small_bytes, "x86-64-v3", NULL, "vpmaddubsw");
    assert_selects(*state, small_bytes, "x86-64-v4", NULL, "vpmaddubsw");
    assert_selects(*state, bytes, "x86-64-v3", "+avxvnni", "vpdpbusd");
    assert_selects(*state, bytes, "x86-64-v4", "+avx512vnni", "vpdpbusd");
    assert_selects(*state, shorts, "x86-64-v3", "+avxvnni", "vpdpwssd");
    assert_selects(*state, shorts, "x86-64-v4", "+avx512vnni", "vpdpwssd");
    assert_selects(*state, bytes, "aarch64-dotprod", NULL, "sdot");
}

/* Each row has a zero point of its own, which is known only while running. */
static void a_zero_point_may_be_an_input(void **state) {
    Env *env = *state;
    TestRandom random = {4};
    Graph *graph = parsed_graph(env, "graph g(%x: u8[9, 134], %w: i8[134, 37], %z: u8[9, 1]) {"
                                     " %xi = cast(%x) {dtype = i32}  %zi = cast(%z) {dtype = i32}"
                                     " %l = sub(%xi, %zi)  %r = cast(%w) {dtype = i32}"
                                     " %y = matmul(%l, %r)  return %y }");
    freeze_right(graph, &random, true, 64);
    Jit *jit = jit_new(env, &(JitOptions){.threads = 2});
    assert_exact(env, graph, jit_compile(jit, env, graph_clone(env, graph), &(CompileOptions){0}), &random);
    graph_free(graph);
    jit_release(jit);
}

/* The two differ only in the elements of a large constant. */
static void a_program_for_small_bytes_is_not_taken_for_others(void **state) {
    Env *env = *state;
    TestRandom random = {5};
    TestPath folder = scratch_path("programs");
    for (int i = 0; i < 2; i++) {
        Jit *jit = jit_new(env, &(JitOptions){.threads = 1, .cache_folder = folder.text});
        Graph *graph = prepared_graph(env, &products[FIRST_OF_BYTES + i], &random);
        assert_exact(env, graph, jit_compile(jit, env, graph_clone(env, graph), &(CompileOptions){0}),
                     &random);
        graph_free(graph);
        jit_release(jit);
    }
}

static void rows_may_be_dynamic(void **state) {
    Subject subject = subject_new(*state,
                                  "graph g(%x: i8[n, 18], %w: i8[18, 21]) {"
                                  " %l = cast(%x) {dtype = i32}  %r = cast(%w) {dtype = i32}"
                                  " %y = matmul(%l, %r)  return %y }",
                                  (SubjectOptions){.frozen = true});
    assert_int_equal(count_in_listing(&subject, " = dot "), 1);
    for (int rows = 1; rows < 20; rows += 6)
        assert_agrees(&subject, rows, 0);
    subject_free(&subject);
}

/* Holds a product of dequantized operands to the interpreter's floats, and returns whether it is of integers.
 */
static bool dequantized_product_is_narrowed(Env *env, int depth, const char *x_scale, const char *w_scale,
                                            bool exact) {
    char text[700];
    (void)snprintf(
        text, sizeof text,
        "graph g(%%x: u8[3, %d], %%w: i8[2, %d], %%b: f32[2]) {\n"
        "%%s = constant() {data = %s}  %%t = constant() {data = %s}\n"
        "%%x0 = constant() {data = f32[] 255}  %%w0 = constant() {data = f32[] -128}\n"
        "%%xf = cast(%%x) {dtype = f32}  %%wf = cast(%%w) {dtype = f32}\n"
        "%%xc = sub(%%xf, %%x0)  %%wc = sub(%%wf, %%w0)  %%l = mul(%%xc, %%s)  %%r = mul(%%wc, %%t)\n"
        "%%y = linear(%%l, %%r, %%b)\n return %%y }",
        depth, depth, x_scale, w_scale);
    Subject subject = subject_new(env, text, (SubjectOptions){.frozen = true, .compile = {.exact = exact}});
    assert_agrees(&subject, 1, 1e-5);
    bool is_narrowed = count_in_listing(&subject, " = dot ") > 0;
    subject_free(&subject);
    return is_narrowed;
}

#define TEN_SCALES "1, 2, 3, 4, 5, 6, 7, 8, 9, 10"

static void dequantized_products_become_integer_ones_where_that_is_safe(void **state) {
    const char *one = "f32[] 0.02", *by_channel = "f32[2, 1] [0.5, 0.003]";
    const char *along_depth = "f32[40] [" TEN_SCALES ", " TEN_SCALES ", " TEN_SCALES ", " TEN_SCALES "]";
    assert_true(dequantized_product_is_narrowed(*state, 41, one, by_channel, false));
    assert_true(
        dequantized_product_is_narrowed(*state, 40, "f32[3, 1] [1, 2, 3]", "f32[2, 1] [0, 1e20]", false));
    assert_false(dequantized_product_is_narrowed(*state, 40, one, by_channel, true));
    assert_false(dequantized_product_is_narrowed(*state, 40, one, along_depth, false));
    assert_false(dequantized_product_is_narrowed(*state, 40, "f32[] 1e35", "f32[] 1e-35", false));
    /* The weights are small bytes. 43,862 times 255 times 192 is the last such sum that int32 holds. */
    assert_true(dequantized_product_is_narrowed(*state, 43862, one, by_channel, false));
    assert_false(dequantized_product_is_narrowed(*state, 43863, one, by_channel, false));
}

static void a_clamped_float_becomes_an_integer(void **state) {
    Env *env = *state;
    Subject subject =
        subject_new(env,
                    "graph g(%x: f32[8]) {"
                    " %low = constant() {data = f32[] -128}  %high = constant() {data = f32[] 127}"
                    " %c = clamp(%x, %low, %high)  %y = cast(%c) {dtype = i8}  return %y }",
                    (SubjectOptions){0});
    static const double given[] = {NAN, INFINITY, -INFINITY, 3e9, -128.5, -0.9, 126.9, -5},
                        wanted[] = {0, 127, -128, 127, -128, 0, 126, -5};
    Array *x = counting_array(env, TJ_FLOAT32, INTS(8), 0);
    for (int i = 0; i < COUNT_OF(given); i++)
        element_from_double(TJ_FLOAT32, x->data, i, given[i]);
    AUTO_RELEASE Array *y = subject_call(&subject, &x);
    assert_ok(env, y);
    for (int i = 0; i < COUNT_OF(wanted); i++)
        assert_true(array_double(y, i) == wanted[i]);
    subject_free(&subject);
}

/* Ties, both limits, and what is no number, with the narrow value and each form in which it is read back. */
static void check_quantizing(Env *env, const char *dtype, int low, int zero_point) {
    static const double given[] = {NAN,   INFINITY, -INFINITY, 3e9,    -3e9, 0.5,   1.5,
                                   2.5,   -0.5,     -0.3,      -1.5,   -2.5, 126.5, 127.51,
                                   252.5, 254.5,    -128.5,    -130.5, -0.0};
    char text[700];
    (void)snprintf(text, sizeof text,
                   "graph g(%%x: f32[%d]) { %%z = constant() {data = f32[] %d}\n"
                   "%%low = constant() {data = f32[] %d}  %%high = constant() {data = f32[] %d}\n"
                   "%%r = round(%%x)  %%s = add(%%r, %%z)  %%c = clamp(%%s, %%low, %%high)  %%q = cast(%%c) "
                   "{dtype = %s}\n"
                   "%%i = cast(%%q) {dtype = i16}  %%f = cast(%%q) {dtype = f32}  %%d = sub(%%f, %%z)\n"
                   "return %%d, %%i, %%q }",
                   COUNT_OF(given), zero_point, low, low + UINT8_MAX, dtype);
    Subject subject = subject_new(env, text, (SubjectOptions){0});
    assert_int_equal(count_in_listing(&subject, " = round "), 0);
    AUTO_RELEASE Array *x = counting_array(env, TJ_FLOAT32, INTS(COUNT_OF(given)), 0);
    for (int i = 0; i < COUNT_OF(given); i++)
        element_from_double(TJ_FLOAT32, x->data, i, given[i]);
    Array *expected[3] = {0}, *actual[3] = {0};
    assert_ok(env, interpret_graph(env, subject.graph, &(Call){&x, expected}, NULL));
    assert_ok(env, subject.executable->run(subject.executable, env, &(Call){&x, actual}));
    for (int i = 0; i < COUNT_OF(actual); i++) {
        assert_arrays_equal(expected[i], actual[i]);
        array_release(expected[i]);
        array_release(actual[i]);
    }
    subject_free(&subject);
}

static void quantizing_keeps_its_bits(void **state) {
    check_quantizing(*state, "u8", 0, 0);
    check_quantizing(*state, "u8", 0, 3);
    check_quantizing(*state, "i8", -128, -1);
}

static void only_a_read_only_array_is_scanned_once(void **state) {
    int8_t bytes[] = {-64, 64};
    Array *array = array_wrap(*state, TJ_INT8, 1, (int64_t[]){2}, bytes, NULL);
    assert_true(array_has_small_bytes(array));
    bytes[1] = 65;
    assert_false(array_has_small_bytes(array));
    array->read_only = true;
    assert_false(array_has_small_bytes(array));
    bytes[1] = 64;
    assert_false(array_has_small_bytes(array));
    array_release(array);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(products_are_exact_with_all_vectors),
        ENV_TEST(products_are_exact_on_aarch64),
        ENV_TEST(products_are_exact_with_neons_dot_product),
        ENV_TEST(each_machine_uses_its_best_instruction),
        ENV_TEST(a_zero_point_may_be_an_input),
        ENV_TEST(a_program_for_small_bytes_is_not_taken_for_others),
        ENV_TEST(rows_may_be_dynamic),
        ENV_TEST(dequantized_products_become_integer_ones_where_that_is_safe),
        ENV_TEST(a_clamped_float_becomes_an_integer),
        ENV_TEST(quantizing_keeps_its_bits),
        ENV_TEST(only_a_read_only_array_is_scanned_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
