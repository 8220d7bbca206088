/* Following one element of a value back through views and elementwise ops, to see what it is made of. */
#pragma once

#include "jit/lower/lowering.h"

typedef struct Element {
    const Value *value;
    Dim index[TJ_MAX_RANK];
} Element;

Element element_beneath_views(Lowering *l, Element element);
/* The input of the elementwise op that makes it, beneath views. */
Element element_source(Lowering *l, const Element *element, int input);
/* Errs on the side of yes. An element without a value does not vary. */
bool element_varies_along(Lowering *l, const Kernel *k, const Element *element, AxisSet axis);
