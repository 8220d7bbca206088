/* What rewrites ask of the nodes that they match. */
#pragma once

#include "ir/compose.h"

/* Whether the node's shape rule is proved for all sizes. Any other node is also a check, made when it runs,
 * that a rewrite must not drop. */
bool node_always_fits(Builder *b, const Node *node);
/* made_by, for a node that always fits. */
Node *fitting_source(Builder *b, const Value *value, Op op);

/* Whether every element of `value` is `number`, the sign of a zero included for floats. */
bool value_is_number(const Value *value, double number);
/* The operand of a two-input node that is not `known`; NULL if neither is `known`. */
Value *other_operand(const Node *node, const Value *known);
