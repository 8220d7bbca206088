/* AlexNet, under torchvision's weight names. */
#include "models/zoo.h"

static tj_tensor *pool(tj_tensor *x) {
    return tj_max_pool(x, .kernel = 3, .stride = 2);
}

static tj_tensor *features(tj_module *m, tj_tensor *x) {
    x = pool(tj_relu(tj_conv(m, "0", x, .out = 64, .kernel = 11, .stride = 4, .padding = 2)));
    x = pool(tj_relu(tj_conv(m, "3", x, .out = 192, .kernel = 5, .padding = 2)));
    x = tj_relu(tj_conv(m, "6", x, .out = 384, .kernel = 3, .padding = 1));
    x = tj_relu(tj_conv(m, "8", x, .out = 256, .kernel = 3, .padding = 1));
    return pool(tj_relu(tj_conv(m, "10", x, .out = 256, .kernel = 3, .padding = 1)));
}

static tj_tensor *classifier(tj_module *m, tj_tensor *x) {
    x = tj_relu(tj_linear(m, "1", tj_dropout(m, x, 0.5), .out = 4096));
    x = tj_relu(tj_linear(m, "4", tj_dropout(m, x, 0.5), .out = 4096));
    return tj_linear(m, "6", x, .out = zoo_size(m, "num_classes", 1000, ZOO_MOST_WIDTH));
}

static tj_tensor *alexnet(tj_module *m, tj_tensor *x) {
    x = tj_adaptive_avg_pool(features(tj_child(m, "features"), x), TJ_LIST(6, 6));
    return tj_named(classifier(tj_child(m, "classifier"), tj_flatten(x, 1, -1)), "logits");
}

const ZooModel alexnet_model = {
    .name = "alexnet",
    .summary = "the ImageNet classifier of 2012, with dropout",
    .forward = alexnet,
    .example = zoo_imagenet_example,
    .batch = 1,
    .is_classifier = true,
    .picture = ZOO_IMAGENET_PICTURE,
};
