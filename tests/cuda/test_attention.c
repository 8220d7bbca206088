/* Attention and its gradient, at sizes that reach the edges of their tiles, against the interpreter. */
#include "ir/passes/autodiff.h"
#include "serialize/tjir/tjir.h"
#include "tests/blocked.h"
#include "tests/cuda/gpu.h"

#include <math.h>
#include <string.h>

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
    assert_gpu_agrees(*state, in_dtype(attentions, "f32").text, .tolerance = single, .source = "SoftmaxFold");
    assert_gpu_agrees(*state, in_dtype(attentions, "f16").text, .tolerance = half, .source = "TensorPairing");
}

/* Only the last 20 keys count, so whole tiles of scores are minus infinity. */
static void attention_past_masked_keys_and_on_open_extents(void **state) {
    assert_gpu_agrees(*state,
                      "graph g(%q: f32[n, 8], %k: f32[n, 8], %v: f32[n, 8], %last: f32[20]) {\n"
                      "  %never = constant() {data = f32[] -inf}\n"
                      "  %mask = pad(%last, %never) {before = [n - 20], after = [0]}\n"
                      "  %y = attention(%q, %k, %v, %mask) {alpha = 1}\n"
                      "  return %y\n}",
                      .tolerance = single, .source = "SoftmaxFold", .symbols = 90);
}

/* One query is left to the plain formula, and nine are tiled. */
static void attention_to_no_keys_is_zero(void **state) {
    assert_gpu_agrees(*state,
                      "graph g(%n: f32[n], %q: f32[9, 8], %one: f32[n, 1, 8], %k: f32[n - 2, 8]) {\n"
                      "  %y = attention(%q, %k, %k) {alpha = 1}\n"
                      "  %z = attention(%one, %k, %k) {alpha = 1}\n"
                      "  return %y, %z\n}",
                      .source = "SoftmaxFold", .symbols = 2);
}

static void attention_computes_a_mask_of_positions(void **state) {
    assert_gpu_agrees(*state,
                      "graph g(%q: f32[n, 8], %k: f32[n, 8]) {\n"
                      "  %keys = iota() {shape = [n]}  %queries = reshape(%keys) {shape = [n, 1]}\n"
                      "  %ahead = sub(%keys, %queries)  %mask = cast(%ahead) {dtype = f32}\n"
                      "  %y = attention(%q, %k, %k, %mask) {alpha = 1}\n"
                      "  return %y\n}",
                      .tolerance = single, .source = "SoftmaxFold", .symbols = 40);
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

static void attention_in_tf32(void **state) {
    assert_gpu_agrees(*state, in_dtype(attentions, "f32").text, {.tf32 = TF32_ALWAYS}, 2 * tf32,
                      "TensorPairing");
}

/* Two heads share their keys, so a tile's rows come from both. The last keys are seen by no query. */
static void the_largest_tile_of_queries(void **state) {
    const char *graph = "graph g(%q: T[2, 100, 64], %k: T[1, 170, 64], %v: T[1, 170, 64]) {\n"
                        "  %y = attention(%q, %k, %v) {alpha = 0.125, causal = true}\n  return %y\n}";
    assert_gpu_agrees(*state, in_dtype(graph, "f16").text, .tolerance = half, .source = "TensorPairing<2,",
                      .processors = 1);
}

static void the_widest_heads(void **state) {
    const char *graph = "graph g(%q: T[70, 128], %t: T[128, 40], %v: T[40, 128]) {\n"
                        "  %k = transpose(%t) {axes = [1, 0]}\n"
                        "  %y = attention(%q, %k, %v) {alpha = 0.125}\n  return %y\n}";
    assert_gpu_agrees(*state, in_dtype(graph, "f32").text, .tolerance = single,
                      .source = "finish_tile<64, 128,", .processors = 1);
}

/* Of the first three queries, one sees no key, one has a NaN among its scores, and one an infinity. */
static void give_the_mask_hostile_values(Array **inputs) {
    float *mask = inputs[3]->data;
    for (int key = 0; key < 70; key++)
        mask[key] = -INFINITY;
    mask[70 + 68] = NAN;
    mask[2 * 70 + 1] = INFINITY;
}

static void rows_without_a_softmax_spare_the_others(void **state) {
    const char *graph =
        "graph g(%q: T[9, 8], %k: T[70, 8], %v: T[70, 8], %mask: f32[9, 70]) {\n"
        "  %y = attention(%q, %k, %v, %mask) {alpha = 1}\n"
        "  %z = attention(%q, %k, %v, %mask) {alpha = 1, mode = \"safe\"}\n  return %y, %z\n}";
    assert_gpu_agrees(*state, in_dtype(graph, "f32").text, .tolerance = single, .source = "SoftmaxFold",
                      .adjust = give_the_mask_hostile_values);
    assert_gpu_agrees(*state, in_dtype(graph, "f16").text, .tolerance = half, .source = "SoftmaxFold",
                      .adjust = give_the_mask_hostile_values);
}

/* Also asserts that no kernel is a plain product, which would store the scores or read them. */
static Graph *gradient_in_registers(Env *env, const char *text, const char *dtype) {
    Graph *graph = parsed_graph(env, in_dtype(text, dtype).text);
    Text source = {.env = env};
    assert_ok(env, graph_differentiate(graph, (bool[]){true, true, true, false}, true) &&
                       jit_list(NULL, graph, &(CompileOptions){.cuda = true}, LIST_CUDA, &source));
    assert_null(strstr(text_string(&source), " product_"));
    text_free(&source);
    return graph;
}

static void assert_gradient_agrees(Env *env, const char *text, const char *dtype, GpuTrial trial) {
    Graph *graph = gradient_in_registers(env, text, dtype);
    Text printed = {.env = env};
    graph_print(&printed, graph);
    assert_string_equal(gpu_disagreement(env, text_string(&printed), &trial).text, "");
    text_free(&printed);
    graph_free(graph);
}

static void the_gradient_stays_in_registers(void **state) {
    const char *graph = "graph g(%x: T[37, 2, 16], %k: T[2, 45, 16], %v: T[2, 45, 24], %mask: f32[45]) {\n"
                        "  %q = transpose(%x) {axes = [1, 0, 2]}\n"
                        "  %y = attention(%q, %k, %v, %mask) {alpha = 0.5, causal = true}\n  return %y\n}";
    assert_gradient_agrees(*state, graph, "f16", (GpuTrial){.tolerance = half, .source = "ProductFold"});
}

static void the_gradient_on_open_extents(void **state) {
    const char *graph = "graph g(%q: T[n, 8], %k: T[n, 8], %v: T[n, 8], %mask: f32[n]) {\n"
                        "  %y = attention(%q, %k, %v, %mask) {alpha = 0.25, mode = \"safe\"}\n  return %y\n}";
    assert_gradient_agrees(*state, graph, "bf16",
                           (GpuTrial){.tolerance = brain, .source = "ProductFold", .symbols = 35});
}

/* Scores of these sizes would otherwise be cut into blocks. */
static void the_gradient_of_long_attention_stays_in_registers(void **state) {
    static const char *const lengths[] = {"4096", "n"};
    for (int i = 0; i < COUNT_OF(lengths); i++) {
        Text text = {.env = *state};
        text_put(&text, "graph g(");
        for (const char *name = "qkv"; *name; name++)
            text_format(&text, "%%%c: T[8, 16, %s, 64], ", *name, lengths[i]);
        text_format(&text,
                    "%%mask: f32[%s]) { %%y = attention(%%q, %%k, %%v, %%mask) {alpha = 0.125, causal = "
                    "true} return %%y }",
                    lengths[i]);
        graph_free(gradient_in_registers(*state, text_string(&text), "bf16"));
        text_free(&text);
    }
}

/* The gradient of the scores comes to millions, and the queries and keys bring it back into range. */
static void make_values_and_gradients_large(Array **inputs) {
    static const double scales[] = {0x1p-12, 0x1p-12, 8000, 1, 8000};
    for (int i = 0; i < COUNT_OF(scales); i++)
        for (int64_t j = 0; j < inputs[i]->count; j++)
            element_from_double(inputs[i]->dtype, inputs[i]->data, j,
                                scales[i] * element_to_double(inputs[i]->dtype, inputs[i]->data, j));
}

static void a_gradient_of_scores_may_be_too_large_for_float16(void **state) {
    const char *graph = "graph g(%q: T[9, 8], %k: T[10, 8], %v: T[10, 8], %mask: f32[10]) {\n"
                        "  %y = attention(%q, %k, %v, %mask) {alpha = 1}\n  return %y\n}";
    assert_gradient_agrees(*state, graph, "f16",
                           (GpuTrial){.tolerance = half, .adjust = make_values_and_gradients_large});
}

static void one_block_can_do_all_the_work(void **state) {
    need_stand_in()->most_blocks = 1;
    assert_gpu_agrees(*state, in_dtype(attentions, "bf16").text, .tolerance = brain);
}

/* They follow the six of across_lanes and the products. */
static void every_barrier_is_needed(void **state) {
    const char *graph = "graph g(%q: f16[40, 16], %k: f16[150, 16]) {\n"
                        "  %y = attention(%q, %k, %k) {alpha = 1}\n  return %y\n}";
    for (int barrier = 7; barrier <= 9; barrier++)
        assert_barrier_is_needed(*state, graph, barrier);
}

int main(void) {
    const struct CMUnitTest sample[] = {GPU_TEST(attention_is_one_kernel),
                                        GPU_TEST(the_gradient_stays_in_registers)};
    const struct CMUnitTest rest[] = {GPU_TEST(attention_in_tf32),
                                      GPU_TEST(the_largest_tile_of_queries),
                                      GPU_TEST(the_widest_heads),
                                      GPU_TEST(attention_past_masked_keys_and_on_open_extents),
                                      GPU_TEST(attention_to_no_keys_is_zero),
                                      GPU_TEST(attention_computes_a_mask_of_positions),
                                      GPU_TEST(rows_without_a_softmax_spare_the_others),
                                      GPU_TEST(the_gradient_of_attention_goes_by_blocks),
                                      GPU_TEST(the_gradient_on_open_extents),
                                      GPU_TEST(the_gradient_of_long_attention_stays_in_registers),
                                      GPU_TEST(a_gradient_of_scores_may_be_too_large_for_float16),
                                      GPU_TEST(one_block_can_do_all_the_work),
                                      GPU_TEST(every_barrier_is_needed)};
    int failures = cmocka_run_group_tests(sample, NULL, NULL);
    return failures + (samples_only() ? 0 : cmocka_run_group_tests(rest, NULL, NULL));
}
