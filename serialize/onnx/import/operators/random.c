/* Operators that draw random numbers. They read the graph's random state, so a call's draws follow the
 * caller's seed, unless the node has one of its own. */
#include "serialize/onnx/import/importer.h"
#include "serialize/onnx/import/operators/shared.h"

typedef struct Draw {
    Value *key, *counter;
} Draw;

static Draw next_draw(Site *s) {
    Importer *importer = s->importer;
    Builder *b = s->b;
    if (!importer->random_state)
        importer->random_state =
            add_port(importer, PORT_RANDOM, "random", &(Type){TJ_UINT64, 1, {dim_const(2)}}, (PortSource){0});
    Draw draw = {build_index(b, importer->random_state, 0, dim_const(0))};
    draw.counter = build_with(b, OP_ADD, build_index(b, importer->random_state, 0, dim_const(1)),
                              (double)importer->random_draws++);
    if (find_attribute(s, "seed"))
        draw.key = build(b, OP_BITCAST, VALUES(build_scalar(b, TJ_FLOAT64, attribute_real(s, "seed", 0))),
                         &(Attrs){.dtype = TJ_UINT64});
    /* A node in a loop has one counter, and a key of its own on each trip. */
    for (const Block *block = b->block; block && block->outer; block = block->outer) {
        if (!block->parameters.count) continue; /* a branch of an `if` */
        Value *trip = build_cast(b, block->parameters.at[0], TJ_UINT64);
        draw.key = build(b, OP_PHILOX, VALUES(draw.key, draw.counter, trip), NULL);
    }
    return draw;
}

static Value *drawn(Site *s, Op op, Dims shape, tj_dtype dtype) {
    Draw draw = next_draw(s);
    return build(s->b, op, VALUES(draw.key, draw.counter), &(Attrs){.shape = shape, .dtype = dtype});
}

static Value *distributed(Site *s, Dims shape, tj_dtype dtype) {
    bool uniform = s->variant == OP_RANDOM_UNIFORM;
    double offset = attribute_real(s, uniform ? "low" : "mean", 0);
    double scale = uniform ? attribute_real(s, "high", 1) - offset : attribute_real(s, "scale", 1);
    Value *x = drawn(s, (Op)s->variant, shape, attribute_dtype(s, "dtype", dtype));
    if (scale != 1) x = build_with(s->b, OP_MUL, x, scale);
    return offset != 0 ? build_with(s->b, OP_ADD, x, offset) : x;
}

Value *translate_random(Site *s) {
    require_attribute(s, "shape");
    return distributed(s, dims_of_ints(s->b, attribute_ints(s, "shape")), TJ_FLOAT32);
}

Value *translate_random_like(Site *s) {
    Value *x = operand(s, 0);
    return distributed(s, dims_of(x), dtype_of(x));
}

Value *translate_bernoulli(Site *s) {
    Value *x = operand(s, 0), *chances = build_widened(s->b, x);
    Value *hits =
        build_binary(s->b, OP_LESS, drawn(s, OP_RANDOM_UNIFORM, dims_of(x), dtype_of(chances)), chances);
    return build_cast(s->b, hits, attribute_dtype(s, "dtype", dtype_of(x)));
}

/* A sample is the number of classes whose running share of the probability a uniform draw has passed. */
Value *translate_multinomial(Site *s) {
    Builder *b = s->b;
    Value *logits = build_cast(b, operand(s, 0), TJ_FLOAT64);
    Dim samples = dim_const(optional_count(s, "sample_size"));
    if (!require_rank(b, "the input", logits, 2, 2)) return NULL;
    Value *shares = build(b, OP_CUMSUM, VALUES(build(b, OP_SOFTMAX, VALUES(logits), &(Attrs){.axis = 1})),
                          &(Attrs){.axis = 1});
    shares =
        build_unsqueeze(b, build_div(b, shares, build_reduce(b, OP_REDUCE_MAX, shares, INTS(1), true)), 1);
    Value *passed =
        build_binary(b, OP_LESS_EQUAL, shares,
                     drawn(s, OP_RANDOM_UNIFORM, DIMS(dim_of(logits, 0), samples, dim_const(1)), TJ_FLOAT64));
    return build_reduce(b, OP_REDUCE_SUM, build_cast(b, passed, attribute_dtype(s, "dtype", TJ_INT32)),
                        INTS(2), false);
}

/* The chance of dropping an element, or NULL where the node is sure not to be training. */
static Value *dropout_ratio(Site *s, tj_dtype dtype) {
    Builder *b = s->b;
    double training;
    if (s->opset < 12)
        return s->opset < 7 && !attribute_int(s, "is_test", 0)
                   ? build_scalar(b, dtype, attribute_real(s, "ratio", 0.5))
                   : NULL;
    if (!has_operand(s, 2) || (value_as_number(operand(s, 2), &training) && training == 0)) return NULL;
    Value *ratio = has_operand(s, 1) ? build_as_scalar(b, build_cast(b, frozen_operand(s, 1), dtype))
                                     : build_scalar(b, dtype, 0.5);
    Value *trains = build_as_scalar(b, operand(s, 2));
    return build_select(b, trains, ratio, build_scalar(b, dtype, 0));
}

Value *translate_dropout(Site *s) {
    Builder *b = s->b;
    Value *x = operand(s, 0);
    tj_dtype wide = dtype_of(x) == TJ_FLOAT64 ? TJ_FLOAT64 : TJ_FLOAT32,
             mask_dtype = s->opset < 10 ? dtype_of(x) : TJ_BOOL;
    Value *ratio = dropout_ratio(s, wide);
    if (!ratio) {
        if (wants_output(s, 1)) set_output(s, 1, build_full(b, mask_dtype, dims_of(x), 1));
        return x;
    }
    Value *kept = build_binary(b, OP_LESS_EQUAL, ratio, drawn(s, OP_RANDOM_UNIFORM, dims_of(x), wide));
    set_output(s, 1, build_cast(b, kept, mask_dtype));
    Value *share = build_from(b, OP_SUB, 1, ratio);
    Value *scaled = build_div(b, build_cast(b, x, wide), share);
    return build_cast(b, build_masked(b, kept, scaled), dtype_of(x));
}
