/* Operators that pick elements by their values. Most have a result whose extent is known only when it runs.
 */
#include "ir/library/reductions.h"
#include "serialize/onnx/import/site.h"

#include <float.h>

static Value *gather_along(Builder *b, Value *x, Value *indices, int axis) {
    return build(b, OP_GATHER, VALUES(x, indices), &(Attrs){.axis = axis});
}

Value *translate_top_k(Site *s) {
    Value *x = operand(s, 0);
    int axis = attribute_axis(s, "axis", -1, rank_of(x));
    Dim k = s->opset < 10 ? dim_const(attribute_count(s, "k")) : extent_in(s, operand(s, 1), "k");
    Sorted top = build_top_k(s->b, x, axis, attribute_int(s, "largest", 1), k);
    set_output(s, 1, top.indices);
    return top.values;
}

Value *translate_compress(Site *s) {
    Value *x = operand(s, 0), *condition = operand(s, 1);
    if (!require_rank(s->b, "the condition", condition, 1, 1)) return NULL;
    if (!find_attribute(s, "axis")) x = build_flatten(s->b, x);
    int axis = attribute_axis(s, "axis", 0, rank_of(x));
    condition = build_narrow(s->b, condition, 0, dim_const(0),
                             dim_min(s->arena, dim_of(condition, 0), dim_of(x, axis)));
    return build_take(s->b, x, build_true_places(s->b, condition), axis);
}

/* The coordinates in `shape` of flat places, one vector for each axis. */
static void unravel(Site *s, Value *places, Dims shape, Value **coordinates) {
    for (int axis = shape.count - 1; axis > 0; axis--) {
        Value *extent = build_size(s->b, dim_max(s->arena, shape.at[axis], dim_const(1)));
        coordinates[axis] = build_binary(s->b, OP_REM, places, extent);
        places = build_div(s->b, places, extent);
    }
    coordinates[0] = places;
}

Value *translate_non_zero(Site *s) {
    Value *x = operand(s, 0), *coordinates[TJ_MAX_RANK];
    Value *places = build_true_places(s->b, build_flatten(s->b, build_cast(s->b, x, TJ_BOOL)));
    if (rank_of(x) == 0) return build_full(s->b, TJ_INT64, DIMS(dim_const(0), dim_of(places, 0)), 0);
    unravel(s, places, dims_of(x), coordinates);
    return build_stack(s->b, (Values){coordinates, rank_of(x)}, 0);
}

/* ---- Unique */

/* Stable sorts by each column, from the last to the first, order the rows as a dictionary does. */
static void sort_by_column(Builder *b, void *rows, Value *trip, Value *const *order, Value **results) {
    Value *column = build_take(b, rows, build_sub(b, build_int(b, TJ_INT64, -1), trip), 1);
    results[0] = build_take(b, order[0], build_unary(b, OP_ARGSORT, build_take(b, column, order[0], 0)), 0);
}

static Value *order_of_rows(Site *s, Value *rows) {
    if (dim_is(dim_of(rows, 1), 1)) return build_unary(s->b, OP_ARGSORT, build_flatten(s->b, rows));
    Node *loop = build_repeat(s->b, dim_of(rows, 1), VALUES(build_iota(s->b, dim_of(rows, 0))), 1,
                              sort_by_column, rows);
    return loop ? loop->results[0] : NULL;
}

/* Which of the sorted rows differ from the one before. */
static Value *run_starts(Site *s, Value *sorted) {
    Builder *b = s->b;
    Value *places = build_iota(b, dim_of(sorted, 0));
    Value *previous = build_take(b, sorted, build_with(b, OP_SUB, places, 1), 0);
    Value *differs =
        build_reduce(b, OP_REDUCE_MAX, build_binary(b, OP_NOT_EQUAL, sorted, previous), INTS(1), false);
    return build_binary(b, OP_OR, differs, build_with(b, OP_EQUAL, places, 0));
}

Value *translate_unique(Site *s) {
    Builder *b = s->b;
    Value *x = operand(s, 0);
    if (!find_attribute(s, "axis")) x = build_flatten(b, x);
    int axis = attribute_axis(s, "axis", 0, rank_of(x));
    Value *rows = build_merge_axes(b, build_move_axis(b, x, axis, 0), 1, rank_of(x));
    Value *order = order_of_rows(s, rows), *starts = run_starts(s, build_take(b, rows, order, 0));
    Value *firsts = build_take(b, order, build_true_places(b, starts), 0);
    Value *runs = build_with(b, OP_SUB, build_unary(b, OP_CUMSUM, build_cast(b, starts, TJ_INT64)), 1);
    Value *inverse = build(b, OP_SCATTER, VALUES(runs, order, runs), NULL);
    if (!attribute_int(s, "sorted", 1)) {
        Value *by_appearance = build_unary(b, OP_ARGSORT, firsts);
        firsts = build_take(b, firsts, by_appearance, 0);
        inverse = build_take(b, build_unary(b, OP_ARGSORT, by_appearance), inverse, 0);
    }
    Value *ones = build_full(b, TJ_INT64, dims_of(inverse), 1);
    set_output(s, 1, firsts);
    set_output(s, 2, inverse);
    set_output(
        s, 3,
        build(b, OP_SCATTER, VALUES(build_zeros_like(b, firsts), inverse, ones), &(Attrs){.mode = "add"}));
    return build_take(b, x, firsts, axis);
}

/* ---- NonMaxSuppression. Each trip of one loop picks the best box that is left, for every image and class.
 */

/* Each is [images, classes or 1, boxes or 1], for two axes of the picture. */
typedef struct Boxes {
    Value *low[2], *high[2];
} Boxes;

static Boxes read_boxes(Site *s, Value *boxes, Dims shape) {
    Builder *b = s->b;
    Boxes corners;
    bool centered = attribute_int(s, "center_point_box", 0);
    boxes = build_unsqueeze(b, boxes, 1);
    for (int i = 0; i < 2; i++) {
        Value *first = build_index(b, boxes, 3, dim_const(i)),
              *second = build_index(b, boxes, 3, dim_const(i + 2));
        Value *half = build_with(b, OP_DIV, second, 2);
        corners.low[i] = build_broadcast(
            b, build_binary(b, centered ? OP_SUB : OP_MIN, first, centered ? half : second), shape);
        corners.high[i] = build_broadcast(
            b, build_binary(b, centered ? OP_ADD : OP_MAX, first, centered ? half : second), shape);
    }
    return corners;
}

static Value *box_area(Builder *b, const Boxes *boxes) {
    Value *height = build_with(b, OP_MAX, build_sub(b, boxes->high[0], boxes->low[0]), 0);
    return build_mul(b, height, build_with(b, OP_MAX, build_sub(b, boxes->high[1], boxes->low[1]), 0));
}

static Value *overlap_with(Builder *b, const Boxes *all, Value *chosen) {
    Boxes one, common;
    for (int i = 0; i < 2; i++) {
        one.low[i] = gather_along(b, all->low[i], chosen, 2);
        one.high[i] = gather_along(b, all->high[i], chosen, 2);
        common.low[i] = build_binary(b, OP_MAX, one.low[i], all->low[i]);
        common.high[i] = build_binary(b, OP_MIN, one.high[i], all->high[i]);
    }
    Value *shared = box_area(b, &common), *own = box_area(b, &one);
    return build_div(b, shared, build_sub(b, build_add(b, own, box_area(b, all)), shared));
}

static Value *scalar_or_zero(Site *s, int index, tj_dtype dtype) {
    return has_operand(s, index) ? build_as_scalar(s->b, frozen_operand(s, index))
                                 : build_scalar(s->b, dtype, 0);
}

/* The results after the first are the boxes picked on each trip, and whether there was one. */
static Node *pick_boxes(Site *s, const Boxes *boxes, Value *scores, Value *candidates) {
    Builder *b = s->b;
    Value *threshold = scalar_or_zero(s, 3, dtype_of(scores));
    Value *most = build_binary(b, OP_MIN, scalar_or_zero(s, 2, TJ_INT64), build_size(b, dim_of(scores, 2)));
    LoopBody body;
    Value *results[3] = {0}, *go = NULL;
    if (body_begin(b, &body, type_of(candidates), 1)) {
        Value *left = body.carried[0];
        Value *ranked =
            build_select(b, left, build_with(b, OP_MAX, scores, -FLT_MAX), build_like(b, scores, -INFINITY));
        Value *best = build(b, OP_ARGMAX, VALUES(ranked), &(Attrs){.axis = 2, .keep_dims = true});
        Value *overlaps = build_binary(b, OP_LESS, threshold, overlap_with(b, boxes, best));
        Value *dropped = build_binary(b, OP_OR, overlaps,
                                      build_binary(b, OP_EQUAL, build_iota(b, dim_of(scores, 2)), best));
        results[0] = build_binary(b, OP_AND, left, build_unary(b, OP_NOT, dropped));
        results[1] = best;
        results[2] = gather_along(b, left, best, 2);
        go = build_reduce_all(b, OP_REDUCE_MAX, results[0]);
    }
    body_end(b, &body, go, (Values){results, 3});
    return build_loop(b, most, build_int(b, TJ_BOOL, true), VALUES(candidates), body.block);
}

Value *translate_non_max_suppression(Site *s) {
    Builder *b = s->b;
    Value *coordinates = operand(s, 0), *scores = operand(s, 1), *columns[3];
    if (!require_rank(b, "the boxes", coordinates, 3, 3) || !require_rank(b, "the scores", scores, 3, 3))
        return NULL;
    if (dim_is(dim_of(scores, 2), 0)) return build_full(b, TJ_INT64, DIMS(dim_const(0), dim_const(3)), 0);
    Boxes boxes = read_boxes(s, coordinates, dims_of(scores));
    Value *candidates = has_operand(s, 4)
                            ? build_binary(b, OP_LESS, build_as_scalar(b, frozen_operand(s, 4)), scores)
                            : build_full(b, TJ_BOOL, dims_of(scores), true);
    Node *loop = pick_boxes(s, &boxes, scores, candidates);
    if (!loop) return NULL;
    Value *picked = build_move_axis(b, loop->results[1], 0, 2),
          *found = build_move_axis(b, loop->results[2], 0, 2);
    Value *places = build_true_places(b, build_flatten(b, found));
    unravel(s, places, dims_between(dims_of(found), 0, 3), columns);
    columns[2] = build_take(b, build_flatten(b, picked), places, 0);
    return build_stack(b, (Values){columns, 3}, 1);
}
