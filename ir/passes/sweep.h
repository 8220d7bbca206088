/* What the parts of autodiff share. A sweep walks a tape of nodes backwards and builds their gradients. The
 * body of an `if` or a `loop`, and a decomposition, are built again and get a sweep of their own. */
#pragma once

#include "ir/ops/formula.h"

typedef VEC(Node *) Tape;

typedef struct Flow {
    bool useful;     /* an output depends on the value */
    Value *gradient; /* the sum of what has reached it so far, in its type */
} Flow;

typedef struct Sweep {
    Builder *b;
    Arena *scratch;
    Map flows; /* of the values that depend on an input */
} Sweep;

/* Appends `first` and the nodes after it, up to `end` or else the last of the block. */
bool tape_append(Arena *scratch, Tape *tape, Node *first, const Node *end);

/* build_gradients, through the nodes of `tape` alone. */
bool sweep_tape(Builder *b, Arena *scratch, const Tape *tape, Values outputs, Values seeds, Values inputs,
                Value **gradients);

/* Finds the active values: those on a differentiable path from an input to an output. */
bool find_activity(Sweep *sweep, const Tape *tape, Values outputs, Values inputs);
bool is_active(const Sweep *sweep, const Value *value);

/* NULL if none has reached it. */
Value *gradient_of(const Sweep *sweep, const Value *value);
/* Whether some axis of a slice is a small share of the whole's, or has a fixed extent where that has none. */
bool is_small_part(const Value *part, const Value *whole);
/* The sum of two gradients of one type. That of a small slice or a gather is added only where it is not zero,
 * so reading a tensor row by row costs its gradient the rows too. */
Value *build_accumulated(Builder *b, Value *sum, Value *gradient);
/* Adds to an active value's gradient, first undoing any broadcast or widening. `gradient` may be NULL. */
void add_gradient(Sweep *sweep, const Value *value, Value *gradient);

bool differentiate_if(Sweep *sweep, const Node *node);
bool differentiate_loop(Sweep *sweep, Node *node);
