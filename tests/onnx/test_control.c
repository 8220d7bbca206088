/* If, Loop, Scan, sequences and the model's own functions. */
#include "tests/onnx/model_text.h"

static int count_op(const Model *model, Op op) {
    int count = 0;
    FOR_EACH_NODE (node, model->graphs.at[0]->body) {
        count += node->op == op;
    }
    return count;
}

static void branches_see_outer_names_and_have_their_own_weights(void **state) {
    const char *text =
        "input c bool[] ; input x f32[1] ; If c -> y then_branch={ weight w f32[1] 2 ; Mul x,w -> a ; output "
        "a ; }"
        " else_branch={ weight w f32[1] 7 ; Concat x,w -> b axis=0 ; output b ; } ; output y ;";
    assert_computes(*state, 13, text, ARRAYS("bool[] [true]", "f32[1] [3]"), ARRAYS("f32[1] [6]"));
    assert_computes(*state, 13, text, ARRAYS("bool[] [false]", "f32[1] [3]"), ARRAYS("f32[2] [3, 7]"));
    Model *model = import_text(*state, 13, text, NULL, NULL);
    assert_int_equal(count_op(model, OP_IF), 1);
    assert_int_equal(model->weights.count, 2);
    model_free(model);
}

/* This is how PyTorch exports squeeze(0) on a dynamic axis. */
static void branches_of_different_rank_are_decided_under_a_guard(void **state) {
    Env *env = *state;
    const char *text = "input x f32[n] ; Size x -> count ; weight one i64[] 1 ; Equal count,one -> single ;"
                       " If single -> y then_branch={ Squeeze x -> a axes=[0] ; output a ; }"
                       " else_branch={ Identity x -> b ; output b ; } ; output y ;";
    assert_computes(env, 11, text, ARRAYS("f32[1] [4]"), ARRAYS("f32[] [4]"));
    Model *model = import_text(env, 11, text, ARRAYS("f32[2] [4, 5]"), NULL);
    Array *longer = run_imported(env, model, ARRAYS("f32[3] [1, 2, 3]"), 0);
    assert_elements(longer, 0, 1, 2, 3);
    assert_null(run_imported(env, model, ARRAYS("f32[1] [4]"), 0));
    assert_error(env, TJ_ERROR_GUARD, "the condition");
    array_release(longer);
    model_free(model);
}

static void a_branch_that_cannot_run_is_not_translated(void **state) {
    assert_computes(*state, 13,
                    "input x f32[2] ; weight never bool[] 0 ; If never -> y then_branch={ Transpose x -> a "
                    "perm=[1,0] ; output a ; }"
                    " else_branch={ Neg x -> b ; output b ; } ; output y ;",
                    ARRAYS("f32[2] [1, 2]"), ARRAYS("f32[2] [-1, -2]"));
}

static void a_loop_grows_what_it_carries_until_its_condition_fails(void **state) {
    const char *text = "input x f32[1] ; input start bool[] ; Loop ,start,x -> grown,sums body={ input i "
                       "i64[] ; input go bool[] ;"
                       " input v f32[?] ; Concat v,v -> twice axis=0 ; ReduceSum twice -> sum keepdims=0 ; "
                       "weight limit f32[] 10 ;"
                       " Less sum,limit -> more ; output more ; output twice ; output sum ; } ; output grown "
                       "; output sums ;";
    assert_computes(*state, 13, text, ARRAYS("f32[1] [3]", "bool[] [true]"),
                    ARRAYS("f32[4] [3, 3, 3, 3]", "f32[2] [6, 12]"));
    assert_computes(*state, 13, text, ARRAYS("f32[1] [3]", "bool[] [false]"),
                    ARRAYS("f32[1] [3]", "f32[0] []"));
    Model *model = import_text(*state, 13, text, NULL, NULL);
    assert_int_equal(count_op(model, OP_LOOP), 1);
    model_free(model);
}

static void a_loop_that_builds_a_sequence_is_unrolled(void **state) {
    assert_computes(*state, 13,
                    "input x f32[n] ; Size x -> n ; SequenceEmpty -> none ; Loop n,,none -> all body={ input "
                    "i i64[1] ; input go bool[] ;"
                    " input list ; weight zero i64[1] 0 ; Slice x,zero,i -> prefix ; SequenceInsert "
                    "list,prefix -> longer ;"
                    " output go ; output longer ; } ; ConcatFromSequence all -> y axis=0 ; output y ;",
                    ARRAYS("f32[4] [1, 2, 3, 4]"), ARRAYS("f32[6] [1, 1, 2, 1, 2, 3]"));
}

static void each_trip_draws_its_own_numbers(void **state) {
    assert_computes(
        *state, 13,
        "weight trips i64[] 5 ; Loop trips, -> draws body={ input i i64[] ; input go bool[] ; RandomUniform "
        "-> u shape=[2] ;"
        " output go ; output u ; } ; Unique draws -> different ; Size different -> y ; output y ;",
        NULL, ARRAYS("i64[] [10]"));
}

#define RUNNING_SUM \
    "body={ input sum f32[] ; input item f32[] ; Add sum,item -> next ; output next ; output next ; }"

static void a_scan_runs_in_either_direction(void **state) {
    assert_computes(*state, 11,
                    "input x f32[n] ; weight zero f32[] 0 ; Scan zero,x -> total,sums num_scan_inputs=1 "
                    "scan_input_directions=[1]"
                    " scan_output_directions=[1] " RUNNING_SUM " ; output total ; output sums ;",
                    ARRAYS("f32[3] [1, 2, 3]"), ARRAYS("f32[] [6]", "f32[3] [6, 5, 3]"));
}

static void a_loop_stacks_what_each_trip_gives_a_shape(void **state) {
    static const char format[] =
        "input trips i64[] ; input shape i64[2] ; Loop trips,,shape -> last,counts,grids body={ input i "
        "i64[] ;"
        " input go bool[] ; input s i64[2] ; Expand i,s -> grid ; weight step i64[2] %s ; Add s,step -> next "
        ";"
        " output go ; output next ; output i ; output grid ; } ; output grids ; output counts ;";
    char text[sizeof format + 1];
    (void)snprintf(text, sizeof text, format, "0,0");
    assert_computes(*state, 13, text, ARRAYS("i64[] [3]", "i64[2] [1, 2]"),
                    ARRAYS("i64[3, 1, 2] [0, 0, 1, 1, 2, 2]", "i64[3] [0, 1, 2]"));
    assert_computes(*state, 13, text, ARRAYS("i64[] [2]", "i64[2] [3, 0]"), ARRAYS("i64[2, 3, 0] []"));
    assert_computes(*state, 13, text, ARRAYS("i64[] [0]", "i64[2] [1, 2]"), ARRAYS("i64[0, 0, 0] []"));

    (void)snprintf(text, sizeof text, format, "1,0");
    Model *model = import_text(*state, 13, text, NULL, NULL);
    assert_ok(*state, model);
    assert_null(run_imported(*state, model, ARRAYS("i64[] [2]", "i64[2] [1, 2]"), 0));
    assert_error(*state, TJ_ERROR_ARGUMENT, "a scan output must keep its shape");
    model_free(model);
}

static void a_scan_of_opset_8_stops_at_each_length(void **state) {
    assert_computes(*state, 8,
                    "input x f32[2,3] ; weight lengths i64[2] 3,2 ; weight zeros f32[2] 0,0 ;"
                    " Scan lengths,zeros,x -> total,sums num_scan_inputs=1 directions=[1] " RUNNING_SUM
                    " ; output total ; output sums ;",
                    ARRAYS("f32[2, 3] [1, 2, 3, 4, 5, 6]"),
                    ARRAYS("f32[2] [6, 9]", "f32[2, 3] [3, 5, 6, 5, 9, 0]"));
}

static void sequences_are_split_mapped_and_indexed(void **state) {
    assert_computes(*state, 17,
                    "input x f32[3] ; input at i64[] ; SplitToSequence x -> items keepdims=0 ; SequenceMap "
                    "items -> negated"
                    " body={ input item f32[] ; Neg item -> n ; output n ; } ; SequenceErase negated -> two "
                    "; SequenceAt two,at -> y ; output y ;",
                    ARRAYS("f32[3] [1, 2, 3]", "i64[] [-1]"), ARRAYS("f32[] [-2]"));
}

static void sequences_that_grow_from_one_start_stay_apart(void **state) {
    assert_computes(
        *state, 13,
        "input a f32[1] ; input b f32[1] ; SequenceEmpty -> none ; SequenceInsert none,a -> start ;"
        " SequenceInsert start,a -> aa ; SequenceInsert start,b -> ab ; SequenceInsert aa,b -> aab ;"
        " ConcatFromSequence ab -> y axis=0 ; ConcatFromSequence aab -> z axis=0 ;"
        " ConcatFromSequence start -> w axis=0 ; output y ; output z ; output w ;",
        ARRAYS("f32[1] [1]", "f32[1] [2]"), ARRAYS("f32[2] [1, 2]", "f32[3] [1, 1, 2]", "f32[1] [1]"));
}

static void functions_take_attributes_defaults_and_absent_inputs(void **state) {
    assert_computes(*state, 13,
                    "function local.Leak a,top -> b slope=0.5 { LeakyRelu a -> leaked alpha=@slope ; Clip "
                    "leaked,,top -> b ; } ;"
                    " function local.Outer a -> b { local.Leak a -> b slope=@steep ; } ; input x f32[2] ; "
                    "weight one f32[] 1 ;"
                    " local.Outer x -> y steep=2.0 ; local.Outer x -> z ; local.Leak x,one -> w ; output y ; "
                    "output z ; output w ;",
                    ARRAYS("f32[2] [-4, 4]"), ARRAYS("f32[2] [-8, 4]", "f32[2] [-2, 4]", "f32[2] [-2, 1]"));
}

static void what_would_never_end_is_refused(void **state) {
    Env *env = *state;
    assert_not_imported(
        env, 13, "function local.F a -> b { local.F a -> b ; } ; input x f32[] ; local.F x -> y ; output y ;",
        TJ_ERROR_FORMAT, "calls itself");
    assert_not_imported(env, 13,
                        "input x f32[] ; Loop ,,x -> y body={ input i i64[] ; input go bool[] ; input v "
                        "f32[] ; output go ; output v ; } ; output y ;",
                        TJ_ERROR_FORMAT, "would never end");
    assert_not_imported(env, 13,
                        "weight go bool[] 1 ; SequenceEmpty -> none ; Loop ,go,none -> y body={ input i "
                        "i64[] ; input c bool[] ; input v ;"
                        " output c ; output v ; } ; output go ;",
                        TJ_ERROR_LIMIT, "over 4096 trips");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(branches_see_outer_names_and_have_their_own_weights),
        ENV_TEST(branches_of_different_rank_are_decided_under_a_guard),
        ENV_TEST(a_branch_that_cannot_run_is_not_translated),
        ENV_TEST(a_loop_stacks_what_each_trip_gives_a_shape),
        ENV_TEST(a_loop_grows_what_it_carries_until_its_condition_fails),
        ENV_TEST(a_loop_that_builds_a_sequence_is_unrolled),
        ENV_TEST(each_trip_draws_its_own_numbers),
        ENV_TEST(a_scan_runs_in_either_direction),
        ENV_TEST(a_scan_of_opset_8_stops_at_each_length),
        ENV_TEST(sequences_are_split_mapped_and_indexed),
        ENV_TEST(sequences_that_grow_from_one_start_stay_apart),
        ENV_TEST(functions_take_attributes_defaults_and_absent_inputs),
        ENV_TEST(what_would_never_end_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
