/* The places of extreme values, and sorting. */
#include "ir/ops/formula.h"
#include "ir/ops/infer.h"

static bool infer_arg_extreme(Inference *inference) {
    if (!infer_one_dtype(inference, 0, DTYPE_COMPUTABLE) || !infer_axis(inference)) return false;
    const Type *x = inference->inputs[0];
    int axis = (int)inference->attrs->axis;
    infer_reduced(inference, INTS(axis));
    inference->results[0].dtype = TJ_INT64;
    return REQUIRE(inference, dim_const(1), AT_MOST, x->dims[axis], "axis %d of %s must not be empty", axis,
                   SHAPE_TEXT(x));
}

static bool decompose_arg_extreme(Builder *b, const Node *node, Value **results) {
    const Attrs *attrs = node->attrs;
    Value *x = node->inputs[0];
    int axis = (int)attrs->axis;
    Value *extreme =
        build_reduce(b, node->op == OP_ARGMAX ? OP_REDUCE_MAX : OP_REDUCE_MIN, x, INTS(axis), true);
    /* Vectors hold twice as many narrow places, and compare them in one instruction. */
    tj_dtype counted = dim_interval(dim_of(x, axis)).high <= INT32_MAX ? TJ_INT32 : TJ_INT64;
    Value *places = build_cast(b, build_iota_along(b, dim_of(x, axis), axis, rank_of(x)), counted);
    Value *loser = attrs->reverse ? build_int(b, counted, -1) : build_size_as(b, dim_of(x, axis), counted);
    Value *candidates = build_select(b, build_is_extreme(b, x, extreme), places, loser);
    Value *place = build_reduce(b, attrs->reverse ? OP_REDUCE_MAX : OP_REDUCE_MIN, candidates, INTS(axis),
                                attrs->keep_dims);
    return give_results(b, node, VALUES(place), results);
}

const OpRules argmax_rules = {infer_arg_extreme, decompose_arg_extreme};
const OpRules argmin_rules = {infer_arg_extreme, decompose_arg_extreme};

static bool infer_argsort(Inference *inference) {
    const Type *x = inference->inputs[0];
    Dims kept = inference->attrs->shape;
    int axis = (int)inference->attrs->axis;
    inference->results[0] = type_make(TJ_INT64, type_dims(x));
    if (!infer_one_dtype(inference, 0, DTYPE_COMPUTABLE) || !infer_axis(inference)) return false;
    if (!kept.count) return true;
    inference->results[0].dims[axis] = kept.at[0];
    return infer_length(inference, "shape", kept.count, 1) &&
           REQUIRE(inference, kept.at[0], AT_MOST, x->dims[axis], "axis %d of %s has fewer than %s elements",
                   axis, SHAPE_TEXT(x), dim_label(kept.at[0]).text);
}

/* x < y, with NaN the greatest value. */
static Value *sorts_below(Builder *b, Value *x, Value *y) {
    Value *less = build_binary(b, OP_LESS, x, y);
    if (!dtype_is(dtype_of(x), DTYPE_FLOAT)) return less;
    return build_binary(b, OP_OR, less, build_binary(b, OP_LESS, build_is_nan(b, x), build_is_nan(b, y)));
}

/* What the loop of a sort carries: the keys with their first places, the length of the runs that are being
 * merged into, and the distance between the elements that are compared next. */
enum { KEYS, PLACES, RUN, DISTANCE, SORT_STATE_COUNT };

/* Compares each element with its partner. Equal keys are ordered by place, which makes the sort stable. */
static void exchange(Builder *b, const Attrs *attrs, Value *partner, Value **state) {
    int axis = (int)attrs->axis;
    Dim length = dim_of(state[KEYS], axis);
    Value *own = build_iota(b, length);
    partner = build_select(b, build_binary(b, OP_LESS, partner, build_size(b, length)), partner, own);
    Value *keys = build_take(b, state[KEYS], partner, axis),
          *places = build_take(b, state[PLACES], partner, axis);

    Value *below = sorts_below(b, keys, state[KEYS]), *above = sorts_below(b, state[KEYS], keys);
    Value *partner_first =
        build_select(b, build_binary(b, OP_OR, below, above), attrs->reverse ? above : below,
                     build_binary(b, OP_LESS, places, state[PLACES]));
    Value *own_is_lower = build_along_axis(b, build_binary(b, OP_LESS, own, partner), axis, rank_of(keys));
    Value *swap = build_binary(b, OP_EQUAL, partner_first, own_is_lower);
    state[KEYS] = build_select(b, swap, keys, state[KEYS]);
    state[PLACES] = build_select(b, swap, places, state[PLACES]);
}

/* Within blocks of twice the distance: the mirror image, or the element in the other half. It is arithmetic,
 * because the exports that need this sort have no operators for bits. */
static Value *partners(Builder *b, Dim length, Value *distance, Value *mirrors) {
    Value *own = build_iota(b, length), *block = build_add(b, distance, distance);
    /* Neither dividend is a constant, which ONNX Runtime's optimiser can fail to read within a loop. */
    Value *opposite = build_binary(b, OP_REM, build_add(b, own, distance), block);
    Value *within = build_binary(b, OP_REM, build_add(b, opposite, distance), block);
    Value *mirrored = build_sub(b, build_with(b, OP_SUB, block, 1), within);
    return build_add(b, build_sub(b, own, within), build_select(b, mirrors, mirrored, opposite));
}

/* One step of a bitonic sort. A merge starts by mirroring its run, so all comparisons point one way, and a
 * length that is no power of two needs no padding. Returns whether another step follows. */
static Value *sort_step(Builder *b, const Attrs *attrs, Value **state) {
    Value *run = state[RUN], *distance = state[DISTANCE];
    Value *starts_merge = build_binary(b, OP_EQUAL, build_add(b, distance, distance), run);
    Dim length = dim_of(state[KEYS], (int)attrs->axis);
    exchange(b, attrs, partners(b, length, distance, starts_merge), state);
    Value *ends_merge = build_with(b, OP_EQUAL, distance, 1);
    state[RUN] = build_select(b, ends_merge, build_add(b, run, run), run);
    state[DISTANCE] = build_select(b, ends_merge, run, build_with(b, OP_DIV, distance, 2));
    return build_binary(b, OP_LESS, state[DISTANCE], build_size(b, length));
}

static bool decompose_argsort(Builder *b, const Node *node, Value **results) {
    Value *x = node->inputs[0];
    int axis = (int)node->attrs->axis;
    Value *one = build_int(b, TJ_INT64, 1), *unlimited = build_int(b, TJ_INT64, INT64_MAX);
    Value *go = build_binary(b, OP_LESS, one, build_size(b, dim_of(x, axis)));
    Value *places = build_broadcast(b, build_iota_along(b, dim_of(x, axis), axis, rank_of(x)), dims_of(x));
    Value *initial[SORT_STATE_COUNT] = {x, places, build_int(b, TJ_INT64, 2), one}, *state[SORT_STATE_COUNT];

    Builder body = builder_nested(b);
    block_add_parameter(b->graph, body.block, type_of(one));
    for (int i = 0; i < SORT_STATE_COUNT; i++)
        state[i] = block_add_parameter(b->graph, body.block, type_of(initial[i]));
    block_add_result(b->graph, body.block, sort_step(&body, node->attrs, state));
    for (int i = 0; i < SORT_STATE_COUNT; i++)
        block_add_result(b->graph, body.block, state[i]);
    Node *loop = build_loop(b, unlimited, go, (Values){initial, SORT_STATE_COUNT}, body.block);
    if (!loop) return false;
    Value *order = build_narrow(b, loop->results[PLACES], axis, dim_const(0), dim_of(node->results[0], axis));
    return give_results(b, node, VALUES(order), results);
}

const OpRules argsort_rules = {infer_argsort, decompose_argsort};
