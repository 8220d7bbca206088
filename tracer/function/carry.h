/* Outputs that a state object carries to inputs.
 *
 * One that grows by concatenation is rewritten as a cache (ir/caches.h). Its input is then as long as its
 * capacity, and its output is that input with the new part written after the old. The input for its length
 * binds the symbol that was its extent. These ports are arguments until the graph is compiled, since they
 * stand for no weight. */
#pragma once

#include "tracer/function/function.h"

/* The ports of the graph are the same places in every overload, since such a function has only one. */
typedef struct Carry {
    int input, output;
    int length; /* the input that binds the length of a growing cache; otherwise -1 */
    int axis;   /* along which that grows */
} Carry;

typedef struct Carries {
    const Carry *at;
    int count;
} Carries;

static inline bool carry_grows(const Carry *carry) {
    return carry->length >= 0;
}

/* How much a call adds to a growing cache, in the symbols of the caller's inputs. */
Dim carry_growth(const Graph *graph, const Carry *carry);
/* The carry that a port belongs to, or NULL. */
const Carry *carry_of_input(Carries carries, int input);
const Carry *carry_of_output(Carries carries, int output);
/* Makes state of the ports of growing caches, in a copy of the graph that is about to be compiled. */
void mark_caches_as_state(Graph *graph, Carries carries);

/* For all that would see the rewritten graph, in place of the one that the caller knows. */
bool check_carries_nothing(const tj_function *function);
/* A function like `like` of this graph, which it takes over, also on failure. */
struct tj_carried;
tj_function *function_carrying(tj_function *like, Graph *graph, const struct tj_carried *pairs, int count);
