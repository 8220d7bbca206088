/* Each iteration of one loop picks the best box that is left, for every image and class. */
#include "ir/library/suppression.h"

#include "ir/library/checks.h"
#include "ir/library/indexing.h"
#include "ir/library/shapes.h"
#include "ir/loops.h"
#include "ir/ops/formula.h"

#include <float.h>
#include <math.h>

enum { BOX_AXIS = 2 };

/* Each is [images, classes, boxes or 1], for two axes of the picture. */
typedef struct Boxes {
    Value *low[2], *high[2];
} Boxes;

static Value *of_box(Builder *b, Value *x, Value *chosen) {
    return build(b, OP_GATHER, VALUES(x, chosen), &(Attrs){.axis = BOX_AXIS});
}

static Boxes corners_of(Builder *b, const Suppression *suppression) {
    Value *boxes = build_unsqueeze(b, build_widened(b, suppression->boxes), 1);
    Boxes corners;
    for (int i = 0; i < 2; i++) {
        Value *first = build_index(b, boxes, 3, dim_const(i)),
              *second = build_index(b, boxes, 3, dim_const(i + 2));
        Value *low, *high;
        if (suppression->centered) {
            Value *half = build_with(b, OP_DIV, second, 2);
            low = build_sub(b, first, half);
            high = build_add(b, first, half);
        } else {
            low = build_binary(b, OP_MIN, first, second);
            high = build_binary(b, OP_MAX, first, second);
        }
        corners.low[i] = build_broadcast(b, low, dims_of(suppression->scores));
        corners.high[i] = build_broadcast(b, high, dims_of(suppression->scores));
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
        one.low[i] = of_box(b, all->low[i], chosen);
        one.high[i] = of_box(b, all->high[i], chosen);
        common.low[i] = build_binary(b, OP_MAX, one.low[i], all->low[i]);
        common.high[i] = build_binary(b, OP_MIN, one.high[i], all->high[i]);
    }
    Value *shared = box_area(b, &common), *own = box_area(b, &one);
    return build_div(b, shared, build_sub(b, build_add(b, own, box_area(b, all)), shared));
}

/* The results after the first are the boxes picked on each iteration, and whether there was one. */
static Node *pick_boxes(Builder *b, const Suppression *suppression, Value *candidates) {
    Boxes boxes = corners_of(b, suppression);
    Value *scores = build_widened(b, suppression->scores),
          *threshold = build_widened(b, suppression->most_overlap);
    Dim count = dim_of(scores, BOX_AXIS);
    Value *most = build_binary(b, OP_MIN, suppression->most_boxes, build_size(b, count));
    if (!builder_ok(b)) return NULL;
    LoopBody body;
    Value *results[3] = {0}, *go = NULL;
    if (body_begin(b, &body, type_of(candidates), 1)) {
        /* A box that is left ranks above those that are not, even with a score of minus infinity. */
        Value *left = body.carried[0];
        Value *ranked =
            build_select(b, left, build_with(b, OP_MAX, scores, -FLT_MAX), build_like(b, scores, -INFINITY));
        Value *best = build(b, OP_ARGMAX, VALUES(ranked), &(Attrs){.axis = BOX_AXIS, .keep_dims = true});
        Value *overlaps = build_binary(b, OP_LESS, threshold, overlap_with(b, &boxes, best));
        Value *dropped =
            build_binary(b, OP_OR, overlaps, build_binary(b, OP_EQUAL, build_iota(b, count), best));
        results[0] = build_binary(b, OP_AND, left, build_unary(b, OP_NOT, dropped));
        results[1] = best;
        results[2] = of_box(b, left, best);
        go = build_reduce_all(b, OP_REDUCE_MAX, results[0]);
    }
    body_end(b, &body, go, (Values){results, 3});
    return build_loop(b, most, build_int(b, TJ_BOOL, true), VALUES(candidates), body.block);
}

Value *build_suppression(Builder *b, const Suppression *suppression) {
    Value *scores = suppression->scores, *columns[3];
    if (!require_rank(b, "the tensor of scores", scores, 3, 3) ||
        !require_shape(b, "the tensor of boxes", suppression->boxes,
                       DIMS(dim_of(scores, 0), dim_of(scores, BOX_AXIS), dim_const(4))))
        return NULL;
    if (dim_is(dim_of(scores, BOX_AXIS), 0))
        return build_full(b, TJ_INT64, DIMS(dim_const(0), dim_const(3)), 0);
    Value *candidates = suppression->least_score ? build_binary(b, OP_LESS, suppression->least_score, scores)
                                                 : build_full(b, TJ_BOOL, dims_of(scores), true);
    Node *loop = pick_boxes(b, suppression, candidates);
    if (!loop) return NULL;
    Value *picked = build_move_axis(b, loop->results[1], 0, 2),
          *found = build_move_axis(b, loop->results[2], 0, 2);
    Value *flat = build_true_places(b, build_flatten(b, found));
    build_unravel(b, flat, dims_between(dims_of(found), 0, 3), columns);
    columns[2] = build_take(b, build_flatten(b, picked), flat, 0);
    return build_stack(b, (Values){columns, 3}, 1);
}
