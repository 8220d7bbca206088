/* The greedy choice of non-maximum suppression. */
#include "ir/loops.h"
#include "ir/ops/formula.h"
#include "ir/ops/infer.h"

enum { BOXES, CANDIDATES, MOST_OVERLAP, MOST_BOXES };

static bool infer_suppress(Inference *inference) {
    const Type *boxes = inference->inputs[BOXES], *candidates = inference->inputs[CANDIDATES];
    inference->results[0] = *candidates;
    return infer_dtype_in(inference, "the tensor of boxes", boxes->dtype, DTYPE_FLOAT) &&
           infer_dtype_is(inference, "the mask of candidates", candidates, TJ_BOOL) &&
           infer_rank(inference, "the mask of candidates", candidates, 2, 2) &&
           infer_shape_is(inference, "the tensor of boxes", boxes,
                          DIMS(candidates->dims[0], dim_const(4), candidates->dims[1])) &&
           infer_scalar(inference, "the most overlap", inference->inputs[MOST_OVERLAP], boxes->dtype) &&
           infer_scalar(inference, "the most boxes", inference->inputs[MOST_BOXES], TJ_INT64);
}

/* Each is [sets, boxes or 1], for two axes of the picture. */
typedef struct Boxes {
    Value *low[2], *high[2];
} Boxes;

static Value *box_area(Builder *b, const Boxes *boxes) {
    Value *height = build_with(b, OP_MAX, build_sub(b, boxes->high[0], boxes->low[0]), 0);
    return build_mul(b, height, build_with(b, OP_MAX, build_sub(b, boxes->high[1], boxes->low[1]), 0));
}

static Value *overlap_with(Builder *b, const Boxes *all, Value *chosen) {
    Boxes one, common;
    for (int i = 0; i < 2; i++) {
        one.low[i] = build(b, OP_GATHER, VALUES(all->low[i], chosen), &(Attrs){.axis = 1});
        one.high[i] = build(b, OP_GATHER, VALUES(all->high[i], chosen), &(Attrs){.axis = 1});
        common.low[i] = build_binary(b, OP_MAX, one.low[i], all->low[i]);
        common.high[i] = build_binary(b, OP_MIN, one.high[i], all->high[i]);
    }
    Value *shared = box_area(b, &common), *own = box_area(b, &one);
    return build_div(b, shared, build_sub(b, build_add(b, own, box_area(b, all)), shared));
}

/* Each iteration of a loop keeps the first box that is left in each set, and drops those that overlap it. */
static bool decompose_suppress(Builder *b, const Node *node, Value **results) {
    Value *candidates = node->inputs[CANDIDATES], *corners = build_widened(b, node->inputs[BOXES]);
    Value *threshold = build_widened(b, node->inputs[MOST_OVERLAP]);
    Dim count = dim_of(candidates, 1);
    if (dim_is(count, 0)) return give_results(b, node, VALUES(candidates), results);
    corners = build_reshape(b, corners, DIMS(dim_of(candidates, 0), dim_const(4), count));
    Boxes boxes;
    for (int i = 0; i < 2; i++) {
        boxes.low[i] = build_index(b, corners, 1, dim_const(i));
        boxes.high[i] = build_index(b, corners, 1, dim_const(i + 2));
    }
    Value *most = build_binary(b, OP_MIN, node->inputs[MOST_BOXES], build_size(b, count));
    Value *none = build_zeros_like(b, candidates), *next[2] = {0}, *go = NULL;
    LoopBody body;
    if (body_begin(b, &body, (Type[]){*type_of(candidates), *type_of(candidates)}, 2)) {
        Value *left = body.carried[0], *kept = body.carried[1];
        Value *first = build(b, OP_ARGMAX, VALUES(build_cast(b, left, TJ_INT32)),
                             &(Attrs){.axis = 1, .keep_dims = true});
        Value *is_first = build_binary(b, OP_EQUAL, build_iota(b, count), first);
        Value *overlaps = build_binary(b, OP_LESS, threshold, overlap_with(b, &boxes, first));
        next[0] =
            build_binary(b, OP_AND, left, build_unary(b, OP_NOT, build_binary(b, OP_OR, overlaps, is_first)));
        next[1] = build_binary(b, OP_OR, kept, build_binary(b, OP_AND, left, is_first));
        go = build_reduce_all(b, OP_REDUCE_MAX, next[0]);
    }
    body_end(b, &body, go, (Values){next, 2});
    Node *loop = build_loop(b, most, build_int(b, TJ_BOOL, true), VALUES(candidates, none), body.block);
    return loop && give_results(b, node, VALUES(loop->results[1]), results);
}

const OpRules suppress_rules = {infer_suppress, decompose_suppress};
