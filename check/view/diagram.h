/* A graph as it is drawn: boxes in running order, each in a nest of groups. Weights and constants get no box,
 * and are listed as operands of the boxes that use them. Every string is printable UTF-8, and none is NULL.
 */
#pragma once

#include "check/inspect/cost.h"

#include <tracejit/function.h>

enum { PROFILED_CALLS = 10 };

typedef struct Operand {
    int source; /* a box, or -1 */
    const char *label, *type;
} Operand;

typedef struct Box {
    const char *op;   /* or "input", "output", or "start" for the parameters of a loop's body */
    const char *kind; /* what it is coloured by */
    const char *label, *type, *attributes, *place;
    VEC(const char *)
    groups; /* outermost first: the parts of its module's path, and the blocks that it is in */
    VEC(Operand) operands;
    VEC(int) kernels; /* the numbers of those that compute it */
    double flops;
} Box;

typedef struct Diagram {
    Arena *arena;
    const char *name;
    VEC(Box) boxes;
    const tj_kernel_profile *profile; /* over PROFILED_CALLS calls; may be NULL */
} Diagram;

/* `compiled` is the graph with its weights as constants, whose nodes otherwise match those of `graph`; with
 * it, the boxes get their kernels. It may be NULL, and is changed. */
bool diagram_build(Diagram *diagram, const Graph *graph, Graph *compiled, Bindings *extents);

/* Puts boxes that have no module into the groups that they run in. */
bool diagram_adopt_strays(Diagram *diagram);
/* How many groups two boxes are both named for; none if either is past an end. */
int shared_groups(const Diagram *diagram, int first, int second);

void diagram_write_html(const Diagram *diagram, Text *text);
void diagram_write_dot(const Diagram *diagram, Text *text);
