/* The rules of the `simplify` pass.
 *
 * A rule returns a value that has the same elements as the node's result, bit for bit apart from which NaN it
 * is, and the same gradients; or NULL if it does not apply. The value may have a shape that broadcasts to the
 * result's. It must be simpler, so that applying rules ends. A rule looks through an operand with
 * fitting_source. */
#pragma once

#include "ir/passes/match.h"

typedef struct Rule {
    Op op; /* OP_COUNT for every op with `flags` */
    Value *(*apply)(Builder *b, const Node *node);
    unsigned flags;
    bool changes_rounding; /* so PassOptions.exact forbids it */
    bool keeps_checks;     /* its result fails where the node would, so the node need not always fit */
} Rule;

/* Each ends with a rule that has no function. */
extern const Rule arithmetic_rules[], movement_rules[], padding_rules[];
