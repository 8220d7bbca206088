/* Each kind of schedule, at sizes that reach its edges, against the interpreter. */
#include "serialize/tjir/tjir.h"
#include "tests/blocked.h"
#include "tests/cuda/gpu.h"

#include <string.h>

/* A rounding to TF32 or f16 is at most 2^-11 of a value, and one to bf16 2^-8. */
static const double single = 2e-6, tf32 = 0x1p-10, half = 0x1p-9, brain = 0x1p-6;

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

typedef struct Typed {
    char text[2000];
} Typed;

static Typed in_dtype(const char *text, const char *dtype) {
    Typed typed = {0};
    for (char *to = typed.text; *text; text++)
        to = text[0] == 'T' && text[1] == '[' ? stpcpy(to, dtype) : (*to = *text, to + 1);
    return typed;
}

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
    assert_gpu_agrees(*state, in_dtype(large_matmul, "f32").text, .tolerance = single);
    assert_gpu_agrees(*state, in_dtype(large_matmul, "f16").text, .tolerance = half);
    if (stand_in_if_any()) assert_true(stand_in_if_any()->most_shared_bytes >= 128 * 128 * sizeof(float));
}

static void gpus_before_sm_80_use_no_tensor_cores(void **state) {
    StandIn *stand_in = need_stand_in();
    stand_in->architecture = 75;
    assert_gpu_agrees(*state, in_dtype(matmuls, "bf16").text, {.architecture = 75}, brain, "PlainSums");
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

/* Several tiles of keys with a ragged last one, heads that come from a transpose, shared keys, a mask, and a
 * causal mask. */
static const char attentions[] =
    "graph g(%x: T[2, 37, 2, 16], %k: T[2, 1, 150, 16], %v: T[2, 2, 150, 24], %mask: T[2, 1, 1, 150],"
    "        %a: T[70, 9], %b: T[70, 9], %c: T[70, 100]) {\n"
    "  %q = transpose(%x) {axes = [0, 2, 1, 3]}\n"
    "  %y = attention(%q, %k, %v, %mask) {alpha = 2}\n"
    "  %z = attention(%a, %b, %c) {alpha = 0.5, causal = true}\n"
    "  return %y, %z\n}";

static void attention_is_one_kernel(void **state) {
    assert_gpu_agrees(*state, in_dtype(attentions, "f32").text, .tolerance = single,
                      .source = "RunningSoftmax");
    assert_gpu_agrees(*state, in_dtype(attentions, "f16").text, .tolerance = half, .source = "TensorSums");
}

/* Only the last 20 keys count, so whole tiles of scores are minus infinity. */
static void attention_past_masked_keys_and_on_open_extents(void **state) {
    assert_gpu_agrees(*state,
                      "graph g(%q: f32[n, 8], %k: f32[n, 8], %v: f32[n, 8], %last: f32[20]) {\n"
                      "  %never = constant() {data = f32[] -inf}\n"
                      "  %mask = pad(%last, %never) {before = [n - 20], after = [0]}\n"
                      "  %y = attention(%q, %k, %v, %mask) {alpha = 1}\n"
                      "  return %y\n}",
                      .tolerance = single, .source = "RunningSoftmax", .symbols = 90);
}

/* One query is left to the plain formula, and nine are tiled. */
static void attention_to_no_keys_is_zero(void **state) {
    assert_gpu_agrees(*state,
                      "graph g(%n: f32[n], %q: f32[9, 8], %one: f32[n, 1, 8], %k: f32[n - 2, 8]) {\n"
                      "  %y = attention(%q, %k, %k) {alpha = 1}\n"
                      "  %z = attention(%one, %k, %k) {alpha = 1}\n"
                      "  return %y, %z\n}",
                      .source = "RunningSoftmax", .symbols = 2);
}

static void attention_computes_a_mask_of_positions(void **state) {
    assert_gpu_agrees(*state,
                      "graph g(%q: f32[n, 8], %k: f32[n, 8]) {\n"
                      "  %keys = iota() {shape = [n]}  %queries = reshape(%keys) {shape = [n, 1]}\n"
                      "  %ahead = sub(%keys, %queries)  %mask = cast(%ahead) {dtype = f32}\n"
                      "  %y = attention(%q, %k, %k, %mask) {alpha = 1}\n"
                      "  return %y\n}",
                      .tolerance = single, .source = "RunningSoftmax", .symbols = 40);
}

static void the_gradient_of_attention_goes_by_blocks(void **state) {
    Graph *graph = spelled_graph(*state, (Spelling){"1", "n", masked_by_infinity, 1});
    cut_into_blocks(graph, 1000, false);
    Text text = {.env = *state};
    graph_print(&text, graph);
    assert_gpu_agrees(*state, text_string(&text), .tolerance = single, .symbols = 67);
    text_free(&text);
    graph_free(graph);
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

static void one_block_can_do_all_the_work(void **state) {
    need_stand_in()->most_blocks = 1;
    assert_gpu_agrees(*state, reductions, .tolerance = single);
    assert_gpu_agrees(*state, in_dtype(matmuls, "f16").text, .tolerance = half);
    assert_gpu_agrees(*state, in_dtype(attentions, "bf16").text, .tolerance = brain);
}

/* The barriers are counted through the source: two in across_lanes, two in each half of a product, and one in
 * attention.
 */
static void every_barrier_is_needed(void **state) {
    StandIn *stand_in = need_stand_in();
    const char *softmax = "graph g(%x: f32[3, 700]) {\n  %y = softmax(%x) {axis = 1}\n  return %y\n}";
    const char *matmul =
        "graph g(%a: f16[288, 128], %b: f16[128, 32]) {\n  %y = matmul(%a, %b)\n  return %y\n}";
    stand_in->most_blocks = 1;
    for (stand_in->removed_barrier = 1; stand_in->removed_barrier <= 7; stand_in->removed_barrier++) {
        Typed graph = in_dtype(stand_in->removed_barrier <= 2   ? softmax
                               : stand_in->removed_barrier <= 6 ? matmul
                                                                : attentions,
                               "f16");
        Label verdict = gpu_disagreement(*state, graph.text, &(GpuTrial){.tolerance = half});
        if (!strstr(verdict.text, "a race"))
            fail_msg("without barrier %d: \"%s\"", stand_in->removed_barrier, verdict.text);
    }
}

int main(void) {
    const struct CMUnitTest sample[] = {
        GPU_TEST(products_in_tf32), GPU_TEST(attention_is_one_kernel), GPU_TEST(a_long_depth_is_split),
        GPU_TEST(reductions_within_warps_and_blocks), GPU_TEST(long_reductions_go_in_stages)};
    const struct CMUnitTest rest[] = {GPU_TEST(products_on_the_ordinary_cores),
                                      GPU_TEST(products_in_half_precision),
                                      GPU_TEST(the_largest_tiles),
                                      GPU_TEST(gpus_before_sm_80_use_no_tensor_cores),
                                      GPU_TEST(products_of_open_extents),
                                      GPU_TEST(attention_past_masked_keys_and_on_open_extents),
                                      GPU_TEST(attention_to_no_keys_is_zero),
                                      GPU_TEST(attention_computes_a_mask_of_positions),
                                      GPU_TEST(the_gradient_of_attention_goes_by_blocks),
                                      GPU_TEST(one_block_can_do_all_the_work),
                                      GPU_TEST(every_barrier_is_needed)};
    int failures = cmocka_run_group_tests(sample, NULL, NULL);
    return failures + (samples_only() ? 0 : cmocka_run_group_tests(rest, NULL, NULL));
}
