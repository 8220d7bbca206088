/* The insides of a trainer. A step is recorded in phases: gradients, clipping, and the optimizer's update. */
#pragma once

#include "tracer/core/objects.h"
#include "tracer/train/trained_set.h"

#include <tracejit/train.h>

/* A parameter and, while a step is being recorded, its gradient, which is float32 at least. */
typedef struct Trained {
    const char *name;
    tj_tensor *weight;
    Value *gradient;
    /* If its gradients are gathered, the optimizer's buffers for their sum, and for whether any has come. */
    tj_tensor *sum, *has_sum;
    Value *is_reached; /* NULL for always */
} Trained;

typedef VEC(Trained) TrainedVec;

/* Parameters with options of their own. NaN stands for one that the group leaves alone. */
typedef struct Group {
    const char *names;
    double rate_factor, weight_decay;
} Group;

struct tj_trainer {
    Handle handle;
    tj_context *context;
    Arena arena;
    const char *place;
    tj_module *module;
    TrainedSet trained;
    tj_forward loss;
    tj_trainer_options options; /* with the defaults filled in; the betas are reals */
    VEC(Group) groups;

    /* The optimizer's buffers, such as "fc.weight.exp_avg". */
    tj_module *state;
    int64_t steps;
    VEC(Property) notes; /* the caller's, for checkpoints */

    /* (batch..., learning rate). If gradients are gathered from several steps or ranks, it only adds them up.
     */
    tj_function *step;
    /* Then this, (learning rate), updates the first `updated_count` of the parameters that have been
     * gathered. */
    tj_function *update;
    TrainedVec gathered;
    Map has_sum_of; /* by weight, for those that have been gathered */
    int updated_count;

    bool ranks_agree;    /* on the weights */
    uint64_t key_offset; /* what this rank has added to the random key */
};

/* The buffer "NAME.KIND" of the optimizer's, which starts as zeros of the parameter's shape, in float32 at
 * least. */
tj_tensor *trainer_buffer(tj_trainer *trainer, const Trained *parameter, const char *kind);

/* The same for a scalar. */
tj_tensor *trainer_scalar(tj_trainer *trainer, const Trained *parameter, const char *kind, tj_dtype dtype);

/* Gives the parameter its `sum` and `has_sum`, and adds it to those that are gathered. */
bool trainer_gather(tj_trainer *trainer, Trained *parameter);

/* Fails unless it is finite and not negative. */
void check_amount(Env *env, const char *name, double value);
/* Drops what has been recorded, so that the next step is recorded with the options as they are then. */
bool trainer_forget_traces(tj_trainer *trainer);

/* By weight, a Group with the options of each parameter that is in any. */
Map grouped_parameters(tj_trainer *trainer, Arena *arena);

/* These two record into the open recording. */
void record_clipping(tj_trainer *trainer, TrainedVec parameters);
void record_update(tj_trainer *trainer, TrainedVec parameters, Value *learning_rate);

/* Checks the options of loss scaling, and fills in their defaults. */
bool settle_loss_scaling(Env *env, tj_trainer_options *options);
/* What the backward pass starts from: NULL, for 1, without loss scaling. */
Value *record_loss_seed(tj_trainer *trainer, const Value *loss);
/* The gradient of the loss itself, in float32 at least. Optimizers see a complex parameter as its pairs. */
Value *record_unscaling(tj_trainer *trainer, Value *gradient, Value *seed);
/* Whether every gradient is finite, which also moves a dynamic scale. NULL without loss scaling. */
Value *record_overflow_check(tj_trainer *trainer, TrainedVec parameters);

/* What a checkpoint's state is for, such as "sgd with momentum". */
const char *optimizer_name(const tj_trainer_options *options);

/* The module's, with the weights in the order of their names: ranks may have made them in different orders.
 */
Inventory trainer_inventory(tj_trainer *trainer, Arena *arena);
/* Gives every rank the weights of rank 0 and random numbers of its own, unless that has been done. */
bool agree_with_ranks(tj_trainer *trainer);
/* Sums the gathered gradients of the parameters that any rank has reached since the last update. */
bool sum_gradients_over_ranks(tj_trainer *trainer);
