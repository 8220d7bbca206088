/* ResNet-18 and ResNet-50, under the weight names of torchvision and timm. */
#include "models/zoo.h"

#include <math.h>

typedef tj_tensor *Block(tj_module *m, tj_tensor *x, int64_t width, int64_t stride);

/* With He's initialisation, by fan-out. */
static tj_tensor *conv(tj_module *m, const char *name, tj_tensor *x, int64_t out, int64_t kernel,
                       int64_t stride) {
    return tj_conv(m, name, x, .out = out, .kernel = kernel, .stride = stride, .padding = kernel / 2,
                   .no_bias = true, .init = TJ_NORMAL(sqrt(2.0 / (double)(out * kernel * kernel))));
}

/* Adds the block's input to its result, through a projection if their shapes differ. */
static tj_tensor *add_shortcut(tj_module *m, tj_tensor *y, tj_tensor *x, int64_t stride) {
    if (stride != 1 || tj_size(x, 1) != tj_size(y, 1)) {
        tj_module *downsample = tj_child(m, "downsample");
        x = tj_batch_norm(downsample, "1", conv(downsample, "0", x, tj_size(y, 1), 1, stride));
    }
    return tj_relu(tj_add(y, x));
}

static tj_tensor *basic_block(tj_module *m, tj_tensor *x, int64_t width, int64_t stride) {
    tj_tensor *y = tj_relu(tj_batch_norm(m, "bn1", conv(m, "conv1", x, width, 3, stride)));
    y = tj_batch_norm(m, "bn2", conv(m, "conv2", y, width, 3, 1));
    return add_shortcut(m, y, x, stride);
}

static tj_tensor *bottleneck(tj_module *m, tj_tensor *x, int64_t width, int64_t stride) {
    tj_tensor *y = tj_relu(tj_batch_norm(m, "bn1", conv(m, "conv1", x, width, 1, 1)));
    y = tj_relu(tj_batch_norm(m, "bn2", conv(m, "conv2", y, width, 3, stride)));
    /* With scales of 1, sixteen untrained blocks magnify rounding until bfloat16 has no digit left. */
    tj_parameter(tj_child(m, "bn3"), "weight", TJ_LIST(4 * width), .init = TJ_CONSTANT(0.1));
    y = tj_batch_norm(m, "bn3", conv(m, "conv3", y, 4 * width, 1, 1));
    return add_shortcut(m, y, x, stride);
}

static tj_tensor *resnet(tj_module *m, tj_tensor *x, Block *block, const int depths[4]) {
    x = tj_relu(tj_batch_norm(m, "bn1", conv(m, "conv1", x, 64, 7, 2)));
    x = tj_max_pool(x, .kernel = 3, .stride = 2, .padding = 1);
    for (int stage = 0; stage < 4; stage++)
        for (int i = 0; i < depths[stage]; i++)
            x = block(tj_child(m, "layer%d.%d", stage + 1, i), x, 64 << stage, stage > 0 && i == 0 ? 2 : 1);
    x = tj_mean(x, .axes = TJ_LIST(2, 3));
    return tj_named(tj_linear(m, "fc", x, .out = zoo_size(m, "num_classes", 1000, ZOO_MOST_WIDTH)), "logits");
}

static tj_tensor *resnet18(tj_module *m, tj_tensor *x) {
    return resnet(m, x, basic_block, (const int[]){2, 2, 2, 2});
}

static tj_tensor *resnet50(tj_module *m, tj_tensor *x) {
    return resnet(m, x, bottleneck, (const int[]){3, 4, 6, 3});
}

const ZooModel resnet18_model = {
    .name = "resnet18",
    .summary = "a residual ImageNet classifier",
    .forward = resnet18,
    .example = zoo_imagenet_example,
    .batch = 1,
    .is_classifier = true,
    .picture = ZOO_IMAGENET_PICTURE,
};

const ZooModel resnet50_model = {
    .name = "resnet50",
    .summary = "a deeper one, of bottleneck blocks",
    .forward = resnet50,
    .example = zoo_imagenet_example,
    .batch = 1,
    .is_classifier = true,
    .picture = ZOO_IMAGENET_PICTURE,
};
