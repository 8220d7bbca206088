/* Scripts from C: calls in both directions, modes, dynamic axes, and allocations that fail. */
#include "tests/script/contexts.h"

#include <string.h>
#include <tracejit.h>

static tj_tensor *pair(tj_context *context, float first, float second) {
    return tj_from_data(context, TJ_FLOAT32, TJ_LIST(2), ((const float[]){first, second}));
}

static const char halving[] = "def halve(x):\n"
                              "    while x.abs().max() > 1:\n"
                              "        x = x / 2\n"
                              "    return x\n";

static tj_tensor *around_script(tj_module *module, tj_tensor *x) {
    return tj_add(tj_script_apply(module, tj_module_user(module), tj_mul(x, 3)), 10);
}

static tj_tensor *around_function(tj_module *module, tj_tensor *x) {
    return tj_add(tj_call(tj_module_user(module), tj_mul(x, 3)), 10);
}

static void a_trace_inlines_script_with_its_loop(void **state) {
    tj_context *context = new_context(state);
    tj_script *script = tj_script_new(context, halving);
    tj_function *traces[] = {
        tj_trace(tj_module_new(context, .user = script), around_script, pair(context, 0, 0)),
        tj_trace(tj_module_new(context, .user = tj_script_function(script)), around_function,
                 pair(context, 0, 0))};
    for (int i = 0; i < COUNT_OF(traces); i++) {
        assert_elements(elements(context, tj_call(traces[i], pair(context, 2, -1))), 0, 10.75, 9.625);
        assert_elements(elements(context, tj_call(traces[i], pair(context, 0.25F, 0))), 0, 10.75, 10);
    }
    tj_context_free(context);
}

static tj_tensor *scale(tj_module *module, tj_tensor *x) {
    return tj_mul(x, tj_parameter(module, "factor", TJ_SCALAR, .init = TJ_CONSTANT(2)));
}

static tj_tensor *sum_and_difference(tj_module *module, tj_tensor *both) {
    (void)module;
    return tj_tuple(tj_add(tj_item(both, 0), tj_item(both, 1)), tj_sub(tj_item(both, 0), tj_item(both, 1)));
}

static void script_calls_c_code_and_traced_functions(void **state) {
    tj_context *context = new_context(state);
    tj_script *script = tj_script_new(context, "def f(x):\n"
                                               "    while x.sum() < 10:\n"
                                               "        x = grow(x)\n"
                                               "    a, b = both(traced(x), x)\n"
                                               "    return a * b\n");
    tj_script_define(script, "grow", scale);
    tj_script_define(script, "both", sum_and_difference);
    tj_script_link(script, "traced", tj_trace(tj_module_new(context), scale, pair(context, 0, 0)));
    tj_function *function = tj_script_function(script);
    assert_elements(elements(context, tj_call(function, pair(context, 1, 2))), 0, 48, 192);
    tj_tensor *parameters = tj_parameters(tj_function_module(function));
    assert_non_null(tj_find(parameters, "grow.factor"));
    assert_non_null(tj_find(parameters, "traced.factor"));
    assert_false(tj_script_define(script, "f", scale));
    assert_error(context_env(context), TJ_ERROR_ARGUMENT, "the script has a 'f' already");
    tj_context_free(context);
}

static void the_entry_and_the_method_can_be_chosen(void **state) {
    static const char text[] = "class M(nn.Module):\n"
                               "    def forward(self, x): return x + 1\n"
                               "    def back(self, x): return x - 1\n"
                               "def double(x): return x * 2\n"
                               "def triple(x): return x * 3\n";
    tj_context *context = new_context(state);
    tj_module *module = tj_module_new(context);
    tj_tensor *x = pair(context, 1, 2);
    tj_script *last = tj_script_new(context, text), *named = tj_script_new(context, text, .entry = "M");
    assert_elements(elements(context, tj_script_apply(module, last, x)), 0, 3, 6);
    assert_elements(elements(context, tj_script_apply(module, last, x, .method = "double")), 0, 2, 4);
    assert_elements(elements(context, tj_script_apply(module, named, x)), 0, 2, 3);
    assert_elements(elements(context, tj_call(tj_script_function(named, .method = "back"), x)), 0, 0, 1);
    assert_null(tj_script_apply(module, tj_script_new(context, text, .entry = "N"), x));
    assert_error(context_env(context), TJ_ERROR_ARGUMENT, "script defines no N");
    tj_context_free(context);
}

static void training_mode_updates_statistics(void **state) {
    tj_context *context = new_context(state);
    tj_function *norm =
        tj_script_function(tj_script_new(context, "model = nn.BatchNorm1d(1, eps=0.0, momentum=0.5)"));
    tj_module *module = tj_function_module(norm);
    tj_tensor *x = tj_reshape(pair(context, 1, 3), TJ_LIST(2, 1));
    assert_elements(elements(context, tj_call(norm, x)), 0, 1, 3);
    tj_set_training(module, true);
    assert_elements(elements(context, tj_call(norm, x)), 1e-6, -1, 1);
    assert_elements(elements(context, tj_weight(module, "running_mean")), 1e-6, 1);
    assert_elements(elements(context, tj_weight(module, "running_var")), 1e-6, 1.5);
    assert_elements(elements(context, tj_weight(module, "num_batches_tracked")), 0, 1);
    tj_context_free(context);
}

static void weights_start_as_their_layers_and_init_functions_say(void **state) {
    tj_context *context = new_context(state);
    tj_module *module = tj_module_new(context, .dtype = TJ_FLOAT64);
    tj_script *script =
        tj_script_new(context, "class M(nn.Module):\n"
                               "    def __init__(self):\n"
                               "        self.a, self.b = nn.Linear(100, 50), nn.Linear(100, 50)\n"
                               "        nn.init.kaiming_normal_(self.b.weight, mode='fan_out')\n"
                               "        self.c = nn.Parameter(self.b.weight * 2)\n"
                               "    def forward(self):\n"
                               "        same = torch.equal(self.c, self.b.weight * 2)\n"
                               "        return self.a.weight.abs().max(), self.b.weight.std(), same\n");
    tj_tensor *outputs = tj_script_apply(module, script, tj_empty_tuple(context));
    assert_elements(elements(context, tj_item(outputs, 0)), 0.01, 0.1);
    assert_elements(elements(context, tj_item(outputs, 1)), 0.05, 0.2);
    assert_elements(elements(context, tj_item(outputs, 2)), 0, 1);
    assert_int_equal(tj_dtype_of(tj_weight(module, "a.bias")), TJ_FLOAT64);
    assert_int_equal(tj_dtype_of(tj_weight(module, "c")), TJ_FLOAT64);
    tj_context_free(context);
}

static void only_free_axes_stay_open(void **state) {
    tj_context *context = new_context(state);
    tj_script *script = tj_script_new(context, "def f(x, y):\n"
                                               "    places = torch.zeros(8)[:x.size(1)]\n"
                                               "    return x @ torch.ones(3, 2) + places[:, None] + y\n");
    tj_tensor *x = tj_placeholder(context, TJ_FLOAT32, TJ_LIST(4, 5, 3)),
              *y = tj_placeholder(context, TJ_FLOAT32, TJ_LIST(4, 1, 2));
    const char *graph =
        tj_function_listing(tj_script_function(script, .inputs = tj_tuple(x, y)), TJ_LISTING_GRAPH);
    assert_ok(context_env(context), graph);
    assert_non_null(strstr(graph, "(%x: f32[batch, x_1, 3], %y: f32[batch, 1, 2])"));
    graph = tj_function_listing(
        tj_script_function(script, .inputs = tj_tuple(tj_dynamic(x, 0, "n"), tj_dynamic(y, 0, "n"))),
        TJ_LISTING_GRAPH);
    assert_non_null(strstr(graph, "(%x: f32[n, 5, 3], %y: f32[n, 1, 2])"));
    tj_context_free(context);
}

static void a_named_input_keeps_its_parameter_for_other_shapes(void **state) {
    tj_context *context = new_context(state);
    tj_script *script =
        tj_script_new(context, "def f(x, scale: Optional[Tensor] = None, shift: Optional[Tensor] = None):\n"
                               "    x = x if scale is None else x * scale\n"
                               "    return x if shift is None else x + shift\n");
    tj_tensor *x = pair(context, 2, 3);
    tj_function *function = tj_script_function(script, .inputs = tj_tuple(x, tj_named(x, "shift")));
    assert_elements(elements(context, tj_call(function, tj_tuple(tj_unsqueeze(x, 0), pair(context, 10, 10)))),
                    0, 12, 13);
    tj_context_free(context);
}

static void an_error_shows_the_function_the_line_and_the_column(void **state) {
    tj_context *context = new_context(state);
    tj_script *script = tj_script_new(context, "def g(x):\n    return x.sum(3)\ndef f(x):\n    return g(x)\n",
                                      .name = "m.py");
    assert_null(tj_script_function(script, .inputs = pair(context, 0, 0)));
    assert_string_equal(tj_context_error(context)->message,
                        "in g\n"
                        "        return x.sum(3)\n"
                        "                 ^\n"
                        "m.py:2:14: IndexError: axis 3 is out of range for 1 axes");
    tj_context_free(context);
}

#ifdef __SANITIZE_ADDRESS__
enum { SPARSER_EVERY = 12 };
#else
enum { SPARSER_EVERY = 10000 };
#endif

static bool run_text(tj_context *context) {
    tj_script *script = tj_script_new(context, "class M(nn.Module):\n"
                                               "    def __init__(self):\n"
                                               "        self.fc = nn.Linear(1, 1)\n"
                                               "    def forward(self, x):\n"
                                               "        kept = [x[0]]\n"
                                               "        for value in x:\n"
                                               "            if value < 0:\n"
                                               "                break\n"
                                               "            kept.append(value + kept[-1])\n"
                                               "        return {'y': self.fc(torch.stack(kept)[:, None])}\n");
    return tj_script_function(script, .inputs = pair(context, 1, 2));
}

static bool run_archive(tj_context *context) {
    tj_function *model = tj_load(context, TEST_SOURCE_FOLDER "/script/archives/scripted.pt",
                                 .inputs = tj_zeros(context, TJ_FLOAT32, TJ_LIST(1, 2)));
    return tj_load_weights(tj_function_module(model), TEST_SOURCE_FOLDER "/script/archives/state.pt");
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    bool (*const runs[])(tj_context *) = {run_text, run_archive};
    for (int i = 0; i < COUNT_OF(runs); i++)
        /* Under the address sanitizer an arena allocates for each item, so there are many thousands. */
        for (long refused = 1, done = false; !done; refused += 1 + refused / SPARSER_EVERY) {
            CountingAllocator counts = {.refused_call = refused};
            tj_context *context =
                tj_context_new(.device = TJ_REFERENCE, .allocator = counting_allocator(&counts));
            done = runs[i](context);
            assert_int_equal(done, counts.made < refused);
            if (!done) assert_int_equal(tj_context_error(context)->status, TJ_ERROR_MEMORY);
            tj_context_free(context);
            assert_int_equal(counts.live, 0);
        }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        ENV_TEST(a_trace_inlines_script_with_its_loop),
        ENV_TEST(script_calls_c_code_and_traced_functions),
        ENV_TEST(the_entry_and_the_method_can_be_chosen),
        ENV_TEST(training_mode_updates_statistics),
        ENV_TEST(weights_start_as_their_layers_and_init_functions_say),
        ENV_TEST(only_free_axes_stay_open),
        ENV_TEST(a_named_input_keeps_its_parameter_for_other_shapes),
        ENV_TEST(an_error_shows_the_function_the_line_and_the_column),
        cmocka_unit_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
