/* A state object's side of a call. It has a cell for each thing that calls change. A call reads the cell's
 * array, and writes the new one aside, into spare room, or in place with an undo log; so nothing has changed
 * until it is committed. */
#pragma once

#include "tracer/function/overload.h"

#include <tracejit/state.h>

/* The phase that its calls find the module in. */
const Phase *state_phase(const tj_state *state, const tj_module *module);
/* What a source must see in place of the module's state, as for tj_context.callers_state. */
Map state_own_values(const tj_state *state, Arena *arena);

/* Gives the frame, which has the caller's inputs, the state's arrays for its inputs and outputs. */
bool state_bind(tj_state *state, Env *env, const Overload *overload, CallArrays *frame);
/* Whether it has its own value of a weight that this overload's executable has packed from the module's. */
bool state_replaces_packed_weight(const tj_state *state);
/* After that call has succeeded. It cannot fail. */
void state_commit(tj_state *state, const Overload *overload, const CallArrays *frame);

/* Fails if a call is running on it already. */
bool state_enter(tj_state *state, Env *env);
void state_leave(tj_state *state);
