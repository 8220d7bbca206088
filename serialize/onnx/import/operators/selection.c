/* Operators that pick elements by their values. Most have a result whose extent is known only when it runs.
 */
#include "ir/library/ordering.h"
#include "serialize/onnx/import/site.h"

#include "ir/library/selection.h"
#include "ir/library/suppression.h"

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

Value *translate_non_zero(Site *s) {
    return build_nonzero(s->b, operand(s, 0), 0);
}

Value *translate_unique(Site *s) {
    Value *x = operand(s, 0);
    if (!find_attribute(s, "axis")) x = build_flatten(s->b, x);
    Unique unique =
        build_unique(s->b, x, attribute_axis(s, "axis", 0, rank_of(x)), attribute_int(s, "sorted", 1));
    set_output(s, 1, unique.firsts);
    set_output(s, 2, unique.inverse);
    set_output(s, 3, unique.counts);
    return unique.values;
}

static Value *scalar_or_zero(Site *s, int index, tj_dtype dtype) {
    return has_operand(s, index) ? build_as_scalar(s->b, frozen_operand(s, index))
                                 : build_scalar(s->b, dtype, 0);
}

Value *translate_non_max_suppression(Site *s) {
    Suppression suppression = {.boxes = operand(s, 0)};
    suppression.form = attribute_int(s, "center_point_box", 0) ? BOX_CENTERED : BOX_ANY_CORNERS;
    suppression.scores = operand(s, 1);
    suppression.most_boxes = scalar_or_zero(s, 2, TJ_INT64);
    suppression.most_overlap = scalar_or_zero(s, 3, dtype_of(suppression.scores));
    if (has_operand(s, 4)) suppression.least_score = build_as_scalar(s->b, frozen_operand(s, 4));
    return build_suppression(s->b, &suppression);
}
