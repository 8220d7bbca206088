/* What the targets' templates share: getting an operand into the layout that a hot loop wants, and taking
 * over the axes of the kernel that a contraction is fused into. */
#pragma once

#include "jit/lower/lowering.h"

/* A helper kernel that runs just before `owner`. NULL on failure. */
Fused *add_feeder(Lowering *l, Fused *owner, const char *role);
/* One that rearranges `value` into `packed`. Where the value is made outside the loops that `owner` is in, so
 * is this. */
Fused *add_packer(Lowering *l, Fused *owner, const Value *value, const Buffer *packed);

/* `halo` may be NULL. */
bool halo_has_width(const Halo *halo, int rank);
/* Gives `owner` the feeders that zero the border of a storage. */
void clear_halo(Lowering *l, Fused *owner, const Storage *storage, Dims shape, Order order, const Halo *halo);

/* Whether the value's elements along `axis` will be next to each other in memory, were it read as it is. */
bool is_contiguous_axis(Lowering *l, const Value *value, int axis);

/* A value, or a copy of it in another layout. */
typedef struct Operand {
    const Value *value;
    Storage copy; /* no buffer if the value is read where it is */
} Operand;

/* The innermost axis of `order` is contiguous in the operand, and it may be read as far out as `halo`. */
Operand operand_laid_out(Lowering *l, Fused *owner, const Value *value, Order order, const Halo *halo);
/* The same, but always a copy. */
Operand operand_copied(Lowering *l, Fused *owner, const Value *value, Order order, const Halo *halo);
Expr *operand_read(Lowering *l, Fused *reader, const Operand *operand, const Dim *index, Expr *when);

/* Empties the nest of the access's kernel, for the template to fill. Returns NULL on failure. */
Transform *begin_tiling(Lowering *l, const Access *access);
/* Says which element of the contraction the new axes stand at. `guard`, if any, is where it exists. */
void end_tiling(const Access *access, Dims index, Expr *guard);
