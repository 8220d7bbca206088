/* Trainers: recording a step, and taking one. */
#include "tracer/train/trainer.h"

#include "ir/passes/autodiff.h"
#include "tracer/core/backends.h"
#include "tracer/core/saved_state.h"
#include "tracer/function/overload.h"
#include "tracer/function/trace.h"
#include "tracer/module/tree.h"

#include <math.h>

static bool gathers_gradients(const tj_trainer *trainer) {
    return trainer->options.accumulate > 1 || trainer->options.all_reduce;
}

/* ---- Recording */

/* The module's parameters that the recording has read, in the order of their names, with their ports for
 * gradients. */
static TrainedVec parameters_in_use(tj_trainer *trainer) {
    Recording *recording = trainer->context->recording;
    Arena *arena = &recording->arena;
    Map port_of = {0};
    for (int i = 0; i < recording->captures.count; i++)
        map_put_pointer(arena, &port_of, recording->captures.at[i].outer, recording->captures.at[i].port);
    trained_set_extend(&trainer->trained, trainer->module);
    Inventory inventory = trainer_inventory(trainer, arena);
    TrainedVec parameters = {0};
    for (int i = 0; i < inventory.weights.count; i++) {
        const NamedWeight *item = &inventory.weights.at[i];
        Value *port = map_get_pointer(&port_of, item->weight);
        if (port && !item->alias && trained_set_has(&trainer->trained, item->weight) &&
            is_differentiable_value(port))
            VEC_PUSH(arena, &parameters, (Trained){item->name, item->weight, port});
    }
    return parameters;
}

/* As in PyTorch, a parameter that no gradient reaches is left alone, by weight decay too. */
static TrainedVec record_gradients(tj_trainer *trainer, Value *loss) {
    Builder *b = tracer_builder(trainer->context);
    if (!holds_floats(loss) || type_static_count(type_of(loss)) != 1)
        build_fail(b, "the loss must be one float, not %s", type_label(type_of(loss)).text);
    TrainedVec parameters = parameters_in_use(trainer);
    Value **ports = ARENA_NEW(builder_arena(b), Value *, (size_t)parameters.count);
    Value **gradients = ARENA_NEW(builder_arena(b), Value *, (size_t)parameters.count);
    for (int i = 0; ports && i < parameters.count; i++)
        ports[i] = parameters.at[i].gradient;
    Value *seed = record_loss_seed(trainer, loss);
    if (!builder_ok(b) ||
        !build_gradients(b, VALUES(loss), VALUES(seed), (Values){ports, parameters.count}, gradients))
        return (TrainedVec){0};
    int reached = 0;
    for (int i = 0; i < parameters.count; i++) {
        if (!gradients[i]) continue;
        parameters.at[reached] = parameters.at[i];
        parameters.at[reached++].gradient = record_unscaling(trainer, gradients[i], seed);
    }
    if (!reached) build_fail(b, "the loss depends on no parameter of the module that is not frozen");
    parameters.count = reached;
    return parameters;
}

bool trainer_gather(tj_trainer *trainer, Trained *parameter) {
    parameter->sum = trainer_buffer(trainer, parameter, "gradient_sum");
    parameter->has_sum = trainer_scalar(trainer, parameter, "has_gradient", TJ_BOOL);
    if (!context_ok(trainer->context)) return false;
    if (map_get_pointer(&trainer->has_sum_of, parameter->weight)) return true;
    Trained kept = *parameter;
    kept.name = arena_string(&trainer->arena, parameter->name);
    if (!kept.name || !VEC_RESERVE(&trainer->arena, &trainer->gathered, trainer->gathered.count + 1) ||
        !map_put_pointer(&trainer->arena, &trainer->has_sum_of, kept.weight, kept.has_sum))
        return false;
    trainer->gathered.at[trainer->gathered.count++] = kept;
    return true;
}

static void record_gathering(tj_trainer *trainer, TrainedVec parameters) {
    tj_context *context = trainer->context;
    Builder *b = tracer_builder(context);
    for (int i = 0; i < parameters.count; i++) {
        Trained *parameter = &parameters.at[i];
        if (!trainer_gather(trainer, parameter)) return;
        tensor_write(context, parameter->sum,
                     build_add(b, tensor_value(context, parameter->sum), parameter->gradient));
        tensor_write(context, parameter->has_sum, build_scalar(b, TJ_BOOL, true));
    }
}

static tj_tensor *all_but_last(tj_context *context, tj_tensor *tuple) {
    return tuple->kind == TENSOR_TUPLE ? tensor_group(context, tuple->items, tuple->count - 1)
                                       : tj_empty_tuple(context);
}

/* Outputs are values: one that is a view of a weight must not show the update. */
static tj_tensor *snapshot(tj_context *context, tj_tensor *outputs) {
    tj_tensor *copies = tj_empty_tuple(context);
    for (int i = 0; i < tj_count(outputs); i++) {
        tj_tensor *output = tj_item(outputs, i);
        copies = tj_tuple(copies,
                          tj_named(tensor_from_value(context, tensor_value(context, output)), output->name));
    }
    return copies;
}

static tj_tensor *record_step(void *user, tj_tensor *input) {
    tj_trainer *trainer = user;
    tj_context *context = trainer->context;
    tj_tensor *outputs =
        run_callback(trainer->place, trainer->module, trainer->loss, all_but_last(context, input));
    BEGIN_OP_OR_RETURN(scope, b, context, trainer->place, "trainer");
    outputs = snapshot(context, outputs);
    TrainedVec parameters = record_gradients(trainer, tensor_value(context, tj_item(outputs, 0)));
    if (gathers_gradients(trainer)) {
        record_gathering(trainer, parameters);
    } else {
        record_clipping(trainer, parameters);
        record_update(trainer, parameters, tensor_value(context, tj_item(input, -1)));
    }
    return op_scope_end(&scope, outputs);
}

static tj_tensor *record_gathered_update(void *user, tj_tensor *rate) {
    tj_trainer *trainer = user;
    tj_context *context = trainer->context;
    BEGIN_OP_OR_RETURN(scope, b, context, trainer->place, "trainer");
    double share = 1 / ((double)trainer->options.accumulate * trainer->options.world_size);
    for (int i = 0; i < trainer->gathered.count; i++) {
        Trained *parameter = &trainer->gathered.at[i];
        parameter->gradient = build_with(b, OP_MUL, tensor_value(context, parameter->sum), share);
        parameter->is_reached = tensor_value(context, parameter->has_sum);
        tensor_write(context, parameter->sum, build_like(b, parameter->gradient, 0));
        tensor_write(context, parameter->has_sum, build_scalar(b, TJ_BOOL, false));
    }
    record_clipping(trainer, trainer->gathered);
    record_update(trainer, trainer->gathered, tensor_value(context, rate));
    return op_scope_end(&scope, tj_empty_tuple(context));
}

static tj_tensor *rate_tensor(tj_context *context, double rate) {
    return tj_named(tj_from_data_at(NULL, context, TJ_FLOAT64, TJ_SCALAR, &rate), "learning_rate");
}

static tj_function *trace_phase(tj_trainer *trainer, const char *name,
                                tj_tensor *(*record)(void *, tj_tensor *), tj_tensor *example) {
    TraceJob job = {trainer->place, name, .wrapper = record, .user = trainer, .retrace = true};
    tj_function *function = trace_function(trainer->module, &job, example,
                                           TJ_OPTIONS(tj_compile_options, .device = trainer->options.device,
                                                      .live_weights = true, .repeatable = true));
    if (!function) return NULL;
    function->updates_in_place = true;
    /* The context frees its newest handle first, and the trainer must go before what it frees itself. */
    handle_renew(trainer->context, &trainer->handle);
    return function;
}

static bool prepare_update(tj_trainer *trainer) {
    if (trainer->updated_count == trainer->gathered.count) return context_ok(trainer->context);
    tj_function *update =
        trace_phase(trainer, "update", record_gathered_update, rate_tensor(trainer->context, 0));
    if (!update) return false;
    tj_function_free(trainer->update);
    trainer->update = update;
    trainer->updated_count = trainer->gathered.count;
    return true;
}

bool trainer_forget_traces(tj_trainer *trainer) {
    tj_function *step = function_like(trainer->step, trainer->step->source, &trainer->step->options);
    handle_renew(trainer->context, &trainer->handle);
    if (!(step = function_unless_failed(step))) return false;
    step->updates_in_place = true;
    tj_function_free(trainer->step);
    trainer->step = step;
    trainer->updated_count = 0;
    return true;
}

/* ---- Making */

static void settle_beta(Env *env, const char *name, tj_operand *beta, double usual) {
    double value = beta->kind == TJ_OPERAND_NONE      ? usual
                   : beta->kind == TJ_OPERAND_INTEGER ? (double)beta->integer
                                                      : beta->real;
    if (beta->kind == TJ_OPERAND_TENSOR || !(value >= 0 && value < 1))
        env_fail(env, TJ_ERROR_ARGUMENT, "`%s` must be a number from 0 to below 1", name);
    *beta = TJ_OPERAND(value);
}

void check_amount(Env *env, const char *name, double value) {
    if (!(value >= 0 && isfinite(value)))
        env_fail(env, TJ_ERROR_ARGUMENT, "`%s` must be finite and not negative, not %g", name, value);
}

static bool settle_options(Env *env, tj_trainer_options *options) {
    if ((unsigned)options->optimizer > TJ_LAMB)
        env_fail(env, TJ_ERROR_ARGUMENT, "%d is not an optimizer", (int)options->optimizer);
    settle_beta(env, "beta1", &options->beta1, 0.9);
    settle_beta(env, "beta2", &options->beta2, 0.999);
    check_amount(env, "momentum", options->momentum);
    check_amount(env, "epsilon", options->epsilon);
    check_amount(env, "weight_decay", options->weight_decay);
    check_amount(env, "clip_norm", options->clip_norm);
    check_amount(env, "accumulate", options->accumulate);
    if (options->momentum != 0 && options->optimizer != TJ_SGD)
        env_fail(env, TJ_ERROR_ARGUMENT, "`momentum` is for TJ_SGD: see `beta1`");
    if (options->nesterov && options->momentum == 0)
        env_fail(env, TJ_ERROR_ARGUMENT, "`nesterov` needs `momentum`");
    options->epsilon = OPTION_OR(options, epsilon, 1e-8);
    options->written = NULL; /* the trainer outlives the text */
    if (options->accumulate == 0) options->accumulate = 1;
    if (options->all_reduce ? options->world_size < 1 : options->world_size > 1 || options->world_size < 0)
        env_fail(env, TJ_ERROR_ARGUMENT, "`all_reduce` and a positive `world_size` go together");
    if (options->world_size == 0) options->world_size = 1;
    if (options->rank < 0 || options->rank >= options->world_size)
        env_fail(env, TJ_ERROR_ARGUMENT, "there is no rank %d among %d", options->rank, options->world_size);
    return settle_loss_scaling(env, options) && check_device(env, options->device) && !env_failed(env);
}

static void destroy_trainer(Handle *handle) {
    tj_trainer *trainer = (tj_trainer *)handle;
    tj_function_free(trainer->step);
    tj_function_free(trainer->update);
    module_release(trainer->state);
    module_release(trainer->module);
    arena_free(&trainer->arena);
    env_free(&trainer->context->env, trainer);
}

void tj_trainer_free(tj_trainer *trainer) {
    if (trainer) handle_free(&trainer->handle);
}

tj_trainer *tj_trainer_new_at(const char *place, tj_module *module, tj_forward loss, tj_tensor *example,
                              const tj_trainer_options *options) {
    tj_context *context = tj_module_context(module);
    if (!context_ok(context)) return NULL;
    if (context->recording)
        env_fail(&context->env, TJ_ERROR_UNSUPPORTED, "recorded code cannot make a trainer");
    tj_trainer_options chosen;
    bool valid = options_read(&context->env, &chosen, sizeof chosen, options) &&
                 settle_options(&context->env, &chosen);
    tj_trainer *trainer = valid ? ENV_NEW(&context->env, tj_trainer, 1) : NULL;
    if (!trainer) return context_locate(context, place);
    *trainer = (tj_trainer){.context = context,
                            .arena = {.env = &context->env},
                            .module = module_retain(module),
                            .trained = {&trainer->arena},
                            .loss = loss,
                            .options = chosen};
    handle_add(context, &trainer->handle, destroy_trainer);
    if (place) trainer->place = arena_string(&trainer->arena, place);
    trainer->state = module_new(context, NULL);
    tj_scope scope = tj_scope_begin(context);
    trainer->step = trace_phase(trainer, "step", record_step, tj_tuple(example, rate_tensor(context, 0)));
    bool made = prepare_update(trainer);
    tj_scope_end(scope, NULL);
    if (made) return trainer;
    tj_trainer_free(trainer);
    return NULL;
}

/* ---- Stepping */

static bool save_what_gathering_changes(tj_trainer *trainer, SavedState *saved) {
    Inventory inventory = module_inventory(trainer->module, &saved->arena);
    for (int i = 0; i < inventory.weights.count; i++)
        if (inventory.weights.at[i].weight->weight.kind == PORT_BUFFER)
            state_save(saved, inventory.weights.at[i].weight);
    for (int i = 0; i < inventory.modules.count; i++)
        state_save_phase(saved, &inventory.modules.at[i].module->phase);
    for (int i = 0; i < trainer->gathered.count; i++) {
        state_save(saved, trainer->gathered.at[i].sum);
        state_save(saved, trainer->gathered.at[i].has_sum);
    }
    state_save(saved, trainer->context->random);
    return context_ok(trainer->context);
}

/* If the update fails, the gathering is taken back. Sums that a new trace has added start as zeros again. */
static tj_tensor *gather_and_update(const char *place, tj_trainer *trainer, tj_tensor *input) {
    SavedState saved = {{.env = &trainer->context->env}};
    int earlier_sums = trainer->gathered.count;
    tj_tensor *outputs =
        save_what_gathering_changes(trainer, &saved) ? tj_call_at(place, trainer->step, input) : NULL;
    if (outputs && trainer->options.all_reduce && !sum_gradients_over_ranks(trainer))
        outputs = context_locate(trainer->context, place);
    bool updated =
        outputs && prepare_update(trainer) && tj_call_at(place, trainer->update, tj_item(input, -1));
    state_end(&saved, !updated);
    for (int i = earlier_sums; !updated && i < trainer->gathered.count; i++) {
        array_release(tensor_exchange(trainer->gathered.at[i].sum, NULL));
        array_release(tensor_exchange(trainer->gathered.at[i].has_sum, NULL));
    }
    return updated ? outputs : NULL;
}

tj_tensor *tj_train_step_at(const char *place, tj_trainer *trainer, tj_tensor *batch, double learning_rate) {
    tj_context *context = trainer ? trainer->context : NULL;
    if (!context_ok(context)) return NULL;
    check_amount(&context->env, "learning_rate", learning_rate);
    if (context->recording)
        env_fail(&context->env, TJ_ERROR_UNSUPPORTED, "a training step cannot be recorded");
    tj_scope scope = tj_scope_begin(context);
    tj_tensor *rate = agree_with_ranks(trainer) ? rate_tensor(context, learning_rate) : NULL,
              *input = tj_tuple(batch, rate);
    if (!input) return tj_scope_end(scope, context_locate(context, place));
    bool due = gathers_gradients(trainer) && (trainer->steps + 1) % trainer->options.accumulate == 0;
    tj_tensor *outputs =
        due ? gather_and_update(place, trainer, input) : tj_call_at(place, trainer->step, input);
    if (outputs) trainer->steps++;
    /* This cannot fail: the outputs take a place in the scope that has just been freed. */
    return tj_scope_end(scope, outputs);
}

int64_t tj_trainer_steps(const tj_trainer *trainer) {
    return trainer ? trainer->steps : 0;
}
