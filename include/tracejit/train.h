/* Gradients, optimizers and checkpoints. context.h says who owns the results and which thread may call these.
 */
#ifndef TRACEJIT_TRAIN_H
#define TRACEJIT_TRAIN_H

#include <tracejit/function.h>

TJ_BEGIN_DECLARATIONS

/* ---- Gradients */

typedef struct tj_gradient_options {
    size_t struct_size;
    /** Adds an input NAME.seed for each float output: the gradient that flows back from it. Otherwise that is
     * ones. */
    bool seeds;
    bool skip_inputs, skip_parameters; /**< leave out those gradients */
    const char
        *of; /**< the one output to differentiate, and to take a seed for; the sum of all float outputs */
} tj_gradient_options;

/** tj_gradient(function): a new function, for the caller to free, that gives the outputs of `function` and
 * then NAME.grad for each float input and for each parameter that it uses and that is not frozen. It has the
 * same device, and reads the weights on each call. A name that is taken gets a number, so the second
 * derivative is "x.grad2" of tj_gradient(tj_gradient(f), .of = "x.grad"). */
#define tj_gradient(...) tj_gradient_with(TJ_LAST_(tj_gradient_options, __VA_ARGS__))
tj_function *tj_gradient_with(tj_function *function, const tj_gradient_options *options);

/** The same results for eager code: runs `forward`, taking branches and loops as they
 * come. `seeds` is NULL for ones, or has an item for each float output. */
#define tj_apply_gradient(module, forward, input, seeds) \
    tj_apply_gradient_at(TJ_HERE, module, forward, input, seeds)
tj_tensor *tj_apply_gradient_at(const char *place, tj_module *module, tj_forward forward, tj_tensor *input,
                                tj_tensor *seeds);

typedef struct tj_split_options {
    size_t struct_size;
    /** The inputs and parameters to give gradients for; every float input, and parameter that is not frozen.
     */
    const char *const *names;
    int name_count;
    /** Outputs whose seeds are to count for nothing, where zeros would give NaN behind an infinite slope.
     * Both functions have the same ports, with the same meaning, whatever these are. */
    const char *const *unused;
    int unused_count;
} tj_split_options;

/** Both are the caller's to free, or both are NULL. */
typedef struct tj_split {
    /** Takes what the function takes, and gives its outputs and then what it saves, as "saved.N". */
    tj_function *forward;
    /** Takes, by name, what was saved, those inputs of the function that it reads, and NAME.seed for each
     * output that a gradient flows from. Gives NAME.grad in the order of the function's ports. */
    tj_function *backward;
} tj_split;

/** tj_split_gradient(function): its gradient as two calls, for a caller who has the seeds only after the
 * outputs, such as another framework's autograd. The second repeats nothing costly of the first but
 * attention. They are made from the first graph, with its options, and on its weights, which stay live. */
#define tj_split_gradient(...) tj_split_gradient_with(TJ_LAST_(tj_split_options, __VA_ARGS__))
tj_split tj_split_gradient_with(tj_function *function, const tj_split_options *options);

/* ---- Training */

typedef struct tj_trainer tj_trainer;

/** The first three are PyTorch's. */
typedef enum tj_optimizer {
    TJ_SGD = 0,
    TJ_ADAM = 1,
    TJ_ADAMW = 2,
    TJ_LAMB = 3 /**< AdamW's update, scaled for each parameter by the ratio of its norm to the update's */
} tj_optimizer;

/** With loss scaling, the gradients are computed for a multiple of the loss, so that small ones survive in
 * float16. If any then overflows, the update is skipped: parameters and the optimizer's state stay as they
 * are. */
typedef enum tj_loss_scaling {
    /** Dynamic if the loss computes in float16 or `loss_scale` is given; otherwise none. */
    TJ_LOSS_SCALING_DEFAULT = 0,
    TJ_LOSS_SCALING_NONE = 1,
    TJ_LOSS_SCALING_STATIC = 2,
    /** An overflow halves the scale, and `growth_interval` updates in a row double it. */
    TJ_LOSS_SCALING_DYNAMIC = 3
} tj_loss_scaling;

/** Sums `count` float32 or float64 elements over all ranks, in place, in host memory. Returning false fails
 * the step. */
typedef bool (*tj_all_reduce)(void *user, void *data, int64_t count, tj_dtype dtype);

typedef struct tj_trainer_options {
    size_t struct_size;
    tj_optimizer optimizer;
    double momentum; /**< of TJ_SGD; none */
    bool nesterov;
    tj_operand beta1, beta2; /**< TJ_OPERAND(0.9) and TJ_OPERAND(0.999) */
    double epsilon;          /**< 1e-8 */
    double weight_decay;     /**< none, also for TJ_ADAMW */
    double clip_norm;        /**< scales the gradients down to this joint Euclidean norm; no clipping */
    int accumulate;          /**< updates on every so many steps, with their mean gradient; 1 */
    tj_device device;        /**< the context's */
    /** With this, each update uses the mean gradient of `world_size` ranks. The first step gives them all the
     * weights of rank 0, and each rank draws random numbers of its own. */
    tj_all_reduce all_reduce;
    void *user;
    int rank, world_size;
    tj_loss_scaling loss_scaling;
    double loss_scale;   /**< at the start, from 2^-24 to 2^64; 65536 */
    int growth_interval; /**< 2000 */
    const char *written; /**< set by the macro, so that an `epsilon` of 0 means zero: see macros.h */
} tj_trainer_options;

/** tj_trainer_new(module, loss, example, .optimizer = TJ_ADAM): traces `loss`, whose first output is the
 * float scalar to minimise, for the module's parameters that are not frozen now. The example is a batch, as
 * for tj_trace; a batch of another shape, or another mode, is traced again. The mode is left as it is: see
 * tj_set_training. To train a loaded function, pass its module and tj_call it in `loss`. For mixed precision,
 * make it in an autocast scope. Half-precision parameters are updated through float32 master copies. The
 * caller frees the trainer. */
#define tj_trainer_new(module, loss, ...) \
    tj_trainer_new_at(TJ_HERE, module, loss, TJ_LAST_WRITTEN_(tj_trainer_options, __VA_ARGS__))
tj_trainer *tj_trainer_new_at(const char *place, tj_module *module, tj_forward loss, tj_tensor *example,
                              const tj_trainer_options *options);
void tj_trainer_free(tj_trainer *trainer);

typedef struct tj_group_options {
    size_t struct_size;
    double rate_factor;  /**< multiplies each step's learning rate; 1 */
    double weight_decay; /**< the trainer's */
    const char *written; /**< set by the macro, so that 0 means zero: see macros.h */
} tj_group_options;

/** tj_add_parameter_group(trainer, "encoder, *.bias", .rate_factor = 0.1): options of their own for some
 * parameters, from the next step on. Each name in the list is a parameter's, a module's, or a pattern of
 * fnmatch for either, and must match a parameter. Where groups overlap, the last that gives an option sets
 * it.
 */
#define tj_add_parameter_group(trainer, ...) \
    tj_add_parameter_group_with(trainer, TJ_LAST_WRITTEN_(tj_group_options, __VA_ARGS__))
bool tj_add_parameter_group_with(tj_trainer *trainer, const char *names, const tj_group_options *options);

/** Forward, backward and an update in place, compiled as one. Gives the outputs of `loss`, from before the
 * update. A step that fails has changed nothing, and can be tried again. */
#define tj_train_step(trainer, batch, learning_rate) tj_train_step_at(TJ_HERE, trainer, batch, learning_rate)
tj_tensor *tj_train_step_at(const char *place, tj_trainer *trainer, tj_tensor *batch, double learning_rate);

/** The calls of tj_train_step that have been taken, those before a checkpoint included. */
int64_t tj_trainer_steps(const tj_trainer *trainer);

/** The scale that the next step uses: 1 without loss scaling, and 0 on failure. */
double tj_trainer_loss_scale(tj_trainer *trainer);

/** A checkpoint holds the weights, the buffers, the optimizer's state, the step count and the random state,
 * so a run resumes bit for bit. It is a safetensors file, which tj_load_weights also accepts. A failed save
 * leaves the old file whole, and a failed load changes nothing. A trainer keeps its own options, and logs a
 * warning if the checkpoint was made with others. */
bool tj_save_checkpoint(tj_trainer *trainer, const char *path);
bool tj_load_checkpoint(tj_trainer *trainer, const char *path);

/** Has later checkpoints keep `value` under `key`: what else a run needs in order to resume, such as its
 * schedule. Both are UTF-8, and are copied. A key's earlier value is replaced. */
bool tj_set_trainer_note(tj_trainer *trainer, const char *key, const char *value);

/** A note of a checkpoint, in a string that the current scope owns. NULL, without an error, if it has none
 * under that key. */
const char *tj_checkpoint_note(tj_context *context, const char *path, const char *key);

TJ_END_DECLARATIONS

#endif
