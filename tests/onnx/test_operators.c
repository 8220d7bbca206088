/* The meanings of operators where versions differ, or where other runtimes have gone wrong. Expected values
 * are worked out by hand from the operators' definitions. ONNX's own cases cover the rest: see
 * tests/interop/onnx_known_failures.txt.
 */
#include "tests/onnx/model_text.h"

#include "ir/passes/autodiff.h"

#define COUNTING_4X4 "f32[1, 1, 4, 4] [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16]"

static void zero_padding_wins_a_pool_of_negative_input(void **state) {
    assert_computes(*state, 13,
                    "input x f32[1,1,2] ; weight pads i64[6] 0,0,1,0,0,1 ; Pad x,pads -> padded ;"
                    " MaxPool padded -> y kernel_shape=[2] ; output y ;",
                    ARRAYS("f32[1, 1, 2] [-3, -5]"), ARRAYS("f32[1, 1, 3] [0, -3, 0]"));
}

static void a_cast_through_integers_truncates(void **state) {
    assert_computes(*state, 13, "input x f32[3] ; Cast x -> whole to=6 ; Cast whole -> y to=9 ; output y ;",
                    ARRAYS("f32[3] [-0.9, 0.5, 1.5]"), ARRAYS("bool[3] [false, false, true]"));
}

static void a_sum_of_nothing_keeps_its_axis(void **state) {
    assert_computes(*state, 13, "input x f32[n] ; ReduceSum x -> y keepdims=1 ; output y ;",
                    ARRAYS("f32[0] []"), ARRAYS("f32[1] [0]"));
}

static void a_norm_outlasts_its_squares(void **state) {
    assert_computes(
        *state, 13,
        "input x f32[2,2] ; weight unit f32[2] 1e30,1e-30 ; ReduceL2 x -> norms axes=[1] keepdims=0 ;"
        " Div norms,unit -> y ; LpNormalization x -> z ; output y ; output z ;",
        ARRAYS("f32[2, 2] [3e30, 4e30, 3e-30, -4e-30]"),
        ARRAYS("f32[2] [5, 5]", "f32[2, 2] [0.6, 0.8, 0.6, -0.8]"));
}

static void a_norm_of_zeros_has_a_gradient_of_zero(void **state) {
    Model *model =
        import_text(*state, 13, "input x f32[2,2] ; ReduceL2 x -> y axes=[1] ; output y ;", NULL, NULL);
    assert_ok(*state, model && graph_differentiate(model->graphs.at[0], NULL, false));
    Array *gradient = run_imported(*state, model, ARRAYS("f32[2, 2] [0, 0, 0, -5]"), 1);
    assert_ok(*state, gradient);
    for (int i = 0; i < 4; i++)
        assert_true(array_double(gradient, i) == (i == 3 ? -1 : 0));
    array_release(gradient);
    model_free(model);
}

static void softmax_merges_axes_before_opset_13(void **state) {
    const char *text =
        "input x f32[] ; weight shape i64[3] 2,3,4 ; Expand x,shape -> same ; Softmax same -> shares ;"
        " ReduceMax shares -> y keepdims=0 ; output y ;";
    assert_computes(*state, 11, text, ARRAYS("f32[] [5]"), ARRAYS("f32[] [0.083333333]"));
    assert_computes(*state, 13, text, ARRAYS("f32[] [5]"), ARRAYS("f32[] [0.25]"));
}

/* The second and fifth places are exact halves. A last axis takes the graph's op, and a first one the tables.
 */
static void nearest_resize_rounds_exact_halves_up(void **state) {
    const char *counting = "f32[20] [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19]";
    assert_computes(
        *state, 13,
        "input x f32[n] ; weight size i64[1] 6 ; weight image i64[3] 1,1,20 ; weight sizes i64[3] 1,1,6 ;"
        " Resize x,,,size -> y nearest_mode='round_prefer_ceil' ; Reshape x,image -> row ;"
        " Resize row,,,sizes -> z nearest_mode='round_prefer_ceil' ; Resize x,,,size -> w ;"
        " output y ; output z ; output w ;",
        ARRAYS(counting),
        ARRAYS("f32[6] [1, 5, 8, 11, 15, 18]", "f32[1, 1, 6] [1, 5, 8, 11, 15, 18]",
               "f32[6] [1, 4, 8, 11, 14, 18]"));
}

static void an_average_counts_padding_but_not_the_overhang(void **state) {
    assert_computes(
        *state, 19,
        "input x f32[1,1,4,4] ; AveragePool x -> pooled kernel_shape=[3,3] strides=[2,2] pads=[1,1,1,1]"
        " ceil_mode=1 count_include_pad=1 ; weight last i64[] -1 ; Gather pooled,last -> y axis=2 ; output y "
        ";",
        ARRAYS(COUNTING_4X4), ARRAYS("f32[1, 1, 3] [4.5, 7.5, 4]"));
}

static void batch_norm_scales_the_right_channels_of_a_grouped_transpose(void **state) {
    assert_computes(
        *state, 13,
        "input x f32[1,2,1] ; Constant -> flat value_floats=[1.0,2.0,3.0,4.0] ; weight shape i64[3] 2,2,1 ;"
        " Reshape flat,shape -> w ; ConvTranspose x,w -> wide group=2 ;"
        " Constant -> zeros value_floats=[0.0,0.0,0.0,0.0] ; Constant -> ones value_floats=[1.0,1.0,1.0,1.0] "
        ";"
        " BatchNormalization wide,flat,zeros,zeros,ones -> y epsilon=0.0 ; output y ;",
        ARRAYS("f32[1, 2, 1] [1, 10]"), ARRAYS("f32[1, 4, 1] [1, 4, 90, 160]"));
}

/* The means of the rows, 1 and 5, are subtracted from the columns. Each row's variance is then 5. */
static void means_that_drop_their_axis_are_no_layer_norm(void **state) {
    assert_computes(
        *state, 13,
        "input x f32[2,2] ; ReduceMean x -> mean axes=[-1] keepdims=0 ; Sub x,mean -> centered ;"
        " Mul centered,centered -> squares ; ReduceMean squares -> variance axes=[-1] keepdims=0 ;"
        " Constant -> epsilon value_float=0.0 ; Add variance,epsilon -> sum ; Sqrt sum -> deviation ;"
        " Div centered,deviation -> y ; output y ;",
        ARRAYS("f32[2, 2] [0, 2, 4, 6]"), ARRAYS("f32[2, 2] [-0.4472136, -1.3416408, 1.3416408, 0.4472136]"));
}

static void old_opsets_broadcast_along_a_given_axis(void **state) {
    assert_computes(*state, 6,
                    "input x f32[2,2] ; weight w f32[2] 10,20 ; Add x,w -> y broadcast=1 axis=0 ; output y ;",
                    ARRAYS("f32[2, 2] [1, 2, 3, 4]"), ARRAYS("f32[2, 2] [11, 12, 23, 24]"));
}

static void attributes_stand_for_inputs_in_old_opsets(void **state) {
    assert_computes(*state, 1,
                    "input x f32[4] ; Slice x -> part starts=[1] ends=[-1] ; Pad part -> padded "
                    "paddings=[1,1] value=9.0 ;"
                    " Clip padded -> low max=5.0 ; Reshape low -> square shape=[2,-1] ; Cast square -> y "
                    "to='INT32' ; output y ;",
                    ARRAYS("f32[4] [1, 2, 3, 4]"), ARRAYS("i32[2, 2] [5, 2, 3, 5]"));
}

static void group_norm_has_a_scale_for_each_group_in_opset_18(void **state) {
    assert_computes(*state, 18,
                    "input x f32[1,4] ; weight scale f32[2] 1,10 ; weight bias f32[2] 0,5 ;"
                    " GroupNormalization x,scale,bias -> y num_groups=2 epsilon=0.0 ; output y ;",
                    ARRAYS("f32[1, 4] [1, 3, 8, 4]"), ARRAYS("f32[1, 4] [-1, 1, 15, -5]"));
}

static void slices_clamp_at_every_length(void **state) {
    const char *text =
        "input x i32[n] ; weight two i64[1] 2 ; weight before_two i64[1] -2 ; weight back i64[1] -1 ;"
        " weight axis i64[1] 0 ; weight lowest i64[1] -9223372036854775808 ;"
        " Slice x,before_two,two -> y ; Slice x,two,lowest,axis,back -> z ; output y ; output z ;";
    assert_computes(*state, 13, text, ARRAYS("i32[0] []"), ARRAYS("i32[0] []", "i32[0] []"));
    assert_computes(*state, 13, text, ARRAYS("i32[1] [7]"), ARRAYS("i32[1] [7]", "i32[1] [7]"));
    assert_computes(*state, 13, text, ARRAYS("i32[3] [7, 8, 9]"), ARRAYS("i32[1] [8]", "i32[3] [9, 8, 7]"));
    assert_computes(*state, 13, text, ARRAYS("i32[5] [1, 2, 3, 4, 5]"),
                    ARRAYS("i32[0] []", "i32[3] [3, 2, 1]"));
}

static void a_start_that_follows_a_size_may_turn_negative(void **state) {
    const char *text = "input x i32[n] ; Shape x -> n ; weight three i64[1] 3 ; Sub n,three -> start ; Slice "
                       "x,start,n -> y ; output y ;";
    assert_computes(*state, 13, text, ARRAYS("i32[4] [1, 2, 3, 4]"), ARRAYS("i32[3] [2, 3, 4]"));
    assert_computes(*state, 13, text, ARRAYS("i32[2] [1, 2]"), ARRAYS("i32[1] [2]"));
}

static void clip_is_bounded_by_default_only_in_opsets_6_to_10(void **state) {
    const char *text = "input x f32[1] ; Clip x -> y ; output y ;";
    assert_computes(*state, 6, text, ARRAYS("f32[1] [inf]"), ARRAYS("f32[1] [3.4028234e38]"));
    assert_computes(*state, 11, text, ARRAYS("f32[1] [inf]"), ARRAYS("f32[1] [inf]"));
}

static void pads_that_are_an_input_give_one_symbol_for_each_axis(void **state) {
    Model *model = import_text(
        *state, 13, "input x f32[1,1,1,1,1,1,1,1] ; input pads i64[16] ; Pad x,pads -> y ; output y ;", NULL,
        NULL);
    assert_ok(*state, model);
    for (int axis = 0; axis < 8; axis++)
        assert_non_null(dim_symbol_name(dim_of(model->graphs.at[0]->body->results.at[0], axis)));
    model_free(model);
}

static void negative_pads_cut(void **state) {
    assert_computes(*state, 13,
                    "input x f32[4] ; input pads i64[2] ; Pad x,pads -> y mode='edge' ; output y ;",
                    ARRAYS("f32[4] [1, 2, 3, 4]", "i64[2] [-2, 1]"), ARRAYS("f32[3] [3, 4, 4]"));
}

static void same_padding_follows_an_open_extent(void **state) {
    const char *text =
        "input x f32[1,1,n] ; weight w f32[1,1,3] 1,1,1 ; Conv x,w -> y auto_pad='SAME_UPPER' strides=[2] ;"
        " MaxPool x -> z auto_pad='SAME_LOWER' kernel_shape=[3] strides=[2] ; output y ; output z ;";
    assert_computes(*state, 13, text, ARRAYS("f32[1, 1, 4] [1, 2, 3, 4]"),
                    ARRAYS("f32[1, 1, 2] [6, 7]", "f32[1, 1, 2] [2, 4]"));
    assert_computes(*state, 13, text, ARRAYS("f32[1, 1, 3] [1, 2, 3]"),
                    ARRAYS("f32[1, 1, 2] [3, 5]", "f32[1, 1, 2] [2, 3]"));
}

static void padding_is_never_the_place_of_a_maximum(void **state) {
    assert_computes(*state, 12,
                    "input x u8[1,1,2] ; MaxPool x -> y,places kernel_shape=[2] pads=[1,1] ; output places ;",
                    ARRAYS("u8[1, 1, 2] [0, 0]"), ARRAYS("i64[1, 1, 3] [0, 0, 1]"));
}

static void an_index_tuple_is_checked_on_each_axis(void **state) {
    Env *env = *state;
    Model *model = import_text(
        env, 13, "input x f32[2,2] ; input at i64[1,2] ; GatherND x,at -> y ; output y ;", NULL, NULL);
    assert_null(run_imported(env, model, ARRAYS("f32[2, 2] [1, 2, 3, 4]", "i64[1, 2] [0, 2]"), 0));
    assert_error(env, TJ_ERROR_ARGUMENT, "GatherND");
    model_free(model);
}

static void one_hot_leaves_a_stray_index_off(void **state) {
    assert_computes(*state, 11,
                    "input x i64[3] ; weight depth i64[] 2 ; weight values i32[2] 0,1 ; OneHot "
                    "x,depth,values -> y ; output y ;",
                    ARRAYS("i64[3] [-1, 2, 0]"), ARRAYS("i32[3, 2] [0, 1, 0, 0, 1, 0]"));
}

static void ties_are_rounded_before_the_zero_point_is_added(void **state) {
    assert_computes(*state, 13,
                    "input x f32[4] ; weight scale f32[] 2 ; weight zero u8[] 1 ; QuantizeLinear "
                    "x,scale,zero -> y ; output y ;",
                    ARRAYS("f32[4] [1, 3, -9, 1000]"), ARRAYS("u8[4] [1, 3, 0, 255]"));
}

static void powers_of_two_round_by_the_given_mode(void **state) {
    assert_computes(*state, 24,
                    "input x f32[2] ; Cast x -> up to=24 ; Cast x -> down to=24 round_mode='down' ;"
                    " Cast x -> near to=24 round_mode='nearest' ; CastLike up,x -> a ; CastLike down,x -> b ;"
                    " CastLike near,x -> c ; output a ; output b ; output c ;",
                    ARRAYS("f32[2] [2.5, 3.5]"), ARRAYS("f32[2] [4, 4]", "f32[2] [2, 2]", "f32[2] [2, 4]"));
}

static void log_sum_exp_stays_finite_and_keeps_infinities(void **state) {
    assert_computes(*state, 13, "input x f32[2,2] ; ReduceLogSumExp x -> y axes=[1] keepdims=0 ; output y ;",
                    ARRAYS("f32[2, 2] [1000, 1000, -inf, -inf]"), ARRAYS("f32[2] [1000.693147, -inf]"));
}

static void determinants_pivot_and_survive_a_singular_matrix(void **state) {
    assert_computes(*state, 11, "input x f32[2,3,3] ; Det x -> y ; output y ;",
                    ARRAYS("f32[2, 3, 3] [0, 2, 0, 0, 0, 3, 4, 0, 0, 0, 1, 2, 0, 3, 4, 0, 5, 6]"),
                    ARRAYS("f32[2] [24, 0]"));
}

static void einsum_takes_diagonals_and_chains_operands(void **state) {
    assert_computes(*state, 12,
                    "input m f32[2,2] ; input v f32[2] ; Einsum m -> trace equation='ii' ;"
                    " Einsum v,m,v -> form equation='i,ij,j->' ; Einsum m,v -> swapped equation='...b,a' ;"
                    " output trace ; output form ; output swapped ;",
                    ARRAYS("f32[2, 2] [1, 2, 3, 4]", "f32[2] [1, 10]"),
                    ARRAYS("f32[] [5]", "f32[] [451]", "f32[2, 2, 2] [1, 2, 10, 20, 3, 4, 30, 40]"));
}

/* The transform of an impulse at place 1 is exp(-2 pi i k / n), and 600 is long enough to be split. */
static void a_long_transform_gives_roots_of_unity(void **state) {
    assert_computes(
        *state, 17,
        "input x f32[1,2,1] ; weight length i64[] 600 ; DFT x,length -> all ; weight some i64[3] 50,150,400 ;"
        " Gather all,some -> y axis=1 ; output y ;",
        ARRAYS("f32[1, 2, 1] [0, 1]"), ARRAYS("f32[1, 3, 2] [0.8660254, -0.5, 0, -1, -0.5, 0.8660254]"));
}

/* As a matrix, the first transform would take 80 GB. The second has a factor of two beside its prime. */
static void a_transform_of_prime_length_needs_no_matrix(void **state) {
    assert_computes(*state, 17,
                    "input x f32[1,2,1] ; weight length i64[] 100003 ; DFT x,length -> all ;"
                    " weight some i64[3] 0,12500,100002 ; Gather all,some -> y axis=1 ; output y ;",
                    ARRAYS("f32[1, 2, 1] [0, 1]"),
                    ARRAYS("f32[1, 3, 2] [1, 0, 0.7071234, -0.7070901, 1, 0.0000628]"));
    assert_computes(*state, 17,
                    "input x f64[1,2,2] ; weight length i64[] 1042 ; DFT x,length -> all inverse=1 ;"
                    " weight some i64[2] 1,521 ; Gather all,some -> y axis=1 ; output y ;",
                    ARRAYS("f64[1, 2, 2] [0, 0, 0, 1042]"),
                    ARRAYS("f64[1, 2, 2] [-0.00602989, 0.99998182, 0, -1]"));
}

static void regions_are_pooled_in_whole_pixels(void **state) {
    assert_computes(*state, 13,
                    "input x f32[1,1,4,4] ; weight regions f32[2,5] 0,0,0,2,3,0,8,8,9,9 ;"
                    " MaxRoiPool x,regions -> y pooled_shape=[2,2] ; output y ;",
                    ARRAYS(COUNTING_4X4), ARRAYS("f32[2, 1, 2, 2] [6, 7, 14, 15, 0, 0, 0, 0]"));
}

/* The image is linear, so a mean of samples inside it is the value at the middle of their bin. The regions
 * have 1, 0, 3 x 2 and 2 x 1 samples. */
static void each_region_has_its_own_number_of_samples(void **state) {
    assert_computes(*state, 16,
                    "input x f32[1,1,4,4] ; weight regions f32[4,4] 1,1,2,2,2,2,2,2,1,0.5,3,3.5,2,1,3,3 ;"
                    " weight images i64[4] 0,0,0,0 ;"
                    " RoiAlign x,regions,images -> y output_height=1 output_width=1 ; output y ;",
                    ARRAYS(COUNTING_4X4), ARRAYS("f32[4, 1, 1, 1] [6, 0, 8.5, 9]"));
}

/* The rows are 0, 1, 5 and -5, -5, 122.5. Their means are 16 and 300 steps, of which the second saturates. */
static void a_quantized_mean_is_that_of_the_real_values(void **state) {
    assert_computes(*state, 17,
                    "input x u8[2,3] ; weight scale f32[] 0.5 ; weight zero u8[] 10 ;"
                    " weight step f32[] 0.125 ; weight origin u8[] 3 ;"
                    " com.microsoft.QLinearReduceMean x,scale,zero,step,origin -> y axes=[-1] keepdims=0 ;"
                    " output y ;",
                    ARRAYS("u8[2, 3] [10, 12, 20, 0, 0, 255]"), ARRAYS("u8[2] [19, 255]"));
}

static void random_operators_follow_their_distributions(void **state) {
    Env *env = *state;
    Model *model = import_text(
        env, 15,
        "RandomUniform -> uniform shape=[4000] low=2.0 high=4.0 ; RandomNormalLike uniform -> normal "
        "mean=-5.0 ;"
        " weight chance f32[] 0.25 ; weight shape i64[1] 4000 ; Expand chance,shape -> chances ;"
        " Bernoulli chances -> hits ; weight logits f32[1,3] 0,-inf,1.0986123 ;"
        " Multinomial logits -> classes sample_size=4000 ; Cast classes -> drawn to=1 ;"
        " weight training bool[] 1 ; Dropout chances,chance,training -> dropped,mask ; Cast mask -> kept "
        "to=1 ;"
        " Squeeze drawn -> flat ; SequenceConstruct uniform,normal,hits,flat,dropped,kept -> all ;"
        " ConcatFromSequence all -> rows axis=0 new_axis=1 ; ReduceMean rows -> y axes=[1] keepdims=0 ; "
        "output y ;",
        NULL, NULL);
    assert_ok(env, model);
    Array *means = run_imported(env, model, NULL, 0);
    assert_elements(means, 0.01, 3, -5, 0.25, 1.5, 0.25, 0.75);
    array_release(means);
    model_free(model);
}

/* Each result fits in float16, whose greatest number is 65504, but a step on the way to it does not. */
static void half_precision_is_rounded_once(void **state) {
    assert_computes(*state, 13,
                    "input x f16[1] ; Neg x -> minus ; Mean x,x -> mean ; Sum x,x,minus -> sum ;"
                    " output mean ; output sum ;",
                    ARRAYS("f16[1] [40000]"), ARRAYS("f16[1] [40000]", "f16[1] [40000]"));
    assert_computes(*state, 13,
                    "input x f16[1,1] ; input c f16[1] ; Gemm x,x -> scaled alpha=0.25 ;"
                    " Gemm x,x,c -> shifted ; Gemm x,x,c -> both transB=1 beta=2.0 ;"
                    " output scaled ; output shifted ; output both ;",
                    ARRAYS("f16[1, 1] [256]", "f16[1] [-49152]"),
                    ARRAYS("f16[1, 1] [16384]", "f16[1, 1] [16384]", "f16[1, 1] [-32768]"));
}

static void no_boxes_give_no_picks(void **state) {
    assert_computes(*state, 13,
                    "input boxes f32[1,0,4] ; input scores f32[1,1,0] ; weight most i64[1] 3 ;"
                    " NonMaxSuppression boxes,scores,most -> y ; output y ;",
                    ARRAYS("f32[1, 0, 4] []", "f32[1, 1, 0] []"), ARRAYS("i64[0, 3] []"));
    assert_computes(*state, 13,
                    "input boxes f32[1,n,4] ; input scores f32[1,1,n] ; weight most i64[1] 3 ;"
                    " NonMaxSuppression boxes,scores,most -> y ; output y ;",
                    ARRAYS("f32[1, 0, 4] []", "f32[1, 1, 0] []"), ARRAYS("i64[0, 3] []"));
}

static void hardmax_marks_the_first_maximum_if_there_is_one(void **state) {
    assert_computes(*state, 13, "input x f32[2,3] ; Hardmax x -> y ; output y ;",
                    ARRAYS("f32[2, 3] [1, 4, 4, -inf, -inf, -inf]"), ARRAYS("f32[2, 3] [0, 1, 0, 1, 0, 0]"));
    assert_computes(*state, 13, "input x f32[2,0] ; Hardmax x -> y ; output y ;", ARRAYS("f32[2, 0] []"),
                    ARRAYS("f32[2, 0] []"));
    assert_computes(*state, 13, "input x f32[2,n] ; Hardmax x -> y ; output y ;", ARRAYS("f32[2, 0] []"),
                    ARRAYS("f32[2, 0] []"));
}

static void the_determinant_of_an_empty_matrix_is_one(void **state) {
    assert_computes(*state, 13, "input x f32[0,0] ; Det x -> y ; output y ;", ARRAYS("f32[0, 0] []"),
                    ARRAYS("f32[] [1]"));
    assert_computes(*state, 13, "input x f32[n,n] ; Det x -> y ; output y ;", ARRAYS("f32[0, 0] []"),
                    ARRAYS("f32[] [1]"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(zero_padding_wins_a_pool_of_negative_input),
        ENV_TEST(a_cast_through_integers_truncates),
        ENV_TEST(a_sum_of_nothing_keeps_its_axis),
        ENV_TEST(a_norm_outlasts_its_squares),
        ENV_TEST(a_norm_of_zeros_has_a_gradient_of_zero),
        ENV_TEST(softmax_merges_axes_before_opset_13),
        ENV_TEST(nearest_resize_rounds_exact_halves_up),
        ENV_TEST(an_average_counts_padding_but_not_the_overhang),
        ENV_TEST(batch_norm_scales_the_right_channels_of_a_grouped_transpose),
        ENV_TEST(means_that_drop_their_axis_are_no_layer_norm),
        ENV_TEST(old_opsets_broadcast_along_a_given_axis),
        ENV_TEST(attributes_stand_for_inputs_in_old_opsets),
        ENV_TEST(group_norm_has_a_scale_for_each_group_in_opset_18),
        ENV_TEST(slices_clamp_at_every_length),
        ENV_TEST(a_start_that_follows_a_size_may_turn_negative),
        ENV_TEST(clip_is_bounded_by_default_only_in_opsets_6_to_10),
        ENV_TEST(pads_that_are_an_input_give_one_symbol_for_each_axis),
        ENV_TEST(negative_pads_cut),
        ENV_TEST(same_padding_follows_an_open_extent),
        ENV_TEST(padding_is_never_the_place_of_a_maximum),
        ENV_TEST(an_index_tuple_is_checked_on_each_axis),
        ENV_TEST(one_hot_leaves_a_stray_index_off),
        ENV_TEST(ties_are_rounded_before_the_zero_point_is_added),
        ENV_TEST(powers_of_two_round_by_the_given_mode),
        ENV_TEST(log_sum_exp_stays_finite_and_keeps_infinities),
        ENV_TEST(determinants_pivot_and_survive_a_singular_matrix),
        ENV_TEST(einsum_takes_diagonals_and_chains_operands),
        ENV_TEST(a_long_transform_gives_roots_of_unity),
        ENV_TEST(a_transform_of_prime_length_needs_no_matrix),
        ENV_TEST(regions_are_pooled_in_whole_pixels),
        ENV_TEST(half_precision_is_rounded_once),
        ENV_TEST(no_boxes_give_no_picks),
        ENV_TEST(hardmax_marks_the_first_maximum_if_there_is_one),
        ENV_TEST(the_determinant_of_an_empty_matrix_is_one),
        ENV_TEST(each_region_has_its_own_number_of_samples),
        ENV_TEST(a_quantized_mean_is_that_of_the_real_values),
        ENV_TEST(random_operators_follow_their_distributions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
