/* The small convolutional classifier of PyTorch's MNIST example. */
#include "models/zoo.h"

static tj_tensor *mnist(tj_module *m, tj_tensor *x) {
    x = tj_conv(m, "conv1", x, .out = 10, .kernel = 5);
    x = tj_relu(tj_max_pool(x, .kernel = 2));
    x = tj_dropout(m, tj_conv(m, "conv2", x, .out = 20, .kernel = 5), 0.5, .channels = true);
    x = tj_relu(tj_max_pool(x, .kernel = 2));
    x = tj_dropout(m, tj_relu(tj_linear(m, "fc1", tj_flatten(x, 1, -1), .out = 50)), 0.5);
    x = tj_linear(m, "fc2", x, .out = zoo_size(m, "num_classes", 10, ZOO_MOST_WIDTH));
    return tj_named(tj_log_softmax(x, 1), "log_probabilities");
}

static tj_tensor *example(tj_module *m, int64_t batch) {
    return zoo_uniform(m, "image", TJ_LIST(batch, 1, 28, 28));
}

const ZooModel mnist_model = {
    .name = "mnist",
    .summary = "a small convolutional classifier, with dropout",
    .forward = mnist,
    .example = example,
    .batch = 5,
    .is_classifier = true,
    .picture = ZOO_MNIST_PICTURE,
};
