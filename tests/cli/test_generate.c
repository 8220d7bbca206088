/* `run --generate` and `bench --generate`, on the zoo's decoder and on files of it. */
#include "tests/cli/fixtures.h"
#include "tests/onnx/model_text.h"

#include <string.h>

#define LLAMA "llama --config '" TEST_SOURCE_FOLDER "/models/llama3.json'"

/* What transformers gives, as printed by `tests/interop/generation.py FOLDER tiny`. */
static const char greedy[] = "23 69 5 78 44 78 44 15 87 90 82 24 53 97 2 62\n"
                             "37 52 62 37 9 1 24 38 82 75 97 7 45 73 75 11\n";

static int write_prompt(void **state) {
    if (fixtures_setup(state) != 0) return -1;
    write_tensor(tj_reshape(tj_arange(*state, 20), TJ_LIST(2, 10)), "ids.npy");
    return 0;
}

static void greedy_tokens_are_those_of_transformers(void **state) {
    assert_string_equal(shell_output("tracejit run " LLAMA " -i ids.npy --generate 16 --device reference"),
                        greedy);
    shell_output("tracejit export " LLAMA " -o decoder.onnx");
    assert_string_equal(shell_output("tracejit run decoder.onnx -i input_ids=ids.npy --generate 16"), greedy);
    const Json *json = shell_json("tracejit run decoder.onnx -i ids.npy --generate 3 -o out --json");
    assert_true(json_number(json, "tokens.1.2") == 62);
    tj_tensor *tokens = read_tensor(*state, "out/tokens.npy");
    assert_int_equal(tj_dtype_of(tokens), TJ_INT64);
    assert_floats(tj_cast(tokens, TJ_FLOAT32), TJ_LIST(2, 3), FLOATS(23, 69, 5, 37, 52, 62));
}

/* The zoo's decoder, behind the mask and the positions that exports take. Its tokens are right only if those
 * are.
 */
static tj_tensor *with_mask_and_positions(tj_module *m, tj_tensor *input) {
    tj_tensor *ids = tj_item(input, 0), *mask = tj_item(input, 1), *past = tj_dim(tj_item(input, 3), 2);
    tj_tensor *places = tj_add(tj_arange(tj_module_context(m), tj_dim(ids, 1)), past);
    tj_assert(tj_eq(tj_item(input, 2), places), "wrong positions");
    tj_assert(tj_eq(tj_sum(mask, .axes = TJ_LIST(1)), tj_add(past, tj_dim(ids, 1))), "a wrong mask");
    tj_tensor *arguments = ids;
    for (int i = 3; i < tj_count(input); i++)
        arguments = tj_tuple(arguments, tj_item(input, i));
    return tj_call(tj_module_user(m), arguments);
}

static tj_tensor *with_wrong_logits(tj_module *m, tj_tensor *input) {
    tj_tensor *outputs = with_mask_and_positions(m, input);
    tj_assign(tj_item(outputs, 0), 0);
    return outputs;
}

/* As a file that merges the graphs with and without a past. The flag comes last. */
static tj_tensor *merged(tj_module *m, tj_tensor *input) {
    tj_tensor *others = tj_item(input, 0), *named = tj_empty_tuple(tj_module_context(m));
    for (int i = 1; i < tj_count(input) - 1; i++)
        others = tj_tuple(others, tj_item(input, i));
    tj_tensor *outputs = tj_if(m, tj_item(input, -1), with_mask_and_positions, with_wrong_logits, others);
    for (int i = 0; i < tj_count(outputs); i++)
        named =
            tj_tuple(named, tj_named(tj_item(outputs, i), tj_function_output(tj_module_user(m), i)->name));
    return named;
}

static tj_tensor *open_axes(tj_tensor *x, const char *name, int axis, const char *length) {
    return tj_named(tj_dynamic(tj_dynamic(x, 0, "b"), axis, length), name);
}

static void the_mask_and_the_positions_are_made(void **state) {
    tj_context *c = *state;
    shell_output("tracejit export " LLAMA " -o decoder.tjm");
    tj_function *inner = tj_load(c, scratch_path("decoder.tjm").text);
    tj_tensor *ids = tj_placeholder(c, TJ_INT32, TJ_LIST(2, 5));
    tj_tensor *inputs =
        tj_tuple(open_axes(tj_cast(ids, TJ_INT64), "input_ids", 1, "n"),
                 open_axes(tj_placeholder(c, TJ_BOOL, TJ_LIST(2, 8)), "attention_mask", 1, "all"),
                 open_axes(ids, "position_ids", 1, "n"));
    for (int i = 1; i < tj_function_input_count(inner); i++)
        inputs = tj_tuple(inputs, open_axes(tj_placeholder(c, TJ_FLOAT32, TJ_LIST(2, 2, 3, 16)),
                                            tj_function_input(inner, i)->name, 2, "old"));
    inputs = tj_tuple(inputs, tj_named(tj_placeholder(c, TJ_BOOL, TJ_LIST(1)), "use_cache_branch"));
    tj_function *outer = tj_trace(tj_module_new(c, .user = inner), merged, inputs);
    assert_true(tj_save(outer, scratch_path("masked.tjm").text));
    assert_string_equal(shell_output("tracejit run masked.tjm -i ids.npy --generate 16 --device reference"),
                        greedy);

    const char *graph = tj_function_listing(tj_decoder(outer), TJ_LISTING_GRAPH);
    assert_contains(graph, "f32[batch, 1, 99]");
    assert_null(strstr(graph, "length, 99]"));
}

/* Its queries are zero and its values one-hot, so the logits are how often each token has come. */
static const char counting_decoder[] =
    "input input_ids i64[batch,length] ; input attention_mask i64[batch,total] ;"
    " input past_key_values.0.key f32[batch,1,past,3] ; input past_key_values.0.value f32[batch,1,past,3] ;"
    " weight table f32[3,3] 1,0,0,0,1,0,0,0,1 ; weight zero f32[] 0 ; weight axis i64[1] 1 ; weight one "
    "i64[] 1 ;"
    " ReduceSum attention_mask,axis -> seen ; Sub seen,one -> last ; Cast last -> lasts to=6 ;"
    " Shape attention_mask -> shape ; Gather shape,one -> all ; Cast all -> total to=6 ;"
    " Gather table,input_ids -> x ; Mul x,zero -> q ;"
    " com.microsoft.GroupQueryAttention q,x,x,past_key_values.0.key,past_key_values.0.value,lasts,total"
    " -> shares,present.0.key,present.0.value num_heads=1 kv_num_heads=1 ;"
    " Neg shares -> logits ; output logits ; output present.0.key ; output present.0.value ;";

static void the_cache_of_grouped_query_attention_grows_in_place(void **state) {
    Env env = {0};
    Blob *file = onnx_from_text(&env, 17, counting_decoder);
    tj_function *decoder = tj_decoder(tj_load_memory(*state, file->bytes, file->size));
    blob_release(file);
    tj_state *conversation = tj_state_new(decoder, .capacity = 4);
    int64_t ids[] = {0, 0, 0, 1, 2, 2, 2, 1}, tokens[2][4], rarest[2][4] = {{2, 1, 2, 1}, {0, 0, 1, 0}};
    tj_array prompt = {ids, TJ_INT64, 2, {2, 4}};
    assert_int_equal(tj_generate(conversation, &prompt, tokens[0], 4), TJ_OK);
    assert_memory_equal(tokens, rarest, sizeof rarest);
    assert_int_equal(tj_state_length(conversation), 7);
    tj_state_free(conversation);
}

static bool cancel_after_two(void *cancel, int64_t step, const int64_t *tokens) {
    (void)tokens;
    if (step == 1) tj_request_cancel(cancel);
    return true;
}

static bool stop_at_44(void *user, int64_t step, const int64_t *tokens) {
    (void)user, (void)step;
    return tokens[0] != 44;
}

static void a_generation_goes_on_from_where_it_stopped(void **state) {
    shell_output("tracejit export " LLAMA " -o decoder.tjm");
    tj_state *conversation = tj_state_new(tj_decoder(tj_load(*state, scratch_path("decoder.tjm").text)));
    int64_t ids[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9}, tokens[8] = {0}, expected[8] = {23, 69, 5, 78, 44};
    tj_array prompt = {ids, TJ_INT64, 2, {1, 10}}, last = {&tokens[1], TJ_INT64, 2, {1, 1}};
    tj_cancel cancel = {0};
    assert_int_equal(tj_generate(conversation, &prompt, tokens, 8, .cancel = &cancel,
                                 .on_token = cancel_after_two, .user = &cancel),
                     TJ_ERROR_CANCELLED);
    assert_int_equal(tj_state_length(conversation), 11);
    assert_int_equal(tj_generate(conversation, &last, tokens + 2, 6, .on_token = stop_at_44), TJ_OK);
    assert_memory_equal(tokens, expected, sizeof expected);
    tj_state_free(conversation);
}

static void the_prompt_compiles_for_one_token_too(void **state) {
    shell_output("tracejit export " LLAMA " -o decoder.tjm");
    tj_function *decoder = tj_decoder(tj_load(*state, scratch_path("decoder.tjm").text));
    tj_state *conversation = tj_state_new(decoder);
    int64_t ids[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9}, tokens[3], expected[] = {23, 69, 5};
    tj_array prompt = {ids, TJ_INT64, 2, {1, 10}}, last = {tokens, TJ_INT64, 2, {1, 1}};
    assert_int_equal(tj_generate(conversation, &prompt, tokens, 1), TJ_OK);
    int64_t kernels = tj_function_statistic(decoder, TJ_STATISTIC_KERNELS);
    assert_int_equal(tj_generate(conversation, &last, tokens + 1, 2), TJ_OK);
    assert_int_equal(tj_function_statistic(decoder, TJ_STATISTIC_KERNELS), kernels);
    assert_memory_equal(tokens, expected, sizeof expected);
    tj_state_free(conversation);
}

static void drawn_tokens_follow_the_seed(void **state) {
    (void)state;
    shell_output("tracejit export " LLAMA " -o decoder.tjm");
    const char *run = "tracejit run decoder.tjm -i ids.npy --generate 16 --device reference";
    assert_string_equal(shell_output("%s --top-k 1", run), greedy);
    assert_string_equal(shell_output("%s --top-p 0.9 --temperature 0", run), greedy);
    assert_string_equal(
        shell_output("for seed in 1 1 2; do %s --temperature 2 --seed $seed | xargs; done | uniq | wc -l",
                     run),
        "2\n");
    assert_string_equal(
        shell_output("\"$BUILD/examples/generate\" decoder.tjm 1 2 3 | uniq | awk '{print NF}'"), "16\n16\n");
}

static void bench_times_the_prompt_and_the_tokens(void **state) {
    (void)state;
    const Json *json =
        shell_json("tracejit bench " LLAMA " -i ids.npy --generate 4 --seconds 0 --profile --json");
    assert_true(json_number(json, "prompt_ms") > 0 && json_number(json, "token_ms") > 0);
    assert_true(json_number(json, "rounds") == 1);
    assert_true(json_count(json_at(json, "profile")) > 0);
}

static void bad_usage_is_refused(void **state) {
    write_tensor(tj_full(*state, TJ_INT64, TJ_LIST(1, 2), 99), "high.npy");
    write_tensor(tj_full(*state, TJ_INT64, TJ_LIST(1, 2), -1), "low.npy");
    assert_refused("must have an input \"input_ids\"", "tracejit run affine.tjm -i ids.npy --generate 2");
    assert_refused("\"past_key_values.*\"", "tracejit run bert -i ids.npy --generate 2");
    assert_refused("give it with -i", "tracejit run llama --generate 2");
    assert_refused("a prompt is integers", "tracejit run llama -i x.npy --generate 2");
    assert_refused("--top-k needs --generate", "tracejit run llama --top-k 2");
    assert_refused("--grad does not go with --generate",
                   "tracejit bench llama -i ids.npy --generate 2 --grad");
    assert_refused("out of range", "tracejit run llama -i high.npy --generate 2 --device reference");
    assert_refused("negative", "tracejit run llama -i low.npy --generate 2 --device reference");
    scratch_write("yarn.json", "{\"rope_scaling\": {\"rope_type\": \"yarn\"}}");
    assert_refused("default|linear|llama3", "tracejit run llama --config yarn.json");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(greedy_tokens_are_those_of_transformers),
        cmocka_unit_test(the_mask_and_the_positions_are_made),
        cmocka_unit_test(the_cache_of_grouped_query_attention_grows_in_place),
        cmocka_unit_test(a_generation_goes_on_from_where_it_stopped),
        cmocka_unit_test(the_prompt_compiles_for_one_token_too),
        cmocka_unit_test(drawn_tokens_follow_the_seed),
        cmocka_unit_test(bench_times_the_prompt_and_the_tokens),
        cmocka_unit_test(bad_usage_is_refused),
    };
    return cmocka_run_group_tests(tests, write_prompt, fixtures_teardown);
}
