/* Whether a value is better computed inside the kernels that read it. */
#pragma once

#include "jit/lower/lowering.h"

bool is_reduction(const Node *node);
/* Whether the kernel has no reduction, and its loops are still free for a template to tile. */
bool is_elementwise_kernel(const Fused *fused);
AxisSet access_depends(const Access *access, int rank);
/* The kernel's own axes along which the access reads one element again and again. */
AxisSet repeated_axes(const Value *value, const Access *access);

/* The first reason found why some reader of the node's result cannot compute it; none if all can. */
Obstacle find_obstacle(const Lowering *l, const Node *node);
/* For a result that has to be stored: the reader that runs first, if it can compute the value and store it on
 * the way. `at` says where, and has an anchor if that place is read from there on. */
Access *find_host(const Lowering *l, const Node *node, const Delivery *at);
