/* Spelled-out composite ops are recognised, and their lookalikes are not. */
#include "tests/graphs.h"

#define NORM_BY_VARIANCE(attributes)                                         \
    "graph g(%x: f32[n, 4]) { %eps = constant() {data = f32[] 0.25}"         \
    "  %m = reduce_mean(%x) {axes = [1], keep_dims = true} %d = sub(%x, %m)" \
    "  %v = reduce_var(%x) {axes = [1], keep_dims = true" attributes "}"     \
    "  %e = add(%v, %eps) %r = sqrt(%e) %y = div(%d, %r) return %y }"

static void only_a_biased_variance_makes_a_layer_norm(void **state) {
    assert_rewrites(*state, recognize_norms, NORM_BY_VARIANCE(""),
                    "graph g(%x: f32[n, 4]) { %y = layer_norm(%x) {axis = 1, epsilon = 0.25} return %y }");
    assert_unchanged(*state, recognize_norms, NORM_BY_VARIANCE(", alpha = 1"));
}

static void layer_norm_takes_in_its_scale_and_bias(void **state) {
    assert_rewrites(*state, recognize_norms,
                    "graph g(%x: f32[n, 4], %w: f32[4], %b: f32[4]) {"
                    "  %eps = constant() {data = f32[] 0.25}"
                    "  %m = reduce_mean(%x) {axes = [1], keep_dims = true}"
                    "  %d = sub(%x, %m)"
                    "  %s = mul(%d, %d)"
                    "  %v = reduce_mean(%s) {axes = [1], keep_dims = true}"
                    "  %e = add(%v, %eps)"
                    "  %r = sqrt(%e)"
                    "  %y = div(%d, %r)"
                    "  %0 = mul(%w, %y)"
                    "  %1 = add(%0, %b)"
                    "  return %1 }",
                    "graph g(%x: f32[n, 4], %w: f32[4], %b: f32[4]) {"
                    "  %y = layer_norm(%x, %w, %b) {axis = 1, epsilon = 0.25}"
                    "  return %y }");
    assert_rewrites(*state, recognize_norms,
                    "graph g(%x: f32[n, 4], %w: f32[4], %b: f32[4]) {"
                    "  %eps = constant() {data = f32[] 0.25}"
                    "  %m = reduce_mean(%x) {axes = [1], keep_dims = true}"
                    "  %d = sub(%x, %m)"
                    "  %s = mul(%d, %d)"
                    "  %v = reduce_mean(%s) {axes = [1], keep_dims = true}"
                    "  %e = add(%v, %eps)"
                    "  %r = sqrt(%e)"
                    "  %y = div(%d, %r)"
                    "  %0 = mul(%y, %w)"
                    "  return %0, %y }",
                    "graph g(%x: f32[n, 4], %w: f32[4], %b: f32[4]) {"
                    "  %y = layer_norm(%x) {axis = 1, epsilon = 0.25}"
                    "  %0 = mul(%y, %w)"
                    "  return %0, %y }");
}

static void rms_norm_may_sum_and_reshape(void **state) {
    assert_rewrites(*state, recognize_norms,
                    "graph g(%x: f32[n, 4], %w: f32[4], %b: f32[4]) {"
                    "  %eps = constant() {data = f32[] 0.25}"
                    "  %two = constant() {data = f32[] 2}"
                    "  %four = constant() {data = f32[] 4}"
                    "  %0 = pow(%x, %two)"
                    "  %1 = reduce_sum(%0) {axes = [1]}"
                    "  %2 = reshape(%1) {shape = [n, 1]}"
                    "  %3 = div(%2, %four)"
                    "  %4 = add(%eps, %3)"
                    "  %5 = rsqrt(%4)"
                    "  %6 = mul(%5, %x)"
                    "  %7 = mul(%6, %w)"
                    "  return %7 }",
                    "graph g(%x: f32[n, 4], %w: f32[4], %b: f32[4]) {"
                    "  %y = rms_norm(%x, %w) {axis = 1, epsilon = 0.25}"
                    "  return %y }");
}

static void means_that_line_up_with_other_axes_are_no_norm(void **state) {
    assert_unchanged(*state, recognize_norms,
                     "graph g(%x: f32[4, 4]) {"
                     "  %eps = constant() {data = f32[] 0.25}"
                     "  %m = reduce_mean(%x) {axes = [1]}"
                     "  %d = sub(%x, %m)"
                     "  %s = mul(%d, %d)"
                     "  %v = reduce_mean(%s) {axes = [1]}"
                     "  %e = add(%v, %eps)"
                     "  %r = sqrt(%e)"
                     "  %y = div(%d, %r)"
                     "  return %y }");
    assert_unchanged(*state, recognize_norms,
                     "graph g(%x: f32[4, 4]) {"
                     "  %eps = constant() {data = f32[] 0.25}"
                     "  %m = reduce_mean(%x) {axes = [0], keep_dims = true}"
                     "  %d = sub(%x, %m)"
                     "  %s = mul(%d, %d)"
                     "  %v = reduce_mean(%s) {axes = [0], keep_dims = true}"
                     "  %e = add(%v, %eps)"
                     "  %r = sqrt(%e)"
                     "  %y = div(%d, %r)"
                     "  return %y }");
    assert_rewrites(*state, recognize_norms,
                    "graph g(%x: f32[4]) {"
                    "  %eps = constant() {data = f32[] 0.25}"
                    "  %m = reduce_mean(%x) {axes = [0]}"
                    "  %d = sub(%x, %m)"
                    "  %s = mul(%d, %d)"
                    "  %v = reduce_mean(%s) {axes = [0]}"
                    "  %e = add(%v, %eps)"
                    "  %r = sqrt(%e)"
                    "  %y = div(%d, %r)"
                    "  return %y }",
                    "graph g(%x: f32[4]) {"
                    "  %y = layer_norm(%x) {epsilon = 0.25}"
                    "  return %y }");
    assert_rewrites(*state, recognize_norms,
                    "graph g(%x: f32[4, 4]) {"
                    "  %eps = constant() {data = f32[] 0.25}"
                    "  %m = reduce_mean(%x) {axes = [0, 1]}"
                    "  %d = sub(%x, %m)"
                    "  %s = mul(%d, %d)"
                    "  %v = reduce_mean(%s) {axes = [1], keep_dims = true}"
                    "  %e = add(%v, %eps)"
                    "  %r = sqrt(%e)"
                    "  %y = div(%d, %r)"
                    "  return %y }",
                    "graph g(%x: f32[4, 4]) {"
                    "  %m = reduce_mean(%x) {axes = [0, 1]}"
                    "  %d = sub(%x, %m)"
                    "  %y = rms_norm(%d) {axis = 1, epsilon = 0.25}"
                    "  return %y }");
}

static void a_norm_whose_root_is_needed_anyway_stays(void **state) {
    assert_unchanged(*state, recognize_norms,
                     "graph g(%x: f32[4]) { %eps = constant() {data = f32[] 0.25}"
                     "  %0 = mul(%x, %x) %1 = reduce_mean(%0) {axes = [0]} %2 = add(%1, %eps)"
                     "  %3 = rsqrt(%2) %4 = mul(%x, %3) return %4, %3 }");
}

static void an_unbiased_variance_is_no_norm(void **state) {
    assert_unchanged(*state, recognize_norms,
                     "graph g(%x: f32[n, 4], %w: f32[4], %b: f32[4]) {"
                     "  %eps = constant() {data = f32[] 0.25}"
                     "  %three = constant() {data = f32[] 3}"
                     "  %0 = mul(%x, %x)"
                     "  %1 = reduce_sum(%0) {axes = [1], keep_dims = true}"
                     "  %2 = div(%1, %three)"
                     "  %3 = add(%2, %eps)"
                     "  %4 = sqrt(%3)"
                     "  %5 = div(%x, %4)"
                     "  return %5 }");
}

static void gelu_and_silu_are_found_in_any_grouping(void **state) {
    assert_rewrites(*state, recognize_activations,
                    "graph g(%x: f32[n, 3]) {"
                    "  %root = constant() {data = f32[] 1.41421354}"
                    "  %one = constant() {data = f32[] 1}"
                    "  %half = constant() {data = f32[] 0.5}"
                    "  %0 = div(%x, %root)"
                    "  %1 = erf(%0)"
                    "  %2 = add(%1, %one)"
                    "  %3 = mul(%x, %2)"
                    "  %y = mul(%3, %half)"
                    "  return %y }",
                    "graph g(%x: f32[n, 3]) {"
                    "  %y = gelu(%x)"
                    "  return %y }");
    assert_rewrites(*state, recognize_activations,
                    "graph g(%x: f32[n, 3]) {"
                    "  %k = constant() {data = f32[] 0.797884583}"
                    "  %c = constant() {data = f32[] 0.044715}"
                    "  %one = constant() {data = f32[] 1}"
                    "  %three = constant() {data = f32[] 3}"
                    "  %half = constant() {data = f32[] 0.5}"
                    "  %0 = pow(%x, %three)"
                    "  %1 = mul(%0, %c)"
                    "  %2 = add(%x, %1)"
                    "  %3 = mul(%k, %2)"
                    "  %4 = tanh(%3)"
                    "  %5 = add(%one, %4)"
                    "  %6 = mul(%half, %x)"
                    "  %7 = mul(%6, %5)"
                    "  return %7 }",
                    "graph g(%x: f32[n, 3]) {"
                    "  %y = gelu(%x) {mode = \"tanh\"}"
                    "  return %y }");
    assert_rewrites(*state, recognize_activations,
                    "graph g(%x: f32[n, 3]) {"
                    "  %0 = mul(%x, %x)"
                    "  %1 = sigmoid(%0)"
                    "  %2 = mul(%1, %0)"
                    "  return %2 }",
                    "graph g(%x: f32[n, 3]) {"
                    "  %0 = mul(%x, %x)"
                    "  %y = silu(%0)"
                    "  return %y }");
}

static void other_numbers_and_other_operands_are_no_gelu(void **state) {
    assert_unchanged(*state, recognize_activations,
                     "graph g(%x: f32[n, 3]) {"
                     "  %root = constant() {data = f32[] 1.414}"
                     "  %one = constant() {data = f32[] 1}"
                     "  %half = constant() {data = f32[] 0.5}"
                     "  %0 = div(%x, %root)"
                     "  %1 = erf(%0)"
                     "  %2 = add(%1, %one)"
                     "  %3 = mul(%x, %2)"
                     "  %y = mul(%3, %half)"
                     "  return %y }");
    assert_unchanged(*state, recognize_activations,
                     "graph g(%x: f32[n, 3]) {"
                     "  %root = constant() {data = f32[] 1.41421354}"
                     "  %one = constant() {data = f32[] 1}"
                     "  %half = constant() {data = f32[] 0.25}"
                     "  %0 = div(%x, %root)"
                     "  %1 = erf(%0)"
                     "  %2 = add(%1, %one)"
                     "  %3 = mul(%x, %2)"
                     "  %y = mul(%3, %half)"
                     "  return %y }");
    assert_unchanged(*state, recognize_activations,
                     "graph g(%x: f32[n, 3], %z: f32[n, 3]) {"
                     "  %root = constant() {data = f32[] 1.41421354}"
                     "  %one = constant() {data = f32[] 1}"
                     "  %half = constant() {data = f32[] 0.5}"
                     "  %0 = div(%z, %root)"
                     "  %1 = erf(%0)"
                     "  %2 = add(%1, %one)"
                     "  %3 = mul(%x, %2)"
                     "  %y = mul(%3, %half)"
                     "  return %y }");
    assert_unchanged(*state, recognize_activations,
                     "graph g(%x: f32[n, 3]) {"
                     "  %0 = sigmoid(%x)"
                     "  %1 = mul(%x, %0)"
                     "  return %1, %0 }");
}

static void attention_gathers_its_factors(void **state) {
    assert_rewrites(
        *state, recognize_attention,
        "graph g(%q: f32[n, 2, 3, 4], %k: f32[n, 5, 2, 4], %v: f32[n, 2, 5, 6], %mask: f32[n, 1, 1, 5]) {"
        "  %two = constant() {data = f32[] 2}"
        "  %kt = transpose(%k) {axes = [0, 2, 3, 1]}"
        "  %0 = div(%q, %two)"
        "  %1 = matmul(%0, %kt)"
        "  %2 = div(%1, %two)"
        "  %3 = add(%mask, %2)"
        "  %p = softmax(%3) {axis = 3}"
        "  %y = matmul(%p, %v)"
        "  return %y }",
        "graph g(%q: f32[n, 2, 3, 4], %k: f32[n, 5, 2, 4], %v: f32[n, 2, 5, 6], %mask: f32[n, 1, 1, 5]) {"
        "  %0 = transpose(%k) {axes = [0, 2, 1, 3]}"
        "  %y = attention(%q, %0, %v, %mask) {alpha = 0.25}"
        "  return %y }");
}

static void a_mask_may_have_its_own_symbol_for_the_keys(void **state) {
    assert_rewrites(*state, recognize_attention,
                    "graph g(%q: f32[2, 4], %k: f32[4, past], %v: f32[past, 5], %mask: f32[2, total]) {"
                    "  %0 = matmul(%q, %k)"
                    "  %1 = add(%mask, %0)"
                    "  %p = softmax(%1) {axis = 1}"
                    "  %y = matmul(%p, %v)"
                    "  return %y }",
                    "graph g(%q: f32[2, 4], %k: f32[4, past], %v: f32[past, 5], %mask: f32[2, total]) {"
                    "  %0 = transpose(%k) {axes = [1, 0]}"
                    "  %y = attention(%q, %0, %v, %mask) {alpha = 1}"
                    "  return %y }");
    /* Here the one key's score is broadcast to the mask. */
    assert_unchanged(*state, recognize_attention,
                     "graph g(%q: f32[2, 4], %k: f32[4, 1], %v: f32[total, 5], %mask: f32[2, total]) {"
                     "  %0 = matmul(%q, %k)"
                     "  %1 = add(%mask, %0)"
                     "  %p = softmax(%1) {axis = 1}"
                     "  %y = matmul(%p, %v)"
                     "  return %y }");
}

static void a_wholly_masked_row_still_gives_zeros(void **state) {
    assert_rewrites(*state, recognize_attention,
                    "graph g(%q: f32[2, 4], %k: f32[4, 3], %v: f32[3, 5]) {"
                    "  %mask = constant() {data = f32[2, 1] [0, -inf]}"
                    "  %zero = constant() {data = f32[] 0}"
                    "  %0 = matmul(%q, %k)"
                    "  %1 = add(%0, %mask)"
                    "  %p = softmax(%1) {axis = 1}"
                    "  %2 = not_equal(%p, %p)"
                    "  %3 = select(%2, %zero, %p)"
                    "  %y = matmul(%3, %v)"
                    "  return %y }",
                    "graph g(%q: f32[2, 4], %k: f32[4, 3], %v: f32[3, 5]) {"
                    "  %mask = constant() {data = f32[2, 1] [0, -inf]}"
                    "  %0 = transpose(%k) {axes = [1, 0]}"
                    "  %1 = attention(%q, %0, %v, %mask) {alpha = 1}"
                    "  %zero = constant() {data = f32[] 0}"
                    "  %2 = mul(%v, %zero)"
                    "  %3 = reduce_sum(%2) {axes = [0], keep_dims = true}"
                    "  %4 = not_equal(%1, %1)"
                    "  %y = select(%4, %3, %1)"
                    "  return %y }");
}

static void core_atens_zeroing_of_masked_rows_is_a_mode(void **state) {
#define ZEROED_ALONG(axis)                                         \
    "graph g(%q: f32[3, 4], %k: f32[4, 3], %v: f32[3, 5]) {"       \
    "  %mask = constant() {data = f32[3, 1] [0, -inf, 0]}"         \
    "  %lowest = constant() {data = f32[] -inf}"                   \
    "  %zero = constant() {data = f32[] 0}"                        \
    "  %0 = matmul(%q, %k)"                                        \
    "  %1 = add(%0, %mask)"                                        \
    "  %p = softmax(%1) {axis = 1}"                                \
    "  %2 = not_equal(%1, %lowest)"                                \
    "  %3 = reduce_max(%2) {axes = [" #axis "], keep_dims = true}" \
    "  %4 = select(%3, %p, %zero)"                                 \
    "  %y = matmul(%4, %v)"                                        \
    "  return %y }"
    assert_rewrites(*state, recognize_attention, ZEROED_ALONG(1),
                    "graph g(%q: f32[3, 4], %k: f32[4, 3], %v: f32[3, 5]) {"
                    "  %mask = constant() {data = f32[3, 1] [0, -inf, 0]}"
                    "  %0 = transpose(%k) {axes = [1, 0]}"
                    "  %y = attention(%q, %0, %v, %mask) {alpha = 1, mode = \"safe\"}"
                    "  return %y }");
    assert_unchanged(*state, recognize_attention, ZEROED_ALONG(0));
#undef ZEROED_ALONG
}

static void attention_takes_a_factor_that_half_precision_cannot_hold(void **state) {
    assert_rewrites(*state, recognize_attention,
                    "graph(%q: f16[3, 4], %k: f16[4, 5], %v: f16[5, 2]) {"
                    "  %scores = matmul(%q, %k)"
                    "  %wide = cast(%scores) {dtype = f32}"
                    "  %factor = constant() {data = f32[] [4097]}"
                    "  %scaled = mul(%wide, %factor)"
                    "  %rounded = cast(%scaled) {dtype = f16}"
                    "  %weights = softmax(%rounded) {axis = 1}"
                    "  %y = matmul(%weights, %v)"
                    "  return %y }",
                    "graph(%q: f16[3, 4], %k: f16[4, 5], %v: f16[5, 2]) {"
                    "  %0 = transpose(%k) {axes = [1, 0]}"
                    "  %y = attention(%q, %0, %v) {alpha = 4097}"
                    "  return %y }");
}

static void norms_and_gelu_take_numbers_that_half_precision_cannot_hold(void **state) {
    assert_rewrites(*state, recognize_norms,
                    "graph g(%x: f16[n, 4]) {"
                    "  %s = mul(%x, %x)"
                    "  %v = reduce_mean(%s) {axes = [1], keep_dims = true}"
                    "  %eps = constant() {data = f32[] 4097}"
                    "  %wide = cast(%v) {dtype = f32}"
                    "  %sum = add(%wide, %eps)"
                    "  %e = cast(%sum) {dtype = f16}"
                    "  %r = rsqrt(%e)"
                    "  %y = mul(%x, %r)"
                    "  return %y }",
                    "graph g(%x: f16[n, 4]) { %y = rms_norm(%x) {axis = 1, epsilon = 4097} return %y }");
    assert_unchanged(*state, recognize_norms,
                     "graph g(%x: f16[n, 4]) {"
                     "  %s = mul(%x, %x)"
                     "  %v = reduce_mean(%s) {axes = [1], keep_dims = true}"
                     "  %eps = constant() {data = i32[] 1}"
                     "  %whole = cast(%v) {dtype = i32}"
                     "  %sum = add(%whole, %eps)"
                     "  %e = cast(%sum) {dtype = f16}"
                     "  %r = rsqrt(%e)"
                     "  %y = mul(%x, %r)"
                     "  return %y }");
    assert_rewrites(*state, recognize_activations,
                    "graph g(%x: bf16[n]) {"
                    "  %half = constant() {data = bf16[] 0.5}"
                    "  %one = constant() {data = bf16[] 1}"
                    "  %root = constant() {data = f32[] 1.4142135}"
                    "  %wide = cast(%x) {dtype = f32}"
                    "  %0 = div(%wide, %root)"
                    "  %1 = cast(%0) {dtype = bf16}"
                    "  %2 = erf(%1)"
                    "  %3 = add(%2, %one)"
                    "  %4 = mul(%half, %x)"
                    "  %y = mul(%4, %3)"
                    "  return %y }",
                    "graph g(%x: bf16[n]) { %y = gelu(%x) return %y }");
}

static void attention_needs_the_last_axis_and_private_weights(void **state) {
    assert_unchanged(
        *state, recognize_attention,
        "graph g(%q: f32[n, 2, 3, 4], %k: f32[n, 5, 2, 4], %v: f32[n, 2, 5, 6], %mask: f32[n, 1, 1, 5]) {"
        "  %two = constant() {data = f32[] 2}"
        "  %kt = transpose(%k) {axes = [0, 2, 3, 1]}"
        "  %0 = div(%q, %two)"
        "  %1 = matmul(%0, %kt)"
        "  %2 = div(%1, %two)"
        "  %3 = add(%mask, %2)"
        "  %p = softmax(%3) {axis = 2}"
        "  %y = matmul(%p, %v)"
        "  return %y }");
    assert_unchanged(
        *state, recognize_attention,
        "graph g(%q: f32[n, 2, 3, 4], %k: f32[n, 5, 2, 4], %v: f32[n, 2, 5, 6], %mask: f32[n, 1, 1, 5]) {"
        "  %two = constant() {data = f32[] 2}"
        "  %kt = transpose(%k) {axes = [0, 2, 3, 1]}"
        "  %0 = div(%q, %two)"
        "  %1 = matmul(%0, %kt)"
        "  %2 = div(%1, %two)"
        "  %3 = add(%mask, %2)"
        "  %p = softmax(%3) {axis = 3}"
        "  %y = matmul(%p, %v)"
        "  return %y, %p }");
}

static void cross_entropy_needs_the_axis_of_classes(void **state) {
    assert_rewrites(*state, recognize_cross_entropy,
                    "graph g(%x: f32[n, 3, 3], %t: i64[n, 3]) {"
                    "  %0 = log_softmax(%x) {axis = 1}"
                    "  %1 = nll_loss(%0, %t) {mode = \"mean\", ignore_index = -100}"
                    "  return %1 }",
                    "graph g(%x: f32[n, 3, 3], %t: i64[n, 3]) {"
                    "  %1 = cross_entropy(%x, %t) {mode = \"mean\", ignore_index = -100}"
                    "  return %1 }");
    assert_unchanged(*state, recognize_cross_entropy,
                     "graph g(%x: f32[n, 3, 3], %t: i64[n, 3]) {"
                     "  %0 = log_softmax(%x) {axis = 2}"
                     "  %1 = nll_loss(%0, %t) {ignore_index = -100}"
                     "  return %1 }");
}

#define GROUPS_HEAD "graph g(%x: f32[n, 6, 5], %s: f32[2]) {"

static void an_instance_norm_of_merged_channels_is_a_group_norm(void **state) {
    assert_rewrites(
        *state, recognize_norms,
        GROUPS_HEAD " %m = reshape(%x) {shape = [n, 2, 15]} %z = group_norm(%m, %s) {epsilon = 1e-5}"
                    " %y = reshape(%z) {shape = [n, 6, 5]} return %y }",
        GROUPS_HEAD
        " %0 = reshape(%s) {shape = [2, 1]} %1 = broadcast(%0) {shape = [2, 3]}"
        " %2 = reshape(%1) {shape = [6]} %y = group_norm(%x, %2) {groups = 2, epsilon = 1e-5} return %y }");
    assert_unchanged(*state, recognize_norms,
                     GROUPS_HEAD " %m = reshape(%x) {shape = [n, 5, 6]} %z = group_norm(%m) {epsilon = 1e-5}"
                                 " %y = reshape(%z) {shape = [n, 6, 5]} return %y }");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(an_instance_norm_of_merged_channels_is_a_group_norm),
        ENV_TEST(only_a_biased_variance_makes_a_layer_norm),
        ENV_TEST(layer_norm_takes_in_its_scale_and_bias),
        ENV_TEST(rms_norm_may_sum_and_reshape),
        ENV_TEST(means_that_line_up_with_other_axes_are_no_norm),
        ENV_TEST(a_norm_whose_root_is_needed_anyway_stays),
        ENV_TEST(an_unbiased_variance_is_no_norm),
        ENV_TEST(gelu_and_silu_are_found_in_any_grouping),
        ENV_TEST(other_numbers_and_other_operands_are_no_gelu),
        ENV_TEST(attention_gathers_its_factors),
        ENV_TEST(a_mask_may_have_its_own_symbol_for_the_keys),
        ENV_TEST(a_wholly_masked_row_still_gives_zeros),
        ENV_TEST(core_atens_zeroing_of_masked_rows_is_a_mode),
        ENV_TEST(attention_takes_a_factor_that_half_precision_cannot_hold),
        ENV_TEST(norms_and_gelu_take_numbers_that_half_precision_cannot_hold),
        ENV_TEST(attention_needs_the_last_axis_and_private_weights),
        ENV_TEST(cross_entropy_needs_the_axis_of_classes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
