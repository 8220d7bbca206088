/* A variational autoencoder of 28 by 28 pictures, under the weight names of PyTorch's example. */
#include "models/zoo.h"

static tj_tensor *vae(tj_module *m, tj_tensor *image) {
    tj_tensor *hidden = tj_relu(tj_linear(m, "fc1", tj_flatten(image, 1, -1), .out = 400));
    tj_tensor *mean = tj_linear(m, "fc21", hidden, .out = 20);
    tj_tensor *log_variance = tj_linear(m, "fc22", hidden, .out = 20);

    tj_tensor *code = mean;
    if (tj_is_training(m))
        code = tj_add(mean, tj_mul(tj_randn_like(mean), tj_exp(tj_mul(log_variance, 0.5))));

    hidden = tj_relu(tj_linear(m, "fc3", code, .out = 400));
    tj_tensor *pixels = tj_sigmoid(tj_linear(m, "fc4", hidden, .out = 784));
    return tj_tuple(tj_named(pixels, "pixels"), tj_named(mean, "mean"),
                    tj_named(log_variance, "log_variance"));
}

static tj_tensor *example(tj_module *m, int64_t batch) {
    return zoo_uniform(m, "image", TJ_LIST(batch, 1, 28, 28));
}

const ZooModel vae_model = {
    .name = "vae",
    .summary = "a variational autoencoder, which samples its code in training mode",
    .forward = vae,
    .example = example,
    .batch = 128,
    .picture = ZOO_MNIST_PICTURE,
};
