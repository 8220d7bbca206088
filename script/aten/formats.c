#include "script/aten/formats.h"

#include <math.h>

/* ---- Strides as numbers that can be ranked. Every symbol counts as large. */

enum { TYPICAL_EXTENT = 1 << 14 };

static double magnitude(Dim dim);

static double atom_magnitude(const Atom *atom) {
    if (atom->kind == ATOM_SYMBOL) return TYPICAL_EXTENT;
    double left = magnitude(atom->left), right = magnitude(atom->right);
    switch (atom->kind) {
    case ATOM_DIV: return floor(left / fmax(right, 1));
    case ATOM_MOD: return fmod(left, fmax(right, 1));
    case ATOM_MIN: return fmin(left, right);
    default: return fmax(left, right);
    }
}

static double magnitude(Dim dim) {
    double sum = (double)dim.constant;
    for (int i = 0; dim.sum && i < dim.sum->term_count; i++) {
        const DimTerm *term = &dim.sum->terms[i];
        double product = (double)term->coefficient;
        for (int j = 0; j < term->atom_count; j++)
            product *= atom_magnitude(term->atoms[j]);
        sum += product;
    }
    return sum;
}

typedef struct Sketch {
    int rank;
    double extents[TJ_MAX_RANK], strides[TJ_MAX_RANK];
} Sketch;

/* False if the strides are unknown, or if a symbolic extent does not come out as more than 1. */
static bool sketch_of(const Layout *layout, Sketch *sketch) {
    sketch->rank = layout->type.rank;
    for (int axis = 0; axis < sketch->rank; axis++) {
        sketch->extents[axis] = magnitude(layout->type.dims[axis]);
        sketch->strides[axis] = magnitude(layout->strides[axis]);
        if ((!dim_is_const(layout->type.dims[axis]) && sketch->extents[axis] <= 1) ||
            (!dim_is_const(layout->strides[axis]) && sketch->strides[axis] < 1))
            return false;
    }
    return layout->knowledge == LAYOUT_EXACT || !sketch->rank;
}

/* ---- Memory formats */

const int *format_order(MemoryFormat format) {
    static const int planes[] = {0, 2, 3, 1}, volumes[] = {0, 2, 3, 4, 1};
    return format == FORMAT_CHANNELS_LAST ? planes : format == FORMAT_CHANNELS_LAST_3D ? volumes : NULL;
}

static MemoryFormat channels_last_of_rank(int rank) {
    return rank == 4 ? FORMAT_CHANNELS_LAST : rank == 5 ? FORMAT_CHANNELS_LAST_3D : FORMAT_CONTIGUOUS;
}

Layout formatted_layout(Arena *arena, const Type *type, MemoryFormat format) {
    bool fits = format == FORMAT_CONTIGUOUS || format == channels_last_of_rank(type->rank);
    return fits ? dense_layout(arena, type, format_order(format)) : (Layout){LAYOUT_UNKNOWN, *type};
}

/* The axes must nest in that order, with or without gaps. Strides that fit either order count as row-major.
 */
static bool looks_channels_last(const Sketch *sketch) {
    const int *order = format_order(channels_last_of_rank(sketch->rank));
    double covered = 0;
    if (!order || sketch->strides[1] == 0) return false;
    for (int i = sketch->rank - 1; i >= 0; i--) {
        int axis = order[i];
        if (sketch->extents[axis] == 0 || sketch->strides[axis] < covered) return false;
        if (axis == 0 && covered == sketch->strides[1]) return false;
        covered = sketch->strides[axis] * sketch->extents[axis];
    }
    return true;
}

MemoryFormat suggested_format(const Layout *layout) {
    Sketch sketch;
    MemoryFormat other = channels_last_of_rank(layout->type.rank);
    if (other == FORMAT_CONTIGUOUS) return other;
    if (!sketch_of(layout, &sketch)) return FORMAT_UNKNOWN_ORDER;
    return looks_channels_last(&sketch) ? other : FORMAT_CONTIGUOUS;
}

/* ---- Orders that follow the operands */

/* Positive if `outer` belongs inside `inner`. The first operand that moves along both axes decides. */
static int compare_axes(const Sketch *operands, int count, const Sketch *result, int outer, int inner) {
    for (const Sketch *operand = operands; operand < operands + count; operand++) {
        double outside = operand->strides[outer], inside = operand->strides[inner];
        if (outside == 0 || inside == 0) continue;
        if (outside != inside) return outside < inside ? 1 : -1;
        if (result->extents[inner] > result->extents[outer]) return 1;
    }
    return 0;
}

/* An axis moves inwards past those that it belongs inside of, and over those that say nothing. This is no
 * consistent order, so the steps have to be PyTorch's. */
static void rank_axes(const Sketch *operands, int count, const Sketch *result, int *order) {
    for (int axis = 0; axis < result->rank; axis++)
        order[axis] = axis;
    for (int start = result->rank - 2; start >= 0; start--)
        for (int moving = start, other = start + 1; other < result->rank; other++) {
            int comparison = compare_axes(operands, count, result, order[moving], order[other]);
            if (comparison < 0) break;
            if (!comparison) continue;
            int axis = order[moving];
            order[moving] = order[other];
            order[other] = axis;
            moving = other;
        }
}

static bool is_packed(const Sketch *sketch, const int *order) {
    double step = 1;
    for (int i = sketch->rank - 1; i >= 0; i--) {
        int axis = order ? order[i] : i;
        if (sketch->extents[axis] != 1 && sketch->strides[axis] != step) return false;
        step *= sketch->extents[axis];
    }
    return true;
}

static bool is_packed_in_some_order(const Sketch *sketch) {
    int order[TJ_MAX_RANK];
    Sketch unit_free = *sketch;
    for (int axis = 0; axis < sketch->rank; axis++)
        if (sketch->extents[axis] == 1) unit_free.strides[axis] = 1;
    rank_axes(&unit_free, 1, &unit_free, order);
    return is_packed(sketch, order);
}

static Layout with_strides_of(const Layout *layout, const Type *type) {
    Layout copy = *layout;
    copy.type = *type;
    copy.offset = dim_const(0);
    return copy;
}

Layout preserved_layout(Arena *arena, const Layout *layout) {
    Sketch sketch;
    int order[TJ_MAX_RANK];
    if (!sketch_of(layout, &sketch)) return (Layout){LAYOUT_UNKNOWN, layout->type};
    if (type_is_static(&layout->type) && is_packed_in_some_order(&sketch))
        return with_strides_of(layout, &layout->type);
    rank_axes(&sketch, 1, &sketch, order);
    return dense_layout(arena, &layout->type, order);
}

static bool all_packed(const Sketch *operands, int count, const int *order) {
    for (int i = 0; i < count; i++)
        if (!is_packed(&operands[i], order)) return false;
    return true;
}

static bool all_alike(const Sketch *operands, int count) {
    for (int i = 1; i < count; i++)
        for (int axis = 0; axis < operands->rank; axis++)
            if (operands[i].strides[axis] != operands->strides[axis]) return false;
    return true;
}

/* Gives it the result's axes, with a stride of zero where it is broadcast. Returns whether it is anywhere. */
static bool stretch(Sketch *operand, const Sketch *result) {
    Sketch own = *operand;
    bool stretches = own.rank != result->rank;
    for (int axis = 0; axis < result->rank; axis++) {
        int source = axis - (result->rank - own.rank);
        bool repeats = source < 0 || (own.extents[source] == 1 && result->extents[axis] != 1);
        operand->strides[axis] = repeats ? 0 : own.strides[source];
        stretches |= repeats;
    }
    return stretches;
}

Layout elementwise_layout(Arena *arena, const Layout *operands, int count, const Type *result) {
    Layout unknown = {LAYOUT_UNKNOWN, *result}, plain = dense_layout(arena, result, NULL);
    Sketch whole, *sketches = ARENA_NEW(arena, Sketch, count);
    if (!sketches || !sketch_of(&plain, &whole)) return unknown;
    bool broadcasts = false;
    for (int i = 0; i < count; i++) {
        if (operands[i].type.rank > result->rank || !sketch_of(&operands[i], &sketches[i])) return unknown;
        broadcasts |= stretch(&sketches[i], &whole);
    }
    /* Operands that agree are not sorted, which shows in the strides of axes of extent 1. */
    if (!broadcasts && all_packed(sketches, count, NULL)) return plain;
    if (!broadcasts && result->rank == 4 && all_packed(sketches, count, format_order(FORMAT_CHANNELS_LAST)))
        return formatted_layout(arena, result, FORMAT_CHANNELS_LAST);
    if (!broadcasts && type_is_static(&operands->type) && all_alike(sketches, count) &&
        is_packed_in_some_order(sketches))
        return with_strides_of(operands, result);
    int order[TJ_MAX_RANK];
    rank_axes(sketches, count, &whole, order);
    return dense_layout(arena, result, order);
}

bool is_in_row_major_order(const Layout *layout) {
    Sketch sketch;
    if (!sketch_of(layout, &sketch) || looks_channels_last(&sketch)) return false;
    double inside = 0;
    for (int axis = sketch.rank - 1; axis >= 0; axis--) {
        if (sketch.extents[axis] == 1 || sketch.strides[axis] == 0) continue;
        if (sketch.strides[axis] <= inside) return false;
        inside = sketch.strides[axis];
    }
    return true;
}
