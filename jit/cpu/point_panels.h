/* Packing the weights of a Winograd convolution. Its Gemm's first batch axis counts the points, and one
 * iteration of the packing kernel maps a filter's taps to all of them. */
#pragma once

#include "jit/cpu/gemm.h"

typedef struct PointPanels {
    Buffer *buffer;
    Kernel *k;
    GemmPlace place; /* where the kernel stands, but for the point */
    Site site;       /* for reading the taps */
    Dim address, point_size;
} PointPanels;

/* Gives `owner` the packing kernel, with its axes. */
bool point_panels_open(PointPanels *panels, const Gemm *gemm, const GemmTile *tile, Fused *owner);
void point_panels_store(const PointPanels *panels, int point, Expr *mapped);
