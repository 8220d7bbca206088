/* Attributes that change between calls, with state objects, other methods, traces and files.
 * cases/state.cases holds their meaning against PyTorch; the numbers here are worked out by hand.
 *
 * An argument is the folder that tests/interop/applications.py fills for Silero's voice detector. */
#include "tests/script/contexts.h"

#include <stdio.h>
#include <tracejit.h>

static const char *silero_folder;

/* Gives the sum of all inputs since the first or since `restart`, plus 100 for each call. */
static const char summing[] = "class M(nn.Module):\n"
                              "    def __init__(self):\n"
                              "        self.calls = 0\n"
                              "        self.total = torch.zeros(0)\n"
                              "    def forward(self, x):\n"
                              "        if len(self.total) == 0:\n"
                              "            self.total = torch.zeros_like(x)\n"
                              "        self.calls += 1\n"
                              "        self.total = self.total + x\n"
                              "        return self.total + 100 * self.calls\n"
                              "    def restart(self):\n"
                              "        self.calls = 0\n"
                              "        self.total = torch.zeros(0)\n";

static tj_function *function_of_text(tj_context *context, const char *text) {
    return tj_script_function(tj_script_new(context, text));
}

static tj_tensor *cell(tj_context *context, float x) {
    return tj_from_data(context, TJ_FLOAT32, TJ_LIST(1, 1), &x);
}

static double call(tj_function *function, float x) {
    tj_context *context = tj_module_context(tj_function_module(function));
    return array_double(elements(context, tj_call(function, cell(context, x))), 0);
}

/* On the module if there is no state object. */
static void run(tj_function *function, tj_state *own, const tj_array *inputs, int count, tj_array *output) {
    tj_error error;
    tj_status status = own ? tj_state_run(own, inputs, count, output, 1, .error = &error)
                           : tj_run(function, inputs, count, output, 1, .error = &error);
    if (status) fail_msg("%s", error.message);
}

static float step(tj_function *function, tj_state *own, float x) {
    float y = 0;
    run(function, own, &(tj_array){&x, TJ_FLOAT32, 2, {1, 1}}, 1, &(tj_array){&y, TJ_FLOAT32, 2, {1, 1}});
    return y;
}

static void each_state_object_has_its_own_attributes(void **state) {
    tj_context *context = new_context(state);
    tj_function *f = function_of_text(context, summing);
    tj_state *a = tj_state_new(f), *b = tj_state_new(f);
    assert_true(step(f, a, 1) == 101);
    assert_true(step(f, a, 2) == 203);
    assert_true(step(f, b, 10) == 110);
    tj_state *copy = tj_state_copy(a, NULL);
    assert_true(step(f, a, 3) == 306);
    assert_true(step(f, copy, 4) == 307);
    assert_true(step(f, b, 20) == 230);
    tj_state_reset(a);
    assert_true(step(f, a, 5) == 105);
    assert_true(step(f, NULL, 7) == 107);
    assert_true(step(f, b, 30) == 360);
    tj_state_reset(b);
    assert_true(step(f, b, 1) == 208);
    assert_int_equal(tj_function_statistic(f, TJ_STATISTIC_GRAPHS), 2);
    tj_state_free(a);
    tj_state_free(b);
    tj_state_free(copy);
    tj_context_free(context);
}

static void a_method_sees_and_changes_what_another_left(void **state) {
    tj_context *context = new_context(state);
    tj_function *f = function_of_text(context, summing), *restart = tj_method(f, "restart");
    for (int round = 0; round < 3; round++) {
        assert_ok(context_env(context), tj_call(restart, tj_empty_tuple(context)));
        assert_true(call(f, 1) == 101);
        assert_true(call(f, 2) == 203);
        assert_elements(elements(context, tj_weight(tj_function_module(f), "calls")), 0, 2);
    }
    tj_tensor *seen = tj_find(tj_buffers(tj_function_module(f)), "total");
    assert_elements(elements(context, seen), 0, 3);
    tj_call(restart, tj_empty_tuple(context));
    assert_null(tj_data(seen));
    assert_error(context_env(context), TJ_ERROR_ARGUMENT, "has changed its shape since");
    tj_context_free(context);
}

static void a_graph_does_not_keep_a_constant_that_a_method_sets(void **state) {
    tj_context *context = new_context(state);
    tj_function *f = function_of_text(context, "class M(nn.Module):\n"
                                               "    def __init__(self):\n"
                                               "        self.gain = 2.0\n"
                                               "    def forward(self, x):\n"
                                               "        return x * self.gain\n"
                                               "    def triple(self):\n"
                                               "        self.gain *= 3\n");
    assert_true(call(f, 1) == 2);
    tj_function *triple = tj_method(f, "triple");
    assert_true(call(f, 1) == 2);
    tj_call(triple, tj_empty_tuple(context));
    assert_true(call(f, 1) == 6);
    tj_call(triple, tj_empty_tuple(context));
    assert_true(call(f, 1) == 18);
    assert_int_equal(tj_function_statistic(f, TJ_STATISTIC_GRAPHS), 2);
    tj_context_free(context);
}

static void a_cache_grows_in_two_graphs(void **state) {
    tj_context *context = new_context(state);
    tj_function *f =
        function_of_text(context, "class M(nn.Module):\n"
                                  "    def __init__(self):\n"
                                  "        self.keys = self.values = None\n"
                                  "    def forward(self, x):\n"
                                  "        fresh = self.keys is None\n"
                                  "        self.keys = x if fresh else torch.cat([self.keys, x])\n"
                                  "        self.values = -x if fresh else torch.cat([self.values, -x])\n"
                                  "        return self.keys.t() @ self.values\n");
    tj_state *own = tj_state_new(f);
    for (int n = 1; n <= 12; n++) {
        int sum_of_squares = n * (n + 1) * (2 * n + 1) / 6;
        assert_true(step(f, own, (float)n) == (float)-sum_of_squares);
    }
    assert_int_equal(tj_function_statistic(f, TJ_STATISTIC_GRAPHS), 2);
    tj_state_free(own);
    tj_context_free(context);
}

static void a_method_that_only_reads_a_growing_cache_takes_one_graph(void **state) {
    tj_context *context = new_context(state);
    tj_function *f = function_of_text(context, "class M(nn.Module):\n"
                                               "    def __init__(self):\n"
                                               "        self.seen = torch.zeros(2, 1)\n"
                                               "    def forward(self, x):\n"
                                               "        return x + self.seen.sum()\n"
                                               "    def push(self, x):\n"
                                               "        self.seen = torch.cat([self.seen, x])\n");
    tj_function *push = tj_method(f, "push");
    for (int n = 1; n <= 8; n++) {
        assert_ok(context_env(context), tj_call(push, cell(context, (float)n)));
        assert_true(2 * call(f, 0) == n * (n + 1));
    }
    assert_int_equal(tj_function_statistic(f, TJ_STATISTIC_GRAPHS), 1);
    tj_context_free(context);
}

static void only_settled_state_is_quantized(void **state) {
    tj_context *context = new_context(state);
    tj_script *turning = tj_script_new(context, "class M(nn.Module):\n"
                                                "    def __init__(self):\n"
                                                "        self.up = False\n"
                                                "    def forward(self, x):\n"
                                                "        self.up = not self.up\n"
                                                "        return x if self.up else -x\n");
    assert_null(tj_quantize(tj_script_function(turning, .inputs = cell(context, 1)), TJ_INT8));
    assert_error(context_env(context), TJ_ERROR_UNSUPPORTED, "changes what the script's attributes hold");
    tj_function *f = function_of_text(context, summing);
    assert_true(call(f, 1) == 101);
    tj_function *narrow = tj_quantize(tj_reload(f, cell(context, 0)), TJ_INT8);
    assert_true(call(narrow, 2) == 203);
    assert_true(call(narrow, 3) == 306);
    tj_context_free(context);
}

static void a_buffer_that_only_the_first_call_writes_is_each_state_objects_own(void **state) {
    tj_context *context = new_context(state);
    tj_function *f = function_of_text(context, "class M(nn.Module):\n"
                                               "    def __init__(self):\n"
                                               "        self.first = torch.zeros(1, 1)\n"
                                               "        self.started = False\n"
                                               "    def forward(self, x):\n"
                                               "        if not self.started:\n"
                                               "            self.first.copy_(x)\n"
                                               "            self.started = True\n"
                                               "        return x - self.first\n");
    tj_state *a = tj_state_new(f), *b = tj_state_new(f);
    assert_true(step(f, a, 1) == 0);
    assert_true(step(f, b, 10) == 0);
    assert_true(step(f, a, 5) == 4);
    assert_true(step(f, b, 5) == -5);
    tj_state_free(a);
    tj_state_free(b);
    tj_context_free(context);
}

static void state_is_saved_once_it_has_settled(void **state) {
    tj_context *context = new_context(state);
    tj_function *f = function_of_text(context, summing);
    assert_true(call(f, 1) == 101);
    TestPath path = scratch_path("summing.tjm");
    assert_false(tj_save(f, path.text));
    assert_error(context_env(context), TJ_ERROR_UNSUPPORTED, "a call changes the shape of \"total\"");
    assert_ok(context_env(context), tj_save(tj_reload(f, cell(context, 0)), path.text));
    tj_function *loaded = tj_load(context, path.text);
    assert_true(call(loaded, 2) == 203);
    assert_true(call(loaded, 3) == 306);

    /* Weights that are put back have the shapes that they were saved with. */
    TestPath weights = scratch_path("summing.safetensors");
    tj_save_weights(tj_function_module(f), weights.text);
    tj_call(tj_method(f, "restart"), tj_empty_tuple(context));
    tj_load_weights(tj_function_module(f), weights.text);
    assert_true(call(f, 4) == 205);
    tj_context_free(context);
}

static tj_function *callee;

static tj_tensor *call_twice(tj_module *module, tj_tensor *x) {
    (void)module;
    return tj_call(callee, tj_call(callee, x));
}

static void a_trace_holds_the_attributes_that_it_saw(void **state) {
    tj_context *context = new_context(state);
    callee = function_of_text(context, summing);
    tj_function *early = tj_trace(tj_module_new(context), call_twice, cell(context, 0));
    assert_true(call(early, 1) == 302);
    assert_null(tj_call(early, cell(context, 1)));
    assert_error(context_env(context), TJ_ERROR_GUARD, "before a call changed the script's attributes");
    tj_function *settled = tj_trace(tj_module_new(context), call_twice, cell(context, 0));
    assert_true(call(settled, 1) == 906);
    tj_context_free(context);
}

static tj_tensor *loss_of_callee(tj_module *module, tj_tensor *x) {
    (void)module;
    return tj_call(callee, x);
}

static bool reduce_if_connected(void *is_connected, void *data, int64_t count, tj_dtype dtype) {
    (void)data, (void)count, (void)dtype;
    return *(const bool *)is_connected;
}

static void training_follows_the_attributes_and_a_failed_step_leaves_them(void **state) {
    tj_context *context = new_context(state);
    callee = function_of_text(context, "class M(nn.Module):\n"
                                       "    def __init__(self):\n"
                                       "        self.w = nn.Parameter(torch.zeros(1))\n"
                                       "        self.up = False\n"
                                       "    def forward(self, x):\n"
                                       "        self.up = not self.up\n"
                                       "        return (self.w * x).sum() * (3 if self.up else -1)\n");
    tj_module *module = tj_function_module(callee);
    bool is_connected = true;
    tj_trainer *trainer =
        tj_trainer_new(module, loss_of_callee, cell(context, 1), .optimizer = TJ_SGD,
                       .all_reduce = reduce_if_connected, .user = &is_connected, .world_size = 1);
    assert_ok(context_env(context), tj_train_step(trainer, cell(context, 1), 1));
    assert_elements(elements(context, tj_weight(module, "w")), 0, -3);
    is_connected = false;
    assert_null(tj_train_step(trainer, cell(context, 1), 1));
    assert_error(context_env(context), TJ_ERROR_IO, "the all-reduce failed");
    is_connected = true;
    assert_ok(context_env(context), tj_train_step(trainer, cell(context, 1), 1));
    assert_elements(elements(context, tj_weight(module, "w")), 0, -2);
    tj_context_free(context);
}

/* The gradient is that of 10 * w[0][1] + w[1][0], since the rest is detached. */
static void an_attribute_that_was_given_a_parameter_follows_its_training(void **state) {
    tj_context *context = new_context(state);
    callee = function_of_text(context, "class M(nn.Module):\n"
                                       "    def __init__(self):\n"
                                       "        self.w = nn.Parameter(torch.zeros(2, 2))\n"
                                       "        self.same = None\n"
                                       "        self.turned = torch.ones(2, 2)\n"
                                       "        self.detached = []\n"
                                       "    def forward(self, x):\n"
                                       "        if self.same is None:\n"
                                       "            self.same = self.w\n"
                                       "            self.turned = self.w.t()\n"
                                       "            self.detached.append(self.w.detach()[0])\n"
                                       "        y = 10 * self.same[0, 1] + self.turned[0, 1]\n"
                                       "        return (y * x).sum() + 1000 * self.detached[0][1]\n");
    tj_module *module = tj_function_module(callee);
    assert_true(call(callee, 1) == 0);
    tj_trainer *trainer = tj_trainer_new(module, loss_of_callee, cell(context, 1), .optimizer = TJ_SGD);
    assert_ok(context_env(context), tj_train_step(trainer, cell(context, 1), 1));
    assert_elements(elements(context, tj_weight(module, "w")), 0, 0, -10, -1, 0);
    assert_true(call(callee, 1) == -101 - 10000);
    tj_context_free(context);
}

static void a_check_leaves_the_attributes_alone(void **state) {
    tj_context *context = new_context(state);
    tj_function *f = tj_script_function(tj_script_new(context, summing), .inputs = cell(context, 1));
    const tj_check_report *report = tj_check_function(f, cell(context, 1));
    assert_ok(context_env(context), report);
    assert_true(report->passed);
    assert_true(call(f, 1) == 101);
    tj_context_free(context);
}

static void steady_calls_allocate_nothing(void **state) {
    (void)state;
    CountingAllocator counts = {0};
    tj_context *context = tj_context_new(.allocator = counting_allocator(&counts), .threads = 1);
    tj_function *f = function_of_text(context, summing);
    tj_state *streams[] = {tj_state_new(f), NULL};
    for (int i = 0; i < COUNT_OF(streams); i++) {
        long made = 0;
        for (int n = 1; n <= 20; n++) {
            assert_true(step(f, streams[i], 1) == 101 * (float)n);
            if (n == 4) made = counts.made;
        }
        assert_int_equal(counts.made, made);
    }
    tj_state_free(streams[0]);
    tj_context_free(context);
    assert_int_equal(counts.live, 0);
}

static void a_window_allocates_nothing_once_it_is_full(void **state) {
    (void)state;
    CountingAllocator counts = {0};
    tj_context *context = tj_context_new(.allocator = counting_allocator(&counts), .threads = 1);
    tj_function *f = function_of_text(context, "class M(nn.Module):\n"
                                               "    def __init__(self):\n"
                                               "        self.window = torch.zeros(0, 1)\n"
                                               "    def forward(self, x):\n"
                                               "        self.window = torch.cat([self.window, x])[-3:]\n"
                                               "        return self.window.sum(0, keepdim=True)\n");
    tj_state *streams[] = {tj_state_new(f), NULL};
    for (int i = 0; i < COUNT_OF(streams); i++) {
        long made = 0;
        for (int n = 1; n <= 12; n++) {
            assert_true(step(f, streams[i], (float)n) == (float)(n == 1 ? 1 : 3 * n - 3));
            if (n == 6) made = counts.made;
        }
        assert_int_equal(counts.made, made);
    }
    tj_state_free(streams[0]);
    tj_context_free(context);
    assert_int_equal(counts.live, 0);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    for (long refused = 1, done = false; !done; refused += 1 + refused / 24) {
        CountingAllocator counts = {.refused_call = refused};
        tj_context *context =
            tj_context_new(.device = TJ_REFERENCE, .allocator = counting_allocator(&counts));
        tj_function *f = function_of_text(context, summing);
        tj_call(f, cell(context, 1));
        tj_tensor *second = tj_call(f, cell(context, 2));
        done = counts.made < refused;
        if (second) assert_true(array_double(elements(context, second), 0) == 203);
        if (!second) assert_int_equal(tj_context_error(context)->status, TJ_ERROR_MEMORY);
        tj_context_free(context);
        assert_int_equal(counts.live, 0);
    }
}

/* ---- Silero */

enum { FRAMES = 200, SETTLING_FRAMES = 4 };

static const float *silero_array(tj_context *context, const char *stem, int64_t rate, int64_t count) {
    char path[512];
    snprintf(path, sizeof path, "%s/%s_%d.npy", silero_folder, stem, (int)rate);
    const Array *array = elements(context, tj_load_tensor(context, path));
    assert_int_equal(array->count, count);
    return array->data;
}

static void stream(tj_function *model, tj_state *own, int64_t rate, const CountingAllocator *counts) {
    tj_context *context = tj_module_context(tj_function_module(model));
    int64_t samples = rate * 32 / 1000;
    const float *sound = silero_array(context, "sound", rate, FRAMES * samples);
    const float *expected = silero_array(context, "speech", rate, FRAMES);
    long made = 0;
    for (int frame = 0; frame < FRAMES; frame++) {
        float speech = -1;
        tj_array inputs[] = {{(void *)(sound + frame * samples), TJ_FLOAT32, 2, {1, samples}},
                             {&rate, TJ_INT64}};
        run(model, own, inputs, 2, &(tj_array){&speech, TJ_FLOAT32, 2, {1, 1}});
        assert_float_equal(speech, expected[frame], 1e-4);
        if (frame < SETTLING_FRAMES) made = counts->made;
    }
    assert_int_equal(counts->made, made);
}

/* The model starts again by itself when the rate changes. */
static void silero_streams_as_in_pytorch(void **state) {
    (void)state;
    CountingAllocator counts = {0};
    tj_context *context = tj_context_new(.allocator = counting_allocator(&counts), .threads = 1);
    char path[512];
    snprintf(path, sizeof path, "%s/model.pt", silero_folder);
    tj_function *model = tj_load(context, path);
    assert_ok(context_env(context), model);
    tj_state *streams[] = {tj_state_new(model), NULL};
    for (int i = 0; i < COUNT_OF(streams); i++) {
        stream(model, streams[i], 16000, &counts);
        stream(model, streams[i], 8000, &counts);
        stream(model, streams[i], 16000, &counts);
    }
    assert_ok(context_env(context), tj_call(tj_method(model, "reset_states"), tj_empty_tuple(context)));
    stream(model, NULL, 16000, &counts);
    tj_state_free(streams[0]);
    tj_context_free(context);
    assert_int_equal(counts.live, 0);
}

int main(int argc, char **argv) {
    const struct CMUnitTest silero[] = {cmocka_unit_test(silero_streams_as_in_pytorch)};
    silero_folder = argv[1];
    if (argc > 1) return cmocka_run_group_tests(silero, NULL, NULL);
    const struct CMUnitTest tests[] = {
        ENV_TEST(each_state_object_has_its_own_attributes),
        ENV_TEST(a_method_sees_and_changes_what_another_left),
        ENV_TEST(a_graph_does_not_keep_a_constant_that_a_method_sets),
        ENV_TEST(a_cache_grows_in_two_graphs),
        ENV_TEST(a_method_that_only_reads_a_growing_cache_takes_one_graph),
        ENV_TEST(only_settled_state_is_quantized),
        ENV_TEST(a_buffer_that_only_the_first_call_writes_is_each_state_objects_own),
        ENV_TEST(state_is_saved_once_it_has_settled),
        ENV_TEST(a_trace_holds_the_attributes_that_it_saw),
        ENV_TEST(training_follows_the_attributes_and_a_failed_step_leaves_them),
        ENV_TEST(an_attribute_that_was_given_a_parameter_follows_its_training),
        ENV_TEST(a_check_leaves_the_attributes_alone),
        cmocka_unit_test(steady_calls_allocate_nothing),
        cmocka_unit_test(a_window_allocates_nothing_once_it_is_full),
        cmocka_unit_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
