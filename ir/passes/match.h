/* What rewrites ask of the nodes that they match. */
#pragma once

#include "ir/compose.h"
#include "ir/passes/passes.h"
#include "ir/rewrite.h"

/* Whether the node's shape rule is proved for all sizes. Any other node is also a check, made when it runs,
 * that a rewrite must not drop. */
bool node_always_fits(Builder *b, const Node *node);
/* made_by, for a node that always fits. */
Node *fitting_source(Builder *b, const Value *value, Op op);

typedef struct Arithmetic {
    const Node *node; /* NULL if there is none */
    Value *operands[2];
} Arithmetic;

/* The add, mul, div or pow that makes `value`. Where half precision was widened to meet a number that it
 * cannot hold, and then rounded again, this looks through both casts. */
Arithmetic arithmetic_behind(const Value *value);

/* Whether every element of `value` is `number`, the sign of a zero included for floats. */
bool value_is_number(const Value *value, double number);
/* If `value` is another value times, or over, a positive finite number that does not change its shape: that
 * value, with *factor multiplied accordingly. Otherwise NULL. */
Value *unscaled(Builder *b, const Value *value, double *factor);
/* Whether `found` is `number` as closely as a constant of `dtype` can be expected to spell it. */
bool number_is_near(double found, double number, tj_dtype dtype);

/* value_replace, for passes that go on to ask how often the replacement is used. */
void replace_keeping_uses(Value *old, Value *replacement);
/* Counts uses and runs the rewriter on the options, unless they forbid changes of rounding. */
bool run_recognizer(Graph *graph, const PassOptions *options, NodeRewriter recognizer);
