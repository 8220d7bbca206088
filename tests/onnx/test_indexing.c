/* Indexing, selection, recurrent layers and attention at their edges, and with operands of the wrong shape.
 * Expected values are worked out by hand from the operators' definitions. */
#include "tests/onnx/model_text.h"

static void operands_that_would_broadcast_are_refused(void **state) {
    static const char *const cases[][2] = {
        {"input x f32[4,2] ; input i i64[3,1] ; input u f32[2,3] ; ScatterND x,i,u -> y",
         "the tensor of updates is [2, 3], and must be [3, 2]"},
        {"input x f32[4] ; input i i64[2] ; input u f32[] ; ScatterElements x,i,u -> y", "must have 1 axes"},
        {"input x f32[1,4] ; input i i64[3,1] ; GatherND x,i -> y batch_dims=1", "the batch axes"},
        {"input x f32[2,4,3] ; input u f32[1,2,3] ; TensorScatter x,u -> y", "the update is [1, 2, 3]"},
        {"input x f32[2,4,3] ; input u f32[2,2,3] ; input i i64[1] ; TensorScatter x,u,i -> y",
         "starts is [1]"},
        {"input x f32[3,2] ; input n i64[1] ; ReverseSequence x,n -> y", "lengths is [1], and must be [2]"},
        {"input b f32[1,3,5] ; input s f32[1,1,3] ; NonMaxSuppression b,s -> y", "boxes is [1, 3, 5]"},
        {"input b f32[1,3,4] ; input s f32[2,1,3] ; NonMaxSuppression b,s -> y", "boxes is [1, 3, 4]"},
        {"input x i64[3] ; TfIdfVectorizer x -> y mode='TF' min_gram_length=1 max_gram_length=1 "
         "max_skip_count=0"
         " pool_int64s=[1,2] ngram_counts=[0] ngram_indexes=[0]",
         "ngram_indexes has 1 items"},
        {"input x f32[2,1,3] ; input w f32[1,2,3] ; input r f32[1,2,2] ; RNN x,w,r -> y hidden_size=4",
         "hidden_size must be"},
        {"input x f32[2,1,3] ; input w f32[1,4,3] ; input r f32[1,4,1] ; LSTM x,w,r -> y hidden_size=2",
         "hidden_size must be"},
        {"input x f32[2,3,1] ; input w f32[1,3,1] ; input h f32[1,1,1] ; GRU x,w,w,,,h -> y",
         "the hidden state is [1, 1]"},
        {"input x f32[2,3,1] ; input w f32[1,3,1] ; input n i32[1] ; GRU x,w,w,,n -> y", "lengths is [1]"},
        {"input x f32[2,1,1] ; input w f32[1,4,1] ; input p f32[1,4] ; LSTM x,w,w,,,,,p -> y",
         "P is [4], and must be [3]"},
        {"input q f32[1,1,2,2] ; input k f32[1,2,2,2] ; Attention q,k,k -> y", "must be a multiple"},
        {"input q f32[2,1,2,2] ; input k f32[1,1,2,2] ; Attention q,k,k -> y", "the key is [1, 1, 2, 2]"},
        {"input x f32[1,1,3,2] ; input t f32[1,1,1] ; RotaryEmbedding x,t,t -> y",
         "angles for each position"},
        {"input x f32[1,1,3,2] ; input t f32[1,3,2] ; RotaryEmbedding x,t,t -> y", "an angle for each pair"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        char text[300];
        (void)snprintf(text, sizeof text, "%s ; output y ;", cases[i][0]);
        assert_not_imported(*state, 24, text, TJ_ERROR_ARGUMENT, cases[i][1]);
    }
}

static void assert_call_fails(Env *env, const char *text, const char *const *arguments, const char *words) {
    Model *model = import_text(env, 24, text, NULL, NULL);
    assert_non_null(model);
    assert_null(run_imported(env, model, arguments, 0));
    assert_error(env, TJ_ERROR_ARGUMENT, words);
    model_free(model);
}

static void what_only_a_call_shows_is_checked_then(void **state) {
    assert_call_fails(
        *state, "input x f32[4,2] ; input i i64[n,1] ; input u f32[a,b] ; ScatterND x,i,u -> y ; output y ;",
        ARRAYS("f32[4, 2] [0, 0, 0, 0, 0, 0, 0, 0]", "i64[1, 1] [0]", "f32[2, 1] [1, 2]"),
        "the tensor of updates");
    assert_call_fails(*state, "input x f32[2,1] ; input n i64[1] ; ReverseSequence x,n -> y ; output y ;",
                      ARRAYS("f32[2, 1] [1, 2]", "i64[1] [-1]"), "length is negative");
    assert_call_fails(
        *state,
        "input x f32[1,2,1] ; input u f32[1,1,1] ; input i i64[1] ; TensorScatter x,u,i -> y ; output y ;",
        ARRAYS("f32[1, 2, 1] [1, 2]", "f32[1, 1, 1] [3]", "i64[1] [-1]"), "out of range");
}

static void a_negative_index_counts_from_the_end(void **state) {
    assert_computes(
        *state, 18,
        "input x f32[3] ; input i i64[1] ; Gather x,i -> y ; GatherElements x,i -> z ; GatherND x,i -> v ;"
        " Neg y -> u ; ScatterElements x,i,u -> w ; output y ; output z ; output v ; output w ;",
        ARRAYS("f32[3] [1, 2, 3]", "i64[1] [-1]"),
        ARRAYS("f32[1] [3]", "f32[1] [3]", "f32[] [3]", "f32[3] [1, 2, -3]"));
}

/* The pool is out of order, repeats (2, 1), and has tokens on both sides of every other. */
static void ngrams_are_counted_with_each_gap(void **state) {
    const char *text =
        "input x i64[r,n] ; TfIdfVectorizer x -> y mode='TF' min_gram_length=1 max_gram_length=3 "
        "max_skip_count=1"
        " pool_int64s=[2,-9223372036854775807,1,2,1,1,2,1,1,2,1,9223372036854775807,1,1,2,1,1,1,1]"
        " ngram_counts=[0,3,13] ngram_indexes=[0,1,2,3,4,5,6,7,8,9] ; output y ;";
    assert_computes(*state, 9, text,
                    ARRAYS("i64[2, 5] [1, 2, 1, 2, 1, -9223372036854775807, 0, 9223372036854775807, 3, 1]"),
                    ARRAYS("f32[2, 10] [2, 0, 3, 2, 2, 2, 2, 0, 2, 1, 0, 1, 1, 0, 0, 0, 0, 1, 0, 0]"));
    assert_computes(*state, 9, text, ARRAYS("i64[1, 1] [1]"),
                    ARRAYS("f32[1, 10] [0, 0, 1, 0, 0, 0, 0, 0, 0, 0]"));
    assert_computes(*state, 9, text, ARRAYS("i64[1, 0] []"),
                    ARRAYS("f32[1, 10] [0, 0, 0, 0, 0, 0, 0, 0, 0, 0]"));
}

/* Each step is h = relu(x + h). */
static void an_empty_sequence_gives_zeros(void **state) {
    assert_computes(*state, 14,
                    "input x f32[2,2,1] ; input n i32[2] ; input h f32[1,2,1] ; weight w f32[1,1,1] 1 ;"
                    " RNN x,w,w,,n,h -> y,last activations=['Relu'] ; output y ; output last ;",
                    ARRAYS("f32[2, 2, 1] [1, 2, nan, 4]", "i32[2] [1, 0]", "f32[1, 2, 1] [10, 20]"),
                    ARRAYS("f32[2, 1, 2, 1] [11, 0, 0, 0]", "f32[1, 2, 1] [11, 0]"));
    assert_computes(*state, 14,
                    "input x f32[t,1,1] ; input h f32[1,1,1] ; weight w f32[1,4,1] 1,1,1,1 ;"
                    " LSTM x,w,w,,,h,h -> y,last,cell ; output last ; output cell ;",
                    ARRAYS("f32[0, 1, 1] []", "f32[1, 1, 1] [5]"),
                    ARRAYS("f32[1, 1, 1] [0]", "f32[1, 1, 1] [0]"));
}

/* The keys are equal, so a query gets the mean of the values that it sees. */
#define ATTENTION_INPUTS "input q f32[1,1,2,1] ; input v f32[1,1,2,1] ; input m bool[2,2] ; "

static void a_query_that_sees_no_key_gives_zeros(void **state) {
    const char *q = "f32[1, 1, 2, 1] [1, 1]", *v = "f32[1, 1, 2, 1] [2, 4]", *y = "f32[1, 1, 2, 1] [0, 3]";
    const char *first_sees_none = "bool[2, 2] [false, false, true, true]";
    assert_computes(*state, 23, ATTENTION_INPUTS "Attention q,q,v,m -> y ; output y ;",
                    ARRAYS(q, v, first_sees_none), ARRAYS(y));
    assert_computes(*state, 23, ATTENTION_INPUTS "Attention q,q,v,m -> y is_causal=1 ; output y ;",
                    ARRAYS(q, v, "bool[2, 2] [false, true, true, true]"), ARRAYS(y));
    assert_computes(*state, 23,
                    ATTENTION_INPUTS
                    "Attention q,q,v,m -> y,,,p softcap=2.0 qk_matmul_output_mode=3 ; output y ; output p ;",
                    ARRAYS(q, v, first_sees_none), ARRAYS(y, "f32[1, 1, 2, 2] [0, 0, 0.5, 0.5]"));
    assert_computes(*state, 24,
                    "input q f32[1,1,2,1] ; input n i64[1] ; Attention q,q,q,,,,n -> y ; output y ;",
                    ARRAYS(q, "i64[1] [0]"), ARRAYS("f32[1, 1, 2, 1] [0, 0]"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(operands_that_would_broadcast_are_refused), ENV_TEST(what_only_a_call_shows_is_checked_then),
        ENV_TEST(a_negative_index_counts_from_the_end),      ENV_TEST(an_empty_sequence_gives_zeros),
        ENV_TEST(a_query_that_sees_no_key_gives_zeros),      ENV_TEST(ngrams_are_counted_with_each_gap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
