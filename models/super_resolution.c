/* Enlarges a grey picture by convolving at the small size and shuffling channels into pixels. */
#include "models/zoo.h"

static tj_tensor *super_resolution(tj_module *m, tj_tensor *x) {
    int64_t factor = zoo_size(m, "upscale_factor", 4, 64);
    x = tj_relu(tj_conv(m, "conv1", x, .out = 64, .kernel = 5, .padding = 2));
    x = tj_relu(tj_conv(m, "conv2", x, .out = 64, .kernel = 3, .padding = 1));
    x = tj_relu(tj_conv(m, "conv3", x, .out = 32, .kernel = 3, .padding = 1));
    x = tj_conv(m, "conv4", x, .out = factor * factor, .kernel = 3, .padding = 1);
    return tj_named(tj_pixel_shuffle(x, factor), "enlarged");
}

static tj_tensor *example(tj_module *m, int64_t batch) {
    return zoo_uniform(m, "image", TJ_LIST(batch, 1, 32, 32));
}

const ZooModel super_resolution_model = {
    .name = "super_resolution",
    .summary = "enlarges a grey picture four times, by pixel shuffle",
    .forward = super_resolution,
    .example = example,
    .batch = 5,
};
