/* Spellings that the printer and the parser must agree on. */
#pragma once

#include "ir/graph.h"

/* What a name may hold without quotes, beside letters, digits and underscores. */
#define NAME_MARKS "."

/* The word before a node's block; NULL if the op has no such block. */
static inline const char *block_keyword(Op op, int index) {
    if (op == OP_IF) return index == 0 ? "then" : index == 1 ? "else" : NULL;
    return op_is(op, OP_HAS_BLOCKS) && index == 0 ? "do" : NULL;
}
