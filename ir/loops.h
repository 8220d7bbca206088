/* Building a `loop` node. */
#pragma once

#include "ir/compose.h"

/* Between body_begin and body_end, the builder's nodes go into the body of a loop. */
typedef struct LoopBody {
    Builder outer;
    Block *block;
    Value *iteration;
    Value **carried;
} LoopBody;

/* body_end is due whether or not this succeeds. */
bool body_begin(Builder *b, LoopBody *body, const Type *carried, int count);
/* `results` are the next carried values and then the stacked ones. */
void body_end(Builder *b, LoopBody *body, Value *go, Values results);

/* A loop with a known number of iterations, whose carried values keep their shapes. `step` fills in
 * `result_count` results, as for body_end. */
typedef void (*LoopStep)(Builder *b, void *user, Value *iteration, Value *const *carried, Value **results);
Node *build_repeat(Builder *b, Dim iterations, Values initial, int result_count, LoopStep step, void *user);
