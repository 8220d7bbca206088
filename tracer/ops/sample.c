/* Drawing a class from logits. */
#include "tracer/ops/sample.h"

#include "tracer/core/tracer.h"

TokenChoice token_choice_from(Env *env, const tj_sample_options *options, double usual_temperature) {
    tj_sample_options chosen = {0};
    options_read(env, &chosen, sizeof chosen, options);
    bool narrows = chosen.top_k != 0 || chosen.top_p != 0;
    return (TokenChoice){OPTION_OR(&chosen, temperature, narrows ? 1 : usual_temperature), chosen.top_k,
                         OPTION_OR(&chosen, top_p, 1)};
}

tj_tensor *tj_sample_at(const char *place, tj_tensor *logits, const tj_sample_options *options) {
    BEGIN_OP_OR_RETURN(scope, b, tj_context_of(logits), place, "sample");
    TokenChoice choice = token_choice_from(builder_env(b), options, 1);
    Value *value = tensor_value(scope.context, logits);
    Draw draw = token_choice_draws(choice) ? tracer_draw(scope.context) : (Draw){0};
    return op_scope_result(&scope, build_token_choice(b, draw, value, choice));
}
