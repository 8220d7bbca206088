/* The values of symbols during a run, and the checking of arrays against the types that bind them. */
#pragma once

#include "ir/graph.h"

/* Start with `Bindings bindings = {.arena = &scratch}`. */
typedef struct Bindings {
    Arena *arena;
    Map values;
} Bindings;

bool bindings_set(Bindings *bindings, const char *name, int64_t value);
/* A SymbolLookup whose `user` is a Bindings. */
bool bindings_lookup(void *bindings, const char *name, Dim *value);
/* Whether every symbol of `dim` has a value. */
bool bindings_cover(Bindings *bindings, Dim dim);
/* Gives each symbol that stands alone in `declared`, and has no value yet, the constant that `given` has
 * there. */
bool bindings_take(Bindings *bindings, const Type *declared, const Type *given);
bool bindings_evaluate(Bindings *bindings, Dim dim, int64_t *value);

/* Binds the graph's input symbols from one array for each input port. Fails, naming the port and both types,
 * on a wrong dtype, rank or extent. */
bool bindings_from_inputs(Bindings *bindings, const Graph *graph, Array *const *inputs);
