/* The boxes of each image and class are filtered and put in order, and the op `suppress` chooses among them.
 */
#include "ir/library/suppression.h"

#include "ir/library/checks.h"
#include "ir/library/indexing.h"
#include "ir/library/shapes.h"
#include "ir/ops/formula.h"

#include <math.h>

enum { BOX_AXIS = 2 };

/* [images, 4, boxes]: the low corners and then the high. */
static Value *corners_of(Builder *b, const Suppression *suppression) {
    Value *boxes = build_swap_axes(b, build_widened(b, suppression->boxes), 1, 2);
    if (suppression->form == BOX_LOW_AND_HIGH) return boxes;
    Value *first = build_narrow(b, boxes, 1, dim_const(0), dim_const(2)),
          *second = build_narrow(b, boxes, 1, dim_const(2), dim_const(2));
    if (suppression->form == BOX_CENTERED) {
        Value *half = build_with(b, OP_DIV, second, 2), *low = build_sub(b, first, half);
        return build_concat(b, VALUES(low, build_add(b, first, half)), 1);
    }
    Value *low = build_binary(b, OP_MIN, first, second);
    return build_concat(b, VALUES(low, build_binary(b, OP_MAX, first, second)), 1);
}

/* Both are [images, classes, count], from the best score down. */
typedef struct Ranking {
    Value *order, *candidates;
} Ranking;

/* Only as many boxes are put in order as some class has over the least score. */
static Ranking rank_boxes(Builder *b, Value *scores, Value *least_score) {
    Attrs falling = {.axis = BOX_AXIS, .reverse = true};
    if (!least_score) {
        Value *order = build(b, OP_ARGSORT, VALUES(scores), &falling);
        return (Ranking){order, build_full(b, TJ_BOOL, dims_of(scores), true)};
    }
    Value *passes = build_binary(b, OP_LESS, least_score, scores);
    Value *counts = build_reduce(b, OP_REDUCE_SUM, build_cast(b, passes, TJ_INT64), INTS(BOX_AXIS), true);
    Dim count = build_bind_size(b, build_with(b, OP_MAX, build_reduce_all(b, OP_REDUCE_MAX, counts), 0));
    falling.shape = (Dims){&count, 1};
    Value *filtered = build_select(b, passes, scores, build_like(b, scores, -INFINITY));
    Value *order = build(b, OP_ARGSORT, VALUES(filtered), &falling);
    return (Ranking){order, build_binary(b, OP_LESS, build_iota(b, count), counts)};
}

/* Gives the chosen boxes as indices into the flattened `order`. */
static Value *choose_boxes(Builder *b, const Suppression *suppression, Value **order) {
    Value *scores = suppression->scores;
    Ranking ranking = rank_boxes(b, scores, suppression->least_score);
    *order = ranking.order;
    Dim images = dim_of(scores, 0), classes = dim_of(scores, 1), four = dim_const(4);
    Value *corners = build_broadcast(b, build_unsqueeze(b, corners_of(b, suppression), 1),
                                     DIMS(images, classes, four, dim_of(scores, BOX_AXIS)));
    Value *indices = build_broadcast(b, build_unsqueeze(b, ranking.order, BOX_AXIS),
                                     DIMS(images, classes, four, dim_of(ranking.order, BOX_AXIS)));
    Value *boxes =
        build_merge_axes(b, build(b, OP_GATHER, VALUES(corners, indices), &(Attrs){.axis = 3}), 0, 2);
    Value *candidates = build_merge_axes(b, ranking.candidates, 0, 2);
    Value *threshold = build_widened(b, suppression->most_overlap);
    Value *kept = build(b, OP_SUPPRESS, VALUES(boxes, candidates, threshold, suppression->most_boxes), NULL);
    return build_true_places(b, build_flatten(b, kept));
}

Value *build_suppression(Builder *b, const Suppression *suppression) {
    Value *scores = suppression->scores, *order, *columns[3];
    if (!require_rank(b, "the tensor of scores", scores, 3, 3) ||
        !require_shape(b, "the tensor of boxes", suppression->boxes,
                       DIMS(dim_of(scores, 0), dim_of(scores, BOX_AXIS), dim_const(4))))
        return NULL;
    if (type_static_count(type_of(scores)) == 0)
        return build_full(b, TJ_INT64, DIMS(dim_const(0), dim_const(3)), 0);
    Value *chosen = choose_boxes(b, suppression, &order);
    if (!chosen) return NULL;
    build_unravel(b, chosen, dims_of(order), columns);
    columns[BOX_AXIS] = build_take(b, build_flatten(b, order), chosen, 0);
    return build_stack(b, (Values){columns, 3}, 1);
}

Value *build_nms(Builder *b, Value *boxes, Value *scores, double most_overlap) {
    if (!require_rank(b, "the tensor of scores", scores, 1, 1) ||
        !require_shape(b, "the tensor of boxes", boxes, DIMS(dim_of(scores, 0), dim_const(4))) ||
        !require(b, dtype_is(dtype_of(boxes), DTYPE_FLOAT), "boxes must be floats, not %s",
                 tj_dtype_name(dtype_of(boxes))))
        return NULL;
    /* torchvision compares in float64. A float32 is over a number just if it is over that rounded down. */
    tj_dtype dtype = dtype_widened(dtype_of(boxes));
    float nearest = (float)most_overlap;
    if (dtype == TJ_FLOAT32 && nearest > most_overlap) most_overlap = nextafterf(nearest, -INFINITY);
    Suppression suppression = {.boxes = build_unsqueeze(b, boxes, 0), .form = BOX_LOW_AND_HIGH};
    suppression.scores = build_leading_axes(b, scores, 3);
    suppression.most_boxes = build_int(b, TJ_INT64, INT64_MAX);
    suppression.most_overlap = build_scalar(b, dtype, most_overlap);
    Value *order, *chosen = choose_boxes(b, &suppression, &order);
    return build_take(b, build_flatten(b, order), chosen, 0);
}
