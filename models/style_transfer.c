/* The image transformer of fast neural style transfer, under the weight names of PyTorch's example. */
#include "models/zoo.h"

static tj_tensor *conv(tj_module *m, const char *name, tj_tensor *x, int64_t out, int64_t kernel,
                       int64_t stride) {
    int64_t margin = kernel / 2;
    x = tj_pad(x, TJ_LIST(margin, margin, margin, margin), .mode = TJ_PAD_REFLECT);
    return tj_conv(tj_child(m, "%s", name), "conv2d", x, .out = out, .kernel = kernel, .stride = stride);
}

static tj_tensor *residual(tj_module *m, tj_tensor *x) {
    tj_tensor *y = tj_relu(tj_instance_norm(m, "in1", conv(m, "conv1", x, 128, 3, 1)));
    return tj_add(tj_instance_norm(m, "in2", conv(m, "conv2", y, 128, 3, 1)), x);
}

static tj_tensor *style_transfer(tj_module *m, tj_tensor *x) {
    x = tj_relu(tj_instance_norm(m, "in1", conv(m, "conv1", x, 32, 9, 1)));
    x = tj_relu(tj_instance_norm(m, "in2", conv(m, "conv2", x, 64, 3, 2)));
    x = tj_relu(tj_instance_norm(m, "in3", conv(m, "conv3", x, 128, 3, 2)));
    for (int i = 1; i <= 5; i++)
        x = residual(tj_child(m, "res%d", i), x);
    x = tj_relu(tj_instance_norm(m, "in4", conv(m, "deconv1", tj_interpolate(x, .scale = 2), 64, 3, 1)));
    x = tj_relu(tj_instance_norm(m, "in5", conv(m, "deconv2", tj_interpolate(x, .scale = 2), 32, 3, 1)));
    return tj_named(conv(m, "deconv3", x, 3, 9, 1), "styled");
}

static tj_tensor *example(tj_module *m, int64_t batch) {
    return zoo_uniform(m, "image", TJ_LIST(batch, 3, 16, 16));
}

const ZooModel style_transfer_model = {
    .name = "style_transfer",
    .summary = "repaints a picture, with reflection padding and instance norm",
    .forward = style_transfer,
    .example = example,
    .batch = 5,
};
