/* Memory stays flat, and each allocation can fail without a crash, a wrong answer or a leak. */
#include "tests/tracer/custom_ops.h"
#include "tests/tracer/fixture.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

/* The sanitizers hold freed memory back, and find a leak in a tenth of the rounds. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
enum { SANITIZED = 1 };
#else
enum { SANITIZED = 0 };
#endif

/* Without the pages of files, which the system drops and reads again as it likes, or those of the heap that
 * are free, and with those that are swapped out. This file counts pages exactly, and /proc/self/statm does
 * not. */
static long resident_bytes(void) {
    char line[100];
    long kilobytes = 0;
    (void)malloc_trim(0);
    FILE *file = fopen("/proc/self/smaps", "r");
    assert_non_null(file);
    while (fgets(line, sizeof line, file))
        if (strstr(line, "Anonymous:") == line || strstr(line, "Swap:") == line)
            kilobytes += strtol(strchr(line, ' '), NULL, 10);
    (void)fclose(file);
    assert_true(kilobytes > 0);
    return kilobytes << 10;
}

/* Runs the round a tenth as often to settle, then `count` times. */
static void assert_flat(Fixture *f, int count, void (*round)(Fixture *f, void *user), void *user) {
    if (SANITIZED) count /= 10;
    tj_scope scope = tj_scope_begin(f->context);
    long live = 0, resident = 0;
    for (int i = -count / 10; i < count; i++) {
        if (i == 0) live = f->counts.live, resident = resident_bytes();
        round(f, user);
        tj_scope_end(scope, NULL);
    }
    assert_null(tj_context_error(f->context));
    assert_int_equal(f->counts.live, live);
    long grown = resident_bytes() - resident;
    if (!SANITIZED && grown >= 512 << 10) fail_msg("%d rounds took %ld more bytes", count, grown);
}

static tj_tensor *small_loss(tj_module *m, tj_tensor *x) {
    tj_tensor *hidden = tj_dropout(m, tj_batch_norm(m, "norm", tj_linear(m, "fc", x, .out = 2)), 0.5);
    return tj_mse_loss(hidden, x);
}

static tj_tensor *small_batch(tj_context *context) {
    return tj_reshape(vector(context, 1, 2, 3, 5), TJ_LIST(2, 2));
}

static void take_a_step(Fixture *f, void *trainer) {
    tj_train_step(trainer, small_batch(f->context), 1e-3);
}

static void training_steps_leave_memory_flat(void **state) {
    Fixture *f = *state;
    tj_set_training(f->module, true);
    assert_flat(f, 10000, take_a_step,
                tj_trainer_new(f->module, small_loss, small_batch(f->context), .optimizer = TJ_ADAM,
                               .device = TJ_CPU));
}

static void trace_compile_and_free(Fixture *f, void *user) {
    (void)user;
    tj_module *module = tj_module_new(f->context);
    tj_function *traced = tj_trace(module, small_loss, small_batch(f->context)),
                *compiled = tj_compile(traced, .device = TJ_CPU);
    tj_module_free(module);
    tj_function_free(traced);
    tj_call(compiled, small_batch(f->context));
    tj_function_free(compiled);
}

static void tracing_and_compiling_leave_memory_flat(void **state) {
    assert_flat(*state, 1000, trace_compile_and_free, NULL);
}

/* ---- Allocations that fail */

static tj_tensor *is_small(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_lt(tj_sum(x), 5);
}

static tj_tensor *add_to_first(tj_module *m, tj_tensor *x) {
    tj_assign(tj_select(x, 0, 0),
              tj_add(tj_select(x, 0, 0), tj_parameter(m, "step", TJ_SCALAR, .init = TJ_CONSTANT(2))));
    return x;
}

static tj_tensor *branch_and_loop(tj_module *m, tj_tensor *x) {
    x = tj_if(m, is_small(m, x), add_to_first, NULL, tj_mul(x, tj_size(x, 0)));
    return tj_number(tj_sum(x)) > 0 ? tj_while(m, is_small, add_to_first, x) : x;
}

static double trace_and_call(tj_context *c) {
    tj_function *traced =
        tj_trace(tj_module_new(c), branch_and_loop, tj_dynamic(vector(c, 1), 0, "n"), .retrace = true);
    return tj_number(tj_sum(tj_call(traced, vector(c, 1, 0))));
}

static double run_layers(tj_context *c) {
    tj_module *m = tj_module_new(c, .training = true);
    tj_tensor *x = tj_conv(m, "conv", tj_unsqueeze(small_batch(c), 0), .out = 2, .kernel = 1);
    x = tj_item(tj_gru(m, "gru", tj_max_pool(tj_batch_norm(m, "norm", x), .kernel = 1), .hidden = 1), 0);
    x = tj_cat(tj_chunk(tj_item(tj_lstm(m, "lstm", x, .hidden = 2), 0), 2, -1), 0);
    return tj_number(tj_std(tj_from_dlpack(c, tj_to_dlpack(x))));
}

static tj_tensor *tiny_loss(tj_module *m, tj_tensor *x) {
    return tj_linear(m, "fc", tj_dropout(m, x, 0.5), .out = 1, .no_bias = true);
}

static double save_and_load(tj_context *c) {
    TestPath path = scratch_path("model.tjm");
    tj_module *m = tj_module_new(c);
    tj_set_weights(m, tj_named(tj_ones(c, TJ_FLOAT64, TJ_LIST(1, 2)), "fc.weight"));
    tj_save(tj_trace(m, tiny_loss, vector(c, 1, 2)), path.text);
    return tj_number(tj_item(tj_call(tj_gradient(tj_load(c, path.text)), vector(c, 3, 4)), 0));
}

static double train_and_resume(tj_context *c) {
    TestPath path = scratch_path("checkpoint.safetensors");
    tj_module *m = tj_module_new(c, .training = true);
    tj_trainer *trainer = tj_trainer_new(m, tiny_loss, vector(c, 1, 2), .momentum = 0.5, .accumulate = 2);
    tj_train_step(trainer, vector(c, 1, 2), 0.1);
    tj_save_checkpoint(trainer, path.text);
    tj_load_checkpoint(trainer, path.text);
    tj_train_step(trainer, vector(c, 1, 2), 0.1);
    return tj_number(tj_sum(tj_parameters(m)));
}

static tj_tensor *custom_cube(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_custom("test.cube", x);
}

static double use_custom_ops(tj_context *c) {
    register_test_ops(c, NULL);
    tj_function *function = tj_load(c, TEST_SOURCE_FOLDER "/tracer/data/custom.tjm");
    tj_save(function, scratch_path("custom.onnx").text);
    return tj_number(
               tj_sum(tj_item(tj_call(tj_load(c, scratch_path("custom.onnx").text), vector(c, 2)), 0))) +
           tj_number(tj_item(tj_apply_gradient(tj_module_new(c), custom_cube, vector(c, 2), NULL), 1));
}

static tj_tensor *embed_and_project(tj_module *m, tj_tensor *ids) {
    return tj_linear(m, "fc", tj_embedding(m, "embed", ids, .count = 130, .width = 32), .out = 129);
}

static double quantize_and_call(tj_context *c) {
    tj_tensor *ids = tj_cast(vector(c, 1, 129), TJ_INT64);
    tj_function *function = tj_trace(tj_module_new(c), embed_and_project, ids);
    return tj_number(tj_sum(tj_call(tj_quantize(function, TJ_INT4), ids)));
}

/* Refuses each allocation in turn, until the work needs no more than have been granted. */
static void refuse_each_allocation(double (*work)(tj_context *context)) {
    double expected = 0;
    for (long refused = 0, needed = 1; refused <= needed; refused++) {
        CountingAllocator counts = {.refused_call = refused};
        tj_context *context =
            tj_context_new(.device = TJ_REFERENCE, .allocator = counting_allocator(&counts));
        double result = work(context);
        const tj_error *error = tj_context_error(context);
        if (refused == 0) expected = result, needed = counts.made;
        if (error ? refused == 0 || error->status != TJ_ERROR_MEMORY : result != expected)
            fail_msg("allocation %ld: %s", refused, error ? error->message : "a wrong answer");
        tj_context_free(context);
        if (counts.live) fail_msg("allocation %ld: %ld leaked", refused, (long)counts.live);
    }
    assert_true(expected != 0);
}

static void any_allocation_can_fail(void **state) {
    (void)state;
    refuse_each_allocation(trace_and_call);
    refuse_each_allocation(run_layers);
    refuse_each_allocation(save_and_load);
    refuse_each_allocation(train_and_resume);
    refuse_each_allocation(use_custom_ops);
    refuse_each_allocation(quantize_and_call);
}

int main(void) {
    /* The system may otherwise make a huge page of small ones at any moment, and fill the gaps. */
    (void)prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(training_steps_leave_memory_flat),
        CONTEXT_TEST(tracing_and_compiling_leave_memory_flat),
        CONTEXT_TEST(any_allocation_can_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
