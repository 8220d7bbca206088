/* The optimizers and gradient clipping, as nodes of a training step. */
#include "ir/complex.h"
#include "ir/library/optimizers.h"
#include "tracer/train/trainer.h"

const char *optimizer_name(const tj_trainer_options *options) {
    static const char *const names[] = {"sgd", "adam", "adamw", "lamb"};
    return options->optimizer == TJ_SGD && options->momentum != 0 ? "sgd with momentum"
                                                                  : names[options->optimizer];
}

tj_tensor *trainer_buffer(tj_trainer *trainer, const Trained *parameter, const char *kind) {
    const Type pairs = type_as_pairs(&parameter->weight->type), *type = &pairs;
    int64_t shape[TJ_MAX_RANK];
    type_shape(type, 0, shape);
    return tj_buffer_at(NULL, tj_child(trainer->state, "%s", parameter->name), kind,
                        tj_integers(shape, type->rank),
                        TJ_OPTIONS(tj_weight_options, .dtype = dtype_widened(type->dtype)));
}

tj_tensor *trainer_scalar(tj_trainer *trainer, const Trained *parameter, const char *kind, tj_dtype dtype) {
    return tj_buffer_at(NULL, tj_child(trainer->state, "%s", parameter->name), kind, TJ_SCALAR,
                        TJ_OPTIONS(tj_weight_options, .dtype = dtype));
}

static Value *sum_of_squares(Builder *b, Value *x) {
    return build_reduce_all(b, OP_REDUCE_SUM, build_mul(b, x, x));
}

void record_clipping(tj_trainer *trainer, TrainedVec parameters) {
    if (trainer->options.clip_norm == 0) return;
    Builder *b = tracer_builder(trainer->context);
    Value *squares = build_scalar(b, TJ_FLOAT64, 0);
    for (int i = 0; i < parameters.count; i++)
        squares =
            build_add(b, squares, build_cast(b, sum_of_squares(b, parameters.at[i].gradient), TJ_FLOAT64));
    Value *norm = build_with(b, OP_ADD, build_unary(b, OP_SQRT, squares), 1e-6);
    Value *factor =
        build_with(b, OP_MIN, build_div(b, build_like(b, norm, trainer->options.clip_norm), norm), 1);
    for (int i = 0; i < parameters.count; i++)
        parameters.at[i].gradient = build_times_scalar(b, parameters.at[i].gradient, factor);
}

/* Of one parameter. */
typedef struct Update {
    tj_trainer *trainer;
    const tj_trainer_options *options;
    Builder *b;
    Value *rate;
    double weight_decay;
    /* What undoes the bias of Adam's first moment, and of the root of its second. */
    Value *mean_correction, *spread_correction;
    Value *goes_ahead; /* false if a scaled gradient overflowed, or none came; NULL for always */
} Update;

static void commit(const Update *u, tj_tensor *tensor, Value *value) {
    tj_context *context = u->trainer->context;
    if (dtype_is(tj_dtype_of(tensor), DTYPE_COMPLEX)) value = build_as_complex(u->b, value);
    if (u->goes_ahead)
        value = build_select(u->b, u->goes_ahead, build_cast(u->b, value, tensor_type(tensor)->dtype),
                             tensor_value(context, tensor));
    tensor_write(context, tensor, value);
}

/* ---- Each gives the direction, which times the learning rate is taken from the weight. */

static Value *sgd_direction(const Update *u, const Trained *parameter, Value *weight) {
    double momentum = u->options->momentum;
    Value *gradient = build_plus_times(u->b, parameter->gradient, weight, u->weight_decay);
    if (momentum == 0) return gradient;
    tj_tensor *buffer = trainer_buffer(u->trainer, parameter, "momentum_buffer");
    Value *velocity = tensor_value(u->trainer->context, buffer);
    Value *direction = build_momentum(u->b, &velocity, gradient, gradient, momentum, u->options->nesterov);
    commit(u, buffer, velocity);
    return direction;
}

static Value *moment_ratio(const Update *u, const Trained *parameter, Value *gradient) {
    tj_tensor *mean = trainer_buffer(u->trainer, parameter, "exp_avg");
    tj_tensor *square = trainer_buffer(u->trainer, parameter, "exp_avg_sq");
    Moments moments = {.mean = tensor_value(u->trainer->context, mean)};
    moments.square = tensor_value(u->trainer->context, square);
    build_moments(u->b, &moments, gradient, u->options->beta1.real, u->options->beta2.real);
    commit(u, mean, moments.mean);
    commit(u, square, moments.square);
    return build_over_root(u->b, build_times_scalar(u->b, moments.mean, u->mean_correction), moments.square,
                           u->spread_correction, u->options->epsilon);
}

static Value *adam_direction(const Update *u, const Trained *parameter, Value *weight) {
    return moment_ratio(u, parameter, build_plus_times(u->b, parameter->gradient, weight, u->weight_decay));
}

static Value *adamw_direction(const Update *u, const Trained *parameter, Value *weight) {
    return build_plus_times(u->b, moment_ratio(u, parameter, parameter->gradient), weight, u->weight_decay);
}

static Value *lamb_direction(const Update *u, const Trained *parameter, Value *weight) {
    Builder *b = u->b;
    Value *direction = adamw_direction(u, parameter, weight);
    Value *weight_norm = build_unary(b, OP_SQRT, sum_of_squares(b, weight));
    Value *direction_norm = build_unary(b, OP_SQRT, sum_of_squares(b, direction));
    Value *either_is_zero = build_with(b, OP_EQUAL, build_binary(b, OP_MIN, weight_norm, direction_norm), 0);
    Value *ratio = build_div(b, weight_norm, direction_norm);
    return build_mul(b, direction, build_select(b, either_is_zero, build_like(b, ratio, 1), ratio));
}

/* Each parameter counts for itself, since one may sit out some updates or join late. */
static void count_update(Update *u, const Trained *parameter) {
    tj_context *context = u->trainer->context;
    tj_tensor *updates = trainer_scalar(u->trainer, parameter, "step", TJ_INT64);
    Value *count = build_with(u->b, OP_ADD, tensor_value(context, updates), 1);
    commit(u, updates, count);
    count = build_cast(u->b, count, TJ_FLOAT64);
    u->mean_correction = build_bias_correction(u->b, u->options->beta1.real, count);
    u->spread_correction =
        build_unary(u->b, OP_SQRT, build_bias_correction(u->b, u->options->beta2.real, count));
}

/* Updates that are too small for a half-precision weight add up in its master. A master that does not round
 * to its weight is stale, as at the start or after weights are loaded, and gives way to it. */
static Value *precise_weight(const Update *u, const Trained *parameter, tj_tensor *master) {
    Builder *b = u->b;
    Value *weight = tensor_value(u->trainer->context, parameter->weight);
    if (!master) return build_as_pairs(b, weight);
    Value *precise = tensor_value(u->trainer->context, master);
    Value *is_current = build_binary(b, OP_EQUAL, build_cast(b, precise, dtype_of(weight)), weight);
    return build_select(b, is_current, precise, build_cast(b, weight, dtype_of(precise)));
}

void record_update(tj_trainer *trainer, TrainedVec parameters, Value *learning_rate) {
    static Value *(*const directions[])(const Update *, const Trained *,
                                        Value *) = {[TJ_SGD] = sgd_direction,
                                                    [TJ_ADAM] = adam_direction,
                                                    [TJ_ADAMW] = adamw_direction,
                                                    [TJ_LAMB] = lamb_direction};
    tj_context *context = trainer->context;
    Builder *b = tracer_builder(context);
    Value *is_finite = record_overflow_check(trainer, parameters);
    SCRATCH_ARENA(scratch, &context->env);
    Map groups = grouped_parameters(trainer, &scratch);
    for (int i = 0; i < parameters.count && context_ok(context); i++) {
        const Trained *parameter = &parameters.at[i];
        Update u = {trainer,
                    &trainer->options,
                    b,
                    learning_rate,
                    trainer->options.weight_decay,
                    .goes_ahead = is_finite};
        const Group *group = map_get_pointer(&groups, parameter->weight);
        if (group) {
            u.rate = build_with(b, OP_MUL, learning_rate, group->rate_factor);
            u.weight_decay = group->weight_decay;
        }
        if (parameter->is_reached)
            u.goes_ahead =
                is_finite ? build_binary(b, OP_AND, is_finite, parameter->is_reached) : parameter->is_reached;
        if (u.options->optimizer != TJ_SGD) count_update(&u, parameter);
        tj_tensor *master = dtype_is_half(parameter->weight->type.dtype)
                                ? trainer_buffer(trainer, parameter, "master")
                                : NULL;
        Value *weight = precise_weight(&u, parameter, master);
        Value *direction = directions[u.options->optimizer](&u, parameter, weight);
        weight = build_descent(u.b, weight, direction, u.rate);
        commit(&u, parameter->weight, weight);
        if (master) commit(&u, master, weight);
    }
}
