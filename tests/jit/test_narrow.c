/* Products whose weights stay narrow in memory. */
#include "tests/aot/linked.h"
#include "tests/jit/compiled.h"

#include "ir/library/blocks.h"
#include "ir/library/quantization.h"
#include "ir/ops/formula.h"
#include "ir/rewrite.h"
#include "jit/cpu/machine.h"
#include "runtime/interpreter/interpreter.h"
#include "support/integers.h"

#include <math.h>
#include <string.h>

#define TOLERANCE 1e-5

typedef struct Weight {
    tj_dtype dtype;
    int64_t depth, columns, block; /* without a block it has no scales */
    bool is_packed;                /* two nibbles a byte, biased by 8 unless there are zero points */
    bool has_zeros;
    bool is_extreme; /* the first column has only the greatest code, and the scales are whole numbers */
} Weight;

static Value *drawn(Builder *b, TestRandom *random, tj_dtype dtype, Ints shape, double low, double high) {
    Array *array = random_array(builder_env(b), random, dtype, shape, low, high);
    Value *constant = build_constant(b, array);
    array_release(array);
    return constant;
}

/* Over the whole range of the dtype. */
static Value *drawn_codes(Builder *b, TestRandom *random, Weight w, Ints shape) {
    tj_dtype dtype = w.dtype;
    if (dtype_is(dtype, DTYPE_FLOAT)) return drawn(b, random, dtype, shape, -2, 2);
    Array *bytes = random_array(builder_env(b), random, TJ_UINT8, shape, 0, (1 << dtype_bits(dtype)) - 1);
    bytes->dtype = dtype;
    if (w.is_extreme) memset(bytes->data, UINT8_MAX, (size_t)shape.at[1]);
    Value *constant = build_constant(b, bytes);
    array_release(bytes);
    return constant;
}

static Value *built_weight(Builder *b, Weight w) {
    TestRandom random = {(uint64_t)w.depth};
    Dim depth = dim_const(w.depth), block = dim_const(w.block);
    Value *codes = drawn_codes(b, &random, w, INTS(w.columns, w.is_packed ? ceil_div(w.depth, 2) : w.depth));
    if (!w.block) return build_cast(b, codes, TJ_FLOAT32);
    if (w.is_packed)
        codes = build_narrow(b, build_unpacked_fields(b, codes, 4, false), 1, dim_const(0), depth);
    Ints blocks = INTS(w.columns, ceil_div(w.depth, w.block));
    Value *scales = w.is_extreme ? build_cast(b, drawn(b, &random, TJ_INT8, blocks, -3, 3), TJ_FLOAT16)
                                 : drawn(b, &random, TJ_FLOAT16, blocks, -1, 1);
    scales = build_for_each_in_block(b, scales, 1, block, depth);
    Value *zeros = w.is_packed ? build_int(b, TJ_UINT8, 8) : NULL;
    if (w.has_zeros)
        zeros = build_for_each_in_block(b, drawn(b, &random, TJ_UINT8, blocks, 0, 15), 1, block, depth);
    return build_dequantize(b, codes, scales, zeros, TJ_FLOAT32);
}

static Subject subject_of(Graph *graph, Value *y, CompileOptions options) {
    Env *env = graph_env(graph);
    assert_ok(env, y && graph_add_output(graph, PORT_ARGUMENT, "y", y));
    options.verify = true;
    Subject subject = {env, graph, jit_new(env, &(JitOptions){.threads = 2}), options};
    subject.executable = jit_compile(subject.jit, env, graph_clone(env, graph), &options);
    assert_ok(env, subject.executable);
    return subject;
}

/* Zero rows stand for a dynamic number. */
static Subject product_new(Env *env, Weight w, int64_t rows, CompileOptions options) {
    Graph *graph = graph_new(env, "g");
    Builder b = builder_at_end(graph, graph->body);
    Type type = {
        TJ_FLOAT32, 2, {rows ? dim_const(rows) : dim_symbol(&graph->arena, "n"), dim_const(w.depth)}};
    Value *x = graph_add_input(graph, PORT_ARGUMENT, "x", &type);
    return subject_of(graph,
                      build_with(&b, OP_ADD, build(&b, OP_LINEAR, VALUES(x, built_weight(&b, w)), NULL), 1),
                      options);
}

static size_t packed_bytes(const Subject *subject) {
    return subject->executable->stats(subject->executable).prepared_bytes;
}

/* Frees the subject. */
static void assert_is_narrow(Subject *subject, Weight w) {
    assert_agrees(subject, 0, TOLERANCE);
    assert_int_equal(count_in_listing(subject, "narrow product"), 1);
    double bits = 8.0 * (double)packed_bytes(subject) / (double)(w.depth * w.columns);
    double stored = (w.is_packed ? 4 : dtype_bits(w.dtype)) + (w.block ? 64 / fmin((double)w.block, 128) : 0);
    /* The last panel overlaps the one before it. */
    assert_true(bits < 1.5 * stored);
    subject_free(subject);
}

static void check_product(Env *env, Weight w, int64_t rows, CompileOptions options) {
    Subject subject = product_new(env, w, rows, options);
    assert_is_narrow(&subject, w);
}

static const Weight weights[] = {
    {TJ_FLOAT16, 136, 131},
    {TJ_BFLOAT16, 133, 128},
    {TJ_INT8, 200, 128, 200},
    {TJ_UINT8, 128, 133, 16, .has_zeros = true},
    {TJ_UINT8, 168, 130, 32, .is_packed = true},
    {TJ_UINT8, 131, 128, 64, .is_packed = true, .has_zeros = true},
    {TJ_INT4, 128, 128, 32, .has_zeros = true},
    {TJ_FLOAT16, 8, 3100},
    {TJ_UINT4, 144, 128, 128, .has_zeros = true},
    /* These have wide panels. */
    {TJ_UINT8, 128, 144, 32, .is_packed = true},
    {TJ_INT8, 40, 3101, 32},
    {TJ_UINT4, 168, 144, 32, .has_zeros = true},
};

static void few_rows_widen_in_registers(void **state) {
    for (int i = 0; i < COUNT_OF(weights); i++)
        check_product(*state, weights[i], i % 3 ? 1 : 7, (CompileOptions){0});
}

static void many_rows_read_the_same_panels(void **state) {
    for (int i = 0; i < COUNT_OF(weights); i++)
        check_product(*state, weights[i], i == 4 ? 259 : 61, (CompileOptions){0});
}

/* Four rows by three vectors of AVX2 leave no row over. */
static void a_wide_panel_suits_more_tiles(void **state) {
    Subject subject =
        product_new(*state, (Weight){TJ_INT8, 128, 144, 32}, 128, (CompileOptions){.vectors = "avx2"});
    assert_int_equal(count_in_listing(&subject, "narrow product, tile 4x24"), 1);
    subject_free(&subject);
}

static void exact_arithmetic_keeps_the_weight_narrow(void **state) {
    check_product(*state, weights[4], 1, (CompileOptions){.exact = true});
}

/* Where a vector has four lanes, and half precision is widened by arithmetic. */
static void the_plainest_vectors_read_every_format(void **state) {
#ifdef __x86_64__
    for (int i = 0; i < COUNT_OF(weights); i++)
        check_product(*state, weights[i], i % 2 ? 1 : 25, (CompileOptions){.vectors = "sse2"});
#else
    (void)state;
    skip();
#endif
}

static void every_number_of_rows_reads_one_packing(void **state) {
    Subject subject = product_new(*state, weights[4], 0, (CompileOptions){0});
    assert_agrees(&subject, 1, TOLERANCE);
    size_t first = packed_bytes(&subject);
    static const int sizes[] = {2, 0, 13, 1};
    for (int i = 0; i < COUNT_OF(sizes); i++)
        assert_agrees(&subject, sizes[i], TOLERANCE);
    assert_int_equal(packed_bytes(&subject), first);
    subject_free(&subject);
}

/* Frees both. */
static void assert_same_bits(Subject *subject, Array *x) {
    Array *expected = NULL;
    assert_ok(subject->env, interpret_graph(subject->env, subject->graph, &(Call){&x, &expected}, NULL));
    AUTO_RELEASE Array *actual = subject_call(subject, &x);
    assert_arrays_equal(expected, actual);
    array_release(expected);
    subject_free(subject);
}

static void infinities_and_nans_reach_the_same_results(void **state) {
    Env *env = *state;
    for (int rows = 3; rows <= 63; rows += 60) {
        Subject subject = product_new(env, weights[4], rows, (CompileOptions){0});
        Array *x = array_zeros(env, TJ_FLOAT32, 2, (int64_t[]){rows, weights[4].depth});
        element_from_double(TJ_FLOAT32, x->data, weights[4].depth - 1, -INFINITY);
        element_from_double(TJ_FLOAT32, x->data, weights[4].depth, NAN);
        assert_same_bits(&subject, x);
    }
}

/* The greatest of these times any code beyond 1 overflows, unless the code is scaled first. The second does
 * with a nibble at the top of its word, and the third is the greatest that is not scaled first. */
static void a_huge_activation_does_not_overflow(void **state) {
    Env *env = *state;
    static const Weight kinds[] = {{TJ_INT8, 128, 128, 128}, {TJ_UINT8, 168, 130, 32, .is_packed = true}};
    static const double sizes[] = {-0x1p127, 0x1p98, 0x1p88};
    for (int i = 0; i < COUNT_OF(kinds) * COUNT_OF(sizes); i++) {
        Weight w = kinds[i % 2];
        int64_t rows = 1 + 2 * (i % 2);
        Subject subject = product_new(env, w, rows, (CompileOptions){0});
        Array *x = array_zeros(env, TJ_FLOAT32, 2, (int64_t[]){rows, w.depth});
        element_from_double(TJ_FLOAT32, x->data, x->count - 1, sizes[i / 2]);
        assert_same_bits(&subject, x);
    }
}

static void a_convolution_keeps_its_filters_narrow(void **state) {
    const struct {
        Weight w;
        Ints image, filters;
        Attrs attrs;
    } cases[] = {
        {{TJ_INT8, 512, 130, 32}, INTS(2, 512, 3, 5), INTS(130, 512, 1, 1)},
        {{TJ_UINT8, 67 * 9, 128, 32, .is_packed = true},
         INTS(1, 67, 37, 31),
         INTS(128, 67, 3, 3),
         {.strides = INTS(2, 2), .padding = INTS(1, 0, 1, 2)}},
        {{TJ_BFLOAT16, 256 * 2, 144}, INTS(1, 256, 4), INTS(144, 256, 2), {.dilations = INTS(3)}},
    };
    Env *env = *state;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Graph *graph = graph_new(env, "g");
        Builder b = builder_at_end(graph, graph->body);
        Type type = {TJ_FLOAT32, cases[i].image.count}, filters = type;
        for (int axis = 0; axis < type.rank; axis++) {
            type.dims[axis] = dim_const(cases[i].image.at[axis]);
            filters.dims[axis] = dim_const(cases[i].filters.at[axis]);
        }
        Value *x = graph_add_input(graph, PORT_ARGUMENT, "x", &type);
        Value *w = build_reshape(&b, built_weight(&b, cases[i].w), type_dims(&filters));
        Subject subject =
            subject_of(graph, build(&b, OP_CONV, VALUES(x, w), &cases[i].attrs), (CompileOptions){0});
        assert_is_narrow(&subject, cases[i].w);
    }
}

static void a_rectified_row_skips_weights_that_stay_narrow(void **state) {
    Subject subject = subject_new(*state,
                                  "graph g(%x: f32[1, 1100], %h: f16[1100, 3901]) { %r = relu(%x)"
                                  " %w = cast(%h) {dtype = f32} %y = matmul(%r, %w) return %y }",
                                  (SubjectOptions){.frozen = true});
    assert_int_equal(count_in_listing(&subject, "# one row"), 1);
    assert_agrees(&subject, 0, TOLERANCE);
    assert_true(packed_bytes(&subject) < 1100 * 3901 * 2.1);
    subject_free(&subject);
}

static void a_convolution_packs_float16_where_one_instruction_widens_it(void **state) {
    Subject subject =
        subject_new(*state,
                    "graph g(%x: f32[n, 130, 5, 4], %h: f16[261, 130, 2, 1]) {"
                    " %w = cast(%h) {dtype = f32} %y = conv(%x, %w) {strides = [2, 1]} return %y }",
                    (SubjectOptions){.frozen = true});
    Machine machine;
    assert_true(machine_for_host(&machine, *state, NULL));
    assert_agrees(&subject, 1, TOLERANCE);
    assert_int_equal(packed_bytes(&subject) < 261 * 130 * 2 * 3, machine.converts_float16);
    assert_agrees(&subject, 3, TOLERANCE);
    subject_free(&subject);
}

/* int8 codes, with a scale for each `block` of the depth. Zero rows stand for a dynamic number. */
static Subject dots_new(Env *env, Weight w, int64_t block, int64_t rows, CompileOptions options) {
    Graph *graph = graph_new(env, "g");
    Builder b = builder_at_end(graph, graph->body);
    Dim count = rows ? dim_const(rows) : dim_symbol(&graph->arena, "n"), blocks = dim_const(w.depth / block);
    Value *codes = graph_add_input(graph, PORT_ARGUMENT, "codes",
                                   &(Type){TJ_INT8, 3, {count, blocks, dim_const(block)}});
    Value *scales = graph_add_input(graph, PORT_ARGUMENT, "scales",
                                    &(Type){TJ_FLOAT32, 3, {count, blocks, dim_const(1)}});
    Value *x = build_reshape(&b, build_dequantize(&b, codes, scales, NULL, TJ_FLOAT32),
                             DIMS(count, dim_const(w.depth)));
    return subject_of(graph, build(&b, OP_LINEAR, VALUES(x, built_weight(&b, w)), NULL), options);
}

/* With whole scales, every sum is a whole number that float32 holds. The first rows are all at one end of
 * int8. */
static void assert_dots_are_exact(Subject *subject, Weight w, int64_t block, int64_t rows) {
    Env *env = subject->env;
    TestRandom random = {(uint64_t)rows};
    Array *x[] = {random_array(env, &random, TJ_INT8, INTS(rows, w.depth / block, block), INT8_MIN, INT8_MAX),
                  array_zeros(env, TJ_FLOAT32, 3, (int64_t[]){rows, w.depth / block, 1})};
    for (int64_t i = 0; i < min_int(2, rows - 1) * w.depth; i++)
        ((int8_t *)x[0]->data)[i] = i < w.depth ? INT8_MIN : INT8_MAX;
    for (int64_t i = 0; i < x[1]->count; i++)
        ((float *)x[1]->data)[i] = (float)random_between(&random, -3, 3);
    Array *expected = NULL;
    assert_ok(env, interpret_graph(env, subject->graph, &(Call){x, &expected}, NULL));
    AUTO_RELEASE Array *actual = subject_call(subject, x);
    assert_ok(env, actual);
    assert_arrays_close(expected, actual, 0);
    array_release(expected);
}

static const struct {
    Weight w;
    int64_t block;
} dots[] = {
    {{TJ_UINT8, 128, 144, 32, .is_packed = true, .is_extreme = true}, 32},
    {{TJ_UINT8, 160, 131, 128, .is_packed = true, .has_zeros = true, .is_extreme = true}, 32},
    {{TJ_UINT8, 128, 130, 16, .is_packed = true, .has_zeros = true, .is_extreme = true}, 64},
    {{TJ_UINT8, 256, 64, 256, .is_packed = true, .is_extreme = true}, 256},
};

static void nibbles_times_quantized_blocks_are_exact(void **state) {
    static const int64_t rows[] = {1, 7, 261, 0};
    Machine machine;
    assert_true(machine_for_host(&machine, *state, NULL));
    for (int i = 0; i < 2 * COUNT_OF(dots); i++) {
        int64_t count = rows[(i + i / COUNT_OF(dots)) % COUNT_OF(rows)],
                block = dots[i % COUNT_OF(dots)].block;
        Weight w = dots[i % COUNT_OF(dots)].w;
        Subject subject = dots_new(*state, w, block, count, (CompileOptions){0});
        assert_int_equal(count_in_listing(&subject, ": sum blocks"), machine.byte_products != BYTES_NONE);
        assert_dots_are_exact(&subject, w, block, count ? count : 3);
        if (!count) assert_dots_are_exact(&subject, w, block, 14);
        subject_free(&subject);
    }
}

/* The last of `dots` is the narrowest weight that has panels of 16 lanes. */
static void each_machine_multiplies_nibbles_by_its_best_instruction(void **state) {
    static const struct {
        const char *level, *vnni, *instruction;
    } machines[] = {{"x86-64-v2", NULL, "pmaddubsw"},         {"x86-64-v3", NULL, "vpmaddubsw"},
                    {"x86-64-v4", NULL, "vpmaddubsw"},        {"x86-64-v3", "+avxvnni", "vpdpbusd"},
                    {"x86-64-v4", "+avx512vnni", "vpdpbusd"}, {"aarch64-dotprod", NULL, "sdot"}};
    int last = COUNT_OF(dots) - 1;
    Subject subject = dots_new(*state, dots[last].w, dots[last].block, 2, (CompileOptions){0});
    for (int i = 0; i < COUNT_OF(machines); i++)
        assert_assembly_has(*state, subject.graph, machines[i].level, machines[i].vnni,
                            machines[i].instruction);
    subject_free(&subject);
}

static void check_dots_ahead_of_time(Env *env, const Toolchain *toolchain) {
    need_toolchain(toolchain);
    Subject subject = dots_new(env, dots[1].w, dots[1].block, 9, (CompileOptions){0});
    subject.executable->destroy(subject.executable);
    subject.executable = linked_new(env, toolchain, subject.graph);
    assert_dots_are_exact(&subject, dots[1].w, dots[1].block, 9);
    subject_free(&subject);
}

static void dots_compile_ahead_of_time(void **state) {
    check_dots_ahead_of_time(*state, &host_toolchain);
}

static void dots_are_exact_with_neon(void **state) {
    check_dots_ahead_of_time(*state, &dotprod_toolchain);
}

static void check_ahead_of_time(Env *env, const Toolchain *toolchain) {
    need_toolchain(toolchain);
    for (int rows = 1; rows <= 61; rows += 60) {
        Subject subject = product_new(env, weights[4], rows, (CompileOptions){0});
        subject.executable->destroy(subject.executable);
        subject.executable = linked_new(env, toolchain, subject.graph);
        assert_agrees(&subject, 0, TOLERANCE);
        subject_free(&subject);
    }
}

static void it_compiles_ahead_of_time(void **state) {
    check_ahead_of_time(*state, &host_toolchain);
}

static void it_compiles_ahead_for_aarch64(void **state) {
    check_ahead_of_time(*state, &aarch64_toolchain);
}

static void scales_that_change_within_a_block_are_applied_ahead(void **state) {
    Subject subject = product_new(*state, (Weight){TJ_INT8, 144, 128, 24}, 1, (CompileOptions){0});
    assert_int_equal(count_in_listing(&subject, "narrow product"), 0);
    assert_agrees(&subject, 0, TOLERANCE);
    subject_free(&subject);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(few_rows_widen_in_registers),
        ENV_TEST(many_rows_read_the_same_panels),
        ENV_TEST(a_wide_panel_suits_more_tiles),
        ENV_TEST(exact_arithmetic_keeps_the_weight_narrow),
        ENV_TEST(the_plainest_vectors_read_every_format),
        ENV_TEST(every_number_of_rows_reads_one_packing),
        ENV_TEST(infinities_and_nans_reach_the_same_results),
        ENV_TEST(a_huge_activation_does_not_overflow),
        ENV_TEST(a_convolution_keeps_its_filters_narrow),
        ENV_TEST(a_rectified_row_skips_weights_that_stay_narrow),
        ENV_TEST(a_convolution_packs_float16_where_one_instruction_widens_it),
        ENV_TEST(nibbles_times_quantized_blocks_are_exact),
        ENV_TEST(each_machine_multiplies_nibbles_by_its_best_instruction),
        ENV_TEST(dots_compile_ahead_of_time),
        ENV_TEST(dots_are_exact_with_neon),
        ENV_TEST(it_compiles_ahead_of_time),
        ENV_TEST(it_compiles_ahead_for_aarch64),
        ENV_TEST(scales_that_change_within_a_block_are_applied_ahead),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
