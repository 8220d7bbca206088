/* Defines a model, traces and compiles it, saves it, and calls the copy that it loads back. */
#include <stdio.h>
#include <tracejit.h>

static tj_tensor *policy(tj_module *m, tj_tensor *state) {
    tj_tensor *hidden = tj_relu(tj_linear(m, "affine1", state, .out = 128));
    return tj_softmax(tj_linear(m, "affine2", hidden, .out = 2), 1);
}

static void show(const char *title, tj_tensor *actions) {
    const float *chances = tj_data(actions);
    if (chances) printf("%-8s left %.4f, right %.4f\n", title, chances[0], chances[1]);
}

int main(void) {
    tj_context *context = tj_context_new(.seed = 1);
    tj_module *module = tj_module_new(context);
    const float cart[] = {0.1F, -0.5F, 0.02F, 0.7F};
    tj_tensor *state = tj_from_data(context, TJ_FLOAT32, TJ_LIST(1, 4), cart);
    show("eager", tj_apply(module, policy, state));

    tj_function *traced = tj_trace(module, policy, tj_dynamic(state, 0, "batch"));
    show("compiled", tj_call(tj_compile(traced, .device = TJ_CPU), state));

    tj_save(traced, "policy.tjm");
    show("loaded", tj_call(tj_load(context, "policy.tjm"), state));

    /* After an error every call gives NULL, so one look at the end is enough. */
    const tj_error *error = tj_context_error(context);
    int status = error ? 1 : 0;
    if (error) (void)fprintf(stderr, "%s\n", error->message);
    tj_context_free(context);
    return status;
}
