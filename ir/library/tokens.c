#include "ir/library/tokens.h"

#include "ir/library/checks.h"
#include "ir/library/ordering.h"
#include "ir/library/shapes.h"
#include "ir/ops/formula.h"

#include <math.h>

enum { LINES, CLASSES };

static bool check_choice(Builder *b, const Value *logits, TokenChoice choice) {
    require(b, holds_floats(logits), "the logits are %s, and must be floats",
            type_label(type_of(logits)).text);
    require(b, choice.temperature >= 0 && isfinite(choice.temperature),
            "the temperature must be finite and not negative, not %g", choice.temperature);
    require(b, choice.top_k >= 0, "top_k must not be negative");
    require(b, choice.top_p > 0 && choice.top_p <= 1, "top_p must be above 0 and at most 1, not %g",
            choice.top_p);
    return require_rank(b, "the logits", logits, 1, TJ_MAX_RANK) &&
           require_size(b, dim_const(1), RELATION_AT_MOST, dim_of(logits, -1), "there must be a class");
}

/* The greatest becomes zero first, so that a small temperature overflows nothing. */
static Value *build_tempered(Builder *b, Value *logits, double temperature) {
    Value *wide = build_cast(b, logits, TJ_FLOAT64);
    Value *greatest = build_reduce(b, OP_REDUCE_MAX, wide, INTS(CLASSES), true);
    require_true(b, build_with(b, OP_LESS, build_unary(b, OP_ABS, greatest), INFINITY),
                 "the logits hold a NaN, or their greatest is not finite");
    return build_with(b, OP_DIV, build_sub(b, wide, greatest), temperature);
}

/* Of falling scores, one stays if those before it have less than `share` of the probability. */
static Value *build_nucleus(Builder *b, Value *scores, double share) {
    Value *chances = build(b, OP_SOFTMAX, VALUES(scores), &(Attrs){.axis = CLASSES});
    Value *before = build_sub(b, build(b, OP_CUMSUM, VALUES(chances), &(Attrs){.axis = CLASSES}), chances);
    return build_select(b, build_with(b, OP_LESS, before, share), scores, build_like(b, scores, -INFINITY));
}

static Value *build_drawn(Builder *b, Draw draw, Value *lines, TokenChoice choice) {
    if (!choice.top_k && choice.top_p == 1)
        return build_categorical(b, draw, build_tempered(b, lines, choice.temperature), dim_const(1),
                                 TJ_INT64);
    Dim kept = dim_of(lines, CLASSES);
    if (choice.top_k) kept = dim_min(builder_arena(b), kept, dim_const(choice.top_k));
    Sorted likeliest = build_top_k(b, lines, CLASSES, true, kept);
    Value *scores = build_tempered(b, likeliest.values, choice.temperature);
    if (choice.top_p < 1) scores = build_nucleus(b, scores, choice.top_p);
    Value *ranks = build_categorical(b, draw, scores, dim_const(1), TJ_INT64);
    return build(b, OP_GATHER, VALUES(likeliest.indices, ranks), &(Attrs){.axis = CLASSES});
}

Value *build_token_choice(Builder *b, Draw draw, Value *logits, TokenChoice choice) {
    if (!check_choice(b, logits, choice)) return NULL;
    int last = rank_of(logits) - 1;
    if (!token_choice_draws(choice)) return build(b, OP_ARGMAX, VALUES(logits), &(Attrs){.axis = last});
    Dims leading = dims_between(dims_of(logits), 0, last);
    Value *lines =
        build_reshape(b, logits, DIMS(dim_product(builder_arena(b), leading), dim_of(logits, last)));
    return build_reshape(b, build_drawn(b, draw, lines, choice), leading);
}
