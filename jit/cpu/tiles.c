/* Cutting axes into tiles. A tile always has its full size, so a kernel has one body and no code for edges.
 */
#include "jit/cpu/tiles.h"

#include "jit/lower/lowering.h"
#include "support/integers.h"

void add_tasks(Kernel *k, Nest *nest, Dims extents, Dim *index) {
    index_unflatten(k->arena, nest_add(k, nest, AXIS_TASK, dim_product(k->arena, extents)), extents, index);
}

Dim add_block_loop(Kernel *k, Nest *nest, Dim block, int64_t size, Dim extent) {
    Dim first = dim_scale(k->arena, block, size), left = dim_sub(k->arena, extent, first);
    return dim_add(k->arena, first,
                   nest_add_limited(k, nest, dim_const(size), dim_min(k->arena, dim_const(size), left)));
}

Dim spread_stride(Arena *arena, Dim count) {
    int64_t line = CACHE_LINE / sizeof(float);
    Dim pairs = dim_div(arena, dim_offset(arena, count, line - 1), dim_const(2 * line));
    return dim_offset(arena, dim_scale(arena, pairs, 2 * line), line);
}

Cut cut_axis(Dim extent, int most_copies, int lanes, bool may_repeat) {
    if (extent.sum) {
        bool divides = extent.constant % lanes == 0;
        for (int i = 0; i < extent.sum->term_count; i++)
            divides &= extent.sum->terms[i].coefficient % lanes == 0;
        return (Cut){extent, divides && !may_repeat ? 1 : most_copies, lanes, !divides};
    }
    Cut cut = {extent, 1, (int)max_int(1, min_int(lanes, extent.constant))};
    int64_t groups = ceil_div(extent.constant, cut.lanes);
    /* The fewest tiles, and then the smallest that still make so few. */
    cut.copies = (int)max_int(1, ceil_div(groups, max_int(1, ceil_div(groups, most_copies))));
    while (!may_repeat && groups % cut.copies)
        cut.copies--;
    cut.masked = !may_repeat && extent.constant % cut.lanes != 0;
    return cut;
}

Dim cut_tiles(Arena *arena, Cut cut) {
    return dim_ceil_div(arena, cut.extent, dim_const(cut.copies * cut.lanes));
}

Dim cut_place(Arena *arena, Cut cut, Dim tile, Dim copy, Dim lane) {
    int64_t size = cut.copies * cut.lanes;
    Dim start = dim_scale(arena, tile, size), within = dim_scale(arena, copy, cut.lanes);
    if (cut.masked || dim_is(dim_mod(arena, cut.extent, dim_const(size)), 0))
        start = dim_add(arena, start, within);
    else if (dim_is_const(cut.extent) && cut.extent.constant >= size)
        start = dim_add(arena, dim_min(arena, start, dim_offset(arena, cut.extent, -size)), within);
    else
        start = dim_min(arena, dim_add(arena, start, within), dim_offset(arena, cut.extent, -cut.lanes));
    return dim_add(arena, start, lane);
}

void cut_apply(Transform *t, Nest *nest, const Axis *axis, Cut cut, Dim tile) {
    Kernel *k = t->k;
    Dim copy = nest_add(k, nest, AXIS_UNROLLED, dim_const(cut.copies));
    Dim place = cut_place(k->arena, cut, tile, copy, nest_add(k, nest, AXIS_VECTOR, dim_const(cut.lanes)));
    transform_define(t, axis, place);
    if (!cut.masked) return;
    t->guard = when_both(k, t->guard, when_within(k, place, cut.extent));
    t->guarded |= axis_bit(axis);
}
