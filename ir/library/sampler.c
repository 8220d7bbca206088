#include "ir/library/sampler.h"

#include "ir/library/checks.h"
#include "ir/library/shapes.h"
#include "ir/ops/formula.h"
#include "ir/ops/interpolation.h"

bool sampler_begin(Builder *b, Sampler *sampler, Value *x) {
    if (!require_rank(b, "the input", x, 3, MOST_SAMPLED_AXES + 2) ||
        !require(b, dtype_is(dtype_of(x), DTYPE_FLOAT), "the input is %s, and must be floats",
                 type_label(type_of(x)).text))
        return false;
    Value *channels_last = build_move_axis(b, build_widened(b, x), 1, -1);
    *sampler = (Sampler){.pixels = build_merge_axes(b, channels_last, 0, rank_of(x) - 1),
                         .extents = dims_between(dims_of(x), 2, rank_of(x)),
                         .combine = OP_ADD};
    for (int axis = 0; axis < sampler->extents.count; axis++)
        require(b, !dim_is(sampler->extents.at[axis], 0), "the input %s has no pixels",
                dims_label(dims_of(x)).text);
    return builder_ok(b);
}

Value *build_last_place(Builder *b, const Value *like, Dim extent) {
    return build_size_as(b, dim_offset(builder_arena(b), extent, -1), dtype_of(like));
}

/* Combines every choice of taps on the axes from `axis` on. A pixel outside is replaced before it is weighed,
 * so what stands in for it reaches neither the sample nor the gradient of the weight. */
static Value *sample_from(Builder *b, const Sampler *sampler, int axis, Value *row, Value *weight,
                          Value *inside) {
    if (axis == sampler->extents.count) {
        Value *pixels = build(b, OP_TAKE, VALUES(sampler->pixels, row), &(Attrs){.no_wrap = true});
        pixels = build_masked(b, build_unsqueeze(b, inside, -1), pixels);
        return build_mul(b, pixels, build_unsqueeze(b, weight, -1));
    }
    const Taps *taps = &sampler->taps[axis];
    Dim extent = sampler->extents.at[axis];
    Value *first_row = build_mul(b, row, build_size(b, extent)), *total = NULL;
    for (int i = 0; i < taps->count; i++) {
        Value *place = taps->places[i];
        Value *within =
            build_binary(b, OP_AND, build_from(b, OP_LESS_EQUAL, 0, place),
                         build_binary(b, OP_LESS_EQUAL, place, build_last_place(b, place, extent)));
        Value *next_row = build_add(b, first_row, build_cast(b, build_masked(b, within, place), TJ_INT64));
        Value *part = sample_from(b, sampler, axis + 1, next_row, build_mul(b, weight, taps->weights[i]),
                                  build_binary(b, OP_AND, inside, within));
        total = i ? build_binary(b, sampler->combine, total, part) : part;
    }
    return total;
}

Value *build_samples(Builder *b, const Sampler *sampler) {
    Value *one = build_like(b, sampler->pixels, 1);
    return sample_from(b, sampler, 0, sampler->images, one, build_int(b, TJ_BOOL, true));
}

Taps linear_taps(Builder *b, Value *place) {
    Taps taps = {2, {build_unary(b, OP_FLOOR, place)}};
    taps.places[1] = build_with(b, OP_ADD, taps.places[0], 1);
    taps.weights[1] = build_sub(b, place, taps.places[0]);
    taps.weights[0] = build_from(b, OP_SUB, 1, taps.weights[1]);
    return taps;
}

Taps cubic_taps(Builder *b, Value *place) {
    Taps taps = {MOST_TAPS};
    Value *below = build_unary(b, OP_FLOOR, place), *fraction = build_sub(b, place, below);
    for (int i = 0, offset = -1; i < MOST_TAPS; i++, offset++) {
        Value *distance =
            offset <= 0 ? build_with(b, OP_SUB, fraction, offset) : build_from(b, OP_SUB, offset, fraction);
        taps.places[i] = build_with(b, OP_ADD, below, offset);
        taps.weights[i] = build_cubic_weight(b, distance, USUAL_CUBIC_A, offset < 0 || offset > 1);
    }
    return taps;
}
