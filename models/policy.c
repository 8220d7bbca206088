/* A policy for CartPole. It is so small that its time is the cost of a call. */
#include "models/zoo.h"

static tj_tensor *policy(tj_module *m, tj_tensor *state) {
    tj_tensor *hidden = tj_relu(tj_linear(m, "affine1", state, .out = 128));
    return tj_named(tj_softmax(tj_linear(m, "affine2", hidden, .out = 2), 1), "probabilities");
}

static tj_tensor *example(tj_module *m, int64_t batch) {
    return zoo_uniform(m, "state", TJ_LIST(batch, 4));
}

const ZooModel policy_model = {
    .name = "policy",
    .summary = "two small layers that choose an action",
    .forward = policy,
    .example = example,
    .batch = 1,
};
