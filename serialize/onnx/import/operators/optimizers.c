/* One step of an optimizer. The inputs are the rate and the step count, then every tensor, every gradient and
 * every state of each kind. The outputs are the same lists, without the gradients. */
#include "ir/library/optimizers.h"
#include "serialize/onnx/import/site.h"

enum { SHARED_INPUTS = 2, MAX_STATES = 2 };

typedef struct Update {
    Value *rate, *steps; /* float64 */
    Value *gradient;     /* with the weight decay in it */
    Value *tensor, *states[MAX_STATES];
} Update;

static Value *apply_rule(Site *s, int states, void (*rule)(Site *s, Update *update)) {
    Builder *b = s->b;
    int tensors = (s->input_count - SHARED_INPUTS) / (states + 2);
    require_length(b, "the list of inputs", s->input_count, SHARED_INPUTS + tensors * (states + 2));
    for (int i = 0; i < tensors && site_ok(s); i++) {
        Update update = {.tensor = operand(s, SHARED_INPUTS + i)};
        update.rate = build_as_scalar(b, build_cast(b, operand(s, 0), TJ_FLOAT64));
        update.steps = build_as_scalar(b, build_cast(b, operand(s, 1), TJ_FLOAT64));
        update.gradient = build_plus_times(b, operand(s, SHARED_INPUTS + tensors + i), update.tensor,
                                           attribute_real(s, "norm_coefficient", 0));
        for (int k = 0; k < states; k++)
            update.states[k] = operand(s, SHARED_INPUTS + (2 + k) * tensors + i);
        rule(s, &update);
        set_output(s, i, update.tensor);
        for (int k = 0; k < states; k++)
            set_output(s, (1 + k) * tensors + i, update.states[k]);
    }
    return NULL;
}

static Value *over_root(Site *s, Value *x, Value *squares) {
    return build_over_root(s->b, x, squares, NULL, attribute_real(s, "epsilon", 1e-6F));
}

static Value *after_first_step(Builder *b, const Update *update, Value *later, Value *first) {
    return build_select(b, build_from(b, OP_LESS, 0, update->steps), later, first);
}

static void adagrad_rule(Site *s, Update *update) {
    Builder *b = s->b;
    Value *slowing = build_with(b, OP_MUL, update->steps, attribute_real(s, "decay_factor", 0));
    Value *rate = build_div(b, update->rate, build_with(b, OP_ADD, slowing, 1));
    update->states[0] = build_add(b, update->states[0], build_square(b, update->gradient));
    update->tensor =
        build_descent(b, update->tensor, over_root(s, update->gradient, update->states[0]), rate);
}

/* Unlike PyTorch's, this Adam corrects the rate and not the moments, so its epsilon counts for more. */
static void adam_rule(Site *s, Update *update) {
    Builder *b = s->b;
    double alpha = attribute_real(s, "alpha", 0.9F), beta = attribute_real(s, "beta", 0.999F);
    Moments moments = {update->states[0], update->states[1]};
    build_moments(b, &moments, update->gradient, alpha, beta);
    update->states[0] = moments.mean;
    update->states[1] = moments.square;
    Value *raised = build_mul(b, update->rate, build_bias_correction(b, alpha, update->steps));
    Value *corrected =
        build_div(b, raised, build_unary(b, OP_SQRT, build_bias_correction(b, beta, update->steps)));
    Value *rate = after_first_step(b, update, corrected, update->rate);
    Value *moved = build_descent(b, update->tensor, over_root(s, moments.mean, moments.square), rate);
    update->tensor = build_with(b, OP_MUL, moved, 1 - attribute_real(s, "norm_coefficient_post", 0));
}

static void momentum_rule(Site *s, Update *update) {
    Builder *b = s->b;
    Value *damped = build_with(b, OP_MUL, update->gradient, attribute_real(s, "beta", 1));
    Value *push = after_first_step(b, update, damped, update->gradient);
    bool nesterov = attribute_choice(s, "mode", CHOICES("standard", "nesterov"));
    Value *direction = build_momentum(b, &update->states[0], update->gradient, push,
                                      attribute_real(s, "alpha", 0), nesterov);
    update->tensor = build_descent(b, update->tensor, direction, update->rate);
}

Value *translate_adagrad(Site *s) {
    return apply_rule(s, 1, adagrad_rule);
}

Value *translate_adam(Site *s) {
    return apply_rule(s, 2, adam_rule);
}

Value *translate_momentum(Site *s) {
    require_attribute(s, "alpha");
    require_attribute(s, "beta");
    return apply_rule(s, 1, momentum_rule);
}
