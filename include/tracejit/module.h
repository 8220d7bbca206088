/* Modules: trees of named parameters and buffers, the code that uses them, and control flow. A weight's name
 * is its path, such as "layer1.0.conv1.weight". context.h says who owns the results and which thread may use
 * a module. */
#ifndef TRACEJIT_MODULE_H
#define TRACEJIT_MODULE_H

#include <tracejit/tensor.h>

TJ_BEGIN_DECLARATIONS

typedef struct tj_module tj_module;

/** Model code. Several inputs or outputs are a tuple. It runs in a scope of its own. */
typedef tj_tensor *(*tj_forward)(tj_module *module, tj_tensor *input);

typedef struct tj_module_options {
    size_t struct_size;
    void *user;      /**< for the model's code, such as its sizes */
    tj_dtype dtype;  /**< of its weights; TJ_FLOAT32 */
    bool training;   /**< it starts in eval mode */
    bool shape_only; /**< weights get no initial values: they must be loaded before it runs */
} tj_module_options;

/** tj_module_new(context): an empty module. Its layers add their weights when they first run or are traced.
 */
#define tj_module_new(...) tj_module_new_with(TJ_LAST_(tj_module_options, __VA_ARGS__))
tj_module *tj_module_new_with(tj_context *context, const tj_module_options *options);

/** Gives up a module from tj_module_new. Functions, trainers and parents keep what they need of it. */
void tj_module_free(tj_module *module);

/** Runs `forward` now, or as part of the recording if there is one. */
#define tj_apply(module, forward, input) tj_apply_at(TJ_HERE, module, forward, input)
tj_tensor *tj_apply_at(const char *place, tj_module *module, tj_forward forward, tj_tensor *input);

/** What it was made with; a child has its parent's. For NULL, NULL or zero. */
tj_context *tj_module_context(const tj_module *module);
void *tj_module_user(const tj_module *module);
tj_dtype tj_module_dtype(const tj_module *module);

/* ---- The tree */

/** The descendant whose path printf makes, such as tj_child(m, "layer%d.%d", 1, 0). It is made on first use,
 * with its parent's options and mode, and lasts as long as its parent. Trees are at most 64 deep. */
tj_module *tj_child(tj_module *module, const char *format, ...) __attribute__((format(printf, 2, 3)));

/** Makes another module, such as a loaded function's, a child, so that it is trained and saved with this one.
 */
bool tj_attach(tj_module *module, const char *name, tj_module *child);

/** Says what kind of module this is, and returns it. Types add up, so code that hands its module on to other
 * code derives from that code's type. Layers have PyTorch's, without the rank: "Linear", "Conv", "BatchNorm".
 */
tj_module *tj_add_type(tj_module *module, const char *type);
bool tj_has_type(const tj_module *module, const char *type);

/** Sets the mode of the module and of all below it. */
void tj_set_training(tj_module *module, bool training);

/** Guarded. */
#define tj_is_training(module) tj_is_training_at(TJ_HERE, module)
bool tj_is_training_at(const char *place, tj_module *module);

/* ---- Weights */

typedef enum tj_init_kind {
    TJ_INIT_DEFAULT = 0, /**< a layer's own, as in PyTorch; elsewhere zeros */
    TJ_INIT_CONSTANT = 1,
    TJ_INIT_UNIFORM = 2,
    TJ_INIT_NORMAL = 3
} tj_init_kind;

/** A weight's first values. They depend on the seed and the weight's name, not on the order of calls, and are
 * not drawn unless they are needed. */
typedef struct tj_init {
    tj_init_kind kind;
    double scale;
} tj_init;

/** `scale` is the constant, the bound of the uniform range around zero, or the deviation. Thread-safe. */
static inline tj_init tj_make_init(tj_init_kind kind, double scale) {
    tj_init init = {kind, scale};
    return init;
}

#define TJ_CONSTANT(value) tj_make_init(TJ_INIT_CONSTANT, value)
#define TJ_UNIFORM(bound) tj_make_init(TJ_INIT_UNIFORM, bound)
#define TJ_NORMAL(deviation) tj_make_init(TJ_INIT_NORMAL, deviation)

typedef struct tj_weight_options {
    size_t struct_size;
    tj_init init;
    tj_dtype dtype; /**< the module's */
    bool optional;  /**< loaded weights need not have it */
} tj_weight_options;

/** tj_parameter(module, name, shape): the weight of that name, made on first use. Parameters are trained;
 * buffers are other state, which the model updates with tj_assign. It lasts as long as the module. */
#define tj_parameter(module, name, ...) \
    tj_parameter_at(TJ_HERE, module, name, TJ_LAST_(tj_weight_options, __VA_ARGS__))
#define tj_buffer(module, name, ...) \
    tj_buffer_at(TJ_HERE, module, name, TJ_LAST_(tj_weight_options, __VA_ARGS__))
tj_tensor *tj_parameter_at(const char *place, tj_module *module, const char *name, tj_list shape,
                           const tj_weight_options *options);
tj_tensor *tj_buffer_at(const char *place, tj_module *module, const char *name, tj_list shape,
                        const tj_weight_options *options);

/** The weight with this path, which must exist. It lasts as long as the module. */
#define tj_weight(module, name) tj_weight_at(TJ_HERE, module, name)
tj_tensor *tj_weight_at(const char *place, tj_module *module, const char *name);

/** Gives `weight` a second name, which a layer then finds. It is stored and trained once. Returns it. */
#define tj_tie(module, name, weight) tj_tie_at(TJ_HERE, module, name, weight)
tj_tensor *tj_tie_at(const char *place, tj_module *module, const char *name, tj_tensor *weight);

/** Tuples of named views of every parameter, or every buffer, in the tree. A tied weight appears once.
 * They fail while loaded weights still wait for their layers, which alone know their kind. */
tj_tensor *tj_parameters(tj_module *module);
tj_tensor *tj_buffers(tj_module *module);

/** Frozen parameters are left out of gradient functions and trainers that are made later; those that exist
 * keep theirs. `path` names a weight or a module below this one; NULL means this one. */
bool tj_set_frozen(tj_module *module, const char *path, bool frozen);

typedef struct tj_weights_options {
    size_t struct_size;
    bool allow_missing; /**< weights that are not given keep their values */
    bool allow_extra;   /**< tensors that no weight is named for are ignored */
    /** Turns a given name into the module's, in a string that lasts until the next call; NULL ignores it. */
    const char *(*rename)(void *user, const char *name);
    void *user;
} tj_weights_options;

/** Sets weights by name, from a tuple of named tensors or from a file (.safetensors, or a torch.save state
 * dict). Floats are converted to the weight's dtype. One error names each missing, extra and misshapen
 * weight, and then nothing has changed. A module with no weights yet hands these to its layers, and reports
 * at the end of its first tj_apply or tj_trace. */
#define tj_set_weights(module, ...) tj_set_weights_with(module, TJ_LAST_(tj_weights_options, __VA_ARGS__))
#define tj_load_weights(module, ...) tj_load_weights_with(module, TJ_LAST_(tj_weights_options, __VA_ARGS__))
bool tj_set_weights_with(tj_module *module, tj_tensor *weights, const tj_weights_options *options);
bool tj_load_weights_with(tj_module *module, const char *path, const tj_weights_options *options);

/** Writes every weight as safetensors, also those that wait for their layers. A failure leaves the old file
 * whole. */
bool tj_save_weights(tj_module *module, const char *path);

/* ---- Control flow that depends on data. Writes in place, state and random numbers flow through it. What the
 * callbacks return is a value: it shares nothing with `input`. While recorded, they cannot read values back.
 */

/** `condition` has one element. Recording runs both branches, whose results must agree in dtype and rank. A
 * NULL branch gives `input`. */
#define tj_if(module, condition, then_branch, else_branch, input) \
    tj_if_at(TJ_HERE, module, condition, then_branch, else_branch, input)
tj_tensor *tj_if_at(const char *place, tj_module *module, tj_tensor *condition, tj_forward then_branch,
                    tj_forward else_branch, tj_tensor *input);

/** while (condition(state)) state = body(state), on a copy of `state`, whose extents may change but whose
 * dtypes and ranks may not. Recording runs the callbacks a few times, to learn what changes. */
#define tj_while(module, condition, body, state) tj_while_at(TJ_HERE, module, condition, body, state)
tj_tensor *tj_while_at(const char *place, tj_module *module, tj_forward condition, tj_forward body,
                       tj_tensor *state);

TJ_END_DECLARATIONS

#endif
