/* The two networks of DCGAN, for pictures of 64 by 64, under the weight names of PyTorch's example. There,
 * each is one sequence named "main", in which the activations have numbers too. */
#include "models/zoo.h"

static tj_module *layer(tj_module *m, int number) {
    return tj_child(m, "main.%d", number);
}

static tj_tensor *up(tj_module *m, tj_tensor *x, int64_t out, int64_t stride) {
    return tj_conv_transpose(m, NULL, x, .out = out, .kernel = 4, .stride = stride, .padding = stride - 1,
                             .no_bias = true);
}

static tj_tensor *down(tj_module *m, tj_tensor *x, int64_t out, int64_t stride) {
    return tj_conv(m, NULL, x, .out = out, .kernel = 4, .stride = stride, .padding = stride - 1,
                   .no_bias = true);
}

static tj_tensor *generator(tj_module *m, tj_tensor *x) {
    int64_t width = zoo_size(m, "width", 9, ZOO_MOST_WIDTH);
    for (int stage = 0; stage < 4; stage++) {
        x = up(layer(m, 3 * stage), x, width * (8 >> stage), stage == 0 ? 1 : 2);
        x = tj_batch_norm(layer(m, 3 * stage + 1), NULL, x);
        tj_assign(x, tj_relu(x));
    }
    return tj_named(tj_tanh(up(layer(m, 12), x, 3, 2)), "image");
}

static tj_tensor *discriminator(tj_module *m, tj_tensor *x) {
    int64_t width = zoo_size(m, "width", 10, ZOO_MOST_WIDTH);
    x = down(layer(m, 0), x, width, 2);
    tj_assign(x, tj_leaky_relu(x, 0.2));
    for (int stage = 1; stage < 4; stage++) {
        x = down(layer(m, 3 * stage - 1), x, width << stage, 2);
        x = tj_batch_norm(layer(m, 3 * stage), NULL, x);
        tj_assign(x, tj_leaky_relu(x, 0.2));
    }
    x = tj_sigmoid(down(layer(m, 11), x, 1, 1));
    return tj_named(tj_squeeze(tj_reshape(x, TJ_LIST(-1, 1)), 1), "probability");
}

static tj_tensor *noise(tj_module *m, int64_t batch) {
    return zoo_normal(m, "noise", TJ_LIST(batch, zoo_size(m, "latent", 6, ZOO_MOST_WIDTH), 1, 1));
}

/* In the generator's range, from -1 to 1. */
static tj_tensor *image(tj_module *m, int64_t batch) {
    return zoo_input("image", tj_tanh(zoo_normal(m, "noise", TJ_LIST(batch, 3, 64, 64))), 0);
}

const ZooModel dcgan_generator_model = {
    .name = "dcgan_generator",
    .summary = "turns noise into a picture, by transposed convolutions",
    .forward = generator,
    .example = noise,
    .batch = 5,
    .dtype = TJ_FLOAT64,
};

const ZooModel dcgan_discriminator_model = {
    .name = "dcgan_discriminator",
    .summary = "tells real pictures from generated ones",
    .forward = discriminator,
    .example = image,
    .batch = 5,
    .dtype = TJ_FLOAT64,
    .picture =
        {.resize = 64, .crop_height = 64, .crop_width = 64, .mean = {0.5, 0.5, 0.5}, .std = {0.5, 0.5, 0.5}},
};
