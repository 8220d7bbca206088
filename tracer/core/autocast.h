/* Autocast scopes as the rest of the library sees them. */
#pragma once

#include "ir/passes/autocast.h"
#include "tracer/core/tracer.h"

#include <tracejit/autocast.h>

enum { MAX_AUTOCAST_DEPTH = 64 };

typedef struct AutocastScopes {
    Autocast rules[MAX_AUTOCAST_DEPTH];
    int depth;
    int floor; /* the scopes below it are outside the running callback, which cannot end them */
} AutocastScopes;

/* The innermost scope's rules. Outside every scope they are the default lists, switched off. */
Autocast autocast_in_force(const tj_context *context);
bool autocast_is_on(const tj_context *context);
/* Sets the dtype, and moves the ops that the options name between the lists. */
bool autocast_read_rules(Env *env, tj_dtype dtype, const tj_autocast_options *given, Autocast *rules);
/* Begins a scope, also if that fails. tj_autocast_end or the end of an enclosure ends it. */
void autocast_enter(tj_context *context, const Autocast *rules);

/* operand_value, for an op whose operands were promoted to `dtype`. Under autocast a number, or a float32
 * scalar, stays float32, for the rules to see whether it fits. */
Value *promoted_value(tj_context *context, tj_operand operand, tj_dtype dtype);
/* `dtype`, or under autocast what arithmetic on it is done in. */
tj_dtype autocast_widened(const tj_context *context, tj_dtype dtype);
