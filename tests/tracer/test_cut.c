/* tj_cut, on graphs whose values can be worked out by hand. */
#include "tests/tracer/fixture.h"

#include <string.h>

static tj_function *from_text(tj_context *context, const char *text) {
    return tj_load_memory(context, text, strlen(text));
}

static tj_tensor *scaled(tj_module *m, const char *name, tj_tensor *x, double factor) {
    return tj_mul(x, tj_parameter(m, name, TJ_SCALAR, .init = TJ_CONSTANT(factor)));
}

static tj_tensor *trunk(tj_module *m, tj_tensor *x) {
    return tj_add(scaled(m, "scale", x, 2), 1);
}

static tj_tensor *head(tj_module *m, tj_tensor *x) {
    return tj_sum(scaled(m, "scale", x, 10));
}

static tj_tensor *network(tj_module *m, tj_tensor *x) {
    return tj_apply(tj_child(m, "head"), head, tj_apply(tj_child(m, "trunk"), trunk, x));
}

static void two_halves_make_the_whole_on_the_same_weights(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_function *whole = tj_trace(f->module, network, tj_dynamic(vector(c, 0, 0), 0, "n"));
    tj_function *front = tj_cut(whole, .outputs = "trunk"), *back = tj_cut(whole, .inputs = "trunk");
    tj_function_free(whole);
    assert_tensor(c, tj_find(tj_call(front, vector(c, 1, 2, 3)), "trunk"), 3, 5, 7);
    assert_int_equal(tj_function_input_count(back), 1);
    assert_string_equal(tj_function_input(back, 0)->name, "trunk");
    assert_tensor(c, tj_call(back, vector(c, 3, 5, 7)), 150);
    tj_tensor *gradients = tj_call(tj_gradient(front), vector(c, 1, 2, 3));
    assert_tensor(c, tj_find(gradients, "trunk.scale.grad"), 6);
    assert_null(tj_find(gradients, "head.scale.grad"));
    tj_assign(tj_weight(f->module, "trunk.scale"), 3);
    assert_tensor(c, tj_call(front, vector(c, 1)), 4);
}

static void a_copy_has_only_its_own_weights(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_function *copy = tj_cut(tj_trace(f->module, network, vector(c, 0)), .outputs = "trunk", .copy = true);
    tj_module *module = tj_function_module(copy);
    assert_int_equal(tj_count(tj_parameters(module)), 1);
    tj_assign(tj_weight(module, "trunk.scale"), 5);
    assert_tensor(c, tj_weight(f->module, "trunk.scale"), 2);
    TestPath path = scratch_path("copy.tjm");
    assert_true(tj_save(copy, path.text));
    assert_tensor(c, tj_call(tj_load(c, path.text), vector(c, 1)), 6);
}

static const char skipping[] = "graph forward(%x: f32[n], %unused: f32[], %shift: f32[]) {\n"
                               "  %\"a, b\" = concat(%x, %x) {axis = 0}\n"
                               "  %0 = neg(%\"a, b\")\n"
                               "  %square = mul(%0, %0)\n"
                               "  %y = add(%square, %shift)\n"
                               "  return %y\n"
                               "}\n";

static void the_inputs_that_are_still_needed_follow_the_named_ones(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    tj_function *whole = from_text(c, skipping),
                *part = tj_cut(whole, .inputs = "%0", .outputs = "y, square");
    assert_int_equal(tj_function_input_count(part), 2);
    tj_tensor *results = tj_call(part, tj_tuple(vector(c, 1, 2, 3), tj_ones(c, TJ_FLOAT32, TJ_SCALAR)));
    assert_tensor(c, tj_item(results, 0), 2, 5, 10);
    assert_tensor(c, tj_item(results, 1), 1, 4, 9);
    assert_int_equal(tj_function_input_count(tj_cut(whole, .outputs = "a, b")), 3);

    tj_graph *graph = tj_graph_of(whole);
    assert_string_equal(tj_value_label(graph, tj_node_result(tj_next_node(graph, tj_first_node(graph)), 0)),
                        "0");
}

static tj_tensor *two_norms(tj_module *m, tj_tensor *x) {
    return tj_batch_norm(m, "second", tj_batch_norm(m, "first", x));
}

static void a_part_follows_the_mode_and_updates_its_own_state(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_tensor *x = tj_reshape(vector(c, 1, 3), TJ_LIST(2, 1));
    tj_function *part = tj_cut(tj_trace(f->module, two_norms, x, .retrace = true), .outputs = "first");
    assert_within(tj_number(tj_sum(tj_call(part, x))), 4, 1e-4);
    tj_set_training(f->module, true);
    assert_within(tj_number(tj_sum(tj_call(part, x))), 0, 1e-4);
    assert_tensor(c, tj_weight(f->module, "first.running_mean"), 0.2);
    assert_tensor(c, tj_weight(f->module, "second.running_var"), 1);
}

static tj_tensor *gated(tj_module *m, tj_tensor *x) {
    tj_tensor *y = tj_apply(tj_child(m, "inner"), trunk, x);
    return tj_number(tj_gt(scaled(m, "gate", y, 1), 0)) != 0 ? y : tj_neg(y);
}

static tj_tensor *gated_network(tj_module *m, tj_tensor *x) {
    return head(m, tj_apply(tj_child(m, "gated"), gated, x));
}

static void a_later_assumption_still_guards_the_part(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_function *part = tj_cut(tj_trace(f->module, gated_network, vector(c, 1)), .outputs = "gated");
    assert_tensor(c, tj_call(part, vector(c, 2)), 5);
    assert_call_refused(c, tj_call(part, vector(c, -2)), TJ_ERROR_GUARD, "the trace assumed");
}

static const char checked[] = "graph forward(%x: f32[n]) {\n"
                              "  %minus = neg(%x)\n"
                              "  %positive = less(%minus, %x)\n"
                              "  guard(%positive) {message = \"before\"}\n"
                              "  %middle = add(%x, %x)\n"
                              "  %y = neg(%middle)\n"
                              "  %still = less(%y, %middle)\n"
                              "  guard(%still) {message = \"after\"}\n"
                              "  return %y\n"
                              "}\n";

static void a_guard_before_the_inputs_goes_though_it_shares_their_extent(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    tj_function *part = tj_cut(from_text(c, checked), .inputs = "middle");
    assert_int_equal(tj_function_input_count(part), 1);
    assert_tensor(c, tj_call(part, vector(c, 1, 2)), -1, -2);
    assert_call_refused(c, tj_call(part, vector(c, -1)), TJ_ERROR_GUARD, "after");
}

static const char doubling[] = "graph forward(%x: f32[n]) {\n"
                               "  %twice = concat(%x, %x) {axis = 0}\n"
                               "  %y = slice(%twice) {starts = [0], shape = [n]}\n"
                               "  return %y\n"
                               "}\n";

static void a_named_input_has_to_fit_one_that_stays_for_its_extent(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    tj_function *part = tj_cut(from_text(c, doubling), .inputs = "twice");
    assert_tensor(c, tj_call(part, tj_tuple(vector(c, 1, 2, 3, 4), vector(c, 0, 0))), 1, 2);
    assert_call_refused(c, tj_call(part, tj_tuple(vector(c, 1, 2, 3, 4), vector(c, 0))), TJ_ERROR_GUARD,
                        "axis 0 of \"twice\" does not fit");
}

static void a_scripts_module_without_weights_is_no_part_of_the_one_before(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    tj_tensor *x = vector(c, 1, -8);
    tj_script *script = tj_script_new(c, "class Negated(nn.Module):\n"
                                         "    def forward(self, x):\n"
                                         "        return -x\n"
                                         "class Net(nn.Module):\n"
                                         "    def __init__(self):\n"
                                         "        super().__init__()\n"
                                         "        self.body = nn.Sequential(Negated(), nn.ReLU())\n"
                                         "        self.clip = nn.ReLU6()\n"
                                         "    def forward(self, x):\n"
                                         "        return self.clip(self.body(x)) * 3\n");
    tj_function *whole = tj_script_function(script, .inputs = x);
    assert_tensor(c, tj_call(tj_cut(whole, .outputs = "body.0"), x), -1, 8);
    assert_tensor(c, tj_call(tj_cut(whole, .outputs = "body"), x), 0, 8);
    assert_tensor(c, tj_call(tj_cut(whole, .outputs = "clip"), x), 0, 6);
}

static const char numbered[] = "graph forward(%x: f32[2]) {\n"
                               "  %0 = neg(%x) at \"a\" in \"1\"\n"
                               "  %1 = add(%0, %0) at \"b\" in \"2\"\n"
                               "  return %1\n"
                               "}\n";

static void a_mark_tells_a_value_from_a_module_of_its_name(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    tj_function *whole = from_text(c, numbered);
    assert_tensor(c, tj_call(tj_cut(whole, .outputs = "1"), vector(c, 1, 2)), -1, -2);
    assert_tensor(c, tj_call(tj_cut(whole, .outputs = "%1"), vector(c, 1, 2)), -2, -4);
    assert_tensor(c, tj_call(tj_cut(whole, .outputs = "%2"), vector(c, 1, 2)), -2, -4);
}

static void a_named_input_has_to_fit_an_extent_that_data_decides(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    tj_script *script = tj_script_new(c, "class Net(nn.Module):\n"
                                         "    def __init__(self):\n"
                                         "        super().__init__()\n"
                                         "        self.clip = nn.ReLU6()\n"
                                         "    def forward(self, x):\n"
                                         "        y = self.clip(x[x > 0])\n"
                                         "        return y / y.size(0)\n");
    tj_tensor *x = vector(c, 1, -1, 2);
    tj_function *part = tj_cut(tj_script_function(script, .inputs = x), .inputs = "clip");
    assert_tensor(c, tj_call(part, tj_tuple(vector(c, 4, 6), x)), 2, 3);
    assert_call_refused(c, tj_call(part, tj_tuple(vector(c, 4), x)), TJ_ERROR_GUARD, "does not fit");
}

static void a_write_to_an_input_is_kept(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    tj_tensor *x = vector(c, 1, 2);
    tj_script *script = tj_script_new(c, "def f(x):\n    x.add_(1)\n    return x * 2, x * 3\n");
    tj_function *whole = tj_script_function(script, .inputs = x);
    assert_tensor(c, tj_call(tj_cut(whole, .outputs = tj_function_output(whole, 1)->name), x), 6, 9);
    assert_tensor(c, x, 2, 3);
}

static void a_script_that_changes_its_attributes_form_is_refused(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    tj_script *script = tj_script_new(c, "class Net(nn.Module):\n"
                                         "    def __init__(self):\n"
                                         "        super().__init__()\n"
                                         "        self.last = None\n"
                                         "    def forward(self, x):\n"
                                         "        y = x if self.last is None else x + self.last\n"
                                         "        self.last = x * 2\n"
                                         "        return y\n");
    tj_function *whole = tj_script_function(script, .inputs = vector(c, 1));
    assert_non_null(whole);
    assert_call_refused(c, tj_cut(whole), TJ_ERROR_UNSUPPORTED, "cannot cut a function whose calls change");
}

static const char branching[] =
    "graph forward(%x: f32[2], %flag: bool[]) {\n"
    "  %outer = neg(%x)\n"
    "  %y = if(%flag) then {\n    %inner = mul(%outer, %outer)\n    yield %inner\n"
    "  } else {\n    yield %outer\n  }\n"
    "  return %y\n"
    "}\n";

static void branches_come_whole_and_wrong_names_are_refused(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_function *whole = from_text(c, branching);
    assert_tensor(
        c,
        tj_call(tj_cut(whole, .inputs = "outer"), tj_tuple(vector(c, 2, 3), tj_ones(c, TJ_BOOL, TJ_SCALAR))),
        4, 9);
    assert_call_refused(c, tj_cut(whole, .outputs = "inner"), TJ_ERROR_ARGUMENT, "inside a branch");
    assert_call_refused(c, tj_cut(whole, .outputs = "y, absent"), TJ_ERROR_ARGUMENT, "or module \"absent\"");
    assert_call_refused(c, tj_cut(whole, .inputs = "outer,%outer"), TJ_ERROR_ARGUMENT,
                        "has that value already");
    assert_call_refused(c, tj_cut(whole, .outputs = " "), TJ_ERROR_ARGUMENT, "is empty");
    assert_call_refused(c, tj_cut(tj_trace(f->module, trunk, vector(c, 1)), .inputs = "scale"),
                        TJ_ERROR_ARGUMENT, "it is a weight");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(two_halves_make_the_whole_on_the_same_weights),
        CONTEXT_TEST(a_copy_has_only_its_own_weights),
        CONTEXT_TEST(the_inputs_that_are_still_needed_follow_the_named_ones),
        CONTEXT_TEST(a_part_follows_the_mode_and_updates_its_own_state),
        CONTEXT_TEST(a_later_assumption_still_guards_the_part),
        CONTEXT_TEST(a_guard_before_the_inputs_goes_though_it_shares_their_extent),
        CONTEXT_TEST(a_named_input_has_to_fit_one_that_stays_for_its_extent),
        CONTEXT_TEST(a_scripts_module_without_weights_is_no_part_of_the_one_before),
        CONTEXT_TEST(a_mark_tells_a_value_from_a_module_of_its_name),
        CONTEXT_TEST(a_named_input_has_to_fit_an_extent_that_data_decides),
        CONTEXT_TEST(a_write_to_an_input_is_kept),
        CONTEXT_TEST(a_script_that_changes_its_attributes_form_is_refused),
        CONTEXT_TEST(branches_come_whole_and_wrong_names_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
