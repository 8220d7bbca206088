#include "ir/library/padding.h"

#include "ir/library/checks.h"

PadAmount pad_amount(Builder *b, Dim amount) {
    Dim added = dim_max(builder_arena(b), amount, dim_const(0));
    return (PadAmount){added, dim_sub(builder_arena(b), added, amount)};
}

bool padding_from_pairs(Builder *b, Padding *padding, const Value *x, Dims pairs) {
    int rank = rank_of(x);
    if (!require(b, pairs.count % 2 == 0 && pairs.count <= 2 * rank,
                 "%s is not a pair for each of some axes of %s", dims_label(pairs).text,
                 type_label(type_of(x)).text))
        return false;
    for (int i = 0; i < pairs.count / 2; i++) {
        padding->before[rank - 1 - i] = pad_amount(b, pairs.at[2 * i]);
        padding->after[rank - 1 - i] = pad_amount(b, pairs.at[2 * i + 1]);
    }
    padding->single_pass = true;
    return true;
}

static Value *padded(Builder *b, Value *x, const Padding *padding) {
    static const Mode modes[] = {MODE_NONE, MODE_REFLECT, MODE_EDGE, MODE_WRAP};
    Dim before[TJ_MAX_RANK], after[TJ_MAX_RANK];
    int rank = rank_of(x);
    bool adds = false;
    for (int axis = 0; axis < rank; axis++) {
        before[axis] = padding->before[axis].added;
        after[axis] = padding->after[axis].added;
        adds = adds || !dim_is(before[axis], 0) || !dim_is(after[axis], 0);
    }
    if (!adds) return x;
    bool repeats = padding->mode == PAD_REFLECT || padding->mode == PAD_WRAP;
    return build(b, OP_PAD, VALUES(x, padding->mode == PAD_CONSTANT ? padding->fill : NULL),
                 &(Attrs){.before = {before, rank},
                          .after = {after, rank},
                          .mode = modes[padding->mode],
                          .no_wrap = repeats && padding->single_pass});
}

static Value *cropped(Builder *b, Value *x, const Padding *padding) {
    Arena *arena = builder_arena(b);
    for (int axis = 0; axis < rank_of(x); axis++) {
        Dim front = padding->before[axis].cut;
        Dim cut = dim_add(arena, front, padding->after[axis].cut);
        require(b, dim_decide(arena, cut, RELATION_AT_MOST, dim_of(x, axis)) != TRUTH_NEVER,
                "%s elements cannot be cut from axis %d of %s", dim_label(cut).text, axis,
                dims_label(dims_of(x)).text);
        x = build_narrow(b, x, axis, front, dim_sub(arena, dim_of(x, axis), cut));
    }
    return x;
}

Value *build_pad(Builder *b, Value *x, const Padding *padding) {
    if (!builder_ok(b)) return NULL;
    if (padding->mode == PAD_REFLECT || padding->mode == PAD_EDGE)
        return cropped(b, padded(b, x, padding), padding);
    return padded(b, cropped(b, x, padding), padding);
}
