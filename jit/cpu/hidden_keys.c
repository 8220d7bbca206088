#include "jit/cpu/hidden_keys.h"

#include "jit/lower/contraction.h"

#include <math.h>

enum {
    LEAST_KEYS = 48,
    LEAST_MASK_USES = 2, /* a mask with an element for each score takes too long to go through */
    PARTS = 8,           /* of a packed operand, for threads to share */
};

/* Masks hide with -1e9, the lowest float or minus infinity. With these bounds, a hidden key's score stays so
 * far below a shown one's that its power is zero. */
#define HIDING_MASK (-0x1p29)
#define SHOWING_MASK (-0x1p20)
#define GREATEST_SCORE 0x1p26

static Dims shape_of(Lowering *l, const Node *attention, int operand) {
    return lowered_shape(l, attention->inputs[operand]);
}

static Dim count_keys(Lowering *l, const Node *attention) {
    Dims shape = shape_of(l, attention, KEY);
    return shape.at[shape.count - 2];
}

static bool goes_by_mask(const HiddenKeys *hidden) {
    return !hidden->attention->attrs->causal;
}

bool attention_may_hide_keys(Lowering *l, const Node *attention) {
    if (dim_interval(count_keys(l, attention)).high < LEAST_KEYS) return false;
    if (attention->attrs->causal) return true;
    if (attention->input_count <= MASK) return false;
    Dims mask = shape_of(l, attention, MASK), result = lowered_shape(l, attention->results[0]);
    return mask.count && !dim_is(mask.at[mask.count - 1], 1) &&
           LEAST_MASK_USES * typical_size(dim_product(l->arena, (Dims){mask.at, mask.count - 1})) <=
               typical_size(dim_product(l->arena, (Dims){result.at, result.count - 1}));
}

/* NaN if any is. */
static Expr *greatest_magnitude(Kernel *k, const Nest *nest, Expr *x) {
    return expr_reduce(k, OP_MAX, nest, expr_unary(k, OP_ABS, x));
}

static Buffer *measure_packed(Lowering *l, Fused *owner, Buffer *packed) {
    Buffer *magnitudes = lower_new_buffer(l, TJ_FLOAT32, dim_const(PARTS));
    Fused *fused = add_feeder(l, owner, "magnitudes");
    if (!fused || !packed) return NULL;
    Kernel *k = fused->k;
    Dim part, length = dim_ceil_div(l->arena, packed->count, dim_const(PARTS));
    fused_span(fused, DIMS(dim_const(PARTS)), order_row_major(1), &part);
    /* The last parts are moved back, so that all have one length. */
    Dim start = dim_min(l->arena, dim_mul(l->arena, part, length), dim_sub(l->arena, packed->count, length));
    Nest elements = {0};
    Expr *x = expr_load(k, packed, dim_add(l->arena, start, nest_add(k, &elements, AXIS_LOOP, length)), NULL);
    kernel_store(k, magnitudes, part, greatest_magnitude(k, &elements, x), NULL);
    return magnitudes;
}

/* A kernel that reduces the last axes of an operand. */
typedef struct Survey {
    Site site;
    Nest reduced;
    Dim index[TJ_MAX_RANK], address;
} Survey;

static bool begin_survey(Survey *survey, Lowering *l, Fused *fused, Dims shape, int axes, tj_dtype dtype,
                         Storage *results) {
    Type kept = type_make(dtype, shape);
    for (int axis = shape.count - axes; axis < shape.count; axis++)
        kept.dims[axis] = dim_const(1);
    *results = storage_new(l, dtype, type_dims(&kept), order_row_major(shape.count), NULL);
    if (!fused) return false;
    survey->site = fused_span(fused, type_dims(&kept), order_row_major(shape.count), survey->index);
    survey->address = storage_address(l->arena, results, (Dims){survey->index, shape.count});
    for (int axis = shape.count - axes; axis < shape.count; axis++)
        survey->index[axis] = nest_add(fused->k, &survey->reduced, AXIS_LOOP, shape.at[axis]);
    return true;
}

static void measure_queries(HiddenKeys *hidden, Fused *owner) {
    Lowering *l = hidden->l;
    Fused *fused = add_feeder(l, owner, "magnitudes");
    Survey survey = {0};
    if (!begin_survey(&survey, l, fused, shape_of(l, hidden->attention, QUERY), 2, TJ_FLOAT32,
                      &hidden->query_magnitudes))
        return;
    Expr *x = operand_read(l, fused, hidden->query, survey.index, NULL);
    kernel_store(fused->k, hidden->query_magnitudes.buffer, survey.address,
                 greatest_magnitude(fused->k, &survey.reduced, x), NULL);
}

/* For each row of the mask, the keys up to the last that it shows. That is all of them if it shows none, or
 * has an element that neither shows nor hides. */
static void find_seen_keys(HiddenKeys *hidden, Fused *owner) {
    Lowering *l = hidden->l;
    Dims shape = shape_of(l, hidden->attention, MASK);
    Fused *fused = add_feeder(l, owner, "seen keys");
    Survey survey = {0};
    if (!begin_survey(&survey, l, fused, shape, 1, TJ_INT64, &hidden->seen)) return;
    Kernel *k = fused->k;
    survey.site.reuse = REUSE_HOT_LOOP;
    survey.site.regenerates = true;
    Expr *mask = lower_read(l, survey.site, hidden->attention->inputs[MASK], survey.index);
    Expr *none = expr_number(k, TJ_INT64, 0), *all = expr_index(k, shape.at[shape.count - 1]);
    Expr *shows = expr_binary(k, OP_LESS, expr_number(k, TJ_FLOAT32, SHOWING_MASK), mask);
    Expr *up_to_here = expr_index(k, dim_offset(l->arena, survey.index[shape.count - 1], 1));
    Expr *needed = expr_select(k, expr_with(k, OP_LESS, mask, HIDING_MASK), none,
                               expr_select(k, shows, up_to_here, all));
    Expr *seen = expr_reduce(k, OP_MAX, &survey.reduced, needed);
    kernel_store(k, hidden->seen.buffer, survey.address,
                 expr_select(k, expr_binary(k, OP_LESS, none, seen), seen, all), NULL);
}

void hidden_keys_survey(HiddenKeys *hidden, Fused *owner) {
    hidden->value_magnitudes = measure_packed(hidden->l, owner, hidden->packed_values);
    if (!goes_by_mask(hidden)) return;
    hidden->key_magnitudes = measure_packed(hidden->l, owner, hidden->packed_keys);
    measure_queries(hidden, owner);
    find_seen_keys(hidden, owner);
}

static Expr *greatest_of_parts(Kernel *k, Buffer *magnitudes) {
    Nest parts = {0};
    Expr *part = expr_load(k, magnitudes, nest_add(k, &parts, AXIS_LOOP, dim_const(PARTS)), NULL);
    return expr_reduce(k, OP_MAX, &parts, part);
}

static Expr *read_surveyed(const HiddenKeys *hidden, Kernel *k, int operand, Dims head, Dim row) {
    const Storage *results = operand == MASK ? &hidden->seen : &hidden->query_magnitudes;
    Dims shape = shape_of(hidden->l, hidden->attention, operand);
    Dim index[TJ_MAX_RANK];
    attention_source(shape, head, row, dim_const(0), index);
    return expr_load(k, results->buffer, storage_address(k->arena, results, (Dims){index, shape.count}),
                     NULL);
}

static Expr *has_moderate_scores(const HiddenKeys *hidden, Kernel *k, Dims head) {
    Dims shape = shape_of(hidden->l, hidden->attention, QUERY);
    Expr *width = expr_cast(k, expr_index(k, shape.at[shape.count - 1]), TJ_FLOAT32);
    Expr *term = expr_binary(k, OP_MUL, read_surveyed(hidden, k, QUERY, head, dim_const(0)),
                             greatest_of_parts(k, hidden->key_magnitudes));
    return expr_with(k, OP_LESS, expr_binary(k, OP_MUL, term, width),
                     GREATEST_SCORE / fmax(1, fabs(hidden->score_factor)));
}

Expr *hidden_keys_count(const HiddenKeys *hidden, Kernel *k, Dims head, Dim first, Dim queries) {
    Dim keys = count_keys(hidden->l, hidden->attention);
    Expr *may_skip = expr_with(k, OP_LESS, greatest_of_parts(k, hidden->value_magnitudes), INFINITY);
    Expr *seen = expr_index(k, dim_min(k->arena, keys, dim_add(k->arena, first, queries)));
    if (goes_by_mask(hidden)) {
        Nest rows = {0};
        Dim row = dim_add(k->arena, first, nest_add(k, &rows, AXIS_LOOP, queries));
        seen = expr_reduce(k, OP_MAX, &rows, read_surveyed(hidden, k, MASK, head, row));
        may_skip = when_both(k, may_skip, has_moderate_scores(hidden, k, head));
    }
    return expr_select(k, may_skip, expr_binary(k, OP_SUB, expr_index(k, keys), seen),
                       expr_number(k, TJ_INT64, 0));
}
