/* Keeping the elements of some weights, to put them back after calls have changed them. Calls never write to
 * an array that has another holder, so this copies nothing itself. */
#pragma once

#include "tracer/core/objects.h"

typedef struct HeldArray {
    tj_tensor *tensor;
    Array *array;
} HeldArray;

typedef struct HeldPhase {
    _Atomic(const Phase *) *place;
    const Phase *phase;
} HeldPhase;

/* Start one with `SavedState saved = {{.env = env}}`. */
typedef struct SavedState {
    Arena arena;
    VEC(HeldArray) held;
    VEC(HeldPhase) phases;
} SavedState;

/* A tensor without data is passed over. */
void state_save(SavedState *saved, tj_tensor *tensor);
void state_save_phase(SavedState *saved, _Atomic(const Phase *) *place);
/* Frees it. This cannot fail, and works after an error. */
void state_end(SavedState *saved, bool put_back);
