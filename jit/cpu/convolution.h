/* A convolution or a transposed one, in one form. Along each axis, a transposed convolution of stride s is s
 * ordinary ones, each making every s-th output: its phases. So, for either,
 *
 *     output[step * phases + phase] =
 *         sum over tap of input[place(phase, step, tap)] * weight[which(phase, tap)] */
#pragma once

#include "jit/cpu/templates.h"

typedef struct ConvolutionAxis {
    Dim outputs, steps;
    int64_t window, taps; /* of the weight, and of a phase at most */
    int64_t phases, stride, dilation, padding;
} ConvolutionAxis;

typedef struct Convolution {
    Lowering *l;
    const Contraction *contraction;
    const Value *input, *weight;
    bool transposed;
    int spatial;
    ConvolutionAxis axes[MOST_SPATIAL_AXES];
    Dim images, groups, channels, filters; /* the last two in one group */
    Halo halo;                             /* that the input needs */
} Convolution;

static inline int convolution_lanes(const Convolution *c) {
    return machine_lanes(machine_of(c->l->target), dtype_of(c->input));
}

/* Returns false for any other op, and for a convolution that the form cannot say. */
bool convolution_describe(Convolution *c, const Contraction *contraction);
Dim convolution_taps(const Convolution *c, int axis, Dim phase);
Dim convolution_place(const Convolution *c, int axis, Dim phase, Dim step, Dim tap);
/* Where the outputs do not divide among the phases, the last step of the later phases repeats the one before.
 */
Dim convolution_existing_step(const Convolution *c, int axis, Dim phase, Dim step);
Dim convolution_output(const Convolution *c, int axis, Dim phase, Dim step);
/* The index into the weight, from the group, the channel and filter within it, and each axis's phase and tap.
 */
void convolution_weight(const Convolution *c, Dim group, Dim channel, Dim filter, const Dim *phases,
                        const Dim *taps, Dim *index);

/* Whether the direct template packs the weight as float16. */
bool keeps_half_weight(const Convolution *c);

/* The cycles of a product, on one core, with the time to bring weights of this size from memory. */
double cycles_with_weights(double cycles, double weight_bytes);

/* ---- narrow_groups.c: whether there are several groups, each with too few filters for a matrix product. */
bool has_narrow_groups(const Convolution *c);

/* ---- border_repair.c: a template's `sum` of the element that `access` reads, less the terms that a
 * transposed convolution took from the halo of `input`, where those are not zero. */
Expr *with_repaired_borders(const Convolution *c, const Access *access, const Operand *input, Expr *sum);
