/* The schedules of products, maps, reductions and scatters, at sizes that reach its edges, against the
 * interpreter. */
#include "tests/cuda/gpu.h"

#include <math.h>
#include <string.h>

/* Ragged and whole tiles; each operand along the depth and across it, in aligned runs and not. */
static const char matmuls[] =
    "graph g(%a: T[70, 72], %b: T[72, 40], %bias: T[40], %c: T[2, 19, 33], %d: T[2, 21, 19], %e: T[24, 64],"
    "        %f: T[32, 24]) {\n"
    "  %ab = matmul(%a, %b)\n"
    "  %biased = add(%ab, %bias)\n"
    "  %y = relu(%biased)\n"
    "  %dc = matmul(%d, %c)\n"
    "  %et = transpose(%e) {axes = [1, 0]}\n"
    "  %ft = transpose(%f) {axes = [1, 0]}\n"
    "  %ef = matmul(%et, %ft)\n"
    "  return %y, %dc, %ef\n}";

static const char convolutions[] =
    "graph g(%x: T[2, 3, 9, 9], %w: T[16, 3, 3, 3], %bias: T[16], %v: T[16, 8, 3, 3], %u: T[16, 8, 3, 3]) {\n"
    "  %a = conv(%x, %w, %bias) {padding = [1, 1, 1, 1]}\n"
    "  %b = conv(%a, %v) {strides = [2, 2], padding = [1, 0, 1, 2], groups = 2}\n"
    "  %c = conv_transpose(%b, %u) {shape = [9, 10], strides = [2, 2], padding = [1, 1], groups = 2}\n"
    "  %d = conv_transpose(%b, %u) {shape = [7, 7], dilations = [2, 1], strides = [1, 2]}\n"
    "  %e = conv_weight_gradient(%a, %b) {window = [3, 3], strides = [2, 2], padding = [1, 0, 1, 2], groups "
    "= 2}\n"
    "  return %c, %d, %e\n}";

static const char large_matmul[] =
    "graph g(%a: T[250, 104], %b: T[104, 256]) {\n  %y = matmul(%a, %b)\n  return %y\n}";

static void products_on_the_ordinary_cores(void **state) {
    StandIn *stand_in = stand_in_if_any();
    assert_gpu_agrees(*state, in_dtype(matmuls, "f32").text, .tolerance = single, .source = "PlainSums");
    assert_gpu_agrees(*state, in_dtype(convolutions, "f32").text, {.tf32 = TF32_NEVER}, single, "copy_soon");
    assert_gpu_agrees(*state, in_dtype(matmuls, "f64").text, .tolerance = 1e-14, .source = "PlainSums");
    if (stand_in) assert_int_equal(stand_in->mma_instructions, 0);
}

static void products_in_tf32(void **state) {
    assert_gpu_agrees(*state, in_dtype(matmuls, "f32").text, {.tf32 = TF32_ALWAYS}, tf32, "TensorSums");
    assert_gpu_agrees(*state, in_dtype(convolutions, "f32").text, .tolerance = 2 * tf32,
                      .source = "TensorSums");
}

static void products_in_half_precision(void **state) {
    assert_gpu_agrees(*state, in_dtype(matmuls, "f16").text, .tolerance = half, .source = "TensorSums");
    assert_gpu_agrees(*state, in_dtype(convolutions, "f16").text, .tolerance = half, .source = "TensorSums");
    assert_gpu_agrees(*state, in_dtype(matmuls, "bf16").text, .tolerance = brain, .source = "TensorSums");
}

static void the_largest_tiles(void **state) {
    const char *convolution = "graph g(%x: T[2, 9, 8, 16], %w: T[120, 16, 3, 3]) {\n"
                              "  %image = transpose(%x) {axes = [0, 3, 1, 2]}\n"
                              "  %y = conv(%image, %w) {padding = [1, 1, 1, 0]}\n  return %y\n}";
    assert_gpu_agrees(*state, in_dtype(large_matmul, "f32").text, .tolerance = single, .processors = 1,
                      .source = "finish_tile<128, 128, 4, 256>");
    assert_gpu_agrees(*state, in_dtype(large_matmul, "f16").text, .tolerance = half, .processors = 1,
                      .source = "finish_tile<128, 128, 8, 128>");
    assert_gpu_agrees(*state, in_dtype(convolution, "f32").text, .tolerance = 2 * tf32, .processors = 1,
                      .source = "finish_tile<128, 128,");
}

static void tiles_that_are_not_square(void **state) {
    const char *graph = "graph g(%a: T[120, 24], %b: T[24, 60], %c: T[24, 30], %d: T[60, 24]) {\n"
                        "  %at = transpose(%a) {axes = [1, 0]}\n"
                        "  %x = matmul(%a, %b)  %y = matmul(%d, %at)  %z = matmul(%d, %c)\n"
                        "  return %x, %y, %z\n}";
    assert_gpu_agrees(*state, in_dtype(graph, "f32").text, {.tf32 = TF32_ALWAYS}, tf32,
                      "finish_tile<128, 64,", .processors = 1);
    assert_gpu_agrees(*state, in_dtype(graph, "bf16").text, .tolerance = brain, .processors = 1,
                      .source = "finish_tile<64, 128,");
}

/* One kernel serves both calls of each trial's later shapes, with its largest tile and with its smallest. */
static void the_tile_follows_the_actual_shape(void **state) {
    const char *graph = "graph g(%a: f16[n, 16], %b: f16[16, 128]) {\n  %y = matmul(%a, %b)\n  return %y\n}";
    assert_gpu_agrees(*state, graph, .tolerance = half, .processors = 4, .source = "finish_tile<128, 128,",
                      .first_symbols = 20, .symbols = 300);
    assert_gpu_agrees(*state, graph, .tolerance = half, .processors = 4, .source = "finish_tile<32, 32,",
                      .first_symbols = 300, .symbols = 20);
}

static void the_split_follows_the_actual_shape(void **state) {
    const char *graph = "graph g(%a: f32[n, 800], %b: f32[800, 8]) {\n  %y = matmul(%a, %b)\n  return %y\n}";
    for (int64_t rows = 9; rows < 200; rows += 190)
        assert_gpu_agrees(*state, graph, .tolerance = 2e-5, .processors = 6, .first_symbols = 10,
                          .symbols = rows);
}

/* Codes of four bits in blocks of 32, along the depth; codes of eight across it; and float16. Each weight is
 * too large to be folded. No kernel may store one. */
static void assert_narrow_weights_agree(Env *env, const char *rows, const char *dtype, double tolerance) {
    Text graph = {.env = env}, source = {.env = env};
    text_format(&graph, "graph g(%%x: %s[%s, 512]) {\n", dtype, rows);
    TestRandom random = {3};
    static const struct {
        const char *head;
        int count, most;
    } constants[] = {{"%bytes = constant() {data = u8[36, 256, 1]", 36 * 256, 255},
                     {"%codes = constant() {data = i8[512, 36]", 512 * 36, 127},
                     {"%halves = constant() {data = f16[512, 36]", 512 * 36, 9},
                     {"%scales = constant() {data = f32[36, 16, 1]", 36 * 16, 3}};
    for (int i = 0; i < COUNT_OF(constants); i++) {
        text_put(&graph, constants[i].head);
        for (int j = 0; j < constants[i].count; j++)
            text_format(&graph, "%s%d", j ? ", " : " [", (int)random_between(&random, 0, constants[i].most));
        text_put(&graph, "]}\n");
    }
    text_put(&graph,
             "%shifts = constant() {data = u8[2] [0, 4]}  %mask = constant() {data = u8[] 15}\n"
             "%moved = shift_right(%bytes, %shifts)  %nibbles = and(%moved, %mask)\n"
             "%blocks = reshape(%nibbles) {shape = [36, 16, 32]}  %wide = cast(%blocks) {dtype = f32}\n"
             "%eight = constant() {data = f32[] 8}  %centred = sub(%wide, %eight)\n"
             "%scaled = mul(%centred, %scales)  %lines = reshape(%scaled) {shape = [36, 512]}\n"
             "%turned = transpose(%lines) {axes = [1, 0]}\n");
    text_format(&graph,
                "%%a = cast(%%turned) {dtype = %s}  %%b = cast(%%codes) {dtype = %s}  %%c = cast(%%halves) "
                "{dtype = %s}\n"
                "%%xa = matmul(%%x, %%a)  %%xb = matmul(%%x, %%b)  %%xc = matmul(%%x, %%c)  return %%xa, "
                "%%xb, %%xc }",
                dtype, dtype, dtype);
    assert_gpu_agrees(env, text_string(&graph), .tolerance = tolerance);
    Graph *parsed = parsed_graph(env, text_string(&graph));
    assert_ok(env, jit_list(NULL, parsed, &(CompileOptions){.cuda = true}, LIST_CUDA, &source));
    assert_non_null(strstr(text_string(&source), "const i8 *"));
    for (const char *map = text_string(&source); (map = strstr(map + 1, " map_"));)
        assert_true(strncmp(strstr(map, "const "), "const f32 *", strlen("const f32 *")) == 0);
    graph_free(parsed);
    text_free(&source);
    text_free(&graph);
}

static void quantized_weights_stay_narrow(void **state) {
    assert_narrow_weights_agree(*state, "1", "f32", single);
    assert_narrow_weights_agree(*state, "20", "f32", single);
    assert_narrow_weights_agree(*state, "3", "f16", half);
}

static void make_first_weights_infinite(Array **inputs) {
    element_from_double(inputs[1]->dtype, inputs[1]->data, 0, INFINITY);
    element_from_double(inputs[1]->dtype, inputs[1]->data, 17, -INFINITY);
}

/* The result has places that those weights do not reach, and that so stay finite. */
static void an_infinite_weight_spares_the_borders_of_a_transposed_convolution(void **state) {
    const char *graph = "graph g(%x: T[2, 8, 4, 4], %w: T[8, 8, 3, 3], %v: T[1, 64, 3, 3]) {\n"
                        "  %a = conv_transpose(%x, %w) {shape = [6, 6]}\n"
                        "  %b = conv_transpose(%x, %w) {shape = [9, 9], strides = [2, 2]}\n"
                        "  %deep = broadcast(%w) {shape = [8, 8, 8, 3, 3]}\n"
                        "  %u = reshape(%deep) {shape = [64, 8, 3, 3]}\n"
                        "  %in_parts = conv_transpose(%v, %u) {shape = [5, 5]}\n"
                        "  return %a, %b, %in_parts\n}";
    assert_gpu_agrees(*state, in_dtype(graph, "f32").text, .tolerance = 2 * tf32, .source = "mend",
                      .adjust = make_first_weights_infinite);
    assert_gpu_agrees(*state, in_dtype(graph, "f32").text, {.exact = true}, single, "mend",
                      .adjust = make_first_weights_infinite);
}

static void give_weights_hostile_values(Array **inputs) {
    static const uint32_t bits[] = {0x7fffffff, 0x7f800001, 0xff800000, 0x80000001};
    for (int i = 0; i < COUNT_OF(bits); i++)
        memcpy((float *)inputs[1]->data + (size_t)i * 72, &bits[i], sizeof bits[i]);
}

/* Rounding one NaN by addition would make a zero of it, and cutting the other's low bits an infinity. */
static void weights_that_are_rounded_to_tf32_keep_their_nans(void **state) {
    assert_gpu_agrees(
        *state, "graph g(%x: f32[1, 8, 5, 5], %w: f32[8, 8, 3, 3]) { %y = conv(%x, %w) return %y }",
        .tolerance = 2 * tf32, .source = "true, 4, true>", .adjust = give_weights_hostile_values);
}

static void gpus_before_sm_80_use_no_tensor_cores(void **state) {
    StandIn *stand_in = need_stand_in();
    stand_in->architecture = 75;
    assert_gpu_agrees(*state, in_dtype(matmuls, "bf16").text, .tolerance = brain, .source = "PlainSums");
    assert_int_equal(stand_in->mma_instructions + stand_in->asynchronous_copies, 0);
}

static void a_long_depth_is_split(void **state) {
    const char *graph =
        "graph g(%a: f32[9, 1096], %b: f32[1096, 12], %x: f32[1, 72, 3, 3], %w: f32[10, 72, 3, 3]) {\n"
        "  %ab = matmul(%a, %b)\n"
        "  %y = tanh(%ab)\n"
        "  %z = conv(%x, %w) {padding = [1, 1, 1, 1]}\n"
        "  return %y, %z\n}";
    assert_gpu_agrees(*state, graph, {.tf32 = TF32_NEVER}, 2e-5, "copy_soon");
    Env *env = *state;
    Graph *parsed = parsed_graph(env, graph);
    Text listing = {.env = env};
    assert_ok(env, jit_list(NULL, parsed, &(CompileOptions){.cuda = true}, LIST_KERNELS, &listing));
    assert_non_null(strstr(strstr(text_string(&listing), "partial sums") + 1, "partial sums"));
    text_free(&listing);
    graph_free(parsed);
}

static void products_of_open_extents(void **state) {
    assert_gpu_agrees(*state,
                      "graph g(%a: f32[m, k], %b: f32[k, n], %x: f32[m, 8, k, 2], %w: f32[8, 8, 3, 1]) {\n"
                      "  %y = matmul(%a, %b)\n"
                      "  %z = conv(%x, %w) {padding = [1, 0, 1, 0]}\n"
                      "  %dw = conv_weight_gradient(%x, %z) {window = [3, 1], padding = [1, 0, 1, 0]}\n"
                      "  return %y, %z, %dw\n}",
                      {.tf32 = TF32_NEVER}, single, .symbols = 17);
}

static const char reductions[] =
    "graph g(%x: f32[3, 700], %y: f32[300, 21], %z: f32[37, 24], %i: i16[2, 600], %h: f16[5, 130]) {\n"
    "  %rows = softmax(%x) {axis = 1}\n"
    "  %columns = reduce_sum(%y) {axes = [0]}\n"
    "  %short = layer_norm(%z) {axis = 1, epsilon = 1e-5}\n"
    "  %least = reduce_min(%i) {axes = [1]}\n"
    "  %place = argmax(%h) {axis = 1}\n"
    "  return %rows, %columns, %short, %least, %place\n}";

static void reductions_within_warps_and_blocks(void **state) {
    assert_gpu_agrees(*state, reductions, .tolerance = single, .source = "across_lanes<256, 1>");
    assert_gpu_agrees(*state, reductions, {.exact = true}, single);
}

static void long_reductions_go_in_stages(void **state) {
    assert_gpu_agrees(*state,
                      "graph g(%x: f32[40000], %y: f32[8, 3, 30, 30]) {\n"
                      "  %squares = mul(%x, %x)\n"
                      "  %total = reduce_sum(%squares) {axes = [0]}\n"
                      "  %most = reduce_max(%y) {axes = [0, 2, 3]}\n"
                      "  return %total, %most\n}",
                      .tolerance = single, .source = "step < 160;");
}

/* Aligned and not, conditional, of mixed sizes, along rows and along columns. */
static void neighbours_move_as_vectors(void **state) {
    const char *graph =
        "graph g(%x: T[6, 40], %bias: f32[40], %mask: bool[6, 40], %i: i64[3], %tall: T[300, 8]) {\n"
        "  %wide = cast(%x) {dtype = f32}  %biased = add(%wide, %bias)\n"
        "  %map = select(%mask, %biased, %wide)\n"
        "  %norm = layer_norm(%x) {axis = 1, epsilon = 1e-5}\n"
        "  %shifted = slice(%x) {starts = [1, 1], shape = [5, 32]}\n"
        "  %padded = pad(%shifted) {before = [1, 0], after = [2, 0]}\n"
        "  %rows = take(%x, %i)  %columns = reduce_max(%tall) {axes = [0]}\n"
        "  return %map, %norm, %padded, %rows, %columns\n}";
    assert_gpu_agrees(*state, in_dtype(graph, "f32").text, .tolerance = single, .source = "load_vector<4>",
                      .processors = 1);
    assert_gpu_agrees(*state, in_dtype(graph, "f16").text, .tolerance = half, .source = "Vector<f16, 8>");
}

static void reductions_over_columns_take_vectors(void **state) {
    assert_gpu_agrees(*state,
                      "graph g(%x: f32[3, 1028], %y: f32[70, 132]) {\n"
                      "  %few = reduce_sum(%x) {axes = [0]}  %many = reduce_sum(%y) {axes = [0]}\n"
                      "  return %few, %many\n}",
                      .tolerance = single, .source = "[e] = across_lanes<8, 32>", .processors = 1);
}

/* Many updates for each element, and both spellings of an index. */
static void crowd_indices(Array **inputs) {
    TestRandom random = {2};
    for (int64_t i = 0; i < inputs[1]->count; i++)
        ((int64_t *)inputs[1]->data)[i] = random_between(&random, -5, 4);
}

/* The updates of each element keep their order, so the last one wins. */
static void long_scatters_take_a_thread_for_each_element(void **state) {
    const char *embedding = "graph g(%x: f32[5, 70], %i: i64[n, 1], %u: f32[n, 70]) {\n"
                            "  %places = broadcast(%i) {shape = [n, 70]}\n"
                            "  %y = scatter(%x, %places, %u) {mode = \"add\"}\n  return %y\n}";
    const char *own_indices =
        "graph g(%x: i32[2, 5, 3], %i: i64[2, 90, 3], %u: i32[2, 90, 3]) {\n"
        "  %last = scatter(%x, %i, %u) {axis = 1}\n"
        "  %most = scatter(%x, %i, %u) {axis = 1, mode = \"max\"}\n  return %last, %most\n}";
    const char *constant =
        "graph g(%x: f32[7], %u: f32[100]) {\n"
        "  %count = iota() {shape = [100]}  %seven = constant() {data = i64[] 7}\n"
        "  %i = rem(%count, %seven)  %y = scatter(%x, %i, %u) {mode = \"add\"}\n  return %y\n}";
    assert_gpu_agrees(*state, embedding, .tolerance = single, .source = " scatter_", .symbols = 80,
                      .adjust = crowd_indices);
    assert_gpu_agrees(*state, own_indices, .source = " scatter_", .adjust = crowd_indices);
    assert_gpu_agrees(*state, constant, .tolerance = single, .source = " scatter_");
}

static void a_sorted_scatter_checks_its_indices(void **state) {
    Env *env = *state;
    Jit *jit = uncached_jit(env);
    Executable *e = compile_for_gpu(
        jit, env, "graph g(%x: f32[5], %i: i64[80], %u: f32[80]) { %y = scatter(%x, %i, %u) return %y }",
        (CompileOptions){0});
    Array *inputs[] = {array_zeros(env, TJ_FLOAT32, 1, (int64_t[]){5}),
                       array_zeros(env, TJ_INT64, 1, (int64_t[]){80}),
                       counting_array(env, TJ_FLOAT32, INTS(80), 0)},
          *y = NULL;
    static const int64_t wrong[] = {5, -6, INT64_MIN, INT64_MAX};
    for (int i = 0; i < COUNT_OF(wrong); i++) {
        ((int64_t *)inputs[1]->data)[40] = wrong[i];
        assert_false(e->run(e, env, &(Call){inputs, &y}));
        assert_error(env, TJ_ERROR_ARGUMENT, "scatter: an index is out of range for an axis of 5");
    }
    for (int i = 0; i < COUNT_OF(inputs); i++)
        array_release(inputs[i]);
    array_release(y);
    e->destroy(e);
    jit_release(jit);
}

static void one_block_can_do_all_the_work(void **state) {
    need_stand_in()->most_blocks = 1;
    assert_gpu_agrees(*state, reductions, .tolerance = single);
    assert_gpu_agrees(*state, in_dtype(matmuls, "f16").text, .tolerance = half);
}

/* The barriers are counted through the source: two in across_lanes, and two in each half of a product. */
static void every_barrier_is_needed(void **state) {
    const char *softmax = "graph g(%x: f32[3, 700]) {\n  %y = softmax(%x) {axis = 1}\n  return %y\n}";
    const char *matmul =
        "graph g(%a: f16[288, 128], %b: f16[128, 32]) {\n  %y = matmul(%a, %b)\n  return %y\n}";
    for (int barrier = 1; barrier <= 6; barrier++)
        assert_barrier_is_needed(*state, barrier <= 2 ? softmax : matmul, barrier);
}

int main(void) {
    const struct CMUnitTest sample[] = {GPU_TEST(products_in_tf32),
                                        GPU_TEST(a_long_depth_is_split),
                                        GPU_TEST(neighbours_move_as_vectors),
                                        GPU_TEST(reductions_within_warps_and_blocks),
                                        GPU_TEST(long_reductions_go_in_stages),
                                        GPU_TEST(long_scatters_take_a_thread_for_each_element)};
    const struct CMUnitTest rest[] = {
        GPU_TEST(products_on_the_ordinary_cores),
        GPU_TEST(products_in_half_precision),
        GPU_TEST(the_largest_tiles),
        GPU_TEST(quantized_weights_stay_narrow),
        GPU_TEST(tiles_that_are_not_square),
        GPU_TEST(the_tile_follows_the_actual_shape),
        GPU_TEST(the_split_follows_the_actual_shape),
        GPU_TEST(an_infinite_weight_spares_the_borders_of_a_transposed_convolution),
        GPU_TEST(weights_that_are_rounded_to_tf32_keep_their_nans),
        GPU_TEST(gpus_before_sm_80_use_no_tensor_cores),
        GPU_TEST(products_of_open_extents),
        GPU_TEST(reductions_over_columns_take_vectors),
        GPU_TEST(a_sorted_scatter_checks_its_indices),
        GPU_TEST(one_block_can_do_all_the_work),
        GPU_TEST(every_barrier_is_needed)};
    int failures = cmocka_run_group_tests(sample, NULL, NULL);
    return failures + (samples_only() ? 0 : cmocka_run_group_tests(rest, NULL, NULL));
}
