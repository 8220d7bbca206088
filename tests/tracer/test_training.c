/* Gradients, optimizers, checkpoints and data parallelism. */
#include "tests/tracer/fixture.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>

enum { BATCH_COUNT = 6 };

/* The model of tests/record/api_cases.py. */
static tj_tensor *classifier_loss(tj_module *m, tj_tensor *batch) {
    tj_tensor *hidden = tj_tanh(tj_linear(m, "0", tj_item(batch, 0), .out = 3));
    return tj_cross_entropy(tj_linear(m, "2", hidden, .out = 2), tj_item(batch, 1));
}

static tj_tensor *batch_at(tj_tensor *data, int step) {
    return tj_tuple(tj_select(tj_find(data, "batches"), 0, step % BATCH_COUNT),
                    tj_select(tj_find(data, "labels"), 0, step % BATCH_COUNT));
}

static tj_module *first_module(tj_tensor *data) {
    tj_module *module = tj_module_new(tj_context_of(data), .dtype = TJ_FLOAT64);
    tj_set_weights(module, expected_under(data, "first/"));
    return module;
}

static void check_weights(tj_tensor *expected, tj_module *module, const char *what) {
    assert_int_equal(tj_count(expected), 4);
    for (int i = 0; i < tj_count(expected); i++)
        check_alike(tj_module_context(module), tj_item(expected, i),
                    tj_weight(module, tj_name(tj_item(expected, i))), false, what, __FILE__, __LINE__);
}

static void optimizers_match_pytorch(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    const struct {
        const char *name;
        const tj_trainer_options *options;
    } rows[] = {
#define ROW(name, ...) {name "/", TJ_OPTIONS(tj_trainer_options, __VA_ARGS__)}
        ROW("sgd", .optimizer = TJ_SGD),
        ROW("momentum", .momentum = 0.9, .weight_decay = 0.1),
        ROW("nesterov", .momentum = 0.9, .nesterov = true),
        ROW("adam", .optimizer = TJ_ADAM, .beta1 = TJ_OPERAND(0), .beta2 = TJ_OPERAND(0.9), .epsilon = 1e-3,
            .weight_decay = 0.1),
        ROW("adamw", .optimizer = TJ_ADAMW, .weight_decay = 0.1),
        ROW("adamw", .optimizer = TJ_ADAMW, .weight_decay = 0.1, .device = TJ_CPU),
        ROW("lamb", .optimizer = TJ_LAMB, .weight_decay = 0.1),
        ROW("clipped", .clip_norm = 0.3),
        ROW("accumulated", .optimizer = TJ_ADAM, .accumulate = 3),
        ROW("accumulated", .optimizer = TJ_ADAM, .accumulate = 3, .device = TJ_CPU),
#undef ROW
    };
    tj_tensor *data = expected_under(load_expected(c), "training/");
    for (int i = 0; i < COUNT_OF(rows); i++) {
        tj_module *module = first_module(data);
        tj_trainer *trainer =
            tj_trainer_new_at(TJ_HERE, module, classifier_loss, batch_at(data, 0), rows[i].options);
        for (int step = 0; step < BATCH_COUNT; step++)
            tj_train_step(trainer, batch_at(data, step), 0.1 / (1 + step));
        check_weights(expected_under(data, rows[i].name), module, rows[i].name);
    }
}

static void add_groups(tj_trainer *trainer) {
    assert_true(tj_add_parameter_group(trainer, "0", .rate_factor = 0.1));
    assert_true(tj_add_parameter_group(trainer, "2.weight", .rate_factor = 2, .weight_decay = 0.5));
    assert_true(tj_add_parameter_group(trainer, "*.bias", .weight_decay = 0));
}

/* The run is broken off half way, and goes on from its checkpoint. */
static void parameter_groups_match_pytorch(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    tj_tensor *data = expected_under(load_expected(c), "training/");
    TestPath path = scratch_path("groups.safetensors");
    for (int accumulate = 1; accumulate <= 3; accumulate += 2) {
        tj_module *module = NULL;
        for (int half = 0; half < 2; half++) {
            module = first_module(data);
            tj_trainer *trainer = tj_trainer_new(
                module, classifier_loss, batch_at(data, 0), .optimizer = TJ_ADAMW, .weight_decay = 0.1,
                .accumulate = accumulate, .device = half ? TJ_CPU : TJ_REFERENCE);
            add_groups(trainer);
            if (half) tj_load_checkpoint(trainer, path.text);
            for (int step = 3 * half; step < 3 * half + 3; step++)
                tj_train_step(trainer, batch_at(data, step), 0.1 / (1 + step));
            assert_true(tj_save_checkpoint(trainer, path.text));
        }
        check_weights(expected_under(data, accumulate > 1 ? "accumulated_groups/" : "groups/"), module,
                      "groups");
    }
}

static tj_tensor *two_layers(tj_module *m, tj_tensor *x) {
    tj_buffer(m, "count", TJ_SCALAR);
    tj_tensor *sum =
        tj_add(tj_parameter(m, "layer[1].w", TJ_SCALAR), tj_parameter(m, "layer[1]0.w", TJ_SCALAR));
    return tj_mul(sum, x);
}

static void a_group_counts_from_the_next_step_and_must_match(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_trainer *trainer = tj_trainer_new(f->module, two_layers, vector(c, 1));
    tj_train_step(trainer, vector(c, 1), 1);
    tj_add_parameter_group(trainer, "layer[1]", .rate_factor = 0);
    assert_call_refused(c, tj_add_parameter_group(trainer, "*, layer", .rate_factor = 5), TJ_ERROR_ARGUMENT,
                        "no parameter of the module matches \"layer\"");
    assert_call_refused(c, tj_add_parameter_group(trainer, "count"), TJ_ERROR_ARGUMENT, "matches \"count\"");
    assert_call_refused(c, tj_add_parameter_group(trainer, NULL), TJ_ERROR_ARGUMENT, "needs names");
    assert_call_refused(c, tj_add_parameter_group(trainer, "*", .rate_factor = -1), TJ_ERROR_ARGUMENT,
                        "rate_factor");
    tj_train_step(trainer, vector(c, 1), 1);
    assert_tensor(c, tj_weight(f->module, "layer[1].w"), -1);
    assert_tensor(c, tj_weight(f->module, "layer[1]0.w"), -2);
}

static void label_smoothing_is_a_share_and_only_for_cross_entropy(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    tj_tensor *x = vector(c, 1, 2), *label = tj_zeros(c, TJ_INT64, TJ_SCALAR);
    assert_call_refused(c, tj_cross_entropy(x, label, .label_smoothing = 1.5), TJ_ERROR_ARGUMENT,
                        "from 0 to 1");
    assert_call_refused(c, tj_nll_loss(x, label, .label_smoothing = 0.1), TJ_ERROR_ARGUMENT,
                        "is for tj_cross_entropy");
}

/* ---- Gradients */

static tj_tensor *broadcast_sums(tj_module *m, tj_tensor *z) {
    tj_tensor *zeros = tj_zeros(tj_module_context(m), TJ_FLOAT32, TJ_LIST(1000));
    return tj_add(tj_sum(tj_sub(tj_exp(z), 0)), tj_sum(tj_sub(tj_exp(z), zeros)));
}

static void a_gradient_counts_every_broadcast_element(void **state) {
    Fixture *f = *state;
    tj_tensor *z = tj_named(tj_ones(f->context, TJ_FLOAT32, TJ_SCALAR), "z");
    tj_function *gradient = tj_compile(tj_gradient(tj_trace(f->module, broadcast_sums, z)), .device = TJ_CPU);
    assert_within(tj_number(tj_find(tj_call(gradient, z), "z.grad")), 2721.0, 0.01);
    assert_within(tj_number(tj_find(tj_apply_gradient(f->module, broadcast_sums, z, NULL), "z.grad")), 2721.0,
                  0.01);
}

static tj_tensor *is_small(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_lt(x, 10);
}

static tj_tensor *grow(tj_module *m, tj_tensor *x) {
    return tj_mul(x, tj_parameter(m, "rate", TJ_SCALAR, .init = TJ_CONSTANT(2)));
}

static tj_tensor *grow_until_large(tj_module *m, tj_tensor *x) {
    return tj_while(m, is_small, grow, x);
}

static tj_tensor *grow_in_c(tj_module *m, tj_tensor *x) {
    while (tj_integer(is_small(m, x)))
        x = grow(m, x);
    return x;
}

/* From 3 the result is x * rate^2, and from 1 it is x * rate^4. The seed is 10. */
static void gradients_follow_loops_eagerly_and_traced(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_forward ways[] = {grow_until_large, grow_in_c};
    for (int i = 0; i < COUNT_OF(ways); i++) {
        tj_function *gradient =
            tj_gradient(tj_trace(f->module, ways[i], vector(c, 3), .retrace = true), .seeds = true);
        tj_tensor *traced = tj_call(gradient, tj_tuple(vector(c, 3), vector(c, 10)));
        assert_tensor(c, tj_find(traced, "input_0.grad"), 40);
        assert_tensor(c, tj_find(traced, "rate.grad"), 120);
        traced = tj_call(gradient, tj_tuple(vector(c, 1), vector(c, 10)));
        assert_tensor(c, tj_find(traced, "rate.grad"), 320);
        assert_identical(c, traced, tj_apply_gradient(f->module, ways[i], vector(c, 1), vector(c, 10)));
    }
}

static tj_tensor *three_terms(tj_module *m, tj_tensor *x) {
    tj_tensor *unreached = tj_detach(grow(tj_child(m, "unreached"), x));
    return tj_add(tj_add(grow(tj_child(m, "trained"), x), grow(tj_child(m, "frozen"), x)), unreached);
}

static void frozen_and_unreached_parameters_stay(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_set_frozen(tj_child(f->module, "frozen"), NULL, true);
    tj_trainer *trainer = tj_trainer_new(f->module, three_terms, vector(c, 1), .weight_decay = 0.5);
    tj_tensor *before = tj_clone(tj_weight(f->module, "trained.rate"));
    assert_tensor(c, tj_train_step(trainer, vector(c, 1), 0.25), 6);
    assert_tensor(c, tj_weight(f->module, "trained.rate"), 1.5);
    assert_tensor(c, tj_weight(f->module, "frozen.rate"), 2);
    assert_tensor(c, tj_weight(f->module, "unreached.rate"), 2);
    assert_tensor(c, before, 2);
    assert_call_refused(c, tj_train_step(trainer, vector(c, 1), -1), TJ_ERROR_ARGUMENT, "learning_rate");
    assert_call_refused(c, tj_train_step(trainer, vector(c, 1, 2), 1), TJ_ERROR_ARGUMENT,
                        "the loss must be one float, not f32[2]");
    assert_int_equal(tj_trainer_steps(trainer), 1);
    tj_set_frozen(f->module, "trained.rate", true);
    assert_call_refused(c, tj_trainer_new(f->module, three_terms, vector(c, 1)), TJ_ERROR_ARGUMENT,
                        "depends on no parameter");
    assert_call_refused(c, tj_trainer_new(f->module, grow, vector(c, 1), .beta2 = TJ_OPERAND(1)),
                        TJ_ERROR_ARGUMENT, "beta2");
}

/* Only a batch of two reaches the inner layers, which are therefore made in a later trace. */
static tj_tensor *trunk_and_head(tj_module *m, tj_tensor *x) {
    tj_tensor *y = tj_add(grow(tj_child(m, "trunk"), x), grow(tj_child(m, "head"), x));
    if (tj_size(x, 0) == 2)
        y = tj_add(y, tj_add(grow(tj_child(m, "trunk.inner"), x), grow(tj_child(m, "head.inner"), x)));
    return tj_sum(y);
}

static void trainers_and_gradients_keep_their_parameters(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    for (int accumulate = 1; accumulate <= 2; accumulate++) {
        tj_module *m = tj_module_new(c);
        tj_set_frozen(tj_child(m, "trunk"), NULL, true);
        tj_trainer *trainer = tj_trainer_new(m, trunk_and_head, vector(c, 1), .accumulate = accumulate);
        tj_function *gradient = tj_gradient(tj_trace(m, trunk_and_head, vector(c, 1), .retrace = true));
        tj_set_frozen(m, "trunk", false);
        tj_set_frozen(m, "head", true);
        for (int i = 0; i < accumulate; i++)
            tj_train_step(trainer, vector(c, 1, 2), 0.5);
        assert_tensor(c, tj_weight(m, "trunk.rate"), 2);
        assert_tensor(c, tj_weight(m, "trunk.inner.rate"), 2);
        assert_tensor(c, tj_weight(m, "head.rate"), 0.5);
        assert_tensor(c, tj_weight(m, "head.inner.rate"), 0.5);
        tj_tensor *gradients = tj_call(gradient, vector(c, 1, 2));
        assert_tensor(c, tj_find(gradients, "head.rate.grad"), 3);
        assert_tensor(c, tj_find(gradients, "head.inner.rate.grad"), 3);
        assert_int_equal(tj_count(gradients), 4);
    }
}

/* With a constant gradient, each of Adam's corrected updates is the learning rate, whenever the first comes.
 */
static void a_parameter_that_sits_out_updates_counts_only_its_own(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    for (int accumulate = 1; accumulate <= 2; accumulate++) {
        tj_module *m = tj_module_new(c);
        tj_trainer *trainer = tj_trainer_new(m, trunk_and_head, vector(c, 1), .optimizer = TJ_ADAM,
                                             .accumulate = accumulate, .device = TJ_CPU);
        for (int update = 0; update < 6; update++)
            for (int i = 0; i < accumulate; i++)
                tj_train_step(trainer, update % 3 == 1 ? vector(c, 0.5F, 0.5F) : vector(c, 1), 0.125);
        assert_tensor(c, tj_weight(m, "head.rate"), 2 - 6 * 0.125);
        assert_tensor(c, tj_weight(m, "head.inner.rate"), 2 - 2 * 0.125);
    }
}

static tj_tensor *cube(tj_module *m, tj_tensor *x) {
    (void)m;
    return tj_named(tj_mul(x, tj_mul(x, x)), "y");
}

static void a_gradient_has_a_gradient_under_another_name(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_tensor *x = tj_named(vector(c, 1, 2), "x");
    tj_function *traced = tj_trace(f->module, cube, x, .retrace = true), *first = tj_gradient(traced);
    tj_tensor *results = tj_call(tj_gradient(first), x);
    assert_tensor(c, tj_find(results, "x.grad"), 3, 12);
    assert_tensor(c, tj_find(results, "x.grad2"), 3 + 6, 12 + 12);

    tj_function *second = tj_gradient(first, .of = "x.grad");
    assert_tensor(c, tj_find(tj_call(second, x), "x.grad2"), 6, 12);
    assert_tensor(c, tj_find(tj_call(second, vector(c, 5)), "x.grad2"), 30);
    assert_tensor(c, tj_find(tj_call(tj_gradient(second, .of = "x.grad2"), x), "x.grad3"), 6, 6);
    results = tj_call(tj_gradient(first, .of = "x.grad", .seeds = true), tj_tuple(x, vector(c, 10, 0)));
    assert_tensor(c, tj_find(results, "x.grad2"), 60, 0);

    tj_function *seeded = tj_gradient(tj_gradient(traced, .seeds = true), .seeds = true);
    assert_string_equal(tj_function_input(seeded, 1)->name, "y.seed");
    assert_string_equal(tj_function_input(seeded, 2)->name, "y.seed2");
    assert_call_refused(c, tj_gradient(first, .of = "z"), TJ_ERROR_ARGUMENT, "no float output \"z\"");
}

static void a_label_out_of_range_updates_nothing(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    tj_tensor *data = expected_under(load_expected(c), "training/"), *batch = batch_at(data, 0);
    tj_module *module = first_module(data);
    tj_trainer *trainer = tj_trainer_new(module, classifier_loss, batch, .device = TJ_CPU);
    assert_call_refused(c,
                        tj_train_step(trainer, tj_tuple(tj_item(batch, 0), tj_add(tj_item(batch, 1), 2)), 1),
                        TJ_ERROR_ARGUMENT, "");
    check_weights(expected_under(data, "first/"), module, "first");
}

/* ---- Checkpoints */

static tj_tensor *noisy_loss(tj_module *m, tj_tensor *batch) {
    tj_tensor *x = tj_dropout(m, tj_batch_norm(m, "norm", tj_item(batch, 0)), 0.25);
    return classifier_loss(m, tj_tuple(x, tj_item(batch, 1)));
}

static void a_resumed_run_equals_an_unbroken_one(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    tj_tensor *data = expected_under(load_expected(c), "training/");
    TestPath path = scratch_path("resume.safetensors");
    for (int accumulate = 1; accumulate <= 2; accumulate++) {
        tj_module *modules[2];
        for (int resumed = 0; resumed < 2; resumed++) {
            tj_seed(c, (uint64_t)resumed);
            modules[resumed] = tj_module_new(c, .dtype = TJ_FLOAT64, .training = true);
            tj_trainer *trainer =
                tj_trainer_new(modules[resumed], noisy_loss, batch_at(data, 0), .optimizer = TJ_ADAM,
                               .accumulate = accumulate, .device = TJ_CPU);
            if (resumed) tj_load_checkpoint(trainer, path.text);
            assert_int_equal(tj_trainer_steps(trainer), resumed ? 3 : 0);
            for (int step = (int)tj_trainer_steps(trainer); step < 8; step++) {
                if (step == 3 && !resumed) tj_save_checkpoint(trainer, path.text);
                tj_train_step(trainer, batch_at(data, step), 0.1);
            }
        }
        assert_identical(c, tj_parameters(modules[0]), tj_parameters(modules[1]));
        assert_identical(c, tj_buffers(modules[0]), tj_buffers(modules[1]));
    }
}

/* The file is from the first release, after three of the steps that optimizers_match_pytorch takes with
 * AdamW. */
static void a_checkpoint_of_version_1_resumes(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    const char *path = TEST_SOURCE_FOLDER "/tracer/data/checkpoint-1.safetensors";
    tj_tensor *data = expected_under(load_expected(c), "training/");
    tj_module *module = tj_module_new(c, .dtype = TJ_FLOAT64);
    tj_trainer *trainer = tj_trainer_new(module, classifier_loss, batch_at(data, 0), .optimizer = TJ_ADAMW,
                                         .weight_decay = 0.1);
    tj_load_checkpoint(trainer, path);
    for (int step = 3; step < BATCH_COUNT; step++)
        tj_train_step(trainer, batch_at(data, step), 0.1 / (1 + step));
    check_weights(expected_under(data, "adamw/"), module, "resumed");

    assert_call_refused(c,
                        tj_load_checkpoint(tj_trainer_new(module, classifier_loss, batch_at(data, 0)), path),
                        TJ_ERROR_ARGUMENT, "is of adamw, but the trainer uses sgd");
    tj_save_weights(module, scratch_path("weights.safetensors").text);
    assert_call_refused(c, tj_load_checkpoint(trainer, scratch_path("weights.safetensors").text),
                        TJ_ERROR_FORMAT, "not a checkpoint");
    check_weights(expected_under(data, "adamw/"), module, "kept");
    assert_true(tj_load_weights(module, path));
}

static void keep_warning(void *user, tj_log_level level, const char *message) {
    if (level == TJ_LOG_WARNING) (void)snprintf(user, 512, "%s", message);
}

static void a_checkpoint_keeps_notes_and_tells_of_other_options(void **state) {
    (void)state;
    char warning[512] = "";
    tj_context *c = tj_context_new(.log = keep_warning, .log_user = warning);
    tj_tensor *batch = batch_at(expected_under(load_expected(c), "training/"), 0);
    tj_module *module = tj_module_new(c, .dtype = TJ_FLOAT64);
    tj_trainer *trainer = tj_trainer_new(module, classifier_loss, batch, .weight_decay = 0.25);
    TestPath path = scratch_path("notes.safetensors");
    tj_set_trainer_note(trainer, "optimizer", "first");
    tj_set_trainer_note(trainer, "optimizer", "second");
    assert_true(tj_save_checkpoint(trainer, path.text) && tj_load_checkpoint(trainer, path.text));
    assert_string_equal(tj_checkpoint_note(c, path.text, "optimizer"), "second");
    assert_null(tj_checkpoint_note(c, path.text, "absent"));
    assert_string_equal(warning, "");
    assert_true(tj_load_checkpoint(tj_trainer_new(module, classifier_loss, batch), path.text));
    assert_non_null(strstr(warning, "weight_decay=0.25"));
    tj_context_free(c);
}

/* ---- Steps that fail */

/* A world of one rank, whose link spoils the data and fails when `countdown` reaches zero. */
static bool unreliable_sum(void *countdown, void *data, int64_t count, tj_dtype dtype) {
    if (--*(int *)countdown != 0) return true;
    memset(data, 0x7f, (size_t)count * tj_dtype_size(dtype));
    return false;
}

static void a_step_whose_all_reduce_fails_can_be_taken_again(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    tj_tensor *data = expected_under(load_expected(c), "training/");
    tj_module *modules[2];
    for (int fails = 0; fails < 2; fails++) {
        int countdown = 0;
        tj_seed(c, 1);
        modules[fails] = tj_module_new(c, .dtype = TJ_FLOAT64, .training = true);
        tj_trainer *trainer =
            tj_trainer_new(modules[fails], noisy_loss, batch_at(data, 0), .accumulate = 2, .device = TJ_CPU,
                           .all_reduce = unreliable_sum, .user = &countdown, .world_size = 1);
        for (int step = 0; step < 4; step++) {
            if (fails && step == 1) {
                countdown = 2;
                assert_call_refused(c, tj_train_step(trainer, batch_at(data, step), 0.1), TJ_ERROR_IO,
                                    "all-reduce");
            }
            assert_int_equal(tj_trainer_steps(trainer), step);
            tj_train_step(trainer, batch_at(data, step), 0.1);
        }
    }
    assert_identical(c, tj_parameters(modules[0]), tj_parameters(modules[1]));
    assert_identical(c, tj_buffers(modules[0]), tj_buffers(modules[1]));
}

static void gathered_gradients_resume_only_on_their_own_rank(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    TestPath path = scratch_path("rank.safetensors");
    int countdown = 0;
    tj_trainer *ranks[2];
    for (int rank = 0; rank < 2; rank++)
        ranks[rank] =
            tj_trainer_new(tj_module_new(c), grow, vector(c, 1), .accumulate = 2,
                           .all_reduce = unreliable_sum, .user = &countdown, .rank = rank, .world_size = 2);
    tj_train_step(ranks[0], vector(c, 1), 1);
    assert_true(tj_save_checkpoint(ranks[0], path.text) && tj_load_checkpoint(ranks[0], path.text));
    assert_call_refused(c, tj_load_checkpoint(ranks[1], path.text), TJ_ERROR_ARGUMENT,
                        "only its own rank, 0 of 2");
    tj_train_step(ranks[0], vector(c, 1), 1);
    assert_true(tj_save_checkpoint(ranks[0], path.text) && tj_load_checkpoint(ranks[1], path.text));
}

/* Each step takes 1 from the weight and adds 1 to the buffer. One output is as long as the batch has ones. */
static tj_tensor *counting_loss(tj_module *m, tj_tensor *x) {
    tj_tensor *calls = tj_buffer(m, "calls", TJ_SCALAR);
    tj_assign(calls, tj_add(calls, 1));
    return tj_tuple(tj_parameter(m, "weight", TJ_SCALAR), tj_nonzero(x));
}

/* Refuses each allocation of a step in turn. With `retraces`, the step has a new shape to trace and compile.
 */
static void starve_steps(Fixture *f, tj_device device, int accumulate, bool retraces) {
    tj_context *c = f->context;
    tj_module *m = tj_module_new(c);
    tj_tensor *x = vector(c, 1, 0, 1);
    tj_trainer *trainer = tj_trainer_new(m, counting_loss, x, .accumulate = accumulate, .device = device);
    int steps = 2 * accumulate - 1;
    for (int i = 0; i < steps; i++)
        tj_train_step(trainer, x, 1);
    if (retraces) x = vector(c, 1, 1);
    long refused = 0;
    for (bool failed = true; failed;) {
        f->counts.refused_call = f->counts.made + ++refused;
        failed = !tj_train_step(trainer, x, 1);
        f->counts.refused_call = 0;
        tj_clear_error(c);
        steps += !failed;
        int updates = steps / accumulate;
        assert_int_equal(tj_trainer_steps(trainer), steps);
        assert_tensor(c, tj_weight(m, "calls"), steps);
        assert_tensor(c, tj_weight(m, "weight"), -updates);
    }
    assert_true(refused > 5);
}

static void a_step_without_memory_is_not_taken(void **state) {
    for (int accumulate = 1; accumulate <= 2; accumulate++) {
        starve_steps(*state, TJ_CPU, accumulate, false);
        starve_steps(*state, TJ_REFERENCE, accumulate, false);
        starve_steps(*state, TJ_REFERENCE, accumulate, true);
    }
}

static void a_call_without_memory_changes_no_state(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    tj_tensor *x = vector(c, 1, 0, 1);
    tj_function *function = tj_compile(tj_trace(f->module, counting_loss, x), .device = TJ_CPU);
    tj_call(function, x);
    for (long refused = 1, failed = true; failed; refused++) {
        f->counts.refused_call = f->counts.made + refused;
        failed = !tj_call(function, x);
        f->counts.refused_call = 0;
        tj_clear_error(c);
        assert_tensor(c, tj_weight(f->module, "calls"), failed ? 1 : 2);
    }
}

/* The label is looked at last, after the statistics and the dropout mask have been computed. */
static void a_step_with_a_bad_label_leaves_buffers_and_random_numbers(void **state) {
    tj_context *c = ((Fixture *)*state)->context;
    tj_tensor *data = expected_under(load_expected(c), "training/"), *batch = batch_at(data, 0);
    tj_module *modules[2];
    for (int fails = 0; fails < 2; fails++) {
        tj_seed(c, 1);
        modules[fails] = tj_module_new(c, .dtype = TJ_FLOAT64, .training = true);
        tj_trainer *trainer =
            tj_trainer_new(modules[fails], noisy_loss, batch, .optimizer = TJ_ADAM, .device = TJ_CPU);
        tj_train_step(trainer, batch, 0.1);
        tj_tensor *spoiled = tj_tuple(tj_item(batch, 0), tj_add(tj_item(batch, 1), 2));
        if (fails) assert_call_refused(c, tj_train_step(trainer, spoiled, 0.1), TJ_ERROR_ARGUMENT, "");
        tj_train_step(trainer, batch, 0.1);
    }
    assert_identical(c, tj_parameters(modules[0]), tj_parameters(modules[1]));
    assert_identical(c, tj_buffers(modules[0]), tj_buffers(modules[1]));
}

/* ---- Buckets */

typedef struct Crossings {
    int count;
    int64_t sizes[8];
} Crossings;

/* As if a second rank had the same numbers. */
static bool double_and_count(void *user, void *data, int64_t count, tj_dtype dtype) {
    Crossings *crossings = user;
    if (crossings->count == COUNT_OF(crossings->sizes)) return false;
    crossings->sizes[crossings->count++] = count;
    for (int64_t i = 0; i < count; i++)
        if (dtype == TJ_FLOAT32)
            ((float *)data)[i] *= 2;
        else
            ((double *)data)[i] *= 2;
    return true;
}

enum { LARGE_COUNT = (25 << 20) / sizeof(double) - 4 };

static tj_tensor *weights_of_many_sizes(tj_module *m, tj_tensor *x) {
    static const struct {
        tj_dtype dtype;
        int64_t count;
    } weights[] = {{TJ_FLOAT32, 2}, {TJ_FLOAT64, 3}, {TJ_FLOAT16, 4}, {TJ_FLOAT64, LARGE_COUNT},
                   {TJ_FLOAT64, 5}, {TJ_FLOAT32, 0}, {TJ_FLOAT64, 6}};
    for (int i = 0; i < COUNT_OF(weights); i++) {
        tj_tensor *weight =
            tj_parameter(tj_child(m, "%d", i), "w", TJ_LIST(weights[i].count), .dtype = weights[i].dtype);
        x = tj_add(x, tj_mul(tj_sum(tj_cast(weight, TJ_FLOAT64)), i + 1));
    }
    return x;
}

static void gradients_cross_in_buckets_of_one_dtype(void **state) {
    Fixture *f = *state;
    tj_context *c = f->context;
    Crossings crossings = {0};
    tj_tensor *x = tj_zeros(c, TJ_FLOAT64, TJ_SCALAR);
    tj_train_step(tj_trainer_new(f->module, weights_of_many_sizes, x, .all_reduce = double_and_count,
                                 .device = TJ_CPU, .user = &crossings, .world_size = 2,
                                 .loss_scaling = TJ_LOSS_SCALING_NONE),
                  x, 1);
    /* The weights, which of them have been reached, and the gradients. */
    const int64_t sizes[] = {2 + 4, 3 + LARGE_COUNT, 5 + 6, 7, 2 + 4, 3 + LARGE_COUNT, 5 + 6};
    assert_int_equal(crossings.count, COUNT_OF(sizes));
    assert_memory_equal(crossings.sizes, sizes, sizeof sizes);
    for (int i = 0; i < 7; i++) {
        tj_tensor *weight = tj_weight(tj_child(f->module, "%d", i), "w");
        for (int end = -1; tj_element_count(weight) && end <= 0; end++)
            assert_true(tj_number(tj_select(weight, 0, end)) == -(i + 1));
    }
}

/* ---- Two ranks, as threads */

typedef struct World {
    pthread_barrier_t barrier;
    const double *shares[2];
} World;

typedef struct Rank {
    World *world;
    int number;
    tj_context *context;
    tj_module *module;
    double draw;
    int accumulate;
} Rank;

static bool sum_between_threads(void *user, void *data, int64_t count, tj_dtype dtype) {
    Rank *rank = user;
    double sums[32];
    if (dtype != TJ_FLOAT64 || count > COUNT_OF(sums)) return false;
    rank->world->shares[rank->number] = data;
    pthread_barrier_wait(&rank->world->barrier);
    for (int i = 0; i < count; i++)
        sums[i] = rank->world->shares[0][i] + rank->world->shares[1][i];
    pthread_barrier_wait(&rank->world->barrier);
    memcpy(data, sums, (size_t)count * sizeof *sums);
    return true;
}

static tj_tensor *half_of_batch(tj_tensor *data, int step, int half) {
    tj_tensor *batch = batch_at(data, step);
    return tj_tuple(tj_item(tj_chunk(tj_item(batch, 0), 2, 0), half),
                    tj_item(tj_chunk(tj_item(batch, 1), 2, 0), half));
}

static void *train_rank(void *user) {
    Rank *rank = user;
    rank->context = tj_context_new(.device = TJ_REFERENCE);
    tj_tensor *data = expected_under(load_expected(rank->context), "training/");
    rank->module = rank->number ? tj_module_new(rank->context, .dtype = TJ_FLOAT64) : first_module(data);
    tj_trainer *trainer = tj_trainer_new(rank->module, classifier_loss, half_of_batch(data, 0, 0),
                                         .clip_norm = 0.3, .all_reduce = sum_between_threads, .user = rank,
                                         .rank = rank->number, .world_size = 2);
    for (int step = 0; step < BATCH_COUNT; step++)
        tj_train_step(trainer, half_of_batch(data, step, rank->number), 0.1 / (1 + step));
    rank->draw = tj_number(tj_rand(rank->context, TJ_FLOAT64, TJ_SCALAR));
    return NULL;
}

static void run_both(void *(*train)(void *), Rank *ranks) {
    World world;
    pthread_barrier_init(&world.barrier, NULL, 2);
    for (int i = 0; i < 2; i++) {
        ranks[i].world = &world;
        ranks[i].number = i;
    }
    pthread_t other;
    assert_int_equal(pthread_create(&other, NULL, train, &ranks[1]), 0);
    train(&ranks[0]);
    pthread_join(other, NULL);
    pthread_barrier_destroy(&world.barrier);
}

/* `branch` is made for every batch, but only a batch of two reaches it. */
static tj_tensor *branch_for_pairs(tj_module *m, tj_tensor *x) {
    tj_tensor *always = grow(tj_child(m, "always"), x), *branch = grow(tj_child(m, "branch"), x);
    return tj_sum(tj_size(x, 0) == 2 ? tj_add(always, branch) : always);
}

/* Of three updates, the second has one pair, on rank 1. */
static void *train_branches(void *user) {
    Rank *rank = user;
    tj_context *c = rank->context = tj_context_new(.device = TJ_CPU, .threads = 1);
    rank->module = tj_module_new(c, .dtype = TJ_FLOAT64);
    tj_tensor *one = tj_cast(vector(c, 1), TJ_FLOAT64), *pair = tj_cast(vector(c, 0.5F, 0.5F), TJ_FLOAT64);
    tj_trainer *trainer = tj_trainer_new(rank->module, branch_for_pairs, one, .weight_decay = 0.5,
                                         .accumulate = rank->accumulate, .all_reduce = sum_between_threads,
                                         .user = rank, .rank = rank->number, .world_size = 2);
    for (int step = 0; step < 3 * rank->accumulate; step++)
        tj_train_step(trainer, rank->number == 1 && step == rank->accumulate ? pair : one, 0.5);
    return NULL;
}

/* An update takes w to w - (g + w / 2) / 2. The gradient of `always` is 1; that of `branch` is 1 in one
 * batch. */
static void a_parameter_is_updated_only_if_some_rank_has_reached_it(void **state) {
    (void)state;
    for (int accumulate = 1; accumulate <= 2; accumulate++) {
        Rank ranks[2] = {{.accumulate = accumulate}, {.accumulate = accumulate}};
        run_both(train_branches, ranks);
        for (int i = 0; i < 2; i++) {
            assert_true(tj_number(tj_weight(ranks[i].module, "always.rate")) == -0.3125);
            assert_true(tj_number(tj_weight(ranks[i].module, "branch.rate")) == 1.5 - 0.25 / accumulate);
            tj_context_free(ranks[i].context);
        }
    }
}

static void two_ranks_equal_one_with_the_whole_batch(void **state) {
    tj_tensor *expected = expected_under(load_expected(((Fixture *)*state)->context), "training/clipped/");
    Rank ranks[2] = {{0}};
    run_both(train_rank, ranks);
    assert_true(ranks[0].draw != ranks[1].draw);
    for (int i = 0; i < 2; i++) {
        check_weights(expected, ranks[i].module, "rank");
        tj_context_free(ranks[i].context);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        CONTEXT_TEST(optimizers_match_pytorch),
        CONTEXT_TEST(parameter_groups_match_pytorch),
        CONTEXT_TEST(a_group_counts_from_the_next_step_and_must_match),
        CONTEXT_TEST(label_smoothing_is_a_share_and_only_for_cross_entropy),
        CONTEXT_TEST(gradients_cross_in_buckets_of_one_dtype),
        CONTEXT_TEST(a_gradient_counts_every_broadcast_element),
        CONTEXT_TEST(gradients_follow_loops_eagerly_and_traced),
        CONTEXT_TEST(frozen_and_unreached_parameters_stay),
        CONTEXT_TEST(trainers_and_gradients_keep_their_parameters),
        CONTEXT_TEST(a_parameter_that_sits_out_updates_counts_only_its_own),
        CONTEXT_TEST(a_gradient_has_a_gradient_under_another_name),
        CONTEXT_TEST(a_label_out_of_range_updates_nothing),
        CONTEXT_TEST(a_resumed_run_equals_an_unbroken_one),
        CONTEXT_TEST(a_checkpoint_of_version_1_resumes),
        cmocka_unit_test(a_checkpoint_keeps_notes_and_tells_of_other_options),
        CONTEXT_TEST(a_step_whose_all_reduce_fails_can_be_taken_again),
        CONTEXT_TEST(gathered_gradients_resume_only_on_their_own_rank),
        CONTEXT_TEST(a_step_without_memory_is_not_taken),
        CONTEXT_TEST(a_call_without_memory_changes_no_state),
        CONTEXT_TEST(a_step_with_a_bad_label_leaves_buffers_and_random_numbers),
        CONTEXT_TEST(a_parameter_is_updated_only_if_some_rank_has_reached_it),
        CONTEXT_TEST(two_ranks_equal_one_with_the_whole_batch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
