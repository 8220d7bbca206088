/* The CPU's templates for contractions. Each gives the element that `access` reads, without the bias, or NULL
 * to leave the node to a plain reduction. */
#pragma once

#include "jit/cpu/gemm.h"

Expr *matmul_template(Lowering *l, const Access *access, const Node *node);
Expr *weight_gradient_template(Lowering *l, const Access *access, const Node *node);
Expr *convolution_template(Lowering *l, const Access *access, const Node *node);
