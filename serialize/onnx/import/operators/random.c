/* Operators that draw random numbers. They read the graph's random state, so a call's draws follow the
 * caller's seed, unless the node has one of its own. */
#include "ir/library/draws.h"
#include "serialize/onnx/import/importer.h"
#include "serialize/onnx/import/operators/shared.h"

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
    /* A node in a loop has one counter, and a key of its own on each iteration. */
    for (const Block *block = b->block; block && block->outer; block = block->outer) {
        if (!block->parameters.count) continue; /* a branch of an `if` */
        Value *iteration = build_cast(b, block->parameters.at[0], TJ_UINT64);
        draw.key = build(b, OP_PHILOX, VALUES(draw.key, draw.counter, iteration), NULL);
    }
    return draw;
}

static Value *distributed(Site *s, Dims shape, tj_dtype dtype) {
    Builder *b = s->b;
    bool uniform = s->variant == OP_RANDOM_UNIFORM;
    dtype = attribute_dtype(s, "dtype", dtype);
    if (!require(b, dtype_is(dtype, DTYPE_FLOAT), "the result must be a float, not %s", tj_dtype_name(dtype)))
        return NULL;
    Value *first = build_scalar(b, dtype_widened(dtype), attribute_real(s, uniform ? "low" : "mean", 0));
    Value *second = build_scalar(b, dtype_widened(dtype), attribute_real(s, uniform ? "high" : "scale", 1));
    if (uniform) return build_uniform(b, next_draw(s), dtype, shape, first, second);
    return build_normal(b, next_draw(s), dtype, shape, first, second);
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
    Value *x = operand(s, 0);
    return build_cast(s->b, build_bernoulli(s->b, next_draw(s), dims_of(x), x),
                      attribute_dtype(s, "dtype", dtype_of(x)));
}

Value *translate_multinomial(Site *s) {
    Value *logits = operand(s, 0);
    Dim samples = dim_const(optional_count(s, "sample_size"));
    return build_categorical(s->b, next_draw(s), logits, samples, attribute_dtype(s, "dtype", TJ_INT32));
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
    Value *kept, *y = build_masked_dropout(b, next_draw(s), x, ratio, &kept);
    set_output(s, 1, build_cast(b, kept, mask_dtype));
    return y;
}
