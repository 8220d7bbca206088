/* The views that PyTorch has beyond those of the public API, and the handles through which a script holds
 * tensors. The first three need an open op scope. */
#pragma once

#include "tracer/core/tracer.h"

/* The main diagonal of the last two axes. */
tj_tensor *tensor_diagonal(tj_tensor *x);
/* Any strides over x's root, or over the nearest detached view above it, which must be dense in a known
 * order. */
tj_tensor *tensor_as_strided(tj_tensor *x, Ints shape, Ints strides, int64_t offset);
/* tensor_write, of which gradients see nothing: they flow as if the old elements were still there. */
bool tensor_write_untracked(tj_context *context, tj_tensor *tensor, Value *value);
/* While this is set, every tensor_write of the open recording is untracked. Returns what it was before. */
bool set_writes_untracked(tj_context *context, bool untracked);
/* Whether it shows the conjugates of what its memory holds, or parts of those. */
bool tensor_is_conjugated(const tj_tensor *x);
/* Ends a root's gradient history. Returns false, without an error, for a view of part of one. */
bool tensor_sever(tj_tensor *x);
/* Gives x a value that no other tensor has and no formula looks through, so that a gradient for that value is
 * x's alone. It is a `straight_through` of the old one twice. Returns NULL, without an error, outside a
 * recording, and for a tensor that was made outside the current branch or iteration. */
Value *tensor_mark(tj_tensor *x);
/* Whether all that is computed from x now goes back to what tensor_mark gave. */
bool tensor_keeps_mark(tj_tensor *x, const Value *mark);
/* False where it is plain that no gradient can flow from it. */
bool tensor_may_have_gradient(tj_tensor *x);

/* A root with the elements that the tensor has now. It costs no copy and no node. */
tj_tensor *tensor_snapshot(tj_tensor *x);
/* Rises with each tensor of a context. */
uint64_t tensor_serial(const tj_tensor *x);
uint64_t context_next_serial(const tj_context *context);

/* A view of all of x. Views of a handle are made on what it shows, so it can come to show something else. */
tj_tensor *tensor_handle(tj_tensor *x);
/* Returns false, without an error, unless it is a handle that was made in the current branch or iteration. */
bool tensor_retarget(tj_tensor *handle, tj_tensor *x);
