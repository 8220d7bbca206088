/* Autocast scopes, and what they do to operands. */
#include "tracer/core/autocast.h"

#include "support/integers.h"
#include "tracer/core/objects.h"

#include <tracejit/ops.h>

/* ---- Scopes */

static const Autocast *innermost(const tj_context *context) {
    int depth = (int)min_int(context->autocast.depth, MAX_AUTOCAST_DEPTH);
    return depth ? &context->autocast.rules[depth - 1] : NULL;
}

Autocast autocast_in_force(const tj_context *context) {
    return innermost(context) ? *innermost(context) : autocast_defaults(TJ_FLOAT32);
}

bool autocast_is_on(const tj_context *context) {
    return tj_autocast_dtype(context) != TJ_FLOAT32;
}

/* One that is too deep is still counted, so that ends keep matching begins. */
void autocast_enter(tj_context *context, const Autocast *rules) {
    if (context->autocast.depth < MAX_AUTOCAST_DEPTH)
        context->autocast.rules[context->autocast.depth] = *rules;
    else
        env_fail(&context->env, TJ_ERROR_LIMIT, "autocast scopes nest more than %d deep", MAX_AUTOCAST_DEPTH);
    context->autocast.depth++;
}

bool autocast_read_rules(Env *env, tj_dtype dtype, const tj_autocast_options *given, Autocast *rules) {
    tj_autocast_options options;
    if (!autocast_changes(dtype))
        return env_fail(env, TJ_ERROR_ARGUMENT, "autocast needs float16, bfloat16 or float32, not %s",
                        tj_dtype_name(dtype));
    rules->dtype = dtype;
    return (options_read(env, &options, sizeof options, given) &&
            autocast_move_ops(env, rules, options.low, PRECISION_LOW) &&
            autocast_move_ops(env, rules, options.full, PRECISION_FULL) &&
            autocast_move_ops(env, rules, options.widest, PRECISION_WIDEST)) ||
           env_locate(env, "autocast");
}

bool tj_autocast_begin_with(tj_context *context, tj_dtype dtype, const tj_autocast_options *options) {
    if (!context) return false;
    Autocast rules = autocast_in_force(context);
    if (context_ok(context)) autocast_read_rules(&context->env, dtype, options, &rules);
    autocast_enter(context, &rules);
    return context_ok(context);
}

void tj_autocast_end(tj_context *context) {
    if (!context) return;
    if (context->autocast.depth > context->autocast.floor)
        context->autocast.depth--;
    else
        env_fail(&context->env, TJ_ERROR_ARGUMENT, "tj_autocast_end: this code has begun no scope");
}

tj_dtype tj_autocast_dtype(const tj_context *context) {
    return context && innermost(context) ? innermost(context)->dtype : TJ_FLOAT32;
}

/* ---- Operands */

tj_dtype autocast_widened(const tj_context *context, tj_dtype dtype) {
    return autocast_is_on(context) ? dtype_widened(dtype) : dtype;
}

Value *promoted_value(tj_context *context, tj_operand operand, tj_dtype dtype) {
    bool is_wide_scalar = operand.kind != TJ_OPERAND_TENSOR ||
                          type_equal(tensor_type(operand.tensor), &(Type){.dtype = TJ_FLOAT32});
    return operand_value(context, operand, is_wide_scalar ? autocast_widened(context, dtype) : dtype);
}
