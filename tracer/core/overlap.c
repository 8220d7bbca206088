/* Whether strided views share elements. */
#include "support/integers.h"
#include "tracer/core/objects.h"
#include "tracer/core/strides.h"

enum {
    MOST_TERMS = 2 * (TJ_MAX_RANK + 1),
    MOST_SEARCH_STEPS = 1 << 16,
};

/* The multiples of `step` from 0 to `last` times it. */
typedef struct Term {
    int64_t stride, last;
} Term;

/* A sum of terms, by falling step. */
typedef struct Terms {
    Term at[MOST_TERMS];
    int count;
    int64_t reach; /* its greatest value */
} Terms;

static bool add_term(Terms *terms, int64_t stride, int64_t extent) {
    int64_t reach;
    if (extent == 1) return true;
    if (!checked_mul(stride, extent - 1, &reach) || !checked_add(terms->reach, reach, &terms->reach) ||
        terms->reach > INT64_MAX / 4)
        return false;
    int place = terms->count++;
    for (; place && terms->at[place - 1].stride < stride; place--)
        terms->at[place] = terms->at[place - 1];
    terms->at[place] = (Term){stride, extent - 1};
    return true;
}

bool layout_may_repeat(const Layout *layout) {
    Terms terms = {0};
    if (dims_have_zero(type_dims(&layout->type))) return false;
    for (int axis = 0; axis < layout->type.rank; axis++) {
        Dim extent = layout->type.dims[axis], stride = layout->strides[axis];
        if (dim_is(extent, 1)) continue;
        if (layout->knowledge == LAYOUT_UNKNOWN || !dim_is_const(extent) || !dim_is_const(stride) ||
            !add_term(&terms, stride.constant, extent.constant))
            return true;
    }
    for (int i = 0; i < terms.count; i++) {
        terms.reach -= terms.at[i].stride * terms.at[i].last;
        if (terms.at[i].stride <= terms.reach) return true;
    }
    return false;
}

bool view_may_repeat(Arena *arena, const tj_tensor *tensor) {
    for (; tensor && tensor->kind == TENSOR_VIEW; tensor = tensor->base) {
        if (tensor->op != OP_BROADCAST && tensor->op != OP_UNFOLD && tensor->op != OP_TAKE) continue;
        Layout layout = tensor_layout(arena, tensor);
        if (layout_may_repeat(&layout) && layout_is_dense(arena, &layout, NULL).truth != TRUTH_ALWAYS)
            return true;
    }
    return false;
}

/* A view as the example inputs have it, in bytes. The bytes of an element are one more axis. */
typedef struct Footprint {
    int64_t extents[TJ_MAX_RANK + 1], steps[TJ_MAX_RANK + 1], start, bytes;
    int count;
    Terms terms;
} Footprint;

static bool value_in_example(tj_context *context, Dim dim, int64_t scale, int64_t *value) {
    *value = dim.constant;
    bool known = dim_is_const(dim) || (context->recording && recording_knows(context->recording, dim, value));
    return known && checked_mul(*value, scale, value) && *value >= 0 && *value <= INT64_MAX / 4;
}

static bool add_axis(Footprint *footprint, int64_t stride, int64_t extent) {
    if (extent == 1) return true;
    footprint->steps[footprint->count] = stride;
    footprint->extents[footprint->count++] = extent;
    return extent && checked_mul(footprint->bytes, extent, &footprint->bytes) &&
           add_term(&footprint->terms, stride, extent);
}

/* False if it is unknown or empty. */
static bool find_footprint(tj_context *context, const Layout *layout, Footprint *footprint) {
    int64_t size = (int64_t)tj_dtype_size(layout->type.dtype), stride, extent;
    *footprint = (Footprint){.bytes = 1};
    if (layout->knowledge == LAYOUT_UNKNOWN ||
        !value_in_example(context, layout->offset, size, &footprint->start))
        return false;
    for (int axis = 0; axis < layout->type.rank; axis++)
        if (!value_in_example(context, layout->strides[axis], size, &stride) ||
            !value_in_example(context, layout->type.dims[axis], 1, &extent) ||
            !add_axis(footprint, stride, extent))
            return false;
    return add_axis(footprint, 1, size);
}

static bool have_same_form(const Footprint *a, const Footprint *b) {
    for (int i = 0; i < a->count && i < b->count; i++)
        if (a->steps[i] != b->steps[i] || a->extents[i] != b->extents[i]) return false;
    return a->count == b->count;
}

/* Whether the terms from `first` on, which reach up to `reach`, can add up to `total`. A search that runs out
 * of steps says that they can. */
static bool can_sum_to(const Terms *terms, int first, int64_t reach, int64_t total, int *steps) {
    if (total < 0 || total > reach) return false;
    if (!total || ++*steps > MOST_SEARCH_STEPS) return true;
    Term term = terms->at[first++];
    for (; first < terms->count && terms->at[first].stride == term.stride; first++)
        term.last += terms->at[first].last;
    int64_t rest = reach - term.stride * term.last;
    for (int64_t times = min_int(total / term.stride, term.last);
         times >= 0 && total - times * term.stride <= rest; times--)
        if (can_sum_to(terms, first, rest, total - times * term.stride, steps)) return true;
    return false;
}

Overlap layouts_overlap(tj_context *context, const Layout *first, const Layout *second) {
    Footprint a, b;
    if (!find_footprint(context, first, &a) || !find_footprint(context, second, &b)) return OVERLAP_NONE;
    bool alike = have_same_form(&a, &b);
    if (alike && a.start == b.start) return OVERLAP_SAME;
    /* A place in the first, counted from its start, and one in the second, counted back from its end. */
    Terms both = a.terms;
    for (int i = 0; i < b.terms.count; i++)
        if (!add_term(&both, b.terms.at[i].stride, b.terms.at[i].last + 1)) return OVERLAP_PARTLY;
    int steps = 0;
    if (!can_sum_to(&both, 0, both.reach, b.start + b.terms.reach - a.start, &steps)) return OVERLAP_NONE;
    bool has_gaps = a.bytes <= a.terms.reach;
    return alike && has_gaps && b.start > a.start ? OVERLAP_AHEAD : OVERLAP_PARTLY;
}
