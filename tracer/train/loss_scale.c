/* Loss scaling, as nodes of a training step. Small gradients vanish in float16, so the backward pass starts
 * from a large number rather than from 1, and the gradients are divided by it once they are float32. */
#include "tracer/train/trainer.h"

#include "ir/complex.h"
#include "ir/ops/formula.h"

#include <math.h>

/* A dynamic scale stays in this range, so that a long run of overflows, or of none, can be recovered from. */
#define LEAST_SCALE 0x1p-24
#define MOST_SCALE 0x1p64

bool settle_loss_scaling(Env *env, tj_trainer_options *options) {
    if ((unsigned)options->loss_scaling > TJ_LOSS_SCALING_DYNAMIC)
        return env_fail(env, TJ_ERROR_ARGUMENT, "%d is not a kind of loss scaling",
                        (int)options->loss_scaling);
    if (options->loss_scale != 0 && options->loss_scaling == TJ_LOSS_SCALING_NONE)
        return env_fail(env, TJ_ERROR_ARGUMENT, "`loss_scale` needs loss scaling");
    if (options->loss_scale != 0 && !options->loss_scaling) options->loss_scaling = TJ_LOSS_SCALING_DYNAMIC;
    if (options->loss_scale == 0) options->loss_scale = 65536;
    if (options->growth_interval == 0) options->growth_interval = 2000;
    if (!(options->loss_scale >= LEAST_SCALE && options->loss_scale <= MOST_SCALE))
        return env_fail(env, TJ_ERROR_ARGUMENT, "`loss_scale` must be from 2^-24 to 2^64, not %g",
                        options->loss_scale);
    return options->growth_interval > 0 ||
           env_fail(env, TJ_ERROR_ARGUMENT, "`growth_interval` must not be negative");
}

static bool has_float16(const Block *block) {
    FOR_EACH_NODE_WITHIN (node, block)
        for (int i = 0; i < node->result_count; i++)
            if (dtype_of(node->results[i]) == TJ_FLOAT16) return true;
    return false;
}

static bool scales_loss(const tj_trainer *trainer) {
    return trainer->options.loss_scaling != TJ_LOSS_SCALING_NONE;
}

static tj_tensor *scale_buffer(tj_trainer *trainer) {
    return tj_buffer_at(NULL, trainer->state, "loss_scale", TJ_SCALAR,
                        TJ_OPTIONS(tj_weight_options, .init = TJ_CONSTANT(trainer->options.loss_scale)));
}

Value *record_loss_seed(tj_trainer *trainer, const Value *loss) {
    Builder *b = tracer_builder(trainer->context);
    if (!trainer->options.loss_scaling)
        trainer->options.loss_scaling =
            has_float16(b->graph->body) ? TJ_LOSS_SCALING_DYNAMIC : TJ_LOSS_SCALING_NONE;
    if (!scales_loss(trainer)) return NULL;
    Value *scale = tensor_value(trainer->context, scale_buffer(trainer));
    return build_broadcast(b, build_cast(b, scale, dtype_of(loss)), dims_of(loss));
}

Value *record_unscaling(tj_trainer *trainer, Value *gradient, Value *seed) {
    Builder *b = tracer_builder(trainer->context);
    gradient = build_widened(b, build_as_pairs(b, gradient));
    if (!seed) return gradient;
    Value *scale = build_cast(b, build_reshape(b, seed, (Dims){0}), dtype_of(gradient));
    return build_mul(b, gradient, build_from(b, OP_DIV, 1, scale));
}

static void record_scale_change(tj_trainer *trainer, Value *finite) {
    tj_context *context = trainer->context;
    Builder *b = tracer_builder(context);
    tj_tensor *scale = scale_buffer(trainer);
    tj_tensor *streak = tj_buffer_at(NULL, trainer->state, "updates_at_this_scale", TJ_SCALAR,
                                     TJ_OPTIONS(tj_weight_options, .dtype = TJ_INT64));
    Value *count = build_masked(b, finite, build_with(b, OP_ADD, tensor_value(context, streak), 1));
    Value *too_soon = build_with(b, OP_LESS, count, trainer->options.growth_interval);
    tensor_write(context, streak, build_masked(b, too_soon, count));

    Value *old = tensor_value(context, scale);
    Value *raised =
        build_select(b, too_soon, old, build_with(b, OP_MIN, build_with(b, OP_MUL, old, 2), MOST_SCALE));
    tensor_write(
        context, scale,
        build_select(b, finite, raised, build_with(b, OP_MAX, build_with(b, OP_MUL, old, 0.5), LEAST_SCALE)));
}

Value *record_overflow_check(tj_trainer *trainer, TrainedVec parameters) {
    if (!scales_loss(trainer)) return NULL;
    Builder *b = tracer_builder(trainer->context);
    Value *finite = build_int(b, TJ_BOOL, 1);
    for (int i = 0; i < parameters.count; i++) {
        Value *largest =
            build_reduce_all(b, OP_REDUCE_MAX, build_unary(b, OP_ABS, parameters.at[i].gradient));
        finite = build_binary(b, OP_AND, finite, build_with(b, OP_LESS, largest, INFINITY));
    }
    if (trainer->options.loss_scaling == TJ_LOSS_SCALING_DYNAMIC) record_scale_change(trainer, finite);
    return finite;
}

double tj_trainer_loss_scale(tj_trainer *trainer) {
    if (!trainer || !context_ok(trainer->context)) return 0;
    return scales_loss(trainer) ? tj_number_at(NULL, scale_buffer(trainer)) : 1;
}
