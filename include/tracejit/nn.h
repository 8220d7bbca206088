/* Layers and losses, with PyTorch's semantics, weight names and initialisation.
 *
 * A layer with weights takes a module and a name, and keeps them in the child of that name, or in the module
 * itself if the name is NULL. It makes them on first use, taking the input's width from `x`; using a name
 * twice shares them. Images are [batch, channels, ...], with any number of spatial axes. Ownership and
 * threads are as in ops.h. */
#ifndef TRACEJIT_NN_H
#define TRACEJIT_NN_H

#include <tracejit/module.h>
#include <tracejit/ops.h>

TJ_BEGIN_DECLARATIONS

/* ---- Linear maps */

typedef struct tj_linear_options {
    size_t struct_size;
    int64_t out; /**< required, unless `weight` is given */
    bool no_bias;
    tj_init init, bias_init;
    tj_tensor *weight,
        *bias; /**< with `weight`, the layer makes none of its own and the module may be NULL */
} tj_linear_options;

/** tj_linear(module, name, x, .out = 10) */
#define tj_linear(module, name, ...) \
    tj_linear_at(TJ_HERE, module, name, TJ_LAST_(tj_linear_options, __VA_ARGS__))
tj_tensor *tj_linear_at(const char *place, tj_module *module, const char *name, tj_tensor *x,
                        const tj_linear_options *options);

typedef struct tj_conv_options {
    size_t struct_size;
    int64_t out, kernel;     /**< required, unless `weight` is given */
    int64_t stride, padding; /**< 1 and 0 */
    int64_t dilation, groups;
    int64_t output_padding; /**< of tj_conv_transpose */
    bool no_bias;
    tj_list kernels, strides, paddings, dilations; /**< an item for each spatial axis, where they differ */
    tj_init init, bias_init;
    tj_tensor *weight, *bias; /**< as for tj_linear */
} tj_conv_options;

/** tj_conv(module, name, x, .out = 64, .kernel = 3, .padding = 1) */
#define tj_conv(module, name, ...) tj_conv_at(TJ_HERE, module, name, TJ_LAST_(tj_conv_options, __VA_ARGS__))
#define tj_conv_transpose(module, name, ...) \
    tj_conv_transpose_at(TJ_HERE, module, name, TJ_LAST_(tj_conv_options, __VA_ARGS__))
tj_tensor *tj_conv_at(const char *place, tj_module *module, const char *name, tj_tensor *x,
                      const tj_conv_options *options);
tj_tensor *tj_conv_transpose_at(const char *place, tj_module *module, const char *name, tj_tensor *x,
                                const tj_conv_options *options);

typedef struct tj_embedding_options {
    size_t struct_size;
    int64_t count, width;     /**< required */
    tj_operand padding_index; /**< a row that starts as zeros and gets no gradient, such as TJ_OPERAND(0) */
    tj_init init;
} tj_embedding_options;

/** tj_embedding(module, name, indices, .count = 1000, .width = 64). An index outside [0, count) is an error.
 */
#define tj_embedding(module, name, ...) \
    tj_embedding_at(TJ_HERE, module, name, TJ_LAST_(tj_embedding_options, __VA_ARGS__))
tj_tensor *tj_embedding_at(const char *place, tj_module *module, const char *name, tj_tensor *indices,
                           const tj_embedding_options *options);

/* ---- Norms. Each has a learned scale and bias, apart from tj_rms_norm, which has no bias. */

typedef struct tj_norm_options {
    size_t struct_size;
    double epsilon;  /**< 1e-5 */
    double momentum; /**< of tj_batch_norm's running statistics; 0.1 */
    int64_t groups;  /**< required by tj_group_norm */
    int axis_count;  /**< how many of the last axes tj_layer_norm and tj_rms_norm cover; 1 */
    bool no_affine;  /**< no scale and no bias */
    const char
        *written; /**< set by the macro, so that an `epsilon` or a `momentum` of 0 means zero: see macros.h */
} tj_norm_options;

/** tj_batch_norm(module, name, x). In training mode it uses the batch's statistics and updates its own. */
#define tj_batch_norm(module, name, ...) TJ_NORM_(tj_batch_norm_at, module, name, __VA_ARGS__)
#define tj_instance_norm(module, name, ...) TJ_NORM_(tj_instance_norm_at, module, name, __VA_ARGS__)
#define tj_group_norm(module, name, ...) TJ_NORM_(tj_group_norm_at, module, name, __VA_ARGS__)
#define tj_layer_norm(module, name, ...) TJ_NORM_(tj_layer_norm_at, module, name, __VA_ARGS__)
#define tj_rms_norm(module, name, ...) TJ_NORM_(tj_rms_norm_at, module, name, __VA_ARGS__)
#define TJ_NORM_(function, module, name, ...) \
    function(TJ_HERE, module, name, TJ_LAST_WRITTEN_(tj_norm_options, __VA_ARGS__))
tj_tensor *tj_batch_norm_at(const char *place, tj_module *module, const char *name, tj_tensor *x,
                            const tj_norm_options *options);
tj_tensor *tj_instance_norm_at(const char *place, tj_module *module, const char *name, tj_tensor *x,
                               const tj_norm_options *options);
tj_tensor *tj_group_norm_at(const char *place, tj_module *module, const char *name, tj_tensor *x,
                            const tj_norm_options *options);
tj_tensor *tj_layer_norm_at(const char *place, tj_module *module, const char *name, tj_tensor *x,
                            const tj_norm_options *options);
tj_tensor *tj_rms_norm_at(const char *place, tj_module *module, const char *name, tj_tensor *x,
                          const tj_norm_options *options);

/* ---- Sequences */

typedef struct tj_recurrent_options {
    size_t struct_size;
    int64_t hidden; /**< required */
    int layers;     /**< 1 */
    bool bidirectional, batch_first, no_bias;
    double dropout;   /**< between layers, in training mode */
    tj_tensor *state; /**< the first h, for an LSTM the tuple (h, c); zeros */
} tj_recurrent_options;

/** tj_lstm(module, name, x, .hidden = 30), on [time, batch, width]. Gives the tuple (output, h, c), and
 * tj_gru (output, h), with h and c as [layers * directions, batch, hidden]. */
#define tj_lstm(module, name, ...) \
    tj_lstm_at(TJ_HERE, module, name, TJ_LAST_(tj_recurrent_options, __VA_ARGS__))
#define tj_gru(module, name, ...) \
    tj_gru_at(TJ_HERE, module, name, TJ_LAST_(tj_recurrent_options, __VA_ARGS__))
tj_tensor *tj_lstm_at(const char *place, tj_module *module, const char *name, tj_tensor *x,
                      const tj_recurrent_options *options);
tj_tensor *tj_gru_at(const char *place, tj_module *module, const char *name, tj_tensor *x,
                     const tj_recurrent_options *options);

/** One step, on [batch, width]. Takes `hidden`, `no_bias` and `state`, and gives the next state (h, c). */
#define tj_lstm_cell(module, name, ...) \
    tj_lstm_cell_at(TJ_HERE, module, name, TJ_LAST_(tj_recurrent_options, __VA_ARGS__))
tj_tensor *tj_lstm_cell_at(const char *place, tj_module *module, const char *name, tj_tensor *x,
                           const tj_recurrent_options *options);

typedef struct tj_attention_options {
    size_t struct_size;
    tj_tensor
        *mask;    /**< broadcast to [..., queries, keys]: added if float; if bool, true where a key is seen */
    bool causal;  /**< query i sees the keys up to i */
    double scale; /**< 1 / sqrt(width) */
    double dropout;      /**< on the probabilities, whatever the mode */
    const char *written; /**< set by the macro, so that a `scale` of 0 means zero: see macros.h */
} tj_attention_options;

/** tj_attention(query, key, value): scaled dot-product attention over the last two axes. A query that sees no
 * key gives zeros. */
#define tj_attention(query, key, ...) \
    tj_attention_at(TJ_HERE, query, key, TJ_LAST_WRITTEN_(tj_attention_options, __VA_ARGS__))
tj_tensor *tj_attention_at(const char *place, tj_tensor *query, tj_tensor *key, tj_tensor *value,
                           const tj_attention_options *options);

/* ---- Without weights */

typedef struct tj_dropout_options {
    size_t struct_size;
    bool channels; /**< drops whole channels, as Dropout2d */
} tj_dropout_options;

/** tj_dropout(module, x, probability). It does nothing unless the module is in training mode. */
#define tj_dropout(module, x, ...) \
    tj_dropout_at(TJ_HERE, module, x, TJ_LAST_(tj_dropout_options, __VA_ARGS__))
tj_tensor *tj_dropout_at(const char *place, tj_module *module, tj_tensor *x, double probability,
                         const tj_dropout_options *options);

typedef struct tj_pool_options {
    size_t struct_size;
    int64_t kernel;          /**< required */
    int64_t stride, padding; /**< the kernel's size, and 0; padding is at most half the kernel */
    int64_t dilation;
    bool ceil_mode;
    bool exclude_padding;                          /**< from an average's divisor */
    tj_list kernels, strides, paddings, dilations; /**< an item for each spatial axis, where they differ */
} tj_pool_options;

/** tj_max_pool(x, .kernel = 2) */
#define tj_max_pool(...) tj_max_pool_at(TJ_HERE, TJ_LAST_(tj_pool_options, __VA_ARGS__))
#define tj_avg_pool(...) tj_avg_pool_at(TJ_HERE, TJ_LAST_(tj_pool_options, __VA_ARGS__))
tj_tensor *tj_max_pool_at(const char *place, tj_tensor *x, const tj_pool_options *options);
tj_tensor *tj_avg_pool_at(const char *place, tj_tensor *x, const tj_pool_options *options);

/** Averages the last axes down to `size`. */
#define tj_adaptive_avg_pool(x, size) tj_adaptive_avg_pool_at(TJ_HERE, x, size)
tj_tensor *tj_adaptive_avg_pool_at(const char *place, tj_tensor *x, tj_list size);

typedef enum tj_interpolation {
    TJ_NEAREST = 0,
    TJ_NEAREST_EXACT = 1,
    TJ_LINEAR = 2,
    TJ_CUBIC = 3
} tj_interpolation;

typedef struct tj_interpolate_options {
    size_t struct_size;
    tj_list size;  /**< of the last axes; or else */
    int64_t scale; /**< a whole factor for every spatial axis */
    tj_interpolation mode;
    bool align_corners;
    /** Widens a linear or cubic filter by as much as an axis shrinks, as Pillow does. It is wider than a bool
     * so that it starts past the padding of the struct's first release. */
    int64_t antialias;
} tj_interpolate_options;

/** tj_interpolate(x, .scale = 2). The linear and cubic modes take floats and uint8. */
#define tj_interpolate(...) tj_interpolate_at(TJ_HERE, TJ_LAST_(tj_interpolate_options, __VA_ARGS__))
tj_tensor *tj_interpolate_at(const char *place, tj_tensor *x, const tj_interpolate_options *options);

typedef enum tj_grid_mode { TJ_GRID_LINEAR = 0, TJ_GRID_NEAREST = 1, TJ_GRID_CUBIC = 2 } tj_grid_mode;
typedef enum tj_grid_padding {
    TJ_GRID_ZEROS = 0,
    TJ_GRID_BORDER = 1,
    TJ_GRID_REFLECTION = 2
} tj_grid_padding;

typedef struct tj_grid_sample_options {
    size_t struct_size;
    tj_grid_mode mode;
    tj_grid_padding padding; /**< what lies outside the image */
    bool align_corners;      /**< -1 and 1 are the centres of the outer pixels, and not their outer edges */
} tj_grid_sample_options;

/** tj_grid_sample(x, grid) reads [N, C, H, W] at the points of a grid [N, H', W', 2], and gives [N, C, H',
 * W']. A point is (x, y), where the image spans [-1, 1]. Volumes have one more axis, and points (x, y, z). */
#define tj_grid_sample(x, ...) tj_grid_sample_at(TJ_HERE, x, TJ_LAST_(tj_grid_sample_options, __VA_ARGS__))
tj_tensor *tj_grid_sample_at(const char *place, tj_tensor *x, tj_tensor *grid,
                             const tj_grid_sample_options *options);

typedef struct tj_affine_grid_options {
    size_t struct_size;
    bool align_corners; /**< as for tj_grid_sample */
} tj_affine_grid_options;

/** tj_affine_grid(theta, TJ_LIST(N, C, H, W)) is the grid that moves each pixel of such images by the
 * matrices theta [N, 2, 3]. For volumes, theta is [N, 3, 4]. */
#define tj_affine_grid(theta, ...) \
    tj_affine_grid_at(TJ_HERE, theta, TJ_LAST_(tj_affine_grid_options, __VA_ARGS__))
tj_tensor *tj_affine_grid_at(const char *place, tj_tensor *theta, tj_list size,
                             const tj_affine_grid_options *options);

/** [..., C * factor * factor, H, W] to [..., C, H * factor, W * factor]. */
#define tj_pixel_shuffle(x, factor) tj_pixel_shuffle_at(TJ_HERE, x, factor)
tj_tensor *tj_pixel_shuffle_at(const char *place, tj_tensor *x, int64_t factor);

/* ---- Losses */

typedef enum tj_reduction { TJ_REDUCE_MEAN = 0, TJ_REDUCE_SUM = 1, TJ_REDUCE_NONE = 2 } tj_reduction;

typedef struct tj_loss_options {
    size_t struct_size;
    tj_reduction reduction;
    tj_tensor *weight;       /**< of each class; for the losses without classes, of each element */
    tj_operand ignore_index; /**< a class that adds nothing; TJ_OPERAND(-100) */
    double label_smoothing;  /**< of tj_cross_entropy: this share of each target is spread over all classes */
} tj_loss_options;

/** tj_cross_entropy(x, target): logits, or for tj_nll_loss log-probabilities, [N, C, ...] against classes
 *  [N, ...]. The others compare tensors of one shape. */
#define tj_cross_entropy(x, ...) TJ_LOSS_("cross_entropy", x, __VA_ARGS__)
#define tj_nll_loss(x, ...) TJ_LOSS_("nll_loss", x, __VA_ARGS__)
#define tj_binary_cross_entropy(x, ...) TJ_LOSS_("binary_cross_entropy", x, __VA_ARGS__)
#define tj_binary_cross_entropy_with_logits(x, ...) \
    TJ_LOSS_("binary_cross_entropy_with_logits", x, __VA_ARGS__)
#define tj_mse_loss(x, ...) TJ_LOSS_("mse_loss", x, __VA_ARGS__)
#define tj_l1_loss(x, ...) TJ_LOSS_("l1_loss", x, __VA_ARGS__)
#define TJ_LOSS_(op, x, ...) tj_loss_at(TJ_HERE, op, x, TJ_LAST_(tj_loss_options, __VA_ARGS__))
/** `op` is the macro's name without "tj_". */
tj_tensor *tj_loss_at(const char *place, const char *op, tj_tensor *x, tj_tensor *target,
                      const tj_loss_options *options);

TJ_END_DECLARATIONS

#endif
