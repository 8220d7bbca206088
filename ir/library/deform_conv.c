/* Deformable convolution: the samples under every moved tap, times the filters. Samples are
 * [images * offset groups, taps, output places...]. */
#include "ir/library/checks.h"
#include "ir/library/sampler.h"
#include "ir/library/sampling.h"
#include "ir/library/shapes.h"
#include "ir/ops/formula.h"
#include "support/integers.h"

/* Where the taps of the plain convolution lie on one spatial axis. */
static Value *regular_places(Builder *b, const Attrs *attrs, Dims window, Dims output, int axis) {
    int rank = window.count + 2;
    Value *within = build_broadcast(b, build_iota_along(b, window.at[axis], axis, window.count), window);
    within = build_with(b, OP_MUL, build_flatten(b, within), (double)ints_or(attrs->dilations, axis, 1));
    Value *starts = build_with(b, OP_MUL, build_iota_along(b, output.at[axis], 2 + axis, rank),
                               (double)ints_or(attrs->strides, axis, 1));
    return build_with(b, OP_SUB, build_add(b, starts, build_along_axis(b, within, 1, rank)),
                      (double)ints_or(attrs->padding, axis, 0));
}

/* An infinite offset reads zeros like any other that leaves the image, where its weights would be NaN. */
static Value *near_image(Builder *b, Value *place, Dim extent) {
    Value *past = build_with(b, OP_ADD, build_last_place(b, place, extent), 2);
    return build(b, OP_CLAMP, VALUES(place, build_like(b, place, -2), past), NULL);
}

/* `x` [N, channels, O1..On], checked against that shape, in `parts`. */
static Value *per_tap(Builder *b, const char *role, Value *x, Dims shape, Dims parts) {
    if (!require_shape(b, role, x, shape)) return NULL;
    return build_reshape(b, build_widened(b, x), dims_joined(b, parts, dims_between(shape, 2, shape.count)));
}

static Value *moved_samples(Builder *b, Value *x, Dims window, Dims output, const Attrs *attrs,
                            const Deforming *deforming) {
    Arena *arena = builder_arena(b);
    Dim groups = dim_const(deforming->offset_groups), taps = dim_product(arena, window);
    Dim images = dim_mul(arena, dim_of(x, 0), groups), all_taps = dim_mul(arena, groups, taps);
    Sampler sampler;
    if (!sampler_begin(b, &sampler, build_merge_axes(b, build_split_axis(b, x, 1, groups), 0, 2)))
        return NULL;
    Dims shape = dims_joined(b, DIMS(dim_of(x, 0), dim_scale(arena, all_taps, window.count)), output);
    Value *offsets =
        per_tap(b, "the offset", deforming->offsets, shape, DIMS(images, taps, dim_const(window.count)));
    sampler.images = build_iota_along(b, images, 0, rank_of(x));
    for (int axis = 0; axis < window.count; axis++) {
        Value *regular = build_cast(b, regular_places(b, attrs, window, output, axis), dtype_of(offsets));
        Value *place = build_add(b, regular, build_index(b, offsets, 2, dim_const(axis)));
        sampler.taps[axis] = linear_taps(b, near_image(b, place, sampler.extents.at[axis]));
    }
    Value *samples = build_samples(b, &sampler);
    if (!deforming->mask) return samples;
    shape = dims_joined(b, DIMS(dim_of(x, 0), all_taps), output);
    Value *mask = per_tap(b, "the mask", deforming->mask, shape, DIMS(images, taps));
    return build_mul(b, samples, build_unsqueeze(b, mask, -1));
}

/* As [images, groups, output places, taps * a group's channels]. With the channels last, each tap is read as
 * vectors. */
static Value *patches_of(Builder *b, Value *samples, Dim images, int64_t offset_groups, Dim groups) {
    samples = build_merge_axes(b, samples, 2, rank_of(samples) - 1);
    Dim taps = dim_of(samples, 1), places = dim_of(samples, 2), channels = dim_of(samples, 3);
    samples = build_reshape(b, samples, DIMS(images, dim_const(offset_groups), taps, places, channels));
    samples = build_merge_axes(b, build_swap_axes(b, samples, 1, 3), 3, 5);
    return build_merge_axes(b, build_move_axis(b, build_split_axis(b, samples, 3, groups), 3, 1), 3, 5);
}

Value *build_deform_conv(Builder *b, Value *x, Value *weight, Value *bias, const Attrs *attrs,
                         const Deforming *deforming) {
    /* The plain convolution checks the operands, and has the result's shape. Nothing reads it. */
    Value *plain = build(b, OP_CONV, VALUES(x, weight, bias), attrs);
    if (!plain) return NULL;
    int rank = rank_of(x);
    Dims output = dims_between(dims_of(plain), 2, rank);
    Value *samples = moved_samples(b, x, dims_between(dims_of(weight), 2, rank), output, attrs, deforming);
    Dim groups = dim_const(max_int(attrs->groups, 1));
    Value *filters = build_merge_axes(b, build_move_axis(b, build_widened(b, weight), 1, -1), 1, rank);
    Value *y = build_matmul(b, patches_of(b, samples, dim_of(x, 0), deforming->offset_groups, groups),
                            build_swap_axes(b, build_split_axis(b, filters, 0, groups), 1, 2));
    y = build_add_present(b, build_reshape(b, build_swap_axes(b, y, 2, 3), dims_of(plain)),
                          build_along_axis(b, build_widened(b, bias), 1, rank));
    return build_cast(b, y, dtype_of(x));
}
