/* How a formula turns its arguments down. Those that give a bool say whether there is no error so far. */
#pragma once

#include "ir/compose.h"

/* Records TJ_ERROR_ARGUMENT unless `condition` holds. */
bool require(Builder *b, bool condition, const char *format, ...) PRINTF_LIKE(3, 4);
/* `role` is the subject of the message. */
bool require_rank(Builder *b, const char *role, const Value *x, int least, int most);
bool require_length(Builder *b, const char *role, int length, int wanted);
/* Checked now if that can be decided, and otherwise when the graph runs. */
bool require_size(Builder *b, Dim left, Relation relation, Dim right, const char *message);
/* The same for each extent of x, which must have exactly this shape. */
bool require_shape(Builder *b, const char *role, const Value *x, Dims shape);
/* As require_size, but checked by a `guard_size`, like what a shape rule cannot prove: that costs no kernel,
 * and a call that breaks it may be traced again. */
bool expect_size(Builder *b, Dim left, Relation relation, Dim right, const char *message);
/* Fails the call, when the graph runs, unless every element is true. */
void require_true(Builder *b, Value *condition, const char *message);
/* The same, unless every element lies in [0, 1]. */
void require_probability(Builder *b, Value *x, const char *message);
