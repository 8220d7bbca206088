/* Where PyTorch would keep a tensor's elements. Nothing is stored this way here. Strides only decide which of
 * its ops share memory, and which views overlap.
 *
 * Symbolic extents are taken to be unrelated, and more than 1. An answer that rests on that says so. Strides
 * that grow too large to write down become unknown, which is no error. */
#pragma once

#include "tracer/core/tracer.h"

typedef enum Knowledge {
    LAYOUT_EXACT,
    /* The order of the root's axes is unknown, so it is taken as row-major. The strides still tell which
     * elements a view has. */
    LAYOUT_ASSUMED,
    LAYOUT_UNKNOWN,
} Knowledge;

typedef struct Layout {
    Knowledge knowledge;
    Type type;
    Dim strides[TJ_MAX_RANK], offset; /* in elements */
    bool order_is_moot;               /* what is assumed only concerns axes of extent 1 */
} Layout;

/* `order` lists the axes from the outermost in memory; NULL is row-major. */
Layout dense_layout(Arena *arena, const Type *type, const int *order);
Layout tensor_layout(Arena *arena, const tj_tensor *tensor);
/* A cheap test for the usual case: the strides are known to be exactly those of a new row-major tensor. */
bool tensor_is_plain(const tj_tensor *tensor);
/* A tensor that has no layout of its own is row-major, or as its base and its view make it. */
void tensor_set_layout(tj_tensor *tensor, const Layout *layout);
/* For a root that in PyTorch may be any view. One that is merely given an unknown layout is still dense. */
void tensor_forget_layout(tj_tensor *tensor);
/* Undoes that, for a weight. */
void tensor_recall_layout(tj_tensor *tensor);

typedef struct Inequality {
    Dim left, right;
} Inequality;

typedef VEC(Inequality) Inequalities;

bool has_inequality(Inequalities all, Inequality wanted);

typedef struct Verdict {
    Truth truth;
    Inequalities provided; /* what a TRUTH_NEVER needs of symbolic extents */
} Verdict;

Verdict layout_is_dense(Arena *arena, const Layout *layout, const int *order);
/* Whether strides exist that show the same elements in this shape. */
Verdict layout_can_reshape(Arena *arena, const Layout *layout, Dims shape);
/* Whether all hold for the example inputs. The first adds no guard. The second guards each, or else the one
 * that fails, from which a script learns to fix that extent. */
bool inequalities_hold(tj_context *context, Inequalities inequalities);
bool inequalities_assume(tj_context *context, Inequalities inequalities);

/* ---- overlap.c */

typedef enum Overlap {
    OVERLAP_NONE, /* or none that the example inputs show */
    OVERLAP_SAME, /* each element lies on its counterpart */
    /* The second has gaps and is the first moved forward, so a pass in the order of memory reads each element
     * before it writes there. */
    OVERLAP_AHEAD,
    OVERLAP_PARTLY,
} Overlap;

/* Of two layouts in one storage. */
Overlap layouts_overlap(tj_context *context, const Layout *first, const Layout *second);
/* False only if it is certain that no two elements share a place. */
bool layout_may_repeat(const Layout *layout);
/* The same for what a view adds to its root, also where extents are symbolic. */
bool view_may_repeat(Arena *arena, const tj_tensor *tensor);
