/* One step of an optimizer. The inputs are the rate and the step count, then every tensor, every gradient and
 * every state of each kind. The outputs are the same lists, without the gradients. */
#include "serialize/onnx/import/site.h"

enum { SHARED_INPUTS = 2, MAX_STATES = 2 };

typedef struct Update {
    Value *rate, *steps;
    Value *gradient; /* with the weight decay in it */
    Value *tensor, *states[MAX_STATES];
} Update;

static Value *apply_rule(Site *s, int states, void (*rule)(Site *s, Update *update)) {
    Builder *b = s->b;
    int tensors = (s->input_count - SHARED_INPUTS) / (states + 2);
    require_length(b, "the list of inputs", s->input_count, SHARED_INPUTS + tensors * (states + 2));
    for (int i = 0; i < tensors && site_ok(s); i++) {
        Update update = {.tensor = operand(s, SHARED_INPUTS + i)};
        update.rate = build_as_scalar(b, build_cast(b, operand(s, 0), dtype_of(update.tensor)));
        update.steps = build_as_scalar(b, build_cast(b, operand(s, 1), dtype_of(update.tensor)));
        Value *decay = build_with(b, OP_MUL, update.tensor, attribute_real(s, "norm_coefficient", 0));
        update.gradient = build_add(b, decay, operand(s, SHARED_INPUTS + tensors + i));
        for (int k = 0; k < states; k++)
            update.states[k] = operand(s, SHARED_INPUTS + (2 + k) * tensors + i);
        rule(s, &update);
        set_output(s, i, update.tensor);
        for (int k = 0; k < states; k++)
            set_output(s, (1 + k) * tensors + i, update.states[k]);
    }
    return NULL;
}

static void descend(Builder *b, Update *update, Value *rate, Value *direction) {
    update->tensor = build_sub(b, update->tensor, build_mul(b, rate, direction));
}

static Value *over_root(Site *s, Value *x, Value *squares) {
    Value *root = build_unary(s->b, OP_SQRT, squares);
    return build_div(s->b, x, build_with(s->b, OP_ADD, root, attribute_real(s, "epsilon", 1e-6F)));
}

static Value *after_first_step(Builder *b, const Update *update, Value *later, Value *first) {
    return build_select(b, build_from(b, OP_LESS, 0, update->steps), later, first);
}

static void adagrad_rule(Site *s, Update *update) {
    Builder *b = s->b;
    Value *slowing = build_with(b, OP_MUL, update->steps, attribute_real(s, "decay_factor", 0));
    Value *rate = build_div(b, update->rate, build_with(b, OP_ADD, slowing, 1));
    update->states[0] = build_add(b, update->states[0], build_square(b, update->gradient));
    descend(b, update, rate, over_root(s, update->gradient, update->states[0]));
}

static void adam_rule(Site *s, Update *update) {
    Builder *b = s->b;
    double memories[] = {attribute_real(s, "alpha", 0.9F), attribute_real(s, "beta", 0.999F)};
    Value *terms[] = {update->gradient, build_square(b, update->gradient)}, *filled[MAX_STATES];
    for (int k = 0; k < MAX_STATES; k++) {
        Value *kept = build_with(b, OP_MUL, update->states[k], memories[k]);
        update->states[k] = build_add(b, kept, build_with(b, OP_MUL, terms[k], 1 - memories[k]));
        filled[k] = build_from(b, OP_SUB, 1, build_from(b, OP_POW, memories[k], update->steps));
    }
    Value *corrected =
        build_div(b, build_mul(b, update->rate, build_unary(b, OP_SQRT, filled[1])), filled[0]);
    Value *rate = after_first_step(b, update, corrected, update->rate);
    descend(b, update, rate, over_root(s, update->states[0], update->states[1]));
    update->tensor = build_with(b, OP_MUL, update->tensor, 1 - attribute_real(s, "norm_coefficient_post", 0));
}

static void momentum_rule(Site *s, Update *update) {
    Builder *b = s->b;
    double memory = attribute_real(s, "alpha", 0);
    Value *damped = build_with(b, OP_MUL, update->gradient, attribute_real(s, "beta", 1));
    Value *added = after_first_step(b, update, damped, update->gradient);
    Value *direction = update->states[0] =
        build_add(b, build_with(b, OP_MUL, update->states[0], memory), added);
    if (attribute_choice(s, "mode", CHOICES("standard", "nesterov")))
        direction = build_add(b, update->gradient, build_with(b, OP_MUL, direction, memory));
    descend(b, update, update->rate, direction);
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
