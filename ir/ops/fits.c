#include "ir/ops/fits.h"

#include <string.h>

#define FIT(name, low, high, ...) static const double name##_terms[] = {__VA_ARGS__};
#include "ir/ops/fits.def"
#undef FIT

typedef struct Fit {
    const char *name;
    double low, high;
    const double *terms;
    int count;
} Fit;

static const Fit fits[] = {
#define FIT(name, low, high, ...) {#name, low, high, name##_terms, COUNT_OF(name##_terms)},
#include "ir/ops/fits.def"
#undef FIT
};

/* By Clenshaw's recurrence. */
static Value *sum_series(Builder *b, const Fit *fit, Value *x) {
    Value *centred = build_with(b, OP_SUB, x, (fit->low + fit->high) / 2);
    Value *twice = build_with(b, OP_MUL, centred, 4 / (fit->high - fit->low));
    Value *sum = build_like(b, x, fit->terms[fit->count - 1]), *before = build_like(b, x, 0);
    for (int k = fit->count - 2; k >= 0; k--) {
        Value *product = build_mul(b, k ? twice : build_with(b, OP_MUL, twice, 0.5), sum);
        Value *next = build_add(b, product, build_from(b, OP_SUB, fit->terms[k], before));
        before = sum;
        sum = next;
    }
    return sum;
}

Value *build_fit(Builder *b, const char *name, Value *x) {
    for (int i = 0; i < COUNT_OF(fits); i++)
        if (strcmp(fits[i].name, name) == 0) return sum_series(b, &fits[i], x);
    return env_fail_null(builder_env(b), TJ_ERROR_INTERNAL, "there is no series \"%s\"", name);
}

Value *precise_input(Builder *b, const Node *node, int index) {
    return build_cast(b, node->inputs[index], TJ_FLOAT64);
}

bool give_slope(const Backward *backward, Value *slope) {
    Builder *b = backward->b;
    Value *g = build_cast(b, backward->result_gradients[0], TJ_FLOAT64);
    backward->input_gradients[backward->node->input_count - 1] = build_mul(b, g, slope);
    return builder_ok(b);
}

bool check_parameter_is_fixed(const Backward *backward) {
    return !backward->wanted[0] || env_fail(builder_env(backward->b), TJ_ERROR_UNSUPPORTED,
                                            "its first operand has none, as in PyTorch: detach that");
}

Value *build_except(Builder *b, Value *x, Value *condition, double special) {
    return build_select(b, condition, build_like(b, x, special), x);
}
