/* Arithmetic on sizes, done while building, so that a shape computed with tensor ops is still symbolic. */
#pragma once

#include "ir/build.h"

/* The result of `node`, which has type `type` and is in no block, as a `constant` or `sizes`; NULL if it is
 * not known. */
Value *fold_sizes(Builder *b, const Node *node, const Type *type);
/* A value of the static `type` with these elements. Symbolic ones need an integer type. */
Value *build_known(Builder *b, const Type *type, const Dim *elements);
